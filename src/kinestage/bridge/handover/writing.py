"""Filling a builder of Newton's a column at a time, as its `add_*` calls would have done row by row."""

import gc
from typing import Any

import newton
import numpy as np
import warp as wp

from kinestage.bridge.handover.sheets import FOR_MUJOCO, LINK, Sheet, Sheets, keys_of
from kinestage.bridge.provenance import PROVENANCE, in_newton
from kinestage.mjmodel.enums import EqType, mjtObj
from kinestage.mjmodel.frames import EQ
from kinestage.model.columns import SOLREF
from kinestage.model.enums import GeoType, JointType
from kinestage.model.geometry import Asset, Heightfield, Mesh
from kinestage.spatial import Arr

_WARP_TYPES = dict.fromkeys(("body_q", "joint_X_p", "joint_X_c", "shape_transform"), wp.transform)
_WARP_TYPES |= dict.fromkeys(("body_com", "joint_axis", "world_gravity"), wp.vec3)
_WARP_TYPES |= {"body_qd": wp.spatial_vector, "body_inertia": wp.mat33, "body_inv_inertia": wp.mat33}
_ENUMS = {"joint_type": newton.JointType, "shape_type": newton.GeoType}
_DRIVES = ("joint_target_ke", "joint_target_kd", "joint_target_mode", "joint_effort_limit")
_MATERIALS = ("shape_material_ke", "shape_material_kd", "shape_material_friction_mode")
_EQUALITY = "type body1 body2 anchor relpose torquescale joint1 joint2 polycoef label enabled world"
_RAW_SOLREF = 1  # Newton's `solreflimit_mode` for a solref that is used as it is


def fill(target: Any, sheets: Sheets, layout: dict[str, Arr], gravities: Arr) -> None:
    """Put the rows into an empty builder. `gravities` [m/s²], (worlds, 3), has one row for each world to begin."""
    collecting = gc.isenabled()
    gc.disable()  # none of these many small objects is garbage
    try:
        target.world_count = len(gravities)
        _put(target, {"world_gravity": gravities})
        _fill_bodies(target, sheets.bodies)
        _fill_joints(target, sheets, layout)
        _fill_shapes(target, sheets)
        _fill_equalities(target, sheets)
        _fill_attributes(target, sheets)
    finally:
        if collecting:
            gc.enable()


def _as_list(values: Arr, warp_type: Any = None) -> list[Any]:
    if warp_type is not None:
        return list((warp_type * len(values)).from_buffer_copy(np.ascontiguousarray(values, np.float32)))
    return list(zip(*values.T.tolist())) if values.ndim == 2 else values.tolist()


def _put(target: Any, columns: dict[str, Arr], keys: Any = None) -> None:
    for key in columns if keys is None else keys:
        values = columns[key]
        if key in _ENUMS:
            values = np.array([_ENUMS[key](kind) for kind in range(values.max(initial=0) + 1)], object)[values]
        getattr(target, key).extend(_as_list(values, _WARP_TYPES.get(key)))


def _fill_bodies(target: Any, bodies: Sheet) -> None:
    mass, inertia = bodies["body_mass"], bodies["body_inertia"]
    inverse, regular = np.zeros_like(inertia), np.linalg.det(inertia) > 0
    inverse[regular] = np.linalg.inv(inertia[regular])
    _put(target, bodies, keys_of("body"))
    _put(target, {"body_inv_mass": (mass > 0) / np.where(mass > 0, mass, 1.0), "body_inv_inertia": inverse})
    target.body_shapes.update({body: [] for body in range(bodies.count)})


