"""Finding what has been written to a model's arrays, in all worlds or at the cost of a few."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kinestage.mjmodel.compile.structure import is_physical
from kinestage.model.model import Model
from kinestage.model.shared import SharedValues
from kinestage.spatial import Arr


class Edits(NamedTuple):
    """The columns that were written to, the worlds to read again, and for each such column the rows that cover them."""

    keys: frozenset[str]
    worlds: Arr
    rows: dict[str, Arr | slice]


class Watch:
    """Remembers the columns that are open for editing, as they were when they were last taken up."""

    def __init__(self, model: Model) -> None:
        self._model, self._tables = model, model.tables
        self._seen = {key: self._copy(key) for _, key in self._opened()}
        self._shared = {key: (each, each.values.copy()) for key, each in model.shared_values.items()}

    def _opened(self) -> Iterator[tuple[str, str]]:
        return ((name, key) for name, table in self._tables.by_name.items() for key in table.opened)

    def _copy(self, key: str) -> Arr | None:
        return np.array(self._now(key)) if is_physical(self._tables.schema, key) else None

    def _now(self, key: str) -> Arr:
        return self._tables.read(key)

    def edits(self, worlds: Arr | None = None) -> Edits:
        """Return the edits to some worlds. After one to a row that all share, those to all worlds."""
        if worlds is not None and not len(worlds):
            return Edits(frozenset(), worlds, {})
        model, rows_of, found = self._model, dict[str, Arr](), dict[str, Arr | slice]()
        for table, key in self._opened():
            if key not in self._seen:
                self._seen[key] = (
                    np.array(self._tables.read_as_added(key)) if is_physical(self._tables.schema, key) else None
                )
            if (seen := self._seen[key]) is None:
                continue
            if worlds is None:
                found |= {key: slice(None)} if _differ(self._now(key), seen) else {}
                continue
            rows = rows_of[table] if table in rows_of else rows_of.setdefault(table, model.rows_seen(table, worlds))
            now, before = self._tables.read(key, rows), seen.take(rows, 0)
            if _differ(now, before):
                shared = len(model.shared_rows(table))
                if shared and _differ(now[:shared], before[:shared]):
                    return self.edits()
                found[key] = rows
        touched = [self._worlds_of(key) for key in found] if worlds is None else []
        for key, now_shared in model.shared_values.items():
            known, values = self._shared.get(key, (None, now_shared.values))
            if known is not now_shared and worlds is not None:
                return self.edits()
            chosen = slice(None) if worlds is None else worlds
            differs = np.ones(model.world_count, bool)
            if known is now_shared:
                differs = (now_shared.values[chosen] != values[chosen]).any(tuple(range(1, values.ndim)))
            if differs.any():
                found.setdefault(key, slice(0))
                touched.append(np.flatnonzero(differs))
        return Edits(
            frozenset(found),
            np.unique(np.concatenate([np.zeros(0, int), *touched])) if worlds is None else worlds,
            found,
        )

    def _worlds_of(self, key: str) -> Arr:
        """Return the worlds that a column was edited in."""
        model, now, seen = self._model, self._now(key), self._seen[key]
        owners = model.worlds_of(self._tables.schema.columns[key].table)[(now != seen).reshape(len(now), -1).any(1)]
        return np.arange(model.world_count) if (owners < 0).any() else np.flatnonzero(np.bincount(owners))

    def read(self, key: str, rows: Arr) -> Arr:
        """Return some rows of a column as they were last taken up."""
        seen = self._seen.get(key)
        return self._tables.read_as_added(key, rows) if seen is None else seen[rows]

    def shared(self, key: str) -> SharedValues | None:
        """Likewise, the values that worlds have of their own on shared rows."""
        own, values = self._shared.get(key, (None, None))
        return None if own is None or values is None else own._replace(values=values)

    def accept(self, edits: Edits) -> None:
        """Note that edits have been taken up."""
        for key, rows in edits.rows.items():
            seen = self._seen[key]
            assert seen is not None
            seen[rows] = self._now(key)[rows]
            if (shared := self._model.shared_values.get(key)) is not None:
                if self._shared.get(key, (None,))[0] is not shared:
                    self._shared[key] = shared, shared.values.copy()
                self._shared[key][1][edits.worlds] = shared.values[edits.worlds]


def _differ(a: Arr, b: Arr) -> bool:
    if a.dtype.kind == "O" or a.size > 4096:
        return bool((a != b).any())
    return a.tobytes() != b.tobytes()  # quicker for a few
