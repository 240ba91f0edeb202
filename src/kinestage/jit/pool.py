"""Shares a kernel's tasks among threads.

Threads claim tasks from a counter in the generated code. After a job the helpers spin there for a moment, so the
next job reaches them without the operating system or the GIL; then they sleep until Python wakes them.
"""

import ctypes
import sys
import threading
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from kinestage.jit.control import repeat_while, when
from kinestage.jit.foreign import atomic_read, atomic_update, call, pause, peek
from kinestage.jit.functions import equal, where
from kinestage.jit.memory import Var
from kinestage.jit.trace import Int

# Indices into the job, an int64 array. The two counters have cache lines of their own.
_UNCLAIMED, _FINISHED, _TASKS, _YIELD, _ARGUMENTS = 0, 16, 32, 33, 34
# A waiting thread spins for about 100 microseconds. It then offers its core, in case the thread that it waits for needs
# it; a helper does so only a few times before it sleeps.
_SPINS, _YIELDS = 5000, 400


def arguments_of(job: Int) -> Int:
    """Return the address of `Pool.arguments`. A helper may read them only while it has a task."""
    return job + 8 * _ARGUMENTS


def each_task(job: Int, thread: Int) -> Iterator[Int]:
    """In a `for` statement over a program's two arguments, visit the tasks that this thread claims."""
    unclaimed, finished, tasks = (job + 8 * index for index in (_UNCLAIMED, _FINISHED, _TASKS))
    caller = equal(thread, 0)
    with when(caller):
        atomic_update(finished, "xchg", 0)
        atomic_update(unclaimed, "xchg", peek(tasks))
    idle = Var(0)
    for _ in repeat_while(lambda: where(caller, atomic_read(finished) < peek(tasks), idle.get() < _SPINS + _YIELDS)):
        left = atomic_read(unclaimed)
        with when(left <= 0):
            pause()
            idle.add(1)
            with when(idle.get() > _SPINS):
                call(peek(job + 8 * _YIELD))
        with when(left > 0):
            ticket = atomic_update(unclaimed, "add", -1)
            with when(ticket > 0):
                yield peek(tasks) - ticket
                atomic_update(finished, "add", 1)
                idle.set(0)


def _yield_function() -> int:
    """Return the address of the system's function that lets another thread run."""
    library, name = ("kernel32", "SwitchToThread") if sys.platform == "win32" else (None, "sched_yield")
    return ctypes.cast(ctypes.CDLL(library)[name], ctypes.c_void_p).value or 0


class Pool:
    """The threads, workspaces and arguments of one kernel. The thread that calls `run` is thread 0.

    Args:
        kernel: A `Kernel` whose program is a loop over `each_task`.
        threads: How many threads share the tasks.
        tasks: How many tasks a job has.
        arguments: The length of `self.arguments`, an int64 array that the tasks read.
    """

    def __init__(self, kernel: Any, threads: int, tasks: int, arguments: int) -> None:
        job = np.zeros(_ARGUMENTS + arguments, np.int64)
        job[_TASKS], job[_YIELD] = tasks, _yield_function()
        self.arguments = job[_ARGUMENTS:]
        self._running = threading.Lock()
        self._call, *others = (_Call(kernel, job, thread) for thread in range(threads))
        self._helpers = [_Helper(call) for call in others]
        for helper in self._helpers:
            weakref.finalize(self, helper.close)

    def run(self) -> None:
        """Do all the tasks."""
        with self._running:
            for helper in self._helpers:
                helper.wake()
            self._call.function(*self._call.arguments)


class _Call:
    """One thread's way into the kernel. It keeps alive all that the code touches while it waits for a task."""

    def __init__(self, kernel: Any, job: np.ndarray, thread: int) -> None:
        self.kernel, self._job, self._workspace = kernel, job, kernel.workspace()
        self.function, self.arguments = kernel.function, (self._workspace.ctypes.data, job.ctypes.data, thread)


class _Helper:
    def __init__(self, call: _Call) -> None:
        self._open = True
        self._token = threading.Lock()  # free while there may be work that the thread has not looked for
        self._token.acquire()
        threading.Thread(target=self._serve, args=(call,), name="kinestage", daemon=True).start()

    def _serve(self, call: _Call) -> None:
        while self._open and self._token.acquire() and self._open:
            call.function(*call.arguments)

    def wake(self) -> None:
        if self._token.locked():
            self._token.release()

    def close(self) -> None:
        self._open = False
        self.wake()
