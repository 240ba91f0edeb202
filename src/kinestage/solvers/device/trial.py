"""The first time that some code runs on a kind of GPU, a few worlds are compared with the same code on the CPU."""

from collections.abc import Mapping

import numpy as np

from kinestage.cache import cached_bytes
from kinestage.capture import refuse_capture
from kinestage.device import Device, find_device, wp
from kinestage.errors import KinestageError
from kinestage.fused.device.launch import DeviceCall
from kinestage.fused.kernels.ports import PORTS, STATE_PORTS, Addresses
from kinestage.mjmodel.compile.compiled_model import CompiledModel
from kinestage.model.enums import StateFlags
from kinestage.solvers.device.backend import DeviceBackend, Engine
from kinestage.solvers.starts import Starts
from kinestage.spatial import Arr

_WORLDS = 34  # more than the 32 threads that run in step
_DRAWS = 3
_TOLERANCE = 5e-3  # of the largest entry that a world has in a field
_SHAKEN = {"joint_q": 0.01, "joint_qd": 0.1, "ctrl": 0.1}
_COMPARED = {"step": ("joint_q", "joint_qd", "body_q", "act", "time"), "outputs": ("qacc", "qfrc_bias")}


def kind_of_gpu(device: Device) -> tuple[object, ...] | None:
    """Return all that decides what code a device runs, or None for the CPU, which is the reference."""
    return (device.name, device.arch, wp.get_cuda_driver_version(), wp.__version__) if device.is_cuda else None


class Trials:
    """Compares an engine's code with the CPU's. What has passed is noted in the cache on disk."""

    def __init__(self, compiled: CompiledModel, engine: Engine) -> None:
        self._compiled, self._engine, self._passed = compiled, engine, set[tuple[object, ...]]()

    def vouch(self, kind: str) -> None:
        """Raise an error unless the code of a "step" or of "outputs" gives the CPU's results."""
        version = kind, *self._engine.room.values()
        if version not in self._passed and (gpu := kind_of_gpu(self._engine.call.device)):
            refuse_capture("the first use of a kernel", "Take one step before the capture.")
            for key, cohort in {key: index for index, key in enumerate(self._engine.code_keys(kind))}.items():
                cached_bytes("trial", (kind, key, gpu), lambda: self._try(kind, cohort))  # noqa: B023
        self._passed.add(version)

    def _try(self, kind: str, cohort: int) -> bytes:
        """Rounding can tip one draw of a world over a threshold, such as a contact's. A fault shows in every draw."""
        compiled, device, plan = self._compiled, self._engine.call.device, self._compiled.plan(cohort)
        places = np.arange(_WORLDS) % plan.count
        few = plan.alone({name: each[places] for name, each in plan.values.items()}, _WORLDS)
        engines = [self._engine.twin(cohort, few, DeviceCall(_WORLDS, each)) for each in (device, find_device("cpu"))]
        backends = [DeviceBackend(engine, [few], compiled.model.dtype) for engine in engines]
        whole = Starts(compiled).ports(np.unique(compiled.cohorts[cohort].ids[places]), None, {}, {}, StateFlags.ALL)
        start = {
            name: each[compiled.rows(cohort, places, PORTS[name].span).ravel()] for name, each in whole.arrays.items()
        }
        suspects = np.ones(_WORLDS, bool)
        for seed in range(_DRAWS):
            ours, theirs = (_results(each, kind, start, seed, compiled.step) for each in backends)
            wrong = {name: _differ(ours[name], theirs[name]) for name in ours}
            suspects &= np.any(list(wrong.values()), axis=0)
            if not suspects.any():
                return b"passed"
        names = ", ".join(name for name, each in wrong.items() if (each & suspects).any())
        raise KinestageError(
            f"the {kind} kernel gives other results on {device} ({device.name}) than on the CPU: {names} differ in "
            f"{suspects.sum()} of {_WORLDS} worlds. Try the other of backend='fused' and 'warp', or device='cpu'."
        )


def _results(backend: DeviceBackend, kind: str, start: Mapping[str, Arr], seed: int, dt: float) -> dict[str, Arr]:
    """Reset the worlds to near their start, and return a step or the outputs from there, (worlds, n) by name."""
    rng, arrays = np.random.default_rng(seed), {name: each.copy() for name, each in start.items()}
    for name, size in _SHAKEN.items():
        arrays[name] += rng.uniform(-size, size, arrays[name].shape)
    inputs, state = Addresses(PORTS, arrays), Addresses(PORTS, {name: arrays[name].copy() for name in STATE_PORTS})
    backend.reset(inputs, state, inputs, None, dt)
    if kind == "outputs":
        return backend.outputs(state, inputs, dt, _COMPARED[kind])[0]
    backend.step(state, state, inputs, dt, 1)
    return {name: np.array(np.split(state.arrays[name].ravel(), _WORLDS)) for name in _COMPARED[kind]}


def _differ(ours: Arr, theirs: Arr) -> Arr:
    limit = _TOLERANCE * np.abs(np.nan_to_num(theirs)).max(1, initial=1e-3, keepdims=True)
    return np.asarray(~np.isclose(ours, theirs, 0.0, limit, equal_nan=True).all(1))
