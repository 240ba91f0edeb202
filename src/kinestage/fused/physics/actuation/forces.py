"""Actuation: from controls and activations to forces, within their limits."""

import math

from mujoco import mjtBias, mjtDisableBit, mjtDyn, mjtGain

from kinestage.fused.physics.actuation import muscle
from kinestage.fused.physics.actuation.servo import (
    NO_SLOPE,
    Response,
    acting,
    activations,
    advance,
    dc_motor,
    nearest,
    orientation_servo,
    period,
    pid_drive,
)
from kinestage.fused.physics.algebra import MINVAL, Vec, combine, norm, vec, zeros
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.model import TracedModel
from kinestage.fused.physics.smooth.tendon import ON_JOINT, ON_TENDON, actuators_on
from kinestage.jit import Mask, Real, clip, divide, epsilon, equal, maximum, total, where

_FILTERS = (mjtDyn.mjDYN_FILTER, mjtDyn.mjDYN_FILTEREXACT)


def actuation(m: TracedModel, d: Data) -> None:
    """Find the activation rates, the actuator forces, and their sum on the joints."""
    if m.disabled(mjtDisableBit.mjDSBL_ACTUATION):
        d.act_dot, d.actuator_force, d.qfrc_actuator = [0.0] * m.na, [0.0] * m.nout, [0.0] * m.nv
        return
    responses = _limited_responses(m, d)
    d.act_dot = [rate for response in responses for rate in response.act_dot]
    d.actuator_force = [force + response.drag for response in responses for force in response.force]
    on_joints = combine(zip(d.actuator_force, d.actuator_moment))
    d.qfrc_actuator = [
        on_joints.get(dof, 0.0) + (d.qfrc_gravcomp[dof] if m.jnt_actgravcomp[joint] else 0.0)
        for dof, joint in enumerate(m.dof_jntid)
    ]
    for joint, dof in enumerate(m.jnt_dofadr):
        if m.jnt_actfrclimited[joint]:
            d.qfrc_actuator[dof] = clip(d.qfrc_actuator[dof], *m.jnt_actfrcrange[joint])


def controls(m: TracedModel, d: Data) -> dict[int, Vec]:
    """Return each actuator's part of `d.ctrl`."""
    return {i: _controls_of(m, d, i) for i in range(m.nactuator)}


def force_slopes(m: TracedModel, d: Data) -> list[Vec]:
    """Return d force / d velocity and d force / d length for each actuator; zeros for one that a limit holds."""
    if m.disabled(mjtDisableBit.mjDSBL_ACTUATION):
        return [NO_SLOPE] * m.nactuator
    slopes = [response.slope + response.drag_slope for response in _limited_responses(m, d)]
    for joint, dof in enumerate(m.jnt_dofadr):
        for i in actuators_on(m, ON_JOINT, joint) if m.jnt_actfrclimited[joint] else ():
            slopes[i] = where(_at_limit(d.qfrc_actuator[dof], m.jnt_actfrcrange[joint]), NO_SLOPE, slopes[i])
    return slopes


def next_activation(m: TracedModel, d: Data, act_dot: list[Real]) -> list[Real]:
    """Return the activations one timestep after `d.act`."""
    if m.disabled(mjtDisableBit.mjDSBL_ACTUATION):
        return list(d.act)
    result: list[Real] = []
    for i, (first, count) in enumerate(zip(m.actuator_actadr, m.actuator_actnum)):
        if not count:
            continue
        act = advance(m, d, i, Vec(act_dot[first : first + count]) if _enabled(m, i) else zeros(count))
        # A rotational setpoint is kept from winding up.
        if m.actuator_gaintype[i] == mjtGain.mjGAIN_SO3:
            angle = norm(act)
            act *= where(angle > math.pi, divide(nearest(angle, 0.0, math.tau), angle), 1.0)
        elif m.actuator_gaintype[i] == mjtGain.mjGAIN_FIXED and count == 1:
            act = vec(nearest(act[0], d.actuator_length[m.actuator_outadr[i]], period(m, i)))
        result += act
    return result


def _controls_of(m: TracedModel, d: Data, i: int) -> Vec:
    return Vec(d.ctrl[m.actuator_ctrladr[i] :][: m.actuator_ctrlnum[i]])


def _enabled(m: TracedModel, i: int) -> bool:
    group = m.actuator_group[i]
    return not (0 <= group <= 30 and m.opt.disableactuator >> group & 1)


def _at_limit(value: Real, bounds: Vec, tolerance: float = 0.0) -> Mask:
    return (value <= bounds[0] + tolerance * abs(bounds[0])) | (value >= bounds[1] - tolerance * abs(bounds[1]))


