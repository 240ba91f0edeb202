import pickle

import mujoco
import numpy as np
import pytest
from formats.mjcf_oracle import (
    assert_exports,
    assert_imports,
    assert_moves_when_turned,
    build,
    controls,
    load,
    mujoco_run,
    our_run,
)
from formats.mjcf_scenes import ARM, POINTS, SCENES, dropped, mjcf, obj, scene, write
from fused.random_models import random_xml

import kinestage as ks


@pytest.mark.parametrize("name", SCENES)
def test_a_scene_moves_as_in_mujoco_and_exports(name, tmp_path):
    path = scene(name, tmp_path)
    model, _ = assert_imports(path)
    assert_exports(model, tmp_path / "out.xml")
    assert_moves_when_turned(path)


@pytest.mark.parametrize("seed", range(25))
def test_random_models(seed, tmp_path):
    model, _ = assert_imports(random_xml(seed), steps=40)
    assert_exports(model, tmp_path / "out.xml", steps=20)


def test_labels_are_names_and_unnamed_elements_get_one():
    model = build(mjcf(ARM + dropped('size=".1"'), '<actuator><motor name="größe" joint="elbow"/></actuator>'))
    assert model.body_label == ["upper", "lower", "body_2"]
    assert model.joint_label == ["shoulder", "lower_joint", "body_2_joint"]
    assert model.joint_dof_label[3:5] == ["elbow", "reach"]
    assert model.mujoco.actuator_label == ["größe"]


def test_a_quaternion_input_starts_at_the_identity():
    source = SCENES["actuators with several inputs"]
    ctrl = build(source).control().mujoco.ctrl
    assert ctrl[0] == 1
    np.testing.assert_array_equal(ctrl, mujoco.MjData(load(source)).ctrl)


def test_a_keyframe_sets_the_controls_and_time():
    model, mj = build(SCENES["servos"]), load(SCENES["servos"])
    state, control = model.state(), model.control()
    ks.solvers.SolverMuJoCo(model).reset(state, None, keyframe=0, control=control)
    np.testing.assert_array_equal(control.mujoco.ctrl, mj.key_ctrl[0])
    np.testing.assert_array_equal(state.mujoco.act, mj.key_act[0])


@pytest.mark.parametrize("name", ["tendons", "sensors", "plastic springs", "actuators with several inputs", "servos"])
def test_a_second_import_keeps_its_references(name):
    """The scene follows another, so all of its rows are offset."""
    builder = ks.ModelBuilder(integrator=int(load(SCENES[name]).opt.integrator), magnetic=(1, 2, 3))
    builder.add_mjcf(mjcf(ARM, '<actuator><motor joint="elbow"/></actuator>'), xform=((0, 50, 50), (0, 0, 0, 1)))
    model, mj = build(SCENES[name], builder), load(SCENES[name])
    inputs = controls(mj, 30)
    key = 0 if mj.nkey else None
    poses = our_run(model, np.insert(inputs, 0, 0.0, axis=1), key)[0]
    np.testing.assert_allclose(poses[:, 2:], mujoco_run(mj, inputs, key)[0], atol=1e-5)


def test_only_stated_settings_conflict(caplog):
    def stating(option):
        return mjcf(dropped('size=".1"'), f"<option {option}/>")

    for first, second in (('timestep=".002"', 'timestep=".001"'), ('integrator="Euler"', 'integrator="RK4"')):
        builder = ks.ModelBuilder()
        builder.add_mjcf(stating(first))
        with pytest.raises(ks.InvalidPhysicsError, match=first.partition("=")[0]):
            builder.add_mjcf(stating(second))
    builder = ks.ModelBuilder()
    builder.add_mjcf(stating('impratio="2" cone="elliptic"'))
    model = build(stating('timestep=".001" integrator="RK4"'), builder)
    assert (model.mujoco.timestep, model.mujoco.integrator) == (0.002, 0)
    assert caplog.records[-1].diagnostic_code == "scene-settings-ignored"


