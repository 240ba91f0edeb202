import io

import numpy as np
import pytest

pytest.importorskip("viser")

import trimesh
from PIL import Image
from pxr import UsdUtils
from textured_robots import QUARTERS, write_robots

from kinestage import spatial
from kinestage.scenes.loading import Scene
from kinestage.viewer.textures import read_skins


def painted(path):
    """Return points all over the one textured shape, in the world, and the colours there."""
    scene = Scene.open(path)
    model = scene.model()
    ((row, file),) = read_skins(scene, model, 1.0).items()
    (mesh,) = trimesh.load_scene(io.BytesIO(file), "glb", process=False).geometry.values()
    weights = np.random.default_rng(0).dirichlet((1, 1, 1), 20)
    points, uv = ((weights @ each[mesh.faces]).reshape(-1, each.shape[1]) for each in (mesh.vertices, mesh.visual.uv))
    body = model.state().body_q[model.shape_body[row]] if model.shape_body[row] >= 0 else spatial.IDENTITY
    image = np.asarray(mesh.visual.material.baseColorTexture)
    columns, rows = (uv * (1, -1) % 1 * image.shape[1::-1]).astype(int).T % np.array(image.shape[1::-1])[:, None]
    pose = spatial.transform_multiply(body, model.shape_transform[row])
    return spatial.transform_point(pose, points), image[rows, columns]


@pytest.mark.parametrize(
    "name", ["robot.xml", "robot.urdf", "obj.urdf", "glb.urdf", "dae.urdf", "robot.usda", "robot.usdz"]
)
def test_each_format_puts_its_image_in_the_same_place(folder, name):
    write_robots(folder)
    if name.endswith("usdz"):
        UsdUtils.CreateNewUsdzPackage("robot.usda", name)
        (folder / "looks/skin.png").unlink()
    points, colours = painted(name)
    np.testing.assert_allclose([points.min(0), points.max(0)], [(0.1, -0.02, 0.5), (0.5, 0.02, 0.7)], atol=1e-6)
    front = np.abs(points[:, 1]) > 0.02 - 1e-6
    assert front.sum() == 80
    np.testing.assert_array_equal(colours[front], QUARTERS[1 * (points[front, 2] < 0.6), 1 * (points[front, 0] > 0.3)])


@pytest.mark.parametrize("name", ["robot.xml", "robot.urdf", "obj.urdf", "dae.urdf", "robot.usda"])
@pytest.mark.parametrize("content", [None, "no image"])
def test_an_image_that_cannot_be_read_costs_only_the_look(folder, caplog, name, content):
    write_robots(folder)
    (folder / "looks/skin.png").unlink() if content is None else (folder / "looks/skin.png").write_text(content)
    scene = Scene.open(name)
    caplog.clear()
    assert len(read_skins(scene, scene.model(), 1.0)) == (name in ("obj.urdf", "dae.urdf"))  # they keep their colours
    assert [record.diagnostic_code for record in caplog.records] == ["visual-skipped"]
    assert content or "skin.png" in caplog.text


def test_a_cube_map_has_each_file_on_its_side(folder):
    sides = {"right": (1, 0, 0), "left": (-1, 0, 0), "up": (0, 1, 0), "down": (0, -1, 0), "front": (0, 0, 1)}
    sides["back"] = (0, 0, -1)
    for side, normal in sides.items():
        Image.new("RGB", (4, 4), tuple(100 + 100 * each for each in normal)).save(f"{side}.png")
    files = " ".join(f'file{side}="{side}.png"' for side in sides)
    (folder / "s.xml").write_text(
        f'<mujoco><asset><texture name="t" {files}/><material name="m" texture="t"/></asset>'
        '<worldbody><geom type="box" size="1 2 3" material="m"/></worldbody></mujoco>'
    )
    points, colours = painted("s.xml")
    np.testing.assert_array_equal(colours, 100 + 100 * np.trunc(points / (1, 2, 3) * (1 + 1e-6)))


@pytest.mark.parametrize(("uniform", "period"), [("true", 0.4), ("false", 1.2)])
def test_a_floor_repeats_by_the_metre_or_by_its_size(folder, uniform, period):
    write_robots(folder)
    (folder / "s.xml").write_text(
        '<mujoco><asset><texture type="2d" file="looks/skin.png"/>'
        f'<material name="m" texture="skin" texrepeat="5 5" texuniform="{uniform}"/></asset>'
        '<worldbody><geom type="plane" size="3 3 1" material="m"/></worldbody></mujoco>'
    )
    points, colours = painted("s.xml")
    near = np.abs(points).max(1) < 5
    right, lower = ((points[near, :2] - (-3, 3)) * (1, -1) / period % 1 > 0.5).T  # from its upper left corner
    np.testing.assert_array_equal(colours[near], QUARTERS[1 * lower, 1 * right])
