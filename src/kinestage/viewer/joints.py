"""A world's hinges and slides, to pose them and to hold those that nothing else does."""

from typing import NamedTuple

import numpy as np

from kinestage.mjmodel.enums import EqType
from kinestage.model.enums import DofType, JointTargetMode
from kinestage.model.model import Model
from kinestage.scenes.inputs import Inputs, finite_range
from kinestage.scenes.signals import REACH, UNITS, dof_label

_STIFFNESS, _LAG = 1e4, 0.1  # N·m/rad or N/m for each kg of the world; and seconds


class SliderAxis(NamedTuple):
    """A hinge or a slide of a one-world model. It is `loose` if no drive, servo or other joint sets its motion."""

    label: str
    unit: str
    low: float
    high: float
    dof: int
    coord: int
    loose: bool


def joint_axes(single: Model, inputs: Inputs) -> list[SliderAxis]:
    """Return all that can move, but for those that mimic another."""
    get, read, axes = single.tables.get, single.tables.read, []
    followers = read("mujoco:equality_constraint_joint1")[read("mujoco:equality_constraint_type") == EqType.JOINT]
    servoed = {each.servoed for each in inputs}
    for dof in np.flatnonzero(read("joint_dof_type") >= DofType.LINEAR).tolist():
        joint, kind, coord = (get(f"joint_dof_{name}", dof) for name in ("joint", "type", "coord"))
        limits = get("joint_limit_lower", dof), get("joint_limit_upper", dof)
        low, high = finite_range(*limits, get("joint_q", coord), REACH[kind])
        if low < high and get("joint_enabled", joint) and get("joint_mimic_joint", joint) < 0:
            loose, unit = dof not in servoed and joint not in followers, UNITS["position"][kind == DofType.ANGULAR]
            axes.append(SliderAxis(dof_label(single, dof), unit, low, high, dof, coord, loose))
    return axes


def set_holding(model: Model, single: Model, axes: list[SliderAxis], holding: bool) -> None:
    """Give the loose axes of all worlds a drive, within their limits of effort and speed, or what `single` has."""
    dofs = np.array([each.dof for each in axes if each.loose], int)
    stiffness = _STIFFNESS * max(float(single.tables.read("body_mass").sum()), 1e-6)
    drive = {"target_ke": stiffness, "target_kd": stiffness * _LAG, "drive_mode": JointTargetMode.POSITION_VELOCITY}
    for name, value in drive.items():
        values = value if holding else single.tables.read(f"joint_{name}", dofs)
        model.get_field(f"joint_{name}").reshape(model.world_count, -1)[:, dofs] = values
