"""Teach a quadruped to follow velocity commands over rough ground, and film it. It needs the `train` extra."""

import argparse
import itertools
from typing import Any

import numpy as np

import kinestage as ks
from kinestage.envs import ModelEnv, Verdict
from kinestage.envs.training import Policy, train
from kinestage.scenes.film import Film
from kinestage.solvers import mujoco
from kinestage.spatial import Arr

from gymnasium.spaces import Box  # isort: skip  # after kinestage.envs, which names the extra if this is missing

LEGS = {"FL": (1, 1), "FR": (1, -1), "RL": (-1, 1), "RR": (-1, -1)}  # the signs of each hip's X and Y
STANCE = np.tile((0.0, 0.8, -1.6), 4)  # rad, of each leg's hip, thigh and knee
BONE, FOOT, HEIGHT = 0.21, 0.025, 0.3  # m: a thigh or a shin, a foot's radius, and the trunk above the ground
KP, KV = 40.0, 1.0
FASTEST = np.array((1.0, 0.5, 1.0))  # of the commands: forward and left [m/s], and turning [rad/s]
STRIDE, LIFT = 0.5, 0.08  # s and m, of the trot that is rewarded
SCAN = [(x, y, 0.0) for x in np.linspace(-0.4, 0.4, 5) for y in (-0.2, 0.0, 0.2)]
FPS, TOUR = 25, ((0.9, 0, 0), (0.7, 0, -0.6), (0.9, 0, 0), (0, 0.4, 0))  # of the video; a command lasts 2 s
PPO: dict[str, Any] = {"noise": 0.35, "gamma": 0.98, "lam": 0.9, "entropy_coef": 0.002, "desired_kl": 0.03}
PPO |= {"num_learning_epochs": 3, "num_mini_batches": 6}
DOWN, ORANGE, DARK = (0.0, 0.0, -1.0), (0.95, 0.5, 0.1), (0.25, 0.27, 0.3)


def shape(density: float = 0.0, *, collides: bool = False) -> ks.ShapeConfig:
    """A negative group meets the ground, but not itself."""
    return ks.ShapeConfig(density=density, collision_group=-1, has_shape_collision=collides)


def add_leg(robot: ks.ModelBuilder, trunk: int, name: str) -> list[int]:
    """Add three links on servos, with contact sensors on the knee and the foot, and return the joints."""
    front, left = LEGS[name]
    hip, thigh, shin = (robot.add_link(label=f"{name}_{part}") for part in ("hip", "thigh", "shin"))
    middle, end = ks.transform((0, 0, -BONE / 2)), ks.transform((0, 0, -BONE))
    robot.add_shape_sphere(hip, xform=ks.transform((0, 0.04 * left, 0)), radius=0.05, cfg=shape(1200), color=DARK)
    robot.add_shape_capsule(thigh, xform=middle, radius=0.027, half_height=BONE / 2, cfg=shape(1400), color=ORANGE)
    robot.add_shape_capsule(shin, xform=middle, radius=0.015, half_height=BONE / 2, cfg=shape(1000), color=DARK)
    for part, body, radius in (("knee", thigh, 0.03), ("foot", shin, FOOT)):
        solid = shape(500, collides=True)
        ball = robot.add_shape_sphere(body, xform=end, radius=radius, cfg=solid, color=DARK, label=f"{name}_{part}")
        mujoco.add_sensor(robot, "contact", mujoco.ObjectRef.geom(ball), data="found", label=f"{name}_{part}_touch")
    mujoco.add_sensor(robot, "framepos", mujoco.ObjectRef.geom(ball), label=f"{name}_foot_place")

    joints = []
    for part, parent, child, place, axis, (lower, upper) in (
        ("hip", trunk, hip, (0.19 * front, 0.05 * left, 0), "x", (-0.8, 0.8)),
        ("thigh", hip, thigh, (0, 0.085 * left, 0), "y", (-0.7, 2.5)),
        ("knee", thigh, shin, (0, 0, -BONE), "y", (-2.7, -0.6)),
    ):
        settings = {"limit_lower": lower, "limit_upper": upper, "armature": 0.01, "label": f"{name}_{part}"}
        joints.append(robot.add_joint_revolute(parent, child, axis=axis, parent_xform=ks.transform(place), **settings))
        mujoco.add_actuator_position(
            robot, mujoco.ActuatorTarget.joint(joints[-1]), kp=KP, kv=KV, forcerange=(-25, 25), label=f"{name}_{part}"
        )
    return joints


