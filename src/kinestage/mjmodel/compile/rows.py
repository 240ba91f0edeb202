"""Which of a table's rows each world has. Nothing is stored for each row of each world unless it is asked for."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kinestage.model.model import Model
from kinestage.spatial import Arr


class TableLayout(NamedTuple):
    """A table's rows by world.

    Attributes:
        shared: The global world's, ascending.
        starts: Each world's first, (worlds,): a row, or with `order` a place in that.
        sizes: How many each has, (worlds,).
        order: All rows sorted by world, if some world's do not follow one another.
    """

    shared: Arr
    starts: Arr
    sizes: Arr
    order: Arr | None = None

    @classmethod
    def of(cls, model: Model, table: str) -> "TableLayout":
        """Work it out, at a cost that does not grow with the rows of a replicated world."""
        count = model.world_count
        if table in ("once", "world"):
            return cls(np.zeros(int(table == "once"), int), np.arange(count), np.full(count, int(table == "world")))
        total = model.tables.count(table)
        if count == 1:
            return cls(np.zeros(0, int), np.zeros(1, int), np.array([total]))
        firsts, worlds = model.tables.runs(model.tables.schema.world_keys[table])
        lengths, own = np.diff(firsts, append=total), worlds >= 0
        sizes = np.bincount(worlds[own], lengths[own], count).astype(int)
        shared = np.concatenate([np.zeros(0, int), *map(np.arange, firsts[~own], (firsts + lengths)[~own])])
        if np.count_nonzero(sizes) < own.sum():
            order = np.argsort(worlds.repeat(lengths), kind="stable")
            return cls(shared, len(shared) + np.cumsum(sizes) - sizes, sizes, order)
        starts = np.zeros(count, int)
        starts[worlds[own]] = firsts[own]
        return cls(shared, starts, sizes)


@dataclass(frozen=True)
class TableRows:
    """The rows of one table in each world of a cohort: the global world's, then the world's own."""

    layout: TableLayout
    starts: Arr  # those of the layout, for these worlds
    count: int  # in each world, with the shared ones
    repeated: bool  # whether all worlds are copies made by one `replicate`
    whole: "tuple[TableRows, Arr] | None" = None  # the rows that these were taken from, and their places there
    unopened: dict[str, Arr] = field(default_factory=dict, init=False)  # as read before; nobody can have edited them
    results: dict[object, tuple[Arr, ...]] = field(default_factory=dict, init=False)  # of `Cohort.unless_edited`

    @classmethod
    def of(cls, model: Model, table: str, layout: TableLayout, worlds: Arr) -> "TableRows":
        """Return those of some worlds that have as many each."""
        starts, size = layout.starts[worlds], int(layout.sizes[worlds[0]])
        repeated = len(worlds) == 1 or not size
        if not repeated and table != "world" and layout.order is None:
            chunk = model.tables.freeze(table).chunk_of(int(starts[0]))
            copy, row = np.divmod(starts - chunk.start, chunk.size)
            repeated = row[0] + size <= chunk.size and bool(
                ((row == row[0]) & (copy >= 0) & (copy < chunk.copies)).all()
            )
        return cls(layout, starts, len(layout.shared) + size, bool(repeated))

    def subset(self, places: Arr) -> "TableRows":
        """Return those of some of these worlds."""
        return TableRows(self.layout, self.starts[places], self.count, self.repeated, (self, places))

    @property
    def shared(self) -> int:
        """How many are the global world's."""
        return len(self.layout.shared)

    @cached_property
    def index(self) -> Arr:
        """All of them, (worlds, count). That is large for the shapes of a large scene."""
        return self.at(np.arange(len(self.starts))[:, None], np.arange(self.count))

    @cached_property
    def first(self) -> Arr:
        """The first world's, (count,)."""
        return self.at(0, np.arange(self.count))

    def own(self) -> Arr:
        """Return those that are not shared, (worlds, count - shared)."""
        rows = self.starts[:, None] + np.arange(self.count - self.shared)
        return np.asarray(rows if self.layout.order is None else self.layout.order[rows])

    def at(self, worlds: Any, places: Any) -> Arr:
        """Return the rows at some places in some of these worlds. The two broadcast against each other."""
        shared, order = self.layout.shared, self.layout.order
        rows = self.starts[worlds] + (places - len(shared))
        if order is not None:
            rows = order[rows]
        return np.where(places < len(shared), shared.take(places, mode="clip"), rows) if len(shared) else np.array(rows)

    def places(self, worlds: Arr, rows: Arr) -> Arr:
        """Return the place of each of `rows` in its world, or -1 where it is not there."""
        shared, order = self.layout.shared, self.layout.order
        ranks = rows if order is None else np.argsort(order).take(rows, mode="clip")
        own = ranks - self.starts[worlds] + len(shared)
        guess = np.where((own >= len(shared)) & (own < self.count), own, np.searchsorted(shared, rows))
        guess = guess.clip(max=self.count - 1)
        return np.where(self.at(worlds, guess) == rows, guess, -1) if self.count else np.full(len(rows), -1)
