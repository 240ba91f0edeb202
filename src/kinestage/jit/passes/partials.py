"""The partial derivatives of each operation. One table serves both directions, as each is a plain factor."""

from collections.abc import Callable
from functools import partial

from kinestage.jit.functions import divide, log, power, sign, sqrt, where
from kinestage.jit.passes.tape import Note, Tape
from kinestage.jit.trace import Real, Value


def _of(formula: Callable[..., Real]) -> Note:
    return lambda result: formula(result, *result.args)


# By each operand in turn, from the result and the operands.
_FORMULAS: dict[str, tuple[Callable[..., Real], ...]] = {
    "div": (lambda y, a, b: divide(1.0, b), lambda y, a, b: -y * divide(1.0, b)),
    "abs": (lambda y, x: sign(x),),
    "sqrt": (lambda y, x: 0.5 / y,),
    "exp": (lambda y, x: y,),
    "log": (lambda y, x: 1 / x,),
    "asin": (lambda y, x: 1 / sqrt(1 - x * x),),
    "atan2": (lambda y, a, b: b / (a * a + b * b), lambda y, a, b: -a / (a * a + b * b)),
    "pow": (lambda y, x, n: n * power(x, n - 1), lambda y, x, n: y * log(x)),
}
_FACTORS = {op: tuple(map(_of, formulas)) for op, formulas in _FORMULAS.items()}
_SIGNS = {"add": (1, 1), "sub": (1, -1), "neg": (-1,), "with_slope": (0, 1)}


def _through(tape: Tape, result: Value, operand: int, change: Real) -> Real:
    op, args = result.op, result.args
    if op in _SIGNS:
        return change * _SIGNS[op][operand]
    if op in ("mul", "rounded_mul"):
        return change * tape.value(args[1 - operand])
    if op == "select":
        return where(tape.value(args[0]), *((change, 0.0) if operand == 1 else (0.0, change)))
    if op not in _FACTORS:
        raise NotImplementedError(f"{result} has no derivative")
    return change * tape.read(result, _FACTORS[op][operand])


def partials(tape: Tape, result: Value) -> list[tuple[object, Callable[[Real], Real]]]:
    """Return each operand of an operation, with the function that multiplies by the result's derivative by it."""
    return [(operand, partial(_through, tape, result, place)) for place, operand in enumerate(result.args)]
