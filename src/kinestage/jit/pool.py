"""Runs the tasks of any number of kernels in one call, shared among threads.

Threads claim tasks from a counter in generated code. After a launch the helpers spin there for a moment, so the next
reaches them without the operating system or the GIL; then they sleep until Python wakes them. Python sees no signal
during a launch, so a launch is done wholly or not at all.
"""

import ctypes
import functools
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from kinestage.jit.control import loop, repeat_while, when
from kinestage.jit.foreign import atomic_read, atomic_update, call, pause, peek, poke, workspace_address
from kinestage.jit.functions import equal, where
from kinestage.jit.loading import load_kernel
from kinestage.jit.memory import Var
from kinestage.jit.trace import Int

if TYPE_CHECKING:
    from kinestage.jit.targets.machine import Kernel

PREPARE = -1
"""The task that each kernel is given first, on the calling thread, before any other has begun."""

# Indices into a pool's int64 array. The two counters have cache lines of their own.
_UNCLAIMED, _FINISHED, _LAUNCH, _YIELD, _THREADS, _POOL_SIZE = 0, 16, 32, 33, 34, 35
# A launch is a count and that many parts. A part has a seat for each thread.
_FUNCTION, _SEATS, _ARGUMENTS, _PART_SIZE = range(4)
_WORKSPACE, _SEAT_ARGUMENTS, _THREAD, _NEXT_TASK, _SEAT_SIZE = 0, 1, 2, 3, 16
# A waiting thread spins for about 100 microseconds. It then offers its core, in case the thread that it waits for needs
# it; a helper does so only a few times before it sleeps.
_SPINS, _YIELDS = 5000, 400


def seat_of(seat: Int) -> tuple[Int, Int]:
    """Return the address of a part's arguments and the number of the thread, given a program's first argument."""
    return peek(seat + 8 * _SEAT_ARGUMENTS), peek(seat + 8 * _THREAD)


def lone_seat(arguments: int) -> np.ndarray:
    """Return a seat, as int64s, for a kernel that runs outside a pool, given the address of its arguments."""
    seat = np.zeros(_SEAT_SIZE, np.int64)
    seat[_SEAT_ARGUMENTS] = arguments
    return seat


Runnable: TypeAlias = "Kernel | Callable[[int, int], None]"
"""Machine code, or an interpreted program."""


class Part(NamedTuple):
    """A kernel's share of a launch.

    Attributes:
        kernel: Its two arguments are a seat and the number of a task.
        arguments: An int64 array, in whose first entry the task `PREPARE` leaves the number of tasks.
    """

    kernel: Runnable
    arguments: np.ndarray


class Launch:
    """Some parts, with a workspace for each thread of a pool. One run may be under way in a pool at a time."""

    def __init__(self, pool: "Pool", parts: Sequence[Part]) -> None:
        self._pool, self._parts, self.threads = pool, parts, pool.threads
        self._seats = np.zeros((len(parts), pool.threads, _SEAT_SIZE), np.int64)
        self._seats[..., _THREAD] = np.arange(pool.threads)
        self._table = np.zeros(1 + len(parts) * _PART_SIZE, np.int64)
        self._table[0], self._workspaces = len(parts), []
        for (kernel, arguments), seats, row in zip(parts, self._seats, self._table[1:].reshape(-1, _PART_SIZE)):
            seats[:, _SEAT_ARGUMENTS] = arguments.ctypes.data
            if not callable(kernel):
                self._workspaces += (own := [kernel.workspace() for _ in seats])
                seats[:, _WORKSPACE] = [workspace.ctypes.data for workspace in own]
                row[:] = kernel.address, seats.ctypes.data, arguments.ctypes.data
        self.run_alone: Callable[[], None] = self._interpret
        if self._workspaces:
            self.run_alone = functools.partial(_dispatcher().function, pool.address, self._table.ctypes.data, 0)

    def run(self) -> None:
        """Do all the tasks. `run_alone` does the same without waking the helpers, for a launch too small to share."""
        self._pool.wake()
        self.run_alone()

    def _interpret(self) -> None:
        def work() -> None:
            for (kernel, arguments), seats in zip(self._parts, self._seats):
                assert callable(kernel)
                kernel(seats.ctypes.data, PREPARE)
                for task in range(arguments[0]):
                    kernel(seats.ctypes.data, task)

        with ThreadPoolExecutor(1) as worker:  # signals reach only the main thread
            worker.submit(work).result()


