"""Columns as attributes: `builder.joint_q`, `model.body_mass`, `model.mujoco.condim`."""

from typing import Any

import numpy as np

from kinestage.errors import InvalidPhysicsError
from kinestage.model.columns import CORE_TABLES
from kinestage.model.schema import RowsOf
from kinestage.model.tables import Tables
from kinestage.spatial import Arr

_COLUMN_LIKE = ("body_", "shape_", "joint_", "articulation_", "world_", "default_")


def every_row(table: str) -> None:
    """The `RowsOf` that chooses all rows."""


class Namespace:
    """The attributes of a builder, model, state or control whose keys start with `prefix:`."""

    _owner: Any
    _prefix: str

    def __init__(self, owner: Any, prefix: str) -> None:
        vars(self).update(_owner=owner, _prefix=prefix + ":")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name.endswith("_count") and isinstance(self._owner, ColumnOwner):
            return getattr(self._owner, self._prefix + name)
        return self._owner.get_field(self._prefix + name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._owner.set_field(self._prefix + name, value)

    def __dir__(self) -> list[str]:
        return [key.removeprefix(self._prefix) for key in self._owner.field_keys() if key.startswith(self._prefix)]


class ColumnOwner:
    """Hands out the columns of its tables, and keeps both spellings of a fact in step."""

    tables: Tables
    _spellings: dict[str, tuple[Any, Arr]]  # each derived column that was handed out, and its values at the time

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "tables":
            raise AttributeError(name)
        schema = self.tables.schema
        if name.endswith("_count") and name.removesuffix("_count") in schema.world_keys:
            return self.tables.count(name.removesuffix("_count"))
        if name in schema.columns or name in schema.derived or not self._is_namespace(name):
            return self.get_field(name)
        return Namespace(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        schema = self.tables.schema if "tables" in vars(self) else None
        if schema is None or name in vars(self) or isinstance(getattr(type(self), name, None), property):
            super().__setattr__(name, value)
        elif name in schema.columns or name in schema.derived:
            self.set_field(name, value)
        elif name.startswith(_COLUMN_LIKE) and not hasattr(type(self), name):  # it would be kept, and never read
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}.{schema.hint(name)}")
        else:
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *{key.partition(":")[0] for key in self.field_keys() if "#" not in key}]

    def _is_namespace(self, name: str) -> bool:
        prefix = name + ":"
        return name == "mujoco" or any(key.startswith(prefix) for key in reversed(self.tables.schema.columns))

    @property
    def body_shapes(self) -> dict[int, list[int]]:
        """The shapes of each body, and of the world at -1."""
        shapes: dict[int, list[int]] = {body: [] for body in range(-1, self.tables.count("body"))}
        for shape, body in enumerate(self.tables.read("shape_body").tolist()):
            shapes[body].append(shape)
        return shapes

    @property
    def custom_frequency_counts(self) -> dict[str, int]:
        """The number of rows of each table beyond the core ones."""
        return {name: self.tables.count(name) for name in self.tables.schema.world_keys if name not in CORE_TABLES}

    def field_keys(self) -> list[str]:
        """Return the key of every column."""
        return [*self.tables.schema.columns, *self.tables.schema.derived]

    def get_field(self, key: str) -> Any:
        """Return a column by key, live: edits to it are kept."""
        schema = self.tables.schema
        if key in schema.columns:
            return self.tables.open(key)
        if key not in schema.derived:
            raise AttributeError(f"{type(self).__name__} has no attribute {key!r}.{schema.hint(key)}")
        if key not in self._spellings:
            values = self._derive(key)
            self._spellings[key] = self.tables.present(values), values
        elif len(self._spellings[key][1]) != self.tables.count(schema.derived[key].table):
            self.settle()
        return self._spellings[key][0]

    def set_field(self, key: str, values: Any) -> None:
        """Replace all values of a column, in place."""
        column = self.get_field(key)
        if not isinstance(column, list):
            column.assign(values) if np.ndim(values) else column.fill_(values)
        elif len(values) != len(column):
            raise ValueError(f"{key} has {len(column)} rows, got {len(values)} values")
        else:
            column[:] = values

    def describe(self, table: str, row: int) -> str:
        """Return a row's table, index and label, for messages."""
        key = self.tables.schema.label_keys.get(table)
        label = self.tables.get(key, row) if key else ""
        return f"{table.rpartition(':')[2].replace('_', ' ')} {row}" + (f" ({label!r})" if label else "")

    def settle(self, rows_of: RowsOf = every_row) -> None:
        """Fold edits of derived columns into the stored ones, then bring the derived ones up to date."""
        if self._spellings:
            self._settle_spellings(rows_of)
        for settler in self.tables.schema.settlers:
            settler(self, rows_of)

    def _settle_spellings(self, rows_of: RowsOf) -> None:
        schema = self.tables.schema
        # A row of a derived column follows from that row of the stored ones, unless those are of another table.
        looked = {
            key: rows_of(derived.table) if schema.columns[derived.stored].table == derived.table else None
            for key, derived in ((key, schema.derived[key]) for key in self._spellings)
        }
        for key, rows in {key: self._edited_rows(key, rows) for key, rows in looked.items()}.items():
            if len(rows):
                self._fold(key, rows)
        for key, (handed, seen) in self._spellings.items():
            among, values = looked[key], self._derive(key, looked[key])
            if among is None:
                handed[:] = values.tolist() if isinstance(handed, list) else values
                self._spellings[key] = handed, values
            else:
                handed[among] = seen[among] = values

    def _derive(self, key: str, rows: Arr | None = None) -> Arr:
        values = self.tables.schema.derived[key].read(lambda stored: self.tables.read(stored, rows))
        return values.astype(self.tables.real if values.dtype.kind == "f" else np.int32)

    def _edited_rows(self, key: str, among: Arr | None) -> Arr:
        derived = self.tables.schema.derived[key]
        handed, seen = self._spellings[key]
        rows = np.arange(len(seen)) if among is None else among
        if not len(rows):
            return rows
        new, old = (np.asarray(each)[rows].reshape(len(rows), -1) for each in (handed, seen))
        edited = (new != old).any(1)
        rows, new, old = rows[edited], new[edited], old[edited]
        if derived.non_negative and not (new >= 0).all():
            at = int((new >= 0).all(1).argmin())
            row = self.describe(derived.table, int(rows[at]))
            raise InvalidPhysicsError(f"{row}: {key} must be zero or more, got {new[at, 0]}")
        if len(rows) and derived.exclusive:
            now = self._derive(key, rows).reshape(old.shape)
            clash = ~np.isclose(new, now, rtol=1e-4).all(1)
            if derived.write is not None:
                clash &= (now != old).any(1)
            if clash.any():
                row = self.describe(derived.table, int(rows[clash.argmax()]))
                raise InvalidPhysicsError(
                    f"{row}: {key} is derived from {derived.stored}, and the two disagree. Edit {derived.stored} alone."
                )
        return np.asarray(rows)

    def _fold(self, key: str, rows: Arr) -> None:
        """Only edited rows are written, since deriving and writing back need not return the same bits."""
        tables = self.tables
        derived, edits = tables.schema.derived[key], np.asarray(self._spellings[key][0])[rows]
        if derived.write is None:
            return
        if tables.schema.columns[derived.stored].table == derived.table:
            columns = derived.write(
                lambda stored: tables.read(stored, rows), edits.astype(self._spellings[key][1].dtype)
            )
        else:
            values = self._derive(key)
            values[rows] = edits
            columns = derived.write(tables.read, values)
            rows = np.arange(tables.count(tables.schema.columns[derived.stored].table))
        for stored_key, values in columns.items():
            stored = tables.open(stored_key)
            if isinstance(stored, list):
                for row, value in zip(rows.tolist(), values.tolist()):
                    stored[row] = value
            else:
                stored[rows] = values
