"""Runs the solver that the model asks for, and then its noslip pass."""

from typing import NamedTuple

from mujoco import mjtSolver

from kinestage.fused.physics.algebra import zeros
from kinestage.fused.physics.constraint.assembly import Constraints
from kinestage.fused.physics.constraint.conjugate import ConjugateGradient
from kinestage.fused.physics.constraint.islands import Islands
from kinestage.fused.physics.constraint.newton import Newton
from kinestage.fused.physics.constraint.noslip import noslip
from kinestage.fused.physics.constraint.pgs import GaussSeidel
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.model import TracedModel
from kinestage.fused.physics.smooth.linalg import System
from kinestage.jit import Buffer, Mask, Real, stage

_SWEEPS_PER_ITERATION = 5


class Solved(NamedTuple):
    """What a solver finds."""

    qacc: Buffer  # padded
    qfrc: Buffer  # the constraint force, padded
    failed: Mask
    effort: Real  # in iterations of Newton's method


def solve(m: TracedModel, d: Data, system: System, constraints: Constraints, qacc: Buffer) -> Solved:
    """Turn the padded vector `qacc` from `qacc_smooth` into the solution.

    `system` comes with the factors of M, and is left restored.
    """
    blocks = constraints.blocks
    if not blocks:
        system.multiply_and_restore(system.all_tiles)
        return Solved(qacc, Buffer.of(zeros(system.tiling.length)), False, 0.0)
    with stage("islands"):
        islands = Islands(m, d, system.tiling, blocks)
    if m.opt.solver == int(mjtSolver.mjSOL_PGS):
        pgs = GaussSeidel(m, system, blocks, islands, qacc)
        pgs.solve(constraints.start)
        solved = Solved(qacc, pgs.qfrc, False, pgs.sweeps.get() / _SWEEPS_PER_ITERATION)
    else:
        newton = (ConjugateGradient if m.opt.solver == int(mjtSolver.mjSOL_CG) else Newton)(
            m, d, system, blocks, islands, qacc
        )
        newton.solve(constraints.start)
        solved = Solved(qacc, newton.qfrc, newton.failed.get(), newton.iterations.get())
        if m.has_noslip:
            with stage("follow_forces"):
                newton.follow_forces()
    if m.has_noslip:
        noslip(m, system, blocks, islands, qacc, solved.qfrc)
    if m.is_dual:
        system.multiply_and_restore(system.all_tiles)
    return solved
