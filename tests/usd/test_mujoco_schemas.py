"""Equalities, mimics, tendons, actuators and keyframes."""

import mujoco
import numpy as np
import pytest
from usd_scenes import NO_GRAVITY, ball, close, compiled, cube, joint, load, locked, prim, run, site

import kinestage as ks
from kinestage import JointType

TWO = (NO_GRAVITY, ball("a"), ball("b", at=(0, 0, 1)))


def coupled(kind, *lines, schemas):
    leader = joint(kind, "lead", None, "a")
    return load(*TWO, leader, joint(kind, "follow", None, "b", *lines, schemas=schemas, pos0=(0, 0, 1)))


NEWTON = ["rel newton:mimicJoint = </lead>", "float newton:mimicCoef0 = 28.6479", "float newton:mimicCoef1 = 2"]
LEGACY = ["rel mjc:target = </lead>", "double mjc:coef0 = 0.5", "double mjc:coef1 = 2"]
PHYSX = ["rel physxMimicJoint:rotX:referenceJoint = </lead>", "float physxMimicJoint:rotX:offset = -28.6479"]
PHYSX += ["float physxMimicJoint:rotX:gearing = -2"]


@pytest.mark.parametrize(
    ("kind", "schemas", "lines", "offset"),
    [
        ("Revolute", "NewtonMimicAPI", NEWTON, 0.5),
        ("Revolute", "MjcEqualityJointAPI", NEWTON, 0.5),
        ("Revolute", "MjcEqualityJointAPI", LEGACY, 0.5),
        ("Revolute", "PhysxMimicJointAPI:rotX", PHYSX, 0.5),
        ("Prismatic", "NewtonMimicAPI", NEWTON, 28.6479),
    ],
)
def test_every_spelling_of_a_mimic_gives_one_equality(kind, schemas, lines, offset):
    model = coupled(kind, *lines, schemas=schemas)
    close(compiled(model).eq_data[:, :5], [[offset, 2, 0, 0, 0]])
    assert model.joint_mimic_joint.tolist() == [-1, 0]
    leader, follower = run(model, 1).joint_q
    close(follower, offset + 2 * leader, 1e-4)


def test_the_two_ways_to_disable_a_joint_equality():
    model = coupled("Revolute", *NEWTON, "bool newton:mimicEnabled = 0", schemas="MjcEqualityJointAPI")
    assert model.mujoco.equality_constraint_enabled.tolist() == [False]
    assert not run(model, 0.1).joint_q.any()
    assert (
        compiled(coupled("Revolute", *NEWTON, "bool physics:jointEnabled = 0", schemas="MjcEqualityJointAPI")).neq == 0
    )


def test_an_equality_between_merged_axes():
    lead = joint("Revolute", "lead", None, "a", schemas="MjcJointAPI")
    follow = joint(
        "Revolute",
        "follow",
        None,
        "a",
        *LEGACY,
        "double mjc:coef2 = 3",
        axis="Y",
        schemas="MjcJointAPI MjcEqualityJointAPI",
    )
    oracle = compiled(load(ball("a"), lead, follow))
    assert (oracle.eq_obj1id.tolist(), oracle.eq_obj2id.tolist()) == ([1], [0])
    close(oracle.eq_data[0, :3], [0.5, 2, 3])


def test_a_d6_axis_can_lead():
    lines = [
        "rel physxMimicJoint:rotX:referenceJoint = </lead>",
        'token physxMimicJoint:rotX:referenceJointAxis = "rotZ"',
    ]
    follow = joint("Prismatic", "follow", None, "b", *lines, schemas="PhysxMimicJointAPI:rotX", pos0=(0, 0, 1))
    oracle = compiled(load(*TWO, joint("", "lead", None, "a", locked("transX", "rotZ")), follow))
    assert (oracle.eq_obj1id[0], oracle.eq_obj2id[0]) == (2, 1)
    close(oracle.eq_data[0, :2], [0, -180 / np.pi])


