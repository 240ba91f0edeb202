"""One timestep, by each of MuJoCo's integrators."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from mujoco import mjtDisableBit, mjtIntegrator

from kinestage.fused.physics.actuation.forces import controls, next_activation
from kinestage.fused.physics.algebra import MINVAL, Matrix, Vec, cross, normalize, quat_integrate, quat_sub, zeros
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.derivative import free_bodies, smooth_derivative, solve_with_bias
from kinestage.fused.physics.dynamics import Environment, Evaluation, is_bad
from kinestage.fused.physics.history import History
from kinestage.fused.physics.model import TracedModel
from kinestage.fused.physics.sensors.readings import measure
from kinestage.fused.physics.smooth.kinematics import BALL, FREE
from kinestage.fused.physics.smooth.linalg import System
from kinestage.fused.physics.smooth.passive import damping_derivative
from kinestage.jit import (
    Buffer,
    Kind,
    Lookup,
    Mask,
    Real,
    differentiating,
    divide,
    equal,
    is_zero,
    logical_not,
    loop,
    rint,
    sincos,
    stage,
    when,
    where,
    with_slope,
)


class Integrated(NamedTuple):
    """What a step changes, apart from the time and the history."""

    qpos: Buffer
    qvel: Buffer
    act: Buffer
    qacc_warmstart: Buffer


# Runs forward dynamics at the state. Its arguments: the time [s] since the step began, and whether this is the
# step's first evaluation.
Evaluate = Callable[[Real, Mask], tuple[Data, Evaluation]]


def step(m: TracedModel, state: Integrated, env: Environment, evaluate: Evaluate) -> Mask:
    """Advance `state` and the history by `m.opt.timestep`. Return where an implicit update was not finite."""
    if m.opt.integrator == int(mjtIntegrator.mjINT_RK4):
        _runge_kutta(m, state, env.history, evaluate)
        return False
    d, evaluation = evaluate(0.0, True)
    with stage("record_history"):
        env.history.record("actuator", controls(m, d))
        _record_sensors(m, d, evaluation)
    with stage("implicit_update"):
        euler = m.opt.integrator == int(mjtIntegrator.mjINT_EULER)
        qacc = d.qacc if m.is_discrete else (_euler if euler else _implicit)(m, d, env.system)
    with stage("advance"):
        qvel = d.qvel + Vec(qacc) * m.opt.timestep
        state.qpos.write(integrate_positions(m, d.qpos, qvel, m.opt.timestep))
        state.qvel.write(qvel)
        state.act.write(next_activation(m, d, d.act_dot))
        state.qacc_warmstart.write(d.qacc)
        return is_bad(qacc)


def _record_sensors(m: TracedModel, d: Data, evaluation: Evaluation) -> None:
    if chosen := evaluation.history.owners("sensor"):
        evaluation.constraints.report_forces()
        readings = measure(m, d, chosen)
        if m.disabled(mjtDisableBit.mjDSBL_SENSOR):  # MuJoCo then still samples those that have a delay
            readings = {s: [where(m.sensor_delay[s] > 0, x, 0.0) for x in values] for s, values in readings.items()}
        evaluation.history.record("sensor", readings)


def linear_coordinates(kind: int) -> int:
    """Return how many coordinates of a kind of joint move by plain addition: all but a quaternion's."""
    return {FREE: 3, BALL: 0}.get(kind, 1)


def integrate_positions(m: TracedModel, qpos: Vec, qvel: Vec, dt: Real) -> list[Real]:
    """Return `qpos` after moving at `qvel` for `dt` [s]."""
    moved: list[Real] = []
    for kind, q, v in zip(m.jnt_type, m.jnt_qposadr, m.jnt_dofadr):
        linear = linear_coordinates(kind)
        moved += qpos[q : q + linear] + qvel[v : v + linear] * dt
        if kind in (FREE, BALL):
            moved += quat_integrate(qpos[q + linear : q + linear + 4], qvel[v + linear : v + linear + 3], dt)
    return moved


def displacement(m: TracedModel, start: Vec, end: Vec) -> list[Real]:
    """Return the `qvel` that takes one `qpos` to another in a second."""
    moved: list[Real] = []
    for kind, q in zip(m.jnt_type, m.jnt_qposadr):
        turn = q + linear_coordinates(kind)
        moved += end[q:turn] - start[q:turn]
        if kind in (FREE, BALL):
            moved += quat_sub(end[turn : turn + 4], start[turn : turn + 4])
    return moved


def _solve_symmetric(m: TracedModel, d: Data, system: System, derivative: Matrix) -> list[Real]:
    """Solve (M - h derivative) qacc = the total force, reading the derivative's lower triangle."""
    place = system.tiling.place
    system.make_room(system.all_tiles)
    for (i, j), entry in derivative.items():
        if i >= j and not is_zero(entry):
            system.add_entry(system.index(place[i], place[j]), -m.opt.timestep * entry)
    system.solution.write(system.tiling.pad(Vec(d.qfrc_smooth) + d.qfrc_constraint))
    system.solve(system.all_tiles, False)
    qacc = Vec(system.unpad(system.solution))
    return list(with_slope(qacc, _correction(m, d, system, derivative, qacc)) if differentiating() else qacc)


