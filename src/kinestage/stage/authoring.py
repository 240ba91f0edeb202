"""Write prims that are given as plain columns to a USD file."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pxr import Gf, Sdf, Vt

from kinestage.stage.animation import new_layer
from kinestage.stage.output import PathLike, replacing
from kinestage.stage.plans import LayerPlan, PropertyPlan

_UNIFORM = (
    *("mjc:", "xformOpOrder", "axis", "purpose", "subdivisionScheme", "info:id"),
    *("physics:axis", "physics:approximation", "physics:excludeFromArticulation"),
)
_CUSTOM = ("kinestage:",)
_CONVERSIONS: Mapping[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("float3", "point3f", "vector3f"), lambda value: Gf.Vec3f(*value)),
    **dict.fromkeys(("float3[]", "point3f[]", "color3f[]"), lambda value: Vt.Vec3fArray.FromNumpy(np.asarray(value))),
    "double3": lambda value: Gf.Vec3d(*value),
    "color4f": lambda value: Gf.Vec4f(*value),
    "float2": lambda value: Gf.Vec2f(*value),
    "int2": lambda value: Gf.Vec2i(*value),
    "quatf": lambda xyzw: Gf.Quatf(xyzw[3], *xyzw[:3]),
    "quatd": lambda xyzw: Gf.Quatd(xyzw[3], *xyzw[:3]),
    "int[]": lambda value: Vt.IntArray.FromNumpy(np.asarray(value, np.int32)),
    "double[]": Vt.DoubleArray,
    "float[]": Vt.FloatArray,
    "bool[]": Vt.BoolArray,
    "token[]": Vt.TokenArray,
    "string[]": Vt.StringArray,
}


def write_layer(plan: LayerPlan, path: PathLike) -> None:
    """Write a layer, in the format of the path's suffix. If that fails, what was there stays as it was."""
    with replacing(path) as draft, new_layer(draft, Path(path)) as layer, Sdf.ChangeBlock():
        specs = _prims(layer, plan)
        for each in plan.properties:
            _author(specs, plan.paths, each)
        for name, value in plan.metadata.items():
            layer.pseudoRoot.SetInfo(name, value)


def _prims(layer: Any, plan: LayerPlan) -> list[Any]:
    specs: list[Any] = []
    for path, parent, type_name, schemas in zip(plan.paths, plan.parents, plan.types, plan.schemas):
        specifier = Sdf.SpecifierDef if type_name else Sdf.SpecifierClass
        spec = Sdf.PrimSpec(specs[parent] if parent >= 0 else layer, path.rpartition("/")[2], specifier, type_name)
        if schemas:
            spec.SetInfo("apiSchemas", Sdf.TokenListOp.Create(prependedItems=schemas))
        specs.append(spec)
    for prim, original in plan.references.items():
        specs[prim].referenceList.Prepend(Sdf.Reference(primPath=plan.paths[original]))
    return specs


def _author(specs: Sequence[Any], paths: Sequence[str], plan: PropertyPlan) -> None:
    name, custom = plan.name, plan.name.startswith(_CUSTOM)
    if plan.form == "rel":
        for prim, targets in zip(plan.prims, plan.values):
            Sdf.RelationshipSpec(specs[prim], name, custom).targetPathList.explicitItems = [paths[t] for t in targets]
        return
    kind, convert = Sdf.ValueTypeNames.Find(plan.form), _CONVERSIONS.get(plan.form)
    variability = Sdf.VariabilityUniform if name.startswith(_UNIFORM) else Sdf.VariabilityVarying
    for prim, value in zip(plan.prims, map(convert, plan.values) if convert else plan.values):
        Sdf.AttributeSpec(specs[prim], name, kind, variability, custom).default = value
