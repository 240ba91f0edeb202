"""Some worlds of a cohort, rolled out by a worker that has never seen the `Model`."""

import os
import pickle
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from kinestage.errors import KinestageError
from kinestage.solvers.backends.base import Backend
from kinestage.solvers.backends.native import native_cohorts
from kinestage.solvers.backends.transferred import ArenaFullError
from kinestage.solvers.records import blank_records, copied
from kinestage.solvers.sequences import Schedule, run_schedule
from kinestage.spatial import Arr

_MAX_IDLE = 32  # runners that one process keeps
PACKAGES = {"kinestage": "Kinestage", "mujoco": "MuJoCo"}


class Recipe(NamedTuple):
    """All that decides the arithmetic. It is settled for the whole model, so that a shard's size cannot change it."""

    cohort: bytes  # its pickled plan with no worlds, and the blueprint of its fused kernel
    backend: str
    dtype: str
    fields: tuple[str, ...]  # those that have a value per world
    threads: int


class Shard(NamedTuple):
    """One task. Every array has only the rows of its worlds."""

    values: Mapping[str, Arr]  # of the recipe's fields
    state: Mapping[str, Arr]
    schedule: Schedule
    record: tuple[str, ...]


class Result(NamedTuple):
    """A shard's state and records by port, which of its worlds failed, and MuJoCo's error if it raised one."""

    state: Mapping[str, Arr]
    records: Mapping[str, Arr]
    failed: list[int]
    error: str


def versions() -> tuple[str, ...]:
    """Return this process's versions of Kinestage and MuJoCo."""
    return tuple(sys.modules[name].__version__ for name in PACKAGES)


def check_versions(wanted: Sequence[str], found: Sequence[str], worker: str) -> None:
    """Refuse a worker whose results could differ from the caller's."""
    for package, ours, theirs in zip(PACKAGES.values(), wanted, found):
        if ours != theirs:
            raise KinestageError(
                f"{worker} has {package} {theirs}, and the caller has {ours}; install the same version on both"
            )


def _cannot_enlarge(index: int, memory: int) -> NoReturn:
    raise ArenaFullError(index, memory)  # that takes a compile, which only the caller can do


class _Runner:
    """A backend for shards of one recipe and size."""

    def __init__(self, recipe: Recipe, count: int, values: Mapping[str, Arr]) -> None:
        self.key, dtype = (recipe, count), np.dtype(recipe.dtype)
        plan, blueprint = pickle.loads(recipe.cohort)
        self._values = copied(values)
        plans = [plan.alone(self._values, count)]
        self._backend: Backend
        if recipe.backend == "native":
            self._backend = native_cohorts(plans, dtype, recipe.threads, _cannot_enlarge)
        elif recipe.backend == "fused":
            from kinestage.solvers.backends.fused import Fused

            self._backend = Fused(plans, dtype, recipe.threads, [blueprint])
        else:
            from kinestage.solvers.backends.warp import warp_backend

            self._backend = warp_backend(plans, dtype)

    def run(self, shard: Shard) -> Result:
        edited = [name for name, each in shard.values.items() if not np.array_equal(each, self._values[name])]
        for name in edited:
            self._values[name][...] = shard.values[name]
        if edited:
            self._backend.update({0: np.arange(self.key[1])}, edited)
        # On a thread, a task's arrays are still the caller's; and a task may be run twice.
        state, schedule = copied(shard.state), shard.schedule._replace(control=copied(shard.schedule.control))
        records = blank_records(state, shard.record, len(schedule.controls))
        failed = run_schedule(self._backend, state, schedule, records)
        return Result(state, records, failed, self._backend.take_error())


class _Idle:
    """The runners that earlier tasks have left, the most recently used last."""

    def __init__(self) -> None:
        self.runners, self.lock = list[_Runner](), threading.Lock()


_idle = _Idle()
if hasattr(os, "register_at_fork"):  # a child has none of their threads
    os.register_at_fork(after_in_child=_idle.__init__)  # type: ignore[misc]


def run(callers_versions: Sequence[str], recipe: Recipe, shard: Shard) -> Result:
    """Roll out a shard, on a runner left by an earlier task if one fits."""
    check_versions(callers_versions, versions(), "a worker")
    key = recipe, len(shard.state["time"])
    with _idle.lock:
        runner = next((each for each in reversed(_idle.runners) if each.key == key), None)
        if runner is not None:
            _idle.runners.remove(runner)
    runner = runner or _Runner(*key, shard.values)
    result = runner.run(shard)
    with _idle.lock:
        _idle.runners[:] = [*_idle.runners, runner][-_MAX_IDLE:]
    return result
