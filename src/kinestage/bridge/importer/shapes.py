"""Colliders, sites and visual geometry, as rows of the shape table."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np

from kinestage.bridge.attributes import OWN
from kinestage.bridge.importer import meshes
from kinestage.bridge.importer.approximation import Pieces, approximate
from kinestage.bridge.importer.bodies import Bodies
from kinestage.bridge.importer.exact import read_exact
from kinestage.bridge.importer.geometry import KINDS, Geometry, read_geometry
from kinestage.bridge.importer.materials import contact_columns
from kinestage.bridge.importer.meshes import Triangles
from kinestage.bridge.importer.own import in_stated_order, is_exported
from kinestage.bridge.importer.reader import Reader, Rule, filled
from kinestage.model.base import BuilderBase
from kinestage.model.enums import GeoType, ShapeFlags
from kinestage.model.geometry import Heightfield, Mesh
from kinestage.spatial import Arr

_OTHER_GEOMETRY = ("Points", "*Curves", "NurbsPatch", "TetMesh", "Volume")
_HULL_VERTICES = Rule("at least 4, or -1", 4, 2**31, unset=-1)
_GREY = 0.5


@dataclass(frozen=True)
class Shapes:
    """The n prims that become shapes.

    Attributes:
        collider: (n,) whether it has the collision schema, and so may add mass.
        collides: (n,) whether its collisions are on.
        site: (n,) whether it is a site.
        visible: (n,) whether to draw it.
        pieces: By index, the convex pieces of each mesh collider.
        assets: By index, the mesh or height field of each shape that states its type, and is taken as it is.
    """

    geometry: Geometry
    collider: Arr
    collides: Arr
    site: Arr
    visible: Arr
    pieces: dict[int, Pieces]
    assets: dict[int, Mesh | Heightfield]


@dataclass(frozen=True)
class ShapeIndex:
    """Where prims went in the shape table.

    Attributes:
        first: (N,) the first shape of each prim, or -1.
        prim, holder: (S,) the prim of each shape, and the one with its collision settings.
        body, kind, collides, site: (S,) each shape's body, `GeoType` and role.
    """

    first: Arr
    prim: Arr
    holder: Arr
    body: Arr
    kind: Arr
    collides: Arr
    site: Arr


def read_shapes(reader: Reader, bodies: Bodies, up: Arr, *, visuals: bool, sites: bool) -> Shapes:
    """Find the colliders and, if asked or if something refers to them, the sites and visual prims."""
    prims = reader.prims
    drawable, is_site = prims.of_type(*KINDS), prims.with_schema("NewtonSiteAPI")
    holder = _collision_holders(reader, drawable & ~is_site)
    visible = _visible(reader)
    referred = reader.referred_to("mjc:path", "mjc:sideSites", "mjc:target", "mjc:refSite", "mjc:sliderSite")
    referred |= is_site & reader.referred_to("physics:body0", "physics:body1")
    referred |= reader.referred_to(*(name for name in reader.attributes if name.startswith(OWN + "mujoco:")))
    exported = is_exported(reader, slice(None), "shape")
    referred &= ~reader.referred_to(OWN + "mujoco:sensor_mesh")
    essential = (holder >= 0) | (is_site & (sites | referred)) | (drawable & referred) | (exported & ~is_site & visuals)
    exact = drawable & reader.authored(slice(None), OWN + "shape_type")
    decor = drawable & visible & visuals & ~essential & ~is_site & (np.linalg.det(bodies.stretch) != 0)
    rows = np.flatnonzero((essential & drawable | decor) & ~exact)
    with reader.forgiving(np.flatnonzero(decor), "visual-skipped") as skipped:
        geometry = read_geometry(reader, bodies, rows, np.where(holder[rows] >= 0, holder[rows], rows))
    geometry.kind[np.isin(rows, skipped)] = GeoType.NONE
    geometry = _with_marker_sites(geometry, bodies, np.flatnonzero(essential & (exact | ~drawable)))
    geometry = _sorted(geometry, in_stated_order(reader, geometry.rows, "shape"))

    rows, holders = geometry.rows, geometry.holders
    collider, site = holder[rows] >= 0, is_site[rows]
    collides = collider & reader.flags(holders, "physics:collisionEnabled", True)
    triggers = collides & prims.with_schema("PhysxTriggerAPI")[holders]
    reader.note("trigger-ignored", rows[triggers], "the trigger neither collides nor reports")
    collides &= ~triggers
    shapeless = site & np.isin(geometry.kind, (GeoType.MESH, GeoType.CONE, GeoType.PLANE))
    geometry.kind[shapeless], geometry.size[shapeless] = GeoType.SPHERE, (0.005, 0, 0)
    for index in np.flatnonzero(shapeless).tolist():
        geometry.meshes.pop(index, None)

    # A body with nothing else to show shows its colliders, even those that are marked as guides.
    owners, shown = bodies.owner[rows], visible[rows]
    shown = shown | (collider & ~exported[rows] & (owners >= 0) & ~np.isin(owners, owners[shown & ~site]))
    pieces = approximate(reader, bodies, geometry, collider, up)
    assets = read_exact(reader, bodies, geometry, np.flatnonzero(exact[rows]))
    return Shapes(geometry, collider, collides & ~site, site, shown, pieces, assets)


def _sorted(geometry: Geometry, order: Arr) -> Geometry:
    places = np.argsort(order)
    columns = (each[order] for each in (geometry.rows, geometry.holders, geometry.kind, geometry.pose, geometry.size))
    rows, holders, kind, pose, size = columns
    return Geometry(rows, holders, kind, pose, size, {int(places[at]): mesh for at, mesh in geometry.meshes.items()})


def _collision_holders(reader: Reader, solid: Arr) -> Arr:
    """Return, for each prim that collides, the prim with its `PhysicsCollisionAPI`; -1 for the others."""
    prims = reader.prims
    applied = prims.with_schema("PhysicsCollisionAPI")
    odd = np.flatnonzero(applied & prims.of_type(*_OTHER_GEOMETRY))
    reader.unsupported(odd, f"this kind of geometry cannot collide; the types that can are {', '.join(KINDS)}")
    containers = applied & ~prims.of_type(*KINDS, *_OTHER_GEOMETRY)
    above = prims.nearest(containers | prims.with_schema("PhysicsRigidBodyAPI"))
    above = np.where(containers[above] & (above >= 0), above, -1)
    # Isaac Sim puts the schema on the Xform above a mesh. Where prims below have it themselves, it means nothing.
    lent = solid & (above >= 0) & ~np.isin(above, above[applied & solid])
    reader.note("collision-container", np.unique(above[lent]), "the geometry below this prim collides", logging.INFO)
    idle = np.setdiff1d(np.flatnonzero(containers), above[lent])
    reader.note("collision-container-ignored", idle, "PhysicsCollisionAPI has no geometry here to apply to")
    return np.where(applied & solid, np.arange(len(solid)), np.where(lent, above, -1))


def _visible(reader: Reader) -> Arr:
    rows = np.arange(len(reader.paths))
    with reader.forgiving(rows, "visual-skipped"):
        hidden = reader.tokens(rows, "visibility", "inherited") == "invisible"
        purposes = np.append(reader.tokens(rows, "purpose", "default"), "default")
    purpose = purposes[reader.prims.nearest(reader.authored(rows, "purpose"))]
    return np.asarray((reader.prims.nearest(hidden) < 0) & (purpose != "guide") & (purpose != "proxy"))


def _with_marker_sites(geometry: Geometry, bodies: Bodies, rows: Arr) -> Geometry:
    """Add the sites that have no geometry of their own, as small spheres."""
    return Geometry(
        np.concatenate([geometry.rows, rows]),
        np.concatenate([geometry.holders, rows]),
        np.concatenate([geometry.kind, np.full(len(rows), GeoType.SPHERE)]),
        np.concatenate([geometry.pose, bodies.local_pose(rows)]),
        np.concatenate([geometry.size, np.tile((0.005, 0.0, 0.0), (len(rows), 1))]),
        geometry.meshes,
    )


def add_shapes(reader: Reader, scene: BuilderBase, bodies: Bodies, shapes: Shapes, moving: Arr) -> ShapeIndex:
    """Add a shape for each prim or convex piece, and one more that draws a mesh that was split.

    `moving` is the (B,) mask of bodies that forces can move.
    """
    geometry, rows = shapes.geometry, shapes.geometry.rows
    owners = bodies.owner[rows]
    adrift = shapes.collides & (geometry.kind == GeoType.PLANE) & np.append(moving, False)[owners]
    reader.unsupported(rows[adrift], "a Plane is infinite, so it cannot collide on a dynamic body; use a thin Cube")
    flags = (
        shapes.visible * ShapeFlags.VISIBLE
        + shapes.collides * ShapeFlags.COLLIDE_SHAPES
        + shapes.site * ShapeFlags.SITE
    )
    columns = {
        "shape_label": np.array(reader.paths, object)[rows],
        "shape_body": owners,
        "shape_type": geometry.kind,
        "shape_transform": geometry.pose,
        "shape_scale": geometry.size,
        "shape_source": np.full(len(rows), None),
        "shape_flags": flags,
        "shape_collision_group": np.where(shapes.site, 0, scene.default_shape_cfg.collision_group),
        **_looks(reader, rows),
        **contact_columns(reader, scene, geometry, shapes.collider),
    }
    for index, asset in shapes.assets.items():
        columns["shape_source"][index] = asset
    sources = _mesh_sources(reader, shapes)
    counts = (geometry.kind != GeoType.NONE).astype(int)
    counts[list(sources)] *= np.array([len(parts) for parts in sources.values()], int)
    origin, starts = np.repeat(np.arange(len(rows)), counts), np.cumsum(counts) - counts
    columns = {key: values[origin] for key, values in columns.items()}
    for index, parts in sources.items():
        for shape, (suffix, kind, mesh, dropped) in enumerate(parts[: counts[index]], starts[index]):
            columns["shape_label"][shape] += suffix
            columns["shape_type"][shape], columns["shape_source"][shape] = kind, mesh
            columns["shape_flags"][shape] &= ~dropped
    scene.tables.extend("shape", columns, len(origin))

    first = np.full(len(reader.paths), -1)
    first[rows[counts > 0]] = starts[counts > 0]
    collides = columns["shape_flags"] & ShapeFlags.COLLIDE_SHAPES != 0
    prim, holder = rows[origin], geometry.holders[origin]
    return ShapeIndex(first, prim, holder, owners[origin], columns["shape_type"], collides, shapes.site[origin])


def _mesh_sources(reader: Reader, shapes: Shapes) -> dict[int, list[tuple[str, GeoType, Mesh, int]]]:
    """Return the shapes of each mesh prim: label suffix, type, mesh, and the flags that do not apply to it."""
    indices = [index for index in shapes.geometry.meshes if index not in shapes.assets]
    holders = shapes.geometry.holders[indices]
    names = ("newton:maxHullVertices", "mjc:maxhullvert", "physxConvexHullCollision:hullVertexLimit")
    limits = reader.first(holders, {name: reader.numbers(holders, name, rule=_HULL_VERTICES) for name in names}, 0)
    assets: dict[tuple[int, int], Mesh] = {}

    def asset(mesh: Triangles, limit: int = 0) -> Mesh:
        if (id(mesh), limit) not in assets:
            assets[id(mesh), limit] = Mesh(*mesh, maxhullvert=limit or None)
        return assets[id(mesh), limit]

    sources = {}
    for index, limit in zip(indices, limits.astype(int).tolist()):
        whole = shapes.geometry.meshes[index]
        pieces = shapes.pieces[index].meshes if shapes.collides[index] else [whole]
        if len(pieces) == 1 and (pieces[0] is whole or not meshes.is_flat(whole.points)):
            sources[index] = [("", GeoType.MESH, asset(pieces[0], limit), 0)]
            continue
        sources[index] = [
            (f"/piece_{number}" if number else "", GeoType.CONVEX_MESH, asset(piece), int(ShapeFlags.VISIBLE))
            for number, piece in enumerate(pieces)
        ]
        if shapes.visible[index]:
            sources[index].append(("/visual", GeoType.MESH, asset(whole), int(ShapeFlags.COLLIDE_SHAPES)))
    return sources


def _looks(reader: Reader, rows: Arr) -> dict[str, Any]:
    """A bound material's colour wins over `displayColor`, which prims inherit."""
    looks = {}
    with reader.forgiving(np.arange(len(reader.paths)), "visual-skipped"):
        for name, width, default in (("color", 3, _GREY), ("opacity", 0, 1.0)):
            primvar = f"primvars:display{name.title()}"
            source = reader.prims.nearest(reader.sample(primvar).authored)[rows]
            distinct, which = np.unique(source, return_inverse=True)
            shown = np.full((len(distinct), width or 1), default)
            for index in np.flatnonzero(distinct >= 0):
                values = reader.array(int(distinct[index]), primvar, width=width)
                shown[index] = values.sum(axis=0) / len(values) if len(values) else default
            bound = reader.numbers(rows, f"resolved:{name}", width=width)
            looks[f"shape_{name}"] = filled(bound, shown[which].reshape(bound.shape)).clip(0, 1)
    return looks
