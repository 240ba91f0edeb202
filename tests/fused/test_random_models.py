"""The compiled kernel against MuJoCo, on random models that use everything it covers."""

import mujoco
import numpy as np
import pytest
from fused.random_models import FEATURES, INTEGRATORS, RANDOMISED, perturbed, random_model, random_state
from fused.raw import RawKernel
from fused.rollouts import EXCUSED_STEPS, check_rollout, check_steps, vigorous_controls

WORLDS = 5  # more than one vector of float64 on most processors, and never a whole number of them

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # MuJoCo's remarks on odd, random models


def starts_for(models, seed):
    starts = [random_state(model, 10 * seed + world, spread=0.4) for world, model in enumerate(models)]
    starts[0] = mujoco.MjData(models[0])
    starts[1].eq_active = ~starts[1].eq_active
    return starts


@pytest.mark.parametrize("seed", range(12))
def test_identical_worlds(seed):
    models = [random_model(seed, integrator=INTEGRATORS[seed % 4])] * WORLDS
    # In two models, curved shapes stay pressed together. Rounding moves MuJoCo's own contact there by 1e-6.
    excusable = 0.45 if seed in (2, 4) else EXCUSED_STEPS
    controls = vigorous_controls(models[0], 25, WORLDS)
    check_steps(RawKernel(models), models, starts_for(models, seed), controls, excusable)


@pytest.mark.parametrize("seed", range(50, 54))
def test_rollouts(seed):
    features = [feature for feature in FEATURES if feature != "contacts"]  # convex collisions amplify rounding
    models = [random_model(seed, features, integrator=INTEGRATORS[seed % 4])] * WORLDS
    check_rollout(RawKernel(models), models, starts_for(models, seed), vigorous_controls(models[0], 200, WORLDS))


@pytest.mark.parametrize("seed", range(100, 108))
def test_worlds_that_differ(seed):
    model = random_model(seed, integrator=INTEGRATORS[seed % 4])
    fields = np.random.default_rng(seed).permutation(RANDOMISED)[: len(RANDOMISED) // (1 + seed // 4 % 2 * 3)]
    models = [model] + [perturbed(model, 10 * seed + world, fields.tolist()) for world in range(1, WORLDS)]
    check_steps(RawKernel(models), models, starts_for(models, seed), vigorous_controls(model, 25, WORLDS))


@pytest.mark.parametrize("seed", range(200, 204))
def test_float32(seed):
    models = [random_model(seed, integrator=INTEGRATORS[seed % 4])] * WORLDS
    kernel, controls = RawKernel(models, np.float32), vigorous_controls(models[0], 25, WORLDS)
    check_steps(kernel, models, starts_for(models, seed), controls)


SCENES = {
    "frames that MuJoCo snaps onto the body's or the inertial frame": """
        <worldbody>
          <geom type="plane" size="1 1 1"/>
          <body pos="0 0 .05">
            <freejoint/> <inertial mass="1" pos=".01 0 0" diaginertia=".01 .02 .025" euler="0 80 0"/>
            <geom type="capsule" size=".1 .2" pos=".01 0 9e-7" euler="0 80.00005 0"/> <geom size=".1" pos="0 0 9e-7"/>
          </body>
        </worldbody>""",
    "a simple body, whose off-diagonal derivatives implicitfast drops": """
        <option integrator="implicitfast" timestep=".01"/>
        <worldbody><body><joint name="ball" type="ball"/><geom type="box" size=".1 .2 .3"/></body></worldbody>
        <actuator><velocity joint="ball" gear="1 2 3" kv=".3"/></actuator>""",
    "a weld between sliders, whose angular rows only a sensor feels": """
        <worldbody>
          <body name="a"><joint type="slide"/><geom size=".1"/><site name="a"/></body>
          <body name="b" pos="1 0 0"><joint type="slide" axis="1 0 1"/><geom size=".1"/></body>
        </worldbody>
        <equality><weld body1="a" body2="b" relpose="1 0 0 1 .1 .2 0"/></equality>
        <sensor><torque site="a"/></sensor>""",
    "a limited tendon that touches nothing that could stretch it": """
        <worldbody>
          <body>
            <joint/> <geom size=".1" pos="0 .1 0"/> <site name="a" pos=".1 .2 .3"/> <site name="b" pos=".4 .1 .2"/>
          </body>
          <body pos="3 0 0"><joint type="ball"/><geom name="drum" size=".1" pos=".1 0 0"/></body>
        </worldbody>
        <tendon>
          <spatial name="strap" range="0 .1"><site site="a"/><geom geom="drum"/><site site="b"/></spatial>
        </tendon>
        <sensor><tendonlimitfrc tendon="strap"/><tendonlimitpos tendon="strap"/></sensor>""",
    "rotations of many turns in one Runge-Kutta step": """
        <option integrator="RK4" timestep="4" gravity="0 0 0"/>
        <worldbody><body><joint type="ball"/><geom type="box" size="1 1.01 1.02"/></body></worldbody>""",
}


@pytest.mark.parametrize("scene", SCENES)
def test_corner_cases(scene):
    models = [mujoco.MjModel.from_xml_string(f"<mujoco>{SCENES[scene]}</mujoco>")] * WORLDS
    check_steps(RawKernel(models), models, starts_for(models, 0), vigorous_controls(models[0], 10, WORLDS))