def _limited_responses(m: TracedModel, d: Data) -> list[Response]:
    """Every actuator's response, held first by its tendon's limit on the total and then by its own."""
    responses = [_response(m, d, i) for i in range(m.nactuator)]
    groups = {t: actuators_on(m, ON_TENDON, t) for t in range(m.ntendon) if m.tendon_actfrclimited[t]}
    for t, group in groups.items():
        pull = total(responses[i].force[0] for i in group)
        scale = where(equal(pull, 0.0), 1.0, divide(clip(pull, *m.tendon_actfrcrange[t]), pull))
        for i in group:
            responses[i] = responses[i]._replace(force=responses[i].force * scale)
    responses = [_within_range(m, i, response) for i, response in enumerate(responses)]
    for t, group in groups.items():
        pull = total(responses[i].force[0] for i in group)
        held = _at_limit(pull, m.tendon_actfrcrange[t], 100 * epsilon())  # scaled forces add up only to rounding
        for i in group:
            responses[i] = responses[i]._replace(slope=where(held, NO_SLOPE, responses[i].slope))
    return responses


def _within_range(m: TracedModel, i: int, response: Response) -> Response:
    if not m.actuator_forcelimited[i]:
        return response
    bounds = m.actuator_forcerange[i]
    if m.actuator_gaintype[i] == mjtGain.mjGAIN_SO3:
        size = norm(response.force)
        held = size >= bounds[1]
        force = response.force * where(held, bounds[1] / maximum(MINVAL, size), 1.0)
    else:
        held, force = _at_limit(response.force[0], bounds), vec(clip(response.force[0], *bounds))
    return response._replace(force=force, slope=where(held, NO_SLOPE, response.slope))


def _response(m: TracedModel, d: Data, i: int) -> Response:
    clamps = not m.disabled(mjtDisableBit.mjDSBL_CLAMPCTRL)
    ctrl = Vec(
        clip(value, *m.actuator_ctrlrange[k]) if clamps and m.actuator_ctrllimited[k] else value
        for k, value in enumerate(d.delayed_ctrl.get(i, _controls_of(m, d, i)), m.actuator_ctrladr[i])
    )
    laws = {mjtGain.mjGAIN_DCMOTOR: dc_motor, mjtGain.mjGAIN_SO3: orientation_servo}
    response = laws.get(m.actuator_gaintype[i], _gain_and_bias)(m, d, i, ctrl)
    acts = _enabled(m, i) and i not in d.drives
    return response if acts else Response(zeros(len(response.force)), NO_SLOPE, response.act_dot)


def _gain_and_bias(m: TracedModel, d: Data, i: int, ctrl: Vec) -> Response:
    """The general law: force = gain * input + bias, where the input is the control or the activation."""
    bias, bias_slope = _bias(m, d, i)
    if m.actuator_gaintype[i] == mjtGain.mjGAIN_PID:
        drive, act_dot = pid_drive(m, d, i, ctrl)
        return Response(vec(drive + bias), bias_slope, act_dot)
    act_dot = Vec(_activation_rate(m, i, ctrl[0], act) for act in activations(m, d, i))
    signal = acting(m, d, i, act_dot)[0] if act_dot else ctrl[0]
    signal = nearest(signal, d.actuator_length[m.actuator_outadr[i]], period(m, i))
    gain, gain_slope = _gain(m, d, i)
    return Response(vec(gain * signal + bias), gain_slope * signal + bias_slope, act_dot)


def _activation_rate(m: TracedModel, i: int, ctrl: Real, act: Real) -> Real:
    if m.actuator_dyntype[i] in _FILTERS:
        return (nearest(ctrl, act, period(m, i)) - act) / maximum(MINVAL, m.actuator_dynprm[i][0])
    if m.actuator_dyntype[i] == mjtDyn.mjDYN_MUSCLE:
        return muscle.activation_rate(ctrl, act, m.actuator_dynprm[i])
    return ctrl


def _affine(d: Data, out: int, prm: Vec) -> tuple[Real, Vec]:
    return prm[0] + prm[1] * d.actuator_length[out] + prm[2] * d.actuator_velocity[out], vec(prm[2], prm[1])


def _gain(m: TracedModel, d: Data, i: int) -> tuple[Real, Vec]:
    """The gain, and its slopes."""
    kind, out, prm = m.actuator_gaintype[i], m.actuator_outadr[i], m.actuator_gainprm[i]
    if kind == mjtGain.mjGAIN_MUSCLE:
        length, velocity = d.actuator_length[out], d.actuator_velocity[out]
        return muscle.gain(length, velocity, m.actuator_lengthrange[out], m.actuator_acc0[out], prm)
    return _affine(d, out, prm) if kind == mjtGain.mjGAIN_AFFINE else (prm[0], NO_SLOPE)


def _bias(m: TracedModel, d: Data, i: int) -> tuple[Real, Vec]:
    """The bias, and its slopes."""
    kind, out, prm = m.actuator_biastype[i], m.actuator_outadr[i], m.actuator_biasprm[i]
    if kind == mjtBias.mjBIAS_MUSCLE:
        return muscle.passive_force(d.actuator_length[out], m.actuator_lengthrange[out], m.actuator_acc0[out], prm)
    return _affine(d, out, prm) if kind == mjtBias.mjBIAS_AFFINE else (0.0, NO_SLOPE)
