"""How the model's coordinates, bodies and inputs lie in those of an `MjModel`, for one world.

Rows count within the world: for bodies, those that all worlds share come first. The real numbers that go with a chart,
such as the joints' frames, are fields like the `MjModel`'s, under the names in `CHART_FIELDS`.
"""

from collections.abc import Mapping
from typing import NamedTuple

import mujoco

from kinestage.fused.physics.variants import Variants
from kinestage.spatial import Arr

CHART_FIELDS = (
    "chart.in_parent",  # (joints, 7)
    "chart.in_child",  # (joints, 7)
    "chart.axis",  # (DOFs, 3)
    "chart.anchor",  # (DOFs, 3)
    "chart.com",  # (bodies, 3)
    "chart.reference",  # (DOFs, 1): qpos less joint_q, for a hinge or a slide
    "chart.drive",  # (DOFs, 7): a `DriveLaw`
)


class JointPlace(NamedTuple):
    """Where a slide, a hinge, a ball or a free joint starts in `joint_q`, `joint_qd`, `qpos` and `qvel`."""

    coord: int
    dof: int
    qpos: int
    qvel: int
    joint: int
    body: int


class DrivePlace(NamedTuple):
    """Where a drive's targets start in the control, and its inputs in `ctrl`."""

    coord: int
    dof: int
    ctrl: int
    joint: int
    body: int


class ClutchPlace(NamedTuple):
    """A drive that is a constraint: its DOF, its entry of `qvel`, its actuator, and 1 if it has a speed limit."""

    dof: int
    qvel: int
    actuator: int
    governed: int


class LoopPlace(NamedTuple):
    """A joint that closes a loop as an equality, so that MuJoCo has no coordinates for it."""

    coord: int
    dof: int
    joint: int


class Link(NamedTuple):
    """A row of the model, and the element of the `MjModel` that stands for it."""

    row: int
    element: int


class Chart(NamedTuple):
    """All that a kernel needs to know of the model beyond its `MjModel`.

    Attributes:
        counts: How many rows of its own a world has, by table.
        shared_bodies: How many bodies come before its own.
        joints: By "scalar" or by a key of `CONVERSIONS`, the motions that MuJoCo has coordinates for.
        bodies: The world's own bodies.
        free_bodies: For each free joint, its first DOF, and the body that its `joint_f` pushes.
        mocap: Each mocap body, and its index among them.
        kinematic_roots: The free joints below the world whose bodies may be moved through `body_q` and `body_qd`.
        held: The entries of "qpos" and "qvel" that a step leaves as they are.
        drives: Those of "scalar" and of "ball" joints.
        clutches: Those of the scalar drives that are constraints.
        loops: By `DofType`.
        carriers: The joints that place the bodies, parents first.
        skeleton: The integer columns of a `Skeleton`, in its order.
    """

    counts: Mapping[str, int]
    shared_bodies: int
    joints: Mapping[str, tuple[JointPlace, ...]]
    bodies: tuple[Link, ...]
    free_bodies: tuple[Link, ...]
    mocap: tuple[Link, ...]
    kinematic_roots: tuple[JointPlace, ...]
    held: Mapping[str, tuple[int, ...]]
    drives: Mapping[str, tuple[DrivePlace, ...]]
    clutches: tuple[ClutchPlace, ...]
    loops: Mapping[int, tuple[LoopPlace, ...]]
    carriers: tuple[int, ...]
    skeleton: tuple[tuple[int, ...], ...]


class Blueprint(NamedTuple):
    """What a kernel is traced from.

    Attributes:
        mj_model: The source of the physics' constants.
        chart: Its place in the model.
        chart_values: The constants of each of `CHART_FIELDS`.
        varying: The fields, of either, that are loaded for each world and not folded into the code.
        variants: The bodies to which some of those are confined.
        differentiated: Those of `varying` that derivatives are taken by, and perhaps `derivatives.PRODUCTS`.
    """

    mj_model: mujoco.MjModel
    chart: Chart
    chart_values: Mapping[str, Arr]
    varying: tuple[str, ...]
    variants: Variants = Variants()
    differentiated: tuple[str, ...] = ()
