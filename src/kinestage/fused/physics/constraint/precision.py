"""What the solver does differently in float32, which cannot reach MuJoCo's tolerances or bear its stiffest rows."""

from collections.abc import Sequence

from kinestage.fused.physics.algebra import Vec
from kinestage.fused.physics.constraint.rows import Rows
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.smooth.linalg import System
from kinestage.jit import Buffer, Int, Mask, Real, Var, epsilon, maximum, stage, total, where

_COST_NOISE = 8.0  # times epsilon() and the cost

# Relative sizes at which float32 stops.
_GRADIENT_FLOOR = 1e-5  # against the forces that were summed into it, each weighted by its DOF's inverse inertia
_SLOPE_FLOOR = 1e-4  # against the slope at the start of the line search
_DECREMENT_FLOOR = 1e-9  # against the inertial cost


class Precision:
    """The rules in float64, which are MuJoCo's own.

    Attributes:
        scale_count: How many numbers `scales` returns. The other rules are given their sums over an island.
    """

    scale_count = 0

    def soften(self, blocks: list[Rows]) -> None:
        """Before the solver runs, limit the stiffness of the constraints."""

    def scales(self, tile: Int, lanes: Mask, force: Vec, inertial: Vec, descent: Vec) -> Sequence[Real]:
        """Return one tile's part of the sizes that rounding errors are judged against."""
        return ()

    def gradient_is_noise(self, scales: Vec, started: Mask) -> Mask:
        """Return where the gradient is down to rounding error. Call it once per iteration."""
        return False

    def least_decrement(self, tolerance: Real, scales: Vec) -> Real:
        """Return the least fall in cost that is worth another step."""
        return tolerance

    def flat_slope(self, tolerance: Real, initial_slope: Real) -> Real:
        """Return the slope at which a line search stops."""
        return tolerance

    def cost_noise(self, cost: Real) -> Real:
        """Return the change in cost that rounding could hide."""
        return _COST_NOISE * epsilon() * cost

    def constraint_force(self, force: Vec, inertial: Vec, capped: Mask) -> Vec:
        """Return the force to report. `capped` is a flag: whether the iterations ran out."""
        return force


class _StiffRows(Precision):
    """For rows that multiply a small error in the accelerations into a large one in their forces, as drives do."""

    def constraint_force(self, force: Vec, inertial: Vec, capped: Mask) -> Vec:
        # At convergence the two are equal, and the inertial force is free of that error.
        return Vec(where(capped, force, inertial))


class _SinglePrecision(_StiffRows):
    scale_count = 3

    def __init__(self, d: Data, system: System, qacc: Buffer) -> None:
        self._system, self._qacc, self._qacc_smooth = system, qacc, Buffer.of(qacc.read())
        self._mobility = Buffer.of(system.tiling.pad([1 / d.M[dof, dof] for dof in range(len(d.qvel))]))
        self._last_gradient = Var(0.0)

    def soften(self, blocks: list[Rows]) -> None:
        with stage("soften"):
            for rows in blocks:
                rows.soften(self._mobility)

    def scales(self, tile: Int, lanes: Mask, force: Vec, inertial: Vec, descent: Vec) -> Sequence[Real]:
        """The squares of the gradient and of the force, weighted by inverse inertia, and twice the inertial cost."""
        mobility, qacc, smooth = (self._system.read(x, tile) for x in (self._mobility, self._qacc, self._qacc_smooth))
        squares = (total(w * x * x for w, x in zip(mobility, vector)) for vector in (descent, force))
        return *squares, where(lanes, inertial @ (qacc - smooth), 0.0)

    def gradient_is_noise(self, scales: Vec, started: Mask) -> Mask:
        gradient, force, _ = scales
        last = where(started, self._last_gradient.get(), 0.0)
        self._last_gradient.set(gradient)
        return gradient < _GRADIENT_FLOOR**2 * (force + last)

    def least_decrement(self, tolerance: Real, scales: Vec) -> Real:
        *_, work = scales
        return maximum(tolerance, _DECREMENT_FLOOR * work)

    def flat_slope(self, tolerance: Real, initial_slope: Real) -> Real:
        return maximum(tolerance, -_SLOPE_FLOOR * initial_slope)


def precision(d: Data, system: System, qacc: Buffer) -> Precision:
    """Return the rules for the program being traced. `qacc` is the solver's iterate, still at `qacc_smooth`."""
    return _SinglePrecision(d, system, qacc) if epsilon() > 1e-10 else _StiffRows() if d.drives else Precision()
