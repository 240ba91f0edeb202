"""USD's textures, and the materials of a mesh's subsets."""

import functools
from collections.abc import Callable

import numpy as np
from PIL import Image

from kinestage.bridge.importer.meshes import triangulate
from kinestage.model.enums import GeoType
from kinestage.model.model import Model
from kinestage.scenes.framing import shown
from kinestage.scenes.loading import Scene
from kinestage.stage.textures import Paint, PaintReader, Polygons
from kinestage.viewer.textures.patches import Problems, SkinPatch, Skins, decoded, wrapped


def read(scene: Scene, single: Model, radius: float, problems: Problems) -> Skins:
    """Return the shapes on show whose prims have an image or several materials."""
    assert scene.stage is not None and scene.stage.info.source is not None
    reader, skins, decode = PaintReader(scene.stage.info.source), Skins(), functools.cache(decoded)
    paths = set(scene.stage.query().paths)
    for row in np.flatnonzero(shown(single, np.arange(single.tables.count("shape")))).tolist():
        label = single.tables.get("shape_label", row)
        # The shape that draws a mesh which was split into convex pieces has no prim of its own.
        path = label if label in paths else label.removesuffix("/visual")
        with problems.noting(label):
            if patches := _patches(single, row, radius, *reader.read(path), decode):
                skins[row] = patches
    return skins


def _patches(
    model: Model, row: int, radius: float, mesh: Polygons, paints: list[Paint], decode: Callable[[bytes], Image.Image]
) -> list[SkinPatch]:
    get, patches = model.tables.get, []
    source = get("shape_source", row) if get("shape_type", row) == GeoType.MESH else None
    has_its_points = source is not None and len(source.vertices) == mesh.point_count
    for paint in paints:
        image = decode(paint.image) if paint.image else None
        rgba = *(paint.color or get("shape_color", row)), get("shape_opacity", row)
        if image and len(paints) == 1 and (paint.uv is None or not has_its_points):
            patches.append(wrapped(model, row, radius, image, rgba))
        elif source is not None and has_its_points and len(paint.faces):
            points = source.vertices[mesh.indices] * get("shape_scale", row)
            covered = np.isin(np.arange(len(mesh.counts)), paint.faces)
            corners = triangulate(points, mesh.counts[covered], np.flatnonzero(np.repeat(covered, mesh.counts)))
            uv = points[:, :2] if paint.uv is None else paint.uv
            patches.append(SkinPatch(points[corners], uv[corners], image, rgba))
    return patches
