"""Copy a stage's USD scene into a layer, and give the prims that move transform ops that can be animated."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from pxr import Ar, Gf, Sdf, Usd, UsdGeom, UsdUtils

from kinestage.errors import StageError
from kinestage.spatial import Arr, quat_to_matrix
from kinestage.stage import composition
from kinestage.stage.animation import TYPES, Op, Tracks, matrix_op, pose_ops, set_ops
from kinestage.stage.columns import rotation_and_scale
from kinestage.stage.store import Sample, Stage

_ROUNDING = 1e-12


class RiggedScene:
    """The USD scene behind a stage, and what the stage knew of it at population.

    Attributes:
        prims: The stage's prims.
        ordinal: The ordinal of the population.
    """

    def __init__(self, stage: Stage) -> None:
        everything, source = stage.query(), stage.info.source
        assert source is not None
        self.prims, self._source = stage.prims, source
        self.ordinal, populated = stage.population_ordinal, stage.sample(everything, "source:matrix")
        # With one more entry for the world, so that row -1 indexes it.
        self._matrices = np.concatenate([populated.values.reshape(-1, 4, 4), np.eye(4)[None]])
        self._animated = stage.sample(everything, "source:animated").present
        self._prototypes = stage.sample(everything, "source:prototype")
        with composition.usd_errors(source):
            self._usd_stage = composition.compose(source)[0]

    def files(self) -> Iterator[str]:
        """Yield every file that the scene uses, or would use with other variants."""
        layers = self._usd_stage.GetUsedLayers()
        if not self._usd_stage.GetRootLayer().anonymous:
            with composition.usd_errors(self._source):
                layers += UsdUtils.ComputeAllDependencies(self._usd_stage.GetRootLayer().identifier)[0]
        for layer in layers:
            if not layer.anonymous:
                yield Ar.SplitPackageRelativePathOuter(layer.realPath or layer.identifier)[0]

    def rig(self, layer: Any, rows: Arr, scale: Sample) -> Tracks:
        """Flatten the scene into `layer`, ready for the prims at `rows` to move. `scale` is that of all prims."""
        with composition.usd_errors(self._source):
            layer.TransferContent(self._usd_stage.Flatten(addSourceFileComment=False))
        prims, moving = self.prims, np.isin(np.arange(len(self.prims.paths)), rows)
        instances = self._expand_instancers(layer, moving)

        # Transforms that are animated stand still in the simulation, and so they do here.
        physical = self._at_or_above(moving | prims.with_schema("PhysicsCollisionAPI"))
        frozen = self._animated & physical
        below = prims.nearest(moving) >= 0
        xformable, resets, instanced = self._inspect(layer, below | physical | instances)
        moving &= xformable
        # A body carries all that is below it, also a prim that resets its transform stack.
        fixed = (frozen | instances | (resets & below)) & xformable & ~moving

        with Sdf.ChangeBlock():
            for row in np.flatnonzero(instanced & self._above(moving | fixed)):
                Sdf.CreatePrimInLayer(layer, prims.paths[row]).instanceable = False
            for row in np.flatnonzero(fixed):
                local = np.linalg.pinv(self._matrices[prims.parents[row]]) @ self._matrices[row]
                set_ops(Sdf.CreatePrimInLayer(layer, prims.paths[row]), [matrix_op(local)])
            return self._tracks(layer, moving, rows, resets, scale)

    def _above(self, mask: Arr) -> Arr:
        """Return which prims have a descendant in `mask`."""
        above, rows = np.zeros(len(mask) + 1, bool), np.flatnonzero(mask)
        above[-1] = True
        while len(rows):
            rows = np.unique(self.prims.parents[rows])
            rows = rows[~above[rows]]
            above[rows] = True
        return above[:-1]

    def _at_or_above(self, mask: Arr) -> Arr:
        return np.asarray(mask | self._above(mask))

    def _expand_instancers(self, layer: Any, moving: Arr) -> Arr:
        """Turn each PointInstancer with moving parts into one reference per instance, at the path that the stage has.

        Returns the mask of those instances.
        """
        prims = self.prims
        instances = self._prototypes.present & np.append(self._above(moving), False)[prims.parents]
        for instancer in np.unique(prims.parents[instances]):
            path = prims.paths[instancer]
            own, shared = _children_and_instances_above(layer, path)
            with Sdf.ChangeBlock():
                spec = Sdf.CreatePrimInLayer(layer, path)
                spec.typeName = "Xform"
                for name in (*UsdGeom.PointInstancer.GetSchemaAttributeNames(False), "prototypes"):
                    if name in spec.properties:
                        spec.RemoveProperty(spec.properties[name])
                for ancestor in shared:
                    Sdf.CreatePrimInLayer(layer, ancestor).instanceable = False
                for child in own:  # nothing below a PointInstancer is drawn for itself
                    Sdf.CreatePrimInLayer(layer, child).specifier = Sdf.SpecifierClass
                for row in np.flatnonzero(instances & (prims.parents == instancer)):
                    instance = Sdf.CreatePrimInLayer(layer, prims.paths[row])
                    instance.specifier = Sdf.SpecifierDef
                    instance.referenceList.Prepend(Sdf.Reference(primPath=self._prototypes.values[row][0]))
        return np.asarray(instances)

    def _inspect(self, layer: Any, chosen: Arr) -> Arr:
        """Return masks of the chosen prims that have a transform, that reset its stack, and that are instances."""
        usd_stage, facts = Usd.Stage.Open(layer), np.zeros((len(chosen), 3), bool)
        virtual = self.prims.nearest(self._prototypes.present) >= 0
        for row in np.flatnonzero(chosen).tolist():
            prim = usd_stage.GetPrimAtPath(self.prims.paths[row])
            if prim:
                xformable = UsdGeom.Xformable(prim)
                facts[row] = bool(xformable), bool(xformable) and xformable.GetResetXformStack(), prim.IsInstance()
            elif not virtual[row]:
                raise StageError(f"{self.prims.paths[row]} is no longer in the scene that the stage was populated from")
        return facts.T

    def _tracks(self, layer: Any, moving: Arr, recorded: Arr, resets: Arr, scale: Sample) -> Tracks:
        """Write each moving prim's transform as: undo its parent's stretch, translate, orient, its own stretch."""
        prims, rows = self.prims, np.flatnonzero(moving)
        stretch = _split(self._matrices[rows], np.sign(scale.values[rows]))[1]
        rescaled = scale.ordinal[rows] > self.ordinal
        stretch[rescaled, :3, :3] = np.eye(3) * scale.values[rows[rescaled], None]

        parents = np.where(resets[rows], -1, prims.parents[rows])
        above = np.append(prims.nearest(moving), [-1])[parents]
        anchors = np.append(np.cumsum(moving) - 1, [-1])[above]
        # From the world at population to the rigid frame of the anchor.
        to_anchor = np.concatenate([stretch, np.eye(4)[None]])[anchors] @ np.linalg.pinv(self._matrices[above])
        offsets, inherited = _split(to_anchor @ self._matrices[parents], np.sign(scale.values[parents]))
        rest = _split(to_anchor @ self._matrices[rows], np.sign(scale.values[rows]))[0]

        paths, pose = [prims.paths[row] for row in rows], pose_ops()
        befores, afters = _stretch_ops(np.linalg.pinv(inherited), ":parent"), _stretch_ops(stretch, "")
        for path, before, after, reset in zip(paths, befores, afters, resets[rows].tolist()):
            set_ops(Sdf.CreatePrimInLayer(layer, path), [*before, *pose, *after], reset)
        columns = np.argsort(recorded)[np.searchsorted(np.sort(recorded), rows)]
        return Tracks(paths, columns, anchors, offsets, rest)


def _children_and_instances_above(layer: Any, path: str) -> tuple[list[Any], list[Any]]:
    usd_stage = Usd.Stage.OpenMasked(layer, Usd.StagePopulationMask([path]))
    children = usd_stage.GetPrimAtPath(path).GetFilteredChildren(Usd.TraverseInstanceProxies(Usd.PrimIsActive))
    above = [each for each in Sdf.Path(path).GetPrefixes() if usd_stage.GetPrimAtPath(each).IsInstance()]
    return [child.GetPath() for child in children], above


def _split(matrices: Arr, signs: Arr) -> tuple[Arr, Arr]:
    """Split (n, 4, 4) matrices into poses, (n, 7), and the stretch that comes before them, (n, 4, 4)."""
    orientation, _ = rotation_and_scale(matrices[:, :3, :3], signs)
    stretch = np.tile(np.eye(4), (len(matrices), 1, 1))
    stretch[:, :3, :3] = quat_to_matrix(orientation).mT @ matrices[:, :3, :3]
    return np.hstack([matrices[:, :3, 3], orientation]), stretch


def _stretch_ops(stretch: Arr, suffix: str) -> list[list[Op]]:
    """Return for each (4, 4) stretch no op, a scale, or a matrix where it shears."""
    factors = np.diagonal(stretch, axis1=1, axis2=2)
    sheared = np.abs(stretch - np.eye(4) * factors[:, None]).max(axis=(1, 2)) > _ROUNDING * np.abs(factors).max(axis=1)
    ops: list[list[Op]] = [[] for _ in stretch]
    for index in np.flatnonzero(np.abs(factors - 1).max(axis=1) > _ROUNDING):
        ops[index] = [(f"xformOp:scale{suffix}", TYPES.Double3, Gf.Vec3d(*factors[index, :3]))]
    for index in np.flatnonzero(sheared):
        ops[index] = [matrix_op(stretch[index], suffix)]
    return ops
