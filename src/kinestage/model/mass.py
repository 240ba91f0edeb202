"""Mass properties of shapes, and their sums."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kinestage import spatial
from kinestage.model.enums import GeoType
from kinestage.model.geometry import Mesh
from kinestage.spatial import Arr, Parts

_ORIGIN = (0.0, 0.0, 0.0)


class MassProperties(NamedTuple):
    """Mass [kg], centre of mass [m], (3,), and inertia about it [kg·m²], (3, 3), in one frame."""

    mass: float
    com: Sequence[float]
    inertia: Sequence[Sequence[float]]

    def moved(self, pose: Sequence[float]) -> "MassProperties":
        """Return the same mass, seen from the frame that `pose` (7,) is given in."""
        if pose is spatial.IDENTITY:
            return self
        flat = spatial.matrix(pose[3:])
        axes = flat[:3], flat[3:6], flat[6:]
        half = [[x * a + y * b + z * c for a, b, c in self.inertia] for x, y, z in axes]
        inertia = [[x * a + y * b + z * c for a, b, c in axes] for x, y, z in half]
        return MassProperties(self.mass, spatial.add(pose, spatial.rotate(pose[3:], self.com)), inertia)

    def plus(self, other: "MassProperties") -> "MassProperties":
        """Return the sum of two masses that are given in the same frame."""
        mass = self.mass + other.mass
        share = other.mass / mass if mass else 0.0
        x, y, z = apart = spatial.sub(other.com, self.com)
        offset = _point_inertia(self.mass * share, apart)  # the reduced mass carries both parallel-axis terms
        inertia = [spatial.add(spatial.add(a, b), c) for a, b, c in zip(self.inertia, other.inertia, offset)]
        com = spatial.add(self.com, (share * x, share * y, share * z)) if share != 1 else other.com
        return MassProperties(mass, com, inertia)


class Masses(NamedTuple):
    """`MassProperties` as arrays: (..., n) [kg], (..., n, 3) [m] and (..., n, 3, 3) [kg·m²]."""

    mass: Arr
    com: Arr
    inertia: Arr

    def inertia_about(self, points: Arr) -> Arr:
        """Return the inertias about points [m], (..., n, 3), instead of the centres."""
        rows = _point_inertia(self.mass, spatial.split(points - self.com))
        return np.asarray(self.inertia + np.stack([spatial.join(row) for row in rows], -2))

    def summed(self, owners: Arr, count: int) -> "Masses":
        """Return the total of each of `count` bodies. `owners` (n,) has the body whose frame each mass is in."""

        def total(values: Arr) -> Arr:
            axis = self.mass.ndim - 1
            out = np.zeros((*values.shape[:axis], count, *values.shape[axis + 1 :]))
            np.add.at(out.swapaxes(0, axis), owners, values.swapaxes(0, axis))
            return out

        mass = total(self.mass)
        com = total(self.mass[..., None] * self.com) / np.where(mass > 0, mass, 1.0)[..., None]
        return Masses(mass, com, total(self.inertia_about(com[..., owners, :])))


def _point_inertia(m: Any, offset: Parts) -> tuple[Parts, Parts, Parts]:
    """Return the rows of the parallel-axis term. The mass and the offset's components are floats or arrays."""
    x, y, z = offset
    return (
        (m * (y * y + z * z), -m * x * y, -m * x * z),
        (-m * x * y, m * (x * x + z * z), -m * y * z),
        (-m * x * z, -m * y * z, m * (x * x + y * y)),
    )


def _principal(mass: float, x: float, y: float, z: float, com: Sequence[float] = _ORIGIN) -> MassProperties:
    return MassProperties(mass, com, ((x, 0.0, 0.0), (0.0, y, 0.0), (0.0, 0.0, z)))


def shape_mass(
    kind: int, scale: Sequence[float], density: float, source: Any = None, thickness: float | None = None
) -> MassProperties:
    """Return the mass properties of a shape in its own frame.

    Args:
        kind: A `GeoType`. Planes and height fields have no mass.
        scale: As in `shape_scale`.
        density: [kg/m³].
        source: The `Mesh`, for a mesh.
        thickness: Wall thickness [m] of a hollow shape; None: solid.
    """
    if kind in (GeoType.MESH, GeoType.CONVEX_MESH, GeoType.SDF):
        return _mesh_mass(source, scale, density, thickness)
    solid = _primitive_mass(kind, scale, density)
    if thickness is None:
        return solid
    inner = [max(size - thickness, 0.0) for size in scale]
    if kind == GeoType.CAPSULE:
        inner[1] = scale[1]
    return solid.plus(_primitive_mass(kind, inner, -density))


def _primitive_mass(kind: int, scale: Sequence[float], density: float) -> MassProperties:
    a, b, c = scale
    if kind == GeoType.SPHERE:
        kind, b, c = GeoType.ELLIPSOID, a, a
    if kind in (GeoType.BOX, GeoType.ELLIPSOID):
        volume, spread = (8.0, 1 / 3) if kind == GeoType.BOX else (4 / 3 * math.pi, 1 / 5)
        mass = density * volume * a * b * c
        k = mass * spread
        return _principal(mass, k * (b * b + c * c), k * (a * a + c * c), k * (a * a + b * b))
    radius, height = a, 2 * b
    tube = density * math.pi * radius**2 * height
    if kind == GeoType.CONE:
        mass = tube / 3
        side = mass * (3 / 20 * radius**2 + 3 / 80 * height**2)
        return _principal(mass, side, side, 0.3 * mass * radius**2, (0.0, 0.0, -height / 4))
    if kind in (GeoType.CYLINDER, GeoType.CAPSULE):
        caps = density * 4 / 3 * math.pi * radius**3 if kind == GeoType.CAPSULE else 0.0
        side = tube * (radius**2 / 4 + height**2 / 12) + caps * (
            0.4 * radius**2 + height * (2 * height + 3 * radius) / 8
        )
        return _principal(tube + caps, side, side, (0.5 * tube + 0.4 * caps) * radius**2)
    return _principal(0.0, 0.0, 0.0, 0.0)


def _mesh_mass(mesh: Mesh, scale: Sequence[float], density: float, thickness: float | None) -> MassProperties:
    """Sum over signed tetrahedra from the mean vertex, or over triangles for a shell."""
    points = mesh.vertices * scale
    middle = points.mean(0)
    corners = (points - middle)[mesh.triangles]
    a, b, c = corners[:, 0], corners[:, 1], corners[:, 2]
    if thickness is None:
        sizes, order = np.einsum("ij,ij->i", a, np.cross(b, c)) / 6, 4
        sizes *= np.sign(sizes.sum())  # mirrored or wound inside out
    else:
        sizes, order = np.linalg.norm(np.cross(b - a, c - a), axis=1) / 2 * thickness, 3
    masses, total = density * sizes, a + b + c
    mass = float(masses.sum())
    if mass <= 0:
        return _principal(0.0, 0.0, 0.0, 0.0)
    com = masses @ total / (order * mass)
    second = np.einsum("n,nki,nkj->ij", masses, corners, corners) + np.einsum("n,ni,nj->ij", masses, total, total)
    second = second / (order * (order + 1)) - mass * np.outer(com, com)
    return MassProperties(mass, (com + middle).tolist(), (np.trace(second) * np.eye(3) - second).tolist())
