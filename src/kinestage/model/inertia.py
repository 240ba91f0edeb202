"""The one rule that turns a faulty inertia into a solid's, for one body or for arrays of them."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kinestage.spatial import Arr

LEAST_MASS = 1e-15
"""A mass [kg] or moment [kg·m²] below this is none to MuJoCo."""

POINT_MOMENT = 1e-12
"""The least moment [kg·m²] that a point mass is given."""

_POINT_RADIUS = 1e-3  # m, of gyration
_ROD_SHARE = 1e-6  # of the largest moment: what a rod is given about its own axis
_ZERO_SHARE = 1e-12  # what is left of a zero moment once the axes are found
_ROUNDING_SHARE = 1e-6  # by which a flat solid's largest moment may exceed the sum of the others


class Flaw(IntEnum):
    """What was wrong with an inertia."""

    NONE = 0
    POINT = 1
    ROD = 2
    IMPOSSIBLE = 3


PROBLEMS = {
    Flaw.POINT: "it has mass but no inertia",
    Flaw.ROD: "one of its principal moments is zero",
    Flaw.IMPOSSIBLE: "no solid has its inertia, as one principal moment exceeds the sum of the others",
}
_REMEDIES = {
    Flaw.POINT: f"using a radius of gyration of {1e3 * _POINT_RADIUS:g} mm",
    Flaw.ROD: "using a millionth of the largest",
    Flaw.IMPOSSIBLE: "raising all",
}
DECISIONS = {flaw: f"{PROBLEMS[flaw]}; {remedy}" for flaw, remedy in _REMEDIES.items()}


class Repair(NamedTuple):
    """Principal moments [kg·m²] that a solid can have, (..., 3), and the `Flaw` that each body had, (...)."""

    moments: Arr
    flaws: Arr


def repair_moments(mass: ArrayLike, moments: Arr, keep_zeros: ArrayLike = False) -> Repair:
    """Change principal moments as little as makes them a solid's. Those that need nothing are kept bit for bit.

    Args:
        mass: [kg], (...).
        moments: [kg·m²], (..., 3), in any order.
        keep_zeros: Which bodies may stay points or rods, (...).
    """
    largest = moments.max(-1)
    excess = 2 * largest - moments.sum(-1)
    impossible = excess > _ROUNDING_SHARE * largest
    point = largest < LEAST_MASS
    thin = (point | (moments.min(-1) <= _ZERO_SHARE * largest)) & np.greater(mass, 0) & np.logical_not(keep_zeros)
    if not (flawed := impossible | thin).any():
        return Repair(moments, flawed)
    flaws = np.select([thin & point, impossible & ~point, thin], [Flaw.POINT, Flaw.IMPOSSIBLE, Flaw.ROD])
    least = np.where(point, np.maximum(np.multiply(mass, _POINT_RADIUS**2), POINT_MOMENT), _ROD_SHARE * largest)
    raised = moments + np.where(flaws == Flaw.IMPOSSIBLE, excess, 0.0)[..., None]
    return Repair(np.where((flaws != Flaw.NONE)[..., None], np.maximum(raised, least[..., None]), moments), flaws)


def without_excess(moments: Sequence[float]) -> Sequence[float]:
    """Remove the rounding error by which one moment exceeds the sum of the others. MuJoCo's compiler allows none."""
    low, middle, high = sorted(moments)
    return moments if low + middle >= high else [each + (high - middle - low) + 1e-15 * high for each in moments]


def tensor(axes: Arr, moments: Arr) -> Arr:
    """Return inertias (..., 3, 3) from principal axes, the columns of (..., 3, 3), and moments (..., 3)."""
    return np.asarray((axes * moments[..., None, :]) @ axes.mT)


def principal(inertia: Arr) -> tuple[Arr, Arr]:
    """Return the right-handed principal axes (..., 3, 3) and descending moments (..., 3) of inertias (..., 3, 3)."""
    moments, axes = (each[..., ::-1] for each in np.linalg.eigh(inertia))
    axes[..., 2] *= np.sign(np.linalg.det(axes))[..., None]
    return axes, moments


def at_least(inertia: Arr, bound: float) -> Arr:
    """Raise the principal moments of inertias (..., 3, 3) to a bound [kg·m²]."""
    axes, moments = principal(inertia)
    return np.where(moments[..., 2:, None] < bound, tensor(axes, np.maximum(moments, bound)), inertia)
