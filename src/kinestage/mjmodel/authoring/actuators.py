"""MuJoCo's general actuator and its shortcuts."""

from collections.abc import Sequence
from typing import Any

from kinestage.errors import UnsupportedPhysicsError
from kinestage.mjmodel.authoring import forces
from kinestage.mjmodel.authoring.arguments import (
    TriState,
    choice,
    flag,
    integer,
    limits,
    no_effect,
    non_negative,
    number,
    positive,
    vector,
)
from kinestage.mjmodel.authoring.forces import BIASES, DYNAMICS, GAINS
from kinestage.mjmodel.authoring.rows import Row, complete
from kinestage.mjmodel.authoring.transmissions import GEAR, ActuatorTarget, transmission
from kinestage.mjmodel.enums import mjtCtrlInput
from kinestage.model.base import BuilderBase, Custom

Range = Sequence[float] | None

TABLE = "mujoco:actuator"
INPUT_CODES = {name: mjtCtrlInput[f"mjINPUT_{name.upper()}"].value for name in ("pos", "vel", "voltage")}
"""The `mjtCtrlInput` of each kind of input."""

FORCE_COLUMNS = {
    name: f"mujoco:actuator_{name}"
    for name in (
        *("dyntype", "gaintype", "biastype", "dynprm", "gainprm", "biasprm", "ctrlspec"),
        *("actdim", "actearly", "actrange", "actlimited", "forcerange", "forcelimited"),
    )
}
"""The columns that say how an input becomes a force, by the name of the attribute in `MjSpec`."""

_RESERVED = frozenset((*FORCE_COLUMNS.values(), "mujoco:actuator_ctrladr", "mujoco:actuator_ctrlnum"))
_AFFINE, _MUSCLE_DYNAMICS, _MUSCLE = BIASES.index("affine"), DYNAMICS.index("muscle"), GAINS.index("muscle")
_ZEROS = (0.0,) * 10
_CTRLSPEC = FORCE_COLUMNS["ctrlspec"]


