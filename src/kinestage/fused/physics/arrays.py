"""The arrays of a model that kernels read at run time, because they are too large to fold into code."""

from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

import mujoco
import numpy as np

from kinestage.jit.gathers import ArrayCell


class ModelArray(NamedTuple):
    """The type of an array's entries, and how to get it from a model."""

    cell: ArrayCell
    make: Callable[[mujoco.MjModel], np.ndarray]


MODEL_ARRAYS = {
    "hfield_data": ModelArray("real", attrgetter("hfield_data")),
}


def model_array(mj_model: mujoco.MjModel, name: str, dtype: np.dtype) -> np.ndarray:
    """Return one of `MODEL_ARRAYS`, flat, for a kernel whose reals have `dtype`."""
    cell, make = MODEL_ARRAYS[name]
    return np.ascontiguousarray(make(mj_model), dtype if cell == "real" else np.int32).ravel()
