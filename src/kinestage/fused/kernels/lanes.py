"""The worlds that share a vector, seen from inside a kernel: their rows in the ports, and their parameters."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from kinestage.fused.kernels.chart import Blueprint
from kinestage.fused.kernels.ports import ARGUMENTS, CALL, PORTS, SPANS, Mode, Status, span_sizes
from kinestage.fused.physics.arrays import MODEL_ARRAYS
from kinestage.fused.physics.history import TIMING
from kinestage.fused.physics.model import TracedModel, field_of
from kinestage.jit import (
    Buffer,
    Int,
    Kind,
    Lookup,
    Mask,
    Real,
    each_bit,
    equal,
    is_zero,
    loop,
    maximum,
    minimum,
    only_if,
    routine,
    stage,
    when,
    where,
)
from kinestage.jit.foreign import Cell, broadcast, peek, poke
from kinestage.jit.pool import PREPARE, seat_of
from kinestage.jit.rows import RowCell, RowMover
from kinestage.jit.trace import current
from kinestage.spatial import Parts

_TASKS_PER_THREAD = 32  # enough to even out the threads' loads, and few enough to keep the shared counter cold
_LONGEST_LOAD = 1024  # numbers of a varying field; a longer one is mostly scenery, and is read where it lies
_CELL_BYTES = {"double": 8, "int32": 4, "int8": 1}
_PORT_INDEX = {name: index for index, name in enumerate(PORTS)}

Row = TypeVar("Row", bound=tuple[int, ...])


class Arguments:
    """A kernel's view of `ports.ARGUMENTS` and of `ports.CALL`."""

    def __init__(self, seat: Int) -> None:
        self._address, self.thread = seat_of(seat)

    def __getitem__(self, name: str) -> Int:
        return peek(self._address + 8 * ARGUMENTS.index(name))

    def __setitem__(self, name: str, value: Int) -> None:
        poke(self._address + 8 * ARGUMENTS.index(name), value)

    def call(self, name: str) -> Any:
        """Return an entry of the call."""
        return peek(self["call"] + 8 * CALL.index(name), "double" if name == "dt" else "int64")

    def has_mode(self, mode: Mode) -> Int:
        """Return a flag: whether the call has one of the modes."""
        return self.call("mode") & int(mode) > 0


