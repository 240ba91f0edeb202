"""Projected Gauss-Seidel, with MuJoCo's warm start, islands, shuffled order, momentum and stopping rule.

It minimises f' (J M^-1 J' + R) f / 2 + f' (J qacc_smooth - aref) over the allowed forces f. It seldom converges to
rounding, so the result hangs on the order of the rows in every sweep.
"""

import math
from collections.abc import Sequence

from mujoco import mjtDisableBit

from kinestage.fused.physics.algebra import Vec, vec, zeros
from kinestage.fused.physics.constraint.cone_steps import cone_step, into_cone
from kinestage.fused.physics.constraint.costs import Ellipse
from kinestage.fused.physics.constraint.dual import DualProblem, accelerate
from kinestage.fused.physics.constraint.islands import Islands
from kinestage.fused.physics.constraint.rows import Rows
from kinestage.fused.physics.constraint.shuffle import Shuffler
from kinestage.fused.physics.model import TracedModel
from kinestage.fused.physics.smooth.linalg import System
from kinestage.jit import (
    Buffer,
    Int,
    Mask,
    Real,
    Var,
    clip,
    logical_not,
    loop,
    maximum,
    repeat_while,
    stage,
    when,
    where,
)


class GaussSeidel:
    """The solver for one evaluation. `system` must hold the factors of M, and keeps them.

    Attributes:
        qacc: A padded vector, which comes in as `qacc_smooth` and leaves as the solution.
        qfrc: A padded vector, the constraint force.
        sweeps: How many each lane took, over all its islands.
    """

    def __init__(self, m: TracedModel, system: System, blocks: list[Rows], islands: Islands, qacc: Buffer) -> None:
        self.m, self.system, self.blocks, self.islands, self.qacc = m, system, blocks, islands, qacc
        self.qfrc, self.sweeps = Buffer.of(zeros(system.tiling.length)), Var(0.0)

    def solve(self, start: Sequence[Real]) -> None:
        """Find the constraints' multipliers, with a warm start. Leave `qacc - qacc_smooth` in `system.solution`."""
        with stage("warm_start"):
            warm = not self.m.disabled(mjtDisableBit.mjDSBL_WARMSTART) and self._warm_start(start)
        with stage("pgs_rows"):
            steps = {rows.dim: cone_step for rows in self.blocks if isinstance(rows.cost, Ellipse)}
            self._problem = problem = DualProblem(self.system, self.blocks, self.islands, steps)
            for rows in self.blocks:
                for index in loop(rows.count.get()):
                    self._append(rows, index, warm)
            problem.finish()
            for index in problem.each_row():
                problem.matrix.add_row(index, problem.rows[index]["force"])
        with stage("pgs"):
            for island, lanes, tiles in self.islands:
                self._solve_island(island, lanes, tiles)
        with stage("pgs_forces"):
            self.system.solution.fill(0.0)
            for rows in self.blocks:
                for index in loop(rows.count.get()):
                    rows.set_multipliers(index, multipliers := problem.forces(rows, index, rows.width))
                    rows.add_transposed(rows[index], rows.resultant(multipliers), self.system.solution)
            accelerate(self.system, self.qacc, self.qfrc)

    def _warm_start(self, start: Sequence[Real]) -> Mask:
        """Set the multipliers to those at the accelerations `start`. Return where they cost no more than none."""
        system, cost = self.system, Var(0.0)
        change = Buffer.of(Vec(system.tiling.pad(start)) - self.qacc.read())
        system.solution.fill(0.0)
        for rows in self.blocks:
            for index in loop(rows.count.get()):
                row = rows[index]
                multipliers = rows.multipliers_at(row, rows.multiply(row, change) + row["x"])
                force = rows.resultant(multipliers)
                rows.set_multipliers(index, multipliers)
                rows.add_transposed(row, force, system.solution)
                cost.add(where(row["D"] > 0, force @ row["x"] + 0.5 * (multipliers @ multipliers) / row["D"], 0.0))
        inertial = 0.5 * system.reduce(system.all_tiles)
        return logical_not(cost.get() + inertial > 0)

    def _append(self, rows: Rows, index: Int, warm: Mask) -> None:
        row, is_cone = rows[index], isinstance(rows.cost, Ellipse)
        active = row["D"] > 0
        records = self._problem.append(rows, index, active, range(rows.dim), rows.spread, as_block=is_cone)
        forces = where(active & warm, rows.multipliers(index), zeros(rows.width))
        softness = 1 / where(active, row["D"], 1.0)
        bounds = rows.force_range(row) if rows.dim == 1 else vec(0.0, row["mu"] if is_cone else math.inf)
        for i, (own, force, bias) in enumerate(zip(records, forces, rows.spread(Vec(row["x"])))):
            own["force"], own["previous"], own["bias"], own["softness"] = force, force, bias, softness
            own["diagonal"] = diagonal = own["diagonal"] + softness
            own["inverse"], own["low"], own["high"] = 1 / diagonal, *bounds
            own["scale"] = row["scale"][i] if is_cone else 1.0

    def _solve_island(self, island: Int, lanes: Mask, tiles: Int) -> None:
        problem, options, shuffler = self._problem, self.m.opt, Shuffler()
        with stage("pgs_order"):
            problem.choose(island, lanes)
            problem.matrix.remember()
        tolerance = options.tolerance * self.islands.inertia(island, tiles)
        live, sweep, streak = Var(lanes), Var(0), Var(0.0)
        for _ in repeat_while(lambda: live.get() & (sweep.get() < options.iterations)):
            with stage("pgs_momentum"):
                self._extrapolate(where(live.get(), maximum(0.0, (streak.get() - 1) / (streak.get() + 2)), 0.0))
            with stage("pgs_shuffle"):
                shuffler.shuffle(problem.order, problem.length.get(), live.get())
            with stage("pgs_sweep"):
                rise, agreement = problem.sweep(live.get())
            streak.set(where(agreement < 0, 0.0, streak.get() + 1))  # the momentum ends when a sweep goes against it
            self.sweeps.add(where(live.get(), 1.0, 0.0))
            live.set(live.get() & logical_not(-rise < tolerance))
            sweep.add(1)

    def _extrapolate(self, momentum: Real) -> None:
        """Move the forces on along their change in the last sweep, as far as they are allowed."""
        problem = self._problem
        problem.matrix.extrapolate(momentum)
        for first, size, own in problem.each_block():
            rows, moving = [problem.rows[first + i] for i in range(size)], own & (momentum > 0)
            now, before = (Vec(row[name] for row in rows) for name in ("force", "previous"))
            ahead, low, high = where(moving, now + (now - before) * momentum, now), rows[0]["low"], rows[0]["high"]
            held = where(moving, vec(clip(ahead[0], low, high)) if size == 1 else into_cone(ahead, high), now)
            for i, (row, cut) in enumerate(zip(rows, held - ahead)):
                row["previous"], row["force"] = now[i], held[i]
                row["push"] = (held[i] - now[i]) * (row["scale"] ** 2 if size > 1 else 1.0)  # in MuJoCo's units
                with when(abs(cut) > 0):
                    problem.matrix.add_row(first + i, cut)
