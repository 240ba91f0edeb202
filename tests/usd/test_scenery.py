"""A fault in the looks, or in what is left out, does not stop an import. One that could cost physics does."""

import logging

import pytest
from usd_scenes import BODY, SI, close, codes, cube, joint, load, prim, text

import kinestage as ks
from kinestage.stage.recording import Recorder

PAINTED = cube("a", "rel material:binding = </Library/steel>", schemas=BODY + " MaterialBindingAPI")


def arc(kind, name, asset, *children, field="references", more=""):
    return f'def {kind} "{name}" ({field} = {asset}\n{more}) {{\n' + "\n".join(children) + "\n}"


@pytest.fixture
def scene(tmp_path):
    (tmp_path / "steel.mtlx").write_text("<materialx/>")
    (tmp_path / "looks.usda").write_text(text(prim("", "all", "", arc("Material", "m", "@gone.usd@"))))

    def write(*prims, header=SI):
        (tmp_path / "scene.usda").write_text(text(*prims, header=header))
        return tmp_path / "scene.usda"

    return write


def bodies(path, **options):
    return list(ks.ModelBuilder().add_usd(path, **options)["path_body_map"])


@pytest.mark.parametrize(
    "looks",
    [
        arc("", "x", "@steel.mtlx@</MaterialX>"),
        arc("Xform", "x", "@OmniPBR.MDL@", prim("Cube", "c", "PhysicsCollisionAPI")),
        arc("Material", "x", "@gone.usd@"),
        arc("Material", "x", "</nothing>"),
        prim("Material", "x", "", arc("", "shader", "@gone.usd@")),
        prim("Scope", "Library", "", arc("", "steel", "@gone.usd@")),
        arc("Scope", "Looks", "@gone.usd@", field="payload"),
        prim("Scope", "Looks", "", arc("", "x", "@gone.usd@")),
        arc("DomeLight", "x", "@gone.usd@"),
        arc("Camera", "x", "@gone.usd@"),
        arc("Xform", "x", "@statue.glb@"),
        arc("Xform", "x", "@looks.usda@</all>", field="payload"),
        prim("Xform", "x", "", arc("Xform", "visuals", "@gone.usd@", more="instanceable = true")),
    ],
)
def test_a_missing_look_is_a_diagnostic(scene, looks, caplog, capfd):
    assert bodies(scene(PAINTED, looks)) == ["/a"]
    assert {code for code, _ in codes(caplog)} == {"look-missing"}
    assert capfd.readouterr().err == ""


def test_a_scene_with_a_materialx_sublayer_is_imported_and_recorded(scene, tmp_path):
    stage = ks.ModelBuilder().add_usd(scene(PAINTED, header=SI + "\nsubLayers = [@steel.mtlx@]"))["stage"]
    with Recorder(stage, tmp_path / "out.usdz") as recorder:
        recorder.add_frame()
    assert bodies(tmp_path / "out.usdz") == ["/a"]


@pytest.mark.parametrize(
    "prims",
    [
        arc("Xform", "x", "@gone.usd@"),
        arc("Mesh", "x", "@gone.usd@", field="payload"),
        arc("", "Library", "@gone.usd@"),
        prim("Scope", "Library", "", arc("Xform", "steel", "@gone.usd@")),
        prim("Scope", "Materials", "", arc("Xform", "crate", "@gone.usd@")),
        arc("Camera", "x", "@gone.usd@", more='apiSchemas = ["PhysicsRigidBodyAPI"]'),
        arc("Xform", "x", "@gone.obj@", 'over "mesh" (apiSchemas = ["PhysicsCollisionAPI"]) {}'),
        prim("Xform", "x", "PhysicsCollisionAPI", arc("Xform", "visuals", "@gone.usd@")),
    ],
)
def test_a_missing_layer_that_could_hold_physics_is_an_error(scene, prims):
    with pytest.raises(ks.InvalidPhysicsError, match=r"(?s)gone.*ignore_paths"):
        bodies(scene(PAINTED, prims))


@pytest.mark.parametrize("options", [{"ignore_paths": ["/room$"]}, {"root_path": "/robot"}])
def test_what_is_left_out_may_be_broken_and_takes_its_joints_along(scene, options, caplog):
    caplog.set_level(logging.INFO)
    twisted = cube("twisted", 'uniform token[] xformOpOrder = ["junk"]')
    room = prim("Xform", "room", "", arc("Xform", "table", "@gone.usd@"), twisted)
    robot = prim("Xform", "robot", "", cube("a"), joint("Fixed", "j", "room/table/top", "robot/a"))
    builder = ks.ModelBuilder()
    builder.add_usd(scene(room, robot), **options)
    assert (builder.body_label, builder.joint_type) == (["/robot/a"], [ks.JointType.FREE])
    assert codes(caplog) == {("broken-prim-ignored", "/room/table"), ("broken-prim-ignored", "/room/twisted")}


@pytest.mark.parametrize("instanceable", ["true", "false"])
def test_a_broken_part_must_be_left_out_wherever_it_is_used(scene, tmp_path, instanceable):
    (tmp_path / "kit.usda").write_text(text(prim("Xform", "kit", "", cube("a"), arc("Xform", "part", "@gone.usd@"))))
    path = scene(*(arc("", name, "@kit.usda@</kit>", more=f"instanceable = {instanceable}") for name in "xy"))
    assert bodies(path, ignore_paths=[".*/part"]) == ["/x/a", "/y/a"]
    for options in ({"ignore_paths": ["/x"]}, {"ignore_paths": ["/y"]}, {"root_path": "/x"}):
        with pytest.raises(ks.InvalidPhysicsError, match="gone"):
            bodies(path, **options)


def test_a_broken_ancestor_of_the_root_path_is_an_error(scene):
    with pytest.raises(ks.InvalidPhysicsError, match="gone"):
        bodies(scene(arc("Xform", "x", "@gone.usd@", cube("a"))), root_path="/x/a")


def test_an_inactive_prim_needs_no_layer(scene):
    assert bodies(scene(PAINTED, arc("Xform", "x", "@gone.usd@", more="active = false"))) == ["/a"]


def test_a_binding_to_a_missing_physics_material_is_no_material(caplog):
    model = load(cube("a", "rel material:binding:physics = </gone>", schemas=BODY + " MaterialBindingAPI"))
    close(model.shape_material_mu, load(cube("a")).shape_material_mu)
    assert codes(caplog) == {("dangling-target-ignored", "/a")}


@pytest.mark.parametrize(
    "fault",
    [
        prim("DistantLight", "x", "", 'uniform token[] xformOpOrder = ["junk"]', cube("c", schemas="")),
        prim("Scope", "Library", "", prim("Material", "steel", "", "rel outputs:surface = </a>")),
    ],
)
def test_malformed_scenery_is_skipped(fault, caplog):
    assert load(PAINTED, fault).shape_label == ["/a"]
    assert {code for code, _ in codes(caplog)} == {"visual-skipped"}


def test_a_malformed_transform_above_a_collider_is_an_error():
    with pytest.raises(ks.InvalidPhysicsError, match="junk"):
        load(prim("Xform", "x", "", 'uniform token[] xformOpOrder = ["junk"]', cube("a")))
