"""Chooses which worlds share a vector.

A group iterates as long as its slowest world, over the contacts of all its worlds together. Results do not depend on
the grouping, so worlds that were alike at their last step are put side by side.
"""

from kinestage.fused.physics.algebra import zeros
from kinestage.fused.physics.constraint.rows import Rows
from kinestage.fused.physics.smooth.tiling import Tiling
from kinestage.jit import Buffer, Int, Kind, Lookup, Real, Var, floor, highest_bit, loop, minimum, total, where
from kinestage.jit.foreign import peek, poke
from kinestage.jit.trace import current

_LIMB_BITS, _EFFORT_BITS = 12, 4  # two bytes in all
_GROUPS_PER_WINDOW = 128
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


def regroup(worlds: Int, threads: Int, order: Int, keys: Int) -> None:
    """Sort the int64s at `order` by descending `keys`, within windows, so that a world keeps to one thread's range."""
    lanes = current().lanes
    groups = (worlds + lanes - 1) // lanes
    windows = threads * (1 + (groups - 1) // (threads * _GROUPS_PER_WINDOW))
    for index in loop(windows):
        first, stop = (minimum(worlds, lanes * (groups * each // windows)) for each in (index, index + 1))
        _sort(first, stop, order, order + 8 * worlds, keys)


def _sort(first: Int, stop: Int, order: Int, spare: Int, keys: Int) -> None:
    """Sort a range of worlds, one byte of the keys at a time."""
    places = Buffer(256, Kind.INT)
    for shift, target in ((0, spare), (8, order)):

        def rank(world: Int, shift: int = shift) -> Int:
            return 255 - (peek(keys + 8 * world) >> shift & 255)

        for digit in loop(256):
            places[digit] = 0
        for world in loop(stop, first):
            places[rank(world)] += 1
        position = Var(first)
        for digit in loop(256):
            count, places[digit] = places[digit], position.get()
            position.add(count)
        for index in loop(stop, first):
            world = peek(spare + 8 * index) if shift else index
            digit = rank(world)
            poke(target + 8 * places[digit], world)
            places[digit] += 1
