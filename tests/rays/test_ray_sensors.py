"""Rangefinders and camera projections in the fused physics."""

import copy

import numpy as np
import pytest
from fused.fixtures import pair
from ray_scenes import clutter, text, torus

import kinestage as ks
from kinestage.fused.physics.sensors.readings import sensors
from kinestage.solvers import SolverMuJoCo
from kinestage.solvers import mujoco as helpers

EVERYTHING = "dist dir origin point normal depth"
LENSES = (
    'fovy="110"',
    'sensorsize="2 1" focal=".5 .625" principal=".25 .125"',  # exact in float32, in which MuJoCo keeps them
    'projection="orthographic" fovy="2.5"',
)
SENSORS = f"""<sensor>
    <rangefinder camera="eye" data="{EVERYTHING}"/> <camprojection site="imu" camera="eye"/>
    <rangefinder site="imu"/> <rangefinder site="mark" data="dir depth"/> <camprojection site="mark" camera="eye"/>
    <rangefinder site="tip" data="{EVERYTHING}" cutoff=".4"/> <rangefinder camera="eye" data="dist"/>
  </sensor>"""


def sensed(seed, lens, boxes=10, rest=SENSORS):
    xml = clutter(seed, boxes, f'resolution="9 6" {lens}', rest)
    return xml.replace("<body name=", '<body pos=".2 0 .1" euler="9 8 7"><geom size=".3"/></body><body name=', 1)


@pytest.mark.parametrize("seed", range(9))
def test_readings_are_mujocos(seed):
    _, mj_data, m, d = pair(sensed(seed, LENSES[seed % 3]), seed)
    sensors(m, d)
    np.testing.assert_allclose(d.sensordata, mj_data.sensordata, atol=1e-9)
    assert (mj_data.sensordata[-54:] > 0).any()


def test_a_clear_material_hides_a_geom_whatever_its_own_colour():
    _, mj_data, m, d = pair("""<mujoco><asset><material name="air" rgba="1 1 1 0"/><material name="tin"/></asset>
      <worldbody><body><site name="up"/></body><geom size=".1" pos="0 0 1" material="air" rgba="1 0 0 1"/>
        <geom size=".1" pos="0 0 2" material="tin" rgba="1 0 0 0"/></worldbody>
      <sensor><rangefinder site="up"/></sensor></mujoco>""")
    sensors(m, d)
    assert d.sensordata == pytest.approx(mj_data.sensordata) == [1.9]


def assert_backends_agree(fused, native, seed):
    model, rng = fused.model, np.random.default_rng(seed)
    ours = model.state()
    ours.joint_q += rng.uniform(-0.5, 0.5, ours.joint_q.shape)
    theirs = copy.deepcopy(ours)
    for solver, state in ((fused, ours), (native, theirs)):
        solver.notify_model_changed()
        solver.step(state, state, substeps=3)
    np.testing.assert_allclose(ours.mujoco.sensordata, theirs.mujoco.sensordata, rtol=1e-6, atol=1e-6)
    return ours.mujoco.sensordata.reshape(model.world_count, -1)


def test_the_kernel_follows_worlds_that_differ_in_shapes_meshes_and_lenses():
    robot, scene, rng = ks.ModelBuilder(), ks.ModelBuilder(), np.random.default_rng(0)
    delayed = '<rangefinder site="imu" nsample="3" delay=".002"/></sensor>'
    robot.add_mjcf(sensed(1, LENSES[0], 30, SENSORS.replace("</sensor>", delayed)))
    scene.replicate(robot, 6)
    for row, source in enumerate(scene.shape_source):
        if isinstance(source, ks.Mesh):
            scene.shape_source[row] = ks.Mesh(*torus(rng.integers(4, 7)))
        elif source is not None:
            scene.shape_source[row] = ks.Heightfield(rng.uniform(size=(5, 4)), 5, 4, 1.5, rng.uniform(1, 2))
    model = scene.finalize()
    model.mujoco.cam_fovy[:] = rng.uniform(80, 130, 6)
    solid = np.array([source is None for source in model.shape_source])

    def edit():
        model.shape_transform[:, :3] += rng.uniform(-0.4, 0.4, (model.shape_count, 3))
        model.shape_scale[solid] *= rng.uniform(0.8, 1.4, (solid.sum(), 1))

    edit()
    fused, native = SolverMuJoCo(model), SolverMuJoCo(model, backend="native")
    for seed in range(2):
        assert (assert_backends_agree(fused, native, seed) > 0).any(1).all() and fused.backend == "fused"
        edit()


@pytest.mark.parametrize(("backend", "dtype"), [("native", np.float64), ("fused", np.float32)])
def test_opacity_counts_in_each_world(backend, dtype):
    world, scene = ks.ModelBuilder(), ks.ModelBuilder()
    drone = world.add_body(xform=ks.transform((0, 0, 0), (1, 0, 0, 0)))
    world.add_shape_sphere(drone, radius=0.1)
    helpers.add_sensor(world, "rangefinder", world.add_site(drone))
    for depth in (1, 2):
        world.add_shape_box(-1, xform=ks.transform((0, 0, -depth)), hz=0.25, label=f"pane{depth}")
    scene.replicate(world, 3)
    model = scene.finalize(dtype=dtype)
    solver, state = SolverMuJoCo(model, backend=backend), model.state()
    for opacities, expected in (([1, 0, 0.5], [0.75, 1.75, 0.75]), ([0, 1, 1], [1.75, 0.75, 0.75])):
        model.view(shapes="pane1").set(model, "shape_opacity", np.array(opacities)[:, None])
        solver.notify_model_changed()
        solver.reset(state)
        assert state.mujoco.sensordata.tolist() == pytest.approx(expected)


def test_thousands_of_static_geoms_are_not_in_the_code():
    def solver_for(count):
        boxes = "".join(
            f'<geom type="box" size=".4 .4 {1 + i % 7}e-2" pos="{text(divmod(i, 50))} 0"/>' for i in range(count)
        )
        builder = ks.ModelBuilder()
        builder.add_mjcf(f"""<mujoco><default><geom contype="0" conaffinity="0"/></default><worldbody>{boxes}
            <body pos="3 5 1"><freejoint/><geom size=".1"/><site name="down" zaxis="0 0 -1"/></body></worldbody>
            <sensor><rangefinder site="down"/></sensor></mujoco>""")
        solver = SolverMuJoCo(builder.finalize(), backend="fused")
        solver.reset(state := solver.model.state())
        assert state.mujoco.sensordata[0] == pytest.approx(1 - 0.01 * (1 + 155 % 7))
        return len(solver._runtime.backend.stepper._launch._parts[0].kernel.binary.code)

    assert solver_for(3000) < 1.1 * solver_for(200)
