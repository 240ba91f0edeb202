"""The ordinal store: writes wait, unseen, until the application seals their ordinal."""

import difflib
import operator
import threading
import uuid
from collections import ChainMap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestage.errors import StageError
from kinestage.spatial import Arr
from kinestage.stage.records import AttributeColumn, Prims, StageInfo


@dataclass(frozen=True, eq=False)
class Query:
    """A reusable selection of prims, valid until its stage is populated again.

    Attributes:
        rows: (n,) the prims' rows in `Stage.prims`.
    """

    rows: NDArray[np.intp]
    _prims: Prims = field(repr=False)
    _index: slice | NDArray[np.intp] = field(repr=False)

    @property
    def paths(self) -> list[str]:
        """The prims' paths, in the order of the rows that reads return."""
        return [self._prims.paths[row] for row in self.rows.tolist()]

    def __len__(self) -> int:
        return len(self.rows)


class Sample(NamedTuple):
    """One attribute of n prims, copied out of the stage.

    Attributes:
        values: (n, ...) values; zero or None where the prim has none.
        present: (n,) whether the prim has a value.
        authored: (n,) whether the file or the application gave it, rather than a schema fallback.
        ordinal: (n,) the ordinal at which it was written.
    """

    values: Arr
    present: NDArray[np.bool_]
    authored: NDArray[np.bool_]
    ordinal: NDArray[np.int64]


class Operation:
    """A finished stage operation. The store is synchronous, so there is never anything to wait for."""

    def wait(self) -> None:
        """Return at once."""


class _Write(NamedTuple):
    ordinal: int
    attribute: str
    rows: slice | NDArray[np.intp]
    values: Arr


class _Population(NamedTuple):
    ordinal: int
    prims: Prims
    columns: dict[str, AttributeColumn]
    info: StageInfo


