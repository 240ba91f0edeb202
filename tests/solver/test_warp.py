"""The warp backend against the native one."""

import importlib.util
import subprocess
import sys

import numpy as np
import pytest
from warp_scene import SCENE

import kinestage
from kinestage.solvers import SolverMuJoCo

pytestmark = [
    pytest.mark.xdist_group("warp"),
    pytest.mark.skipif(not importlib.util.find_spec("mujoco_warp"), reason="needs the warp extra"),
]

WORLDS = 3


def build(options="", dtype=np.float32):
    scene, builder = kinestage.ModelBuilder(), kinestage.ModelBuilder()
    scene.add_mjcf(SCENE.format(options=options))
    builder.replicate(scene, WORLDS)
    return builder.finalize(dtype=dtype)


def moving(model):
    state = model.state()
    state.joint_qd[:] = np.random.default_rng(0).uniform(-0.5, 0.5, state.joint_qd.shape)
    return state


def controls(steps):
    return np.random.default_rng(1).uniform(-1, 1, (steps, WORLDS, 3))


def assert_moves_like_native(solver, steps=25, prepare=lambda state, control: None):
    model, results = solver.model, []
    for each in (solver, SolverMuJoCo(model, backend="native")):
        state, control = moving(model), model.control()
        prepare(state, control)
        names = ("joint_q", "joint_qd", "body_q", "act", "sensordata", "time")
        results.append(each.rollout(state, controls(steps), names, control=control))
    got, expected = results
    for name in got:
        np.testing.assert_allclose(got[name], expected[name], atol=2e-3 if name == "joint_qd" else 1e-4, err_msg=name)
    return got


@pytest.fixture
def solver():
    return SolverMuJoCo(build(), backend="warp")


@pytest.mark.parametrize("integrator", ["Euler", "implicitfast", "RK4"])
def test_contacts_tendons_equalities_and_actuators_move_as_in_mujoco(integrator, capfd):
    assert_moves_like_native(SolverMuJoCo(build(f'integrator="{integrator}"'), backend="warp"))
    assert capfd.readouterr() == ("", "")


def test_forces_mocap_poses_and_switched_equalities_arrive(solver):
    def prepare(state, control):
        rng = np.random.default_rng(2)
        state.body_f[:] = rng.uniform(-0.2, 0.2, state.body_f.shape)
        control.joint_f[:] = rng.uniform(-0.2, 0.2, control.joint_f.shape)
        held = solver.model.view(bodies="hand_held")
        held.set(state, "body_q", held.get(state, "body_q") + np.array([0.02, 0, 0.01, 0, 0, 0, 0]))
        state.mujoco.eq_active[2] = False

    assert_moves_like_native(solver, prepare=prepare)


EDITS = {
    "body_mass": lambda values: values * 1.5,
    "shape_material_mu": lambda values: values * 0.05,
    "shape_transform": lambda values: values + np.array([0, 0, 0.004, 0, 0, 0, 0]) * (values[:, 6:] < 1),
    "joint_X_p": lambda values: values + np.array([0.03, 0, 0, 0, 0, 0, 0]),
    "mujoco:gravcomp": lambda values: values + 0.7,
    "mujoco:tendon_stiffness": lambda values: values + 8,
    "mujoco:actuator_damping": lambda values: values + 0.1,
    "mujoco:actuator_armature": lambda values: values + 0.01,
    "mujoco:impratio": lambda values: values * 9,
}


