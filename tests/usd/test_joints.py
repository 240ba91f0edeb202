"""Joints, drives, loops and the initial state."""

import numpy as np
import pytest
from usd_scenes import BODY, NO_GRAVITY, ball, close, codes, compiled, cube, joint, load, locked, prim, run, text

import kinestage as ks
from kinestage import JointType, spatial


def drive(instance, **values):
    return "\n".join(f"float drive:{instance}:physics:{name} = {value}" for name, value in values.items())


def acceleration(model):
    dt = model.mujoco.timestep[0]
    return run(model, dt).joint_qd / dt


@pytest.mark.parametrize(("kind", "instance"), [("Revolute", "angular"), ("", "rotX")])
def test_drive_gains_are_per_degree(kind, instance):
    lines = drive(instance, stiffness=1, targetPosition=10), locked("rotX") if not kind else ""
    hinge = joint(kind, "j", None, "a", *lines, schemas=f"PhysicsDriveAPI:{instance}")
    model = load(cube("a", "float3 physics:diagonalInertia = (1, 1, 1)"), hinge)
    close(model.joint_target_ke, [57.29578])
    close(acceleration(model), [10 / (1 + 0.002**2 * 57.29578)])  # the force is that at the end of the step


def test_a_drive_stops_at_its_largest_force():
    lines = drive("linear", stiffness=1000, targetPosition=1, maxForce=4)
    close(
        acceleration(load(cube("a"), joint("Prismatic", "j", None, "a", lines, schemas="PhysicsDriveAPI:linear"))),
        [0.5],
    )


def test_a_drive_without_its_schema_is_ignored(caplog):
    assert not load(cube("a"), joint("Revolute", "j", None, "a", drive("angular", stiffness=1))).joint_target_ke.any()
    assert codes(caplog) == {("schema-not-applied", "/j")}


@pytest.mark.parametrize("mass", [1, 50])
def test_an_acceleration_drive_ignores_inertia(mass):
    lines = drive("angular", stiffness=4, targetPosition=30), 'token drive:angular:physics:type = "acceleration"'
    elbow = joint(
        "Revolute", "k", "a", "b", *lines, schemas="PhysicsDriveAPI:angular", pos0=(0, 0.5, 0), pos1=(0, 0, 0.3)
    )
    bodies = cube("a"), cube("b", f"float physics:mass = {mass}", at=(0, 0.5, -0.3))
    close(acceleration(load(NO_GRAVITY, *bodies, elbow))[-1], 4 * np.pi / 6 / (1 + 0.002**2 * 4))


@pytest.mark.parametrize("line", ["double mjc:damping = 0.1", "float newton:damping = 0.00174533"])
def test_damping_in_either_namespace(line):
    close(compiled(load(cube("a"), joint("Revolute", "j", None, "a", line))).dof_damping, [0.1])


def test_an_authored_newton_zero_wins(caplog):
    lines = ["double mjc:armature = 0.2", "float physxJoint:armature = 0.3", "float newton:friction = 0.4"]
    model = load(cube("a"), joint("Revolute", "j", None, "a", *lines, schemas="MjcJointAPI"))
    close([*model.joint_armature, *model.joint_friction], [0.2, 0.4])
    caplog.clear()
    assert not load(cube("a"), joint("Revolute", "j", None, "a", "float newton:armature = 0", lines[0])).joint_armature[
        0
    ]
    assert codes(caplog) == {("conflicting-values", "/j")}


def test_a_hinge_needs_no_articulation_root():
    model = load(cube("a"), joint("Revolute", "j", None, "a"))
    assert (model.joint_dof_count, model.joint_label) == (1, ["/j"])


def test_settings_without_a_counterpart_are_reported(caplog):
    lines = ["float newton:velocityLimit = 90", "float physics:breakForce = 10", "float physxJoint:novelty = 1"]
    close(load(cube("a"), joint("Revolute", "j", None, "a", *lines)).joint_velocity_limit, [np.pi / 2])
    assert codes(caplog) == {
        (code, "/j") for code in ("joint-velocity-limit-ignored", "joint-break-threshold-ignored", "attribute-ignored")
    }


@pytest.mark.parametrize(("angle", "unit"), [("degree", np.pi / 180), ("radian", 1)])
def test_reference_coordinates(angle, unit):
    scene = prim("PhysicsScene", "scene", "MjcSceneAPI", f'token mjc:compiler:angle = "{angle}"')
    lines = [
        "double mjc:ref = 0.5",
        "double mjc:springref = 0.7",
        "float physics:lowerLimit = 0",
        "float physics:upperLimit = 90",
    ]
    model = load(scene, cube("a"), joint("Revolute", "j", None, "a", *lines))
    oracle = compiled(model)
    close([*oracle.qpos0, *oracle.qpos_spring, *oracle.jnt_range[0]], [0.5 * unit, 0.7 * unit, 0, np.pi / 2])
    close([*model.joint_q, *model.joint_limit_lower], [0, -0.5 * unit])
    with pytest.raises(ks.UnsupportedPhysicsError, match="/j: mjc:ref"):
        load(cube("a"), joint("", "j", None, "a", lines[0]))


