"""Cameras from MJCF, USD and calls, judged by where MuJoCo puts them and by what it would draw."""

import logging

import mujoco
import numpy as np
import pytest
from pxr import Gf, Sdf, Usd, UsdGeom
from scenes import copies

import kinestage as ks
from kinestage.solvers import SolverMuJoCo
from kinestage.solvers.mujoco import add_sensor

SCENE = """<mujoco><worldbody>
  <camera name="wide" pos="0 -2 1" euler="70 0 5" fovy="80" resolution="8 6" ipd=".05" output="depth normal"/>
  <body name="base" pos=".1 .2 1" euler="10 20 30"><freejoint/><geom size=".1"/>
    <camera name="chase" pos="0 -1 .3" euler="80 0 0" mode="trackcom"/>
    <camera name="origin" pos="0 .2 0" mode="targetbody" target="world"/>
    <camera name="aimless" pos="0 .2 0" mode="targetbody"/>
    <body name="head" pos=".3 0 0"><joint axis="1 1 0"/><geom size=".05" pos=".1 0 0"/>
      <camera name="lens" resolution="4 3" sensorsize=".02 .015" focal=".01 .012" principal=".001 -.002"
        distortion=".1 .02"/>
      <camera projection="orthographic" fovy="2" mode="track"/>
      <camera name="fish" projection="fisheye" pos="0 0 .1" mode="targetbodycom" target="base"/></body></body>
</worldbody></mujoco>"""
LENS = ("fovy", "projection", "resolution", "sensorsize", "intrinsic", "distortion", "ipd", "output")


def imported(**options):
    builder = ks.ModelBuilder()
    builder.add_mjcf(SCENE, **options)
    return builder


def moved(mj):
    data = mujoco.MjData(mj)
    mujoco.mj_integratePos(mj, data.qpos, np.sin(np.arange(mj.nv) + 1.0), 1.0)
    mujoco.mj_forward(mj, data)
    return data


def drawn_from(builder):
    """The camera that MuJoCo would draw with."""
    mj, camera = SolverMuJoCo(builder.finalize()).mj_model, mujoco.MjvCamera()
    data, scene = mujoco.MjData(mj), mujoco.MjvScene(mj, 10)
    mj.cam_ipd, camera.type, camera.fixedcamid = 0, mujoco.mjtCamera.mjCAMERA_FIXED, 0
    mujoco.mj_forward(mj, data)
    mujoco.mjv_updateScene(mj, data, mujoco.MjvOption(), None, camera, mujoco.mjtCatBit.mjCAT_ALL, scene)
    return scene.camera[0]


def codes(caplog):
    return [record.diagnostic_code for record in caplog.records]


def test_mjcf_cameras_reach_mujoco_and_an_export(tmp_path):
    original, builder = mujoco.MjModel.from_xml_string(SCENE), imported()
    assert builder.mujoco.cam_label == ["wide", "chase", "origin", "aimless", "lens", "camera_5", "fish"]
    solver = SolverMuJoCo(copies(builder, 2).finalize())
    solver.to_mjcf(tmp_path / "out.xml", world=1)
    for ours in (solver.mj_model, mujoco.MjModel.from_xml_path(str(tmp_path / "out.xml"))):
        for name in LENS:
            np.testing.assert_allclose(getattr(ours, f"cam_{name}"), getattr(original, f"cam_{name}"), rtol=1e-6)
        for name in ("cam_xpos", "cam_xmat"):
            np.testing.assert_allclose(getattr(moved(ours), name), getattr(moved(original), name), atol=1e-12)


def test_cameras_move_with_a_placed_or_mounted_scene():
    pose = ks.transform((1, 2, 3), ks.quat_from_axis_angle((0, 0, 1), 0.7))
    placed = imported(xform=pose)
    expected = ks.spatial.compose(pose, imported().mujoco.cam_transform[0])
    np.testing.assert_allclose(placed.mujoco.cam_transform[0], expected, atol=1e-12)
    host = ks.ModelBuilder()
    host.add_shape_box(cart := host.add_body())
    host.add_mjcf(SCENE, parent_body=cart)
    assert (host.mujoco.cam_body[0], host.mujoco.cam_target[:4]) == (cart, [-1, -1, cart, -1])


