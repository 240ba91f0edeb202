"""One cohort whose trees may sleep.

MuJoCo skips the work for a sleeping tree and relies on what it computed when that fell asleep, so each world needs an
`mjData` of its own. Whenever a state arrives that is not the one that this left, those results are computed again.
`Batch` has no way to set who sleeps, so the worlds are stepped in a loop.
"""

import ctypes
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import mujoco
import numpy as np

from kinestage.fused.cpu.launch import CohortPlan
from kinestage.fused.cpu.transfer import blank_rows
from kinestage.fused.library import symbol
from kinestage.mjmodel.compile.batch import WorldModels
from kinestage.mjmodel.compile.messages import muted
from kinestage.solvers.backends.batched import contacts_of, failures, joined
from kinestage.spatial import Arr

_SLEEP = mujoco.mjtEnableBit.mjENBL_SLEEP.value
_CARRIED = ("qpos", "qvel", "act", "qacc_warmstart", "history", "plastic", "sensordata", "tree_asleep")
_update_sleep = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(symbol("mj_updateSleep"))


class Sleeping:
    """A `Stepper` for models with sleep enabled."""

    def __init__(self, plan: CohortPlan, threads: int) -> None:
        self.rows, self.error, self.parts = blank_rows(plan), "", min(threads, plan.count)
        self._loaded = [name for name, rows in self.rows.items() if rows.size and name not in ("time", "qpos_before")]
        self._carried = [name for name in _CARRIED if name in self._loaded]
        self._edges = np.linspace(0, plan.count, self.parts + 1).astype(int).tolist()
        self._models = [
            WorldModels(plan.mj_model, {name: each[start:stop] for name, each in plan.values.items()}, stop - start)
            for start, stop in zip(self._edges, self._edges[1:])
        ]
        self._data: list[Any] = [None] * plan.count
        self._current = np.zeros(plan.count, bool)  # whether what a world's mjData has computed can be relied on

    def _each(self, dt: float, places: Arr | None, parts: Iterator[int] | range) -> Iterator[tuple[int, Any, Any]]:
        """Yield some worlds with their model and their loaded data."""
        for part in parts:
            start, stop = self._edges[part : part + 2]
            worlds = range(start, stop) if places is None else places[(places >= start) & (places < stop)].tolist()
            for world, model in zip(worlds, self._models[part].each([world - start for world in worlds])):
                model.opt.timestep = dt
                yield world, model, self._load(world, model)

    def _load(self, world: int, model: Any) -> Any:
        rows = self.rows
        data = self._data[world] = self._data[world] or mujoco.MjData(model)
        before, asleep = rows["qpos_before"][world], rows["tree_asleep"][world]
        if not (self._current[world] and (data.tree_asleep == asleep).all() and (data.qpos == before).all()):
            self._recompute(world, model, data, np.where(np.isnan(before), rows["qpos"][world], before))
        self._current[world], data.time = False, rows["time"][world, 0]
        for name in self._loaded:
            getattr(data, name).flat = rows[name][world]
        return data

    def _recompute(self, world: int, model: Any, data: Any, qpos: Arr) -> None:
        """Compute all with every tree awake, at the positions from before any edit, so that an edit still wakes."""
        model.opt.enableflags &= ~_SLEEP
        try:
            mujoco.mj_resetData(model, data)
            data.qpos = np.where(np.abs(qpos) < mujoco.mjMAXVAL, qpos, model.qpos0)
            mujoco.mj_forward(model, data)
        finally:
            model.opt.enableflags |= _SLEEP
        data.qacc = data.qacc_smooth = self.rows["qacc_warmstart"][world]  # where asleep, a step passes them on
        data.tree_asleep = self.rows["tree_asleep"][world]
        _update_sleep(model._address, data._address)

    def _run(self, world: int, model: Any, data: Any, call: Callable[..., None], *arguments: int) -> bool:
        """Call MuJoCo on a world, and return whether that went well."""
        errors = {}
        try:
            call(model, data, *arguments)
        except mujoco.FatalError as error:
            errors[0] = self.error = str(error)
        return not failures(data.warning.number[None], errors) if errors or data.warning.number.any() else True

    def _store(self, world: int, data: Any) -> None:
        self.rows["time"][world] = data.time
        for name in self._carried:
            self.rows[name][world] = getattr(data, name)

    def advance(self, dt: float, substeps: int, part: int) -> Sequence[int]:
        failed = []
        with muted:
            for world, model, data in self._each(dt, None, range(part, part + 1)):
                self._current[world] = self._run(world, model, data, mujoco.mj_step, substeps)
                if self._current[world]:
                    self._store(world, data)
                else:
                    failed.append(world)
        return failed

    def sense(self, dt: float, places: Arr | None) -> None:
        self._current[slice(None) if places is None else places] = False
        with muted:
            for world, model, data in self._each(dt, places, range(self.parts)):
                self._run(world, model, data, mujoco.mj_forward)
                self.rows["tree_asleep"][world] = data.tree_asleep
                model.opt.enableflags &= ~_SLEEP  # the sensors of sleeping trees have no earlier reading to keep
                self._run(world, model, data, mujoco.mj_forward)
                self.rows["sensordata"][world] = data.sensordata

    def outputs(self, dt: float, names: Collection[str], places: Arr | None) -> dict[str, Any]:
        self._current[slice(None) if places is None else places] = False
        fields, contacts = [], []
        with muted:
            for world, model, data in self._each(dt, places, range(self.parts)):
                self._run(world, model, data, mujoco.mj_forward)
                fields.append({name: np.array(getattr(data, name))[None] for name in names if name != "contacts"})
                contacts.append(contacts_of(model, data, world))
        return joined(fields) | {"contacts": joined(contacts)}

    def update(self, places: Arr, names: Collection[str]) -> None:
        self._current[places] = False
        for models, start, stop in zip(self._models, self._edges, self._edges[1:]):
            if len(own := places[(places >= start) & (places < stop)]):
                models.update(own - start, names)
