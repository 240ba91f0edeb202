"""Tendons, transmissions, actuators, passive forces and their derivatives, against MuJoCo's own fields."""

import copy

import mujoco
import numpy as np
import pytest
from fused.oracle import close, dense, dense_matrix, mass_matrix, smooth_stages, sparse_to_dense
from fused.random_models import random_model, random_state

from kinestage.fused.physics.actuation.forces import next_activation
from kinestage.fused.physics.derivative import bias_derivative, smooth_derivative
from kinestage.fused.physics.smooth.tendon import added_inertia, tendon_bias

SEEDS = range(40)
Disable = mujoco.mjtDisableBit

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # MuJoCo's remarks on odd, random models


def check_tendons(mj_model, state):
    mj_data, _, d = smooth_stages(mj_model, state)
    rows = mj_model.ten_J_rownnz, mj_model.ten_J_rowadr, mj_model.ten_J_colind
    close(d.ten_length, mj_data.ten_length, "ten_length")
    close(dense(d.ten_J, mj_model.nv), sparse_to_dense(mj_data.ten_J, *rows, mj_model.nv), "ten_J")
    close(d.ten_velocity, mj_data.ten_velocity, "ten_velocity")
    return mj_data


@pytest.mark.parametrize("seed", SEEDS)
def test_tendons(seed):
    check_tendons(random_model(seed, ["tendons"]), seed)


@pytest.mark.parametrize("shape", ["sphere", "cylinder"])
@pytest.mark.parametrize("side", ["", 'sidesite="outside"', 'sidesite="inside"', 'sidesite="moving"'])
def test_wraps_from_every_direction(shape, side):
    mj_model = mujoco.MjModel.from_xml_string(f"""
    <mujoco>
      <default><geom size=".01" contype="0"/></default>
      <worldbody>
        <body><freejoint/><geom/><site name="start" pos="-.2 0 0"/></body>
        <body><freejoint/><geom/><site name="end" pos=".2 0 0"/></body>
        <body><freejoint/><geom/><site name="moving" pos="0 -.2 0"/></body>
        <body>
          <joint type="ball"/> <geom name="drum" type="{shape}" size=".15 .1"/>
          <site name="outside" pos="0 .3 0"/> <site name="inside" pos="0 .05 0"/>
        </body>
      </worldbody>
      <tendon><spatial><site site="start"/><geom geom="drum" {side}/><site site="end"/></spatial></tendon>
    </mujoco>""")
    wrapped = [check_tendons(mj_model, seed).ten_wrapnum[0] > 2 for seed in range(2 * len(SEEDS))]
    assert any(wrapped) and not all(wrapped)
    check_tendons(mj_model, mujoco.MjData(mj_model))  # the ends in line with the centre


@pytest.mark.parametrize("seed", SEEDS)
def test_armature(seed):
    mj_model = random_model(seed, ["tendons", "actuators"])
    mj_data, m, d = smooth_stages(mj_model, seed)
    light_model, light = copy.copy(mj_model), copy.copy(mj_data)
    light_model.tendon_armature = light_model.actuator_armature = 0
    mujoco.mj_forward(light_model, light)
    added = mass_matrix(mj_model, mj_data) - mass_matrix(light_model, light)
    close(dense_matrix(added_inertia(m, d), m.nv), added, "M")
    close(dense([tendon_bias(m, d)], m.nv), mj_data.qfrc_bias - light.qfrc_bias, "qfrc_bias")


def check_forces(mj_model, state):
    mj_data, m, d = smooth_stages(mj_model, state)
    rows = mj_data.moment_rownnz, mj_data.moment_rowadr, mj_data.moment_colind
    close(dense(d.actuator_moment, m.nv), sparse_to_dense(mj_data.actuator_moment, *rows, m.nv), "actuator_moment")
    names = "actuator_length actuator_velocity act_dot actuator_force qfrc_gravcomp qfrc_actuator qfrc_passive"
    for name in names.split():
        close(getattr(d, name), getattr(mj_data, name), name)

    mujoco.mj_step(mj_model, mj_data)
    close(next_activation(m, d, d.act_dot), mj_data.act, "act")
    derivative = dense_matrix(smooth_derivative(m, d), m.nv)
    expected = sparse_to_dense(mj_data.qDeriv, mj_model.D_rownnz, mj_model.D_rowadr, mj_model.D_colind, m.nv)
    if mj_model.opt.integrator == mujoco.mjtIntegrator.mjINT_IMPLICIT:
        derivative -= dense_matrix(bias_derivative(m, d, range(m.nv)), m.nv)
    else:  # what a simple body's diagonal has no room for, implicitfast drops after it has filled in qDeriv
        for dof in np.flatnonzero(mj_model.dof_simplenum * (mj_model.tree_dofnum[mj_model.dof_treeid] < 6)):
            expected[dof] *= np.arange(m.nv) == dof
    close(derivative, expected, "qDeriv")


