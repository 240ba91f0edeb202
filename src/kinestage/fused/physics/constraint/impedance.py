"""A constraint's softness and reference acceleration, from `solref` and `solimp`."""

from typing import NamedTuple

import mujoco
from mujoco import mjtDisableBit

from kinestage.fused.physics.algebra import MINVAL, Vec, vec
from kinestage.fused.physics.model import TracedModel
from kinestage.jit import Real, clip, equal, if_any, logical_not, maximum, minimum, power, where

_DEFAULT_SOLREF = vec(0.02, 1.0)


class Impedance(NamedTuple):
    """The terms of aref = -damping * velocity - stiffness * residual, and of R = softness * invweight."""

    stiffness: Real
    damping: Real
    softness: Real

    def weight(self, invweight: Real) -> Real:
        """Return D = 1 / R."""
        return 1 / maximum(MINVAL, self.softness * invweight)


def impedance(m: TracedModel, solref: Vec, solimp: Vec, residual: Real) -> Impedance:
    """Return the impedance of a constraint that is violated by `residual`, of either sign."""
    near, far, midpoint = (clip(solimp[i], mujoco.mjMINIMP, mujoco.mjMAXIMP) for i in (0, 1, 3))
    width = solimp[2]
    ramp = _sigmoid(minimum(abs(residual) * (1 / maximum(MINVAL, width)), 1.0), midpoint, maximum(1.0, solimp[4]))
    value = near + where(width > MINVAL, ramp, 0.5) * (far - near)

    # MuJoCo replaces a solref that mixes the two formats.
    solref = where(where(solref[0] > 0, solref[1] > 0, solref[1] <= 0), solref, _DEFAULT_SOLREF)
    standard, time, ratio = solref[0] > 0, solref[0], solref[1]
    if not m.disabled(mjtDisableBit.mjDSBL_REFSAFE):
        time = maximum(time, 2 * m.opt.timestep)
    stiffness = where(standard, 1 / maximum(MINVAL, (far * time * ratio) ** 2), -solref[0] / (far * far))
    damping = where(standard, 2 / maximum(MINVAL, far * time), -solref[1] / far)
    return Impedance(stiffness * value, damping, (1 - value) / value)


def _sigmoid(x: Real, midpoint: Real, exponent: Real) -> Real:
    rising = x <= midpoint
    distance, span = where(rising, x, 1 - x), where(rising, midpoint, 1 - midpoint)
    square, linear = equal(exponent, 2.0), equal(exponent, 1.0)
    usual = where(linear, 1.0, distance * where(rising, 1 / midpoint, 1 / (1 - midpoint)))
    (factor,) = if_any(logical_not(square | linear), lambda: [power(distance / span, exponent - 1)], [usual])
    return where(rising, distance * factor, 1 - distance * factor)
