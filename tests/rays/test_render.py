import mujoco
import numpy as np
import pytest
from ray_scenes import build, clutter, mj_rays, twins

import kinestage as ks
from kinestage.solvers import SolverMuJoCo
from kinestage.solvers.rays.viewpoint import Viewpoint

ALL = ("depth", "shape", "rgb")
INTRINSICS = 'resolution="21 15" sensorsize="42 15" focal="21 12.5" principalpixel="2 -1.5"'  # exact in float32


def centred(width, height):
    """Each pixel's offset [pixels] from the image's centre, rightward and downward."""
    x, y = np.meshgrid(np.arange(width) - (width - 1) / 2, np.arange(height) - (height - 1) / 2)
    return x.ravel(), y.ravel()


def ahead(x, y_down):
    return np.column_stack([x, -y_down, -np.ones_like(x)])


def assert_images_match(xml, solver, state, origins, directions):
    images, labels = solver.render(state, "eye", 21, 15, ALL), [*solver.model.shape_label, None]
    for world, (mj_model, mj_data) in enumerate(twins(xml, state)):
        eye = mj_data.camera("eye")
        axes = eye.xmat.reshape(3, 3)
        depth, geoms, _ = mj_rays(mj_model, mj_data, eye.xpos + origins @ axes.T, directions @ axes.T)
        np.testing.assert_allclose(images.depth[world].ravel(), depth, atol=1e-8)
        names = [mj_model.geom(geom).name if geom >= 0 else None for geom in geoms]
        assert [labels[shape] for shape in images.shape[world].ravel()] == names
    assert len(np.unique(images.shape)) > 5 and np.array_equal(images.rgb.any(-1), images.shape >= 0)


@pytest.mark.parametrize("mode", ["fixed", "track", "trackcom", "targetbody", "targetbodycom"])
def test_modes_are_mujocos(mode):
    xml = clutter(2, camera=f'fovy="90" mode="{mode}" target="base"')
    x, y = centred(21, 15)
    assert_images_match(xml, *build(xml), np.zeros(3), ahead(x / 7.5, y / 7.5))


def test_intrinsics():
    xml, (x, y) = clutter(1, camera=INTRINSICS), centred(21, 15)
    assert_images_match(xml, *build(xml), np.zeros(3), ahead((x + 2) / 10.5, (y - 1.5) / 12.5))


def test_orthographic():
    xml, (x, y) = clutter(1, camera='projection="orthographic" fovy="3"'), centred(21, 15)
    assert_images_match(xml, *build(xml), ahead(x / 5, y / 5) * (1, 1, 0), np.array([0, 0, -1.0]))


def test_fisheye():
    xml, (x, y) = clutter(1, camera=f'projection="fisheye" {INTRINSICS} distortion=".1"'), centred(21, 15)
    x, y = (x + 2) / 10.5, (y - 1.5) / 12.5
    radius = np.hypot(x, y)
    angle = np.array([np.roots([0.1, 0, 1, -each])[-1].real for each in radius])
    sideways = np.sin(angle) / radius
    assert_images_match(xml, *build(xml), np.zeros(3), np.column_stack([x * sideways, -y * sideways, -np.cos(angle)]))


def room(worlds=1, **camera):
    """A camera 2 m above a floor, which a grey ball and a hidden collider lie on."""
    world, scene = ks.ModelBuilder(), ks.ModelBuilder()
    world.add_camera(xform=ks.transform((0, 0, 2)), label="eye", **camera)
    world.add_ground_plane(color=(1.0, 0.5, 0.0))
    hidden = ks.ShapeConfig(is_visible=False)
    dressed, bare = (world.add_body(xform=ks.transform((x, 0, 0.2))) for x in (-0.4, 0.4))
    world.add_shape_sphere(dressed, radius=0.1, cfg=ks.ShapeConfig(has_shape_collision=False), label="visual")
    world.add_shape_sphere(dressed, radius=0.2, cfg=hidden, label="collider")
    world.add_shape_sphere(bare, radius=0.2, cfg=hidden, label="bare")
    world.add_site(-1, xform=ks.transform((0, 0, 1)), scale=(0.1, 0.1, 0.1), visible=True)
    scene.replicate(world, worlds)
    model = scene.finalize()
    return SolverMuJoCo(model, backend="native"), model.state()


