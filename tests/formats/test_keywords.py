"""The importers' keywords that change a model, each against a file that says the same."""

import numpy as np
import pytest

import kinestage as ks

ARM = """
<mujoco model="arm">
  <option timestep="0.001"/>
  <default><default class="trim"><geom contype="0" conaffinity="0"/></default></default>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 1" pos="0 0 {a}"/>
    <frame pos="{a} 0 {d}" euler="0 20 0">
      <body name="base" pos="0 {a} {d}" euler="10 0 30">
        <joint name="lift" type="slide" axis="1 0 1" range="-{a} {a}" armature="0.1" damping="1"/>
        <inertial pos="{a} 0 0" mass="2" diaginertia="{i} {i} {i}"/>
        <geom name="block" size="{a}"/><site name="start" pos="{a} 0 0"/><site name="spare"/><camera name="eye"/>
        <body name="rod" pos="{b} 0 0">
          <joint name="swing" axis="0 1 0" pos="{a} 0 0"/>
          <geom name="rod" type="capsule" size="{a}" fromto="0 0 0 {d} 0 0"/>
          <geom name="badge" class="trim" size="{a}" mass="0.3"/><site name="end" pos="{d} 0 0"/>
        </body>
      </body>
    </frame>
  </worldbody>
  <tendon><spatial range="0 {e}"><site site="start"/><site site="end"/></spatial></tendon>
  <actuator><position joint="lift" kp="20" ctrlrange="{a} {b}"/></actuator>
  <equality><joint joint1="lift" joint2="swing" polycoef="0 {a} 0 0 0"/></equality>
</mujoco>"""

ROBOT = """
<robot name="crane">
  <link name="base"/>
  <link name="cart">
    <inertial><origin xyz="{a} 0 0"/><mass value="2"/><inertia ixx="{i}" iyy="{i}" izz="{i}"/></inertial>
    <collision><geometry><sphere radius="{a}"/></geometry></collision>
    <visual><geometry><box size="{b} {b} {b}"/></geometry></visual>
  </link>
  <link name="boom">
    <inertial><density value="500"/></inertial>
    <collision><origin xyz="{d} 0 0"/><geometry><box size="{d} {a} {a}"/></geometry></collision>
  </link>
  <joint name="travel" type="prismatic">
    <parent link="base"/><child link="cart"/><origin xyz="0 {b} {d}" rpy="0 0.3 0"/>
    <limit lower="-{a}" upper="{a}" velocity="{d}"/><mimic joint="luff" multiplier="{a}"/>
  </joint>
  <joint name="luff" type="continuous">
    <parent link="cart"/><child link="boom"/><origin xyz="{b} 0 0"/><axis xyz="0 1 0"/><dynamics damping="0.2"/>
  </joint>
</robot>"""

STAGE = """#usda 1.0
(
    metersPerUnit = 1
    upAxis = "Z"
)
def Cube "Base" (prepend apiSchemas = ["PhysicsRigidBodyAPI", "PhysicsCollisionAPI"]) {
    double size = 0.2
    double3 xformOp:translate = (1, 2, 3)
    uniform token[] xformOpOrder = ["xformOp:translate"]
}
def Cube "Flap" (prepend apiSchemas = ["PhysicsRigidBodyAPI", "PhysicsCollisionAPI"]) {
    double size = 0.2
    double3 xformOp:translate = (2, 2, 3)
    uniform token[] xformOpOrder = ["xformOp:translate"]
}
def PhysicsRevoluteJoint "Hinge" {
    rel physics:body0 = </Base>
    rel physics:body1 = </Flap>
    point3f physics:localPos0 = (1, 0, 0)
    float physics:lowerLimit = -90
    float physics:upperLimit = 90
}
"""


def sized(text, scale=1.0):
    return text.format(a=0.05 * scale, b=0.2 * scale, d=0.4 * scale, e=0.54 * scale, i=0.01 * scale**2)


def load(text, scale=1.0, /, **keywords):
    builder = ks.ModelBuilder()
    (builder.add_mjcf if text is ARM else builder.add_urdf)(sized(text, scale), **keywords)
    return builder


def run(builder):
    model = builder.finalize()
    solver, state = ks.solvers.SolverMuJoCo(model, backend="native"), model.state()
    solver.step(state, state, model.control(), None, 0.002, substeps=150)
    return state.body_q.numpy()


