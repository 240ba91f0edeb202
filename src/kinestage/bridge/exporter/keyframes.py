"""Keyframes. The schema's have whole arrays, so one that sets only a part of a scene is a prim of our own."""

import numpy as np

from kinestage.bridge import attributes
from kinestage.bridge.exporter.joints import in_tree
from kinestage.bridge.exporter.ledger import Ledger, differ
from kinestage.mjmodel.frames import KeyKind
from kinestage.model.kinematics import mocap_bodies
from kinestage.model.topology import motion_starts
from kinestage.spatial import IDENTITY, Arr

_Layouts = dict[KeyKind, tuple[Arr, Arr]]
"""For each array, its targets in order and how many numbers each has."""


def write_keyframes(ledger: Ledger) -> None:
    """Add a prim for each keyframe."""
    get, layouts = ledger.get, _layouts(ledger)
    members = [np.flatnonzero(get("mujoco:key_owner") == key) for key in range(len(get("mujoco:key_label")))]
    arrays = [_arrays(ledger, rows, layouts) for rows in members]
    fits = np.array([each is not None for each in arrays], bool) & ~differ(get("mujoco:key_placement"), IDENTITY)
    for key in ledger.add_rows("mujoco:key", "Keyframes", "MjcKeyframe", fits).tolist():
        for name, values in (arrays[key] or {}).items():
            ledger.plan.set(ledger.prims["mujoco:key"][key], f"mjc:{name}", "double[]", [values.tolist()])
        ledger.told("mujoco:key_kind", "mujoco:key_target", "mujoco:key_values", rows=members[key])


def _layouts(ledger: Ledger) -> _Layouts:
    get = ledger.get
    starts = motion_starts(get("joint_dof_coord"))
    starts = starts[in_tree(ledger)[get("joint_dof_joint")[starts]]]
    motion, mocap = get("joint_dof_type")[starts], np.flatnonzero(mocap_bodies(ledger.model))
    layouts = {
        KeyKind.QPOS: (starts, np.array([7, 4, 1, 1])[motion]),
        KeyKind.QVEL: (starts, np.array([6, 3, 1, 1])[motion]),
        KeyKind.MOCAP: (mocap, np.full(len(mocap), 7)),
    }
    if all(ledger.plan.types[prim] == "MjcActuator" for prim in ledger.prims["mujoco:actuator"]):
        controls, dynamics = len(get("mujoco:ctrl")), get("mujoco:actuator_dyntype")
        layouts[KeyKind.CTRL] = np.arange(controls), np.ones(controls, int)
        if (dynamics < attributes.DYNAMICS.index("dcmotor")).all() and (get("mujoco:actuator_actdim") <= 1).all():
            layouts[KeyKind.ACT] = np.flatnonzero(dynamics), np.ones(np.count_nonzero(dynamics), int)
    return layouts


def _arrays(ledger: Ledger, rows: Arr, layouts: _Layouts) -> dict[str, Arr] | None:
    """Return a keyframe's arrays by name, or None if one of them would be incomplete."""
    kinds, targets, values = (ledger.get(f"mujoco:key_{name}")[rows] for name in ("kind", "target", "values"))
    arrays: dict[str, Arr] = {}
    for kind in map(KeyKind, np.unique(kinds).tolist()):
        if kind not in layouts or not np.array_equal(targets[kinds == kind], layouts[kind][0]):
            return None
        own = values[kinds == kind]
        if kind == KeyKind.MOCAP:
            arrays |= {"mpos": own[:, :3].ravel(), "mquat": own[:, 3:].ravel()}
        else:
            arrays[kind.name.lower()] = own[np.arange(7) < layouts[kind][1][:, None]]
    return arrays
