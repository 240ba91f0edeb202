import logging
import subprocess
import sys

import mujoco
import numpy as np
import pytest
from scenes import assert_same_poses, copies, cube_mesh, random_pose, random_tree, slider

import kinestage as ks
from kinestage import spatial

Frequency = ks.Model.AttributeFrequency


def test_import_is_light():
    code = "import kinestage, sys; print([m for m in ('pxr', 'llvmlite', 'mujoco') if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_mass_from_shapes_is_mujocos():
    rng = np.random.default_rng(0)
    builder, spec = ks.ModelBuilder(), mujoco.MjSpec()
    body, theirs = builder.add_body(), spec.worldbody.add_body()
    for name, size in {
        "sphere": {"radius": 0.1},
        "box": {"hx": 0.1, "hy": 0.2, "hz": 0.3},
        "capsule": {"radius": 0.1, "half_height": 0.25},
        "cylinder": {"radius": 0.15, "half_height": 0.2},
        "ellipsoid": {"rx": 0.1, "ry": 0.2, "rz": 0.3},
    }.items():
        pose = random_pose(rng)
        getattr(builder, f"add_shape_{name}")(body, xform=pose, **size)
        kind = getattr(mujoco.mjtGeom, f"mjGEOM_{name.upper()}")
        theirs.add_geom(type=kind, size=[*size.values(), 0, 0][:3], pos=pose.p, quat=np.roll(pose.q, 1))
    model, expected = builder.finalize(), spec.compile().body(1)
    axes = spatial.quat_to_matrix(np.roll(expected.iquat, -1))
    np.testing.assert_allclose(model.body_mass, expected.mass)
    np.testing.assert_allclose(model.body_com[0], expected.ipos)
    np.testing.assert_allclose(model.body_inertia[0], axes * expected.inertia @ axes.T, atol=1e-5)


def test_mesh_cone_and_hollow_masses():
    builder = ks.ModelBuilder()
    box, mesh, cone, facets, shell = (builder.add_body() for _ in range(5))
    pose = random_pose(np.random.default_rng(1))
    builder.add_shape_box(box, hx=0.1, hy=0.2, hz=0.3, xform=pose)
    builder.add_shape_mesh(mesh, mesh=cube_mesh(0.2), scale=(1, -2, 3), xform=pose)
    builder.add_shape_cone(cone, radius=0.2, half_height=0.3)
    builder.add_shape_mesh(facets, mesh=ks.model.geometry.cone_mesh(0.2, 0.3, 4000))
    builder.add_shape_sphere(shell, radius=0.2, cfg=ks.ShapeConfig(is_solid=False, margin=1e-5))
    model = builder.finalize()
    for key in ("body_mass", "body_com", "body_inertia"):
        np.testing.assert_allclose(model.get_field(key)[mesh], model.get_field(key)[box], atol=1e-12)
        np.testing.assert_allclose(model.get_field(key)[facets], model.get_field(key)[cone], rtol=1e-5, atol=1e-9)
    assert model.body_inertia[shell, 0, 0] == pytest.approx(2 / 3 * model.body_mass[shell] * 0.2**2, rel=1e-3)


@pytest.mark.parametrize("label", [None, "box"])
def test_add_body_is_a_link_with_a_free_joint_in_an_articulation(label):
    short, long, pose = slider(), slider(), random_pose(np.random.default_rng(0))
    opened = short.joint_rest_q, short.joint_armature
    short.add_body(xform=pose, label=label)
    joint = long.add_joint_free(long.add_link(xform=pose, label=label), label=label and "box_free_joint")
    long.add_articulation([joint], label and "box_articulation")
    assert opened == (long.joint_rest_q, long.joint_armature)
    for key in long.tables.schema.columns:
        assert short.tables.read(key).tolist() == long.tables.read(key).tolist(), key


def test_newtons_small_conveniences():
    builder, site = ks.ModelBuilder(), ks.ShapeConfig()
    site.mark_as_site()
    link = builder.add_link()
    builder.add_shape_convex_hull(link, mesh=cube_mesh(0.2))
    builder.add_shape_box(link, cfg=site)
    builder.add_joint_d6(-1, link, linear_axes=[ks.JointDofConfig.create_unlimited("y")])
    assert builder.body_mass == [pytest.approx(8.0)]
    assert builder.shape_flags[1] & ks.ShapeFlags.SITE
    assert (builder.joint_axis, builder.joint_limit_upper) == ([[0, 1, 0]], [ks.MAXVAL])
    assert [builder.has_custom_attribute(key) for key in ("mujoco:condim", "mujoco:none")] == [True, False]
    state = builder.finalize().state()
    state.body_f.fill_(1.0)
    state.clear_forces()
    assert not state.body_f.any()


def test_locked_inertia_and_sites_add_no_mass():
    builder = ks.ModelBuilder()
    builder.add_shape_box(builder.add_body(mass=2.0, lock_inertia=True))
    builder.add_site(builder.add_body(mass=3.0))
    assert builder.body_mass == [2.0, 3.0]


