"""One cohort's `Data` of MuJoCo Warp, with the kernels that move a state to it and back."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import mujoco
import numpy as np

from kinestage.device import WarpArray, launch, upload, wp
from kinestage.fused.cpu.launch import CohortPlan, chart_key
from kinestage.fused.device.launch import DeviceCall, DeviceLaunch, DeviceTable, Fault, address, load_device_kernel
from kinestage.fused.kernels.chart import CHART_FIELDS
from kinestage.fused.kernels.ports import SPANS
from kinestage.fused.kernels.transfer import ROWS, trace_transfer
from kinestage.solvers.backends import warp_guards as guards
from kinestage.solvers.backends.warp_model import WarpModel, mjw
from kinestage.spatial import Arr


class WarpData:
    """It keeps nothing between steps, so a step can be taken again with more room. Its device must be the current one.

    Args:
        index: The cohort's.
        parameters: Its fields of the chart that have a value for each world, in order of name.
        refusal: See `WorldMarks`.

    Attributes:
        transfer: Moves states to it and back, as the call says.
    """

    def __init__(
        self,
        index: int,
        plan: CohortPlan,
        model: WarpModel,
        call: DeviceCall,
        room: Mapping[Fault, int],
        parameters: DeviceTable,
        refusal: WarpArray,
    ) -> None:
        self._index, self._plan, self._model, self._device, count = index, plan, model.model, call.device, plan.count
        template, rows = model.template, room[Fault.ROWS]
        self._model.opt.contact_sensor_maxmatch = room[Fault.MATCHES]
        self.data = mjw.make_data(
            template, count, nconmax=room[Fault.CONTACTS], njmax=rows, njmax_nnz=rows * template.nv
        )
        model.place_static(self.data)
        if template.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4:  # to see each of its stages
            self._model.callback.control = self._model.callback.passive = _flag_overflow
        self._rows, self._marks = guards.StepRows(), guards.WorldMarks()
        for name in guards.StepRows.vars:  # type: ignore[attr-defined]
            setattr(self._rows, name, self._reals(name))
        marks, self._qpos0 = self._marks, upload(template.qpos0.astype(np.float32), call.device)
        marks.worlds = upload(plan.starts[:, SPANS.index("world")].astype(np.int32), call.device)
        marks.resting, marks.time = wp.zeros(count, wp.bool), wp.zeros(count, wp.float64)
        marks.status, marks.faults, marks.refusal = call.status, call.faults, refusal
        self._history = wp.zeros((count, template.nhistory), wp.float64)
        self._held = [
            (getattr(self.data, name), upload(np.array(each, np.int32), call.device), wp.zeros((count, len(each))))
            for name, each in plan.chart.held.items()
            if each
        ]
        arrays = {name: getattr(self.data, name) for name in ROWS if name not in ("qpos_before", "tree_asleep")}
        arrays |= {"time": marks.time, "history": self._history}
        table = DeviceTable(ROWS, arrays, {name: each.strides[0] for name, each in arrays.items()}, call.device)
        blueprint = plan.blueprint(plan.values.keys() & CHART_FIELDS)
        trace = partial(trace_transfer, blueprint, cell="real")
        program = load_device_kernel(trace, ("transfer", chart_key(blueprint)), np.dtype(np.float32))
        self.transfer = DeviceLaunch(program, plan, call, rows=table, parameters=parameters)

    def _reals(self, name: str) -> WarpArray:
        """Return a view of a field, (worlds, n)."""
        array, count = getattr(self.data, name), self._plan.count
        return array.view(wp.float32).reshape((count, -1)) if array.size else wp.zeros((count, 0))

    def evaluate(self, dt: float, mask: WarpArray | None, *, stepping: bool) -> None:
        """Take a step from the rows, or only run forward dynamics, in the worlds of a mask that have not failed."""
        model, data, count, device = self._model, self.data, self._plan.count, self._device
        sides = self._rows, self._marks
        model.opt.timestep.fill_(dt)
        launch(guards.admit, count, device, *sides, address(mask), stepping, self._qpos0, data.time, data.overflow)
        if self._history.size:
            wp.utils.array_cast(self._history, data.history)
        self._hold(restoring=False)
        (mjw.step if stepping else mjw.forward)(model, data)
        self._hold(restoring=True)
        if self._history.size:
            wp.utils.array_cast(data.history, self._history)
        _flag_overflow(model, data)
        contact, weights = data.contact, (model.geom_bodyid, model.body_invweight0)
        contacts = data.nacon, contact.worldid, contact.geom, contact.efc_address
        launch(guards.find_stiff, data.naconmax, device, self._marks, self._index, *contacts, *weights)
        launch(guards.judge, count, device, *sides, stepping, dt, data.overflow)

    def _hold(self, *, restoring: bool) -> None:
        for values, columns, kept in self._held:
            launch(guards.hold, kept.shape, self._device, values, columns, kept, restoring)

    def results(self, names: Collection[str], places: Arr | slice) -> dict[str, Any]:
        """Return fields after `evaluate` as `Backend.outputs` does. Those of a bad world are NaN."""
        resting, fields = self._marks.resting.numpy(), [name for name in names if name != "contacts"]
        found = {name: np.where(resting[:, None], np.nan, self._reals(name).numpy())[places] for name in fields}
        return found | ({"contacts": self._contacts(resting)} if "contacts" in names else {})

    def _contacts(self, resting: Arr) -> dict[str, Arr]:
        contact, count = self.data.contact, min(int(self.data.nacon.numpy()[0]), self.data.naconmax)
        places = contact.worldid.numpy()[:count]
        active = np.flatnonzero((contact.efc_address.numpy()[:count, 0] >= 0) & ~resting[places])
        force = wp.zeros(len(active), dtype=wp.spatial_vector)
        mjw.contact_force(self._model, self.data, wp.array(active, dtype=int), False, force)
        found = {name: getattr(contact, name).numpy()[active] for name in ("geom", "dist", "pos", "frame")}
        return found | {"world": places[active], "force": force.numpy().reshape(-1, 6)}


def _flag_overflow(model: Any, data: Any) -> None:
    counts = data.nefc, data.nacon, data.ncollision, data.njmax, data.naconmax
    launch(guards.flag_overflow, data.nworld, data.overflow.device, *counts, data.overflow)
