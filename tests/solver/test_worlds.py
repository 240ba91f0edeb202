"""The law that world k of a batch equals that world built alone, and edits after finalizing."""

import numpy as np
import pytest
from scenes import copies, cube_mesh, dropped, random_tree, run, slider

import kinestage as ks
from kinestage.solvers import SolverMuJoCo

ARM = """
<mujoco><option density="1.2" viscosity=".01"/>
<worldbody><geom type="plane" size="0 0 1"/><site name="top" pos="0 0 1"/>
  <body pos="0 0 .3"><joint name="a" axis="0 1 0" range="-20 20" damping=".1" stiffness="1" frictionloss=".01"/>
    <geom type="capsule" size=".04" fromto="0 0 0 .3 0 0"/>
    <body pos=".3 0 0" euler="10 0 20"><joint name="b" axis="0 1 1" ref="10" armature=".01"/>
      <geom size=".05" pos=".2 0 0"/>
      <site name="tip" pos=".2 0 0"/></body></body>
  <body name="box" pos=".4 0 .09"><freejoint/><geom name="box" type="box" size=".1 .1 .1"/>
    <geom size=".05" pos=".1 0 -.05"/></body>
</worldbody>
<tendon><spatial name="t" stiffness="5" damping=".1"><site site="top"/><site site="tip"/></spatial></tendon>
<equality><joint joint1="a" joint2="b" polycoef=".1 .5 0 0 0"/></equality>
<actuator><position joint="b" kp="3" kv=".1"/><motor tendon="t" gear="2"/></actuator></mujoco>
"""
PARAMETERS = [
    *("body_mass", "body_com", "body_inertia", "joint_X_p", "joint_axis", "joint_anchor", "joint_armature"),
    *("joint_damping", "joint_stiffness", "joint_friction", "joint_limit_upper", "joint_rest_q", "shape_scale"),
    *("shape_transform", "shape_margin", "shape_material_mu", "shape_material_ke", "mujoco:gravcomp", "mujoco:dof_ref"),
    *("mujoco:tendon_stiffness", "mujoco:tendon_springlength", "mujoco:actuator_gear", "mujoco:actuator_gainprm"),
    *("mujoco:equality_constraint_polycoef", "mujoco:eq_solref", "mujoco:geom_solimp", "joint_target_ke"),
]


def arm(key=None):
    builder = ks.ModelBuilder()
    builder.add_mjcf(ARM)
    builder.mujoco.ctrl[:] = [0.5, -1.0]
    builder.joint_qd[2:] = [0.5, 0, 0, 0, 1, 2]
    builder.joint_target_q[0] = 0.3
    if key:
        builder.get_field(key)[:] = changed(key, np.array(builder.get_field(key))).tolist()
    return builder


def changed(key, values):
    if key in ("joint_X_p", "shape_transform"):
        return values + np.array([0.01, 0, 0.005, 0, 0, 0, 0])
    if key in ("joint_target_ke", "joint_rest_q", "joint_limit_upper"):
        return values + 0.2 * (np.arange(len(values)) == 0) * (-1 if key == "joint_limit_upper" else 1) * 1.7
    if key == "body_inertia":
        turn = ks.spatial.quat_to_matrix(ks.quat_from_axis_angle((0, 0, 1), np.pi / 2))
        return 1.1 * turn @ values @ turn.T
    return values * 0.9 + 0.01 * (key not in ("mujoco:actuator_gainprm", "joint_stiffness"))


@pytest.mark.parametrize("key", PARAMETERS)
def test_any_parameter_may_differ_by_world_or_be_edited(key):
    plain, altered = (run(arm(each), 60, backend="native").body_q for each in (None, key))
    assert np.abs(plain - altered).max() > 1e-7

    scene = ks.ModelBuilder()
    for each in (None, key, None):
        scene.add_world(arm(each))
    np.testing.assert_allclose(run(scene, 60).body_q, np.vstack([plain, altered, plain]), atol=1e-9)

    model = copies(arm(), 3).finalize()
    solver, rows = SolverMuJoCo(model), model.get_field(key).reshape(3, -1, *model.get_field(key).shape[1:])
    rows[1] = changed(key, rows[1])
    solver.notify_model_changed(ks.ModelFlags.ALL)
    state = model.state()
    solver.step(state, state, model.control(), None, None, substeps=60)
    np.testing.assert_allclose(state.body_q, np.vstack([plain, altered, plain]), atol=1e-9)


@pytest.mark.parametrize(("backend", "tolerance"), [("native", 0), ("fused", 1e-6)])
def test_worlds_of_different_structure_and_meshes(backend, tolerance):
    builders = [dropped(lambda b, body, s=side: b.add_shape_mesh(body, mesh=cube_mesh(s))) for side in (0.2, 0.4)]
    builders += [random_tree(0), slider(target_ke=5.0, target_q=1.0), builders[0], ks.ModelBuilder(), random_tree(0)]
    scene = ks.ModelBuilder()
    for builder in builders:
        scene.add_world(builder)
    together, alone = run(scene, 400, backend=backend), [run(each, 400, backend=backend) for each in builders]
    # Cohorts share a kernel that loads what a model alone folds into its code, so there the last bits differ.
    for field in ("joint_q", "body_q", *(() if tolerance else ("joint_qd", "body_qd"))):
        expected = np.concatenate([state.get_field(field) for state in alone])
        np.testing.assert_allclose(together.get_field(field), expected, rtol=0, atol=tolerance)
    assert together.body_q[:2, 2].tolist() == pytest.approx([0.1, 0.2], abs=1e-3)


