"""Traced values and the program that records them, with constant folding and shared subexpressions."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike


class Kind(IntEnum):
    """What a value holds."""

    REAL = 0  # one number per lane, in the program's dtype
    MASK = 1  # one truth value per lane
    INDEX = 2  # one 32-bit integer per lane
    INT = 3  # a 64-bit integer or an address, shared by the lanes
    FLAG = 4  # a truth value shared by the lanes
    DOUBLE = 5  # one float64, for talking to foreign code
    POINTER = 6  # a place in the workspace
    VOID = 7  # a statement


INTEGERS = (Kind.INDEX, Kind.INT)


class Scope:
    """The body of a branch or a loop. Values made in it may be used until it closes."""

    __slots__ = ("known", "open")

    def __init__(self) -> None:
        self.known: list[tuple[Any, ...]] = []
        self.open = True


class Value:
    """The result of one operation of the program being traced."""

    __slots__ = ("args", "kind", "op", "scope")
    __array_ufunc__ = None  # makes NumPy's scalars defer to the reflected operators

    def __init__(self, op: str, kind: Kind, args: tuple[Any, ...], scope: Scope) -> None:
        self.op, self.kind, self.args, self.scope = op, kind, args, scope

    def __repr__(self) -> str:
        return f"<{self.kind.name.lower()} {self.op}>"

    def __bool__(self) -> bool:
        raise TypeError("A traced value is not known yet. Use where(), when() or is_zero() in place of `if`.")

    def __add__(self, other: Real) -> Real:
        return _add(self, other) if isinstance(other, _OPERANDS) else NotImplemented

    __radd__ = __add__

    def __sub__(self, other: Real) -> Real:
        return _subtract(self, other) if isinstance(other, _OPERANDS) else NotImplemented

    def __rsub__(self, other: Real) -> Real:
        return _subtract(other, self)

    def __mul__(self, other: Real) -> Real:
        return _multiply(self, other) if isinstance(other, _OPERANDS) else NotImplemented

    __rmul__ = __mul__

    def __truediv__(self, other: Real) -> Real:
        if isinstance(other, Value):
            return pure("div", self.kind, self, other)
        return _multiply(self, 1 / other if other else np.inf)

    def __rtruediv__(self, other: Real) -> Real:
        return 0.0 if other == 0 else pure("div", self.kind, other, self)

    def __pow__(self, exponent: int) -> Real:
        if exponent < 0 or exponent != int(exponent):
            raise ValueError(f"** takes a whole exponent of 0 or more, not {exponent}. Use power().")
        return self ** (exponent - 1) * self if exponent else 1.0

    def __neg__(self) -> Real:
        if self.kind in INTEGERS:
            return pure("sub", self.kind, 0, self)
        return self.args[0] if self.op == "neg" else pure("neg", self.kind, self)

    def __abs__(self) -> Real:
        return pure("abs", self.kind, self.args[0] if self.op == "neg" else self)

    def __lt__(self, other: Real) -> Mask:
        return compare("lt", self, other)

    def __le__(self, other: Real) -> Mask:
        return compare("le", self, other)

    def __gt__(self, other: Real) -> Mask:
        return compare("lt", other, self)

    def __ge__(self, other: Real) -> Mask:
        return compare("le", other, self)

    def __and__(self, other: Mask) -> Mask:
        if isinstance(other, Value) or self.kind in INTEGERS:
            return _logic("and", self, other)
        return self if other else False

    __rand__ = __and__

    def __or__(self, other: Mask) -> Mask:
        if isinstance(other, Value) or self.kind in INTEGERS:
            return _logic("or", self, other)
        return True if other else self

    __ror__ = __or__

    def __floordiv__(self, other: Int) -> Int:
        """Divide integers that are not negative."""
        return pure("udiv", self.kind, self, other)

    def __lshift__(self, other: Int) -> Int:
        return pure("shl", self.kind, self, other)

    def __rlshift__(self, other: Int) -> Int:
        return pure("shl", self.kind, other, self)

    def __rshift__(self, other: Int) -> Int:
        return pure("lshr", self.kind, self, other)


# Each is a plain Python number or a `Value`, and which one depends on what folds. The names tell the reader the kind.
Real: TypeAlias = Any
Mask: TypeAlias = Any
Int: TypeAlias = Any
Index: TypeAlias = Any

_OPERANDS = (Value, float, int, np.number)


class Function:
    """A list of statements that becomes one function in the machine code: a routine, or else a part of a stage."""

    def __init__(self, name: str, *, is_routine: bool = False, frozen: bool = False) -> None:
        self.name, self.is_routine, self.frozen = name, is_routine, frozen
        self.body: list[Value] = []


class Program:
    """Records the operations made inside `with program.entry():`.

    The compiled function takes the address of a workspace that is private to the calling thread, and two integers.

    Attributes:
        has_addresses: Whether the entries of its workspace have addresses. In Python and on Warp they have none.
        exact: Whether products are being recorded as rounded on their own; see `exact`.
        differentiating: Whether what is being recorded will be differentiated.
    """

    def __init__(self, dtype: DTypeLike, lanes: int, *, has_addresses: bool = True) -> None:
        self.has_addresses, self.exact, self.differentiating = has_addresses, False, False
        self.dtype = np.dtype(dtype)
        self.lanes = lanes
        self.main = Function("main")
        self.body: list[Value] = []
        self.scope = Scope()
        self.known: dict[tuple[Any, ...], Value] = {}

    @contextmanager
    def entry(self) -> Iterator[tuple[Int, Int]]:
        """Trace the function that is called from outside, and yield its two integer arguments."""
        outer, _tracing.program = _tracing.program, self
        try:
            with self.block(self.main.body):
                yield pure("argument", Kind.INT, 0), pure("argument", Kind.INT, 1)
        finally:
            _tracing.program = outer

    @contextmanager
    def block(self, body: list[Value]) -> Iterator[None]:
        """Record into `body`, in a scope of its own."""
        outer = self.body, self.scope
        self.body, self.scope = body, (scope := Scope())
        try:
            yield
        finally:
            scope.open = False
            for key in scope.known:
                self.known.pop(key, None)
            self.body, self.scope = outer


class _Tracing(threading.local):
    program: Program | None = None


_tracing = _Tracing()


def tracing() -> bool:
    """Return whether this thread is tracing a program."""
    return _tracing.program is not None


def current() -> Program:
    """Return the program that this thread is tracing."""
    if _tracing.program is None:
        raise RuntimeError("No program is being traced. Use `with program.entry():`.")
    return _tracing.program


@contextmanager
def exact() -> Iterator[None]:
    """Keep the body's products from being fused with sums, so that its bits are the same wherever it is compiled."""
    program = current()
    before, program.exact = program.exact, True
    try:
        yield
    finally:
        program.exact = before


