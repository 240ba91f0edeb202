"""Each actuator helper, on each kind of target, against the same MJCF element in plain MuJoCo."""

import itertools
from random import Random

import numpy as np
import pytest
from helpers.twins import PLACEMENTS, assert_same_motion, build_rig, element, oracle

import kinestage
from kinestage.mjmodel.authoring.forces import BIASES, DYNAMICS, GAINS
from kinestage.solvers import SolverMuJoCo, mujoco
from kinestage.solvers.mujoco import ActuatorTarget, JointAxis, TendonWrapSite

TENDONS = """<tendon>
  <fixed name="coupling"><joint joint="hinge" coef="0.5"/><joint joint="yaw" coef="-0.3"/></fixed>
  <spatial name="cord"><site site="post"/><site site="head_site"/></spatial>
</tendon>"""
WRENCH = (0.3, -0.5, 0.8, 0.1, 0.2, -0.1)
JOINTS_AND_TENDONS = ("hinge", "slide", "d6 axis", "dof", "ball", "free", "fixed tendon", "spatial tendon")


def rig_with_targets():
    """Return a builder, and by name a target with the helper's arguments for it and its MJCF attributes."""
    builder, rig = build_rig()
    coupling = mujoco.add_tendon_fixed(builder, [(rig.hinge, 0.5), (JointAxis(rig.d6, 2), -0.3)])
    cord = mujoco.add_tendon_spatial(builder, [TendonWrapSite(rig.post), TendonWrapSite(rig.head_site)])
    return builder, {
        "hinge": (ActuatorTarget.joint(rig.hinge), {"gear": (1.5,)}, {"joint": "hinge"}),
        "slide": (ActuatorTarget.joint(rig.slide, dof=0), {}, {"joint": "slide"}),
        "d6 axis": (ActuatorTarget.joint(rig.d6, dof=1), {"gear": (-0.7,)}, {"joint": "pitch"}),
        "dof": (ActuatorTarget.joint_dof(builder.joint_qd_start[rig.d6]), {}, {"joint": "x"}),
        "ball": (ActuatorTarget.joint(rig.ball), {"gear": WRENCH[:3]}, {"joint": "ball"}),
        "free": (ActuatorTarget.joint(rig.free), {"gear": WRENCH}, {"joint": "free"}),
        "fixed tendon": (ActuatorTarget.tendon(coupling), {}, {"tendon": "coupling"}),
        "spatial tendon": (ActuatorTarget.tendon(cord), {"gear": (2.0,)}, {"tendon": "cord"}),
        "site": (ActuatorTarget.site(rig.puck_site), {"gear": WRENCH}, {"site": "puck_site"}),
        "refsite": (
            ActuatorTarget.site(rig.head_site, refsite=rig.arm_site),
            {"gear": WRENCH},
            {"site": "head_site", "refsite": "arm_site"},
        ),
        "crank": (
            ActuatorTarget.slider_crank(rig.fore_site, rig.post),
            {"cranklength": 1.5},
            {"cranksite": "fore_site", "slidersite": "post"},
        ),
        "body": (ActuatorTarget.body(rig.puck), {}, {"body": "puck"}),
    }


