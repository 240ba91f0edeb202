"""The discrete integrator, whose solver works with M + h D + h² K in place of M, so that its `qacc` is the step.

D and K are the damping and the stiffness of joints, tendons and actuators, each kept only where it is stabilising.
A term that joins two branches has no place in M's tiles, and becomes a row of the solver with the same cost.
"""

from collections import ChainMap
from collections.abc import Iterator
from typing import NamedTuple

from mujoco import mjtBias, mjtDisableBit, mjtGain

from kinestage.fused.physics.actuation.forces import force_slopes
from kinestage.fused.physics.algebra import Matrix, Row, combine, row_dot
from kinestage.fused.physics.constraint.rows import Rows
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.derivative import fluid_derivative, free_bodies, on_one_chain, solve_with_bias
from kinestage.fused.physics.model import TracedModel
from kinestage.fused.physics.smooth.linalg import System
from kinestage.fused.physics.smooth.passive import damping_derivative, is_passive, joint_stiffness, tendon_force
from kinestage.fused.physics.smooth.tendon import add_outer
from kinestage.jit import Mask, Real, Var, if_any, is_zero, logical_not, maximum


class _Term(NamedTuple):
    """A spring and a damper along a tendon, or along one output of an actuator."""

    jacobian: Row
    stiffness: Real
    damping: Real
    listed: Mask  # where MuJoCo counts it, even if both are zero


class StepMetric:
    """Adds to the mass matrix in `system`, and sets the right-hand side. `d.M` keeps the plain entries."""

    def __init__(self, m: TracedModel, d: Data, system: System) -> None:
        self._m, self._d, self._system, h = m, d, system, m.opt.timestep
        self._terms, springs = list(_terms(m, d)), [maximum(0.0, k) for k in joint_stiffness(m, d)]
        self._own = {
            (i, j): -h * entry for (i, j), entry in fluid_derivative(m, d).items() if i == j or not m.dof_simplenum[i]
        }
        for dof, (k, c) in enumerate(zip(springs, damping_derivative(m, d))):
            self._own[dof, dof] = self._own.get((dof, dof), 0.0) + h * (maximum(0.0, c) + h * k)

        added: Matrix = {(i, j): entry for (i, j), entry in self._own.items() if i >= j}
        d.couplings = []
        for jacobian, k, c, _ in self._terms:
            if on_one_chain(m, list(jacobian)):
                add_outer(m, added, h * (c + h * k), jacobian)
            elif not is_zero(weight := h * (c + h * k)):
                d.couplings.append((weight, jacobian))
        added = {key: entry for key, entry in added.items() if not is_zero(entry)}
        squares = [(weight, {dof: x * x for dof, x in row.items()}) for weight, row in d.couplings]
        d.stiffening = combine([(1.0, {i: entry for (i, j), entry in added.items() if i == j}), *squares])
        d.M = ChainMap({key: d.M[key] for key in added}, d.M)  # type: ignore[arg-type]
        for (i, j), entry in added.items():
            system.add_mass(i, j, entry)

        d.trusts_warm_start = any(not is_zero(is_passive(m, d, t)) for t in range(m.ntendon)) or _has_feedback(m)

        # The springs pull as they will at the end of the step.
        pull = combine((term.stiffness * row_dot(term.jacobian, d.qvel), term.jacobian) for term in self._terms)
        self._force = d.qfrc_smooth.copy()
        for dof, (k, speed) in enumerate(zip(springs, d.qvel)):
            self._force[dof] -= h * (k * speed + pull.get(dof, 0.0))
        system.solution.write(system.tiling.pad(self._force))

    def finish(self, blocks: list[Rows]) -> None:
        """After the solver, take the couplings out of `d.qfrc_constraint`. Give lone bodies their gyroscopic terms."""
        m, d = self._m, self._d
        for dof, force in combine((weight * row_dot(row, d.qacc), row) for weight, row in d.couplings).items():
            d.qfrc_constraint[dof] += force
        for dofs in free_bodies(m):
            held, tiles = Var(False), self._system.tiling.tiles_of(dofs)
            for term in self._terms:
                held.set(held.get() | (term.listed if any(dof in dofs for dof in term.jacobian) else False))
            for rows in blocks:
                for row in rows.every():
                    held.set(held.get() | ((row["D"] > 0) & ((row["tiles"] & tiles) > 0)))

            def alone(dofs: range = dofs) -> list[Real]:
                return list(solve_with_bias(m, d, self._own, {dof: self._force[dof] for dof in dofs}).values())

            d.qacc[dofs.start : dofs.stop] = if_any(logical_not(held.get()), alone, d.qacc[dofs.start : dofs.stop])


def _has_feedback(m: TracedModel) -> bool:
    laws = zip(m.actuator_gaintype, m.actuator_biastype)
    plain = all(gain == mjtGain.mjGAIN_FIXED and bias == mjtBias.mjBIAS_NONE for gain, bias in laws)
    return not (plain or m.disabled(mjtDisableBit.mjDSBL_ACTUATION))


def _terms(m: TracedModel, d: Data) -> Iterator[_Term]:
    for t, jacobian in enumerate(d.ten_J):
        if not is_zero(listed := is_passive(m, d, t)):
            damping, stiffness = (maximum(0.0, -slope) for slope in tendon_force(m, d, t)[1:])
            yield _Term(jacobian, stiffness, damping, listed)
    for i, slopes in enumerate(force_slopes(m, d)):
        damping, stiffness = (maximum(0.0, -slope) for slope in slopes)
        if not is_zero(listed := damping + stiffness > 0):
            for jacobian in d.actuator_moment[m.actuator_outadr[i] :][: m.actuator_outnum[i]]:
                yield _Term(jacobian, stiffness, damping, listed)
