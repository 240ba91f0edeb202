"""MuJoCo's keyframes, whose arrays follow the order of the stage's joints, actuators and mocap bodies."""

import numpy as np

from kinestage.bridge.attributes import DYNAMICS
from kinestage.bridge.importer.bodies import Bodies
from kinestage.bridge.importer.joints import Joints
from kinestage.bridge.importer.reader import Reader
from kinestage.mjmodel.frames import KeyKind
from kinestage.model.builder import CoreBuilder
from kinestage.model.enums import DofType, JointType
from kinestage.model.topology import motion_starts
from kinestage.spatial import POSE_TO_MUJOCO, Arr


def add_keyframes(reader: Reader, scene: CoreBuilder, bodies: Bodies, joints: Joints) -> None:
    """Add the `MjcKeyframe` prims."""
    rows = np.flatnonzero(reader.prims.of_type("MjcKeyframe"))
    if not len(rows):
        return
    dofs, tables, length = joints.dofs, scene.tables, reader.length
    starts = [dof for dof in motion_starts(dofs.coord).tolist() if dofs.in_tree[dof]]
    # The unit of each number that a motion has in qpos, and in qvel.
    qpos = {
        DofType.FREE: [length] * 3 + [1.0] * 4,
        DofType.BALL: [1.0] * 4,
        DofType.LINEAR: [length],
        DofType.ANGULAR: [1.0],
    }
    qvel = qpos | {DofType.FREE: qpos[DofType.FREE][:6], DofType.BALL: [1.0] * 3}
    layouts = {
        "qpos": (KeyKind.QPOS, [(dof, qpos[dofs.kind[dof]]) for dof in starts]),
        "qvel": (KeyKind.QVEL, [(dof, qvel[dofs.kind[dof]]) for dof in starts]),
        "act": (
            KeyKind.ACT,
            [(row, [1.0] * size) for row, size in enumerate(_activations(reader, scene, rows)) if size],
        ),
        "ctrl": (KeyKind.CTRL, [(row, [1.0]) for row in range(tables.count("mujoco:control"))]),
    }
    welded = (joints.kind == JointType.FIXED) & (joints.parent < 0) & (joints.articulation >= 0)
    mocap = np.sort(joints.child[welded & bodies.kinematic[joints.child]])

    for row in rows.tolist():
        key = tables.append("mujoco:key", {"mujoco:key_label": reader.paths[row]})
        entries = []
        for name, (kind, layout) in layouts.items():
            values, sizes = reader.array(row, f"mjc:{name}"), [len(units) for _, units in layout]
            if len(values) and _fits(reader, row, name, len(values), sum(sizes)):
                parts = np.split(values, np.cumsum(sizes)[:-1])
                entries += [(kind, target, part * units) for (target, units), part in zip(layout, parts)]
        poses, moved = bodies.pose[mocap][:, POSE_TO_MUJOCO], False
        for name, part, unit in (("mpos", poses[:, :3], length), ("mquat", poses[:, 3:], 1.0)):
            values = reader.array(row, f"mjc:{name}")
            if len(values) and _fits(reader, row, name, len(values), part.size):
                part[:], moved = values.reshape(part.shape) * unit, True
        entries += [(KeyKind.MOCAP, body, pose) for body, pose in zip(mocap, poses) if moved]
        for kind, target, values in entries:
            value = {
                "owner": key,
                "kind": kind,
                "target": target,
                "values": np.pad(values, (0, 7 - len(values))).tolist(),
            }
            tables.append("mujoco:key_value", {f"mujoco:key_{name}": entry for name, entry in value.items()})


def _activations(reader: Reader, scene: CoreBuilder, keys: Arr) -> list[int]:
    """Return how many activations each actuator has. Those of a motor or a PID depend on its parameters."""
    dynamics = scene.tables.read("mujoco:actuator_dyntype")
    if (dynamics >= DYNAMICS.index("dcmotor")).any() and reader.authored(keys, "mjc:act").any():
        reader.check()
        return [int(size) for size in scene.finalize().get_field("mujoco:actuator_actnum")]
    return [int(kind != 0) for kind in dynamics]


def _fits(reader: Reader, row: int, name: str, count: int, wanted: int) -> bool:
    if count != wanted:
        reader.invalid([row], f"mjc:{name} has {count} entries, but the stage needs {wanted}")
    return count == wanted
