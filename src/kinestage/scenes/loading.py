"""One way to open a scene of any format."""

import errno
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from numpy.typing import DTypeLike

from kinestage.builder import ModelBuilder
from kinestage.errors import InvalidPhysicsError
from kinestage.formats.mjcf.survey import file_name
from kinestage.formats.source import ModelText, require_utf8
from kinestage.mjmodel.xml_text import tags
from kinestage.model.model import Model
from kinestage.stage import Stage, population
from kinestage.stage.records import SUFFIXES as USD_SUFFIXES

MJCF_SUFFIXES = (".xml", ".mjcf")
SUFFIXES = (*USD_SUFFIXES, *MJCF_SUFFIXES, ".urdf", ".xacro")

_OPENUSD_ADDRESSES = 1.5e9  # bytes; it reserves most of them for its pools, and crashes if it cannot


@dataclass(frozen=True)
class Scene:
    """An imported file.

    Attributes:
        builder: One copy of its contents.
        stage: For USD, the stage that was imported.
        packages: For URDF, as given to `open`.
        xacro_args: Likewise.
    """

    path: Path
    builder: ModelBuilder
    stage: Stage | None
    packages: Mapping[str, str | os.PathLike[str]] = field(default_factory=dict)
    xacro_args: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def open(
        cls,
        path: str | os.PathLike[str],
        variants: population.Variants | None = None,
        *,
        floating: bool | None = None,
        ignore_paths: Sequence[str] | None = None,
        packages: Mapping[str, str | os.PathLike[str]] | None = None,
        xacro_args: Mapping[str, str] | None = None,
        bound_mass: float | None = None,
        bound_inertia: float | None = None,
    ) -> "Scene":
        """Import a USD, MJCF, URDF or xacro file, told apart by its suffix.

        The options are those of `ModelBuilder.add_usd` and `add_urdf`, and the builder's own bounds for URDF.
        """
        path, builder, stage = Path(path), ModelBuilder(), None
        suffix = path.suffix.lower()
        if not path.is_file():
            raise FileNotFoundError(errno.ENOENT, "not a file" if path.exists() else "no such file", str(path))
        if suffix not in SUFFIXES:
            raise InvalidPhysicsError(f"{path} is not a scene: its name must end in {', '.join(SUFFIXES)}")
        kind = _format(path)
        for owner, what, given in (
            ("USD", "variants", variants),
            ("USD", "prims to ignore", ignore_paths),
            ("URDF", "packages", packages),
            ("URDF", "xacro arguments", xacro_args),
            ("URDF", "bounds on mass and inertia", bound_mass or bound_inertia),
        ):
            if given and kind != owner:
                raise ValueError(f"only {owner} scenes have {what}, and {path} is not one")
        if kind == "USD":
            check_for_openusd(path)
            stage = builder.add_usd(path, variants=variants, floating=floating, ignore_paths=ignore_paths)["stage"]
        elif kind == "MJCF":
            builder.add_mjcf(path, floating=floating)
        else:
            builder.bound_mass, builder.bound_inertia = bound_mass, bound_inertia
            builder.add_urdf(path, floating=floating, packages=packages, xacro_args=xacro_args)
        return cls(path, builder, stage, packages or {}, xacro_args or {})

    @property
    def format(self) -> str:
        """Its file's: "USD", "MJCF" or "URDF"."""
        return _format(self.path)

    def model(self, worlds: int = 1, dtype: DTypeLike | None = None, device: str = "cpu") -> Model:
        """Return a model of `worlds` copies, all in the same place."""
        batch = ModelBuilder()
        batch.replicate(self.builder, worlds)
        return batch.finalize(device, dtype=dtype)

    def keyframe(self, name: str | int | None) -> int | None:
        """Return the index of a keyframe, given its label, the last part of that, or its number."""
        return self._index("mujoco:key_label", "keyframe", name)

    def camera(self, name: str | int | None) -> int | None:
        """Return the index of a camera, likewise."""
        return self._index("mujoco:cam_label", "camera", name)

    def _index(self, key: str, noun: str, name: str | int | None) -> int | None:
        if name is None:
            return None
        labels = self.builder.tables.read(key).tolist()
        for names in (labels, [each.rpartition("/")[2] for each in labels], list(map(str, range(len(labels))))):
            if len(found := [index for index, each in enumerate(names) if each == str(name)]) > 1:
                raise ValueError(f"{name!r} names several {noun}s: {', '.join(labels[each] for each in found)}")
            if found:
                return found[0]
        choices = ", ".join(label or str(index) for index, label in enumerate(labels))
        raise ValueError(f"{self.path.name} has no {noun} {name!r}; it has {choices or 'none'}")

    def files(self) -> list[Path]:
        """Return the scene's own file and, for MJCF, the models that it includes or attaches."""
        files = [self.path.resolve()]
        for file in files if self.path.suffix.lower() in MJCF_SUFFIXES else ():
            for tag in tags(ModelText.of(file, "MJCF").text):
                if tag.name in (b"include", b"model"):
                    found = {(folder / file_name(tag)).resolve() for folder in (self.path.parent, file.parent)}
                    files.extend(each for each in found if each.is_file() and each not in files)
        return files


def check_for_openusd(path: Path) -> None:
    """Refuse to go on where OpenUSD could not read or write a file, and would not say why."""
    require_utf8(path.resolve())
    if sys.platform == "linux":
        import resource

        if 0 <= (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) < _OPENUSD_ADDRESSES:
            needed = f"OpenUSD needs {_OPENUSD_ADDRESSES / 1e9:g} GB of address space for {path}"
            raise MemoryError(f"{needed}, and `ulimit -v` allows {limit / 1e9:.2g} GB")


def _format(path: Path) -> str:
    suffix = path.suffix.lower()
    return "USD" if suffix in USD_SUFFIXES else "MJCF" if suffix in MJCF_SUFFIXES and not _is_urdf(path) else "URDF"


def _is_urdf(path: Path) -> bool:
    """URDF is often saved as .xml too."""
    root = next(tags(ModelText.of(path, "XML").text), None)
    return root is not None and root.name == b"robot"
