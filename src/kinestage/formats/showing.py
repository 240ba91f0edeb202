"""Which of an imported scene's shapes are drawn."""

import numpy as np

from kinestage.model.builder import CoreBuilder
from kinestage.model.enums import ShapeFlags
from kinestage.spatial import Arr


def visuals(scene: CoreBuilder) -> Arr:
    """Return a mask of the shapes that are neither colliders nor sites."""
    return np.asarray(scene.tables.read("shape_flags") & (ShapeFlags.COLLIDE_SHAPES | ShapeFlags.SITE) == 0)


def show(scene: CoreBuilder, *, hide_visuals: bool = False, colliders: bool | None = None) -> None:
    """Hide the visuals, and show all colliders or hide those beside a visual; None leaves them as they are."""
    if not hide_visuals and colliders is None:
        return
    flags = scene.tables.read("shape_flags")
    shown = (flags & ShapeFlags.VISIBLE != 0) & ~(visuals(scene) & hide_visuals)
    if colliders is not None:
        bodies = scene.tables.read("shape_body")
        covered = np.isin(bodies, bodies[visuals(scene) & shown & (bodies >= 0)])
        shown[(flags & ShapeFlags.COLLIDE_SHAPES != 0) & (covered | colliders)] = colliders
    scene.set_field("shape_flags", (flags & ~ShapeFlags.VISIBLE | shown * ShapeFlags.VISIBLE).tolist())
