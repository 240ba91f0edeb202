"""Where a run of traced code leaves what its derivatives need: partial derivatives, places, and the path it took.

Each run of a loop's body or of a routine has a frame of reals and of integers, which its branches share. Frames are
linked to each other, so reading the tape changes nothing, and one run serves any number of sweeps.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kinestage.jit.control import only_if, repeat_while
from kinestage.jit.functions import equal, is_constant, logical_not, minimum, to_real, where
from kinestage.jit.memory import Buffer, Var
from kinestage.jit.passes.activity import Activity, Block, is_stage
from kinestage.jit.trace import Int, Kind, Mask, Real, Value, current, pure

_CAPACITY = 1 << 22  # entries of each kind; only those in use take memory
_HUGE = 1e100
_LINK, _FIRST_REAL, _HEADER = 0, 1, 2  # the first integers of a frame

Note = Callable[[Value], Any]
"""Computes what to keep, right after the operation that it is given."""


def itself(value: Value) -> Any:
    """The `Note` that keeps an operation's result."""
    return value


class _TapeFrame:
    """The size of a block's frame, and where the present one starts."""

    def __init__(self) -> None:
        self.sizes = {Kind.INT: _HEADER, Kind.REAL: 0}
        self.starts: dict[Kind, Int] = {}
        self.carried = {kind: Var(None, Kind.INT) for kind in self.sizes}  # into the routines that read it

    def take(self, kind: Kind) -> int:
        self.sizes[kind] += 1
        return self.sizes[kind] - 1


