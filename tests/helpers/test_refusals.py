"""Bad input is refused at the call, by name and value, and leaves the builder as it was."""

import copy
import pickle
from math import inf, nan

import numpy as np
import pytest
from helpers.twins import build_rig

import kinestage
from kinestage.solvers import mujoco
from kinestage.solvers.mujoco import ActuatorTarget, JointAxis, ObjectRef
from kinestage.solvers.mujoco import TendonWrapGeom as Geom
from kinestage.solvers.mujoco import TendonWrapPulley as Pulley
from kinestage.solvers.mujoco import TendonWrapSite as Site


def populated_rig():
    builder, rig = build_rig()
    pedestal, rider, wheel = (builder.add_link(mass=1.0, inertia=np.eye(3)) for _ in range(3))
    rig.fixed = builder.add_joint_fixed(-1, pedestal)
    rig.nested_free = builder.add_joint_free(rider, parent=rig.arm)
    rig.unlimited = builder.add_joint_revolute(-1, wheel)
    rig.pedestal_geom, rig.second_block = builder.add_shape_box(pedestal), builder.add_shape_box(rig.arm)
    rig.coupling = mujoco.add_tendon_fixed(builder, [(rig.hinge, 1.0)], label="taken")
    rig.wrapped = mujoco.add_tendon_spatial(builder, [Site(rig.post), Geom(rig.drum), Site(rig.arm_site)])
    mujoco.add_actuator_motor(builder, ActuatorTarget.joint(rig.hinge), label="taken")
    mujoco.add_contact_pair(builder, rig.floor, rig.knob, label="taken")
    mujoco.add_equality_weld(builder, rig.puck, label="taken")
    mujoco.add_sensor(builder, "clock", label="taken")
    return builder, rig


BUILDER, R = populated_rig()
HINGE, POST, ARM = ActuatorTarget.joint(R.hinge), Site(R.post), Site(R.arm_site)
CRANK = ActuatorTarget.slider_crank(R.arm_site, R.post)
SITES = {"body1": ObjectRef.site(R.post), "body2": ObjectRef.site(R.arm_site)}

# Arguments that each helper accepts. A case below replaces some of them.
VALID = {
    **{f"actuator_{name}": {"target": HINGE} for name in ("general", "motor", "position", "velocity", "muscle")},
    "actuator_dcmotor": {"target": HINGE, "motorconst": (0.5,), "resistance": 2.0},
    "actuator_adhesion": {"target": ActuatorTarget.body(R.puck)},
    "tendon_fixed": {"joints": [(R.hinge, 1.0), (R.slide, 2.0)]},
    "tendon_spatial": {"path": [POST, ARM]},
    "contact_pair": {"geom1": R.floor, "geom2": R.block},
    "equality_connect": {"body1": R.head},
    "equality_weld": {"body1": R.head},
    "equality_joint": {"joint1": R.hinge, "joint2": R.slide},
    "equality_tendon": {"tendon1": R.coupling},
    "sensor": {"kind": "gyro", "target": R.post},
}
GEARED = [name for name in VALID if name.startswith("actuator") and "adhesion" not in name]
FORCED = [name for name in VALID if name.startswith("actuator") and "dcmotor" not in name]
TENDONS = ["tendon_fixed", "tendon_spatial"]
EQUALITIES = [name for name in VALID if name.startswith("equality")]
BAD_SOLREF = [(0.02,), (0.02, -1.0), (0.02, 0.0), (nan, 1.0)]
BAD_SOLIMP = [(0.9, 0.95, 0.001), (5, 5, -1, 9, 0), (0.9, 0.95, 0.001, 0.5, 0.5)]
BAD_RANGES = [(1.0,), (1.0, 2.0, 3.0), (1.0, -1.0), (1.0, 1.0), (nan, 1.0)]

