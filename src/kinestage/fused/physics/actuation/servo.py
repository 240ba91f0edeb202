"""Actuators with a controller of their own: PID servos, DC motors and orientation servos."""

import math
from functools import reduce
from typing import Any, NamedTuple

from mujoco import mjtBias, mjtCtrlChart, mjtCtrlInput, mjtDyn, mjtGain, mjtTrn
from numpy.typing import NDArray

from kinestage.fused.physics.algebra import MINVAL, Vec, norm, normalize, quat_of_turn, quat_sub, vec
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.model import TracedModel
from kinestage.fused.physics.smooth.kinematics import BALL
from kinestage.fused.physics.smooth.tendon import ON_JOINT
from kinestage.jit import Real, clip, cos, divide, equal, exp, if_any, is_zero, maximum, minimum, rint, sin, where

_INPUTS = (mjtCtrlInput.mjINPUT_POS, mjtCtrlInput.mjINPUT_VEL, mjtCtrlInput.mjINPUT_FF, mjtCtrlInput.mjINPUT_VOLTAGE)
_SETPOINT_DYNAMICS = (mjtDyn.mjDYN_NONE, mjtDyn.mjDYN_INTEGRATOR, mjtDyn.mjDYN_FILTER, mjtDyn.mjDYN_FILTEREXACT)
NO_SLOPE = vec(0.0, 0.0)


class Response(NamedTuple):
    """What one actuator does, before its force limits."""

    force: Vec  # per output
    slope: Vec  # d force / d velocity and d force / d length, as MuJoCo's implicit integrators take them
    act_dot: Vec
    drag: Real = 0.0  # a mechanical force, which the limits on the drive do not bound
    drag_slope: Vec = NO_SLOPE


def controller_states(dyntype: Any, dynprm: NDArray[Any], gainprm: NDArray[Any]) -> dict[str, Any]:
    """Which states PID servos and DC motors have, in the order of `act`. A positive parameter turns each on."""
    motor, pid = dyntype == int(mjtDyn.mjDYN_DCMOTOR), dyntype == int(mjtDyn.mjDYN_PID)
    return {
        "slew": motor & (dynprm[..., 7] > 0) | pid & (dynprm[..., 1] > 0),
        "integral": motor & (gainprm[..., 5] > 0) | pid & (gainprm[..., 0] > 0),
        "temperature": motor & (dynprm[..., 2] > 0),
        "bristle": motor & (dynprm[..., 5] > 0),
        "current": motor & (dynprm[..., 0] > 0),
    }


def activations(m: TracedModel, d: Data, i: int) -> Vec:
    """Return the activations of an actuator."""
    return Vec(d.act[m.actuator_actadr[i] + k] for k in range(m.actuator_actnum[i]))


def advance(m: TracedModel, d: Data, i: int, act_dot: Vec) -> Vec:
    """Return the activations of an actuator one step later, within their limits."""
    kind, dt = m.actuator_dyntype[i], m.opt.timestep
    if kind == mjtDyn.mjDYN_DCMOTOR:
        return _advance_motor(m, d, i, act_dot)
    if kind == mjtDyn.mjDYN_FILTEREXACT:
        dt = _exact_step(dt, 1 / maximum(MINVAL, m.actuator_dynprm[i][0]))
    act = activations(m, d, i) + act_dot * dt
    return Vec(clip(x, *m.actuator_actrange[i]) for x in act) if m.actuator_actlimited[i] else act


def acting(m: TracedModel, d: Data, i: int, act_dot: Vec) -> Vec:
    """Return the activations that an actuator's force depends on: the next ones, with `actearly`."""
    return advance(m, d, i, act_dot) if m.actuator_actearly[i] else activations(m, d, i)


def _exact_step(dt: Real, decay: Real) -> Real:
    """The step that makes Euler's method exact for a state that decays at `decay` [1/s]: (1 - e^-x) / decay."""
    x = decay * dt
    # The series covers the usual case without a call to exp, and without its cancellation.
    series = reduce(lambda tail, k: 1 - x * tail / k, range(12, 1, -1), 1.0)
    return dt * if_any(x > 0.25, lambda: [divide(1 - exp(-x), x)], [series])[0]


