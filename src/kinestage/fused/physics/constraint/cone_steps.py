"""Gauss-Seidel's steps on one elliptic contact, whose rows are scaled to make its cone circular.

Each lowers the quadratic cost whose Hessian is `block` and whose gradient at the old force is `residual`.
"""

import math
from functools import reduce
from operator import or_

from kinestage.fused.physics.algebra import MINVAL, Mat, Vars, Vec, vec, zeros
from kinestage.fused.physics.smooth.linalg import forward_substitute
from kinestage.jit import Mask, Real, Var, epsilon, logical_not, maximum, repeat_while, sqrt, where

SINGULAR = 1e-10  # MuJoCo gives up on a friction block whose determinant, or with rolling whose pivot, is below this
_MOST_STEPS = 20


def cone_step(block: Mat, residual: Vec, old: Vec, mu: Real, lanes: Mask) -> Vec:
    """Return the force after a step along the ray through the old one, and then one at that normal force."""
    curvature = old @ (block @ old)
    stretch = where(curvature >= MINVAL, maximum(-1.0, -(old @ residual) / maximum(MINVAL, curvature)), 0.0)
    fresh = maximum(0.0, old[0] - residual[0] / maximum(MINVAL, block[0][0]))
    normal = where(mu * old[0] < MINVAL, fresh, old[0] + stretch * old[0])
    sideways = residual[1:] + block[0][1:] * (normal - old[0])
    return vec(normal, *friction_step(Mat(line[1:] for line in block[1:]), sideways, old[1:], mu * normal, lanes))


def friction_step(block: Mat, residual: Vec, old: Vec, radius: Real, lanes: Mask) -> Vec:
    """Return the best friction force that is no longer than `radius`.

    Its length falls as the block's diagonal is shifted. Newton's method finds the shift, on the inverse of the length.
    """
    pull, nothing = block @ old - residual, zeros(len(old))
    force, shift, steps, searching = Vars(nothing), Var(0.0), Var(0), Var(lanes & (radius >= MINVAL))
    for _ in repeat_while(searching.get):
        lower, pivots = _factor(block, shift.get())
        sizes = pivots if len(old) > 3 else [math.prod(pivots)]
        singular = reduce(or_, (logical_not(size >= SINGULAR) for size in sizes))
        inverses = [1 / pivot for pivot in pivots]
        trial = _back_substitute(lower, [a * b for a, b in zip(forward_substitute(lower, pull), inverses)])
        square = trial @ trial
        force.set(where(searching.get(), where(singular, nothing, trial), force.get()))
        outside = square > radius * radius * (1 + max(1e-10, 16 * epsilon()))
        outside &= searching.get() & logical_not(singular)
        fall = Vec(x * x for x in forward_substitute(lower, trial)) @ inverses
        shift.add(where(outside, (sqrt(square) - radius) * (square / (radius * fall)), 0.0))
        steps.add(1)
        searching.set(outside & (steps.get() < _MOST_STEPS))
    return _to_length(force.get(), radius, shift.get() > 0)


def into_cone(force: Vec, mu: Real) -> Vec:
    """Return a force with its friction cut down to the cone, or zero if it pulls."""
    radius, friction = mu * force[0], force[1:]
    held = vec(force[0], *_to_length(friction, radius, friction @ friction > radius * radius))
    return Vec(where(force[0] < 0, zeros(len(force)), held))


def _to_length(force: Vec, radius: Real, lanes: Mask) -> Vec:
    return Vec(force * where(lanes, radius / sqrt(maximum(MINVAL, force @ force)), 1.0))


def _factor(block: Mat, shift: Real) -> tuple[list[list[Real]], list[Real]]:
    """Return L below its diagonal, and D, of L D L' = block + shift I."""
    lower: list[list[Real]] = []
    pivots: list[Real] = []
    for r, line in enumerate(block):
        reduced = forward_substitute(lower, line[:r])
        lower.append([entry * (1 / pivot) for entry, pivot in zip(reduced, pivots)])
        pivots.append(line[r] + shift - reduced @ lower[r])
    return lower, pivots


def _back_substitute(lower: list[list[Real]], x: list[Real]) -> Vec:
    for r in reversed(range(len(x))):
        for c in range(r):
            x[c] = x[c] - lower[r][c] * x[r]
    return Vec(x)
