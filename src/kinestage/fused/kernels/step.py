"""The kernels of `Simulator`: they read a group of worlds, run the physics on it, and write the results."""

import functools
from collections.abc import Iterator

from kinestage.fused.cpu.grouping import likeness, regroup
from kinestage.fused.cpu.native import CONTEXT
from kinestage.fused.cpu.native_pairs import collide_natively
from kinestage.fused.cpu.native_tendons import solve_chains
from kinestage.fused.kernels.history import load_history, store_history
from kinestage.fused.kernels.ports import CONTACT_COLUMNS, FORWARD, SLOT, Lanes, Shape, each_group
from kinestage.fused.kernels.poses import rows_of, store_bodies
from kinestage.fused.physics.algebra import IDENTITY, ZERO3, Vec
from kinestage.fused.physics.collision.narrow_phase import Contacts
from kinestage.fused.physics.data import Data, OnDemand
from kinestage.fused.physics.dynamics import Environment, Evaluation, forward, is_bad, sense
from kinestage.fused.physics.integrate import Integrated, step
from kinestage.fused.physics.smooth.linalg import System
from kinestage.fused.physics.smooth.tiling import Tiling
from kinestage.jit import (
    Buffer,
    Int,
    Kind,
    Lookup,
    Mask,
    Real,
    Var,
    each_bit,
    equal,
    lane_bits,
    loop,
    routine,
    stage,
    when,
    where,
)
from kinestage.jit.foreign import atomic_update, get_lane, peek, poke, set_lane, to_double, to_int
from kinestage.jit.pool import arguments_of


class _Calls:
    def __init__(self, context: Int) -> None:
        self.collide = functools.partial(collide_natively, context)
        self.solve_chains = functools.partial(solve_chains, context=context)


class _Worlds:
    """The state and the inputs of a group of worlds, in the workspace."""

    def __init__(self, group: Lanes, thread: Int) -> None:
        self.group, self.m = group, group.model
        self.state = Integrated(*map(group.load, Integrated._fields))
        self.mocap = group.load("mocap_pos"), group.load("mocap_quat")
        self.ctrl, self.xfrc_applied = group.array("ctrl"), group.load_optional("xfrc_applied")
        self.time, self.eq_active = Buffer(group.lanes, Kind.DOUBLE), group.array("eq_active")
        for lane in loop(group.lanes):
            world = group.worlds[lane]
            self.time[lane] = peek(group.argument("source.time") + 8 * world, "double")
            for i in loop(self.m.neq):
                flag = peek(group.argument("source.eq_active") + world * self.m.neq + i, "int8")
                set_lane(self.eq_active, i, lane, to_double(flag))
        self.likeness = Buffer(1)
        tiling = Tiling.best(self.m.dof_parentid)
        assert tiling is not None, "the gate refuses such a model"
        self.environment = Environment(
            System(tiling),
            _Calls(group.argument("native") + thread * (8 * len(CONTEXT))),
            group.load_optional("qfrc_applied"),
            group.argument("source.xfrc_applied") > 0,
            load_history(self.m, self.time, group.dt, self._row_of),
        )

    def _row_of(self, name: str, lane: Int, width: int) -> Int:
        return (
            self.group.argument("source.history" if name == "history" else name) + 8 * width * self.group.worlds[lane]
        )

    def evaluate(self, elapsed: Real) -> tuple[Data, Evaluation]:
        """Run forward dynamics at the state, `elapsed` [s] after `self.time`."""
        with stage("read_state"):
            time = Buffer(1)
            for lane in loop(self.group.lanes):
                set_lane(time, 0, lane, self.time[lane])
            qpos, qvel, act, warmstart, ctrl = (Vec(array.read()) for array in (*self.state, self.ctrl))
            mocap_pos, mocap_quat = rows_of(self.mocap[0], 3), rows_of(self.mocap[1], 4)
            bad = is_bad(qpos, qvel, ctrl, *mocap_pos, *mocap_quat)
            d = Data(
                qpos=where(bad, self.m.qpos0[:], qpos),  # MuJoCo's own routines can crash on a wild pose
                qvel=qvel,
                mocap_pos=[where(bad, ZERO3, pos) for pos in mocap_pos],
                mocap_quat=[where(bad, IDENTITY, quat) for quat in mocap_quat],
                time=time[0] + elapsed,
                act=act,
                ctrl=ctrl,
                eq_active=[flag > 0 for flag in self.eq_active.read()],
                qacc_warmstart=warmstart,
                xfrc_applied=OnDemand(lambda body: Vec(self.xfrc_applied.read(6, 6 * body))),
            )
        evaluation = forward(self.m, d, self.environment)
        with stage("likeness"):
            self.likeness[0] = likeness(
                self.environment.system.tiling, evaluation.constraints.blocks, evaluation.iterations
            )
        return d, evaluation._replace(diverged=evaluation.diverged | bad)

    def each_lane(self, mask: Mask) -> Iterator[Int]:
        """In a `for` statement, visit the lanes that have a world of their own and are in `mask`."""
        return each_bit(lane_bits(mask) & ((2 << self.group.last_lane) - 1))


