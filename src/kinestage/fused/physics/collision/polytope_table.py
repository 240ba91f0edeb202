"""Packs the convex hulls of a model's meshes, a box and a cylinder's caps into one array that kernels can walk.

The array is in rows of four numbers. Row 0 has the number of meshes, and each polytope then has a row that says where
its part begins, how fine its grid is, and whether the model has it. The grid lies backwards before the part: each
hemisphere of directions is flattened to a square of cells, which name the vertex that is farthest that way. Links count
from the beginning of their part, which keeps them exact in float32. A part holds:

- for each vertex, its ring and then its fan, in blocks of four rows. The number of the first block is its name;
- for each face, a row with its normal and its number of corners, then the corners, anticlockwise.

A ring has two blocks or more. It starts with the vertex and the number of blocks, negative if the vertex lies within a
face, and goes on with its neighbours. A fan starts with its length and whether one of the faces is dented: merging
can leave it concave. It has a row for each face around the vertex: the far end of one edge of the vertex,
and the face's first row. Neighbours and corners are a place and a name.
"""

import functools
import itertools
import math
from typing import NamedTuple

import mujoco
import numpy as np

PAGE = 4096  # rows; a part's beginning is given in pages and rows
NAME_STEP = 3  # between the names of the vertices of the box, and of the cylinder
CAP_CORNERS = 16  # of the polygon that stands for a cylinder's cap
_FINEST_GRID = 64
_SMALL_PRODUCT = 60_000  # entries; for more, BLAS wakes its threads, which costs far more than the product


