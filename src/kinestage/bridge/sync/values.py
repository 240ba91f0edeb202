"""Checked reads of the stage, and edits that leave alone what differs only by rounding."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from kinestage.errors import InvalidPhysicsError
from kinestage.spatial import Arr
from kinestage.stage import Query, Sample, Stage


class Fields(Protocol):
    """A state or a control: ours, or the `HostArrays` of Newton's."""

    def get_field(self, key: str) -> Any: ...


def live_array(record: Fields, key: str) -> Arr:
    """Return a field as a plain array that shares its memory."""
    return np.asarray(record.get_field(key))


class Edit(NamedTuple):
    """New values for some rows of a live array. A call works out all of its edits before it makes any."""

    array: Arr
    rows: Any
    values: Arr

    def apply(self) -> None:
        self.array[self.rows] = self.values


def sample_numbers(stage: Stage, prims: Query, attribute: str, at: int, shape: tuple[int, ...] = ()) -> Sample:
    """Return an attribute as (n, *shape) floats, zero where a prim has none. Other values are refused."""
    sample = stage.sample(prims, attribute, at)
    values, present = sample.values, sample.present
    if values.dtype == object or values.shape[1:] != shape:
        values = np.zeros((len(prims), *shape))
        for row in np.flatnonzero(present).tolist():
            value = np.asarray(sample.values[row])
            values[row] = value if value.shape == shape and value.dtype.kind in "iuf" else np.nan
    # Far below the largest float32, so that no product of two values overflows in any model.
    if not (values.min(initial=0) > -1e18 and values.max(initial=0) < 1e18):
        row = int(np.argmin((np.abs(values) < 1e18).reshape(len(values), -1).all(axis=1)))
        wanted = f"{shape[0]} finite numbers" if shape else "a finite number"
        raise InvalidPhysicsError(f"{prims.paths[row]}: {attribute} must be {wanted}, got {sample.values[row]!r}")
    return sample._replace(values=values.astype(float, copy=False))


def rounding(dtype: Any, steps: int) -> float:
    """Return the relative error of so many roundings in `dtype`, and at least that of a conversion in float64."""
    return max(steps * float(np.finfo(dtype).eps), 1e-13)


def settled(new: Arr, old: Arr, tolerance: Any) -> Arr:
    """Return `new` with the entries of `old` that are within `tolerance` of it, so that a round trip changes no bit."""
    gap = new - old
    close = np.abs(gap, out=gap) <= tolerance
    if close.all():
        return old
    return np.where(close, old, new) if close.any() else new


def largest(rows: Arr) -> Arr:
    """Return the largest magnitude in each of (n, k) rows. NumPy is much quicker at this across the long axis."""
    return np.asarray(np.abs(rows.T, order="C").max(axis=0))


def size(parts: Arr) -> Arr:
    """Return one more than the 1-norm of (k, n) components: what their rounding errors are in proportion to."""
    return np.asarray(np.abs(parts).sum(axis=0) + 1.0)
