"""The core tables. A few facts are stored in MuJoCo's form, which loses nothing, and Newton's is derived from it."""

import numpy as np

from kinestage import spatial
from kinestage.errors import UnsupportedPhysicsError
from kinestage.model.enums import MAXVAL, NO_SPEED_LIMIT, AttributeAssignment, DofType, JointTargetMode, JointType
from kinestage.model.schema import Derived, Getter, Schema
from kinestage.spatial import IDENTITY, Arr

STATE, CONTROL = AttributeAssignment.STATE, AttributeAssignment.CONTROL
ZERO3 = (0.0, 0.0, 0.0)
SOLREF = (0.02, 1.0)
CONDIM_OF_FRICTION_MODE = {0: 1, 1: 3, 3: 4, 7: 6}


def declare_core(schema: Schema) -> None:
    """Declare worlds, bodies, joints, articulations and shapes."""
    schema.declare("once")
    column = schema.declare("world")
    column("world_label", "", label=True)
    column("world_gravity", (0.0, 0.0, -9.81), "m/s², world axes", directed=True)

    column = schema.declare("articulation", "articulation_world")
    column("articulation_label", "", label=True)
    column("articulation_start", -1, references="joint")

    _declare_bodies(schema)
    _declare_joints(schema)
    _declare_dofs(schema)
    _declare_shapes(schema)
    schema.derived.update({derived.key: derived for derived in _DERIVED})
    schema.placers.append(_place)


def _declare_bodies(schema: Schema) -> None:
    column = schema.declare("body", "body_world")
    column("body_label", "", label=True)
    column("body_q", IDENTITY, "pose of the origin in the world", assignment=STATE, placed=True)
    column("body_qd", (0.0,) * 6, "m/s at the centre of mass, then rad/s; world axes", assignment=STATE)
    column("body_f", (0.0,) * 6, "N, then N·m about the centre of mass; world axes", assignment=STATE)
    column("body_mass", 0.0, "kg")
    column("body_com", ZERO3, "m, body frame")
    column("body_inertia", (ZERO3,) * 3, "kg·m² about the centre of mass, body axes")
    column("body_principal_axes", (0.0,) * 4, "xyzw; kept while they diagonalize body_inertia; zero: none given")
    column("body_principal_inertia", ZERO3, "kg·m²; kept while it agrees with body_inertia")
    column("body_lock_inertia", False)
    column("body_flags", 1)
    column("body_linear_damping", 0.0, "1/s, the rate at which the velocity of the centre of mass decays")
    column("body_angular_damping", 0.0, "1/s, likewise of the spin")

    column = schema.declare("body_filter")
    column("body_filter_pair", (-1, -1), "bodies whose shapes never collide; -1 is the world", references="body")


def _declare_joints(schema: Schema) -> None:
    column = schema.declare("joint", "joint_world")
    column("joint_label", "", label=True)
    column("joint_type", int(JointType.FIXED))
    column("joint_parent", -1, references="body")
    column("joint_child", -1, references="body")
    column("joint_X_p", IDENTITY, "joint frame in the parent's frame")
    column("joint_X_c", IDENTITY, "joint frame in the child's frame")
    column("joint_dof_dim", (0, 0), "linear and angular DOF counts")
    column("joint_q_start", -1, references="joint_coord")
    column("joint_qd_start", -1, references="joint_dof")
    column("joint_enabled", True)
    column("joint_articulation", -1, references="articulation")
    column("joint_collision_filter_parent", True, "whether parent and child pass through each other")
    column("joint_distance_range", (-1.0, -1.0), "m, for distance joints; negative: no limit")
    column("joint_mimic_joint", -1, references="joint")
    column("joint_mimic_coeffs", (0.0, 1.0), "offset [m or rad] and ratio")

    column = schema.declare("joint_coord", "joint_coord_world")
    column("joint_q", 0.0, "m, rad or xyzw", assignment=STATE)
    column("joint_target_q", 0.0, "m, rad or xyzw", assignment=CONTROL)
    column("joint_rest_q", 0.0, "m, rad or xyzw")