@pytest.mark.parametrize(
    ("kind", "schemas", "scale", "projected"),
    [
        ("Spherical", "MjcEqualityConnectAPI", 1, JointType.BALL),
        ("Fixed", "MjcEqualityWeldAPI", 2.5, JointType.FIXED),
        ("Fixed", "MjcEqualityWeldAPI", 0, JointType.BALL),
    ],
)
def test_an_open_equality_closes_and_is_consumed_once(kind, schemas, scale, projected):
    lines = [f"float mjc:torqueScale = {scale}"] * (kind == "Fixed") + ["double[] mjc:solref = [0.03, 0.9]"]
    model = load(NO_GRAVITY, cube("a"), joint(kind, "e", "a", None, *lines, schemas=schemas, pos1=(0, 0, 0.1)))
    assert (model.joint_type.tolist(), model.mujoco.equality_constraint_label) == ([JointType.FREE, projected], ["/e"])
    close(compiled(model).eq_solref, [[0.03, 0.9]])
    close(model.mujoco.equality_constraint_torquescale, [scale])
    close(run(model, 1).body_q[0, :3], [0, 0, 0.1], 1e-5)


ARM = """<mujoco><option integrator="implicitfast"/><worldbody><site name="s" pos="0 0 1"/>
  <body><joint name="j" type="ball"/><geom size="0.05" pos="0.1 0 0"/><site name="t" pos="0.2 0 0"/></body>
  <body pos="0 1 0"><joint name="k" type="slide" axis="1 0 0" range="-1 3"/><geom size="0.05"/></body></worldbody>
  <tendon><spatial name="cord" stiffness="3" springlength="0.5"><site site="s"/><site site="t"/></spatial></tendon>
  <actuator><general jointinparent="j" gear="0.1 0.05 0.02"/><general tendon="cord" dyntype="filter" dynprm="0.1"/>
    <position joint="k" kp="10" inheritrange="0.5" dampratio="1"/></actuator>
  <keyframe><key qpos="0 1 0 0 0.5" qvel="0.1 0.2 0.3 0.4" act="0.7" ctrl="1 2 5"/></keyframe></mujoco>"""


def arm(reverse=False):
    def actuator(name, target, *lines):
        return prim("MjcActuator", name, "", f"rel mjc:target = </{target}>", *lines)

    servo = ["double[] mjc:gainPrm = [10]", "double[] mjc:biasPrm = [0, -10, 1]", 'token mjc:biasType = "affine"']
    cord = ["rel mjc:path = [</s>, </a/t>]", "double mjc:stiffness = 3", "double[] mjc:springlength = [0.5]"]
    key = {"qpos": [0, 1, 0, 0, 0.5], "qvel": [0.1, 0.2, 0.3, 0.4], "act": [0.7], "ctrl": [1, 2, 5]}
    gear = "[-0.1, -0.05, -0.02]" if reverse else "[0.1, 0.05, 0.02]"
    return load(
        site("s", at=(0, 0, 1)),
        prim(
            "Xform",
            "a",
            "PhysicsRigidBodyAPI",
            ball("g", schemas="PhysicsCollisionAPI", at=(0.1, 0, 0)),
            site("t", at=(0.2, 0, 0)),
        ),
        ball("b", at=(0, 1, 0)),
        joint("Spherical", "j", *(("a", None) if reverse else (None, "a"))),
        joint(
            "Prismatic", "k", None, "b", "float physics:lowerLimit = -1", "float physics:upperLimit = 3", pos0=(0, 1, 0)
        ),
        prim("MjcTendon", "cord", "", *cord),
        actuator("twist", "j", f"bool mjc:jointInParent = {int(not reverse)}", f"double[] mjc:gear = {gear}"),
        actuator("pull", "cord", 'token mjc:dynType = "filter"', "double[] mjc:dynPrm = [0.1]"),
        actuator("push", "k", *servo, "double mjc:inheritRange = 0.5"),
        prim("MjcKeyframe", "home", "", *(f"double[] mjc:{name} = {values}" for name, values in key.items())),
    )


@pytest.mark.parametrize("from_keyframe", [False, True])
def test_actuators_tendons_and_keyframes_match_mujoco(from_keyframe):
    oracle = mujoco.MjModel.from_xml_string(ARM)
    data, model = mujoco.MjData(oracle), arm(reverse=not from_keyframe)
    solver, state, control = ks.solvers.SolverMuJoCo(model, backend="native"), model.state(), model.control()
    if from_keyframe:
        mujoco.mj_resetDataKeyframe(oracle, data, 0)
        solver.reset(state, None, keyframe="/home")
    control.mujoco.ctrl[:] = data.ctrl = [1, 2, 5]
    solver.step(state, state, control, None, None, substeps=200)
    mujoco.mj_step(oracle, data, 200)
    mujoco.mj_kinematics(oracle, data)
    close(state.body_q[:, :3], data.xpos[1:])
    close(np.abs(np.roll(state.body_q[:, 3:], 1, axis=1)), np.abs(data.xquat[1:]))
