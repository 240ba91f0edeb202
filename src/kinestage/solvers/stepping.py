"""Steps and rollouts of a whole model."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from kinestage.mjmodel.compile.cohort import Entries
from kinestage.model.state import Control, State
from kinestage.solvers.backends.base import CARRIED, Backend, Buffers
from kinestage.solvers.group import Group
from kinestage.solvers.program import Program
from kinestage.spatial import Arr

RECORDS = {
    "joint_q": ("joint_coord", "qpos", "qvel"),
    "joint_qd": ("joint_dof", "qpos", "qvel"),
    "body_q": ("body", "body_pose"),
    "body_qd": ("body", "body_twist"),
    "time": ("time", "time"),
    "act": ("act", "act"),
    "sensordata": ("sensordata", "sensordata"),
}
"""For each field that a rollout can record: its span, then the backend's arrays that it comes from."""

_STEPPED = ("joint_q", "joint_qd", "body_q", "body_qd")
_ENTRY = {"body_q": (7,), "body_qd": (6,)}


class Stepper:
    """A program and the backend of each of its groups. Each call returns the worlds that diverged."""

    def __init__(self, program: Program, backends: Sequence[Backend]) -> None:
        self.program, self.backends = program, backends

    def step(self, state_in: State, state_out: State, control: Control, dt: float, substeps: int) -> list[int]:
        program = self.program
        sources = program.sources(state_in, control)
        if substeps > 1 and self._inputs_follow_state(sources):
            return self._step_singly(state_in, state_out, control, dt, substeps)
        targets = program.targets(state_out)
        if substeps > 1 and len(targets) > 1:  # a single step is too brief to pay for the copy
            with _undone_on_error(targets):
                failed = self._step_groups(sources, targets, dt, substeps)
        else:
            failed = self._step_groups(sources, targets, dt, substeps)
        program.finish(state_out, state_in)
        return failed

    def _step_groups(self, sources: list[Buffers], targets: list[Buffers], dt: float, substeps: int) -> list[int]:
        failed = []
        for group, backend, source, target in zip(self.program.groups, self.backends, sources, targets):
            held = _held(group, source) if self.program.holds else None
            diverged = backend.step(source, target, dt, substeps)
            if len(diverged):
                failed += group.ids[list(diverged)].tolist()
            if held is not None:
                target["qpos"][:, group.held_qpos], target["qvel"][:, group.held_qvel] = held
                group.engine.poses(source | target, {"body_pose": target["body_pose"]})
        return failed

    def _step_singly(self, state_in: State, state_out: State, control: Control, dt: float, substeps: int) -> list[int]:
        """Take the substeps one by one in `state_out`, which borrows the other's forces and keeps its custom fields."""
        self.program.take_edits(state_out)  # refuses a state of another model before anything is written
        own = [key for key in state_out.field_keys() if key not in _STEPPED and not key.startswith("mujoco:")]
        kept = {key: state_out.get_field(key).copy() for key in own} if state_out is not state_in else {}
        state_out.assign(state_in)
        try:
            return self._repeat(state_out, substeps, lambda _: self.step(state_out, state_out, control, dt, 1))
        finally:
            for key, values in kept.items():
                state_out.get_field(key)[:] = values

    def _inputs_follow_state(self, sources: list[Buffers]) -> bool:
        """Return whether something must be done between any two steps: kinematic joints and torques on balls."""
        turning = any(group.has_balls and "qfrc_applied" in each for group, each in zip(self.program.groups, sources))
        return self.program.holds or turning

    def _repeat(self, state: State, count: int, advance: Callable[[int], list[int]]) -> list[int]:
        """Advance a state several times, and put the worlds that diverge back where they were."""
        program = self.program
        program.take_edits(state)
        before = {name: np.array(program.array(state, name)) for name in CARRIED}
        failed = sorted({world for index in range(count) for world in advance(index)})
        for group in program.groups if failed else ():
            chosen = np.isin(group.ids, failed)
            for name, values in before.items():
                rows = group.spans[name].rows[chosen]
                program.array(state, name)[rows] = values[rows]
            group.spans["body"].put(state.body_q, program.kinematics(group, state, "body_pose"))
        program.outdate(state)
        return failed

    def rollout(
        self, state: State, control: Control, controls: Arr, names: Sequence[str], dt: float, substeps: int
    ) -> tuple[dict[str, Arr], list[int]]:
        """Step once per row of `controls`, (steps, all inputs), and return the records, (steps, all entries, ...)."""
        program = self.program
        sources = program.sources(state, control)
        out = {name: self.blank(name, len(controls)) for name in names}
        if not len(controls):
            return out, []
        if self._inputs_follow_state(sources) or (program.loops and {"joint_q", "joint_qd"} & set(names)):
            return out, self._rollout_by_steps(state, control, controls, out, dt, substeps)
        failed, targets = [], program.targets(state)
        with _undone_on_error(targets):
            for group, backend, source, target in zip(program.groups, self.backends, sources, targets):
                inputs = _entries(controls, group.spans["mujoco:control"])
                if group.ctrl is not None:
                    drives = group.ctrl[:, group.user_inputs :]
                    inputs = np.concatenate([inputs, np.broadcast_to(drives, (len(inputs), *drives.shape))], axis=2)
                records = self._records(group, out, len(controls))
                diverged = backend.rollout(source, target, dt, np.ascontiguousarray(inputs), records, substeps)
                failed += group.ids[list(diverged)].tolist()
                _store(group, records, out)
        program.finish(state, state)
        if "body_q" in out and program.has_shared_bodies:
            out["body_q"][:, program.shared_bodies] = program.shared_poses
        return out, failed

    def by_world(self, name: str, values: Arr, failed: list[int]) -> Arr:
        """Return a record as (steps, worlds, n, ...) where that is possible, with NaN for the worlds that diverged."""
        groups, span = self.program.groups, RECORDS[name][0]
        for group in groups if failed else ():
            values[:, group.spans[span].rows[np.isin(group.ids, failed)]] = np.nan
        shapes, count = {group.spans[span].rows.shape[1:] for group in groups}, self.program.model.world_count
        if len(shapes) > 1 or sum(group.spans[span].rows.size for group in groups) != values.shape[1]:
            return values
        rows = np.zeros((count, *shapes.pop()), int)
        for group in groups:
            rows[group.ids] = group.spans[span].rows
        return _entries(values, Entries.of(rows))

    def blank(self, name: str, steps: int) -> Arr:
        """Return an empty record, (steps, entries of all worlds, ...)."""
        span, model = RECORDS[name][0], self.program.model
        size = (
            self.program.totals[span]
            if span in self.program.totals
            else model.tables.count(span.replace("time", "world"))
        )
        return np.zeros((steps, size, *_ENTRY.get(name, ())), np.float64 if name == "time" else model.dtype)

    def _records(self, group: Group, out: dict[str, Arr], steps: int) -> Buffers:
        """Return the backend's record arrays, which are the results themselves where no conversion is needed."""
        records = {}
        for name, array in out.items():
            span, *fields = RECORDS[name]
            for field in fields:
                shape = (steps, *group.spans[field if len(fields) > 1 else span].rows.shape, *_ENTRY.get(name, ()))
                whole = len(fields) == 1 and np.prod(shape) == array.size and group.spans[span].whole is not None
                values = array if whole else np.empty(shape, array.dtype)
                if values.size:
                    records[field] = values.reshape(shape[:2] if name == "time" else (*shape[:2], -1))
        return records

    def _rollout_by_steps(
        self, state: State, control: Control, controls: Arr, out: dict[str, Arr], dt: float, substeps: int
    ) -> list[int]:
        own = self.program.model.control()
        own.assign(control)

        def advance(index: int) -> list[int]:
            own.get_field("mujoco:ctrl")[:] = controls[index]
            failed = self.step(state, state, own, dt, substeps)
            for name, array in out.items():
                array[index] = state.get_field(name if "_" in name else f"mujoco:{name}")
            return failed

        return self._repeat(state, len(controls), advance)


