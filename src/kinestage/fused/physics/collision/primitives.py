"""Contacts between planes, spheres and capsules, point for point as MuJoCo finds them."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from mujoco import mjtGeom

from kinestage.fused.physics.algebra import MINVAL, ZERO3, Mat, Vec, cross, normalize
from kinestage.jit import Index, Mask, Real, clip, divide, logical_not, loop, maximum, only_if, sign, sqrt, where

PLANE, HFIELD, SPHERE, CAPSULE, ELLIPSOID, CYLINDER, BOX, MESH = (
    int(getattr(mjtGeom, f"mjGEOM_{name}"))
    for name in ("PLANE", "HFIELD", "SPHERE", "CAPSULE", "ELLIPSOID", "CYLINDER", "BOX", "MESH")
)
_PARALLEL = 1e-4  # [rad] within which two capsules get two contacts

Segment: TypeAlias = tuple[Vec, Vec, Real]  # its middle, its direction and half its length


class Geom(NamedTuple):
    """A geom in the world frame."""

    pos: Vec
    mat: Mat
    size: Vec
    dataid: Index = 0  # of its mesh or height field


class Point(NamedTuple):
    """A candidate contact, in the world frame. Only lanes in which it is `found` have meaningful numbers."""

    found: Mask
    dist: Real  # negative when the geoms overlap
    pos: Vec  # midway between the surfaces
    normal: Vec  # from the first geom to the second
    tangent: Vec = ZERO3  # a hint for the first tangent, or zero
    deferred: Mask = False  # the lanes whose contacts are left to MuJoCo; no point of the pair is found in them


Collider: TypeAlias = Callable[[Geom, Geom, Real], Iterable[Point]]


def deferred(lanes: Mask) -> Point:
    """Return a point that is found nowhere, and hands some lanes to MuJoCo's own collider."""
    return Point(False, 0.0, ZERO3, ZERO3, deferred=lanes)


def plane_ball(plane: Geom, centre: Vec, radius: Real, margin: Real) -> Point:
    """Return the contact of a plane with a ball."""
    normal = plane.mat.column(2)
    dist = (centre - plane.pos) @ normal - radius
    return Point(dist <= margin, dist, centre - normal * (radius + 0.5 * dist), normal)


def ball_ball(a: Geom, centre_a: Vec, b: Geom, centre_b: Vec, margin: Real) -> Point:
    """Return the contact of two balls that have the radii of `a` and `b`."""
    offset, radii = centre_b - centre_a, a.size[0] + b.size[0]
    square = offset @ offset
    length = sqrt(square)
    across = normalize(cross(a.mat.column(2), b.mat.column(2)))[0]  # for balls that share their centre
    normal = where(length < MINVAL, across, offset / maximum(MINVAL, length))
    dist = length - radii
    return Point(square <= (margin + radii) ** 2, dist, centre_a + normal * (a.size[0] + 0.5 * dist), normal)


def plane_sphere(plane: Geom, sphere: Geom, margin: Real) -> list[Point]:
    """Return the one candidate contact."""
    return [plane_ball(plane, sphere.pos, sphere.size[0], margin)]


def plane_capsule(plane: Geom, capsule: Geom, margin: Real) -> list[Point]:
    """Return a candidate for each end, with the first tangent along the capsule."""
    axis = capsule.mat.column(2)
    ends = (capsule.pos + axis * capsule.size[1], capsule.pos - axis * capsule.size[1])
    return [plane_ball(plane, end, capsule.size[0], margin)._replace(tangent=axis) for end in ends]


def sphere_sphere(a: Geom, b: Geom, margin: Real) -> list[Point]:
    """Return the one candidate contact."""
    return [ball_ball(a, a.pos, b, b.pos, margin)]


def _nearest_on_axis(capsule: Geom, point: Vec) -> Vec:
    axis, half = capsule.mat.column(2), capsule.size[1]
    return Vec(capsule.pos + axis * clip(axis @ (point - capsule.pos), -half, half))


def sphere_capsule(sphere: Geom, capsule: Geom, margin: Real) -> list[Point]:
    """Return the one candidate contact."""
    return [ball_ball(sphere, sphere.pos, capsule, _nearest_on_axis(capsule, sphere.pos), margin)]


def nearest_on_segments(a: Segment, b: Segment) -> tuple[Vec, Vec]:
    """Return the nearest points of two segments."""
    (middle_a, axis_a, half_a), (middle_b, axis_b, half_b) = a, b
    offset, across = middle_b - middle_a, cross(axis_a, axis_b)
    cosine, u, v = axis_a @ axis_b, axis_a @ offset, -(axis_b @ offset)
    # Cross products keep their precision where the segments are nearly parallel.
    s = clip(divide(cross(offset, axis_b) @ across, maximum(MINVAL, across @ across)), -half_a, half_a)
    t = clip(v + cosine * s, -half_b, half_b)
    s = clip(u + cosine * t, -half_a, half_a)
    return middle_a + axis_a * s, middle_b + axis_b * t


def capsule_capsule(a: Geom, b: Geom, margin: Real) -> Iterator[Point]:
    """Yield the contact at the nearest points of the axes or, if those are parallel, at each end of their overlap."""
    axis_a, axis_b = a.mat.column(2), b.mat.column(2)
    across = cross(axis_a, axis_b)
    parallel = across @ across < _PARALLEL**2
    on_a, on_b = nearest_on_segments((a.pos, axis_a, a.size[1]), (b.pos, axis_b, b.size[1]))
    point = ball_ball(a, on_a, b, on_b, margin)
    yield point._replace(found=point.found & logical_not(parallel))
    for _ in only_if(parallel):
        for end in loop(2):
            tip = b.pos + axis_b * (where(end > 0, 1.0, -1.0) * sign(axis_a @ axis_b) * b.size[1])
            on_a = _nearest_on_axis(a, tip)
            on_b = where(abs(axis_a @ (tip - a.pos)) > a.size[1], _nearest_on_axis(b, on_a), tip)
            point = ball_ball(a, on_a, b, on_b, margin)
            yield point._replace(found=point.found & parallel)


COLLIDERS: dict[tuple[int, int], Collider] = {
    (PLANE, SPHERE): plane_sphere,
    (PLANE, CAPSULE): plane_capsule,
    (SPHERE, SPHERE): sphere_sphere,
    (SPHERE, CAPSULE): sphere_capsule,
    (CAPSULE, CAPSULE): capsule_capsule,
}
