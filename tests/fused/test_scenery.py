"""Static geoms that the kernel finds through its tree of boxes, against MuJoCo."""

import copy

import mujoco
import numpy as np
import pytest
from fused.raw import RawKernel
from fused.rollouts import check_steps

import kinestage as ks
from kinestage.fused.physics.algebra import Vec
from kinestage.fused.physics.box_tree import Box, build_tree, items_within, widen_boxes
from kinestage.fused.physics.collision.scenery import follow_scenery, scenery_classes, static_tree
from kinestage.jit import ForeignArray


def words(values):
    return " ".join(map(str, np.ravel(values)))


def rubble(rng, count, kinds, prefix):
    """Geoms at awkward angles, each with its own surface."""

    def geom(index):
        place = f'pos="{words(rng.uniform((-0.4, -0.4, -0.1), (0.4, 0.4, 0)))}" quat="{words(rng.normal(size=4))}"'
        surface = f'friction="{rng.uniform(0.2, 1.5)} .01 .001" solref="{rng.uniform(0.01, 0.03)} 1"'
        rules = f'margin="{rng.choice([0, 0.01])}" condim="{rng.choice([1, 3, 3, 3])}" priority="{int(index == 3)}"'
        shape = f'type="{rng.choice(kinds)}" size="{words(rng.uniform(0.05, 0.15, 3))}"'
        return f'<geom name="{prefix}{index}" {shape} {place} {surface} {rules}/>'

    return "".join(map(geom, range(count)))


def yard(seed, extra=""):
    """Static bodies lie before, between and after the moving ones, so that either side of a pair can be scenery."""
    rng, kinds = np.random.default_rng(seed), ["box", "sphere", "capsule"]
    return mujoco.MjModel.from_xml_string(f"""<mujoco><worldbody>
      <geom type="plane" size="0 0 1" pos="0 0 -.1"/>{rubble(rng, 12, kinds, "a")}
      <body pos=".1 0 0" euler="3 0 40">{rubble(rng, 6, kinds, "b")}<site name="ground" size="1"/>
        <body name="ledge" pos="0 .1 0" euler="0 4 70">{rubble(rng, 6, kinds, "c")}</body></body>
      <body name="pair" pos="0 0 .2"><freejoint/><geom name="ball" size=".1"/>
        <body pos=".2 0 0"><joint axis="0 1 0"/><geom type="capsule" size=".05 .1" margin=".004"/></body></body>
      <body pos="0 -.1 0">{rubble(rng, 6, kinds, "d")}</body>
      <body name="crate" pos="-.25 .1 .2"><freejoint/><geom type="box" size=".1 .07 .05"/></body></worldbody>
      <sensor><contact subtree1="pair" num="5" data="found dist pos normal"/><contact body1="crate" num="4" data="pos"/>
        <contact geom1="a7" data="found force" reduce="netforce"/><contact body2="ledge" data="found"/></sensor>
      {extra}</mujoco>""")


def dropped(models, seed):
    rng, worlds = np.random.default_rng(seed), []
    for model in models:
        data = mujoco.MjData(model)
        mujoco.mj_integratePos(model, data.qpos, rng.normal(size=model.nv) * 0.1, 1)
        mujoco.mj_step(model, data, 120)
        worlds.append(data)
    assert np.mean([data.ncon for data in worlds]) > 2
    return worlds


@pytest.mark.parametrize("count", [1, 2, 5, 64, 333])
def test_a_search_finds_the_boxes_that_overlap(count):
    rng, items = np.random.default_rng(count), np.arange(count)
    low = rng.normal(size=(count, 3))
    high = low + rng.exponential(0.4, (count, 3))
    tree = build_tree(low, high)
    high[::2] += 0.5
    widen_boxes(tree, items[::2], low[::2] + 0.5, high[::2])
    arrays = ForeignArray(tree.boxes.ravel()), ForeignArray(tree.links.ravel(), "int32")
    for corner in rng.normal(size=(20, 3)):
        found = [item for _, item, _ in items_within(*arrays, Box(Vec(corner), Vec(corner + 1)))]
        assert sorted(found) == items[((low <= corner + 1) & (corner <= high)).all(1)].tolist()


def test_steps_and_sensors_match():
    model = yard(0, '<contact><exclude body1="ledge" body2="crate"/><pair geom1="a1" geom2="ball"/></contact>')
    assert (scenery_classes(model) >= 0).sum() == 29
    models = [model] * 7
    check_steps(RawKernel(models), models, dropped(models, 0), np.zeros((30, 7, 0)))


