"""Giving each mesh shape of a robot its files."""

import os
import xml.etree.ElementTree as ET
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from kinestage.errors import InvalidPhysicsError, UnsupportedPhysicsError, diagnose
from kinestage.formats.source import ModelText
from kinestage.formats.urdf.mesh_files import FORMATS, Encoded, readable, solids, with_thickness
from kinestage.formats.urdf.paths import Finder
from kinestage.formats.urdf.robot import LinkShape, MeshFile, Robot
from kinestage.model.enums import GeoType


def compiler_of(settings: ET.Element) -> dict[str, str]:
    """Return the attributes of the `<compiler>`s in a `<mujoco>`."""
    return {key: value for each in settings.iter("compiler") for key, value in each.items()}


def read_meshes(source: ModelText, robot: Robot, finder: Finder, compiler: Mapping[str, str]) -> None:
    """Read every mesh once. Visuals that cannot be read are removed. `compiler` is that of `<mujoco>`."""
    library, skipped = MeshLibrary(finder, compiler), []
    for link in robot.links.values():
        for shape in [shape for shape in link.shapes if shape.kind == GeoType.MESH]:
            try:
                library.fill(shape)
            except (FileNotFoundError, InvalidPhysicsError, UnsupportedPhysicsError) as error:
                if shape.collides:
                    raise type(error)(f"{source.name}: link {link.name!r}: {error}") from None
                skipped.append(f"link {link.name!r}: {error}")
            else:
                if not shape.pieces:
                    problem = f"the mesh {shape.filename!r} has no triangles"
                    diagnose("urdf-ignored", f"{source.name}: link {link.name!r}: {problem}")
        link.shapes = [shape for shape in link.shapes if shape.kind != GeoType.MESH or shape.pieces]
    if skipped:
        diagnose("visual-skipped", f"{source.name}: {len(skipped)} visual(s) left out, first {skipped[0]}")


class MeshLibrary:
    """The mesh files that were read so far."""

    def __init__(self, finder: Finder, compiler: Mapping[str, str]) -> None:
        self.finder, self.compiler = finder, compiler
        self._whole: dict[Path, Encoded] = {}
        self._files: dict[Encoded, MeshFile] = {}
        self._uses: dict[tuple[str, bool], tuple[MeshFile | None, list[MeshFile]]] = {}

    def fill(self, shape: LinkShape) -> None:
        """Set a shape's `mesh` and `pieces`."""
        use = shape.filename, shape.collides
        if use not in self._uses:
            path = self.locate(shape.filename)
            try:
                self._uses[use] = self._read(path, shape.collides)
            except (ImportError, MemoryError):
                raise
            except Exception as error:  # each format's reader fails in its own way
                raise InvalidPhysicsError(f"the mesh {path} cannot be read: {error}") from None
        shape.mesh, shape.pieces = self._uses[use]

    def _read(self, path: Path, collides: bool) -> tuple[MeshFile | None, list[MeshFile]]:
        if path not in self._whole:
            self._whole[path] = readable(path)
        if not self._whole[path][1]:
            return None, []
        mesh = self._named(path, with_thickness(self._whole[path], collides=collides))
        return mesh, [self._named(path, part) for part in (solids(path) if collides else ())] or [mesh]

    def _named(self, path: Path, file: Encoded) -> MeshFile:
        """MuJoCo knows a mesh by its file's name, and `visual/base.stl` is not `collision/base.stl`."""
        return self._files.setdefault(file, MeshFile(f"{path.stem}-{len(self._files)}{file[0]}", file[1]))

    def locate(self, filename: str) -> Path:
        """Return the file that a `<mesh>` names."""
        written = PurePosixPath(filename.replace("\\", "/"))
        if written.suffix.lower() not in FORMATS:
            raise UnsupportedPhysicsError(f"the mesh {filename!r} must be one of {', '.join(FORMATS)}")
        for path in self._candidates(filename, written.name):
            if os.path.isfile(path):
                return path
        raise self.finder.missing("the mesh", filename)

    def _candidates(self, filename: str, name: str) -> Iterator[Path]:
        folder = self.finder.folder / self.compiler.get("meshdir", self.compiler.get("assetdir", ""))
        strips = self.compiler.get("strippath") == "true"
        if not strips:
            yield from self.finder.candidates(filename, folder)
        if strips or "meshdir" in self.compiler:  # files written for older MuJoCo count on it to strip the folders
            yield folder / name
