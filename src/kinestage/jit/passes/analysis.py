"""Finds what a traced program needs: its live operations, and a place in the workspace for all that is kept."""

from collections import defaultdict
from typing import Any

from kinestage.jit.memory import Storage, Var
from kinestage.jit.trace import Function, Kind, Program, Value

_EFFECTS = {"poke", "atomic_update", "pause", "foreign", "setjmp", "store_rows"}
_WRITES = {"store", "store_each", "store_lane", "set", "load_rows"}
# These are as cheap to repeat in another function as to fetch from the workspace.
REPEATED = {"displace", "settled", "neg"}


class Analysis:
    """The result of analysing a program.

    Attributes:
        live: The operations that contribute to an effect outside the workspace.
        owner: The function that each operation belongs to.
        functions: The live functions.
        offset: The place [bytes] of each array, and of each value or variable that more than one function uses.
        size: The size of the workspace [bytes].
    """

    def __init__(self, program: Program) -> None:
        self.program = program
        self.owner: dict[Value, Function] = {}
        self.live: set[Value] = set()
        self._needs: dict[Any, list[Any]] = defaultdict(list)  # beyond an operation's arguments
        self._effects: list[Value] = []
        self._visited = {program.main: None}
        self._walk(program.main.body, program.main, program.main)
        reached = self._mark()
        self.functions = [function for function in self._visited if function in reached or function is program.main]
        self.offset: dict[Any, int] = {}
        self.size = 0
        for item in sorted(self._kept(), key=self._rank):
            self.offset[item] = self.size + -self.size % self._alignment(item)
            self.size = self.offset[item] + self._bytes(item)

    def stride(self, kind: Kind) -> int:
        """Return the bytes that one value takes in the workspace."""
        if kind is Kind.INDEX:
            return self.program.lanes * 4
        return self.program.lanes * self.program.dtype.itemsize if kind in (Kind.REAL, Kind.MASK) else 8

    def _walk(self, body: list[Value], function: Function, parent: Value | Function) -> None:
        for value in body:
            self.owner[value] = function
            op, args = value.op, value.args
            if value.kind is not Kind.VOID and op not in _EFFECTS:
                continue  # whatever uses it is in the same scope or deeper, and keeps the parent alive
            self._needs[value].append(parent)
            if op in _EFFECTS:
                self._effects.append(value)
            elif op in _WRITES:
                self._needs[args[0]].append(value)
            elif op == "test":
                self._needs[parent].append(value)
            elif op == "call":
                self._needs[args[0]].append(value)
                if args[0] not in self._visited:
                    self._visited[args[0]] = None
                    self._walk(args[0].body, args[0], args[0])
            else:
                for block in args:
                    if isinstance(block, list):
                        self._walk(block, function, value)

    def _mark(self) -> set[Any]:
        reached: set[Any] = set(self._effects)
        pending: list[Any] = list(self._effects)
        while pending:
            item = pending.pop()
            needed = self._needs.get(item, [])
            if type(item) is Value:
                self.live.add(item)
                needed = [*needed, self.owner[item], *(a for a in item.args if type(a) in (Value, Var, Storage))]
            for other in needed:
                if other not in reached:
                    reached.add(other)
                    pending.append(other)
        return reached

    def _kept(self) -> dict[Any, None]:
        kept: dict[Any, None] = {}
        home: dict[Var, Function] = {}

        def use(arg: Any, function: Function) -> None:
            if type(arg) is Value:
                if self.owner[arg] is not function:
                    if arg.op in REPEATED:
                        use(arg.args[0], function)
                    else:
                        kept[arg] = None
            elif type(arg) is Storage or (type(arg) is Var and home.setdefault(arg, function) is not function):
                kept[arg] = None

        for value, function in self.owner.items():
            if value in self.live:
                for arg in value.args:
                    use(arg, function)
        return kept

    def _bytes(self, item: Any) -> int:
        return self.stride(item.kind) * (item.size if isinstance(item, Storage) else 1)

    def _alignment(self, item: Any) -> int:
        return 64 if isinstance(item, Storage) else self.stride(item.kind)

    def _rank(self, item: Any) -> tuple[int, int]:
        # Arrays come last, the largest at the end: most of a worst-case reserve is never touched.
        return (2, self._bytes(item)) if isinstance(item, Storage) else (int(item.kind is not Kind.REAL), 0)
