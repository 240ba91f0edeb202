"""Shapes of any type that rays are cast at, and the nearest hit among them."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from mujoco import mjtGeom

from kinestage.fused.physics.algebra import ZERO3, Mat, Vars, Vec, norm
from kinestage.fused.physics.box_tree import BoxTree, build_tree
from kinestage.fused.physics.collision.primitives import CAPSULE, CYLINDER, PLANE, SPHERE
from kinestage.fused.physics.rays.primitives import FAR, PRIMITIVES, TINY, Hit, Ray, stretched
from kinestage.fused.physics.rays.surfaces import Packed, meet_field, meet_mesh
from kinestage.jit import Int, Kind, Mask, Real, Var, equal, maximum, only_if, per_lane, where
from kinestage.spatial import Arr, quat_to_matrix, transform_point

HFIELD, MESH, NOTHING = int(mjtGeom.mjGEOM_HFIELD), int(mjtGeom.mjGEOM_MESH), -1
KINDS = (*PRIMITIVES, HFIELD, MESH)
TARGET_REALS, TARGET_INTS = 24, 4
_ENDLESS = 1e12  # [m] the half-width of the box about a plane that has no edge


class RayTarget(NamedTuple):
    """A shape, placed in the frame of the world or of its body.

    Attributes:
        pos: [m], (3,).
        mat: Its axes, (3, 3).
        size: MuJoCo's `geom_size`; for a mesh, scale factors; for a height field, half-widths and height. (3,).
        colour: RGB, (3,).
        centre: The centre [m] of a box about it, in its own frame, (3,).
        half: That box's half-sizes [m], (3,).
        kind: A geom type, or `NOTHING`.
        surface: The place of its mesh or height field.
        body: The body that carries it.
        number: Its number within its world.
    """

    pos: Vec
    mat: Mat
    size: Vec
    colour: Vec
    centre: Vec
    half: Vec
    kind: Int
    surface: Int
    body: Int
    number: Int

    @classmethod
    def read(cls, table: Packed, row: Int) -> "RayTarget":
        """Return a row of the arrays that `target_rows` makes."""
        reals, ints = table.reals.at(row * TARGET_REALS), table.ints.at(row * TARGET_INTS)
        return cls.of(reals.row(0, TARGET_REALS), ints.row(0, TARGET_INTS))

    @classmethod
    def of(cls, reals: Sequence[Real], ints: Sequence[Int] = (0,) * TARGET_INTS) -> "RayTarget":
        """Return the shape that has these numbers."""
        pos, *axes, size, colour, centre, half = (Vec(reals[at : at + 3]) for at in range(0, TARGET_REALS, 3))
        return cls(pos, Mat(axes), size, colour, centre, half, *ints)

    def reals(self) -> list[Real]:
        """Return its row of reals."""
        return [x for part in (self.pos, *self.mat, self.size, self.colour, self.centre, self.half) for x in part]


def target_rows(pos: Arr, mat: Arr, size: Arr, colour: Arr, bounds: Arr, *ints: Arr) -> tuple[Arr, Arr]:
    """Return shapes as (..., TARGET_REALS) and (..., TARGET_INTS), given the fields of `RayTarget` as arrays.

    In place of the box, `bounds`, (..., 7), are the `RaySurface.bounds` of the meshes and height fields.
    """
    kind, (radius, length, _) = ints[0][..., None], np.split(size, 3, -1)
    half = np.select(
        [kind == SPHERE, kind == CAPSULE, kind == CYLINDER, kind == PLANE],
        [
            radius,
            radius + length * (0, 0, 1),
            np.where((0, 0, 1), length, radius),
            np.where(size > 0, size, _ENDLESS) * (1, 1, 0),
        ],
        size,
    )
    has_surface = np.isin(kind, (MESH, HFIELD))
    low, high = bounds[..., :3] * size - bounds[..., 6:] * (0, 0, 1), bounds[..., 3:6] * size
    centre, half = np.where(has_surface, (low + high) / 2, 0.0), np.where(has_surface, np.abs(high - low) / 2, half)
    parts = np.broadcast_arrays(pos, *np.moveaxis(mat, -2, 0), size, colour, centre, half)
    return np.concatenate(parts, -1), np.stack(np.broadcast_arrays(*ints), -1).astype(np.int32)


def tree_of_targets(reals: Arr, body_q: Arr | None = None) -> BoxTree:
    """Return a tree over rows of shapes, (n, TARGET_REALS), in the world's frame or on bodies at poses, (n, 7)."""
    pos, mat, centre, half = reals[:, :3], reals[:, 3:12].reshape(-1, 3, 3), reals[:, -6:-3], reals[:, -3:]
    if body_q is not None:
        pos, mat = transform_point(body_q, pos), quat_to_matrix(body_q[:, 3:]) @ mat
    middle, reach = pos + np.einsum("nij,nj->ni", mat, centre), np.einsum("nij,nj->ni", np.abs(mat), half)
    return build_tree(middle - reach, middle + reach)


class Nearest:
    """The nearest hit of each lane's ray so far. Of shapes that tie, the one with the lowest number counts.

    Args:
        ray: In the world's frame.
        surfaces: The meshes and height fields.
    """

    def __init__(self, ray: Ray, surfaces: Packed) -> None:
        self.ray, self._surfaces = ray, surfaces
        self.distance, self.number = Var(FAR), Var(-1, Kind.INDEX)
        self.colour, self._normal = Vars(ZERO3), Vars(ZERO3)

    def meet(self, target: RayTarget, kinds: Collection[int] = KINDS, counts: Mask = True) -> None:
        """Cast the ray at one more shape, which is of one of `kinds`, in the lanes where it `counts`."""
        to_local = target.mat.T
        ray = Ray(to_local @ (self.ray.origin - target.pos), to_local @ self.ray.direction)
        distance, normal = Var(FAR), Vars(ZERO3)
        for kind in kinds:
            for _ in only_if(equal(target.kind, kind)):
                hit = self._hit(kind, target, ray, where(counts, self.distance.get(), -1.0))
                distance.set(hit.distance)
                normal.set(hit.normal)
        now, before, number = distance.get(), self.distance.get(), per_lane(target.number)
        closer = counts & ((now < before) | (equal(now, before) & (number < self.number.get())))
        self.distance.set(where(closer, now, before))
        self.number.set(where(closer, number, self.number.get()))
        self.colour.set(where(closer, target.colour, self.colour.get()))
        self._normal.set(where(closer, target.mat @ normal.get(), self._normal.get()))

    def _hit(self, kind: int, target: RayTarget, ray: Ray, within: Real) -> Hit:
        if kind in PRIMITIVES:
            return PRIMITIVES[kind](ray, target.size)
        surface = self._surfaces.part(target.surface)
        if kind == HFIELD:
            return meet_field(surface, ray, target.size, within)
        return stretched(ray, target.size, lambda unscaled: meet_mesh(surface, unscaled, within))

    def found(self) -> Mask:
        """Return where the ray has met something."""
        return self.distance.get() < FAR

    def normal(self) -> Vec:
        """Return the outward unit normal in the world's frame, or zeros."""
        normal = self._normal.get()
        return Vec(normal / maximum(TINY, norm(normal)))
