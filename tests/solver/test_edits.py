"""Edits to a state, a control or a model take effect or are refused, and a refusal leaves everything as it was."""

import copy
import pickle

import numpy as np
import pytest
from scenes import copies, cube_mesh, dropped, random_tree, run, slider

import kinestage as ks
from kinestage.model.tables import Chunk
from kinestage.solvers import SolverMuJoCo, mujoco
from kinestage.solvers import runtime as module


def box():
    return dropped(lambda builder, body: builder.add_shape_box(body, hx=0.1, hy=0.1, hz=0.1), height=0.1)


def kinematic_ball(**joint):
    builder = ks.ModelBuilder()
    body = builder.add_link(is_kinematic=True, com=(0.1, 0, 0))
    builder.add_joint_free(body, **joint)
    return builder


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("shape_material_ke", -5), ("shape_material_kd", np.nan), ("shape_material_mu_rolling", -1)),
        *(("joint_effort_limit", -1), ("joint_limit_ke", -1), ("mujoco:jnt_actfrcrange", (1, -1))),
        *(("shape_type", 99), ("shape_body", -5), ("joint_drive_mode", 9), ("mujoco:sleep_policy", 9)),
        *(("mujoco:solver", 9), ("mujoco:cone", 9), ("mujoco:impratio", 0), ("mujoco:iterations", -1)),
    ],
)
def test_a_meaningless_value_is_named(key, value):
    model = box().finalize()
    model.get_field(key)[-1] = value
    with pytest.raises(ks.InvalidPhysicsError, match=key):
        SolverMuJoCo(model)


@pytest.mark.parametrize("late", [False, True])
def test_a_body_without_mass_is_refused_in_any_world(late):
    model = copies(box(), 2).finalize()
    make = SolverMuJoCo(model).notify_model_changed if late else lambda: SolverMuJoCo(model)
    model.body_mass[1] = 0.0
    with pytest.raises(ks.InvalidPhysicsError, match=r"body 1 .*needs mass"):
        make()


def test_limit_damping_without_stiffness_is_reported(caplog):
    model = slider(limit_lower=-1.0, limit_upper=1.0, limit_ke=0.0).finalize()
    solver = SolverMuJoCo(model)
    assert not caplog.records
    model.joint_limit_kd.fill_(100.0)
    solver.notify_model_changed()
    assert [record.diagnostic_code for record in caplog.records] == ["parameter-not-simulated"]


def test_an_infinite_effort_limit_is_none():
    model = slider(target_ke=10.0, target_q=1.0, effort_limit=1.0).finalize()
    model.joint_effort_limit.fill_(np.inf)
    assert run(model, 1).joint_qd[0] == pytest.approx(10 * 0.002, rel=1e-3)


@pytest.mark.parametrize("late", [False, True])
def test_the_pose_of_an_imported_weld_can_be_edited(late):
    builder = ks.ModelBuilder(gravity=(0, 0, 0))
    builder.add_mjcf(
        '<mujoco><worldbody><body name="b" pos="0 0 1"><freejoint/><geom size=".1"/></body></worldbody>'
        '<equality><weld body1="world" body2="b"/></equality></mujoco>'
    )
    if not late:
        builder.mujoco.equality_constraint_relpose[0] = [0, 0, 1.2, 0, 0, 0, 1]
    model = copies(builder, 2).finalize()
    solver, state = SolverMuJoCo(model), model.state()
    if late:
        model.mujoco.equality_constraint_relpose[1] = (0, 0, 1.2, 0, 0, 0, 1)
        solver.notify_model_changed()
    solver.step(state, state, substeps=300)
    np.testing.assert_allclose(state.body_q[:, 2], [1.0 if late else 1.2, 1.2], atol=1e-4)


def test_a_refusal_after_the_values_were_taken_puts_the_old_ones_back(monkeypatch):
    def choose(requested, compiled, choose=module.choose):
        if "body_mass" in compiled.cohorts[0].values:
            raise ks.UnsupportedPhysicsError("too heavy")
        return choose(requested, compiled)

    monkeypatch.setattr(module, "choose", choose)
    model = slider().finalize()
    solver, state, control = SolverMuJoCo(model), model.state(), model.control()
    model.body_mass[:] = 4.0
    with pytest.raises(ks.UnsupportedPhysicsError):
        solver.notify_model_changed()
    control.joint_f.fill_(1.0)
    solver.step(state, state, control, None, 1.0)
    assert state.joint_qd[0] == pytest.approx(1.0)


