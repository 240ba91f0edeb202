"""`InputChecks` on a device. A kernel looks for such inputs, and only then does the host look at them."""

from collections.abc import Mapping

import numpy as np

from kinestage.device import Device, kernel, launch, upload, using, wp
from kinestage.fused.device.launch import Fault
from kinestage.fused.kernels.ports import PORTS
from kinestage.solvers.device.backend import HostCopies
from kinestage.solvers.device.reports import Replays, note_fault
from kinestage.solvers.inputs import InputChecks
from kinestage.spatial import Arr

_INPUT = int(Fault.INPUT)


@kernel
def _find_ignored(
    entries: wp.uint64,
    doubles: bool,
    rows: wp.array[wp.int64],
    allowed: wp.array[wp.float64],
    worlds: wp.array[int],
    replayed: bool,
    faults: wp.array[int],
    summary: wp.array[int],
) -> None:
    """An entry must be zero or what is allowed. Where that is NaN, it must be finite."""
    i = wp.tid()
    if doubles:
        value = wp.array(ptr=entries + wp.uint64(rows[i]) * wp.uint64(8), shape=(1,), dtype=wp.float64)[0]
    else:
        value = wp.float64(wp.array(ptr=entries + wp.uint64(rows[i]) * wp.uint64(4), shape=(1,), dtype=wp.float32)[0])
    if not (value == wp.float64(0.0) or value == allowed[i] or (wp.isnan(allowed[i]) and wp.isfinite(value))):
        note_fault(worlds[i], _INPUT, faults, summary, replayed)


class DeviceChecks:
    """Refuses what `checks` does. In a graph, such a world is reported."""

    def __init__(self, checks: InputChecks, replays: Replays, device: Device) -> None:
        self._checks, self._replays, self._device, model = checks, replays, device, checks.model
        watched = [(name, checks.closing, 0.0) for name in ("joint_f", "joint_act")]
        watched += [("body_q", np.add.outer(7 * checks.mocap, np.arange(7)).ravel(), np.nan)]
        self._watched = []
        for name, rows, allowed in (*watched, *((each.name, each.rows, each.initial) for each in checks.targets)):
            if len(rows):
                worlds = model.worlds_of(PORTS[name].span)[rows // PORTS[name].entries]
                columns = rows.astype(np.int64), np.full(len(rows), allowed, float), worlds.astype(np.int32)
                self._watched.append((name, [upload(each, device) for each in columns]))
        with using(device):
            self._notes = wp.zeros(model.world_count, int), wp.zeros(1, int)
            wp.load_module(_find_ignored.module, device)  # an old driver cannot load one during a capture

    def check(self, state: Mapping[str, Arr], control: Mapping[str, Arr]) -> None:
        """As `InputChecks.check`."""
        assert isinstance(state, HostCopies) and isinstance(control, HostCopies)
        arrays, replays, replayed = {**state.on_device, **control.on_device}, self._replays, self._replays.capturing()
        doubles, notes = (
            self._checks.model.dtype == np.float64,
            (replays.faults, replays.summary) if replayed else self._notes,
        )
        for name, columns in self._watched:
            launch(_find_ignored, len(columns[0]), self._device, arrays[name].ptr, doubles, *columns, replayed, *notes)
        if replayed:
            replays.hold(self)
        elif notes[1].numpy()[0]:
            notes[1].zero_()
            self._checks.check(state, control)
