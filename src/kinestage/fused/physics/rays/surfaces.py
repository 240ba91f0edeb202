"""Meshes and height fields as rays read them, and a ray against each, in the surface's frame."""

from typing import NamedTuple

import numpy as np

from kinestage.fused.physics.algebra import ZERO3, Vars, Vec, cross, vec
from kinestage.fused.physics.box_tree import NODE_REALS, build_clustered_tree
from kinestage.fused.physics.rays.primitives import FAR, TINY, Chord, Hit, Ray, box, slab
from kinestage.fused.physics.rays.walk import items_on
from kinestage.jit import (
    ForeignArray,
    Int,
    Kind,
    Mask,
    Real,
    Var,
    clip,
    divide,
    epsilon,
    equal,
    floor,
    logical_not,
    maximum,
    minimum,
    only_if,
    per_lane,
    repeat_while,
    to_index,
    to_real,
    where,
)
from kinestage.spatial import Arr

_TRIANGLE_REALS = 12
_CLUSTER = 2  # triangles that share a box
_HEADROOM = 1e-4  # of a height field's height: a ray starts its walk clear of the highest point


class RaySurface(NamedTuple):
    """The flat arrays of one surface, the corners of the box about it, (2, 3), and a depth [m] below that box."""

    reals: Arr
    ints: Arr
    corners: Arr
    base: float = 0.0

    def bounds(self) -> Arr:
        """Return the corners and the depth as one row of 7."""
        return np.append(self.corners, self.base)


class Packed(NamedTuple):
    """Arrays as a kernel reads them."""

    reals: ForeignArray
    ints: ForeignArray

    @classmethod
    def at(cls, reals: Int, ints: Int) -> "Packed":
        """Return the arrays at two addresses."""
        return cls(ForeignArray(reals), ForeignArray(ints, "int32"))

    def part(self, place: Int) -> "Packed":
        """Return the arrays that `SurfacePacker.add` put at a place."""
        return Packed(self.reals.at(self.ints[place]), self.ints.at(place + 1))


class SurfacePacker:
    """Joins pairs of arrays, of reals and of integers, into one pair."""

    def __init__(self) -> None:
        self._reals, self._ints, self._sizes = [np.zeros(0)], [np.zeros(0, np.int32)], np.zeros(2, int)

    def add(self, reals: Arr, ints: Arr) -> int:
        """Append a pair, and return its place."""
        start, place = self._sizes.tolist()
        self._reals.append(reals.ravel())
        self._ints.append(np.append(start, ints))
        self._sizes += reals.size, ints.size + 1
        return int(place)

    def arrays(self, dtype: np.dtype) -> tuple[Arr, Arr]:
        """Return all the reals, as `dtype`, and all the integers."""
        return np.concatenate(self._reals, dtype=dtype), np.concatenate(self._ints, dtype=np.int32)


def mesh_surface(vertices: Arr, faces: Arr) -> RaySurface:
    """Return a tree, and for each triangle a corner, the two edges from it and their cross product."""
    points = np.asarray(vertices, float)[faces]
    tree, members = build_clustered_tree(points.min(1), points.max(1), _CLUSTER)
    edges = points[:, 1:] - points[:, :1]
    triangles = np.hstack([points[:, 0], edges[:, 0], edges[:, 1], np.cross(edges[:, 0], edges[:, 1])])
    corners = np.array([vertices.min(0), vertices.max(0)], float)
    return RaySurface(np.append(tree.boxes, triangles[members]), np.append(len(tree.links), tree.links), corners)


def meet_mesh(mesh: Packed, ray: Ray, within: Real) -> Hit:
    """Return the hit on the nearest triangle, from either side, or `FAR` if it is not `within` a distance."""
    nearest, found, normal = Var(within, Kind.REAL), Var(FAR), Vars(ZERO3)
    triangles, overlap = mesh.reals.at(mesh.ints[0] * NODE_REALS), max(1e-10, 500 * epsilon())
    for item in items_on(mesh.reals, mesh.ints.at(1), ray, nearest):
        for member in range(_CLUSTER):
            numbers = Vec(triangles.at(item * (_CLUSTER * _TRIANGLE_REALS)).row(member, _TRIANGLE_REALS))
            offset, first, second, face = ray.origin - numbers[:3], numbers[3:6], numbers[6:9], numbers[9:]
            inverse, swept = divide(-1.0, ray.direction @ face), cross(offset, ray.direction)
            u, v, distance = (second @ swept) * inverse, -(first @ swept) * inverse, (offset @ face) * inverse
            inside = (u >= -overlap) & (v >= -overlap) & (u + v <= 1 + overlap)  # so that no ray slips through an edge
            closer = inside & (distance >= 0) & (distance <= nearest.get())
            nearest.set(where(closer, distance, nearest.get()))
            found.set(where(closer, distance, found.get()))
            normal.set(where(closer, face, normal.get()))
    return Hit(found.get(), normal.get())


def field_surface(heights: Arr, base: float) -> RaySurface:
    """Return a height field, from heights between 0 and 1, (rows along Y, columns), and the base's thickness [m]."""
    grid = np.broadcast_to(heights, np.maximum(heights.shape, 2))
    return RaySurface(np.append(base, grid), np.array(grid.shape[::-1]), np.array([[-1, -1, 0], [1, 1, 1.0]]), base)


