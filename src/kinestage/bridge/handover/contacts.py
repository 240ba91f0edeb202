"""Shapes as Newton stores them, and all that keeps two of them apart as its groups and filter pairs."""

import numpy as np

from kinestage.bridge.handover.sheets import Sheets, starts, within
from kinestage.model.enums import GeoType, ShapeFlags
from kinestage.model.model import Model
from kinestage.spatial import Arr

_SIZES = {GeoType.SPHERE: 1, GeoType.PLANE: 2, GeoType.CAPSULE: 2, GeoType.CYLINDER: 2, GeoType.CONE: 2}
"""How many of a shape's three sizes count. Newton reads a cylinder's third as the radius of a barrel."""


def translate_shapes(model: Model, sheets: Sheets, gap: float, *, meets_particles: bool) -> None:
    """Fill in the shapes and the filters. `gap` [m] is for the shapes that have none: Newton's solvers rely on one."""
    shapes, read = sheets.shapes, model.tables.read
    pairs = np.column_stack([read("mujoco:pair_geom1"), read("mujoco:pair_geom2")])
    flags, kind = shapes["shape_flags"], shapes["shape_type"]
    active = (flags & ShapeFlags.COLLIDE_SHAPES != 0) & (flags & ShapeFlags.SITE == 0)
    masks = np.column_stack([read("mujoco:contype"), read("mujoco:conaffinity")])
    masks[~active | (shapes["shape_collision_group"] == 0)] = 0
    paired = np.isin(shapes["origin"], pairs)
    collides = masks.any(1) | paired
    groups = shapes["shape_collision_group"]
    only_paired = np.flatnonzero(paired & ~masks.any(1))
    # A negative group of its own meets all others, so that only filter pairs keep such a shape from them.
    groups[only_paired] = groups.min(initial=0) - 1 - np.arange(len(only_paired))
    collision_flags = ShapeFlags.COLLIDE_SHAPES | ShapeFlags.COLLIDE_PARTICLES * meets_particles
    shapes["shape_flags"] = np.where(collides, flags | collision_flags, flags & ~int(ShapeFlags.COLLIDE_SHAPES))

    for each, count in _SIZES.items():
        shapes["shape_scale"][kind == each, count:] = 0.0
    shapes["shape_scale"][collides & (kind == GeoType.PLANE)] = 0.0  # ours has no edge, whatever size is drawn
    kind[collides & (kind == GeoType.MESH)] = GeoType.CONVEX_MESH
    shapes["shape_gap"][shapes["shape_gap"] == 0] = gap
    shapes["shape_material_friction_mode"] = np.array(model.shape_material_friction_mode)
    stiffness, damping = read("shape_material_stiffness"), read("shape_material_damping")
    shapes["shape_material_ke"] = np.where(stiffness >= 0, stiffness, model.shape_material_ke)
    shapes["shape_material_kd"] = np.where((stiffness >= 0) & (damping >= 0), damping, model.shape_material_kd)

    rows = np.flatnonzero(collides)
    found = [read("shape_filter_pair"), *_of_bodies(model, sheets, rows), *_of_masks(sheets, rows, masks[rows], paired)]
    every, wanted = (np.sort(each, axis=1).astype(np.int64) for each in (np.concatenate(found), pairs))
    bodies, count = shapes["shape_body"][every], max(shapes.count, 1)
    codes = np.setdiff1d(every[bodies[:, 0] != bodies[:, 1]] @ (count, 1), wanted @ (count, 1))
    sheets.filters = np.column_stack(np.divmod(codes, count))


def _joined(rows: Arr, keys: Arr, pairs: Arr) -> Arr:
    """Return each pair of `rows` whose `keys` are one of `pairs`, (n, 2)."""
    rows, sizes = rows[np.argsort(keys, kind="stable")], np.bincount(keys, minlength=pairs.max(initial=0) + 1)
    counts = sizes[pairs].prod(1)
    pairs = pairs.repeat(counts, axis=0)
    return np.asarray(rows[starts(sizes)[pairs] + np.column_stack(np.divmod(within(counts), sizes[pairs[:, 1]]))])


