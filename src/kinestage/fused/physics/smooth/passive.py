"""Passive forces: springs, dampers, gravity compensation, fluids and adhesion.

A spring or a damper has coefficients (a, b, c). Their forces are -(a x + b x² + c x³) and -(a v + b v |v| + c v³).
"""

from collections.abc import Iterator
from functools import partial

from mujoco import mjtDisableBit, mjtTrn

from kinestage.fused.physics.algebra import MINVAL, ZERO3, Vec, combine, cross, norm, normalize, quat_sub, vec, zeros
from kinestage.fused.physics.collision.coatings import has_adhesion
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.model import FieldLookup, TracedModel
from kinestage.fused.physics.smooth.fluid import fluid_wrenches
from kinestage.fused.physics.smooth.kinematics import BALL, FREE, origin, wrench_at
from kinestage.fused.physics.smooth.motion import joint_forces
from kinestage.fused.physics.smooth.tendon import ON_JOINT, ON_TENDON, actuators_on, gear, is_spatial
from kinestage.jit import (
    Buffer,
    Kind,
    Lookup,
    Mask,
    Real,
    clip,
    differentiating,
    equal,
    if_any,
    is_zero,
    maximum,
    sqrt,
    total,
    where,
    with_slope,
)


def passive(m: TracedModel, d: Data) -> None:
    """Find the passive force on every DOF, and the gravity compensation, which some joints leave to their actuators."""
    d.qfrc_gravcomp = _gravity_compensation(m, d)
    forces = list(Vec(joint_forces(m, d, fluid_wrenches(m, d))) + joint_forces(m, d, _adhesion(m, d)))
    for dof, joint in enumerate(m.dof_jntid):
        forces[dof] -= d.qvel[dof] * _secant(_dof_damping(m, dof), abs(d.qvel[dof]))
        forces[dof] += 0.0 if m.jnt_actgravcomp[joint] else d.qfrc_gravcomp[dof]
    for first, stiffness, stretch, size in _joint_springs(m, d):
        for dof, x in enumerate(stretch, first):
            forces[dof] -= x * _secant(stiffness, size)
    for dof, force in combine((tendon_force(m, d, t)[0], d.ten_J[t]) for t in range(m.ntendon)).items():
        forces[dof] += force
    d.qfrc_passive = forces


def damping_derivative(m: TracedModel, d: Data) -> list[Real]:
    """Return -d force / d velocity for the damper of each DOF."""
    return [_slope(_dof_damping(m, dof), abs(d.qvel[dof])) for dof in range(m.nv)]


def joint_stiffness(m: TracedModel, d: Data) -> list[Real]:
    """Return how fast the spring of each DOF stiffens along its stretch."""
    slopes: list[Real] = [0.0] * m.nv
    for first, stiffness, stretch, size in _joint_springs(m, d):
        slopes[first : first + len(stretch)] = [_slope(stiffness, size)] * len(stretch)
    return slopes


def is_passive(m: TracedModel, d: Data, t: int) -> Mask:
    """Return where a tendon has a spring or a damper."""
    stiffness, damping = _tendon_spring(m, d, t)[0], _tendon_damping(m, t)
    return stiffness @ stiffness + damping @ damping > 0


def spring_energy(m: TracedModel, d: Data) -> Real:
    """Return the energy [J] in the springs of joints and tendons."""
    springs = [(stiffness, size) for _, stiffness, _, size in _joint_springs(m, d)]
    springs += [_tendon_spring(m, d, t) for t in range(m.ntendon)]
    return total(x * x * (a / 2 + x * (b / 3 + x * (c / 4))) for (a, b, c), x in springs)


def tendon_force(m: TracedModel, d: Data, t: int) -> Vec:
    """Return the force [N] of a tendon's spring and damper, and its derivatives by the velocity and by the length."""
    stiffness, stretch = _tendon_spring(m, d, t)
    damping, speed = _tendon_damping(m, t), abs(d.ten_velocity[t])
    spring, damper = stretch * _secant(stiffness, stretch), d.ten_velocity[t] * _secant(damping, speed)

    # A cable only pulls: its damper can at most cancel the spring's tension, or triple it.
    shortest, longest = m.tendon_lengthspring[t]
    is_cable = is_spatial(m, t) & equal(shortest, 0.0) & (longest > 0)
    taut = (stretch > 0) & (spring > 0)
    room = where(damper > 0, 2.0, 1.0)
    excess = clip(damper / maximum(MINVAL, spring * room), -1e8, 1e8)
    fade = where(is_cable, 1 / sqrt(1 + excess * excess), 1.0)
    engaged = where(is_cable, where(taut, 1.0, 0.0), 1.0)
    growth = where(abs(stretch) > 0, _slope(stiffness, stretch), 0.0) * (
        1 + where(is_cable, room * (excess * fade) ** 3, 0.0)
    )
    return Vec(-engaged * x for x in (spring + damper * fade, _slope(damping, speed) * fade**3, growth))