# The helpers, an argument, its bad values, and the error, whose message must show both.
BAD_VALUES = [
    (list(VALID), "label", ["taken"], ValueError),
    (list(VALID), "label", [3], TypeError),
    (list(VALID), "custom_attributes", [[1]], TypeError),
    (GEARED, "target", [0, None], TypeError),
    (GEARED, "gear", [2.0, "2", ("2",)], TypeError),
    (GEARED, "gear", [(), (1,) * 7, (nan,), (inf,)], ValueError),
    (GEARED, "ctrl", [nan, inf], ValueError),
    (GEARED, "ctrl", ["1", None], TypeError),
    (GEARED, "ctrlrange", BAD_RANGES, ValueError),
    (GEARED, "ctrllimited", [True, "true", "yes", 3], ValueError),
    (FORCED, "forcerange", BAD_RANGES, ValueError),
    (FORCED, "forcelimited", [True, "maybe"], ValueError),
    (["actuator_general"], "dyntype", [99, -1, "spring", "user", "dcmotor", "pid"], ValueError),
    (["actuator_general"], "gaintype", [99, "user", "so3"], ValueError),
    (["actuator_general"], "biastype", [99, "user"], ValueError),
    (["actuator_general"], "dyntype", [1.0, True], TypeError),
    (["actuator_general"], "dynprm", [(1,) * 11, (nan,)], ValueError),
    (["actuator_general"], "gainprm", [(1,) * 11, (nan,)], ValueError),
    (["actuator_general"], "biasprm", [(0,) * 11], ValueError),
    (["actuator_general"], "actdim", [3, 1, -2], ValueError),
    (["actuator_general"], "actrange", [(0, 1)], ValueError),
    (["actuator_general"], "actlimited", [True], ValueError),
    (["actuator_general"], "actearly", ["false"], TypeError),
    (["actuator_position"], "kp", [-1.0, nan], ValueError),
    (GEARED, "gear", [{1: 2}, {1, 2}, b"12"], TypeError),
    (list(VALID), "label", ["a\0b"], ValueError),
    (["actuator_position"], "dampratio", [-1.0], ValueError),
    (["actuator_position", "actuator_velocity"], "kv", [-1.0, nan], ValueError),
    (["actuator_muscle"], "timeconst", [(0.0, 0.1), (0.1,)], ValueError),
    (["actuator_muscle"], "range", [(1.1, 0.9)], ValueError),
    (["actuator_muscle"], "lengthrange", [(1.0, 0.5)], ValueError),
    *[
        (["actuator_muscle"], name, [-1.5], ValueError)
        for name in ("tausmooth", "scale", "lmax", "vmax", "fpmax", "fvmax")
    ],
    (["actuator_adhesion"], "target", [HINGE], ValueError),
    (["actuator_adhesion"], "gain", [-1.0], ValueError),
    (["actuator_adhesion"], "ctrlrange", [(-1.0, 1.0)], ValueError),
    (["actuator_dcmotor"], "input", ["torque", "pos vel", 3], NotImplementedError),
    (["actuator_dcmotor"], "controller", [(1.0,), (0,) * 7], ValueError),
    (["actuator_dcmotor"], "motorconst", [(0.0, 0.0), (-1.0,)], ValueError),
    (["actuator_dcmotor"], "resistance", [0.0, -1.0], ValueError),
    (["actuator_dcmotor"], "thermal", [(1,) * 7, (-1.0, 1.0)], ValueError),
    (["actuator_dcmotor"], "armature", [-1.0], ValueError),
    *[
        (["actuator_dcmotor"], name, [(-1.0,), (nan,)], ValueError)
        for name in ("damping", "nominal", "saturation", "inductance", "lugre")
    ],
    *[
        (TENDONS, name, [-1.0, nan], ValueError)
        for name in ("stiffness", "damping", "frictionloss", "armature", "margin")
    ],
    (TENDONS, "limited", [True, "on"], ValueError),
    (TENDONS, "limit_range", BAD_RANGES, ValueError),
    (TENDONS, "springlength", [(0.5,), (0.5, 0.2)], ValueError),
    *[(TENDONS, f"solref_{name}", BAD_SOLREF, ValueError) for name in ("limit", "friction")],
    *[(TENDONS, f"solimp_{name}", BAD_SOLIMP, ValueError) for name in ("limit", "friction")],
    (["tendon_fixed"], "joints", [[]], ValueError),
    (["tendon_fixed"], "joints", [3], TypeError),
    (["tendon_spatial"], "path", [[]], ValueError),
    (["contact_pair"], "geom2", [99, -1], IndexError),
    (["contact_pair"], "geom2", [R.floor, R.post, R.knob], ValueError),
    (["contact_pair"], "condim", [2], ValueError),
    (["contact_pair"], "condim", [3.5], TypeError),
    (["contact_pair"], "margin", [-0.1, nan], ValueError),
    (["contact_pair"], "gap", [-0.1], ValueError),
    (["contact_pair"], "friction", [(1.0, 1.0), (-1, 1, 0, 0, 0)], ValueError),
    (["contact_pair"], "solreffriction", BAD_SOLREF, ValueError),
    (["contact_pair", *EQUALITIES], "solref", BAD_SOLREF, ValueError),
    (["contact_pair", *EQUALITIES], "solimp", BAD_SOLIMP, ValueError),
    (EQUALITIES, "enabled", ["false", None, 2], TypeError),
    (EQUALITIES[:2], "body1", [99, -2], IndexError),
    (EQUALITIES[:2], "body1", [-1], ValueError),
    (EQUALITIES[:2], "body2", [R.head], ValueError),
    (EQUALITIES[:2], "body2", [1.0, ObjectRef.site(R.post)], TypeError),
    (["equality_connect"], "anchor", [(0, 0), (nan, 0, 0)], ValueError),
    (["equality_weld"], "relpose", [(0,) * 7, (0, 0, 0, 0, 0, 0, 2), ((0, 0, 0), (1, 1, 0, 0)), (0, 0, 0)], ValueError),
    (["equality_weld"], "torquescale", [-1.0], ValueError),
    (["equality_joint"], "joint2", [-1, 99], IndexError),
    (["equality_joint"], "joint2", [R.hinge, JointAxis(R.hinge, 0), R.ball, R.free, R.fixed, R.d6], ValueError),
    (EQUALITIES[2:], "polycoef", [(), (0,) * 6, (nan,)], ValueError),
    (["equality_tendon"], "tendon1", [-1, 9], IndexError),
    (["equality_tendon"], "tendon2", [-2, 9], IndexError),
    (["equality_tendon"], "tendon2", [R.coupling], ValueError),
    (["sensor"], "kind", ["sonar"], ValueError),
    (["sensor"], "kind", ["tactile", "user"], NotImplementedError),
    (["sensor"], "target", [None, ObjectRef.body(0)], TypeError),
    (["sensor"], "target", [R.floor], ValueError),
    (["sensor"], "target", [99], IndexError),
    (["sensor"], "reference", [R.arm_site], ValueError),
    *[(["sensor"], name, [-1], ValueError) for name in ("cutoff", "noise", "nsample", "delay", "num")],
    (["sensor"], "delay", [0.1], ValueError),
    (["sensor"], "interval", [(0.1, 0.05), (-0.1,)], ValueError),
]

