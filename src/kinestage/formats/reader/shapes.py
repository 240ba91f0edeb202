"""Geoms and sites with their meshes and height fields, and contact pairs and exclusions."""

import os
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from kinestage.formats.reader.context import Columns, Context, poses
from kinestage.mjmodel.compile.assets import add_source
from kinestage.mjmodel.compile.spec import GEOM_TYPES
from kinestage.model.enums import GeoType, ShapeFlags
from kinestage.model.geometry import Heightfield, Mesh, MeshSource
from kinestage.spatial import Arr

_SHAPE_TYPES = {number: kind for kind, number in GEOM_TYPES.items()}  # of several kinds, the last wins
_DEFAULT_RGBA = (0.5, 0.5, 0.5, 1.0)
_SHOWN_GROUPS = 3
_MESH_OPTIONS = ("smoothnormal", "maxhullvert", "content_type", "octree_maxdepth", "needsdf", "needhull")
_MESH_DATA = ("uservert", "usernormal", "usertexcoord", "userface", "userfacenormal", "userfacetexcoord")


def read_shapes(context: Context) -> None:
    mj = context.mj
    geoms = _shape_columns(context, "geom") | context.copied("geom")
    geoms["shape_flags"] |= np.where(mj.geom_contype | mj.geom_conaffinity, ShapeFlags.COLLIDE_SHAPES, 0)
    geoms["mujoco:geom_fluid"] = mj.geom_fluid[:, :6]
    for name, values in zip(("mu", "mu_torsional", "mu_rolling"), mj.geom_friction.T):
        geoms[f"shape_material_{name}"] = values
    context.add("shape", mj.ngeom, geoms)

    sites = _shape_columns(context, "site")
    sites["shape_flags"] |= ShapeFlags.SITE
    context.add("shape", mj.nsite, sites | {"shape_collision_group": 0})


def _shape_columns(context: Context, element: str) -> Columns:
    """Return what geoms and sites have in common."""

    def field(name: str) -> Any:
        return getattr(context.mj, f"{element}_{name}")

    kinds = np.array([_SHAPE_TYPES[number] for number in field("type").tolist()], int)
    sourced = np.isin(kinds, (GeoType.MESH, GeoType.SDF, GeoType.HFIELD))
    keys = list(zip(kinds[sourced].tolist(), field("dataid")[sourced].tolist()))
    assets = {key: (_height_field if key[0] == GeoType.HFIELD else read_mesh)(context, key[1]) for key in set(keys)}
    sources = np.full(len(kinds), None)
    sources[sourced] = [assets[key] for key in keys]
    sizes = field("size") * np.where(kinds[:, None] == GeoType.PLANE, (2, 2, 1), 1)
    rgba, shown = shape_colours(context.mj, field("rgba"), field("matid"))
    return {
        "shape_label": [name or f"{element}_{index}" for index, name in enumerate(context.names(element))],
        "shape_body": field("bodyid") - 1,
        "shape_type": kinds,
        "shape_transform": poses(field("pos"), field("quat")),
        "shape_scale": np.where(sourced[:, None], 1.0, sizes),
        "shape_source": sources,
        "shape_color": rgba[:, :3],
        "shape_opacity": rgba[:, 3],
        "shape_flags": np.where(shown & (field("group") < _SHOWN_GROUPS), ShapeFlags.VISIBLE, 0),
        "mujoco:geom_group": field("group"),
    }


def shape_colours(mj: Any, own: Arr, material: Arr) -> tuple[Arr, Arr]:
    """Return each shape's colour, and whether MuJoCo draws it."""
    of_material = np.where(material[:, None] >= 0, np.vstack([mj.mat_rgba, _DEFAULT_RGBA])[material], own)
    rgba = np.where((own == _DEFAULT_RGBA).all(1, keepdims=True), of_material, own)
    shown = rgba[:, 3] > 0
    # Rays pass through what has no opacity, but MuJoCo asks only the material, where there is one.
    rgba[:, 3] = np.where(of_material[:, 3] == 0, 0.0, np.maximum(rgba[:, 3], 1e-6))
    return rgba, shown


def read_mesh(context: Context, index: int) -> Mesh:
    """Return a mesh by id, with what MuJoCo compiled it from."""
    if index not in context.meshes:
        mj, name = context.mj, context.mj.mesh(index).name
        # A mesh that frames scale in several ways has the instances "name", "name@1", and so on.
        element = context.mesh_elements.get(name) or context.mesh_elements[name.rpartition("@")[0]]
        vertices = mj.mesh_vert[mj.mesh_vertadr[index] :][: mj.mesh_vertnum[index]]
        faces = mj.mesh_face[mj.mesh_faceadr[index] :][: mj.mesh_facenum[index]]
        source = _mesh_source(context, index, element)
        exact = not context.stretched or np.array_equal(_compiled_vertices(source), vertices)
        context.meshes[index] = Mesh(vertices, faces, maxhullvert=element.maxhullvert, source=source if exact else None)
    return context.meshes[index]


def _mesh_source(context: Context, index: int, element: Any) -> MeshSource:
    mj = context.mj
    attributes = {name: getattr(element, name) for name in _MESH_OPTIONS}
    attributes |= {"refpos": element.refpos.tolist(), "refquat": element.refquat.tolist()}
    attributes |= {"scale": mj.mesh_scale[index].tolist(), "inertia": int(element.inertia)}
    suffix, data = "", b""
    if element.file:
        path = Path(os.fsdecode(mj.paths[mj.mesh_pathadr[index] :].partition(b"\0")[0]))
        suffix, data = path.suffix or ".mesh", context.files.get(element.file) or path.read_bytes()
    else:
        attributes |= {name: np.array(values) for name in _MESH_DATA if len(values := getattr(element, name))}
    frame = poses(mj.mesh_pos[index, None], mj.mesh_quat[index, None])[0]
    return MeshSource(attributes, suffix, data, tuple(frame.tolist()))


def _compiled_vertices(source: MeshSource) -> Any:
    spec = mujoco.MjSpec()
    spec.assets = add_source(spec, "mesh", source)
    return spec.compile().mesh_vert


def _height_field(context: Context, index: int) -> Heightfield:
    field = context.mj.hfield(index)
    hx, hy, top, base = field.size
    return Heightfield(field.data, int(field.nrow[0]), int(field.ncol[0]), hx, hy, 0.0, top, base=base)


def read_contacts(context: Context) -> None:
    mj = context.mj
    ends = {"mujoco:pair_geom1": mj.pair_geom1, "mujoco:pair_geom2": mj.pair_geom2}
    context.add("mujoco:pair", mj.npair, context.copied("pair") | ends | {"mujoco:pair_label": context.names("pair")})
    bodies = np.column_stack([mj.exclude_signature >> 16, mj.exclude_signature & 0xFFFF]) - 1
    context.add("body_filter", mj.nexclude, {"body_filter_pair": bodies})
