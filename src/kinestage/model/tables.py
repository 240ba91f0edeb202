"""Row storage that stays compact under replication.

A table is a list of chunks, then rows that were appended one at a time. A chunk holds one copy of its rows and a
count, so thousands of worlds cost nothing until a column is opened for editing.
"""

import bisect
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from kinestage.model.array import Array
from kinestage.model.lists import listed
from kinestage.model.schema import Column, Schema
from kinestage.spatial import Arr

_LONG_CHUNK = 4096  # rows, from which it is quicker to look at each chunk than to read them all


class Chunk(NamedTuple):
    """`copies` runs of `size` rows. Its arrays are shared between tables and never change."""

    start: int
    size: int
    copies: int
    values: Mapping[str, Arr]  # (size, ...), or (copies * size, ...) where the copies differ
    steps: Mapping[str, Arr]  # (size, ...), added once more for each further copy

    def pick(self, key: str, offsets: Arr) -> Arr:
        """Return the values at row offsets within the chunk."""
        values = self.values[key]
        if len(values) != self.size or self.copies == 1:
            return np.asarray(values[offsets])
        copy, row = np.divmod(offsets, self.size)
        step = self.steps.get(key)
        return np.asarray(values[row] if step is None else values[row] + (step[row].T * copy).T)

    def changes(self, key: str) -> Arr:
        """Return the offsets, ascending, at which a column of integers may differ from the row before."""
        values = self.values.get(key, np.zeros(self.size))
        differs = np.diff(values) != 0
        if len(values) == self.size and key in self.steps:
            differs |= np.diff(self.steps[key]) != 0
        within = np.append(0, np.flatnonzero(differs) + 1)
        return np.ravel(np.arange(0, self.size * self.copies, len(values))[:, None] + within)


class Table:
    """The rows of one table."""

    def __init__(self) -> None:
        self.count = 0
        self.chunks: list[Chunk] = []
        self.frozen = 0  # the rows before this one are in chunks
        self.loose: dict[
            str, list[Any]
        ] = {}  # the later rows by column; a list that ends early goes on with the default
        self.opened: dict[str, Any] = {}  # whole columns that were handed out; they override chunks and loose rows
        self.given: set[str] = set()  # columns that some chunk has values for
        self.varied: set[str] = set()  # columns that differ between the copies of some chunk

    def chunk_of(self, row: int) -> Chunk:
        """Return the chunk that holds a row."""
        return self.chunks[bisect.bisect_right(self.chunks, row, key=_start) - 1]


