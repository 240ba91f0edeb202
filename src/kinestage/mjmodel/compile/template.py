"""One compiled `MjModel`, which worlds of the same structure start from."""

import re
from functools import cached_property
from typing import Any

import mujoco
import numpy as np

from kinestage.errors import InvalidPhysicsError, undiagnosed
from kinestage.fused.kernels.chart import CHART_FIELDS
from kinestage.fused.physics.constraint.drives import DriveLaw, Tuning
from kinestage.mjmodel.compile import constants
from kinestage.mjmodel.compile.assets import Assets
from kinestage.mjmodel.compile.clutches import TOLERANCE, Clutches
from kinestage.mjmodel.compile.cohort import Cohort
from kinestage.mjmodel.compile.fields import Fields
from kinestage.mjmodel.compile.layout import Layout
from kinestage.mjmodel.compile.length_ranges import compile_spec
from kinestage.mjmodel.compile.messages import warnings_as_diagnostics
from kinestage.mjmodel.compile.pool import AssetPool, Picks, add_to_pool
from kinestage.mjmodel.compile.spec import SpecWriter
from kinestage.mjmodel.compile.translation import Translation
from kinestage.spatial import Arr

_FRAMES = ("body_ipos", "body_iquat", "jnt_pos", "jnt_axis")
_ROUNDING = 1e-14  # as between the centres of mass of two symmetric meshes
_GUESSED_DOFS, _ARENA_PER_DOF = 1500, 1 << 15
_GUESSED_ITERATIONS, _ARENA_PER_ITERATION = 1000, 1 << 11  # of a convex collision


class Template:
    """The first world of a translation, compiled.

    Args:
        translation: It.
        simple: Which bodies may have MuJoCo's shortcut for a diagonal inertia; see `simple_bodies`.
        others: Worlds whose meshes and height fields it is to hold too.

    Attributes:
        mj_model: The model. It never changes.
        arrays: See `CohortPlan.arrays`.
        pool: Its meshes and height fields.
        fields: What was written to it, and the chart's fields, (1, ...) each.
    """

    def __init__(self, translation: Translation, simple: Arr, others: Translation | None = None) -> None:
        self.translation, self.simple = translation, simple
        cohort, layout = translation.cohort, translation.layout
        first = {name: values[:1] for name, values in translation.fields.items()}
        self._first, self._others = first, others or translation
        self._memory = _first_arena(len(layout.rows["dof"]), int(first["opt.ccd_iterations"][0]))
        writer = self._writer()
        self.mj_model = self._compile(writer, self._memory)
        if self.mj_model.nu != cohort.counts["mujoco:control"]:
            raise InvalidPhysicsError(
                "the actuators' types do not match their numbers of inputs in mujoco:actuator_ctrlnum"
            )
        self.arrays: dict[np.dtype, dict[str, Arr]] = {}
        self.pool = AssetPool(writer.assets, self.mj_model)
        self._unresolved = {name: each[:1] for name, each in self.fitted(first, cohort).items()}
        self._write_unresolved(self.mj_model)
        cohort.reads = set()
        resolved = constants.resolved(
            self._unresolved, cohort, layout, lambda name: getattr(self.mj_model, name)[None], lambda: [self.mj_model]
        )
        self._resolved = {name: each[:1] for name, each in resolved.items()}
        self._resolved_from = {key: cohort[key][0] for key in tuple(cohort.reads)}
        _assign(self.mj_model, self._resolved)
        self.fields = self._unresolved | self._resolved

    def _writer(self) -> SpecWriter:
        """Write the spec anew. One that has been compiled holds its meshes several times over, so none is kept."""
        cohort, layout = self.translation.cohort, self.translation.layout
        writer = SpecWriter(cohort, layout, self._first, self.simple.tolist())
        paired = layout.ids["geom"][np.append(cohort["mujoco:pair_geom1"][0], cohort["mujoco:pair_geom2"][0])]
        add_to_pool(writer.assets, self._others.picks, paired)
        return writer

    def fitted(self, fields: Fields, cohort: Cohort) -> Fields:
        """Return the fields of some lowered worlds, all or some, in the form that the model stores them in."""
        return self.pool.fitted(constants.fitted(fields, cohort, self.mj_model), cohort, self.translation.layout)

    def with_memory(self, memory: int) -> Any:
        """Return the same model with another size [bytes] of the arena for contacts and constraints."""
        model = self._compile(self._writer(), memory)
        self._write_unresolved(model)
        _assign(model, self._resolved)
        return model

    def add_clutches(self, spec: Any) -> int:
        """Let MuJoCo run the drives that are constraints in a spec of this model. Return how many DOFs that adds."""
        if not self.translation.chart.clutches:
            return 0
        clutches, law, tuning = self._tuned_clutches()
        clutches.add_to(spec, law, tuning)
        return len(clutches.dofs) + bool(clutches.governed.any())

    @cached_property
    def clutched(self) -> Any:
        """The model with its clutches."""
        return self.clutched_with_memory(self._memory)

    def clutched_with_memory(self, memory: int) -> Any:
        """Return that with another size [bytes] of the arena."""
        writer, (clutches, law, tuning) = self._writer(), self._tuned_clutches()
        clutches.add_to(writer.spec, law, tuning)
        with undiagnosed():  # the first compile has said it all
            model = self._compile(writer, memory)
        self._write_unresolved(model)
        _assign(model, self._resolved)
        model.actuator_forcelimited[clutches.actuators], model.opt.tolerance = True, TOLERANCE
        clutches.write(lambda name: getattr(model, name)[None], np.zeros(1, int), law, tuning)
        return model

    def _tuned_clutches(self) -> tuple[Clutches, DriveLaw, Tuning]:
        model, clutches = self.mj_model, Clutches.of(self.mj_model, self.translation.chart)
        return clutches, *clutches.tuned(self.fields["chart.drive"], model.dof_invweight0[None], model.opt.timestep)

    def _compile(self, writer: SpecWriter, memory: int) -> Any:
        writer.spec.memory, world = memory, self.translation.cohort.ids[0]
        try:
            with warnings_as_diagnostics(f"world {world}"):
                return compile_spec(writer.spec)
        except ValueError as error:
            culprit = self._culprit(str(error), writer.assets)
            raise InvalidPhysicsError(f"MuJoCo refuses {culprit}: {error}".strip()) from None

    def _culprit(self, message: str, assets: Assets) -> str:
        """Name the world that one of MuJoCo's errors is about, and the shape if it is about an asset."""
        names = set(re.findall(r"\w+", message))
        named = {key for key, (_, element) in assets.added.items() if element.name in names}
        for each in (self._others, self.translation):
            found = np.array([use.key in named for use in each.picks.uses], bool)[each.picks.choice]
            for world, column in np.argwhere(found)[:1]:
                shape = each.cohort.describe("shape", each.layout.rows["geom"][each.picks.elements[column]], world)
                return f"world {each.cohort.ids[world]}, for its {shape}"
        return f"world {self.translation.cohort.ids[0]}"

    def _write_unresolved(self, model: Any) -> None:
        """Write our exact values over the compiler's, which has normalized and rounded some of them."""
        _assign(model, self._unresolved)
        mujoco.mj_setConst(model, mujoco.MjData(model))

    def serves(self, translation: Translation, simple: Arr) -> bool:
        """Return whether compiling another translation would give this template, apart from its pool."""
        own = self.translation.fields
        same = self.translation.same_structure(translation) and np.array_equal(simple, self.simple)
        same = same and _keys(translation.picks) == _keys(self.translation.picks)
        same = same and all(
            np.array_equal(translation.cohort[key][0], each) for key, each in self._resolved_from.items()
        )
        return same and all(np.array_equal(values[0], own[name][0]) for name, values in translation.fields.items())

    def takes(self, fields: Fields, layout: Layout) -> bool:
        """Return whether worlds can have these values, all or some, and still run on this model."""
        if fields.keys().isdisjoint(_FRAMES):
            return True
        return not (_moved_frames(fields, self.translation.fields, layout) & (self.mj_model.body_simple != 0)).any()


