"""Whether the fused backend is the better choice for a model that it supports."""

import mujoco
import numpy as np
from mujoco import mjtEq, mjtObj
from numpy.typing import DTypeLike

from kinestage.fused.physics.collision.pairs import dynamic_pairs, most_contacts
from kinestage.fused.physics.collision.scenery import scenery_classes
from kinestage.fused.physics.model import TracedModel

_MOST_DOFS, _MOST_DOFS_ALONE = 200, 150
_MOST_GEOMS = 400
_MOST_CONTACTS = 1 << 16  # each takes about 4 kB of address space per thread
_MOST_KEPT_READINGS = 1 << 13
_LEAST_LEVER = 3e-4  # [m] that a centre of mass moves per radian


def worthwhile(mj_model: mujoco.MjModel, worlds: int, dtype: DTypeLike = np.float64) -> str | None:
    """Return why the native backend suits a model better, or None if it does not."""
    if why := too_large(mj_model):
        return why
    if worlds == 1 and mj_model.nv > _MOST_DOFS_ALONE:
        return f"it has one world of {mj_model.nv} DOFs, and beyond {_MOST_DOFS_ALONE} MuJoCo steps that as quickly"
    m, pairs = TracedModel(mj_model), [*dynamic_pairs(mj_model), *zip(mj_model.pair_geom1, mj_model.pair_geom2)]
    contacts = sum(most_contacts(m, *pair) for pair in pairs)
    if contacts > _MOST_CONTACTS:
        return f"{contacts} contacts could occur, and beyond {_MOST_CONTACTS} the room for them costs too much"
    if np.dtype(dtype) == np.float32:
        touching = mj_model.geom_bodyid[np.array(pairs, int).reshape(-1, 2)]
        return _too_stiff(mj_model, np.concatenate([touching, _joined_bodies(mj_model)]))
    return None


def too_large(mj_model: mujoco.MjModel) -> str | None:
    """Return why a model's kernel would not pay off on any processor, or None."""
    if mj_model.nv > _MOST_DOFS:
        return f"the model has {mj_model.nv} DOFs, and beyond {_MOST_DOFS} compiling takes too long to pay off"
    if (kept := mj_model.sensor_dim[mj_model.sensor_history[:, 0] > 0].sum()) > _MOST_KEPT_READINGS:
        return (
            f"its sensors with a history have {kept} values, and beyond {_MOST_KEPT_READINGS} compiling takes too long"
        )
    classes = scenery_classes(mj_model)
    listed = (mj_model.geom_contype | mj_model.geom_conaffinity)[classes < 0]
    geoms = np.count_nonzero(listed) + len(np.unique(classes[classes >= 0]))
    if geoms > _MOST_GEOMS:
        return f"{geoms} colliding geoms are not scenery, and beyond {_MOST_GEOMS} MuJoCo's broad phase is quicker"
    return None


def _joined_bodies(mj_model: mujoco.MjModel) -> np.ndarray:
    """The two bodies of each connect and weld, (n, 2)."""
    spatial = np.isin(mj_model.eq_type, (int(mjtEq.mjEQ_CONNECT), int(mjtEq.mjEQ_WELD)))
    ends = np.column_stack([mj_model.eq_obj1id, mj_model.eq_obj2id])[spatial]
    on_sites = mj_model.eq_objtype[spatial] == int(mjtObj.mjOBJ_SITE)
    ends[on_sites] = mj_model.site_bodyid[ends[on_sites]]
    return np.asarray(ends)


def _too_stiff(mj_model: mujoco.MjModel, bodies: np.ndarray) -> str | None:
    """MuJoCo makes a constraint as soft as its bodies are free to shift, so two that only turn get a rigid one."""
    weights = mj_model.body_invweight0
    slack = weights[:, 0] - _LEAST_LEVER**2 * weights[:, 1]
    stiff = bodies[slack[bodies].sum(axis=1) < 0]
    if not len(stiff):
        return None
    names = " and ".join(repr(mj_model.body(body).name or body) for body in stiff[0].tolist())
    return f"{names} can touch or are joined, and neither's centre of mass can move, which is too stiff for float32"
