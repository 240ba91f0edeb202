"""A builder's collision filters, which are stored by joint, body and shape, as pairs of shapes."""

from collections.abc import Iterable, Iterator, MutableSequence
from typing import Any

import numpy as np

from kinestage.model.base import BuilderBase
from kinestage.model.pairs import ShapePair, filter_sources, filtered_pairs
from kinestage.model.pruning import rewrite


def set_filtered_pairs(builder: BuilderBase, pairs: Iterable[Iterable[int]]) -> None:
    """Filter exactly these pairs. A joint or a pair of bodies that would filter others too is switched off.

    Bodies that are welded together cannot collide, whatever the list says.
    """
    wanted = {_checked(builder, pair) for pair in pairs}
    builder.settle()
    tables, covered = builder.tables, set()
    standing = {table: np.ones(tables.count(table), bool) for table in ("joint", "body_filter", "body")}
    for table, row, implied in filter_sources(tables):
        standing[table][row] = implied <= wanted
        covered |= implied if standing[table][row] else set()
    rewrite(
        builder,
        {"body_filter": np.flatnonzero(standing["body_filter"]), "shape_filter": np.zeros(0, int)},
        {"joint_collision_filter_parent": tables.read("joint_collision_filter_parent") & standing["joint"]},
    )
    for pair in sorted(wanted - covered):
        builder.add_filter("shape", pair)


def _checked(builder: BuilderBase, pair: Iterable[int]) -> ShapePair:
    first, second = sorted(builder.check_index("shape", shape, "shape", any_world=True) for shape in pair)
    return first, second


class FilterPairs(MutableSequence[ShapePair]):
    """The pairs of shapes that never collide, ascending and each once, as a list whose edits reach the builder."""

    def __init__(self, builder: BuilderBase) -> None:
        self._builder = builder

    def __iter__(self) -> Iterator[ShapePair]:
        return iter(sorted(filtered_pairs(self._builder.tables)))

    def __len__(self) -> int:
        return len(filtered_pairs(self._builder.tables))

    def __getitem__(self, index: Any) -> Any:
        return list(iter(self))[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        pairs = list(iter(self))
        pairs[index] = value
        set_filtered_pairs(self._builder, pairs)

    def __delitem__(self, index: Any) -> None:
        pairs = list(iter(self))
        del pairs[index]
        set_filtered_pairs(self._builder, pairs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FilterPairs | list) and list(iter(self)) == list(other)

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return repr(list(iter(self)))

    def __add__(self, other: Iterable[ShapePair]) -> list[ShapePair]:
        return [*self, *other]

    def insert(self, index: int, value: ShapePair) -> None:
        self.append(value)

    def append(self, value: ShapePair) -> None:
        self._builder.add_filter("shape", tuple(value))

    def remove(self, value: ShapePair) -> None:
        del self[list(iter(self)).index(_checked(self._builder, value))]

    def clear(self) -> None:
        del self[:]
