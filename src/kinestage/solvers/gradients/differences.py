"""The derivative of one step by central differences, for what has no analytic one. Each nudge is a world of its own."""

from collections.abc import Mapping
from functools import partial

import mujoco
import numpy as np
from mujoco import mjtDisableBit, mjtJoint

from kinestage.fused.cpu.launch import CohortPlan
from kinestage.fused.kernels.derivatives import Question
from kinestage.fused.kernels.ports import PORTS, Addresses
from kinestage.mjmodel.compile.compiled import CompiledCohort
from kinestage.solvers.backends.base import Backend
from kinestage.solvers.backends.native import native_cohorts, native_plan
from kinestage.solvers.runtime import Runtime
from kinestage.spatial import Arr, quat_from_rotvec, quat_inverse, quat_multiply, quat_to_rotvec, split

_NUDGE = 1e-6
_MOST_COPIES = 1 << 13  # worlds in one batch
_FLOAT64 = np.dtype(np.float64)
_XYZW = [1, 2, 3, 0]


class _Tangent:
    """Where an `MjModel`'s DOFs lie in `qpos`: those that are plain numbers, and those that turn quaternions."""

    def __init__(self, model: mujoco.MjModel) -> None:
        free, ball = (model.jnt_type == int(kind) for kind in (mjtJoint.mjJNT_FREE, mjtJoint.mjJNT_BALL))
        self._quats = (model.jnt_qposadr + 3 * free)[free | ball, None] + _XYZW
        self._turns = (model.jnt_dofadr + 3 * free)[free | ball, None] + np.arange(3)
        self._coords, self._dofs = (
            np.setdiff1d(np.arange(model.nq), self._quats),
            np.setdiff1d(np.arange(model.nv), self._turns),
        )

    def move(self, qpos: Arr, by: Arr) -> None:
        qpos[..., self._coords] += by[..., self._dofs]
        qpos[..., self._quats] = quat_multiply(qpos[..., self._quats], quat_from_rotvec(by[..., self._turns]))

    def between(self, start: Arr, end: Arr) -> Arr:
        moved = np.empty((*end.shape[:-1], self._dofs.size + self._turns.size))
        moved[..., self._dofs] = (end - start)[..., self._coords]
        moved[..., self._turns] = quat_to_rotvec(
            quat_multiply(quat_inverse(start[..., self._quats]), end[..., self._quats])
        )
        return moved


def by_differences(
    runtime: Runtime, cohort: int, places: Arr, arrays: Mapping[str, Arr], dt: float, question: Question
) -> tuple[Arr, Arr]:
    """Return the derivatives of some worlds of a cohort, (worlds, rows, columns), and which diverged: those are NaN."""
    compiled, names = runtime.compiled, ("qvel", "act", *question.inputs)
    own = {name: each[compiled.rows(cohort, places, PORTS[name].span)] for name, each in arrays.items()}
    columns = sum(own[name].shape[1] for name in ("qvel", *names))
    batches = np.array_split(np.arange(len(places)), -(-len(places) // max(1, _MOST_COPIES // (2 * columns))))
    found = np.concatenate(
        [
            _batch(runtime, cohort, places[each], {name: rows[each] for name, rows in own.items()}, dt, question)
            for each in batches
        ]
    )
    finite = (np.isfinite(each).reshape(len(places), -1).all(1) for each in (found, own["joint_q"], own["joint_qd"]))
    diverged = ~np.logical_and.reduce(list(finite))
    found[diverged] = np.nan
    return found, diverged


def _batch(runtime: Runtime, cohort: int, places: Arr, own: Mapping[str, Arr], dt: float, question: Question) -> Arr:
    compiled, nudged = runtime.compiled.cohorts[cohort], ("qvel", "act", *question.inputs)
    ends, tangent = np.cumsum([own[name].shape[1] for name in ("qvel", *nudged)]), _Tangent(compiled.mj_model)
    # Each port is (worlds, up or down, columns, ...).
    copies = {name: each[:, None, None].repeat(2, 1).repeat(ends[-1], 2) for name, each in own.items()}
    backend, ports = _backend(runtime, cohort, places.repeat(2 * ends[-1])), Addresses(PORTS, copies)
    backend.reset(ports, ports, ports, None, dt)  # takes up what has been written to the joints

    displacement, *nudges = np.split(np.eye(ends[-1]) * [[[_NUDGE]], [[-_NUDGE]]], ends[:-1], -1)
    tangent.move(copies["qpos"], displacement)
    spans = np.full((len(places), ends[-1], 1), 2 * _NUDGE)
    for name, nudge, start, end in zip(nudged, nudges, ends, ends[1:]):
        copies[name] += nudge
        if name == "ctrl" and end > start:
            spans[:, start:end, 0] = _clamped_spans(compiled, places, own[name])
    chart = compiled.translation.chart
    roots = [place.body - chart.shared_bodies for place in chart.kinematic_roots]
    for name, rows in (("joint_q", slice(None)), ("joint_qd", slice(None)), ("body_q", roots), ("body_qd", roots)):
        copies[name][:, :, :, rows] = np.nan  # so that a reset takes them from `qpos` and `qvel`
    backend.reset(ports, ports, ports, None, dt)

    failed = backend.step(ports, ports, ports, dt, 1)
    changes = [copies[name][:, 0] - copies[name][:, 1] for name in ("qvel", "act", *question.outputs)]
    found = np.concatenate([tangent.between(copies["qpos"][:, 1], copies["qpos"][:, 0]), *changes], -1) / spans
    found[np.array(failed, int) // (2 * ends[-1])] = np.nan
    return np.asarray(found.mT)


def _clamped_spans(compiled: CompiledCohort, places: Arr, ctrl: Arr) -> Arr:
    """Return how far apart the two nudges of each control act. At the end of its range, only the inward one does."""
    model, count = compiled.mj_model, ctrl.shape[1]
    limited = model.actuator_ctrllimited[:count, None] & (
        not model.opt.disableflags & int(mjtDisableBit.mjDSBL_CLAMPCTRL)
    )
    low, high = split(np.where(limited, compiled.field("actuator_ctrlrange", places)[:, :count], (-np.inf, np.inf)))
    spans = (ctrl + _NUDGE).clip(low, high) - (ctrl - _NUDGE).clip(low, high)
    return np.where(spans > 0, spans, 2 * _NUDGE)


def _backend(runtime: Runtime, cohort: int, places: Arr) -> Backend:
    """Return a backend in float64 for a model of copies of some worlds. Making one costs more than its step."""
    derivatives, key = runtime.derivatives, (cohort, places.tobytes())
    if key not in derivatives.copies:
        derivatives.copies = {key: _new_backend(runtime, cohort, places)}
    return derivatives.copies[key]


def _new_backend(runtime: Runtime, cohort: int, places: Arr) -> Backend:
    def copied(plan: CohortPlan) -> CohortPlan:
        return plan.alone({name: each[places] for name, each in plan.values.items()}, len(places))

    threads, plan_of = runtime.derivatives.threads, partial(native_plan, runtime.compiled, cohort)
    if runtime.choice.name != "fused":
        return native_cohorts([copied(plan_of())], _FLOAT64, threads, lambda _, memory: copied(plan_of(memory)))
    from kinestage.solvers.backends.fused import Fused

    return Fused([copied(runtime.compiled.plan(cohort))], _FLOAT64, threads)
