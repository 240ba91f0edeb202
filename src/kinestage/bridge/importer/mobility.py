"""How readily the imported joints move, for the gains that have to be stated relative to it."""

from collections.abc import Iterator

import numpy as np

from kinestage.bridge.importer.joints import Joints
from kinestage.model import kinematics
from kinestage.model.model import Model
from kinestage.model.poses import forward
from kinestage.spatial import IDENTITY, Arr, quat_rotate, quat_to_matrix, transform_multiply, transform_point


def inverse_mass_matrices(model: Model, joints: Joints, joint_q: Arr, wanted: Arr) -> Iterator[tuple[Arr, Arr]]:
    """Yield the (n,) DOFs and the (n, n) inverse inertia at `joint_q` of each articulation with a DOF in `wanted`."""
    armature = model.tables.read("joint_armature")
    articulation = joints.articulation[joints.dofs.joint]
    body_q = forward(model, joint_q, model.tables.read("joint_qd"))[0]
    basis = kinematics.joint_motion(model, joint_q).basis
    for number in np.unique(articulation[wanted]):
        members = np.flatnonzero(articulation == number)
        matrix = _mass_matrix(model, joints, body_q, basis, members, np.flatnonzero(joints.articulation == number))
        yield members, np.linalg.pinv(matrix + np.diag(armature[members]), hermitian=True)


def _mass_matrix(model: Model, joints: Joints, body_q: Arr, basis: Arr, dofs: Arr, tree: Arr) -> Arr:
    """Return one articulation's joint-space inertia without armature, as the sum of Jᵀ M J over its bodies."""
    read, owner = model.tables.read, joints.dofs.joint[dofs]
    frames = transform_multiply(kinematics.with_world(body_q, IDENTITY)[joints.parent[owner]], joints.frames[owner, 0])
    slide, spin = (quat_rotate(frames[:, 3:], part) for part in (basis[dofs, :3], basis[dofs, 3:]))
    reaches = {-1: np.zeros(len(dofs), bool)}
    for joint in tree:
        reaches[joints.child[joint]] = reaches[joints.parent[joint]] | (owner == joint)
    bodies = joints.child[tree]
    moves = np.array([reaches[body] for body in bodies])[:, :, None]
    com = transform_point(body_q[bodies], read("body_com")[bodies])
    linear = moves * (slide + np.cross(spin, com[:, None] - frames[:, :3]))
    angular = (moves * spin) @ quat_to_matrix(body_q[bodies, 3:])
    matrix = np.tensordot(linear * read("body_mass")[bodies, None, None], linear, ((0, 2), (0, 2)))
    matrix += np.tensordot(angular @ read("body_inertia")[bodies], angular, ((0, 2), (0, 2)))
    return np.asarray(matrix)
