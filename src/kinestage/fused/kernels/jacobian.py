"""The kernel of a step's derivative by its state and its inputs."""

from collections.abc import Iterator, Sequence

from mujoco import mjtIntegrator

from kinestage.fused.kernels.chart import Blueprint
from kinestage.fused.kernels.derivatives import Question, TapedGroup, is_wild
from kinestage.fused.kernels.group import Host
from kinestage.fused.kernels.lanes import Lanes, copy_entries, each_group, fill
from kinestage.fused.physics.algebra import Vec
from kinestage.fused.physics.integrate import displacement, integrate_positions, linear_coordinates
from kinestage.jit import (
    Buffer,
    Int,
    Kind,
    Lookup,
    Var,
    lane_bits,
    loop,
    only_if,
    stage,
    where,
    with_slope,
    without_slope,
)
from kinestage.jit.passes.differentiation import Derivative, taped


def is_by_columns(question: Question) -> bool:
    """Return whether `trace_jacobian` writes the transpose. There may be far more sensor readings than inputs."""
    return bool(question.outputs)


def trace_jacobian(question: Question, blueprint: Blueprint, host: Host, seat: Int, task: Int) -> None:
    """Write to the first of "rows" the derivative of the next state, and of the sensors, by the state and the inputs.

    A state is a displacement of `qpos`, then `qvel` and `act`.
    """
    for lanes in each_group(blueprint, seat, task, unrolled=False):
        m, failed = lanes.m, Var(False)
        before, after, ctrl = Buffer(2 * m.nv + m.na), Buffer(2 * m.nv + m.na), lanes.buffer("ctrl")
        with taped() as run:
            evaluated = TapedGroup(lanes, host, lanes.arguments.call("source"), question, failed)
            group = evaluated.group
            group.inputs.load_ctrl()
            with stage("nudge"):
                qpos, nudges = without_slope(Vec(group.state.qpos.read())), Vec(before.read())
                group.state.qpos.write(with_slope(qpos, Vec(integrate_positions(m, qpos, nudges[: m.nv], 1.0))))
                for buffer, nudge in zip(
                    (group.state.qvel, group.state.act, group.inputs.ctrl),
                    (nudges[m.nv : 2 * m.nv], nudges[2 * m.nv :], Vec(ctrl.read())),
                ):
                    buffer.write(with_slope(Vec(buffer.read(len(nudge))), nudge))
            group.inputs.turn_torques()
            evaluated.step()
            with stage("displacement"):
                qpos = Vec(group.state.qpos.read())
                after.write(
                    (*displacement(m, without_slope(qpos), qpos), *group.state.qvel.read(), *group.state.act.read())
                )
        inputs = [before, *({**group.inputs.ports, "ctrl": ctrl}[name] for name in question.inputs)]
        outputs, by_columns = [after, *evaluated.results.values()], is_by_columns(question)
        derivative = run.differentiate(inputs, outputs, backwards=not by_columns)
        seeds, found = (
            [derivative.of(each) for each in side] for side in (inputs, outputs)[:: 1 if by_columns else -1]
        )
        failed.set(failed.get() | derivative.overflowed())
        _write_lines(lanes, derivative, seeds, found, {} if by_columns else _linear_dofs(lanes), failed)
        lanes.report(lane_bits(failed.get()))


def _linear_dofs(lanes: Lanes) -> dict[int, int]:
    """Return the rows of the velocities that a step simply adds to a position, with the row of that."""
    m = lanes.m
    if m.opt.integrator == int(mjtIntegrator.mjINT_RK4):
        return {}
    counts = map(linear_coordinates, m.jnt_type)
    dofs = (dof for first, count in zip(m.jnt_dofadr, counts) for dof in range(first, first + count))
    return {m.nv + dof: dof for dof in dofs if dof not in lanes.chart.held["qvel"]}


def _write_lines(
    lanes: Lanes, derivative: Derivative, seeds: list[Buffer], found: list[Buffer], linear: dict[int, int], failed: Var
) -> None:
    """Sweep once for each entry of `seeds`, and store all of `found` as a line. `linear` lines give a second one."""
    line, unit = (Buffer(sum(each.storage.size for each in side)) for side in (found, seeds))
    swept = [index for index in range(unit.storage.size) if index not in linear.values()]
    indices, partners = (Lookup(each, Kind.INT) for each in (swept, [linear.get(index, -1) for index in swept]))
    for number in loop(len(swept)):
        index, partner = indices[number], partners[number]
        with stage("seed"):
            unit[index] = where(failed.get(), 0.0, 1.0)
            for seed, start in _joined(seeds):
                copy_entries(unit.at(start), seed, seed.storage.size)
            unit[index] = 0.0
        derivative.sweep()
        with stage("lines"):
            for shadow, start in _joined(found):
                copy_entries(shadow, line.at(start))
                fill(shadow, 0.0)
            failed.set(failed.get() | is_wild([line]))
            lanes.store_rows(lanes.arguments["rows"], 0, line, start=index * line.storage.size)
            for _ in only_if(partner >= 0):
                for i in loop(line.storage.size):
                    line[i] *= lanes.m.opt.timestep
                line[partner] += 1.0
                lanes.store_rows(lanes.arguments["rows"], 0, line, start=partner * line.storage.size)


def _joined(buffers: Sequence[Buffer]) -> Iterator[tuple[Buffer, int]]:
    start = 0
    for buffer in buffers:
        yield buffer, start
        start += buffer.storage.size
