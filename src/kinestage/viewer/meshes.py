"""Triangles for each kind of shape."""

from typing import Any, NamedTuple

import numpy as np

from kinestage.model.enums import GeoType
from kinestage.model.geometry import Heightfield
from kinestage.spatial import Arr

_AROUND, _PLANE_REACH = 32, 400
_ONE = (1.0, 1.0, 1.0)


class DrawnMesh(NamedTuple):
    """Vertices [m], (n, 3), and faces, (m, 3), counter-clockwise from outside."""

    vertices: Arr
    faces: Arr
    smooth: bool


class Form(NamedTuple):
    """What shapes that can be drawn from the same triangles have in common."""

    kind: GeoType
    sizes: tuple[float, ...] = _ONE
    source: Any = None

    def triangles(self) -> DrawnMesh:
        """Return the triangles in the shape's frame."""
        if self.kind == GeoType.PLANE:
            return _floor()
        if self.kind == GeoType.HFIELD:
            return _terrain(self.source, self.sizes)
        if self.source is not None:
            faces = self.source.triangles[:, :: -1 if np.prod(self.sizes) < 0 else 1]
            return DrawnMesh(self.source.vertices * self.sizes, faces, smooth=False)
        if self.kind == GeoType.BOX:
            return _cube()
        if self.kind == GeoType.CYLINDER:  # a repeated point makes a crease
            return _revolve([(0, -1), (1, -1), (1, -1), (1, 1), (1, 1), (0, 1)])
        if self.kind == GeoType.CONE:
            return _revolve([(0, -1), (1, -1), (1, -1), (0, 1)])
        radius, half_height = self.sizes[:2] if self.kind == GeoType.CAPSULE else (1.0, 0.0)
        angles = np.linspace(0, np.pi / 2, _AROUND // 4 + 1)
        dome = np.column_stack([radius * np.cos(angles), radius * np.sin(angles) + half_height])
        return _revolve(np.vstack([dome[::-1] * (1, -1), dome[0 if half_height else 1 :]]))


def form_of(
    kind: GeoType, sizes: tuple[float, ...], source: Any, radius: float = 1.0
) -> tuple[Form, tuple[float, ...]]:
    """Return a shape's form, and the factors (3,) that scale it to the shape: a plane's far beyond `radius` [m]."""
    if kind == GeoType.PLANE:
        return Form(kind), (_PLANE_REACH * radius,) * 3
    if kind in (GeoType.SPHERE, GeoType.ELLIPSOID):
        return Form(GeoType.SPHERE), sizes if kind == GeoType.ELLIPSOID else (sizes[0],) * 3
    if kind in (GeoType.CYLINDER, GeoType.CONE):
        return Form(kind), (sizes[0], sizes[0], sizes[1])
    if kind == GeoType.BOX:
        return Form(kind), sizes
    return Form(kind, sizes, None if kind == GeoType.CAPSULE else source), _ONE


def _quads(index: Arr) -> Arr:
    """Return two triangles for each cell of a grid of vertex indices."""
    a, b, c, d = index[:-1, :-1], index[:-1, 1:], index[1:, 1:], index[1:, :-1]
    return np.stack([a, b, c, a, c, d], -1).reshape(-1, 3)


def _revolve(profile: Any) -> DrawnMesh:
    """Turn a line of (radius, height) points, bottom first, about Z."""
    radius, height = np.asarray(profile, float).T[..., None]
    angles = np.linspace(0, 2 * np.pi, _AROUND, endpoint=False)
    vertices = np.stack(np.broadcast_arrays(radius * np.cos(angles), radius * np.sin(angles), height), -1)
    index = np.arange(len(radius) * _AROUND).reshape(-1, _AROUND)
    return DrawnMesh(vertices.reshape(-1, 3), _quads(np.hstack([index, index[:, :1]])), smooth=True)


def _cube() -> DrawnMesh:
    corners = np.indices((2, 2, 2)).reshape(3, -1).T * 2.0 - 1
    index = np.arange(8).reshape(2, 2, 2)
    turns = [np.transpose(index, np.roll((0, 1, 2), shift)) for shift in range(3)]
    return DrawnMesh(
        corners, np.vstack([_quads(side) for each in turns for side in (each[0], each[1].T)]), smooth=False
    )


def _floor() -> DrawnMesh:
    ticks = np.linspace(-1, 1, 25) ** 3  # huge triangles near the camera would blur depths
    points = np.stack(np.meshgrid(ticks, ticks, 0.0), -1).reshape(-1, 3)
    return DrawnMesh(points, _quads(np.arange(len(points)).reshape(len(ticks), -1)), smooth=False)


def _terrain(field: Heightfield, factors: tuple[float, ...]) -> DrawnMesh:
    grid = np.arange(field.data.size).reshape(field.data.shape)
    return DrawnMesh(field.vertices * factors, _quads(grid), smooth=True)
