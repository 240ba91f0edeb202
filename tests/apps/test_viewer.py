import socket

import numpy as np
import pytest

pytest.importorskip("viser")

import kinestage as ks
from kinestage.scenes import DEMO
from kinestage.scenes.loading import Scene
from kinestage.viewer.meshes import form_of
from kinestage.viewer.simulation import Simulation

CORNER = ks.Mesh([(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)], [(0, 2, 1), (0, 1, 3), (0, 3, 2), (1, 2, 3)])


@pytest.mark.parametrize(
    ("kind", "sizes", "volume", "top"),
    [
        ("SPHERE", (2, 0, 0), 32 / 3 * np.pi, (2, 2, 2)),
        ("ELLIPSOID", (1, 2, 3), 8 * np.pi, (1, 2, 3)),
        ("BOX", (1, 2, 3), 48, (1, 2, 3)),
        ("CYLINDER", (1, 3, 0), 6 * np.pi, (1, 1, 3)),
        ("CONE", (1, 3, 0), 2 * np.pi, (1, 1, 3)),
        ("CAPSULE", (1, 3, 0), (6 + 4 / 3) * np.pi, (1, 1, 4)),
        ("MESH", (-1, 2, 3), 1, (0, 2, 3)),
    ],
)
def test_triangles_face_outwards_and_have_the_shapes_size(kind, sizes, volume, top):
    form, factors = form_of(ks.GeoType[kind], sizes, CORNER if kind == "MESH" else None)
    vertices, faces, _ = form.triangles()
    assert np.linalg.det((vertices * factors)[faces]).sum() / 6 == pytest.approx(volume, rel=0.02)
    assert (vertices * factors).max(0) == pytest.approx(top)


def test_terrain_rows_run_along_y():
    form, _ = form_of(ks.GeoType.HFIELD, (1, 1, 2), ks.Heightfield([[0, 0, 1], [0, 0, 0]], 2, 3, hx=4, hy=5))
    vertices, faces, _ = form.triangles()
    assert vertices[vertices[:, 2].argmax()].tolist() == [4, -5, 2]
    a, b, c = vertices[faces].transpose(1, 0, 2)
    assert (np.cross(b - a, c - a)[:, 2] > 0).all()


def test_what_is_drawn_belongs_to_the_chosen_world():
    simulation = Simulation(Scene.open(DEMO), 3, "native", 1)
    simulation.values[2] = simulation.inputs.low
    simulation.step(100)
    simulation.select(2)
    poses = simulation.state.body_q.reshape(3, -1, 7)
    assert not np.allclose(poses[0], poses[2])
    np.testing.assert_allclose(simulation.body_poses()[:, :3], poses[2, :, :3], atol=1e-12)

    outputs = simulation.solver.outputs(simulation.state, simulation.control, ["tendon_length", "contacts"])
    tendons, lines = simulation.tendon_lines()
    np.testing.assert_allclose(
        np.bincount(tendons, np.linalg.norm(np.diff(lines, axis=1)[:, 0], axis=1)), outputs.tendon_length[4:]
    )
    assert 0 < len(simulation.contacts()[0]) == (outputs.contacts.world == 2).sum()


def test_a_port_in_use_is_refused(refused):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen on 127.0.0.1" in refused("view arm.xml --port", taken.getsockname()[1])


def test_poses_come_back_from_the_stage_in_metres(folder):
    (folder / "s.usda").write_text(
        '#usda 1.0\n(\nmetersPerUnit = 0.01\nupAxis = "Y"\n)\n'
        'def Cube "Box" (prepend apiSchemas = ["PhysicsRigidBodyAPI", "PhysicsCollisionAPI"]) {\n'
        "double3 xformOp:translate = (100, 200, 300)\ndouble xformOp:rotateZ = 90\n"
        'uniform token[] xformOpOrder = ["xformOp:translate", "xformOp:rotateZ"]\n}\n'
    )
    simulation = Simulation(Scene.open("s.usda"), 1, "native", 1)
    simulation.step(100)
    fallen = 9.81 * 0.2 * 0.202 / 2
    np.testing.assert_allclose(simulation.body_poses(), [(1, 2 - fallen, 3, 0, 0, 0.5**0.5, 0.5**0.5)], atol=1e-6)
