"""A URDF robot as flat records. Poses are a position [m] and an xyzw quaternion."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kinestage.model.enums import MAXVAL, DofType, GeoType

WORLD = "world"
"""The name of the link that stands for the world."""


class MeshFile(NamedTuple):
    """A mesh in a form that MuJoCo reads, under a name that no other of the robot has."""

    name: str
    data: bytes


@dataclass
class LinkShape:
    """A `<collision>` or a `<visual>`.

    Attributes:
        pose: In the link's frame.
        scale: As in `shape_scale`; for a mesh, its factors.
        filename: A mesh's, as written.
        mesh: That file, once it has been read.
        pieces: What becomes a shape each: the mesh, or the solids that a collider's is made of.
        material: The name of its `<material>`.
        texture: The image file that this states itself, as written.
    """

    name: str
    collides: bool
    kind: GeoType
    pose: Sequence[float]
    scale: Sequence[float]
    rgba: Sequence[float] | None = None
    filename: str = ""
    mesh: MeshFile | None = None
    pieces: Sequence[MeshFile] = ()
    material: str = ""
    texture: str = ""


class Inertial(NamedTuple):
    """What an `<inertial>` states; None for what it does not.

    Attributes:
        pose: Of the centre of mass, in the link's frame.
        mass: [kg].
        density: [kg/m³].
        entries: ixx, iyy, izz, ixy, ixz and iyz [kg·m²], in the axes of `pose`.
    """

    pose: Sequence[float] | None = None
    mass: float | None = None
    density: float | None = None
    entries: Sequence[float] | None = None


@dataclass
class UrdfLink:
    """A link. `surface` has the fields of `ShapeConfig` that the file states for its colliders."""

    name: str
    inertial: Inertial
    shapes: list[LinkShape]
    surface: dict[str, float] = field(default_factory=dict)

    @property
    def colliders(self) -> list[LinkShape]:
        """The shapes that collide."""
        return [shape for shape in self.shapes if shape.collides]


@dataclass
class UrdfMotion:
    """One motion of a joint, as MuJoCo has it, with its limits and where it starts [m or rad]."""

    kind: DofType
    name: str
    axis: Sequence[float] = (0.0, 0.0, 1.0)
    lower: float = -MAXVAL
    upper: float = MAXVAL
    start: float = 0.0


class UrdfJoint(NamedTuple):
    """A joint.

    Attributes:
        pose: Of the child, in the parent's frame, at zero.
        values: The fields of `JointDofConfig` that it states for all of its motions.
        leader: The joint that it mimics, or "".
        coupling: The offset [m or rad] and multiplier of that.
    """

    name: str
    kind: str
    parent: str
    child: str
    pose: Sequence[float]
    motions: list[UrdfMotion]
    values: dict[str, float]
    leader: str
    coupling: tuple[float, float]


class Robot(NamedTuple):
    """The trees of a file.

    Attributes:
        links: By name, depth first.
        carriers: The joint above each link that has one, by the link's name.
    """

    links: dict[str, UrdfLink]
    carriers: dict[str, UrdfJoint]
