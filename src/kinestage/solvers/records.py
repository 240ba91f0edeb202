"""What a rollout records."""

from collections.abc import Mapping, Sequence

import numpy as np

from kinestage.fused.kernels.ports import PORTS
from kinestage.mjmodel.compile.compiled_model import CompiledModel
from kinestage.spatial import Arr

RECORDS = ("joint_q", "joint_qd", "body_q", "body_qd", "time", "act", "sensordata")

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


def by_world(compiled: CompiledModel, name: str, record: Arr, state: Mapping[str, Arr], failed: Sequence[int]) -> Arr:
    """Return a record as (steps, worlds, n, ...) where that is possible, with NaN for the worlds that failed."""
    span, worlds = PORTS[name].span, compiled.model.world_count
    extent = compiled.extents[span]
    record[:, extent.rows(np.array(failed, int))] = np.nan
    if span == "body" and len(shared := compiled.model.shared_rows(span)):
        record[:, shared] = state[name][shared]
    size = int(extent.sizes[0])
    if span == "world" or size * worlds != record.shape[1] or (extent.sizes != size).any():
        return record
    return record.reshape(len(record), worlds, size, *record.shape[2:])