def test_lenses_differ_by_world_and_follow_edits(caplog):
    def scene(fovy=60.0, focal=0.01, height=2.0):
        builder = ks.ModelBuilder()
        mark = builder.add_site(-1, xform=ks.transform((0.3, 0.2, 0)))
        common = {"xform": ks.transform((0, 0, height)), "resolution": (40, 30)}
        for lens in ({"fovy": fovy}, {"sensor_size": (0.02, 0.015), "focal_length": focal}):
            add_sensor(builder, "camprojection", mark, reference=builder.add_camera(**common, **lens))
        return builder

    other = {"fovy": 30.0, "focal": 0.02, "height": 3.0}
    alone = [scene(**each).finalize().state().mujoco.sensordata for each in ({}, other)]
    assert alone[1].tolist() == pytest.approx([20 + 1.5 / np.tan(np.pi / 12), 15 - 1 / np.tan(np.pi / 12), 24, 37 / 3])
    both = ks.ModelBuilder()
    both.add_world(scene())
    both.add_world(scene(**other))
    np.testing.assert_allclose(both.finalize().state().mujoco.sensordata, np.concatenate(alone))

    model = copies(scene(), 2).finalize()
    solver, state = SolverMuJoCo(model), model.state()
    model.mujoco.cam_fovy[2], model.mujoco.cam_intrinsic[3, :2], model.mujoco.cam_transform[2:, 2] = 30, 0.02, 3
    solver.notify_model_changed(worlds=[1])
    np.testing.assert_allclose(solver.outputs(state, None, "sensors").sensors, np.concatenate(alone))
    assert "parameter-not-simulated" not in codes(caplog)
    model.mujoco.cam_fovy[3] = 10
    solver.notify_model_changed()
    assert "parameter-not-simulated" in codes(caplog)
    model.mujoco.cam_fovy[0] = 180
    with pytest.raises(ks.InvalidPhysicsError, match=r"camera 0 \('camera_0'\).*below 180"):
        solver.notify_model_changed()


def test_a_view_moves_a_shared_camera_in_each_world(tmp_path):
    builder = copies(imported(), 2)
    builder.add_camera(label="top", projection="orthographic", fovy=500)
    model = builder.finalize()
    solver, top = SolverMuJoCo(model), model.view(cameras="top")
    assert solver.mj_model.camera("top").fovy == 500
    top.set(model, "cam_fovy", [[3.0], [4.0]])
    solver.notify_model_changed()
    solver.to_mjcf(tmp_path / "out.xml", world=1)
    assert solver.mj_model.camera("top").fovy == 3
    assert mujoco.MjModel.from_xml_path(str(tmp_path / "out.xml")).camera("top").fovy == 4


@pytest.mark.parametrize(("up", "point"), [("Z", (1, 2, 0.5)), ("Y", (1, 2, 0.5)), ("Z", (0, 0, -1)), ("Y", (0, 5, 3))])
def test_look_at_aims_an_upright_camera(up, point):
    builder = ks.ModelBuilder(up_axis=up)
    builder.add_camera(xform=ks.transform((0, 0, 3)), look_at=point)
    right, above, back = ks.spatial.quat_to_matrix(np.array(builder.mujoco.cam_transform[0][3:])).T
    np.testing.assert_allclose(-back, ks.spatial.normalize(np.subtract(point, (0, 0, 3))), atol=1e-12)
    assert abs(right @ builder.up_vector) < 1e-12 < above @ builder.up_vector + 1e-9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"body": 3}, "body=3"),
        ({"mode": "orbit"}, "fixed, track, trackcom"),
        ({"mode": "targetbody"}, "take a target"),
        ({"target": -1}, "take a target"),
        ({"fovy": 180}, "below 180"),
        ({"fovy": np.nan}, "fovy must be finite"),
        ({"projection": "orthographic"}, "needs fovy"),
        ({"resolution": (0, 4)}, "resolution must be positive"),
        ({"resolution": (2.5, 4)}, "resolution must be an integer"),
        ({"focal_length": 0.01}, "both sensor_size and focal_length"),
        ({"focal_length": 0.01, "sensor_size": (1, 1), "fovy": 40}, "take the place of fovy"),
        ({"look_at": (0, 0, 0)}, "own position"),
        ({"label": "eye"}, "already used"),
    ],
)
def test_bad_cameras_are_refused(options, message):
    builder = ks.ModelBuilder()
    builder.add_camera(label="eye")
    with pytest.raises((ValueError, TypeError, IndexError), match=message):
        builder.add_camera(**options)
    assert builder.mujoco.cam_label == ["eye"]


