"""Declarations of tables and columns, which drive adding, merging, replicating and finalizing."""

import difflib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from kinestage.model.enums import AttributeAssignment
from kinestage.spatial import Arr

Getter: TypeAlias = Callable[[str], Arr]
Placer: TypeAlias = Callable[[Getter, Arr], dict[str, Arr]]
"""Given a scene's columns and poses (copies, 1, 7), returns the columns that moving it changes, (copies, rows, ...)."""

RowsOf: TypeAlias = Callable[[str], Arr | None]
"""Given a table, returns the rows to look at, or None for all."""

SETTINGS_TABLES = ("once", "world")


@dataclass(frozen=True)
class Switch:
    """A reference whose table depends on another column of the same row."""

    selector: str
    tables: Mapping[int, str]


@dataclass(frozen=True, eq=False)
class Column:
    """One field of one table.

    Attributes:
        key: The name, as `namespace:name` outside the core.
        table: The table's name.
        default: The value of a row that gives none. It also fixes the shape and the dtype.
        unit: The unit, and the frame where there is one.
        references: The table whose rows the values index; -1 means none. Merging offsets them.
        assignment: Whether each state or each control gets a copy.
        live_key: The name of that copy, where it differs.
        placed: The values are poses in the world, which move with the scene when it is added under a transform.
        directed: The values of this setting are vectors in world axes, which turn with the up axis.
        label: The values are labels, which take the prefix given on merging.
        dtype: Overrides the default's dtype, and is kept when the model is finalized in another precision.
    """

    key: str
    table: str
    default: Any
    unit: str = ""
    references: str | Switch | None = None
    assignment: AttributeAssignment = AttributeAssignment.MODEL
    live_key: str | None = None
    placed: bool = False
    directed: bool = False
    label: bool = False
    dtype: Any = None
    shape: tuple[int, ...] = field(init=False)
    storage: np.dtype[Any] = field(init=False)

    def __post_init__(self) -> None:
        sample = np.asarray(self.default)
        storage = self.dtype or {"f": np.float64, "i": np.int32, "b": np.bool_}.get(sample.dtype.kind, object)
        object.__setattr__(self, "shape", sample.shape)
        object.__setattr__(self, "storage", np.dtype(storage))

    def convert(self, values: Any, rows: int) -> Arr:
        """Return `values` as a new array of `rows` rows in this column's dtype and shape."""
        if self.storage.kind == "O":
            if isinstance(values, str) or not isinstance(values, Iterable):
                return np.full(rows, values, object)
            array = np.fromiter(values, object)
        else:
            try:
                array = np.array(values, self.storage)
            except (TypeError, ValueError, OverflowError) as error:
                raise ValueError(f"each {self.key} must be like {self.default!r}: {error}") from None
        shape = (rows, *self.shape)
        if array.shape == self.shape:
            return np.broadcast_to(array, shape).copy()
        if array.size != np.prod(shape) or len(array) != rows:
            raise ValueError(f"{self.key} must have shape {shape}, got {array.shape}")
        return array.reshape(shape)

    def targets(self, values: Arr, get: Getter) -> list[tuple[str, Arr]]:
        """Return each table that `values` refer to, with a mask of the entries that do."""
        if self.references is None or self.references == "world":
            return []
        if isinstance(self.references, str):
            return [(self.references, values >= 0)]
        selector = get(self.references.selector)
        selector = selector.reshape(selector.shape + (1,) * (values.ndim - selector.ndim))
        return [(table, (selector == kind) & (values >= 0)) for kind, table in self.references.tables.items()]


@dataclass(frozen=True)
class Derived:
    """A second spelling of a stored fact. It is computed when read, and edits to it are folded back.

    Attributes:
        read: Computes all rows from the stored columns.
        write: Given the stored columns and all rows of this one, returns new stored columns. None: edits are refused.
        stored: The stored column, for messages.
        exclusive: Whether editing both spellings of one row to different ends is an error.
        non_negative: Whether a negative or NaN edit is an error.
    """

    key: str
    table: str
    stored: str
    read: Callable[[Getter], Arr]
    write: Callable[[Getter, Arr], dict[str, Arr]] | None = None
    exclusive: bool = True
    non_negative: bool = False


