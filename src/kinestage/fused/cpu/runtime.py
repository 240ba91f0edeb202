"""The fused backend on this processor: each cohort's kernels, and the parameters that they read."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from kinestage.errors import diagnose
from kinestage.fused.cpu.contexts import Contexts
from kinestage.fused.cpu.host import CpuHost
from kinestage.fused.cpu.launch import Chosen, CohortPlan, Launcher, load_physics_kernel
from kinestage.fused.cpu.sharing import constant_of, kernel_key, shared_blueprints
from kinestage.fused.kernels import queries
from kinestage.fused.kernels.chart import Blueprint
from kinestage.fused.kernels.constants import trace_constants
from kinestage.fused.kernels.group import Host
from kinestage.fused.kernels.leftovers import LEFTOVERS, blank_leftovers, trace_step_with_leftovers
from kinestage.fused.kernels.ports import SPANS, Addresses, Mode
from kinestage.fused.kernels.step import trace_step
from kinestage.fused.physics.arrays import MODEL_ARRAYS, model_arrays
from kinestage.fused.physics.box_tree import BoxTree
from kinestage.fused.physics.collision.scenery import PLACEMENT, follow_scenery, follow_static
from kinestage.fused.physics.constants import derived_fields
from kinestage.fused.physics.history import TIMING
from kinestage.fused.physics.rays.sights import static_sights
from kinestage.jit import Int, loading
from kinestage.jit.pool import Pool
from kinestage.spatial import Arr

_FLOAT64 = np.dtype(np.float64)
_CONTACTS_PER_WORLD = 16  # a first guess
WIDENED = ("scenery_boxes", "sight_boxes")  # the arrays that follow the worlds
_WORLDS_AT_ONCE = 64  # bounds the memory for their scenery


class _Parameters:
    """One cohort's varying fields, (worlds, ...) each. One in which its worlds agree has a single row, repeated.

    Attributes:
        inputs: In float64, as the constants kernel reads them.
        derived: In float64, as it writes them, if the cohort has edits that anything follows from.
        live: In the model's dtype, as the other kernels read them.
    """

    def __init__(self, plan: CohortPlan, blueprint: Blueprint, dtype: np.dtype) -> None:
        def repeated(name: str, dtype: np.dtype) -> Arr:
            constant = np.array(constant_of(plan, name), dtype, order="C")
            return np.broadcast_to(constant, (plan.count, *constant.shape))

        self.inputs = {
            name: plan.values[name] if name in plan.values else repeated(name, _FLOAT64) for name in blueprint.varying
        }
        self.derived = {
            name: np.array(self.inputs[name], order="C")
            for name in derived_fields(plan.mj_model, plan.values.keys() & blueprint.varying)
        }
        self._sources = {name: each for name, each in self.inputs.items() if name in plan.values} | self.derived
        dtypes = {name: _FLOAT64 if name in TIMING else dtype for name in blueprint.varying}
        self.live = {
            name: self._sources[name].astype(each, copy=False) if name in self._sources else repeated(name, each)
            for name, each in dtypes.items()
        }

    def narrow(self, places: Arr | slice, names: Collection[str]) -> None:
        """Bring the float32 copies of some fields up to date."""
        for name, source in self._sources.items():
            if name in names and self.live[name] is not source:
                self.live[name][places] = source[places]


class KernelInputs:
    """The parameters and arrays that kernels read, for all cohorts of a model that `support.unsupported` accepts.

    Args:
        plans: The cohorts. Their values are read where they lie; call `update` after an edit.
        dtype: That of states and controls.
        threads: How many threads share the worlds.
        blueprints: For a part of a model, those of the whole, so that it runs the same code.

    Attributes:
        pool: The threads.
    """

    def __init__(
        self, plans: Sequence[CohortPlan], dtype: np.dtype, threads: int, blueprints: Sequence[Blueprint] | None = None
    ) -> None:
        self._plans, self._dtype = plans, dtype
        self.blueprints = blueprints or shared_blueprints(plans)
        self._keys = {id(each): kernel_key(each) for each in {id(each): each for each in self.blueprints}.values()}
        self.pool = Pool(min(threads, sum(-(-plan.count // loading.vector_lanes(dtype)) for plan in plans)))
        self._parameters = [_Parameters(plan, each, dtype) for plan, each in zip(plans, self.blueprints)]
        self._contexts = [Contexts(plan.mj_model, self.pool.threads) for plan in plans]
        self._arrays = [Addresses(MODEL_ARRAYS, _arrays_of(plan, dtype)) for plan in plans]
        self._likeness = [np.zeros(plan.count, np.int64) for plan in plans]
        self._announce = cache(partial(announce_compile, "step"))
        self._causes = [{name for name in plan.values if derived_fields(plan.mj_model, [name])} for plan in plans]
        if any(parameters.derived for parameters in self._parameters):
            self._deriver = self._launcher(trace_constants, _FLOAT64, self._announce)
            for index, (parameters, blueprint) in enumerate(zip(self._parameters, self.blueprints)):
                names = sorted(derived_fields(blueprint.mj_model, blueprint.varying))
                self._deriver.set(index, rows=Addresses(names, parameters.derived, stacked=names))
        self._scenery = [np.flatnonzero(each.arrays["scenery_class"] >= 0) for each in self._arrays]
        self._sights = [static_sights(plan.mj_model) for plan in plans]
        everything = set(PLACEMENT).union(*self._causes)
        self.update({index: np.arange(plan.count) for index, plan in enumerate(plans)}, everything)

    def _launcher(
        self,
        trace: Callable[[Blueprint, Host, Int, Int], None],
        dtype: np.dtype,
        announce: Callable[[], None],
        name: object = None,
        host: Host | None = None,
    ) -> Launcher:
        """Load a kernel. Where `trace` has arguments, or `host` is given, `name` must cover them."""
        kernels = {
            key: load_physics_kernel(
                partial(trace, each, host or CpuHost()), (name or trace.__name__, self._keys[key]), dtype, announce
            )
            for key, each in {id(each): each for each in self.blueprints}.items()
        }
        launcher = Launcher(
            self.pool, [kernels[id(each)] for each in self.blueprints], self._plans, loading.vector_lanes(dtype)
        )
        for index, (parameters, contexts, likeness) in enumerate(zip(self._parameters, self._contexts, self._likeness)):
            arrays = parameters.inputs if trace is trace_constants else parameters.live
            launcher.set(index, parameters=Addresses(arrays, arrays, stacked=arrays))
            if trace is not trace_constants:
                launcher.set(index, arrays=self._arrays[index])
            launcher.set(index, host=np.array([contexts.address, likeness.ctypes.data], np.int64))
        return launcher

    def takes(self, cohort: int, fields: Mapping[str, Arr]) -> bool:
        """Return whether new values of some fields stay within the bodies that load them."""
        blueprint = self.blueprints[cohort]
        confined = fields.keys() & blueprint.variants.confined
        return all(blueprint.variants.allow(blueprint.mj_model, name, fields[name]) for name in confined)

    def update(self, chosen: Chosen, names: Collection[str]) -> None:
        """Take up new values of some fields in some worlds, and refresh the constants that follow from them."""
        stale = {index: places for index, places in chosen.items() if not self._causes[index].isdisjoint(names)}
        if stale:
            self._deriver.run(Mode.STEP, stale)
        if self._dtype != _FLOAT64:
            for index, places in chosen.items():
                self._parameters[index].narrow(places, {*names, *self._parameters[index].derived})
        for index, places in chosen.items() if not {*PLACEMENT, "geom_size"}.isdisjoint(names) else ():
            if len(self._scenery[index]) or len(self._sights[index]):
                self._follow_scenery(index, places)

    def _follow_scenery(self, index: int, places: Arr) -> None:
        """Widen a cohort's trees of static geoms to hold them where some worlds have them."""
        arrays = self._arrays[index].arrays
        mj_model, live = self._plans[index].mj_model, self._parameters[index].live
        for first in range(0, len(places), _WORLDS_AT_ONCE):
            fields = {name: live[name][places[first : first + _WORLDS_AT_ONCE]] for name in PLACEMENT if name in live}
            if len(scenery := self._scenery[index]):
                follow_scenery(mj_model, scenery, BoxTree(arrays["scenery_boxes"], arrays["scenery_links"]), fields)
            follow_static(mj_model, self._sights[index], BoxTree(arrays["sight_boxes"], arrays["sight_links"]), fields)

    def _results(
        self, evaluate: Callable[[dict[int, Addresses]], None], names: Collection[str], chosen: Chosen | None
    ) -> dict[int, dict[str, Any]]:
        """Return results as `Backend.outputs` does, given a function that fills each cohort's `queries.ROWS`."""
        wanted = [name for name in names if name != "contacts"]
        places = chosen or {index: np.arange(plan.count) for index, plan in enumerate(self._plans)}
        results = {index: _blank_results(self._plans[index], wanted, self._dtype) for index in places}
        counts = {index: _CONTACTS_PER_WORLD * len(each) for index, each in places.items()}
        capacities = dict.fromkeys(places, 0)
        while any(counts[index] > capacity for index, capacity in capacities.items()):
            capacities = counts
            for index, arrays in results.items() if "contacts" in names else ():
                size = 2 + capacities[index] * sum(queries.CONTACT_COLUMNS.values())
                arrays["contacts"] = np.empty(size, np.int64)
                arrays["contacts"][:2] = 0, capacities[index]
            evaluate({index: Addresses(queries.ROWS, arrays, stacked=wanted) for index, arrays in results.items()})
            counts = {index: int(each["contacts"][0]) if "contacts" in names else 0 for index, each in results.items()}
        return {
            index: {
                name: _contacts(each, self._dtype) if name == "contacts" else each[chosen[index]] if chosen else each
                for name, each in arrays.items()
            }
            for index, arrays in results.items()
        }


