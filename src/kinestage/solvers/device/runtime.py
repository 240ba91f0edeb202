"""A `Runtime` for a model on a Warp device. Steps and resets stay there; all else reads a copy on the host."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

import numpy as np

from kinestage.capture import refuse_capture
from kinestage.device import RowPatch, WarpArray, wp
from kinestage.errors import SimulationError, UnsupportedPhysicsError
from kinestage.fused.device.launch import DeviceCall, Fault, Ports
from kinestage.fused.device.runtime import DeviceKernels
from kinestage.fused.kernels.ports import PORTS, STATE_PORTS, Addresses
from kinestage.mjmodel.compile.compiled_model import CompiledModel, Patch
from kinestage.mjmodel.compile.edits import Edits
from kinestage.model.model import Model
from kinestage.model.state import LiveFields, State, states_of
from kinestage.solvers.backends.base import Backend
from kinestage.solvers.device.backend import DeviceBackend, Engine, HostCopies
from kinestage.solvers.device.inputs import DeviceChecks
from kinestage.solvers.device.reports import NEEDS_ROOM, Replays
from kinestage.solvers.device.starts import DeviceStarts
from kinestage.solvers.device.trial import Trials
from kinestage.solvers.inputs import InputChecks
from kinestage.solvers.runtime import Attached, Runtime
from kinestage.solvers.starts import kept_ports
from kinestage.solvers.states import fit_state
from kinestage.spatial import Arr

_ROOM_KEYWORDS = {"nconmax": Fault.CONTACTS, "njmax": Fault.ROWS}


class DeviceAttached(Attached):
    """The ports of a state or a control on a device. Its `arrays` and `address` are of copies, made when asked for."""

    def __init__(self, fields: LiveFields) -> None:
        self.on_device = {name: fields.arrays[port.key] for name, port in PORTS.items() if port.key in fields.arrays}
        self.arrays = HostCopies(self.on_device)

    @cached_property
    def _host(self) -> Addresses:
        return Addresses(PORTS, self.arrays)

    @property
    def address(self) -> int:  # type: ignore[override]
        """That of a table on the host."""
        return self._host.address


class Residence:
    """What a solver keeps on a device from one runtime to the next.

    Args:
        model: The model.
        options: The solver's keywords, of which `nconmax` and `njmax` say how much room a world starts with.
    """

    def __init__(self, model: Model, options: Mapping[str, object]) -> None:
        refuse_capture("making a solver")
        given = {name: options[name] for name in _ROOM_KEYWORDS if options.get(name) is not None}
        self.room: dict[Fault, int] = {}
        for name, value in given.items():
            if not isinstance(value, int | np.integer) or value < 1:
                raise ValueError(f"{name} must be a whole number of at least 1, or None; got {value!r}")
            self.room[_ROOM_KEYWORDS[name]] = int(value)
        self.replays = Replays(model.world_count, model.device)

    def runtime(self, compiled: CompiledModel, requested: str, threads: int) -> "DeviceRuntime":
        """Return a new runtime."""
        return DeviceRuntime(compiled, requested, threads, self)

    def check_edit(self, keys: Collection[str], follower: Runtime | None) -> None:
        """Refuse an edit to some columns if a graph has captured another runtime than the one that can take it up."""
        if any(isinstance(each, DeviceRuntime) and each is not follower for each in self.replays.held()):
            raise UnsupportedPhysicsError(
                f"the edit to {', '.join(sorted(keys))} needs new kernels, and a Warp graph that captured this solver "
                "would go on with the old ones. Delete the graph and its ScopedCapture, notify, and capture again. "
                "Graphs do follow edits to the numbers that were edited before the capture."
            )


class DeviceRuntime(Runtime):
    """All that a step or a reset by mask needs is made at once, so that the first can already be captured."""

    backend: DeviceBackend
    on_device = True

    def __init__(self, compiled: CompiledModel, requested: str, threads: int, residence: Residence) -> None:
        self._device, self._replays, self._room = compiled.model.device, residence.replays, dict(residence.room)
        super().__init__(compiled, requested, threads)
        self.backend.replays, self.backend.vouch = self._replays, Trials(compiled, self.backend.engine).vouch
        if isinstance(self.checks, InputChecks):
            self.checks = DeviceChecks(self.checks, self._replays, self.backend.engine.call)
        self._device_starts = DeviceStarts(compiled, self.starts, self._device)
        self._shared_rows = {
            name: RowPatch(self._shared, values, self._device) for name, values in self._shared_motion().items()
        }
        self._warm_up()
        for state in states_of(self.model):
            self.ports(state)

    def _new_backend(self, name: str) -> Backend:
        plans, dtype, call = self.compiled.plans(), self.model.dtype, DeviceCall(self.model.world_count, self._device)
        engine: Engine
        if name == "fused":
            engine = DeviceKernels(plans, dtype, call, self._room)
        else:
            from kinestage.solvers.backends.warp import WarpEngine

            engine = WarpEngine(plans, dtype, call, self._room)
        return DeviceBackend(engine, plans, dtype)

    def _warm_up(self) -> None:
        """Load every kernel of a step, and make room for the contacts that the worlds start with."""
        start, control = self._device_starts.default(), self.ports(self.idle).on_device
        state = {name: wp.clone(start[name]) for name in STATE_PORTS}
        self.backend.restart((start, start, state), self.compiled.timestep, None)
        self.backend.advance((state, control, state), self.compiled.step, 1)
        for name, patch in self._shared_rows.items():
            patch.write(state[name])

    def _shared_motion(self) -> dict[str, Arr]:
        poses = self._shared_poses
        motion = {} if poses is None else {"body_q": poses, "body_qd": np.zeros((len(poses), 6))}
        return {name: each.astype(self.model.dtype) for name, each in motion.items()}

    def place_shared(self, state: Addresses) -> None:
        assert isinstance(state, DeviceAttached)
        for name, patch in self._shared_rows.items():
            patch.write(state.on_device[name])
        if self._replays.capturing():
            self._replays.hold(self)

    def ports(self, fields: LiveFields) -> DeviceAttached:
        fields.check_model(self.model, f"the {type(fields).__name__.lower()}")
        if isinstance(fields, State) and fields.sized is not self.sized:
            fit_state(self.compiled, fields)
        return DeviceAttached(fields)

    def write_state(self, target: Attached, arrays: Mapping[str, Arr]) -> None:
        assert isinstance(target, DeviceAttached)
        for name, values in arrays.items():
            target.on_device[name].assign(values)

    def copy_worlds(self, source: Mapping[str, Arr], target: Mapping[str, Arr], worlds: Sequence[int]) -> None:
        if not isinstance(target, HostCopies):  # on the device, the step has done it
            super().copy_worlds(source, target, worlds)

    def reset(
        self,
        target: Attached,
        worlds: Arr,
        keyframe: int | str | None,
        given: dict[str, Arr],
        control: Attached | None,
        flags: int,
    ) -> None:
        start = self._device_starts.special(worlds, keyframe, given)
        self._restart(start, target, self.backend.mask_of(self.compiled.choose(worlds)), given, flags)
        if isinstance(control, DeviceAttached) and keyframe is not None:
            rows = self.compiled.extents["mujoco:control"].rows(worlds)
            RowPatch(rows, start["ctrl"].numpy()[rows], self._device).write(control.on_device["ctrl"])

    def reset_on_device(self, state: State, mask: WarpArray, flags: int) -> bool:
        count = self.model.world_count
        shapes = [(count,), (count + 1,)] if count > 1 else [(1,)]  # a lone world answers to the global entry too
        is_here = isinstance(mask, wp.array) and mask.device == self._device and mask.is_contiguous
        if mask is not None and not (is_here and mask.dtype is wp.bool and mask.shape in shapes):
            return False
        self.place_shared(target := self.ports(state))
        self._restart(self._device_starts.default(), target, mask, (), flags)
        return True

    def _restart(self, start: Ports, target: Attached, mask: WarpArray, given: Collection[str], flags: int) -> None:
        assert isinstance(target, DeviceAttached)
        source = {**start, **{name: target.on_device[name] for name in kept_ports(flags, given)}}
        self.backend.restart((source, source, target.on_device), self.compiled.timestep, mask)

    def take_patches(self, edits: Edits, patches: Mapping[int, Patch]) -> None:
        super().take_patches(edits, patches)
        self._device_starts.update(edits.worlds)
        for name, values in self._shared_motion().items():
            self._shared_rows[name].refill(values)

    def check_graphs(self) -> None:
        faults = self._replays.take()
        kinds, worlds = Fault(int(np.bitwise_or.reduce(faults))), np.flatnonzero(faults)
        if error := self.backend.engine.refusal(kinds):
            raise error
        causes = []
        if kinds & NEEDS_ROOM:
            grown = self.backend.engine.grow(kinds & NEEDS_ROOM)
            self.backend.vouch("step")
            way_out = "There is more now, so capture the step again" if grown else "Use device='cpu'"
            causes.append(f"a Warp graph had no room for all contacts or constraints. {way_out}")
        if kinds & Fault.INPUT:
            causes.append(
                f"in a Warp graph, world {(faults & Fault.INPUT).argmax()} had an input that a step refuses: a target "
                "for a joint with no drive, a force on one that closes a loop, or a mocap pose that is not finite. "
                "It kept its state, and a step outside the graph names the input"
            )
        if kinds == Fault.INPUT:
            raise UnsupportedPhysicsError(f"{causes[0]}.")
        if causes and kinds & Fault.DIVERGED:
            causes.append(f"world {(faults & Fault.DIVERGED).argmax()} diverged")
        if kinds:
            raise SimulationError(worlds, ". Also, ".join(causes))
