"""Shapes that state their type, such as a height field or an ellipsoid that had to be exported as a mesh."""

import numpy as np

from kinestage.bridge.attributes import HEIGHT_FIELD, OWN
from kinestage.bridge.importer import meshes
from kinestage.bridge.importer.bodies import Bodies
from kinestage.bridge.importer.geometry import Geometry
from kinestage.bridge.importer.reader import Reader, Rule
from kinestage.model.enums import GeoType
from kinestage.model.geometry import Heightfield, Mesh
from kinestage.spatial import Arr

_KIND = Rule("a GeoType", min(GeoType) + 1, max(GeoType))
_SOURCED = (GeoType.MESH, GeoType.CONVEX_MESH, GeoType.SDF, GeoType.HFIELD)


def read_exact(reader: Reader, bodies: Bodies, geometry: Geometry, indices: Arr) -> dict[int, Mesh | Heightfield]:
    """Give the shapes at `indices` their stated types and their prims' scales, and return their assets by index."""
    rows = geometry.rows[indices]
    geometry.kind[indices] = reader.numbers(rows, OWN + "shape_type", GeoType.SPHERE, _KIND)
    geometry.size[indices] = np.abs(np.diagonal(bodies.stretch[rows], axis1=1, axis2=2))
    geometry.size[indices] *= reader.numbers(rows, "radius", 1.0)[:, None]
    assets: dict[int, Mesh | Heightfield] = {}
    distinct: dict[Mesh | Heightfield, Mesh | Heightfield] = {}
    for index, row in zip(indices.tolist(), rows.tolist()):
        if geometry.kind[index] in _SOURCED:
            try:
                mesh, asset = _asset(reader, row, geometry.kind[index])
            except (ValueError, IndexError) as error:
                reader.invalid([row], f"its mesh does not fit its {OWN}shape_type: {error}")
                geometry.kind[index] = GeoType.NONE
                continue
            assets[index] = distinct.setdefault(asset, asset)
            geometry.meshes[index] = mesh.transformed(np.diag(geometry.size[index]))
    return assets


def _asset(reader: Reader, row: int, kind: int) -> tuple[meshes.Triangles, Mesh | Heightfield]:
    points = reader.array(row, "points", width=3)
    counts, corners = (reader.array(row, name, int) for name in ("faceVertexCounts", "faceVertexIndices"))
    mesh = meshes.Triangles(points, meshes.triangulate(points, counts, corners))
    if kind == GeoType.HFIELD:
        nrow, ncol, hx, hy, low, high, base = reader.array(row, HEIGHT_FIELD).tolist()
        return mesh, Heightfield(points[:, 2], int(nrow), int(ncol), hx, hy, low, high, base=base)
    limit = int(reader.numbers(np.array([row]), "newton:maxHullVertices", -1)[0])
    return mesh, Mesh(*mesh, maxhullvert=limit if limit > 0 else None)
