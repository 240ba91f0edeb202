"""Newton's joint coordinates and MuJoCo's, both ways.

They differ in the order of a quaternion, in a hinge's or slide's reference offset, and in the frames of ball and free
joints: Newton gives rates in the parent joint frame and at the centre of mass, MuJoCo in the body and at its origin.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kinestage.mjmodel.compile.cohort import Cohort
from kinestage.mjmodel.compile.layout import Layout
from kinestage.model.enums import DofType
from kinestage.spatial import (
    FEW_ROWS,
    IDENTITY,
    Arr,
    Parts,
    add,
    compose,
    conj,
    cross,
    invert,
    normalize,
    qmul,
    rotate,
    split,
    sub,
)

Formula = Callable[[Any, Any, Any, Any, Any], tuple[Parts, Parts]]
"""From a joint's position, rates, parent frame, child frame (None for the identity) and centre of mass."""


def _ball_to_mujoco(quat: Any, spin: Any, _parent: Any, child: Any, _com: Any) -> tuple[Parts, Parts]:
    spin = rotate(conj(quat), spin)
    if child is None:
        return quat, spin
    return qmul(qmul(child[3:], quat), conj(child[3:])), rotate(child[3:], spin)


def _ball_from_mujoco(quat: Any, spin: Any, _parent: Any, child: Any, _com: Any) -> tuple[Parts, Parts]:
    if child is not None:
        quat, spin = qmul(qmul(conj(child[3:]), quat), child[3:]), rotate(conj(child[3:]), spin)
    return quat, rotate(quat, spin)


def _free_to_mujoco(pose: Any, twist: Any, parent: Any, child: Any, com: Any) -> tuple[Parts, Parts]:
    velocity, spin = twist[:3], twist[3:]
    if parent is not None:
        pose, velocity, spin = compose(parent, pose), rotate(parent[3:], velocity), rotate(parent[3:], spin)
    if child is not None:
        pose = compose(pose, invert(child))
    return pose, sub(velocity, cross(spin, rotate(pose[3:], com))) + rotate(conj(pose[3:]), spin)


def _free_from_mujoco(pose: Any, twist: Any, parent: Any, child: Any, com: Any) -> tuple[Parts, Parts]:
    spin = rotate(pose[3:], twist[3:])
    velocity = add(twist, cross(spin, rotate(pose[3:], com)))
    if child is not None:
        pose = compose(pose, child)
    if parent is not None:
        back = invert(parent)
        pose, velocity, spin = compose(back, pose), rotate(back[3:], velocity), rotate(back[3:], spin)
    return pose, velocity + spin


def _arm(quat: Any, child: Any, com: Any) -> Parts:
    """From the child joint frame's origin to the centre of mass, in the parent joint frame."""
    return rotate(quat, com if child is None else rotate(conj(child[3:]), sub(com, child)))


def _nested_to_mujoco(pose: Any, twist: Any, parent: Any, child: Any, com: Any) -> tuple[Parts, Parts]:
    quat, spin = _ball_to_mujoco(pose[3:], twist[3:], parent, child, com)
    return (*pose[:3], *quat), sub(twist, cross(twist[3:], _arm(pose[3:], child, com))) + spin


def _nested_from_mujoco(pose: Any, twist: Any, parent: Any, child: Any, com: Any) -> tuple[Parts, Parts]:
    quat, spin = _ball_from_mujoco(pose[3:], twist[3:], parent, child, com)
    return (*pose[:3], *quat), add(twist, cross(spin, _arm(quat, child, com))) + spin


class _Joints(NamedTuple):
    """The joints of one kind."""

    forward: Formula
    backward: Formula
    coords: Arr  # (joints, 4 or 7)
    dofs: Arr  # (joints, 3 or 6)
    constants: tuple[Arr | None, ...]  # the last three arguments of a formula, (worlds, joints, ...)
    listed: list[tuple[slice, slice, list[Any]]]  # the same for each joint of the first world, as Python values

    def apply(self, formula: Formula, q: Arr, qd: Arr) -> None:
        """Convert these joints' entries of (..., worlds, n) arrays in place."""
        if q.shape[:-1] == (1,) and len(self.listed) <= FEW_ROWS:
            for coords, dofs, constants in self.listed:
                q[0, coords], qd[0, dofs] = formula(q[0, coords].tolist(), qd[0, dofs].tolist(), *constants)
            return
        # A lone joint's columns are views, which spares the copies of indexing.
        places = [[slice(c[0], c[0] + 1) if len(c) == 1 else c for c in index.T] for index in (self.coords, self.dofs)]
        given = [tuple(array[..., place].astype(float) for place in each) for array, each in zip((q, qd), places)]
        constants = [None if each is None else split(each) for each in self.constants]
        for array, each, before, after in zip((q, qd), places, given, formula(*given, *constants)):
            for place, old, new in zip(each, before, after):
                if new is not old:
                    array[..., place] = new


