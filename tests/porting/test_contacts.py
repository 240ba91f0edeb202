"""Contacts, observables and sensors, against MuJoCo."""

import gc
import threading

import mujoco
import numpy as np
import pytest

import kinestage as ks
from kinestage import spatial
from kinestage.sensors import SensorContact, SensorFrameTransform, SensorIMU
from kinestage.solvers import SolverMuJoCo
from kinestage.solvers import mujoco as helpers

PILE = """<mujoco><worldbody><geom name="floor" type="plane" size="0 0 1" euler="4 -3 0"/>
<body name="crate" pos="0 0 .095" euler="4 -3 30"><freejoint/><geom name="box" type="box" size=".2 .15 .1"/></body>
<body name="ball" pos=".03 .02 .27" euler="50 20 0"><freejoint/><geom name="round" size=".08" pos=".01 0 0" condim="6"/>
</body></worldbody></mujoco>"""


def pile(worlds=1, dtype=np.float64, backend="native"):
    scene, builder = ks.ModelBuilder(), ks.ModelBuilder()
    scene.add_mjcf(PILE)
    builder.replicate(scene, worlds)
    model = builder.finalize(dtype=dtype)
    state, pipeline = model.state(), ks.CollisionPipeline(model)
    state.joint_qd[:] = np.random.default_rng(0).normal(0, 0.2, model.joint_dof_count)
    return model, SolverMuJoCo(model, backend=backend), state, pipeline, pipeline.contacts()


def mujocos_contacts(state, world):
    """Return the data, and the wrench on each contact's second geom in world axes."""
    mj, wrenches = mujoco.MjModel.from_xml_string(PILE), []
    data = mujoco.MjData(mj)
    for body, (q, qd) in enumerate(
        zip(*(each.reshape(-1, 2, each.shape[1])[world] for each in (state.body_q, state.body_qd)))
    ):
        swing = np.cross(qd[3:], spatial.quat_rotate(q[3:], mj.body_ipos[body + 1]))
        data.qpos[7 * body : 7 * body + 7] = q[[0, 1, 2, 6, 3, 4, 5]]
        data.qvel[6 * body : 6 * body + 6] = (
            *(qd[:3] - swing),
            *spatial.quat_rotate(spatial.quat_inverse(q[3:]), qd[3:]),
        )
    mujoco.mj_forward(mj, data)
    for index, frame in enumerate(data.contact.frame):
        mujoco.mj_contactForce(mj, data, index, force := np.zeros(6))
        wrenches.append((force.reshape(2, 3) @ frame.reshape(3, 3)).ravel())
    return data, np.array(wrenches)


def test_contacts_and_their_sensor_are_mujocos():
    model, solver, state, _, contacts = pile(3)
    sensor = SensorContact(model, sensing_bodies="crate", counterpart_shapes=["round", "floor"])
    observables, after = solver.observables(sensor.solver_observable_kinds, contacts=contacts), model.state()
    ks.eval_fk(model, state.joint_q, state.joint_qd, state)
    solver.step(state, after, None, contacts, observables=observables)
    sensor.update(state, contacts, observables=observables)

    data, wrenches = mujocos_contacts(state, 2)
    rows = np.flatnonzero(contacts.rigid_contact_shape0 >= 6)
    assert len(rows) == data.ncon > 2 and contacts.rigid_contact_count[0] == rows[-1] + 1
    np.testing.assert_allclose(observables.contact_f[rows], -wrenches, atol=1e-6)
    np.testing.assert_allclose(contacts.rigid_contact_normal[rows], data.contact.frame[:, :3], atol=1e-12)
    bodies = model.shape_body[contacts.rigid_contact_shape1[rows]]
    on_second = spatial.transform_point(state.body_q[bodies], contacts.rigid_contact_point1[rows])
    half_gap = data.contact.frame[:, :3] * data.contact.dist[:, None] / 2
    np.testing.assert_allclose(on_second, data.contact.pos + half_gap, atol=1e-12)

    assert sensor.counterpart_indices == [[0, 2], [3, 5], [6, 8]]
    on_crate = wrenches[:, :3] * np.where(data.contact.geom2 == 1, 1, -1)[:, None]
    for column, geom in enumerate((0, 2)):
        with_it = (data.contact.geom == geom).any(1)
        force, normal = on_crate[with_it], data.contact.frame[with_it, :3]
        np.testing.assert_allclose(sensor.force_matrix[2, column], force.sum(0), atol=1e-6)
        across = np.cross(normal, np.cross(force, normal))
        np.testing.assert_allclose(sensor.force_matrix_friction[2, column], across.sum(0), atol=1e-6)
        middle = np.average(data.contact.pos[with_it], 0, np.linalg.norm(force, axis=1))
        np.testing.assert_allclose(sensor.position_matrix[2, column], middle, atol=1e-9)
    np.testing.assert_allclose(sensor.total_force[2], on_crate.sum(0), atol=1e-6)


