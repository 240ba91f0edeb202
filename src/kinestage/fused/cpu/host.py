"""What this processor adds to a kernel: regrouping, and calls into MuJoCo."""

from functools import partial

from kinestage.fused.cpu.contexts import ContextSlot
from kinestage.fused.cpu.grouping import likeness, regroup
from kinestage.fused.cpu.native_pairs import collide_natively
from kinestage.fused.cpu.native_tendons import solve_chains
from kinestage.fused.cpu.native_worlds import collide_world
from kinestage.fused.kernels.lanes import Arguments, Lanes
from kinestage.fused.physics.dynamics import Evaluation
from kinestage.fused.physics.smooth.linalg import System
from kinestage.fused.physics.untraced import PlacedGeom, Untraced
from kinestage.jit import Buffer, Int, Kind, Mask, Real, Records, Var, each_bit, stage, when
from kinestage.jit.foreign import get_lane, peek, poke, to_int
from kinestage.jit.trace import current

HOST = ("contexts", "likeness")
"""The int64s at the argument "host": `Contexts.address`, and the address of an int64 for each world to sort by."""


def _entry(arguments: Arguments, name: str) -> Int:
    return peek(arguments["host"] + 8 * HOST.index(name))


class CpuRoutines:
    """MuJoCo's own routines for a group, as `Untraced` lists them."""

    has_mujoco = True
    room: int | None = None

    def __init__(self, lanes: Lanes) -> None:
        self._context = context = ContextSlot(
            _entry(lanes.arguments, "contexts"), lanes.arguments.thread, lanes.own_bits
        )
        self.run_out_of_room = context.run_out_of_room
        self.collide_world = partial(collide_world, context)
        self.solve_chains = partial(solve_chains, context=context)

    def collide(self, lanes: Mask, a: PlacedGeom, b: PlacedGeom, margin: Real, points: Records, count: Var) -> None:
        collide_natively(self._context, lanes, a, b, margin, points, count)

    def failed(self) -> Mask:
        return self._context.failed()


class CpuHost:
    """A `kernels.group.Host`."""

    def prepare(self, arguments: Arguments) -> None:
        calls = Buffer(1, Kind.INT)
        calls[0] += 1
        # One thread sorts while the others wait, so the more there are, the less often it pays.
        with when((calls[0] >= arguments["threads"] >> 1) & (arguments["worlds"] > 2 * current().lanes)):
            calls[0] = 0
            regroup(arguments["worlds"], arguments["threads"], arguments["order"], _entry(arguments, "likeness"))

    def untraced(self, lanes: Lanes) -> Untraced:
        return CpuRoutines(lanes)

    def observe(self, lanes: Lanes, system: System, evaluation: Evaluation) -> None:
        with stage("likeness"):
            held = Buffer.of([likeness(system.tiling, evaluation.constraints.blocks, evaluation.iterations)])
            for lane in each_bit(lanes.own_bits):
                poke(_entry(lanes.arguments, "likeness") + 8 * lanes.worlds[lane], to_int(get_lane(held, 0, lane)))