MOTOR = {"motorconst": (0.5, 0.4), "resistance": 2.0}
MUSCLE_CURVE = (0.7, 1.1, 3.0, 200.0, 0.4, 1.7, 2.0, 1.2, 1.3)
NOT_BODY = (*JOINTS_AND_TENDONS, "site", "refsite", "crank")
# The helper and MJCF element, their arguments, and the targets (None: all). MJCF's shortcuts take no body.
ACTUATORS = {
    "motor": ("motor", {"ctrlrange": (-0.5, 1.0), "forcerange": (-0.4, 3.0)}, NOT_BODY),
    "motor, limits off": ("motor", {"ctrlrange": (-0.1, 0.1), "ctrllimited": False}, NOT_BODY),
    "position": ("position", {"kp": 8.0, "kv": 0.5, "forcerange": (-5.0, 5.0), "forcelimited": True}, NOT_BODY),
    "position, damping ratio": ("position", {"kp": 8.0, "dampratio": 0.7}, NOT_BODY),
    "velocity": ("velocity", {"kv": 2.0}, NOT_BODY),
    "general": ("general", {}, None),
    "general, affine": (
        "general",
        {"gaintype": "affine", "gainprm": (2.0, 0.3, -0.1), "biastype": "affine", "biasprm": (0.2, -1.0, -0.3)},
        None,
    ),
    "general, filter": ("general", {"dyntype": "filter", "dynprm": (0.03,), "actearly": True}, None),
    "general, exact filter": ("general", {"dyntype": "filterexact", "dynprm": (0.01,), "actdim": 1}, None),
    "general, integrator": ("general", {"dyntype": "integrator", "gainprm": (50.0,), "actrange": (-0.01, 0.02)}, None),
    "general, pid": (
        "general",
        {"dyntype": "pid", "gaintype": "pid", "biastype": "affine", "dynprm": (0.5, 3.0), "biasprm": (0, -4.0, -0.5)}
        | {"ctrlrange": (-0.5, 0.5)},
        ("hinge", "spatial tendon", "refsite"),
    ),
    "general, so3": (
        "general",
        {"gaintype": "so3", "biastype": "so3", "gainprm": (3.0,), "biasprm": (0, -3.0, -0.2), "ctrlrange": (-0.5, 0.5)},
        ("ball", "refsite"),
    ),
    "muscle": (
        "muscle",
        {"lengthrange": (-1.0, 3.0), "timeconst": (0.02, 0.03), "tausmooth": 0.2, "range": (0.6, 1.2), "scale": 30.0}
        | {"lmin": 0.4, "lmax": 1.8, "vmax": 2.0, "fpmax": 1.1, "fvmax": 1.4},
        (*JOINTS_AND_TENDONS, "crank"),
    ),
    "muscle, measured": ("muscle", {"force": 3.0}, ("hinge", "fixed tendon")),
    "adhesion": ("adhesion", {"gain": 30.0, "ctrlrange": (0.5, 1.5)}, ("body",)),
    "dcmotor": ("dcmotor", {"nominal": (12.0, 3.0, 20.0), "saturation": (0.3,), "ctrlrange": (-0.5, 1.5)}, NOT_BODY),
    "dcmotor, every state": (
        "dcmotor",
        MOTOR
        | {"input": "pos", "controller": (2.0, 1.0, 0.2, 30.0, 0.5, 6.0), "inductance": (0.02,)}
        | {"saturation": (0.0, 4.0, 200.0), "cogging": (0.05, 6.0, 0.3), "lugre": (50.0, 0.1, 0.05, 0.08, 0.1)}
        | {"thermal": (2.0, 0.05, 0.0, 0.004, 20.0, -5.0)},
        NOT_BODY,
    ),
    "dcmotor, rotor": (
        "dcmotor",
        MOTOR | {"input": "vel", "controller": (0.0, 0.0, 0.5), "damping": (0.1, 0.05, 0.02), "armature": 0.02},
        JOINTS_AND_TENDONS,
    ),
}


@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize("name", ACTUATORS)
def test_actuator_matches_mjcf(name, placement):
    tag, arguments, chosen = ACTUATORS[name]
    builder, targets = rig_with_targets()
    elements = ""
    for row, key in enumerate(chosen or targets):
        target, gearing, attributes = targets[key]
        gearing = {} if "so3" in name else gearing
        assert getattr(mujoco, f"add_actuator_{tag}")(builder, target, **gearing, **arguments) == row
        elements += element(tag, **attributes, **gearing, **arguments)
    _, data = assert_same_motion(builder, f"{TENDONS}<actuator>{elements}</actuator>", placement)
    assert np.abs(data.qfrc_actuator).max() > 0.01


@pytest.mark.parametrize(
    ("tag", "arguments", "general"),
    [
        ("motor", {}, {}),
        ("position", {"kp": 3.0, "kv": 0.4}, {"gainprm": 3.0, "biastype": "affine", "biasprm": (0, -3.0, -0.4)}),
        ("velocity", {"kv": 2.0}, {"gainprm": 2.0, "biastype": "affine", "biasprm": (0, 0, -2.0)}),
        (
            "dcmotor",
            {"motorconst": (0.5,), "resistance": 2.0},
            dict.fromkeys(("dyntype", "gaintype", "biastype"), "dcmotor")
            | {"gainprm": (2.0, 0.5), "dynprm": 0, "actearly": True, "actdim": 0},
        ),
    ],
)
def test_shortcut_on_a_body_matches_the_general_element(tag, arguments, general):
    builder, rig = build_rig()
    getattr(mujoco, f"add_actuator_{tag}")(builder, ActuatorTarget.body(rig.puck), **arguments)
    assert_same_motion(builder, f"<actuator>{element('general', body='puck', **general)}</actuator>", "replicate")


