"""Triangle meshes from USD's polygons and from primitives, and what their shape is like."""

from typing import NamedTuple

import mujoco
import numpy as np

from kinestage.model.geometry import is_closed
from kinestage.model.topology import connected
from kinestage.spatial import Arr

_SEGMENTS = 48


class Triangles(NamedTuple):
    """(V, 3) points and (F, 3) indices into them, anticlockwise from outside."""

    points: Arr
    faces: Arr

    def transformed(self, linear: Arr) -> "Triangles":
        """Return the mesh under a (3, 3) map, still facing outwards if the map mirrors."""
        return Triangles(self.points @ linear.T, self.faces[:, ::-1] if np.linalg.det(linear) < 0 else self.faces)

    def flipped(self) -> "Triangles":
        """Return the mesh facing the other way."""
        return Triangles(self.points, self.faces[:, ::-1])

    def areas(self) -> Arr:
        """Return each face's (F, 3) normal, scaled by its area."""
        a, b, c = self.points[self.faces].swapaxes(0, 1)
        return np.cross(b - a, c - a) / 2

    def area(self) -> float:
        """Return the area of all faces together."""
        return float(np.linalg.norm(self.areas(), axis=1).sum())

    def volume(self) -> float:
        """Return the signed volume of a closed mesh."""
        return float(((self.points[self.faces[:, 0]] - self.points.mean(axis=0)) * self.areas()).sum() / 3)

    def diameter(self) -> float:
        """Return the diagonal of the bounding box."""
        return float(np.linalg.norm(np.ptp(self.points, axis=0)))


def triangulate(points: Arr, counts: Arr, indices: Arr) -> Arr:
    """Return the (F, 3) triangles of polygons with `counts` corners each."""
    starts = np.cumsum(counts) - counts
    faces = [np.zeros((0, 3), int)]
    for count in np.unique(counts[counts >= 3]):
        polygons = indices[starts[counts == count, None] + np.arange(count)]
        if count > 3:
            corners = points[polygons] - points[polygons[:, :1]]
            edges = np.roll(corners, -1, axis=1) - corners
            normals = np.cross(corners, edges).sum(axis=1)
            concave = (np.einsum("pci,pi->pc", np.cross(np.roll(edges, 1, axis=1), edges), normals) < 0).any(axis=1)
            faces += [_clip_ears(points, *each) for each in zip(polygons[concave], normals[concave])]
            polygons = polygons[~concave]
        faces.append(polygons[:, fan(count)].reshape(-1, 3))
    return np.concatenate(faces)


def fan(count: int) -> Arr:
    """Return the triangles of a convex polygon whose corners are numbered from 0."""
    second = np.arange(1, count - 1)
    return np.stack([0 * second, second, second + 1], axis=1)


def _clip_ears(points: Arr, polygon: Arr, normal: Arr) -> Arr:
    ring, faces, at, misses = list(polygon), [], 0, 0
    while len(ring) > 3 and misses < len(ring):
        at %= len(ring)
        ear = [ring[at - 1], ring[at], ring[(at + 1) % len(ring)]]
        corners = points[ear]
        inward = np.cross(normal, np.roll(corners, -1, axis=0) - corners)
        depth = np.einsum("pci,ci->pc", points[np.setdiff1d(ring, ear)][:, None] - corners, inward)
        if (corners[2] - corners[0]) @ inward[0] > 0 and not (depth >= 0).all(axis=1).any():
            faces.append(ear)
            del ring[at]
            misses = 0
        else:
            at, misses = at + 1, misses + 1
    return np.array(faces + np.array(ring)[fan(len(ring))].tolist())


def welded(mesh: Triangles) -> Triangles:
    """Merge coincident points, and drop unused points and collapsed faces."""
    used = mesh.points[mesh.faces.ravel()]
    keys = np.round((used - used.min(axis=0)) / max(mesh.diameter(), 1e-30) * 1e7).astype(np.int64)
    _, first, inverse = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    faces = inverse.reshape(-1, 3)
    return Triangles(used[first], faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)])


