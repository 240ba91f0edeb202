"""The geometry of prims: a primitive where the transform leaves one, and otherwise a mesh, all in metres."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kinestage import spatial
from kinestage.bridge.importer import meshes
from kinestage.bridge.importer.bodies import Bodies, tidy
from kinestage.bridge.importer.meshes import Triangles
from kinestage.bridge.importer.reader import NON_NEGATIVE, POSITIVE, Reader, Rule
from kinestage.model.enums import GeoType
from kinestage.spatial import Arr

ROUND = {
    "Capsule": GeoType.CAPSULE,
    "Capsule_1": GeoType.CAPSULE,
    "Cylinder": GeoType.CYLINDER,
    "Cylinder_1": GeoType.CYLINDER,
    "Cone": GeoType.CONE,
}
KINDS = {"Cube": GeoType.BOX, "Sphere": GeoType.SPHERE, "Plane": GeoType.PLANE, "Mesh": GeoType.MESH, **ROUND}

_HALF = np.sqrt(0.5)
_Z_TO_AXIS = np.array([(0, _HALF, 0, _HALF), (-_HALF, 0, 0, _HALF), (0, 0, 0, 1)])
_FLIP_Z = (1.0, 0.0, 0.0, 0.0)
_SIZE_RANGE = "its size must be from 1e-9 m to 1e9 m"
_NEARLY = 5e-4  # a transform that was printed to four digits distorts by less, and a mesh would be further off
_EXTENT = Rule("zero or more, and finite", 0)


@dataclass
class Geometry:
    """The shapes of n prims.

    Attributes:
        rows: (n,) the prims.
        holders: (n,) the prims with their collision settings: themselves, or a container above them.
        kind: (n,) a `GeoType`; NONE where the prim is malformed.
        pose: (n, 7) in the frame of the prim's body.
        size: (n, 3) as in `shape_scale`.
        meshes: By index, the triangles of each MESH. Equal instances share one object.
    """

    rows: Arr
    holders: Arr
    kind: Arr
    pose: Arr
    size: Arr
    meshes: dict[int, Triangles] = field(default_factory=dict)


def read_geometry(reader: Reader, bodies: Bodies, rows: Arr, holders: Arr) -> Geometry:
    """Read prims whose types are in `KINDS`."""
    kind = np.array([KINDS[reader.prims.type_names[row]] for row in rows.tolist()], int)
    turn = _Z_TO_AXIS[np.full(len(rows), 2)]
    axial = np.isin(kind, [GeoType.PLANE, *ROUND.values()])
    turn[axial] = _Z_TO_AXIS[reader.choice(rows[axial], "axis", "Z", "XYZ")]
    stretch = bodies.stretch[rows]
    axes = spatial.quat_to_matrix(turn[axial]).round()
    stretch[axial] = axes.mT @ stretch[axial] @ axes
    pose = bodies.local_pose(rows)
    pose[:, 3:] = spatial.quat_multiply(pose[:, 3:], turn)

    dimensions = _dimensions(reader, rows, kind)
    factors = np.abs(np.diagonal(stretch, axis1=1, axis2=2))
    x, y, z = factors.T
    circular, uniform = np.isclose(x, y, rtol=_NEARLY, atol=0), np.isclose(x, z, rtol=_NEARLY, atol=0)
    bottom, top, half_height = dimensions.T
    size = dimensions * factors
    is_round = np.isin(kind, list(ROUND.values()))
    size[is_round] = np.stack([bottom * x, half_height * z, 0 * z], axis=1)[is_round]
    plain = (np.abs(stretch) > _NEARLY * factors[:, None]).sum(axis=(1, 2)) == 3
    plain &= (factors > 0).all(axis=1)
    plain &= ~is_round | (circular & ((bottom == top) | (kind == GeoType.CONE)) & (uniform | (kind != GeoType.CAPSULE)))

    geometry = Geometry(rows, holders, kind.copy(), pose, size)
    balls = plain & (((kind == GeoType.SPHERE) & circular & uniform) | ((kind == GeoType.CAPSULE) & (half_height == 0)))
    geometry.kind[kind == GeoType.SPHERE] = GeoType.ELLIPSOID
    geometry.kind[balls], size[balls, 1:] = GeoType.SPHERE, 0.0
    upended = plain & (kind == GeoType.CONE) & (stretch[:, 2, 2] < 0)
    pose[upended, 3:] = spatial.quat_multiply(pose[upended, 3:], _FLIP_Z)
    for index in np.flatnonzero(kind == GeoType.PLANE).tolist():
        normal = np.linalg.inv(stretch[index])[2]
        pose[index, 3:] = spatial.quat_multiply(pose[index, 3:], spatial.quat_between((0, 0, 1), normal))

    scales = np.linalg.norm(stretch, axis=1)
    longest = dimensions.max(axis=1) * scales.max(axis=1)
    shortest = np.where(dimensions > 0, dimensions, np.inf).min(axis=1) * scales.min(axis=1)
    absurd = ~np.isin(kind, (GeoType.PLANE, GeoType.MESH)) & (_absurd(longest) | _absurd(shortest))
    reader.invalid(rows[absurd], _SIZE_RANGE)
    geometry.kind[absurd] = GeoType.NONE

    cache: dict[Any, Triangles | None] = {}
    for index in np.flatnonzero((kind == GeoType.MESH) | (~plain & ~absurd & (kind != GeoType.PLANE))).tolist():
        mesh = _mesh(reader, rows[index], kind[index], dimensions[index], stretch[index], cache)
        if mesh and _absurd(mesh.diameter()):
            reader.invalid(rows[[index]], _SIZE_RANGE)
            mesh = None
        geometry.kind[index], size[index] = GeoType.MESH if mesh else GeoType.NONE, 1.0
        if mesh:
            geometry.meshes[index] = mesh
    geometry.pose = tidy(pose)
    return geometry


def _absurd(size: Any) -> Any:
    return (size < 1e-9) | (size > 1e9)


def _dimensions(reader: Reader, rows: Arr, kind: Arr) -> Arr:
    """Return (n, 3) unscaled half extents or, for round shapes, the bottom radius, top radius and half height."""
    out = np.ones((len(rows), 3))
    out[kind == GeoType.BOX] = reader.numbers(rows[kind == GeoType.BOX], "size", 2.0, POSITIVE)[:, None] / 2
    out[kind == GeoType.SPHERE] = reader.numbers(rows[kind == GeoType.SPHERE], "radius", 1.0, POSITIVE)[:, None]
    planes = kind == GeoType.PLANE
    extents = [reader.numbers(rows[planes], name, 2.0, _EXTENT) for name in ("width", "length")]
    out[planes] = np.stack([*extents, 0 * extents[0]], axis=1)
    for type_name, shape in ROUND.items():
        mask = reader.prims.of_type(type_name)[rows]
        radius, height = (0.5, 1.0) if shape == GeoType.CAPSULE else (1.0, 2.0)
        if type_name.endswith("_1"):
            bottom, top = (reader.numbers(rows[mask], n, radius, _EXTENT) for n in ("radiusBottom", "radiusTop"))
            reader.invalid(rows[mask][bottom + top == 0], "radiusBottom and radiusTop are both 0")
            bottom[bottom + top == 0] = radius
        else:
            bottom = reader.numbers(rows[mask], "radius", radius, POSITIVE)
            top = bottom * (shape != GeoType.CONE)
        heights = reader.numbers(rows[mask], "height", height, NON_NEGATIVE if shape == GeoType.CAPSULE else POSITIVE)
        out[mask] = np.stack([bottom, top, heights / 2], axis=1)
    return out


def _mesh(
    reader: Reader, row: int, kind: int, dimensions: Arr, stretch: Arr, cache: dict[Any, Triangles | None]
) -> Triangles | None:
    if kind == GeoType.MESH:
        names = ("points", "faceVertexCounts", "faceVertexIndices", "holeIndices")
        left_handed = reader.tokens(np.array([row]), "orientation", "rightHanded")[0] == "leftHanded"
        key: Any = (*(id(reader.sample(n).values[row]) if reader.authored(row, n) else 0 for n in names), left_handed)
        if cache.get(key) is None:
            mesh = _polygons(reader, row)
            cache[key] = mesh.flipped() if mesh and left_handed else mesh
    elif (key := (kind, *dimensions)) not in cache:
        bottom, top, half_height = dimensions
        rounded = kind in (GeoType.SPHERE, GeoType.CAPSULE)
        half_height *= kind != GeoType.SPHERE
        cache[key] = (
            meshes.box(dimensions) if kind == GeoType.BOX else meshes.revolved(bottom, top, half_height, rounded)
        )
    unscaled, scaled_key = cache[key], (key, stretch.round(12).tobytes())
    if unscaled and scaled_key not in cache:
        cache[scaled_key] = unscaled.transformed(stretch)
    return cache.get(scaled_key)


def _polygons(reader: Reader, row: int) -> Triangles | None:
    points = reader.array(row, "points", width=3)
    counts, indices, holes = (
        reader.array(row, n, int) for n in ("faceVertexCounts", "faceVertexIndices", "holeIndices")
    )
    if len(points) < 3 or np.linalg.matrix_rank(points - points[0], rtol=1e-7) < 2:
        reader.invalid([row], f"the mesh has {len(points)} points; it needs at least 3 that are not in a line")
    elif (counts < 0).any() or counts.sum() != len(indices):
        reader.invalid([row], f"faceVertexCounts add up to {counts.sum()}, but faceVertexIndices has {len(indices)}")
    elif ((indices < 0) | (indices >= len(points))).any():
        reader.invalid([row], f"faceVertexIndices must be from 0 to {len(points) - 1}")
    else:
        kept = ~np.isin(np.arange(len(counts)), holes)
        mesh = Triangles(points, meshes.triangulate(points, counts[kept], indices[np.repeat(kept, counts)]))
        if np.abs(mesh.areas()).max(initial=0) > (1e-6 * mesh.diameter()) ** 2:
            return mesh
        if not len(counts) and not meshes.is_flat(points):
            return meshes.hull(points)
        reader.invalid([row], "the mesh has no face with an area")
    return None