def test_what_is_shown_and_its_colour():
    solver, state = room()

    def shown(**choice):
        return {solver.model.shape_label[row] for row in solver.render(state, 0, 40, 40, "shape", **choice).shape.flat}

    assert shown() == {"ground_plane", "visual", "bare"}
    assert shown(shapes="*") == {"ground_plane", "collider", "bare"}
    assert solver.render(state, "eye", 1, 1, "rgb").rgb.tolist() == [[[[255, 128, 0]]]]


def test_distortion_is_opencvs():
    k1, k2, p1, p2, k3, k4, k5, k6 = coefficients = (-0.2, 0.05, 0.01, -0.02, 0.01, 0.02, 0.01, 0.005)
    solver, state = room(custom_attributes={"mujoco:cam_distortion": coefficients})
    floor = solver.model.view(shapes="ground_plane")
    slopes = []
    for axis in ((0, 1, 0), (1, 0, 0)):  # the depth of a tilted floor tells where each ray goes
        floor.set(solver.model, "shape_transform", (0, 0, 0, *ks.quat_from_axis_angle(axis, np.pi / 4)))
        solver.notify_model_changed()
        slopes.append(1 - 2 / solver.render(state, "eye", 9, 7, shapes="ground_plane").depth.ravel())
    x, y = slopes
    r2 = x * x + y * y
    s = (1 + k1 * r2 + k2 * r2**2 + k3 * r2**3) / (1 + k4 * r2 + k5 * r2**2 + k6 * r2**3)
    seen = s * x + 2 * p1 * x * y + p2 * (r2 + 2 * x * x), s * y + p1 * (r2 + 2 * y * y) + 2 * p2 * x * y
    np.testing.assert_allclose(seen, np.array(centred(9, 7)) * np.tan(np.pi / 8) / 3.5, atol=1e-8)


def test_pixels_beyond_a_lens_are_dark():
    solver, state = room(fovy=120, custom_attributes={"mujoco:cam_distortion": (-0.3, 0, 0, 0, 0, 0, 0, 0)})
    images = solver.render(state, "eye", 41, 41, ALL)
    radius = np.hypot(*centred(41, 41)) * np.tan(np.pi / 3) / 20.5
    assert np.array_equal(images.depth.ravel() > 0, radius < 2 / 3 / np.sqrt(0.9))  # the most that r - 0.3 r³ gives
    assert np.array_equal(images.rgb.any(-1), images.shape >= 0)


def test_each_world_has_its_own_camera_and_colours():
    solver, state = room(3, mode="track")
    model, before = solver.model, solver.render(state, "eye", 33, 20, ALL)
    model.mujoco.cam_fovy[1], model.mujoco.cam_transform[2, 2] = 70, 3
    model.shape_color[model.shape_world == 2] = (0, 0, 1)
    solver.notify_model_changed(worlds=[1, 2])
    after, wide = solver.render(state, "eye", 33, 20, ALL, worlds=[2, 1, 0]), room(fovy=70)
    assert all(np.array_equal(after[name][2], before[name][0]) for name in ALL)
    np.testing.assert_allclose(after.depth[1], wide[0].render(wide[1], "eye", 33, 20).depth[0])
    assert after.depth[0].max() == pytest.approx(3) and not after.rgb[0, ..., :2].any()


def test_an_index_counts_own_cameras_and_then_shared_ones():
    world, scene = ks.ModelBuilder(), ks.ModelBuilder()
    scene.add_ground_plane()
    scene.add_camera(xform=ks.transform((0, 0, 5)), label="ceiling")
    own = world.add_camera(world.add_body(xform=ks.transform((0, 0, 1)), mass=1.0))
    scene.replicate(world, 2)
    model = scene.finalize()
    model.view(cameras="ceiling").set(model, "cam_transform", [[(0, 0, z, 0, 0, 0, 1)] for z in (5, 6)])
    solver, state = SolverMuJoCo(model, backend="native"), model.state()
    depths = [solver.render(state, camera, 1, 1).depth.ravel().tolist() for camera in (own, 1, "ceiling")]
    assert depths == [[1, 1], [5, 6], [5, 6]]


