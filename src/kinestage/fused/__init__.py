"""MuJoCo's step, compiled for one model and run on many worlds at once. `docs/fused.md` explains how."""

import importlib
from typing import TYPE_CHECKING, Any

from kinestage.fused.sizing import worthwhile
from kinestage.fused.support import unsupported

if TYPE_CHECKING:
    from kinestage.fused.cpu.simulator import Kinematics, Simulator

__all__ = ["Kinematics", "Simulator", "unsupported", "worthwhile"]


def __getattr__(name: str) -> Any:
    # These two load LLVM, which choosing a backend must not.
    if name in ("Kinematics", "Simulator"):
        return getattr(importlib.import_module("kinestage.fused.cpu.simulator"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
