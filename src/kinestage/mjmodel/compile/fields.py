"""The value of every `MjModel` field that we set, for all worlds of a cohort at once.

The first compile and every later refresh both come through here, so they cannot disagree.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from kinestage.mjmodel.columns import FIELDS, TRISTATES
from kinestage.mjmodel.compile import materials
from kinestage.mjmodel.compile.checks import check_masses
from kinestage.mjmodel.compile.cohort import Cohort, spread
from kinestage.mjmodel.compile.coordinates import qpos_of, unit_poses
from kinestage.mjmodel.compile.inertia import principal_inertia
from kinestage.mjmodel.compile.layout import Layout, kind_of
from kinestage.mjmodel.compile.structure import is_limited
from kinestage.mjmodel.enums import EqFrames, EqType
from kinestage.mjmodel.frames import EQ, field_of_view
from kinestage.model.enums import MAXVAL, DofType, GeoType
from kinestage.spatial import (
    IDENTITY,
    POSE_TO_MUJOCO,
    WXYZ,
    Arr,
    join,
    normalize,
    quat_rotate,
    split,
    transform_inverse,
    transform_multiply,
    transform_point,
)

Fields = dict[str, Arr]
"""By field name, (worlds, *shape), or (1, *shape) where all worlds agree."""

_NO_INTRINSICS = (0.01, 0.01, 0.0, 0.0)  # what MuJoCo's compiler stores


def _copied(field: str, cohort: Cohort, layout: Layout) -> Fields:
    key = FIELDS[field]
    if field.startswith("opt."):
        return {field: cohort[key][:, 0]}
    if not len(rows := layout.field_rows(field)):
        return {}
    values = is_limited(cohort, field) if field in TRISTATES else cohort[key]
    if kind_of(field) == "jnt":
        cohort.require_same_on_all_axes(values, key)
    return {field: values.take(rows, 1)}


def _joints(cohort: Cohort, layout: Layout) -> Fields:
    dofs, kind = layout.rows["jnt"], layout.jnt_type
    scalar, ball = kind >= DofType.LINEAR, kind == DofType.BALL
    child_frame = unit_poses(cohort["joint_X_c"])[:, cohort["joint_dof_joint"][0, dofs]]
    anchor = transform_point(child_frame, cohort["joint_anchor"][:, dofs])
    axis = normalize(quat_rotate(child_frame[..., 3:], cohort["joint_axis"][:, dofs]))

    reference = cohort["mujoco:dof_ref"][:, dofs]
    low, high = cohort["joint_limit_lower"][:, dofs], cohort["joint_limit_upper"][:, dofs]
    limited = ((scalar & (low > -MAXVAL)) | ((scalar | ball) & (high < MAXVAL))).any(0)
    limits = join((np.where(scalar, low + reference, 0.0), np.where(scalar, high + reference, high)))
    effort = cohort["mujoco:jnt_actfrcrange"][:, dofs]
    return {
        "jnt_pos": np.where((kind == DofType.FREE)[:, None], 0.0, anchor),
        "jnt_axis": np.where(scalar[:, None], axis, (0.0, 0.0, 1.0)),
        "jnt_limited": limited[None],
        "jnt_range": limits * limited[:, None],
        "jnt_actfrclimited": (scalar & (np.abs(effort) < MAXVAL).any((0, 2)))[None],
    }


def _reference_poses(cohort: Cohort, layout: Layout) -> Fields:
    """A free body's reference pose is where it starts; every other joint's is zero."""
    dofs, coord = layout.rows["jnt"], cohort["joint_dof_coord"][0]
    free = coord[dofs[layout.jnt_type == DofType.FREE], None] + np.arange(7)
    start = cohort["joint_q"][:, free]
    zero = np.zeros((len(start), cohort.counts["joint_coord"]))
    kinds = cohort["joint_dof_type"][0]
    zero[:, coord[kinds == DofType.BALL] + 3] = zero[:, coord[kinds == DofType.FREE] + 6] = 1.0
    zero[:, free] = start
    unsprung = np.zeros(zero.shape[1], bool)
    unsprung[free.T] = ~cohort["joint_stiffness"][:, dofs[layout.jnt_type == DofType.FREE]].any(0)
    poses = {"qpos0": zero, "qpos_spring": np.where(unsprung, zero, cohort["joint_rest_q"])}

    for name, q in poses.items():
        poses[name] = qpos_of(cohort, layout, q)
        usable = np.isfinite(poses[name]).all(0)[layout.qpos_adr + 3 * (layout.jnt_type == DofType.FREE)]
        cohort.require(~np.isin(np.arange(len(coord)), dofs[~usable])[None], "joint_dof", "its quaternion is zero")
    return poses | _body_poses(cohort, layout, poses["qpos0"])


def _body_poses(cohort: Cohort, layout: Layout, qpos0: Arr) -> Fields:
    bodies = layout.rows["body"]
    joints = layout.lowered.carrier[bodies[1:]]
    in_parent, in_child = (unit_poses(cohort[key][:, joints]) for key in ("joint_X_p", "joint_X_c"))
    poses = transform_multiply(in_parent, transform_inverse(in_child))
    poses = np.insert(poses, 0, IDENTITY, axis=1)[..., POSE_TO_MUJOCO]
    free = layout.jnt_type == DofType.FREE
    if free.any():
        poses = spread(poses, max(len(poses), len(qpos0))).copy()
        poses[:, layout.ids["body"][layout.jnt_body[free]]] = qpos0[:, layout.qpos_adr[free, None] + np.arange(7)]
    return {"body_pos": poses[..., :3], "body_quat": poses[..., 3:]}


def _inertias(cohort: Cohort, layout: Layout) -> Fields:
    (axes, moments), bodies = principal_inertia(cohort), layout.rows["body"]
    check_masses(cohort, layout, moments)
    return {"body_iquat": axes[:, bodies][..., WXYZ], "body_inertia": moments[:, bodies]}


def _shapes(cohort: Cohort, layout: Layout) -> Fields:
    poses, scale = unit_poses(cohort["shape_transform"]), cohort["shape_scale"]
    cohort.reads.add("shape_source")  # the pool finishes these fields with it
    grid = join((scale[..., 0] / 2, scale[..., 1] / 2, np.where(scale[..., 2] > 0, scale[..., 2], 1.0)))
    sizes = np.where((cohort["shape_type"] == GeoType.PLANE)[..., None], grid, scale)
    fields = {}
    for kind, all_poses in (("geom", poses), ("site", poses), ("cam", unit_poses(cohort["mujoco:cam_transform"]))):
        fields[f"{kind}_pos"] = all_poses[:, layout.rows[kind], :3]
        fields[f"{kind}_quat"] = all_poses[:, layout.rows[kind], 3:][..., WXYZ]
    geoms = layout.rows["geom"]
    fluid = cohort["mujoco:geom_fluid"][:, geoms]
    return fields | {
        "geom_size": sizes[:, geoms],
        "site_size": sizes[:, layout.rows["site"]],
        "geom_fluid": np.concatenate([fluid * (fluid[..., :1] != 0), np.zeros_like(fluid)], axis=-1),
    }


def _lenses(cohort: Cohort, layout: Layout) -> Fields:
    """As in MuJoCo's compiler, a sensor size decides the field of view, and without one the intrinsics are not used."""
    size, intrinsic = cohort["mujoco:cam_sensorsize"], cohort["mujoco:cam_intrinsic"]
    sized = np.asarray(size.all(-1))
    lenses = {
        "cam_fovy": np.where(sized, field_of_view(size[..., 1], intrinsic[..., 1]), cohort["mujoco:cam_fovy"]),
        "cam_intrinsic": np.where(sized[..., None], intrinsic, _NO_INTRINSICS),
    }
    return _in_order(lenses, layout)


