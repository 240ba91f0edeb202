"""Which models need MuJoCo's own routines in a step. A kernel on a device cannot call them."""

import mujoco
import numpy as np
from mujoco import mjtDisableBit

from kinestage.fused.physics.collision.narrow_phase import COLLIDERS_BY_TYPES
from kinestage.fused.physics.collision.pairs import Pairs
from kinestage.fused.physics.collision.primitives import HFIELD, MESH, PLANE
from kinestage.fused.physics.collision.speculative import is_speculative
from kinestage.fused.physics.model import TracedModel
from kinestage.fused.support import Varying, chained_tendons, per_world


def needs_mujoco(model: mujoco.MjModel, varying: Varying) -> str | None:
    """Return for what a model that `support.unsupported` accepts calls MuJoCo, or None if it need not."""
    m = TracedModel(model)
    if chained_tendons(model).any():
        return "a tendon wraps several geoms in a row"
    pairs = Pairs(m)
    if not pairs.pairs:
        return None
    if is_speculative(m):
        return "it has speculative contacts"
    types = {(m.geom_type[pair.geom1], m.geom_type[pair.geom2]) for pair in pairs.pairs}
    if any(HFIELD in each for each in types):
        return "it has a height field"
    convex = any(each not in COLLIDERS_BY_TYPES and PLANE not in each for each in types)
    if convex and m.disabled(mjtDisableBit.mjDSBL_NATIVECCD):
        return "it has convex shapes, and the flag 'nativeccd' is off"
    geoms = np.unique(np.concatenate([side for group in pairs.geoms_by_group() for side in group]))
    meshes = per_world(model, varying, "geom_dataid")[:, geoms[model.geom_type[geoms] == MESH]].astype(int)
    return "a mesh that collides has no convex hull" if (model.mesh_graphadr[meshes] < 0).any() else None
