"""Drives, forces, limits, loops and kinematic bodies, each against a derivation or plain MuJoCo."""

import logging

import mujoco
import numpy as np
import pytest
from scenes import NO_CONTACT, assert_same_poses, copies, random_pose, random_tree, run, slider

import kinestage as ks
from kinestage import spatial
from kinestage.solvers import SolverMuJoCo


def momentum(model, state):
    """Linear momentum, then angular momentum about the origin."""
    com, axes = spatial.transform_point(state.body_q, model.body_com), spatial.quat_to_matrix(state.body_q[:, 3:])
    linear = model.body_mass[:, None] * state.body_qd[:, :3]
    spin = np.einsum("bij,bj->bi", axes @ model.body_inertia @ axes.mT, state.body_qd[:, 3:])
    return np.concatenate([linear.sum(0), (np.cross(com, linear) + spin).sum(0)])


@pytest.mark.parametrize("seed", range(3))
def test_applied_forces_do_their_work_in_newtons_frames(seed):
    rng, dt = np.random.default_rng(seed), 1e-7
    model = random_tree(seed, gravity=(0, 0, 0), timestep=dt).finalize()
    state, control = model.state(), model.control()
    state.body_f.assign(rng.normal(size=(model.body_count, 6)))
    control.joint_f.assign(rng.normal(size=model.joint_dof_count))
    free = model.joint_dof_type == ks.DofType.FREE
    wrenches = state.body_f.copy()
    wrenches[model.joint_child[model.joint_type == ks.JointType.FREE]] += control.joint_f[free].reshape(-1, 6)
    power = (wrenches * state.body_qd).sum() + control.joint_f[~free] @ state.joint_qd[~free]
    com = spatial.transform_point(state.body_q, model.body_com)
    push = np.concatenate([wrenches[:, :3].sum(0), (np.cross(com, wrenches[:, :3]) + wrenches[:, 3:]).sum(0)])

    def energy(state):
        local = spatial.quat_rotate(spatial.quat_inverse(state.body_q[:, 3:]), state.body_qd[:, 3:])
        spin = np.einsum("bi,bij,bj", local, model.body_inertia, local)
        return (model.body_mass @ (state.body_qd[:, :3] ** 2).sum(1) + spin) / 2

    before = energy(state), momentum(model, state)
    run(model, 1, control, state)
    assert (energy(state) - before[0]) / dt == pytest.approx(power, abs=1e-3)
    np.testing.assert_allclose((momentum(model, state) - before[1]) / dt, push, atol=1e-3)


@pytest.mark.parametrize("late", [False, True])
def test_a_drive_follows_its_law(late):
    gains = {"target_ke": 30.0, "target_kd": 4.0}
    model = slider(2.0, **({} if late else gains), custom_attributes={"mujoco:dof_ref": 0.7}).finalize()
    solver, state, control = SolverMuJoCo(model, integrator="euler"), model.state(), model.control()
    if late:
        model.joint_target_ke[0], model.joint_target_kd[0] = gains.values()
        solver.notify_model_changed(ks.ModelFlags.JOINT_DOF_PROPERTIES)
    state.joint_q[0], state.joint_qd[0], control.joint_target_q[0], control.joint_target_qd[0] = 0.1, 0.2, 0.5, -1.0
    solver.step(state, state, control, None, 0.01)
    assert state.joint_qd[0] == pytest.approx((2 * 0.2 + 0.01 * (30 * 0.4 - 4)) / (2 + 0.01 * (4 + 0.01 * 30)))


@pytest.mark.parametrize(
    ("options", "force"),
    [
        ({"effort_limit": 3.0}, 3.0),
        ({"actuator_mode": ks.JointTargetMode.EFFORT}, 0),
        ({"actuator_mode": 2}, 2 / 1.004),
    ],
)
def test_drive_modes_and_the_effort_limit(options, force):
    builder = slider(target_ke=100.0, target_kd=2.0, target_q=1.0, target_qd=1.0, **options)
    assert run(builder, 1, integrator="euler").joint_qd[0] == pytest.approx(force * 0.002)


