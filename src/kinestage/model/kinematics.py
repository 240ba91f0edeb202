"""What each kind of joint does to a frame, as formulas on components, and for all joints of a model at once."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kinestage.model.array import on_host
from kinestage.model.base_model import BaseModel
from kinestage.model.enums import Axis, BodyFlags, DofType, JointType
from kinestage.spatial import (
    IDENTITY,
    Arr,
    Parts,
    add,
    compose,
    conj,
    cross,
    invert,
    normalize,
    qmul,
    rotate,
    rowwise,
    sub,
)

_AXES = tuple(axis.to_vector() for axis in Axis)


class JointMotion(NamedTuple):
    """What each joint does, in its parent joint frame.

    Attributes:
        pose: The child joint frame, (joints, 7).
        basis: Per unit rate of each DOF, the velocity at the frame's origin, then the spin, (DOFs, 6).
    """

    pose: Arr
    basis: Arr


def zero_coordinates(model: BaseModel) -> Arr:
    """Return the coordinates at which every joint's two frames coincide, (coordinates,)."""
    kind, coord = model.tables.read("joint_dof_type"), model.tables.read("joint_dof_coord")
    q = np.zeros(model.joint_coord_count)
    q[coord[kind == DofType.BALL] + 3] = q[coord[kind == DofType.FREE] + 6] = 1.0
    return q


def joint_motion(model: BaseModel, q: Arr) -> JointMotion:
    """Apply the motions of each joint in turn, each in the frame that the ones before it left."""
    read = model.tables.read
    kinds, owners, coords = read("joint_dof_type"), read("joint_dof_joint"), read("joint_dof_coord")
    axes, anchors = normalize(read("joint_axis")), read("joint_anchor")
    pose, basis = np.tile(np.array(IDENTITY), (model.joint_count, 1)), np.zeros((len(kinds), 6))
    for slot in model.topology.slots:
        for kind in set(kinds[slot].tolist()):
            dof = slot[kinds[slot] == kind]
            joint, coord = owners[dof], coords[dof, None]
            if kind == DofType.LINEAR:
                moved = rowwise(slide, pose[joint], axes[dof], q[coord])
            elif kind == DofType.ANGULAR:
                turn = np.hstack([axes[dof] * np.sin(q[coord] / 2), np.cos(q[coord] / 2)])
                moved = rowwise(hinge, pose[joint], anchors[dof], turn, axes[dof])
            elif kind == DofType.BALL:
                moved = rowwise(ball, pose[joint], anchors[dof], normalize(q[coord + np.arange(4)]))
            else:
                given = np.hstack([q[coord + np.arange(3)], normalize(q[coord + np.arange(3, 7)])])
                coms = with_world(read("body_com"), 0.0)[read("joint_child")[joint]]
                moved = rowwise(free, given, read("joint_X_c")[joint], coms)
            rates = moved[:, 7:].reshape(len(dof), -1, 6)
            pose[joint], basis[dof[:, None] + np.arange(rates.shape[1])] = moved[:, :7], rates
    return JointMotion(pose, basis)


# Each motion returns the frame that it leaves, then the twist of a unit rate of each of its DOFs.


def slide(frame: Any, axis: Any, distance: Any) -> Parts:
    """Move along a unit axis."""
    x, y, z = along = rotate(frame[3:], axis)
    return (*add(frame, (x * distance[0], y * distance[0], z * distance[0])), *frame[3:], *along, 0.0, 0.0, 0.0)


def _turn(frame: Any, anchor: Any, turn: Any, axes: Any) -> Parts:
    pivot, quat = add(frame, rotate(frame[3:], anchor)), qmul(frame[3:], turn)
    return (*sub(pivot, rotate(quat, anchor)), *quat, *_spins(pivot, [rotate(frame[3:], axis) for axis in axes]))


def hinge(frame: Any, anchor: Any, turn: Any, axis: Any) -> Parts:
    """Turn about `anchor` by the quaternion `turn`, which is about the unit `axis`."""
    return _turn(frame, anchor, turn, [axis])


def ball(frame: Any, anchor: Any, turn: Any) -> Parts:
    """Turn about `anchor` by a quaternion."""
    return _turn(frame, anchor, turn, _AXES)


