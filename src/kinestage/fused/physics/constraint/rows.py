"""Run-time lists of constraints, and the loops over them that the solver needs.

The lanes share a constraint's kind and its tiles. In a lane where it is not active, its weight is zero.
"""

from collections.abc import Callable, Iterator

from kinestage.fused.physics.algebra import Mat, Vars, Vec, dot, vec, zeros
from kinestage.fused.physics.constraint.costs import Clamped, Cost, Pyramid
from kinestage.fused.physics.smooth.linalg import System
from kinestage.jit import (
    Buffer,
    Int,
    Kind,
    Mask,
    Real,
    Record,
    Records,
    Var,
    any_lane,
    each_bit,
    loop,
    maximum,
    minimum,
    when,
    where,
    with_slope,
)

_SUSPECT_WEIGHT = 1e9
_HARDEST = 1e4  # D times the inverse inertia that the constraint meets


class Rows:
    """Constraints of one kind, each with a Jacobian over a set of tiles.

    A record has these fields, and the cost's parameters:
        D: The inverse of the constraint's softness R, or 0 where it is not active.
        weight: D, in the lanes whose current island has this constraint and is still being solved.
        x: J qacc - aref.
        dx: J times the search direction.
        scale: What each row of the Jacobian was multiplied by.
        jacobian: For each tile, ascending, `dim` rows of one tile's width.
        tiles: The set of tiles.
        output: Where its force is reported.

    PGS and noslip also need each constraint's rank, and its multipliers: the forces of its `width` rows in MuJoCo,
    which for a pyramid are its edges. Writing those costs nothing unless they are read.
    """

    def __init__(self, system: System, cost: Cost, capacity: int, most_tiles: int, ints: tuple[str, ...] = ()) -> None:
        self.system, self.cost, self.dim = system, cost, cost.dim
        self.stride, self.capacity = self.dim * system.size, capacity
        self.width = len(self.spread(zeros(self.dim)))
        self._ranks, self._multipliers = Buffer(capacity), Buffer(capacity * self.width)
        reals: dict[str, int | None] = dict.fromkeys(("weight", *cost.parameters))
        reals |= {"x": self.dim, "dx": self.dim, "D": None, "jacobian": most_tiles * self.stride, "scale": self.dim}
        self._records, self.count = Records(capacity, reals, ["tiles", "output", *ints]), Var(0)
        self._chosen, self._chosen_count = Buffer(capacity + 1, Kind.INT), Var(None, Kind.INT)
        self._keeps = Buffer(capacity, Kind.INT)

    def append(self, tiles: Int, output: Int, rank: Real) -> Record:
        """Return a new record. MuJoCo lists constraints in order of `rank`, and as they are appended where it ties."""
        row = self._records[self.count.get()]
        self._ranks[self.count.get()] = rank
        self.count.add(1)
        row["tiles"], row["output"] = tiles, output
        return row

    def __getitem__(self, index: Int) -> Record:
        return self._records[index]

    def every(self) -> Iterator[Record]:
        """In a `for` statement, visit all the constraints."""
        return (self._records[index] for index in loop(self.count.get()))

    def chosen(self, *, backwards: bool = False) -> Iterator[Record]:
        """In a `for` statement, visit the constraints that `choose` kept.

        They seldom fit in the first-level cache, so a pass finds more of them there if it starts where the last ended.
        """
        count = self._chosen_count.get()
        return (self._records[self._chosen[count - 1 - index if backwards else index]] for index in loop(count))

    def choose_all(self) -> None:
        """Choose every constraint, at its full weight."""
        for index in loop(self.count.get()):
            self._chosen[index] = index
            self._records[index]["weight"] = self._records[index]["D"]
        self._chosen_count.set(self.count.get())

    def choose(self, wanted: Callable[[Record], Mask]) -> None:
        """Zero the weights in the lanes that are not wanted, and drop the constraints that have none left."""
        kept, count = Var(0), self._chosen_count.get()
        for position in loop(count):
            row = self._records[self._chosen[position]]
            keep = wanted(row) & (row["weight"] > 0)
            row["weight"], self._keeps[position] = where(keep, row["weight"], 0.0), where(any_lane(keep), 1, 0)
        for position in loop(count):  # apart, since a store that waits for a comparison holds up the next loads
            index, keep = self._chosen[position], self._keeps[position]
            self._chosen[kept.get()] = index
            kept.add(keep)
        self._chosen_count.set(kept.get())

    def each_tile(self, row: Record, tiles: Int) -> Iterator[tuple[Int, Buffer]]:
        """In a `for` statement, visit the first tiles of a constraint, and the place of the Jacobian for each."""
        offset = Var(0)
        for tile in each_bit(tiles):
            yield tile, row.array("jacobian").at(offset.get())
            offset.add(self.stride)

    def _jacobian(self, place: Buffer) -> Mat:
        return Mat(Vec(place.read(self.system.size, i * self.system.size)) for i in range(self.dim))

    def multiply(self, row: Record, vector: Buffer) -> Vec:
        """Return J times a padded vector."""
        product = Vars(zeros(self.dim))
        for tile, place in self.each_tile(row, row["tiles"]):
            product.add(self._jacobian(place) @ self.system.read(vector, tile))
        return product.get()

    def add_transposed(self, row: Record, force: Vec, vector: Buffer) -> None:
        """Add J' times `force` to a padded vector."""
        for tile, place in self.each_tile(row, row["tiles"]):
            columns, old = self._jacobian(place).T, self.system.read(vector, tile)
            self.system.write(vector, tile, [dot((a, *column), (1.0, *force)) for a, column in zip(old, columns)])

    def follow(self, row: Record, change: Buffer) -> Vec:
        """Give x the derivative that it has after a padded `change` of qacc, which its value includes. Return it."""
        x = Vec(row["x"])
        row["x"] = x = Vec(with_slope(x, x + self.multiply(row, change)))
        return x

    def couple(self) -> None:
        """Make room in the system's matrix for the chosen constraints."""
        for row in self.chosen():
            self.system.couple(row["tiles"])

    def add_hessian(self, row: Record) -> None:
        """Add J' C J to the system's matrix, where C is the Hessian of the constraint's cost."""
        curved, hessian = self.cost.hessian(row, Vec(row["x"]), row["weight"])
        with when(curved & (row["weight"] > 0)):
            tiles = row["tiles"]
            for i, place in self.each_tile(row, tiles):
                columns = self._jacobian(place).T
                weighted = Mat(hessian @ column for column in columns)
                self.system.add_product(i, i, weighted, columns)
                for j, other in self.each_tile(row, tiles & ((1 << i) - 1)):
                    self.system.add_product(i, j, weighted, self._jacobian(other).T)

    def soften(self, mobility: Buffer) -> None:
        """Limit D so that J' D J does not round M away in float32. `mobility` is 1 / M's diagonal, padded.

        This concerns constraints whose `invweight` is zero, such as a contact on a wheel with a fixed axle.
        """
        for row in self.every():
            with when(row["D"] > _SUSPECT_WEIGHT):
                response = Var(0.0)
                for tile, place in self.each_tile(row, row["tiles"]):
                    columns = self._jacobian(place).T
                    response.add(self.system.read(mobility, tile) @ [column @ column for column in columns])
                excess = where(row["D"] > _SUSPECT_WEIGHT, maximum(1.0, row["D"] * response.get() / _HARDEST), 1.0)
                row["D"] = row["D"] / excess
                for bound in ("low", "high") if isinstance(self.cost, Clamped) else ():
                    row[bound] = row[bound] * excess

    def force(self, row: Record, x: Vec, weight: Real) -> tuple[Real, Vec]:
        """Return a constraint's cost and force."""
        cost, gradient = self.cost.gradient(row, x)
        return cost * weight, gradient * -weight

    def force_range(self, row: Record) -> Vec:
        """Return the least and the most force of a constraint with one row, where it is active."""
        return vec(-row["D"] * row["high"], -row["D"] * row["low"])

    def rank(self, index: Int) -> Real:
        """Return what a constraint was appended with."""
        return self._ranks[index]

    def spread(self, x: Vec) -> Vec:
        """Return x along each of MuJoCo's rows."""
        return self.cost.edges(x) if isinstance(self.cost, Pyramid) else x

    def resultant(self, multipliers: Vec) -> Vec:
        """Return the force that some multipliers add up to."""
        return self.cost.resultant(multipliers) if isinstance(self.cost, Pyramid) else multipliers

    def multipliers_at(self, row: Record, x: Vec) -> Vec:
        """Return the multipliers that a constraint's cost gives it at x."""
        if isinstance(self.cost, Pyramid):
            return Vec(-row["D"] * minimum(edge, 0.0) for edge in self.cost.edges(x))
        return self.force(row, x, row["D"])[1]

    def multipliers(self, index: Int) -> Vec:
        """Return what `set_multipliers` last gave a constraint."""
        return Vec(self._multipliers.read(self.width, index * self.width))

    def set_multipliers(self, index: Int, multipliers: Vec) -> None:
        """Keep a constraint's multipliers."""
        self._multipliers.write(multipliers, index * self.width)


class DofRows(Rows):
    """Constraints on a single DOF, whose Jacobian is 1 at `place`. `diagonal` is where the system keeps its entry."""

    def __init__(self, system: System, cost: Cost, capacity: int) -> None:
        super().__init__(system, cost, capacity, 0, ("place", "diagonal"))

    def multiply(self, row: Record, vector: Buffer) -> Vec:
        return Vec([vector[row["place"]]])

    def add_transposed(self, row: Record, force: Vec, vector: Buffer) -> None:
        vector.add(force, row["place"])

    def soften(self, mobility: Buffer) -> None:
        """Do nothing: a DOF's invweight is never zero."""

    def couple(self) -> None:
        """Do nothing: the diagonal is always there."""

    def add_hessian(self, row: Record) -> None:
        self.system.add_entry(row["diagonal"], self.cost.hessian(row, Vec(row["x"]), row["weight"])[1][0][0])
