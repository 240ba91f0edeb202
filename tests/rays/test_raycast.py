import mujoco
import numpy as np
import pytest
from ray_scenes import assert_same_hits, build, clutter, mj_rays, random_rays, text, torus, twins

import kinestage as ks
from kinestage.solvers import SolverMuJoCo

DOWN = (0.0, 0.0, -1.0)


@pytest.fixture(scope="module")
def scene():
    xml = clutter(0)
    return xml, *build(xml)


def exported(solver, world, state, tmp_path):
    """MuJoCo's model of a world whose bodies are all free, as the solver runs it."""
    solver.to_mjcf(tmp_path / "world.xml", world)
    mj_model = mujoco.MjModel.from_xml_path(str(tmp_path / "world.xml"))
    mj_data = mujoco.MjData(mj_model)
    q = state.joint_q[solver.model.extent("joint_coord").rows(np.array([world]))].reshape(-1, 7)
    mj_data.qpos = q[:, [0, 1, 2, 6, 3, 4, 5]].ravel()
    mujoco.mj_kinematics(mj_model, mj_data)
    return mj_model, mj_data


@pytest.mark.parametrize("seed", range(4))
def test_hits_are_mujocos(seed):
    xml = clutter(seed)
    solver, state = build(xml, seed=seed)
    origins, directions = random_rays(seed, 3, 1501)
    hits = solver.raycast(state, origins, 1.7 * directions)
    for world, (mj_model, mj_data) in enumerate(twins(xml, state)):
        expected = mj_rays(mj_model, mj_data, origins[world], 1.7 * directions[world])
        assert_same_hits(solver, hits, world, mj_model, expected)
        assert len(set(mj_model.geom_type[expected[1]])) == 8 and (expected[1] < 0).any()


def test_float32():
    xml = clutter(1)
    solver, state = build(xml, dtype=np.float32)
    origins, directions = random_rays(0, 1000)
    hits = solver.raycast(state, origins, directions)
    expected = np.array([mj_rays(*twin, origins, directions)[0] for twin in twins(xml, state)])
    assert hits.distance.dtype == np.float32
    assert np.mean(np.abs(hits.distance - expected) < 1e-4) > 0.998  # a ray that grazes may fall on either side


@pytest.mark.parametrize("kind", ["hfield", "box", "cylinder", "capsule"])
def test_rays_along_axes_and_on_edges(kind):
    form = 'hfield="steps"' if kind == "hfield" else 'size="1 .5 .75"'
    heights = np.random.default_rng(0).integers(0, 3, 45)
    xml = f"""<mujoco><asset><hfield name="steps" nrow="5" ncol="9" size="1 .5 .625 .3" elevation="{text(heights)}"/>
        </asset><worldbody><geom type="{kind}" {form}/></worldbody></mujoco>"""
    solver, state = build(xml, 1)
    mj_model = mujoco.MjModel.from_xml_string(xml)
    mj_data = mujoco.MjData(mj_model)
    mujoco.mj_kinematics(mj_model, mj_data)
    ticks = np.arange(-10, 11) / 8
    for direction, lift in [(DOWN, 2), ((0, 0, 1), -2), ((0, 0, 1), 0.01), ((1, 0, 0), 0.2), ((0, -1, 0), 0.4)]:
        origins = np.stack(np.meshgrid(ticks, ticks, lift), -1).reshape(-1, 3)
        origins += 0.01 * np.array(direction)  # so that none starts on the surface
        if kind in ("cylinder", "capsule"):  # nor only touches it
            origins[:, :2] *= 0.99
        expected = mj_rays(mj_model, mj_data, origins, np.array(direction, float))[0]
        np.testing.assert_allclose(solver.raycast(state, origins, direction).distance[0], expected, atol=1e-9)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_no_ray_slips_between_triangles(dtype):
    builder, (points, faces) = ks.ModelBuilder(), torus(40, 20)
    builder.add_shape_mesh(-1, mesh=ks.Mesh(points, faces), label="mesh")
    heights = np.random.default_rng(0).uniform(size=(30, 30))
    builder.add_shape_heightfield(heightfield=(field := ks.Heightfield(heights, 30, 30, 3, 3, 0, 0.1)), label="field")
    model = builder.finalize(dtype=dtype)
    solver, state = SolverMuJoCo(model, backend="native"), model.state()
    inside = points.reshape(40, 20, 3).mean(1).repeat(20, 0)
    assert np.allclose(solver.raycast(state, inside, points - inside, shapes="mesh").distance, 1, atol=1e-4)
    corners = field.vertices[np.abs(field.vertices[:, :2]).max(1) < 2.9]
    assert np.allclose(solver.raycast(state, (0, 0, 40), corners - (0, 0, 40), shapes="field").distance, 1, atol=1e-4)


