"""The numbers of the drives: each one's law, its actuator's parameters, and the armature that it needs."""

import numpy as np

from kinestage.fused.physics.constraint.drives import DriveLaw
from kinestage.mjmodel.compile.armature import (
    AXIS_KEYS,
    LEAST_SHARE,
    DofAxes,
    added_armature,
    axes_of,
    inertia_for_effort,
    inertia_to_follow,
)
from kinestage.mjmodel.compile.cohort import Cohort, with_rows
from kinestage.mjmodel.compile.drives import Drives, drive_gains
from kinestage.mjmodel.compile.fields import Fields
from kinestage.mjmodel.compile.layout import Layout
from kinestage.mjmodel.compile.linkages import tied_inertia
from kinestage.mjmodel.compile.mobility import mobilities
from kinestage.mjmodel.options import CHOICES
from kinestage.model.enums import MAXVAL, NO_SPEED_LIMIT
from kinestage.spatial import Arr, join

DRIVE_FIELDS = ("chart.drive", "actuator_gainprm", "actuator_biasprm", "dof_armature", "opt.tolerance")
"""The fields that an edit of the gains may change."""

_NO_DRIVE = DriveLaw(0.0, 0.0, 0.0, NO_SPEED_LIMIT, 0.0, 0.0, 0.0)
_HEAVIER = 50.0  # an actuator is only as stiff as its link is heavy, so it may add this many times what a row does
_STRICTER = 100.0  # with rows, the backends' solvers take different paths, and agree only where they converge
_FIRMER = 4.0  # under its full effort, a ball drive's speed is off by its limit over this
_HEAVIEST_LOAD = 100.0  # N·m for each kg of the world
_STEPS = (10, 4)  # the longest and the shortest time constant of a drive whose gains are lowered


def drive_fields(cohort: Cohort, layout: Layout) -> Fields:
    """A stage of the translation. It comes after those that copy the same fields."""
    drives, get = layout.lowered.drives, cohort.__getitem__
    dofs = np.concatenate([drives.scalars, drives.balls])
    if not (len(dofs) or drives.damped):
        return {"chart.drive": np.tile(_NO_DRIVE, (1, cohort.counts["joint_dof"], 1))}
    step, (ke, kd) = cohort["mujoco:timestep"].item(), drive_gains(get)
    on, drag = ke + kd > 0, kd
    effort, speed = cohort["mujoco:jnt_actfrcrange"][..., 1] * on, np.where(on, cohort["joint_velocity_limit"], MAXVAL)
    axes, is_row = DofAxes(*cohort.unless_edited(axes_of, AXIS_KEYS)), np.zeros(ke.shape[1])
    is_row[drives.constraints] = 1.0
    tied = tied_inertia(cohort, inertia_to_follow(get, axes, ke, kd, step)) if len(dofs) else 0.0
    added = added_armature(get, axes, (kd + step * ke) * is_row, step, tied)
    if len(dofs) > len(drives.constraints):
        strength = _needed_strength(cohort, effort)
        speed = _kept_speeds(drives, (kd + step * ke) * speed >= strength, speed)
        ke, kd, drag, added = _as_actuators(cohort, layout, axes, ke, kd, added, strength / speed.clip(1e-6))
    gain = np.where(ke > 0, ke, np.where(kd > 0, kd, 1.0))
    laws = join(DriveLaw(ke, kd, effort, np.minimum(speed, NO_SPEED_LIMIT), added, gain, drag))
    # MuJoCo scales its stopping rule by the inertias, which a large armature would swell.
    stricter = np.maximum(added.sum(1), 1.0) * np.where((on * is_row).any(1), _STRICTER, 1.0)

    fields = {
        "chart.drive": laws,
        "dof_armature": (cohort["joint_armature"] + added).take(layout.rows["dof"], 1),
        "opt.tolerance": cohort["mujoco:tolerance"][:, 0] / stricter,
    }
    if len(dofs):
        law, scalars = DriveLaw(*laws.take(dofs, 1).transpose(2, 0, 1)), len(drives.scalars)
        gains = np.concatenate([law.gain[:, :scalars], law.stiffness[:, scalars:]], axis=1)
        for name, given in (("gainprm", (gains, 0.0, 0.0)), ("biasprm", (0.0, -law.stiffness, -law.drag))):
            column = cohort[f"mujoco:actuator_{name}"]
            fields[f"actuator_{name}"] = with_rows(column, slice(-len(dofs), None), join((*given, *[0.0] * 7)))
    if len(drives.balls):
        bounds = join((0.0, cohort["mujoco:jnt_actfrcrange"][:, drives.balls, 1]))
        fields["actuator_forcerange"] = with_rows(
            cohort["mujoco:actuator_forcerange"], slice(-len(drives.balls), None), bounds
        )
    return fields


