"""Convex polygons whose number of corners differs between the lanes, and their clipping."""

from collections.abc import Iterator

from kinestage.fused.physics.algebra import Vec
from kinestage.jit import (
    Buffer,
    Index,
    Int,
    Kind,
    Mask,
    Real,
    Var,
    any_lane,
    divide,
    logical_not,
    minimum,
    only_if,
    per_lane,
    repeat_while,
    where,
)


def each_below(count: Index) -> Iterator[tuple[Int, Mask]]:
    """In a `for` statement, count up to the largest `count`, and give the lanes that have not reached theirs."""
    counter = Var(0)
    for _ in repeat_while(lambda: per_lane(counter.get()) < count):
        index = counter.get()
        yield index, per_lane(index) < count
        counter.set(index + 1)


class Polygon:
    """A convex polygon in space, with up to `capacity` corners in each lane. It starts with `corners` in `lanes`."""

    def __init__(self, capacity: int, corners: list[Vec], lanes: Mask) -> None:
        self._capacity, self._half = capacity, 3 * (capacity + 1)
        # A clip reads one half of the buffer and writes the other.
        self._buffer, self._start = Buffer(2 * self._half), Var(0)
        self._buffer.write(x for corner in corners for x in corner)
        self.count = Var(len(corners), Kind.INDEX)
        self.count.set(where(lanes, self.count.get(), 0))

    def __getitem__(self, index: Int | Index) -> Vec:
        return Vec(self._buffer.at(self._start.get()).at(3 * index).read(3))

    def __setitem__(self, index: Int | Index, corner: Vec) -> None:
        self._buffer.at(self._start.get()).at(3 * index).write(corner)

    def __iter__(self) -> Iterator[tuple[Vec, Mask]]:
        """In a `for` statement, visit each corner, with the lanes that have it."""
        return ((self[index], present) for index, present in each_below(self.count.get()))

    def clip(self, normal: Vec, limit: Real, lanes: Mask = True) -> None:
        """In `lanes`, keep the part in which `normal @ x <= limit`. The corners keep their order."""
        cut = Var(False)
        for corner, present in self:
            cut.set(cut.get() | (present & (normal @ corner > limit)))
        for _ in only_if(cut.get() & lanes):
            count, kept, other = self.count.get(), Var(0, Kind.INDEX), self._half - self._start.get()

            def keep(corner: Vec, mask: Mask, kept: Var = kept, other: Int = other) -> None:
                self._buffer.at(other).at(3 * kept.get()).write(corner)
                kept.set(where(mask, minimum(kept.get() + 1, self._capacity), kept.get()))

            for index, present in each_below(count):
                here, more = self[index], per_lane(index + 1) < count
                after = where(more, self[where(any_lane(more), index + 1, 0)], self[0])
                rise, next_rise = normal @ here - limit, normal @ after - limit
                out, next_out = lanes & (rise > 0), lanes & (next_rise > 0)
                keep(here, present & logical_not(out))
                crosses = present & (out | next_out) & logical_not(out & next_out)
                for _ in only_if(crosses):
                    keep(here + (after - here) * divide(rise, rise - next_rise), crosses)
            self.count.set(kept.get())
            self._start.set(other)
