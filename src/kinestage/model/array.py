"""The array type of models, states and controls."""

import collections
import contextlib
import itertools
import operator
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from kinestage.capture import refuse_capture
from kinestage.spatial import Arr


class Array(np.ndarray[Any, np.dtype[Any]]):
    """A NumPy array that also answers the calls that programs make on Warp arrays."""

    @classmethod
    def of(cls, values: ArrayLike, dtype: DTypeLike | None = None) -> "Array":
        """Return a copy of `values` that owns its memory."""
        source = np.asarray(values)
        array = cls(source.shape, source.dtype if dtype is None else dtype)
        array[...] = source
        return array

    def numpy(self) -> Arr:
        """Return a live, writable view as a plain array."""
        return self.view(np.ndarray)

    def assign(self, values: Any) -> None:
        """Copy `values` in. They must have as many entries as this array."""
        refuse_capture("writing an array")
        source = on_host(values)
        if source.size != self.size or (self.ndim > 1 < source.ndim and source.shape[-1] != self.shape[-1]):
            raise ValueError(f"cannot assign values of shape {source.shape} to an array of shape {self.shape}")
        self[...] = source.reshape(self.shape)

    def fill_(self, value: ArrayLike) -> None:
        """Set every row to `value`."""
        refuse_capture("writing an array")
        self[...] = value

    def zero_(self) -> None:
        """Set every entry to zero."""
        self.fill_(0)

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        # Results of arithmetic are plain arrays and scalars.
        return array[()] if return_scalar else array


def write_at_once(writes: Iterable[tuple[Arr, Any, Any]]) -> None:
    """Do `array[index] = values` for each. No Python runs in between, so Ctrl-C finds all done or none."""
    collections.deque(itertools.starmap(operator.setitem, list(writes)), maxlen=0)


def is_warp_array(values: object) -> bool:
    """Return whether something is one of Warp's arrays, without importing Warp."""
    return hasattr(values, "ptr") and hasattr(values, "device")


def on_host(values: Any) -> Arr:
    """Return numbers as a plain array, to read. One of Warp's is copied from its device, if that is a GPU."""
    return np.asarray(values.numpy() if is_warp_array(values) else values)


@contextlib.contextmanager
def editing(array: Any) -> Iterator[Any]:
    """Give an array to write with NumPy. For one of Warp's that is a copy, which is sent back if all goes well."""
    host = np.array(array.numpy()) if is_warp_array(array) else array
    yield host
    if host is not array:
        array.assign(host)