class Pool:
    """Threads that share launches. The one that runs a launch is thread 0, and the others start when first woken."""

    def __init__(self, threads: int) -> None:
        self.threads, self._words = threads, np.zeros(_POOL_SIZE, np.int64)
        library, name = ("kernel32", "SwitchToThread") if sys.platform == "win32" else (None, "sched_yield")
        self._words[_YIELD] = ctypes.cast(ctypes.CDLL(library)[name], ctypes.c_void_p).value or 0
        self._words[_THREADS] = threads
        self.address = self._words.ctypes.data
        self._helpers: list[_Helper] = []

    def wake(self) -> None:
        """Have the helpers look for tasks."""
        while len(self._helpers) < self.threads - 1:
            self._helpers.append(helper := _Helper(self._words, len(self._helpers) + 1))
            weakref.finalize(self, helper.close)
            helper.start()
        for helper in self._helpers:
            helper.wake()


class _Helper(threading.Thread):
    def __init__(self, words: np.ndarray, number: int) -> None:
        super().__init__(name="kinestage", daemon=True)
        self._words, self._number, self._open = words, number, True
        self._token = threading.Lock()  # free while there may be work that the thread has not looked for
        self._token.acquire()

    def run(self) -> None:
        dispatcher, address = _dispatcher(), self._words.ctypes.data
        while self._open and self._token.acquire() and self._open:
            dispatcher.function(address, 0, self._number)

    def wake(self) -> None:
        if self._token.locked():
            self._token.release()

    def close(self) -> None:
        self._open = False
        self.wake()


@functools.cache
def _dispatcher() -> "Kernel":
    return load_kernel(_trace_dispatcher, "dispatcher", np.float64, 1)


def _trace_dispatcher(launch: Int, thread: Int) -> None:
    """The pool's array stands in for the workspace, which this program has no use for."""
    pool, caller, tasks = workspace_address(), equal(thread, 0), Var(0)
    unclaimed, finished, threads = pool + 8 * _UNCLAIMED, pool + 8 * _FINISHED, peek(pool + 8 * _THREADS)
    with when(caller):
        for index in loop(peek(launch)):
            part = launch + 8 + index * (8 * _PART_SIZE)
            _run_task(part, thread, PREPARE)
            tasks.add(_task_count(part))
            for owner in loop(threads):
                poke(_seat(part, owner) + 8 * _NEXT_TASK, _task_count(part) * owner // threads)
        poke(pool + 8 * _LAUNCH, launch)
        atomic_update(finished, "xchg", 0)
        atomic_update(unclaimed, "xchg", tasks.get())
    idle = Var(0)
    for _ in repeat_while(lambda: where(caller, atomic_read(finished) < tasks.get(), idle.get() < _SPINS + _YIELDS)):
        left = atomic_read(unclaimed)
        with when(left <= 0):
            pause()
            idle.add(1)
            with when(idle.get() > _SPINS):
                call(peek(pool + 8 * _YIELD))
        with when(left > 0):
            ticket = atomic_update(unclaimed, "add", -1)
            with when(ticket > 0):  # only now is it safe for a helper to look at the launch
                _run_ticket(peek(pool + 8 * _LAUNCH), thread, threads, ticket)
                atomic_update(finished, "add", 1)
                idle.set(0)


def _run_ticket(launch: Int, thread: Int, threads: Int, ticket: Int) -> None:
    """A ticket, counting down to 1, stands for some task of one part."""
    part, rest = Var(launch + 8), Var(ticket)
    for _ in repeat_while(lambda: rest.get() > _task_count(part.get())):
        rest.add(-_task_count(part.get()))
        part.add(8 * _PART_SIZE)
    _run_task(part.get(), thread, _claim(part.get(), thread, threads))


def _claim(part: Int, thread: Int, threads: Int) -> Int:
    """Each thread has a range of the tasks, whose data so stay in its core's cache. Then it helps with the others'."""
    owner, task = Var(thread), Var(-1)
    for _ in repeat_while(lambda: task.get() < 0):
        claimed = atomic_update(_seat(part, owner.get()) + 8 * _NEXT_TASK, "add", 1)
        task.set(where(claimed < _task_count(part) * (owner.get() + 1) // threads, claimed, -1))
        owner.set(where(owner.get() + 1 < threads, owner.get() + 1, 0))
    return task.get()


def _seat(part: Int, thread: Int) -> Int:
    return peek(part + 8 * _SEATS) + thread * (8 * _SEAT_SIZE)


def _task_count(part: Int) -> Int:
    return peek(peek(part + 8 * _ARGUMENTS))


def _run_task(part: Int, thread: Int, task: Int) -> None:
    seat = _seat(part, thread)
    call(peek(part + 8 * _FUNCTION), peek(seat + 8 * _WORKSPACE), seat, task)
