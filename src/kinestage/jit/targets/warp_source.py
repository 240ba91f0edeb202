"""Writes a traced program of one lane as the body of a native Warp function, in C++ that CUDA and a CPU both take.

Each thread runs the whole program. The workspaces of `BLOCK` threads are interleaved entry by entry, so that threads
which run in step read neighbouring memory.
"""

from typing import Any

import numpy as np

from kinestage.jit.memory import Lookup, Storage, Var
from kinestage.jit.passes.analysis import REPEATED, Analysis
from kinestage.jit.trace import INTEGERS, Function, Kind, Program, Value

BLOCK = 32
"""How many threads share a stretch of workspace. A stride of the whole launch would cost registers."""

_TYPES = {Kind.REAL: "Real", Kind.MASK: "bool", Kind.INDEX: "int", Kind.INT: "Long", Kind.FLAG: "bool"}
_TYPES |= {Kind.DOUBLE: "double", Kind.POINTER: "Long"}
_CELLS = {"int64": "Long", "int32": "int", "int8": "unsigned char", "double": "double", "real": "Real", "lanes": "Real"}
_CELL_KINDS = {"double": Kind.DOUBLE, "real": Kind.DOUBLE, "lanes": Kind.REAL}
_UNSIGNED = {Kind.INDEX: "unsigned", Kind.INT: "Word"}
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "udiv": "/", "and": "&", "or": "|", "shl": "<<"}
_OPERATORS |= {"lshr": ">>"}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "=="}
_LIBRARY = {"abs": "fabs"} | {op: op for op in ("sqrt", "floor", "rint", "exp", "log", "asin", "atan2", "pow")}
_HELPERS = {"rounded_mul", "cttz", "ctlz"}
# With one lane, these only change a value's type.
_CASTS = {"splat", "bits", "to_double", "to_int", "to_index", "to_real", "index_lane"}
_REUSE_WINDOW = 80  # lines for which a fetched value is kept in a register
_PARAMETERS = "char* w4, char* w8"  # where the thread's entries of four and of eight bytes start

# Stages that are inlined, and loops that are unrolled far, make CUDA's compiler spill registers.
_PRELUDE = """
typedef long long Long;
typedef unsigned long long Word;
typedef REAL Real;
typedef BITS Bits;
struct Traced {
#ifdef __CUDA_ARCH__
#define KINESTAGE_STAGE __noinline__
#define KINESTAGE_LOOP _Pragma("unroll 1")
#define KINESTAGE_COPY _Pragma("unroll 4")
#define KINESTAGE_GLOBAL(p) __builtin_assume(__isGlobal(p))
static float rounded_mul(float a, float b) { return __fmul_rn(a, b); }
static double rounded_mul(double a, double b) { return __dmul_rn(a, b); }
static Long cttz(Long x) { return __ffsll(x) - 1; }
static Long ctlz(Long x) { return __clzll(x); }
static Long atomic_add(Long at, Long x) { return (Long)atomicAdd((Word*)at, (Word)x); }
#else
#define KINESTAGE_STAGE __attribute__((noinline))
#define KINESTAGE_LOOP
#define KINESTAGE_COPY
#define KINESTAGE_GLOBAL(p)
static Real rounded_mul(Real a, Real b) { volatile Real product = a * b; return product; }
static Long cttz(Long x) { return __builtin_ctzll(x); }
static Long ctlz(Long x) { return __builtin_clzll(x); }
static Long atomic_add(Long at, Long x) { return __atomic_fetch_add((Long*)at, x, __ATOMIC_RELAXED); }
#endif
static Real real_of(Bits bits) { union { Bits from; Real to; } both; both.from = bits; return both.to; }
static double double_of(Word bits) { union { Word from; double to; } both; both.from = bits; return both.to; }
"""


def emit(program: Program) -> tuple[str, int]:
    """Return the source, and the size [bytes] of one thread's workspace.

    The source reads the variables `workspace`, the address of all threads' workspaces, `argument`, and `thread`, which
    is the program's second integer.
    """
    if program.lanes != 1 or program.has_addresses:
        raise ValueError("Warp runs programs of one lane that take no addresses in their workspace")
    unit = _Unit(program)
    functions = [_FunctionWriter(unit, function).text() for function in unit.analysis.functions]
    size = unit.analysis.size + -unit.analysis.size % 8
    real, bits = ("float", "unsigned") if program.dtype == np.float32 else ("double", "Word")
    start = f"char* block = (char*)workspace + (Long)(thread / {BLOCK}) * {BLOCK * size}LL;"
    own = ", ".join(f"block + thread % {BLOCK} * {width}" for width in (4, 8))
    call = f"Traced::{unit.names[program.main]}({own}, argument, thread);"
    prelude = _PRELUDE.replace("REAL", real).replace("BITS", bits)
    return "\n".join([prelude, *unit.tables.values(), *functions, "};", start, call, ""]), size