def test_a_ball_drive_settles_at_a_large_angle():
    rng, builder = np.random.default_rng(0), ks.ModelBuilder(gravity=(0, 0, 0))
    frame = ks.transform(q=rng.normal(size=4))
    body = builder.add_link(mass=1.0, inertia=np.eye(3))
    builder.add_joint_ball(-1, body, target_ke=100.0, target_kd=2.0, parent_xform=random_pose(rng), child_xform=frame)
    builder.joint_target_q[:] = target = ks.quat_from_axis_angle((0, 0, 1), 2.0)
    builder.joint_qd[0] = 0.1
    assert abs(run(builder, 5000).joint_q @ target) == pytest.approx(1.0, abs=1e-8)


def test_limits_and_springs_are_relative_to_the_reference():
    builder = slider(
        limit_lower=-0.5, limit_upper=0.5, stiffness=10, rest_q=0.2, custom_attributes={"mujoco:dof_ref": 0.5}
    )
    compiled = SolverMuJoCo(builder.finalize()).mj_model
    assert (compiled.qpos0[0], *compiled.jnt_range[0], compiled.qpos_spring[0]) == (0.5, 0, 1, 0.7)
    assert compiled.jnt_solref[0].tolist() == [0.02, 1.0]


def test_limit_gains_are_forces():
    sags = []
    for mass in (1.0, 20.0):
        builder = slider(mass, limit_upper=0.0, limit_ke=1e4, limit_kd=200.0 * mass)
        builder.joint_f[0] = 100.0
        sags.append(run(builder, 2000).joint_q[0])
    assert sags == pytest.approx([0.01, 0.01], rel=0.02)


def test_a_mimic_holds():
    builder = slider(target_ke=100, target_kd=20, target_q=0.1)
    builder.add_builder(slider())
    builder.set_joint_mimic(1, 0, coeffs=(0.5, 2.0))
    assert run(builder, 3000).joint_q.tolist() == pytest.approx([0.1, 0.7], abs=1e-4)


def four_bar(closing="revolute", gravity=(0, 0, 0), **options):
    """A parallelogram with unit sides, hanging in a tilted frame."""
    builder, hinge = ks.ModelBuilder(gravity=gravity), {"axis": "y", "damping": 0.5}
    links = [builder.add_link() for _ in range(3)]
    for link, centre in zip(links, ((0, 0, -0.5), (0.5, 0, 0), (0, 0, -0.5))):
        builder.add_shape_sphere(link, radius=0.06, xform=ks.transform(centre), cfg=NO_CONTACT)
    joints = [
        builder.add_joint_revolute(-1, links[0], **hinge),
        builder.add_joint_revolute(links[0], links[1], parent_xform=ks.transform((0, 0, -1)), **hinge),
        builder.add_joint_revolute(-1, links[2], parent_xform=ks.transform((1, 0, 0)), **hinge),
    ]
    builder.add_articulation(joints)
    frames = {"parent_xform": ks.transform((1, 0, 0)), "child_xform": ks.transform((0, 0, -1))}
    axis = {"axis": "y"} if closing == "revolute" else {}
    getattr(builder, f"add_joint_{closing}")(links[1], links[2], **frames, **axis, **options)
    scene = ks.ModelBuilder()
    scene.add_builder(builder, ks.transform((1, 2, 3), ks.quat_from_axis_angle((0, 0, 1), 1.0)))
    return scene


@pytest.mark.parametrize("closing", ["revolute", "ball"])
def test_a_passive_loop_stays_closed_and_reports_its_angle(closing):
    builder = four_bar(closing, gravity=(0, 0, -9.81))
    builder.joint_q[:3] = 0.5, -0.5, 0.5
    state = run(builder, 150)
    angle = state.joint_q[0]
    assert 0.1 < angle < 0.4
    assert state.joint_q[1:3].tolist() == pytest.approx([-angle, angle], abs=2e-3)
    assert state.joint_q[3 + (closing == "ball")] == pytest.approx(
        angle if closing == "revolute" else np.sin(angle / 2), abs=2e-3
    )


def test_a_drive_and_a_limit_on_the_closing_joint_act():
    drive = {"target_ke": 50.0, "target_kd": 10.0, "target_q": np.radians(20)}
    assert np.degrees(run(four_bar(**drive), 3000).joint_q[[0, 3]]).tolist() == pytest.approx([20, 20], abs=0.01)
    assert run(four_bar(**drive, limit_upper=0.1), 3000).joint_q[0] == pytest.approx(0.1, abs=0.01)


