"""A model's actuators and joint drives as one list of numbers, each with a name and a range."""

import math
from typing import NamedTuple

import numpy as np

from kinestage import spatial
from kinestage.model.enums import MAXVAL, DofType, JointTargetMode
from kinestage.model.model import Model
from kinestage.model.state import Control
from kinestage.scenes.signals import REACH, UNITS, dof_label, signals
from kinestage.spatial import Arr


class Input(NamedTuple):
    """One number that steers a world.

    Attributes:
        kind: "actuator", "position" (a drive's target [m or rad]) or "velocity" (a drive's rate [m/s or rad/s]).
        row: Its entry of `ctrl`, or its DOF.
        rest: Its authored value.
        target: The label of the joint or tendon that it acts on, or "".
        unit: What a value of 1 is, such as "rad" or "×40 N·m", or "".
        servoed: The DOF whose position or rate it holds, or -1.
    """

    label: str
    kind: str
    row: int
    low: float
    high: float
    rest: float
    target: str
    unit: str
    servoed: int


class Inputs(list[Input]):
    """The inputs of a model with one world: all of `ctrl`, then one per driven DOF.

    A ball joint's target is a rotation vector. The same list serves any number of copies of that world.
    """

    def __init__(self, single: Model) -> None:
        super().__init__([*_actuators(single), *_drives(single)])
        self.actuator_count = single.tables.count("mujoco:control")
        self.low, self.high, self.rest = np.array([each[3:6] for each in self], float).reshape(-1, 3).T
        kinds, rows = np.array([each.kind for each in self], str), np.array([each.row for each in self], int)
        self._rates = np.flatnonzero(kinds == "velocity")
        self._rate_dofs = rows[self._rates]
        targets = np.flatnonzero(kinds == "position")
        on_ball = single.tables.read("joint_dof_type", rows[targets]) == DofType.BALL
        coords = single.tables.read("joint_dof_coord", rows[targets])
        self._scalars, self._scalar_coords = targets[~on_ball], coords[~on_ball]
        self._balls, self._ball_coords = targets[on_ball].reshape(-1, 3), coords[on_ball][::3, None] + np.arange(4)

    def rest_at(self, control: Control) -> None:
        """Take the first world's `ctrl`, such as a keyframe's, as the actuators' entries of `rest`."""
        if self.actuator_count:
            self.rest[: self.actuator_count] = control.mujoco.ctrl[: self.actuator_count]

    def write(self, control: Control, values: Arr) -> None:
        """Set a control from `values`, (worlds, inputs)."""
        worlds = len(values)
        if self.actuator_count:
            control.mujoco.ctrl.reshape(worlds, -1)[:] = values[:, : self.actuator_count]
        if self._rates.size:
            control.joint_target_qd.reshape(worlds, -1)[:, self._rate_dofs] = values[:, self._rates]
        if self._scalars.size:
            control.joint_target_q.reshape(worlds, -1)[:, self._scalar_coords] = values[:, self._scalars]
        if self._balls.size:
            turns = spatial.quat_from_rotvec(values[:, self._balls])
            control.joint_target_q.reshape(worlds, -1)[:, self._ball_coords] = turns


def _actuators(model: Model) -> list[Input]:
    read = model.tables.read
    labels, starts, counts = (read(f"mujoco:actuator_{name}").tolist() for name in ("label", "ctrladr", "ctrlnum"))
    ranges, rests, inputs = read("mujoco:actuator_ctrlrange").tolist(), read("mujoco:ctrl").tolist(), []
    for index, (label, start, count) in enumerate(zip(labels, starts, counts)):
        for row, signal in enumerate(signals(model, index), start):
            low, high = ranges[row] if ranges[row][0] < ranges[row][1] else (signal.low, signal.high)
            name = (label or f"actuator {index}") + (f" {row - start}" if count > 1 else "")
            ends = finite_range(low, high, rests[row], signal.reach)
            inputs.append(Input(name, "actuator", row, *ends, rests[row], signal.target, signal.unit, signal.servoed))
    return inputs


def _drives(model: Model) -> list[Input]:
    get, inputs = model.tables.get, []
    mode, ke, kd = (model.tables.read(key) for key in ("joint_drive_mode", "joint_target_ke", "joint_target_kd"))
    driven = ~np.isin(mode, (JointTargetMode.NONE, JointTargetMode.EFFORT))
    stiff = driven & (mode != JointTargetMode.VELOCITY) & (ke > 0)
    for dof in np.flatnonzero(stiff | (driven & (kd > 0))).tolist():
        joint, kind, coord = (get(f"joint_dof_{name}", dof) for name in ("joint", "type", "coord"))
        if kind == DofType.FREE or not get("joint_enabled", joint):
            continue
        label, turns = dof_label(model, dof), kind != DofType.LINEAR
        if not stiff[dof]:
            rest = get("joint_target_qd", dof)
            top = 2 * abs(rest) or REACH[kind]
            inputs.append(Input(label, "velocity", dof, -top, top, rest, label, UNITS["velocity"][turns], dof))
            continue
        low, high, rest = get("joint_limit_lower", dof), get("joint_limit_upper", dof), get("joint_target_q", coord)
        if kind == DofType.BALL:
            axis = dof - np.searchsorted(model.tables.read("joint_dof_coord"), coord)
            rest = float(spatial.quat_to_rotvec([get("joint_target_q", coord + part) for part in range(4)])[axis])
            high = min(high, math.pi) / math.sqrt(3)  # so that all three together stay within the limit
            low = -high
        ends = finite_range(low, high, rest, REACH[kind])
        inputs.append(Input(label, "position", dof, *ends, rest, label, UNITS["position"][turns], dof))
    return inputs


def finite_range(low: float, high: float, rest: float, reach: float) -> tuple[float, float]:
    """Return a range whose open ends are `reach` from the rest."""
    centre = min(max(rest, low), high)
    return low if low > -MAXVAL else centre - reach, high if high < MAXVAL else centre + reach
