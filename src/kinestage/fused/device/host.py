"""What a device adds to a kernel: a bound on the contacts, and no calls into MuJoCo."""

from typing import NoReturn

from kinestage.fused.device.launch import Fault
from kinestage.fused.kernels.lanes import Arguments, Lanes
from kinestage.fused.physics.algebra import Row
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.dynamics import Evaluation
from kinestage.fused.physics.model import TracedModel
from kinestage.fused.physics.smooth.linalg import System
from kinestage.fused.physics.untraced import Untraced
from kinestage.jit import Mask, Real, Var, when
from kinestage.jit.foreign import poke


class _NoRoutines:
    has_mujoco = False

    def __init__(self, lanes: Lanes, room: int) -> None:
        self.room: int | None = room
        self._lanes, self._full = lanes, Var(False)

    def collide(self, *arguments: object) -> NoReturn:
        raise AssertionError("`needs_mujoco` refuses such a model")

    collide_world = collide

    def solve_chains(self, m: TracedModel, d: Data) -> dict[int, tuple[Real, Row]]:
        return {}

    def run_out_of_room(self, lanes: Mask) -> None:
        with when(lanes):
            self._full.set(True)
            poke(self._lanes.arguments["host"] + 4 * self._lanes.world_in_model(0), int(Fault.CONTACTS), "int32")

    def failed(self) -> Mask:
        return self._full.get()


class DeviceHost:
    """A `kernels.group.Host` with room for so many contacts in a world. The argument "host" is `DeviceCall.faults`."""

    def __init__(self, room: int) -> None:
        self._room = room

    def prepare(self, arguments: Arguments) -> None:
        """A world has a thread of its own, so there is nothing to regroup."""

    def untraced(self, lanes: Lanes) -> Untraced:
        return _NoRoutines(lanes, self._room)

    def observe(self, lanes: Lanes, system: System, evaluation: Evaluation) -> None:
        """Nor is there anything to regroup by."""
