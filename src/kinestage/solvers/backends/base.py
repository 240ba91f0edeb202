"""What a backend does."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

from kinestage.spatial import Arr

Buffers: TypeAlias = dict[str, Arr]
"""(worlds, n) arrays by `mjData` field name, in the model's dtype; `eq_active` is bool.

`time`, (worlds,), and `history`, which holds times, are always float64.
A source has the carried fields and the inputs; a force that is absent is zero, and an empty field may be absent.
A target has the carried fields, and may ask for `sensordata`, `body_pose` (7 per body) and `body_twist` (6 per body).
"""

CARRIED = ("time", "qpos", "qvel", "act", "history", "plastic", "qacc_warmstart")
INPUTS = ("ctrl", "eq_active", "mocap_pos", "mocap_quat", "qfrc_applied", "xfrc_applied")


class Backend(Protocol):
    """Steps the worlds of one `Compiled` model. Source and target may be the same arrays."""

    def update(self) -> None:
        """Take the compiled model's new per-world values."""

    def step(self, source: Buffers, target: Buffers, dt: float, substeps: int) -> Sequence[int]:
        """Advance, and return the worlds that diverged. Those get their source state."""

    def rollout(
        self, source: Buffers, target: Buffers, dt: float, controls: Arr, records: Buffers, substeps: int
    ) -> Sequence[int]:
        """Step once per row of `controls`, (steps, worlds, nu), filling `records`, (steps, worlds, n)."""

    def forward(self, source: Buffers, dt: float, names: Sequence[str]) -> dict[str, Any]:
        """Return `mjData` fields after `mj_forward`; for "contacts", arrays world, geom, dist, pos, frame and force."""
