"""Keyframes as values to write over a start."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from kinestage.fused.kernels.ports import sleeper_count
from kinestage.mjmodel.compile.cohort import spread
from kinestage.mjmodel.compile.compiled import CompiledCohort
from kinestage.mjmodel.frames import KeyKind
from kinestage.model.enums import DofType
from kinestage.spatial import POSE_FROM_MUJOCO, POSE_TO_MUJOCO, Arr, quat_rotate, transform_multiply

_QPOS_SIZES, _QVEL_SIZES = {DofType.FREE: 7, DofType.BALL: 4}, {DofType.FREE: 6, DofType.BALL: 3}


class KeyValue(NamedTuple):
    """Values, (1 or worlds, len(columns), ...), for some of each world's rows of a port."""

    port: str
    columns: Arr
    values: Arr


def key_values(compiled: CompiledCohort, keyframe: int | str) -> list[KeyValue]:
    """Return what a keyframe sets. Joints are given as `qpos` and `qvel`, with NaN in `joint_q` and `joint_qd`.

    A label selects that keyframe of every scene in the world; an index counts the world's keyframes.
    """
    cohort, layout = compiled.translation.cohort.subset(np.arange(len(compiled.ids))), compiled.translation.layout
    keys = _find_keys(cohort.first("mujoco:key_label"), keyframe, int(compiled.ids[0]))
    values, placements = cohort["mujoco:key_values"], cohort["mujoco:key_placement"]
    owners, kinds, targets = (cohort[f"mujoco:key_{name}"][0] for name in ("owner", "kind", "target"))
    found: dict[str, dict[int, Arr]] = defaultdict(dict)
    for row in np.flatnonzero(np.isin(owners, keys)).tolist():
        value = _placed(compiled, kinds[row], targets[row], values[:, row], placements[:, owners[row]])
        for port, first, entries in _entries(compiled, kinds[row], targets[row], value):
            found[port] |= dict(enumerate(entries, first))
    found["time"] = {0: cohort["mujoco:key_time"][:, keys[0]]}
    if "qpos" in found:
        found["joint_q"] = dict.fromkeys(layout.coords[list(found["qpos"])].tolist(), np.full(1, np.nan))
    if "qvel" in found:
        found["joint_qd"] = dict.fromkeys(layout.rows["dof"][list(found["qvel"])].tolist(), np.full(1, np.nan))
    if sleeper_count(compiled.mj_model):
        found["tree_asleep"] = dict.fromkeys(range(compiled.mj_model.ntree), np.full(1, -1 - mujoco.mjMINAWAKE))
    return [
        KeyValue(port, np.array(list(each)), np.stack(np.broadcast_arrays(*each.values()), 1))
        for port, each in found.items()
        if each
    ]


def _find_keys(labels: Sequence[str], keyframe: int | str, world: int) -> list[int]:
    if isinstance(keyframe, str):
        rows = [row for row, label in enumerate(labels) if keyframe in (label, label.rpartition("/")[2])]
    else:
        rows = [row for row in range(len(labels)) if row == keyframe]
    if not rows:
        error = KeyError if isinstance(keyframe, str) else IndexError
        raise error(f"world {world} has no keyframe {keyframe!r}; it has {labels or 'none'}")
    return rows


def _placed(compiled: CompiledCohort, kind: int, target: int, value: Arr, placement: Arr) -> Arr:
    """Move a value that is in world axes to where its scene was put."""
    if kind == KeyKind.MOCAP:
        return transform_multiply(placement, value[:, POSE_FROM_MUJOCO])
    if kind not in (KeyKind.QPOS, KeyKind.QVEL) or _joint(compiled, target)[1] != DofType.FREE:
        return value
    if kind == KeyKind.QPOS:
        return transform_multiply(placement, value[:, POSE_FROM_MUJOCO])[:, POSE_TO_MUJOCO]
    velocity = quat_rotate(placement[:, 3:], value[:, :3])
    return np.hstack([velocity, spread(value[:, 3:], len(velocity))])


def _entries(compiled: CompiledCohort, kind: int, target: int, value: Arr) -> Iterator[tuple[str, int, Arr]]:
    """Yield a key value's port, its first row there and its (rows, worlds, ...) values, if it is simulated."""
    mj_model, chart = compiled.mj_model, compiled.translation.chart
    if kind == KeyKind.MOCAP:
        if compiled.translation.layout.lowered.mocap[target]:
            yield "body_q", target - chart.shared_bodies, value[None]
        return
    if kind == KeyKind.CTRL:
        port, first, size = "ctrl", target, 1
    elif kind == KeyKind.ACT:
        port, first, size = "act", mj_model.actuator_actadr[target], mj_model.actuator_actnum[target]
    elif kind == KeyKind.TENDON_PLASTIC:
        port, first, size = "plastic", mj_model.tendon_plasticadr[target], 1
    else:
        joint, motion = _joint(compiled, target)
        if motion is None:
            return
        port, starts, sizes = {
            KeyKind.JOINT_PLASTIC: ("plastic", mj_model.jnt_plasticadr, _QPOS_SIZES),
            KeyKind.QPOS: ("qpos", mj_model.jnt_qposadr, _QPOS_SIZES),
            KeyKind.QVEL: ("qvel", mj_model.jnt_dofadr, _QVEL_SIZES),
        }[KeyKind(kind)]
        first, size = starts[joint], sizes.get(motion, 1)
    if first >= 0:
        yield port, int(first), value[:, :size].T


def _joint(compiled: CompiledCohort, dof: int) -> tuple[int, DofType | None]:
    """Return MuJoCo's joint for a DOF and its type, or -1 and None where an equality stands in for it."""
    layout = compiled.translation.layout
    joint = int(layout.ids["jnt"][dof])
    return joint, DofType(layout.jnt_type[joint]) if joint >= 0 else None
