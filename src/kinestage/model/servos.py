"""A servo's `kp` and `kv`, which MuJoCo spreads over an actuator's gain and bias parameters."""

import numpy as np

from kinestage.model.base_model import BaseModel
from kinestage.spatial import Arr

GAINS = ("kp", "kv")

_FIXED, _SO3, _PID = 0, 4, 5  # of mjtGain
_AFFINE = 1  # of mjtBias
_VELOCITY_INPUT = 2  # of mjtCtrlInput
_GAIN, _BIAS = "mujoco:actuator_gainprm", "mujoco:actuator_biasprm"


def read_gain(model: BaseModel, name: str, rows: Arr) -> Arr:
    """Return "kp" or "kv" of some actuators, in the shape of `rows`."""
    _mirrored(model, name, rows.ravel())
    values = 0.0 - model.tables.read(_BIAS, rows.ravel())[:, 1 + GAINS.index(name)]
    if name == "kv":
        _refuse(
            model, rows.ravel()[values < 0], "has a damping ratio, so the solver finds its kv; set kv to replace it"
        )
    return np.asarray(values.reshape(rows.shape))


def write_gain(model: BaseModel, name: str, rows: Arr, values: Arr) -> None:
    """Set "kp" or "kv" of some actuators. `rows` and `values` are flat."""
    mirrored, sound = _mirrored(model, name, rows), np.isfinite(values) & (values >= 0)
    if not sound.all():
        raise ValueError(f"{name} must be finite and not negative, got {values[~sound][0]}")
    model.get_field(_BIAS)[rows, 1 + GAINS.index(name)] = 0.0 - values
    model.get_field(_GAIN)[rows[mirrored], 0] = values[mirrored]


def _mirrored(model: BaseModel, name: str, rows: Arr) -> Arr:
    """Return in which actuators the gain is also the first gain parameter, or raise if one has no such gain."""
    model.fetch_edits([_GAIN, _BIAS])
    gain_type, bias_type, inputs = (
        model.tables.read(f"mujoco:actuator_{each}", rows) for each in ("gaintype", "biastype", "ctrlspec")
    )
    gain, bias = model.tables.read(_GAIN, rows)[:, 0], model.tables.read(_BIAS, rows)
    plain = (gain_type == _FIXED) & (bias_type == _AFFINE)
    velocity = plain & (bias[:, 1] == 0) & (gain == -bias[:, 2]) & ((gain != 0) | (inputs == _VELOCITY_INPUT))
    position = (plain | (gain_type == _SO3)) & (gain == -bias[:, 1]) & ~velocity
    servo = position | velocity | (gain_type == _PID)
    _refuse(model, rows[~servo], f"is no position, velocity, pid or orientation servo, so it has no {name}")
    if name == "kp":
        _refuse(model, rows[velocity], "is a velocity servo, which has a kv and no kp")
    return np.asarray(position if name == "kp" else velocity)


def _refuse(model: BaseModel, rows: Arr, problem: str) -> None:
    if len(rows):
        raise ValueError(f"{model.describe('mujoco:actuator', int(rows[0]))} {problem}")
