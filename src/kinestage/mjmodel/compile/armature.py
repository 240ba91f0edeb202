"""The armature that lets a light link bear its drive and its hard constraints."""

from typing import NamedTuple

import numpy as np

from kinestage.mjmodel.compile.coordinates import unit_poses
from kinestage.model.enums import DofType
from kinestage.model.schema import Getter
from kinestage.spatial import (
    Arr,
    normalize,
    quat_rotate,
    transform_point,
)

LEAST_SHARE = 0.1
"""A drive resists a change of speed as an inertia h (kd + h ke) does. Its link gets at least this share of that."""

REACH = {"hinge": 0.1, "slide": 0.01}  # rad and m: but no more than F h² over this
_DAMPED = 2.0  # below 1.8 times h and its damping, a link bounces on a hard limit


class DofAxes(NamedTuple):
    """What is fixed about each DOF, (1 or worlds, DOFs, ...).

    Attributes:
        links: The body that it moves.
        axis, anchor: (..., 3, 1) in that body's frame.
        slides: Whether it is a slide.
        siblings: (..., 3) the DOFs of its ball, or else itself.
    """

    links: Arr
    axis: Arr
    anchor: Arr
    slides: Arr
    siblings: Arr


AXIS_KEYS = (
    "joint_dof_joint",
    "joint_child",
    "joint_X_c",
    "joint_axis",
    "joint_anchor",
    "joint_dof_type",
    "joint_dof_coord",
)


def axes_of(
    _: object, joints: Arr, children: Arr, in_child: Arr, axis: Arr, anchor: Arr, kind: Arr, coord: Arr
) -> DofAxes:
    """Return them from the columns `AXIS_KEYS`."""
    frames = unit_poses(in_child[:, joints[0]])
    axis, anchor = quat_rotate(frames[..., 3:], normalize(axis)), transform_point(frames, anchor)
    starts, balls = np.searchsorted(coord[0], coord[0])[:, None], (kind == DofType.BALL)[..., None]
    siblings = np.where(balls, starts + np.arange(3), np.arange(len(starts))[:, None])
    return DofAxes(children[:, joints[0]], axis[..., None], anchor[..., None], kind == DofType.LINEAR, siblings)


def inertia_for_effort(get: Getter, axes: DofAxes, step: float) -> Arr:
    """Return the inertia that each DOF's full effort moves by `REACH` in one step."""
    effort = np.abs(get("mujoco:jnt_actfrcrange")).max(-1)
    return np.asarray(effort * np.where(axes.slides, step**2 / REACH["slide"], step**2 / REACH["hinge"]))


def inertia_to_follow(get: Getter, axes: DofAxes, ke: Arr, kd: Arr, step: float) -> Arr:
    """Return the inertia with which links that are tied to each DOF can stop its drive, by a limit or a contact.

    It is less than the driven link's own, since the drive's law does not allow for it.
    """
    return np.asarray(LEAST_SHARE * np.minimum(step * (step * ke + kd / 100), inertia_for_effort(get, axes, step)))


def added_armature(get: Getter, axes: DofAxes, drag: Arr, step: float, tied: Arr | float) -> Arr:
    """Return the armature to add to each DOF for its hard constraints, (worlds, DOFs).

    MuJoCo's constraints are at most 10⁴ times as heavy as what they move, so a strong drive on a light link would sag
    and push through the limits. And its solver does not see damping, so it misjudges a link that is light beside h
    times that.

    Args:
        get: Gives a column, (1 or worlds, rows, ...).
        axes: The DOFs.
        drag: Each one's kd + h ke, or 0 if it has no such drive.
        step: The timestep h [s].
        tied: The least inertia for the drives of other DOFs.
    """
    links, damped = axes.links[0], (drag > 0) | get("mujoco:dof_rigid")
    least = np.minimum(LEAST_SHARE * step * drag, inertia_for_effort(get, axes, step))
    least = np.maximum(np.maximum(least, tied), _DAMPED * step * get("joint_damping") * damped)
    mass, arm = get("body_mass").take(links, 1), get("body_com").take(links, 1)[..., None] - axes.anchor
    moment = (axes.axis.mT @ get("body_inertia").take(links, 1) @ axes.axis)[..., 0, 0]
    own = np.where(axes.slides, mass, moment + mass * (arm.mT @ arm - (arm.mT @ axes.axis) ** 2)[..., 0, 0])
    lacking = np.maximum(least - get("joint_armature") - own, 0.0)
    return np.asarray(lacking.take(axes.siblings[0], 1).max(-1))  # a ball has one armature
