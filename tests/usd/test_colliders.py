"""Geometry, meshes, materials, filters and looks."""

import mujoco
import numpy as np
import pytest
from usd_scenes import BODY, COLLIDER, GROUND, ball, close, codes, compiled, cube, joint, load, mesh, prim, run

import kinestage as ks
from kinestage import GeoType, ShapeFlags, spatial
from kinestage.bridge.importer import convex, filters, meshes

APPROXIMATED = "PhysicsCollisionAPI PhysicsMeshCollisionAPI"
U = [(-1, 0), (1, 0), (1, 0.5), (0.8, 0.5), (0.8, 0.1), (-0.8, 0.1), (-0.8, 0.5), (-1, 0.5)]


def extruded(outline):
    """A prism along Y over an anticlockwise outline in XZ, with each end one polygon."""
    n = len(outline)
    points = [(x, y, z) for y in (-1, 1) for x, z in outline]
    sides = [(i, i + n, (i + 1) % n + n, (i + 1) % n) for i in range(n)]
    return np.array(points, float), [list(range(n)), list(range(2 * n - 1, n - 1, -1)), *sides]


def touching(model):
    """The pairs of top-level prims that are in contact in the initial pose."""
    oracle = compiled(model)
    data = mujoco.MjData(oracle)
    mujoco.mj_forward(oracle, data)
    return {"".join(sorted(oracle.geom(g).name.strip("/")[0] for g in pair)) for pair in data.contact.geom}


def support(model, direction):
    """How far the model's one shape reaches along a direction in the world."""
    pose = spatial.transform_multiply(model.state().body_q[0], model.shape_transform[0])
    d, size = spatial.quat_rotate(spatial.quat_inverse(pose[3:]), direction), model.shape_scale[0]
    radial = size[0] * np.hypot(*d[:2])
    reach = {
        GeoType.BOX: np.abs(d) @ size,
        GeoType.SPHERE: size[0] * np.linalg.norm(d),
        GeoType.ELLIPSOID: np.linalg.norm(size * d),
        GeoType.CAPSULE: size[0] * np.linalg.norm(d) + size[1] * abs(d[2]),
        GeoType.CYLINDER: radial + size[1] * abs(d[2]),
        GeoType.CONE: max(size[1] * d[2], radial - size[1] * d[2]),
    }
    source = model.shape_source[0]
    return pose[:3] @ direction + (reach[model.shape_type[0]] if source is None else (source.vertices @ d).max())


@pytest.mark.parametrize("kind", ["Cube", "Sphere", "Capsule", "Cylinder", "Cone"])
@pytest.mark.parametrize("scale", [(2, 2, 2), (-2, -2, -2), (1, -3, 1), (1, 2, 3), (-1, 2, 3)])
def test_primitives_under_any_scale(kind, scale):
    rng = np.random.default_rng(1)
    turn, tilt = spatial.normalize(rng.normal(size=(2, 4)))
    volume = {
        "Cube": 8,
        "Sphere": 4 / 3 * np.pi,
        "Capsule": np.pi * 5 / 12,
        "Cylinder": 2 * np.pi,
        "Cone": 2 / 3 * np.pi,
    }
    for inner in ((0, 0, 0, 1), tilt):  # a turn below an uneven scale shears the shape
        collider = prim(kind, "c", COLLIDER, 'token axis = "Y"', turn=inner)
        model = load(prim("Xform", "a", "PhysicsRigidBodyAPI", collider, turn=turn, scale=scale))
        linear = spatial.quat_to_matrix(turn) * scale @ spatial.quat_to_matrix(inner)
        close(model.body_mass[0] / 1000, volume[kind] * abs(np.prod(scale)), 0.01)
        for direction in rng.normal(size=(5, 3)):
            x, y, z = d = linear.T @ direction
            exact = {"Cube": np.abs(d).sum(), "Sphere": np.linalg.norm(d), "Capsule": (np.linalg.norm(d) + abs(y)) / 2}
            exact |= {"Cylinder": np.hypot(x, z) + abs(y), "Cone": max(y, np.hypot(x, z) - y)}
            close(support(model, direction), exact[kind], 1e-9 if model.shape_source[0] is None else 5e-3)


def test_a_tilted_plane_under_an_uneven_scale():
    plane = prim("Plane", "p", "PhysicsCollisionAPI", turn=ks.quat_from_axis_angle((0, 1, 0), np.pi / 4))
    pose = load(prim("Xform", "a", "", plane, scale=(2, 1, 1))).shape_transform[0]
    close(spatial.quat_rotate(pose[3:], (0, 0, 1)), np.array([1, 0, 2]) / 5**0.5)


