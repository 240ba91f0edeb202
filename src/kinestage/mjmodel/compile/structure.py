"""What MuJoCo's compiler bakes in, so that worlds must agree in it to share a compiled model."""

import numpy as np
from mujoco import mjtBias, mjtDyn, mjtGain, mjtSensor

from kinestage.mjmodel.columns import FIELDS, TRISTATES
from kinestage.mjmodel.compile.cohort import Cohort
from kinestage.mjmodel.compile.damping import WEAK
from kinestage.mjmodel.enums import Limited, WrapType
from kinestage.model.enums import GeoType, ShapeFlags
from kinestage.model.schema import Schema
from kinestage.spatial import Arr

MESH_TYPES = (GeoType.MESH, GeoType.CONVEX_MESH, GeoType.CONE, GeoType.SDF)
ASSET_TYPES = (*MESH_TYPES, GeoType.HFIELD)
_CORE = ("world_", "body_", "joint_", "shape_", "mujoco:")
_NO_EFFECT = ("mujoco:equality_constraint_enabled", "mujoco:geom_group", "joint_drive_mode", "body_lock_inertia")
_POOLED = "shape_source"
# These have a state for each nonzero part of their parameters.
_STATEFUL_DYNAMICS = (mjtDyn.mjDYN_DCMOTOR.value, mjtDyn.mjDYN_PID.value)

# The compiler allocates state or sets a flag for these, or lowering adds elements, wherever they are not zero.
_SWITCHES = (
    "mujoco:jnt_springyield",
    "mujoco:tendon_springyield",
    "mujoco:tendon_wrap_capstan",
    "mujoco:actuator_damping",
    "mujoco:actuator_dampingpoly",
    "mujoco:actuator_armature",
    "mujoco:tendon_armature",
    "mujoco:actuator_delay",
    "mujoco:sensor_delay",
    "mujoco:sensor_interval",
    "body_linear_damping",
    "body_angular_damping",
)
# MuJoCo measures a muscle's length range by moving the model, which depends on these.
_MUSCLE_GEOMETRY = (
    *("joint_X_p", "joint_X_c", "joint_axis", "joint_anchor", "joint_limit_lower", "joint_limit_upper"),
    *("shape_transform", "shape_scale", "body_mass", "body_inertia", "mujoco:dof_ref", "mujoco:actuator_gear"),
    *("mujoco:tendon_coef", "mujoco:tendon_wrap_prm", "mujoco:tendon_range"),
)


def structure(cohort: Cohort) -> dict[str, Arr]:
    """Return arrays by name, with a leading axis of worlds, or of one where they all agree."""
    tables, traits = cohort.model.tables, {}
    for key in (key for table in tables.by_name for key in tables.keys(table)):
        column = tables.schema.columns[key]
        if (
            is_physical(tables.schema, key)
            and column.storage.kind != "f"
            and not column.label
            and key not in (*_NO_EFFECT, _POOLED)
        ):
            values = cohort[key]
            if (values != column.default).any():  # or it would matter whether the column has been opened
                traits[key] = values & ~ShapeFlags.VISIBLE.value if key == "shape_flags" else values
    if cohort.counts["mujoco:key"] and not cohort.rows["mujoco:key"].repeated:  # a cohort resets to one row of keys
        traits["keys"] = np.frompyfunc(lambda label: label.rpartition("/")[2], 1, 1)(cohort.labels("mujoco:key_label"))
    return traits | structure_of_numbers(cohort)


def is_physical(schema: Schema, key: str) -> bool:
    """Return whether a column is one of those that describe the physics, and not a user's or an importer's own."""
    column = schema.columns[key]
    return key.startswith(_CORE) and column not in schema.extra and column.references != "world"


def structure_of_numbers(cohort: Cohort) -> dict[str, Arr]:
    """Return the part of `structure` that real columns and the shapes' sources decide."""
    traits = {f"has {key}": cohort[key] != 0 for key in _SWITCHES}
    traits |= {f"is {field}": is_limited(cohort, field) for field in TRISTATES}
    kinds, is_site = cohort["shape_type"], cohort["shape_flags"] & ShapeFlags.SITE != 0
    fixed = (kinds == GeoType.SDF) | (is_site & np.isin(kinds, ASSET_TYPES))  # any other shape picks from a pool
    if fixed.any():
        traits["fixed meshes"] = np.where(fixed, cohort[_POOLED], np.array(None))
        traits["their scales"] = cohort["shape_scale"] * fixed[..., None]
    traits["fluid models"] = cohort["mujoco:geom_fluid"][..., 0] != 0
    if (cohort["mujoco:sensor_type"] == mjtSensor.mjSENS_RANGEFINDER.value).any():
        traits["clear shapes"] = cohort["shape_opacity"] == 0
    traits["strong damping"] = cohort["body_angular_damping"] > WEAK
    traits["spools"] = cohort["mujoco:tendon_wrap_prm"] * (cohort["mujoco:tendon_wrap_type"] == WrapType.SPOOL)
    stateful = np.isin(cohort["mujoco:actuator_dyntype"], _STATEFUL_DYNAMICS)[..., None]
    for name in ("dyn", "gain", "bias") if stateful.any() else ():
        traits[f"{name} states"] = stateful & (cohort[f"mujoco:actuator_{name}prm"] != 0)
    traits["measured"] = measured = needs_length_range(cohort)
    return traits | {f"measured by {key}": cohort[key] for key in (_MUSCLE_GEOMETRY if measured.any() else ())}


def is_limited(cohort: Cohort, field: str) -> Arr:
    """Resolve a tri-state limit."""
    state, limits = cohort[FIELDS[field]], cohort[FIELDS[TRISTATES[field]]]
    return np.asarray((state == Limited.TRUE) | ((state == Limited.AUTO) & limits.any(-1)))


def needs_length_range(cohort: Cohort) -> Arr:
    """Return which actuators are muscles with no length range."""
    muscle = cohort["mujoco:actuator_gaintype"] == mjtGain.mjGAIN_MUSCLE.value
    muscle = muscle | (cohort["mujoco:actuator_biastype"] == mjtBias.mjBIAS_MUSCLE.value)
    return np.asarray(muscle & ~cohort["mujoco:actuator_lengthrange"].any(-1))
