"""The flat records that population hands to the store."""

import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntFlag
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestage.spatial import Arr

SUFFIXES = (".usd", ".usda", ".usdc", ".usdz")

DEFAULT_TIME = math.nan
"""USD's default time. An attribute that has only time samples gives its first one."""


PHYSICS_ATTRIBUTES = (
    *(
        "physics:*",
        "drive:*",
        "limit:*",
        "state:*",
        "newton:*",
        "mjc:*",
        "kinestage:*",
        "physx*",
        "material:binding:physics",
    ),
)
GEOMETRY_ATTRIBUTES = (
    *("size", "radius", "radiusBottom", "radiusTop", "height", "width", "length", "axis"),
    *("points", "faceVertexCounts", "faceVertexIndices", "holeIndices", "orientation"),
)


class PopulationDomain(IntFlag):
    """The attributes that a kind of consumer reads. Both kinds read those that give a shape its form."""

    NONE = 0
    RENDERING = 1
    """All but the physics schemas' attributes."""
    PHYSICS = 2
    """The attributes of the UsdPhysics, Newton, Mjc and PhysX schemas."""
    ALL = 3


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


@dataclass(frozen=True, init=False)
class Desc:
    """Which attributes and relationships a population keeps. With no argument, it keeps all.

    Attributes:
        attributes: Names, or shell-style patterns such as `"physics:*"`. Prim types, applied schemas
            and the `world:`, `resolved:` and `source:` columns are always kept.
        domains: Whole groups of attributes to keep as well.
    """

    attributes: tuple[str, ...]
    domains: PopulationDomain = PopulationDomain.NONE

    def __init__(self, attributes: str | Iterable[str] | None = None, *, domains: int | None = None) -> None:
        if attributes is None:
            attributes = "*" if domains is None else ()
        names = (attributes,) if isinstance(attributes, str) else tuple(attributes)
        if not all(isinstance(name, str) for name in names):
            raise TypeError(f"Desc takes attribute names or patterns, got {attributes!r}")
        if domains is not None and not (isinstance(domains, int) and 0 <= domains <= PopulationDomain.ALL):
            raise TypeError(f"domains must be PopulationDomain.RENDERING, PHYSICS, ALL or NONE, got {domains!r}")
        object.__setattr__(self, "attributes", names)
        object.__setattr__(self, "domains", PopulationDomain(domains or 0))

    def keeps(self, name: str) -> bool:
        """Return whether the attribute `name` is kept."""
        readers = PopulationDomain.PHYSICS if _matches(name, PHYSICS_ATTRIBUTES) else PopulationDomain.RENDERING
        if _matches(name, GEOMETRY_ATTRIBUTES):
            readers = PopulationDomain.ALL
        return bool(self.domains & readers) or _matches(name, self.attributes)


@dataclass(frozen=True)
class Subset:
    """The part of a scene that an import takes.

    Attributes:
        root_path: Only the prims at or below this path are taken.
        ignore_paths: Regular expressions; a prim whose path starts with a match is left out, with its descendants.
    """

    root_path: str = "/"
    ignore_paths: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for pattern in self.ignore_paths:
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(
                    f"ignore_paths holds {pattern!r}, which is not a regular expression: {error}"
                ) from None

    def matches(self, path: str) -> bool:
        """Return whether `path` starts with a match of one of `ignore_paths`."""
        return any(re.match(pattern, path) for pattern in self.ignore_paths)

    def leaves_out(self, path: str) -> bool:
        """Return whether nothing at or below `path` is taken. There need not be a prim there."""
        own, root = (each.rstrip("/") + "/" for each in (path, self.root_path))
        lineage = (own[:end] for end in range(1, len(own)) if own[end] == "/")
        return not (own.startswith(root) or root.startswith(own)) or any(map(self.matches, lineage))


@dataclass(frozen=True)
class Source:
    """What a stage was populated from. Exactly one of `path`, `text` and `usd_stage` is set.

    Attributes:
        path: The root layer's absolute path.
        text: USD text.
        usd_stage: The application's own `Usd.Stage`.
        variants: The choices made at population, as `{prim path: {variant set: variant}}`.
        time: The time code at which values were read; NaN for the default time.
        subset: The part that has to be sound. The rest is populated as far as it can be.
    """

    path: Path | None = None
    text: str | None = None
    usd_stage: Any = None
    variants: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    time: float = DEFAULT_TIME
    subset: Subset = Subset()

    @classmethod
    def of_file(cls, file: Any, time: float) -> "Source":
        """Return the source for a path or a `Usd.Stage`."""
        if isinstance(file, str | os.PathLike):
            return cls(path=Path(file).absolute(), time=time)
        return cls(usd_stage=file, time=time)

    @classmethod
    def of_text(cls, text: str, time: float) -> "Source":
        """Return the source for USD text."""
        return cls(text=text.lstrip("\ufeff \t\r\n"), time=time)


