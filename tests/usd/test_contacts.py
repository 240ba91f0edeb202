"""Friction, restitution, springs, body damping and swept collisions, against their laws and in tilted frames."""

import mujoco
import numpy as np
import pytest
from usd_scenes import BODY, COLLIDER, NO_GRAVITY, ball, close, codes, compiled, cube, joint, load, prim, quat, run, vec

import kinestage as ks
from kinestage import spatial

TILT = spatial.normalize(np.array([0.3, -0.5, 0.2, 0.8]))
AXES = spatial.quat_to_matrix(TILT)
UP, ALONG = AXES[:, 2], AXES @ (0.8, 0.6, 0)
CENTIMETRES = 'metersPerUnit = 0.01\nkilogramsPerUnit = 0.001\nupAxis = "Z"'
everywhere = pytest.mark.parametrize("engine", ["native", "fused", "exported"])


def material(name, *lines, friction=0.5, restitution=0.0, **modes):
    own = [f"float physics:dynamicFriction = {friction}", f"float physics:restitution = {restitution}"]
    own += [f'token physxMaterial:{kind.removesuffix("_mode")}CombineMode = "{mode}"' for kind, mode in modes.items()]
    return prim("Material", name, "PhysicsMaterialAPI", *own, *lines)


def made_of(name):
    return f"rel material:binding:physics = </{name}>"


def slope(*lines, gravity=9.81, rate=500):
    """A scene with a tilted floor, and with gravity along its normal."""
    settings = f"vector3f physics:gravityDirection = {vec(-UP)}", f"float physics:gravityMagnitude = {gravity}"
    scene = prim("PhysicsScene", "scene", "", *settings, f"uint physxScene:timeStepsPerSecond = {rate}")
    return scene + "\n" + prim("Plane", "floor", "PhysicsCollisionAPI", *lines, turn=TILT)


def moving(*velocity):
    return f"vector3f physics:velocity = {vec(velocity)}"


@pytest.fixture
def end(tmp_path):
    """Gives MuJoCo's final qpos and qvel from an exported file, or else joint_q and joint_qd."""

    def simulate(model, seconds, engine="native"):
        solver, state = ks.solvers.SolverMuJoCo(model, backend=engine.replace("exported", "native")), model.state()
        steps = round(seconds / solver.timestep)
        if engine != "exported":
            solver.step(state, state, substeps=steps)
            return state.joint_q.numpy(), state.joint_qd.numpy()
        solver.to_mjcf(tmp_path / "scene.xml")
        oracle = mujoco.MjModel.from_xml_path(str(tmp_path / "scene.xml"))
        data = mujoco.MjData(oracle)
        mujoco.mj_resetDataKeyframe(oracle, data, oracle.nkey - 1)
        mujoco.mj_step(oracle, data, steps)
        return data.qpos, data.qvel

    return simulate


@pytest.mark.parametrize(
    ("first", "second", "friction", "engine"),
    [
        *(("average", "average", 0.4, engine) for engine in ("native", "fused", "exported")),
        ("min", "average", 0.3, "native"),
        ("min", "multiply", 0.15, "native"),
        ("max", "multiply", 0.5, "native"),
    ],
)
def test_a_box_slides_as_far_as_the_combined_friction_lets_it(first, second, friction, engine, end):
    materials = material("a", friction=0.3, friction_mode=first), material("b", friction=0.5, friction_mode=second)
    box = cube("box", made_of("b"), moving(1.6, 1.2, 0), at=0.1 * UP, turn=TILT)
    q, _ = end(load(*materials, slope(made_of("a")), box), 1.6, engine)
    close(q[:3], 0.1 * UP + ALONG * 2**2 / (2 * 9.81 * friction), 0.01)


@pytest.mark.parametrize("floor", ["builder", "mjcf before", "mjcf after"])
def test_friction_is_averaged_with_a_floor_from_elsewhere(floor):
    builder = ks.ModelBuilder()
    mjcf = '<mujoco><worldbody><geom type="plane" size="1 1 1" friction=".1"/></worldbody></mujoco>'
    if floor == "builder":
        builder.add_ground_plane(cfg=ks.ModelBuilder.ShapeConfig(mu=0.1))
    elif floor == "mjcf before":
        builder.add_mjcf(mjcf)
    load(material("m", friction=0.7), cube("box", made_of("m"), moving(2, 0, 0), at=(0, 0, 0.1)), builder=builder)
    if floor == "mjcf after":
        builder.add_mjcf(mjcf)
    model = builder.finalize()
    close(run(model, 0.8).joint_q[0], 2**2 / (2 * 9.81 * 0.4), 0.01)
    assert model.mujoco.cone[0] == (floor == "builder")  # MJCF keeps its own


