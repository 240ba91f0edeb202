"""How traced code tells differentiation what it cannot see. Outside a differentiated program these do nothing."""

from kinestage.jit.trace import Kind, Mask, Real, Value, current, record, tracing


def differentiating() -> bool:
    """Return whether the code that is being traced will be differentiated."""
    return tracing() and current().differentiating


def with_slope(value: Real, like: Real) -> Real:
    """Return `value`, with the derivative of `like`. Tuples are taken entry by entry."""
    if not differentiating():
        return value
    if isinstance(value, tuple):
        return type(value)(with_slope(a, b) for a, b in zip(value, like, strict=True))
    if not (isinstance(value, Value) or isinstance(like, Value)):
        return value
    return record("with_slope", Kind.REAL, value, like)


def without_slope(value: Real) -> Real:
    """Return `value`, with a derivative of zero."""
    return with_slope(value, (0.0,) * len(value) if isinstance(value, tuple) else 0.0)


def idle_unless(flag: Mask) -> None:
    """At the end of a routine: unless `flag` is set, nothing that it wrote is used, so sweeps may skip the call."""
    if differentiating():
        record("idle_unless", Kind.VOID, flag)
