"""Differentiates traced code, so that what is written once also has its derivatives.

    with taped() as run:
        y[0] = sin(x[0])
    derivative = run.differentiate([x], [y], backwards=True)
    derivative.of(y)[0] = 1.0
    derivative.sweep()  # adds cos(x[0]) to derivative.of(x)[0]

Derivatives follow the branch that each lane took. They pass through values, variables and arrays, but not through
addresses, single lanes or foreign code.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from kinestage.jit.control import routine, when
from kinestage.jit.functions import logical_not
from kinestage.jit.memory import Buffer
from kinestage.jit.passes.activity import Activity
from kinestage.jit.passes.sweeps import ForwardSweep, ReverseSweep, Sweep
from kinestage.jit.trace import Function, Kind, Mask, Value, current, record


class Derivative:
    """The derivative of a taped run, as a linear map on the shadows of its arrays."""

    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        with sweep.tape.apart():
            self._run = routine("sweep", lambda: sweep.block(sweep.activity.root))
        sweep.tape.write()

    def of(self, buffer: Buffer) -> Buffer:
        """Return an array's shadow. It keeps its contents between sweeps, and starts as zeros."""
        return self._sweep.shadow(buffer.storage).at(buffer.start)

    def overflowed(self) -> Mask:
        """Return a flag: whether the last run was too long for the tape. Sweeps then do nothing."""
        return self._sweep.tape.overflowed.get() > 0

    def sweep(self) -> None:
        """Apply the derivative at the last run."""
        with when(logical_not(self.overflowed())):
            self._run()


class TapedRun:
    """Traced code that is yet to be differentiated."""

    def __init__(self, function: Function) -> None:
        self._function = function

    def differentiate(self, inputs: Iterable[Buffer], outputs: Iterable[Buffer], *, backwards: bool) -> Derivative:
        """Return the derivative of some arrays after the run by some before it. This must be called, and only once."""
        activity = Activity(self._function.body, [b.storage for b in inputs], [b.storage for b in outputs])
        derivative = Derivative((ReverseSweep if backwards else ForwardSweep)(activity))
        _erase_marks(self._function.body, set())
        return derivative


@contextmanager
def taped() -> Iterator[TapedRun]:
    """Trace the body, in a scope of its own, as code that will be differentiated."""
    program, function = current(), Function("taped")
    known, program.known, program.differentiating = program.known, {}, True  # a load from before it would not count
    try:
        with program.block(function.body):
            yield TapedRun(function)
    finally:
        program.known, program.differentiating = known, False
    record("call", Kind.VOID, function)


def _erase_marks(body: list[Value], seen: set[Function]) -> None:
    """Leave only operations that the targets know."""
    body[:] = (statement for statement in body if statement.op != "idle_unless")
    for statement in body:
        if statement.op == "with_slope":
            statement.op, statement.args = "add", (statement.args[0], 0.0)
        elif statement.op == "call" and statement.args[0] not in seen:
            seen.add(statement.args[0])
            _erase_marks(statement.args[0].body, seen)
        elif statement.op in ("if", "loop"):
            for block in statement.args:
                _erase_marks(block if isinstance(block, list) else [], seen)
