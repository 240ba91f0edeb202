"""MuJoCo's shared library, for what its Python bindings do not offer."""

import ctypes
import functools
from pathlib import Path

import mujoco


@functools.cache
def library() -> ctypes.CDLL:
    """Return the library that the bindings have loaded."""
    package = Path(mujoco.__file__).parent
    return ctypes.CDLL(str(next(path for pattern in ("libmujoco.*", "mujoco.dll") for path in package.glob(pattern))))


def symbol(name: str) -> int:
    """Return the address of one of its functions or variables."""
    return ctypes.addressof(ctypes.c_char.in_dll(library(), name))
