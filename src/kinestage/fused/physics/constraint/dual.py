"""What PGS and noslip share: Gauss-Seidel sweeps over the constraints' forces, with each lane in MuJoCo's order.

The Hessian J M^-1 J' is never formed, since it grows with the square of the contacts. With Y = J M^-1/2 and w = Y' f,
a row's residual is its bias plus its row of Y times w, and a step adds a multiple of that row to w.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from kinestage.fused.physics.algebra import Mat, Vars, Vec, vec, zeros
from kinestage.fused.physics.constraint.islands import Islands
from kinestage.fused.physics.constraint.rows import Rows
from kinestage.fused.physics.smooth.linalg import System
from kinestage.jit import (
    Buffer,
    Index,
    Int,
    Kind,
    Lookup,
    Mask,
    Real,
    Record,
    Records,
    Var,
    clip,
    each_bit,
    equal,
    highest_bit,
    lane_bits,
    logical_not,
    loop,
    repeat_while,
    routine,
    to_index,
    to_real,
    when,
    where,
)
from kinestage.jit.foreign import get_lane, to_int
from kinestage.jit.lanewise import LaneMatrix, LaneOfRecord, OneLane

MOST_RISE = 1e-10  # MuJoCo takes back a step that raises the cost by more

BlockStep = Callable[[Mat, Vec, Vec, Real, Mask], Vec]
"""Returns a block's new force, given its Hessian, residual, force and "high", and the lanes that are at it."""

_ROW = ("force", "bias", "softness", "diagonal", "inverse", "low", "high", "size", "previous", "push", "scale")


