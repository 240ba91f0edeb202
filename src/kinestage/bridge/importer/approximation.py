"""What a mesh collider collides as, given its `physics:approximation` and whether it moves."""

import functools
import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kinestage import spatial
from kinestage.bridge.importer import convex, meshes
from kinestage.bridge.importer.bodies import Bodies
from kinestage.bridge.importer.decomposition import Decomposer
from kinestage.bridge.importer.geometry import Geometry
from kinestage.bridge.importer.meshes import Triangles
from kinestage.bridge.importer.reader import Reader
from kinestage.model.enums import GeoType
from kinestage.model.kinematics import with_world
from kinestage.spatial import IDENTITY, Arr

_APPROXIMATIONS = (
    *("none", "convexHull", "convexDecomposition", "boundingSphere", "boundingCube", "meshSimplification"),
    *("sdf", "sphereFill"),  # PhysX's additions, both of which follow the surface
)


class Pieces(NamedTuple):
    """Convex meshes that stand for one collider, and the decision to report, as code, text and log level."""

    meshes: list[Triangles]
    note: tuple[str, str, int] | None = None


def approximate(reader: Reader, bodies: Bodies, geometry: Geometry, colliders: Arr, up: Arr) -> dict[int, Pieces]:
    """Return the pieces of each mesh in the mask `colliders`. Those with a bounding shape become it, in `geometry`."""
    indices = np.array([index for index in geometry.meshes if colliders[index]], int)
    rows = geometry.rows[indices]
    modes = reader.tokens(geometry.holders[indices], "physics:approximation", "", _APPROXIMATIONS)
    modes[reader.prims.with_schema("NewtonSDFCollisionAPI")[rows]] = "sdf"
    # MuJoCo's own meshes are hulls, and so is a primitive that was stretched into a mesh.
    hulls = reader.prims.with_schema("MjcCollisionAPI", "MjcMeshCollisionAPI")[rows] & (modes == "")
    modes[hulls | ~reader.prims.of_type("Mesh")[rows]] = "convexHull"
    owners = bodies.owner[rows]
    dynamic = np.append(~bodies.kinematic, False)[owners]
    world = spatial.transform_multiply(with_world(bodies.pose, IDENTITY)[owners], geometry.pose[indices])
    from_world, origins = spatial.transform_inverse(world), bodies.pose[~bodies.kinematic, :3]

    result: dict[int, Pieces] = {}
    cache: dict[tuple[int, str, bytes], Pieces] = {}
    decomposer = Decomposer()
    for index, row, mode, moves, frame in zip(indices.tolist(), rows, modes, dynamic, from_world):
        mesh = geometry.meshes[index]
        if mode in ("boundingSphere", "boundingCube"):
            _bound(geometry, index, mode)
            continue
        upwards = spatial.quat_rotate(frame[3:], up)
        key = (id(mesh), mode, b"" if moves else upwards.round(6).tobytes())
        if key not in cache:
            decompose = functools.partial(decomposer.pieces, path=reader.paths[row])
            inside = spatial.transform_point(frame, origins)
            cache[key] = _pieces(mesh, mode, None if moves else upwards, inside, decompose)
        result[index] = pieces = cache[key]
        if pieces.note:
            reader.note(pieces.note[0], [row], *pieces.note[1:])
        if not pieces.meshes:
            reader.unsupported(
                [row],
                f"a concave mesh collides exactly only up to {convex.MAX_TRIANGLES:,} triangles, and this has "
                f"{len(mesh.faces):,}. Simplify it, or set physics:approximation to convexDecomposition.",
            )
    return result


def _bound(geometry: Geometry, index: int, mode: str) -> None:
    points = geometry.meshes.pop(index).points
    centre, half = (points.max(axis=0) + points.min(axis=0)) / 2, np.ptp(points, axis=0) / 2
    geometry.pose[index, :3] = spatial.transform_point(geometry.pose[index], centre)
    if mode == "boundingCube":
        geometry.kind[index], geometry.size[index] = GeoType.BOX, np.maximum(half, 1e-3 * half.max())
    else:
        radius = np.linalg.norm(points - centre, axis=1).max()
        geometry.kind[index], geometry.size[index] = GeoType.SPHERE, (radius, 0, 0)


def _holds_a_space(surface: Triangles, origins: Arr) -> bool:
    """Whether a closed mesh has a cavity, or is a room: it faces inwards, and one of the `origins` is in it."""
    if not meshes.is_solid(surface):
        return False
    if surface.volume() > 0:
        return any(part.volume() < 0 for part in meshes.components(surface))
    boxed = ((origins > surface.points.min(axis=0)) & (origins < surface.points.max(axis=0))).all(axis=1)
    return any(meshes.winding_number(surface, origin) < -0.5 for origin in origins[boxed][:100])


def _pieces(
    mesh: Triangles, mode: str, up: Arr | None, origins: Arr, decompose: Callable[[Triangles], list[Triangles]]
) -> Pieces:
    """Split one mesh. `up` and the dynamic bodies' `origins` are in its frame; `up` is None if the mesh is on one."""
    flat = meshes.is_flat(mesh.points)
    if mode == "convexHull" and not flat:
        return Pieces([mesh])
    surface = meshes.surface(mesh)
    if meshes.is_flat(surface.points) and (mode == "convexHull" or up is None):
        slab, thickness = convex.thickened_hull(surface, up)
        return Pieces([slab], _thickened(thickness))
    hollow = up is not None and _holds_a_space(surface, origins)
    if not hollow and meshes.is_convex(surface):
        return Pieces([mesh if len(np.unique(mesh.faces)) == len(mesh.points) else meshes.welded(surface)])
    if up is None and mode == "":
        text = "a moving concave mesh collides as its hull; set physics:approximation to choose"
        return Pieces([mesh], ("mesh-convex-hull", text, logging.WARNING))
    small_solid = len(surface.faces) <= convex.MAX_CUTTING_PLANES and meshes.is_solid(surface)
    if not (small_solid or flat) and (up is None or mode == "convexDecomposition"):
        pieces = decompose(surface)
        level = logging.INFO if mode == "convexDecomposition" else logging.WARNING
        return Pieces(pieces, ("mesh-decomposed", f"approximated by {len(pieces)} convex pieces", level))
    if len(surface.faces) > convex.MAX_TRIANGLES:
        return Pieces([])
    pieces, thickness = convex.exact_pieces(surface, np.zeros(3) if up is None else up, hollow)
    split = ("mesh-split", f"split into {len(pieces)} convex pieces with the same surface", logging.INFO)
    return Pieces(pieces, _thickened(thickness) if thickness else split)


def _thickened(thickness: float) -> tuple[str, str, int]:
    return "mesh-thickened", f"the mesh encloses no volume, so it was made {thickness:.3g} m thick", logging.INFO