BAD_TARGETS = [
    (ActuatorTarget.joint(99), IndexError, "joint=99"),
    (ActuatorTarget.joint(-1), IndexError, "joint=-1"),
    (ActuatorTarget.joint(1.9), TypeError, "joint .* 1.9"),
    (ActuatorTarget.joint(True), TypeError, "joint .* True"),
    (ActuatorTarget.joint(R.hinge, dof=1), IndexError, "dof=1"),
    (ActuatorTarget.joint(R.d6, dof=-1), IndexError, "dof=-1"),
    (ActuatorTarget.joint(R.d6, dof=0.5), TypeError, "dof .* 0.5"),
    (ActuatorTarget.joint(R.d6), ValueError, "3 DOFs; pick one"),
    (ActuatorTarget.joint(R.fixed), ValueError, "is fixed"),
    (ActuatorTarget.joint(R.ball), ValueError, "gear must have 3 to 6"),
    (ActuatorTarget.joint(R.free), ValueError, "gear must have 6"),
    (ActuatorTarget.joint(R.ball, dof=0), ValueError, "dof=0 .* ball"),
    (ActuatorTarget.joint(R.nested_free), NotImplementedError, "below another body"),
    (ActuatorTarget.joint_dof(5), ValueError, "dof=5 .* ball"),
    (ActuatorTarget.joint_dof(99), IndexError, "dof=99"),
    (ActuatorTarget.body(-1), IndexError, "body=-1"),
    (ActuatorTarget.tendon(9), IndexError, "tendon=9"),
    (ActuatorTarget.site(R.floor), ValueError, "must be a site.*floor"),
    (ActuatorTarget.site(R.post, refsite=-5), IndexError, "refsite=-5"),
    (ActuatorTarget.site(R.post, refsite=R.post), ValueError, "refsite must differ"),
    (ActuatorTarget.slider_crank(R.post, R.post), ValueError, "slidersite must differ"),
    (ActuatorTarget.slider_crank(R.post, -1), IndexError, "slidersite=-1"),
    (CRANK, ValueError, "needs cranklength"),
    (ActuatorTarget(ActuatorTarget.Kind.BODY, 0, dof=1), ValueError, "does not use"),
    (ActuatorTarget("wheel", 0), ValueError, "kind .* 'wheel'"),
]