class Stage:
    """The latest value of each prim attribute, in the stage's own units. Safe to share between threads.

    Every write carries an ordinal above the write floor, and becomes visible when the floor reaches it.

    Attributes:
        id: Text that tells this stage from every other.
    """

    def __init__(self) -> None:
        self.id = uuid.uuid4().hex
        self._lock = threading.RLock()
        self._floor = 0
        self._version = 0
        self._sealed = _Population(0, Prims(), {}, StageInfo())
        self._next: _Population | None = None
        self._pending: list[_Write] = []

    @property
    def write_floor(self) -> int:
        """The newest sealed ordinal; 0 before the first seal."""
        return self._floor

    @property
    def structure_version(self) -> int:
        """A count that rises whenever a population is sealed; 0 before the first."""
        return self._version

    @property
    def population_ordinal(self) -> int:
        """The ordinal of the sealed population. A value with a higher one was written by the application."""
        return self._sealed.ordinal

    @property
    def prims(self) -> Prims:
        """The sealed prims: paths, types, applied schemas and parents."""
        return self._sealed.prims

    @property
    def info(self) -> StageInfo:
        """The sealed population's units, up axis, time range and source."""
        return self._sealed.info

    @property
    def attributes(self) -> list[str]:
        """The names of all attributes that have a sealed value on some prim."""
        with self._lock:
            return sorted(name for name, column in self._sealed.columns.items() if column.present.any())

    def query(
        self,
        paths: Iterable[str] | None = None,
        *,
        type_name: str | None = None,
        api_schema: str | None = None,
        under: str | None = None,
    ) -> Query:
        """Select the sealed prims that meet every condition given, in the order of `paths` or else of the file.

        Args:
            paths: Distinct prim paths, all of which must exist.
            type_name: A prim type, such as "Cube".
            api_schema: An applied schema, such as "PhysicsDriveAPI" or "PhysicsDriveAPI:angular".
            under: A prim path; selects it and its descendants.
        """
        with self._lock:
            prims = self._sealed.prims
            rows = np.arange(len(prims.paths)) if paths is None else self._rows_of(paths)
            if type_name is not None:
                rows = rows[prims.of_type(type_name)[rows]]
            if api_schema is not None:
                rows = rows[prims.with_schema(api_schema)[rows]]
            if under is not None and under != "/":
                top = np.arange(len(prims.paths)) == self._rows_of([under.rstrip("/")])[0]
                rows = rows[prims.nearest(top)[rows] >= 0]
        rows.flags.writeable = False
        return Query(rows, prims, as_slice(rows))

    def write(self, prims: Query, attribute: str, values: Any, ordinal: int) -> Operation:
        """Write one row of `values` per prim, to appear when the floor reaches `ordinal`. The values are copied.

        Rows of numbers must have the shape that the attribute already has; a new attribute takes that of its first
        write. A relationship's row is a sequence of prim paths.
        """
        return self.write_many([(prims, attribute, values)], ordinal)

    def write_many(self, writes: Iterable[tuple[Query, str, Any]], ordinal: int) -> Operation:
        """Make several writes, each the `(prims, attribute, values)` of `write`: all of them, or on an error none."""
        with self._lock:
            ordinal = self._above_floor(ordinal)
            if self._next is not None and ordinal >= self._next.ordinal:
                raise StageError(
                    f"cannot write at ordinal {ordinal}: the population at ordinal {self._next.ordinal} replaces "
                    "these prims. Seal it, then query again."
                )
            columns, checked = ChainMap({}, self._sealed.columns), []
            for prims, attribute, values in writes:
                self._check_current(prims)
                if not isinstance(attribute, str) or not attribute:
                    raise TypeError(f"attribute must be a name, got {attribute!r}")
                rows = _as_rows(values, len(prims), attribute, columns.get(attribute))
                if attribute not in columns:
                    columns[attribute] = AttributeColumn.empty(len(self.prims.paths), rows.shape[1:], rows.dtype)
                checked.append(_Write(ordinal, attribute, prims._index, rows))
            self._sealed.columns.update(columns.maps[0])
            self._pending += checked
        return Operation()

    def advance_write_floor(self, ordinal: int) -> Operation:
        """Seal all writes at or below `ordinal`, at once for every reader. The floor never goes down."""
        with self._lock:
            ordinal = _as_ordinal(ordinal)
            if ordinal < self._floor:
                raise StageError(f"cannot lower the write floor from {self._floor} to {ordinal}")
            for write in sorted((w for w in self._pending if w.ordinal <= ordinal), key=lambda w: w.ordinal):
                column = self._sealed.columns[write.attribute]
                column.values[write.rows] = write.values
                column.present[write.rows] = column.authored[write.rows] = True
                column.ordinal[write.rows] = write.ordinal
            self._pending = [write for write in self._pending if write.ordinal > ordinal]
            if self._next is not None and self._next.ordinal <= ordinal:
                self._sealed, self._next = self._next, None
                self._version += 1
            self._floor = ordinal
        return Operation()

    def read(self, prims: Query, attribute: str, ordinal: int | None = None) -> Arr:
        """Return a copy of `attribute`, one row per prim, as of `ordinal` (None: the sealed floor).

        Raises:
            StageError: A prim has no such value, `ordinal` is above the floor, or the value was replaced since.
        """
        values, present, _, _ = self.sample(prims, attribute, ordinal)
        if not present.all():
            path = prims.paths[int(np.argmin(present))]
            raise StageError(
                f"{path} has no sealed value for {attribute!r}.{_suggestion(attribute, self.attributes)} "
                "Stage.sample tells which prims have one."
            )
        return values

    def sample(self, prims: Query, attribute: str, ordinal: int | None = None) -> Sample:
        """Like `read`, but also for prims with no value, and with each value's origin and ordinal."""
        with self.reading(ordinal) as ordinal:
            self._check_current(prims)
            column, index = self._sealed.columns.get(attribute), prims._index
            if column is None:
                column, index = AttributeColumn.empty(len(prims), (), float), slice(None)
            parts: tuple[Arr, ...] = (column.values, column.present, column.authored, column.ordinal)
            sample = Sample(*(p[index].copy() if isinstance(index, slice) else p.take(index, axis=0) for p in parts))
            if ordinal < self._floor and (newer := sample.ordinal > ordinal).any():
                row = int(np.argmax(newer))
                raise StageError(
                    f"cannot read {attribute!r} of {prims.paths[row]} at ordinal {ordinal}: it was replaced at ordinal "
                    f"{sample.ordinal[row]}, and the stage keeps no history. Read with ordinal=None."
                )
        return sample._replace(values=_stacked(sample.values, sample.present))

    @contextmanager
    def reading(self, ordinal: int | None = None) -> Iterator[int]:
        """Hold off other threads' writes and seals, so that the calls inside see one state. Yields the ordinal read."""
        with self._lock:
            ordinal = self._floor if ordinal is None else _as_ordinal(ordinal)
            if ordinal > self._floor:
                raise StageError(
                    f"cannot read at ordinal {ordinal}: the write floor is {self._floor}. "
                    f"Call advance_write_floor({ordinal}) first."
                )
            if ordinal < self._sealed.ordinal:
                raise StageError(f"cannot read at ordinal {ordinal}: the stage was populated at {self._sealed.ordinal}")
            yield ordinal

    def replace_contents(
        self, prims: Prims, columns: dict[str, AttributeColumn], info: StageInfo, ordinal: int
    ) -> None:
        """Replace all prims and values when the floor reaches `ordinal`. This is how `population` writes."""
        with self._lock:
            ordinal = self._above_floor(ordinal)
            if self._next is not None:
                raise StageError(f"the population at ordinal {self._next.ordinal} is not sealed yet; seal it first")
            if any(write.ordinal > ordinal for write in self._pending):
                raise StageError(f"cannot populate at ordinal {ordinal}: later writes to the old prims are pending")
            for column in columns.values():
                column.ordinal[:] = ordinal
            self._next = _Population(ordinal, prims, columns, info)

    def _above_floor(self, ordinal: int) -> int:
        ordinal = _as_ordinal(ordinal)
        if ordinal <= self._floor:
            raise StageError(f"cannot write at ordinal {ordinal}: it is sealed. Use {self._floor + 1} or above.")
        return ordinal

    def _check_current(self, query: Query) -> None:
        if not isinstance(query, Query):
            raise TypeError(f"prims must come from Stage.query, got {type(query).__name__}")
        if query._prims is not self._sealed.prims:
            raise StageError("the query is from another stage, or from before this one was populated; query again")

    def _rows_of(self, paths: Iterable[str]) -> NDArray[np.intp]:
        paths = [paths] if isinstance(paths, str) else [str(path) for path in paths]
        known = self._sealed.prims.rows
        missing = [path for path in paths if path not in known]
        if missing:
            unsealed = self._next is not None
            hint = " The population is not sealed yet." if unsealed else _suggestion(missing[0], known)
            raise StageError(f"the stage has no prim at {', '.join(missing[:5])}.{hint}")
        rows = np.array([known[path] for path in paths], np.intp)
        if len(set(paths)) < len(paths):
            raise ValueError(f"paths holds {self.prims.paths[np.bincount(rows).argmax()]} more than once")
        return rows


