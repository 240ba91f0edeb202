"""Which geoms may collide, and with what parameters."""

import itertools
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

import mujoco
import numpy as np
from mujoco import mjtDisableBit, mjtFricMix, mjtSolMix

from kinestage.fused.physics.algebra import MINVAL, Vec, vec
from kinestage.fused.physics.collision.primitives import CAPSULE, HFIELD, PLANE, SPHERE
from kinestage.fused.physics.collision.scenery import scenery_classes
from kinestage.fused.physics.collision.speculative import is_speculative
from kinestage.fused.physics.model import TracedModel
from kinestage.jit import (
    Index,
    Int,
    Kind,
    Lookup,
    Real,
    differentiating,
    divide,
    equal,
    maximum,
    minimum,
    sqrt,
    where,
    with_slope,
)
from kinestage.jit.trace import current
from kinestage.spatial import Arr

MOST_POINTS = 8  # of any pair without a height field
MOST_SCENERY_CONTACTS = 2048  # of one world
_OF_SCENERY = -1  # in place of a surface or a margin, since each geom of the scenery has its own


class Search(IntEnum):
    """How the broad phase treats a pair."""

    SPHERES = 0
    PLANE = 1
    SCENERY = 2


class Surface(NamedTuple):
    """The contact parameters of one side, or of a contact."""

    friction: Vec  # two sliding, one spinning, two rolling
    solref: Vec
    solreffriction: Vec
    solimp: Vec


class PairClass(NamedTuple):
    """What geom pairs must share for their contacts to share slots. Surfaces and margins are indices."""

    search: Search
    tree: int  # with scenery, the tree of the other geom; else 0
    body1: int
    body2: int
    dim: int
    surface1: int
    surface2: int
    margin1: int
    margin2: int


class Pair(NamedTuple):
    """Two geoms that may collide, the lower type first."""

    group: PairClass
    geom1: int
    geom2: int
    explicit: int | None  # its index among the model's explicit pairs
    scenery: int  # the one that stands for its whole class of the scenery, or -1


def most_contacts(m: TracedModel, geom1: int, geom2: int) -> int:
    """Return a bound on the number of contacts between two geoms."""
    types = sorted((m.geom_type[geom1], m.geom_type[geom2]))
    if HFIELD in types:
        return int(mujoco.mjMAXCONPAIR)
    if is_speculative(m):
        return MOST_POINTS
    return 1 if SPHERE in types else 2 if types[1] == CAPSULE else MOST_POINTS


def dynamic_pairs(mj_model: mujoco.MjModel) -> Iterator[tuple[int, int]]:
    """Yield the geom pairs, lower id first, that pass MuJoCo's filters and are not listed explicitly.

    The first geom of each class of the scenery stands for the rest.
    """
    geoms, classes = np.flatnonzero(mj_model.geom_contype | mj_model.geom_conaffinity), scenery_classes(mj_model)
    geoms = geoms[(classes[geoms] < 0) | (classes[geoms] == geoms)]
    a, b = (geoms[side] for side in np.triu_indices(len(geoms), 1))
    contype, affinity = mj_model.geom_contype, mj_model.geom_conaffinity
    keep = ((contype[a] & affinity[b]) | (contype[b] & affinity[a])) != 0
    body_a, body_b = mj_model.geom_bodyid[a].astype(np.int64), mj_model.geom_bodyid[b].astype(np.int64)
    weld_a, weld_b = mj_model.body_weldid[body_a], mj_model.body_weldid[body_b]
    keep &= (weld_a != weld_b) & (mj_model.body_dofnum[weld_a] + mj_model.body_dofnum[weld_b] > 0)
    if not mj_model.opt.disableflags & int(mjtDisableBit.mjDSBL_FILTERPARENT):
        parent = mj_model.body_weldid[mj_model.body_parentid]
        keep &= (weld_a == 0) | (weld_b == 0) | ((parent[weld_a] != weld_b) & (parent[weld_b] != weld_a))
    keep &= ~np.isin((body_a << 16) + body_b, mj_model.exclude_signature)
    explicit = {frozenset(pair) for pair in zip(mj_model.pair_geom1.tolist(), mj_model.pair_geom2.tolist())}
    return (pair for pair in zip(a[keep].tolist(), b[keep].tolist()) if frozenset(pair) not in explicit)


