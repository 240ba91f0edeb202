"""The chart of a cohort: how its states and controls lie in MuJoCo's arrays."""

import numpy as np

from kinestage.fused.kernels.chart import Chart, ClutchPlace, DrivePlace, Link, LoopPlace
from kinestage.mjmodel.compile.cohort import Cohort
from kinestage.mjmodel.compile.coordinates import joint_places, unit_poses
from kinestage.mjmodel.compile.fields import Fields
from kinestage.mjmodel.compile.layout import Layout
from kinestage.model.enums import DofType
from kinestage.model.topology import motion_starts
from kinestage.spatial import Arr, normalize

_TABLES = ("joint_coord", "joint_dof", "body", "mujoco:control", "mujoco:equality_constraint")


def chart_of(cohort: Cohort, layout: Layout) -> Chart:
    """Return the integers of the chart."""
    counts = {table: cohort.rows[table].count - cohort.rows[table].shared for table in _TABLES}
    shared, lowered, joints = cohort.rows["body"].shared, layout.lowered, joint_places(cohort, layout)
    own, ids = range(shared, shared + counts["body"]), layout.ids["body"].tolist()
    mocap = [body for body in layout.rows["body"][1:].tolist() if lowered.mocap[body]]
    held = lowered.kinematic[layout.jnt_body]
    sizes = {
        "qpos": np.diff(layout.qpos_adr, append=len(layout.coords)),
        "qvel": np.diff(layout.dof_adr, append=len(layout.rows["dof"])),
    }
    loops = _loops(cohort, layout)
    columns = [
        cohort[f"joint_{name}"][0] for name in ("parent", "child", "qd_start", "dof_dim", "dof_type", "dof_coord")
    ]
    columns[3] = columns[3].sum(1)
    return Chart(
        counts=counts,
        shared_bodies=shared,
        joints=joints,
        bodies=tuple(Link(body, ids[body]) for body in own),
        free_bodies=tuple(Link(place.dof, ids[place.body]) for place in (*joints["free"], *joints["nested"])),
        mocap=tuple(Link(body, index) for index, body in enumerate(mocap)),
        kinematic_roots=tuple(place for place in joints["free"] if lowered.kinematic[place.body]),
        held={name: tuple(np.flatnonzero(held.repeat(size)).tolist()) for name, size in sizes.items()},
        drives=_drives(cohort, layout, counts["mujoco:control"]),
        clutches=_clutches(cohort, layout),
        loops=loops,
        carriers=_carriers(cohort, layout, own, [place.joint for places in loops.values() for place in places]),
        skeleton=tuple(tuple(column.tolist()) for column in columns),
    )


def _drives(cohort: Cohort, layout: Layout, first_input: int) -> dict[str, tuple[DrivePlace, ...]]:
    def places(dofs: Arr, inputs: Arr) -> tuple[DrivePlace, ...]:
        joints = cohort["joint_dof_joint"][0, dofs]
        columns = (
            cohort["joint_dof_coord"][0, dofs],
            dofs,
            first_input + inputs,
            joints,
            cohort["joint_child"][0, joints],
        )
        return tuple(map(DrivePlace._make, np.column_stack(columns).tolist()))

    scalars, balls = layout.lowered.drives[:2]
    return {
        "scalar": places(scalars, np.arange(len(scalars))),
        "ball": places(balls, len(scalars) + 4 * np.arange(len(balls))),
    }


def _clutches(cohort: Cohort, layout: Layout) -> tuple[ClutchPlace, ...]:
    scalars, balls, dofs, governed, _ = layout.lowered.drives
    actuators = cohort.counts["mujoco:actuator"] - len(balls) - len(scalars) + np.searchsorted(scalars, dofs)
    table = np.column_stack([dofs, layout.ids["dof"][dofs], actuators, np.isin(dofs, governed)])
    return tuple(map(ClutchPlace._make, table.tolist()))


def _loops(cohort: Cohort, layout: Layout) -> dict[int, tuple[LoopPlace, ...]]:
    """The hinges, balls and free joints that MuJoCo has no coordinates for. Any other keeps those that it has."""
    dofs = np.setdiff1d(motion_starts(cohort["joint_dof_coord"][0]), layout.rows["dof"])
    joints, kinds = cohort["joint_dof_joint"][0, dofs], cohort["joint_dof_type"][0, dofs]
    table, single = (
        np.column_stack([cohort["joint_dof_coord"][0, dofs], dofs, joints]),
        np.bincount(joints)[joints] == 1,
    )
    return {
        int(kind): tuple(map(LoopPlace._make, table[single & (kinds == kind)].tolist()))
        for kind in (DofType.ANGULAR, DofType.BALL, DofType.FREE)
    }


def _carriers(cohort: Cohort, layout: Layout, own: range, loops: list[int]) -> tuple[int, ...]:
    """Of the shared bodies, only those that a world's own hang from or close a loop on have to be placed."""
    carrier, parents, children = (
        layout.lowered.carrier.tolist(),
        cohort.first("joint_parent"),
        cohort.first("joint_child"),
    )
    order, needed = (
        layout.rows["body"][1:].tolist(),
        {*own, *(ends[joint] for joint in loops for ends in (parents, children))},
    )
    for body in reversed(order):
        if body in needed:
            needed.add(parents[carrier[body]])
    return tuple(carrier[body] for body in order if body in needed and not layout.lowered.mocap[body])


def _frames(cohort: Cohort, layout: Layout) -> Fields:
    return {
        "chart.in_parent": unit_poses(cohort["joint_X_p"]),
        "chart.in_child": unit_poses(cohort["joint_X_c"]),
        "chart.axis": normalize(cohort["joint_axis"]),
        "chart.anchor": cohort["joint_anchor"],
        "chart.reference": cohort["mujoco:dof_ref"][..., None],
    }


def _centres(cohort: Cohort, layout: Layout) -> Fields:
    return {"chart.com": cohort["body_com"]}


STAGES = (_frames, _centres)
"""Between them they give the chart's real fields, apart from the drives'."""
