"""The native backend: MuJoCo itself. It has every feature, and is the oracle for the others."""

from collections.abc import Callable, Sequence
from typing import Any

import mujoco
import numpy as np

from kinestage.errors import UnsupportedPhysicsError
from kinestage.fused.cpu.launch import CohortPlan
from kinestage.mjmodel.compile.compiled_model import CompiledModel
from kinestage.solvers.backends.batched import Batched
from kinestage.solvers.backends.sleeping import Sleeping
from kinestage.solvers.backends.transferred import Stepper, Transferred

_MAX_ARENA = 1 << 34  # bytes


def native_backend(compiled: CompiledModel, threads: int, *, compiled_transfer: bool = True) -> Transferred:
    """Return the backend for a whole model."""

    def enlarged(index: int, memory: int) -> Any:
        return with_memory(compiled, index, memory)

    return native_cohorts(
        compiled.plans(), compiled.model.dtype, threads, enlarged, compiled_transfer=compiled_transfer
    )


def with_memory(compiled: CompiledModel, index: int, memory: int) -> Any:
    """Return a cohort's `MjModel` with an arena of `memory` bytes."""
    if memory > 4 * _MAX_ARENA:
        raise UnsupportedPhysicsError(f"one world's contacts need more than {_MAX_ARENA >> 30} GiB; use fewer shapes")
    return compiled.cohorts[index].template.with_memory(memory)


def native_cohorts(
    plans: Sequence[CohortPlan],
    dtype: np.dtype,
    threads: int,
    enlarged: Callable[[int, int], Any],
    *,
    compiled_transfer: bool = True,
) -> Transferred:
    """Return the backend for some cohorts. `enlarged` gives a cohort's `MjModel` with an arena of so many bytes."""
    worlds = sum(plan.count for plan in plans)

    def make(index: int, memory: int) -> Stepper:
        plan = plans[index]._replace(mj_model=enlarged(index, memory)) if memory else plans[index]
        sleeps = plan.mj_model.opt.enableflags & mujoco.mjtEnableBit.mjENBL_SLEEP.value and plan.mj_model.ntree
        own_threads = max(1, round(threads * plan.count / worlds))  # the cohorts run side by side
        return Sleeping(plan, own_threads) if sleeps else Batched(plan, own_threads)

    return Transferred(plans, dtype, make, threads, compiled=compiled_transfer)