def test_the_usual_loop_finds_contacts_only_when_they_are_read(monkeypatch):
    _, solver, state, pipeline, contacts = pile()
    calls, outputs = [], solver.outputs
    monkeypatch.setattr(solver, "outputs", lambda *given, **named: calls.append(1) or outputs(*given, **named))
    for frame in range(3):
        for _ in range(4):
            pipeline.collide(state, contacts)
            solver.step(state, state, None, contacts, 0.002)
        assert len(calls) == frame
        assert contacts.rigid_contact_count.numpy()[0] > 0


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_values_do_not_depend_on_when_they_are_read_or_on_what_is_held(dtype):
    def run(hold):
        model, solver, state, pipeline, contacts = pile(2, dtype)
        found, control = pipeline.contacts(), model.control()
        observables = solver.observables({"contact_f", "body_qdd", "qfrc_constraint"}, contacts=contacts)

        def arrays():
            of_contacts = found.rigid_contact_point0, found.rigid_contact_shape1, contacts.rigid_contact_normal
            return [each.numpy()[:20] for each in (*of_contacts, observables.contact_f, observables.body_qdd)]

        held = arrays() if hold else None
        for _ in range(5):
            pipeline.collide(state, found)
            solver.step(state, state, control, contacts, 0.004, 3, observables=observables)
        end = state.joint_q.copy()
        state.joint_q[2] = control.joint_f[0] = 5.0
        model.shape_scale[2] *= 2
        model.body_com[1] += 0.03
        solver.notify_model_changed()
        return [end, *(held or arrays())]

    for late, held in zip(run(hold=False), run(hold=True)):
        assert late.any()
        np.testing.assert_array_equal(late, held)


def test_observables_are_those_of_the_last_substep():
    results = []
    for calls, substeps in ((1, 4), (4, 1)):
        _, solver, state, _, _ = pile()
        observables = solver.observables({"body_qdd"})
        for _ in range(calls):
            solver.step(state, state, None, None, 0.004, substeps, observables=observables)
        results.append(observables.body_qdd)
    np.testing.assert_allclose(*results, atol=1e-7)


def test_a_pipeline_needs_no_solver_and_then_sees_edits():
    model, solver, state, pipeline, contacts = pile()
    del solver
    gc.collect()
    pipeline.collide(state, contacts)
    assert 2 in contacts.rigid_contact_shape0
    model.shape_scale[2] /= 2
    pipeline.collide(state, contacts)
    assert 2 not in contacts.rigid_contact_shape0 and contacts.rigid_contact_count[0] > 0


def test_what_would_give_wrong_contacts_is_refused():
    model, solver, state, pipeline, contacts = pile()
    small = ks.Contacts(1, 0)
    pipeline.collide(state, small)
    with pytest.raises(ks.UnsupportedPhysicsError, match="larger rigid_contact_max"):
        small.rigid_contact_count.numpy()
    with pytest.raises(ks.UnsupportedPhysicsError, match="shape_pairs_filtered"):
        ks.CollisionPipeline(model, shape_pairs_filtered=np.zeros((0, 2)))
    with pytest.raises(ks.UnsupportedPhysicsError, match="body_parent_f"):
        solver.observables({"body_parent_f"})
    sensor, observables = SensorContact(model, sensing_shapes="box"), solver.observables("contact_f", contacts=contacts)
    with pytest.raises(ValueError, match="different Contacts"):
        solver.step(state, state, None, small, observables=observables)
    solver.step(state, state, None, contacts, observables=observables)
    pipeline.collide(state, contacts)
    with pytest.raises(ValueError, match="changed since the step"):
        sensor.update(state, contacts, observables=observables)
    with pytest.raises(ValueError, match=r"nearest are \['crate'"):
        SensorContact(model, sensing_bodies="crates")