class DualProblem:
    """The rows that a sweep visits. `system` must hold the factors of M.

    A row is visited alone, or in a block with the next ones. The first few rows are empty, for lanes that are idle.
    A row's record has these fields, of which `append` sets "diagonal", "coupling" and "size":
        force, bias, softness: Its residual is bias + Y w + softness * force.
        low, high: The bounds of a single row's force. In a block's first row, "high" is passed to its step.
        diagonal, inverse: Its entry of the Hessian, and for a single row the inverse of that.
        coupling: Its entries of the Hessian with the earlier rows of its block.
        size: The number of rows in its block.
        previous, push, scale: For PGS's momentum.

    Args:
        steps: The step for each size of block above 1.

    Attributes:
        matrix: Y and w.
        order: In each lane, the first row of each block that the next sweep visits.
        length: In each lane, how many those are.
    """

    def __init__(self, system: System, blocks: list[Rows], islands: Islands, steps: Mapping[int, BlockStep]) -> None:
        self._system, self._islands, self._steps = system, islands, steps
        tiling, self._widest = system.tiling, max(steps, default=1)
        self._capacity = self._widest + sum(rows.capacity * rows.width for rows in blocks)
        self.matrix = LaneMatrix(self._capacity, len(tiling.place))
        self.rows = Records(self._capacity, {"coupling": self._widest - 1, **dict.fromkeys(_ROW)})
        self.order, self.length = Buffer(self._capacity + 1), Var(0.0)

        constraints = sum(rows.capacity for rows in blocks)
        self._constraints = Records(constraints, {"rank": None}, ["first", "count", "size", "tile"])
        self._members = Records(constraints, {"rank": None, "visits": None}, ["first", "count", "size"])
        self._first = {rows: Buffer(rows.capacity, Kind.INT) for rows in blocks}
        self._constraint_count, self._member_count, self._row_count = Var(0), Var(0), Var(self._widest)
        for index in range(self._widest):
            self.matrix.start_row(index)
            self.rows[index]["coupling"] = zeros(self._widest - 1)
            for name in _ROW:
                self.rows[index][name] = 0.0

        size, spare = self.matrix.chunk_size, -len(tiling.place) % self.matrix.chunk_size
        chunks = (range(len(tiling.place))[chunk * size :][:size] for chunk in range(self.matrix.chunk_count))
        self._chunk_tiles = Lookup(map(tiling.tiles_of, chunks), Kind.INT)
        self._place = Lookup(tiling.place + [0] * spare, Kind.INT)
        self._root = Buffer.of([*system.root_pivots(), *zeros(spare)])
        self._scratch = Buffer(max(rows.dim for rows in blocks) * tiling.length)  # zero between uses
        for index in loop(self._scratch.storage.size):
            self._scratch[index] = 0.0
        self._reduce = routine("whiten", self._reduce_scratch, Kind.INT, Kind.INT)

    def _reduce_scratch(self, tiles: Int, start: Int) -> None:
        self._system.reduce(tiles, self._scratch.at(start))

    def append(
        self,
        rows: Rows,
        index: Int,
        lanes: Mask,
        axes: range,
        mix: Callable[[Vec], Vec] = Vec,
        *,
        as_block: bool = False,
    ) -> list[Record]:
        """Add the rows that `mix` makes of some rows of a constraint's Jacobian. Their Hessian is J M^-1 J'."""
        system, row, first, tiles = self._system, rows[index], self._row_count.get(), Var(0)
        count, vectors = len(mix(zeros(len(axes)))), [self._scratch.at(i * system.tiling.length) for i in axes]
        for tile in each_bit(row["tiles"]):
            tiles.set(tiles.get() | 1 << tile | system.ancestors[tile])
        for axis, vector in zip(axes, vectors):
            rows.add_transposed(row, Vec(float(i == axis) for i in range(rows.dim)), vector)
            self._reduce(tiles.get(), vector.start)

        for i in range(count):
            self.matrix.start_row(first + i)
        size = count if as_block else 1
        blocks = [Vars(zeros(i + 1 if as_block else 1)) for i in range(count)]
        for chunk in loop(self.matrix.chunk_count):
            with when((self._chunk_tiles[chunk] & tiles.get()) > 0):
                dofs = [chunk * self.matrix.chunk_size + i for i in range(self.matrix.chunk_size)]
                lines = Mat(mix(Vec(v[self._place[dof]] for v in vectors) * self._root[dof]) for dof in dofs).T
                for i, (line, block) in enumerate(zip(lines, blocks)):
                    self.matrix.add_chunk(first + i, chunk, line)
                    block.add([line @ other for other in (lines[: i + 1] if as_block else [line])])
        for tile in each_bit(tiles.get()):
            for vector in vectors:
                system.write(vector, tile, zeros(system.size))

        constraint = self._constraints[self._constraint_count.get()]
        constraint["rank"], constraint["tile"] = where(lanes, rows.rank(index), math.inf), highest_bit(row["tiles"])
        constraint["first"], constraint["count"], constraint["size"] = first, count, size
        self._constraint_count.add(1)
        self._row_count.add(count)
        records = [self.rows[first + i] for i in range(count)]
        for record, block in zip(records, blocks):
            *coupling, record["diagonal"] = block.get()
            record.array("coupling").write(coupling)
            record["size"] = float(size)
        self._first[rows][index] = first
        return records

    def forces(self, rows: Rows, index: Int, count: int) -> Vec:
        """Return the forces of the `count` rows that were added for a constraint."""
        first = self._first[rows][index]
        return Vec(self.rows[first + i]["force"] for i in range(count))

    def finish(self) -> None:
        """Call this after the last `append`."""
        self.matrix.pad(self._row_count.get())

    def each_row(self) -> Iterator[Int]:
        """In a `for` statement, visit the index of each row."""
        return loop(self._row_count.get(), self._widest)

    def choose(self, island: Int, lanes: Mask) -> None:
        """Set `order` to an island's blocks, as MuJoCo lists them."""
        self._member_count.set(0)
        self.length.set(0.0)
        for index in loop(self._constraint_count.get()):
            constraint = self._constraints[index]
            own = lanes & self._islands.contains(island, constraint["tile"]) & (constraint["rank"] < math.inf)
            with when(own):
                member = self._members[self._member_count.get()]
                member["rank"] = where(own, constraint["rank"], math.inf)
                member["visits"] = where(own, to_real(constraint["count"] // constraint["size"]), 0.0)
                for name in ("first", "count", "size"):
                    member[name] = constraint[name]
                self._member_count.add(1)
                self.length.add(member["visits"])
        for index in loop(self._member_count.get()):
            member, ahead = self._members[index], Var(0.0)
            rank = member["rank"]
            for other in loop(index):
                ahead.add(where(self._members[other]["rank"] <= rank, self._members[other]["visits"], 0.0))
            for other in loop(self._member_count.get(), index + 1):
                ahead.add(where(self._members[other]["rank"] < rank, self._members[other]["visits"], 0.0))
            for visit in loop(member["count"] // member["size"]):
                position = where(rank < math.inf, ahead.get() + to_real(visit), math.inf)
                self.order[to_index(position, float(self._capacity))] = to_real(member["first"] + visit)

    def each_block(self) -> Iterator[tuple[Int, int, Mask]]:
        """In a `for` statement, visit the chosen blocks in no special order: the first row, the size and the lanes."""
        for index in loop(self._member_count.get()):
            member = self._members[index]
            first, own = member["first"], member["rank"] < math.inf
            with when(not self._steps or equal(member["size"], 1)):
                for row in loop(first + member["count"], first):
                    yield row, 1, own
            for size in self._steps:
                with when(equal(member["size"], size)):
                    yield first, size, own

    def sweep(self, lanes: Mask) -> Vec:
        """Visit the blocks of `order` once. Return the change in cost, and the sum of each step times its "push"."""
        return self._sweep_together(lanes) if self._steps else self._sweep_in_turn(lanes)

    def _sweep_in_turn(self, lanes: Mask) -> Vec:
        """A single row is too little work to pay for gathering it, and for waiting on the lane that has the most."""
        lengths, results = Buffer.of([self.length.get()]), Records(1, {"rise": None, "agreement": None})[0]
        results["rise"] = results["agreement"] = 0.0
        for lane in each_bit(lane_bits(lanes)):
            sums, own = Vars(zeros(2)), LaneOfRecord(results, lane)
            with self.matrix.one_lane(lane) as matrix:
                for position in loop(to_int(get_lane(lengths, 0, lane))):
                    index = to_int(get_lane(self.order, position, lane))
                    sums.add(_step_row(LaneOfRecord(self.rows[index], lane), matrix, index))
            own["rise"], own["agreement"] = sums.get()
        return vec(results["rise"], results["agreement"])

    def _sweep_together(self, lanes: Mask) -> Vec:
        position, sums = Var(0), Vars(zeros(2))
        length, row = where(lanes, self.length.get(), 0.0), partial(to_index, last=float(self._capacity))
        for _ in repeat_while(lambda: to_real(position.get()) < length):
            first = where(to_real(position.get()) < length, self.order[position.get()], 0.0)
            position.add(1)
            sizes = self.rows[row(first)]["size"]
            with when(own := equal(sizes, 1.0)):
                index = row(where(own, first, 0.0))
                sums.add(_step_row(self.rows[index], self.matrix, index))
            for size in self._steps:
                with when(own := equal(sizes, float(size))):
                    sums.add(self._step_block(row(where(own, first, 0.0)), size, own))
        return sums.get()

    def _step_block(self, index: Index, size: int, lanes: Mask) -> Vec:
        rows = [self.rows[index + i] for i in range(size)]
        residual = Vec(map(_own_residual, rows)) + self.matrix.dots(index, size)
        lower = [[*row.array("coupling").read(i), row["diagonal"]] for i, row in enumerate(rows)]
        block = Mat(Vec(lower[max(i, j)][min(i, j)] for j in range(size)) for i in range(size))
        old = Vec(row["force"] for row in rows)
        new = self._steps[size](block, residual, old, rows[0]["high"], lanes)
        rise = (new - old) @ (residual + block @ (new - old) * 0.5)
        taken = lanes & logical_not(rise > MOST_RISE)
        new = where(taken, new, old)
        self.matrix.add_rows(index, new - old)
        for row, force in zip(rows, new):
            row["force"] = force
        return vec(where(taken, rise, 0.0), (new - old) @ [row["push"] for row in rows])


def _own_residual(row: Record | LaneOfRecord) -> Real:
    return row["bias"] + row["softness"] * row["force"]


def _step_row(row: Record | LaneOfRecord, matrix: LaneMatrix | OneLane, index: Int | Index) -> Vec:
    residual, old = matrix.dot(index) + _own_residual(row), row["force"]
    new = clip(old - residual * row["inverse"], row["low"], row["high"])
    matrix.add_row(index, change := new - old)
    row["force"] = new
    return vec(change * (residual + 0.5 * change * row["diagonal"]), change * row["push"])


def accelerate(system: System, qacc: Buffer, qfrc: Buffer) -> None:
    """Add the force in `system.solution` to `qfrc`, and replace it by its acceleration, which is added to `qacc`."""
    qfrc.add(system.solution.read())
    system.reduce(system.all_tiles)
    system.back_substitute(system.all_tiles)
    qacc.add(system.solution.read())
