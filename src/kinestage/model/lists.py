"""The lists that columns of poses and of labels are handed out in."""

import sys
from collections.abc import Iterable
from typing import Any, SupportsIndex

from kinestage.model.schema import Column
from kinestage.spatial import Arr, Transform, as_direction, as_transform, as_vector


class PoseList(list[float]):
    """A pose as seven floats that can be edited in place: position [m], then an xyzw quaternion."""

    __slots__ = ()

    @property
    def p(self) -> tuple[float, ...]:
        """The position [m], (3,)."""
        return tuple(self[:3])

    @p.setter
    def p(self, position: Iterable[float]) -> None:
        self[:3] = as_vector(position, 3, "p")

    @property
    def q(self) -> tuple[float, ...]:
        """The orientation, xyzw, (4,)."""
        return tuple(self[3:])

    @q.setter
    def q(self, orientation: Iterable[float]) -> None:
        self[3:] = as_direction(orientation, "q", 4)

    def __mul__(self, other: Any) -> Any:
        return as_transform(self) * other


class Labels(list[str]):
    """Labels, among which `index` also finds an element by a path such as "robot/worldbody/arm/hand"."""

    __slots__ = ()

    def index(self, label: str, start: SupportsIndex = 0, stop: SupportsIndex = sys.maxsize) -> int:
        """Return the first row with this label, or else the only one whose label is the last part of this path."""
        if not isinstance(label, str) or "/" not in label or label.startswith("/") or label in self:
            return super().index(label, start, stop)
        name = label.rpartition("/")[2]
        if (count := self.count(name)) != 1:
            raise ValueError(f"no label is {label!r}, and {count} are {name!r}; imports are labelled with plain names")
        return super().index(name, start, stop)


def listed(column: Column, values: Arr) -> list[Any]:
    """Return a column's values as Python's."""
    if column.label:
        return Labels(values.tolist())
    return list(map(PoseList, values.tolist())) if type(column.default) is Transform else values.tolist()
