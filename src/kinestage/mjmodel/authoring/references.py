"""Typed references to a builder's rows, and the checks that a row is what a helper needs."""

from dataclasses import dataclass
from typing import Any, Self

from kinestage.mjmodel.authoring.arguments import integer
from kinestage.model.base import BuilderBase
from kinestage.model.enums import DofType, JointType, ShapeFlags

_SITE, _LINEAR, _BALL, _D6 = int(ShapeFlags.SITE), int(DofType.LINEAR), int(DofType.BALL), int(JointType.D6)


@dataclass(frozen=True)
class JointAxis:
    """One axis of a D6 joint, for tendons, equalities and sensors.

    Attributes:
        joint: The joint's index.
        dof: The DOF within the joint, from 0.
    """

    joint: int
    dof: int


@dataclass(frozen=True)
class ObjectRef:
    """An index together with its kind, for arguments that take several kinds. The kinds are named as in MJCF.

    Attributes:
        kind: "body", "xbody", "geom", "site", "camera", "joint", "tendon" or "actuator".
        index: The row.
    """

    kind: str
    index: int

    @classmethod
    def body(cls, body: int) -> Self:
        """A body. As a frame, it is at the centre of mass, along the principal axes of inertia."""
        return cls("body", body)

    @classmethod
    def xbody(cls, body: int) -> Self:
        """A body's own frame, that of `body_q`. For a contact sensor, the body and all that hangs from it."""
        return cls("xbody", body)

    @classmethod
    def geom(cls, geom: int) -> Self:
        """A shape that is not a site."""
        return cls("geom", geom)

    @classmethod
    def site(cls, site: int) -> Self:
        """A site, by its shape index."""
        return cls("site", site)

    @classmethod
    def camera(cls, camera: int) -> Self:
        """A row of `mujoco:camera`."""
        return cls("camera", camera)


def check_builder(builder: Any) -> None:
    """Refuse a first argument that is not a builder, such as the finalized model."""
    if not isinstance(builder, BuilderBase):
        raise TypeError(f"builder must be a ModelBuilder, got {builder!r}")


def check_site(builder: BuilderBase, site: Any, name: str) -> int:
    """Return the shape index of a site."""
    row = builder.check_index("shape", site, name)
    if not builder.tables.get("shape_flags", row) & _SITE:
        raise ValueError(f"{name}={row} must be a site, but {builder.describe('shape', row)} is not; use add_site")
    return row


def check_geom(builder: BuilderBase, geom: Any, name: str) -> int:
    """Return the index of a shape that is not a site."""
    row = builder.check_index("shape", geom, name)
    if builder.tables.get("shape_flags", row) & _SITE:
        raise ValueError(f"{name}={row} must not be a site, but {builder.describe('shape', row)} is one")
    return row


def check_motion(builder: BuilderBase, joint: Any, dof: Any, name: str, spelling: str) -> tuple[int, int, int]:
    """Return a joint, the first DOF of the slide, hinge, ball or free motion that `dof` picks, and its `DofType`.

    `dof` counts within the joint, and is None for a joint with one motion. `spelling` shows how to pass it.
    """
    get = builder.tables.get
    row = builder.check_index("joint", joint, name)
    first, count = get("joint_qd_start", row), sum(get("joint_dof_dim", row))
    if not count:
        raise ValueError(f"{name}={row} must be able to move, but {builder.describe('joint', row)} is fixed")
    if dof is None:
        if count > 1 and get("joint_dof_coord", first) != get("joint_dof_coord", first + count - 1):
            raise ValueError(f"{name}={row} is a D6 joint with {count} DOFs; pick one with {spelling}")
        return row, first, get("joint_dof_type", first)
    axis = integer(dof, f"the dof of {name}")
    if not 0 <= axis < count:
        raise IndexError(f"dof={axis} of {name} is out of range: {builder.describe('joint', row)} has {count} DOFs")
    picked = first + axis
    kind = get("joint_dof_type", picked)
    if kind < _LINEAR:
        inside = axis > 0 and get("joint_dof_coord", picked) == get("joint_dof_coord", picked - 1)
        if inside or kind != _BALL or get("joint_type", row) != _D6:
            raise ValueError(
                f"dof={axis} of {name} is part of a {DofType(kind).name.lower()} joint, which MuJoCo treats as a "
                "whole; leave dof out, or within a D6 joint give the ball's first DOF"
            )
    return row, picked, kind


def check_joint(builder: BuilderBase, joint: Any, name: str) -> tuple[int, int, int]:
    """Return `check_motion`'s result for a joint index or a `JointAxis`."""
    index, dof = (joint.joint, joint.dof) if isinstance(joint, JointAxis) else (joint, None)
    return check_motion(builder, index, dof, name, "JointAxis(joint, dof)")


def check_scalar_joint(builder: BuilderBase, joint: Any, name: str) -> tuple[int, int]:
    """Return the joint, and the DOF within it, of a hinge or slide that is given as an index or a `JointAxis`."""
    row, dof, kind = check_joint(builder, joint, name)
    if kind < _LINEAR:
        raise ValueError(f"{name}={joint!r} must be a hinge or a slide, but it is a {DofType(kind).name.lower()} joint")
    return row, dof - builder.tables.get("joint_qd_start", row)
