"""Turning a mesh file of any format into ones that MuJoCo reads in full."""

import codecs
import io
import re
import xml.etree.ElementTree as ET
from pathlib import Path
from typing import Any

import numpy as np

from kinestage.model.geometry import is_closed
from kinestage.spatial import Arr

FORMATS = (".stl", ".obj", ".dae", ".ply", ".glb", ".gltf", ".msh")

Encoded = tuple[str, bytes]
"""A suffix, and a file's content."""

_STL_HEADER, _STL_MAX_FACES = 80, 200_000  # bytes, and the most that MuJoCo reads
_STL_FACE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("extra", "<u2")])
_OBJ_PART, _OBJ_VERTEX = re.compile(rb"\n[og](?:[ \t][^\n]*)?(?=\n)"), re.compile(rb"\nv\s+(\S+\s+\S+\s+\S+)")
_OBJ_FACES_WITHOUT = {
    b"\nvn": re.compile(rb"\nf\s++[-\d]++/?+[-\d]*+/?+\s"),
    b"\nvt": re.compile(rb"\nf\s++[-\d]++(?://|\s)"),
}
_COLLADA_SCENERY = frozenset(
    (
        *("library_images", "library_effects", "library_materials", "bind_material", "extra"),
        *("library_cameras", "instance_camera", "library_lights", "instance_light", "library_animations"),
    )
)
_GLTF_COMPRESSION = re.compile(rb'"extensionsRequired"\s*:\s*\[[^\]]*"(\w+_compression)"')
_SAMPLE = 100  # vertices, which show at little cost that most meshes are not flat
_FEW_BYTES = 4096  # a file with under four vertices is smaller
_FLAT, _SHEET = 1e-5, 1e-4  # shares of a mesh's width: what counts as no thickness, and what such a collider is given


def readable(path: Path) -> Encoded:
    """Return a mesh with all of its parts as one. CAD exporters write empty STL, which gives no content."""
    suffix, data = path.suffix.lower(), path.read_bytes()
    if suffix == ".msh" and data:
        return suffix, data
    if suffix == ".obj" and b"\nf" in (data := _obj_text(data)):
        # MuJoCo reads the first part alone, and stumbles on normals and texture coordinates that some faces lack.
        if any(statement in data and face.search(data) for statement, face in _OBJ_FACES_WITHOUT.items()):
            data = re.sub(rb"/\S*", b"", re.sub(rb"\nv[nt][^\n]*", b"", data))
        return suffix, _OBJ_PART.sub(b"", data)
    if suffix == ".stl":
        faces = int.from_bytes(data[_STL_HEADER : _STL_HEADER + 4], "little")
        size = _STL_HEADER + 4 + _STL_FACE.itemsize * faces
        if not faces and len(data) in (_STL_HEADER, size):
            return suffix, b""
        if 0 < faces <= _STL_MAX_FACES and len(data) >= size:
            return suffix, data[:size]
    if suffix in (".glb", ".gltf") and (compression := _GLTF_COMPRESSION.search(data)):
        raise ValueError(f"it needs {compression[1].decode()}; save it without compression")
    scene = _load(suffix, _without_scenery(data) if suffix == ".dae" else data, path)
    mesh = (scene.convert_units("meters") if scene.units else scene).to_mesh()
    if not len(mesh.faces):
        raise ValueError("it is cut short, or has no triangles")
    return _encoded(mesh.vertices, mesh.faces)


def with_thickness(file: Encoded, *, collides: bool) -> Encoded:
    """Make a thin plate of a flat mesh, where MuJoCo would refuse it: as a collider, or for its few vertices."""
    suffix, data = file
    if suffix == ".msh" or not (collides or len(data) < _FEW_BYTES):
        return file
    if suffix == ".stl":
        points = np.frombuffer(data, _STL_FACE, offset=_STL_HEADER + 4)["corners"].reshape(-1, 3)
    else:
        points = np.array(b" ".join(_OBJ_VERTEX.findall(data)).split(), float).reshape(-1, 3)
    if _flat_side(points[:: len(points) // _SAMPLE + 1]) is None:
        return file
    normal = _flat_side(points)
    if normal is None or not (collides or len(np.unique(points, axis=0)) < 4):
        return file
    mesh = _load(suffix, data).to_mesh()
    lift = normal * (_SHEET / 2 * np.ptp(points, axis=0).max())
    faces = np.vstack([mesh.faces, mesh.faces[:, ::-1] + len(mesh.vertices)])
    return _encoded(np.vstack([mesh.vertices + lift, mesh.vertices - lift]), faces)


def solids(path: Path) -> list[Encoded]:
    """Return the parts of an OBJ file that is made of several solids, as a convex decomposition is; else none."""
    if path.suffix.lower() != ".obj":
        return []
    data = _obj_text(path.read_bytes())
    if sum(b"\nf" in part for part in _OBJ_PART.split(data)) < 2:
        return []
    parts = _load(".obj", data, split_objects=True, split_groups=True, group_material=False).dump()
    if len(parts) > 1 and all(
        is_closed(part.vertices, part.faces) and _flat_side(part.vertices) is None for part in parts
    ):
        return [_encoded(part.vertices, part.faces) for part in parts]
    return []


def _flat_side(points: Arr) -> Arr | None:
    """Return the normal of points that lie in one plane."""
    if not len(points) or not np.isfinite(points).all():
        raise ValueError("its vertices are missing, or not finite")
    centred = points - points.mean(axis=0, dtype=float)
    spreads, axes = np.linalg.eigh(centred.T @ centred)
    return axes[:, 0] if spreads[0] <= _FLAT**2 * spreads[2] else None


def _obj_text(data: bytes) -> bytes:
    """Return OBJ in which every statement, the first too, follows a line feed."""
    lines = data.removeprefix(codecs.BOM_UTF8).splitlines()
    return b"\n".join([b"", *map(bytes.lstrip, lines), b""])


def _load(suffix: str, data: bytes, path: Path | None = None, **options: Any) -> Any:
    """Return a trimesh scene, without looks. glTF may keep its buffers beside `path`."""
    import trimesh

    if suffix == ".obj" or (suffix == ".stl" and data.lstrip()[:5].lower() == b"solid" and b"\0" not in data):
        data = data.decode(errors="replace").encode()
    resolver = trimesh.resolvers.FilePathResolver(str(path)) if path and suffix in (".glb", ".gltf") else None
    options |= {"process": False, "skip_materials": True, "ignore_broken": False}
    scene = trimesh.load_scene(io.BytesIO(data), suffix[1:], resolver, **options)
    for mesh in scene.geometry.values():
        mesh.visual = trimesh.visual.ColorVisuals()
    return scene


def _encoded(points: Arr, faces: Arr) -> Encoded:
    if len(faces) <= _STL_MAX_FACES:
        records = np.zeros(len(faces), _STL_FACE)
        records["corners"] = points[faces]
        return ".stl", bytes(_STL_HEADER) + len(faces).to_bytes(4, "little") + records.tobytes()
    import trimesh

    return ".obj", str(trimesh.Trimesh(points, faces).export(file_type="obj", include_normals=False, digits=9)).encode()


def _without_scenery(collada: bytes) -> bytes:
    """Remove all but geometry, since the reader gives up on a material or a camera that it cannot follow."""
    root = ET.fromstring(collada.strip(b"\0 \t\r\n"))
    for parent in root.iter():
        parent[:] = [child for child in parent if child.tag.rpartition("}")[2] not in _COLLADA_SCENERY]
    return bytes(ET.tostring(root))
