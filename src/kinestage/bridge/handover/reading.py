"""The rows of a model of ours, as the first sheets of a hand-over."""

import numpy as np

from kinestage.bridge.handover.sheets import FOR_MUJOCO, LINK, SAME, Sheet, Sheets, keys_of
from kinestage.bridge.provenance import PROVENANCE
from kinestage.mjmodel.compile.drives import drive_gains
from kinestage.mjmodel.enums import mjtDisableBit
from kinestage.model.model import Model

_WORKING = {
    "joint": ("joint_articulation", "joint_distance_range"),
    "joint_dof": ("joint_dof_label", "joint_dof_type", "joint_dof_joint", "joint_dof_coord", "joint_anchor"),
}


def read_sheets(model: Model) -> Sheets:
    """Copy the rows of a model that has MuJoCo's columns and the provenance ones."""
    tables, schema = model.tables, model.tables.schema

    def sheet(table: str, keys: list[str]) -> Sheet:
        return Sheet({key: np.array(tables.read(key)) for key in keys}, origin=np.arange(tables.count(table)))

    def more(table: str) -> list[str]:
        given = [key for key in PROVENANCE if schema.columns[key].table == table]
        given += [f"mujoco:{name}" for name in FOR_MUJOCO.get(table, "").split()]
        return [*_WORKING.get(table, ()), *(key for key in given if key in tables.keys(table))]

    bodies, joints, dofs, coords, shapes = (sheet(table, keys_of(table) + more(table)) for table in SAME)
    bodies[LINK] = np.zeros(bodies.count, bool)
    joints["in_tree"] = np.isin(joints["origin"], model.topology.carrier)
    if tables.read("mujoco:disableflags")[0] & mjtDisableBit.mjDSBL_FILTERPARENT:
        joints["joint_collision_filter_parent"][:] = False
    coords["owner"] = joints["origin"].repeat(np.diff(model.joint_q_start))
    # XPBD, VBD and Featherstone read the gains alone, so those that the mode switches off must go.
    dofs["joint_target_ke"], dofs["joint_target_kd"] = drive_gains(tables.read)
    for key in ("joint_target_mode", "joint_effort_limit"):
        dofs[key] = np.array(model.get_field(key))
    of_equalities = [key for key, column in schema.columns.items() if column.table == "mujoco:equality_constraint"]
    equalities = sheet("mujoco:equality_constraint", of_equalities)
    articulations = sheet("articulation", ["articulation_label"])
    return Sheets(schema, bodies, joints, dofs, coords, shapes, equalities, articulations, np.zeros((0, 2), int))
