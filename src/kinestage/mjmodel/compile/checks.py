"""Values that no call would accept, but that an edit to a list or an array can bring in."""

from typing import Any

import numpy as np
from mujoco import mjtSleepPolicy

from kinestage.mjmodel.columns import FIELDS, HARD_SOLREF, TRISTATES
from kinestage.mjmodel.compile.cohort import Cohort
from kinestage.mjmodel.compile.layout import Layout
from kinestage.mjmodel.compile.structure import is_limited
from kinestage.mjmodel.options import CHOICES
from kinestage.model.columns import SOLREF
from kinestage.model.enums import GeoType, JointTargetMode
from kinestage.model.inertia import LEAST_MASS
from kinestage.spatial import Arr, split

_NOT_NEGATIVE = (
    *("body_mass", "joint_armature", "joint_friction", "joint_limit_ke", "joint_limit_kd"),
    *("shape_material_mu", "shape_material_mu_torsional", "shape_material_mu_rolling"),
    *("mujoco:iterations", "mujoco:ls_iterations", "mujoco:noslip_iterations"),
)
_POSITIVE = ("mujoco:timestep", "mujoco:impratio")
_ONE_OF = {f"mujoco:{name}": list(range(len(choices))) for name, choices in CHOICES.items()}
_ONE_OF |= {"shape_type": [int(kind) for kind in GeoType if kind != GeoType.NONE]}
_ONE_OF |= {"mujoco:sleep_policy": [policy.value for policy in mjtSleepPolicy.__members__.values()]}
_ONE_OF |= {"joint_drive_mode": [-1, *map(int, JointTargetMode)]}

_SIZES_USED = np.zeros((len(GeoType), 3), bool)
_SIZES_USED[[GeoType.BOX, GeoType.ELLIPSOID]] = True
_SIZES_USED[[GeoType.SPHERE, GeoType.CAPSULE, GeoType.CYLINDER], 0] = _SIZES_USED[GeoType.CYLINDER, 1] = True


def check_values(cohort: Cohort) -> None:
    """Raise an error that names the first row with a value that cannot be simulated."""

    def require(key: str, ok: Any, problem: str) -> None:
        cohort.require(ok, cohort.model.tables.schema.columns[key].table, f"{key} {problem}")

    for key, choices in _ONE_OF.items():
        require(key, np.isin(cohort[key], choices), f"must be one of {choices}")
    for key in _NOT_NEGATIVE:
        require(key, cohort[key] >= 0, "must not be negative")
    for key in _POSITIVE:
        require(key, cohort[key] > 0, "must be positive")
    require("shape_scale", (cohort["shape_scale"] > 0) | ~_SIZES_USED[cohort["shape_type"]], "must be positive")
    for key in ("joint_X_p", "joint_X_c", "shape_transform"):
        require(key, cohort[key][..., 3:].any(-1), "has a zero quaternion")
    require("joint_axis", cohort["joint_axis"].any(-1), "is zero")

    ordered = cohort["joint_limit_lower"] <= cohort["joint_limit_upper"]
    require("joint_limit_lower", ordered, "is above joint_limit_upper")
    one_source = (cohort["joint_limit_ke"] == 0) | np.isclose(cohort["mujoco:solreflimit"], SOLREF).all(-1)
    one_source = one_source | np.isclose(cohort["mujoco:solreflimit"], HARD_SOLREF).all(-1)  # an importer's default
    require("joint_limit_ke", one_source, "and mujoco:solreflimit are both set; set one of them")
    low, high = split(cohort["mujoco:jnt_actfrcrange"])
    require("mujoco:jnt_actfrcrange", low <= high, "is reversed")
    for field, bounds in TRISTATES.items():
        low, high = split(cohort[FIELDS[bounds]])
        require(FIELDS[bounds], (low <= high) | ~is_limited(cohort, field), "is reversed")


def check_masses(cohort: Cohort, layout: Layout, moments: Arr) -> None:
    """Refuse a joint that moves no mass. MuJoCo's compiler does too, but it sees one world, and no later edit."""
    solid = (cohort["body_mass"] >= LEAST_MASS) & (moments >= LEAST_MASS).all(-1)
    fixed = ~np.isin(np.arange(solid.shape[1]), layout.jnt_body)
    if not (solid | fixed).all():
        parents = cohort["joint_parent"][0, layout.lowered.carrier]
        for body in layout.rows["body"][:0:-1]:  # children first, without the world
            if fixed[body]:
                solid[:, parents[body]] |= solid[:, body]
        problem = "it moves, so it or a body fixed to it needs mass and inertia; give it both, or a shape with density"
        cohort.require(solid | fixed, "body", problem)
