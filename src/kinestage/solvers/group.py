"""One group of worlds: where its entries lie in a state and a control, and the inputs that they amount to."""

import math
from typing import Any

import numpy as np

from kinestage.errors import InvalidPhysicsError, UnsupportedPhysicsError
from kinestage.mjmodel.compile.cohort import Cohort, Entries
from kinestage.mjmodel.compile.compiled import CompiledCohort
from kinestage.mjmodel.compile.layout import Layout
from kinestage.mjmodel.compile.lower import drive_gain
from kinestage.mjmodel.frames import EQ
from kinestage.model.enums import DofType
from kinestage.model.state import Control, State
from kinestage.solvers.backends.base import Backend, Buffers
from kinestage.solvers.backends.native import Native
from kinestage.solvers.backends.poses import CompiledPoses, LoopPoses, Poses
from kinestage.spatial import POSE_TO_MUJOCO, Arr

_COMPILED_POSES_FROM, _COMPILED_POSES_BODIES = 16, 200  # worlds at least, bodies at most
_MOCAP_PARTS = {"mocap_pos": POSE_TO_MUJOCO[:3], "mocap_quat": POSE_TO_MUJOCO[3:]}  # entries of a pose


def make_backend(name: str, compiled: CompiledCohort, bodies: Arr, poses: Poses, dtype: np.dtype[Any]) -> Backend:
    """Return a new backend, which reports the poses of MuJoCo's `bodies`."""
    if name == "native":
        return Native(compiled, poses)
    if name == "fused":
        from kinestage.solvers.backends.fused import Fused

        return Fused(compiled, bodies, dtype)
    from kinestage.solvers.backends.warp import Warp

    return Warp(compiled, poses, dtype)


class Engine:
    """A compiled model with the backends that run it. It outlives edits that change no structure."""

    def __init__(self, compiled: CompiledCohort, dtype: np.dtype[Any], compile_poses: bool | None = None) -> None:
        self.compiled, self.dtype = compiled, dtype
        rows = compiled.translation.cohort.rows["body"]
        self.bodies = compiled.translation.layout.ids["body"][rows.shared : rows.index.shape[1]]
        if compile_poses is None:
            compile_poses = compiled.count >= _COMPILED_POSES_FROM and 0 < len(self.bodies) <= _COMPILED_POSES_BODIES
        self.poses: Poses = (
            CompiledPoses(compiled, self.bodies, dtype) if compile_poses else LoopPoses(compiled, self.bodies)
        )
        self._backends: dict[str, Backend] = {}

    def backend(self, name: str) -> Any:
        """Return a backend by name, making it on first use."""
        if name not in self._backends:
            self._backends[name] = make_backend(name, self.compiled, self.bodies, self.poses, self.dtype)
        return self._backends[name]

    def update(self, keep: str) -> None:
        """Pass new per-world values on to the backend in use, and drop the others."""
        self.poses.update()
        self._backends = {name: backend for name, backend in self._backends.items() if name == keep}
        for backend in self._backends.values():
            backend.update()
        self.compiled.wake(np.arange(self.compiled.count))  # or a sleeping body would not feel the edit


