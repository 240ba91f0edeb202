"""A step with `dt` is that of a model with such a timestep."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scenes import copies

import kinestage as ks
from kinestage.solvers import SolverMuJoCo
from kinestage.solvers import solver as solver_module

STIFFNESS = 1e5


def sized_things():
    """A ball of 1 kg on a spring, and a light link on a stiff ball drive."""
    builder = ks.ModelBuilder()
    spring = {"shape_material_stiffness": STIFFNESS}
    builder.add_shape_sphere(builder.add_body(xform=(0, 0, 0.1, 0, 0, 0, 1)), radius=0.1, custom_attributes=spring)
    builder.body_mass[0] = 1.0
    builder.add_ground_plane()
    link = builder.add_link(mass=0.01, com=(0.02, 0, 0), inertia=np.eye(3) * 1e-6)
    builder.add_joint_ball(-1, link, target_ke=1e7, target_kd=1e4)
    return builder


def stepped(solver, dt, steps=100):
    state = solver.model.state()
    solver.step(state, state, dt=dt, substeps=steps)
    return state


@pytest.mark.parametrize("backend", ["native", "fused"])
def test_a_dt_is_as_good_as_a_timestep_whatever_came_before(backend):
    model = copies(sized_things(), 2).finalize()
    solver = SolverMuJoCo(model, backend=backend)
    for turn, dt in enumerate((1 / 60, 1e-3, 1 / 60, 1 / 120, 1e-3)):
        if turn == 2:
            model.body_mass[0] *= 2
            solver.notify_model_changed(worlds=[0])
        expected = stepped(SolverMuJoCo(model, backend=backend, timestep=dt), None)
        np.testing.assert_allclose(stepped(solver, dt).joint_q, expected.joint_q, atol=1e-12)
    assert solver.timestep == 0.002


def test_steps_from_a_clock_keep_the_stiffness_and_need_few_sizes(monkeypatch):
    model, made, real = sized_things().finalize(), [], solver_module.Runtime
    solver, state = SolverMuJoCo(model, backend="native"), model.state()
    monkeypatch.setattr(solver_module, "Runtime", lambda *given: made.append(given) or real(*given))
    for dt in np.random.default_rng(0).uniform(0.012, 0.019, 300):
        solver.step(state, state, dt=dt)
    assert 0.1 - state.joint_q[2] == pytest.approx(9.81 / STIFFNESS, rel=1e-3)
    assert np.abs(state.joint_qd).max() < 1e-6 and len(made) == 3


def test_outputs_and_shards_follow_the_dt():
    model = copies(sized_things(), 2).finalize()
    solver, sharded = SolverMuJoCo(model, backend="native"), model.state()
    state = stepped(SolverMuJoCo(model, backend="native"), 1 / 60)
    before = solver.outputs(state, None, ["qacc"]).qacc
    assert solver.outputs(state, dt=1 / 60).contacts["force"][:, 2] == pytest.approx([9.81] * 2, rel=1e-4)
    assert solver.outputs(state, None, ["qacc"]).qacc.tolist() == before.tolist()
    with ThreadPoolExecutor(2) as pool:
        ks.rollout(model, sharded, np.zeros((100, 2, 0)), dt=1 / 60, executor=pool, shards=2, backend="native")
    assert sharded.joint_q.tolist() == state.joint_q.tolist()


def test_a_model_in_which_nothing_moves_steps_and_exports(tmp_path):
    builder = ks.ModelBuilder()
    builder.add_urdf('<robot name="r"><link name="a"/></robot>')
    solver = SolverMuJoCo(builder.finalize(), backend="native")
    assert stepped(solver, 1 / 60, 6).mujoco.time[0] == pytest.approx(0.1)
    solver.to_mjcf(tmp_path / "still.xml")
