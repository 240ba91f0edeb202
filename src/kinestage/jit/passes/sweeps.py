"""The code that carries derivatives along a taped run: forwards from the inputs, or backwards from the outputs.

Each active variable and array has a shadow, which holds the derivative of what it holds.
"""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

from kinestage.jit.control import routine, stage, when
from kinestage.jit.functions import is_index, is_zero, total
from kinestage.jit.memory import Buffer, Storage, Var
from kinestage.jit.passes.activity import LOADS, STORES, Activity, Block, is_stage
from kinestage.jit.passes.partials import partials
from kinestage.jit.passes.tape import Tape
from kinestage.jit.trace import Kind, Real, Value

_LONG_BLOCK = 500  # statements, from which a block is worth cutting into functions


class _Cell:
    """An entry of an array, read and written as a variable is."""

    def __init__(self, view: Buffer) -> None:
        self._view = view

    def get(self) -> Real:
        return self._view[0]

    def set(self, value: Real) -> None:
        self._view[0] = value


class Sweep:
    """Follows the branches, loops and calls that a run took. A subclass says what each operation does."""

    backwards: bool

    def __init__(self, activity: Activity) -> None:
        self.activity, self.tape = activity, Tape(activity, backwards=self.backwards)
        self._arrays: dict[Storage, Buffer] = {}
        self._variables: dict[Var | Value, Var] = {}
        self._routines: dict[Block, Any] = {}

    def shadow(self, storage: Storage) -> Buffer:
        """Return the shadow of an array."""
        if storage not in self._arrays:
            self._arrays[storage] = Buffer(storage.size)
        return self._arrays[storage]

    def block(self, block: Block) -> None:
        """Trace the sweep over a block."""
        with stage("sweep") if len(block.body) > _LONG_BLOCK else nullcontext():
            self._statements(block.body, block)

    def _statements(self, body: list[Value], block: Block) -> None:
        for statement in reversed(body) if self.backwards else body:
            if not (touched := self.activity.touched(statement)):
                continue
            if is_stage(statement):
                with stage(f"{statement.args[0].name}_sweep"):
                    self._statements(statement.args[0].body, block)
                continue
            for item in touched:
                if isinstance(item, Var) and item not in self._variables and self.activity.home[item] is block:
                    self._variables[item] = Var(0.0)
            if statement in self.activity.inner:
                self._enter(statement, block)
            elif statement.op in LOADS:
                self._load(statement)
            elif statement.op in STORES:
                self._store(statement)
            else:
                self._operation(statement)

    def _enter(self, statement: Value, block: Block) -> None:
        tape, inner = self.tape, self.activity.inner[statement]
        if statement.op == "if":
            with when(tape.value(statement.args[0])):
                self.block(inner)
        elif statement.op == "loop":
            for _ in tape.each_run(statement):
                self.block(inner)
        else:
            if inner not in self._routines:
                with tape.apart():
                    name = f"{statement.args[0].name}_sweep"
                    self._routines[inner] = routine(name, lambda start: self._routine(inner, start), Kind.INT)
            start = tape.link(statement)
            with when(start > 0):
                self._routines[inner](start)

    def _routine(self, block: Block, start: Value) -> None:
        with self.tape.frame(block, start):
            self.block(block)

    def _cell(self, access: Value) -> Var | _Cell:
        """Return the shadow of what a load or a store reaches."""
        if isinstance(access.args[0], Var):
            return self._variables[access.args[0]]
        storage, moved, constant = access.args[:3]
        index = 0 if moved is None else self.tape.value(moved if is_index(moved) else moved.args[0])
        return _Cell(self.shadow(storage).at(index + constant))

    def _partials(self, result: Value) -> Iterator[tuple[Value, Any]]:
        return ((a, times) for a, times in partials(self.tape, result) if isinstance(a, Value) and a in self.activity)

    def _load(self, load: Value) -> None:
        raise NotImplementedError

    def _store(self, store: Value) -> None:
        raise NotImplementedError

    def _operation(self, result: Value) -> None:
        raise NotImplementedError


class ForwardSweep(Sweep):
    """Turns the shadows of the inputs, which hold a direction, into those of the outputs."""

    backwards = False

    def __init__(self, activity: Activity) -> None:
        super().__init__(activity)
        self._tangents: dict[Any, Real] = {}

    def _load(self, load: Value) -> None:
        self._tangents[load] = self._cell(load).get()

    def _store(self, store: Value) -> None:
        self._cell(store).set(self._tangents.get(store.args[-1], 0.0))

    def _operation(self, result: Value) -> None:
        moving = ((self._tangents[operand], times) for operand, times in self._partials(result))
        self._tangents[result] = total(times(tangent) for tangent, times in moving if not is_zero(tangent))


class ReverseSweep(Sweep):
    """Takes weights from the shadows of the outputs, and adds their gradient to those of the inputs.

    A store takes its shadow's entry and leaves zero, so the shadows of all else end as they began.
    """

    backwards = True

    def __init__(self, activity: Activity) -> None:
        super().__init__(activity)
        self._sums: dict[Value, Real] = {}  # what the present block has found for each value

    def block(self, block: Block) -> None:
        outer, self._sums = self._sums, {}
        super().block(block)
        for value, found in self._sums.items():  # those of the blocks around it
            self._variables[value].add(found)
        self._sums = outer

    def _enter(self, statement: Value, block: Block) -> None:
        for item in self.activity.touched(statement):
            if isinstance(item, Value) and item not in self._variables and self.activity.block_of[item] is block:
                self._variables[item] = Var(self._sums.pop(item, 0.0), Kind.REAL)
        super()._enter(statement, block)

    def _take(self, value: Value) -> Real:
        return self._sums.pop(value, 0.0) + (self._variables[value].get() if value in self._variables else 0.0)

    def _add(self, value: Value, change: Real) -> None:
        self._sums[value] = self._sums.get(value, 0.0) + change

    def _load(self, load: Value) -> None:
        if not is_zero(weight := self._take(load)):
            cell = self._cell(load)
            cell.set(cell.get() + weight)

    def _store(self, store: Value) -> None:
        cell = self._cell(store)
        if store.args[-1] in self.activity:
            self._add(store.args[-1], cell.get())
        cell.set(0.0)

    def _operation(self, result: Value) -> None:
        weight = self._take(result)
        for operand, times in self._partials(result) if not is_zero(weight) else ():
            self._add(operand, times(weight))
