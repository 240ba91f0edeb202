"""Writes a traced program as LLVM IR, in which each real is a vector across the lanes."""

import struct
from collections.abc import Iterable, Iterator
from itertools import count, repeat
from typing import Any

import numpy as np

from kinestage.jit.memory import Lookup, Var
from kinestage.jit.passes.analysis import REPEATED, Analysis
from kinestage.jit.trace import INTEGERS, Function, Kind, Program, Value

ENTRY = "kinestage_main"

_ARITHMETIC = {"add", "sub", "mul", "div", "udiv", "and", "or", "shl", "lshr"}
_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor", "rint": "rint"}
_LIBRARY = {"exp", "log", "asin", "atan2", "pow"}
_COMPARISONS = {"lt": ("olt", "slt"), "le": ("ole", "sle"), "eq": ("oeq", "eq")}
# A fetched value is reused for this many lines. Beyond that LLVM would only copy it to the stack and back.
_REUSE_WINDOW = 80


def emit(program: Program, architecture: str) -> tuple[str, int]:
    """Return the program's IR, and the size [bytes] of the workspace that it needs."""
    module = _Module(program, architecture)
    functions = [_Writer(module, function).text() for function in module.analysis.functions]
    bits = program.lanes * program.dtype.itemsize * 8
    # Without the alignment, vectors that are spilled to the stack straddle cache lines.
    stack = f'alignstack={max(16, bits // 8)} "stackrealign"'
    widths = f'"prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
    attributes = f"attributes #0 = {{ noinline nounwind {stack} {widths} }}"
    return "\n".join([*module.declarations, *functions, attributes, "!0 = !{}"]), module.analysis.size


class _Module:
    def __init__(self, program: Program, architecture: str) -> None:
        self.analysis, self.architecture = Analysis(program), architecture
        self.lanes, self.dtype = program.lanes, program.dtype
        self.scalar = "float" if program.dtype == np.float32 else "double"
        self.suffix = f"v{self.lanes}f{program.dtype.itemsize * 8}"
        # A mask has all the bits of a lane, as the processor does. LLVM would repack single bits at each branch.
        wide, self.truths = f"i{program.dtype.itemsize * 8}", f"<{self.lanes} x i1>"
        self.types = {
            Kind.REAL: f"<{self.lanes} x {self.scalar}>",
            Kind.MASK: f"<{self.lanes} x {wide}>",
            Kind.INDEX: f"<{self.lanes} x i32>",
            Kind.INT: "i64",
            Kind.FLAG: "i1",
            Kind.DOUBLE: "double",
            Kind.POINTER: "ptr",
        }
        self.cells = {Kind.REAL: self.scalar, Kind.MASK: wide, Kind.INDEX: "i32"}  # the type of one lane
        self.names = {function: f"{function.name}.{i}" for i, function in enumerate(self.analysis.functions)}
        self.names[program.main] = ENTRY
        self.declarations: dict[str, None] = {}
        self._tables: dict[Lookup, str] = {}

    def number(self, value: float, scalar: str) -> str:
        if scalar == "float":
            with np.errstate(over="ignore"):
                value = float(np.float32(value))
        return "0x" + struct.pack(">d", value).hex()

    def literal(self, value: Any, kind: Kind) -> str:
        if kind is Kind.REAL:
            return f"splat ({self.scalar} {self.number(value, self.scalar)})"
        if kind is Kind.DOUBLE:
            return self.number(value, "double")
        value = -bool(value) if kind is Kind.MASK else value
        return f"splat ({self.cells[kind]} {int(value)})" if kind in self.cells else str(int(value))

    def table(self, table: Lookup) -> str:
        if table not in self._tables:
            name = self._tables[table] = f"@table.{len(self._tables)}"
            cell = self.scalar if table.kind is Kind.REAL else self.types[table.kind]
            items = ", ".join(f"{cell} {int(x) if cell == 'i64' else self.number(x, cell)}" for x in table.values)
            self.declarations[f"{name} = private constant [{len(table.values)} x {cell}] [{items}]"] = None
        return self._tables[table]

    def intrinsic(self, name: str, arity: int, *, inline: bool) -> str:
        vector, callee = self.types[Kind.REAL], f"@llvm.{name}.{self.suffix}"
        parameters = ", ".join(f"{vector} %x{i}" for i in range(arity))
        self.declarations[f"declare {vector} {callee}({parameters})"] = None
        if inline:
            return callee
        body = f"%y = call {vector} {callee}({parameters})\nret {vector} %y"
        self.declarations[f"define internal {vector} @lanes.{name}({parameters}) #0 {{\n{body}\n}}"] = None
        return f"@lanes.{name}"


