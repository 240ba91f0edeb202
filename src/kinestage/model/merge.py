"""Copying one builder into another, once or thousands of times."""

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from kinestage import spatial
from kinestage.model import settings
from kinestage.model.base import BuilderBase
from kinestage.model.schema import Column
from kinestage.model.tables import Tables
from kinestage.spatial import IDENTITY, Arr

MAX_WORLDS = 1 << 20
"""The most worlds in one model, and the most copies that one call makes."""

MAX_ROWS = 1 << 27
"""The most rows in one table, over all worlds. One column of poses that long takes 7 GiB."""


class MergeBuilder(BuilderBase):
    """Copies of other builders."""

    _last_scene_world = -1

    def add_builder(self, builder: BuilderBase, xform: Any = None, label_prefix: str | None = None) -> None:
        """Copy a builder into the current world, moved by the pose `xform`. Labels become `label_prefix/label`."""
        self._check_room(builder, 1, new_worlds=False)
        self._merge(builder, np.array([spatial.as_transform(xform)]), [label_prefix], new_worlds=False)

    def add_world(self, builder: BuilderBase, xform: Any = None, label_prefix: str | None = None) -> None:
        """Copy a builder into a new world, as `add_builder` does."""
        self._check_room(builder, 1, new_worlds=True)
        self._merge(builder, np.array([spatial.as_transform(xform)]), [label_prefix], new_worlds=True)

    def replicate(
        self,
        builder: BuilderBase,
        copy_count: int | None = None,
        spacing: Iterable[float] = (0.0, 0.0, 0.0),
        *,
        separate_worlds: bool = True,
        xforms: Sequence[Any] | None = None,
        label_prefixes: Sequence[str | None] | None = None,
        world_count: int | None = None,
    ) -> None:
        """Add many copies of a builder.

        Args:
            builder: What to copy.
            copy_count: How many copies.
            spacing: Pitch [m] of a centred grid along each axis, (3,). Worlds do not interact, so zero is fine.
            separate_worlds: False puts all copies into the current world.
            xforms: One pose per copy, instead of `spacing`.
            label_prefixes: One prefix per copy. Without them, labels repeat.
            world_count: Another name for `copy_count`.
        """
        counts = [
            each for each in (copy_count, world_count, None if xforms is None else len(xforms)) if each is not None
        ]
        if not counts or not hasattr(counts[0], "__index__"):
            raise TypeError(f"replicate needs xforms or a whole number for copy_count, got {copy_count!r}")
        count = operator.index(counts[0])
        if count < 1 or world_count not in (None, count):
            raise ValueError(
                f"copy_count must be one number, at least 1; got {copy_count!r}, world_count={world_count!r}"
            )
        for name, values in (("xforms", xforms), ("label_prefixes", label_prefixes)):
            if values is not None and len(values) != count:
                raise ValueError(f"{name} must have one entry per copy ({count}), got {len(values)}")
        pitch = spatial.as_vector(spacing, 3, "spacing")
        if xforms is not None and any(pitch):
            raise ValueError(f"give xforms or spacing, not both; got spacing={pitch}")
        self._check_room(builder, count, new_worlds=separate_worlds)
        poses = (
            centred_grid(count, pitch) if xforms is None else np.array([spatial.as_transform(pose) for pose in xforms])
        )
        self._merge(builder, poses, () if label_prefixes is None else list(label_prefixes), new_worlds=separate_worlds)

    def _check_room(self, source: BuilderBase, copies: int, *, new_worlds: bool) -> None:
        """Refuse a size that no machine could step, before anything is allocated for it."""
        if not isinstance(source, BuilderBase):
            raise TypeError(f"builder must be a ModelBuilder, got {source!r}")
        if copies + self.world_count * new_worlds > MAX_WORLDS:
            raise ValueError(
                f"{copies:,} copies are too many: a model has at most {MAX_WORLDS:,} worlds. Use several models."
            )
        for name, table in source.tables.by_name.items():
            own = self.tables.by_name.get(name)
            if copies * table.count + (own.count if own else 0) > MAX_ROWS:
                raise ValueError(
                    f"{copies:,} copies of {table.count:,} rows of {name!r} are too many: "
                    f"a table has at most {MAX_ROWS:,} rows. Use several models."
                )

    def _merge(self, source: BuilderBase, poses: Arr, prefixes: Sequence[str | None], *, new_worlds: bool) -> None:
        if new_worlds and self.current_world >= 0:
            raise RuntimeError(f"world {self.current_world} is still open; call end_world() first")
        if source.world_count > 1:
            raise ValueError(f"builder has {source.world_count} worlds; only a builder of one world can be copied")
        source.settle()
        schema = self.tables.schema.copy()
        schema.absorb(source.tables.schema)
        world = self.current_world
        # The first scene in a world brings that world's gravity and medium, unless it has only static shapes.
        fills_world = new_worlds or (
            world >= 0 and not (self._last_scene_world == world and self._has_bodies_in(world))
        )
        values = source.settings.values | next(iter(source.world_settings), {})
        label = {"world_label": values.pop("world_label")} if "world_label" in values else {}
        agreed, turn, per_world = settings.meet(
            self.settings,
            settings.Settings(source.up_axis, values, source.settings.authored),
            schema,
            empty=not any(table.count for table in self.tables.by_name.values()),
            new_world=fills_world,
            first_world=self.world_count == 0 or world == 0,
        )
        if turn is not IDENTITY:
            poses = spatial.transform_multiply(poses, turn)
        chunks = _copies(source.tables, self.tables, poses, prefixes, self.world_count if new_worlds else None)

        self.tables.schema, self.settings, self._last_scene_world = schema, agreed, world
        for chunk in chunks:
            self.tables.add_chunk(*chunk)
        own = label | {
            key: value for key, value in per_world.items() if not np.array_equal(value, agreed.get(key, schema))
        }
        if new_worlds:
            self.world_settings += [own] * len(poses)
        elif fills_world:
            self.world_settings[world] = own | self.world_settings[world]

    def _has_bodies_in(self, world: int) -> bool:
        count = self.tables.count("body")
        return count > 0 and bool(self.tables.get("body_world", count - 1) == world)


