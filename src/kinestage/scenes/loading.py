"""One way to open a scene of any format."""

import errno
import os
import re
from dataclasses import dataclass
from pathlib import Path

from numpy.typing import DTypeLike

import kinestage
from kinestage.builder import ModelBuilder
from kinestage.errors import InvalidPhysicsError
from kinestage.model.model import Model
from kinestage.stage import Stage, population

USD_SUFFIXES = (".usd", ".usda", ".usdc", ".usdz")
MJCF_SUFFIXES = (".xml", ".mjcf")
SUFFIXES = (*USD_SUFFIXES, *MJCF_SUFFIXES, ".urdf")


@dataclass(frozen=True)
class Scene:
    """An imported file.

    Attributes:
        builder: One copy of its contents.
        stage: For USD, the stage that was imported.
    """

    path: Path
    builder: ModelBuilder
    stage: Stage | None

    @classmethod
    def open(cls, path: str | os.PathLike[str], variants: population.Variants | None = None) -> "Scene":
        """Import a USD, MJCF or URDF file, told apart by its suffix. `variants` is as in `population.open_usd`."""
        path, builder, stage = Path(path), ModelBuilder(), None
        suffix = path.suffix.lower()
        if not path.is_file():
            raise FileNotFoundError(errno.ENOENT, "not a file" if path.exists() else "no such file", str(path))
        if suffix not in SUFFIXES:
            raise InvalidPhysicsError(f"{path} is not a scene: its name must end in {', '.join(SUFFIXES)}")
        if suffix in USD_SUFFIXES:
            stage = Stage()
            population.open_usd_with_desc(stage, path, 1, descs=kinestage.population_desc(), variants=variants)
            stage.advance_write_floor(1).wait()
            kinestage.add_ovstage(builder, stage)
        elif variants:
            raise ValueError(f"only USD scenes have variants, and {path} is not one")
        elif suffix in MJCF_SUFFIXES:
            builder.add_mjcf(path)
        else:
            builder.add_urdf(path)
        return cls(path, builder, stage)

    def model(self, worlds: int = 1, dtype: DTypeLike | None = None) -> Model:
        """Return a model of `worlds` copies, all in the same place."""
        batch = ModelBuilder()
        batch.replicate(self.builder, worlds)
        return batch.finalize(dtype=dtype)

    def files(self) -> list[Path]:
        """Return the scene's own file and, for MJCF, those that it includes."""
        files = [self.path.resolve()]
        for file in files if self.path.suffix.lower() in MJCF_SUFFIXES else ():
            for _, name in re.findall(rb"""<include\s+file\s*=\s*(["'])(.*?)\1""", file.read_bytes()):
                found = {(folder / os.fsdecode(name)).resolve() for folder in (self.path.parent, file.parent)}
                files.extend(each for each in found if each.is_file() and each not in files)
        return files
