"""A model's groups of worlds, and the traffic between a `State` and their arrays.

A state carries MuJoCo's `qpos` and `qvel` beside `joint_q` and `joint_qd`, because converting back and forth does not
return the same bits. Joint coordinates are converted only for the worlds in which someone has edited them.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import mujoco
import numpy as np

from kinestage.mjmodel.compile.cohort import Entries, partition
from kinestage.mjmodel.compile.compiled import CompiledCohort, Translation
from kinestage.mjmodel.compile.layout import TABLES
from kinestage.mjmodel.compile.structure import structure
from kinestage.mjmodel.frames import EQ
from kinestage.model.array import Array
from kinestage.model.model import Model
from kinestage.model.state import Control, State
from kinestage.solvers.backends.base import CARRIED, Buffers
from kinestage.solvers.group import Engine, Group
from kinestage.solvers.kinematic import KinematicRoots
from kinestage.solvers.loops import LoopCoordinates
from kinestage.spatial import Arr

_SIZES = {"qpos": "nq", "qvel": "nv", "act": "na", "history": "nhistory", "plastic": "nplastic"}
_SIZES |= {"qacc_warmstart": "nv", "sensordata": "nsensordata"}
_HIDDEN = ("qpos", "qvel")
_PRESET = ("history", "plastic")  # they do not start at zero
_FORCES = frozenset({"joint_f", "joint_act", "joint_target_qd"})


class Views:
    """What one program keeps on a state or control: per group, its arrays as views where they are contiguous."""

    def __init__(self, program: "Program") -> None:
        self.program = program
        self.sources: list[Buffers] = []
        self.targets: list[Buffers] = []


class Program:
    """The model as it stood at one reading. An edit makes a new program, which keeps the engines that still fit.

    Attributes:
        totals: The length of each flat array that has MuJoCo's number of entries per world.
        direct: Whether every group's entries are contiguous, so that backends work on a state's own memory.
        holds: Whether there are kinematic joints, whose coordinates a step leaves as they are.
    """

    def __init__(self, model: Model, engines: Sequence[Engine]) -> None:
        self.model, self.groups = model, [Group(engine) for engine in engines]
        self._places = {group: place for place, group in enumerate(self.groups)}
        self.timestep = float(self.groups[0].translation.cohort["mujoco:timestep"].item())
        self.totals = {name: self._allot(name, size) for name, size in _SIZES.items()}
        self.direct = all(span.whole is not None for group in self.groups for span in group.spans.values())
        self.enabled = model.tables.read(EQ + "enabled").copy()
        self.holds = any(len(group.held_qvel) for group in self.groups)
        self.kinematic_roots = [KinematicRoots(group) for group in self.groups if len(group.held_qvel)]
        self.shared_bodies = np.flatnonzero(model.worlds_of("body") < 0)
        self.has_shared_bodies = bool(len(self.shared_bodies))
        self.shared_poses = model.state().body_q[self.shared_bodies] if self.has_shared_bodies else None
        self.loops = [LoopCoordinates(group) for group in self.groups if not group.coordinates.complete]

    def _allot(self, name: str, size: str) -> int:
        """Lay out a flat array that has MuJoCo's number of entries per world, and return its length."""
        sizes = np.zeros(self.model.world_count, int)
        for group in self.groups:
            sizes[group.ids] = getattr(group.engine.compiled.base, size)
        starts = np.cumsum(sizes) - sizes
        for group in self.groups:
            group.spans[name] = Entries.of(starts[group.ids, None] + np.arange(sizes[group.ids[0]]))
        return int(sizes.sum())

    @classmethod
    def of(cls, model: Model) -> "Program":
        """Return the program of the model's latest solver, or compile one."""
        if "program" not in model.solver_cache:
            engines = [Engine(CompiledCohort(translation, 1), model.dtype) for translation in read(model, {})]
            model.solver_cache["program"] = cls(model, engines)
        return model.solver_cache["program"]  # type: ignore[no-any-return]

    def index(self, name: str) -> Arr:
        """Return per actuator or sensor its first entry, or its number of entries, in the state's flat array."""
        table, flat = ("mujoco:actuator", "act") if name.startswith("actuator") else ("mujoco:sensor", "sensordata")
        out = np.zeros(self.model.tables.count(table), int)
        for group in self.groups:
            rows = group.translation.cohort.rows[table].index
            values = getattr(group.engine.compiled.base, name.replace("size", "dim"))[: rows.shape[1]]
            starts = group.spans[flat].rows[:, :1] if name.endswith("adr") and group.spans[flat].rows.size else 0
            out[rows] = np.where(values < 0, -1, values + starts)
        return out

    def model_rows(self, kind: str) -> Arr:
        """Return the model's row behind each MuJoCo element of a kind, or -1, (worlds, elements)."""
        out = np.full(
            (self.model.world_count, max(len(each.translation.layout.rows[kind]) for each in self.groups)), -1
        )
        for group in self.groups:
            index, local = group.translation.cohort.rows[TABLES[kind]].index, group.translation.layout.rows[kind]
            own = np.flatnonzero(local < index.shape[1])  # the world body, and what lowering added, have no row
            out[group.ids[:, None], own] = index[:, local[own]]
        return out

    def array(self, state: State, name: str) -> Arr:
        """Return a state's flat array by `mjData` field name."""
        return state.hidden[name] if name in _HIDDEN else state.get_field(f"mujoco:{name}")

    def fill(self, state: State) -> None:
        """Give a state the fields whose sizes only MuJoCo's compiler knows."""
        self._attach(state)
        if "mujoco:sensordata" not in state.arrays:
            state.arrays["mujoco:sensordata"] = Array.of(np.zeros(self.totals["sensordata"], self.model.dtype))
            self.sense(state, np.ones(self.model.world_count, bool))

    def sense(self, state: State, mask: Arr) -> None:
        """Evaluate the sensors of some worlds at their state, under the model's initial control."""
        if self.totals["sensordata"]:
            for group, source in zip(self.groups, self.sources(state, self.model.control())):
                chosen = np.flatnonzero(mask[group.ids])
                if len(chosen):
                    values = group.engine.backend("native").forward(source, self.timestep, ["sensordata"], chosen)
                    rows = group.spans["sensordata"].rows[chosen]
                    state.arrays["mujoco:sensordata"][rows] = values["sensordata"][chosen]

    def _attach(self, state: State) -> Views:
        """Make a state this program's, whether it is new, loaded, or was last stepped before an edit."""
        if state.views is not None and state.views.program is self:
            return state.views  # type: ignore[no-any-return]
        state.check_model(self.model, "the state")
        q, qd = state.joint_q, state.joint_qd
        fresh = not self._fits(state)
        if fresh and state.deriver is not None:
            state.get_field("body_qd")  # while the coordinates that it follows from are still there
        for name, total in self.totals.items():
            known = state.hidden.get(name) if name in _HIDDEN else state.arrays.get(f"mujoco:{name}")
            missing = known is None and name != "sensordata"  # sensors are evaluated when first read
            if missing or (known is not None and len(known) != total):
                self._allocate(state, name)
        state.views = Views(self)
        if fresh:
            state.hidden["seen_q"], state.hidden["seen_qd"] = np.full(len(q), np.nan), np.full(len(qd), np.nan)
        else:
            state.hidden["seen_q"], state.hidden["seen_qd"] = self._joints(state, q.numpy().copy(), qd.numpy().copy())
        switched = state.hidden.get("enabled", self.enabled) != self.enabled
        state.get_field("mujoco:eq_active")[switched] = self.enabled[switched]
        state.hidden["enabled"] = self.enabled
        if self.has_shared_bodies:  # no step writes them, and an edit may have moved them
            state.body_q[self.shared_bodies] = self.shared_poses
        if state.deriver is not None:
            state.deriver = self.derive
        return state.views  # type: ignore[no-any-return]

    def _fits(self, state: State) -> bool:
        return all(name in state.hidden and len(state.hidden[name]) == self.totals[name] for name in _HIDDEN)

    def _allocate(self, state: State, name: str) -> None:
        array = np.zeros(self.totals[name], np.float64 if name == "history" else self.model.dtype)  # it has times
        if name in _HIDDEN:
            state.hidden[name] = array + np.nan  # equal to no joint_q, so that it is converted
        else:
            state.arrays[f"mujoco:{name}"] = Array.of(array)
        if name in _PRESET and len(array):
            self.restart(state, name, np.ones(self.model.world_count, bool))

    def restart(self, state: State, name: str, mask: Arr) -> None:
        """Give some worlds the value that MuJoCo starts a field with."""
        for group in self.groups:
            rows = group.spans[name].rows[mask[group.ids]]
            if rows.size:
                base = group.engine.compiled.base
                self.array(state, name)[rows] = getattr(mujoco.MjData(base), name) if name in _PRESET else 0

    def _joints(self, state: State, q: Arr, qd: Arr) -> tuple[Arr, Arr]:
        """Fill flat `q` and `qd` from the state's MuJoCo coordinates, leaving those of loops that MuJoCo lacks."""
        for group in self.groups:
            spans, coordinates = group.spans, group.coordinates
            new_q, new_qd = coordinates.from_mujoco(*(spans[name].take(state.hidden[name]) for name in _HIDDEN))
            parts = (("joint_coord", q, new_q, coordinates.coords), ("joint_dof", qd, new_qd, coordinates.dofs))
            for table, flat, new, own in parts:
                if coordinates.complete:
                    spans[table].put(flat, new)
                else:
                    flat[spans[table].rows[:, own]] = new[:, own]
        return q, qd

    def derive(self, state: State, key: str) -> bool:
        """Compute a field that follows from the MuJoCo coordinates; return False for any other."""
        dtype = self.model.dtype
        if key in ("joint_q", "joint_qd"):
            for name, seen in (("joint_q", "seen_q"), ("joint_qd", "seen_qd")):
                if name not in state.arrays:
                    state.arrays[name] = (
                        Array.of(state.hidden[seen], dtype) if self.loops else Array(len(state.hidden[seen]), dtype)
                    )
            q, qd = self._joints(state, state.arrays["joint_q"].numpy(), state.arrays["joint_qd"].numpy())
            for loops in self.loops:
                loops.fill(state, q, qd)
            state.hidden["seen_q"], state.hidden["seen_qd"] = q.copy(), qd.copy()
        elif key == "body_qd":
            twists = state.arrays.setdefault(key, Array.of(np.zeros((self.model.body_count, 6), dtype)))
            for group in self.groups:
                group.spans["body"].put(twists, self.kinematics(group, state, "body_twist"))
            if self.holds:
                state.hidden["seen_body_qd"] = twists.numpy().copy()
        else:
            return False
        return True

    def kinematics(self, group: Group, state: State, name: str) -> Arr:
        """Return a group's "body_pose" or "body_twist" at the state's MuJoCo coordinates, (worlds, n)."""
        views = state.views
        cached = self.direct and views is not None and views.program is self and views.sources
        source = views.sources[self._places[group]] if cached else self._buffers(state, group, _HIDDEN)
        group.add_mocap(source, state)
        out = group.buffer(name, len(group.engine.bodies) * (7 if name == "body_pose" else 6))
        group.engine.poses(source, {name: out})
        return out

    def take_edits(self, state: State) -> Views:
        """Bring a state's MuJoCo coordinates up to what was written to it."""
        views = state.views
        if views is None or views.program is not self:
            views = self._attach(state)
        for roots in self.kinematic_roots:
            roots.take_edits(state)
        if "joint_q" in state.arrays:
            q, qd, hidden = state.arrays["joint_q"].numpy(), state.arrays["joint_qd"].numpy(), state.hidden
            if not (_same(q, hidden["seen_q"]) and _same(qd, hidden["seen_qd"])):
                self._convert_edited(state, q, qd)
        return views  # type: ignore[no-any-return]

    def _convert_edited(self, state: State, q: Arr, qd: Arr) -> None:
        hidden = state.hidden
        for group in self.groups:
            coords, dofs = group.spans["joint_coord"], group.spans["joint_dof"]
            own_q, own_qd = coords.take(q), dofs.take(qd)
            edited = (own_q != coords.take(hidden["seen_q"])).any(1) | (own_qd != dofs.take(hidden["seen_qd"])).any(1)
            if edited.any():
                for name, values in zip(_HIDDEN, group.coordinates.to_mujoco(own_q, own_qd)):
                    hidden[name][group.spans[name].rows[edited]] = values[edited]
        hidden["seen_q"], hidden["seen_qd"] = q.copy(), qd.copy()

    def _buffers(self, state: State, group: Group, names: Sequence[str]) -> Buffers:
        return {name: group.spans[name].take(self.array(state, name)) for name in names}

    def sources(self, state: State, control: Control) -> list[Buffers]:
        """Return each group's state and inputs."""
        views = self.take_edits(state)
        if not (views.sources and self.direct):
            views.sources = [self._buffers(state, group, CARRIED) for group in self.groups]
            for group, source in zip(self.groups, views.sources):
                source["eq_active"] = group.spans["mujoco:equality_constraint"].take(
                    state.get_field("mujoco:eq_active")
                )
        inputs = control.views
        if inputs is None or inputs.program is not self or not self.direct:
            inputs = self._attach_control(control)
        forced = "body_f" in state.arrays or not _FORCES.isdisjoint(control.arrays)
        for group, source, given in zip(self.groups, views.sources, inputs.sources):
            source["ctrl"] = given["ctrl"]
            if not group.plain:
                group.add_inputs(source, state, control)
            source.pop("qfrc_applied", None)
            source.pop("xfrc_applied", None)
            if forced:
                group.add_forces(source, state, control)
        return views.sources

    def _attach_control(self, control: Control) -> Views:
        if not isinstance(control, Control):
            raise TypeError(f"expected a Control, got {control!r}")
        control.check_model(self.model, "the control")
        control.views = views = Views(self)
        views.sources = [
            {"ctrl": group.spans["mujoco:control"].take(control.get_field("mujoco:ctrl"))} for group in self.groups
        ]
        return views

    def targets(self, state: State) -> list[Buffers]:
        """Return each group's arrays in the state that a step is about to overwrite."""
        views = state.views
        if views is None or views.program is not self:
            views = self._attach(state)
        if not (views.targets and self.direct):
            if "body_q" not in state.arrays and not self.holds:  # the step fills it, so spare the kinematics
                state.arrays["body_q"] = Array.of(np.zeros((self.model.body_count, 7), self.model.dtype))
            if "mujoco:sensordata" not in state.arrays:
                self._allocate(state, "sensordata")
            names = (*CARRIED, "sensordata") if self.totals["sensordata"] else CARRIED
            views.targets = [self._buffers(state, group, names) for group in self.groups]
            for group, target in zip(self.groups, views.targets):
                target["body_pose"] = group.spans["body"].take(state.body_q).reshape(len(group.ids), -1)
        return views.targets  # type: ignore[no-any-return]

    def finish(self, state: State, origin: State) -> None:
        """Complete a state whose targets were written by a step from `origin`."""
        if not self.direct:
            for group, target in zip(self.groups, state.views.targets):
                for name, values in target.items():
                    flat = state.body_q if name == "body_pose" else self.array(state, name)
                    group.spans["body" if name == "body_pose" else name].put(flat, values)
        if state is not origin and len(self.enabled):
            state.arrays["mujoco:eq_active"][:] = origin.arrays["mujoco:eq_active"]
        self.outdate(state)

    def outdate(self, state: State) -> None:
        """The MuJoCo coordinates have changed: refresh the derived arrays that someone holds, and drop the others."""
        arrays = state.arrays
        if state.deriver is None:
            state.deriver = self.derive
        if "body_qd" in arrays:
            if state.is_held("body_qd"):
                self.derive(state, "body_qd")
            else:
                del arrays["body_qd"]
        if "joint_q" in arrays:
            if state.is_held("joint_q") or state.is_held("joint_qd"):
                self.derive(state, "joint_q")
            else:
                del arrays["joint_q"], arrays["joint_qd"]
        if self.holds:
            state.hidden["seen_body_q"] = arrays["body_q"].numpy().copy()


def _same(a: Arr, b: Arr) -> bool:
    return a.tobytes() == b.tobytes() if a.size < 1000 else bool(np.array_equal(a, b))


def read(model: Model, overrides: Mapping[str, Any]) -> list[Translation]:
    """Read the model as it is now, one reading per group of worlds."""
    model.settle()
    return [Translation(worlds) for worlds in partition(model, overrides, structure)]
