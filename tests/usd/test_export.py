"""Export to USD: what comes back, and what OpenUSD itself reads in the file."""

import json
import logging

import mujoco
import numpy as np
import pytest
from pxr import Sdf, Usd, UsdGeom, UsdPhysics, UsdValidation
from usd.round_trip import differences, imported, round_trip

import kinestage as ks
from kinestage import spatial
from kinestage.bridge.exporter.scene import write_usd
from kinestage.bridge.importer import meshes
from kinestage.scenes import DEMO
from kinestage.solvers import SolverMuJoCo
from kinestage.solvers import mujoco as helpers
from kinestage.solvers.mujoco import ActuatorTarget, ObjectRef

Axis = ks.JointDofConfig
CUBE = ks.Mesh(*meshes.box(np.array([0.05, 0.04, 0.03])))
LABELS = ["left arm", "left_arm", '2nd/é\n"x"', "left arm", "World", "/a/b", "腕"]

MJCF = """<mujoco>
<option timestep="0.0015" integrator="implicit" cone="elliptic" wind="1 0 0" density="1.2">
  <flag eulerdamp="disable"/></option>
<asset><mesh name="tip" vertex="0 0 0 .1 0 0 0 .1 0 0 0 .1"/></asset>
<worldbody>
  <geom type="plane" size="0 0 1" contype="2" conaffinity="3"/><site name="post" pos="0 .3 1.5"/>
  <body name="hand" mocap="true" pos="1 1 1"><geom size=".05"/></body>
  <body name="a" pos="0 0 1" euler="10 20 30">
    <joint name="slide" type="slide" axis="1 2 3" range="-.2 .3" ref=".1" stiffness="40" springref=".15"/>
    <joint name="turn" axis="0 -1 0" pos=".1 0 .05" ref="20" range="-40 70" damping=".1" frictionloss=".01"/>
    <geom type="capsule" fromto="0 0 0 .3 0 0" size=".03" rgba="1 0 0 .5"/><site name="mid" pos=".2 0 .1"/>
    <geom name="drum" type="cylinder" size=".04 .1" pos=".3 0 .08" euler="90 0 0"
      contype="0" conaffinity="0" group="4"/>
    <camera name="eye" pos="0 0 .2" mode="trackcom" fovy="60"/>
    <body name="b" pos=".3 0 0"><joint name="ball" type="ball" pos="0 .02 0" range="0 50" damping=".05"/>
      <geom type="ellipsoid" size=".1 .04 .05" pos=".1 0 0"/>
      <site name="end" pos=".2 0 .1" type="box" size=".01 .02 .03"/>
      <body name="c" pos=".2 0 0"><joint name="wrist" axis="0 0 1" armature=".01"/><geom type="mesh" mesh="tip"/></body>
    </body>
  </body>
  <body name="toy" pos=".2 .6 .4"><freejoint name="root"/><geom type="box" size=".1 .05 .02"/></body>
</worldbody>
<contact><exclude body1="a" body2="toy"/></contact>
<equality><connect body1="toy" body2="hand" anchor="0 .1 0"/><weld body1="c" body2="toy" active="false"/></equality>
<tendon><spatial name="cord" stiffness="3"><site site="post"/><site site="mid"/><pulley divisor="2"/>
  <site site="mid"/><geom geom="drum"/><site site="end"/></spatial></tendon>
<actuator>
  <pid joint="turn" kp="5" kv=".2" ki="1" input="pos vel ff"/><motor joint="root" gear="0 0 1 0 0 0"/>
  <dcmotor joint="wrist" motorconst=".05" resistance="2" inductance=".01"/>
  <position tendon="cord" kp="2" timeconst=".1"/>
</actuator>
<keyframe><key name="up" time="2" ctrl=".1 .2 .3 .4 .5 .6" act=".1 .2 .3"/></keyframe>
</mujoco>"""


def pose(rng):
    return ks.transform(rng.uniform(-0.2, 0.2, 3), spatial.normalize(rng.normal(size=4)))


