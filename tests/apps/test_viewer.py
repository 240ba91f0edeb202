import itertools
import socket
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

pytest.importorskip("viser")

from textured_robots import write_robots

import kinestage as ks
from kinestage.scenes import DEMO
from kinestage.scenes.inputs import Inputs
from kinestage.scenes.loading import Scene
from kinestage.scenes.text import short_names, time_text
from kinestage.viewer import Viewer, app
from kinestage.viewer.arrangement import Arrangement
from kinestage.viewer.meshes import form_of
from kinestage.viewer.pulling import Pull
from kinestage.viewer.simulation import Simulation

CORNER = ks.Mesh([(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)], [(0, 2, 1), (0, 1, 3), (0, 3, 2), (1, 2, 3)])


@pytest.mark.parametrize(
    ("kind", "sizes", "volume", "top"),
    [
        ("SPHERE", (2, 0, 0), 32 / 3 * np.pi, (2, 2, 2)),
        ("ELLIPSOID", (1, 2, 3), 8 * np.pi, (1, 2, 3)),
        ("BOX", (1, 2, 3), 48, (1, 2, 3)),
        ("CYLINDER", (1, 3, 0), 6 * np.pi, (1, 1, 3)),
        ("CONE", (1, 3, 0), 2 * np.pi, (1, 1, 3)),
        ("CAPSULE", (1, 3, 0), (6 + 4 / 3) * np.pi, (1, 1, 4)),
        ("MESH", (-1, 2, 3), 1, (0, 2, 3)),
    ],
)
def test_triangles_face_outwards_and_have_the_shapes_size(kind, sizes, volume, top):
    form, factors = form_of(ks.GeoType[kind], sizes, CORNER if kind == "MESH" else None)
    vertices, faces, _ = form.triangles()
    assert np.linalg.det((vertices * factors)[faces]).sum() / 6 == pytest.approx(volume, rel=0.02)
    assert (vertices * factors).max(0) == pytest.approx(top)


def test_terrain_rows_run_along_y():
    form, _ = form_of(ks.GeoType.HFIELD, (1, 1, 2), ks.Heightfield([[0, 0, 1], [0, 0, 0]], 2, 3, hx=4, hy=5))
    vertices, faces, _ = form.triangles()
    assert vertices[vertices[:, 2].argmax()].tolist() == [4, -5, 2]
    a, b, c = vertices[faces].transpose(1, 0, 2)
    assert (np.cross(b - a, c - a)[:, 2] > 0).all()


def test_what_is_drawn_belongs_to_the_chosen_world():
    simulation = Simulation(Scene.open(DEMO), 3, "native", 1)
    simulation.values[2] = simulation.inputs.low
    simulation.step(100)
    simulation.select(2)
    poses = simulation.state.body_q.reshape(3, -1, 7)
    assert not np.allclose(poses[0], poses[2])
    np.testing.assert_allclose(simulation.body_poses()[:, :3], poses.reshape(-1, 7)[:, :3], atol=1e-12)

    outputs = simulation.solver.outputs(simulation.state, simulation.control, ["tendon_length"])
    tendons, lines = simulation.tendon_lines(2)
    np.testing.assert_allclose(
        np.bincount(tendons, np.linalg.norm(np.diff(lines, axis=1)[:, 0], axis=1)), outputs.tendon_length[4:]
    )


def test_a_port_in_use_is_refused(refused):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen on 127.0.0.1" in refused("view arm.xml --port", taken.getsockname()[1])


def test_poses_come_back_from_the_stage_in_metres(folder):
    (folder / "s.usda").write_text(
        '#usda 1.0\n(\nmetersPerUnit = 0.01\nupAxis = "Y"\n)\n'
        'def Cube "Box" (prepend apiSchemas = ["PhysicsRigidBodyAPI", "PhysicsCollisionAPI"]) {\n'
        "double3 xformOp:translate = (100, 200, 300)\ndouble xformOp:rotateZ = 90\n"
        'uniform token[] xformOpOrder = ["xformOp:translate", "xformOp:rotateZ"]\n}\n'
    )
    simulation = Simulation(Scene.open("s.usda"), 1, "native", 1)
    simulation.step(100)
    fallen = 9.81 * 0.2 * 0.202 / 2
    np.testing.assert_allclose(simulation.body_poses(), [(1, 2 - fallen, 3, 0, 0, 0.5**0.5, 0.5**0.5)], atol=1e-6)


def opened(folder, text, worlds=1):
    (folder / "s.xml").write_text(text)
    return Simulation(Scene.open("s.xml"), worlds, "native", 1)