def each_group(
    blueprint: Blueprint, seat: Int, task: Int, *, unrolled: bool, prepare: Callable[[Arguments], None] | None = None
) -> Iterator["Lanes"]:
    """In a `for` statement over a program's two arguments, visit the groups of worlds that make up a task.

    Args:
        blueprint: The model.
        seat: The program's first argument.
        task: Its second.
        unrolled: Whether code for the chart is written out for each joint, which is quicker to run and slower to build.
        prepare: Traces what is to be done before a call on all worlds.
    """
    arguments, lanes = Arguments(seat), current().lanes
    with when(equal(task, PREPARE)), stage("prepare"):
        chosen = arguments.call("chosen") > 0
        arguments["count"] = count = where(chosen, arguments["chosen_count"], arguments["worlds"])
        arguments["list"] = where(chosen, arguments["chosen"], arguments["order"])
        groups = (count + lanes - 1) // lanes
        arguments["groups_per_task"] = share = maximum(1, groups // (arguments["threads"] * _TASKS_PER_THREAD))
        arguments["tasks"] = (groups + share - 1) // share
        for _ in only_if(prepare is not None and equal(arguments.call("chosen"), 0)):
            assert prepare is not None
            prepare(arguments)
    with when(task >= 0):
        groups, share = (arguments["count"] + lanes - 1) // lanes, arguments["groups_per_task"]
        for index in loop(minimum(groups, (task + 1) * share), start=task * share):
            with stage("group"):
                yield Lanes(blueprint, arguments, index, unrolled=unrolled)


class Lanes:
    """A group of worlds. Spare lanes repeat the last world, and store nothing.

    Attributes:
        worlds: The world in each lane, numbered within its cohort.
        stored: For each lane, 1 if its results are to be stored, else 0.
        own_bits: A bit for each lane that is not spare.
        m: The model of these worlds.
        parameters: The varying fields, flat, apart from long ones that are read where they lie.
        sizes: How many rows of each span a world has.
    """

    def __init__(self, blueprint: Blueprint, arguments: Arguments, index: Int, *, unrolled: bool) -> None:
        self.blueprint, self.chart, self.arguments, self._unrolled = blueprint, blueprint.chart, arguments, unrolled
        self.count, self._itemsize = current().lanes, current().dtype.itemsize
        self.sizes = span_sizes(blueprint.mj_model, blueprint.chart)
        self.worlds, self.stored = Buffer(self.count, Kind.INT), Buffer(self.count, Kind.INT)
        for lane in loop(self.count):
            position, last = index * self.count + lane, arguments["count"] - 1
            self.worlds[lane] = peek(arguments["list"] + 8 * minimum(position, last))
            self.stored[lane] = where(position <= last, 1, 0)
        self.own_bits = (1 << minimum(self.count, arguments["count"] - index * self.count)) - 1
        self._mover = RowMover()
        self._aim_at_port = routine("aim_at_port", self._port_addresses, *[Kind.INT] * 5)
        self._aim_at_rows = routine("aim_at_rows", self._row_addresses, *[Kind.INT] * 2)
        with stage("parameters"):
            self._rows = {
                name: tuple(self.row_addresses(arguments["parameters"], place).read())
                for place, name in enumerate(blueprint.varying)
                if name in MODEL_ARRAYS
            }
            self._spans = {name: self._span(name) for name in blueprint.varying}
            self.parameters = {
                name: self.load_rows(
                    arguments["parameters"],
                    place,
                    Buffer(len(span)),
                    "double" if name in TIMING else "real",
                    span.start,
                )
                for place, (name, span) in enumerate(self._spans.items())
                if len(span) <= _LONGEST_LOAD or name not in MODEL_ARRAYS or name in blueprint.differentiated
            }
        self.dt, self._lookups = arguments.call("dt"), dict[str, list[Lookup]]()
        self.m = TracedModel(
            blueprint.mj_model,
            blueprint.varying,
            self._parameter,
            timestep=broadcast(self.dt),
            iterations=arguments["iterations"],
            ls_iterations=arguments["ls_iterations"],
            noslip_iterations=arguments["noslip_iterations"],
            locate=self._locate,
            variants=blueprint.variants,
            held={name: each for name, each in self.parameters.items() if name in blueprint.differentiated},
        )

    def _span(self, name: str) -> range:
        """Return the flat entries of a varying field that are loaded."""
        variants, values = self.blueprint.variants, self._constant(name)
        if name not in variants.confined:
            return range(np.size(values))
        own = np.flatnonzero(variants.elements(self.blueprint.mj_model, name)).tolist()
        return range(own[0] * values[0].size, (own[-1] + 1) * values[0].size)

    def _parameter(self, name: str, index: int) -> Real:
        if name not in self.parameters:
            return self.m.array(name)[index]
        return self.parameters[name].settled(index - self._spans[name].start)

    def _locate(self, name: str) -> Int | tuple[Int, ...]:
        return self._rows.get(name) or peek(self.arguments["arrays"] + 16 * list(MODEL_ARRAYS).index(name))

    def _constant(self, name: str) -> Any:
        values = self.blueprint.chart_values
        return values[name] if name in values else field_of(self.blueprint.mj_model, name)

    # The chart

    def each(self, places: Sequence[Row]) -> Iterator[Row]:
        """In a `for` statement, visit some of the chart's records of integers."""
        if self._unrolled or len(places) < 2:
            yield from places
            return
        columns = [Lookup(column, Kind.INT) for column in zip(*places)]
        make: Any = getattr(places[0], "_make", tuple)
        for index in loop(len(places)):
            yield make(column[index] for column in columns)

    def chart_row(self, name: str, row: Int) -> Parts:
        """Return a row of one of the blueprint's `chart_values`."""
        values = self.blueprint.chart_values[name]
        if name in self.parameters:
            return tuple(self.parameters[name].read(values.shape[1], values.shape[1] * row))
        if name in self._rows:
            return tuple(self.m.array(name).row(row, values.shape[1]))
        if name not in self._lookups:
            self._lookups[name] = [Lookup(column) for column in values.T.tolist()]
        return tuple(lookup[row] for lookup in self._lookups[name])

    # The ports of states and controls

    def width(self, name: str) -> int:
        """Return how many numbers a port has for one world."""
        return self.sizes[PORTS[name].span] * PORTS[name].entries

    def buffer(self, name: str) -> Buffer:
        """Return a new buffer for a port."""
        return Buffer(self.width(name))

    def has(self, table: Int, name: str) -> Int:
        """Return a flag: whether a table of `PORTS` has an array for a port."""
        return self.width(name) > 0 and peek(table + 16 * _PORT_INDEX[name]) > 0

    def load(self, table: Int, name: str, into: Buffer | None = None, step: Int = 0) -> Buffer:
        """Read a port, by default into a new buffer. `step` counts in an array that has a row for each."""
        buffer = self.buffer(name) if into is None else into
        if self.width(name):
            self._aim(table, name, step, storing=False)
            self._mover.load(buffer, self.width(name), _row_cell(name))
        return buffer

    def may_hold_any(self, table: Int, name: str) -> Mask:
        """Return a flag that is false only if a port of reals is zero in every lane."""
        self._aim(table, name, 0, storing=False)
        return self.width(name) > 0 and self._mover.may_hold_any(self.width(name))

    def store(self, table: Int, name: str, buffer: Buffer, step: Int = 0) -> None:
        """Write a port, if the table has it."""
        for _ in only_if(self.has(table, name)):
            self._aim(table, name, step, storing=True)
            self._mover.store(buffer, self.width(name), _row_cell(name))

    def port_addresses(self, table: Int, name: str, step: Int = 0, *, storing: bool = False) -> Buffer:
        """Return the address of each lane's row of a port. When `storing`, it is 0 for lanes that are not stored."""
        self._aim(table, name, step, storing=storing)
        return self._copy_of_addresses()

    def _aim(self, table: Int, name: str, step: Int, *, storing: bool) -> None:
        port = PORTS[name]
        row_bytes = port.entries * _CELL_BYTES.get(port.cell, self._itemsize)
        self._aim_at_port(table + 16 * _PORT_INDEX[name], step, SPANS.index(port.span), row_bytes, int(not storing))

    def _port_addresses(self, entry: Int, step: Int, span: Int, row_bytes: Int, all_lanes: Int) -> None:
        first, starts = peek(entry) + step * peek(entry + 8), self.arguments["starts"] + 8 * span
        for lane in self._each_lane():
            address = first + row_bytes * peek(starts + (8 * len(SPANS)) * self.worlds[lane])
            self._mover.addresses[lane] = address * (self.stored[lane] | all_lanes)

    # Arrays that have a row for each world of the cohort

    def load_rows(self, table: Int, place: int, into: Buffer, cell: RowCell = "real", start: int = 0) -> Buffer:
        """Fill a buffer from the array at a place in a table, from the entry `start` of each row on."""
        if into.storage.size:
            self._aim_at_rows(table + 16 * place, 1)
            for lane in self._each_lane() if start else ():
                self._mover.addresses[lane] += start * _CELL_BYTES.get(cell, self._itemsize)
            self._mover.load(into, into.storage.size, cell)
        return into

    def store_rows(self, table: Int, place: int, buffer: Buffer, cell: RowCell = "real", start: Int = 0) -> None:
        """Write a buffer to the array at a place in a table, if the table has it, likewise."""
        for _ in only_if(buffer.storage.size > 0 and peek(table + 16 * place) > 0):
            self._aim_at_rows(table + 16 * place, 0)
            for lane in () if is_zero(start) else self._each_lane():
                self._mover.addresses[lane] += start * self.stored[lane] * _CELL_BYTES.get(cell, self._itemsize)
            self._mover.store(buffer, buffer.storage.size, cell)

    def row_addresses(self, table: Int, place: int, *, storing: bool = False) -> Buffer:
        """As `port_addresses`, for the array at a place in a table."""
        self._aim_at_rows(table + 16 * place, int(not storing))
        return self._copy_of_addresses()

    def _row_addresses(self, entry: Int, all_lanes: Int) -> None:
        first, stride = peek(entry), peek(entry + 8)
        for lane in self._each_lane():
            self._mover.addresses[lane] = (first + stride * self.worlds[lane]) * (self.stored[lane] | all_lanes)

    def _each_lane(self) -> Iterator[Int]:
        return iter(range(self.count)) if current().has_addresses else loop(self.count)

    def _copy_of_addresses(self) -> Buffer:
        addresses = Buffer(self.count, Kind.INT)
        for lane in self._each_lane():
            addresses[lane] = self._mover.addresses[lane]
        return addresses

    # Numbers that are not put in vectors

    def load_doubles(self, addresses: Buffer, width: int) -> Buffer:
        """Return the float64 rows at each lane's address, one after another."""
        rows = Buffer(self.count * width, Kind.DOUBLE)
        for lane in loop(self.count if width else 0):
            for i in loop(width):
                rows[lane * width + i] = peek(addresses[lane] + 8 * i, "double")
        return rows

    def store_doubles(self, table: Int, name: str, rows: Buffer, step: Int = 0) -> None:
        """Write a float64 port from such rows, if the table has it."""
        for _ in only_if(self.has(table, name)):
            addresses, width = self.port_addresses(table, name, step, storing=True), self.width(name)
            for lane in loop(self.count):
                with when(addresses[lane] > 0):
                    for i in loop(width):
                        poke(addresses[lane] + 8 * i, rows[lane * width + i], "double")

    def copy_rows(self, name: str, sources: Buffer, targets: Buffer) -> None:
        """Copy a port's rows as they are, from one address to another for each lane whose target is not 0."""
        cell: Cell = PORTS[name].cell
        size = _CELL_BYTES.get(cell, self._itemsize)
        for lane in loop(self.count):
            with when(targets[lane] > 0):
                for i in loop(self.width(name)):
                    poke(targets[lane] + size * i, peek(sources[lane] + size * i, cell), cell)

    def copy_port(self, name: str, source: Int, target: Int, step: Int = 0) -> None:
        """Copy a port from one table to another, if that has it."""
        for _ in only_if(self.has(target, name)):
            self.copy_rows(
                name, self.port_addresses(source, name), self.port_addresses(target, name, step, storing=True)
            )

    # What became of the worlds

    def status_address(self, lane: Int) -> Int:
        """Return the address of the `Status` of a lane's world."""
        return self.arguments["status"] + self.world_in_model(lane)

    def world_in_model(self, lane: Int) -> Int:
        """Return the model's index of a lane's world."""
        return peek(self.arguments["starts"] + (8 * len(SPANS)) * self.worlds[lane] + 8 * SPANS.index("world"))

    def report(self, failed: Int) -> None:
        """Give each world its status, and store nothing more for the lanes whose bits are set in `failed`."""
        failed &= self.own_bits
        for lane in each_bit(self.own_bits):
            bad = failed >> lane & 1
            poke(self.status_address(lane), bad * int(Status.FAILED), "int8")
            self.stored[lane] = 1 - bad
        with when(failed > 0):
            poke(self.arguments["call"] + 8 * CALL.index("failed"), 1)


def _row_cell(name: str) -> RowCell:
    cell = PORTS[name].cell
    assert cell != "int32", "integers are only copied"
    return cell


def fill(buffer: Buffer, value: Real, start: int = 0) -> None:
    """Set the entries of a buffer from `start` on, in a loop."""
    for i in loop(buffer.storage.size, start):
        buffer[i] = value


def copy_entries(source: Buffer, target: Buffer, size: int | None = None) -> None:
    """Copy some entries, by default all of the source's, in a loop."""
    for i in loop(source.storage.size if size is None else size):
        target[i] = source[i]


def copy_of(buffer: Buffer) -> Buffer:
    """Return a new buffer with the same entries."""
    twin = Buffer(buffer.storage.size)
    copy_entries(buffer, twin)
    return twin
