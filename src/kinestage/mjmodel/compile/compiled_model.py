"""All cohorts of a model, compiled, and where each world is among them."""

import copy
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from kinestage.fused.cpu.launch import Chosen, CohortPlan
from kinestage.fused.kernels.chart import CHART_FIELDS
from kinestage.fused.kernels.ports import MUJOCO_SPANS, SPANS, span_sizes
from kinestage.mjmodel.compile.cohort import partition
from kinestage.mjmodel.compile.compiled import CompiledCohort, compile_cohort
from kinestage.mjmodel.compile.edits import Edits, Watch
from kinestage.mjmodel.compile.fields import Fields
from kinestage.mjmodel.compile.layout import TABLES
from kinestage.mjmodel.compile.materials import LOOSE
from kinestage.mjmodel.compile.steps import depends_on_step
from kinestage.mjmodel.compile.structure import structure
from kinestage.mjmodel.compile.template import Template
from kinestage.mjmodel.compile.translation import Translation
from kinestage.model.extents import Extent
from kinestage.model.model import Model
from kinestage.model.schema import Column
from kinestage.spatial import Arr

# MuJoCo's narrow phase reads this from the one model that a kernel has, so it is compiled in and not loaded per world.
_COMPILED_IN = {"mujoco:ccd_tolerance": "opt.ccd_tolerance"}
_TIMESTEP = "mujoco:timestep"


class Patch(NamedTuple):
    """New values for some worlds of a cohort."""

    places: Arr
    fields: Fields


