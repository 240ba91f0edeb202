"""Rollouts and long steps. They run a slice at a time, so that Ctrl-C is heard."""

import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from kinestage.fused.kernels.ports import PORTS, Addresses
from kinestage.solvers.backends.base import Backend
from kinestage.spatial import Arr

_SLICE_SECONDS = 0.05


class Schedule(NamedTuple):
    """What to run.

    Attributes:
        control: The arrays of a control, by port.
        controls: Its `ctrl` for each step, (steps, ...), in any dtype.
        dt: [s].
        substeps: For each step.
    """

    control: Mapping[str, Arr]
    controls: Arr
    dt: float
    substeps: int


def run_schedule(
    backend: Backend, state: Mapping[str, Arr], schedule: Schedule, records: Mapping[str, Arr], *, sliced: bool = True
) -> list[int]:
    """Advance a state's arrays in place and fill `records`, (steps, ...) by port. Return the worlds that failed.

    A backend on a device needs no slices, since it returns to Python after each step.
    """
    ports, failed, dtype = Addresses(PORTS, state), set[int](), state["joint_q"].dtype
    singly = schedule.substeps > 1 and backend.takes_substeps_singly(Addresses(PORTS, schedule.control))
    whole = len(schedule.controls), schedule.substeps
    for first, count, length in _slices(*whole) if sliced else [(0, *whole)]:
        ctrl = np.ascontiguousarray(schedule.controls[first : first + count], dtype).reshape(count, -1)
        for step, steps, substeps in (
            ((i, 1, 1) for i in range(count) for _ in range(length)) if singly else [(0, count, length)]
        ):
            control = Addresses(PORTS, {**schedule.control, "ctrl": ctrl[step:]}, stacked=["ctrl"])
            rows = Addresses(PORTS, {name: each[first + step :] for name, each in records.items()}, stacked=records)
            failed.update(backend.step(ports, ports, control, schedule.dt, substeps, steps, rows if records else None))
    return sorted(failed)


def _slices(steps: int, substeps: int) -> Iterator[tuple[int, int, int]]:
    """Cut work into (first step, steps, substeps), by the time that the caller took over the slice before."""
    done, size = 0, 1  # in substeps
    while done < steps * substeps:
        step, begun = divmod(done, substeps)
        length = min(size, substeps - begun)
        count = min(size // substeps, steps - step) if length == substeps else 1
        started = time.perf_counter()
        yield step, count, length
        pace = _SLICE_SECONDS / max(time.perf_counter() - started, 1e-6)
        done, size = done + count * length, max(1, int(size * min(pace, 8)))
