"""Explicit contact pairs."""

from collections.abc import Sequence

from kinestage.mjmodel.authoring import arguments
from kinestage.mjmodel.authoring.placement import rigid_root
from kinestage.mjmodel.authoring.references import check_builder, check_geom
from kinestage.mjmodel.authoring.rows import complete, rows_in_reach
from kinestage.mjmodel.columns import SOLIMP
from kinestage.model.base import BuilderBase, Custom
from kinestage.model.columns import SOLREF

_TABLE = "mujoco:pair"
_GEOMS = ("mujoco:pair_geom1", "mujoco:pair_geom2")


def add_contact_pair(
    builder: BuilderBase,
    geom1: int,
    geom2: int,
    *,
    condim: int = 3,
    solref: Sequence[float] = SOLREF,
    solreffriction: Sequence[float] = SOLREF,
    solimp: Sequence[float] = SOLIMP,
    margin: float = 0.0,
    gap: float = 0.0,
    friction: Sequence[float] = (1.0, 1.0, 0.005, 0.0001, 0.0001),
    custom_attributes: Custom = None,
    label: str | None = None,
) -> int:
    """Make two shapes collide with these settings, whatever their own and their filters say; return the pair's row.

    Args:
        builder: The builder.
        geom1: A shape that is not a site.
        geom2: Another.
        condim: 1 for no friction, 3 for sliding friction, 4 with torsional and 6 with rolling friction too.
        solref: MuJoCo's `solref` along the normal, (2,).
        solreffriction: The same for the friction, with the elliptic cone, (2,); (0, 0): as `solref`.
        solimp: MuJoCo's `solimp`, (5,).
        margin: The distance [m] at which forces start.
        gap: How much farther [m] contacts are reported, with no force.
        friction: Two sliding coefficients, one torsional [m] and two rolling [m], (5,).
        custom_attributes: Values of other `mujoco:pair` columns, by key.
        label: The pair's name.
    """
    check_builder(builder)
    first, second = check_geom(builder, geom1, "geom1"), check_geom(builder, geom2, "geom2")
    if first == second:
        raise ValueError(f"geom1 and geom2 must differ, got {first} for both")
    if (dimension := arguments.integer(condim, "condim")) not in (1, 3, 4, 6):
        raise ValueError(f"condim must be 1, 3, 4 or 6, got {condim!r}")
    row = {
        _GEOMS[0]: first,
        _GEOMS[1]: second,
        "mujoco:pair_condim": dimension,
        "mujoco:pair_solref": arguments.solref(solref, "solref"),
        "mujoco:pair_solreffriction": arguments.solref(solreffriction, "solreffriction"),
        "mujoco:pair_solimp": arguments.solimp(solimp, "solimp"),
        "mujoco:pair_margin": arguments.non_negative(margin, "margin"),
        "mujoco:pair_gap": arguments.non_negative(gap, "gap"),
        "mujoco:pair_friction": arguments.non_negative_vector(friction, "friction", 5),
    }
    tables = builder.tables
    complete(builder, _TABLE, row, label, custom_attributes)
    root = rigid_root(tables, tables.get("shape_body", first))
    if root == rigid_root(tables, tables.get("shape_body", second)):
        where = "static" if root < 0 else f"fixed to {builder.describe('body', root)}"
        arguments.no_effect(f"geom1={first} and geom2={second} are both {where}, so their contact can move nothing")
    if taken := rows_in_reach(tables, _TABLE, _GEOMS, [(first, second), (second, first)]):
        raise ValueError(
            f"geom1={first} and geom2={second} are already {builder.describe(_TABLE, taken[0])}; edit that one instead"
        )
    return tables.append(_TABLE, row)
