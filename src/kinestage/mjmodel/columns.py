"""The `mujoco:` columns, and for each one that MuJoCo stores as it is, the `MjModel` field.

`FIELDS` is the one two-way mapping: MJCF import reads through it, and compiling and refreshing write through it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kinestage.mjmodel import frames
from kinestage.mjmodel.enums import CtrlSource, EqFrames, Limited, TrnType, mjtObj, mjtStage
from kinestage.mjmodel.options import CHOICES, implied_options
from kinestage.model.columns import CONTROL, SOLREF, STATE, ZERO3
from kinestage.model.enums import DofType
from kinestage.model.schema import Derived, Getter, Schema, Switch
from kinestage.spatial import IDENTITY, Arr

SOLIMP = (0.9, 0.95, 0.001, 0.5, 2.0)
HARD_SOLREF, HARD_SOLIMP = (0.002, 1.0), (0.9999, 0.9999, 0.001, 0.5, 2.0)
"""The stiffest constraint that is stable: MuJoCo raises the time constant to two steps."""
RIGID_SOLIMP = (0.999, 0.9999, 0.001, 0.5, 2.0)
"""Of a collider that its format means to be rigid. With MuJoCo's default, a light link sinks in under a heavy load."""
ZERO2 = (0.0, 0.0)
AUTO = int(Limited.AUTO)

FIELDS: dict[str, str] = {
    "body_mass": "body_mass",
    "body_ipos": "body_com",
    "jnt_stiffness": "joint_stiffness",
    "jnt_actfrcrange": "mujoco:jnt_actfrcrange",
    "dof_armature": "joint_armature",
    "dof_damping": "joint_damping",
    "dof_frictionloss": "joint_friction",
    "geom_margin": "shape_margin",
    "geom_gap": "shape_gap",
    "geom_solref": "mujoco:solref",
    "geom_condim": "mujoco:condim",
    "opt.gravity": "world_gravity",
}
"""The column of each `MjModel` field that is copied unchanged. The declarations below add theirs."""

TRISTATES = {
    "tendon_limited": "tendon_range",
    "tendon_actfrclimited": "tendon_actfrcrange",
    "actuator_ctrllimited": "actuator_ctrlrange",
    "actuator_forcelimited": "actuator_forcerange",
    "actuator_actlimited": "actuator_actrange",
}
"""The fields whose columns hold a `Limited`, and the range of each."""

_TARGETS = {TrnType.JOINT: "joint_dof", TrnType.JOINT_IN_PARENT: "joint_dof", TrnType.TENDON: "mujoco:tendon"}
_TARGETS |= {TrnType.SITE: "shape", TrnType.BODY: "body", TrnType.SLIDERCRANK: "shape"}

OBJECT_TABLES: dict[int, str] = {
    mjtObj.mjOBJ_BODY: "body",
    mjtObj.mjOBJ_XBODY: "body",
    mjtObj.mjOBJ_JOINT: "joint_dof",
    mjtObj.mjOBJ_GEOM: "shape",
    mjtObj.mjOBJ_SITE: "shape",
    mjtObj.mjOBJ_CAMERA: "mujoco:camera",
    mjtObj.mjOBJ_TENDON: "mujoco:tendon",
    mjtObj.mjOBJ_ACTUATOR: "mujoco:actuator",
}
"""The table of each `mjtObj` that a sensor can name. A joint is named by its first DOF."""


def _declare(schema: Schema, table: str, world_key: str | None = None, prefix: str = "") -> Callable[..., None]:
    """Return a function that declares `mujoco:` columns. `field=True` means the field `prefix` + the column's name."""
    declare = schema.declare(table, world_key and f"mujoco:{world_key}")

    def column(name: str, default: Any, unit: str = "", field: str | bool = True, **options: Any) -> None:
        declare(f"mujoco:{name}", default, unit, **options)
        if field:
            FIELDS[prefix + name if field is True else field] = f"mujoco:{name}"

    return column


