"""Vertices and triangles of simple solids. Triangles run counter-clockwise from outside."""

import numpy as np
from numpy.typing import ArrayLike

from kinestage.model.enums import Axis
from kinestage.spatial import Arr, normalize

Surface = tuple[Arr, Arr]


def check_sizes(**sizes: float) -> None:
    """Refuse a size that is negative or not finite."""
    for name, size in sizes.items():
        if not 0 <= size < np.inf:
            raise ValueError(f"{name} must be finite and not negative, got {size!r}")


def revolved(profile: ArrayLike, segments: int, axis: Axis | str = Axis.Z) -> Surface:
    """Return the closed solid made by turning (radius, height) points, bottom to top, about an axis.

    The first and last points are its poles.
    """
    if segments < 3:
        raise ValueError(f"a round mesh needs at least 3 segments, got {segments!r}")
    outline = np.asarray(profile, float)
    rings = outline[1:-1][(outline[1:-1] != outline[:-2]).any(1) & (outline[1:-1, 0] > 0)]
    angles = np.arange(segments) * (2 * np.pi / segments)
    radius, height = rings[:, :1], rings[:, 1:]
    wall = np.stack(np.broadcast_arrays(radius * np.cos(angles), radius * np.sin(angles), height), -1).reshape(-1, 3)
    if not len(wall):
        raise ValueError("a round mesh needs a positive radius")
    poles = np.full(segments, len(wall)), np.full(segments, len(wall) + 1)
    here = np.vstack([poles[0], np.arange(len(wall)).reshape(-1, segments), poles[1]])
    ahead = np.roll(here, -1, axis=1)
    lower, upper = (
        np.stack([here[1:-1], ahead[1:-1], ahead[2:]], -1),
        np.stack([here[:-2], ahead[1:-1], here[1:-1]], -1),
    )
    points = np.vstack([wall, (0, 0, outline[0, 1]), (0, 0, outline[-1, 1])])
    return np.roll(points, Axis.from_any(axis) + 1, axis=1), np.concatenate([lower, upper]).reshape(-1, 3)


def arc(steps: int, start: float = -0.5, stop: float = 0.5) -> Arr:
    """Return (radius, height) points on the unit circle, between two latitudes given in half turns."""
    if steps < 1:
        raise ValueError(f"a round mesh needs more steps of latitude, got {steps!r}")
    latitude = np.linspace(start, stop, steps + 1) * np.pi
    return np.column_stack([np.cos(latitude), np.sin(latitude)])


def barrel(radius: float, half_height: float, bulge_radius: float, steps: int) -> Arr:
    """Return the (radius, height) points of a side that is an arc of `bulge_radius` between two rims."""
    if bulge_radius < half_height:
        raise ValueError(f"barrel_radius={bulge_radius!r} must be zero, or at least half_height={half_height!r}")
    reach = float(np.arcsin(half_height / bulge_radius) / np.pi)
    side = arc(steps, -reach, reach) * bulge_radius
    return np.asarray(np.add(side, (radius - side[0, 0], 0.0)))


def box(half_extents: ArrayLike, *, split: bool) -> Surface:
    """Return a box. With `split`, each face has vertices of its own, so that it is shaded flat."""
    top = np.array([(-1, -1, 1), (1, -1, 1), (1, 1, 1), (-1, 1, 1)], float)
    corners = np.vstack([np.roll(face, turn, axis=1) for face in (top, -top[::-1]) for turn in range(3)])
    triangles = (4 * np.arange(6)[:, None] + (0, 1, 2, 0, 2, 3)).reshape(-1, 3)
    if not split:
        corners, merged = np.unique(corners, axis=0, return_inverse=True)
        triangles = merged[triangles]
    return corners * half_extents, triangles


def block(heights: Arr, x: Arr, y: Arr, floor: float) -> Surface:
    """Return the solid between the plane z = `floor` and heights (len(x), len(y))."""
    top = np.stack(np.broadcast_arrays(x[:, None], y, heights), -1).reshape(-1, 3)
    grid = np.arange(len(top)).reshape(heights.shape)
    lid = np.stack([grid[:-1, :-1], grid[1:, :-1], grid[1:, 1:], grid[:-1, 1:]], -1).reshape(-1, 4)
    rim = np.concatenate([grid[:-1, 0], grid[-1, :-1], grid[:0:-1, -1], grid[0, :0:-1]])
    walls = np.column_stack([rim + len(top), np.roll(rim, -1) + len(top), np.roll(rim, -1), rim])
    quads = np.vstack([lid, lid[:, ::-1] + len(top), walls])
    return np.vstack([top, top * (1, 1, 0) + (0, 0, floor)]), quads[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)


def vertex_normals(points: Arr, triangles: Arr) -> Arr:
    """Return each vertex's normal, (n, 3), as the mean of its triangles' by area."""
    a, b, c = points[triangles.T]
    sums = np.zeros_like(points)
    np.add.at(sums, triangles, np.cross(b - a, c - a)[:, None])
    return np.asarray(np.nan_to_num(normalize(sums)))


def spherical_uvs(points: Arr) -> Arr:
    """Return texture coordinates, (n, 2), from each vertex's longitude and latitude about the middle."""
    x, y, z = (points - points.mean(0)).T
    return np.column_stack([0.5 + np.arctan2(y, x) / (2 * np.pi), 0.5 + np.arctan2(z, np.hypot(x, y)) / np.pi])
