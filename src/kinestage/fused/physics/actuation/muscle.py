"""MuJoCo's muscle model: activation dynamics and force curves. Muscles pull, so forces are <= 0."""

from kinestage.fused.physics.algebra import MINVAL, Vec, vec
from kinestage.jit import Real, clip, differentiating, equal, maximum, minimum, where, with_slope


def _ratio(a: Real, b: Real) -> Real:
    return a / maximum(MINVAL, b)


def activation_rate(excitation: Real, activation: Real, dynprm: Vec) -> Real:
    """Return the rate of activation [1/s]. A more active muscle is slower to activate and quicker to relax."""
    rise, fall, smoothing = dynprm[:3]
    slowdown = 0.5 + 1.5 * clip(activation, 0.0, 1.0)
    rise, fall = rise * slowdown, fall / slowdown
    excess = clip(excitation, 0.0, 1.0) - activation
    x = clip(_ratio(excess, smoothing) + 0.5, 0.0, 1.0)
    blended = fall + (rise - fall) * x**3 * (10 + x * (6 * x - 15))
    rate = _ratio(excess, where(smoothing < MINVAL, where(excess > 0, rise, fall), blended))
    if differentiating():  # at rest there is a kink, from which both numbers can only grow
        at_rest = (smoothing < MINVAL) & equal(excitation, 0.0) & equal(activation, 0.0)
        return with_slope(rate, where(at_rest, _ratio(excitation, rise) - _ratio(activation, fall), rate))
    return rate


def _scales(length: Real, lengthrange: Vec, acc0: Real, prm: Vec) -> tuple[Real, Real, Real]:
    """The peak force, the optimal length, and `length` in units of that."""
    shortest, longest, force, scale = prm[:4]
    optimal = _ratio(lengthrange[1] - lengthrange[0], longest - shortest)
    return where(force < 0, _ratio(scale, acc0), force), optimal, shortest + _ratio(length - lengthrange[0], optimal)


def gain(length: Real, velocity: Real, lengthrange: Vec, acc0: Real, prm: Vec) -> tuple[Real, Vec]:
    """Return the force at full activation, and its derivatives by `velocity` and by `length`."""
    peak, optimal, stretch = _scales(length, lengthrange, acc0, prm)
    lmin, lmax, vmax, _, fvmax = prm[4:9]

    # A bump of parabolas: x runs from 0 at the optimal length to 2 at lmin or lmax.
    rate = where(stretch <= 1, -_ratio(1.0, 0.5 * (1 - lmin)), _ratio(1.0, 0.5 * (lmax - 1)))
    x = (stretch - 1) * rate
    by_length = where(x <= 1, 1 - 0.5 * x * x, 0.5 * maximum(0.0, 2 - x) ** 2)

    per_velocity = _ratio(1.0, optimal * vmax)
    speed = velocity * per_velocity
    shortening, lengthening = maximum(0.0, speed + 1), maximum(0.0, fvmax - 1 - speed)
    by_velocity = where(speed <= 0, shortening**2, fvmax - _ratio(lengthening**2, fvmax - 1))
    slope = 2 * where(speed <= 0, shortening, _ratio(lengthening, fvmax - 1)) * per_velocity
    length_slope = -where(x <= 1, x, maximum(0.0, 2 - x)) * _ratio(rate, optimal)
    return -peak * by_length * by_velocity, vec(by_length * slope, length_slope * by_velocity) * -peak


def passive_force(length: Real, lengthrange: Vec, acc0: Real, prm: Vec) -> tuple[Real, Vec]:
    """Return the same of a relaxed muscle: no force up to the optimal length, then a parabola, then a line."""
    peak, optimal, stretch = _scales(length, lengthrange, acc0, prm)
    lmax, fpmax = prm[5], prm[7]
    x = _ratio(maximum(0.0, stretch - 1), 0.5 * (lmax - 1))
    slope = _ratio(_ratio(minimum(x, 1.0), 0.5 * (lmax - 1)), optimal)
    return -peak * fpmax * where(x <= 1, 0.5 * x * x, x - 0.5), vec(0.0, -peak * fpmax * slope)