def add_actuator_general(
    builder: BuilderBase,
    target: ActuatorTarget,
    *,
    dyntype: int | str = "none",
    gaintype: int | str = "fixed",
    biastype: int | str = "none",
    dynprm: Sequence[float] = (1.0,),
    gainprm: Sequence[float] = (1.0,),
    biasprm: Sequence[float] = (0.0,),
    gear: Sequence[float] = GEAR,
    ctrlrange: Range = None,
    ctrllimited: TriState = "auto",
    forcerange: Range = None,
    forcelimited: TriState = "auto",
    actrange: Range = None,
    actlimited: TriState = "auto",
    actdim: int | None = None,
    actearly: bool = False,
    cranklength: float | None = None,
    ctrl: float = 0.0,
    custom_attributes: Custom = None,
    label: str | None = None,
) -> int:
    """Add an actuator whose force is `gain * (activation or input) + bias`, and return its `mujoco:actuator` row.

    Its input is the next entry of `control.mujoco.ctrl`. A "pid" gain has two inputs and an "so3" gain three. A
    "dcmotor" takes a voltage, unless `mujoco:actuator_ctrlspec` in `custom_attributes` is 1 (position) or 2 (velocity).

    Args:
        builder: The builder.
        target: What it pushes on.
        dyntype: "none", "integrator", "filter", "filterexact", "muscle", "dcmotor" or "pid", or MuJoCo's number for it.
        gaintype: "fixed", "affine", "muscle", "dcmotor", "so3" or "pid".
        biastype: "none", "affine", "muscle", "dcmotor" or "so3".
        dynprm: Up to 10 parameters of the dynamics, padded with zeros, as are the next two.
        gainprm: The gain's parameters.
        biasprm: The bias's parameters.
        gear: Up to 6 values, padded with zeros, that scale the length and force; see `ActuatorTarget`.
        ctrlrange: Bounds of the input, (2,).
        ctrllimited: Whether they apply: True, False, or "auto" for where they are given. So for the other ranges.
        forcerange: Bounds of the force [N or N·m] before the gear, (2,).
        forcelimited: Whether they apply.
        actrange: Bounds of the activation, (2,).
        actlimited: Whether they apply.
        actdim: The number of activations; None: as many as the dynamics need.
        actearly: Whether the force uses the activation at the end of the step.
        cranklength: The rod's length [m], for a slider-crank only.
        ctrl: The input that `model.control()` starts with.
        custom_attributes: Values of other `mujoco:actuator` columns, by key.
        label: The actuator's name.
    """
    types = (
        choice(dyntype, "dyntype", DYNAMICS),
        choice(gaintype, "gaintype", GAINS),
        choice(biastype, "biastype", BIASES),
    )
    dynamics, gain, bias = DYNAMICS[types[0]], GAINS[types[1]], BIASES[types[2]]
    forces.check_types(dynamics, gain, bias)
    row = transmission(builder, target, gear, cranklength, geared=gain != "so3")
    row["mujoco:actuator_dyntype"], row["mujoco:actuator_gaintype"], row["mujoco:actuator_biastype"] = types
    dyn_values = row["mujoco:actuator_dynprm"] = vector(dynprm, "dynprm", 10, 0)
    gain_values = row["mujoco:actuator_gainprm"] = vector(gainprm, "gainprm", 10, 0)
    bias_values = row["mujoco:actuator_biasprm"] = vector(biasprm, "biasprm", 10, 0)

    forces.check_dynamics(dynamics, dyn_values, dynprm)
    if bias == "none" and any(bias_values):
        no_effect(f"biasprm={biasprm!r} has no effect with biastype='none'; use biastype='affine'")
    if gain == "muscle":
        forces.check_muscle_curve(gain_values, "gainprm", gainprm)
    if bias == "muscle":
        forces.check_muscle_curve(bias_values, "biasprm", biasprm)
    if gain == "so3":
        forces.check_orientation_servo(builder, row, gain_values, bias_values, forcerange)
    if gain == "dcmotor":
        custom_attributes = dict(custom_attributes or {})
        signal = input_name(custom_attributes.pop(_CTRLSPEC, "voltage"))
        forces.check_dcmotor(signal, dyn_values, gain_values, actearly)
        row[_CTRLSPEC] = INPUT_CODES[signal]
    if gain == "pid":
        forces.check_pid(row, dynamics, gain_values[0], dyn_values[1])
    if dynamics == "none" and actrange is not None:
        raise ValueError(f"actrange={actrange!r} needs an activation to bound, but dyntype is 'none'")

    row["mujoco:actuator_actrange"], row["mujoco:actuator_actlimited"] = limits(
        actrange, "actrange", actlimited, "actlimited"
    )
    row["mujoco:actuator_actdim"] = forces.activation_count(actdim, dynamics, gain, dyn_values, gain_values)
    row["mujoco:actuator_actearly"] = flag(actearly, "actearly")
    if gain in forces.INPUTS:
        row["mujoco:actuator_ctrlnum"] = forces.INPUTS[gain]
    _limit_force(row, forcerange, forcelimited)
    return add_actuator(builder, row, ctrl, ctrlrange, ctrllimited, custom_attributes, label)


def input_name(given: Any) -> str:
    """Return the name of a DC motor's one input, given that or its code."""
    wanted = given.strip().lower() if isinstance(given, str) else integer(given, "input")
    for name, code in INPUT_CODES.items():
        if wanted in (name, code):
            return name
    choices = ", ".join(f"{name!r} ({code})" for name, code in INPUT_CODES.items())
    raise UnsupportedPhysicsError(f"input={given!r} is not supported; the helper's motor has one of {choices}")


def add_actuator_motor(
    builder: BuilderBase,
    target: ActuatorTarget,
    *,
    gear: Sequence[float] = GEAR,
    ctrlrange: Range = None,
    ctrllimited: TriState = "auto",
    forcerange: Range = None,
    forcelimited: TriState = "auto",
    cranklength: float | None = None,
    ctrl: float = 0.0,
    custom_attributes: Custom = None,
    label: str | None = None,
) -> int:
    """Add an actuator whose input is its force [N or N·m], and return its row. See `add_actuator_general`."""
    row = transmission(builder, target, gear, cranklength)
    _limit_force(row, forcerange, forcelimited)
    return add_actuator(builder, row, ctrl, ctrlrange, ctrllimited, custom_attributes, label)


