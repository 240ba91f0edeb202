"""Rollouts spread over the workers of an executor."""

import operator
import os
import pickle
import pkgutil
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kinestage.errors import UnsupportedPhysicsError
from kinestage.fused.cpu.runtime import Kernels
from kinestage.fused.kernels.ports import PORTS
from kinestage.model.model import Model
from kinestage.model.state import Control, State
from kinestage.solvers import shard
from kinestage.solvers.backends.native import native_plan
from kinestage.solvers.backends.transferred import ArenaFullError
from kinestage.solvers.outputs import Outputs
from kinestage.solvers.runtime import Attached, Runtime
from kinestage.solvers.sequences import Schedule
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
        if getattr(model, "placement", None):
            raise UnsupportedPhysicsError("a model on a Warp device cannot be sharded; use finalize(device='cpu')")
        if hasattr(executor, "get_executor"):  # a Dask client, which may be waiting for its first worker
            _check_workers(executor)
            shards = shards or sum(executor.nthreads().values())
            executor = executor.get_executor(pure=False)
        if not isinstance(executor, Executor):
            raise TypeError(f"executor must be a concurrent.futures.Executor or a Dask Client, got {executor!r}")
        self.executor, self.shards = executor, shards or os.cpu_count() or 1
        self._recipes: tuple[Runtime, list[shard.Recipe]] | None = None
        self._error = ""
        super().__init__(model, threads=1 if threads is None else threads, **options)

    def _in_one_call(self, runtime: Runtime, control: Attached, substeps: int) -> bool:
        return False

    def _advance(
        self, runtime: Runtime, state: Mapping[str, Arr], schedule: Schedule, records: Mapping[str, Arr]
    ) -> Sequence[int]:
        if self._recipes is None or self._recipes[0] is not runtime:
            self._recipes = runtime, [self._recipe(runtime, index) for index in range(len(runtime.compiled.cohorts))]
        recipes, compiled = self._recipes[1], runtime.compiled
        pieces = [
            (index, places, {span: compiled.rows(index, places, span).ravel() for span in compiled.extents})
            for index, cohort in enumerate(compiled.cohorts)
            for places in np.array_split(np.arange(len(cohort.ids)), min(self.shards, len(cohort.ids)))
        ]
        schedule = schedule._replace(controls=schedule.controls.reshape(len(schedule.controls), -1))
        results = self._results(
            runtime,
            recipes,
            [
                (index, _cut(compiled.cohorts[index].values, places, rows, state, schedule, records))
                for index, places, rows in pieces
            ],
        )
        failed, self._error = [], max(result.error for result in results)
        for (_, _, rows), result in zip(pieces, results):
            for name, values in result.state.items():
                state[name][rows[PORTS[name].span]] = values
            for name, values in result.records.items():
                records[name][:, rows[PORTS[name].span]] = values
            failed += rows["world"][result.failed].tolist()
        return sorted(failed)

    def _recipe(self, runtime: Runtime, index: int, memory: int = 0) -> shard.Recipe:
        compiled = runtime.compiled
        plan = native_plan(compiled, index, memory) if self.backend == "native" else compiled.plan(index)
        blueprint = runtime.backend.blueprints[index] if isinstance(runtime.backend, Kernels) else None
        common = plan._replace(values={}, starts=plan.starts[:0], arrays=None)
        return shard.Recipe(
            pickle.dumps((common, blueprint)), self.backend, self.model.dtype.name, tuple(plan.values), self.threads
        )

    def _results(
        self, runtime: Runtime, recipes: list[shard.Recipe], shards: list[tuple[int, shard.Shard]]
    ) -> list[shard.Result]:
        """Run each shard of each cohort, again with a larger arena for a cohort in which one runs out."""
        while True:
            tasks = [self.executor.submit(shard.run, shard.versions(), recipes[index], each) for index, each in shards]
            try:
                for (index, _), task in zip(shards, tasks):
                    full = index
                    task.result()
                return [task.result() for task in tasks]
            except ArenaFullError as error:
                recipes[full] = self._recipe(runtime, full, error.args[1])
            finally:
                for task in tasks:
                    task.cancel()

    def _mujocos_error(self, runtime: Runtime) -> str:
        return self._error


def _cut(
    values: Mapping[str, Arr],
    places: Arr,
    rows: Mapping[str, Arr],
    state: Mapping[str, Arr],
    schedule: Schedule,
    records: Mapping[str, Arr],
) -> shard.Shard:
    """Return the task for some worlds of a cohort, given their rows by span."""
    own_state, control = (
        {name: each[rows[PORTS[name].span]] for name, each in arrays.items()} for arrays in (state, schedule.control)
    )
    own = schedule._replace(control=control, controls=schedule.controls[:, rows["mujoco:control"]])
    return shard.Shard({name: each[places] for name, each in values.items()}, own_state, own, tuple(records))


def _check_workers(client: Any) -> None:
    """Refuse a cluster with other versions now. Each task checks too, for the workers that join later."""
    found = [client.run(pkgutil.resolve_name, f"{name}:__version__") for name in shard.PACKAGES]
    for worker in set.intersection(*map(set, found)):
        shard.check_versions(shard.versions(), [each[worker] for each in found], f"the worker at {worker}")
