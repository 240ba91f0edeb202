"""MuJoCo's noslip pass: after the solver, sweeps over the friction forces alone, with their softness left out."""

import math

from kinestage.fused.physics.algebra import MINVAL, Vec, vec
from kinestage.fused.physics.constraint.cone_steps import SINGULAR, friction_step
from kinestage.fused.physics.constraint.costs import Ellipse, Pyramid
from kinestage.fused.physics.constraint.dual import MOST_RISE, DualProblem, accelerate
from kinestage.fused.physics.constraint.islands import Islands
from kinestage.fused.physics.constraint.rows import Rows
from kinestage.fused.physics.model import TracedModel
from kinestage.fused.physics.smooth.linalg import System
from kinestage.jit import (
    Buffer,
    Int,
    Mask,
    Real,
    Record,
    Var,
    highest_bit,
    logical_not,
    loop,
    maximum,
    repeat_while,
    stage,
    when,
    where,
)


def noslip(m: TracedModel, system: System, blocks: list[Rows], islands: Islands, qacc: Buffer, qfrc: Buffer) -> None:
    """Update the constraints' multipliers, and the padded vectors `qacc` and `qfrc`, which must agree with them.

    `system` must hold the factors of M, and in `solution`, how far `qacc` has moved since each constraint's x was set.
    """
    with stage("noslip_rows"):
        steps = {rows.dim - 1: friction_step for rows in blocks if isinstance(rows.cost, Ellipse)}
        problem = DualProblem(system, blocks, islands, steps)
        for rows in blocks:
            for index in loop(rows.count.get()):
                with when(_rubs(rows, rows[index])):
                    (_append_friction_loss if rows.dim == 1 else _append_contact)(problem, rows, index)
        problem.finish()
    with stage("noslip"):
        for island, lanes, tiles in islands:
            problem.choose(island, lanes)
            tolerance = m.opt.noslip_tolerance * islands.inertia(island, tiles)
            # The first sweep is credited with the cost that leaving the softness out saves.
            live, sweeps, credit = Var(lanes), Var(0), Var(_soft_cost(blocks, islands, island))
            for _ in repeat_while(lambda: live.get() & (sweeps.get() < m.opt.noslip_iterations)):  # noqa: B023
                fall = credit.get() - problem.sweep(live.get())[0]
                live.set(live.get() & logical_not(fall < tolerance))
                credit.set(0.0)
                sweeps.add(1)
    with stage("noslip_forces"):
        system.solution.fill(0.0)
        for rows in blocks:
            for index in loop(rows.count.get()):
                with when(lanes := _rubs(rows, rows[index])):
                    _take_forces(system, problem, rows, index, lanes)
        accelerate(system, qacc, qfrc)


def _rubs(rows: Rows, row: Record) -> Mask:
    """Return where a constraint is active and has friction."""
    return (row["D"] > 0) & (rows.dim > 1 or (row["high"] - row["low"] < math.inf))


def _slip(rows: Rows, row: Record) -> Vec:
    """Return J qacc - aref."""
    return rows.multiply(row, rows.system.solution) + Vec(row["x"])


def _append_friction_loss(problem: DualProblem, rows: Rows, index: Int) -> None:
    row = rows[index]
    (own,) = problem.append(rows, index, _rubs(rows, row), range(1))
    own["force"], own["bias"], own["softness"] = rows.multipliers(index)[0], _slip(rows, row)[0], 0.0
    own["low"], own["high"] = rows.force_range(row)
    own["inverse"] = 1 / maximum(MINVAL, own["diagonal"])


def _append_contact(problem: DualProblem, rows: Rows, index: Int) -> None:
    row, multipliers, is_pyramid = rows[index], rows.multipliers(index), isinstance(rows.cost, Pyramid)
    tangents = problem.append(rows, index, _rubs(rows, row), range(1, rows.dim), as_block=not is_pyramid)
    for i, (own, force, x) in enumerate(zip(tangents, rows.resultant(multipliers)[1:], _slip(rows, row)[1:])):
        own["force"], own["bias"], own["softness"] = force, x, 0.0
        if is_pyramid:
            # Two opposite edges keep their sum. If nothing can move along them, they are made equal.
            grip, moves = multipliers[2 * i] + multipliers[2 * i + 1], 4 * own["diagonal"] >= MINVAL
            fixed = where(-force * x > MOST_RISE, force, 0.0)
            own["low"], own["high"] = where(moves, vec(-grip, grip), vec(fixed, fixed))
            own["inverse"] = where(moves, 1 / own["diagonal"], 0.0)
        else:
            own["high"] = row["mu"] * multipliers[0]
            own["diagonal"] = maximum(SINGULAR * row["scale"][i + 1] ** 2, own["diagonal"])


def _soft_cost(blocks: list[Rows], islands: Islands, island: Int) -> Real:
    cost = Var(0.0)
    for rows in blocks:
        for index in loop(rows.count.get()):
            row, multipliers = rows[index], rows.multipliers(index)
            own = (row["D"] > 0) & islands.contains(island, highest_bit(row["tiles"]))
            cost.add(where(own, 0.5 * (multipliers @ multipliers) / row["D"], 0.0))
    return cost.get()


def _take_forces(system: System, problem: DualProblem, rows: Rows, index: Int, lanes: Mask) -> None:
    """Give a constraint its new multipliers, and add the change in its force to `system.solution`."""
    old, friction = rows.multipliers(index), problem.forces(rows, index, max(1, rows.dim - 1))
    if isinstance(rows.cost, Pyramid):
        new = Vec(0.5 * (grip + side * own) for grip, own in zip(old[::2] + old[1::2], friction) for side in (1, -1))
    else:
        new = vec(*old[: rows.dim - len(friction)], *friction)
    new = where(lanes, new, old)
    rows.set_multipliers(index, new)
    rows.add_transposed(rows[index], rows.resultant(new - old), system.solution)