def test_a_large_image_on_several_threads():
    solver, state = build(clutter(1), 2, threads=2)
    large, small = (solver.render(state, "eye", 200 * scale, 150 * scale).depth for scale in (5, 1))
    np.testing.assert_allclose(large[:, 2::5, 2::5], small, rtol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"width": 10**9, "height": 10**9}, ValueError, "width must be from 1 to 4096"),
        ({"height": 0}, ValueError, "height must be from 1"),
        ({"width": 64.0}, TypeError, "width must be a whole number"),
        ({"width": 4096, "height": 4096}, ValueError, "17 images .* at most 16 at a time"),
        ({"names": ["colour"]}, ValueError, "the choices are depth, shape, rgb"),
        ({"camera": "eyes"}, KeyError, r"no camera label matches 'eyes'; the nearest are \['eye'\]"),
        ({"camera": 1}, IndexError, "there is no camera 1: a world has at most 1"),
        ({"camera": None}, TypeError, "camera must be a label or an index"),
    ],
)
def test_refusals(arguments, error, message):
    solver, state = room(17)
    with pytest.raises(error, match=message):
        solver.render(**{"state": state, "camera": "eye", "width": 8, "height": 8} | arguments)


def test_a_model_without_cameras():
    solver, state = build(mujoco.MjSpec().to_xml(), 1)
    with pytest.raises(KeyError, match="add_camera"):
        solver.render(state, "eye", 8, 8)
    assert solver.raycast(state, (0, 0, 0), (0, 0, 1)).shape == -1


@pytest.mark.parametrize("camera", ['fovy="70"', 'projection="orthographic" fovy="3"', 'mode="trackcom"'])
def test_positions_lie_on_the_pixels_rays(camera):
    xml = clutter(1, camera=camera)
    solver, state = build(xml)
    images = solver.render(state, "eye", 21, 15, (*ALL, "position"))
    assert np.array_equal(np.isnan(images.position).all(-1), images.shape < 0)
    for world, (mj_model, mj_data) in enumerate(twins(xml, state)):
        eye, met = mj_data.camera("eye"), images.shape[world] >= 0
        seen = (images.position[world][met] - eye.xpos) @ eye.xmat.reshape(3, 3)
        np.testing.assert_allclose(-seen[:, 2], images.depth[world][met], atol=1e-8)
        step = 3 / 15 if "ortho" in camera else -seen[:, 2:] * np.tan(np.radians(mj_model.camera("eye").fovy) / 2) / 7.5
        np.testing.assert_allclose(seen[:, :2], ahead(*centred(21, 15))[met.ravel(), :2] * step, atol=1e-6)


def test_a_viewpoint_is_a_camera_that_the_model_lacks():
    builder = ks.ModelBuilder()
    builder.add_ground_plane()
    builder.add_shape_box(builder.add_body(xform=ks.transform((0.2, 0.1, 0.7))), hx=0.3, hy=0.2, hz=0.1)
    builder.add_camera(-1, xform=ks.transform((1, -2, 1.5)), look_at=(0.2, 0.1, 0.7), fovy=30)
    model = builder.finalize()
    solver, state = SolverMuJoCo(model, backend="native"), model.state()
    expected = solver.render(state, 0, 21, 15, ALL).depth
    for camera in (Viewpoint((1, -2, 1.5), (0.2, 0.1, 0.7), 30), lambda q: Viewpoint((1, -2, 1.5), q[0, :3], 30)):
        np.testing.assert_allclose(solver.render(state, camera, 21, 15, ALL).depth, expected, atol=1e-9)
    with pytest.raises(ValueError, match="position - look_at must not be zero"):
        solver.render(state, Viewpoint((1, 1, 1), (1, 1, 1)), 21, 15, ALL)
