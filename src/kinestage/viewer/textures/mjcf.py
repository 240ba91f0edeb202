"""MJCF's textures, as MuJoCo's compiler makes them."""

from typing import Any

import mujoco
import numpy as np
from PIL import Image

from kinestage.formats.compiler import COLOUR_ROLES, compile_model, parse
from kinestage.formats.mjcf.survey import survey
from kinestage.formats.reader.shapes import shape_colours
from kinestage.formats.source import ModelText
from kinestage.model.enums import GeoType, ShapeFlags
from kinestage.model.model import Model
from kinestage.scenes.loading import Scene
from kinestage.spatial import Arr
from kinestage.viewer.textures.patches import CUBE_MAP, Problems, SkinPatch, Skins, cube_mapped, laid_out, surface


def read(scene: Scene, single: Model, radius: float, problems: Problems) -> Skins:
    """Return the geoms whose material has a texture for its colour."""
    text = ModelText.of(scene.path, "MJCF")
    spec = parse(text, survey(text), textured=True)
    if not any(any(material.textures) for material in spec.materials):
        return {}
    mj, labels = compile_model(text, spec), single.tables.read("shape_label")
    rows = {
        labels[row]: row for row in np.flatnonzero(single.tables.read("shape_flags") & ShapeFlags.SITE == 0).tolist()
    }
    colours, skins, alike = shape_colours(mj, mj.geom_rgba, mj.geom_matid)[0], Skins(), dict[object, list[SkinPatch]]()
    for geom in np.flatnonzero(mj.geom_matid >= 0).tolist():
        material, row = mj.geom_matid[geom], rows.get(mj.geom(geom).name or f"geom_{geom}")
        if row is not None and mj.mat_texid[material, COLOUR_ROLES].max() >= 0:
            look = (material, mj.geom_type[geom], mj.geom_dataid[geom], *mj.geom_size[geom], *colours[geom])
            if look not in alike:
                patch = _patch(mj, geom, single.tables.get("shape_type", row), *surface(single, row, radius))
                alike[look] = [patch._replace(rgba=colours[geom])]
            skins[row] = alike[look]
    return skins


def _patch(mj: Any, geom: int, kind: int, corners: Arr, normals: Arr | None) -> SkinPatch:
    material, mesh, sizes = mj.geom_matid[geom], mj.geom_dataid[geom], mj.geom_size[geom]
    texture, uniform = mj.mat_texid[material, COLOUR_ROLES].max(), mj.mat_texuniform[material]
    height, width, channels = mj.tex_height[texture], mj.tex_width[texture], mj.tex_nchannel[texture]
    pixels = mj.tex_data[mj.tex_adr[texture] :][: height * width * channels].reshape(height, width, channels)
    image = Image.fromarray(pixels[..., :3] if channels >= 3 else pixels[..., 0])
    halves = sizes if kind in (GeoType.PLANE, GeoType.HFIELD) else np.abs(corners).max((0, 1))
    halves = np.where(halves > 0, halves, 1.0)
    if mj.tex_type[texture] != mujoco.mjtTexture.mjTEXTURE_2D:  # six squares, one below another; or one for all
        faces, uv = cube_mapped(corners if uniform else corners / halves, CUBE_MAP)
        uv = uv.clip(0.5 / width, 1 - 0.5 / width)
        uv[..., 1] = (uv[..., 1] + 5 - faces[:, None]) / 6 if height > width else uv[..., 1]
        return SkinPatch(corners, uv, image, normals=normals)
    repeats = np.where(mj.mat_texrepeat[material] > 0, mj.mat_texrepeat[material], 1.0)
    repeats, from_above = repeats * (halves[:2] if uniform else 1), corners[..., :2] / halves[:2] / 2
    if kind == GeoType.MESH and mj.mesh_texcoordadr[mesh] >= 0:
        indices = mj.mesh_facetexcoord[mj.mesh_faceadr[mesh] :][: mj.mesh_facenum[mesh]]
        uv = mj.mesh_texcoord[mj.mesh_texcoordadr[mesh] + indices] * (1, -1) * repeats
    elif mesh >= 0 or (kind == GeoType.PLANE and not sizes[:2].all()):  # the image's middle is at the shape's
        uv = 0.5 + from_above * repeats
    else:  # its upper left corner is at the shape's
        uv = ((0.5 + from_above if kind == GeoType.PLANE else laid_out(kind, corners)) - (0, 1)) * repeats
    return SkinPatch(corners, uv, image, normals=normals)
