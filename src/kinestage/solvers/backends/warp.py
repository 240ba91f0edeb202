"""The warp backend: MuJoCo Warp takes the step, between two runs of the transfer kernel."""

import weakref
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import mujoco
import numpy as np

from kinestage.device import WarpArray, find_device, launch, using, wp
from kinestage.fused.cpu.launch import Chosen, CohortPlan
from kinestage.fused.device.launch import CopiedTable, DeviceCall, Fault, Ports
from kinestage.fused.kernels.chart import CHART_FIELDS
from kinestage.fused.kernels.ports import SPANS, Mode, span_sizes
from kinestage.fused.physics.model import fingerprint
from kinestage.solvers.backends.warp_cohort import WarpData
from kinestage.solvers.backends.warp_guards import stop_if_refused
from kinestage.solvers.backends.warp_model import WarpModel, mjw, refusal
from kinestage.solvers.device.backend import DeviceBackend
from kinestage.solvers.device.reports import WRITTEN
from kinestage.spatial import Arr

_FIRST_ROOM = {Fault.CONTACTS: 32, Fault.ROWS: 64, Fault.MATCHES: 64}
_MAX_ROOM = 1 << 16  # contacts, rows or sensor matches per world
_CANNOT_GROW = {
    Fault.HEIGHT_FIELD: f"a shape touches more than {mujoco.mjMAXCONPAIR} triangles of a height field",
    Fault.CONVEX: "a convex collision outgrew its fixed buffer",
    Fault.TACTILE: "a tactile sensor touches too many shapes",
}


def warp_backend(plans: Sequence[CohortPlan], dtype: np.dtype) -> DeviceBackend:
    """Return the backend for some cohorts of a model that has NumPy's arrays. It runs on Warp's CPU device."""
    call = DeviceCall(sum(plan.count for plan in plans), find_device("cpu"))
    return DeviceBackend(WarpEngine(plans, dtype, call, {}), plans, dtype)


