"""PhysX's fixed tendons and rest offsets, against their laws."""

import numpy as np
import pytest
from usd_scenes import BODY, GROUND, NO_GRAVITY, SI, ball, close, codes, compiled, cube, joint, load, locked, prim, run

import kinestage as ks

ROOT, AXIS = "PhysxTendonAxisRootAPI:t", "PhysxTendonAxisAPI:t"
STEP = 0.002


def tendon(**values):
    kinds = {"gearing": "float[]", "forceCoefficient": "float[]", "tendonEnabled": "bool", "jointAxis": "token[]"}
    return [f"{kinds.get(key, 'float')} physxTendon:t:{key} = {value}" for key, value in values.items()]


def sliders(first, second, masses=(1, 2), lines=()):
    """Two bodies, far apart, that slide along X on one tendon."""
    return [
        NO_GRAVITY,
        cube("a", f"float physics:mass = {masses[0]}"),
        cube("b", f"float physics:mass = {masses[1]}", at=(0, 9, 0)),
        joint("Prismatic", "j", None, "a", *tendon(**first), *lines, schemas=ROOT),
        joint("Prismatic", "k", None, "b", *tendon(**second), schemas=AXIS, pos0=(0, 9, 0)),
    ]


def finger(first, second, name="f", length=1.0, lines=(), schemas=""):
    """Two phalanges of 15 g and 25 mm, hinged about Y."""
    links = [
        ball(link, "float physics:mass = 0.015", radius=0.008 / length, at=(x / length, 0, 0))
        for link, x in (("a", 0.0125), ("b", 0.0375))
    ]
    half = np.array([0.0125 / length, 0, 0])
    frames = {"pos1": -half, "axis": "Y"}
    hinges = (
        joint("Revolute", "j", None, f"{name}/a", *tendon(**first), *lines, schemas=f"{ROOT} {schemas}", **frames),
        joint("Revolute", "k", f"{name}/a", f"{name}/b", *tendon(**second), schemas=AXIS, pos0=half, **frames),
    )
    return prim("Xform", name, "", *links, *hinges)


def motion(model, steps, force=0.0, backend="native", dt=None):
    solver, state, control = ks.solvers.SolverMuJoCo(model, backend=backend), model.state(), model.control()
    control.joint_f[:] = force
    rows = []
    for _ in range(steps):
        solver.step(state, state, control, None, dt)
        rows.append([np.array(state.joint_q), np.array(state.joint_qd)])
    return [np.array(column) for column in zip(*rows)]


@pytest.mark.parametrize("seed", range(12))
def test_a_stiff_tendon_follows_the_law_at_the_end_of_the_step(seed, caplog):
    rng = np.random.default_rng(seed)
    masses, gearing = 10 ** rng.uniform(-2, 0, 2), rng.uniform(0.5, 2, 2) * rng.choice([1, -1], 2)
    k, scale = 10 ** rng.uniform(3.5, 5.5), rng.uniform(1, 2)
    c = k * STEP * rng.uniform(9, 20)
    rest, offset, force = *rng.normal(size=2) * 0.1, rng.normal(size=2)
    first, second = ({"gearing": [g], "forceCoefficient": [scale * g]} for g in gearing.tolist())
    first |= {"stiffness": k, "damping": c, "restLength": rest, "offset": offset}
    q, v, expected = np.zeros(2), np.zeros(2), []
    for _ in range(30):
        matrix = np.diag(masses) + STEP * (STEP * k + c) * scale * np.outer(gearing, gearing)
        v = np.linalg.solve(matrix, masses * v + STEP * (force - scale * gearing * k * (gearing @ q + offset - rest)))
        expected.append(q := q + STEP * v)
    close(motion(load(*sliders(first, second, masses)), 30, force)[0], expected, 1e-5)
    assert not codes(caplog)


@pytest.mark.parametrize("rest", [0.2, -1])
def test_a_soft_tendon_comes_to_its_rest_length(rest):
    model = load(*sliders({"stiffness": 100, "damping": 10, "restLength": rest}, {"gearing": [-1]}))
    close(run(model, 3).joint_q, [rest * 2 / 3, -rest / 3], 1e-4)


@pytest.mark.parametrize(("force", "end"), [(20, 0.03), (-20, -0.01)])
@pytest.mark.parametrize("stiffness", [200, 1e5, 1e30])
def test_a_limit_gives_way_by_its_stiffness(force, end, stiffness):
    limits = {"lowerLimit": 0.09, "upperLimit": 0.13, "offset": 0.1, "limitStiffness": stiffness, "damping": 30}
    q, qd = motion(load(*sliders(limits, {"gearing": [-1]})), 1000, [force, -force])
    close(q[-1, 0] - q[-1, 1], end + force / stiffness, 1e-6)
    close(qd[-1], 0, 1e-5)


@pytest.mark.parametrize("gain", ["stiffness", "limitStiffness"])
@pytest.mark.parametrize("stiffness", [2e4, 1e6])
def test_a_tendon_keeps_its_stiffness_at_any_dt_and_mass(gain, stiffness):
    model = load(*sliders({gain: stiffness, "lowerLimit": -1, "upperLimit": 0}, {"gearing": [-1]}))
    model.body_mass[:] *= 3
    for dt in (1 / 60, 0.01234567):
        q = motion(model, 150, [20, -20], dt=dt)[0]
        assert q[-1, 0] - q[-1, 1] == pytest.approx(20 / stiffness, rel=1e-3)


