"""Contacts of planes and spheres with boxes, cylinders and ellipsoids, point for point as MuJoCo finds them."""

import math

from kinestage.fused.physics.algebra import MINVAL, ZERO3, Vec, cross, norm, normalize, vec
from kinestage.fused.physics.collision.primitives import (
    BOX,
    CYLINDER,
    ELLIPSOID,
    PLANE,
    SPHERE,
    Collider,
    Geom,
    Point,
    plane_ball,
)
from kinestage.jit import Real, clip, epsilon, maximum, minimum, where


def plane_box(plane: Geom, box: Geom, margin: Real) -> list[Point]:
    """Return a candidate for the lower corner of each of the box's four diagonals, in order of corner."""
    normal = plane.mat.column(2)
    x, y, z = (box.mat.column(k) * box.size[k] for k in range(3))
    # A corner's number has a bit for each axis along which it is positive, so those of a diagonal add up to 7.
    numbers = [where(_corner(x, y, z, k) @ normal > 0, 7.0 - k, k) for k in (0.0, 1.0, 2.0, 3.0)]
    for i, j in ((0, 1), (2, 3), (0, 2), (1, 3), (1, 2)):
        numbers[i], numbers[j] = minimum(numbers[i], numbers[j]), maximum(numbers[i], numbers[j])
    return [plane_ball(plane, box.pos + _corner(x, y, z, number), 0.0, margin) for number in numbers]


def _corner(x: Vec, y: Vec, z: Vec, number: Real) -> Vec:
    offset = ZERO3
    for half_edge, bit in ((z, 4.0), (y, 2.0), (x, 1.0)):
        offset += half_edge * where(number >= bit, 1.0, -1.0)
        number = where(number >= bit, number - bit, number)
    return offset


def plane_cylinder(plane: Geom, cylinder: Geom, margin: Real) -> list[Point]:
    """Return candidates for the lowest point of each rim, and for two more that make a triangle on the lower rim."""
    normal, axis, (radius, half) = plane.mat.column(2), cylinder.mat.column(2), cylinder.size[:2]
    axis = where(axis @ normal > 0, -axis, axis)
    downhill, tilt = normalize(cross(axis, cross(axis, normal)))
    spoke = where(tilt < max(MINVAL, 8 * epsilon()), cylinder.mat.column(0), downhill) * radius
    lower, upper = cylinder.pos + axis * half, cylinder.pos - axis * half
    sideways = cross(spoke, axis) * (math.sqrt(3) / 2)
    *lowest, between = (
        plane_ball(plane, point, 0.0, margin) for point in (lower + spoke, upper + spoke, lower - spoke * 0.5)
    )
    # The last two share one distance, so that a sensor that sorts by it finds MuJoCo's exact tie.
    return [*lowest, between._replace(pos=between.pos + sideways), between._replace(pos=between.pos - sideways)]


def plane_ellipsoid(plane: Geom, ellipsoid: Geom, margin: Real) -> list[Point]:
    """Return the one candidate contact, at the lowest point."""
    stretched = Vec(x * size for x, size in zip(ellipsoid.mat.T @ plane.mat.column(2), ellipsoid.size))
    lowest = Vec(-x * size for x, size in zip(normalize(stretched)[0], ellipsoid.size))
    return [plane_ball(plane, ellipsoid.pos + ellipsoid.mat @ lowest, 0.0, margin)]


def _sphere_solid(sphere: Geom, height: Real, normal: Vec, margin: Real) -> list[Point]:
    """The contact of a sphere whose centre is `height` above a surface, which lies along `normal`."""
    dist = height - sphere.size[0]
    return [Point(dist <= margin, dist, sphere.pos + normal * (sphere.size[0] + 0.5 * dist), normal)]


def sphere_box(sphere: Geom, box: Geom, margin: Real) -> list[Point]:
    """Return the one candidate contact. A centre inside the box leaves by the nearest face."""
    centre = box.mat.T @ (sphere.pos - box.pos)
    direction, height = normalize(Vec(clip(x, -size, size) - x for x, size in zip(centre, box.size)))
    depth, inward = math.inf, ZERO3
    for k, (x, size) in enumerate(zip(centre, box.size)):
        face = Vec(where(x > 0, -1.0, 1.0) if j == k else 0.0 for j in range(3))
        nearer = True if k == 0 else size - abs(x) < depth
        depth, inward = where(nearer, size - abs(x), depth), where(nearer, face, inward)
    inside = height <= MINVAL
    return _sphere_solid(sphere, where(inside, -depth, height), box.mat @ where(inside, inward, direction), margin)


def sphere_cylinder(sphere: Geom, cylinder: Geom, margin: Real) -> list[Point]:
    """Return the one candidate contact: with the side, a cap or a rim."""
    axis, offset = cylinder.mat.column(2), sphere.pos - cylinder.pos
    along = axis @ offset
    radial = offset - axis * along
    reach = norm(radial)
    on_axis = normalize(cross(sphere.mat.column(2), axis))[0]  # MuJoCo's choice where no side is nearer
    to_side, to_cap = where(reach < MINVAL, on_axis, -radial / maximum(MINVAL, reach)), where(along > 0, -axis, axis)
    beside, above = reach - cylinder.size[0], abs(along) - cylinder.size[1]
    (side_share, cap_share), to_rim = normalize(vec(beside, above))
    at_rim, at_cap = (beside > 0) & (above > 0), above > beside
    normal = where(at_rim, to_side * side_share + to_cap * cap_share, where(at_cap, to_cap, to_side))
    return _sphere_solid(sphere, where(at_rim, to_rim, maximum(above, beside)), normal, margin)


SOLID_COLLIDERS: dict[tuple[int, int], Collider] = {
    (PLANE, BOX): plane_box,
    (PLANE, CYLINDER): plane_cylinder,
    (PLANE, ELLIPSOID): plane_ellipsoid,
    (SPHERE, BOX): sphere_box,
    (SPHERE, CYLINDER): sphere_cylinder,
}
