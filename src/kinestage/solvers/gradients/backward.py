"""The pass back through a rollout's states."""

from collections.abc import Mapping, Sequence

import numpy as np

from kinestage.errors import UnsupportedPhysicsError
from kinestage.fused.cpu.launch import Launcher
from kinestage.fused.kernels import queries
from kinestage.fused.kernels.derivatives import Question
from kinestage.fused.kernels.ports import DYNAMIC_STATE, PORTS, Addresses, Mode
from kinestage.solvers.gradients.kernels import Derivatives, failed_worlds, in_float64
from kinestage.solvers.gradients.parameters import PARAMETERS
from kinestage.solvers.gradients.trajectory import Trajectory
from kinestage.solvers.outputs import OF_POSITIONS, backend_field, in_backend_layout
from kinestage.solvers.records import FIELDS
from kinestage.spatial import Arr

HELD_INPUTS = ("joint_target_q", "joint_target_qd", "joint_f", "joint_act", "body_f")
WRT = (*HELD_INPUTS, *PARAMETERS)
"""What a gradient can be taken by, beyond the controls and the first state."""

_WORLD_STEPS_AT_ONCE = 1 << 14  # so that Ctrl-C is heard, and the copies for a call are small


class Backward:
    """The kernels for a gradient, and the model's values as they are now. Later edits do not change it.

    Args:
        derivatives: The model.
        record: The names of the records.
        wrt: Some of `WRT`.
    """

    def __init__(self, derivatives: Derivatives, record: Sequence[str], wrt: Sequence[str]) -> None:
        if derivatives.obstacle:
            raise UnsupportedPhysicsError(f"this model has no gradient, because of {derivatives.obstacle}")
        if derivatives.iterations is not None:
            derivatives.say_once(
                "gradient-at-solution",
                f"The gradient is that of a converged solver, but steps stop at {derivatives.iterations} iterations. "
                "Where they stop short, it is not theirs: raise `iterations`.",
            )
        self.derivatives = derivatives = derivatives.free_in(wrt)
        self.held = tuple(name for name in HELD_INPUTS if name in wrt)
        self.parameters = derivatives.parameters(tuple(key for key in wrt if key in PARAMETERS))
        self.values = [{name: each.copy() for name, each in values.items()} for values in derivatives.values()]
        self.kernels = kernels = derivatives.kernels(self.parameters.fields)
        fields = tuple(name for name in ("body_q", "body_qd", "sensordata") if name in record)
        self.results = tuple(sorted(backend_field(name) for name in record if name not in (*FIELDS, *OF_POSITIONS)))
        self.stepper = kernels.pullback(Question(self.held, fields), steps=True)
        self.evaluator = kernels.pullback(Question(self.held, self.results), steps=False) if self.results else None


