"""The images that colour a scene's prims, for a viewer."""

import math
from typing import Any, NamedTuple

import numpy as np
from pxr import Ar, Gf, Sdf, Usd, UsdGeom, UsdShade

from kinestage.spatial import Arr
from kinestage.stage.composition import compose, usd_errors
from kinestage.stage.records import Source
from kinestage.stage.traversal import COLOR_INPUTS, surface_shader

_FIRST = Usd.TimeCode.EarliestTime()
_COORDINATES = ("st", "st0", "st_0", "UVMap", "uv")


class Paint(NamedTuple):
    """The material of a prim, or of some of its faces.

    Attributes:
        image: The content of a file, or None.
        color: RGB that multiplies it; None: the material states neither.
        faces: The mesh's faces that it covers, (n,).
        uv: For each corner of all the mesh's faces, (corners, 2); None where the prim has none.
    """

    image: bytes | None
    color: tuple[float, ...] | None
    faces: Arr
    uv: Arr | None


class Polygons(NamedTuple):
    """How many points a mesh has, the corners of each face, (faces,), and the point at each corner, (corners,)."""

    point_count: int
    counts: Arr
    indices: Arr


class PaintReader:
    """Reads the preview surfaces, and OmniPBR's colour maps, of a scene."""

    def __init__(self, source: Source) -> None:
        with usd_errors(source):
            self._source, self._stage, self._files = source, compose(source)[0], dict[str, bytes]()

    def read(self, path: str) -> tuple[Polygons, list[Paint]]:
        """Return a prim's faces and paints. There are no paints unless it has an image or several materials."""
        with usd_errors(self._source):
            return self._read(path)

    def _read(self, path: str) -> tuple[Polygons, list[Paint]]:
        prim = self._stage.GetPrimAtPath(path) if Sdf.Path.IsValidPathString(path) else None
        mesh = UsdGeom.Mesh(prim) if prim and prim.IsA(UsdGeom.Mesh) else None
        arrays = (mesh.GetPointsAttr(), mesh.GetFaceVertexCountsAttr(), mesh.GetFaceVertexIndicesAttr()) if mesh else ()
        points, counts, indices = [np.asarray(each.Get(_FIRST) or ()) for each in arrays] or np.zeros((3, 0))
        polygons = Polygons(len(points), counts.astype(int), indices.astype(int))
        if not prim:
            return polygons, []
        subsets = UsdShade.MaterialBindingAPI(prim).GetMaterialBindSubsets()
        owners = np.full(len(counts), len(subsets))
        for number, subset in enumerate(subsets):
            owners[np.asarray(subset.GetIndicesAttr().Get(_FIRST) or (), int)] = number
        paints = [
            self._paint(bound, prim, polygons, np.flatnonzero(owners == number))
            for number, bound in enumerate([*(each.GetPrim() for each in subsets), prim])
        ]
        return polygons, paints if subsets or paints[0].image else []

    def _paint(self, bound: Any, prim: Any, polygons: Polygons, faces: Arr) -> Paint:
        material = UsdShade.MaterialBindingAPI(bound).ComputeBoundMaterial("preview")[0]
        surface = surface_shader(material) if material else None
        sampler = next(filter(None, (_upstream(surface, name) for name in COLOR_INPUTS)), None)
        asset = _value(sampler, "file") or _value(surface, "diffuse_texture")
        if not (asset and asset.path):
            colors = (_value(surface, name) for name in COLOR_INPUTS)
            return Paint(None, next((tuple(each) for each in colors if isinstance(each, Gf.Vec3f)), None), faces, None)
        if not asset.resolvedPath:
            raise FileNotFoundError(f"{asset.path!r} was not found")
        if asset.resolvedPath not in self._files:
            with Ar.GetResolver().OpenAsset(Ar.ResolvedPath(asset.resolvedPath)) as file:
                self._files[asset.resolvedPath] = bytes(file.GetBuffer())
        uv = _coordinates(prim, polygons, _upstream(sampler, "st"))
        return Paint(self._files[asset.resolvedPath], tuple(_value(sampler, "scale", (1, 1, 1)))[:3], faces, uv)


def _producers(shader: Any, name: str) -> list[Any]:
    return list(given.GetValueProducingAttributes()) if shader and (given := shader.GetInput(name)) else []


def _value(shader: Any, name: str, default: Any = None) -> Any:
    return next((value for each in _producers(shader, name) if (value := each.Get(_FIRST)) is not None), default)


def _upstream(shader: Any, name: str) -> Any:
    return next(
        (UsdShade.Shader(each.GetPrim()) for each in _producers(shader, name) if UsdShade.Output.IsOutput(each)), None
    )


def _coordinates(prim: Any, polygons: Polygons, node: Any) -> Arr | None:
    """Return what a primvar reader, or a transform of one, gives at each corner."""
    if node and node.GetShaderId() == "UsdTransform2d":
        uv, angle = _coordinates(prim, polygons, _upstream(node, "in")), math.radians(_value(node, "rotation", 0.0))
        turn = np.array([(math.cos(angle), math.sin(angle)), (-math.sin(angle), math.cos(angle))])
        return None if uv is None else uv * _value(node, "scale", (1, 1)) @ turn + _value(node, "translation", (0, 0))
    primvars = map(
        UsdGeom.PrimvarsAPI(prim).FindPrimvarWithInheritance, (str(_value(node, "varname", "st")), *_COORDINATES)
    )
    primvar = next((each for each in primvars if each and each.HasValue()), None)
    if primvar is None or not len(polygons.indices):
        return None
    values = np.asarray(primvar.ComputeFlattened(_FIRST), float)[:, :2]
    faces = np.repeat(np.arange(len(polygons.counts)), polygons.counts)
    by_corner = {"faceVarying": np.arange(len(faces)), "uniform": faces, "constant": 0 * faces}
    return np.asarray(values[by_corner.get(primvar.GetInterpolation(), polygons.indices)])