def _of_bodies(model: Model, sheets: Sheets, rows: Arr) -> list[Arr]:
    """Return the pairs of the colliders `rows` that body filters, joints and rigid connections keep apart."""
    joints, shapes, read = sheets.joints, sheets.shapes, model.tables.read
    worlds, ground = np.append(sheets.bodies["body_world"], [-1]), sheets.bodies.count + 1

    def between(shape_rows: Arr, groups: Arr, pairs: Arr) -> Arr:
        # The static shapes are one group for each world, and one that all share.
        own, pairs = groups[shapes["shape_body"][shape_rows]], np.sort(pairs, axis=1)
        static, keys = pairs[pairs[:, 0] < 0, 1], np.where(own < 0, ground + shapes["shape_world"][shape_rows], own)
        static = static[static >= 0]
        grounded = [np.column_stack([ground + world, static]) for world in (worlds[static], -np.ones_like(static))]
        return _joined(shape_rows, keys, np.concatenate([pairs[pairs[:, 0] >= 0], *grounded]))

    alone = np.append(np.arange(sheets.bodies.count), [-1])
    ends = np.column_stack([joints["joint_parent"], joints["joint_child"]])
    rigid = joints["in_tree"] & (np.bincount(sheets.dofs["joint_dof_joint"], minlength=joints.count) == 0)
    welds = alone.copy()
    welds[ends[rigid, 1]] = ends[rigid, 0]
    while (welds[welds] != welds).any():
        welds = welds[welds]
    anchored = np.flatnonzero(welds[:-1] < 0)
    # Bodies that are fixed to the world cannot move, so Newton needs no pairs among them, only with static shapes.
    named = np.concatenate([read("body_filter_pair"), np.column_stack([anchored, -np.ones_like(anchored)])])
    filtering = joints["joint_collision_filter_parent"] & joints["joint_enabled"]
    inner = joints["in_tree"] & (welds[ends[:, 0]] >= 0)
    willing = rows[shapes["shape_collision_filter_parent"][rows]]
    return [
        between(rows, alone, named),
        between(rows, welds, np.unique(welds[ends[rigid & inner]], axis=0)),
        between(willing, alone, ends[filtering & ~inner]),
        between(willing, welds, welds[ends[filtering & inner & ~rigid]]),
    ]


def _of_masks(sheets: Sheets, rows: Arr, masks: Arr, paired: Arr) -> list[Arr]:
    """Return the pairs of the colliders `rows` that `contype` and `conaffinity` keep apart.

    Shapes with the same masks that all avoid each other become a negative group instead, where groups are unused.
    """
    groups, worlds = sheets.shapes["shape_collision_group"], sheets.shapes["shape_world"][rows] + 1
    codes, firsts, kinds = np.unique(masks.astype(np.int64) @ (1 << 32, 1), return_index=True, return_inverse=True)
    distinct = masks[firsts]
    meet = (distinct[:, None, 0] & distinct[:, 1]) != 0
    apart = np.triu(~(meet | meet.T))
    used = np.unique(groups[rows[masks.any(1)]])
    if len(used) == 1 and used[0] > 0:
        for kind in np.flatnonzero(apart.diagonal()).tolist():
            if not paired[rows[kinds == kind]].any():
                groups[rows[kinds == kind]], apart[kind, kind] = groups.min(initial=0) - 1, False
    own = np.arange(worlds.max(initial=0) + 1)
    sides = np.hstack([[own, own], [own, 0 * own], [0 * own, own]]).T  # within each world, and with the shared shapes
    keys = worlds * len(codes) + kinds
    return [_joined(rows, keys, sides * len(codes) + pair) for pair in np.argwhere(apart)]