@pytest.mark.parametrize("text", [ARM, ROBOT], ids=["mjcf", "urdf"])
def test_scale_is_a_file_written_at_that_size(text):
    scaled, written = load(text, scale=2.5), load(text, 2.5)
    for key in ("body_mass", "body_inertia", "joint_limit_upper", "joint_velocity_limit", "shape_transform"):
        np.testing.assert_allclose(getattr(scaled, key), getattr(written, key), atol=1e-12, err_msg=key)
    for key in (key for key in written.field_keys() if "solimp" in key):  # MuJoCo scales these widths too
        written.set_field(key, scaled.get_field(key))
    np.testing.assert_allclose(run(scaled), run(written), atol=1e-9)
    with pytest.raises(ValueError, match="scale"):
        load(text, scale=0)


@pytest.mark.parametrize(("text", "body"), [(ARM, 0), (ROBOT, 1)], ids=["mjcf", "urdf"])
def test_masses_from_shapes(text, body):
    assert load(text, ignore_inertial_definitions=True).body_mass[body] == pytest.approx(4000 / 3 * np.pi * 0.05**3)


def test_leaving_parts_out_changes_no_motion():
    trimmed = load(ARM, parse_sites=False, parse_visuals=False, parse_cameras=False)
    assert trimmed.shape_label == ["floor", "block", "rod", "start", "end"]
    assert trimmed.mujoco.cam_label == []
    np.testing.assert_array_equal(run(trimmed), run(load(ARM)))


def test_ignored_geoms_take_their_mass_along():
    trimmed = load(ARM, ignore_names=["fl", "spare"], ignore_classes=["trim"])
    assert trimmed.shape_label == ["block", "rod", "start", "end"]
    assert trimmed.body_mass[1] == pytest.approx(load(ARM).body_mass[1] - 0.3)
    with pytest.raises(TypeError, match="list of patterns"):
        load(ARM, ignore_names="floor")


def test_a_sensor_on_nothing_is_left_out(caplog):
    sensors = '<sensor><touch site="spare"/><jointpos name="kept" joint="lift"/><gyro name="g" site="spare"/></sensor>'
    builder = ks.ModelBuilder()
    builder.add_mjcf(sized(ARM).replace("</mujoco>", sensors + "</mujoco>"), ignore_names=["spare"])
    assert builder.mujoco.sensor_label == ["kept"]
    assert [record.diagnostic_code for record in caplog.records] == ["sensor-skipped"] * 2


def test_the_other_choices():
    builder = load(ARM, parse_mujoco_options=False, skip_equality_constraints=True, armature_scale=3, hide_visuals=True)
    assert (builder.mujoco.timestep, builder.mujoco.equality_constraint_count) == (0.002, 0)
    assert builder.joint_armature == pytest.approx([0.3, 0])
    assert builder.shape_flags[builder.shape_label.index("badge")] == 0
    assert builder.articulation_label == ["arm"]
    swapped = load(ARM, parse_visuals_as_colliders=True)
    assert swapped.shape_label[:3] == ["floor", "block", "badge"]
    assert swapped.shape_flags[2] & ks.ShapeFlags.COLLIDE_SHAPES
    robot = load(ROBOT, parse_visuals_as_colliders=True, joint_damping_mode="drive")
    assert robot.shape_type == [ks.GeoType.BOX] * 2
    assert (robot.joint_target_kd[1], robot.joint_damping[1]) == (0.2, 0)


def test_the_root_lands_on_xform():
    place, mjcf, usd = ks.transform((5, 6, 7), (0.1, 0.2, 0.3, 0.9)), ks.ModelBuilder(), ks.ModelBuilder()
    mjcf.add_mjcf(sized(ARM), xform=place, override_root_xform=True)
    usd.add_usd(STAGE, xform=place, override_root_xform=True)
    for builder in (mjcf, usd):
        np.testing.assert_allclose(builder.finalize().state().body_q[0], place, atol=1e-12)
    with pytest.raises(ValueError, match="needs an xform"):
        load(ROBOT, override_root_xform=True)


def test_a_base_joint_for_usd():
    builder, rail = ks.ModelBuilder(), ks.JointDofConfig(axis=(0.6, 0, 0.8))
    result = builder.add_usd(STAGE, base_joint={"joint_type": ks.JointType.PRISMATIC, "linear_axes": [rail]})
    assert builder.joint_type == [ks.JointType.PRISMATIC, ks.JointType.REVOLUTE]
    assert builder.joint_limit_upper[builder.joint_qd_start[result["path_joint_map"]["/Hinge"]]] == pytest.approx(
        np.pi / 2
    )
    slid = 9.81 * 0.8 * 0.002**2 * 150 * 151 / 2
    np.testing.assert_allclose(
        run(builder)[:, :3], np.subtract([(1, 2, 3), (2, 2, 3)], np.multiply(rail.axis, slid)), atol=1e-6
    )


