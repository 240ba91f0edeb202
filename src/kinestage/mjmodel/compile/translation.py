"""What a cohort asks of MuJoCo, and which of its columns each part of that was worked out from."""

import copy
from collections.abc import Set
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kinestage.fused.kernels.chart import Chart
from kinestage.mjmodel.compile import charting, fields
from kinestage.mjmodel.compile.checks import RULES
from kinestage.mjmodel.compile.cohort import Cohort, at_places
from kinestage.mjmodel.compile.fields import Fields
from kinestage.mjmodel.compile.gains import drive_fields
from kinestage.mjmodel.compile.layout import Layout
from kinestage.mjmodel.compile.materials import blends_hold
from kinestage.mjmodel.compile.pool import Picks
from kinestage.mjmodel.compile.structure import structure, structure_of_numbers
from kinestage.spatial import Arr

_STAGES = (*fields.STAGES, *charting.STAGES, drive_fields)


class _Reads(NamedTuple):
    """The keys that each step of a translation has read."""

    rules: list[set[str]]
    structure: set[str]
    blends: set[str]
    lowering: set[str]
    stages: list[set[str]]


class Translation:
    """A cohort as MuJoCo's elements, read from the model at one moment.

    Attributes:
        fields: The `MjModel`'s fields and the chart's.
        picks: The geoms' meshes and height fields.
        traits: What must be equal for one compiled model to serve two translations.
    """

    def __init__(self, cohort: Cohort, *, visuals: bool = False) -> None:
        self.cohort, self.fields = cohort, dict[str, Arr]()
        self._reads = reads = _Reads([set() for _ in RULES], set(), set(), set(), [set() for _ in _STAGES])
        for rule, cohort.reads in zip(RULES, reads.rules):
            rule.check(cohort)
        traits = structure(cohort)
        self.traits = {name: values[0] for name, values in traits.items()}
        self._worlds_agree = all((values == values[:1]).all() for values in traits.values() if len(values) > 1)
        cohort.reads = reads.structure
        structure_of_numbers(cohort)
        cohort.reads = reads.blends
        self.traits["blends hold"] = np.array(blends_hold(cohort))
        cohort.reads = reads.lowering
        self.layout = layout = Layout.of(cohort, visuals=visuals)
        for stage, cohort.reads in zip(_STAGES, reads.stages):
            self.fields |= stage(cohort, layout)
        cohort.reads = set()
        self.picks = Picks.of(cohort, layout)
        self.traits |= {f"field {name}": each[0] for name, each in self.fields.items() if each.dtype.kind != "f"}
        self.traits |= {f"rows {kind}": rows for kind, rows in layout.rows.items()}
        self.traits |= {f"drives {name}": each for name, each in layout.lowered.drives._asdict().items()}
        self.traits |= {"excludes": np.array(layout.excludes)}
        self.traits |= {f"pair side {side}": cohort[f"mujoco:pair_geom{side}"][0] for side in "12"}
        self._affected: dict[frozenset[str], tuple[list[int], list[int]] | None] = {}

    @cached_property
    def chart(self) -> Chart:
        """Where states and controls lie in MuJoCo's arrays."""
        return charting.chart_of(self.cohort, self.layout)

    def part(self, places: Arr) -> "Translation":
        """Return this translation for some of its worlds."""
        part = copy.copy(self)
        part.cohort, part.picks = self.cohort.part(places), self.picks.part(places)
        part.fields = {name: at_places(values, places) for name, values in self.fields.items()}
        return part

    def same_structure(self, other: "Translation", ignoring: Set[str] = frozenset()) -> bool:
        """Return whether one compiled model can serve both, but for some traits."""
        ours, theirs = self.traits, other.traits
        comparable = self._worlds_agree and other._worlds_agree and ours.keys() == theirs.keys()
        return comparable and all(
            np.array_equal(each, theirs[name]) for name, each in ours.items() if name not in ignoring
        )

    def retranslate(
        self, places: Arr, keys: frozenset[str], assumed: Fields | None = None
    ) -> tuple[Cohort, Fields] | None:
        """Return some worlds as lowered, and their fields that follow from some real columns as those are now.

        Only the steps that read those columns are run. None: that is not enough, as they bear on the lowering or on
        the structure. `assumed` is as in `Cohort`.
        """
        if keys not in self._affected:
            self._affected[keys] = self._steps_that_read(keys)
        if (steps := self._affected[keys]) is None:
            return None
        part = self.cohort.subset(places)
        part.assumed = assumed or {}
        for index in steps[0]:
            RULES[index].check(part)
        if not keys.isdisjoint(self._reads.structure):
            traits = structure_of_numbers(part)
            if not all(name in self.traits and (each == self.traits[name]).all() for name, each in traits.items()):
                return None
        if part.outgrows(keys) or (not keys.isdisjoint(self._reads.blends) and not blends_hold(part)):
            return None
        part.lower_as(self.cohort, places)
        found: Fields = {}
        for index in steps[1]:
            part.reads = set()
            found |= _STAGES[index](part, self.layout)
            if not part.reads <= self._reads.stages[index]:  # with these values, it depends on more
                self._reads.stages[index] |= part.reads
                self._affected.clear()
        whole = {name: each for name, each in found.items() if each.dtype.kind != "f"}
        same = all((each == self.traits[f"field {name}"]).all() for name, each in whole.items())
        return (part, {name: each for name, each in found.items() if name not in whole}) if same else None

    def _steps_that_read(self, keys: Set[str]) -> tuple[list[int], list[int]] | None:
        reads, columns = self._reads, self.cohort.model.tables.schema.columns
        rules, stages = (
            [i for i, each in enumerate(part) if not keys.isdisjoint(each)] for part in (reads.rules, reads.stages)
        )
        needed = set[str]().union(*(reads.stages[i] for i in stages))
        lowered = any(columns[key].storage.kind == "f" for key in needed & self.cohort.written)
        return None if lowered or not keys.isdisjoint(reads.lowering) else (rules, stages)