def trace_step(shape: Shape, job: Int, thread: Int) -> None:
    """The kernel of `step` and `rollout`."""
    if not shape.varying:  # varying fields are laid out by group, which ties each world to its lane
        with when(equal(thread, 0)), stage("regroup"):
            _regroup_when_due(arguments_of(job))
    for group in each_group(shape, job, thread):
        worlds, sensordata = _Worlds(group, thread), group.array("sensordata")
        write = routine("write", functools.partial(_write, worlds, shape, sensordata), Kind.INT, Kind.INT)
        for index in loop(group.argument("steps")):
            group.load("ctrl", worlds.ctrl, skip=index * group.argument("ctrl_stride"))
            _control_step(worlds, sensordata)
            write(1, index * group.argument("worlds"))
        write(0, 0)
        for lane in loop(0 if shape.varying else group.lanes):
            poke(group.argument("likeness") + 8 * group.worlds[lane], to_int(get_lane(worlds.likeness, 0, lane)))


def _regroup_when_due(arguments: Int) -> None:
    jobs = Buffer(1, Kind.INT)
    jobs[0] += 1
    with when(jobs[0] >= peek(arguments + 8 * SLOT["regroup_every"])):
        jobs[0] = 0
        regroup(arguments)


def _control_step(worlds: _Worlds, sensordata: Buffer) -> None:
    """Take the substeps of one control. A world that diverges goes back to where it was."""
    group, m, diverged = worlds.group, worlds.m, Var(False)
    saved = [Buffer(array.storage.size) for array in worlds.state]
    history = worlds.environment.history.rows
    saved_history = Buffer(history.storage.size, Kind.DOUBLE)
    for array, copy in (*zip(worlds.state, saved), (history, saved_history)):
        for i in loop(array.storage.size):
            copy[i] = array[i]
    substeps = group.argument("substeps")
    sensed = group.wants("sensordata") | group.wants("sensordata", 1)
    start = Buffer(group.lanes, Kind.DOUBLE)
    start.write(worlds.time.read())

    for substep in loop(substeps):

        def evaluate(elapsed: Real, first: Mask, substep: Int = substep) -> tuple[Data, Evaluation]:
            d, evaluation = worlds.evaluate(elapsed)
            diverged.set(diverged.get() | evaluation.diverged)
            if m.nsensordata:
                with when(sensed & first & equal(substep + 1, substeps)):
                    sense(m, d, evaluation)
                    sensordata.write(d.sensordata)
            return d, evaluation

        failed = step(m, worlds.state, worlds.environment, evaluate)
        diverged.set(diverged.get() | failed)
        worlds.time.add([group.dt] * group.lanes)

    with when(lanes := diverged.get()):
        for array, copy in zip(worlds.state, saved):
            for i in loop(array.storage.size):
                array[i] = where(lanes, copy[i], array[i])
        kept = group.load_target("sensordata")
        for i in loop(m.nsensordata):
            sensordata[i] = where(lanes, kept[i], sensordata[i])
        for lane in each_bit(lane_bits(lanes)):
            worlds.time[lane] = start[lane]
            for i in loop(m.nhistory):
                history[lane * m.nhistory + i] = saved_history[lane * m.nhistory + i]
            poke(group.argument("diverged") + group.worlds[lane], 1, "int8")
        poke(group.argument("diverged") + group.argument("worlds"), 1, "int8")


def _write(worlds: _Worlds, shape: Shape, sensordata: Buffer, role: Int, skip: Int) -> None:
    group, state = worlds.group, worlds.state
    for name, array in (*state._asdict().items(), ("sensordata", sensordata)):
        group.store(name, array, role, skip)
    with when(group.wants("time", role)):
        for lane in loop(group.last_lane + 1):
            poke(group.argument("target.time", role) + 8 * (skip + group.worlds[lane]), worlds.time[lane], "double")
    with when(group.wants("history", role)):
        first_row, size = group.argument("target.history", role), 8 * worlds.m.nhistory
        store_history(worlds.environment.history, lambda lane: first_row + size * (skip + group.worlds[lane]))
    store_bodies(group, shape.bodies, state.qpos, state.qvel, worlds.mocap, role, skip)


def trace_forward(shape: Shape, job: Int, thread: Int) -> None:
    """The kernel of `forward`."""
    for group in each_group(shape, job, thread):
        worlds = _Worlds(group, thread)
        group.load("ctrl", worlds.ctrl)
        d, evaluation = worlds.evaluate(0.0)
        sense(worlds.m, d, evaluation)
        for name in FORWARD:
            group.store(name, Buffer.of(getattr(d, name)))
        with when(group.argument("contacts") > 0), stage("list_contacts"):
            _list_contacts(worlds, evaluation.contacts)


def _list_contacts(worlds: _Worlds, contacts: Contacts) -> None:
    """Append a row for each contact to the shared list. Rows that do not fit are only counted."""
    header, columns = worlds.group.argument("contacts"), sum(CONTACT_COLUMNS.values())
    pairs = contacts.pairs.pairs
    geoms = Lookup((pair.geom1 for pair in pairs), Kind.INT), Lookup((pair.geom2 for pair in pairs), Kind.INT)
    for slot, contact in contacts.each_slot():
        values = Buffer.of((contact.dist, *contact.pos, *(x for axis in contact.frame for x in axis), *contact.force))
        for lane in worlds.each_lane(contact.present):
            row = atomic_update(header, "add", 1)
            with when(row < peek(header + 8)):
                pair = to_int(get_lane(contacts.slots[slot].array("pair"), 0, lane))
                indices = map(to_double, (worlds.group.worlds[lane], slot, geoms[0][pair], geoms[1][pair]))
                for i, entry in enumerate((*indices, *(get_lane(values, i, lane) for i in range(values.storage.size)))):
                    poke(header + 16 + 8 * (row * columns + i), entry, "double")