class WarpEngine:
    """An `Engine` on MuJoCo Warp. The arguments are those of `DeviceKernels`."""

    def __init__(self, plans: Sequence[CohortPlan], dtype: np.dtype, call: DeviceCall, room: dict[Fault, int]) -> None:
        if dtype != np.float32:
            raise ValueError(f"the warp backend takes a float32 model, not {dtype}; use finalize(dtype=np.float32)")
        self._plans, self._dtype, self.call, self.room = plans, dtype, call, _FIRST_ROOM | room
        self._charts = [
            {name: plan.values[name].astype(dtype) for name in sorted(plan.values.keys() & CHART_FIELDS)}
            for plan in plans
        ]
        self._living = [weakref.WeakSet[WarpData]() for _ in plans]  # a graph may still use an outgrown one
        with using(call.device):
            self._models = [WarpModel(plan) for plan in plans]
            self._parameters = [CopiedTable(each, each, call.device, stacked=each) for each in self._charts]
            self._refusal, self._between = wp.zeros(4, int), _blank_state(plans, dtype)
            self._cohorts = self._new_data(self.room)

    def _new_data(self, room: Mapping[Fault, int]) -> list[WarpData]:
        cohorts = [
            WarpData(index, plan, model, self.call, room, parameters, self._refusal)
            for index, (plan, model, parameters) in enumerate(zip(self._plans, self._models, self._parameters))
        ]
        for living, each in zip(self._living, cohorts):
            living.add(each)
        return cohorts

    def _transfer(self, mode: int, mask: WarpArray | None, source: Ports, control: Ports, target: Ports) -> None:
        self.call.write(mode, mask, (source, control, target), 0, 0, 0.0)
        for each in self._cohorts:
            each.transfer.run()

    def _evaluate(self, dt: float, mask: WarpArray | None, cohorts: Collection[WarpData], *, stepping: bool) -> None:
        for each in cohorts:
            each.evaluate(dt, mask, stepping=stepping)
        call = self.call
        launch(stop_if_refused, len(call.status), call.device, self._refusal, call.status, call.faults)

    def step(self, ports: tuple[Ports, Ports, Ports], dt: float, substeps: int, mask: WarpArray | None) -> None:
        """Each substep goes through a state, as kinematic joints are put back and balls get new torques in between."""
        source, control, target = ports
        between = {**self._between, "body_f": source["body_f"]}
        with using(self.call.device):
            self._refusal[:1].zero_()
            for left in reversed(range(substeps)):
                self._transfer(Mode.IMPORT, mask, source, control, {})
                self._evaluate(dt, mask, self._cohorts, stepping=True)
                self._transfer(Mode.STEP, mask, source, {}, between if left else target)
                source = between

    def reset(self, ports: tuple[Ports, Ports, Ports], dt: float, mask: WarpArray | None) -> None:
        source, control, target = ports
        sensing = [each for each, plan in zip(self._cohorts, self._plans) if plan.mj_model.nsensordata]
        with using(self.call.device):
            self._transfer(Mode.IMPORT | Mode.RESET, mask, source, control, {})
            if sensing:
                self._refusal[:1].zero_()
                self._evaluate(dt, mask, sensing, stepping=False)
                self._transfer(Mode.IMPORT | Mode.RESET, mask, source, control, {})  # which leaves only the sensors
            self._transfer(Mode.RESET, mask, source, {}, target)

    def outputs(
        self, source: Ports, control: Ports, dt: float, names: Collection[str], chosen: Chosen | None, mask: WarpArray
    ) -> dict[int, dict[str, Any]]:
        asked: Mapping[int, Arr | slice] = chosen or dict.fromkeys(range(len(self._plans)), slice(None))
        with using(self.call.device):
            self._refusal[:1].zero_()
            self._transfer(Mode.IMPORT, mask, source, control, {})
            self._evaluate(dt, mask, [self._cohorts[index] for index in asked], stepping=False)
            return {index: self._cohorts[index].results(names, places) for index, places in asked.items()}

    def takes(self, cohort: int, fields: Mapping[str, Arr]) -> bool:
        return self._models[cohort].takes(fields)

    def update(self, chosen: Chosen, names: Collection[str]) -> None:
        with using(self.call.device):
            for index, places in chosen.items():
                for name in self._charts[index].keys() & names:
                    self._charts[index][name][places] = self._plans[index].values[name][places]
                self._parameters[index].send(names, places)
                self._models[index].update(places, names)
                for each in self._living[index]:
                    self._models[index].place_static(each.data)

    def grow(self, faults: Fault) -> bool:
        room = {kind: size * (2 if kind in faults else 1) for kind, size in self.room.items()}
        for kind in faults:
            if room[kind] > _MAX_ROOM:
                raise refusal(f"one world needs more than {_MAX_ROOM} {str(kind.name).lower()}")
        with using(self.call.device):
            self._cohorts, self.room = self._new_data(room), room
        return True

    def refusal(self, faults: Fault) -> Exception | None:
        if Fault.STIFF in faults:
            cohort, *geoms = self._refusal.numpy()[1:].tolist()
            pair = " and ".join(repr(self._plans[cohort].mj_model.geom(geom).name or geom) for geom in geoms)
            return refusal(f"shapes {pair} touch and neither body's centre of mass can move, too stiff for float32")
        return next((refusal(cause) for fault, cause in _CANNOT_GROW.items() if fault in faults), None)

    def memory(self) -> object:
        return self._cohorts

    def code_keys(self, kind: str) -> list[object]:
        return [
            (
                each.transfer.program.digest,
                fingerprint(plan.mj_model, plan.values),
                mjw.__version__,
                *self.room.values(),
            )
            for each, plan in zip(self._cohorts, self._plans)
        ]

    def twin(self, cohort: int, plan: CohortPlan, call: DeviceCall) -> "WarpEngine":
        return WarpEngine([plan], self._dtype, call, self.room)


def _blank_state(plans: Sequence[CohortPlan], dtype: np.dtype) -> Ports:
    """Return zeros, on the current device, for what a step writes."""
    ends = [plan.starts.max(0) + [span_sizes(plan.mj_model, plan.chart)[span] for span in SPANS] for plan in plans]
    rows = dict(zip(SPANS, np.max(ends, axis=0).tolist()))
    return {
        name: wp.zeros(rows[port.span] * port.entries, wp.dtype_from_numpy(port.dtype(dtype)))
        for name, port in WRITTEN.items()
    }
