"""Fixed and spatial tendons."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from kinestage.mjmodel.authoring.arguments import (
    TriState,
    limits,
    non_negative,
    number,
    positive,
    solimp,
    solref,
    vector,
)
from kinestage.mjmodel.authoring.references import JointAxis, check_builder, check_geom, check_scalar_joint, check_site
from kinestage.mjmodel.authoring.rows import Row, complete
from kinestage.mjmodel.columns import SOLIMP, ZERO2
from kinestage.mjmodel.enums import WrapType, mjtTendon
from kinestage.model.base import BuilderBase, Custom
from kinestage.model.columns import SOLREF
from kinestage.model.enums import GeoType
from kinestage.model.tables import Tables

_TABLE = "mujoco:tendon"
_AT_REST = (-1.0, -1.0)
_RESERVED = frozenset(f"mujoco:tendon_{name}" for name in ("type", "joint_adr", "joint_num", "wrap_adr", "wrap_num"))
_KIND, _SHAPE, _SIDE = (f"mujoco:tendon_wrap_{name}" for name in ("type", "shape", "sidesite"))
_SITE, _GEOM, _PULLEY = int(WrapType.SITE), int(WrapType.GEOM), int(WrapType.PULLEY)


@dataclass(frozen=True)
class TendonWrapSite:
    """A point that a spatial tendon passes through.

    Attributes:
        site: The site's shape index.
    """

    site: int


@dataclass(frozen=True)
class TendonWrapGeom:
    """A sphere or cylinder that a spatial tendon goes around, between two sites.

    Attributes:
        geom: The shape's index. A cylinder counts as endless.
        sidesite: A site on the side that the tendon takes; inside the shape, it makes the tendon pass through.
    """

    geom: int
    sidesite: int | None = None


@dataclass(frozen=True)
class TendonWrapPulley:
    """The start of a new branch of a spatial tendon.

    Attributes:
        divisor: A positive number that the branch's length is divided by.
    """

    divisor: float


def add_tendon_fixed(
    builder: BuilderBase,
    joints: Sequence[tuple[int | JointAxis, float]],
    *,
    label: str | None = None,
    stiffness: float = 0.0,
    damping: float = 0.0,
    frictionloss: float = 0.0,
    limited: TriState = "auto",
    limit_range: Sequence[float] = ZERO2,
    margin: float = 0.0,
    solref_limit: Sequence[float] = SOLREF,
    solimp_limit: Sequence[float] = SOLIMP,
    solref_friction: Sequence[float] = SOLREF,
    solimp_friction: Sequence[float] = SOLIMP,
    armature: float = 0.0,
    springlength: Sequence[float] = _AT_REST,
    custom_attributes: Custom = None,
) -> int:
    """Add a tendon whose length is a weighted sum of joint positions, and return its `mujoco:tendon` row.

    Args:
        builder: The builder.
        joints: (joint, coefficient) pairs. A joint is a hinge, a slide or a `JointAxis`, and its position is
            `joint_q + mujoco:dof_ref`.
        label: The tendon's name.
        stiffness: [N/m]
        damping: [N·s/m]
        frictionloss: Dry friction [N].
        limited: Whether `limit_range` applies: True, False, or "auto" for where it is not (0, 0).
        limit_range: Bounds of the length [m], (2,).
        margin: How far [m] before a bound the limit starts to act.
        solref_limit: MuJoCo's `solref` of the limit, (2,).
        solimp_limit: Its `solimp`, (5,).
        solref_friction: The `solref` of the dry friction, (2,).
        solimp_friction: Its `solimp`, (5,).
        armature: Inertia [kg] of changes in length.
        springlength: The lengths [m] between which the spring is slack, (2,); (-1, -1): the length at `joint_rest_q`.
        custom_attributes: Values of other `mujoco:tendon` columns, by key.
    """
    check_builder(builder)
    entries = _joint_entries(builder, joints)
    row = _passive(stiffness, damping, frictionloss, armature, springlength, solref_friction, solimp_friction)
    row |= _limit(limited, limit_range, margin, solref_limit, solimp_limit)
    return _add(builder, "joint", entries, complete(builder, _TABLE, row, label, custom_attributes, _RESERVED))


def add_tendon_spatial(
    builder: BuilderBase,
    path: Sequence[TendonWrapSite | TendonWrapGeom | TendonWrapPulley],
    *,
    label: str | None = None,
    stiffness: float = 0.0,
    damping: float = 0.0,
    frictionloss: float = 0.0,
    limited: TriState = "auto",
    limit_range: Sequence[float] = ZERO2,
    margin: float = 0.0,
    solref_limit: Sequence[float] = SOLREF,
    solimp_limit: Sequence[float] = SOLIMP,
    solref_friction: Sequence[float] = SOLREF,
    solimp_friction: Sequence[float] = SOLIMP,
    armature: float = 0.0,
    springlength: Sequence[float] = _AT_REST,
    custom_attributes: Custom = None,
) -> int:
    """Add a tendon that takes the shortest way along `path`, and return its `mujoco:tendon` row.

    Pulleys divide the path into branches, each of which runs from a site to a site. Shapes that follow one another
    must be parallel cylinders, each with a side site. The other arguments are those of `add_tendon_fixed`.
    """
    check_builder(builder)
    given = _listed(path, "path")
    entries = [_wrap_entry(builder, entry, index) for index, entry in enumerate(given)]
    _check_path(builder.tables, entries, given)
    row = _passive(stiffness, damping, frictionloss, armature, springlength, solref_friction, solimp_friction)
    row |= _limit(limited, limit_range, margin, solref_limit, solimp_limit)
    if armature and any(entry[_KIND] == _GEOM for entry in entries):
        raise ValueError(f"armature={armature!r} must be zero on a tendon that wraps a shape")
    row["mujoco:tendon_type"] = mjtTendon.mjTENDON_SPATIAL.value
    return _add(builder, "wrap", entries, complete(builder, _TABLE, row, label, custom_attributes, _RESERVED))


def wraps_geometry(tables: Tables, tendon: int) -> bool:
    """Return whether a tendon's path goes around a shape."""
    first, count = tables.get("mujoco:tendon_wrap_adr", tendon), tables.get("mujoco:tendon_wrap_num", tendon)
    return any(tables.get(_KIND, row) == _GEOM for row in range(first, first + count))


