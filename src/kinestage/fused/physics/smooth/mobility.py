"""How readily things move: products of Jacobians with the inverse of the mass matrix, which is factored once."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from kinestage.fused.physics.algebra import Row, Vec, cross, vec, zeros
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.model import FieldLookup, TracedModel
from kinestage.fused.physics.smooth.inertia import Motions, moving_dofs
from kinestage.fused.physics.smooth.kinematics import origin
from kinestage.fused.physics.smooth.linalg import System
from kinestage.jit import Buffer, Int, Kind, Lookup, Real, Var, each_bit, loop, routine, sqrt


class Mobility:
    """Factors the mass matrix in `system`, which must hold it and is used up."""

    def __init__(self, m: TracedModel, system: System) -> None:
        self._m, self._system = m, system
        system.make_room(system.all_tiles)
        system.solve(system.all_tiles, False)
        self._reduce = routine("reduce", lambda tiles: [system.reduce(tiles)], Kind.INT)

    def along(self, rows: Sequence[Row]) -> list[Real]:
        """Return J M^-1 J' for each row J."""
        result = Buffer(len(rows))
        for i, tiles in self._each_row(rows):
            result[i] = self._reduce(tiles)[0]
        return result.read()

    def accelerations(self, rows: Sequence[Row]) -> list[Real]:
        """Return the length of M^-1 J' for each row J."""
        system, result = self._system, Buffer(len(rows))
        for i, tiles in self._each_row(rows):
            self._reduce(tiles)
            system.back_substitute(system.all_tiles)
            square = Var(0.0)
            for place in loop(system.tiling.length):
                square.add(system.solution[place] ** 2)
            result[i] = sqrt(square.get())
        return result.read()

    def of_bodies(self, d: Data, motions: Motions) -> list[Vec]:
        """Return, for each body's centre of mass, the mean of J M^-1 J' along the three axes, and about them."""
        m, system, bodies = self._m, self._system, range(self._m.nbody)
        chains = Lookup((system.tiling.tiles_of(m.body_chain(body)) for body in bodies), Kind.INT)
        offsets = FieldLookup([d.xipos[body] - origin(m, d, body) for body in bodies], bodies)
        units = FieldLookup([Vec(float(i == j) for j in range(6)) for i in range(6)], range(6))
        moves, result = moving_dofs(m, system.tiling), Buffer(6 * m.nbody)
        for body in loop(m.nbody):
            for axis in loop(6):
                force, torque = units[axis][:3], units[axis][3:]
                wrench = vec(*(torque + cross(offsets[body], force)), *force)
                for tile in each_bit(chains[body]):
                    first = body * system.tiling.length + tile * system.size
                    row = [motions.of(tile, i) @ wrench * moves[first + i] for i in range(system.size)]
                    system.write(system.solution, tile, row)
                result[6 * body + axis] = self._reduce(chains[body])[0]
        return [Vec(sum(result.read(3, 6 * body + start)) / 3 for start in (0, 3)) for body in bodies]

    def _each_row(self, rows: Sequence[Row]) -> Iterator[tuple[Int, Int]]:
        """In a `for` statement, make each row the right-hand side, and visit its index and the tiles it reaches."""
        system, tiling = self._system, self._system.tiling
        reach = Lookup((tiling.tiles_of(i for dof in row for i in self._m.dof_chain(dof)) for row in rows), Kind.INT)
        starts = Lookup(accumulate(map(len, rows), initial=0), Kind.INT)
        places = Lookup([tiling.place[dof] for row in rows for dof in row] or [0], Kind.INT)
        entries = Lookup([entry for row in rows for entry in row.values()] or [0.0])
        for i in loop(len(rows)):
            for tile in loop(tiling.count):
                system.write(system.solution, tile, zeros(system.size))
            for k in loop(starts[i + 1], starts[i]):
                system.solution[places[k]] = entries[k]
            yield i, reach[i]
