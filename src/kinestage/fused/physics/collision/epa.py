"""How deep two convex shapes overlap, by growing a polytope inside their Minkowski difference."""

import functools
import math
from typing import NamedTuple

from kinestage.fused.physics.algebra import Vars, Vec, cross, norm, vec, zeros
from kinestage.fused.physics.collision.gjk import VERTEX, Simplex, Support, has_area, triangle_weights
from kinestage.jit import (
    Buffer,
    Index,
    Int,
    Kind,
    Mask,
    Real,
    Var,
    each_place,
    equal,
    if_any,
    logical_not,
    loop,
    minimum,
    only_if,
    per_lane,
    repeat_while,
    to_index,
    to_real,
    where,
)

_BITS = 6
_MOST_VERTICES = 1 << _BITS
_MOST_FACES = 2 * _MOST_VERTICES


class Overlap(NamedTuple):
    """The shortest way to part two shapes."""

    begun: Mask  # where the rest means something; it is a lower bound unless `found`
    found: Mask
    depth: Real
    normal: Vec  # from the first shape to the second
    simplex: Simplex


def overlap(support: Support, triangle: list[Vec], tolerance: Real, rounding: Real, lanes: Mask) -> Overlap:
    """Find the depth to within `tolerance` [m], starting from three vertices of the difference around the origin."""
    hull, found, face = _Growing(_widened(support, triangle, lanes), lanes), Var(False), Vars(zeros(5))
    begun = hull.sound.get()
    active = Var(begun)
    for _ in repeat_while(lambda: active.get() & (hull.vertex_count.get() < _MOST_VERTICES)):
        nearest = hull.nearest_face()
        face.set(where(active.get(), nearest, face.get()))
        new = support(nearest[:3], active.get())
        done = active.get() & (nearest[:3] @ new[:3] - nearest[3] <= tolerance)
        found.set(found.get() | done)
        growing = active.get() & logical_not(done)
        for _ in only_if(growing):
            hull.add(new, nearest[3], 0.25 * tolerance, growing)
        active.set(growing & hull.sound.get())
    last = face.get()
    return Overlap(begun, found.get(), last[3], last[:3], hull.foot(last, rounding, found.get()))


def _widened(support: Support, triangle: list[Vec], lanes: Mask) -> list[Vec]:
    """Give a triangle that is only a segment, as between shapes with one centre, a corner off its line."""
    a, b, c = triangle
    ab, ac = (b - a)[:3], (c - a)[:3]
    flat = lanes & logical_not(has_area(ab, ac, cross(ab, ac)))

    def corners() -> Vec:
        end = where(ab @ ab < ac @ ac, c, b)
        x, y, z = (end - a)[:3]
        return vec(*end, *support(where(abs(x) > abs(z), vec(-y, x, 0.0), vec(0.0, -z, y)), flat))

    rest = Vec(if_any(flat, corners, (*b, *c)))
    return [a, rest[:VERTEX], rest[VERTEX:]]