class _Unit:
    """What the functions of a program share."""

    def __init__(self, program: Program) -> None:
        self.analysis, self.dtype = Analysis(program), program.dtype
        self.suffix = "f" if program.dtype == np.float32 else ""
        self.names = {function: f"{function.name}_{i}" for i, function in enumerate(self.analysis.functions)}
        self.tables: dict[Lookup, str] = {}
        self._numbers: dict[Lookup, int] = {}

    def _bits(self, value: float, dtype: np.dtype) -> str:
        with np.errstate(over="ignore"):
            return f"{int(np.array(value, dtype).view(f'u{dtype.itemsize}')):#x}u"

    def literal(self, value: Any, kind: Kind) -> str:
        if kind in (Kind.MASK, Kind.FLAG):
            return "true" if value else "false"
        if kind in INTEGERS:
            return f"(({_TYPES[kind]}){int(value) % 2**64:#x}ull)" if not 0 <= value < 2**31 else str(int(value))
        dtype, suffix = (self.dtype, self.suffix) if kind is Kind.REAL else (np.dtype(np.float64), "")
        with np.errstate(over="ignore"):
            number = float(dtype.type(value))
        if np.isfinite(number):
            return f"({number!r}{suffix})"
        return f"{_TYPES[kind].lower()}_of({self._bits(number, dtype)})"  # CUDA's compiler has no literal for these

    def entry(self, table: Lookup, index: str) -> str:
        """Return the expression that reads a table."""
        name = f"table_{self._numbers.setdefault(table, len(self._numbers))}"
        if table not in self.tables:
            if table.kind in INTEGERS:
                cell = "int" if all(abs(x) < 2**31 for x in table.values) else "Long"
                items, entry = [str(int(x)) for x in table.values], "entries[i]"
            else:  # as bits, since a table in CUDA cannot hold an infinity
                cell, dtype = ("Bits", self.dtype) if table.kind is Kind.REAL else ("Word", np.dtype(np.float64))
                items = [self._bits(x, dtype) for x in table.values]
                entry = f"{_TYPES[table.kind].lower()}_of(entries[i])"
            body = f"static const {cell} entries[] = {{{', '.join(items)}}}; return {entry};"
            self.tables[table] = f"static {_TYPES[table.kind]} {name}(Long i) {{ {body} }}"
        return f"{name}({index})"


