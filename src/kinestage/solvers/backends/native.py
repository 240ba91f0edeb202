"""The native backend: MuJoCo itself. It has every feature, and is the oracle for the others."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from kinestage.errors import UnsupportedPhysicsError
from kinestage.fused.cpu.launch import CohortPlan
from kinestage.fused.kernels.ports import sleeper_count
from kinestage.mjmodel.compile.compiled_model import CompiledModel
from kinestage.solvers.backends.batched import Batched
from kinestage.solvers.backends.clutched import Clutched
from kinestage.solvers.backends.sleeping import Sleeping
from kinestage.solvers.backends.transferred import Stepper, Transferred

_MAX_ARENA = 1 << 34  # bytes


def native_backend(compiled: CompiledModel, threads: int, *, machine_code: bool = True) -> Transferred:
    """Return the backend for a whole model."""
    plans = [native_plan(compiled, index) for index in range(len(compiled.cohorts))]
    enlarged = partial(native_plan, compiled)
    return native_cohorts(plans, compiled.model.dtype, threads, enlarged, machine_code=machine_code)


def native_plan(compiled: CompiledModel, index: int, memory: int = 0) -> CohortPlan:
    """Return a cohort's plan for MuJoCo itself, with an arena of `memory` bytes, or 0 for the first guess."""
    if memory > 4 * _MAX_ARENA:
        raise UnsupportedPhysicsError(f"one world's contacts need more than {_MAX_ARENA >> 30} GiB; use fewer shapes")
    plan, template = compiled.plan(index), compiled.cohorts[index].template
    if plan.chart.clutches:
        return plan._replace(clutched=template.clutched_with_memory(memory) if memory else template.clutched)
    return plan._replace(mj_model=template.with_memory(memory)) if memory else plan


def native_cohorts(
    plans: Sequence[CohortPlan],
    dtype: np.dtype,
    threads: int,
    enlarged: Callable[[int, int], CohortPlan],
    *,
    machine_code: bool = True,
) -> Transferred:
    """Return the backend for some cohorts. `enlarged` gives a cohort's plan with an arena of so many bytes."""
    worlds = sum(plan.count for plan in plans)

    def make(index: int, memory: int) -> Stepper:
        plan = enlarged(index, memory) if memory else plans[index]
        own_threads = max(1, round(threads * plan.count / worlds))  # the cohorts run side by side
        stepper = Sleeping if sleeper_count(plan.mj_model) else Clutched if plan.chart.clutches else Batched
        return stepper(plan, own_threads)

    return Transferred(plans, dtype, make, threads, machine_code=machine_code)
