"""Reading a compiled MuJoCo model into an empty builder's tables."""

from typing import Any

import mujoco
import numpy as np

from kinestage.formats.reader import bodies, couplings, keyframes, shapes
from kinestage.formats.reader.context import Context
from kinestage.formats.source import ModelText
from kinestage.mjmodel.columns import FIELDS
from kinestage.model.builder import CoreBuilder
from kinestage.model.settings import Settings

_STAGES = (
    bodies.read_bodies,
    bodies.read_joints,
    bodies.read_dofs,
    bodies.read_coordinates,
    shapes.read_shapes,
    shapes.read_contacts,
    couplings.read_tendons,
    couplings.read_equalities,
    couplings.read_actuators,
    couplings.read_sensors,
    couplings.read_cameras,
    keyframes.read_keyframes,
)
_BIT_MASKS = ("disableflags", "enableflags", "disableactuator")


def read_model(scene: CoreBuilder, source: ModelText, spec: Any, mj: Any) -> None:
    """Fill `scene` from a spec and the model compiled from it."""
    context = Context(scene, source, spec, mj)
    for stage in _STAGES:
        stage(context)


def read_settings(source: ModelText, spec: Any, *, defaults: bool) -> Settings:
    """Return the options that a file states, and with `defaults`, MuJoCo's own for the rest."""
    settings = Settings()
    for bit, name in enumerate(mujoco.MjOption._all_fields):  # the order of the bits in `authored.option`
        key, value = FIELDS[f"opt.{name}"], np.asarray(getattr(spec.option, name))
        if not np.isfinite(value).all() or (name == "timestep" and value <= 0):
            raise source.invalid(f"the option {name} cannot be {value}")
        if getattr(spec.authored, name) if name in _BIT_MASKS else spec.authored.option >> bit & 1:
            settings.authored.add(key)
        if defaults or key in settings.authored:
            settings.values[key] = value.tolist()
    return settings
