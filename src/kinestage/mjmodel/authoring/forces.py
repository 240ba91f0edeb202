"""The rules for an actuator's dynamics, gain and bias, as MuJoCo's `general` element has them."""

from typing import Any

from kinestage.mjmodel.authoring import arguments
from kinestage.mjmodel.authoring.arguments import Numbers
from kinestage.mjmodel.authoring.rows import Row
from kinestage.mjmodel.authoring.transmissions import TARGETS, TYPE
from kinestage.mjmodel.enums import TrnType
from kinestage.model.base import BuilderBase
from kinestage.model.enums import DofType

# In the order of mjtDyn, mjtGain and mjtBias.
DYNAMICS = ("none", "integrator", "filter", "filterexact", "muscle", "dcmotor", "pid", "user")
GAINS = ("fixed", "affine", "muscle", "dcmotor", "so3", "pid", "user")
BIASES = ("none", "affine", "muscle", "dcmotor", "so3", "user")

INPUTS = {"pid": 2, "so3": 3}
"""The number of control inputs of the gains that have more than one."""


def check_types(dyntype: str, gaintype: str, biastype: str) -> None:
    """Refuse types that do not go together, or that need more than `add_actuator_general` can give them."""
    for part, kind in (("dyn", dyntype), ("gain", gaintype), ("bias", biastype)):
        if kind == "user":
            raise ValueError(f"{part}type='user' needs a callback, which the solver does not run; use a built-in type")
    if "pid" in (dyntype, gaintype) and not (gaintype == "pid" and biastype == "affine" and dyntype in ("none", "pid")):
        rule = "a PID controller has gaintype 'pid', biastype 'affine' and dyntype 'none' or 'pid'"
    elif "so3" in (gaintype, biastype) and not (gaintype == biastype and dyntype in ("none", "integrator")):
        rule = "an orientation servo has gaintype and biastype 'so3', and dyntype 'none' or 'integrator'"
    elif "dcmotor" in (dyntype, gaintype, biastype) and not dyntype == gaintype == biastype:
        rule = "a DC motor has 'dcmotor' for all three types"
    else:
        return
    raise ValueError(f"{rule}; got dyntype={dyntype!r}, gaintype={gaintype!r} and biastype={biastype!r}")


def check_dynamics(dyntype: str, dynprm: Numbers, given: Any) -> None:
    """Refuse time constants and bounds that the activation cannot follow."""
    if (dyntype == "filter" and dynprm[0] <= 0) or (dyntype == "filterexact" and dynprm[0] < 0):
        rule = "start with a positive time constant"
    elif dyntype == "muscle" and (min(dynprm[:2]) <= 0 or dynprm[2] < 0):
        rule = "be two positive time constants and a smoothing width of 0 or more"
    elif dyntype == "pid" and min(dynprm[:2]) < 0:
        rule = "be an integral limit and a slew limit of 0 or more"
    else:
        return
    raise ValueError(f"with dyntype={dyntype!r}, dynprm must {rule}; got {given!r}")


def activation_count(actdim: Any, dyntype: str, gaintype: str, dynprm: Numbers, gainprm: Numbers) -> int:
    """Return the value for `actuator_actdim`."""
    if actdim is None or (count := arguments.integer(actdim, "actdim")) == -1:
        return -1
    if dyntype == "pid":
        needed = (gainprm[0] > 0) + (dynprm[1] > 0)
    elif dyntype == "dcmotor":  # current, temperature, bristle deflection, slewed input and integral
        needed = sum(value > 0 for value in (dynprm[0], dynprm[2], dynprm[5], dynprm[7], gainprm[5]))
    else:
        needed = 0 if dyntype == "none" else INPUTS.get(gaintype, 1)
    if count != needed:
        raise ValueError(f"actdim must be {needed} or None with dyntype={dyntype!r}, got {actdim!r}")
    return count


