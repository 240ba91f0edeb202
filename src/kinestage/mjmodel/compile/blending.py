"""Choosing where each mix of two materials is kept: on MuJoCo's geoms where that is exact, else on a contact pair.

A geom holds the values of a contact with its own material. Where that would leave too many pairs, all geoms hold those
of a contact with the commonest material instead, at a higher priority than it has.
"""

from collections.abc import Iterator

import numpy as np

from kinestage.errors import diagnose
from kinestage.mjmodel.compile import materials
from kinestage.mjmodel.compile.cohort import Cohort
from kinestage.mjmodel.compile.filters import RowPair, weld_roots
from kinestage.mjmodel.compile.lower import Lowered
from kinestage.mjmodel.compile.materials import FREE, LINK, STATIC, Blends
from kinestage.mjmodel.enums import mjtDisableBit
from kinestage.model.enums import GeoType, JointType
from kinestage.model.geometry import Mesh
from kinestage.spatial import IDENTITY, Arr, transform_point

MOST_PAIRS, PAIRS_PER_SHAPE = 1 << 14, 2
"""A world gets the first, and the second for each collider. MuJoCo tests every contact pair in every step."""

_FEW_PAIRS = 1 << 11
_MOST_COMPARED = 256  # materials; with more, any two are taken to differ
_MOST_SPLIT = 128  # shapes that an edit may give materials of their own without another compile
_AT_ONCE = 1 << 20  # pairs of shapes
_WANTED, _NEEDED = 1, 2  # a pair that makes friction and grips gentler, and one without which a value is wrong


def lower_materials(cohort: Cohort, lowered: Lowered, order: list[int], excludes: list[RowPair]) -> None:
    """Add the contact pairs, and set the geoms' priorities. The stages of `fields` give the real values."""
    if Blends not in cohort.decided:
        watched, cohort.reads = cohort.reads, set()  # edits are checked by `blends_hold`, which is quicker than this
        special = materials.special_needs(cohort).any()
        cohort.decided[Blends] = _decide(cohort, _Colliders(cohort, lowered, order, excludes)) if special else None
        cohort.reads = watched
    if (blends := cohort.decided[Blends]) is None:
        return
    a, b = blends.pairs.T
    ends = {"geom1": a, "geom2": b, "condim": materials.dimensions(blends, a, b)}
    cohort.append("mujoco:pair", len(a), {f"mujoco:pair_{name}": each[None] for name, each in ends.items()})
    cohort.put("mujoco:geom_priority", blends.shapes, _priorities(blends)[None, blends.shapes])
    cohort.put("mujoco:condim", blends.shapes, materials.dimensions(blends, blends.shapes, blends.partners)[None])


def _priorities(blends: Blends) -> Arr:
    priority = blends.priority.copy()
    priority[blends.shapes[blends.like[blends.shapes] != blends.like[blends.partners]]] = priority.max() + 1
    return priority


class _Colliders:
    """The shapes that collide, and MuJoCo's rules for which of them can meet."""

    def __init__(self, cohort: Cohort, lowered: Lowered, order: list[int], excludes: list[RowPair]) -> None:
        self.count = count = cohort.rows["shape"].count
        self._types, self._affinities = cohort["mujoco:contype"][0, :count], cohort["mujoco:conaffinity"][0, :count]
        self.rows, self._bodies = np.flatnonzero(self._types | self._affinities), cohort["shape_body"][0, :count]
        roots = weld_roots(cohort, lowered, order)
        welds = np.array([roots[body] for body in (*range(len(order)), -1)])
        self._welds = welds[self._bodies]
        self._above = np.append(welds[cohort["joint_parent"][0, lowered.carrier]], -1)[self._welds]
        if cohort["mujoco:disableflags"].item() & mjtDisableBit.mjDSBL_FILTERPARENT:
            self._above = np.full(count, -1)
        free = cohort["joint_type"][0, lowered.carrier] == JointType.FREE
        roles = np.select([lowered.mocap | lowered.kinematic, free], [STATIC, FREE], LINK)
        self.role = np.append(roles, STATIC)[self._welds]
        self._terrain = np.isin(cohort["shape_type"][0, :count], (GeoType.PLANE, GeoType.HFIELD))
        self._excluded = _codes(*np.array(excludes, int).reshape(-1, 2).T)
        self._listed = _codes(cohort["mujoco:pair_geom1"][0], cohort["mujoco:pair_geom2"][0])

    def may_meet(self, a: Arr, b: Arr) -> Arr:
        """Return which pairs of shapes MuJoCo would test by itself."""
        meet = ((self._types[a] & self._affinities[b]) | (self._types[b] & self._affinities[a])) != 0
        meet &= (self._welds[a] != self._welds[b]) & ~(self._terrain[a] & self._terrain[b])
        for child, parent in ((a, b), (b, a)):
            meet &= (self._above[child] != self._welds[parent]) | (self._welds[parent] < 0)
        meet &= ~np.isin(_codes(self._bodies[a], self._bodies[b]), self._excluded)
        return np.asarray(meet & ~np.isin(_codes(a, b), self._listed))


