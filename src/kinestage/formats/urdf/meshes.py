"""Finding and reading the meshes of a URDF robot."""

import io
import os
import re
import xml.etree.ElementTree as ET
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from kinestage.errors import InvalidPhysicsError, UnsupportedPhysicsError, diagnose
from kinestage.formats.urdf.document import Document

Packages = Mapping[str, str | os.PathLike[str]]
_FORMATS = (".stl", ".obj", ".msh", ".dae", ".ply")
_STL_HEADER, _STL_FACE, _STL_MAX_FACES = 80, 50, 200_000  # bytes, bytes, and the most that MuJoCo reads
_COLLADA_LOOKS = ("library_images", "library_effects", "library_materials", "bind_material", "extra")
_ROS_FIND = re.compile(r"^(?:file://)?\$\(find +([^)\s]+)\)")


def gather_meshes(document: Document, packages: Packages) -> dict[str, bytes]:
    """Return the mesh files, and give the document their new names. Visuals that cannot be read are removed.

    MuJoCo knows a mesh by its file's stem, so `visual/base.stl` and `collision/base.stl` need names of their own.
    """
    names: dict[Path, str] = {}
    files: dict[str, bytes] = {}
    skipped: list[str] = []
    for link_name, link in document.links.items():
        for part in link.findall("collision") + link.findall("visual"):
            mesh = part.find("geometry/mesh")
            if mesh is None:
                continue
            owner, filename = f"link {link_name!r}", mesh.get("filename", "").strip()
            try:
                path = _locate(document, owner, filename, packages)
                if path not in names:
                    suffix, data = _readable(owner, path)
                    names[path] = f"{path.stem}-{len(names)}{suffix}"
                    files[names[path]] = data
            except (FileNotFoundError, InvalidPhysicsError, UnsupportedPhysicsError) as error:
                if part.tag == "collision":
                    raise type(error)(f"{document.source.name}: {error}") from None
                skipped.append(str(error))
                link.remove(part)
                continue
            mesh.set("filename", names[path])
            if not files[names[path]]:
                diagnose("urdf-ignored", f"{document.source.name}: {owner}: the mesh {filename!r} has no triangles")
                link.remove(part)
    if skipped:
        diagnose("visual-skipped", f"{document.source.name}: {len(skipped)} visual(s) left out, first {skipped[0]}")
    return {name: data for name, data in files.items() if data}


def _locate(document: Document, owner: str, filename: str, packages: Packages) -> Path:
    written = PurePosixPath(filename.replace("\\", "/"))
    if written.suffix.lower() not in _FORMATS:
        raise UnsupportedPhysicsError(f"{owner}: the mesh {filename!r} must be one of {', '.join(_FORMATS)}")
    folder, compiler = document.source.folder, document.root.find("mujoco/compiler")
    extension = {} if compiler is None else compiler.attrib
    mesh_folder = folder / extension.get("meshdir", extension.get("assetdir", ""))
    scheme, _, rest = _ROS_FIND.sub(r"package://\1", filename.replace("\\", "/")).partition("://")
    hint = ""
    if extension.get("strippath") == "true":
        candidates = [mesh_folder / written.name]
    elif scheme in ("package", "model"):
        package, _, inside = rest.partition("/")
        candidates = [root / inside for root in _package_folders(package, folder, packages)]
        hint = f"; pass packages={{{package!r}: FOLDER}}, or set ROS_PACKAGE_PATH"
    else:
        candidates = [folder / unquote(rest) if scheme == "file" else mesh_folder / written]
    if "meshdir" in extension:  # files written for older MuJoCo count on it to strip the folders
        candidates.append(mesh_folder / written.name)
    for path in candidates:
        if os.path.isfile(path):
            return path
    raise FileNotFoundError(f"{owner}: the mesh {filename!r} was not found from {folder}{hint}")


def _package_folders(package: str, folder: Path, packages: Packages) -> Iterator[Path]:
    """Yield where a package may be, likeliest first."""
    if package in packages:
        yield Path(packages[package])
        return
    for around in (folder, *folder.parents):
        yield from _in_workspace(around, package, repositories=around.name == "src")
    for entry in filter(None, os.environ.get("ROS_PACKAGE_PATH", "").split(os.pathsep)):
        yield from _in_workspace(Path(entry), package, repositories=True)
    for entry in filter(None, os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep)):
        yield Path(entry, "share", package)
    yield from (folder, folder.parent)  # a package whose folder was renamed


def _in_workspace(folder: Path, package: str, *, repositories: bool) -> Iterator[Path]:
    """Yield the places for a package at or in a folder. A workspace groups its packages in `repositories`."""
    if folder.name == package:
        yield folder
    yield folder / package
    if repositories:
        yield from (repository / package for repository in sorted(folder.glob("*/")))


def _readable(owner: str, path: Path) -> tuple[str, bytes]:
    """Return a mesh as a suffix and content that MuJoCo reads. CAD exporters write empty STL, which gives none."""
    suffix, data = path.suffix.lower(), path.read_bytes()
    if suffix in (".obj", ".msh") and data:
        return suffix, data
    if suffix == ".stl":
        faces = int.from_bytes(data[_STL_HEADER : _STL_HEADER + 4], "little")
        size = _STL_HEADER + 4 + _STL_FACE * faces
        if not faces and len(data) in (_STL_HEADER, size):
            return suffix, b""
        if 0 < faces <= _STL_MAX_FACES and len(data) >= size:
            return suffix, data[:size]

    import trimesh

    try:
        file = io.BytesIO(_without_looks(data) if suffix == ".dae" else data)
        scene = trimesh.load_scene(file, suffix[1:], ignore_broken=False)
        mesh = (scene.convert_units("meters") if scene.units else scene).to_mesh()
    except Exception as error:  # each of its readers fails in its own way
        raise InvalidPhysicsError(f"{owner}: the mesh {path} is damaged: {error}") from None
    if not len(mesh.faces):
        raise InvalidPhysicsError(f"{owner}: the mesh {path} is cut short, or has no triangles")
    text = trimesh.Trimesh(mesh.vertices, mesh.faces).export(file_type="obj", include_normals=False, digits=9)
    return ".obj", str(text).encode()


def _without_looks(collada: bytes) -> bytes:
    """Remove the materials, since the reader drops the triangles of one that it cannot follow."""
    root = ET.fromstring(collada)
    for parent in root.iter():
        parent[:] = [child for child in parent if child.tag.rpartition("}")[2] not in _COLLADA_LOOKS]
    return bytes(ET.tostring(root))
