"""Contacts of height fields with spheres and capsules, as MuJoCo finds them, and a bound for the other shapes."""

import math
from collections.abc import Iterator
from functools import partial

import mujoco
from mujoco import mjtDisableBit

from kinestage.fused.physics.algebra import ZERO3, Mat, Vars, Vec, cross, vec
from kinestage.fused.physics.box_tree import Box
from kinestage.fused.physics.collision.bounds import Hull, bounding_box, padded
from kinestage.fused.physics.collision.height_grid import HeightGrid
from kinestage.fused.physics.collision.primitives import CAPSULE, HFIELD, SPHERE, Collider, Geom, Point, deferred
from kinestage.fused.physics.collision.prism import Prism, Rod
from kinestage.fused.physics.model import TracedModel
from kinestage.jit import (
    Index,
    Kind,
    Mask,
    Real,
    Records,
    Var,
    each_place,
    logical_not,
    maximum,
    minimum,
    only_if,
    stage,
    where,
)

_MOST_PRISMS = 256  # that come close to one shape; beyond that it is left to MuJoCo
_SAME_PLACE = 1e-3  # of the smaller bounding radius
_SAME_NORMAL, _SAME_NORMAL_NEXT_DOOR = 0.9999, 0.99  # cosines


def height_field_colliders(m: TracedModel) -> dict[tuple[int, int], Collider]:
    """Return the colliders that stand for MuJoCo's under a model's flags."""
    if m.disabled(mjtDisableBit.mjDSBL_NATIVECCD):
        return {}
    return {(HFIELD, kind): partial(_field_rod, m, kind) for kind in (SPHERE, CAPSULE)}


def reaches_field(m: TracedModel, field: Geom, geom: Geom, hull: Hull, margin: Real) -> Mask:
    """Return where a geom's hull comes within `margin` of the plane of some triangle under it."""
    grid = HeightGrid(m, field, geom.pos)
    local, reaches = Geom(ZERO3, Mat(field.mat.T @ geom.mat), geom.size), Var(False)
    for lanes, _, triangle in grid.each_triangle(bounding_box(local, hull, margin)):
        for _ in only_if(lanes):
            up = local.mat.T @ triangle.normal()
            clearance = up @ hull.centre - hull.reach(up) - hull.ball - triangle.corners[0] @ triangle.normal()
            reaches.set(reaches.get() | (lanes & (clearance <= padded(margin))))
    return reaches.get()


def _field_rod(m: TracedModel, kind: int, field: Geom, geom: Geom, margin: Real) -> Iterator[Point]:
    grid, multiple = HeightGrid(m, field, geom.pos), kind == CAPSULE and not m.disabled(mjtDisableBit.mjDSBL_MULTICCD)
    axis, half = (field.mat.T @ geom.mat.column(2), geom.size[1]) if kind == CAPSULE else (ZERO3, 0.0)
    rod = Rod(axis, half, geom.size[0])
    with stage("close_prisms"):
        prisms, count = _close_prisms(grid, rod, margin)
    contacts, unsure = _Merged(_SAME_PLACE * minimum(rod.radius + rod.half, grid.radius())), Var(count > _MOST_PRISMS)
    for place, lanes in each_place(where(unsure.get(), 0, count)):
        with stage("prism"):
            column, row, second = prisms[place]["place"]
            prism = Prism(grid, grid.triangle(column, row, second), rod, margin)
            for point, spurious in prism.contacts(lanes, unsure, multiple=multiple):
                contacts.offer(point, spurious, vec(column, row))
    contacts.finish()
    unsure.set(unsure.get() | (contacts.count.get() >= mujoco.mjMAXCONPAIR))
    for place, lanes in each_place(where(unsure.get(), 0, contacts.count.get())):
        dist, pos, normal = (contacts.records[place][name] for name in ("dist", "pos", "normal"))
        yield Point(lanes, dist, geom.pos + field.mat @ pos, field.mat @ normal)
    yield deferred(unsure.get())


def _close_prisms(grid: HeightGrid, rod: Rod, margin: Real) -> tuple[Records, Index]:
    """Return each lane's list of the prisms that neither top nor diagonal wall parts from a rod, and its length."""
    prisms, count, reach = Records(_MOST_PRISMS + 1, {"place": 3}), Var(0, Kind.INDEX), rod.radius + margin
    extent = Vec(abs(x) * rod.half + reach for x in rod.axis)
    for close, place, triangle in grid.each_triangle(Box(-extent, extent)):
        (a, ab), (b, bc), (_, ca) = triangle.edges()
        start, diagonal = (a, ca) if place[2] else (b, bc)
        for point, outward in ((a, cross(ab, bc)), (start, vec(diagonal[1], -diagonal[0], 0.0))):
            close &= maximum(0.0, rod.clearance(point, outward)) ** 2 <= reach * reach * (outward @ outward)
        for _ in only_if(close):
            prisms[minimum(count.get(), _MOST_PRISMS)]["place"] = place
            count.set(where(close, count.get() + 1, count.get()))
    return prisms, count.get()


class _Merged:
    """Each lane's list of contacts, in which one within `tolerance` [m] of a like one only replaces it if deeper."""

    def __init__(self, tolerance: Real) -> None:
        self._tolerance, self.count = tolerance, Var(0, Kind.INDEX)
        self.records = Records(mujoco.mjMAXCONPAIR + 1, {"dist": None, "pos": 3, "normal": 3, "cell": 2})
        self._deepest_spurious = Vars(vec(math.inf, *ZERO3, *ZERO3))

    def offer(self, point: Point, spurious: Mask, cell: Vec) -> None:
        """Take a contact with a prism in a cell."""
        deepest = self._deepest_spurious.get()
        deeper = point.found & spurious & (point.dist < deepest[0])
        self._deepest_spurious.set(where(deeper, vec(point.dist, *point.pos, *point.normal), deepest))
        for _ in only_if(fresh := point.found & logical_not(spurious)):
            self._append(self._is_new(point, cell, fresh), point, cell)

    def finish(self) -> None:
        """Give the lanes that have only spurious contacts the deepest of them."""
        dist, *rest = self._deepest_spurious.get()
        for _ in only_if(alone := (dist < math.inf) & (self.count.get() < 1)):
            self._append(alone, Point(alone, dist, Vec(rest[:3]), Vec(rest[3:])), vec(0.0, 0.0))

    def _is_new(self, point: Point, cell: Vec, lanes: Mask) -> Mask:
        new = Var(lanes)
        for place, listed in each_place(self.count.get()):
            old = self.records[place]
            offset, (columns, rows) = point.pos - old["pos"], cell - old["cell"]
            least = where((abs(columns) <= 1) & (abs(rows) <= 1), _SAME_NORMAL_NEXT_DOOR, _SAME_NORMAL)
            same = new.get() & listed & (offset @ offset <= self._tolerance**2) & (point.normal @ old["normal"] > least)
            deeper = same & (point.dist < old["dist"])
            old["dist"] = where(deeper, point.dist, old["dist"])
            old["pos"], old["normal"] = where(deeper, (point.pos, point.normal), (old["pos"], old["normal"]))
            new.set(new.get() & logical_not(same))
        return new.get()

    def _append(self, lanes: Mask, point: Point, cell: Vec) -> None:
        count = self.count.get()
        record = self.records[count]
        record["dist"], record["pos"], record["normal"], record["cell"] = point.dist, point.pos, point.normal, cell
        self.count.set(where(lanes & (count < mujoco.mjMAXCONPAIR), count + 1, count))
