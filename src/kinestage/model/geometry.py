"""Mesh and height-field assets."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kinestage.errors import InvalidPhysicsError
from kinestage.spatial import Arr


@dataclass(frozen=True)
class MeshSource:
    """What MuJoCo made an imported mesh from. Compiling that again gives the same hull; the vertices would not.

    Attributes:
        attributes: Attributes of the `MjsMesh`, without the file.
        suffix: The file's suffix, such as ".stl"; empty for an inline mesh.
        data: The file's bytes.
        frame: Pose of the mesh's vertices' frame in the source's frame, (7,).
    """

    attributes: Mapping[str, Any]
    suffix: str
    data: bytes
    frame: tuple[float, ...]


class Asset:
    """Geometry that shapes share. It cannot change, and two with the same content are equal."""

    def _content(self) -> tuple[Any, ...]:
        raise NotImplementedError

    @cached_property
    def _digest(self) -> bytes:
        parts = (part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode() for part in self._content())
        return hashlib.blake2b(b"|".join(parts), digest_size=16).digest()

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Asset) and self._digest == other._digest)

    def __hash__(self) -> int:
        return hash(self._digest)


class Mesh(Asset):
    """A triangle mesh. As a collider it acts as its convex hull, as in MuJoCo.

    Args:
        vertices: Positions [m] in the shape's frame, (n, 3).
        indices: Three vertex indices per triangle, counter-clockwise from outside; flat or (m, 3).
        normals: Optional vertex normals, (n, 3), for display.
        uvs: Optional texture coordinates, (n, 2), for display.
        compute_inertia: Whether a shape made of this mesh adds mass to its body.
        is_solid: False makes it a shell as thick as the shape's margin.
        maxhullvert: The most vertices that its hull may have; None: no limit.
        color: RGB from 0 to 1, for shapes that give none.
    """

    def __init__(
        self,
        vertices: ArrayLike,
        indices: ArrayLike,
        *,
        normals: ArrayLike | None = None,
        uvs: ArrayLike | None = None,
        compute_inertia: bool = True,
        is_solid: bool = True,
        maxhullvert: int | None = None,
        color: ArrayLike | None = None,
        source: MeshSource | None = None,
    ) -> None:
        points, corners = np.array(vertices, float), np.array(indices, np.int32).ravel()
        if points.size % 3 or points.size < 9 or not np.isfinite(points).all():
            raise InvalidPhysicsError(f"mesh vertices must be finite and (n, 3) with n >= 3, got shape {points.shape}")
        self.vertices: Arr = points.reshape(-1, 3)
        self.indices: Arr = corners
        if corners.size % 3 or ((corners < 0) | (corners >= len(self.vertices))).any():
            raise InvalidPhysicsError(f"mesh indices must be triples of numbers from 0 to {len(self.vertices) - 1}")
        if maxhullvert is not None and maxhullvert != -1 and maxhullvert < 4:
            raise InvalidPhysicsError(f"maxhullvert must be at least 4, got {maxhullvert!r}")
        self.vertices.flags.writeable = self.indices.flags.writeable = False
        self.normals, self.uvs, self.color = normals, uvs, color
        self.compute_inertia, self.is_solid, self.maxhullvert = compute_inertia, is_solid, maxhullvert
        self.source = source

    def _content(self) -> tuple[Any, ...]:
        return self.vertices, self.indices, self.maxhullvert, self.source is None

    @property
    def triangles(self) -> Arr:
        """Vertex indices, (m, 3)."""
        return self.indices.reshape(-1, 3)


class Heightfield(Asset):
    """A grid of heights over the shape's XY plane; rows run along Y.

    Args:
        data: Heights [m], (nrow, ncol).
        nrow: Number of rows.
        ncol: Number of columns.
        hx: Half extent along X [m].
        hy: Half extent along Y [m].
        min_z: Height [m] that the lowest value is mapped to; None: its own.
        max_z: Height [m] that the highest value is mapped to; None: its own.
        base: Thickness [m] of the solid below the lowest point.

    Attributes:
        data: The heights scaled to run from 0 at `min_z` to 1 at `max_z`, (nrow, ncol).
    """

    def __init__(
        self,
        data: ArrayLike,
        nrow: int,
        ncol: int,
        hx: float = 1.0,
        hy: float = 1.0,
        min_z: float | None = None,
        max_z: float | None = None,
        *,
        base: float = 0.1,
    ) -> None:
        heights = np.array(data, float)
        if min(nrow, ncol) < 1 or heights.size != nrow * ncol or not np.isfinite(heights).all():
            raise InvalidPhysicsError(f"height field data must be {nrow} x {ncol} finite values, got {heights.shape}")
        low, high = float(heights.min()), float(heights.max())
        self.data: Arr = (heights.reshape(nrow, ncol) - low) / ((high - low) or 1.0)
        self.data.flags.writeable = False
        self.nrow, self.ncol, self.hx, self.hy, self.base = nrow, ncol, float(hx), float(hy), float(base)
        self.min_z, self.max_z = float(low if min_z is None else min_z), float(high if max_z is None else max_z)
        if not (hx > 0 and hy > 0 and base > 0 and self.min_z <= self.max_z):
            raise InvalidPhysicsError(
                f"a height field needs positive hx, hy and base, and min_z <= max_z; got {self._content()[2:]}"
            )

    def _content(self) -> tuple[Any, ...]:
        return self.data, self.nrow, self.hx, self.hy, self.base, self.min_z, self.max_z

    @property
    def vertices(self) -> Arr:
        """The grid's points [m] in the shape's frame, row by row, (nrow * ncol, 3)."""
        x, y = np.meshgrid(np.linspace(-self.hx, self.hx, self.ncol), np.linspace(-self.hy, self.hy, self.nrow))
        return np.stack([x, y, self.min_z + self.data * (self.max_z - self.min_z)], axis=-1).reshape(-1, 3)


def cone_mesh(radius: float, half_height: float, segments: int = 32) -> Mesh:
    """Return a cone [m] along Z, with its apex at +`half_height`."""
    angles = np.arange(segments) * (2 * np.pi / segments)
    rim = np.column_stack([radius * np.cos(angles), radius * np.sin(angles), np.full(segments, -half_height)])
    here = np.arange(segments)
    ahead, apex = np.roll(here, -1), np.full(segments, segments)
    triangles = np.concatenate([np.column_stack([here, ahead, apex]), np.column_stack([ahead, here, apex + 1])])
    return Mesh(np.vstack([rim, (0, 0, half_height), (0, 0, -half_height)]), triangles)


def is_closed(points: Arr, faces: Arr) -> bool:
    """Return whether triangles bound a solid: each edge is run as often one way as the other."""
    corners = np.unique(points + 0.0, axis=0, return_inverse=True)[1][faces]
    start, end = corners.ravel(), np.roll(corners, 1, axis=1).ravel()
    return np.array_equal(np.sort(start * len(points) + end), np.sort(end * len(points) + start))
