"""Enumerations of the model, numbered as in Newton."""

from enum import IntEnum, IntFlag
from typing import Any

MAXVAL = 1e10
"""Stands for "no limit"."""

NO_SPEED_LIMIT = 1e6
"""A joint's speed limit of this or more is none."""


class Axis(IntEnum):
    """A coordinate axis."""

    X = 0
    Y = 1
    Z = 2

    @classmethod
    def from_any(cls, value: Any) -> "Axis":
        """Return the axis for a member, 0 to 2, or a letter in either case."""
        try:
            return cls[value.upper()] if isinstance(value, str) else cls(value)
        except (KeyError, ValueError):
            raise ValueError(f"an axis must be X, Y or Z, got {value!r}") from None

    def to_vector(self) -> tuple[float, ...]:
        """Return the unit vector along the axis, (3,)."""
        return ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))[self]


class JointType(IntEnum):
    """How a joint lets its child move."""

    PRISMATIC = 0
    REVOLUTE = 1
    BALL = 2
    FIXED = 3
    FREE = 4
    DISTANCE = 5
    D6 = 6
    ROD = 7
    """Refused: MuJoCo has no such joint."""


class DofType(IntEnum):
    """The motion that a degree of freedom is part of, numbered as MuJoCo's joint types."""

    FREE = 0
    BALL = 1
    LINEAR = 2
    ANGULAR = 3


class CombineMode(IntEnum):
    """How the materials of two shapes give one value for their contact. The higher of their two modes applies."""

    DEFAULT = 0
    """MuJoCo's `fricmix` for friction, and the average for anything else."""
    AVERAGE = 1
    MIN = 2
    MULTIPLY = 3
    MAX = 4


class GeoType(IntEnum):
    """The geometry of a shape."""

    NONE = 0
    PLANE = 1
    HFIELD = 2
    SPHERE = 3
    CAPSULE = 4
    ELLIPSOID = 5
    CYLINDER = 6
    BOX = 7
    MESH = 8
    CONE = 9
    CONVEX_MESH = 10
    SDF = 11
    """A mesh that collides through MuJoCo's signed distance field of it, so it may be concave."""


class JointTargetMode(IntEnum):
    """Which terms of a joint drive act. NONE and EFFORT switch the drive off; VELOCITY drops its stiffness."""

    NONE = 0
    POSITION = 1
    VELOCITY = 2
    POSITION_VELOCITY = 3
    EFFORT = 4


class ShapeFlags(IntFlag):
    """What a shape takes part in."""

    VISIBLE = 1
    COLLIDE_SHAPES = 2
    COLLIDE_PARTICLES = 4
    SITE = 8
    HYDROELASTIC = 16


class BodyFlags(IntFlag):
    """Whether forces move a body (dynamic) or only the application does (kinematic)."""

    DYNAMIC = 1
    KINEMATIC = 2
    PROXY = 4
    ALL = 7


class ShapeFrictionMode(IntEnum):
    """Which kinds of friction a contact has."""

    NONE = 0
    SLIDING = 1
    SLIDING_TORSIONAL = 3
    SLIDING_ROLLING = 5
    SLIDING_TORSIONAL_ROLLING = 7


class ModelFlags(IntFlag):
    """What was edited, for `notify_model_changed`."""

    NONE = 0
    JOINT_PROPERTIES = 1
    JOINT_DOF_PROPERTIES = 2
    BODY_PROPERTIES = 4
    BODY_INERTIAL_PROPERTIES = 8
    SHAPE_PROPERTIES = 16
    MODEL_PROPERTIES = 32
    CONSTRAINT_PROPERTIES = 64
    TENDON_PROPERTIES = 128
    ACTUATOR_PROPERTIES = 256
    JOINT_DOF_FORCE_PROPERTIES = 512
    JOINT_DOF_INERTIAL_PROPERTIES = 1024
    JOINT_REFERENCE_POSE_PROPERTIES = 2048
    SHAPE_TYPE_AND_SOURCE = 4096
    PARTICLE_PROPERTIES = 8192
    ALL = 16383


class StateFlags(IntFlag):
    """Parts of a state, for `reset`."""

    NONE = 0
    JOINT_Q = 1
    JOINT_QD = 2
    BODY_Q = 4
    BODY_QD = 8
    PARTICLE_Q = 16
    PARTICLE_QD = 32
    BODY_F = 64
    PARTICLE_F = 128
    JOINT_F = 256
    JOINT = 3
    BODY = 12
    PARTICLE = 48
    FORCE = 448
    ALL = 511


class AttributeAssignment(IntEnum):
    """Where a column's run-time values live. The model always holds the initial ones."""

    MODEL = 0
    STATE = 1
    CONTROL = 2


class AttributeFrequency(IntEnum):
    """The built-in table that a custom attribute adds a column to."""

    ONCE = 0
    JOINT = 1
    JOINT_DOF = 2
    JOINT_COORD = 3
    BODY = 5
    SHAPE = 6
    ARTICULATION = 7
    WORLD = 15
