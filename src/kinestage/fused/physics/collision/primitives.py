"""Contacts between planes, spheres and capsules, point for point as MuJoCo finds them."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from mujoco import mjtGeom

from kinestage.fused.physics.algebra import MINVAL, ZERO3, Mat, Vec, cross, normalize
from kinestage.jit import Mask, Real, clip, divide, epsilon, maximum, sqrt, where

PLANE, HFIELD, SPHERE, CAPSULE, ELLIPSOID, CYLINDER, BOX, MESH = (
    int(getattr(mjtGeom, f"mjGEOM_{name}"))
    for name in ("PLANE", "HFIELD", "SPHERE", "CAPSULE", "ELLIPSOID", "CYLINDER", "BOX", "MESH")
)


class Geom(NamedTuple):
    """A geom in the world frame."""

    pos: Vec
    mat: Mat
    size: Vec


class Point(NamedTuple):
    """A candidate contact, in the world frame. Only lanes in which it is `found` have meaningful numbers."""

    found: Mask
    dist: Real  # negative when the geoms overlap
    pos: Vec  # midway between the surfaces
    normal: Vec  # from the first geom to the second
    tangent: Vec = ZERO3  # a hint for the first tangent, or zero


Collider: TypeAlias = Callable[[Geom, Geom, Real], list[Point]]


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


def capsule_capsule(a: Geom, b: Geom, margin: Real) -> list[Point]:
    """Return the contact at the nearest points of the axes, which must not be `parallel`."""
    axis_a, axis_b, offset = a.mat.column(2), b.mat.column(2), a.pos - b.pos
    cosine, u, v = axis_a @ axis_b, -(axis_a @ offset), axis_b @ offset
    s = clip(divide(u + cosine * v, maximum(epsilon(), 1 - cosine * cosine)), -a.size[1], a.size[1])
    t = clip(v + cosine * s, -b.size[1], b.size[1])
    s = clip(u + cosine * t, -a.size[1], a.size[1])
    return [ball_ball(a, a.pos + axis_a * s, b, b.pos + axis_b * t, margin)]


def parallel(a: Geom, b: Geom) -> Mask:
    """Return where two capsules are so nearly parallel that MuJoCo may give them two contacts."""
    across = cross(a.mat.column(2), b.mat.column(2))
    lengths = (a.size[1] * b.size[1]) ** 2
    return (across @ across) * lengths < 2 * MINVAL * (1 + lengths)


COLLIDERS: dict[tuple[int, int], Collider] = {
    (PLANE, SPHERE): plane_sphere,
    (PLANE, CAPSULE): plane_capsule,
    (SPHERE, SPHERE): sphere_sphere,
    (SPHERE, CAPSULE): sphere_capsule,
    (CAPSULE, CAPSULE): capsule_capsule,
}
