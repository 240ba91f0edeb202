"""`SolverMuJoCo`: MuJoCo's physics for all worlds of a model."""

import copy
import importlib
import math
import numbers
import operator
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kinestage.errors import SimulationError, UnsupportedPhysicsError, diagnose
from kinestage.mjmodel import enums
from kinestage.mjmodel.columns import declare_mujoco
from kinestage.mjmodel.compile.cohort import Cohort
from kinestage.mjmodel.compile.compiled import CompiledCohort, Translation
from kinestage.mjmodel.options import option_values
from kinestage.model.base import BuilderBase
from kinestage.model.enums import MAXVAL, ModelFlags, StateFlags
from kinestage.model.model import Model
from kinestage.model.state import Control, State
from kinestage.model.view import checked_mask
from kinestage.solvers.backends.choice import BACKENDS, choose
from kinestage.solvers.group import Engine
from kinestage.solvers.outputs import OUTPUTS, Outputs, evaluate
from kinestage.solvers.program import Program, read
from kinestage.solvers.reset import reset_worlds
from kinestage.solvers.stepping import RECORDS, Stepper
from kinestage.spatial import Arr

MAX_ROLLOUT_BYTES = 1 << 33
"""The most that one rollout records."""

# Newton's keywords for things that happen here anyway: buffers grow, results repeat, and sites are kept.
_NEEDLESS = {"njmax", "njmax_nnz", "nconmax", "nvmax", "strict_capacity", "deterministic", "separate_worlds"}
_NEEDLESS |= {"update_data_interval", "include_sites", "skip_visual_only_geoms", "run_qacc_smooth"}
_NEEDLESS |= {"kinematic_switchable_roots", "kinematic_root_mode"}
_NOT_SIMULATED = {
    "shape_material_restitution": "contacts bounce only as their stiffness and damping make them",
    "shape_material_kf": "friction has no gain of its own",
    "shape_material_ka": "use mujoco:geom_adhesion for adhesion",
    "shape_material_mu_static": "one coefficient, mu, serves for sticking and sliding",
    "joint_limit_kd": "without joint_limit_ke, the limit is MuJoCo's own",
    "joint_velocity_limit": "the joint can move faster",
}