def declare_columns(schema: Schema) -> None:
    """Declare all `mujoco:` tables and columns."""
    parts = (_options, _bodies_and_joints, _shapes, _actuators, _tendons, _constraints, _cameras, _sensors, _keyframes)
    for part in parts:
        part(schema)
    schema.derived.update({derived.key: derived for derived in _DERIVED})
    schema.placers.append(frames.place)
    schema.settlers.append(frames.keep_edited_frames)
    schema.finishers.append(frames.resolve_initial_frames)
    schema.advisers.append(implied_options)


def _options(schema: Schema) -> None:
    column = _declare(schema, "once", prefix="opt.")
    column("timestep", 0.002, "s", dtype=np.float64)
    column("integrator", CHOICES["integrator"].index("implicitfast"), "mjtIntegrator")
    column("solver", CHOICES["solver"].index("newton"), "mjtSolver")
    column("cone", 0, "mjtCone")
    column("jacobian", CHOICES["jacobian"].index("auto"), "mjtJacobian")
    column("iterations", 100)
    column("ls_iterations", 50)
    column("noslip_iterations", 0)
    column("noslip_tolerance", 1e-6)
    column("ccd_iterations", 35)
    column("sdf_iterations", 10)
    column("sdf_initpoints", 40)
    column("fricmix", 0, "mjtFricMix")
    column("solmix", 0, "mjtSolMix")
    column("disableflags", 0, "mjtDisableBit")
    column("enableflags", 0, "mjtEnableBit")
    column("disableactuator", 0, "a bit per actuator group")
    column("drive_constraints", 1, "0 makes every drive an actuator", False)

    column = _declare(schema, "world", prefix="opt.")
    column("time", 0.0, "s", False, assignment=STATE, dtype=np.float64)
    column("impratio", 1.0)
    column("tolerance", 1e-8)
    column("ls_tolerance", 0.01)
    column("ccd_tolerance", 1e-6, "m")
    column("sleep_tolerance", 1e-3, "m/s")
    column("density", 0.0, "kg/m³ of the medium")
    column("viscosity", 0.0, "Pa·s of the medium")
    column("wind", ZERO3, "m/s, world axes", directed=True)
    column("magnetic", (0.0, -0.5, 0.0), "T, world axes", directed=True)
    column("o_margin", 0.0, "m")
    column("o_solref", SOLREF)
    column("o_solimp", SOLIMP)
    column("o_friction", (1.0, 1.0, 0.005, 0.0001, 0.0001))


def _bodies_and_joints(schema: Schema) -> None:
    column = _declare(schema, "body")
    column("gravcomp", 0.0, "share of the weight", "body_gravcomp")
    column("wants_ccd", False, "whether contacts stop it within a step; `finalize` turns on speculative ones", False)
    column("sleep_policy", 0, "a SleepPolicy", False)
    column("body_simple", True, "whether MuJoCo may take its shortcut for diagonal inertia", False)

    column = _declare(schema, "joint")
    for name in ("loop_equality", "mimic_equality"):
        column(name, -1, "the equality that is simulated in its place", False, references="mujoco:equality_constraint")
    column(
        "joint_solref", SOLREF, "of the constraints that stand for a joint in a loop, or for a distance joint", False
    )
    column("joint_solimp", SOLIMP, "likewise", False)

    column = _declare(schema, "joint_dof")
    column("dof_ref", 0.0, "m or rad; MuJoCo's qpos is joint_q plus this", False)
    column("dof_springdamper", ZERO2, "time constant [s] and damping ratio; they set stiffness and damping", False)
    column(
        "dof_rigid", False, "whether its format has rigid constraints; a light, damped link then gets armature", False
    )
    column("limit_margin", 0.0, "m or rad", "jnt_margin")
    column("solreflimit", SOLREF, "", "jnt_solref")
    column("solimplimit", SOLIMP, "", "jnt_solimp")
    column("solreffriction", SOLREF, "", "dof_solref")
    column("solimpfriction", SOLIMP, "", "dof_solimp")
    column("dof_dampingpoly", ZERO2)
    column("jnt_stiffnesspoly", ZERO2)
    column("jnt_springyield", 0.0, "N or N·m")
    column("jnt_actgravcomp", False)


