"""Merging the bodies that hang on fixed joints into their parents."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from kinestage import spatial
from kinestage.errors import diagnose
from kinestage.model.base import BuilderBase
from kinestage.model.enums import DofType, JointType
from kinestage.model.kinematics import with_world
from kinestage.model.mass import Masses
from kinestage.model.pairs import carriers, filter_sources, filtered_pairs, heads
from kinestage.model.pruning import referred_to, rewrite
from kinestage.model.schema import Column
from kinestage.model.tables import Tables
from kinestage.spatial import IDENTITY, Arr

_FRAMES = {
    "joint_parent": "joint_X_p",
    "joint_child": "joint_X_c",
    "shape_body": "shape_transform",
}
"""The references to bodies that follow a merge, each with its pose in that body."""

_SHARED = ("body_flags", "body_linear_damping", "body_angular_damping", "mujoco:gravcomp")
"""Bodies that differ in these would move differently as one."""


def collapse(builder: BuilderBase, joints_to_keep: Iterable[int | str], distinct: Arr) -> dict[str, Any]:
    """Do the work of `collapse_fixed_joints` on a settled builder. The bodies of a mask merge with no other."""
    tables, carrier = builder.tables, carriers(builder.tables)
    merged = _mergeable(builder, carrier, joints_to_keep, distinct)
    head, pose = welded_places(tables, carrier, merged)
    kept = {"body": np.flatnonzero(~merged), "joint": np.setdiff1d(np.arange(builder.joint_count), carrier[merged])}
    columns = _moved_references(tables, head, pose) | _merged_masses(tables, head, pose, merged)
    columns |= carried_velocities(tables, columns["body_com"] - tables.read("body_com"))

    articulation = tables.read("joint_articulation")[kept["joint"]]
    kept["articulation"], first = (each[1:] for each in np.unique(np.append(-1, articulation), return_index=True))
    columns["articulation_start"] = np.full(builder.articulation_count, -1)
    columns["articulation_start"][kept["articulation"]] = kept["joint"][first - 1]

    # A filter that named a merged body would now take in the whole of its parent, so its pairs are spelled out.
    touched = np.append(merged | np.isin(np.arange(len(merged)), head[:-1][merged]), (head[:-1] < 0).any())
    kept["body_filter"] = np.flatnonzero(~touched[tables.read("body_filter_pair")].any(1))
    ends = np.column_stack([columns["joint_parent"], columns["joint_child"]])
    alone = (ends < 0).any(1) | (tables.read("joint_articulation") < 0)
    filters = tables.read("joint_collision_filter_parent")
    columns["joint_collision_filter_parent"] = filters & ~(alone & touched[ends].any(1))
    apart = set[tuple[int, int]]().union(*(pairs for _, _, pairs in filter_sources(tables)))

    renumbered = rewrite(builder, kept, columns)
    bodies = builder.tables.read("shape_body")
    for pair in sorted(apart - filtered_pairs(builder.tables)):
        if bodies[pair[0]] != bodies[pair[1]]:
            builder.add_filter("shape", pair)
    gone = np.flatnonzero(merged).tolist()
    maps = {f"{name}_remap": dict(zip(kept[name].tolist(), renumbered[name][kept[name]].tolist())) for name in kept}
    del maps["body_filter_remap"]
    return maps | {
        "body_merged_parent": dict(zip(gone, head[gone].tolist())),
        "body_merged_transform": dict(zip(gone, map(spatial.Transform, pose[gone].tolist()))),
    }


def _mergeable(builder: BuilderBase, carrier: Arr, joints_to_keep: Iterable[int | str], distinct: Arr) -> Arr:
    """Return a mask of the bodies that can join their parents with no change to the motion."""
    tables = builder.tables
    read, own = tables.read, [each.key for each in tables.schema.extra if isinstance(each, Column)]
    fixed = (read("joint_type") == JointType.FIXED) & read("joint_enabled")
    fixed &= ~referred_to(tables, "joint", ("articulation_start", *own))
    for joint in joints_to_keep:
        if not isinstance(joint, str):
            fixed[builder.check_index("joint", joint, "joints_to_keep", any_world=True)] = False
        elif (named := read("joint_label") == joint).any():
            fixed[named] = False
        else:
            diagnose("input-without-effect", f"joints_to_keep has {joint!r}, which is the label of no joint")
    merged = np.append(fixed, False)[carrier] & ~referred_to(tables, "body", (*_FRAMES, "body_filter_pair", *own))
    parent = np.append(read("joint_parent"), -1)[carrier]
    merged &= ~distinct & ~np.append(distinct, False)[parent]
    for key in (key for key in _SHARED if key in tables.schema.columns):
        alike = read(key) == np.append(read(key), tables.schema.columns[key].default)[parent]
        merged &= alike | ((parent < 0) & (key != "body_flags"))
    ends = np.column_stack([read("joint_parent"), read("joint_child")])
    loops = np.delete(ends, carrier[carrier >= 0], axis=0)
    head = heads(np.where(merged, parent, np.arange(len(merged))))
    closed = loops[head[loops[:, 0]] == head[loops[:, 1]]]  # these would tie a body to itself
    merged[closed[closed >= 0]] = False
    return np.asarray(merged)


def welded_places(tables: Tables, carrier: Arr, merged: Arr) -> tuple[Arr, Arr]:
    """Return the body that each one becomes part of, and its pose there. The world comes last in both."""
    joints, rows = carrier[merged], np.flatnonzero(merged)
    head, pose = np.append(np.arange(len(merged)), -1), np.tile(IDENTITY, (len(merged) + 1, 1))
    head[rows] = tables.read("joint_parent")[joints]
    in_child = spatial.transform_inverse(tables.read("joint_X_c")[joints])
    pose[rows] = spatial.transform_multiply(tables.read("joint_X_p")[joints], in_child)
    for _ in range(len(rows).bit_length()):
        pose[rows] = spatial.transform_multiply(pose[head[rows]], pose[rows])
        head = head[head]
    return head, pose


def _moved_references(tables: Tables, head: Arr, pose: Arr) -> dict[str, Arr]:
    columns: dict[str, Arr] = {}
    for key, frame in _FRAMES.items():
        bodies = tables.read(key)
        columns |= {key: head[bodies], frame: spatial.transform_multiply(pose[bodies], tables.read(frame))}
    for column in tables.schema.extra:
        if isinstance(column, Column) and column.references == "body":
            bodies = tables.read(column.key)
            columns[column.key] = np.where(bodies < 0, bodies, head[np.maximum(bodies, -1)])
    return columns


def _merged_masses(tables: Tables, head: Arr, pose: Arr, merged: Arr) -> dict[str, Arr]:
    keys, count = ("body_mass", "body_com", "body_inertia"), len(merged)
    mass, com, inertia = old = [tables.read(key) for key in keys]
    axes = spatial.quat_to_matrix(pose[:-1, 3:])
    moved = Masses(mass, spatial.transform_point(pose[:-1], com), axes @ inertia @ axes.swapaxes(1, 2))
    columns = {key: values.copy() for key, values in zip(keys, old)}
    grown = np.setdiff1d(head[:-1][merged], -1)
    for key, total in zip(keys, moved.summed(head[:-1], count + 1)):
        columns[key][grown] = total[grown]
    locked = tables.read("body_lock_inertia").copy()
    locked[np.setdiff1d(head[:-1][locked], -1)] = True
    return columns | {"body_lock_inertia": locked}


def carried_velocities(tables: Tables, shift: Arr) -> dict[str, Arr]:
    """Return `body_qd` and `joint_qd` for centres of mass that have moved by `shift` in each body's frame."""
    read = tables.read
    twists, rates = read("body_qd").copy(), read("joint_qd").copy()
    twists[:, :3] += np.cross(twists[:, 3:], spatial.quat_rotate(read("body_q")[:, 3:], shift))
    dofs = np.flatnonzero(read("joint_dof_type") == DofType.FREE).reshape(-1, 6)
    joints, coords = read("joint_dof_joint")[dofs[:, 0]], read("joint_dof_coord")[dofs[:, :1]] + np.arange(3, 7)
    turn = spatial.quat_multiply(read("joint_q")[coords], spatial.quat_inverse(read("joint_X_c")[joints, 3:]))
    arm = spatial.quat_rotate(turn, with_world(shift, (0.0, 0.0, 0.0))[read("joint_child")[joints]])
    rates[dofs[:, :3]] += np.cross(rates[dofs[:, 3:]], arm)
    return {"body_qd": twists, "joint_qd": rates}
