"""Inertia matrices as MuJoCo's principal axes and moments."""

from typing import Any

import numpy as np

from kinestage.errors import diagnose
from kinestage.mjmodel.compile.cohort import Cohort, spread
from kinestage.model.inertia import DECISIONS, PROBLEMS, Flaw, principal, repair_moments
from kinestage.spatial import IDENTITY, Arr, normalize, quat_from_matrix, quat_to_matrix


def principal_inertia(cohort: Cohort) -> tuple[Arr, Arr]:
    """Return each body's principal axes, xyzw, and moments [kg·m²], with a leading axis of worlds."""
    axes, moments, stated = cohort.unless_edited(
        _decomposed, ("body_inertia", "body_principal_axes", "body_principal_inertia")
    )
    return axes, _repaired(cohort, moments, stated)


def _decomposed(cohort: Cohort, inertia: Arr, given_axes: Arr, given: Arr) -> tuple[Arr, ...]:
    """Axes that came with a body are kept while they fit: fluid forces and sensors tell equivalent sets apart."""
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
        vectors, values = principal(spread(inertia, len(skewed))[skewed])
        axes = spread(axes, len(skewed)).copy()
        axes[skewed], moments[skewed] = quat_from_matrix(vectors), values
    cohort.require(moments >= -slack, "body", "body_inertia has a negative principal moment")
    return axes, np.maximum(moments, 0.0), has_axes[..., 0]


def _repaired(cohort: Cohort, moments: Arr, stated: Arr) -> Arr:
    """A body that came with its axes keeps its zero moments, as it does in MuJoCo."""
    moments, flaws = repair_moments(cohort["body_mass"], moments, keep_zeros=stated)
    if flaws.any():
        cohort.require((flaws != Flaw.IMPOSSIBLE) | cohort.model.balance_inertia, "body", PROBLEMS[Flaw.IMPOSSIBLE])
        for flaw, decision in DECISIONS.items():
            for body in np.flatnonzero((flaws == flaw).any(0))[:1].tolist():
                diagnose("inertia-corrected", f"{cohort.describe('body', body)}: {decision}")
    return moments
