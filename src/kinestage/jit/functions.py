"""Mathematical functions of traced values. On plain numbers they give NaN or infinity where machine code would."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from kinestage.jit.slopes import with_slope, without_slope
from kinestage.jit.trace import Index, Int, Kind, Mask, Real, Value, compare, current, pure, tracing


def is_constant(x: Real) -> bool:
    """Return whether `x` is known while tracing."""
    return not isinstance(x, Value)


def is_zero(x: Real) -> bool:
    """Return whether `x` is known to be zero (or false) while tracing."""
    return not isinstance(x, Value) and not x


def epsilon() -> float:
    """Return the spacing of reals at 1."""
    return 2.0**-23 if tracing() and current().dtype == np.float32 else 2.0**-52


def equal(a: Real, b: Real) -> Mask:
    """Return `a == b`. The operator itself compares identity, so that values can be dictionary keys."""
    return a == b if is_constant(a) and is_constant(b) else compare("eq", a, b)


def logical_not(mask: Mask) -> Mask:
    """Return the complement of a mask or a flag."""
    if is_constant(mask):
        return not mask
    return mask.args[0] if mask.op == "not" else pure("not", mask.kind, mask)


def any_lane(mask: Mask) -> Mask:
    """Return a flag: whether `mask` holds in some lane."""
    return mask if is_constant(mask) or mask.kind is Kind.FLAG else lane_bits(mask) > 0


def lane_bits(mask: Mask) -> Int:
    """Return an integer whose bit i is lane i of `mask`."""
    if is_constant(mask) or mask.kind is Kind.FLAG:
        return where(mask, (1 << current().lanes) - 1, 0)
    return pure("bits", Kind.INT, mask)


def highest_bit(bits: Int) -> Int:
    """Return the position of the highest set bit of a positive integer."""
    return bits.bit_length() - 1 if is_constant(bits) else 63 - pure("ctlz", Kind.INT, bits)


def per_lane(value: Int | Index) -> Index:
    """Return an integer that the lanes share as one that each has."""
    return pure("splat", Kind.INDEX, value) if not is_constant(value) and value.kind is Kind.INT else value


def to_index(x: Real, last: Real) -> Index:
    """Return `x` rounded down and held within [0, last], which makes it safe to index with. A NaN gives 0."""
    held = where(x > 0, minimum(x, last), 0.0)
    return int(held) if is_constant(held) else pure("to_index", Kind.INDEX, held)


def to_real(value: Int | Index) -> Real:
    """Return an integer as a real."""
    return float(value) if is_constant(value) else pure("to_real", Kind.REAL, per_lane(value))


def is_index(value: Int | Index) -> bool:
    """Return whether an integer is traced, and may differ between the lanes."""
    return isinstance(value, Value) and value.kind is Kind.INDEX


def kind_of(*values: Any) -> Kind:
    """Return the kind of the traced ones among `values`, or else the kind that suits the constants."""
    kinds = [x.kind for x in values if isinstance(x, Value)]
    if kinds:
        return min(kinds)
    if all(isinstance(x, bool | np.bool_) for x in values):
        return Kind.MASK
    return Kind.INT if all(isinstance(x, int) for x in values) else Kind.REAL


def where(condition: Mask, a: Any, b: Any) -> Any:
    """Return `a` where `condition` holds and `b` elsewhere. Tuples are selected entry by entry."""
    if is_constant(condition):
        return a if condition else b
    if isinstance(a, tuple):
        return type(a)(where(condition, x, y) for x, y in zip(a, b, strict=True))
    if a is b or (is_constant(a) and is_constant(b) and a == b):
        return a
    if condition.op == "not":
        return where(condition.args[0], b, a)
    kind = kind_of(a, b)
    if kind in (Kind.MASK, Kind.FLAG):
        return (condition & a) | (logical_not(condition) & b)
    if kind is Kind.INT and condition.kind is Kind.MASK:
        if not (is_constant(a) and is_constant(b)):
            raise TypeError("An integer is shared by the lanes, so a mask cannot select it. Use per_lane().")
        kind = Kind.REAL
    return pure("select", kind, condition, a, b)


def minimum(a: Real, b: Real) -> Real:
    """Return the smaller value; `b` if either is NaN."""
    return where(a < b, a, b)


def maximum(a: Real, b: Real) -> Real:
    """Return the larger value; `b` if either is NaN."""
    return where(a > b, a, b)


def clip(x: Real, low: Real, high: Real) -> Real:
    """Return `x` held within [low, high]."""
    return minimum(high, maximum(low, x))


def sign(x: Real) -> Real:
    """Return -1, 0 or 1."""
    return where(x > 0, 1.0, where(x < 0, -1.0, 0.0))


def total(terms: Iterable[Real]) -> Real:
    """Return the sum, added from left to right."""
    result: Real = 0.0
    for term in terms:
        result = result + term
    return result


def _fold(function: Callable[..., Any], *args: float) -> float:
    with np.errstate(all="ignore"):
        return float(function(*map(np.float64, args)))


def _intrinsic(op: str, function: Callable[..., Any]) -> Callable[..., Real]:
    def apply(*args: Real) -> Real:
        return _fold(function, *args) if all(map(is_constant, args)) else pure(op, Kind.REAL, *args)

    return apply


sqrt = _intrinsic("sqrt", np.sqrt)
floor = _intrinsic("floor", np.floor)
rint = _intrinsic("rint", np.rint)
# These call the C library once per lane.
exp = _intrinsic("exp", np.exp)
log = _intrinsic("log", np.log)
asin = _intrinsic("asin", np.arcsin)
atan2 = _intrinsic("atan2", np.arctan2)
_pow = _intrinsic("pow", np.power)


def divide(a: Real, b: Real) -> Real:
    """Return `a / b`, without raising when `b` is a constant zero."""
    return _fold(np.divide, a, b) if is_constant(a) and is_constant(b) else a / b


def power(x: Real, exponent: Real) -> Real:
    """Return `x` to the power of `exponent`."""
    if is_constant(exponent) and exponent in (0, 1, 2, 3, 4):
        return x ** int(exponent)
    return _pow(x, exponent)


def sincos(x: Real) -> tuple[Real, Real]:
    """Return the sine and the cosine of `x` [rad], to within a few `epsilon()` of absolute error."""
    if is_constant(x):
        return _fold(np.sin, x), _fold(np.cos, x)
    # Take off whole half turns. Pi is split into parts so short that their products with `turns` are exact.
    single, angle = current().dtype == np.float32, x
    turns = rint(x * (1 / math.pi))
    rest, step = math.pi, 2.0 ** (-8 if single else -24)
    for grid in (step, step * step):
        part = round(rest / grid) * grid
        x, rest = x - turns * part, rest - part
    x = x - turns * (rest + math.sin(math.pi))  # the sine is what the float64 value of pi leaves out
    x = clip(x, -1.7, 1.7)  # an angle too large to reduce must still give a rotation
    parity = 1 - 4 * (turns * 0.5 - floor(turns * 0.5))
    square = x * x
    sine: Real = 0.0
    cosine: Real = 0.0
    for k in reversed(range(7 if single else 11)):
        sine = sine * square + (-1) ** k / math.factorial(2 * k + 1)
        cosine = cosine * square + (-1) ** k / math.factorial(2 * k)
    sine, cosine = sine * (x * parity), cosine * parity
    return with_slope(sine, angle * without_slope(cosine)), with_slope(cosine, -angle * without_slope(sine))


def sin(x: Real) -> Real:
    """Return the sine of `x` [rad]."""
    return sincos(x)[0]


def cos(x: Real) -> Real:
    """Return the cosine of `x` [rad]."""
    return sincos(x)[1]
