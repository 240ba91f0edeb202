"""Compiles a kernel or finds it in the cache, holds what it reads, and runs it on NumPy arrays."""

import logging
import struct
from collections.abc import Callable, Mapping
from pathlib import Path

import mujoco
import numpy as np

from kinestage.errors import diagnose
from kinestage.fused.kernels.ports import SLOT, Shape, pack_parameters, widths
from kinestage.fused.physics.model import field_of
from kinestage.jit import Int, Program, cache
from kinestage.jit.pool import Pool
from kinestage.jit.targets import machine

Arrays = Mapping[str, np.ndarray]
Trace = Callable[[Shape, Int, Int], None]

_TASKS_PER_THREAD = 32  # enough to even out the threads' loads, and few enough to keep the shared counter cold
_REMEMBERED_CALLS = 8


def load_kernel(trace: Trace, shape: Shape, model_key: object, dtype: np.dtype) -> machine.Kernel:
    """Return the kernel that `trace` describes. `model_key` must cover all that it reads from the model."""
    target = machine.host()

    def build() -> cache.Binary:
        what = trace.__name__.removeprefix("trace_")
        diagnose("fused-compile", f"Compiling the {what} kernel for this model; it will be cached.", level=logging.INFO)
        program = Program(dtype, target.lanes(dtype))
        with program.entry() as arguments:
            trace(shape, *arguments)
        return machine.build(program, target)

    code = cache.source_digest(Path(__file__).parent.parent), mujoco.__version__
    key = (trace.__name__, model_key, sorted(shape.varying), tuple(shape.bodies), dtype.name, target, code)
    return machine.Kernel(cache.cached(key, build))


def packed_parameters(mj_model: mujoco.MjModel, varying: Arrays, worlds: int, dtype: np.dtype) -> np.ndarray:
    """Return the varying fields as a kernel reads them."""
    for name, values in varying.items():
        if values.shape != (expected := (worlds, *np.shape(field_of(mj_model, name)))):
            raise ValueError(f"varying[{name!r}] has shape {values.shape}, not {expected}")
    lanes = machine.host().lanes(dtype)
    shape = (-(-worlds // lanes), sum(values.size for values in varying.values()) // worlds, lanes)
    packed = machine.aligned_zeros(int(np.prod(shape)) * dtype.itemsize).view(dtype).reshape(shape)
    pack_parameters(varying, packed)
    return packed


def double_bits(value: float) -> int:
    """Return the int64 that has the bits of a float64."""
    bits: int = struct.unpack("q", struct.pack("d", value))[0]
    return bits


class Runner:
    """A kernel with its threads, for a fixed number of worlds."""

    def __init__(self, kernel: machine.Kernel, shape: Shape, worlds: int, dtype: np.dtype, threads: int) -> None:
        self.worlds, self.dtype, self.widths = worlds, dtype, widths(shape.mj_model, len(shape.bodies))
        groups = -(-worlds // machine.host().lanes(dtype))
        share = max(1, groups // (threads * _TASKS_PER_THREAD))
        self._pool = Pool(kernel, min(threads, groups), -(-groups // share), len(SLOT))
        self._arguments, self._first_array = self._pool.arguments, SLOT["source.time"]
        self._calls: dict[tuple[object, ...], tuple[np.ndarray, object]] = {}
        self._bound: object = None
        self.run = self._pool.run
        self._order, self._likeness = np.arange(2 * worlds, dtype=np.int64), np.zeros(worlds, np.int64)
        self.set(worlds=worlds, groups_per_task=share, order=self._order.ctypes.data)
        # One thread sorts while the others wait, so the more there are, the less often it pays.
        self.set(likeness=self._likeness.ctypes.data, regroup_every=threads // 2)

    def set(self, **settings: int) -> None:
        """Set some of `ports.SETTINGS`."""
        for name, value in settings.items():
            self._arguments[SLOT[name]] = value

    def bind(self, source: Arrays, target: Arrays, needed: tuple[str, ...], allowed: tuple[str, ...]) -> None:
        """Point the kernel at arrays. Those seen in a recent call are not checked again."""
        key = (len(source), *source, *target, *map(id, source.values()), *map(id, target.values()))
        if key == self._bound:
            return
        if key not in self._calls:
            # Holding the arrays keeps their ids from being reused.
            self._calls[key] = self.addresses(source, target, needed, allowed), (*source.values(), *target.values())
            if len(self._calls) > _REMEMBERED_CALLS:
                del self._calls[next(iter(self._calls))]
        self._arguments[self._first_array :] = self._calls[key][0]
        self._bound = key

    def bind_once(self, addresses: np.ndarray) -> None:
        """Point the kernel at the result of `addresses`. The caller keeps the arrays alive."""
        self._arguments[self._first_array :] = addresses
        self._bound = None

    def addresses(
        self, source: Arrays, target: Arrays, needed: tuple[str, ...], allowed: tuple[str, ...]
    ) -> np.ndarray:
        """Check the arrays, and return the arguments that point at them.

        Args:
            source: The arrays to read. Any that the kernel does not know are ignored.
            target: The arrays to write.
            needed: The names that `source` must have, unless their width is zero.
            allowed: The names that `target` may have.
        """
        if missing := [name for name in needed if self.widths[name] and name not in source]:
            raise ValueError(f"The source lacks {', '.join(missing)}")
        arguments = np.zeros(len(SLOT), np.int64)
        for name in source.keys() & self.widths.keys():
            arguments[SLOT[f"source.{name}"]] = self.address(name, source[name])
        for name in target.keys() - (source.keys() - set(allowed)):
            if name not in allowed:
                raise ValueError(f"There is no output {name!r}. The choices are {', '.join(allowed)}")
            arguments[SLOT[f"target.{name}"]] = self.address(name, target[name], written=True)
        return arguments[self._first_array :]

    def address(self, name: str, array: np.ndarray, steps: tuple[int, ...] = (), *, written: bool = False) -> int:
        """Return the address of an array of shape (*steps, worlds, width), once it is safe for the kernel to use."""
        dtype = np.dtype({"time": np.float64, "history": np.float64, "eq_active": np.bool_}.get(name, self.dtype))
        shape = (*steps, self.worlds, self.widths[name])
        fits = array.shape == shape or (name == "time" and array.shape == shape[:-1])
        if not (fits and array.dtype == dtype and array.flags.c_contiguous and (array.flags.writeable or not written)):
            raise ValueError(
                f"{name} must be a C-contiguous{', writable' * written} {dtype} array of shape {shape}, "
                f"not {array.dtype} of shape {array.shape}"
            )
        return int(array.ctypes.data) if array.size else 0
