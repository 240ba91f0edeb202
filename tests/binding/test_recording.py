import contextlib
import hashlib
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from pxr import Usd, UsdGeom, UsdShade
from usd_text import usda

import kinestage
from kinestage import spatial
from kinestage.stage import Stage, animation, population
from kinestage.stage.recording import SUFFIXES, ModelRecorder, Recorder

BODY = '(prepend apiSchemas = ["PhysicsRigidBodyAPI", "UnregisteredAPI"])'
HEAD = '(\nmetersPerUnit = 0.01\nupAxis = "Y"\nkilogramsPerUnit = 0.001\ndefaultPrim = "World"\n)\n'


def xform(translate=(0, 0, 0), rotate=(0, 0, 0), scale=(1, 1, 1), reset=False):
    order = ["!resetXformStack!"] * reset + ["xformOp:translate", "xformOp:rotateXYZ", "xformOp:scale"]
    return f"""
        float3 xformOp:translate = {translate}
        float3 xformOp:rotateXYZ = {rotate}
        float3 xformOp:scale = {scale}
        uniform token[] xformOpOrder = {order}
    """


def body(name, children="", **transform):
    return f"""def Xform "{name}" {BODY} {{ {xform(**transform)}
        def Cube "shape" (prepend apiSchemas = ["PhysicsCollisionAPI"]) {{ {xform((1, 2, 3), (10, 0, 5))} }}
        {children} }}
    """


def instancer(name, prototypes, indices):
    return f"""def PointInstancer "{name}" {{ {xform((5, 0, 1), (0, 20, 0), (2, 2, 1))}
        rel prototypes = [{", ".join(f"<Prototypes/{key}>" for key in prototypes)}]
        int[] protoIndices = {indices}
        point3f[] positions = {[(3 * i, i, 0) for i in range(len(indices))]}
        float3[] scales = {[(1, 1 + i, 1) for i in range(len(indices))]}
        def Scope "Prototypes" {{ {"".join(prototypes.values())} }} }}
    """


def group(name, children, **transform):
    return f'def Xform "{name}" {{ {xform(**transform)}\n{children} }}\n'


def instance(name, target, **transform):
    return f'def Xform "{name}" (instanceable = true\nreferences = <{target}>) {{ {xform(**transform)} }}\n'


TILT = {"translate": (4, 5, 6), "rotate": (20, 30, 40)}
SCENES = {
    "plain": body("a", **TILT) + body("b"),
    "scaled": group("g", body("a", scale=(1, 2, 3), **TILT), scale=(2, 2, 2), **TILT),
    "sheared": group("g", body("a", **TILT), scale=(1, 2, 5), **TILT),
    "mirrored": group("g", body("a", scale=(1, -2, 1), **TILT) + body("b", **TILT), scale=(-1, 1, 1), **TILT),
    "nested": body("a", group("g", body("b", body("c", **TILT), scale=(3, 1, -1)), **TILT), scale=(1, 2, 3), **TILT),
    "reset": body("a", body("b", reset=True, **TILT) + group("g", body("c"), reset=True, **TILT), **TILT),
    "instances": instance("one", "/Pair", **TILT) + instance("two", "/Pair") + instance("deep", "/Deep", **TILT),
    "instancer": instancer("many", {"x": body("x", **TILT), "y": group("y", body("p") + body("q", **TILT))}, [0, 1, 0]),
    "instancer in an instancer": instancer("out", {"x": group("x", instancer("in", {"y": body("y")}, [0, 0]))}, [0, 0]),
    "instancer in an instance": instance("one", "/Heap", **TILT) + instance("two", "/Heap"),
    "animated": """def Xform "g" {
        double3 xformOp:translate.timeSamples = {0: (1, 0, 0), 1: (50, 0, 0)}
        uniform token[] xformOpOrder = ["xformOp:translate"]
        """
    + body("a", **TILT)
    + "}",
}
CLASSES = f"""
class "Pair" {{ {body("a", body("b", **TILT), scale=(2, 1, 1))} }}
class "Deep" {{ {instance("inner", "/Pair", **TILT)} }}
class "Heap" {{ {instancer("many", {"x": body("x")}, [0, 0])} }}
"""


