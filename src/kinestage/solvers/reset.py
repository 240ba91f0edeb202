"""Putting worlds back to their initial state, or to a keyframe."""

import numpy as np

from kinestage.mjmodel.compile.coordinates import spread
from kinestage.model.enums import StateFlags
from kinestage.model.state import Control, State
from kinestage.solvers.group import Group
from kinestage.solvers.keyframes import apply_keys, find_keys
from kinestage.solvers.program import Program
from kinestage.spatial import Arr, transform_inverse, transform_multiply

_SHOWN = {  # the fields that follow from MuJoCo's coordinates: their table, and the state's record of them
    "joint_q": ("joint_coord", "seen_q"),
    "joint_qd": ("joint_dof", "seen_qd"),
    "body_qd": ("body", "seen_body_qd"),
}


def reset_worlds(
    program: Program, state: State, control: Control | None, mask: Arr, keyframe: int | str | None, flags: int
) -> None:
    """Reset the worlds in `mask`. With a keyframe and a control, the control gets the keyframe's inputs."""
    groups = [group for group in program.groups if mask[group.ids].any()]
    keys = [find_keys(group, keyframe) for group in groups]
    program.take_edits(state)
    starts = [start_of(group, state, key_rows, flags) for group, key_rows in zip(groups, keys)]  # this may raise
    if state.deriver is None:  # the worlds that are left alone need their poses too
        state.get_field("body_q")
    shown = {key: state.arrays[key].numpy().copy() for key in _SHOWN if key in state.arrays} if not mask.all() else {}
    for name in ("time", "act", "history", "plastic", "qacc_warmstart"):
        program.restart(state, name, mask)
    for group, start in zip(groups, starts):
        chosen = mask[group.ids]
        _write(program, group, state, None if keyframe is None else control, chosen, start, flags)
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
        apply_keys(group, keys, start)
    return start


def _initial(group: Group, state: State, flags: int) -> dict[str, Arr]:
    """Return the start of all worlds of a group. The model's `joint_q` is read as it is now."""
    worlds = group.translation.cohort.reread()
    parts = (("joint_q", "joint_coord", StateFlags.JOINT_Q), ("joint_qd", "joint_dof", StateFlags.JOINT_QD))
    q, qd = (
        worlds[key] if flags & flag else group.spans[table].take(state.get_field(key)) for key, table, flag in parts
    )
    count = len(group.ids) if group.coordinates.varies else max(len(q), len(qd))
    qpos, qvel = group.coordinates.to_mujoco(spread(q, count), spread(qd, count))
    start = {"qpos": qpos, "qvel": qvel}
    if group.mocap.size:
        worlds = group.translation.cohort
        joints = group.translation.layout.lowered.carrier[group.mocap_rows]
        start["mocap"] = transform_multiply(
            worlds["joint_X_p"][:, joints], transform_inverse(worlds["joint_X_c"][:, joints])
        )
    return start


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
