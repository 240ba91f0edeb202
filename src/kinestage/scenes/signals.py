"""What an actuator's inputs mean: what they act on, their units, and the ranges that are of any use."""

import math
from typing import NamedTuple

import numpy as np

from kinestage.mjmodel.authoring.forces import BIASES, DYNAMICS, GAINS
from kinestage.mjmodel.enums import ON_JOINT, TrnType, mjtCtrlInput
from kinestage.model.enums import MAXVAL, DofType
from kinestage.model.model import Model

REACH = {DofType.LINEAR: 0.5, DofType.ANGULAR: math.pi, DofType.BALL: math.pi / 2}
"""How far [m or rad] a target may move from its authored value where the joint has no limit."""

UNITS = {
    "position": ("m", "rad"),
    "velocity": ("m/s", "rad/s"),
    "force": ("N", "N·m"),
    "voltage": ("V", "V"),
    "other": ("", ""),
}
"""For each quantity, along a line and about an axis."""

_QUANTITIES = dict(zip(mjtCtrlInput, ("position", "velocity", "force", "voltage")))
_DEFAULT_INPUTS = {"pid": mjtCtrlInput.mjINPUT_POS | mjtCtrlInput.mjINPUT_VEL, "dcmotor": mjtCtrlInput.mjINPUT_VOLTAGE}
_OPEN = (-MAXVAL, MAXVAL)


class Signal(NamedTuple):
    """One input of an actuator.

    Attributes:
        target: The label of the joint or tendon that it acts on, or "".
        unit: What an input of 1 is, such as "rad" or "×40 N·m"; "" where it is a mere number.
        low: The least that is of use, or -MAXVAL.
        high: The most, or MAXVAL.
        reach: How far from its rest is worth going where those are open.
        servoed: The DOF whose position or rate it holds, or -1.
    """

    target: str
    unit: str
    low: float
    high: float
    reach: float
    servoed: int


class _Target(NamedTuple):
    label: str
    turns: bool
    limits: tuple[float, float] = _OPEN
    dof: int = -1


def signals(model: Model, actuator: int) -> list[Signal]:
    """Return one for each of an actuator's inputs."""
    get = model.tables.get
    gears = get("mujoco:actuator_gear", actuator)
    target, found = _target(model, actuator), []
    gear = gears[0] if np.count_nonzero(gears[1:]) == 0 else float(np.linalg.norm(gears))
    for quantity, gain in _quantities(model, actuator):
        per_unit = gain * (1.0 if quantity == "voltage" else gear) ** (-1 if quantity == "force" else 1) if gear else 0
        if quantity == "other" or not per_unit:
            is_muscle = GAINS[get("mujoco:actuator_gaintype", actuator)] == "muscle"
            found.append(Signal(target.label, "", *((0.0, 1.0) if is_muscle else _OPEN), 1.0, -1))
            continue
        holds, forces, ends = quantity in ("position", "velocity"), get("mujoco:actuator_forcerange", actuator), _OPEN
        if quantity == "position" and target.limits[0] < target.limits[1]:
            ends = _scaled(target.limits, per_unit)
        elif quantity == "force" and forces[0] < forces[1]:
            ends = _scaled(forces, gain)
        reach = abs(per_unit) * REACH[DofType.ANGULAR if target.turns else DofType.LINEAR] if holds else 1.0
        unit = ("" if math.isclose(per_unit, 1) else f"×{1 / per_unit:.3g} ") + UNITS[quantity][target.turns]
        found.append(Signal(target.label, unit, *ends, reach, target.dof if holds else -1))
    return found


def _scaled(ends: tuple[float, float], factor: float) -> tuple[float, float]:
    low, high = sorted(end * (factor if abs(end) < MAXVAL else math.copysign(1, factor)) for end in ends)
    return low, high


def _quantities(model: Model, actuator: int) -> list[tuple[str, float]]:
    """Return what each input asks for, and the input that asks for one unit of it before the gear."""
    dynamics, gain_type, bias_type, gains, biases, count, spec = (
        model.tables.get(f"mujoco:actuator_{name}", actuator)
        for name in ("dyntype", "gaintype", "biastype", "gainprm", "biasprm", "ctrlnum", "ctrlspec")
    )
    dynamics, gain_type, bias_type = DYNAMICS[dynamics], GAINS[gain_type], BIASES[bias_type]
    if gain_type in _DEFAULT_INPUTS:
        names = [name for bit, name in _QUANTITIES.items() if bit & (spec or _DEFAULT_INPUTS[gain_type])]
        return [(name, 1.0) for name in (names if len(names) == count else ["other"] * count)]
    if gain_type == "fixed" and count == 1 and gains[0] and bias_type in ("none", "affine"):
        stiffness, damping = (-biases[1], -biases[2]) if bias_type == "affine" else (0.0, 0.0)
        if stiffness > 0:
            return [("velocity" if dynamics == "integrator" else "position", stiffness / gains[0])]
        if dynamics != "integrator":
            return [("velocity", damping / gains[0]) if damping > 0 else ("force", 1 / gains[0])]
    return [("other", 1.0)] * int(count)


def _target(model: Model, actuator: int) -> _Target:
    get = model.tables.get
    kind, row = get("mujoco:actuator_trntype", actuator), get("mujoco:actuator_trnid", actuator)[0]
    if kind in ON_JOINT and get("joint_dof_type", row) >= DofType.LINEAR:
        ends = (get(f"joint_limit_{end}", row) for end in ("lower", "upper"))
        low, high = (end + get("mujoco:dof_ref", row) * (abs(end) < MAXVAL) for end in ends)
        return _Target(dof_label(model, row), get("joint_dof_type", row) == DofType.ANGULAR, (low, high), row)
    if kind == TrnType.TENDON:
        first, count = (get(f"mujoco:tendon_joint_{name}", row) for name in ("adr", "num"))
        parts = [
            (get("mujoco:tendon_joint", at), get("mujoco:tendon_joint_axis", at)) for at in range(first, first + count)
        ]
        kinds = {get("joint_dof_type", get("joint_qd_start", joint) + axis) for joint, axis in parts}
        return _Target(
            get("mujoco:tendon_label", row), kinds == {DofType.ANGULAR}, tuple(get("mujoco:tendon_range", row))
        )
    turns = not any(get("mujoco:actuator_gear", actuator)[:3])
    if kind in ON_JOINT:
        label = get("joint_label", get("joint_dof_joint", row))
        return _Target(label, turns or get("joint_dof_type", row) == DofType.BALL)
    return _Target("", turns)


def dof_label(model: Model, dof: int) -> str:
    """Return a DOF's own label; else its joint's, numbered if the joint has several."""
    get = model.tables.get
    joint = get("joint_dof_joint", dof)
    number = f" {dof - get('joint_qd_start', joint)}" if sum(get("joint_dof_dim", joint)) > 1 else ""
    own = get("joint_dof_label", dof) if get("joint_dof_type", dof) >= DofType.LINEAR else ""
    return str(own or (get("joint_label", joint) or f"joint {joint}") + number)