def test_limits_without_a_stiffness_do_nothing():
    assert not compiled(load(*sliders({"lowerLimit": 0, "upperLimit": 0}, {}))).tendon_limited.any()


DRIVE = [
    f"float drive:angular:physics:{each}" for each in ("stiffness = 0.02", "damping = 0.002", "targetPosition = 40")
]
PULL = [line.replace(":t:", ":pull:") for line in tendon(stiffness=2, damping=0.2, restLength=40)]


@pytest.mark.parametrize("gains", [{"limitStiffness": 30, "damping": 0.1}, {"stiffness": 1e7}, {"limitStiffness": 1e4}])
@pytest.mark.parametrize(
    ("schema", "lines", "backend", "dt"),
    [
        ("PhysicsDriveAPI:angular", DRIVE, "native", None),
        ("PhysicsDriveAPI:angular", DRIVE, "fused", None),
        ("PhysxTendonAxisRootAPI:pull", PULL, "native", 1 / 60),
    ],
)
def test_a_light_finger_is_steady(gains, schema, lines, backend, dt):
    first = {"gearing": [0.00805], "lowerLimit": -0.001, "upperLimit": 0.001} | gains
    model = load(finger(first, {"gearing": [-0.00705]}, lines=lines, schemas=schema))
    q, qd = motion(model, 500, backend=backend, dt=dt)
    assert np.degrees(q[-1, 0]) == pytest.approx(40, abs=0.5)
    assert np.abs(np.degrees(q[-50:]) @ [0.00805, -0.00705]).max() < 0.001
    assert np.abs(qd[-50:]).max() < 0.01


def test_the_stiffness_is_per_degree_and_in_the_stages_units():
    angles = []
    for length, header in ((1, SI), (0.01, 'metersPerUnit = 0.01\nupAxis = "Z"')):
        first = {"gearing": [0.001 / length], "forceCoefficient": [0.02 / length], "stiffness": 5e3, "damping": 50}
        model = load(NO_GRAVITY, finger(first, {"gearing": [0]}, length=length), header=header)
        angles.append(np.degrees(motion(model, 300, [0.01, 0])[0][-1, 0]))
    close(angles, [0.01 / (0.02 * 5e3 * 0.001)] * 2, 1e-3)


def test_tendons_of_one_name_keep_to_their_own_roots():
    fingers = [finger({"gearing": [n], "stiffness": 1}, {"gearing": [-n]}, f"f{n}") for n in (1, 2)]
    model = load(*fingers)
    assert model.mujoco.tendon_label == ["/f1/j:t", "/f2/j:t"]
    close(np.radians(compiled(model).wrap_prm), [1, -1, 2, -2])


def test_a_follower_with_no_force_on_its_leader_has_the_whole_stiffness(caplog):
    first = {"forceCoefficient": [0], "stiffness": 100}
    close(load(*sliders(first, {"gearing": [-1]})).mujoco.eq_spring, [[100, 0]])
    assert codes(caplog) == {("tendon-forces-approximated", "/j")}


def test_a_d6_joint_names_its_axes():
    lines = tendon(jointAxis=["transZ", "transX"], gearing=[2, -1], forceCoefficient=[2, -1], stiffness=1e6, offset=1)
    model = load(NO_GRAVITY, cube("a"), joint("", "j", None, "a", locked("transX", "transZ"), *lines, schemas=ROOT))
    close(run(model, 0.5).joint_q, [0.2, -0.4], 1e-4)


def test_a_disabled_or_rootless_tendon_is_skipped(caplog):
    prims = sliders({"stiffness": 1, "tendonEnabled": 0}, {})
    assert compiled(load(*prims)).ntendon == compiled(load(*prims, ignore_paths=["/a"])).ntendon == 0
    assert codes(caplog) == {("tendon-skipped", "/j"), ("tendon-skipped", "/k")}


@pytest.mark.parametrize(
    ("kind", "values", "error", "cause"),
    [
        ("Revolute", {"stiffness": -1}, ks.InvalidPhysicsError, "stiffness"),
        ("Revolute", {"lowerLimit": 1, "upperLimit": 0, "limitStiffness": 1}, ks.InvalidPhysicsError, "lowerLimit"),
        ("", {"jointAxis": ["transX"], "gearing": [1, 2]}, ks.InvalidPhysicsError, "one entry"),
        ("Spherical", {"jointAxis": ["rotX"]}, ks.UnsupportedPhysicsError, "hinges and slides"),
    ],
)
def test_a_bad_tendon_is_refused(kind, values, error, cause):
    with pytest.raises(error, match=f"/j: .*{cause}"):
        load(cube("a"), joint(kind, "j", None, "a", *tendon(**values), schemas=ROOT))


@pytest.mark.parametrize("backend", ["native", "fused"])
def test_rest_offsets_add_up_whatever_their_signs(backend):
    def offset(value):
        return f"float physxCollision:restOffset = {value}"

    table = cube("table", offset(-0.01), schemas="PhysicsCollisionAPI", size=1, at=(5, 0, -0.5))
    sunk = ball("a", offset(-0.02), at=(0, 0, 0.05)), cube("b", offset(-0.02), schemas=BODY, size=0.1, at=(1, 0, 0.05))
    on_table = ball("c", offset(0.03), at=(5, 0, 0.07)), cube("d", offset(-0.02), size=0.1, at=(5.3, 0, 0.05))
    heights = [
        motion(load(*prims), 300, backend=backend)[0][-1, 2::7] for prims in ((GROUND, *sunk), (table, *on_table))
    ]
    close(heights, [[0.03, 0.03], [0.07, 0.02]], 5e-4)
