"""What MuJoCo's compiler bakes in, so that worlds must agree in it to share a compiled model."""

from collections.abc import Iterator

import numpy as np
from mujoco import mjtBias, mjtDyn, mjtGain

from kinestage.mjmodel.columns import FIELDS, TRISTATES
from kinestage.mjmodel.compile.cohort import Cohort
from kinestage.mjmodel.enums import Limited, WrapType
from kinestage.model.enums import GeoType, ShapeFlags
from kinestage.spatial import Arr

MESH_TYPES = (GeoType.MESH, GeoType.CONVEX_MESH, GeoType.CONE, GeoType.SDF)
_CORE = ("body_", "joint_", "shape_", "mujoco:")
_NO_EFFECT = ("mujoco:equality_constraint_enabled", "mujoco:geom_group", "joint_drive_mode", "body_lock_inertia")
# These have a state for each nonzero part of their parameters.
_STATEFUL_DYNAMICS = (mjtDyn.mjDYN_DCMOTOR.value, mjtDyn.mjDYN_PID.value)

# The compiler allocates state or sets a flag for these wherever they are not zero.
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
)
# MuJoCo measures a muscle's length range by moving the model, which depends on these.
_MUSCLE_GEOMETRY = (
    *("joint_X_p", "joint_X_c", "joint_axis", "joint_anchor", "joint_limit_lower", "joint_limit_upper"),
    *("shape_transform", "shape_scale", "body_mass", "body_inertia", "mujoco:dof_ref", "mujoco:actuator_gear"),
    *("mujoco:tendon_coef", "mujoco:tendon_wrap_prm", "mujoco:tendon_range"),
)


def structure(cohort: Cohort) -> Iterator[Arr]:
    """Yield arrays with a leading axis of worlds, or of one where they all agree."""
    tables = cohort.model.tables
    for table in sorted(tables.by_name):
        for key in sorted(tables.keys(table)):
            column = tables.schema.columns[key]
            ours = key.startswith(_CORE) and column not in tables.schema.extra and column.references != "world"
            if ours and column.storage.kind != "f" and not column.label and key not in _NO_EFFECT:
                yield cohort[key] & ~ShapeFlags.VISIBLE.value if key == "shape_flags" else cohort[key]
    yield from (cohort[key] != 0 for key in _SWITCHES)
    yield from (is_limited(cohort, field) for field in TRISTATES)
    yield cohort["shape_scale"] * np.isin(cohort["shape_type"], (*MESH_TYPES, GeoType.HFIELD))[..., None]
    yield cohort["mujoco:geom_fluid"][..., 0] != 0
    yield cohort["mujoco:tendon_wrap_prm"] * (cohort["mujoco:tendon_wrap_type"] == WrapType.SPOOL)
    stateful = np.isin(cohort["mujoco:actuator_dyntype"], _STATEFUL_DYNAMICS)[..., None]
    yield from (stateful & (cohort[f"mujoco:actuator_{name}prm"] != 0) for name in ("dyn", "gain", "bias"))
    if cohort.counts["mujoco:key"] and not cohort.rows["mujoco:key"].repeated:  # a group resets to one row of keys
        yield np.frompyfunc(lambda label: label.rpartition("/")[2], 1, 1)(cohort.labels("mujoco:key_label"))
    measured = needs_length_range(cohort)
    yield measured
    if measured.any():
        yield from (cohort[key] for key in _MUSCLE_GEOMETRY)


def is_limited(cohort: Cohort, field: str) -> Arr:
    """Resolve a tri-state limit."""
    state, limits = cohort[FIELDS[field]], cohort[FIELDS[TRISTATES[field]]]
    return np.asarray((state == Limited.TRUE) | ((state == Limited.AUTO) & limits.any(-1)))


def needs_length_range(cohort: Cohort) -> Arr:
    """Return which actuators are muscles with no length range."""
    muscle = cohort["mujoco:actuator_gaintype"] == mjtGain.mjGAIN_MUSCLE.value
    muscle = muscle | (cohort["mujoco:actuator_biastype"] == mjtBias.mjBIAS_MUSCLE.value)
    return np.asarray(muscle & ~cohort["mujoco:actuator_lengthrange"].any(-1))
