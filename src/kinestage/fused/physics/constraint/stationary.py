"""The derivative of the constrained accelerations, from the condition that they meet and not from the iterations.

At the solution, r = qfrc_smooth + J' f(J qacc - aref) - M qacc is zero, and its derivative by qacc is minus the
solver's Hessian H. So qacc moves by H^-1 times the change that r makes while qacc is held.
"""

from kinestage.fused.physics.algebra import Vec, zeros
from kinestage.fused.physics.constraint.assembly import Constraints
from kinestage.fused.physics.constraint.newton import add_hessians
from kinestage.fused.physics.constraint.solvers import Solved, solve
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.model import TracedModel
from kinestage.fused.physics.smooth.linalg import System
from kinestage.jit import Buffer, Var, stage, with_slope


def solve_with_slopes(m: TracedModel, d: Data, system: System, constraints: Constraints, qacc: Buffer) -> Solved:
    """Do what `solve` does, in a way that can be differentiated."""
    system.freeze()
    blocks, smooth, failed = constraints.blocks, Vec(qacc.read()), Var(False)
    with stage("solution", frozen=True):
        solved = solve(m, d, system, constraints, qacc)
        failed.set(solved.failed)
        for rows in blocks:
            rows.choose_all()
        add_hessians(system, blocks, system.all_tiles)
        system.solve(system.all_tiles, True)
    with stage("residual"):
        smooth_force, moved = Vec(system.tiling.pad(d.qfrc_smooth)), Buffer.of(Vec(qacc.read()) - smooth)
        residual = Buffer.of(smooth_force - system.times_mass(qacc).read())
        for rows in blocks:
            for row in rows.every():
                rows.add_transposed(row, rows.force(row, rows.follow(row, moved), row["D"])[1], residual)
    with stage("correction"):
        system.solve_again(residual)
        constraints.correction = Buffer.of(with_slope(zeros(system.tiling.length), Vec(residual.read())))
        result = Buffer.of(with_slope(Vec(qacc.read()), Vec(residual.read())))
        force = with_slope(Vec(solved.qfrc.read()), Vec(system.times_mass(result).read()) - smooth_force)
    system.multiply_and_restore(system.all_tiles)
    return Solved(result, Buffer.of(force), failed.get(), 0.0)
