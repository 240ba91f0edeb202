"""Memory and functions outside the workspace, reached through raw addresses."""

from typing import Any, Literal

from kinestage.jit.memory import Buffer
from kinestage.jit.trace import Int, Kind, Real, Value, pure, record

# "real" is one number of the program's dtype, and "lanes" a whole vector of them.
Cell = Literal["int64", "int32", "int8", "double", "real", "lanes"]
_KINDS = dict.fromkeys(("int64", "int32", "int8"), Kind.INT) | {
    "double": Kind.DOUBLE,
    "real": Kind.DOUBLE,
    "lanes": Kind.REAL,
}


def peek(address: Int, cell: Cell = "int64") -> Any:
    """Read memory."""
    return record("peek", _KINDS[cell], address, cell)


def poke(address: Int, value: Any, cell: Cell = "int64") -> None:
    """Write memory."""
    record("poke", Kind.VOID, address, value, cell)


def atomic_read(address: Int) -> Int:
    """Read an int64 that other threads write."""
    return record("atomic_read", Kind.INT, address)


def atomic_update(address: Int, how: Literal["add", "xchg"], value: Int) -> Int:
    """Add to or replace an int64 that other threads use, and return what it was."""
    return record("atomic_update", Kind.INT, address, how, value)


def pause() -> None:
    """Tell the processor that this thread is spinning."""
    record("pause", Kind.VOID)


def call(function: Int, *args: Any, returns: Literal["int32", "int64"] = "int32") -> Int:
    """Call a C function that takes integers, pointers and doubles, and returns an integer, a pointer or nothing."""
    return record("foreign", Kind.INT, returns, function, *args)


def call_setjmp(function: Int, buffer: Int) -> Int:
    """Call C's `setjmp`, which can return a second time. Nothing but the workspace is to be trusted after that."""
    return record("setjmp", Kind.INT, function, buffer)


def address_of(array: Buffer, index: Int = 0) -> Int:
    """Return the address of an entry in the workspace."""
    return record("address", Kind.INT, *array.place(index))


def workspace_address() -> Int:
    """Return the address that the program was given as its workspace."""
    return record("workspace", Kind.INT)


def get_lane(array: Buffer, index: Int, lane: Int) -> Value:
    """Return one lane of an entry, as a double."""
    return record("load_lane", Kind.DOUBLE, *array.place(index), lane)


def set_lane(array: Buffer, index: Int, lane: Int, value: Value | float) -> None:
    """Set one lane of an entry from a double."""
    record("store_lane", Kind.VOID, *array.place(index), lane, value)


def to_double(value: Int) -> Any:
    """Convert an integer to a double."""
    return pure("to_double", Kind.DOUBLE, value) if isinstance(value, Value) else float(value)


def to_int(value: Value) -> Int:
    """Convert a double that holds a whole number to an integer."""
    return pure("to_int", Kind.INT, value)


def broadcast(value: Value | float) -> Real:
    """Return a double in every lane."""
    return pure("splat", Kind.REAL, value) if isinstance(value, Value) else value
