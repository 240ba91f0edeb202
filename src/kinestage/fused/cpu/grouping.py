"""Chooses which worlds share a vector.

A group iterates as long as its slowest world, over the contacts of all its worlds together. Results do not depend on
the grouping, so worlds that were alike at their last step are put side by side.
"""

from kinestage.fused.kernels.ports import SLOT
from kinestage.fused.physics.algebra import zeros
from kinestage.fused.physics.constraint.rows import Rows
from kinestage.fused.physics.smooth.tiling import Tiling
from kinestage.jit import Buffer, Int, Kind, Lookup, Real, Var, floor, highest_bit, loop, minimum, total, where
from kinestage.jit.foreign import peek, poke

_LIMB_BITS, _EFFORT_BITS = 12, 4  # two bytes in all
_ROWS_PER_ITERATION = 5  # so many active rows cost about as much as one more iteration


def likeness(tiling: Tiling, blocks: list[Rows], iterations: Real) -> Real:
    """Return a whole number to sort by: which limbs are in frictional contact, then how much the solver had to do."""
    limb = Lookup((tile * _LIMB_BITS // tiling.count for tile in range(tiling.count)), Kind.INT)
    touching, effort = Buffer.of(zeros(_LIMB_BITS)), Var(iterations)
    for rows in blocks:
        for row in rows.every():
            active = row["D"] > 0
            effort.add(where(active, rows.dim / _ROWS_PER_ITERATION, 0.0))
            if rows.dim > 1:
                bit = limb[highest_bit(row["tiles"])]
                touching[bit] = where(active, 1.0, touching[bit])
    limbs = total(flag * 2 ** (bit + _EFFORT_BITS) for bit, flag in enumerate(touching.read()))
    return limbs + minimum(floor(effort.get()), 2**_EFFORT_BITS - 1)


def regroup(arguments: Int) -> None:
    """Sort the argument "order" by descending "likeness", one byte at a time. The busiest worlds then start first."""
    worlds, order, keys = (peek(arguments + 8 * SLOT[name]) for name in ("worlds", "order", "likeness"))
    spare, places = order + 8 * worlds, Buffer(256, Kind.INT)
    for shift, target in ((0, spare), (8, order)):

        def rank(world: Int, shift: int = shift) -> Int:
            return 255 - (peek(keys + 8 * world) >> shift & 255)

        for digit in loop(256):
            places[digit] = 0
        for world in loop(worlds):
            places[rank(world)] += 1
        position = Var(0)
        for digit in loop(256):
            count, places[digit] = places[digit], position.get()
            position.add(count)
        for index in loop(worlds):
            world = peek(spare + 8 * index) if shift else index
            digit = rank(world)
            poke(target + 8 * places[digit], world)
            places[digit] += 1
