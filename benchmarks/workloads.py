"""Scenes that people train on: walkers on rough ground and on stairs, and hands that hold a cube."""

import functools
import itertools
from typing import NamedTuple

import mujoco
import numpy as np
from mujoco.batch import Batch

import kinestage
from benchmarks import harness, models
from benchmarks.harness import Result, Skip
from benchmarks.pairing import contacts_note
from kinestage.solvers import SolverMuJoCo

PLANE = '<geom name="floor" type="plane" size="0 0 1"/>'
TIMED_STEPS, _HOLD = 40, 10  # a target is held for some steps, as under a policy


class Workload(NamedTuple):
    """MJCF text, each world's first `qpos`, and the middle and the half-width of the random controls."""

    xml: str
    qpos: np.ndarray
    middle: np.ndarray
    swing: np.ndarray | float
    settling_steps: int


def _around(robot, shapes, assets=""):
    if models.CORPUS is None:
        raise Skip("it needs the corpus; set KINESTAGE_CORPUS")
    file = models.CORPUS / "mjcf" / robot
    head = f'<include file="{file}"/><compiler meshdir="{file.parent / "assets"}"/>'
    return f"<mujoco>{head}<asset>{assets}</asset><worldbody>{shapes}</worldbody></mujoco>"


def _rough_ground(rng, worlds):
    """Return a height field of 8 m, with cells of 10 cm that are 5 cm rough; its asset; and where robots start."""
    elevation = " ".join(map(str, rng.integers(101, size=81 * 81) / 100))
    asset = f'<hfield name="rough" nrow="81" ncol="81" size="4 4 .05 .1" elevation="{elevation}"/>'
    geom = '<geom name="floor" type="hfield" hfield="rough" pos="0 0 -.05"/>'
    return geom, asset, rng.uniform((-2.5, -2.5, 0.02), (2.5, 2.5, 0.02), (worlds, 3))


def _stairs(rng, worlds, pyramids=120):
    """The same for pyramids of 21 boxes, 8 m apart: five square rings with a tread of 30 cm, about a platform."""
    parts = [((0, 0, 0.075), (1.5, 1.5, 0.075))]
    for ring, side in itertools.product(range(5), (-1, 1)):
        outer, rise = 3 - 0.3 * ring, 0.0125 * (ring + 1)
        middle = side * (outer - 0.15)
        parts += [((0, middle, rise), (outer, 0.15, rise)), ((middle, 0, rise), (0.15, outer - 0.3, rise))]
    centres = 8.0 * np.array([(*divmod(index, int(np.ceil(pyramids**0.5))), 0) for index in range(pyramids)])
    box = '<geom type="box" pos="{:g} {:g} {:g}" size="{:g} {:g} {:g}"/>'
    boxes = "".join(box.format(*(centre + pos), *size) for centre in centres for pos, size in parts)
    starts = rng.choice(centres, worlds) + rng.uniform((-2.5, -2.5, 0.17), (2.5, 2.5, 0.17), (worlds, 3))
    return PLANE + boxes, "", starts


def _walker(robot, standing, terrain, settling_steps, rng, worlds):
    shapes, assets, starts = terrain(rng, worlds)
    xml, pose = _around(robot, shapes, assets), mujoco.MjModel.from_xml_path(str(models.mjcf(standing))).key(0)
    qpos = np.tile(pose.qpos, (worlds, 1))
    qpos[:, :2], qpos[:, 2] = starts[:, :2], starts[:, 2] + pose.qpos[2]
    return Workload(xml, qpos, pose.ctrl.copy(), 0.25, settling_steps)


def _cube(pos, half, mass):
    return (
        f'<body name="cube" pos="{pos}"><freejoint/><geom type="box" size="{half} {half} {half}" mass="{mass}"/></body>'
    )


def _panda(rng, worlds):
    xml = _around("franka_panda/panda.xml", PLANE + _cube("0.5 0 0.02", 0.02, 0.05))
    model = mujoco.MjModel.from_xml_string(xml)
    data, home = mujoco.MjData(model), model.key(0)
    data.qpos[:7], data.qpos[7:9] = home.qpos[:7], 0.0205
    mujoco.mj_kinematics(model, data)
    hand, qpos = data.body("hand"), np.tile(data.qpos, (worlds, 1))
    qpos[:, 9:12] = hand.xpos + 0.105 * hand.xmat[2::3] + np.outer(rng.uniform(-0.004, 0.004, worlds), (0, 0, 1))
    qpos[:, 12:] = hand.xquat
    return Workload(xml, qpos, np.append(home.ctrl[:7], 0), np.append(np.full(7, 0.05), 0), 75)


