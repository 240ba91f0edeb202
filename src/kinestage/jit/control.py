"""Branches, loops and functions. All lanes take the same path, so conditions are flags and counters are integers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from kinestage.jit.functions import any_lane, highest_bit, is_constant, is_zero, per_lane, where
from kinestage.jit.memory import Var
from kinestage.jit.trace import Function, Index, Int, Kind, Mask, Real, Value, current, pure, record, tracing

_LONGEST_STAGE = 3000  # operations; LLVM's time grows faster than the length of a function


@contextmanager
def when(condition: Mask) -> Iterator[None]:
    """Run the body, for all lanes, if a flag is set or a mask holds in any lane."""
    flag = any_lane(condition)
    if is_constant(flag) and flag:
        yield
        return
    body: list[Value] = []
    with current().block(body):
        yield
    if not is_constant(flag):
        record("if", Kind.VOID, flag, body)


def only_if(condition: Mask) -> Iterator[None]:
    """In a `for` statement, do what `when` does, but do not even trace a body that is known not to run."""
    if not is_zero(condition):
        with when(condition):
            yield


def if_any(mask: Mask, compute: Callable[[], Sequence[Real]], otherwise: Sequence[Real]) -> list[Real]:
    """Return `compute()` where `mask` holds and `otherwise` elsewhere, skipping the work when no lane needs it."""
    if is_constant(mask):
        return list(compute() if mask else otherwise)
    results = [Var(value, Kind.REAL) for value in otherwise]
    with when(mask):
        for result, value, default in zip(results, compute(), otherwise, strict=True):
            result.set(where(mask, value, default))
    return [result.get() for result in results]


def repeat_while(condition: Callable[[], Mask]) -> Iterator[None]:
    """In a `for` statement, repeat the body while `condition()` holds in any lane. The body must not `break`."""
    if not tracing():
        while condition():
            yield
        return
    program = current()
    test: list[Value] = []
    body: list[Value] = []
    with program.block(test):
        record("test", Kind.VOID, any_lane(condition()))
    with program.block(body):
        yield
    record("loop", Kind.VOID, test, body)


def loop(stop: Int, start: Int = 0) -> Iterator[Int]:
    """In a `for` statement, count from `start` up to but not including `stop`, at run time."""
    if is_constant(start) and is_constant(stop) and (stop - start <= 1 or not tracing()):
        yield from range(start, stop)
        return
    counter = Var(start, Kind.INT)
    for _ in repeat_while(lambda: counter.get() < stop):
        index = counter.get()
        yield index
        counter.set(index + 1)


def each_place(lengths: Index) -> Iterator[tuple[Int, Mask]]:
    """In a `for` statement, visit the places of lists that have a length for each lane, and the lanes that have it."""
    place = Var(0)
    for _ in repeat_while(lambda: per_lane(place.get()) < lengths):
        yield place.get(), per_lane(place.get()) < lengths
        place.add(1)


def each_bit(bits: Int, *, descending: bool = False) -> Iterator[Int]:
    """In a `for` statement, visit the positions of the set bits of a non-negative integer."""
    left = Var(bits, Kind.INT)
    for _ in repeat_while(lambda: left.get() > 0):
        now = left.get()
        position = highest_bit(now) if descending else pure("cttz", Kind.INT, now)
        left.set(now - (1 << position) if descending else now & (now - 1))
        yield position


@contextmanager
def stage(name: str, *, frozen: bool = False) -> Iterator[None]:
    """Compile the body as a function of its own, or several if it is long, named so in a profile.

    Values pass freely in and out: those that cross the boundary go through the workspace. Differentiation does not look
    into a `frozen` stage, so what that writes keeps the derivative that it had; its values stay within it.
    """
    if not tracing():
        yield
        return
    program = current()
    outer, body = program.body, list[Value]()
    program.body = body
    try:
        with program.block(body) if frozen else nullcontext():
            yield
    finally:
        program.body = outer
    for start in range(0, len(body), _LONGEST_STAGE):
        function = Function(name, frozen=frozen)
        function.body = body[start : start + _LONGEST_STAGE]
        record("call", Kind.VOID, function)


def routine(name: str, body: Callable[..., Sequence[Any] | None], *kinds: Kind) -> Callable[..., list[Any]]:
    """Trace `body` now, once, with arguments of the given kinds, and return a function that calls its code."""
    program, function = current(), Function(name, is_routine=True)
    parameters = [Var(None, kind) for kind in kinds]
    with program.block(function.body):
        results = [Var(value) for value in body(*(parameter.get() for parameter in parameters)) or ()]

    def call(*arguments: Any) -> list[Any]:
        for parameter, argument in zip(parameters, arguments, strict=True):
            parameter.set(argument)
        record("call", Kind.VOID, function)
        return [result.get() for result in results]

    return call
