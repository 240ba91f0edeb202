"""Drives against their law, at the end of the step, on every backend and in exported MJCF."""

import logging
import pickle
from concurrent.futures import ThreadPoolExecutor

import mujoco
import numpy as np
import pytest
from scenes import copies, random_pose, random_tree, run, slider

import kinestage as ks
from kinestage import spatial
from kinestage.mjmodel.compile.mobility import mobilities
from kinestage.mjmodel.compile.translation import Translation
from kinestage.solvers import SolverMuJoCo
from kinestage.solvers import mujoco as helpers

STEP = 0.002
STIFF = {"target_ke": 1e9, "target_kd": 1e7}
BOTH = ("native", "fused")


def arm(seed, floating=False):
    """Hinges, a slide and a D6 joint in awkward frames, away from rest. Every axis has a drive."""
    rng, builder, joints = np.random.default_rng(seed), ks.ModelBuilder(), []

    def axis():
        drive = {"target_ke": 50.0, "target_kd": 1.0, "effort_limit": 20.0, "velocity_limit": 1e5}
        return ks.JointDofConfig(axis=rng.normal(size=3), anchor=rng.uniform(-0.1, 0.1, 3), **drive)

    for index, (slides, hinges) in enumerate([(0, 0), (0, 1), (1, 0), (1, 2), (0, 1)]):
        body = builder.add_link(
            mass=rng.uniform(0.5, 2), com=rng.normal(size=3) / 10, inertia=np.diag([0.02, 0.03, 0.04])
        )
        frames = {"parent_xform": random_pose(rng), "child_xform": random_pose(rng)}
        axes = {"linear_axes": [axis() for _ in range(slides)], "angular_axes": [axis() for _ in range(hinges)]}
        if index:
            joints.append(builder.add_joint_d6(body - 1, body, **axes, **frames))
        else:
            joints.append(builder.add_joint_free(body) if floating else builder.add_joint_fixed(-1, body, **frames))
    builder.add_articulation(joints)
    builder.joint_q[-6:], builder.joint_qd[-6:] = rng.uniform(-0.5, 0.5, 6).tolist(), rng.uniform(-1, 1, 6).tolist()
    builder.set_field("mujoco:dof_ref", [0] * (builder.joint_dof_count - 6) + rng.uniform(-1, 1, 6).tolist())
    return builder


def randomized(model, seed, worlds=slice(None)):
    """Gains from soft to rigid, some without stiffness or damping; and limits, some of which are none."""
    rng = np.random.default_rng(seed)
    ke, kd, effort, speed = (
        getattr(model, f"joint_{name}").reshape(model.world_count, -1)[:, -6:]
        for name in ("target_ke", "target_kd", "effort_limit", "velocity_limit")
    )
    shape = ke[worlds].shape
    gain, kind = 10 ** rng.uniform(0, 9, shape), rng.integers(4, size=shape)
    ke[worlds], kd[worlds] = gain * (kind != 0), gain * 10 ** rng.uniform(-3, -1, shape) * (kind != 1)
    effort[worlds] = np.where(rng.random(shape) < 0.8, 10 ** rng.uniform(0, 2, shape), 1e10)
    speed[worlds] = np.where(rng.random(shape) < 0.5, rng.uniform(1, 4, shape), 1e6)
    return model


def steered(model, seed):
    rng, control = np.random.default_rng(seed), model.control()
    for values, reach in ((control.joint_target_q, 0.5), (control.joint_target_qd, 1), (control.joint_f, 2)):
        values.reshape(model.world_count, -1)[:, -6:] = rng.uniform(-reach, reach, (model.world_count, 6))
    return control


def link(inertia, kind="revolute", effort_limit=1e10, **joint):
    builder = ks.ModelBuilder(gravity=(0, 0, 0))
    body = builder.add_link(mass=0.01, inertia=np.eye(3) * inertia)
    frames = {"parent_xform": random_pose(np.random.default_rng(0)), "child_xform": ks.transform(q=(1, 2, 3, 4))}
    builder.add_articulation([getattr(builder, f"add_joint_{kind}")(-1, body, **frames, **joint)])
    builder.set_field("joint_effort_limit", [effort_limit] * builder.joint_dof_count)
    return builder


