"""Some worlds of a group, rolled out by a worker that has never seen the `Model`."""

import pickle
import threading
from typing import Any, NamedTuple

import mujoco
import numpy as np

from kinestage.errors import KinestageError
from kinestage.mjmodel.compile.compiled import CompiledCohort
from kinestage.solvers.backends.base import Buffers
from kinestage.solvers.backends.poses import CompiledPoses, LoopPoses
from kinestage.solvers.group import make_backend
from kinestage.spatial import Arr

_MAX_IDLE = 32  # runners that one process keeps


class Recipe(NamedTuple):
    """All that decides the arithmetic. It is settled for the whole group, so that a shard's size cannot change it."""

    model: bytes  # the pickled MjModel
    backend: str
    dtype: str
    bodies: tuple[int, ...]
    compile_poses: bool
    fields: tuple[str, ...]  # those that have a value per world
    threads: int


class Shard(NamedTuple):
    """One task: `Backend.rollout` for some worlds. Every array has only their rows."""

    recipe: Recipe
    values: dict[str, Arr]  # of the recipe's fields
    source: Buffers
    target: Buffers
    dt: float
    controls: Arr
    records: dict[str, tuple[tuple[int, ...], str]]  # shapes and dtypes
    substeps: int


class Result(NamedTuple):
    """A shard's filled arrays, and which of its worlds diverged."""

    target: Buffers
    records: Buffers
    failed: list[int]


class ArenaFullError(KinestageError):
    """A world needs more room for contacts, which takes a compile that only the caller can do."""


class _Received(CompiledCohort):
    """A model that was compiled elsewhere."""

    def __init__(self, recipe: Recipe, count: int) -> None:
        self.base, self.count, self.threads = pickle.loads(recipe.model), count, recipe.threads
        self.expanded, self._batch, self._varying = set(recipe.fields), None, None

    def take(self, values: dict[str, Arr]) -> None:
        """Set the per-world values, derived constants included."""
        self._varying = {name: each for name, each in values.items() if each.dtype.kind == "f"}
        self.values = values

    def fill_batch(self) -> None:
        """Pass the values on to the batch."""
        self._expand()
        if not self.expanded.isdisjoint(mujoco.MjModel._setconst_inputs):
            self.batch.set_const()  # for the flags that it keeps out of sight; the arrays stay the caller's
            self._expand()

    def _expand(self) -> None:
        for name, each in self.values.items():
            self.batch.expand(name)[...] = each

    def grow(self) -> None:
        raise ArenaFullError


class _Runner:
    """A backend for shards of one recipe and size."""

    def __init__(self, recipe: Recipe, count: int, values: dict[str, Arr]) -> None:
        self.key = recipe, count
        self.recipe, self.compiled = recipe, _Received(recipe, count)
        self._take(values)
        compiled, bodies, dtype = self.compiled, np.array(recipe.bodies, int), np.dtype(recipe.dtype)
        self.poses = CompiledPoses(compiled, bodies, dtype) if recipe.compile_poses else LoopPoses(compiled, bodies)
        self.backend = make_backend(recipe.backend, compiled, bodies, self.poses, dtype)

    def _take(self, values: dict[str, Arr]) -> None:
        self.compiled.take(_copied(values))
        if self.recipe.backend == "native":
            self.compiled.fill_batch()

    def run(self, shard: Shard) -> Result:
        if not all(np.array_equal(each, self.compiled.values[name]) for name, each in shard.values.items()):
            self._take(shard.values)
            self.poses.update()
            self.backend.update()
        source, target, controls = _copied(shard.source), _copied(shard.target), np.array(shard.controls, order="C")
        records: dict[str, Any] = {name: np.zeros(*layout) for name, layout in shard.records.items()}
        failed = self.backend.rollout(source, target, shard.dt, controls, records, shard.substeps)
        return Result(target, records, list(failed))


def _copied(arrays: dict[str, Arr]) -> dict[str, Arr]:
    """On a thread, a task's arrays are still the caller's; and a task may be run twice."""
    return {name: np.array(each, order="C") for name, each in arrays.items()}


_idle: list[_Runner] = []  # the most recently used is last
_lock = threading.Lock()


def run(shard: Shard) -> Result:
    """Roll out a shard, on a runner left by an earlier task if one fits."""
    key = shard.recipe, len(shard.source["time"])
    with _lock:
        runner = next((each for each in reversed(_idle) if each.key == key), None)
        if runner is not None:
            _idle.remove(runner)
    runner = runner or _Runner(*key, shard.values)
    result = runner.run(shard)
    with _lock:
        _idle[:] = [*_idle, runner][-_MAX_IDLE:]
    return result
