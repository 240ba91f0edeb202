"""Constraint islands: the sets of trees that active constraints join. MuJoCo solves each on its own."""

import math
from collections.abc import Iterator

from mujoco import mjtDisableBit

from kinestage.fused.physics.algebra import MINVAL
from kinestage.fused.physics.constraint.rows import Rows
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.model import TracedModel
from kinestage.fused.physics.smooth.tiling import Tiling
from kinestage.jit import (
    Buffer,
    Int,
    Kind,
    Lookup,
    Mask,
    Real,
    Var,
    any_lane,
    each_bit,
    equal,
    highest_bit,
    loop,
    maximum,
    minimum,
    repeat_while,
    total,
    when,
    where,
)
from kinestage.jit.foreign import broadcast, to_double


class Islands:
    """In each lane, labels every tree with the first tree of its island, or with infinity if it is unconstrained."""

    def __init__(self, m: TracedModel, d: Data, tiling: Tiling, blocks: list[Rows]) -> None:
        whole = m.disabled(mjtDisableBit.mjDSBL_ISLAND)
        trees = [0 if whole else m.dof_treeid[dofs[0]] for dofs in tiling.dofs]
        self.count = max(trees) + 1
        self._tree = Lookup(trees, Kind.INT)
        members = [sum(1 << tile for tile, own in enumerate(trees) if own == tree) for tree in range(self.count)]
        self._tiles = Lookup(members, Kind.INT)
        self._trace = Lookup(total(d.M[dof, dof] for dof in dofs) for dofs in tiling.dofs)
        self._label = Buffer.of([math.inf] * self.count)
        for rows in blocks:
            for row in rows.every():
                self._join(row["tiles"], row["D"] > 0)

    def _join(self, tiles: Int, active: Mask) -> None:
        last = self._tree[highest_bit(tiles)]
        self._enlist(last, active)
        if self.count == 1:
            return
        others = Var(tiles - (tiles & self._tiles[last]))
        for _ in repeat_while(lambda: others.get() > 0):
            tree = self._tree[highest_bit(others.get())]
            others.add(-(others.get() & self._tiles[tree]))
            self._enlist(tree, active)
            a, b = self._label[tree], self._label[last]
            for each in loop(self.count):
                label = self._label[each]
                self._label[each] = where(active & (equal(label, a) | equal(label, b)), minimum(a, b), label)

    def _enlist(self, tree: Int, active: Mask) -> None:
        label = self._label[tree]
        self._label[tree] = where(active, minimum(label, broadcast(to_double(tree))), label)

    def constrained(self, tile: Int) -> Mask:
        """Return where a tile belongs to some island."""
        return self._label[self._tree[tile]] < math.inf

    def contains(self, island: Int, tile: Int) -> Mask:
        """Return where a tile belongs to an island, for the lanes that have that island."""
        return self.count == 1 or equal(self._label[self._tree[tile]], broadcast(to_double(island)))

    def inertia(self, island: Int, tiles: Int) -> Real:
        """Return the trace of an island's mass matrix, which scales the solvers' tolerances."""
        trace = Var(0.0)
        for tile in each_bit(tiles):
            trace.add(where(self.contains(island, tile), self._trace[tile], 0.0))
        return maximum(MINVAL, trace.get())

    def __iter__(self) -> Iterator[tuple[Int, Mask, Int]]:
        """In a `for` statement, visit each island's label, the lanes that have it, and its tiles in any of them."""
        for island in loop(self.count):
            label = broadcast(to_double(island))
            lanes = equal(self._label[island], label)
            with when(lanes):
                tiles = Var(0)
                for tree in loop(self.count, start=island):
                    tiles.add(where(any_lane(equal(self._label[tree], label)), self._tiles[tree], 0))
                yield island, lanes, tiles.get()
