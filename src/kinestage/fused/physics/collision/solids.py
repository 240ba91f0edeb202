"""A convex geom of a type that is known only at run time, as support functions, faces and edges."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from kinestage.fused.physics.algebra import MINVAL, Frame, Vars, Vec, norm, times, vec, zeros
from kinestage.fused.physics.collision.polytope_table import NAME_STEP
from kinestage.fused.physics.collision.polytopes import Polytope
from kinestage.fused.physics.collision.primitives import BOX, CAPSULE, CYLINDER, ELLIPSOID, MESH, SPHERE, Geom
from kinestage.jit import ForeignArray, Int, Mask, Real, Var, equal, logical_not, maximum, only_if, to_real, where


class Shape(NamedTuple):
    """A geom's type, and the types that it could have, which spares the code for the others."""

    kind: Int
    kinds: Collection[int]

    def among(self, *kinds: int) -> Mask:
        """Return a flag: whether the type is one of these."""
        if set(self.kinds) <= set(kinds):
            return True
        flag: Mask = False
        for kind in kinds:
            flag |= kind in self.kinds and equal(self.kind, kind)
        return flag


class Feature(NamedTuple):
    """A vertex, an edge or a face of a solid, as three of its vertices that may repeat."""

    names: Vec
    places: list[Vec]

    def is_vertex(self) -> Mask:
        """Return where all three are the same."""
        a, b, c = self.names
        return equal(a, b) & equal(a, c)

    def is_edge(self) -> Mask:
        """Return where just two are the same."""
        a, b, c = self.names
        return (equal(a, b) | equal(b, c) | equal(a, c)) & logical_not(self.is_vertex())


class Face(NamedTuple):
    """A face of a solid, which may be another solid in each lane."""

    polytope: Polytope
    frame: Frame
    scale: Vec
    name: Real

    def select(self, mask: Mask, other: "Face") -> "Face":
        """Return this face where `mask` holds, and `other` elsewhere."""
        polytope = self.polytope._replace(start=where(mask, self.polytope.start, other.polytope.start))
        frame = Frame(*(where(mask, a, b) for a, b in zip(self.frame, other.frame)))
        return Face(polytope, frame, where(mask, self.scale, other.scale), where(mask, self.name, other.name))

    def normal(self) -> Vec:
        """Return the outward normal."""
        return Vec(self.frame.mat @ self.polytope.face(self.name)[0])

    def sides(self) -> Real:
        """Return the number of corners."""
        return self.polytope.face(self.name)[1]

    def corner(self, position: Real) -> Vec:
        """Return a corner. They go round anticlockwise, seen from outside."""
        return Vec(self.frame.pos + self.frame.mat @ times(self.polytope.corner(self.name, position), self.scale))


class Solid:
    """A convex core swept by a ball, which only a sphere and a capsule have.

    Attributes:
        ball: The ball's radius [m].
        known: The lanes in which the model has the solid's hull.
    """

    def __init__(self, geom: Geom, shape: Shape, table: ForeignArray) -> None:
        self.frame, self.shape, self.size = Frame(geom.pos, geom.mat), shape, geom.size
        is_mesh, is_cylinder, (radius, half, _) = shape.among(MESH), shape.among(CYLINDER), geom.size
        self.ball = where(shape.among(SPHERE, CAPSULE), radius, 0.0)
        self._disc, self._half = where(is_cylinder, radius, 0.0), where(shape.among(CAPSULE, CYLINDER), half, 0.0)
        self._scale = where(is_mesh, vec(1.0, 1.0, 1.0), where(is_cylinder, vec(radius, radius, half), geom.size))
        number = where(is_mesh, to_real(geom.dataid), table[0] + where(is_cylinder, 1.0, 0.0))
        self._polytope = Polytope.numbered(table, number)
        self.known = self._polytope.known

    def support(self, direction: Vec, lanes: Mask) -> Vec:
        """Return the place and the name of the core's farthest vertex along a direction."""
        local, vertex = self.frame.mat.T @ direction, Vars(zeros(4))
        for _ in only_if(self.shape.among(MESH)):
            vertex.set(self._polytope.support(local, lanes))
        for _ in only_if(self.shape.among(BOX)):
            x, y, z = (where(along < 0, 0.0, bit) for along, bit in zip(local, (1.0, 2.0, 4.0)))
            vertex.set(
                (*(where(along < 0, -half, half) for along, half in zip(local, self.size)), NAME_STEP * (x + y + z))
            )
        for _ in only_if(self.shape.among(CAPSULE, CYLINDER)):
            vertex.set(
                (*self._spoke(local), *where(local[2] < 0, vec(-self._half, 0.0), vec(self._half, float(NAME_STEP))))
            )
        for _ in only_if(self.shape.among(ELLIPSOID)):
            stretched = times(local, self.size)
            vertex.set((*times(stretched / maximum(MINVAL**2, norm(stretched)), self.size), 0.0))
        return vec(*(self.frame.pos + self.frame.mat @ vertex.get()[:3]), vertex.get()[3])

    def _spoke(self, local: Vec) -> Vec:
        return Vec(local[:2] * (self._disc / maximum(MINVAL**2, norm(local[:2]))))

    def face(self, name: Real) -> Face:
        """Return one of the faces."""
        return Face(self._polytope, self.frame, self._scale, name)

    def is_doubtful(self, feature: Feature, lanes: Mask) -> Mask:
        """Return where two of a feature's vertices may share three faces, of which MuJoCo sees only two."""
        doubtful = Var(False)
        for _ in only_if(meshes := lanes & self.shape.among(MESH) & logical_not(feature.is_vertex())):
            a, b, c = (self._polytope.dented(name, meshes) for name in feature.names)
            doubtful.set(where(feature.is_edge(), a & b & c, (a & b) | (b & c) | (a & c)))
        return doubtful.get()

    def faces(self, feature: Feature, lanes: Mask) -> Iterator[tuple[Face, Mask]]:
        """In a `for` statement, visit the faces that hold a feature, each with its lanes."""
        first, *others = feature.names
        for name, _, present in self._polytope.fan(first, lanes & self.shape.among(CYLINDER, BOX, MESH)):
            for other in others:
                shared = Var(equal(other, first))
                for its, _, also in self._polytope.fan(other, present & logical_not(shared.get())):
                    shared.set(shared.get() | (also & equal(its, name)))
                present &= shared.get()
            for _ in only_if(present):
                yield self.face(name), present

    def edges(self, feature: Feature, outward: Vec, lanes: Mask) -> Iterator[tuple[Vec, Vec, Mask]]:
        """In a `for` statement, visit the ends of the core's edges that hold a feature on the side `outward`."""
        for _ in only_if(lanes & self.shape.among(CAPSULE, CYLINDER)):
            middle = self.frame.pos + self.frame.mat @ vec(*self._spoke(self.frame.mat.T @ outward), 0.0)
            half = self.frame.mat.column(2) * self._half
            yield middle - half, middle + half, lanes
        for _ in only_if(lanes & self.shape.among(BOX, MESH)):
            (a, b, _), places = feature.names, feature.places
            yield places[0], where(equal(a, b), places[2], places[1]), lanes & feature.is_edge()
            for _, end, present in self._polytope.fan(a, lanes & feature.is_vertex()):
                yield places[0], self.frame.pos + self.frame.mat @ times(end, self._scale), present