def quadruped() -> ks.ModelBuilder:
    """Return a robot of 13 kg that faces along X."""
    robot = ks.ModelBuilder()
    trunk = robot.add_link(label="trunk")
    robot.add_shape_box(trunk, hx=0.22, hy=0.075, hz=0.055, cfg=shape(750, collides=True), color=ORANGE)
    robot.add_shape_box(trunk, xform=ks.transform((0.25, 0, 0.03)), hx=0.04, hy=0.05, hz=0.035, cfg=shape(), color=DARK)
    root = robot.add_joint_free(trunk, label="root")
    robot.add_articulation([root, *itertools.chain(*(add_leg(robot, trunk, name) for name in LEGS))])
    robot.joint_q[2], robot.joint_q[7:] = 1.0, STANCE.tolist()
    return robot


def terrain(half: float = 18.0, points: int = 181) -> ks.Heightfield:
    """Return hills with slopes of up to 15 degrees, strewn with bumps of up to 6 cm."""
    x, y = np.meshgrid(*[np.linspace(-half, half, points)] * 2)
    hills = 0.14 * np.sin(1.1 * x) * np.cos(0.9 * y) + 0.06 * np.sin(1.2 * x + 1.5 * y)
    return ks.Heightfield(hills + np.random.default_rng(0).uniform(0, 0.06, x.shape), points, points, half, half)


class Walk(ModelEnv):
    """Trot at a commanded velocity for 10 s, under pushes. An action moves the servos' targets about the stance."""

    def __init__(self, worlds: int, **options: Any) -> None:
        scene = ks.ModelBuilder()
        scene.set_options(timestep=0.005, integrator="implicitfast")
        ground = ks.ShapeConfig(mu=0.4)  # a contact takes the larger friction, so the feet decide
        scene.add_shape_heightfield(heightfield=terrain(), cfg=ground, color=(0.6, 0.68, 0.5), label="terrain")
        scene.replicate(quadruped(), worlds)
        model = scene.finalize()
        super().__init__(model, substeps=4, max_episode_steps=500, action_space=Box(-2, 2, (12,)), **options)
        self.trunk, self.legs = model.view(bodies="trunk", joints="root"), model.view(joints="??_*", actuators="*")
        self.feet, self.knees = model.view(sensors="*_foot_touch", shapes="*_foot"), model.view(sensors="*_knee_touch")
        self.places = model.view(sensors="*_foot_place")
        self.mass, self.inertia = (self.trunk.get(model, name)[0] for name in ("body_mass", "body_inertia"))
        self.commands, self.actions = np.zeros((worlds, 3)), np.zeros((worlds, 12))

    def randomize(self, worlds: Arr) -> None:
        load, grip, kp, kv = self.random.uniform(worlds, (0.8, 0.5, 0.8, 0.8), (1.4, 1.2, 1.2, 1.2)).T[..., None]
        self.trunk.set(self.model, "body_mass", self.mass * load, worlds=worlds)
        self.trunk.set(self.model, "body_inertia", self.inertia * load[..., None, None], worlds=worlds)
        self.feet.set(self.model, "shape_material_mu", grip, worlds=worlds)
        self.legs.set(self.model, "kp", KP * kp, worlds=worlds)
        self.legs.set(self.model, "kv", KV * kv, worlds=worlds)

    def start(self, worlds: Arr) -> None:
        x, y, yaw = self.random.uniform(worlds, (-5, -5, -np.pi), (5, 5, np.pi)).T
        zero = np.zeros(len(worlds))
        above = np.column_stack([x, y, zero + 1])[:, None] + SCAN
        z = 1 - self.solver.raycast(self.state, above, DOWN, shapes="terrain", worlds=worlds).distance.min(1) + HEIGHT
        angles = STANCE + self.random.uniform(worlds, -0.1, 0.1, 12)
        joint_q = np.column_stack([x, y, z + FOOT, zero, zero, np.sin(yaw / 2), np.cos(yaw / 2), angles])
        self.solver.reset(self.state, worlds=worlds, joint_q=joint_q)
        self.commands[worlds], self.actions[worlds] = self.random.uniform(worlds, -FASTEST, FASTEST), 0.0

    def act(self, actions: Arr) -> None:
        self.legs.set(self.control, "ctrl", STANCE + 0.5 * actions)
        turning, pushed = (np.flatnonzero(self.episode_steps % period == period - 1) for period in (250, 150))
        self.commands[turning] = self.random.uniform(turning, -FASTEST, FASTEST)
        rates = self.trunk.get(self.state, "joint_qd")[pushed]
        rates[:, :2] += self.random.uniform(pushed, -0.7, 0.7, 2)
        self.trunk.set(self.state, "joint_qd", rates, worlds=pushed)

    def observe(self) -> Arr:
        state = self.state
        scan = self.solver.raycast(state, SCAN, DOWN, frame="trunk", align="yaw", shapes="terrain").distance
        parts = [self.trunk.get(state, name)[:, 0] for name in ("body_qd_local", "projected_gravity")]
        parts += [self.legs.get(state, "joint_q") - STANCE, 0.1 * self.legs.get(state, "joint_qd"), self.actions]
        parts += [self.commands, self.feet.get(state, "sensordata") > 0, scan - HEIGHT]
        return np.column_stack([*parts, np.sin(self.phase()), np.cos(self.phase())])

    def phase(self) -> Arr:
        """Return each world's place in the stride [rad]."""
        return np.asarray(2 * np.pi / STRIDE * self.state.mujoco.time)

    def judge(self, actions: Arr) -> Verdict:
        state = self.state
        twist, down = (self.trunk.get(state, name)[:, 0] for name in ("body_qd_local", "projected_gravity"))
        points = np.hstack([self.places.get(state, "sensordata"), self.trunk.get(state, "body_q")[:, 0, :3]])
        heights = self.solver.raycast(state, points.reshape(-1, 5, 3), DOWN, shapes="terrain").distance
        swing = np.sin(self.phase())[:, None] * (1, -1, -1, 1)  # diagonal feet move together
        miss = twist[:, (0, 1, 5)] - self.commands
        terms = {
            "speed": 4.0 * np.exp(-np.hypot(*miss[:, :2].T) / 0.5),
            "turning": 1.0 * np.exp(-squared(miss[:, 2:]) / 0.25),
            "trot": 1.0 * ((self.feet.get(state, "sensordata") > 0) == (swing < 0)).mean(1),
            "lift": -40.0 * squared(heights[:, :4] - FOOT - LIFT * swing.clip(0)),
            "height": -30.0 * squared(heights[:, 4:] - HEIGHT),
            "level": -2.0 * squared(down[:, :2]) - 0.5 * squared(twist[:, 2:3]) - 0.03 * squared(twist[:, 3:5]),
            "splay": -1.0 * squared(self.legs.get(state, "joint_q")[:, ::3]),
            "jerk": -0.05 * squared(actions - self.actions),
            "kneeling": -0.5 * (self.knees.get(state, "sensordata") > 0).sum(1),
        }
        self.actions[:] = actions
        fallen = (down[:, 2] > -0.5) | (heights[:, 4] < 0.12)
        return self.dt * np.maximum(sum(terms.values()), 0), fallen, terms | {"miss": miss}


