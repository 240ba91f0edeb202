"""Putting worlds back to their initial state, or to a keyframe."""

from typing import Any

import mujoco
import numpy as np

from kinestage.model.enums import DofType, StateFlags
from kinestage.model.state import Control, State
from kinestage.solvers.compile.coordinates import spread
from kinestage.solvers.group import Group
from kinestage.solvers.mujoco.frames import KeyKind
from kinestage.solvers.program import Program
from kinestage.spatial import Arr, quat_rotate, transform_inverse, transform_multiply

_TO_XYZW, _TO_WXYZ = [0, 1, 2, 4, 5, 6, 3], [0, 1, 2, 6, 3, 4, 5]
_SHOWN = {  # the fields that follow from MuJoCo's coordinates: their table, and the state's record of them
    "joint_q": ("joint_coord", "seen_q"),
    "joint_qd": ("joint_dof", "seen_qd"),
    "body_qd": ("body", "seen_body_qd"),
}


def checked_mask(mask: Any, count: int) -> Arr:
    """Return a (worlds,) mask from None (all), one entry per world, or Newton's with one more for the global world."""
    if mask is None:
        return np.ones(count, bool)
    values = np.asarray(mask)
    if values.shape not in ((count,), (count + 1,)) or not np.isin(values, (0, 1)).all():
        raise ValueError(
            f"world_mask must be {count} or {count + 1} booleans, got shape {values.shape} of {values.dtype}"
        )
    chosen = values[:count].astype(bool)
    chosen[0] |= count == 1 and bool(values[-1])  # a model with no declared world lives in the global one
    return chosen


def reset_worlds(
    program: Program, state: State, control: Control | None, mask: Arr, keyframe: int | str | None, flags: int
) -> None:
    """Reset the worlds in `mask`. With a keyframe and a control, the control gets the keyframe's inputs."""
    groups = [group for group in program.groups if mask[group.ids].any()]
    keys = [_find_keys(group, keyframe) for group in groups]
    program.take_edits(state)
    if state.deriver is None:  # the worlds that are left alone need their poses too
        state.get_field("body_q")
    shown = {key: state.arrays[key].copy() for key in _SHOWN if key in state.arrays} if not mask.all() else {}
    for name in ("time", "act", "history", "plastic", "qacc_warmstart"):
        program.restart(state, name, mask)
    for group, key_rows in zip(groups, keys):
        chosen = mask[group.ids]
        start = start_of(group, state, key_rows, flags)
        _write(program, group, state, control if key_rows is not None else None, chosen, start, flags)
        group.engine.compiled.wake(np.flatnonzero(chosen))
    program.outdate(state)
    _keep_shown(program, state, shown, mask)
    if "mujoco:sensordata" in state.arrays:
        program.sense(state, mask)


def _keep_shown(program: Program, state: State, shown: dict[str, Arr], mask: Arr) -> None:
    """Give the other worlds back what was written to them, which a trip through MuJoCo's coordinates would round."""
    for key, before in shown.items():
        table, seen = _SHOWN[key]
        array = state.get_field(key).numpy()
        for group in program.groups:
            rows = group.spans[table].rows[~mask[group.ids]]
            array[rows] = before[rows]
        if seen in state.hidden:
            state.hidden[seen] = array.copy()


def start_of(group: Group, state: State, keys: list[int] | None, flags: int = StateFlags.ALL) -> dict[str, Arr]:
    """Return a group's initial state, or that of some keyframes, as (worlds, ...) arrays in MuJoCo's conventions."""
    start = _initial(group, state, flags)
    if keys is not None:
        _apply_keys(group, keys, start)
    return start


def _find_keys(group: Group, keyframe: int | str | None) -> list[int] | None:
    """A label selects that keyframe of every scene in the world; an index counts the world's keyframes."""
    if keyframe is None:
        return None
    labels = group.reading.worlds.first("mujoco:key_label")
    if isinstance(keyframe, str):
        rows = [row for row, label in enumerate(labels) if keyframe in (label, label.rpartition("/")[2])]
    else:
        rows = [row for row in range(len(labels)) if row == keyframe]
    if not rows:
        error = KeyError if isinstance(keyframe, str) else IndexError
        raise error(f"world {group.ids[0]} has no keyframe {keyframe!r}; it has {labels or 'none'}")
    return rows


