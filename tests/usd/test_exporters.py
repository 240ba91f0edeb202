"""What exporters and other engines' assets really hold."""

import numpy as np
import pytest
from usd_scenes import BODY, COLLIDER, NO_GRAVITY, ball, close, codes, compiled, cube, joint, load, prim, run, text

import kinestage as ks
from kinestage import spatial


def arm(**drive):
    """Two light links under gravity, each with the same drive."""
    lines = [f"float drive:angular:physics:{name} = {value}" for name, value in drive.items()]
    about_y = {"schemas": "PhysicsDriveAPI:angular", "axis": "Y"}
    return (
        cube("a", "float physics:mass = 1", size=0.1, at=(0.3, 0, 0)),
        cube("b", "float physics:mass = 0.2", size=0.05, at=(0.6, 0, 0)),
        joint("Revolute", "j", None, "a", *lines, pos1=(-0.3, 0, 0), **about_y),
        joint("Revolute", "k", "a", "b", *lines, pos0=(0.25, 0, 0), pos1=(-0.05, 0, 0), **about_y),
    )


@pytest.mark.parametrize(("stiffness", "damping"), [(1e7, 1e5), (625, 0), (1e15, 0)])
def test_a_drive_as_stiff_as_a_constraint_holds_its_target(caplog, stiffness, damping):
    model = load(*arm(stiffness=stiffness, damping=damping, targetPosition=30))
    close(np.degrees(run(model, 1).joint_q), [30, 30], 1e-3)
    assert not caplog.records and compiled(model).opt.integrator == 3


def test_a_velocity_drive_as_stiff_as_a_constraint_holds_its_speed():
    close(np.degrees(run(load(*arm(damping=1e10, targetVelocity=90)), 0.5).joint_qd), [90, 90], 1e-4)


def test_a_stiff_drive_with_a_force_limit_keeps_its_gains_and_settles():
    model = load(*arm(stiffness=400, damping=40, maxForce=87, targetPosition=30))
    close(model.joint_target_ke, np.degrees([400, 400]))
    state = run(model, 2)
    assert np.abs(np.degrees(state.joint_q) - 30).max() < 0.02 and np.abs(state.joint_qd).max() < 1e-6


def test_a_value_that_mujoco_lacks_is_reported_once(caplog):
    material = prim("Material", "m", "PhysicsMaterialAPI", "float newton:contactFrictionGain = 5")
    hinge = joint("Revolute", "j", None, "a", "float physxJoint:maxJointVelocity = 90")
    model = load(material, cube("a", "rel material:binding:physics = </m>"), cube("b", at=(1, 0, 0)), hinge)
    solver = ks.solvers.SolverMuJoCo(model, backend="native")
    assert codes(caplog) == {("newton-material-value-ignored", "/m"), ("joint-velocity-limit-ignored", "/j")}
    model.shape_material_kf[1] = 5
    solver.notify_model_changed(ks.ModelFlags.SHAPE_PROPERTIES)
    assert caplog.records[-1].diagnostic_code == "parameter-not-simulated"


def test_values_that_mean_none_are_accepted(caplog):
    lines = "float physxJoint:maxJointVelocity = -57.3", "bool newton:mimicEnabled = false"
    model = load(cube("a"), joint("Revolute", "j", None, "a", *lines, schemas="NewtonMimicAPI"))
    assert compiled(model).neq == 0 and not caplog.records


def test_a_material_bound_to_the_scene_is_the_default():
    materials = [
        prim("Material", name, "PhysicsMaterialAPI", f"float physics:dynamicFriction = {mu}", density)
        for name, mu, density in (("common", 0.25, "float physics:density = 500"), ("own", 0.5, ""))
    ]
    scene = prim("PhysicsScene", "scene", "MaterialBindingAPI", "rel material:binding:physics = </common>")
    model = load(*materials, scene, cube("a"), cube("b", "rel material:binding:physics = </own>"))
    close(model.shape_material_mu, [0.25, 0.5])
    close(model.body_mass, [4, 8])


def test_a_collision_container_shares_its_mass_out_by_volume():
    parts = cube("small", schemas="", size=0.1, at=(0.9, 0, 0)), cube("large", schemas="")
    container = prim("Xform", "collisions", COLLIDER, "float physics:mass = 3", *parts)
    model = load(prim("Xform", "link", "PhysicsRigidBodyAPI", container))
    close(model.body_mass, [3])
    close(model.body_com, [(0.1, 0, 0)])