def usd_camera(projection="perspective"):
    """A camera below a scaled body, on a Y-up stage in centimetres."""
    stage = Usd.Stage.CreateInMemory()
    UsdGeom.SetStageUpAxis(stage, "Y")
    UsdGeom.SetStageMetersPerUnit(stage, 0.01)
    body = UsdGeom.Cube.Define(stage, "/body")
    for schema in ("PhysicsRigidBodyAPI", "PhysicsCollisionAPI"):
        body.GetPrim().AddAppliedSchema(schema)
    camera = UsdGeom.Camera.Define(stage, "/body/eye")
    for prim, shift, turn in ((body, (10, 50, 0), (10, 20, 30)), (camera, (1, 2, 3), (-40, 15, 5))):
        prim.AddTranslateOp().Set(shift)
        prim.AddRotateXYZOp().Set(turn)
    body.AddScaleOp().Set((2, 2, 2))
    camera.GetProjectionAttr().Set(projection)
    lens = {"focalLength": 24, "horizontalAperture": 40, "verticalAperture": 20}
    for name, value in (lens | {"horizontalApertureOffset": 3, "verticalApertureOffset": -2}).items():
        camera.GetPrim().GetAttribute(name).Set(value)
    return stage, camera


@pytest.mark.parametrize("projection", ["perspective", "orthographic"])
def test_a_usd_camera_sees_what_openusd_says(projection):
    stage, camera = usd_camera(projection)
    builder = ks.ModelBuilder(up_axis="Z")
    builder.add_usd(stage)
    assert (builder.mujoco.cam_label, builder.mujoco.cam_body) == (["/body/eye"], [0])
    frustum, found = camera.GetCamera().frustum, drawn_from(builder)
    (left, bottom), (right, top) = frustum.window.min, frustum.window.max
    ahead, above = frustum.ComputeViewDirection(), frustum.ComputeUpVector()
    if projection == "perspective":
        edges = np.array([found.frustum_bottom, found.frustum_top, found.frustum_center, found.frustum_width])
        np.testing.assert_allclose(edges / found.frustum_near, [bottom, top, (left + right) / 2, 5 / 6], rtol=1e-5)
        eye = frustum.position
    else:
        assert found.orthographic
        assert found.frustum_top - found.frustum_bottom == pytest.approx(0.01 * (top - bottom))
        eye = frustum.position + Gf.Cross(ahead, above) * (left + right) / 2 + above * (bottom + top) / 2
    upright = np.array([0.01 * eye, ahead, above])[:, [0, 2, 1]] * (1, -1, 1)
    np.testing.assert_allclose([found.pos, found.forward, found.up], upright, atol=1e-6)


def test_what_a_usd_camera_loses_is_reported(caplog):
    stage, camera = usd_camera()
    camera.GetFStopAttr().Set(2.0)
    camera.GetExposureAttr().Set(0.0)
    camera.GetPrim().CreateAttribute("cameraProjectionType", Sdf.ValueTypeNames.Token).Set("fisheyePolynomial")
    UsdGeom.Camera.Define(stage, "/broken").GetFocalLengthAttr().Set(-1)
    UsdGeom.Camera.Define(stage, "/unwanted")
    builder = ks.ModelBuilder()
    with caplog.at_level(logging.INFO, "kinestage"):
        builder.add_usd(stage, ignore_paths=["/unwanted"])
    assert builder.mujoco.cam_label == ["/body/eye"]
    assert [(each.diagnostic_code, each.levelname) for each in caplog.records if "camera" in each.diagnostic_code] == [
        ("camera-skipped", "WARNING"),
        ("camera-attribute-ignored", "WARNING"),
        ("camera-attribute-ignored", "INFO"),
    ]
