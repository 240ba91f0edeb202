"""Calls MuJoCo's own narrow phase from generated code, one lane at a time, for pairs that have no SIMD collider."""

import copy
import ctypes
import functools
from pathlib import Path

import mujoco
import numpy as np

from kinestage.fused.algebra import Vec
from kinestage.jit import Array, Int, Kind, Mask, Real, Records, Var, each_bit, lane_bits, loop, maximum
from kinestage.jit.foreign import address_of, call, get_lane, peek, poke, set_lane

_TYPES = int(mujoco.mjtGeom.mjNGEOMTYPES)
_PRECONTACT = {"dist": 1, "pos": 3, "normal": 3, "tangent": 3}  # the doubles of an mjPreContact
CONTEXT = ("functions", "model", "data", "geom_xpos", "geom_xmat", "geom_size", "geom_rbound", "geom_aabb")


@functools.cache
def _collision_functions() -> int:
    package = Path(mujoco.__file__).parent
    library = next(path for pattern in ("libmujoco.*", "mujoco.dll") for path in package.glob(pattern))
    return ctypes.addressof(ctypes.c_void_p.in_dll(ctypes.CDLL(str(library)), "mjCOLLISIONFUNC"))


class NarrowPhase:
    """The MuJoCo objects that each thread hands to the narrow phase.

    Attributes:
        contexts: Their addresses, shape (threads, len(CONTEXT)).
    """

    def __init__(self, mj_model: mujoco.MjModel, threads: int, *, sizes_vary: bool) -> None:
        # The kernel writes each world's sizes into the model, so then every thread needs its own.
        self._models = [copy.copy(mj_model) for _ in range(threads)] if sizes_vary else [mj_model] * threads
        self._data = [mujoco.MjData(model) for model in self._models]
        rows = []
        for model, data in zip(self._models, self._data):
            arrays = (data.geom_xpos, data.geom_xmat, model.geom_size, model.geom_rbound, model.geom_aabb)
            rows.append([_collision_functions(), model._address, data._address, *(a.ctypes.data for a in arrays)])
        self.contexts = np.array(rows, np.int64)


def collide_natively(
    context: Int,
    lanes: Mask,
    types: tuple[Int, Int],
    geoms: tuple[Int, Int],
    fields: list[dict[str, Vec]],
    margin: Real,
    points: Records,
    count: Var,
) -> None:
    """Append MuJoCo's contacts between two geoms to `points`, in the given lanes.

    Args:
        context: The address of this thread's row of `NarrowPhase.contexts`.
        lanes: Where to look.
        types: The geoms' types.
        geoms: The geoms' ids.
        fields: For each geom, the values to give it in MuJoCo, by a name in `CONTEXT`.
        margin: The distance [m] within which to report contacts.
        points: Records that have the fields of an `mjPreContact`; an infinite `dist` marks an empty lane.
        count: How many of `points` are in use.
    """
    address = {name: peek(context + 8 * i) for i, name in enumerate(CONTEXT)}
    function = peek(address["functions"] + (types[0] * _TYPES + types[1]) * 8)
    inputs = [
        (address[name] + geom * (8 * len(values)), Array.of(values))
        for geom, own in zip(geoms, fields)
        for name, values in own.items()
    ]
    margins, first = Array.of([margin]), count.get()
    doubles = sum(_PRECONTACT.values())
    output = address_of(Array(mujoco.mjMAXCONPAIR * doubles, Kind.DOUBLE))
    for lane in each_bit(lane_bits(lanes)):
        for start, values in inputs:
            for i in range(values.storage.size):
                poke(start + 8 * i, get_lane(values, i, lane), "double")
        found = call(function, address["model"], address["data"], output, *geoms, get_lane(margins, 0, lane))
        for fresh in loop(first + found, start=count.get()):
            points[fresh]["dist"] = np.inf
        count.set(maximum(count.get(), first + found))
        for contact in loop(found):
            source = output + contact * (8 * doubles)
            for name, size in _PRECONTACT.items():
                for i in range(size):
                    set_lane(points[first + contact].array(name), i, lane, peek(source + 8 * i, "double"))
                source += 8 * size
