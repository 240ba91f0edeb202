"""A URDF's textures: those of its `<material>`s, and the materials inside its mesh files."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import trimesh

from kinestage import spatial
from kinestage.formats.urdf.visuals import Visual, read_visuals
from kinestage.model.enums import ShapeFlags
from kinestage.model.model import Model
from kinestage.scenes.loading import Scene
from kinestage.viewer.textures.patches import WHITE, Problems, SkinPatch, Skins, decoded, wrapped

_WITH_MATERIALS = (".dae", ".obj", ".glb", ".gltf")


def read(scene: Scene, single: Model, radius: float, problems: Problems) -> Skins:
    """Return the visuals that have a texture, or a mesh with materials of its own."""
    column, skins, parts_of = single.tables.read, Skins(), functools.cache(functools.partial(_parts, problems))
    links = np.append(column("body_label"), "world")[column("shape_body")]
    is_visual = column("shape_flags") & (ShapeFlags.COLLIDE_SHAPES | ShapeFlags.SITE) == 0
    for link, visuals in read_visuals(scene.path, scene.packages, scene.xacro_args).items():
        rows = np.flatnonzero(is_visual & (links == link)).tolist()
        for row, visual in zip(rows, visuals) if len(rows) == len(visuals) else ():
            with problems.noting(f"link {link!r}"):
                has_parts = visual.mesh is not None and visual.mesh.suffix.lower() in _WITH_MATERIALS
                if patches := _patches(single, row, radius, visual, parts_of(visual.mesh) if has_parts else []):
                    skins[row] = patches
    return skins


class _Neighbours(trimesh.resolvers.FilePathResolver):
    """The files that a mesh names. trimesh would say nothing of an image that it cannot read."""

    def __init__(self, mesh: Path, problems: Problems) -> None:
        super().__init__(str(mesh), allow_anywhere=True)  # ROS packages keep them in ../materials
        self._mesh, self._problems = mesh, problems

    def get(self, name: str) -> Any:
        if Path(name).suffix.lower() not in (".mtl", ".bin"):
            with self._problems.noting(f"{self._mesh.name}: {name}"):
                decoded(super().get(name))
        return super().get(name)


def _parts(problems: Problems, path: Path) -> list[Any]:
    scene = trimesh.load_scene(path, resolver=_Neighbours(path, problems), process=False)
    parts = (scene.convert_units("meters") if scene.units else scene).dump()
    return [part for part in parts if isinstance(part, trimesh.Trimesh) and len(part.faces)]


def _patches(model: Model, row: int, radius: float, visual: Visual, parts: Sequence[Any]) -> list[SkinPatch]:
    """As in RViz, a mesh's own materials come before the `<material>`."""
    image = None if visual.texture is None else decoded(visual.texture.read_bytes())
    rgba = visual.shape.rgba or (WHITE if image else (*model.tables.get("shape_color", row), 1.0))
    linear = visual.mesh is not None and visual.mesh.suffix.lower() in (".glb", ".gltf")
    owns = [_material(part, linear) for part in parts]
    if not any(owns) and not any(getattr(part.visual, "uv", None) is not None and image for part in parts):
        return [wrapped(model, row, radius, image, rgba)] if image else []
    pose = spatial.transform_multiply(
        spatial.transform_inverse(model.tables.get("shape_transform", row)), visual.shape.pose
    )
    patches = []
    for part, own in zip(parts, owns):
        faces, uv = part.faces[:, :: -1 if np.prod(visual.shape.scale) < 0 else 1], getattr(part.visual, "uv", None)
        corners = spatial.transform_point(pose, part.vertices * visual.shape.scale)[faces]
        patches.append(SkinPatch(corners, corners[..., :2] * 0 if uv is None else uv[faces], *(own or (image, rgba))))
    return patches


def _material(part: Any, linear: bool) -> tuple[Any, Sequence[float]] | None:
    """Return a part's image and colour, unless trimesh has made them up. glTF's colours are `linear` light."""
    material = getattr(part.visual, "material", None)
    if isinstance(material, trimesh.visual.material.PBRMaterial):
        image, rgba = material.baseColorTexture, material.baseColorFactor
    elif material is not None and material.kwargs:
        image, rgba = material.image, material.diffuse if "kd" in material.kwargs else None
    else:
        return None
    return image, WHITE if rgba is None else (*(rgba[:3] / 255) ** (1 / 2.2 if linear else 1), 1.0)
