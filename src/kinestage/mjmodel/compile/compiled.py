"""A cohort's compiled `MjModel`, and the values in which its worlds differ from that."""

import copy
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from kinestage.errors import InvalidPhysicsError, KinestageError, undiagnosed
from kinestage.mjmodel.compile import constants
from kinestage.mjmodel.compile.batch import CONSTANT_INPUTS, WorldModels
from kinestage.mjmodel.compile.cohort import spread
from kinestage.mjmodel.compile.constants import TENDON_SPRING_FIELDS
from kinestage.mjmodel.compile.fields import Fields
from kinestage.mjmodel.compile.gains import DRIVE_FIELDS
from kinestage.mjmodel.compile.materials import SOFTNESS_FIELDS
from kinestage.mjmodel.compile.pool import ASSET_FIELDS, NotInPoolError
from kinestage.mjmodel.compile.template import Template, simple_bodies
from kinestage.mjmodel.compile.translation import Translation
from kinestage.spatial import Arr

_RESOLVED_FROM = frozenset({"mujoco:dof_springdamper", "joint_limit_ke", "joint_limit_kd"})
_RESOLVED_FROM |= {"mujoco:eq_spring", "mujoco:tendon_limit_stiffness"}
_MAY_NEED_RESOLVING = frozenset({"actuator_gainprm", "actuator_biasprm", "tendon_lengthspring"})
_BEAR_ON_RESOLVED = CONSTANT_INPUTS | _MAY_NEED_RESOLVING | {"jnt_stiffness", "dof_damping", "jnt_solref", "jnt_solimp"}
_BEAR_ON_RESOLVED |= {*SOFTNESS_FIELDS, *TENDON_SPRING_FIELDS}
_NOT_IN_KERNELS = frozenset({"has mujoco:tendon_armature", "drives damped"})  # traits that only save work
_SMALL_POOL = 64  # so many assets compile about as quickly as a cohort is read again


class CompiledCohort:
    """The MuJoCo model of some worlds.

    The template has the real numbers that the model was finalized with, and every edit makes its field one of `values`.
    So a sweep of a number, with one solver or with many, needs one kernel.

    Args:
        translation: The worlds as they are now.
        template: One that serves them, and holds their assets.
        per_world: Fields to keep in `values` even if all worlds have the template's.

    Attributes:
        values: The fields that differ from the template's in some world, or have done so, (worlds, ...).
    """

    def __init__(self, translation: Translation, template: Template, per_world: Collection[str]) -> None:
        self.translation, self.ids, self.template = translation, translation.cohort.ids, template
        self._resolves = False
        fields = self._finished(translation)
        own = {name for name, each in fields.items() if name in per_world or (each != self.template.fields[name]).any()}
        self.values = {
            name: np.array(spread(each, len(self.ids)), np.float64, order="C")
            for name, each in fields.items()
            if name in own or name in _companions(own)
        }

    @property
    def mj_model(self) -> Any:
        """The template's model."""
        return self.template.mj_model

    def _finished(self, translation: Translation) -> Fields:
        cohort, layout = translation.cohort, translation.layout
        fields = self.template.fitted(translation.fields, cohort)
        fields = {name: each for name, each in fields.items() if each.dtype.kind == "f" and name != "opt.timestep"}
        if pending := constants.dependent_fields(translation.fields, cohort):
            self._resolves = True
            own = {
                name: each
                for name, each in fields.items()
                if name not in pending and (each != self.template.fields[name]).any()
            }
            models = WorldModels(self.mj_model, own, max(map(len, own.values()), default=1))
            resolved = constants.resolved(translation.fields | fields, cohort, layout, models.field, models.each)
            fields |= resolved
        return fields

    def edited_fields(self, places: Arr, keys: frozenset[str]) -> Fields | None:
        """Return the fields that have changed in some worlds, given the columns that were edited there.

        None: the edit changes their structure, or brings in an asset that has not been compiled.
        """
        try:
            return self._edited_fields(places, keys)
        except NotInPoolError:
            return None

    def _edited_fields(self, places: Arr, keys: frozenset[str]) -> Fields | None:
        fields = self._retranslated(places, keys)
        if fields is None:
            translation = Translation(self.translation.cohort.subset(places))
            alike = self.translation.same_structure(translation)
            if not (alike and self.template.takes(translation.fields, translation.layout)):
                return None
            fields = self._finished(translation)
        elif not self.template.takes(fields, self.translation.layout):
            return None
        changed = {name for name, each in fields.items() if (each != self.field(name, places)).any()}
        changed |= _companions(changed) - self.values.keys()
        return {name: each for name, each in fields.items() if name in changed}

    def fields_if(self, places: Arr, key: str, values: Arr) -> Fields | None:
        """Return at least the fields that would change if some worlds had other `values` in a column.

        A world may come several times. None: that would change their structure.
        """
        fields = self._retranslated(places, frozenset([key]), {key: values})
        if fields is not None:
            return fields
        cohort = self.translation.cohort.subset(places)
        cohort.assumed = {key: values}
        translation = Translation(cohort)
        return self._finished(translation) if self.translation.same_structure(translation, _NOT_IN_KERNELS) else None

    def _retranslated(self, places: Arr, keys: frozenset[str], assumed: Fields | None = None) -> Fields | None:
        """The quick way, which runs only what reads the edited columns. None: it does not apply."""
        found = self.translation.retranslate(places, keys, assumed) if keys.isdisjoint(_RESOLVED_FROM) else None
        if found is None:
            return None
        part, fields = found
        if self._resolves and self._bear_on_resolved(fields, places):
            return None
        if not _MAY_NEED_RESOLVING.isdisjoint(fields):
            present = {
                name: self.field(name, places)
                for name in (*_MAY_NEED_RESOLVING, "actuator_biastype")
                if name in self.template.fields
            }
            if constants.dependent_fields(present | fields, part):
                return None
        return self.template.fitted(fields, part)

    def _bear_on_resolved(self, fields: Fields, places: Arr) -> bool:
        names = fields.keys() & _BEAR_ON_RESOLVED
        if "chart.drive" in fields:  # its stage gives these too; a damping ratio among them is looked for afterwards
            names -= {"actuator_gainprm", "actuator_biasprm"}
            if "dof_armature" in names and (fields["dof_armature"] == self.field("dof_armature", places)).all():
                names.remove("dof_armature")
        return bool(names)

    def field(self, name: str, places: Arr) -> Arr:
        """Return a field in some worlds, (1 or len(places), ...). Nothing that MuJoCo derives is up to date here."""
        return self.values[name].take(places, 0) if name in self.values else self.template.fields[name]

    def write(self, places: Arr, fields: Fields) -> None:
        """Change some worlds' entries of fields that are among `values` already."""
        for name, each in fields.items():
            self.values[name][places] = each

    def with_fields(self, places: Arr, fields: Fields) -> "CompiledCohort":
        """Return a copy in which some worlds' entries of any fields are changed."""
        twin = copy.copy(self)
        new = {name: spread(self.template.fields[name], len(self.ids)) for name in fields}
        twin.values = {name: np.array(each, np.float64, order="C") for name, each in (new | self.values).items()}
        twin.write(places, fields)
        return twin

    def models(self, places: Arr) -> WorldModels:
        """Return the `MjModel`s of some worlds."""
        return WorldModels(self.mj_model, {name: each[places] for name, each in self.values.items()}, len(places))


def compile_cohort(
    translation: Translation,
    edited: Collection[str],
    known: Iterable[Template],
    per_world: Collection[str],
    *,
    may_split: bool,
) -> list[CompiledCohort]:
    """Return the worlds of a translation, compiled.

    Args:
        translation: The worlds as they are now.
        edited: The columns of numbers and of assets that may have been edited since the model was finalized.
        known: Templates that may serve.
        per_world: Fields to keep per world even if all worlds have the template's.
        may_split: Whether worlds with new assets may get a template of their own, to spare compiling a large pool
            again. The parts still share a kernel.
    """
    first = _unedited(translation, edited)
    if first is not translation and first.same_structure(translation):
        with suppress(InvalidPhysicsError):  # an edit may have mended what MuJoCo refuses
            return _compiled_from(first, translation, known, per_world, may_split=may_split)
    per_world = {*per_world, *_differing(first.fields, translation.fields)}
    return _compiled_from(translation, translation, known, per_world, may_split=may_split)


def _compiled_from(
    first: Translation, whole: Translation, known: Iterable[Template], per_world: Collection[str], *, may_split: bool
) -> list[CompiledCohort]:
    simple, count = simple_bodies(whole, first), len(whole.cohort.ids)
    parts, rest = list[CompiledCohort](), np.arange(count)
    for each in sorted((each for each in known if each.serves(first, simple)), key=lambda each: -len(each.pool)):
        held = spread(each.pool.holds(whole.picks), count)[rest]
        if held.all() and not parts:
            return [CompiledCohort(whole, each, per_world)]
        # Each part takes most of the worlds that are left, so there are few parts, and an asset is compiled few times.
        if may_split and len(each.pool) > _SMALL_POOL and 2 * held.sum() > len(rest):
            parts.append(CompiledCohort(whole.part(rest[held]), each, per_world))
            rest = rest[~held]
    translation = whole.part(rest) if parts else whole
    fresh = [CompiledCohort(translation, Template(first, simple, translation), per_world)] if len(rest) else []
    return [*parts, *fresh]


def _companions(names: Collection[str]) -> set[str]:
    """Return the fields that become per-world together with some, so that a sweep needs one more kernel."""
    return {*(DRIVE_FIELDS if "chart.drive" in names else ()), *(ASSET_FIELDS if "geom_dataid" in names else ())}


def _unedited(translation: Translation, edited: Collection[str]) -> Translation:
    """Return the first world with the numbers that it was finalized with, unless only the edits have mended those."""
    with suppress(KinestageError), undiagnosed():
        return Translation(translation.cohort.subset(np.zeros(1, int), edited)) if edited else translation
    return translation


def _differing(a: Fields, b: Fields) -> set[str]:
    return {
        name for name in a.keys() & b.keys() if a[name].shape[1:] == b[name].shape[1:] and (a[name] != b[name]).any()
    }
