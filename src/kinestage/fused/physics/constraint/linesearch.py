"""The line search, with each lane at its own point.

Models that cap `ls_iterations` match MuJoCo only if the same step lengths are tried in the same order, so the rules
for choosing them are MuJoCo's. The search opens with plain Newton steps from one side. Once the minimum is
bracketed it prefers Newton steps from either end, then an Illinois secant, and bisects when those shrink the bracket
too slowly.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from kinestage.fused.physics.algebra import MINVAL, Vars, vec
from kinestage.jit import Int, Kind, Mask, Real, Var, clip, epsilon, equal, logical_not, repeat_while, when, where

_NEWTON, _SECANT, _BISECT = 0.0, 1.0, 2.0
_OPENING_RETREATS = 2  # Newton steps back from a first step that overshot


class Trial(NamedTuple):
    """A step length, the change in cost there, and the cost's first two derivatives."""

    alpha: Real
    cost: Real
    slope: Real
    curvature: Real


class _End:
    """One end of the bracket.

    Attributes:
        target: Where a Newton step from here would land.
        spent: Where that step has been taken already.
        weight: The factor on its slope in the secant, halved whenever the other end moves.
    """

    def __init__(self, alpha: Real, cost: Real, slope: Real) -> None:
        self.alpha, self.cost, self.slope, self.target, self.weight = (
            Var(x) for x in (alpha, cost, slope, math.nan, 1.0)
        )
        self.spent = Var(True)

    def update(self, lanes: Mask, moves: Mask, point: Trial, target: Real, opening: Mask) -> None:
        for var, value in zip((self.alpha, self.cost, self.slope, self.target), (*point[:3], target)):
            var.set(where(moves, value, var.get()))
        self.spent.set(logical_not(moves) & (self.spent.get() | opening))
        self.weight.set(where(moves | opening, 1.0, where(lanes, 0.5, 1.0) * self.weight.get()))


class _Bracket:
    """The interval that holds the minimum, and the choice of the next point in it."""

    def __init__(self, slope: Real) -> None:
        self.low, self.high = _End(0.0, 0.0, slope), _End(math.inf, math.inf, math.inf)
        self._method, self._slow_steps = Var(_NEWTON), Var(0.0)
        self._from_low, self._from_high = Var(False), Var(False)

    def inside(self, alpha: Real) -> Mask:
        # On a piecewise quadratic, Newton steps often lead back to an end. Rounding must not make that a new point.
        return (self.low.alpha.get() < alpha * (1 - 64 * epsilon())) & (
            alpha * (1 + 64 * epsilon()) < self.high.alpha.get()
        )

    def bisected(self) -> Mask:
        return equal(self._method.get(), _BISECT)

    def propose(self) -> Real:
        low, high, method = self.low, self.high, self._method.get()
        low_ready, high_ready = (
            equal(method, _NEWTON) & logical_not(end.spent.get()) & self.inside(end.target.get()) for end in (low, high)
        )
        from_low = low_ready & (logical_not(high_ready) | (-low.slope.get() <= high.slope.get()))
        from_high = high_ready & logical_not(from_low)
        down, up = -low.slope.get() * low.weight.get(), high.slope.get() * high.weight.get()
        secant = (method < _BISECT) & (down + up > MINVAL)
        fraction = where(secant, clip(down / (down + up), 0.1, 0.9), 0.5)
        between = low.alpha.get() + fraction * (high.alpha.get() - low.alpha.get())
        for end, chosen, last in ((low, from_low, self._from_low), (high, from_high, self._from_high)):
            end.spent.set(end.spent.get() | chosen)
            last.set(chosen)
        self._method.set(where(from_low | from_high, _NEWTON, where(secant, _SECANT, _BISECT)))
        return where(from_low, low.target.get(), where(from_high, high.target.get(), between))

    def narrow(self, lanes: Mask, point: Trial, opening: Mask) -> None:
        """Move one end to `point`, and choose the next method by how much that helped. Other lanes bisect."""
        low, high, method = self.low, self.high, self._method.get()
        width = high.alpha.get() - low.alpha.get()
        crept = (self._from_low.get() & (point.slope < 0.5 * low.slope.get())) | (
            self._from_high.get() & (point.slope > 0.5 * high.slope.get())
        )
        target = point.alpha - point.slope / point.curvature
        low.update(lanes, lanes & (point.slope < 0), point, target, opening)
        high.update(lanes, lanes & (point.slope > 0), point, target, opening)
        slow = logical_not(opening) & (method < _BISECT) & (high.alpha.get() - low.alpha.get() > 0.5 * width)
        after_newton = where(crept | (self._slow_steps.get() >= 2), _SECANT, _NEWTON)
        self._method.set(
            where(lanes, where(slow, where(equal(method, _NEWTON), after_newton, _BISECT), _NEWTON), _BISECT)
        )
        self._slow_steps.set(where(slow, self._slow_steps.get() + 1, 0.0))


def line_search(
    evaluate: Callable[[Real], Trial], lanes: Mask, first: Real, slope: Real, tolerance: Real, noise: Real, limit: Int
) -> tuple[Real, Real]:
    """Return the step length along a direction, or 0 if none lowers the cost, and the change in cost.

    Args:
        evaluate: Returns the point at a step length.
        lanes: Where to search.
        first: The Newton step from zero.
        slope: The slope at zero.
        tolerance: The slope that counts as flat.
        noise: The change in cost that rounding could hide.
        limit: The most evaluations, counting one at zero.
    """
    bracket, result, settled = _Bracket(slope), Vars(vec(0.0, 0.0)), Var(False)
    searching, alpha, evaluations = Var(lanes), Var(first, Kind.REAL), Var(1)
    opening, overshot = Var(True), Var(False)
    for _ in repeat_while(searching.get):
        point, active, was_opening = evaluate(alpha.get()), searching.get(), opening.get()
        evaluations.add(1)
        is_first = equal(evaluations.get(), 2)
        # The cost is convex, so a slope that is not between those at the ends means a cycle, or rounding error.
        useful = (bracket.low.slope.get() < point.slope) & (point.slope < bracket.high.slope.get())
        flat = (abs(point.slope) < tolerance) | equal(point.slope, 0.0)
        stuck = logical_not(useful) & bracket.bisected()
        done = active & ((flat & ((point.cost < noise) | logical_not(was_opening))) | stuck)
        result.set(where(done, vec(point.alpha, point.cost), result.get()))
        settled.set(settled.get() | done)
        active &= logical_not(done)
        searching.set(False)
        with when(active):
            bracket.narrow(active & useful, point, was_opening)

            overshot.set(where(is_first, point.slope > 0, overshot.get()))
            retreat = (point.slope > 0) & bracket.inside(bracket.high.target.get())
            retreat &= evaluations.get() < 2 + _OPENING_RETREATS
            opening.set(was_opening & useful & logical_not(flat) & where(overshot.get(), retreat, point.slope < 0))
            proposal = bracket.propose()
            alpha.set(where(active, proposal, 0.0))
            searching.set(active & bracket.inside(proposal) & (evaluations.get() < limit))

    low, high = (vec(end.alpha.get(), end.cost.get()) for end in (bracket.low, bracket.high))
    best = where(settled.get(), result.get(), where(low[1] <= high[1], low, high))
    return where(best[1] < noise, best[0], 0.0), best[1]