def test_parent_body_extends_the_last_articulation():
    builder = load(ROBOT)
    builder.add_urdf(sized(ROBOT), parent_body=builder.body_label.index("boom"), xform=ks.transform((1, 0, 0)))
    assert (builder.articulation_label, builder.joint_articulation) == (["crane"], [0] * 6)
    assert np.isfinite(run(builder)).all()


@pytest.mark.parametrize("as_keyword", [False, True])
@pytest.mark.parametrize(
    ("option", "sensor", "bodies"),
    [
        ("", '<gyro site="wrist"/><subtreecom body="arm"/>', 1),
        ("", '<force site="wrist"/>', 2),
        ("", '<framepos objtype="body" objname="arm"/>', 2),
        ('density="500"', '<gyro site="wrist"/>', 2),
    ],
)
def test_collapsing_changes_no_reading(option, sensor, bodies, as_keyword):
    text = f"""<mujoco><option {option}/><worldbody><body name="arm" euler="10 20 30"><joint axis="0 1 0"/>
    <geom size=".1"/><body pos=".3 .1 0" euler="40 0 10"><geom type="box" size=".1 .05 .02"/><site name="wrist"/>
    </body></body></worldbody><sensor>{sensor}</sensor></mujoco>"""
    readings = []
    for collapsed in (False, True):
        builder = ks.ModelBuilder()
        builder.add_mjcf(text, collapse_fixed_joints=collapsed and as_keyword)
        if collapsed and not as_keyword:
            builder.collapse_fixed_joints()
        state = (model := builder.finalize()).state()
        ks.solvers.SolverMuJoCo(model, backend="native").step(state, state, None, None, None, 30)
        readings.append(state.mujoco.sensordata)
    np.testing.assert_allclose(*readings, atol=1e-9)
    assert builder.body_count == bodies


def test_connects_and_welds_become_loop_joints_that_hold_at_the_start():
    text = """<mujoco><worldbody><site name="hook" pos=".1 0 1" euler="10 20 30"/>
      <body name="a" pos="0 0 1" euler="0 30 10"><joint type="ball"/><geom size=".1" pos=".2 0 0"/></body>
      <body name="b" pos="1 0 1" euler="40 0 10"><freejoint/><geom size=".1"/></body>
      <body name="c" pos=".1 0 1" euler="10 20 30"><freejoint/><geom size=".01" contype="0" conaffinity="0"/>
        <site name="eye"/></body>
    </worldbody><equality><connect name="pin" body1="a" body2="b" anchor=".5 0 .1"/><weld site1="eye" site2="hook"/>
      <weld body1="b" anchor=".1 .2 0" active="false"/><weld body1="b" body2="a" torquescale="0" anchor=".5 .1 0"/>
    </equality></mujoco>"""
    ends, where = [], ks.transform((1, 2, 3), ks.quat_from_axis_angle((1, 1, 0), 0.4))
    for convert in (False, True):
        builder = ks.ModelBuilder()
        builder.add_mjcf(text, xform=where, convert_mjc_equality_constraints=convert)
        model = builder.finalize()
        state = model.state()
        ks.solvers.SolverMuJoCo(model, backend="native").step(state, state, None, None, None, substeps=50)
        ends.append(state.body_q.numpy())
    np.testing.assert_allclose(*ends, atol=1e-12)
    ball, fixed = ks.JointType.BALL, ks.JointType.FIXED
    assert (builder.joint_type[3:], builder.joint_label[3]) == ([ball, fixed, fixed, ball], "pin")
    assert builder.joint_enabled[3:] == [True, True, False, True]
    poses = np.vstack([model.state().body_q, ks.transform()])
    first, second = (
        ks.spatial.transform_multiply(poses[bodies[3:]], frames[3:])
        for bodies, frames in ((model.joint_parent, model.joint_X_p), (model.joint_child, model.joint_X_c))
    )
    np.testing.assert_allclose(first[:, :3], second[:, :3], atol=1e-12)
    np.testing.assert_allclose(np.abs((first[:, 3:] * second[:, 3:]).sum(1)), 1.0)
