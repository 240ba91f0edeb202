"""Read-only arrays outside the workspace, in which each lane may read a place of its own."""

from typing import Any, Literal

import numpy as np

from kinestage.jit.foreign import broadcast, peek
from kinestage.jit.functions import is_index, per_lane
from kinestage.jit.rows import transpose
from kinestage.jit.trace import Index, Int, Kind, current, pure, split_offset

ArrayCell = Literal["real", "int32"]


def lane_of(index: Index, lane: Int) -> Int:
    """Return one lane of an index."""
    return pure("index_lane", Kind.INT, index, lane) if is_index(index) else index


class ForeignArray:
    """A flat array of the program's reals, or of int32s. Nothing checks an index, so it must be valid in every lane.

    Args:
        source: Its address, a tuple with one for each lane, or, where nothing is being traced, the array itself.
        cell: The type of its entries. Integers are read as an `Index` if an `Index` chose them, else as an `Int`.
    """

    def __init__(self, source: Int | tuple[Int, ...] | np.ndarray, cell: ArrayCell = "real") -> None:
        self._source, self._cell = source, cell

    def at(self, start: Int) -> "ForeignArray":
        """Return a view that begins at index `start`."""
        if isinstance(self._source, np.ndarray):
            return ForeignArray(self._source[start:], self._cell)
        size = current().dtype.itemsize if self._cell == "real" else 4
        return ForeignArray(self._source + size * start, self._cell)

    def __getitem__(self, index: Int | Index) -> Any:
        if isinstance(self._source, np.ndarray):
            return self._source[index].item()
        real = self._cell == "real"
        size = current().dtype.itemsize if real else 4
        if is_index(index) or isinstance(self._source, tuple):
            traced, constant = split_offset(per_lane(index))
            return pure("gather", Kind.REAL if real else Kind.INDEX, traced, constant, *self._addresses())
        entry = peek(self._source + size * index, self._cell)
        return broadcast(entry) if real else entry

    def _addresses(self) -> tuple[Int, ...]:
        return self._source if isinstance(self._source, tuple) else (self._source,) * current().lanes

    def row(self, row: Int | Index, width: int) -> list[Any]:
        """Return a row of the array, taken as (rows, width). Whole vectors are loaded where they fit."""
        start = row * width
        if not is_index(start) or self._cell != "real" or width < current().lanes:
            return [self[start + column] for column in range(width)]
        lanes, size = current().lanes, current().dtype.itemsize
        addresses = [first + size * lane_of(start, lane) for lane, first in enumerate(self._addresses())]
        entries: list[Any] = [None] * width
        for block in range(0, width, lanes):
            first = min(block, width - lanes)  # the last block overlaps the one before it
            entries[first : first + lanes] = transpose([peek(each + size * first, "lanes") for each in addresses])
        return entries