def workshop(seed=0):
    """Every kind of joint and shape in awkward frames and a mixed order, with all that the helpers author."""
    rng, builder = np.random.default_rng(seed), ks.ModelBuilder()
    links = [builder.add_link(label=label) for label in LABELS][::-1]
    builder.add_ground_plane(height=-2.0)
    bouncy = ks.ShapeConfig(mu=0.4, restitution=0.3, collision_group=-2)
    for link in links:
        builder.add_shape_box(link, xform=pose(rng), hx=0.05, hy=0.03, hz=0.04, cfg=bouncy, color=(0.1, 0.6, 0.2))

    def ends(parent, child):
        frames = {"parent_xform": pose(rng), "child_xform": pose(rng)}
        return {"parent": links[parent] if parent >= 0 else -1, "child": links[child], **frames}

    drive = {"target_ke": 20.0, "target_kd": 1.0, "target_q": 0.2, "effort_limit": 9.0, "armature": 0.02}
    soft = {"limit_lower": -0.4, "limit_upper": 0.6, "limit_ke": 300.0, "limit_kd": 3.0, "velocity_limit": 4.0}
    joints = [
        builder.add_joint_revolute(**ends(-1, 0), axis=rng.normal(size=3), label="hip joint", **drive, **soft),
        builder.add_joint_prismatic(**ends(0, 1), axis=(0, 0, -1), stiffness=90.0, rest_q=0.1, damping=2.0),
        builder.add_joint_revolute(**ends(0, 2), axis=(0, 1, 0), friction=0.01, armature=0.01),
        builder.add_joint_ball(**ends(1, 3), target_ke=3.0, target_kd=0.2),
        builder.add_joint_d6(
            **ends(2, 4), linear_axes=[Axis(axis="Y", **drive, **soft)], angular_axes=[Axis(axis="Z", damping=0.1)]
        ),
        builder.add_joint_revolute(**ends(4, 5), armature=0.01),
        builder.add_joint_fixed(**ends(5, 6)),
    ]
    builder.add_articulation(joints, label="the arm")
    builder.set_joint_mimic(joints[5], joints[0], coeffs=(0.1, -0.5))
    toy, paddle = (builder.add_body(xform=ks.transform((x, 1, 0), pose(rng).q), is_kinematic=x > 1) for x in (1, 2))
    builder.add_joint_distance(links[3], toy, max_distance=2.0)
    builder.add_joint_ball(links[6], toy, enabled=False, label="latch")
    solids = [
        builder.add_shape_mesh(toy, mesh=CUBE, scale=(1, 2, 1.5)),
        builder.add_shape_mesh(toy, mesh=CUBE, xform=pose(rng)),
        builder.add_shape_cone(toy, radius=0.05, half_height=0.1),
        builder.add_shape_ellipsoid(paddle, rx=0.1, ry=0.05, rz=0.07),
        builder.add_shape_sphere(links[3], radius=0.04),
    ]
    builder.add_shape_heightfield(heightfield=ks.Heightfield(rng.random((3, 4)), 3, 4), xform=ks.transform((5, 0, 0)))
    builder.add_shape_collision_filter_pair(solids[0], solids[4])
    sites = [builder.add_site(body, xform=pose(rng), label=f"site {body}") for body in (links[1], links[3], toy)]
    builder.add_camera(links[2], xform=pose(rng), sensor_size=(0.02, 0.01), focal_length=(0.03, 0.04), label="cam 1")
    builder.add_camera(projection="orthographic", fovy=3.0, resolution=(64, 48), mode="targetbody", target=toy)

    belt = helpers.add_tendon_fixed(builder, [(joints[0], 0.5), (joints[2], -1.0)], stiffness=2.0, label="belt 1")
    cord = helpers.add_tendon_spatial(builder, [helpers.TendonWrapSite(site) for site in sites], damping=0.2)
    helpers.add_actuator_position(builder, ActuatorTarget.joint(joints[2]), kp=4.0, ctrlrange=(-1, 1), ctrl=0.3)
    helpers.add_actuator_dcmotor(builder, ActuatorTarget.tendon(belt), nominal=(12.0, 0.3, 20.0), ctrl=2.0)
    helpers.add_actuator_motor(
        builder, ActuatorTarget.site(sites[0], refsite=sites[1]), gear=(0, 1, 0, 0, 0, 0.1), ctrl=0.5
    )
    helpers.add_actuator_adhesion(builder, ActuatorTarget.body(toy), gain=2.0, ctrlrange=(0, 1))
    helpers.add_contact_pair(builder, solids[4], solids[2], condim=4, margin=0.01, label="a pair")
    helpers.add_equality_tendon(builder, belt, cord, solref=(0.5, 1.0), enabled=False)
    helpers.add_equality_joint(builder, joints[2], joints[0], polycoef=(0, 0.3, 0.1, 0, 0), solref=(0.3, 1.0))
    helpers.add_equality_weld(builder, links[6], toy, torquescale=0.1, solref=(0.5, 1.0))
    helpers.add_equality_connect(builder, links[3], -1, anchor=(0.1, 0, 0), solref=(0.4, 1.0))
    helpers.add_equality_joint(builder, joints[2], joints[1], enabled=False)
    helpers.add_sensor(builder, "jointpos", joints[2], label="an angle")
    helpers.add_sensor(builder, "framepos", ObjectRef.site(sites[0]), reference=ObjectRef.xbody(toy), cutoff=5.0)
    helpers.add_sensor(builder, "actuatorfrc", 1)
    builder.joint_q[:3] = rng.uniform(-0.3, 0.3, 3).tolist()
    builder.joint_qd[:9] = rng.uniform(-1, 1, 9).tolist()
    builder.body_linear_damping[toy] = 0.3
    return builder.finalize()


