"""The fused backend through the solver: how it is chosen, and that every path of the solver agrees with native."""

import _thread
import mmap
import threading

import mujoco
import numpy as np
import pytest
from scenes import copies, dropped, random_tree, slider

import kinestage as ks
from kinestage.solvers import SolverMuJoCo

DIAGEXACT = int(mujoco.mjtEnableBit.mjENBL_DIAGEXACT)


def ball(**options):
    return dropped(lambda builder, body: builder.add_shape_sphere(body, radius=0.1), 0.11, **options)


def test_auto_goes_by_the_model_alone():
    one, many = (SolverMuJoCo(copies(ball(), count).finalize()) for count in (1, 32))
    assert one.backend == many.backend == "fused"
    assert SolverMuJoCo(many.model, use_mujoco_cpu=True).backend == "native"
    other = copies(ball(enableflags=DIAGEXACT), 32).finalize()
    assert "diagexact" in SolverMuJoCo(other).backend_reason
    with pytest.raises(ks.UnsupportedPhysicsError, match="diagexact"):
        SolverMuJoCo(other, backend="fused")


def test_auto_says_why_it_falls_back_at_the_start_or_after_an_edit(caplog):
    def said():
        return [record.message for record in caplog.records if record.diagnostic_code == "backend-native"]

    model = copies(ball(), 32).finalize()
    solver, state = SolverMuJoCo(model), model.state()
    solver.step(state, state, None, None, None)
    assert not said()
    model.mujoco.enableflags = DIAGEXACT
    solver.notify_model_changed(ks.ModelFlags.MODEL_PROPERTIES)
    solver.step(state, state, None, None, None)
    assert (solver.backend, state.joint_qd[2]) == ("native", pytest.approx(-2 * 0.002 * 9.81))
    SolverMuJoCo(model, backend="native")
    SolverMuJoCo(model)
    assert len(said()) == 2 and all("diagexact" in message for message in said())


def busy_scene():
    builder = random_tree(2)
    builder.add_builder(ball(), ks.transform((3, 0, 0)))
    builder.add_builder(slider(target_ke=20.0, target_kd=2.0, effort_limit=4.0, limit_upper=0.01))
    builder.joint_target_ke[:] = [5.0 * (kind != ks.DofType.FREE) for kind in builder.joint_dof_type]
    paddle = builder.add_link(is_kinematic=True)
    builder.add_shape_capsule(paddle, radius=0.05, half_height=0.2)
    builder.add_joint_fixed(-1, paddle, parent_xform=ks.transform((3.14, 0, 0.1)))
    return copies(builder, 19, spacing=(0, 1, 0)).finalize()


def exercise(backend):
    """Forces, drives, a mocap body, edits, a masked reset, a rollout and outputs, in one run."""
    rng, model = np.random.default_rng(0), busy_scene()
    solver, state, control = SolverMuJoCo(model, backend=backend), model.state(), model.control()
    control.joint_target_qd.assign(rng.normal(size=model.joint_dof_count))
    control.joint_f.assign(rng.normal(size=model.joint_dof_count))
    state.body_f.assign(rng.normal(size=(model.body_count, 6)))
    for _ in range(2):
        for key in ("body_mass", "shape_material_mu", "joint_target_ke"):
            model.get_field(key).reshape(19, -1)[:] *= rng.uniform(0.8, 1.2, (19, 1))
        model.mujoco.gravcomp[model.body_world == 3] = 0.5
        model.set_gravity((1, 0, -5), world=4)
        solver.notify_model_changed(ks.ModelFlags.ALL)
        state.body_q[model.body_flags == ks.BodyFlags.KINEMATIC, 0] -= 0.005
        solver.step(state, state, control, None, 0.001, substeps=20)
        solver.reset(state, rng.random(19) < 0.3)
    records = solver.rollout(state, np.zeros((20, 19, 0)), ("joint_q", "body_q", "body_qd"))
    found = solver.outputs(state, control, ("contacts", "qacc"))
    forces = np.zeros((model.body_count + 1, 3))
    np.add.at(forces, found.contacts.body[:, 1], found.contacts.force)
    return [*records.values(), state.joint_qd, found.qacc, forces]


def test_fused_and_native_agree_on_every_path():
    for fused, native in zip(exercise("fused"), exercise("native")):
        assert np.abs(native).max() > 0.1
        np.testing.assert_allclose(fused, native, rtol=1e-6, atol=1e-7)


def from_mjcf(bodies, rest="", count=5, dtype=np.float64):
    builder = ks.ModelBuilder()
    builder.add_mjcf(f"<mujoco><worldbody>{bodies}</worldbody>{rest}</mujoco>")
    return copies(builder, count).finalize(dtype=dtype)


def pendulums():
    return from_mjcf(
        '<body><joint name="a" axis="0 1 0"/><geom size=".1" pos=".2 0 0"/></body>',
        '<actuator><motor joint="a"/></actuator><sensor><jointpos joint="a"/></sensor>',
    )


def fields(state):
    return np.column_stack([state.joint_q, state.joint_qd, state.body_q, state.mujoco.time, state.mujoco.sensordata])


