"""What an actuator pushes on."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Self

from kinestage.errors import UnsupportedPhysicsError
from kinestage.mjmodel.authoring import arguments
from kinestage.mjmodel.authoring.placement import initial_offset
from kinestage.mjmodel.authoring.references import check_builder, check_motion, check_site
from kinestage.mjmodel.authoring.rows import Row
from kinestage.mjmodel.enums import TrnType
from kinestage.model.base import BuilderBase
from kinestage.model.enums import DofType

GEAR = (1.0,)
TYPE, TARGETS = "mujoco:actuator_trntype", "mujoco:actuator_trnid"

_UNIT_GEAR = (1.0, 0.0, 0.0, 0.0, 0.0, 0.0)
_GEAR_SIZES = {int(DofType.FREE): 6, int(DofType.BALL): 3}


@dataclass(frozen=True)
class ActuatorTarget:
    """What an actuator pushes on. Make one with a class method; the helper that receives it checks it.

    Attributes:
        kind: The kind of transmission.
        index: The joint, DOF, tendon, body, site or crank site.
        secondary_index: The reference site or slider site, or -1.
        dof: For `Kind.JOINT`, the DOF within the joint.
    """

    class Kind(StrEnum):
        """The kinds of transmission."""

        JOINT = "joint"
        JOINT_DOF = "joint_dof"
        TENDON = "tendon"
        SITE = "site"
        BODY = "body"
        SLIDER_CRANK = "slider_crank"

    kind: Kind
    index: int
    secondary_index: int = -1
    dof: int | None = None

    @classmethod
    def joint(cls, joint: int, *, dof: int | None = None) -> Self:
        """Push on a joint. `dof` picks an axis of a D6 joint, counted within it.

        A ball joint takes no `dof`, and a `gear` of three values: the torque axis in the child body's frame. A free
        joint takes six: the force at the body's origin in world axes, then the torque in the body's frame.
        """
        return cls(cls.Kind.JOINT, joint, -1, dof)

    @classmethod
    def joint_dof(cls, dof: int) -> Self:
        """Push on a hinge or slide, by its index among all of the builder's DOFs."""
        return cls(cls.Kind.JOINT_DOF, dof)

    @classmethod
    def tendon(cls, tendon: int) -> Self:
        """Push along a tendon, so that a negative force pulls."""
        return cls(cls.Kind.TENDON, tendon)

    @classmethod
    def site(cls, site: int, *, refsite: int | None = None) -> Self:
        """Push at a site. `gear` is a force, then a torque, in its frame, or in that of `refsite`, which reacts."""
        return cls(cls.Kind.SITE, site, -1 if refsite is None else refsite)

    @classmethod
    def body(cls, body: int) -> Self:
        """Pull all of a body's contacts together along their normals."""
        return cls(cls.Kind.BODY, body)

    @classmethod
    def slider_crank(cls, cranksite: int, slidersite: int) -> Self:
        """Push on a crank through a rod, whose other end slides along the Z axis of `slidersite`."""
        return cls(cls.Kind.SLIDER_CRANK, cranksite, slidersite)


def transmission(builder: BuilderBase, target: Any, gear: Any, cranklength: Any, *, geared: bool = True) -> Row:
    """Return the start of an actuator's row. An orientation servo is not `geared`: it needs no axis."""
    check_builder(builder)
    if not isinstance(target, ActuatorTarget):
        raise TypeError(f"target must be an ActuatorTarget, such as ActuatorTarget.joint(index); got {target!r}")
    kind, first, second, used = _resolve(builder, target)
    if cranklength is not None and kind != TrnType.SLIDERCRANK:
        arguments.no_effect(f"cranklength={cranklength!r} is only for a slider-crank, but target is a {target.kind}")
    rod = _rod_length(builder, first, second, cranklength) if kind == TrnType.SLIDERCRANK else 0.0

    least = used if geared and kind == TrnType.JOINT else 1
    try:
        ratios = _UNIT_GEAR if gear is GEAR and least == 1 else arguments.vector(gear, "gear", 6, least)
    except ValueError as error:
        meaning = "; a ball joint needs a torque axis, and a free joint a force and a torque" if least > 1 else ""
        raise ValueError(f"{error}{meaning}") from None
    if not any(ratios[:used]):
        arguments.no_effect(f"gear={gear!r} exerts no force: this target reads its first {used} value(s)")
    return {
        TYPE: int(kind),
        TARGETS: (first, second),
        "mujoco:actuator_gear": ratios,
        "mujoco:actuator_cranklength": rod,
    }


def _resolve(builder: BuilderBase, target: ActuatorTarget) -> tuple[TrnType, int, int, int]:
    """Return the type, the two rows, and how many of the gear's values count."""
    kind, index, second = target.kind, target.index, target.secondary_index
    paired = arguments.integer(second, "the target's second site") != -1
    if (target.dof is not None and kind != "joint") or (paired and kind not in ("site", "slider_crank")):
        raise ValueError(f"target={target!r} has a field that its kind does not use")
    if kind == "joint":
        joint, dof, motion = check_motion(builder, index, target.dof, "target joint", "joint(index, dof=...)")
        if motion == DofType.FREE and builder.tables.get("joint_parent", joint) >= 0:
            raise UnsupportedPhysicsError(
                f"target joint={joint} is a free joint below another body, which MuJoCo cannot drive as one joint; "
                "use ActuatorTarget.site"
            )
        return TrnType.JOINT, dof, -1, _GEAR_SIZES.get(motion, 1)
    if kind == "joint_dof":
        dof = builder.check_index("joint_dof", index, "target dof")
        if builder.tables.get("joint_dof_type", dof) in _GEAR_SIZES:
            raise ValueError(f"target dof={dof} is part of a ball or free joint; use ActuatorTarget.joint and a gear")
        return TrnType.JOINT, dof, -1, 1
    if kind == "tendon":
        return TrnType.TENDON, builder.check_index("mujoco:tendon", index, "target tendon"), -1, 1
    if kind == "body":
        return TrnType.BODY, builder.check_index("body", index, "target body"), -1, 1
    if kind == "site" and not paired:
        return TrnType.SITE, check_site(builder, index, "target site"), -1, 6
    if kind == "site":
        return TrnType.SITE, *_two_sites(builder, target, "target site", "refsite"), 6
    if kind == "slider_crank":
        return TrnType.SLIDERCRANK, *_two_sites(builder, target, "target cranksite", "slidersite"), 1
    raise ValueError(f"the kind of target must be one of {', '.join(ActuatorTarget.Kind)}; got {kind!r}")


def _two_sites(builder: BuilderBase, target: ActuatorTarget, name: str, other: str) -> tuple[int, int]:
    first, second = check_site(builder, target.index, name), check_site(builder, target.secondary_index, other)
    if first == second:
        raise ValueError(f"{name} and {other} must differ, got {first} for both")
    return first, second


def _rod_length(builder: BuilderBase, crank: int, slider: int, cranklength: Any) -> float:
    if cranklength is None:
        raise ValueError("a slider-crank target needs cranklength, the length of its rod; got None")
    rod = arguments.positive(cranklength, "cranklength")
    offset = initial_offset(builder.tables, crank, slider)
    if offset is not None and rod <= (reach := math.hypot(offset[0], offset[1])):
        raise ValueError(
            f"cranklength={cranklength!r} is too short: at the initial joint_q, the crank site is {reach:.6g} m from "
            "the slider's axis"
        )
    return rod
