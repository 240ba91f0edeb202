"""The fused backend's two public classes. Arrays have one row per world, in MuJoCo's coordinates."""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import mujoco
import numpy as np
from numpy.typing import DTypeLike

from kinestage.fused.cpu.native import Native
from kinestage.fused.cpu.runtime import Arrays, Runner, Trace, double_bits, load_kernel, packed_parameters
from kinestage.fused.kernels import poses
from kinestage.fused.kernels.ports import CONTACT_COLUMNS, DERIVED, FORWARD, INPUTS, STATE, Shape
from kinestage.fused.kernels.step import trace_forward, trace_step
from kinestage.fused.physics.history import TIMING
from kinestage.fused.physics.model import fingerprint, readable
from kinestage.fused.support import structure

_OUTPUTS = (*STATE, *DERIVED)
_SLICE_SECONDS = 0.05  # long work comes back to Python this often, so that Ctrl-C is heard
# A step is sliced only beyond both of these, since that costs a copy of the state.
_UNSLICED_SUBSTEPS, _UNSLICED_WORLD_STEPS = 16, 1 << 12


def _slices(steps: int, substeps: int) -> Iterator[tuple[int, int, int]]:
    """Cut work into (first step, steps, substeps), by the time that the caller took over the slice before."""
    done, size = 0, 1  # in substeps
    while done < steps * substeps:
        step, begun = divmod(done, substeps)
        length = min(size, substeps - begun)
        count = min(size // substeps, steps - step) if length == substeps else 1
        started = time.perf_counter()
        yield step, count, length
        pace = _SLICE_SECONDS / max(time.perf_counter() - started, 1e-6)
        done, size = done + count * length, max(1, int(size * min(pace, 8)))


class Simulator:
    """Steps many worlds of a model that `support.unsupported` accepts. One call may run at a time.

    Args:
        mj_model: The model. It must stay alive and unchanged until the next `update`.
        worlds: The number of worlds.
        varying: The fields that differ between worlds, by names such as "body_mass" or "opt.gravity", each of shape
            (worlds, *field.shape). Constants derived from them, such as `body_invweight0`, must be included.
        bodies: The ids of the bodies, in the order wanted for `body_pose` and `body_twist`.
        dtype: float64 or float32, for all arrays but `time` and `history` (float64) and `eq_active` (bool).
        threads: How many threads share the worlds.
    """

    def __init__(
        self,
        mj_model: mujoco.MjModel,
        worlds: int,
        *,
        varying: Arrays,
        bodies: Iterable[int],
        dtype: DTypeLike,
        threads: int,
    ) -> None:
        self._worlds, self._dtype, self._threads = worlds, np.dtype(dtype), threads
        self._bodies = [int(body) for body in bodies]
        self._diverged = np.zeros(worlds + 1, np.bool_)
        self._key: object = None
        self._timing: tuple[float, int] | None = None
        self.update(mj_model, varying)

    def update(self, mj_model: mujoco.MjModel, varying: Arrays) -> None:
        """Take new parameter values. This compiles again only if a folded value changed, or `varying` has new names."""
        varying = {name: values for name, values in varying.items() if readable(name)}
        parameters = packed_parameters(mj_model, varying, self._worlds, self._dtype)
        shape = Shape(mj_model, sorted(varying), self._bodies)
        key = fingerprint(mj_model, varying), [array.tobytes() for array in structure(mj_model).values()]
        if key != self._key:
            self._stepper = self._load(trace_step, shape, key)
            self._forwarder: Runner | None = None
        if key != self._key or mj_model is not self._shape.mj_model or self._native.copied:
            self._native: Native = Native(mj_model, self._threads, varying)
        self._shape: Shape = shape
        self._delays = {name: np.ascontiguousarray(varying[name], np.float64) for name in TIMING if name in varying}
        self._key, self._parameters, self._timing = key, parameters, None

    def _load(self, trace: Trace, shape: Shape, key: object) -> Runner:
        return Runner(load_kernel(trace, shape, key, self._dtype), shape, self._worlds, self._dtype, self._threads)

    def _configure(self, runner: Runner, dt: float, substeps: int = 1) -> None:
        if not (0 < dt < np.inf and substeps >= 1):
            raise ValueError(f"dt must be positive and substeps at least 1, not {dt} and {substeps}")
        runner.set(dt=double_bits(dt), substeps=substeps, steps=1, parameters=self._parameters.ctypes.data)
        runner.set(**{name: values.ctypes.data for name, values in self._delays.items()})
        options = self._shape.mj_model.opt
        runner.set(iterations=options.iterations, ls_iterations=options.ls_iterations)
        runner.set(native=self._native.contexts.ctypes.data, diverged=self._diverged.ctypes.data)

    def _take_diverged(self) -> list[int]:
        worlds: list[int] = np.flatnonzero(self._diverged[:-1]).tolist()
        self._diverged[:] = False
        return worlds

    def step(self, source: Arrays, target: Arrays, dt: float, substeps: int = 1) -> Sequence[int]:
        """Take `substeps` steps of `dt` [s], and return the worlds that diverged; those keep their source state.

        Args:
            source: time, qpos, qvel, act, qacc_warmstart, eq_active, mocap_pos, mocap_quat and ctrl, and optionally
                qfrc_applied and xfrc_applied. Arrays of width zero may be left out.
            target: Any of time, qpos, qvel, act and qacc_warmstart, which may be the source's own arrays; body_pose
                (origin [m], then xyzw quaternion) and body_twist (velocity of the centre of mass [m/s], then angular
                velocity [rad/s], in world axes), both at the new state; and sensordata, as `mj_step` leaves it.
            dt: The timestep.
            substeps: How many steps to take with these controls.
        """
        stepper = self._stepper
        if substeps > _UNSLICED_SUBSTEPS and substeps * self._worlds > _UNSLICED_WORLD_STEPS:
            ctrl = source.get("ctrl", np.zeros((self._worlds, 0), self._dtype))
            return self.rollout(source, target, dt, ctrl[None], {}, substeps)
        if (dt, substeps) != self._timing:
            self._configure(stepper, dt, substeps)
            self._timing = dt, substeps
        stepper.bind(source, target, INPUTS, _OUTPUTS)
        stepper.run()
        return self._take_diverged() if self._diverged[-1] else ()

    def rollout(
        self, source: Arrays, target: Arrays, dt: float, controls: np.ndarray, records: Arrays, substeps: int = 1
    ) -> Sequence[int]:
        """Do what `step` does for each row of `controls`, shape (steps, worlds, nu), with the same bits as a result.

        `records` are arrays of shape (steps, worlds, n), under the names of `step`'s targets, to fill after each
        step. Returns the worlds that diverged at any step; those keep their source state. If interrupted, this leaves
        `target` as it was.
        """
        stepper, steps = self._stepper, len(controls)
        self._configure(stepper, dt, substeps)
        self._timing = None
        if unknown := [name for name in records if name not in _OUTPUTS]:
            raise ValueError(f"There is no record {unknown[0]!r}. The choices are {', '.join(_OUTPUTS)}")
        moving = {"source.ctrl": (stepper.address("ctrl", controls, (steps,)), controls.strides[0])}
        for name, array in records.items():
            moving[f"record.{name}"] = stepper.address(name, array, (steps,), written=True), array.strides[0]
        needed = tuple(name for name in INPUTS if name != "ctrl")
        stepper.addresses(source, target, needed, _OUTPUTS)
        scratch = {name: np.array(source[name]) for name in STATE if name in source}
        scratch |= {name: np.array(target[name]) for name in DERIVED if name in target}
        stepper.bind_once(stepper.addresses({**source, **scratch}, scratch, needed, _OUTPUTS))
        try:
            for first, count, length in _slices(steps, substeps):
                addresses = {name: address and address + first * stride for name, (address, stride) in moving.items()}
                stepper.set(steps=count, substeps=length, ctrl_stride=self._worlds, **addresses)
                stepper.run()
        finally:
            diverged = self._take_diverged()
        if diverged or not steps:
            for name in scratch.keys() & {*STATE, "sensordata"}:
                scratch[name][diverged] = (source if name in STATE else target)[name][diverged]
            stepper.set(steps=0, **{"target.sensordata": 0})  # this only finds the poses
            stepper.run()
        for name in target.keys() & scratch.keys():
            target[name][...] = scratch[name]
        return diverged

    def forward(self, source: Arrays, dt: float, names: Iterable[str]) -> dict[str, Any]:
        """Return results of `mj_forward` at `source`, by name. The first call compiles a kernel of its own.

        "contacts" gives a dictionary of arrays with one row per contact, ordered by world: world, geom (2), dist,
        pos (3), frame (9), and force (6, as `mj_contactForce`).
        """
        names = list(names)
        if unknown := [name for name in names if name not in (*FORWARD, "contacts")]:
            raise ValueError(f"There is no output {unknown[0]!r}. The choices are {', '.join(FORWARD)}, contacts")
        runner = self._forwarder = self._forwarder or self._load(trace_forward, self._shape, self._key)
        self._configure(runner, dt)
        shapes = {name: (self._worlds, runner.widths[name]) for name in names if name in FORWARD}
        results: dict[str, Any] = {name: np.empty(shape, self._dtype) for name, shape in shapes.items()}
        runner.bind_once(runner.addresses(source, results, INPUTS, FORWARD))
        runner.set(contacts=0)
        if "contacts" in names:
            results["contacts"] = self._run_for_contacts(runner)
        else:
            runner.run()
        return results

    def _run_for_contacts(self, runner: Runner) -> dict[str, np.ndarray]:
        columns, capacity, count = sum(CONTACT_COLUMNS.values()), 0, 16 * self._worlds
        while count > capacity:
            capacity = count
            buffer = np.empty(2 + capacity * columns, np.int64)
            buffer[:2] = 0, capacity
            runner.set(contacts=buffer.ctypes.data)
            runner.run()
            count = int(buffer[0])
        rows = buffer[2:].view(np.float64).reshape(capacity, columns)[:count]
        rows = rows[np.lexsort((rows[:, 1], rows[:, 0]))]
        parts = dict(zip(CONTACT_COLUMNS, np.split(rows, np.cumsum(list(CONTACT_COLUMNS.values()))[:-1], axis=1)))
        return {
            "world": parts["world"][:, 0].astype(np.int32),
            "geom": parts["geom"].astype(np.int32),
            "dist": parts["dist"][:, 0].astype(self._dtype),
            **{name: parts[name].astype(self._dtype) for name in ("pos", "frame", "force")},
        }


class Kinematics:
    """Finds the poses and twists of bodies in many worlds of any rigid model. The arguments are `Simulator`'s."""

    def __init__(
        self, mj_model: mujoco.MjModel, worlds: int, *, varying: Arrays, bodies: Iterable[int], dtype: DTypeLike
    ) -> None:
        self._worlds, self._dtype, self._bodies = worlds, np.dtype(dtype), [int(body) for body in bodies]
        self._key: object = None
        self.update(mj_model, varying)

    def update(self, mj_model: mujoco.MjModel, varying: Arrays) -> None:
        """Take new parameter values."""
        varying = {name: values for name, values in varying.items() if name in poses.FIELDS}
        parameters = packed_parameters(mj_model, varying, self._worlds, self._dtype)
        key = fingerprint(mj_model, varying, only=poses.FIELDS)
        if key != self._key:
            shape = Shape(mj_model, sorted(varying), self._bodies)
            kernel = load_kernel(poses.trace_poses, shape, key, self._dtype)
            self._runner = Runner(kernel, shape, self._worlds, self._dtype, threads=1)
        self._key, self._parameters = key, parameters
        self._runner.set(parameters=parameters.ctypes.data)

    def __call__(self, source: Arrays, target: Arrays) -> None:
        """Fill body_pose, body_twist or both in `target`, from qpos, qvel, mocap_pos and mocap_quat in `source`."""
        self._runner.bind(source, target, ("qpos", "qvel", "mocap_pos", "mocap_quat"), ("body_pose", "body_twist"))
        self._runner.run()
