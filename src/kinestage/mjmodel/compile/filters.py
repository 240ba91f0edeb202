"""Collision groups and filter pairs, as MuJoCo's masks and body exclusions."""

import itertools
from collections import defaultdict

import numpy as np

from kinestage.errors import UnsupportedPhysicsError
from kinestage.mjmodel.compile.cohort import Cohort
from kinestage.mjmodel.compile.lower import Lowered
from kinestage.mjmodel.enums import mjtDisableBit
from kinestage.model.enums import ShapeFlags
from kinestage.spatial import Arr

RowPair = tuple[int, int]
_MASK_BITS = 31


def lower_filters(cohort: Cohort, lowered: Lowered, order: list[int]) -> list[RowPair]:
    """Rewrite the shapes' masks, and return the body pairs to exclude. `order` lists parents before children."""
    flags, groups = cohort["shape_flags"][0], cohort["shape_collision_group"][0]
    active = (flags & ShapeFlags.COLLIDE_SHAPES != 0) & (flags & ShapeFlags.SITE == 0) & (groups != 0)
    contype, conaffinity = cohort["mujoco:contype"][0] * active, cohort["mujoco:conaffinity"][0] * active
    shapes = np.flatnonzero(contype | conaffinity)
    bodies = cohort["shape_body"][0]

    welds = weld_roots(cohort, lowered, order)
    excluded = {_ordered(*pair) for pair in cohort.first("body_filter_pair")} | _kinematic_pairs(cohort, lowered, welds)
    jointed = _jointed_pairs(cohort, lowered, welds, shapes)
    filtered = {_ordered(*pair) for pair in cohort.first("shape_filter_pair")}
    exempt = shapes[~cohort["shape_collision_filter_parent"][0, shapes]]
    for pair in jointed:
        if np.isin(bodies[exempt], pair).any():
            sides = (np.setdiff1d(shapes[bodies[shapes] == body], exempt).tolist() for body in pair)
            filtered.update(itertools.product(*sides))
        else:
            excluded.add(pair)

    if filtered or len(set(groups[shapes])) > 1 or (groups[shapes] < 0).any():
        allowed = allowed_pairs(contype[shapes], conaffinity[shapes], groups[shapes])
        place = {shape: index for index, shape in enumerate(shapes.tolist())}
        pairs = np.array([(place[a], place[b]) for a, b in filtered if a in place and b in place], int).reshape(-1, 2)
        allowed[pairs[:, 0], pairs[:, 1]] = allowed[pairs[:, 1], pairs[:, 0]] = False
        contype[shapes], conaffinity[shapes] = _recolour(allowed, bodies[shapes], excluded, pairs)
    cohort["mujoco:contype"], cohort["mujoco:conaffinity"] = contype[None], conaffinity[None]
    return sorted(pair for pair in excluded if pair[0] != pair[1])


def _ordered(a: int, b: int) -> RowPair:
    return (a, b) if a <= b else (b, a)


def weld_roots(cohort: Cohort, lowered: Lowered, order: list[int]) -> dict[int, int]:
    """Return for each body the nearest one at or above it that can move; -1 for the world."""
    parents = cohort["joint_parent"][0, lowered.carrier].tolist()
    moves = cohort["joint_dof_dim"][0, lowered.carrier].any(1) | lowered.mocap
    roots = {-1: -1}
    for body in order:
        roots[body] = body if moves[body] else roots[parents[body]]
    return roots


def _kinematic_pairs(cohort: Cohort, lowered: Lowered, welds: dict[int, int]) -> set[RowPair]:
    """Contacts between two things that forces cannot move would only cost time, or push one after all."""
    if not lowered.kinematic.any():
        return set()
    parents = cohort["joint_parent"][0, lowered.carrier]
    fixed = {-1}
    for body, root in welds.items():
        if body >= 0 and parents[body] in fixed and (root != body or lowered.kinematic[body] or lowered.mocap[body]):
            fixed.add(body)
    driven = [body for body in fixed if welds[body] >= 0 and lowered.kinematic[welds[body]]]
    return {_ordered(a, b) for a in driven for b in fixed if welds[a] != welds[b]}