def populated(source, **options):
    stage = Stage()
    opener = population.open_usd_from_string if isinstance(source, str) else population.open_usd
    opener(stage, source, **options)
    stage.advance_write_floor(1)
    return stage


def scene(prims):
    return usda(HEAD + f'def Xform "World" {{ {prims} }}' + CLASSES)


def move(stage, prims, poses):
    ordinal = stage.write_floor + 1
    stage.write(prims, "world:position", poses[:, :3], ordinal)
    stage.write(prims, "world:orientation", poses[:, 3:], ordinal)
    stage.advance_write_floor(ordinal)


def poses_of(stage, prims):
    return np.hstack([stage.read(prims, "world:position"), stage.read(prims, "world:orientation")])


def random_poses(rng, count):
    return np.hstack([rng.normal(size=(count, 3)) * 10, spatial.normalize(rng.normal(size=(count, 4)))])


def matrices(poses):
    out = np.tile(np.eye(4), (len(poses), 1, 1))
    out[:, :3, :3], out[:, :3, 3] = spatial.quat_to_matrix(poses[:, 3:]), poses[:, :3]
    return out


def played(usd_stage, paths, seconds):
    cache = UsdGeom.XformCache(seconds * usd_stage.GetTimeCodesPerSecond())
    return np.array([cache.GetLocalToWorldTransform(usd_stage.GetPrimAtPath(path)) for path in paths]).mT


@pytest.mark.parametrize("name", SCENES)
def test_every_shape_moves_rigidly_with_its_body(name, tmp_path):
    stage, rng = populated(scene(SCENES[name])), np.random.default_rng(1)
    bodies, shapes = stage.query(api_schema="PhysicsRigidBodyAPI"), stage.query(type_name="Cube")
    owners = np.searchsorted(bodies.rows, stage.prims.parents[shapes.rows])
    frames = [poses_of(stage, bodies)]
    with Recorder(stage, tmp_path / "out.usdc", fps=10) as recorder:
        recorder.add_frame()
        for _ in range(3):
            frames.append(random_poses(rng, len(bodies)))
            move(stage, bodies, frames[-1])
            recorder.add_frame()

    out = Usd.Stage.Open(str(tmp_path / "out.usdc"))
    assert not out.GetCompositionErrors()
    assert (out.GetStartTimeCode(), out.GetEndTimeCode() / out.GetTimeCodesPerSecond()) == pytest.approx((0, 0.3))
    in_body = np.linalg.inv(matrices(frames[0]))[owners] @ stage.read(shapes, "source:matrix")
    for index, poses in enumerate(frames):
        np.testing.assert_allclose(played(out, shapes.paths, index / 10), matrices(poses)[owners] @ in_body, atol=1e-7)

    # The recording is the same scene: no prim more or less, with its schemas and units.
    again = populated(tmp_path / "out.usdc")
    assert again.prims.paths == stage.prims.paths
    assert again.prims.api_schemas == stage.prims.api_schemas
    assert (again.info.meters_per_unit, again.info.kilograms_per_unit, again.info.up_axis) == (0.01, 0.001, "Y")
    assert again.info.default_prim == "/World"


def test_prims_that_do_not_move_stay_instanced_and_animated(tmp_path):
    extras = """def Camera "camera" {
        double3 xformOp:translate.timeSamples = {0: (0, 0, 0), 24: (8, 0, 0)}
        uniform token[] xformOpOrder = ["xformOp:translate"] }
    """
    grass = instancer("grass", {"x": 'def Cube "x" {}'}, [0, 0])
    stage = populated(scene(body("a", instance("decal", "/Decal")) + grass + extras) + usda('class "Decal" {}')[10:])
    with Recorder(stage, tmp_path / "out.usda", fps=50) as recorder:
        recorder.add_frame()
        recorder.add_frame(time=1.0)
    out = Usd.Stage.Open(str(tmp_path / "out.usda"))
    assert out.GetPrimAtPath("/World/a/decal").IsInstance()
    assert out.GetPrimAtPath("/World/grass").IsA(UsdGeom.PointInstancer)
    assert played(out, ["/World/camera"], 0.5)[0, 0, 3] == pytest.approx(4)
    assert out.GetFramesPerSecond() == 50


