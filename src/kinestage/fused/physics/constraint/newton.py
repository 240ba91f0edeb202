"""Newton's method on the constrained accelerations, with MuJoCo's warm start, islands and stopping rule.

It minimises (qacc - qacc_smooth)' M (qacc - qacc_smooth) / 2 plus the constraints' costs. The loop runs until the
slowest lane has converged; a lane that has stopped is left exactly as it was, and its constraints drop out.
Whatever depends on the precision of the numbers is in `precision`.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from mujoco import mjtDisableBit

from kinestage.fused.physics.algebra import MINVAL, Vars, Vec, zeros
from kinestage.fused.physics.constraint.islands import Islands
from kinestage.fused.physics.constraint.linesearch import Trial, line_search
from kinestage.fused.physics.constraint.precision import precision
from kinestage.fused.physics.constraint.rows import Rows
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.model import TracedModel
from kinestage.fused.physics.smooth.linalg import System
from kinestage.jit import (
    Buffer,
    Int,
    Kind,
    Mask,
    Real,
    Var,
    each_bit,
    highest_bit,
    logical_not,
    loop,
    maximum,
    repeat_while,
    routine,
    sqrt,
    stage,
    when,
    where,
)


def add_hessians(system: System, blocks: list[Rows], tiles: Int) -> None:
    """Add the Hessians of the chosen constraints to the system's matrix."""
    for rows in blocks:
        rows.couple()
    system.make_room(tiles)
    for rows in reversed(blocks):
        for row in rows.chosen(backwards=True):
            rows.add_hessian(row)


