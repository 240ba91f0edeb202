"""A backend on a Warp device: it has an engine take the step, and sees to the worlds for which that failed."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

from kinestage.capture import refuse_capture
from kinestage.device import WarpArray, upload
from kinestage.errors import SimulationError
from kinestage.fused.cpu.launch import Chosen, CohortPlan
from kinestage.fused.device.launch import DeviceCall, Fault, Ports
from kinestage.fused.kernels.ports import SPANS, Addresses
from kinestage.model.array import write_at_once
from kinestage.solvers.device.reports import NEEDS_ROOM, Replays, Verdicts
from kinestage.spatial import Arr


class Engine(Protocol):
    """The physics of all cohorts on a device.

    `ports` are a source, a control and a target. A `mask` has a byte for each world of the model, or is None for all.
    `step` and `reset` only launch kernels. A world that fails is marked in `call`, and a step does not write it.

    Attributes:
        room: The capacity of a world, by the `Fault` of exceeding it.
    """

    call: DeviceCall
    room: dict[Fault, int]

    def step(self, ports: tuple[Ports, Ports, Ports], dt: float, substeps: int, mask: WarpArray | None) -> None:
        """Advance."""

    def reset(self, ports: tuple[Ports, Ports, Ports], dt: float, mask: WarpArray | None) -> None:
        """As `Backend.reset`."""

    def outputs(
        self, source: Ports, control: Ports, dt: float, names: Collection[str], chosen: Chosen | None, mask: WarpArray
    ) -> dict[int, dict[str, Any]]:
        """As `Backend.outputs`. `mask` has the same worlds as `chosen`."""

    def takes(self, cohort: int, fields: Mapping[str, Arr]) -> bool:
        """As `Backend.takes`."""

    def update(self, chosen: Chosen, names: Collection[str]) -> None:
        """As `Backend.update`. It writes in place, so that graphs see the new values."""

    def grow(self, faults: Fault) -> bool:
        """Make more room of some kinds, in new memory, and return whether that was possible."""

    def refusal(self, faults: Fault) -> Exception | None:
        """Return the error for faults that mean that it cannot run the model."""

    def memory(self) -> object:
        """Return what `grow` would let go of."""

    def code_keys(self, kind: str) -> list[object]:
        """Return for each cohort what tells the code of a "step" or of "outputs" from all other code."""

    def twin(self, cohort: int, plan: CohortPlan, call: DeviceCall) -> "Engine":
        """Return an engine that runs a cohort's code on other worlds, or on another device."""


class HostCopies(Mapping[str, Arr]):
    """The arrays of a state or a control on a device, each copied to the host when it is first read."""

    def __init__(self, on_device: Ports) -> None:
        self.on_device, self._copies = on_device, dict[str, Arr]()

    def __getitem__(self, name: str) -> Arr:
        if name not in self._copies:
            self._copies[name] = np.array(self.on_device[name].numpy())
        return self._copies[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.on_device)

    def __len__(self) -> int:
        return len(self.on_device)