class _Writer:
    """Writes one function. The method `_<op>` writes an operation, and returns the name of its result."""

    def __init__(self, module: _Module, function: Function) -> None:
        self.module, self.function = module, function
        self.analysis, self.types = module.analysis, module.types
        self.lines: list[str] = []
        self.names: dict[Value, str] = {}
        self.fetched: dict[Value, tuple[str, int]] = {}
        self.locals: dict[Var, str] = {}
        self.selections: set[str] = set()
        self.labels = 0

    def text(self) -> str:
        self.block(self.function.body)
        name = self.module.names[self.function]
        parameters = "ptr %work, i64 %argument0, i64 %argument1" if name == ENTRY else "ptr %work"
        allocas = [f"{local} = alloca {self.types[var.kind]}" for var, local in self.locals.items()]
        return "\n".join([f"define void @{name}({parameters}) #0 {{", *allocas, *self.lines, "ret void", "}"])

    def block(self, body: list[Value]) -> None:
        outer, live, offset = dict(self.fetched), self.analysis.live, self.analysis.offset
        for value in body:
            if value in live:
                name = self.names[value] = self.operation(value)
                if value in offset:
                    self.write(self.slot(value), name, value.kind)
        self.fetched = outer

    def operation(self, value: Value) -> str:
        op, kind, args = value.op, value.kind, value.args
        if op in _ARITHMETIC:
            instruction = f"f{op} contract nsz" if kind in (Kind.REAL, Kind.DOUBLE) else op
            return self.put(f"{instruction} {self.typed(args[0], kind)}, {self.operand(args[1], kind)}")
        if op in _COMPARISONS:
            a, b, of = args
            instruction = f"icmp {_COMPARISONS[op][1]}" if of in INTEGERS else f"fcmp {_COMPARISONS[op][0]}"
            truth = self.put(f"{instruction} {self.typed(a, of)}, {self.operand(b, of)}")
            return self.put(f"sext {self.module.truths} {truth} to {self.types[kind]}") if kind is Kind.MASK else truth
        if op in _INTRINSICS or op in _LIBRARY:
            callee = self.module.intrinsic(_INTRINSICS.get(op, op), len(args), inline=op in _INTRINSICS)
            return self.put(f"call {self.types[kind]} {callee}({', '.join(self.typed(a, kind) for a in args)})")
        if op in ("cttz", "ctlz"):
            self.module.declarations[f"declare i64 @llvm.{op}.i64(i64, i1)"] = None
            return self.put(f"call i64 @llvm.{op}.i64({self.typed(args[0], kind)}, i1 true)")
        name: str | None = getattr(self, f"_{op}")(kind, *args)
        return name or ""

    def put(self, instruction: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def operand(self, arg: Any, kind: Kind) -> str:
        if type(arg) is not Value:
            return self.module.literal(arg, kind)
        if arg.kind is not kind:
            raise TypeError(f"{arg} is used as a {kind.name.lower()}")
        if self.analysis.owner[arg] is self.function:
            return self.names[arg]
        name, line = self.fetched.get(arg, ("", -_REUSE_WINDOW - 1))
        if len(self.lines) - line > _REUSE_WINDOW:
            name = self.operation(arg) if arg.op in REPEATED else self.read(self.slot(arg), kind)
        self.fetched[arg] = name, len(self.lines)
        return name

    def typed(self, arg: Any, kind: Kind | None = None) -> str:
        kind = arg.kind if kind is None else kind
        return f"{self.types[kind]} {self.operand(arg, kind)}"

    def slot(self, item: Any, displacement: Value | None = None, index: int = 0) -> str:
        base = "%work" if displacement is None else self.operand(displacement, Kind.POINTER)
        offset = self.analysis.offset[item] + index * self.analysis.stride(item.kind)
        return self.put(f"getelementptr i8, ptr {base}, i64 {offset}")

    def read(self, pointer: str, kind: Kind) -> str:
        return self.put(f"load {self.types[kind]}, ptr {pointer}")

    def write(self, pointer: str, name: str, kind: Kind) -> None:
        # LLVM would turn the store of a selection into a masked store, which is very slow on AMD's processors.
        self.lines.append(f"store {'volatile ' * (name in self.selections)}{self.types[kind]} {name}, ptr {pointer}")

    def truths(self, condition: Value) -> str:
        if condition.kind is Kind.FLAG:
            return self.typed(condition)
        return f"{self.module.truths} {self.put(f'icmp slt {self.typed(condition)}, zeroinitializer')}"

    def spread(self, name: str, cell: str) -> str:
        lanes = self.module.lanes
        first = self.put(f"insertelement <{lanes} x {cell}> poison, {cell} {name}, i64 0")
        vector = f"<{lanes} x {cell}>"
        return self.put(f"shufflevector {vector} {first}, {vector} poison, <{lanes} x i32> zeroinitializer")

    def widened(self, name: str) -> str:
        return name if self.module.scalar == "double" else self.put(f"fpext float {name} to double")

    def narrowed(self, arg: Any) -> str:
        name = self.operand(arg, Kind.DOUBLE)
        return name if self.module.scalar == "double" else self.put(f"fptrunc double {name} to float")

    def pointer(self, address: Any) -> str:
        return self.put(f"inttoptr {self.typed(address, Kind.INT)} to ptr")

    def local(self, var: Var) -> str:
        return self.locals.setdefault(var, f"%local{len(self.locals)}")

    def label(self) -> str:
        self.labels += 1
        return f"b{self.labels}"

    # Values

    def _argument(self, kind: Kind, index: int) -> str:
        return f"%argument{index}"

    def _rounded_mul(self, kind: Kind, a: Value, b: Any) -> str:
        return self.put(f"fmul nsz {self.typed(a)}, {self.operand(b, kind)}")

    def _neg(self, kind: Kind, a: Value) -> str:
        return self.put(f"fneg contract nsz {self.typed(a)}")

    def _not(self, kind: Kind, a: Value) -> str:
        return self.put(f"xor {self.typed(a)}, {self.module.literal(True, kind)}")

    def _select(self, kind: Kind, condition: Value, a: Any, b: Any) -> str:
        name = self.put(f"select {self.truths(condition)}, {self.typed(a, kind)}, {self.typed(b, kind)}")
        self.selections.add(name)
        return name

    def _splat(self, kind: Kind, a: Value) -> str:
        if kind is Kind.MASK:
            return self.spread(self.put(f"sext {self.typed(a)} to {self.module.cells[kind]}"), self.module.cells[kind])
        if kind is Kind.INDEX:
            return self.spread(self.put(f"trunc {self.typed(a)} to i32"), "i32")
        return self.spread(self.narrowed(a), self.module.scalar)

    def _bits(self, kind: Kind, mask: Value) -> str:
        bits = self.put(f"bitcast {self.truths(mask)} to i{self.module.lanes}")
        return self.put(f"zext i{self.module.lanes} {bits} to i64")

    def _to_double(self, kind: Kind, a: Value) -> str:
        return self.put(f"sitofp {self.typed(a)} to double")

    def _to_int(self, kind: Kind, a: Value) -> str:
        return self.put(f"fptosi {self.typed(a)} to i64")

    def _to_index(self, kind: Kind, a: Value) -> str:
        return self.put(f"fptosi {self.typed(a)} to {self.types[kind]}")

    def _to_real(self, kind: Kind, a: Value) -> str:
        return self.put(f"sitofp {self.typed(a)} to {self.types[kind]}")

    def _index_lane(self, kind: Kind, a: Value, lane: Any) -> str:
        entry = self.put(f"extractelement {self.typed(a)}, {self.typed(lane, Kind.INT)}")
        return self.put(f"sext i32 {entry} to i64")

    def _shuffle(self, kind: Kind, a: Value, b: Value, order: tuple[int, ...]) -> str:
        indices = ", ".join(f"i32 {i}" for i in order)
        return self.put(f"shufflevector {self.typed(a)}, {self.typed(b)}, <{len(order)} x i32> <{indices}>")

    # The workspace and tables

    def _get(self, kind: Kind, var: Var) -> str:
        if var in self.analysis.offset:
            return self.read(self.slot(var), kind)
        return self.put(f"load {self.types[kind]}, ptr {self.local(var)}")

    def _set(self, kind: Kind, var: Var, value: Any) -> None:
        name = self.operand(value, var.kind)
        if var in self.analysis.offset:
            self.write(self.slot(var), name, var.kind)
        else:
            self.lines.append(f"store {self.types[var.kind]} {name}, ptr {self.local(var)}")

    def _displace(self, kind: Kind, index: Value, of: Kind) -> str:
        return self.put(f"getelementptr [{self.analysis.stride(of)} x i8], ptr %work, {self.typed(index)}")

    def _load(self, kind: Kind, *place: Any) -> str:
        return self.read(self.slot(*place), kind)

    _settled = _load

    def _store(self, kind: Kind, storage: Any, displacement: Value | None, index: int, value: Any) -> None:
        self.write(self.slot(storage, displacement, index), self.operand(value, storage.kind), storage.kind)

    def _address(self, kind: Kind, *place: Any) -> str:
        return self.put(f"ptrtoint ptr {self.slot(*place)} to i64")

    def _workspace(self, kind: Kind) -> str:
        return self.put("ptrtoint ptr %work to i64")

    def lane(self, *place: Any) -> str:
        vector, lane = self.slot(*place[:3]), self.typed(place[3], Kind.INT)
        return self.put(f"getelementptr {self.module.scalar}, ptr {vector}, {lane}")

    def _load_lane(self, kind: Kind, *place: Any) -> str:
        return self.widened(self.put(f"load {self.module.scalar}, ptr {self.lane(*place)}"))

    def _store_lane(self, kind: Kind, *args: Any) -> None:
        self.lines.append(f"store {self.module.scalar} {self.narrowed(args[4])}, ptr {self.lane(*args)}")

    def _lookup(self, kind: Kind, table: Lookup, index: Value) -> str:
        cell = self.module.scalar if kind is Kind.REAL else self.types[kind]
        pointer = self.put(f"getelementptr {cell}, ptr {self.module.table(table)}, {self.typed(index)}")
        entry = self.put(f"load {cell}, ptr {pointer}, !invariant.load !0")
        return self.spread(entry, cell) if kind is Kind.REAL else entry

    # Places that each lane chooses. On many processors, single loads are quicker than a gather instruction.

    def pointers(self, bases: list[str], index: Value | None, stride: int, offsets: Iterable[int]) -> Iterator[str]:
        for lane, (base, offset) in enumerate(zip(bases, offsets)):
            chosen = "0" if index is None else self._index_lane(Kind.INT, index, lane)
            entry = self.put(f"getelementptr [{stride} x i8], ptr {base}, i64 {chosen}")
            yield self.put(f"getelementptr i8, ptr {entry}, i64 {offset}")

    def own_pointers(self, storage: Any, index: Value, constant: int) -> Iterator[str]:
        stride, lanes = self.analysis.stride(storage.kind), self.module.lanes
        return self.pointers([self.slot(storage, None, constant)] * lanes, index, stride, count(0, stride // lanes))

    def collect(self, kind: Kind, pointers: Iterator[str]) -> str:
        cell, vector = self.module.cells[kind], "poison"
        for lane, pointer in enumerate(pointers):
            entry = self.put(f"load {cell}, ptr {pointer}")
            vector = self.put(f"insertelement {self.types[kind]} {vector}, {cell} {entry}, i64 {lane}")
        return vector

    def _load_each(self, kind: Kind, *place: Any) -> str:
        return self.collect(kind, self.own_pointers(*place))

    def _store_each(self, kind: Kind, storage: Any, index: Value, constant: int, value: Any) -> None:
        vector = self.typed(value, storage.kind)
        for lane, pointer in enumerate(self.own_pointers(storage, index, constant)):
            entry = self.put(f"extractelement {vector}, i64 {lane}")
            self.lines.append(f"store {self.module.cells[storage.kind]} {entry}, ptr {pointer}")

    def _lookup_each(self, kind: Kind, table: Lookup, index: Value) -> str:
        stride = self.module.dtype.itemsize if kind is Kind.REAL else 8  # the low half of an int64 comes first
        return self.collect(
            kind, self.pointers([self.module.table(table)] * self.module.lanes, index, stride, repeat(0))
        )

    def _gather(self, kind: Kind, index: Value | None, constant: int, *addresses: Any) -> str:
        stride = self.analysis.stride(kind) // self.module.lanes
        return self.collect(
            kind, self.pointers(list(map(self.pointer, addresses)), index, stride, repeat(constant * stride))
        )

    # Foreign memory and code

    def cell(self, cell: str) -> str:
        vector = self.types[Kind.REAL]
        integers = {"int64": "i64", "int32": "i32", "int8": "i8"}
        return (integers | {"double": "double", "real": self.module.scalar, "lanes": vector})[cell]

    def _peek(self, kind: Kind, address: Any, cell: str) -> str:
        name = self.put(f"load {self.cell(cell)}, ptr {self.pointer(address)}, align 1")
        if cell == "int8":
            return self.put(f"zext i8 {name} to i64")
        if cell == "int32":
            return self.put(f"sext i32 {name} to i64")
        return self.widened(name) if cell == "real" else name

    def _poke(self, kind: Kind, address: Any, value: Any, cell: str) -> None:
        if cell in ("int8", "int32"):
            name = self.put(f"trunc {self.typed(value, Kind.INT)} to {self.cell(cell)}")
        elif cell == "real":
            name = self.narrowed(value)
        else:
            name = self.operand(value, {"int64": Kind.INT, "double": Kind.DOUBLE, "lanes": Kind.REAL}[cell])
        self.lines.append(f"store {self.cell(cell)} {name}, ptr {self.pointer(address)}, align 1")

    def _atomic_read(self, kind: Kind, address: Any) -> str:
        return self.put(f"load atomic i64, ptr {self.pointer(address)} acquire, align 8")

    def _atomic_update(self, kind: Kind, address: Any, how: str, value: Any) -> str:
        return self.put(f"atomicrmw {how} ptr {self.pointer(address)}, {self.typed(value, Kind.INT)} acq_rel")

    def _pause(self, kind: Kind) -> None:
        hint = {"x86_64": "@llvm.x86.sse2.pause()", "aarch64": "@llvm.aarch64.hint(i32 1)"}
        if callee := hint.get(self.module.architecture):
            self.module.declarations[f"declare void {callee.replace(' 1)', ')')}"] = None
            self.lines.append(f"call void {callee}")

    def _foreign(self, kind: Kind, returns: str, function: Any, *args: Any) -> str:
        kinds = [a.kind if isinstance(a, Value) else Kind.DOUBLE if isinstance(a, float) else Kind.INT for a in args]
        arguments = ", ".join(map(self.typed, args, kinds))
        result = self.put(f"call {self.cell(returns)} {self.pointer(function)}({arguments})")
        return self.put(f"sext i32 {result} to i64") if returns == "int32" else result

    def _setjmp(self, kind: Kind, function: Any, buffer: Any) -> str:
        arguments = f"{self.typed(buffer, Kind.INT)}, i64 0"
        result = self.put(f"call i32 {self.pointer(function)}({arguments}) returns_twice")
        return self.put(f"sext i32 {result} to i64")

    # Control

    def _call(self, kind: Kind, function: Function) -> None:
        self.lines.append(f"call void @{self.module.names[function]}(ptr %work)")
        self.fetched = {}

    def _if(self, kind: Kind, flag: Value, body: list[Value]) -> None:
        then, after = self.label(), self.label()
        self.lines += [f"br {self.typed(flag)}, label %{then}, label %{after}", f"{then}:"]
        self.block(body)
        self.lines += [f"br label %{after}", f"{after}:"]

    def _test(self, kind: Kind, flag: Any) -> str:
        return self.operand(flag, Kind.FLAG)

    def _loop(self, kind: Kind, test: list[Value], body: list[Value]) -> None:
        head, then, after = self.label(), self.label(), self.label()
        self.lines += [f"br label %{head}", f"{head}:"]
        self.block(test)
        self.lines += [f"br i1 {self.names[test[-1]]}, label %{then}, label %{after}", f"{then}:"]
        self.block(body)
        self.lines += [f"br label %{head}", f"{after}:"]
