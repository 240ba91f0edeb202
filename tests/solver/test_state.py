"""Stepping, resetting, rolling out and saving a state."""

import copy
import pickle

import mujoco
import numpy as np
import pytest
from scenes import assert_same_poses, copies, random_tree, run, slider

import kinestage as ks
from kinestage.solvers import SolverMuJoCo

STACK = """
<mujoco><worldbody><geom type="plane" size="0 0 1"/>
  <body pos="0 0 .1"><freejoint/><geom type="box" size=".1 .1 .1" pos=".02 0 0"/></body>
  <body pos=".05 0 .31" euler="3 2 30"><freejoint/><geom type="box" size=".1 .1 .1"/></body>
  <body pos=".6 0 .2"><joint name="h" axis="0 0 1" ref="30"/>
    <geom type="capsule" size=".03" fromto="0 0 0 -.5 .2 0"/></body>
  <body name="marker" mocap="true" pos="1 1 1"/>
</worldbody>
<actuator><general joint="h" dyntype="filter" dynprm=".05" gainprm="3"/>
  <motor joint="h" delay=".01" nsample="8"/></actuator>
<sensor><jointvel joint="h"/></sensor>
<keyframe><key name="late" time="2" qpos="0 0 1 1 0 0 0 1 0 1 0 1 0 0 1"
  qvel="1 2 3 4 5 6 0 0 0 0 0 0 7" act=".5" ctrl="1 2" mpos="3 2 1"/></keyframe>
</mujoco>
"""
FIELDS = [
    "joint_q",
    "joint_qd",
    "body_q",
    "body_qd",
    "mujoco:time",
    "mujoco:act",
    "mujoco:history",
    "mujoco:sensordata",
]
CONTROLS = np.random.default_rng(0).uniform(-1, 1, (200, 3, 2))


def stacks(count=3, **options):
    builder = ks.ModelBuilder()
    builder.add_mjcf(STACK)
    return copies(builder, count).finalize(**options)


def stepped(model, controls, state=None, swap=False, **options):
    solver, control, state = SolverMuJoCo(model, **options), model.control(), state or model.state()
    other = model.state() if swap else state
    for inputs in controls:
        control.mujoco.ctrl.assign(inputs)
        solver.step(state, other, control, None, None)
        state, other = other, state
    return state


def assert_same(a, b):
    for field in FIELDS:
        assert a.get_field(field).tobytes() == b.get_field(field).tobytes(), field


def test_steps_are_mujocos_bit_for_bit_even_when_coordinates_are_read_and_written_back():
    oracle, model = mujoco.MjModel.from_xml_string(STACK), stacks(1)
    data, solver, state, control = (
        mujoco.MjData(oracle),
        SolverMuJoCo(model, backend="native"),
        model.state(),
        model.control(),
    )
    for inputs in CONTROLS[:, 0]:
        data.ctrl = control.mujoco.ctrl = inputs
        mujoco.mj_step(oracle, data)
        solver.step(state, state, control, None, None)
        state.joint_qd = state.joint_qd.copy()
    assert state.joint_q[7:10].tolist() == data.qpos[7:10].tolist()
    assert state.mujoco.sensordata.tolist() == data.sensordata.tolist()


def test_threads_buffers_and_saving_change_no_bit():
    model = stacks()
    expected = stepped(model, CONTROLS, threads=1)
    assert_same(stepped(model, CONTROLS, threads=3, swap=True), expected)
    half = stepped(model, CONTROLS[:100])
    loaded_model, loaded = pickle.loads(pickle.dumps((model, half)))
    assigned = model.state()
    assigned.assign(half)
    for owner, state in ((loaded_model, loaded), (stacks(), copy.deepcopy(half)), (model, assigned)):
        assert_same(stepped(owner, CONTROLS[100:], state), expected)


def test_arrays_that_are_held_stay_live():
    model = random_tree(0).finalize()
    solver, state, other = SolverMuJoCo(model), model.state(), model.state()
    rates, twist = state.joint_qd.numpy()[2:], state.body_qd[1]
    for each in (state, other):
        solver.step(each, each, None, None, None, substeps=3)
    assert (rates == other.joint_qd[2:]).all()
    assert (twist == other.body_qd[1]).all()
    rates[0] = other.joint_qd[2] = 5.0
    for each in (state, other):
        solver.step(each, each, None, None, None)
    assert (state.joint_q == other.joint_q).all()
    assert rates[0] > 4


@pytest.mark.parametrize("substeps", [1, 3])
def test_a_rollout_is_its_steps(substeps):
    model = stacks()
    solver, state = SolverMuJoCo(model), model.state()
    names = ("joint_q", "joint_qd", "body_q", "body_qd", "time", "act", "sensordata")
    records = solver.rollout(state, CONTROLS[:40], names, substeps=substeps)
    assert_same(state, stepped(model, CONTROLS[:40].repeat(substeps, 0)))
    early = stepped(model, CONTROLS[:10].repeat(substeps, 0))
    for name in names:
        assert (records[name][9].ravel() == early.get_field(name if "_" in name else f"mujoco:{name}").ravel()).all()
    assert records["body_q"].shape == (40, 3, 4, 7)


def test_a_rollout_of_unlike_worlds_with_drives():
    scene = ks.ModelBuilder()
    for builder in (slider(target_ke=4.0, target_q=1.0), random_tree(1), slider(target_ke=9.0, target_q=1.0)):
        scene.add_world(builder)
    model = scene.finalize()
    records = SolverMuJoCo(model).rollout(model.state(), np.zeros((20, 3, 0)), ("joint_q", "body_q", "time"))
    expected = run(model, 20)
    assert (records["joint_q"][-1] == expected.joint_q).all()
    assert (records["body_q"][-1] == expected.body_q).all()
    assert records["time"].shape == (20, 3)


