import os

import numpy as np
import pytest
from pxr import Sdf, Usd, UsdUtils
from usd_text import usda

import kinestage
from kinestage.errors import InvalidPhysicsError, UnsupportedPhysicsError
from kinestage.stage import Stage, limits, population


def populate(source, **options):
    stage = Stage()
    if isinstance(source, str):
        population.open_usd_from_string(stage, usda(source), **options)
    else:
        population.open_usd(stage, source, **options)
    stage.advance_write_floor(1)
    return stage


def value(stage, path, attribute):
    return stage.read(stage.query([path]), attribute)[0]


def test_world_poses_keep_the_sign_of_a_mirror():
    stage = populate("""def Xform "a" {
        double3 xformOp:translate = (1, 2, 3)
        float xformOp:rotateZ = 90
        float3 xformOp:scale = (2, -2, 2)
        uniform token[] xformOpOrder = ["xformOp:translate", "xformOp:rotateZ", "xformOp:scale"]
        def Scope "s" { def Cube "b" {
            double3 xformOp:translate = (1, 0, 0)
            uniform token[] xformOpOrder = ["xformOp:translate"]
        } }
        def Cube "reset" { uniform token[] xformOpOrder = ["!resetXformStack!"] }
    }""")
    np.testing.assert_allclose(value(stage, "/a/s/b", "world:position"), [1, 4, 3])
    np.testing.assert_allclose(value(stage, "/a/s/b", "world:orientation"), [0, 0, 0.5**0.5, 0.5**0.5], atol=1e-12)
    np.testing.assert_allclose(value(stage, "/a/s/b", "world:scale"), [2, -2, 2])
    assert not value(stage, "/a/reset", "world:position").any()


def test_descriptions_add_up_and_unregistered_schemas_are_kept():
    text = '#usda 1.0\ndef Cube "a" (apiSchemas = ["MjcCollisionAPI"]) {\nint x:a = 1\nint y = 2\nint z = 3\n}'
    stage, descs = Stage(), [population.Desc(("x:*",)), population.Desc("y")]
    population.open_usd_from_string_with_desc(stage, text, 1, population.DEFAULT_TIME, descs)
    stage.advance_write_floor(1)
    assert {"x:a", "y", "z", "size"} & set(stage.attributes) == {"x:a", "y"}
    assert stage.query(api_schema="PhysicsCollisionAPI").paths == ["/a"]


def test_time_samples():
    text = """def Cube "a" {
        double size.timeSamples = {1: 1, 3: 5}
        double3 xformOp:translate.timeSamples = {1: (1, 0, 0), 3: (3, 0, 0)}
        uniform token[] xformOpOrder = ["xformOp:translate"]
    }"""
    for time, size, x in ((population.DEFAULT_TIME, 1, 1), (2, 3, 2)):
        stage = populate(text, time=time)
        assert (value(stage, "/a", "size"), value(stage, "/a", "world:position")[0]) == (size, x)


def test_one_name_with_several_types():
    stage = populate('def "a" { int x = 1 }\ndef "b" { string x = "one" }\ndef "c" { float3 x = (1, 2, 3) }')
    assert (value(stage, "/a", "x"), value(stage, "/b", "x")) == (1, "one")
    assert value(stage, "/c", "x").tolist() == [1, 2, 3]


VARIANTS = """def Xform "a" (variantSets = "Physics") {
    variantSet "Physics" = {
        "none" {}
        "mujoco" { def Cube "b" (variantSets = "Size") { variantSet "Size" = { "big" { double size = 9 } } } }
    }
}"""