def _listed(entries: Any, name: str) -> list[Any]:
    if not isinstance(entries, Iterable):
        raise TypeError(f"{name} must be a sequence, got {entries!r}")
    listed = list(entries)
    if not listed:
        raise ValueError(f"{name} must not be empty, got {entries!r}")
    return listed


def _joint_entries(builder: BuilderBase, joints: Any) -> list[Row]:
    entries: dict[tuple[int, int], Row] = {}
    for index, entry in enumerate(_listed(joints, "joints")):
        name = f"joints[{index}]"
        try:
            joint, coefficient = entry
        except (TypeError, ValueError):
            raise TypeError(f"{name} must be a (joint, coefficient) pair, got {entry!r}") from None
        axis = check_scalar_joint(builder, joint, name)
        if axis in entries:
            raise ValueError(f"{name}={entry!r} repeats a joint; give it once, with the sum of its coefficients")
        entries[axis] = {
            "mujoco:tendon_joint": axis[0],
            "mujoco:tendon_joint_axis": axis[1],
            "mujoco:tendon_coef": number(coefficient, f"the coefficient of {name}"),
        }
    return list(entries.values())


def _wrap_entry(builder: BuilderBase, entry: Any, index: int) -> Row:
    if isinstance(entry, TendonWrapSite):
        return {_KIND: _SITE, _SHAPE: check_site(builder, entry.site, f"path[{index}].site")}
    if isinstance(entry, TendonWrapPulley):
        return {_KIND: _PULLEY, "mujoco:tendon_wrap_prm": positive(entry.divisor, f"path[{index}].divisor")}
    if not isinstance(entry, TendonWrapGeom):
        raise TypeError(f"path[{index}] must be a TendonWrapSite, TendonWrapGeom or TendonWrapPulley, got {entry!r}")
    geom = check_geom(builder, entry.geom, f"path[{index}].geom")
    kind = builder.tables.get("shape_type", geom)
    if kind not in (GeoType.SPHERE, GeoType.CYLINDER):
        raise ValueError(
            f"path[{index}].geom={geom} must be a sphere or a cylinder, not a {GeoType(kind).name.lower()}"
        )
    side = -1 if entry.sidesite is None else check_site(builder, entry.sidesite, f"path[{index}].sidesite")
    return {_KIND: _GEOM, _SHAPE: geom, _SIDE: side}