def _shapes(schema: Schema) -> None:
    column = _declare(schema, "shape")
    column("contype", 1, "", "geom_contype")
    column("conaffinity", 1, "", "geom_conaffinity")
    column("geom_priority", 0)
    column("geom_group", 0)
    column("geom_solimp", SOLIMP)
    column("geom_surfacevel", (0.0,) * 6, "m/s, then rad/s; shape axes")
    column("geom_adhesion", 0.0, "N")
    column("geom_fluid", (0.0, 0.5, 0.25, 1.5, 1.0, 1.0), "1 for the ellipsoid model, then its coefficients", False)


def _actuators(schema: Schema) -> None:
    column = _declare(schema, "mujoco:actuator", "actuator_world")
    column("actuator_label", "", "", False, label=True)
    column("actuator_trntype", 0, "a TrnType", False)
    column("actuator_trnid", (-1, -1), "", False, references=Switch("mujoco:actuator_trntype", _TARGETS))  # type: ignore[arg-type]
    column("actuator_ctrladr", -1, "first input", False, references="mujoco:control")
    column("actuator_ctrlnum", 1, "number of inputs", False)
    column("actuator_actdim", -1, "number of activations; -1: as the dynamics need", False)
    column("actuator_gear", (1.0, 0.0, 0.0, 0.0, 0.0, 0.0))
    column("actuator_lengthrange", ZERO2, "m or rad; zeros on a muscle: MuJoCo measures it")
    column("actuator_dyntype", 0, "mjtDyn")
    column("actuator_gaintype", 0, "mjtGain")
    column("actuator_biastype", 0, "mjtBias")
    column("actuator_ctrlspec", 0, "mjtCtrlInput or mjtCtrlChart; 0: the type's default")
    column("actuator_dynprm", (1.0,) + (0.0,) * 9)
    column("actuator_gainprm", (1.0,) + (0.0,) * 9)
    column("actuator_biasprm", (0.0,) * 10, "on a position servo, a positive third entry is a damping ratio")
    column("actuator_forcerange", ZERO2, "N or N·m")
    column("actuator_forcelimited", AUTO)
    column("actuator_actrange", ZERO2)
    column("actuator_actlimited", AUTO)
    column("actuator_actearly", False)
    column("actuator_cranklength", 0.0, "m")
    column("actuator_damping", 0.0)
    column("actuator_dampingpoly", ZERO2)
    column("actuator_armature", 0.0, "kg or kg·m²")
    column("actuator_group", 0)
    column("actuator_history", (0, 0), "samples and interpolation order")
    column("actuator_delay", 0.0, "s", dtype=np.float64)

    column = _declare(schema, "mujoco:control", "control_world")
    column("ctrl", 0.0, "", False, assignment=CONTROL)
    column("actuator_ctrlrange", ZERO2)
    column("actuator_ctrllimited", AUTO)


