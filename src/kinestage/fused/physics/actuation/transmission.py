"""Transmissions: the length of each actuator output, and the joint forces that a unit of it produces."""

from collections.abc import Callable
from typing import TypeAlias

from mujoco import mjtDisableBit, mjtTrn

from kinestage.fused.physics.algebra import (
    IDENTITY,
    ZERO3,
    Row,
    Vec,
    combine,
    cross,
    normalize,
    quat_conj,
    quat_sub,
    rotate,
    row_dot,
    vec,
    zeros,
)
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.model import TracedModel
from kinestage.fused.physics.smooth.kinematics import BALL, FREE, origin, project_force
from kinestage.fused.physics.smooth.motion import relative_force, site_quat
from kinestage.jit import Buffer, Real, Var, divide, equal, maximum, sqrt, where

Output: TypeAlias = tuple[Real, Row]  # length and moment


def transmission(m: TracedModel, d: Data) -> None:
    """Find the length, moment and velocity of every actuator output."""
    outputs: list[Output] = []
    for i, kind in enumerate(m.actuator_trntype):
        if kind == mjtTrn.mjTRN_SO3:
            outputs += _orientation(m, d, i)
        else:
            outputs.append(_SCALAR[kind](m, d, i, m.actuator_gear[m.actuator_outadr[i]]))
    d.actuator_length = [length for length, _ in outputs]
    d.actuator_moment = [moment for _, moment in outputs]
    idle = m.disabled(mjtDisableBit.mjDSBL_ACTUATION)
    d.actuator_velocity = [0.0 if idle else row_dot(moment, d.qvel) for moment in d.actuator_moment]


def _joint(m: TracedModel, d: Data, i: int, gear: Vec) -> Output:
    joint = m.actuator_trnid[i][0]
    kind, at = m.jnt_type[joint], m.jnt_qposadr[joint]
    in_parent = m.actuator_trntype[i] == mjtTrn.mjTRN_JOINTINPARENT
    if kind == FREE:
        quat = normalize(d.qpos[at + 3 : at + 7])[0]
        length, moment = 0.0, vec(*gear[:3], *(rotate(quat_conj(quat), gear[3:]) if in_parent else gear[3:]))
    elif kind == BALL:
        quat = normalize(d.qpos[at : at + 4])[0]
        moment = rotate(quat_conj(quat), gear[:3]) if in_parent else gear[:3]
        length = quat_sub(quat, IDENTITY) @ moment
    else:
        length, moment = gear[0] * d.qpos[at], gear[:1]
    return length, combine([(1.0, dict(enumerate(moment, m.jnt_dofadr[joint])))])


def _tendon(m: TracedModel, d: Data, i: int, gear: Vec) -> Output:
    t = m.actuator_trnid[i][0]
    return gear[0] * d.ten_length[t], combine([(gear[0], d.ten_J[t])])


def _at_site(m: TracedModel, d: Data, site: int) -> tuple[int, Vec]:
    return m.site_bodyid[site], d.site_xpos[site]


def _slider_crank(m: TracedModel, d: Data, i: int, gear: Vec) -> Output:
    """The slider's travel along its z axis, at a rod's length from the crank; or abreast of it, if out of reach."""
    crank, slider = (_at_site(m, d, site) for site in m.actuator_trnid[i])
    axis, offset = d.site_xmat[m.actuator_trnid[i][1]].column(2), crank[1] - slider[1]
    along = axis @ offset
    square = along * along + m.actuator_cranklength[i] ** 2 - offset @ offset
    reach = sqrt(maximum(0.0, square))
    force = axis + (offset - axis * along) * where(square > 0, divide(1.0, reach), 0.0)
    # The length depends only on where the crank is in the slider's frame, so the reaction acts at the crank too.
    return gear[0] * (along - reach), relative_force(m, d, crank, (slider[0], crank[1]), force * gear[0])


def _site(m: TracedModel, d: Data, i: int, gear: Vec) -> Output:
    site, reference = m.actuator_trnid[i]
    if reference < 0:
        axes = d.site_xmat[site]
        return 0.0, project_force(m, d, *_at_site(m, d, site), axes @ gear[:3], axes @ gear[3:])
    force, torque = d.site_xmat[reference] @ gear[:3], d.site_xmat[reference] @ gear[3:]
    length = force @ (d.site_xpos[site] - d.site_xpos[reference])
    length += gear[3:] @ quat_sub(site_quat(m, d, site), site_quat(m, d, reference))
    return length, relative_force(m, d, _at_site(m, d, site), _at_site(m, d, reference), force, torque)


def _orientation(m: TracedModel, d: Data, i: int) -> list[Output]:
    """Three outputs: the rotation vector of a ball joint or between two sites, and torques about the child's axes."""
    target, reference = m.actuator_trnid[i]
    if reference < 0:
        at, dof = m.jnt_qposadr[target], m.jnt_dofadr[target]
        return [
            (angle, {dof + k: 1.0}) for k, angle in enumerate(quat_sub(normalize(d.qpos[at : at + 4])[0], IDENTITY))
        ]
    angles = quat_sub(site_quat(m, d, target), site_quat(m, d, reference))
    ends = _at_site(m, d, target), _at_site(m, d, reference)
    return [(angle, relative_force(m, d, *ends, ZERO3, axis)) for angle, axis in zip(angles, d.site_xmat[target].T)]


def _adhesion(m: TracedModel, d: Data, i: int, gear: Vec) -> Output:
    """A unit pull, shared equally among the contacts of a body, those in the gap included."""
    body = m.actuator_trnid[i][0]
    touched = {other for pair in d.contact_bodies if body in pair for other in pair}
    centre = origin(m, d, body)
    # Per body, the sum of the unit forces that pull on it, about `centre`.
    pulls, count = Buffer(6 * m.nbody), Var(0.0)
    pulls.fill(0.0)
    for contact in d.contacts:
        counts = contact.present & (equal(contact.body1, body) | equal(contact.body2, body))
        normal = contact.frame[0]
        pull = where(counts, vec(*cross(contact.pos - centre, normal), *normal), zeros(6))
        pulls.add(pull, 6 * contact.body1)
        pulls.add(-pull, 6 * contact.body2)
        count.add(where(counts, 1.0, 0.0))
    share = 1 / maximum(1.0, count.get())
    loads = {other: Vec(pulls.read(6, 6 * other)) for other in sorted(touched)}
    return 0.0, combine(
        (share, project_force(m, d, other, centre, load[3:], load[:3])) for other, load in loads.items()
    )


_SCALAR: dict[int, Callable[[TracedModel, Data, int, Vec], Output]] = {
    mjtTrn.mjTRN_JOINT: _joint,
    mjtTrn.mjTRN_JOINTINPARENT: _joint,
    mjtTrn.mjTRN_TENDON: _tendon,
    mjtTrn.mjTRN_SLIDERCRANK: _slider_crank,
    mjtTrn.mjTRN_SITE: _site,
    mjtTrn.mjTRN_BODY: _adhesion,
}
