"""A sparse matrix and a vector for each lane, for loops in which every lane is at a row of its own.

Gathering such rows would cost a load for each number. Here a SIMD vector holds a chunk of neighbouring columns of one
lane instead, so that the lanes take turns and each load brings a whole chunk.
"""

from collections.abc import Sequence

from kinestage.jit.control import loop
from kinestage.jit.functions import maximum, total
from kinestage.jit.gathers import lane_of
from kinestage.jit.memory import Buffer, Var
from kinestage.jit.rows import transpose
from kinestage.jit.trace import Index, Int, Kind, Real, current, pure


class LaneMatrix:
    """The matrix Y and the vector w, which starts at zero. The lanes share which chunks of a row are not zero.

    Fill it with `start_row` and `add_chunk`, and call `pad` before it is used.

    Attributes:
        chunk_size: The number of columns in a chunk.
        chunk_count: The number of chunks in a full row.
    """

    def __init__(self, capacity: int, columns: int) -> None:
        self.chunk_size = lanes = current().lanes
        self.chunk_count = count = -(-columns // lanes)
        self._values = Buffer(capacity * lanes * count)  # by row, lane and position in the row
        self._chunks = Buffer(capacity * count, Kind.INT)  # by row and position
        self._lengths, self._longest = Buffer(capacity, Kind.INT), Var(0)
        self._vector, self._previous = Buffer(lanes * count), Buffer(lanes * count)  # by lane and chunk
        for index in loop(lanes * count):
            self._vector[index] = 0.0

    def start_row(self, row: Int) -> None:
        """Make a row empty."""
        self._lengths[row] = 0

    def add_chunk(self, row: Int, chunk: Int, columns: Sequence[Real]) -> None:
        """Give a row its entries in one more chunk."""
        self._append(row, chunk, transpose(list(columns)))

    def _append(self, row: Int, chunk: Int, by_lane: Sequence[Real]) -> None:
        position = self._lengths[row]
        self._lengths[row], self._chunks[row * self.chunk_count + position] = position + 1, chunk
        for lane, values in enumerate(by_lane):
            self._row(row, lane)[position] = values

    def pad(self, rows: Int) -> None:
        """Make the first `rows` rows equally long."""
        for row in loop(rows):
            self._longest.set(maximum(self._longest.get(), self._lengths[row]))
        for row in loop(rows):
            for _ in loop(self._longest.get(), self._lengths[row]):
                self._append(row, 0, [0.0] * self.chunk_size)

    def dot(self, row: Index | Int) -> Real:
        """Return a row of Y times w."""
        views, sums = self._views(row), [Var(0.0) for _ in range(self.chunk_size)]
        for position in loop(self._longest.get()):
            for own, (values, chunks, vector) in zip(sums, views):
                own.add(values[position] * vector[chunks[position]])
        return total(transpose([own.get() for own in sums]))

    def add_row(self, row: Index | Int, factor: Real) -> None:
        """Add a multiple of a row of Y to w."""
        views, factors = self._views(row), self._each_lane(factor)
        for position in loop(self._longest.get()):
            for own, (values, chunks, vector) in zip(factors, views):
                vector[chunks[position]] += values[position] * own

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

    def _row(self, row: Int, lane: int) -> Buffer:
        return self._values.at(row * (self.chunk_size * self.chunk_count) + lane * self.chunk_count)

    def _views(self, row: Index | Int) -> list[tuple[Buffer, Buffer, Buffer]]:
        """For each lane: the values of its row, their chunks, and its w."""
        rows, count = [lane_of(row, lane) for lane in range(self.chunk_size)], self.chunk_count
        return [
            (self._row(own, lane), self._chunks.at(own * count), self._vector.at(lane * count))
            for lane, own in enumerate(rows)
        ]

    def _each_lane(self, x: Real) -> list[Real]:
        """For each lane, its own number in all lanes."""
        return [pure("shuffle", Kind.REAL, x, x, (lane,) * self.chunk_size) for lane in range(self.chunk_size)]