def test_a_sleeping_body_wakes_for_an_edit_or_a_reset():
    model = copies(box(), 2).finalize()
    solver, state = SolverMuJoCo(model, enable_sleeping=True), model.state()
    solver.step(state, state, substeps=500)
    assert not state.joint_qd.any()
    model.joint_q[:] = state.joint_q  # so that the reset moves nothing, which alone would wake it
    solver.reset(state, [False, True])
    solver.step(state, state)
    assert state.joint_qd.reshape(2, 6).any(1).tolist() == [False, True]
    model.set_gravity((0, 0, 9.81))
    solver.notify_model_changed()
    solver.step(state, state, substeps=100)
    assert (state.body_q[:, 2] > 0.25).all()


def test_a_masked_reset_keeps_the_bits_that_were_written_to_other_worlds():
    model = copies(random_tree(0), 2).finalize()
    solver, state = SolverMuJoCo(model), model.state()
    before = {key: state.get_field(key).reshape(2, -1)[0].copy() for key in ("joint_q", "joint_qd", "body_qd")}
    solver.reset(state, [False, True])
    for key, values in before.items():
        assert (state.get_field(key).reshape(2, -1)[0] == values).all(), key


def test_each_world_resets_to_its_own_keyframe_of_that_name():
    scene = ks.ModelBuilder()
    for first, second in ("ab", "ba"):
        builder = ks.ModelBuilder()
        builder.add_mjcf(
            '<mujoco><worldbody><body><joint type="slide"/><geom size="1"/></body></worldbody>'
            f'<keyframe><key name="{first}" qpos="1"/><key name="{second}" qpos="2"/></keyframe></mujoco>'
        )
        scene.add_world(builder, label_prefix=first)
    model = scene.finalize()
    SolverMuJoCo(model).reset(state := model.state(), keyframe="a")
    assert state.joint_q.tolist() == [1.0, 2.0]


@pytest.mark.parametrize("steps_before", [0, 1])
def test_a_kinematic_free_body_takes_its_velocity_from_body_qd(steps_before, caplog):
    model = kinematic_ball(parent_xform=ks.transform((1, 2, 3), (1, 2, 3, 4))).finalize()
    solver, state, twist = SolverMuJoCo(model), model.state(), np.arange(1.0, 7.0)
    for _ in range(steps_before):
        solver.step(state, state)
    state.body_qd[0] = twist
    solver.step(state, state)
    np.testing.assert_allclose(state.body_qd[0], twist)
    assert not caplog.records  # it needs no mass


def test_a_kinematic_joint_edit_beats_a_body_edit_however_often_the_state_is_read():
    model = kinematic_ball().finalize()
    solver, state = SolverMuJoCo(model), model.state()
    state.body_q[0, 0], state.joint_q[0] = 1.0, 2.0
    solver.outputs(state, None, "qacc")
    solver.step(state, state)
    assert state.body_q[0, 0] == 2.0


def test_a_kinematic_body_cannot_ride_on_a_dynamic_one():
    builder = box()
    builder.add_joint_fixed(0, builder.add_link(is_kinematic=True, label="rider"))
    with pytest.raises(ks.UnsupportedPhysicsError, match="rider"):
        SolverMuJoCo(builder.finalize())


def test_substeps_do_not_leave_one_states_forces_in_the_other():
    builder = slider()
    builder.add_builder(kinematic_ball())
    model = builder.finalize()
    first, second = model.state(), model.state()
    first.body_f[0, 0] = 1.0
    SolverMuJoCo(model).step(first, second, None, None, 0.25, substeps=4)
    assert second.joint_qd[0] == pytest.approx(1.0)
    assert not second.body_f.any()


@pytest.mark.parametrize("mode", [None, ks.JointTargetMode.EFFORT])
def test_a_force_on_a_loop_joint_acts_or_is_refused(mode):
    builder = ks.ModelBuilder(gravity=(0, 0, 0))
    builder.add_joint_revolute(-1, builder.add_body(mass=1.0, inertia=np.eye(3)), label="pin", actuator_mode=mode)
    model = builder.finalize()
    control = model.control()
    control.joint_f[6] = 1.0
    if mode is None:
        with pytest.raises(ks.UnsupportedPhysicsError, match=r"pin.*EFFORT"):
            run(model, 500, control)
    else:
        assert run(model, 500, control).joint_qd[6] == pytest.approx(1.0, rel=1e-2)


def test_a_body_that_was_just_made_kinematic_takes_its_pose():
    model = box().finalize()
    solver, state = SolverMuJoCo(model), model.state()
    solver.step(state, state)
    model.body_flags[0] = ks.BodyFlags.KINEMATIC
    solver.notify_model_changed()
    state.body_q[0, 0] = 3.0
    solver.step(state, state)
    assert state.body_q[0, 0] == 3.0