def period(m: TracedModel, i: int) -> Real:
    """Return the length of a full turn if the actuator is a position servo on a 3D rotation, and otherwise 0."""
    (target, reference), gear = m.actuator_trnid[i], m.actuator_gear[m.actuator_outadr[i]]
    if m.actuator_trntype[i] in ON_JOINT and m.jnt_type[target] == BALL:
        turn = math.tau * norm(gear[:3])
    elif m.actuator_trntype[i] == mjtTrn.mjTRN_SITE and reference >= 0:
        turn = where(gear[:3] @ gear[:3] > 0, 0.0, math.tau * norm(gear[3:]))
    else:
        return 0.0
    if m.actuator_gaintype[i] == mjtGain.mjGAIN_PID:
        return turn
    is_affine = m.actuator_gaintype[i] == mjtGain.mjGAIN_FIXED and m.actuator_biastype[i] == mjtBias.mjBIAS_AFFINE
    if is_affine and m.actuator_dyntype[i] in _SETPOINT_DYNAMICS:
        return where(equal(m.actuator_gainprm[i][0], -m.actuator_biasprm[i][1]), turn, 0.0)
    return 0.0


def nearest(setpoint: Real, reference: Real, turn: Real) -> Real:
    """Return the setpoint, moved by whole turns to lie nearest the reference. A turn of 0 leaves it."""
    return setpoint if is_zero(turn) else setpoint - turn * rint((setpoint - reference) / maximum(MINVAL, turn))


def _bounded(x: Real, bound: Real) -> Real:
    """`x` within ±bound; a bound of 0 means none."""
    return where(bound > 0, clip(x, -bound, bound), x)


def _states(m: TracedModel, i: int, values: Vec) -> dict[str, Real]:
    """One value per activation, under the names of the states."""
    present = controller_states(m.actuator_dyntype[i], m.mj_model.actuator_dynprm[i], m.mj_model.actuator_gainprm[i])
    return dict(zip((name for name, exists in present.items() if exists), values, strict=True))


def _setpoints(m: TracedModel, i: int, ctrl: Vec) -> list[Real]:
    """Position, velocity, feedforward and voltage; 0 for an input that the actuator lacks."""
    given = iter(ctrl)
    return [next(given) if m.actuator_ctrlspec[i] & int(kind) else 0.0 for kind in _INPUTS]


def _track(
    m: TracedModel, state: dict[str, Real], ctrl: Vec, length: Real, slew: Real, windup: Real, turn: Real = 0.0
) -> tuple[Vec, dict[str, Real]]:
    """Limit the slew of the first input and integrate its error. Return the inputs in effect and those two rates."""
    rates = {}
    if "slew" in state:
        reach = slew * m.opt.timestep
        change = clip(nearest(ctrl[0], state["slew"], turn) - state["slew"], -reach, reach)
        ctrl, rates["slew"] = vec(state["slew"] + change, *ctrl[1:]), change / m.opt.timestep
    if "integral" in state:
        error = nearest(ctrl[0], length, turn) - length
        error = where((windup > 0) & (state["integral"] >= windup), minimum(error, 0.0), error)
        rates["integral"] = where((windup > 0) & (state["integral"] <= -windup), maximum(error, 0.0), error)
    return ctrl, rates


def pid_drive(m: TracedModel, d: Data, i: int, ctrl: Vec) -> tuple[Real, Vec]:
    """Return the force due to a PID servo's setpoints and integral, and `act_dot`. Its bias holds the feedback."""
    length, turn = d.actuator_length[m.actuator_outadr[i]], period(m, i)
    windup, slew = m.actuator_dynprm[i][:2]
    ctrl, rates = _track(m, _states(m, i, activations(m, d, i)), ctrl, length, slew, windup, turn)
    act_dot = Vec(rates.values())
    position, velocity, feedforward, _ = _setpoints(m, i, ctrl)
    kp, kv, ki = -m.actuator_biasprm[i][1], -m.actuator_biasprm[i][2], m.actuator_gainprm[i][0]
    integral = _states(m, i, acting(m, d, i, act_dot)).get("integral", 0.0)
    return kp * nearest(position, length, turn) + kv * velocity + feedforward + ki * integral, act_dot


def _terminal_voltage(m: TracedModel, d: Data, i: int, ctrl: Vec, integral: Real) -> tuple[Real, Vec]:
    """The voltage that a motor's driver applies to deliver the commanded torque, and its slopes."""
    position, velocity, feedforward, raw = _setpoints(m, i, ctrl)
    if not any(m.actuator_ctrlspec[i] & int(kind) for kind in _INPUTS[:3]):
        return raw, NO_SLOPE
    out = m.actuator_outadr[i]
    resistance, constant, _, _, kp, ki, kd, supply = m.actuator_gainprm[i][:8]
    length, speed = d.actuator_length[out], d.actuator_velocity[out]
    torque = kp * (position - length) + kd * (velocity - speed) + ki * integral + feedforward
    volts_per_torque = divide(resistance, constant)
    voltage = volts_per_torque * torque + constant * speed
    saturated = (supply > 0) & (abs(voltage) >= supply)
    return _bounded(voltage, supply) + raw, where(
        saturated, NO_SLOPE, vec(constant, 0.0) - vec(kd, kp) * volts_per_torque
    )