class Pairs:
    """The candidate pairs of a model, sorted by group, and the tables that give a group's parameters at run time.

    Attributes:
        scenery: The result of `scenery_classes`.
        listed: How many pairs have no scenery. They come first.
        room: The most slots that there are, if not one for every contact that could occur.
    """

    def __init__(self, m: TracedModel, room: int | None = None) -> None:
        self._m, self.scenery, self.room = m, scenery_classes(m.mj_model), room
        self._surfaces: dict[Surface, int] = {}
        self._margins: dict[tuple[Real, Real], int] = {}
        disabled = m.disabled(mjtDisableBit.mjDSBL_CONTACT) or m.disabled(mjtDisableBit.mjDSBL_CONSTRAINT)
        pairs = [] if disabled else [*self._dynamic(), *self._explicit()]
        pairs = [pair for pair in pairs if m.geom_type[pair.geom2] not in (PLANE, HFIELD)]
        self.pairs = sorted(pairs, key=lambda pair: (pair.group, pair.geom1, pair.geom2))
        self.listed = sum(pair.scenery < 0 for pair in pairs)
        self.has_scenery = self.listed < len(pairs)
        self.groups = sorted({pair.group for pair in self.pairs})
        index = {group: i for i, group in enumerate(self.groups)}
        self.group_of = Lookup((index[pair.group] for pair in self.pairs), Kind.INT)
        self._group_tables = [Lookup(column, Kind.INT) for column in zip(*self.groups)]
        self._surface_tables = [[Lookup(column) for column in zip(*field)] for field in zip(*self._surfaces)]
        self._margin_tables = [Lookup(column) for column in zip(*self._margins)]

    def group(self, index: Int) -> PairClass:
        """Return a group, given its index."""
        return PairClass(*(table[index] for table in self._group_tables))

    def geoms_by_group(self) -> list[tuple[Arr, Arr]]:
        """Return, for each group, the geoms that can be its first and those that can be its second."""

        def members(geoms: Iterable[int]) -> Arr:
            return np.union1d(list(geoms), np.flatnonzero(np.isin(self.scenery, list(geoms))))

        runs = (list(run) for _, run in itertools.groupby(self.pairs, lambda pair: pair.group))
        return [(members({pair.geom1 for pair in run}), members({pair.geom2 for pair in run})) for run in runs]

    def capacity(self, pairs: Iterable[Pair]) -> int:
        """Return a bound on the number of slots that some of the pairs fill, over all lanes."""
        sizes, listed, scenic = np.bincount(self.scenery + 1), 0, 0
        for pair in pairs:
            most = most_contacts(self._m, pair.geom1, pair.geom2)
            listed += most if pair.scenery < 0 else 0
            scenic += most * int(sizes[pair.scenery + 1]) if pair.scenery >= 0 else 0
        slots = listed + (scenic and min(scenic, current().lanes * (MOST_SCENERY_CONTACTS + mujoco.mjMAXCONPAIR)))
        return slots if self.room is None else min(slots, self.room)

    def order(self, geom1: Index, geom2: Index, explicit: Index) -> tuple[Index, Index, Index]:
        """Return the key by which MuJoCo sorts contacts, given their geoms and their explicit pair or -1.

        That goes by bodies, and between two bodies the explicit pairs come first. The midphase sorts the rest with the
        lower type first. It moves most pairs with a height field to the end, in a way that this does not follow.
        """
        m, lower, higher = self._m, minimum(geom1, geom2), maximum(geom1, geom2)
        bodies = m.array("geom_bodyid")[lower] * m.nbody + m.array("geom_bodyid")[higher]
        first, second = (lower, higher) if m.disabled(mjtDisableBit.mjDSBL_MIDPHASE) else (geom1, geom2)
        return bodies, where(explicit >= 0, explicit - m.npair, first), second

    def reach(self, pair: Int, visitor: Index = None) -> Real:
        """Return the distance [m] within which a pair, given by index, is in contact: its margin and its gap."""
        margin, gap = self.margin_and_gap(self.group(self.group_of[pair]), visitor)
        return margin + gap

    def listed_reach(self, pair: Int) -> Real:
        """Return the part of a pair's reach that is not the scenery's."""
        margin, gap = (table[self.group(self.group_of[pair]).margin2] for table in self._margin_tables)
        return margin + gap

    def surface(self, group: PairClass, visitor: Index) -> Surface:
        """Return the parameters of a contact of a group. `visitor` is the geom of the scenery, if it has one."""

        def side(index: Int) -> Surface:
            listed = Surface(*(Vec(table[maximum(index, 0)] for table in field) for field in self._surface_tables))
            if not self.has_scenery:
                return listed
            own = _geom_surface(*(self._m.gather(f"geom_{name}", visitor) for name in ("friction", "solref", "solimp")))
            return Surface(*(where(equal(index, _OF_SCENERY), *fields) for fields in zip(own, listed)))

        return mix(self._m, side(group.surface1), side(group.surface2))

    def margin_and_gap(self, group: PairClass, visitor: Index) -> tuple[Real, Real]:
        """Return the margin and the gap [m] of such a contact."""
        first = Vec(table[maximum(group.margin1, 0)] for table in self._margin_tables)
        if self.has_scenery and visitor is not None:
            own = Vec(self._m.gather(name, visitor) for name in ("geom_margin", "geom_gap"))
            first = where(equal(group.margin1, _OF_SCENERY), own, first)
        margin, gap = first + Vec(table[group.margin2] for table in self._margin_tables)
        return margin, gap

    def _pair(
        self, geom1: int, geom2: int, dim: int, surfaces: list[int], margins: list[int], explicit: int | None = None
    ) -> Pair:
        m = self._m
        if m.geom_type[geom1] > m.geom_type[geom2]:
            geom1, geom2 = geom2, geom1
        body1, body2, scenery = m.geom_bodyid[geom1], m.geom_bodyid[geom2], int(self.scenery[[geom1, geom2]].max())
        search = Search.SCENERY if scenery >= 0 else Search.PLANE if m.geom_type[geom1] == PLANE else Search.SPHERES
        tree = max(m.body_treeid[body1], m.body_treeid[body2]) if scenery >= 0 else 0
        group = PairClass(search, tree, body1, body2, dim, *sorted(surfaces), *sorted(margins))
        return Pair(group, geom1, geom2, explicit, scenery)

    def _dynamic(self) -> Iterator[Pair]:
        m = self._m
        pairs = list(dynamic_pairs(m.mj_model))
        surface, margin = {}, {}
        for geom in sorted({geom for pair in pairs for geom in pair}):
            own = _geom_surface(m.geom_friction[geom], m.geom_solref[geom], m.geom_solimp[geom])
            surface[geom] = self._surfaces.setdefault(own, len(self._surfaces))
            margin[geom] = self._margins.setdefault((m.geom_margin[geom], m.geom_gap[geom]), len(self._margins))
            if self.scenery[geom] >= 0:
                surface[geom] = margin[geom] = _OF_SCENERY
        for a, b in pairs:
            # Mixing a surface with itself changes nothing, so a geom of higher priority stands on both sides.
            priority = m.geom_priority[a] - m.geom_priority[b]
            sides = (a, a) if priority > 0 else (b, b) if priority < 0 else (a, b)
            dim = max(m.geom_condim[side] for side in sides)
            yield self._pair(a, b, dim, [surface[side] for side in sides], [margin[a], margin[b]])

    def _explicit(self) -> Iterator[Pair]:
        m = self._m
        for i in range(m.npair):
            own = Surface(m.pair_friction[i], m.pair_solref[i], m.pair_solreffriction[i], m.pair_solimp[i])
            surface = self._surfaces.setdefault(own, len(self._surfaces))
            half = self._margins.setdefault((0.5 * m.pair_margin[i], 0.5 * m.pair_gap[i]), len(self._margins))
            yield self._pair(m.pair_geom1[i], m.pair_geom2[i], m.pair_dim[i], [surface] * 2, [half] * 2, i)


