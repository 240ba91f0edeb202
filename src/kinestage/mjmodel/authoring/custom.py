"""The rules for MuJoCo's own columns where `custom_attributes` sets them, so that they are no way past the checks."""

from collections.abc import Callable
from functools import partial
from typing import Any

from kinestage.mjmodel.authoring import arguments
from kinestage.mjmodel.columns import AUTO, ZERO2

_FORCE_RANGE, _FORCE_LIMITED = "mujoco:tendon_actuator_force_range", "mujoco:tendon_actuator_force_limited"


def _history(value: Any, name: str) -> None:
    if value[0] < 0 or not 0 <= value[1] <= 2:
        raise ValueError(f"{name} must be a number of samples and an order of interpolation from 0 to 2, got {value!r}")


def _length_range(value: Any, name: str) -> None:
    if any(value):
        arguments.limits(value, name, "auto", name)


_RULES: dict[str, Callable[[Any, str], object]] = {
    **dict.fromkeys(("actuator_damping", "actuator_armature", "actuator_delay"), arguments.non_negative),
    **dict.fromkeys(("tendon_springyield", "tendon_width", "pair_adhesion", "sensor_noise"), arguments.non_negative),
    **dict.fromkeys(("actuator_dampingpoly", "tendon_dampingpoly"), partial(arguments.non_negative_vector, size=2)),
    "actuator_history": _history,
    "actuator_lengthrange": _length_range,
    "tendon_stiffnesspoly": partial(arguments.vector, size=2),
    "eq_solref": arguments.solref,
    "eq_solimp": arguments.solimp,
}


def check_values(custom: dict[str, Any]) -> None:
    """Refuse converted custom values that have no meaning in MuJoCo. The user's own columns take any value."""
    for key, value in custom.items():
        namespace, _, name = key.partition(":")
        if namespace == "mujoco" and name in _RULES:
            _RULES[name](value, key)
    if (delay := custom.get("mujoco:actuator_delay")) and not custom.get("mujoco:actuator_history", ZERO2)[0]:
        raise ValueError(f"mujoco:actuator_delay={delay!r} needs past inputs; give mujoco:actuator_history too")
    if _FORCE_RANGE in custom or _FORCE_LIMITED in custom:
        given = custom.get(_FORCE_RANGE, ZERO2)
        bounds = given if any(given) else None
        (low, high), _ = arguments.limits(bounds, _FORCE_RANGE, custom.get(_FORCE_LIMITED, AUTO), _FORCE_LIMITED)
        if not low <= 0 <= high:
            raise ValueError(f"{_FORCE_RANGE} must include zero, got {given!r}")
