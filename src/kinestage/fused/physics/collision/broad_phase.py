"""The geoms' places in the world, and the candidate pairs whose bounding spheres touch."""

import functools
import itertools
import math
import operator
from typing import NamedTuple

from kinestage.fused.physics.algebra import ZERO3, Mat, Vec, norm
from kinestage.fused.physics.collision.pairs import Pair, Pairs
from kinestage.fused.physics.collision.primitives import CAPSULE, PLANE, SPHERE, Geom
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.model import FieldLookup, TracedModel
from kinestage.jit import Buffer, Int, Kind, Lookup, Mask, Real, Var, any_lane, loop, maximum, when, where

_MIXED = -1
_LONG_RUN = 6  # pairs between two bodies, from which one test of the bodies' own spheres pays


def _radius(m: TracedModel, geom: int) -> Real:
    # A little too large, or else rounding could cull a contact in one batch and keep it in another.
    return m.geom_rbound[geom] * 1.0001 + 1e-5


class Geoms:
    """The geoms that are in some pair, to be indexed at run time. `first` and `second` give each pair's indices.

    Args:
        boxed: The geoms that need all three axes even though they are symmetric about z.
    """

    def __init__(self, m: TracedModel, d: Data, pairs: Pairs, boxed: set[int]) -> None:
        self._m, self._d, self._pairs = m, d, pairs
        self.ids = sorted({geom for pair in pairs.pairs for geom in (pair.geom1, pair.geom2)})
        index = {geom: i for i, geom in enumerate(self.ids)}
        self.first = Lookup((index[pair.geom1] for pair in pairs.pairs), Kind.INT)
        self.second = Lookup((index[pair.geom2] for pair in pairs.pairs), Kind.INT)
        self._size, self._radius = FieldLookup(m.geom_size, self.ids), Lookup(_radius(m, geom) for geom in self.ids)
        self._centres, self._axes = Buffer(3 * len(self.ids)), Buffer(9 * len(self.ids))
        for i, geom in enumerate(self.ids):
            self._centres.write(d.geom_xpos[geom], 3 * i)
            symmetric = geom not in boxed and m.geom_type[geom] in (PLANE, SPHERE, CAPSULE)
            for column in (2,) if symmetric else range(3):
                self._axes.write(d.geom_xmat[geom].column(column), 9 * i + 3 * column)

    def __getitem__(self, index: Int) -> Geom:
        axes = Mat(Vec(self._axes.read(3, 9 * index + 3 * column)) for column in range(3))
        return Geom(Vec(self._centres.read(3, 3 * index)), axes.T, self._size[index])

    def spheres_touch(self, pair: Int, *, on_plane: bool) -> Mask:
        """Return where a pair's bounding spheres, or its plane and sphere, are within reach of each other."""
        first, second = self.first[pair], self.second[pair]
        a, b, reach = self[first], self[second], self._radius[second] + self._pairs.reach(pair)
        offset = b.pos - a.pos
        return offset @ a.mat.column(2) <= reach if on_plane else offset @ offset <= (reach + self._radius[first]) ** 2

    def cull(self) -> tuple[Buffer, Int]:
        """Return a list, ascending, of the pairs whose spheres touch in some lane, and its length."""
        pairs = self._pairs.pairs
        near, count = Buffer(len(pairs) + 1, Kind.INT), Var(0)

        def scan(start: Int, stop: Int, *, on_plane: bool) -> None:
            for pair in loop(stop, start):
                near[count.get()] = pair  # a branch here would be unpredictable
                count.add(where(any_lane(self.spheres_touch(pair, on_plane=on_plane)), 1, 0))

        solid = [pair for pair in pairs if not pair.group.on_plane]  # these come first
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
        return near, count.get()

    def _body_sphere(self, body: int) -> tuple[Vec, Real]:
        """Return the centre and the radius of a sphere about a body's geoms."""
        if body == _MIXED:
            return ZERO3, math.inf
        m, d = self._m, self._d
        geoms = [geom for geom in self.ids if m.geom_bodyid[geom] == body and m.geom_type[geom] != PLANE]
        centre = functools.reduce(Vec.__add__, (m.geom_pos[geom] for geom in geoms)) / len(geoms)
        radius = functools.reduce(maximum, (norm(m.geom_pos[geom] - centre) + _radius(m, geom) for geom in geoms))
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
