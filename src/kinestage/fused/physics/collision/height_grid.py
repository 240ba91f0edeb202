"""The surface of a height field, in its own axes: a grid of heights, with two triangles in each cell."""

from collections.abc import Iterator
from typing import NamedTuple

from kinestage.fused.physics.algebra import Vec, cross, norm, vec
from kinestage.fused.physics.box_tree import Box
from kinestage.fused.physics.collision.primitives import Geom
from kinestage.fused.physics.model import TracedModel
from kinestage.jit import Kind, Mask, Real, Var, clip, equal, floor, maximum, repeat_while, to_index, where


class Triangle(NamedTuple):
    """Three corners, anticlockwise from above. Each has its position [m], then its column and its row."""

    a: Vec
    b: Vec
    c: Vec

    @property
    def corners(self) -> tuple[Vec, Vec, Vec]:
        """The positions."""
        return self.a[:3], self.b[:3], self.c[:3]

    def edges(self) -> list[tuple[Vec, Vec]]:
        """Return where each edge starts, and the way to its end."""
        a, b, c = self.corners
        return [(a, b - a), (b, c - b), (c, a - c)]

    def normal(self) -> Vec:
        """Return the upward unit normal."""
        a, b, c = self.corners
        across = cross(b - a, c - a)
        return Vec(across / norm(across))

    def turned(self, lanes: Mask) -> "Triangle":
        """Return the triangle that starts at the next corner in some lanes."""
        return Triangle(*(where(lanes, new, old) for new, old in zip((self.b, self.c, self.a), self)))


class HeightGrid:
    """The height field that each lane has, about a point of the world. That keeps float32 precise on wide terrain."""

    def __init__(self, m: TracedModel, field: Geom, origin: Vec) -> None:
        size, self._origin = Vec(m.array("hfield_size").row(field.dataid, 4)), field.mat.T @ (origin - field.pos)
        self._half, self._top, self._base = size[:2], size[2], size[3]
        self._cells = Vec(m.array("hfield_cells").row(field.dataid, 2))
        self._spacing = Vec(2 * half / cells for half, cells in zip(self._half, self._cells))
        self._heights, self._first = m.array("hfield_data"), m.array("hfield_adr")[field.dataid]
        self._width = to_index(self._cells[0], self._cells[0]) + 1

    def radius(self) -> Real:
        """Return the radius [m] of the field's bounding sphere."""
        return norm(vec(*self._half, maximum(self._top, self._base)))

    def each_triangle(self, box: Box) -> Iterator[tuple[Mask, Vec, Triangle]]:
        """In a `for` statement, visit in MuJoCo's order the triangles whose prisms may reach into a box.

        Each comes with the lanes that have it, and with the arguments of `triangle`.
        """
        low, high = box.low + self._origin, box.high + self._origin
        (first, stop), (start, end) = (self._span(axis, low[axis], high[axis]) for axis in (0, 1))
        column, row = Var(first, Kind.REAL), Var(start, Kind.REAL)
        meets = (first < stop) & (low[2] <= self._top) & (high[2] >= -self._base)
        for _ in repeat_while(lambda: meets & (row.get() < end)):
            x, y = column.get(), row.get()
            for second in (0.0, 1.0):
                a, b, c = triangle = self.triangle(x, y, second)
                yield (
                    meets & (y < end) & (box.low[2] <= maximum(maximum(a[2], b[2]), c[2])),
                    vec(x, y, second),
                    triangle,
                )
            column.set(where(x + 1 < stop, x + 1, first))
            row.set(where(x + 1 < stop, y, y + 1))

    def _span(self, axis: int, low: Real, high: Real) -> tuple[Real, Real]:
        """Return the first cell, and the one after the last, that cover a range [m] of x or y."""
        start, stop = ((x + self._half[axis]) / self._spacing[axis] for x in (low, high))
        return clip(floor(start), 0.0, self._cells[axis]), clip(-floor(-stop), 0.0, self._cells[axis])

    def _corner(self, column: Real, row: Real) -> Vec:
        """Off the grid, a corner has the height of the nearest one that is on it."""
        index = self._first + to_index(row, self._cells[1]) * self._width + to_index(column, self._cells[0])
        x, y = (i * spacing - half for i, spacing, half in zip((column, row), self._spacing, self._half))
        return vec(*(vec(x, y, self._heights[index] * self._top) - self._origin), column, row)

    def triangle(self, column: Real, row: Real, second: Real) -> Triangle:
        """Return the first (0) or the second (1) triangle of a cell."""
        places = (column, row + 1 - second), (column + second, row), (column + 1, row + 1)
        return Triangle(*(self._corner(*place) for place in places))

    def beyond(self, triangle: Triangle) -> tuple[Triangle, Mask]:
        """Return the triangle across another's first edge, and where there is none, as that edge is the rim."""
        a, b, c = triangle
        place = (a + b - c)[3:]
        rim: Mask = False
        for index, cells in zip(place, self._cells):
            rim |= equal(index, -1.0) | (index > cells)
        return Triangle(b, a, self._corner(*place)), rim