class SolverMuJoCo:
    """Steps every world of a model with MuJoCo's physics.

    Args:
        model: The model. After editing it, call `notify_model_changed`.
        backend: "native" (MuJoCo itself), "fused" (a kernel compiled for the model), "warp" (MuJoCo Warp), or "auto".
        threads: How many threads step the worlds; None: one per core.
        use_mujoco_cpu: Newton's way to ask for "native".
        save_to_mjcf: A path to write the first world to, as `to_mjcf` does.
        **options: MuJoCo's options, such as `integrator="rk4"` or `iterations=10`, in place of the model's.

    Attributes:
        backend: The backend in use.
        backend_reason: Why it was chosen.
    """

    EqType = enums.EqType
    TrnType = enums.TrnType
    SleepPolicy = enums.SleepPolicy

    def __init__(
        self,
        model: Model,
        *,
        backend: str = "auto",
        threads: int | None = None,
        use_mujoco_cpu: bool = False,
        use_mujoco_contacts: bool = True,
        save_to_mjcf: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(model, Model):
            raise TypeError(f"model must be the result of builder.finalize(), got {model!r}")
        if backend not in BACKENDS or (use_mujoco_cpu and backend not in ("auto", "native")):
            raise ValueError(
                f"backend must be one of {', '.join(BACKENDS[: 2 if use_mujoco_cpu else 4])}; got {backend!r}"
            )
        if threads is not None and operator.index(threads) < 1:
            raise ValueError(f"threads must be at least 1, or None for one per core; got {threads!r}")
        if not use_mujoco_contacts:
            raise UnsupportedPhysicsError("use_mujoco_contacts=False is not supported: contacts are always MuJoCo's")
        self.model = model
        self.threads = threads or _core_count()
        self.requested_backend = "native" if use_mujoco_cpu else backend
        self.options = {name: value for name, value in options.items() if name not in _NEEDLESS}
        self._engines: list[Engine] = []
        self._reported: set[str] = set()
        self.notify_model_changed()
        if save_to_mjcf is not None:
            self.to_mjcf(save_to_mjcf)

    @staticmethod
    def register_custom_attributes(builder: BuilderBase) -> None:
        """Declare the `mujoco:` attributes. Every `ModelBuilder` has them already, so this is never needed."""
        builder.tables.schema.extend(declare_mujoco)

    def notify_model_changed(self, flags: int = ModelFlags.ALL) -> None:
        """Take up edits to the model, and refresh the constants that follow from them.

        Every edit is found, whatever `flags` says. Numbers may differ between worlds and need no new compile; an edit
        to a type, a mask or a mesh compiles the worlds that it touches again.
        """
        ModelFlags(flags)
        tables = self.model.tables
        overrides = option_values(self.options, tables.schema, lambda key: tables.read(key)[0])
        readings = read(self.model, overrides)
        known = {int(engine.compiled.translation.cohort.ids[0]): engine for engine in self._engines}
        engines = [self._engine(translation, known.get(int(translation.cohort.ids[0]))) for translation in readings]
        before = [(engine, engine.compiled.translation) for engine in self._engines]
        try:
            backends = self._take_up(list(zip(engines, readings)))
        except UnsupportedPhysicsError:  # a named backend refuses the edit, and goes on as it was
            if before:
                self._take_up(before)
            raise
        self.overrides, self._engines = overrides, engines
        self.program = self.model.solver_cache["program"] = Program(self.model, engines)
        self._stepper = Stepper(self.program, backends)
        self._no_control: Control | None = None
        for translation in readings:
            self._report(translation)

    def _take_up(self, readings: list[tuple[Engine, Translation]]) -> list[Any]:
        """Give each engine its reading, choose the backend, and return that of each engine, up to date."""
        edited = [engine for engine, translation in readings if engine.compiled.update(translation)]
        self.backend, self.backend_reason = choose(self.requested_backend, [each.compiled for each, _ in readings])
        try:
            for engine in edited:
                engine.update(self.backend)
            return [self._backend_of(engine) for engine, _ in readings]
        except MemoryError as error:  # each thread of a kernel reserves room for every contact that could occur
            if self.backend != "fused":
                raise
            reason = f"the fused backend {error}"
        if self.requested_backend == "fused":
            raise UnsupportedPhysicsError(f"{reason}. Use fewer threads, or backend='native'.")
        self.backend, self.backend_reason = "native", reason
        for engine, _ in readings:
            engine.update(self.backend)
        return [self._backend_of(engine) for engine, _ in readings]

    def _backend_of(self, engine: Engine) -> Any:
        return engine.backend(self.backend)

    def _engine(self, translation: Translation, known: Engine | None) -> Engine:
        if known is not None and known.compiled.accepts(translation):
            return known
        return Engine(CompiledCohort(translation, self.threads), self.model.dtype)

    def _report(self, translation: Translation) -> None:
        worlds = translation.cohort
        for key, consequence in _NOT_SIMULATED.items():
            column, given = self.model.tables.schema.columns[key], _asks_for(worlds, key)
            if given.any() and key not in self._reported:
                self._reported.add(key)
                where = worlds.describe(column.table, int(given.any(0).argmax()))
                diagnose("parameter-not-simulated", f"{where}: {key} is not simulated; {consequence}")

    @property
    def mj_model(self) -> Any:
        """The first world's `mujoco.MjModel`, to look at. Edit the `Model` instead of this."""
        model = self._engines[0].compiled.model_of(0)
        if model.opt.timestep != self.program.timestep:  # steps bring their own, so an edit is not compiled in
            model = copy.copy(model)
            model.opt.timestep = self.program.timestep
        return model

    @property
    def mjc_body_to_newton(self) -> Arr:
        """The model's body for each of MuJoCo's, or -1, (worlds, MuJoCo's bodies)."""
        return self.program.model_rows("body")

    @property
    def mjc_geom_to_newton_shape(self) -> Arr:
        """The model's shape for each of MuJoCo's geoms, (worlds, geoms); -1 pads the smaller worlds."""
        return self.program.model_rows("geom")

    @property
    def mjc_dof_to_newton_dof(self) -> Arr:
        """The model's DOF for each of MuJoCo's, (worlds, DOFs); -1 pads the smaller worlds."""
        return self.program.model_rows("dof")

    @property
    def mjc_jnt_to_newton_jnt(self) -> Arr:
        """The model's joint for each of MuJoCo's, (worlds, joints); -1 pads the smaller worlds."""
        return np.asarray(np.append(self.model.tables.read("joint_dof_joint"), [-1])[self.program.model_rows("jnt")])

    def step(
        self,
        state_in: State,
        state_out: State,
        control: Control | None = None,
        contacts: object = None,
        dt: float | None = None,
        substeps: int = 1,
    ) -> None:
        """Advance all worlds by `substeps` steps of `dt`.

        Args:
            state_in: The state to start from.
            state_out: The state to write; it may be `state_in`.
            control: The inputs, held over the substeps. None: no forces, zero `ctrl`, and the model's drive targets.
            contacts: Unused, as MuJoCo finds its own.
            dt: The length of one step [s]; None: `model.mujoco.timestep`.
            substeps: How many steps to take.

        Raises:
            SimulationError: Some worlds diverged. They keep their input state; all others have finished.
        """
        if contacts is not None and isinstance(contacts, numbers.Real):
            raise TypeError(f"contacts must be None, got {contacts!r}; the timestep comes after it, as dt")
        if substeps != 1:
            _check_substeps(substeps)
        if type(state_in) is not State or type(state_out) is not State:
            raise TypeError(f"state_in and state_out must be States, got {state_in!r} and {state_out!r}")
        failed = self._stepper.step(state_in, state_out, control or self._idle(), self._dt(dt), substeps)
        if failed:
            raise SimulationError(failed)

    def _dt(self, dt: float | None) -> float:
        if dt is None:
            return self.program.timestep
        if not 0 < dt < math.inf:
            raise ValueError(f"dt must be a positive number of seconds, or None for the model's timestep; got {dt!r}")
        return float(dt)

    def _idle(self) -> Control:
        if self._no_control is None:
            self._no_control = self.model.control()
            self._no_control.clear(self.model)
            self._no_control.joint_target_qd = self.model.tables.read("joint_target_qd")
        return self._no_control

    def reset(
        self,
        state: State,
        world_mask: ArrayLike | None = None,
        keyframe: int | str | None = None,
        *,
        control: Control | None = None,
        flags: int | None = None,
    ) -> None:
        """Put worlds back to the start, whatever has happened to them. The other worlds keep every bit.

        Args:
            state: The state to write.
            world_mask: Which worlds, as (worlds,) booleans or Newton's (worlds + 1,); None: all.
            keyframe: A keyframe's label or index; None: the model's `joint_q` and `joint_qd`.
            control: With a keyframe, a control that gets its `ctrl`.
            flags: `StateFlags` without JOINT_Q, JOINT_QD or BODY_F leave that part as it is; None: reset all.
        """
        if isinstance(keyframe, StateFlags):  # Newton's third argument
            keyframe, flags = None, keyframe
        _check_state(state)
        mask = checked_mask(world_mask, self.model.world_count)
        if control is not None:
            control.check_model(self.model, "the control")
        reset_worlds(self.program, state, control, mask, keyframe, StateFlags.ALL if flags is None else flags)

    def rollout(
        self,
        state: State,
        controls: ArrayLike,
        record: Iterable[str] = ("joint_q",),
        *,
        control: Control | None = None,
        dt: float | None = None,
        substeps: int = 1,
    ) -> Outputs:
        """Advance `state` by one step per row of `controls`, with the same result as calling `step` that often.

        Args:
            state: The start, which becomes the end.
            controls: `control.mujoco.ctrl` for each step, (steps, worlds, inputs). Where worlds differ in their
                inputs, (steps, inputs of all worlds).
            record: Fields to keep after each step: "joint_q", "joint_qd", "body_q", "body_qd", "time", "act" and
                "sensordata".
            control: Drive targets and joint forces, held throughout.
            dt: As in `step`.
            substeps: Steps per row of `controls`.

        Returns:
            By name, (steps, worlds, n) arrays, with a last axis of 7 or 6 more for bodies. Where worlds differ in `n`,
            or share bodies, they are (steps, entries of all worlds).

        Raises:
            SimulationError: Some worlds diverged, and keep their start. `.records` has the results of the others.
        """
        _check_state(state)
        _check_substeps(substeps)
        names = _check_names("record", record, RECORDS)
        inputs = self.checked_controls(controls)
        needed = sum(self._stepper.blank(name, 1).nbytes for name in names) * len(inputs)
        if needed > MAX_ROLLOUT_BYTES:
            raise ValueError(
                f"recording {len(inputs)} steps of {self.model.world_count} worlds takes {needed / 2**30:.1f} GiB, "
                f"and the limit is {MAX_ROLLOUT_BYTES >> 30} GiB; record less, or roll out in several calls"
            )
        flat, failed = self._stepper.rollout(state, control or self._idle(), inputs, names, self._dt(dt), substeps)
        records = Outputs({name: self._stepper.by_world(name, values, failed) for name, values in flat.items()})
        if failed:
            error = SimulationError(failed)
            error.records = records
            raise error
        return records

    def checked_controls(self, controls: ArrayLike) -> Arr:
        """Return a rollout's `controls` as (steps, inputs of all worlds), or raise an error that gives the shape."""
        array, total = np.asarray(controls, self.model.dtype), self.model.tables.count("mujoco:control")
        counts = {group.user_inputs for group in self.program.groups}
        wanted = (self.model.world_count, min(counts)) if len(counts) == 1 else (total,)
        if array.shape[1:] not in (wanted, (total,)):
            raise ValueError(f"controls must have shape (steps, {', '.join(map(str, wanted))}), got {array.shape}")
        return array.reshape(len(array), total)

    def outputs(
        self,
        state: State,
        control: Control | None = None,
        names: Iterable[str] = ("contacts",),
        *,
        dt: float | None = None,
    ) -> Outputs:
        """Evaluate the physics at a state without advancing it, and return the results by name.

        Arrays are flat over all worlds:

        - "actuator_force": each actuator's force [N or N·m].
        - "tendon_length" [m] and "tendon_velocity" [m/s].
        - "sensors" or "sensordata": the sensors at this state.
        - "qacc", "qfrc_actuator", "qfrc_bias", "qfrc_constraint": per DOF, in MuJoCo's frames for ball and free joints.
        - "contacts": arrays with a row per contact: `world`; `shape` and `body`, (n, 2); `distance` [m]; and in world
          axes `position` [m], `normal` from the first shape to the second, and the `force` [N] and `torque` [N·m] on
          the second.
        """
        _check_state(state)
        wanted = _check_names("names", names, OUTPUTS)
        sources = self.program.sources(state, control or self._idle())
        return evaluate(self.program.groups, self._stepper.backends, sources, self._dt(dt), wanted)

    def to_mjcf(self, path: str | os.PathLike[str], world: int = 0) -> None:
        """Write one world as MJCF, with its meshes, so that plain MuJoCo steps it to the same result."""
        importlib.import_module("kinestage.solvers.export").write_mjcf(self.model, self.overrides, path, world)


def _asks_for(worlds: Cohort, key: str) -> Arr:
    """Return the rows in which a parameter that is not simulated would have made a difference, (worlds, rows)."""
    values, default = worlds[key], worlds.model.tables.schema.columns[key].default
    if key == "joint_velocity_limit":
        given = values < default
    elif key == "shape_material_mu_static":
        given = (values >= 0) & (values != worlds["shape_material_mu"])
    elif key == "joint_limit_kd":
        limited = (worlds["joint_limit_lower"] > -MAXVAL) | (worlds["joint_limit_upper"] < MAXVAL)
        given = limited & (values > 0) & (worlds["joint_limit_ke"] == 0)
    else:
        given = values != default
    if f"reported:{key}" in worlds.model.tables.schema.columns:  # an importer has named these rows already
        given = given & ~worlds[f"reported:{key}"]
    return np.asarray(given)


def _core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _check_state(state: State) -> None:
    if not isinstance(state, State):
        raise TypeError(f"state must be the result of model.state(), got {state!r}")


def _check_substeps(substeps: int) -> None:
    if operator.index(substeps) < 1:
        raise ValueError(f"substeps must be at least 1, got {substeps!r}")


def _check_names(argument: str, given: Iterable[str], known: Iterable[str]) -> list[str]:
    names = list(dict.fromkeys([given] if isinstance(given, str) else given))
    for name in names:
        if name not in known:
            raise ValueError(f"{argument} has {name!r}; the choices are {', '.join(known)}")
    return names
