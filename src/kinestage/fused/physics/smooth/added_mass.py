"""The mass and the inertia of the fluid that an ellipsoid carries along, from potential flow."""

import math

from kinestage.fused.physics.algebra import CYCLE, MINVAL, Vec, vec
from kinestage.jit import Buffer, Lookup, Real, Var, loop, maximum, power, sqrt

# Half of the symmetric 15-point Gauss-Kronrod rule on [-1, 1]: (abscissa, weight).
_KRONROD = (
    (0.0, 0.2094821410847278),
    (0.2077849550078985, 0.2044329400752989),
    (0.4058451513773972, 0.1903505780647854),
    (0.5860872354676911, 0.1690047266392679),
    (0.7415311855993944, 0.1406532597155259),
    (0.8648644233597691, 0.1047900103222502),
    (0.9491079123427585, 0.0630920926299786),
    (0.9914553711208126, 0.0229353220105292),
)


def added_mass(radius: Vec) -> Vec:
    """Return the added masses [m³] and then inertias [m⁵] per unit density, along the semi-axes `radius` [m]."""
    radii, kappa = Buffer.of((*radius, *radius[:2])), Buffer(3)
    for i in loop(3):
        kappa[i] = _kappa(*radii.read(3, i))
    volume = 4 / 3 * math.pi * radius[0] * radius[1] * radius[2]

    def inertia(j: int, k: int) -> Real:
        flattening, spread = radius[j] ** 2 - radius[k] ** 2, kappa[j] - kappa[k]
        divisor = 2 * flattening + (radius[j] ** 2 + radius[k] ** 2) * spread
        return volume / 5 * flattening**2 * abs(spread) / maximum(MINVAL, abs(divisor))

    masses = (volume * each / maximum(MINVAL, 2 - each) for each in kappa.read())
    return vec(*masses, *(inertia(j, k) for _, j, k in CYCLE))


def _kappa(a: Real, b: Real, c: Real) -> Real:
    """The integral of a b c / sqrt((a² + s)³ (b² + s) (c² + s)) over s > 0.

    The error of the quadrature shows in the forces, so it is MuJoCo's: s = (a³ b c)^0.4 x³ / (1 - x)² over 0 < x < 1,
    with the rule rounded to eight decimals.
    """
    rule = {round((1 + side * x) / 2, 8): round(weight / 2, 8) for x, weight in _KRONROD for side in (-1, 1)}
    points = Lookup(x**3 / (1 - x) ** 2 for x in rule)
    weights = Lookup(weight * x**2 * (3 - x) / (1 - x) ** 3 for x, weight in rule.items())
    scale, integral = power(a**3 * b * c, 0.4), Var(0.0)
    for node in loop(len(rule)):
        along, *across = (r * r + scale * points[node] for r in (a, b, c))
        integral.add(weights[node] / sqrt(along**3 * across[0] * across[1]))
    return a * b * c * scale * integral.get()
