"""What works in Newton, and would do nothing here, is refused or diagnosed."""

import numpy as np
import pytest

import kinestage as ks
from kinestage.solvers import SolverMuJoCo

ARM = """<mujoco><worldbody><body><joint name="servoed" range="10 90"/><geom size=".1"/><site name="tip"/>
<body><joint name="plain"/><geom size=".1"/></body></body></worldbody>
<actuator><position joint="servoed" kp="5"/></actuator></mujoco>"""


def arm(dtype=np.float64, target=0.0):
    builder = ks.ModelBuilder()
    builder.add_mjcf(ARM)
    builder.joint_target_q[0] = target
    model = builder.finalize(dtype=dtype)
    return model, SolverMuJoCo(model, backend="native"), model.state(), model.control()


def codes(caplog):
    return [record.diagnostic_code for record in caplog.records]


@pytest.mark.parametrize("name", ["joint_target_q", "joint_target_qd"])
def test_a_target_for_a_servo_that_reads_ctrl_is_refused_until_it_has_a_drive(name):
    model, solver, state, control = arm()
    getattr(control, name)[1] = 0.5
    solver.step(state, state, control)
    getattr(control, name)[0] = 0.5
    with pytest.raises(ks.UnsupportedPhysicsError, match=rf"{name} .*'servoed'.*control\.mujoco\.ctrl"):
        solver.step(state, state, control)
    model.joint_target_ke[0] = model.joint_target_kd[0] = 1.0
    solver.notify_model_changed()
    solver.step(state, state, control)


def test_such_a_target_in_the_builder_is_diagnosed(caplog):
    arm()
    assert codes(caplog) == []
    arm(target=0.5)
    assert codes(caplog) == ["parameter-not-simulated"] and "control.mujoco.ctrl" in caplog.text


def test_fields_cannot_be_misspelt_and_only_forces_can_be_none():
    _, _, state, control = arm()
    with pytest.raises(AttributeError, match="joint_target_q"):
        control.joint_target_pos = [0.0, 0.0]
    with pytest.raises(TypeError, match="joint_q cannot be None"):
        state.joint_q = None
    state.body_f[:] = 1.0
    state.body_f = None
    assert not state.body_f.any()


def test_edits_of_mujocos_model_do_not_pass_unnoticed(caplog):
    _, solver, state, _ = arm()
    assert solver.mj_model.nbody == 3
    solver.step(state, state)
    solver.mj_model.opt.iterations = 1
    solver.step(state, state)
    solver.mj_model.geom(0).friction[0] = 0
    solver.step(state, state)
    assert codes(caplog) == ["mj-model-edited"] * 2 and solver.mj_model.opt.iterations == 100


def test_no_call_that_would_run_once_can_be_captured():
    wp = pytest.importorskip("warp")
    wp.init()
    model, solver, state, control = arm(np.float32)
    pipeline, view = ks.CollisionPipeline(model), ks.selection.ArticulationView(model, "*")
    contacts, frames = pipeline.contacts(), ks.sensors.SensorFrameTransform(model, "tip", "tip")
    for call in (
        lambda: solver.step(state, state),
        lambda: solver.rollout(state, np.zeros((1, 1, 1))),
        lambda: solver.reset(state),
        solver.notify_model_changed,
        lambda: pipeline.collide(state, contacts),
        state.clear_forces,
        lambda: state.assign(state),
        lambda: control.joint_f.assign([1, 2]),
        lambda: ks.eval_fk(model, state.joint_q, state.joint_qd, state),
        lambda: ks.eval_ik(model, state, state.joint_q, state.joint_qd),
        lambda: view.set_dof_forces(control, np.ones((1, 1, 2))),
        lambda: frames.update(state),
    ):
        with pytest.raises(ks.UnsupportedPhysicsError, match="Remove the capture"), wp.ScopedCapture(device="cpu"):
            call()
        call()


def test_warps_arrays_take_the_result_of_eval_ik():
    wp = pytest.importorskip("warp")
    model, _, state, _ = arm()
    q, qd = (wp.zeros(2, dtype=float, device="cpu") for _ in range(2))
    ks.eval_fk(model, [0.3, -0.2], [1.0, 2.0], state)
    ks.eval_ik(model, state, q, qd)
    np.testing.assert_allclose([q.numpy(), qd.numpy()], [[0.3, -0.2], [1, 2]], atol=1e-6)
