"""Which geoms may collide, and with what parameters."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import mujoco
import numpy as np
from mujoco import mjtDisableBit, mjtFricMix, mjtSolMix

from kinestage.fused.physics.algebra import MINVAL, Vec, vec
from kinestage.fused.physics.collision.primitives import CAPSULE, HFIELD, PLANE, SPHERE
from kinestage.fused.physics.model import TracedModel
from kinestage.jit import Int, Kind, Lookup, Real, divide, maximum, minimum, sqrt, where

MOST_POINTS = 8  # of any pair without a height field


class Surface(NamedTuple):
    """The contact parameters of one side, or of a contact."""

    friction: Vec  # two sliding, one spinning, two rolling
    solref: Vec
    solreffriction: Vec
    solimp: Vec


class PairClass(NamedTuple):
    """What geom pairs must share for their contacts to share slots. Surfaces and margins are indices."""

    on_plane: bool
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


def most_contacts(m: TracedModel, geom1: int, geom2: int) -> int:
    """Return a bound on the number of contacts between two geoms."""
    types = sorted((m.geom_type[geom1], m.geom_type[geom2]))
    if HFIELD in types:
        return int(mujoco.mjMAXCONPAIR)
    return 1 if SPHERE in types else 2 if types[1] == CAPSULE else MOST_POINTS


def dynamic_pairs(mj_model: mujoco.MjModel) -> Iterator[tuple[int, int]]:
    """Yield the geom pairs, lower id first, that pass MuJoCo's filters and are not listed explicitly."""
    geoms = np.flatnonzero(mj_model.geom_contype | mj_model.geom_conaffinity)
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
    """The candidate pairs of a model, sorted by group, and the tables that give a group's parameters at run time."""

    def __init__(self, m: TracedModel) -> None:
        self._m = m
        self._surfaces: dict[Surface, int] = {}
        self._margins: dict[tuple[Real, Real], int] = {}
        disabled = m.disabled(mjtDisableBit.mjDSBL_CONTACT) or m.disabled(mjtDisableBit.mjDSBL_CONSTRAINT)
        pairs = [] if disabled else [*self._dynamic(), *self._explicit()]
        pairs = [pair for pair in pairs if m.geom_type[pair.geom2] not in (PLANE, HFIELD)]
        self.pairs = sorted(pairs, key=lambda pair: (pair.group, pair.geom1, pair.geom2))
        self.groups = sorted({pair.group for pair in self.pairs})
        index = {group: i for i, group in enumerate(self.groups)}
        self.group_of = Lookup((index[pair.group] for pair in self.pairs), Kind.INT)
        self._group_tables = [Lookup(column, Kind.INT) for column in zip(*self.groups)]
        self._surface_tables = [[Lookup(column) for column in zip(*field)] for field in zip(*self._surfaces)]
        self._margin_tables = [Lookup(column) for column in zip(*self._margins)]

    def group(self, index: Int) -> PairClass:
        """Return a group, given its index."""
        return PairClass(*(table[index] for table in self._group_tables))

    def geoms_by_group(self) -> list[list[tuple[int, int]]]:
        """Return the (geom1, geom2) of each group's pairs."""
        runs = itertools.groupby(self.pairs, lambda pair: pair.group)
        return [[(pair.geom1, pair.geom2) for pair in members] for _, members in runs]

    def ranks(self) -> list[int]:
        """Return each pair's place in the order in which MuJoCo lists contacts.

        That goes by bodies, and between two bodies the explicit pairs come first. The midphase sorts the rest with the
        lower type first. It moves most pairs with a height field to the end, in a way that this does not follow.
        """
        midphase = not self._m.disabled(mjtDisableBit.mjDSBL_MIDPHASE)

        def place(pair: Pair) -> tuple[int, ...]:
            bodies, geoms = sorted((pair.group.body1, pair.group.body2)), (pair.geom1, pair.geom2)
            if pair.explicit is not None:
                return *bodies, 0, pair.explicit
            return *bodies, 1, *(geoms if midphase else sorted(geoms))

        rank = {pair: i for i, pair in enumerate(sorted(self.pairs, key=place))}
        return [rank[pair] for pair in self.pairs]

    def reach(self, pair: Int) -> Real:
        """Return the distance [m] within which a pair, given by index, is in contact: its margin and its gap."""
        group = self.group(self.group_of[pair])
        margin, gap = self.margin_and_gap(group.margin1, group.margin2)
        return margin + gap

    def surface(self, first: Int, second: Int) -> Surface:
        """Return the parameters of a contact between two surfaces, given by index."""
        a, b = (Surface(*(Vec(table[i] for table in field) for field in self._surface_tables)) for i in (first, second))
        return mix(self._m, a, b)

    def margin_and_gap(self, first: Int, second: Int) -> tuple[Real, Real]:
        """Return the margin and the gap [m] of a contact between two margins, given by index."""
        margin, gap = (table[first] + table[second] for table in self._margin_tables)
        return margin, gap

    def _pair(
        self, geom1: int, geom2: int, dim: int, surfaces: list[int], margins: list[int], explicit: int | None = None
    ) -> Pair:
        m = self._m
        if m.geom_type[geom1] > m.geom_type[geom2]:
            geom1, geom2 = geom2, geom1
        on_plane, body1, body2 = m.geom_type[geom1] == PLANE, m.geom_bodyid[geom1], m.geom_bodyid[geom2]
        return Pair(PairClass(on_plane, body1, body2, dim, *sorted(surfaces), *sorted(margins)), geom1, geom2, explicit)

    def _dynamic(self) -> Iterator[Pair]:
        m = self._m
        pairs = list(dynamic_pairs(m.mj_model))
        surface, margin = {}, {}
        for geom in sorted({geom for pair in pairs for geom in pair}):
            slide, spin, roll = m.geom_friction[geom]
            own = Surface(vec(slide, slide, spin, roll, roll), m.geom_solref[geom], vec(0.0, 0.0), m.geom_solimp[geom])
            surface[geom] = self._surfaces.setdefault(own, len(self._surfaces))
            margin[geom] = self._margins.setdefault((m.geom_margin[geom], m.geom_gap[geom]), len(self._margins))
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


def mix(m: TracedModel, a: Surface, b: Surface) -> Surface:
    """Return the parameters of a contact between two surfaces of equal priority."""
    rule = {
        int(mjtFricMix.mjFRICMIX_MAX): maximum,
        int(mjtFricMix.mjFRICMIX_MIN): minimum,
        int(mjtFricMix.mjFRICMIX_GEOMETRIC): _geometric,
    }[m.opt.fricmix]
    friction = Vec(maximum(mujoco.mjMINMU, rule(x, y)) for x, y in zip(a.friction, b.friction))
    solimp = (a.solimp + b.solimp) * 0.5
    standard = (a.solref[0] > 0) & (b.solref[0] > 0)
    if m.opt.solmix == int(mjtSolMix.mjSOLMIX_SERIES):
        solimp = vec(_harmonic(a.solimp[0], b.solimp[0]), _harmonic(a.solimp[1], b.solimp[1]), *solimp[2:])
        solref = _in_series(a.solref, b.solref, standard)
    else:
        solref = where(standard, (a.solref + b.solref) * 0.5, Vec(map(minimum, a.solref, b.solref)))
    return Surface(friction, solref, a.solreffriction, solimp)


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