def _jointed_pairs(cohort: Cohort, lowered: Lowered, welds: dict[int, int], shapes: Arr) -> set[RowPair]:
    """Return the jointed bodies to keep apart beyond those that MuJoCo's parent filter does.

    That filter is all or nothing, so where a joint or shape opts out, it is switched off and spelled out.
    """
    if cohort["mujoco:disableflags"].item() & mjtDisableBit.mjDSBL_FILTERPARENT:
        return set()
    joints = list(
        zip(*(cohort.first(f"joint_{name}") for name in ("parent", "child", "collision_filter_parent", "enabled")))
    )
    carriers = set(lowered.carrier.tolist())
    automatic = {j for j in carriers if welds[joints[j][0]] >= 0 and welds[joints[j][1]] == joints[j][1]}
    pairs = {
        _ordered(parent, child)
        for joint, (parent, child, filters, enabled) in enumerate(joints)
        if filters and enabled and joint not in automatic and welds[parent] != welds[child]
    }
    if all(joints[joint][2] for joint in automatic) and cohort["shape_collision_filter_parent"][0, shapes].all():
        return pairs
    cohort["mujoco:disableflags"] = cohort["mujoco:disableflags"] | mjtDisableBit.mjDSBL_FILTERPARENT
    members = defaultdict(list)
    for body, root in welds.items():
        members[root].append(body)
    for parent, child, filters, _ in (joints[joint] for joint in automatic):
        if filters:
            pairs.update(itertools.starmap(_ordered, itertools.product(members[welds[parent]], members[child])))
    return pairs


def allowed_pairs(contype: Arr, conaffinity: Arr, groups: Arr) -> Arr:
    """Return which of n shapes their masks and groups let meet, (n, n)."""
    masks = (contype[:, None] & conaffinity) != 0
    mine, theirs = groups[:, None], groups[None, :]
    return np.asarray((masks | masks.T) & np.where((mine > 0) & (theirs > 0), mine == theirs, mine != theirs))


def _recolour(allowed: Arr, bodies: Arr, excluded: set[RowPair], filtered: Arr) -> tuple[Arr, Arr]:
    """Return masks that give exactly `allowed`, adding to `excluded` the body pairs with no allowed shapes."""
    names, owner = np.unique(bodies, return_inverse=True)
    touch = np.zeros((len(names),) * 2, bool)
    touch[tuple(owner[index] for index in np.nonzero(allowed))] = True
    apart = np.eye(len(names), dtype=bool)
    apart[owner[filtered[:, 0]], owner[filtered[:, 1]]] = True
    # Exclusions are for the pairs that were named; groups get them only if the mask bits run out.
    for candidates in ((apart | apart.T) & ~touch, ~touch):
        free = (candidates | np.eye(len(names), dtype=bool))[owner][:, owner]
        masks = _cover(allowed & ~free, allowed | free)
        if masks is not None:
            excluded.update(map(tuple, names[np.argwhere(np.triu(candidates, 1))].tolist()))
            return masks
    raise UnsupportedPhysicsError(
        f"the collision groups and filter pairs of one world need more than MuJoCo's {_MASK_BITS} mask bits; "
        "filter whole bodies rather than single shapes, or use fewer groups"
    )


def _cover(needed: Arr, permitted: Arr) -> tuple[Arr, Arr] | None:
    """Cover the needed pairs with permitted blocks, greedily. Each bit lets one set of shapes meet another."""
    contype, conaffinity = np.zeros((2, len(needed)), np.int32)
    needed = needed.copy()
    for bit in range(_MASK_BITS):
        if not needed.any():
            break
        order = np.argsort(-needed.sum(1), kind="stable")
        columns, reach = permitted[order[0]], needed[order[0]].astype(int)
        for row in order[1:]:
            narrower = columns & permitted[row]
            if (reach + needed[row])[narrower].sum() >= reach[columns].sum():
                columns, reach = narrower, reach + needed[row]
        rows = permitted[:, columns].all(1)
        contype[rows] |= 1 << bit
        conaffinity[columns] |= 1 << bit
        needed[np.ix_(rows, columns)] = needed[np.ix_(columns, rows)] = False
    return None if needed.any() else (contype, conaffinity)
