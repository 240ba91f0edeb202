"""What became of each world in a call on a device, and in the graphs that replay one."""

import weakref
from collections.abc import Sequence

import numpy as np

from kinestage.capture import graphs_in_capture
from kinestage.device import Device, WarpArray, kernel, launch, upload, using, wp
from kinestage.fused.cpu.launch import CohortPlan
from kinestage.fused.device.launch import DeviceCall, Fault, Ports, address
from kinestage.fused.kernels.ports import SPANS, STATE_PORTS, span_sizes
from kinestage.spatial import Arr

NEEDS_ROOM = Fault.CONTACTS | Fault.ROWS | Fault.MATCHES
WRITTEN = {name: port for name, port in STATE_PORTS.items() if name != "body_f"}  # the ports that a step writes

_Addresses = wp.types.vector(len(WRITTEN), wp.uint64)
_PORT_COUNT, _NEEDS_ROOM, _DIVERGED = len(WRITTEN), int(NEEDS_ROOM), int(Fault.DIVERGED)


@kernel
def _settle(
    mask: wp.uint64,
    status: wp.array[wp.int8],
    raised: wp.array[int],
    spans: wp.array3d[wp.int64],
    sources: _Addresses,  # type: ignore[valid-type]
    targets: _Addresses,  # type: ignore[valid-type]
    replayed: bool,
    again: bool,
    crowded: wp.array[wp.int8],
    faults: wp.array[int],
    summary: wp.array[int],
) -> None:
    world = wp.tid()
    fault = raised[world]
    taken = True
    if fault == 0 and status[world] != 0:
        fault = _DIVERGED
    raised[world] = 0
    status[world] = wp.int8(0)
    if mask != 0:
        taken = wp.array(ptr=mask, shape=(status.shape[0],), dtype=wp.int8)[world] != 0
    crowded[world] = wp.int8(wp.where(taken and (fault & _NEEDS_ROOM) != 0, 1, 0))
    if not replayed and (taken or not again):
        faults[world] = 0
    if taken and fault != 0:
        faults[world] = faults[world] | fault
        if wp.atomic_or(summary, 0, fault) == 0 and replayed:  # nobody waits for a graph
            wp.printf("kinestage: world %d failed in a Warp graph; solver.check_graphs() says why\n", world)
        for port in range(_PORT_COUNT):
            if targets[port] != 0:  # type: ignore[index]
                start, size = wp.uint64(spans[world, port, 0]), int(spans[world, port, 1])
                source = wp.array(ptr=sources[port] + start, shape=(size,), dtype=wp.uint8)  # type: ignore[index]
                target = wp.array(ptr=targets[port] + start, shape=(size,), dtype=wp.uint8)  # type: ignore[index]
                for byte in range(size):
                    target[byte] = source[byte]


class Replays:
    """The graphs that have captured a solver's calls, and the faults in them.

    Attributes:
        faults: The `Fault`s of each world since `take` was last called, int32.
        summary: Those of all worlds together, (1,).
    """

    def __init__(self, worlds: int, device: Device) -> None:
        self._device, self._held = device, weakref.WeakKeyDictionary[object, list[object]]()
        self._unowned: list[object] = []
        with using(device):
            self.faults, self.summary = wp.zeros(worlds, int), wp.zeros(1, int)

    def capturing(self) -> bool:
        """Return whether what is launched now goes into a graph."""
        return bool(self._device.is_capturing)

    def hold(self, *memory: object) -> None:
        """Keep some memory for as long as the graph in capture lives, since its kernels have bare addresses."""
        graphs = graphs_in_capture()
        for graph in graphs:
            if graph not in self._held:
                self._held[graph] = []
                weakref.finalize(graph, self._held[graph].clear)  # which holds it, even if the solver goes first
            self._held[graph] += memory
        if not graphs:  # another library is capturing, and Warp has no object for its graph
            self._unowned += memory

    def held(self) -> list[object]:
        """Return what is kept for the graphs that may still be launched."""
        return [each for memory in (*self._held.values(), self._unowned) for each in memory]

    def take(self) -> Arr:
        """Wait for the device, and return and clear `faults`."""
        faults = np.array(self.faults.numpy())
        self.faults.zero_()
        self.summary.zero_()
        return faults


class Verdicts:
    """Collects and clears the marks that kernels leave in a call.

    Attributes:
        crowded: A mask of the worlds that ran out of room.
    """

    def __init__(self, plans: Sequence[CohortPlan], dtype: np.dtype, call: DeviceCall) -> None:
        self._call, worlds = call, len(call.status)
        spans = np.zeros((worlds, len(WRITTEN), 2), np.int64)  # the first byte of each world in each port, and how many
        row_bytes = [port.entries * port.dtype(dtype).itemsize for port in WRITTEN.values()]
        for plan in plans:
            own, sizes = plan.starts[:, SPANS.index("world")], span_sizes(plan.mj_model, plan.chart)
            spans[own, :, 0] = plan.starts[:, [SPANS.index(port.span) for port in WRITTEN.values()]] * row_bytes
            spans[own, :, 1] = np.multiply([sizes[port.span] for port in WRITTEN.values()], row_bytes)
        self._spans = upload(spans, call.device).reshape(spans.shape)
        with using(call.device):
            self.crowded = wp.zeros(worlds, wp.int8)
            self._faults, self._summary = wp.zeros(worlds, int), wp.zeros(1, int)

    def settle(
        self, mask: WarpArray | None, kept: tuple[Ports, Ports] | None, replays: Replays | None, *, again: bool = False
    ) -> None:
        """Note the faults of the worlds in a mask. Copy those that have one from the first of `kept` to the second."""
        call = self._call
        notes = (self._faults, self._summary) if replays is None else (replays.faults, replays.summary)
        sides = (_Addresses(*(address(each.get(name)) for name in WRITTEN)) for each in kept or ({}, {}))
        marks = address(mask), call.status, call.faults, self._spans, *sides
        launch(_settle, len(call.status), call.device, *marks, replays is not None, again, self.crowded, *notes)

    def read(self, mask: WarpArray | None, kept: tuple[Ports, Ports] | None, *, again: bool) -> Fault:
        """Do the same outside a graph, wait for the device, and return the faults of all these worlds together.

        If the call is one that is made `again`, the other worlds keep their faults.
        """
        self._summary.zero_()
        self.settle(mask, kept, None, again=again)
        return Fault(int(self._summary.numpy()[0]))

    def failed(self) -> list[int]:
        """Return the worlds that have a fault."""
        return np.flatnonzero(self._faults.numpy()).tolist()
