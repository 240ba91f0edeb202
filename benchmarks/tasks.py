"""What a learning task does, on one thread with default settings: step, read, randomise and restart."""

import functools
import itertools

import mujoco
import numpy as np
from mujoco.batch import Batch

import kinestage
from benchmarks import harness, models
from benchmarks.harness import Skip, add, race
from benchmarks.pairing import Ours, Peer, contacts_note, race_steps, reference
from kinestage.solvers import SolverMuJoCo

SUBSTEPS, RESTARTS, SETTLING_CALLS = 4, 8, 40
FEET = ("FR", "FL", "RR", "RL")


@functools.cache
def go1_on_a_floor():
    """Return MJCF text of the Go1 on a plane, with a contact sensor on each foot."""
    if models.CORPUS is None:
        raise Skip("it needs the corpus; set KINESTAGE_CORPUS")
    folder = models.mjcf("unitree_go1").parent
    sensors = "".join(f'<contact geom1="{foot}" data="found force" reduce="netforce"/>' for foot in FEET)
    return f"""<mujoco><include file="{folder / "go1.xml"}"/><compiler meshdir="{folder / "assets"}"/>
        <sensor>{sensors}</sensor><worldbody><geom type="plane" size="0 0 1"/></worldbody></mujoco>"""


class Task:
    """Go1s that shuffle about their home pose. Both sides draw the same inputs."""

    def __init__(self, worlds):
        self.worlds, self.mj_model = worlds, mujoco.MjModel.from_xml_string(go1_on_a_floor())
        self.home, self.rng = self.mj_model.key(0), np.random.default_rng(0)
        self.actions = itertools.cycle(self.home.ctrl + self.rng.uniform(-0.25, 0.25, (16, worlds, self.mj_model.nu)))

    def restart(self, count):
        """Give some worlds a new trunk mass and friction, and put them back at the home pose."""
        ids = np.sort(self.rng.choice(self.worlds, count, replace=False))
        self.restart_with(ids, self.rng.uniform(4, 7, count), self.rng.uniform(0.4, 1, (count, 1)))

    def calls(self, count):
        for _ in range(count):
            self.step(next(self.actions))
            self.restart(RESTARTS)


class OurTask(Task):
    def __init__(self, worlds):
        super().__init__(worlds)
        robot, scene = kinestage.ModelBuilder(), kinestage.ModelBuilder()
        robot.add_mjcf(go1_on_a_floor())
        scene.replicate(robot, worlds)
        model = scene.finalize()
        self.solver, self.state, self.control = SolverMuJoCo(model, threads=1), model.state(), model.control()
        self.mass, self.friction = (each.reshape(worlds, -1) for each in (model.body_mass, model.shape_material_mu))
        self.solver.reset(self.state, keyframe=0)
        self.start = self.state.joint_q.reshape(worlds, -1)[0].copy()

    def step(self, actions):
        state = self.state
        self.control.mujoco.ctrl.assign(actions.ravel())
        self.solver.step(state, state, self.control, substeps=SUBSTEPS)
        return [each.copy() for each in (state.joint_q, state.joint_qd, state.mujoco.sensordata)]

    def restart_with(self, ids, mass, friction):
        self.mass[ids, 0], self.friction[ids] = mass, friction
        self.solver.notify_model_changed(worlds=ids)
        self.solver.reset(self.state, worlds=ids, joint_q=self.start)


class BatchTask(Task):
    def __init__(self, worlds):
        super().__init__(worlds)
        self.batch = batch = Batch(self.mj_model, worlds, 1)
        self.mass, self.friction = batch.expand("body_mass"), batch.expand("geom_friction")
        self.observed = [batch.bind(name) for name in ("qpos", "qvel", "sensordata")]
        batch.qpos = self.home.qpos

    def step(self, actions):
        self.batch.ctrl = actions
        self.batch.step(nstep=SUBSTEPS)
        return [each.copy() for each in self.observed]

    def restart_with(self, ids, mass, friction):
        self.mass[ids, 1], self.friction[ids, :, 0] = mass, friction
        self.batch.set_const(ids)
        self.batch.reset(ids, stage=mujoco.mjtStage.mjSTAGE_NONE.value)
        self.batch.qpos[ids] = self.home.qpos
        self.batch.forward(ids)


def task(worlds):
    ours, peer = (side(harness.sized(worlds)) for side in (OurTask, BatchTask))
    for side in (ours, peer):
        side.calls(2 if harness.QUICK else SETTLING_CALLS)
    return race_steps(ours.calls, peer.calls)._replace(note=contacts_note(peer.batch, peer.mj_model))


def restart_one(worlds):
    sides = [side(harness.sized(worlds)) for side in (OurTask, BatchTask)]
    return race(*(functools.partial(side.restart, 1) for side in sides))


def few_worlds(name, worlds):
    ours = Ours(name, worlds, threads=1)
    peer, model = Peer(ours), reference(name)
    datas = [mujoco.MjData(model) for _ in range(worlds)]

    def catch_up():
        peer.catch_up()
        for world, data in enumerate(datas):
            peer.batch.get_data(world, data)

    def steps(count):
        for inputs in itertools.islice(itertools.cycle(peer.inputs), count):
            for data, ctrl in zip(datas, inputs):
                data.ctrl = ctrl
                mujoco.mj_step(model, data)

    catch_up()
    result = race_steps(functools.partial(ours.steps, read="joint_q"), steps, catch_up)
    return result._replace(note=contacts_note(peer.batch, model))


add("task, 1024 Go1s", task, 1024, peer="Batch", ratio=4.5)
add("task: edit, notify and reset one Go1 of 4096", restart_one, 4096, peer="Batch", ratio=1 / 3)
for name, targets in (("humanoid", (1.3, 3.5)), ("unitree_go1", (None, None)), ("franka_panda", (None, None))):
    for worlds, ratio in zip((1, 8), targets):
        add(f"few worlds, {worlds} {name}", few_worlds, name, worlds, peer="mj_step", ratio=ratio)