class Kernels(KernelInputs):
    """Steps, resets and queries on this processor.

    Attributes:
        stepper: Runs `kernels.step`.
    """

    def __init__(
        self, plans: Sequence[CohortPlan], dtype: np.dtype, threads: int, blueprints: Sequence[Blueprint] | None = None
    ) -> None:
        super().__init__(plans, dtype, threads, blueprints)
        self.stepper = self._launcher(trace_step, dtype, self._announce)
        self._querier: Launcher | None = None

    @cached_property
    def leftovers(self) -> list[dict[str, Arr]]:
        """For each cohort, `LEFTOVERS` with a row for each world. From the first use on, steps and resets fill them."""
        self.stepper = self._launcher(trace_step_with_leftovers, self._dtype, cache(partial(announce_compile, "step")))
        arrays = [blank_leftovers(plan.mj_model, plan.count, self._dtype) for plan in self._plans]
        for index, each in enumerate(arrays):
            self.stepper.set(index, rows=Addresses(LEFTOVERS, each, stacked=LEFTOVERS))
        return arrays

    def take_error(self) -> str:
        """Return an error that MuJoCo has raised since this was last called, or an empty string."""
        return max(contexts.take_error() for contexts in self._contexts)

    def query(
        self, source: int, control: int, dt: float, names: Collection[str], chosen: Chosen | None
    ) -> tuple[dict[int, dict[str, Any]], Arr]:
        """Return results of `mj_forward` as `Backend.outputs` does, and the worlds in which MuJoCo raised an error.

        The first call compiles a kernel of its own. "contacts" has arrays with a row per contact, ordered by world:
        world, geom (2), dist, pos (3), frame (9), and force (6, as `mj_contactForce`).
        """
        launcher = self._querier = self._querier or self._launcher(
            queries.trace_outputs, self._dtype, cache(partial(announce_compile, "outputs"))
        )

        def evaluate(rows: dict[int, Addresses]) -> None:
            for index, each in rows.items():
                launcher.set(index, rows=each)
            launcher.run(Mode.STEP, chosen, source, control, dt=dt)

        found = self._results(evaluate, names, chosen)
        places: Mapping[int, Arr | slice] = chosen or dict.fromkeys(range(len(self._plans)), slice(None))
        asked = np.concatenate([self._plans[i].starts[each, SPANS.index("world")] for i, each in places.items()])
        return found, np.sort(asked[launcher.status[asked] != 0])


