"""The stage bridge on Newton's own builder, model and solvers."""

import numpy as np
import pytest
import usd_scenes as usd
from binding_scenes import (
    ASKEW,
    arm,
    body,
    changed,
    imported,
    joint,
    populated,
    publish,
    shaken,
    snapshot,
    value,
    write,
)
from binding_scenes import zoo as zoo_stage
from newton_runs import distance, finalized, newton, our_poses, rows, step, wp

import kinestage as ks
from kinestage.bridge.sync.mirror import HostArrays
from kinestage.stage import Stage

pytestmark = pytest.mark.xdist_group("newton")
ANGLE, TARGET = "state:angular:physics:position", "drive:angular:physics:targetPosition"
PUBLISHED = ("world:position", "physics:velocity", "physics:angularVelocity")
PUBLISHED += tuple(
    f"state:{axis}:physics:{name}"
    for axis in ("angular", "linear", "transX", "rotX", "rotY", "rotZ")
    for name in ("position", "velocity")
)


def bound(stage, builder=None, **options):
    builder = builder or newton.ModelBuilder()
    ks.add_ovstage(builder, stage, **options)
    return ks.attach_ovstage(stage, model=finalized(builder))


def crane(unit=1.0, up="Z"):
    """Two hinges that do not meet and a slanted slide, between the same two bodies; then a hinge written backwards."""
    slanted = "quatf physics:localRot0 = (0.9, 0.1, 0.3, 0.3)\nquatf physics:localRot1 = (0.9, 0.1, 0.3, 0.3)\n"
    prims = [body(name, (index, 0, 0), unit) for name, index in (("hook", 2), ("base", 0), ("jib", 1))]
    prims += [
        joint("Revolute", "one", ("base", "jib"), unit=unit, extra='uniform token physics:axis = "Y"'),
        joint("Prismatic", "two", ("base", "jib"), unit=unit, extra=slanted),
        joint("Revolute", "three", ("base", "jib"), ((0.25, 0.5, 0), (-0.75, 0.5, 0)), unit),
        joint("Revolute", "back", ("hook", "jib"), ((-0.5, 0, 0), (0.5, 0, 0)), unit),
    ]
    return populated("".join(prims), unit, up)


def contents(stage):
    samples = {name: stage.sample(stage.query(), name) for name in PUBLISHED}
    return {name: sample.values[sample.present].astype(float) for name, sample in samples.items()}


@pytest.mark.parametrize("make", [zoo_stage, crane])
@pytest.mark.parametrize(("unit", "up"), [(1.0, "Z"), (0.01, "Y")])
def test_a_state_of_ours_goes_through_the_stage_into_newtons_and_back(make, unit, up):
    stage = make(unit, up)
    ours, theirs = ks.attach_ovstage(stage, imported(stage, xform=ASKEW)), newton.ModelBuilder()
    theirs.add_ground_plane()
    theirs = bound(stage, theirs, xform=ASKEW)
    given, model = shaken(ours.model), theirs.model
    publish(ours, given)
    before, state, bodies = contents(stage), model.state(), rows(model, ours.model.body_label)
    theirs.update_from_ovstage(state, model.control())
    assert distance(state.body_q.numpy()[bodies], given.body_q) < 1e-5
    np.testing.assert_allclose(state.body_qd.numpy()[bodies], given.body_qd, atol=1e-4)

    check = model.state()
    newton.eval_fk(model, state.joint_q, state.joint_qd, check)
    assert distance(check.body_q.numpy(), state.body_q.numpy()) < 2e-5
    np.testing.assert_allclose(check.body_qd.numpy(), state.body_qd.numpy(), atol=2e-4)

    # As after a step of XPBD, only the bodies say how the joints stand.
    state.joint_q.assign(model.joint_q), state.joint_qd.zero_()
    publish(theirs, state)
    for name, values in contents(stage).items():
        np.testing.assert_allclose(values, before[name], atol=2e-2, err_msg=name)


