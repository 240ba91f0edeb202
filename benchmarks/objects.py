"""Hands that each hold one of many objects, or one object at a scale of their own."""

import functools
import itertools

import mujoco
import numpy as np

import kinestage
from benchmarks import harness
from benchmarks.harness import Result, add
from benchmarks.workloads import MAKERS, Running
from kinestage.solvers import SolverMuJoCo

WORLDS, OBJECTS = 4096, 500
_DENSITY = 500


def pebble(rng):
    """Return a convex mesh about 6 cm across, of 48 points on an ellipsoid. `Batch` needs equal numbers of faces."""
    points = rng.normal(size=(48, 3))
    points *= rng.uniform(0.025, 0.04, 3) / np.linalg.norm(points, axis=1, keepdims=True)
    spec = mujoco.MjSpec()
    spec.add_mesh(name="hull", uservert=points.ravel())
    return kinestage.Mesh(points, spec.compile().mesh_face)


def _without_cube(xml):
    """Return the hand alone, without its visual meshes, and where the cube was."""
    spec = mujoco.MjSpec.from_string(xml)
    place = spec.body("cube").pos.copy()
    spec.delete(spec.body("cube"))
    spec.compiler.discardvisual = True
    spec.compile()
    return spec, place


def _holding(hand, place, mesh):
    builder = kinestage.ModelBuilder()
    builder.add_builder(hand)
    body = builder.add_body(xform=kinestage.transform(place))
    builder.add_shape_mesh(body, mesh=mesh, cfg=builder.ShapeConfig(density=_DENSITY))
    return builder


def _scene(spec, place, meshes, worlds):
    hand, scene = kinestage.ModelBuilder(), kinestage.ModelBuilder()
    hand.add_mjcf(spec.to_xml())
    for _, builder in zip(range(worlds), itertools.cycle(_holding(hand, place, mesh) for mesh in meshes)):
        scene.add_world(builder)
    return scene


def _mj_model(spec, place, mesh):
    spec = spec.copy()
    spec.add_mesh(name="object", uservert=mesh.vertices.ravel(), userface=mesh.indices)
    body = spec.worldbody.add_body(pos=place)
    body.add_freejoint()
    body.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname="object", density=_DENSITY)
    return spec.compile()


def _ingredients(objects):
    rng = np.random.default_rng(3)
    return *_without_cube(MAKERS["allegro_cube"](rng, 1).xml), [pebble(rng) for _ in range(objects)]


class Grasps(Running):
    """The Allegro workload with objects in place of the cube. `Batch` has an `MjModel` for each."""

    def __init__(self, worlds=WORLDS, objects=OBJECTS):
        self._parts = _ingredients(harness.sized(objects))
        super().__init__(MAKERS["allegro_cube"], worlds)

    def sides(self, xml):
        *hand, meshes = self._parts
        mj_models = [_mj_model(*hand, mesh) for mesh in meshes]
        return _scene(*self._parts, self.worlds), [mj_models[world % len(meshes)] for world in range(self.worlds)]


def stepping():
    return Grasps().race()


def set_up():
    parts, worlds = _ingredients(harness.sized(OBJECTS)), harness.sized(WORLDS)
    scene = _scene(*parts, worlds)
    return harness.race(
        lambda: SolverMuJoCo(scene.finalize(), threads=1), lambda: [_mj_model(*parts[:2], mesh) for mesh in parts[2]]
    )


def _edits(objects):
    model = _scene(*_ingredients(objects), harness.sized(WORLDS)).finalize()
    rows = np.flatnonzero(model.shape_type.numpy() == kinestage.GeoType.MESH)
    return model, SolverMuJoCo(model, threads=1), rows, np.random.default_rng(5)


def swap():
    model, solver, rows, rng = _edits(harness.sized(OBJECTS))
    meshes = [model.shape_source[row] for row in rows]

    def edit():
        world = rng.integers(len(rows))
        model.shape_source[rows[world]] = meshes[rng.integers(len(meshes))]
        solver.notify_model_changed(worlds=[world])

    return harness.race(edit)


def rescale(count):
    model, solver, rows, rng = _edits(1)

    def edit(count):
        worlds = rng.choice(len(rows), min(count, len(rows)), replace=False)
        model.shape_scale[rows[worlds]] = rng.uniform(0.8, 1.2, (len(worlds), 3))
        solver.notify_model_changed(worlds=worlds)

    edit(WORLDS)
    return Result(*harness.alternate(functools.partial(harness.seconds, lambda: edit(count))))


add(f"objects: step with {OBJECTS} meshes in {WORLDS} hands", stepping, peer="Batch.set_models", ratio=3)
add("objects: finalize and make a solver for those", set_up, peer=f"{OBJECTS} MuJoCo compiles")
add("objects: give one hand another's mesh", swap)
add(f"objects: a new scale for each of {WORLDS}", rescale, WORLDS)
add("objects: a new scale for one of those", rescale, 1)