def _fill_joints(target: Any, sheets: Sheets, layout: dict[str, Arr]) -> None:
    joints, coords = sheets.joints, sheets.coords
    _put(target, joints, [*keys_of("joint"), "joint_articulation"])
    _put(target, layout, ["joint_dof_dim", "joint_q_start", "joint_qd_start"])
    _put(target, sheets.dofs, [*keys_of("joint_dof"), *_DRIVES])
    _put(target, coords, keys_of("joint_coord"))
    _put(target, sheets.articulations, [key for key in sheets.articulations if key != "origin"])
    held = 6 - layout["joint_dof_dim"].sum(1)
    _put(target, {"joint_cts_start": np.cumsum(held) - held, "joint_cts": np.zeros(held.sum())})
    turning = np.isin(joints["joint_type"], (JointType.BALL, JointType.FREE, JointType.DISTANCE))[coords["owner"]]
    in_quat = turning & (np.arange(coords.count) + 4 >= np.searchsorted(coords["owner"], coords["owner"], "right"))
    _put(target, {"_joint_rest_q_authored": in_quat | (coords["joint_rest_q"] != 0)})
    target.joint_dof_count, target.joint_coord_count = sheets.dofs.count, coords.count
    target.joint_constraint_count = int(held.sum())
    parents, children = target.joint_parents, target.joint_children
    for joint, (parent, child) in enumerate(zip(target.joint_parent, target.joint_child)):
        parents.setdefault(child, []).append((parent, joint))
        children.setdefault(parent, []).append((child, joint))


def _fill_shapes(target: Any, sheets: Sheets) -> None:
    shapes, sources = sheets.shapes, sheets.shapes["shape_source"]
    with_source = np.flatnonzero(np.isin(shapes["shape_type"], (GeoType.MESH, GeoType.CONVEX_MESH, GeoType.HFIELD)))
    assets = {asset: _asset(asset) for asset in set(sources[with_source])}
    static_friction = shapes["shape_material_mu_static"].astype(object)
    static_friction[static_friction < 0] = None
    own = {
        "shape_source": np.full(shapes.count, None),
        "shape_material_mu_static": static_friction,
        "shape_collision_radius": _radii(shapes, with_source),
    }
    own["shape_source"][with_source] = [assets[asset] for asset in sources[with_source]]
    keys = {*keys_of("shape"), *_MATERIALS, *own}
    _put(target, shapes | own, keys)

    # What we have no column for, such as the SDF settings, is as on a shape that Newton adds itself.
    sample = newton.ModelBuilder()
    sample.add_shape_box(-1, cfg=target.default_shape_cfg)
    for key, values in vars(sample).items():
        if key.startswith("shape_") and key not in keys and isinstance(values, list):
            getattr(target, key).extend(values * shapes.count)
    of_body, add_filter = target.body_shapes, target.add_shape_collision_filter_pair
    for shape, body in enumerate(target.shape_body):
        of_body[body].append(shape)
    for first, second in zip(*sheets.filters.T.tolist()):
        add_filter(first, second)


def _asset(asset: Asset) -> Any:
    if isinstance(asset, Heightfield):
        return newton.Heightfield(asset.data, asset.nrow, asset.ncol, asset.hx, asset.hy, asset.min_z, asset.max_z)
    assert isinstance(asset, Mesh)
    limit = None if asset.maxhullvert == -1 else asset.maxhullvert
    looks = {"normals": asset.normals, "uvs": asset.uvs, "color": asset.color}
    return newton.Mesh(asset.vertices, asset.indices, compute_inertia=False, maxhullvert=limit, **looks)


def _radii(shapes: Sheet, with_source: Arr) -> Arr:
    """Return the radii [m] of the shapes' bounding spheres, as Newton sizes them."""
    kind, sizes = shapes["shape_type"], np.abs(shapes["shape_scale"])
    sources = shapes["shape_source"][with_source]
    reach = {
        asset: np.abs(asset.vertices).max(0) if isinstance(asset, Heightfield) else np.ptp(asset.vertices, axis=0) / 2
        for asset in set(sources)
    }
    sizes[with_source] *= np.reshape([reach[asset] for asset in sources], (-1, 3))
    diagonal = np.linalg.norm(sizes, axis=1)
    rod, sheet = np.isin(kind, (GeoType.CAPSULE, GeoType.CYLINDER, GeoType.CONE)), kind == GeoType.PLANE
    radii = [sizes.max(1), sizes.sum(1), np.where(sizes[:, :2].all(1), diagonal / 2, 1e6)]
    return np.asarray(np.select([kind == GeoType.ELLIPSOID, rod, sheet], radii, diagonal))


