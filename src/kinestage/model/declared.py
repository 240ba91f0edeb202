"""A builder's columns as Newton's attribute records: `builder.custom_attributes["mujoco:gravcomp"].values[body]`."""

from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from kinestage.model.base import BuilderBase
from kinestage.model.enums import AttributeAssignment, AttributeFrequency
from kinestage.model.schema import SETTINGS_TABLES


class RowValues(MutableMapping[int, Any]):
    """The values of a built-in table's column by row, live. Iterating gives the rows that differ from the default."""

    def __init__(self, builder: BuilderBase, key: str, default: Any) -> None:
        self._builder, self._key, self._default, self._table = builder, key, default, builder.table_of(key)

    def _rows(self) -> list[Any]:
        builder, key = self._builder, self._key
        builder.settle()
        if self._table not in SETTINGS_TABLES:
            return list(builder.get_field(key))
        worlds = builder.world_settings if self._table == "world" else None
        return [world.get(key, builder.get_field(key)) for world in worlds or [{}]]

    def __getitem__(self, row: int) -> Any:
        if self._table not in SETTINGS_TABLES and 0 <= row < self._builder.tables.count(self._table):
            return self._builder.get_field(self._key)[row]
        return dict(enumerate(self._rows()))[row]

    def __setitem__(self, row: int, value: Any) -> None:
        self._builder.set_row(self._key, row, value)

    def __delitem__(self, row: int) -> None:
        self[row] = self._default

    def __iter__(self) -> Iterator[int]:
        return (row for row, value in enumerate(self._rows()) if not np.array_equal(value, self._default))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, row: object) -> bool:
        return any(row == each for each in self)

    def __repr__(self) -> str:
        return repr(dict(self))


class DeclaredAttribute:
    """One column of a builder, with the fields of a `CustomAttribute`. Only `values` can be changed."""

    __slots__ = ("_builder", "_column", "key")

    def __init__(self, builder: BuilderBase, key: str) -> None:
        schema = builder.tables.schema
        self._builder, self.key = builder, key
        self._column = schema.columns[schema.derived[key].stored if key in schema.derived else key]

    name = property(lambda self: self.key.rpartition(":")[2])
    namespace = property(lambda self: self.key.rpartition(":")[0] or None)
    default = property(lambda self: self._column.default)
    references = property(lambda self: self._column.references)
    assignment = property(lambda self: AttributeAssignment(self._column.assignment))
    dtype = property(lambda self: str if isinstance(self.default, str) else self._column.storage)

    @property
    def frequency(self) -> AttributeFrequency | str:
        """The table: an `AttributeFrequency`, or the key of a custom one."""
        table = self._builder.table_of(self.key)
        return AttributeFrequency.__members__.get(table.upper(), table)

    @property
    def values(self) -> Any:
        """Live values: a list for a custom table, and a dict by row for a built-in one."""
        if isinstance(self.frequency, str):
            self._builder.settle()
            return self._builder.get_field(self.key)
        return RowValues(self._builder, self.key, self.default)

    @values.setter
    def values(self, given: Mapping[int, Any] | Sequence[Any] | None) -> None:
        rows = dict(given) if isinstance(given, Mapping) else dict(enumerate(() if given is None else given))
        old = self.values
        for row in range(len(old)) if isinstance(old, list) else list(old):
            rows.setdefault(row, self.default)
        for row, value in rows.items():
            self._builder.set_row(self.key, row, value)
