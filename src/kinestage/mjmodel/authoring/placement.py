"""Where a few of a builder's bodies start, found without reading whole columns."""

from collections.abc import Sequence

from kinestage import spatial
from kinestage.mjmodel.authoring.rows import rows_with
from kinestage.model.enums import BodyFlags, DofType, JointType
from kinestage.model.tables import Tables

Pose = Sequence[float]

_FIXED, _KINEMATIC = int(JointType.FIXED), int(BodyFlags.KINEMATIC)
_FREE, _BALL, _LINEAR = int(DofType.FREE), int(DofType.BALL), int(DofType.LINEAR)


def _carrier(tables: Tables, body: int) -> int | None:
    """Return the joint that carries a body, by the rule of `tree_joints`, or None where it has none yet."""
    joints = rows_with(tables, "joint", ("joint_child",), [(body,)])
    if len(joints) > 1:
        joints = [joint for joint in joints if tables.get("joint_articulation", joint) >= 0] or joints
    return joints[0] if joints else None


def rigid_root(tables: Tables, body: int) -> int:
    """Return the top of the chain of fixed joints that a body hangs from; -1 where the body is static."""
    for _ in range(tables.count("body")):  # a cycle, which `finalize` refuses, ends the walk too
        joint = _carrier(tables, body) if body >= 0 else None
        if joint is None or tables.get("joint_type", joint) != _FIXED or tables.get("body_flags", body) & _KINEMATIC:
            break
        body = tables.get("joint_parent", joint)
    return body


def initial_offset(tables: Tables, shape: int, frame: int) -> Pose | None:
    """Return the position [m] of `shape` in the frame of another shape, at `joint_q`; None if a joint is missing."""
    bodies = [tables.get("shape_body", row) for row in (shape, frame)]
    poses = [tables.get("shape_transform", row) for row in (shape, frame)]
    for _ in range(2 * tables.count("body") + 1):
        if bodies[0] == bodies[1]:
            return spatial.compose(spatial.invert(poses[1]), poses[0])[:3]
        # Parents usually come first, so lifting the later body meets the other at their nearest common ancestor.
        side = bodies[1] > bodies[0]
        joint = _carrier(tables, bodies[side])
        if joint is None:
            break
        bodies[side], poses[side] = tables.get("joint_parent", joint), _in_parent(tables, joint, poses[side])
    return None


def _in_parent(tables: Tables, joint: int, in_child: Pose) -> Pose:
    get = tables.get
    child_frame, first = get("joint_X_c", joint), get("joint_qd_start", joint)
    pose = in_child if child_frame is spatial.IDENTITY else spatial.compose(spatial.invert(child_frame), in_child)
    motions = {get("joint_dof_coord", dof): dof for dof in range(first, first + sum(get("joint_dof_dim", joint)))}
    for coord, dof in reversed(motions.items()):
        kind = get("joint_dof_type", dof)
        q = [get("joint_q", coord + k) for k in range(7 if kind == _FREE else 4 if kind == _BALL else 1)]
        if any(q):
            pose = spatial.compose(_motion(kind, q, get("joint_axis", dof), get("joint_anchor", dof)), pose)
    return spatial.compose(get("joint_X_p", joint), pose)


def _motion(kind: int, q: list[float], axis: Pose, anchor: Pose) -> Pose:
    if kind == _FREE:
        return q
    if kind == _LINEAR:
        return (*(q[0] * part for part in axis), *spatial.IDENTITY.q)
    turn = q if kind == _BALL else spatial.quat_from_axis_angle(axis, q[0])
    return (*spatial.sub(anchor, spatial.rotate(turn, anchor)), *turn)
