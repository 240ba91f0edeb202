"""The kernels that carry a gradient back through a rollout, and through the derived constants."""

from collections.abc import Iterator, Mapping

from kinestage.fused.kernels import queries
from kinestage.fused.kernels.chart import Blueprint
from kinestage.fused.kernels.derivatives import PRODUCTS, Question, TapedGroup, is_wild
from kinestage.fused.kernels.group import Host, new_system
from kinestage.fused.kernels.lanes import Lanes, each_group, fill
from kinestage.fused.kernels.ports import DYNAMIC_STATE, PORTS
from kinestage.fused.physics.constants import derive_constants
from kinestage.jit import (
    Buffer,
    Int,
    Kind,
    Var,
    equal,
    lane_bits,
    loop,
    only_if,
    stage,
    when,
    where,
)
from kinestage.jit.foreign import address_of, peek
from kinestage.jit.passes.differentiation import Derivative, taped


def _shifted(table: Int, rows: Int) -> Int:
    """Return a table of `Addresses` like another, whose stacked arrays begin so many rows later."""
    entries = Buffer(2 * len(PORTS), Kind.INT)
    for i in loop(len(PORTS)):
        stride = peek(table + 16 * i + 8)
        entries.write((peek(table + 16 * i) + rows * stride, stride), 2 * i)
    return address_of(entries)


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
                evaluated = TapedGroup(lanes, host, state_then, question, failed)
                group, coordinates = evaluated.group, evaluated.group.coordinates
                group.inputs.load_ctrl(index)
                group.inputs.turn_torques()
                if steps:
                    evaluated.step()
                    coordinates.find_joints()
                    coordinates.find_bodies(not {"body_q", "body_qd"}.isdisjoint(question.outputs))
                else:
                    evaluated.evaluate()
            state = dict(zip(DYNAMIC_STATE, (coordinates.q, coordinates.qd, group.state.act)))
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
                lost.set(lost.get() | failed.get() | derivative.overflowed() | is_wild(seeds))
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
