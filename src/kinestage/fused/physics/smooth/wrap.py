"""The path of a tendon around a sphere or an infinite cylinder, in the frame of that geom."""

import math
from functools import partial

from kinestage.fused.physics.algebra import MINVAL, Vec, cross, norm, normalize, vec
from kinestage.fused.physics.data import Wrap
from kinestage.jit import (
    Mask,
    Real,
    Var,
    asin,
    atan2,
    clip,
    divide,
    epsilon,
    if_any,
    logical_not,
    loop,
    maximum,
    sin,
    sincos,
    sqrt,
    where,
)

# MuJoCo stops its search for an inside wrap early, so these are part of the physics.
_INSIDE_ITERATIONS = 20
_INSIDE_TOLERANCE = 1e-6


def wrap_sphere(start: Vec, end: Vec, radius: Real, side: Vec | None) -> Wrap:
    """Return the wrap of the tendon from `start` to `end`, in the plane through them and the centre."""
    x_axis = normalize(start)[0]
    normal, area = normalize(cross(start, end))
    spare = Vec(if_any(area < MINVAL, lambda: _spare_normal(x_axis), normal))
    y_axis = cross(spare, x_axis)
    wrap = _wrap_in_plane(start, end, radius, side, x_axis, y_axis)
    enter, leave = (x_axis * point[0] + y_axis * point[1] for point in (wrap.enter, wrap.leave))
    return Wrap(wrap.touches, enter, leave, wrap.arc)


def _spare_normal(axis: Vec) -> Vec:
    """MuJoCo's choice of a plane when the ends are in line with the centre."""
    x, y, z = map(abs, axis)
    across = where(
        (z > x) & (z > y), vec(1.0, 1.0, 0.0), where((y > x) & (y > z), vec(1.0, 0.0, 1.0), vec(0.0, 1.0, 1.0))
    )
    return normalize(cross(axis, across))[0]


def wrap_cylinder(start: Vec, end: Vec, radius: Real, side: Vec | None) -> Wrap:
    """Return the wrap of the tendon from `start` to `end`, which climbs along z at one slope throughout."""
    wrap = _wrap_in_plane(start, end, radius, side, vec(1.0, 0.0, 0.0), vec(0.0, 1.0, 0.0))
    before, after = norm(start[:2] - wrap.enter), norm(end[:2] - wrap.leave)
    slope = divide(end[2] - start[2], before + wrap.arc + after)
    enter, leave = vec(*wrap.enter, start[2] + slope * before), vec(*wrap.leave, end[2] - slope * after)
    return Wrap(wrap.touches, enter, leave, wrap.arc * sqrt(1 + slope * slope))


def _wrap_in_plane(start: Vec, end: Vec, radius: Real, side: Vec | None, x_axis: Vec, y_axis: Vec) -> Wrap:
    a, b = vec(start @ x_axis, start @ y_axis), vec(end @ x_axis, end @ y_axis)
    free_ends = (a @ a > radius * radius) & (b @ b > radius * radius) & (radius >= MINVAL)
    chord = b - a
    nearest = a + chord * clip(-(chord @ a) / maximum(MINVAL, chord @ chord), 0.0, 1.0)
    clear = nearest @ nearest > radius * radius
    if side is None:
        wrap = _around(a, b, radius, _turn(a, b) >= 0, False)
        return wrap._replace(touches=free_ends & logical_not(clear))

    # The tendon passes the centre as the line from a through the side site to b does.
    via = normalize(vec(side @ x_axis, side @ y_axis))[0]
    first, second, direct = _turn(a, via) >= 0, _turn(via, b) >= 0, _turn(a, b) >= 0
    counterclockwise = (first & second) | (direct & (first | second))
    long_way = where(direct, logical_not(counterclockwise), counterclockwise)
    outer = _around(a, b, radius, counterclockwise, long_way)
    crossed = long_way & _segments_cross(a, outer.enter, b, outer.leave)
    caught = (long_way | logical_not(clear)) & logical_not(crossed) & (chord @ chord >= MINVAL)

    # A side site within the geom makes it a ring, which the tendon must pass through.
    is_ring = side @ side < radius * radius
    rim = Vec(if_any(is_ring & free_ends & clear, lambda: _through(a, b, radius), a))
    return Wrap(
        free_ends & where(is_ring, clear, caught),
        where(is_ring, rim, outer.enter),
        where(is_ring, rim, outer.leave),
        where(is_ring, 0.0, outer.arc),
    )


def _turn(a: Vec, b: Vec) -> Real:
    return a[0] * b[1] - a[1] * b[0]


def _rotated(point: Vec, cosine: Real, sine: Real) -> Vec:
    return vec(cosine * point[0] - sine * point[1], sine * point[0] + cosine * point[1])


def _around(a: Vec, b: Vec, radius: Real, counterclockwise: Mask, long_way: Mask) -> Wrap:
    """The tangents from a and b to the circle. Only a tendon that goes the long way can cover over half of it."""
    sense = where(counterclockwise, 1.0, -1.0)
    enter, leave = (
        _rotated(point, radius, turn * sqrt(point @ point - radius * radius)) * divide(radius, point @ point)
        for point, turn in ((a, sense), (b, -sense))
    )
    angle = atan2(sense * _turn(enter, leave), enter @ leave)
    return Wrap(True, enter, leave, radius * where(long_way & (angle < 0), angle + 2 * math.pi, abs(angle)))


def _segments_cross(a: Vec, b: Vec, c: Vec, d: Vec) -> Mask:
    straddles_first = _turn(b - a, c - a) * _turn(b - a, d - a) < 0
    return straddles_first & (_turn(d - c, a - c) * _turn(d - c, b - c) < 0)


def _through(a: Vec, b: Vec, radius: Real) -> Vec:
    """Where on the circle a tendon from a to b bends, by Newton's method on the angle of incidence."""
    opening = atan2(abs(_turn(a, b)), a @ b)
    first = where(_turn(a, b) > 0, a, b)
    ratio, other_ratio = divide(radius, norm(first)), divide(radius, norm(where(_turn(a, b) > 0, b, a)))

    def excess(angle: Real) -> Real:
        return asin(ratio * sin(angle)) + asin(other_ratio * sin(angle)) - 2 * angle + opening

    def improve(angle: Real, error: Real) -> tuple[Real, Real]:
        sine, cosine = sincos(angle)
        rates = (k / maximum(MINVAL, sqrt(1 - (k * sine) ** 2)) for k in (ratio, other_ratio))
        better = angle - divide(error, cosine * sum(rates) - 2)
        return better, excess(better)

    angle, error = Var(math.pi / 2), Var(excess(math.pi / 2))
    for _ in loop(_INSIDE_ITERATIONS):
        now = angle.get(), error.get()
        unsettled = now[1] < -max(_INSIDE_TOLERANCE, 16 * epsilon())
        for variable, value in zip((angle, error), if_any(unsettled, partial(improve, *now), now)):
            variable.set(value)
    sine, cosine = sincos(angle.get() - asin(ratio * sin(angle.get())))
    return _rotated(first, cosine * ratio, sine * ratio)