@pytest.mark.parametrize("scale", [(1, 1, 1), (-1, 1, 1)])
def test_a_static_channel_keeps_its_hollow(scale):
    model = load(mesh("u", *extruded(U), scale=scale), ball("in", at=(0.2, 0, 0.7)), ball("on", at=(0.9, 0, 0.7)))
    close(run(model, 1.5).body_q[:, 2], [0.15, 0.55], 1e-3)


@pytest.mark.parametrize("corners", [[(0, 1, 2), (0, 2, 3)], [(2, 1, 0), (3, 2, 0)], [(0, 1, 2), (3, 2, 0)]])
@pytest.mark.parametrize("approximation", ["none", "convexHull"])
def test_a_flat_floor_holds_a_ball_however_it_is_wound(corners, approximation):
    points = [(-5, -5, 0), (5, -5, 0), (5, 5, 0), (-5, 5, 0)]
    floor = mesh("floor", points, corners, f'token physics:approximation = "{approximation}"', schemas=APPROXIMATED)
    close(run(load(floor, ball("a", at=(1, 1, 2)), ball("b", at=(-1, 2, 2))), 2).body_q[:, 2], [0.05, 0.05], 1e-3)


def test_a_ball_settles_in_an_open_valley():
    points = [(x, y, abs(x)) for x in (-1, 0, 1) for y in (-1, 1)]
    state = run(load(mesh("v", points, [(0, 2, 3, 1), (2, 4, 5, 3)]), ball("a", at=(0.02, 0, 0.3))), 3)
    close(state.body_q[0, [0, 2]], [0, 0.05 * 2**0.5], 2e-3)


@pytest.mark.parametrize("seed", range(6))
def test_exact_pieces_fill_a_solid_and_no_more(seed):
    rng = np.random.default_rng(seed)
    angles = np.linspace(0, 2 * np.pi, 14, endpoint=False)
    points, polygons = extruded(np.stack([np.cos(angles), np.sin(angles)], 1) * rng.uniform(0.3, 1, (14, 1)))
    faces = meshes.triangulate(points, np.array([len(p) for p in polygons]), np.concatenate(polygons))
    solid = meshes.Triangles(points, faces).transformed(rng.normal(size=(3, 3)))
    solid = solid._replace(points=solid.points.astype(np.float32).astype(float))
    pieces, thickness = convex.exact_pieces(solid, np.array([0, 0, 1.0]))
    assert len(pieces) > 1
    assert not thickness
    close(sum(piece.volume() for piece in pieces) / solid.volume(), 1, 1e-4)


@pytest.mark.parametrize(
    ("approximation", "height", "kind"),
    [
        ("convexHull", 0.55, GeoType.MESH),
        ("boundingCube", 0.55, GeoType.BOX),
        ("boundingSphere", 0.3 + 2.0625**0.5, GeoType.SPHERE),
        ("convexDecomposition", 0.15, GeoType.CONVEX_MESH),
    ],
)
def test_approximations(approximation, height, kind):
    channel = mesh("u", *extruded(U), f'token physics:approximation = "{approximation}"', schemas=APPROXIMATED)
    model = load(channel, ball("a", at=(0, 0, height + 0.02)))
    assert model.shape_type[0] == kind
    close(run(model, 0.5).body_q[0, 2], height, 1e-3)


def test_a_moving_concave_mesh_says_that_it_is_a_hull(caplog):
    model = load(mesh("u", *extruded(U), schemas=BODY, scale=(1, -1, 1)))
    close(model.body_mass, [1000 * 2 * (1 - 0.64)])
    assert codes(caplog) == {("mesh-convex-hull", "/u")}


def test_a_large_moving_mesh_is_decomposed(monkeypatch):
    monkeypatch.setattr(convex, "MAX_CUTTING_PLANES", 0)
    lines = ['token physics:approximation = "convexDecomposition"']
    channel = mesh("u", *extruded(U), *lines, schemas=f"{BODY} PhysicsMeshCollisionAPI")
    close(run(load(channel, GROUND, ball("a", at=(0, 0, 0.3))), 1).body_q[1, 2], 0.15, 0.03)


def test_a_container_lends_its_schema_to_the_geometry_below():
    holder = prim(
        "Xform", "h", APPROXIMATED, 'token physics:approximation = "boundingCube"', mesh("m", *extruded(U), schemas="")
    )
    model = load(prim("Xform", "a", "PhysicsRigidBodyAPI", holder))
    assert (model.shape_type[0], model.shape_flags[0] & ShapeFlags.COLLIDE_SHAPES) == (GeoType.BOX, 2)


