"""The distance between two convex shapes, by Gilbert, Johnson and Keerthi's walk over their Minkowski difference."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from kinestage.fused.physics.algebra import CYCLE, ZERO3, Vars, Vec, cross, vec, zeros
from kinestage.jit import Mask, Real, Var, clip, divide, epsilon, equal, logical_not, only_if, repeat_while, sqrt, where

_MOST_STEPS = 64

# Takes a direction and the lanes that matter, and returns the farthest vertex of the first shape minus the second.
# A vertex is eight numbers: its place, the place on the first shape, and the names of the two shapes' own vertices.
Support: TypeAlias = Callable[[Vec, Mask], Vec]
VERTEX = 8


class Simplex(NamedTuple):
    """Three vertices of a Minkowski difference, which may repeat, and the weights of a point among them."""

    vertices: list[Vec]
    weights: Vec

    def on_first(self) -> Vec:
        """Return the point's place on the first shape."""
        a, b, c = (vertex[3:6] * weight for vertex, weight in zip(self.vertices, self.weights))
        return Vec(a + b + c)


class Approach(NamedTuple):
    """How two shapes lie. A lane that is in none of the masks has not converged."""

    apart: Mask  # where they are farther apart than the reach
    close: Mask  # where `offset` and `simplex` give their nearest points
    overlapping: Mask
    offset: Vec  # from the second shape to the first
    simplex: Simplex


def approach(support: Support, guess: Vec, reach: Real, rounding: Real, lanes: Mask, precise: Mask) -> Approach:
    """Find the nearest points of two shapes, unless they prove to be more than `reach` apart.

    Args:
        guess: A likely direction from the second shape to the first.
        rounding: The error [m] of a coordinate.
        precise: Where the nearest points matter. Elsewhere it stops at any two within reach.
    """
    offset, square, weights = Vars(guess), Var(math.inf), Vars(ZERO3)
    vertices = [Vars(zeros(VERTEX)) for _ in range(3)]
    active, apart, overlapping, step = Var(lanes), Var(False), Var(False), Var(0)
    for _ in repeat_while(lambda: active.get() & (step.get() < _MOST_STEPS)):
        first, nearest = equal(step.get(), 0), offset.get()
        new, length = support(-nearest, active.get()), sqrt(nearest @ nearest)
        height = nearest @ new[:3]
        separated = active.get() & (height > reach * length)
        apart.set(apart.get() | separated)
        going = active.get() & logical_not(separated) & (square.get() - height > rounding * length)
        active.set(False)
        for _ in only_if(going):
            old = [where(first, new, vertex.get()) for vertex in vertices]
            best, encloses = _nearest(new[:3], [vertex[:3] for vertex in old])
            inside = going & ((encloses & (height < 0)) | (best[0] <= rounding**2))
            nearer = going & ((best[0] < square.get()) | inside)
            kept = [where(best[6] < 0.5, old[i], where(best[6] < 1.5, old[j], old[k])) for i, j, k in CYCLE[:2]]
            values = (best[1:4], vec(1 - best[4] - best[5], *best[4:6]), new, *kept)
            for variables, value in zip((offset, weights, *vertices), values):
                variables.set(where(nearer, value, variables.get()))
            square.set(where(nearer, best[0], square.get()))
            overlapping.set(overlapping.get() | inside)
            active.set(nearer & logical_not(inside) & (precise | (best[0] > reach**2)))
        step.add(1)
    close = lanes & logical_not(apart.get() | overlapping.get() | active.get()) & (square.get() < math.inf)
    simplex = Simplex([vertex.get() for vertex in vertices], weights.get())
    return Approach(apart.get(), close, overlapping.get(), offset.get(), simplex)


def triangle_weights(corner: Vec, edge1: Vec, edge2: Vec, normal: Vec) -> Vec:
    """Return how far along two edges from a corner the origin's projection is. `normal` is their cross product."""
    return Vec(vec(cross(edge2, corner) @ normal, cross(corner, edge1) @ normal) / (normal @ normal))


def has_area(edge1: Vec, edge2: Vec, normal: Vec) -> Mask:
    """Return where the cross product of two edges is more than rounding error."""
    return normal @ normal > 8 * epsilon() * (edge1 @ edge1) * (edge2 @ edge2)


def _nearest(apex: Vec, base: list[Vec]) -> tuple[Vec, Mask]:
    """Return the point nearest to the origin on a tetrahedron's three sides, and where they enclose the origin.

    The point comes as its squared distance, its place, the weights of its side's base corners, and the side's number.
    """
    edges = [corner - apex for corner in base]
    volume = cross(edges[0], edges[1]) @ edges[2]
    encloses = volume**2 > 64 * epsilon() ** 2 * math.prod(edge @ edge for edge in edges)
    best = None
    for i, j, _ in CYCLE:
        along = clip(divide(-(apex @ edges[i]), edges[i] @ edges[i] + epsilon() ** 4), 0.0, 1.0)
        normal = cross(edges[i], edges[j])
        u, v = triangle_weights(apex, edges[i], edges[j], normal)
        sound, height = has_area(edges[i], edges[j], normal), normal @ apex
        on_side = vec(*(normal * divide(height, normal @ normal)), u, v)
        point = where(sound & (u > 0) & (v > 0) & (u + v < 1), on_side, vec(*(apex + edges[i] * along), along, 0.0))
        candidate = vec(point[:3] @ point[:3], *point, float(i))
        best = candidate if best is None else where(candidate[0] < best[0], candidate, best)
        encloses &= sound & (height * volume < 0)
    assert best is not None
    return best, encloses