def test_schemas_that_have_no_effect_where_they_are_get_a_diagnostic(caplog):
    group = prim("Xform", "group", "PhysicsMassAPI", "float physics:density = 500", cube("a"))
    load(group, prim("Scope", "rubber", "PhysicsMaterialAPI", "float physics:dynamicFriction = 2"))
    assert codes(caplog) == {("schema-misplaced", "/group"), ("schema-misplaced", "/rubber")}


def test_a_transform_printed_to_four_digits_leaves_a_primitive():
    rows = "(0.8138, 0.4698, -0.342, 0), (-0.441, 0.8826, 0.1632, 0), (0.3785, 0.018, 0.9254, 0), (0, 0, 1, 1)"
    lines = f"matrix4d xformOp:transform = ({rows})", 'uniform token[] xformOpOrder = ["xformOp:transform"]'
    model = load(ball("a", *lines), prim("Capsule", "b", BODY, *lines), cube("c", *lines))
    assert model.shape_type.tolist() == [ks.GeoType.SPHERE, ks.GeoType.CAPSULE, ks.GeoType.BOX]


def test_a_joint_whose_body_is_left_behind_by_a_reference_is_not_hung_from_the_world(tmp_path):
    robot = prim("Xform", "robot", "", cube("link"), joint("Revolute", "j", "base", "robot/link"))
    (tmp_path / "asset.usda").write_text(text(cube("base"), robot))
    (tmp_path / "scene.usda").write_text(text('def "copy" (references = @./asset.usda@</robot>) {}'))
    with pytest.raises(ks.InvalidPhysicsError, match=r"/copy/j: physics:body0 points at /base.*asset\.usda"):
        ks.ModelBuilder().add_usd(tmp_path / "scene.usda")


def test_references_that_multiply_inside_variants_are_refused(monkeypatch):
    monkeypatch.setattr("kinestage.stage.limits.MAX_PRIMS", 500)
    levels = ['class "n0" {}']
    for level in range(1, 10):
        copies = "".join(f'def "{name}" (references = </n{level - 1}>) {{}}' for name in "ab")
        header = '(variants = { string v = "x" }\nprepend variantSets = "v")'
        levels.append(f'class "n{level}" {header} {{ variantSet "v" = {{ "x" {{ {copies} }} }} }}')
    with pytest.raises(ks.UnsupportedPhysicsError, match="references expand to"):
        load(*levels)


def test_the_rates_of_a_reversed_ball_are_in_the_frame_of_body0():
    """The world is body1, so the body spins at minus the rates, in its own axes."""
    turn, rates = spatial.quat_from_axis_angle((1, 2, 3), 1.1), np.array([10.0, -20.0, 40.0])
    lines = [
        f"float {name.format(axis)} = {rate}"
        for axis, rate in zip("XYZ", rates)
        for name in ("state:rot{}:physics:velocity", "drive:rot{}:physics:targetVelocity")
    ]
    drives = "PhysicsDriveAPI:rotX PhysicsDriveAPI:rotY PhysicsDriveAPI:rotZ"
    builder = ks.ModelBuilder()
    scene = text(NO_GRAVITY, ball("a", turn=turn), joint("Spherical", "j", "a", None, *lines, schemas=drives))
    stage = builder.add_usd(scene)["stage"]
    model = builder.finalize()
    state, control, spin = model.state(), model.control(), -spatial.quat_rotate(turn, np.radians(rates))
    close(state.body_qd[0, 3:], spin)
    close(control.joint_target_qd, spin)

    binding = ks.attach_ovstage(stage, model)
    for ordinal in (2, 3):  # from the file's values, then from published ones
        state.joint_qd[:] = control.joint_target_qd[:] = 0
        binding.update_from_ovstage(state, control)
        close([state.joint_qd, control.joint_target_qd], [spin, spin])
        binding.update_to_ovstage(state, ordinal)
        stage.advance_write_floor(ordinal)
    close([stage.read(stage.query(["/j"]), f"state:rot{axis}:physics:velocity")[0] for axis in "XYZ"], rates)


def test_a_thin_rod_swings(caplog):
    rod = cube("a", "float physics:mass = 3", "float3 physics:diagonalInertia = (0, 1, 1)", at=(1, 0, 0))
    state = run(load(rod, joint("Revolute", "j", None, "a", pos1=(-1, 0, 0), axis="Y")), 0.002)
    close(state.joint_qd, [0.002 * 3 * 9.81 / (1 + 3)])
    assert codes(caplog) == {("zero-moment-raised", "/a")}
