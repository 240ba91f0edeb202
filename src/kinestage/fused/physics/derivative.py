"""Derivatives of the smooth forces by the velocities, for the implicit integrators.

As in MuJoCo, only pairs of DOFs in which one is an ancestor of the other have an entry.
"""

from collections.abc import Collection, Iterable
from functools import reduce
from itertools import combinations
from operator import and_

from mujoco import mjtIntegrator, mjtTrn

from kinestage.fused.physics.actuation.forces import force_slopes
from kinestage.fused.physics.algebra import (
    ZERO3,
    Mat,
    Matrix,
    Row,
    Vec,
    cross_force,
    cross_motion,
    inertia_mul,
    vec,
    zeros,
)
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.model import TracedModel
from kinestage.fused.physics.smooth.fluid import fluid_slopes
from kinestage.fused.physics.smooth.kinematics import BALL, FREE
from kinestage.fused.physics.smooth.linalg import solve_unsymmetric
from kinestage.fused.physics.smooth.motion import subtree_sums
from kinestage.fused.physics.smooth.passive import damping_derivative, tendon_force
from kinestage.fused.physics.smooth.tendon import ON_JOINT, add_outer
from kinestage.jit import Mask, equal, is_zero, where


def smooth_derivative(m: TracedModel, d: Data) -> Matrix:
    """Return d (qfrc_actuator + qfrc_passive) / d qvel, both triangles.

    A tendon or an actuator that spans two branches is left out whole: without its cross terms it would act as inertia.
    """
    lower: Matrix = {(dof, dof): -slope for dof, slope in enumerate(damping_derivative(m, d))}
    for t, row in enumerate(d.ten_J):
        if on_one_chain(m, _tendon_dofs(m, t)):
            add_outer(m, lower, tendon_force(m, d, t)[1], row)
    for i, (slope, _) in enumerate(force_slopes(m, d)):
        for row in d.actuator_moment[m.actuator_outadr[i] :][: m.actuator_outnum[i]] if not is_zero(slope) else ():
            add_outer(m, lower, where(_actuator_on_one_chain(m, i, row), slope, 0.0), row)
    matrix = lower | {(j, i): entry for (i, j), entry in lower.items()}

    is_fast = m.opt.integrator == mjtIntegrator.mjINT_IMPLICITFAST
    for key, entry in fluid_derivative(m, d, symmetric=is_fast).items():
        matrix[key] = matrix.get(key, 0.0) + entry

    def kept(i: int, j: int) -> bool:
        """MuJoCo stores a simple body's inertia as a diagonal, and implicitfast has no room for more."""
        return i == j or not (is_fast and m.dof_simplenum[i] and not _is_free_body(m, i))

    return {key: entry for key, entry in matrix.items() if kept(*key) and not is_zero(entry)}


def fluid_derivative(m: TracedModel, d: Data, *, symmetric: bool = False) -> Matrix:
    """Return the fluid's part of that, or its symmetric part on all but free bodies."""
    matrix: Matrix = {}
    for dof, block in _per_dof(m, subtree_sums(m, fluid_slopes(m, d)), range(m.nv)):
        below, above = block.T @ d.cdof[dof], block @ d.cdof[dof]
        if symmetric and not _is_free_body(m, dof):
            below = above = (below + above) * 0.5
        for j in m.dof_chain(dof):
            matrix |= {(j, dof): above @ d.cdof[j], (dof, j): below @ d.cdof[j]}
    return matrix


def solve_with_bias(m: TracedModel, d: Data, added: Matrix, force: Row) -> Row:
    """Solve (M + added + h d qfrc_bias / d qvel) qacc = force, over the whole trees that `force` has."""
    bias, matrix = bias_derivative(m, d, force), {}
    for i in force:
        for j in m.dof_chain(i):
            for key in {(i, j), (j, i)}:
                matrix[key] = d.M[i, j] + added.get(key, 0.0) + m.opt.timestep * bias.get(key, 0.0)
    return solve_unsymmetric(matrix, force)


def free_bodies(m: TracedModel) -> list[range]:
    """Return the DOFs of each free joint with nothing that moves beyond it."""
    return [range(first, first + 6) for first in m.tree_dofadr if _is_free_body(m, first)]


