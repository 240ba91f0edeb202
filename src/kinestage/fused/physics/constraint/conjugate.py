"""MuJoCo's CG: the cost and the line search of Newton's method, along Hager and Zhang's conjugate directions.

M is the preconditioner, so it is factored once and no Hessian is formed.
"""

from collections.abc import Sequence

from kinestage.fused.physics.algebra import MINVAL, Vars, Vec, zeros
from kinestage.fused.physics.constraint.newton import Line, Newton
from kinestage.jit import Buffer, Int, Mask, Real, each_bit, logical_not, maximum, minimum, sqrt, stage, where

_LEAST_GRADIENT = 0.01  # their eta, which bounds how far a direction may turn back


class ConjugateGradient(Newton):
    """The solver for one evaluation."""

    def solve(self, start: Sequence[Real]) -> None:
        """Run the solver, with a warm start."""
        # Of the last iteration: minus the gradient, M^-1 times that, and the direction.
        self._descent, self._eased, self._search = (Buffer(self.system.tiling.length) for _ in range(3))
        super().solve(start)
        self.system.multiply_and_restore(self.system.all_tiles)

    def _prepare(self) -> None:
        self.system.make_room(self.system.all_tiles)
        self.system.solve(self.system.all_tiles, False)

    def _direction(self, tiles: Int, live: Mask, started: Mask) -> None:
        system, descents, sums = self.system, Buffer(self.system.tiling.length), Vars(zeros(6))

        def last(vector: Buffer, tile: Int) -> Vec:
            return Vec(where(started, system.read(vector, tile), zeros(system.size)))

        with stage("conjugate"):
            for rows in self.blocks:
                rows.choose(lambda row: live)
            for tile in each_bit(tiles):
                system.write(descents, tile, system.read(system.solution, tile))
            system.reduce(tiles)
            system.back_substitute(tiles)
            for tile in each_bit(tiles):
                descent, eased = system.read(descents, tile), system.read(system.solution, tile)
                search, change = last(self._search, tile), last(self._descent, tile) - descent
                products = search @ change, change @ (last(self._eased, tile) - eased), change @ eased, search @ descent
                sums.add([*products, search @ search, descent @ descent])
                system.write(self._descent, tile, descent)
                system.write(self._eased, tile, eased)
            beta = _hager_zhang(*sums.get())
            for tile in each_bit(tiles):
                search = system.read(self._eased, tile) + last(self._search, tile) * beta
                system.write(system.product, tile, system.read(descents, tile) + last(system.product, tile) * beta)
                system.write(system.solution, tile, search)
                system.write(self._search, tile, search)

    def _may_settle(self, started: Mask, level: Mask) -> Mask:
        """Only the first slope bounds what is left to gain."""
        return logical_not(started)

    def _first_step(self, line: Line) -> Real:
        start = line.point(0.0)
        return -start.slope / start.curvature


def _hager_zhang(bend: Real, eased_bend: Real, ahead: Real, slope: Real, search_square: Real, square: Real) -> Real:
    """Return the share of the last direction d in the next, given d'y, y'M^-1 y, -y'M^-1 g, -d'g, d'd and g'g.

    g is the gradient, and y its change.
    """
    share = (2 * (eased_bend / bend) * slope - ahead) / bend
    least = -1 / maximum(MINVAL, sqrt(search_square) * minimum(_LEAST_GRADIENT, sqrt(square)))
    return where(bend < MINVAL, 0.0, maximum(least, share))
