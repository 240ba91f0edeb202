"""Drives, limits, mimics, loops, tendons and friction of stages made for PhysX, on links of a few grams."""

import numpy as np
import pytest
from usd_scenes import NO_GRAVITY, close, codes, compiled, cube, joint, load, locked, prim, quat, run, vec

import kinestage as ks
from kinestage import spatial
from kinestage.scenes.inputs import Inputs
from kinestage.scenes.loading import Scene

STIFF = {"stiffness": 1e7, "damping": 1e5}
DRIVEN = "PhysicsDriveAPI:angular"
BACKENDS = [("native", np.float64), ("fused", np.float64), ("fused", np.float32)]


def drive(instance="angular", **values):
    return "\n".join(f"float drive:{instance}:physics:{name} = {value}" for name, value in values.items())


def link(name, centre=(0, 0, 0), mass=0.005, moment=1e-6):
    lines = f"float physics:mass = {mass}", f"float3 physics:diagonalInertia = {vec(np.full(3, moment))}"
    return prim(
        "Xform", name, "PhysicsRigidBodyAPI PhysicsMassAPI", *lines, f"point3f physics:centerOfMass = {vec(centre)}"
    )


def hinge(name, parent, child, at=(0, 0, 0), *lines, schemas=""):
    return joint("Revolute", name, parent, child, *lines, schemas=schemas, pos0=at, pos1=at, axis="Y")


def settled(model, torques=0.0, seconds=1.0, backend="native", **options):
    """The positions in the end, and the highest speed shortly before it."""
    solver, state, control = ks.solvers.SolverMuJoCo(model, backend=backend, **options), model.state(), model.control()
    control.joint_f[:] = torques
    records = solver.rollout(state, np.zeros((round(seconds / 0.002), 1, 0)), ["joint_qd"], control=control)
    return np.array(state.joint_q), np.abs(records.joint_qd[-50:]).max()


def retyped(prims, dtype):
    builder = ks.ModelBuilder()
    load(*prims, builder=builder)
    return builder.finalize(dtype=dtype)


def test_a_limit_holds_unless_mujocos_schema_asks_for_its_own():
    limits = "float physics:lowerLimit = -10", "float physics:upperLimit = 10"
    q, speed = settled(load(link("a"), hinge("j", None, "a", (0, 0, 0), *limits)), 0.5)
    assert q[0] == pytest.approx(np.radians(10), abs=1e-3) and speed < 1e-6
    for extra, lines, schemas in (("", (), "MjcJointAPI"), (prim("PhysicsScene", "s", "MjcSceneAPI"), (), "")):
        model = compiled(load(extra, link("a"), hinge("j", None, "a", (0, 0, 0), *limits, *lines, schemas=schemas)))
        close([*model.jnt_solref[0], model.jnt_solimp[0, 0]], [0.02, 1, 0.9])


@pytest.mark.parametrize("damping", [0.001, 1])
def test_a_damped_link_rests_on_its_limit(damping):
    lines = "float physics:lowerLimit = -10", "float physics:upperLimit = 0.5", f"float newton:damping = {damping}"
    q, speed = settled(load(link("a"), hinge("j", None, "a", (0, 0, 0), *lines)), 1.0)
    assert q[0] == pytest.approx(np.radians(0.5), abs=1e-4) and speed < 1e-6


@pytest.mark.parametrize("stiffness", [0.1, 10, 1e9])
def test_a_sprung_limit_is_as_stiff_as_it_says(stiffness):
    lines = (
        "float physics:lowerLimit = -1",
        "float physics:upperLimit = 0",
        f"float physxLimit:angular:stiffness = {stiffness}",
    )
    q, speed = settled(
        load(link("a"), hinge("j", None, "a", (0, 0, 0), *lines, "float physxLimit:angular:damping = 0.01")), 0.01
    )
    assert np.degrees(q[0]) == pytest.approx(0.01 / stiffness, rel=1e-3, abs=3e-3) and speed < 1e-3