def _codes(a: Arr, b: Arr) -> Arr:
    return np.asarray(np.minimum(a, b).astype(np.int64) << 32) + np.maximum(a, b)


def _decide(cohort: Cohort, colliders: _Colliders) -> Blends:
    rows, count = colliders.rows, colliders.count
    numbers = materials.side_by_side([cohort[key][:, :count] for key in materials.NUMBERS])
    as_finalized = materials.side_by_side([cohort.unedited(key) for key in materials.NUMBERS])
    edited = cohort.decided.get(materials.LOOSE, False) or len(numbers) > 1 or bool((numbers != as_finalized).any())
    like, needs = _alike(cohort, colliders, numbers, split=edited), materials.special_needs(cohort)[:, :count]
    kinds, sizes = np.unique(like[rows], return_counts=True)
    modelled = cohort["mujoco:solmix"].item() == 0  # `materials` knows only MuJoCo's default rule
    if edited and modelled and needs[1].any():  # the next edit may give any other shape a restitution
        needs[1] = True
    own = rows[needs[:, rows].any(0)]
    priority, condim = (cohort[key][0, :count] for key in ("mujoco:geom_priority", "mujoco:condim"))
    known = None if edited else numbers
    choices = [Blends(own, own, np.zeros((0, 2), int), priority, condim, colliders.role, needs, like, known)]
    for static in (True, False) if modelled and not cohort["mujoco:geom_adhesion"].any() else ():
        among = np.flatnonzero((colliders.role[kinds] == STATIC) == static)
        if len(among):
            choices.append(
                choices[0]._replace(shapes=rows, partners=np.full(len(rows), kinds[among[sizes[among].argmax()]]))
            )

    moving, best = colliders.role[kinds] != STATIC, None
    for blends in choices:
        urgency = _urgency(cohort, blends, kinds[moving], kinds, compare=modelled and not edited)
        needed = sizes[moving] @ ((urgency == _NEEDED) @ sizes)
        if best is None or needed < best[0]:
            best = needed, blends, urgency
        if needed <= _FEW_PAIRS:
            break
    assert best is not None
    _, blends, urgency = best
    return blends._replace(pairs=_chosen_pairs(cohort, colliders, _candidates(colliders, like, kinds, urgency)))


def _alike(cohort: Cohort, colliders: _Colliders, numbers: Arr, *, split: bool) -> Arr:
    """Return for each shape the first one that makes the same contacts in all worlds."""
    keys = (*materials.COMBINE_MODES, "shape_material_per_mass", "mujoco:geom_priority", "mujoco:condim")
    rows, like = colliders.rows, np.arange(colliders.count)
    whole = np.column_stack(
        [*(cohort[key][0, rows] for key in keys), colliders.role[rows], materials.swept(cohort)[rows]]
    )
    traits = np.hstack([whole, np.moveaxis(numbers[:, rows], 0, 1).reshape(len(rows), numbers[:, 0].size)])
    first: dict[bytes, int] = {}
    like[rows] = [first.setdefault(each.tobytes(), row) for row, each in zip(rows.tolist(), traits)]
    if split:
        kinds, sizes = np.unique(like[rows], return_counts=True)
        order = np.argsort(sizes, kind="stable")
        small = np.isin(like, kinds[order[np.cumsum((sizes * (sizes > 1))[order]) <= _MOST_SPLIT]])
        like[small] = np.flatnonzero(small)
    return like


def _urgency(cohort: Cohort, blends: Blends, moving: Arr, kinds: Arr, *, compare: bool) -> Arr:
    """Return what a pair would do for the contacts between one shape of each kind, (len(moving), len(kinds))."""
    a, b, partner = moving[:, None], kinds[None], np.arange(len(blends.like))
    partner[blends.shapes] = blends.partners
    # One geom holds the very values of the contact, and the other has the same or a lower priority.
    held = ((partner[a] == b) & (partner[b] == b)) | ((partner[b] == a) & (partner[a] == a))
    blended, (_, bouncy, springy) = np.isin(np.arange(len(partner)), blends.shapes), blends.needs
    wrong = ~held & (blended[a] | blended[b])
    if compare and len(kinds) <= _MOST_COMPARED:
        at = np.nonzero(wrong)
        wrong[at] = _differ(cohort, blends, partner, moving[at[0]], kinds[at[1]])
    springs = springy[a] | springy[b]
    wrong |= springs & ~(held & (blends.role[b] == STATIC) & (partner[a] == b))  # its values depend on both masses
    wanted = springs | bouncy[a] | bouncy[b] | materials.grips(cohort, blends, a, b)
    return np.where(wrong, np.int8(_NEEDED), wanted * np.int8(_WANTED))