def _hand(robot, cube, wrist_inputs, rng, worlds):
    xml = _around(f"{robot}/right_hand.xml", cube)
    model = mujoco.MjModel.from_xml_string(xml)
    qpos, fingers = np.tile(model.qpos0, (worlds, 1)), np.arange(model.nu) >= wrist_inputs
    qpos[:, -7:-5] += rng.uniform(-0.005, 0.005, (worlds, 2))
    return Workload(xml, qpos, np.where(fingers, 0.5, 0.0), np.where(fingers, 0.4, 0.03), 150)


def go1_on_stairs(pyramids):
    """Return the maker of a workload with so many pyramids."""
    terrain = functools.partial(_stairs, pyramids=pyramids)
    return functools.partial(_walker, "unitree_go1/go1.xml", "unitree_go1", terrain, 150)


MAKERS = {
    "go1_hfield": functools.partial(_walker, "unitree_go1/go1.xml", "unitree_go1", _rough_ground, 150),
    "g1_hfield": functools.partial(_walker, "unitree_g1/unitree_g1_mjlab.xml", "unitree_g1", _rough_ground, 45),
    "go1_stairs": go1_on_stairs(120),
    "panda_cube": _panda,
    "shadow_cube": functools.partial(_hand, "shadow_hand", _cube("0.33 0 0.052", 0.028, 0.1), 2),
    "allegro_cube": functools.partial(_hand, "allegro_hand", _cube("-0.02 0 0.052", 0.03, 0.1), 0),
}


class Running:
    """A workload on one thread that has settled among its contacts: on our solver under `auto`, and on `Batch`."""

    def __init__(self, maker, worlds=256, dtype=np.float64):
        rng, self.worlds = np.random.default_rng(7), harness.sized(worlds)
        work = maker(rng, self.worlds)
        scene, mj_models = self.sides(work.xml)
        self.mj_model = mj_models[0]
        self.model = scene.finalize(dtype=dtype)
        self.solver = SolverMuJoCo(self.model, threads=1)
        self.state, self.control = self.model.state(), self.model.control()
        self.solver.reset(self.state, joint_q=self._joint_q(work.qpos))
        settling, timed = (2, 2) if harness.QUICK else (work.settling_steps, TIMED_STEPS)
        turns = (np.arange(settling + timed)[:, None] + rng.integers(_HOLD, size=self.worlds)) // _HOLD
        targets = work.middle + work.swing * rng.uniform(-1, 1, (turns.max() + 1, self.worlds, self.mj_model.nu))
        controls = targets[turns, np.arange(self.worlds)]
        self.solver.rollout(self.state, controls[:settling], ())
        self.controls, self._settled = controls[settling:], self.model.state()
        self._settled.assign(self.state)
        self.batch = Batch(self.mj_model, self.worlds, 1)
        if len(mj_models) > 1:
            self.batch.set_models(mj_models)
        self.rewind()

    def sides(self, xml):
        """Return our builder of all worlds, and MuJoCo's model of each, or one for all."""
        robot, scene = kinestage.ModelBuilder(), kinestage.ModelBuilder()
        robot.add_mjcf(xml)
        scene.replicate(robot, self.worlds)
        return scene, [mujoco.MjModel.from_xml_string(xml)]

    def _joint_q(self, qpos):
        joint_q = qpos.copy()
        for start in self.mj_model.jnt_qposadr[self.mj_model.jnt_type == mujoco.mjtJoint.mjJNT_FREE]:
            joint_q[:, start + 3 : start + 7] = np.roll(qpos[:, start + 3 : start + 7], -1, axis=1)
        return joint_q

    def rewind(self):
        """Put both sides at the settled state."""
        self.state.assign(self._settled)
        for name, field in (("qpos", "_qpos"), ("qvel", "_qvel"), ("qacc_warmstart", "mujoco:qacc_warmstart")):
            self.batch.bind(name)[...] = self.state.get_field(field).reshape(self.worlds, -1)

    def our_steps(self):
        for inputs in self.controls:
            self.control.mujoco.ctrl.assign(inputs.ravel())
            self.solver.step(self.state, self.state, self.control)
            self.state.joint_q.copy()

    def batch_steps(self):
        for inputs in self.controls:
            self.batch.ctrl = inputs
            self.batch.step()

    def cost(self, steps):
        """Return the time of one step of one side, from the settled state."""
        self.rewind()
        return harness.seconds(steps) / len(self.controls)

    def race(self):
        costs = harness.alternate(*(functools.partial(self.cost, side) for side in (self.our_steps, self.batch_steps)))
        return Result(*costs, note=f"{contacts_note(self.batch, self.mj_model)} on {self.solver.backend}")
