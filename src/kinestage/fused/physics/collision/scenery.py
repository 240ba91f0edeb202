"""Scenery: static geoms that are too many to pair off in advance. Kernels find them through a tree of boxes."""

from collections.abc import Mapping

import mujoco
import numpy as np
from mujoco import mjtGeom, mjtSensor, mjtTrn

from kinestage.fused.physics.box_tree import CHILDREN, BoxTree, build_tree, widen_boxes
from kinestage.spatial import POSE_FROM_MUJOCO, Arr, quat_to_matrix, transform_multiply, transform_point

_FEWEST = 8  # static geoms, from which a tree is quicker than a list of pairs
_LOAD_SENSORS = [int(getattr(mjtSensor, f"mjSENS_{name}")) for name in ("TOUCH", "FORCE", "TORQUE")]

ROUNDING = 4e-6
"""The share of its coordinates by which a geom's box grows, which covers float32."""

PLACEMENT = ("body_pos", "body_quat", "geom_pos", "geom_quat", "geom_aabb", "geom_margin", "geom_gap")
"""The fields that decide where scenery can be touched."""


def scenery_classes(mj_model: mujoco.MjModel) -> Arr:
    """Return, for each geom of the scenery, the first one that collides by the same rules; for any other, -1."""
    bodies = mj_model.geom_bodyid
    chosen = (mj_model.body_weldid[bodies] == 0) & (mj_model.geom_type != int(mjtGeom.mjGEOM_PLANE))
    chosen &= (mj_model.geom_contype | mj_model.geom_conaffinity) != 0
    chosen[mj_model.pair_geom1] = chosen[mj_model.pair_geom2] = False
    geoms, classes = np.flatnonzero(chosen), np.full(mj_model.ngeom, -1)
    if len(geoms) >= _FEWEST:
        rules = [getattr(mj_model, f"geom_{name}") for name in ("type", "contype", "conaffinity", "condim", "priority")]
        rows = np.column_stack([_body_classes(mj_model)[bodies], *rules])[geoms]
        _, first, inverse = np.unique(rows, axis=0, return_index=True, return_inverse=True)
        classes[geoms] = geoms[first][inverse.ravel()]
    return classes


def _body_classes(mj_model: mujoco.MjModel) -> Arr:
    """Number the bodies so that static ones in a row, which nothing tells apart, share a number."""
    apart = mj_model.body_weldid != 0
    sensed = mj_model.site_bodyid[mj_model.sensor_objid[np.isin(mj_model.sensor_type, _LOAD_SENSORS)]]
    sticky = mj_model.actuator_trnid[mj_model.actuator_trntype == int(mjtTrn.mjTRN_BODY), 0]
    if not apart[np.concatenate([sensed, sticky])].all():
        return np.arange(mj_model.nbody)
    apart[mj_model.exclude_signature >> 16] = apart[mj_model.exclude_signature & 0xFFFF] = True
    return np.cumsum(apart | np.roll(apart, 1))


def static_tree(mj_model: mujoco.MjModel, geoms: Arr) -> BoxTree:
    """Return a tree over some static geoms, ascending, whose items are their ids."""
    tree = build_tree(*scenery_boxes(mj_model, geoms, {}))
    children = tree.links[:, :CHILDREN]
    children[children < 0] = ~geoms[~children[children < 0]]
    return tree


def landmarks(mj_model: mujoco.MjModel, geoms: Arr) -> Arr:
    """Return the first, the middle and the last of some static geoms, each as its id and its position [m], (3, 4)."""
    ids = geoms[[0, len(geoms) // 2, -1]] if len(geoms) else geoms
    return np.column_stack([ids, _static_poses(mj_model, ids, {})[0, :, :3]])


def follow_scenery(mj_model: mujoco.MjModel, geoms: Arr, tree: BoxTree, fields: Mapping[str, Arr]) -> None:
    """As `follow_static`, for a tree that each world shifts by the median of how far its `landmarks` have moved.

    So worlds that are spaced apart, each with its copy of the scenery, leave the boxes tight.
    """
    marks = landmarks(mj_model, geoms)
    shifts = np.median(_static_poses(mj_model, marks[:, 0].astype(int), fields)[..., :3] - marks[:, 1:], axis=1)
    follow_static(mj_model, geoms, tree, fields, shifts[:, None])


def follow_static(
    mj_model: mujoco.MjModel, geoms: Arr, tree: BoxTree, fields: Mapping[str, Arr], shifts: Arr | float = 0.0
) -> None:
    """Widen a `static_tree` in place, to hold its geoms where some worlds have them; see `scenery_boxes`."""
    if len(moved := geoms if np.any(shifts) else moved_scenery(mj_model, geoms, fields)):
        widen_boxes(tree, moved, *scenery_boxes(mj_model, moved, fields, shifts))


def moved_scenery(mj_model: mujoco.MjModel, geoms: Arr, fields: Mapping[str, Arr]) -> Arr:
    """Return those of some static geoms that may be elsewhere in some worlds. See `scenery_boxes` for the arguments."""
    moved = np.zeros(len(geoms), bool)
    for name, values in fields.items():
        differs = (values != getattr(mj_model, name).astype(values.dtype)).any(0).reshape(values.shape[1], -1).any(1)
        moved |= differs[geoms] if name.startswith("geom") else differs[mj_model.body_weldid == 0].any()
    return np.asarray(geoms[moved])


def scenery_boxes(
    mj_model: mujoco.MjModel, geoms: Arr, fields: Mapping[str, Arr], shifts: Arr | float = 0.0
) -> tuple[Arr, Arr]:
    """Return the low and the high corners [m], (geoms, 3), of boxes outside which some static geoms touch nothing.

    Args:
        mj_model: The model.
        geoms: Their ids.
        fields: Those of `PLACEMENT` in which some worlds differ from it, (worlds, ...). The boxes hold for them all.
        shifts: Where each world has the origin of the corners [m], (worlds, 1, 3).
    """
    pose = _static_poses(mj_model, geoms, fields)
    box, margin, gap = (_read(mj_model, fields, f"geom_{name}", geoms) for name in ("aabb", "margin", "gap"))
    centre = transform_point(pose, box[..., :3])
    half = (abs(quat_to_matrix(pose[..., 3:])) * box[..., None, 3:]).sum(-1)
    half = half + 2 * np.maximum(0.0, margin + gap)[..., None] + ROUNDING * (abs(centre) + half)
    return (centre - shifts - half).min(0), (centre - shifts + half).max(0)


def _read(mj_model: mujoco.MjModel, fields: Mapping[str, Arr], name: str, rows: Arr) -> Arr:
    return np.asarray(fields[name][:, rows] if name in fields else getattr(mj_model, name)[None, rows])


def _static_poses(mj_model: mujoco.MjModel, geoms: Arr, fields: Mapping[str, Arr]) -> Arr:
    """Return the poses of some static geoms in the world, (1 or worlds, geoms, 7)."""

    def poses(kind: str, rows: Arr) -> Arr:
        pos, quat = (_read(mj_model, fields, f"{kind}_{part}", rows) for part in ("pos", "quat"))
        shape = (max(len(pos), len(quat)), len(rows))
        parts = np.broadcast_to(pos, (*shape, 3)), np.broadcast_to(quat, (*shape, 4))
        return np.concatenate(parts, axis=-1)[..., POSE_FROM_MUJOCO]

    pose, bodies = poses("geom", geoms), mj_model.geom_bodyid[geoms]
    while bodies.any():
        pose, bodies = transform_multiply(poses("body", bodies), pose), mj_model.body_parentid[bodies]
    return pose
