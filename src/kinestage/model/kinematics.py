"""Forward kinematics: body poses and velocities from joint coordinates, for all worlds at once."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kinestage.model.enums import BodyFlags, DofType, JointType
from kinestage.spatial import (
    IDENTITY,
    Arr,
    cross,
    join,
    normalize,
    quat_from_rotvec,
    quat_multiply,
    quat_rotate,
    split,
    transform_inverse,
    transform_multiply,
    transform_point,
)

if TYPE_CHECKING:
    from kinestage.model.model import Model
    from kinestage.model.state import State


class JointMotion(NamedTuple):
    """What each joint does, in its parent joint frame.

    Attributes:
        pose: The child joint frame, (joints, 7).
        basis: Per unit rate of each DOF, the velocity at the frame's origin, then the spin, (DOFs, 6).
    """

    pose: Arr
    basis: Arr


def zero_coordinates(model: "Model") -> Arr:
    """Return the coordinates at which every joint's two frames coincide, (coordinates,)."""
    kind, coord = model.tables.read("joint_dof_type"), model.tables.read("joint_dof_coord")
    q = np.zeros(model.joint_coord_count)
    q[coord[kind == DofType.BALL] + 3] = q[coord[kind == DofType.FREE] + 6] = 1.0
    return q


def joint_motion(model: "Model", q: Arr) -> JointMotion:
    """Apply the motions of each joint in turn, each in the frame that the ones before it left."""
    read = model.tables.read
    kinds, owners, coords = read("joint_dof_type"), read("joint_dof_joint"), read("joint_dof_coord")
    axes, anchors = normalize(read("joint_axis")), read("joint_anchor")
    pose, basis = np.tile(np.array(IDENTITY), (model.joint_count, 1)), np.zeros((len(kinds), 6))
    for slot in model.topology.slots:
        for kind in np.unique(kinds[slot]):
            dof = slot[kinds[slot] == kind]
            joint, coord = owners[dof], coords[dof]
            frame = pose[joint]
            if kind == DofType.LINEAR:
                basis[dof, :3] = quat_rotate(frame[:, 3:], axes[dof])
                pose[joint, :3] += basis[dof, :3] * q[coord, None]
                continue
            if kind == DofType.FREE:
                pose[joint, :3] = q[coord[:, None] + np.arange(3)]
                pose[joint, 3:] = normalize(q[coord[:, None] + np.arange(3, 7)])
                com_in_joint = transform_point(transform_inverse(read("joint_X_c")[joint]), _coms(model, joint))
                pivot = transform_point(pose[joint], com_in_joint)
                basis[dof[:, None] + np.arange(3), np.arange(3)] = 1.0
                dof = dof + 3
            else:
                ball = kind == DofType.BALL
                turn = (
                    normalize(q[coord[:, None] + np.arange(4)])
                    if ball
                    else quat_from_rotvec(axes[dof] * q[coord, None])
                )
                pivot, quat = transform_point(frame, anchors[dof]), quat_multiply(frame[:, 3:], turn)
                pose[joint] = np.hstack([pivot - quat_rotate(quat, anchors[dof]), quat])
            for offset, axis in enumerate([axes[dof]] if kind == DofType.ANGULAR else np.eye(3)):
                spin = quat_rotate(frame[:, 3:], axis)
                basis[dof + offset] = np.hstack([_cross(pivot, spin), spin])
    return JointMotion(pose, basis)


def _cross(a: Arr, b: Arr) -> Arr:
    """As `np.cross`, which takes several times as long on a few rows."""
    return join(cross(split(a), split(b)))


def _coms(model: "Model", joints: Arr) -> Arr:
    return np.asarray(with_world(model.tables.read("body_com"), 0.0)[model.tables.read("joint_child")[joints]])


def with_world(values: Arr, last: ArrayLike) -> Arr:
    """Return per-body rows with one more for the world, so that body -1 indexes it."""
    return np.vstack([values, np.broadcast_to(np.asarray(last, float), values.shape[1:])])


