"""Columns that say where an imported row came from, so that a binding can find its way back to the stage."""

import numpy as np

from kinestage.model.schema import Schema
from kinestage.spatial import IDENTITY

UNSIMULATED = ("mu_static", "kf", "ka")
"""The material values that are kept, but have no counterpart in MuJoCo."""

PROVENANCE = tuple(
    f"usd:{name}" for name in ("body_stage", "body_placement", "joint_stage", "dof_prim", "dof_instance", "dof_sign")
)
"""The columns that a binding reads."""


def in_newton(key: str) -> str:
    """Return a column's name as a custom attribute of Newton's, in the namespace `kinestage`."""
    return key.removeprefix("usd:")


def declare_provenance(schema: Schema) -> None:
    """Declare the `usd:` and `reported:` columns. Rows that no stage gave keep the defaults."""
    column = schema.declare("body")
    column("usd:body_stage", "", "the source's Stage.id")
    column("usd:body_placement", IDENTITY, "the stage's frame, in metres, in the world", placed=True, dtype=np.float64)

    # The solver does not repeat what the importer has said of these columns, with the prims' paths.
    for key in (*(f"shape_material_{name}" for name in UNSIMULATED), "joint_velocity_limit"):
        schema.declare(schema.columns[key].table)(
            f"reported:{key}", False, "whether a diagnostic said it has no effect"
        )

    schema.declare("shape")("reported:shape_material_restitution", False, "unused; saved models have it")

    column = schema.declare("joint")
    column("usd:joint_stage", "", "the source's Stage.id")

    column = schema.declare("joint_dof")
    column("usd:dof_prim", "", "path of the joint prim; empty for a free body")
    column("usd:dof_instance", "", "the instance name of its drive and state: angular, linear, or transX to rotZ")
    column("usd:dof_sign", 1.0, "the stage's value over the model's; -1 on a ball whose body0 is the child")
