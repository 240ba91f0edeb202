"""A constraint's softness and reference acceleration, from `solref` and `solimp`."""

from typing import Literal, NamedTuple

import mujoco
from mujoco import mjtDisableBit

from kinestage.fused.physics.algebra import MINVAL, Row, Vec, row_dot, vec
from kinestage.fused.physics.constraint.drives import GIVE
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.model import TracedModel
from kinestage.jit import Mask, Real, clip, divide, equal, if_any, logical_not, maximum, minimum, power, sqrt, where

_DEFAULT_SOLREF = vec(0.02, 1.0)

Role = Literal["equality", "friction", "stop"]
"""What a row is for. Contacts and limits are stops."""


class Impedance(NamedTuple):
    """The terms of aref = -damping * velocity - stiffness * residual, and of R = softness * invweight."""

    stiffness: Real
    damping: Real
    softness: Real
    firming: Real = 1.0  # how many times softer the friction of an elliptic contact is, before `impratio`
    share: Real = 1.0  # of an equality's bias that enters aref

    def weight(self, invweight: Real) -> Real:
        """Return D = 1 / R."""
        return 1 / maximum(MINVAL, self.softness * invweight)


def impedance(m: TracedModel, solref: Vec, solimp: Vec, residual: Real, role: Role) -> Impedance:
    """Return the impedance of a constraint that is violated by `residual`, of either sign."""
    near, far, midpoint = (clip(solimp[i], mujoco.mjMINIMP, mujoco.mjMAXIMP) for i in (0, 1, 3))
    width = solimp[2]
    ramp = _sigmoid(minimum(abs(residual) * (1 / maximum(MINVAL, width)), 1.0), midpoint, maximum(1.0, solimp[4]))
    value = near + where(width > MINVAL, ramp, 0.5) * (far - near)

    # MuJoCo replaces a solref that mixes the two formats.
    solref = where(where(solref[0] > 0, solref[1] > 0, solref[1] <= 0), solref, _DEFAULT_SOLREF)
    standard, time, ratio = solref[0] > 0, solref[0], solref[1]
    is_safe = not m.disabled(mjtDisableBit.mjDSBL_REFSAFE)
    if is_safe and not m.is_discrete:
        time = maximum(time, 2 * m.opt.timestep)
    stiffness = where(standard, 1 / maximum(MINVAL, (far * time * ratio) ** 2), -solref[0] / (far * far))
    damping = where(standard, 2 / maximum(MINVAL, far * time), -solref[1] / far)
    plain = Impedance(0.0 if role == "friction" else stiffness * value, damping, (1 - value) / value)
    return _at_step_end(plain, m.opt.timestep, standard & (is_safe and role == "stop")) if m.is_discrete else plain


def _at_step_end(plain: Impedance, h: Real, resolves: Mask) -> Impedance:
    """Take the spring and the damper implicitly. Where it `resolves`, first weaken a spring that would rebound."""

    def implicit(stiffness: Real, damping: Real) -> Vec:
        share = 1 / (1 + h * (damping + h * stiffness))
        return vec(stiffness * share, (damping + h * stiffness) * share, maximum(GIVE, plain.softness * share), share)

    excess, authored = h * h * plain.stiffness, implicit(plain.stiffness, plain.damping)
    damping = minimum(plain.damping / sqrt(maximum(1.0, excess)), maximum(0.0, plain.softness / GIVE - 2) / h)
    stiffness, damping, softness, share = where(resolves & (excess > 1), implicit(1 / (h * h), damping), authored)
    return Impedance(stiffness, damping, softness, authored[2] / softness, share)


class Easing:
    """The discrete integrator makes DOFs heavier, and lowers each row's `invweight` by an estimate of that.

    Attributes:
        eased, plain: 1 / the diagonal of the mass matrix, with and without its additions, by DOF. Empty without any.
    """

    def __init__(self, m: TracedModel, d: Data) -> None:
        masses = [d.M[dof, dof] for dof in range(m.nv)] if d.stiffening else []
        self.eased = [1 / maximum(MINVAL, mass + d.stiffening.get(dof, 0.0)) for dof, mass in enumerate(masses)]
        self.plain = [1 / maximum(MINVAL, mass) for mass in masses]

    def of_row(self, jacobian: Row) -> Real:
        """Return the factor for a row."""
        squares = {dof: entry * entry for dof, entry in jacobian.items()}
        return self.ratio(row_dot(squares, self.eased), row_dot(squares, self.plain)) if self.eased else 1.0

    @staticmethod
    def ratio(eased: Real, plain: Real) -> Real:
        """Return the factor, given the squares of a row's entries summed with each of the weights."""
        return where(plain > MINVAL, divide(eased, plain), 1.0)


def _sigmoid(x: Real, midpoint: Real, exponent: Real) -> Real:
    rising = x <= midpoint
    distance, span = where(rising, x, 1 - x), where(rising, midpoint, 1 - midpoint)
    square, linear = equal(exponent, 2.0), equal(exponent, 1.0)
    usual = where(linear, 1.0, distance * where(rising, 1 / midpoint, 1 / (1 - midpoint)))
    (factor,) = if_any(logical_not(square | linear), lambda: [power(distance / span, exponent - 1)], [usual])
    return where(rising, distance * factor, 1 - distance * factor)
