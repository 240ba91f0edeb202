"""Convex pieces for meshes that are concave or flat, since MuJoCo collides only convex hulls."""

import numpy as np

from kinestage.bridge.importer import meshes
from kinestage.bridge.importer.meshes import Triangles
from kinestage.spatial import Arr

MAX_TRIANGLES = 50_000
"""Triangles in one concave static mesh, each of which may become a collider."""

MAX_CUTTING_PLANES = 200


def exact_pieces(mesh: Triangles, up: Arr, hollow: bool = False) -> tuple[list[Triangles], float]:
    """Return convex pieces with the surface of a joined-up mesh, and the thickness given to its sheets, if any.

    A solid is cut along its own faces. A sheet, or a solid with very many faces, gets a slab behind each flat patch.
    A sheet that faces up or down along `up` is thickened downwards, whichever way it is wound.
    If `hollow`, the faces that look inwards bound a space, and are not those of a solid that is inside out.
    """
    pieces, thickened = [], 0.0
    wall = mesh.volume() / mesh.area()  # half the thickness of a closed mesh's walls
    for part in meshes.components(mesh):
        thickness = _sheet_thickness(part)
        if hollow and wall > 0:
            pieces += [_slab(patch, min(thickness, wall)) for patch in _patches(part)]
        elif not hollow and meshes.is_convex(part):
            pieces.append(part)
        elif not hollow and meshes.is_solid(part):
            pieces += _solid_pieces(part if part.volume() > 0 else part.flipped())
        else:
            part = part.flipped() if part.areas().sum(axis=0) @ up < -0.05 * part.area() else part
            pieces += [_slab(patch, thickness) for patch in _patches(part)]
            thickened = max(thickened, thickness)
    return pieces, thickened


def _sheet_thickness(mesh: Triangles) -> float:
    """Enough that a falling body does not sink through MuJoCo's soft contact."""
    return float(np.clip(0.02 * mesh.diameter(), 1e-3, 0.25))


def _solid_pieces(solid: Triangles) -> list[Triangles]:
    patches = _patches(solid)
    cells = _cells(solid, patches) if len(patches) <= MAX_CUTTING_PLANES else []
    # Cutting goes wrong where a mesh passes through itself, which shows in the volume.
    if np.isclose(sum(cell.volume() for cell in cells), solid.volume(), rtol=1e-3, atol=0):
        return cells
    thickness = min(_sheet_thickness(solid), solid.volume() / solid.area())
    return [_slab(patch, thickness) for patch in patches]


def thickened_hull(mesh: Triangles, up: Arr | None) -> tuple[Triangles, float]:
    """Return the hull of a flat mesh with some thickness: below it if `up` is given, else a little on both sides."""
    normal = np.linalg.svd(mesh.points - mesh.points.mean(axis=0), full_matrices=False)[2][2]
    if up is None:
        thickness = max(1e-3, 1e-3 * mesh.diameter())
        offsets = (normal * thickness / 2, -normal * thickness / 2)
    else:
        thickness = _sheet_thickness(mesh)
        facing = up if abs(normal @ up) > 0.05 else mesh.areas().sum(axis=0)
        offsets = (0 * normal, -normal * np.copysign(thickness, normal @ facing))
    return meshes.hull(np.concatenate([mesh.points + offset for offset in offsets])), thickness


def _normal(polygon: Arr) -> Arr:
    area = np.cross(polygon[1:-1] - polygon[0], polygon[2:] - polygon[0]).sum(axis=0)
    return np.asarray(area / np.linalg.norm(area))


def _patches(mesh: Triangles) -> list[Arr]:
    """Merge coplanar neighbours into convex polygons, which leaves fewer seams for contacts to catch on."""
    areas, across = mesh.areas(), meshes.neighbours(mesh)
    sizes = np.linalg.norm(areas, axis=1)
    real = sizes > 1e-12 * mesh.diameter() ** 2
    normals = areas / np.maximum(sizes, 1e-300)[:, None]
    coplanar = (across >= 0) & real[across] & (np.einsum("fi,fki->fk", normals, normals[across]) > 1 - 1e-10)
    patches, taken = [], ~real
    for seed in range(len(sizes)):
        if taken[seed]:
            continue
        region, taken[seed] = [seed], True
        for face in region:
            for other in across[face][coplanar[face]]:
                if not taken[other] and normals[other] @ normals[seed] > 1 - 1e-10:
                    taken[other] = True
                    region.append(other)
        patches += _convex_patches(mesh, np.array(region), normals[seed], sizes)
    return patches