@pytest.mark.parametrize("solver", ["Featherstone", "XPBD", "VBD"])
def test_each_solver_publishes_what_ours_would(solver):
    stage = arm("float state:angular:physics:velocity = 90\nfloat state:angular:physics:position = 20")
    builder = ks.ModelBuilder()
    ks.add_ovstage(builder, stage)
    binding, wanted = bound(stage), our_poses(builder, 100)
    state = step(binding.model, solver, 100)
    before = snapshot(state)
    publish(binding, state)
    assert not changed(before, state)
    position = value(stage, "/c", "world:position")
    assert np.allclose(position, state.body_q.numpy()[2, :3])
    np.testing.assert_allclose(position[:2], wanted[2, :2], atol=5e-3)  # VBD's joints are springs, which sag along Z
    assert abs(value(stage, "/j0", ANGLE) - 29) < 0.3
    assert abs(value(stage, "/j0", "state:angular:physics:velocity") - 90) < 3

    write(stage, ("/j0", ANGLE, 90.0), ("/j1", ANGLE, 0.0), ("/j2", ANGLE, 0.0))
    binding.update_from_ovstage(state, binding.model.control())
    np.testing.assert_allclose(step(binding.model, solver, 2, state).body_q.numpy()[2, :3], (0, 2.5, 0), atol=1e-2)


def test_a_selection_writes_its_own_field_and_a_drive_follows_it():
    stage = arm("float drive:angular:physics:stiffness = 50\nfloat drive:angular:physics:damping = 1")
    binding = bound(stage)
    state, control = binding.model.state(), binding.model.control()
    before = snapshot(state, control)
    write(stage, ("/j0", TARGET, 30.0), ("/a", "world:position", (0, 0.5, 0)), ("/j1", ANGLE, 10.0))
    binding.update_from_ovstage(state, control, attributes=("jointPositionTarget",))
    assert changed(before, state, control) == {"joint_target_q"}
    assert np.isclose(control.joint_target_q.numpy()[0], np.radians(30))
    assert step(binding.model, "Featherstone", 50, control=control).joint_q.numpy()[0] > 0.1
    binding.update_from_ovstage(state, control, attributes=("body_q",))
    assert changed(before, state, control) == {"joint_target_q", "body_q"}
    binding.update_from_ovstage(state, control, attributes=("jointPosition",))
    assert np.isclose(state.joint_q.numpy()[1], np.radians(10))


def test_publishing_and_resyncing_changes_no_bit():
    binding = bound(arm("float state:angular:physics:velocity = 90"))
    state = step(binding.model, "Featherstone", 30)
    before = snapshot(state)
    publish(binding, state)
    binding.update_from_ovstage(state)
    assert not changed(before, state)


def test_fields_are_read_and_written_by_path():
    binding = bound(crane())
    model = binding.model
    state, control, prims = model.state(), model.control(), binding.query(paths=["/three", "/hook"])
    binding.write({"joint_target_q": [0.5], "body_mass": [2.0]}, control=control, query=prims)
    assert model.body_mass.numpy()[model.body_label.index("/hook")] == 2
    assert control.joint_target_q.numpy()[model.joint_q_start.numpy()[model.joint_label.index("/three")]] == 0.5
    np.testing.assert_allclose(
        binding.read(state, query=prims, attributes="body_q")["body_q"][0, :3], (2, 0, 0), 0, 1e-6
    )


def test_arrays_on_another_device_are_sent_back():
    class Remote:
        ptr = 0
        values = np.zeros(2)

        def numpy(self):
            return self.values.copy()

        def assign(self, values):
            self.values = values

    owner = type("State", (), {"joint_q": Remote()})
    arrays = HostArrays(owner)
    arrays.get_field("joint_q")[1] = 3.0
    arrays.flush()
    assert owner.joint_q.values.tolist() == [0, 3]


def test_the_result_names_newtons_rows_and_the_builders_defaults_count():
    builder = newton.ModelBuilder()
    builder.add_body(label="mine")
    builder.default_shape_cfg.mu, builder.default_joint_cfg.armature = 0.25, 0.5
    result = ks.add_ovstage(builder, crane(0.01, "Y"))
    assert builder.up_axis == newton.Axis.Z and not result.has_orphan_joints and builder.shape_material_mu == [0.25] * 3
    assert builder.joint_armature[-4:] == [0.5] * 4
    for paths, labels in zip(list(vars(result).values())[1:], ("body_label", "joint_label", "shape_label")):
        assert len(paths) > 2 and [getattr(builder, labels)[row] for row in paths.values()] == list(paths)