class Tape:
    """First a sweep asks for what it needs, and then `write` makes the code keep that.

    Args:
        activity: The code.
        backwards: Whether the sweep visits the runs of a loop from the last to the first.

    Attributes:
        overflowed: A variable: whether the last run did not fit. Its tape is then not to be read.
    """

    def __init__(self, activity: Activity, *, backwards: bool) -> None:
        self._activity, self._backwards = activity, backwards
        self._entries = {kind: Buffer(0, kind) for kind in (Kind.INT, Kind.REAL)}
        self._frames: dict[Block, _TapeFrame] = defaultdict(_TapeFrame)
        self._frames[activity.root].starts = dict.fromkeys(self._entries, 0)
        self._notes: dict[Value, dict[Note, tuple[Kind, int]]] = defaultdict(dict)
        self._links: dict[Value, int] = {}
        self._tops = {kind: Var(None, Kind.INT) for kind in self._entries}
        self._written: set[Block] = set()
        self.overflowed = Var(None, Kind.INT)

    def _frame_of(self, statement: Value) -> _TapeFrame:
        return self._frames[self._activity.block_of[statement].host]

    def _view(self, frame: _TapeFrame, kind: Kind) -> Buffer:
        return self._entries[kind].at(frame.starts[kind] if frame.starts else frame.carried[kind].get())

    # Reading

    def read(self, value: Value, note: Note, kind: Kind = Kind.REAL) -> Any:
        """Return a real or an integer that was noted after an operation. A real that was not finite reads as zero."""
        frame, notes = self._frame_of(value), self._notes[value]
        if note not in notes:
            notes[note] = kind, frame.take(kind)
        return self._view(frame, kind)[notes[note][1]]

    def value(self, operand: Any) -> Any:
        """Return what an operand of any kind was."""
        if is_constant(operand) or (operand not in self._activity.block_of and operand.scope.open):
            return operand
        if operand.op == "neg":
            return -self.value(operand.args[0])
        if operand.kind in (Kind.REAL, Kind.INT):
            return self.read(operand, itself, operand.kind)
        if operand.kind is Kind.INDEX:
            return pure("to_index", Kind.INDEX, self.read(operand, to_real))
        if operand.kind is Kind.MASK:
            return self.read(operand, _as_real) > 0
        return self.read(operand, _as_integer, Kind.INT) > 0

    def link(self, statement: Value) -> Int:
        """Return the frame that a loop starts its sweep from, or that of a call; 0 if there is none."""
        frame = self._frame_of(statement)
        self._links[statement] = frame.take(Kind.INT)
        return self._view(frame, Kind.INT)[self._links[statement]]

    def each_run(self, loop: Value) -> Iterator[None]:
        """In a `for` statement, visit the frames of a loop's body."""
        position = Var(self.link(loop))
        for _ in repeat_while(lambda: position.get() > 0):
            start = position.get()
            position.set(self._entries[Kind.INT][start + _LINK])
            with self.frame(self._activity.inner[loop], start):
                yield

    @contextmanager
    def frame(self, block: Block, start: Int) -> Iterator[None]:
        """Read a block's values from the frame that begins at `start`."""
        with self._at(block, {Kind.INT: start, Kind.REAL: self._entries[Kind.INT][start + _FIRST_REAL]}):
            yield

    @contextmanager
    def _at(self, block: Block, starts: dict[Kind, Int]) -> Iterator[None]:
        frame = self._frames[block]
        frame.starts = starts
        for kind, start in starts.items():
            frame.carried[kind].set(start)
        yield
        frame.starts = {}

    @contextmanager
    def apart(self) -> Iterator[None]:
        """Trace a routine, which may be called from other places than this, and so shares no value with it."""
        program, root = current(), self._frames[self._activity.root]
        known, program.known = program.known, {}
        hidden = {frame: frame.starts for frame in self._frames.values() if frame is not root}
        for frame in hidden:
            frame.starts = {}
        yield
        program.known = known
        for frame, starts in hidden.items():
            frame.starts = starts

    # Writing

    def write(self) -> None:
        """Put into the code the statements that keep all that has been asked for."""
        root, sizes = self._activity.root, self._frames[self._activity.root].sizes
        for kind, entries in self._entries.items():
            entries.storage.size = _CAPACITY + sum(frame.sizes[kind] for frame in self._frames.values())
        with self.apart(), self._again(root.body) as statements:
            self.overflowed.set(0)
            for kind, top in self._tops.items():
                top.set(sizes[kind])
            self._rewrite(statements)

    @contextmanager
    def _again(self, body: list[Value]) -> Iterator[list[Value]]:
        """Record a block anew, and yield its old statements."""
        statements, body[:] = body[:], []
        with current().block(body):
            yield statements

    def _rewrite(self, statements: list[Value]) -> None:
        program = current()
        for statement in statements:
            statement.scope, inner = program.scope, self._activity.inner.get(statement)
            if statement.op == "idle_unless":
                continue
            if is_stage(statement) and not statement.args[0].frozen:
                function, outer = statement.args[0], program.body
                old, program.body = function.body, []
                self._rewrite(old)
                function.body, program.body = program.body, outer
            elif inner and statement.op == "if":
                with self._again(inner.body) as old:
                    self._rewrite(old)
            elif inner and statement.op == "loop":
                self._rewrite_loop(statement, inner)
            elif inner and inner not in self._written:
                self._rewrite_routine(inner)
            program.body.append(statement)
            if statement.op == "call" and statement in self._links:
                assert inner
                link = self._frames[inner].carried[Kind.INT].get()
                self._view(self._frame_of(statement), Kind.INT)[self._links[statement]] = link
            for note, (kind, place) in self._notes.get(statement, {}).items():
                kept = note(statement)
                # Idle lanes hold anything. Their derivatives are zero, and only stay so when multiplied by a number.
                if kind is Kind.REAL and note not in (_as_real, to_real):
                    kept = where(abs(kept) < _HUGE, kept, 0.0)
                self._view(self._frame_of(statement), kind)[place] = kept

    @contextmanager
    def _new_frame(self, block: Block) -> Iterator[dict[Kind, Int]]:
        if block not in self._frames:  # the sweep does not enter it
            yield {}
            return
        starts = {kind: top.get() for kind, top in self._tops.items()}
        for kind, start in starts.items():
            self._tops[kind].set(top := minimum(start + self._frames[block].sizes[kind], _CAPACITY))
            self.overflowed.set(where(equal(top, _CAPACITY), 1, self.overflowed.get()))
        self._entries[Kind.INT][starts[Kind.INT] + _FIRST_REAL] = starts[Kind.REAL]
        with self._at(block, starts):
            yield starts

    def _rewrite_loop(self, loop: Value, block: Block) -> None:
        integers, is_swept = self._entries[Kind.INT], loop in self._links
        if is_swept:  # `link` is the entry that is to point to the next frame
            link = Var(self._view(self._frame_of(loop), Kind.INT).start + self._links[loop])
            integers[link.get()] = 0
        with self._again(block.body) as statements, self._new_frame(block) as starts:
            if is_swept:
                integers[starts[Kind.INT] + _LINK] = integers[link.get()]
                integers[link.get()] = starts[Kind.INT]
            if is_swept and not self._backwards:
                link.set(starts[Kind.INT] + _LINK)
            self._rewrite(statements)

    def _rewrite_routine(self, block: Block) -> None:
        self._written.add(block)
        with self.apart(), self._again(block.body) as statements, self._new_frame(block) as starts:
            self._rewrite(statements)
            needed: Mask = next((each.args[0] for each in statements if each.op == "idle_unless"), True)
            for _ in only_if(bool(starts) and logical_not(needed)):
                self._frames[block].carried[Kind.INT].set(0)
                for kind, start in starts.items():
                    self._tops[kind].set(start)


def _as_real(mask: Mask) -> Real:
    return where(mask, 1.0, 0.0)


def _as_integer(flag: Mask) -> Int:
    return where(flag, 1, 0)
