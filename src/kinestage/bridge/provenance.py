"""Columns that say where an imported row came from, so that a binding can find its way back to the stage."""

import numpy as np

from kinestage.model.schema import Schema
from kinestage.model.tables import Tables
from kinestage.spatial import IDENTITY, Arr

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


LABELLED = ("body", "joint", "shape", "mujoco:actuator", "mujoco:tendon", "mujoco:equality_constraint", "mujoco:sensor")
"""The tables whose rows a binding finds by their prims' paths."""


def path_key(table: str) -> str:
    """Return the column of `declare_paths` for a table."""
    return f"usd:{table.rpartition(':')[2]}_path"


def declare_paths(schema: Schema) -> None:
    """Declare where the rows of an exported file keep their prims' paths, as they take their old labels back."""
    for table in LABELLED:
        schema.declare(table)(path_key(table), "", "takes a prefix, as a label does", label=True)


def prim_labels(tables: Tables, table: str, rows: Arr) -> Arr:
    """Return the labels that name the prims of some rows."""
    labels = tables.read(tables.schema.label_keys[table], rows)
    if path_key(table) not in tables.schema.columns:
        return labels
    paths = tables.read(path_key(table), rows)
    return np.where(paths != "", paths, labels)