def test_a_prim_that_is_first_moved_half_way_is_carried_until_then(tmp_path):
    stage, rng = populated(scene(body("a", scale=(2, 2, 2), **TILT))), np.random.default_rng(2)
    owner, shape = stage.query(["/World/a"]), stage.query(["/World/a/shape"])
    in_body = np.linalg.inv(matrices(poses_of(stage, owner))) @ stage.read(shape, "source:matrix")
    first, second = random_poses(rng, 1), random_poses(rng, 1)
    with Recorder(stage, tmp_path / "out.usda", fps=1) as recorder:
        move(stage, owner, first)
        recorder.add_frame()
        move(stage, shape, second)
        recorder.add_frame()
    out = Usd.Stage.Open(str(tmp_path / "out.usda"))
    np.testing.assert_allclose(played(out, shape.paths, 0), matrices(first) @ in_body, atol=1e-9)
    np.testing.assert_allclose(played(out, shape.paths, 1), matrices(second) @ np.diag([2, 2, 2, 1]), atol=1e-9)


@pytest.fixture
def asset(tmp_path):
    """A scene over several files, with a variant, a texture, and a texture that is missing."""
    folder = tmp_path / "my säte"
    folder.mkdir()
    for name in ("wood.png", "tile.1002.png"):
        (folder / name).write_bytes(b"not really a picture")
    (folder / "big.usda").write_text(usda(body("part", scale=(3, 3, 3))))
    (folder / "small.usda").write_text(usda(body("part")))
    (folder / "looks.usda").write_text(
        usda("""def Material "Wood" { def Shader "map" {
            asset inputs:file = @./wood.png@
            asset inputs:tiles = @./tile.<UDIM>.png@
            asset inputs:lost = @./lost.png@ } }""")
    )
    (folder / "scene.usda").write_text(
        usda("""(subLayers = [@./looks.usda@])
        def Xform "World" (variants = { string size = "small" }
            prepend variantSets = "size"
            prepend apiSchemas = ["MaterialBindingAPI"]) {
            rel material:binding = </Wood>
            variantSet "size" = {
                "small" { def "a" (references = @./small.usda@</part>) {} }
                "big" { def "a" (references = @./big.usda@</part>) {} } } }""")
    )
    return folder / "scene.usda"


def digests(folder):
    return {path.name: hashlib.sha256(path.read_bytes()).digest() for path in folder.iterdir()}


def record(stage, path, frames=2):
    with Recorder(stage, path) as recorder:
        for _ in range(frames):
            recorder.add_frame()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_the_look_and_the_chosen_variant_are_kept_and_the_source_is_not_changed(asset, suffix, tmp_path):
    before = digests(asset.parent)
    record(populated(asset, variants={"size": "big"}), tmp_path / f"öut put{suffix}")
    assert digests(asset.parent) == before
    assert {path.name for path in tmp_path.iterdir()} == {asset.parent.name, f"öut put{suffix}"}

    for layer in asset.parent.glob("*.usda"):
        layer.unlink()
    out = Usd.Stage.Open(str(tmp_path / f"öut put{suffix}"))
    np.testing.assert_allclose(played(out, ["/World/a"], 0)[0], np.diag([3, 3, 3, 1]))
    material = UsdShade.MaterialBindingAPI(out.GetPrimAtPath("/World/a/shape")).ComputeBoundMaterial()[0]
    assert "wood.png" in material.GetPrim().GetChild("map").GetAttribute("inputs:file").Get().resolvedPath
    if suffix == ".usdz":
        with zipfile.ZipFile(tmp_path / "öut put.usdz") as package:
            pictures = {name.split("/")[-1]: package.read(name) for name in package.namelist()[1:]}
        assert pictures == dict.fromkeys(["wood.png", "tile.1002.png"], b"not really a picture")


