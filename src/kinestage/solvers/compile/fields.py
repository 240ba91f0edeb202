"""The value of every `MjModel` field that we set, for all worlds of a group at once.

The first compile and every later refresh both come through here, so they cannot disagree.
"""

import numpy as np

from kinestage.model.enums import MAXVAL, DofType, GeoType
from kinestage.solvers.compile.checks import check_masses
from kinestage.solvers.compile.coordinates import Coordinates, spread, unit_poses
from kinestage.solvers.compile.inertia import principal_inertia
from kinestage.solvers.compile.layout import Layout, kind_of
from kinestage.solvers.compile.lower import require_same_on_all_axes
from kinestage.solvers.compile.structure import is_limited
from kinestage.solvers.compile.worlds import Worlds
from kinestage.solvers.mujoco.columns import FIELDS, TRISTATES
from kinestage.solvers.mujoco.enums import EqFrames, EqType
from kinestage.solvers.mujoco.frames import EQ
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


def model_fields(worlds: Worlds, layout: Layout, coordinates: Coordinates) -> Fields:
    """Return the fields. Mesh poses and what needs MuJoCo's derived constants are finished in `constants`."""
    fields = _copied(worlds, layout)
    fields |= _joints(worlds, layout, coordinates)
    fields |= _bodies(worlds, layout, fields["qpos0"])
    for part in (_shapes, _equalities, _wraps):
        fields |= part(worlds, layout)
    return fields


def _copied(worlds: Worlds, layout: Layout) -> Fields:
    fields = {}
    for field, key in FIELDS.items():
        if field.startswith("opt."):
            fields[field] = worlds[key][:, 0]
        elif len(layout.field_rows(field)):
            values = is_limited(worlds, field) if field in TRISTATES else worlds[key]
            if kind_of(field) == "jnt":
                require_same_on_all_axes(worlds, values, key)
            fields[field] = values[:, layout.field_rows(field)]
    return fields


def _joints(worlds: Worlds, layout: Layout, coordinates: Coordinates) -> Fields:
    dofs, kind = layout.rows["jnt"], layout.jnt_type
    scalar, ball = kind >= DofType.LINEAR, kind == DofType.BALL
    child_frame = unit_poses(worlds["joint_X_c"])[:, worlds["joint_dof_joint"][0, dofs]]
    anchor = transform_point(child_frame, worlds["joint_anchor"][:, dofs])
    axis = normalize(quat_rotate(child_frame[..., 3:], worlds["joint_axis"][:, dofs]))

    reference = worlds["mujoco:dof_ref"][:, dofs]
    low, high = worlds["joint_limit_lower"][:, dofs], worlds["joint_limit_upper"][:, dofs]
    limited = ((scalar & (low > -MAXVAL)) | ((scalar | ball) & (high < MAXVAL))).any(0)
    limits = join((np.where(scalar, low + reference, 0.0), np.where(scalar, high + reference, high)))
    effort = worlds["mujoco:jnt_actfrcrange"][:, dofs]
    return {
        "jnt_pos": np.where((kind == DofType.FREE)[:, None], 0.0, anchor),
        "jnt_axis": np.where(scalar[:, None], axis, (0.0, 0.0, 1.0)),
        "jnt_limited": limited[None],
        "jnt_range": limits * limited[:, None],
        "jnt_actfrclimited": (scalar & (np.abs(effort) < MAXVAL).any((0, 2)))[None],
        **_reference_poses(worlds, layout, coordinates),
    }


def _reference_poses(worlds: Worlds, layout: Layout, coordinates: Coordinates) -> Fields:
    """A free body's reference pose is where it starts; every other joint's is zero."""
    dofs, coord = layout.rows["jnt"], worlds["joint_dof_coord"][0]
    free = coord[dofs[layout.jnt_type == DofType.FREE], None] + np.arange(7)
    start = worlds["joint_q"][:, free]
    zero = np.zeros((len(start), worlds.counts["joint_coord"]))
    zero[:, coordinates.quaternions[:, 3]] = 1.0
    zero[:, free] = start
    unsprung = np.zeros(zero.shape[1], bool)
    unsprung[free.T] = ~worlds["joint_stiffness"][:, dofs[layout.jnt_type == DofType.FREE]].any(0)
    poses = {"qpos0": zero, "qpos_spring": np.where(unsprung, zero, worlds["joint_rest_q"])}

    for name, q in poses.items():
        count = len(worlds.ids) if coordinates.varies else len(q)
        poses[name] = coordinates.to_mujoco(spread(q, count), np.zeros((count, coordinates.sizes[1])))[0]
        usable = np.isfinite(poses[name]).all(0)[layout.qpos_adr + 3 * (layout.jnt_type == DofType.FREE)]
        worlds.require(~np.isin(np.arange(len(coord)), dofs[~usable])[None], "joint_dof", "its quaternion is zero")
    return poses


