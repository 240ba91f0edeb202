"""`SolverMuJoCo`: MuJoCo's physics for all worlds of a model."""

import copy
import math
import numbers
import operator
import os
import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from mujoco import mjtIntegrator
from numpy.typing import ArrayLike

from kinestage.capture import refuse_capture
from kinestage.errors import SimulationError, diagnose, undiagnosed
from kinestage.fused.kernels.ports import PORTS
from kinestage.mjmodel import enums
from kinestage.mjmodel.compile.compiled_model import CompiledModel
from kinestage.mjmodel.compile.edits import Edits
from kinestage.mjmodel.compile.steps import sizing_step
from kinestage.mjmodel.options import option_values
from kinestage.model.access import every_row
from kinestage.model.array import Array, on_host
from kinestage.model.base import BuilderBase
from kinestage.model.enums import ModelFlags, StateFlags
from kinestage.model.extents import checked_worlds, chosen_worlds
from kinestage.model.model import Model
from kinestage.model.state import Control, State, states_of
from kinestage.solvers.backends.choice import BACKENDS, choose
from kinestage.solvers.editing import report_unsimulated, update_states
from kinestage.solvers.looking import mujoco_modules, report_edits, watched
from kinestage.solvers.mujoco.columns import declare_mujoco
from kinestage.solvers.observing.contacts import RigidContacts
from kinestage.solvers.observing.observables import Observables, SolverBase
from kinestage.solvers.observing.observer import Observer
from kinestage.solvers.outputs import OUTPUTS, Outputs, evaluate
from kinestage.solvers.posture import Targets
from kinestage.solvers.rays.casting import RayHits, cast_rays
from kinestage.solvers.rays.images import IMAGES, check_size, render_images
from kinestage.solvers.rays.scene import ShapeChoice
from kinestage.solvers.rays.viewpoint import Camera
from kinestage.solvers.records import RECORDS, blank_records, by_world, row_templates, run_recording
from kinestage.solvers.runtime import Attached, Runtime
from kinestage.solvers.sequences import Schedule, run_schedule
from kinestage.solvers.writers import WRITERS
from kinestage.spatial import Arr

if TYPE_CHECKING:
    from kinestage.solvers.device.runtime import Residence
    from kinestage.solvers.gradients.pullback import Pullback

# A step is cut into slices only beyond both of these, since that costs a copy of the state.
_UNSLICED_SUBSTEPS, _UNSLICED_WORLD_STEPS = 16, 1 << 12
_MOST_SPARES = 4  # runtimes for other lengths of step
_CAPTURED_STEPS = "Make the solver with timestep=dt, or take one step with this dt before the capture."
_CAPTURED_RESETS = "Remove the capture, or reset a model on a Warp device by a world_mask of wp.bool on that device."

# Newton's keywords for things that happen here anyway: buffers grow, results repeat, and sites are kept.
_NEEDLESS = {"njmax", "njmax_nnz", "nconmax", "nvmax", "strict_capacity", "deterministic", "separate_worlds"}
_NEEDLESS |= {"update_data_interval", "include_sites", "skip_visual_only_geoms", "run_qacc_smooth"}
_NEEDLESS |= {"kinematic_switchable_roots", "kinematic_root_mode"}

_solvers: "weakref.WeakSet[SolverMuJoCo]" = weakref.WeakSet()


