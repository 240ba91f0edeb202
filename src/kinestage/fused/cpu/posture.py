"""Runs the kernels of `kernels.posture`: as machine code where that can be, and otherwise interpreted."""

import ctypes
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from kinestage.fused.cpu.launch import Chosen, CohortPlan, Launcher, chart_key, load_physics_kernel
from kinestage.fused.cpu.sharing import constant_of, kernel_key
from kinestage.fused.kernels.chart import Blueprint
from kinestage.fused.kernels.ports import Addresses
from kinestage.fused.kernels.posture import REQUEST, Numbering, trace_jacobians, trace_mass_matrices, trace_site_poses
from kinestage.fused.kernels.rotors import has_transmitted_armature, heavy_tendons
from kinestage.jit import Int, loading
from kinestage.jit.pool import Pool, Runnable
from kinestage.spatial import Arr

_INTERPRETED_LANES = 64
_FRAMES = ("chart.in_parent", "chart.in_child", "chart.axis", "chart.anchor", "chart.com", "chart.reference")
_TRANSMISSIONS = (
    *("actuator_armature", "actuator_gear", "tendon_armature", "wrap_prm", "qpos0", "jnt_pos", "jnt_axis"),
    *("body_pos", "body_quat", "body_ipos", "site_pos", "site_quat"),
)


class PostureKernel(NamedTuple):
    """A trace, and the real fields that it reads beyond the joints' frames."""

    trace: Callable[[Blueprint, Numbering, Int, Int], None]
    fields: tuple[str, ...]


SITE_POSES = PostureKernel(trace_site_poses, ("site_pos", "site_quat"))
JACOBIANS = PostureKernel(trace_jacobians, ("site_pos",))
MASS_MATRICES = PostureKernel(
    trace_mass_matrices, ("body_mass", "body_inertia", "body_iquat", "dof_armature", "chart.drive")
)


class Routes:
    """A route for each cohort; see `kernels.posture.REQUEST`."""

    def __init__(self, routes: Sequence[tuple[Arr, Arr]]) -> None:
        """Each is given as its joints and its (targets, 2) bodies and sites."""
        self._arrays = [np.array([len(joints), len(ends), *joints, *ends.ravel()], np.int64) for joints, ends in routes]
        self._table = np.array([each.ctypes.data for each in self._arrays], np.int64)
        self.address: int = self._table.ctypes.data


class PostureLauncher(Launcher):
    """One kernel for all cohorts of a model. Those that differ only in real numbers share their code."""

    def __init__(
        self,
        kernel: PostureKernel,
        plans: Sequence[CohortPlan],
        numberings: Sequence[Numbering],
        dtype: np.dtype,
        pool: Pool,
    ) -> None:
        machine_code = not loading.why_no_machine_code()
        lanes = (
            loading.vector_lanes(dtype) if machine_code else min(_INTERPRETED_LANES, max(each.count for each in plans))
        )
        kernels: dict[int, Runnable] = {}
        self._sources: dict[int, dict[str, Arr]] = {}
        for members in _families(kernel, plans, numberings):
            blueprint, numbering = _blueprint(kernel, [plans[index] for index in members]), numberings[members[0]]
            trace, key = (
                partial(kernel.trace, blueprint, numbering),
                (kernel.trace.__name__, _key(kernel, blueprint), numbering),
            )
            code = (
                load_physics_kernel(trace, key, dtype)
                if machine_code
                else loading.load_interpreted(trace, dtype, lanes)
            )
            kernels |= dict.fromkeys(members, code)
            self._sources |= {index: _parameters(plans[index], blueprint.varying) for index in members}
        super().__init__(
            pool if machine_code else Pool(1), [kernels[index] for index in range(len(plans))], plans, lanes
        )
        self._request, self._slots = np.zeros(len(REQUEST), np.int64), np.zeros(len(self.status), np.int64)
        self._entries, self._slots_address = self._request.data, self._slots.ctypes.data
        self._live = {
            index: {name: each.astype(dtype, copy=False) for name, each in sources.items()}
            for index, sources in self._sources.items()
        }
        for index, live in self._live.items():
            stacked = [name for name, each in live.items() if len(each) > 1]
            self.set(index, parameters=Addresses(live, live, stacked=stacked), host=self._request, rows=index)

    def fill(self, result: Arr, source: int, routes: Routes, worlds: Arr | None, chosen: Chosen | None) -> None:
        """Write the blocks of some worlds, in the order of `worlds`, or of all. `source` is a state's ports."""
        request = self._entries
        request[0] = ctypes.addressof(ctypes.c_char.from_buffer(result.data))  # quicker than `result.ctypes.data`
        request[1], request[2] = 0 if worlds is None else self._slots_address, routes.address
        if worlds is not None:
            self._slots[worlds] = np.arange(len(worlds))
        self.run(0, chosen, source)

    def update(self, chosen: Chosen, names: Collection[str]) -> None:
        """Take up new values of some fields in some worlds."""
        for index, places in chosen.items():
            for name, live in self._live[index].items():
                if name in names and live is not self._sources[index][name]:
                    live[places] = self._sources[index][name][places]


def _reads_the_physics(kernel: PostureKernel, model: object) -> bool:
    return kernel is MASS_MATRICES and has_transmitted_armature(model)


def _fields(kernel: PostureKernel, plan: CohortPlan) -> tuple[str, ...]:
    return (*_FRAMES, *kernel.fields, *(_TRANSMISSIONS if _reads_the_physics(kernel, plan.mj_model) else ()))


def _key(kernel: PostureKernel, blueprint: Blueprint) -> object:
    model = blueprint.mj_model
    if _reads_the_physics(kernel, model):
        return kernel_key(blueprint), heavy_tendons(model).tolist()
    return chart_key(blueprint)


def _families(kernel: PostureKernel, plans: Sequence[CohortPlan], numberings: Sequence[Numbering]) -> list[list[int]]:
    families = defaultdict(list)
    for index, (plan, numbering) in enumerate(zip(plans, numberings)):
        general = _blueprint(kernel, [plan])._replace(varying=_fields(kernel, plan))
        families[repr(_key(kernel, general)), numbering].append(index)
    return list(families.values())


def _blueprint(kernel: PostureKernel, family: Sequence[CohortPlan]) -> Blueprint:
    """The `MjModel`'s fields join the chart's, so that a kernel can look up their rows as it runs."""
    first, *others = family
    constants = {name: constant_of(first, name) for name in _fields(kernel, first)}
    varying = [
        name
        for name, constant in constants.items()
        if any(name in plan.values for plan in family)
        or any((constant_of(plan, name) != constant).any() for plan in others)
    ]
    rows = {name: each[:, None] if each.ndim == 1 else each for name, each in constants.items()}
    return Blueprint(first.mj_model, first.chart, rows, tuple(varying))


def _parameters(plan: CohortPlan, names: Sequence[str]) -> dict[str, Arr]:
    return {name: plan.values[name] if name in plan.values else constant_of(plan, name)[None].copy() for name in names}