def _geom_surface(friction: Vec, solref: Vec, solimp: Vec) -> Surface:
    slide, spin, roll = friction
    return Surface(vec(slide, slide, spin, roll, roll), solref, vec(0.0, 0.0), solimp)


def mix(m: TracedModel, a: Surface, b: Surface) -> Surface:
    """Return the parameters of a contact between two surfaces of equal priority."""
    rule = {
        int(mjtFricMix.mjFRICMIX_MAX): maximum,
        int(mjtFricMix.mjFRICMIX_MIN): minimum,
        int(mjtFricMix.mjFRICMIX_GEOMETRIC): _geometric,
    }[m.opt.fricmix]
    friction = Vec(maximum(mujoco.mjMINMU, _evenly(rule(x, y), x, y)) for x, y in zip(a.friction, b.friction))
    solimp = (a.solimp + b.solimp) * 0.5
    standard = (a.solref[0] > 0) & (b.solref[0] > 0)
    if m.opt.solmix == int(mjtSolMix.mjSOLMIX_SERIES):
        solimp = vec(_harmonic(a.solimp[0], b.solimp[0]), _harmonic(a.solimp[1], b.solimp[1]), *solimp[2:])
        solref = _in_series(a.solref, b.solref, standard)
    else:
        solref = where(standard, (a.solref + b.solref) * 0.5, Vec(map(minimum, a.solref, b.solref)))
    return Surface(friction, solref, a.solreffriction, solimp)


def _evenly(mixed: Real, x: Real, y: Real) -> Real:
    """Return a mixture of two numbers. Where they are equal, as by default, each has half of its derivative."""
    return with_slope(mixed, where(equal(x, y), 0.5 * (x + y), mixed)) if differentiating() else mixed


def _geometric(x: Real, y: Real) -> Real:
    return sqrt(x * y)


def _harmonic(x: Real, y: Real) -> Real:
    return where((x > 0) & (y > 0), divide(2 * x * y, x + y), 0.0)


def _in_series(first: Vec, second: Vec, standard: Real) -> Vec:
    (k1, b1), (k2, b2) = (
        where(ref[0] > 0, vec(1 / maximum(MINVAL, (ref[0] * ref[1]) ** 2), 2 / maximum(MINVAL, ref[0])), -ref)
        for ref in (first, second)
    )
    k = _harmonic(k1, k2)
    ratio = divide(k2 * divide(b1, 2 * sqrt(k1)) + k1 * divide(b2, 2 * sqrt(k2)), k1 + k2)
    b = where(k1 > 0, where(k2 > 0, 2 * sqrt(k) * ratio, b2), where(k2 > 0, b1, _harmonic(b1, b2)))
    return Vec(where(standard & (k > 0) & (b > 0), vec(divide(2.0, b), ratio), vec(-k, -b)))
