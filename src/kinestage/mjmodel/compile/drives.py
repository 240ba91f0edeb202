"""Which DOFs have a drive, and in which form. docs/drives.md says why there are two.

Every drive gets an actuator, which holds its input. A drive that is a constraint acts through that only in name: the
fused kernel has a row for it, and MuJoCo a clutch. The gains are written by `gains`, so that an edit of them is quick.
"""

from typing import NamedTuple

import numpy as np
from mujoco import mjtBias, mjtCtrlChart, mjtDisableBit, mjtEnableBit, mjtGain, mjtSensor

from kinestage.errors import UnsupportedPhysicsError
from kinestage.mjmodel.compile.cohort import Cohort
from kinestage.mjmodel.enums import ON_JOINT
from kinestage.mjmodel.options import CHOICES
from kinestage.model.enums import MAXVAL, NO_SPEED_LIMIT, DofType, JointTargetMode
from kinestage.model.schema import Getter
from kinestage.model.topology import motion_starts
from kinestage.spatial import Arr, join

_ACTING = np.ones((2, len(JointTargetMode) + 1))  # of ke and kd, by mode; the last is -1, which follows the gains
_ACTING[:, [JointTargetMode.NONE, JointTargetMode.EFFORT]] = _ACTING[0, JointTargetMode.VELOCITY] = 0
_GROUP = 31  # beyond the groups that MuJoCo's options can disable
_ITERATIONS = 10  # the fewest in which Newton's method finds which drives are at their limits
_NEEDS = ("CONSTRAINT", "FRICTIONLOSS", "LIMIT", "SPRING", "DAMPER", "EULERDAMP", "ACTUATION")
_NEEDED = sum(getattr(mjtDisableBit, f"mjDSBL_{name}").value for name in _NEEDS)
_IN_THE_WAY = mjtEnableBit.mjENBL_SLEEP.value | mjtEnableBit.mjENBL_DIAGEXACT.value


class Drives(NamedTuple):
    """The driven DOFs. Their actuators follow the user's: one input per scalar DOF, then four per ball."""

    scalars: Arr
    balls: Arr  # first DOFs
    constraints: Arr  # those of `scalars` that are constraints
    governed: Arr  # those of `constraints` that have a speed limit
    damped: bool  # whether a rigid DOF has damping, for which it may need armature even without a drive


def drive_gains(get: Getter) -> tuple[Arr, Arr]:
    """Return the stiffness and the damping that each DOF's mode lets act, from columns of any leading axes."""
    stiff, damped = _ACTING.take(get("joint_drive_mode"), 1)
    return get("joint_target_ke") * stiff, get("joint_target_kd") * damped


def lower_drives(cohort: Cohort, in_tree: Arr) -> Drives:
    """Add an actuator for each of the DOFs `in_tree` that has gains in some world."""
    driven, kind = cohort.anywhere(_has_gains) & in_tree, cohort["joint_dof_type"][0]
    problem = "a free joint cannot have a drive; use a D6 joint, or joint_f"
    cohort.require(~(driven & (kind == DofType.FREE))[None], "joint_dof", problem, UnsupportedPhysicsError)
    starts = motion_starts(cohort["joint_dof_coord"][0])
    scalars, balls = (
        np.flatnonzero(driven & (kind >= DofType.LINEAR)),
        starts[(driven & (kind == DofType.BALL))[starts]],
    )
    constraints = governed = scalars[:0]
    if len(scalars):
        if _solver_takes_constraints(cohort):
            constraints = scalars[~_must_be_actuators(cohort)[scalars]]
            governed = constraints[cohort.anywhere(_has_speed_limit)[constraints]]
            # For a simple body on a slide, MuJoCo would leave the armature out of its constraints' softness.
            cohort.put("mujoco:body_simple", cohort["joint_child"][0, cohort["joint_dof_joint"][0, constraints]], False)
        _add_actuators(cohort, scalars, 1, biastype=mjtBias.mjBIAS_AFFINE.value)
    if len(balls):
        kinds = {
            "gaintype": mjtGain.mjGAIN_SO3.value,
            "biastype": mjtBias.mjBIAS_SO3.value,
            "ctrlspec": mjtCtrlChart.mjCHART_QUAT.value,
        }
        _add_actuators(cohort, balls, 4, forcelimited=cohort.anywhere(_has_effort_limit)[None, balls], **kinds)
    return Drives(scalars, balls, constraints, governed, bool(cohort.anywhere(_has_rigid_damping).any()))


def _has_gains(cohort: Cohort) -> Arr:
    ke, kd = drive_gains(cohort.__getitem__)
    cohort.require((ke >= 0) & (kd >= 0), "joint_dof", "drive gains must not be negative")
    cohort.require_same_on_all_axes(join((ke, kd)), "drive gains")
    return np.asarray(ke + kd > 0)


def _has_rigid_damping(cohort: Cohort) -> Arr:
    return np.asarray((cohort["joint_damping"] * cohort["mujoco:dof_rigid"]).any(1, keepdims=True))


def _has_speed_limit(cohort: Cohort) -> Arr:
    return np.asarray(cohort["joint_velocity_limit"] < NO_SPEED_LIMIT)


def _has_effort_limit(cohort: Cohort) -> Arr:
    return np.asarray((np.abs(cohort["mujoco:jnt_actfrcrange"]) < MAXVAL).any(-1))


def _has_uneven_effort_limit(cohort: Cohort) -> Arr:
    return np.asarray(cohort["mujoco:jnt_actfrcrange"].sum(-1) != 0)


def _solver_takes_constraints(cohort: Cohort) -> bool:
    def option(name: str) -> int:
        return int(cohort[f"mujoco:{name}"].item())

    return bool(
        option("drive_constraints")
        and CHOICES["integrator"][option("integrator")] in ("euler", "implicit", "implicitfast")
        and CHOICES["solver"][option("solver")] == "newton"
        and option("iterations") >= _ITERATIONS
        and not (option("noslip_iterations") or option("disableflags") & _NEEDED or option("enableflags") & _IN_THE_WAY)
    )


def _must_be_actuators(cohort: Cohort) -> Arr:
    """Return the DOFs whose drive MuJoCo has to see: to bound it with other forces, or to keep its history."""
    shared = cohort["mujoco:jnt_actgravcomp"][0].copy()
    shared[cohort["mujoco:actuator_trnid"][0, np.isin(cohort["mujoco:actuator_trntype"][0], ON_JOINT), 0]] = True
    found = (shared & cohort.anywhere(_has_effort_limit)) | cohort.anywhere(_has_uneven_effort_limit)
    sensed = cohort["mujoco:sensor_type"][0] == mjtSensor.mjSENS_JOINTACTFRC.value
    found[cohort["mujoco:sensor_objid"][0, sensed & (cohort["mujoco:sensor_history"][0, :, 0] > 0)]] = True
    return np.asarray(found)


def _add_actuators(cohort: Cohort, dofs: Arr, inputs: int, **extra: object) -> None:
    controls = cohort.append("mujoco:control", inputs * len(dofs), {})
    values = {
        "trnid": np.stack([dofs, np.full_like(dofs, -1)], -1)[None],
        "ctrladr": controls[None, ::inputs],
        "ctrlnum": inputs,
        "group": _GROUP,
        "label": cohort["joint_label"][:, cohort["joint_dof_joint"][0, dofs]] + "_drive",
    }
    cohort.append("mujoco:actuator", len(dofs), {f"mujoco:actuator_{name}": v for name, v in (values | extra).items()})
