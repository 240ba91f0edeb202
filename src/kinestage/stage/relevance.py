"""Whether a fault in a USD scene could touch its physics. Those in its looks, or in what is left out, cannot."""

import re
from typing import Any

from pxr import Sdf, Usd, UsdGeom, UsdLux, UsdShade

from kinestage.stage.records import Subset

_LOOK_FORMATS = ("mtlx", "mdl", "osl", "oso", "glslfx", "png", "jpg", "jpeg", "exr", "hdr", "tif", "tiff", "tx", "dds")
_GEOMETRY_FORMATS = ("abc", "obj", "fbx", "gltf", "glb", "stl", "ply", "dae", "drc", "vdb")
# What exporters call the prims that they keep looks under.
_LOOK_NAMES = ("looks", "materials", "_materials", "mtl", "textures", "lights", "lighting", "visuals")
_PHYSICS = re.compile(r"(Phys|Newton|Mjc|OmniPhysics)(?!.*MaterialAPI)")


def is_left_out(prim: Any, subset: Subset) -> bool:
    """Return whether the import has no use for a prim, nor for those that are instances of the same one."""
    return not prim.IsActive() or all(subset.leaves_out(path.pathString) for path in _copies(prim))


def _copies(prim: Any) -> list[Any]:
    """OpenUSD reports a fault inside a prototype for only one of its instances."""
    if not (prim.IsInstanceProxy() or prim.IsInPrototype()):
        return [prim.GetPath()]
    path = (prim.GetPrimInPrototype() if prim.IsInstanceProxy() else prim).GetPath()
    prototype = prim.GetStage().GetPrimAtPath(path.GetPrefixes()[0])
    places = (place for instance in prototype.GetInstances() for place in _copies(instance))
    return [path.ReplacePrefix(prototype.GetPath(), place) for place in places]


def has_physics(prim: Any) -> bool:
    """Return whether there is physics at or below a prim, as far as it composed, or a collision schema above it."""
    below = Usd.PrimRange(prim, Usd.TraverseInstanceProxies(Usd.PrimIsActive))
    return any(_PHYSICS.match(name) for each in below for name in (each.GetTypeName(), *_schemas(each))) or any(
        "CollisionAPI" in name for each in _lineage(prim) for name in _schemas(each)
    )


def holds_only_looks(asset: str, prim: Any, bound: set[Any]) -> bool:
    """Return whether an asset that failed to load onto a prim is for display. `bound` is from `bound_materials`."""
    extension = Sdf.FileFormat.GetFileExtension(asset).lower() if asset else ""
    if extension in _LOOK_FORMATS:
        return True
    if _is_shading(prim) or (prim.GetPath() in bound and not prim.GetTypeName()):
        return True
    scenery = extension in _GEOMETRY_FORMATS or prim.IsA(UsdGeom.Camera) or prim.HasAPI(UsdLux.LightAPI)
    names = [each.GetName().lower() for each in _lineage(prim)]
    # Deeper down, the name says less: /Warehouse/Materials/crate may well be a rigid body.
    named = set(names[-1:]) & set(_LOOK_NAMES) or set(names) & {"looks", "visuals"}
    return bool(scenery or named) and not has_physics(prim)


def bound_materials(usd_stage: Any) -> set[Any]:
    """Return the paths that material bindings point at."""
    prims = Usd.PrimRange.Stage(usd_stage, Usd.TraverseInstanceProxies(Usd.PrimIsActive))
    bindings = (each for prim in prims for each in prim.GetAuthoredPropertiesInNamespace("material"))
    return {path for each in bindings if isinstance(each, Usd.Relationship) for path in each.GetTargets()}


def _is_shading(prim: Any) -> bool:
    return any(each.IsA(UsdShade.NodeGraph) or each.IsA(UsdShade.Shader) for each in _lineage(prim))


def _schemas(prim: Any) -> list[str]:
    return list(prim.GetPrimTypeInfo().GetAppliedAPISchemas())


def _lineage(prim: Any) -> list[Any]:
    return [prim.GetStage().GetPrimAtPath(path) for path in prim.GetPath().GetPrefixes()]
