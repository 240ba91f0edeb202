"""Mesh and height-field assets."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from kinestage.errors import InvalidPhysicsError
from kinestage.model import primitives
from kinestage.model.enums import Axis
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


class MeshOptions(TypedDict, total=False):
    """The keywords of every `Mesh.create_*`: whether it has normals, texture coordinates and mass, as by default."""

    compute_normals: bool
    compute_uvs: bool
    compute_inertia: bool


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
        if (corners != np.ravel(indices)).any():
            raise InvalidPhysicsError("mesh indices must be whole numbers")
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

    @classmethod
    def _of(
        cls,
        points: Arr,
        faces: Arr,
        compute_normals: bool = True,
        compute_uvs: bool = True,
        compute_inertia: bool = True,
    ) -> Self:
        normals = primitives.vertex_normals(points, faces) if compute_normals else None
        uvs = primitives.spherical_uvs(points) if compute_uvs else None
        return cls(points, faces, normals=normals, uvs=uvs, compute_inertia=compute_inertia)

    @classmethod
    def create_sphere(cls, radius: float = 1.0, **options: Any) -> Self:
        """Return a sphere [m]. It takes the keywords of `create_ellipsoid`."""
        return cls.create_ellipsoid(radius, radius, radius, **options)

    @classmethod
    def create_ellipsoid(
        cls,
        rx: float = 1.0,
        ry: float = 1.0,
        rz: float = 1.0,
        *,
        num_latitudes: int = 32,
        num_longitudes: int = 32,
        reverse_winding: bool = False,
        **options: Unpack[MeshOptions],
    ) -> Self:
        """Return an ellipsoid with radii [m]. `reverse_winding` turns it inside out, to be seen from within."""
        primitives.check_sizes(rx=rx, ry=ry, rz=rz)
        points, faces = primitives.revolved(primitives.arc(num_latitudes), num_longitudes)
        return cls._of(points * (rx, ry, rz), faces[:, ::-1] if reverse_winding else faces, **options)

    @classmethod
    def create_capsule(
        cls,
        radius: float,
        half_height: float,
        *,
        up_axis: Axis = Axis.Y,
        segments: int = 32,
        **options: Unpack[MeshOptions],
    ) -> Self:
        """Return a capsule [m] along `up_axis`; `half_height` leaves out the caps."""
        primitives.check_sizes(radius=radius, half_height=half_height)
        cap = primitives.arc(segments // 2, start=0.0) * radius + (0.0, half_height)
        return cls._of(*primitives.revolved(np.vstack([cap[::-1] * (1, -1), cap]), segments, up_axis), **options)

    @classmethod
    def create_cylinder(
        cls,
        radius: float,
        half_height: float,
        *,
        up_axis: Axis = Axis.Y,
        segments: int = 32,
        top_radius: float | None = None,
        barrel_radius: float = 0.0,
        **options: Unpack[MeshOptions],
    ) -> Self:
        """Return a cylinder [m] along `up_axis`, tapered to `top_radius` or bulging in an arc of `barrel_radius`."""
        top = radius if top_radius is None else top_radius
        primitives.check_sizes(radius=radius, half_height=half_height, top_radius=top, barrel_radius=barrel_radius)
        side = np.array([(radius, -half_height), (top, half_height)])
        if barrel_radius and top != radius:
            raise ValueError("give top_radius or barrel_radius, not both")
        if barrel_radius:
            side = primitives.barrel(radius, half_height, barrel_radius, segments // 2)
        profile = np.vstack([(0.0, -half_height), side, (0.0, half_height)])
        return cls._of(*primitives.revolved(profile, segments, up_axis), **options)

    @classmethod
    def create_cone(
        cls,
        radius: float,
        half_height: float,
        *,
        up_axis: Axis = Axis.Y,
        segments: int = 32,
        **options: Unpack[MeshOptions],
    ) -> Self:
        """Return a cone [m] with its apex at +`half_height` along `up_axis`."""
        return cls.create_cylinder(radius, half_height, up_axis=up_axis, segments=segments, top_radius=0.0, **options)

    @classmethod
    def create_arrow(
        cls,
        base_radius: float,
        base_height: float,
        *,
        cap_radius: float | None = None,
        cap_height: float | None = None,
        up_axis: Axis = Axis.Y,
        segments: int = 32,
        **options: Unpack[MeshOptions],
    ) -> Self:
        """Return a shaft [m] that starts at the origin, with a head, by default 1.8 times as wide and 0.18 as long."""
        width = 1.8 * base_radius if cap_radius is None else cap_radius
        length = 0.18 * base_height if cap_height is None else cap_height
        primitives.check_sizes(base_radius=base_radius, base_height=base_height, cap_radius=width, cap_height=length)
        shaft = [(0.0, 0.0), (base_radius, 0.0), (base_radius, base_height)]
        profile = [*shaft, (width, base_height), (0.0, base_height + length)]
        return cls._of(*primitives.revolved(profile, segments, up_axis), **options)

    @classmethod
    def create_box(
        cls,
        hx: float,
        hy: float | None = None,
        hz: float | None = None,
        *,
        duplicate_vertices: bool = True,
        **options: Unpack[MeshOptions],
    ) -> Self:
        """Return a box with half extents [m], which default to `hx`: 24 vertices, or 8 without `duplicate_vertices`."""
        hy, hz = hx if hy is None else hy, hx if hz is None else hz
        primitives.check_sizes(hx=hx, hy=hy, hz=hz)
        return cls._of(*primitives.box((hx, hy, hz), split=duplicate_vertices), **options)

    @classmethod
    def create_plane(cls, width: float, length: float, **options: Unpack[MeshOptions]) -> Self:
        """Return a rectangle [m] along X and Y that faces +Z."""
        primitives.check_sizes(width=width, length=length)
        points, faces = primitives.box((width / 2, length / 2, 0.0), split=True)
        return cls._of(points[:4], faces[:2], **options)

    @classmethod
    def create_heightfield(
        cls,
        heightfield: ArrayLike,
        extent_x: float,
        extent_y: float,
        center_x: float = 0.0,
        center_y: float = 0.0,
        ground_z: float = 0.0,
        **options: Unpack[MeshOptions],
    ) -> Self:
        """Return the solid between `ground_z` and heights [m], (along X, along Y). To collide, use a `Heightfield`."""
        heights = np.asarray(heightfield, float)
        if heights.ndim != 2 or min(heights.shape) < 2:
            raise ValueError(f"heightfield must be a grid of at least 2 x 2 heights, got shape {heights.shape}")
        primitives.check_sizes(extent_x=extent_x, extent_y=extent_y)
        x, y = (np.linspace(-0.5, 0.5, count) for count in heights.shape)
        return cls._of(
            *primitives.block(heights, center_x + extent_x * x, center_y + extent_y * y, ground_z), **options
        )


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