@pytest.mark.parametrize("key", EDITS)
def test_an_edit_to_one_world_takes_effect_there(solver, key):
    before = solver.rollout(moving(solver.model), controls(12)).joint_q
    values = solver.model.get_field(key)
    last = slice(-(len(values) // WORLDS), None)
    values[last] = EDITS[key](values[last])
    solver.notify_model_changed()
    after = assert_moves_like_native(solver, 12).joint_q
    assert np.abs(after - before)[:, 0].max() < 1e-5
    assert np.abs(after - before)[:, -1].max() > 3e-4


def test_gears_may_differ_and_change_under_actuator_damping_and_armature():
    model = build()
    model.mujoco.actuator_damping[:], model.mujoco.actuator_armature[:] = 0.1, 0.01
    solver = SolverMuJoCo(model, backend="warp")
    model.mujoco.actuator_gear[:, 0] = np.linspace(0.5, 3, 3 * WORLDS)
    solver.notify_model_changed()
    assert_moves_like_native(solver)


def test_a_rollout_equals_its_steps(solver):
    model = solver.model
    rolled, stepped, control = moving(model), moving(model), model.control()
    records = solver.rollout(rolled, controls(3), ("body_q", "body_qd"), substeps=2)
    for step, inputs in enumerate(controls(3)):
        control.mujoco.ctrl[:] = inputs.ravel()
        solver.step(stepped, stepped, control, substeps=2)
        np.testing.assert_array_equal(records.body_q[step].ravel(), stepped.body_q.ravel())
        np.testing.assert_array_equal(records.body_qd[step].ravel(), stepped.body_qd.ravel())
    np.testing.assert_array_equal(rolled.joint_qd, stepped.joint_qd)


def test_outputs_match(solver):
    model = solver.model
    state, control = moving(model), model.control()
    control.mujoco.ctrl[:] = controls(1).ravel()
    names = ("contacts", "sensors", "actuator_force", "tendon_length", "tendon_velocity", "qacc", "qfrc_constraint")
    got, expected = (each.outputs(state, control, names) for each in (solver, SolverMuJoCo(model, backend="native")))
    assert len(expected.contacts.world) >= 2 * WORLDS
    for name in names[1:]:
        np.testing.assert_allclose(got[name], expected[name], rtol=2e-3, atol=2e-3, err_msg=name)
    ours, theirs = (np.lexsort((each.contacts.position[:, 0], each.contacts.world)) for each in (got, expected))
    for name, values in expected.contacts.items():
        np.testing.assert_allclose(got.contacts[name][ours], values[theirs], rtol=2e-3, atol=2e-3, err_msg=name)


@pytest.mark.parametrize("kind", ["CONTACTS", "ROWS"])
def test_a_full_buffer_grows_and_loses_nothing(kind, capfd, monkeypatch):
    from kinestage.solvers.backends import warp

    monkeypatch.setitem(warp._FIRST_ROOM, warp.Fault[kind], 1)
    solver = SolverMuJoCo(build(), backend="warp")
    assert_moves_like_native(solver, 8)
    assert solver._runtime.backend.engine.room[warp.Fault[kind]] > 1
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("field", ["joint_q", "joint_qd", "body_f", "ctrl"])
def test_a_diverged_world_keeps_its_state_and_the_others_go_on(solver, field, capfd):
    model = solver.model
    healthy, state, control = moving(model), moving(model), model.control()
    solver.step(healthy, healthy, control, substeps=2)
    getattr(control.mujoco if field == "ctrl" else state, field).reshape(WORLDS, -1)[1] = np.nan
    before = state.joint_qd.reshape(WORLDS, -1).copy()
    with pytest.raises(kinestage.SimulationError) as caught:
        solver.step(state, state, control, substeps=2)
    assert caught.value.worlds == [1]
    after = state.joint_qd.reshape(WORLDS, -1)
    np.testing.assert_array_equal(after[::2], healthy.joint_qd.reshape(WORLDS, -1)[::2])
    np.testing.assert_allclose(after[1, :3], before[1, :3])
    np.testing.assert_allclose(state.mujoco.time, [0.008, 0, 0.008])
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("options", "named"),
    [('solver="PGS"', "PGS"), ('><flag sleep="enable"/></option><option', "sleep")],
)
def test_what_it_cannot_do_is_refused_by_name(options, named):
    with pytest.raises(kinestage.UnsupportedPhysicsError, match=f"warp backend.*{named}.*native"):
        SolverMuJoCo(build(options), backend="warp")


def test_a_contact_that_nothing_can_yield_to_is_refused_and_changes_nothing():
    builder = kinestage.ModelBuilder()
    pinned = '<body name="ball" pos="0 0 0.098"><joint/>'
    builder.add_mjcf(SCENE.format(options="").replace('<body name="ball" pos="0 0 0.098"><freejoint/>', pinned))
    model = builder.finalize(dtype=np.float32)
    state = model.state()
    with pytest.raises(kinestage.UnsupportedPhysicsError, match=r"'floor' and 'ball' touch.*float32"):
        SolverMuJoCo(model, backend="warp").step(state, state)
    assert state.mujoco.time[0] == 0
    np.testing.assert_allclose(state.joint_q, model.joint_q, atol=1e-6)


def test_a_margin_against_a_height_field_is_refused():
    builder = kinestage.ModelBuilder()
    builder.add_shape_heightfield(heightfield=kinestage.Heightfield(np.eye(3), 3, 3))
    builder.add_shape_sphere(builder.add_body(), cfg=kinestage.ShapeConfig(margin=0.01))
    with pytest.raises(kinestage.UnsupportedPhysicsError, match="height field and a contact margin"):
        SolverMuJoCo(builder.finalize(dtype=np.float32), backend="warp")


def test_float64_is_refused():
    with pytest.raises(ValueError, match="float32 model, not float64"):
        SolverMuJoCo(build(dtype=np.float64), backend="warp")


def test_without_the_extra_the_error_gives_the_install_line():
    script = "import sys; sys.modules['mujoco_warp'] = None; import kinestage.solvers.backends.warp"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert "MissingExtraError" in result.stderr
    assert "pip install '.[warp]'" in result.stderr


def test_drives_are_actuators_and_a_stiff_one_is_steady():
    model = build('integrator="implicitfast"')
    model.joint_target_ke[::21], model.joint_target_kd[::21], model.joint_target_q[::24] = 0.5, 0.05, 0.2
    assert_moves_like_native(SolverMuJoCo(model, backend="warp"))
    model.joint_target_ke[::21], model.joint_target_kd[::21] = 1e9, 1e7
    state = model.state()
    SolverMuJoCo(model, backend="warp").step(state, state, substeps=60)
    np.testing.assert_allclose(state.joint_q[::24], 0.2, atol=1e-4)