def centred_grid(count: int, pitch: Sequence[float]) -> Arr:
    """Return poses on a centred grid that fills the first spaced axis first."""
    poses = np.tile(np.array(IDENTITY), (count, 1))
    axes = np.flatnonzero(pitch).tolist()
    side = math.ceil(count ** (1 / max(len(axes), 1)) - 1e-9)
    for order, axis in enumerate(axes):
        cells = np.arange(count) // side**order % side
        poses[:, axis] = (cells - cells.max() / 2) * pitch[axis]
    return poses


def _copies(
    source: Tables, target: Tables, poses: Arr, prefixes: Sequence[str | None], first_world: int | None
) -> list[tuple[str, int, int, dict[str, Arr], dict[str, Arr]]]:
    """Return the arguments of `add_chunk` for each table. Nothing changes yet, so an error leaves no trace."""
    schema, get = source.schema, functools.cache(source.read)
    placed = _placed(source, poses)
    starts = {name: table.count for name, table in target.by_name.items()}
    chunks = []
    for name in [name for name, table in source.by_name.items() if table.count]:
        size, values, steps = source.count(name), {}, {}
        moved = [key for key in placed if schema.columns[key].table == name]
        for key in {*source.keys(name), *moved, schema.world_keys[name]}:
            column, array = schema.columns[key], placed[key] if key in placed else get(key)
            if column.references == "world":
                array = np.full_like(array, target.world if first_world is None else first_world)
                steps[key] = np.full_like(array, first_world is not None)
            elif column.references is not None:
                array, steps[key] = _offset(column, array, source, starts)
            elif column.label and any(prefixes):
                array = np.array([f"{p}/{text}" if p and text else text for p in prefixes for text in array], object)
            values[key] = array
        chunks.append((name, size, len(poses), values, steps))
    return chunks


def _offset(column: Column, values: Arr, source: Tables, starts: dict[str, int]) -> tuple[Arr, Arr]:
    """Return a reference column for the first copy, and what each further copy adds."""
    first, step = values.copy(), np.zeros_like(values)
    for table, refers in column.targets(values, source.read):
        first[refers] += starts.get(table, 0)
        step[refers] = source.count(table)
    return first, step


def _placed(source: Tables, poses: Arr) -> dict[str, Arr]:
    """Return the columns that the poses change: for one copy where all poses agree, else for each."""
    if (poses == IDENTITY).all():
        return {}
    poses = (poses[:1] if (poses == poses[0]).all() else poses)[:, None]
    get = functools.cache(source.read)
    columns = {
        key: spatial.transform_multiply(poses, get(key))
        for key, column in source.schema.columns.items()
        if column.placed
    }
    for placer in source.schema.placers:
        columns.update(placer(get, poses))
    return {key: values.reshape(-1, *values.shape[2:]) for key, values in columns.items()}
