"""Which articulation each row of a table belongs to."""

import numpy as np

from kinestage.model.model import Model
from kinestage.model.schema import Switch
from kinestage.spatial import Arr

# Tables whose rows lie in runs, one for each row of another table: that table, and the column of the runs' lengths.
_RUNS = {
    "mujoco:control": ("mujoco:actuator", "mujoco:actuator_ctrlnum"),
    "mujoco:act": ("mujoco:actuator", "mujoco:actuator_actnum"),
    "mujoco:sensordata": ("mujoco:sensor", "mujoco:sensor_size"),
}
_PATHS = {"mujoco:tendon_wrap": "mujoco:tendon_wrap_adr", "mujoco:tendon_joint": "mujoco:tendon_joint_adr"}
_PARTS = ("articulation", "joint", "joint_dof", "body", "shape", "mujoco:tendon")


def articulations_of(model: Model, table: str) -> Arr:
    """Return the articulation of each row, or -1. Beyond joints and bodies, it is that of the first part it names."""
    read = model.tables.read
    if table == "articulation":
        return np.arange(model.articulation_count)
    if table == "body":
        return _at(read("joint_articulation"), model.topology.carrier)
    if table == "joint":  # one that closes a loop goes with its child
        own = read("joint_articulation")
        return np.where(own >= 0, own, _at(articulations_of(model, "body"), read("joint_child")))
    if table in _RUNS:
        owner, sizes = _RUNS[table]
        return articulations_of(model, owner).repeat(np.asarray(model.get_field(sizes)))
    found = np.full(model.tables.count(table), -1)
    if not len(found):
        return found
    named = (
        [(read(key), target) for target, key in _PATHS.items()] if table == "mujoco:tendon" else _named(model, table)
    )
    if not named:
        raise AttributeError(f"the rows of {table} belong to no articulation; use model.view")
    for rows, target in named:
        found = np.where(found >= 0, found, _at(articulations_of(model, target), rows))
    return found


def _named(model: Model, table: str) -> list[tuple[Arr, str]]:
    """Return the rows of other tables that a table's rows name, or -1, with those tables."""
    named, read = [], model.tables.read
    for column in model.tables.schema.columns.values():
        if column.table == table and column.references:
            rows, references = read(column.key).reshape(model.tables.count(table), -1)[:, 0], column.references
            if isinstance(references, Switch):
                kinds = read(references.selector)
                named += [(np.where(kinds == kind, rows, -1), each) for kind, each in references.tables.items()]
            else:
                named.append((rows, references))
    return [(rows, target) for rows, target in named if target in _PARTS and target != table]


def _at(values: Arr, rows: Arr) -> Arr:
    return np.asarray(np.append(values, [-1])[rows])


def rows_by_owner(owners: Arr, wanted: Arr) -> Arr | None:
    """Return the rows of each of some owners, ascending, (owners, n), or None if they have different numbers."""
    rows = np.flatnonzero(np.isin(owners, wanted))
    counts = np.bincount(owners[rows], minlength=wanted.max() + 1)[wanted]
    if counts.min() < counts.max():
        return None
    return rows[np.argsort(owners[rows], kind="stable")].reshape(len(wanted), counts[0])
