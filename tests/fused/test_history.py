"""Delays, intervals and history, against MuJoCo's."""

import contextlib
import copy

import mujoco
import numpy as np
import pytest
from fused.random_models import INTEGRATORS, random_state
from fused.raw import RawKernel
from fused.rollouts import check_steps, step_errors

import kinestage as ks
from kinestage.solvers import SolverMuJoCo

WORLDS = 9


def arm(integrator="Euler", flags=""):
    """Delays of whole steps, of less than one, of more than the samples span, and between samples."""
    return f"""
    <mujoco>
      <option integrator="{integrator}"><flag {flags}/></option>
      <default><joint damping=".5" armature=".05"/></default>
      <worldbody>
        <geom type="plane" size="1 1 1" pos="0 0 -.3"/>
        <body euler="10 20 30">
          <joint name="shoulder" type="ball"/> <geom size=".05" pos=".1 0 0"/>
          <body pos=".2 0 0">
            <joint name="elbow" axis="0 1 0" range="-30 30"/> <geom name="hand" size=".05" pos=".2 0 0"/>
            <site name="imu" pos=".1 0 0"/>
          </body>
        </body>
      </worldbody>
      <actuator>
        <motor joint="elbow" nsample="3" delay=".006" ctrlrange="-.5 .5"/> <motor joint="elbow"/>
        <motor joint="elbow" nsample="1" delay=".0005"/> <motor joint="elbow" nsample="2" delay=".02"/>
        <motor joint="elbow" nsample="4"/> <motor joint="elbow" nsample="9" delay=".01"/>
        <position joint="elbow" timeconst=".02" nsample="6" delay=".0051" interp="linear"/>
        <general joint="elbow" gaintype="affine" gainprm="1 0 -.2" nsample="6" delay=".0073" interp="cubic"/>
        <orientation joint="shoulder" kp="1" nsample="3" delay=".0033" interp="cubic"/>
        <pid joint="elbow" input="pos vel ff" kp="1" kv=".1" nsample="4" delay=".004"/>
      </actuator>
      <sensor>
        <jointpos joint="elbow" nsample="7" delay=".006"/> <jointvel joint="elbow"/>
        <gyro site="imu" nsample="3"/> <clock nsample="2" interval=".005 -.003"/>
        <accelerometer site="imu" nsample="5" delay=".0047" interp="cubic" cutoff="20"/>
        <framequat objtype="site" objname="imu" nsample="4" delay=".009" interval=".006" interp="linear"/>
        <jointlimitfrc joint="elbow" nsample="2" delay=".002"/> <force site="imu" nsample="1" interval=".01"/>
        <contact geom1="hand" data="found force pos" num="2" nsample="3" delay=".004"/>
        <e_kinetic nsample="3" delay=".001" interp="linear"/>
      </sensor>
    </mujoco>"""


def random_controls(model, steps):
    return np.random.default_rng(0).normal(size=(steps, WORLDS, model.nu))


def starts_for(models):
    """Worlds at times of their own. From a few seconds on, rounding decides which sample a delay finds."""
    starts = [random_state(model, world, spread=0.4) for world, model in enumerate(models)]
    starts[0] = mujoco.MjData(models[0])
    for start, time in zip(starts[1:], (7.98, 31.97, 1000.0)):
        start.time = time
    return starts


def check_closely(models, starts, steps, dtype=np.float64, tolerance=1e-9):
    controls = random_controls(models[0], steps)
    for step, (_, errors) in enumerate(step_errors(RawKernel(models, dtype), models, starts, controls)):
        assert max(map(max, errors.values())) < tolerance, (step, errors)


@pytest.mark.parametrize("integrator", INTEGRATORS)
def test_each_step_is_mujocos(integrator):
    models = [mujoco.MjModel.from_xml_string(arm(integrator))] * WORLDS
    check_closely(models, starts_for(models), 40)


@pytest.mark.parametrize("flags", ['sensor="disable"', 'actuation="disable"'])
def test_what_is_disabled_is_recorded_as_in_mujoco(flags):
    models = [mujoco.MjModel.from_xml_string(arm(flags=flags))] * WORLDS
    check_closely(models, starts_for(models), 10)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-9), (np.float32, 1e-3)])
def test_worlds_have_their_own_delays_and_intervals(dtype, tolerance):
    model, rng = mujoco.MjModel.from_xml_string(arm("RK4")), np.random.default_rng(0)
    models = [copy.copy(model) for _ in range(WORLDS)]
    for own in models[1:]:
        own.actuator_delay = 0.002 * rng.integers(5, size=own.nactuator)
        own.sensor_delay = 0.002 * rng.integers(5, size=own.nsensor)
        own.sensor_interval[:, 0] = 0.002 * rng.integers(4, size=own.nsensor)
    check_closely(models, starts_for(models), 30, dtype, tolerance)


