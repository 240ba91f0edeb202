"""The geoms' places in the world, and the candidate pairs whose bounding spheres touch."""

import itertools
import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple, TypeVar, cast

from kinestage.fused.physics.algebra import ZERO3, Frame, Mat, Vec, norm, quat_to_mat
from kinestage.fused.physics.collision.bounds import Hull, hull_numbers
from kinestage.fused.physics.collision.pairs import Pair, Pairs, Search
from kinestage.fused.physics.collision.primitives import CAPSULE, PLANE, SPHERE, Geom
from kinestage.fused.physics.collision.speculative import travel
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.model import FieldLookup, TracedModel
from kinestage.jit import (
    Buffer,
    Index,
    Int,
    Kind,
    Lookup,
    Mask,
    Real,
    Var,
    any_lane,
    equal,
    loop,
    maximum,
    minimum,
    per_lane,
    when,
    where,
)

T = TypeVar("T")

SIZES = ("geom_size", "geom_rbound", "geom_aabb")
WORD = 32
_MIXED = -1
_LONG_RUN = 6  # pairs between two bodies, from which one test of the bodies' own spheres pays


def _radius(rbound: Real) -> Real:
    # A little too large, or else rounding could cull a contact in one batch and keep it in another.
    return rbound * 1.0001 + 1e-5