def test_limit_gains_and_force_ranges():
    lines = [
        "float newton:limitStiffness = 2",
        "float newton:limitDamping = 1",
        drive("angular", damping=1, maxForce=4),
    ]
    lines += ["double mjc:actuatorfrcrange:min = -1", "double mjc:actuatorfrcrange:max = 9"]
    model = load(cube("a"), joint("Revolute", "j", None, "a", *lines, schemas="PhysicsDriveAPI:angular"))
    close([*model.joint_limit_ke, *model.joint_limit_kd], np.degrees([2, 1]))
    close(compiled(model).jnt_actfrcrange, [[-1, 4]])


def test_equal_limits_hold_a_joint():
    lines = ["float physics:lowerLimit = 0", "float physics:upperLimit = 0"]
    close(run(load(cube("a"), joint("Prismatic", "j", None, "a", *lines, axis="Z")), 1).joint_q, [0], 1e-3)


def test_stacked_joints_become_one_with_their_own_settings():
    first = joint("Revolute", "j", None, "a", "double mjc:damping = 1", axis="Y", schemas="MjcJointAPI")
    second = joint("Prismatic", "k", None, "a", "double mjc:damping = 2", schemas="MjcJointAPI")
    third = joint("Revolute", "l", None, "a", pos0=(0, 1, 0), pos1=(0, 1, 0), schemas="MjcJointAPI")
    model = load(cube("a"), first, second, third)
    oracle = compiled(model)
    assert (model.joint_type.tolist(), model.joint_dof_label) == ([JointType.D6], ["/j", "/k", "/l"])
    assert (oracle.jnt_type.tolist(), oracle.dof_damping.tolist()) == ([3, 2, 3], [1, 2, 0])
    close(oracle.jnt_pos[2], [0, 1, 0])


def test_two_hinges_of_a_door_are_a_loop():
    hinges = [
        joint("Revolute", name, None, "a", axis="Z", pos0=(0, 0, z), pos1=(0, 0, z)) for name, z in (("j", 0), ("k", 1))
    ]
    assert compiled(load(cube("a"), *hinges)).nv == 1


def four_bar(*closing):
    links = [cube(name, size=0.05, at=at) for name, at in (("a", (0, 0, 0.5)), ("b", (0.5, 0, 1)), ("c", (1, 0, 0.5)))]
    return (
        NO_GRAVITY,
        *links,
        joint("Revolute", "j", None, "a", axis="Y", pos1=(0, 0, -0.5)),
        joint("Revolute", "k", "a", "b", axis="Y", pos0=(0, 0, 0.5), pos1=(-0.5, 0, 0)),
        joint("Revolute", "l", "b", "c", axis="Y", pos0=(0.5, 0, 0), pos1=(0, 0, 0.5)),
        joint(
            "Revolute",
            "m",
            None,
            "c",
            *closing,
            axis="Y",
            pos0=(1, 0, 0),
            pos1=(0, 0, -0.5),
            schemas="PhysicsDriveAPI:angular",
        ),
    )


@pytest.mark.parametrize("excluded", [0, 1])
def test_a_drive_on_the_closing_joint_moves_the_loop(excluded):
    lines = (
        drive("angular", stiffness=0.1, damping=0.03, targetPosition=20),
        f"bool physics:excludeFromArticulation = {excluded}",
    )
    builder = ks.ModelBuilder()
    assert builder.add_usd(text(*four_bar(*lines)))["has_orphan_joints"]
    turns = spatial.quat_to_rotvec(run(builder.finalize(), 4).body_q[:, 3:])
    close(np.degrees(turns[:, 1]), [20, 0, 20], 0.02)


def test_a_ring_with_no_root_floats():
    at = {"a": (0, 0, 0), "b": (1, 0, 0), "c": (0, 1, 0)}
    ring = [joint("Spherical", p + q, p, q, pos0=np.subtract(at[q], at[p])) for p, q in ("ab", "bc", "ca")]
    model = load(*(cube(name, at=where) for name, where in at.items()), *ring)
    assert model.joint_articulation.tolist() == [0, 0, 0, -1]
    close(run(model, 0.1).body_qd[:, 2], [-0.981] * 3, 1e-4)


def test_a_distance_joint_is_a_rope():
    rope = joint("Distance", "j", None, "a", "float physics:maxDistance = 1")
    close(run(load(ball("a", at=(0, 0, -0.5)), rope), 2).body_q[0, 2], -1, 1e-3)


def test_a_d6_joint_is_what_its_limits_leave():
    assert load(cube("a"), joint("", "j", None, "a", locked())).joint_type.tolist() == [JointType.FIXED]
    assert compiled(load(cube("a"), joint("", "j", None, "a"))).jnt_type.tolist() == [2, 2, 2, 1]
    limit = "float limit:rotZ:physics:low = -90\nfloat limit:rotZ:physics:high = 45"
    model = load(cube("a"), joint("", "j", None, "a", locked("transY", "rotZ"), limit))
    assert model.joint_dof_label == ["/j:transY", "/j:rotZ"]
    close(compiled(model).jnt_range[1], [-np.pi / 2, np.pi / 4])