@dataclass(frozen=True)
class StageInfo:
    """A stage's metadata. Unauthored values are OpenUSD's fallbacks: centimetres, kilograms and Y up."""

    meters_per_unit: float = 0.01
    kilograms_per_unit: float = 1.0
    up_axis: str = "Y"
    units_authored: bool = False
    time_codes_per_second: float = 24.0
    frames_per_second: float = 24.0
    start_time_code: float = 0.0
    end_time_code: float = 0.0
    default_prim: str | None = None
    source: Source | None = None
    desc: Desc = Desc()


@dataclass
class AttributeColumn:
    """One attribute of all N prims.

    Attributes:
        values: (N, ...) numbers, or (N,) objects for text, arrays, relationships and values of mixed types.
        present: (N,) whether the prim has a value, authored or a schema fallback.
        authored: (N,) whether the file or the application gave the value.
        ordinal: (N,) the ordinal at which the value was written.
    """

    values: Arr
    present: NDArray[np.bool_]
    authored: NDArray[np.bool_]
    ordinal: NDArray[np.int64]

    @classmethod
    def empty(cls, count: int, shape: tuple[int, ...], dtype: Any, ordinal: int = 0) -> "AttributeColumn":
        """Return a column in which no prim has a value."""
        values = np.full(count, None) if np.dtype(dtype) == object else np.zeros((count, *shape), dtype)
        return cls(values, np.zeros(count, bool), np.zeros(count, bool), np.full(count, ordinal, np.int64))


@dataclass(frozen=True)
class Prims:
    """The structure of a stage: its prims in file order, each after its parent.

    Attributes:
        paths: Absolute prim paths.
        type_names: Prim types; "" for none.
        api_schemas: Applied schemas, registered or not, with the schemas that they include.
        parents: (N,) row of each prim's parent; -1 for a root prim.
    """

    paths: tuple[str, ...] = ()
    type_names: tuple[str, ...] = ()
    api_schemas: tuple[tuple[str, ...], ...] = ()
    parents: NDArray[np.intp] = field(default_factory=lambda: np.zeros(0, np.intp))

    @cached_property
    def rows(self) -> dict[str, int]:
        """The row of each path."""
        return {path: row for row, path in enumerate(self.paths)}

    @cached_property
    def _kinds(self) -> tuple[list[tuple[str, tuple[str, ...]]], NDArray[np.intp]]:
        """The distinct pairs of type and schemas, which are few, and each prim's pair."""
        kinds: dict[tuple[str, tuple[str, ...]], int] = {}
        index = [kinds.setdefault(kind, len(kinds)) for kind in zip(self.type_names, self.api_schemas)]
        return list(kinds), np.array(index, np.intp)

    def of_type(self, *type_names: str) -> NDArray[np.bool_]:
        """Return the (N,) mask of prims whose type matches one of the names or patterns."""
        kinds, index = self._kinds
        matches = [any(fnmatchcase(name, p) for p in type_names) for name, _ in kinds]
        return np.asarray(np.array(matches, bool)[index])

    def with_schema(self, *schemas: str) -> NDArray[np.bool_]:
        """Return the (N,) mask of prims with one of the schemas; `PhysicsDriveAPI` matches its every instance."""
        kinds, index = self._kinds
        patterns = [*schemas, *(schema + ":*" for schema in schemas)]
        matches = [any(fnmatchcase(a, p) for a in apis for p in patterns) for _, apis in kinds]
        return np.asarray(np.array(matches, bool)[index])

    def nearest(self, mask: NDArray[np.bool_]) -> NDArray[np.intp]:
        """Return, for each prim, the row of the nearest prim in `mask` at or above it, or -1."""
        # The extra last entry makes -1 point at itself; each pass doubles the distance covered.
        link = np.append(np.where(mask, np.arange(len(mask)), self.parents), [-1])
        while not np.array_equal(jumped := link[link], link):
            link = jumped
        return link[:-1]
