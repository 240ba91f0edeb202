"""The fused backend on a device. MuJoCo's constants are derived on the host, and copied over after an edit."""

from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from kinestage.device import WarpArray
from kinestage.fused.cpu.launch import Chosen, CohortPlan
from kinestage.fused.cpu.runtime import WIDENED, KernelInputs, announce_compile
from kinestage.fused.cpu.sharing import kernel_key
from kinestage.fused.device.host import DeviceHost
from kinestage.fused.device.launch import CopiedTable, DeviceCall, DeviceLaunch, Fault, Ports, load_device_kernel
from kinestage.fused.kernels import queries
from kinestage.fused.kernels.chart import Blueprint
from kinestage.fused.kernels.ports import Addresses, Mode
from kinestage.fused.kernels.step import trace_step
from kinestage.fused.physics.arrays import MODEL_ARRAYS
from kinestage.fused.physics.collision.scenery import PLACEMENT

if TYPE_CHECKING:
    from kinestage.jit.targets.warp_kernel import WarpKernel

FIRST_ROOM = 64
"""The contacts that a world has room for at first."""

_TRACES = {"step": trace_step, "outputs": queries.trace_outputs}


def physics_program(
    kind: str, blueprint: Blueprint, dtype: np.dtype, room: int, on_trace: Callable[[], None] = lambda: None
) -> "WarpKernel":
    """Return the "step" or the "outputs" kernel, with room for so many contacts in a world."""
    trace = partial(_TRACES[kind], blueprint, DeviceHost(room))
    return load_device_kernel(trace, (kind, kernel_key(blueprint), room), dtype, on_trace)


class DeviceKernels(KernelInputs):
    """An `Engine` of the model's own kernels.

    Args:
        call: Says on which device.
        room: The capacity of a world by `Fault`, where it is not the default. It is enlarged in place.
    """

    def __init__(
        self,
        plans: Sequence[CohortPlan],
        dtype: np.dtype,
        call: DeviceCall,
        room: dict[Fault, int],
        blueprints: Sequence[Blueprint] | None = None,
    ) -> None:
        self._tables: list[dict[str, CopiedTable]] = []
        super().__init__(plans, dtype, 1, blueprints)
        self.call, self.room = call, room
        for parameters, arrays in zip(self._parameters, self._arrays):
            live = CopiedTable(parameters.live, parameters.live, call.device, stacked=parameters.live)
            self._tables.append({"parameters": live, "arrays": CopiedTable(MODEL_ARRAYS, arrays.arrays, call.device)})
        self._launches = {"step": self._load(self._programs("step", room.setdefault(Fault.CONTACTS, FIRST_ROOM)))}

    def _programs(self, kind: str, room: int) -> list["WarpKernel"]:
        announce, distinct = cache(partial(announce_compile, kind)), {id(each): each for each in self.blueprints}
        programs = {key: physics_program(kind, each, self._dtype, room, announce) for key, each in distinct.items()}
        return [programs[id(each)] for each in self.blueprints]

    def _load(self, programs: Sequence["WarpKernel"]) -> list[DeviceLaunch]:
        return [
            DeviceLaunch(each, plan, self.call, **own) for each, plan, own in zip(programs, self._plans, self._tables)
        ]

    def _loaded(self, kind: str) -> list[DeviceLaunch]:
        if kind not in self._launches:
            self._launches[kind] = self._load(self._programs(kind, self.room[Fault.CONTACTS]))
        return self._launches[kind]

    def step(self, ports: tuple[Ports, Ports, Ports], dt: float, substeps: int, mask: WarpArray | None) -> None:
        self._run(Mode.STEP, ports, dt, substeps, mask)

    def reset(self, ports: tuple[Ports, Ports, Ports], dt: float, mask: WarpArray | None) -> None:
        self._run(Mode.RESET, ports, dt, 1, mask)

    def _run(
        self, mode: Mode, ports: tuple[Ports, Ports, Ports], dt: float, count: int, mask: WarpArray | None
    ) -> None:
        self.call.write(mode, mask, ports, 1, count, dt)
        for each in self._launches["step"]:
            each.run()

    def outputs(
        self, source: Ports, control: Ports, dt: float, names: Collection[str], chosen: Chosen | None, mask: WarpArray
    ) -> dict[int, dict[str, Any]]:
        launches, stacked = self._loaded("outputs"), queries.RESULTS

        def evaluate(rows: dict[int, Addresses]) -> None:
            self.call.write(Mode.STEP, mask, (source, control, {}), 0, 0, dt)
            for index, each in rows.items():
                table = CopiedTable(queries.ROWS, each.arrays, self.call.device, stacked=stacked)
                launches[index].set(rows=table)
                launches[index].run()
                table.fetch()

        return self._results(evaluate, names, chosen)

    def update(self, chosen: Chosen, names: Collection[str]) -> None:
        super().update(chosen, names)
        for index, places in chosen.items() if self._tables else ():
            self._tables[index]["parameters"].send({*names, *self._parameters[index].derived}, places)
            if not {*PLACEMENT, "geom_size"}.isdisjoint(names):
                self._tables[index]["arrays"].send(WIDENED)

    def grow(self, faults: Fault) -> bool:
        room = 2 * self.room[Fault.CONTACTS]
        programs = self._programs("step", room)
        if all(new.workspace_bytes == old.program.workspace_bytes for new, old in zip(programs, self._loaded("step"))):
            return False  # there is a slot for every contact that the kernel would keep
        self._launches, self.room[Fault.CONTACTS] = {"step": self._load(programs)}, room
        return True

    def refusal(self, faults: Fault) -> Exception | None:
        return None

    def memory(self) -> object:
        return self._launches["step"]

    def code_keys(self, kind: str) -> list[object]:
        return [each.program.digest for each in self._loaded(kind)]

    def twin(self, cohort: int, plan: CohortPlan, call: DeviceCall) -> "DeviceKernels":
        return DeviceKernels([plan], self._dtype, call, dict(self.room), [self.blueprints[cohort]])
