"""The part of a model that states, views and kinematics are built on: its columns, and what its structure implies."""

import hashlib
import secrets
from collections.abc import Collection
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from kinestage.errors import InvalidPhysicsError, diagnose
from kinestage.model.access import ColumnOwner, every_row
from kinestage.model.enums import AttributeAssignment
from kinestage.model.extents import Extent
from kinestage.model.schema import RowsOf
from kinestage.model.shared import SharedValues
from kinestage.model.tables import Tables
from kinestage.model.topology import Topology
from kinestage.spatial import Arr

if TYPE_CHECKING:
    from kinestage.model.placement import Placement


class BaseModel(ColumnOwner):
    """Finalized tables.

    Attributes:
        identity: Tells this model and its copies from others of the same structure.
        shared_values: By column, the values in which worlds differ on a shape or camera that they share.
        cache: What other packages work out from the model and keep with it. It is not saved.
        placement: If it is on a Warp device, the arrays that it has handed out there. `tables` are on the host.
    """

    placement: "Placement | None" = None

    def __init__(self, tables: Tables, *, balance_inertia: bool) -> None:
        self.balance_inertia = balance_inertia
        self.identity = secrets.token_hex(8)
        self.shared_values: dict[str, SharedValues] = {}
        self.cache: dict[object, Any] = {}
        self._spellings = {}
        self.tables = tables

    @property
    def device(self) -> Any:
        """Where the arrays are: "cpu" for NumPy's, or else Warp's device."""
        return "cpu" if self.placement is None else self.placement.device

    def fetch_edits(self, keys: Collection[str] | None = None) -> None:
        """Bring `tables` and the arrays on the device up to what has been written to the other: some, or all."""
        if self.placement is not None:
            self.placement.exchange(keys)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of floating-point arrays."""
        return self.tables.real

    @cached_property
    def world_count(self) -> int:
        """The number of worlds."""
        return self.tables.count("world")

    @cached_property
    def _extents(self) -> dict[str, Extent]:
        return {}

    @cached_property
    def _shared_rows(self) -> dict[str, Arr]:
        return {}

    @cached_property
    def topology(self) -> Topology:
        """The kinematic trees."""
        return Topology.of(self)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the structure, which tells whether a saved state fits."""
        columns = self.tables.schema.columns.values()
        live = {each.table for each in columns if each.assignment != AttributeAssignment.MODEL}
        sizes = [(table, self.tables.count(table)) for table in sorted(live | {"world"}) if self.tables.count(table)]
        digest = hashlib.blake2b(repr(sizes).encode(), digest_size=16)
        for key in ("joint_type", "joint_parent", "joint_child", "joint_dof_type", "body_world"):
            digest.update(self.tables.read(key).tobytes())
        return digest.hexdigest()

    @cached_property
    def world_fingerprints(self) -> Arr:
        """For each world, a number that is the same for all worlds, of any model, that have its joints, (worlds,)."""
        read, worlds = self.tables.read, self._owners("joint")
        own = np.flatnonzero(worlds >= 0)
        worlds, first_body = worlds[own], self.own_extent("body").starts[worlds[own]]
        mixed = (own - self.own_extent("joint").starts[worlds]).astype(np.uint64)
        ends = (
            np.where(self._owners("body")[body] == worlds, body - first_body, -1) * (body >= 0) - (body < 0)
            for body in (read("joint_parent", own), read("joint_child", own))
        )
        for trait in (read("joint_type", own), *read("joint_dof_dim", own).T, *ends):
            mixed = (mixed + trait.astype(np.uint64) + np.uint64(2)) * np.uint64(0x9E3779B97F4A7C15)
            mixed ^= mixed >> np.uint64(29)
        sums = np.zeros(self.world_count, np.uint64)
        np.add.at(sums, worlds, mixed)
        return sums

    def worlds_of(self, table: str) -> Arr:
        """Return the world of each row of a table. With a single world, global rows count as its own."""
        if table == "world":
            return np.arange(self.world_count)
        worlds = self.tables.read(self.tables.schema.world_keys[table])
        return np.zeros_like(worlds) if self.world_count == 1 else worlds

    def _owners(self, table: str) -> Arr:
        """As `worlds_of`, but a single world leaves out the global rows that several worlds would share."""
        if self.world_count > 1 or table == "world":
            return self.worlds_of(table)
        read, keys = self.tables.read, self.tables.schema.world_keys
        built_as_a_world = (read("body_world") >= 0).any() and (read(keys["joint_dof"]) >= 0).all()
        return read(keys[table]) if built_as_a_world or table == "once" else self.worlds_of(table)

    def extent(self, table: str) -> Extent:
        """Return where each world's rows are in a table, by `worlds_of`."""
        if table not in self._extents:
            self._extents[table] = _extent(table, self.worlds_of(table), self.world_count)
        return self._extents[table]

    def own_extent(self, table: str) -> Extent:
        """As `extent`, but a world has as many rows when it is alone in its model as it has beside others."""
        return self.extent(table) if self.world_count > 1 else _extent(table, self._owners(table), 1)

    def shared_rows(self, table: str) -> Arr:
        """Return the rows of a table that all worlds share."""
        if table not in self._shared_rows:
            self._shared_rows[table] = np.flatnonzero(self.worlds_of(table) < 0)
        return self._shared_rows[table]

    def settle(self, rows_of: RowsOf = every_row) -> None:
        """Fold in edits. One to a shared row takes the place of the values that worlds had of their own there."""
        super().settle(rows_of)
        for key, own in list(self.shared_values.items()):
            if not (standing := own.standing(self.tables.read(key))).all():
                row = self.describe(self.tables.schema.columns[key].table, int(own.rows[standing.argmin()]))
                message = f"{row}: {key} was written for all worlds, in place of the values that a view gave each"
                diagnose("per-world-values-replaced", message)
                self.shared_values[key] = SharedValues(own.rows[standing], own.marks[standing], own.values[:, standing])

    def rows_seen(self, table: str, worlds: Arr) -> Arr:
        """Return the rows of a table that some worlds have: the shared ones, then their own."""
        shared, own = self.shared_rows(table), self.extent(table).rows(worlds)
        return np.concatenate([shared, own]) if len(shared) else own


def _extent(table: str, worlds: Arr, world_count: int) -> Extent:
    changes = np.flatnonzero(np.diff(worlds, prepend=-1))
    firsts = changes[worlds[changes] >= 0]
    if len(np.unique(worlds[firsts])) < len(firsts):
        world = np.bincount(worlds[firsts]).argmax()
        raise InvalidPhysicsError(f"the {table} rows of world {world} must follow one another, with no gap")
    starts = np.zeros(world_count, np.int64)
    starts[worlds[firsts]] = firsts
    return Extent(starts, np.bincount(worlds + 1, minlength=world_count + 1)[1:])
