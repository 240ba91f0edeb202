"""A rollout that keeps what its gradient needs: the state before each substep."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kinestage.fused.kernels.ports import DYNAMIC_STATE
from kinestage.solvers.records import blank_records, copied, row_templates
from kinestage.solvers.runtime import Runtime
from kinestage.solvers.sequences import Schedule
from kinestage.spatial import Arr

_KEPT = (*DYNAMIC_STATE, "qacc_warmstart")

Run = Callable[[Schedule, Mapping[str, Arr]], Sequence[int]]
"""Advances the state by a schedule, fills records, and returns the worlds that failed."""


class Trajectory(NamedTuple):
    """What a rollout ran, in arrays that nobody else holds.

    Attributes:
        start: All ports of the first state.
        kept: Some ports at the start and after each substep, (substeps + 1, ...).
        failed: The worlds that diverged.
    """

    schedule: Schedule
    start: Mapping[str, Arr]
    kept: Mapping[str, Arr]
    failed: Sequence[int]


def roll_out(
    run: Run, runtime: Runtime, state: Mapping[str, Arr], schedule: Schedule, names: Sequence[str]
) -> tuple[dict[str, Arr], Trajectory]:
    """Run a schedule from a state's ports, and return the flat records and the trajectory."""
    substeps, count, start = schedule.substeps, len(schedule.controls) * schedule.substeps, copied(state)
    kept = blank_records(start, _KEPT, count + 1)
    for name, each in kept.items():
        each[0] = start[name]
    records = blank_records(row_templates(runtime, start, names), [name for name in names if name not in kept], count)
    records |= {name: each[1:] for name, each in kept.items()}
    own = schedule._replace(control=copied(schedule.control), controls=np.array(schedule.controls))
    controls = own.controls if substeps == 1 else own.controls.repeat(substeps, 0)
    failed = run(own._replace(controls=controls, substeps=1), records) if count else ()
    found = {name: records[name][substeps - 1 :: substeps] for name in names}
    found |= {name: each.copy() for name, each in found.items() if name in kept or substeps > 1}
    return found, Trajectory(own, start, kept, failed)