def simple_bodies(translation: Translation, first: Translation) -> Arr:
    """Return which bodies may be simple in a template of `first` that is to serve `translation`."""
    allowed = translation.cohort["mujoco:body_simple"][0, translation.layout.rows["body"]]
    return np.asarray(allowed & ~_moved_frames(translation.fields, first.fields, translation.layout))


def _keys(picks: Picks) -> list[object]:
    return [picks.uses[each].key for each in picks.choice[0]]


def _moved_frames(fields: Fields, reference: Fields, layout: Layout) -> Arr:
    """Return the bodies whose inertial frame or joints differ from `reference`; MuJoCo's shortcut fails on them."""
    moved = np.zeros(len(layout.rows["body"]), bool)
    for name in fields.keys() & _FRAMES:
        differs = (np.abs(fields[name] - reference[name][:1]) > _ROUNDING).any((0, 2))
        moved[differs if name.startswith("body") else layout.ids["body"][layout.jnt_body[differs]]] = True
    return moved


def _first_arena(dofs: int, ccd_iterations: int) -> int:
    """Return the bytes to start a world with, or -1 for MuJoCo's guess, which is 37 GiB for 5,000 free bodies."""
    if dofs <= _GUESSED_DOFS and ccd_iterations <= _GUESSED_ITERATIONS:
        return -1
    return max(dofs, _GUESSED_DOFS) * _ARENA_PER_DOF + ccd_iterations * _ARENA_PER_ITERATION


def _assign(model: Any, fields: Fields) -> None:
    for name, values in fields.items():
        if name.startswith("opt."):
            setattr(model.opt, name[4:], values[0].tolist())
        elif name not in CHART_FIELDS:
            getattr(model, name)[: values.shape[1]] = values[0]
