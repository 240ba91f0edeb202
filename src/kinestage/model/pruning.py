"""Removing and reordering a builder's rows, with every reference to them kept right."""

from collections.abc import Collection, Mapping

import numpy as np

from kinestage.model.base import BuilderBase
from kinestage.model.tables import Tables
from kinestage.spatial import Arr


def referred_to(tables: Tables, table: str, ignored: Collection[str] = ()) -> Arr:
    """Return a mask of the rows of a table that some column, other than the `ignored` ones, refers to."""
    found = np.zeros(tables.count(table), bool)
    for key in (key for name in list(tables.by_name) for key in tables.keys(name) if key not in ignored):
        column = tables.schema.columns[key]
        if column.references is not None:
            values = tables.read(key)
            for target, refers in column.targets(values, tables.read):
                if target == table:
                    found[values[refers & (values < len(found))]] = True
    return found


def rewrite(builder: BuilderBase, kept: Mapping[str, Arr], replaced: Mapping[str, Arr] | None = None) -> dict[str, Arr]:
    """Keep only some rows of a settled builder, and renumber the references. One to a row that goes becomes -1.

    Args:
        builder: The builder. The lists that it has handed out stay live.
        kept: By table, the rows that stay, in their new order. Other tables keep all.
        replaced: Whole columns to use in place of the builder's, in the old numbering.

    Returns:
        For each table in `kept`, the new index of each old row, or -1.
    """
    old, replaced = builder.tables, replaced or {}
    renumbered = {}
    for table, rows in kept.items():
        renumbered[table] = np.full(old.count(table), -1)
        renumbered[table][rows] = np.arange(len(rows))
    new = Tables(old.schema)
    new.world = old.world
    for table in list(old.by_name):
        columns = {}
        for key in {*old.keys(table), *(key for key in replaced if builder.table_of(key) == table)}:
            values = np.array(replaced[key] if key in replaced else old.read(key), old.schema.columns[key].storage)
            for target, refers in old.schema.columns[key].targets(values, old.read):
                if target in kept and key not in _STARTS:
                    values[refers] = renumbered[target][values[refers]]
            columns[key] = values[kept.get(table, slice(None))]
        new.add_chunk(table, len(kept[table]) if table in kept else old.count(table), 1, columns, {})
    _restart(new)
    builder.take_tables(new)
    return renumbered


_STARTS = ("joint_q_start", "joint_qd_start")


def _restart(tables: Tables) -> None:
    """A joint's starts are places, not references: one without DOFs points at the next joint's first."""
    if not tables.count("joint"):
        return
    first = np.searchsorted(tables.read("joint_dof_joint"), np.arange(tables.count("joint")))
    coords = np.append(tables.read("joint_dof_coord"), tables.count("joint_coord"))[first]
    for key, starts in zip(_STARTS, (coords, first)):
        tables.open(key)[:] = starts.tolist()


def drop_shapes(builder: BuilderBase, unwanted: Arr) -> None:
    """Remove the shapes of a mask, except those that a tendon, pair, actuator, sensor or equality needs."""
    tables = builder.tables
    gone = unwanted & ~referred_to(tables, "shape", ("shape_filter_pair",))
    if gone.any():
        filters = np.flatnonzero(~gone[tables.read("shape_filter_pair")].any(1))
        rewrite(builder, {"shape": np.flatnonzero(~gone), "shape_filter": filters})
