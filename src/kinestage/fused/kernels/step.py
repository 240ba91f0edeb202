"""The kernel of steps, rollouts and resets."""

from collections.abc import Callable

from kinestage.fused.kernels.chart import Blueprint
from kinestage.fused.kernels.group import Group, Host
from kinestage.fused.kernels.lanes import Lanes, copy_entries, copy_of, each_group
from kinestage.fused.kernels.ports import Mode
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.dynamics import Evaluation, sense
from kinestage.fused.physics.integrate import step
from kinestage.jit import (
    Buffer,
    Int,
    Kind,
    Mask,
    Real,
    Var,
    equal,
    lane_bits,
    logical_not,
    loop,
    only_if,
    routine,
    when,
    where,
)

_UNROLLED_BODIES = 64

Watcher = Callable[[Lanes, Data, Evaluation, Real], None]
"""Traces what is kept of each evaluation of a step's last substep, given the time [s] since that substep began."""


def trace_step(blueprint: Blueprint, host: Host, seat: Int, task: Int, watcher: Watcher | None = None) -> None:
    """Take "steps" steps of "substeps" substeps each, or under `Mode.RESET` only find the sensors and the bodies."""
    unrolled = blueprint.mj_model.nbody <= _UNROLLED_BODIES
    for lanes in each_group(blueprint, seat, task, unrolled=unrolled, prepare=host.prepare):
        group, sensordata, failed = Group(lanes, host), lanes.buffer("sensordata"), Var(False)
        target, record, steps = map(lanes.arguments.call, ("target", "record", "steps"))
        resetting = lanes.arguments.has_mode(Mode.RESET)
        start = [copy_of(buffer) for buffer in group.state]

        def write(
            table: Int, index: Int, group: Group = group, sensordata: Buffer = sensordata, resetting: Int = resetting
        ) -> None:
            with when(logical_not(resetting)):
                group.coordinates.find_joints()
            group.store(table, sensordata, index)

        store = routine("store", write, Kind.INT, Kind.INT)
        # Sensors are read at the start of a step, so a reset takes one for their sake and then undoes it.
        for index in loop(steps if lanes.m.nsensordata or watcher else where(resetting, 0, steps)):
            group.inputs.load_ctrl(index)
            _substeps(group, host, start, sensordata, failed, where(resetting, 0.0, lanes.dt), watcher)
            with when(record > 0):
                store(record, index)
        # Only a lack of room fails a reset, as its sensors would have missed contacts.
        untraced = group.environment.untraced
        crowded = 0 if untraced.room is None else lane_bits(untraced.failed())
        lanes.report(where(resetting, crowded, lane_bits(failed.get())))
        with when(resetting):
            for buffer, saved in zip(group.state, start):
                copy_entries(saved, buffer)
            for name in ("body_f", "history"):
                lanes.copy_port(name, group.source, target)
        store(target, 0)
        with when(logical_not(resetting)):
            lanes.store_doubles(target, "history", group.history.rows)
        lanes.copy_port("eq_active", group.source, target)


def _substeps(
    group: Group, host: Host, start: list[Buffer], sensordata: Buffer, failed: Var, tick: Real, watcher: Watcher | None
) -> None:
    """Take the substeps of one control. `tick` [s] is how far each moves the clock."""
    lanes, m, substeps = group.lanes, group.m, group.lanes.arguments.call("substeps")
    for substep in loop(substeps):
        last = equal(substep + 1, substeps)

        def evaluate(elapsed: Real, first: Mask, last: Int = last) -> tuple[Data, Evaluation]:
            d, evaluation = group.evaluate(elapsed)
            failed.set(failed.get() | evaluation.diverged)
            with when(first & last):
                host.observe(lanes, group.system, evaluation)
                for _ in only_if(m.nsensordata > 0):
                    sense(m, d, evaluation)
                    copy_entries(d.readings, sensordata, m.nsensordata)
            if watcher:
                with when(last):
                    watcher(lanes, d, evaluation, elapsed)
            return d, evaluation

        group.inputs.turn_torques()
        not_finite = step(m, group.state, group.environment, evaluate)
        failed.set(failed.get() | not_finite)
        group.time.add([tick] * lanes.count)
        for name, buffer, held in zip(("qpos", "qvel"), group.state, start):
            for (i,) in lanes.each([(i,) for i in lanes.chart.held[name]]):
                buffer[i] = held[i]
