"""The finalized model."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from kinestage.model import enums
from kinestage.model.access import every_row
from kinestage.model.array import Array, on_host
from kinestage.model.base_model import BaseModel
from kinestage.model.pairs import ShapePair, carriers, filtered_pairs
from kinestage.model.poses import forward
from kinestage.model.schema import RowsOf
from kinestage.model.settings import GRAVITY
from kinestage.model.shared import SharedValues
from kinestage.model.state import FORMAT, Control, State, check_format
from kinestage.model.tables import Tables
from kinestage.model.view import View
from kinestage.spatial import Arr

if TYPE_CHECKING:
    from kinestage.model.placement import Placement

# Newton's start arrays end with the total, so that row i spans start[i] to start[i + 1].
_STARTS = {
    "joint_q_start": ("joint_q_start", "joint_coord"),
    "joint_target_q_start": ("joint_q_start", "joint_coord"),
    "joint_qd_start": ("joint_qd_start", "joint_dof"),
    "articulation_start": ("articulation_start", "joint"),
}

# What is connected to what cannot change after finalizing, so these are handed out read-only.
_FIXED = {"joint_type", "joint_parent", "joint_child", "joint_dof_dim", "joint_articulation"}
_FIXED |= {"joint_dof_type", "joint_dof_joint", "joint_dof_coord", "mujoco:actuator_ctrladr", "mujoco:actuator_ctrlnum"}


def placement_on(device: object) -> "Placement":
    """Return a new placement on a Warp device, or on the one of a name. Only this loads Warp."""
    from kinestage.model.placement import Placement

    return Placement(device)


class Model(BaseModel):
    """The parameters of all worlds, as flat arrays named like the builder's lists: `body_mass`, `mujoco.condim`.

    Arrays are live. After editing one, call the solver's `notify_model_changed`.

    Attributes:
        up_axis: The axis that points up.
    """

    AttributeAssignment = enums.AttributeAssignment
    AttributeFrequency = enums.AttributeFrequency

    def __init__(self, tables: Tables, up_axis: enums.Axis, gravity: Sequence[float], *, balance_inertia: bool) -> None:
        self.up_axis = up_axis
        self._gravity = Array.of(np.vstack([tables.read(GRAVITY), gravity]), tables.real)
        self._global_gravity = self._gravity[-1].copy()
        self._indices: dict[str, Array] = {}
        super().__init__(tables, balance_inertia=balance_inertia)
        self._share_gravity()

    def _share_gravity(self) -> None:
        self.tables["world"].opened[GRAVITY] = self._gravity[:-1]

    def __getstate__(self) -> dict[str, Any]:
        self.fetch_edits()
        kept = ("up_axis", "balance_inertia", "identity", "_gravity", "_global_gravity", "_spellings", "tables")
        shared = {key: tuple(each) for key, each in self.shared_values.items()}
        saved = {name: vars(self)[name] for name in kept} | ({"device": self.device.alias} if self.placement else {})
        return {"format": FORMAT, "shared_values": shared} | saved

    def __setstate__(self, saved: dict[str, Any]) -> None:
        check_format(version := saved.pop("format"), "Model")
        shared = {key: SharedValues(*each) for key, each in saved.pop("shared_values", {}).items()}
        device = saved.pop("device", None)
        vars(self).update(saved, shared_values=shared, cache={}, _indices={})
        self.placement = None if device is None else placement_on(device)
        self._share_gravity()
        if version == 1:
            self.tables.mark_finalized()

    @property
    def gravity(self) -> Array:
        """Gravity [m/s²] in world axes, (worlds + 1, 3). The last row is the global world's; see `settle`."""
        return self._lent("gravity", self._gravity)  # type: ignore[no-any-return]

    @gravity.setter
    def gravity(self, gravity: ArrayLike) -> None:
        self.set_gravity(gravity)

    def set_gravity(self, gravity: ArrayLike, world: int | None = None) -> None:
        """Set gravity [m/s²] in world axes: (3,) for one world or all, or (worlds, 3)."""
        self.fetch_edits(["gravity"])
        values = on_host(gravity).astype(float)
        shapes = [(3,)] if world is not None else [(3,), (self.world_count, 3), self._gravity.shape]
        if values.shape not in shapes or not np.isfinite(values).all():
            raise ValueError(f"gravity must be finite with shape {' or '.join(map(str, shapes))}, got {gravity!r}")
        if world is not None and not -1 <= world < self.world_count:
            raise IndexError(f"world={world} is out of range: the model has {self.world_count} worlds")
        if self.world_count == 1:  # it takes in the global world, so the two rows are one
            self._gravity[:] = self._global_gravity[:] = values.reshape(-1, 3)[0]
        elif world is not None:
            self._gravity[world] = values
        else:
            self._gravity[: len(values) if values.ndim == 2 else None] = values
        self.fetch_edits(["gravity"])

    def settle(self, rows_of: RowsOf = every_row) -> None:
        """Fold in edits. A lone world takes in the global one, so an edit to either's gravity counts for both."""
        self.fetch_edits()
        if self.world_count == 1 and (self._gravity[-1] != self._global_gravity).any():
            self._gravity[0] = self._global_gravity[:] = self._gravity[-1]
        super().settle(rows_of)
        self.fetch_edits()

    def _lent(self, key: str, array: Any) -> Any:
        return self.placement.lend(key, array) if self.placement and isinstance(array, Array) else array

    def get_field(self, key: str) -> Any:
        """Return an array by key, such as "mujoco:condim". Those that fix the structure are read-only."""
        if key not in self._indices:
            values = self._compute_index(key)
            if values is None:
                return self._lent(key, super().get_field(key))
            self._indices[key] = Array.of(values, np.int32)
            self._indices[key].flags.writeable = False
        return self._lent(key, self._indices[key])

    def _compute_index(self, key: str) -> Arr | None:
        tables = self.tables
        if key in _STARTS:
            return np.append(tables.read(_STARTS[key][0]), [tables.count(_STARTS[key][1])])
        if key in _FIXED or key in tables.schema.world_keys.values():
            return tables.read(key)
        if key == "joint_ancestor":
            return np.asarray(np.append(carriers(tables), -1)[tables.read("joint_parent")])
        if key == "articulation_end":
            sizes = np.bincount(tables.read("joint_articulation") + 1, minlength=self.articulation_count + 1)[1:]
            return np.asarray(tables.read("articulation_start") + sizes)
        table = key.removesuffix("_world_start")
        if table != key and table in tables.schema.world_keys:
            worlds = tables.read(tables.schema.world_keys[table])
            leading = int(np.argmax(np.append(worlds, [0]) >= 0))
            sizes = np.bincount(worlds + 1, minlength=self.world_count + 1)[1:]
            return np.concatenate([[leading], leading + np.cumsum(sizes), [len(worlds)]])
        compute = tables.schema.model_arrays.get(key)
        return compute(self) if compute else None

    @property
    def shape_collision_filter_pairs(self) -> frozenset[ShapePair]:
        """The pairs of shapes that a joint or a filter keeps from colliding, the lower index first."""
        return frozenset(filtered_pairs(self.tables))

    @property
    def max_joints_per_articulation(self) -> int:
        """The most joints that one articulation has."""
        return int(np.bincount(self.tables.read("joint_articulation") + 1)[1:].max(initial=0))

    @property
    def max_dofs_per_articulation(self) -> int:
        """The most DOFs that one articulation has."""
        owners = self.tables.read("joint_articulation")[self.tables.read("joint_dof_joint")]
        return int(np.bincount(owners + 1)[1:].max(initial=0))

    def get_custom_frequency_count(self, key: str) -> int:
        """Return the number of rows of a custom table, such as "mujoco:actuator"."""
        return self.tables.count(key)

    def state(self) -> State:
        """Return a new state at the initial joint coordinates, with body poses and velocities to match."""
        self.fetch_edits()
        poses, twists = forward(self, self.tables.read("joint_q"), self.tables.read("joint_qd"))
        return State(
            self, {"body_q": poses.astype(self.dtype, copy=False), "body_qd": twists.astype(self.dtype, copy=False)}
        )

    def control(self) -> Control:
        """Return a new control with the initial inputs and targets."""
        self.fetch_edits()
        return Control(self)

    def view(
        self,
        *,
        joints: str | Iterable[str] | None = None,
        bodies: str | Iterable[str] | None = None,
        shapes: str | Iterable[str] | None = None,
        sites: str | Iterable[str] | None = None,
        actuators: str | Iterable[str] | None = None,
        tendons: str | Iterable[str] | None = None,
        equalities: str | Iterable[str] | None = None,
        sensors: str | Iterable[str] | None = None,
        cameras: str | Iterable[str] | None = None,
    ) -> View:
        """Select elements by label, to read and write them as (worlds, n) arrays.

        A pattern is a label, the last part of a path label, or a glob such as "knee_*". Elements come in the order of
        the patterns, then of the model. `joints` also matches the named axes of a D6 joint. `sites` is `shapes` that
        matches only sites.
        """
        patterns = {"joint": joints, "body": bodies, "shape": shapes, "mujoco:actuator": actuators}
        patterns |= {"mujoco:tendon": tendons, "mujoco:equality_constraint": equalities, "mujoco:sensor": sensors}
        patterns |= {"mujoco:camera": cameras, "site": sites}
        return View(self, {table: given for table, given in patterns.items() if given is not None})
