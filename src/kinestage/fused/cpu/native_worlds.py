"""Calls MuJoCo's whole collision detection from generated code, one lane at a time, for speculative contacts."""

import ctypes
import functools
import math
from typing import NamedTuple

import mujoco

from kinestage.fused.abi import offset_of
from kinestage.fused.cpu.contexts import ContextSlot, write_lane
from kinestage.fused.physics.algebra import Vec
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.model import TracedModel
from kinestage.fused.physics.untraced import WORLD_CONTACT
from kinestage.fused.support import SWEPT_FIELDS
from kinestage.jit import Buffer, Mask, Real, Records, Var, equal, loop, maximum, when
from kinestage.jit.foreign import peek, set_lane, to_double

_STAGES = ("mj_kinematics", "mj_comPos", "mj_collision")


class _Layout(NamedTuple):
    """Offsets in bytes: of `opt.timestep` in an `mjModel`, of two members of an `mjData`, and in an `mjContact`."""

    timestep: int
    ncon: int
    contact: int
    stride: int
    members: dict[str, int]


@functools.cache
def _layout() -> _Layout:
    """Find the offsets in a small scene, by values that nothing else in it has."""
    model = mujoco.MjModel.from_xml_string(
        """<mujoco><option timestep="0.0123"/><worldbody><geom type="plane" size="1 1 1"/>
        <body><freejoint/><geom type="box" size="1 1 1"/></body></worldbody></mujoco>"""
    )
    data = mujoco.MjData(model)
    mujoco.mj_fwdPosition(model, data)
    first, stride = data.contact.dist.ctypes.data, data.contact.dist.strides[0]
    members = {name: getattr(data.contact, name).ctypes.data - first for name in (*WORLD_CONTACT, "exclude")}
    data.ncon = marker = 0x1234567
    return _Layout(
        offset_of(model._address, ctypes.c_double, model.opt.timestep),
        offset_of(data._address, ctypes.c_int32, marker),
        offset_of(data._address, ctypes.c_int64, first),
        stride,
        members,
    )


def collide_world(
    context: ContextSlot, m: TracedModel, d: Data, lanes: Mask, contacts: Records, count: Var, capacity: int
) -> None:
    """`Untraced.collide_world`."""
    layout, given = _layout(), {name: getattr(m, name)[:] for name in SWEPT_FIELDS if name in m.varying}
    given |= {"qpos": d.qpos, "qvel": d.qvel, "mocap_pos": d.mocap_pos, "mocap_quat": d.mocap_quat}
    inputs = [(context[name], Buffer.of(_flat(Vec(values)))) for name, values in given.items()]
    inputs.append((context["model"] + layout.timestep, Buffer.of([m.opt.timestep])))
    for lane in context.each_lane(lanes):
        write_lane(inputs, lane)
        for name in _STAGES:
            context.call(context[name], lane)
        first, found = peek(context["data"] + layout.contact), Var(0)
        for index in loop(peek(context["data"] + layout.ncon, "int32")):
            source = {name: first + index * layout.stride + offset for name, offset in layout.members.items()}
            with when(equal(peek(source["exclude"], "int32"), 0) & (found.get() < capacity)):
                contact = contacts[found.get()]
                with when(found.get() >= count.get()):
                    contact["dist"] = math.inf
                for name, size in WORLD_CONTACT.items():
                    for i in range(size or 1):
                        is_int = name in ("geom", "dim")
                        entry = peek(source[name] + i * (4 if is_int else 8), "int32" if is_int else "double")
                        set_lane(contact.array(name), i, lane, to_double(entry) if is_int else entry)
                found.add(1)
        count.set(maximum(count.get(), found.get()))


def _flat(values: Vec) -> list[Real]:
    return [entry for value in values for entry in (value if isinstance(value, Vec) else [value])]
