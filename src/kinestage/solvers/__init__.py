"""Solvers, and the helpers that author MuJoCo's own elements."""

from typing import TYPE_CHECKING

from kinestage.solvers import mujoco
from kinestage.solvers.observing.observables import SolverBase

if TYPE_CHECKING:
    from kinestage.solvers.solver import SolverMuJoCo

__all__ = ["SolverBase", "SolverMuJoCo", "mujoco"]


def __getattr__(name: str) -> object:
    if name == "SolverMuJoCo":  # loads MuJoCo, which building a model does not need
        from kinestage.solvers.solver import SolverMuJoCo

        return SolverMuJoCo
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
