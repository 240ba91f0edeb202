"""The MuJoCo objects through which generated code calls MuJoCo's own routines, one lane at a time."""

import copy
import ctypes
import functools
from collections.abc import Collection
from pathlib import Path

import mujoco
import numpy as np

from kinestage.fused.support import chained_tendons
from kinestage.jit import Buffer, Int
from kinestage.jit.foreign import get_lane, peek, poke

_SYMBOLS = ("mjCOLLISIONFUNC", "mj_tendon")
_MODEL_FIELDS = ("geom_size", "geom_rbound", "geom_aabb", "wrap_prm")
_DATA_FIELDS = (
    "geom_xpos", "geom_xmat", "site_xpos", "subtree_com", "cdof",
    "ten_length", "ten_J", "ten_wrapadr", "wrap_obj", "wrap_xpos",
)  # fmt: skip
CONTEXT = (*_SYMBOLS, "model", "data", *_MODEL_FIELDS, *_DATA_FIELDS)


@functools.cache
def _symbols() -> list[int]:
    package = Path(mujoco.__file__).parent
    path = next(path for pattern in ("libmujoco.*", "mujoco.dll") for path in package.glob(pattern))
    library = ctypes.CDLL(str(path))
    return [ctypes.addressof(ctypes.c_char.in_dll(library, name)) for name in _SYMBOLS]


class Native:
    """A model and an `mjData` for each thread.

    Attributes:
        contexts: The addresses of all that `CONTEXT` names, shape (threads, len(CONTEXT)).
        copied: Whether the models are copies, which later edits of `mj_model` do not reach.
    """

    def __init__(self, mj_model: mujoco.MjModel, threads: int, varying: Collection[str]) -> None:
        chained = chained_tendons(mj_model)
        # The kernel writes each world's sizes and divisors into the model, so then every thread needs its own.
        self.copied = "geom_size" in varying or bool(chained.any())
        self._models = [copy.copy(mj_model) for _ in range(threads)] if self.copied else [mj_model] * threads
        self._data = [mujoco.MjData(model) for model in self._models]
        rows = []
        for model, data in zip(self._models, self._data):
            if self.copied:
                model.tendon_num[~chained] = 0  # so that mj_tendon passes over the tendons that run in SIMD
            arrays = [getattr(model, name) for name in _MODEL_FIELDS] + [getattr(data, name) for name in _DATA_FIELDS]
            rows.append([*_symbols(), model._address, data._address, *(array.ctypes.data for array in arrays)])
        self.contexts = np.array(rows, np.int64)


def addresses(context: Int) -> dict[str, Int]:
    """Read a thread's row of `Native.contexts`, given its address."""
    return {name: peek(context + 8 * i) for i, name in enumerate(CONTEXT)}


def write_lane(inputs: list[tuple[Int, Buffer]], lane: Int) -> None:
    """Copy one lane of each (address, array) to that address, as doubles."""
    for start, values in inputs:
        for i in range(values.storage.size):
            poke(start + 8 * i, get_lane(values, i, lane), "double")