def test_replicate_makes_a_centred_grid_and_offsets_references():
    robot = random_tree(0)
    scene = copies(robot, 5, spacing=(2, 3, 0))
    scene.add_ground_plane()
    model, alone = scene.finalize(), robot.finalize()
    shift = model.state().body_q.reshape(5, -1, 7)[:, 0, :3] - alone.state().body_q[0, :3]
    np.testing.assert_allclose(shift[:, :2], [[-2, -1.5], [0, -1.5], [2, -1.5], [-2, 1.5], [0, 1.5]], atol=1e-12)
    assert model.joint_parent.reshape(5, -1)[3].tolist() == [p + 24 * (p >= 0) for p in alone.joint_parent]
    assert model.shape_world_start.tolist() == [0, 8, 16, 24, 32, 40, 41]
    assert model.joint_q_start[-1] == model.joint_coord_count
    assert model.articulation_end.tolist() == [8, 16, 24, 32, 40]
    assert model.body_label[8:16] == alone.body_label


@pytest.mark.parametrize("seed", range(3))
def test_a_placed_builder_is_the_same_motion_moved(seed):
    robot, pose = random_tree(seed), random_pose(np.random.default_rng(seed), 2.0)
    scene = ks.ModelBuilder()
    scene.add_builder(slider())
    scene.add_builder(robot, pose, label_prefix="left")
    moved, alone = scene.finalize().state(), robot.finalize().state()
    assert_same_poses(moved.body_q[1:], spatial.transform_multiply(pose, alone.body_q))
    turned = spatial.quat_rotate(pose.q, alone.body_qd.reshape(-1, 2, 3))
    np.testing.assert_allclose(moved.body_qd[1:], turned.reshape(-1, 6), atol=1e-12)
    assert scene.body_label[1] == "left/free0"


def test_builder_lists_stay_live_and_the_model_is_independent():
    scene = copies(slider(), 2)
    coordinates = scene.joint_q
    scene.add_world(slider())
    coordinates[2] = 0.5
    model = scene.finalize()
    coordinates[0] = 9.0
    assert model.joint_q.tolist() == [0.0, 0.0, 0.5]
    with pytest.raises(ValueError, match="read-only"):
        model.joint_parent[0] = 3


def test_an_empty_builder_adopts_settings_unless_they_were_chosen():
    scene = ks.ModelBuilder("y", timestep=0.01, integrator="rk4")
    adopted = copies(scene, 2).finalize()
    assert (adopted.up_axis, float(adopted.mujoco.timestep), int(adopted.mujoco.integrator)) == (ks.Axis.Y, 0.01, 1)
    assert adopted.gravity.tolist() == [[0, -9.81, 0]] * 3
    chosen = ks.ModelBuilder(gravity=(1, 2, 3), timestep=0.5)
    chosen.replicate(scene, 2)
    assert (chosen.finalize().gravity[0].tolist(), chosen.mujoco.timestep) == ([1, 2, 3], 0.5)


def test_later_scenes_are_stood_upright_and_keep_the_first_settings(caplog):
    later = ks.ModelBuilder("y", iterations=3)
    later.add_body(xform=ks.transform((0, 2, 0)))
    scene = ks.ModelBuilder()
    scene.add_builder(ks.ModelBuilder(timestep=0.01))
    with caplog.at_level(logging.WARNING, "kinestage"):
        scene.add_builder(later)
    np.testing.assert_allclose(scene.joint_q[:3], (0, 0, 2), atol=1e-15)
    assert [record.diagnostic_code for record in caplog.records] == ["scene-settings-ignored"]
    assert "iterations 3" in caplog.text
    later.set_options(timestep=0.02)
    with pytest.raises(ks.InvalidPhysicsError, match=r"ModelBuilder\(timestep="):
        scene.add_builder(later)
    assert scene.body_count == 1


def test_each_world_keeps_its_own_gravity():
    scene = ks.ModelBuilder()
    for builder in (ks.ModelBuilder(), ks.ModelBuilder(gravity=(0, 0, -1)), ks.ModelBuilder()):
        scene.add_world(builder)
    scene.begin_world(gravity=(0, 0, -2))
    scene.end_world()
    assert scene.finalize().gravity[:4, 2].tolist() == [-9.81, -1, -9.81, -2]


