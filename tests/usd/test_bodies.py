"""Units, scene settings, bodies and mass."""

import itertools
import pickle

import numpy as np
import pytest
from pxr import Gf, Usd, UsdPhysics
from usd_scenes import BODY, COLLIDER, GROUND, ball, close, codes, compiled, cube, joint, load, mesh, prim, run, text

import kinestage as ks
from kinestage.bridge.importer import meshes
from kinestage.stage import Stage, population

QUARTER_Z = ks.quat_from_axis_angle((0, 0, 1), np.pi / 2)


def scene(*lines, schemas=""):
    return prim("PhysicsScene", "scene", schemas, *lines)


def staged(*prims):
    stage = Stage()
    population.open_usd_from_string_with_desc(stage, text(*prims), descs=ks.population_desc())
    stage.advance_write_floor(1)
    return stage


def test_unit_metadata():
    header = 'metersPerUnit = 0.01\nupAxis = "Z"'
    model = load(scene("float physics:gravityMagnitude = 981"), cube("a", size=10), header=header)
    close(model.shape_scale[0], [0.05] * 3)
    close(model.body_mass, [1])
    close(model.gravity[0], [0, 0, -9.81])
    close(load(cube("a", "float physics:mass = 500"), header=header + "\nkilogramsPerUnit = 0.001").body_mass, [0.5])


def test_a_stage_without_metadata_has_openusd_fallbacks(caplog):
    model = load(cube("a", size=10), header="")
    close(model.gravity[0], [0, -9.81, 0])
    close(model.body_mass, [1])
    assert codes(caplog) == {("units-assumed", None)}


@pytest.mark.parametrize(
    ("schemas", "lines", "timestep", "integrator"),
    [
        ("", [], 0.002, 3),
        ("NewtonSceneAPI", [], 0.001, 3),
        ("MjcSceneAPI", ["double mjc:option:timestep = 0.004"], 0.004, 0),
        ("MjcSceneAPI", ["double mjc:option:timestep = 0.004", "int newton:timeStepsPerSecond = 200"], 0.005, 0),
        ("", ["uint physxScene:timeStepsPerSecond = 250", 'token mjc:option:integrator = "rk4"'], 0.004, 1),
    ],
)
def test_timestep_and_integrator(schemas, lines, timestep, integrator):
    options = compiled(load(scene(*lines, schemas=schemas), cube("a"))).opt
    assert (options.timestep, options.integrator) == (timestep, integrator)


def test_mujoco_options():
    lines = ["bool mjc:flag:contact = 0", "bool mjc:flag:energy = 1", 'token mjc:option:cone = "elliptic"']
    lines += ["double3 mjc:option:wind = (1, 2, 3)", "int[] mjc:option:actuatorgroupdisable = [0, 2]"]
    options = compiled(load(scene(*lines, "int newton:maxSolverIterations = 7"), cube("a"))).opt
    assert (options.disableflags, options.enableflags, options.cone) == (16, 2, 1)
    assert (options.disableactuator, options.iterations, options.wind.tolist()) == (5, 7, [1, 2, 3])


def test_initial_velocity_is_in_body_axes():
    lines = ["vector3f physics:velocity = (1, 0, 0)", "vector3f physics:angularVelocity = (0, 0, 90)"]
    close(load(cube("a", *lines, turn=QUARTER_Z)).state().body_qd[0], [0, 1, 0, 0, 0, np.pi / 2])


@pytest.mark.parametrize("given", list(itertools.product([False, True], repeat=3)))
def test_each_subset_of_the_mass_schema_matches_openusd(given):
    stated = ["float physics:mass = 2", "point3f physics:centerOfMass = (0.01, 0.02, 0.03)"]
    stated += ["float3 physics:diagonalInertia = (2, 3, 4)\nquatf physics:principalAxes = (0.5, 0.5, 0.5, 0.5)"]
    collider = cube("c", schemas="PhysicsCollisionAPI", at=(0.1, 0, 0))
    body = prim("Xform", "a", "PhysicsRigidBodyAPI PhysicsMassAPI", *itertools.compress(stated, given), collider)
    usd_stage = Usd.Stage.CreateInMemory()
    usd_stage.GetRootLayer().ImportFromString(text(body))

    def cube_mass(_):
        info = UsdPhysics.RigidBodyAPI.MassInformation()
        info.volume, info.inertia = 0.008, Gf.Matrix3f(0.008 * 0.04 / 6)
        info.centerOfMass, info.localPos, info.localRot = Gf.Vec3f(0), Gf.Vec3f(0.1, 0, 0), Gf.Quatf(1)
        return info

    mass, moments, com, axes = UsdPhysics.RigidBodyAPI.Get(usd_stage, "/a").ComputeMassProperties(cube_mass)
    rotation, model = np.array(Gf.Matrix3f(axes)).T, load(body)
    close(model.body_mass, [mass])
    close(model.body_com[0], com)
    close(model.body_inertia[0], rotation @ np.diag(moments) @ rotation.T, 1e-5)