def _declare_dofs(schema: Schema) -> None:
    column = schema.declare("joint_dof", "joint_dof_world")
    column("joint_dof_label", "", label=True)
    column("joint_dof_type", int(DofType.ANGULAR))
    column("joint_dof_joint", -1, references="joint")
    column("joint_dof_coord", -1, "first coordinate of the motion that the DOF is part of", references="joint_coord")
    column("joint_axis", (1.0, 0.0, 0.0), "joint frame")
    column("joint_anchor", ZERO3, "m, joint frame")
    column("joint_qd", 0.0, "m/s or rad/s", assignment=STATE)
    column("joint_f", 0.0, "N or N·m", assignment=CONTROL)
    column("joint_act", 0.0, "N or N·m, added to joint_f", assignment=CONTROL)
    column("joint_target_qd", 0.0, "m/s or rad/s", assignment=CONTROL)
    column("joint_target_ke", 0.0, "N/m or N·m/rad")
    column("joint_target_kd", 0.0, "N·s/m or N·m·s/rad")
    column("joint_drive_mode", -1, "a JointTargetMode; -1: follow the gains")
    column("joint_armature", 0.0, "kg or kg·m²")
    column("joint_damping", 0.0, "N·s/m or N·m·s/rad")
    column("joint_stiffness", 0.0, "N/m or N·m/rad")
    column("joint_friction", 0.0, "N or N·m")
    column("joint_limit_lower", -MAXVAL, "m or rad")
    column("joint_limit_upper", MAXVAL, "m or rad; for a ball, the largest angle")
    column("joint_limit_ke", 0.0, "N/m or N·m/rad; zero: use mujoco:solreflimit")
    column("joint_limit_kd", 0.0, "N·s/m or N·m·s/rad")
    column("joint_velocity_limit", NO_SPEED_LIMIT, "m/s or rad/s; the drive keeps to it")
    column("mujoco:jnt_actfrcrange", (-MAXVAL, MAXVAL), "N or N·m, on the sum of the drive and all actuators")


def _declare_shapes(schema: Schema) -> None:
    column = schema.declare("shape", "shape_world")
    column("shape_label", "", label=True)
    column("shape_body", -1, references="body")
    column("shape_type", 0)
    column("shape_transform", IDENTITY, "body frame")
    column("shape_scale", (1.0, 1.0, 1.0), "m: radius and half height, half extents or plane size; or a mesh's factors")
    column("shape_source", None, "a Mesh or Heightfield")
    column("shape_flags", 3)
    column("shape_collision_group", 1)
    column("shape_collision_filter_parent", True)
    column("shape_margin", 0.0, "m")
    column("shape_gap", 0.0, "m")
    column("shape_color", (0.5, 0.5, 0.5), "RGB, 0 to 1")
    column("shape_opacity", 1.0)
    column("shape_material_mu", 1.0)
    column("shape_material_mu_torsional", 0.005, "m")
    column("shape_material_mu_rolling", 0.0001, "m")
    column("shape_material_mu_static", -1.0, "not simulated; negative: same as mu")
    column("shape_material_restitution", 0.0, "the speed after an impact over that before it")
    column("shape_material_stiffness", -1.0, "N/m at each contact point; negative: the shape is no spring")
    column("shape_material_damping", -1.0, "N·s/m, of that spring; negative: critical")
    column("shape_material_per_mass", False, "whether those two are per kg of the mass that a contact moves")
    column("shape_material_friction_combine", 0, "a CombineMode")
    column("shape_material_restitution_combine", 0, "a CombineMode, which serves for the stiffness too")
    column("shape_material_damping_combine", 0, "a CombineMode")
    column("shape_material_kf", 1000.0, "not simulated")
    column("shape_material_ka", 0.0, "not simulated")
    column("mujoco:solref", SOLREF, "time constant [s] and damping ratio, or minus stiffness and damping")
    column("mujoco:condim", 3)

    column = schema.declare("shape_filter")
    column("shape_filter_pair", (-1, -1), "shapes that never collide", references="shape")


def solref_of_gains(ke: Arr, kd: Arr) -> Arr:
    """Return MuJoCo's solref (..., 2) for a stiffness [1/s²] and damping [1/s]; its direct form where one is zero."""
    usual = (ke > 0) & (kd > 0)
    stiffness, damping = np.where(usual, ke, 1.0), np.where(usual, kd, 1.0)
    ratio = damping / (2 * np.sqrt(stiffness))
    return spatial.join((np.where(usual, 2 / damping, -ke), np.where(usual, ratio, -kd)))


def _contact_ke(get: Getter) -> Arr:
    time, ratio = get("mujoco:solref")[:, 0], get("mujoco:solref")[:, 1]
    return np.where(time > 0, 1 / np.maximum((time * ratio) ** 2, 1e-30), -time)


def _contact_kd(get: Getter) -> Arr:
    time, ratio = get("mujoco:solref")[:, 0], get("mujoco:solref")[:, 1]
    return np.where(time > 0, 2 / np.maximum(time, 1e-30), -ratio)


