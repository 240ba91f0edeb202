"""The worlds behind the viewer, and what it reads of the one on show."""

import copy

import mujoco
import numpy as np

import kinestage
from kinestage import spatial
from kinestage.scenes.inputs import Inputs
from kinestage.scenes.loading import Scene
from kinestage.solvers import SolverMuJoCo
from kinestage.solvers.reader import MujocoReader
from kinestage.solvers.states import compiled_now, ports_of
from kinestage.spatial import Arr

_PULLEY = -2  # in `wrap_obj`


class Simulation:
    """Copies of a scene. Results are those of one world, in its frame.

    Attributes:
        single: A model of one world.
        values: The inputs of every world, (worlds, inputs).
        world: The world on show.
    """

    def __init__(self, scene: Scene, worlds: int, backend: str, threads: int | None) -> None:
        self.single, self.model = scene.model(), scene.model(worlds)
        self.solver = SolverMuJoCo(self.model, backend=backend, threads=threads)
        self.state, self.control = self.model.state(), self.model.control()
        self.timestep = self.solver.timestep
        self.inputs = Inputs(self.single)
        self.values = np.tile(self.inputs.rest, (worlds, 1))
        self._stage = scene.stage
        self._mj_model = copy.copy(self.solver.mj_model)
        self._mj_model.opt.enableflags = 0  # with sleep enabled, MuJoCo would skip static bodies
        self._mj_data = mujoco.MjData(self._mj_model)
        self._reader = MujocoReader(compiled_now(self.model))
        self.select(0)

    def select(self, world: int) -> None:
        """Put another world on show."""
        self.world = world
        if self._stage is not None:
            self._binding = kinestage.attach_ovstage(self._stage, model=self.model, world=world)
            self._prims = self._stage.query(paths=self.single.tables.read("body_label").tolist())

    @property
    def time(self) -> float:
        """Simulated time [s]."""
        return float(self.state.mujoco.time[self.world])

    def step(self, count: int) -> None:
        """Advance all worlds by `count` timesteps."""
        self.inputs.write(self.control, self.values)
        self.solver.step(self.state, self.state, self.control, substeps=count)

    def reset(self) -> None:
        """Put all worlds and their inputs back to the start."""
        self.values[:] = self.inputs.rest
        self.inputs.write(self.control, self.values)
        self.solver.reset(self.state)

    def body_poses(self) -> Arr:
        """Return the poses, (bodies, 7). For USD, they are published, and then read from the sealed stage."""
        stage = self._stage
        if stage is None or not self.single.tables.count("body"):
            return np.array(self.state.body_q.reshape(self.model.world_count, -1, 7)[self.world])
        ordinal = stage.write_floor + 1
        self._binding.update_to_ovstage(self.state, ordinal=ordinal)
        stage.advance_write_floor(ordinal).wait()
        positions = stage.read(self._prims, "world:position") * stage.info.meters_per_unit
        poses = np.hstack([positions, stage.read(self._prims, "world:orientation")])
        return spatial.transform_multiply(self.single.tables.read("usd:body_placement"), poses)

    def tendon_lines(self) -> tuple[Arr, Arr]:
        """Return the tendon of each straight piece of the spatial tendons, (n,), and its two ends [m], (n, 2, 3)."""
        model, data = self._mj_model, self._mj_data
        source = self._reader.read(ports_of(self.state), ports_of(self.control), self.world)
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

    def contacts(self) -> tuple[Arr, Arr]:
        """Return each contact's position [m] and force [N], (n, 3) each."""
        found = self.solver.outputs(self.state, self.control, ["contacts"]).contacts
        chosen = found.world == self.world
        return found.position[chosen], found.force[chosen]