SLICK = prim("Material", "slick", "PhysicsMaterialAPI", "float physics:dynamicFriction = 0.2")
PAINT = """def Material "paint" {
    token outputs:surface.connect = </paint/shader.outputs:surface>
    def Shader "shader" {
        uniform token info:id = "UsdPreviewSurface"
        color3f inputs:diffuseColor = (1, 0, 0)
        token outputs:surface
    }
}"""
BY_COLLECTION = (
    "rel collection:c:includes = </a/c>\nrel material:binding:collection:physics:c = [</a.collection:c>, </slick>]"
)


@pytest.mark.parametrize(
    ("on_ancestor", "on_collider"),
    [
        ("", "rel material:binding = </paint>\nrel material:binding:physics = </slick>"),
        ("rel material:binding:physics = </slick>", "rel material:binding = </paint>"),
        ("", "rel material:binding = </slick>"),
        (BY_COLLECTION, ""),
        (
            'rel material:binding:physics = </slick> (bindMaterialAs = "strongerThanDescendants")',
            "rel material:binding:physics = </paint>",
        ),
    ],
)
def test_material_bindings(on_ancestor, on_collider):
    collider = cube("c", on_collider, schemas="PhysicsCollisionAPI MaterialBindingAPI")
    body = prim("Xform", "a", "PhysicsRigidBodyAPI MaterialBindingAPI CollectionAPI:c", on_ancestor, collider)
    close(compiled(load(body, SLICK, PAINT)).geom_friction[0, 0], 0.2)


def test_contact_settings(caplog):
    lines = ["float newton:contactStiffness = 10000", "float newton:contactDamping = 50"]
    material = prim("Material", "m", "MjcMaterialAPI", "double mjc:rollingfriction = 0.5", *lines)
    lines = ["rel material:binding:physics = </m>", "double[] mjc:solref = [0.01, 1]", "int mjc:condim = 6"]
    lines += ["float newton:contactMargin = 0", "double mjc:margin = 0.1", "double mjc:gap = 0.2"]
    geom = compiled(load(material, cube("a", *lines, schemas=BODY + " MaterialBindingAPI"))).geom(0)
    close([*geom.solref, geom.friction[2], *geom.condim, *geom.margin, *geom.gap], [0.04, 0.25, 0.5, 6, 0, 0.2])
    assert ("conflicting-values", "/a") in codes(caplog)


def test_visuals_have_colours_and_do_not_collide():
    painted = cube("p", "rel material:binding = </paint>", schemas="MaterialBindingAPI")
    hidden = prim("Xform", "h", "", 'token visibility = "invisible"', cube("x", schemas=""))
    guide = cube("g", 'token purpose = "guide"', schemas=COLLIDER)
    lines = ["color3f[] primvars:displayColor = [(0, 0, 1)]", painted, ball("b", schemas=""), hidden, guide]
    model = load(prim("Xform", "a", "PhysicsRigidBodyAPI", *lines), PAINT)
    assert model.shape_label == ["/a/p", "/a/b", "/a/g"]
    assert model.shape_flags.tolist() == [ShapeFlags.VISIBLE, ShapeFlags.VISIBLE, ShapeFlags.COLLIDE_SHAPES]
    close(model.shape_color[:2], [[1, 0, 0], [0, 0, 1]])
    assert load(prim("Xform", "a", "PhysicsRigidBodyAPI", *lines), PAINT, load_visual_shapes=False).shape_count == 1


def test_a_broken_visual_is_skipped(caplog):
    assert load(cube("a"), mesh("m", [(0, 0, 0)], [(0, 1, 2)], schemas="")).shape_label == ["/a"]
    assert codes(caplog) == {("visual-skipped", "/m")}


def group(name, members, filtered, *lines):
    includes = f"rel collection:colliders:includes = [{', '.join(f'</{m}>' for m in members)}]"
    targets = f"rel physics:filteredGroups = [{', '.join(f'</{g}>' for g in filtered)}]"
    return prim("PhysicsCollisionGroup", name, "", includes, targets, *lines)


def overlapping(*names):
    return [ball(name, at=(0.01 * index, 0, 0.03)) for index, name in enumerate(names)]