class Geoms:
    """The geoms that are in some pair, to be indexed at run time. `first` and `second` give each pair's indices.

    The scenery has one index, the last. It stands for the visitor: whichever geom of it each lane is looking at.

    Args:
        boxed: The geoms that need all three axes even though they are symmetric about z.

    Attributes:
        travel: By index, how far [m] each may move in the step, for speculative contacts. The spheres include that.
    """

    def __init__(self, m: TracedModel, d: Data, pairs: Pairs, boxed: set[int]) -> None:
        self._m, self._d, self._pairs = m, d, pairs
        self.ids = sorted({geom for pair in pairs.pairs for geom in pair[1:3] if geom != pair.scenery})
        index = {geom: i for i, geom in enumerate(self.ids)}
        self.first = Lookup((index.get(pair.geom1, len(index)) for pair in pairs.pairs), Kind.INT)
        self.second = Lookup((index.get(pair.geom2, len(index)) for pair in pairs.pairs), Kind.INT)
        ids = [*self.ids, self.ids[-1]]  # the visitor's entries are not used
        self._fields = {name: FieldLookup(getattr(m, name), ids) for name in SIZES}
        self._hulls = FieldLookup({g: hull_numbers(m.geom_type[g], m.geom_size[g], m.geom_aabb[g]) for g in ids}, ids)
        self._travel = {geom: travel(m, d, geom) for geom in self.ids}
        self.travel = Lookup([*self._travel.values(), 0.0])
        self._radius = Lookup(self._swept_radius(geom) for geom in ids)
        self._ids = Lookup(ids, Kind.INT)
        self._visitor = Var(0, Kind.INDEX)
        self._centres, self._axes = Buffer(3 * len(ids)), Buffer(9 * len(ids))
        for i, geom in enumerate(self.ids):
            self._centres.write(d.geom_xpos[geom], 3 * i)
            symmetric = geom not in boxed and m.geom_type[geom] in (PLANE, SPHERE, CAPSULE)
            for column in (2,) if symmetric else range(3):
                self._axes.write(d.geom_xmat[geom].column(column), 9 * i + 3 * column)
        static = set(m.mj_model.geom_bodyid[pairs.scenery >= 0].tolist())
        bodies = [body if body in static else min(static) for body in range(max(static, default=-1) + 1)]
        self._body_pos, self._body_quat = FieldLookup(d.xpos, bodies), FieldLookup(d.xquat, bodies)

    @property
    def visitor(self) -> Index:
        """The id of each lane's visitor."""
        return self._visitor.get()

    def static_frame(self, geom: Index) -> Frame:
        """Return where each lane has a geom of the scenery."""
        m, body = self._m, self._m.array("geom_bodyid")[geom]
        axes = quat_to_mat(self._body_quat[body])
        pos = self._body_pos[body] + axes @ m.gather("geom_pos", geom)
        return Frame(pos, Mat(axes @ quat_to_mat(m.gather("geom_quat", geom))))

    def place_visitor(self, geom: Index) -> None:
        """Give each lane a new visitor."""
        self._visitor.set(geom)
        frame = self.static_frame(geom)
        self._centres.write(frame.pos, 3 * len(self.ids))
        self._axes.write((entry for axis in frame.mat.T for entry in axis), 9 * len(self.ids))

    def _either(self, index: Int, of_visitor: Callable[[Index], T], listed: T) -> T:
        if not self._pairs.has_scenery:
            return listed
        return cast(T, where(equal(index, len(self.ids)), of_visitor(self.visitor), listed))

    def id(self, index: Int) -> Int | Index:
        """Return a geom's number in the model."""
        return (
            self._either(index, per_lane, per_lane(self._ids[index])) if self._pairs.has_scenery else self._ids[index]
        )

    def field(self, name: str, index: Int) -> Real | Vec:
        """Return one of a geom's `SIZES`."""
        return self._either(index, partial(self._m.gather, name), self._fields[name][index])

    def listed(self, index: Int) -> Geom:
        """Return a geom that is not the visitor."""
        axes = Mat(Vec(self._axes.read(3, 9 * index + 3 * column)) for column in range(3))
        return Geom(Vec(self._centres.read(3, 3 * index)), axes.T, self._fields["geom_size"][index])

    def __getitem__(self, index: Int) -> Geom:
        return self.listed(index)._replace(size=self.field("geom_size", index), dataid=self._m.dataid(self.id(index)))

    def listed_hull(self, index: Int) -> Hull:
        """Return the hull of a geom that is not the visitor."""
        return Hull.of(self._hulls[index])

    def hull(self, index: Int, kind: Int) -> Hull:
        """Return the hull of a geom of some type."""

        def of_visitor(geom: Index) -> Vec:
            return hull_numbers(kind, self._m.gather("geom_size", geom), self._m.gather("geom_aabb", geom))

        return Hull.of(self._either(index, of_visitor, self._hulls[index]))

    def spheres_touch(self, pair: Int, *, on_plane: bool) -> Mask:
        """Return where a listed pair's bounding spheres, or its plane and sphere, are within reach of each other."""
        first, second = self.first[pair], self.second[pair]
        a, b, reach = self.listed(first), self.listed(second), self._radius[second] + self._pairs.reach(pair)
        offset = b.pos - a.pos
        return offset @ a.mat.column(2) <= reach if on_plane else offset @ offset <= (reach + self._radius[first]) ** 2

    def cull(self) -> Buffer:
        """Return the set of listed pairs whose spheres touch in some lane, as the bits of words of `WORD` each."""
        pairs = self._pairs.pairs[: self._pairs.listed]
        near = Buffer(len(pairs) // WORD + 1, Kind.INT)
        for word in loop(near.storage.size):
            near[word] = 0

        def scan(start: Int, stop: Int, *, on_plane: bool) -> None:
            # A branch on each pair would be unpredictable, and a store to a list would hold up the next pair's loads.
            for word in loop((stop + WORD - 1) // WORD, start // WORD):
                bits = Var(near[word])
                for pair in loop(minimum(stop, (word + 1) * WORD), maximum(start, word * WORD)):
                    touch = where(any_lane(self.spheres_touch(pair, on_plane=on_plane)), 1, 0)
                    bits.set(bits.get() | (touch << (pair - word * WORD)))
                near[word] = bits.get()

        solid = [pair for pair in pairs if pair.group.search == Search.SPHERES]  # these come first
        runs = _runs(solid)
        bodies = sorted({body for run in runs for body in (run.body1, run.body2)})
        spheres = {body: self._body_sphere(body) for body in bodies}
        centres, radii = (FieldLookup({body: spheres[body][part] for body in bodies}, bodies) for part in (0, 1))
        starts = Lookup([*(run.start for run in runs), len(solid)], Kind.INT)
        sides = [Lookup((bodies.index(run[side]) for run in runs), Kind.INT) for side in (1, 2)]
        for run in loop(len(runs)):
            a, b = (side[run] for side in sides)
            offset = centres[a] - centres[b]
            with when(offset @ offset <= (radii[a] + radii[b] + self._pairs.reach(starts[run])) ** 2):
                scan(starts[run], starts[run + 1], on_plane=False)
        scan(len(solid), len(pairs), on_plane=True)
        return near

    def _swept_radius(self, geom: int) -> Real:
        return _radius(self._m.geom_rbound[geom]) + self._travel[geom]

    def _body_sphere(self, body: int) -> tuple[Vec, Real]:
        """Return the centre and the radius of a sphere about a body's geoms."""
        if body == _MIXED:
            return ZERO3, math.inf
        m, d = self._m, self._d
        geoms = [geom for geom in self.ids if m.geom_bodyid[geom] == body and m.geom_type[geom] != PLANE]
        centre = reduce(Vec.__add__, (m.geom_pos[geom] for geom in geoms)) / len(geoms)
        radius = reduce(maximum, (norm(m.geom_pos[g] - centre) + self._swept_radius(g) for g in geoms))
        return d.xpos[body] + d.xmat[body] @ centre, radius


class _Run(NamedTuple):
    """Consecutive pairs that have the same bodies and margins, or else `_MIXED` ones."""

    start: int
    body1: int
    body2: int


def _runs(pairs: list[Pair]) -> list[_Run]:
    runs: list[_Run] = []
    start, shared = 0, operator.attrgetter("group.body1", "group.body2", "group.margin1", "group.margin2")
    for (body1, body2, *_), members in itertools.groupby(pairs, shared):
        length = len(list(members))
        if length >= _LONG_RUN:
            runs.append(_Run(start, body1, body2))
        elif not runs or runs[-1].body1 != _MIXED:
            runs.append(_Run(start, _MIXED, _MIXED))
        start += length
    return runs