@pytest.mark.parametrize(
    ("mode", "restitution", "engine"),
    [
        *(("average", 0.6, engine) for engine in ("native", "fused", "exported")),
        *((mode, restitution, "native") for mode, restitution in (("min", 0.3), ("multiply", 0.27), ("max", 0.9))),
    ],
)
def test_restitution_at_any_mass_speed_and_timestep(mode, restitution, engine, end):
    rng = np.random.default_rng(0)
    materials = material("a", restitution=0.3, restitution_mode=mode), material("b", restitution=0.9)
    for rate in (500,) if engine == "fused" else (60, 500, 2000):
        speeds = rng.uniform(0.5, 5, 3)
        starts = UP * (0.1 + speeds * rng.uniform(1, 2, 3) / rate)[:, None] + np.arange(3)[:, None] * ALONG
        bodies = [
            shape(f"b{mass:.0f}", made_of("b"), f"float physics:mass = {mass}", moving(0, 0, -v), at=at, turn=TILT)
            for shape, mass, v, at in zip(
                (cube, cube, ball), (0.003, 1, 700), speeds, starts - np.outer([0, 0, 0.05], UP)
            )
        ]
        _, qd = end(load(*materials, slope(made_of("a"), gravity=0, rate=rate), *bodies), 8 / rate, engine)
        np.testing.assert_allclose(qd.reshape(3, 6)[:, :3] @ UP / speeds, restitution, atol=0.011)


@pytest.mark.parametrize(("restitution", "rate"), [(0.7, 500), (0.7, 60), (0.3, 60)])
def test_a_bouncy_box_slides_without_leaping(restitution, rate):
    box = cube("box", made_of("m"), moving(2.4, 1.8, 0), at=0.1 * UP, turn=TILT)
    model = load(material("m", restitution=restitution), slope(made_of("m"), rate=rate), box)
    solver = ks.solvers.SolverMuJoCo(model, backend="native")
    path = solver.rollout(model.state(), np.zeros((rate, 1, 0))).joint_q[:, 0, :3]
    assert (path @ UP).max() < 0.1 + 0.04 and path[-1] @ ALONG == pytest.approx(3**2 / 9.81, rel=0.07)


def test_a_lively_ball_leaves_an_oblique_bounce_rolling():
    thrown = ball("b", made_of("m"), moving(*ALONG - 2 * UP), at=0.06 * UP)
    state = run(load(material("m", restitution=0.8), slope(made_of("m"), gravity=0), thrown), 0.02)
    close(state.joint_qd[:3], 5 / 7 * ALONG + 1.6 * UP, 0.02)


@pytest.mark.parametrize("restitution", [0.3, 0.7, 0.8, 0.85])
def test_what_bounces_comes_to_rest(restitution):
    turns = spatial.normalize(np.random.default_rng(1).normal(size=(4, 4)))
    bodies = [
        (cube if i else ball)(f"b{i}", made_of("m"), at=0.3 * UP + 9 * i * ALONG, turn=turn)
        for i, turn in enumerate(turns)
    ]
    state = run(load(material("m", restitution=restitution), slope(made_of("m")), *bodies), 7)
    close(state.joint_qd, 0, 1e-5)
    close(state.body_q[:, :3] @ UP, [0.05, 0.1, 0.1, 0.1], 1e-5)


def spring(stiffness, damping, names="physxMaterial:compliantContact"):
    return f"float {names}Stiffness = {stiffness}", f"float {names}Damping = {damping}"


@everywhere
def test_a_spring_gives_way_in_newtons_per_metre(engine, end):
    materials = material("newton", *spring(2e4, 300, "newton:contact")), material("physx", *spring(3e3, 40))
    heavy = ball("heavy", made_of("newton"), "float physics:mass = 20", at=0.05 * UP)
    light = cube("light", made_of("physx"), "float physics:mass = 0.5", at=0.1 * UP + ALONG, turn=TILT)
    q, _ = end(load(*materials, slope(), heavy, light), 2, engine)
    sunk = (0.05, 0.1) - q.reshape(2, 7)[:, :3] @ UP
    np.testing.assert_allclose(sunk, [20 * 9.81 / 2e4, 0.5 * 9.81 / (4 * 3e3)], rtol=1e-3)