def test_a_cone_and_a_rope_hold():
    cone = "float physics:coneAngle0Limit = 20", "float physics:coneAngle1Limit = 20", "float newton:damping = 1e-5"
    q = settled(load(NO_GRAVITY, link("a"), joint("Spherical", "j", None, "a", *cone, axis="X")), (0, 0.05, 0))[0]
    assert np.linalg.norm(spatial.quat_to_rotvec(q)) == pytest.approx(np.radians(20), abs=1e-3)
    rope = joint("Distance", "j", None, "a", "float physics:maxDistance = 0.1", pos0=(0, 0, 0.1))
    assert settled(load(link("a"), rope), -5 * np.eye(12)[2])[0][2] == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize("kind", ["Revolute", ""])
def test_a_loaded_mimic_follows_a_stiff_drive(kind):
    leader = hinge("j", None, "a", (0, 0, 0), drive(**STIFF, maxForce=5, targetPosition=20), schemas=DRIVEN)
    lines = "rel physxMimicJoint:rotX:referenceJoint = </j>", "float physxMimicJoint:rotX:gearing = 2"
    lines += ("float newton:damping = 0.01", *([] if kind else [locked("rotX")]))
    follower = joint(kind, "k", None, "b", *lines, schemas="PhysxMimicJointAPI:rotX")
    q, speed = settled(load(link("a"), link("b"), leader, follower), (0, 0.5))
    close(q, np.radians([20, -40]), 1e-3)
    assert speed < 1e-6


@pytest.mark.parametrize(("backend", "dtype"), BACKENDS)
@pytest.mark.parametrize("closing", ["", "float physics:lowerLimit = -80\nfloat physics:upperLimit = 80"])
def test_a_driven_parallelogram_stays_closed_under_load(backend, dtype, closing):
    corners = (0, 0, 0), (0, 0, 0.05), (0.03, 0, 0), (0.03, 0, 0.05)
    prims = [link("crank", (0, 0, 0.025)), link("coupler", (0.015, 0, 0.05)), link("rocker", (0.03, 0, 0.025))]
    prims += [
        hinge("j", None, "crank", corners[0], drive(**STIFF, maxForce=2, targetPosition=25), schemas=DRIVEN),
        hinge("k", "crank", "coupler", corners[1]),
        hinge("m", None, "rocker", corners[2]),
        hinge("n", "coupler", "rocker", corners[3], closing, "bool physics:excludeFromArticulation = 1"),
    ]
    model = retyped(prims, dtype)
    q, speed = settled(model, [0.5 * (label == "/m") for label in model.joint_label], backend=backend)
    close(np.abs(q), np.radians(25), 5e-3)
    assert speed < 1e-2


STOP = "float physics:lowerLimit = -10\nfloat physics:upperLimit = 10"
STRENGTHS = [{"maxForce": 1}, {"maxForce": 1000}, {}]


@pytest.mark.parametrize("strength", STRENGTHS, ids=str)
@pytest.mark.parametrize("gearing", [1, -30, 0.5])
def test_a_followers_limit_stops_a_strong_drive(strength, gearing):
    leader = hinge("j", None, "a", (0, 0, 0), drive(**STIFF, **strength, targetPosition=40), schemas=DRIVEN)
    lines = "rel physxMimicJoint:rotX:referenceJoint = </j>", f"float physxMimicJoint:rotX:gearing = {gearing}"
    follower = hinge("k", None, "b", (0, 0, 0), *lines, STOP, schemas="PhysxMimicJointAPI:rotX")
    q, speed = settled(load(link("a"), link("b"), leader, follower), timestep=1 / 60, seconds=0.3)
    np.testing.assert_allclose(np.degrees(q) / (1, -gearing), 10 / abs(gearing), atol=0.5)
    assert speed < 1e-3


