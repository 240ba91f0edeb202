"""The frames in `mujoco:` rows that depend on where a scene stands and how it starts."""

from enum import IntEnum

import numpy as np

from kinestage.mjmodel.enums import EqFrames, EqType
from kinestage.model import kinematics
from kinestage.model.access import ColumnOwner
from kinestage.model.columns import place_rows
from kinestage.model.model import Model
from kinestage.model.poses import forward
from kinestage.model.schema import Getter, RowsOf
from kinestage.spatial import (
    IDENTITY,
    Arr,
    quat_inverse,
    quat_multiply,
    transform_inverse,
    transform_multiply,
    transform_point,
)

EQ = "mujoco:equality_constraint_"


class KeyKind(IntEnum):
    """What a row of `mujoco:key_value` sets. A joint is named by its first DOF; what has no row keeps its default."""

    QPOS = 0
    QVEL = 1
    ACT = 2
    CTRL = 3
    MOCAP = 4
    """A position, then a wxyz quaternion."""
    JOINT_PLASTIC = 5
    TENDON_PLASTIC = 6


KEY_TABLES: dict[int, str] = {
    KeyKind.QPOS: "joint_dof",
    KeyKind.QVEL: "joint_dof",
    KeyKind.ACT: "mujoco:actuator",
    KeyKind.CTRL: "mujoco:control",
    KeyKind.MOCAP: "body",
    KeyKind.JOINT_PLASTIC: "joint_dof",
    KeyKind.TENDON_PLASTIC: "mujoco:tendon",
}


def place(get: Getter, poses: Arr) -> dict[str, Arr]:
    """Move the world's side of each connect and weld, and cameras that stand in the world."""
    out = {}
    cameras = get("mujoco:cam_body") < 0
    if cameras.any():
        moved = transform_multiply(poses, get("mujoco:cam_transform")[cameras])
        out["mujoco:cam_transform"] = place_rows(get("mujoco:cam_transform"), cameras, moved)
    between_bodies = (get(EQ + "type") <= EqType.WELD) & (get(EQ + "site1") < 0)
    first, second = (between_bodies & (get(EQ + side) < 0) for side in ("body1", "body2"))
    if not (first | second).any():
        return out
    weld, anchor, relpose = get(EQ + "type") == EqType.WELD, get(EQ + "anchor"), get(EQ + "relpose")
    in_world = np.where(weld, second, first)
    out[EQ + "anchor"] = place_rows(anchor, in_world, transform_point(poses, anchor[in_world]))
    in_world = np.where(weld, first, second)
    out[EQ + "relpose"] = moved = place_rows(relpose, in_world, transform_multiply(poses, relpose[in_world]))
    moved[:, weld & second, 3:] = quat_multiply(relpose[weld & second, 3:], quat_inverse(poses[..., 3:]))
    return out


def field_of_view(sensor_height: Arr | float, focal_length: Arr | float) -> Arr:
    """Return the vertical field of view [degrees] of a lens."""
    return np.asarray(2 * np.degrees(np.arctan2(sensor_height / 2, focal_length)))


def keep_edited_frames(owner: ColumnOwner, rows_of: RowsOf) -> None:
    """Make a `relpose` that was edited count, where it would have been worked out from the bodies' poses."""
    if EQ + "relpose" not in owner.tables[EQ[:-1]].opened:
        return
    edited = owner.tables.edited_rows(EQ + "relpose", rows_of(EQ[:-1]))
    for row in edited[owner.tables.read(EQ + "frames", edited) != EqFrames.GIVEN].tolist() if len(edited) else ():
        owner.tables.set(EQ + "frames", row, int(EqFrames.GIVEN))


def resolve_initial_frames(model: Model) -> None:
    """Give each connect and weld that has only one frame the other, from the initial configuration."""
    read = model.tables.read
    rows = (read(EQ + "frames") == EqFrames.INITIAL) & (read(EQ + "type") <= EqType.WELD) & (read(EQ + "site1") < 0)
    if rows.any():
        model.tables.open(EQ + "relpose")[rows] = second_frames(model, rows, read("joint_q"))


def second_frames(model: Model, rows: Arr, q: Arr) -> Arr:
    """Return the `relpose`, (n, 7), with which the connects and welds in the mask `rows` hold at `q`."""
    read = model.tables.read
    poses = kinematics.with_world(forward(model, q, read("joint_qd"))[0], IDENTITY)
    second_in_first = transform_multiply(
        transform_inverse(poses[read(EQ + "body1")[rows]]), poses[read(EQ + "body2")[rows]]
    )
    weld = (read(EQ + "type")[rows] == EqType.WELD)[:, None]
    relpose = np.where(weld, second_in_first, transform_inverse(second_in_first))
    relpose[:, :3] = transform_point(relpose, read(EQ + "anchor")[rows])
    return relpose
