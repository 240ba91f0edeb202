"""How far joint coordinates and rates are from what their bodies show."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from kinestage import spatial
from kinestage.bridge.sync.excerpt import excerpt, floating_roots
from kinestage.bridge.sync.values import largest, rounding
from kinestage.model.enums import JointType
from kinestage.model.inverse import joint_ends, relative_motion
from kinestage.model.kinematics import joint_motion, with_world
from kinestage.model.model import Model
from kinestage.spatial import Arr, quat_inverse, quat_multiply


class Gaps:
    """Measures every joint of a model. Hinges and floating roots, which most are, have far quicker closed forms."""

    def __init__(self, model: Model, dtype: DTypeLike) -> None:
        self._count, self._rounding = model.joint_count, rounding(dtype, 64)
        hinges = model.tables.read("joint_type") == JointType.REVOLUTE
        roots = floating_roots(model, np.arange(self._count))
        kinds = ((_Hinges, hinges), (_Roots, roots), (_AnyJoints, ~hinges & ~roots))
        self._parts: list[tuple[Arr, Any]] = [
            (joints, kind(model, joints)) for kind, mask in kinds if len(joints := np.flatnonzero(mask))
        ]

    def of(self, body_q: Arr, body_qd: Arr, q: Arr, qd: Arr) -> tuple[Arr, Arr]:
        """Return each joint's relative gap in position, and in velocity; 0 where it is only rounding."""
        gaps = np.empty((2, self._count))
        for joints, part in self._parts:
            gaps[0, joints], gaps[1, joints] = part.gaps(body_q, body_qd, q, qd)
        gaps[np.isnan(gaps)] = 1.0
        gaps[gaps <= self._rounding] = 0.0
        return gaps[0], gaps[1]


class _AnyJoints:
    def __init__(self, model: Model, joints: Arr) -> None:
        self._rows, self._model = excerpt(model, joints)

    def gaps(self, body_q: Arr, body_qd: Arr, q: Arr, qd: Arr) -> tuple[Arr, Arr]:
        model, bodies = self._model, self._rows["body"]
        body_q, body_qd, q, qd = (
            body_q[bodies],
            body_qd[bodies],
            q[self._rows["joint_coord"]],
            qd[self._rows["joint_dof"]],
        )
        parent, child = joint_ends(model, body_q, body_qd)
        pose, twist = relative_motion(parent, child)
        motion = joint_motion(model, q)
        np.subtract.at(twist, model.tables.read("joint_dof_joint"), motion.basis * qd[:, None])
        turn = quat_multiply(quat_inverse(pose[:, 3:]), motion.pose[:, 3:])[:, :3]
        reach = 1 + largest(child.pose[:, :3]) + largest(pose[:, :3])
        speed = reach * (1 + largest(child.twist) + largest(parent.twist))
        return np.maximum(largest(pose[:, :3] - motion.pose[:, :3]) / reach, largest(turn)), largest(twist) / speed


class _Roots:
    """The coordinates and rates are the body's own pose and velocity."""

    def __init__(self, model: Model, joints: Arr) -> None:
        read = model.tables.read
        self._bodies = read("joint_child", joints)
        self._coords = read("joint_q_start", joints)[:, None] + np.arange(7)
        self._dofs = read("joint_qd_start", joints)[:, None] + np.arange(6)

    def gaps(self, body_q: Arr, body_qd: Arr, q: Arr, qd: Arr) -> tuple[Arr, Arr]:
        pose, twist, own = body_q[self._bodies], body_qd[self._bodies], q[self._coords]
        quat, reach = spatial.normalize(own[:, 3:]), 1 + 2 * largest(pose[:, :3])
        turn = np.minimum(largest(pose[:, 3:] - quat), largest(pose[:, 3:] + quat))
        pose_gap = np.maximum(largest(pose[:, :3] - own[:, :3]) / reach, turn)
        return pose_gap, largest(twist - qd[self._dofs]) / (reach * (1 + largest(twist)))


class _Hinges:
    """Both bodies must put the pivot at one point, moving at one velocity, and differ by a turn about the axis.

    Arrays are (components, hinges), so that NumPy's inner loops run over the hinges.
    """

    def __init__(self, model: Model, joints: Arr) -> None:
        read = model.tables.read
        self._dofs = read("joint_qd_start", joints)
        self._coords = read("joint_dof_coord", self._dofs)
        self._bodies = [read(key, joints).astype(np.intp) for key in ("joint_parent", "joint_child")]
        frames = [read(key, joints) for key in ("joint_X_p", "joint_X_c")]
        axis, coms = spatial.normalize(read("joint_axis", self._dofs)), with_world(read("body_com"), 0.0)
        pivots = [spatial.transform_point(frame, read("joint_anchor", self._dofs)) for frame in frames]
        self._pivots = [pivot.T.copy() for pivot in pivots]
        self._levers = [(pivot - coms[bodies]).T.copy() for pivot, bodies in zip(pivots, self._bodies)]
        self._axis = spatial.quat_rotate(frames[0][:, 3:], axis).T.copy()
        # At the angle a, the child's orientation in the parent is cos(a / 2) * rest + sin(a / 2) * half_turn.
        rest = quat_multiply(frames[0][:, 3:], quat_inverse(frames[1][:, 3:]))
        self._rest, self._half_turn = rest.T.copy(), np.array(spatial.qmul((*self._axis, 0.0), rest.T))

    def gaps(self, body_q: Arr, body_qd: Arr, q: Arr, qd: Arr) -> tuple[Arr, Arr]:
        motion = np.zeros((13, len(body_q) + 1))  # the last body is the world
        motion[:7, :-1], motion[7:, :-1], motion[6, -1] = body_q.T, body_qd.T, 1.0
        parent, child = ends = [motion.take(bodies, axis=1) for bodies in self._bodies]
        turns = [np.array(spatial.matrix(end[3:7])).reshape(3, 3, -1) for end in ends]
        points = [end[:3] + _turned(turn, pivot) for end, turn, pivot in zip(ends, turns, self._pivots)]
        velocities = [
            end[7:10] + spatial.cross(end[10:], _turned(turn, lever))
            for end, turn, lever in zip(ends, turns, self._levers)
        ]
        half = 0.5 * q[self._coords]
        wanted = np.array(spatial.qmul(parent[3:7], np.cos(half) * self._rest + np.sin(half) * self._half_turn))
        wanted *= np.sign(np.einsum("in,in->n", wanted, child[3:7]))
        spin = child[10:] - parent[10:] - _turned(turns[0], self._axis) * qd[self._dofs]

        reach = 1 + largest(child[:3].T) + largest(parent[:3].T)
        speed = reach * (1 + largest(child[7:].T) + largest(parent[7:].T))
        pose_gap = np.maximum(largest((points[1] - points[0]).T) / reach, largest((wanted - child[3:7]).T))
        return pose_gap, np.maximum(largest((velocities[1] - velocities[0]).T), largest(spin.T)) / speed


def _turned(matrices: Arr, vectors: Arr) -> Arr:
    return np.asarray(np.einsum("ijn,jn->in", matrices, vectors))
