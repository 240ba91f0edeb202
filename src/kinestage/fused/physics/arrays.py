"""The arrays of a model that kernels read at run time, because they are too large to fold into code."""

from collections.abc import Callable, Collection, Iterable
from functools import cache, partial
from operator import attrgetter
from typing import Any, NamedTuple

import mujoco
import numpy as np
from mujoco import mjtSameFrame

from kinestage.fused.physics.box_tree import BoxTree
from kinestage.fused.physics.collision.polytope_table import polytope_table
from kinestage.fused.physics.collision.scenery import landmarks, scenery_classes, static_tree
from kinestage.fused.physics.rays.sights import sights
from kinestage.jit.gathers import ArrayCell


class ModelArray(NamedTuple):
    """The type of an array's entries, and how to get it from a model: as what `make` returns, or a `part` of that."""

    cell: ArrayCell
    make: Callable[[mujoco.MjModel], Any]
    part: str = ""


SNAPPED = ("body_ipos", "body_iquat", "geom_pos", "geom_quat", "site_pos", "site_quat")


def snapped(mj_model: mujoco.MjModel, name: str, varying: Collection[str] = ()) -> np.ndarray:
    """Return one of `SNAPPED`. MuJoCo moves a frame onto its body's, or its inertial frame, from within 1e-6."""
    owner, is_position = name.partition("_")[0], name.endswith("pos")
    value, same = np.array(getattr(mj_model, name)), getattr(mj_model, f"{owner}_sameframe")
    on_body, on_inertia = same == int(mjtSameFrame.mjSAMEFRAME_BODY), same == int(mjtSameFrame.mjSAMEFRAME_INERTIA)
    if not is_position:
        on_body |= same == int(mjtSameFrame.mjSAMEFRAME_BODYROT)
        on_inertia |= same == int(mjtSameFrame.mjSAMEFRAME_INERTIAROT)
    value[on_body] = 0 if is_position else (1, 0, 0, 0)
    inertial = "body_ipos" if is_position else "body_iquat"
    if owner != "body" and inertial not in varying:
        value[on_inertia] = snapped(mj_model, inertial)[getattr(mj_model, f"{owner}_bodyid")[on_inertia]]
    return value


def _scenery_tree(mj_model: mujoco.MjModel) -> BoxTree:
    return static_tree(mj_model, np.flatnonzero(scenery_classes(mj_model) >= 0))


def _scenery_landmarks(mj_model: mujoco.MjModel) -> np.ndarray:
    return landmarks(mj_model, np.flatnonzero(scenery_classes(mj_model) >= 0))


_GEOM_REALS = (
    "size",
    "aabb",
    "rbound",
    "friction",
    "solref",
    "solimp",
    "margin",
    "gap",
    "dataid",
    "adhesion",
    "surfacevel",
)

MODEL_ARRAYS = {
    **{f"geom_{name}": ModelArray("real", attrgetter(f"geom_{name}")) for name in _GEOM_REALS},
    **{name: ModelArray("real", partial(snapped, name=name)) for name in ("geom_pos", "geom_quat")},
    "pair_adhesion": ModelArray("real", attrgetter("pair_adhesion")),
    "geom_priority": ModelArray("int32", attrgetter("geom_priority")),
    "geom_bodyid": ModelArray("int32", attrgetter("geom_bodyid")),
    "geom_type": ModelArray("int32", attrgetter("geom_type")),
    "scenery_class": ModelArray("int32", scenery_classes),
    "polytopes": ModelArray("real", polytope_table),
    "scenery_landmarks": ModelArray("real", _scenery_landmarks),
    "scenery_boxes": ModelArray("real", _scenery_tree, "boxes"),
    "scenery_links": ModelArray("int32", _scenery_tree, "links"),
    "hfield_adr": ModelArray("int32", attrgetter("hfield_adr")),
    "hfield_size": ModelArray("real", attrgetter("hfield_size")),
    "hfield_cells": ModelArray("real", lambda model: np.column_stack([model.hfield_ncol, model.hfield_nrow]) - 1),
    "hfield_data": ModelArray("real", attrgetter("hfield_data")),
    **{f"sight_{part}": ModelArray("real", sights, part) for part in ("boxes", "reals")},
    **{f"sight_{part}": ModelArray("int32", sights, part) for part in ("links", "ints")},
}


def model_arrays(mj_model: mujoco.MjModel, names: Iterable[str], dtype: np.dtype) -> dict[str, np.ndarray]:
    """Return some of `MODEL_ARRAYS`, flat, for a kernel whose reals have `dtype`."""
    made, arrays = cache(lambda make: make(mj_model)), {}
    for name in names:
        cell, make, part = MODEL_ARRAYS[name]
        array = getattr(made(make), part) if part else made(make)
        arrays[name] = np.ascontiguousarray(array, dtype if cell == "real" else np.int32).ravel()
    return arrays
