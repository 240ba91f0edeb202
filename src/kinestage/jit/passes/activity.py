"""Finds the part of some traced code that carries derivatives from its inputs to its outputs.

A variable or an array counts as a whole and at all times, so a little more may be found than is needed.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

from kinestage.jit.memory import Storage, Var
from kinestage.jit.trace import Function, Kind, Value

Item: TypeAlias = Value | Var | Storage

LOADS = frozenset({"get", "load", "load_each", "settled"})
STORES = frozenset({"set", "store", "store_each"})
_STEPWISE = frozenset({"floor", "rint"})


class Block:
    """The body of the whole, of a branch, of a loop or of a routine. Its stages belong to it.

    Attributes:
        parent: The block around it. A routine has that of the whole.
        host: The nearest block, this or one around it, that is no branch: the one whose frame holds its values.
    """

    def __init__(self, body: list[Value], parent: "Block | None", *, is_branch: bool = False) -> None:
        self.body, self.parent = body, parent
        self.host: Block = parent.host if parent and is_branch else self

    def outwards(self) -> Iterator["Block"]:
        """Yield this block and those around it."""
        yield self
        yield from self.parent.outwards() if self.parent else ()


def is_stage(statement: Value) -> bool:
    """Return whether a statement only marks a part of its block as a function of its own."""
    return statement.op == "call" and not statement.args[0].is_routine


class Activity:
    """What is active: it depends on an input, and an output depends on it.

    Attributes:
        block_of: The block that each operation is in, apart from those of frozen stages.
        inner: The block of each branch, loop, and call of a routine.
        items: The active values, variables and arrays.
        home: For each variable, the innermost block into which it carries no value.
    """

    def __init__(self, body: list[Value], inputs: Iterable[Storage], outputs: Iterable[Storage]) -> None:
        self.root = Block(body, None)
        self.block_of: dict[Value, Block] = {}
        self.inner: dict[Value, Block] = {}
        self._routines: dict[Function, Block] = {}
        self._sources: dict[Item, list[Item]] = defaultdict(list)
        self._uses: dict[Var, list[Value]] = defaultdict(list)
        self._walk(body, self.root)
        targets = defaultdict(list)
        for item, sources in self._sources.items():
            for source in sources:
                targets[source].append(item)
        self.items = _reached(inputs, targets) & _reached(outputs, self._sources)
        self.home = {var: self._home(uses) for var, uses in self._uses.items() if var in self.items}
        self._touched: dict[Value | Block, dict[Item, None]] = {}

    def _walk(self, body: list[Value], block: Block) -> None:
        for statement in body:
            self.block_of[statement], op, args = block, statement.op, statement.args
            if op in ("get", "set"):
                self._uses[args[0]].append(statement)
            if op in ("if", "loop"):
                self.inner[statement] = Block(args[1], block, is_branch=op == "if")
                self._walk(args[1], self.inner[statement])
            elif is_stage(statement):
                self._walk([] if args[0].frozen else args[0].body, block)
            elif op == "call":
                if args[0] not in self._routines:
                    self._routines[args[0]] = Block(args[0].body, self.root)
                    self._walk(args[0].body, self._routines[args[0]])
                self.inner[statement] = self._routines[args[0]]
            elif op in STORES:
                if _is_real(args[-1]) and not getattr(args[0], "frozen", False):
                    self._sources[args[0]].append(args[-1])
            elif statement.kind is Kind.REAL and op not in _STEPWISE:
                operands = args[:1] if op in LOADS else filter(_is_real, args[1:] if op == "with_slope" else args)
                self._sources[statement] += operands

    def _home(self, uses: list[Value]) -> Block:
        first = self.block_of[uses[0]]
        inside = all(first in self.block_of[use].outwards() for use in uses)
        return first if inside and uses[0].op == "set" else self.root

    def __contains__(self, item: object) -> bool:
        return isinstance(item, Item) and item in self.items

    def touched(self, statement: Value) -> dict[Item, None]:
        """Return the active items that a statement, or anything within it, makes or uses. Empty: it can be skipped."""
        args = statement.args
        if is_stage(statement):
            return self._within(statement, [] if args[0].frozen else args[0].body)
        if statement in self.inner:
            return self._within(self.inner[statement], self.inner[statement].body)
        if statement in self.items or (statement.op in STORES and args[0] in self.items):
            return dict.fromkeys(item for item in (statement, *args) if item in self)
        return {}

    def _within(self, key: Value | Block, body: list[Value]) -> dict[Item, None]:
        if key not in self._touched:
            self._touched[key] = {item: None for statement in body for item in self.touched(statement)}
        return self._touched[key]


def _is_real(operand: object) -> bool:
    return type(operand) is Value and operand.kind is Kind.REAL


def _reached(starts: Iterable[Item], edges: Mapping[Item, list[Item]]) -> set[Item]:
    reached = set(starts)
    pending = list(reached)
    while pending:
        for item in edges.get(pending.pop(), ()):
            if item not in reached:
                reached.add(item)
                pending.append(item)
    return reached
