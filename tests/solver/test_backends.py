"""The fused backend through the solver: how it is chosen, and that every path of the solver agrees with native."""

import numpy as np
import pytest
from scenes import copies, dropped, random_tree, slider

import kinestage as ks
from kinestage.solvers import SolverMuJoCo


def ball(**options):
    return dropped(lambda builder, body: builder.add_shape_sphere(body, radius=0.1), 0.11, **options)


def test_auto_goes_by_the_model_alone():
    few, many = (SolverMuJoCo(copies(ball(), count).finalize()) for count in (31, 32))
    assert (few.backend, many.backend) == ("native", "fused")
    assert "32 worlds" in few.backend_reason
    assert SolverMuJoCo(many.model, use_mujoco_cpu=True).backend == "native"
    other = copies(ball(solver="pgs"), 32).finalize()
    assert "PGS" in SolverMuJoCo(other).backend_reason.upper()
    with pytest.raises(ks.UnsupportedPhysicsError, match=r"(?i)pgs"):
        SolverMuJoCo(other, backend="fused")


def test_auto_falls_back_when_an_edit_needs_it():
    model = copies(ball(), 32).finalize()
    solver, state = SolverMuJoCo(model), model.state()
    solver.step(state, state, None, None, None)
    model.mujoco.noslip_iterations = 3
    solver.notify_model_changed(ks.ModelFlags.MODEL_PROPERTIES)
    solver.step(state, state, None, None, None)
    assert (solver.backend, state.joint_qd[2]) == ("native", pytest.approx(-2 * 0.002 * 9.81))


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
