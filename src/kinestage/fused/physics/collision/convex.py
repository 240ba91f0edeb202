"""Contacts of meshes with planes, and of any two convex geoms that have no collider of their own."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from mujoco import mjtDisableBit, mjtSensor

from kinestage.fused.physics.algebra import UNTURNED, ZERO3, Vars, Vec, norm, normalize, vec
from kinestage.fused.physics.collision.curvature import with_rolling
from kinestage.fused.physics.collision.epa import overlap
from kinestage.fused.physics.collision.footprints import Footprint, Side
from kinestage.fused.physics.collision.gjk import Approach, Simplex, approach
from kinestage.fused.physics.collision.polygons import widest_quad, wrapped
from kinestage.fused.physics.collision.polytopes import Polytope
from kinestage.fused.physics.collision.primitives import (
    CAPSULE,
    CYLINDER,
    ELLIPSOID,
    SPHERE,
    Geom,
    Point,
    deferred,
    plane_ball,
)
from kinestage.fused.physics.collision.solids import Feature, Shape, Solid
from kinestage.fused.physics.model import TracedModel
from kinestage.jit import (
    Buffer,
    Mask,
    Real,
    Var,
    differentiating,
    each_place,
    epsilon,
    equal,
    is_zero,
    logical_not,
    minimum,
    only_if,
    stage,
    to_index,
    to_real,
    where,
)

_CURVED_TOLERANCE = 1e-7  # [m] of a depth


def plane_mesh(
    m: TracedModel, plane: Geom, mesh: Geom, margin: Real, lanes: Mask, *, to_rounding: bool = True
) -> Iterator[Point]:
    """Yield the lowest vertex, and up to three more corners of the face around it that looks most nearly down.

    Corners above the mesh's centre do not count. `to_rounding` leaves a tie for the lowest to MuJoCo.
    """
    hull, down = _hull_and_down(m, plane, mesh)
    lowest = hull.support(down, lanes)
    touch = lanes & hull.known & plane_ball(plane, mesh.pos + mesh.mat @ lowest[:3], 0.0, margin).found
    yield deferred(logical_not(hull.known))
    for _ in only_if(touch):
        corner, count = _lowest_face(hull, lowest[3], down, touch)
        # Which corners of a large face are kept hangs on the lowest. Vertices are float32, so a near tie is broken by
        # the path of MuJoCo's climb.
        lift = minimum(*((lowest[:3] - corner(beside)) @ down for beside in (1.0, count - 1)))
        tied = touch & (count > 4) & (lift < 2e-7 * norm(lowest[:3])) if to_rounding and epsilon() < 1e-10 else False
        yield deferred(tied)
        chosen = Buffer.of(widest_quad(corner, count, touch & logical_not(tied), anchored=True))
        for k, present in each_place(to_index(where(touch & logical_not(tied), count, 0.0), 4)):
            offset = corner(chosen[k])
            point = plane_ball(plane, mesh.pos + mesh.mat @ offset, 0.0, margin)
            yield point._replace(found=present & point.found & (equal(k, 0) | (offset @ down >= 0)))


def lowest_of_mesh(m: TracedModel, plane: Geom, mesh: Geom, margin: Real) -> Point:
    """Return just the lowest vertex's contact."""
    hull, down = _hull_and_down(m, plane, mesh)
    return plane_ball(plane, mesh.pos + mesh.mat @ hull.support(down, True)[:3], 0.0, margin)


def _hull_and_down(m: TracedModel, plane: Geom, mesh: Geom) -> tuple[Polytope, Vec]:
    return Polytope.numbered(m.array("polytopes"), to_real(mesh.dataid)), -(mesh.mat.T @ plane.mat.column(2))


