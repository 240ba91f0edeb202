import mujoco
import numpy as np
import pytest
from scenes import copies, slider

import kinestage as ks
from kinestage.solvers import SolverMuJoCo
from kinestage.solvers.mujoco import ActuatorTarget, add_actuator_position

LEG = """
<mujoco><worldbody><body name="hip"><freejoint name="root"/><geom size=".1"/>
  <body name="shin"><joint name="knee_x" axis="1 0 0"/><joint name="knee_y" axis="0 1 0"/><geom size=".1"/></body>
</body></worldbody>
<actuator><motor name="a" joint="knee_x"/><general name="b" joint="knee_y" dyntype="integrator"/></actuator>
<sensor><framepos name="where" objtype="body" objname="hip"/><jointpos name="angle" joint="knee_y"/></sensor></mujoco>
"""


@pytest.fixture
def model():
    leg = ks.ModelBuilder()
    leg.add_mjcf(LEG)
    return copies(leg, 3, label_prefixes=["a", "b", "c"]).finalize()


def test_joints_and_their_axes_by_label(model):
    state, knees = model.state(), model.view(joints=["knee_y", "knee_x"])
    knees.set(state, "joint_q", [[1, 2], [3, 4], [5, 6]], world_mask=[True, False, True])
    assert state.joint_q.reshape(3, 9)[:, 7:].tolist() == [[2, 1], [0, 0], [6, 5]]
    assert model.view(joints="knee_*").get(state, "joint_q")[2].tolist() == [6, 5]
    assert model.view(joints="root").get(state, "joint_qd").shape == (3, 6)
    assert model.view(bodies="*").get(state, "body_q").shape == (3, 2, 7)


def test_actuators_sensors_and_parameters_by_label(model):
    state, control = model.state(), model.control()
    view = model.view(actuators="b", sensors="angle", bodies="shin")
    view.set(control, "ctrl", [[1], [2], [3]])
    model.view(joints="knee_y").set(state, "joint_q", 0.25)
    SolverMuJoCo(model).step(state, state, control, None, 0.01)
    np.testing.assert_allclose(view.get(state, "act"), [[0.01], [0.02], [0.03]])
    assert view.get(state, "sensordata").tolist() == [[0.25]] * 3
    view.set(model, "body_mass", 7.0)
    assert model.body_mass[1::2].tolist() == [7.0] * 3


def test_mistakes_are_named(model):
    with pytest.raises(KeyError, match="knee_x"):
        model.view(joints="kne")
    with pytest.raises(ValueError, match=r"\(3, 2\)"):
        model.view(joints="knee_*").set(model.state(), "joint_q", np.zeros(5))
    with pytest.raises(ValueError, match="this view selects"):
        model.view(bodies="hip").get(model.state(), "joint_q")
    uneven = copies(slider(), 1)
    uneven.add_world(ks.ModelBuilder())
    with pytest.raises(ValueError, match="world 1"):
        uneven.finalize().view(joints="rail")


def test_worlds_by_index_take_a_row_each(model):
    state, knees = model.state(), model.view(joints="knee_*")
    knees.set(state, "joint_q", [[1, 2], [3, 4]], worlds=[2, 0])
    knees.set(state, "joint_q", np.zeros((0, 2)), worlds=[])
    assert knees.get(state, "joint_q").tolist() == [[3, 4], [0, 0], [1, 2]]
    with pytest.raises(ValueError, match=r"\(1, 2\)"):
        knees.set(state, "joint_q", np.zeros((3, 2)), worlds=[1])
    scene = copies(slider(), 3)
    scene.add_ground_plane(label="floor")
    model = scene.finalize()
    model.view(shapes="floor").set(model, "shape_material_mu", [[0.1], [0.2], [0.3]], worlds=[1, 2, 0])
    assert model.view(shapes="floor").get(model, "shape_material_mu").tolist() == [[0.3], [0.1], [0.2]]


