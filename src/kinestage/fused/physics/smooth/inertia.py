"""The mass matrix and the bias forces."""

from collections.abc import Iterator, Mapping

from mujoco import mjtDisableBit

from kinestage.fused.physics.algebra import ZERO3, Vec, cross_force, inertia_mul, vec, zeros
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.model import TracedModel
from kinestage.fused.physics.smooth.kinematics import wrench_at
from kinestage.fused.physics.smooth.linalg import System
from kinestage.fused.physics.smooth.tendon import added_inertia
from kinestage.fused.physics.smooth.tiling import Tiling
from kinestage.jit import Buffer, Int, Kind, Lookup, Real, Var, each_bit, loop


class Motions:
    """`cdof`, padded, for loops over tiles."""

    def __init__(self, d: Data, tiling: Tiling) -> None:
        self._size, self._array = tiling.size, Buffer(6 * tiling.length)
        for place, motion in zip(tiling.place, d.cdof):
            self._array.write(motion, 6 * place)

    def of(self, tile: Int, index: int) -> Vec:
        """Return the spatial motion of one DOF of a tile; zero for padding."""
        return Vec(self._array.read(6, tile * (6 * self._size) + 6 * index))


def moving_dofs(m: TracedModel, tiling: Tiling) -> Lookup:
    """Return, for one body after another, a padded vector that is 1 at the DOFs that move it."""
    return Lookup(x for body in range(m.nbody) for x in tiling.pad(dict.fromkeys(m.body_chain(body), 1.0)))


class MassEntries(Mapping[tuple[int, int], Real]):
    """The entries (i, j) of M with i >= j, each fetched when it is read."""

    def __init__(self, m: TracedModel, system: System) -> None:
        self._m, self._system = m, system

    def __getitem__(self, key: tuple[int, int]) -> Real:
        return self._system.mass(*key)

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return ((i, j) for i in range(self._m.nv) for j in self._m.dof_chain(i))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def mass_matrix(m: TracedModel, d: Data, system: System, motions: Motions) -> None:
    """Set M to the inertia of the bodies, by composite rigid bodies, and of every armature."""
    tiling, size, span = system.tiling, system.size, range(system.size)
    composite, stored = list(d.cinert), Buffer(10 * m.nbody)
    for body in reversed(range(1, m.nbody)):
        composite[m.body_parentid[body]] += composite[body]
        if m.body_dofs(body):
            stored.write(composite[body], 10 * body)
    bodies = Lookup(tiling.pad(m.dof_bodyid), Kind.INT)
    armature = Lookup(tiling.pad(m.dof_armature[:], padding=1.0))
    own, inherited = _on_one_chain(m, tiling)
    position = Var(0)
    for row in loop(tiling.count):
        places = [row * size + r for r in span]
        momenta = [inertia_mul(Vec(stored.read(10, bodies[places[r]] * 10)), motions.of(row, r)) for r in span]
        tile = [[momenta[r] @ motions.of(row, c) * own[places[r] * size + c] for c in range(r + 1)] for r in span]
        for r in span:
            tile[r][r] += armature[places[r]]
        system.set_mass(row, row, tile)
        for column in each_bit(system.ancestors[row]):
            axes = [motions.of(column, c) for c in span]
            related = [inherited[position.get() + c] for c in span]
            system.set_mass(row, column, [[momentum @ axes[c] * related[c] for c in span] for momentum in momenta])
            position.add(size)
    for (i, j), entry in added_inertia(m, d).items():
        system.add_mass(i, j, entry)


def _on_one_chain(m: TracedModel, tiling: Tiling) -> tuple[Lookup, Lookup]:
    """Return 0 for the entries of M's tiles that join different branches, and 1 for the rest.

    The first table has the diagonal tiles' entries. The second has the columns of the others, in the order visited.
    """

    def flags(dof: int | None, tile: list[int]) -> list[float]:
        chain = tile if dof is None else m.dof_chain(dof)
        return [float(other in chain or (dof in tile and other > dof)) for other in tile] + [1.0] * (
            tiling.size - len(tile)
        )

    own, inherited = [], []
    for tile, ancestors in zip(tiling.dofs, tiling.ancestors):
        own += [x for dof in (*tile, *[None] * (tiling.size - len(tile))) for x in flags(dof, tile)]
        inherited += [x for i, above in enumerate(tiling.dofs) if ancestors >> i & 1 for x in flags(tile[0], above)]
    return Lookup(own), Lookup(inherited or [1.0])


def bias_force(m: TracedModel, d: Data) -> list[Real]:
    """Return the joint forces that hold the acceleration at zero against gravity and the velocity terms."""
    gravity = ZERO3 if m.disabled(mjtDisableBit.mjDSBL_GRAVITY) else m.opt.gravity
    acceleration, force = [vec(*ZERO3, *-gravity)], [zeros(6)]
    for body in range(1, m.nbody):
        acceleration.append(acceleration[m.body_parentid[body]])
        for dof in m.body_dofs(body):
            acceleration[body] += d.cdof_dot[dof] * d.qvel[dof]
        inertia, velocity = d.cinert[body], d.cvel[body]
        force.append(inertia_mul(inertia, acceleration[body]) + cross_force(velocity, inertia_mul(inertia, velocity)))
    return _project(m, d, force)


def applied_force(m: TracedModel, d: Data) -> list[Real]:
    """Return the joint forces due to `xfrc_applied`."""
    wrenches = []
    for body in range(m.nbody):
        applied = d.xfrc_applied[body]
        wrenches.append(wrench_at(m, d, body, d.xipos[body], applied[:3], applied[3:]))
    return _project(m, d, wrenches)


def _project(m: TracedModel, d: Data, force: list[Vec]) -> list[Real]:
    joint_force: list[Real] = [0.0] * m.nv
    for body in reversed(range(1, m.nbody)):
        force[m.body_parentid[body]] += force[body]
        for dof in m.body_dofs(body):
            joint_force[dof] = d.cdof[dof] @ force[body]
    return joint_force