def loose_joints():
    """Free and distance joints that have frames and parents, D6 joints as a stack and in a loop, and X up."""
    rng, builder = np.random.default_rng(1), ks.ModelBuilder(up_axis="X")
    links = [builder.add_link() for _ in range(5)]
    for link in links[:4]:
        builder.add_shape_capsule(link, radius=0.02, half_height=0.05, cfg=ks.ShapeConfig(collision_group=0))
    turns = [
        Axis(axis=rng.normal(size=3), armature=0.1),
        Axis(axis=rng.normal(size=3), anchor=(0.1, 0, 0), armature=0.1),
    ]
    joints = [
        builder.add_joint_free(links[0], parent_xform=pose(rng), child_xform=pose(rng)),
        builder.add_joint_free(links[1], parent=links[0], parent_xform=pose(rng)),
        builder.add_joint_distance(links[1], links[2], max_distance=0.5, child_xform=pose(rng)),
        builder.add_joint_d6(links[2], links[3], angular_axes=turns, parent_xform=pose(rng)),
        builder.add_joint_fixed(links[3], links[4]),
    ]
    builder.add_articulation(joints)
    slides = [Axis(axis=name, stiffness=2.0) for name in "XYZ"]
    builder.add_joint_d6(links[0], links[3], linear_axes=slides, angular_axes=[Axis(axis=name) for name in "XYZ"])
    builder.joint_qd[:12] = rng.uniform(-1, 1, 12).tolist()
    return builder.finalize()


def from_mjcf(source=MJCF, **options):
    builder = ks.ModelBuilder()
    builder.add_mjcf(source, **options)
    return builder.finalize()


def motion(model, keyframe=None):
    solver, state, control = SolverMuJoCo(model, backend="native", threads=1), model.state(), model.control()
    if keyframe is not None:
        solver.reset(state, None, keyframe=keyframe, control=control)
    solver.step(state, state, control, None, None, substeps=100)
    turns = spatial.quat_to_matrix(state.body_q.numpy()[:, 3:])
    return np.concatenate([state.body_q.numpy()[:, :3].ravel(), turns.ravel(), state.mujoco.sensordata.numpy()])


MODELS = {
    "workshop": workshop,
    "other workshop": lambda: workshop(1),
    "mjcf": from_mjcf,
    "demo": lambda: imported(DEMO),
}
MODELS["placed mjcf"] = lambda: from_mjcf(xform=pose(np.random.default_rng(0)))


@pytest.fixture(scope="module", params=MODELS)
def exported(request, tmp_path_factory):
    model, path = MODELS[request.param](), tmp_path_factory.mktemp("export") / "out.usda"
    write_usd(model, path)
    return model, path


def test_a_model_comes_back_as_it_was(exported, caplog):
    model, path = exported
    with caplog.at_level(logging.WARNING, "kinestage"):
        back = imported(path)
    assert caplog.messages == []
    assert differences(model, back) == {}
    for keyframe in (None, *model.mujoco.key_label):
        np.testing.assert_allclose(motion(back, keyframe), motion(model, keyframe), atol=2e-5)


