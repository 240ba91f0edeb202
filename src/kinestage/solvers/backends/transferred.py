"""The backends in which MuJoCo takes the step: a kernel moves the state to MuJoCo's arrays, and back."""

from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, Protocol, TypeVar

import numpy as np

from kinestage.errors import KinestageError
from kinestage.fused.cpu.launch import Chosen, CohortPlan
from kinestage.fused.cpu.transfer import Transfer
from kinestage.fused.kernels.ports import SPANS, Addresses, Mode, Status
from kinestage.spatial import Arr

T = TypeVar("T")
_IMPORT, _EXPORT = int(Mode.IMPORT), int(Mode.STEP)


class ArenaFullError(KinestageError):
    """A world needs more room for contacts than its `MjModel` has. The argument is the index of its cohort."""


class Stepper(Protocol):
    """MuJoCo's side of one cohort. Any call may raise `MemoryError`, when the model's arena is too small.

    Attributes:
        rows: Its state and inputs, under the names of `kernels.transfer.ROWS`, (worlds, n).
        error: The last error that MuJoCo raised.
    """

    rows: dict[str, Arr]
    error: str

    def advance(self, dt: float, substeps: int, part: int) -> Sequence[int]:
        """Step the rows of one of `parts` of the worlds, and return those that failed."""

    @property
    def parts(self) -> int:
        """How many calls of `advance` cover the worlds. They may run at the same time."""

    def sense(self, dt: float, places: Arr | None) -> None:
        """Fill the rows of `sensordata` of some worlds or of all, without a step."""

    def outputs(self, dt: float, names: Collection[str], places: Arr | None) -> dict[str, Any]:
        """As `Backend.outputs`."""

    def update(self, places: Arr, names: Collection[str]) -> None:
        """As `Backend.update`."""


