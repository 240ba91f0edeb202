import numpy as np
import pytest
from scenes import assert_same_poses, copies, random_tree, run

import kinestage as ks
from kinestage import spatial


def test_a_joint_composes_its_frames_and_motion():
    parent_frame, child_frame = ks.transform((1, 0, 0), (1, 2, 3, 4)), ks.transform((0, 2, 0), (4, -1, 0, 2))
    builder = ks.ModelBuilder()
    axes = {"linear_axes": [ks.JointDofConfig(axis="z")], "angular_axes": [ks.JointDofConfig(axis=a) for a in "yx"]}
    builder.add_joint_d6(-1, builder.add_link(), parent_xform=parent_frame, child_xform=child_frame, **axes)
    builder.joint_q[:] = [0.3, 0.7, -1.1]
    turns = [ks.transform(q=ks.quat_from_axis_angle(*turn)) for turn in (((0, 1, 0), 0.7), ((1, 0, 0), -1.1))]
    expected = parent_frame * ks.transform((0, 0, 0.3)) * turns[0] * turns[1] * spatial.invert(child_frame)
    assert_same_poses(builder.finalize().state().body_q[0], expected)


@pytest.mark.parametrize("seed", range(4))
def test_forward_kinematics_is_mujocos(seed):
    model = random_tree(seed).finalize()
    stepped, ours = run(model, 20), model.state()
    ks.eval_fk(model, stepped.joint_q, stepped.joint_qd, ours)
    assert_same_poses(ours.body_q, stepped.body_q)
    np.testing.assert_allclose(ours.body_qd, stepped.body_qd, atol=1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_body_velocity_is_that_of_the_centre_of_mass(seed):
    model, dt = random_tree(seed, timestep=1e-7, gravity=(0, 0, 0)).finalize(), 1e-7
    before, after = model.state(), run(model, 1)
    start, end = (spatial.transform_point(state.body_q, model.body_com) for state in (before, after))
    turn = spatial.quat_multiply(after.body_q[:, 3:], spatial.quat_inverse(before.body_q[:, 3:]))
    np.testing.assert_allclose(np.hstack([end - start, spatial.quat_to_rotvec(turn)]) / dt, before.body_qd, atol=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_inverse_kinematics_recovers_the_coordinates(seed):
    model = copies(random_tree(seed), 2, spacing=(1, 0, 0)).finalize()
    state, again = model.state(), model.state()
    q, qd = np.zeros(model.joint_coord_count), np.zeros(model.joint_dof_count)
    ks.eval_ik(model, state, q, qd)
    ks.eval_fk(model, q, qd, again)
    assert_same_poses(again.body_q, state.body_q, 1e-9)
    np.testing.assert_allclose(qd, model.joint_qd, atol=1e-8)


def test_inverse_kinematics_keeps_whole_turns():
    builder = ks.ModelBuilder()
    builder.add_joint_revolute(-1, builder.add_link())
    builder.joint_q[0] = 7.0
    model = builder.finalize()
    q = np.array([6.5])
    ks.eval_ik(model, model.state(), q, np.zeros(1))
    assert q[0] == pytest.approx(7.0)


def test_a_mask_leaves_other_articulations_alone():
    model = copies(random_tree(0), 2).finalize()
    state, moved = model.state(), run(model, 10)
    before = state.body_q.copy()
    ks.eval_fk(model, moved.joint_q, moved.joint_qd, state, mask=[False, True])
    assert (state.body_q[:8] == before[:8]).all()
    assert_same_poses(state.body_q[8:], moved.body_q[8:])


def test_a_cycle_is_refused():
    builder = ks.ModelBuilder()
    a, b = builder.add_link(label="a"), builder.add_link(label="b")
    builder.add_joint_revolute(a, b)
    builder.add_joint_revolute(b, a)
    with pytest.raises(ks.InvalidPhysicsError, match="own ancestor"):
        _ = builder.finalize().state().body_q


def test_quaternions_survive_matrices_and_rotation_vectors():
    quats = spatial.normalize(np.vstack([np.random.default_rng(0).normal(size=(50, 4)), np.eye(4)]))
    for again in (
        spatial.quat_from_matrix(spatial.quat_to_matrix(quats)),
        spatial.quat_from_rotvec(spatial.quat_to_rotvec(quats)),
    ):
        np.testing.assert_allclose(np.abs((again * quats).sum(1)), 1.0)
