"""The core builder."""

import dataclasses

import numpy as np
from numpy.typing import DTypeLike

from kinestage.errors import InvalidPhysicsError, UnsupportedPhysicsError
from kinestage.model import configs
from kinestage.model.inertia import at_least
from kinestage.model.joints import JointBuilder
from kinestage.model.merge import MergeBuilder
from kinestage.model.model import Model
from kinestage.model.schema import SETTINGS_TABLES
from kinestage.model.settings import GRAVITY
from kinestage.model.shapes import ShapeBuilder
from kinestage.model.tables import Tables


class CoreBuilder(JointBuilder, ShapeBuilder, MergeBuilder):
    """Collects bodies, joints and shapes. Each column is a plain list, such as `builder.joint_q`, open to edits."""

    ShapeConfig = configs.ShapeConfig
    JointDofConfig = configs.JointDofConfig
    CustomAttribute = configs.CustomAttribute
    CustomFrequency = configs.CustomFrequency

    def finalize(
        self,
        device: object = None,
        *,
        dtype: DTypeLike | None = None,
        requires_grad: bool = False,
        skip_all_validations: bool = False,
        skip_validation_worlds: bool = False,
        skip_validation_joints: bool = False,
        skip_validation_shapes: bool = False,
        skip_validation_inertia: bool = False,
        skip_validation_structure: bool = False,
        skip_validation_joint_ordering: bool = True,
    ) -> Model:
        """Return a model of all that was added. The builder stays usable, and the two are independent.

        Args:
            device: "cpu", or None for the same.
            dtype: `np.float64` (the default) or `np.float32`, for the model, its states and its controls.
            requires_grad: Must be False; MuJoCo's step is not differentiable.

        The `skip_*` keywords are Newton's. They change nothing here: joints outside articulations are always
        allowed, and the checks that remain guard against wrong physics.
        """
        if device is not None and str(device) != "cpu":
            raise UnsupportedPhysicsError(f"device={device!r} is not supported; models run on 'cpu'")
        if requires_grad:
            raise UnsupportedPhysicsError("requires_grad=True is not supported: MuJoCo's step is not differentiable")
        real = np.dtype(np.float64 if dtype is None else dtype)
        if real not in (np.float32, np.float64):
            raise ValueError(f"dtype must be float32 or float64, got {real}")
        if self.current_world >= 0:
            raise RuntimeError(f"world {self.current_world} is still open; call end_world() before finalize()")
        self.settle()
        tables = self.tables.finalized(real)
        self._write_settings(tables)
        model = Model(tables, self.up_axis, self.gravity, balance_inertia=self.balance_inertia)
        self._check_single_parents(model)
        self._bound_masses(model)
        for finish in tables.schema.finishers:
            finish(model)
        tables.mark_finalized()
        return model

    def _write_settings(self, tables: Tables) -> None:
        schema, worlds = tables.schema, self.world_settings or [{}]
        own = set().union(*{id(world): world for world in worlds}.values())
        settings = dataclasses.replace(self.settings, values=dict(self.settings.values))
        for advise in schema.advisers:
            settings.values |= advise(tables, settings.values)
        for name, copies in zip(SETTINGS_TABLES, (1, len(worlds))):
            values = {}
            for key in {GRAVITY, *settings.values, *own}:
                column, shared = schema.columns[key], settings.get(key, schema)
                if column.table == name:
                    rows = [world.get(key, shared) for world in worlds] if key in own else [shared]
                    values[key] = column.convert(rows, len(rows))
            tables.add_chunk(name, 1, copies, values, {})

    def _check_single_parents(self, model: Model) -> None:
        children = model.tables.read("joint_child")[model.tables.read("joint_articulation") >= 0]
        parents = np.bincount(children, minlength=1)
        if parents.max() > 1:
            raise InvalidPhysicsError(
                f"{self.describe('body', int(parents.argmax()))} is the child of several articulated joints. "
                "Use add_link instead of add_body, and leave a joint that closes a loop out of every articulation."
            )

    def _bound_masses(self, model: Model) -> None:
        if self.bound_mass is not None:
            model.body_mass[:] = np.maximum(model.body_mass, self.bound_mass)
        if self.bound_inertia is not None:
            model.body_inertia[:] = at_least(model.body_inertia.numpy(), self.bound_inertia)