def test_a_mocap_pose_that_is_nan_is_refused():
    builder = box()
    builder.add_joint_fixed(-1, builder.add_link(is_kinematic=True, label="hand"))
    model = copies(builder, 2).finalize()
    state = model.state()
    state.body_q[3, 1] = np.nan
    with pytest.raises(ks.InvalidPhysicsError, match=r"body 3 .*hand"):
        SolverMuJoCo(model).step(state, state)


def test_a_shared_body_that_was_moved_is_reported_where_it_is():
    scene = copies(slider(), 2)
    joint = scene.add_joint_fixed(-1, scene.add_link())
    model = scene.finalize()
    solver, state = SolverMuJoCo(model), model.state()
    solver.step(state, state)
    model.joint_X_p[joint, 2] = 0.3
    solver.notify_model_changed()
    solver.step(state, state)
    assert state.body_q[2, 2] == 0.3


def test_a_reset_that_is_refused_changes_nothing():
    model = box().finalize()
    solver, state = SolverMuJoCo(model), model.state()
    solver.step(state, state)
    model.joint_q[0] = np.nan
    with pytest.raises(ks.InvalidPhysicsError, match="joint_q"):
        solver.reset(state)
    assert state.mujoco.time[0] == 0.002


def test_a_custom_column_does_not_keep_worlds_from_sharing_a_compile():
    builder = slider()
    builder.add_custom_attribute(ks.CustomAttribute("body_tag", int, ks.Model.AttributeFrequency.BODY))
    model = copies(builder, 3).finalize()
    model.body_tag[:] = range(3)
    assert len(SolverMuJoCo(model)._compiled.cohorts) == 1


def test_a_delay_is_exact_in_float32():
    builder = ks.ModelBuilder(gravity=(0, 0, 0))
    builder.add_mjcf(
        '<mujoco><worldbody><body><joint name="x" type="slide"/><geom size=".1"/></body></worldbody>'
        '<actuator><motor joint="x" delay=".01" nsample="8"/></actuator></mujoco>'
    )
    controls, rates = np.random.default_rng(0).normal(size=(200, 1, 1)), []
    for dtype in (np.float64, np.float32):
        model = builder.finalize(dtype=dtype)
        solver, state = SolverMuJoCo(model), model.state()
        rates.append([solver.rollout(state, row[None], "joint_qd").joint_qd for row in controls])
    np.testing.assert_allclose(*rates, atol=1e-7)


def test_a_copy_of_a_new_state_has_every_field():
    assert copy.deepcopy(box().finalize().state()).mujoco.qacc_warmstart.shape == (6,)


def test_a_saved_state_does_not_fit_a_model_with_other_equalities():
    saved, builder = pickle.loads(pickle.dumps(box().finalize().state())), box()
    mujoco.add_equality_weld(builder, 0, -1)
    with pytest.raises(ValueError, match="another model"):
        SolverMuJoCo(builder.finalize()).step(saved, saved)


def test_a_timestep_in_the_place_of_contacts_is_refused():
    model = box().finalize()
    with pytest.raises(TypeError, match="dt"):
        SolverMuJoCo(model).step(model.state(), model.state(), None, 0.01)


def test_mujocos_elements_map_to_the_models_rows():
    scene = ks.ModelBuilder()
    for builder in (box(), slider(), box()):
        scene.add_world(builder)
    solver = SolverMuJoCo(scene.finalize())
    assert solver.mjc_body_to_newton.tolist() == [[-1, 0], [-1, 1], [-1, 2]]
    assert solver.mjc_geom_to_newton_shape.tolist() == [[0, 1], [-1, -1], [2, 3]]
    assert solver.mjc_jnt_to_newton_jnt.tolist() == [[0], [1], [2]]
    assert solver.mjc_dof_to_newton_dof[:, :2].tolist() == [[0, 1], [6, -1], [7, 8]]


def test_reading_unlike_worlds_takes_work_in_proportion(monkeypatch):
    picks, pick = [], Chunk.pick
    monkeypatch.setattr(Chunk, "pick", lambda *arguments: picks.append(0) or pick(*arguments))

    def work(count):
        scene = ks.ModelBuilder()
        for world in range(count):
            builder = ks.ModelBuilder()
            builder.add_shape_mesh(builder.add_body(), mesh=cube_mesh(1.0 + world))
            scene.add_world(builder)
        scene.add_ground_plane()
        picks.clear()
        SolverMuJoCo(scene.finalize())
        return len(picks)

    assert work(30) <= 12 * work(3)


