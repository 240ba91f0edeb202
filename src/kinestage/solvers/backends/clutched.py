"""A cohort whose drives MuJoCo runs as clutches. Their probes stay here, out of the states and the outputs."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from kinestage.fused.cpu.launch import CohortPlan
from kinestage.fused.cpu.transfer import blank_rows
from kinestage.fused.kernels.queries import RESULTS
from kinestage.fused.physics.constraint.drives import DriveLaw, Tuning, link_force
from kinestage.mjmodel.compile.batch import CONSTANT_INPUTS
from kinestage.mjmodel.compile.clutches import CLOCK_ACCELERATION, Clutches
from kinestage.mjmodel.compile.gains import DRIVE_FIELDS
from kinestage.solvers.backends.batched import Batched
from kinestage.spatial import Arr

_BEAR_ON_CLUTCHES = CONSTANT_INPUTS | {*DRIVE_FIELDS, "actuator_forcerange"}


class Clutched(Batched):
    """A `Stepper` on a plan's `clutched` model. Its rows are the leading columns of that model's."""

    def __init__(self, plan: CohortPlan, threads: int) -> None:
        values = {name: each for name, each in plan.values.items() if name != "opt.tolerance"}
        super().__init__(plan._replace(mj_model=plan.clutched, values=values), threads)
        self._plan, self._clutches, self._whole = plan, Clutches.of(plan.mj_model, plan.chart), self.rows
        widths = {name: each.shape[1] for name, each in blank_rows(plan._replace(starts=plan.starts[:0])).items()}
        self.rows = {name: _leading(each, widths[name]) for name, each in self._whole.items()}
        self._sensors, self._sensed = self._clutches.sensors(plan.mj_model)
        if len(self._sensors):
            self._qacc, self.rows["sensordata"] = self._batch.bind("qacc"), self._whole["sensordata"].copy()
        self._step, laws = plan.mj_model.opt.timestep, len(DriveLaw._fields)
        self._numbers = np.zeros((laws + len(Tuning._fields), plan.count, len(self._clutches.dofs)))
        self._law, self._tuning = DriveLaw(*self._numbers[:laws]), Tuning(*self._numbers[laws:])
        self._tune(None, write=not _BEAR_ON_CLUTCHES.isdisjoint(plan.values))

    def _tune(self, places: Arr | None, *, write: bool = True) -> None:
        """Size the clutches of some worlds or of all, for their gains, their inertias and the timestep."""
        plan, chosen = self._plan, np.arange(self._plan.count) if places is None else places
        own = plan.values.get("chart.drive")
        laws = plan.chart_values["chart.drive"][None] if own is None else own[chosen]
        weights = self.models.field("dof_invweight0")
        law, tuning = self._clutches.tuned(laws, weights[chosen % len(weights)], self._step)
        for kept, new in zip(self._numbers, (*law, *tuning)):
            kept[chosen] = new
        if write:
            self._clutches.write(self._batch.expand, chosen, law, tuning)

    def _prepare(self, dt: float) -> Arr:
        """Put the probes at rest, with the warm start of clutches that hold. Return the driven DOFs' rate times v."""
        if dt != self._step:
            self._step = dt
            self._tune(None)
        clutches, rows = self._clutches, self._whole
        rows["qpos"][:, self._plan.mj_model.nq :] = rows["qvel"][:, clutches.nv :] = 0.0
        moving, warmstart = self._tuning.rate * rows["qvel"].take(clutches.dofs, 1), rows["qacc_warmstart"]
        warmstart[:, clutches.probes] = warmstart.take(clutches.dofs, 1) + moving
        warmstart[:, clutches.probes.stop :] = CLOCK_ACCELERATION
        return np.asarray(moving)

    def _forces(self, moving: Arr, qacc: Arr, chosen: Arr | slice) -> Arr:
        """Return the drives' forces in some worlds, from how far their clutches slip. `qacc` is of those worlds."""
        own = qacc.take(self._clutches.dofs, 1)
        pull = (qacc[:, self._clutches.probes] - own - moving[chosen]) / self._tuning.grip[chosen]
        return np.asarray(link_force(DriveLaw(*(each[chosen] for each in self._law)), pull, own, np.clip))

    def _read_sensors(self, sensordata: Arr, moving: Arr, chosen: Arr | slice = slice(None)) -> None:
        """Fill `sensordata` with MuJoCo's, whose sensors of a joint's actuators take a clutch for friction."""
        if len(self._sensors):
            sensordata[...] = self._whole["sensordata"][chosen]
            entries, cutoff = self._plan.mj_model.sensor_adr[self._sensors], self.models.field("sensor_cutoff")
            bound = np.where(cutoff > 0, cutoff, np.inf)[chosen if len(cutoff) > 1 else slice(None)][:, self._sensors]
            total = sensordata[:, entries] + self._forces(moving, self._qacc[chosen], chosen)[:, self._sensed]
            sensordata[:, entries] = total.clip(-bound, bound)

    def advance(self, dt: float, substeps: int, part: int) -> Sequence[int]:
        failed = set[int]()
        for _ in range(substeps):  # one at a time, so that the probes start alike however the steps are grouped
            moving = self._prepare(dt)
            failed.update(super().advance(dt, 1, part))
        self._read_sensors(self.rows["sensordata"], moving)
        return sorted(failed)

    def sense(self, dt: float, places: Arr | None) -> None:
        moving = self._prepare(dt) if self._senses else np.zeros(0)
        super().sense(dt, places)
        self._read_sensors(self.rows["sensordata"], moving)

    def outputs(self, dt: float, names: Collection[str], places: Arr | None) -> dict[str, Any]:
        moving, chosen = self._prepare(dt), slice(None) if places is None else places
        results = super().outputs(dt, {*names, "qacc"}, places)
        if "sensordata" in names:
            self._read_sensors(results["sensordata"], moving, chosen)
        for name, sign in (("qfrc_actuator", 1), ("qfrc_constraint", -1)):
            if name in names:
                results[name][:, self._clutches.dofs] += sign * self._forces(moving, results["qacc"], chosen)
        sizes = {name: getattr(self._plan.mj_model, size) for name, size in RESULTS.items()}
        return {name: results[name][:, : sizes[name]] if name in sizes else results[name] for name in names}

    def update(self, places: Arr, names: Collection[str]) -> None:
        super().update(places, names)
        if not _BEAR_ON_CLUTCHES.isdisjoint(names):
            self._tune(places)


def _leading(rows: Arr, width: int) -> Arr:
    """Return a view of the first `width` numbers of each world."""
    return rows if rows[0].size == width else rows[:, : width // rows[0, 0].size]