# The helper, the arguments, the error and a pattern for its message.
BAD_CALLS = [
    *[(name, {"target": target}, error, text) for name in GEARED for target, error, text in BAD_TARGETS],
    *[(name, {"custom_attributes": {"my:x": 1}}, AttributeError, "my:x") for name in VALID],
    *[(name, {"custom_attributes": {"mujoco:gravcomp": 1.0}}, ValueError, "frequency 'body'") for name in VALID],
    *[
        (name, {"custom_attributes": {f"mujoco:{key}": value}}, ValueError, f"{key}.*the helper sets")
        for name, key, value in [
            ("actuator_motor", "actuator_gear", (1,) * 6),
            ("actuator_motor", "actuator_gainprm", (1,) * 10),
            ("actuator_motor", "actuator_ctrladr", 0),
            ("actuator_motor", "actuator_world", 3),
            ("actuator_dcmotor", "actuator_armature", 1.0),
            ("tendon_fixed", "tendon_wrap_num", 1),
            ("contact_pair", "pair_condim", 1),
            ("equality_connect", "equality_constraint_site1", 0),
            ("sensor", "sensor_objid", 0),
        ]
    ],
    ("actuator_motor", {"custom_attributes": {"mujoco:actuator_label": "taken"}}, ValueError, "label='taken'"),
    ("actuator_motor", {"target": CRANK, "cranklength": 0.01}, ValueError, "cranklength=0.01 is too short"),
    ("actuator_motor", {"target": CRANK, "cranklength": -1}, ValueError, "cranklength must be positive"),
    ("actuator_general", {"dyntype": "filter", "dynprm": (-0.1,)}, ValueError, r"dynprm .* \(-0.1,\)"),
    ("actuator_general", {"dyntype": "filter", "actdim": 3}, ValueError, "actdim must be 1"),
    ("actuator_general", {"dyntype": "muscle"}, ValueError, "dynprm"),
    ("actuator_general", {"gaintype": "muscle"}, ValueError, "gainprm"),
    ("actuator_general", {"biastype": "muscle"}, ValueError, "biasprm"),
    ("actuator_muscle", {"target": ActuatorTarget.site(R.post)}, ValueError, "lengthrange"),
    ("actuator_dcmotor", {"target": ActuatorTarget.site(R.post), "damping": (1,)}, ValueError, r"damping=\(1,\)"),
    ("actuator_dcmotor", {"target": ActuatorTarget.tendon(R.wrapped), "armature": 1}, ValueError, "armature=1"),
    ("tendon_fixed", {"joints": [R.hinge, R.slide]}, TypeError, r"joints\[0\]"),
    ("tendon_fixed", {"joints": [(R.hinge, 1), (99, 1)]}, IndexError, r"joints\[1\]=99"),
    ("tendon_fixed", {"joints": [(R.hinge, 1), (JointAxis(R.hinge, 0), 2)]}, ValueError, r"joints\[1\].*repeats"),
    ("tendon_fixed", {"joints": [(R.hinge, 1), (R.slide, nan)]}, ValueError, r"joints\[1\].*nan"),
    ("tendon_fixed", {"joints": [(R.ball, 1)]}, ValueError, "ball joint"),
    ("tendon_fixed", {"joints": [(R.d6, 1)]}, ValueError, "JointAxis"),
    ("tendon_spatial", {"path": [R.post, R.arm_site]}, TypeError, r"path\[0\]"),
    ("tendon_spatial", {"path": [POST]}, ValueError, "alone"),
    ("tendon_spatial", {"path": [POST, POST]}, ValueError, "repeats"),
    ("tendon_spatial", {"path": [POST, Site(R.floor)]}, ValueError, "must be a site"),
    ("tendon_spatial", {"path": [Geom(R.drum), POST, ARM]}, ValueError, "between two sites"),
    ("tendon_spatial", {"path": [POST, ARM, Pulley(2)]}, ValueError, "followed by a branch"),
    ("tendon_spatial", {"path": [POST, ARM, Pulley(0), POST, ARM]}, ValueError, "divisor must be positive"),
    ("tendon_spatial", {"path": [POST, Geom(R.block), ARM]}, ValueError, "not a box"),
    ("tendon_spatial", {"path": [POST, Geom(R.beside), ARM]}, ValueError, "must not be a site"),
    ("tendon_spatial", {"path": [POST, Geom(R.drum, R.floor), ARM]}, ValueError, "sidesite=.* must be a site"),
    ("tendon_spatial", {"path": [POST, Geom(R.drum), Geom(R.globe), ARM]}, ValueError, "with a sidesite"),
    ("tendon_spatial", {"path": [POST, Geom(R.drum), ARM], "armature": 1}, ValueError, "armature=1"),
    ("contact_pair", {"geom1": R.knob, "geom2": R.floor}, ValueError, "already pair 0"),
    ("equality_connect", SITES | {"anchor": (0, 0, 1)}, ValueError, "anchor=.* between sites"),
    ("equality_weld", SITES | {"relpose": kinestage.transform()}, ValueError, "relpose=.* between sites"),
    ("equality_weld", SITES | {"body2": ObjectRef.site(R.beside)}, ValueError, "both are on the world"),
    ("sensor", {"kind": "framepos"}, TypeError, "must be an ObjectRef"),
    ("sensor", {"kind": "framequat", "target": ObjectRef.xbody(0), "cutoff": 1}, ValueError, "cutoff=1"),
    ("sensor", {"kind": "jointpos", "target": R.ball}, ValueError, "a hinge or a slide"),
    ("sensor", {"kind": "ballquat", "target": R.hinge}, ValueError, "a ball joint"),
    ("sensor", {"kind": "jointlimitpos", "target": R.unlimited}, ValueError, "with limits"),
    ("sensor", {"kind": "tendonlimitpos", "target": R.coupling}, ValueError, "with limits"),
    ("sensor", {"kind": "clock"}, ValueError, "takes no target"),
    ("sensor", {"kind": "rangefinder", "data": "point dist"}, ValueError, "in that order"),
    ("sensor", {"kind": "contact", "target": None, "data": "linvel", "reduce": "netforce"}, ValueError, "linvel"),
    ("sensor", {"kind": "distance", "target": ObjectRef.body(0), "reference": ObjectRef.body(0)}, ValueError, "differ"),
]