class _Lists(NamedTuple):
    """Lists of numbers, end to end."""

    entries: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, lists: list[list[int]]) -> "_Lists":
        return cls(np.concatenate(lists), np.array([len(each) for each in lists]))

    @classmethod
    def cut(cls, source: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> "_Lists":
        return cls(source[np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())], counts)

    @property
    def starts(self) -> np.ndarray:
        return np.asarray(np.cumsum(self.counts) - self.counts)

    @property
    def owners(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @property
    def places(self) -> np.ndarray:
        """Each entry's position in its list."""
        return np.asarray(np.arange(len(self.entries)) - np.repeat(self.starts, self.counts))


class _Solid(NamedTuple):
    vertices: np.ndarray
    rings: _Lists  # each vertex's neighbours
    fans: _Lists  # each vertex's faces
    spokes: np.ndarray  # for each entry of `fans`, a vertex at the other end of an edge
    faces: _Lists  # each face's vertices
    normals: np.ndarray
    dented: np.ndarray | bool = False  # for each vertex


def polytope_table(mj_model: mujoco.MjModel) -> np.ndarray:
    """Return the array, (rows, 4). After the meshes come the unit box and the unit cylinder."""
    hulls = [_pack(_hull(mj_model, mesh)) if start >= 0 else None for mesh, start in enumerate(mj_model.mesh_graphadr)]
    parts = [*_unit_parts(), *(part for part in hulls if part is not None)]
    header = np.zeros((-(-(mj_model.nmesh + 3) // 4) * 4, 4))
    grids, lengths = np.array([(grid, len(rows)) for grid, rows in parts]).T
    starts = len(header) + np.cumsum(lengths) - lengths + grids**2 // 2
    known = np.r_[mj_model.mesh_graphadr >= 0, True, True]
    own = np.zeros(len(known), int)  # a mesh without a hull gets the box's part, which is safe to read
    own[known] = np.roll(np.arange(len(parts)), -2)
    header[0, 0], header[1 : len(own) + 1] = mj_model.nmesh, np.c_[*np.divmod(starts[own], PAGE), grids[own], known]
    return np.concatenate([header, *(rows for _, rows in parts)])


def _hull(mj_model: mujoco.MjModel, mesh: int) -> _Solid:
    graph, first = mj_model.mesh_graph[mj_model.mesh_graphadr[mesh] :], mj_model.mesh_vertadr[mesh]
    count, triangles = graph[:2]
    ring_starts, ids, links = np.split(graph[2 : 2 + 3 * (count + triangles)], [count, 2 * count])
    rings = _Lists.cut(links, ring_starts, np.diff(ring_starts, append=len(links)) - 1)
    polygons = slice(mj_model.mesh_polyadr[mesh], mj_model.mesh_polyadr[mesh] + mj_model.mesh_polynum[mesh])
    faces = _Lists.cut(mj_model.mesh_polyvert, mj_model.mesh_polyvertadr[polygons], mj_model.mesh_polyvertnum[polygons])
    number = np.zeros(mj_model.mesh_vertnum[mesh], int)
    number[ids] = np.arange(count)
    faces = faces._replace(entries=number[faces.entries])
    fans = _Lists.cut(
        mj_model.mesh_polymap, mj_model.mesh_polymapadr[first + ids], mj_model.mesh_polymapnum[first + ids]
    )
    # A spoke leads to the corner before the vertex in that face. A vertex inside a face gets an arbitrary one.
    previous = faces.starts[faces.owners] + (faces.places - 1) % faces.counts[faces.owners]
    before = faces.entries[previous]
    keys = faces.owners * count + faces.entries
    order = np.argsort(keys)
    spokes = before[order[np.searchsorted(keys, fans.entries * count + fans.owners, sorter=order) % len(keys)]]
    vertices, normals = mj_model.mesh_vert[first + ids], mj_model.mesh_polynormal[polygons]
    sides = vertices[faces.entries] - vertices[before]
    dents = (np.cross(sides[previous], sides) * normals[faces.owners]).sum(1) <= 0
    dented = np.isin(np.arange(count), faces.entries[np.isin(faces.owners, faces.owners[dents])])
    return _Solid(vertices, rings, fans, spokes, faces, normals, dented)


@functools.cache
def _unit_parts() -> list[tuple[int, np.ndarray]]:
    # A corner's number has a bit for each axis along which it is positive. Faces start where MuJoCo's do.
    corners = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))[:, ::-1]
    edges = _Lists.of([[corner ^ 1, corner ^ 2, corner ^ 4] for corner in range(8)])
    sides = _Lists.of([[0, 4, 6, 2], [5, 1, 3, 7], [0, 1, 5, 4], [6, 7, 3, 2], [1, 0, 2, 3], [4, 5, 7, 6]])
    around = _Lists.of([[2 * k + (corner >> k & 1) for k in range(3)] for corner in range(8)])
    box = _Solid(corners, edges, around, edges.entries, sides, np.kron(np.eye(3), [[-1], [1]]))
    # The cylinder has one vertex for each cap, and then the corners of the caps.
    angles = np.arange(1, CAP_CORNERS + 1) * (2 * np.pi / CAP_CORNERS)
    rims = [np.c_[np.cos(angles), z * np.sin(angles), np.full(CAP_CORNERS, z)] for z in (-1, 1)]
    normals = np.array([[0, 0, -1.0], [0, 0, 1.0]])
    caps = _Lists(np.arange(2, 2 + 2 * CAP_CORNERS), np.full(2, CAP_CORNERS))
    own = _Lists(np.arange(2), np.r_[1, 1, np.zeros(2 * CAP_CORNERS, int)])
    return [_pack(box), _pack(_Solid(np.vstack([normals, *rims]), own, own, own.entries, caps, normals))]


@functools.cache
def _cell_directions(grid: int) -> np.ndarray:
    side, p, q = np.meshgrid((1, -1), *[(np.arange(grid) + 0.5) * (2 / grid) - 1] * 2, indexing="ij")
    x, y = (p + q) / 2, (p - q) / 2
    return np.stack([x, y, side * (1 - abs(x) - abs(y))], -1).reshape(-1, 3).astype(np.float32)


def _pack(solid: _Solid) -> tuple[int, np.ndarray]:
    """Return the number of cells along a side of the grid, and the rows of the grid and the part."""
    vertices, rings, fans, spokes, faces, normals, dented = solid
    ring_blocks = np.maximum(2, rings.counts // 4 + 1)
    blocks = ring_blocks + fans.counts // 4 + 1
    names = np.cumsum(blocks) - blocks
    named, fan_rows = np.c_[vertices, names], 4 * (names + ring_blocks)
    face_rows = 4 * blocks.sum() + faces.starts + np.arange(len(normals))
    part = np.zeros((-(-(face_rows[-1] + faces.counts[-1] + 1) // 4) * 4, 4))
    part[: face_rows[0]] = np.repeat(named, 4 * blocks, axis=0)
    part[4 * names, 3] = np.where(fans.counts == 1, -ring_blocks, ring_blocks)
    part[4 * names[rings.owners] + 1 + rings.places] = named[rings.entries]
    part[fan_rows, 0], part[fan_rows, 1] = fans.counts, dented
    part[fan_rows[fans.owners] + 1 + fans.places] = np.c_[vertices[spokes], face_rows[fans.entries]]
    part[face_rows] = np.c_[normals, faces.counts]
    part[face_rows[faces.owners] + 1 + faces.places] = named[faces.entries]
    grid = min(_FINEST_GRID, 4 * math.ceil(math.sqrt(len(vertices)) / 2))  # about eight cells for each vertex
    directions, step = _cell_directions(grid), 1 + _SMALL_PRODUCT // len(vertices)
    farthest = [(directions[at : at + step] @ vertices.T).argmax(1) for at in range(0, len(directions), step)]
    return grid, np.concatenate([names[np.concatenate(farthest)[::-1]].reshape(-1, 4), part])