def test_variants(caplog):
    assert populate(VARIANTS).prims.paths == ("/a",)
    assert [(r.diagnostic_code, r.prim_path) for r in caplog.records] == [("variant-unselected", "/a")]
    stage = populate(VARIANTS, variants={"Physics": "mujoco", "/a/b": {"Size": "big"}})
    assert value(stage, "/a/b", "size") == 9
    assert stage.info.source.variants == {"/a": {"Physics": "mujoco"}, "/a/b": {"Size": "big"}}
    with pytest.raises(InvalidPhysicsError, match=r"no variant 'physx'.*mujoco"):
        populate(VARIANTS, variants={"Physics": "physx"})
    with pytest.raises(InvalidPhysicsError, match=r"no variant set 'Look'.*Physics"):
        populate(VARIANTS, variants={"Look": "red"})


def test_a_usd_stage_is_only_read():
    usd_stage = Usd.Stage.CreateInMemory()
    usd_stage.GetRootLayer().ImportFromString(usda(VARIANTS))
    assert "/a/b" in populate(usd_stage, variants={"Physics": "mujoco"}).prims.paths
    assert not usd_stage.GetPrimAtPath("/a/b")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("(subLayers = [@gone.usda@])", "gone.usda"),
        ('def "a" (payload = @gone.usdc@) {}', "gone.usdc"),
        ('def "a" (references = </b>) {}\ndef "b" (references = </a>) {}', "Cycle"),
        ('def "a" (references = </b>) {}', "/b"),
        ('def Cube "a" { double size = ', "cannot read"),
    ],
)
def test_what_does_not_compose_is_an_error_and_changes_nothing(text, cause, capfd):
    stage = Stage()
    with pytest.raises(InvalidPhysicsError, match=cause):
        population.open_usd_from_string(stage, "#usda 1.0\n" + text)
    stage.advance_write_floor(1)
    assert (stage.structure_version, capfd.readouterr().err) == (0, "")


def test_file_forms(tmp_path):
    folder = tmp_path / "größe 1"
    folder.mkdir()
    part = '#usda 1.0\n(defaultPrim = "würfel")\ndef Cube "würfel" {\n double size = 7\n}\n'
    scene = '#usda 1.0\ndef "é" (payload = @./the part.usda@) {}\n'
    (folder / "the part.usda").write_text(part, encoding="utf-8")
    (folder / "a.usda").write_text(scene, encoding="utf-8")
    for suffix in ("usd", "usdc"):
        Sdf.Layer.FindOrOpen(str(folder / "a.usda")).Export(str(folder / f"a.{suffix}"))
    UsdUtils.CreateNewUsdzPackage(str(folder / "a.usda"), str(folder / "a.usdz"))
    for suffix in ("usda", "usd", "usdc", "usdz"):
        assert value(populate(folder / f"a.{suffix}"), "/é", "size") == 7
    (folder / "the part.usda").write_text(part.replace("7", "8"), encoding="utf-8-sig", newline="\r\n")
    (folder / "a.usda").write_text(scene, encoding="utf-8-sig", newline="\r\n")
    assert value(populate(folder / "a.usda"), "/é", "size") == 8


def test_a_file_is_read_anew_although_its_layer_is_held(tmp_path):
    path = tmp_path / "a.usda"
    path.write_text(usda('def Cube "old" {}'))
    held = Sdf.Layer.FindOrOpen(str(path))
    path.write_text(usda('def Cube "new" {}'))
    os.utime(path, (0, 0))
    assert populate(path).prims.paths == ("/new",)
    del held