def call(builder, name, **arguments):
    return getattr(mujoco, f"add_{name}")(builder, **(VALID[name] | arguments))


def row_counts(builder):
    return {table: builder.tables.count(table) for table in builder.tables.schema.world_keys}


@pytest.mark.parametrize("name", VALID)
def test_bad_input_is_refused_and_changes_nothing(name):
    builder = copy.deepcopy(BUILDER)
    row_counts(builder)  # a table is made when it is first looked at
    before = pickle.dumps(builder)
    for names, argument, values, error in BAD_VALUES:
        for value in values if name in names else ():
            with pytest.raises(error) as raised:
                call(builder, name, **{argument: value})
            assert argument in str(raised.value)
            assert repr(value) in str(raised.value)
    for _, arguments, error, pattern in (case for case in BAD_CALLS if case[0] == name):
        with pytest.raises(error, match=pattern):
            call(builder, name, **arguments)
    with pytest.raises(TypeError, match="builder must be a ModelBuilder"):
        call(None, name)
    assert pickle.dumps(builder) == before
    call(builder, name, label="new")


@pytest.mark.parametrize(
    ("name", "arguments", "named"),
    [
        ("actuator_motor", {"gear": (0, 1)}, "gear"),
        ("actuator_motor", {"target": ActuatorTarget.joint(R.ball), "gear": (0, 0, 0, 1)}, "gear"),
        ("actuator_motor", {"cranklength": 0.5}, "cranklength"),
        ("actuator_motor", {"ctrlrange": (0, 0)}, "ctrlrange"),
        ("actuator_general", {"biasprm": (0, -1)}, "biasprm"),
        ("actuator_dcmotor", {"input": "pos"}, "controller"),
        ("actuator_dcmotor", {"input": "vel"}, "controller"),
        ("contact_pair", {"geom1": R.second_block}, "both fixed to body 0"),
    ],
)
def test_input_without_effect_is_reported_and_runs(name, arguments, named, caplog):
    builder = copy.deepcopy(BUILDER)
    call(builder, name, **arguments)
    assert [record.diagnostic_code for record in caplog.records] == ["input-without-effect"]
    assert named in caplog.text
    model = builder.finalize()
    state = model.state()
    kinestage.solvers.SolverMuJoCo(model, backend="native").step(state, state, model.control(), None, 0.002)
    assert np.isfinite(state.joint_q).all()