def _convex_patches(mesh: Triangles, region: Arr, normal: Arr, sizes: Arr) -> list[Arr]:
    """Cover coplanar faces with convex polygons, halving the set until each part fills its own outline."""
    corners = mesh.points[mesh.faces[region]]
    if len(region) == 1:
        return [corners[0]]
    outline = _outline(mesh.points[np.unique(mesh.faces[region])], normal)
    area = np.cross(outline[1:-1] - outline[0], outline[2:] - outline[0]).sum(axis=0) @ normal / 2
    if area <= sizes[region].sum() * (1 + 1e-6):
        return [outline]
    centres = corners.mean(axis=1)
    order = np.argsort(centres[:, np.ptp(centres, axis=0).argmax()])
    return [patch for half in np.array_split(region[order], 2) for patch in _convex_patches(mesh, half, normal, sizes)]


def _outline(points: Arr, normal: Arr) -> Arr:
    """The convex hull of coplanar points, anticlockwise about `normal`, by the monotone chain."""
    u = np.cross(normal, np.eye(3)[np.abs(normal).argmin()])
    plane = (points - points[0]) @ np.stack([u, np.cross(normal, u)], axis=1)
    plane = np.round(plane / max(np.abs(plane).max(), 1e-300) * 1e9).astype(np.int64)
    order, xy = np.lexsort(plane.T[::-1]).tolist(), plane.tolist()
    ring: list[int] = []
    for sweep in (order, order[::-1]):
        chain: list[int] = []
        for index in sweep:
            while len(chain) > 1:
                (ax, ay), (bx, by), (cx, cy) = xy[chain[-2]], xy[chain[-1]], xy[index]
                if (bx - ax) * (cy - ay) > (by - ay) * (cx - ax):
                    break
                chain.pop()
            chain.append(index)
        ring += chain[:-1]
    return points[ring]


def _slab(polygon: Arr, thickness: float) -> Triangles:
    count, cap = len(polygon), meshes.fan(len(polygon))
    top, following = np.arange(count), np.roll(np.arange(count), -1)
    sides = np.stack([top, top + count, following + count, following], axis=1)[:, meshes.fan(4)].reshape(-1, 3)
    points = np.concatenate([polygon, polygon - thickness * _normal(polygon)])
    return Triangles(points, np.concatenate([cap, cap[:, ::-1] + count, sides]))


def _cells(mesh: Triangles, patches: list[Arr]) -> list[Triangles]:
    """Partition the bounding box by the planes of a solid's faces, and return the cells inside it."""
    tolerance = 1e-6 * mesh.diameter()
    low, high = mesh.points.min(axis=0), mesh.points.max(axis=0)
    bounds = meshes.box((high - low) / 2)
    cells = []
    work = [(list((bounds.points + (high + low) / 2)[bounds.faces]), [(patch, _normal(patch)) for patch in patches])]
    while work:
        cell, faces = work.pop()
        polygon, normal = faces[len(faces) // 2]
        offset = polygon[0] @ normal
        for side in (1, -1):
            parts = (
                (_clipped(face, side * normal, side * offset, tolerance), n) for face, n in faces if face is not polygon
            )
            remaining = [(face, n) for face, n in parts if face is not None]
            if not remaining and side < 0:
                continue  # in front of a face, with no more faces to come: outside
            walls = _clipped_cell(cell, side * normal, side * offset, tolerance)
            if remaining and walls:
                work.append((walls, remaining))
            elif walls and not meshes.is_flat(points := np.concatenate(walls)):
                cells.append(meshes.hull(np.unique(points, axis=0)))
    return cells


def _clipped(polygon: Arr, normal: Arr, offset: float, tolerance: float) -> Arr | None:
    """The part of a convex polygon behind a plane; None if it has none, or lies in the plane."""
    height = polygon @ normal - offset
    if height.min() > -tolerance:
        return None
    if height.max() < tolerance:
        return polygon
    corners = []
    for a, b, at_a, at_b in zip(polygon, np.roll(polygon, -1, axis=0), height, np.roll(height, -1)):
        if at_a < tolerance:
            corners.append(a)
        if min(at_a, at_b) <= -tolerance and max(at_a, at_b) >= tolerance:
            corners.append(a + (b - a) * at_a / (at_a - at_b))
    return np.array(corners)


def _clipped_cell(walls: list[Arr], normal: Arr, offset: float, tolerance: float) -> list[Arr]:
    kept = [part for wall in walls if (part := _clipped(wall, normal, offset, tolerance)) is not None]
    if not kept:
        return []
    points = np.concatenate(kept)
    rim = points[np.abs(points @ normal - offset) < tolerance]
    cap = _outline(rim, normal) if len(rim) >= 3 else rim
    return [*kept, cap] if len(cap) >= 3 else kept