def _secant(coefficients: Vec, x: Real) -> Real:
    a, b, c = coefficients
    return a + x * (b + x * c)


def _slope(coefficients: Vec, x: Real) -> Real:
    a, b, c = coefficients
    return a + x * (2 * b + x * (3 * c))


def _damping(m: TracedModel, own: Vec, transmissions: tuple[mjtTrn, ...], target: int) -> Vec:
    """The damping of a joint or a tendon, its actuators' included."""
    if m.disabled(mjtDisableBit.mjDSBL_DAMPER):
        return ZERO3
    for i in actuators_on(m, transmissions, target):
        own += vec(m.actuator_damping[i], *m.actuator_dampingpoly[i]) * gear(m, i) ** 2
    return own


def _tendon_damping(m: TracedModel, t: int) -> Vec:
    return _damping(m, vec(m.tendon_damping[t], *m.tendon_dampingpoly[t]), ON_TENDON, t)


def _dof_damping(m: TracedModel, dof: int) -> Vec:
    return _damping(m, vec(m.dof_damping[dof], *m.dof_dampingpoly[dof]), ON_JOINT, m.dof_jntid[dof])


def _joint_springs(m: TracedModel, d: Data) -> Iterator[tuple[int, Vec, Vec, Real]]:
    """Per spring: its first DOF, its coefficients, its stretch along each DOF, and the x of its polynomial."""
    for joint, (kind, at, dof) in enumerate(zip(m.jnt_type, m.jnt_qposadr, m.jnt_dofadr)):
        stiffness = vec(m.jnt_stiffness[joint], *m.jnt_stiffnesspoly[joint])
        if m.disabled(mjtDisableBit.mjDSBL_SPRING) or all(map(is_zero, stiffness)):
            continue
        if kind == FREE:
            shift = d.qpos[at : at + 3] - m.qpos_spring[at : at + 3]
            yield dof, stiffness, shift, norm(shift)
            at, dof = at + 3, dof + 3
        if kind in (FREE, BALL):
            turned = partial(quat_sub, normalize(d.qpos[at : at + 4])[0], m.qpos_spring[at : at + 4])
            sprung = differentiating() or stiffness @ stiffness > 0  # a stiffness that varies may still be 0
            twist = Vec(if_any(sprung, turned, ZERO3))
            yield dof, stiffness, twist, norm(twist)
        else:
            stretch = d.qpos[at] - m.qpos_spring[at]
            yield dof, stiffness, vec(stretch), stretch


def _tendon_spring(m: TracedModel, d: Data, t: int) -> tuple[Vec, Real]:
    """The coefficients of a tendon's spring, and how far the tendon is outside its range of rest lengths."""
    stiffness = vec(m.tendon_stiffness[t], *m.tendon_stiffnesspoly[t])
    length, (shortest, longest) = d.ten_length[t], m.tendon_lengthspring[t]
    stretch = length - clip(length, shortest, longest)
    if differentiating():  # a spring with one rest length has no kink there
        at_rest = equal(shortest, length) & equal(longest, length)
        stretch = with_slope(stretch, where(at_rest, length - 0.5 * (shortest + longest), stretch))
    return ZERO3 if m.disabled(mjtDisableBit.mjDSBL_SPRING) else stiffness, stretch


def _no_passive(m: TracedModel) -> bool:
    return m.disabled(mjtDisableBit.mjDSBL_SPRING) and m.disabled(mjtDisableBit.mjDSBL_DAMPER)


def _adhesion(m: TracedModel, d: Data) -> dict[int, Vec]:
    """Return the spatial force with which adhesive contacts pull on each body that can move."""
    if _no_passive(m) or not has_adhesion(m):
        return {}
    bodies = [0, *sorted({body for pair in d.contact_bodies for body in pair if m.body_weldid[body]})]
    place = {body: i for i, body in enumerate(bodies)}
    places = Lookup((place.get(body, 0) for body in range(m.nbody)), Kind.INT)
    origins, wrenches = (
        FieldLookup({body: origin(m, d, body) for body in bodies}, bodies),
        Buffer.of(zeros(6 * len(bodies))),
    )
    for contact in d.contacts:
        for body, side in ((contact.body1, 1.0), (contact.body2, -1.0)):
            pull = contact.frame[0] * (contact.adhesion * side)
            wrench = vec(*cross(contact.pos - origins[places[body]], pull), *pull)
            wrenches.add(where(contact.present, wrench, zeros(6)), 6 * places[body])
    return {body: Vec(wrenches.read(6, 6 * place[body])) for body in bodies[1:]}


def _gravity_compensation(m: TracedModel, d: Data) -> list[Real]:
    if _no_passive(m) or m.disabled(mjtDisableBit.mjDSBL_GRAVITY):
        return [0.0] * m.nv
    lifts = {body: m.opt.gravity * -(m.body_mass[body] * m.body_gravcomp[body]) for body in range(1, m.nbody)}
    return joint_forces(m, d, {body: wrench_at(m, d, body, d.xipos[body], lift) for body, lift in lifts.items()})
