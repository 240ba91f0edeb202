"""The kernels of derivatives: a step's Jacobian, and the way back through a rollout and the derived constants."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from mujoco import mjtIntegrator, mjtSolver

from kinestage.fused.kernels import queries
from kinestage.fused.kernels.chart import Blueprint
from kinestage.fused.kernels.group import Group, Host, new_system
from kinestage.fused.kernels.lanes import Lanes, each_group, fill
from kinestage.fused.kernels.ports import PORTS
from kinestage.fused.physics.algebra import Vec
from kinestage.fused.physics.constants import derive_constants
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.dynamics import Evaluation, sense
from kinestage.fused.physics.integrate import displacement, integrate_positions, step
from kinestage.fused.physics.smooth.kinematics import BALL, FREE
from kinestage.jit import (
    Buffer,
    Int,
    Kind,
    Lookup,
    Mask,
    Real,
    Var,
    equal,
    lane_bits,
    logical_not,
    loop,
    only_if,
    stage,
    when,
    where,
    with_slope,
    without_slope,
)
from kinestage.jit.foreign import address_of, peek
from kinestage.jit.passes.differentiation import Derivative, taped

PRODUCTS = "body_products"
"""A field beside MuJoCo's, and always zero: the products of inertia xy, xz and yz in each body's principal axes."""

_STATE = ("joint_q", "joint_qd", "act")
_FORCES = frozenset({"joint_f", "joint_act", "joint_target_qd", "body_f"})
_LARGEST = 1e150  # beyond this, a derivative could overflow within one sweep


class Question(NamedTuple):
    """Which derivatives a kernel gives.

    Attributes:
        inputs: The ports of the control that they are taken by; for a pullback, apart from "ctrl".
        outputs: What they are of, beyond the state: "body_q", "body_qd", and names of `queries.RESULTS`.
    """

    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()


class _Evaluated:
    """A group's step, or its forward dynamics, traced for differentiation.

    Attributes:
        results: The `queries.RESULTS` that were asked for.
    """

    def __init__(self, lanes: Lanes, host: Host, source: Int, question: Question, failed: Var) -> None:
        lanes.m.opt.solver = int(mjtSolver.mjSOL_NEWTON)  # the others have the same solution, and find it less well
        forced = bool(lanes.chart.joints["ball"]) or not _FORCES.isdisjoint(question.inputs)
        self.group, self._failed = Group(lanes, host, source, forced=forced), failed
        sizes = {name: getattr(lanes.m, size) for name, size in queries.RESULTS.items()}
        self.results = {name: Buffer(size) for name, size in sizes.items() if name in question.outputs}
        failed.set(False)

    def evaluate(self, elapsed: Real = 0.0, first: Mask = True) -> tuple[Data, Evaluation]:
        d, evaluation = self.group.evaluate(elapsed)
        self._failed.set(self._failed.get() | evaluation.diverged)
        for _ in only_if(bool(self.results) and first):
            sense(self.group.m, d, evaluation)
            for name, buffer in self.results.items():
                _copy(queries.result(d, name), buffer)
        return d, evaluation

    def step(self) -> None:
        group, state = self.group, self.group.state
        held = [
            (buffer, i, buffer[i])
            for name, buffer in zip(("qpos", "qvel"), state)
            for i in group.lanes.chart.held[name]
        ]
        not_finite = step(group.m, state, group.environment, self.evaluate)
        self._failed.set(self._failed.get() | not_finite)
        for buffer, i, value in held:
            buffer[i] = value


def _copy(source: Buffer, target: Buffer, size: int | None = None) -> None:
    for i in loop(source.storage.size if size is None else size):
        target[i] = source[i]


def _shifted(table: Int, rows: Int, count: int = len(PORTS)) -> Int:
    """Return a table of `Addresses` like another, whose stacked arrays begin so many rows later."""
    entries = Buffer(2 * count, Kind.INT)
    for i in loop(count):
        stride = peek(table + 16 * i + 8)
        entries.write((peek(table + 16 * i) + rows * stride, stride), 2 * i)
    return address_of(entries)


def _is_wild(buffers: Sequence[Buffer]) -> Mask:
    tame = Var(True)
    for buffer in buffers:
        for i in loop(buffer.storage.size):
            tame.set(tame.get() & (abs(buffer[i]) < _LARGEST))
    return logical_not(tame.get())


def _parameters(lanes: Lanes) -> dict[str, Buffer]:
    """Return the fields that derivatives are taken by, in the blueprint's order."""
    found = {}
    for name in lanes.blueprint.differentiated:
        found[name] = Buffer(3 * lanes.m.nbody) if name == PRODUCTS else lanes.parameters[name]
    lanes.m.body_products = found.get(PRODUCTS)
    return found


def _rows(lanes: Lanes, buffers: Mapping[str, Buffer], derivative: Derivative) -> Iterator[tuple[Int, int, Buffer]]:
    return ((lanes.arguments["rows"], place, derivative.of(each)) for place, each in enumerate(buffers.values()))