def _blank_results(plan: CohortPlan, names: Collection[str], dtype: np.dtype) -> dict[str, Arr]:
    return {name: np.empty((plan.count, getattr(plan.mj_model, queries.RESULTS[name])), dtype) for name in names}


def _arrays_of(plan: CohortPlan, dtype: np.dtype) -> dict[str, Arr]:
    """Return a cohort's `MODEL_ARRAYS`. Those of thousands of meshes take seconds to make, so they are kept."""
    kept = {} if plan.arrays is None else plan.arrays
    if dtype not in kept:
        kept[dtype] = model_arrays(plan.mj_model, MODEL_ARRAYS, dtype)
        for each in kept[dtype].values():
            each.flags.writeable = False
    return {name: each.copy() if name in WIDENED else each for name, each in kept[dtype].items()}


def announce_compile(what: str) -> None:
    """Log that a kernel was not in the cache."""
    diagnose("fused-compile", f"Compiling the {what} kernel for this model; it will be cached.", level=logging.INFO)


def _contacts(listed: Arr, dtype: np.dtype) -> dict[str, Arr]:
    widths = queries.CONTACT_COLUMNS
    rows = listed[2:].view(np.float64).reshape(listed[1], -1)[: listed[0]]
    rows = rows[np.lexsort((rows[:, 1], rows[:, 0]))]
    parts = dict(zip(widths, np.split(rows, np.cumsum(list(widths.values()))[:-1], axis=1)))
    return {
        "world": parts["world"][:, 0].astype(np.int32),
        "geom": parts["geom"].astype(np.int32),
        "dist": parts["dist"][:, 0].astype(dtype),
        **{name: parts[name].astype(dtype) for name in ("pos", "frame", "force")},
    }
