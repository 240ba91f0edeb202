"""Quantities that several stages derive from the kinematics: accelerations of points, and forces between bodies."""

from collections.abc import Mapping
from operator import add
from typing import TypeVar

from kinestage.fused.physics.algebra import (
    ZERO3,
    Mat,
    Row,
    Vec,
    combine,
    cross,
    cross_motion,
    linear_at,
    quat_mul,
    zeros,
)
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.model import TracedModel
from kinestage.fused.physics.smooth.kinematics import BALL, origin, point_velocity, project_force
from kinestage.jit import Real

T = TypeVar("T", Vec, Mat)


def site_quat(m: TracedModel, d: Data, site: int) -> Vec:
    """Return the world orientation of a site."""
    return quat_mul(d.xquat[m.site_bodyid[site]], m.site_quat[site])


def bias_acceleration(m: TracedModel, d: Data, body: int) -> Vec:
    """Return the spatial acceleration of a body when `qacc` is zero, as MuJoCo's `mj_jacDot` has it."""
    acceleration = zeros(6)
    for dof in m.body_chain(body):
        joint, owner, rate = m.dof_jntid[dof], m.dof_bodyid[dof], d.cdof_dot[dof]
        if m.jnt_type[joint] == BALL and joint != m.body_joints(owner)[-1]:
            rate = cross_motion(d.cvel[owner], d.cdof[dof])  # MuJoCo lets later slides carry the ball's axes along
        acceleration += rate * d.qvel[dof]
    return acceleration


def point_acceleration(m: TracedModel, d: Data, body: int, point: Vec, acceleration: Vec) -> Vec:
    """Return the world acceleration [m/s²] of a point of a body that has the given spatial acceleration."""
    turning = cross(d.cvel[body][:3], point_velocity(m, d, body, point))
    return linear_at(acceleration, point - origin(m, d, body)) + turning


def relative_force(
    m: TracedModel, d: Data, on: tuple[int, Vec], against: tuple[int, Vec], force: Vec, torque: Vec = ZERO3
) -> Row:
    """Return the joint forces due to a load on one (body, point) and its reaction on another.

    The DOFs that move both bodies are left out.
    """
    shared = set(m.body_chain(on[0])) & set(m.body_chain(against[0]))
    row = combine(
        [(1.0, project_force(m, d, *on, force, torque)), (-1.0, project_force(m, d, *against, force, torque))]
    )
    return {dof: entry for dof, entry in row.items() if dof not in shared}


def subtree_sums(m: TracedModel, values: Mapping[int, T]) -> dict[int, T]:
    """Return, for each body below the world, the sum over its subtree of the values that are given per body."""
    sums = dict(values)
    for body in reversed(range(1, m.nbody)):
        parent = m.body_parentid[body]
        if body in sums and parent:
            sums[parent] = type(sums[body])(map(add, sums[parent], sums[body])) if parent in sums else sums[body]
    return sums


def joint_forces(m: TracedModel, d: Data, wrenches: Mapping[int, Vec]) -> list[Real]:
    """Return the force on every DOF due to spatial forces on some bodies."""
    carried = subtree_sums(m, wrenches)
    return [d.cdof[dof] @ carried[body] if body in carried else 0.0 for dof, body in enumerate(m.dof_bodyid)]
