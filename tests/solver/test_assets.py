"""Worlds that differ in their meshes, mesh scales and height fields, and share one compiled model."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import mujoco
import numpy as np
import pytest
from scenes import copies, cube_mesh, dropped, run

import kinestage as ks
from kinestage.errors import InvalidPhysicsError
from kinestage.mjmodel.compile import template
from kinestage.solvers import SolverMuJoCo, sharding
from kinestage.solvers.mujoco import add_contact_pair

STEPS, WORLDS = 60, 6


def numbers(values):
    return " ".join(map(str, np.ravel(values)))


def scene_xml(seed, option="", geom=""):
    """A lopsided rock with a ball fixed to it, thrown onto rough ground beside a post that all seeds share."""
    rng, rows = np.random.default_rng(seed), 4 + seed % 3
    rock = rng.normal(size=(8 + 3 * seed, 3)) * rng.uniform(0.02, 0.05, 3) * (1 + seed / 2) + 0.02
    return f"""<mujoco>{option}<asset><mesh name="rock" vertex="{numbers(rock)}"/>
      <mesh name="post" vertex="0 0 0  .1 0 0  0 .1 0  0 0 .3"/>
      <hfield name="ground" nrow="{rows}" ncol="5" size="{1 + seed / 9} 1 {0.03 + seed / 99} .1"
        elevation="{numbers(rng.random(5 * rows))}"/></asset>
      <worldbody><geom type="hfield" hfield="ground" euler="2 3 40"/><geom type="mesh" mesh="post" pos=".1 0 0"/>
        <body pos="0 0 {0.03 - rock[:, 2].min()}"><freejoint/><geom type="mesh" mesh="rock" euler="5 0 20" {geom}/>
          <geom size=".02" pos="0 .05 .05"/></body></worldbody></mujoco>"""


def world(seed, **texts):
    builder = ks.ModelBuilder()
    builder.add_mjcf(scene_xml(seed, **texts))
    builder.joint_qd[:] = [0.5, 0.1, -0.5, 1, 2, 3]
    return builder


def together(builders):
    scene = ks.ModelBuilder()
    for builder in builders:
        scene.add_world(builder)
    return scene.finalize()


def stepped(solver):
    state = solver.model.state()
    solver.step(state, state, substeps=STEPS)
    return state


def alone(builders):
    return np.concatenate([run(each, STEPS, backend="native").joint_q for each in builders])


@pytest.fixture
def compiles(monkeypatch):
    """The number of meshes in each of MuJoCo's compiles."""
    counts, compile_spec = [], template.compile_spec
    monkeypatch.setattr(template, "compile_spec", lambda spec: counts.append(len(spec.meshes)) or compile_spec(spec))
    return counts


@pytest.mark.parametrize("backend", ["native", "fused"])
def test_each_world_moves_and_touches_as_it_does_alone(backend, compiles):
    builders = [world(seed) for seed in range(WORLDS)]
    solver = SolverMuJoCo(together(builders), backend=backend, threads=2)
    assert compiles == [1 + WORLDS]
    state = stepped(solver)
    np.testing.assert_allclose(state.joint_q, alone(builders), rtol=0, atol=1e-10)
    contacts = solver.outputs(solver.model.state()).contacts
    for index, builder in enumerate(builders):
        model = builder.finalize()
        expected = SolverMuJoCo(model, backend="native").outputs(model.state()).contacts
        found = contacts.position[contacts.world == index]
        np.testing.assert_allclose(np.sort(found, 0), np.sort(expected.position, 0), atol=1e-7)
    assert len(set(contacts.world)) > WORLDS / 2

    model = pickle.loads(pickle.dumps(solver.model))
    np.testing.assert_array_equal(stepped(SolverMuJoCo(model, backend=backend)).joint_q, state.joint_q)
    with ThreadPoolExecutor(1) as executor:
        sharded = sharding.ShardedSolver(model, executor, 2, backend=backend)
        np.testing.assert_array_equal(stepped(sharded).joint_q, state.joint_q)


@pytest.mark.parametrize(
    "texts",
    [
        {},
        {"option": '<option><flag sleep="enable"/></option>'},
        {"option": '<option density="500" viscosity=".1"/>', "geom": 'fluidshape="ellipsoid"'},
    ],
)
def test_each_world_has_the_fields_that_mujoco_compiles_for_it(texts):
    solver = SolverMuJoCo(together(world(seed, **texts) for seed in range(WORLDS)), backend="native")
    (cohort,) = solver._compiled.cohorts
    names = ["geom_pos", "geom_quat", "geom_size", "geom_aabb", "geom_rbound", "geom_fluid", "geom_sameframe"]
    for seed, model in enumerate(cohort.models(np.arange(WORLDS)).each()):
        expected = mujoco.MjModel.from_xml_string(scene_xml(seed, **texts))
        for name in names + ["dof_length"] * ("sleep" in str(texts)):
            np.testing.assert_allclose(getattr(model, name), getattr(expected, name), atol=1e-12, err_msg=name)


