"""The contacts of a sphere or a capsule with the prism under one triangle of a height field.

All is in the field's axes, about the shape's centre. A prism's walls and edges are mostly inside the terrain, so as in
MuJoCo, a contact whose normal leans in a way that the surface does not is moved onto the face, or else is spurious.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from kinestage.fused.physics.algebra import MINVAL, ZERO3, Vec, cross, norm, normalize, vec
from kinestage.fused.physics.collision.height_grid import HeightGrid, Triangle
from kinestage.fused.physics.collision.primitives import Point, nearest_on_segments
from kinestage.jit import Mask, Real, Var, divide, epsilon, if_any, logical_not, maximum, minimum, only_if, where

_SLACK = 1e-5  # [m], and of a sine
_SHALLOWEST = 1e-6  # [m] between an axis and a triangle, below which they cross
_PARALLEL, _GRAZING = 0.99999, 0.01  # cosines
_ALONG_FACE = 0.996, 0.0888  # the least cosine of a normal with the face's, and the largest of a capsule's axis
_DEEPEST_MOVE = 7.0  # times the depth before it


class Rod(NamedTuple):
    """A capsule about the origin. A sphere has no axis and no length."""

    axis: Vec
    half: Real
    radius: Real

    def end(self, direction: Vec) -> Vec:
        """Return the end of the axis that is farthest along a direction."""
        return Vec(self.axis * where(self.axis @ direction >= 0, self.half, -self.half))

    def clearance(self, point: Vec, normal: Vec) -> Real:
        """Return how far the axis stays in front of a plane, in lengths of its normal."""
        return -(point @ normal) - abs(self.axis @ normal) * self.half


class _Nearest(NamedTuple):
    """The points of a triangle and of a rod's axis that are nearest to each other."""

    on_triangle: Vec
    on_axis: Vec
    on_face: Mask
    at_corner: Mask
    place: Real  # the number of the corner, or of the edge that starts there


class _Seam(NamedTuple):
    """How a normal stands to an edge of the surface."""

    rim: Mask
    leans: Mask  # out over the edge
    overshoots: Mask  # it leans, and farther than the surface beyond does
    flat: Mask  # it leans, and the surface goes straight on