def bias_derivative(m: TracedModel, d: Data, dofs: Collection[int]) -> Matrix:
    """Return d qfrc_bias / d qvel, both triangles, for the trees whose DOFs are listed.

    A unit of speed along the joint motion S changes the force on each body beyond it by I W + B S. W belongs to
    the DOF, and I and B to the body, so both can be summed over subtrees.
    """
    trees = {m.dof_treeid[dof] for dof in dofs}
    bodies = [body for body in range(1, m.nbody) if m.body_treeid[body] in trees]
    inertias = subtree_sums(m, {body: d.cinert[body] for body in bodies})
    couplings = subtree_sums(m, {body: _coriolis(d.cinert[body], d.cvel[body]) for body in bodies})
    rates = {dof: d.cdof_dot[dof] + cross_motion(_velocity_after(m, d, dof), d.cdof[dof]) for dof in dofs}
    matrix: Matrix = {}
    for dof, coupling in _per_dof(m, couplings, dofs):
        motion, inertia = d.cdof[dof], inertias[m.dof_bodyid[dof]]
        momentum, carried = inertia_mul(inertia, motion), coupling.T @ motion
        force = inertia_mul(inertia, rates[dof]) + coupling @ motion
        for j in m.dof_chain(dof):
            matrix[dof, j] = momentum @ rates[j] + carried @ d.cdof[j]
            matrix[j, dof] = force @ d.cdof[j]
    return {key: entry for key, entry in matrix.items() if not is_zero(entry)}


def _per_dof(m: TracedModel, blocks: dict[int, Mat], dofs: Iterable[int]) -> list[tuple[int, Mat]]:
    return [(dof, blocks[m.dof_bodyid[dof]]) for dof in dofs if m.dof_bodyid[dof] in blocks]


def _coriolis(inertia: Vec, velocity: Vec) -> Mat:
    """B, which takes S to S x* I v + v x* I S - I (v x S). That vanishes when S is a translation."""
    turns = [vec(*(float(i == j) for j in range(3)), *ZERO3) for i in range(3)]
    columns = [
        cross_force(turn, inertia_mul(inertia, velocity))
        + cross_force(velocity, inertia_mul(inertia, turn))
        - inertia_mul(inertia, cross_motion(velocity, turn))
        for turn in turns
    ]
    return Mat(columns + [zeros(6)] * 3).T


def _velocity_after(m: TracedModel, d: Data, dof: int) -> Vec:
    """The spatial velocity just beyond a DOF. The three axes of a rotation or of a free translation move together."""
    joint = m.dof_jntid[dof]
    last = dof + 2 - (dof - m.jnt_dofadr[joint]) % 3 if m.jnt_type[joint] in (FREE, BALL) else dof
    return sum((d.cdof[j] * d.qvel[j] for j in m.dof_chain(last)), zeros(6))


def _is_free_body(m: TracedModel, dof: int) -> bool:
    """Whether a DOF belongs to a free joint with nothing that moves beyond it."""
    return bool(m.jnt_type[m.dof_jntid[dof]] == FREE and m.tree_dofnum[m.dof_treeid[dof]] == 6)


def _tendon_dofs(m: TracedModel, t: int) -> list[int]:
    return list(m.ten_J_colind[m.ten_J_rowadr[t] :][: m.ten_J_rownnz[t]])


def on_one_chain(m: TracedModel, dofs: list[int]) -> bool:
    """Return whether, of any two of some DOFs, one is an ancestor of the other."""
    return not dofs or set(dofs) <= set(m.dof_chain(max(dofs)))


def _actuator_on_one_chain(m: TracedModel, i: int, row: Row) -> Mask:
    kind, (target, other) = m.actuator_trntype[i], m.actuator_trnid[i]
    if kind == mjtTrn.mjTRN_TENDON:
        return on_one_chain(m, _tendon_dofs(m, target))
    if kind == mjtTrn.mjTRN_BODY:  # it depends on what the body touches
        pairs = [(a, b) for a, b in combinations(row, 2) if not on_one_chain(m, [a, b])]
        return reduce(and_, (equal(row[a], 0.0) | equal(row[b], 0.0) for a, b in pairs), True)
    if other < 0 or kind in ON_JOINT:
        return True
    return on_one_chain(m, m.body_chain(m.site_bodyid[target]) + m.body_chain(m.site_bodyid[other]))