def _lowest_face(hull: Polytope, vertex: Real, down: Vec, lanes: Mask) -> tuple[Callable[[Real], Vec], Real]:
    """Return the corners, counted from a vertex, of its face that looks most nearly down, and their number."""
    best, start = Vars(vec(-math.inf, 0.0)), Var(0.0)
    for name, _, present in hull.fan(vertex, lanes):
        cosine = hull.face(name)[0] @ down
        best.set(where(present & (cosine > best.get()[0]), vec(cosine, name), best.get()))
    face = best.get()[1]
    count = where(lanes, hull.face(face)[1], 1.0)
    for k, present in each_place(to_index(count, 2.0**24)):
        position = minimum(to_real(k), count - 1)
        start.set(where(present & equal(hull.corner(face, position)[3], vertex), position, start.get()))
    first = start.get()

    def corner(position: Real) -> Vec:
        return Vec(hull.corner(face, wrapped(first + minimum(position, count - 1), count))[:3])

    return corner, count


class Gap(NamedTuple):
    """The shortest way between two solids, or out of each other, in the first one's frame."""

    solved: Mask  # elsewhere the rest is the best that was found
    dist: Real
    normal: Vec  # from the first solid to the second
    simplex: Simplex


class ConvexPair:
    """Two convex geoms, seen from the first."""

    def __init__(self, m: TracedModel, a: Geom, shape_a: Shape, b: Geom, shape_b: Shape) -> None:
        self._m, self._world, table = m, a, m.array("polytopes")
        seen = b._replace(pos=a.mat.T @ (b.pos - a.pos), mat=a.mat.T @ b.mat)
        self._a, self._b = Solid(a._replace(pos=ZERO3, mat=UNTURNED), shape_a, table), Solid(seen, shape_b, table)
        self._rounding = 4 * epsilon() * (norm(seen.pos) + norm(a.size) + norm(b.size))
        self._balls = self._a.ball + self._b.ball

    def _has(self, *kinds: int) -> Mask:
        return self._a.shape.among(*kinds) | self._b.shape.among(*kinds)

    def _support(self, direction: Vec, lanes: Mask) -> Vec:
        a, b = self._a.support(direction, lanes), self._b.support(-direction, lanes)
        return vec(*(a[:3] - b[:3]), *a[:3], a[3], b[3])

    def _approach(self, margin: Real, lanes: Mask, precise: Mask) -> Approach:
        guess = vec(self._rounding, 0.0, 0.0) - self._b.frame.pos  # not zero, even for geoms with one centre
        with stage("gjk"):
            lanes &= self._a.known & self._b.known
            return approach(self._support, guess, margin + self._balls, self._rounding, lanes, precise)

    def _gap(self, near: Approach, lanes: Mask) -> Gap:
        normal, length = normalize(-near.offset)
        normal = where(near.overlapping, normalize(self._b.frame.pos)[0], normal)  # in case EPA cannot even begin
        way, solved = Vars((length, *normal)), Var(lanes & near.close)
        vertices, weights = [Vars(vertex) for vertex in near.simplex.vertices], Vars(near.simplex.weights)
        for _ in only_if(sunk := lanes & near.overlapping):
            tolerance = 4 * self._rounding + where(self._has(ELLIPSOID, CYLINDER), _CURVED_TOLERANCE, 0.0)
            with stage("epa"):
                deep = overlap(self._support, near.simplex.vertices, tolerance, self._rounding, sunk)
            values = (vec(-deep.depth, *deep.normal), deep.simplex.weights, *deep.simplex.vertices)
            for variables, value in zip((way, weights, *vertices), values):
                variables.set(where(deep.begun, value, variables.get()))
            solved.set(solved.get() | deep.found)
        simplex = Simplex([vertex.get() for vertex in vertices], weights.get())
        return Gap(solved.get(), way.get()[0] - self._balls, way.get()[1:], simplex)

    def _in_world(self, point: Point) -> Point:
        frame = self._world
        return point._replace(pos=frame.pos + frame.mat @ point.pos, normal=frame.mat @ point.normal)

    def _single(self, gap: Gap, lanes: Mask) -> Point:
        point, normal, dist = gap.simplex.on_first(), gap.normal, gap.dist
        if differentiating() and not is_zero(curved := self._has(ELLIPSOID, CYLINDER)):
            rolled = with_rolling(self._a, self._b, point, normal, dist + self._balls, lanes)
            point, normal, dist = where(curved, (*rolled[:2], rolled[2] - self._balls), (point, normal, dist))
        return self._in_world(Point(lanes, dist, point + normal * (self._a.ball + 0.5 * dist), normal))

    def nearest(self, reach: Real) -> Iterator[Point]:
        """Yield the one contact that joins the nearest points, or the deepest, if they are within `reach` [m]."""
        near = self._approach(reach, True, True)
        for _ in only_if(lanes := logical_not(near.apart)):
            gap = self._gap(near, lanes)
            yield self._single(gap, lanes & (gap.dist < reach))

    def contacts(self, margin: Real, lanes: Mask, *, to_rounding: bool) -> Iterator[Point]:
        """Yield the contacts.

        MuJoCo's iteration ends exactly between flat faces. On a curved one, which includes a margin's, it stops within
        `ccd_tolerance` of the depth, but far less near the true normal and place. `to_rounding` leaves such contacts to
        MuJoCo, once they prove to be contacts. Without it nothing is left: an iteration that does not converge gives
        the best that it found, and faces that cannot be clipped keep their one contact. Derivatives must have the
        step's own contacts, so they leave those two cases to MuJoCo, apart from the iteration on a curved face.
        """
        defers = to_rounding or differentiating()
        m, curved, cored = self._m, self._has(ELLIPSOID, CYLINDER), self._has(SPHERE, CAPSULE)
        ours = logical_not(to_rounding & (curved | (logical_not(cored) & (margin > 0))))
        ours &= not m.disabled(mjtDisableBit.mjDSBL_NATIVECCD)
        near = self._approach(margin, lanes, ours)
        ours &= lanes & logical_not(near.apart | (to_rounding & cored & near.overlapping))
        left = Var(lanes & logical_not(near.apart))
        for _ in only_if(ours):
            gap = self._gap(near, ours)
            decided = gap.solved if defers else ours
            if differentiating():
                decided |= ours & curved & self._a.known & self._b.known
            single, flat = Var(decided & (gap.dist < margin)), logical_not(self._has(SPHERE, ELLIPSOID))
            left.set(left.get() & logical_not(decided))
            for _ in only_if(not m.disabled(mjtDisableBit.mjDSBL_MULTICCD) and flat & single.get()):
                first, second = _features(gap.simplex, near.overlapping)
                sides = Side(self._a, first, gap.normal), Side(self._b, second, -gap.normal)
                with stage("footprint"):
                    footprint = Footprint(*sides, margin, single.get(), ordered=defers and _order_matters(m))
                left.set(left.get() | footprint.unsure)
                single.set(single.get() & logical_not(footprint.found | (defers and footprint.unsure)))
                yield from map(self._in_world, footprint)
            yield self._single(gap, single.get())
        yield deferred(defers and left.get())


def _order_matters(m: TracedModel) -> bool:
    return bool(m.is_dual or int(mjtSensor.mjSENS_CONTACT) in m.sensor_type)


def _features(simplex: Simplex, whole: Mask) -> tuple[Feature, Feature]:
    """Return the part of each solid that a simplex spans: with all its vertices in `whole`, else those with weight."""
    (a, b, c), weights = simplex.vertices, simplex.weights
    weighty = where(weights[0] > 0, a, where(weights[1] > 0, b, c))
    vertices = [where(whole | (weight > 0), vertex, weighty) for vertex, weight in zip((a, b, c), weights)]
    return (
        Feature(Vec(vertex[6] for vertex in vertices), [vertex[3:6] for vertex in vertices]),
        Feature(Vec(vertex[7] for vertex in vertices), [vertex[3:6] - vertex[:3] for vertex in vertices]),
    )