def test_a_clock_that_is_set_back_inserts_among_the_samples():
    models = [mujoco.MjModel.from_xml_string(arm())] * WORLDS
    starts = [random_state(model, world, spread=0.4) for world, model in enumerate(models)]
    for start, back in zip(starts, (0.001, 0.002, 0.003, 0.004, 0.0055, 0.006, 0.011, 0.5, 2.0)):
        start.time -= back
    check_closely(models, starts, 12)


def test_a_history_that_no_delay_reads_is_kept():
    xml = '<worldbody><body><joint name="j"/><geom size="1"/></body></worldbody>'
    model = mujoco.MjModel.from_xml_string(f'<mujoco>{xml}<actuator><motor joint="j" nsample="2"/></actuator></mujoco>')
    models = [model] * WORLDS
    check_steps(RawKernel(models), models, starts_for(models), random_controls(model, 4))


def batch():
    robot, scene = ks.ModelBuilder(), ks.ModelBuilder()
    robot.add_mjcf(arm())
    scene.replicate(robot, WORLDS)
    return scene.finalize()


@pytest.fixture(scope="module")
def arms():
    model = batch()
    controls = np.random.default_rng(0).normal(size=(12, WORLDS, len(model.control().mujoco.ctrl) // WORLDS))
    return model, SolverMuJoCo(model, backend="fused"), controls


def assert_alike(a, b, tolerance=0.0):
    for field in ("joint_q", "joint_qd", "mujoco:time", "mujoco:history", "mujoco:sensordata"):
        np.testing.assert_allclose(a.get_field(field), b.get_field(field), tolerance, tolerance, err_msg=field)


def test_a_state_moves_between_backends(arms):
    model, fused, controls = arms
    native, ours, theirs = SolverMuJoCo(model, backend="native"), model.state(), model.state()
    for turn, solver in enumerate((fused, native, fused, fused)):
        for each, state in ((solver, ours), (native, theirs)):
            each.rollout(state, controls, "joint_q", substeps=1 + turn)
            each.reset(state, np.arange(WORLDS) == turn)
        assert_alike(ours, theirs, 1e-8)


def test_the_same_bits_in_place_between_states_and_in_a_rollout(arms):
    model, solver, controls = arms
    same, source, target, rolled, control = *(model.state() for _ in range(4)), model.control()
    for inputs in controls:
        control.mujoco.ctrl.assign(inputs)
        for _ in range(3):
            solver.step(same, same, control, None, None)
        before = np.array(source.mujoco.history)
        solver.step(source, target, control, None, None, substeps=3)
        assert (source.mujoco.history == before).all()
        source, target = target, source
    solver.rollout(rolled, controls, "joint_q", substeps=3)
    assert_alike(same, source)
    assert_alike(same, rolled)


def test_outputs_read_the_history_and_leave_it(arms):
    model, solver, controls = arms
    state, names = model.state(), ("sensors", "actuator_force")
    solver.rollout(state, controls, "joint_q")
    before = copy.deepcopy(state)
    ours, theirs = (each.outputs(state, None, names) for each in (solver, SolverMuJoCo(model, backend="native")))
    for name in names:
        np.testing.assert_allclose(ours[name], theirs[name], 1e-9, 1e-9)
    assert_alike(state, before)


@pytest.mark.parametrize("how", ["in place", "between states", "rollout"])
def test_a_world_that_diverges_keeps_its_history(arms, how):
    model, solver, controls = arms
    source, control, spoilt = model.state(), model.control(), controls.copy()
    solver.rollout(source, controls, "joint_q")
    before, target = np.array(source.mujoco.history), model.state() if how == "between states" else source
    spoilt[5, 2, 0] = np.nan
    control.mujoco.ctrl.assign(spoilt[5])
    with pytest.raises(ks.SimulationError):
        if how == "rollout":
            solver.rollout(source, spoilt, "joint_q")
        else:
            solver.step(source, target, control, None, None, substeps=3)
    kept = (np.array(target.mujoco.history) == before).reshape(WORLDS, -1).all(axis=1)
    assert np.flatnonzero(kept).tolist() == [2]


@pytest.mark.parametrize("rubbish", [np.nan, np.inf, -1e9, 1e9])
def test_a_history_of_rubbish_stays_in_its_world(arms, rubbish):
    model, solver, controls = arms
    clean, soiled = model.state(), model.state()
    for state in (clean, soiled):
        solver.rollout(state, controls, "joint_q")
    soiled.mujoco.history.numpy().reshape(WORLDS, -1)[4] = rubbish
    solver.rollout(clean, controls, "joint_q")
    with contextlib.suppress(ks.SimulationError):
        solver.rollout(soiled, controls, "joint_q")
    others = [np.delete(state.mujoco.history.numpy().reshape(WORLDS, -1), 4, axis=0) for state in (clean, soiled)]
    np.testing.assert_array_equal(*others)