def test_a_lone_mass_rescales_the_inertia():
    close(load(cube("a", "float physics:mass = 2")).body_inertia[0], np.eye(3) * 0.04 / 3)


@pytest.mark.parametrize(
    ("on_body", "on_collider", "mass"),
    [
        ("", "float physics:mass = 0.05", 0.05),
        ("", "float physics:density = 500", 4),
        ("", "float physics:mass = 0", 8),
        ("float physics:density = 250", "", 2),
        ("float physics:density = 250", "float physics:density = 500", 4),
        ("float physics:mass = 3", "float physics:mass = 5", 3),
        ("", "rel material:binding:physics = </m>", 1),
    ],
)
def test_mass_precedence(on_body, on_collider, mass):
    parts = (
        cube("c", on_collider, schemas=COLLIDER + " MaterialBindingAPI"),
        mesh("look", *meshes.box(np.ones(3)), schemas=""),
    )
    material = prim("Material", "m", "PhysicsMaterialAPI", "float physics:density = 125")
    close(load(prim("Xform", "a", "PhysicsRigidBodyAPI PhysicsMassAPI", on_body, *parts), material).body_mass, [mass])


def test_full_inertia_beats_the_diagonal():
    lines = ["double[] newton:inertia = [3, 4, 5, 0.1, 0.2, 0.3]", "float3 physics:diagonalInertia = (1, 1, 1)"]
    close(load(cube("a", *lines)).body_inertia[0], [[3, 0.1, 0.2], [0.1, 4, 0.3], [0.2, 0.3, 5]])


def test_shells():
    thick = load(ball("a", 'token newton:massModel = "shell"', "float newton:shellThickness = 0.25", radius=1))
    close(thick.body_mass, [4000 / 3 * np.pi * (1 - 0.75**3)])
    thin = load(ball("a", "bool mjc:shellinertia = 1", "float physics:density = 1", radius=1))
    close(thin.body_inertia[0], np.eye(3) * 2 / 3 * 4 * np.pi)


def test_only_a_body_that_needs_mass_is_given_some(caplog):
    frames = [prim("Xform", name, "PhysicsRigidBodyAPI") for name in ("tip", "loose")]
    model = load(cube("a"), *frames, joint("Fixed", "j", "a", "tip"))
    close(model.body_mass, [8, 0, 1])
    assert codes(caplog) == {("default-mass", "/loose")}


def test_kinematic_disabled_and_weightless_bodies(caplog):
    model = load(
        cube("held", "bool physics:kinematicEnabled = 1", at=(0, 0, 1)),
        cube("off", "bool physics:rigidBodyEnabled = 0", at=(1, 0, 1)),
        cube("floats", "bool physxRigidBody:disableGravity = 1", at=(2, 0, 1)),
        ball("on_held", at=(0, 0, 1.2)),
        ball("on_off", at=(1, 0, 1.2)),
    )
    close(run(model, 1).body_q[:, 2], [1, 1, 1.15, 1.15], 1e-3)
    assert ("disabled-rigid-body-static", "/off") in codes(caplog)


def test_a_nested_body_is_a_body_of_its_own():
    model = load(cube("a", cube("b", at=(0, 0, 1)), at=(1, 0, 0), scale=(2, 2, 2)))
    close(model.body_mass, [64, 64])
    close(model.state().body_q[1, :3], [1, 0, 2])
    assert model.joint_dof_count == 12


