"""Colliders, visual shapes and sites, as geometry below their bodies."""

from collections import defaultdict
from typing import Any

import numpy as np

from kinestage.bridge import attributes
from kinestage.bridge.exporter.ledger import Ledger
from kinestage.bridge.importer import meshes
from kinestage.model.enums import GeoType, ShapeFlags
from kinestage.model.geometry import Heightfield, Mesh
from kinestage.model.schema import Getter
from kinestage.spatial import Arr

_TYPES = {
    GeoType.PLANE: "Plane",
    GeoType.SPHERE: "Sphere",
    GeoType.ELLIPSOID: "Sphere",
    GeoType.CAPSULE: "Capsule",
    GeoType.CYLINDER: "Cylinder",
    GeoType.CONE: "Cone",
    GeoType.BOX: "Cube",
}
_SOURCED = (GeoType.MESH, GeoType.CONVEX_MESH, GeoType.SDF, GeoType.HFIELD)
_ROUND = (GeoType.CAPSULE, GeoType.CYLINDER, GeoType.CONE)
_PLAIN_SITES = (GeoType.SPHERE, GeoType.CAPSULE, GeoType.CYLINDER, GeoType.BOX)
_SLAB = (200.0, 200.0, 0.1)  # m, of the box below a plane that has no size
_ROLES = ShapeFlags.VISIBLE | ShapeFlags.COLLIDE_SHAPES | ShapeFlags.SITE


def colliding(get: Getter) -> Arr:
    """Return which shapes are colliders."""
    return np.asarray(get("shape_flags") & (ShapeFlags.COLLIDE_SHAPES | ShapeFlags.SITE) == ShapeFlags.COLLIDE_SHAPES)


def write_shapes(ledger: Ledger) -> None:
    """Add a prim for each shape."""
    plan, get = ledger.plan, ledger.get
    kind, size, flags, body = (get(f"shape_{name}") for name in ("type", "scale", "flags", "body"))
    ledger.refuse("shape", ~np.isin(kind, (*_TYPES, *_SOURCED)), "it has no geometry")
    collides, site = colliding(get), flags & ShapeFlags.SITE != 0
    # UsdPhysics forbids a stretched sphere, and a plane on a body, even on one that is fixed to the world.
    slab = (kind == GeoType.PLANE) & collides & (body >= 0)
    meshed = np.isin(kind, _SOURCED) | ((kind == GeoType.ELLIPSOID) & collides) | slab
    size = np.where(slab[:, None], np.where(size * (1, 1, 0) > 0, size, _SLAB), size)
    types = np.where(meshed, "Mesh", [_TYPES.get(each, "") for each in kind.tolist()])
    static = ledger.scope("Static", "Xform") if (body < 0).any() else -1
    parents = np.where(body < 0, static, ledger.prim_of("body", body))
    prims = ledger.prims["shape"] = plan.add_each(parents, get("shape_label"), types)

    scaled = meshed | np.isin(kind, (GeoType.BOX, GeoType.ELLIPSOID))
    mirrored = meshed & (size < 0).any(1)
    plan.place(prims, get("shape_transform"), np.where(scaled[:, None], np.abs(size), 1.0))
    _write_primitives(ledger, ~scaled)
    flat = _write_meshes(ledger, np.flatnonzero(meshed), mirrored, collides)
    plan.apply(prims[collides], "PhysicsCollisionAPI")
    plan.apply(prims[site], "NewtonSiteAPI", "MjcSiteAPI")

    # An import takes these as they are, where it would else make something new of them.
    exact = flat | (kind == GeoType.ELLIPSOID) | (meshed & (kind != GeoType.MESH)) | (meshed & (size != 1).any(1))
    exact |= site & ~np.isin(kind, _PLAIN_SITES) & (kind != GeoType.PLANE) & (kind != GeoType.CONE)
    ledger.told("shape_type", "shape_scale", "shape_transform", "shape_color", "shape_opacity")
    marker = site & np.isin(kind, (GeoType.PLANE, GeoType.CONE))
    ledger.imported("shape_type")[exact | marker] = -1
    ledger.imported("shape_scale")[marker | slab] = np.nan
    ledger.imported("shape_flags")[:] = flags & ~(site * ShapeFlags.COLLIDE_SHAPES)
    ledger.imported("shape_flags")[(flags & ~_ROLES & ~ShapeFlags.COLLIDE_PARTICLES) != 0] = -1
    ledger.imported("shape_collision_group")[site] = 0

    plan.set(prims, "purpose", "token", "guide", flags & ShapeFlags.VISIBLE == 0)
    plan.set(prims, "primvars:displayColor", "color3f[]", get("shape_color")[:, None])
    plan.set(prims, "primvars:displayOpacity", "float[]", get("shape_opacity")[:, None], get("shape_opacity") != 1)
    ledger.write(attributes.SHAPES, np.arange(len(prims)))