def _tendons(schema: Schema) -> None:
    column = _declare(schema, "mujoco:tendon", "tendon_world")
    schema.declare("mujoco:tendon_joint")
    schema.declare("mujoco:tendon_wrap")
    column("tendon_label", "", "", False, label=True)
    column("tendon_type", 0, "mjtTendon")
    column("tendon_joint_adr", -1, "", False, references="mujoco:tendon_joint")
    column("tendon_joint_num", 0, "", False)
    column("tendon_wrap_adr", -1, "", False, references="mujoco:tendon_wrap")
    column("tendon_wrap_num", 0, "", False)
    column("tendon_stiffness", 0.0, "N/m")
    column("tendon_stiffnesspoly", ZERO2)
    column("tendon_damping", 0.0, "N·s/m")
    column("tendon_dampingpoly", ZERO2)
    column("tendon_frictionloss", 0.0, "N")
    column("tendon_armature", 0.0, "kg")
    column("tendon_springlength", (-1.0, -1.0), "m; -1: the length at the springs' rest pose", "tendon_lengthspring")
    column("tendon_springyield", 0.0, "N")
    column("tendon_tensionref", 0, "mjtTendonRef")
    column("tendon_limited", AUTO)
    column("tendon_range", ZERO2, "m")
    column("tendon_margin", 0.0, "m")
    column("tendon_solref_limit", SOLREF, "", "tendon_solref_lim")
    column("tendon_solimp_limit", SOLIMP, "", "tendon_solimp_lim")
    column(
        "tendon_limit_stiffness", 0.0, "N/m at the end of the step; above 0, it replaces the limit's softness", False
    )
    column("tendon_solref_friction", SOLREF, "", "tendon_solref_fri")
    column("tendon_solimp_friction", SOLIMP, "", "tendon_solimp_fri")
    column("tendon_actuator_force_limited", AUTO, "", "tendon_actfrclimited")
    column("tendon_actuator_force_range", ZERO2, "N", "tendon_actfrcrange")
    column("tendon_width", 0.003, "m, for display")
    column("tendon_rgba", (0.5, 0.5, 0.5, 1.0), "for display")

    column = _declare(schema, "mujoco:tendon_joint")
    column("tendon_joint", -1, "", False, references="joint")
    column("tendon_joint_axis", 0, "the DOF within the joint", False)
    column("tendon_coef", 1.0, "m/m or m/rad", False)

    column = _declare(schema, "mujoco:tendon_wrap")
    column("tendon_wrap_type", 0, "a WrapType", False)
    column("tendon_wrap_shape", -1, "", False, references="shape")
    column("tendon_wrap_sidesite", -1, "", False, references="shape")
    column("tendon_wrap_prm", 0.0, "", False)
    column("tendon_wrap_capstan", 0.0, "friction coefficient", False)


def _constraints(schema: Schema) -> None:
    column = _declare(schema, "mujoco:pair", "pair_world")
    column("pair_label", "", "", False, label=True)
    column("pair_geom1", -1, "", False, references="shape")
    column("pair_geom2", -1, "", False, references="shape")
    column("pair_condim", 3, "", "pair_dim")
    column("pair_solref", SOLREF)
    column("pair_solreffriction", ZERO2, "zeros: use solref")
    column("pair_solimp", SOLIMP)
    column("pair_margin", 0.0, "m")
    column("pair_gap", 0.0, "m")
    column("pair_adhesion", 0.0, "N")
    column("pair_friction", (1.0, 1.0, 0.005, 0.0001, 0.0001))

    column = _declare(schema, "mujoco:equality_constraint", "equality_constraint_world")
    column("eq_solref", SOLREF)
    column("eq_solimp", SOLIMP)
    column("eq_spring", ZERO2, "N/m and N·s/m on one tendon, at the end of the step; it replaces the softness", False)

    def equality(name: str, default: Any, unit: str = "", field: str | bool = False, **options: Any) -> None:
        column(f"equality_constraint_{name}", default, unit, field, **options)

    equality("label", "", label=True)
    equality("type", 0, "an EqType", "eq_type")
    equality("enabled", True, assignment=STATE, live_key="mujoco:eq_active")
    for side in "12":
        equality(f"body{side}", -1, references="body")
        equality(f"site{side}", -1, "two sites take the place of the bodies and their frames", references="shape")
        equality(f"joint{side}", -1, references="joint")
        equality(f"axis{side}", 0, "the DOF within the joint")
        equality(f"tendon{side}", -1, references="mujoco:tendon")
    equality("frames", int(EqFrames.INITIAL), "an EqFrames")
    equality("anchor", ZERO3, "m; see EqFrames")
    equality("relpose", IDENTITY, "see EqFrames")
    equality("torquescale", 1.0, "m")
    equality("polycoef", (0.0, 1.0, 0.0, 0.0, 0.0))


def _cameras(schema: Schema) -> None:
    column = _declare(schema, "mujoco:camera")
    column("cam_label", "", "", False, label=True)
    column("cam_body", -1, "", False, references="body")
    column("cam_target", -1, "the body that it looks at, in the modes that have one", False, references="body")
    column("cam_transform", IDENTITY, "body frame; it looks along -Z, with Y up", False)
    column("cam_mode", 0, "a CameraMode")
    column("cam_projection", 0, "a Projection")
    column("cam_fovy", 45.0, "degrees, or m if orthographic; of no account where there is a sensor size")
    column("cam_resolution", (1, 1), "pixels across, then down")
    column("cam_sensorsize", ZERO2, "m across, then down; zeros: none")
    column("cam_intrinsic", (0.0,) * 4, "m: two focal lengths, then the principal point; they need a sensor size")
    column("cam_distortion", (0.0,) * 8, "OpenCV's coefficients")
    column("cam_ipd", 0.068, "m, stored for the application")
    column("cam_output", 1, "mjtCamOutBit, stored for the application")


