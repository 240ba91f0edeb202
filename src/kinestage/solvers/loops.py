"""The coordinates of loop-closing joints that MuJoCo simulates as equalities, and so has none for."""

import numpy as np

from kinestage.model.enums import DofType
from kinestage.model.inverse import JointEnd, relative_motion
from kinestage.model.state import State
from kinestage.model.topology import motion_starts
from kinestage.solvers.group import Group
from kinestage.spatial import IDENTITY, Arr, transform_inverse, transform_point


class LoopCoordinates:
    """Reads hinge, ball and free coordinates off the two bodies. A hinge's angle is within half a turn of zero."""

    def __init__(self, group: Group) -> None:
        self.worlds = worlds = group.translation.cohort
        dofs = np.setdiff1d(motion_starts(worlds["joint_dof_coord"][0]), group.coordinates.dofs)
        joints = worlds["joint_dof_joint"][0, dofs]
        single = (np.bincount(joints)[joints] == 1) & (worlds["joint_dof_type"][0, dofs] != DofType.LINEAR)
        self.dofs, self.joints = dofs[single], joints[single]

    def _end(self, state: State, body_key: str, frame_key: str) -> JointEnd:
        worlds = self.worlds
        local = worlds[body_key][0, self.joints]
        rows, moves = worlds.rows["body"].index[:, local], (local >= 0)[:, None]
        pose, twist = np.where(moves, state.body_q.numpy()[rows], IDENTITY), state.body_qd.numpy()[rows] * moves
        return JointEnd(pose, twist, worlds["body_com"][:, local], worlds[frame_key][:, self.joints])

    def fill(self, state: State, q: Arr, qd: Arr) -> None:
        """Write these joints' entries of the flat `q` and `qd`."""
        worlds, child = self.worlds, self._end(state, "joint_child", "joint_X_c")
        pose, twist = relative_motion(self._end(state, "joint_parent", "joint_X_p"), child)
        kind = worlds["joint_dof_type"][0, self.dofs]
        coords = worlds.rows["joint_coord"].index[:, worlds["joint_dof_coord"][0, self.dofs]]
        dofs, axis = worlds.rows["joint_dof"].index[:, self.dofs], worlds["joint_axis"][:, self.dofs]

        hinge, ball, free = (kind == each for each in (DofType.ANGULAR, DofType.BALL, DofType.FREE))
        sine, cosine = (pose[..., 3:6] * axis).sum(-1), pose[..., 6]
        q[coords[:, hinge]] = 2 * np.arctan2(np.where(cosine < 0, -sine, sine), np.abs(cosine))[:, hinge]
        qd[dofs[:, hinge]] = (twist[..., 3:] * axis).sum(-1)[:, hinge]
        q[coords[:, ball, None] + np.arange(4)] = pose[:, ball, 3:]
        qd[dofs[:, ball, None] + np.arange(3)] = twist[:, ball, 3:]
        if free.any():
            com = transform_point(pose, transform_point(transform_inverse(child.frame), child.com))
            twist[..., :3] += np.cross(twist[..., 3:], com)
            q[coords[:, free, None] + np.arange(7)] = pose[:, free]
            qd[dofs[:, free, None] + np.arange(6)] = twist[:, free]
