"""The discrete integrator against MuJoCo."""

import mujoco
import numpy as np
import pytest
from fused.random_models import RANDOMISED, perturbed, random_model, random_state
from fused.raw import RawKernel
from fused.rollouts import check_steps, vigorous_controls
from fused.test_options import sweep, with_options
from fused.test_random_models import WORLDS, starts_for
from fused.test_solver import forward
from mujoco import mjtGain

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # MuJoCo's remarks on odd, random models


def gripper(drive):
    """Springs and contacts that are too stiff for the step, and a box that tumbles in the air until it lands."""
    return mujoco.MjModel.from_xml_string(
        f"""<mujoco><option integrator="discrete" timestep=".02" cone="elliptic" impratio="4" density="5"/>
        <default><geom solref=".004 1"/><joint range="-20 20" solreflimit=".003 .7"/></default>
        <worldbody><geom type="plane" size="2 2 1"/>
          <body pos="0 0 .2" euler="5 10 0"><joint name="wrist" stiffness="400" frictionloss=".1"/><geom size=".05"/>
            <body><joint name="a" axis="1 0 0"/><geom type="capsule" size=".02" fromto="0 .05 0 0 .1 -.2"/></body>
            <body><joint name="b" axis="-1 0 0"/><geom type="capsule" size=".02" fromto="0 -.05 0 0 -.1 -.2"/></body>
          </body>
          <body pos="1 0 .2"><freejoint/><geom type="box" size=".03 .06 .1"/></body>
        </worldbody>{drive}<sensor><e_kinetic/></sensor></mujoco>"""
    )


@pytest.mark.parametrize(("seed", "timestep", "fields"), [(313, 0.02, []), (314, 0.002, RANDOMISED[::3])])
def test_random_models(seed, timestep, fields):
    features = ("springs", "limits", "tendons", "actuators", "equalities", "contacts", "analytic", "sensors")
    model = with_options(random_model(seed, features, integrator="discrete"), timestep=timestep)
    model.actuator_forcelimited[model.actuator_gaintype == mjtGain.mjGAIN_SO3] = (
        False  # saturated, it hangs on rounding
    )
    models = [perturbed(model, world, fields) for world in range(WORLDS)]
    check_steps(RawKernel(models), models, starts_for(models, seed), vigorous_controls(model, 15, WORLDS))


def test_a_solver_that_is_cut_short_starts_where_mujocos_does():
    model = gripper('<actuator><position joint="a" kp="900" kv="2"/></actuator>')
    assert sweep(model, [{"iterations": count} for count in (1, 2, 100)]) == 3


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_stiff_servo_between_two_branches(dtype):
    model = gripper(
        """<tendon><fixed name="both"><joint joint="a" coef=".5"/><joint joint="b" coef=".5"/></fixed></tendon>
        <actuator><position tendon="both" kp="900" kv="2" ctrlrange="-.3 .3"/></actuator>"""
    )
    models, starts = [model] * WORLDS, [random_state(model, world, spread=0.3, speed=5) for world in range(WORLDS)]
    check_steps(RawKernel(models, dtype), models, starts, vigorous_controls(model, 20, WORLDS))
    if dtype == np.float64:
        ours, theirs = forward(model, starts, ["qfrc_constraint"])
        np.testing.assert_allclose(ours["qfrc_constraint"], [data.qfrc_constraint for data in theirs], atol=1e-8)
