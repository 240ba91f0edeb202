"""Jacobians, mass matrices and site poses, against MuJoCo and against the laws that they obey."""

import mujoco
import numpy as np
import pytest
from scenes import NO_CONTACT, copies, random_pose, random_tree, slider
from solver.test_joints import four_bar

import kinestage as ks
from kinestage.jit import loading
from kinestage.solvers import SolverMuJoCo
from kinestage.spatial import quat_rotate, quat_to_matrix, transform_multiply

ARM = """<mujoco><worldbody><site name="top" pos="0 .1 1"/>
  <body name="mount" mocap="true" pos="0 0 .5" euler="5 0 9"><geom name="drum" size=".05"/>
    <body name="upper" pos=".1 0 0"><joint name="a" axis="0 1 1" ref="10" armature=".02"/>
      <joint name="s" type="slide" axis="1 0 0"/><geom type="box" size=".1 .02 .03" pos=".1 0 0" euler="9 20 0"/>
      <body name="hand" pos=".3 0 -.6" euler="10 0 20"><joint name="b" axis="1 0 1" pos="0 .1 0"/>
        <geom size=".05" pos=".2 0 0"/><site name="tip" pos="-.5 -.1 0" euler="0 30 40"/></body></body></body>
</worldbody>{}</mujoco>"""
GEARED = """<tendon><fixed name="f" armature=".3"><joint joint="a" coef="2"/><joint joint="b" coef="-1"/></fixed>
  <spatial name="t"><site site="top"/><site site="tip"/></spatial></tendon>
  <actuator><motor joint="b" gear="3" armature=".01"/><motor tendon="t" gear="2" armature=".1"/></actuator>"""


def solver_of(builder, **options):
    model = builder.finalize(**options) if isinstance(builder, ks.ModelBuilder) else builder
    return SolverMuJoCo(model, backend="native", threads=2), model.state()


def mass_matrix(solver, state, **options):
    return solver.outputs(state, None, "mass_matrix", **options).mass_matrix


def kinetic_energy(model, state):
    """Of each body."""
    spin = np.einsum("nji,nj->ni", quat_to_matrix(state.body_q[:, 3:]), state.body_qd[:, 3:])
    turning = np.einsum("ni,nij,nj->n", spin, model.body_inertia, spin)
    return np.asarray(model.body_mass * (state.body_qd[:, :3] ** 2).sum(1) + turning) / 2


def assert_obeys_the_laws(solver, state, tolerance=1e-11):
    model = solver.model
    jacobian, matrix = solver.jacobian(state, "*"), mass_matrix(solver, state)
    rates = np.asarray(state.joint_qd).reshape(model.world_count, -1)
    np.testing.assert_allclose(np.einsum("wkij,wj->wki", jacobian, rates).reshape(-1, 6), state.body_qd, atol=tolerance)
    energy = kinetic_energy(model, state).reshape(model.world_count, -1).sum(1)
    np.testing.assert_allclose(np.einsum("wi,wij,wj->w", rates, matrix, rates) / 2, energy, rtol=tolerance)
    assert (matrix == matrix.mT).all()


def with_sites(seed):
    builder, rng = random_tree(seed), np.random.default_rng(seed)
    for body in (5, -1, 2):
        builder.add_site(body, xform=random_pose(rng), label=f"site{body}")
    return builder


@pytest.mark.parametrize("seed", range(3))
def test_random_trees_with_armature_agree_with_mujoco(seed):
    builder = with_sites(seed)
    builder.joint_armature[:] = np.random.default_rng(seed).uniform(0, 0.2, builder.joint_dof_count).tolist()
    solver, state = solver_of(builder)
    model, mj = solver.model, solver.mj_model
    jacobians = solver.jacobian(state, "*")[0], solver.jacobian(state, sites="*")[0]
    found, count = solver.outputs(state, None, ("mass_matrix", "site_q")), model.joint_dof_count

    to_qvel, data = np.zeros((mj.nv, count)), mujoco.MjData(mj)
    for dof in range(count):  # a reset converts to MuJoCo's coordinates
        solver.reset(state, joint_qd=np.eye(count)[dof])
        data.qpos, to_qvel[:, dof] = state.get_field("_qpos"), state.get_field("_qvel")
    mujoco.mj_forward(mj, data)
    expected, both = np.zeros((mj.nv, mj.nv)), np.zeros((2, 3, mj.nv))
    mujoco.mj_fullM(mj, data, expected)
    np.testing.assert_allclose(found.mass_matrix[0], to_qvel.T @ expected @ to_qvel, atol=1e-11)
    for label, jacobian in zip(model.body_label, jacobians[0], strict=True):
        mujoco.mj_jacBodyCom(mj, data, *both, mj.body(label).id)
        np.testing.assert_allclose(jacobian, both.reshape(6, -1) @ to_qvel, atol=1e-12)
    for label, jacobian, pose in zip(model.shape_label[-3:], jacobians[1], found.site_q, strict=True):
        mujoco.mj_jacSite(mj, data, *both, mj.site(label).id)
        np.testing.assert_allclose(jacobian, both.reshape(6, -1) @ to_qvel, atol=1e-12)
        np.testing.assert_allclose(pose[:3], data.site(label).xpos, atol=1e-12)
        np.testing.assert_allclose(quat_to_matrix(pose[3:]).ravel(), data.site(label).xmat, atol=1e-12)


