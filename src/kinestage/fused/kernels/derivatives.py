"""What the kernels of derivatives share."""

from collections.abc import Sequence
from typing import NamedTuple

from mujoco import mjtSolver

from kinestage.fused.kernels import queries
from kinestage.fused.kernels.group import Group, Host
from kinestage.fused.kernels.lanes import Lanes, copy_entries
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.dynamics import Evaluation, sense
from kinestage.fused.physics.integrate import step
from kinestage.jit import (
    Buffer,
    Int,
    Mask,
    Real,
    Var,
    logical_not,
    loop,
    only_if,
)

PRODUCTS = "body_products"
"""A field beside MuJoCo's, and always zero: the products of inertia xy, xz and yz in each body's principal axes."""

_FORCES = frozenset({"joint_f", "joint_act", "joint_target_qd", "body_f"})
_LARGEST = 1e150  # beyond this, a derivative could overflow within one sweep


class Question(NamedTuple):
    """Which derivatives a kernel gives.

    Attributes:
        inputs: The ports of the control that they are taken by; for a pullback, apart from "ctrl".
        outputs: What they are of, beyond the state: "body_q", "body_qd", and names of `queries.RESULTS`.
    """

    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()


class TapedGroup:
    """A group's step, or its forward dynamics, traced for differentiation.

    Attributes:
        results: The `queries.RESULTS` that were asked for.
    """

    def __init__(self, lanes: Lanes, host: Host, source: Int, question: Question, failed: Var) -> None:
        lanes.m.opt.solver = int(mjtSolver.mjSOL_NEWTON)  # the others have the same solution, and find it less well
        forced = bool(lanes.chart.joints["ball"]) or not _FORCES.isdisjoint(question.inputs)
        self.group, self._failed = Group(lanes, host, source, forced=forced), failed
        sizes = {name: getattr(lanes.m, size) for name, size in queries.RESULTS.items()}
        self.results = {name: Buffer(size) for name, size in sizes.items() if name in question.outputs}
        failed.set(False)

    def evaluate(self, elapsed: Real = 0.0, first: Mask = True) -> tuple[Data, Evaluation]:
        """Run forward dynamics, and at a step's first evaluation fill `results`."""
        d, evaluation = self.group.evaluate(elapsed)
        self._failed.set(self._failed.get() | evaluation.diverged)
        for _ in only_if(bool(self.results) and first):
            sense(self.group.m, d, evaluation)
            for name, buffer in self.results.items():
                copy_entries(queries.result(d, name), buffer)
        return d, evaluation

    def step(self) -> None:
        """Take one step."""
        group, state = self.group, self.group.state
        held = [
            (buffer, i, buffer[i])
            for name, buffer in zip(("qpos", "qvel"), state)
            for i in group.lanes.chart.held[name]
        ]
        not_finite = step(group.m, state, group.environment, self.evaluate)
        self._failed.set(self._failed.get() | not_finite)
        for buffer, i, value in held:
            buffer[i] = value


def is_wild(buffers: Sequence[Buffer]) -> Mask:
    """Return where some derivative is NaN or huge."""
    tame = Var(True)
    for buffer in buffers:
        for i in loop(buffer.storage.size):
            tame.set(tame.get() & (abs(buffer[i]) < _LARGEST))
    return logical_not(tame.get())
