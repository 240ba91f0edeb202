"""What a rollout records."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from kinestage.fused.kernels.ports import PORTS, Addresses
from kinestage.model.extents import Extent
from kinestage.model.outputs import OUTPUT_TABLES, Origin, Outputs
from kinestage.solvers.outputs import OF_POSITIONS, evaluate, output_sizes
from kinestage.solvers.runtime import Runtime
from kinestage.solvers.sequences import Schedule
from kinestage.spatial import Arr

Advance: TypeAlias = Callable[[Runtime, Mapping[str, Arr], Schedule, Mapping[str, Arr]], Sequence[int]]
"""Runs a schedule on a state's arrays, fills records of its ports, and returns the worlds that failed."""

FIELDS = ("joint_q", "joint_qd", "body_q", "body_qd", "time", "act", "sensordata")
"""The records that are fields of the state."""

RECORDS = tuple(dict.fromkeys((*FIELDS, *OUTPUT_TABLES)))

MAX_ROLLOUT_BYTES = 1 << 33
"""The most that one rollout records."""


def blank_records(state: Mapping[str, Arr], names: Sequence[str], steps: int) -> dict[str, Arr]:
    """Return arrays with a row for each step that is like a state's array of that port."""
    needed = steps * sum(state[name].nbytes for name in names)
    if needed > MAX_ROLLOUT_BYTES:
        raise ValueError(
            f"recording {steps} steps of {len(state['time'])} worlds takes {needed / 2**30:.1f} GiB, "
            f"and the limit is {MAX_ROLLOUT_BYTES >> 30} GiB; record less, or roll out in several calls"
        )
    return {name: np.zeros((steps, *state[name].shape), state[name].dtype) for name in names}


def row_templates(runtime: Runtime, state: Mapping[str, Arr], names: Sequence[str]) -> dict[str, Arr]:
    """Return for each record an array like one step's row of it."""
    model, templates = runtime.model, dict(state)
    for name in set(names) - set(FIELDS):
        if name == "mass_matrix":
            shape: tuple[int, ...] = (model.world_count, runtime.posture.width, runtime.posture.width)
        else:
            shape = (output_sizes(runtime, name).sum(), *[7] * (name == "site_q"))
        templates[name] = np.broadcast_to(np.zeros((), model.dtype), shape)
    return templates


def run_recording(
    advance: Advance, runtime: Runtime, state: Mapping[str, Arr], schedule: Schedule, records: Mapping[str, Arr]
) -> Sequence[int]:
    """Do what `advance` does, with records of outputs too. They are of the state after each step, under its control."""
    fields = {name: each for name, each in records.items() if name in PORTS}
    names = [name for name in records if name not in fields]
    if not names:
        return advance(runtime, state, schedule, fields)
    if all(name in OF_POSITIONS for name in names):  # they can be worked out afterwards, so the steps need not stop
        fields = fields if "joint_q" in fields else fields | blank_records(state, ["joint_q"], len(schedule.controls))
        failed, then = advance(runtime, state, schedule, fields), {**state, "joint_q": state["joint_q"].copy()}
        source = Addresses(PORTS, then)
        for step, joint_q in enumerate(fields["joint_q"]):
            then["joint_q"][:] = joint_q
            for name in names:
                records[name][step] = OF_POSITIONS[name](runtime.posture, source.address, None)
        return failed
    source, ctrl, lost = Addresses(PORTS, state), schedule.control["ctrl"].copy(), set[int]()
    control = Addresses(PORTS, {**schedule.control, "ctrl": ctrl})
    for step, inputs in enumerate(schedule.controls):
        ctrl[:], rows = inputs.ravel(), {name: each[step : step + 1] for name, each in fields.items()}
        lost.update(advance(runtime, state, schedule._replace(controls=ctrl[None]), rows))
        for name, values in evaluate(runtime, source, control, schedule.dt, names, None).items():
            records[name][step] = values
    return sorted(lost)


def by_world(runtime: Runtime, records: Mapping[str, Arr], state: Mapping[str, Arr], failed: Sequence[int]) -> Outputs:
    """Return records as (steps, worlds, n, ...) where that is possible, with NaN for the worlds that failed."""
    found = Outputs({name: _by_world(runtime, name, each, state, failed) for name, each in records.items()})
    return found.with_origin(Origin(runtime.model.identity, None, stepped=True))


def _by_world(runtime: Runtime, name: str, record: Arr, state: Mapping[str, Arr], failed: Sequence[int]) -> Arr:
    span = PORTS[name].span if name in FIELDS else "world" if name == "mass_matrix" else None
    worlds = runtime.model.world_count
    extent = runtime.compiled.extents[span] if span else Extent.packed(output_sizes(runtime, name))
    record[:, extent.rows(np.array(failed, int))] = np.nan
    if span == "body" and len(shared := runtime.model.shared_rows(span)):
        record[:, shared] = state[name][shared]
    size = int(extent.sizes[0])
    if span == "world" or size * worlds != record.shape[1] or (extent.sizes != size).any():
        return record
    return record.reshape(len(record), worlds, size, *record.shape[2:])


def copied(arrays: Mapping[str, Arr]) -> dict[str, Arr]:
    """Return arrays with the same entries in memory of their own."""
    return {name: np.array(each, order="C") for name, each in arrays.items()}
