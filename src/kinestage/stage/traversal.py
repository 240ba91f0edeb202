"""Walk a composed USD stage into one record per prim, with OpenUSD resolving transforms, bindings and collections."""

import functools
import logging
import math
from dataclasses import dataclass
from typing import Any

from pxr import Gf, Sdf, Tf, Usd, UsdGeom, UsdPhysics, UsdShade

from kinestage.errors import InvalidPhysicsError, UnsupportedPhysicsError, diagnose
from kinestage.stage import relevance
from kinestage.stage.composition import cause_of
from kinestage.stage.limits import MAX_DEPTH, check_arc_depth, check_count
from kinestage.stage.records import Desc, Source

MAX_VISUAL_INSTANCES = 10_000
"""Instances of a PointInstancer without physics; a larger one is left unexpanded."""

# What each schema includes. OpenUSD knows this only for schemas registered before its first use, and never for Mjc.
_INCLUDES = {
    "MjcSceneAPI": ("NewtonSceneAPI",),
    "MjcSiteAPI": ("NewtonSiteAPI",),
    "MjcCollisionAPI": ("NewtonCollisionAPI",),
    "MjcMeshCollisionAPI": ("NewtonMeshCollisionAPI",),
    "MjcJointAPI": ("NewtonJointAPI",),
    "MjcMaterialAPI": ("NewtonMaterialAPI",),
    "MjcEqualityJointAPI": ("NewtonMimicAPI",),
    "NewtonArticulationRootAPI": ("PhysicsArticulationRootAPI",),
    "NewtonMassAPI": ("PhysicsMassAPI",),
    "NewtonCollisionAPI": ("PhysicsCollisionAPI",),
    "NewtonSDFCollisionAPI": ("NewtonCollisionAPI",),
    "NewtonMeshCollisionAPI": ("NewtonCollisionAPI", "PhysicsMeshCollisionAPI"),
    "NewtonMaterialAPI": ("PhysicsMaterialAPI",),
}
_FAULTS = (Tf.ErrorException, UnicodeError, InvalidPhysicsError)
COLOR_INPUTS = ("diffuseColor", "diffuse_color_constant", "base_color")
_OPACITY_INPUTS = ("opacity", "opacity_constant")


class Targets(tuple[str, ...]):
    """The paths that a relationship points at."""

    __slots__ = ()


@dataclass(frozen=True, eq=False)
class PrimKind:
    """What all prims of one type and set of applied schemas share."""

    type_name: str
    api_schemas: tuple[str, ...]
    fallbacks: dict[str, Any]
    xformable: bool
    takes_material: bool


@dataclass(slots=True)
class PrimEntry:
    """One prim: `parent` is an index into the same list, `matrix` its world transform, `values` what is authored."""

    path: str
    kind: PrimKind
    parent: int
    matrix: Any
    values: dict[str, Any]


def read_prims(usd_stage: Any, desc: Desc, source: Source) -> list[PrimEntry]:
    """Return a record for each active, defined prim, with native instances and PointInstancers expanded."""
    if usd_stage.GetPrototypes():
        check_count(_expanded_count(usd_stage.GetPseudoRoot(), {}), "the stage's instances")
    walk = _Walk(usd_stage, desc, source)
    return walk.records(Usd.PrimRange.Stage(usd_stage, Usd.TraverseInstanceProxies()))


def _expanded_count(root: Any, counts: dict[Any, int], depth: int = 0) -> int:
    check_arc_depth(depth)
    total = 0
    for prim in Usd.PrimRange(root):
        total += 1
        if prim.IsInstance():
            prototype = prim.GetPrototype()
            if prototype not in counts:
                counts[prototype] = _expanded_count(prototype, counts, depth + 1) - 1
            total += counts[prototype]
    return total


