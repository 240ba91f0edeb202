"""A sparse matrix and a vector for each lane, for loops in which every lane is at a row of its own.

Gathering such rows would cost a load for each number. Here a SIMD vector holds a chunk of neighbouring columns of one
lane instead, so that the lanes take turns and each load brings a whole chunk.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from kinestage.jit.control import loop
from kinestage.jit.foreign import broadcast, get_lane, set_lane
from kinestage.jit.functions import maximum, total
from kinestage.jit.gathers import lane_of
from kinestage.jit.memory import Buffer, Record, Var
from kinestage.jit.rows import transpose
from kinestage.jit.trace import Index, Int, Kind, Real, current, pure, split_offset

_MOST_DENSE_CHUNKS = 12  # so many still fit in registers


class LaneMatrix:
    """The matrix Y and the vector w, which starts at zero. The lanes share which chunks of a row are not zero.

    Fill it with `start_row` and `add_chunk`, and call `pad` before it is used.

    Attributes:
        chunk_size: The number of columns in a chunk.
        chunk_count: The number of chunks in a full row.
        is_dense: Whether rows are so short that they keep their zeros.
    """

    def __init__(self, capacity: int, columns: int) -> None:
        self.chunk_size = lanes = current().lanes
        self.chunk_count = count = -(-columns // lanes)
        self.is_dense = count <= _MOST_DENSE_CHUNKS
        self._values = Buffer(capacity * lanes * count)  # by row, lane and position in the row
        self._chunks = Buffer(capacity * count, Kind.INT)  # by row and position
        self._lengths, self._longest = Buffer(capacity, Kind.INT), Var(0)
        self._vector, self._previous = Buffer(lanes * count), Buffer(lanes * count)  # by lane and chunk
        for index in loop(lanes * count):
            self._vector[index] = 0.0

    def start_row(self, row: Int) -> None:
        """Make a row empty."""
        self._lengths[row] = 0
        for index in loop(self.chunk_size * self.chunk_count if self.is_dense else 0):
            self.values(row, 0)[index] = 0.0

    def add_chunk(self, row: Int, chunk: Int, columns: Sequence[Real]) -> None:
        """Give a row its entries in one more chunk."""
        self._append(row, chunk, transpose(list(columns)))

    def _append(self, row: Int, chunk: Int, by_lane: Sequence[Real]) -> None:
        position = chunk if self.is_dense else self._lengths[row]
        self._lengths[row], self._chunks[row * self.chunk_count + position] = position + 1, chunk
        for lane, values in enumerate(by_lane):
            self.values(row, lane)[position] = values

    def pad(self, rows: Int) -> None:
        """Make the first `rows` rows equally long."""
        if self.is_dense:
            return
        for row in loop(rows):
            self._longest.set(maximum(self._longest.get(), self._lengths[row]))
        for row in loop(rows):
            for _ in loop(self._longest.get(), self._lengths[row]):
                self._append(row, 0, [0.0] * self.chunk_size)

    def values(self, row: Int, lane: Int) -> Buffer:
        """Return a view of one lane's row, by position."""
        (traced, constant), stride = split_offset(row), self.chunk_size * self.chunk_count
        start = constant * stride + lane * self.chunk_count
        return self._values.at(start if traced is None else traced * stride + start)

    def positions(self) -> Iterable[Int]:
        """In a `for` statement, visit the positions in a row."""
        return range(self.chunk_count) if self.is_dense else loop(self._longest.get())

    def chunk(self, row: Int, position: Int) -> Int:
        """Return which chunk a row has at a position."""
        return position if self.is_dense else self._chunks[row * self.chunk_count + position]

    def dots(self, first: Index | Int, count: int) -> list[Real]:
        """Return some consecutive rows of Y, which must have the same chunks, times w."""
        rows, sums = self._each_row(first), [[Var(0.0) for _ in range(self.chunk_size)] for _ in range(count)]
        for position in self.positions():
            for lane, row in enumerate(rows):
                chunk = self._own(lane)[self.chunk(row, position)]
                for i in range(count):
                    sums[i][lane].add(self.values(row + i, lane)[position] * chunk)
        return [total(transpose([so_far.get() for so_far in by_lane])) for by_lane in sums]

    def add_rows(self, first: Index | Int, factors: Sequence[Real]) -> None:
        """Add multiples of such rows to w."""
        rows, by_lane = self._each_row(first), list(zip(*map(self._each_lane, factors)))
        for position in self.positions():
            for lane, (row, own) in enumerate(zip(rows, by_lane)):
                chunk = self._own(lane).at(self.chunk(row, position))
                chunk[0] = total([chunk[0], *(self.values(row + i, lane)[position] * x for i, x in enumerate(own))])

    def dot(self, row: Index | Int) -> Real:
        """Return a row of Y times w."""
        return self.dots(row, 1)[0]

    def add_row(self, row: Index | Int, factor: Real) -> None:
        """Add a multiple of a row of Y to w."""
        self.add_rows(row, [factor])

    def remember(self) -> None:
        """Note w as it is now."""
        for index in loop(self._vector.storage.size):
            self._previous[index] = self._vector[index]

    def extrapolate(self, factor: Real) -> None:
        """Note w, and move it on by a multiple of its change since it was last noted."""
        factors = self._each_lane(factor)
        for chunk in loop(self.chunk_count):
            for lane, own in enumerate(factors):
                index = chunk + lane * self.chunk_count
                now = self._vector[index]
                self._vector[index], self._previous[index] = now + (now - self._previous[index]) * own, now

    @contextmanager
    def one_lane(self, lane: Int) -> Iterator["OneLane"]:
        """Work on one lane alone, with `dot` and `add_row` in turn. That is quicker if the lanes' loads are unequal."""
        view = (_DenseLane if self.is_dense else OneLane)(self, lane, self._own(lane))
        yield view
        view.finish()

    def _own(self, lane: Int) -> Buffer:
        return self._vector.at(lane * self.chunk_count)

    def _each_row(self, row: Index | Int) -> list[Int]:
        return [lane_of(row, lane) for lane in range(self.chunk_size)]

    def _each_lane(self, x: Real) -> list[Real]:
        """For each lane, its own number in all lanes."""
        return [_permuted(x, [lane] * self.chunk_size) for lane in range(self.chunk_size)]