class BackwardPass:
    """One gradient, found by `run`.

    Args:
        backward: The kernels.
        trajectory: The rollout.
        weights: By record, (steps, ...).

    Attributes:
        lost: Which worlds have no gradient, (worlds,).
    """

    def __init__(self, backward: Backward, trajectory: Trajectory, weights: Mapping[str, Arr]) -> None:
        self._backward, self._trajectory, self._weights = backward, trajectory, weights
        self._compiled, arrays = backward.derivatives.compiled, {**trajectory.start, **trajectory.schedule.control}
        self._carried = {name: np.zeros(arrays[name].shape) for name in (*DYNAMIC_STATE, *backward.held)}
        self._by_field = backward.kernels.blank_gradients()
        self.lost = np.isin(np.arange(self._compiled.model.world_count), trajectory.failed)

    def run(self) -> dict[str, Arr]:
        """Return the gradient in float64, with zeros for the worlds that are `lost`."""
        backward, schedule = self._backward, self._trajectory.schedule
        backward.kernels.take_values(backward.values)
        by_ctrl = np.zeros((len(schedule.controls), schedule.control["ctrl"].size))
        size = 1 if backward.evaluator else max(1, _WORLD_STEPS_AT_ONCE // (len(self.lost) * schedule.substeps))
        for stop in range(len(by_ctrl), 0, -size):
            steps = slice(max(0, stop - size), stop)
            by_ctrl[steps] = self._back_through(steps)
        for name, each in (*self._carried.items(), ("ctrl", by_ctrl.T)):
            each[self._compiled.extents[PORTS[name].span].rows(np.flatnonzero(self.lost))] = 0.0
        for cohort, fields in zip(self._compiled.cohorts, self._by_field):
            for each in fields.values():
                each[self.lost[cohort.ids]] = 0.0
        backward.kernels.through_constants(self._by_field)
        by_column = backward.parameters.pull_back(self._by_field)
        return {"controls": by_ctrl.reshape(schedule.controls.shape), **self._carried, **by_column}

    def _back_through(self, steps: slice) -> Arr:
        """Carry the gradient from the end of some steps to their start, and return that by their controls."""
        backward, schedule, count = self._backward, self._trajectory.schedule, steps.stop - steps.start
        substeps, end = schedule.substeps, steps.stop * schedule.substeps
        ctrl = schedule.controls[steps].reshape(count, -1).repeat(substeps, 0)
        by_ctrl = np.zeros(ctrl.shape)
        weights = {name: each[steps].reshape(count, -1) for name, each in self._weights.items() if name != "time"}
        if backward.evaluator:  # outputs are of the state after the step, under its control
            outputs = {name: each[0] for name, each in weights.items() if name not in FIELDS}
            results = in_backend_layout(self._compiled, outputs, backward.results)
            self._launch(backward.evaluator, end, end, ctrl[-1:], by_ctrl[-1:], {}, results)
        fields = {name: _at_last_substeps(each, substeps) for name, each in weights.items() if name in FIELDS}
        first = end - len(ctrl)
        # Each solve starts from its own solution, which is the warm start of the step after it.
        self._launch(backward.stepper, first, first + 1, ctrl, by_ctrl, fields, [{}] * len(self._by_field))
        return by_ctrl if substeps == 1 else np.asarray(by_ctrl.reshape(count, substeps, -1).sum(1))

    def _launch(
        self,
        launcher: Launcher,
        first_state: int,
        first_warm_start: int,
        ctrl: Arr,
        by_ctrl: Arr,
        fields: Mapping[str, Arr],
        results: Sequence[Mapping[str, Arr]],
    ) -> None:
        """Make a call of `trace_pullback` with a step for each row of `ctrl`, in the worlds that are not lost."""
        schedule, start, kept, _ = self._trajectory
        firsts = {**dict.fromkeys(DYNAMIC_STATE, first_state), "qacc_warmstart": first_warm_start}
        states = {name: kept[name][first : first + len(ctrl)] for name, first in firsts.items()}
        source = Addresses(PORTS, in_float64({**start, **states}), stacked=states)
        control = Addresses(PORTS, in_float64({**schedule.control, "ctrl": ctrl}), stacked=["ctrl"])
        target = Addresses(PORTS, {**self._carried, "ctrl": by_ctrl}, stacked=["ctrl"])
        record = Addresses(PORTS, in_float64(fields), stacked=fields)
        for index, (by_field, weights) in enumerate(zip(self._by_field, results)):
            rows = {**by_field, **weights}
            launcher.set(index, rows=Addresses([*by_field, *queries.RESULTS], rows, stacked=rows))
        if len(worlds := np.flatnonzero(~self.lost)):
            chosen = self._compiled.choose(worlds) if self.lost.any() else None
            tables = source.address, control.address, target.address, record.address
            if launcher.run(Mode.STEP, chosen, *tables, len(ctrl), 1, schedule.dt):
                self.lost[failed_worlds(launcher, worlds)] = True


def _at_last_substeps(weights: Arr, substeps: int) -> Arr:
    if substeps == 1:
        return weights
    spread = np.zeros((len(weights) * substeps, weights.shape[1]))
    spread[substeps - 1 :: substeps] = weights
    return spread