class Schema:
    """The tables and columns of one builder or model, and the hooks through which a solver's columns take part.

    Attributes:
        placers: Move columns with a scene that is added under a transform.
        settlers: Given a builder or a model, draw the consequences of edits to some of its rows.
        advisers: Given a builder's tables and the settings that have a value, return those that its rows call for.
        finishers: Complete a new model.
        state_completers: Given a model and a state, add the fields whose sizes only a solver knows.
        model_arrays: By key, compute a read-only array of a model.
    """

    def __init__(self, extensions: Iterable[Callable[["Schema"], None]] = (), extra: Iterable[Any] = ()) -> None:
        self.world_keys: dict[str, str] = {}
        self.label_keys: dict[str, str] = {}
        self.columns: dict[str, Column] = {}
        self.derived: dict[str, Derived] = {}
        self.placers: list[Placer] = []
        self.settlers: list[Callable[[Any, RowsOf], None]] = []
        self.advisers: list[Callable[[Any, Mapping[str, Any]], dict[str, Any]]] = []
        self.finishers: list[Callable[[Any], None]] = []
        self.state_completers: list[Callable[[Any, Any], None]] = []
        self.model_arrays: dict[str, Callable[[Any], Arr]] = {}
        self.extensions: list[Callable[[Schema], None]] = []
        self.extra: list[Column | str] = []
        for extension in extensions:
            self.extend(extension)
        for item in extra:
            self.add_table(item) if isinstance(item, str) else self.add_column(item)

    def __reduce__(self) -> tuple[Any, ...]:
        # Built-in declarations are named, not stored, so a saved model gains the columns of a later release.
        return Schema, (self.extensions, self.extra)

    def copy(self) -> "Schema":
        twin = Schema()
        vars(twin).update({name: value.copy() for name, value in vars(self).items()})
        return twin

    def extend(self, extension: Callable[["Schema"], None]) -> None:
        """Run a module-level function that declares tables and columns, unless it has run before."""
        if extension not in self.extensions:
            own = len(self.extra)
            extension(self)
            del self.extra[own:]
            self.extensions.append(extension)

    def add_table(self, name: str, world_key: str | None = None) -> None:
        """Declare a table, with the column that says which world each row is in."""
        if name not in self.world_keys:
            self.world_keys[name] = world_key = world_key or f"{name}#world"
            self.columns[world_key] = Column(world_key, name, -1, references="world")
            self.extra.append(name)

    def add_column(self, column: Column) -> None:
        """Declare a column. Declaring the same one again does nothing."""
        known = self.columns.get(column.key)
        if known is not None:
            facts = ("table", "shape", "storage", "references", "assignment")
            differing = [fact for fact in facts if getattr(known, fact) != getattr(column, fact)]
            if differing or not np.array_equal(known.default, column.default):
                raise ValueError(f"{column.key!r} is already declared with another {(*differing, 'default')[0]}")
            return
        if column.key in self.derived:
            raise ValueError(f"{column.key!r} is a built-in attribute; choose another name or a namespace")
        if column.table not in self.world_keys:
            raise ValueError(f"{column.key!r} has unknown frequency {column.table!r}; call add_custom_frequency first")
        self.columns[column.key] = column
        self.extra.append(column)
        if column.label:
            self.label_keys.setdefault(column.table, column.key)

    def declare(self, table: str, world_key: str | None = None) -> Callable[..., None]:
        """Declare a table, and return a function `(key, default, unit, **options)` that declares its columns."""
        self.add_table(table, world_key)

        def column(key: str, default: Any, unit: str = "", **options: Any) -> None:
            self.add_column(Column(key, table, default, unit, **options))

        return column

    def absorb(self, other: "Schema") -> None:
        """Declare all that `other` declares."""
        for extension in other.extensions:
            self.extend(extension)
        for item in other.extra:
            self.add_table(item) if isinstance(item, str) else self.add_column(item)

    def hint(self, key: str) -> str:
        """Return a sentence that offers the declared keys nearest to a mistyped one."""
        near = difflib.get_close_matches(key, [*self.columns, *self.derived], 3)
        return f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
