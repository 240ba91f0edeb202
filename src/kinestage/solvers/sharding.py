"""Rollouts spread over the workers of an executor."""

import copy
import itertools
import operator
import os
import pickle
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from typing import Any

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from kinestage.errors import SimulationError, UnsupportedPhysicsError
from kinestage.model.model import Model
from kinestage.model.state import Control, State
from kinestage.solvers.backends import shard
from kinestage.solvers.backends.base import Buffers
from kinestage.solvers.backends.poses import CompiledPoses
from kinestage.solvers.group import Engine
from kinestage.solvers.outputs import Outputs
from kinestage.solvers.solver import SolverMuJoCo
from kinestage.spatial import Arr


def rollout(
    model: Model,
    state: State,
    controls: ArrayLike,
    record: Iterable[str] = ("joint_q",),
    *,
    executor: Any = None,
    shards: int | None = None,
    control: Control | None = None,
    dt: float | None = None,
    substeps: int = 1,
    backend: str = "auto",
    threads: int | None = None,
    **options: Any,
) -> Outputs:
    """Do what `SolverMuJoCo(model).rollout` does, bit for bit, with the worlds shared among an executor's workers.

    Args:
        model: The model, as it is now.
        state: The start, which becomes the end.
        controls: `control.mujoco.ctrl` for each step, (steps, worlds, inputs).
        record: Fields to keep after each step, as in `SolverMuJoCo.rollout`.
        executor: A `concurrent.futures.Executor` or a Dask `Client`; None: this process.
        shards: How many tasks share the worlds; None: one per thread of a `Client`'s workers, else one per core.
        control: Drive targets and joint forces, held throughout.
        dt: The length of one step [s]; None: `model.mujoco.timestep`.
        substeps: Steps per row of `controls`.
        backend: As in `SolverMuJoCo`. "auto" looks at the whole model, not at a shard.
        threads: How many threads each task uses; None: one, or without an executor one per core.
        **options: MuJoCo's options, as in `SolverMuJoCo`.

    Returns:
        By name, (steps, worlds, n) arrays in the units of the state's fields, with a last axis more for bodies.

    Raises:
        SimulationError: Some worlds diverged, and keep their start. `.records` has the results of the others.
    """
    if executor is not None:
        solver: SolverMuJoCo = ShardedSolver(model, executor, shards, backend=backend, threads=threads, **options)
    elif shards is None:
        solver = SolverMuJoCo(model, backend=backend, threads=threads, **options)
    else:
        raise ValueError(f"shards={shards!r} needs an executor to run them")
    return solver.rollout(state, controls, record, control=control, dt=dt, substeps=substeps)


class ShardedSolver(SolverMuJoCo):
    """A solver whose steps run on an executor. It saves `rollout` from reading the model again on every call.

    The arguments are those of `rollout`. Resets and outputs are computed in this process.
    """

    def __init__(
        self, model: Model, executor: Any, shards: int | None = None, *, threads: int | None = None, **options: Any
    ) -> None:
        if shards is not None and operator.index(shards) < 1:
            raise ValueError(f"shards must be at least 1, or None for one per worker; got {shards!r}")
        if hasattr(executor, "get_executor"):  # a Dask client, which may be waiting for its first worker
            shards = shards or sum(executor.nthreads().values())
            executor = executor.get_executor(pure=False)
        if not isinstance(executor, Executor):
            raise TypeError(f"executor must be a concurrent.futures.Executor or a Dask Client, got {executor!r}")
        self.executor, self.shards = executor, shards or os.cpu_count() or 1
        super().__init__(model, threads=1 if threads is None else threads, **options)

    def _backend_of(self, engine: Engine) -> Any:
        return _Sharded(engine, self.backend, self.executor, self.shards)

    def rollout(
        self, state: State, controls: ArrayLike, record: Iterable[str] = ("joint_q",), **arguments: Any
    ) -> Outputs:
        """As `SolverMuJoCo.rollout`. If the executor fails, the state is left as it was."""
        self.program.take_edits(state)
        arrays, hidden, deriver = copy.deepcopy(state.arrays), copy.deepcopy(state.hidden), state.deriver
        try:
            return super().rollout(state, controls, record, **arguments)
        except SimulationError:
            raise
        except BaseException:  # some groups or steps may be done
            for key in arrays.keys() & state.arrays.keys():  # in place, as the caller may hold them
                state.arrays[key][:] = arrays[key]
                arrays[key] = state.arrays[key]
            state.arrays, state.hidden, state.deriver, state.views = arrays, hidden, deriver, None
            raise


class _Sharded:
    """The backend that hands each worker some of a group's worlds."""

    def __init__(self, engine: Engine, backend: str, executor: Executor, shards: int) -> None:
        compiled = engine.compiled
        if compiled.base.opt.enableflags & mujoco.mjtEnableBit.mjENBL_SLEEP.value:
            raise UnsupportedPhysicsError(
                "a model with sleeping enabled cannot be sharded, as a State does not hold which bodies sleep. "
                "Pass enable_sleeping=False, or use no executor."
            )
        self.engine, self.backend, self.executor = engine, backend, executor
        edges = np.linspace(0, compiled.count, min(shards, compiled.count) + 1).round().astype(int).tolist()
        self.parts = [slice(*pair) for pair in itertools.pairwise(edges)]
        self.update()

    def update(self) -> None:
        engine, compiled = self.engine, self.engine.compiled
        self.values = compiled.per_world
        self.base = compiled.base
        self.recipe = shard.Recipe(
            pickle.dumps(compiled.base),
            self.backend,
            engine.dtype.name,
            tuple(engine.bodies.tolist()),
            isinstance(engine.poses, CompiledPoses),
            tuple(self.values),
            compiled.threads,
        )

    def step(self, source: Buffers, target: Buffers, dt: float, substeps: int) -> Sequence[int]:
        return self.rollout(source, target, dt, source["ctrl"][None], {}, substeps)

    def rollout(
        self, source: Buffers, target: Buffers, dt: float, controls: Arr, records: Buffers, substeps: int
    ) -> Sequence[int]:
        def cut(part: slice) -> shard.Shard:
            values, own_source, own_target = (
                {name: each[part] for name, each in arrays.items()} for arrays in (self.values, source, target)
            )
            layouts = {name: (each[:, part].shape, each.dtype.name) for name, each in records.items()}
            return shard.Shard(self.recipe, values, own_source, own_target, dt, controls[:, part], layouts, substeps)

        while True:
            if self.base is not self.engine.compiled.base:
                self.update()
            tasks = [self.executor.submit(shard.run, cut(part)) for part in self.parts]
            try:
                results = [task.result() for task in tasks]
                break
            except shard.ArenaFullError:
                self.engine.compiled.grow()
            finally:
                for task in tasks:
                    task.cancel()
        for part, result in zip(self.parts, results):
            for name, values in result.target.items():
                target[name][part] = values
            for name, values in result.records.items():
                records[name][:, part] = values
        return [part.start + world for part, result in zip(self.parts, results) for world in result.failed]

    def forward(self, source: Buffers, dt: float, names: Sequence[str]) -> dict[str, Any]:
        return self.engine.backend(self.backend).forward(source, dt, names)  # type: ignore[no-any-return]