def _write_primitives(ledger: Ledger, unscaled: Arr) -> None:
    plan, prims, kind, size = ledger.plan, ledger.prims["shape"], ledger.get("shape_type"), ledger.get("shape_scale")
    plane, axial, (radius, half_height, _) = unscaled & (kind == GeoType.PLANE), np.isin(kind, _ROUND), size.T
    plan.set(prims, "radius", "double", radius, unscaled & ~plane)
    plan.set(prims, "height", "double", 2 * half_height, axial)
    plan.set(prims, "width", "double", size[:, 0], plane)
    plan.set(prims, "length", "double", size[:, 1], plane)
    reach = axial * half_height + np.isin(kind, (GeoType.SPHERE, GeoType.CAPSULE)) * radius
    corner = np.where(plane[:, None], size * (0.5, 0.5, 0.0), np.column_stack([radius, radius, reach]))
    plan.set(prims, "extent", "float3[]", np.stack([-corner, corner], axis=1), unscaled)


def _write_meshes(ledger: Ledger, rows: Arr, mirrored: Arr, collides: Arr) -> Arr:
    """Write each distinct mesh once, and return the mask of the shapes whose mesh has no volume."""
    plan, get, prims = ledger.plan, ledger.get, ledger.prims["shape"]
    users: dict[tuple[Any, ...], list[int]] = defaultdict(list)
    for row in rows.tolist():
        source = get("shape_source")[row] if get("shape_type")[row] in _SOURCED else get("shape_type")[row]
        users[source, *(np.sign(get("shape_scale")[row]) if mirrored[row] else (1, 1, 1))].append(row)
    flat = np.zeros(len(prims), bool)
    for (source, *signs), members in users.items():
        own = prims[members]
        mesh = _triangles(source).transformed(np.diag(signs))
        flat[members] = not len(mesh.faces) or meshes.is_flat(mesh.points)
        holder = own[0]
        if len(own) > 1:
            holder = plan.add(ledger.scope("Meshes", ""), plan.paths[holder], "Mesh")
            plan.references |= dict.fromkeys(own.tolist(), holder)
        write_mesh(ledger, holder, mesh)
        if isinstance(source, Heightfield):
            grid = [source.nrow, source.ncol, source.hx, source.hy, source.min_z, source.max_z, source.base]
            plan.set(holder, attributes.HEIGHT_FIELD, "double[]", [grid])
        elif isinstance(source, Mesh) and (source.maxhullvert or -1) > 0:
            plan.set(own, "newton:maxHullVertices", "int", source.maxhullvert)
    solid = rows[collides[rows]]
    concave = np.isin(get("shape_type")[solid], (GeoType.HFIELD, GeoType.SDF))
    plan.apply(prims[solid], "PhysicsMeshCollisionAPI", "NewtonMeshCollisionAPI")
    plan.set(prims[solid], "physics:approximation", "token", np.where(concave, "none", "convexHull"))
    return flat


def write_mesh(ledger: Ledger, prim: int, mesh: meshes.Triangles) -> None:
    """Give a Mesh prim its points and faces."""
    for name, form, value in (
        ("points", "point3f[]", mesh.points),
        ("faceVertexCounts", "int[]", np.full(len(mesh.faces), 3)),
        ("faceVertexIndices", "int[]", mesh.faces.ravel()),
        ("extent", "float3[]", np.array([mesh.points.min(0), mesh.points.max(0)])),
        ("subdivisionScheme", "token", "none"),
    ):
        ledger.plan.set(prim, name, form, [value])


def _triangles(source: Mesh | Heightfield | int) -> meshes.Triangles:
    """A `GeoType` stands for the unit sphere, or for the unit cube below a plane."""
    if not isinstance(source, Mesh | Heightfield):
        cube = meshes.box(np.full(3, 0.5))
        below = meshes.Triangles(cube.points - (0.0, 0.0, 0.5), cube.faces)
        return below if source == GeoType.PLANE else meshes.revolved(1.0, 1.0, 0.0, rounded=True)
    if isinstance(source, Mesh):
        return meshes.Triangles(source.vertices, source.triangles)
    corners = np.arange(source.nrow * source.ncol).reshape(source.nrow, source.ncol)[:-1, :-1].reshape(-1, 1)
    offsets = (0, 1, source.ncol + 1, 0, source.ncol + 1, source.ncol)
    return meshes.Triangles(source.vertices, (corners + offsets).reshape(-1, 3))
