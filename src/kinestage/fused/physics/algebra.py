"""Vectors, rotations and spatial algebra over traced values, in MuJoCo's conventions.

Quaternions are wxyz. A spatial motion is (angular, linear) and a spatial force is (torque, force).
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from mujoco import mjMINVAL

from kinestage.jit import (
    Kind,
    Real,
    Var,
    atan2,
    differentiating,
    divide,
    is_zero,
    maximum,
    sincos,
    sqrt,
    total,
    where,
    with_slope,
)

MINVAL: float = mjMINVAL

Row: TypeAlias = dict[int, Real]  # a sparse row over the DOFs
Matrix: TypeAlias = dict[tuple[int, int], Real]  # a sparse matrix over the DOFs


class Vec(tuple[Real, ...]):
    """A vector of any length, with arithmetic operators. `a @ b` is the dot product, and a slice is a `Vec`."""

    __slots__ = ()
    __array_ufunc__ = None

    def __add__(self, other: Sequence[Real]) -> Vec:
        return Vec(a + b for a, b in zip(self, other, strict=True))

    def __sub__(self, other: Sequence[Real]) -> Vec:
        return Vec(a - b for a, b in zip(self, other, strict=True))

    def __neg__(self) -> Vec:
        return Vec(-a for a in self)

    def __mul__(self, scale: Real) -> Vec:
        return Vec(a * scale for a in self)

    __rmul__ = __mul__

    def __truediv__(self, scale: Real) -> Vec:
        return self.__mul__(divide(1.0, scale))

    def __matmul__(self, other: Sequence[Real]) -> Real:
        return dot(self, other)

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return Vec(item) if isinstance(index, slice) else item


class Mat(tuple[Vec, ...]):
    """A matrix, as a tuple of rows. `@` multiplies it by a vector or by another matrix."""

    __slots__ = ()

    @property
    def T(self) -> Mat:
        """The transpose."""
        return Mat(Vec(column) for column in zip(*self))

    def column(self, index: int) -> Vec:
        """Return a column: of a rotation, one axis of the rotated frame."""
        return Vec(row[index] for row in self)

    def __matmul__(self, other: Sequence[Any]) -> Any:
        if isinstance(other, Mat):
            columns = other.T
            return Mat(columns @ row for row in self)
        return Vec(dot(row, other) for row in self)


class Vars:
    """A vector of real variables."""

    def __init__(self, initial: Sequence[Real]) -> None:
        self._vars = [Var(value, Kind.REAL) for value in initial]

    def get(self) -> Vec:
        """Return the current values."""
        return Vec(var.get() for var in self._vars)

    def set(self, values: Sequence[Real]) -> None:
        """Replace the values."""
        for var, value in zip(self._vars, values, strict=True):
            var.set(value)

    def add(self, values: Sequence[Real]) -> None:
        """Add to the values."""
        self.set(self.get() + values)


def vec(*entries: Real) -> Vec:
    """Return the vector of the arguments."""
    return Vec(entries)


def zeros(size: int) -> Vec:
    """Return a vector of zeros."""
    return Vec([0.0] * size)


CYCLE = ((0, 1, 2), (1, 2, 0), (2, 0, 1))  # each axis, and the two that follow it
ZERO3 = zeros(3)
IDENTITY = vec(1.0, 0.0, 0.0, 0.0)
UNTURNED = Mat((vec(1.0, 0.0, 0.0), vec(0.0, 1.0, 0.0), vec(0.0, 0.0, 1.0)))


def dot(a: Sequence[Real], b: Sequence[Real]) -> Real:
    """Return the dot product."""
    return total(x * y for x, y in zip(a, b, strict=True))


def times(a: Vec, b: Vec) -> Vec:
    """Return the product of two vectors, entry by entry."""
    return Vec(x * y for x, y in zip(a, b))


def cross(a: Sequence[Real], b: Sequence[Real]) -> Vec:
    """Return the cross product."""
    return vec(a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0])


def norm(a: Sequence[Real]) -> Real:
    """Return the Euclidean length."""
    return sqrt(dot(a, a))


def normalize(a: Vec) -> tuple[Vec, Real]:
    """Return the direction and the length. As in MuJoCo, the direction of a vanishing vector is the first axis."""
    length = norm(a)
    first_axis = vec(1.0, *zeros(len(a) - 1))
    return where(length < MINVAL, first_axis, a / maximum(MINVAL, length)), length


def quat_mul(a: Sequence[Real], b: Sequence[Real]) -> Vec:
    """Return the product of two quaternions."""
    return vec(
        a[0] * b[0] - a[1] * b[1] - a[2] * b[2] - a[3] * b[3],
        a[0] * b[1] + a[1] * b[0] + a[2] * b[3] - a[3] * b[2],
        a[0] * b[2] - a[1] * b[3] + a[2] * b[0] + a[3] * b[1],
        a[0] * b[3] + a[1] * b[2] - a[2] * b[1] + a[3] * b[0],
    )


def quat_conj(q: Sequence[Real]) -> Vec:
    """Return the conjugate, which is the inverse of a unit quaternion."""
    return vec(q[0], -q[1], -q[2], -q[3])


def quat_to_mat(q: Sequence[Real]) -> Mat:
    """Return the rotation matrix of a unit quaternion."""
    w, x, y, z = q
    x2, y2, z2 = x + x, y + y, z + z
    return Mat(
        (
            vec(1 - y * y2 - z * z2, x * y2 - w * z2, x * z2 + w * y2),
            vec(x * y2 + w * z2, 1 - x * x2 - z * z2, y * z2 - w * x2),
            vec(x * z2 - w * y2, y * z2 + w * x2, 1 - x * x2 - y * y2),
        )
    )


def rotate(q: Sequence[Real], v: Sequence[Real]) -> Vec:
    """Return `v` rotated by the unit quaternion `q`."""
    return ZERO3 if all(map(is_zero, v)) else Vec(quat_to_mat(q) @ v)


def quat_of_turn(rate: Vec, duration: Real = 1.0) -> Vec:
    """Return the rotation by the vector `rate` [rad/s] times `duration` [s]."""
    axis, speed = normalize(rate)
    sine, cosine = sincos(speed * duration * 0.5)
    return vec(cosine, *_through_zero(axis * sine, speed, rate * (0.5 * duration)))


def _through_zero(value: Vec, length: Real, linear: Vec) -> Vec:
    """Return `value`, which comes from a vector's direction. Where that has no `length`, it changes as `linear`."""
    return Vec(with_slope(value, where(length < MINVAL, linear, value))) if differentiating() else value