def linkage(corners, drive_lines, seed=0):
    """A closed chain of light links in a tilted plane, far from the origin. The last hinge has a stop."""
    turn = spatial.normalize(np.random.default_rng(seed).normal(size=4))
    points = spatial.quat_rotate(turn, np.insert(np.array(corners, float), 1, 0, axis=1)) + np.array([3, -2, 1])
    names = [None, *(f"l{index}" for index in range(len(points) - 1)), None]
    prims = [link(name, (a + b) / 2) for name, a, b in zip(names[1:], points, points[1:])]
    for index, point in enumerate(points):
        lines = [f"quatf physics:localRot{side} = {quat(turn)}" for side in "01"]
        ends = names[index : index + 2] if names[index + 1] else (None, names[index])
        lines += [drive_lines] * (index == 0) + [STOP] * (index == len(points) - 1)
        prims.append(hinge(f"j{index}", *ends, point, *lines, schemas=DRIVEN * (index == 0)))
    return load(*prims)


@pytest.mark.parametrize(("seed", "strength"), list(enumerate(STRENGTHS)), ids=str)
def test_a_limit_stops_a_strong_drive_through_a_loop(seed, strength):
    corners = (0, 0), (0.01, 0.04), (0.05, 0.05), (0.04, 0)
    model = linkage(corners, drive(**STIFF, **strength, targetPosition=40), seed)
    q, speed = settled(model, timestep=1 / 60, seconds=0.3)
    assert np.degrees(abs(q[list(model.joint_label).index("/j3")])) == pytest.approx(10, abs=0.3) and speed < 1e-3


def test_what_a_loop_leaves_free_gets_no_armature():
    corners = (0, 0), (-0.01, 0.04), (0.02, 0.07), (0.05, 0.04), (0.04, 0)
    assert np.count_nonzero(compiled(linkage(corners, drive(**STIFF))).dof_armature) == 1


@pytest.mark.parametrize(("backend", "dtype"), BACKENDS)
def test_a_tendon_beside_a_stiff_drive_is_steady_and_as_stiff_as_it_says(backend, dtype):
    def finger(name, **limit):
        root = "float[] physxTendon:t:gearing = [0.001]", "float[] physxTendon:t:forceCoefficient = [0.01]"
        root += ("float physxTendon:t:stiffness = 5000", "float physxTendon:t:damping = 100")
        axis = "float[] physxTendon:t:gearing = [-0.001]", "float[] physxTendon:t:forceCoefficient = [-0.01]"
        root += (drive(**STIFF, targetPosition=30, **limit),)
        return prim(
            "Xform",
            name,
            "",
            link("a", (0.01, 0, 0)),
            link("b", (0.03, 0, 0)),
            hinge("j", None, f"{name}/a", (0, 0, 0), *root, schemas=f"{DRIVEN} PhysxTendonAxisRootAPI:t"),
            hinge("k", f"{name}/a", f"{name}/b", (0.02, 0, 0), *axis, schemas="PhysxTendonAxisAPI:t"),
        )

    q, speed = settled(
        retyped([NO_GRAVITY, finger("f", maxForce=2), finger("g")], dtype), (0, 0.1) * 2, backend=backend
    )
    close(np.degrees(q), [30, 30 + 0.1 / (0.01 * 5000 * 0.001)] * 2, 1e-3)
    assert speed < 1e-2


def awkward_robot(seed):
    """A branching arm whose links differ in mass by up to 300, with gains as PhysX's assets have them."""
    rng, prims, anchors = np.random.default_rng(seed), [], {None: np.zeros(3)}
    size, masses = 10 ** rng.uniform(-1.7, -0.5), 10 ** rng.uniform(-2.5, 0, 5) * 10 ** rng.uniform(-2, 1)
    for index, mass in enumerate(masses):
        parent, turn = f"l{rng.integers(index // 2, index)}" if index else None, quat(rng.normal(size=4))
        anchors[f"l{index}"] = at = anchors[parent] + rng.normal(size=3) * size
        ke, kd = [(1e7, 1e5), (6e5, 6e4), (1e15, 1e12), (1e4 * masses.sum(), 0)][rng.integers(4)]
        limit = {"maxForce": 200 * masses.sum() * size} if seed % 4 else {}
        lines = [drive(stiffness=ke, damping=kd, targetPosition=12, **limit)]
        lines += [f"quatf physics:localRot{side} = {turn}" for side in "01"]
        lines += ["float physxJoint:maxJointVelocity = 180"] * (seed % 2)
        prims.append(link(f"l{index}", at + rng.normal(size=3) * size / 2, mass, mass * size**2 / 50))
        prims.append(hinge(f"j{index}", parent, f"l{index}", at, *lines, schemas=DRIVEN))
    return load(*prims)


