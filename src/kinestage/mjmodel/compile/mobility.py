"""How readily each DOF moves, before MuJoCo has compiled anything."""

import numpy as np

from kinestage.mjmodel.compile.armature import AXIS_KEYS, axes_of
from kinestage.mjmodel.compile.cohort import Cohort
from kinestage.mjmodel.compile.coordinates import unit_poses
from kinestage.model.enums import DofType
from kinestage.model.topology import tree_joints
from kinestage.spatial import (
    IDENTITY,
    Arr,
    quat_rotate,
    quat_to_matrix,
    transform_inverse,
    transform_multiply,
    transform_point,
)

_MASS_KEYS = ("joint_armature", "body_mass", "body_com", "body_inertia")
FRAME_KEYS = ("joint_X_p", *AXIS_KEYS)
_LEAST_PIVOT = 1e-15
_SWEEPS = (np.cross(np.eye(3)[:, None], np.eye(3)) @ np.eye(3, 6)).reshape(3, 18)  # a point to its velocity per spin


def mobilities(cohort: Cohort) -> Arr:
    """Return the diagonal of the inverse mass matrix with all joints at zero, (worlds, DOFs); 0 for one in a loop."""
    return cohort.unless_edited(_mobilities, (*_MASS_KEYS, *FRAME_KEYS))[0].copy()


def _mobilities(cohort: Cohort, armature: Arr, mass: Arr, com: Arr, inertia: Arr, *_: Arr) -> tuple[Arr]:
    motions, rotations, origins, carrier, depth = cohort.unless_edited(placed, FRAME_KEYS)
    bodies = np.argsort(depth[0])[np.count_nonzero(carrier < 0) :]
    # Spatial inertias about the origin, with rotation first
    centres = (rotations @ com[..., None])[..., 0] + origins
    shifts, turns = np.eye(3, 6, 3) + (centres @ _SWEEPS).reshape(*centres.shape, 6), np.eye(6, 3) @ rotations
    inertias = turns @ inertia @ turns.mT + mass[..., None, None] * (shifts.mT @ shifts)
    parent, first, sizes = (cohort.first(f"joint_{name}") for name in ("parent", "qd_start", "dof_dim"))
    tree = [
        (body, parent[joint], range(first[joint], first[joint] + sum(sizes[joint])))
        for body, joint in zip(bodies.tolist(), carrier[0, bodies].tolist())
    ]
    return (_inverse_diagonal(tree, motions.swapaxes(0, 1), inertias.swapaxes(0, 1), armature.T),)


def _inverse_diagonal(tree: list[tuple[int, int, range]], motions: Arr, inertias: Arr, armature: Arr) -> Arr:
    """Featherstone's recursion. `tree` has each body, its parent and its DOFs; the worlds are on the second axes."""
    articulated, pivots, shares = list(inertias), {}, {}
    for body, parent, dofs in reversed(tree):
        inertia = articulated[body]
        for dof in reversed(dofs):
            momentum = inertia @ motions[dof]
            pivots[dof] = motions[dof].mT @ momentum + (armature[dof, :, None, None] + _LEAST_PIVOT)
            shares[dof] = momentum / pivots[dof]
            inertia = inertia - shares[dof] @ momentum.mT
        articulated[parent] = articulated[parent] + inertia
    found = np.zeros((max(map(len, pivots.values())), len(motions)))
    responses, identity = {-1: np.zeros((6, 6))}, np.eye(6)
    for body, parent, dofs in tree:
        response = responses[parent]
        for dof in dofs:
            found[:, dof] = (1 / pivots[dof] + shares[dof].mT @ response @ shares[dof])[:, 0, 0]
            passed = identity - motions[dof] @ shares[dof].mT
            response = passed @ response @ passed.mT + motions[dof] @ motions[dof].mT / pivots[dof]
        responses[body] = response
    return found


def placed(cohort: Cohort, in_parent: Arr, *columns: Arr, apart: bool = False) -> tuple[Arr, ...]:
    """Return each DOF's spatial motion, (worlds, DOFs, 6, 1), and each body's rotation, origin, joint and depth.

    Unless they are to stay `apart`, each tree has its first joint at the origin, where rounding does the least harm.
    """
    carrier = tree_joints(cohort["joint_child"][0], cohort["joint_articulation"][0], cohort.counts["body"])
    above, axes = np.where(carrier < 0, -1, cohort["joint_parent"][0, carrier]), axes_of(cohort, *columns)
    in_parent = np.where((above[:, None] < 0) & (not apart), IDENTITY, unit_poses(in_parent[:, carrier]))
    poses = transform_multiply(in_parent, transform_inverse(unit_poses(cohort["joint_X_c"][:, carrier])))
    depth = (carrier >= 0).astype(int)
    while (inner := above >= 0).any():  # each pass doubles the reach of the poses
        depth[inner] += depth[above[inner]]
        poses[:, inner], above[inner] = transform_multiply(poses[:, above[inner]], poses[:, inner]), above[above[inner]]

    frames, joints = poses[:, axes.links[0]], cohort["joint_dof_joint"][0]
    directions, anchors = quat_rotate(frames[..., 3:], axes.axis[..., 0]), transform_point(frames, axes.anchor[..., 0])
    within = np.arange(len(joints)) - cohort["joint_qd_start"][0, joints]
    slides = (axes.slides | ((cohort["joint_dof_type"] == DofType.FREE) & (within < 3)))[..., None]
    parts = directions * ~slides, np.where(slides, directions, np.cross(anchors, directions))
    motions = np.concatenate(np.broadcast_arrays(*parts), -1)[..., None]
    return motions, quat_to_matrix(poses[..., 3:]), poses[..., :3], carrier[None], depth[None]
