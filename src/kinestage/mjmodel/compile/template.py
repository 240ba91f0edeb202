"""One compiled `MjModel`, which worlds of the same structure start from."""

from functools import cached_property
from typing import Any

import mujoco
import numpy as np

from kinestage.errors import InvalidPhysicsError, undiagnosed
from kinestage.fused.kernels.chart import CHART_FIELDS
from kinestage.fused.physics.constraint.drives import DriveLaw, Tuning
from kinestage.mjmodel.compile import constants
from kinestage.mjmodel.compile.clutches import TOLERANCE, Clutches
from kinestage.mjmodel.compile.fields import Fields
from kinestage.mjmodel.compile.layout import Layout
from kinestage.mjmodel.compile.length_ranges import compile_spec
from kinestage.mjmodel.compile.messages import warnings_as_diagnostics
from kinestage.mjmodel.compile.spec import SpecWriter
from kinestage.mjmodel.compile.translation import Translation
from kinestage.spatial import Arr

_FRAMES = ("body_ipos", "body_iquat", "jnt_pos", "jnt_axis")
_GUESSED_DOFS, _ARENA_PER_DOF = 1500, 1 << 15
_GUESSED_ITERATIONS, _ARENA_PER_ITERATION = 1000, 1 << 11  # of a convex collision


class Template:
    """The first world of a translation, compiled.

    Args:
        translation: It.
        simple: Which bodies may have MuJoCo's shortcut for a diagonal inertia; see `simple_bodies`.

    Attributes:
        mj_model: The model. It never changes.
        fields: What was written to it, and the chart's fields, (1, ...) each.
    """

    def __init__(self, translation: Translation, simple: Arr) -> None:
        self.translation, self.simple = translation, simple
        cohort, layout = translation.cohort, translation.layout
        first = {name: values[:1] for name, values in translation.fields.items()}
        self._spec = SpecWriter(cohort, layout, first, simple.tolist()).spec
        self._memory = _first_arena(len(layout.rows["dof"]), int(first["opt.ccd_iterations"][0]))
        self.mj_model = self._compile(self._spec, self._memory)
        if self.mj_model.nu != cohort.counts["mujoco:control"]:
            raise InvalidPhysicsError(
                "the actuators' types do not match their numbers of inputs in mujoco:actuator_ctrlnum"
            )
        self._unresolved = {
            name: each[:1] for name, each in constants.fitted(first, cohort, layout, self.mj_model).items()
        }
        self._write_unresolved(self.mj_model)
        resolved = constants.resolved(
            self._unresolved, cohort, layout, lambda name: getattr(self.mj_model, name)[None], lambda: [self.mj_model]
        )
        self._resolved = {name: each[:1] for name, each in resolved.items()}
        _assign(self.mj_model, self._resolved)
        self.fields = self._unresolved | self._resolved

    def with_memory(self, memory: int) -> Any:
        """Return the same model with another size [bytes] of the arena for contacts and constraints."""
        model = self._compile(self._spec, memory)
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
        spec, (clutches, law, tuning) = self._spec.copy(), self._tuned_clutches()
        clutches.add_to(spec, law, tuning)
        with undiagnosed():  # the first compile has said it all
            model = self._compile(spec, memory)
        self._write_unresolved(model)
        _assign(model, self._resolved)
        model.actuator_forcelimited[clutches.actuators], model.opt.tolerance = True, TOLERANCE
        clutches.write(lambda name: getattr(model, name)[None], np.zeros(1, int), law, tuning)
        return model

    def _tuned_clutches(self) -> tuple[Clutches, DriveLaw, Tuning]:
        model, clutches = self.mj_model, Clutches.of(self.mj_model, self.translation.chart)
        return clutches, *clutches.tuned(self.fields["chart.drive"], model.dof_invweight0[None], model.opt.timestep)

    def _compile(self, spec: Any, memory: int) -> Any:
        spec.memory, world = memory, self.translation.cohort.ids[0]
        try:
            with warnings_as_diagnostics(f"world {world}"):
                return compile_spec(spec)
        except ValueError as error:
            raise InvalidPhysicsError(f"MuJoCo refuses world {world}: {error}".strip()) from None

    def _write_unresolved(self, model: Any) -> None:
        """Write our exact values over the compiler's, which has normalized and rounded some of them."""
        _assign(model, self._unresolved)
        mujoco.mj_setConst(model, mujoco.MjData(model))

    def serves(self, translation: Translation, simple: Arr) -> bool:
        """Return whether compiling another translation would give this template."""
        own = self.translation.fields
        same = self.translation.same_structure(translation) and np.array_equal(simple, self.simple)
        same = same and not self._resolved  # they depend on more than the fields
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


def _moved_frames(fields: Fields, reference: Fields, layout: Layout) -> Arr:
    """Return the bodies whose inertial frame or joints differ from `reference`; MuJoCo's shortcut fails on them."""
    moved = np.zeros(len(layout.rows["body"]), bool)
    for name in fields.keys() & _FRAMES:
        differs = (fields[name] != reference[name][:1]).any((0, 2))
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
