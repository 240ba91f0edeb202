"""Products and solves with the mass matrix and its relatives, as loops over tiles."""

from collections.abc import Sequence

from kinestage.fused.physics.algebra import Mat, Matrix, Vars, Vec, dot
from kinestage.fused.physics.smooth.tiling import Tiling
from kinestage.jit import (
    Buffer,
    Int,
    Kind,
    Lookup,
    Mask,
    Real,
    Var,
    divide,
    each_bit,
    highest_bit,
    maximum,
    routine,
    sqrt,
    when,
    where,
)


class System:
    """The mass matrix M, and a symmetric matrix H that starts as M, is added to, and is used up by one solve.

    Only lower triangles are kept. Which tiles of H are not zero is decided at run time, so contacts between branches
    cost only the fill that they cause. Each operation covers a set of tiles, which must be whole trees.

    The order of calls is `couple`, `make_room`, the additions, `solve`, and `multiply_and_restore`. The last two
    jobs share a pass because fetching M is most of the cost of either.

    Attributes:
        solution: A padded vector: the right-hand side before `solve`, and the solution after it.
        product: A padded vector: M times `solution`, after `multiply_and_restore`.
    """

    def __init__(self, tiling: Tiling) -> None:
        self.tiling, self.size = tiling, tiling.size
        self.all_tiles = (1 << tiling.count) - 1
        self.solution, self.product = Buffer(tiling.length), Buffer(tiling.length)
        self._mass, self._matrix = Buffer(tiling.length**2), Buffer(tiling.length**2)
        self.ancestors = Lookup(tiling.ancestors, Kind.INT)
        self._coupled = Buffer(tiling.count, Kind.INT)  # per tile, the lower tiles that share a constraint with it
        self._pattern = Buffer(tiling.count, Kind.INT)
        self._pivot_floor = Buffer(tiling.length)
        self.make_room = routine("make_room", self._make_room, Kind.INT)
        self.solve = routine("solve", self._solve, Kind.INT, Kind.MASK)
        self.multiply_and_restore = routine("multiply_mass", self._multiply_and_restore, Kind.INT)

    def freeze(self) -> None:
        """Keep derivatives out of H and of all that `solve` finds. They pass through `times_mass` and `solve_again`."""
        for buffer in (self._matrix, self.solution, self.product):
            buffer.freeze()

    def times_mass(self, vector: Buffer) -> Buffer:
        """Return M times a padded vector."""
        product = Buffer(self.tiling.length)
        self._multiply(self.all_tiles, vector, product, restore=False)
        return product

    def solve_again(self, vector: Buffer) -> None:
        """After a `solve` over all tiles, solve for a padded vector too, in place."""
        self.reduce(self.all_tiles, vector)
        self.back_substitute(self.all_tiles, vector)

    def read(self, vector: Buffer, tile: Int) -> Vec:
        """Return one tile of a padded vector."""
        return Vec(vector.read(self.size, tile * self.size))

    def write(self, vector: Buffer, tile: Int, values: Sequence[Real]) -> None:
        """Replace one tile of a padded vector."""
        vector.write(values, tile * self.size)

    def unpad(self, vector: Buffer) -> list[Real]:
        """Return a padded vector's entry for each DOF."""
        return [vector[place] for place in self.tiling.place]

    def index(self, i: int, j: int) -> int:
        """Return where the entry for the places i >= j is kept."""
        (row, r), (column, c) = divmod(i, self.size), divmod(j, self.size)
        return int(self._tile(row, column)) + r * self.size + c

    def set_mass(self, row: Int, column: Int, values: Sequence[Sequence[Real]]) -> None:
        """Set a tile of M, and of H. Pass the same object as `row` and `column` for a diagonal tile."""
        self._store(row, column, values)
        self._store(row, column, values, self._mass)

    def add_mass(self, i: int, j: int, value: Real) -> None:
        """Add to the entry of M, and of H, for the DOFs i >= j."""
        index = self.index(self.tiling.place[i], self.tiling.place[j])
        self._mass[index] = self._matrix[index] = self._mass[index] + value

    def mass(self, i: int, j: int) -> Real:
        """Return the entry of M for the DOFs i >= j."""
        return self._mass[self.index(self.tiling.place[i], self.tiling.place[j])]

    def couple(self, tiles: Int) -> None:
        """Make room, at the next `make_room`, for entries of H between all of `tiles`."""
        top = highest_bit(tiles)
        self._coupled[top] |= tiles - (1 << top)  # eliminating the top tile fills in the other pairs

    def add_entry(self, index: Int, value: Real) -> None:
        """Add to the entry of H that is kept at `index`."""
        self._matrix[index] += value

    def add_product(self, row: Int, column: Int, left: Mat, right: Mat) -> None:
        """Add `left @ right.T` to a tile of H. Pass the same object as `row` and `column` for a diagonal tile."""
        tile = self._matrix.at(self._tile(row, column))
        for r, c in self._cells(diagonal=row is column):
            entry = tile[r * self.size + c]
            for a, b in zip(left[r], right[c]):
                entry = entry + a * b
            tile[r * self.size + c] = entry

    def _tile(self, row: Int, column: Int) -> Int:
        return row * (self.tiling.count * self.size**2) + column * self.size**2

    def _cells(self, *, diagonal: bool) -> list[tuple[int, int]]:
        return [(r, c) for r in range(self.size) for c in range(r + 1 if diagonal else self.size)]

    def _load(self, matrix: Buffer, row: Int, column: Int) -> Mat:
        tile, span = matrix.at(self._tile(row, column)), range(self.size)
        cells = {(r, c): tile[r * self.size + c] for r, c in self._cells(diagonal=row is column)}
        return Mat(Vec(cells[(r, c) if (r, c) in cells else (c, r)] for c in span) for r in span)

    def _store(self, row: Int, column: Int, values: Sequence[Sequence[Real]], matrix: Buffer | None = None) -> None:
        tile = (matrix or self._matrix).at(self._tile(row, column))
        for r, c in self._cells(diagonal=row is column):
            tile[r * self.size + c] = values[r][c]

    def _make_room(self, tiles: Int) -> None:
        """Find which tiles the factorisation will touch, and zero those that M lacks."""
        for k in each_bit(tiles, descending=True):
            ancestors = self.ancestors[k]
            self._pattern[k] = pattern = self._coupled[k] | ancestors
            self._coupled[k] = 0
            with when(pattern > ancestors):
                self.couple(pattern)
                for j in each_bit(pattern - ancestors):
                    self._store(k, j, [[0.0] * self.size] * self.size)

    def _solve(self, tiles: Int, stiffened: Mask) -> None:
        """Factor H from the leaves to the roots and solve, in place.

        `stiffened` says that H is the matrix of the last solve without it, plus something positive. The pivots can
        then only have grown, which is used to keep rounding from making one negative.
        """
        for k in each_bit(tiles, descending=True):
            lower, inverse = self._factor_diagonal(k, stiffened)
            reduced = forward_substitute(lower, self.read(self.solution, k))
            self.write(self.solution, k, _scaled(reduced, inverse))
            pattern = self._pattern[k]
            for i in each_bit(pattern):
                columns = [forward_substitute(lower, column) for column in self._load(self._matrix, k, i).T]
                left, right = Mat(-column for column in columns), Mat(_scaled(column, inverse) for column in columns)
                self._store(k, i, right.T)
                self.write(self.solution, i, _subtract_product(self.read(self.solution, i), right, reduced))
                self.add_product(i, i, left, right)
                for j in each_bit(pattern & ((1 << i) - 1)):
                    self.add_product(i, j, left, self._load(self._matrix, k, j).T)
        self.back_substitute(tiles)

    def reduce(self, tiles: Int, vector: Buffer | None = None) -> Real:
        """After `solve`, do the first half of it again for a new right-hand side b, and return b' H^-1 b.

        `tiles` need only be those in which b is not zero, and their ancestors. b is `vector`, or else `solution`.
        """
        product, vector = Var(0.0), vector or self.solution
        for k in each_bit(tiles, descending=True):
            factor = self._load(self._matrix, k, k)
            reduced = forward_substitute(factor, self.read(vector, k))
            scaled = Vec(entry / factor[r][r] for r, entry in enumerate(reduced))
            self.write(vector, k, scaled)
            product.add(reduced @ scaled)
            for i in each_bit(self._pattern[k]):
                right = self._load(self._matrix, k, i).T
                self.write(vector, i, _subtract_product(self.read(vector, i), right, reduced))
        return product.get()

    def root_pivots(self) -> list[Real]:
        """After `solve`, return for each DOF the factor that turns what `reduce` leaves of b into H^-1/2 b."""
        return [sqrt(self._matrix[self.index(place, place)]) for place in self.tiling.place]

    def back_substitute(self, tiles: Int, vector: Buffer | None = None) -> None:
        """Do the second half of a solve, from the roots to the leaves, on `vector` or else on `solution`."""
        vector = vector or self.solution
        for k in each_bit(tiles):
            rest = Vars(self.read(vector, k))
            for j in each_bit(self._pattern[k]):
                rest.set(rest.get() - self._load(self._matrix, k, j) @ self.read(vector, j))
            x, factor = list(rest.get()), self._load(self._matrix, k, k)
            for r in reversed(range(self.size)):
                for c in range(r):
                    x[c] = x[c] - factor[r][c] * x[r]
            self.write(vector, k, x)

    def _factor_diagonal(self, k: Int, stiffened: Mask) -> tuple[list[list[Real]], list[Real]]:
        """Replace a diagonal tile by L in L D L'. Return L and the inverse of D."""
        tile, floors = [list(row) for row in self._load(self._matrix, k, k)], list(self.read(self._pivot_floor, k))
        inverse = []
        for c in range(self.size):
            pivot = maximum(where(stiffened, floors[c], -float("inf")), tile[c][c])
            floors[c] = where(stiffened, floors[c], 0.5 * pivot)
            inverse.append(1 / pivot)
            for r in reversed(range(c + 1, self.size)):
                factor = tile[r][c] * inverse[c]
                for other in range(c + 1, r + 1):
                    tile[r][other] = tile[r][other] - factor * tile[other][c]
                tile[r][c] = factor
        self._store(k, k, tile)
        self.write(self._pivot_floor, k, floors)
        return tile, inverse

    def _multiply_and_restore(self, tiles: Int) -> None:
        self._multiply(tiles, self.solution, self.product, restore=True)

    def _multiply(self, tiles: Int, vector: Buffer, product: Buffer, *, restore: bool) -> None:
        def fetch(row: Int, column: Int) -> Mat:
            tile = self._load(self._mass, row, column)
            if restore:
                self._store(row, column, tile)
            return tile

        for k in each_bit(tiles):
            x = self.read(vector, k)
            y = Vars(fetch(k, k) @ x)
            for j in each_bit(self.ancestors[k]):
                tile = fetch(k, j)
                y.set(y.get() + tile @ self.read(vector, j))
                self.write(product, j, _subtract_product(self.read(product, j), tile.T, -x))
            self.write(product, k, y.get())


