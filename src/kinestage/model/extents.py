"""Where each world's entries lie in a flat array, and the arguments that choose worlds."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kinestage.model.array import on_host
from kinestage.spatial import Arr


class Extent(NamedTuple):
    """For each world, the first of its rows and how many it has, both (worlds,)."""

    starts: Arr
    sizes: Arr

    @classmethod
    def packed(cls, sizes: Arr) -> "Extent":
        """Return the extent of worlds that follow one another with no gap."""
        return cls(np.cumsum(sizes) - sizes, sizes)

    @property
    def total(self) -> int:
        """The number of rows of all worlds."""
        return int(self.sizes.sum())

    def rows(self, worlds: Arr) -> Arr:
        """Return the rows of some worlds, one world after another."""
        if len(worlds) == 1:
            start = self.starts[worlds[0]]
            return np.arange(start, start + self.sizes[worlds[0]])
        sizes = self.sizes[worlds]
        ends = sizes.cumsum()
        return np.asarray((self.starts[worlds] + sizes - ends).repeat(sizes) + np.arange(ends[-1] if len(ends) else 0))


def checked_worlds(worlds: ArrayLike, count: int, name: str = "worlds", *, repeats: bool = False) -> Arr:
    """Return an index or some indices as a flat array, or raise an error that names the argument."""
    ids = on_host(worlds)
    if ids.ndim > 1 or (ids.size and ids.dtype.kind not in "iu"):
        hint = "; np.flatnonzero gives those of a mask" if ids.dtype == bool else ""
        raise TypeError(f"{name} must be a list of world indices, got shape {ids.shape} of {ids.dtype}{hint}")
    ids = ids.astype(np.int64).reshape(-1)
    listed = ids.tolist()
    if listed and not (min(listed) >= 0 and max(listed) < count):
        raise IndexError(f"{name} has {next(i for i in listed if not 0 <= i < count)}, but there are {count} worlds")
    if not repeats and len(set(listed)) < len(listed):
        raise ValueError(f"{name} has world {np.bincount(ids).argmax()} more than once")
    return ids


def checked_mask(mask: ArrayLike, count: int) -> Arr:
    """Return a (worlds,) mask from one entry per world, or from Newton's with one more for the global world."""
    values = on_host(mask)
    boolean = values.dtype == bool or np.isin(values, (0, 1)).all()
    if values.shape not in ((count,), (count + 1,)) or not boolean:
        raise ValueError(
            f"world_mask must be {count} or {count + 1} booleans, got shape {values.shape} of {values.dtype}"
        )
    chosen = values[:count].astype(bool)
    chosen[0] |= count == 1 and bool(values[-1])  # a model with no declared world lives in the global one
    return chosen


def chosen_worlds(mask: ArrayLike | None, worlds: ArrayLike | None, count: int) -> Arr:
    """Return the indices that a `world_mask` or a list of `worlds` chooses; with neither, all."""
    if worlds is None:
        return np.arange(count) if mask is None else np.flatnonzero(checked_mask(mask, count))
    if mask is not None:
        raise ValueError("give world_mask or worlds, not both")
    return checked_worlds(worlds, count)
