"""Calls MuJoCo's own narrow phase from generated code, one lane at a time, for pairs that have no SIMD collider."""

import mujoco
import numpy as np

from kinestage.fused.algebra import Vec
from kinestage.fused.native import addresses, write_lane
from kinestage.jit import Array, Int, Kind, Mask, Real, Records, Var, each_bit, lane_bits, loop, maximum
from kinestage.jit.foreign import address_of, call, get_lane, peek, set_lane

_TYPES = int(mujoco.mjtGeom.mjNGEOMTYPES)
_PRECONTACT = {"dist": 1, "pos": 3, "normal": 3, "tangent": 3}  # the doubles of an mjPreContact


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
        context: The address of this thread's row of `Native.contexts`.
        lanes: Where to look.
        types: The geoms' types.
        geoms: The geoms' ids.
        fields: For each geom, the values to give it in MuJoCo, by a name in `native.CONTEXT`.
        margin: The distance [m] within which to report contacts.
        points: Records that have the fields of an `mjPreContact`; an infinite `dist` marks an empty lane.
        count: How many of `points` are in use.
    """
    address = addresses(context)
    function = peek(address["mjCOLLISIONFUNC"] + (types[0] * _TYPES + types[1]) * 8)
    inputs = [
        (address[name] + geom * (8 * len(values)), Array.of(values))
        for geom, own in zip(geoms, fields)
        for name, values in own.items()
    ]
    margins, first = Array.of([margin]), count.get()
    doubles = sum(_PRECONTACT.values())
    output = address_of(Array(mujoco.mjMAXCONPAIR * doubles, Kind.DOUBLE))
    for lane in each_bit(lane_bits(lanes)):
        write_lane(inputs, lane)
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