class DeviceBackend:
    """A `Backend` over an engine. Tables of `HostCopies` are used where they lie, and others are copied there and back.

    Attributes:
        replays: Where captured calls report, if calls may be captured.
        vouch: Raises an error unless the code of a "step" or of "outputs" is known to be right on this device.
    """

    def __init__(self, engine: Engine, plans: Sequence[CohortPlan], dtype: np.dtype) -> None:
        self.engine, self.device, self._error = engine, engine.call.device, ""
        self._worlds = [plan.starts[:, SPANS.index("world")] for plan in plans]
        self._verdicts = Verdicts(plans, dtype, engine.call)
        self.replays: Replays | None = None
        self.vouch: Callable[[str], None] = lambda kind: None

    def _on_device(self, table: Addresses) -> Ports:
        if isinstance(table.arrays, HostCopies):
            return table.arrays.on_device
        return {name: upload(each, self.device) for name, each in table.arrays.items()}

    def mask_of(self, chosen: Chosen | None) -> WarpArray | None:
        """Return some worlds as a mask on the device, or None for all."""
        if chosen is None:
            return None
        mask = np.zeros(len(self.engine.call.status), np.int8)
        for index, places in chosen.items():
            mask[self._worlds[index][places]] = 1
        return upload(mask, self.device)

    def _with_room(
        self, work: Callable[[WarpArray | None], None], mask: WarpArray | None, *ports: Ports, keep: bool = False
    ) -> Sequence[int]:
        """Do some work, and again with more room in the worlds that ran out of it. Return those that failed.

        With `keep`, those get the rows of the first of `ports` in the last.
        """
        engine, verdicts, kept = self.engine, self._verdicts, (ports[0], ports[-1]) if keep else None
        if self.replays is not None and self.replays.capturing():
            self.vouch("step")
            work(mask)
            verdicts.settle(mask, kept, self.replays)
            self.replays.hold(self, engine.memory(), mask, ports)
            return ()
        refuse_capture(f"a call on {self.device}", "Capture on the model's device.")
        seen, again = Fault(0), False
        while True:
            self.vouch("step")
            try:
                work(mask)
                faults = verdicts.read(mask, kept, again=again)
            except BaseException:  # such as Ctrl-C; the next call must not find this one's marks
                engine.call.status.zero_()
                engine.call.faults.zero_()
                raise
            if error := engine.refusal(faults):
                raise error
            seen |= faults
            if not (faults & NEEDS_ROOM and self._grow(faults)):
                return verdicts.failed() if seen else ()
            mask, again = verdicts.crowded, True

    def _grow(self, faults: Fault) -> bool:
        grown = self.engine.grow(faults & NEEDS_ROOM)
        if not grown:
            self._error = "a world has more contacts than a device has room for; use device='cpu'"
        return grown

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
        if isinstance(target.arrays, HostCopies):
            return self.advance(
                (self._on_device(source), self._on_device(control), target.arrays.on_device), dt, substeps
            )
        state, inputs, failed = self._on_device(source), dict(self._on_device(control)), set[int]()
        ctrl = inputs["ctrl"]
        for step in range(steps):
            if steps > 1 and ctrl.size:
                inputs["ctrl"] = ctrl.reshape((steps, -1))[step]
            failed.update(self.advance((state, inputs, state), dt, substeps))
            for name, rows in record.arrays.items() if record else ():
                rows[step] = state[name].numpy().reshape(rows.shape[1:])
        _copy_back({name: each for name, each in state.items() if name != "body_f"}, target)
        return sorted(failed)

    def advance(self, ports: tuple[Ports, Ports, Ports], dt: float, substeps: int) -> Sequence[int]:
        """Step arrays that are on the device, and return the worlds that failed. Those get the source's rows."""
        work = partial(self.engine.step, ports, dt, substeps)
        return self._with_room(work, None, *ports, keep=ports[0]["time"] is not ports[2]["time"])

    def takes_substeps_singly(self, control: Addresses) -> bool:
        return False

    def reset(self, source: Addresses, target: Addresses, control: Addresses, chosen: Chosen | None, dt: float) -> None:
        state = self._on_device(target)
        self.restart((self._on_device(source), self._on_device(control), state), dt, self.mask_of(chosen))
        _copy_back(state, target)

    def restart(self, ports: tuple[Ports, Ports, Ports], dt: float, mask: WarpArray | None) -> None:
        """Reset arrays that are on the device."""
        if failed := self._with_room(partial(self.engine.reset, ports, dt), mask, *ports):
            raise SimulationError(failed, error=self.take_error())

    def outputs(
        self, source: Addresses, control: Addresses, dt: float, names: Collection[str], chosen: Chosen | None = None
    ) -> dict[int, dict[str, Any]]:
        ports, mask, results = (self._on_device(source), self._on_device(control)), self.mask_of(chosen), {}

        def evaluate(crowded: WarpArray | None) -> None:  # contacts come as one list, so all worlds are taken again
            self.vouch("outputs")
            results.update(self.engine.outputs(*ports, dt, names, chosen, mask))

        if failed := self._with_room(evaluate, mask):
            raise SimulationError(failed, error=self.take_error())
        return results

    def takes(self, cohort: int, fields: Mapping[str, Arr]) -> bool:
        return self.engine.takes(cohort, fields)

    def update(self, chosen: Chosen, names: Collection[str]) -> None:
        self.engine.update(chosen, names)

    def take_error(self) -> str:
        error, self._error = self._error, ""
        return error


def _copy_back(state: Ports, target: Addresses) -> None:
    arrays = target.arrays
    write_at_once((arrays[name], ..., each.numpy().reshape(arrays[name].shape)) for name, each in state.items())