def mocap_bodies(model: "Model") -> Arr:
    """Return which bodies are kinematic and fixed to the world, so that only `body_q` says where they are."""
    read, carrier = model.tables.read, model.topology.carrier
    fixed_root = np.append((read("joint_type") == JointType.FIXED) & (read("joint_parent") < 0), False)
    return np.asarray(fixed_root[carrier] & (read("body_flags") & BodyFlags.KINEMATIC != 0))


def forward(model: "Model", q: Arr, qd: Arr, kept: Arr | None = None, state: "State | None" = None) -> tuple[Arr, Arr]:
    """Return `body_q` and `body_qd` for joint coordinates and rates. Bodies in the mask `kept` stay as in `state`."""
    read = model.tables.read
    parents, children = read("joint_parent"), read("joint_child")
    motion = joint_motion(model, np.asarray(q, float))
    relative = np.zeros((model.joint_count, 6))
    np.add.at(relative, read("joint_dof_joint"), motion.basis * qd[:, None])
    frames, child_in_frame = read("joint_X_p"), transform_multiply(motion.pose, transform_inverse(read("joint_X_c")))

    poses = with_world(read("body_q") if state is None else state.body_q, IDENTITY)
    twists = with_world(read("body_qd") if state is None else state.body_qd, 0.0)
    coms = with_world(read("body_com"), 0.0)
    for level in model.topology.levels:
        joint = level if kept is None else level[~kept[children[level]]]
        parent, child = parents[joint], children[joint]
        frame = transform_multiply(poses[parent], frames[joint])
        poses[child] = transform_multiply(frame, child_in_frame[joint])
        com = transform_point(poses[child], coms[child])
        slide, spin = quat_rotate(frame[:, 3:], relative[joint, :3]), quat_rotate(frame[:, 3:], relative[joint, 3:])
        carried = twists[parent, :3] + _cross(twists[parent, 3:], com - transform_point(poses[parent], coms[parent]))
        twists[child] = np.hstack([carried + slide + _cross(spin, com - frame[:, :3]), twists[parent, 3:] + spin])
    return poses[:-1], twists[:-1]


def selected_joints(model: "Model", mask: Any, indices: Any, body_flag_filter: int, joint_mask: Any = None) -> Arr:
    """Return which joints the selection arguments of `eval_fk` and `eval_ik` leave, (joints,)."""
    read = model.tables.read
    if mask is not None and indices is not None:
        raise ValueError("give mask or indices, not both")
    chosen = np.append(read("body_flags"), BodyFlags.ALL)[read("joint_child")] & body_flag_filter != 0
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
    array = np.asarray(values).reshape(-1)
    if array.size != size:
        raise ValueError(f"{name} must have {size} entries, got {array.size}")
    return array


def eval_fk(
    model: "Model",
    joint_q: ArrayLike,
    joint_qd: ArrayLike,
    state: "State",
    mask: ArrayLike | None = None,
    indices: ArrayLike | None = None,
    body_flag_filter: int = BodyFlags.ALL,
    *,
    joint_mask: ArrayLike | None = None,
) -> None:
    """Fill `state.body_q` and `state.body_qd` from joint coordinates and rates.

    Args:
        model: The model.
        joint_q: Coordinates [m, rad or xyzw], (coordinates,).
        joint_qd: Rates [m/s or rad/s], (DOFs,).
        state: The state to fill. A kinematic body that is fixed to the world keeps the pose that it has there.
        mask: Which articulations to update, (articulations,).
        indices: The same, as indices.
        body_flag_filter: Update only bodies with one of these `BodyFlags`.
        joint_mask: Which joints' children to update, (joints,).
    """
    q, qd = flat(joint_q, model.joint_coord_count, "joint_q"), flat(joint_qd, model.joint_dof_count, "joint_qd")
    chosen = selected_joints(model, mask, indices, body_flag_filter, joint_mask)
    kept = ~np.append(chosen, False)[model.topology.carrier]
    if state is not model:  # type: ignore[comparison-overlap]
        state.check_structure(model, "the state")
        kept |= mocap_bodies(model)
    state.body_q[:], state.body_qd[:] = forward(model, q, qd, kept, state)
