"""The model's columns as the solver last took them up, and its rows by label."""

import numbers
from collections.abc import Iterable, Sequence

import numpy as np

from kinestage.mjmodel.compile.cohort import Cohort, partition
from kinestage.mjmodel.compile.compiled_model import CompiledModel
from kinestage.model.view import rank_labels
from kinestage.spatial import Arr


def check_name(name: object, argument: str) -> None:
    """Refuse what is neither a label nor a row."""
    if not isinstance(name, str | numbers.Integral) or isinstance(name, bool):
        raise TypeError(f"{argument} must be a label or a row of the model, got {name!r}")


class TakenColumns:
    """Reads a model. What is built from it late is the same as if it had been built at the last notification.

    Attributes:
        groups: The worlds that have as many rows each, in whatever else they differ.
    """

    def __init__(self, compiled: CompiledModel) -> None:
        self.model, self._watch = compiled.model, compiled.watch
        self.groups = partition(self.model, {}, lambda _: {})

    def of_group(self, group: Cohort, key: str) -> Arr:
        """Return a column as (worlds, rows, ...), or as (1, rows, ...) where they agree."""
        return group.read_with(key, self._watch.read, self._watch.shared(key))

    def of_rows(self, key: str, rows: Arr, worlds: Arr) -> Arr:
        """Return a column at one row for each of some worlds, (worlds, ...)."""
        values, own = self._watch.read(key, rows), self._watch.shared(key)
        if own is None or not len(rows):
            return values
        return own.apply(self.model.tables.read(key), rows[:1], worlds, values[:, None])[:, 0]

    def matching(self, table: str, patterns: Sequence[str], among: Sequence[Arr], noun: str) -> list[Arr]:
        """Return for each group which of the rows `among`, (1 or worlds, rows), have a label that matches a pattern."""
        key, stored = self.model.tables.schema.label_keys[table], self.model.tables[table]
        labels = []
        for group, counts in zip(self.groups, among):
            rows = group.rows[table]
            index = rows.first[None] if rows.repeated and key not in (*stored.varied, *stored.opened) else rows.index
            labels.append(np.where(counts, self._watch.read(key, index.ravel()).reshape(index.shape), ""))
        ranks = rank_labels(noun, list(patterns), [each.ravel() for each in labels])
        return [np.isfinite(rank).reshape(each.shape) for rank, each in zip(ranks, labels)]

    def row_in_each_world(self, table: str, name: str | int, noun: str, among: Sequence[Arr] | None = None) -> Arr:
        """Return the row that a label stands for in each world, or -1. A row stands for those at its place."""
        among = among or [np.ones((1, group.counts[table]), bool) for group in self.groups]
        if isinstance(name, str):
            found = self.matching(table, [name], among, noun)
        else:
            place = self._place(table, name, noun)
            found = [counts & (np.arange(counts.shape[1]) == place) for counts in among]
        rows = np.full(self.model.world_count, -1)
        for group, matches in zip(self.groups, found):
            index = group.rows[table].index
            worlds, places = np.nonzero(np.broadcast_to(matches, index.shape))
            if len(twice := np.flatnonzero(np.diff(worlds) == 0)):
                both = (self.model.describe(table, int(index[worlds[i], places[i]])) for i in twice[0] + np.arange(2))
                raise ValueError(f"{name!r} must name one {noun} in a world, but it matches {' and '.join(both)}")
            rows[group.ids[worlds]] = index[worlds, places]
        return rows

    def _place(self, table: str, row: int, noun: str) -> int:
        count = self.model.tables.count(table)
        if not 0 <= row < count:
            raise IndexError(f"there is no {noun} {row}: the model has {count} rows of {table.rpartition(':')[2]}")
        world = max(0, int(self.model.worlds_of(table)[row]))
        return int(np.flatnonzero(self.model.rows_seen(table, np.array([world])) == row)[0])


class Fixture:
    """Some columns of a site, a body or a camera, with a value for each world.

    Attributes:
        table: The table that it is a row of.
    """

    def __init__(self, columns: TakenColumns, table: str, rows: Arr, keys: Iterable[str], description: str) -> None:
        self.table, self._columns, self._rows, self._description = table, columns, rows, description
        schema = columns.model.tables.schema
        forms = {key: schema.columns[key] for key in keys}
        self._values = {
            key: np.zeros((len(rows), *each.shape), float if each.storage.kind == "f" else int)
            for key, each in forms.items()
        }
        self._stale = rows >= 0

    def note_edits(self, keys: frozenset[str], worlds: Arr) -> None:
        """Have some worlds read again when they are next needed."""
        if not keys.isdisjoint(self._values):
            self._stale[worlds] = self._rows[worlds] >= 0

    def read(self, worlds: Arr) -> dict[str, Arr]:
        """Return the columns by key, and "row", each (worlds, ...)."""
        rows = self._rows[worlds]
        if (rows < 0).any():
            raise KeyError(f"world {worlds[rows.argmin()]} has no {self._description}; choose others with worlds=")
        if len(stale := worlds[self._stale[worlds]]):
            for key, values in self._values.items():
                values[stale] = self._columns.of_rows(key, self._rows[stale], stale)
            self._stale[stale] = False
        return {key: values[worlds] for key, values in self._values.items()} | {"row": rows}
