"""Models, states and controls on a Warp device, and the host's tools on them."""

import copy
import pickle
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import warp as wp
from typer.testing import CliRunner
from warp_scene import SCENE

import kinestage as ks
from kinestage.cli import app
from kinestage.model import placement
from kinestage.selection import ArticulationView
from kinestage.stage import Stage, population
from kinestage.viewer import ViewerUSD, ViewerViser

pytestmark = pytest.mark.xdist_group("warp")


@wp.kernel(enable_backward=False)
def lift(poses: wp.array[wp.transform], masses: wp.array[float], heights: wp.array[float]):
    i = wp.tid()
    heights[i] = wp.transform_get_translation(poses[i])[2]
    masses[i] = 2.0 * masses[i]


def test_arrays_are_warps_and_float32_by_default(device):
    builder = ks.ModelBuilder()
    builder.add_shape_sphere(builder.add_body(xform=((0, 0, 2), (0, 0, 0, 1))))
    model, plain = builder.finalize(device), builder.finalize("cpu")
    state, control = model.state(), model.control()
    assert (model.device, model.dtype, plain.dtype) == (device, np.float32, np.float64)
    assert isinstance(plain.state().joint_q, np.ndarray)
    arrays = {wp.transform: state.body_q, wp.spatial_vector: state.body_f, wp.float64: state.mujoco.time}
    arrays |= {wp.float32: control.joint_f, wp.mat33: model.body_inertia, wp.vec3: model.gravity}
    for dtype, array in (arrays | {wp.int32: model.joint_type}).items():
        assert isinstance(array, wp.array)
        assert (array.device, array.dtype) == (device, dtype)

    heights = wp.zeros(1, device=device)
    wp.launch(lift, 1, [state.body_q, model.body_mass, heights], device=device)
    assert heights.numpy().tolist() == [2]
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).body_mass.numpy(), 2 * plain.body_mass, rtol=1e-6)
    wp.copy(control.joint_f, wp.ones(6, device=device))
    wp.from_dlpack(control.joint_f)[2:].zero_()
    assert control.joint_f.numpy().tolist() == [1, 1, 0, 0, 0, 0]


def test_a_write_that_would_be_lost_is_an_error(pair):
    model, _ = pair()
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(model.state().joint_q)[0] = 1
    with pytest.raises(ValueError, match="read-only"):
        model.state().body_q[[1, 2]][0] = 1
    with pytest.raises(ValueError, match="cannot assign values of shape"):
        model.state().joint_q = np.zeros(5)
    model.joint_parent.zero_()
    with pytest.raises(ks.InvalidPhysicsError, match="joint_parent fixes the model's structure"):
        model.state()
    assert model.joint_parent.numpy()[0] == -1


def test_states_move_between_the_device_and_the_host(pair):
    model, plain = pair()
    state, host = model.state(), plain.state()
    state.joint_qd = np.arange(model.joint_dof_count)
    address = state.body_q.ptr
    host.assign(pickle.loads(pickle.dumps(state)))
    host.body_q[4, 0] = 7
    state.assign(host)
    twin = copy.deepcopy(state)
    twin.copy_worlds(state, 2, [0])
    assert (state.body_q.ptr, twin.body_q.device) == (address, model.device)
    assert state.body_q.numpy()[4, 0] == 7
    np.testing.assert_array_equal(twin.joint_qd.numpy().reshape(3, -1), host.joint_qd.reshape(3, -1)[[2, 1, 2]])


def test_views_and_kinematics_do_what_they_do_on_the_host(pair):
    results = []
    for model in pair():
        state, view = model.state(), model.view(joints="elbow", bodies="hand")
        view.set(state, "joint_q", [[0.3], [0.5]], worlds=[0, 2])
        view.set(model, "body_com", [0.1, 0, 0.02])
        model.set_gravity([0, 1, -3], world=1)
        ks.eval_fk(model, state.joint_q, np.ones(model.joint_dof_count), state)
        control = model.control()
        ks.eval_ik(model, state, control.joint_target_q, control.joint_target_qd)
        derived = view.get(state, "body_qd_local"), view.get(state, "projected_gravity")
        results.append([*derived, state.body_q.numpy(), model.gravity.numpy(), control.joint_target_qd.numpy()])
    for ours, theirs in zip(*results):
        np.testing.assert_array_equal(ours, theirs)
    assert results[0][-1].any()


def test_newtons_views_write_to_the_device(pair):
    robot = ks.ModelBuilder()
    robot.add_articulation([robot.add_joint_revolute(-1, robot.add_link(mass=1.0, inertia=np.eye(3)))], label="arm")
    model, _ = pair(robot)
    view, state = ArticulationView(model, "arm"), model.state()
    view.set_dof_positions(state, np.ones((3, 1, 1)), wp.array([True, False, True], device=model.device))
    assert view.get_dof_positions(state).numpy().ravel().tolist() == state.joint_q.numpy().tolist() == [1, 0, 1]

    actuator = SimpleNamespace(indices=wp.array([2, 0], int, device=model.device), num_actuators=2)
    actuator.kp = wp.zeros(2, device=model.device)
    view.set_actuator_parameter(actuator, actuator, "kp", [[1], [2], [3]])
    assert actuator.kp.numpy().tolist() == [3, 1]