@pytest.mark.parametrize("listed", [300, 1])
def test_a_group_that_filters_itself_still_meets_the_floor(listed, monkeypatch):
    monkeypatch.setattr(filters, "_LARGEST_LISTED_SET", listed)
    assert touching(load(GROUND, *overlapping("a", "b"), group("G", "ab", "G"))) == {"ag", "bg"}


def test_inverted_and_merged_groups():
    inverted = group("A", "a", "B", "bool physics:invertFilteredGroups = 1"), group("B", "b", "")
    assert touching(load(*overlapping(*"abc"), *inverted)) == {"ab", "bc"}
    merge = 'string physics:mergeGroup = "both"'
    merged = group("A", "a", "C", merge), group("B", "b", "", merge), group("C", "c", "")
    assert touching(load(*overlapping(*"abc"), *merged)) == {"ab"}


def test_a_filtered_pair_leaves_nested_bodies_alone():
    outer = ball(
        "a", "rel physics:filteredPairs = [</b>, </ground>]", ball("inner"), schemas=BODY + " PhysicsFilteredPairsAPI"
    )
    oracle = compiled(load(GROUND, outer, ball("b", at=(0.01, 0, 0))))
    data = mujoco.MjData(oracle)
    mujoco.mj_forward(oracle, data)
    assert {tuple(sorted(pair)) for pair in data.contact.geom.tolist()} == {(0, 2), (0, 3), (1, 2), (2, 3)}


@pytest.mark.parametrize(
    ("on_root", "on_joint", "pairs"),
    [
        ("", "", {"ac"}),
        ("", "bool physics:collisionEnabled = 1", {"ac", "ab"}),
        ("bool physxArticulation:enabledSelfCollisions = 0", "", set()),
        ("bool physxArticulation:enabledSelfCollisions = 0\nbool newton:selfCollisionEnabled = 1", "", {"ac"}),
    ],
)
def test_self_collision(on_root, on_joint, pairs):
    root = cube("a", on_root, schemas=BODY + " PhysicsArticulationRootAPI")
    joints = joint("Revolute", "j", "a", "b", on_joint), joint("Revolute", "k", "b", "c")
    assert touching(load(root, cube("b"), cube("c"), *joints)) == pairs


def test_a_joint_passes_through_its_static_post_only():
    post = cube("post", schemas=COLLIDER)
    assert touching(load(GROUND, post, cube("a"), joint("Revolute", "j", "post", "a"))) == {"ag"}


def test_a_channel_with_faces_wound_at_random_keeps_its_hollow():
    points, polygons = extruded(U)
    polygons = [polygon[:: (-1) ** (index % 3)] for index, polygon in enumerate(polygons)]
    close(run(load(mesh("u", points, polygons), ball("a", at=(0, 0, 0.3))), 1).body_q[0, 2], 0.15, 1e-3)


def test_overlapping_boxes_in_one_mesh():
    parts = [((1, 1, 0.05), 0), ((0.1, 1, 0.25), -0.9), ((0.1, 1, 0.25), 0.9)]
    points = np.concatenate([meshes.box(np.array(half)).points + np.array([x, 0, half[2]]) for half, x in parts])
    faces = np.concatenate([meshes.box(np.ones(3)).faces + 8 * index for index in range(3)])
    model = load(mesh("u", points, faces), ball("a", at=(0, 0, 0.3)))
    assert (model.shape_type == GeoType.CONVEX_MESH).sum() == 3
    close(run(model, 1).body_q[0, 2], 0.15, 1e-3)


@pytest.mark.parametrize(("start", "rest"), [(0, -0.95), (1.2, 1.05)])
def test_a_box_that_faces_inwards_is_a_room_if_something_is_in_it(start, rest):
    close(
        run(load(mesh("room", *meshes.box(np.ones(3)).flipped()), ball("a", at=(0, 0, start))), 2).body_q[0, 2],
        rest,
        1e-3,
    )


def test_a_cavity_stays_empty():
    outer, inner = meshes.box(np.full(3, 1.2)), meshes.box(np.ones(3)).flipped()
    tank = mesh("tank", [*outer.points, *inner.points], [*outer.faces, *(inner.faces + 8)])
    close(run(load(tank, ball("in"), ball("on", at=(0, 0, 1.4))), 2).body_q[:, 2], [-0.95, 1.25], 1e-3)


def test_loose_bodies_under_an_articulation_root_still_collide():
    world = prim(
        "Xform", "w", "PhysicsArticulationRootAPI", "bool newton:selfCollisionEnabled = 0", *overlapping("a", "b")
    )
    assert touching(load(world)) == {"ww"}
