"""Calls MuJoCo's own narrow phase from generated code, one lane at a time, for pairs that have no SIMD collider."""

import mujoco
import numpy as np

from kinestage.fused.abi import PRECONTACT
from kinestage.fused.cpu.contexts import ContextSlot, write_lane
from kinestage.fused.physics.untraced import PlacedGeom
from kinestage.jit import Buffer, Kind, Mask, Real, Records, Var, loop, maximum
from kinestage.jit.foreign import address_of, get_lane, peek, poke, set_lane, to_int

_TYPES = int(mujoco.mjtGeom.mjNGEOMTYPES)


def collide_natively(
    context: ContextSlot,
    asset_ids: Buffer | None,
    lanes: Mask,
    a: PlacedGeom,
    b: PlacedGeom,
    margin: Real,
    points: Records,
    count: Var,
) -> None:
    """`Untraced.collide`. `asset_ids` is `geom_dataid`, if that varies."""
    function = peek(context["mjCOLLISIONFUNC"] + (a.type * _TYPES + b.type) * 8)
    inputs = [
        (context[name] + geom.id * (8 * len(values)), Buffer.of(values))
        for geom in (a, b)
        for name, values in geom.fields.items()
    ]
    margins, first = Buffer.of([margin]), count.get()
    doubles = sum(PRECONTACT.values())
    output = address_of(Buffer(mujoco.mjMAXCONPAIR * doubles, Kind.DOUBLE))
    for lane in context.each_lane(lanes):
        write_lane(inputs, lane)
        if asset_ids is not None:
            for geom in (a, b):
                poke(context["geom_dataid"] + 4 * geom.id, to_int(get_lane(asset_ids, geom.id, lane)), "int32")
        found = context.call(function, lane, output, a.id, b.id, double=get_lane(margins, 0, lane))
        for fresh in loop(first + found, start=count.get()):
            points[fresh]["dist"] = np.inf
        count.set(maximum(count.get(), first + found))
        for contact in loop(found):
            source = output + contact * (8 * doubles)
            for name, size in PRECONTACT.items():
                for i in range(size):
                    set_lane(points[first + contact].array(name), i, lane, peek(source + 8 * i, "double"))
                source += 8 * size