@pytest.mark.parametrize("backend", ["native", "fused"])
def test_a_diverged_world_keeps_every_field(backend):
    model = pendulums()
    solver, state, control = SolverMuJoCo(model, backend=backend), model.state(), model.control()
    solver.step(state, state, control, None, None, substeps=10)
    controls, start = np.ones((10, 5, 1)), fields(state)
    controls[6, 2] = control.mujoco.ctrl[2] = np.nan
    for call in (
        lambda: solver.step(state, state, control, None, None),
        lambda: solver.step(state, state, control, None, None, substeps=15_000),
        lambda: solver.rollout(state, controls),
    ):
        with pytest.raises(ks.SimulationError):
            call()
        assert (fields(state) == start).all(1).tolist() == [False, False, True, False, False]


@pytest.mark.parametrize("backend", ["native", "fused"])
def test_many_substeps_can_be_interrupted_and_give_the_bits_of_few(backend):
    model, controls = pendulums(), np.ones((2, 5, 1))
    solver, control = SolverMuJoCo(model, backend=backend), model.control()
    control.mujoco.ctrl[:] = 1.0
    stepped, rolled, expected = model.state(), model.state(), model.state()
    for call in (
        lambda: solver.step(stepped, stepped, control, None, None, substeps=10**9),
        lambda: solver.rollout(rolled, controls, substeps=10**9),
    ):
        threading.Timer(0.05, _thread.interrupt_main).start()
        with pytest.raises(KeyboardInterrupt):
            call()
    solver.step(stepped, stepped, control, None, None, substeps=28_000)
    records = solver.rollout(rolled, controls, substeps=14_000)
    for row in records.joint_q:
        for _ in range(20):
            solver.step(expected, expected, control, None, None, substeps=700)
        np.testing.assert_array_equal(row.ravel(), expected.joint_q)
    np.testing.assert_array_equal(fields(stepped), fields(expected))
    np.testing.assert_array_equal(fields(rolled), fields(expected))


@pytest.mark.parametrize(
    ("scenery", "rest"),
    [
        ('<geom type="plane" size="0 0 1"/>', ""),
        ('<site name="peg"/>', '<equality><connect site1="peg" site2="rim"/></equality>'),
    ],
)
def test_auto_keeps_rigid_constraints_out_of_float32(scenery, rest):
    def solver(offset, dtype):
        wheel = f'<body pos="0 0 .1"><joint/><geom size=".1" pos="{offset} 0 0"/><site name="rim" pos=".1 0 0"/></body>'
        return SolverMuJoCo(from_mjcf(scenery + wheel, rest, 32, dtype))

    assert "too stiff for float32" in solver(0, np.float32).backend_reason
    assert solver(0, np.float64).backend == solver(0.01, np.float32).backend == "fused"


def test_auto_goes_native_when_address_space_is_short(monkeypatch):
    def scarce(descriptor, size, real=mmap.mmap, **options):
        if size > 1 << 20:
            raise OSError(12, "Cannot allocate memory")
        return real(descriptor, size, **options)

    model = from_mjcf(("<body><freejoint/>" + '<geom type="box" size=".1 .1 .1"/>' * 20 + "</body>") * 2, count=32)
    monkeypatch.setattr(mmap, "mmap", scarce)
    solver = SolverMuJoCo(model)
    assert (solver.backend, "address space" in solver.backend_reason) == ("native", True)
    with pytest.raises(ks.UnsupportedPhysicsError, match=r"address space.*fewer threads"):
        SolverMuJoCo(model, backend="fused")


@pytest.mark.parametrize("joint", ["", '<joint type="ball" pos=".1 0 0"/>'], ids=["no DOFs", "ball"])
def test_frame_sensors_on_cameras(joint):
    body = f'<body euler="5 20 0">{joint}<geom size=".1"/><camera name="a" pos=".1 .2 0" euler="30 0 9"/></body>'
    sensors = "".join(
        f'<frame{kind} objtype="camera" objname="a" reftype="camera" refname="b"/>'
        for kind in ("pos", "quat", "xaxis", "linvel")
    )
    sensors += '<framelinacc objtype="camera" objname="a"/>'
    model = from_mjcf(body + '<camera name="b" pos="1 0 0" euler="0 40 0"/>', f"<sensor>{sensors}</sensor>")
    model.mujoco.cam_transform[-1, :3] += 0.3
    native, fused = (
        SolverMuJoCo(model, backend=backend).rollout(model.state(), np.zeros((50, 5, 0)), "sensordata").sensordata
        for backend in ("native", "fused")
    )
    assert np.ptp(native[-1], axis=0).max() > 0.1
    np.testing.assert_allclose(fused, native, atol=1e-10)


def test_an_interrupt_in_one_structure_undoes_the_others(monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    builder = ks.ModelBuilder()
    builder.add_world(ball())
    builder.add_world(slider())
    model = builder.finalize()
    solver, state, expected = SolverMuJoCo(model, backend="native"), model.state(), model.state()
    with monkeypatch.context() as patch:
        patch.setattr(solver._runtime.backend.steppers[-1], "advance", interrupt)
        with pytest.raises(KeyboardInterrupt):
            solver.step(state, state, None, None, None, substeps=5)
        with pytest.raises(KeyboardInterrupt):
            solver.rollout(state, np.zeros((5, 2, 0)))
    for each in (state, expected):
        solver.step(each, each, None, None, None)
    np.testing.assert_array_equal(state.body_q, expected.body_q)
