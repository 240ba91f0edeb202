"""The core builder."""

import dataclasses
import logging
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from kinestage.errors import InvalidPhysicsError, UnsupportedPhysicsError, diagnose
from kinestage.model import configs
from kinestage.model.collapse import collapse
from kinestage.model.columns import CORE_TABLES
from kinestage.model.declared import DeclaredAttribute
from kinestage.model.inertia import at_least
from kinestage.model.joints import JointBuilder
from kinestage.model.merge import MergeBuilder
from kinestage.model.model import Model, placement_on
from kinestage.model.schema import SETTINGS_TABLES
from kinestage.model.settings import GRAVITY
from kinestage.model.shapes import ShapeBuilder
from kinestage.model.tables import Tables
from kinestage.spatial import Arr

_CORE_KEYS = {key for key in (*JointBuilder.base_schema.columns, *JointBuilder.base_schema.derived) if ":" not in key}


class CoreBuilder(JointBuilder, ShapeBuilder, MergeBuilder):
    """Collects bodies, joints and shapes. Each column is a plain list, such as `builder.joint_q`, open to edits."""

    ShapeConfig = configs.ShapeConfig
    JointDofConfig = configs.JointDofConfig
    CustomAttribute = configs.CustomAttribute
    CustomFrequency = configs.CustomFrequency

    @property
    def custom_attributes(self) -> Mapping[str, DeclaredAttribute]:
        """The columns that have a namespace or were declared, by key. The `values` of each are live."""
        keys = (key for key in self.field_keys() if key not in _CORE_KEYS and "#" not in key)
        return MappingProxyType({key: DeclaredAttribute(self, key) for key in keys})

    @property
    def custom_frequencies(self) -> Mapping[str, configs.CustomFrequency]:
        """The tables beyond the core ones, by key."""
        parts = {key: key.rpartition(":") for key in self.tables.schema.world_keys if key not in CORE_TABLES}
        return MappingProxyType(
            {key: configs.CustomFrequency(name, space or None) for key, (space, _, name) in parts.items()}
        )

    def collapse_fixed_joints(
        self, verbose: bool = False, joints_to_keep: Iterable[int | str] | None = None
    ) -> dict[str, Any]:
        """Merge each body that hangs on a fixed joint into its parent, or into the world.

        The motion stays the same, but for the softness of contacts, which follows each centre of mass.
        A body stays if an equality, actuator, sensor or camera names it, if it differs from its parent in gravity
        compensation, damping or being kinematic, or if a loop joint would then tie a body to itself. Nor are two merged
        if that would change a sensor's reading, adhesion or the drag of the medium.

        Args:
            verbose: Whether to log how many were merged.
            joints_to_keep: Indices or labels of fixed joints that stay.

        Returns:
            `body_remap`, `joint_remap` and `articulation_remap`, from the old index of each that stays to its new one;
            and by the old index of each merged body, `body_merged_parent`, the old index of the body that it joined,
            and `body_merged_transform`, its pose in that one's frame. Shapes and DOFs keep their indices.
        """
        self.settle()
        result = collapse(self, joints_to_keep or (), self._distinct_bodies())
        if verbose:
            diagnose("bodies-merged", f"{len(result['body_merged_parent'])} bodies were merged", level=logging.INFO)
        return result

    def _distinct_bodies(self) -> Arr:
        """Return a mask of the bodies that must be merged with no other."""
        return np.zeros(self.body_count, bool)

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
            device: "cpu" or None for NumPy's arrays; a name such as "cuda:0", or any of Warp's devices, for Warp's.
            dtype: `np.float64` or `np.float32`, for the model, its states and its controls; None: float32 on a Warp
                device, and otherwise float64.
            requires_grad: Must be False. `SolverMuJoCo.rollout_vjp` and `linearize` differentiate any model.

        The `skip_*` keywords are Newton's. They change nothing here: joints outside articulations are always
        allowed, and the checks that remain guard against wrong physics.
        """
        placement = None if device is None or (isinstance(device, str) and device == "cpu") else placement_on(device)
        if requires_grad:
            raise UnsupportedPhysicsError(
                "requires_grad=True is not supported, as Warp's tape cannot record a step. Leave it out, and use "
                "solver.rollout_vjp, solver.linearize or kinestage.torch."
            )
        real = np.dtype((np.float32 if placement else np.float64) if dtype is None else dtype)
        if real not in (np.float32, np.float64):
            raise ValueError(f"dtype must be float32 or float64, got {real}")
        if self.current_world >= 0:
            raise RuntimeError(f"world {self.current_world} is still open; call end_world() before finalize()")
        self.settle()
        self._check_edited_references()
        tables = self.tables.finalized(real)
        self._write_settings(tables)
        model = Model(tables, self.up_axis, self.gravity, balance_inertia=self.balance_inertia)
        self._check_single_parents(model)
        self._bound_masses(model)
        for finish in tables.schema.finishers:
            finish(model)
        tables.mark_finalized()
        model.placement = placement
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

    def _check_edited_references(self) -> None:
        for key in ("joint_parent", "joint_child", "shape_body"):
            if key in self.tables[table := self.table_of(key)].opened:
                bodies = self.tables.read(key)
                for row in np.flatnonzero((bodies < -1) | (bodies >= self.body_count))[:1].tolist():
                    raise InvalidPhysicsError(
                        f"{self.describe(table, row)}: {key} is {bodies[row]}, but there are {self.body_count} bodies"
                    )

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
