"""Memory and functions outside the workspace, reached through raw addresses."""

from collections.abc import Callable
from typing import Any, Literal

from kinestage.jit.control import loop, routine, when
from kinestage.jit.functions import minimum
from kinestage.jit.memory import Buffer
from kinestage.jit.trace import Int, Kind, Real, Value, current, pure, record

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


def constant_lanes(address: Int, index: int) -> Real:
    """Read vector `index` of an aligned array that does not change while the program runs."""
    return pure("constant_lanes", Kind.REAL, address, index)


def atomic_read(address: Int) -> Int:
    """Read an int64 that other threads write."""
    return record("atomic_read", Kind.INT, address)


def atomic_update(address: Int, how: Literal["add", "xchg"], value: Int) -> Int:
    """Add to or replace an int64 that other threads use, and return what it was."""
    return record("atomic_update", Kind.INT, address, how, value)


def pause() -> None:
    """Tell the processor that this thread is spinning."""
    record("pause", Kind.VOID)


def call(function: Int, *args: Any) -> Int:
    """Call a C function that takes integers, pointers and doubles, and returns an int or nothing."""
    return record("foreign", Kind.INT, function, *args)


def address_of(array: Buffer, index: Int = 0) -> Int:
    """Return the address of an entry in the workspace."""
    return record("address", Kind.INT, *array.place(index))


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


def _transpose(vectors: list[Real]) -> list[Real]:
    lanes, block = len(vectors), 1
    while block < lanes:
        low = tuple(lanes + i - block if i & block else i for i in range(lanes))
        high = tuple(lanes + i if i & block else i + block for i in range(lanes))
        vectors = [
            pure("shuffle", Kind.REAL, vectors[i & ~block], vectors[i | block], high if i & block else low)
            for i in range(lanes)
        ]
        block *= 2
    return vectors


def row_copier(indices: Buffer, *, store: bool) -> Callable[[Buffer, Int], None]:
    """Return `copy(array, address)`, which moves rows of a matrix of reals to or from the lanes of `array`.

    The matrix is at `address` and is as wide as `array` is long. `indices` holds the row of each lane.
    """
    lanes, size = current().lanes, current().dtype.itemsize

    def move(outer: list[Int], inner: list[Int], cell: Cell) -> None:
        sources, targets = (inner, outer) if store else (outer, inner)
        values = [peek(address, cell) for address in sources]
        for address, value in zip(targets, _transpose(values) if cell == "lanes" else values):
            poke(address, value, cell)

    def copy_rows(vectors: Int, first_row: Int, width: Int) -> None:
        rows = [first_row + indices[lane] * (width * size) for lane in range(lanes)]
        with when(width < lanes):
            for column in loop(width):
                inner = [vectors + column * (lanes * size) + lane * size for lane in range(lanes)]
                move([row + column * size for row in rows], inner, "real")
        with when(width >= lanes):
            for block in loop((width + lanes - 1) >> (lanes.bit_length() - 1)):
                column = minimum(block * lanes, width - lanes)  # the last block overlaps the one before it
                inner = [vectors + column * (lanes * size) + i * lanes * size for i in range(lanes)]
                move([row + column * size for row in rows], inner, "lanes")

    run = routine("store_rows" if store else "load_rows", copy_rows, Kind.INT, Kind.INT, Kind.INT)

    def copy(array: Buffer, address: Int) -> None:
        if array.storage.size:
            run(address_of(array), address, array.storage.size)

    return copy
