"""A scene as flat columns under Newton's names, which the stages of the hand-over rewrite."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from kinestage.model.schema import Schema
from kinestage.spatial import IDENTITY, Arr

LINK = "body_is_link"
"""The column that marks a body which stands between two axes of one of our joints."""

SAME = {
    "body": "label world q qd mass com inertia lock_inertia flags",
    "joint": "label world type parent child X_p X_c enabled collision_filter_parent mimic_joint mimic_coeffs",
    "joint_dof": "axis qd f act target_qd armature damping stiffness friction velocity_limit "
    "limit_lower limit_upper limit_ke limit_kd",
    "joint_coord": "q target_q rest_q",
    "shape": "label world body type transform scale source flags collision_group collision_filter_parent margin gap "
    "color opacity material_mu material_mu_static material_mu_torsional material_mu_rolling material_restitution "
    "material_kf material_ka",
}
"""By table, the ends of the names of the columns that Newton's builder has too."""

FOR_MUJOCO = {
    "body": "gravcomp sleep_policy",
    "joint_dof": "dof_ref dof_springdamper limit_margin solreflimit solimplimit solreffriction solimpfriction "
    "jnt_actgravcomp",
    "shape": "condim geom_priority geom_group geom_solimp",
}
"""The `mujoco:` columns that go into a builder of Newton's where they are registered."""


def keys_of(table: str) -> list[str]:
    """Return the columns of a table that Newton's builder has under the same name."""
    return [f"{table.partition('_')[0]}_{name}" for name in SAME[table].split()]


class Sheet(dict[str, Arr]):
    """The columns of one table. `origin` has each row's index in our builder, or -1."""

    @property
    def count(self) -> int:
        return len(self["origin"])

    def take(self, rows: Arr) -> None:
        """Keep, repeat or reorder rows."""
        if not np.array_equal(rows, np.arange(self.count)):
            self.update({key: values[rows] for key, values in self.items()})

    def append(self, count: int, given: Mapping[str, Any], schema: Schema) -> Arr:
        """Add rows, and return their indices. A column that is not given has its default."""
        start, given = self.count, {"origin": -1, **given}
        for key, values in self.items():
            rows = np.empty((count, *values.shape[1:]), values.dtype)
            rows[...] = given[key] if key in given else schema.columns[key].default if key in schema.columns else 0
            self[key] = np.concatenate([values, rows])
        return np.arange(start, self.count)


@dataclass
class Sheets:
    """The tables of one hand-over. Each DOF and coordinate names its joint, so joints are free to move."""

    schema: Schema
    bodies: Sheet
    joints: Sheet
    dofs: Sheet
    coords: Sheet
    shapes: Sheet
    equalities: Sheet
    articulations: Sheet
    filters: Arr


def shift(points: Arr) -> Arr:
    """Return the poses, (n, 7), that move by `points`, (n, 3), and do not turn."""
    return np.hstack([points, np.tile(IDENTITY.q, (len(points), 1))])


def starts(counts: Arr) -> Arr:
    """Return where each of some runs begins, given their lengths."""
    return np.asarray(np.cumsum(counts) - counts)


def within(counts: Arr) -> Arr:
    """Return each entry's place within its run, given the runs' lengths."""
    return np.arange(counts.sum()) - starts(counts).repeat(counts)


def renumbered(references: Arr, new: Arr) -> Arr:
    """Return references to rows that have the indices `new` now; -1 stays."""
    return np.asarray(np.append(new, [-1])[references])