def _fill_equalities(target: Any, sheets: Sheets) -> None:
    """Keep the rows beside their projections, as Newton's importers do. Only its MuJoCo solver reads them."""
    rows, dims = Sheet(sheets.equalities), np.bincount(sheets.dofs["joint_dof_joint"], minlength=sheets.joints.count)
    whole = np.append((dims == 1) & (sheets.joints["origin"] >= 0), True)
    kind = rows[EQ + "type"]
    on_axes = whole[rows[EQ + "joint1"]] & whole[rows[EQ + "joint2"]] & (rows[EQ + "axis1"] + rows[EQ + "axis2"] == 0)
    rows.take(np.flatnonzero((kind <= EqType.WELD) | ((kind == EqType.JOINT) & on_axes)))
    columns = {key: rows[key] for key in (*(EQ + name for name in _EQUALITY.split()), "mujoco:eq_solref")}
    columns |= {
        "mujoco:eq_solimp": rows["mujoco:eq_solimp"],
        EQ + "objtype": np.where(rows[EQ + "type"] == EqType.JOINT, mjtObj.mjOBJ_JOINT, mjtObj.mjOBJ_BODY),
        EQ + "target_kind": (rows["projection"] >= 0).astype(int),
        EQ + "target": rows["projection"],
    }
    lists = {key: _attribute_values(target, key, values) for key, values in columns.items()}
    unset = dict.fromkeys(each.key for each in target.get_custom_attributes_by_frequency([EQ[:-1]]))
    target.add_custom_values_batch([unset | dict(zip(lists, row)) for row in zip(*lists.values())])


def _attribute_values(target: Any, key: str, values: Arr) -> list[Any]:
    dtype = target.custom_attributes[key].dtype
    if getattr(dtype, "_length_", 1) == 1:  # not one of Warp's vectors
        return list(values.tolist())
    return list((dtype * len(values)).from_buffer_copy(np.ascontiguousarray(values, dtype._type_)))


def _fill_attributes(target: Any, sheets: Sheets) -> None:
    """Store where the rows came from, and the settings for Newton's MuJoCo solver where they are registered."""
    frequency = newton.Model.AttributeFrequency
    tables = {"body": sheets.bodies, "joint": sheets.joints, "joint_dof": sheets.dofs, "shape": sheets.shapes}

    def store(key: str, values: Arr, default: Any) -> None:
        rows = np.flatnonzero((values != default).any(axis=tuple(range(1, values.ndim))))
        target.custom_attributes[key].values.update(zip(rows.tolist(), _attribute_values(target, key, values[rows])))

    for table, sheet in tables.items():
        for key in (key for key in (*PROVENANCE, LINK) if key in sheet):
            default: Any = False if key == LINK else sheets.schema.columns[key].default
            dtype = {str: str, bool: wp.bool, float: wp.float32}.get(type(default), wp.transformd)
            own = dtype(*default) if dtype is wp.transformd else default
            name, rate = in_newton(key), frequency[table.upper()]
            target.add_custom_attribute(target.CustomAttribute(name, dtype, rate, namespace="kinestage", default=own))
            store(f"kinestage:{name}", sheet[key], default)
        for key in (f"mujoco:{name}" for name in FOR_MUJOCO.get(table, "").split()):
            if key in sheet and target.has_custom_attribute(key):
                store(key, sheet[key], sheets.schema.columns[key].default)
    if "mujoco:solreflimit" in sheets.dofs and target.has_custom_attribute("mujoco:solreflimit_mode"):
        store("mujoco:solreflimit_mode", _RAW_SOLREF * (sheets.dofs["mujoco:solreflimit"] != SOLREF).any(1), 0)
