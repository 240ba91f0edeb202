"""A few convex pieces that come close to a concave mesh, found by CoACD and kept in the cache on disk."""

import hashlib
import io
import logging
from importlib.metadata import version

import numpy as np

from kinestage.bridge.importer import convex, meshes
from kinestage.bridge.importer.meshes import Triangles
from kinestage.cache import cached_bytes
from kinestage.errors import diagnose
from kinestage.spatial import Arr

_REVISION = 1  # raise it when a change here gives other pieces
# CoACD's time goes with the number of triangles. It remeshes a mesh that is not a clean solid, and we have it remesh
# a large one too, on a grid of twice this many cells along the mesh's longest side.
_RESOLUTION = 25
_LARGEST_KEPT = 4_000  # triangles
_SEARCH = {"mcts_iterations": 20, "mcts_nodes": 5, "seed": 0}
_SPACING = 0.005  # of the points that stand for the surface, as a share of its longest side


class Decomposer:
    """Decomposes the meshes of one import, each content once, and logs its progress as it goes."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, ...], list[Triangles]] = {}

    def pieces(self, mesh: Triangles, path: str) -> list[Triangles]:
        """Return the pieces of a joined-up mesh, that of the prim at `path`."""
        # USD's own precision, which drops the rounding that a prim's pose leaves in its scale.
        mesh = Triangles(mesh.points.astype(np.float32).astype(float) + 0.0, mesh.faces.astype(np.int64))

        def build() -> bytes:
            text = f"Decomposing mesh {len(self._found) + 1}, of {len(mesh.faces):,} triangles; it will be cached."
            diagnose("mesh-decomposing", text, path, logging.INFO)
            file = io.BytesIO()
            np.savez(file, *(array for piece in _pieces(mesh) for array in piece))
            return file.getvalue()

        content = tuple(hashlib.sha256(array.tobytes()).hexdigest() for array in mesh)
        if content not in self._found:
            key = (content, _REVISION, _RESOLUTION, _SEARCH, version("coacd"))
            arrays = list(np.load(io.BytesIO(cached_bytes("decomposition", key, build))).values())
            self._found[content] = list(map(Triangles, arrays[::2], arrays[1::2]))
        return self._found[content]


def _pieces(mesh: Triangles) -> list[Triangles]:
    import coacd

    coacd.set_log_level("off")
    mode = "on" if len(mesh.faces) > _LARGEST_KEPT else "auto"
    parts = coacd.run_coacd(coacd.Mesh(*mesh), preprocess_mode=mode, preprocess_resolution=_RESOLUTION, **_SEARCH)
    pieces = [Triangles(*part) for part in parts if not meshes.is_flat(part[0])] or [meshes.hull(mesh.points)]
    swollen = np.ptp(np.concatenate([piece.points for piece in pieces]), axis=0) - np.ptp(mesh.points, axis=0)
    if swollen.max() > 1e-4 * mesh.diameter():
        pieces = _fitted(pieces, mesh)
    # CoACD's threads finish in any order.
    return sorted(pieces, key=lambda piece: piece.points.mean(axis=0).round(9).tolist())


def _fitted(pieces: list[Triangles], mesh: Triangles) -> list[Triangles]:
    """Shrink the pieces of a remeshed mesh, which stand off its surface by half a cell, to the part that each holds."""
    size = np.ptp(mesh.points, axis=0).max()
    spacing, cell = _SPACING * size, size / (2 * _RESOLUTION)
    surface = _surface_points(mesh, spacing)
    boxes = [(piece.points.min(axis=0) - 2 * cell, piece.points.max(axis=0) + 2 * cell) for piece in pieces]
    nearby = [np.flatnonzero(((surface > low) & (surface < high)).all(axis=1)) for low, high in boxes]
    heights = [_heights(surface[near], piece) for piece, near in zip(pieces, nearby)]
    least = np.full(len(surface), np.inf)
    for near, height in zip(nearby, heights):
        least[near] = np.minimum(least[near], height)
    fitted = []
    for piece, near, height in zip(pieces, nearby, heights):
        # Neighbours overlap a little, which leaves no crack along a cut. A point outside all goes to the nearest.
        held = surface[near[height <= np.maximum(least[near], spacing / 2)]]
        points = np.concatenate([held, _snapped(piece.points, surface[near], cell)])
        # The outermost points alone keep the hull about as simple as it was.
        outermost = [(points @ normal).argmax() for normal in _normals(piece)]
        points = np.concatenate([points[np.unique(outermost)], points[len(held) :]])
        if not meshes.is_flat(points):
            fitted.append(meshes.hull(points))
        elif np.linalg.matrix_rank(points - points[0], spacing) == 2:
            fitted.append(convex.thickened_hull(Triangles(points, mesh.faces[:0]), None)[0])
    return fitted


def _snapped(corners: Arr, surface: Arr, reach: float) -> Arr:
    """Move each corner to the nearest point of the surface. Those out of reach are where cuts meet inside the solid."""
    if not len(surface):
        return corners
    offsets = surface - corners[0]
    squares = (offsets**2).sum(axis=1)
    nearest = surface[[(squares - offsets @ (2 * (corner - corners[0]))).argmin() for corner in corners]]
    return np.where(np.linalg.norm(nearest - corners, axis=1, keepdims=True) < reach, nearest, corners)


def _surface_points(mesh: Triangles, spacing: float) -> Arr:
    """Return the mesh's corners, with points about `spacing` apart along its edges and over its faces."""
    edges = np.unique(np.sort(np.stack([mesh.faces, np.roll(mesh.faces, 1, axis=1)], axis=2).reshape(-1, 2)), axis=0)
    start, end = mesh.points[edges].swapaxes(0, 1)
    counts = (np.linalg.norm(end - start, axis=1) / spacing).astype(int)
    edge = np.repeat(np.arange(len(edges)), counts)
    along = (np.arange(len(edge)) - (np.cumsum(counts) - counts)[edge] + 1) / (counts[edge] + 1)
    face = np.repeat(np.arange(len(mesh.faces)), (np.linalg.norm(mesh.areas(), axis=1) / spacing**2).astype(int))
    weights = np.random.default_rng(0).dirichlet(np.ones(3), len(face))
    inner = np.einsum("pc,pci->pi", weights, mesh.points[mesh.faces[face]])
    return np.concatenate([mesh.points[np.unique(edges)], start[edge] + along[:, None] * (end - start)[edge], inner])


def _normals(piece: Triangles) -> Arr:
    areas = piece.areas() * np.sign(piece.volume())
    sizes = np.linalg.norm(areas, axis=1)
    real = sizes > 1e-8 * piece.diameter() ** 2
    return np.asarray(areas[real] / sizes[real, None])


def _heights(points: Arr, piece: Triangles) -> Arr:
    """Return how far each point is above the highest face of a convex piece; negative inside it."""
    normals = _normals(piece)
    offsets = (piece.points @ normals.T).max(axis=0)
    blocks = np.array_split(points, len(points) // 1024 + 1)
    return np.concatenate([(block @ normals.T - offsets).max(axis=1) for block in blocks])