def squared(vectors: Arr) -> Arr:
    """Return the squared length of each row."""
    return np.asarray(np.einsum("wi,wi->w", vectors, vectors))


def examine(env: Walk, policy: Policy) -> tuple[float, float, float]:
    """Run one new episode in each world. Return the share that fell, and the mean errors [m/s and rad/s]."""
    observations, fell, errors = env.reset(seed=env.num_envs)[0], np.zeros(env.num_envs, bool), []
    for _ in range(env.max_episode_steps or 0):
        observations, _, fallen, _, info = env.step(policy.act(observations))
        fell |= fallen
        miss = info["miss"][info["_miss"]]
        errors.append((np.sqrt(squared(miss[:, :2])).mean(), np.abs(miss[:, 2]).mean()))
    return fell.mean(), *np.mean(errors, 0)


def record(env: Walk, policy: Policy, film: Film, seconds: float) -> None:
    """Film the first world as it goes ahead, turns, and steps aside."""
    env.reset(seed=0)
    for frame in range(round(seconds * FPS)):
        for _ in range(round(1 / FPS / env.dt)):
            env.commands[0] = TOUR[frame // (2 * FPS) % len(TOUR)]
            env.step(policy.act(env.observe()))
        film.add_frame(env.state)


def main(arguments: list[str] | None = None) -> None:
    """Train, check that the robot walks, and write the video."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--worlds", type=int, default=512, help="how many robots learn together")
    parser.add_argument("--iterations", type=int, default=300, help="of PPO")
    parser.add_argument("--seed", type=int, default=0, help="of the training")
    parser.add_argument("--seconds", type=float, default=8.0, help="of video")
    parser.add_argument("--out", default="quadruped.mp4", help="a .mp4, .gif or .png file")
    options = parser.parse_args(arguments)
    if not options.seconds >= 1 / FPS:
        parser.error(f"--seconds must be at least {1 / FPS}")

    env = Walk(options.worlds)
    with Film(env.solver, options.out, fps=FPS, direction=(0.4, -0.8, 0.24)) as film:  # refuses a wrong path at once
        policy = train(env, options.iterations, seed=options.seed, **PPO)
        fell, speed, turning = examine(env, policy)
        print(f"In 10 s, {fell:.0%} fell. The mean error was {speed:.2f} m/s and {turning:.2f} rad/s. Filming...")
        record(env, policy, film, options.seconds)
    print(f"Wrote {options.out}")
    if fell > 0.2 or speed > 0.25:  # standing still has an error of 0.6 m/s
        raise SystemExit("The robot does not walk well yet; give it more iterations.")


if __name__ == "__main__":
    main()
