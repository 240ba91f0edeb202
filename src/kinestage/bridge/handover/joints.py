"""Our joints in the forms that Newton has: no anchors, slides before turns, and a body as every child."""

import numpy as np

from kinestage.bridge.handover.sheets import LINK, Sheets, renumbered, shift, starts, within
from kinestage.errors import UnsupportedPhysicsError
from kinestage.mjmodel.frames import EQ
from kinestage.model.enums import MAXVAL, BodyFlags, DofType, JointType
from kinestage.model.topology import motion_starts
from kinestage.spatial import (
    IDENTITY,
    Arr,
    normalize,
    quat_from_matrix,
    quat_inverse,
    quat_multiply,
    quat_rotate,
    quat_to_matrix,
    transform_inverse,
    transform_multiply,
    transform_point,
)

LINK_SHARE = 1e-3
"""The share of a body's mass that each link of its stack gets. XPBD and VBD hold a massless link still."""

_TOLERANCE = 1e-6  # m or rad, about what float32 resolves
_TYPE_OF_MOTION = np.array([JointType.FREE, JointType.BALL, JointType.PRISMATIC, JointType.REVOLUTE])


def pivots(sheets: Sheets) -> Arr:
    """Return each joint's anchor: that of its first axis that turns, (joints, 3)."""
    dofs, points = sheets.dofs, np.zeros((sheets.joints.count, 3))
    turning = np.flatnonzero(np.isin(dofs["joint_dof_type"], (DofType.BALL, DofType.ANGULAR)))[::-1]
    points[dofs["joint_dof_joint"][turning]] = dofs["joint_anchor"][turning]
    return points


def needs_chain(sheets: Sheets) -> Arr:
    """Return which joints no D6 of Newton's can stand for: it slides, then turns about square axes through a point."""
    dofs, count = sheets.dofs, sheets.joints.count
    kind, owner, axes = dofs["joint_dof_type"], dofs["joint_dof_joint"], normalize(dofs["joint_axis"])
    off_pivot = np.abs(np.cross(dofs["joint_anchor"] - pivots(sheets)[owner], axes)).max(1, initial=0) > _TOLERANCE
    odd = (kind < DofType.LINEAR) | (off_pivot & (kind == DofType.ANGULAR))
    odd[1:] |= (owner[1:] == owner[:-1]) & (kind[1:] < kind[:-1])
    for apart in (1, 2):
        alike = (owner[apart:] == owner[:-apart]) & (kind[apart:] == kind[:-apart])
        odd[apart:] |= alike & (np.abs((axes[apart:] * axes[:-apart]).sum(1)) > _TOLERANCE)
    odd[3:] |= (owner[3:] == owner[:-3]) & (kind[3:] == kind[:-3])
    return np.asarray((np.bincount(owner, odd, count) > 0) & (sheets.joints["joint_type"] == JointType.D6))


def turn_round(sheets: Sheets) -> None:
    """Swap the ends of each loop joint whose child is the world."""
    joints, dofs = sheets.joints, sheets.dofs
    rows = np.flatnonzero(joints["joint_child"] < 0)
    for first, second in (("joint_parent", "joint_child"), ("joint_X_p", "joint_X_c")):
        joints[first][rows], joints[second][rows] = joints[second][rows], joints[first][rows]
    own = np.flatnonzero(np.isin(dofs["joint_dof_joint"], rows))
    kind = dofs["joint_dof_type"][own]
    dofs["joint_axis"][own[kind >= DofType.LINEAR]] *= -1
    balls, q = own[kind == DofType.BALL], sheets.coords["joint_q"]
    quats = dofs["joint_dof_coord"][balls[::3], None] + np.arange(4)
    q[quats] = quat_inverse(q[quats])
    poses = dofs["joint_dof_coord"][own[kind == DofType.FREE][::6], None] + np.arange(7)
    q[poses] = transform_inverse(q[poses])
    if "usd:dof_sign" in dofs:
        dofs["usd:dof_sign"][balls] *= -1


def unstack(sheets: Sheets, split: Arr) -> None:
    """Make each joint of the mask `split` a chain of single motions, and move every anchor into the joint frames.

    A link's frame is the joint frame as the motions before it leave it. The last joint of a chain has the `origin`.
    """
    joints, dofs = sheets.joints, sheets.dofs
    first_dofs = motion_starts(dofs["joint_dof_coord"])
    owner = dofs["joint_dof_joint"][first_dofs]
    pieces = np.where(split, np.bincount(owner, minlength=joints.count), 1)
    piece_of_motion = starts(pieces)[owner] + split[owner] * (np.arange(len(owner)) - np.searchsorted(owner, owner))
    dofs["joint_dof_joint"] = piece_of_motion.repeat(np.diff(first_dofs, append=dofs.count))
    widths = np.diff(dofs["joint_dof_coord"][first_dofs], append=sheets.coords.count)
    sheets.coords["owner"] = piece_of_motion.repeat(widths)
    last = starts(pieces) + pieces - 1
    joints["joint_mimic_joint"] = renumbered(joints["joint_mimic_joint"], last)
    for key in (EQ + "joint1", EQ + "joint2"):
        sheets.equalities[key] = renumbered(sheets.equalities[key], last)
    sheets.equalities["projection"] = renumbered(sheets.equalities["projection"], last)
    joints.take(np.arange(joints.count).repeat(pieces))

    of_chains = first_dofs[split[owner]]
    chained = dofs["joint_dof_joint"][of_chains]
    joints["joint_type"][chained] = _TYPE_OF_MOTION[dofs["joint_dof_type"][of_chains]]
    names = zip(dofs["joint_dof_label"][of_chains], joints["joint_label"][chained], within(pieces)[chained].tolist())
    joints["joint_label"][chained] = [own or f"{label}:{place}" for own, label, place in names]
    _add_links(sheets, np.setdiff1d(chained, last))

    points = pivots(sheets)
    moved = points.any(1)
    for key in ("joint_X_p", "joint_X_c"):
        joints[key][moved] = transform_multiply(joints[key][moved], shift(points[moved]))
    dofs["joint_anchor"][:] = 0.0