def test_an_empty_builder_takes_the_stages_up_axis_and_keeps_a_gravity_that_was_chosen():
    for gravity, wanted in ((None, (0, -9.81, 0)), ((1, 2, 3), (1, 2, 3))):
        builder = newton.ModelBuilder(gravity=gravity)
        ks.add_ovstage(builder, crane(1.0, "Y"))
        assert builder.up_axis == newton.Axis.Y and np.allclose(builder.finalize().gravity.numpy(), wanted)


def test_one_of_newtons_worlds_is_served():
    stage, scene, builder = crane(), newton.ModelBuilder(), newton.ModelBuilder()
    ks.add_ovstage(scene, stage)
    builder.replicate(scene, 3)
    model = builder.finalize()
    with pytest.raises(ValueError, match="world="):
        ks.attach_ovstage(stage, model)
    state = model.state()
    write(stage, ("/one", ANGLE, 45.0))
    ks.attach_ovstage(stage, model, world=1).update_from_ovstage(state)
    moved = np.abs(state.body_q.numpy() - model.body_q.numpy()).max(1) > 0.1
    assert moved.reshape(3, -1).any(1).tolist() == [False, True, False]


def test_a_model_built_by_hand_is_bound_by_its_labels():
    stage, builder = populated(body("a", (1, 0, 0)) + joint("Revolute", "j", (None, "a"))), newton.ModelBuilder()
    link = builder.add_link(label="/a", mass=1.0, inertia=wp.mat33(np.eye(3)))
    builder.add_articulation([builder.add_joint_revolute(-1, link, axis=(-1, 0, 0), label="/j")])
    model = builder.finalize()
    state = model.state()
    write(stage, ("/j", ANGLE, 30.0))
    ks.attach_ovstage(stage, model).update_from_ovstage(state)
    assert np.isclose(state.joint_q.numpy()[0], -np.radians(30))
    model.body_label[0] = "/b"
    with pytest.raises(ValueError, match="no prim for the body labels '/b'"):
        ks.attach_ovstage(stage, model)


def test_bad_input_changes_nothing():
    binding, builder = bound(arm()), newton.ModelBuilder()
    with pytest.raises(ks.StageError):
        ks.add_ovstage(builder, Stage())
    with pytest.raises(ks.StageError):
        ks.add_ovstage(builder, binding.stage, ordinal=2)
    assert builder.body_count == 0
    with pytest.raises(TypeError, match=r"newton\.State"):
        binding.update_to_ovstage(imported(binding.stage).state(), 2)
    with pytest.raises(ValueError, match="another model"):
        binding.update_from_ovstage(bound(crane()).model.state())
    with pytest.raises(ks.StageError):
        binding.update_from_ovstage(binding.model.state(), ordinal=2)


def coupled(*lines, schemas="MjcEqualityJointAPI"):
    follow = "rel newton:mimicJoint = </lead>", "float newton:mimicCoef0 = 90", "float newton:mimicCoef1 = 2", *lines
    joints = (
        usd.joint("Revolute", "lead", None, "a"),
        usd.joint("Revolute", "follow", "a", "b", *follow, schemas=schemas),
    )
    return populated("\n".join([usd.cube("a"), usd.cube("b"), *joints]))


def test_a_joint_equality_is_a_row_and_a_linear_mimic(caplog):
    model = bound(coupled("double mjc:coef2 = 3", "double[] mjc:solref = [0.05, 0.5]")).model
    assert model.joint_mimic_joint.numpy().tolist() == [-1, 0]
    usd.close(model.joint_mimic_coeffs.numpy()[1], (np.pi / 2, 2))
    usd.close(model.mujoco.equality_constraint_polycoef.numpy(), [(np.pi / 2, 2, 3, 0, 0)])
    usd.close(model.mujoco.eq_solref.numpy(), [(0.05, 0.5)])
    assert ("newton-cannot-see", "/follow") in usd.codes(caplog)