@pytest.mark.parametrize(
    ("name", "column", "values"),
    [
        ("actuator_motor", "actuator_damping", [-5.0, inf]),
        ("actuator_motor", "actuator_armature", [-5.0]),
        ("actuator_motor", "actuator_delay", [-1.0, 1.0]),
        ("actuator_motor", "actuator_history", [(-1, 0), (4, 7)]),
        ("actuator_motor", "actuator_lengthrange", [(1.0, 0.0)]),
        ("tendon_fixed", "tendon_dampingpoly", [(-1.0, 0.0)]),
        ("tendon_fixed", "tendon_actuator_force_range", [(1.0, -1.0), (1.0, 2.0)]),
        ("tendon_fixed", "tendon_actuator_force_limited", [1, 9]),
        ("contact_pair", "pair_adhesion", [-1.0]),
        ("equality_weld", "eq_solref", BAD_SOLREF[1:3]),
        ("equality_weld", "eq_solimp", BAD_SOLIMP[1:]),
    ],
)
def test_custom_attributes_are_no_way_past_the_checks(name, column, values):
    builder = copy.deepcopy(BUILDER)
    for value in values:
        with pytest.raises(ValueError, match=column):
            call(builder, name, custom_attributes={f"mujoco:{column}": value})
    assert row_counts(builder) == row_counts(BUILDER)