@pytest.mark.parametrize("mask", [[False, True], [0, 1, 0]])
def test_a_masked_reset_leaves_other_worlds_alone(mask):
    model = copies(slider(), 2).finalize()
    solver, state, control = SolverMuJoCo(model), model.state(), model.control()
    control.joint_f.assign([1.0, -1.0])
    solver.step(state, state, control, None, 0.01, substeps=100)
    assert state.joint_qd.tolist() == pytest.approx([1, -1])
    before = state.joint_q[0], state.joint_qd[0], state.body_q[0, 0]
    model.joint_q[1] = 0.25
    solver.reset(state, mask)
    assert (state.joint_q[0], state.joint_qd[0], state.body_q[0, 0]) == before
    assert (state.joint_q[1], state.joint_qd[1], state.body_q[1, 0], state.mujoco.time[1]) == (0.25, 0, 0.25, 0)


@pytest.mark.parametrize("keyframe", ["late", 0])
def test_a_reset_to_a_keyframe_is_mujocos(keyframe):
    oracle, model = mujoco.MjModel.from_xml_string(STACK), stacks(2)
    data, solver, control = mujoco.MjData(oracle), SolverMuJoCo(model, backend="native"), model.control()
    state = stepped(model, CONTROLS[:20, :2])
    solver.reset(state, [False, True], keyframe, control=control)
    solver.step(state, state, control, None, None, substeps=30)
    mujoco.mj_resetDataKeyframe(oracle, data, 0)
    mujoco.mj_step(oracle, data, 30)
    mujoco.mj_kinematics(oracle, data)
    assert_same_poses(state.body_q[4:], np.hstack([data.xpos, np.roll(data.xquat, -1, 1)])[1:])
    assert state.mujoco.time[1] == data.time
    with pytest.raises(KeyError, match="late"):
        solver.reset(state, None, "early")


def test_a_diverged_world_keeps_its_input_and_can_be_reset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = stacks()
    solver, state, control = SolverMuJoCo(model), stepped(model, CONTROLS[:5]), model.control()
    state.joint_qd[13] = 1e30
    before = state.joint_q.copy()
    with pytest.raises(ks.SimulationError) as caught:
        solver.step(state, state, control, None, None)
    assert pickle.loads(pickle.dumps(caught.value)).worlds == [1]
    healthy = stepped(model, [*CONTROLS[:5], np.zeros(6)])
    assert (state.joint_q.reshape(3, -1) == [healthy.joint_q[:15], before[15:30], healthy.joint_q[30:]]).all()
    with pytest.raises(ks.SimulationError) as caught:
        solver.rollout(state, CONTROLS[:3])
    assert np.isnan(caught.value.records["joint_q"]).all((0, 2)).tolist() == [False, True, False]

    for field in ("joint_q", "mujoco:act", "mujoco:qacc_warmstart", "mujoco:history", "body_q"):
        state.get_field(field).fill_(np.nan)
    solver.reset(state)
    assert_same(stepped(model, CONTROLS[:50], state), stepped(model, CONTROLS[:50]))


def test_outputs_are_mujocos():
    oracle, model = mujoco.MjModel.from_xml_string(STACK), stacks(2)
    data, solver, state, control = (
        mujoco.MjData(oracle),
        SolverMuJoCo(model, backend="native"),
        model.state(),
        model.control(),
    )
    solver.reset(state, None, "late", control=control)
    mujoco.mj_resetDataKeyframe(oracle, data, 0)
    mujoco.mj_forward(oracle, data)
    found = solver.outputs(state, control, ("actuator_force", "sensors", "qacc"))
    for name, expected in (("actuator_force", data.actuator_force), ("sensors", data.sensordata), ("qacc", data.qacc)):
        assert found[name].tolist() == expected.tolist() * 2


def test_float32_models_hand_out_float32():
    model = random_tree(0).finalize(dtype=np.float32)
    state = run(model, 20)
    assert {array.dtype for array in (model.body_mass, state.joint_q, state.body_q, state.body_qd)} == {np.dtype("f")}
    assert_same_poses(state.body_q, run(random_tree(0), 20).body_q, 1e-5)


@pytest.mark.parametrize(
    ("words", "call"),
    [
        ("dt", lambda solver, state: solver.step(state, state, None, None, 0.0)),
        ("dt", lambda solver, state: solver.step(state, state, None, None, -0.01)),
        ("dt", lambda solver, state: solver.step(state, state, None, None, float("nan"))),
        ("substeps", lambda solver, state: solver.step(state, state, None, None, None, substeps=0)),
        ("another model", lambda solver, state: solver.step(state, slider(2.0).finalize().state())),
        ("another model", lambda solver, state: solver.step(state, state, slider().finalize().control())),
        ("world_mask", lambda solver, state: solver.reset(state, [True] * 3)),
        (r"\(steps, 1, 0\)", lambda solver, state: solver.rollout(state, np.zeros((3, 2, 1)))),
        ("joint_q, joint_qd", lambda solver, state: solver.rollout(state, np.zeros((3, 1, 0)), ["qpos"])),
        ("GiB", lambda solver, state: solver.rollout(state, np.zeros((10**10, 1, 0)))),
        ("native", lambda solver, state: SolverMuJoCo(solver.model, backend="gpu")),
    ],
)
def test_bad_calls_are_refused(words, call):
    model = slider().finalize()
    state = model.state()
    with pytest.raises(ValueError, match=words):
        call(SolverMuJoCo(model), state)
    assert state.mujoco.time[0] == 0