def rates(model, steps, control=None, **options):
    state = model.state()
    inputs = np.zeros((steps, model.world_count, 0))
    records = SolverMuJoCo(model, **options).rollout(state, inputs, ("joint_q", "joint_qd"), control=control)
    return records.joint_q[:, 0], records.joint_qd[:, 0]


@pytest.mark.parametrize("backend", BOTH)
@pytest.mark.parametrize(("seed", "floating", "dt"), [(0, False, STEP), (1, True, STEP), (0, False, 1 / 120)])
def test_each_step_keeps_to_the_law(backend, seed, floating, dt):
    """The force that a step has applied is found by MuJoCo's inverse dynamics, on the arm without its drives."""
    model = randomized(copies(arm(seed, floating), 12).finalize(), seed)
    solver, state, control = SolverMuJoCo(model, backend=backend), model.state(), steered(model, seed)
    bare = SolverMuJoCo(arm(seed, floating).finalize(), backend="native").mj_model
    data, seen = mujoco.MjData(bare), np.zeros(3, int)

    def driven(values):
        return np.array(values).reshape(12, -1)[:, -6:]

    ke, kd, effort, speed = (
        driven(getattr(model, f"joint_{name}")) for name in ("target_ke", "target_kd", "effort_limit", "velocity_limit")
    )
    solver.step(state, state, control, dt=dt, substeps=20)
    for _ in range(20):
        qpos, qvel = (np.array(state.get_field(key)).reshape(12, -1) for key in ("_qpos", "_qvel"))
        reported = driven(solver.outputs(state, control, ["qfrc_actuator"], dt=dt).qfrc_actuator)
        solver.step(state, state, control, dt=dt)
        force = np.zeros(qvel.shape)
        for world, after in enumerate(np.reshape(state.get_field("_qvel"), (12, -1))):
            data.qpos, data.qvel, data.qacc = qpos[world], qvel[world], (after - qvel[world]) / dt
            mujoco.mj_inverse(bare, data)
            force[world] = data.qfrc_inverse
        force, q, v = driven(force) - driven(control.joint_f), driven(state.joint_q), driven(state.joint_qd)
        law = ke * (driven(control.joint_target_q) - q) + kd * (driven(control.joint_target_qd) - v)
        # The documented give: a row is at most 5000 times as heavy as its link.
        slack = 1e-3 + np.abs(force) * np.maximum((kd + dt * ke) * dt * bare.dof_invweight0[-6:] / 5e3 - 1, 0) * 1.01
        slack += 1e-3 * np.sqrt(dt * (kd + dt * ke)) + 1e-7 * (kd + dt * ke)  # where the solver stops
        free, held = np.abs(v) < 0.99 * speed, np.abs(law) > effort + slack
        assert (np.abs(force - law) <= slack)[free & ~held].all()
        np.testing.assert_allclose(force[free & held], (np.sign(law) * effort)[free & held], atol=1e-3)
        np.testing.assert_allclose(reported[free], force[free], rtol=1e-6, atol=1e-3)
        assert (np.abs(v) < speed + 0.1).all() and (np.abs(reported) < effort + 1e-6).all()
        seen += (free & ~held).sum(), (free & held).sum(), (~free).sum()
    assert seen.min() > 20


