"""Keyframes, as one row per keyframe and element, so that they survive merging with other scenes."""

from typing import Any

import numpy as np

from kinestage.errors import UnsupportedPhysicsError
from kinestage.formats.reader.context import Context, prefixed
from kinestage.formats.reader.couplings import initial_ctrl
from kinestage.mjmodel.frames import KeyKind
from kinestage.spatial import Arr

_WIDTH = 7


def read_keyframes(context: Context) -> None:
    mj = context.mj
    if not mj.nkey:
        return
    context.add("mujoco:key", mj.nkey, {"mujoco:key_label": context.names("key"), "mujoco:key_time": mj.key_time})
    _add(context, KeyKind.QPOS, mj.jnt_dofadr, _runs(mj.key_qpos, mj.jnt_qposadr))
    _add(context, KeyKind.QVEL, mj.jnt_dofadr, _runs(mj.key_qvel, mj.jnt_dofadr))
    inputs = np.arange(mj.nu)
    _add(context, KeyKind.CTRL, inputs, _runs(mj.key_ctrl, inputs), mj.key_ctrl != initial_ctrl(mj))

    stateful = np.flatnonzero(mj.actuator_actnum)
    activations = _runs(mj.key_act, mj.actuator_actadr[stateful])
    if np.count_nonzero(activations) < np.count_nonzero(mj.key_act):
        raise UnsupportedPhysicsError(
            f"{context.source.name}: a keyframe sets more than {_WIDTH} activations of one actuator; "
            "set them in state.mujoco.act instead"
        )
    _add(context, KeyKind.ACT, stateful, activations, activations.any(-1))

    mocap = np.flatnonzero(mj.body_mocapid >= 0)
    parts = (mj.key_mpos.reshape(mj.nkey, mj.nmocap, 3), mj.key_mquat.reshape(mj.nkey, mj.nmocap, 4))
    _add(context, KeyKind.MOCAP, mocap - 1, np.concatenate(parts, axis=-1))

    joints, tendons = np.flatnonzero(mj.jnt_plasticadr >= 0), np.flatnonzero(mj.tendon_plasticadr >= 0)
    plastic = _runs(mj.key_plastic, np.concatenate([mj.jnt_plasticadr[joints], mj.tendon_plasticadr[tendons]]))
    _add(context, KeyKind.JOINT_PLASTIC, mj.jnt_dofadr[joints], plastic[:, : len(joints)])
    _add(context, KeyKind.TENDON_PLASTIC, tendons, plastic[:, len(joints) :])


def _runs(values: Arr, starts: Arr) -> Arr:
    """Cut (keys, n) values at ascending `starts` into (keys, runs, 7), padded with zeros."""
    index = starts[:, None] + np.arange(_WIDTH)
    inside = index < np.append(starts[1:], [values.shape[1]])[:, None]
    return np.where(inside, values[:, np.where(inside, index, 0)], 0.0)


def _add(context: Context, kind: KeyKind, targets: Arr, values: Arr, needed: Any = None) -> None:
    keys, runs = np.nonzero(np.ones(values.shape[:2], bool) if needed is None else needed)
    columns = {"owner": keys, "kind": int(kind), "target": targets[runs], "values": values[keys, runs]}
    context.add("mujoco:key_value", len(keys), prefixed("mujoco:key_", columns))
