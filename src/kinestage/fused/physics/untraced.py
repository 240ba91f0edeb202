"""The parts of MuJoCo that have no traced form yet. Whoever runs the physics supplies them."""

from typing import NamedTuple, Protocol

from kinestage.fused.physics.algebra import Row, Vec
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.model import TracedModel
from kinestage.jit import Index, Int, Mask, Real, Records, Var

WORLD_CONTACT: dict[str, int | None] = {"dist": None, "pos": 3, "frame": 3, "adhesion": None, "geom": 2, "dim": None}
"""The members of an `mjContact` that `collide_world` gives. Of the frame, that is the normal."""


class PlacedGeom(NamedTuple):
    """A geom that is chosen at run time, with the `MjModel` and `mjData` fields in which the lanes differ."""

    id: Int | Index
    type: Int
    fields: dict[str, Vec]
    dataid: Index | None  # if the worlds differ in it


class Untraced(Protocol):
    """MuJoCo's own routines, run one lane at a time.

    Attributes:
        has_mujoco: Whether they can be called. If not, the traced colliders decide every lane.
        room: The most contacts that a kernel of one lane keeps, or None for all that could occur.
    """

    has_mujoco: bool
    room: int | None

    def collide(self, lanes: Mask, a: PlacedGeom, b: PlacedGeom, margin: Real, points: Records, count: Var) -> None:
        """In `lanes`, append the contacts within `margin` [m] to `points`, of which `count` are in use.

        `points` have the fields of an `mjPreContact`; an infinite `dist` marks an empty lane.
        """

    def collide_world(self, m: TracedModel, d: Data, lanes: Mask, contacts: Records, count: Var, capacity: int) -> None:
        """In `lanes`, which must be empty, list the active contacts that `mj_collision` finds, up to `capacity`.

        `count` of the `contacts` are in use. An infinite `dist` marks an empty lane.
        """

    def run_out_of_room(self, lanes: Mask) -> None:
        """Raise an error in some lanes, which have more contacts than `room`, or too many with the scenery."""

    def failed(self) -> Mask:
        """Return the lanes for which one of the routines has raised an error."""

    def solve_chains(self, m: TracedModel, d: Data) -> dict[int, tuple[Real, Row]]:
        """Return the length and the Jacobian of each tendon that has a wrapping chain, and set `d.wraps` for it."""