def test_loose_joints_keep_their_coordinates(tmp_path):
    model = loose_joints()
    back = round_trip(model, tmp_path / "out.usdc")
    assert back.up_axis == ks.Axis.X
    assert set(differences(model, back)) <= {"articulation", "joint_articulation"}
    np.testing.assert_allclose(motion(back), motion(model), atol=2e-5)


def test_articulations_that_are_tied_together_are_one_to_openusd(tmp_path):
    model = from_mjcf("""<mujoco><worldbody><body name="a"><joint/><geom size=".1"/></body>
      <body name="b" pos="1 0 0"><joint/><geom size=".1"/></body></worldbody>
      <equality><connect body1="a" body2="b" anchor=".5 0 0"/></equality></mujoco>""")
    assert differences(model, round_trip(model, tmp_path / "a.usda")) == {}
    parsed = UsdPhysics.UsdPhysicsLoadStageFromPrimRange(Usd.Stage.Open(str(tmp_path / "a.usda")), ["/"])
    (articulation,) = parsed[UsdPhysics.ObjectType.Articulation][1]
    assert {"a", "b"} <= {path.name for path in articulation.articulatedBodies}


def test_the_validators_pass(exported):
    context = UsdValidation.ValidationContext(UsdValidation.ValidationRegistry().GetOrLoadAllValidators())
    assert [error.GetMessage() for error in context.Validate(Usd.Stage.Open(str(exported[1])))] == []


def xyzw(quat):
    return [*quat.GetImaginary(), quat.GetReal()]


def test_openusd_reads_the_same_poses_masses_and_joints(exported):
    model, stage = exported[0], Usd.Stage.Open(str(exported[1]))
    builder = ks.ModelBuilder()
    maps, state = builder.add_usd(exported[1]), model.state()
    ks.eval_fk(model, model.joint_q, model.joint_qd, state)
    poses = np.vstack([state.body_q.numpy(), spatial.IDENTITY])
    for path, body in maps["path_body_map"].items():
        prim = stage.GetPrimAtPath(path)
        matrix = np.array(UsdGeom.Xformable(prim).ComputeLocalToWorldTransform(Usd.TimeCode.Default())).T
        np.testing.assert_allclose(
            matrix[:3], np.c_[spatial.quat_to_matrix(poses[body, 3:]), poses[body, :3]], atol=1e-9
        )
        unused = UsdPhysics.RigidBodyAPI.MassInformation()
        mass, moments, com, axes = UsdPhysics.RigidBodyAPI(prim).ComputeMassProperties(lambda _, each=unused: each)
        if np.trace(model.body_inertia[body]) < 3e-5:  # OpenUSD takes such moments for none, and asks the colliders
            moments, axes = (
                prim.GetAttribute(f"physics:{name}").Get() for name in ("diagonalInertia", "principalAxes")
            )
        axes = spatial.quat_to_matrix(xyzw(axes))
        np.testing.assert_allclose([mass, *com], [model.body_mass[body], *model.body_com[body]], rtol=1e-6, atol=1e-8)
        np.testing.assert_allclose(axes * moments @ axes.T, model.body_inertia[body], atol=1e-5 * max(moments))

    parsed = UsdPhysics.UsdPhysicsLoadStageFromPrimRange(stage, ["/"])
    assert all(each.isValid for _, found in parsed.values() for each in found)
    assert len(parsed[UsdPhysics.ObjectType.RigidBody][0]) == model.body_count
    for path, hinge in zip(*parsed[UsdPhysics.ObjectType.RevoluteJoint]):
        dof = builder.get_field("usd:dof_prim").index(str(path))
        joint, reference = model.joint_dof_joint[dof], model.mujoco.dof_ref[dof]
        bodies = [maps["path_body_map"].get(str(end), -1) for end in (hinge.body0, hinge.body1)]
        assert bodies == [model.joint_parent[joint], model.joint_child[joint]]
        for side, frame in enumerate((model.joint_X_p[joint], model.joint_X_c[joint])):
            axis = spatial.quat_rotate(xyzw(getattr(hinge, f"localPose{side}Orientation")), np.eye(3)[int(hinge.axis)])
            np.testing.assert_allclose(axis, spatial.quat_rotate(frame[3:], model.joint_axis[dof]), atol=1e-6)
            anchor = spatial.transform_point(frame, model.joint_anchor[dof])
            np.testing.assert_allclose(getattr(hinge, f"localPose{side}Position"), anchor, atol=1e-6)
        assert hinge.limit.enabled == (model.joint_limit_upper[dof] < ks.MAXVAL)
        if hinge.limit.enabled:
            assert np.radians(hinge.limit.upper) == pytest.approx(model.joint_limit_upper[dof] + reference)
        assert np.degrees(hinge.drive.stiffness) == pytest.approx(model.joint_target_ke[dof])
    for path, box in zip(*parsed[UsdPhysics.ObjectType.CubeShape]):
        shape = maps["path_shape_map"][str(path)]
        expected = [*model.shape_scale[shape], *model.shape_transform[shape][:3]]
        np.testing.assert_allclose([*box.halfExtents, *box.localPos], expected, atol=1e-6)


