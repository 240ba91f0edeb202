"""`Starts` on a device."""

import numpy as np

from kinestage.device import Device, RowPatch, WarpArray, upload, wp
from kinestage.fused.device.launch import Ports
from kinestage.fused.kernels.ports import PORTS
from kinestage.mjmodel.compile.compiled_model import CompiledModel
from kinestage.model.enums import StateFlags
from kinestage.solvers.starts import Starts
from kinestage.spatial import Arr

_JOINTS = ("joint_q", "joint_qd")


class DeviceStarts:
    """The default start of every world is kept on the device. For another start, the chosen worlds' rows are sent."""

    def __init__(self, compiled: CompiledModel, starts: Starts, device: Device) -> None:
        self._compiled, self._model, self._starts, self._device = compiled, compiled.model, starts, device
        self._default = {name: upload(each, device) for name, each in starts.arrays.items() if name not in _JOINTS}
        self._joints = {name: self._model.get_field(name) for name in _JOINTS}
        self._special: dict[str, WarpArray] = {}

    def default(self) -> Ports:
        """Return the default start, as a state and a control in one. Its joints are the model's own arrays."""
        return self._default | self._joints

    def special(self, worlds: Arr, keyframe: int | str | None, given: dict[str, Arr]) -> Ports:
        """Return a start that holds for some worlds; the arguments are those of `Starts.ports`."""
        self._model.fetch_edits(_JOINTS)
        arrays = self._starts.ports(worlds, keyframe, given, {}, StateFlags.ALL).arrays
        own = [name for name, each in arrays.items() if name in _JOINTS or each is not self._starts.arrays[name]]
        for name in own:
            if name not in self._special:
                self._special[name] = wp.zeros(arrays[name].size, wp.dtype_from_numpy(arrays[name].dtype), self._device)
            self._send(name, arrays[name], worlds, self._special)
        return self._default | {name: self._special[name] for name in own}

    def update(self, worlds: Arr) -> None:
        """Take up, in place, the default start that some worlds have after an edit."""
        for name in self._default:
            self._send(name, self._starts.arrays[name], worlds, self._default)

    def _send(self, name: str, values: Arr, worlds: Arr, target: Ports) -> None:
        rows = self._compiled.extents[PORTS[name].span].rows(np.asarray(worlds))
        RowPatch(rows, values[rows], self._device).write(target[name])
