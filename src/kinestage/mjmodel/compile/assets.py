"""Meshes and height fields in an `MjSpec`."""

from typing import Any

import numpy as np
from mujoco import mjtMeshInertia

from kinestage.model.enums import GeoType
from kinestage.model.geometry import Heightfield, Mesh, MeshSource, cone_mesh

_FEWEST_VERTICES = 4  # that MuJoCo takes, even for a lone triangle


class Assets:
    """Adds each distinct asset to a spec once."""

    def __init__(self, spec: Any) -> None:
        self.spec = spec
        self.files: dict[str, bytes] = {}
        self._names: dict[Any, str] = {}

    def mesh(self, kind: int, mesh: Mesh | None, scale: tuple[float, ...], collides: bool) -> str:
        """Return the name of the mesh for a shape."""
        source = exact_source(kind, mesh, scale)
        # Two sources may compile to the same vertices in different frames, or with different normals.
        origin = source and (source.frame, len(source.attributes.get("usernormal", ())))
        key = (kind == GeoType.CONE, mesh, scale, origin or collides)
        if key in self._names:
            return self._names[key]
        name = self._names[key] = f"mesh_{len(self._names)}"
        if source is not None:
            self.files |= add_source(self.spec, name, source)
            return name
        if kind == GeoType.CONE or mesh is None:
            mesh, scale = cone_mesh(scale[0], scale[1]), (1.0, 1.0, 1.0)
        vertices = np.resize(mesh.vertices, (max(len(mesh.vertices), _FEWEST_VERTICES), 3))
        self.spec.add_mesh(
            name=name,
            uservert=(vertices * scale).ravel(),
            userface=mesh.triangles[:, :: 1 if np.prod(scale) > 0 else -1].ravel(),
            maxhullvert=mesh.maxhullvert or -1,
            # A shell also compiles when it is flat.
            inertia=mjtMeshInertia.mjMESH_INERTIA_CONVEX if collides else mjtMeshInertia.mjMESH_INERTIA_SHELL,
        )
        return name

    def height_field(self, field: Heightfield, scale: tuple[float, ...]) -> str:
        """Return the name of the height field for a shape."""
        if (field, scale) not in self._names:
            name = self._names[field, scale] = f"hfield_{len(self._names)}"
            size = [
                field.hx * scale[0],
                field.hy * scale[1],
                max((field.max_z - field.min_z) * scale[2], 1e-9),
                field.base,
            ]
            self.spec.add_hfield(name=name, nrow=field.nrow, ncol=field.ncol, size=size, userdata=field.data.ravel())
        return self._names[field, scale]


def add_source(spec: Any, name: str, source: MeshSource) -> dict[str, bytes]:
    """Add a mesh as MuJoCo first compiled it, and return the file that the spec then needs, if any."""
    file = source.suffix and name + source.suffix
    spec.add_mesh(name=name, file=file, **source.attributes)
    return {file: source.data} if file else {}


def exact_source(kind: int, mesh: Mesh | None, scale: tuple[float, ...]) -> MeshSource | None:
    """Return what MuJoCo compiled a shape's mesh from, if the shape is still that mesh."""
    return mesh.source if isinstance(mesh, Mesh) and kind != GeoType.CONE and scale == (1.0, 1.0, 1.0) else None