def test_velocities_and_gravity_in_the_axes_of_a_body():
    text = LEG.replace('<geom size=".1"/></body>', '<geom size=".1" pos=".1 .2 .3"/></body>')
    leg, rng = ks.ModelBuilder(), np.random.default_rng(0)
    leg.add_mjcf(text)
    model = copies(leg, 3).finalize()
    model.set_gravity([(0, 0, 0), (0, 0, -9.81), (3, 0, -4)])
    solver, state, shin = SolverMuJoCo(model, backend="native"), model.state(), model.view(bodies="shin")
    solver.reset(state, joint_q=rng.normal(size=(3, 9)), joint_qd=rng.normal(size=(3, 8)))
    records = solver.rollout(state, np.zeros((2, 3, 2)), ("body_q", "body_qd"))

    oracle, wanted = mujoco.MjModel.from_xml_string(text), np.zeros(6)
    data = mujoco.MjData(oracle)
    data.qpos, data.qvel = (state.get_field(name).reshape(3, -1)[2] for name in ("_qpos", "_qvel"))
    mujoco.mj_forward(oracle, data)
    mujoco.mj_objectVelocity(oracle, data, mujoco.mjtObj.mjOBJ_BODY, 2, wanted, 0)
    axes = data.xmat[2].reshape(3, 3)
    np.testing.assert_allclose(shin.get(state, "body_qd_local")[2, 0], [*wanted[3:] @ axes, *wanted[:3] @ axes])
    np.testing.assert_allclose(shin.get(state, "projected_gravity")[[0, 2], 0], [(0, 0, 0), (0.6, 0, -0.8) @ axes])
    for name in ("body_qd_local", "projected_gravity"):
        assert (shin.get(records, name)[-1] == shin.get(state, name)).all()
    with pytest.raises(ValueError, match="set joint_q or joint_qd"):
        shin.set(state, "body_qd_local", 0.0)


SERVOS = """
<mujoco><option gravity="0 0 0"/><worldbody><body><joint name="j"/><geom size=".3"/>
  <body><joint name="b" type="ball"/><geom size=".3"/></body></body></worldbody>
<actuator><position name="p" joint="j" kp="{0}" kv="{1}"/><pid name="pid" joint="j" kp="{0}" kv="{1}" ki="5"/>
  <orientation name="o" joint="b" kp="{0}" kv="{1}"/><velocity name="v" joint="j" kv="{1}"/>
  <motor name="m" joint="j"/></actuator></mujoco>
"""


def servos(kp, kv):
    builder = ks.ModelBuilder()
    builder.add_mjcf(SERVOS.format(kp, kv))
    add_actuator_position(builder, ActuatorTarget.joint(0), kp=kp, dampratio=0.7, label="ratio")
    return builder


def test_servos_with_new_gains_move_as_those_built_with_them():
    edited, built = copies(servos(3, 1), 2).finalize(), copies(servos(3, 1), 1)
    built.add_world(servos(40, 6))
    solvers = [SolverMuJoCo(each, backend="native") for each in (edited, built.finalize())]
    for name, labels, value in (("kp", ["p", "pid", "o", "ratio"], 40), ("kv", ["p", "pid", "o", "v"], 6)):
        view = edited.view(actuators=labels)
        for each in (0, value):  # a servo is still known by its kind after a gain of zero
            view.set(edited, name, each, worlds=[1])
        assert view.get(edited, name).tolist() == [[3 if name == "kp" else 1] * 4, [value] * 4]
    solvers[0].notify_model_changed()
    inputs = np.full((20, *edited.control().mujoco.ctrl.reshape(2, -1).shape), 0.4)
    ours, theirs = (each.rollout(each.model.state(), inputs).joint_q for each in solvers)
    np.testing.assert_allclose(ours, theirs, atol=1e-12)
    assert abs(ours[-1, 0] - ours[-1, 1]).max() > 1e-3


def test_gains_that_a_servo_lacks_are_refused():
    model = servos(3, 1).finalize()
    for labels, name, value, message in (
        (["p", "m"], "kp", 9, "'m'.* is no position"),
        (["p", "v"], "kp", 9, "'v'.* is a velocity servo"),
        ("p", "kv", -1, "not negative"),
    ):
        with pytest.raises(ValueError, match=message):
            model.view(actuators=labels).set(model, name, value)
    assert model.view(actuators="p").get(model, "kp") == 3
    with pytest.raises(ValueError, match="damping ratio"):
        model.view(actuators="ratio").get(model, "kv")
    with pytest.raises(ValueError, match="not to a State"):
        model.view(actuators="p").get(model.state(), "kp")
