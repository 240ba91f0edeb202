"""Every sensor against the same MJCF element in plain MuJoCo."""

import mujoco as mj
import numpy as np
import pytest
from helpers.twins import PLACEMENTS, assert_same_motion, build_rig, element, oracle

import kinestage
from kinestage.mjmodel.authoring.sensors import SENSOR_TYPES
from kinestage.solvers import SolverMuJoCo, mujoco
from kinestage.solvers.mujoco import ActuatorTarget, JointAxis, ObjectRef

SENSED = """<tendon><fixed name="coupling" range="0.9 1"><joint joint="hinge" coef="1.5"/></fixed></tendon>
<actuator><motor name="motor" joint="pitch"/><position name="servo" tendon="coupling" kp="3"/></actuator>"""
FRAMES = [("body", "head"), ("xbody", "wrist"), ("geom", "block"), ("site", "puck_site")]


def sensors(rig):
    """Yield each sensor's kind, target, reference, other arguments, and the MJCF attributes for the first two."""

    def typed(kind, name):
        return ObjectRef(kind, getattr(rig, name))

    for kind in ("touch", "accelerometer", "velocimeter", "gyro", "force", "torque", "magnetometer", "rangefinder"):
        yield kind, rig.puck_site, None, {}, {"site": "puck_site"}
        yield kind, ObjectRef.site(rig.head_site), None, {"cutoff": 0.4, "noise": 0.1}, {"site": "head_site"}
    yield "rangefinder", rig.beside, None, {"data": "dist point normal"}, {"site": "beside"}
    for kind in ("pos", "vel", "actuatorfrc", "limitpos", "limitvel", "limitfrc"):
        yield "joint" + kind, rig.hinge, None, {}, {"joint": "hinge"}
        yield "joint" + kind, JointAxis(rig.d6, 1), None, {}, {"joint": "pitch"}
        yield "tendon" + kind, 0, None, {}, {"tendon": "coupling"}
    for kind in ("pos", "vel", "frc"):
        yield "actuator" + kind, 1, None, {}, {"actuator": "servo"}
    for kind in ("ballquat", "ballangvel"):
        yield kind, rig.ball, None, {}, {"joint": "ball"}
    for kind in ("pos", "quat", "xaxis", "yaxis", "zaxis", "linvel", "angvel", "linacc", "angacc"):
        for target, reference in zip(FRAMES, FRAMES[1:] + FRAMES[:1]):
            attributes = dict(zip(("objtype", "objname"), target))
            yield "frame" + kind, typed(*target), None, {}, attributes
            if not kind.endswith("acc"):
                attributes = attributes | dict(zip(("reftype", "refname"), reference))
                yield "frame" + kind, typed(*target), typed(*reference), {}, attributes
    for kind in ("subtreecom", "subtreelinvel", "subtreeangmom"):
        yield kind, rig.fore, None, {}, {"body": "fore"}
    inside = {"objtype": "geom", "objname": "block", "site": "arm_site"}
    yield "insidesite", typed("geom", "block"), rig.arm_site, {}, inside
    yield "insidesite", typed("geom", "block"), rig.arm_site, {"enclosed": True}, inside
    for kind in ("distance", "normal", "fromto"):
        yield kind, typed("geom", "knob"), typed("body", "puck"), {"cutoff": 5.0}, {"geom1": "knob", "body2": "puck"}
    yield "contact", None, None, {}, {}
    yield "contact", typed("xbody", "puck"), None, {"data": "found force pos", "num": 2}, {"subtree1": "puck"}
    options = {"data": "force normal", "reduce": "netforce"}
    yield "contact", typed("geom", "floor"), typed("body", "puck"), options, {"geom1": "floor", "body2": "puck"}
    for kind in ("e_potential", "e_kinetic", "clock"):
        yield kind, None, None, {}, {}
    yield "jointvel", rig.slide, None, {"nsample": 4, "delay": 0.005, "interp": "linear"}, {"joint": "slide"}
    yield "jointvel", rig.slide, None, {"nsample": 2, "interval": (0.014, -0.004)}, {"joint": "slide"}


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_sensors_match_mjcf(placement):
    builder, rig = build_rig()
    # Principal axes can be named in any order, so a sensor on them needs MuJoCo's choice.
    builder.body_principal_axes[rig.head] = np.roll(oracle("")[0].body("head").iquat, -1)
    coupling = mujoco.add_tendon_fixed(builder, [(rig.hinge, 1.5)], limit_range=(0.9, 1.0))
    mujoco.add_actuator_motor(builder, ActuatorTarget.joint(rig.d6, dof=1))
    mujoco.add_actuator_position(builder, ActuatorTarget.tendon(coupling), kp=3.0)
    elements, kinds = "", set()
    for row, (kind, target, reference, options, attributes) in enumerate(sensors(rig)):
        assert mujoco.add_sensor(builder, kind, target, reference=reference, **options) == row
        elements += element(kind, **attributes, **options)
        kinds.add(kind)
    assert kinds == SENSOR_TYPES.keys() - {"camprojection"}
    assert_same_motion(builder, f"{SENSED}<sensor>{elements}</sensor>", placement)


def test_sensors_can_use_an_imported_camera_and_the_world_body():
    scene = """<mujoco><worldbody><camera name="eye" pos="0 .2 2" resolution="4 3"/>
      <body pos=".1 .2 .3"><freejoint/><geom size=".8"/><site name="mark" pos=".1 0 0"/></body></worldbody>
      <sensor><framepos objtype="camera" objname="eye"/>{}</sensor></mujoco>"""
    builder = kinestage.ModelBuilder()
    builder.add_mjcf(scene.format(""))
    mujoco.add_sensor(builder, "camprojection", builder.shape_label.index("mark"), reference=0)
    mujoco.add_sensor(builder, "rangefinder", ObjectRef.camera(0), data=["dist", "depth"])
    mujoco.add_sensor(builder, "subtreecom", -1)
    model = builder.finalize()
    added = '<camprojection site="mark" camera="eye"/><rangefinder camera="eye" data="dist depth"/>'
    plain = mj.MjModel.from_xml_string(scene.format(added + '<subtreecom body="world"/>'))
    data = mj.MjData(plain)
    mj.mj_forward(plain, data)
    np.testing.assert_allclose(SolverMuJoCo(model).outputs(model.state(), None, ["sensors"]).sensors, data.sensordata)


def test_every_mujoco_sensor_is_offered_or_refused_by_name():
    assert len(SENSOR_TYPES) + len(("tactile", "plugin", "user")) == len(mj.mjtSensor.__members__)
