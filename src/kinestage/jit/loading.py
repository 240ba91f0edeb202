"""From a function that traces a program to something that runs it. LLVM is loaded by the first kernel."""

import functools
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from kinestage.jit import cache
from kinestage.jit.targets.python import interpret
from kinestage.jit.trace import Int, Program

if TYPE_CHECKING:
    from kinestage.jit.targets.machine import Kernel
    from kinestage.jit.targets.warp_kernel import WarpKernel

Trace: TypeAlias = Callable[[Int, Int], None]
"""Traces a program, given its two integer arguments."""

_loaded: "weakref.WeakValueDictionary[bytes, Kernel]" = weakref.WeakValueDictionary()


@functools.cache
def why_no_machine_code() -> str | None:
    """Return why this process cannot compile and run machine code, or None if it can."""
    try:
        load_kernel(lambda _, __: None, "nothing", np.float64, 1)
    except (ImportError, OSError, RuntimeError) as error:
        return f"LLVM cannot run on this machine ({type(error).__name__}: {' '.join(str(error).split())})"
    return None


def vector_lanes(dtype: DTypeLike) -> int:
    """Return how many numbers fill one of this processor's vectors."""
    from kinestage.jit.targets import machine

    return machine.host().lanes(dtype)


def load_kernel(
    trace: Trace, key: object, dtype: DTypeLike, lanes: int, on_compile: Callable[[], None] = lambda: None
) -> "Kernel":
    """Return a program's machine code. `repr(key)` must cover all that `trace` depends on, apart from `jit` itself."""
    from kinestage.jit.targets import machine

    target = machine.host()

    def build() -> cache.Binary:
        on_compile()
        return machine.build(_traced(trace, Program(dtype, lanes)), target)

    binary = cache.cached((key, np.dtype(dtype).name, lanes, target, cache.source_digest()), build)
    return _loaded.get(binary.code) or _loaded.setdefault(binary.code, machine.Kernel(binary))


def load_warp_kernel(
    trace: Trace, key: object, dtype: DTypeLike, on_trace: Callable[[], None] = lambda: None
) -> "WarpKernel":
    """Return a program as a Warp kernel, which Warp compiles for each device. `key` is as for `load_kernel`."""
    from kinestage.jit.targets import warp_kernel, warp_source

    def build() -> cache.Binary:
        on_trace()
        source, workspace = warp_source.emit(_traced(trace, Program(dtype, 1, has_addresses=False)))
        return cache.Binary(source.encode(), workspace)

    return warp_kernel.of_source(cache.cached((key, np.dtype(dtype).name, "warp", cache.source_digest()), build))


def compile_now(trace: Trace) -> "Kernel":
    """Return the machine code of a small program of integers, without the cache."""
    from kinestage.jit.targets import machine

    return machine.Kernel(machine.build(_traced(trace, Program(np.float64, 1)), machine.host()))


def load_interpreted(trace: Trace, dtype: DTypeLike, lanes: int) -> Callable[[int, int], None]:
    """Return a Python function of the program's two integers that runs it."""
    return interpret(_traced(trace, Program(dtype, lanes, has_addresses=False)))


def _traced(trace: Trace, program: Program) -> Program:
    with program.entry() as arguments:
        trace(*arguments)
    return program
