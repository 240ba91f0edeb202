import numpy as np
import pytest
from scenes import copies, slider

import kinestage as ks
from kinestage.solvers import SolverMuJoCo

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