class Transferred:
    """A `Backend` over a `Stepper` for each cohort.

    Args:
        plans: The cohorts.
        dtype: That of states and controls.
        make: Returns the stepper of a cohort, given its index and the bytes of its arena, or 0 for those of its plan.
        threads: How many of the steppers' calls run at a time.
        machine_code: As for `Transfer`.
    """

    def __init__(
        self,
        plans: Sequence[CohortPlan],
        dtype: np.dtype,
        make: Callable[[int, int], Stepper],
        threads: int,
        *,
        machine_code: bool = True,
    ) -> None:
        self._plans, self._make, self._narrow = plans, make, dtype != np.float64
        self.steppers = [make(index, 0) for index in range(len(plans))]
        self._arenas = [(plan.clutched or plan.mj_model).narena for plan in plans]
        self._transfer = Transfer(plans, dtype, machine_code=machine_code)
        for index, stepper in enumerate(self.steppers):
            self._transfer.set_rows(index, stepper.rows)
        self._parts = [(index, part) for index, each in enumerate(self.steppers) for part in range(each.parts)]
        self._threads = ThreadPoolExecutor(threads, "kinestage") if min(threads, len(self._parts)) > 1 else None
        self._worlds = [plan.starts[:, SPANS.index("world")] for plan in plans]
        self._holding = [index for index, plan in enumerate(plans) if plan.chart.held["qvel"]]
        self._ball_dofs = np.concatenate(
            [
                np.add.outer(
                    plan.starts[:, SPANS.index("joint_dof")],
                    [place.dof + i for place in plan.chart.joints["ball"] for i in range(3)],
                )
                .ravel()
                .astype(int)
                for plan in plans
            ]
        )
        self._steers_balls = any(plan.chart.drives["ball"] for plan in plans)
        self._failed_before = False

    def takes_substeps_singly(self, control: Addresses) -> bool:
        """Kinematic joints are put back, a float32 state is rounded, and balls get new torques, in each substep."""
        if self._holding or self._narrow or self._steers_balls:
            return True
        names = ("joint_f", "joint_act") if len(self._ball_dofs) else ()
        return any(control.arrays[name].take(self._ball_dofs).any() for name in names)

    def step(
        self,
        source: Addresses,
        target: Addresses,
        control: Addresses,
        dt: float,
        substeps: int,
        steps: int = 1,
        record: Addresses | None = None,
    ) -> Sequence[int]:
        run, failed = self._transfer.run, list[int]()
        self._clear_status()
        for step in range(steps):
            failed += self._with_room(_IMPORT, None, source, control, step, self._advance, dt, substeps)
            if failed:
                self._failed_before = True
                self._transfer.status[failed] = Status.FAILED
            if record is not None:
                run(_EXPORT, None, source.address, 0, record.address, 0, step)
            run(_EXPORT, None, source.address, 0, target.address)
        return sorted(set(failed)) if failed else ()

    def _clear_status(self) -> None:
        if self._failed_before:
            self._transfer.status[:] = Status.DONE
            self._failed_before = False

    def _with_room(
        self,
        mode: int,
        chosen: Chosen | None,
        source: Addresses,
        control: Addresses,
        step: int,
        work: Callable[..., T],
        *arguments: Any,
    ) -> T:
        """Import a state and work on it, again with a larger arena as long as one runs out."""
        while True:
            self._transfer.run(mode, chosen, source.address, control.address, 0, 0, step)
            try:
                return work(*arguments)
            except ArenaFullError as error:
                index = error.args[0]
            self.steppers[index] = stepper = self._make(index, 4 * self._arenas[index])
            self._arenas[index] *= 4
            self._transfer.set_rows(index, stepper.rows)

    def _on(self, index: int, method: str, *arguments: Any) -> Any:
        try:
            return getattr(self.steppers[index], method)(*arguments)
        except MemoryError:
            raise ArenaFullError(index) from None

    def _advance(self, dt: float, substeps: int) -> Sequence[int]:
        if len(self._parts) == 1 and not self._holding:  # with one small world, each call in Python counts
            return self._on(0, "advance", dt, substeps, 0) or ()
        held = [
            (rows, columns, rows[:, columns])
            for index in self._holding
            for rows, columns in (
                (self.steppers[index].rows[name], list(each)) for name, each in self._plans[index].chart.held.items()
            )
        ]
        if self._threads is None:
            results = [self._on(index, "advance", dt, substeps, part) for index, part in self._parts]
        else:
            tasks = [
                self._threads.submit(self._on, index, "advance", dt, substeps, part) for index, part in self._parts
            ]
            try:
                results = [task.result() for task in tasks]
            finally:
                wait([task for task in tasks if not task.cancel()])  # the next call must find the rows at rest
        for rows, columns, values in held:
            rows[:, columns] = values
        return [int(self._worlds[index][place]) for (index, _), places in zip(self._parts, results) for place in places]

    def reset(self, source: Addresses, target: Addresses, control: Addresses, chosen: Chosen | None, dt: float) -> None:
        def sense() -> None:
            for index, places in (dict.fromkeys(range(len(self._plans))) if chosen is None else chosen).items():
                self._on(index, "sense", dt, places)

        self._clear_status()
        self._with_room(Mode.IMPORT | Mode.RESET, chosen, source, control, 0, sense)
        self._transfer.run(Mode.RESET, chosen, source.address, 0, target.address)

    def outputs(
        self, source: Addresses, control: Addresses, dt: float, names: Collection[str], chosen: Chosen | None = None
    ) -> dict[int, dict[str, Any]]:
        def evaluate() -> dict[int, dict[str, Any]]:
            asked = dict.fromkeys(range(len(self._plans))) if chosen is None else chosen
            return {index: self._on(index, "outputs", dt, names, places) for index, places in asked.items()}

        return self._with_room(_IMPORT, chosen, source, control, 0, evaluate)

    def takes(self, cohort: int, fields: Mapping[str, Arr]) -> bool:
        return True

    def update(self, chosen: Chosen, names: Collection[str]) -> None:
        for index, places in chosen.items():
            self._transfer.update(index, places, names)
            self.steppers[index].update(places, names)

    def take_error(self) -> str:
        errors = [stepper.error for stepper in self.steppers]
        for stepper in self.steppers:
            stepper.error = ""
        return max(errors)