def test_scenery_that_differs_between_worlds_and_is_touched_by_a_sensor():
    rng, models = np.random.default_rng(1), [yard(1, '<sensor><touch site="ground"/></sensor>') for _ in range(6)]
    for model in models:
        model.geom_sameframe[:] = model.body_sameframe[:] = 0
        model.opt.disableflags = int(mujoco.mjtDisableBit.mjDSBL_MIDPHASE)  # its trees do not follow edits
        model.geom_pos[1:25] += rng.uniform(-0.2, 0.2, (24, 3)) * (1, 1, 0.1)
        model.body_pos[1:3, :2] += rng.uniform(-0.2, 0.2, (2, 2))
        model.geom_friction[:, 0] *= rng.uniform(0.5, 1, model.ngeom)
    kernel, worlds = RawKernel(models), dropped(models, 1)
    check_steps(kernel, models, worlds, np.zeros((20, 6, 0)))
    backwards = RawKernel(models[::-1]).step([copy.copy(data) for data in worlds[::-1]], 5)
    assert np.array_equal(kernel.step(worlds, 5)["qvel"], backwards["qvel"][::-1])


def test_spacing_leaves_the_boxes_tight_and_an_edit_widens_only_its_own():
    rng = np.random.default_rng(2)
    model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{rubble(rng, 20, ['box'], 'a')}</worldbody></mujoco>")
    geoms, places = np.arange(20), model.geom_pos + rng.uniform(-100, 100, (5, 1, 3))
    places[3, 0, 2] += 1
    before, tree = static_tree(model, geoms), static_tree(model, geoms)
    follow_scenery(model, geoms, tree, {"geom_pos": places})
    links, growth = tree.links[:, :4], abs(tree.boxes - before.boxes).max(-1)
    assert growth[links < -1].max() < 1e-3
    assert growth[links == -1] == pytest.approx(1, abs=1e-3)


def test_worlds_that_are_spaced_apart_meet_their_own_scenery_and_the_shared():
    scene, world = ks.ModelBuilder(), ks.ModelBuilder()
    scene.add_shape_box(-1, xform=(0, 0, -0.5, 0, 0, 0, 1), hx=50, hy=50, hz=0.5)
    for step in range(9):
        world.add_shape_box(-1, xform=(0.3 * step, 0, 0, 0, 0, 0, 1), hx=0.1, hy=0.1, hz=0.1 + 0.01 * step)
    world.add_shape_sphere(world.add_body(xform=(0.6, 0, 0.25, 0, 0, 0, 1)), radius=0.04)
    scene.replicate(world, 4, spacing=(7, 9, 0))
    model = scene.finalize()
    solver, state = ks.solvers.SolverMuJoCo(model, backend="fused"), model.state()
    model.shape_transform[1 + 10 + 2, 1] += 1  # from under the ball
    model.shape_transform[1 + 20 + 8, 0] -= 1.8  # to under it
    solver.notify_model_changed(worlds=[1, 2])
    solver.step(state, state, substeps=300)
    np.testing.assert_allclose(state.body_q[:, 2], [0.16, 0.04, 0.22, 0.16], atol=2e-3)


def tiled(side, worlds, add_body):
    """Tiles of 10 cm that the worlds share, with their tops at z = 0."""
    scene, robot = ks.ModelBuilder(), ks.ModelBuilder()
    for x, y in np.ndindex(side, side):
        scene.add_shape_box(-1, xform=(0.1 * x, 0.1 * y, -0.05, 0, 0, 0, 1), hx=0.05, hy=0.05, hz=0.05)
    add_body(robot)
    scene.replicate(robot, worlds)
    return scene.finalize()


def test_edits_of_thousands_of_boxes_are_followed():
    def ball(robot):
        robot.add_shape_sphere(robot.add_body(xform=(1.02, 2.01, 0.3, 0, 0, 0, 1)), radius=0.04)

    model = tiled(50, 3, ball)
    solvers = [ks.solvers.SolverMuJoCo(model, backend=backend) for backend in ("auto", "native")]
    model.shape_transform[7], model.shape_scale[7] = (1, 2, 0.1, 0, 0, 0, 1), (0.2, 0.2, 0.1)
    model.shape_material_mu[-3:] = 0.2, 0.5, 0.9
    states = [model.state() for _ in solvers]
    for solver, state in zip(solvers, states):
        solver.notify_model_changed()
        solver.step(state, state, substeps=300)
    assert solvers[0].backend == "fused"
    np.testing.assert_allclose(states[0].body_q[:, 2], 0.24, atol=1e-3)
    np.testing.assert_allclose(states[0].body_q, states[1].body_q, atol=1e-9)


def test_a_world_with_more_contacts_than_there_is_room_for_fails_by_name():
    def slab(robot):
        robot.add_shape_box(robot.add_body(xform=(1.2, 1.2, 0.049, 0, 0, 0, 1)), hx=2, hy=2, hz=0.05)

    model = tiled(25, 2, slab)
    solver, state = ks.solvers.SolverMuJoCo(model), model.state()
    state.joint_q[7] = 3.9
    with pytest.raises(ks.SimulationError, match="contacts with static") as caught:
        solver.step(state, state)
    assert caught.value.worlds == [0]
    assert state.mujoco.time.tolist() == [0, model.mujoco.timestep[0]]
