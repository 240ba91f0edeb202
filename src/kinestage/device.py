"""Warp's devices: finding one, and moving arrays to it. Only code that runs on a device imports this."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from kinestage.capture import refuse_capture
from kinestage.errors import MissingExtraError, UnsupportedPhysicsError
from kinestage.spatial import Arr

try:
    import warp as wp
except ImportError as error:
    raise MissingExtraError.of("running on a Warp device", "warp") from error

__all__ = ["Device", "RowPatch", "WarpArray", "find_device", "kernel", "launch", "upload", "using", "wp"]

Device: TypeAlias = Any
WarpArray: TypeAlias = Any

_lock = threading.RLock()  # Warp's current device and its log level belong to the whole process


@functools.cache
def _start_warp() -> None:
    """Warp's C library reports a missing CUDA driver straight to descriptor 2, and has no switch for that."""
    with open(os.devnull, "wb") as nowhere, open(os.dup(2), "wb") as stderr:
        os.dup2(nowhere.fileno(), 2)
        try:
            wp.init()
        finally:
            os.dup2(stderr.fileno(), 2)


@contextlib.contextmanager
def using(device: Device | str) -> Iterator[None]:
    """Make a device the current one, and keep Warp from printing what it loads."""
    with _lock, wp.ScopedLogLevel(wp.LOG_ERROR):
        _start_warp()
        with wp.ScopedDevice(device):
            yield


def find_device(device: object) -> Device:
    """Return Warp's device for one of its own or for a name such as "cuda:0", or raise an error that says why not."""
    with using("cpu"):
        if isinstance(device, wp.Device):
            return device
        if str(device).startswith("cuda") and not wp.is_cuda_available():
            raise UnsupportedPhysicsError(
                f"device={str(device)!r} needs an NVIDIA GPU and its driver, and Warp finds none. "
                "Install the driver, so that nvidia-smi lists the GPU, or use device='cpu'."
            )
        try:
            return wp.get_device(str(device))
        except ValueError:
            choices = ", ".join(repr(each.alias) for each in wp.get_devices())
            raise ValueError(f"device must be a Warp device or one of {choices}; got {device!r}") from None


def upload(values: ArrayLike, device: Device) -> WarpArray:
    """Return a flat copy of some numbers on a device."""
    refuse_capture("copying from the host")
    flat = np.ascontiguousarray(values).reshape(-1)
    return wp.array(flat, wp.dtype_from_numpy(flat.dtype), device=device)


def launch(function: Any, threads: int | tuple[int, ...], device: Device, *arguments: object) -> None:
    """Launch a kernel on the device's current stream."""
    with using(device):
        wp.launch(function, threads, arguments, device=device)


def kernel(function: Callable[..., None]) -> Any:
    """Make a Warp kernel that has no backward pass."""
    return wp.kernel(function, enable_backward=False)


@kernel
def _scatter(target: wp.array2d[wp.uint8], rows: wp.array[wp.int64], values: wp.array2d[wp.uint8]) -> None:
    i, byte = wp.tid()
    target[wp.int32(rows[i]), byte] = values[i, byte]


class RowPatch:
    """Values for some rows of an array, held on its device. Writing them can be captured in a graph.

    Args:
        rows: Their indices, (n,).
        values: (n, ...), in the dtype of the arrays to write.
        device: Where those are.
    """

    def __init__(self, rows: Arr, values: Arr, device: Device) -> None:
        self._rows, self._bytes = upload(np.asarray(rows, np.int64), device), upload(_bytes_of(values), device)

    def refill(self, values: Arr) -> None:
        """Replace the values, also for the graphs that write them."""
        self._bytes.assign(_bytes_of(values))

    def write(self, array: WarpArray) -> None:
        """Write the rows of a contiguous array."""
        if self._bytes.size:
            count, device = len(self._rows), array.device
            width = self._bytes.size // count
            size = array.size * wp.types.type_size_in_bytes(array.dtype)
            target = wp.array(ptr=array.ptr, dtype=wp.uint8, shape=(size // width, width), device=device)
            launch(_scatter, (count, width), device, target, self._rows, self._bytes.reshape((count, width)))


def _bytes_of(values: Arr) -> Arr:
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8)