def trace_pullback(question: Question, steps: bool, blueprint: Blueprint, host: Host, seat: Int, task: Int) -> None:
    """Carry gradients back through "steps" steps, or without `steps` through forward dynamics at as many states.

    "source" has the state before each step, with the warm start after it; "control" has each step's `ctrl`; and
    "record" has the weights of what each step gives. Gradients are added to what they find: those of the state, and
    of the control with a row of `ctrl` for each step, in "target". "rows" has those of the blueprint's
    `differentiated`, and then the weights of `queries.RESULTS`, if there is no step.
    """
    for lanes in each_group(blueprint, seat, task, unrolled=False):
        source, weights, target, count = map(lanes.arguments.call, ("source", "record", "target", "steps"))
        parameters, failed, lost = _parameters(lanes), Var(False), Var(False)
        for back in loop(count):
            index = count - 1 - back
            state_then = _shifted(source, index)
            with taped() as run:
                evaluated = _Evaluated(lanes, host, state_then, question, failed)
                group, coordinates = evaluated.group, evaluated.group.coordinates
                group.inputs.load_ctrl(index)
                group.inputs.turn_torques()
                if steps:
                    evaluated.step()
                    coordinates.find_joints()
                    coordinates.find_bodies(not {"body_q", "body_qd"}.isdisjoint(question.outputs))
                else:
                    evaluated.evaluate()
            state = dict(zip(_STATE, (coordinates.q, coordinates.qd, group.state.act)))
            ctrl, held = group.inputs.ctrl, {name: group.inputs.ports[name] for name in question.inputs}
            bodies = {name: each for name, each in coordinates.bodies.items() if name in question.outputs}
            outputs = (state | bodies if steps else {}) | evaluated.results
            inputs = [*state.values(), ctrl, *held.values(), *parameters.values()]
            derivative = run.differentiate(inputs, outputs.values(), backwards=True)
            carried = {name: derivative.of(each) for name, each in (state | held).items()}
            with when(equal(back, 0)):
                for name, shadow in carried.items():
                    lanes.load(target, name, shadow)
                for entry in _rows(lanes, parameters, derivative):
                    lanes.load_rows(*entry)
            with stage("weights"):
                for name, buffer in outputs.items():
                    if steps:
                        _add_weights(lanes, weights, name, index, derivative.of(buffer))
                    else:
                        place = len(parameters) + list(queries.RESULTS).index(name)
                        lanes.load_rows(lanes.arguments["rows"], place, derivative.of(buffer))
                seeds = [derivative.of(each) for each in (*outputs.values(), *state.values())]
                lost.set(lost.get() | failed.get() | derivative.overflowed() | _is_wild(seeds))
                with when(lost.get()):  # what is not finite would stay in the shadows, and reach other worlds
                    for seed in seeds:
                        for i in loop(seed.storage.size - seed.start):
                            seed[i] = where(lost.get(), 0.0, seed[i])
                lanes.load(target, "ctrl", derivative.of(ctrl), index)
            derivative.sweep()
            lanes.store(target, "ctrl", derivative.of(ctrl), index)
            for buffer in (ctrl, *bodies.values(), *evaluated.results.values()):
                fill(derivative.of(buffer).at(-buffer.start), 0.0)
        for name, shadow in carried.items():
            lanes.store(target, name, shadow)
        for entry in _rows(lanes, parameters, derivative):
            lanes.store_rows(*entry)
        lanes.report(lane_bits(lost.get()))


def _add_weights(lanes: Lanes, table: Int, name: str, index: Int, shadow: Buffer) -> None:
    for _ in only_if(lanes.has(table, name)):
        given = lanes.load(table, name, step=index)
        for i in loop(given.storage.size):
            shadow[i] += given[i]


def trace_constants_pullback(blueprint: Blueprint, host: Host, seat: Int, task: Int) -> None:
    """In "rows", turn gradients by the blueprint's `differentiated` into those by the fields that are not derived."""
    for lanes in each_group(blueprint, seat, task, unrolled=False):
        parameters = _parameters(lanes)
        with taped() as run:
            derived = derive_constants(lanes.m, host.untraced(lanes), new_system(lanes))
        derived = {name: each for name, each in derived.items() if name in parameters}
        derivative = run.differentiate(parameters.values(), derived.values(), backwards=True)
        for name in derived:
            fill(derivative.of(parameters[name]), 0.0)
        for entry in _rows(lanes, parameters | derived, derivative):
            lanes.load_rows(*entry)
        derivative.sweep()
        for entry in _rows(lanes, parameters, derivative):
            lanes.store_rows(*entry)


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
            evaluated = _Evaluated(lanes, host, lanes.arguments.call("source"), question, failed)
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
    counts = ({FREE: 3, BALL: 0}.get(kind, 1) for kind in m.jnt_type)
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
                _copy(unit.at(start), seed, seed.storage.size)
            unit[index] = 0.0
        derivative.sweep()
        with stage("lines"):
            for shadow, start in _joined(found):
                _copy(shadow, line.at(start))
                fill(shadow, 0.0)
            failed.set(failed.get() | _is_wild([line]))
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
