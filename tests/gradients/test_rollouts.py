"""`rollout_vjp`, and PyTorch on top of it."""

import copy
import pickle

import numpy as np
import pytest
import torch
from fused.random_models import random_state, random_xml
from gradients.checks import assert_gradients
from gradients.oracle import at, codes, converging, solver_for, unforced

import kinestage as ks
import kinestage.torch
from kinestage.solvers.gradients import backward

HOPPER = """
<mujoco>{}
  <worldbody>
    <geom type="plane" size="1 1 1"/>
    <body pos="0 0 .098" euler="0 20 0">
      <joint type="slide" axis="1 0 0"/> <joint type="slide" ref=".1"/> <geom size=".1"/> <site name="imu"/>
      <body pos=".1 0 .1"><joint name="hinge" axis="0 1 0"/><geom size=".05" pos=".1 0 0"/></body>
    </body>
  </worldbody>
  <actuator><motor joint="hinge"/></actuator> <sensor><accelerometer site="imu"/></sensor>
</mujoco>"""
WORLDS = 19
CONTROLS = np.random.default_rng(0).normal(size=(6, WORLDS, 1))


def hopper(worlds=WORLDS, option="", **options):
    solver = solver_for(HOPPER.format(option), worlds, **options)
    state = solver.model.state()
    state.joint_qd.assign(np.random.default_rng(1).normal(size=(WORLDS, 3))[:worlds].ravel() * 0.3)
    return solver, state


def gradient_of(solver, state, controls=CONTROLS):
    return solver.rollout_vjp(copy.deepcopy(state), controls, "joint_qd", "body_mass")[1](joint_qd=1.0)


def assert_same(found, expected):
    for name, each in expected.items():
        np.testing.assert_array_equal(found[name], each, name)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_all_records_of_a_random_model():
    features = ("springs", "limits", "tendons", "actuators", "equalities", "contacts", "analytic", "sensors")
    xml = random_xml(5, features, bodies=3, integrator="RK4")
    solver, model = solver_for(xml, 3), converging(xml)
    state, control = at(solver, [unforced(random_state(model, seed, spread=0.3)) for seed in range(3)])
    controls = np.random.default_rng(0).normal(size=(3, 3, model.nu))
    record = ("joint_q", "joint_qd", "body_q", "body_qd", "act", "sensordata", "time")
    assert_gradients(solver, state, control, controls, record, ("joint_f", "body_f"), substeps=2)


def test_outputs_and_the_native_backend():
    solver, state = hopper(2, backend="native")
    record = ("sensors", "qacc", "actuator_force", "qfrc_constraint", "joint_q")
    assert_gradients(solver, state, solver.model.control(), CONTROLS[:, :2].copy(), record, substeps=2)


def test_the_rollout_is_the_plain_one():
    (solver, state), (_, other) = hopper(), hopper()
    record, other = ("joint_qd", "joint_q", "site_q", "time"), copy.deepcopy(state)
    records = solver.rollout_vjp(state, CONTROLS, record, "body_mass", substeps=3)[0]
    assert_same(records, solver.rollout(other, CONTROLS, record, substeps=3))
    np.testing.assert_array_equal(state.body_q, other.body_q)


def test_the_same_bits_with_any_threads_neighbours_and_slices(monkeypatch):
    expected = gradient_of(*hopper(threads=1))
    assert_same(gradient_of(*hopper(threads=3)), expected)
    alone = gradient_of(*hopper(1), CONTROLS[:, :1])
    assert_same(alone, {"controls": expected.controls[:, :1], "body_mass": expected.body_mass[:2]})
    monkeypatch.setattr(backward, "_WORLD_STEPS_AT_ONCE", 4 * WORLDS)
    assert_same(gradient_of(*hopper()), expected)


def test_a_pullback_outlives_edits_and_its_inputs():
    (solver, state), controls = hopper(), CONTROLS.copy()
    for _ in range(2):  # after the first edit, the solver keeps its kernels and changes their values in place
        expected = gradient_of(solver, state)
        records, pullback = solver.rollout_vjp(copy.deepcopy(state), controls, "joint_qd", "body_mass")
        solver.model.body_mass[:] *= 1.5
        solver.notify_model_changed()
        records.joint_qd[:], controls[:] = 0, 0
        assert not np.allclose(gradient_of(solver, state).controls, expected.controls)
        assert_same(pullback(joint_qd=1.0), expected)
        assert_same(pullback(joint_qd=1.0), expected)
        controls[:] = CONTROLS


