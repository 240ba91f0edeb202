"""Moving numbers between rows in foreign memory, one for each lane, and the vectors of a buffer."""

from functools import partial
from typing import Literal, get_args

from kinestage.jit.control import loop, only_if, routine
from kinestage.jit.foreign import Cell, address_of, peek, poke, to_double, to_int
from kinestage.jit.functions import any_lane, equal, logical_not, minimum, where
from kinestage.jit.memory import Buffer, Var
from kinestage.jit.trace import Int, Kind, Mask, Real, current, pure, record

RowCell = Literal["real", "double", "int8"]


class RowMover:
    """Loads and stores rows. The code for each kind of move is compiled once, however often it is used.

    Attributes:
        addresses: Where each lane's row starts; set these before a move. A store passes over a lane that has 0.
    """

    def __init__(self) -> None:
        self._lanes, self._itemsize = current().lanes, current().dtype.itemsize
        self.addresses, self._discard = Buffer(self._lanes, Kind.INT), Buffer(0, Kind.DOUBLE)
        # These are traced here and now, since a routine can be called only within the scope that it was traced in.
        self._routines = {
            (cell, store): routine(
                f"{'store' if store else 'load'}_rows", partial(self._copy, cell, store), Kind.INT, Kind.INT
            )
            for cell in get_args(RowCell)
            for store in (False, True)
            if current().has_addresses
        }

    def load(self, buffer: Buffer, width: int, cell: RowCell = "real") -> None:
        """Fill the first `width` entries of a buffer from the rows."""
        self._move(buffer, width, cell, store=False)

    def store(self, buffer: Buffer, width: int, cell: RowCell = "real") -> None:
        """Write the first `width` entries of a buffer to the rows."""
        self._move(buffer, width, cell, store=True)

    def may_hold_any(self, width: int) -> Mask:
        """Return a flag that is false only if all rows of reals are zero. That is quicker to find than to load them."""
        lanes, found = self._lanes, Var(False)
        if (lanes > 1 and not current().has_addresses) or width < lanes:
            return True
        rows = self.addresses.read()
        for block in loop(-(-width // lanes)):
            offset = minimum(block * lanes, width - lanes) * self._itemsize
            found.set(found.get() | logical_not(equal(sum(abs(peek(row + offset, "lanes")) for row in rows), 0.0)))
        return any_lane(found.get())

    def _move(self, buffer: Buffer, width: int, cell: RowCell, *, store: bool) -> None:
        cell = "real" if (cell, self._itemsize) == ("double", 8) else cell
        if not current().has_addresses:
            place = buffer.storage, buffer.start, width
            record("store_rows" if store else "load_rows", Kind.VOID, *place, self.addresses.storage, cell)
            return
        self._discard.storage.size = max(self._discard.storage.size, width)
        self._routines[cell, store](address_of(buffer), width)

    def _copy(self, cell: RowCell, store: bool, vectors: Int, width: Int) -> None:
        lanes, size = self._lanes, self._itemsize
        step = {"real": size, "double": 8, "int8": 1}[cell]
        rows = self.addresses.read()
        rows = [where(row > 0, row, address_of(self._discard)) for row in rows] if store else rows
        for _ in only_if(cell != "real" or width < lanes):
            for column in loop(width):
                for lane, row in enumerate(rows):
                    outer, inner = row + column * step, vectors + column * (lanes * size) + lane * size
                    _move_one(*((inner, "real", outer, cell) if store else (outer, cell, inner, "real")))
        for _ in only_if(cell == "real" and width >= lanes):
            for block in loop((width + lanes - 1) >> (lanes.bit_length() - 1)):
                column = minimum(block * lanes, width - lanes)  # the last block overlaps the one before it
                outer = [row + column * size for row in rows]
                inner = [vectors + column * (lanes * size) + i * lanes * size for i in range(lanes)]
                sources, targets = (inner, outer) if store else (outer, inner)
                for address, vector in zip(targets, transpose([peek(source, "lanes") for source in sources])):
                    poke(address, vector, "lanes")


def _move_one(source: Int, source_cell: Cell, target: Int, target_cell: Cell) -> None:
    value = peek(source, source_cell)
    value = to_double(value) if source_cell == "int8" else to_int(value) if target_cell == "int8" else value
    poke(target, value, target_cell)


def transpose(vectors: list[Real]) -> list[Real]:
    """Exchange the lanes of as many vectors as there are lanes with their places in the list."""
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
