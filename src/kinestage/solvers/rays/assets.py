"""The surfaces of a model's meshes and height fields."""

import functools
import weakref

import mujoco
import numpy as np

from kinestage.fused.physics.rays.surfaces import RaySurface, SurfacePacker, field_surface, mesh_surface
from kinestage.model.enums import GeoType
from kinestage.model.geometry import Asset, Heightfield, Mesh, cone_mesh
from kinestage.spatial import Arr

_built: "weakref.WeakKeyDictionary[Asset, RaySurface]" = weakref.WeakKeyDictionary()
_unit_cone = functools.cache(lambda: cone_mesh(1.0, 1.0))
_SOURCED = (GeoType.MESH, GeoType.CONVEX_MESH, GeoType.SDF, GeoType.HFIELD)

FACTS = 12
"""What is known of a surface: its place, factors for the shape's scale (3), a lift [m] to its frame, and its bounds."""


def _hull_faces(mesh: Mesh) -> Arr:
    """MuJoCo gives a mesh that has no triangles those of its hull."""
    spec = mujoco.MjSpec()
    spec.add_mesh(name="points", uservert=mesh.vertices.ravel())
    return np.array(spec.compile().mesh_face)


def _surface(asset: Mesh | Heightfield) -> RaySurface:
    if asset not in _built:
        if isinstance(asset, Heightfield):  # MuJoCo keeps the heights as float32
            _built[asset] = field_surface(asset.data.astype(np.float32), asset.base)
        else:
            _built[asset] = mesh_surface(asset.vertices, asset.triangles if len(asset.indices) else _hull_faces(asset))
    return _built[asset]


class SurfaceStore:
    """Packs each distinct mesh and height field of a scene once."""

    def __init__(self) -> None:
        self.packer, self._known = SurfacePacker(), dict[Asset, Arr]()

    def __len__(self) -> int:
        return len(self._known)

    def facts(self, types: Arr, sources: Arr) -> Arr:
        """Return `FACTS` for shapes of any `GeoType`, (..., FACTS)."""
        types, sources = np.broadcast_arrays(types, sources)
        facts = np.tile(np.r_[0, 1, 1, 1, np.zeros(FACTS - 4)], (*types.shape, 1))
        if (cones := types == GeoType.CONE).any():
            facts[cones] = self._facts_of(_unit_cone())
        if (sourced := np.isin(types, _SOURCED)).any():
            assets = sources[sourced]
            _, first, which = np.unique(list(map(id, assets)), return_index=True, return_inverse=True)
            facts[sourced] = np.array([self._facts_of(asset) for asset in assets[first]])[which]
        return facts

    def _facts_of(self, asset: Mesh | Heightfield) -> Arr:
        if asset not in self._known:
            surface, fitting = _surface(asset), (1.0, 1.0, 1.0, 0.0)
            if isinstance(asset, Heightfield):
                fitting = asset.hx, asset.hy, asset.max_z - asset.min_z, asset.min_z
            self._known[asset] = np.r_[self.packer.add(surface.reals, surface.ints), fitting, surface.bounds()]
        return self._known[asset]
