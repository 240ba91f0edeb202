"""Finding rows by value in constant time, and the last checks before a helper adds one."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from kinestage.mjmodel.authoring.custom import check_values
from kinestage.model.base import BuilderBase, Custom
from kinestage.model.tables import Tables

Row: TypeAlias = dict[str, Any]
Keys: TypeAlias = tuple[str, ...]
Values: TypeAlias = tuple[Any, ...]

_BULK = 1000  # from this many new rows on, reading them as arrays is quicker than one by one


@dataclass
class _Index:
    """The first `count` rows of a table, by their values in some columns."""

    count: int = 0
    rows: dict[Values, list[int]] = field(default_factory=dict)


# Kept beside the builders, not in them: it is rebuilt on demand, so copies and pickles need not carry it.
_INDEXES: WeakKeyDictionary[Tables, dict[Keys, _Index]] = WeakKeyDictionary()


def rows_with(tables: Tables, table: str, keys: Keys, wanted: Iterable[Values]) -> list[int]:
    """Return the rows whose columns `keys` hold one of `wanted`. A row that was edited to hold it may be missed."""
    indexes = _INDEXES.get(tables) or _INDEXES.setdefault(tables, {})
    index = indexes.get(keys) or indexes.setdefault(keys, _Index())
    get, new = tables.get, range(index.count, tables[table].count)
    if len(new) >= _BULK:
        for row, values in zip(new, zip(*(tables.read(key, np.array(new)).tolist() for key in keys))):
            index.rows.setdefault(values, []).append(row)
    else:
        for row in new:
            index.rows.setdefault(tuple([get(key, row) for key in keys]), []).append(row)
    index.count = new.stop
    found = []
    for values in wanted:
        for row in index.rows.get(values, ()):
            if tuple([get(key, row) for key in keys]) == values:
                found.append(row)
    return found


def rows_in_reach(tables: Tables, table: str, keys: Keys, wanted: Collection[Values]) -> list[int]:
    """Return those of `rows_with` that a new row would share a world with."""
    if tables.world < 0:
        return rows_with(tables, table, keys, wanted)
    by_world = [(*values, world) for values in wanted for world in (tables.world, -1)]
    return rows_with(tables, table, (*keys, tables.schema.world_keys[table]), by_world)


def complete(
    builder: BuilderBase, table: str, row: Row, label: str | None, custom: Custom, reserved: Collection[str] = ()
) -> Row:
    """Return `row` with its label and custom attributes, which may set neither its keys nor the `reserved` ones."""
    tables = builder.tables
    label_key = tables.schema.label_keys[table]
    if label is not None:
        row[label_key] = label
    if custom is not None:
        if not isinstance(custom, Mapping):
            raise TypeError(f"custom_attributes must be a dict by key, got {custom!r}")
        values = builder.check_custom(custom, table)
        for key in values:
            if key in row or key in reserved or key == tables.schema.world_keys[table]:
                raise ValueError(
                    f"custom_attributes has {key!r}: {custom[key]!r}, which the helper sets; use its own arguments"
                )
        check_values(values)
        row |= values
    label = row.get(label_key, "")
    if not isinstance(label, str):
        raise TypeError(f"label must be text, got {label!r}")
    if "\0" in label:
        raise ValueError(f"label must have no NUL character, at which MuJoCo would cut it; got {label!r}")
    if label and (taken := rows_in_reach(tables, table, (label_key,), [(label,)])):
        raise ValueError(f"label={label!r} is already used by {builder.describe(table, taken[0])}; choose another")
    return row