def linkage(rng):
    """Every kind of joint in a row, in awkward frames, with MuJoCo's own sensors on each link."""

    def pose():
        return ks.transform(rng.normal(0, 0.2, 3), spatial.normalize(rng.normal(size=4)))

    builder, joints = ks.ModelBuilder(gravity=(1, -2, -9)), []
    axes = [ks.JointDofConfig(axis=axis) for axis in ((1, 0, 0), (0, 1, 0), (0, 0, 1))]
    for link, kind in enumerate(("free", "ball", "revolute", "d6", "free", "prismatic")):
        builder.add_link(mass=1.0, com=rng.normal(0, 0.1, 3), inertia=np.diag(rng.uniform(0.06, 0.1, 3)))
        extra = {"linear_axes": axes[:1], "angular_axes": axes[1:]} if kind == "d6" else {}
        add = getattr(builder, f"add_joint_{kind}")
        joints.append(add(parent=link - 1, child=link, parent_xform=pose(), child_xform=pose(), **extra))
        site = builder.add_site(link, xform=pose(), label=f"imu_{link}")
        helpers.add_sensor(builder, "accelerometer", site)
        helpers.add_sensor(builder, "gyro", site)
        helpers.add_sensor(builder, "framepos", helpers.ObjectRef.site(site), reference=helpers.ObjectRef.site(0))
    builder.add_articulation(joints)
    scene = ks.ModelBuilder()
    scene.replicate(builder, 2)
    return scene.finalize()


def test_imus_and_frames_read_as_mujocos_sensors_do():
    model = linkage(rng := np.random.default_rng(1))
    solver, state, control = SolverMuJoCo(model, backend="native"), model.state(), model.control()
    state.joint_qd[:], control.joint_f[:] = rng.normal(0, 2, (2, model.joint_dof_count))
    solver.step(state, state, control, None, 0.002, 100)
    imu, frames = SensorIMU(model, "imu_*"), SensorFrameTransform(model, "*/imu_?", [0] * 6 + [6] * 6)
    observables, after = solver.observables(imu.solver_observable_kinds), model.state()
    solver.step(state, after, control, None, 0.002, observables=observables)
    imu.update(state, observables=observables)
    frames.update(state)
    ours = np.hstack([imu.accelerometer, imu.gyroscope, frames.transforms[:, :3]])
    np.testing.assert_allclose(ours.ravel(), after.mujoco.sensordata, atol=1e-6)


def test_joint_forces_are_in_the_frames_of_the_rates():
    model = linkage(np.random.default_rng(2))
    solver, state = SolverMuJoCo(model, backend="native"), model.state()
    observables = solver.observables({"qfrc_bias"})
    solver.step(state, model.state(), observables=observables)
    lifting = -np.einsum("wbid,i->wd", solver.jacobian(state, range(6))[:, :, :3], model.gravity[0])
    np.testing.assert_allclose(observables.qfrc_bias, lifting.ravel(), atol=1e-9)


@pytest.mark.parametrize(("kinematic", "field"), [(False, "joint_q"), (True, "joint_q"), (True, "body_q")])
def test_contact_points_follow_a_pose_that_was_just_written(kinematic, field):
    builder = ks.ModelBuilder()
    builder.add_shape_sphere(builder.add_body(xform=ks.transform((0, 0, 3)), is_kinematic=kinematic), radius=0.1)
    builder.add_shape_sphere(builder.add_body(xform=ks.transform((5, 0, 0))), radius=0.1)
    model = builder.finalize()
    solver, state, contacts = SolverMuJoCo(model, backend="native"), model.state(), ks.Contacts(4)
    solver.step(state, state, None, None, 1e-6)
    state.get_field(field).reshape(-1, 7)[0] = 5, 0, 0.19, 0, 0.6, 0, 0.8
    solver.update_contacts(contacts, state)
    np.testing.assert_allclose(contacts.rigid_contact_point0[0], (0.096, 0, -0.028), atol=1e-6)


def test_accelerations_turn_with_a_mocap_body():
    builder = ks.ModelBuilder()
    stand, cart = builder.add_link(is_kinematic=True), builder.add_link()
    builder.add_shape_sphere(cart, radius=0.1)
    builder.add_articulation([builder.add_joint_fixed(-1, stand), builder.add_joint_prismatic(stand, cart, axis="x")])
    model = builder.finalize()
    solver, state = SolverMuJoCo(model, backend="native"), model.state()
    state.body_q[stand, 3:] = 0, 0.5**0.5, 0, 0.5**0.5
    observables = solver.observables("body_qdd")
    solver.step(state, state, observables=observables)
    np.testing.assert_allclose(observables.body_qdd[cart, :3], (0, 0, -9.81), atol=1e-6)


def test_threads_that_read_together_take_the_substeps_once(monkeypatch):
    _, solver, state, _, _ = pile()
    observables, step, calls = solver.observables(["qfrc_bias", "body_qdd"]), solver.step, []
    step(state, state, None, None, None, 3, observables=observables)
    other = threading.Thread(target=lambda: observables.body_qdd)

    def interrupted(*arguments):
        calls.append(arguments)
        if len(calls) == 1:
            other.start()
            other.join(0.05)
        step(*arguments)

    monkeypatch.setattr(solver, "step", interrupted)
    assert observables.qfrc_bias.any()
    other.join()
    assert len(calls) == 1