def test_custom_attributes_and_frequencies():
    robot = ks.ModelBuilder()
    robot.add_custom_frequency(ks.CustomFrequency("probe", "lab"))
    for name, dtype, frequency, options in (
        ("heat", float, Frequency.BODY, {"default": 20.0, "assignment": ks.Model.AttributeAssignment.STATE}),
        ("gain", np.float32, Frequency.JOINT_DOF, {"default": (0, 1)}),
        ("body", int, "lab:probe", {"references": "body", "default": -1}),
        ("note", str, "lab:probe", {}),
        ("rank", int, Frequency.BODY, {"values": {1: 7}}),
    ):
        robot.add_custom_attribute(ks.CustomAttribute(name, dtype, frequency, namespace="lab", **options))
    robot.add_link(custom_attributes={"lab:heat": 37.0})
    axes = [ks.JointDofConfig(), ks.JointDofConfig(axis="y")]
    robot.add_joint_d6(0, robot.add_link(), linear_axes=axes, custom_attributes={"lab:gain": {1: (5, 6)}})
    assert robot.add_custom_values(**{"lab:body": 1, "lab:note": "tip"}) == {"lab:body": 0, "lab:note": 0}
    robot.add_custom_values(**{"lab:note": "loose"})
    model = copies(robot, 2).finalize()
    assert model.state().lab.heat.tolist() == [37, 20, 37, 20]
    assert model.lab.gain.tolist() == [[0, 1], [5, 6]] * 2
    assert model.lab.body.tolist() == [1, -1, 3, -1]
    assert model.lab.note == ["tip", "loose"] * 2
    assert model.lab.rank.tolist() == [0, 7] * 2
    assert model.get_custom_frequency_count("lab:probe") == 4


def test_both_spellings_of_a_fact_stay_in_step():
    builder = ks.ModelBuilder()
    builder.add_shape_box(-1, cfg=ks.ShapeConfig(ke=1e4, kd=50))
    builder.add_shape_box(-1, custom_attributes={"mujoco:condim": 6})
    builder.shape_material_kd[1] = 200.0
    model = builder.finalize()
    np.testing.assert_allclose(model.mujoco.solref, [[0.04, 0.25], [0.01, 2.0]])
    assert model.shape_material_friction_mode.tolist() == [1, 7]
    stiffness = model.shape_material_ke
    model.mujoco.solref[0] = 0.02, 1.0
    model.settle()
    assert stiffness[0] == pytest.approx(2500)
    stiffness[0], model.mujoco.solref[0] = 9.0, (0.1, 1.0)
    with pytest.raises(ks.InvalidPhysicsError, match="disagree"):
        model.settle()


@pytest.mark.parametrize(
    ("error", "words", "call"),
    [
        (ValueError, "radius", lambda b: b.add_shape_sphere(0, radius=-1)),
        (ValueError, "hx", lambda b: b.add_shape_box(0, hx=float("nan"))),
        (ValueError, "mass", lambda b: b.add_body(mass=-1)),
        (ValueError, "quaternion", lambda b: b.add_body(xform=(0, 0, 0, 0, 0, 0, 0))),
        (ValueError, "axis", lambda b: b.add_joint_revolute(-1, 0, axis=(0, 0, 0))),
        (ValueError, "limit_lower", lambda b: b.add_joint_revolute(-1, 0, limit_lower=1, limit_upper=0)),
        (ValueError, "damping", lambda b: b.add_joint_revolute(-1, 0, damping=float("nan"))),
        (TypeError, "dampng", lambda b: b.add_joint_revolute(-1, 0, dampng=1)),
        (IndexError, "child=4", lambda b: b.add_joint_fixed(0, 4)),
        (TypeError, "body", lambda b: b.add_shape_box(0.5)),
        (TypeError, "Mesh", lambda b: b.add_shape_mesh(0)),
        (AttributeError, "mujoco:condim", lambda b: b.add_shape_box(0, custom_attributes={"mujoco:condm": 1})),
        (ValueError, "frequency", lambda b: b.add_shape_box(0, custom_attributes={"mujoco:gravcomp": 1})),
        (ValueError, "condim", lambda b: b.add_shape_box(0, custom_attributes={"mujoco:condim": 1.5})),
        (NotImplementedError, "friction_mode", lambda b: b.add_shape_box(0, cfg=ks.ShapeConfig(friction_mode=5))),
        (ValueError, "already in", lambda b: b.add_articulation([0])),
        (ValueError, "copy_count", lambda b: b.replicate(slider(), 0)),
        (ValueError, "euler, rk4", lambda b: b.set_options(integrator="verlet")),
        (RuntimeError, "begin_world", lambda b: b.end_world()),
    ],
)
def test_bad_input_is_named_and_changes_nothing(error, words, call):
    builder = slider()
    before = {name: builder.tables.count(name) for name in builder.tables.schema.world_keys}
    with pytest.raises(error, match=words):
        call(builder)
    assert {name: builder.tables.count(name) for name in before} == before
    assert builder.body_mass == [1.0]


def test_finalize_refuses_an_open_world_and_two_parents():
    builder = ks.ModelBuilder()
    builder.begin_world()
    builder.add_articulation([builder.add_joint_revolute(-1, builder.add_body(label="twice"))])
    with pytest.raises(RuntimeError, match="end_world"):
        builder.finalize()
    builder.end_world()
    with pytest.raises(ValueError, match="twice"):
        builder.finalize()
