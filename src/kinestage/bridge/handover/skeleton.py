"""Joints in Newton's layout as a model of ours, which serves for kinematics and for matching labels."""

from collections.abc import Mapping

import numpy as np

from kinestage.bridge.handover.sheets import starts, within
from kinestage.bridge.provenance import declare_provenance
from kinestage.model.columns import declare_core
from kinestage.model.enums import Axis, DofType, JointType
from kinestage.model.model import Model
from kinestage.model.schema import Schema
from kinestage.model.tables import Tables
from kinestage.spatial import Arr

_FLOATING = (JointType.FREE, JointType.DISTANCE, JointType.ROD)


def layout(kinds: Arr, dims: Arr) -> dict[str, Arr]:
    """Return the columns that follow from Newton's `joint_type` and `joint_dof_dim`."""
    sizes, floating, ball = dims.sum(1), np.isin(kinds, _FLOATING), kinds == JointType.BALL
    owner, place, first_coord = np.arange(len(kinds)).repeat(sizes), within(sizes), starts(sizes + (floating | ball))
    motions = [floating[owner], ball[owner], place < dims[owner, 0]]
    motion = np.select(motions, [DofType.FREE, DofType.BALL, DofType.LINEAR], DofType.ANGULAR)
    return {
        "joint_dof_dim": dims,
        "joint_q_start": first_coord,
        "joint_qd_start": starts(sizes),
        "joint_dof_joint": owner,
        "joint_dof_type": motion,
        "joint_dof_coord": first_coord[owner] + place * (motion >= DofType.LINEAR),
    }


def skeleton(columns: Mapping[str, Arr], up_axis: Axis, worlds: int, dtype: type = np.float64) -> Model:
    """Return a model of some core and provenance columns."""
    tables = Tables(Schema([declare_core, declare_provenance]), dtype, as_lists=False)
    by_table: dict[str, dict[str, Arr]] = {}
    for key, values in columns.items():
        by_table.setdefault(tables.schema.columns[key].table, {})[key] = values
    for table, values_by_key in by_table.items():
        if len(next(iter(values_by_key.values()))):
            tables.extend(table, values_by_key)
    tables.extend("world", {}, worlds)
    return Model(tables, up_axis, (0.0, 0.0, 0.0), balance_inertia=False)