def test_a_package_can_be_recorded_again(asset, tmp_path):
    record(populated(asset), tmp_path / "one.usdz")
    stage = populated(tmp_path / "one.usdz")
    record(stage, tmp_path / "two.usdz")
    assert any(name.endswith("wood.png") for name in zipfile.ZipFile(tmp_path / "two.usdz").namelist())
    assert populated(tmp_path / "two.usdz").prims.paths == stage.prims.paths
    with pytest.raises(ValueError, match="read from that file"):
        Recorder(stage, tmp_path / "one.usdz")


@pytest.mark.parametrize("name", ["scene.usda", "looks.usda", "small.usda", "big.usda", "link.usda"])
def test_no_file_of_the_scene_is_overwritten(asset, name):
    (asset.parent / "link.usda").symlink_to(asset)
    with pytest.raises(ValueError, match="read from that file"):
        Recorder(populated(asset), asset.parent / name)


def test_bad_arguments_are_refused_before_any_frame(tmp_path):
    stage = populated(scene(body("a")))
    with pytest.raises(ValueError, match=r"\.usdz"):
        Recorder(stage, tmp_path / "out.txt")
    with pytest.raises(ValueError, match="fps"):
        Recorder(stage, tmp_path / "out.usd", fps=0)
    with pytest.raises(FileNotFoundError, match="folder"):
        Recorder(stage, tmp_path / "none" / "out.usd")
    with pytest.raises(kinestage.StageError, match="populate"):
        Recorder(Stage(), tmp_path / "out.usd")
    with pytest.raises(ValueError, match="no frame"):
        Recorder(stage, tmp_path / "out.usd").close()
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(os.geteuid() == 0, reason="root can write anywhere")
def test_an_unwritable_folder_is_refused(tmp_path):
    (tmp_path / "locked").mkdir(0o500)
    with pytest.raises(PermissionError):
        Recorder(populated(scene(body("a"))), tmp_path / "locked" / "out.usd")


def test_a_bad_frame_is_refused_and_the_recording_goes_on(tmp_path):
    stage = populated(scene(body("a")))
    with Recorder(stage, tmp_path / "out.usda") as recorder:
        recorder.add_frame(time=1.0)
        with pytest.raises(ValueError, match="later than"):
            recorder.add_frame()
        move(stage, stage.query(["/World/a"]), np.zeros((1, 7)))
        with pytest.raises(ValueError, match="/World/a"):
            recorder.add_frame(time=2.0)
        assert recorder.frame_count == 1
    with pytest.raises(ValueError, match="closed"):
        recorder.add_frame(time=3.0)


@pytest.mark.parametrize("while_writing", [False, True])
def test_an_interrupt_leaves_the_earlier_file(tmp_path, monkeypatch, while_writing):
    def interrupt(*_):
        raise KeyboardInterrupt

    (tmp_path / "out.usdc").write_text("earlier")
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt), Recorder(populated(scene(body("a"))), tmp_path / "out.usdc") as recorder:
        recorder.add_frame()
        while_writing or interrupt()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out.usdc": "earlier"}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_no_draft_is_in_use_when_its_folder_is_removed(asset, tmp_path, monkeypatch, suffix, fails):
    """Windows neither renames nor deletes a file that is mapped or open."""
    in_use, remove, animate = [], shutil.rmtree, animation.animate

    def watched(folder, *args, **options):
        open_files = [str(link.resolve()) for link in Path("/proc/self/fd").iterdir()]
        lines = Path("/proc/self/maps").read_text().splitlines() + open_files
        in_use.append([line for line in lines if str(folder) in line or str(tmp_path / "out") in line])
        remove(folder, *args, **options)

    def interrupted(layer, *args):
        animate(layer, *args)
        layer.Save()
        raise KeyboardInterrupt

    monkeypatch.setattr(shutil, "rmtree", watched)
    monkeypatch.setattr(animation, "animate", interrupted if fails else animate)
    with pytest.raises(KeyboardInterrupt) if fails else contextlib.nullcontext():
        record(populated(asset), tmp_path / f"out{suffix}")
    assert in_use == [[]]


