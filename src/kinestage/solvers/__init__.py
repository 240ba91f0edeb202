"""Solvers, and the helpers that author MuJoCo's own elements."""

import importlib
from typing import TYPE_CHECKING, Any

from kinestage.solvers import mujoco

if TYPE_CHECKING:
    from kinestage.solvers.solver import SolverMuJoCo

__all__ = ["SolverMuJoCo", "mujoco"]


def __getattr__(name: str) -> Any:
    if name == "SolverMuJoCo":  # loads MuJoCo, which building a model does not need
        return importlib.import_module("kinestage.solvers.solver").SolverMuJoCo
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
