import numpy as np
import pytest

import kinestage as ks
from kinestage import spatial
from kinestage.cli.timeline import Beat, Controls
from kinestage.scenes import DEMO
from kinestage.scenes.inputs import Inputs
from kinestage.scenes.loading import Scene
from kinestage.solvers import SolverMuJoCo


def loop_gap(model, state):
    """How far apart the two halves of the rocker's pin are, in each world."""
    view = model.view(joints="RockerPin")
    ends = [
        spatial.transform_point(state.body_q[view.get(model, f"joint_{side}")], view.get(model, frame)[..., :3])
        for side, frame in (("parent", "joint_X_p"), ("child", "joint_X_c"))
    ]
    return np.linalg.norm(ends[0] - ends[1], axis=-1)


def test_the_shipped_scene_works_by_itself():
    model = Scene.open(DEMO).model()
    solver, state, toys = SolverMuJoCo(model), model.state(), model.view(bodies=["*Ball", "Block"])
    start, curls = toys.get(state, "body_q")[0, :, :2], []
    for _ in range(100):
        solver.step(state, state, substeps=24)  # with no control, the drives keep their authored rates
        curls.append(model.view(joints="Bend*").get(state, "joint_q").sum())
        assert loop_gap(model, state) < 1e-3
    assert model.view(joints="Motor").get(state, "joint_q") > 5 * 2 * np.pi
    assert np.ptp(curls[50:]) > 1
    assert (np.linalg.norm(toys.get(state, "body_q")[0, :, :2] - start, axis=1) > 0.03).sum() >= 3


def test_the_shipped_scene_holds_together_under_random_controls():
    scene = Scene.open(DEMO)
    model, inputs = scene.model(64), Inputs(scene.model())
    solver, state, control = SolverMuJoCo(model), model.state(), model.control()
    controls = Controls.parse("random", 0, inputs, 64, Beat(24, 2400), 1 / 240)
    for index in range(100):
        inputs.write(control, controls.values(index))
        solver.step(state, state, control, substeps=24)
        assert loop_gap(model, state).max() < 2e-3
        assert np.abs(state.body_qd[:, :3]).max() < 5


def driven_robot():
    builder = ks.ModelBuilder(gravity=(0, 0, 0))
    links = [builder.add_link(mass=1.0, inertia=np.eye(3) * 0.1) for _ in range(5)]
    gains = {"target_ke": 200.0, "target_kd": 20.0}
    joints = [
        builder.add_joint_revolute(-1, links[0], label="hinge", limit_lower=-0.2, limit_upper=0.7, **gains),
        builder.add_joint_prismatic(-1, links[1], label="slide", target_q=2.0, **gains),
        builder.add_joint_revolute(-1, links[2], label="idle"),
        builder.add_joint_ball(-1, links[3], label="ball"),
        builder.add_joint_revolute(-1, links[4], label="wheel", target_kd=20.0, target_qd=3.0),
    ]
    builder.joint_target_ke[3:6], builder.joint_target_kd[3:6] = [200.0] * 3, [20.0] * 3
    for joint in joints:
        builder.add_articulation([joint])
    return builder


def test_random_inputs_fill_their_ranges_and_move_every_kind_of_drive():
    robot, batch = driven_robot(), ks.ModelBuilder()
    batch.replicate(robot, 8)
    inputs, model = Inputs(robot.finalize()), batch.finalize()
    assert [each.label for each in inputs] == ["hinge", "slide", "ball 0", "ball 1", "ball 2", "wheel"]
    assert [(each.low, each.high) for each in (inputs[0], inputs[1], inputs[5])] == [(-0.2, 0.7), (1.5, 2.5), (-6, 6)]
    values = Controls.parse("random", 0, inputs, 2000, Beat(1, 1), 0.002).values(0)
    shares = (values - inputs.low) / (inputs.high - inputs.low)
    assert ((shares.min(0) >= 0) & (shares.min(0) < 0.01) & (shares.max(0) > 0.99) & (shares.max(0) <= 1)).all()

    state, control = model.state(), model.control()
    inputs.write(control, values[:8])
    SolverMuJoCo(model).step(state, state, control, substeps=1500)
    q, qd = state.joint_q.reshape(8, -1), state.joint_qd.reshape(8, -1)
    reached = np.column_stack([q[:, :2], spatial.quat_to_rotvec(q[:, 3:7]), qd[:, 6]])
    assert reached == pytest.approx(values[:8], abs=1e-4)


def test_every_native_scene_passes_inspection_and_runs(command, corpus):
    for path in sorted(corpus.glob("usd-native/*/")):
        scene = min(path.glob("*.usd*"), key=lambda file: len(file.name))
        command("inspect", scene)
        command("run --seconds 0.2 --controls random --out a.usdc", scene)