def test_float32_models_get_float32_gradients():
    found, expected = gradient_of(*hopper(dtype=np.float32)), gradient_of(*hopper())
    assert found.controls.dtype == found.body_mass.dtype == np.float32
    np.testing.assert_allclose(found.controls, expected.controls, rtol=1e-2, atol=1e-4)


def test_worlds_that_fail_are_named_and_spoil_no_others():
    solver, state = hopper(threads=1)
    expected, controls, others = gradient_of(solver, state), CONTROLS.copy(), np.delete(np.arange(WORLDS), [2, 5])
    controls[3, 2] = np.nan
    with pytest.raises(ks.SimulationError) as diverged:
        solver.rollout_vjp(copy.deepcopy(state), controls, "joint_qd", "body_mass")
    assert diverged.value.worlds == [2]
    weights = np.where(np.isnan(diverged.value.records.joint_qd), np.nan, 1.0)
    weights[2, 5] = np.inf
    with pytest.raises(ks.GradientError, match=r"\(5\).*NaN or huge") as caught:
        diverged.value.pullback(joint_qd=weights)
    found = pickle.loads(pickle.dumps(caught.value)).gradients
    np.testing.assert_array_equal(found["controls"][:, others], expected.controls[:, others])
    assert not found["controls"][:, [2, 5]].any() and not found["body_mass"].reshape(WORLDS, 2)[[2, 5]].any()
    assert_same(gradient_of(solver, state), expected)


def test_refusals_name_their_cause_and_change_nothing(caplog):
    solver, state = hopper(2, '<option noslip_iterations="2"/>', backend="native")
    with pytest.raises(ks.UnsupportedPhysicsError, match="noslip"):
        solver.rollout_vjp(state, CONTROLS[:, :2])
    assert not state.mujoco.time.any()

    solver, state = hopper(iterations=2)
    with pytest.raises(ValueError, match=r"wrt has 'mass'; the choices are .*body_mass"):
        solver.rollout_vjp(state, CONTROLS, wrt="mass")
    pullback = solver.rollout_vjp(state, CONTROLS, ("joint_qd", "site_q"), "body_mass")[1]
    assert "gradient-at-solution" in codes(caplog)
    for weights, words in (({"body_q": 1}, "not recorded"), ({"joint_qd": [1, 2]}, r"\(6, 19, 3\)")):
        with pytest.raises(ValueError, match=words):
            pullback(**weights)
    with pytest.raises(ks.UnsupportedPhysicsError, match="site_q has no gradient"):
        pullback(site_q=1.0)


def test_torch_checks_our_gradients():
    solver, start = hopper(2)

    def final(controls, masses, speeds):
        values = {"body_mass": masses, "joint_qd": speeds}
        first = kinestage.torch.rollout(
            solver, state := copy.deepcopy(start), controls, ("joint_q", "joint_qd"), values
        )
        values |= {name: each[-1] for name, each in first.items()}
        return kinestage.torch.rollout(solver, state, controls.flip(0), ("joint_q", "joint_qd"), values)["joint_qd"]

    arrays = CONTROLS[:2, :2], solver.model.body_mass.reshape(2, 2), start.joint_qd
    assert torch.autograd.gradcheck(final, [torch.tensor(np.array(each), requires_grad=True) for each in arrays])
    with pytest.raises(ValueError, match="body_mass must have as many entries"):
        final(torch.zeros(1, 2, 1), torch.ones(3), torch.zeros(6))
    masses = solver.model.body_mass.copy()
    with pytest.raises(ks.InvalidPhysicsError, match="negative"):
        final(torch.zeros(1, 2, 1), -torch.ones(4), torch.zeros(6))
    np.testing.assert_array_equal(solver.model.body_mass, masses)
    with pytest.raises(TypeError, match="controls must be a tensor"):
        final(CONTROLS, torch.ones(4), torch.zeros(6))