@pytest.mark.parametrize("left_out", [[], ["knee"]])
def test_newtons_getters_give_warps_arrays_that_are_live_where_the_rows_are_evenly_spaced(pair, left_out):
    robot, link = ks.ModelBuilder(), {"mass": 1.0, "inertia": np.eye(3)}
    joints = [robot.add_joint_free(robot.add_link(xform=((1, 2, 3), (0, 0.6, 0, 0.8)), **link))]
    joints += [robot.add_joint_revolute(i, robot.add_link(**link), label=x) for i, x in enumerate(["knee", "toe"])]
    robot.add_articulation(joints, label="leg")
    kinds = {"root_transforms": wp.transform, "root_velocities": wp.spatial_vector, "link_transforms": wp.transform}
    kinds |= {"dof_velocities": wp.float32}
    results = []
    for model in pair(robot):
        view, state = ArticulationView(model, "leg", exclude_joints=left_out), model.state()
        results.append({name: getattr(view, f"get_{name}")(state) for name in kinds})
        state.joint_qd = np.arange(model.joint_dof_count)
        results[-1]["root_transforms"][1, 0, 2] = 9
        assert state.joint_q[9 + 2] == 9
    for name, dtype in kinds.items():
        assert results[0][name].dtype is dtype
        np.testing.assert_array_equal(wp.clone(results[0][name]).numpy(), results[1][name])
    assert results[0]["dof_velocities"].numpy().any() == (not left_out)


def test_the_stage_binding_carries_values_both_ways(device):
    stage, builder = Stage(), ks.ModelBuilder()
    population.open_usd(stage, Path(ks.__file__).parent / "scenes" / "sweeper.usda", ordinal=1)
    stage.advance_write_floor(1).wait()
    ks.add_ovstage(builder, stage)
    model = builder.finalize(device)
    binding, state, other = ks.attach_ovstage(stage, model), model.state(), model.state()
    state.joint_qd.fill_(0.25)
    ks.eval_fk(model, state.joint_q, state.joint_qd, state)
    binding.update_to_ovstage(state, ordinal=2)
    stage.advance_write_floor(2).wait()
    binding.update_from_ovstage(other)
    np.testing.assert_allclose(other.joint_qd.numpy()[:-3], 0.25, atol=1e-5)  # the last joint closes a loop
    binding.write({"body_mass": 3.0, "body_f": np.ones(6)}, state=other)
    assert (model.body_mass.numpy() == 3).all()
    assert (binding.read(other, attributes="body_f")["body_f"] == other.body_f.numpy()).all()
    assert other.body_f.numpy().all()


def test_the_viewers_show_a_state_on_the_device(pair, tmp_path):
    pytest.importorskip("viser")
    model, _ = pair()
    state = model.state()
    state.mujoco.time.fill_(0.5)
    for viewer in (ViewerViser(model, port=0), ViewerUSD(tmp_path / "run.usda")):
        viewer.set_model(model)
        viewer.show(state)
        viewer.close()
        assert viewer.time == 0.5
    assert "timeSamples" in (tmp_path / "run.usda").read_text()


def test_the_command_runs_on_a_device(device, monkeypatch, tmp_path):
    monkeypatch.setattr(placement, "find_device", lambda name: {"cuda:0": device}[name])
    (scene := tmp_path / "scene.xml").write_text(SCENE.format(options=""))
    poses = []
    for options in (["--device", "cuda:0"], ["--dtype", "float32", "--backend", "native"]):
        line = ["run", scene, "--worlds", 3, "--seconds", 0.1, "--controls", "random", "--out", tmp_path / "run.npz"]
        result = CliRunner().invoke(app, list(map(str, line + options)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        assert ("in float32, on cuda:0" in result.output) == ("--device" in options)
        poses.append(np.load(tmp_path / "run.npz")["body_q"])
    np.testing.assert_allclose(*poses, atol=1e-4)


def test_a_device_that_is_not_there_is_refused_with_the_way_out(monkeypatch):
    with pytest.raises(ValueError, match=r"one of 'cpu'.*got 'tpu'"):
        ks.ModelBuilder().finalize("tpu")
    monkeypatch.setattr(wp, "is_cuda_available", lambda: False)
    with pytest.raises(ks.UnsupportedPhysicsError, match="Install the driver"):
        ks.ModelBuilder().finalize("cuda:0")
    script = "import sys; sys.modules['warp'] = None; import kinestage; kinestage.ModelBuilder().finalize('cuda')"
    assert (
        "pip install '.[warp]'" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )
