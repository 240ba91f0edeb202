"""One compiled `MjModel`, and the values in which the worlds that share it differ from it."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import MODEL_FIELDS, Batch

from kinestage.errors import InvalidPhysicsError
from kinestage.mjmodel.compile import constants
from kinestage.mjmodel.compile.checks import check_values
from kinestage.mjmodel.compile.cohort import Cohort
from kinestage.mjmodel.compile.coordinates import Coordinates
from kinestage.mjmodel.compile.fields import Fields, model_fields
from kinestage.mjmodel.compile.layout import Layout
from kinestage.mjmodel.compile.length_ranges import compile_spec
from kinestage.mjmodel.compile.messages import warnings_as_diagnostics
from kinestage.mjmodel.compile.spec import SpecWriter
from kinestage.mjmodel.compile.structure import structure
from kinestage.spatial import Arr

_FRAMES = ("body_ipos", "body_iquat", "jnt_pos", "jnt_axis")
_GUESSED_DOFS, _ARENA_PER_DOF = 1500, 1 << 15
_PER_WORLD = sorted(MODEL_FIELDS - {"opt.timestep"})


class Translation:
    """What a group of worlds asks of MuJoCo, read from the model at one moment."""

    def __init__(self, cohort: Cohort, *, visuals: bool = False) -> None:
        self.cohort = cohort
        check_values(cohort)
        self.traits = [each[0] for each in structure(cohort)]
        self.layout = layout = Layout.of(cohort, visuals=visuals)
        self.coordinates = Coordinates(cohort, layout)
        self.fields = model_fields(cohort, layout, self.coordinates)
        self.traits += [values[0] for values in self.fields.values() if values.dtype.kind != "f"]
        self.traits += [cohort.ids, *layout.rows.values(), *layout.lowered.drives[:2], np.array(layout.excludes)]

    def same_structure(self, other: "Translation") -> bool:
        """Return whether one compiled model can serve both."""
        return len(self.traits) == len(other.traits) and all(map(np.array_equal, self.traits, other.traits))


class CompiledCohort:
    """The MuJoCo model of a group of worlds.

    Attributes:
        base: The model as compiled, with the first world's values at that time.
        expanded: The fields that have differed from `base` in some world. They stay per-world from then on, so that
            editing them again compiles nothing.
    """

    def __init__(self, translation: Translation, threads: int) -> None:
        self.translation, self.threads = translation, threads
        self.count = len(translation.cohort.ids)
        self._compile(_first_arena(len(translation.layout.rows["dof"])), frozenset())

    def grow(self) -> None:
        """Compile again with more room for contacts and constraints."""
        self._compile(4 * self.base.narena, frozenset(self.expanded))

    def _compile(self, memory: int, expanded: frozenset[str]) -> None:
        translation = self.translation
        first = {name: values[:1] for name, values in translation.fields.items()}
        simple = translation.cohort["mujoco:body_simple"][0, translation.layout.rows["body"]] & ~_moved_frames(
            translation, first
        )
        self.spec = SpecWriter(translation.cohort, translation.layout, translation.fields, simple.tolist()).spec
        self.spec.memory = memory
        try:
            with warnings_as_diagnostics(f"world {translation.cohort.ids[0]}"):
                self.base = compile_spec(self.spec)
        except ValueError as error:
            raise InvalidPhysicsError(f"MuJoCo refuses world {translation.cohort.ids[0]}: {error}".strip()) from None
        if self.base.nu != translation.cohort.counts["mujoco:control"]:
            raise InvalidPhysicsError(
                "the actuators' types do not match their numbers of inputs in mujoco:actuator_ctrlnum"
            )
        self._batch: Any = None
        self._varying: dict[str, Arr] | None = None
        self._values: Fields = {}
        self.expanded: set[str] = set()
        self._write_base()
        self._refresh(expanded)

    def _write_base(self) -> None:
        """Write our exact values over the compiler's, which has normalized and rounded some of them."""
        translation, base = self.translation, self.base
        fields = constants.fitted(translation.fields, translation.cohort, translation.layout, base)
        self._values = {name: values[:1] for name, values in fields.items()}
        self._frames = {name: translation.fields[name][:1] for name in _FRAMES}
        for name, values in self._values.items():
            _assign(base, name, values[0])
        mujoco.mj_setConst(base, mujoco.MjData(base))
        finished = constants.resolved(
            self._values, translation.cohort, translation.layout, base.dof_invweight0[None], lambda: [base]
        )
        for name, values in finished.items():
            self._values[name] = values[:1]
            _assign(base, name, values[0])

    def accepts(self, translation: Translation) -> bool:
        """Return whether `update` can take a new reading without compiling."""
        if not self.translation.same_structure(translation):
            return False
        return not (_moved_frames(translation, self._frames) & (self.base.body_simple != 0)).any()

    def update(self, translation: Translation) -> bool:
        """Take new values, and return whether any changed."""
        if translation is self.translation:
            return False
        self.translation = translation
        return self._refresh(frozenset())

    def _refresh(self, forced: frozenset[str]) -> bool:
        translation = self.translation
        fields = constants.fitted(translation.fields, translation.cohort, translation.layout, self.base)
        del fields["opt.timestep"]  # each step brings its own
        pending = constants.dependent_fields(fields, translation.cohort)
        changed = self._write({name: values for name, values in fields.items() if name not in pending}, forced)
        if any(name in mujoco.MjModel._setconst_inputs for name in changed):
            self.batch.set_const()
        invweight = self._batch.expanded("dof_invweight0") if self._batch is not None else None
        invweight = self.base.dof_invweight0[None] if invweight is None else invweight
        finished = constants.resolved(fields, translation.cohort, translation.layout, invweight, self._distinct_models)
        changed += self._write({name: finished.get(name, fields[name]) for name in pending}, forced)
        if changed:
            self._varying = None
        return bool(changed)

    def _write(self, fields: Fields, forced: frozenset[str]) -> list[str]:
        changed = [name for name, values in fields.items() if name in forced or (values != self._values[name]).any()]
        for name in changed:
            self.batch.expand(name)[...] = self._values[name] = fields[name]
        self.expanded.update(changed)
        return changed

    def _distinct_models(self) -> Iterable[Any]:
        return self.each_model() if self.expanded else [self.base]

    def each_model(self) -> Iterator[Any]:
        """Yield each world's `MjModel`, valid until the next."""
        if not self.expanded and self.batch.expanded("opt.timestep") is None:
            yield from [self.base] * self.count
            return
        # MuJoCo counts the bodies with gravity compensation among a model's sizes, which a reused one must keep.
        scratch = None if "body_gravcomp" in self.expanded else copy.copy(self.base)
        for world in range(self.count):
            yield self.batch.get_model(world, scratch)

    def wake(self, cohort: Arr) -> None:
        """Make some worlds forget which of their bodies sleep, the one thing that the batch keeps between calls."""
        if self._batch is not None and self._batch.persistent and len(cohort):
            self._batch.reset(cohort, stage=mujoco.mjtStage.mjSTAGE_NONE.value)

    @property
    def batch(self) -> Any:
        """The `Batch` that holds the per-world values."""
        if self._batch is None:
            sleeps = bool(self.base.opt.enableflags & mujoco.mjtEnableBit.mjENBL_SLEEP.value)
            self._batch = Batch(self.base, self.count, min(self.threads, self.count), persistent=sleeps)
        return self._batch

    @property
    def per_world(self) -> dict[str, Arr]:
        """Every field that may differ from `base`, derived constants included, (worlds, ...)."""
        found = {name: self.batch.expanded(name) for name in _PER_WORLD} if self.expanded else {}
        return {name: each for name, each in found.items() if each is not None}

    @property
    def varying(self) -> dict[str, Arr]:
        """The floating-point fields of `per_world`."""
        if self._varying is None:
            self._varying = {name: each for name, each in self.per_world.items() if each.dtype.kind == "f"}
        return self._varying

    def model_of(self, world: int) -> Any:
        """Return the `MjModel` of one world of the group."""
        return self.batch.get_model(world) if self.expanded else self.base


def _moved_frames(translation: Translation, reference: Fields) -> Arr:
    """Return the bodies whose inertial frame or joints differ from `reference`; MuJoCo's shortcut fails on them."""
    layout = translation.layout
    differs = {name: (translation.fields[name] != reference[name]).any((0, 2)) for name in _FRAMES}
    moved = differs["body_ipos"] | differs["body_iquat"]
    moved[layout.ids["body"][layout.jnt_body[differs["jnt_pos"] | differs["jnt_axis"]]]] = True
    return np.asarray(moved)


def _first_arena(dofs: int) -> int:
    """Return the bytes to start a world with, or -1 for MuJoCo's guess, which is 37 GiB for 5,000 free bodies."""
    return -1 if dofs <= _GUESSED_DOFS else dofs * _ARENA_PER_DOF


def _assign(model: Any, name: str, value: Arr) -> None:
    if name.startswith("opt."):
        setattr(model.opt, name[4:], value.tolist())
    else:
        getattr(model, name)[...] = value