class _Walk:
    def __init__(self, usd_stage: Any, desc: Desc, source: Source) -> None:
        self.usd_stage, self.subset = usd_stage, source.subset
        self.time = Usd.TimeCode(source.time)
        self.first = Usd.TimeCode.EarliestTime() if math.isnan(source.time) else self.time
        self.xforms, self.first_xforms = UsdGeom.XformCache(self.time), UsdGeom.XformCache(self.first)
        self.animated = any(layer.ListAllTimeSamples() for layer in usd_stage.GetUsedLayers())
        self.keeps = functools.cache(desc.keeps)
        self.kinds: dict[tuple[str, ...], PrimKind] = {}
        self.prototype_values: dict[Any, dict[str, Any]] = {}
        self.looks: dict[Any, dict[str, Any]] = {}
        self.groups: dict[str, Any] = {}
        self.open_instancers: list[str] = []

    def records(self, prim_range: Any) -> list[PrimEntry]:
        """Read a range of prims. Its top prims count as roots, so a prototype comes out in its parent's frame."""
        records: list[PrimEntry] = []
        rows: dict[str, int] = {}
        prims, identity = [], Gf.Matrix4d(1)
        iterator = iter(prim_range)
        for prim in iterator:
            path = prim.GetPath().pathString
            if len(path) > 2 * MAX_DEPTH and path.count("/") > MAX_DEPTH:
                raise UnsupportedPhysicsError(f"{path[:60]}... nests deeper than the limit of {MAX_DEPTH} prims")
            kind, parent = self.kind(prim), rows.get(path.rpartition("/")[0], -1)
            matrix = records[parent].matrix if parent >= 0 else identity
            try:
                values = self.values(prim)
                if kind.xformable:
                    local, resets = self.local_transform(prim, values)
                    matrix = local if resets or parent < 0 else local * matrix
            except _FAULTS as error:
                self.forgive(error, prim)
                iterator.PruneChildren()
                continue
            if prim.HasVariantSets():
                _note_unselected(prim, path)
            if kind.type_name == "PointInstancer":
                iterator.PruneChildren()
            rows[path] = len(records)
            records.append(PrimEntry(path, kind, parent, matrix, values))
            prims.append(prim)
        self.resolve_materials(prims, records)
        self.resolve_groups(records)
        return self.with_point_instances(prims, records)

    def forgive(self, error: Exception, prim: Any, *used: Any) -> None:
        """Report a fault in a prim that the physics can do without, and else raise it. The prim draws on `used`."""
        if relevance.is_left_out(prim, self.subset):
            diagnose("broken-prim-ignored", cause_of(error), str(prim.GetPath()), logging.INFO)
        elif any(map(relevance.has_physics, filter(None, (prim, *used)))):
            raise error
        else:
            path = str(prim.GetPath())
            diagnose("visual-skipped", cause_of(error).removeprefix(f"{path}: "), path)

    def kind(self, prim: Any) -> PrimKind:
        info = prim.GetPrimTypeInfo()
        key = (info.GetTypeName(), *info.GetAppliedAPISchemas())
        if key not in self.kinds:
            schemas = list(key[1:])
            for schema in schemas:
                schemas += [included for included in _INCLUDES.get(schema, ()) if included not in schemas]
            definition = prim.GetPrimDefinition()
            names = filter(self.keeps, definition.GetPropertyNames())
            fallbacks = {name: definition.GetAttributeFallbackValue(name) for name in names}
            self.kinds[key] = PrimKind(
                key[0],
                tuple(schemas),
                {name: value for name, value in fallbacks.items() if value is not None},
                prim.IsA(UsdGeom.Xformable),
                prim.IsA(UsdGeom.Gprim) or prim.IsA(UsdGeom.Subset) or prim.IsA(UsdPhysics.Scene),
            )
        return self.kinds[key]

    def values(self, prim: Any) -> dict[str, Any]:
        if not prim.IsInstanceProxy():
            return self.authored(prim)
        # Instances share their prototype's arrays; only relationships differ.
        original = prim.GetPrimInPrototype()
        if original not in self.prototype_values:
            self.prototype_values[original] = self.authored(prim)
        values = self.prototype_values[original]
        return {name: _targets(prim, name) if type(v) is Targets else v for name, v in values.items()}

    def authored(self, prim: Any) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name in filter(self.keeps, prim.GetAuthoredPropertyNames()):
            attribute = prim.GetAttribute(name)
            if attribute.HasAuthoredValue():
                value = attribute.Get(self.time)
                if self.animated and attribute.GetNumTimeSamples() and not _has_default(attribute):
                    value = attribute.Get(self.first)
                if self.animated and name.startswith("drive:") and attribute.ValueMightBeTimeVarying():
                    values["source:animatedDrive"] = True
                if value is not None:
                    values[name] = value
            elif not attribute:
                values[name] = _targets(prim, name)
        return values

    def local_transform(self, prim: Any, values: dict[str, Any]) -> tuple[Any, bool]:
        cache = self.xforms
        if self.animated:
            xformable = UsdGeom.Xformable(prim)
            if xformable.TransformMightBeTimeVarying():
                values["source:animated"] = True
            if not all(_has_default(op.GetAttr()) for op in xformable.GetOrderedXformOps()):
                cache = self.first_xforms
        local, resets = cache.GetLocalTransformation(prim)
        if local.GetDeterminant3() < 0 and isinstance(
            scale := prim.GetAttribute("xformOp:scale").Get(self.first), Gf.Vec3f | Gf.Vec3d | Gf.Vec3h
        ):
            values["source:mirror"] = Gf.Vec3d(*(math.copysign(1, factor) for factor in scale))
        return local, resets

    def resolve_materials(self, prims: list[Any], records: list[PrimEntry]) -> None:
        rows = [row for row, record in enumerate(records) if record.kind.takes_material]
        if not rows or not (self.open_instancers or any(r.kind.type_name == "Material" for r in records)):
            return
        gprims = [prims[row] for row in rows]
        for row, material in zip(rows, UsdShade.MaterialBindingAPI.ComputeBoundMaterials(gprims, "physics")[0]):
            if material:
                records[row].values["resolved:physicsMaterial"] = Targets([material.GetPath().pathString])
        for row, material in zip(rows, UsdShade.MaterialBindingAPI.ComputeBoundMaterials(gprims, "preview")[0]):
            if material:
                try:
                    records[row].values.update(self.look(material))
                except _FAULTS as error:
                    diagnose("visual-skipped", cause_of(error), str(material.GetPath()))

    def look(self, material: Any) -> dict[str, Any]:
        """The constant colour and opacity of a material's surface shader, where it has them."""
        path = material.GetPath()
        if path not in self.looks:
            self.looks[path] = look = {}
            shader = surface_shader(material)
            for column, names, kind in (("color", COLOR_INPUTS, Gf.Vec3f), ("opacity", _OPACITY_INPUTS, float)):
                inputs = [shader.GetInput(name) for name in names] if shader else []
                for attribute in (a for given in inputs if given for a in given.GetValueProducingAttributes()):
                    if isinstance(value := attribute.Get(self.first), kind):
                        look["resolved:" + column] = value
        return self.looks[path]

    def resolve_groups(self, records: list[PrimEntry]) -> None:
        if not self.open_instancers:
            paths = [record.path for record in records if record.kind.type_name == "PhysicsCollisionGroup"]
            groups = [UsdPhysics.CollisionGroup.Get(self.usd_stage, path) for path in paths]
            self.groups = dict(zip(paths, (g.GetCollidersCollectionAPI().ComputeMembershipQuery() for g in groups)))
        for record in records if self.groups else ():
            if "PhysicsCollisionAPI" in record.kind.api_schemas:
                path = Sdf.Path(record.path)
                member_of = [group for group, query in self.groups.items() if query.IsPathIncluded(path)]
                record.values["resolved:collisionGroups"] = Targets(member_of)

    def with_point_instances(self, prims: list[Any], records: list[PrimEntry]) -> list[PrimEntry]:
        """Put a copy of the prototype under each PointInstancer for each of its instances."""
        if all(record.kind.type_name != "PointInstancer" for record in records):
            return records
        expanded: list[PrimEntry] = []
        rows = {-1: -1}
        for row, (prim, record) in enumerate(zip(prims, records)):
            rows[row], record.parent = len(expanded), rows[record.parent]
            expanded.append(record)
            if record.kind.type_name == "PointInstancer":
                instancer, depth = UsdGeom.PointInstancer(prim), len(self.open_instancers)
                try:
                    self.add_instances(instancer, expanded)
                except _FAULTS as error:
                    del self.open_instancers[depth:]
                    prototypes = map(self.usd_stage.GetPrimAtPath, instancer.GetPrototypesRel().GetTargets())
                    self.forgive(error, prim, *prototypes)
        return expanded

    def add_instances(self, instancer: Any, records: list[PrimEntry]) -> None:
        owner, owner_row = records[-1], len(records) - 1
        indices = list(instancer.GetProtoIndicesAttr().Get(self.first) or ())
        prototypes = self.prototypes(instancer, owner.path) if indices else []
        if not all(0 <= index < len(prototypes) for index in indices):
            raise InvalidPhysicsError(f"{owner.path}: protoIndices must be below the {len(prototypes)} prototypes")
        schemas = (schema for prototype in prototypes for record in prototype for schema in record.kind.api_schemas)
        if len(indices) > MAX_VISUAL_INSTANCES and not any(schema.startswith("Phys") for schema in schemas):
            diagnose("visual-instancer-skipped", f"its {len(indices):,} instances are not drawn", owner.path)
            return
        check_count(len(records) + sum(len(prototypes[index]) for index in indices), f"the instances of {owner.path}")
        matrices = instancer.ComputeInstanceTransformsAtTime(
            self.first, self.first, instancer.ExcludeProtoXform, instancer.IgnoreMask
        )
        speeds = {
            "physics:velocity": instancer.GetVelocitiesAttr().Get(self.first),
            "physics:angularVelocity": instancer.GetAngularVelocitiesAttr().Get(self.first),
        }
        mask = instancer.ComputeMaskAtTime(self.first)
        if len(matrices) != len(indices) or any(v and len(v) != len(indices) for v in (*speeds.values(), mask)):
            raise InvalidPhysicsError(
                f"{owner.path}: positions, and any orientations, scales, velocities and ids, "
                f"need one entry for each of the {len(indices)} protoIndices"
            )
        for number, (index, matrix) in enumerate(zip(indices, matrices)):
            if (mask and not mask[number]) or not prototypes[index]:
                continue
            prototype, start = prototypes[index], len(records)
            old = prototype[0].path
            new, placement = f"{owner.path}/{old.rpartition('/')[2]}_{number}", matrix * owner.matrix
            for record in prototype:
                values = {name: _retargeted(value, old, new) for name, value in record.values.items()}
                parent = owner_row if record.parent < 0 else start + record.parent
                records.append(
                    PrimEntry(new + record.path[len(old) :], record.kind, parent, record.matrix * placement, values)
                )
            top = records[start]
            top.values |= {"source:instancer": Targets([owner.path]), "source:instance": number}
            top.values["source:prototype"] = Targets([old])
            # An instancer's velocities are in its own axes, and a body's in the body's.
            for name, given in speeds.items():
                if given:
                    to_body = (prototype[0].matrix * matrix).RemoveScaleShear().GetTranspose()
                    top.values[name] = to_body.TransformDir(given[number])

    def prototypes(self, instancer: Any, path: str) -> list[list[PrimEntry]]:
        if path in self.open_instancers:
            raise InvalidPhysicsError(f"{path}: the PointInstancer is part of its own prototype")
        self.open_instancers.append(path)
        check_arc_depth(len(self.open_instancers))
        prototypes = []
        for target in instancer.GetPrototypesRel().GetTargets():
            prim = self.usd_stage.GetPrimAtPath(target)
            if not prim or not prim.IsActive():
                raise InvalidPhysicsError(f"{path}: its prototype {target} does not exist")
            # Prototypes are often kept under an `over` or a class, which a plain traversal skips.
            prototypes.append(self.records(Usd.PrimRange(prim, Usd.TraverseInstanceProxies(Usd.PrimIsActive))))
        self.open_instancers.pop()
        return prototypes


