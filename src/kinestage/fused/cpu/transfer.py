"""Runs the transfer kernel: as machine code where that is worth loading and can be, and otherwise interpreted."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import numpy as np

from kinestage.fused.cpu.launch import CohortPlan, Launcher, chart_key, load_physics_kernel
from kinestage.fused.kernels.chart import CHART_FIELDS, Blueprint
from kinestage.fused.kernels.ports import PORTS, Addresses, span_sizes
from kinestage.fused.kernels.transfer import ROWS, trace_transfer
from kinestage.jit import Int, loading
from kinestage.jit.pool import Pool, Runnable
from kinestage.spatial import Arr

_KEPT, _INTERPRETED_LANES = 16, 256
_SCALAR_WORLDS = 8  # up to here, the interpreter is quicker on one number at a time


_interpreted: dict[tuple[str, np.dtype, int], Runnable] = {}  # the last few, as each new state may need one


def blank_rows(plan: CohortPlan) -> dict[str, Arr]:
    """Return zeros for MuJoCo's side of a transfer, (worlds, n)."""
    m, sizes = plan.mj_model, span_sizes(plan.mj_model, plan.chart)
    widths = {name: sizes[PORTS[name].span] for name in ROWS if name in PORTS}
    widths |= {"ctrl": m.nu, "eq_active": m.neq, "mocap_pos": 3 * m.nmocap, "mocap_quat": 4 * m.nmocap}
    widths |= {"qfrc_applied": m.nv, "xfrc_applied": 6 * m.nbody, "qpos_before": m.nq * (sizes["nsleeper"] > 0)}
    return {
        name: np.zeros((plan.count, width), np.int32 if name == "tree_asleep" else float)
        for name, width in widths.items()
    }


def _kernel(trace: loading.Trace, key: str, dtype: np.dtype, lanes: int, *, machine_code: bool) -> Runnable:
    if machine_code:
        return load_physics_kernel(trace, ("transfer", key), dtype)
    kernel = _interpreted.pop((key, dtype, lanes), None) or loading.load_interpreted(trace, dtype, lanes)
    for old in list(_interpreted)[:-_KEPT]:
        _interpreted.pop(old, None)
    _interpreted[key, dtype, lanes] = kernel
    return kernel


class Transfer(Launcher):
    """Moves states to and from MuJoCo's own arrays. Both forms give the same bits.

    Args:
        plans: The cohorts.
        dtype: That of the states.
        machine_code: Whether to use machine code, where it can run.
        lanes: How many worlds the interpreter takes at a time; None: as suits a call on all.
        trace: The kernel, if it is another that reads only the chart.
        pool: The threads; None: the caller's alone.
    """

    def __init__(
        self,
        plans: Sequence[CohortPlan],
        dtype: np.dtype,
        *,
        machine_code: bool,
        lanes: int | None = None,
        trace: Callable[[Blueprint, Int, Int], None] = trace_transfer,
        pool: Pool | None = None,
    ) -> None:
        self._plans, self._dtype = plans, dtype
        machine_code = machine_code and not loading.why_no_machine_code()
        few = max(plan.count for plan in plans) <= _SCALAR_WORLDS
        lanes = loading.vector_lanes(dtype) if machine_code else lanes or (1 if few else _INTERPRETED_LANES)
        blueprints = [plan.blueprint(plan.values.keys() & CHART_FIELDS) for plan in plans]
        keys = list(map(chart_key, blueprints))
        kernels = {
            key: _kernel(partial(trace, each), trace.__name__ + key, dtype, lanes, machine_code=machine_code)
            for key, each in dict(zip(keys, blueprints)).items()
        }
        super().__init__(pool or Pool(1), [kernels[key] for key in keys], plans, lanes)
        self._parameters = [
            {name: plan.values[name].astype(dtype) for name in each.varying} for plan, each in zip(plans, blueprints)
        ]
        for index, parameters in enumerate(self._parameters):
            self.set(index, parameters=Addresses(parameters, parameters, stacked=parameters))

    def set_rows(self, cohort: int, rows: Mapping[str, Arr]) -> None:
        """Name a cohort's arrays on MuJoCo's side, (worlds, n) each: those of `kernels.transfer.ROWS` that it has."""
        self.set(cohort, rows=Addresses(ROWS, rows, stacked=ROWS))

    def update(self, cohort: int, places: Arr, names: Collection[str]) -> None:
        """Take up new values of some fields, for some worlds of a cohort."""
        for name, parameter in self._parameters[cohort].items():
            if name in names:
                parameter[places] = self._plans[cohort].values[name][places]
