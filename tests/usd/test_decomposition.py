"""CoACD's pieces: how close they come, and that each mesh costs its time once."""

import logging

import coacd
import numpy as np
import pytest
import trimesh
from usd_scenes import BODY, close, load, mesh

from kinestage import cache
from kinestage.bridge.importer import decomposition, meshes
from kinestage.cli.terminal import Terminal

RING = trimesh.creation.torus(0.1, 0.03, 16, 8)


def ring(name, **pose):
    line = 'token physics:approximation = "convexDecomposition"'
    return mesh(name, RING.vertices, RING.faces, line, schemas=BODY + " PhysicsMeshCollisionAPI", **pose)


@pytest.fixture
def runs(tmp_path, monkeypatch):
    """The meshes that CoACD was given. It answers with two halves, in another order each time."""
    given = []

    def halves(solid, **_):
        given.append(solid)
        sides = (1, -1) if len(given) % 2 else (-1, 1)
        return [meshes.hull(solid.vertices[side * solid.vertices[:, 0] > -1e-6]) for side in sides]

    monkeypatch.setenv("KINESTAGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(coacd, "run_coacd", halves)
    return given


def vertices(model):
    return np.concatenate([source.vertices for source in model.shape_source])


def test_a_mesh_is_decomposed_once_wherever_it_is(runs, caplog):
    caplog.set_level(logging.INFO)
    rings = ring("a"), ring("b", at=(1, 2, 3), turn=(0.1, 0.2, 0.3, 0.86**0.5)), ring("large", scale=(2, 1, 1))
    first, second = load(*rings), load(*rings)
    assert len(runs) == 2
    assert np.array_equal(vertices(first), vertices(second))
    assert [r.prim_path for r in caplog.records if r.diagnostic_code == "mesh-decomposing"] == ["/a", "/large"]


def test_a_damaged_entry_is_rebuilt_to_the_same_model(runs):
    first = load(ring("a"))
    (entry,) = cache.folder("decomposition").iterdir()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert np.array_equal(vertices(load(ring("a"))), vertices(first))
    assert len(runs) == 2


def test_one_import_repeats_nothing_without_a_folder_for_the_cache(runs, tmp_path):
    (tmp_path / "cache").touch()
    load(ring("a"), ring("b"))
    assert len(runs) == 1


def test_the_command_line_shows_the_wait(runs, capsys):
    with Terminal():
        load(ring("a"))
    assert "/a: Decomposing mesh 1, of 256 triangles" in capsys.readouterr().err


def test_the_pieces_of_an_unclean_mesh_hug_its_surface(monkeypatch):
    """An L of two boxes that overlap, with a face missing, which CoACD has to remesh."""
    monkeypatch.setattr(decomposition, "_RESOLUTION", 12)
    halves, centres = np.array([(1, 0.2, 0.2), (0.2, 0.2, 0.6)]), np.array([(0, 0, 0), (0.8, 0, 0.7)])
    boxes = [meshes.box(half) for half in halves]
    points = np.concatenate([box.points + centre for box, centre in zip(boxes, centres)])
    faces = np.concatenate([boxes[0].faces, np.delete(boxes[1].faces, [8, 9], axis=0) + 8])
    pieces = decomposition.Decomposer().pieces(meshes.Triangles(points, faces), "/l")
    corners = np.concatenate([piece.points for piece in pieces])
    assert (np.abs(corners[:, None] - centres) - halves).max(axis=2).min(axis=1).max() < 1e-6
    close([corners.min(axis=0), corners.max(axis=0)], [points.min(axis=0), points.max(axis=0)])
    assert 0.98 < sum(piece.volume() for piece in pieces) / (0.32 + 0.176) < 1.25