def add_actuator_position(
    builder: BuilderBase,
    target: ActuatorTarget,
    *,
    kp: float = 1.0,
    kv: float = 0.0,
    dampratio: float = 0.0,
    gear: Sequence[float] = GEAR,
    ctrlrange: Range = None,
    ctrllimited: TriState = "auto",
    forcerange: Range = None,
    forcelimited: TriState = "auto",
    cranklength: float | None = None,
    ctrl: float = 0.0,
    custom_attributes: Custom = None,
    label: str | None = None,
) -> int:
    """Add a servo with the force `kp * (input - length) - kv * velocity`, and return its row.

    `kp` is in N/m or N·m/rad, and `kv` in N·s/m or N·m·s/rad. Where `kv` is zero, the solver sets it to give the
    damping ratio `dampratio` in the reference pose. A joint's length is `gear[0] * (joint_q + mujoco:dof_ref)`.
    The other arguments are those of `add_actuator_general`.
    """
    row = transmission(builder, target, gear, cranklength)
    kp, kv, dampratio = non_negative(kp, "kp"), non_negative(kv, "kv"), non_negative(dampratio, "dampratio")
    _set_servo(row, "pos", kp, -kp, -kv if kv else dampratio)
    _limit_force(row, forcerange, forcelimited)
    return add_actuator(builder, row, ctrl, ctrlrange, ctrllimited, custom_attributes, label)


def add_actuator_velocity(
    builder: BuilderBase,
    target: ActuatorTarget,
    *,
    kv: float = 1.0,
    gear: Sequence[float] = GEAR,
    ctrlrange: Range = None,
    ctrllimited: TriState = "auto",
    forcerange: Range = None,
    forcelimited: TriState = "auto",
    cranklength: float | None = None,
    ctrl: float = 0.0,
    custom_attributes: Custom = None,
    label: str | None = None,
) -> int:
    """Add a servo with the force `kv * (input - velocity)`, and return its row.

    `kv` is in N·s/m or N·m·s/rad. The other arguments are those of `add_actuator_general`.
    """
    row = transmission(builder, target, gear, cranklength)
    kv = non_negative(kv, "kv")
    _set_servo(row, "vel", kv, 0.0, -kv)
    _limit_force(row, forcerange, forcelimited)
    return add_actuator(builder, row, ctrl, ctrlrange, ctrllimited, custom_attributes, label)


def add_actuator_muscle(
    builder: BuilderBase,
    target: ActuatorTarget,
    *,
    timeconst: Sequence[float] = (0.01, 0.04),
    tausmooth: float = 0.0,
    range: Sequence[float] = (0.75, 1.05),
    force: float = -1.0,
    scale: float = 200.0,
    lmin: float = 0.5,
    lmax: float = 1.6,
    vmax: float = 1.5,
    fpmax: float = 1.3,
    fvmax: float = 1.2,
    lengthrange: Range = None,
    gear: Sequence[float] = GEAR,
    ctrlrange: Range = None,
    ctrllimited: TriState = "auto",
    forcerange: Range = None,
    forcelimited: TriState = "auto",
    cranklength: float | None = None,
    ctrl: float = 0.0,
    custom_attributes: Custom = None,
    label: str | None = None,
) -> int:
    """Add MuJoCo's muscle, whose input is an excitation from 0 to 1, and return its row.

    L0 is the length at which it is strongest. The arguments not listed are those of `add_actuator_general`.

    Args:
        timeconst: Time constants [s] of activation and deactivation, (2,).
        tausmooth: The width, in units of the input, of the blend between the two.
        range: The lengths [L0] that the ends of `lengthrange` correspond to, (2,).
        force: The peak active force [N or N·m]; negative: set by `scale`.
        scale: The joint acceleration that the peak force gives in the reference pose.
        lmin: The least length [L0] with an active force.
        lmax: The greatest.
        vmax: The speed of shortening [L0/s] at which the force vanishes.
        fpmax: The passive force at `lmax`, over the peak force.
        fvmax: The active force in fast lengthening, over the peak force.
        lengthrange: The lengths [m or rad] that the target can take, (2,); None: MuJoCo measures them.
    """
    row = transmission(builder, target, gear, cranklength)
    times, span = vector(timeconst, "timeconst", 2), vector(range, "range", 2)
    if min(times) <= 0:
        raise ValueError(f"timeconst must be positive, got {timeconst!r}")
    if span[0] >= span[1]:
        raise ValueError(f"range must be (lower, upper) with lower < upper, got {range!r}")
    lmin, lmax = number(lmin, "lmin"), number(lmax, "lmax")
    if not lmin < 1 < lmax:
        raise ValueError(f"lmin must be below 1 and lmax above it, got lmin={lmin} and lmax={lmax}")
    strength = number(force, "force"), positive(scale, "scale")
    shape = lmin, lmax, positive(vmax, "vmax"), positive(fpmax, "fpmax"), positive(fvmax, "fvmax")
    row["mujoco:actuator_dyntype"] = _MUSCLE_DYNAMICS
    row["mujoco:actuator_gaintype"] = row["mujoco:actuator_biastype"] = _MUSCLE
    row["mujoco:actuator_dynprm"] = (*times, non_negative(tausmooth, "tausmooth"), *_ZEROS[3:])
    row["mujoco:actuator_gainprm"] = row["mujoco:actuator_biasprm"] = (*span, *strength, *shape, 0.0)
    if lengthrange is not None:
        row["mujoco:actuator_lengthrange"] = vector(lengthrange, "lengthrange", 2)
    _limit_force(row, forcerange, forcelimited)
    return add_actuator(builder, row, ctrl, ctrlrange, ctrllimited, custom_attributes, label)