def _initial(group: Group, state: State, flags: int) -> dict[str, Arr]:
    """Return the start of all worlds of a group. The model's `joint_q` is read as it is now."""
    worlds = group.reading.worlds.reread()
    parts = (("joint_q", "joint_coord", StateFlags.JOINT_Q), ("joint_qd", "joint_dof", StateFlags.JOINT_QD))
    q, qd = (
        worlds[key] if flags & flag else group.spans[table].take(state.get_field(key)) for key, table, flag in parts
    )
    count = len(group.ids) if group.coordinates.varies else max(len(q), len(qd))
    qpos, qvel = group.coordinates.to_mujoco(spread(q, count), spread(qd, count))
    start = {"qpos": qpos, "qvel": qvel}
    if group.mocap.size:
        worlds = group.reading.worlds
        joints = group.reading.layout.lowered.carrier[group.mocap_rows]
        start["mocap"] = transform_multiply(
            worlds["joint_X_p"][:, joints], transform_inverse(worlds["joint_X_c"][:, joints])
        )
    return start


def _apply_keys(group: Group, keys: list[int], start: dict[str, Arr]) -> None:
    worlds, layout, base = group.reading.worlds, group.reading.layout, group.engine.compiled.base
    values, placements = worlds["mujoco:key_values"], worlds["mujoco:key_placement"]
    count = max(len(each) for each in (values, placements, *start.values()))
    start.update({name: spread(each, count).copy() for name, each in start.items()})
    start.update(
        time=worlds["mujoco:key_time"][:, keys[0]],
        act=np.zeros((count, base.na)),
        ctrl=np.zeros((count, group.user_inputs)),
    )
    start["ctrl"] += worlds["mujoco:ctrl"][:, : group.user_inputs]
    if base.nplastic:
        start["plastic"] = np.tile(mujoco.MjData(base).plastic, (count, 1))
    for row in np.flatnonzero(np.isin(worlds["mujoco:key_owner"][0], keys)):
        kind, target = worlds["mujoco:key_kind"][0, row], worlds["mujoco:key_target"][0, row]
        value, placement = values[:, row], placements[:, worlds["mujoco:key_owner"][0, row]]
        if kind == KeyKind.CTRL:
            start["ctrl"][:, target] = value[:, 0]
        elif kind == KeyKind.ACT:
            first, size = base.actuator_actadr[target], base.actuator_actnum[target]
            start["act"][:, first : first + min(size, 7)] = value[:, :size]
        elif kind in (KeyKind.JOINT_PLASTIC, KeyKind.TENDON_PLASTIC):
            joint = layout.ids["jnt"][target] if kind == KeyKind.JOINT_PLASTIC else -1
            first = base.jnt_plasticadr[joint] if joint >= 0 else base.tendon_plasticadr[target]
            size = 4 if joint >= 0 and layout.jnt_type[joint] == DofType.BALL else 1
            if first >= 0:
                start["plastic"][:, first : first + size] = value[:, :size]
        elif kind == KeyKind.MOCAP:
            if target in group.mocap_rows:
                start["mocap"][:, group.mocap_rows.tolist().index(target)] = transform_multiply(
                    placement, value[:, _TO_XYZW]
                )
        elif (joint := layout.ids["jnt"][target]) >= 0:
            free = layout.jnt_type[joint] == DofType.FREE
            size = {DofType.FREE: 6, DofType.BALL: 3}.get(layout.jnt_type[joint], 1)
            if kind == KeyKind.QPOS:
                first, size = layout.qpos_adr[joint], size + (size > 1)
                placed = transform_multiply(placement, value[:, _TO_XYZW])[:, _TO_WXYZ] if free else value
                start["qpos"][:, first : first + size] = placed[:, :size]
            else:
                first = layout.dof_adr[joint]
                start["qvel"][:, first : first + size] = value[:, :size]
                if free:
                    start["qvel"][:, first : first + 3] = quat_rotate(placement[:, 3:], value[:, :3])


def _write(
    program: Program,
    group: Group,
    state: State,
    control: Control | None,
    chosen: Arr,
    start: dict[str, Arr],
    flags: int,
) -> None:
    def put(flat: Arr, rows: Arr, values: Arr) -> None:
        flat[rows[chosen]] = spread(values, len(chosen))[chosen]

    spans = group.spans
    for name in start.keys() - {"mocap", "ctrl"}:
        put(program.array(state, name), spans[name].rows, start[name])
    put(state.get_field("mujoco:eq_active"), spans["mujoco:equality_constraint"].rows, group.enabled)
    if control is not None:
        put(control.get_field("mujoco:ctrl"), spans["mujoco:control"].rows, start["ctrl"])
    if "mocap" in start and flags & StateFlags.JOINT_Q:
        put(state.body_q, group.mocap, start["mocap"])
    if "body_f" in state.arrays and flags & StateFlags.BODY_F:
        state.body_f[spans["body"].rows[chosen]] = 0.0
    put(state.body_q, spans["body"].rows, program.kinematics(group, state, "body_pose").reshape(len(chosen), -1, 7))