def check_muscle_curve(curve: Numbers, name: str, given: Any) -> None:
    """Refuse gain or bias parameters that are not a muscle's."""
    short, long, _, scale, lmin, lmax, *rest = curve[:9]
    if not (short < long and lmin < 1 < lmax and min(scale, *rest) > 0):
        raise ValueError(
            f"a muscle's {name} is (range[0], range[1], force, scale, lmin, lmax, vmax, fpmax, fvmax), with an "
            f"ascending range, lmin < 1 < lmax, and the others but force positive; got {given!r}. "
            "add_actuator_muscle has defaults for them"
        )


def check_length_range(row: Row) -> None:
    """Refuse a muscle whose range of lengths is neither given nor there for MuJoCo to measure.

    A joint may get its limits later, so those are left for the solver to miss.
    """
    low, high = bounds = row.get("mujoco:actuator_lengthrange", (0.0, 0.0))
    if low < high:
        return
    if low or high:
        raise ValueError(f"lengthrange must be (lower, upper) with lower < upper, got {bounds!r}")
    if row[TYPE] not in (TrnType.JOINT, TrnType.TENDON) and row[TARGETS][1] < 0:
        raise ValueError(
            "lengthrange=None leaves it to MuJoCo to measure the muscle, but this target has no length; "
            "give lengthrange (mujoco:actuator_lengthrange for a general actuator)"
        )


def check_orientation_servo(builder: BuilderBase, row: Row, gainprm: Numbers, biasprm: Numbers, force: Any) -> None:
    """Refuse an "so3" actuator that MuJoCo's compiler would."""
    first, second = row[TARGETS]
    ball = row[TYPE] == TrnType.JOINT and builder.tables.get("joint_dof_type", first) == DofType.BALL
    if not (ball or (row[TYPE] == TrnType.SITE and second >= 0)):
        raise ValueError("with gaintype='so3', target must be a ball joint, or a site with a refsite")
    if gainprm[0] != -biasprm[1]:
        raise ValueError(f"with gaintype='so3', biasprm[1] must be -gainprm[0]; got {biasprm[1]} and {gainprm[0]}")
    if force is not None and arguments.vector(force, "forcerange", 2, finite=False)[0]:
        raise ValueError(f"with gaintype='so3', forcerange bounds a norm and must start at 0; got {force!r}")


def check_dcmotor(signal: str, dynprm: Numbers, gainprm: Numbers, actearly: bool) -> None:
    """Refuse a general "dcmotor" actuator that MuJoCo's compiler would."""
    if min(gainprm[:2]) <= 0:
        raise ValueError(
            f"a DC motor's gainprm starts with a positive resistance and motor constant, got {gainprm[:2]}"
        )
    if not actearly:
        raise ValueError("a DC motor needs actearly=True")
    check_controller(signal, (*gainprm[4:7], dynprm[7]), "the controller in gainprm[4:7] and dynprm[7]")


def check_controller(signal: str, controller: Numbers, name: str) -> None:
    """Check a DC motor's `kp`, `ki`, `kd` and slew limit against its input."""
    kp, ki, kd, slew = controller[:4]
    if signal == "voltage" and (kp or ki or kd or slew):
        raise ValueError(
            f"{name} does not fit input='voltage', which takes no gains and no slew limit; use 'pos' or 'vel'"
        )
    if signal == "vel" and ki:
        raise ValueError(f"{name} does not fit input='vel', which takes no ki, the second value")
    if (signal == "pos" and not (kp or ki)) or (signal == "vel" and not kd):
        gain = "kp or ki, the first two values" if signal == "pos" else "kd, the third value"
        arguments.no_effect(f"input={signal!r} has no effect with {name}: it needs a positive {gain}")


def check_pid(row: Row, dyntype: str, ki: float, slew: float) -> None:
    """Refuse a "pid" actuator that MuJoCo's compiler would."""
    if row[TYPE] == TrnType.BODY:
        raise ValueError("with gaintype='pid', target must have a length to control, which a body has not")
    if ki < 0 or (ki and dyntype == "none"):
        raise ValueError(f"gainprm[0]={ki} is a PID's integral gain: it must be 0, or positive with dyntype='pid'")
    if dyntype == "pid" and not (ki or slew):
        raise ValueError("dyntype='pid' needs an integral gain in gainprm[0] or a slew limit in dynprm[1]; use 'none'")
