"""Gradients by the model's own columns, through all that the solver derives from them."""

import numpy as np
import pytest
from gradients.checks import assert_gradients
from gradients.oracle import CONVERGED, codes, solver_for
from scenes import copies
from usd_scenes import ball, cube, joint, load

import kinestage as ks
from kinestage.solvers.gradients.parameters import PARAMETERS

INERTIAL = ("body_mass", "body_com", "body_inertia")
ROBOT = """
<mujoco>
  <option integrator="implicitfast" cone="elliptic" {}/>
  <default>
    <joint damping=".1" armature=".01" stiffness="1" frictionloss=".02"/> <geom condim="6" friction=".6 .01 .01"/>
  </default>
  <worldbody>
    <geom name="floor" type="plane" size="1 1 1" friction=".7 .02 .005"/>
    <body pos="0 0 .09" euler="10 80 30" gravcomp=".1">
      <freejoint/> <geom type="capsule" size=".1 .1"/> <site name="base" pos="0 .1 0"/>
      <body name="arm" pos="-.15 0 .1" euler="0 30 0">
        <joint name="ball" type="ball"/> <geom name="hand" size=".05" pos="0 0 .1"/>
        <body pos="0 0 .2"><joint name="hinge" axis="1 2 3" range="-1 1"/><geom size=".03" pos="0 .05 0"/>
          <site name="tip" pos="0 .1 0"/></body>
      </body>
    </body>
    <body name="stone" pos="1 0 .045"><freejoint/><geom name="stone" size=".05"/></body>
  </worldbody>
  <contact><pair geom1="floor" geom2="stone" friction=".2 .3 .01 .01 .01"/></contact>
  <equality><connect body1="stone" body2="arm" anchor="0 0 .1" solref=".3 1"/></equality>
  <tendon>
    <fixed name="fixed" stiffness="3" damping=".1" springlength=".1" armature=".002">
      <joint joint="hinge" coef="2"/></fixed>
    <spatial stiffness="20" damping="1" frictionloss=".1" range=".01 .2"><site site="base"/><site site="tip"/></spatial>
  </tendon>
  <actuator>
    <general joint="hinge" dyntype="filter" dynprm=".1" gainprm="2" biastype="affine" biasprm=".1 -1 -.1"
        damping=".05" armature=".003"/>
    <motor tendon="fixed" gear=".5" forcerange="-.5 .5"/>
  </actuator>
  <sensor><accelerometer site="tip"/><subtreecom body="arm"/></sensor>
</mujoco>"""


def stirred(solver, steps=3):
    model, rng = solver.model, np.random.default_rng(1)
    state, control = model.state(), model.control()
    state.joint_qd.assign(0.5 * rng.normal(size=state.joint_qd.shape))
    solver.step(state, state, control, substeps=2)
    inputs = control.mujoco.ctrl.size // model.world_count
    return state, control, rng.normal(size=(steps, model.world_count, inputs))


def test_every_parameter_in_worlds_that_differ():
    solver = solver_for(ROBOT.format(""), 3)
    solver.model.body_mass[:] *= np.random.default_rng(0).uniform(0.8, 1.2, solver.model.body_mass.shape)
    solver.notify_model_changed()
    wrt = [key for key in PARAMETERS if not key.startswith("joint_target")]
    gradients = assert_gradients(solver, *stirred(solver), ("joint_qd", "body_q", "sensordata"), wrt)
    assert [key for key in wrt if not gradients[key].any()] == []


def test_what_a_compile_resolves_from_the_mass():
    servo = '<position joint="hinge" kp="3" dampratio="1"/>'
    solver = solver_for(ROBOT.format("").replace("</actuator>", f"{servo}</actuator>"), 2)
    assert_gradients(solver, *stirred(solver), ("joint_qd",), ("body_mass", "joint_armature"))


