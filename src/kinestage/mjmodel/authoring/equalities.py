"""Equality constraints between bodies, sites, joints and tendons."""

import math
from collections.abc import Sequence
from typing import Any

from kinestage.mjmodel.authoring import arguments
from kinestage.mjmodel.authoring.references import JointAxis, ObjectRef, check_builder, check_scalar_joint, check_site
from kinestage.mjmodel.authoring.rows import Row, complete
from kinestage.mjmodel.enums import EqFrames, EqType
from kinestage.mjmodel.frames import EQ
from kinestage.model.base import BuilderBase, Custom

Parameters = Sequence[float] | None

_TABLE = "mujoco:equality_constraint"
_OPERANDS = [f"{name}{side}" for name in ("body", "site", "joint", "axis", "tendon") for side in "12"]
_RESERVED = frozenset(EQ + name for name in (*_OPERANDS, "frames", "anchor", "relpose", "torquescale", "polycoef"))
_UNIT_TOLERANCE = 1e-3  # lets through a quaternion that was written with three digits


def add_equality_connect(
    builder: BuilderBase,
    body1: int | ObjectRef,
    body2: int | ObjectRef = -1,
    *,
    anchor: Sequence[float] | None = None,
    label: str | None = None,
    enabled: bool = True,
    solref: Parameters = None,
    solimp: Parameters = None,
    custom_attributes: Custom = None,
) -> int:
    """Pin two bodies together at a point, and return the `mujoco:equality_constraint` row.

    Args:
        builder: The builder.
        body1: A body, or -1 for the world. With an `ObjectRef.site` here and in `body2`, the sites are pulled together.
        body2: The other.
        anchor: The point [m] in the first body's frame, (3,); None: its origin. The second body is held by the point
            of it that lies there at the `joint_q` that the model is finalized with.
        label: The equality's name.
        enabled: Whether it starts active; `state.mujoco.eq_active` switches it later.
        solref: MuJoCo's `solref`, (2,); None: (0.02, 1).
        solimp: MuJoCo's `solimp`, (5,); None: (0.9, 0.95, 0.001, 0.5, 2).
        custom_attributes: Values of other `mujoco:equality_constraint` columns, by key.
    """
    row = _endpoints(builder, body1, body2, "anchor", anchor)
    if anchor is not None:
        row[EQ + "anchor"] = arguments.vector(anchor, "anchor", 3)
    return _add(builder, EqType.CONNECT, row, label, enabled, solref, solimp, custom_attributes)


def add_equality_weld(
    builder: BuilderBase,
    body1: int | ObjectRef,
    body2: int | ObjectRef = -1,
    *,
    relpose: Any = None,
    torquescale: float = 1.0,
    label: str | None = None,
    enabled: bool = True,
    solref: Parameters = None,
    solimp: Parameters = None,
    custom_attributes: Custom = None,
) -> int:
    """Hold two bodies at a relative pose, or two sites' frames together, and return the row.

    The arguments not listed are those of `add_equality_connect`.

    Args:
        relpose: The second body's pose in the first one's frame: a position [m] and a unit xyzw quaternion. None: as
            it is at the `joint_q` that the model is finalized with.
        torquescale: The length [m] that weighs an error in angle against one in position.
    """
    row = _endpoints(builder, body1, body2, "relpose", relpose)
    row[EQ + "torquescale"] = arguments.non_negative(torquescale, "torquescale")
    if relpose is not None:
        row[EQ + "relpose"], row[EQ + "frames"] = _pose(relpose), int(EqFrames.GIVEN)
    return _add(builder, EqType.WELD, row, label, enabled, solref, solimp, custom_attributes)


def add_equality_joint(
    builder: BuilderBase,
    joint1: int | JointAxis,
    joint2: int | JointAxis,
    *,
    polycoef: Sequence[float] = (0.0, 1.0),
    label: str | None = None,
    enabled: bool = True,
    solref: Parameters = None,
    solimp: Parameters = None,
    custom_attributes: Custom = None,
) -> int:
    """Hold the `joint_q` [m or rad] of `joint1` at a polynomial in that of `joint2`, and return the row.

    Each is a hinge, a slide or a `JointAxis`. `polycoef` has 1 to 5 coefficients, the constant first; those left out
    are zero. The other arguments are those of `add_equality_connect`.
    """
    check_builder(builder)
    first, second = check_scalar_joint(builder, joint1, "joint1"), check_scalar_joint(builder, joint2, "joint2")
    if first == second:
        raise ValueError(f"joint1 and joint2 must differ, got {joint1!r} and {joint2!r}")
    row: Row = {EQ + "polycoef": arguments.vector(polycoef, "polycoef", 5, 1)}
    row[EQ + "joint1"], row[EQ + "axis1"] = first
    row[EQ + "joint2"], row[EQ + "axis2"] = second
    return _add(builder, EqType.JOINT, row, label, enabled, solref, solimp, custom_attributes)


