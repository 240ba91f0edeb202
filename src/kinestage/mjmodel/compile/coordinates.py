"""Where each joint is in the model's coordinates and in MuJoCo's, and poses of the one as the other."""

from typing import Any

import numpy as np

from kinestage.fused.kernels.chart import JointPlace
from kinestage.mjmodel.compile.cohort import Cohort
from kinestage.mjmodel.compile.layout import Layout
from kinestage.model.conversion import CONVERSIONS, JointFrames
from kinestage.model.enums import DofType
from kinestage.spatial import Arr, join, normalize, split


def joint_places(cohort: Cohort, layout: Layout) -> dict[str, tuple[JointPlace, ...]]:
    """Return the motions that MuJoCo has coordinates for: "scalar" ones, and those of each of `CONVERSIONS`."""
    dofs = layout.rows["jnt"]
    kinds, joints, coords = (cohort[f"joint_dof_{name}"][0, dofs] for name in ("type", "joint", "coord"))
    table = np.column_stack([coords, dofs, layout.qpos_adr, layout.dof_adr, joints, cohort["joint_child"][0, joints]])
    nested = (
        (kinds == DofType.FREE) & (layout.jnt_type == DofType.LINEAR) & (dofs == cohort["joint_qd_start"][0, joints])
    )
    chosen = {"scalar": kinds >= DofType.LINEAR, "ball": kinds == DofType.BALL, "free": layout.jnt_type == DofType.FREE}
    return {
        kind: tuple(map(JointPlace._make, table[rows].tolist())) for kind, rows in (chosen | {"nested": nested}).items()
    }


def qpos_of(cohort: Cohort, layout: Layout, joint_q: Arr) -> Arr:
    """Return `qpos` for coordinates, both (1 or worlds, n). A quaternion of any length but zero is its direction."""
    parts: list[tuple[Any, Arr]] = []
    for kind, members in joint_places(cohort, layout).items():
        if not members:
            continue
        place = JointPlace(*np.array(members).T)
        if kind == "scalar":
            parts.append((place.coord, joint_q[:, place.coord] + cohort["mujoco:dof_ref"][:, place.dof]))
            continue
        dofs = CONVERSIONS[kind].dofs
        coords = np.add.outer(place.coord, np.arange(dofs + 1))
        in_parent, in_child = (split(unit_poses(cohort[key][:, place.joint])) for key in ("joint_X_p", "joint_X_c"))
        given = split(joint_q[:, coords[:, :-4]]) + split(normalize(joint_q[:, coords[:, -4:]]))
        position = CONVERSIONS[kind].to_mujoco(given, (0.0,) * dofs, JointFrames(in_parent, in_child, (0.0,) * 3))[0]
        parts.append((coords, join(position)))
    q = np.zeros((max((len(values) for _, values in parts), default=1), joint_q.shape[1]))
    for coords, values in parts:
        q[:, coords] = values
    return q.take(layout.coords, -1)


def unit_poses(poses: Arr) -> Arr:
    """Return poses (..., 7) with their quaternions at unit length."""
    return np.concatenate([poses[..., :3], normalize(poses[..., 3:])], axis=-1)