class SolverMuJoCo(SolverBase):
    """Steps every world of a model with MuJoCo's physics. Threads may share a solver; their calls take turns.

    Args:
        model: The model. After editing it, call `notify_model_changed`.
        backend: "native" (MuJoCo itself), "fused" (a kernel compiled for the model), "warp" (MuJoCo Warp), or "auto".
        threads: How many threads step the worlds; None: one per core.
        use_mujoco_cpu: Newton's way to ask for "native".
        save_to_mjcf: A path to write the first world to, as `to_mjcf` does.
        **options: MuJoCo's options, such as `integrator="rk4"` or `iterations=10`, in place of the model's.
            On a Warp device, `nconmax` and `njmax` are the contacts and the rows that a world has room for at first.

    Attributes:
        backend: The backend in use.
        backend_reason: Why it was chosen.
    """

    CtrlSource = enums.CtrlSource
    EqType = enums.EqType
    TrnType = enums.TrnType
    SleepPolicy = enums.SleepPolicy
    SUPPORTED_OBSERVABLES = Observer.SUPPORTED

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
            diagnose("contacts-are-mujocos", "use_mujoco_contacts=False changes nothing: each step finds its contacts")
        super().__init__(model)
        self._observer, self._shown = Observer(), list[tuple[Any, int]]()
        self.threads = threads or _core_count()
        self.use_mujoco_cpu = use_mujoco_cpu
        self.requested_backend = "native" if use_mujoco_cpu else backend
        self.options = {name: value for name, value in options.items() if name not in _NEEDLESS}
        self.backend = self.backend_reason = ""
        self._lock, self._reported = threading.RLock(), set[str]()
        self._runtime: Runtime | None = None
        self._spares: dict[float, Runtime] = {}
        self._residence = _residence(model, options)
        self._install(self._compile(None), None)
        _solvers.add(self)
        model.cache[SolverBase] = weakref.ref(self), self.options  # for collision pipelines
        if save_to_mjcf is not None:
            self.to_mjcf(save_to_mjcf)

    @staticmethod
    def register_custom_attributes(builder: BuilderBase) -> None:
        """Declare the `mujoco:` attributes. Every `ModelBuilder` has them already, so this is never needed."""
        builder.tables.schema.extend(declare_mujoco)

    @staticmethod
    def import_mujoco() -> tuple[Any, Any]:
        """Return the modules `mujoco` and `mujoco_warp`; the second is None without the `warp` extra."""
        return mujoco_modules()

    def notify_model_changed(self, flags: int = ModelFlags.ALL, worlds: ArrayLike | None = None) -> None:
        """Take up edits to the model, and refresh the constants that follow from them.

        Every edit is found, whatever `flags` says. Numbers may differ between worlds and need no new compile; an edit
        to a type, a mask or a mesh compiles the worlds that it touches again. A refused edit changes nothing here.

        Args:
            flags: `ModelFlags`.
            worlds: The indices of the worlds to look at, at a cost that does not depend on the others; None: all.
                An edit to what all worlds share, or to their structure, has all of them looked at.
        """
        refuse_capture("notify_model_changed")
        ModelFlags(flags)
        model = self.model
        ids = None if worlds is None else checked_worlds(worlds, model.world_count)
        with self._lock:
            compiled = self._compiled
            model.settle(every_row if ids is None else lambda table: model.rows_seen(table, ids))
            edits = compiled.watch.edits(ids)
            if edits.keys:
                self._take_up(edits)

    def _take_up(self, edits: Edits) -> None:
        compiled, patches = self._compiled, self._compiled.patches(edits)
        if self._residence:
            follows = patches is not None and self._runtime is not None and self._runtime.takes(patches)
            self._residence.check_edit(edits.keys, self._runtime if follows else None)
        self._observer.before_edit(self.model, edits.keys)
        if self._compiled is not compiled:  # what was owed took steps of another `dt`
            self._stepping(compiled.step)
        self._spares.clear()
        if patches is None:
            edits = compiled.watch.edits(None)
            self._install(self._compile(compiled, None if compiled.step == compiled.timestep else compiled.step), edits)
            return
        runtime = self._runtime or self._restart()
        if runtime.takes(patches):
            self._runtime = None  # after Ctrl-C here, it is made anew
            runtime.take_patches(edits, patches)
            self._runtime = runtime
        else:  # the kernel has to load more, or may no longer apply
            self._install(compiled.patched(patches), edits._replace(keys=frozenset(), worlds=edits.worlds[:0]))
        changed = [compiled.cohorts[index].ids[patch.places] for index, patch in patches.items()]
        update_states(compiled, edits.keys, np.concatenate(changed) if changed else edits.worlds[:0])
        report_unsimulated(compiled, edits.worlds, edits.keys, self._reported)
        compiled.watch.accept(edits)

    def _compile(self, previous: CompiledModel | None, step: float | None = None) -> CompiledModel:
        tables = self.model.tables
        overrides = option_values(self.options, tables.schema, lambda key: tables.read(key)[0])
        if self.requested_backend != "warp":
            compiled = CompiledModel(self.model, overrides, previous, step)
            if not self._residence or choose(self.requested_backend, compiled).name != "warp":
                return compiled
        overrides = {**overrides, "mujoco:drive_constraints": 0}  # a clutch needs float64
        return CompiledModel(self.model, overrides, previous, step)

    def _new_runtime(self, compiled: CompiledModel, requested: str) -> Runtime:
        return (self._residence.runtime if self._residence else Runtime)(compiled, requested, self.threads)

    def _install(self, compiled: CompiledModel, edits: Edits | None) -> None:
        """Move to a new reading of the model, unless the backend refuses it. `edits` led to it, if any."""
        runtime = self._new_runtime(compiled, self.requested_backend)
        self._compiled, self._runtime, self.model.cache[CompiledModel] = compiled, runtime, compiled
        name, reason = runtime.choice
        if self.requested_backend == "auto" and name != "fused" and reason != self.backend_reason:
            diagnose(f"backend-{name}", f"Stepping on the {name} backend, because {reason}")
        self.backend, self.backend_reason = runtime.choice
        for state in states_of(self.model) if edits else ():
            runtime.ports(state)
        keys, worlds = (None, np.arange(self.model.world_count)) if edits is None else edits[:2]
        update_states(compiled, keys, worlds if edits else worlds[:0])
        report_unsimulated(compiled, worlds, keys, self._reported)

    def _restart(self) -> Runtime:
        """Make the backend again: in a forked child, which has none of its threads, or after an interrupted edit."""
        self._runtime = self._new_runtime(self._compiled, self.requested_backend)
        return self._runtime

    def _sized_for(self, dt: float) -> Runtime:
        """Return a runtime whose springs, drives and armature suit steps of `dt`."""
        compiled = self._compiled
        step = sizing_step(dt, compiled.timestep) if compiled.depends_on_step and dt != compiled.step else compiled.step
        if step == compiled.step:
            return self._runtime or self._restart()
        if step not in self._spares:
            refuse_capture("the first step of a new length", _CAPTURED_STEPS)
            self.notify_model_changed()  # all runtimes must have read the same model
            with undiagnosed():
                spare = self._new_runtime(self._compile(None, step), self.backend)
            self._spares = dict([*self._spares.items(), (step, spare)][-_MOST_SPARES:])
        return self._spares[step]

    def _stepping(self, dt: float | None) -> tuple[Runtime, float]:
        """Move to the runtime for a call's `dt`, which edits and resets then go to. Return it and the step [s]."""
        if self._residence is None:
            refuse_capture("a step on the host", "Remove the capture, or finalize the model on a Warp device.")
        if self._shown:
            report_edits(self._shown)
        dt = self._compiled.timestep if dt is None else _checked_dt(dt)
        runtime = self._sized_for(dt)
        if runtime is not self._runtime:
            before, self._compiled, self._runtime = self._runtime, runtime.compiled, runtime
            self._spares = {
                each.compiled.step: each for each in (*self._spares.values(), before) if each and each is not runtime
            }
        return runtime, dt

    @property
    def timestep(self) -> float:
        """The length of a step [s] that is given no `dt`."""
        return self._compiled.timestep

    @property
    def mj_model(self) -> Any:
        """The first world's `mujoco.MjModel`, as a new copy. To change the simulation, edit the `Model`."""
        with self._lock:
            model = next(self._compiled.cohorts[0].models(np.zeros(1, int)).each())
            model.opt.timestep = self.timestep
            return watched(model, self._shown)

    @property
    def mjc_body_to_newton(self) -> Arr:
        """The model's body for each of MuJoCo's, or -1, (worlds, MuJoCo's bodies)."""
        return Array.of(self._compiled.model_rows("body"))

    @property
    def mjc_geom_to_newton_shape(self) -> Arr:
        """The model's shape for each of MuJoCo's geoms, (worlds, geoms); -1 pads the smaller worlds."""
        return Array.of(self._compiled.model_rows("geom"))

    @property
    def mjc_dof_to_newton_dof(self) -> Arr:
        """The model's DOF for each of MuJoCo's, (worlds, DOFs); -1 pads the smaller worlds."""
        return Array.of(self._compiled.model_rows("dof"))

    @property
    def mjc_jnt_to_newton_jnt(self) -> Arr:
        """The model's joint for each of MuJoCo's, (worlds, joints); -1 pads the smaller worlds."""
        return Array.of(np.append(self.model.tables.read("joint_dof_joint"), [-1])[self._compiled.model_rows("jnt")])

    def step(
        self,
        state_in: State,
        state_out: State,
        control: Control | None = None,
        contacts: object = None,
        dt: float | None = None,
        substeps: int = 1,
        *,
        observables: Observables | None = None,
    ) -> None:
        """Advance all worlds by `substeps` steps of `dt`.

        Args:
            state_in: The state to start from.
            state_out: The state to write; it may be `state_in`.
            control: The inputs, held over the substeps. None: no forces, zero `ctrl`, and the model's drive targets.
            contacts: `Contacts` or None. They are never an input, as MuJoCo finds its own.
            dt: The length of one step [s]; None: `model.mujoco.timestep`.
            substeps: How many steps to take.
            observables: From `observables`, to hold the values at the start of the last substep.

        Raises:
            SimulationError: Some worlds diverged. They keep their input state; all others have finished.
        """
        if contacts is not None and type(contacts) is not RigidContacts and isinstance(contacts, numbers.Real):
            raise TypeError(f"contacts must be Contacts or None, got {contacts!r}; the timestep comes after it, as dt")
        if substeps != 1:
            _check_substeps(substeps)
        if type(state_in) is not State or type(state_out) is not State:
            raise TypeError(f"state_in and state_out must be States, got {state_in!r} and {state_out!r}")
        with self._lock:
            runtime, dt = self._stepping(dt)
            source, inputs = runtime.ports(state_in), self._inputs(runtime, control)
            target = source if state_out is state_in else runtime.ports(state_out)
            if runtime.checks:
                runtime.checks.check(source.arrays, inputs.arrays)
            if observables is not None:
                refuse_capture("a step with observables")
                self.validate_observables(observables, contacts)
                owed = self._observer.before_step(self, state_in, control, dt, substeps, observables)
            if self._in_one_call(runtime, inputs, substeps):
                failed = runtime.backend.step(source, target, inputs, dt, substeps)
                if failed and target is not source:
                    runtime.copy_worlds(source.arrays, target.arrays, failed)
            else:
                schedule = Schedule(inputs.arrays, inputs.arrays["ctrl"][None], dt, substeps)
                failed = self._run(runtime, source, target, schedule, {})
            runtime.place_shared(target)
            if failed:
                raise self._failure(runtime, failed)
            for arrays in owed if observables is not None else ():
                arrays.settle_if_held()

    def update_contacts(self, contacts: RigidContacts, state: State) -> None:
        """Give `contacts` those at the state's `joint_q`. They are found when they are first read."""
        refuse_capture("finding contacts")
        if type(contacts) is not RigidContacts:
            raise TypeError(f"contacts must be the result of pipeline.contacts(), got {contacts!r}")
        _check_state(state)
        state.check_model(self.model, "the state")
        with self._lock:
            self._observer.collide(self, state, contacts)

    def _in_one_call(self, runtime: Runtime, control: Attached, substeps: int) -> bool:
        brief = substeps <= _UNSLICED_SUBSTEPS or substeps * self.model.world_count <= _UNSLICED_WORLD_STEPS
        return substeps == 1 or runtime.on_device or (brief and not runtime.backend.takes_substeps_singly(control))

    def _inputs(self, runtime: Runtime, control: Control | None) -> Attached:
        if control is None:
            return runtime.ports(runtime.idle)
        if type(control) is not Control:
            raise TypeError(f"expected a Control, got {control!r}")
        return runtime.ports(control)

    def _run(
        self, runtime: Runtime, source: Attached, target: Attached, schedule: Schedule, records: Mapping[str, Arr]
    ) -> Sequence[int]:
        """Run a schedule on a copy of the source, and write the target only at the end."""
        state = {name: each.copy() for name, each in source.arrays.items()}
        failed = run_recording(self._advance, runtime, state, schedule, records)
        if failed:
            runtime.copy_worlds(source.arrays, state, failed)
        runtime.write_state(target, {name: each for name, each in state.items() if name != "body_f"})
        return failed

    def _advance(
        self, runtime: Runtime, state: Mapping[str, Arr], schedule: Schedule, records: Mapping[str, Arr]
    ) -> Sequence[int]:
        return run_schedule(runtime.backend, state, schedule, records, sliced=not runtime.on_device)

    def _failure(self, runtime: Runtime, failed: Sequence[int]) -> SimulationError:
        implicit = runtime.compiled.cohorts[0].mj_model.opt.integrator not in (
            mjtIntegrator.mjINT_EULER,
            mjtIntegrator.mjINT_RK4,
        )
        return SimulationError(failed, self._mujocos_error(runtime), implicit)

    def _mujocos_error(self, runtime: Runtime) -> str:
        return runtime.backend.take_error()

    def reset(
        self,
        state: State,
        world_mask: ArrayLike | None = None,
        keyframe: int | str | None = None,
        *,
        worlds: ArrayLike | None = None,
        joint_q: ArrayLike | None = None,
        joint_qd: ArrayLike | None = None,
        control: Control | None = None,
        flags: int | None = None,
    ) -> None:
        """Put worlds back to the start, whatever has happened to them. The other worlds keep every bit.

        Body poses, velocities and sensors are current afterwards. Sensors are read under the initial control.

        Args:
            state: The state to write.
            world_mask: Which worlds, as (worlds,) booleans or Newton's (worlds + 1,); None: all.
            keyframe: A keyframe's label or index; None: the model's `joint_q` and `joint_qd`.
            worlds: Which worlds, as indices, in place of `world_mask`. The cost does not depend on the others.
            joint_q: Coordinates [m, rad or xyzw] to start from, in place of the model's or the keyframe's:
                (chosen worlds, coordinates of a world), or (coordinates of a world,) for all of them.
            joint_qd: Rates [m/s or rad/s], likewise.
            control: With a keyframe, a control that gets its `ctrl`.
            flags: `StateFlags` without JOINT_Q, JOINT_QD or BODY_F leave that part as it is; None: reset all.
        """
        if isinstance(keyframe, StateFlags):  # Newton's third argument
            keyframe, flags = None, keyframe
        _check_state(state)
        flags = StateFlags.ALL if flags is None else flags
        if self._residence and all(each is None for each in (keyframe, worlds, joint_q, joint_qd)):
            with self._lock:
                if (self._runtime or self._restart()).reset_on_device(state, world_mask, flags):
                    return
        refuse_capture("this reset", _CAPTURED_RESETS)
        ids = chosen_worlds(world_mask, worlds, self.model.world_count)
        given = {
            name: self._checked_joints(name, each, ids)
            for name, each in (("joint_q", joint_q), ("joint_qd", joint_qd))
            if each is not None and len(ids)
        }
        with self._lock:
            runtime = self._runtime or self._restart()
            target, inputs = runtime.ports(state), None if control is None else self._inputs(runtime, control)
            runtime.place_shared(target)
            if len(ids):
                runtime.reset(target, ids, keyframe, given, inputs, flags)

    def check_graphs(self) -> None:
        """Wait for the device, and raise what the captured calls would have raised since the last check.

        Raises:
            SimulationError: Some worlds diverged in a graph, or ran out of room for contacts, and kept their state.
                The solver then has more room, for the next capture.
        """
        refuse_capture("check_graphs")
        with self._lock:
            (self._runtime or self._restart()).check_graphs()

    def _checked_joints(self, name: str, values: ArrayLike, worlds: Arr) -> Arr:
        """Return a reset's `joint_q` or `joint_qd` as one world's entries after another's."""
        array, sizes = np.asarray(on_host(values), float), self.model.extent(PORTS[name].span).sizes[worlds].tolist()
        shapes = [(len(sizes), sizes[0]), (sizes[0],), (1, sizes[0])] if len(set(sizes)) == 1 else []
        if array.shape in shapes[1:]:
            array = np.tile(array, len(sizes))
        elif array.shape not in (*shapes, (sum(sizes),)):
            raise ValueError(f"{name} must have shape {shapes[0] if shapes else (sum(sizes),)}, got {array.shape}")
        return array.ravel()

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
            record: What to keep after each step: the fields "joint_q", "joint_qd", "body_q", "body_qd", "time", "act"
                and "sensordata", and any of `outputs` but "contacts", at the new state and under that step's control.
            control: Drive targets and joint forces, held throughout.
            dt: As in `step`.
            substeps: Steps per row of `controls`.

        Returns:
            By name, (steps, worlds, n) arrays, with a last axis more for poses, twists and mass matrices. Where worlds
            differ in `n`, or share bodies, all but those matrices are (steps, entries of all worlds).

        Raises:
            SimulationError: Some worlds diverged, and keep their start. `.records` has the results of the others.
        """
        _check_state(state)
        _check_substeps(substeps)
        names = _check_names("record", record, RECORDS)
        inputs = self._checked_controls(controls)
        with self._lock:
            runtime, ports, schedule = self._scheduled(state, inputs, control, dt, substeps)
            flat = blank_records(row_templates(runtime, ports.arrays, names), names, len(inputs))
            failed = self._run(runtime, ports, ports, schedule, flat) if len(inputs) else ()
            records = by_world(runtime, flat, ports.arrays, failed)
            if failed:
                error = self._failure(runtime, failed)
                error.records = records
                raise error
        return records

    def rollout_vjp(
        self,
        state: State,
        controls: ArrayLike,
        record: Iterable[str] = ("joint_q",),
        wrt: Iterable[str] = (),
        *,
        control: Control | None = None,
        dt: float | None = None,
        substeps: int = 1,
    ) -> tuple[Outputs, "Pullback"]:
        """Do what `rollout` does, and also return a function from weights on its records to their gradient.

        Args:
            state, controls, record, control, dt, substeps: As in `rollout`. `state` becomes the end.
            wrt: What else to take the gradient by, beyond `controls` and the first state: columns of the model, such
                as "body_mass"; the control's "joint_target_q", "joint_target_qd", "joint_f" or "joint_act"; "body_f".
                With a column, edits to the model are first taken up, as by `notify_model_changed`.

        Raises:
            UnsupportedPhysicsError: Something in the model has no derivative. Nothing has been stepped.
            SimulationError: As in `rollout`. `.pullback` serves the other worlds.
        """
        from kinestage.solvers.gradients.backward import HELD_INPUTS, WRT, Backward
        from kinestage.solvers.gradients.pullback import Pullback
        from kinestage.solvers.gradients.trajectory import roll_out

        _check_state(state)
        _check_substeps(substeps)
        names, inputs = _check_names("record", record, RECORDS), self._checked_controls(controls)
        keys = _check_names("wrt", wrt, WRT)
        with self._lock:
            if not set(keys).issubset(HELD_INPUTS):
                self.notify_model_changed()  # the slopes are read from the model, which must be the one that steps
            runtime, ports, schedule = self._scheduled(state, inputs, control, dt, substeps)
            backward, run = Backward(runtime.derivatives, names, keys), partial(self._run, runtime, ports, ports)
            flat, trajectory = roll_out(run, runtime, ports.arrays, schedule, names)
            records = by_world(runtime, flat, ports.arrays, trajectory.failed)
            pullback = Pullback(backward, trajectory, records, self._lock)
            if trajectory.failed:
                error = self._failure(runtime, trajectory.failed)
                error.records, error.pullback = records, pullback
                raise error
        return records, pullback

    def linearize(
        self,
        state: State,
        control: Control | None = None,
        *,
        sensors: bool = False,
        inputs: Iterable[str] = ("ctrl",),
        dt: float | None = None,
        worlds: ArrayLike | None = None,
    ) -> tuple[Arr, ...]:
        """Return the derivatives of one step, as `mjd_transitionFD` lays them out. The state is not changed.

        A state has n entries, in MuJoCo's order and frames: a displacement of `qpos` for each DOF, `qvel` and `act`.
        Where the model has no analytic derivative, finite differences are taken, with a diagnostic.

        Args:
            state: Where to take them.
            control: As in `step`.
            sensors: Whether to return C and D too.
            inputs: The control's fields that make up the m inputs, in order: "ctrl", "joint_target_q",
                "joint_target_qd" or "joint_f".
            dt: As in `step`.
            worlds: The indices of the worlds to take; None: all. They must agree in their sizes.

        Returns:
            A, (worlds, n, n), and B, (worlds, n, m), of the next state by the state and by the inputs; then, of
            `sensordata`, C, (worlds, readings, n), and D, (worlds, readings, m).

        Raises:
            SimulationError: The step diverges in some worlds. `.records` has the result, with NaN for those.
        """
        from kinestage.solvers.gradients.linearization import INPUTS, linearize

        names, ids = _check_names("inputs", inputs, INPUTS), chosen_worlds(None, worlds, self.model.world_count)
        with self._lock:
            runtime, source = self._for_reading(state, dt)
            held = self._inputs(runtime, control)
            if runtime.checks:
                runtime.checks.check(source.arrays, held.arrays)
            return linearize(runtime, {**source.arrays, **held.arrays}, float(dt or self.timestep), names, sensors, ids)

    def _scheduled(
        self, state: State, controls: Arr, control: Control | None, dt: float | None, substeps: int
    ) -> tuple[Runtime, Attached, Schedule]:
        """Return what a rollout runs, once its inputs have been checked."""
        refuse_capture("a rollout")
        runtime, dt = self._stepping(dt)
        ports, held = runtime.ports(state), self._inputs(runtime, control)
        if runtime.checks:
            runtime.checks.check(ports.arrays, held.arrays)
        runtime.place_shared(ports)
        return runtime, ports, Schedule(held.arrays, controls, dt, substeps)

    def _checked_controls(self, controls: ArrayLike) -> Arr:
        """Return a rollout's `controls` as an array, without a copy, or raise an error that gives the shape."""
        array, sizes = on_host(controls), self.model.extent("mujoco:control").sizes
        total = int(sizes.sum())
        wanted = (len(sizes), int(sizes[0])) if (sizes == sizes[0]).all() else (total,)
        if array.shape[1:] not in (wanted, (total,)):
            raise ValueError(f"controls must have shape (steps, {', '.join(map(str, wanted))}), got {array.shape}")
        return array if array.dtype.kind in "fiub" else array.astype(float)

    def outputs(
        self,
        state: State,
        control: Control | None = None,
        names: Iterable[str] = ("contacts",),
        *,
        dt: float | None = None,
        worlds: ArrayLike | None = None,
    ) -> Outputs:
        """Evaluate the physics at a state without advancing it, and return the results by name.

        Arrays are flat over all worlds, or over `worlds`, a list of indices, in that order:

        - "site_q": each site's pose in the world, (sites, 7). Those that worlds share come first in each.
        - "mass_matrix": not flat, but (worlds, DOFs, DOFs), for `joint_qd`; zeros pad the smaller worlds.
        - "actuator_force": each actuator's force [N or N·m].
        - "tendon_length" [m] and "tendon_velocity" [m/s].
        - "sensors" or "sensordata": the sensors at this state.
        - "qacc", "qfrc_actuator", "qfrc_bias", "qfrc_constraint": per DOF, in MuJoCo's frames for ball and free joints.
        - "contacts": arrays with a row per contact: `world`; `shape` and `body`, (n, 2); `distance` [m]; and in world
          axes `position` [m], `normal` from the first shape to the second, and the `force` [N] and `torque` [N·m] on
          the second.
        """
        wanted = _check_names("names", names, OUTPUTS)
        ids = None if worlds is None else checked_worlds(worlds, self.model.world_count)
        with self._lock:
            runtime, source = self._for_reading(state, dt)
            inputs = self._inputs(runtime, control)
            if runtime.checks:
                runtime.checks.check(source.arrays, inputs.arrays)
            return evaluate(runtime, source, inputs, float(dt or self.timestep), wanted, ids)

    def jacobian(
        self,
        state: State,
        bodies: Targets | None = None,
        *,
        sites: Targets | None = None,
        worlds: ArrayLike | None = None,
    ) -> Arr:
        """Return how some bodies or sites move with `joint_qd`, at the state's `joint_q`.

        Args:
            state: The state.
            bodies: Labels or globs, as in `Model.view`, or indices within a world.
            sites: The same for sites, in place of `bodies`. Their indices are those of shapes.
            worlds: The indices of the worlds to take, at a cost that does not depend on the others; None: all.

        Returns:
            (worlds, bodies or sites, 6, DOFs). Times a world's `joint_qd`, it gives the velocity [m/s] of the body's
            centre of mass or of the site, then the spin [rad/s], in world axes, as in `body_qd`. Zeros pad the worlds
            that have fewer DOFs than others.
        """
        ids = None if worlds is None else checked_worlds(worlds, self.model.world_count)
        with self._lock:
            runtime, source = self._for_reading(state)
            return runtime.posture.jacobians(source.address, bodies, sites, ids)

    def raycast(
        self,
        state: State,
        origins: ArrayLike,
        directions: ArrayLike,
        *,
        frame: str | int | None = None,
        align: str = "full",
        shapes: str | Iterable[str] | None = None,
        exclude_bodies: str | Iterable[str] | None = None,
        worlds: ArrayLike | None = None,
    ) -> RayHits:
        """Find where rays first meet a shape, as `mj_ray` does. They pass through sites and shapes of opacity 0.

        Args:
            state: Where the bodies are, by its joints.
            origins: [m], (chosen worlds, rays, 3); or (rays, 3) or (3,), which serve for all.
            directions: Likewise. Distances are in multiples of their lengths, so in metres for unit vectors.
            frame: The site in whose frame they are given, by label or index, or a body's label; None: the world's.
            align: "full" turns them with that frame; "yaw" only with its heading about the up axis.
            shapes: Label patterns of the shapes to cast at, as in `Model.view`; None: all.
            exclude_bodies: Label patterns of bodies whose shapes are left out.
            worlds: The indices of the worlds to cast in; None: all.
        """
        ids, choice = chosen_worlds(None, worlds, self.model.world_count), ShapeChoice.of(shapes, exclude_bodies)
        with self._lock:
            runtime, source = self._for_reading(state)
            return cast_rays(runtime.optics, source, ids, choice, origins, directions, frame, align)

    def render(
        self,
        state: State,
        camera: Camera,
        width: int,
        height: int,
        names: Iterable[str] = ("depth",),
        *,
        shapes: str | Iterable[str] | None = None,
        exclude_bodies: str | Iterable[str] | None = None,
        worlds: ArrayLike | None = None,
    ) -> Outputs:
        """Return images by name, (chosen worlds, height, width, ...), with the top row first. It needs no display.

        Args:
            state: Where the bodies are, by its joints.
            camera: Its label, or its index within a world; a `Viewpoint`; or a function from `body_q` to one.
            width: Pixels, at most 4096.
            height: Likewise. All images of a call may have 2**28 pixels together.
            names: "depth" [m], along the camera's axis, or -1 for none; "shape", the model's row, or -1; "rgb",
                three bytes; and "position" [m], three numbers in the world's frame, or NaN.
            shapes: Label patterns of the shapes to show; None: the visible ones.
            exclude_bodies: Label patterns of bodies whose shapes are left out.
            worlds: The indices of the worlds to show; None: all.
        """
        ids, wanted = chosen_worlds(None, worlds, self.model.world_count), _check_names("names", names, IMAGES)
        check_size(width, height, len(ids))
        with self._lock:
            runtime, source = self._for_reading(state)
            choice = ShapeChoice.of(shapes, exclude_bodies, seen=True)
            return render_images(runtime.optics, source, ids, choice, camera, (width, height), wanted)

    def _for_reading(self, state: State, dt: float | None = None) -> tuple[Runtime, Attached]:
        if self._residence:
            refuse_capture("reading a state on the host")
        _check_state(state)
        runtime = (self._runtime or self._restart()) if dt is None else self._sized_for(_checked_dt(dt))
        if state.sized and state.sized is not runtime.sized:  # fitting it to this solver could drop some of it
            state = copy.deepcopy(state)
        return runtime, runtime.ports(state)

    def to_mjcf(self, path: str | os.PathLike[str], world: int = 0) -> None:
        """Write one world as MJCF, with its meshes, so that plain MuJoCo steps it to the same result."""
        from kinestage.solvers.export import write_mjcf

        write_mjcf(self.model, path, world, self._compiled.overrides)

    def to_usd(self, path: str | os.PathLike[str], world: int = 0) -> None:
        """Write one world as a `.usd`, `.usda`, `.usdc` or `.usdz` file, from which `add_usd` gives it back."""
        WRITERS["usd"](self.model, path, world, self._compiled.overrides)


def _residence(model: Model, options: Mapping[str, object]) -> "Residence | None":
    if model.placement is None:
        return None
    from kinestage.solvers.device.runtime import Residence

    return Residence(model, options)


def _after_fork() -> None:
    for solver in _solvers:
        solver._lock, solver._runtime, solver._spares = threading.RLock(), None, {}


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _checked_dt(dt: float) -> float:
    if not 0 < dt < math.inf:
        raise ValueError(f"dt must be a positive number of seconds, or None for the model's timestep; got {dt!r}")
    return float(dt)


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