FULL_DISK = """
import pathlib, resource, sys
from kinestage.stage import Stage, population
from kinestage.stage.recording import Recorder

sys.dont_write_bytecode = True  # it would be cut short too
stage = Stage()
population.open_usd(stage, sys.argv[1])
stage.advance_write_floor(1)
for name, frames, limit in (("a.usda", 2, 500), ("b.usdc", 2, 500), ("c.usdz", 2, 100_500), ("d.usdc", 1000, 500)):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    try:
        with Recorder(stage, pathlib.Path(sys.argv[2], name)) as recorder:
            for _ in range(frames):
                recorder.add_frame()
    except OSError:
        print(name)
"""


def test_a_full_disk_leaves_the_earlier_file(asset, tmp_path):
    (asset.parent / "wood.png").write_bytes(bytes(100_000))
    folder, names = tmp_path / "out", ["a.usda", "b.usdc", "c.usdz", "d.usdc"]
    folder.mkdir()
    for name in names:
        (folder / name).write_text("earlier")
    run = subprocess.run([sys.executable, "-B", "-c", FULL_DISK, asset, folder], capture_output=True, text=True)
    assert (run.stdout.split(), run.stderr) == (names, "")
    assert {path.name: path.read_text() for path in folder.iterdir()} == dict.fromkeys(names, "earlier")


def shapes_model(up_axis="Z"):
    builder = kinestage.ModelBuilder(up_axis)
    tetrahedron = kinestage.Mesh(np.vstack([np.zeros(3), np.eye(3)]), [0, 2, 1, 0, 1, 3, 0, 3, 2, 1, 2, 3])
    labels = ['a "b"\n', "a__b__", "robot/9 größe", "", "Looks", "x", "x"]
    links = [builder.add_body(label=label, xform=((index, 0, 1), (0, 0, 0, 1))) for index, label in enumerate(labels)]
    builder.add_shape_sphere(links[0], radius=0.3, color=(1, 0, 0), opacity=0.5, label="sphere")
    builder.add_shape_box(links[1], hx=0.1, hy=0.2, hz=0.3, label="box")
    builder.add_shape_capsule(links[2], radius=0.1, half_height=0.4, label="capsule")
    builder.add_shape_cylinder(links[3], radius=0.1, half_height=0.4, label="cylinder")
    builder.add_shape_cone(links[4], radius=0.2, half_height=0.4, label="cone")
    builder.add_shape_ellipsoid(links[5], rx=0.3, ry=0.2, rz=0.1, label="ellipsoid")
    builder.add_shape_mesh(links[6], mesh=tetrahedron, scale=(1, 2, -3), xform=((0, 0, 1), (0, 0, 0, 1)), label="mesh")
    builder.add_site(links[0], label="hidden")
    builder.add_shape_plane(width=4, length=6, label="plane")
    builder.add_shape_heightfield(heightfield=kinestage.Heightfield([1, 2, 3, 4, 5, 7], 2, 3, 2, 3), label="terrain")
    return builder, labels


def by_label(usd_stage, keep):
    return [(prim.GetMetadata("displayName") or "", prim) for prim in usd_stage.Traverse() if keep(prim)]