class Newton:
    """The solver for one evaluation.

    Attributes:
        qacc: A padded vector, which comes in as `qacc_smooth` and leaves as the solution.
        qfrc: A padded vector, the constraint force.
        failed: Where the search direction was not finite.
        iterations: How many steps each lane took, over all its islands.
    """

    def __init__(
        self, m: TracedModel, d: Data, system: System, blocks: list[Rows], islands: Islands, qacc: Buffer
    ) -> None:
        self.m, self.d, self.system, self.blocks, self._islands, self.qacc = m, d, system, blocks, islands, qacc
        length = system.tiling.length
        self.qfrc, self.failed = Buffer.of(zeros(length)), Var(False)
        self.iterations = Var(0.0)
        self._inertial = Buffer.of(zeros(length))  # M (qacc - qacc_smooth)
        self._new_qfrc, self._precision = Buffer(length), precision(d, system, qacc)
        self._project = routine("project_search", self._project_search)
        self._evaluate = routine("evaluate_line", self._constraints_along, Kind.REAL)

    def solve(self, start: Sequence[Real]) -> None:
        """Run the solver, with a warm start."""
        self._precision.soften(self.blocks)
        if self.m.disabled(mjtDisableBit.mjDSBL_WARMSTART):
            self.system.multiply_and_restore(self.system.all_tiles)
        else:
            with stage("warm_start"):
                self._warm_start(start)
        self._prepare()
        with stage("newton"):
            for island, lanes, tiles in self._islands:
                self._solve_island(island, lanes, tiles)

    def follow_forces(self) -> None:
        """After `solve`, set the multipliers, and move `qacc` to where they alone would take it, as noslip expects.

        That change is left in `system.solution`, and `system` holds the factors of M.
        """
        for rows in self.blocks:
            for index in loop(rows.count.get()):
                rows.set_multipliers(index, rows.multipliers_at(rows[index], Vec(rows[index]["x"])))
        self.system.make_room(self.system.all_tiles)
        self.system.solution.write(Vec(self.qfrc.read()) - self._inertial.read())
        self.system.solve(self.system.all_tiles, False)
        self.qacc.add(self.system.solution.read())

    def _warm_start(self, start: Sequence[Real]) -> None:
        """Move to `start` where it costs no more than `qacc_smooth`, judged over all islands together.

        With drives, move there in any case: that it has the right ones at their limits counts for more than its cost.
        """
        system, tiles = self.system, self.system.all_tiles
        system.solution.write(Vec(system.tiling.pad(start)) - self.qacc.read())
        system.multiply_and_restore(tiles)
        for rows in self.blocks:
            rows.choose_all()
        self._project()
        better = bool(self.d.drives) or self.d.trusts_warm_start or self._rise() <= 0
        for tile in each_bit(tiles):
            self._move(tile, better & self._islands.constrained(tile), 1.0)
        for rows in self.blocks:
            for row in rows.every():
                x = Vec(row["x"])
                row["x"] = where(better, x + row["dx"], x)

    def _rise(self) -> Real:
        """Return by how much a whole step along the search direction raises the cost."""
        system, rise = self.system, Var(self._evaluate(1.0)[0] - self._evaluate(0.0)[0])
        for tile in each_bit(system.all_tiles):
            rise.add(0.5 * (system.read(system.solution, tile) @ system.read(system.product, tile)))
        return rise.get()

    def _solve_island(self, island: Int, lanes: Mask, tiles: Int) -> None:
        options, rules = self.m.opt, self._precision
        tolerance = options.tolerance * self._islands.inertia(island, tiles)
        live, iteration, alpha, stalled = Var(lanes), Var(0), Var(0.0), Var(False)
        for rows in self.blocks:
            rows.choose_all()
            if self._islands.count > 1:
                rows.choose(lambda row: lanes & self._islands.contains(island, highest_bit(row["tiles"])))

        for _ in repeat_while(live.get):
            started, capped = iteration.get() > 0, iteration.get() >= options.iterations
            with stage("gradient"):
                cost = self._move_rows(tiles, alpha.get())
                square, scales = self._move_dofs(island, tiles, live.get(), alpha.get(), capped)
            level = (square < tolerance * tolerance) | rules.gradient_is_noise(scales, started)
            live.set(live.get() & logical_not(capped | (started & (level | stalled.get()))))
            with when(live.get()):
                self._direction(tiles, live.get(), started)
                slope, length, line = self._line(tiles, cost)
                finite = abs(slope) < math.inf
                self.failed.set(self.failed.get() | (live.get() & logical_not(finite)))
                slight = maximum(0.0, -0.5 * slope) < rules.least_decrement(tolerance, scales)
                settled = slight & self._may_settle(started, level)
                live.set(live.get() & finite & logical_not(settled) & (length >= MINVAL))
                with when(live.get()), stage("line_search"):
                    flat = rules.flat_slope(tolerance * options.ls_tolerance * length, slope)
                    noise = rules.cost_noise(cost)
                    self._project()
                    first, limit = self._first_step(line), options.ls_iterations
                    step, change = line_search(line.point, live.get(), first, slope, flat, noise, limit)
                    live.set(live.get() & (step > 0))
                    self.iterations.add(where(live.get(), 1.0, 0.0))
                    alpha.set(where(live.get(), step, 0.0))
                    stalled.set((-change > noise) & (-change < tolerance))
            iteration.add(1)

    def _move(self, tile: Int, lanes: Mask, alpha: Real) -> Vec:
        """Step one tile along the search direction, and return its inertial force."""
        system = self.system
        for vector, direction in ((self.qacc, system.solution), (self._inertial, system.product)):
            old = system.read(vector, tile)
            new = where(lanes, old + system.read(direction, tile) * alpha, old)
            system.write(vector, tile, new)
        return Vec(new)

    def _move_rows(self, tiles: Int, alpha: Real) -> Real:
        """Step the constraints along the search direction, sum their forces, and return their cost."""
        cost = Var(0.0)
        for tile in each_bit(tiles):
            self.system.write(self._new_qfrc, tile, zeros(self.system.size))
        for rows in self.blocks:
            for row in rows.chosen():
                x = Vec(row["x"])
                row["x"] = x = where(alpha > 0, x + Vec(row["dx"]) * alpha, x)
                own_cost, force = rows.force(row, x, row["weight"])
                cost.add(own_cost)
                rows.add_transposed(row, force, self._new_qfrc)
        return cost.get()

    def _move_dofs(self, island: Int, tiles: Int, live: Mask, alpha: Real, capped: Mask) -> tuple[Real, Vec]:
        """Step the DOFs, and leave minus the gradient as the right-hand side. Return its square, and the scales."""
        system, rules = self.system, self._precision
        square, scales = Var(0.0), Vars(zeros(rules.scale_count))
        for tile in each_bit(tiles):
            member = live & self._islands.contains(island, tile)
            inertial = self._move(tile, member & (alpha > 0), alpha)
            force = where(member, system.read(self._new_qfrc, tile), zeros(system.size))
            reported = rules.constraint_force(force, inertial, capped)
            system.write(self.qfrc, tile, where(member, reported, system.read(self.qfrc, tile)))
            descent = where(member, force - inertial, zeros(system.size))
            system.write(system.solution, tile, descent)
            square.add(descent @ descent)
            scales.add(rules.scales(tile, member, force, inertial, descent))
        return square.get(), scales.get()

    def _prepare(self) -> None:
        """Do what all the islands need, after the warm start."""

    def _may_settle(self, started: Mask, level: Mask) -> Mask:
        """Return where a slope that promises little is reason enough to stop."""
        return started | level

    def _first_step(self, line: "Line") -> Real:
        """Return the step length that minimises the quadratic model of the cost."""
        return 1.0

    def _direction(self, tiles: Int, live: Mask, started: Mask) -> None:
        """Turn `system.solution` from minus the gradient into the search direction, and set `system.product`."""
        system = self.system
        with stage("hessian"):
            for rows in self.blocks:
                rows.choose(lambda row: live)
            add_hessians(system, self.blocks, tiles)
        system.solve(tiles, True)
        system.multiply_and_restore(tiles)

    def _line(self, tiles: Int, cost: Real) -> tuple[Real, Real, "Line"]:
        """Return the slope along the search direction, its length, and the cost along it."""
        system, sums = self.system, Vars(zeros(4))
        for tile in each_bit(tiles):
            search, inertial = system.read(system.solution, tile), system.read(self._inertial, tile)
            gradient = inertial - system.read(self._new_qfrc, tile)
            sums.add([search @ other for other in (gradient, search, inertial, system.read(system.product, tile))])
        slope, square, inertial_slope, inertial_curvature = sums.get()
        return slope, sqrt(square), Line(self._evaluate, cost, inertial_slope, inertial_curvature)

    def _project_search(self) -> None:
        for rows in reversed(self.blocks):
            for row in rows.chosen(backwards=True):
                row["dx"] = dx = rows.multiply(row, self.system.solution)
                rows.cost.aim(row, dx)

    def _constraints_along(self, alpha: Real) -> tuple[Real, Real, Real]:
        sums = Vars(zeros(3))
        for rows in self.blocks:
            for row in rows.chosen():
                sums.add(rows.cost.along(row, alpha) * row["weight"])
        twice_cost, slope, curvature = sums.get()
        return 0.5 * twice_cost, slope, curvature


class Line(NamedTuple):
    """The cost along the search direction: the constraints' part, and the quadratic inertial part."""

    constraints: Callable[[Real], list[Real]]
    initial_cost: Real
    slope: Real
    curvature: Real

    def point(self, alpha: Real) -> Trial:
        """Return the trial at a step length."""
        cost, slope, curvature = self.constraints(alpha)
        inertial_cost = alpha * (self.slope + 0.5 * alpha * self.curvature)
        slope += self.slope + alpha * self.curvature
        return Trial(
            alpha, cost - self.initial_cost + inertial_cost, slope, maximum(MINVAL, curvature + self.curvature)
        )
