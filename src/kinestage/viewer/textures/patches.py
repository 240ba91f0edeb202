"""Triangles that share an image and a colour, and ways to lay an image on a shape with no coordinates for it."""

import io
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import trimesh
from PIL import Image, UnidentifiedImageError

from kinestage.model.enums import GeoType
from kinestage.model.model import Model
from kinestage.model.primitives import vertex_normals
from kinestage.spatial import Arr, normalize
from kinestage.viewer.meshes import form_of

WHITE = (1.0, 1.0, 1.0, 1.0)

_LONGEST_SIDE = 2048  # pixels
_X, _Y, _Z = np.eye(3)
# For the faces +X, -X, +Y, -Y, +Z and -Z, an image's right and up: in OpenGL's cube maps, and standing upright.
CUBE_MAP = np.array([(-_Z, _Y), (_Z, _Y), (_X, -_Z), (_X, _Z), (_X, _Y), (-_X, _Y)])
_UPRIGHT = np.array([(_Y, _Z), (-_Y, _Z), (-_X, _Z), (_X, _Z), (_X, _Y), (_X, -_Y)])
_ROUND = (GeoType.SPHERE, GeoType.ELLIPSOID, GeoType.CAPSULE, GeoType.CYLINDER, GeoType.CONE)


class SkinPatch(NamedTuple):
    """Triangles, each with corners of its own.

    Attributes:
        corners: [m] in the shape's frame, (n, 3, 3).
        uv: Where each is on the image, from its lower left, (n, 3, 2). The image repeats.
        image: None: white.
        rgba: From 0 to 1. It multiplies the image.
        normals: (n, 3, 3); None: the triangles are flat.
    """

    corners: Arr
    uv: Arr
    image: Image.Image | None
    rgba: Sequence[float] = WHITE
    normals: Arr | None = None


Skins = dict[int, list[SkinPatch]]
"""By shape. Shapes that look the same may share one list."""


class Problems(list[str]):
    """Why some textures are left out."""

    @contextmanager
    def noting(self, what: str) -> Iterator[None]:
        """Go on after a failure, since it costs nothing but a look."""
        try:
            yield
        except Exception as error:  # each format's reader fails in its own way
            self.append(f"{what}: {error}")


def decoded(data: bytes) -> Image.Image:
    """Return the image in a file's bytes."""
    try:
        return Image.open(io.BytesIO(data)).convert("RGBA")
    except UnidentifiedImageError:
        raise ValueError("it is in no format of images that is known") from None


def surface(model: Model, row: int, radius: float) -> tuple[Arr, Arr | None]:
    """Return a shape's `corners` and `normals`. A plane reaches far beyond a scene of `radius` [m]."""
    kind, sizes, source = (model.tables.get(f"shape_{name}", row) for name in ("type", "scale", "source"))
    form, factors = form_of(GeoType(kind), tuple(sizes), source, radius)
    vertices, faces, smooth = form.triangles()
    return (vertices * factors)[faces], vertex_normals(vertices * factors, faces)[faces] if smooth else None


def cube_mapped(directions: Arr, sides: Arr) -> tuple[Arr, Arr]:
    """Return the face of a cube that each triangle, (n, 3, 3), is seen on from the middle, and its `uv` there."""
    middles = directions.mean(1)
    axes, each = np.abs(middles).argmax(1), np.arange(len(middles))
    faces = 2 * axes + (middles[each, axes] < 0)
    along = directions @ sides[faces].mT / np.maximum(np.abs(directions[each, :, axes]), 1e-12)[..., None]
    return faces, 0.5 + 0.5 * along.clip(-1, 1)


def laid_out(kind: int, corners: Arr) -> Arr:
    """Return `uv` that put an image once about a round shape, and on each flat side of any."""
    unit = corners / np.abs(corners).max((0, 1)).clip(1e-12)
    if kind not in _ROUND:
        return cube_mapped(unit, _UPRIGHT)[1]
    around = unit[..., 0] + 1j * unit[..., 1]
    middles = around.mean(1, keepdims=True)  # angles are taken from these, so that no triangle spans the seam
    turns = np.angle(middles) % (2 * np.pi) + np.angle(around * middles.conj()) * (np.abs(around) > 1e-9)
    is_ball = kind in (GeoType.SPHERE, GeoType.ELLIPSOID)
    heights = np.arcsin(unit[..., 2].clip(-1, 1)) / np.pi if is_ball else unit[..., 2] / 2
    is_lid = np.ptp(unit[..., 2], axis=1) < 1e-9
    return np.where(is_lid[:, None, None], 0.5 + unit[..., :2] / 2, np.stack([turns / (2 * np.pi), 0.5 + heights], -1))


def wrapped(model: Model, row: int, radius: float, image: Image.Image, rgba: Sequence[float]) -> SkinPatch:
    """Return a shape with an image `laid_out` on it; a plane has it on each square metre."""
    kind, (corners, normals) = model.tables.get("shape_type", row), surface(model, row, radius)
    return SkinPatch(
        corners, corners[..., :2] if kind == GeoType.PLANE else laid_out(kind, corners), image, rgba, normals
    )


def tiled(model: Model, row: int, radius: float) -> SkinPatch:
    """Return a plane in its own colour, with tiles that suit a scene of `radius` [m]."""
    # Under the page's strong light, a pale floor at its full brightness would show neither tiles nor shadows.
    shades = np.array([(190, 165), (165, 190)], np.uint8).repeat(64, 0).repeat(64, 1)
    rgba = *model.tables.get("shape_color", row), model.tables.get("shape_opacity", row) or 0.5
    patch = wrapped(model, row, radius, Image.fromarray(shades), rgba)
    return patch._replace(uv=patch.uv / 2.0 ** round(math.log2(radius)))


def as_glb(patches: Sequence[SkinPatch]) -> bytes:
    """Return patches as a binary glTF file."""
    return bytes(trimesh.Scene([_mesh(patch) for patch in patches]).export(file_type="glb", include_normals=True))


def _mesh(patch: SkinPatch) -> trimesh.Trimesh:
    """viser merges the meshes of a file, so each has an image, coordinates and normals, needed or not."""
    corners, image = patch.corners, Image.new("RGB", (1, 1), "white") if patch.image is None else patch.image.copy()
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    flat = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])[:, None].repeat(3, 1)
    normals = (flat if patch.normals is None else patch.normals).reshape(-1, 3)
    material = trimesh.visual.material.PBRMaterial(
        baseColorTexture=image.convert("RGB"),
        baseColorFactor=np.clip(patch.rgba, 0, 1) ** (2.2, 2.2, 2.2, 1),
        metallicFactor=0.0,
        roughnessFactor=1.0,
        doubleSided=True,
        alphaMode="BLEND" if patch.rgba[3] < 1 else "OPAQUE",
    )
    return trimesh.Trimesh(
        corners.reshape(-1, 3),
        np.arange(3 * len(corners)).reshape(-1, 3),
        vertex_normals=normalize(np.where(normals.any(1, keepdims=True), normals, (0, 0, 1))),
        visual=trimesh.visual.TextureVisuals(patch.uv.reshape(-1, 2), material),
        process=False,
    )