def _differ(cohort: Cohort, blends: Blends, partner: Arr, a: Arr, b: Arr) -> Arr:
    """Return where MuJoCo's mix of two geoms is not the contact that their materials make."""

    def contact(first: Arr, second: Arr) -> list[Arr]:
        softness = materials.softness(cohort, blends, first, second, np.ones((1, len(partner))), paired=False)
        dimensions = materials.dimensions(blends, first, second)[None, :, None]
        return [materials.friction(cohort, blends, first, second), *softness[:2], dimensions]

    x, y, priority = contact(a, partner[a]), contact(b, partner[b]), _priorities(blends)
    tied = [materials.mujoco_friction(cohort, x[0], y[0]), materials.mujoco_solref(x[1], y[1])]
    tied += [(x[2] + y[2]) / 2, np.maximum(x[3], y[3])]
    given = [materials.by_rank(priority[a] - priority[b], *each) for each in zip(x, y, tied)]
    return np.asarray((materials.side_by_side(given) != materials.side_by_side(contact(a, b))).any((0, 2)))


def _candidates(colliders: _Colliders, like: Arr, kinds: Arr, urgency: Arr) -> Iterator[Arr]:
    """Yield, a part at a time, the shapes that can meet and have a use for a pair: (n, 3), with its urgency."""
    rows, static = colliders.rows, colliders.role == STATIC
    moving = rows[~static[rows]]
    line, column = np.searchsorted(kinds[~static[kinds]], like[moving]), np.searchsorted(kinds, like[rows])
    used_lines, used_columns = urgency.max(1, initial=0)[line] > 0, urgency.max(0, initial=0)[column] > 0
    moving, line, rows, column = moving[used_lines], line[used_lines], rows[used_columns], column[used_columns]
    size = _AT_ONCE // max(len(rows), 1) + 1
    for start in range(0, len(moving), size):
        some, levels = moving[start : start + size], urgency[line[start : start + size]][:, column]
        i, j = np.nonzero(levels * (static[rows] | (some[:, None] < rows)))
        yield np.column_stack([some[i], rows[j], levels[i, j]])[colliders.may_meet(some[i], rows[j])]


def _chosen_pairs(cohort: Cohort, colliders: _Colliders, candidates: Iterator[Arr]) -> Arr:
    """Where there are too many, keep the most urgent, and of those the ones whose shapes start nearest."""
    most, chosen, total = MOST_PAIRS + PAIRS_PER_SHAPE * len(colliders.rows), np.zeros((0, 3), int), 0
    spheres = None
    for part in candidates:
        chosen, total = np.vstack([chosen, part]), total + len(part)
        if len(chosen) > most:
            centres, radii = spheres = spheres or _bounding_spheres(cohort, colliders.count)
            a, b, urgency = chosen.T
            gaps = np.linalg.norm(centres[a] - centres[b], axis=1) - radii[a] - radii[b]
            chosen = chosen[np.argpartition(np.arctan(gaps) - np.pi * urgency, most)[:most]]
    if total > most:
        diagnose(
            "contacts-approximated",
            f"world {cohort.ids[0]}: {total:,} pairs of shapes call for contact parameters of their own, and only the "
            f"{most:,} that start nearest get them. The others mix as MuJoCo's geoms do; use fewer materials.",
        )
    pairs = np.sort(chosen[:, :2], axis=1)
    return np.asarray(pairs[np.argsort(_codes(*pairs.T))])


def _bounding_spheres(cohort: Cohort, count: int) -> tuple[Arr, Arr]:
    """Return the centres and radii [m] of spheres about the shapes at the start. Terrain is near to everything."""
    kind, body, pose, scale, source = (
        cohort[f"shape_{name}"][0, :count] for name in ("type", "body", "transform", "scale", "source")
    )
    centres, radii = np.zeros((count, 3)), np.linalg.norm(scale, axis=1)
    for row, mesh in enumerate(source):
        if isinstance(mesh, Mesh):
            points = mesh.vertices * scale[row]
            centres[row], radii[row] = points.mean(0), np.linalg.norm(np.ptp(points, axis=0)) / 2
    centres = transform_point(np.vstack([cohort["body_q"][0], IDENTITY])[body], transform_point(pose, centres))
    return centres, np.where(np.isin(kind, (GeoType.PLANE, GeoType.HFIELD)), np.inf, radii)
