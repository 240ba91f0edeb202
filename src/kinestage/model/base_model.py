"""The part of a model that states, views and kinematics are built on: its columns, and what its structure implies."""

import hashlib
import secrets
from functools import cached_property
from typing import Any

import numpy as np

from kinestage.errors import InvalidPhysicsError
from kinestage.model.access import ColumnOwner
from kinestage.model.enums import AttributeAssignment
from kinestage.model.extents import Extent
from kinestage.model.shared import SharedValues
from kinestage.model.tables import Tables
from kinestage.model.topology import Topology
from kinestage.spatial import Arr


class BaseModel(ColumnOwner):
    """Finalized tables.

    Attributes:
        identity: Tells this model and its copies from others of the same structure.
        shared_values: By column, the values in which worlds differ on a shape that they share.
        cache: What other packages work out from the model and keep with it. It is not saved.
    """

    def __init__(self, tables: Tables, *, balance_inertia: bool) -> None:
        self.balance_inertia = balance_inertia
        self.identity = secrets.token_hex(8)
        self.shared_values: dict[str, SharedValues] = {}
        self.cache: dict[object, Any] = {}
        self._spellings = {}
        self.tables = tables

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of floating-point arrays."""
        return self.tables.real

    @cached_property
    def world_count(self) -> int:
        """The number of worlds."""
        return self.tables.count("world")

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
        read, worlds = self.tables.read, self.worlds_of("joint")
        own = np.flatnonzero(worlds >= 0)
        worlds, first_body = worlds[own], self.extent("body").starts[worlds[own]]
        mixed = (own - self.extent("joint").starts[worlds]).astype(np.uint64)
        ends = (
            np.where(self.worlds_of("body")[body] == worlds, body - first_body, -1) * (body >= 0) - (body < 0)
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

    def extent(self, table: str) -> Extent:
        """Return where each world's own rows are in a table."""
        if (Extent, table) not in self.cache:
            worlds = self.worlds_of(table)
            changes = np.flatnonzero(np.diff(worlds, prepend=-1))
            firsts = changes[worlds[changes] >= 0]
            if len(np.unique(worlds[firsts])) < len(firsts):
                world = np.bincount(worlds[firsts]).argmax()
                raise InvalidPhysicsError(f"the {table} rows of world {world} must follow one another, with no gap")
            starts = np.zeros(self.world_count, np.int64)
            starts[worlds[firsts]] = firsts
            self.cache[Extent, table] = Extent(starts, np.bincount(worlds + 1, minlength=self.world_count + 1)[1:])
        extent: Extent = self.cache[Extent, table]
        return extent

    def shared_rows(self, table: str) -> Arr:
        """Return the rows of a table that all worlds share."""
        if ("shared", table) not in self.cache:
            self.cache["shared", table] = np.flatnonzero(self.worlds_of(table) < 0)
        rows: Arr = self.cache["shared", table]
        return rows

    def rows_seen(self, table: str, worlds: Arr) -> Arr:
        """Return the rows of a table that some worlds have: the shared ones, then their own."""
        shared, own = self.shared_rows(table), self.extent(table).rows(worlds)
        return np.concatenate([shared, own]) if len(shared) else own
