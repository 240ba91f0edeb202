"""Some joints and their bodies as a small model, whose kinematics cost nothing for all the rest."""

import numpy as np

from kinestage.model.columns import declare_core
from kinestage.model.enums import JointType
from kinestage.model.model import Model
from kinestage.model.schema import Schema
from kinestage.model.tables import Tables
from kinestage.spatial import IDENTITY, Arr

GEOMETRY = {"body_com": "body", "joint_X_p": "joint", "joint_X_c": "joint", "joint_axis": "joint_dof"}
GEOMETRY |= {"joint_anchor": "joint_dof"}
"""The editable columns that kinematics depend on, with their tables."""

_STRUCTURE = {"body_flags": "body", "joint_type": "joint", "joint_dof_dim": "joint", "joint_dof_type": "joint_dof"}
_REFERENCES = {"joint_parent": ("joint", "body"), "joint_child": ("joint", "body")}
_REFERENCES |= {"joint_qd_start": ("joint", "joint_dof"), "joint_dof_joint": ("joint_dof", "joint")}
_REFERENCES |= {"joint_dof_coord": ("joint_dof", "joint_coord"), "joint_q_start": ("joint", "joint_coord")}


def floating_roots(model: Model, joints: Arr) -> Arr:
    """Return which of some joints have their child's `body_q` and `body_qd` as their coordinates and rates."""
    read = model.tables.read
    plain = (read("joint_X_p", joints) == IDENTITY) & (read("joint_X_c", joints) == IDENTITY)
    return np.asarray(
        (read("joint_type", joints) == JointType.FREE) & (read("joint_parent", joints) < 0) & plain.all(1)
    )


def excerpt(model: Model, joints: Arr) -> tuple[dict[str, Arr], Model]:
    """Return the rows that some joints need, by table, and a model of those rows that serves for kinematics alone."""
    read, starts = model.tables.read, np.asarray(model.joint_q_start)
    ends = np.union1d(read("joint_parent", joints), read("joint_child", joints))
    rows = {
        "body": ends[ends >= 0],
        "joint": joints,
        "joint_dof": np.flatnonzero(np.isin(read("joint_dof_joint"), joints)),
        "joint_coord": np.flatnonzero(np.isin(np.arange(len(starts) - 1), joints).repeat(np.diff(starts))),
    }
    in_tree = np.append(model.topology.carrier, [-1])[read("joint_child", joints)] == joints
    columns: dict[str, dict[str, Arr]] = {table: {} for table in rows}
    columns["joint"]["joint_articulation"] = np.where(in_tree, 0, -1)
    for key, table in (GEOMETRY | _STRUCTURE).items():
        columns[table][key] = read(key, rows[table])
    for key, (table, target) in _REFERENCES.items():
        values = read(key, rows[table])
        columns[table][key] = np.where(values < 0, -1, np.searchsorted(rows[target], values))
    tables = Tables(Schema([declare_core]), as_lists=False)
    for table, values_by_key in columns.items():
        tables.extend(table, values_by_key, len(rows[table]))
    return rows, Model(tables, model.up_axis, (0.0, 0.0, 0.0), balance_inertia=False)
