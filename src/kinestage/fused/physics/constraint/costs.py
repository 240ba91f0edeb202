"""The convex cost of each kind of constraint, per unit weight, as a function of x = J qacc - aref.

The constraint's force is minus the weight times the gradient.
"""

from typing import Protocol

from kinestage.fused.physics.algebra import MINVAL, Mat, Vec, norm, vec, zeros
from kinestage.jit import Mask, Real, Record, clip, logical_not, maximum, minimum, sqrt, total, where


class Cost(Protocol):
    """A kind of constraint.

    Attributes:
        dim: The length of x.
        parameters: The names of the numbers that it keeps in a row's record.
    """

    dim: int
    parameters: tuple[str, ...]

    def gradient(self, row: Record, x: Vec) -> tuple[Real, Vec]:
        """Return the cost and its gradient."""

    def hessian(self, row: Record, x: Vec, weight: Real) -> tuple[Mask, Mat]:
        """Return where the Hessian is not zero, and the Hessian times `weight`."""

    def aim(self, row: Record, dx: Vec) -> None:
        """Note in the record whatever makes `along` cheap for a new direction."""

    def along(self, row: Record, alpha: Real) -> Vec:
        """Return twice the cost at x + alpha dx, and the cost's first and second derivatives by alpha."""


def _on_line(row: Record, alpha: Real) -> tuple[Vec, Vec]:
    direction = Vec(row["dx"])
    return Vec(row["x"]) + direction * alpha, direction


class Clamped:
    """Quadratic between `low` and `high`, and linear beyond them.

    An equality has no bounds, a limit or a frictionless contact has one bound at zero, and friction loss has both.
    """

    dim = 1
    parameters: tuple[str, ...] = ("low", "high")

    def gradient(self, row: Record, x: Vec) -> tuple[Real, Vec]:
        held = clip(x[0], row["low"], row["high"])
        return held * (x[0] - 0.5 * held), vec(held)

    def hessian(self, row: Record, x: Vec, weight: Real) -> tuple[Mask, Mat]:
        inside = (row["low"] < x[0]) & (x[0] < row["high"])
        return inside, Mat([vec(where(inside, weight, 0.0))])

    def aim(self, row: Record, dx: Vec) -> None:
        pass

    def along(self, row: Record, alpha: Real) -> Vec:
        x, direction = _on_line(row, alpha)
        held, inside = self.gradient(row, x)[1][0], self.hessian(row, x, 1.0)[0]
        return vec(held * (2 * x[0] - held), held * direction[0], where(inside, direction[0] ** 2, 0.0))


class Pyramid:
    """A pyramidal friction cone, whose edges x[0] + x[j] and x[0] - x[j] are each one-sided.

    The rows of the Jacobian after the first are scaled by their friction coefficients.
    """

    parameters: tuple[str, ...] = ()

    def __init__(self, dim: int) -> None:
        self.dim = dim

    def edges(self, x: Vec) -> Vec:
        """Return x along each edge."""
        return Vec(edge for tangent in x[1:] for edge in (x[0] + tangent, x[0] - tangent))

    def resultant(self, edges: Vec) -> Vec:
        """Return the sum of forces along the edges."""
        return vec(total(edges), *(edges[::2] - edges[1::2]))

    def gradient(self, row: Record, x: Vec) -> tuple[Real, Vec]:
        held = Vec(minimum(edge, 0.0) for edge in self.edges(x))
        return 0.5 * (held @ held), self.resultant(held)

    def hessian(self, row: Record, x: Vec, weight: Real) -> tuple[Mask, Mat]:
        weights = Vec(where(edge < 0, weight, 0.0) for edge in self.edges(x))
        sums, differences = weights[::2] + weights[1::2], weights[::2] - weights[1::2]
        others = [vec(differences[j], *zeros(j), sums[j], *zeros(self.dim - 2 - j)) for j in range(self.dim - 1)]
        return total(sums) > 0, Mat((vec(total(sums), *differences), *others))

    def aim(self, row: Record, dx: Vec) -> None:
        pass

    def along(self, row: Record, alpha: Real) -> Vec:
        x, direction = _on_line(row, alpha)
        edges = self.edges(x)
        held = Vec(minimum(edge, 0.0) for edge in edges)
        rates = Vec(where(edge < 0, rate, 0.0) for edge, rate in zip(edges, self.edges(direction)))
        return vec(held @ held, held @ rates, rates @ rates)


