"""The keywords of add_usd."""

import pytest
from usd_scenes import BODY, GROUND, ball, close, cube, joint, load, prim, run, site, text

import kinestage as ks

SLICK = prim("Material", "slick", "PhysicsMaterialAPI", "float physics:dynamicFriction = 0.2")
ROBOT = prim(
    "Xform",
    "robot",
    "",
    cube("a", "rel material:binding:physics = </slick>", schemas=BODY + " MaterialBindingAPI"),
    cube("b", site("s")),
    joint("Revolute", "j", "robot/a", "robot/b"),
)


def test_root_path_keeps_materials_from_outside():
    model = load(GROUND, SLICK, ROBOT, prim("Mesh", "cloth", "PhysicsSurfaceDeformableSimAPI"), root_path="/robot")
    assert model.shape_label == ["/robot/a", "/robot/b", "/robot/b/s"]
    close(model.shape_material_mu[0], 0.2)
    with pytest.raises(ks.StageError, match="Did you mean '/robot'"):
        load(ROBOT, root_path="/robo")


def test_an_ignored_body_takes_its_joints_along():
    model = load(SLICK, ROBOT, ignore_paths=[".*/b"])
    assert (model.shape_label, model.joint_type.tolist()) == (["/robot/a"], [ks.JointType.FREE])
    with pytest.raises(ValueError, match="regular expression"):
        load(SLICK, ROBOT, ignore_paths=["("])


def test_sites_can_be_left_out():
    assert load(SLICK, ROBOT, load_sites=False).shape_count == 2


def test_a_scene_can_hang_from_a_body():
    builder = ks.ModelBuilder()
    builder.add_usd(text(cube("arm", at=(0, 0, 5))))
    builder.add_usd(text(ball("tool", at=(1, 0, 0))), parent_body=0, xform=ks.transform((0, 1, 0)))
    model = builder.finalize()
    close(model.state().body_q[1, :3], [1, 1, 5])
    poses = run(model, 0.3).body_q
    close(poses[1, :3] - poses[0, :3], [1, 1, 0])


def test_variants_choose_the_physics():
    source = """def Cube "a" (variantSets = "Physics") {
        variantSet "Physics" = { "rigid" (apiSchemas = ["PhysicsRigidBodyAPI", "PhysicsCollisionAPI"]) {} }
    }"""
    assert (load(source).body_count, load(source, variants={"Physics": "rigid"}).body_count) == (0, 1)


def test_the_result_describes_the_stage():
    header = 'metersPerUnit = 0.01\nupAxis = "Y"\nendTimeCode = 48'
    maps = ks.ModelBuilder().add_usd(text(cube("a", scale=(1, 2, 3)), header=header), collapse_fixed_joints=True)
    assert (maps["up_axis"], maps["linear_unit"], maps["duration"], maps["physics_dt"]) == (ks.Axis.Y, 0.01, 2, None)
    assert maps["path_shape_scale"] == {"/a": (1, 2, 3)}
