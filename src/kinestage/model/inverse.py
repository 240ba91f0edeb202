"""Inverse kinematics: joint coordinates and rates from body poses and velocities."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kinestage.capture import refuse_capture
from kinestage.model.array import editing
from kinestage.model.base_model import BaseModel
from kinestage.model.enums import BodyFlags, DofType
from kinestage.model.kinematics import flat, joint_motion, relative, selected_joints, with_world, zero_coordinates
from kinestage.model.state import State
from kinestage.spatial import (
    IDENTITY,
    Arr,
    join,
    normalize,
    quat_from_rotvec,
    quat_inverse,
    quat_multiply,
    quat_to_rotvec,
    split,
)

_MAX_ITERATIONS = 60
_MAX_TURN = 0.7  # rad per iteration, so that stacked hinges settle on the solution nearest their start


def eval_ik(
    model: BaseModel,
    state: State,
    joint_q: Any,
    joint_qd: Any,
    mask: ArrayLike | None = None,
    indices: ArrayLike | None = None,
    body_flag_filter: int = BodyFlags.ALL,
    *,
    joint_mask: ArrayLike | None = None,
) -> None:
    """Fill `joint_q` and `joint_qd` from `state.body_q` and `state.body_qd`.

    Where several coordinates give the same pose, such as a hinge a whole turn further, the ones nearest to those in
    `joint_q` are taken. The arguments are as in `eval_fk`.
    """
    refuse_capture("eval_ik")
    model.fetch_edits()
    if state is not model:  # type: ignore[comparison-overlap]
        state.check_structure(model, "the state")
    q = flat(joint_q, model.joint_coord_count, "joint_q").astype(float)
    qd = flat(joint_qd, model.joint_dof_count, "joint_qd").astype(float)
    chosen = selected_joints(model, mask, indices, body_flag_filter, joint_mask)
    solve_joints(model, state.body_q.numpy(), state.body_qd.numpy(), q, qd, chosen)
    for target, values in ((joint_q, q), (joint_qd, qd)):
        with editing(target) as host:
            host[:] = values


def solve_joints(model: BaseModel, body_q: Arr, body_qd: Arr, q: Arr, qd: Arr, chosen: Arr) -> None:
    """Update float64 `q` and `qd` in place for the joints in the mask `chosen`."""
    read = model.tables.read
    kinds, owners, coords = read("joint_dof_type"), read("joint_dof_joint"), read("joint_dof_coord")
    pose, twist = relative_motion(*joint_ends(model, body_q, body_qd))
    dofs = np.flatnonzero(chosen[owners])
    local = dofs - read("joint_qd_start")[owners[dofs]]
    free = dofs[(kinds[dofs] == DofType.FREE) & (local == 0)]
    q[coords[free, None] + np.arange(7)] = pose[owners[free]]

    others = dofs[kinds[dofs] != DofType.FREE]
    if len(others):
        _solve_poses(model, q, pose, others)
    basis = joint_motion(model, q).basis
    loose = dofs[kinds[dofs] == DofType.FREE].reshape(-1, 6)
    qd[loose[:, 3:]] = spin = twist[owners[free], 3:]
    qd[loose[:, :3]] = twist[owners[free], :3] - np.einsum("nij,ni->nj", basis[loose[:, 3:], :3], spin)
    qd[others] = _least_squares(model, basis, twist, others)


class JointEnd(NamedTuple):
    """One side of some joints: the body's pose, twist and centre of mass, and the joint frame in the body."""

    pose: Arr
    twist: Arr
    com: Arr
    frame: Arr


def relative_motion(parent: JointEnd, child: JointEnd) -> tuple[Arr, Arr]:
    """Return each child joint frame's pose, and its twist at the origin of the parent's, in the parent joint frame."""
    ends = ((split(end.pose) + split(end.twist), split(end.com), split(end.frame)) for end in (parent, child))
    motion = join(relative(*(part for end in ends for part in end)))
    return motion[..., :7], motion[..., 7:]


def joint_ends(model: BaseModel, body_q: Arr, body_qd: Arr) -> list[JointEnd]:
    """Return the parent's side of every joint, then the child's."""
    read = model.tables.read
    poses, twists, coms = with_world(body_q, IDENTITY), with_world(body_qd, 0.0), with_world(read("body_com"), 0.0)
    poses[:, 3:] = normalize(poses[:, 3:])
    sides = ((read("joint_parent"), read("joint_X_p")), (read("joint_child"), read("joint_X_c")))
    return [JointEnd(poses[body], twists[body], coms[body], frame) for body, frame in sides]


def _solve_poses(model: BaseModel, q: Arr, goal: Arr, dofs: Arr) -> None:
    """Gauss-Newton on every joint at once. A single hinge, slide or ball needs one or two passes."""
    read = model.tables.read
    coords, owners = read("joint_dof_coord")[dofs], read("joint_dof_joint")[dofs]
    ball = read("joint_dof_type")[dofs] == DofType.BALL
    quats = coords[ball][::3, None] + np.arange(4)
    unusable = ~np.isfinite(q)
    unusable[quats] |= ~np.abs(q[quats]).any(1, keepdims=True)
    q[unusable] = zero_coordinates(model)[unusable]
    stacked = (np.bincount(owners, np.where(ball, 1 / 3, 1.0))[owners] > 1.5) & (
        read("joint_dof_type")[dofs] != DofType.LINEAR
    )
    for _ in range(_MAX_ITERATIONS):
        motion = joint_motion(model, q)
        turn = quat_to_rotvec(quat_multiply(goal[:, 3:], quat_inverse(motion.pose[:, 3:])))
        # A hinge or ball is judged by orientation first, so a pose that is off the joint does not bend its angle.
        error = np.hstack([goal[:, :3] - motion.pose[:, :3] - np.cross(turn, motion.pose[:, :3]), turn])
        step = _least_squares(model, motion.basis, error, dofs)
        if np.abs(step).max() < 1e-13:
            break
        step[stacked] = np.clip(step[stacked], -_MAX_TURN, _MAX_TURN)
        q[coords[~ball]] += step[~ball]
        q[quats] = normalize(quat_multiply(quat_from_rotvec(step[ball].reshape(-1, 3)), q[quats]))


def _least_squares(model: BaseModel, basis: Arr, twist: Arr, dofs: Arr) -> Arr:
    """Return the rates of `dofs` that come closest to each joint's twist, with spin weighted far above sliding."""
    owners = model.tables.read("joint_dof_joint")[dofs]
    weight = np.repeat([1e-4, 1.0], 3)
    sizes, rates = np.bincount(owners)[owners], np.zeros(len(dofs))
    for size in np.unique(sizes):
        rows = np.flatnonzero(sizes == size).reshape(-1, size)
        jacobian, goal = basis[dofs[rows]] * weight, twist[owners[rows[:, 0]]] * weight
        inverse = jacobian / (jacobian**2).sum(2, keepdims=True) if size == 1 else np.linalg.pinv(jacobian, 1e-10).mT
        rates[rows] = np.einsum("nij,nj->ni", inverse, goal)
    return rates
