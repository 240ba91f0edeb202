"""Sorting a model's worlds into cohorts: those that one compiled MuJoCo model can serve."""

from collections.abc import Callable, Container, Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from kinestage.errors import InvalidPhysicsError, UnsupportedPhysicsError
from kinestage.mjmodel.compile.rows import TableLayout, TableRows
from kinestage.model.enums import MAXVAL, BodyFlags
from kinestage.model.model import Model
from kinestage.model.schema import Switch
from kinestage.model.shared import SharedValues
from kinestage.spatial import Arr

_NEVER_GLOBAL = ("joint_dof", "mujoco:actuator", "mujoco:tendon", "mujoco:equality_constraint", "mujoco:sensor")
_MAY_BE_INFINITE = ("joint_limit_lower", "joint_limit_upper", "joint_velocity_limit", "mujoco:jnt_actfrcrange")


class _RowsOfSome(dict[str, TableRows]):
    """By table, the rows of some of a cohort's worlds. An edit looks at few tables, so each is taken when needed."""

    def __init__(self, whole: Mapping[str, TableRows], places: Arr) -> None:
        self._whole, self._places = whole, places

    def __missing__(self, table: str) -> TableRows:
        self[table] = self._whole[table].subset(self._places)
        return self[table]


class _Found(NamedTuple):
    """The result of `Cohort.anywhere`, and the columns that its test has read."""

    rows: Arr
    keys: set[str]


