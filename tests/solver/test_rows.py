"""Which rows each world has, against a reading of every row."""

import tracemalloc

import numpy as np
import pytest
from scenes import dropped

import kinestage as ks
from kinestage.mjmodel.compile.rows import TableLayout, TableRows
from kinestage.model import tables
from kinestage.solvers import SolverMuJoCo


def ball():
    return dropped(lambda builder, body: builder.add_shape_sphere(body, radius=0.1))


@pytest.mark.parametrize("long_chunk", [1, 1000])
@pytest.mark.parametrize("scattered", [False, True])
def test_rows_and_places_agree_with_the_world_of_each_row(long_chunk, scattered, monkeypatch):
    monkeypatch.setattr(tables, "_LONG_CHUNK", long_chunk)
    scene = ks.ModelBuilder()
    for count in (3, 1, 2):
        scene.add_shape_box(-1)
        scene.replicate(ball(), count)
    scene.add_world(ks.ModelBuilder())
    if scattered:
        scene.shape_world[1], scene.shape_world[4] = scene.shape_world[4], scene.shape_world[1]
    model = scene.finalize()
    owners, layout = model.worlds_of("shape"), TableLayout.of(model, "shape")
    assert layout.sizes.tolist() == [2] * 6 + [0]
    for worlds, repeated in (([0, 1, 2], True), ([0, 3, 5], False), ([4, 5], True), ([6], None)):
        rows = TableRows.of(model, "shape", layout, np.array(worlds))
        expected = [[*np.flatnonzero(owners < 0), *np.flatnonzero(owners == world)] for world in worlds]
        assert rows.index.tolist() == expected
        assert rows.repeated == (repeated is None or (repeated and not scattered))
        for place, own in enumerate(expected):
            asked = np.arange(len(owners) + 2)
            found = rows.places(np.full(len(asked), place), asked)
            assert found.tolist() == [own.index(row) if row in own else -1 for row in asked]


@pytest.mark.parametrize("shared", [False, True])
def test_static_shapes_take_no_memory_for_each_world(shared):
    scene, world = ks.ModelBuilder(), ball()
    for index in range(500):
        (scene if shared else world).add_shape_box(-1, xform=ks.transform((index + 2, 0, 0)))
    scene.replicate(world, 4000)
    tracemalloc.start()
    SolverMuJoCo(scene.finalize(), backend="native", threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500 * 4000 * 8
