"""Mutable variables, arrays and records in the workspace, and tables of constants."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from typing import Any

from kinestage.jit.functions import is_constant, is_index, kind_of, per_lane
from kinestage.jit.trace import Index, Int, Kind, Real, Value, pure, record, split_offset, tracing


class Var:
    """A variable, which carries a value out of a branch or around a loop."""

    def __init__(self, initial: Any, kind: Kind | None = None) -> None:
        self.kind = kind_of(initial) if kind is None else kind
        if initial is not None:
            self.set(initial)

    def get(self) -> Any:
        """Return the current value."""
        return record("get", self.kind, self) if tracing() else self._untraced

    def set(self, value: Any) -> None:
        """Replace the value."""
        if not tracing():
            self._untraced = value
            return
        if isinstance(value, Value) and (value.kind, self.kind) == (Kind.FLAG, Kind.MASK):
            value = pure("splat", Kind.MASK, value)
        record("set", Kind.VOID, self, per_lane(value) if self.kind is Kind.INDEX else value)

    def add(self, value: Any) -> None:
        """Add to the value."""
        self.set(self.get() + value)


class Storage:
    """A stretch of the workspace. What a `frozen` one holds has no derivative."""

    def __init__(self, size: int, kind: Kind) -> None:
        self.size, self.kind, self.frozen = size, kind, False
        self.untraced: dict[int, Any] = {}


class Buffer:
    """An array in the workspace, indexed by constants or traced integers. It keeps its contents between runs.

    With an `Index`, each lane reads or writes its own lane of the entry that it chooses. A workspace starts as zeros.
    """

    def __init__(self, size: int, kind: Kind = Kind.REAL) -> None:
        self.storage = Storage(size, kind)
        self.start: Int = 0

    @classmethod
    def of(cls, values: Sequence[Real]) -> Buffer:
        """Return a new array of reals that holds `values`."""
        array = cls(len(values))
        array.write(values)
        return array

    def at(self, start: Int | Index) -> Buffer:
        """Return a view that begins at index `start`."""
        view = copy.copy(self)
        view.start = self._sum(start)
        return view

    def freeze(self) -> Buffer:
        """Make differentiation take all that this array ever holds for constants, and return it."""
        self.storage.frozen = True
        return self

    def _sum(self, index: Int | Index) -> Int | Index:
        scattered = is_index(self.start) or is_index(index)
        return per_lane(self.start) + per_lane(index) if scattered else self.start + index

    def place(self, index: Int | Index) -> tuple[Storage, Value | None, int]:
        """Return where an entry is: its storage, a run-time displacement if any, and a constant index."""
        traced, constant = split_offset(self._sum(index))
        if is_index(traced):
            return self.storage, traced, constant
        displacement = None if traced is None else pure("displace", Kind.POINTER, traced, self.storage.kind)
        return self.storage, displacement, constant

    def __getitem__(self, index: Int | Index) -> Any:
        if not tracing():
            return self.storage.untraced[self.start + index]
        place = self.place(index)
        return record("load_each" if is_index(place[1]) else "load", self.storage.kind, *place)

    def __setitem__(self, index: Int | Index, value: Any) -> None:
        if tracing():
            place = self.place(index)
            record("store_each" if is_index(place[1]) else "store", Kind.VOID, *place, value)
        else:
            self.storage.untraced[self.start + index] = value

    def settled(self, index: int) -> Real:
        """Return an entry that is not written again in this scope, so that all its readers can share one value."""
        return pure("settled", self.storage.kind, *self.place(index))

    def read(self, count: int | None = None, at: Int = 0) -> list[Any]:
        """Return `count` entries (by default all), starting from index `at`."""
        return [self[at + i] for i in range(self.storage.size if count is None else count)]

    def write(self, values: Iterable[Any], at: Int = 0) -> None:
        """Store `values`, starting from index `at`."""
        for i, value in enumerate(list(values)):
            self[at + i] = value

    def add(self, values: Sequence[Any], at: Int = 0) -> None:
        """Add `values` to the entries that start at index `at`."""
        self.write([old + value for old, value in zip(self.read(len(values), at), values)], at)

    def fill(self, value: Any) -> None:
        """Set every entry."""
        self.write([value] * self.storage.size)


class Record:
    """One record of `Records`. A field declared with a count is read as a list, any other as a single value."""

    def __init__(self, fields: dict[str, tuple[Buffer, int | None]]) -> None:
        self._fields = fields

    def __getitem__(self, name: str) -> Any:
        array, count = self._fields[name]
        return array[0] if count is None else array.read(count)

    def __setitem__(self, name: str, value: Any) -> None:
        array, count = self._fields[name]
        array.write([value] if count is None else value)

    def array(self, name: str) -> Buffer:
        """Return a view that begins at a field."""
        return self._fields[name][0]


class Records:
    """An array of records, each with named real fields and named integer fields."""

    def __init__(self, capacity: int, reals: dict[str, int | None], ints: Sequence[str] = ()) -> None:
        self._parts = []
        for kind, counts in ((Kind.REAL, reals), (Kind.INT, dict.fromkeys(ints))):
            stride, fields = 0, {}
            for name, count in counts.items():
                fields[name] = (stride, count)
                stride += 1 if count is None else count
            self._parts.append((Buffer(capacity * stride, kind), stride, fields))

    def __getitem__(self, index: Int | Index) -> Record:
        views = {}
        for array, stride, fields in self._parts:
            views.update({name: (array.at(index * stride + at), count) for name, (at, count) in fields.items()})
        return Record(views)


class Lookup:
    """A read-only list to be indexed at run time. It folds away when all its entries are the same."""

    def __init__(self, values: Iterable[Any], kind: Kind = Kind.REAL) -> None:
        self.values, self.kind = list(values), kind
        self._uniform = len(set(self.values)) == 1
        self._array = None if self._uniform or all(map(is_constant, self.values)) else Buffer.of(self.values)

    def __getitem__(self, index: Int | Index) -> Any:
        if self._uniform or is_constant(index):
            return self.values[0 if self._uniform else index]
        if self._array is not None:
            return self._array[index]
        if is_index(index):
            return pure("lookup_each", min(self.kind, Kind.INDEX), self, index)
        return pure("lookup", self.kind, self, index)