def _as_ordinal(ordinal: Any) -> int:
    if isinstance(ordinal, bool) or not hasattr(ordinal, "__index__"):
        raise TypeError(f"ordinal must be an integer, got {ordinal!r}")
    number = operator.index(ordinal)
    if not 0 <= number < 2**63:
        raise StageError(f"ordinal must be from 0 to 2**63 - 1, got {number}")
    return number


def _suggestion(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(known)[:2000], n=1)
    return f" Did you mean {close[0]!r}?" if close and close[0] != name else ""


def as_slice(rows: NDArray[np.intp]) -> slice | NDArray[np.intp]:
    """Evenly spaced rows as a slice, which NumPy copies several times faster."""
    step = int(rows[1] - rows[0]) if len(rows) > 1 else 1
    if len(rows) and step > 0 and (np.diff(rows) == step).all():
        return slice(int(rows[0]), int(rows[-1]) + 1, step)
    return rows


def _as_rows(values: Any, count: int, attribute: str, column: AttributeColumn | None) -> Arr:
    """Copy `values` into the form of `column`, refusing what would not fit."""
    if isinstance(values, str) or not hasattr(values, "__len__") or len(values) != count:
        raise ValueError(f"{attribute!r} needs one row for each of the {count} prims, got {values!r:.80}")
    if column is None or column.values.dtype != object:
        rows = _numbers(values)
        if rows is not None and column is None:
            return rows if rows.dtype == bool else rows.astype(float, copy=False)
        if column is not None:
            shape, dtype = (count, *column.values.shape[1:]), column.values.dtype
            if count == 0:
                return np.zeros(shape, dtype)
            if rows is None or rows.shape != shape:
                raise ValueError(f"{attribute!r} needs numbers of shape {shape}, got {values!r:.80}")
            with np.errstate(invalid="ignore"):
                converted = rows.astype(dtype, copy=False)
            if dtype.kind != "f" and not np.array_equal(converted, rows):
                raise ValueError(f"{attribute!r} holds values of type {dtype}, got {values!r:.80}")
            return converted
    return np.fromiter((_frozen(value) for value in values), object, count)


def _numbers(values: Any) -> Arr | None:
    try:
        array = np.array(values)
    except ValueError:  # rows of different lengths
        return None
    return array if array.dtype.kind in "biuf" else None


def _frozen(value: Any) -> Any:
    """An immutable copy of one row of an object column, so that readers can share it."""
    if isinstance(value, str) or not hasattr(value, "__len__"):
        return value
    array = _numbers(value) if len(value) else None
    if array is None:
        return tuple(value)
    array.flags.writeable = False
    return array


def _stacked(values: Arr, present: NDArray[np.bool_]) -> Arr:
    """Plain numbers where the prims asked for hold scalars, although others hold something else under that name."""
    if values.dtype != object or not present.any() or not all(isinstance(v, int | float) for v in values[present]):
        return values
    return np.array(np.where(present, values, False).tolist())
