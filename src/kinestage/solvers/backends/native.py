"""The native backend: MuJoCo itself, on `mujoco.batch.Batch`."""

from collections.abc import Callable, Sequence
from typing import Any

import mujoco
import numpy as np
from mujoco import batch as mjbatch

from kinestage.errors import UnsupportedPhysicsError
from kinestage.mjmodel.compile.compiled import CompiledCohort
from kinestage.solvers.backends.base import CARRIED, INPUTS, Buffers
from kinestage.solvers.backends.poses import Poses
from kinestage.spatial import Arr

_FULL, _DIVERGED = slice(1, 3), slice(3, 7)  # in mjtWarning
_MAX_ARENA = 1 << 34  # bytes
_CHUNK = 1 << 16  # world-steps per call, so that Ctrl-C is seen and MuJoCo's own records stay small
_LEAST_CHUNK = 16  # steps per call, against the cost of copying the state
_POSES = ("body_pose", "body_twist")


class Native:
    """Every feature, and the oracle for the other backends. The batch keeps no state between calls."""

    def __init__(self, compiled: CompiledCohort, poses: Poses) -> None:
        self.compiled, self.poses = compiled, poses
        self._bind()

    def _bind(self) -> None:
        self.batch = batch = self.compiled.batch
        fields = {name: batch.bind(name) for name in (*CARRIED, *INPUTS)}
        self.fields = {name: each if each.ndim < 3 else each.reshape(batch.nsim, -1) for name, each in fields.items()}
        self.carried = [(name, self.fields[name]) for name in CARRIED if self.fields[name].size]
        self.loaded = self.carried + [(name, self.fields[name]) for name in INPUTS[:4] if self.fields[name].size]
        self.sensors = batch.bind("sensordata") if self.compiled.base.nsensordata else None
        self.no_warnings = bytes(batch.warning.nbytes)
        self.forced = True
        self.scratch: Any = None  # an MjData, made on first use
        self.dt = self.compiled.base.opt.timestep if batch.expanded("opt.timestep") is None else None

    def update(self) -> None:
        if self.batch is not self.compiled.batch:
            self._bind()

    def _load(self, source: Buffers, dt: float) -> None:
        if dt != self.dt:
            self.batch.expand("opt.timestep")[:] = self.dt = dt
        for name, rows in self.loaded:
            rows[...] = source[name]
        forced = "qfrc_applied" in source or "xfrc_applied" in source
        if forced or self.forced:
            for name in INPUTS[4:]:
                self.fields[name][...] = source.get(name, 0.0)
            self.forced = forced

    def _run(self, source: Buffers, dt: float, call: Callable[..., Any], *arguments: Any) -> Sequence[int]:
        """Load the source and make a batch call, again with more memory if that ran out. Return the diverged worlds."""
        while True:
            self._load(source, dt)
            raised: Sequence[int] = ()
            try:
                call(self.batch, *arguments)
                if self.batch.warning.tobytes() == self.no_warnings:
                    return ()
            except mjbatch.SimulationError as error:
                raised = error.ids.tolist()
            counts = self.batch.warning[..., 1].copy()
            self.batch.warning[...] = 0
            overflowed = any(word in self.batch.error(world) for world in raised for word in ("stack", "arena"))
            if not (overflowed or counts[:, _FULL].any()):
                return sorted({*raised, *np.flatnonzero(counts[:, _DIVERGED].any(1)).tolist()})
            if self.compiled.base.narena > _MAX_ARENA:
                raise UnsupportedPhysicsError(
                    f"one world's contacts need more than {_MAX_ARENA >> 30} GiB; use fewer shapes"
                )
            self.compiled.grow()
            self._bind()

    def _store(self, source: Buffers, target: Buffers, failed: Sequence[int]) -> None:
        for name, rows in self.carried:
            if failed:
                rows[failed] = source[name][failed]
            target[name][...] = rows
        if self.sensors is not None:
            kept = target["sensordata"][failed] if failed else None
            target["sensordata"][...] = self.sensors
            if failed:
                target["sensordata"][failed] = kept
        self.poses(source | target if "mocap_pos" in source else target, target)

    def step(self, source: Buffers, target: Buffers, dt: float, substeps: int) -> Sequence[int]:
        if substeps > 1 and substeps * self.batch.nsim > _CHUNK:
            failed: Sequence[int] = sorted(self._advance(dict(source), dt, substeps))
        else:
            failed = self._run(source, dt, mjbatch.Batch.step, None, substeps)
        self._store(source, target, failed)
        return failed

    def _advance(self, current: Buffers, dt: float, steps: int) -> set[int]:
        """Step a chunk at a time, replacing the carried fields of `current`. Return the diverged worlds."""
        chunk, failed = max(_LEAST_CHUNK, _CHUNK // self.batch.nsim), set[int]()
        for start in range(0, steps, chunk):
            failed.update(self._run(current, dt, mjbatch.Batch.step, None, min(chunk, steps - start)))
            current |= {name: rows.copy() for name, rows in self.carried}
        return failed

    def rollout(
        self, source: Buffers, target: Buffers, dt: float, controls: Arr, records: Buffers, substeps: int
    ) -> Sequence[int]:
        posed = [name for name in _POSES if name in records]
        names = list({*records, *(("qpos", "qvel") if posed else ())} - set(_POSES))
        chunk = max(1, _CHUNK // (self.batch.nsim * substeps))
        recorded = substeps if substeps * self.batch.nsim <= _CHUNK else 1  # of each row's substeps, the last so many
        current, failed = dict(source), set[int]()
        for start in range(0, len(controls), chunk):
            current["ctrl"] = controls[start]
            failed |= self._advance(current, dt, substeps - recorded)
            inputs, seen = controls[start : start + chunk].swapaxes(0, 1).repeat(recorded, 1), dict[str, Arr]()
            failed.update(self._run(current, dt, _roll, inputs, names, seen))
            current |= {name: rows.copy() for name, rows in self.carried}
            steps = {name: values[:, recorded - 1 :: recorded].swapaxes(0, 1) for name, values in seen.items()}
            for name in steps.keys() & records.keys():
                records[name][start : start + chunk] = steps[name].reshape(records[name][start : start + chunk].shape)
            for step in range(len(steps["qpos"])) if posed else ():
                at = {name: np.ascontiguousarray(steps[name][step], source["qpos"].dtype) for name in ("qpos", "qvel")}
                self.poses(source | at, {name: records[name][start + step] for name in posed})
        self._store(source, target, sorted(failed))
        return sorted(failed)

    def forward(self, source: Buffers, dt: float, names: Sequence[str], worlds: Arr | None = None) -> dict[str, Any]:
        """As `Backend.forward`. With `worlds`, only those rows of the results are computed."""
        results: dict[str, Any] = {}

        def run(batch: Any) -> None:
            results.update({name: batch.bind(name) for name in names if name != "contacts"})
            batch.forward(worlds)

        self._run(source, dt, run)
        results = {name: values.copy() for name, values in results.items()}
        if "contacts" in names:
            results["contacts"] = self._contacts()
        return results

    def _contacts(self) -> dict[str, Arr]:
        parts = []
        for world, model in enumerate(self.compiled.each_model()):
            data = self.scratch = self.batch.get_data(world, self.scratch)
            mujoco.mj_forward(model, data)
            force = np.zeros((data.ncon, 6))
            for index, row in enumerate(force):
                mujoco.mj_contactForce(model, data, index, row)
            found = {name: getattr(data.contact, name).copy() for name in ("geom", "dist", "pos", "frame")}
            active = data.contact.efc_address >= 0
            found |= {"force": force, "world": np.full(data.ncon, world)}
            parts.append({name: values[active] for name, values in found.items()})
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _roll(batch: Any, inputs: Arr, names: list[str], seen: Buffers) -> None:
    items = [mujoco.mjtState.mjSTATE_TIME if name == "time" else name for name in names]
    seen.update(zip(names, batch.rollout(inputs.shape[1], inputs if inputs.size else None, record=items).values()))