def meet_field(field: Packed, ray: Ray, size: Vec, within: Real) -> Hit:
    """Return the hit on the top, the walls or the base of a height field. `size` has its half-widths and its height."""
    (x, y, z), (dx, dy, dz) = ray
    walls = slab(x, dx, size[0]), slab(y, dy, size[1])
    over, half = Chord.within(*walls), size[2] * 0.5
    chord = over.within(slab(z - half, dz, half + _HEADROOM * (1 + size[2]))).within(Chord(0.0, within))
    top, starts_below = _walk_cells(field, ray, size, chord)
    distance, normal = Var(top.distance, Kind.REAL), Vars(top.normal)

    # Below the top, a ray meets a wall on its way in, or from inside on its way out.
    wall = over.first()
    on_wall = starts_below & (wall <= chord.leave) & (wall < top.distance) & (z + dz * wall >= 0)
    for _ in only_if(on_wall):
        point = ray.at(wall)
        outward = where(walls[0].ends_at(wall), vec(point[0], 0.0, 0.0), vec(0.0, point[1], 0.0))
        distance.set(where(on_wall, wall, distance.get()))
        normal.set(where(on_wall, outward, normal.get()))

    for _ in only_if((z <= 0) | ((distance.get() >= FAR) & (dz < 0))):
        depth = field.reals[0] * 0.5
        base = box(Ray(vec(x, y, z + depth), ray.direction), vec(size[0], size[1], depth))
        closer = base.distance < distance.get()
        distance.set(where(closer, base.distance, distance.get()))
        normal.set(where(closer, base.normal, normal.get()))
    return Hit(distance.get(), normal.get())


def _walk_cells(field: Packed, ray: Ray, size: Vec, chord: Chord) -> tuple[Hit, Mask]:
    """Follow each lane's ray from cell to cell, until its height over the top changes sign. That leaves no cracks.

    Also returns where the chord starts below the top.
    """
    columns, heights = field.ints[0], field.reals.at(1)
    last = [to_real(field.ints[axis] - 2) for axis in range(2)]
    density = [(last[axis] + 1) * divide(0.5, size[axis]) for axis in range(2)]  # cells per metre
    start = ray.at(chord.enter)
    origin = [(start[axis] + size[axis]) * density[axis] for axis in range(2)]
    speed = [ray.direction[axis] * density[axis] for axis in range(2)]
    length = chord.leave - chord.enter

    cell = Vars([clip(floor(origin[axis]), 0.0, last[axis]) for axis in range(2)])
    walking, now, side = Var(length >= 0, Kind.MASK), Var(0.0), Var(0.0)
    found, slope = Var(FAR), Vars((0.0, 0.0))
    for _ in repeat_while(walking.get):
        i, j = here = cell.get()
        corner = to_index(j, last[1]) * per_lane(columns) + to_index(i, last[0])
        h00, h10, h01, h11 = (row[corner + k] * size[2] for row in (heights, heights.at(columns)) for k in range(2))
        u, v = Vec(origin) - here
        exits = [
            where(abs(rate) < TINY, FAR, (where(rate > 0, 1.0, 0.0) - at) * divide(1.0, rate))
            for at, rate in zip((u, v), speed)
        ]
        enter = now.get()
        leave = maximum(enter, minimum(minimum(*exits), length))
        fold = minimum(maximum((v - u) * divide(1.0, speed[0] - speed[1]), enter), leave)  # the cell's diagonal

        # The two stretches, before and after the diagonal, each lie over one triangle.
        slopes = [
            where(
                u - v + (speed[0] - speed[1]) * (0.5 * (a + b)) > 0,
                vec(h10 - h00, h11 - h10),
                vec(h11 - h01, h01 - h00),
            )
            for a, b in ((enter, fold), (fold, leave))
        ]
        above = [
            start[2] + ray.direction[2] * t - h00 - each @ (u + speed[0] * t, v + speed[1] * t)
            for t, each in ((enter, slopes[0]), (fold, slopes[0]), (leave, slopes[1]))
        ]
        sense = where(equal(side.get(), 0.0), where(above[0] < 0, -1.0, 1.0), side.get())
        early = sense * above[1] <= 0
        crossed = walking.get() & (early | (sense * above[2] <= 0))
        a, b, over_a, over_b = where(early, (enter, fold, *above[:2]), (fold, leave, *above[1:]))
        share = minimum(maximum(divide(over_a, over_a - over_b), 0.0), 1.0)
        found.set(where(crossed, chord.enter + a + (b - a) * share, found.get()))
        slope.set(where(crossed, where(early, *slopes), slope.get()))

        along_x = exits[0] <= exits[1]
        steps = [where(rate > 0, 1.0, -1.0) for rate in speed]
        i, j = where(along_x, i + steps[0], i), where(along_x, j, j + steps[1])
        on_grid = (i >= 0) & (i <= last[0]) & (j >= 0) & (j <= last[1])
        walking.set(walking.get() & logical_not(crossed) & (leave < length) & on_grid)
        cell.set((i, j))
        now.set(leave)
        side.set(sense)
    normal = vec(*(-rise * per_metre for rise, per_metre in zip(slope.get(), density)), 1.0)
    return Hit(found.get(), normal), (length >= 0) & (side.get() < 0)