class Cohort:
    """The columns of some worlds that have as many rows each.

    `cohort[key]` is (worlds, rows, ...), or (1, rows, ...) where they all agree. References count within the world.
    Rows that are appended, and columns that are replaced, exist only here.

    Attributes:
        reads: The keys that have been read; a caller may replace the set in order to watch one stage.
        written: The keys that have been replaced.
        decided: What a pass has decided from the values of all these worlds. A `subset` keeps to it.
        assumed: Columns, (worlds, rows, ...), to read in place of the model's.
    """

    def __init__(
        self,
        model: Model,
        ids: Arr,
        rows: Mapping[str, TableRows],
        overrides: Mapping[str, Any],
        sizes: Mapping[str, int],
        unedited: Container[str] = (),
    ) -> None:
        self.model, self.ids, self.rows, self.overrides = model, ids, rows, overrides
        self._sizes, self._unedited, self.counts = sizes, unedited, dict(sizes)
        self._columns: dict[str, Arr] = {}
        self.reads: set[str] = set()
        self.written: set[str] = set()
        self.decided: dict[object, Any] = {}
        self.assumed: Mapping[str, Arr] = {}

    def subset(self, places: Arr, unedited: Container[str] = ()) -> "Cohort":
        """Return a fresh reading of some of these worlds, with the columns in `unedited` as they were finalized."""
        rows = _RowsOfSome(self.rows, places)
        part = Cohort(self.model, self.ids[places], rows, self.overrides, self._sizes, unedited)
        part.decided = dict(self.decided)
        return part

    def lower_as(self, whole: "Cohort", places: Arr) -> None:
        """Take the appended rows and the replaced columns of the cohort that this is a `subset` of."""
        self.counts, self.written = whole.counts, whole.written
        self._columns |= {key: at_places(whole._columns[key], places) for key in whole.written}

    def part(self, places: Arr) -> "Cohort":
        """Return some of these worlds as they have been read and lowered."""
        part = self.subset(places)
        part.counts, part.written = self.counts, self.written
        part._columns = {key: at_places(values, places) for key, values in self._columns.items()}
        return part

    def unedited(self, key: str) -> Arr:
        """Return a column as it was when the model was finalized, without the rows that were appended."""
        return self._read(key, self.model.tables.read_unedited)

    def read_with(self, key: str, read: Callable[[str, Arr], Arr], own: SharedValues | None) -> Arr:
        """Return a column from another source than the model's tables, without the rows that were appended."""
        return self._read(key, read, own)

    def __getitem__(self, key: str) -> Arr:
        self.reads.add(key)
        column = self.model.tables.schema.columns[key]
        values = self._columns.get(key)
        if values is None:
            values = self._gather(key)
        missing = self.counts[column.table] - values.shape[1]
        if missing:
            padding = np.full((len(values), missing, *column.shape), column.default, values.dtype)
            values = np.concatenate([values, padding], axis=1)
        self._columns[key] = values
        return values

    def __setitem__(self, key: str, values: Arr) -> None:
        self._columns[key] = values
        self.written.add(key)

    def unless_edited(self, function: Callable[..., tuple[Arr, ...]], keys: Sequence[str]) -> tuple[Arr, ...]:
        """Return `function(self, *columns)`. A subset reuses that of the whole, if it can."""
        tables, columns = self.model.tables, self.model.tables.schema.columns
        table = columns[keys[0]].table
        rows, entry = self.rows[table], (function, self.counts[table])
        if any(key in self.written or key in self.assumed or key in tables[columns[key].table].opened for key in keys):
            return function(self, *(self[key] for key in keys))
        self.reads.update(keys)
        if rows.whole and entry in rows.whole[0].results:
            return tuple(at_places(each, rows.whole[1]) for each in rows.whole[0].results[entry])
        rows.results[entry] = function(self, *(self[key] for key in keys))
        return rows.results[entry]

    def anywhere(self, test: Callable[["Cohort"], Arr]) -> Arr:
        """Return the rows that pass a test, (worlds, rows), in some of these worlds or of those that they are among.

        What the test reads is not added to `reads`: an edit of that matters only if `outgrows` says so.
        """
        reads, self.reads = self.reads, set()
        rows = np.asarray(test(self).any(0) | (self.decided[test].rows if test in self.decided else False))
        self.decided[test], self.reads = _Found(rows, self.reads), reads
        return rows

    def outgrows(self, keys: Set[str]) -> bool:
        """Return whether edits of some columns make more rows of this subset pass a test than `anywhere` has found."""
        return any(
            (test(self) > found.rows).any()  # type: ignore[operator]
            for test, found in self.decided.items()
            if isinstance(found, _Found) and not keys.isdisjoint(found.keys)
        )

    def first(self, key: str) -> Any:
        """Return the first world's values as a list."""
        return self[key][0].tolist()

    def put(self, key: str, rows: Any, values: Any) -> None:
        """Replace some rows. `values` has a leading axis of worlds, or is one value for all."""
        column, given = self[key], np.asarray(values)
        worlds = max(len(column), len(given) if given.ndim == column[:, rows].ndim else 1)
        column = np.array(np.broadcast_to(column, (worlds, *column.shape[1:])))
        column[:, rows] = given
        self[key] = column

    def append(self, table: str, count: int, values: Mapping[str, Any]) -> Arr:
        """Add rows to every world, and return their indices. `values` are as in `put`."""
        rows = np.arange(self.counts[table], self.counts[table] + count)
        self.counts[table] += count
        for key, given in values.items():
            self.put(key, rows, given)
        return rows

    def describe(self, table: str, row: int, world: int = 0) -> str:
        """Name a row for a message."""
        if table == "once":
            return "the model"
        if row < self.rows[table].count:
            return self.model.describe(table, int(self.rows[table].at(world, row)))
        key = self.model.tables.schema.label_keys.get(table)
        return f"{table} {self[key][0, row] if key else row!r}"

    def require(self, ok: Any, table: str, problem: str, error: type[Exception] = InvalidPhysicsError) -> None:
        """Raise an error that names the first row for which `ok`, (worlds, rows, ...), is false."""
        if not ok.all():
            world, row = np.argwhere(~ok)[0, :2]
            raise error(f"{self.describe(table, int(row), int(world))}: {problem}")

    def require_same_on_all_axes(self, values: Arr, what: str) -> None:
        """Refuse per-DOF `values` that differ within a ball or free joint, where MuJoCo has one for the whole joint."""
        coords = self["joint_dof_coord"][0]
        later = np.flatnonzero(coords[1:] == coords[:-1]) + 1
        differs = values[:, later] != values[:, later - 1]
        if differs.any():
            joint = self["joint_dof_joint"][0, later[np.argwhere(differs)[0, 1]]]
            raise InvalidPhysicsError(
                f"{self.describe('joint', int(joint))}: {what} must be the same on all axes of a ball or free joint"
            )

    def labels(self, key: str) -> Arr:
        """Return every world's own labels, (worlds, rows), where `worlds[key]` has only the first world's."""
        index = self.rows[self.model.tables.schema.columns[key].table].index
        return self.model.tables.read(key, index.ravel()).reshape(index.shape)

    def _gather(self, key: str) -> Arr:
        tables = self.model.tables
        column = tables.schema.columns[key]
        if key in self.assumed:
            return self.assumed[key]
        if key in self._unedited:
            return self.unedited(key)
        if key in self.overrides:
            return column.convert([self.overrides[key]], 1)[None]
        if key in tables[column.table].opened or isinstance(column.references, Switch):
            return self._read(key, tables.read, self.model.shared_values.get(key))
        rows = self.rows[column.table]
        if key not in rows.unopened:
            known = rows.whole[0].unopened.get(key) if rows.whole else None
            values = (
                self._read(key, tables.read)
                if known is None or not rows.whole or column.label
                else _collapsed(at_places(known, rows.whole[1]))
            )
            rows.unopened[key], values.flags.writeable = values, False
        return rows.unopened[key]

    def _read(self, key: str, read: Callable[[str, Arr], Arr], own: SharedValues | None = None) -> Arr:
        tables = self.model.tables
        column = tables.schema.columns[key]
        table, rows = tables[column.table], self.rows[column.table]
        plain = key not in table.opened and (key not in table.given or (rows.repeated and key not in table.varied))
        if plain or column.label or len(self.ids) == 1:
            values = read(key, rows.first)[None]
        else:
            index = rows.own()
            values = read(key, index.ravel()).reshape(*index.shape, *column.shape)
            if rows.shared:  # equal references are not yet equal places
                values = values if column.references is not None else _collapsed(values)
                values = np.concatenate([spread(read(key, rows.layout.shared)[None], len(values)), values], axis=1)
        if own is not None:
            values = own.apply(tables.read(key), rows.first, self.ids, values)
        if key in ("joint_q_start", "joint_qd_start"):  # a fixed joint's points past its world's rows
            values = np.where(self["joint_dof_dim"][:1].any(-1), values, -1)
        if column.references is not None:
            values = self._localize(key, values)
        values = np.array(_collapsed(values), np.float64 if values.dtype.kind == "f" else None)
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            if key in _MAY_BE_INFINITE:
                values = np.clip(values, -MAXVAL, MAXVAL)
            self.require(np.isfinite(values), column.table, f"{key} is not finite")
        return values

    def _localize(self, key: str, values: Arr) -> Arr:
        """Turn references to the model's rows into references within each world."""
        column = self.model.tables.schema.columns[key]
        local, found = np.full_like(values, -1), values >= -1
        if found.all() and not (values >= 0).any():
            return local
        for table, refers in column.targets(values, lambda selector: self[selector][:, : values.shape[1]]):
            refers = np.broadcast_to(refers[: len(values)], values.shape)
            if refers.any():
                local[refers] = self.rows[table].places(np.nonzero(refers)[0], values[refers])
                found[refers] = local[refers] >= 0
        self.require(found, column.table, f"{key} is not a row of its own world or the global one")
        return local