@pytest.mark.parametrize("integrator", ["implicitfast", "euler"])
def test_the_backends_and_the_export_agree_and_a_state_moves_between_them(integrator, tmp_path):
    model = randomized(copies(arm(2, floating=True), 4).finalize(), 2)
    model.joint_damping[-6:] = 3.0
    model.joint_target_q[-6:], model.joint_target_qd[-6:] = np.linspace(-0.4, 0.4, 6), 0.3
    solvers = [SolverMuJoCo(model, backend=each, integrator=integrator) for each in BOTH]
    states = [model.state() for _ in range(3)]
    for step in range(60):
        for solver, state in zip((*solvers, solvers[step % 2]), states):
            solver.step(state, state)
    for state in states[1:]:
        np.testing.assert_allclose(state.joint_q, states[0].joint_q, atol=1e-7)

    solvers[1].to_mjcf(tmp_path / "arm.xml", world=3)
    plain = mujoco.MjModel.from_xml_path(str(tmp_path / "arm.xml"))
    data = mujoco.MjData(plain)
    mujoco.mj_resetDataKeyframe(plain, data, 0)
    mujoco.mj_step(plain, data, 60)
    np.testing.assert_allclose(data.qpos[:13], states[0].get_field("_qpos")[-13:], atol=1e-7)
    assert np.abs(data.qpos[13:]).max() < 1e-30

    again = ks.ModelBuilder()
    again.add_mjcf(tmp_path / "arm.xml")
    again = again.finalize()
    solver, state, control = SolverMuJoCo(again, backend="native"), again.state(), again.control()
    solver.reset(state, keyframe="initial", control=control)
    solver.step(state, state, control, substeps=60)
    np.testing.assert_allclose(state.get_field("_qpos"), data.qpos, atol=1e-7)


def test_native_steps_repeat_however_they_are_grouped_and_shared_out():
    model = randomized(copies(arm(3), 4).finalize(), 3)
    solver, control, inputs = SolverMuJoCo(model, backend="native"), steered(model, 3), np.zeros((12, 4, 0))
    at_once, singly, sharded = model.state(), model.state(), model.state()
    solver.step(at_once, at_once, control, dt=1e-3, substeps=12)
    solver.rollout(singly, inputs, control=control, dt=1e-3)
    with ThreadPoolExecutor(2) as pool:
        ks.rollout(model, sharded, inputs, control=control, dt=1e-3, executor=pool, shards=3, backend="native")
    assert at_once.joint_q.tolist() == singly.joint_q.tolist() == sharded.joint_q.tolist()


@pytest.mark.parametrize("backend", BOTH)
def test_what_a_drive_needs_stays_out_of_sight(backend):
    def sizes(model):
        solver, state = SolverMuJoCo(model, backend=backend), model.state()
        solver.step(state, state)
        names = "actuator_force", "tendon_length", "tendon_velocity", "qacc", "qfrc_constraint", "sensors"
        shapes = [each.shape for each in solver.outputs(state, None, names).values()]
        counts = [getattr(solver.mj_model, name) for name in ("nq", "nbody", "ntendon")]
        return (
            shapes,
            counts,
            {key: each.shape for key, each in state.arrays.items()},
            model.control().mujoco.ctrl.shape,
        )

    assert sizes(slider(**STIFF, velocity_limit=1.0).finalize()) == sizes(slider().finalize())


@pytest.mark.parametrize("backend", BOTH)
def test_edits_of_gains_and_masses_are_quick_and_equal_a_new_solver(backend, monkeypatch):
    builder = arm(4)
    builder.add_joint_ball(4, builder.add_link(mass=0.1, inertia=np.eye(3) / 1e4), target_ke=1e4, target_kd=1e2)
    model, rng = copies(builder, 5).finalize(), np.random.default_rng(0)
    solver, runtimes = SolverMuJoCo(model, backend=backend), set()
    for turn in range(4):
        worlds = rng.choice(5, 2, replace=False)
        model.joint_target_ke.reshape(5, -1)[worlds] *= 300.0
        model.joint_target_kd.reshape(5, -1)[worlds, turn] = 0.0
        model.body_mass.reshape(5, -1)[worlds] /= 20
        model.body_inertia.reshape(5, -1)[worlds] /= 20
        with monkeypatch.context() as patch:
            patch.setattr(Translation, "__init__", None)
            solver.notify_model_changed(worlds=worlds)
        runtimes.add(solver._runtime)
    assert len(runtimes) == 1
    state = model.state()
    solver.step(state, state, substeps=10)
    assert state.joint_q.tolist() == run(pickle.loads(pickle.dumps(model)), 10, backend=backend).joint_q.tolist()