@pytest.mark.parametrize("schemas", ["MjcEqualityJointAPI", "NewtonMimicAPI"])
def test_a_disabled_mimic_keeps_a_disabled_projection(schemas):
    stage = coupled("bool newton:mimicEnabled = 0", schemas=schemas)
    ours, theirs = imported(stage), bound(stage).model
    assert ours.joint_mimic_joint.tolist() == [-1, 0] and theirs.joint_mimic_joint.numpy().tolist() == [-1, -1]
    for model in ours, theirs:
        usd.close(model.joint_mimic_coeffs.numpy()[1], (np.pi / 2, 2))
        row = [
            getattr(model.mujoco, f"equality_constraint_{name}").numpy()[0] for name in ("joint1", "joint2", "enabled")
        ]
        assert row == [1, 0, False]
    assert np.abs(step(theirs, "Featherstone", 6).joint_q.numpy()).max() < 1e-6
    assert bound(coupled("bool physics:jointEnabled = 0")).model.joint_label == ["/lead", "/b_free_joint"]


@pytest.mark.parametrize("solver", ["XPBD", "VBD"])
def test_body_equalities_are_loop_joints_that_hold(solver):
    ends = {"pos0": (0.3, 0, 0), "pos1": (0.3, 0, 0)}
    prims = [usd.cube("a"), usd.cube("b", at=(0, 1, 0)), usd.cube("c", at=(0, 2, 0))]
    prims += [
        usd.joint("Spherical", "pin", "a", None, schemas="MjcEqualityConnectAPI", **ends),
        usd.joint("Fixed", "glue", None, "b", schemas="MjcEqualityWeldAPI", pos0=(0, 1, 0)),
        usd.joint("Fixed", "off", None, "c", "bool physics:jointEnabled = 0", schemas="MjcEqualityWeldAPI"),
    ]
    stage, builder = populated("\n".join(prims)), newton.ModelBuilder()
    result = ks.add_ovstage(builder, stage)
    builder.color()
    model = builder.finalize(skip_validation_joints=result.has_orphan_joints)
    assert result.has_orphan_joints and model.mujoco.equality_constraint_label == ["/pin", "/glue"]
    state = step(model, solver, 150)
    a, b, c = state.body_q.numpy()
    assert np.allclose(ks.spatial.transform_point(a, (0.3, 0, 0)), (0.3, 0, 0), atol=2e-3) and a[2] < -0.08
    assert abs(b[2]) < 2e-3 and c[2] < -0.1
    publish(ks.attach_ovstage(stage, model), state)
    assert np.allclose(value(stage, "/a", "world:position"), a[:3])


def test_mujocos_joint_settings_go_where_they_are_registered():
    lines = "double mjc:armature = 0.5", "double mjc:damping = 2", "double mjc:ref = 90", "double mjc:margin = 0.1"
    lines += "float physics:lowerLimit = 0", "float physics:upperLimit = 180", "double[] mjc:solreflimit = [0.05, 0.5]"
    stage = populated(usd.cube("a") + usd.joint("Revolute", "j", None, "a", *lines, schemas="MjcJointAPI"))
    builder = newton.ModelBuilder()
    newton.solvers.SolverMuJoCo.register_custom_attributes(builder)
    model = bound(stage, builder).model
    got = model.joint_armature, model.joint_damping, model.joint_limit_lower, model.mujoco.dof_ref
    usd.close([each.numpy()[0] for each in (*got, model.mujoco.limit_margin)], (0.5, 2, -np.pi / 2, np.pi / 2, 0.1))
    usd.close(model.mujoco.solreflimit.numpy(), [(0.05, 0.5)])
    assert bound(stage).model.joint_armature.numpy()[0] == 0.5


@pytest.mark.parametrize("solver", ["Featherstone", "XPBD", "VBD"])
def test_a_kinematic_body_stays_where_the_stage_puts_it(solver):
    stage = populated(body("puppet", (0, 1, 0), extra="bool physics:kinematicEnabled = true") + body("b", (0, 3, 0)))
    binding = bound(stage)
    state = binding.model.state()
    write(stage, ("/puppet", "world:position", (1, 2, 3)), ("/b", "world:position", (9, 9, 9)))
    binding.update_from_ovstage(state, attributes="kinematicTarget")
    poses = step(binding.model, solver, 10, state).body_q.numpy()[rows(binding.model, ["/puppet", "/b"]), :3]
    np.testing.assert_allclose(poses, [(1, 2, 3), (0, 3, 0)], atol=1e-3)
