"""Each keyword gives what MuJoCo gives for the file edited to say the same."""

import numpy as np
import pytest
from formats.mjcf_oracle import POSE, assert_moves_like, build, load
from formats.mjcf_scenes import ARM, FLOOR, dropped, mjcf

import kinestage as ks

Dof = ks.ModelBuilder.JointDofConfig
REST = """<default><joint damping=".3" armature=".02" range="0 60"/></default>
<actuator><position joint="elbow" kp="2" dampratio="1"/></actuator>"""
PLAIN = 'damping="0" armature="0" limited="false"'


def robot(joint="", key="", world=FLOOR):
    base = f'<body name="base" pos="0 .1 .1" euler="0 10 30">{joint}<geom type="box" size=".1 .1 .1"/>{ARM}</body>'
    keys = f'<keyframe><key qpos="{key} .8 0 .6 0 .3 .01"/></keyframe>'
    return mjcf(world + base, REST + keys)


def test_floating_frees_a_fixed_root_and_keeps_keyframes():
    start = " ".join(map(str, load(robot()).body("base").pos.tolist() + load(robot()).body("base").quat.tolist()))
    model = build(robot(), floating=True)
    assert model.joint_type[0] == ks.JointType.FREE
    for key in (None, 0):
        assert_moves_like(model, load(robot("<freejoint/>", start)), key=key)


def test_floating_false_fixes_a_free_root_and_keeps_keyframes():
    model = build(robot("<freejoint/>", "1 2 3 1 0 0 0"), floating=False)
    for key in (None, 0):
        assert_moves_like(model, load(robot()), key=key)


@pytest.mark.parametrize("joint", [("", ""), ("<freejoint/>", "1 2 3 1 0 0 0")])
def test_a_base_joint_with_its_own_settings(joint):
    base = {
        "joint_type": ks.JointType.D6,
        "label": "cart",
        "linear_axes": [Dof(axis=(1, 0, 0), damping=2.0), Dof(axis="Z", limit_lower=-0.01, limit_upper=0.2)],
        "angular_axes": [Dof(axis=(0, 1, 0), stiffness=3.0, rest_q=np.pi / 18)],
    }
    written = f"""<joint type="slide" axis="1 0 0" damping="2" armature="0" limited="false"/>
    <joint type="slide" range="-.01 .2" damping="0" armature="0"/>
    <joint axis="0 1 0" stiffness="3" springref="10" {PLAIN}/>"""
    model = build(robot(*joint, world=""), base_joint=base)
    assert model.joint_label[0] == "cart"
    assert_moves_like(model, load(robot(written, "0 0 0", world="")), key=0)


def test_parent_body_takes_the_place_of_the_world():
    carrier = (
        '<body name="carrier" pos="0 0 2" euler="5 10 15"><joint type="ball"/><geom size=".2" pos=".1 0 0"/>{}</body>'
    )
    tool = f'<geom size=".05" pos="0 .3 0" density="0"/>{ARM}' + dropped('size=".1"', 0.1, 0.0)
    rest = '<equality><connect body1="lower" body2="{}" anchor=".1 0 0" solref=".1 1"/></equality>'
    builder = ks.ModelBuilder()
    builder.add_mjcf(mjcf(carrier.format("")))
    builder.add_mjcf(mjcf(tool, rest.format("world")), parent_body=0, xform=POSE, up_axis="Y")
    x, y, z, qx, qy, qz, qw = POSE
    framed = f'<frame pos="{x} {y} {z}" quat="{qw} {qx} {qy} {qz}">{tool.replace("<freejoint/>", "")}</frame>'
    model = builder.finalize()
    assert model.shape_body.tolist().count(0) == 3
    np.testing.assert_allclose(builder.body_q, model.state().body_q, atol=1e-12)
    assert_moves_like(model, load(mjcf(carrier.format(framed), rest.format("carrier"))))


def test_self_collisions_can_be_switched_off():
    chain = """<body name="a" pos="0 0 .09"><freejoint/><geom size=".1"/><body><joint/><geom size=".02"/>
    <body name="c"><joint type="slide" axis="1 0 0"/><geom size=".1" pos=".1 0 0"/></body></body></body>"""
    world = FLOOR + chain + dropped('size=".1"', -0.15, 0.12)
    excluded = load(mjcf(world, '<contact><exclude body1="a" body2="c"/></contact>'))
    assert_moves_like(build(mjcf(world), enable_self_collisions=False), excluded)
    with pytest.raises(AssertionError):
        assert_moves_like(build(mjcf(world)), excluded)


def test_fixed_joints_collapse_without_losing_mass():
    world = """<body name="base"><geom size=".1"/><body name="arm" pos="0 0 1"><joint axis="0 1 0"/><geom size=".1"/>
    <body name="load" pos=".3 0 0" euler="10 20 30"><geom type="box" size=".1 .2 .05"/></body></body></body>"""
    model = build(mjcf(world), collapse_fixed_joints=True)
    assert model.body_label == ["base", "arm"]
    assert model.body_mass.sum() == pytest.approx(load(mjcf(world)).body_mass.sum())
    assert_moves_like(model, load(mjcf(world)))


def test_a_file_with_another_up_axis_is_stood_upright():
    source = mjcf('<body pos="0 2 0"><freejoint/><geom size=".1"/></body>', '<option gravity="0 -5 0"/>')
    model = build(source, ks.ModelBuilder("Z"), up_axis="Y")
    np.testing.assert_allclose(model.state().body_q[0, :3], (0, 0, 2), atol=1e-12)
    np.testing.assert_allclose(model.gravity[0], (0, 0, -5), atol=1e-12)


@pytest.mark.parametrize(
    ("source", "options", "error", "words"),
    [
        (mjcf(ARM), {"floating": True}, ks.UnsupportedPhysicsError, "'upper' is jointed to the world"),
        (robot(), {"floating": "yes"}, TypeError, "floating"),
        (robot(), {"floating": True, "base_joint": {"joint_type": ks.JointType.BALL}}, ValueError, "not both"),
        (robot(), {"base_joint": "px,py"}, TypeError, "joint_type"),
        (robot(), {"base_joint": {"joint_type": ks.JointType.BALL, "parent": 0}}, ValueError, "parent"),
        (robot(), {"base_joint": {"joint_type": ks.JointType.REVOLUTE}}, ValueError, "one angular axis"),
        (robot(), {"parent_body": 5}, IndexError, "parent_body=5"),
        (robot(), {"parent_body": 0}, ks.UnsupportedPhysicsError, "floor.* is a plane"),
        (robot(), {"parent_body": 0, "floating": True}, ValueError, "parent_body"),
        (robot(), {"ctrl_direct": False}, ks.UnsupportedPhysicsError, "control.mujoco.ctrl"),
        (robot(), {"size": 2.0}, TypeError, "size"),
        (robot(), {"xform": (1, 2)}, ValueError, "xform"),
        (
            robot("<freejoint name='f'/>", "0 0 0 1 0 0 0").replace("<actuator>", "<actuator><motor joint='f'/>"),
            {"floating": False},
            ks.UnsupportedPhysicsError,
            "'f'",
        ),
    ],
    ids=lambda value: "" if isinstance(value, str) else None,
)
def test_refusals_leave_the_builder_alone(source, options, error, words):
    builder = ks.ModelBuilder()
    builder.add_body(mass=1.0)
    with pytest.raises(error, match=words):
        builder.add_mjcf(source, **options)
    assert (builder.body_count, builder.shape_count, builder.settings.values) == (1, 0, {})
