"""Calls MuJoCo's own narrow phase from generated code, one lane at a time, where the SIMD colliders leave off."""

import mujoco
import numpy as np

from kinestage.fused.abi import PRECONTACT
from kinestage.fused.cpu.contexts import ContextSlot, write_lane
from kinestage.fused.physics.untraced import PlacedGeom
from kinestage.jit import Buffer, Kind, Mask, Real, Records, Var, loop, maximum
from kinestage.jit.foreign import address_of, get_lane, peek, poke, set_lane
from kinestage.jit.gathers import lane_of

_TYPES = int(mujoco.mjtGeom.mjNGEOMTYPES)


def collide_natively(
    context: ContextSlot, lanes: Mask, a: PlacedGeom, b: PlacedGeom, margin: Real, points: Records, count: Var
) -> None:
    """`Untraced.collide`."""
    function = peek(context["mjCOLLISIONFUNC"] + (a.type * _TYPES + b.type) * 8)
    inputs = [(name, geom.id, Buffer.of(values)) for geom in (a, b) for name, values in geom.fields.items()]
    margins, first = Buffer.of([margin]), count.get()
    doubles = sum(PRECONTACT.values())
    output = address_of(Buffer(mujoco.mjMAXCONPAIR * doubles, Kind.DOUBLE))
    for lane in context.each_lane(lanes):
        rows = [(context[name] + lane_of(geom, lane) * (8 * each.storage.size), each) for name, geom, each in inputs]
        write_lane(rows, lane)
        ids = lane_of(a.id, lane), lane_of(b.id, lane)
        for geom, placed in zip(ids, (a, b)):
            if placed.dataid is not None:
                poke(context["geom_dataid"] + 4 * geom, lane_of(placed.dataid, lane), "int32")
        found = context.call(function, lane, output, *ids, double=get_lane(margins, 0, lane))
        for fresh in loop(first + found, start=count.get()):
            points[fresh]["dist"] = np.inf
        count.set(maximum(count.get(), first + found))
        for contact in loop(found):
            source = output + contact * (8 * doubles)
            for name, size in PRECONTACT.items():
                for i in range(size):
                    set_lane(points[first + contact].array(name), i, lane, peek(source + 8 * i, "double"))
                source += 8 * size