class OneLane:
    """One lane of a `LaneMatrix`. The reals that it takes and gives are that lane's number in all lanes."""

    def __init__(self, matrix: LaneMatrix, lane: Int, vector: Buffer) -> None:
        self._matrix, self._lane, self._vector = matrix, lane, vector

    def dot(self, row: Int) -> Real:
        """Return a row of Y times w."""
        values, so_far = self._matrix.values(row, self._lane), Var(0.0)
        for position in self._matrix.positions():
            so_far.add(values[position] * self._vector[self._matrix.chunk(row, position)])
        return _across(so_far.get())

    def add_row(self, row: Int, factor: Real) -> None:
        """Add a multiple of a row of Y to w."""
        values = self._matrix.values(row, self._lane)
        for position in self._matrix.positions():
            self._vector[self._matrix.chunk(row, position)] += values[position] * factor

    def finish(self) -> None:
        """Leave w in the matrix."""


class _DenseLane(OneLane):
    """Keeps w in registers, and one `add_row` behind, so that a product can start before the last factor is known."""

    def __init__(self, matrix: LaneMatrix, lane: Int, vector: Buffer) -> None:
        super().__init__(matrix, lane, vector)
        self._chunks = [Var(chunk) for chunk in vector.read(matrix.chunk_count)]
        self._owed_row, self._owed_factor = Var(0), Var(0.0)

    def dot(self, row: Int) -> Real:
        values, owed = (self._matrix.values(each, self._lane) for each in (row, self._owed_row.get()))
        stale, overlap, factor = 0.0, 0.0, self._owed_factor.get()
        for i, chunk in enumerate(self._chunks):
            stale += (own := values[i]) * chunk.get()
            overlap += own * (last := owed[i])
            chunk.add(last * factor)
        return _across(stale) + _across(overlap) * factor

    def add_row(self, row: Int, factor: Real) -> None:
        self._owed_row.set(row)
        self._owed_factor.set(factor)

    def finish(self) -> None:
        self._vector.write(chunk.get() for chunk in self._chunks)
        super().add_row(self._owed_row.get(), self._owed_factor.get())


class LaneOfRecord:
    """One lane of a record's single numbers, each of which it reads into all lanes."""

    def __init__(self, record: Record, lane: Int) -> None:
        self._record, self._lane = record, lane

    def __getitem__(self, name: str) -> Any:
        return broadcast(get_lane(self._record.array(name), 0, self._lane))

    def __setitem__(self, name: str, value: Real) -> None:
        set_lane(self._record.array(name), 0, self._lane, get_lane(Buffer.of([value]), 0, 0))


def _permuted(x: Real, lanes: Sequence[int]) -> Real:
    return pure("shuffle", Kind.REAL, x, x, tuple(lanes))


def _across(x: Real) -> Real:
    """Return the sum of the lanes, in all of them."""
    lanes = current().lanes
    for bit in range(lanes.bit_length() - 1):
        x = x + _permuted(x, [lane ^ 1 << bit for lane in range(lanes)])
    return x
