"""Equality constraints: their residuals, their Jacobians, and the acceleration of the residuals when `qacc` is zero."""

from typing import NamedTuple

from mujoco import mjtEq, mjtObj

from kinestage.fused.physics.algebra import (
    IDENTITY,
    ZERO3,
    Mat,
    Row,
    Vec,
    combine,
    quat_conj,
    quat_mul,
    quat_to_mat,
    vec,
)
from kinestage.fused.physics.data import Data, Equality
from kinestage.fused.physics.model import TracedModel
from kinestage.fused.physics.smooth.kinematics import project_force
from kinestage.fused.physics.smooth.motion import bias_acceleration, point_acceleration, relative_force, site_quat
from kinestage.jit import Real

_AXES = quat_to_mat(IDENTITY)


class Anchor(NamedTuple):
    """One side of a connect or a weld, in the world frame."""

    body: int
    pos: Vec
    quat: Vec


def equalities(m: TracedModel, d: Data) -> list[Equality]:
    """Return the rows of every equality constraint, whether or not it is active."""
    rows = {mjtEq.mjEQ_CONNECT: _connect, mjtEq.mjEQ_WELD: _weld, mjtEq.mjEQ_JOINT: _couple, mjtEq.mjEQ_TENDON: _couple}
    return [_keep_whole(rows[kind](m, d, e)) for e, kind in enumerate(m.eq_type)]


def _keep_whole(equality: Equality) -> Equality:
    """Give each empty row an explicit zero. Such a row moves nothing, but sensors feel its force."""
    dofs = [dof for row in equality.jacobian for dof in row]
    return equality._replace(jacobian=[row or dict.fromkeys(dofs[:1], 0.0) for row in equality.jacobian])


def anchors(m: TracedModel, d: Data, e: int) -> tuple[Anchor, Anchor]:
    """Return the two frames that a connect or a weld brings together."""
    first, second, data = m.eq_obj1id[e], m.eq_obj2id[e], m.eq_data[e]
    if m.eq_objtype[e] == mjtObj.mjOBJ_SITE:
        a, b = (Anchor(m.site_bodyid[site], d.site_xpos[site], site_quat(m, d, site)) for site in (first, second))
        return a, b
    offsets = (data[3:6], data[:3]) if m.eq_type[e] == mjtEq.mjEQ_WELD else (data[:3], data[3:6])
    return (
        Anchor(first, d.xpos[first] + d.xmat[first] @ offsets[0], quat_mul(d.xquat[first], data[6:10])),
        Anchor(second, d.xpos[second] + d.xmat[second] @ offsets[1], d.xquat[second]),
    )


def _connect(m: TracedModel, d: Data, e: int) -> Equality:
    a, b = anchors(m, d, e)
    jacobian = [
        combine((sign, project_force(m, d, side.body, side.pos, axis)) for sign, side in ((1.0, a), (-1.0, b)))
        for axis in _AXES
    ]
    first, second = (point_acceleration(m, d, s.body, s.pos, bias_acceleration(m, d, s.body)) for s in (a, b))
    weight = m.body_invweight0[a.body][0] + m.body_invweight0[b.body][0]
    return Equality(a.pos - b.pos, jacobian, [weight] * 3, first - second)


def weld_torques(m: TracedModel, d: Data, e: int) -> Mat:
    """Return, as rows, the world torque on a weld's first body per unit force in each of its angular rows."""
    a, b = anchors(m, d, e)
    return Mat(_between(a, b, vec(0.0, *axis)) * (0.5 * m.eq_data[e][10]) for axis in _AXES).T


def _between(a: Anchor, b: Anchor, quat: Vec) -> Vec:
    """The vector part of b* quat a."""
    return Vec(quat_mul(quat_mul(quat_conj(b.quat), quat), a.quat)[1:])


def _weld(m: TracedModel, d: Data, e: int) -> Equality:
    """A connect, and the vector part of the quaternion b* a, which changes at b* (ω_a - ω_b) a / 2."""
    a, b = anchors(m, d, e)
    linear, scale = _connect(m, d, e), m.eq_data[e][10]
    jacobian = [relative_force(m, d, a[:2], b[:2], ZERO3, torque) for torque in weld_torques(m, d, e)]
    spin_a, spin_b = vec(0.0, *d.cvel[a.body][:3]), vec(0.0, *d.cvel[b.body][:3])
    slip = spin_a - spin_b
    slip_rate = vec(0.0, *(bias_acceleration(m, d, a.body) - bias_acceleration(m, d, b.body))[:3])
    bias = _between(a, b, slip_rate + (quat_mul(slip, spin_a) - quat_mul(spin_b, slip)) * 0.5) * (0.5 * scale)
    weight = m.body_invweight0[a.body][1] + m.body_invweight0[b.body][1]
    return Equality(
        vec(*linear.pos, *(_between(a, b, IDENTITY) * scale)),
        [*linear.jacobian, *jacobian],
        [*linear.invweight, weight, weight, weight],
        [*linear.bias, *bias],
    )


def _coordinate(m: TracedModel, d: Data, e: int, index: int) -> tuple[Real, Row, Real]:
    """The displacement of a joint or a tendon from its reference, its Jacobian and its inverse weight."""
    if index < 0:
        return 0.0, {}, 0.0
    if m.eq_type[e] == mjtEq.mjEQ_TENDON:
        return d.ten_length[index] - m.tendon_length0[index], d.ten_J[index], m.tendon_invweight0[index]
    at, dof = m.jnt_qposadr[index], m.jnt_dofadr[index]
    return d.qpos[at] - m.qpos0[at], {dof: 1.0}, m.dof_invweight0[dof]


def coupling(m: TracedModel, d: Data, e: int) -> tuple[Real, Real]:
    """Return the quartic of the second joint or tendon that the first must equal, and its slope."""
    x = _coordinate(m, d, e, m.eq_obj2id[e])[0]
    c0, c1, c2, c3, c4 = m.eq_data[e][:5]
    return c0 + x * (c1 + x * (c2 + x * (c3 + x * c4))), c1 + x * (2 * c2 + x * (3 * c3 + x * (4 * c4)))


def _couple(m: TracedModel, d: Data, e: int) -> Equality:
    position, row, weight = _coordinate(m, d, e, m.eq_obj1id[e])
    _, other_row, other_weight = _coordinate(m, d, e, m.eq_obj2id[e])
    target, slope = coupling(m, d, e)
    return Equality(
        vec(position - target), [combine([(1.0, row), (-slope, other_row)])], [weight + other_weight], [0.0]
    )