def surface(mesh: Triangles) -> Triangles:
    """Return the mesh with its faces joined up and wound alike. Solids that are closed as authored stay apart."""
    if (neighbours(mesh) >= 0).all():
        return mesh
    mesh = welded(mesh)
    ends = np.stack([mesh.faces.ravel(), np.roll(mesh.faces, -1, axis=1).ravel()], axis=1)
    _, edge, uses = np.unique(np.sort(ends, axis=1), axis=0, return_inverse=True, return_counts=True)
    shared = np.flatnonzero(uses[edge] == 2)
    pairs = shared[np.argsort(edge[shared], kind="stable")].reshape(-1, 2)
    clash = ends[pairs[:, 0], 0] == ends[pairs[:, 1], 0]  # neighbours that agree run their edge opposite ways
    if not clash.any():
        return mesh
    across: list[list[tuple[int, bool]]] = [[] for _ in mesh.faces]
    for (a, b), differs in zip((pairs // 3).tolist(), clash.tolist()):
        across[a].append((b, differs))
        across[b].append((a, differs))
    flip, seen = np.zeros((2, len(across)), bool)
    for seed in (face for face in range(len(across)) if not seen[face]):
        region, seen[seed] = [seed], True
        for face in region:
            for other, differs in across[face]:
                if not seen[other]:
                    seen[other], flip[other] = True, flip[face] ^ differs
                    region.append(other)
        flip[region] ^= flip[region].mean() > 0.5
    return Triangles(mesh.points, np.where(flip[:, None], mesh.faces[:, ::-1], mesh.faces))


def winding_number(mesh: Triangles, point: Arr) -> float:
    """Return 1 for a point inside a closed mesh, -1 if the mesh faces inwards, and 0 outside."""
    corners = mesh.points[mesh.faces] - point
    a, b, c = (corners / np.maximum(np.linalg.norm(corners, axis=2, keepdims=True), 1e-300)).swapaxes(0, 1)
    halves = np.arctan2((a * np.cross(b, c)).sum(axis=1), 1 + (a * b + b * c + c * a).sum(axis=1))
    return float(halves.sum() / (2 * np.pi))


def components(mesh: Triangles) -> list[Triangles]:
    """Split a welded mesh into its connected parts."""
    label = connected(len(mesh.points), np.hstack([mesh.faces.T[:2], mesh.faces.T[1:]]))
    part = label[mesh.faces[:, 0]]
    order = np.argsort(part, kind="stable")
    parts = []
    for faces in np.split(mesh.faces[order], np.flatnonzero(np.diff(part[order])) + 1):
        used, inverse = np.unique(faces, return_inverse=True)
        parts.append(Triangles(mesh.points[used], inverse.reshape(-1, 3)))
    return parts


def neighbours(mesh: Triangles) -> Arr:
    """Return the (F, 3) face across each edge, the one from corner k to corner k + 1, or -1."""
    start, end = mesh.faces.ravel().astype(np.int64), np.roll(mesh.faces, -1, axis=1).ravel().astype(np.int64)
    keys, twins = start * len(mesh.points) + end, end * len(mesh.points) + start
    order = np.argsort(keys)
    found = order[np.searchsorted(keys, twins, sorter=order).clip(max=len(keys) - 1)]
    return np.where(keys[found] == twins, found // 3, -1).reshape(-1, 3)


def is_solid(mesh: Triangles) -> bool:
    """Return whether a mesh is consistently wound and encloses a volume."""
    return is_closed(*mesh) and abs(mesh.volume()) > 1e-9 * mesh.diameter() ** 3


def is_flat(points: Arr) -> bool:
    """Return whether the points lie in one plane."""
    spread = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
    return len(points) < 4 or bool(spread[2] <= 1e-5 * spread[0])


def is_convex(mesh: Triangles) -> bool:
    """Return whether a welded mesh is the whole surface of its convex hull, however its faces are wound."""
    if is_flat(mesh.points):
        return False
    shell = hull(mesh.points)
    # The cones from an inner point over a convex surface fill its hull exactly.
    cones = np.abs(((mesh.points[mesh.faces[:, 0]] - shell.points.mean(axis=0)) * mesh.areas()).sum(axis=1)).sum() / 3
    return bool(np.allclose([mesh.area(), cones], [shell.area(), shell.volume()], rtol=1e-4, atol=0))


def hull(points: Arr) -> Triangles:
    """Return the convex hull of points that are not flat, computed by MuJoCo."""
    spec = mujoco.MjSpec()
    # MuJoCo works in single precision, and the hull's faces are the same for any affine image of the points.
    spec.add_mesh(name="hull", uservert=_whitened(points).ravel())
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname="hull")
    used, faces = np.unique(spec.compile().mesh_face, return_inverse=True)
    mesh = Triangles(points[used], faces.reshape(-1, 3))
    return mesh if mesh.volume() > 0 else mesh.flipped()


def _whitened(points: Arr) -> Arr:
    return np.asarray(np.linalg.svd(points - points.mean(axis=0), full_matrices=False)[0] * np.sqrt(len(points)))


def box(half: Arr) -> Triangles:
    """Return a box with the given half extents."""
    corners = np.array([(x, y, z) for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)], float)
    quads = np.array([(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)])
    return Triangles(corners * half, quads[:, fan(4)].reshape(-1, 3))


def revolved(bottom: float, top: float, half_height: float, rounded: bool) -> Triangles:
    """Return the hull of two discs or, if `rounded`, two spheres, of radii `bottom` and `top` on the Z axis."""
    latitude = np.linspace(-np.pi / 2, np.pi / 2, _SEGMENTS // 2 + 1) if rounded else np.zeros(1)
    turn = np.linspace(0, 2 * np.pi, _SEGMENTS, endpoint=False)[:, None]
    ring = np.stack(
        np.broadcast_arrays(np.cos(turn) * np.cos(latitude), np.sin(turn) * np.cos(latitude), np.sin(latitude))
    )
    unit, lift = ring.reshape(3, -1).T, np.array([0, 0, half_height])
    return hull(np.unique(np.concatenate([bottom * unit - lift, top * unit + lift]).round(12), axis=0))
