"""Writes a traced program as Python over NumPy's numbers, with a real as one scalar or as an array across the lanes.

It needs no compiler, so it serves where LLVM cannot load, and for work that is too small to repay loading it. Code
that is traced under `exact` gives the bits that its machine code would. Workspaces have no addresses here, so calls
into C, threads and indices that differ between lanes are not available.
"""

import ctypes
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kinestage.jit.memory import Lookup, Storage, Var
from kinestage.jit.passes.analysis import Analysis
from kinestage.jit.trace import Kind, Program, Value

_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "rounded_mul": "*", "and": "&", "or": "|", "shl": "<<", "lshr": ">>"}
_OPERATORS |= {"lt": "<", "le": "<=", "eq": "==", "udiv": "//"}
_FORMS = {op: f"{{0}} {symbol} {{1}}" for op, symbol in _OPERATORS.items()}
_FORMS |= {op: f"np.{op}({{0}})" for op in ("sqrt", "floor", "rint", "exp", "log")}
_FORMS |= {
    "div": "np.divide({0}, {1})",
    "atan2": "np.arctan2({0}, {1})",
    "neg": "-{0}",
    "abs": "abs({0})",
    "not": "np.logical_not({0})",
    "select": "where({0}, {1}, {2})",
    "bits": "bits({0})",
    "cttz": "({0} & -{0}).bit_length() - 1",
    "splat": "{0}",
    "displace": "{0}",
    "to_double": "float({0})",
    "to_int": "int({0})",
    "argument": "arguments[{0}]",
    "lookup": "{0}[{1}]",
    "get": "{0}",
    "load": "{0}[{1} + {2}]",
    "settled": "{0}[{1} + {2}]",
    "peek": "cells[{1}].from_address({0}).value",
    "set": "{0} = {1}",
    "store": "{0}[{1} + {2}] = {3}",
    "poke": "cells[{2}].from_address({0}).value = {1}",
    "load_rows": "{0}[{1} : {1} + {2}] = load_rows({3}, {2}, {4})",
    "store_rows": "store_rows({0}[{1} : {1} + {2}], {3}, {4})",
    "test": "if not {0}: break",
}


def interpret(program: Program) -> Callable[[int, int], None]:
    """Return a function of the program's two integers that runs it. Each call has a new workspace."""
    writer = _SourceWriter(program)
    body = list(writer.block(program.main.body, 1))
    fresh = [f" {name} = [0] * {item.size}" for item, name in writer.names.items() if isinstance(item, Storage)]
    tables = {name: item.values for item, name in writer.names.items() if isinstance(item, Lookup)}
    namespace: dict[str, Any] = _library(program) | tables
    exec("\n".join(["@np.errstate(all='ignore')", "def run(*arguments):", *fresh, *body]), namespace)
    run: Callable[[int, int], None] = namespace["run"]
    return run


class _SourceWriter:
    def __init__(self, program: Program) -> None:
        self.live = Analysis(program).live
        self.names: dict[object, str] = {}

    def name(self, item: object) -> str:
        if isinstance(item, Value | Var | Storage | Lookup):
            return self.names.setdefault(item, f"v{len(self.names)}")
        if isinstance(item, float):
            return f"({float(item)!r})"
        return repr(item) if isinstance(item, str) else f"({int(item or 0)})"  # type: ignore[call-overload]

    def block(self, body: list[Value], depth: int) -> Iterator[str]:
        indent = " " * depth
        yield indent + "pass"
        for value in body:
            if value not in self.live:
                continue
            op, args = value.op, value.args
            if op == "call":
                yield from self.block(args[0].body, depth)
            elif op == "if":
                yield f"{indent}if {self.name(args[0])}:"
                yield from self.block(args[1], depth + 1)
            elif op == "loop":
                yield f"{indent}while True:"
                yield from self.block(args[0] + args[1], depth + 1)
            else:
                text = _FORMS[op].format(*map(self.name, args))
                yield indent + (text if value.kind is Kind.VOID else f"{self.name(value)} = {text}")


def _library(program: Program) -> dict[str, Any]:
    """Return what the generated code calls."""
    lanes, dtype = program.lanes, program.dtype
    cells: dict[str, Any] = {
        "int64": ctypes.c_int64,
        "int32": ctypes.c_int32,
        "int8": ctypes.c_uint8,
        "double": ctypes.c_double,
    }
    cells["real"] = cells["lanes"] = ctypes.c_double if dtype == np.float64 else ctypes.c_float

    def memory(addresses: list[int], width: int, cell: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the memory that some rows span, and each row's indices into it."""
        first, size = min(addresses), ctypes.sizeof(cells[cell])
        indices = (np.array(addresses)[:, None] - first) // size + np.arange(width)
        span = (ctypes.c_char * (max(addresses) - first + width * size)).from_address(first)
        return np.frombuffer(memoryview(span), cells[cell]), indices

    def load_rows(addresses: list[int], width: int, cell: str) -> list[Any]:
        values, indices = memory(addresses, width, cell)
        rows = values[indices].astype(dtype)
        return list(rows[0] if lanes == 1 else np.ascontiguousarray(rows.T))

    def store_rows(vectors: list[Any], addresses: list[int], cell: str) -> None:
        kept = np.flatnonzero(addresses)
        if len(kept):
            values, indices = memory([addresses[lane] for lane in kept], len(vectors), cell)
            columns = np.empty((len(vectors), lanes), dtype)
            for column, vector in zip(columns, vectors):
                column[:] = vector
            values[indices] = columns.T[kept]

    def bits(mask: Any) -> int:
        return int.from_bytes(np.packbits(np.broadcast_to(mask, lanes), bitorder="little").tobytes(), "little")

    def where(condition: Any, a: Any, b: Any) -> Any:
        if type(condition) is np.ndarray:
            return np.where(condition, a, b).astype(dtype, copy=False)
        return a if condition else b

    functions = {function.__name__: function for function in (load_rows, store_rows, bits, where)}
    return functions | {"np": np, "cells": cells, "inf": np.inf, "nan": np.nan}
