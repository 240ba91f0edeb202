"""Columns as attributes: `builder.joint_q`, `model.body_mass`, `model.mujoco.condim`."""

from typing import Any

import numpy as np

from kinestage.errors import InvalidPhysicsError
from kinestage.model.tables import Tables
from kinestage.spatial import Arr


class Namespace:
    """The attributes of a builder, model, state or control whose keys start with `prefix:`."""

    _owner: Any
    _prefix: str

    def __init__(self, owner: Any, prefix: str) -> None:
        vars(self).update(_owner=owner, _prefix=prefix + ":")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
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
        if schema and (name in schema.columns or name in schema.derived):
            self.set_field(name, value)
        else:
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *{key.partition(":")[0] for key in self.field_keys() if "#" not in key}]

    def _is_namespace(self, name: str) -> bool:
        prefix = name + ":"
        return name == "mujoco" or any(key.startswith(prefix) for key in reversed(self.tables.schema.columns))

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

    def settle(self) -> None:
        """Fold edits of derived columns into the stored ones, then bring the derived ones up to date."""
        edits = {key: self._edited_rows(key) for key in self._spellings}
        for key, rows in edits.items():
            write = self.tables.schema.derived[key].write
            if write is not None and len(rows):
                values = self._derive(key)
                values[rows] = np.asarray(self._spellings[key][0])[rows]
                self._store(write(self.tables.read, values), self.tables.schema.derived[key].table, rows)
        for key, (handed, _) in self._spellings.items():
            values = self._derive(key)
            handed[:] = values.tolist() if isinstance(handed, list) else values
            self._spellings[key] = handed, values
        for settler in self.tables.schema.settlers:
            settler(self)

    def _derive(self, key: str) -> Arr:
        values = self.tables.schema.derived[key].read(self.tables.read)
        return values.astype(self.tables.real if values.dtype.kind == "f" else np.int32)

    def _edited_rows(self, key: str) -> Arr:
        derived = self.tables.schema.derived[key]
        handed, seen = self._spellings[key]
        if not len(seen):
            return np.zeros(0, int)
        new, old = np.reshape(handed, (len(seen), -1)), seen.reshape(len(seen), -1)
        edited = (new != old).any(1)
        invalid = edited & derived.non_negative & ~(new >= 0).all(1)
        if invalid.any():
            row = self.describe(derived.table, int(invalid.argmax()))
            raise InvalidPhysicsError(f"{row}: {key} must be zero or more, got {new[invalid][0, 0]}")
        if edited.any() and derived.exclusive:
            now = self._derive(key)[: len(seen)].reshape(old.shape)
            clash = edited & ~np.isclose(new, now, rtol=1e-4).all(1)
            if derived.write is not None:
                clash &= (now != old).any(1)
            if clash.any():
                row = self.describe(derived.table, int(clash.argmax()))
                raise InvalidPhysicsError(
                    f"{row}: {key} is derived from {derived.stored}, and the two disagree. Edit {derived.stored} alone."
                )
        return np.flatnonzero(edited)

    def _store(self, columns: dict[str, Arr], table: str, rows: Arr) -> None:
        for key, values in columns.items():
            stored = self.tables.open(key)
            # Only edited rows are written, since deriving and writing back need not return the same bits.
            chosen = rows if self.tables.schema.columns[key].table == table else np.arange(len(values))
            if isinstance(stored, list):
                for row, value in zip(chosen.tolist(), values[chosen].tolist()):
                    stored[row] = value
            else:
                stored[chosen] = values[chosen]
