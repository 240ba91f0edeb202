"""A kernel's tables in a device's memory, and its launch.

No host address gets into a table, since tables are made of Warp arrays alone. What differs from call to call reaches
the device as the parameter of a launch, so a graph that captures the call holds its own copy.
"""

import struct
from collections.abc import Callable, Collection, Container, Iterable, Mapping
from enum import IntFlag
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from kinestage.device import Device, RowPatch, WarpArray, kernel, launch, upload, using, wp
from kinestage.fused.cpu.launch import CohortPlan, physics_version
from kinestage.fused.kernels.lanes import Arguments
from kinestage.fused.kernels.ports import ARGUMENTS, CALL, CALL_FORMAT, PORTS, SPANS, Status
from kinestage.jit import Int, Kind, Var, equal, loading, when
from kinestage.jit.foreign import peek
from kinestage.jit.pool import lone_seat
from kinestage.spatial import Arr

if TYPE_CHECKING:
    from kinestage.jit.targets.warp_kernel import WarpKernel

Ports: TypeAlias = Mapping[str, WarpArray]
"""The contiguous arrays of a state or a control, by the names of `PORTS`."""

_TABLE_WORDS = 2 * len(PORTS)
_TABLES = struct.Struct(f"{3 * _TABLE_WORDS}q")  # the source, the control and the target
_Words = wp.types.vector(len(CALL) + 3 * _TABLE_WORDS, wp.int64)


class Fault(IntFlag):
    """Why a world on a device has kept its state."""

    DIVERGED = 1
    CONTACTS = 2  # this and the next two: it needs more room for them
    ROWS = 4
    MATCHES = 8
    HEIGHT_FIELD = 16  # this and the next two: a buffer of MuJoCo Warp's that cannot grow is full
    CONVEX = 32
    TACTILE = 64
    STIFF = 128  # a contact is too stiff for float32
    INPUT = 256  # it has an input that would be ignored


@kernel
def _write_call(words: _Words, table: wp.array[wp.int64]) -> None:  # type: ignore[valid-type]
    i = wp.tid()
    table[i] = words[i]  # type: ignore[index]


class DeviceCall:
    """The `ports.CALL` that all kernels of a backend read, and where they say what became of each world.

    Attributes:
        status: A `ports.Status` for each world of the model, int8.
        faults: The `Fault`s of each, as far as they are more than a status of failure, int32.
    """

    def __init__(self, worlds: int, device: Device) -> None:
        self.device = device
        with using(device):
            self.table = wp.zeros(_Words._length_, wp.int64)
            self.status, self.faults = wp.zeros(worlds, wp.int8), wp.zeros(worlds, wp.int32)

    def write(
        self, mode: int, mask: WarpArray | None, ports: tuple[Ports, Ports, Ports], steps: int, substeps: int, dt: float
    ) -> None:
        """Set the call for the launches that follow.

        Args:
            mask: A byte for each world of the model, which is 0 to leave it out; None: take all.
            ports: The source, the control and the target.
        """
        tables = (self.table.ptr + 8 * (len(CALL) + i * _TABLE_WORDS) for i in range(3))
        call = CALL_FORMAT.pack(0, mode, 0 if mask is None else mask.ptr, *tables, 0, steps, substeps, dt)
        entries = _TABLES.pack(*(word for each in ports for name in PORTS for word in (address(each.get(name)), 0)))
        launch(_write_call, len(self.table), self.device, _Words.from_buffer_copy(call + entries), self.table)


def address(array: WarpArray | None) -> int:
    """Return where an array is on its device, or 0 if it is missing or empty."""
    return 0 if array is None else array.ptr or 0


class DeviceTable:
    """`ports.Addresses` of arrays on a device. Those that have a stride [bytes] have a row for each world."""

    def __init__(self, names: Iterable[str], arrays: Ports, strides: Mapping[str, int], device: Device) -> None:
        self.arrays = arrays  # keeps them alive
        self._table = upload(np.array([(address(arrays.get(n)), strides.get(n, 0)) for n in names], np.int64), device)
        self.ptr: int = address(self._table)


