"""MuJoCo's DC motor."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kinestage.mjmodel.authoring.actuators import FORCE_COLUMNS, INPUT_CODES, Range, add_actuator, input_name
from kinestage.mjmodel.authoring.arguments import Numbers, TriState, non_negative, non_negative_vector, vector
from kinestage.mjmodel.authoring.forces import check_controller
from kinestage.mjmodel.authoring.rows import Row
from kinestage.mjmodel.authoring.tendons import wraps_geometry
from kinestage.mjmodel.authoring.transmissions import GEAR, TARGETS, TYPE, ActuatorTarget, transmission
from kinestage.mjmodel.enums import TrnType
from kinestage.model.base import BuilderBase, Custom


def add_actuator_dcmotor(
    builder: BuilderBase,
    target: ActuatorTarget,
    *,
    motorconst: Sequence[float] = (0.0,),
    resistance: float = 0.0,
    nominal: Sequence[float] = (0.0,),
    saturation: Sequence[float] = (0.0,),
    inductance: Sequence[float] = (0.0,),
    cogging: Sequence[float] = (0.0,),
    controller: Sequence[float] = (0.0,),
    thermal: Sequence[float] = (0.0,),
    lugre: Sequence[float] = (0.0,),
    input: str | int = "voltage",
    gear: Sequence[float] = GEAR,
    damping: Sequence[float] = (0.0,),
    armature: float = 0.0,
    ctrlrange: Range = None,
    ctrllimited: TriState = "auto",
    cranklength: float | None = None,
    ctrl: float = 0.0,
    custom_attributes: Custom = None,
    label: str | None = None,
) -> int:
    """Add a DC motor, and return its `mujoco:actuator` row. This imports MuJoCo, which infers the parameters.

    Sequences are padded with zeros, and a zero means "not given". Give `motorconst` and `resistance`, or `nominal`.
    The arguments not listed are those of `add_actuator_general`.

    Args:
        motorconst: The torque constant [N·m/A] and the back-EMF constant [V·s/rad].
        resistance: The winding's resistance [ohm].
        nominal: A voltage [V], and at that voltage the stall torque [N·m] and the no-load speed [rad/s].
        saturation: Limits of the torque [N·m], the current [A] and the current's rate [A/s].
        inductance: The winding's inductance [H], or else its time constant [s].
        cogging: Amplitude [N·m], number of poles and phase [rad].
        controller: `kp` [N·m/rad], `ki` [N·m/(rad·s)] and `kd` [N·m·s/rad], then limits of the input's rate, of the
            integral [rad·s] and of the voltage [V].
        thermal: Resistance [K/W], capacitance [J/K], time constant [s], the winding's temperature coefficient [1/K],
            and the reference and ambient temperatures [°C].
        lugre: Bristle stiffness [N·m/rad] and damping [N·m·s/rad], Coulomb and static friction [N·m], and the
            Stribeck speed [rad/s].
        input: "voltage" [V], or a setpoint for `controller`: "pos" [m or rad] or "vel" [m/s or rad/s]. 8, 1 and 2
            stand for them.
        damping: Coefficients of the force `-(d0 + d1 * |v| + d2 * v²) * v` in the actuator's velocity.
        armature: The rotor's inertia [kg·m² or kg].
    """
    row = transmission(builder, target, gear, cranklength)
    signal = input_name(input)
    parameters: dict[str, Any] = {
        "motorconst": non_negative_vector(motorconst, "motorconst", 2, 0),
        "resistance": non_negative(resistance, "resistance"),
        "nominal": non_negative_vector(nominal, "nominal", 3, 0),
        "saturation": non_negative_vector(saturation, "saturation", 3, 0),
        "inductance": non_negative_vector(inductance, "inductance", 2, 0),
        "cogging": vector(cogging, "cogging", 3, 0),
        "controller": non_negative_vector(controller, "controller", 6, 0),
        "thermal": vector(thermal, "thermal", 6, 0),
        "lugre": non_negative_vector(lugre, "lugre", 5, 0),
    }
    if min(parameters["thermal"][:3]) < 0:
        raise ValueError(f"the first three values of thermal must not be negative, got {thermal!r}")
    check_controller(signal, parameters["controller"], f"controller={controller!r}")
    row |= _rotor(builder, row, damping, armature)
    row |= _inferred(
        parameters, INPUT_CODES[signal], (row["mujoco:actuator_damping"], *row["mujoco:actuator_dampingpoly"])
    )
    return add_actuator(builder, row, ctrl, ctrlrange, ctrllimited, custom_attributes, label)


def _rotor(builder: BuilderBase, row: Row, damping: Any, armature: Any) -> Row:
    """Return the columns of the damping and inertia that the motor lends to its joint or tendon."""
    coefficients, inertia = non_negative_vector(damping, "damping", 3, 0), non_negative(armature, "armature")
    if (inertia or any(coefficients)) and row[TYPE] not in (TrnType.JOINT, TrnType.TENDON):
        raise ValueError(f"damping={damping!r} and armature={armature!r} must be zero unless on a joint or a tendon")
    if inertia and row[TYPE] == TrnType.TENDON and wraps_geometry(builder.tables, row[TARGETS][0]):
        raise ValueError(f"armature={armature!r} must be zero on a tendon that wraps a shape")
    return {
        "mujoco:actuator_damping": coefficients[0],
        "mujoco:actuator_dampingpoly": coefficients[1:],
        "mujoco:actuator_armature": inertia,
    }


def _inferred(parameters: dict[str, Any], ctrlspec: int, damping: Numbers) -> Row:
    """Return the columns of the general actuator that MuJoCo's own shortcut makes."""
    import mujoco

    spec = mujoco.MjSpec()
    actuator = spec.add_actuator()
    actuator.damping = damping  # at no load, the motor still works against it
    try:
        actuator.set_to_dcmotor(**parameters, ctrlspec=ctrlspec)
    except ValueError as error:
        given = ", ".join(f"{name}={parameters[name]}" for name in ("motorconst", "resistance", "nominal", "thermal"))
        raise ValueError(f"{error}; got {given}") from None
    values = {key: getattr(actuator, name) for name, key in FORCE_COLUMNS.items()}
    return {key: tuple(value.tolist()) if np.ndim(value) else int(value) for key, value in values.items()}