def test_many_free_bodies_start_with_memory_in_proportion():
    builder = ks.ModelBuilder()
    builder.add_ground_plane()
    for body in range(500):
        builder.add_shape_box(builder.add_body(xform=ks.transform((2 * body, 0, 0.499))))
    model = builder.finalize()
    solver = SolverMuJoCo(model)
    assert len(solver.outputs(model.state()).contacts.world) == 2000
    assert solver.mj_model.narena < 128 << 20  # MuJoCo's own guess is over 400 MiB, and grows with the square


def test_a_body_that_was_edited_into_a_point_follows_later_edits_of_its_mass():
    builder = ks.ModelBuilder()
    builder.add_body(mass=1.0, inertia=np.eye(3))
    model = builder.finalize()
    solver = SolverMuJoCo(model, backend="native")
    for key, value in (("body_mass", 2.0), ("body_inertia", 0.0), ("body_mass", 5.0)):
        model.get_field(key).fill_(value)
        solver.notify_model_changed()
    np.testing.assert_allclose(solver.mj_model.body_inertia[1], 5e-6)


def test_an_edit_of_structure_is_found_in_any_of_the_notified_worlds():
    model = copies(dropped(lambda builder, body: builder.add_shape_mesh(body, mesh=cube_mesh(0.2))), 3).finalize()
    solver, state = SolverMuJoCo(model, backend="native"), model.state()
    model.body_mass[0] *= 2
    model.shape_scale[3] *= 2
    solver.notify_model_changed(worlds=[0, 1])
    solver.step(state, state, substeps=500)
    np.testing.assert_allclose(state.body_q[:, 2], [0.1, 0.2, 0.1], atol=1e-3)


def test_the_centre_of_a_simple_body_can_move_beside_a_sprung_limit():
    builder = box()
    builder.add_builder(slider(limit_upper=0.1, limit_ke=100.0, limit_kd=1.0))
    model = copies(builder, 2).finalize()
    solver, state = SolverMuJoCo(model, backend="native"), model.state()
    model.body_com[2] = (0.02, 0, 0)
    solver.notify_model_changed(worlds=[1])
    solver.step(state, state, substeps=50)
    np.testing.assert_array_equal(state.joint_q, run(pickle.loads(pickle.dumps(model)), 50, backend="native").joint_q)


def test_a_sweep_that_starts_by_changing_the_structure_compiles_once(caplog):
    builder = slider(mass=1.25)
    mujoco.add_actuator_motor(builder, mujoco.ActuatorTarget.joint(0))
    model = builder.finalize()
    solver = SolverMuJoCo(model)
    caplog.set_level("INFO", "kinestage")
    for armature in (0.1, 0.2, 0.3):
        model.mujoco.actuator_armature.fill_(armature)
        solver.notify_model_changed()
        SolverMuJoCo(model)
    assert [record.diagnostic_code for record in caplog.records].count("fused-compile") == 1


@pytest.mark.parametrize("backend", ["native", "fused"])
def test_an_interrupted_notice_can_be_repeated(backend, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    model = copies(dropped(lambda builder, body: builder.add_shape_sphere(body, radius=0.5)), 2).finalize()
    model.body_mass[0] *= 2
    solver, state = SolverMuJoCo(model, backend=backend), model.state()
    model.body_mass[1] *= 9
    monkeypatch.setattr(solver._runtime.backend, "update", interrupt)
    with pytest.raises(KeyboardInterrupt):
        solver.notify_model_changed(worlds=[1])
    solver.notify_model_changed(worlds=[1])
    solver.step(state, state, substeps=100)
    np.testing.assert_array_equal(state.joint_q, run(model, 100, backend=backend).joint_q)


def test_a_shared_body_is_current_in_a_state_that_missed_its_edit():
    scene = ks.ModelBuilder()
    scene.add_mjcf('<mujoco><worldbody><body pos="0 0 -1"><geom size=".1"/></body></worldbody></mujoco>')
    scene.replicate(slider(), 2)
    model = scene.finalize()
    solver, saved = SolverMuJoCo(model), pickle.dumps(model.state())
    model.joint_X_p[0, 2] = -3.0
    solver.notify_model_changed(worlds=[1])
    for call in (
        lambda state: solver.step(model.state(), state),
        lambda state: solver.reset(state, worlds=[0]),
        lambda state: solver.rollout(state, np.zeros((1, 2, 0))),
    ):
        call(state := pickle.loads(saved))
        assert state.body_q[0, 2] == -3.0
