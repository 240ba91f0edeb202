"""Turns one contact between two solids into up to four, where a face lies on a face or an edge along a face."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from kinestage.fused.physics.algebra import ZERO3, Vars, Vec, cross, norm, vec, zeros
from kinestage.fused.physics.collision.polygons import Polygon, widest_quad
from kinestage.fused.physics.collision.primitives import BOX, MESH, Point
from kinestage.fused.physics.collision.solids import Face, Feature, Solid
from kinestage.jit import (
    Buffer,
    Mask,
    Real,
    Var,
    divide,
    each_place,
    logical_not,
    loop,
    maximum,
    minimum,
    only_if,
    to_index,
    to_real,
    where,
)

_ALIGNED, _ALONG = 0.996, 0.0888  # the cosine and the sine of about 5 degrees
_MOST_CORNERS = 128  # of two faces together


class Side(NamedTuple):
    """A solid, the part of it that touches, and the direction in which that faces."""

    solid: Solid
    feature: Feature
    outward: Vec


class Footprint:
    """The corners of the area in which two solids touch. Iterating yields them as `Point`s.

    A face of the second solid, or an edge of either, is clipped to a face of the other: the base.

    Attributes:
        found: The lanes that have a footprint.
        unsure: The lanes whose faces are dented or have too many corners or, if `ordered`, in which a whole edge
            touches. The order of its ends hangs on the path of MuJoCo's iteration.
    """

    def __init__(self, first: Side, second: Side, margin: Real, lanes: Mask, *, ordered: bool) -> None:
        doubtful = first.solid.is_doubtful(first.feature, lanes) | second.solid.is_doubtful(second.feature, lanes)
        lanes &= logical_not(doubtful)
        name_a, name_b, on_faces = _aligned_faces(first, second, lanes)
        under_a, edge_a, along_a = _aligned_edge(first, second, lanes & logical_not(on_faces))
        under_b, edge_b, along_b = _aligned_edge(second, first, lanes & logical_not(on_faces | along_a))
        unordered = ordered and (along_a & _is_edge(first)) | (along_b & _is_edge(second))
        on_edge = (along_a | along_b) & logical_not(unordered)
        self._corners, self._count, self._normals = Buffer(4 * (_MOST_CORNERS + 1)), Var(0.0), Vars(zeros(7))
        too_large = Var(False)
        for _ in only_if(on_faces | on_edge):
            lid = second.solid.face(where(along_a, under_a, name_b))
            base = lid.select(along_a, first.solid.face(where(along_b, under_b, name_a)))
            too_large.set(on_faces & (base.sides() + lid.sides() > _MOST_CORNERS))
            up, origin = base.normal(), base.corner(base.sides() - 1)
            self._normals.set((*up, *where(on_faces, -lid.normal(), up), where(along_a, -1.0, 1.0)))
            ball = where(along_a, first.solid.ball, second.solid.ball)
            edge = where(along_a, edge_a, edge_b)
            for corner, present in _clipped(base, lid, edge, on_faces & logical_not(too_large.get()), on_edge):
                height = (corner - origin) @ up - ball
                place = 4 * to_index(self._count.get(), _MOST_CORNERS)
                self._corners.at(place).write((*(corner - up * ball), height))
                self._count.add(where(present & (height <= margin), 1.0, 0.0))
        self.found, self.unsure = self._count.get() > 0, too_large.get() | unordered | doubtful

    def _corner(self, position: Real, size: int = 3) -> Vec:
        return Vec(self._corners.at(4 * to_index(minimum(position, self._count.get() - 1), _MOST_CORNERS)).read(size))

    def __iter__(self) -> Iterator[Point]:
        for _ in only_if(self.found):
            count, normals = self._count.get(), self._normals.get()
            chosen = Buffer.of(widest_quad(self._corner, count, self.found, anchored=False))
            up, normal, sign = normals[:3], normals[3:6], normals[6]
            for k, present in each_place(to_index(count, 4)):
                corner = self._corner(chosen[k], 4)
                dist = corner[3] * (up @ normal)
                yield Point(present, dist, corner[:3] - up * corner[3] + normal * (0.5 * dist), normal * sign)


def _is_edge(side: Side) -> Mask:
    return side.solid.shape.among(BOX, MESH) & side.feature.is_edge()


def _aligned_faces(first: Side, second: Side, lanes: Mask) -> tuple[Real, Real, Mask]:
    """Return the face of each side that make the most nearly opposite pair, and where they are close enough."""
    best = Vars(vec(-_ALIGNED, 0.0, 0.0))
    for face_a, has_a in first.solid.faces(first.feature, lanes):
        normal = face_a.normal()
        for face_b, has_b in second.solid.faces(second.feature, has_a):
            cosine = normal @ face_b.normal()
            best.set(where(has_b & (cosine < best.get()[0]), vec(cosine, face_a.name, face_b.name), best.get()))
    cosine, name_a, name_b = best.get()
    return name_a, name_b, cosine < -_ALIGNED


def _aligned_edge(owner: Side, other: Side, lanes: Mask) -> tuple[Real, Vec, Mask]:
    """Return a face of `other` that looks at `owner`, the ends of an edge of `owner` along it, and where both exist."""
    best, ends, found = Vars(vec(_ALIGNED, 0.0, *ZERO3)), Vars(zeros(6)), Var(False)
    for face, present in other.solid.faces(other.feature, lanes):
        cosine = face.normal() @ other.outward
        best.set(where(present & (cosine > best.get()[0]), vec(cosine, face.name, *face.normal()), best.get()))
    normal = best.get()[2:]
    for start, end, present in owner.solid.edges(owner.feature, -normal, best.get()[0] > _ALIGNED):
        along = present & logical_not(found.get()) & (abs((end - start) @ normal) < _ALONG * norm(end - start))
        ends.set(where(along, vec(*start, *end), ends.get()))
        found.set(found.get() | along)
    return best.get()[1], ends.get(), found.get()


def _clipped(base: Face, lid: Face, edge: Vec, on_faces: Mask, on_edge: Mask) -> Iterator[tuple[Vec, Mask]]:
    """Yield the corners of what lies over `base` of a face or else of an edge. MuJoCo takes faces clockwise."""
    polygon, last = Polygon(_MOST_CORNERS, [], False, turning=True), lid.sides() - 1
    polygon.count.set(to_index(where(on_faces, last + 1, 0.0), _MOST_CORNERS))
    for k, _ in each_place(polygon.count.get()):
        polygon[k] = lid.corner(where(on_faces, maximum(0.0, last - to_real(k)), 0.0))
    start, step, up, sides = edge[:3], edge[3:] - edge[:3], base.normal(), base.sides()
    span, previous = Vars(vec(0.0, 1.0)), Vars(base.corner(sides - 1))
    for k, present in each_place(to_index(where(on_faces | on_edge, sides, 0.0), 2.0**24)):
        here, position = previous.get(), sides - 2 - to_real(k)
        after = base.corner(where(position < 0, sides - 1, position))
        previous.set(after)
        outward = cross(up, after - here)
        polygon.clip(outward, outward @ here, present & on_faces)
        rise, slope, (low, high) = outward @ (start - here), outward @ step, span.get()
        crossing = divide(-rise, slope)
        high = where(slope > 0, minimum(crossing, high), where((slope < 0) | (rise <= 0), high, -math.inf))
        span.set(where(present, vec(where(slope < 0, maximum(crossing, low), low), high), span.get()))
    yield from polygon
    low, high = span.get()
    for _ in only_if(on_edge):
        for end in loop(2):
            yield start + step * where(end > 0, high, low), on_edge & (low <= high)
