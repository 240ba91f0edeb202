"""Values worked out by hand, for faults that other importers have had, and the module's surface."""

import inspect
import subprocess
import sys

import mujoco as mj
import numpy as np
import pytest

import kinestage
from kinestage import ShapeConfig, ShapeFrictionMode
from kinestage.solvers import SolverMuJoCo, mujoco
from kinestage.solvers.mujoco import ActuatorTarget


def hinged_sphere(**joint):
    """Return a builder with a sphere of 1 kg and 0.001 kg·m² on a hinge about Z, which is its joint 0."""
    builder = kinestage.ModelBuilder(gravity=(0, 0, 0))
    body = builder.add_link(mass=1.0, inertia=np.eye(3) * 0.001)
    builder.add_articulation([builder.add_joint_revolute(-1, body, axis=(0, 0, 1), **joint)])
    return builder


def forces(model, joint_q=0.0, joint_qd=0.0, name="actuator_force"):
    state = model.state()
    state.joint_q[:], state.joint_qd[:] = joint_q, joint_qd
    return SolverMuJoCo(model).outputs(state, model.control(), [name])[name].tolist()


def settled(model, steps=1500):
    state = model.state()
    SolverMuJoCo(model).step(state, state, model.control(), substeps=steps)
    return state.joint_q[0]


def test_damping_ratio_follows_the_inertia_of_each_world():
    builder, scene = hinged_sphere(), kinestage.ModelBuilder()
    mujoco.add_actuator_position(builder, ActuatorTarget.joint(0), kp=10.0, dampratio=1.0)
    assert forces(builder.finalize(), joint_qd=1.0) == pytest.approx([-0.2])
    scene.replicate(builder, 2)
    model = scene.finalize()
    model.body_inertia[1] *= 4
    assert forces(model, joint_qd=1.0) == pytest.approx([-0.2, -0.4])


def test_a_servo_keeps_its_name_and_ranges():
    builder = hinged_sphere()
    ranges = {"ctrlrange": (-1, 1), "forcerange": (-5, 5)}
    mujoco.add_actuator_position(builder, ActuatorTarget.joint(0), kp=100.0, ctrl=3.0, label="servo", **ranges)
    model = builder.finalize()
    assert forces(model) == pytest.approx([5.0])
    assert forces(model, 0.98) == pytest.approx([2.0])
    assert SolverMuJoCo(model).mj_model.actuator("servo").ctrlrange.tolist() == [-1, 1]
    assert model.view(actuators="servo").get(model.control(), "ctrl").tolist() == [[3.0]]


@pytest.mark.parametrize(("ctrl", "expected"), [(0.7, 0.2), (3.0, 0.5), (-2.0, -0.5)])
def test_a_servo_counts_from_mujocos_zero_and_limits_from_ours(ctrl, expected):
    builder = hinged_sphere(limit_lower=-0.5, limit_upper=0.5, custom_attributes={"mujoco:dof_ref": 0.5})
    mujoco.add_actuator_position(builder, ActuatorTarget.joint(0), kp=0.05, dampratio=1.0, ctrl=ctrl)
    model = builder.finalize()
    compiled = SolverMuJoCo(model).mj_model
    assert (compiled.qpos0.tolist(), compiled.jnt_range.tolist()) == ([0.5], [[0.0, 1.0]])
    assert settled(model) == pytest.approx(expected, abs=5e-3)  # a soft limit gives a little


@pytest.mark.parametrize("start", [0.0, 0.3])
def test_a_connect_has_no_residual_where_the_model_starts(start):
    builder = hinged_sphere(custom_attributes={"mujoco:dof_ref": 0.5})
    mujoco.add_equality_connect(builder, 0, anchor=(1, 0, 0))
    builder.joint_q[0] = start
    model = builder.finalize()
    assert forces(model, start, name="qfrc_constraint") == pytest.approx([0.0], abs=1e-12)
    assert forces(model, start + 0.1, name="qfrc_constraint")[0] < -0.01


@pytest.mark.parametrize("masks", [{}, {"mujoco:contype": 0, "mujoco:conaffinity": 0}])
def test_a_pair_beats_its_shapes_and_their_masks(masks):
    builder, cfg = kinestage.ModelBuilder(), ShapeConfig(mu=0.2, friction_mode=ShapeFrictionMode.NONE)
    body = builder.add_body(xform=kinestage.transform((0, 0, 0.099)))
    ball = builder.add_shape_sphere(body, radius=0.1, cfg=cfg, custom_attributes=masks)
    mujoco.add_contact_pair(builder, builder.add_ground_plane(cfg=cfg), ball, friction=(0.8, 0.7, 0.01, 0.002, 0.001))
    compiled = SolverMuJoCo(builder.finalize()).mj_model
    data = mj.MjData(compiled)
    mj.mj_forward(compiled, data)
    assert data.contact.dim.tolist() == [3]
    assert data.contact.friction[0, :2].tolist() == [0.8, 0.7]


def test_custom_attributes_reach_the_model_and_the_solver():
    builder = hinged_sphere()
    builder.add_custom_attribute(kinestage.CustomAttribute("serial", int, "mujoco:actuator", namespace="my", default=0))
    mujoco.add_actuator_motor(builder, ActuatorTarget.joint(0))
    custom = {"my:serial": 7, "mujoco:actuator_label": "named", "mujoco:actuator_damping": 0.5}
    mujoco.add_actuator_motor(builder, ActuatorTarget.joint(0), custom_attributes=custom)
    model = builder.finalize()
    assert model.my.serial.tolist() == [0, 7]
    compiled = SolverMuJoCo(model).mj_model
    assert compiled.actuator_damping[compiled.actuator("named").id] == 0.5


def test_a_helper_keeps_no_reference_to_its_arguments():
    builder, gear = hinged_sphere(), np.array([2.0])
    mujoco.add_actuator_motor(builder, ActuatorTarget.joint(0), gear=gear)
    gear[0] = 9.0
    assert builder.finalize().mujoco.actuator_gear.tolist() == [[2, 0, 0, 0, 0, 0]]


def test_every_helper_takes_a_label_and_custom_attributes_by_keyword():
    for name in [name for name in mujoco.__all__ if name.startswith("add_")]:
        parameters = inspect.signature(getattr(mujoco, name)).parameters
        for keyword in ("label", "custom_attributes"):
            assert (parameters[keyword].kind, parameters[keyword].default) == (inspect.Parameter.KEYWORD_ONLY, None)


def test_only_the_dc_motor_loads_mujoco_and_it_compiles_nothing():
    script = """
import sys
import kinestage.solvers.mujoco
from kinestage.solvers import mujoco as helpers
assert helpers is kinestage.solvers.mujoco
builder = kinestage.ModelBuilder()
target = helpers.ActuatorTarget.joint(builder.add_joint_revolute(-1, builder.add_link()))
helpers.add_actuator_position(builder, target, dampratio=1.0)
assert "mujoco" not in sys.modules
import mujoco
mujoco.MjSpec.compile = mujoco.MjModel = None
helpers.add_actuator_dcmotor(builder, target, nominal=(12.0, 3.0, 24.0))
assert builder.mujoco.actuator_gainprm[1][:2] == [2.0, 0.5]
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