def free(pose: Any, frame_in_child: Any, com: Any) -> Parts:
    """Go to a pose. The rates are those of the child's centre of mass."""
    pivot = add(pose, rotate(pose[3:], rotate(conj(frame_in_child[3:]), sub(com, frame_in_child))))
    return (*pose, *(part for axis in _AXES for part in (*axis, 0.0, 0.0, 0.0)), *_spins(pivot, _AXES))


def _spins(pivot: Any, axes: Any) -> Parts:
    return tuple(part for axis in axes for part in (*cross(pivot, axis), *axis))


def child(parent: Any, parent_com: Any, frame_in_parent: Any, motion: Any, frame_in_child: Any, com: Any) -> Parts:
    """Return a child's pose and twist, from its parent's and from the joint's. Each is 7 + 6 numbers."""
    frame = compose(parent[:7], frame_in_parent)
    pose = compose(compose(frame, motion[:7]), invert(frame_in_child))
    at, parent_at = add(pose, rotate(pose[3:], com)), add(parent, rotate(parent[3:7], parent_com))
    along, spin = rotate(frame[3:], motion[7:10]), rotate(frame[3:], motion[10:])
    carried = add(parent[7:10], cross(parent[10:], sub(at, parent_at)))
    return pose + add(add(carried, along), cross(spin, sub(at, frame))) + add(parent[10:], spin)


def relative(parent: Any, parent_com: Any, frame_in_parent: Any, body: Any, com: Any, frame_in_child: Any) -> Parts:
    """Return a child joint frame's pose, and its twist at the origin of the parent's, in the parent joint frame."""
    frame = compose(parent[:7], frame_in_parent)
    back = invert(frame)
    child_at, parent_at = (
        add(end[7:10], cross(end[10:], sub(frame, add(end, rotate(end[3:7], centre)))))
        for end, centre in ((body, com), (parent, parent_com))
    )
    pose = compose(back, compose(body[:7], frame_in_child))
    return pose + rotate(back[3:], sub(child_at, parent_at)) + rotate(back[3:], sub(body[10:], parent[10:]))


def with_world(values: Arr, last: ArrayLike) -> Arr:
    """Return per-body rows with one more for the world, so that body -1 indexes it."""
    return np.vstack([values, np.broadcast_to(np.asarray(last, float), values.shape[1:])])


def poses_of(body_q: ArrayLike, bodies: Arr) -> Arr:
    """Return the poses of some bodies, (n, 7). Body -1 is the world."""
    poses, on_a_body = np.tile(np.array(IDENTITY), (len(bodies), 1)), bodies >= 0
    poses[on_a_body] = np.asarray(body_q).take(bodies[on_a_body], 0)
    return poses


def mocap_bodies(model: BaseModel) -> Arr:
    """Return which bodies are kinematic and fixed to the world, so that only `body_q` says where they are."""
    read, carrier = model.tables.read, model.topology.carrier
    fixed_root = np.append((read("joint_type") == JointType.FIXED) & (read("joint_parent") < 0), False)
    return np.asarray(fixed_root[carrier] & (read("body_flags") & BodyFlags.KINEMATIC != 0))


def selected_joints(model: BaseModel, mask: Any, indices: Any, body_flag_filter: int, joint_mask: Any = None) -> Arr:
    """Return which joints the selection arguments of `eval_fk` and `eval_ik` leave, (joints,)."""
    read = model.tables.read
    if mask is not None and indices is not None:
        raise ValueError("give mask or indices, not both")
    chosen = np.append(read("body_flags"), [BodyFlags.ALL])[read("joint_child")] & body_flag_filter != 0
    if indices is not None:
        if not np.isin(indices, np.arange(model.articulation_count)).all():
            raise IndexError(f"indices={indices!r} is out of range: there are {model.articulation_count} articulations")
        chosen &= np.isin(read("joint_articulation"), np.asarray(indices))
    if mask is not None:
        chosen &= np.append(flat(mask, model.articulation_count, "mask").astype(bool), False)[
            read("joint_articulation")
        ]
    if joint_mask is not None:
        chosen &= flat(joint_mask, model.joint_count, "joint_mask").astype(bool)
    return np.asarray(chosen)


def flat(values: ArrayLike, size: int, name: str) -> Arr:
    """Return `values` as a flat array of `size` entries, or raise an error that names the argument."""
    array = on_host(values).reshape(-1)
    if array.size != size:
        raise ValueError(f"{name} must have {size} entries, got {array.size}")
    return array