def _correction(m: TracedModel, d: Data, system: System, derivative: Matrix, qacc: Vec) -> Vec:
    """Solve for the residual of `_solve_symmetric`, which has its result's derivative. The force is M `d.qacc`."""
    residual = system.unpad(system.times_mass(Buffer.of(system.tiling.pad(Vec(d.qacc) - qacc))))
    for (i, j), entry in derivative.items():
        for row, column in {(i, j), (j, i)} if i >= j else ():
            residual[row] += m.opt.timestep * entry * qacc[column]
    system.solve_again(padded := Buffer.of(system.tiling.pad(residual)))
    return Vec(system.unpad(padded))


def _euler(m: TracedModel, d: Data, system: System) -> Sequence[Real]:
    damping = damping_derivative(m, d)
    if m.disabled(mjtDisableBit.mjDSBL_EULERDAMP) or all(map(is_zero, damping)):
        return d.qacc
    damped: Mask = differentiating()  # a damping of zero has a derivative too
    for entry in damping:
        damped |= logical_not(equal(entry, 0.0))
    implicit = _solve_symmetric(m, d, system, {(dof, dof): -entry for dof, entry in enumerate(damping)})
    return Vec(where(damped, Vec(implicit), Vec(d.qacc)))


def _implicit(m: TracedModel, d: Data, system: System) -> Sequence[Real]:
    derivative = smooth_derivative(m, d)
    trees = [range(first, first + count) for first, count in zip(m.tree_dofadr, m.tree_dofnum)]
    if m.opt.integrator == int(mjtIntegrator.mjINT_IMPLICITFAST):
        trees = free_bodies(m)  # these keep their gyroscopic terms
    qacc = _solve_symmetric(m, d, system, derivative) if sum(map(len, trees)) < m.nv else list(zeros(m.nv))
    for dofs in trees:
        with stage("unsymmetric_update"):
            added = {key: -m.opt.timestep * entry for key, entry in derivative.items() if key[0] in dofs}
            force = {dof: d.qfrc_smooth[dof] + d.qfrc_constraint[dof] for dof in dofs}
            for dof, value in solve_with_bias(m, d, added, force).items():
                qacc[dof] = value
    return qacc


def _chart_rates(m: TracedModel, qvel: Vec, moved: Vec) -> Vec:
    """Return how fast the displacement `moved` grows at `qvel`. For a rotation vector that is Bortz's equation."""
    rates = list(qvel)
    for kind, first in zip(m.jnt_type, m.jnt_dofadr):
        if kind in (FREE, BALL):
            dofs = slice(first + 3, first + 6) if kind == FREE else slice(first, first + 3)
            axis, angle = normalize(moved[dofs])
            half = 0.5 * (angle - math.tau * rint(angle / math.tau))
            sine, cosine = sincos(half)
            bend, across = where(abs(half) > MINVAL, 1 - divide(half * cosine, sine), 0.0), cross(axis, qvel[dofs])
            twist = with_slope(
                across * half, where(angle < MINVAL, cross(moved[dofs], qvel[dofs]) * 0.5, across * half)
            )
            rates[dofs] = qvel[dofs] + twist + cross(axis, across) * bend
    return Vec(rates)


def _runge_kutta(m: TracedModel, state: Integrated, history: History, evaluate: Evaluate) -> None:
    h = m.opt.timestep
    qpos, qvel, act = (Vec(array.read()) for array in (state.qpos, state.qvel, state.act))
    moved, *means = (Buffer.of(zeros(size)) for size in (m.nv, m.nv, m.nv, m.na))
    first_length, first_velocity = Buffer(m.nout), Buffer(m.nout)
    nodes, weights = Lookup((0.0, 0.5, 0.5, 1.0, 1.0)), Lookup((1 / 6, 1 / 3, 1 / 3, 1 / 6))
    for i in loop(4):
        first, last = equal(i, 0), equal(i, 3)
        d, evaluation = evaluate(nodes[i] * h, first)
        with stage("record_history"):
            history.look_ahead(Lookup((1, 1, 2, 0), Kind.INT)[i])
            with when(first):
                _record_sensors(m, d, evaluation)
            with when(last):  # not before, since the later stages read the old controls
                history.record("actuator", controls(m, d))
        with stage("runge_kutta"):
            with when(first & (m.na > 0)):
                first_length.write(d.actuator_length)
                first_velocity.write(d.actuator_velocity)
            rates = []
            for mean, rate in zip(means, map(Vec, (_chart_rates(m, d.qvel, Vec(moved.read())), d.qacc, d.act_dot))):
                mean.add(rate * weights[i])
                rates.append(where(last, Vec(mean.read()), rate))
            ahead = nodes[i + 1] * h
            moved.write(rates[0] * ahead)
            state.qpos.write(integrate_positions(m, qpos, rates[0], ahead))
            state.qvel.write(qvel + rates[1] * ahead)
            state.act.write(act + rates[2] * ahead)
            with when(last):
                d.act, d.actuator_length, d.actuator_velocity = act, first_length.read(), first_velocity.read()
                state.act.write(next_activation(m, d, list(rates[2])))
                state.qacc_warmstart.write(d.qacc)