class Coordinates:
    """Converts (..., worlds, n) arrays for one group of worlds."""

    def __init__(self, cohort: Cohort, layout: Layout) -> None:
        self.coords, self.dofs = layout.coords, layout.rows["dof"]
        self.sizes = cohort.counts["joint_coord"], cohort.counts["joint_dof"]
        self.complete = len(self.dofs) == self.sizes[1]
        self.coord_places, self.dof_places = np.zeros(self.sizes[0], int), np.zeros(self.sizes[1], int)
        self.coord_places[self.coords], self.dof_places[self.dofs] = (
            np.arange(len(self.coords)),
            np.arange(len(self.dofs)),
        )

        first, coord = layout.rows["jnt"], cohort["joint_dof_coord"][0]
        kind = cohort["joint_dof_type"][0, first]
        scalars = first[kind >= DofType.LINEAR]
        self.reference: Arr | None = None
        if cohort["mujoco:dof_ref"][:, scalars].any():
            self.reference = np.zeros((len(cohort["mujoco:dof_ref"]), self.sizes[0]))
            self.reference[:, coord[scalars]] = cohort["mujoco:dof_ref"][:, scalars]
        nested = first[(kind == DofType.FREE) & (layout.jnt_type == DofType.BALL)] - 3
        kinds = (
            (_ball_to_mujoco, _ball_from_mujoco, first[kind == DofType.BALL], 3),
            (_free_to_mujoco, _free_from_mujoco, first[layout.jnt_type == DofType.FREE], 6),
            (_nested_to_mujoco, _nested_from_mujoco, nested, 6),
        )
        self.joints = [_joints(cohort, *each) for each in kinds if len(each[2])]
        constants = [self.reference, *(constant for each in self.joints for constant in each.constants)]
        self.varies = any(each is not None and len(each) > 1 for each in constants)
        self.quaternions = np.vstack([np.zeros((0, 4), int), *(each.coords[:, -4:] for each in self.joints)])

    def to_mujoco(self, joint_q: Arr, joint_qd: Arr) -> tuple[Arr, Arr]:
        """Return `qpos` and `qvel`. A quaternion of any length but zero is taken as its direction."""
        q, qd = joint_q.astype(float), joint_qd.astype(float)
        if len(self.quaternions):
            q[..., self.quaternions] = normalize(q[..., self.quaternions])
        if self.reference is not None:
            q += self.reference
        for each in self.joints:
            each.apply(each.forward, q, qd)
        return q.take(self.coords, -1), qd.take(self.dofs, -1)

    def from_mujoco(self, qpos: Arr, qvel: Arr) -> tuple[Arr, Arr]:
        """Return `joint_q` and `joint_qd`. Unless `complete`, the entries that MuJoCo lacks are arbitrary."""
        if not len(self.dofs):
            return np.zeros((*qpos.shape[:-1], self.sizes[0])), np.zeros((*qpos.shape[:-1], self.sizes[1]))
        q, qd = qpos.take(self.coord_places, -1), qvel.take(self.dof_places, -1)
        for each in self.joints:
            each.apply(each.backward, q, qd)
        if self.reference is not None:
            q -= self.reference
        return q, qd


def _joints(cohort: Cohort, forward: Formula, backward: Formula, first: Arr, size: int) -> _Joints:
    joints, coords = cohort["joint_dof_joint"][0, first], cohort["joint_dof_coord"][0, first]
    frames = (cohort[key][:, joints] for key in ("joint_X_p", "joint_X_c"))
    constants = (
        *(None if (frame == IDENTITY).all() else unit_poses(frame) for frame in frames),
        cohort["body_com"][:, cohort["joint_child"][0, joints]],
    )
    listed = [
        (
            slice(coord, coord + size + 1),
            slice(dof, dof + size),
            [c if c is None else c[0, k].tolist() for c in constants],
        )
        for k, (coord, dof) in enumerate(zip(coords.tolist(), first.tolist()))
    ]
    return _Joints(
        forward, backward, coords[:, None] + np.arange(size + 1), first[:, None] + np.arange(size), constants, listed
    )


def unit_poses(poses: Arr) -> Arr:
    """Return poses (..., 7) with their quaternions at unit length."""
    return np.concatenate([poses[..., :3], normalize(poses[..., 3:])], axis=-1)


def spread(values: Arr, count: int) -> Arr:
    """Return a (1, ...) or (count, ...) array as (count, ...), without a copy."""
    return np.broadcast_to(values, (count, *values.shape[1:]))