def record(op: str, kind: Kind, *args: Any) -> Value:
    """Append an operation that keeps its place: it reads or writes memory, or directs control."""
    program = current()
    for arg in args:
        if type(arg) is Value and not arg.scope.open:
            raise RuntimeError(f"{arg} is used outside the branch or loop that made it. Pass it through a Var.")
    value = Value(op, kind, args, program.scope)
    program.body.append(value)
    return value


def pure(op: str, kind: Kind, *args: Any) -> Value:
    """Append an operation that depends on its arguments alone, unless the same one is in scope already."""
    program = current()
    key = (op, kind, *args)
    value = program.known.get(key)
    if value is None:
        value = program.known[key] = record(op, kind, *args)
        program.scope.known.append(key)
    return value


def compare(op: str, a: Real, b: Real) -> Value:
    """Return `a op b`, which is false for a NaN. At least one side is traced."""
    kind = (a if isinstance(a, Value) else b).kind
    return pure(op, Kind.MASK if kind in (Kind.REAL, Kind.INDEX) else Kind.FLAG, a, b, kind)


def _commuted(op: str, a: Value, b: Value) -> Value:
    swapped = current().known.get((op, a.kind, b, a))
    return pure(op, a.kind, a, b) if swapped is None else swapped


def _logic(op: str, a: Value, b: Mask) -> Mask:
    if a is b:
        return a
    if isinstance(b, Value) and a.kind is not b.kind:
        a, b = (pure("splat", Kind.MASK, x) if x.kind is Kind.FLAG else x for x in (a, b))
    return pure(op, a.kind, a, b)


def split_offset(index: Int) -> tuple[Value | None, int]:
    """Return an integer as its traced part and its constant part."""
    if not isinstance(index, Value):
        return None, int(index)
    if index.op == "add" and not isinstance(index.args[1], Value):
        return index.args[0], index.args[1]
    return index, 0


def _add(a: Value, b: Real) -> Real:
    if a.kind in INTEGERS:
        # The constant stays outermost, where it becomes the displacement of an address.
        (x, i), (y, j) = split_offset(a), split_offset(b)
        traced = x if y is None else pure("add", a.kind, x, y)
        return pure("add", a.kind, traced, i + j) if i + j else traced
    if not isinstance(b, Value):
        if b == 0:
            return a
        return _subtract(b, a.args[0]) if a.op == "neg" else pure("add", a.kind, a, b)
    if b.op == "neg":
        return _subtract(a, b.args[0])
    return _subtract(b, a.args[0]) if a.op == "neg" else _commuted("add", a, b)


def _subtract(a: Real, b: Real) -> Real:
    if not isinstance(b, Value):
        return _add(a, -b)
    if a is b:
        return 0 if b.kind in INTEGERS else 0.0
    if b.op == "neg":
        return a + b.args[0]
    if not isinstance(a, Value):
        return -b if a == 0 else pure("sub", b.kind, a, b)
    return -(a.args[0] + b) if a.op == "neg" else pure("sub", b.kind, a, b)


def _multiply(a: Value, b: Real) -> Real:
    op = "rounded_mul" if a.kind is Kind.REAL and current().exact else "mul"
    if not isinstance(b, Value):
        if b == 0:
            return 0 if a.kind in INTEGERS else 0.0
        if b == 1:
            return a
        if b == -1:
            return -a
        return _multiply(a.args[0], -b) if a.op == "neg" else pure(op, a.kind, a, b)
    if a.op == "neg":
        return -_multiply(a.args[0], b)
    return -_multiply(a, b.args[0]) if b.op == "neg" else _commuted(op, a, b)