def add_actuator_adhesion(
    builder: BuilderBase,
    target: ActuatorTarget,
    *,
    gain: float = 1.0,
    ctrlrange: Sequence[float] = (0.0, 1.0),
    forcerange: Range = None,
    forcelimited: TriState = "auto",
    ctrl: float = 0.0,
    custom_attributes: Custom = None,
    label: str | None = None,
) -> int:
    """Add an actuator that makes a body stick to what it touches, and return its row.

    `target` is an `ActuatorTarget.body`. The force, `gain` [N] times the input, is shared among the body's contacts.
    `ctrlrange` always applies, and cannot be negative. The other arguments are those of `add_actuator_general`.
    """
    row = transmission(builder, target, GEAR, None)
    if target.kind != "body":
        raise ValueError(f"target must be an ActuatorTarget.body, got {target!r}")
    if vector(ctrlrange, "ctrlrange", 2, finite=False)[0] < 0:
        raise ValueError(f"ctrlrange must not be negative, since adhesion only pulls; got {ctrlrange!r}")
    row["mujoco:actuator_gainprm"] = (non_negative(gain, "gain"), *_ZEROS[1:])
    _limit_force(row, forcerange, forcelimited)
    return add_actuator(builder, row, ctrl, ctrlrange, True, custom_attributes, label)


def _set_servo(row: Row, setpoint: str, gain: float, length_bias: float, velocity_bias: float) -> None:
    row["mujoco:actuator_ctrlspec"] = INPUT_CODES[setpoint]
    row["mujoco:actuator_biastype"] = _AFFINE
    row["mujoco:actuator_gainprm"] = (gain, *_ZEROS[1:])
    row["mujoco:actuator_biasprm"] = (0.0, length_bias, velocity_bias, *_ZEROS[3:])


def _limit_force(row: Row, forcerange: Any, forcelimited: Any) -> None:
    row["mujoco:actuator_forcerange"], row["mujoco:actuator_forcelimited"] = limits(
        forcerange, "forcerange", forcelimited, "forcelimited"
    )


def add_actuator(
    builder: BuilderBase, row: Row, ctrl: Any, ctrlrange: Any, ctrllimited: Any, custom: Custom, label: str | None
) -> int:
    """Check the arguments that all actuators share, then add `row` and its control inputs."""
    bounds, limited = limits(ctrlrange, "ctrlrange", ctrllimited, "ctrllimited")
    control = {
        "mujoco:ctrl": number(ctrl, "ctrl"),
        "mujoco:actuator_ctrlrange": bounds,
        "mujoco:actuator_ctrllimited": limited,
    }
    complete(builder, TABLE, row, label, custom, _RESERVED)
    if _MUSCLE in (row.get("mujoco:actuator_gaintype"), row.get("mujoco:actuator_biastype")):
        forces.check_length_range(row)
    tables = builder.tables
    row["mujoco:actuator_ctrladr"] = tables.append("mujoco:control", control)
    for _ in range(1, row.get("mujoco:actuator_ctrlnum", 1)):
        # A PID's second input is a velocity, which the position's range does not describe.
        tables.append("mujoco:control", dict(control) if GAINS[row["mujoco:actuator_gaintype"]] == "so3" else {})
    return tables.append(TABLE, row)