class _FunctionWriter:
    """Writes one function. The method `_<op>` returns an operation's expression, or writes its statement."""

    def __init__(self, unit: _Unit, function: Function) -> None:
        self.unit, self.analysis, self.function = unit, unit.analysis, function
        self.lines: list[str] = []
        self.names: dict[Value, str] = {}
        self.fetched: dict[Value, tuple[str, int]] = {}
        self.locals: dict[Var, str] = {}

    def text(self) -> str:
        self.block(self.function.body)
        name, is_main = self.unit.names[self.function], self.function is self.analysis.program.main
        parameters = f"{_PARAMETERS}, Long argument0, Long argument1" if is_main else _PARAMETERS
        head = f"static KINESTAGE_STAGE void {name}({parameters}) {{ KINESTAGE_GLOBAL(w4); KINESTAGE_GLOBAL(w8);"
        variables = [f"{_TYPES[var.kind]} {local} = 0;" for var, local in self.locals.items()]
        return "\n".join([head, *variables, *self.lines, "}"])

    def block(self, body: list[Value]) -> None:
        outer = dict(self.fetched)
        for value in body:
            if value not in self.analysis.live:
                continue
            expression = self.operation(value)
            if value.kind is not Kind.VOID:
                name = self.names[value] = self.put(value.kind, expression)
                if value in self.analysis.offset:
                    self.lines.append(f"{self.slot(value)} = {name};")
        self.fetched = outer

    def operation(self, value: Value) -> str:
        op, kind, args = value.op, value.kind, value.args
        if op in _OPERATORS:
            a, b = (self.operand(arg, kind) for arg in args)
            cast = f"({_UNSIGNED[kind]})" if kind in INTEGERS else ""  # these wrap around, as in machine code
            return f"{cast}{a} {_OPERATORS[op]} {cast}{b}"
        if op in _COMPARISONS:
            return f"{self.operand(args[0], args[2])} {_COMPARISONS[op]} {self.operand(args[1], args[2])}"
        if op in _LIBRARY or op in _HELPERS:
            callee = op if op in _HELPERS else f"::{_LIBRARY[op]}{self.unit.suffix}"
            return f"{callee}({', '.join(self.operand(arg, kind) for arg in args)})"
        if op in _CASTS:
            return self.operand(args[0])
        if not hasattr(self, f"_{op}"):
            raise NotImplementedError(f"Warp cannot run the operation {op!r}")
        return getattr(self, f"_{op}")(kind, *args) or ""

    def put(self, kind: Kind, expression: str) -> str:
        name = f"v{len(self.lines)}"
        self.lines.append(f"const {_TYPES[kind]} {name} = ({_TYPES[kind]})({expression});")
        return name

    def operand(self, arg: Any, kind: Kind = Kind.INT) -> str:
        if type(arg) is not Value:
            return self.unit.literal(arg, kind)
        if self.analysis.owner[arg] is self.function:
            return self.names[arg]
        name, line = self.fetched.get(arg, ("", -_REUSE_WINDOW - 1))
        if len(self.lines) - line > _REUSE_WINDOW:
            name = self.put(arg.kind, self.operation(arg) if arg.op in REPEATED else self.slot(arg))
        self.fetched[arg] = name, len(self.lines)
        return name

    def slot(self, item: Any, displacement: str = "", index: int = 0) -> str:
        """Return the place of a value, a variable, or an entry of an array, `displacement` entries further on."""
        width = self.analysis.stride(item.kind)
        cell = _TYPES[item.kind] if item.kind not in (Kind.MASK, Kind.FLAG) else "int" if width == 4 else "Long"
        start = f"(({cell}*)(w{width} + {BLOCK * (self.analysis.offset[item] + index * width)}LL))"
        return f"{start}[(Long){displacement} * {BLOCK}]" if displacement else f"{start}[0]"

    def place(self, storage: Storage, displacement: Value | None, index: int) -> str:
        return self.slot(storage, "" if displacement is None else self.operand(displacement), index)

    # Values

    def _argument(self, kind: Kind, index: int) -> str:
        return f"argument{index}"

    def _neg(self, kind: Kind, a: Value) -> str:
        return f"-{self.operand(a)}"

    def _not(self, kind: Kind, a: Value) -> str:
        return f"!{self.operand(a)}"

    def _select(self, kind: Kind, condition: Value, a: Any, b: Any) -> str:
        return f"{self.operand(condition)} ? {self.operand(a, kind)} : {self.operand(b, kind)}"

    def _shuffle(self, kind: Kind, a: Value, b: Value, order: tuple[int, ...]) -> str:
        return self.operand((a, b)[order[0]], kind)

    # The workspace and tables

    def _get(self, kind: Kind, var: Var) -> str:
        return self.slot(var) if var in self.analysis.offset else self.locals.setdefault(var, f"x{len(self.locals)}")

    def _set(self, kind: Kind, var: Var, value: Any) -> None:
        self.lines.append(f"{self._get(kind, var)} = {self.operand(value, var.kind)};")

    def _displace(self, kind: Kind, index: Value, of: Kind) -> str:
        return self.operand(index)

    def _load(self, kind: Kind, *args: Any) -> str:
        return self.place(*args[:3])

    def _store(self, kind: Kind, *args: Any) -> None:
        self.lines.append(f"{self.place(*args[:3])} = {self.operand(args[-1], args[0].kind)};")

    _settled = _load_each = _load_lane = _load
    _store_each = _store_lane = _store

    def _lookup(self, kind: Kind, table: Lookup, index: Value) -> str:
        return self.unit.entry(table, self.operand(index))

    _lookup_each = _lookup

    # Foreign memory

    def _gather(self, kind: Kind, index: Value | None, constant: int, address: Any) -> str:
        chosen = self.operand(0 if index is None else index)
        return f"((const {_TYPES[kind]}*){self.operand(address)})[(Long){chosen} + {constant}]"

    def _peek(self, kind: Kind, address: Any, cell: str) -> str:
        return f"*({_CELLS[cell]}*){self.operand(address)}"

    def _poke(self, kind: Kind, address: Any, value: Any, cell: str) -> None:
        number = self.operand(value, _CELL_KINDS.get(cell, Kind.INT))
        self.lines.append(f"{self._peek(kind, address, cell)} = ({_CELLS[cell]}){number};")

    def _atomic_update(self, kind: Kind, address: Any, how: str, value: Any) -> str:
        return f"atomic_{how}({self.operand(address)}, {self.operand(value)})"

    def _each_in_row(self, statement: str, storage: Storage, start: Any, width: int, rows: Storage, cell: str) -> None:
        own, row = self.slot(storage, f"({self.operand(start)} + i)"), f"{_CELLS[cell]}* row"
        body = statement.format(own=own, cell=_CELLS[cell])
        each = f"KINESTAGE_COPY for (int i = 0; i < {width}; ++i) {body};"
        self.lines.append(f"if ({row} = ({_CELLS[cell]}*){self.slot(rows)}) {{ {each} }}")

    def _load_rows(self, kind: Kind, *args: Any) -> None:
        self._each_in_row("{own} = (Real)row[i]", *args)

    def _store_rows(self, kind: Kind, *args: Any) -> None:
        self._each_in_row("row[i] = ({cell}){own}", *args)

    # Control

    def _call(self, kind: Kind, function: Function) -> None:
        self.lines.append(f"{self.unit.names[function]}(w4, w8);")
        self.fetched = {}

    def _if(self, kind: Kind, flag: Value, body: list[Value]) -> None:
        self.lines.append(f"if ({self.operand(flag)}) {{")
        self.block(body)
        self.lines.append("}")

    def _test(self, kind: Kind, flag: Any) -> None:
        self.lines.append(f"if (!{self.operand(flag, Kind.FLAG)}) break;")

    def _loop(self, kind: Kind, test: list[Value], body: list[Value]) -> None:
        self.lines.append("KINESTAGE_LOOP while (true) {")
        self.block(test)
        self.block(body)
        self.lines.append("}")
