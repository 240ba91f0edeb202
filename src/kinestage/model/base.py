"""The part of the builder that every other part uses: tables, settings, worlds and custom attributes."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from kinestage import spatial
from kinestage.errors import diagnose
from kinestage.model.access import ColumnOwner, every_row
from kinestage.model.columns import CORE_TABLES, declare_core
from kinestage.model.configs import CustomAttribute, CustomFrequency, JointDofConfig, ShapeConfig
from kinestage.model.enums import Axis, JointType
from kinestage.model.schema import SETTINGS_TABLES, Column, RowsOf, Schema
from kinestage.model.settings import GRAVITY, Settings
from kinestage.model.tables import Tables

Custom = Mapping[str, Any] | None


class BuilderBase(ColumnOwner):
    """Tables, settings, worlds and custom attributes."""

    base_schema = Schema([declare_core])

    def __init__(self, up_axis: Axis | str | None = None, gravity: Iterable[float] | None = None) -> None:
        self.settings = Settings()
        self.default_shape_cfg = ShapeConfig()
        self.default_joint_cfg = JointDofConfig()
        self.rigid_gap = 0.0
        self.balance_inertia = True
        self.bound_mass: float | None = None
        self.bound_inertia: float | None = None
        self.world_settings: list[dict[str, Any]] = []
        self._presets: dict[str, dict[int, Any]] = {}
        self._spellings = {}
        self.tables = Tables(self.base_schema.copy())
        if up_axis is not None:
            self.up_axis = up_axis  # type: ignore[assignment]
        if gravity is not None:
            self.gravity = tuple(spatial.as_vector(gravity, 3, "gravity"))

    def blank(self) -> Self:
        """Return an empty builder with this one's declarations and default configurations."""
        twin = type(self)()
        twin.tables.schema = self.tables.schema.copy()
        twin.default_shape_cfg, twin.default_joint_cfg = self.default_shape_cfg.copy(), self.default_joint_cfg.copy()
        twin.rigid_gap = self.rigid_gap
        return twin

    @property
    def up_axis(self) -> Axis:
        """The axis that points up."""
        return self.settings.up_axis

    @up_axis.setter
    def up_axis(self, axis: Axis) -> None:
        self.settings.up_axis = Axis.from_any(axis)
        self.settings.chosen.add("up_axis")

    @property
    def up_vector(self) -> tuple[float, ...]:
        """The unit vector that points up, (3,)."""
        return self.up_axis.to_vector()

    @property
    def gravity(self) -> tuple[float, ...]:
        """Gravity [m/s²] in world axes, (3,), for worlds that have none of their own."""
        return tuple(self.settings.get(GRAVITY, self.tables.schema))

    @gravity.setter
    def gravity(self, gravity: tuple[float, ...]) -> None:
        self.settings.choose(GRAVITY, spatial.as_vector(gravity, 3, "gravity"))

    @property
    def world_gravity(self) -> tuple[tuple[float, ...], ...]:
        """Each world's gravity [m/s²] in world axes, (worlds, 3); one row before any world is begun."""
        return tuple(tuple(world.get(GRAVITY, self.gravity)) for world in self.world_settings or [{}])

    @world_gravity.setter
    def world_gravity(self, gravity: Any) -> None:
        if np.ndim(gravity) < 2:
            self.gravity = gravity
        elif len(gravity) != max(self.world_count, 1):
            raise ValueError(f"world_gravity needs a vector for each of {self.world_count} worlds, got {len(gravity)}")
        else:
            for world, vector in enumerate(gravity):
                self.set_row(GRAVITY, world, vector)

    @property
    def current_world(self) -> int:
        """The world that new elements go into; -1, the global world, outside `begin_world` and `end_world`."""
        return self.tables.world

    @property
    def world_count(self) -> int:
        """The number of worlds begun so far."""
        return len(self.world_settings)

    def get_field(self, key: str) -> Any:
        """Return a column by key as a live list, or the value of a scene-wide setting."""
        column = self.tables.schema.columns.get(key)
        if column is not None and column.table in SETTINGS_TABLES:
            return self.settings.get(key, self.tables.schema)
        return super().get_field(key)

    def set_field(self, key: str, values: Any) -> None:
        """Replace all values of a column, or choose a scene-wide setting."""
        column = self.tables.schema.columns.get(key)
        if column is not None and column.table in SETTINGS_TABLES:
            self.settings.choose(key, self._value(key, values))
        else:
            super().set_field(key, values)

    def set_row(self, key: str, row: int, value: Any) -> None:
        """Replace one value of a column. One for a row that is yet to come is kept for it."""
        table, value = self.table_of(key), self._value(key, value)
        if table == "once" or (table == "world" and not (row or self.world_count)):
            self.settings.choose(key, value)
        elif table == "world" and row < self.world_count:
            self.world_settings[row] = self.world_settings[row] | {key: value}
        elif table != "world" and row < self.tables.count(table):
            self.get_field(key)[row] = value
        else:
            self._presets.setdefault(key, {})[row] = value

    def take_tables(self, tables: Tables) -> None:
        """Replace the tables of a settled builder. The lists that were handed out show the new rows."""
        for name, table in self.tables.by_name.items():
            for key, handed in table.opened.items():
                handed[:] = tables.open(key)
                tables[name].opened[key] = handed
        self.tables = tables
        for key, (handed, _) in self._spellings.items():
            values = self._derive(key)
            handed[:] = values.tolist()
            self._spellings[key] = handed, values

    def begin_world(
        self, label: str | None = None, attributes: Custom = None, gravity: Iterable[float] | None = None
    ) -> None:
        """Start a world. Worlds do not interact, but all share the global world's shapes.

        Args:
            label: The world's name.
            attributes: Values of per-world attributes, such as `mujoco:wind`.
            gravity: This world's gravity [m/s²] in world axes, (3,).
        """
        if self.current_world >= 0:
            raise RuntimeError(f"world {self.current_world} is still open; call end_world() first")
        values = self.check_custom(attributes, "world")
        if gravity is not None:
            values[GRAVITY] = spatial.as_vector(gravity, 3, "gravity")
        if label is not None:
            values["world_label"] = label
        self.tables.world = self.world_count
        self.world_settings.append(values)

    def end_world(self) -> None:
        """Finish the open world."""
        if self.current_world < 0:
            raise RuntimeError("no world is open; call begin_world() first")
        self.tables.world = -1

    def check_index(self, table: str, index: Any, name: str, *, world_ok: bool = False, any_world: bool = False) -> int:
        """Return `index` if it is a row of `table` in the current or the global world, or -1 where `world_ok`."""
        if isinstance(index, bool) or not hasattr(index, "__index__"):
            raise TypeError(f"{name} must be an integer index, got {index!r}")
        row, count = operator.index(index), self.tables[table].count
        if row == -1 and world_ok:
            return row
        if not 0 <= row < count:
            raise IndexError(f"{name}={row} is out of range: the builder has {count} rows of {table!r}")
        if self.world_settings and not any_world:
            world = self.tables.get(self.tables.schema.world_keys[table], row)
            if world not in (-1, self.current_world):
                raise ValueError(
                    f"{name}={row} belongs to world {world}, but the current world is {self.current_world}"
                )
        return row

    def add_filter(self, table: str, pair: Sequence[int]) -> None:
        """Keep two rows of "shape" or of "body" from colliding."""
        rows = [self.check_index(table, row, table, world_ok=table == "body", any_world=True) for row in pair]
        if len(rows) != 2:
            raise ValueError(f"a filter takes two rows of {table!r}, got {pair!r}")
        worlds = {self.tables.get(f"{table}_world", row) for row in rows if row >= 0} - {-1}
        if len(worlds) < 2:  # different worlds never meet anyway
            row = {
                f"{table}_filter_pair": tuple(rows),
                f"{table}_filter#world": max(worlds, default=self.current_world),
            }
            self.tables.append(f"{table}_filter", row)

    def add_custom_attribute(self, attribute: CustomAttribute) -> None:
        """Declare a column. Declaring the same one again does nothing."""
        column = attribute.column()
        if column.references not in (None, *self.tables.schema.world_keys):
            raise ValueError(
                f"references={column.references!r} must be one of {', '.join(self.tables.schema.world_keys)}"
            )
        if ":" not in column.key and column.key in dir(type(self)):
            raise ValueError(f"{column.key!r} is a built-in attribute; choose another name or a namespace")
        self.tables.schema.add_column(column)
        if attribute.values is not None:
            given = attribute.values
            rows = dict(given) if isinstance(given, Mapping) else dict(enumerate(given))
            self._presets[column.key] = {row: self._value(column.key, value) for row, value in rows.items()}

    def add_custom_frequency(self, frequency: CustomFrequency) -> None:
        """Declare a table. Declaring the same one again does nothing."""
        self.tables.schema.add_table(frequency.key)

    def has_custom_attribute(self, key: str) -> bool:
        """Return whether `namespace:name` is declared."""
        return key in self.tables.schema.columns or key in self.tables.schema.derived

    def get_custom_frequency_keys(self) -> set[str]:
        """Return the keys of the tables beyond the core ones."""
        return self.tables.schema.world_keys.keys() - CORE_TABLES

    @property
    def _custom_frequency_counts(self) -> dict[str, int]:
        """The number of rows in each table beyond the core ones."""
        return {table: self.tables.count(table) for table in self.get_custom_frequency_keys()}

    def add_custom_values(self, **values: Any) -> dict[str, int]:
        """Add one row to each custom table that the keys belong to, and return the row of each key.

        None stands for the default. A column that refers to worlds gets the current one, unless it is given.
        """
        return self.add_custom_values_batch([values])[0]

    def add_custom_values_batch(self, entries: Iterable[Mapping[str, Any]]) -> list[dict[str, int]]:
        """Call `add_custom_values` for each entry; on an error, none is added."""
        custom = self.get_custom_frequency_keys()
        worlds = [each for each in self.tables.schema.extra if isinstance(each, Column) and each.references == "world"]
        checked = []
        for entry in entries:
            rows: dict[str, dict[str, Any]] = {}
            for key, value in entry.items():
                table = self.table_of(key)
                if table not in custom:
                    raise TypeError(f"{key!r} has the built-in frequency {table!r}; pass it as custom_attributes=")
                row = rows.setdefault(table, {})
                if value is not None:
                    row[key] = self._value(key, value)
            for column in (column for column in worlds if column.table in rows):
                rows[column.table].setdefault(column.key, self.current_world)
            checked.append(([*entry, *(column.key for column in worlds if column.table in rows)], rows))
        results = []
        for keys, rows in checked:
            added = {table: self.tables.append(table, row) for table, row in rows.items()}
            results.append({key: added[self.table_of(key)] for key in keys})
        return results

    def table_of(self, key: str) -> str:
        """Return the table of a declared attribute."""
        schema = self.tables.schema
        declared = schema.columns.get(key) or schema.derived.get(key)
        if declared is None:
            raise AttributeError(
                f"custom attribute {key!r} is not declared; use add_custom_attribute.{schema.hint(key)}"
            )
        return declared.table

    def check_custom(self, custom: Custom, table: str) -> dict[str, Any]:
        """Return `custom_attributes` for one row of `table`, checked and converted."""
        checked = {}
        for key, value in (custom or {}).items():
            if self.table_of(key) != table:
                raise ValueError(f"custom attribute {key!r} has frequency {self.table_of(key)!r}, not {table!r}")
            checked[key] = self._value(key, value)
        return checked

    def add_row(self, table: str, row: dict[str, Any], custom: dict[str, Any]) -> int:
        """Add a row with the result of `check_custom`, and return its index."""
        if not custom:
            return self.tables.append(table, row)
        derived = self.tables.schema.derived
        index = self.tables.append(table, row | {key: value for key, value in custom.items() if key not in derived})
        for key in custom.keys() & derived.keys():
            self.get_field(key)[index] = custom[key]
        return index

    def _value(self, key: str, value: Any) -> Any:
        column = self.tables.schema.columns.get(key)
        if column is None:
            return float(value)
        if value is None:
            return column.default
        if column.storage.kind == "O":
            return value
        array = column.convert([value], 1)
        if isinstance(value, str) or np.isnan(array).any() or (array.dtype.kind != "f" and np.any(array[0] != value)):
            raise ValueError(f"{key} must be like {column.default!r}, got {value!r}")
        return array.tolist()[0]

    def settle(self, rows_of: RowsOf = every_row) -> None:
        """Apply the values given with declarations, and fold in edits of derived columns."""
        for key, rows in self._presets.items():
            table = self.table_of(key)
            for row in sorted(rows):
                if table == "once":
                    self.settings.choose(key, rows.pop(row))
                elif table == "world" and row < self.world_count:
                    self.world_settings[row] = {key: rows.pop(row)} | self.world_settings[row]
                if row in rows and row >= (count := self._custom_frequency_counts.get(table, row + 1)):
                    self.tables.extend(table, {}, row + 1 - count)
                if row in rows and row < self.tables.count(table):
                    self.tables.set(key, row, rows.pop(row))
        super().settle(rows_of)
        for body_key, joint_key in (("body_q", "joint_q"), ("body_qd", "joint_qd")):
            self._report_ignored(body_key, joint_key)

    def _report_ignored(self, body_key: str, joint_key: str) -> None:
        """Say so if a free body's pose or velocity was edited, but no joint was: a state starts from the joints."""
        edited = self.tables.edited_rows(body_key)
        if len(edited) and not len(self.tables.edited_rows(joint_key)):
            carried = edited[
                np.isin(edited, self.tables.read("joint_child")[self.tables.read("joint_type") == JointType.FREE])
            ]
            if len(carried):
                where = self.describe("body", int(carried[0]))
                diagnose("body-state-ignored", f"{where}: editing {body_key} has no effect; edit {joint_key} instead")