def test_a_world_is_exported_with_its_own_assets_alone(tmp_path):
    solver = SolverMuJoCo(together(map(world, range(WORLDS))), backend="native")
    solver.to_mjcf(tmp_path / "world.xml", world=4)
    model = mujoco.MjModel.from_xml_path(str(tmp_path / "world.xml"))
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, model.nkey - 1)
    mujoco.mj_step(model, data, STEPS)
    assert (model.nmesh, model.nhfield) == (2, 1)
    np.testing.assert_allclose(data.qpos[:3], stepped(solver).joint_q[28:31], atol=1e-9)


@pytest.mark.parametrize("backend", ["native", "fused"])
def test_a_world_takes_another_worlds_assets_without_a_compile(backend, compiles):
    builders = [world(seed) for seed in range(WORLDS)]
    solver = SolverMuJoCo(together(builders), backend=backend)
    sources, runtime = solver.model.shape_source, solver._runtime
    for target, source in ((0, 5), (3, 1)):
        sources[4 * target : 4 * target + 4] = builders[target].shape_source[:] = sources[4 * source : 4 * source + 4]
        solver.notify_model_changed(worlds=[target])
    assert len(compiles) == 1
    assert solver._runtime is runtime
    np.testing.assert_allclose(stepped(solver).joint_q, alone(builders), rtol=0, atol=1e-10)


def test_the_kernel_folds_what_the_meshes_leave_alone_until_that_is_edited():
    """These frames are within 1e-6 of the inertial ones or of the body's, and so MuJoCo moves them there."""

    def beside_a_ball(seed):
        builder = dropped(lambda builder, body: builder.add_shape_sphere(body, radius=0.3))
        builder.add_mjcf(scene_xml(seed).replace('<geom size=".02" pos="0 .05 .05"/>', ""))
        builder.joint_q[0], builder.joint_qd[9:] = 5.0, [1, 2, 3]
        if seed % 2:
            builder.body_com[1] = np.add(builder.body_com[1], 4e-7)
        else:
            builder.body_com[1], builder.shape_transform[-1] = (3e-7, 0, 0), (0, 5e-7, 0, 0, 0, 2e-7, 1)
            builder.body_inertia[1] = np.diag([3e-3, 2e-3, 2e-3])
        return builder

    builders = [beside_a_ball(seed) for seed in range(3)]
    solver = SolverMuJoCo(together(builders), backend="fused")
    assert "geom_size" in solver._runtime.backend.blueprints[0].variants.confined
    np.testing.assert_allclose(stepped(solver).joint_q, alone(builders), rtol=0, atol=1e-10)
    solver.model.shape_scale[1, 0] = builders[0].shape_scale[1][0] = 1.2
    solver.notify_model_changed(worlds=[0])
    np.testing.assert_allclose(stepped(solver).joint_q, alone(builders), rtol=0, atol=1e-10)


def test_new_scales_compile_only_the_new_meshes(compiles):
    def cube(scale):
        return dropped(lambda builder, body: builder.add_shape_mesh(body, mesh=cube_mesh(0.2), scale=scale))

    model, rng = copies(cube((1, 1, 1)), 80).finalize(), np.random.default_rng(0)
    solver, scales = SolverMuJoCo(model, backend="native"), model.shape_scale.reshape(80, 2, 3)[:, 1]
    for worlds in (np.arange(80), [0, 7], [7], [30, 31, 32], [79]):
        scales[worlds] = rng.uniform(0.5, 2, (len(worlds), 3))
        solver.notify_model_changed(worlds=worlds)
    assert compiles[1] == 81
    assert max(compiles[2:]) <= 7
    assert solver.mj_model.geom_size[1].max() == pytest.approx(0.1 * scales[0].max())
    state = model.state()
    solver.step(state, state, substeps=500)
    np.testing.assert_allclose(state.body_q[:, 2], 0.1 * scales[:, 2], atol=2e-3)
    np.testing.assert_array_equal(state.joint_q, run(pickle.loads(pickle.dumps(model)), 500, backend="native").joint_q)