def test_a_muscles_joint_may_get_its_limits_later():
    builder = kinestage.ModelBuilder()
    joint = builder.add_joint_revolute(-1, builder.add_link(mass=1.0, inertia=np.eye(3)))
    builder.add_articulation([joint])
    mujoco.add_actuator_muscle(builder, ActuatorTarget.joint(joint), label="flexor")
    with pytest.raises(kinestage.InvalidPhysicsError, match="length range of actuator 'flexor'"):
        kinestage.solvers.SolverMuJoCo(builder.finalize())
    builder.joint_limit_lower[0], builder.joint_limit_upper[0] = -0.5, 1.0
    measured = kinestage.solvers.SolverMuJoCo(builder.finalize()).mj_model.actuator_lengthrange
    np.testing.assert_allclose(measured, [[-0.5, 1.0]], atol=0.02)


@pytest.mark.parametrize("name", VALID)
def test_another_worlds_rows_are_refused(name):
    scene = kinestage.ModelBuilder()
    scene.add_world(BUILDER)
    with pytest.raises(ValueError, match="belongs to world 0, but the current world is -1"):
        call(scene, name)
    scene.begin_world()
    with pytest.raises(ValueError, match="belongs to world 0, but the current world is 1"):
        call(scene, name)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("contact_pair", {"solref": (-1000.0, -10.0), "solreffriction": (0, 0), "friction": np.zeros(5, np.float32)}),
        ("equality_weld", {"torquescale": 0, "relpose": (0, 0, 0, 0, 0, 0.707, 0.707), "enabled": np.False_}),
        ("equality_connect", {"body1": np.int32(R.head), "solimp": (0, 1, 0, 0.5, 1)}),
        ("actuator_motor", {"ctrlrange": (0, inf), "ctrllimited": "true", "gear": [-2]}),
        ("actuator_motor", {"ctrlrange": (0, 0), "ctrllimited": False, "forcelimited": 2}),
        ("actuator_general", {"dyntype": 3, "biastype": 1, "biasprm": np.arange(10), "gainprm": ()}),
        ("tendon_fixed", {"springlength": (-0.5, -0.5), "limit_range": [0, 0], "joints": np.array([[0, 1]])}),
    ],
)
def test_unusual_input_with_a_meaning_is_accepted(name, arguments):
    builder = copy.deepcopy(BUILDER)
    call(builder, name, **arguments)
    model = builder.finalize()
    state = model.state()
    kinestage.solvers.SolverMuJoCo(model).step(state, state)
    assert np.isfinite(state.joint_qd).all()


@pytest.mark.parametrize("copies", [2, 1200])
def test_a_label_is_taken_only_within_its_world(copies):
    part, scene = kinestage.ModelBuilder(), kinestage.ModelBuilder()
    mujoco.add_sensor(part, "clock", label="local")
    mujoco.add_sensor(scene, "clock", label="global")
    scene.replicate(part, copies)
    with pytest.raises(ValueError, match="already used by sensor 1"):
        mujoco.add_sensor(scene, "clock", label="local")
    scene.begin_world()
    row = mujoco.add_sensor(scene, "clock", label="local")
    for label in ("local", "global"):
        with pytest.raises(ValueError, match="already used"):
            mujoco.add_sensor(scene, "clock", label=label)
    scene.mujoco.sensor_label[row] = "renamed"
    assert mujoco.add_sensor(scene, "clock", label="local") == row + 1


def test_helpers_read_no_whole_column_and_a_bounded_number_of_values(monkeypatch):
    def values_read(size):
        builder = copy.deepcopy(BUILDER)
        for index in range(size):
            body = builder.add_body()
            mujoco.add_contact_pair(builder, R.floor, builder.add_shape_sphere(body), label=f"pair {index}")
            for name in VALID.keys() - {"contact_pair", "actuator_dcmotor"}:
                call(builder, name, label=f"{name} {index}")
        keys, get = [], builder.tables.get
        monkeypatch.setattr(builder.tables, "get", lambda key, row: keys.append(key) or get(key, row))
        monkeypatch.setattr(builder.tables, "read", None)
        for name in VALID:
            call(builder, name, label=name)
        return len(keys)

    assert values_read(3) == values_read(30)