@pytest.mark.parametrize("cone", ["elliptic", "pyramidal"])
def test_a_spring_swings_by_the_implicit_law_and_follows_an_edit_of_the_mass(cone):
    sphere = ball("b", "float physics:mass = 9000", radius=5, at=4.9 * UP)
    scene = material("m", *spring(5e6, 6e4)), slope(made_of("m"), gravity=981), sphere
    model = load(*scene, header=CENTIMETRES, builder=ks.ModelBuilder(cone=cone))
    solver, state = ks.solvers.SolverMuJoCo(model, backend="native"), model.state()
    model.body_mass[0] = mass = 4
    solver.notify_model_changed()
    depth, speed, (k, c, h) = 0.001, 0.0, (5e3, 60, 0.002)
    for _ in range(100):
        solver.step(state, state)
        speed = (mass * speed + h * (mass * 9.81 - k * depth)) / (mass + h * c + h * h * k)
        depth += h * speed
        assert 0.05 - state.joint_q[:3] @ UP == pytest.approx(depth, rel=1e-4)


@pytest.mark.parametrize(
    ("lines", "mode", "stiffness"),
    [
        ((), "average", 3e3),
        ((), "min", 4e3),
        (("bool physxMaterial:compliantContactAccelerationSpring = 1",), "average", 7e3),
    ],
)
def test_two_springs_combine_as_negative_restitutions(lines, mode, stiffness):
    materials = material("a", *spring(2e3, 200), restitution_mode=mode), material("b", *spring(4e3, 200), *lines)
    model = load(*materials, slope(made_of("a")), ball("b0", made_of("b"), "float physics:mass = 3", at=0.05 * UP))
    assert 0.05 - run(model, 2).joint_q[:3] @ UP == pytest.approx(3 * 9.81 / stiffness, rel=1e-3)


@pytest.mark.parametrize("stiffness", [1e3, 1e4, 1e7])
def test_a_spring_stays_steady_under_a_longer_step_than_the_models(stiffness):
    box = cube("b", made_of("m"), "float physics:mass = 1", at=0.15 * UP, turn=TILT)
    model = load(material("m", *spring(stiffness, stiffness**0.5 * 2)), slope(), box)
    state = model.state()
    ks.solvers.SolverMuJoCo(model, backend="native").step(state, state, None, None, 1 / 60, substeps=200)
    close(state.joint_qd, 0, 1e-5)


def test_the_mjc_schemas_keep_mujocos_contacts(caplog):
    lively = material("m", *spring(400, 40, "newton:contact"), friction=0.2, restitution=0.8)
    floor = prim("Plane", "floor", "PhysicsCollisionAPI MjcCollisionAPI")
    mj = compiled(load(lively, floor, ball("b", made_of("m"), schemas=BODY + " MjcCollisionAPI")))
    assert (mj.npair, mj.opt.cone, mj.opt.impratio) == (0, 0, 1)
    close([*mj.geom_solref[1], *mj.geom_solimp[1, :2], *mj.geom_friction[:, 0]], [0.05, 1, 0.9, 0.95, 1, 0.2])
    assert codes(caplog) == {("physx-material-ignored", "/m")}


@pytest.mark.parametrize(
    ("engine", "dtype"), [("native", None), ("exported", None), ("fused", None), ("fused", np.float32)]
)
@pytest.mark.parametrize("box_from_builder", [False, True])
def test_light_fingers_hold_a_box(engine, dtype, box_from_builder, end):
    builder, parts = ks.ModelBuilder(), []
    for name, side in (("left", -1), ("right", 1)):
        at = (side * 0.02499, 0, 0)
        parts += [cube(name, "float physics:mass = 0.01", size=0.03, scale=(1 / 3, 1, 1), at=at)]
        push = f"double mjc:stiffness = 100\ndouble mjc:springref = {-side}"  # 100 N
        parts += [joint("Prismatic", f"to_{name}", None, name, push, pos0=at, axis="X")]
    load(*parts, *[cube("box", "float physics:mass = 0.2", size=0.04)] * (not box_from_builder), builder=builder)
    if box_from_builder:
        builder.add_shape_box(builder.add_body(), hx=0.02, hy=0.02, hz=0.02)
    q, _ = end(builder.finalize(dtype=dtype), 1, engine)
    close(np.sort(np.abs(q))[:-1], 0, 2e-4)  # all but the quaternion's w


def damped(linear, angular):
    return f"float physxRigidBody:linearDamping = {linear}", f"float physxRigidBody:angularDamping = {angular}"


def lump(name, *lines, **pose):
    """A body whose centre of mass and principal axes are not those of its frame."""
    mass = "float physics:mass = 2", "point3f physics:centerOfMass = (0.1, -0.2, 0.3)"
    inertia = "float3 physics:diagonalInertia = (0.2, 0.3, 0.4)", f"quatf physics:principalAxes = {quat(TILT)}"
    return prim("Xform", name, "PhysicsRigidBodyAPI PhysicsMassAPI", *mass, *inertia, *lines, **pose)


