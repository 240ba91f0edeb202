"""Runs to save and resume. Run this file, with a release installed, to save them in its format."""

import lzma
import pickle
from pathlib import Path

import numpy as np
from scenes import copies, cube_mesh, dropped, random_tree

import kinestage as ks
from kinestage.model.state import FORMAT
from kinestage.solvers import SolverMuJoCo, mujoco

FOLDER = Path(__file__).parent / "saved"
FIELDS = ("joint_q", "joint_qd", "body_q", "body_qd", "mujoco:time", "mujoco:act", "mujoco:sensordata")
ROBOT = """
<mujoco>
  <worldbody>
    <geom type="plane" size="0 0 1"/>
    <body pos="0 0 .2" euler="10 20 30">
      <freejoint/> <geom type="box" size=".1 .08 .05" pos=".02 0 0"/> <site name="imu"/>
      <body pos=".1 0 0">
        <joint name="hip" axis="0 1 .2" ref="20" stiffness="1" springyield=".1"/>
        <geom type="capsule" size=".03" fromto="0 0 0 0 0 -.2"/>
      </body>
    </body>
    <body mocap="true" pos=".3 0 .1"><geom size=".1"/></body>
  </worldbody>
  <actuator><general joint="hip" dyntype="filter" dynprm=".02"/><motor joint="hip" delay=".006" nsample="4"/></actuator>
  <sensor><accelerometer site="imu"/><jointpos joint="hip" delay=".005" nsample="3"/></sensor>
  <keyframe><key name="high" qpos="0 0 1 1 0 0 0 .5"/></keyframe>
</mujoco>"""
STAGE = """#usda 1.0
(metersPerUnit = 1; upAxis = "Z")
def Cube "link" (prepend apiSchemas = ["PhysicsRigidBodyAPI", "PhysicsCollisionAPI"]) {
    double size = 0.2
}
def PhysicsRevoluteJoint "hinge" (prepend apiSchemas = ["PhysicsDriveAPI:angular"]) {
    rel physics:body1 = </link>
    point3f physics:localPos0 = (0, 0.3, 0)
    point3f physics:localPos1 = (0, 0.3, 0)
    float drive:angular:physics:stiffness = 0.5
    float drive:angular:physics:damping = 0.05
}
"""


def robot():
    builder = ks.ModelBuilder()
    builder.add_mjcf(ROBOT)
    return builder


def tree():
    builder = random_tree(0)
    builder.add_custom_attribute(ks.CustomAttribute("tag", int, ks.Model.AttributeFrequency.BODY, default=7))
    builder.add_shape_mesh(builder.add_body(), mesh=cube_mesh(0.2))
    hinge = mujoco.ActuatorTarget.joint_dof(builder.joint_dof_type.index(3))
    mujoco.add_actuator_general(builder, hinge, dyntype="filter")
    return builder


def from_usd():
    from pxr import Usd

    stage, builder = Usd.Stage.CreateInMemory(), ks.ModelBuilder()
    stage.GetRootLayer().ImportFromString(STAGE)
    builder.add_usd(stage)
    return builder


def pushed():
    builder = dropped(lambda each, body: each.add_shape_sphere(body, radius=0.1), 0.1)
    builder.add_shape_box(builder.add_body(xform=ks.transform((-0.6, 0, 0.5)), is_kinematic=True))
    builder.joint_qd[6] = 0.5
    return builder


def unlike():
    scene = ks.ModelBuilder()
    for builder in (robot(), pushed(), robot()):
        scene.add_world(builder)
    return scene


RUNS = {
    "tree": (lambda: copies(tree(), 2, spacing=(1, 0, 0)), np.float64, 20),
    "robot": (lambda: copies(robot(), 2), np.float64, 80),
    "never stepped": (lambda: copies(robot(), 2), np.float64, 0),
    "float32": (lambda: copies(robot(), 2), np.float32, 80),
    "usd": (lambda: copies(from_usd(), 2), np.float64, 20),
    "kinematic": (lambda: copies(pushed(), 2), np.float64, 20),
    "unlike worlds": (unlike, np.float64, 80),
}


def resumed(model, state, control):
    """The fields of a state some steps later."""
    # In format 1's release, a drive's stiffness acted at the start of the step, which is as much less damping.
    model.joint_target_kd[:] -= model.mujoco.timestep[0] * model.joint_target_ke
    SolverMuJoCo(model, backend="native").step(state, state, control, substeps=30)
    return {key: np.array(state.get_field(key)) for key in FIELDS}


def saved(build, dtype, steps):
    """A pickled model, state and control, and what the release that saved them made of them."""
    model = build().finalize(dtype=dtype)
    model.body_mass[0] *= 2
    state, control = model.state(), model.control()
    control.mujoco.ctrl.assign(np.linspace(1, -1, len(control.mujoco.ctrl)))
    control.joint_target_q.assign(model.joint_target_q + 0.1)
    if steps:
        SolverMuJoCo(model, backend="native").step(state, state, control, substeps=steps)
    return pickle.dumps((model, state, control)), resumed(model, state, control)


if __name__ == "__main__":
    with open(FOLDER / f"format{FORMAT}.pickle.xz", "xb") as file:
        file.write(lzma.compress(pickle.dumps({name: saved(*run) for name, run in RUNS.items()})))