def test_a_usd_scene_with_drives_a_loop_and_blended_materials(caplog):
    drive = [f"float drive:angular:physics:{name}" for name in ("stiffness = 2", "damping = 0.1", "maxForce = 90")]
    load(
        cube("ground", schemas="PhysicsCollisionAPI", size=2, at=(0, 0, -1)),
        *(ball(name, at=(x, 0, z)) for name, x, z in (("a", 0, 0.049), ("b", 0.2, 0.049), ("c", 0.1, 0.2))),
        ball("d", at=(0.1, 0, 0.4)),
        joint("Revolute", "cd", "c", "d", *drive, schemas="PhysicsDriveAPI:angular", pos1=(0, 0, -0.2), axis="Y"),
        joint("Revolute", "ab", "a", "b", pos0=(0.2, 0, 0), axis="Y"),
        joint("Spherical", "bc", "b", "c", pos0=(-0.1, 0, 0.151)),
        joint("Spherical", "ca", "c", "a", pos0=(-0.1, 0, -0.151)),
        builder=(builder := ks.ModelBuilder()),
    )
    solver = ks.solvers.SolverMuJoCo(copies(builder, 2).finalize(), **CONVERGED)
    wrt = ("shape_material_mu", "body_mass", "body_com", "joint_target_q", "joint_target_ke", "joint_target_kd")
    gradients = assert_gradients(solver, *stirred(solver), ("joint_q", "joint_qd"), wrt)
    assert [key for key in wrt if not gradients[key].any()] == []
    assert codes(caplog).count("gradient-fixed") == 2 and "joint_target_ke" in caplog.text  # where there is no drive


def test_a_ball_drive_and_an_edit_that_was_not_notified(caplog):
    builder = ks.ModelBuilder()
    link = builder.add_link(mass=1.0, com=(0.1, 0.2, 0.0), inertia=np.diag([0.01, 0.02, 0.025]))
    builder.add_articulation([builder.add_joint_ball(-1, link, target_ke=5e4, target_kd=20.0)])
    solver, wrt = ks.solvers.SolverMuJoCo(model := builder.finalize()), ("joint_target_ke", "joint_target_kd")
    state, control, controls = stirred(solver)
    model.joint_target_ke[:] *= 3
    gradients = assert_gradients(solver, state, control, controls, ("joint_qd",), wrt)
    assert gradients.joint_target_ke.all() and "gradient-fixed" not in codes(caplog)
    solver.rollout_vjp(state, controls, wrt="joint_friction")
    assert "an entry of joint_friction cannot move" in caplog.text


def test_zeros_ties_and_shared_scenery():
    """Damping and stiffness start at zero, all frictions are equal, and the ground is many boxes of all worlds."""
    robot, scene = ks.ModelBuilder(), ks.ModelBuilder()
    robot.add_mjcf(
        """<mujoco><worldbody><body pos="0 0 .098"><freejoint/><geom size=".1"/>
        <body pos="0 0 .2"><joint type="ball"/><geom size=".05" pos=".1 0 0"/></body></body></worldbody></mujoco>"""
    )
    for index in range(9):
        scene.add_shape_box(-1, xform=ks.transform((index, 0, -0.5)), hx=0.5, hy=0.5, hz=0.5)
    scene.replicate(robot, 2)
    solver = ks.solvers.SolverMuJoCo(model := scene.finalize(), **CONVERGED)
    model.shape_material_mu[:] = 0.5
    solver.notify_model_changed()
    state, _, controls = stirred(solver)

    def loss():
        return solver.rollout(copy_of(state), controls, "joint_qd").joint_qd.sum()

    def copy_of(state):
        twin = model.state()
        twin.assign(state)
        return twin

    changes = {"joint_damping": np.s_[6:9], "joint_stiffness": np.s_[6:9], "shape_material_mu": np.s_[:1]}
    gradients, before = solver.rollout_vjp(copy_of(state), controls, "joint_qd", changes)[1](joint_qd=1.0), loss()
    for key, rows in changes.items():
        model.get_field(key)[rows] += 1e-6
        solver.notify_model_changed()
        share = 0.5 if key == "shape_material_mu" else 1.0  # the larger of two equal frictions counts
        np.testing.assert_allclose(gradients[key][rows].sum(), share * (loss() - before) / 1e-6, rtol=1e-3)
        model.get_field(key)[rows] -= 1e-6


def test_inertia_is_refused_where_its_axes_matter():
    solver = solver_for(ROBOT.format('density="10"'), 1)
    with pytest.raises(ks.UnsupportedPhysicsError, match="body_inertia has no gradient with a fluid"):
        solver.rollout_vjp(solver.model.state(), np.zeros((1, 1, 2)), wrt=INERTIAL)