class Tables:
    """All tables of a builder or a model.

    Attributes:
        real: The dtype of floating-point columns.
        world: The world that new rows go into.
    """

    def __init__(self, schema: Schema, real: DTypeLike = np.float64, as_lists: bool = True) -> None:
        self.schema = schema
        self.real = np.dtype(real)
        self.as_lists = as_lists
        self.world = -1
        self.by_name: dict[str, Table] = {}
        self._as_finalized: dict[str, Arr] = {}  # the real columns that were open by then

    def __getstate__(self) -> dict[str, Any]:
        # Plain containers only, so that what was saved does not depend on how these classes are laid out.
        tables = {name: self.freeze(name) for name in self.by_name}
        rows = {name: ([tuple(chunk) for chunk in each.chunks], each.opened) for name, each in tables.items()}
        return {
            "schema": self.schema,
            "real": self.real.name,
            "as_lists": self.as_lists,
            "world": self.world,
            "rows": rows,
            "as_finalized": self._as_finalized,
        }

    def __setstate__(self, saved: dict[str, Any]) -> None:
        vars(self).update(vars(Tables(saved["schema"], saved["real"], saved["as_lists"])), world=saved["world"])
        self._as_finalized = saved.get("as_finalized", {})
        for name, (chunks, opened) in saved["rows"].items():
            for _, size, copies, values, steps in chunks:
                self.add_chunk(name, size, copies, values, steps)
            self[name].opened = opened

    def __getitem__(self, name: str) -> Table:
        table = self.by_name.get(name)
        if table is None:
            if name not in self.schema.world_keys:
                raise KeyError(f"no table {name!r}; there are: {', '.join(self.schema.world_keys)}")
            table = self.by_name[name] = Table()
        return table

    def count(self, name: str) -> int:
        """Return the number of rows of a table."""
        return self[name].count

    def append(self, name: str, row: dict[str, Any]) -> int:
        """Add one row and return its index. The caller has checked `row`, and gives it up."""
        table = self[name]
        row.setdefault(self.schema.world_keys[name], self.world)
        loose, size = table.loose, table.count - table.frozen
        for key, value in row.items():
            values = loose.get(key)
            if values is None or len(values) < size:
                values = self._padded(table, key)
            values.append(value)
        for key, opened in table.opened.items():
            opened.append(row.get(key, self.schema.columns[key].default))
        table.count += 1
        return table.count - 1

    def append_run(self, name: str, count: int, run: dict[str, Sequence[Any]]) -> None:
        """As `append`, for a few rows that are given as `count` values per column."""
        table = self[name]
        run[self.schema.world_keys[name]] = (self.world,) * count
        loose, size = table.loose, table.count - table.frozen
        for key, given in run.items():
            values = loose.get(key)
            if values is None or len(values) < size:
                values = self._padded(table, key)
            values += given
        for key, opened in table.opened.items():
            opened += run.get(key, (self.schema.columns[key].default,) * count)
        table.count += count

    def _padded(self, table: Table, key: str) -> list[Any]:
        """Return a column's values for all loose rows."""
        values = table.loose.setdefault(key, [])
        values += [self.schema.columns[key].default] * (table.count - table.frozen - len(values))
        return values

    def extend(self, name: str, columns: Mapping[str, Any], count: int | None = None) -> Arr:
        """Add many rows, from one array or one shared value per column, and return their indices."""
        count = len(next(iter(columns.values()))) if count is None else count
        values = {self.schema.world_keys[name]: np.full(count, self.world, np.int32)}
        for key, given in columns.items():
            column = self.schema.columns.get(key)
            if column is None or column.table != name:
                raise KeyError(f"table {name!r} has no stored column {key!r}.{self.schema.hint(key)}")
            values[key] = column.convert(given, count)
        start = self.count(name)
        self.add_chunk(name, count, 1, values, {})
        return np.arange(start, start + count)

    def add_chunk(self, name: str, size: int, copies: int, values: Mapping[str, Arr], steps: Mapping[str, Arr]) -> None:
        """Add `copies` runs of `size` rows."""
        if size == 0:
            return
        table = self.freeze(name)
        chunk = Chunk(table.count, size, copies, values, steps)
        table.chunks.append(chunk)
        table.count = table.frozen = table.count + size * copies
        table.given.update(values)
        table.varied.update(key for key, array in values.items() if len(array) != size)
        for key, opened in table.opened.items():
            if key in values:
                opened.extend(listed(self.schema.columns[key], chunk.pick(key, np.arange(size * copies))))
            else:
                opened.extend([self.schema.columns[key].default] * (size * copies))

    def freeze(self, name: str) -> Table:
        """Turn a table's loose rows into a chunk, and return the table."""
        table = self[name]
        if table.count > table.frozen:
            size = table.count - table.frozen
            values = {key: self.schema.columns[key].convert(self._padded(table, key), size) for key in table.loose}
            table.chunks.append(Chunk(table.frozen, size, 1, values, {}))
            table.given.update(values)
            table.frozen, table.loose = table.count, {}
        return table

    def get(self, key: str, row: int) -> Any:
        """Return one value, as Python numbers."""
        column = self.schema.columns[key]
        table = self[column.table]
        if key in table.opened:
            return table.opened[key][row]
        if row >= table.frozen:
            values, place = table.loose.get(key, ()), row - table.frozen
            return values[place] if place < len(values) else column.default
        chunk = table.chunk_of(row)
        if key not in chunk.values:
            return column.default
        if chunk.copies == 1:
            return chunk.values[key][row - chunk.start : row - chunk.start + 1].tolist()[0]
        return chunk.pick(key, np.array([row - chunk.start])).tolist()[0]

    def set(self, key: str, row: int, value: Any) -> None:
        """Replace one value."""
        table = self[self.schema.columns[key].table]
        if row >= table.frozen and key not in table.opened:
            self._padded(table, key)[row - table.frozen] = value
        else:
            self.open(key)[row] = value

    def dtype(self, column: Column) -> np.dtype[Any]:
        """Return the dtype that a column is handed out in."""
        return self.real if column.storage.kind == "f" and column.dtype is None else column.storage

    def read(self, key: str, rows: Arr | None = None) -> Arr:
        """Return a column, or some rows of it, as an array that the caller must not write to."""
        column = self.schema.columns[key]
        table = self.freeze(column.table)
        opened = table.opened.get(key)
        if opened is None:
            return self.read_as_added(key, rows)
        if not isinstance(opened, list):
            return np.asarray(opened if rows is None else opened[rows])
        if rows is None:
            return column.convert(opened, table.count)
        return column.convert([opened[row] for row in np.asarray(rows).tolist()], len(rows))

    def read_as_added(self, key: str, rows: Arr | None = None) -> Arr:
        """As `read`, but without the edits that were made to an opened column."""
        column = self.schema.columns[key]
        table, dtype = self.freeze(column.table), self.dtype(column)
        if key in table.given and len(table.chunks) == 1 and table.chunks[0].copies == 1:
            array = table.chunks[0].values[key]
            return np.asarray(array if rows is None else array[rows], dtype)
        if rows is not None and key in table.given and len(table.chunks) > 2 and len(rows) > table.count // 2:
            return np.asarray(self.read_as_added(key)[rows])  # quicker than finding each row's chunk
        out = np.empty((table.count if rows is None else len(rows), *column.shape), dtype)
        out[...] = column.default
        if key in table.given:
            _fill_all(out, table, key) if rows is None else _fill_rows(out, table, key, np.asarray(rows))
        return out

    def blocks(self, key: str) -> list[Arr]:
        """Return arrays that between them have every value given for a column without references. Copies count once."""
        table = self.freeze(self.schema.columns[key].table)
        if key in table.opened or (key in table.given and table.count < _LONG_CHUNK * len(table.chunks)):
            return [self.read(key)]
        return [chunk.values[key] for chunk in table.chunks if key in chunk.values]

    def runs(self, key: str) -> tuple[Arr, Arr]:
        """Return the first row and the value of each run of equal values in a column of integers."""
        table = self.freeze(self.schema.columns[key].table)
        if key in table.opened or table.count < _LONG_CHUNK * len(table.chunks):
            values = self.read(key)
            rows = np.flatnonzero(np.diff(values, prepend=values[:1] - 1))
            return rows, values[rows]
        rows = np.concatenate([np.zeros(0, int), *(chunk.start + chunk.changes(key) for chunk in table.chunks)])
        values = self.read(key, rows)
        kept = np.flatnonzero(np.diff(values, prepend=values[:1] - 1))
        return rows[kept], values[kept]

    def mark_finalized(self) -> None:
        """Take the present values of the columns of reals and of assets as those that later edits are told from."""
        opened = (self.schema.columns[key] for table in self.by_name.values() for key in table.opened)
        self._as_finalized = {
            each.key: np.array(self.read(each.key))
            for each in opened
            if each.storage.kind == "f" or each.default is None
        }

    def read_unedited(self, key: str, rows: Arr | None = None) -> Arr:
        """As `read`, but with a real column as it was when the model was finalized, or in a builder as it was added."""
        values = self._as_finalized.get(key)
        return self.read_as_added(key, rows) if values is None else values if rows is None else values[rows]

    def edited_rows(self, key: str, among: Arr | None = None) -> Arr:
        """Return the rows of a column, of all or of some, that differ from `read_unedited`."""
        table = self[self.schema.columns[key].table]
        count = table.count if among is None else len(among)
        if key not in table.opened or not count:
            return np.zeros(0, int)
        edited = np.flatnonzero((self.read(key, among) != self.read_unedited(key, among)).reshape(count, -1).any(1))
        return edited if among is None else np.asarray(among[edited])

    def open(self, key: str) -> Any:
        """Return a whole column for editing: a list in a builder, an `Array` in a model. It stays the storage."""
        column = self.schema.columns[key]
        table = self[column.table]
        if key not in table.opened:
            table.opened[key] = self.present(self.read(key), column)
        return table.opened[key]

    def present(self, values: Arr, column: Column | None = None) -> Any:
        """Return a copy of a column in the form that is handed out."""
        if self.as_lists or values.dtype.kind == "O":
            return values.tolist() if column is None else listed(column, values)
        return Array.of(values)

    def keys(self, name: str) -> list[str]:
        """Return the columns of a table that may hold more than their default."""
        table = self.freeze(name)
        return list(table.given | table.opened.keys())

    def finalized(self, real: DTypeLike) -> "Tables":
        """Return an independent copy that hands out arrays."""
        twin = Tables(self.schema.copy(), real, as_lists=False)
        for name in self.by_name:
            table, copy = self.freeze(name), twin[name]
            copy.count, copy.frozen, copy.chunks = table.count, table.count, list(table.chunks)
            copy.given, copy.varied = set(table.given), set(table.varied)
            for key in table.opened:
                column = self.schema.columns[key]
                copy.opened[key] = twin.present(self.read(key).astype(twin.dtype(column)), column)
        return twin


