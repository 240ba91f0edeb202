"""A group of worlds in the workspace, ready for the physics."""

from typing import Protocol

from kinestage.fused.kernels.coordinates import Coordinates
from kinestage.fused.kernels.history import load_history
from kinestage.fused.kernels.inputs import StepInputs
from kinestage.fused.kernels.lanes import Arguments, Lanes
from kinestage.fused.physics.algebra import IDENTITY, ZERO3, Vec
from kinestage.fused.physics.data import Data, DriveRow, OnDemand
from kinestage.fused.physics.dynamics import Environment, Evaluation, forward, is_bad
from kinestage.fused.physics.integrate import Integrated
from kinestage.fused.physics.smooth.linalg import System
from kinestage.fused.physics.smooth.tiling import Tiling
from kinestage.fused.physics.untraced import Untraced
from kinestage.jit import Buffer, Int, Real, loop, stage, where
from kinestage.jit.foreign import set_lane


class Host(Protocol):
    """What the machine that runs a kernel adds to it."""

    def prepare(self, arguments: Arguments) -> None:
        """Trace what is done once before a step of all worlds."""

    def untraced(self, lanes: Lanes) -> Untraced:
        """Return MuJoCo's own routines for a group."""

    def observe(self, lanes: Lanes, system: System, evaluation: Evaluation) -> None:
        """Trace what is noted of a group's last evaluation in a step."""


def new_system(lanes: Lanes) -> System:
    """Return room for the mass matrix of a group."""
    tiling = Tiling.best(lanes.m.dof_parentid)
    assert tiling is not None, "the gate refuses such a model"
    return System(tiling)


def _vectors(buffer: Buffer, width: int) -> list[Vec]:
    return [Vec(buffer.read(width, start)) for start in range(0, buffer.storage.size, width)]


class Group:
    """The state and the inputs of the worlds in the lanes, read from the call's source and control.

    Args:
        source: A table to read in place of the call's.
        forced: Whether to apply forces even if they are zero.

    Attributes:
        time: A double for each lane [s].
    """

    def __init__(self, lanes: Lanes, host: Host, source: Int = None, *, forced: bool = False) -> None:
        self.lanes, self.m, self.source = lanes, lanes.m, lanes.arguments.call("source") if source is None else source
        self.coordinates = coordinates = Coordinates(lanes)
        coordinates.load(self.source)
        self.inputs = inputs = StepInputs(coordinates, self.source, lanes.arguments.call("control"), forced=forced)
        act, warmstart = (lanes.load(self.source, name) for name in ("act", "qacc_warmstart"))
        self.state = Integrated(coordinates.qpos, coordinates.qvel, act, warmstart)
        self.time = lanes.load_doubles(lanes.port_addresses(self.source, "time"), 1)
        self.history = load_history(lanes, self.source, self.time)
        self.system = new_system(lanes)
        self.environment = Environment(
            self.system, host.untraced(lanes), inputs.qfrc_applied, inputs.forced, self.history
        )

    def evaluate(self, elapsed: Real) -> tuple[Data, Evaluation]:
        """Run forward dynamics at the state, `elapsed` [s] after `self.time`."""
        inputs = self.inputs
        with stage("read_state"):
            time = Buffer(1)
            for lane in loop(self.lanes.count):
                set_lane(time, 0, lane, self.time[lane])
            qpos, qvel, act, warmstart, ctrl = (Vec(buffer.read()) for buffer in (*self.state, inputs.ctrl))
            mocap_pos, mocap_quat = _vectors(inputs.mocap_pos, 3), _vectors(inputs.mocap_quat, 4)
            bad = is_bad(qpos, qvel, ctrl, *mocap_pos, *mocap_quat)
            d = Data(
                qpos=where(bad, self.m.qpos0[:], qpos),  # MuJoCo's own routines can crash on a wild pose
                qvel=qvel,
                mocap_pos=[where(bad, ZERO3, pos) for pos in mocap_pos],
                mocap_quat=[where(bad, IDENTITY, quat) for quat in mocap_quat],
                time=time[0] + elapsed,
                act=act,
                ctrl=ctrl,
                eq_active=[flag > 0 for flag in inputs.eq_active.read()],
                qacc_warmstart=warmstart,
                xfrc_applied=OnDemand(lambda body: Vec(inputs.xfrc_applied.read(6, 6 * body))),
                drives={
                    place.actuator: DriveRow(inputs.drive_law(place.dof), place.qvel, bool(place.governed))
                    for place in self.lanes.chart.clutches
                },
            )
        evaluation = forward(self.m, d, self.environment)
        return d, evaluation._replace(diverged=evaluation.diverged | bad | self.environment.untraced.failed())

    def store(self, target: Int, sensordata: Buffer, step: Int) -> None:
        """Write all that the table `target` has arrays for, apart from the history and the inputs in a state."""
        lanes = self.lanes
        self.coordinates.store(target, step)
        for name, buffer in (
            ("act", self.state.act),
            ("qacc_warmstart", self.state.qacc_warmstart),
            ("sensordata", sensordata),
        ):
            lanes.store(target, name, buffer, step)
        lanes.store_doubles(target, "time", self.time, step)