@pytest.mark.parametrize("backend", BOTH)
def test_a_drive_and_its_speed_limit_can_come_and_go(backend):
    model = copies(slider(target_q=1.0), 2).finalize()
    solver, speeds = SolverMuJoCo(model, backend=backend), []
    for key, values in (("target_ke", (1e4, 1e4)), ("velocity_limit", (0.5, 0.5)), ("target_ke", (0, 1e4))):
        getattr(model, f"joint_{key}")[:] = values
        solver.notify_model_changed()
        state = model.state()
        state.joint_qd[:] = 1.0
        solver.step(state, state)
        speeds.append(np.array(state.joint_qd))
    np.testing.assert_allclose(speeds, [[21 / 1.04] * 2, [0.5, 0.5], [1, 0.5]], atol=3e-3)


@pytest.mark.parametrize(("backend", "dtype"), [("native", np.float64), ("fused", np.float64), ("fused", np.float32)])
def test_a_light_link_is_steady_and_keeps_to_its_limits_at_any_gain(backend, dtype):
    hard = {"mujoco:solreflimit": (0.002, 1), "mujoco:solimplimit": (0.9999, 0.9999, 0.001, 0.5, 2)}
    builder = link(2e-6, **STIFF, limit_lower=-1, limit_upper=0.5, damping=0.01, custom_attributes=hard)
    model = copies(builder, 24).finalize(dtype=dtype)
    ke, lag, effort, target = np.reshape(np.meshgrid([1, 1e4, 1e10], [0, 0.05], [0.8, 1e10], [0.3, 1.0]), (4, -1))
    model.joint_target_ke[:], model.joint_target_kd[:], model.joint_effort_limit[:] = ke, ke * lag, effort
    model.joint_target_q[:] = target
    state = run(model, 1000, backend=backend)
    np.testing.assert_allclose(state.joint_q, target.clip(max=0.5), atol=3e-3)
    assert np.abs(state.joint_qd).max() < 1e-3


def test_a_urdf_robot_takes_stiff_default_gains_and_keeps_to_its_speed_limit():
    inertia = '<inertia ixx="1e-6" iyy="1e-6" izz="1e-6" ixy="0" ixz="0" iyz="0"/>'
    builder = ks.ModelBuilder()
    builder.default_joint_cfg = ks.JointDofConfig(**STIFF, target_q=0.6)
    builder.add_urdf(f"""
        <robot name="finger">
          <link name="a"/>
          <link name="b"><inertial><origin xyz=".02 0 0"/><mass value=".005"/>{inertia}</inertial></link>
          <joint name="j" type="revolute">
            <parent link="a"/> <child link="b"/> <axis xyz="0 1 0"/>
            <limit lower="-1" upper="1" effort="10" velocity="2"/> <dynamics damping="0.7"/>
          </joint>
        </robot>""")
    q, qd = rates(builder.finalize(), 400, backend="native")
    assert q[-1, 0] == pytest.approx(0.6, abs=1e-6) and qd.max() == pytest.approx(2, abs=0.01)
    assert np.abs(qd[-50:]).max() < 1e-6


