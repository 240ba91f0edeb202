"""Masses and armature with which Newton's solvers stay finite, and which leave the motion ours."""

import numpy as np

from kinestage.bridge.handover.sheets import Sheets, shift
from kinestage.model.collapse import carried_velocities, welded_places
from kinestage.model.enums import BodyFlags, DofType, JointType
from kinestage.model.mass import Masses
from kinestage.model.model import Model
from kinestage.spatial import (
    Arr,
    normalize,
    quat_rotate,
    quat_to_matrix,
    transform_inverse,
    transform_multiply,
    transform_point,
)


def _welded(model: Model) -> tuple[Arr, Arr]:
    """Return the first body of each one's rigid group, or -1 for the world, and its pose in that body."""
    carrier = model.topology.carrier
    fixed = np.append(model.tables.read("joint_type") == JointType.FIXED, False)[carrier]
    head, pose = welded_places(model.tables, carrier, fixed)
    return head[:-1], pose[:-1]


def share_masses(model: Model, sheets: Sheets) -> Arr:
    """Split the heaviest body of each moving rigid group evenly with its massless ones, and return those.

    XPBD and VBD hold a body without mass still. All shares lie where the whole did, so the group moves as before.
    """
    bodies, (head, pose) = sheets.bodies, _welded(model)
    mass, com, inertia = (bodies[key] for key in ("body_mass", "body_com", "body_inertia"))
    by_mass, heaviest = np.argsort(mass, kind="stable"), np.zeros(bodies.count + 1, int)
    heaviest[head[by_mass]] = by_mass
    moves = (head >= 0) & (bodies["body_flags"][head] & BodyFlags.KINEMATIC == 0)
    frames = np.flatnonzero(moves & (mass == 0) & (mass[heaviest[head]] > 0))
    if not len(frames):
        return frames
    donors = heaviest[head[frames]]
    shares = 1 + np.bincount(donors, minlength=bodies.count)
    mass /= shares
    inertia /= shares[:, None, None]
    into_frame = transform_multiply(transform_inverse(pose[frames]), pose[donors])
    turn = quat_to_matrix(into_frame[:, 3:])
    mass[frames], inertia[frames] = mass[donors], turn @ inertia[donors] @ turn.mT
    com[frames] = transform_point(into_frame, com[donors])
    sheets.dofs["joint_qd"] = carried_velocities(model.tables, com - model.tables.read("body_com"))["joint_qd"]
    return frames


def steady_dampers(model: Model, sheets: Sheets) -> Arr:
    """Add damping times the timestep to the armature of each axis whose damper overshoots; return their joints.

    MuJoCo takes a damper's force at the end of a step, which comes to the same. Featherstone takes it at the start.
    """
    dofs, joints = sheets.dofs, sheets.joints
    added, kind = model.tables.read("mujoco:timestep")[0] * dofs["joint_damping"], dofs["joint_dof_type"]
    rows = np.flatnonzero((added > 0) & (kind != DofType.FREE) & joints["in_tree"][dofs["joint_dof_joint"]])
    if not len(rows):
        return rows
    head, pose = _welded(model)
    turn, bodies = quat_to_matrix(pose[:, 3:]), sheets.bodies
    parts = Masses(
        bodies["body_mass"], transform_point(pose, bodies["body_com"]), turn @ bodies["body_inertia"] @ turn.mT
    )
    owner = dofs["joint_dof_joint"][rows]
    mass, com, inertia = (each[joints["joint_child"][owner]] for each in parts.summed(head, bodies.count + 1))
    frame = joints["joint_X_c"][owner]
    axis = quat_rotate(frame[:, 3:], normalize(dofs["joint_axis"][rows]))
    arm = np.cross(axis, com - transform_point(frame, dofs["joint_anchor"][rows]))
    moment = np.einsum("ni,nij,nj->n", axis, inertia, axis) + mass * (arm * arm).sum(1)
    rows = rows[added[rows] > np.where(kind[rows] == DofType.LINEAR, mass, moment) + dofs["joint_armature"][rows]]
    dofs["joint_armature"][rows] += added[rows]
    return np.unique(dofs["joint_dof_joint"][rows])


def centre_welds(sheets: Sheets) -> None:
    """Move each fixed joint's frames to between its bodies' centres of mass, nearer the one that turns more easily.

    Any point holds them alike, but XPBD diverges where that point is far outside a small body.
    """
    bodies, joints = sheets.bodies, sheets.joints
    ends = np.array([joints["joint_parent"], joints["joint_child"]])
    massive = np.append(bodies["body_mass"] > 0, False)
    rows = np.flatnonzero(joints["in_tree"] & (joints["joint_type"] == JointType.FIXED) & massive[ends].all(0))
    frames, ends = np.array([joints[key][rows] for key in ("joint_X_p", "joint_X_c")]), ends[:, rows]
    centres = transform_point(transform_inverse(frames), bodies["body_com"][ends])
    moments = np.linalg.eigvalsh(bodies["body_inertia"][ends])[..., :1].clip(1e-30)
    point = (moments[::-1] * centres).sum(0) / moments.sum(0)
    joints["joint_X_p"][rows], joints["joint_X_c"][rows] = transform_multiply(frames, shift(point))
