"""What a backend does. States and controls reach it as tables of the arrays of their `ports.PORTS`."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

from kinestage.fused.cpu.launch import Chosen
from kinestage.fused.kernels.ports import Addresses
from kinestage.spatial import Arr


class Backend(Protocol):
    """Runs all cohorts of a model, one call at a time. A source and a target may be the same arrays."""

    def step(
        self,
        source: Addresses,
        target: Addresses,
        control: Addresses,
        dt: float,
        substeps: int,
        steps: int = 1,
        record: Addresses | None = None,
    ) -> Sequence[int]:
        """Advance, and return the worlds that failed. Their rows of the target then mean nothing, unless `steps` is 1.

        With several steps, source and target are the same, and `ctrl` and the records have a row for each step. With
        one, a failed world's rows are not written, and the others are written all at once.
        """

    def takes_substeps_singly(self, control: Addresses) -> bool:
        """Return whether `step` has to be called for each substep, as something is to be done between them."""

    def reset(self, source: Addresses, target: Addresses, control: Addresses, chosen: Chosen | None, dt: float) -> None:
        """Copy some worlds or all, with their body poses and sensors brought up to date; see `ports.Mode.RESET`."""

    def outputs(
        self, source: Addresses, control: Addresses, dt: float, names: Collection[str], chosen: Chosen | None = None
    ) -> dict[int, dict[str, Any]]:
        """Return by cohort the `mjData` fields after `mj_forward`, (worlds, n), of all or of some in ascending order.

        "contacts" has the arrays world, which is a place in the cohort, geom, dist, pos, frame and force.
        """

    def takes(self, cohort: int, fields: Mapping[str, Arr]) -> bool:
        """Return whether `update` could take up such values, (worlds, ...), of fields that are per-world already."""

    def update(self, chosen: Chosen, names: Collection[str]) -> None:
        """Take up new values of some per-world fields, and refresh the constants that follow."""

    def take_error(self) -> str:
        """Return an error that MuJoCo has raised since this was last called, or an empty string."""