def surface_shader(material: Any) -> Any:
    """Return the shader of a material's surface: the universal one, else MDL's, else MaterialX's, else None."""
    return next(filter(None, (material.ComputeSurfaceSource(c)[0] for c in ("", "mdl", "mtlx"))), None)


def _has_default(attribute: Any) -> bool:
    return bool(attribute.GetResolveInfo(Usd.TimeCode.Default()).HasAuthoredValue())


def _targets(prim: Any, name: str) -> Targets:
    relationship = prim.GetRelationship(name)
    paths = relationship.GetForwardedTargets()
    # OpenUSD drops a target that is outside the prim that a reference brings in, and a joint would then hold the world.
    if not paths and "physics" in name and (specs := relationship.GetPropertyStack()):
        for lost in specs[0].targetPathList.GetAppliedItems():
            text = (
                f"{name} points at {lost}, which is outside the part of {specs[0].layer.GetDisplayName()} that is used"
            )
            if name.startswith("physics:body"):
                raise InvalidPhysicsError(f"{prim.GetPath()}: {text}. Reference a prim that holds both.")
            diagnose("dangling-target-ignored", text, str(prim.GetPath()))
    return Targets(path.pathString for path in paths)


def _retargeted(value: Any, old: str, new: str) -> Any:
    if type(value) is not Targets:
        return value
    return Targets(new + path[len(old) :] if (path + "/").startswith(old + "/") else path for path in value)


def _note_unselected(prim: Any, path: str) -> None:
    for name in prim.GetVariantSets().GetNames():
        variants = prim.GetVariantSet(name)
        choice, names = variants.GetVariantSelection(), variants.GetVariantNames()
        if choice not in names:
            diagnose("variant-unselected", f"no variant of {name!r} is in use; choose from {names}", path)
        elif name.lower() == "physics":
            diagnose("physics-variant", f"using {choice!r} of the variants {names}", path, logging.INFO)
