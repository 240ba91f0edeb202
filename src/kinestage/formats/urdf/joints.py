"""Reading a `<joint>` as the motions that MuJoCo has."""

import math
import xml.etree.ElementTree as ET

from kinestage import spatial
from kinestage.formats.urdf.elements import Elements
from kinestage.formats.urdf.robot import WORLD, UrdfJoint, UrdfMotion
from kinestage.model.enums import MAXVAL, Axis, DofType

SCALAR_JOINTS = ("revolute", "continuous", "prismatic")
_JOINTS = (*SCALAR_JOINTS, "fixed", "floating", "planar", "spherical")
_X, _Y, _Z = (axis.to_vector() for axis in Axis)


def read_joint(xml: Elements, name: str, element: ET.Element) -> UrdfJoint:
    """Return a joint. Whether its links and its leader exist is checked later."""
    xml.owner, kind = f"joint {name!r}", xml.word(element, "type")
    if kind not in _JOINTS:
        raise xml.source.invalid(f"{xml.owner} has type {kind!r}; the types are {', '.join(_JOINTS)}")
    parent, child = (xml.word(xml.first(element, end), "link") for end in ("parent", "child"))
    pose = xml.origin(element) or spatial.IDENTITY
    if kind == "fixed":
        element[:] = [part for part in element if part.tag not in ("axis", "limit", "dynamics", "mimic")]
        return UrdfJoint(name, kind, parent, child, pose, [], {}, "", (0.0, 1.0))

    axis = xml.numbers(xml.first(element, "axis"), "xyz", 3) or _X
    limit = None if kind in ("planar", "floating") else xml.first(element, "limit")
    if kind == "floating":
        motions = _floating(name, parent)
    elif kind == "spherical":
        motions = _spherical(xml, name, limit)
    elif kind == "planar":
        motions = _planar(name, spatial.quat_between(_Z, xml.direction(axis, "its axis")))
    else:
        motion = DofType.LINEAR if kind == "prismatic" else DofType.ANGULAR
        motions = [UrdfMotion(motion, name, xml.direction(axis, "its axis"), *_range(xml, kind, limit))]

    # Exporters write a zero or negative effort or velocity where there is no limit.
    values = {f"{key}_limit": value for key in ("effort", "velocity") if (value := xml.number(limit, key) or 0) > 0}
    dynamics, mimic = xml.first(element, "dynamics"), xml.first(element, "mimic")
    values |= {key: given for key in ("damping", "friction") if (given := xml.number(dynamics, key, 0.0)) is not None}
    leader, multiplier = xml.word(mimic, "joint"), xml.number(mimic, "multiplier")
    if mimic is not None and not leader:
        raise xml.invalid("<mimic> needs the attribute joint")
    coupling = xml.number(mimic, "offset") or 0.0, 1.0 if multiplier is None else multiplier
    return UrdfJoint(name, kind, parent, child, pose, motions, values, leader, coupling)


def _range(xml: Elements, kind: str, limit: ET.Element | None) -> tuple[float, float]:
    bounds = xml.number(limit, "lower"), xml.number(limit, "upper")
    if kind == "continuous" or bounds == (None, None):
        return -MAXVAL, MAXVAL
    lower, upper = (min(max(bound or 0.0, -MAXVAL), MAXVAL) for bound in bounds)
    if lower > upper or lower == upper == 0:  # as Bullet and CAD exporters write it
        xml.ignored(f"limits from {lower:g} to {upper:g} are taken to mean none")
        return -MAXVAL, MAXVAL
    return lower, upper


def _planar(name: str, turn: tuple[float, ...]) -> list[UrdfMotion]:
    parts = ((DofType.LINEAR, "TX", _X), (DofType.LINEAR, "TY", _Y), (DofType.ANGULAR, "RZ", _Z))
    return [UrdfMotion(kind, f"{name}_{suffix}", spatial.rotate(turn, axis)) for kind, suffix, axis in parts]


def _floating(name: str, parent: str) -> list[UrdfMotion]:
    """MuJoCo has free joints only under the world. Elsewhere, three slides and a ball do the same."""
    if parent == WORLD:
        return [UrdfMotion(DofType.FREE, name)]
    slides = [UrdfMotion(DofType.LINEAR, label, axis) for label, axis in ((name, _X), ("", _Y), ("", _Z))]
    return [*slides, UrdfMotion(DofType.BALL, "")]


def _spherical(xml: Elements, name: str, limit: ET.Element | None) -> list[UrdfMotion]:
    """Bullet's `lower`, `upper` and `twist` bound the turns about X, Y and Z. MuJoCo's `upper` bounds them all."""
    about_x, about_y, about_z = (xml.number(limit, key) or 0.0 for key in ("lower", "upper", "twist"))
    if about_x > 0 and 0 < about_y < math.pi / 2:  # beyond that, the first and last hinges could line up
        reaches = (("RX", _X, about_x), ("RY", _Y, about_y), ("RZ", _Z, about_z if about_z > 0 else MAXVAL))
        return [UrdfMotion(DofType.ANGULAR, f"{name}_{suffix}", axis, -reach, reach) for suffix, axis, reach in reaches]
    reach = max(abs(about_x), about_y, about_z) if about_y > 0 else MAXVAL
    if about_y > 0 and (about_x or about_z):
        xml.ignored(f"its limits become one of {reach:g} rad on the whole turn")
    return [UrdfMotion(DofType.BALL, name, upper=reach)]