def test_static_bodies_may_stand_in_different_places_or_be_shared():
    def table():
        builder = ks.ModelBuilder()
        builder.add_shape_box(builder.add_link(), hz=0.1)
        builder.add_joint_fixed(-1, 0, parent_xform=ks.transform((0, 0, 0.2)))
        return builder

    ball = ks.ModelBuilder()
    ball.add_shape_sphere(ball.add_body(xform=ks.transform((0, 0, 0.5))), radius=0.1)
    shared, own = table(), table()
    shared.replicate(ball, 2)
    own.add_builder(ball)
    assert run(shared, 400).body_q[:, 2].tolist() == pytest.approx([0.2, 0.4, 0.4], abs=1e-3)
    assert run(copies(own, 2, spacing=(5, 0, 0)), 400).body_q[:, 2].tolist() == pytest.approx([0.2, 0.4] * 2, abs=1e-3)


@pytest.mark.parametrize("backend", ["native", "fused"])
def test_derived_constants_follow_an_edit_in_one_world(backend):
    """MuJoCo scales a contact's stiffness by the mass that it has derived, so any ball sinks equally deep."""
    model = copies(dropped(lambda b, body: b.add_shape_sphere(body, radius=0.5)), 3).finalize()
    solver, state = SolverMuJoCo(model, backend=backend), model.state()
    for world, factor in ((1, 20.0), (2, 0.1)):
        model.body_mass[world] *= factor
        solver.notify_model_changed(worlds=[world])
    solver.step(state, state, substeps=500)
    assert 0.499 < state.body_q[0, 2] < 0.4999
    np.testing.assert_allclose(state.body_q[:, 2], state.body_q[0, 2], atol=1e-9)


def test_gravity_and_structure_can_be_edited_between_steps():
    model = copies(dropped(lambda b, body: b.add_shape_sphere(body, radius=0.5)), 3).finalize()
    solver, state = SolverMuJoCo(model), model.state()
    solver.step(state, state, None, None, None, substeps=5)
    model.set_gravity((0, 0, 5), world=1)
    model.shape_collision_group[4] = 0
    solver.notify_model_changed(ks.ModelFlags.ALL)
    solver.step(state, state, None, None, None, substeps=500)
    assert state.joint_qd[2::6].tolist() == pytest.approx([0, 5, -9.81], abs=0.05)
    assert (state.joint_q[:7] == run(model, 505).joint_q[:7]).all()


def test_equalities_switch_at_run_time():
    model = copies(arm(), 3).finalize()
    solver, state = SolverMuJoCo(model), model.state()
    state.mujoco.eq_active[1] = False
    model.mujoco.equality_constraint_enabled[2] = False
    solver.notify_model_changed(ks.ModelFlags.CONSTRAINT_PROPERTIES)
    solver.step(state, state, model.control(), None, None, substeps=50)
    loose = arm()
    loose.mujoco.equality_constraint_enabled[0] = False
    assert (state.joint_q == np.concatenate([run(each, 50).joint_q for each in (arm(), loose, loose)])).all()


def test_a_bad_edit_is_named_and_the_solver_goes_on():
    model = copies(slider(), 3).finalize()
    solver, state = SolverMuJoCo(model), model.state()
    for value, words in ((np.nan, "not finite"), (-1.0, "negative")):
        model.body_mass[2] = value
        with pytest.raises(ks.InvalidPhysicsError, match=rf"body 2 \('cart'\).*{words}"):
            solver.notify_model_changed(ks.ModelFlags.ALL)
    solver.step(state, state, None, None, None)
    assert state.mujoco.time.tolist() == [0.002] * 3


def test_thousands_of_worlds_keep_their_columns_tiled():
    model = copies(arm(), 4096).finalize()
    SolverMuJoCo(model, backend="native")
    assert [key for table in model.tables.by_name.values() for key in table.opened] == ["world_gravity"]


def test_each_world_starts_from_its_own_plastic_rest():
    text = """<mujoco><compiler angle="radian"/><option gravity="0 0 0"/><worldbody><body><geom size=".1"/>
    <joint stiffness="5" damping=".5" springref="{}" springyield="50"/></body></worldbody></mujoco>"""
    scene, rests = ks.ModelBuilder(), (-0.4, 0.0, 0.7)
    for rest in rests:
        scene.begin_world()
        scene.add_mjcf(text.format(rest))
        scene.end_world()
    model = scene.finalize()
    solver, state = SolverMuJoCo(model), model.state()
    for _ in range(2):
        solver.step(state, state, substeps=1500)
        np.testing.assert_allclose(state.joint_q, rests, atol=1e-4)
        solver.reset(state)