def assert_survives_random_targets(model, backend):
    solver, state, control = ks.solvers.SolverMuJoCo(model, backend=backend), model.state(), model.control()
    inputs, rng, driven = Inputs(model), np.random.default_rng(0), model.joint_target_ke > 0
    for _ in range(40):
        inputs.write(control, rng.uniform(inputs.low, inputs.high)[None])
        solver.step(state, state, control, substeps=8)
        assert (np.abs(state.joint_qd) < 1.01 * model.joint_velocity_limit + 0.2)[driven].all()


@pytest.mark.parametrize("seed", range(12))
def test_an_awkward_robot_goes_to_its_targets_and_survives_any(seed):
    model = awkward_robot(seed)
    q, speed = settled(model, seconds=2)
    np.testing.assert_allclose(q, np.radians(12), rtol=0.02)
    assert speed < 0.01
    assert_survives_random_targets(model, "native")


@pytest.mark.parametrize("name", ["Inspire_EG2_4C2", "Robotiq_85", "A1X", "rm65", "Rizon4_with_Grav"])
def test_a_robot_made_for_physx_is_steady(corpus, name):
    model = Scene.open(next((corpus / "usd-physx").rglob(f"{name}.usd"))).model()
    moves = np.where(model.joint_dof_type == ks.DofType.LINEAR, 0.01, 0.2) * (model.joint_target_ke > 0)
    model.joint_target_q[:] += np.where(model.joint_target_q + moves <= model.joint_limit_upper, moves, -moves)
    q, speed = settled(model, seconds=2)
    assert (np.abs(q - model.joint_target_q) < 0.02 * moves)[model.joint_target_ke > 1].all() and speed < 0.05
    assert_survives_random_targets(model, "native")


@pytest.mark.parametrize(("length", "header"), [(1, "metersPerUnit = 1"), (0.01, "metersPerUnit = 0.01")])
def test_joint_friction_is_a_share_of_the_load(length, header, caplog):
    coefficient = "float physxJoint:jointFriction = 0.1"
    prims = (
        cube("a", "float physics:mass = 3"),
        cube("b", "float physics:mass = 2", at=(0.5 / length, 0, 0)),
        joint("Prismatic", "j", None, "a", coefficient, axis="Y"),
        joint("Revolute", "k", "a", "b", coefficient, pos1=(-0.5 / length, 0, 0), axis="Z"),
    )
    model = load(*prims, header=f'{header}\nupAxis = "Z"')
    torque = 2 * 9.81 * 0.5
    close(model.joint_friction, [0.1 * (5 * 9.81 + torque / length), 0.1 * (2 * 9.81 * length + torque)])
    assert codes(caplog) == {("joint-friction-approximated", "/j"), ("joint-friction-approximated", "/k")}


def test_joint_friction_holds_a_light_link_and_yields_to_a_stated_effort():
    lines = "float physxJoint:jointFriction = 0.5", "float physxJointAxis:angular:dynamicFrictionEffort = 0.001"
    held, stated = (load(link("a", (0.02, 0, 0)), hinge("j", None, "a", (0, 0, 0), *lines[:n])) for n in (1, 2))
    assert abs(run(held, 1).joint_q[0]) < 1e-3
    close(stated.joint_friction, [0.001])