def test_kv_wins_over_dampratio():
    builder, rig = build_rig()
    mujoco.add_actuator_position(builder, ActuatorTarget.joint(rig.hinge), kp=5.0, kv=0.3, dampratio=2.0)
    assert_same_motion(builder, '<actuator><position joint="hinge" kp="5" kv="0.3"/></actuator>', "as built")


def test_ball_inside_a_d6_joint_takes_a_gear():
    scene = """<mujoco><option integrator="implicitfast"/><worldbody><body quat="1 2 3 4">
      <joint type="slide"/><joint name="ball" type="ball" pos="0 .1 0"/><geom type="box" size=".1 .2 .3"/>
    </body></worldbody>{}</mujoco>"""
    builder = kinestage.ModelBuilder()
    builder.add_mjcf(scene.format(""))
    with pytest.raises(ValueError, match="dof=2"):
        mujoco.add_actuator_motor(builder, ActuatorTarget.joint(0, dof=2), gear=(1, 2, 3))
    mujoco.add_actuator_motor(builder, ActuatorTarget.joint(0, dof=1), gear=(1, 2, 3), ctrl=1.0)
    model = builder.finalize()
    force = SolverMuJoCo(model).outputs(model.state(), model.control(), ["qfrc_actuator"]).qfrc_actuator
    np.testing.assert_allclose(force, [0, 1, 2, 3])


def test_initial_ctrl_follows_the_order_of_the_calls_in_every_world():
    builder, rig = build_rig()
    hinge = ActuatorTarget.joint(rig.hinge)
    mujoco.add_actuator_motor(builder, hinge, ctrl=0.5, label="first")
    mujoco.add_actuator_general(builder, hinge, gaintype="pid", biastype="affine", gainprm=(), ctrl=0.25)
    mujoco.add_actuator_dcmotor(builder, hinge, ctrl=-2.0, input=8, label="last", **MOTOR)
    scene = kinestage.ModelBuilder()
    scene.replicate(builder, 2)
    model = scene.finalize()
    assert model.control().mujoco.ctrl.tolist() == [0.5, 0.25, 0.0, -2.0] * 2
    assert model.mujoco.actuator_ctrladr.tolist() == [0, 1, 3, 4, 5, 7]
    assert model.mujoco.actuator_label == ["first", "", "last"] * 2


def test_shortest_crank_is_where_mujoco_breaks_it():
    _, data = oracle("")
    for crank, slider in itertools.permutations(("post", "arm_site", "head_site", "puck_site"), 2):
        offset = data.site(slider).xmat.reshape(3, 3).T @ (data.site(crank).xpos - data.site(slider).xpos)
        builder, rig = build_rig()
        target = ActuatorTarget.slider_crank(getattr(rig, crank), getattr(rig, slider))
        mujoco.add_actuator_motor(builder, target, cranklength=np.hypot(*offset[:2]) + 1e-9)
        with pytest.raises(ValueError, match="too short"):
            mujoco.add_actuator_motor(builder, target, cranklength=np.hypot(*offset[:2]) - 1e-9)


def test_every_accepted_general_actuator_compiles():
    random = Random(1)
    builder, targets = rig_with_targets()
    options = {
        "dynprm": [(), (0.1,), (0.1, 0.2), (-1.0,)],
        "gainprm": [(), (2.0,), MUSCLE_CURVE],
        "biasprm": [(), (0.0, -2.0, -0.1), MUSCLE_CURVE],
        "actdim": [None, None, 0, 1, 2, 3],
        "actrange": [None, (-1.0, 1.0)],
        "forcerange": [None, (0.0, 1.0), (-1.0, 1.0)],
    }
    accepted = set()
    for dyntype, gaintype, biastype, _ in itertools.product(DYNAMICS, GAINS, BIASES, range(150)):
        arguments = {name: random.choice(values) for name, values in options.items()}
        arguments |= {"dyntype": dyntype, "gaintype": gaintype, "biastype": biastype}
        target, gearing, _ = targets[random.choice(["ball", "refsite", *targets])]
        custom = {"mujoco:actuator_lengthrange": (0.1, 1.0)}
        try:
            mujoco.add_actuator_general(builder, target, **gearing, **arguments, custom_attributes=custom)
        except ValueError:
            continue
        accepted.add(arguments["gaintype"])
    assert accepted == set(GAINS) - {"dcmotor", "user"}
    assert SolverMuJoCo(builder.finalize()).mj_model.nactuator == len(builder.mujoco.actuator_label)