def test_tendon_and_actuator_armature_below_a_moved_mocap_body():
    mj, builder = mujoco.MjModel.from_xml_string(ARM.format(GEARED)), ks.ModelBuilder()
    builder.add_mjcf(ARM.format(GEARED))
    solver, state = solver_of(copies(builder, 2))
    state.joint_q[3:], state.body_q[3] = (0.2, 0.05, -0.3), (0.02, 0.01, 0.45, 0, 0.1, 0, 1)
    solver.model.mujoco.tendon_armature[2] = mj.tendon_armature[0] = 0.7
    solver.notify_model_changed()
    data, expected = mujoco.MjData(mj), np.zeros((3, 3))
    data.qpos += state.joint_q[3:]
    data.mocap_pos, data.mocap_quat = state.body_q[3, :3], state.body_q[3, [6, 3, 4, 5]]
    mujoco.mj_forward(mj, data)
    mujoco.mj_fullM(mj, data, expected)
    found = solver.outputs(state, None, ("mass_matrix", "site_q"))
    np.testing.assert_allclose(found.mass_matrix[1], expected, atol=1e-12)
    np.testing.assert_allclose(found.site_q[2:, :3], data.site_xpos, atol=1e-12)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-11), (np.float32, 2e-5)])
def test_worlds_follow_their_own_parameters_far_from_the_origin(dtype, tolerance):
    solver, state = solver_of(copies(with_sites(0), 9, spacing=(500, 0, 0)), dtype=dtype)
    model, rng = solver.model, np.random.default_rng(0)
    for worlds in (None, [7, 2]):  # the first edit makes the fields per-world, and the second changes their values
        before = mass_matrix(solver, state)
        for key in ("body_mass", "body_com", "joint_X_c", "joint_axis", "shape_transform"):
            rows = model.get_field(key).reshape(9, -1)
            rows[worlds or slice(None)] *= rng.uniform(0.8, 1.2, rows[worlds or slice(None)].shape)
        for key in ("joint_X_c", "shape_transform"):
            model.get_field(key)[:, 3:] /= np.linalg.norm(model.get_field(key)[:, 3:], axis=1, keepdims=True)
        assert (mass_matrix(solver, state) == before).all()  # until the solver is told
        solver.notify_model_changed()
        state.joint_qd[:] = rng.normal(size=state.joint_qd.shape)
        centred = state.joint_q.reshape(9, -1).copy()
        centred[:, :3] = 0  # the rates are the same there, and eval_fk keeps their digits
        ks.eval_fk(model, centred, state.joint_qd, state)
        assert_obeys_the_laws(solver, state, tolerance)
    ks.eval_fk(model, state.joint_q, state.joint_qd, state)
    site = model.view(sites="site5")
    poses = transform_multiply(state.body_q[5::8], site.get(model, "shape_transform")[:, 0])
    np.testing.assert_allclose(
        site.get(solver.outputs(state, None, "site_q"), "site_q")[:, 0], poses, atol=tolerance * 50
    )
    some = [8, 0, 5]
    assert (solver.jacobian(state, sites="*", worlds=some) == solver.jacobian(state, sites="*")[some]).all()
    assert (mass_matrix(solver, state, worlds=some) == mass_matrix(solver, state)[some]).all()
    assert solver.jacobian(state, [3], worlds=[]).shape == (0, 1, 6, model.joint_dof_count // 9)


@pytest.mark.parametrize("options", [{}, {"actuator_mode": ks.JointTargetMode.EFFORT}])
def test_a_joint_that_closes_a_loop(options):
    solver, state = solver_of(four_bar(**options))
    state.joint_q[:], state.joint_qd[:] = np.multiply.outer([0.4, 2.0], [1, -1, 1, 1])
    ks.eval_fk(solver.model, state.joint_q, state.joint_qd, state)
    assert_obeys_the_laws(solver, state)
    assert not solver.jacobian(state, "*")[..., 3].any()
    assert np.linalg.matrix_rank(mass_matrix(solver, state)[0]) == 3 + len(options)


def test_what_the_solver_adds_to_drives_and_kinematic_joints_is_left_out():
    builder = ks.ModelBuilder()
    base, link = builder.add_link(is_kinematic=True), builder.add_link()
    builder.add_shape_sphere(link, radius=0.01, xform=ks.transform((0.02, 0, 0)), cfg=NO_CONTACT)
    builder.add_articulation([builder.add_joint_free(base), builder.add_joint_revolute(base, link, target_ke=1e5)])
    builder.joint_qd[:] = [1, 2, 3, 4, 5, 6, 7]
    solver, state = solver_of(builder)
    assert solver.mj_model.dof_armature.min() > 1e-3
    assert_obeys_the_laws(solver, state, 1e-7)
    state.body_q[0, 3:] = turn = ks.quat_from_axis_angle((0, 1, 1), 1.0)
    axis = quat_rotate(np.array(turn), np.array(builder.joint_axis[6]))
    np.testing.assert_allclose(solver.jacobian(state, [link])[0, 0, 3:, 6], axis, atol=1e-12)


def test_worlds_of_different_structure_are_padded():
    parts = [with_sites(0), slider(2.0), ks.ModelBuilder(), with_sites(0)]
    scene = ks.ModelBuilder()
    for each in parts:
        scene.add_world(each)
    scene.add_site(-1, xform=ks.transform((1, 2, 3)), label="beacon")
    (solver, state), alone = solver_of(scene), solver_of(parts[0])
    found, expected = (each.outputs(at, None, ("mass_matrix", "site_q")) for each, at in ((solver, state), alone))
    np.testing.assert_allclose(found.mass_matrix[3], expected.mass_matrix[0], atol=1e-12)
    assert found.mass_matrix[1, 0, 0] == found.mass_matrix[1:3].sum() == 2
    beacon = [[1, 2, 3, 0, 0, 0, 1]]
    np.testing.assert_allclose(
        found.site_q, np.vstack([beacon, expected.site_q, *[beacon] * 3, expected.site_q]), atol=1e-12
    )
    assert (solver.outputs(state, None, "site_q", worlds=[1, 0]).site_q == found.site_q[[4, 0, 1, 2, 3]]).all()
    assert solver.model.view(sites="beacon").get(found, "site_q").tolist() == [beacon] * 4
    assert not solver.jacobian(state, sites="beacon").any()


def test_a_label_may_name_another_body_in_each_world():
    model = copies(with_sites(0), 5).finalize()
    for world, body in enumerate((1, 4, 1, 7, 4)):
        model.body_label[8 * world + body] = "tool"
    solver, state = solver_of(model)
    expected = solver.jacobian(state, range(8))[range(5), (1, 4, 1, 7, 4)]
    assert (solver.jacobian(state, "tool")[:, 0] == expected).all()
    assert (solver.jacobian(state, ["tool"], worlds=[3, 1])[:, 0] == expected[[3, 1]]).all()


def test_the_interpreter_serves_where_there_is_no_machine_code(monkeypatch):
    monkeypatch.setattr(loading, "why_no_machine_code", lambda: "no LLVM")
    assert_obeys_the_laws(*solver_of(copies(with_sites(1), 3)))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"bodies": "hnad"}, KeyError, "no body label matches 'hnad'.*'hand'"),
        ({"sites": "drum"}, KeyError, "no site label matches 'drum'.*'tip'"),
        ({}, ValueError, "either bodies= or sites="),
        ({"bodies": "hand", "sites": "tip"}, ValueError, "either bodies= or sites="),
        ({"bodies": []}, TypeError, "one or more labels"),
        ({"bodies": [[1]]}, TypeError, "one or more labels"),
        ({"bodies": 1.0}, TypeError, "one or more labels"),
        ({"bodies": [3]}, IndexError, "bodies has 3, but world 0 has 3"),
        ({"sites": 0}, ValueError, r"\('drum'\), which is no site"),
        ({"bodies": "hand", "worlds": [1]}, IndexError, "worlds has 1"),
    ],
)
def test_bad_arguments_are_refused_by_name(arguments, error, message):
    builder = ks.ModelBuilder()
    builder.add_mjcf(ARM.format(""))
    solver, state = solver_of(builder)
    solver.jacobian(state, 1)
    with pytest.raises(error, match=message):
        solver.jacobian(state, **arguments)
