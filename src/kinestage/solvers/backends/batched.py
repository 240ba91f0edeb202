"""One cohort on `mujoco.batch.Batch`, which keeps no state between calls."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import mujoco
import numpy as np
from mujoco import batch as mjbatch
from mujoco import mjtWarning

from kinestage.fused.cpu.launch import CohortPlan
from kinestage.fused.kernels.transfer import ROWS
from kinestage.mjmodel.compile.batch import WorldModels
from kinestage.mjmodel.compile.messages import muted
from kinestage.spatial import Arr

_FULL = [mjtWarning.mjWARN_CONTACTFULL.value, mjtWarning.mjWARN_CNSTRFULL.value]
_DIVERGED = [getattr(mjtWarning, f"mjWARN_BAD{name}").value for name in ("QPOS", "QVEL", "QACC", "CTRL")]


def failures(warnings: Arr, errors: dict[int, str]) -> list[int]:
    """Return the worlds that failed, given MuJoCo's counts of warnings, (worlds, kinds), and its errors by world.

    Raises:
        MemoryError: Some world needs a larger arena.
    """
    if warnings[:, _FULL].any() or any(word in error for error in errors.values() for word in ("stack", "arena")):
        raise MemoryError
    return sorted({*errors, *np.flatnonzero(warnings[:, _DIVERGED].any(1)).tolist()})


def contacts_of(model: Any, data: Any, world: int) -> dict[str, Arr]:
    """Return the contacts of an `mjData` that have constraint rows."""
    contacts = data.contact
    kept = np.flatnonzero(contacts.efc_address >= 0)
    force = np.zeros((len(kept), 6))
    for index, row in zip(kept.tolist(), force):
        mujoco.mj_contactForce(model, data, index, row)
    found = {name: getattr(contacts, name).take(kept, 0) for name in ("geom", "dist", "pos", "frame")}
    return found | {"force": force, "world": np.full(len(kept), world)}


def joined(parts: Sequence[dict[str, Arr]]) -> dict[str, Arr]:
    """Return arrays by name, concatenated."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


class Batched:
    """A `Stepper` for models in which nothing sleeps."""

    parts = 1

    def __init__(self, plan: CohortPlan, threads: int) -> None:
        self.models, self.error = WorldModels(plan.mj_model, plan.values, plan.count, threads), ""
        self._batch = batch = self.models.batch
        self.rows = {name: batch.bind(name) for name in ROWS if name not in ("tree_asleep", "qpos_before")}
        self._senses, self._no_warnings = plan.mj_model.nsensordata > 0, bytes(batch.warning.nbytes)
        self._scratch: Any = None  # an MjData, made on first use

    def _run(self, dt: float, call: Callable[..., None], *arguments: Any) -> Sequence[int]:
        batch, errors = self._batch, dict[int, str]()
        self.models.set_timestep(dt)
        try:
            with muted:
                call(*arguments)
        except mjbatch.SimulationError as error:
            errors = {world: batch.error(world) for world in error.ids.tolist()}
        finally:
            warnings = (
                None if not errors and batch.warning.tobytes() == self._no_warnings else batch.warning[..., 1].copy()
            )
            if warnings is not None:
                batch.warning[...] = 0
        if warnings is None:
            return ()
        failed = failures(warnings, errors)
        self.error = max(errors.values(), default=self.error)
        return failed

    def advance(self, dt: float, substeps: int, part: int) -> Sequence[int]:
        return self._run(dt, self._batch.step, None, substeps)

    def sense(self, dt: float, places: Arr | None) -> None:
        if self._senses:
            self._run(dt, self._batch.forward, None if places is None else np.sort(places))

    def outputs(self, dt: float, names: Collection[str], places: Arr | None) -> dict[str, Any]:
        bound = {name: self._batch.bind(name) for name in names if name != "contacts"}
        counts = self._batch.bind("ncon").reshape(-1)
        self._run(dt, self._batch.forward, places)
        worlds = np.arange(self._batch.nsim) if places is None else places
        results: dict[str, Any] = {name: values[worlds] for name, values in bound.items()}
        if "contacts" in names:
            # `Batch` hands out no contacts, so the worlds that have some are evaluated again, one at a time.
            touching = worlds[counts[worlds] > 0].tolist() or worlds[:1].tolist()
            with muted:
                results["contacts"] = joined(list(map(self._contacts, touching, self.models.each(touching))))
        return results

    def _contacts(self, world: int, model: Any) -> dict[str, Arr]:
        self._scratch = self._batch.get_data(world, self._scratch)
        mujoco.mj_forward(model, self._scratch)
        return contacts_of(model, self._scratch, world)

    def update(self, places: Arr, names: Collection[str]) -> None:
        self.models.update(places, names)
