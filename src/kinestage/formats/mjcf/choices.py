"""The keywords of `add_mjcf` that change a file, or leave parts of it out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from kinestage.formats.showing import visuals
from kinestage.model.builder import CoreBuilder
from kinestage.model.configs import non_negative
from kinestage.model.enums import ShapeFlags
from kinestage.model.pruning import drop_shapes, referred_to, rewrite


@dataclass(frozen=True)
class MjcfChoices:
    """The keywords that only `ModelBuilder.add_mjcf` has."""

    ignore_names: Sequence[str]
    ignore_classes: Sequence[str]
    armature_scale: float
    meshes: bool
    sites: bool
    cameras: bool
    visuals: bool
    options: bool
    equalities: bool
    visuals_collide: bool
    loop_joints: bool

    def __post_init__(self) -> None:
        non_negative(self.armature_scale, "armature_scale")
        for name in ("ignore_names", "ignore_classes"):
            if isinstance(getattr(self, name), str):
                raise TypeError(f"{name} must be a list of patterns, got {getattr(self, name)!r}")

    def edit(self, spec: Any) -> None:
        """Make the changes that the compiler must see, as they bear on masses or on which files are opened."""
        if self.ignore_names or self.ignore_classes or not self.meshes:
            self._delete_shapes(spec)
        if not self.equalities:
            for equality in spec.equalities:
                spec.delete(equality)
        if self.armature_scale != 1:
            for joint in spec.joints:
                joint.armature *= self.armature_scale

    def _delete_shapes(self, spec: Any) -> None:
        for body in reversed(spec.bodies[1:]):
            if body.childclass and _matches(self.ignore_classes, body.childclass):
                spec.delete(body)
        for shape in (*spec.geoms, *spec.sites):
            ignored = _matches(self.ignore_names, shape.name) or _matches(self.ignore_classes, shape.classname.name)
            if ignored or (shape.meshname and not self.meshes):
                spec.delete(shape)
        names = {geom.name for geom in spec.geoms}
        for pair in (pair for pair in spec.pairs if not names >= {pair.geomname1, pair.geomname2}):
            spec.delete(pair)
        for mesh in () if self.meshes else spec.meshes:
            spec.delete(mesh)

    def trim(self, scene: CoreBuilder) -> None:
        """Leave out of a scene what was not asked for, unless something refers to it. Masses stay the file's."""
        unwanted = visuals(scene) & (not self.visuals)
        if self.visuals_collide:
            unwanted = _swap_colliders(scene)
        if not self.sites:
            unwanted |= scene.tables.read("shape_flags") & ShapeFlags.SITE != 0
        if unwanted.any():
            drop_shapes(scene, unwanted)
        if not self.cameras:
            rewrite(scene, {"mujoco:camera": np.flatnonzero(referred_to(scene.tables, "mujoco:camera"))})


def _matches(patterns: Sequence[str], name: str) -> bool:
    return bool(name) and any(re.match(pattern, name) for pattern in patterns)


def _swap_colliders(scene: CoreBuilder) -> Any:
    """Make the bodies' visuals collide, and return a mask of the colliders that they replace."""
    read = scene.tables.read
    flags, bodies, collides = read("shape_flags"), read("shape_body"), int(ShapeFlags.COLLIDE_SHAPES)
    chosen = visuals(scene) & (bodies >= 0)
    replaced = (flags & collides != 0) & np.isin(bodies, bodies[chosen])
    scene.set_field("shape_flags", np.where(chosen | replaced, flags ^ collides, flags).tolist())
    for key in ("mujoco:contype", "mujoco:conaffinity"):
        scene.set_field(key, np.where(chosen, 1, read(key)).tolist())
    return replaced


def resize(spec: Any, scale: float) -> None:
    """Scale all lengths. Stated masses stay, and those that come from a density grow with the volume."""
    world = spec.worldbody
    kinds = (world.bodies, world.geoms, world.sites, world.cameras, world.lights, world.frames)
    outermost = [element for kind in kinds for element in kind if element.frame is None]
    frame = world.add_frame()
    frame.scale, frame.massscale, frame.scaling = [scale] * 3, 1.0, mujoco.mjtScaling.mjSCALING_GEOMETRY
    for element in outermost:
        element.set_frame(frame)
    for geom in spec.geoms:
        geom.density *= scale ** (2 if geom.typeinertia == mujoco.mjtGeomInertia.mjINERTIA_SHELL else 3)
