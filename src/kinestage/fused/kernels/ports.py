"""The arrays that kernels read and write, and the blocks of integers through which their addresses arrive."""

import struct
from collections.abc import Container, Iterable, Mapping
from enum import IntEnum, IntFlag
from typing import Literal, NamedTuple

import mujoco
import numpy as np

from kinestage.fused.kernels.chart import Chart
from kinestage.spatial import Arr


class Port(NamedTuple):
    """A flat array of a state or a control.

    Attributes:
        key: Its field.
        span: The table, or the size that MuJoCo decides, whose rows it has.
        entries: Numbers per row.
        cell: Their type; "real" is the model's dtype.
    """

    key: str
    span: str
    entries: int = 1
    cell: Literal["real", "double", "int32", "int8"] = "real"

    def dtype(self, real: np.dtype) -> np.dtype:
        """Return the dtype of the array in a model of dtype `real`."""
        return real if self.cell == "real" else np.dtype({"int8": "bool"}.get(self.cell, self.cell))


STATE_PORTS = {
    "joint_q": Port("joint_q", "joint_coord"),
    "joint_qd": Port("joint_qd", "joint_dof"),
    "body_q": Port("body_q", "body", 7),
    "body_qd": Port("body_qd", "body", 6),
    "body_f": Port("body_f", "body", 6),
    "time": Port("mujoco:time", "world", cell="double"),
    "eq_active": Port("mujoco:eq_active", "mujoco:equality_constraint", cell="int8"),
    # A state carries MuJoCo's coordinates too, because converting back and forth would change their last bits.
    "qpos": Port("_qpos", "nq"),
    "qvel": Port("_qvel", "nv"),
    "qacc_warmstart": Port("mujoco:qacc_warmstart", "nv"),
    "act": Port("mujoco:act", "na"),
    "history": Port("mujoco:history", "nhistory", cell="double"),  # it holds times
    "plastic": Port("mujoco:plastic", "nplastic"),
    "sensordata": Port("mujoco:sensordata", "nsensordata"),
    "tree_asleep": Port("mujoco:tree_asleep", "nsleeper", cell="int32"),
}
CONTROL_PORTS = {
    "ctrl": Port("mujoco:ctrl", "mujoco:control"),
    "joint_f": Port("joint_f", "joint_dof"),
    "joint_act": Port("joint_act", "joint_dof"),
    "joint_target_q": Port("joint_target_q", "joint_coord"),
    "joint_target_qd": Port("joint_target_qd", "joint_dof"),
}
PORTS = STATE_PORTS | CONTROL_PORTS
DYNAMIC_STATE = ("joint_q", "joint_qd", "act")
"""The ports through which one step bears on the next."""
SPANS = tuple(dict.fromkeys(port.span for port in PORTS.values()))
MUJOCO_SPANS = ("nq", "nv", "na", "nhistory", "nplastic", "nsensordata", "nsleeper")


def sleeper_count(mj_model: mujoco.MjModel) -> int:
    """Return how many trees have a state of sleep: all, or none."""
    return mj_model.ntree if mj_model.opt.enableflags & mujoco.mjtEnableBit.mjENBL_SLEEP.value else 0


def span_sizes(mj_model: mujoco.MjModel, chart: Chart) -> dict[str, int]:
    """Return how many rows of each span a world has."""
    sizes = {span: getattr(mj_model, span) for span in MUJOCO_SPANS[:-1]}
    return {**chart.counts, **sizes, "nsleeper": sleeper_count(mj_model), "world": 1}


class Addresses:
    """A table of arrays for a kernel: for each of `names`, an address, or 0 if it is not given, and a stride.

    The arrays named in `stacked` have a leading axis, of steps or of worlds, and its stride. The others have none.
    """

    def __init__(self, names: Iterable[str], arrays: Mapping[str, Arr], *, stacked: Container[str] = ()) -> None:
        self.arrays = arrays  # keeps them alive
        rows = [
            (arrays[name].ctypes.data, arrays[name].strides[0] * (name in stacked)) if name in arrays else (0, 0)
            for name in names
        ]
        self._table = np.array(rows, np.int64)
        self.address: int = self._table.ctypes.data


class Mode(IntFlag):
    """What a call asks for."""

    STEP = 0
    RESET = 1
    """Take no step. The source's joints are kept, and where they are NaN, they are those of its `qpos` and `qvel`."""
    IMPORT = 2
    """Go from a state to MuJoCo's own arrays."""


class Status(IntEnum):
    """What became of a world."""

    DONE = 0
    FAILED = 1


CALL = (
    "failed",  # set by the kernel if some world did
    "mode",
    "chosen",  # whether to take each cohort's "chosen" worlds, and not all; on a device, the address of a mask
    "source",  # this and the next three are `Addresses` of `PORTS`
    "control",
    "target",
    "record",  # or 0
    "steps",
    "substeps",
    "dt",  # a double
)
"""What the cohorts of a call have in common."""

CALL_FORMAT = struct.Struct(f"{len(CALL) - 1}qd")

ARGUMENTS = (
    "tasks",  # this and the next three are set by the kernel when it prepares
    "count",
    "list",
    "groups_per_task",
    "call",  # the address of `CALL`
    "threads",
    "worlds",  # how many the cohort has
    "order",  # the address of int64s: its worlds in the order in which they fill the lanes, then as many spare
    "chosen_count",
    "chosen",  # the address of that many int64s
    "starts",  # the address of int64s, (worlds, spans): each world's first row
    "status",  # the address of a `Status` byte for each world of the model
    "parameters",  # `Addresses` of the varying fields, with a row for each world
    "arrays",  # `Addresses` of `physics.arrays.MODEL_ARRAYS`
    "rows",  # `Addresses` of further such arrays, which depend on the kernel
    "iterations",
    "ls_iterations",
    "noslip_iterations",
    "host",  # for whoever runs the kernel
)
"""What a kernel is given for one cohort. Worlds are numbered within it."""