@pytest.mark.parametrize("kind", ["revolute", "ball"])
@pytest.mark.parametrize("backend", BOTH)
def test_a_stiff_drive_holds_its_effort_and_no_more(kind, backend):
    model = copies(link(0.01, kind, **STIFF, effort_limit=0.8), 2).finalize()
    control = model.control()
    control.joint_f.reshape(2, -1)[:, 0] = 0.7, 0.9
    solver, state = SolverMuJoCo(model, backend=backend), model.state()
    solver.step(state, state, control, substeps=250)
    accelerations = solver.outputs(state, control, ["qacc"]).qacc.reshape(2, -1)
    np.testing.assert_allclose(np.linalg.norm(accelerations, axis=1), [0, 0.1 / 0.01], atol=1e-6)
    assert np.abs(np.reshape(state.joint_qd, (2, -1))[0]).max() < 1e-6


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("effort", [5.0, 1e10])
def test_a_stiff_ball_drive_carries_a_thin_rod_to_its_target(seed, effort):
    rng, builder = np.random.default_rng(seed), ks.ModelBuilder()
    body = builder.add_link(mass=0.5, com=(0.2, 0, 0), inertia=np.diag([1e-5, 7e-3, 7e-3]))
    frames = {"parent_xform": random_pose(rng), "child_xform": ks.transform(q=rng.normal(size=4))}
    builder.add_joint_ball(-1, body, target_ke=1e9, target_kd=1e7 * (seed % 2), **frames)
    builder.set_field("joint_effort_limit", [effort] * 3)
    builder.joint_target_q[:] = target = spatial.quat_from_rotvec(rng.normal(size=3) / 3).tolist()
    q, qd = rates(builder.finalize(), 1500, backend="native")
    assert np.linalg.norm(spatial.quat_to_rotvec(spatial.quat_multiply(spatial.quat_inverse(q[-1]), target))) < 5e-3
    assert np.abs(qd[-50:]).max() < 1e-3


@pytest.mark.parametrize("backend", BOTH)
def test_a_ball_drive_follows_a_rate_within_its_effort(backend):
    model = link(0.01, "ball", target_kd=1.0, effort_limit=0.1).finalize()
    control = model.control()
    control.joint_target_qd[:] = rate = np.array([2.0, -1.0, 2.0])
    qd = rates(model, 300, control, backend=backend)[1]
    assert np.linalg.norm(np.diff(qd, axis=0), axis=1).max() == pytest.approx(0.1 / 0.01 * STEP)
    np.testing.assert_allclose(qd[-1], rate, rtol=1e-3)


@pytest.mark.parametrize(("backend", "dtype"), [("native", np.float64), ("fused", np.float32)])
def test_a_stiff_ball_drive_keeps_to_its_speed_limit_and_a_soft_one_says_that_it_does_not(backend, dtype, caplog):
    builder = link(0.01, "ball", **STIFF)
    builder.joint_target_q[:], builder.joint_velocity_limit[:] = (
        spatial.quat_from_rotvec(np.array([0.2, -0.4, 0.4])).tolist(),
        [0.5] * 3,
    )
    model = copies(builder, 3).finalize(dtype=dtype)
    model.joint_effort_limit[:] = np.repeat([1e10, 50, 0.8], 3)
    solver, state = SolverMuJoCo(model, backend=backend), model.state()
    solver.step(state, state, substeps=300)
    np.testing.assert_allclose(np.linalg.norm(state.joint_qd.reshape(3, 3), axis=1), 0.5, rtol=1e-3)
    np.testing.assert_allclose(np.linalg.norm(spatial.quat_to_rotvec(state.joint_q.reshape(3, 4)), axis=1), 0.3, 0.02)
    solver.step(state, state, substeps=400)
    np.testing.assert_allclose(state.joint_q, model.joint_target_q, atol=1e-5)
    assert not caplog.records

    model.joint_target_ke[:3], model.joint_target_kd[:3] = 10.0, 0.5
    solver.notify_model_changed()
    assert "joint_velocity_limit is not simulated" in caplog.text


def test_a_soft_ball_drive_follows_the_law():
    rng, model = (
        np.random.default_rng(0),
        link(0.01, "ball", target_ke=20.0, target_kd=0.5, effort_limit=50.0).finalize(),
    )
    state, control = model.state(), model.control()
    state.joint_q[:], control.joint_target_q[:] = q, target = [random_pose(rng).q for _ in range(2)]
    state.joint_qd[:], control.joint_target_qd[:] = v, rate = rng.normal(size=(2, 3))
    error = spatial.quat_to_rotvec(spatial.quat_multiply(target, spatial.quat_inverse(q)))
    after = (0.01 * v + STEP * (20 * error + 0.5 * rate)) / (0.01 + STEP * (0.5 + STEP * 20))
    # The rates are in the parent's frame, and the step has turned the body about them.
    np.testing.assert_allclose(run(model, 1, control, state, backend="native").joint_qd, after, atol=1e-9)