def _check_path(tables: Tables, entries: list[Row], given: list[Any]) -> None:
    """Apply MuJoCo's rules for the order of a path's entries."""
    kinds = [_PULLEY, *[entry[_KIND] for entry in entries], _PULLEY]  # each end of the path ends a branch
    chain: set[int] = set()
    for index, entry in enumerate(entries):
        before, kind, after = kinds[index : index + 3]
        problem = None
        if kind == _PULLEY:
            problem = "must be followed by a branch of two sites or more" if after == _PULLEY else None
        elif kind == _SITE:
            chain.clear()
            if before == after == _PULLEY:
                problem = "is alone in its branch, which needs two sites or more"
            elif before == _SITE and entries[index - 1][_SHAPE] == entry[_SHAPE]:
                problem = "repeats the site before it"
        elif _PULLEY in (before, after):
            problem = "must lie between two sites"
        elif _GEOM in (before, after):
            if entry[_SIDE] < 0 or tables.get("shape_type", entry[_SHAPE]) != GeoType.CYLINDER:
                problem = "is next to another shape, so it must be a cylinder with a sidesite"
            elif entry[_SHAPE] in chain:
                problem = "repeats a shape with no site in between"
            chain.add(entry[_SHAPE])
        if problem:
            raise ValueError(f"path[{index}]={given[index]!r} {problem}")


def _passive(
    stiffness: Any, damping: Any, frictionloss: Any, armature: Any, springlength: Any, reference: Any, impedance: Any
) -> Row:
    slack = _AT_REST if springlength is _AT_REST else vector(springlength, "springlength", 2)
    if slack[0] > slack[1]:
        raise ValueError(f"springlength must be (lower, upper) with lower <= upper, got {springlength!r}")
    return {
        "mujoco:tendon_stiffness": non_negative(stiffness, "stiffness"),
        "mujoco:tendon_damping": non_negative(damping, "damping"),
        "mujoco:tendon_frictionloss": non_negative(frictionloss, "frictionloss"),
        "mujoco:tendon_armature": non_negative(armature, "armature"),
        "mujoco:tendon_springlength": slack,
        "mujoco:tendon_solref_friction": solref(reference, "solref_friction"),
        "mujoco:tendon_solimp_friction": solimp(impedance, "solimp_friction"),
    }


def _limit(limited: Any, limit_range: Any, margin: Any, reference: Any, impedance: Any) -> Row:
    unset = limit_range is ZERO2 or vector(limit_range, "limit_range", 2, finite=False) == ZERO2
    bounds, state = limits(None if unset else limit_range, "limit_range", limited, "limited")
    return {
        "mujoco:tendon_range": bounds,
        "mujoco:tendon_limited": state,
        "mujoco:tendon_margin": non_negative(margin, "margin"),
        "mujoco:tendon_solref_limit": solref(reference, "solref_limit"),
        "mujoco:tendon_solimp_limit": solimp(impedance, "solimp_limit"),
    }


def _add(builder: BuilderBase, part: str, entries: list[Row], row: Row) -> int:
    tables, table = builder.tables, f"mujoco:tendon_{part}"
    row[f"{table}_adr"], row[f"{table}_num"] = tables[table].count, len(entries)
    for entry in entries:
        tables.append(table, entry)
    return tables.append(_TABLE, row)