def align_slides(sheets: Sheets) -> None:
    """Turn the frames of each joint with a slanted slide, so that its slides run along their axes, as XPBD needs."""
    joints, dofs = sheets.joints, sheets.dofs
    owner, slides = dofs["joint_dof_joint"], dofs["joint_dof_type"] == DofType.LINEAR
    rows = np.unique(owner[slides & (np.count_nonzero(dofs["joint_axis"], axis=1) > 1)])
    first = np.searchsorted(owner, rows)
    x = normalize(dofs["joint_axis"][first])
    second = np.minimum(first + 1, dofs.count - 1)
    has_second = (second > first) & slides[second] & (owner[second] == rows)
    y = normalize(
        np.where(has_second[:, None], dofs["joint_axis"][second], np.cross(x, np.eye(3)[np.abs(x).argmin(1)]))
    )
    turns = quat_from_matrix(np.stack([x, y, np.cross(x, y)], axis=-1))
    for key in ("joint_X_p", "joint_X_c"):
        joints[key][rows, 3:] = quat_multiply(joints[key][rows, 3:], turns)
    own = np.flatnonzero(np.isin(owner, rows))
    axes = quat_rotate(quat_inverse(turns[np.searchsorted(rows, owner[own])]), normalize(dofs["joint_axis"][own]))
    dofs["joint_axis"][own] = np.where(slides[own, None], axes.round(), axes)


def _add_links(sheets: Sheets, carriers: Arr) -> None:
    """Put a link between each of some joints and the next, with a share of the body at the end of their chain."""
    joints, bodies = sheets.joints, sheets.bodies
    ends, into_link = joints["joint_child"][carriers], transform_inverse(joints["joint_X_c"][carriers])
    turn = quat_to_matrix(into_link[:, 3:])
    columns = {
        "body_label": joints["joint_label"][carriers] + ":link",
        "body_world": bodies["body_world"][ends],
        "body_mass": LINK_SHARE * bodies["body_mass"][ends],
        "body_com": transform_point(into_link, bodies["body_com"][ends]),
        "body_inertia": LINK_SHARE * turn @ bodies["body_inertia"][ends] @ turn.mT,
        LINK: True,
    }
    left = 1 - LINK_SHARE * np.bincount(ends, minlength=bodies.count)
    bodies["body_mass"] *= left
    bodies["body_inertia"] *= left[:, None, None]
    links = bodies.append(len(carriers), columns, sheets.schema)
    joints["joint_child"][carriers] = joints["joint_parent"][carriers + 1] = links
    joints["joint_X_c"][carriers] = joints["joint_X_p"][carriers + 1] = IDENTITY
    joints["origin"][carriers] = -1


def translate_limits(sheets: Sheets, stiffness: float, damping: float) -> None:
    """Give Newton's gains to the limits that have MuJoCo's softness, and store the special ranges as Newton does."""
    joints, dofs = sheets.joints, sheets.dofs
    scalar = dofs["joint_dof_type"] >= DofType.LINEAR
    soft = scalar & (dofs["joint_limit_ke"] == 0)
    dofs["joint_limit_ke"][soft], dofs["joint_limit_kd"][soft] = stiffness, damping
    dofs["joint_limit_lower"][~scalar], dofs["joint_limit_upper"][~scalar] = -MAXVAL, MAXVAL
    ropes = np.flatnonzero(joints["joint_type"] == JointType.DISTANCE)
    first = np.searchsorted(dofs["joint_dof_joint"], ropes)
    dofs["joint_limit_lower"][first], dofs["joint_limit_upper"][first] = joints["joint_distance_range"][ropes].T


def check_joints(sheets: Sheets, split: Arr) -> None:
    """Refuse what Newton has no form for. `split` is from `needs_chain`."""
    joints, bodies = sheets.joints, sheets.bodies
    backwards = (joints["joint_type"] == JointType.D6) & (joints["joint_child"] < 0)
    carried = joints["joint_child"][joints["in_tree"] & ((joints["joint_parent"] >= 0) | split)]
    kinematic = bodies["body_label"][carried[bodies["body_flags"][carried] & BodyFlags.KINEMATIC != 0]]
    reversed_loops, chained_loops = (joints["joint_label"][rows] for rows in (backwards, split & ~joints["in_tree"]))
    problems = {
        "is a D6 joint whose child is the world; swap its parent and child": reversed_loops,
        "closes a loop with axes that one D6 joint cannot hold; close the loop at another joint": chained_loops,
        "is kinematic but no root; give it a free joint, or make it dynamic and drive its joint": kinematic,
    }
    for problem, labels in problems.items():
        if len(labels):
            raise UnsupportedPhysicsError(f"Newton cannot take {labels[0]!r}, which {problem}")
