"""Convex polygons whose number of corners differs between the lanes, and their clipping."""

from collections.abc import Callable, Iterator

from kinestage.fused.physics.algebra import Vars, Vec, cross, vec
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
    each_place,
    equal,
    logical_not,
    minimum,
    only_if,
    per_lane,
    repeat_while,
    where,
)


class Polygon:
    """A convex polygon in space, with up to `capacity` corners in each lane. It starts with `corners` in `lanes`.

    If it is `turning`, each clip makes the corner after the first one the first, as in MuJoCo's convex collider.
    """

    def __init__(self, capacity: int, corners: list[Vec], lanes: Mask, *, turning: bool = False) -> None:
        self._first = Var(0, Kind.INDEX) if turning else None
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
        count = self.count.get()
        for index, present in each_place(count):
            if self._first is None:
                yield self[index], present
            else:
                yield self[where(present, wrapped(self._first.get() + per_lane(index), count), 0)], present

    def clip(self, normal: Vec, limit: Real, lanes: Mask = True) -> None:
        """In `lanes`, keep the part in which `normal @ x <= limit`. The corners keep their order."""
        cut, first = Var(False), self._first.get() if self._first else 0
        for index, present in each_place(self.count.get()):
            cut.set(cut.get() | (present & (normal @ self[index] > limit)))
        if self._first:
            self._first.set(first + 1)
        for _ in only_if(cut.get() & lanes):
            count, kept, other = self.count.get(), Var(0, Kind.INDEX), self._half - self._start.get()

            def keep(corner: Vec, mask: Mask, kept: Var = kept, other: Int = other) -> None:
                self._buffer.at(other).at(3 * kept.get()).write(corner)
                kept.set(where(mask, minimum(kept.get() + 1, self._capacity), kept.get()))

            for index, present in each_place(count):
                here, more = self[index], per_lane(index + 1) < count
                after = where(more, self[where(any_lane(more), index + 1, 0)], self[0])
                rise, next_rise = normal @ here - limit, normal @ after - limit
                out, next_out = lanes & (rise > 0), lanes & (next_rise > 0)
                keep(here, present & logical_not(out))
                if self._first:
                    self._first.set(where(equal(per_lane(index), first), kept.get(), self._first.get()))
                crosses = present & (out | next_out) & logical_not(out & next_out)
                for _ in only_if(crosses):
                    keep(here + (after - here) * divide(rise, rise - next_rise), crosses)
            self.count.set(kept.get())
            self._start.set(other)
        if self._first:
            self._first.set(where(lanes, wrapped(self._first.get(), self.count.get()), first))


def wrapped(position: Real | Index, count: Real | Index) -> Real | Index:
    """Return a position that has gone less than twice round a polygon as one in the first round."""
    return where(position < count, position, position - count)


def widest_quad(corner: Callable[[Real], Vec], count: Real, lanes: Mask, *, anchored: bool) -> Vec:
    """Return the positions of four of a convex polygon's corners that span much of it, as MuJoCo picks them.

    From the first four, the last corner moves on while that widens the quadrilateral, and after each of its steps the
    two before it do. Unless it is `anchored`, the first corner then moves on, pushing the others, and so all round.
    """

    def area(quad: Vec) -> Real:
        a, b, c, d = map(corner, quad)
        normal = cross(c - a, d - b)
        return normal @ normal

    start = vec(0.0, 1.0, 2.0, 3.0)
    best = Vars(start)
    for _ in only_if(lanes & (count > 4)):
        quad, widest, mover, active = Vars(start), Var(area(start)), Var(3.0), Var(lanes & (count > 4))
        for _ in repeat_while(active.get):
            now, moving = quad.get(), mover.get()
            trial = Vec(where(equal(moving, float(k)), wrapped(x + 1, count), x) for k, x in enumerate(now))
            size = area(trial)
            wider = active.get() & (size > widest.get())
            best.set(where(wider, trial, best.get()))
            widest.set(where(wider, size, widest.get()))
            stuck = active.get() & logical_not(wider) & (moving > 2)
            quad.set(where(wider, trial, now if anchored else where(stuck, _pushed(now, count), now)))
            mover.set(where(wider, minimum(moving, 2.0), where(equal(moving, 2.0), 1.0, 3.0)))
            active.set(active.get() & logical_not(stuck & (anchored or now[0] + 1 >= count)))
    return best.get()


def _pushed(quad: Vec, count: Real) -> Vec:
    moved, pushing = [wrapped(quad[0] + 1, count)], True
    for position in quad[1:]:
        pushing &= equal(position, moved[-1])
        moved.append(where(pushing, wrapped(position + 1, count), position))
    return Vec(moved)
