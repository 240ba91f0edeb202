"""Inertia matrices as MuJoCo's principal axes and moments."""

from typing import Any

import numpy as np

from kinestage.errors import diagnose
from kinestage.mjmodel.compile.cohort import Cohort
from kinestage.mjmodel.compile.coordinates import spread
from kinestage.spatial import IDENTITY, Arr, normalize, quat_from_matrix, quat_to_matrix

_POINT_MASS_INERTIA = 1e-6  # kg·m²


def principal_inertia(cohort: Cohort) -> tuple[Arr, Arr]:
    """Return each body's principal axes, xyzw, and moments [kg·m²], with a leading axis of worlds.

    Axes that came with the body are kept while they fit, since fluid forces and sensors depend on which of several
    equivalent sets is used.
    """
    inertia, given_axes, given = (cohort[f"body_{name}"] for name in ("inertia", "principal_axes", "principal_inertia"))
    has_axes: Any = given_axes.any(-1, keepdims=True)
    axes = normalize(np.where(has_axes, given_axes, IDENTITY.q))
    rotation = quat_to_matrix(axes)
    turned = (rotation.mT @ inertia @ rotation).reshape(-1, inertia.shape[1], 9)
    moments = turned[..., ::4]
    slack = max(16 * float(np.finfo(cohort.model.dtype).eps), 1e-12) * np.abs(moments).max(-1, keepdims=True)
    skewed: Any = (np.abs(turned[..., [1, 2, 3, 5, 6, 7]]) > slack).any(-1)
    moments = np.where((np.abs(moments - given) <= slack).all(-1, keepdims=True), given, moments)
    if skewed.any():
        lopsided = np.abs(inertia - inertia.mT).max((-1, -2)) > 1e-4 * np.abs(inertia).max((-1, -2))
        cohort.require(~lopsided, "body", "body_inertia must be symmetric")
        values, vectors = (each[..., ::-1] for each in np.linalg.eigh(spread(inertia, len(skewed))[skewed]))
        vectors[..., 2] *= np.sign(np.linalg.det(vectors))[:, None]
        axes = spread(axes, len(skewed)).copy()
        axes[skewed], moments[skewed] = quat_from_matrix(vectors), values
    cohort.require(moments >= -slack, "body", "body_inertia has a negative principal moment")
    return axes, _repaired(cohort, np.maximum(moments, 0.0), has_axes[..., 0])


def _repaired(cohort: Cohort, moments: Arr, stated: Arr) -> Arr:
    largest = moments.max(-1)
    point = (largest == 0) & (cohort["body_mass"] > 0) & ~stated
    if point.any():
        name = cohort.describe("body", int(point.any(0).argmax()))
        diagnose("inertia-corrected", f"{name} has mass but no inertia; using {_POINT_MASS_INERTIA} kg·m²")
        return _repaired(cohort, np.where(point[..., None], _POINT_MASS_INERTIA, moments), stated)
    excess = 2 * largest - moments.sum(-1)
    impossible = excess > 1e-6 * largest
    if impossible.any():
        problem = "no solid has its inertia, as one principal moment exceeds the sum of the others"
        cohort.require(~impossible | cohort.model.balance_inertia, "body", problem)
        diagnose(
            "inertia-corrected", f"{cohort.describe('body', int(impossible.any(0).argmax()))}: {problem}; raising all"
        )
        moments = moments + np.where(impossible, excess, 0.0)[..., None]
    return moments
