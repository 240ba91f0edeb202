"""Cheap proofs that two geoms are apart, which spare most calls to MuJoCo's narrow phase."""

from typing import NamedTuple

from kinestage.fused.physics.algebra import MINVAL, ZERO3, Mat, Vec, norm, vec
from kinestage.fused.physics.box_tree import Box
from kinestage.fused.physics.collision.primitives import CAPSULE, CYLINDER, SPHERE, Geom
from kinestage.jit import Int, Mask, Real, clip, epsilon, equal, if_any, maximum, minimum, where

_ROUNDS = 2
_SLACK = 1e-5  # [m] beyond the tolerance of MuJoCo's convex collisions


class Hull(NamedTuple):
    """A convex shape around a geom, in its frame: a box, swept by a disc about z, swept by a ball.

    It is exact for spheres, capsules, cylinders and boxes.
    """

    centre: Vec
    half: Vec
    disc: Real
    ball: Real

    @classmethod
    def of(cls, numbers: Vec) -> "Hull":
        """Return the hull that `hull_numbers` describes."""
        return cls(numbers[:3], numbers[3:6], numbers[6], numbers[7])

    def extent(self) -> Vec:
        """Return the half-sizes of the bounding box."""
        return self.half + vec(self.disc + self.ball, self.disc + self.ball, self.ball)

    def reach(self, direction: Vec) -> Real:
        """Return the support function about the centre, without the ball."""
        return Vec(map(abs, direction)) @ self.half + self.disc * norm(direction[:2])

    def nearest(self, point: Vec) -> Vec:
        """Return the nearest point, both about the centre, without the ball."""
        inner = Vec(clip(x, -half, half) for x, half in zip(point, self.half))
        outside = (point - inner)[:2]
        x, y = if_any(self.disc > 0, lambda: outside * minimum(1.0, self.disc / maximum(MINVAL, norm(outside))), (0, 0))
        return inner + vec(x, y, 0.0)


def hull_numbers(kind: Int, size: Vec, box: Vec) -> Vec:
    """Return the `Hull`, flattened, of a geom with this type, `geom_size` and `geom_aabb`."""
    radius, length, _ = size
    round_shapes = {SPHERE: (0.0, 0.0, radius), CAPSULE: (length, 0.0, radius), CYLINDER: (length, radius, 0.0)}
    numbers = vec(*box, 0.0, 0.0)
    for shape, last in round_shapes.items():
        numbers = where(equal(kind, shape), vec(*ZERO3, 0.0, 0.0, *last), numbers)
    return numbers


def bounding_box(geom: Geom, hull: Hull, margin: Real) -> Box:
    """Return a box in the world frame, outside which nothing is within `margin` of a geom."""
    centre, padding = geom.pos + geom.mat @ hull.centre, hull.ball + padded(margin)
    half = Vec(Vec(map(abs, row)) @ (hull.half + vec(hull.disc, hull.disc, 0.0)) + padding for row in geom.mat)
    return Box(centre - half, centre + half)


def reaches_plane(plane: Geom, geom: Geom, hull: Hull, margin: Real) -> Mask:
    """Return where a geom's hull comes within `margin` of a plane."""
    normal = plane.mat.column(2)
    local = geom.mat.T @ normal
    return (geom.pos - plane.pos) @ normal + local @ hull.centre - hull.reach(local) - hull.ball <= padded(margin)


def padded(margin: Real) -> Real:
    """Return a distance [m] beyond which no collider finds a contact with this margin."""
    # Between boxes MuJoCo measures along an axis, which can be shorter than the distance by a factor of sqrt(3).
    return 2 * maximum(0.0, margin) + (_SLACK + 16 * epsilon())


class HullPair:
    """Two hulls, seen from the first."""

    def __init__(self, a: Geom, hull_a: Hull, b: Geom, hull_b: Hull, margin: Real) -> None:
        self._a, self._b, self._margin = hull_a, hull_b, padded(margin)
        self._rotation: Mat = a.mat.T @ b.mat
        self._offset: Vec = a.mat.T @ (b.pos - a.pos) + self._rotation @ hull_b.centre - hull_a.centre

    def boxes_overlap(self) -> Mask:
        """Return where no face of either bounding box separates them."""
        spread, half_a, half_b = Mat(Vec(map(abs, row)) for row in self._rotation), self._a.extent(), self._b.extent()
        offsets = (*self._offset, *(self._rotation.T @ self._offset))
        overlap: Mask = True
        for offset, limit in zip(offsets, (*(half_a + spread @ half_b), *(half_b + spread.T @ half_a))):
            overlap &= abs(offset) <= limit + self._margin
        return overlap

    def may_touch(self) -> Mask:
        """Return where a likely direction fails to separate them. It comes from projecting on each in turn."""
        on_b = self._offset
        for _ in range(_ROUNDS):
            on_a = self._a.nearest(on_b)
            on_b = self._offset + self._rotation @ self._b.nearest(self._rotation.T @ (on_a - self._offset))
        direction = on_b - on_a
        gap = direction @ self._offset - self._a.reach(direction) - self._b.reach(self._rotation.T @ direction)
        return gap <= norm(direction) * (self._a.ball + self._b.ball + self._margin) + MINVAL
