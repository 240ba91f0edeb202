"""Bodies and joints. All MuJoCo joints of one body become one joint."""

import mujoco
import numpy as np

from kinestage import spatial
from kinestage.formats.reader.context import Context, poses, starts
from kinestage.model.enums import MAXVAL, BodyFlags, DofType, JointType
from kinestage.model.inertia import tensor

_JOINT_TYPES = {
    DofType.FREE: JointType.FREE,
    DofType.BALL: JointType.BALL,
    DofType.LINEAR: JointType.PRISMATIC,
    DofType.ANGULAR: JointType.REVOLUTE,
}


def read_bodies(context: Context) -> None:
    mj = context.mj
    in_world = poses(mj.body_pos, mj.body_quat).tolist()
    for body, parent in enumerate(mj.body_parentid.tolist()):
        if parent:
            in_world[body] = spatial.compose(in_world[parent], in_world[body])
    axes = spatial.quat_to_matrix(mj.body_iquat[1:, spatial.XYZW])
    of_id = {body.id: body for body in context.spec.bodies}
    elements = [of_id[index] for index in range(1, mj.nbody)]
    columns = context.copied("body", slice(1, None)) | {
        "body_label": [name or f"body_{row}" for row, name in enumerate(context.names("body")[1:])],
        "body_q": np.reshape(in_world[1:], (-1, 7)),
        "body_inertia": tensor(axes, mj.body_inertia[1:]),
        "body_principal_axes": mj.body_iquat[1:, spatial.XYZW],
        "body_principal_inertia": mj.body_inertia[1:],
        "body_flags": np.where(mj.body_mocapid[1:] >= 0, BodyFlags.KINEMATIC, BodyFlags.DYNAMIC),
        "mujoco:sleep_policy": [int(body.sleep) for body in elements],
        "mujoco:body_simple": [bool(body.simple) for body in elements],
    }
    context.add("body", mj.nbody - 1, columns)


def read_joints(context: Context) -> None:
    mj, count = context.mj, context.mj.nbody - 1
    names, types, bodies = context.names("jnt"), mj.jnt_type.tolist(), context.scene.tables.read("body_label")
    stacks = list(zip(mj.body_jntadr[1:].tolist(), mj.body_jntnum[1:].tolist()))
    kinds = [_JOINT_TYPES[types[j]] if n == 1 else JointType.D6 if n else JointType.FIXED for j, n in stacks]
    labels = [(names[j] if n == 1 else "") or f"{body}_joint" for (j, n), body in zip(stacks, bodies)]

    free, is_root = np.equal(kinds, JointType.FREE), mj.body_parentid[1:] == 0
    linear = np.bincount(mj.jnt_bodyid - 1, mj.jnt_type == DofType.LINEAR, count) + 3 * free
    coords = np.bincount(mj.jnt_bodyid - 1, np.diff(mj.jnt_qposadr, append=mj.nq), count)
    filters = not mj.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_FILTERPARENT.value
    columns = {
        "joint_label": labels,
        "joint_type": kinds,
        "joint_parent": mj.body_parentid[1:] - 1,
        "joint_child": np.arange(count),
        "joint_X_p": np.where(free[:, None], spatial.IDENTITY, poses(mj.body_pos, mj.body_quat)[1:]),
        "joint_dof_dim": np.column_stack([linear, mj.body_dofnum[1:] - linear]),
        "joint_q_start": starts(coords),
        "joint_qd_start": starts(mj.body_dofnum[1:]),
        "joint_articulation": np.cumsum(is_root) - 1,
        "joint_collision_filter_parent": (mj.body_weldid[mj.body_parentid[1:]] != 0) & filters,
    }
    context.add("joint", count, columns)
    roots = np.flatnonzero(is_root)
    context.add("articulation", len(roots), {"articulation_label": bodies[roots], "articulation_start": roots})


def read_dofs(context: Context) -> None:
    mj, joint = context.mj, context.mj.dof_jntid
    scalar, limited = mj.jnt_type[joint] >= DofType.LINEAR, mj.jnt_limited[joint]
    reference = np.where(scalar, mj.qpos0[mj.jnt_qposadr[joint]], 0.0)
    low, high = np.clip(mj.jnt_range[joint].T - reference, -MAXVAL, MAXVAL)
    unit_axes = np.eye(3)[(np.arange(mj.nv) - mj.jnt_dofadr[joint]) % 3]
    effort = np.where(mj.jnt_actfrclimited[:, None], mj.jnt_actfrcrange, (-MAXVAL, MAXVAL))
    columns = context.copied("dof") | context.copied("jnt", joint)
    columns |= {
        "joint_dof_label": np.array(context.names("jnt"), object)[joint],
        "joint_dof_type": mj.jnt_type[joint],
        "joint_dof_joint": mj.dof_bodyid - 1,
        "joint_dof_coord": mj.jnt_qposadr[joint],
        "joint_axis": np.where(scalar[:, None], mj.jnt_axis[joint], unit_axes),
        "joint_anchor": mj.jnt_pos[joint],
        "joint_limit_lower": np.where(limited & scalar, low, -MAXVAL),
        "joint_limit_upper": np.where(limited, high, MAXVAL),
        "mujoco:dof_ref": reference,
        "mujoco:jnt_actfrcrange": effort[joint],
    }
    context.add("joint_dof", mj.nv, columns)


def read_coordinates(context: Context) -> None:
    mj = context.mj
    order, offset = np.arange(mj.nq), np.zeros(mj.nq)
    scalar = mj.jnt_type >= DofType.LINEAR
    quaternions = (mj.jnt_qposadr + 3 * (mj.jnt_type == DofType.FREE))[~scalar, None]
    order[quaternions + np.arange(4)] = quaternions + spatial.XYZW
    offset[mj.jnt_qposadr[scalar]] = mj.qpos0[mj.jnt_qposadr[scalar]]
    start, rest = mj.qpos0[order] - offset, mj.qpos_spring[order] - offset
    context.add("joint_coord", mj.nq, {"joint_q": start, "joint_target_q": start, "joint_rest_q": rest})
