"""A ray against each primitive, in the primitive's frame. As in MuJoCo, a ray from inside meets the surface too."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

from kinestage.fused.physics.algebra import MINVAL, Vec, vec
from kinestage.fused.physics.collision.primitives import BOX, CAPSULE, CYLINDER, ELLIPSOID, PLANE, SPHERE
from kinestage.jit import Mask, Real, clip, divide, equal, logical_not, maximum, minimum, sqrt, where

FAR = 1e30
"""The distance of what a ray does not meet."""

TINY = 1e-30


class Ray(NamedTuple):
    """The points `origin + t * direction` for t >= 0. Distances are values of t."""

    origin: Vec
    direction: Vec

    def at(self, distance: Real) -> Vec:
        """Return a point of the ray."""
        return Vec(self.origin + self.direction * distance)


class Hit(NamedTuple):
    """Where a ray first meets a surface, or `FAR`, and an outward normal there, of any length."""

    distance: Real
    normal: Vec


class Chord(NamedTuple):
    """The stretch of a line that lies in a convex solid. If there is none, `enter` is greater than `leave`."""

    enter: Real
    leave: Real

    def within(self, other: "Chord") -> "Chord":
        """Return the chord in the intersection of two solids."""
        return Chord(maximum(self.enter, other.enter), minimum(self.leave, other.leave))

    def first(self) -> Real:
        """Return the first end that lies ahead."""
        return where((self.enter <= self.leave) & (self.leave >= 0), where(self.enter >= 0, *self), FAR)

    def ends_at(self, distance: Real) -> Mask:
        """Return where a distance is one of the two ends."""
        return equal(distance, self.enter) | equal(distance, self.leave)


def slab(origin: Real, direction: Real, half: Real) -> Chord:
    """Return the chord in which one coordinate is within `half` of zero."""
    inverse, along = divide(1.0, direction), abs(direction) < TINY
    ends = (-half - origin) * inverse, (half - origin) * inverse
    endless = where(abs(origin) <= half, FAR, -FAR)
    return Chord(where(along, -endless, minimum(*ends)), where(along, endless, maximum(*ends)))


def _ball(origin: Vec, direction: Vec, radius: Real) -> Chord:
    """In two or three coordinates. Going by the closest point keeps the digits that a distant origin would cancel."""
    inverse = divide(1.0, maximum(TINY, direction @ direction))
    middle = -(origin @ direction) * inverse
    closest = origin + direction * middle
    room = radius * radius - closest @ closest
    half = where(room >= 0, sqrt(maximum(0.0, room) * inverse), -FAR)
    return Chord(middle - half, middle + half)


def may_meet_ball(ray: Ray, centre: Vec, radius: Real) -> Mask:
    """Return where a ray whose direction is a unit vector comes within about `radius` of a point."""
    offset = centre - ray.origin
    beside = offset - ray.direction * maximum(0.0, offset @ ray.direction)
    return beside @ beside <= 1.001 * radius * radius


def _plane(ray: Ray, size: Vec) -> Hit:
    """Only from the front, and only where it is drawn."""
    distance = divide(-ray.origin[2], ray.direction[2])
    meets = (ray.direction[2] <= -MINVAL) & (distance >= 0)
    for x, half in zip(ray.at(distance)[:2], size):
        meets &= (half <= 0) | (abs(x) <= half)
    return Hit(where(meets, distance, FAR), vec(0.0, 0.0, 1.0))


def _sphere(ray: Ray, size: Vec) -> Hit:
    distance = _ball(*ray, size[0]).first()
    return Hit(distance, ray.at(distance))


def stretched(ray: Ray, factors: Vec, meet: Callable[[Ray], Hit]) -> Hit:
    """Return the hit on a surface that is scaled along its axes, given that on the surface as it is."""
    inverse = [divide(1.0, factor) for factor in factors]

    def shrunk(v: Vec) -> Vec:
        return Vec(x * scale for x, scale in zip(v, inverse))

    distance, normal = meet(Ray(shrunk(ray.origin), shrunk(ray.direction)))
    return Hit(distance, shrunk(normal))


def _ellipsoid(ray: Ray, size: Vec) -> Hit:
    return stretched(ray, size, lambda unit: _sphere(unit, vec(1.0)))


def _cylinder_chords(ray: Ray, size: Vec) -> tuple[Chord, Chord]:
    return _ball(ray.origin[:2], ray.direction[:2], size[0]), slab(ray.origin[2], ray.direction[2], size[1])


def _cylinder(ray: Ray, size: Vec) -> Hit:
    tube, caps = _cylinder_chords(ray, size)
    distance = tube.within(caps).first()
    x, y, z = ray.at(distance)
    return Hit(distance, where(caps.ends_at(distance), vec(0.0, 0.0, z), vec(x, y, 0.0)))


def _capsule(ray: Ray, size: Vec) -> Hit:
    radius, half = size[:2]
    enter, leave = Chord.within(*_cylinder_chords(ray, size))
    crosses = enter <= leave
    enter, leave = where(crosses, enter, FAR), where(crosses, leave, -FAR)
    for end in (half, -half):
        ball = _ball(ray.origin - vec(0.0, 0.0, end), ray.direction, radius)
        enter, leave = minimum(enter, ball.enter), maximum(leave, ball.leave)
    distance = Chord(enter, leave).first()
    x, y, z = ray.at(distance)
    return Hit(distance, vec(x, y, z - clip(z, -half, half)))


def box(ray: Ray, size: Vec) -> Hit:
    """Return the hit on a box with half-sizes `size`."""
    slabs = list(map(slab, *ray, size))
    distance = reduce(Chord.within, slabs).first()
    on_x, on_y = (each.ends_at(distance) for each in slabs[:2])
    faces = on_x, on_y & logical_not(on_x), logical_not(on_x | on_y)
    return Hit(distance, Vec(where(on_face, x, 0.0) for on_face, x in zip(faces, ray.at(distance))))


PRIMITIVES: dict[int, Callable[[Ray, Vec], Hit]] = {
    PLANE: _plane,
    SPHERE: _sphere,
    CAPSULE: _capsule,
    ELLIPSOID: _ellipsoid,
    CYLINDER: _cylinder,
    BOX: box,
}
"""By geom type, a function of a ray and `geom_size`."""
