"""The arrays of a model on a Warp device, and of its states and controls."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from kinestage.capture import refuse_capture
from kinestage.device import find_device, wp
from kinestage.errors import InvalidPhysicsError
from kinestage.model.array import Array, is_warp_array
from kinestage.spatial import Arr


class DeviceArray(wp.array):  # type: ignore[misc]
    """A Warp array that can also be given to `np.asarray`, and indexed as NumPy's are, through a copy on the host."""

    @property
    def host_shape(self) -> tuple[int, ...]:
        """The shape of `numpy()`."""
        return (*self.shape, *getattr(self.dtype, "_shape_", ()))

    def numpy(self) -> Arr:
        """Wait for the device, and return the values: a copy from a GPU, and from Warp's CPU device a view."""
        refuse_capture("reading an array")
        return np.asarray(wp.array.numpy(self._plain()))

    def _plain(self) -> Any:
        """Return a view of Warp's own class, which keeps this one alive."""
        return super().__getitem__(slice(None)) if self.size else wp.empty(self.shape, self.dtype, self.device)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Arr:
        values = np.array(self.numpy(), dtype)
        values.flags.writeable = bool(copy)  # or a write would be lost without a word
        return values

    def assign(self, values: Any) -> None:
        """Copy `values` in. They must have as many entries as this array. A copy within the device can be captured."""
        alike = is_warp_array(values) and (values.device, values.shape) == (self.device, self.shape)
        if alike and wp.types.types_equal(values.dtype, self.dtype):
            wp.copy(self, values)
            return
        host = Array(self.host_shape, wp.dtype_to_numpy(getattr(self.dtype, "_wp_scalar_type_", self.dtype)))
        host.assign(values)
        if self.size:
            wp.copy(self, wp.array(host.numpy(), self.dtype, device="cpu", copy=False))

    def __getitem__(self, index: Any) -> Any:
        """Return Warp's view for an index that Warp takes, and for any other a read-only copy on the host."""
        parts = index if isinstance(index, tuple) else (index,)
        is_entry = len(parts) == self.ndim and all(type(part) is int for part in parts)
        if is_entry or len(parts) > self.ndim or not all(isinstance(part, int | slice | wp.array) for part in parts):
            values = self.__array__()[index]
            if isinstance(values, np.ndarray):
                values.flags.writeable = False
            return values
        return super().__getitem__(index)

    def __setitem__(self, index: Any, values: Any) -> None:
        if is_warp_array(values) and (index is ... or (isinstance(index, slice) and index == slice(None))):
            self.assign(values)
        else:
            host = np.array(self.numpy())
            host[index] = values.numpy() if is_warp_array(values) else values
            self.assign(host)

    def select(self, rows: Arr, steps: Sequence[int] | None, *, joined: bool) -> "DeviceArray":
        """Return some rows, in the shape of their indices.

        Args:
            rows: The indices.
            steps: Their spacing along each axis, which makes the result a view; None: it is uneven, so copy them.
            joined: Whether the reals along their last axis make up one entry, such as a `wp.transform`.
        """
        dtype, shape = self.dtype, (*rows.shape, *self.shape[1:])
        if joined:
            dtype, shape = _warp_dtype(np.empty((0, shape[-1]), wp.dtype_to_numpy(dtype))), shape[:-1]
        if steps is None:
            values, copy = self.numpy().take(rows, 0), DeviceArray(shape=shape, dtype=dtype, device=self.device)
            copy.assign(values)
            return copy
        stride, *rest = self.strides
        strides, start = (*(stride * step for step in steps), *rest), self.ptr + stride * int(rows.flat[0])
        view = DeviceArray(ptr=start, dtype=dtype, shape=shape, strides=strides[: len(shape)], device=self.device)
        view._ref = self
        return view

    def clone(self) -> "DeviceArray":
        """Return a copy on the same device."""
        twin = DeviceArray(shape=self.shape, dtype=self.dtype, device=self.device)
        twin.assign(self)
        return twin


def _warp_dtype(values: Arr) -> Any:
    """Return the type of a row as Newton has it. Rows of integers, and of any other shape, stay axes of the array."""
    scalar, row, double = wp.dtype_from_numpy(values.dtype), values.shape[1:], values.dtype == np.float64
    named = {
        (2,): (wp.vec2, wp.vec2d),
        (3,): (wp.vec3, wp.vec3d),
        (6,): (wp.spatial_vector, wp.spatial_vectord),
        (7,): (wp.transform, wp.transformd),
        (3, 3): (wp.mat33, wp.mat33d),
    }
    return named[row][double] if row in named and values.dtype.kind == "f" else scalar


class _Loan(NamedTuple):
    """A column on the host and on the device, and its bytes when the two last agreed."""

    host: Arr
    array: DeviceArray
    agreed: Arr


def _bits(values: Arr) -> Arr:
    return np.asarray(values).view(f"u{values.itemsize}")


class Placement:
    """A model's device, and the columns that it has handed out there."""

    def __init__(self, device: object) -> None:
        self.device, self._loans = find_device(device), dict[str, _Loan]()

    def array(self, values: Arr, into: DeviceArray | None = None) -> Any:
        """Return some values on the device: in the array `into`, if they fit it, and else in a new one."""
        refuse_capture("making an array on a device", "Make states and controls, and open the model's arrays, before.")
        dtype = _warp_dtype(values)
        if into is None or (into.host_shape, into.dtype, into.device) != (values.shape, dtype, self.device):
            axes = values.ndim - len(getattr(dtype, "_shape_", ()))
            into = DeviceArray(shape=values.shape[:axes], dtype=dtype, device=self.device)
        into.assign(values)
        return into

    def lend(self, key: str, host: Arr) -> DeviceArray:
        """Return the array on the device that stands for a column."""
        if key not in self._loans:
            self._loans[key] = _Loan(host, self.array(host), _bits(host).copy())
        return self._loans[key].array

    def exchange(self, keys: Collection[str] | None) -> None:
        """Give each side of some columns, or of all, the entries that were written on the other."""
        for key, (host, array, agreed) in list(self._loans.items()):
            if keys is None or key in keys:
                values = array.numpy()
                if (written := _bits(values) != agreed).any():
                    if not host.flags.writeable:
                        array.assign(host)
                        raise InvalidPhysicsError(f"{key} fixes the model's structure, so the write to it was undone")
                    host[written] = values[written]
                if (_bits(host) != _bits(values)).any():
                    array.assign(host)
                agreed[...] = _bits(host)
