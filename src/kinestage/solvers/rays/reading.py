"""The model's columns as the solver last took them up, and its rows by label."""

import numbers
from collections.abc import Callable, Sequence

import numpy as np

from kinestage.mjmodel.compile.cohort import Cohort, partition
from kinestage.mjmodel.compile.compiled_model import CompiledModel
from kinestage.model.view import rank_labels
from kinestage.spatial import Arr


def check_name(name: object, argument: str) -> None:
    """Refuse what is neither a label nor an index."""
    if not isinstance(name, str | numbers.Integral) or isinstance(name, bool):
        raise TypeError(f"{argument} must be a label or an index within a world, got {name!r}")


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
        """Return the row that a label, or an index within a world, stands for in each world, or -1."""
        among = among or [np.ones((1, group.counts[table]), bool) for group in self.groups]
        if isinstance(name, str):
            found = self.matching(table, [name], among, noun)
        else:
            at = self._rows_at(table, name, noun)
            found = [each & (group.rows[table].index == at[group.ids, None]) for group, each in zip(self.groups, among)]
        rows = np.full(self.model.world_count, -1)
        for group, matches in zip(self.groups, found):
            index = group.rows[table].index
            worlds, places = np.nonzero(np.broadcast_to(matches, index.shape))
            if len(twice := np.flatnonzero(np.diff(worlds) == 0)):
                both = (self.model.describe(table, int(index[worlds[i], places[i]])) for i in twice[0] + np.arange(2))
                raise ValueError(f"{name!r} must name one {noun} in a world, but it matches {' and '.join(both)}")
            rows[group.ids[worlds]] = index[worlds, places]
        return rows

    def _rows_at(self, table: str, index: int, noun: str) -> Arr:
        """Return the row at an index among each world's own rows and then the shared ones, or -1."""
        starts, sizes = self.model.own_extent(table)
        shared = np.setdiff1d(self.model.rows_seen(table, np.zeros(1, int)), starts[0] + np.arange(sizes[0]))
        most = sizes.max() + len(shared)
        if not 0 <= index < most:
            raise IndexError(
                f"there is no {noun} {index}: a world has at most {most} rows of {table.rpartition(':')[2]}"
            )
        return np.where(index < sizes, starts + index, np.append(shared, -1)[np.clip(index - sizes, 0, len(shared))])


class Fixture:
    """What follows from some columns of a site, a body or a camera, for each world.

    Args:
        columns: The model.
        rows: Its row in each world, or -1.
        keys: The columns.
        derive: Returns arrays by name, (worlds, ...), given the columns by key, and "row".
        description: Names it in an error.
    """

    def __init__(
        self,
        columns: TakenColumns,
        rows: Arr,
        keys: Sequence[str],
        derive: Callable[[dict[str, Arr]], dict[str, Arr]],
        description: str,
    ) -> None:
        self._columns, self._rows, self._keys, self._derive, self._description = (
            columns,
            rows,
            keys,
            derive,
            description,
        )
        self._values, self._stale = dict[str, Arr](), np.ones(len(rows), bool)

    def note_edits(self, keys: frozenset[str], worlds: Arr) -> None:
        """Have some worlds read again when they are next needed."""
        if not keys.isdisjoint(self._keys):
            self._stale[worlds] = True

    def read(self, worlds: Arr) -> dict[str, Arr]:
        """Return what is derived for some worlds."""
        stale = worlds[self._stale[worlds]]
        if len(stale) or not self._values:
            rows = self._rows[stale]
            if (rows < 0).any():
                raise KeyError(f"world {stale[rows.argmin()]} has no {self._description}; choose others with worlds=")
            given = {key: self._columns.of_rows(key, rows, stale) for key in self._keys}
            for name, each in self._derive(given | {"row": rows}).items():
                if name not in self._values:
                    self._values[name] = np.zeros((len(self._rows), *each.shape[1:]), each.dtype)
                self._values[name][stale] = each
            self._stale[stale] = False
        return {name: each.take(worlds, 0) for name, each in self._values.items()}
