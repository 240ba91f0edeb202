"""MuJoCo's options as keyword arguments, for the builder and the solver alike."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from kinestage.mjmodel.enums import mjtDisableBit, mjtEnableBit
from kinestage.model.schema import SETTINGS_TABLES, Schema
from kinestage.model.tables import Tables

CHOICES = {
    "integrator": ("euler", "rk4", "implicit", "implicitfast", "discrete"),
    "solver": ("pgs", "cg", "newton"),
    "cone": ("pyramidal", "elliptic"),
    "jacobian": ("dense", "sparse", "auto"),
    "fricmix": ("max", "geometric", "min"),
    "solmix": ("average", "series"),
}
"""The names of each option's members, in MuJoCo's order."""

# Newton's switches: the flag column, the bit, and the keyword's value that sets it.
SWITCHES = {
    "disable_contacts": ("mujoco:disableflags", mjtDisableBit.mjDSBL_CONTACT, True),
    "disable_sensors": ("mujoco:disableflags", mjtDisableBit.mjDSBL_SENSOR, True),
    "enable_multiccd": ("mujoco:disableflags", mjtDisableBit.mjDSBL_MULTICCD, False),
    "enable_sleeping": ("mujoco:enableflags", mjtEnableBit.mjENBL_SLEEP, True),
    "use_speculative_contacts": ("mujoco:enableflags", mjtEnableBit.mjENBL_SPECULATIVE, True),
}
_SIGNED = ("wind", "magnetic", "o_solref")


def option_values(options: Mapping[str, Any], schema: Schema, current: Callable[[str], Any]) -> dict[str, Any]:
    """Return column values, by key, for keywords such as `integrator="rk4"`. None leaves an option as it is."""
    known = {key[7:] for key, each in schema.columns.items() if each.table in SETTINGS_TABLES and key[:7] == "mujoco:"}
    known = (known - {"time"}) | SWITCHES.keys()
    values: dict[str, Any] = {}
    for name, value in sorted(options.items(), key=lambda item: item[0] in SWITCHES):
        if name not in known:
            raise TypeError(f"unknown option {name!r}; the options are: {', '.join(sorted(known))}")
        if value is None:
            continue
        if name in SWITCHES:
            key, bit, sets = SWITCHES[name]
            flags = int(values.get(key, current(key)))
            values[key] = flags | bit if bool(value) == sets else flags & ~bit
        else:
            values[f"mujoco:{name}"] = _checked(name, value, schema)
    return values


def implied_options(tables: Tables, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that a model's materials and bodies need. A cone or an `impratio` that is `given` stays."""

    def some(key: str) -> bool:
        column = tables.schema.columns[key]
        return any((block > column.default).any() for block in tables.blocks(key))

    implied: dict[str, Any] = {}
    springs = some("shape_material_stiffness")
    if springs or some("shape_material_friction_combine") or some("shape_material_restitution"):
        # A pyramid has 29% less friction along its diagonals, and ties friction to the normal's bounce and softness.
        implied["mujoco:cone"] = CHOICES["cone"].index("elliptic")
    if springs and given.get("mujoco:cone", implied["mujoco:cone"]) == implied["mujoco:cone"]:
        implied["mujoco:impratio"] = 100.0  # or what rests on a soft surface creeps along it
    implied = {key: value for key, value in implied.items() if key not in given}
    if some("mujoco:wants_ccd"):
        implied["mujoco:enableflags"] = given.get("mujoco:enableflags", 0) | mjtEnableBit.mjENBL_SPECULATIVE
    return implied


def _whole(name: str, value: Any) -> int:
    if not hasattr(value, "__int__") or (isinstance(value, float) and not value.is_integer()):
        raise ValueError(f"{name} must be a whole number, got {value!r}")
    return int(value)


def _checked(name: str, value: Any, schema: Schema) -> Any:
    if name in CHOICES:
        choice = value.lower() if isinstance(value, str) else dict(enumerate(CHOICES[name])).get(_whole(name, value))
        if choice not in CHOICES[name]:
            raise ValueError(f"{name} must be one of {', '.join(CHOICES[name])}; got {value!r}")
        return CHOICES[name].index(choice)
    column = schema.columns[f"mujoco:{name}"]
    array = column.convert([_whole(name, value) if column.storage.kind == "i" else value], 1)
    too_low = name not in _SIGNED and (array <= 0 if name in ("timestep", "impratio") else array < 0).any()
    if too_low or not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite{'' if name in _SIGNED else ' and positive'}, got {value!r}")
    return array.tolist()[0]
