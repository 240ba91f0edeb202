"""Keyframes as start states. Arrays are (worlds, ...) in MuJoCo's conventions, by `mjData` field name or "mocap"."""

import mujoco
import numpy as np

from kinestage.mjmodel.compile.coordinates import spread
from kinestage.mjmodel.frames import KeyKind
from kinestage.model.enums import DofType
from kinestage.solvers.group import Group
from kinestage.spatial import POSE_FROM_MUJOCO, POSE_TO_MUJOCO, Arr, quat_rotate, transform_multiply

_QPOS_SIZES, _QVEL_SIZES = {DofType.FREE: 7, DofType.BALL: 4}, {DofType.FREE: 6, DofType.BALL: 3}


def find_keys(group: Group, keyframe: int | str | None) -> list[int] | None:
    """A label selects that keyframe of every scene in the world; an index counts the world's keyframes."""
    if keyframe is None:
        return None
    labels = group.translation.cohort.first("mujoco:key_label")
    if isinstance(keyframe, str):
        rows = [row for row, label in enumerate(labels) if keyframe in (label, label.rpartition("/")[2])]
    else:
        rows = [row for row in range(len(labels)) if row == keyframe]
    if not rows:
        error = KeyError if isinstance(keyframe, str) else IndexError
        raise error(f"world {group.ids[0]} has no keyframe {keyframe!r}; it has {labels or 'none'}")
    return rows


def apply_keys(group: Group, keys: list[int], start: dict[str, Arr]) -> None:
    """Overwrite a group's initial state with the values of some keyframes."""
    worlds, base = group.translation.cohort, group.engine.compiled.base
    values, placements = worlds["mujoco:key_values"], worlds["mujoco:key_placement"]
    ctrl = worlds["mujoco:ctrl"][:, : group.user_inputs]
    count = max(len(each) for each in (values, placements, ctrl, *start.values()))
    start.update(act=np.zeros((1, base.na)), ctrl=ctrl)
    if base.nplastic:
        start["plastic"] = mujoco.MjData(base).plastic[None].copy()
    start.update({name: spread(each, count).copy() for name, each in start.items()})
    start["time"] = worlds["mujoco:key_time"][:, keys[0]]

    owners, kinds, targets = (worlds[f"mujoco:key_{name}"][0] for name in ("owner", "kind", "target"))
    for row in np.flatnonzero(np.isin(owners, keys)):
        value = _placed(group, kinds[row], targets[row], values[:, row], placements[:, owners[row]])
        if kinds[row] != KeyKind.MOCAP:
            name, first, size = _entries(group, kinds[row], targets[row])
            if first >= 0:
                start[name][:, first : first + min(size, value.shape[1])] = value[:, :size]
        elif targets[row] in group.mocap_rows:
            start["mocap"][:, group.mocap_rows.tolist().index(targets[row])] = value


def _placed(group: Group, kind: int, target: int, value: Arr, placement: Arr) -> Arr:
    """Move a value that is in world axes to where its scene was put."""
    if kind == KeyKind.MOCAP:
        return transform_multiply(placement, value[:, POSE_FROM_MUJOCO])
    if kind not in (KeyKind.QPOS, KeyKind.QVEL) or _joint(group, target)[1] != DofType.FREE:
        return value
    if kind == KeyKind.QPOS:
        return transform_multiply(placement, value[:, POSE_FROM_MUJOCO])[:, POSE_TO_MUJOCO]
    velocity = quat_rotate(placement[:, 3:], value[:, :3])
    return np.hstack([velocity, spread(value[:, 3:], len(velocity))])


def _entries(group: Group, kind: int, target: int) -> tuple[str, int, int]:
    """Return the field that a key value sets, its first entry there (-1: none is simulated), and how many it has."""
    base = group.engine.compiled.base
    if kind == KeyKind.CTRL:
        return "ctrl", target, 1
    if kind == KeyKind.ACT:
        return "act", base.actuator_actadr[target], base.actuator_actnum[target]
    if kind == KeyKind.TENDON_PLASTIC:
        return "plastic", base.tendon_plasticadr[target], 1
    joint, motion = _joint(group, target)
    if motion is None:
        return "", -1, 0
    if kind == KeyKind.JOINT_PLASTIC:
        return "plastic", base.jnt_plasticadr[joint], _QPOS_SIZES.get(motion, 1)
    if kind == KeyKind.QPOS:
        return "qpos", base.jnt_qposadr[joint], _QPOS_SIZES.get(motion, 1)
    return "qvel", base.jnt_dofadr[joint], _QVEL_SIZES.get(motion, 1)


def _joint(group: Group, dof: int) -> tuple[int, DofType | None]:
    """Return MuJoCo's joint for a DOF and its type, or -1 and None where an equality stands in for it."""
    joint = int(group.translation.layout.ids["jnt"][dof])
    return joint, DofType(group.translation.layout.jnt_type[joint]) if joint >= 0 else None
