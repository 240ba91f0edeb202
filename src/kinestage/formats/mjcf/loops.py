"""Loop joints that stand for a file's connects and welds, for programs that look for them among the joints."""

from typing import Any

import mujoco
import numpy as np

from kinestage.formats.reader.context import poses
from kinestage.mjmodel.enums import EqType, mjtObj
from kinestage.model.builder import CoreBuilder
from kinestage.model.configs import JointDofConfig
from kinestage.spatial import IDENTITY, XYZW, Arr, quat_inverse, quat_multiply


def add_loop_joints(scene: CoreBuilder, mj: Any) -> None:
    """Add a ball joint for each connect and a fixed one for each weld of `mj`, from which the scene was read."""
    scene.default_joint_cfg, data = JointDofConfig(), mujoco.MjData(mj)
    mujoco.mj_kinematics(mj, data)
    turns = data.xquat[:, XYZW]
    for row in np.flatnonzero(mj.eq_type <= EqType.WELD).tolist():
        bodies, frames = _ends(mj, row)
        if bodies[0] == bodies[1]:
            continue
        ball = mj.eq_type[row] == EqType.CONNECT or mj.eq_data[row, 10] == 0
        if ball:  # its frames start aligned, so that its coordinates are right at the identity
            first, second = turns[bodies]
            frames[1, 3:] = quat_multiply(quat_inverse(second), quat_multiply(first, frames[0, 3:]))
        parent, child = (0, 1) if bodies[1] else (1, 0)
        (scene.add_joint_ball if ball else scene.add_joint_fixed)(
            int(bodies[parent]) - 1,
            int(bodies[child]) - 1,
            parent_xform=frames[parent],
            child_xform=frames[child],
            label=mj.eq(row).name or None,
            enabled=bool(mj.eq_active0[row]),
            collision_filter_parent=False,
            custom_attributes={"mujoco:loop_equality": row},
        )


def _ends(mj: Any, row: int) -> tuple[Arr, Arr]:
    """Return MuJoCo's two bodies of a connect or weld, and the frame in each that it holds together, (2, 7)."""
    ends, data = np.array([mj.eq_obj1id[row], mj.eq_obj2id[row]]), mj.eq_data[row]
    if mj.eq_objtype[row] == mjtObj.mjOBJ_SITE:
        return mj.site_bodyid[ends], poses(mj.site_pos[ends], mj.site_quat[ends])
    if mj.eq_type[row] == EqType.CONNECT:
        return ends, np.array([[*data[:3], *IDENTITY.q], [*data[3:6], *IDENTITY.q]])
    return ends, np.array([[*data[3:6], *data[6:10][XYZW]], [*data[:3], *IDENTITY.q]])