@everywhere
def test_a_free_body_loses_speed_and_spin_at_its_own_rates(engine, end):
    start = moving(1, 2, -1), f"vector3f physics:angularVelocity = {vec(np.degrees(AXES[:, 2]))}"
    model = load(NO_GRAVITY, lump("b", *damped(0.5, 2), *start, at=(30, -20, 5)))
    q, qd = end(model, 1, engine)
    if engine == "exported":  # MuJoCo has the velocity of the origin, and the spin in the body's axes
        qd[:3] += spatial.quat_rotate(np.roll(q[3:], -1), np.cross(qd[3:], (0.1, -0.2, 0.3)))
    np.testing.assert_allclose(qd, [*np.exp(-0.5) * np.array([1, 2, -1]), *np.exp(-2) * AXES[:, 2]], atol=1.5e-3)


@pytest.mark.parametrize("backend", ["native", "fused"])
def test_links_feel_the_forces_of_their_damping(backend):
    def arm(*rates):
        links = lump("a", *damped(*rates[:2])), lump("b", *damped(*rates[2:]), at=(0.5, 0, 0), turn=TILT)
        elbow = f"quatf physics:localRot0 = {quat(TILT)}"
        joints = joint("Spherical", "j", None, "a"), joint("Revolute", "k", "a", "b", elbow, pos0=(0.5, 0, 0))
        model = load(*links, *joints)
        model.joint_q[:], model.joint_qd[:], model.joint_effort_limit[:] = (*TILT, 0.7), (1, -2, 0.5, 3), 1e-3
        return ks.solvers.SolverMuJoCo(model, backend=backend), model.state()

    rates = np.array([[0.5, 3], [2, 0.7]])
    (solver, state), (plain, pushed) = arm(*rates.ravel()), arm(0, 0, 0, 0)
    turn, (velocity, spin) = spatial.quat_to_matrix(state.body_q[:, 3:]), np.split(state.body_qd, 2, axis=1)
    momentum = turn @ plain.model.body_inertia @ turn.mT @ spin[..., None]
    pushed.body_f[:] = -np.hstack([rates[:, :1] * 2 * velocity, rates[:, 1:] * momentum[..., 0]])
    close(solver.outputs(state, names="qacc").qacc, plain.outputs(pushed, names="qacc").qacc, 1e-5)
    assert not len(solver.outputs(state, names="tendon_length").tendon_length)


@pytest.mark.parametrize(("linear", "angular", "tendons"), [(0, 0.1, 0), (0, 0.5, 9), (0.5, 0, 3)])
def test_a_hinged_link_slows_by_each_rates_share_of_its_inertia(linear, angular, tendons):
    model = load(NO_GRAVITY, lump("a", *damped(linear, angular)), joint("Revolute", "j", None, "a", axis="X"))
    model.joint_qd[0] = 1
    spinning, orbiting = AXES[0] ** 2 @ (0.2, 0.3, 0.4), 2 * (0.2**2 + 0.3**2)
    close(run(model, 1).joint_qd, np.exp(-(angular * spinning + linear * orbiting) / (spinning + orbiting)), 1e-4)
    assert compiled(model).ntendon == tendons and compiled(model).stat.extent < 10


@pytest.mark.parametrize("engine", ["auto", "exported"])
@pytest.mark.parametrize("restitution", [0, 0.8])
def test_a_swept_body_does_not_pass_through_a_wall(engine, restitution, end):
    wall = cube("wall", made_of("m"), schemas=COLLIDER, size=9, scale=(1, 1, 0.001), turn=TILT)
    rng = np.random.default_rng(2)
    bullets = [
        ball(f"b{i}", made_of("m"), "bool physxRigidBody:enableCCD = 1", moving(*-speed * UP), radius=0.01, at=at)
        for i, speed in enumerate(np.geomspace(8, 300, 12))
        for at in [UP * rng.uniform(0.2, 0.7) + 0.2 * i * ALONG]
    ]
    q, _ = end(load(NO_GRAVITY, material("m", restitution=restitution), wall, *bullets), 0.15, engine)
    assert (q.reshape(-1, 7)[:, :3] @ UP > 0.013).all()


@pytest.mark.parametrize(("scene", "body", "swept"), [(1, 0, False), (0, 1, False), (1, 1, True)])
def test_sweeps_take_a_body_that_asks_in_a_scene_that_does_not_refuse(scene, body, swept):
    builder = ks.ModelBuilder()
    load(NO_GRAVITY, cube("earlier", at=(0, 0, 9)), builder=builder)
    settings = prim("PhysicsScene", "s", "", f"bool physxScene:enableCCD = {scene}")
    model = load(settings, ball("b", f"bool physxRigidBody:enableCCD = {body}"), builder=builder)
    assert bool(compiled(model).opt.enableflags & mujoco.mjtEnableBit.mjENBL_SPECULATIVE) == swept
