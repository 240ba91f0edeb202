"""The worlds behind the viewer, and what it reads of them."""

import copy

import mujoco
import numpy as np

import kinestage
from kinestage import spatial
from kinestage.errors import SimulationError
from kinestage.scenes.inputs import Inputs
from kinestage.scenes.loading import Scene
from kinestage.solvers import SolverMuJoCo
from kinestage.solvers.reader import MujocoReader
from kinestage.solvers.states import compiled_now, ports_of
from kinestage.spatial import Arr
from kinestage.viewer.joints import SliderAxis, joint_axes, set_holding
from kinestage.viewer.pulling import Pull

_PULLEY = -2  # in `wrap_obj`


class Simulation:
    """Copies of a scene, which always have one time.

    Attributes:
        single: A model of one world.
        values: The inputs of every world, (worlds, inputs).
        axes: A world's hinges and slides.
        holding: Whether drives hold the loose ones. At first they do for URDF, which cannot state its own.
        keyframe: The index of the one that `reset` goes to, or None.
        world: The world that is steered.
    """

    def __init__(
        self, scene: Scene, worlds: int, backend: str, threads: int | None, keyframe: int | None = None
    ) -> None:
        self.single, self.model = scene.model(), scene.model(worlds)
        self.inputs = Inputs(self.single)
        self.axes = joint_axes(self.single, self.inputs)
        self.holding = scene.format == "URDF" and any(each.loose for each in self.axes)
        if self.holding:
            set_holding(self.model, self.single, self.axes, True)
        self.solver = SolverMuJoCo(self.model, backend=backend, threads=threads)
        self.state, self.control, self._before = self.model.state(), self.model.control(), self.model.state()
        self.timestep, self.keyframe = self.solver.timestep, keyframe
        self.values = np.tile(self.inputs.rest, (worlds, 1))
        self._stage = scene.stage
        self._mj_model = copy.copy(self.solver.mj_model)
        self._mj_model.opt.enableflags = 0  # with sleep enabled, MuJoCo would skip static bodies
        self._mj_data = mujoco.MjData(self._mj_model)
        self._reader = MujocoReader(compiled_now(self.model))
        self.select(0)
        self.reset()

    def select(self, world: int) -> None:
        """Steer another world."""
        self.world = world
        if self._stage is not None:
            self._binding = kinestage.attach_ovstage(self._stage, model=self.model, world=world)
            self._prims = self._stage.query(paths=self.single.tables.read("body_label").tolist())

    @property
    def time(self) -> float:
        """Simulated time [s]."""
        return float(self.state.mujoco.time[self.world])

    def step(self, count: int, pull: Pull | None = None) -> None:
        """Advance all worlds by `count` timesteps; or, if one diverges, none."""
        self.inputs.write(self.control, self.values)
        self._before.assign(self.state)
        try:
            for substeps in [1] * count if pull and pull.active else [count]:
                if pull and (found := pull.force(self.state, self.timestep)):
                    self.state.body_f[found[0]] = found[1]
                self.solver.step(self.state, self.state, self.control, substeps=substeps)
                self.state.clear_forces()
        except SimulationError:
            self.state.assign(self._before)
            raise

    def reset(self) -> None:
        """Put all worlds and their inputs back to the start, or to `keyframe`."""
        self.values[:] = self.inputs.rest
        self.inputs.write(self.control, self.values)
        self.solver.reset(self.state, keyframe=self.keyframe, control=self.control)
        self.values[:, : self.inputs.actuator_count] = self._by_world(self.control.mujoco.ctrl)
        if self.holding:
            self._hold_here()

    def hold(self, holding: bool) -> None:
        """Hold the loose joints where they are, or let them go."""
        self.holding = holding
        set_holding(self.model, self.single, self.axes, holding)
        self.solver.notify_model_changed()
        self._reader = MujocoReader(compiled_now(self.model))
        self._hold_here()

    def _hold_here(self) -> None:
        coords = [each.coord for each in self.axes if each.loose]
        self._by_world(self.control.joint_target_q)[:, coords] = self._by_world(self.state.joint_q)[:, coords]

    def _by_world(self, values: Arr) -> Arr:
        return values.reshape(self.model.world_count, len(values) // self.model.world_count)

    def position_of(self, axis: SliderAxis) -> float:
        """Return where a joint of `world` is [m or rad], or where it is held."""
        values = self.control.joint_target_q if self.holding and axis.loose else self.state.joint_q
        return float(self._by_world(values)[self.world, axis.coord])

    def move(self, axis: SliderAxis, position: float, *, at_once: bool) -> None:
        """Put a joint of `world` at a position [m or rad]. Unless `at_once`, one that is held is driven there."""
        held, state = self.holding and axis.loose, self.state
        if held:
            self._by_world(self.control.joint_target_q)[self.world, axis.coord] = position
        if at_once or not held:
            self._by_world(state.joint_q)[self.world, axis.coord] = position
            self._by_world(state.joint_qd)[self.world, axis.dof] = 0.0
            kinestage.eval_fk(self.model, state.joint_q, state.joint_qd, state)

    def body_poses(self) -> Arr:
        """Return those of all worlds, (bodies, 7). For USD, `world` is published, and read from the sealed stage."""
        stage, count, poses = self._stage, self.single.tables.count("body"), np.array(self.state.body_q)
        if stage is not None and count:
            ordinal = stage.write_floor + 1
            self._binding.update_to_ovstage(self.state, ordinal=ordinal)
            stage.advance_write_floor(ordinal).wait()
            positions = stage.read(self._prims, "world:position") * stage.info.meters_per_unit
            sealed = np.hstack([positions, stage.read(self._prims, "world:orientation")])
            placements = self.single.tables.read("usd:body_placement")
            poses.reshape(-1, count, 7)[self.world] = spatial.transform_multiply(placements, sealed)
        return poses

    def tendon_lines(self, world: int) -> tuple[Arr, Arr]:
        """Return the tendon of each straight piece of the spatial tendons, (n,), and its two ends [m], (n, 2, 3)."""
        model, data = self._mj_model, self._mj_data
        source = self._reader.read(ports_of(self.state), ports_of(self.control), world)
        for name in ("qpos", "mocap_pos", "mocap_quat"):
            getattr(data, name).flat = source[name]
        for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_tendon):
            stage(model, data)
        pieces = [
            (tendon, point)
            for tendon in range(self.single.tables.count("mujoco:tendon"))
            for point in range(data.ten_wrapadr[tendon], data.ten_wrapadr[tendon] + data.ten_wrapnum[tendon] - 1)
            if _PULLEY not in data.wrap_obj.flat[point : point + 2]
        ]
        tendons, starts = np.array(pieces, int).reshape(-1, 2).T
        return tendons, data.wrap_xpos.reshape(-1, 3)[starts[:, None] + (0, 1)]