def test_the_schemas_alone_give_the_motion(tmp_path):
    model, path = (
        from_mjcf(MJCF.replace('<motor joint="root"', '<motor site="mid"').replace("ellipsoid", "box")),
        tmp_path / "a.usda",
    )
    write_usd(model, path)
    stage = Usd.Stage.Open(str(path))
    for prim in stage.Traverse():
        for each in prim.GetAuthoredPropertiesInNamespace("kinestage"):
            prim.RemoveProperty(each.GetName())
    stage.GetPrimAtPath("/World/a/a/drum").GetAttribute("purpose").Clear()
    np.testing.assert_allclose(motion(imported(stage)), motion(model), atol=2e-5)


def test_an_edit_of_the_file_counts(tmp_path):
    write_usd(workshop(), tmp_path / "a.usda")
    stage = Usd.Stage.Open(str(tmp_path / "a.usda"))
    link = stage.GetPrimAtPath("/World/the_arm/_")
    link.GetAttribute("physics:mass").Set(7.0)
    link.GetChild("hip_joint").GetAttribute("physics:upperLimit").Set(90.0)
    back = imported(stage)
    assert (back.body_mass[6], back.joint_limit_upper[0]) == (7.0, pytest.approx(np.pi / 2))


@pytest.mark.parametrize(
    ("name", "form", "value"),
    [("sensor_intprm", "int[]", [1]), ("sensor_cutoff", "string", "x"), ("sensor_objid:picks", "int[]", [0, 9])],
)
def test_a_malformed_attribute_of_ours_is_named(tmp_path, name, form, value):
    write_usd(workshop(), tmp_path / "a.usda")
    stage = Usd.Stage.Open(str(tmp_path / "a.usda"))
    sensor = stage.GetPrimAtPath("/World/Sensors/an_angle")
    sensor.CreateAttribute(f"kinestage:mujoco:{name}", Sdf.ValueTypeNames.Find(form)).Set(value)
    with pytest.raises(
        ks.InvalidPhysicsError, match=f"an_angle: kinestage:mujoco:{name.partition(':')[0]} does not fit"
    ):
        imported(stage)


@pytest.mark.parametrize("suffix", [".usd", ".usdc", ".usdz", ".USDA"])
def test_one_world_of_many_is_written_as_it_is_now(tmp_path, suffix):
    robot, builder = ks.ModelBuilder(), ks.ModelBuilder()
    robot.add_mjcf(MJCF)
    builder.add_shape_sphere(-1, radius=0.1, xform=ks.transform((9, 0, 0)), label="shared")
    builder.replicate(robot, 3, spacing=(3, 0, 0))
    model = builder.finalize(dtype=np.float32)
    model.body_mass[2 * robot.body_count + 1] = 5.0
    model.set_gravity((0, 0, -3), world=2)
    SolverMuJoCo(model, backend="native", iterations=7).to_usd(tmp_path / f"out{suffix}", world=2)
    assert [path.name for path in tmp_path.iterdir()] == [f"out{suffix}"]
    back = imported(tmp_path / f"out{suffix}")
    assert (back.body_label, back.shape_label[0], back.body_mass[1]) == (robot.body_label, "shared", 5.0)
    assert (back.gravity[0, 2], back.mujoco.iterations[0]) == (-3, 7)
    assert back.mujoco.actuator_trnid.tolist() == np.array(robot.get_field("mujoco:actuator_trnid")).tolist()