@pytest.mark.parametrize(("towards_y", "towards_z"), [(30, 30), (60, 30), (-1, 30)])
def test_a_cone_limits_swing_but_not_twist(towards_y, towards_z):
    lines = [f"float physics:coneAngle0Limit = {towards_y}", f"float physics:coneAngle1Limit = {towards_z}"]
    socket = joint("Spherical", "j", None, "a", *lines, pos1=(-1, 0, 0))
    state = run(load(ball("a", "vector3f physics:angularVelocity = (90, 0, 0)", at=(1, 0, 0)), socket), 1.5)
    close(state.body_q[0, :3], [np.cos(np.pi / 6), 0, -0.5], 0.01)
    close(np.linalg.norm(state.body_qd[0, 3:]), np.pi / 2, 0.02)


def test_a_spherical_drive_reaches_its_target():
    names = ("rotX", "rotY", "rotZ")
    lines = [drive(name, stiffness=0.1, damping=0.02, targetPosition=40 * (name == "rotY")) for name in names]
    schemas = " ".join(f"PhysicsDriveAPI:{name}" for name in names)
    for ends, sign in (((None, "a"), 1), (("a", None), -1)):
        pose = run(load(cube("a"), joint("Spherical", "j", *ends, *lines, schemas=schemas)), 3).body_q[0]
        close(np.degrees(spatial.quat_to_rotvec(pose[3:])), [0, 40 * sign, 0], 1e-3)


def test_joint_state_places_the_child():
    lines = ["float state:angular:physics:position = 90", "float state:angular:physics:velocity = 180"]
    state = load(cube("a"), joint("Revolute", "j", None, "a", *lines, axis="Z", pos1=(-1, 0, 0))).state()
    close([*state.body_q[0, :3], *state.joint_qd], [0, 1, 0, np.pi])


def test_without_joint_state_the_bodies_tell(caplog):
    body = cube("a", "vector3f physics:angularVelocity = (0, 0, 90)", turn=ks.quat_from_axis_angle((0, 0, 1), 4))
    limits = ["float physics:lowerLimit = 90", "float physics:upperLimit = 270"]
    model = load(body, joint("Revolute", "j", None, "a", *limits, axis="Z"))
    close([*model.joint_q, *model.joint_qd], [4, np.pi / 2])
    assert not caplog.records
    load(cube("a", at=(0, 0, 1)), joint("Revolute", "j", None, "a"))
    assert codes(caplog) == {("joint-frames-misaligned", "/j")}


def test_a_fixed_base_stays_where_it_was_placed():
    prims = cube("a", at=(1, 2, 3), schemas=BODY + " PhysicsArticulationRootAPI"), joint("Fixed", "j", None, "a")
    close(run(load(*prims), 0.1).body_q[0, :3], [1, 2, 3])
    assert load(*prims, floating=True).joint_type.tolist() == [JointType.FREE]
    close(run(load(prims[0], floating=False), 0.1).body_q[0, :3], [1, 2, 3])


def test_an_end_below_a_body_means_that_body():
    hook = prim("Xform", "hook", "", at=(0, 0, -1))
    model = load(
        cube("a", hook, scale=(1, 1, 2)),
        cube("b", at=(0, 0, -3)),
        joint("Revolute", "j", "a/hook", "b", pos0=(0, 0, -0.5)),
    )
    assert model.joint_parent.tolist() == [-1, 0]
    close(model.joint_X_p[1, :3], [0, 0, -3])


def test_a_kinematic_body_is_a_root_whichever_end_it_is():
    model = load(cube("a"), cube("k", "bool physics:kinematicEnabled = 1"), joint("Revolute", "j", "a", "k"))
    assert (model.joint_parent.tolist(), model.joint_child.tolist()) == ([-1, 1], [1, 0])


def test_a_disabled_joint_frees_its_body(caplog):
    assert load(cube("a"), joint("Revolute", "j", None, "a", "bool physics:jointEnabled = 0")).joint_dof_count == 6
    assert codes(caplog) == {("disabled-joint-skipped", "/j")}


def test_a_chain_of_a_thousand_links():
    links = [ball(f"l{i}", at=(0.2 * i, 0, 0)) for i in range(1000)]
    joints = [joint("Revolute", f"j{i}", f"l{i - 1}", f"l{i}", axis="Y", pos0=(0.2, 0, 0)) for i in range(999, 0, -1)]
    model = load(*links, *joints)
    assert (model.articulation_count, model.joint_dof_count) == (1, 1005)
    close(model.state().body_q[-1, 0], 199.8)


def test_an_animated_drive_is_reported(caplog):
    line = "float drive:angular:physics:targetPosition.timeSamples = {0: 90, 9: 0}"
    close(
        load(cube("a"), joint("Revolute", "j", None, "a", line, schemas="PhysicsDriveAPI:angular")).joint_target_q,
        [np.pi / 2],
    )
    assert codes(caplog) == {("animation-ignored", "/j")}