class Prism:
    """One triangle's prism, and a rod that has a margin [m] with it."""

    def __init__(self, grid: HeightGrid, triangle: Triangle, rod: Rod, margin: Real) -> None:
        self.grid, self.triangle, self.rod, self.margin = grid, triangle, rod, margin
        self.up, self.corner = triangle.normal(), triangle.corners[0]

    def contacts(self, lanes: Mask, unsure: Var, *, multiple: bool) -> Iterator[tuple[Point, Mask]]:
        """In a `for` statement, visit the contacts in some lanes, each with the lanes in which it is spurious.

        Args:
            lanes: Those that have this prism.
            unsure: Gains the lanes whose contacts only MuJoCo's own search can tell.
            multiple: Whether a capsule that lies on the face touches it at both ends.
        """
        nearest, reach = self._nearest(), self.rod.radius + self.margin
        normal, distance = normalize(nearest.on_axis - nearest.on_triangle)
        # Those points are the prism's nearest too, if their normal rises and separates the triangle from the axis.
        above = (normal[2] >= 0) & (distance > _SHALLOWEST) & (self._gap(normal) > 0.999 * distance)
        for _ in only_if(lanes & logical_not(above)):
            beside = self._gap(normalize(vec(*normal[:2], 0.0))[0]) > reach
            unsure.set(unsure.get() | (lanes & logical_not(above | beside)))
        touches = lanes & above & (distance < reach)
        for _ in only_if(touches):
            dist = distance - self.rod.radius
            contact = Point(touches, dist, nearest.on_triangle + normal * (0.5 * dist), normal)
            contact, spurious = self._settled(contact, nearest, unsure)
            if multiple:
                lies = (contact.normal @ self.up > _ALONG_FACE[0]) & (abs(self.rod.axis @ self.up) < _ALONG_FACE[1])
                first, last = self._along_face(touches & logical_not(spurious) & lies)
                yield first, False
                contact = _either(last.found, last, contact._replace(found=touches & logical_not(first.found)))
            yield contact, spurious

    def _gap(self, direction: Vec) -> Real:
        a, b, c = (self.rod.clearance(corner, direction) for corner in self.triangle.corners)
        return minimum(minimum(a, b), c)

    def _is_over(self, point: Vec, slack: float = 0.0) -> Mask:
        """Return where a point is on the face when seen along its normal, give or take `slack` [m]."""
        over: Mask = True
        for start, edge in self.triangle.edges():
            over &= (point - start) @ cross(edge, self.up) <= slack * norm(edge)
        return over

    def _nearest(self) -> _Nearest:
        """Return the nearest points, if the axis does not cross the triangle."""
        rod, best = self.rod, Vec()
        for k, (start, edge) in enumerate(self.triangle.edges()):
            (direction, length), middle = normalize(edge), start + edge * 0.5
            on_edge, on_axis = nearest_on_segments((middle, direction, 0.5 * length), (ZERO3, rod.axis, rod.half))
            along = (on_edge - middle) @ direction
            at_end = abs(along) >= 0.5 * length - 16 * epsilon() * (length + rod.half + rod.radius)
            place = where(at_end & (along > 0), (k + 1) % 3, k)
            found = vec((on_axis - on_edge) @ (on_axis - on_edge), *on_edge, *on_axis, where(at_end, 1.0, 0.0), place)
            best = where(found[0] < best[0], found, best) if best else found
        lowest = rod.end(-self.up)
        on_face, foot = self._is_over(lowest), lowest - self.up * ((lowest - self.corner) @ self.up)
        points = where(on_face, foot, best[1:4]), where(on_face, lowest, best[4:7])
        return _Nearest(*points, on_face, best[7] > 0, best[8])

    def _settled(self, contact: Point, nearest: _Nearest, unsure: Var) -> tuple[Point, Mask]:
        """Return a contact, moved onto the face if its normal is false, and the lanes in which that failed."""
        rise, is_false, is_flat = contact.normal @ self.up, Var(False), Var(False)
        tilted = contact.found & logical_not(nearest.on_face) & (rise < _PARALLEL)
        for _ in only_if(tilted):
            turned = self.triangle.turned(nearest.place > 0).turned(nearest.place > 1)
            after, before = (self._seam(each, contact.normal) for each in (turned, turned.turned(True).turned(True)))
            seam = _Seam(*(a | (b & nearest.at_corner) for a, b in zip(after, before)))
            under, grazing = rise <= _SLACK, (rise > _SLACK) & (rise <= _GRAZING)  # `ccd_tolerance` decides that
            unsure.set(unsure.get() | (tilted & (grazing | (seam.rim & nearest.at_corner))))
            is_false.set(tilted & logical_not(seam.rim) & (under | seam.overshoots | logical_not(seam.leans)))
            is_flat.set(seam.flat & logical_not(under))

        def move() -> Vec:
            moved = self._onto_face(contact, is_flat.get())
            sunken = (-(self.corner @ self.up) <= self.margin + _SLACK) & self._is_over(ZERO3, _SLACK)
            unsure.set(unsure.get() | (is_false.get() & logical_not(moved.found) & sunken))
            return vec(where(moved.found, moved.dist, math.inf), *moved.pos)

        dist, *pos = if_any(is_false.get(), move, vec(math.inf, *ZERO3))
        moved = Point(dist < math.inf, dist, Vec(pos), self.up)
        return _either(moved.found, moved, contact), is_false.get() & logical_not(moved.found)

    def _seam(self, triangle: Triangle, normal: Vec) -> _Seam:
        """Judge a normal at a triangle's first edge."""
        (neighbour, rim), along = self.grid.beyond(triangle), normalize(triangle.edges()[0][1])[0]
        outward, next_up = cross(along, self.up), neighbour.normal()
        leans, concave = outward @ normal > _SLACK, outward @ next_up <= _SLACK
        overshoots = leans & (concave | (cross(along, next_up) @ normal > _SLACK))
        return _Seam(rim, leans, overshoots, leans & concave & (self.up @ next_up > _PARALLEL))

    def _onto_face(self, contact: Point, flat: Mask) -> Point:
        """Return the contact with the face that can stand for a false one. Each side is grown by half the margin."""
        rod, up, margin = self.rod, self.up, self.margin
        face, radius = self.corner + up * (0.5 * margin), rod.radius + 0.5 * margin
        slack, depth = margin + _SLACK, margin - contact.dist
        on_prism, on_rod = (contact.pos + contact.normal * (side * depth) for side in (0.5, -0.5))
        lowest = rod.end(-up) - up * radius
        direct = self._is_over(lowest, _SLACK) & ((lowest - on_prism) @ contact.normal <= slack)

        # Failing the lowest point, the contact's own; or one under the face's middle, on a chord from the lowest.
        own, (a, b, c) = self._is_over(on_rod, _SLACK), self.triangle.corners
        middle = (a + b + c) / 3
        inward, distance = normalize((middle - lowest) - up * (up @ (middle - lowest)))
        slanted = normalize(inward * 0.25 - up)[0]
        chord = rod.end(slanted) + slanted * radius - lowest
        span, sunk = chord @ inward, (face - lowest) @ up
        spans = (distance >= MINVAL) & (span > MINVAL) & (distance <= span + _SLACK)
        other = where(own, on_rod, lowest + chord * minimum(1.0, divide(distance, span)))
        indirect = logical_not(flat) & (sunk <= _DEEPEST_MOVE * depth + slack) & (own | spans) & (other @ up <= slack)

        height = (where(direct, lowest, other) - face) @ up
        point = where(direct, lowest, where(own, on_rod, middle + up * (height + 0.5 * margin)))
        emerges = (rod.end(up) - self.corner) @ up + rod.radius >= -_SLACK
        return Point(emerges & (direct | indirect) & (height < 0), margin + height, point - up * (0.5 * height), up)

    def _along_face(self, lanes: Mask) -> list[Point]:
        """Return a contact for each end of the part of a capsule that is over the face."""
        rod, up = self.rod, self.up
        first, last, points = -rod.half, rod.half, []
        for start, edge in self.triangle.edges():
            outward = cross(edge, up)
            rate, room = rod.axis @ outward, start @ outward
            first = where(rate < 0, maximum(divide(room, rate), first), first)
            last = where(rate > 0, minimum(divide(room, rate), last), last)
            lanes &= (abs(rate) > 0) | (room >= 0)
        for on_axis in (rod.axis * first, rod.axis * last):
            dist = (on_axis - self.corner) @ up - rod.radius
            found = lanes & (first <= last) & (dist <= self.margin)
            points.append(Point(found, dist, on_axis - up * (rod.radius + 0.5 * dist), up))
        return points


def _either(lanes: Mask, a: Point, b: Point) -> Point:
    return Point(*(where(lanes, x, y) for x, y in zip(a, b)))