def _bodies(worlds: Worlds, layout: Layout, qpos0: Arr) -> Fields:
    bodies = layout.rows["body"]
    joints = layout.lowered.carrier[bodies[1:]]
    in_parent, in_child = (unit_poses(worlds[key][:, joints]) for key in ("joint_X_p", "joint_X_c"))
    poses = transform_multiply(in_parent, transform_inverse(in_child))
    poses = np.insert(poses, 0, IDENTITY, axis=1)[..., POSE_TO_MUJOCO]
    free = layout.jnt_type == DofType.FREE
    if free.any():
        poses = spread(poses, max(len(poses), len(qpos0))).copy()
        poses[:, layout.ids["body"][layout.jnt_body[free]]] = qpos0[:, layout.qpos_adr[free, None] + np.arange(7)]
    axes, moments = principal_inertia(worlds)
    check_masses(worlds, layout, moments)
    return {
        "body_pos": poses[..., :3],
        "body_quat": poses[..., 3:],
        "body_iquat": axes[:, bodies][..., WXYZ],
        "body_inertia": moments[:, bodies],
    }


def _shapes(worlds: Worlds, layout: Layout) -> Fields:
    poses, scale = unit_poses(worlds["shape_transform"]), worlds["shape_scale"]
    grid = join((scale[..., 0] / 2, scale[..., 1] / 2, np.where(scale[..., 2] > 0, scale[..., 2], 1.0)))
    sizes = np.where((worlds["shape_type"] == GeoType.PLANE)[..., None], grid, scale)
    fields = {}
    for kind, all_poses in (("geom", poses), ("site", poses), ("cam", unit_poses(worlds["mujoco:cam_transform"]))):
        fields[f"{kind}_pos"] = all_poses[:, layout.rows[kind], :3]
        fields[f"{kind}_quat"] = all_poses[:, layout.rows[kind], 3:][..., WXYZ]
    geoms = layout.rows["geom"]
    friction = tuple(worlds[f"shape_material_mu{name}"][:, geoms] for name in ("", "_torsional", "_rolling"))
    fluid = worlds["mujoco:geom_fluid"][:, geoms]
    return fields | {
        "geom_size": sizes[:, geoms],
        "site_size": sizes[:, layout.rows["site"]],
        "geom_friction": join(friction),
        "geom_fluid": np.concatenate([fluid * (fluid[..., :1] != 0), np.zeros_like(fluid)], axis=-1),
    }


def _equalities(worlds: Worlds, layout: Layout) -> Fields:
    kind = worlds[EQ + "type"][..., None]
    anchor, relpose = split(worlds[EQ + "anchor"]), unit_poses(worlds[EQ + "relpose"])
    # MuJoCo's eq_data: a weld has its anchor, pose, torque scale, and whether to work the pose out again.
    follows = (worlds[EQ + "frames"] != EqFrames.GIVEN) & (worlds[EQ + "site1"] < 0)
    weld = join((*anchor, *split(relpose[..., POSE_TO_MUJOCO]), worlds[EQ + "torquescale"], follows))
    other = np.where(kind == EqType.CONNECT, join((*anchor, 0.0, 0.0)), worlds[EQ + "polycoef"])
    data = np.where(kind == EqType.WELD, weld, join((*split(other), *[0.0] * 5, 1.0, 0.0)))
    worlds.require(np.isfinite(data), "mujoco:equality_constraint", "the quaternion of its relpose is zero")
    return {"eq_data": data}


def _wraps(worlds: Worlds, layout: Layout) -> Fields:
    if not layout.wraps:
        return {}
    keys = ("mujoco:tendon_coef", "mujoco:tendon_wrap_prm")
    capstan = worlds["mujoco:tendon_wrap_capstan"]
    return {
        "wrap_prm": np.stack(np.broadcast_arrays(*(worlds[keys[spatial]][:, row] for spatial, row in layout.wraps)), 1),
        "wrap_capstan": np.stack(
            [capstan[:, row] if spatial else np.zeros(len(capstan)) for spatial, row in layout.wraps], 1
        ),
    }