def _bristle_decay(m: TracedModel, d: Data, i: int) -> Real:
    """LuGre friction: the rate [1/s] at which slip relaxes the bristles."""
    speed = d.actuator_velocity[m.actuator_outadr[i]]
    coulomb, static, stribeck = m.actuator_biasprm[i][3:6]
    limit = coulomb + (static - coulomb) * exp(-((speed / maximum(MINVAL, stribeck)) ** 2))
    return m.actuator_dynprm[i][5] * abs(speed) / maximum(MINVAL, limit)


def dc_motor(m: TracedModel, d: Data, i: int, ctrl: Vec) -> Response:
    """Return the response of a DC motor, with whichever of its five states it has."""
    out = m.actuator_outadr[i]
    length, speed = d.actuator_length[out], d.actuator_velocity[out]
    lag, max_rate, insulation, capacity, ambient, stiffness, damping, slew, windup = m.actuator_dynprm[i][:9]
    resistance, constant, warming, rated_temperature = m.actuator_gainprm[i][:4]
    state = _states(m, i, activations(m, d, i))

    ctrl, rates = _track(m, state, ctrl, length, slew, windup)
    voltage, voltage_slope = _terminal_voltage(m, d, i, ctrl, state.get("integral", 0.0))
    if "temperature" in state:
        resistance *= 1 + warming * (state["temperature"] + ambient - rated_temperature)
    conductance = 1 / maximum(MINVAL, resistance)
    current, slope = (voltage - constant * speed) * conductance, (voltage_slope - vec(constant, 0.0)) * conductance
    if "temperature" in state:
        heating = resistance * state.get("current", current) ** 2
        rates["temperature"] = divide(heating - state["temperature"] / insulation, capacity)

    amplitude, poles, phase = m.actuator_biasprm[i][:3]
    drag = amplitude * sin(poles * length + phase)
    if "bristle" in state:
        rates["bristle"] = speed - _bristle_decay(m, d, i) * state["bristle"]
        drag -= stiffness * state["bristle"] + damping * rates["bristle"]

    if "current" in state:
        rate = (current - state["current"]) / lag
        rates["current"] = _bounded(rate, max_rate)
        current = acting(m, d, i, Vec(rates.values()))[-1]
        slope *= _exact_step(m.opt.timestep, 1 / lag) / lag if m.actuator_actearly[i] else 0.0
        slope = where((max_rate > 0) & (abs(rate) >= max_rate), NO_SLOPE, slope)
    drag_slope = vec(-maximum(0.0, damping), amplitude * poles * cos(poles * length + phase))
    return Response(vec(constant * current), slope * constant, Vec(rates.values()), drag, drag_slope)


def _advance_motor(m: TracedModel, d: Data, i: int, act_dot: Vec) -> Vec:
    dt, dynprm = m.opt.timestep, m.actuator_dynprm[i]
    state, rates = _states(m, i, activations(m, d, i)), _states(m, i, act_dot)
    after = {name: state[name] + rates[name] * dt for name in state}
    if "integral" in state:
        after["integral"] = _bounded(after["integral"], dynprm[8])
    if "bristle" in state:
        decay, speed = _bristle_decay(m, d, i), d.actuator_velocity[m.actuator_outadr[i]]
        after["bristle"] = state["bristle"] + (speed - decay * state["bristle"]) * _exact_step(dt, decay)
    if "current" in state:
        after["current"] = state["current"] + rates["current"] * _exact_step(dt, 1 / dynprm[0])
    return Vec(after.values())


def orientation_servo(m: TracedModel, d: Data, i: int, ctrl: Vec) -> Response:
    """Return the response of a servo that turns along the shortest arc to its target."""
    out, integrates = m.actuator_outadr[i], m.actuator_actnum[i] > 0
    act_dot = ctrl if integrates else Vec()
    if m.actuator_ctrlspec[i] == mjtCtrlChart.mjCHART_QUAT:
        target = normalize(ctrl)[0]
    else:
        target = quat_of_turn(acting(m, d, i, act_dot) if integrates else ctrl)
    error = quat_sub(target, quat_of_turn(Vec(d.actuator_length[out : out + 3])))
    kp, (offset, by_length, slope) = m.actuator_gainprm[i][0], m.actuator_biasprm[i][:3]
    force = Vec(kp * angle + offset + slope * speed for angle, speed in zip(error, d.actuator_velocity[out : out + 3]))
    return Response(force, vec(slope, by_length), act_dot)