def _start(chunk: Chunk) -> int:
    return chunk.start


def _fill_all(out: Arr, table: Table, key: str) -> None:
    blocks = [values[key] for _, _, copies, values, _ in table.chunks if copies == 1 and key in values]
    if len(blocks) == len(table.chunks):
        np.concatenate(blocks, out=out, casting="unsafe")
        return
    for start, size, copies, values, steps in table.chunks:
        if key not in values:
            continue
        block, span = values[key], out[start : start + size * copies]
        if len(block) == len(span):
            span[...] = block
        elif key in steps:
            span.reshape(copies, *block.shape)[...] = block + np.multiply.outer(np.arange(copies), steps[key])
        else:
            span.reshape(copies, *block.shape)[...] = block


def _fill_rows(out: Arr, table: Table, key: str, rows: Arr) -> None:
    """Visit only the chunks that hold one of `rows`: a model of thousands of unlike worlds has a chunk for each."""
    order = np.argsort(rows, kind="stable")
    ascending, done = rows[order], 0
    while done < len(rows):
        chunk = table.chunk_of(int(ascending[done]))
        end = int(np.searchsorted(ascending, chunk.start + chunk.size * chunk.copies))
        if key in chunk.values:
            out[order[done:end]] = chunk.pick(key, ascending[done:end] - chunk.start)
        done = max(end, done + 1)