def test_missing_textures_skins_and_visual_meshes_do_not_stop_an_import(tmp_path, caplog):
    assets = """<asset><texture name="t" type="2d" file="gone.png"/><material name="m" texture="t" rgba="1 0 0 1"/>
    <texture name="c" type="2d" builtin="checker" width="99999" height="99999" rgb1="0 1 0" rgb2="0 0 1"/>
    <texture type="cube" name="six" fileup="gone.png"/><texture file="grid.png" gridsize="3 4" embed="false"/>
    <material name="c" texture="c"/><skin file="gone.skn"/><mesh file="gone.obj"/><mesh file="broken.stl"/>
    <mesh file="rock.obj"/></asset><keyframe><key qpos="0 0 3 1 0 0 0"/></keyframe>"""
    visuals = "".join(
        f'<geom type="mesh" mesh="{name}" contype="0" conaffinity="0" density="0"/>'
        for name in ("gone", "broken", "rock")
    )
    body = f'<body><freejoint/><geom size=".1" material="m"/>{visuals}</body><geom size="1" material="c"/>'
    model = build(write(tmp_path, {"a.xml": mjcf(body, assets), "broken.stl": b"?" * 200, "rock.obj": obj()}))
    np.testing.assert_allclose(model.shape_color[:2], [(0, 0.5, 0.5), (1, 0, 0)])
    assert model.shape_count == 3
    assert [record.diagnostic_code for record in caplog.records] == ["visual-skipped"] * 2
    state = model.state()
    ks.solvers.SolverMuJoCo(model).reset(state, None, keyframe=0)
    assert state.joint_q[2] == 3


@pytest.mark.parametrize("geom", ['density="0"', 'contype="0" conaffinity="0"'])
def test_a_missing_mesh_that_collides_or_has_mass_is_an_error(geom):
    body = f'<body><freejoint/><geom size=".1"/><geom type="mesh" mesh="gone" {geom}/></body>'
    with pytest.raises(FileNotFoundError, match=r"gone\.obj"):
        build(mjcf(body, '<asset><mesh file="gone.obj"/></asset>'))


def test_a_chain_deeper_than_mujocos_parser_reads(tmp_path):
    link = '<body pos="0 0 -.1"><geom size=".01"/>'
    model = build(mjcf('<body><joint axis="0 1 0"/>' + link * 999 + "</body>" * 1000))
    assert model.body_count == 1000
    assert model.state().body_q[-1, 2] == pytest.approx(-99.9)
    assert assert_exports(model, tmp_path / "out.xml", steps=2).nbody == 1001


def test_a_mesh_file_that_changed_is_read_again(tmp_path):
    masses = []
    for size in (1, 2):
        files = {"a.xml": mjcf(dropped('type="mesh" mesh="m"'), '<asset><mesh file="m.obj"/></asset>')}
        model = build(write(tmp_path, files | {"m.obj": obj(POINTS * size)}))
        masses.append((model.body_mass[0], ks.solvers.SolverMuJoCo(model).mj_model.geom_rbound[0]))
    np.testing.assert_allclose(np.divide(masses[1], masses[0]), (8, 2), rtol=1e-5)


@pytest.mark.parametrize("name", ["sensors", "plastic springs", "tendons", "mocap with children", "history and delay"])
def test_each_world_of_a_pickled_batch_is_the_model_alone(name):
    robot, builder, mj = ks.ModelBuilder(), ks.ModelBuilder(), load(SCENES[name])
    robot.add_mjcf(SCENES[name])
    builder.replicate(robot, 3)
    inputs, key = controls(mj, 20), 0 if mj.nkey else None
    poses, sensors = our_run(pickle.loads(pickle.dumps(builder.finalize())), np.tile(inputs, 3), key)
    expected, readings = mujoco_run(mj, inputs, key)
    np.testing.assert_allclose(poses, np.tile(expected, (1, 3, 1)), atol=1e-9)
    np.testing.assert_allclose(sensors, np.tile(readings, 3), atol=1e-7)
