"""Between the model's joint coordinates and MuJoCo's, for one joint, on components that may be arrays or traced.

The two differ in the frames of ball and free joints: the model gives rates in the parent joint frame and at the centre
of mass, MuJoCo in the body and at its origin. Quaternions here are xyzw on both sides.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from kinestage.spatial import Parts, add, compose, conj, cross, invert, qmul, rotate, sub


class JointFrames(NamedTuple):
    """A joint's frame in its parent and in its child, each None for the identity, and the child's centre of mass."""

    in_parent: Any
    in_child: Any
    com: Any


Formula = Callable[[Any, Any, JointFrames], tuple[Parts, Parts]]
"""From a joint's position and rates on one side to those on the other."""


def _ball_to_mujoco(quat: Any, spin: Any, frames: JointFrames) -> tuple[Parts, Parts]:
    spin, child = rotate(conj(quat), spin), frames.in_child
    if child is None:
        return quat, spin
    return qmul(qmul(child[3:], quat), conj(child[3:])), rotate(child[3:], spin)


def _ball_from_mujoco(quat: Any, spin: Any, frames: JointFrames) -> tuple[Parts, Parts]:
    if (child := frames.in_child) is not None:
        quat, spin = qmul(qmul(conj(child[3:]), quat), child[3:]), rotate(conj(child[3:]), spin)
    return quat, rotate(quat, spin)


def _free_to_mujoco(pose: Any, twist: Any, frames: JointFrames) -> tuple[Parts, Parts]:
    (parent, child, com), velocity, spin = frames, twist[:3], twist[3:]
    if parent is not None:
        pose, velocity, spin = compose(parent, pose), rotate(parent[3:], velocity), rotate(parent[3:], spin)
    if child is not None:
        pose = compose(pose, invert(child))
    return pose, sub(velocity, cross(spin, rotate(pose[3:], com))) + rotate(conj(pose[3:]), spin)


def _free_from_mujoco(pose: Any, twist: Any, frames: JointFrames) -> tuple[Parts, Parts]:
    spin = rotate(pose[3:], twist[3:])
    return free_joint_of_body(pose, add(twist, cross(spin, rotate(pose[3:], frames.com))) + spin, frames)


def free_joint_of_body(pose: Any, twist: Any, frames: JointFrames) -> tuple[Parts, Parts]:
    """Return the coordinates and rates of a free joint below the world, given its child's `body_q` and `body_qd`."""
    if frames.in_child is not None:
        pose = compose(pose, frames.in_child)
    if frames.in_parent is None:
        return pose, twist
    back = invert(frames.in_parent)
    return compose(back, pose), rotate(back[3:], twist[:3]) + rotate(back[3:], twist[3:])


def arm_to_com(quat: Any, frames: JointFrames) -> Parts:
    """From the child joint frame's origin to the centre of mass, in the parent joint frame."""
    _, child, com = frames
    return rotate(quat, com if child is None else rotate(conj(child[3:]), sub(com, child)))


def _nested_to_mujoco(pose: Any, twist: Any, frames: JointFrames) -> tuple[Parts, Parts]:
    quat, spin = _ball_to_mujoco(pose[3:], twist[3:], frames)
    return (*pose[:3], *quat), sub(twist, cross(twist[3:], arm_to_com(pose[3:], frames))) + spin


def _nested_from_mujoco(pose: Any, twist: Any, frames: JointFrames) -> tuple[Parts, Parts]:
    quat, spin = _ball_from_mujoco(pose[3:], twist[3:], frames)
    return (*pose[:3], *quat), add(twist, cross(spin, arm_to_com(quat, frames))) + spin


class Conversion(NamedTuple):
    """The formulas for one kind of joint, with `dofs` rates and one coordinate more, the last four a quaternion."""

    to_mujoco: Formula
    from_mujoco: Formula
    dofs: int


CONVERSIONS = {
    "ball": Conversion(_ball_to_mujoco, _ball_from_mujoco, 3),
    "free": Conversion(_free_to_mujoco, _free_from_mujoco, 6),
    "nested": Conversion(_nested_to_mujoco, _nested_from_mujoco, 6),  # free below a body: three slides and a ball
}
