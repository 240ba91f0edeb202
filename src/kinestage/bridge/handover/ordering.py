"""The order of rows that Newton needs: world by world, each tree in one articulation, parents first, loops last."""

import numpy as np

from kinestage.bridge.handover.sheets import LINK, Sheet, Sheets, renumbered
from kinestage.mjmodel.frames import EQ
from kinestage.model.topology import connected
from kinestage.spatial import Arr


def arrange(sheets: Sheets) -> None:
    """Sort all tables and make the articulations. Rows that are in order already stay as they are."""
    bodies, joints, equalities = sheets.bodies, sheets.joints, sheets.equalities
    above = np.where(joints["in_tree"], _carriers(sheets)[joints["joint_parent"]], -1)
    in_chain = np.append(bodies[LINK], False)[joints["joint_parent"]]
    joints["group"] = _groups(joints, above)
    new = _sort(joints, joints["joint_world"], ~joints["in_tree"], joints["group"], *_descent(above, ~in_chain))
    _renumber(joints, new, "joint_mimic_joint")
    _renumber(equalities, new, EQ + "joint1", EQ + "joint2", "projection")
    for sheet, key in ((sheets.dofs, "joint_dof_joint"), (sheets.coords, "owner")):
        _renumber(sheet, new, key)
        _sort(sheet, sheet[key])
    _articulate(sheets)

    # Featherstone takes the inertia that joint i moves from body i.
    carriers = _carriers(sheets)[:-1]
    new = _sort(bodies, bodies["body_world"], carriers < 0, carriers)
    _renumber(joints, new, "joint_parent", "joint_child")
    _renumber(sheets.shapes, new, "shape_body")
    _renumber(equalities, new, EQ + "body1", EQ + "body2")
    sheets.filters = _sort(sheets.shapes, _world_ranks(sheets.shapes["shape_world"]))[sheets.filters]
    _sort(equalities, _world_ranks(equalities[EQ + "world"]))


def _carriers(sheets: Sheets) -> Arr:
    """Return the joint that carries each body, or -1, with one more entry for the world."""
    joints, carriers = sheets.joints, np.full(sheets.bodies.count + 1, -1)
    carriers[joints["joint_child"][joints["in_tree"]]] = np.flatnonzero(joints["in_tree"])
    return carriers


def _sort(sheet: Sheet, *keys: Arr) -> Arr:
    """Sort by the first key, then the next, and return where each row went."""
    order = np.lexsort(keys[::-1])
    sheet.take(order)
    return np.argsort(order)


def _renumber(sheet: Sheet, new: Arr, *keys: str) -> None:
    sheet.update({key: renumbered(sheet[key], new) for key in keys})


def _world_ranks(worlds: Arr) -> Arr:
    """Shared rows may come before all worlds or after them, but not between."""
    return np.where((worlds < 0) & (np.maximum.accumulate(worlds) >= 0), worlds.max(initial=0) + 1, worlds)


def _groups(joints: Sheet, above: Arr) -> Arr:
    """Return for each joint the first one that a tree, an articulation or a mimic ties it to."""
    own, tree = np.arange(joints.count), np.append(joints["in_tree"], False)
    articulation = np.where(tree[:-1], joints["joint_articulation"], -1)
    first = np.full(articulation.max(initial=0) + 2, -1)
    first[articulation[::-1]] = own[::-1]
    first[-1] = -1
    others = np.concatenate([above, first[articulation], joints["joint_mimic_joint"]])
    ends = np.array([np.tile(own, 3), others])
    return connected(joints.count, ends[:, tree[ends].all(0)])


def _descent(above: Arr, counted: Arr) -> tuple[Arr, Arr]:
    """Return the last joint on the way from the root to each joint, and how many of the mask `counted` lie on it.

    In that order, parents come first, and a chain whose later joints are not counted stays together.
    """
    latest, depth = np.append(np.arange(len(above)), [-1]), np.append(counted, False).astype(int)
    above = np.append(above, [-1])
    while above.max() >= 0:  # each pass doubles how far up every joint has looked
        latest, depth, above = np.maximum(latest, latest[above]), depth + depth[above], above[above]
    return latest[:-1], depth[:-1]


def _articulate(sheets: Sheets) -> None:
    joints = sheets.joints
    begins = joints["in_tree"] & (np.diff(joints["group"], prepend=-1) != 0)
    firsts = np.flatnonzero(begins)
    old = joints["joint_articulation"][firsts]
    labels = np.append(sheets.articulations["articulation_label"], [""])[old]
    labels[old < 0] = joints["joint_label"][firsts[old < 0]] + "_articulation"
    joints["joint_articulation"] = new = np.where(joints["in_tree"], np.cumsum(begins) - 1, -1)
    sheets.articulations = Sheet(
        origin=old,
        articulation_label=labels,
        articulation_start=firsts,
        articulation_end=firsts + np.bincount(new + 1, minlength=1)[1:],
        articulation_world=joints["joint_world"][firsts],
    )
