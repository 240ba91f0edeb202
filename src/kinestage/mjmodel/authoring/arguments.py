"""Checks of the helpers' plain arguments. Each returns the value as it is stored, or names it in an error."""

import math
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from kinestage.errors import diagnose
from kinestage.mjmodel.columns import AUTO, SOLIMP, ZERO2
from kinestage.mjmodel.enums import Limited
from kinestage.model.columns import SOLREF
from kinestage.model.enums import MAXVAL

Numbers: TypeAlias = tuple[float, ...]
TriState: TypeAlias = bool | int | str

_TRISTATES = tuple(state.name.lower() for state in Limited)
_BOOLS = (bool, np.bool_)
_NOT_SEQUENCES = (dict, set, frozenset, bytes)  # iterating gives numbers, but not the ones that were meant


def no_effect(problem: str) -> None:
    """Report input that is valid, but does nothing."""
    diagnose("input-without-effect", problem)


def number(value: Any, name: str) -> float:
    """Return a finite number."""
    try:
        if math.isfinite(value):
            return float(value)
    except TypeError:
        raise TypeError(f"{name} must be a number, got {value!r}") from None
    raise ValueError(f"{name} must be finite, got {value!r}")


def non_negative(value: Any, name: str) -> float:
    """Return a finite number that is zero or more."""
    checked = number(value, name)
    if checked < 0:
        raise ValueError(f"{name} must not be negative, got {value!r}")
    return checked


def positive(value: Any, name: str) -> float:
    """Return a finite number above zero."""
    checked = number(value, name)
    if checked <= 0:
        raise ValueError(f"{name} must be positive, got {value!r}")
    return checked


def integer(value: Any, name: str) -> int:
    """Return an integer. Floats and booleans do not count."""
    if isinstance(value, _BOOLS) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    return operator.index(value)


def flag(value: Any, name: str) -> bool:
    """Return a boolean. 0 and 1 count, but text does not, since "false" would be true."""
    if not isinstance(value, (*_BOOLS, int, np.integer)) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def choice(value: Any, name: str, choices: Sequence[str]) -> int:
    """Return the position in `choices` of a keyword, or of its number."""
    if isinstance(value, str):
        if value.lower() in choices:
            return choices.index(value.lower())
    elif 0 <= integer(value, name) < len(choices):
        return operator.index(value)
    raise ValueError(f"{name} must be one of {', '.join(choices)}, or 0 to {len(choices) - 1}; got {value!r}")


def vector(value: Any, name: str, size: int, least: int | None = None, *, finite: bool = True) -> Numbers:
    """Return `size` numbers. With `least`, that many are enough, and zeros make up the rest."""
    try:
        if isinstance(value, _NOT_SEQUENCES):
            raise TypeError
        parts = tuple(value)
        usable = all(map(math.isfinite, parts)) if finite else not any(map(math.isnan, parts))
    except TypeError:
        raise TypeError(f"{name} must be a sequence of numbers, got {value!r}") from None
    if not (size if least is None else least) <= len(parts) <= size:
        count = size if least in (None, size) else f"{least} to {size}"
        raise ValueError(f"{name} must have {count} values, got {value!r}")
    if not usable:
        raise ValueError(f"{name} must be finite, got {value!r}")
    return tuple(map(float, parts)) + (0.0,) * (size - len(parts))


def non_negative_vector(value: Any, name: str, size: int, least: int | None = None) -> Numbers:
    """Return `vector`'s result if no entry is negative."""
    parts = vector(value, name, size, least)
    if min(parts) < 0:
        raise ValueError(f"{name} must have no negative value, got {value!r}")
    return parts


def limits(bounds: Any, name: str, limited: Any, limited_name: str) -> tuple[Numbers, int]:
    """Return a range and its `Limited`. `bounds` is None where there is no range; an infinite end is open."""
    if isinstance(limited, str) and limited == "auto":
        state = AUTO
    else:
        state = choice(int(limited) if isinstance(limited, _BOOLS) else limited, limited_name, _TRISTATES)
    if bounds is None:
        if state == Limited.TRUE:
            raise ValueError(f"{limited_name}={limited!r} needs a range in {name}")
        return ZERO2, state
    low, high = vector(bounds, name, 2, finite=False)
    low, high = -MAXVAL if low == -math.inf else low, MAXVAL if high == math.inf else high
    if low == high == 0 and state == AUTO:
        no_effect(f"{name}={bounds!r} is MuJoCo's way to say that there is no limit")
    elif low > high or (low == high and state != Limited.FALSE):
        raise ValueError(f"{name} must be (lower, upper) with lower < upper, got {bounds!r}; leave it out for no limit")
    return (low, high), state


def solref(value: Any, name: str) -> Numbers:
    """Return a constraint's reference parameters, in either of MuJoCo's two forms."""
    parts = SOLREF if value is SOLREF else vector(value, name, 2)
    if (parts[0] > 0) != (parts[1] > 0):
        raise ValueError(
            f"{name} must be a positive (time constant, damping ratio) or (-stiffness, -damping), got {value!r}"
        )
    return parts


def solimp(value: Any, name: str) -> Numbers:
    """Return a constraint's impedance parameters."""
    near, far, width, midpoint, power = parts = SOLIMP if value is SOLIMP else vector(value, name, 5)
    if not (0 <= near <= 1 and 0 <= far <= 1 and width >= 0 and 0 <= midpoint <= 1 and power >= 1):
        raise ValueError(
            f"{name} must be two impedances from 0 to 1, a width of 0 or more, a midpoint from 0 to 1 "
            f"and a power of 1 or more; got {value!r}"
        )
    return parts