def at_places(values: Arr, places: Arr) -> Arr:
    """Return some worlds' rows of a (worlds, ...) array. One of shape (1, ...) serves for any."""
    return values if len(values) == 1 else values[places]


def spread(values: Arr, count: int) -> Arr:
    """Return a (1, ...) or (count, ...) array as (count, ...), without a copy."""
    return np.broadcast_to(values, (count, *values.shape[1:]))


def with_rows(column: Arr, rows: Arr | slice, values: Arr) -> Arr:
    """Return a copy of a column with some rows replaced. Either may have one world's values for all."""
    column = spread(column, max(len(column), len(values))).copy()
    column[:, rows] = values
    return column


def _collapsed(values: Arr) -> Arr:
    return values[:1] if len(values) > 1 and (values[1:] == values[0]).all() else values


def partition(
    model: Model, overrides: Mapping[str, Any], structure: Callable[[Cohort], Mapping[str, Arr]]
) -> list[Cohort]:
    """Return the cohorts of worlds that agree in their row counts and in each (worlds, ...) array of `structure`."""
    if TableRows not in model.cache:
        model.cache[TableRows] = _by_size(model)
    cohorts = []
    for ids, rows in model.cache[TableRows]:
        cohort = Cohort(model, ids, rows, overrides, {table: each.count for table, each in rows.items()})
        varying = [each for each in structure(cohort).values() if len(each) > 1] if len(ids) > 1 else []
        parts = _split([_numbered(each).reshape(len(ids), -1) for each in varying], len(ids))
        cohorts += [cohort] if len(parts) == 1 else [cohort.subset(part) for part in parts]
    return sorted(cohorts, key=lambda cohort: cohort.ids[0])


def _numbered(values: Arr) -> Arr:
    if values.dtype.kind != "O":
        return values
    numbers: dict[Any, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values.ravel()]).reshape(values.shape)


def _split(traits: list[Arr], count: int) -> list[Arr]:
    """Return the indices of each set of equal rows, given (count, n) arrays that form the rows side by side."""
    traits = [each[:, (each != each[0]).any(0)] for each in traits]
    if not any(each.size for each in traits):
        return [np.arange(count)]
    labels = np.unique(np.hstack(traits), axis=0, return_inverse=True)[1].ravel()
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def _by_size(model: Model) -> list[tuple[Arr, dict[str, TableRows]]]:
    layouts = {table: TableLayout.of(model, table) for table in model.tables.schema.world_keys}
    for table, layout in layouts.items():
        if len(layout.shared):
            _check_global(model, table, layout.shared)
    return [
        (ids, {table: TableRows.of(model, table, layout, ids) for table, layout in layouts.items()})
        for ids in _split([layout.sizes[:, None] for layout in layouts.values()], model.world_count)
    ]


def _check_global(model: Model, table: str, rows: Arr) -> None:
    if table == "body":
        rows = rows[model.tables.read("body_flags", rows) & BodyFlags.KINEMATIC != 0]
    if len(rows) and table in (*_NEVER_GLOBAL, "body"):
        row = int(rows[0])
        name = model.describe("joint", model.tables.get("joint_dof_joint", row)) if table == "joint_dof" else ""
        raise UnsupportedPhysicsError(
            f"{name or model.describe(table, row)} is in the global world, which the {model.world_count} worlds share, "
            "so it can hold only static bodies and shapes. Add it to a world, or to the builder that is replicated."
        )
