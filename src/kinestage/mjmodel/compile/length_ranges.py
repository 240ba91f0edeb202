"""Compiling a spec whose muscles have no length range.

MuJoCo measures a range by simulating. If that diverges it restarts the clock, and so never ends. We run the same
measurement without the restart.
"""

import copy
from typing import Any

import mujoco
import numpy as np

_OFF = ("FRICTIONLOSS", "CONTACT", "SPRING", "DAMPER", "GRAVITY", "ACTUATION", "AUTORESET")
_NONE = mujoco.mjtLRMode.mjLRMODE_NONE.value
_MUSCLE_ONLY = mujoco.mjtLRMode.mjLRMODE_MUSCLE.value


def compile_spec(spec: Any) -> Any:
    """Return what `spec.compile()` does. A range that cannot be measured raises ValueError."""
    options = spec.compiler.LRopt
    mode, options.mode = int(options.mode), _NONE
    try:
        model = spec.compile()
    finally:
        options.mode = mode
    wanted = np.full(model.nactuator, mode != _NONE)
    if mode == _MUSCLE_ONLY:
        wanted &= (model.actuator_gaintype == mujoco.mjtGain.mjGAIN_MUSCLE.value) | (
            model.actuator_biastype == mujoco.mjtBias.mjBIAS_MUSCLE.value
        )
    if options.useexisting:
        wanted &= ~np.less(*model.actuator_lengthrange[model.actuator_outadr].T)
    if wanted.any():
        model.actuator_lengthrange = _measured(model, np.flatnonzero(wanted).tolist(), options)
    return model


def _measured(model: Any, actuators: list[int], options: Any) -> Any:
    model = copy.copy(model)
    model.opt.disableflags = sum(getattr(mujoco.mjtDisableBit, f"mjDSBL_{name}").value for name in _OFF)
    if options.timestep > 0:
        model.opt.timestep = options.timestep
    data = mujoco.MjData(model)
    for actuator in actuators:
        try:
            mujoco.mj_setLengthRange(model, data, actuator, options)
            problem = "" if np.isfinite(model.actuator_lengthrange).all() else "the simulation diverged"
        except mujoco.FatalError as error:
            problem = str(error)
        if problem:
            name = model.actuator(actuator).name or actuator
            raise ValueError(f"the length range of actuator {name!r} cannot be measured; give it one: {problem}")
    return model.actuator_lengthrange
