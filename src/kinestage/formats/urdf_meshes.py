"""Finding and reading the meshes of a URDF robot."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from kinestage.errors import UnsupportedPhysicsError, diagnose
from kinestage.formats.urdf_document import Document

Packages = Mapping[str, str | os.PathLike[str]]
_FORMATS = (".stl", ".obj", ".msh")
_STL_VERTEX = re.compile(rb"vertex\s+(\S+\s+\S+\s+\S+)")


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
            try:
                path = _locate(document, f"link {link_name!r}", mesh.get("filename", ""), packages)
            except (FileNotFoundError, UnsupportedPhysicsError) as error:
                if part.tag == "collision":
                    raise type(error)(f"{document.source.name}: {error}") from None
                skipped.append(str(error))
                link.remove(part)
                continue
            if path not in names:
                suffix, data = _readable(path.suffix.lower(), path.read_bytes())
                names[path] = f"{path.stem}-{len(names)}{suffix}"
                files[names[path]] = data
            mesh.set("filename", names[path])
    if skipped:
        diagnose("visual-skipped", f"{document.source.name}: {len(skipped)} visual(s) left out, first {skipped[0]}")
    return files


def _locate(document: Document, owner: str, filename: str, packages: Packages) -> Path:
    written = PurePosixPath(filename.replace("\\", "/"))
    if written.suffix.lower() not in _FORMATS:
        raise UnsupportedPhysicsError(f"{owner}: MuJoCo cannot read the mesh {filename!r}; convert it to STL or OBJ")
    folder, compiler = document.source.folder, document.root.find("mujoco/compiler")
    extension = {} if compiler is None else compiler.attrib
    mesh_folder = folder / extension.get("meshdir", extension.get("assetdir", ""))
    scheme, _, rest = filename.replace("\\", "/").partition("://")
    hint = ""
    if extension.get("strippath") == "true":
        candidates = [mesh_folder / written.name]
    elif scheme in ("package", "model"):
        package, _, inside = rest.partition("/")
        candidates = [root / inside for root in _package_folders(package, folder, packages)]
        hint = f"; pass packages={{{package!r}: FOLDER}}"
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
        if around.name == package:
            yield around
        yield around / package
    for variable, inside in (("ROS_PACKAGE_PATH", ""), ("AMENT_PREFIX_PATH", "share")):
        for entry in filter(None, os.environ.get(variable, "").split(os.pathsep)):
            yield Path(entry) if Path(entry).name == package else Path(entry, inside, package)
    yield from (folder, folder.parent)  # a package whose folder was renamed


def _readable(suffix: str, data: bytes) -> tuple[str, bytes]:
    """Turn a text STL, which MuJoCo does not read, into OBJ."""
    if suffix != ".stl" or len(data) == 84 + 50 * int.from_bytes(data[80:84], "little"):
        return suffix, data
    corners = _STL_VERTEX.findall(data)
    if not corners or b"endsolid" not in data:
        return suffix, data
    numbers = {corner: number for number, corner in enumerate(dict.fromkeys(corners), 1)}
    faces = zip(*[map(numbers.get, corners)] * 3)
    lines = [b"v " + b" ".join(corner.split()) for corner in numbers] + [b"f %d %d %d" % face for face in faces]
    return ".obj", b"\n".join(lines)
