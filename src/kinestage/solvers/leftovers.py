"""A solver that keeps what `mj_step` leaves in an `mjData`, for the tasks that are defined by it."""

from typing import Any

from kinestage.model.model import Model
from kinestage.solvers.solver import SolverMuJoCo
from kinestage.spatial import Arr


class LeftoverSolver(SolverMuJoCo):
    """Steps worlds of one structure on the fused backend, which alone can keep those values."""

    def __init__(self, model: Model, *, backend: str = "auto", **options: Any) -> None:
        if backend not in ("auto", "fused"):
            raise ValueError(f"backend must be 'fused' or 'auto' for this task, got {backend!r}")
        super().__init__(model, backend="fused", **options)
        self._kept: dict[str, Arr] = {}

    @property
    def leftovers(self) -> dict[str, Arr]:
        """`kernels.leftovers.LEFTOVERS`, (worlds, ...) each. Once this has been read, steps and resets fill them."""
        with self._lock:
            runtime = self._runtime or self._restart()
            arrays: dict[str, Arr] = runtime.backend.leftovers[0]  # type: ignore[attr-defined]
            for name, values in self._kept.items() if arrays is not self._kept else ():  # after an edit or a fork
                arrays[name][:] = values
            self._kept = arrays
            return self._kept