def add_equality_tendon(
    builder: BuilderBase,
    tendon1: int,
    tendon2: int = -1,
    *,
    polycoef: Sequence[float] = (0.0, 1.0),
    label: str | None = None,
    enabled: bool = True,
    solref: Parameters = None,
    solimp: Parameters = None,
    custom_attributes: Custom = None,
) -> int:
    """Hold the length of `tendon1` at a polynomial in that of `tendon2`, and return the row.

    Both lengths [m] count from what they are in the reference pose, where every hinge and slide is at zero. With
    `tendon2=-1`, the first is held at `polycoef[0]`. The other arguments are those of `add_equality_joint`.
    """
    check_builder(builder)
    first = builder.check_index("mujoco:tendon", tendon1, "tendon1")
    second = builder.check_index("mujoco:tendon", tendon2, "tendon2", world_ok=True)
    if first == second:
        raise ValueError(f"tendon1 and tendon2 must differ, got {first} for both")
    row = {EQ + "tendon1": first, EQ + "tendon2": second, EQ + "polycoef": arguments.vector(polycoef, "polycoef", 5, 1)}
    return _add(builder, EqType.TENDON, row, label, enabled, solref, solimp, custom_attributes)


def _endpoints(builder: BuilderBase, body1: Any, body2: Any, frame_name: str, frame: Any) -> Row:
    """Return the columns of two bodies or two sites. Sites leave no room for the argument `frame_name`."""
    check_builder(builder)
    row: Row = {}
    if isinstance(body1, ObjectRef) or isinstance(body2, ObjectRef):
        if not all(isinstance(end, ObjectRef) and end.kind == "site" for end in (body1, body2)):
            raise TypeError(f"body1 and body2 must be two body indices or two ObjectRef.site, got {body1!r}, {body2!r}")
        if frame is not None:
            raise ValueError(f"{frame_name}={frame!r} must be None between sites, which are the frames; move a site")
        sites = check_site(builder, body1.index, "body1"), check_site(builder, body2.index, "body2")
        first, second = (builder.tables.get("shape_body", site) for site in sites)
        row = {EQ + "site1": sites[0], EQ + "site2": sites[1], EQ + "frames": int(EqFrames.GIVEN)}
    else:
        first = builder.check_index("body", body1, "body1", world_ok=True)
        second = builder.check_index("body", body2, "body2", world_ok=True)
    if first == second:
        where = "the world" if first < 0 else builder.describe("body", first)
        raise ValueError(f"body1={body1!r} and body2={body2!r} must be on different bodies, but both are on {where}")
    row[EQ + "body1"], row[EQ + "body2"] = first, second
    return row


def _pose(relpose: Any) -> arguments.Numbers:
    if hasattr(relpose, "__len__") and len(relpose) == 2:
        position, quaternion = relpose
        pose = arguments.vector(position, "the position of relpose", 3)
        pose += arguments.vector(quaternion, "the quaternion of relpose", 4)
    else:
        pose = arguments.vector(relpose, "relpose", 7)
    norm = math.hypot(*pose[3:])
    if abs(norm - 1) > _UNIT_TOLERANCE:
        raise ValueError(f"relpose must end in a unit xyzw quaternion, got {relpose!r}, whose norm is {norm:.6g}")
    return (*pose[:3], *[part / norm for part in pose[3:]])


def _add(
    builder: BuilderBase,
    kind: EqType,
    row: Row,
    label: str | None,
    enabled: Any,
    solref: Any,
    solimp: Any,
    custom: Custom,
) -> int:
    row[EQ + "type"], row[EQ + "enabled"] = int(kind), arguments.flag(enabled, "enabled")
    if solref is not None:
        row["mujoco:eq_solref"] = arguments.solref(solref, "solref")
    if solimp is not None:
        row["mujoco:eq_solimp"] = arguments.solimp(solimp, "solimp")
    return builder.tables.append(_TABLE, complete(builder, _TABLE, row, label, custom, _RESERVED))