def test_meshes_from_files_get_a_hull_once_they_collide(tmp_path):
    def from_files(size):
        for name, side in (("solid", size), ("shown", 0.1)):
            cube = cube_mesh(side)
            lines = [f"v {numbers(each)}" for each in cube.vertices] + [
                f"f {numbers(each + 1)}" for each in cube.triangles
            ]
            (tmp_path / f"{name}.obj").write_text("\n".join(lines))
        (tmp_path / "scene.xml").write_text(
            """<mujoco><asset><mesh file="solid.obj"/><mesh file="shown.obj"/></asset>
            <worldbody><geom type="plane" size="0 0 1"/><site name="eye" pos="0 0 2"/>
              <body pos="0 0 .06"><freejoint/><geom type="mesh" mesh="solid"/>
                <geom type="mesh" mesh="shown" contype="0" conaffinity="0"/></body></worldbody>
            <sensor><rangefinder site="eye"/></sensor></mujoco>"""
        )
        builder = ks.ModelBuilder()
        builder.add_mjcf(tmp_path / "scene.xml")
        return builder

    builders = [from_files(size) for size in (0.11, 0.12)]
    solver = SolverMuJoCo(together(builders), backend="native")
    assert (solver.mj_model.mesh_graphadr >= 0).tolist() == [True, False, True]
    solver.model.shape_source[5] = builders[1].shape_source[1] = builders[1].shape_source[2]
    solver.notify_model_changed(worlds=[1])
    assert (solver.mj_model.mesh_graphadr >= 0).all()
    np.testing.assert_allclose(stepped(solver).joint_q, alone(builders), rtol=0, atol=1e-10)


def test_scenery_may_differ_in_its_meshes():
    def stones(seed):
        builder, rng = (
            dropped(lambda builder, body: builder.add_shape_sphere(body, radius=0.3), 0.36),
            np.random.default_rng(seed),
        )
        for index in range(9):
            place = ks.transform((index // 3 - 1.0, index % 3 - 1.0, 0))
            builder.add_shape_mesh(
                -1, xform=place, mesh=cube_mesh(0.1), scale=rng.uniform(1, 1 + 4 * seed, 3) ** (1, 1, 0)
            )
        builder.joint_q[:2] = [0.1 * seed] * 2
        return builder

    builders = [stones(seed) for seed in range(4)]
    solver = SolverMuJoCo(together(builders), backend="fused")
    np.testing.assert_allclose(stepped(solver).joint_q, alone(builders), rtol=0, atol=1e-6)
    solver.model.shape_scale[6] = builders[0].shape_scale[6] = builders[3].shape_scale[6]
    solver.model.joint_q[:2] = builders[0].joint_q[:2] = builders[3].joint_q[:2]
    solver.notify_model_changed(worlds=[0])
    np.testing.assert_allclose(stepped(solver).joint_q, alone(builders), rtol=0, atol=1e-6)


def test_cones_mirrored_meshes_and_explicit_pairs_are_pooled(compiles):
    def shapes(size):
        builder = dropped(lambda builder, body: builder.add_shape_cone(body, radius=size, half_height=0.3 + size))
        paired = builder.add_shape_mesh(
            0, mesh=cube_mesh(0.4), scale=(1, 1 - 9 * size, 2), xform=ks.transform((1, 0, 0))
        )
        builder.mujoco.contype[paired] = builder.mujoco.conaffinity[paired] = 0
        add_contact_pair(builder, 0, paired)
        builder.joint_q[2] = 0.39
        return builder

    builders = [shapes(size) for size in (0.05, 0.2, 0.3)]
    solver = SolverMuJoCo(together(builders), backend="native")
    assert compiles == [6]
    assert (solver.mj_model.mesh_graphadr >= 0).all()
    np.testing.assert_allclose(stepped(solver).joint_q, alone(builders), atol=1e-9)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("shape_scale", (1, 1, 0), "MuJoCo refuses world 2, for its shape"),
        ("shape_source", None, "shape 5.*must be a Mesh"),
        ("shape_source", ks.Heightfield(np.eye(2), 2, 2), "shape 5.*must be a Mesh"),
    ],
)
def test_a_bad_asset_is_refused_by_its_shape_and_changes_nothing(key, value, message):
    model = copies(dropped(lambda builder, body: builder.add_shape_mesh(body, mesh=cube_mesh(0.2))), 3).finalize()
    solver = SolverMuJoCo(model, backend="native")
    before = stepped(solver).joint_q
    model.get_field(key)[5] = value
    with pytest.raises(InvalidPhysicsError, match=message):
        solver.notify_model_changed()
    np.testing.assert_array_equal(stepped(solver).joint_q, before)
