"""Springs in units of force, as MuJoCo's constraint rows."""

import numpy as np

from kinestage.mjmodel.columns import SOLIMP
from kinestage.spatial import Arr, join

LEAST_IMPEDANCE, MOST_IMPEDANCE = 1e-4, 0.9999
"""The range that MuJoCo allows."""


def implicit_spring(k: Arr | float, c: Arr | float, mobility: Arr | float, h: float) -> tuple[Arr, Arr]:
    """Return the solref (..., 2) and solimp (..., 5) of a row whose force is -k x - c v at the end of a step of `h`.

    That force is -k x - (h k + c) (v + h a). MuJoCo's is -(K x + B v + a) / R, with R = mobility (1 - d) / d.
    """
    # A spring that swings within a few steps is overdamped, or a light link would bounce on it or ring.
    drag = np.maximum(h * k + c, 10 * h * k * np.minimum(h**2 * k * mobility, 1.0)).clip(1e-12)
    d = np.clip(1 - 1 / (1 + h * drag * mobility), LEAST_IMPEDANCE, MOST_IMPEDANCE)
    # Beyond the largest impedance both gains give way alike, which keeps the rate at which an error decays.
    r = np.minimum(mobility * (1 - d) / d, 1 / (h * drag))
    time_constant = 2 / (d * drag * r)
    damping_ratio = (d * time_constant**2 * k * r + 1e-12) ** -0.5
    return join((time_constant, damping_ratio)), join((d, d, *SOLIMP[2:]))