def _in_order(by_row: Fields, layout: Layout) -> Fields:
    return {name: each.take(layout.field_rows(name), 1) for name, each in by_row.items() if each.shape[1]}


def _friction(cohort: Cohort, layout: Layout) -> Fields:
    return _in_order(materials.friction_rows(cohort), layout)


def softness(cohort: Cohort, layout: Layout, body_invweight: Arr | None = None) -> Fields:
    """Return how contacts give way. Those that are springs are right only with MuJoCo's `body_invweight0`."""
    mobility = np.ones((1, cohort.counts["shape"]))
    if body_invweight is not None:
        mobility = body_invweight[:, layout.ids["body"][cohort["shape_body"][0]], 0]
    return _in_order(materials.softness_rows(cohort, mobility), layout)


def _reach(cohort: Cohort, layout: Layout) -> Fields:
    return _in_order(materials.reach_rows(cohort), layout)


def _equalities(cohort: Cohort, layout: Layout) -> Fields:
    kind = cohort[EQ + "type"][..., None]
    anchor, relpose = split(cohort[EQ + "anchor"]), unit_poses(cohort[EQ + "relpose"])
    # MuJoCo's eq_data: a weld has its anchor, pose, torque scale, and whether to work the pose out again.
    follows = (cohort[EQ + "frames"] == EqFrames.REFERENCE) & (cohort[EQ + "site1"] < 0)
    weld = join((*anchor, *split(relpose[..., POSE_TO_MUJOCO]), cohort[EQ + "torquescale"], follows))
    other = np.where(kind == EqType.CONNECT, join((*anchor, 0.0, 0.0)), cohort[EQ + "polycoef"])
    data = np.where(kind == EqType.WELD, weld, join((*split(other), *[0.0] * 5, 1.0, 0.0)))
    cohort.require(np.isfinite(data), "mujoco:equality_constraint", "the quaternion of its relpose is zero")
    return {"eq_data": data}


def _wraps(cohort: Cohort, layout: Layout) -> Fields:
    if not layout.wraps:
        return {}
    keys = ("mujoco:tendon_coef", "mujoco:tendon_wrap_prm")
    capstan = cohort["mujoco:tendon_wrap_capstan"]
    return {
        "wrap_prm": np.stack(np.broadcast_arrays(*(cohort[keys[spatial]][:, row] for spatial, row in layout.wraps)), 1),
        "wrap_capstan": np.stack(
            [capstan[:, row] if spatial else np.zeros(len(capstan)) for spatial, row in layout.wraps], 1
        ),
    }


STAGES: tuple[Callable[[Cohort, Layout], Fields], ...] = (
    *(
        partial(_copied, field)
        for field in FIELDS
        if field not in (*materials.MIXED_FIELDS, "cam_fovy", "cam_intrinsic")
    ),
    *(_joints, _reference_poses, _inertias, _shapes, _lenses, _friction, softness, _reach, _equalities, _wraps),
)
"""Between them they give every field. They are finished in `pool` and in `constants`."""
