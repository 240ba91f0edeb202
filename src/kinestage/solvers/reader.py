"""One world of a state in MuJoCo's own terms, for those who hand it to MuJoCo themselves. Nothing is compiled."""

import numpy as np

from kinestage.fused.cpu.transfer import Transfer, blank_rows
from kinestage.fused.kernels.ports import Addresses, Mode
from kinestage.mjmodel.compile.compiled_model import CompiledModel
from kinestage.spatial import Arr


class MujocoReader:
    """Reads worlds of the states of a compiled model."""

    def __init__(self, compiled: CompiledModel) -> None:
        plans = compiled.plans()
        self._compiled, self._transfer = compiled, Transfer(plans, compiled.model.dtype, machine_code=False, lanes=1)
        self._rows = [blank_rows(plan) for plan in plans]
        for index, rows in enumerate(self._rows):
            self._transfer.set_rows(index, rows)

    def read(self, state: Addresses, control: Addresses, world: int, *, resetting: bool = False) -> dict[str, Arr]:
        """Return a world's state and inputs as flat `mjData` fields. `resetting` is `ports.Mode.RESET`."""
        chosen = self._compiled.choose(np.array([world]))
        self._transfer.run(Mode.IMPORT | Mode.RESET * resetting, chosen, state.address, control.address)
        ((index, places),) = chosen.items()
        return {name: rows[places[0]].copy() for name, rows in self._rows[index].items()}