def _scaled(x: Sequence[Real], scales: Sequence[Real]) -> Vec:
    return Vec(a * b for a, b in zip(x, scales))


def _subtract_product(y: Sequence[Real], matrix: Mat, x: Vec) -> Vec:
    return Vec(dot((entry, *row), (1.0, *-x)) for entry, row in zip(y, matrix))


def forward_substitute(lower: Sequence[Sequence[Real]], b: Sequence[Real]) -> Vec:
    """Solve with a lower triangle whose diagonal is 1, and is not read."""
    x = list(b)
    for r in range(len(x)):
        for c in range(r):
            x[r] = x[r] - lower[r][c] * x[c]
    return Vec(x)


def solve_unsymmetric(matrix: Matrix, rhs: dict[int, Real]) -> dict[int, Real]:
    """Solve over the DOFs of `rhs`, unrolled. Elimination from the leaves adds no entries to a tree's pattern."""
    rows = {i: {j: matrix[i, j] for j in rhs if (i, j) in matrix} for i in sorted(rhs)}
    x = dict(rhs)
    for k in reversed(rows):
        inverse = divide(1.0, rows[k].pop(k))
        rows[k], x[k] = {j: entry * inverse for j, entry in rows[k].items()}, x[k] * inverse
        for i, row in rows.items():
            if i < k and k in row:
                factor = row.pop(k)
                x[i] = x[i] - factor * x[k]
                for j, entry in rows[k].items():
                    row[j] = row.get(j, 0.0) - factor * entry
    for k, row in rows.items():
        for j, entry in row.items():
            x[k] = x[k] - entry * x[j]
    return x