@pytest.mark.parametrize(
    ("actuator", "ends", "unit"),
    [
        ('position joint="hinge" kp="9"', np.radians((-170, 170)), "rad"),
        ('position joint="hinge" gear="-2"', np.radians((-340, 340)), "×-0.5 rad"),
        ('position joint="hinge" ctrlrange="0 1"', (0, 1), "rad"),
        ('position joint="slide" timeconst="0.1"', (0.2, 0.7), "m"),
        ('position joint="wheel"', (-np.pi, np.pi), "rad"),
        ('position tendon="sum"', (-1, 4), "rad"),
        ('general joint="slide" gainprm="1" biastype="affine" biasprm="0 -100"', (20, 70), "×0.01 m"),
        ('pid joint="slide" kp="1"', (0.2, 0.7), "m"),
        ('velocity joint="hinge"', (-np.pi, np.pi), "rad/s"),
        ('intvelocity joint="hinge" actrange="-1 1"', (-np.pi, np.pi), "rad/s"),
        ('motor joint="hinge" gear="40"', (-1, 1), "×40 N·m"),
        ('motor joint="slide" forcerange="-5 80"', (-5, 80), "N"),
        ('muscle joint="hinge"', (0, 1), ""),
    ],
)
def test_an_actuators_range_and_unit_follow_from_what_it_moves(folder, actuator, ends, unit):
    (folder / "s.xml").write_text(
        '<mujoco><worldbody><body><joint name="hinge" range="-170 170"/><joint name="wheel" axis="1 0 0"/>'
        '<joint name="slide" type="slide" range=".2 .7" ref=".3"/><geom size=".1"/></body></worldbody>'
        '<tendon><fixed name="sum" range="-1 4"><joint joint="hinge" coef="1"/></fixed></tendon>'
        f"<actuator><{actuator}/></actuator></mujoco>"
    )
    first = Inputs(Scene.open("s.xml").model())[0]
    assert (first.low, first.high) == pytest.approx(tuple(ends)) and first.unit == unit
    assert f'"{first.target}"' in actuator


def test_names_differ_and_times_show_a_step():
    assert short_names(["/a/hip", "/b/hip", "/a/knee", "x", "x", "", "\n"]) == [
        *("/a/hip", "/b/hip", "knee", "x", "x #4", "5", "\\n")
    ]
    texts = [time_text(step, step) for step in (0.01, 0.002, 0.0002, 0.00025, 1 / 240, 1e-6)]
    assert texts == ["0.010 s", "0.002 s", "0.0002 s", "0.00025 s", "0.004 s", "0.000001 s"]


def test_no_world_goes_on_when_one_diverges(folder):
    simulation = opened(folder, (folder / "arm.xml").read_text(), 3)
    simulation.step(5)
    simulation.state.joint_qd[8] = 1e30
    before = simulation.state.joint_q.copy()
    with pytest.raises(ks.SimulationError):
        simulation.step(5)
    assert simulation.state.mujoco.time.tolist() == [0.01] * 3 and np.array_equal(simulation.state.joint_q, before)


def test_any_loose_joint_can_be_held_and_let_go(folder):
    simulation = opened(folder, (folder / "arm.xml").read_text(), 2)
    assert not simulation.holding
    simulation.step(50)
    simulation.hold(True)
    angles = simulation.state.joint_q.reshape(2, -1)[:, :2]
    expected = angles.copy()
    simulation.move(simulation.axes[1], -1.0, at_once=False)
    simulation.step(500)
    expected[0, 1] = -1
    np.testing.assert_allclose(angles, expected, atol=1e-3)
    simulation.hold(False)
    simulation.step(200)
    assert (angles[:, 0] > 1).all()


@pytest.mark.parametrize(("size", "density", "timestep"), [(1, 1000, 0.002), (0.03, 500, 0.002), (20, 8000, 0.02)])
def test_a_pull_on_a_tiny_link_brings_the_whole_robot(folder, size, density, timestep):
    simulation = opened(
        folder,
        f'<mujoco><option gravity="0 0 0" timestep="{timestep}"/><default><geom density="{density}"/></default>'
        f'<worldbody><body mocap="true" pos="0 0 99"><geom size="1"/></body><body><freejoint/>'
        f'<geom size="{size / 10}"/>'
        f'<body pos="{size / 5} 0 0" euler="10 20 30"><joint type="ball"/><geom size="{size / 30}"/><body/></body>'
        "</body></worldbody></mujoco>",
    )
    pull, poses = Pull(simulation.model, size), simulation.state.body_q
    for body, way in ((3, (size, 0, 0)), (0, (1, 2, 3))):
        start = np.array(poses[body, :3])
        event = SimpleNamespace(phase="start", start_position=start + 5, end_position=start + 5 + way, client_id=0)
        pull.on_drag(body, np.full(3, 5), event)
        simulation.step(1500, pull)
        np.testing.assert_allclose(poses[body, :3], start + way, atol=0.01 * size)
    assert not simulation.state.body_f.any()


def test_worlds_that_share_terrain_stay_on_it():
    robot, scene = ks.ModelBuilder(), ks.ModelBuilder()
    robot.add_shape_sphere(robot.add_body(), radius=0.01)
    scene.add_ground_plane()
    scene.replicate(robot, 2)
    np.testing.assert_allclose(Arrangement.of(scene.finalize(), np.arange(2)).shifts[:, 0], (-0.015, 0.015, 0))
    scene.add_shape_box(-1)
    assert not Arrangement.of(scene.finalize(), np.arange(2)).shifts.any()


def test_time_waits_for_a_page_and_starts_from_the_keyframe_asked_for(folder, refused, monkeypatch):
    write_robots(folder)
    for asked, height in ((None, 0.1), ("far", 2), (0, 2), ("none", 0.1)):
        with Viewer(Scene.open("robot.xml"), port=0, keyframe=asked, backend="native") as viewer:
            monkeypatch.setattr(app, "time", Mock(monotonic=itertools.count().__next__))
            app.time.sleep.side_effect = [None] * 5 + [KeyboardInterrupt]
            viewer.serve()
            assert viewer.playing and viewer.simulation.time == 0 and viewer.simulation.state.joint_q[3] == height
            assert viewer.simulation.values[0, 0] == (0.1 if asked is None else 0)
    assert "it has far, home" in refused("view robot.xml --keyframe stand")