def _sensors(schema: Schema) -> None:
    column = _declare(schema, "mujoco:sensor", "sensor_world")
    column("sensor_label", "", "", False, label=True)
    column("sensor_type", 0, "mjtSensor")
    for role in ("obj", "ref"):
        column(f"sensor_{role}type", 0, "mjtObj")
        column(f"sensor_{role}id", -1, "", False, references=Switch(f"mujoco:sensor_{role}type", OBJECT_TABLES))
    column("sensor_mesh", None, "the Mesh whose vertices are a tactile sensor's taxels", False)
    column("sensor_intprm", (0, 0, 0))
    column("sensor_dim", 0, "outputs of a user sensor; MuJoCo knows the others'")
    column("sensor_datatype", 0, "mjtDataType, of a user sensor")
    column("sensor_needstage", int(mjtStage.mjSTAGE_ACC), "mjtStage, of a user sensor")
    column("sensor_cutoff", 0.0)
    column("sensor_noise", 0.0, "stored for the application, as in MuJoCo")
    column("sensor_history", (0, 0), "samples and interpolation order")
    column("sensor_delay", 0.0, "s", dtype=np.float64)
    column("sensor_interval", ZERO2, "period and phase [s]", dtype=np.float64)


def _keyframes(schema: Schema) -> None:
    column = _declare(schema, "mujoco:key", "key_world")
    column("key_label", "", "", False, label=True)
    column("key_time", 0.0, "s", False)
    column(
        "key_placement",
        IDENTITY,
        "where the scene was put; free and mocap poses are relative to it",
        False,
        placed=True,
    )

    column = _declare(schema, "mujoco:key_value")
    column("key_owner", -1, "", False, references="mujoco:key")
    column("key_kind", 0, "a frames.KeyKind", False)
    column("key_target", -1, "", False, references=Switch("mujoco:key_kind", frames.KEY_TABLES))
    column("key_values", (0.0,) * 7, "in MuJoCo's conventions, padded with zeros", False)


def _scalar_dofs(get: Getter) -> Arr:
    return np.asarray(get("joint_dof_type") >= DofType.LINEAR)


def _springref(get: Getter) -> Arr:
    return np.where(_scalar_dofs(get), get("joint_rest_q")[get("joint_dof_coord")] + get("mujoco:dof_ref"), 0.0)


def _write_springref(get: Getter, springref: Arr) -> dict[str, Arr]:
    rest, edited = get("joint_rest_q").copy(), _scalar_dofs(get) & (springref != _springref(get))
    rest[get("joint_dof_coord")[edited]] = (springref - get("mujoco:dof_ref"))[edited]
    return {"joint_rest_q": rest}


def _has_range(name: str, get: Getter) -> Arr:
    return np.asarray(get(f"mujoco:actuator_{name}").any(-1))


_DERIVED = (
    Derived(
        "mujoco:dof_passive_stiffness",
        "joint_dof",
        "joint_stiffness",
        lambda get: get("joint_stiffness"),
        lambda get, stiffness: {"joint_stiffness": stiffness},
    ),
    *(
        Derived(f"mujoco:actuator_has_{name}", table, f"mujoco:actuator_{name}", partial(_has_range, name))
        for name, table in (
            ("ctrlrange", "mujoco:control"),
            ("forcerange", "mujoco:actuator"),
            ("actrange", "mujoco:actuator"),
        )
    ),
    Derived(
        "mujoco:ctrl_source",
        "mujoco:actuator",
        "mujoco:actuator_ctrladr",
        lambda get: np.full_like(get("mujoco:actuator_ctrladr"), CtrlSource.CTRL_DIRECT),
    ),
    Derived("mujoco:dof_springref", "joint_dof", "joint_rest_q", _springref, _write_springref, exclusive=False),
)
