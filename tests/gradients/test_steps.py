"""`linearize` against central differences of MuJoCo's step."""

import mujoco
import numpy as np
import pytest
from fused.random_models import INTEGRATORS, random_state, random_xml
from gradients.oracle import at, codes, converging, differences, row_error, solver_for, unforced, whole

import kinestage as ks

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SMOOTH = ("springs", "limits", "tendons", "actuators", "fluid", "equalities", "sensors")
TOUCHING = ("limits", "equalities", "contacts", "analytic", "coatings", "sensors")
ARM = """
<mujoco>{}
  <worldbody>
    <geom type="plane" size="1 1 1"/>
    <body pos="0 0 .095" euler="10 20 30">
      <freejoint/> <geom size=".1"/> <site name="imu"/>
      <body pos=".1 0 .1" euler="0 30 0">
        <joint name="ball" type="ball" stiffness="2" damping=".1"/> <geom size=".03" pos=".1 0 0"/>
        <body pos=".2 0 0"><joint name="hinge" axis="1 2 3"/> <geom size=".03" pos="0 .05 0"/></body>
      </body>
    </body>
  </worldbody>
  <tendon><fixed stiffness="3"><joint joint="hinge" coef="2"/></fixed></tendon>
  <actuator><motor joint="hinge" gear=".1" ctrlrange="-1 1" {}/><general joint="hinge" dyntype="filter"/></actuator>
  <sensor><accelerometer site="imu"/><ballquat joint="ball"/></sensor>
</mujoco>"""


def moving(xml, worlds=3, seed=0):
    model = converging(xml)
    return [unforced(random_state(model, 10 * seed + world, spread=0.4)) for world in range(worlds)]


@pytest.mark.parametrize(
    ("seed", "features"), [*((i, SMOOTH) for i in range(4)), *((i, TOUCHING) for i in range(4, 8))]
)
def test_random_models(seed, features, caplog):
    xml = random_xml(seed, features, bodies=3, integrator=INTEGRATORS[seed % 4])
    solver, datas = solver_for(xml, 5), moving(xml, 5, seed)
    forwards, backwards = (solver.linearize(*at(solver, datas), sensors=sensors) for sensors in (True, False))
    for world, data in enumerate(datas):
        assert row_error(whole(forwards, world), differences(data)) < 2e-5
        assert row_error(whole(backwards, world), whole(forwards, world)) < 1e-10
    assert "linearized-by-differences" not in codes(caplog)


@pytest.mark.parametrize("option", ['integrator="RK4"', 'solver="PGS"'])
def test_rest_is_no_special_case(option):
    """Rotations, their springs and a tendon's spring are all written with a branch for exactly zero."""
    xml = ARM.format(f"<option {option}/>", "")
    solver, data = solver_for(xml, 1), mujoco.MjData(converging(xml.replace("PGS", "Newton")))
    assert row_error(whole(solver.linearize(*at(solver, [data])), 0), differences(data, 1e-6)) < 1e-6


def test_a_muscle_at_rest_has_the_inward_slopes():
    xml = """<mujoco><worldbody><body><joint name="hinge" range="-1 1"/><geom size=".1"/></body></worldbody>
        <actuator><muscle joint="hinge" timeconst=".01 .04" lengthrange="-1 1"/></actuator></mujoco>"""
    solver, model = solver_for(xml, 1), converging(xml)
    a, b = np.zeros((3, 3)), np.zeros((3, 1))
    mujoco.mjd_transitionFD(model, mujoco.MjData(model), 1e-8, False, a, b, None, None)
    np.testing.assert_allclose(whole(solver.linearize(solver.model.state()), 0), np.hstack([a, b]), 1e-5, 1e-6)


def test_the_layout_is_that_of_mujoco_and_the_state_is_left_alone():
    xml = ARM.format("", "")
    solver, datas = solver_for(xml, 3), moving(xml)
    datas[2].ctrl[0] = 1.0  # at the end of its range
    state, control = at(solver, datas)
    before, found = state.joint_q.copy(), solver.linearize(state, control, sensors=True, worlds=[2, 0])
    for place, world in enumerate([2, 0]):
        expected = [np.zeros(each.shape[1:]) for each in found]
        mujoco.mjd_transitionFD(datas[world].model, datas[world], 1e-7, True, *expected)
        for ours, theirs in zip(found, expected):
            np.testing.assert_allclose(ours[place], theirs, atol=2e-5 * np.abs(theirs).max())
    np.testing.assert_array_equal(state.joint_q, before)
    assert solver.linearize(state, worlds=[])[0].shape == (0, 21, 21)


