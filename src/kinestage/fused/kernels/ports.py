"""How a kernel's arguments reach it: a list of integers, most of them the addresses of (worlds, n) arrays."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from kinestage.fused.physics.history import TIMING
from kinestage.fused.physics.model import TracedModel, field_of
from kinestage.jit import Buffer, Int, Kind, Real, loop, minimum, stage, when
from kinestage.jit.foreign import broadcast, constant_lanes, peek, row_copier
from kinestage.jit.pool import arguments_of, each_task
from kinestage.jit.trace import current

INPUTS = ("time", "qpos", "qvel", "act", "history", "qacc_warmstart", "eq_active", "mocap_pos", "mocap_quat", "ctrl")
APPLIED = ("qfrc_applied", "xfrc_applied")
STATE = ("time", "qpos", "qvel", "act", "history", "qacc_warmstart")
DERIVED = ("body_pose", "body_twist", "sensordata")
FORWARD = (
    "sensordata", "actuator_force", "ten_length", "ten_velocity", "qacc", "qfrc_actuator", "qfrc_constraint",
    "qfrc_bias",
)  # fmt: skip
SETTINGS = (
    "worlds",
    "groups_per_task",
    "order",  # the address of int64s: the worlds in the order in which they fill the groups, then as many spare
    "likeness",  # the address of an int64 for each world, which `grouping` sorts by
    "regroup_every",  # so many jobs
    "parameters",  # the address of the varying fields, shape (groups, entries, lanes)
    "native",  # the address of Native.contexts
    "dt",  # the bits of a float64
    "iterations",
    "ls_iterations",
    *TIMING,  # where one varies, the address of its float64s, (worlds, ...)
    "steps",
    "substeps",
    "ctrl_stride",  # rows of ctrl from one step to the next
    "diverged",  # the address of a byte for each world, and one more for any world
    "contacts",  # the address of an int64 count, a capacity, and that many rows of CONTACT_COLUMNS doubles
)
CONTACT_COLUMNS = {"world": 1, "slot": 1, "geom": 2, "dist": 1, "pos": 3, "frame": 9, "force": 6}
_ARRAYS = tuple(dict.fromkeys((*INPUTS, *APPLIED, *DERIVED, *FORWARD)))
ROLES = ("source", "target", "record")
# The position of each argument. An array that is not given has the address 0.
SLOT = {name: i for i, name in enumerate((*SETTINGS, *(f"{role}.{name}" for role in ROLES for name in _ARRAYS)))}


def widths(mj_model: mujoco.MjModel, bodies: int) -> dict[str, int]:
    """Return how many numbers each array has for one world."""
    m = mj_model
    result = dict.fromkeys(_ARRAYS, m.nv)
    result |= {"time": 1, "qpos": m.nq, "act": m.na, "eq_active": m.neq, "ctrl": m.nu, "xfrc_applied": 6 * m.nbody}
    result |= {"mocap_pos": 3 * m.nmocap, "mocap_quat": 4 * m.nmocap, "body_pose": 7 * bodies, "body_twist": 6 * bodies}
    return result | {
        "history": m.nhistory,
        "sensordata": m.nsensordata,
        "actuator_force": m.nout,
        "ten_length": m.ntendon,
        "ten_velocity": m.ntendon,
    }


def pack_parameters(varying: Mapping[str, np.ndarray], out: np.ndarray) -> None:
    """Copy fields of shape (worlds, ...) into `out`, of shape (groups, entries, lanes), in order of name."""
    groups, _, lanes = out.shape
    start = 0
    for name in sorted(varying):
        values = varying[name].reshape(len(varying[name]), -1)
        padded = np.pad(values, ((0, groups * lanes - len(values)), (0, 0)), mode="edge") if values.size else values
        out[:, start : start + values.shape[1]] = padded.reshape(groups, lanes, values.shape[1]).transpose(0, 2, 1)
        start += values.shape[1]


class Shape(NamedTuple):
    """What a kernel is traced from."""

    mj_model: mujoco.MjModel
    varying: Sequence[str]
    bodies: Sequence[int]


class Lanes:
    """The worlds that share a vector, seen from inside a kernel. Spare lanes repeat the last world.

    Attributes:
        worlds: The world in each lane.
        last_lane: The last lane that has a world of its own.
        model: The model of these worlds.
    """

    def __init__(self, shape: Shape, arguments: Int, index: Int) -> None:
        self._arguments, self._widths = arguments, widths(shape.mj_model, len(shape.bodies))
        self.lanes, self._itemsize = current().lanes, current().dtype.itemsize
        first, self.worlds = index * self.lanes, Buffer(self.lanes, Kind.INT)
        self.last_lane = minimum(self.lanes, self.argument("worlds") - first) - 1
        for lane in loop(self.lanes):
            self.worlds[lane] = peek(self.argument("order") + 8 * (first + minimum(lane, self.last_lane)))
        self._load, self._store = row_copier(self.worlds, store=False), row_copier(self.worlds, store=True)

        sizes = [int(np.size(field_of(shape.mj_model, name))) for name in sorted(shape.varying)]
        starts = dict(zip(sorted(shape.varying), np.cumsum([0, *sizes]).tolist()))
        parameters = self.argument("parameters") + index * (sum(sizes) * self.lanes * self._itemsize)
        self.dt = peek(arguments + 8 * SLOT["dt"], "double")
        self.model = TracedModel(
            shape.mj_model,
            shape.varying,
            lambda name, i: constant_lanes(parameters, starts[name] + i),
            broadcast(self.dt),
            self.argument("iterations"),
            self.argument("ls_iterations"),
        )

    def argument(self, name: str, role: Int = 0) -> Int:
        """Return an argument. For an array, `role` moves on that many `ROLES` from the one named."""
        return peek(self._arguments + 8 * SLOT[name] + role * (8 * len(_ARRAYS)))

    def array(self, name: str) -> Buffer:
        """Return a new array as wide as the named one."""
        return Buffer(self._widths[name])

    def load(self, name: str, into: Buffer | None = None, skip: Int = 0) -> Buffer:
        """Read a source array, `skip` rows further on."""
        array = self.array(name) if into is None else into
        self._load(array, self._row(self.argument(f"source.{name}"), name, skip))
        return array

    def load_optional(self, name: str) -> Buffer:
        """Read a source array, or zeros if it was not given."""
        array, address, used = self.array(name), self.argument(f"source.{name}"), Buffer(1, Kind.INT)
        with when(address > 0):
            self.load(name, array)
        with when((address <= 0) & (used[0] > 0)):
            for i in loop(self._widths[name]):
                array[i] = 0.0
        used[0] = address
        return array

    def load_target(self, name: str) -> Buffer:
        """Read what a target array holds so far. The values mean nothing if it was not given."""
        array = self.array(name)
        with when(self.wants(name)):
            self._load(array, self.argument(f"target.{name}"))
        return array

    def wants(self, name: str, role: Int = 0) -> Real:
        """Return a flag: whether a target array was given, or with `role` 1 a record."""
        return self._widths[name] > 0 and self.argument(f"target.{name}", role) > 0

    def store(self, name: str, values: Buffer, role: Int = 0, skip: Int = 0) -> None:
        """Write a target array if it was given, or with `role` 1 a record, `skip` rows further on."""
        with when(self.wants(name, role)):
            self._store(values, self._row(self.argument(f"target.{name}", role), name, skip))

    def _row(self, address: Int, name: str, skip: Int) -> Int:
        return address + skip * (self._widths[name] * self._itemsize)


def each_group(shape: Shape, job: Int, thread: Int) -> Iterator[Lanes]:
    """In a `for` statement over a program's two arguments, visit the groups of worlds that this thread claims."""
    lanes, arguments = current().lanes, arguments_of(job)
    for task in each_task(job, thread):
        groups = (peek(arguments + 8 * SLOT["worlds"]) + lanes - 1) >> (lanes.bit_length() - 1)
        share = peek(arguments + 8 * SLOT["groups_per_task"])
        for index in loop(minimum(groups, (task + 1) * share), start=task * share):
            with stage("group"):
                yield Lanes(shape, arguments, index)
