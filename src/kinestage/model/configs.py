"""The records that configure a builder's shapes, joint axes and custom attributes."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from kinestage.model.enums import MAXVAL, NO_SPEED_LIMIT, AttributeAssignment, AttributeFrequency, Axis, JointTargetMode
from kinestage.model.enums import ShapeFrictionMode as FrictionMode
from kinestage.model.schema import Column


def non_negative(value: Any, name: str) -> float:
    """Return `value` as a finite float that is not negative, or raise an error that names the argument."""
    try:
        if 0 <= value < math.inf:
            return float(value)
    except TypeError:
        raise TypeError(f"{name} must be a number, got {value!r}") from None
    raise ValueError(f"{name} must be finite and not negative, got {value!r}")


def label_or(label: str | None, default: str) -> str:
    """Return `label`, or `default` for None."""
    if label is None:
        return default
    if not isinstance(label, str):
        raise TypeError(f"label must be text or None, got {label!r}")
    return label


@dataclass(kw_only=True, slots=True)
class ShapeConfig:
    """Material and collision settings of a shape.

    Attributes:
        density: [kg/m³]; zero adds no mass.
        ke: Contact stiffness [1/s²]. With `kd` it sets MuJoCo's solref to (2 / kd, kd / (2 sqrt ke)).
        kd: Contact damping [1/s].
        mu: Sliding friction.
        restitution: The speed after an impact over that before it, up to 1. A contact takes the mean of two shapes'.
        mu_torsional: Torsional friction [m].
        mu_rolling: Rolling friction [m].
        friction_mode: Which of the three act.
        margin: Inflation of the surface [m].
        gap: Distance [m] beyond the margin at which contacts are detected; None: the builder's `rigid_gap`.
        is_solid: False makes the mass that of a shell as thick as `margin`.
        collision_group: 0 never collides; a positive group meets itself and all negative ones; a negative one meets
            all but itself.
        collision_filter_parent: False lets this shape collide with the bodies that its own is jointed to.

    `kf`, `ka` and `mu_static` are stored, but MuJoCo has no counterpart; setting one gets a diagnostic.
    """

    density: float = 1000.0
    ke: float = 2500.0
    kd: float = 100.0
    kf: float = 1000.0
    ka: float = 0.0
    mu: float = 1.0
    mu_static: float | None = None
    restitution: float = 0.0
    mu_torsional: float = 0.005
    mu_rolling: float = 0.0001
    friction_mode: int = FrictionMode.SLIDING
    margin: float = 0.0
    gap: float | None = None
    is_solid: bool = True
    collision_group: int = 1
    collision_filter_parent: bool = True
    has_shape_collision: bool = True
    has_particle_collision: bool = True
    is_visible: bool = True
    is_site: bool = False

    def copy(self) -> Self:
        """Return an independent copy."""
        return copy.copy(self)

    def mark_as_site(self) -> None:
        """Make this the configuration of a site: no mass and no collisions."""
        self.is_site, self.density, self.collision_group = True, 0.0, 0
        self.has_shape_collision = self.has_particle_collision = False

    def validate(self) -> None:
        """Raise ValueError if a value is negative or not finite."""
        for name in ("density", "ke", "kd", "mu", "mu_torsional", "mu_rolling", "restitution", "margin"):
            non_negative(getattr(self, name), name)
        if self.gap is not None:
            non_negative(self.gap, "gap")


@dataclass(kw_only=True, slots=True)
class JointDofConfig:
    """One axis of a joint. Units are m and N for a linear axis, rad and N·m for an angular one.

    Attributes:
        axis: An `Axis` or a vector (3,), in the joint frame.
        anchor: A point on the axis [m], (3,), in the joint frame.
        label: The axis's own name, within a D6 joint.
        limit_ke: Limit stiffness. With neither this nor `limit_kd`, the limit is MuJoCo's default one.
        target_q: The drive's target; None: zero, or the middle of the limits if they exclude zero.
        target_ke: Drive stiffness. The drive applies `target_ke (target_q - q) + target_kd (target_qd - qd)`.
        stiffness: Of the passive spring, which rests at `rest_q`.
        effort_limit: Bound on the force of the drive and all actuators together.
        velocity_limit: The speed that the drive keeps to. Without a drive it has no effect, and gets a diagnostic.
        friction: Dry friction.
    """

    axis: Any = Axis.X
    anchor: Sequence[float] = (0.0, 0.0, 0.0)
    label: str | None = None
    limit_lower: float = -MAXVAL
    limit_upper: float = MAXVAL
    limit_ke: float | None = None
    limit_kd: float | None = None
    target_q: float | None = None
    target_qd: float | None = None
    target_pos: float | None = None
    target_vel: float | None = None
    target_ke: float = 0.0
    target_kd: float = 0.0
    damping: float = 0.0
    stiffness: float = 0.0
    rest_q: float | None = None
    armature: float = 0.0
    effort_limit: float = MAXVAL
    velocity_limit: float = NO_SPEED_LIMIT
    friction: float = 0.0
    actuator_mode: JointTargetMode | None = None

    @classmethod
    def create_unlimited(cls, axis: Any) -> Self:
        """Return an axis with no limits and no drive."""
        return cls(axis=axis)

    def copy(self) -> Self:
        """Return an independent copy."""
        return copy.copy(self)


@dataclass
class CustomFrequency:
    """A table of your own. Its key is `namespace:name`."""

    name: str
    namespace: str | None = None

    @property
    def key(self) -> str:
        """The table's name."""
        return f"{self.namespace}:{self.name}" if self.namespace else self.name


@dataclass
class CustomAttribute:
    """A column of your own, read back as `model.<namespace>.<name>`, or from the state or control.

    Attributes:
        dtype: A Python, NumPy or Warp scalar type, a Warp vector or matrix type, or `str`.
        frequency: An `AttributeFrequency`, or the key of a `CustomFrequency`.
        references: The table that the values index; they are offset when builders merge, and -1 is kept.
        default: The value of rows that give none; it fixes the shape where the dtype does not. None: zero.
        values: Values of rows that exist or will, as a dict by row or a list.
        notify_flags: Newton's; not needed, since `notify_model_changed` finds every edit.
    """

    name: str
    dtype: Any
    frequency: AttributeFrequency | str
    assignment: AttributeAssignment = AttributeAssignment.MODEL
    namespace: str | None = None
    references: AttributeFrequency | str | None = None
    default: Any = None
    values: Mapping[int, Any] | Sequence[Any] | None = None
    notify_flags: int | None = field(default=None, kw_only=True)

    @property
    def key(self) -> str:
        """The column's name."""
        return f"{self.namespace}:{self.name}" if self.namespace else self.name

    def column(self) -> Column:
        """Return the declaration."""
        table = self.frequency if isinstance(self.frequency, str) else AttributeFrequency(self.frequency).name.lower()
        default, dtype = self.default or "" if self.dtype is str else None, None
        if self.dtype is not str:
            scalar = getattr(self.dtype, "_wp_scalar_type_", self.dtype)
            element = np.dtype(getattr(scalar, "_type_", scalar))
            shape = getattr(self.dtype, "_shape_", None) or np.shape(self.default)
            given = np.array(0 if self.default is None else self.default, element)
            default = (given.reshape(shape) if given.ndim else np.full(shape, given)).tolist()
            dtype = None if scalar in (float, int, bool) else element
        target = self.references.name.lower() if isinstance(self.references, AttributeFrequency) else self.references
        return Column(self.key, table, default, "", target, AttributeAssignment(self.assignment), dtype=dtype)