@pytest.mark.parametrize("frame", ["tip", "mark", "arm"])
@pytest.mark.parametrize("align", ["full", "yaw"])
def test_frames(scene, frame, align):
    xml, solver, state = scene
    origins, directions = random_rays(1, 100)
    hits = solver.raycast(state, origins, directions, frame=frame, align=align)
    for world, (mj_model, mj_data) in enumerate(twins(xml, state)):
        place = mj_data.body(frame) if frame == "arm" else mj_data.site(frame)
        axes = place.xmat.reshape(3, 3)
        if align == "yaw":
            ahead = axes[:, 0] * (1, 1, 0) / np.hypot(*axes[:2, 0])
            axes = np.column_stack([ahead, np.cross((0, 0, 1), ahead), (0, 0, 1)])
        expected = mj_rays(mj_model, mj_data, place.xpos + origins @ axes.T, directions @ axes.T)
        assert_same_hits(solver, hits, world, mj_model, expected)


def test_yaw_turns_about_the_up_axis():
    builder = ks.ModelBuilder(up_axis="Y")
    turn = ks.spatial.quat_multiply(
        ks.quat_from_axis_angle((0, 1, 0), np.pi / 2), ks.quat_from_axis_angle((0, 0, 1), 1)
    )
    site = builder.add_site(-1, xform=ks.transform((0, 0, 0), turn))
    builder.add_shape_sphere(-1, xform=ks.transform((0, 0, -3)), radius=1)
    model = builder.finalize()
    hits = SolverMuJoCo(model, backend="native").raycast(model.state(), (0, 0, 0), (1, 0, 0), frame=site, align="yaw")
    assert hits.distance == pytest.approx(2)


def test_chosen_shapes_and_worlds(scene):
    xml, solver, state = scene
    origins, directions = random_rays(2, 2, 300)
    terrain = solver.raycast(state, origins, directions, shapes=["terrain*", "floor"], worlds=[2, 0])
    others = solver.raycast(state, origins, directions, exclude_bodies="arm", worlds=[2, 0])
    for place, (mj_model, mj_data) in enumerate(list(twins(xml, state))[::-2]):
        rays = mj_model, mj_data, origins[place], directions[place]
        assert_same_hits(solver, others, place, mj_model, mj_rays(*rays, without=mj_model.body("arm").id))
        mj_model.geom_group = [
            not mj_model.geom(g).name.startswith(("terrain", "floor")) for g in range(mj_model.ngeom)
        ]
        assert_same_hits(solver, terrain, place, mj_model, mj_rays(*rays, np.eye(6, dtype=np.uint8)[0]))
    assert set(solver.model.shape_world[terrain.shape[0][terrain.shape[0] >= 0]]) == {2}
    assert solver.raycast(state, origins[0], directions[0], worlds=[], frame="imu").normal.shape == (0, 300, 3)
    assert solver.raycast(state, np.zeros((0, 3)), DOWN).distance.shape == (3, 0)
    assert (solver.raycast(state, origins[0], directions[0], shapes=[]).shape == -1).all()


def test_thousands_of_boxes():
    xml = clutter(5, boxes=2500)
    solver, state = build(xml, 2)
    origins, directions = random_rays(3, 300, spread=5)
    hits = solver.raycast(state, origins, directions)
    for world, twin in enumerate(twins(xml, state)):
        assert_same_hits(solver, hits, world, twin[0], mj_rays(*twin, origins, directions))


