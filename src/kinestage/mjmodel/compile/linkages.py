"""Which DOFs a mimic or a loop ties together, so that one's drive loads the hard constraints of the others."""

from collections.abc import Iterator

import numpy as np

from kinestage.mjmodel.compile.armature import REACH
from kinestage.mjmodel.compile.cohort import Cohort, spread
from kinestage.mjmodel.compile.mobility import FRAME_KEYS, placed
from kinestage.model.enums import DofType, JointType
from kinestage.spatial import Arr

_AS_EQUALITIES = ("mujoco:mimic_equality", "mujoco:loop_equality")  # these are MuJoCo's own, and may be switched off
_KEYS = (*FRAME_KEYS, *_AS_EQUALITIES, "joint_mimic_joint", "joint_mimic_coeffs", "joint_enabled")
_ROUGH = 1e-3  # files give the axes of a planar linkage no better than this
_LEAST_RATIO = 0.5  # a linkage that is near its dead point at zero does not stay there

_Tie = tuple[Arr, Arr]  # (n,) DOFs, and (worlds, rows, n) coefficients by which their rates sum to zero


def tied_inertia(cohort: Cohort, inertia: Arr) -> Arr | float:
    """Return for each DOF the largest `inertia`, (worlds, DOFs), of those that are tied to it, at their ratio."""
    sources, followers, weights = cohort.unless_edited(_pairs, _KEYS)
    if not weights.size:
        return 0.0
    felt = inertia.take(sources[0], 1) * weights
    largest = np.zeros((len(felt), inertia.shape[1]))
    np.maximum.at(largest.T, followers[0], felt.T)
    return np.asarray(largest * cohort["mujoco:dof_rigid"])


def _pairs(cohort: Cohort, *columns: Arr) -> tuple[Arr, Arr, Arr]:
    """Return the DOFs of each pair that can only move together, (1, n) each, and 1 / their ratio², (worlds, n)."""
    ties, found = [*_mimics(cohort), *_loops(cohort, columns[: len(FRAME_KEYS)])], [np.zeros((3, 1, 0))]
    unit = np.where(cohort["joint_dof_type"][0] == DofType.LINEAR, REACH["slide"], REACH["hinge"])
    worlds = max((len(rows) for _, rows in ties), default=1)
    for linkage in _linkages(ties):
        dofs = np.unique(np.concatenate([each for each, _ in linkage]))
        matrix = np.concatenate([spread(rows @ (each[:, None] == dofs), worlds) for each, rows in linkage], 1)
        matrix = matrix * unit[dofs]
        _, sizes, axes = np.linalg.svd(matrix)
        free = np.arange(len(dofs)) >= (sizes > _ROUGH * sizes[:, :1]).sum(1, keepdims=True)
        overlap = (axes.mT * free[:, None]) @ axes  # projects on the motions that are left
        own = np.diagonal(overlap, axis1=1, axis2=2).clip(_ROUGH**2)
        a, b = own[:, :, None], own[:, None]
        tied = (overlap**2 > (1 - _ROUGH**2) * a * b) & ~np.eye(len(dofs), dtype=bool)
        weights = tied * np.minimum(a / b, _LEAST_RATIO**-2) * (unit[dofs, None] / unit[dofs]) ** 2
        i, j = np.nonzero(tied.any(0))
        found.append(np.array(np.broadcast_arrays(dofs[i], dofs[j], weights[:, i, j])))
    sources, followers, weights = np.concatenate([each.repeat(worlds // each.shape[1], 1) for each in found], -1)
    return sources[:1].astype(int), followers[:1].astype(int), weights


def _linkages(ties: list[_Tie]) -> list[list[_Tie]]:
    """Group the ties that share DOFs."""
    groups, group_of = dict[int, list[_Tie]](), dict[int, int]()
    for index, tie in enumerate(ties):
        met = sorted({group_of[dof] for dof in tie[0].tolist() if dof in group_of})
        groups[index] = [*(each for other in met for each in groups.pop(other)), tie]
        group_of |= {dof: index for dofs, _ in groups[index] for dof in dofs.tolist()}
    return list(groups.values())


def _dofs_of(cohort: Cohort, joint: int) -> Arr:
    return np.flatnonzero(cohort["joint_dof_joint"][0] == joint)


def _mimics(cohort: Cohort) -> Iterator[_Tie]:
    leaders, slides = cohort["joint_mimic_joint"][0], cohort["joint_dof_type"][0] == DofType.LINEAR
    for joint in np.flatnonzero((leaders >= 0) & (cohort["mujoco:mimic_equality"][0] < 0)).tolist():
        for pair in zip(_dofs_of(cohort, joint), _dofs_of(cohort, leaders[joint])):
            multiplier = cohort["joint_mimic_coeffs"][:, joint, 1, None, None]
            row = multiplier * (0.0, 1.0) - (1.0, 0.0)
            yield np.array(pair), row * (REACH["hinge"] / REACH["slide"] if slides[pair[0]] else 1.0)


def _loops(cohort: Cohort, frames: tuple[Arr, ...]) -> Iterator[_Tie]:
    """Around a loop, the joints' motions sum to zero. They are taken with all joints at zero."""
    count, parents = cohort.rows["body"].count, cohort["joint_parent"][0]
    if len(parents) == count:
        return
    motions, _, _, carrier, _ = placed(cohort, *frames, apart=True)
    closing = cohort["joint_enabled"][0] & (cohort["mujoco:loop_equality"][0] < 0)
    closing &= ~np.isin(cohort["joint_type"][0], (JointType.FREE, JointType.DISTANCE))
    closing[carrier[0, :count]] = False

    def path(body: int) -> set[int]:
        joints = set()
        while body >= 0:
            joints.add(carrier[0, body])
            body = parents[carrier[0, body]]
        return joints

    for joint in np.flatnonzero(closing).tolist():
        # Lowering may have hung this joint's child from it a second time.
        one_way, other_way = path(parents[joint]) | {joint}, path(cohort.unedited("joint_child")[0, joint])
        signs = np.isin(cohort["joint_dof_joint"][0], list(one_way)) * 1.0
        signs -= np.isin(cohort["joint_dof_joint"][0], list(other_way))
        if len(dofs := np.flatnonzero(signs)):
            yield dofs, _about_their_middle(motions[..., 0][:, dofs]).mT * signs[dofs]


def _about_their_middle(motions: Arr) -> Arr:
    """Return spatial motions, (worlds, n, 6), about the point nearest to their axes, and in units of their own size."""
    spin, velocity = motions[..., :3], motions[..., 3:]
    sweeps = np.cross(spin[..., None, :], np.eye(3)).mT.reshape(len(spin), -1, 3)
    middle = np.linalg.pinv(sweeps, rcond=_ROUGH) @ velocity.reshape(len(spin), -1, 1)
    velocity = velocity - (sweeps @ middle).reshape(spin.shape)
    size = np.linalg.norm(velocity * spin.any(-1, keepdims=True), axis=-1).max(-1).clip(_ROUGH)
    return np.concatenate([spin, velocity / size[:, None, None]], -1)