def test_a_fixed_loop_that_is_open_closes_unless_disabled():
    frames = {
        name: random_pose(np.random.default_rng(seed)) for seed, name in enumerate(("parent_xform", "child_xform"))
    }
    for enabled in (True, False):
        builder = ks.ModelBuilder(gravity=(0, 0, 0))
        body = builder.add_body(mass=1.0, inertia=np.eye(3) * 0.1)
        builder.add_joint_fixed(-1, body, enabled=enabled, **frames)
        closed = frames["parent_xform"] * spatial.invert(frames["child_xform"])
        assert_same_poses(run(builder, 1500).body_q[0], closed if enabled else spatial.IDENTITY, 1e-6)


def test_a_distance_joint_is_a_rope():
    builder = ks.ModelBuilder()
    body = builder.add_link(mass=1.0, inertia=np.eye(3), xform=ks.transform((0, 0, -0.2)))
    builder.add_joint_distance(-1, body, max_distance=0.5)
    assert run(builder, 1000).body_q[0, 2] == pytest.approx(-0.5, abs=1e-3)


def platform(joint):
    builder = ks.ModelBuilder()
    table = builder.add_link(is_kinematic=True)
    builder.add_shape_box(table, hx=2, hy=2, hz=0.1)
    builder.add_joint_free(table) if joint == "free" else builder.add_joint_fixed(-1, table)
    builder.add_shape_box(builder.add_body(xform=ks.transform((0, 0, 0.2))), hx=0.1, hy=0.1, hz=0.1)
    builder.add_ground_plane()
    return builder.finalize()


@pytest.mark.parametrize(("joint", "field"), [("fixed", "body_q"), ("free", "body_q"), ("free", "joint_q")])
def test_a_kinematic_body_moves_as_a_mocap_body_does(joint, field):
    xml = """<mujoco><option integrator="implicitfast"/><worldbody>
        <body mocap="true"><geom type="box" size="2 2 .1"/></body>
        <body pos="0 0 .2"><freejoint/><geom type="box" size=".1 .1 .1"/></body></worldbody></mujoco>"""
    oracle, model = mujoco.MjModel.from_xml_string(xml), platform(joint)
    data, solver, states = mujoco.MjData(oracle), SolverMuJoCo(model), [model.state(), model.state()]
    for step in range(100):
        data.mocap_pos[0, 2] = states[0].get_field(field).reshape(-1)[2] = 2e-4 * step
        mujoco.mj_step(oracle, data)
        solver.step(*states, None, None, None)
        states.reverse()
    assert states[0].body_q[0].tolist() == [0, 0, 2e-4 * 99, 0, 0, 0, 1]
    np.testing.assert_allclose(states[0].body_q[1, :3], data.qpos[:3], atol=1e-6)


def test_a_kinematic_body_drags_what_lies_on_it():
    model = platform("free")
    state = model.state()
    state.joint_qd[0] = 0.3
    run(model, 300, state=state)
    assert state.joint_q[:7].tolist() == [0, 0, 0, 0, 0, 0, 1]
    assert state.body_qd[:, 0].tolist() == pytest.approx([0.3, 0.3], abs=1e-3)


def test_what_cannot_be_simulated_is_refused_or_reported(caplog):
    with pytest.raises(ks.UnsupportedPhysicsError, match="rail"):
        run(slider(enabled=False), 1)
    loose = slider()
    loose.add_link(label="loose")
    with pytest.raises(ks.InvalidPhysicsError, match="loose"):
        run(loose, 1)
    shared = copies(slider(), 2)
    shared.add_body(label="stray")
    with pytest.raises(ks.UnsupportedPhysicsError, match=r"stray.*global world"):
        run(shared, 1)
    with pytest.raises(ks.InvalidPhysicsError, match="cart"):
        run(slider(0.0), 1)
    with caplog.at_level(logging.WARNING, "kinestage"):
        run(slider(velocity_limit=1.5), 1)
    assert [record.diagnostic_code for record in caplog.records] == ["parameter-not-simulated"]