class CompiledModel:
    """A model as it stood when it was read, and as it has been patched since.

    Args:
        model: The model.
        overrides: Values that take the place of its options, by column key.
        previous: An earlier reading by the same solver. The fields that were per-world then stay so.
        step: The step [s] to size springs, drives and armature for; None: the timestep.
        loose: Whether to allow for edits of the materials, though there have been none.

    Attributes:
        extents: By span of `ports.SPANS`, where each world's entries are in a state or a control.
        timestep: The model's [s].
        step: As given, or the timestep [s].
    """

    def __init__(
        self,
        model: Model,
        overrides: Mapping[str, Any],
        previous: "CompiledModel | None" = None,
        step: float | None = None,
        *,
        loose: bool = False,
    ) -> None:
        model.settle()
        self.model, self.overrides, self.watch = model, overrides, Watch(model)
        self.timestep = float(overrides.get(_TIMESTEP, model.tables.read(_TIMESTEP)[0]))
        self.step = step or self.timestep
        overrides = {**overrides, _TIMESTEP: step} if step else overrides
        edited, known = _edited_columns(model, overrides), _templates(model.cache.get(CompiledModel))
        self.cohorts: list[CompiledCohort] = []
        for cohort in partition(model, overrides, structure):
            cohort.decided[LOOSE] = loose
            translation, world = Translation(cohort), int(cohort.ids[0])
            before = previous.cohort_of(world).values.keys() - _COMPILED_IN.values() if previous else ()
            self.cohorts += compile_cohort(translation, edited, known[world], before, may_split=previous is not None)
        self.cohorts.sort(key=lambda each: each.ids[0])
        self.depends_on_step = any(depends_on_step(each.translation) for each in self.cohorts)
        self._cohort_of, self._place_of = np.zeros((2, model.world_count), np.int64)
        sizes = {span: np.zeros(model.world_count, np.int64) for span in MUJOCO_SPANS}
        for index, each in enumerate(self.cohorts):
            self._cohort_of[each.ids], self._place_of[each.ids] = index, np.arange(len(each.ids))
            own = span_sizes(each.mj_model, each.translation.chart)
            for span in MUJOCO_SPANS:
                sizes[span][each.ids] = own[span]
        self.extents = {span: Extent.packed(sizes[span]) if span in sizes else model.extent(span) for span in SPANS}
        self._starts = np.column_stack([self.extents[span].starts for span in SPANS])

    def plans(self) -> list[CohortPlan]:
        """Return what a backend needs of each cohort. Later patches show in its values."""
        return [self.plan(index) for index in range(len(self.cohorts))]

    def plan(self, index: int) -> CohortPlan:
        """Return the same for one."""
        each = self.cohorts[index]
        charted = {name: each.template.fields.get(name, each.translation.fields[name])[0] for name in CHART_FIELDS}
        return CohortPlan(
            each.mj_model,
            each.translation.chart,
            charted,
            each.values,
            self._starts[each.ids],
            arrays=each.template.arrays,
        )

    def cohort_of(self, world: int) -> CompiledCohort:
        """Return the cohort that a world is in."""
        return self.cohorts[int(self._cohort_of[world])]

    def choose(self, worlds: Arr) -> Chosen:
        """Return some worlds by cohort."""
        if len(self.cohorts) == 1:
            return {0: worlds}
        owners, places = self._cohort_of[worlds], self._place_of[worlds]
        return {index: places[owners == index] for index in np.unique(owners).tolist()}

    def rows(self, cohort: int, places: Arr, span: str) -> Arr:
        """Return the rows of some worlds of a cohort in a span, (len(places), n)."""
        worlds, (starts, sizes) = self.cohorts[cohort].ids[places], self.extents[span]
        return np.asarray(starts[worlds, None] + np.arange(sizes[worlds[0]]))

    def patches(self, edits: Edits) -> dict[int, Patch] | None:
        """Return what some edits change, by cohort; or None if the model has to be read again."""
        columns = self.model.tables.schema.columns
        for key in edits.keys:
            if not _is_value(columns[key]) or columns[key].table == "once" or key in _COMPILED_IN:
                return None
        patches: dict[int, Patch] = {}
        for index, places in self.choose(edits.worlds).items():
            fields = self.cohorts[index].edited_fields(places, edits.keys)
            if fields is None:
                return None
            patches |= {index: Patch(places, fields)} if fields else {}
        return patches

    def patched(self, patches: Mapping[int, Patch]) -> "CompiledModel":
        """Return a copy with patches applied, which may make more fields per-world."""
        twin = copy.copy(self)
        twin.cohorts = [each.with_fields(*patches[i]) if i in patches else each for i, each in enumerate(self.cohorts)]
        return twin

    def index(self, name: str) -> Arr:
        """Return per actuator or sensor its first entry, or its number of entries, in the state's flat array."""
        table, span = ("mujoco:actuator", "na") if name.startswith("actuator") else ("mujoco:sensor", "nsensordata")
        out = np.zeros(self.model.tables.count(table), int)
        for each in self.cohorts:
            rows = each.translation.cohort.rows[table].index
            values = getattr(each.mj_model, name.replace("size", "dim"))[: rows.shape[1]]
            starts = self.extents[span].starts[each.ids, None] if name.endswith("adr") else 0
            out[rows] = np.where(values < 0, -1, values + starts)
        return out

    def model_rows(self, kind: str) -> Arr:
        """Return the model's row behind each MuJoCo element of a kind, or -1, (worlds, elements)."""
        translations = [each.translation for each in self.cohorts]
        out = np.full((self.model.world_count, max(len(each.layout.rows[kind]) for each in translations)), -1)
        for each in translations:
            index, local = each.cohort.rows[TABLES[kind]].index, each.layout.rows[kind]
            own = np.flatnonzero(local < index.shape[1])  # the world body, and what lowering added, have no row
            out[each.cohort.ids[:, None], own] = index[:, local[own]]
        return out


def _is_value(column: Column) -> bool:
    """Return whether worlds that differ in a column can share a compiled model."""
    return column.storage.kind == "f" or column.key == "shape_source"


def _edited_columns(model: Model, overrides: Mapping[str, Any]) -> set[str]:
    """Return the columns of `_is_value` whose values are not those that the model was finalized with."""
    tables = model.tables
    opened = (key for table in tables.by_name.values() for key in table.opened)
    keys = {key for key in (*opened, *overrides) if _is_value(tables.schema.columns[key])}
    return {key for key in keys - _COMPILED_IN.keys() if key in overrides or len(tables.edited_rows(key))}


def _templates(compiled: CompiledModel | None) -> Mapping[int, list[Template]]:
    """Return the templates that were last compiled for a model, by their first world."""
    known = defaultdict(list)
    for each in compiled.cohorts if compiled else ():
        known[int(each.template.translation.cohort.ids[0])].append(each.template)
    return known