@pytest.mark.parametrize("backend", BOTH)
@pytest.mark.parametrize("effort", [1e10, 5.0])
def test_another_actuator_acts_beside_a_drive(backend, effort):
    builder = slider(target_ke=100.0, target_kd=20.0, target_q=0.1, effort_limit=effort)
    helpers.add_actuator_motor(builder, helpers.ActuatorTarget.joint_dof(0))
    model = builder.finalize()
    control = model.control()
    control.mujoco.ctrl[:] = 20.0
    assert run(model, 1, control, backend=backend).joint_qd[0] == pytest.approx(min(30, effort) * STEP, rel=0.05)
    assert run(model, 2000, control, backend=backend).joint_q[0] == pytest.approx(0.1 + 20 / 100)


@pytest.mark.parametrize("backend", BOTH)
def test_a_sensor_of_the_joints_actuators_reads_the_drive(backend):
    builder = ks.ModelBuilder()
    builder.add_mjcf("""
        <mujoco>
          <worldbody><body><joint name="j" type="slide"/><geom size=".1" mass="2"/><site name="s"/></body></worldbody>
          <actuator><motor site="s" gear="0 0 1"/></actuator>
          <sensor><jointactuatorfrc joint="j"/><jointactuatorfrc joint="j" cutoff="7"/><e_potential/></sensor>
        </mujoco>""")
    builder.joint_target_ke[0], builder.joint_velocity_limit[0] = 1e6, 1.0
    model = builder.finalize()
    solver, state, control = SolverMuJoCo(model, backend=backend), model.state(), model.control()
    control.mujoco.ctrl[:] = 5.0
    solver.step(state, state, control, substeps=100)
    sag = (5 - 2 * 9.81) / 1e6
    for readings in (state.mujoco.sensordata, solver.outputs(state, control, ["sensors"]).sensors):
        np.testing.assert_allclose(readings, [2 * 9.81, 7, 2 * 9.81 * sag], atol=1e-6)
    assert solver.outputs(state, control, ["qfrc_constraint"]).qfrc_constraint == pytest.approx([0], abs=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        *({"integrator": name} for name in ("rk4", "discrete")),
        *({"solver": "cg"}, {"iterations": 1}, {"enable_sleeping": True}, {"drive_constraints": False}),
    ],
    ids=str,
)
@pytest.mark.parametrize("effort", [0.8, 1e10])
def test_a_stiff_drive_is_steady_where_it_cannot_be_a_constraint(options, effort, caplog):
    model = link(2e-6, **STIFF, effort_limit=effort, target_q=0.3, velocity_limit=1.0).finalize()
    with caplog.at_level(logging.WARNING):
        q, qd = rates(model, 500, backend="native", **options)
    assert q[-1] == pytest.approx([0.3], abs=1e-4) and np.abs(qd[-50:]).max() < 1e-3
    assert "joint_velocity_limit is not simulated" in caplog.text


@pytest.mark.parametrize("seed", range(3))
def test_the_mobilities_are_the_diagonal_of_the_inverse_mass_matrix(seed):
    solver = SolverMuJoCo(random_tree(seed).finalize(), backend="native")
    translation, plain = solver._compiled.cohorts[0].translation, solver.mj_model
    found = mobilities(translation.cohort)[0, translation.layout.rows["dof"]]
    for dof, kind in zip(plain.jnt_dofadr, plain.jnt_type):
        if (
            kind != mujoco.mjtJoint.mjJNT_FREE
            and translation.cohort["joint_dof_type"][0, translation.layout.rows["dof"][dof]]
        ):
            size = 3 if kind == mujoco.mjtJoint.mjJNT_BALL else 1
            assert found[dof : dof + size].mean() == pytest.approx(plain.dof_invweight0[dof])
