"""The fused backend behind the common interface."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kinestage.fused import Simulator
from kinestage.mjmodel.compile.compiled import CompiledCohort
from kinestage.solvers.backends.base import Buffers
from kinestage.spatial import Arr


class Fused:
    """The model's own SIMD kernel."""

    def __init__(self, compiled: CompiledCohort, bodies: Arr, dtype: np.dtype[Any]) -> None:
        self.compiled = compiled
        self.simulator = Simulator(
            compiled.base,
            compiled.count,
            varying=compiled.varying,
            bodies=bodies.tolist(),
            dtype=dtype,
            threads=compiled.threads,
        )

    def update(self) -> None:
        self.simulator.update(self.compiled.base, self.compiled.varying)

    def step(self, source: Buffers, target: Buffers, dt: float, substeps: int) -> Sequence[int]:
        return self.simulator.step(source, target, dt, substeps)

    def rollout(
        self, source: Buffers, target: Buffers, dt: float, controls: Arr, records: Buffers, substeps: int
    ) -> Sequence[int]:
        return self.simulator.rollout(source, target, dt, controls, records, substeps)

    def forward(self, source: Buffers, dt: float, names: Sequence[str]) -> dict[str, Any]:
        return self.simulator.forward(source, dt, names)
