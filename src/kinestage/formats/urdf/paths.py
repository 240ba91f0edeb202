"""Finding the files that a URDF or xacro file names."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

Packages = Mapping[str, str | os.PathLike[str]]

_IN_PACKAGE = re.compile(r"(?:file://)?(?:(?:package|model)://([^/]*)|\$\(find +([^)\s]+) *\))/*(.*)", re.DOTALL)
_FILE_URL = re.compile(r"\Afile:(?://(?:localhost(?=/))?)?(?:/(?=[A-Za-z]:))?")
_MANIFEST_NAME = re.compile(rb"<name>\s*([^<\s]+)")
_LEVELS_UP = 3


class Finder(NamedTuple):
    """Where to look for files.

    Attributes:
        folder: The robot's.
        packages: The folders that the caller gave.
    """

    folder: Path
    packages: Packages

    def candidates(self, filename: str, start: Path | None = None) -> Iterator[Path]:
        """Yield where a file may be, likeliest first. A relative path begins at `start`, or the robot's folder."""
        filename = filename.replace("\\", "/")
        for spelling in dict.fromkeys((filename, unquote(filename))):
            if match := _IN_PACKAGE.fullmatch(spelling):
                package, inside = match[1] or match[2] or "", match[3]
                yield from (root / inside for root in self._package_folders(package))
                if package not in self.packages:  # Bullet's package://name.obj is a plain relative path
                    yield self.folder / package / inside
            else:
                # Bullet and Isaac Gym also start from the folders above the robot's.
                roots = (start or self.folder, *self.folder.parents[:_LEVELS_UP])
                yield from (root / _FILE_URL.sub("", spelling) for root in roots)

    def missing(self, what: str, filename: str) -> FileNotFoundError:
        """Return the error for a file that is in none of its places."""
        hint = ""
        if match := _IN_PACKAGE.fullmatch(filename.replace("\\", "/")):
            package = match[1] or match[2]
            hint = f"; pass packages={{{package!r}: FOLDER}}, or set ROS_PACKAGE_PATH"
            if package in self.packages:
                return FileNotFoundError(f"{what} {filename!r} was not found in {self.packages[package]}")
        return FileNotFoundError(f"{what} {filename!r} was not found from {self.folder}{hint}")

    def _package_folders(self, package: str) -> Iterator[Path]:
        if package in self.packages:
            yield Path(self.packages[package]).absolute()
            return
        for around in (self.folder, *self.folder.parents):
            yield from _in_workspace(around, package, repositories=around.name == "src")
        for entry in filter(None, os.environ.get("ROS_PACKAGE_PATH", "").split(os.pathsep)):
            yield from _in_workspace(Path(entry), package, repositories=True)
        for entry in filter(None, os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep)):
            yield Path(entry, "share", package)
        yield from (self.folder, self.folder.parent)  # a package whose folder was renamed


def _in_workspace(folder: Path, package: str, *, repositories: bool) -> Iterator[Path]:
    """Yield the places for a package at or in a folder. A workspace groups its packages in `repositories`."""
    if package in (folder.name, _declared_name(folder)):
        yield folder
    yield folder / package
    if repositories:
        yield from (repository / package for repository in sorted(folder.glob("*/")))


def _declared_name(folder: Path) -> str | None:
    manifest = folder / "package.xml"
    match = _MANIFEST_NAME.search(manifest.read_bytes()) if os.path.isfile(manifest) else None
    return os.fsdecode(match[1]) if match else None