def condim_of_friction_mode(mode: int) -> int:
    """Return MuJoCo's contact dimension for a `ShapeFrictionMode`."""
    if mode not in CONDIM_OF_FRICTION_MODE:
        raise UnsupportedPhysicsError(
            f"friction_mode {mode!r} has no MuJoCo counterpart; "
            "use NONE, SLIDING, SLIDING_TORSIONAL or SLIDING_TORSIONAL_ROLLING"
        )
    return CONDIM_OF_FRICTION_MODE[mode]


def _target_mode(get: Getter) -> Arr:
    inferred = np.select(
        [get("joint_target_ke") != 0, get("joint_target_kd") != 0], [JointTargetMode.POSITION, JointTargetMode.VELOCITY]
    )
    return np.where(get("joint_drive_mode") < 0, inferred, get("joint_drive_mode"))


_DERIVED = (
    Derived(
        "shape_material_ke",
        "shape",
        "mujoco:solref",
        _contact_ke,
        lambda get, ke: {"mujoco:solref": solref_of_gains(ke, _contact_kd(get))},
        non_negative=True,
    ),
    Derived(
        "shape_material_kd",
        "shape",
        "mujoco:solref",
        _contact_kd,
        lambda get, kd: {"mujoco:solref": solref_of_gains(_contact_ke(get), kd)},
        non_negative=True,
    ),
    Derived(
        "shape_material_friction_mode",
        "shape",
        "mujoco:condim",
        lambda get: np.select([get("mujoco:condim") == dim for dim in (3, 4, 6)], [1, 3, 7]),
        lambda get, modes: {"mujoco:condim": np.array([condim_of_friction_mode(mode) for mode in modes.tolist()])},
    ),
    Derived(
        "joint_effort_limit",
        "joint_dof",
        "mujoco:jnt_actfrcrange",
        lambda get: np.abs(get("mujoco:jnt_actfrcrange")).max(-1),
        lambda get, limit: {"mujoco:jnt_actfrcrange": spatial.join((-limit, limit))},
        non_negative=True,
    ),
    Derived(
        "joint_target_mode",
        "joint_dof",
        "joint_drive_mode",
        _target_mode,
        lambda get, modes: {"joint_drive_mode": modes},
        exclusive=False,
    ),
    Derived("body_inv_mass", "body", "body_mass", lambda get: np.linalg.pinv(get("body_mass")[:, None, None])[:, 0, 0]),
    Derived("body_inv_inertia", "body", "body_inertia", lambda get: np.linalg.pinv(get("body_inertia"))),
)


def place_rows(values: Arr, rows: Arr, moved: Arr) -> Arr:
    """Return one copy of a column per placement, with `rows` replaced by `moved`, (copies, len(rows), ...)."""
    copies = np.repeat(values[None], len(moved), axis=0)
    copies[:, rows] = moved
    return copies


def _place(get: Getter, poses: Arr) -> dict[str, Arr]:
    """Move what hangs from the world: static shapes, root joints, and the coordinates of free roots."""
    free = (get("joint_type") == JointType.FREE) & (get("joint_parent") < 0)
    out = {}
    for key, fixed in (
        ("shape_transform", get("shape_body") < 0),
        ("joint_X_p", (get("joint_parent") < 0) & ~free),
        ("joint_X_c", get("joint_child") < 0),
    ):
        if fixed.any():
            out[key] = place_rows(get(key), fixed, spatial.transform_multiply(poses, get(key)[fixed]))
    if free.any():
        frame = get("joint_X_p")[free]
        shift = spatial.transform_multiply(spatial.transform_inverse(frame), spatial.transform_multiply(poses, frame))
        coords = get("joint_q_start")[free, None] + np.arange(7)
        for key in ("joint_q", "joint_target_q", "joint_rest_q"):
            out[key] = place_rows(get(key), coords, spatial.transform_multiply(shift, get(key)[coords]))
        dofs = get("joint_qd_start")[free, None, None] + np.arange(6).reshape(2, 3)
        for key in ("joint_qd", "joint_target_qd"):
            if (rates := get(key)[dofs]).any():
                out[key] = place_rows(get(key), dofs, spatial.quat_rotate(shift[..., None, 3:], rates))
    if get("body_qd").any():
        turned = spatial.quat_rotate(poses[..., None, 3:], get("body_qd").reshape(-1, 2, 3))
        out["body_qd"] = turned.reshape(len(poses), -1, 6)
    return out


CORE_TABLES = frozenset(Schema([declare_core]).world_keys)