def _needed_strength(cohort: Cohort, effort: Arr) -> Arr:
    """Return the torque [N·m] that each drive must be able to give at rest."""
    return np.asarray(np.minimum(effort, _HEAVIEST_LOAD * cohort["body_mass"].sum(1, keepdims=True)))


def _kept_speeds(drives: Drives, firm: Arr, speed: Arr) -> Arr:
    """Return the speed limits that the drives keep to.

    A ball drive does so by aiming no further ahead than its damping lets it go at that speed. That would weaken one
    that is not `firm`.
    """
    kept = np.zeros(firm.shape, bool)
    kept[:, drives.constraints], balls = True, drives.balls[:, None] + np.arange(3)
    kept[:, balls] = firm[:, balls].all(-1, keepdims=True)
    speed = np.where(kept, speed, MAXVAL)
    speed[:, balls] = speed[:, balls].min(-1, keepdims=True)
    return speed


def _as_actuators(
    cohort: Cohort, layout: Layout, axes: DofAxes, ke: Arr, kd: Arr, added: Arr, brake: Arr
) -> tuple[Arr, Arr, Arr, Arr]:
    """Return the stiffness, damping, drag and added armature with which the drives that are actuators are steady.

    At its limit, or under an explicit integrator, an actuator's force is held for the step. That overshoots unless the
    link is as heavy as the drive, h (kd + h ke). So it is made that heavy, or else the gains are lowered; but not
    below `brake` [N·m·s/rad], the damping that its speed limit needs.
    """
    step, drives = cohort["mujoco:timestep"].item(), layout.lowered.drives
    mobility = mobilities(cohort)
    balls = drives.balls[:, None] + np.arange(3)
    mobility[:, balls] = mobility[:, balls].sum(-1, keepdims=True)  # no less than that of the lightest axis
    chosen, felt, drag = _actuator_dofs(drives, ke.shape[1]), 1 / np.maximum(mobility, 1e-15), kd + step * ke

    implicit = CHOICES["integrator"][cohort["mujoco:integrator"].item()].startswith("implicit")
    limited = (np.abs(cohort["mujoco:jnt_actfrcrange"]) < MAXVAL).any(-1)
    wanted = step * np.where(limited | (not implicit), drag, np.maximum(LEAST_SHARE * drag, step * ke))
    bearable = np.where(limited, _HEAVIER * inertia_for_effort(cohort.__getitem__, axes, step), np.inf)
    bearable = np.maximum(bearable, _FIRMER * step * brake)
    inertia = np.maximum(felt, np.minimum(wanted, bearable))
    lowered = chosen & (wanted > inertia)
    share = np.where(lowered, inertia / np.maximum(wanted, inertia), 1.0)
    ke = np.where(lowered, np.minimum(ke, np.clip(share * ke, *(share * drag / (n * step) for n in _STEPS))), ke)
    kd = np.where(lowered, share * drag - step * ke, kd)
    # An implicit integrator takes an actuator's damping at the end of the step, and this does so for its stiffness.
    ahead = chosen & (implicit | (wanted > felt))
    return ke, kd, kd + step * ke * ahead, added + chosen * (inertia - felt)


def _actuator_dofs(drives: Drives, count: int) -> Arr:
    chosen = np.zeros(count, bool)
    chosen[drives.scalars] = chosen[drives.balls[:, None] + np.arange(3)] = True
    chosen[drives.constraints] = False
    return chosen