@pytest.mark.parametrize("suffix", [".usda", ".usdz"])
def test_a_model_is_drawn_with_its_shapes_colours_and_labels(tmp_path, suffix):
    (robot, labels), builder, rng = shapes_model(), kinestage.ModelBuilder(), np.random.default_rng(3)
    builder.replicate(robot, 3)
    model = builder.finalize(dtype=np.float32)
    state, frames = model.state(), [random_poses(rng, model.body_count) for _ in range(2)]
    with ModelRecorder(model, tmp_path / f"out{suffix}", fps=4, world=1) as recorder:
        for poses in frames:
            state.body_q = poses
            recorder.add_frame(state)

    out = Usd.Stage.Open(str(tmp_path / f"out{suffix}"))
    assert (UsdGeom.GetStageMetersPerUnit(out), UsdGeom.GetStageUpAxis(out)) == (1.0, "Z")
    links = by_label(out, lambda prim: prim.GetTypeName() == "Xform")[1:]
    assert [label for label, _ in links] == labels
    for index, poses in enumerate(frames):
        got = played(out, [prim.GetPath() for _, prim in links], index / 4)
        np.testing.assert_allclose(got, matrices(poses[7:14]), atol=1e-5)

    shapes = dict(by_label(out, lambda prim: prim.IsA(UsdGeom.Gprim)))
    half = {"sphere": (0.3, 0.3, 0.3), "box": (0.1, 0.2, 0.3), "capsule": (0.1, 0.1, 0.5), "plane": (2, 3, 0)}
    half |= {"cylinder": (0.1, 0.1, 0.4), "cone": (0.2, 0.2, 0.4), "ellipsoid": (0.3, 0.2, 0.1)}
    bounds = {name: (np.negative(corner), corner) for name, corner in half.items()}
    bounds |= {"mesh": ((0, 0, -2), (1, 2, 1)), "terrain": ((-2, -3, 1), (2, 3, 7))}
    assert shapes.keys() == bounds.keys()
    for name, prim in shapes.items():
        boundable = UsdGeom.Boundable(prim)
        extent = UsdGeom.Boundable.ComputeExtentFromPlugins(boundable, 0)
        np.testing.assert_allclose(boundable.GetExtentAttr().Get(), extent, atol=1e-6)
        box = UsdGeom.BBoxCache(0, ["default"]).ComputeLocalBound(prim).ComputeAlignedRange()
        np.testing.assert_allclose([box.min, box.max], bounds[name], atol=1e-6, err_msg=name)
    assert tuple(UsdGeom.Mesh(shapes["terrain"]).GetPointsAttr().Get()[2]) == (2, -3, 3)
    assert tuple(UsdGeom.Gprim(shapes["sphere"]).GetDisplayColorAttr().Get()[0]) == (1, 0, 0)
    shader = UsdShade.MaterialBindingAPI(shapes["sphere"]).ComputeBoundMaterial()[0].ComputeSurfaceSource()[0]
    assert (tuple(shader.GetInput("diffuseColor").Get()), shader.GetInput("opacity").Get()) == ((1, 0, 0), 0.5)


def test_a_model_with_x_up_is_turned_upright(tmp_path):
    model = shapes_model("X")[0].finalize()
    with ModelRecorder(model, tmp_path / "out.usda") as recorder:
        recorder.add_frame(model.state())
    out = Usd.Stage.Open(str(tmp_path / "out.usda"))
    assert played(out, ["/World/x"], 0)[0, 2, 3] == pytest.approx(5)


def test_a_recording_runs_again_as_its_scene_did(tmp_path):
    nested = group("World", body("a", body("b", scale=(1, 2, 3), **TILT), **TILT), scale=(2, 1, 1), **TILT)
    hinge = 'def PhysicsRevoluteJoint "j" { rel physics:body0 = </World>\nrel physics:body1 = </World/a> }'
    (tmp_path / "0.usda").write_text(usda(HEAD + nested + hinge))
    ends = []
    for run in range(2):
        stage = populated(tmp_path / f"{run}.usda")
        binding = kinestage.attach_ovstage(stage)
        solver, state = kinestage.solvers.SolverMuJoCo(binding.model), binding.model.state()
        with Recorder(stage, tmp_path / f"{run + 1}.usda", fps=50) as recorder:
            for ordinal in range(2, 8):
                recorder.add_frame()
                solver.step(state, state, None, None, 0.002, substeps=10)
                binding.update_to_ovstage(state, ordinal)
                stage.advance_write_floor(ordinal)
        ends.append(state.body_q.numpy())
    np.testing.assert_allclose(*ends, atol=1e-7)
