"""Walks over a convex polytope of `polytope_table`, which each lane may choose for itself."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from kinestage.fused.physics.algebra import MINVAL, Vars, Vec, vec, zeros
from kinestage.fused.physics.collision.polytope_table import PAGE
from kinestage.jit import (
    ForeignArray,
    Index,
    Mask,
    Real,
    Var,
    each_place,
    maximum,
    minimum,
    only_if,
    repeat_while,
    to_index,
    to_real,
    total,
    where,
)


def _link(x: Real) -> Index:
    return to_index(x, 2.0**30)


def _highest(vertices: list[Vec], direction: Vec) -> Vec:
    """Return the height and the name of the first of the highest vertices. A knockout keeps the wait short."""
    left = [vec(vertex[:3] @ direction, vertex[3]) for vertex in vertices]
    while len(left) > 1:
        left = [where(b[0] > a[0], b, a) for a, b in zip(left[::2], left[1::2])]
    return left[0]


class Polytope(NamedTuple):
    """A polytope in its own frame. Vertices and faces are named by reals, and a vertex comes as (x, y, z, name)."""

    table: ForeignArray
    start: Index  # its first row
    grid: Real  # the cells along a side of its grid
    known: Mask  # where the model has it; MuJoCo keeps no hull of a mesh that cannot collide

    @classmethod
    def numbered(cls, table: ForeignArray, number: Real) -> "Polytope":
        """Return the hull of a mesh or, for the two numbers after the meshes', the unit box or the unit cylinder."""
        page, row, grid, known = table.row(to_index(number, table[0] + 1) + 1, 4)
        return cls(table, _link(page) * PAGE + _link(row), grid, known > 0)

    def _row(self, row: Real) -> Vec:
        return Vec(self.table.row(self.start + _link(row), 4))

    def _blocks(self, first: Real, count: int) -> list[Vec]:
        blocks = (Vec(self.table.row((self.start >> 2) + _link(first) + k, 16)) for k in range(count))
        return [block[at : at + 4] for block in blocks for at in range(0, 16, 4)]

    def support(self, direction: Vec, lanes: Mask) -> Vec:
        """Return, in `lanes`, the vertex that is farthest along `direction`, by climbing from a likely one."""
        grid = self.grid
        x, y = direction[:2] * (0.5 * grid / maximum(MINVAL**2, total(map(abs, direction))))
        column, row = (to_index(offset + 0.5 * grid, grid - 1) for offset in (x + y, x - y))
        cell = _link(where(direction[2] < 0, grid * grid, 0.0)) + column * _link(grid) + row
        name, here, climbing = Var(self.table[self.start * 4 - cell - 1]), Vars(zeros(4)), Var(True)
        record = Var(-math.inf)  # each step must beat it, so that rounding cannot lead round in a circle
        for _ in repeat_while(climbing.get):
            now = name.get()
            own, *ring = self._blocks(now, 2)
            best = Vars(_highest([vec(*own[:3], now), *ring], direction))
            for k, _ in each_place(_link(where(lanes, abs(own[3]) - 2, 0.0))):
                more = _highest(self._blocks(now + minimum(to_real(k) + 2, abs(own[3]) - 1), 1), direction)
                best.set(where(more[0] > best.get()[0], more, best.get()))
            here.set(own)
            height, highest = best.get()
            moves = lanes & climbing.get() & (abs(highest - now) > 0) & (height > record.get())
            name.set(where(moves, highest, now))
            record.set(height)
            climbing.set(moves)
        vertex = Vars(vec(*here.get()[:3], name.get()))
        # MuJoCo merges nearly flat faces, and lets their outline stand in for the vertices that it swallows.
        for face, _, swallowed in self.fan(name.get(), lanes & (here.get()[3] < 0)):
            count = self.face(face)[1]
            record.set(-math.inf)
            for k, present in each_place(_link(where(swallowed, count, 0.0))):
                corner = self.corner(face, minimum(to_real(k), count - 1))
                higher = present & (corner[:3] @ direction > record.get())
                vertex.set(where(higher, corner, vertex.get()))
                record.set(where(higher, corner[:3] @ direction, record.get()))
        return vertex.get()

    def _fan_row(self, vertex: Real, lanes: Mask) -> Real:
        name = where(lanes, vertex, 0.0)
        return 4 * (name + abs(self._row(4 * name)[3]))

    def dented(self, vertex: Real, lanes: Mask) -> Mask:
        """Return in which of `lanes` one of the faces around a vertex is not convex."""
        return lanes & (self._row(self._fan_row(vertex, lanes))[1] > 0)

    def fan(self, vertex: Real, lanes: Mask) -> Iterator[tuple[Real, Vec, Mask]]:
        """In a `for` statement, visit the faces around a vertex, each with the far end of an edge and its lanes."""
        for _ in only_if(lanes):
            first = self._fan_row(vertex, lanes)
            count = self._row(first)[0]
            for k, present in each_place(_link(where(lanes, count, 0.0))):
                row = self._row(first + minimum(to_real(k + 1), count))
                yield row[3], row[:3], present

    def face(self, face: Real) -> tuple[Vec, Real]:
        """Return a face's outward normal and its number of corners."""
        row = self._row(face)
        return row[:3], row[3]

    def corner(self, face: Real, position: Real) -> Vec:
        """Return a vertex of a face. They go round anticlockwise, seen from outside."""
        return self._row(face + 1 + position)
