"""Meshes and height fields in an `MjSpec`."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from mujoco import mjtMeshInertia

from kinestage.model.enums import GeoType
from kinestage.model.geometry import Mesh, MeshSource, cone_mesh

_FEWEST_VERTICES = 4  # that MuJoCo takes, even for a lone triangle


class AssetUse(NamedTuple):
    """All that MuJoCo compiles the asset of a shape from. `source` is a `Mesh`, a `Heightfield`, or None for a cone."""

    kind: int
    source: Any
    scale: tuple[float, ...]
    collides: bool

    @property
    def exact(self) -> MeshSource | None:
        """What MuJoCo compiled the mesh from when it was imported, if the shape is still that mesh."""
        unchanged = isinstance(self.source, Mesh) and self.kind != GeoType.CONE and self.scale == (1.0, 1.0, 1.0)
        return self.source.source if unchanged else None

    @property
    def key(self) -> Hashable:
        """Equal for uses that one compiled asset serves."""
        if self.kind == GeoType.HFIELD:
            return self.source, self.scale
        # Two sources may compile to the same vertices in different frames, or with different normals.
        origin = self.exact and (self.exact.frame, len(self.exact.attributes.get("usernormal", ())))
        return self.kind == GeoType.CONE, self.source, self.scale, origin or self.collides


class Assets:
    """Adds each distinct asset to a spec once.

    Attributes:
        added: By key, each asset's first use and its element in the spec.
    """

    def __init__(self, spec: Any) -> None:
        self.spec = spec
        self.files: dict[str, bytes] = {}
        self.added: dict[Hashable, tuple[AssetUse, Any]] = {}

    def add(self, use: AssetUse) -> Any:
        """Return the spec's mesh or height field for a shape."""
        key = use.key
        if key not in self.added:
            self.added[key] = use, (self._height_field if use.kind == GeoType.HFIELD else self._mesh)(use)
        return self.added[key][1]

    def _mesh(self, use: AssetUse) -> Any:
        name, (kind, mesh, scale, collides) = f"mesh_{len(self.added)}", use
        if use.exact is not None:
            self.files |= add_source(self.spec, name, use.exact)
            return self.spec.mesh(name)
        if kind == GeoType.CONE or mesh is None:
            mesh, scale = cone_mesh(scale[0], scale[1]), (1.0, 1.0, 1.0)
        vertices = np.resize(mesh.vertices, (max(len(mesh.vertices), _FEWEST_VERTICES), 3))
        return self.spec.add_mesh(
            name=name,
            uservert=(vertices * scale).ravel().tolist(),
            userface=mesh.triangles[:, :: 1 if np.prod(scale) > 0 else -1].ravel().tolist(),
            maxhullvert=mesh.maxhullvert or -1,
            # A shell also compiles when it is flat.
            inertia=mjtMeshInertia.mjMESH_INERTIA_CONVEX if collides else mjtMeshInertia.mjMESH_INERTIA_SHELL,
        )

    def _height_field(self, use: AssetUse) -> Any:
        field, (x, y, z) = use.source, use.scale
        return self.spec.add_hfield(
            name=f"hfield_{len(self.added)}",
            nrow=field.nrow,
            ncol=field.ncol,
            size=[field.hx * x, field.hy * y, max((field.max_z - field.min_z) * z, 1e-9), field.base],
            userdata=field.data.ravel().tolist(),
        )


def add_source(spec: Any, name: str, source: MeshSource) -> dict[str, bytes]:
    """Add a mesh as MuJoCo first compiled it, and return the file that the spec then needs, if any."""
    file = source.suffix and name + source.suffix
    spec.add_mesh(name=name, file=file, **source.attributes)
    return {file: source.data} if file else {}
