"""Draw a model's bodies and shapes in a USD layer."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from pxr import Gf, Sdf, Vt

from kinestage.model.enums import Axis, GeoType, ShapeFlags
from kinestage.model.geometry import Heightfield
from kinestage.model.model import Model
from kinestage.spatial import IDENTITY, Arr, quat_between
from kinestage.stage.animation import TYPES, Tracks, pose_ops, set_attribute, set_ops

ENDLESS_PLANE = 40.0
"""The side [m] at which a plane with no size is drawn."""

_ROUND = {GeoType.CAPSULE: "Capsule", GeoType.CYLINDER: "Cylinder", GeoType.CONE: "Cone"}
_SHAPE_KEYS = ("body", "label", "type", "transform", "scale", "source", "color", "opacity")


def draw(layer: Any, model: Model, bodies: Arr, shapes: Arr, shifts: Arr) -> Tracks:
    """Add one prim per body under `/World`, with its visible shapes below it, and return the bodies' tracks.

    The shapes on no body are moved by their `shifts` [m], (shapes, 3).
    """
    read = model.tables.read
    columns = {key: read(f"shape_{key}", shapes) for key in _SHAPE_KEYS}
    columns["transform"] = columns["transform"] + np.pad(shifts * (columns["body"][:, None] < 0), ((0, 0), (0, 4)))
    visible = read("shape_flags", shapes) & ShapeFlags.VISIBLE != 0
    with Sdf.ChangeBlock():
        drawing = _Drawing(layer, model.up_axis)
        owners = {-1: drawing.world}
        for body, label in zip(bodies.tolist(), read("body_label", bodies)):
            owners[body] = drawing.define(drawing.world, label, "Xform")
            set_ops(owners[body], pose_ops())
        for body, *shape in zip(*(each[visible].tolist() for each in columns.values())):
            drawing.add_shape(owners[body], *shape)
    paths, poses = [str(owners[body].path) for body in bodies.tolist()], np.tile(IDENTITY, (len(bodies), 1))
    return Tracks(paths, np.arange(len(bodies)), np.full(len(bodies), -1), poses, poses)


class _Drawing:
    def __init__(self, layer: Any, up_axis: Axis) -> None:
        self.layer = layer
        self.repeats: Counter[tuple[Any, str]] = Counter()
        self.materials: dict[tuple[float, ...], Any] = {}
        self.meshes: dict[Any, tuple[Any, Any, Any, Arr]] = {}
        self.world = Sdf.PrimSpec(layer, "World", Sdf.SpecifierDef, "Xform")
        self.looks = Sdf.PrimSpec(self.world, "Looks", Sdf.SpecifierDef, "Scope")
        layer.defaultPrim = "World"
        layer.pseudoRoot.SetInfo("metersPerUnit", 1.0)
        layer.pseudoRoot.SetInfo("upAxis", "Y" if up_axis == Axis.Y else "Z")
        if up_axis == Axis.X:  # USD has no such up axis
            set_ops(self.world, pose_ops((0, 0, 0, *quat_between((1, 0, 0), (0, 0, 1)))))

    def define(self, parent: Any, label: str, type_name: str) -> Any:
        """Add a prim with a valid name that is new under `parent`, and the label as its display name."""
        name = stem = re.sub(r"^(?=\d|$)|\W", "_", label.rstrip("/").rpartition("/")[2], flags=re.ASCII)
        while self.layer.GetPrimAtPath(parent.path.AppendChild(name)):
            self.repeats[parent.path, stem] += 1
            name = f"{stem}_{self.repeats[parent.path, stem]}"
        spec = Sdf.PrimSpec(parent, name, Sdf.SpecifierDef, type_name)
        if label:
            spec.SetInfo("displayName", label)
        return spec

    def add_shape(
        self,
        owner: Any,
        label: str,
        kind: int,
        pose: Sequence[float],
        size: Sequence[float],
        source: Any,
        color: Sequence[float],
        opacity: float,
    ) -> None:
        ops, corner = pose_ops(pose), np.ones(3)
        if kind in _ROUND:
            spec, (radius, half_height, _) = self.define(owner, label, _ROUND[GeoType(kind)]), size
            set_attribute(spec, "radius", TYPES.Double, radius)
            set_attribute(spec, "height", TYPES.Double, 2 * half_height)
            set_attribute(spec, "axis", TYPES.Token, "Z", uniform=True)
            corner = np.array([radius, radius, half_height + radius * (kind == GeoType.CAPSULE)])
        elif kind == GeoType.SPHERE:
            spec, corner = self.define(owner, label, "Sphere"), corner * size[0]
            set_attribute(spec, "radius", TYPES.Double, size[0])
        else:
            spec = self.define(
                owner, label, {GeoType.BOX: "Cube", GeoType.ELLIPSOID: "Sphere"}.get(GeoType(kind), "Mesh")
            )
            if kind == GeoType.PLANE:
                source, size = _FLAT, (size[0] or ENDLESS_PLANE, size[1] or ENDLESS_PLANE, 1.0)
            ops.append(("xformOp:scale", TYPES.Double3, Gf.Vec3d(*size)))
        extent = self._add_mesh(spec, source) if spec.typeName == "Mesh" else np.array([-corner, corner])
        set_attribute(spec, "extent", TYPES.Float3Array, Vt.Vec3fArray.FromNumpy(extent))
        set_ops(spec, ops)
        self._paint(spec, color, opacity)

    def _add_mesh(self, spec: Any, source: Any) -> Arr:
        """Give a prim the triangles of a mesh or height field, and return their bounds, (2, 3)."""
        if source not in self.meshes:
            points, corners = _surface(source) if isinstance(source, Heightfield) else (source.vertices, source.indices)
            self.meshes[source] = (
                Vt.Vec3fArray.FromNumpy(points),
                Vt.IntArray.FromNumpy(corners),
                Vt.IntArray.FromNumpy(np.full(len(corners) // 3, 3)),
                np.array([points.min(axis=0), points.max(axis=0)]),
            )
        points, corners, counts, extent = self.meshes[source]
        set_attribute(spec, "points", TYPES.Point3fArray, points)
        set_attribute(spec, "faceVertexIndices", TYPES.IntArray, corners)
        set_attribute(spec, "faceVertexCounts", TYPES.IntArray, counts)
        set_attribute(spec, "subdivisionScheme", TYPES.Token, "none", uniform=True)
        return extent

    def _paint(self, spec: Any, color: Sequence[float], opacity: float) -> None:
        """Some viewers show only display colours and others only materials, so a shape gets both."""
        set_attribute(spec, "primvars:displayColor", TYPES.Color3fArray, [Gf.Vec3f(*color)])
        if opacity < 1:
            set_attribute(spec, "primvars:displayOpacity", TYPES.FloatArray, [opacity])
        key = (*color, opacity)
        if key not in self.materials:
            material = Sdf.PrimSpec(self.looks, f"Material_{len(self.materials)}", Sdf.SpecifierDef, "Material")
            shader = Sdf.PrimSpec(material, "Surface", Sdf.SpecifierDef, "Shader")
            set_attribute(shader, "info:id", TYPES.Token, "UsdPreviewSurface", uniform=True)
            set_attribute(shader, "inputs:diffuseColor", TYPES.Color3f, Gf.Vec3f(*color))
            set_attribute(shader, "inputs:opacity", TYPES.Float, opacity)
            surface = set_attribute(shader, "outputs:surface", TYPES.Token, None)
            set_attribute(material, "outputs:surface", TYPES.Token, None).connectionPathList.Prepend(surface.path)
            self.materials[key] = material.path
        spec.SetInfo("apiSchemas", Sdf.TokenListOp.Create(prependedItems=["MaterialBindingAPI"]))
        Sdf.RelationshipSpec(spec, "material:binding", custom=False).targetPathList.Prepend(self.materials[key])


_FLAT = Heightfield(np.zeros(4), 2, 2, 0.5, 0.5)


def _surface(field: Heightfield) -> tuple[Arr, Arr]:
    """Return the points [m], (n, 3), and the flat triangle corners of a height field's top."""
    first = np.arange(field.data.size).reshape(field.data.shape)[:-1, :-1].reshape(-1, 1)
    corners = first + np.array([0, 1, field.ncol + 1, 0, field.ncol + 1, field.ncol])
    return field.vertices, corners.ravel()
