"""A step kernel that also writes what `mj_step` leaves in an `mjData`, which is what Gymnasium's tasks observe.

Those values belong to the step's last evaluation. Under RK4 that is a trial state, which no `State` ever holds.
"""

import mujoco
import numpy as np

from kinestage.fused.kernels.chart import Blueprint
from kinestage.fused.kernels.group import Host
from kinestage.fused.kernels.lanes import Lanes
from kinestage.fused.kernels.ports import Mode
from kinestage.fused.kernels.step import trace_step
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.dynamics import Evaluation
from kinestage.fused.physics.sensors.loads import external_wrenches
from kinestage.jit import Buffer, Int, Real, equal, stage, when, where
from kinestage.spatial import Arr

LEFTOVERS: dict[str, tuple[str, tuple[int, ...]]] = {
    "xpos": ("nbody", (3,)),
    "subtree_com": ("nbody", (3,)),
    "cinert": ("nbody", (10,)),
    "cvel": ("nbody", (6,)),
    "cfrc_ext": ("nbody", (6,)),  # as `mj_rnePostConstraint` then finds it
    "qfrc_actuator": ("nv", ()),
    "ten_length": ("ntendon", ()),
    "ten_velocity": ("ntendon", ()),
}
"""The arrays of the argument "rows": `mjData` fields, with their shapes. After a reset, they are `mj_forward`'s."""


def blank_leftovers(mj_model: mujoco.MjModel, worlds: int, dtype: np.dtype) -> dict[str, Arr]:
    """Return zeros for `LEFTOVERS`, with a first axis of worlds."""
    return {
        name: np.zeros((worlds, getattr(mj_model, size), *entry), dtype) for name, (size, entry) in LEFTOVERS.items()
    }


def trace_step_with_leftovers(blueprint: Blueprint, host: Host, seat: Int, task: Int) -> None:
    """Do as `trace_step` does, and fill `LEFTOVERS`."""
    trace_step(blueprint, host, seat, task, _store_leftovers)


def _store_leftovers(lanes: Lanes, d: Data, evaluation: Evaluation, elapsed: Real) -> None:
    m = lanes.m
    last_trial = m.opt.timestep if m.opt.integrator == int(mujoco.mjtIntegrator.mjINT_RK4) else 0.0
    with when(equal(elapsed, where(lanes.arguments.has_mode(Mode.RESET), 0.0, last_trial))), stage("leftovers"):
        evaluation.constraints.report_forces()
        for place, (name, (_, entry)) in enumerate(LEFTOVERS.items()):
            if name == "cfrc_ext":
                values = external_wrenches(m, d)
            else:
                values = Buffer.of([x for row in getattr(d, name) for x in row] if entry else getattr(d, name))
            lanes.store_rows(lanes.arguments["rows"], place, values)