def test_the_importer_sees_what_the_application_wrote():
    collider = cube("c", schemas="PhysicsCollisionAPI", at=(1, 0, 0))
    stage = staged(prim("Xform", "a", "PhysicsRigidBodyAPI", collider, scale=(2, 2, 2)), GROUND)
    body = stage.query(["/a"])
    stage.write(body, "physics:mass", [2.0], 2)
    stage.write(body, "world:orientation", [QUARTER_Z], 2)
    stage.write(stage.query(["/a", "/ground"]), "world:position", [[0, 0, 5], [0, 0, -1]], 2)
    with pytest.raises(ks.StageError, match="write floor"):
        ks.add_ovstage(ks.ModelBuilder(), stage, 2)
    stage.advance_write_floor(2)
    with pytest.raises(ks.StageError, match="replaced"):
        ks.add_ovstage(ks.ModelBuilder(), stage, 1)
    builder = ks.ModelBuilder()
    ks.add_ovstage(builder, stage)
    close(builder.body_mass, [2])
    close(builder.body_q, [[0, 0, 5, *QUARTER_Z]])
    close(builder.shape_transform, [[2, 0, 0, 0, 0, 0, 1], [0, 0, -1, 0, 0, 0, 1]])


def test_a_stage_must_be_sealed_and_described():
    stage = Stage()
    population.open_usd_from_string_with_desc(stage, text(cube("a")), descs=population.Desc(["physics:*"]))
    with pytest.raises(ks.StageError, match="advance_write_floor"):
        ks.add_ovstage(ks.ModelBuilder(), stage)
    stage.advance_write_floor(1)
    with pytest.raises(ks.StageError, match=r"mjc:.*population_desc"):
        ks.add_ovstage(ks.ModelBuilder(), stage)


def test_the_builder_keeps_its_contents_and_lends_its_defaults():
    builder = ks.ModelBuilder()
    builder.default_shape_cfg.density, builder.default_shape_cfg.mu, builder.default_joint_cfg.armature = 500, 0.3, 0.1
    builder.add_shape_sphere(builder.add_body())
    source = text(cube("a"), cube("b"), joint("Revolute", "j", "a", "b"))
    builder.add_usd(source)
    maps = builder.add_usd(source, xform=ks.transform((0, 5, 0)))
    assert (maps["path_body_map"], maps["path_joint_map"]) == ({"/a": 3, "/b": 4}, {"/j": 4})
    assert (maps["path_shape_map"]["/b"], maps["has_orphan_joints"]) == (4, False)
    close(builder.body_mass[1:], [4] * 4)
    close(builder.shape_material_mu, [0.3] * 5)
    close(builder.joint_armature[-7:], [0] * 6 + [0.1])
    close(builder.finalize().state().body_q[3:, 1], [5, 5])


def test_provenance_survives_replication_and_pickling():
    stage, robot, many = staged(cube("a"), joint("Prismatic", "j", "a", None)), ks.ModelBuilder(), ks.ModelBuilder()
    ks.add_ovstage(robot, stage, xform=ks.transform((0, 0, 1), QUARTER_Z))
    many.replicate(robot, 2, spacing=(2, 0, 0))
    origin = pickle.loads(pickle.dumps(many.finalize())).usd
    assert origin.body_stage == origin.joint_stage == [stage.id] * 2
    assert (origin.dof_prim, origin.dof_instance) == (["/j"] * 2, ["linear"] * 2)
    close(origin.body_placement, [[x, 0, 1, *QUARTER_Z] for x in (-1, 1)])


def test_point_instances_are_bodies():
    lines = [
        "rel prototypes = [</many/box>]",
        "int[] protoIndices = [0, 0]",
        "float3[] scales = [(1, 1, 1), (2, 1, 1)]",
    ]
    lines += ["point3f[] positions = [(0, 0, 1), (2, 0, 1)]", "vector3f[] velocities = [(1, 0, 0), (0, 0, 2)]"]
    model = load(prim("PointInstancer", "many", "", *lines, cube("box", schemas=BODY, turn=QUARTER_Z), at=(0, 3, 0)))
    assert model.body_label == ["/many/box_0", "/many/box_1"]
    close(model.body_mass, [8, 16])
    close(model.state().body_q[:, :3], [[0, 3, 1], [2, 3, 1]])
    close(model.state().body_qd[:, :3], [[1, 0, 0], [0, 0, 2]])
