"""Whether a model is of a size at which the fused backend is the better choice."""

import mujoco
import numpy as np

from kinestage.fused.tiling import MAX_TILES, Tiling

_MOST_DOFS = 200
_MOST_GEOMS = 400


def too_large(mj_model: mujoco.MjModel) -> str | None:
    """Return why the model's DOFs cannot be laid out at all, or None if they can."""
    if Tiling.best(mj_model.dof_parentid.tolist()) is None:
        return f"{mj_model.nv} DOFs in {mj_model.ntree} trees, which is more than {MAX_TILES} chains of up to 6 DOFs"
    return None


def worthwhile(mj_model: mujoco.MjModel) -> str | None:
    """Return why the native backend suits a model of this size better, or None if it does not."""
    if mj_model.nv > _MOST_DOFS:
        return f"the model has {mj_model.nv} DOFs, and beyond {_MOST_DOFS} compiling takes too long to pay off"
    geoms = np.count_nonzero(mj_model.geom_contype | mj_model.geom_conaffinity)
    if geoms > _MOST_GEOMS:
        return f"the model has {geoms} colliding geoms, and beyond {_MOST_GEOMS} MuJoCo's broad phase is quicker"
    return too_large(mj_model)