class _Zones:
    """Where x lies: above the dual cone (no force), below it (sticking), or beside it (sliding)."""

    def __init__(self, mu: Real, x: Vec) -> None:
        length = sqrt(x[1:] @ x[1:])
        inverse = 1 / maximum(MINVAL, length)
        self.gap = x[0] - mu * length
        self.touching = self.gap < 0
        self.sticking = self.touching & (mu * x[0] + length <= 0)
        self.sliding = self.touching & logical_not(self.sticking)
        self.tangent = x[1:] * inverse
        self.normal = vec(1.0, *(self.tangent * -mu))  # the gradient of the gap
        self.bend = -self.gap * mu * inverse


class Ellipse:
    """An elliptic friction cone, with the Jacobian's rows scaled to make it circular: half the squared distance to it.

    `mu` is its slope, and `projection` is 1 / (1 + mu²).
    """

    parameters: tuple[str, ...] = ("mu", "projection", "speed", "ahead", "aside_square")

    def __init__(self, dim: int) -> None:
        self.dim = dim

    def gradient(self, row: Record, x: Vec) -> tuple[Real, Vec]:
        zones = _Zones(row["mu"], x)
        depth = where(zones.sliding, zones.gap * row["projection"], 0.0)
        return 0.5 * where(zones.sticking, x @ x, depth * zones.gap), where(zones.sticking, x, zones.normal * depth)

    def hessian(self, row: Record, x: Vec, weight: Real) -> tuple[Mask, Mat]:
        zones, span = _Zones(row["mu"], x), range(self.dim)
        sliding, sticking = where(zones.sliding, weight * row["projection"], 0.0), where(zones.sticking, weight, 0.0)
        bend, tangent = where(zones.sliding, sliding * zones.bend, 0.0), vec(0.0, *zones.tangent)
        lower = {
            (i, j): sliding * zones.normal[i] * zones.normal[j] - bend * tangent[i] * tangent[j]
            for i in span
            for j in range(i + 1)
        }
        for i in span:
            lower[i, i] += sticking + bend if i else sticking
        return zones.touching, Mat(Vec(lower[max(i, j), min(i, j)] for j in span) for i in span)

    def aim(self, row: Record, dx: Vec) -> None:
        # The tangential part moves along a line, so two coordinates describe it in any number of dimensions.
        start, speed = Vec(row["x"])[1:], norm(dx[1:])
        heading = dx[1:] / maximum(MINVAL, speed)
        ahead = start @ heading
        aside = start - heading * ahead
        row["speed"], row["ahead"], row["aside_square"] = speed, ahead, aside @ aside

    def along(self, row: Record, alpha: Real) -> Vec:
        mu, rise, speed, aside_square = row["mu"], row.array("dx")[0], row["speed"], row["aside_square"]
        height, ahead = row.array("x")[0] + alpha * rise, row["ahead"] + alpha * speed
        square = ahead * ahead + aside_square
        length = sqrt(square)
        inverse = 1 / maximum(MINVAL, length)
        spread = speed * inverse
        gap, rate = height - mu * length, rise - mu * ahead * spread
        bend = -gap * mu * (aside_square * inverse) * spread * spread
        sliding = vec(gap * gap, gap * rate, rate * rate + bend) * row["projection"]
        sticking = vec(height * height + square, height * rise + ahead * speed, rise * rise + speed * speed)
        return Vec(where(gap < 0, where(mu * height + length <= 0, sticking, sliding), zeros(3)))