def quat_to_axis_angle(q: Vec) -> tuple[Vec, Real]:
    """Return the unit axis and the angle, in [-pi, pi], of a unit quaternion."""
    axis, sine = normalize(q[1:])
    return axis, where(q[0] < 0, -2.0, 2.0) * atan2(sine, abs(q[0]))


def quat_sub(a: Sequence[Real], b: Sequence[Real]) -> Vec:
    """Return the rotation vector [rad] that takes `b` to `a`, in the frame of `b`."""
    turn = quat_mul(quat_conj(b), a)
    axis, angle = quat_to_axis_angle(turn)
    return _through_zero(axis * angle, norm(turn[1:]), turn[1:] * (2 * turn[0]))


def quat_integrate(q: Vec, velocity: Vec, dt: Real) -> Vec:
    """Return `q`, normalised, after turning for `dt` [s] at `velocity` [rad/s] in its own frame."""
    return quat_mul(normalize(q)[0], quat_of_turn(velocity, dt))


def cross_motion(velocity: Vec, motion: Vec) -> Vec:
    """Return the rate of change of a spatial motion that is carried along at `velocity`."""
    angular, linear = velocity[:3], velocity[3:]
    return vec(*cross(angular, motion[:3]), *(cross(angular, motion[3:]) + cross(linear, motion[:3])))


def cross_force(velocity: Vec, force: Vec) -> Vec:
    """Return the rate of change of a spatial force that is carried along at `velocity`."""
    angular, linear = velocity[:3], velocity[3:]
    return vec(*(cross(angular, force[:3]) + cross(linear, force[3:])), *cross(angular, force[3:]))


def linear_at(motion: Vec, offset: Sequence[Real]) -> Vec:
    """Return the linear part of a spatial motion at `offset` from its reference point."""
    return Vec(motion[3:] + cross(motion[:3], offset))


def inertia_mul(inertia: Vec, motion: Vec) -> Vec:
    """Return the momentum. `inertia` is laid out as `cinert`: xx, yy, zz, xy, xz, yz, mass x offset (3), mass."""
    xx, yy, zz, xy, xz, yz = inertia[:6]
    moment, mass = inertia[6:9], inertia[9]
    angular, linear = motion[:3], motion[3:]
    tensor = Mat((vec(xx, xy, xz), vec(xy, yy, yz), vec(xz, yz, zz)))
    return vec(*(tensor @ angular + cross(moment, linear)), *(linear * mass + cross(angular, moment)))


class Frame(NamedTuple):
    """A position [m] and a rotation, in the world frame."""

    pos: Vec
    mat: Mat


def row_dot(row: Row, values: Sequence[Real] | Row) -> Real:
    """Return the product of a sparse row and a dense vector."""
    return total(entry * values[dof] for dof, entry in row.items())


def combine(terms: Iterable[tuple[Real, Row]]) -> Row:
    """Return the sum of `scale * row` over the terms, without the entries that are known to be zero."""
    result: Row = {}
    for scale, row in terms:
        for dof, entry in row.items():
            result[dof] = result.get(dof, 0.0) + scale * entry
    return {dof: entry for dof, entry in sorted(result.items()) if not is_zero(entry)}