def test_broken_files(tmp_path):
    layer = Sdf.Layer.CreateAnonymous(".usda")
    layer.ImportFromString(usda(VARIANTS))
    layer.Export(str(tmp_path / "whole.usdc"))
    whole = (tmp_path / "whole.usdc").read_bytes()
    files = {"empty.usda": b"", "cut.usdc": whole[: len(whole) // 2], "xml.usd": b"<mujoco/>", "a.usdz": b"PK\3\4"}
    for name, data in (files | {"binary.usda": whole, "a.txt": b"#usda 1.0"}).items():
        (tmp_path / name).write_bytes(data)
        with pytest.raises(InvalidPhysicsError, match=name):
            populate(tmp_path / name)
    with pytest.raises(FileNotFoundError, match="absent"):
        populate(tmp_path / "absent.usda")


INSTANCER = """def PointInstancer "many" {
    rel prototypes = [</many/Library/pair>]
    int[] protoIndices = [0, 0, 0]
    point3f[] positions = [(1, 0, 0), (2, 0, 0), (3, 0, 0)]
    int64[] invisibleIds = [1]
    over "Library" { def Xform "pair" { def Cube "a" {\n rel other = </many/Library/pair/b>\n }\n def Cube "b" {} } }
}"""


def test_point_instances_become_prims():
    stage = populate(INSTANCER)
    assert stage.query(type_name="Xform").paths == ["/many/pair_0", "/many/pair_2"]
    assert value(stage, "/many/pair_2/a", "other") == ("/many/pair_2/b",)
    assert value(stage, "/many/pair_2/a", "world:position").tolist() == [3, 0, 0]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("[0, 0, 0]", "[0, 0, 1]", "protoIndices"),
        ("[0, 0, 0]", "[0, 0]", "one entry"),
        ("[</many/Library/pair>]", "[</gone>]", "/gone"),
        ("[</many/Library/pair>]", "[</many>]", "its own prototype"),
    ],
)
def test_a_broken_point_instancer_is_an_error_if_it_has_physics(old, new, cause, caplog):
    broken = INSTANCER.replace(old, new)
    with pytest.raises(InvalidPhysicsError, match=cause):
        populate(broken.replace('"b" {}', '"b" (apiSchemas = ["PhysicsCollisionAPI"]) {}'))
    assert "Cube" not in populate(broken).prims.type_names
    assert cause in caplog.text


def test_limits_on_depth_and_instances(monkeypatch):
    with pytest.raises(UnsupportedPhysicsError, match="limit is 2000"):
        populate('def "a" {\n' * 30_000 + "}\n" * 30_000)
    levels = ['class "l0" { def Cube "c" {} }']
    for level in range(1, 10):
        copies = "\n".join(f'def "c{i}" (instanceable = true\nreferences = </l{level - 1}>) {{}}' for i in range(10))
        levels.append(f'{"def" if level == 9 else "class"} "l{level}" {{\n{copies}\n}}')
    instances = "\n".join(levels)
    in_variant = instances.replace(
        'def "l9" {', 'def "l9" (variants = { string v = "a" }\nvariantSets = "v") { variantSet "v" = { "a" {'
    )
    for source in (instances, instances.replace("instanceable = true", ""), in_variant + "}}"):
        with pytest.raises(UnsupportedPhysicsError, match="limit is 1,000,000"):
            populate(source)
    monkeypatch.setattr(limits, "MAX_PRIMS", 6)
    with pytest.raises(UnsupportedPhysicsError, match="/many"):
        populate(INSTANCER)


@pytest.mark.parametrize(
    ("domains", "kept"),
    [("NONE", ""), ("PHYSICS", "size physics:mass"), ("RENDERING", "size mine"), ("ALL", "size physics:mass mine")],
)
def test_a_domain_keeps_what_its_consumers_read(domains, kept):
    text = usda('def Cube "a" { double size = 3\nfloat physics:mass = 2\ncustom float mine = 1 }')
    desc, stage = population.Desc(domains=population.PopulationDomain[domains]), Stage()
    population.open_usd_from_string_with_desc(stage, text, descs=desc)
    stage.advance_write_floor(1)
    names = [name for name in ("size", "physics:mass", "mine") if stage.sample(stage.query(["/a"]), name).authored[0]]
    assert names == kept.split()

    population.open_usd_from_string_with_desc(stage, text, 2, descs=[kinestage.population_desc(), desc])
    stage.advance_write_floor(2)
    kinestage.add_ovstage(kinestage.ModelBuilder(), stage)
    assert stage.sample(stage.query(["/a"]), "mine").authored[0] == ("mine" in kept)
    with pytest.raises(TypeError, match="PopulationDomain"):
        population.Desc(domains="physics")
