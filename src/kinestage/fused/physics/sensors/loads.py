"""The accelerations of bodies, and the forces between them, once the constraints are solved."""

from collections.abc import Iterator

from mujoco import mjtDisableBit, mjtEq

from kinestage.fused.physics.algebra import ZERO3, Vec, cross, cross_force, inertia_mul, row_dot, vec, zeros
from kinestage.fused.physics.constraint.equality import anchors, coupling, weld_torques
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.model import FieldLookup, TracedModel
from kinestage.fused.physics.smooth.kinematics import origin, wrench_at
from kinestage.fused.physics.smooth.passive import tendon_force
from kinestage.fused.physics.smooth.tendon import (
    ON_TENDON,
    actuators_on,
    armature,
    gear,
    is_spatial,
    length_bias,
    spans,
)
from kinestage.jit import Buffer, Real, is_zero, total, where


def subtree(m: TracedModel, body: int) -> range:
    """Return a body and its descendants."""
    end = body + 1
    while end < m.nbody and m.body_parentid[end] >= body:
        end += 1
    return range(body, end)


def proper_acceleration(m: TracedModel, d: Data, body: int) -> Vec:
    """Return the spatial acceleration of a body less that of free fall, as `cacc`."""
    acceleration = zeros(6) if m.disabled(mjtDisableBit.mjDSBL_GRAVITY) else vec(*ZERO3, *-m.opt.gravity)
    for dof in m.body_chain(body):
        acceleration += d.cdof_dot[dof] * d.qvel[dof] + d.cdof[dof] * d.qacc[dof]
    return acceleration


def support_wrench(m: TracedModel, d: Data, body: int) -> Vec:
    """Return the spatial force that a body's parent exerts on it, as `cfrc_int`."""
    if body == 0:  # MuJoCo adds up those of the trees as they stand, each about its own centre of mass
        return sum((support_wrench(m, d, root) for root in sorted(set(m.body_rootid) - {0})), zeros(6))
    carried, needed = subtree(m, body), zeros(6)
    for part in carried:
        inertia, velocity = d.cinert[part], d.cvel[part]
        needed += inertia_mul(inertia, proper_acceleration(m, d, part))
        needed += cross_force(velocity, inertia_mul(inertia, velocity))
    for part, point, force, torque in _outside_loads(m, d):
        if part in carried:
            needed -= wrench_at(m, d, body, point, force, torque)
    return needed - _contact_wrench(m, d, carried)


def external_wrenches(m: TracedModel, d: Data) -> Buffer:
    """Return the spatial force on each body from all but its joints and gravity, as `cfrc_ext`, (nbody * 6,)."""
    wrenches = Buffer.of(zeros(6 * m.nbody))
    for body, point, force, torque in _outside_loads(m, d):
        wrenches.add(wrench_at(m, d, body, point, force, torque), 6 * body)
    origins = FieldLookup([origin(m, d, body) for body in range(m.nbody)], range(m.nbody))
    for contact in d.contacts:
        force, torque = contact.frame.T @ contact.force[:3], contact.frame.T @ contact.force[3:]
        for body, sign in ((contact.body1, -1.0), (contact.body2, 1.0)):
            load = vec(*(torque + cross(contact.pos - origins[body], force)), *force) * sign
            wrenches.add(where(contact.active, load, zeros(6)), 6 * body)
    wrenches.write(zeros(6))  # the world takes none
    return wrenches


def _contact_wrench(m: TracedModel, d: Data, bodies: range) -> Vec:
    if not any(body in bodies for pair in d.contact_bodies for body in pair):
        return zeros(6)
    wrench = Buffer.of(zeros(6))
    for contact in d.contacts:
        first, second = (
            where((b >= bodies.start) & (b < bodies.stop), 1.0, 0.0) for b in (contact.body1, contact.body2)
        )
        force, torque = contact.frame.T @ contact.force[:3], contact.frame.T @ contact.force[3:]
        load = wrench_at(m, d, bodies.start, contact.pos, force, torque) * (second - first)
        wrench.add(where(contact.active, load, zeros(6)))
    return Vec(wrench.read())


def _outside_loads(m: TracedModel, d: Data) -> Iterator[tuple[int, Vec, Vec, Vec]]:
    """The (body, point, force, torque) of applied forces, connects, welds and spatial tendons."""
    for body in range(1, m.nbody):
        applied = d.xfrc_applied[body]
        yield body, d.xipos[body], applied[:3], applied[3:]
    for e, kind in enumerate(m.eq_type):
        if kind in (mjtEq.mjEQ_CONNECT, mjtEq.mjEQ_WELD):
            force = d.eq_force[e][:3]
            torque = weld_torques(m, d, e).T @ d.eq_force[e][3:] if kind == mjtEq.mjEQ_WELD else ZERO3
            for sign, side in zip((1.0, -1.0), anchors(m, d, e)):
                yield side.body, side.pos, force * sign, torque * sign
    for t in range(m.ntendon):
        if is_spatial(m, t) and not is_zero(push := _along_tendon(m, d, t)):
            for span in spans(m, d, t):
                force = span.line[0] * (push * span.share)
                yield *span.end, force, ZERO3
                yield *span.start, -force, ZERO3


def _along_tendon(m: TracedModel, d: Data, t: int) -> Real:
    """All the force [N] that tends to lengthen a tendon."""
    force = tendon_force(m, d, t)[0] + d.ten_constraint_force.get(t, 0.0)
    force += total(gear(m, i) * d.actuator_force[m.actuator_outadr[i]] for i in actuators_on(m, ON_TENDON, t))
    for e, kind in enumerate(m.eq_type):
        if kind == mjtEq.mjEQ_TENDON:
            force += d.eq_force[e][0] * (float(m.eq_obj1id[e] == t) - float(m.eq_obj2id[e] == t) * coupling(m, d, e)[1])
    return force - armature(m, t) * (row_dot(d.ten_J[t], d.qacc) + length_bias(m, d, t))
