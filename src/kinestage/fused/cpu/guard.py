"""Calls MuJoCo from generated code so that its messages print nothing, and its errors do not end the process.

MuJoCo expects an error handler not to return. Ours, which is set for the calling thread and for one call only, keeps
the message and jumps back to where the call was made.
"""

import ctypes
import functools
import sys
from typing import NamedTuple

import mujoco
import numpy as np

from kinestage.fused.library import symbol
from kinestage.jit import Buffer, Int, Kind, Value, equal, loading, loop, routine, when
from kinestage.jit.foreign import call, call_setjmp, peek, poke, workspace_address
from kinestage.jit.targets.machine import Kernel

# A trap is one thread's int64s: five addresses, room for a message, and room for a jmp_buf, aligned to 16 bytes.
_SET_HANDLER, _HANDLER, _SETJMP, _SET_CURRENT, _KEY = range(5)
_MESSAGE, _JUMP, _TRAP_SIZE = 6, 134, 262
_SUBJECT = 8  # bytes into an mjLogMessage


class _Handler(NamedTuple):
    kernel: Kernel
    key: int  # of the thread-local pointer to the trap in use


def _c_function(name: str) -> int:
    """Return the address of a function of Python's or of the C library."""
    library = ctypes.pythonapi if name.startswith("Py") else ctypes.CDLL("msvcrt" if sys.platform == "win32" else None)
    return ctypes.cast(library[name], ctypes.c_void_p).value or 0


@functools.cache
def _handler() -> _Handler:
    key: int = ctypes.PYFUNCTYPE(ctypes.c_int64)(_c_function("PyThread_tss_alloc"))()
    ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int64)(_c_function("PyThread_tss_create"))(key)

    def trace(_: Int, __: Int) -> None:
        message = workspace_address()  # the handler's one argument
        with when(equal(peek(message, "int32"), int(mujoco.mjtLogLevel.mjLOG_ERROR))):
            trap = call(_c_function("PyThread_tss_get"), key, returns="int64")
            for i in loop(_JUMP - _MESSAGE):
                poke(trap + 8 * (_MESSAGE + i), peek(message + _SUBJECT + 8 * i))
            call(_c_function("longjmp" if sys.platform == "win32" else "_longjmp"), trap + 8 * _JUMP, 1)

    return _Handler(loading.compile_now(trace), key)  # it holds addresses, so it cannot be cached


class Trap:
    """Where one thread's errors land.

    Attributes:
        address: What `Guard` is given.
    """

    def __init__(self) -> None:
        self._words, (kernel, key) = np.zeros(_TRAP_SIZE, np.int64), _handler()
        functions = (
            symbol("_mjPRIVATE_setTlsLogHandler"),
            kernel.address,
            *map(_c_function, ("_setjmp", "PyThread_tss_set")),
        )
        self._words[:5] = *functions, key
        self.address: int = self._words.ctypes.data

    def take_message(self) -> str:
        """Return the last error since this was last called, or an empty string."""
        message = self._words[_MESSAGE:_JUMP].tobytes().partition(b"\0")[0]
        self._words[_MESSAGE] = 0
        return message.decode(errors="replace")


class Guard:
    """The traced side of a `Trap`, for functions of five integers or pointers and one double, or of fewer."""

    def __init__(self, trap: Int) -> None:
        self._trap = trap
        self._call = routine("guarded_call", self._guarded, *[Kind.INT] * 6, Kind.DOUBLE)

    def call(self, function: Int, *integers: Int, double: Value | float = 0.0) -> list[Int]:
        """Return the function's result and 0, or 0 and 1 if it raised an error."""
        return self._call(function, *integers, *[0] * (5 - len(integers)), double)

    def _guarded(self, function: Int, *arguments: Int) -> list[Int]:
        # All that is needed after a jump is read from the workspace, as the registers are then out of date.
        trap, (result, raised, setter, previous) = self._trap, (Buffer(1, Kind.INT) for _ in range(4))
        call(peek(trap + 8 * _SET_CURRENT), peek(trap + 8 * _KEY), trap)
        result[0], raised[0], setter[0] = 0, 1, peek(trap + 8 * _SET_HANDLER)
        previous[0] = call(setter[0], peek(trap + 8 * _HANDLER), returns="int64")
        with when(equal(call_setjmp(peek(trap + 8 * _SETJMP), trap + 8 * _JUMP), 0)):
            result[0], raised[0] = call(function, *arguments), 0
        call(setter[0], previous[0])
        return [result[0], raised[0]]