@pytest.mark.parametrize(
    ("option", "motor", "backend", "reason"),
    [
        ('<option noslip_iterations="3"/>', "", "fused", "noslip"),
        ("", 'nsample="3" delay=".003"', "native", "history"),
        ('<option iterations="1"/>', "", "fused", "at 1 iterations"),
    ],
)
def test_finite_differences_take_over_and_say_so(option, motor, backend, reason, caplog):
    xml, limit = ARM.format(option, motor), {"iterations": 1} if "1" in option else {}
    solver, datas = solver_for(xml, 3, backend=backend, **limit), moving(xml)
    for data in datas:
        data.model.opt.iterations, data.ctrl[0] = limit.get("iterations", 100), 0.3
    found = solver.linearize(*at(solver, datas), sensors=True, worlds=[2, 1])
    for place, world in enumerate([2, 1]):
        assert row_error(whole(found, place), differences(datas[world])) < 1e-5
    assert reason in caplog.text and codes(caplog).count("linearized-by-differences") == 1
    for _ in range(2):  # the second edit is made in place, under a backend that has been kept
        np.testing.assert_array_equal(solver.linearize(*at(solver, datas), sensors=True, worlds=[2, 1])[0], found[0])
        solver.model.joint_damping[:] *= 2
        solver.notify_model_changed()
        before, found = found, solver.linearize(*at(solver, datas), sensors=True, worlds=[2, 1])
        assert not np.allclose(found[0], before[0])


@pytest.mark.parametrize("options", [{}, {"iterations": 9}])
def test_drives_and_forces_as_inputs(options):
    builder = ks.ModelBuilder()
    link = builder.add_link(mass=1.0, com=(0.1, 0.2, 0.0), inertia=np.eye(3) * 0.01)
    builder.add_articulation([builder.add_joint_revolute(-1, link, axis="X", target_ke=300.0, target_kd=5.0)])
    solver = ks.solvers.SolverMuJoCo(model := builder.finalize(), **options)
    inputs = ("joint_f", "joint_target_q", "joint_target_qd")
    b = solver.linearize(model.state(), inputs=inputs)[1]
    for column, name in enumerate(inputs):
        states, control = [model.state(), model.state()], model.control()
        for state, value in zip(states, (1e-3, -1e-3)):
            control.get_field(name).assign([value])
            solver.step(state, state, control)
        np.testing.assert_allclose(b[0, 1, column], (states[0].joint_qd - states[1].joint_qd)[0] / 2e-3, rtol=1e-6)


def test_a_world_that_diverges_is_reported():
    xml = ARM.format("", "")
    solver, datas = solver_for(xml, 3), moving(xml)
    state, control = at(solver, datas)
    expected = solver.linearize(state, control, sensors=True)
    state.joint_qd.reshape(3, -1)[1, 0] = np.nan
    with pytest.raises(ks.SimulationError) as caught:
        solver.linearize(state, control, sensors=True)
    assert caught.value.worlds == [1] and np.isnan(caught.value.records[0][1]).all()
    np.testing.assert_array_equal(caught.value.records[0][::2], expected[0][::2])


def test_bad_requests_are_refused_by_name():
    scene = ks.ModelBuilder()
    for joint in ("<freejoint/>", "<joint/>"):
        robot = ks.ModelBuilder()
        robot.add_mjcf(f'<mujoco><worldbody><body>{joint}<geom size=".1"/></body></worldbody></mujoco>')
        scene.add_world(robot)
    solver = ks.solvers.SolverMuJoCo(model := scene.finalize())
    with pytest.raises(ValueError, match="worlds differ"):
        solver.linearize(model.state())
    with pytest.raises(ValueError, match="the choices are ctrl"):
        solver.linearize(model.state(), inputs="force")
    assert solver.linearize(model.state(), worlds=[1])[0].shape == (1, 2, 2)