class Group:
    """An engine, as the model stood when it was last read.

    Attributes:
        spans: Where the group's entries lie, by table name or by `mjData` field.
        plain: Whether the control's `ctrl` and the state's `eq_active` are all the input that there is.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine, self.translation = engine, engine.compiled.translation
        worlds, layout = self.translation.cohort, self.translation.layout
        self.ids, self.coordinates, self.drives = worlds.ids, self.translation.coordinates, layout.lowered.drives
        tables = ("joint_coord", "joint_dof", "body", "mujoco:control", "mujoco:equality_constraint")
        self.spans = {table: Entries.of(worlds.rows[table].index[:, worlds.rows[table].shared :]) for table in tables}
        self.spans["time"] = Entries.of(self.ids)

        self._buffers: Buffers = {}
        base = engine.compiled.base

        self.user_inputs = self.spans["mujoco:control"].rows.shape[1]
        self.ctrl = np.zeros((len(self.ids), base.nu), engine.dtype) if base.nu > self.user_inputs else None
        self.user_equalities = self.spans["mujoco:equality_constraint"].rows.shape[1]
        self.eq_active = np.ones((len(self.ids), base.neq), bool) if base.neq > self.user_equalities else None
        self.enabled = worlds[EQ + "enabled"][:, : self.user_equalities]
        self._find_kinematic(worlds, layout, base)
        self._find_drives(worlds)
        self._find_forces(worlds, layout)
        self.plain = self.ctrl is None and self.eq_active is None and not self.mocap.size

    def _find_kinematic(self, worlds: Cohort, layout: Layout, base: Any) -> None:
        """Locate the mocap bodies in `body_q`, and the kinematic joints in `qpos` and `qvel`."""
        self.mocap_rows = layout.rows["body"][base.body_mocapid >= 0]
        self.mocap = worlds.rows["body"].index[:, self.mocap_rows]
        self.mocap_entries = {
            name: (7 * self.mocap[..., None] + part).reshape(len(self.ids), -1) for name, part in _MOCAP_PARTS.items()
        }
        held = layout.lowered.kinematic[layout.jnt_body]
        self.held_qpos = np.flatnonzero(held.repeat(np.diff(layout.qpos_adr, append=base.nq)))
        self.held_qvel = np.flatnonzero(held[base.dof_jntid])

    def _find_drives(self, worlds: Cohort) -> None:
        """Work out how much of a scalar drive's input each of its two targets makes."""
        drives, gain = self.drives, drive_gain(self.drives)
        self.drive_coords = worlds["joint_dof_coord"][0, drives.scalars]
        self.drive_reference = worlds["mujoco:dof_ref"][:, drives.scalars]
        self.position_share, self.rate_share = drives.ke[:, drives.scalars] / gain, drives.kd[:, drives.scalars] / gain

    def _find_forces(self, worlds: Cohort, layout: Layout) -> None:
        """Locate the DOFs whose `joint_f` is not MuJoCo's `qfrc_applied` as it stands."""
        kinds, owners, first = worlds["joint_dof_type"][0], worlds["joint_dof_joint"][0], layout.rows["jnt"]
        self.free = first[(kinds[first] == DofType.FREE) & (first == worlds["joint_qd_start"][0, owners[first]])]
        self.free_bodies = layout.ids["body"][worlds["joint_child"][0, owners[self.free]]]
        self.has_balls = bool((kinds == DofType.BALL).any())
        self.closing = np.flatnonzero((layout.ids["dof"][:-1] < 0) & worlds["joint_enabled"][0, owners])

    def buffer(self, name: str, width: int) -> Arr:
        """Return a (worlds, width) array that is reused, since a backend checks each new array that it sees."""
        if name not in self._buffers:
            self._buffers[name] = np.zeros((len(self.ids), width), self.engine.dtype)
        return self._buffers[name]

    def add_inputs(self, source: Buffers, state: State, control: Control) -> None:
        """Complete a source that has the control's own `ctrl` with the drives, loops and mocap poses."""
        if self.ctrl is not None:
            self.ctrl[:, : self.user_inputs] = source["ctrl"]
            self.ctrl[:, self.user_inputs :] = self.drive_inputs(control)
            source["ctrl"] = self.ctrl
        if self.eq_active is not None:
            own = self.spans["mujoco:equality_constraint"].take(state.get_field("mujoco:eq_active"))
            self.eq_active[:, : self.user_equalities] = own
            source["eq_active"] = self.eq_active
        self.add_mocap(source, state)
        if self.mocap.size and not math.isfinite(source["mocap_pos"].sum() + source["mocap_quat"].sum()):
            body = self.mocap.flat[np.isfinite(state.body_q[self.mocap]).all(-1).argmin()]
            raise InvalidPhysicsError(f"{self.translation.cohort.model.describe('body', body)}: body_q is not finite")

    def add_mocap(self, source: Buffers, state: State) -> None:
        """Add the mocap bodies' poses, which are those in `body_q`."""
        if self.mocap.size:
            poses = state.body_q.numpy()
            for name, entries in self.mocap_entries.items():
                source[name] = poses.take(entries, out=self.buffer(name, entries.shape[1]), mode="clip")

    def drive_inputs(self, control: Control) -> Arr:
        """Return the inputs of the drives' actuators, (worlds, n)."""
        targets = self.spans["joint_coord"].take(control.joint_target_q)
        inputs = (targets.take(self.drive_coords, 1) + self.drive_reference) * self.position_share
        if "joint_target_qd" in control.arrays:
            inputs += (
                self.spans["joint_dof"].take(control.joint_target_qd).take(self.drives.scalars, 1) * self.rate_share
            )
        if not len(self.drives.balls):
            return np.asarray(inputs)
        layout = self.translation.layout
        qpos = self.coordinates.to_mujoco(targets, np.zeros(self.spans["joint_dof"].rows.shape))[0]
        quats = layout.qpos_adr[layout.ids["jnt"][self.drives.balls], None] + np.arange(4)
        return np.hstack([inputs, qpos[:, quats.ravel()]])

    def _add_joint_forces(self, source: Buffers, forces: Arr) -> Arr | None:
        """Add `forces`, (worlds, DOFs), except those on free joints: return them, as they are wrenches on bodies."""
        if len(self.closing) and forces[:, self.closing].any():
            world, place = np.argwhere(forces[:, self.closing])[0].tolist()
            joint = self.translation.cohort["joint_dof_joint"][0, self.closing[place]]
            raise UnsupportedPhysicsError(
                f"joint_f is not zero on {self.translation.cohort.describe('joint', joint, world)}, which closes a "
                "loop as an equality. Leave it zero, or add the joint with actuator_mode=EFFORT, which has coordinates."
            )
        rows = self.free[:, None] + np.arange(6)
        on_free = forces[:, rows]
        forces[:, rows] = 0.0
        if self.has_balls:  # a torque turns like a spin
            joint_q = self.coordinates.from_mujoco(source["qpos"], source["qvel"])[0]
            forces = self.coordinates.to_mujoco(joint_q, forces)[1]
        else:
            forces = forces.take(self.coordinates.dofs, 1)
        source["qfrc_applied"] = self.buffer("qfrc_applied", forces.shape[1])
        source["qfrc_applied"][...] = forces
        return on_free if on_free.any() else None

    def add_forces(self, source: Buffers, state: State, control: Control) -> None:
        """Add the applied forces that are not zero, in MuJoCo's frames."""
        dofs = self.spans["joint_dof"]
        given = [dofs.take(control.arrays[key]) for key in ("joint_f", "joint_act") if key in control.arrays]
        if len(self.drives.balls) and "joint_target_qd" in control.arrays:  # MuJoCo's ball servo has no rate input
            on_balls = np.isin(np.arange(dofs.rows.shape[1]), self.drives.balls[:, None] + np.arange(3))
            given.append(dofs.take(control.joint_target_qd) * self.drives.kd * on_balls)
        given = [each for each in given if each.any()]
        wrenches = self.spans["body"].take(state.arrays["body_f"]) if "body_f" in state.arrays else None
        wrenches = wrenches if wrenches is not None and wrenches.any() else None
        on_free = self._add_joint_forces(source, np.array(sum(given[1:], given[0]))) if given else None
        if wrenches is not None or on_free is not None:
            source["xfrc_applied"] = self.buffer("xfrc_applied", 6 * self.engine.compiled.base.nbody)
            applied = source["xfrc_applied"].reshape(len(self.ids), -1, 6)
            applied[:, self.engine.bodies] = 0.0 if wrenches is None else wrenches
            if on_free is not None:
                applied[:, self.free_bodies] += on_free
