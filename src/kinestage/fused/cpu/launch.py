"""Loading a kernel for each cohort of a model, and running them all in one call."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeAlias

import mujoco
import numpy as np

from kinestage.fused.kernels.chart import Blueprint, Chart
from kinestage.fused.kernels.ports import ARGUMENTS, CALL, CALL_FORMAT, SPANS, Addresses, span_sizes
from kinestage.jit import Int, loading
from kinestage.jit.cache import source_digest
from kinestage.jit.pool import Launch, Part, Pool, Runnable
from kinestage.spatial import Arr

Chosen: TypeAlias = Mapping[int, Arr]
"""Some worlds of a model: by the index of a cohort, their places in it."""

_PACKAGE = Path(__file__).parents[2]
_SOURCES = ("fused", "spatial.py", "model/conversion.py", "model/kinematics.py", "model/walk.py", "model/enums.py")
_CHOSEN_COUNT = ARGUMENTS.index("chosen_count")
_SHARED_FROM = 2  # groups of worlds in a call, from which the other threads are woken


class CohortPlan(NamedTuple):
    """All that a backend needs in order to run the worlds that share one `MjModel`. It can be pickled.

    Attributes:
        mj_model: The model, with the values that the worlds have in common.
        chart: Its place in the Kinestage model.
        chart_values: The chart's real fields, likewise.
        values: The fields, of either, that have a value for each world, (worlds, ...). Nothing derived is among them.
        starts: Each world's first row in each of `ports.SPANS`, (worlds, spans).
        clutched: For the native backend, `mj_model` with the chart's clutches, if it has any.
        arrays: Where kernels may keep, by dtype, the arrays that they make of `mj_model`, if that never changes.
    """

    mj_model: mujoco.MjModel
    chart: Chart
    chart_values: Mapping[str, Arr]
    values: Mapping[str, Arr]
    starts: Arr
    clutched: mujoco.MjModel | None = None
    arrays: dict[np.dtype, dict[str, Arr]] | None = None

    @property
    def count(self) -> int:  # type: ignore[override]
        """The number of worlds."""
        return len(self.starts)

    def alone(self, values: Mapping[str, Arr], count: int) -> "CohortPlan":
        """Return the plan of `count` such worlds, with their `values`, that make up a whole model."""
        sizes = span_sizes(self.mj_model, self.chart)
        return self._replace(values=values, starts=np.outer(np.arange(count), [sizes[span] for span in SPANS]))

    def blueprint(self, varying: Iterable[str]) -> Blueprint:
        """Return what a kernel that loads the fields `varying` is traced from."""
        return Blueprint(self.mj_model, self.chart, self.chart_values, tuple(sorted(varying)))


def chart_key(blueprint: Blueprint) -> str:
    """Return a digest of all that a kernel takes from a blueprint, apart from the physics."""
    sizes = (
        span_sizes(blueprint.mj_model, blueprint.chart),
        [getattr(blueprint.mj_model, n) for n in ("nu", "neq", "nbody")],
    )
    digest = hashlib.sha256(repr((blueprint.chart, blueprint.varying, sizes)).encode())
    for name, values in sorted(blueprint.chart_values.items()):
        digest.update(repr(values.shape).encode() if name in blueprint.varying else values.tobytes())
    return digest.hexdigest()


def physics_version() -> tuple[str, str]:
    """Return what covers the code that kernels are traced from."""
    return source_digest(*(_PACKAGE / name for name in _SOURCES)), mujoco.__version__


def load_physics_kernel(
    trace: Callable[[Int, Int], None], key: object, dtype: np.dtype, on_compile: Callable[[], None] = lambda: None
) -> Runnable:
    """Return a kernel's machine code. `key` must cover all that it reads of its blueprint."""
    return loading.load_kernel(trace, (key, physics_version()), dtype, loading.vector_lanes(dtype), on_compile)


class Launcher:
    """A kernel for each cohort, with its arguments.

    Attributes:
        status: A `ports.Status` for each world of the model.
    """

    def __init__(self, pool: Pool, kernels: Sequence[Runnable], plans: Sequence[CohortPlan], lanes: int) -> None:
        self._lanes, self._call = lanes, np.zeros(len(CALL), np.int64)
        self._pack, self._results = partial(CALL_FORMAT.pack_into, self._call.data, 0, 0), self._call.data
        self._arguments = np.zeros((len(plans), len(ARGUMENTS)), np.int64)
        self._chosen = [np.zeros(plan.count, np.int64) for plan in plans]
        self._held: list[dict[str, object]] = [{} for _ in plans]
        self.status = np.zeros(sum(plan.count for plan in plans), np.int8)
        for index, (plan, chosen) in enumerate(zip(plans, self._chosen)):
            options = plan.mj_model.opt
            self.set(index, call=self._call, status=self.status, chosen=chosen, starts=plan.starts)
            self.set(index, order=np.arange(2 * plan.count, dtype=np.int64), threads=pool.threads, worlds=plan.count)
            self.set(index, iterations=options.iterations, ls_iterations=options.ls_iterations)
            self.set(index, noslip_iterations=options.noslip_iterations)
        self._launch = Launch(pool, [Part(kernel, row) for kernel, row in zip(kernels, self._arguments)])
        self._run_all = self._runner([plan.count for plan in plans])

    def set(self, cohort: int, **arguments: int | Arr | Addresses) -> None:
        """Set some of a cohort's `ports.ARGUMENTS`. An array or a table stands for its address."""
        for name, value in arguments.items():
            number = (
                value.ctypes.data
                if isinstance(value, np.ndarray)
                else value.address
                if isinstance(value, Addresses)
                else value
            )
            self._arguments[cohort, ARGUMENTS.index(name)], self._held[cohort][name] = number, value

    def _runner(self, counts: Iterable[int]) -> Callable[[], None]:
        shared = sum(-(-count // self._lanes) for count in counts) >= _SHARED_FROM
        return self._launch.run if shared and self._launch.threads > 1 else self._launch.run_alone

    def run(
        self,
        mode: int,
        chosen: Chosen | None,
        source: int = 0,
        control: int = 0,
        target: int = 0,
        record: int = 0,
        steps: int = 0,
        substeps: int = 0,
        dt: float = 0.0,
    ) -> bool:
        """Make a `ports.CALL` on some worlds or on all, and return whether any failed."""
        self._pack(mode, chosen is not None, source, control, target, record, steps, substeps, dt)
        if chosen is None:
            self._run_all()
        else:
            self._arguments[:, _CHOSEN_COUNT] = 0
            for cohort, places in chosen.items():
                self._chosen[cohort][: len(places)], self._arguments[cohort, _CHOSEN_COUNT] = places, len(places)
            self._runner(map(len, chosen.values()))()
        return self._results[0] != 0
