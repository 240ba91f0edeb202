"""Random numbers with a stream for each world."""

import operator
from collections.abc import Sequence

import numpy as np
from gymnasium.utils import seeding
from numpy.typing import ArrayLike

from kinestage.model.extents import checked_worlds
from kinestage.spatial import Arr


class Draws:
    """A NumPy generator for each world, seeded as in Gymnasium's own vector environments.

    What a world draws depends on its seed alone, not on how many others there are or on what they do. A draw costs
    about a microsecond for each of its worlds.

    Attributes:
        generators: The generator of each world.
    """

    def __init__(self, count: int) -> None:
        self.generators = np.random.default_rng().spawn(count)

    def seed(self, seed: int | Sequence[int | None], worlds: Arr) -> None:
        """Seed some worlds: world k with `seed + k`, or from a list for all worlds, in which None changes nothing."""
        count = len(self.generators)
        seeds = range(seed, seed + count) if isinstance(seed, int | np.integer) else seed
        if len(seeds) != count:
            raise ValueError(f"a list of seeds needs one for each of the {count} worlds, got {len(seeds)}")
        given = {world: operator.index(each) for world in worlds.tolist() if (each := seeds[world]) is not None}
        for world, generator in [(world, seeding.np_random(each)[0]) for world, each in given.items()]:
            self.generators[world] = generator

    def uniform(self, worlds: ArrayLike, low: ArrayLike, high: ArrayLike, size: int | None = None) -> Arr:
        """Return (len(worlds), size) numbers between `low` and `high`. By default, `size` is the bounds' last axis."""
        size = np.broadcast(low, high, [0]).shape[-1] if size is None else size
        return np.asarray(np.add(low, np.subtract(high, low) * self._drawn("random", worlds, size)))

    def normal(self, worlds: ArrayLike, size: int = 1) -> Arr:
        """Return (len(worlds), size) numbers with a mean of 0 and a standard deviation of 1."""
        return self._drawn("standard_normal", worlds, size)

    def _drawn(self, law: str, worlds: ArrayLike, size: int) -> Arr:
        ids, draw = checked_worlds(worlds, len(self.generators)), getattr(np.random.Generator, law)
        values = np.empty((len(ids), size))
        for world, row in zip(ids.tolist(), values):
            draw(self.generators[world], out=row)
        return values