def test_a_binding_finds_the_prims_of_restored_labels(tmp_path):
    write_usd(workshop(), tmp_path / "a.usda")
    robot, builder = ks.ModelBuilder(), ks.ModelBuilder()
    stage = robot.add_usd(tmp_path / "a.usda")["stage"]
    builder.add_builder(robot, label_prefix="one")
    model = builder.finalize()
    binding = ks.attach_ovstage(stage, model=model)
    found = binding.read(model.state(), query=binding.query(paths=["/World/the_arm/_"]), attributes=["body_mass"])
    assert (model.body_label[6], found["body_mass"]) == ("one/腕", model.body_mass[6])


def test_what_cannot_be_written_is_named_and_the_old_file_stays(tmp_path, caplog):
    path, builder = tmp_path / "a.usda", ks.ModelBuilder()
    path.write_text("before")
    builder.add_body(label="fine", mass=1.0)
    for key, value, text in (("body_mass", np.nan, "'fine'.*body_mass is NaN"), ("body_label", "a\0", "no NUL")):
        model = builder.finalize()
        model.get_field(key)[0] = value
        with pytest.raises(ks.KinestageError, match=text):
            write_usd(model, path)
    with pytest.raises(IndexError, match="world=1"):
        write_usd(builder.finalize(), path, 1)
    with pytest.raises(ValueError, match=r"must end in \.usd"):
        write_usd(builder.finalize(), tmp_path / "a.xml")
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("a.usda", "before")]

    builder.add_custom_frequency(ks.CustomFrequency("notes", "app"))
    builder.add_custom_attribute(ks.CustomAttribute("rank", int, "app:notes", namespace="app"))
    builder.add_custom_values(**{"app:rank": 3})
    write_usd(builder.finalize(), path)
    assert "custom table 'app:notes'" in caplog.text


def test_an_empty_model(tmp_path):
    assert round_trip(ks.ModelBuilder().finalize(), tmp_path / "a.usda").body_count == 0


def mujoco_positions(mj, ctrl, lift):
    data, positions = mujoco.MjData(mj), []
    data.ctrl, data.qpos[2:3] = ctrl, data.qpos[2:3] + lift
    for _ in range(200):
        mujoco.mj_step(mj, data)
        mujoco.mj_kinematics(mj, data)
        positions.append(data.xpos[1:].copy())
    return np.array(positions)


def test_the_corpus_comes_back_and_moves_as_in_mujoco(corpus, tmp_path):
    entries = json.loads((corpus / "index.json").read_text())
    assert len(entries) == 43
    for entry in entries:
        model, mj = from_mjcf(corpus / entry["mjcf"]), mujoco.MjModel.from_xml_path(str(corpus / entry["mjcf"]))
        back, options = round_trip(model, tmp_path / "out.usdc"), {}
        assert differences(model, back) == {}, entry["name"]
        if entry["name"] == "dcmotor":  # under its own integrator MuJoCo diverges within three steps
            mj.opt.integrator, options = mujoco.mjtIntegrator.mjINT_IMPLICITFAST, {"integrator": "implicitfast"}
        solver, state, control = (
            SolverMuJoCo(back, backend="native", threads=1, **options),
            back.state(),
            back.control(),
        )
        u, (low, high), lift = np.sin(1 + 2 * np.arange(mj.nu)), mj.actuator_ctrlrange.T, entry.get("root_lift", 0)
        control.mujoco.ctrl[:] = ctrl = np.where(
            mj.actuator_ctrllimited, low + (high - low) * (0.5 + 0.15 * u), 0.3 * u
        )
        state.joint_q[2:3] += lift
        expected, error = mujoco_positions(mj, ctrl, lift), 0.0
        for positions in expected:
            solver.step(state, state, control, None, None)
            error = max(error, np.linalg.norm(state.body_q.numpy()[:, :3] - positions, axis=1).max())
        if error > 1e-4:
            nudged = entry.get("sensitivity") or [np.abs(mujoco_positions(mj, ctrl, lift + 1e-13) - expected).max()]
            assert error < 10 * nudged[0], entry["name"]
