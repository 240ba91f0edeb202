"""The kernels of derivatives on this processor. They run in float64, on a copy of the model's values."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache, partial

import mujoco
import numpy as np
from mujoco import mjtDisableBit, mjtEnableBit, mjtIntegrator

from kinestage.fused.cpu.host import CpuHost, CpuRoutines
from kinestage.fused.cpu.launch import CohortPlan, Launcher
from kinestage.fused.cpu.measured_contacts import collide_with_slopes
from kinestage.fused.cpu.runtime import KernelInputs, announce_compile
from kinestage.fused.cpu.sharing import constant_of, shared_blueprints
from kinestage.fused.kernels.chart import Blueprint
from kinestage.fused.kernels.derivatives import PRODUCTS, Question
from kinestage.fused.kernels.jacobian import trace_jacobian
from kinestage.fused.kernels.lanes import Lanes
from kinestage.fused.kernels.ports import Addresses, Mode
from kinestage.fused.kernels.pullback import trace_constants_pullback, trace_pullback
from kinestage.fused.physics.constants import derived_fields
from kinestage.fused.physics.untraced import PlacedGeom, Untraced
from kinestage.fused.support import Varying, chained_tendons, unsupported
from kinestage.jit import Mask, Real, Records, Var
from kinestage.spatial import Arr

_ITERATIONS, _LS_ITERATIONS = 100, 50  # the least limits, as the derivative is that of the solution


def undifferentiable(model: mujoco.MjModel, varying: Varying) -> str | None:
    """Return what in a model has no analytic derivative, or None."""
    return unsupported(model, varying) or next(_obstacles(model), None)


def _obstacles(model: mujoco.MjModel) -> Iterator[str]:
    found = {
        "the integrator 'discrete'": model.opt.integrator == mjtIntegrator.mjINT_DISCRETE,
        "the noslip pass (noslip_iterations)": model.opt.noslip_iterations > 0,
        "speculative contacts": model.opt.enableflags & int(mjtEnableBit.mjENBL_SPECULATIVE),
        "the convex collider without 'nativeccd'": model.opt.disableflags & int(mjtDisableBit.mjDSBL_NATIVECCD),
        "the history of an actuator or a sensor, which a delay or an interval needs": model.nhistory,
        "a tendon that wraps several geoms in a row": chained_tendons(model).any(),
    }
    return (reason for reason, present in found.items() if present)


class _Routines(CpuRoutines):
    """MuJoCo gets only the lanes that no traced collider can take."""

    has_mujoco = False

    def collide(self, lanes: Mask, a: PlacedGeom, b: PlacedGeom, margin: Real, points: Records, count: Var) -> None:
        collide_with_slopes(super().collide, lanes, a, b, margin, points, count)


class _Host(CpuHost):
    def prepare(self, arguments: object) -> None:
        """Leave the worlds in their order."""

    def untraced(self, lanes: Lanes) -> Untraced:
        return _Routines(lanes)


class DerivativeKernels(KernelInputs):
    """The kernels that give derivatives by some fields, for cohorts that are not `undifferentiable`.

    Args:
        plans: The cohorts.
        threads: How many threads share the worlds.
        fields: The fields that derivatives are taken by, perhaps with `PRODUCTS`.
    """

    def __init__(self, plans: Sequence[CohortPlan], threads: int, fields: Collection[str]) -> None:
        own = [plan._replace(values=_values(plan, set(fields) - {PRODUCTS})) for plan in plans]
        shared = shared_blueprints(own)
        marked = {id(each): _differentiated(each, fields) for each in shared}
        self._fields, self._launchers = sorted(fields), dict[object, Launcher]()
        self._derives = any(derived_fields(plan.mj_model, fields) for plan in plans)
        super().__init__(own, np.dtype(np.float64), threads, [marked[id(each)] for each in shared])

    def take_values(self, values: Sequence[Mapping[str, Arr]]) -> None:
        """Move to each cohort's values of the fields that it had per world."""
        for index, (plan, given) in enumerate(zip(self._plans, values)):
            if changed := [name for name, each in given.items() if not np.array_equal(each, plan.values[name])]:
                for name in changed:
                    plan.values[name][...] = given[name]
                self.update({index: np.arange(plan.count)}, changed)

    def jacobian(self, question: Question) -> Launcher:
        """Return the launcher of `trace_jacobian`."""
        return self._kernel(trace_jacobian, question)

    def pullback(self, question: Question, *, steps: bool) -> Launcher:
        """Return the launcher of `trace_pullback`."""
        return self._kernel(trace_pullback, question, steps)

    def _kernel(self, trace: Callable[..., None], *arguments: object) -> Launcher:
        key = trace.__name__, arguments, self._fields
        if repr(key) not in self._launchers:
            announce = cache(partial(announce_compile, "derivatives'"))
            launcher = self._launcher(partial(trace, *arguments), self._dtype, announce, key, _Host())
            for index, plan in enumerate(self._plans):
                options = plan.mj_model.opt
                launcher.set(index, iterations=max(options.iterations, _ITERATIONS))
                launcher.set(index, ls_iterations=max(options.ls_iterations, _LS_ITERATIONS))
            self._launchers[repr(key)] = launcher
        return self._launchers[repr(key)]

    def blank_gradients(self) -> list[dict[str, Arr]]:
        """Return for each cohort zeros for the gradient by each field that its kernels differentiate, (worlds, ...)."""
        return [
            {name: np.zeros((plan.count, *_shape(plan, name))) for name in blueprint.differentiated}
            for plan, blueprint in zip(self._plans, self.blueprints)
        ]

    def through_constants(self, gradients: Sequence[Mapping[str, Arr]]) -> None:
        """Add, in place, what the gradients by MuJoCo's derived constants mean for the fields that they follow from."""
        if self._derives:
            launcher = self._kernel(trace_constants_pullback)
            for index, (each, parameters) in enumerate(zip(gradients, self._parameters)):
                inputs = Addresses(parameters.inputs, parameters.inputs, stacked=parameters.inputs)
                launcher.set(index, rows=Addresses(each, each, stacked=each), parameters=inputs)
            launcher.run(Mode.STEP, None)


def _shape(plan: CohortPlan, name: str) -> tuple[int, ...]:
    return (plan.mj_model.nbody, 3) if name == PRODUCTS else constant_of(plan, name).shape


def _values(plan: CohortPlan, fields: Collection[str]) -> dict[str, Arr]:
    """Return copies of a cohort's values, with a row for each world of some more fields."""
    constants = {name: constant_of(plan, name) for name in fields}
    spread = {name: np.broadcast_to(each, (plan.count, *each.shape)) for name, each in constants.items() if each.size}
    return {name: np.array(each, order="C") for name, each in {**spread, **plan.values}.items()}


def _differentiated(blueprint: Blueprint, fields: Collection[str]) -> Blueprint:
    names = {*fields, *derived_fields(blueprint.mj_model, fields)} & {*blueprint.varying, PRODUCTS}
    confined = tuple(name for name in blueprint.variants.confined if name not in names)
    return blueprint._replace(
        differentiated=tuple(sorted(names)), variants=blueprint.variants._replace(confined=confined)
    )