class _Growing:
    """A closed surface of triangles, at first the two sides of one.

    Each new vertex has the same number in all lanes, and brings two more places for faces. A face has its outward
    normal, its distance from the origin, which is infinite for an empty place, and its vertices packed into one number.

    Attributes:
        sound: Where rounding has not spoilt the surface.
    """

    def __init__(self, triangle: list[Vec], lanes: Mask) -> None:
        self._vertices = Buffer(VERTEX * _MOST_VERTICES)
        self._faces = Buffer(5 * (_MOST_FACES + 1))  # the last is written by lanes that have nothing to write
        self._seen, self._edges, self._rim = Buffer(_MOST_FACES + 3), Buffer(6 * _MOST_FACES), Buffer(_MOST_FACES + 1)
        self.vertex_count = Var(3)
        self._vertices.write(x for vertex in triangle for x in vertex)
        plane, sound = _plane(*(vertex[:3] for vertex in triangle))
        self._faces.write([*plane, float(_pack(0, 1, 2)), *-plane, float(_pack(0, 2, 1))])
        self.sound = Var(lanes & sound)

    def _face_count(self) -> Int:
        return 2 * self.vertex_count.get() - 4

    def _vertex(self, number: Index, size: int = 3) -> Vec:
        return Vec(self._vertices.at(VERTEX * number).read(size))

    def nearest_face(self) -> Vec:
        """Return the face that is nearest to the origin."""
        best = Vars(vec(1.0, 0.0, 0.0, math.inf, 0.0))
        for place in loop(self._face_count()):
            face = Vec(self._faces.read(5, 5 * place))
            best.set(where(face[3] < best.get()[3], face, best.get()))
        return best.get()

    def add(self, vertex: Vec, nearest: Real, slack: Real, lanes: Mask) -> None:
        """In `lanes`, replace the faces that a vertex is more than `slack` above with a cone from it to their rim."""
        number, places = self.vertex_count.get(), self._face_count()
        self._vertices.write(vertex, VERTEX * number)
        seen = self._remove_seen(vertex[:3], slack, lanes)
        rim = self._find_rim(seen)
        for k in range(2):
            self._faces.write([0.0, 0.0, 0.0, math.inf, 0.0], 5 * (places + k))
            self._seen[seen + k] = to_real(places + k)
        # The rim of a disc of triangles has at most two edges more than it has triangles.
        self.sound.set(self.sound.get() & (logical_not(lanes) | ((rim > 2) & (rim <= seen + 2))))
        for k, present in each_place(minimum(rim, seen + 2)):
            i, j, _ = _unpack(where(present, self._rim[k], 0.0))
            plane, _ = _plane(self._vertex(i), self._vertex(j), vertex[:3])
            # The surface only grows, so a face that is nearer than the nearest was has been turned over.
            self.sound.set(self.sound.get() & ((plane[3] >= nearest - 16 * slack) | logical_not(present)))
            place = to_index(where(present, self._seen[k], float(_MOST_FACES)), _MOST_FACES)
            self._faces.at(5 * place).write([*plane, to_real(_pack(i, j, per_lane(number)))])
        self.vertex_count.add(1)

    def _remove_seen(self, point: Vec, slack: Real, lanes: Mask) -> Index:
        """List the faces that look at a point, empty their places, and return their number."""
        count = Var(0, Kind.INDEX)
        for face in loop(self._face_count()):
            *normal, distance = self._faces.read(4, 5 * face)
            sees = lanes & (point @ normal - distance > slack)
            self._faces[5 * face + 3] = where(sees, math.inf, distance)
            self._seen[count.get()] = to_real(face)
            count.set(where(sees, count.get() + 1, count.get()))
        return count.get()

    def _find_rim(self, seen: Index) -> Index:
        """List the edges that only one of the removed faces has, and return their number."""
        edges, count = Var(0), Var(0, Kind.INDEX)
        for k, present in each_place(seen):
            a, b, c = _unpack(self._faces[5 * to_index(where(present, self._seen[k], 0.0), _MOST_FACES) + 4])
            keys = (_pack(i, j, 0) for tail, head in ((a, b), (b, c), (c, a)) for i, j in ((tail, head), (head, tail)))
            self._edges.write((where(present, to_real(key), -1.0) for key in keys), 6 * k)
            edges.add(3)
        for edge in loop(edges.get()):
            key, shared = self._edges[2 * edge], Var(False)
            for other in loop(edges.get()):
                shared.set(shared.get() | equal(key, self._edges[2 * other + 1]))
            self._rim[count.get()] = key
            count.set(where(shared.get(), count.get(), minimum(count.get() + 1, _MOST_FACES)))
        return count.get()

    def foot(self, face: Vec, rounding: Real, lanes: Mask) -> Simplex:
        """Return the origin's projection on a face or, in `lanes`, on the nearest in its plane that holds it."""
        best, limit = Vars(vec(-math.inf, face[4])), face[3] + 4 * rounding
        for place in loop(self._face_count()):
            *normal, distance, corners = self._faces.read(5, 5 * place)
            for _ in only_if(tied := lanes & (distance <= limit) & (face[:3] @ normal > 0.9999)):
                least = functools.reduce(minimum, self._weights(where(tied, corners, 0.0)))
                merit = where(least < 0, least, limit - distance)
                best.set(where(tied & (merit > best.get()[0]), vec(merit, corners), best.get()))
        corners = best.get()[1]
        return Simplex([self._vertex(number, VERTEX) for number in _unpack(corners)], self._weights(corners))

    def _weights(self, corners: Real) -> Vec:
        a, b, c = map(self._vertex, _unpack(corners))
        u, v = triangle_weights(a, b - a, c - a, cross(b - a, c - a))
        return vec(1 - u - v, u, v)


def _plane(a: Vec, b: Vec, c: Vec) -> tuple[Vec, Mask]:
    normal = cross(b - a, c - a)
    unit = normal / norm(normal)
    return vec(*unit, unit @ a), has_area(b - a, c - a, normal)


def _pack(a: Index, b: Index, c: Index) -> Index:
    return a + (b << _BITS) + (c << 2 * _BITS)


def _unpack(packed: Real) -> list[Index]:
    bits = to_index(packed, float(1 << 3 * _BITS))
    return [(bits >> shift) & (_MOST_VERTICES - 1) for shift in (0, _BITS, 2 * _BITS)]