@pytest.mark.parametrize("integrator", ["implicit", "implicitfast"])
@pytest.mark.parametrize("seed", SEEDS)
def test_forces_and_their_derivatives(seed, integrator):
    seed += 1000 * (integrator == "implicit")
    features = ["springs", "tendons", "actuators", "fluid", "contacts", "flags"]
    check_forces(random_model(seed, features, integrator=integrator), seed)


@pytest.mark.parametrize("seed", range(3))
def test_no_passive_force_without_springs_and_dampers(seed):
    mj_model = random_model(seed, ["springs", "tendons", "actuators", "fluid"], integrator="implicit")
    mj_model.opt.disableflags |= Disable.mjDSBL_SPRING | Disable.mjDSBL_DAMPER
    check_forces(mj_model, seed)


@pytest.mark.parametrize("seed", range(5))
def test_at_rest(seed):
    mj_model = random_model(seed, ["springs", "tendons", "actuators", "fluid"], integrator="implicit")
    mj_model.opt.wind = 0
    check_forces(mj_model, mujoco.MjData(mj_model))


def test_slider_crank_out_of_reach():
    models = (random_model(seed, ["actuators"], integrator="implicit") for seed in SEEDS)
    mj_model = next(model for model in models if model.actuator_cranklength.any())
    mj_model.actuator_cranklength = 1e-3
    check_forces(mj_model, 0)


@pytest.mark.parametrize("seed", range(10))
def test_actearly_and_activation_limits_on_controllers(seed):
    mj_model = random_model(seed, ["actuators"], integrator="implicit")
    controllers = np.isin(mj_model.actuator_dyntype, [mujoco.mjtDyn.mjDYN_DCMOTOR.value, mujoco.mjtDyn.mjDYN_PID.value])
    mj_model.actuator_actearly[controllers] ^= True
    mj_model.actuator_actlimited[controllers] = seed % 2
    mj_model.actuator_actrange[controllers] = -0.2, 0.3
    check_forces(mj_model, seed)


@pytest.mark.parametrize("time_constant", [0, 1e-4, 0.0079, 0.0081, 0.5, 1e3])
def test_exact_filters_from_instant_to_slow(time_constant):
    mj_model = mujoco.MjModel.from_xml_string(f"""
    <mujoco>
      <option integrator="implicit"/>
      <worldbody><body><joint name="hinge"/><geom size=".1"/></body></worldbody>
      <actuator><general joint="hinge" dyntype="filterexact" dynprm="{time_constant}" actearly="true"/></actuator>
    </mujoco>""")
    check_forces(mj_model, 0)


def test_saturated_orientation_servo_adds_no_implicit_damping():
    mj_model = mujoco.MjModel.from_xml_string("""
    <mujoco>
      <worldbody><body><joint name="ball" type="ball"/><geom size=".1"/></body></worldbody>
      <actuator><orientation joint="ball" kp="100" kv="1" forcerange="0 2"/></actuator>
    </mujoco>""")
    mj_data, m, d = smooth_stages(mj_model)
    close(d.actuator_force, mj_data.actuator_force, "actuator_force")
    assert np.linalg.norm(d.actuator_force) == pytest.approx(2)
    assert smooth_derivative(m, d) == {}


@pytest.mark.parametrize("seed", range(10))
def test_setpoints_many_turns_away(seed):
    mj_model = mujoco.MjModel.from_xml_string("""
    <mujoco>
      <option integrator="implicit"/>
      <default><general gear=".3 -.5 .4" gainprm="2" biastype="affine" biasprm="0 -2 -.1" dynprm=".1"/></default>
      <worldbody><body><joint name="ball" type="ball"/><geom size=".1" pos=".1 0 0"/></body></worldbody>
      <actuator>
        <general joint="ball"/> <general joint="ball" gainprm="3"/>
        <general joint="ball" dyntype="integrator"/> <general joint="ball" dyntype="muscle"/>
        <general joint="ball" dyntype="filter"/> <general jointinparent="ball" dyntype="filterexact" actearly="true"/>
        <pid joint="ball" kp="2" ki="1" slewmax="5"/>
        <general joint="ball" gear="1 0 0" dyntype="integrator" gaintype="so3" biastype="so3"/>
      </actuator>
    </mujoco>""")
    mj_data = random_state(mj_model, seed)
    mj_data.ctrl *= 10
    mj_data.act *= 20
    check_forces(mj_model, mj_data)
