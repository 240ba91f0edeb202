"""Long, random sequences of the calls that a training loop makes, on unlike worlds and on each world alone."""

import copy
import pickle

import numpy as np
import pytest
from scenes import random_tree, slider

import kinestage as ks
from kinestage.solvers import SolverMuJoCo

PUSHER = """
<mujoco><option integrator="implicitfast"/><worldbody>
  <body name="hand" mocap="true" pos="0 0 1"/>
  <body name="load" pos="0 0 .8"><freejoint/><geom size=".1" pos=".02 0 0"/></body>
  <body pos="1 0 1"><joint name="h" axis="0 1 0" ref="20"/><geom size=".1" pos=".3 0 0"/></body>
</worldbody><equality><weld body1="hand" body2="load" solref=".1 1"/></equality>
<actuator><general joint="h" dyntype="filter" dynprm=".05"/></actuator><sensor><jointvel joint="h"/></sensor></mujoco>
"""
TABLES = {"joint_q": "joint_coord", "joint_qd": "joint_dof", "body_q": "body", "body_qd": "body", "body_f": "body"}


def pusher():
    builder = ks.ModelBuilder()
    builder.add_mjcf(PUSHER)
    return builder


def linkage():
    """A four-bar that an equality closes, beside a kinematic free body."""
    builder = ks.ModelBuilder()
    links = [builder.add_link(mass=1.0, inertia=np.eye(3) * 0.01, com=(0.1, 0, 0)) for _ in range(3)]
    places = [(0, 0, 2), (0, 0, -0.5), (0.5, 0, 0)]
    for parent, link, place in zip([-1, *links], links, places):
        builder.add_joint_revolute(parent, link, axis="y", parent_xform=ks.transform(place))
    ends = {"parent_xform": ks.transform((0.5, 0, 2)), "child_xform": ks.transform((0, 0, 0.5))}
    builder.add_joint_revolute(-1, links[2], axis="y", **ends)
    builder.add_body(xform=ks.transform((3, 0, 1)), mass=1.0, inertia=np.eye(3), is_kinematic=True)
    return builder


class Loop:
    """A model with two states that are swapped. `world` is the one that gets the edits."""

    def __init__(self, builders, world, dtype, eager):
        scene = ks.ModelBuilder()
        for builder in builders:
            scene.add_world(builder)
        self.model, self.world, self.eager = scene.finalize(dtype=dtype), world, eager
        self.solver, self.control = SolverMuJoCo(self.model, threads=1), self.model.control()
        self.state, self.other = self.model.state(), self.model.state()
        self.held = []

    def rows(self, table):
        return np.flatnonzero(self.model.worlds_of(table) == self.world)

    def read(self, key):
        return self.state.get_field(key)[self.rows(TABLES[key])]

    def act(self, action, rng):
        model, state, mask = self.model, self.state, np.arange(self.model.world_count) == self.world
        if self.eager:
            self.held += [each.get_field(key) for each in (state, self.other) for key in TABLES]
        if action == "step":
            self.solver.step(state, state, self.control, None, None, substeps=int(rng.integers(1, 4)))
        elif action == "swap":
            self.solver.step(state, self.other, self.control, None, None, substeps=int(rng.integers(1, 4)))
            self.state, self.other = self.other, state
        elif action in ("joint_qd", "body_f"):
            rows = self.rows(TABLES[action])
            state.get_field(action)[rows] += rng.normal(size=self.read(action).shape) * 0.1
        elif action == "fk":
            state.joint_q[self.rows("joint_coord")[0]] += 0.01
            ks.eval_fk(model, state.joint_q, state.joint_qd, state)
        elif action == "kinematic":
            rows = self.rows("body")
            state.body_q[rows[model.body_flags[rows] == ks.BodyFlags.KINEMATIC], 0] += 0.01
        elif action == "ctrl":
            self.control.mujoco.ctrl[self.rows("mujoco:control")] = rng.normal()
        elif action == "reset":
            self.solver.reset(state, mask)
        elif action == "edit":
            model.body_com[self.rows("body")] += 0.003
            self.solver.notify_model_changed()
        elif self.eager:  # the rest must change nothing
            return
        elif action == "reset others" and model.world_count > 1:
            self.solver.reset(state, ~mask)
        elif action == "outputs":
            self.solver.outputs(state, self.control, ("qacc", "contacts"))
        elif action == "copy":
            self.state = copy.deepcopy(state)
        elif action == "pickle":
            self.state = pickle.loads(pickle.dumps(state))
        elif action == "assign":
            self.state = model.state()
            self.state.assign(state)
        elif action == "solver":
            self.solver = SolverMuJoCo(model, threads=1)


ACTIONS = ["step", "swap"] * 3 + ["joint_qd", "body_f", "fk", "kinematic", "ctrl", "reset", "edit"]
ACTIONS += ["reset others", "outputs", "copy", "pickle", "assign", "solver"]


@pytest.mark.parametrize("seed", range(4))
def test_a_world_among_unlike_ones_follows_the_same_world_alone(seed):
    """The one alone holds all its arrays and is never copied; the other reads, copies and saves at random."""
    builders = [pusher(), linkage(), random_tree(seed), slider(target_ke=5.0)] * 2
    dtype, tolerance = (np.float32, 2e-3) if seed == 3 else (np.float64, 1e-9)
    world = seed % 3 + 4
    alone, among = Loop([builders[world]], 0, dtype, True), Loop(builders, world, dtype, False)
    rng, done = np.random.default_rng(seed), []
    for number in range(50):
        done.append(str(rng.choice(ACTIONS)))
        for loop in (alone, among):
            loop.act(done[-1], np.random.default_rng(number))
        if done[-1] in ("step", "swap", "reset") and rng.random() < 0.5:
            for key in TABLES:
                np.testing.assert_allclose(among.read(key), alone.read(key), atol=tolerance, err_msg=f"{key} {done}")