@contextlib.contextmanager
def _undone_on_error(targets: list[Buffers]) -> Iterator[None]:
    """Put back the groups that had finished when a later one is interrupted. A backend does so for its own."""
    saved = [(array, array.copy()) for target in targets[:-1] for array in target.values()]
    try:
        yield
    except BaseException:
        for array, before in saved:
            array[...] = before
        raise


def _held(group: Group, source: Buffers) -> tuple[Arr, Arr] | None:
    return (source["qpos"][:, group.held_qpos], source["qvel"][:, group.held_qvel]) if len(group.held_qvel) else None


def _entries(steps: Arr, span: Entries) -> Arr:
    rows, whole = span
    return steps[:, rows] if whole is None else steps[:, whole].reshape(len(steps), *rows.shape, *steps.shape[2:])


def _store(group: Group, records: Buffers, out: dict[str, Arr]) -> None:
    if "qpos" in records:
        records["joint_q"], records["joint_qd"] = group.coordinates.from_mujoco(records["qpos"], records["qvel"])
    for name, array in out.items():
        span, field, *converted = RECORDS[name]
        values = records.get(name if converted else field)
        if values is not None and not np.may_share_memory(values, array):
            rows, whole = group.spans[span]
            array[:, rows.ravel() if whole is None else whole] = values.reshape(len(array), -1, *array.shape[2:])
