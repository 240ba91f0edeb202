"""MuJoCo's line search, step for step, with each lane at its own point.

Models that cap `ls_iterations` match MuJoCo only if the same points are tried in the same order.
"""

from collections.abc import Callable
from typing import NamedTuple

from kinestage.fused.linalg import Vars
from kinestage.jit import Mask, Real, Var, logical_not, repeat_while, when, where


class Point(NamedTuple):
    """A step length, the change in cost there, and the cost's first two derivatives."""

    alpha: Real
    cost: Real
    slope: Real
    curvature: Real

    def newton(self) -> Real:
        """Return the step length at which the slope would vanish."""
        return self.alpha - self.slope / self.curvature


def _select(mask: Mask, a: Point, b: Point) -> Point:
    return Point(*(where(mask, x, y) for x, y in zip(a, b)))


class _Held(Vars):
    def point(self) -> Point:
        return Point(*self.get())

    def replace(self, mask: Mask, point: Point) -> None:
        self.set(_select(mask, point, self.point()))


class LineSearch:
    """A search along a Newton direction.

    Args:
        evaluate: Returns the point at a step length.
        slope: The slope at zero.
        tolerance: The slope that counts as flat.
        noise: The change in cost that rounding could hide.
        limit: The most evaluations.
    """

    def __init__(
        self, evaluate: Callable[[Real], Point], slope: Real, tolerance: Real, noise: Real, limit: int
    ) -> None:
        self._evaluate, self._tolerance, self._noise, self._limit = evaluate, tolerance, noise, limit
        # The direction solves the quadratic model, so the curvature at zero is known and the first step is 1.
        self._previous, self._current = _Held(Point(0.0, 0.0, slope, -slope)), _Held(evaluate(1.0))
        self._evaluations = Var(2.0)

    def run(self, lanes: Mask) -> Point:
        """Return the point that MuJoCo would choose. Only its step length and cost are meaningful."""
        unfinished = self._search_one_side(lanes)
        result = _Held(self._current.point())
        with when(unfinished):
            result.replace(unfinished, self._search_bracket(unfinished))
        return result.point()

    def _try(self, lanes: Mask, alpha: Real) -> Point:
        self._evaluations.add(where(lanes, 1.0, 0.0))
        return self._evaluate(alpha)

    def _may_continue(self) -> Mask:
        return self._evaluations.get() < self._limit

    def _flat(self, point: Point) -> Mask:
        return abs(point.slope) < self._tolerance

    def _search_one_side(self, lanes: Mask) -> Mask:
        """Take Newton steps until the slope is flat or changes sign. Return the lanes that must go on."""
        downhill = where(self._current.point().slope < 0, 1.0, -1.0)

        def same_side() -> Mask:
            return lanes & (self._current.point().slope * downhill <= -self._tolerance) & self._may_continue()

        for _ in repeat_while(same_side):
            moving, point = same_side(), self._current.point()
            self._previous.replace(moving, point)
            self._current.replace(moving, self._try(moving, point.newton()))
        point = self._current.point()
        return lanes & logical_not(self._flat(point) & (point.cost < self._noise)) & self._may_continue()

    def _search_bracket(self, lanes: Mask) -> Point:
        ends = (self._current, self._previous)
        result, settled = _Held(self._current.point()), Var(False)
        successors = (_Held(self._try(lanes, self._current.point().newton())), _Held(self._current.point()))

        def searching() -> Mask:
            return lanes & logical_not(settled.get()) & self._may_continue()

        for _ in repeat_while(searching):
            active = searching()
            middle = self._try(active, 0.5 * (ends[0].point().alpha + ends[1].point().alpha))
            candidates = (successors[0].point(), successors[1].point(), middle)
            best, found = middle, False
            for candidate in candidates:
                better = self._flat(candidate) & (logical_not(found) | (candidate.cost < best.cost))
                best, found = _select(better, candidate, best), found | better
            tightened: Mask = False
            for end, successor in zip(ends, successors):
                moved = self._tighten(end, candidates, active & logical_not(found))
                with when(moved):
                    successor.replace(moved, self._try(moved, end.point().newton()))
                tightened |= moved
            done = active & logical_not(tightened)  # a flat point, or else no progress and the midpoint
            result.replace(done, best)
            settled.set(settled.get() | done)

        first, second = ends[0].point(), ends[1].point()
        cheaper = _select(first.cost <= second.cost, first, second)
        fallback = _select(cheaper.cost < 0, cheaper, Point(0.0, 0.0, 0.0, 0.0))
        return _select(settled.get(), result.point(), fallback)

    def _tighten(self, end: _Held, candidates: tuple[Point, ...], lanes: Mask) -> Mask:
        """Move an end of the bracket to the flattest candidate on its side. Return where it moved."""
        point, moved = end.point(), False
        for candidate in candidates:
            below = (point.slope < candidate.slope) & (candidate.slope < 0)
            above = (point.slope > candidate.slope) & (candidate.slope > 0)
            closer = lanes & (below | above)
            point, moved = _select(closer, candidate, point), moved | closer
        end.set(point)
        return moved
