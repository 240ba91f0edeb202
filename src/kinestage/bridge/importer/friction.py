"""PhysX's joint friction: a coefficient of the load that the joint carries."""

import numpy as np

from kinestage.bridge.importer.axes import friction_coefficients
from kinestage.bridge.importer.joints import Joints, world_frames
from kinestage.bridge.importer.reader import Reader
from kinestage.model.builder import CoreBuilder
from kinestage.model.enums import DofType
from kinestage.model.poses import forward
from kinestage.model.settings import GRAVITY
from kinestage.spatial import Arr, transform_point


def add_joint_friction(reader: Reader, scene: CoreBuilder, joints: Joints) -> None:
    """Give the DOFs that state a coefficient and no effort the friction of the weight that they carry at the start.

    PhysX bounds it by the coefficient times |force| + |torque| through the joint, in the stage's units, as it goes.
    MuJoCo's friction loss is a constant.
    """
    dofs, friction = joints.dofs, scene.tables.read("joint_friction")
    coefficients = friction_coefficients(reader, dofs)
    chosen = (coefficients > 0) & (friction == 0)
    if not chosen.any():
        return
    force, torque = (np.linalg.norm(each, axis=1)[dofs.joint] for each in _loads(scene, joints))
    load = (force * reader.length + torque) / np.where(dofs.kind == DofType.LINEAR, reader.length, 1.0)
    scene.tables.open("joint_friction")[:] = np.where(chosen, coefficients * load, friction).tolist()
    text = (
        "physxJoint:jointFriction became a constant effort, for the weight that the joint carries in the initial pose"
    )
    reader.note("joint-friction-approximated", dofs.prim[chosen], text)


def _loads(scene: CoreBuilder, joints: Joints) -> tuple[Arr, Arr]:
    """Return the weight [N] of all that hangs from each joint, and its torque [N·m] about the joint, (J, 3) each."""
    model = scene.finalize()
    read = model.tables.read
    body_q = forward(model, read("joint_q"), read("joint_qd"))[0]
    weights = np.outer(read("body_mass") * (1 - read("mujoco:gravcomp")), scene.settings.values[GRAVITY])
    wrenches = np.hstack([weights, np.cross(transform_point(body_q, read("body_com")), weights)])
    in_tree = joints.articulation >= 0
    for joint in np.flatnonzero(in_tree & (joints.parent >= 0))[::-1]:
        wrenches[joints.parent[joint]] += wrenches[joints.child[joint]]
    force, torque = np.hsplit(wrenches[joints.child] * in_tree[:, None], 2)
    return force, torque - np.cross(world_frames(joints, body_q)[1][:, :3], force)