class CopiedTable(DeviceTable):
    """The same for copies of the host's arrays. Those named in `stacked` have a row for each world."""

    def __init__(
        self, names: Iterable[str], arrays: Mapping[str, Arr], device: Device, *, stacked: Container[str] = ()
    ) -> None:
        repeated = {name for name, each in arrays.items() if name in stacked and not each.strides[0]}
        self._sources = {name: each[:1] if name in repeated else each for name, each in arrays.items()}
        self._strides = {
            name: each[0].nbytes for name, each in arrays.items() if name in stacked and name not in repeated
        }
        copies = {name: upload(each if each.size else np.zeros(1), device) for name, each in self._sources.items()}
        super().__init__(names, copies, self._strides, device)

    def send(self, names: Collection[str], places: Arr | None = None) -> None:
        """Copy some arrays to the device again, in place: the rows of some worlds, or all."""
        for name, source in self._sources.items():
            if name in names and source.size:
                copy = self.arrays[name]
                if places is None or name not in self._strides:
                    copy.assign(np.ascontiguousarray(source).reshape(-1))
                else:
                    RowPatch(places, source[places], copy.device).write(copy)

    def fetch(self) -> None:
        """Copy all of them back to the host."""
        for name, source in self._sources.items():
            if source.size:
                source[...] = self.arrays[name].numpy().reshape(source.shape)


def load_device_kernel(
    trace: loading.Trace, key: object, dtype: np.dtype, on_trace: Callable[[], None] = lambda: None
) -> "WarpKernel":
    """Return a kernel that runs in the worlds of a call's mask that have not failed.

    `key` must cover all that it reads of its blueprint.
    """
    return loading.load_warp_kernel(partial(_masked, trace), (key, physics_version()), dtype, on_trace)


def _masked(trace: loading.Trace, seat: Int, task: Int) -> None:
    arguments, chosen = Arguments(seat), Var(1, Kind.INT)
    world = peek(arguments["starts"] + 8 * (task * len(SPANS) + SPANS.index("world")))
    with when((mask := arguments.call("chosen")) > 0):
        chosen.set(peek(mask + world, "int8"))
    with when((chosen.get() > 0) & equal(peek(arguments["status"] + world, "int8"), int(Status.DONE))):
        trace(seat, task)


class DeviceLaunch:
    """A kernel for one cohort, with its `ports.ARGUMENTS` and a workspace for each world. Task i is world i."""

    def __init__(self, program: "WarpKernel", plan: CohortPlan, call: DeviceCall, **tables: DeviceTable) -> None:
        self.program, self._count, device, options = program, plan.count, call.device, plan.mj_model.opt
        program.load(device)
        self._workspace = program.workspace(plan.count, device)
        self._numbers = {name: getattr(options, name) for name in ("iterations", "ls_iterations", "noslip_iterations")}
        self._numbers |= {"count": plan.count, "groups_per_task": 1}
        self._memory = {"call": call.table, "status": call.status, "host": call.faults}
        self._memory["starts"] = upload(plan.starts.astype(np.int64), device)
        self._memory["list"] = upload(np.arange(plan.count, dtype=np.int64), device)
        self._arguments = upload(np.zeros(len(ARGUMENTS), np.int64), device)
        self._seat = upload(lone_seat(self._arguments.ptr), device)
        self.set(**tables)

    def set(self, **tables: DeviceTable) -> None:
        """Set some of the arguments."""
        self._memory |= tables
        words = self._numbers | {name: each.ptr for name, each in self._memory.items()}
        self._arguments.assign(np.array([words.get(name, 0) for name in ARGUMENTS], np.int64))

    def run(self) -> None:
        """Launch it on the call as it was last written."""
        self.program.launch(self._workspace, self._seat.ptr, self._count)
