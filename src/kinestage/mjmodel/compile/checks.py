"""Values that no call would accept, but that an edit to a list or an array can bring in."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from mujoco import mjtSleepPolicy

from kinestage.mjmodel.columns import FIELDS, HARD_SOLREF, TRISTATES
from kinestage.mjmodel.compile.cohort import Cohort
from kinestage.mjmodel.compile.layout import Layout
from kinestage.mjmodel.compile.materials import COMBINE_MODES
from kinestage.mjmodel.compile.structure import is_limited
from kinestage.mjmodel.enums import CameraMode, Projection
from kinestage.mjmodel.options import CHOICES
from kinestage.model.columns import SOLREF
from kinestage.model.enums import CombineMode, GeoType, JointTargetMode
from kinestage.model.inertia import LEAST_MASS
from kinestage.spatial import Arr

_NOT_NEGATIVE = (
    *("body_mass", "joint_armature", "joint_friction", "joint_limit_ke", "joint_limit_kd", "joint_velocity_limit"),
    *("shape_material_mu", "shape_material_mu_torsional", "shape_material_mu_rolling"),
    *("shape_material_restitution", "body_linear_damping", "body_angular_damping"),
    *("mujoco:eq_spring", "mujoco:tendon_limit_stiffness"),
    *("mujoco:iterations", "mujoco:ls_iterations", "mujoco:noslip_iterations", "mujoco:cam_sensorsize"),
)
_POSITIVE = ("mujoco:timestep", "mujoco:impratio")
_ONE_OF = {f"mujoco:{name}": list(range(len(choices))) for name, choices in CHOICES.items()}
_ONE_OF |= {"shape_type": [int(kind) for kind in GeoType if kind != GeoType.NONE]}
_ONE_OF |= {"mujoco:sleep_policy": [policy.value for policy in mjtSleepPolicy.__members__.values()]}
_ONE_OF |= {"joint_drive_mode": [-1, *map(int, JointTargetMode)]}
_ONE_OF |= {"mujoco:cam_mode": list(map(int, CameraMode)), "mujoco:cam_projection": list(map(int, Projection))}
_ONE_OF |= {key: list(map(int, CombineMode)) for key in COMBINE_MODES}

_SIZES_USED = np.zeros((len(GeoType), 3), bool)
_SIZES_USED[[GeoType.BOX, GeoType.ELLIPSOID]] = True
_SIZES_USED[[GeoType.SPHERE, GeoType.CAPSULE, GeoType.CYLINDER], 0] = _SIZES_USED[GeoType.CYLINDER, 1] = True


class Requirement(NamedTuple):
    """What a column must satisfy: `holds` gives (worlds, rows, ...) booleans from its values and its cohort."""

    key: str
    holds: Callable[[Arr, Cohort], Any]
    problem: str

    def check(self, cohort: Cohort) -> None:
        """Raise an error that names the first row that breaks the rule."""
        table = cohort.model.tables.schema.columns[self.key].table
        cohort.require(self.holds(cohort[self.key], cohort), table, f"{self.key} {self.problem}")


def _one_of(key: str, choices: list[int]) -> Requirement:
    return Requirement(key, lambda values, _: np.isin(values, choices), f"must be one of {choices}")


def _is_default_solref(solref: Arr) -> Arr:
    """MuJoCo's default, or that of an importer whose format has hard limits."""
    return np.asarray(np.isclose(solref, SOLREF).all(-1) | np.isclose(solref, HARD_SOLREF).all(-1))


def _is_an_angle_of_view(fovy: Arr, cohort: Cohort) -> Arr:
    unused = (cohort["mujoco:cam_projection"] == Projection.ORTHOGRAPHIC) | cohort["mujoco:cam_sensorsize"].all(-1)
    return np.asarray((fovy < 180) | unused)


def _in_order(field: str) -> Requirement:
    key = FIELDS[TRISTATES[field]]
    return Requirement(
        key, lambda ends, cohort: (ends[..., 0] <= ends[..., 1]) | ~is_limited(cohort, field), "is reversed"
    )


RULES = (
    *(_one_of(key, choices) for key, choices in _ONE_OF.items()),
    *(Requirement(key, lambda values, _: values >= 0, "must not be negative") for key in _NOT_NEGATIVE),
    *(Requirement(key, lambda values, _: values > 0, "must be positive") for key in _POSITIVE),
    Requirement(
        "shape_scale", lambda sizes, cohort: (sizes > 0) | ~_SIZES_USED[cohort["shape_type"]], "must be positive"
    ),
    *(
        Requirement(key, lambda poses, _: poses[..., 3:].any(-1), "has a zero quaternion")
        for key in ("joint_X_p", "joint_X_c", "shape_transform", "mujoco:cam_transform")
    ),
    Requirement("joint_axis", lambda axes, _: axes.any(-1), "is zero"),
    Requirement(
        "joint_limit_lower", lambda low, cohort: low <= cohort["joint_limit_upper"], "is above joint_limit_upper"
    ),
    Requirement(
        "joint_limit_ke",
        lambda ke, cohort: (ke == 0) | _is_default_solref(cohort["mujoco:solreflimit"]),
        "and mujoco:solreflimit are both set; set one of them",
    ),
    Requirement("mujoco:jnt_actfrcrange", lambda ends, _: ends[..., 0] <= ends[..., 1], "is reversed"),
    Requirement("mujoco:cam_fovy", _is_an_angle_of_view, "must be below 180 degrees"),
    *map(_in_order, TRISTATES),
)


def check_masses(cohort: Cohort, layout: Layout, moments: Arr) -> None:
    """Refuse a joint that moves no mass. MuJoCo's compiler does too, but it sees one world, and no later edit."""
    solid = (cohort["body_mass"] >= LEAST_MASS) & (moments >= LEAST_MASS).all(-1)
    if not solid[:, layout.jnt_body].all():
        fixed = ~np.isin(np.arange(solid.shape[1]), layout.jnt_body)
        parents = cohort["joint_parent"][0, layout.lowered.carrier]
        for body in layout.rows["body"][:0:-1]:  # children first, without the world
            if fixed[body]:
                solid[:, parents[body]] |= solid[:, body]
        problem = "it moves, so it or a body fixed to it needs mass and inertia; give it both, or a shape with density"
        cohort.require(solid | fixed, "body", problem)
