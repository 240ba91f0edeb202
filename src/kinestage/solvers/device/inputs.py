"""`InputChecks` on a device. A kernel looks for such inputs, and only then does the host look at them."""

from collections.abc import Mapping

import numpy as np

from kinestage.device import kernel, launch, upload, using, wp
from kinestage.fused.device.launch import DeviceCall, Fault
from kinestage.fused.kernels.ports import PORTS
from kinestage.solvers.device.backend import HostCopies
from kinestage.solvers.device.reports import Replays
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
    status: wp.array[wp.int8],
    faults: wp.array[int],
    found: wp.array[int],
) -> None:
    """An entry must be zero or what is allowed. Where that is NaN, it must be finite."""
    i = wp.tid()
    if doubles:
        value = wp.array(ptr=entries + wp.uint64(rows[i]) * wp.uint64(8), shape=(1,), dtype=wp.float64)[0]
    else:
        value = wp.float64(wp.array(ptr=entries + wp.uint64(rows[i]) * wp.uint64(4), shape=(1,), dtype=wp.float32)[0])
    if not (value == wp.float64(0.0) or value == allowed[i] or (wp.isnan(allowed[i]) and wp.isfinite(value))):
        status[worlds[i]] = wp.int8(1)
        faults[worlds[i]] = _INPUT
        found[0] = 1


class DeviceChecks:
    """Refuses what `checks` does. In a graph, such a world is marked as failed, so the step leaves it out."""

    def __init__(self, checks: InputChecks, replays: Replays, call: DeviceCall) -> None:
        self._checks, self._replays, self._call, device, model = checks, replays, call, call.device, checks.model
        watched = [(name, checks.closing, 0.0) for name in ("joint_f", "joint_act")]
        watched += [("body_q", np.add.outer(7 * checks.mocap, np.arange(7)).ravel(), np.nan)]
        self._watched = []
        for name, rows, allowed in (*watched, *((each.name, each.rows, each.initial) for each in checks.targets)):
            if len(rows):
                worlds = model.worlds_of(PORTS[name].span)[rows // PORTS[name].entries]
                columns = rows.astype(np.int64), np.full(len(rows), allowed, float), worlds.astype(np.int32)
                self._watched.append((name, [upload(each, device) for each in columns]))
        with using(device):
            self._found, self._unread = wp.zeros(1, int), (wp.zeros_like(call.status), wp.zeros_like(call.faults))
            wp.load_module(_find_ignored.module, device)  # an old driver cannot load one during a capture

    def check(self, state: Mapping[str, Arr], control: Mapping[str, Arr]) -> None:
        """As `InputChecks.check`."""
        assert isinstance(state, HostCopies) and isinstance(control, HostCopies)
        arrays, call, replayed = {**state.on_device, **control.on_device}, self._call, self._replays.capturing()
        doubles = self._checks.model.dtype == np.float64
        marks = (call.status, call.faults) if replayed else self._unread
        for name, columns in self._watched:
            launch(
                _find_ignored, len(columns[0]), call.device, arrays[name].ptr, doubles, *columns, *marks, self._found
            )
        if replayed:
            self._replays.hold(self)
        elif self._found.numpy()[0]:
            self._found.zero_()
            self._checks.check(state, control)
