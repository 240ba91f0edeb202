"""A robot's visuals with the files that say how they look, for a viewer."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kinestage.errors import UnsupportedPhysicsError
from kinestage.formats.source import ModelText
from kinestage.formats.urdf.document import read_robot
from kinestage.formats.urdf.importer import expanded
from kinestage.formats.urdf.macros import XacroArgs
from kinestage.formats.urdf.meshes import MeshLibrary, compiler_of
from kinestage.formats.urdf.paths import Finder, Packages
from kinestage.formats.urdf.robot import LinkShape


class Visual(NamedTuple):
    """A `<visual>`, its mesh file and the image file of its `<material>`, which may be missing."""

    shape: LinkShape
    mesh: Path | None
    texture: Path | None


def read_visuals(path: Path, packages: Packages, xacro_args: XacroArgs) -> dict[str, list[Visual]]:
    """Return each link's visuals in the order of their shapes, without those whose mesh is not found."""
    text = ModelText.of(path, "URDF")
    root = expanded(text, finder := Finder(text.folder, packages), xacro_args)
    named = {
        material.get("name"): texture.get("filename", "")
        for material in root.iter("material")
        for texture in material.findall("texture")
    }
    robot, settings = read_robot(text, root)
    library, visuals = MeshLibrary(finder, compiler_of(settings)), defaultdict(list)
    shapes = [(link, shape) for link in robot.links.values() for shape in link.shapes if not shape.collides]
    for link, shape in shapes:
        name = shape.texture or (shape.material and named.get(shape.material))
        texture = next(filter(Path.is_file, finder.candidates(name)), Path(name)) if name else None
        with suppress(FileNotFoundError, UnsupportedPhysicsError):
            visuals[link.name].append(
                Visual(shape, library.locate(shape.filename) if shape.filename else None, texture)
            )
    return visuals
