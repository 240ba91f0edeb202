"""MuJoCo's equalities as the loop joints and mimics that Newton's other solvers see."""

import numpy as np

from kinestage.bridge.handover.sheets import Sheets, shift
from kinestage.mjmodel.enums import EqFrames, EqType
from kinestage.mjmodel.frames import EQ, second_frames
from kinestage.model.enums import MAXVAL, DofType, JointType
from kinestage.model.kinematics import with_world
from kinestage.model.model import Model
from kinestage.model.poses import forward
from kinestage.spatial import IDENTITY, Arr, quat_inverse, quat_multiply, transform_inverse, transform_multiply

_SCALAR = (JointType.REVOLUTE, JointType.PRISMATIC)


def project_loops(model: Model, sheets: Sheets) -> None:
    """Give each connect a ball joint and each weld a fixed one, switched as the equality is."""
    equalities, joints = sheets.equalities, sheets.joints
    stands_for = model.tables.read("mujoco:loop_equality")
    known = np.flatnonzero(stands_for >= 0)
    equalities["projection"] = np.full(equalities.count, -1)
    equalities["projection"][stands_for[known]] = known
    turns = (equalities[EQ + "type"] == EqType.CONNECT) | (equalities[EQ + "torquescale"] == 0)
    too_firm = (joints["joint_type"][known] == JointType.FIXED) & turns[stands_for[known]]
    joints["joint_enabled"][known] &= equalities[EQ + "enabled"][stands_for[known]] & ~too_firm
    equalities["projection"][stands_for[known[too_firm]]] = -1

    between_bodies = equalities[EQ + "type"] <= EqType.WELD
    if not between_bodies.any():
        return
    ends, frames = _ends(model, sheets, between_bodies)
    rows = np.flatnonzero(between_bodies & (equalities["projection"] < 0) & (ends[0] != ends[1]))
    ends, frames, balls = ends[:, rows], frames[:, rows], turns[rows]
    # A ball starts with its two frames aligned, so that its coordinates are right at the identity.
    poses = with_world(forward(model, model.tables.read("joint_q"), model.tables.read("joint_qd"))[0], IDENTITY)
    aligned = quat_multiply(quat_inverse(poses[ends[1], 3:]), quat_multiply(poses[ends[0], 3:], frames[0, :, 3:]))
    frames[1, balls, 3:] = aligned[balls]
    columns = {
        "joint_label": equalities[EQ + "label"][rows],
        "joint_world": sheets.bodies["body_world"][ends.max(0)],
        "joint_type": np.where(balls, JointType.BALL, JointType.FIXED),
        "joint_parent": ends[0],
        "joint_child": ends[1],
        "joint_X_p": frames[0],
        "joint_X_c": frames[1],
        "joint_enabled": equalities[EQ + "enabled"][rows],
        "joint_collision_filter_parent": False,
    }
    equalities["projection"][rows] = added = joints.append(len(rows), columns, sheets.schema)
    _add_ball_rows(sheets, added[balls])


def _ends(model: Model, sheets: Sheets, between_bodies: Arr) -> tuple[Arr, Arr]:
    """Return the two bodies, (2, n), and the two frames, (2, n, 7), of each equality, and store them in its row."""
    equalities, read = sheets.equalities, model.tables.read
    sites = between_bodies & (equalities[EQ + "site1"] >= 0)
    at_zero = between_bodies & ~sites & (equalities[EQ + "frames"] == EqFrames.REFERENCE)
    if at_zero.any():
        q = np.array(read("joint_q"))
        q[read("joint_dof_coord")[read("joint_dof_type") >= DofType.LINEAR]] = 0.0
        equalities[EQ + "relpose"][at_zero] = second_frames(model, at_zero, q)
    weld = equalities[EQ + "type"] == EqType.WELD
    anchors, relposes = shift(equalities[EQ + "anchor"]), equalities[EQ + "relpose"]
    frames = np.where(weld[:, None], [relposes, anchors], [anchors, shift(relposes[:, :3])])
    for side in (0, 1):
        shapes = equalities[f"{EQ}site{side + 1}"][sites]
        equalities[f"{EQ}body{side + 1}"][sites] = read("shape_body", shapes)
        frames[side, sites] = read("shape_transform", shapes)
    first, second = frames[:, sites]
    equalities[EQ + "anchor"][sites] = np.where(weld[sites, None], second[:, :3], first[:, :3])
    relposes[sites] = transform_multiply(transform_multiply(first, transform_inverse(second)), shift(second[:, :3]))
    return np.array([equalities[EQ + "body1"], equalities[EQ + "body2"]]), frames


def _add_ball_rows(sheets: Sheets, joints: Arr) -> None:
    quats, count = np.tile(IDENTITY.q, len(joints)), len(joints)
    columns = dict.fromkeys(("joint_q", "joint_target_q", "joint_rest_q"), quats) | {"owner": joints.repeat(4)}
    coords = sheets.coords.append(4 * count, columns, sheets.schema)
    dofs = {
        "joint_dof_type": DofType.BALL,
        "joint_dof_joint": joints.repeat(3),
        "joint_dof_coord": coords[::4].repeat(3),
        "joint_axis": np.tile(np.eye(3), (count, 1)),
        "joint_effort_limit": MAXVAL,
    }
    sheets.dofs.append(3 * count, dofs, sheets.schema)


def project_mimics(model: Model, sheets: Sheets, split: Arr) -> tuple[Arr, Arr]:
    """Make mimics of the joint equalities, and give each follower a leader that follows none.

    Newton's mimic has no switch. A disabled one keeps its coefficients and its equality row, but has no leader.

    Returns:
        The equalities, and the followers, whose coupling is lost. A mimic cannot name a joint of the mask `split`.
    """
    equalities, joints = sheets.equalities, sheets.joints
    leaders, coeffs = joints["joint_mimic_joint"], joints["joint_mimic_coeffs"]
    simulated_as = model.tables.read("mujoco:mimic_equality")
    leaders[np.flatnonzero(simulated_as >= 0)] = -1
    scalar = np.append(np.isin(joints["joint_type"], _SCALAR), False)
    follower, leader, enabled = (equalities[EQ + name] for name in ("joint1", "joint2", "enabled"))
    of_joints = equalities[EQ + "type"] == EqType.JOINT
    rows = np.flatnonzero(of_joints & scalar[follower] & scalar[leader])
    rows = rows[leaders[follower[rows]] < 0]
    rows = rows[np.argsort(~enabled[rows], kind="stable")]
    rows = rows[np.unique(follower[rows], return_index=True)[1]]
    coeffs[follower[rows]] = equalities[EQ + "polycoef"][rows, :2]
    leaders[follower[rows]] = np.where(enabled[rows], leader[rows], -1)

    for _ in range(joints.count.bit_length()):  # each pass doubles how far along its chain a follower has looked
        chained = np.flatnonzero((leaders >= 0) & (leaders[leaders] >= 0))
        if not len(chained):
            break
        own, above = coeffs[chained], coeffs[leaders[chained]]
        coeffs[chained] = np.column_stack([own[:, 0] + own[:, 1] * above[:, 0], own[:, 1] * above[:, 1]])
        leaders[chained] = leaders[leaders[chained]]
    lost = np.flatnonzero((leaders >= 0) & ((leaders[leaders] >= 0) | split | split[leaders]))
    leaders[lost], coeffs[lost] = -1, (0.0, 1.0)
    return np.setdiff1d(np.flatnonzero(of_joints & enabled), rows), lost
