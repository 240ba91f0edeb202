"""The derivative of one step, in the coordinates of `mjd_transitionFD`."""

from collections.abc import Mapping, Sequence

import numpy as np

from kinestage.errors import SimulationError
from kinestage.fused.kernels.derivatives import Question
from kinestage.fused.kernels.jacobian import is_by_columns
from kinestage.fused.kernels.ports import PORTS, Addresses, Mode, span_sizes
from kinestage.solvers.gradients.differences import by_differences
from kinestage.solvers.gradients.kernels import failed_worlds, in_float64
from kinestage.solvers.runtime import Runtime
from kinestage.spatial import Arr

INPUTS = ("ctrl", "joint_target_q", "joint_target_qd", "joint_f")
"""What the columns of B can be."""


def linearize(
    runtime: Runtime, arrays: Mapping[str, Arr], dt: float, inputs: Sequence[str], sensors: bool, worlds: Arr
) -> tuple[Arr, ...]:
    """Return A and B, and with `sensors` C and D, of some worlds, given the arrays of a state and of a control."""
    compiled, question = runtime.compiled, Question(tuple(inputs), ("sensordata",) * sensors)
    chosen, arrays = compiled.choose(worlds), in_float64(arrays)
    sizes = {_sizes(runtime, index, question) for index in chosen or [0]}
    if len(sizes) > 1:
        raise ValueError(
            "the worlds differ in their numbers of DOFs, activations, inputs or sensors; give `worlds` alike"
        )
    states, rows, columns = sizes.pop()
    derivatives = runtime.derivatives
    obstacle = derivatives.obstacle
    if derivatives.iterations is not None:
        obstacle = obstacle or f"a solver that may stop short of the solution, at {derivatives.iterations} iterations"
    if obstacle or not len(worlds) or not states:
        jacobians, left = np.zeros((len(worlds), rows, columns)), worlds[: len(worlds) * bool(states)]
    else:
        jacobians, left = _analytic(runtime, arrays, dt, question, worlds, (rows, columns))
    places, failed = np.argsort(worlds), list[int]()
    for index, own in compiled.choose(left).items() if len(left) else ():
        ids = compiled.cohorts[index].ids[own]
        found, diverged = by_differences(runtime, index, own, arrays, dt, question)
        jacobians[places[np.searchsorted(worlds[places], ids)]] = found
        failed += ids[diverged].tolist()
    if len(failed) < len(left):
        reason = obstacle or "a derivative that is NaN or huge"
        derivatives.say_once("linearized-by-differences", f"linearize takes finite differences, because of {reason}")
    jacobians = jacobians.astype(compiled.model.dtype, copy=False)
    blocks = [jacobians[:, own] for own in (slice(states), slice(states, None))][: 1 + sensors]
    result = tuple(part for block in blocks for part in (block[..., :states], block[..., states:]))
    if failed:
        error = SimulationError(failed)
        error.records = result
        raise error
    return result


def _sizes(runtime: Runtime, cohort: int, question: Question) -> tuple[int, int, int]:
    """Return the length of a state, and the shape of the whole derivative."""
    compiled = runtime.compiled.cohorts[cohort]
    spans = span_sizes(compiled.mj_model, compiled.translation.chart)
    states = 2 * spans["nv"] + spans["na"]
    rows, columns = (sum(spans[PORTS[name].span] for name in side) for side in (question.outputs, question.inputs))
    return states, states + rows, states + columns


def _analytic(
    runtime: Runtime, arrays: Mapping[str, Arr], dt: float, question: Question, worlds: Arr, shape: tuple[int, int]
) -> tuple[Arr, Arr]:
    """Return the derivatives, (worlds, rows, columns), and the worlds in which they could not be found."""
    compiled, kernels = runtime.compiled, runtime.derivatives.kernels()
    kernels.take_values(runtime.derivatives.values())
    launcher, ports, chosen = kernels.jacobian(question), Addresses(PORTS, arrays), compiled.choose(worlds)
    stored = shape[::-1] if is_by_columns(question) else shape
    found = {
        index: np.empty((len(compiled.cohorts[index].ids), *stored)) for index in chosen
    }  # untouched rows are free
    for index, each in found.items():
        launcher.set(index, rows=Addresses(["lines"], {"lines": each}, stacked=["lines"]))
    launcher.run(Mode.STEP, chosen, ports.address, ports.address, dt=dt)
    for index in found:
        launcher.set(index, rows=0)
    if len(compiled.cohorts) == 1 and np.array_equal(worlds, compiled.cohorts[0].ids):
        jacobians = found[0]
    else:
        jacobians = np.empty((len(worlds), *stored))
        for index, own in chosen.items():
            jacobians[np.isin(worlds, compiled.cohorts[index].ids)] = found[index][own]
    return jacobians.mT if is_by_columns(question) else jacobians, failed_worlds(launcher, worlds)
