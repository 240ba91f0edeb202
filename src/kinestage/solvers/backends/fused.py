"""The fused backend behind the common interface."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from kinestage.errors import SimulationError
from kinestage.fused.cpu.launch import Chosen
from kinestage.fused.cpu.runtime import Kernels
from kinestage.fused.kernels.ports import Addresses, Mode

_STEP = int(Mode.STEP)


class Fused(Kernels):
    """The model's own SIMD kernels. Each call is one call into machine code."""

    def step(
        self,
        source: Addresses,
        target: Addresses,
        control: Addresses,
        dt: float,
        substeps: int,
        steps: int = 1,
        record: Addresses | None = None,
    ) -> Sequence[int]:
        tables = source.address, control.address, target.address, record.address if record else 0
        if self.stepper.run(_STEP, None, *tables, steps, substeps, dt):
            return np.flatnonzero(self.stepper.status).tolist()
        return ()

    def takes_substeps_singly(self, control: Addresses) -> bool:
        return False

    def reset(self, source: Addresses, target: Addresses, control: Addresses, chosen: Chosen | None, dt: float) -> None:
        self.stepper.run(Mode.RESET, chosen, source.address, control.address, target.address, 0, 1, 1, dt)

    def outputs(
        self, source: Addresses, control: Addresses, dt: float, names: Collection[str], chosen: Chosen | None = None
    ) -> dict[int, dict[str, Any]]:
        results, failed = self.query(source.address, control.address, dt, names, chosen)
        if len(failed):
            raise SimulationError(failed, error=self.take_error())
        return results