def unlike_worlds():
    """Worlds that differ in their bodies, types, meshes and scales, about a shared floor and a shared static body."""
    rng, scene = np.random.default_rng(0), ks.ModelBuilder()

    def pose():
        return ks.transform(rng.uniform(-0.7, 0.7, 3), ks.spatial.normalize(rng.normal(size=4)))

    scene.add_ground_plane(height=-1.0)
    post = scene.add_link(xform=(where := pose()), mass=1.0)
    scene.add_joint_fixed(-1, post, parent_xform=where)
    scene.add_shape_box(post, hx=0.2, hy=0.1, hz=0.3, label="post")
    cloud = ks.Mesh(rng.normal(size=(20, 3)) / 4, [], compute_inertia=False)
    for world in range(5):
        scene.begin_world()
        field = ks.Heightfield(rng.uniform(size=(4, 5)), 4, 5, min_z=-0.4, max_z=-0.1)
        scene.add_shape_heightfield(heightfield=field, scale=(1, 0.7, 1.5), xform=pose(), label="field")
        for index in range(1 + world // 3):
            body = scene.add_body(xform=pose())
            scale = rng.uniform(0.7, 1.5, 3) * (1, 1, (-1) ** world)
            scene.add_shape_mesh(body, mesh=ks.Mesh(*torus(8 + world)), scale=scale, xform=pose(), label=f"mesh{index}")
            add = scene.add_shape_cone if world % 2 else scene.add_shape_cylinder
            add(body, radius=0.3, half_height=0.2, xform=pose(), label=f"round{index}")
            scene.add_shape_convex_hull(body, mesh=cloud, xform=pose(), label=f"cloud{index}")
        if world:
            scene.add_site(body, label="probe")
        scene.end_world()
    return scene.finalize()


def test_unlike_worlds(tmp_path):
    model = unlike_worlds()
    solver, state = SolverMuJoCo(model, backend="native"), model.state()
    origins, directions = random_rays(4, 400)
    hits = solver.raycast(state, origins, directions)
    for world in range(5):
        twin = exported(solver, world, state, tmp_path)
        assert_same_hits(solver, hits, world, twin[0], mj_rays(*twin, origins, directions), 1e-4)  # MJCF has 6 digits
        assert set(model.shape_world[hits.shape[world][hits.shape[world] >= 0]]) == {-1, world}
    assert solver.raycast(state, origins, directions, frame="probe", worlds=[4, 1]).distance.shape == (2, 400)
    with pytest.raises(KeyError, match="world 0 has no site 'probe'"):
        solver.raycast(state, origins, directions, frame="probe")


def test_edits_count_once_notified_and_match_a_new_solver():
    solver, state = build(clutter(2), 4)
    model, rng, rays = solver.model, np.random.default_rng(0), random_rays(5, 400)
    view = model.view(shapes=["terrain_*", "part_1?", "imu"])
    for worlds in ([1], [1, 3], [0], [0, 1, 2, 3], [2]):
        before, mask = solver.raycast(state, *rays, frame="imu"), np.isin(np.arange(4), worlds)
        poses, scales = view.get(model, "shape_transform"), view.get(model, "shape_scale")
        poses[..., :3] += rng.uniform(-0.2, 0.2, poses[..., :3].shape)
        view.set(model, "shape_transform", poses, mask)
        view.set(model, "shape_scale", scales * np.where(scales == 1, 1, 1.1), mask)
        view.set(model, "shape_opacity", rng.random(scales.shape[:2]) < 0.9, mask)
        assert np.array_equal(solver.raycast(state, *rays, frame="imu", shapes="*").distance, before.distance)
        solver.notify_model_changed(worlds=worlds)
        after = solver.raycast(state, *rays, frame="imu")
        assert ((after.distance != before.distance).any(1) == mask).all()
        fresh = SolverMuJoCo(model, backend="native").raycast(state, *rays, frame="imu")
        assert all(map(np.array_equal, after, fresh))


def test_a_visual_mesh_may_be_swapped():
    world, scene, rays = ks.ModelBuilder(), ks.ModelBuilder(), random_rays(7, 300, spread=1)
    body, cfg = world.add_body(mass=1.0), ks.ShapeConfig(has_shape_collision=False)
    world.add_shape_mesh(body, mesh=ks.Mesh(*torus()), cfg=cfg)
    scene.replicate(world, 3)
    model = scene.finalize()
    solver, state = SolverMuJoCo(model, backend="native"), model.state()
    for rings in (4, 5):
        before = solver.raycast(state, *rays)
        model.shape_source[1] = ks.Mesh(*torus(rings))
        solver.notify_model_changed(worlds=[1])
        after = solver.raycast(state, *rays)
        assert (after.distance != before.distance).any(1).tolist() == [False, True, False]
        assert all(map(np.array_equal, after, SolverMuJoCo(model, backend="native").raycast(state, *rays)))


def test_a_shared_shape_may_differ_by_world():
    scene = ks.ModelBuilder()
    scene.add_shape_sphere(-1, radius=1, label="dome")
    ball = ks.ModelBuilder()
    ball.add_shape_sphere(ball.add_body(xform=ks.transform((5, 0, 0))))
    scene.replicate(ball, 3)
    model = scene.finalize()
    solver, state = SolverMuJoCo(model, backend="native"), model.state()
    for radii in ([1, 1, 1], [1, 2, 3], [0.5, 2, 1]):
        model.view(shapes="dome").set(model, "shape_scale", np.outer(radii, (1, 0, 0))[:, None])
        solver.notify_model_changed()
        assert solver.raycast(state, (0, 0, 4), DOWN).distance[:, 0] == pytest.approx(4 - np.array(radii))


def test_backends_and_threads_agree_and_the_state_is_only_read():
    xml, rays = clutter(3, boxes=0), random_rays(6, 5000)
    (one, state), (other, its_state) = build(xml, 5, threads=1), build(xml, 5, backend="fused", threads=3)
    before = {key: each.copy() for key, each in state.arrays.items()}
    assert all(map(np.array_equal, one.raycast(state, *rays), other.raycast(its_state, *rays)))
    assert all(np.array_equal(each, state.arrays[key], equal_nan=True) for key, each in before.items())


def test_a_mocap_body_and_a_world_with_nans():
    xml, (origins, directions) = clutter(0), random_rays(0, 500)
    solver, state = build(xml)
    solver.model.view(bodies="puppet").set(state, "body_q", (1, 0, 1, 0, 0, 0, 1))
    mj_model, mj_data = list(twins(xml, state))[1]
    mj_data.mocap_pos, mj_data.mocap_quat = (1, 0, 1), (1, 0, 0, 0)
    mujoco.mj_kinematics(mj_model, mj_data)
    state.joint_q[:3] = np.nan
    hits = solver.raycast(state, origins, directions)
    assert_same_hits(solver, hits, 1, mj_model, mj_rays(mj_model, mj_data, origins, directions))
    assert np.isfinite(hits.distance).all()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"origins": np.zeros((4, 2))}, ValueError, r"origins must be .* \(3, rays, 3\).*got \(4, 2\)"),
        ({"origins": np.zeros((2, 4, 3))}, ValueError, r"origins must be .*got \(2, 4, 3\)"),
        ({"origins": np.zeros((3, 4, 3)), "worlds": [0, 1]}, ValueError, r"\(2, rays, 3\)"),
        ({"origins": [[0, 0, 0], [0, 0]]}, ValueError, "origins must be numbers"),
        ({"origins": np.zeros((4, 3)), "directions": np.ones((5, 3))}, ValueError, "4 rays but directions has 5"),
        ({"origins": [(0, 0, 0), (0, np.inf, 0)]}, ValueError, r"origins\[1\] = \[0.0, inf, 0.0\] is not finite"),
        ({"directions": (np.nan, 0, 1)}, ValueError, r"directions = \[nan, 0.0, 1.0\] is not finite"),
        ({"directions": [[DOWN], [DOWN], [(0, 0, 0)]]}, ValueError, r"directions\[2, 0\] = .* is zero"),
        ({"shapes": "terain"}, KeyError, "no shape label matches 'terain'.*terrain"),
        ({"shapes": "imu"}, KeyError, "no shape label matches 'imu'"),
        ({"shapes": 3}, TypeError, "shapes must be a label pattern"),
        ({"exclude_bodies": "leg"}, KeyError, "no body label matches 'leg'"),
        ({"frame": "imo"}, KeyError, "no site label matches 'imo'.*imu.*no body label"),
        ({"frame": "*i*"}, ValueError, "must name one site in a world, but it matches .*imu.* and .*tip"),
        ({"frame": 0}, KeyError, "world 0 has no site 0"),
        ({"frame": -1}, IndexError, "no site -1"),
        ({"frame": 9999}, IndexError, "no site 9999"),
        ({"frame": ["imu"]}, TypeError, "frame must be a label or an index"),
        ({"frame": "imu", "align": "roll"}, ValueError, "align must be one of full, yaw"),
        ({"align": "yaw"}, ValueError, "needs a frame"),
        ({"worlds": [3]}, IndexError, "worlds has 3"),
        ({"state": None}, TypeError, "state must be"),
    ],
)
def test_refusals(scene, arguments, error, message):
    _, solver, state = scene
    with pytest.raises(error, match=message):
        solver.raycast(**{"state": state, "origins": (0, 0, 0), "directions": DOWN} | arguments)
