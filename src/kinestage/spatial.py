"""Rigid transforms, for one value or a batch.

Quaternions are xyzw. A pose is seven numbers: a position [m], then a quaternion.

The short names (`qmul`, `rotate`, ...) work on sequences of components, each a float or an array, so one formula
serves a single pose at Python speed and a batch at NumPy speed. The long names work on arrays, along the last axis.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Arr: TypeAlias = NDArray[Any]
Parts: TypeAlias = tuple[Any, ...]

FEW_ROWS = 12
"""Up to this many rows, a formula is quicker on Python's floats than on arrays."""

WXYZ, XYZW = [3, 0, 1, 2], [1, 2, 3, 0]
"""Indices that reorder a quaternion into MuJoCo's order, which starts with w, and back into ours."""

POSE_TO_MUJOCO, POSE_FROM_MUJOCO = [0, 1, 2, 6, 3, 4, 5], [0, 1, 2, 4, 5, 6, 3]
"""The same for a pose."""


class Transform(tuple[float, ...]):
    """A pose as seven floats: position [m], then an xyzw quaternion. `a * b` composes two."""

    __slots__ = ()

    @property
    def p(self) -> tuple[float, ...]:
        """The position [m], (3,)."""
        return self[:3]

    @property
    def q(self) -> tuple[float, ...]:
        """The orientation, xyzw, (4,)."""
        return self[3:]

    def __mul__(self, other: Any) -> "Transform":
        return Transform(compose(self, as_transform(other)))


IDENTITY = Transform((0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0))


def transform(p: Iterable[float] = (0.0, 0.0, 0.0), q: Iterable[float] = (0.0, 0.0, 0.0, 1.0)) -> Transform:
    """Return the pose at position `p` [m], (3,), with orientation `q`, an xyzw quaternion (4,)."""
    return as_transform((p, q), "transform")


def quat_from_axis_angle(axis: Iterable[float], angle: float) -> tuple[float, ...]:
    """Return the xyzw quaternion of a turn by `angle` [rad] about `axis`, (3,)."""
    sine = math.sin(0.5 * angle)
    return (*(sine * part for part in as_direction(axis, "axis")), math.cos(0.5 * angle))


def as_vector(value: Any, size: int, name: str) -> tuple[float, ...]:
    """Return `value` as `size` finite floats, or raise an error that names the argument."""
    try:
        parts = tuple(map(float, value))
    except (TypeError, ValueError):
        parts = ()
    if len(parts) != size or isinstance(value, str) or not math.isfinite(sum(parts)):
        raise ValueError(f"{name} must be {size} finite numbers, got {value!r}")
    return parts


def as_direction(value: Any, name: str, size: int = 3) -> tuple[float, ...]:
    """Return `value` scaled to unit length. One that already has it is kept bit for bit."""
    parts = as_vector(value, size, name)
    length = math.hypot(*parts)
    if length < 1e-12:
        raise ValueError(f"{name} must not be zero, got {value!r}")
    return parts if abs(length - 1.0) < 1e-14 else tuple(part / length for part in parts)


def as_transform(value: Any, name: str = "xform") -> Transform:
    """Return a pose from None (the identity), a (position, quaternion) pair or seven numbers."""
    if value is None:
        return IDENTITY
    if type(value) is Transform:
        return value
    if hasattr(value, "__len__") and len(value) == 2:
        position, quat = value
    else:
        flat = as_vector(value, 7, name)
        position, quat = flat[:3], flat[3:]
    return Transform(as_vector(position, 3, f"{name} position") + as_direction(quat, f"{name} quaternion", 4))


def add(a: Any, b: Any) -> Parts:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


def sub(a: Any, b: Any) -> Parts:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


def cross(a: Any, b: Any) -> Parts:
    ax, ay, az = a
    bx, by, bz = b
    return ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx


def conj(q: Any) -> Parts:
    return -q[0], -q[1], -q[2], q[3]


def qmul(a: Any, b: Any) -> Parts:
    ax, ay, az, aw = a
    bx, by, bz, bw = b
    return (
        aw * bx + ax * bw + ay * bz - az * by,
        aw * by - ax * bz + ay * bw + az * bx,
        aw * bz + ax * by - ay * bx + az * bw,
        aw * bw - ax * bx - ay * by - az * bz,
    )


def rotate(q: Any, v: Any) -> Parts:
    x, y, z, w = q
    vx, vy, vz = v
    tx, ty, tz = 2 * (y * vz - z * vy), 2 * (z * vx - x * vz), 2 * (x * vy - y * vx)
    return vx + w * tx + (y * tz - z * ty), vy + w * ty + (z * tx - x * tz), vz + w * tz + (x * ty - y * tx)


def compose(a: Any, b: Any) -> Parts:
    return add(a, rotate(a[3:], b[:3])) + qmul(a[3:], b[3:])


def invert(pose: Any) -> Parts:
    back = conj(pose[3:])
    x, y, z = rotate(back, pose[:3])
    return (-x, -y, -z, *back)


def matrix(q: Any) -> Parts:
    """Return the nine entries of a rotation matrix, row by row."""
    x, y, z, w = q
    return (
        *(1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w)),
        *(2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w)),
        *(2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y)),
    )


def split(array: ArrayLike) -> Parts:
    """Return the components of an array along its last axis."""
    values = np.asarray(array)
    return tuple(values[..., index] for index in range(values.shape[-1]))


def join(parts: Parts) -> Arr:
    """Stack components along a new last axis, broadcasting them."""
    out = np.empty((*np.broadcast(*parts).shape, len(parts)))
    for index, part in enumerate(parts):
        out[..., index] = part
    return out


def rowwise(formula: Callable[..., Parts], *arrays: Arr) -> Arr:
    """Apply a formula of components to each row of (n, k) arrays, n > 0, and return its results as (n, m)."""
    if len(arrays[0]) <= FEW_ROWS:
        return np.array([formula(*row) for row in zip(*(array.tolist() for array in arrays))])
    return join(formula(*(tuple(np.ascontiguousarray(array.T)) for array in arrays)))


def quat_multiply(a: ArrayLike, b: ArrayLike) -> Arr:
    """Return the rotation `b` followed by `a`; all (..., 4)."""
    return join(qmul(split(a), split(b)))


def quat_inverse(q: ArrayLike) -> Arr:
    """Return the inverse of unit quaternions, (..., 4)."""
    return join(conj(split(q)))


def quat_rotate(q: ArrayLike, v: ArrayLike) -> Arr:
    """Rotate vectors (..., 3) by unit quaternions (..., 4)."""
    return join(rotate(split(q), split(v)))


def quat_to_matrix(q: ArrayLike) -> Arr:
    """Return rotation matrices (..., 3, 3) of unit quaternions (..., 4)."""
    flat = join(matrix(split(q)))
    return flat.reshape(*flat.shape[:-1], 3, 3)


def quat_from_matrix(rotation: ArrayLike) -> Arr:
    """Return unit quaternions (..., 4) of rotation matrices (..., 3, 3)."""
    (a, b, c), (d, e, f), (g, h, i) = np.moveaxis(np.asarray(rotation, float), (-2, -1), (0, 1))
    # Each row is the quaternion times four times one of its components; the largest is the best conditioned.
    rows = np.stack(
        [
            join((1 + a - e - i, b + d, c + g, h - f)),
            join((b + d, 1 - a + e - i, f + h, c - g)),
            join((c + g, f + h, 1 - a - e + i, d - b)),
            join((h - f, c - g, d - b, 1 + a + e + i)),
        ],
        axis=-2,
    )
    best = np.diagonal(rows, axis1=-2, axis2=-1).argmax(-1)
    return normalize(np.take_along_axis(rows, best[..., None, None], -2)[..., 0, :])


def quat_from_rotvec(rotvec: ArrayLike) -> Arr:
    """Return quaternions (..., 4) of rotation vectors [rad], (..., 3)."""
    vector = np.asarray(rotvec, float)
    angle = np.linalg.norm(vector, axis=-1, keepdims=True)
    return np.concatenate([vector * (0.5 * np.sinc(angle / (2 * np.pi))), np.cos(0.5 * angle)], axis=-1)


def quat_to_rotvec(q: ArrayLike) -> Arr:
    """Return the shortest rotation vectors [rad], (..., 3), of unit quaternions (..., 4)."""
    quat = np.asarray(q, float)
    quat = np.where(quat[..., 3:] < 0, -quat, quat)
    angle = 2 * np.arctan2(np.linalg.norm(quat[..., :3], axis=-1, keepdims=True), quat[..., 3:])
    return np.asarray(quat[..., :3] / (0.5 * np.sinc(angle / (2 * np.pi))))


def quat_between(a: Iterable[float], b: Iterable[float]) -> tuple[float, ...]:
    """Return the shortest turn, xyzw, that takes direction `a` to direction `b`."""
    start, end = as_direction(a, "a"), as_direction(b, "b")
    cosine = sum(x * y for x, y in zip(start, end))
    if cosine > -1 + 1e-12:
        return as_direction((*cross(start, end), 1 + cosine), "turn", 4)
    return (*as_direction(cross(start, (1, 0, 0) if abs(start[0]) < 0.9 else (0, 1, 0)), "turn"), 0.0)


def normalize(vectors: ArrayLike) -> Arr:
    """Scale vectors (..., n) to unit length. Those that already have it are kept bit for bit; zero gives NaN."""
    values = np.asarray(vectors, float)
    length = np.sqrt(np.einsum("...i,...i", values, values))[..., None]
    return np.asarray(values / np.where(np.abs(length - 1) < 1e-14, 1.0, np.where(length > 0, length, np.nan)))


def transform_multiply(a: ArrayLike, b: ArrayLike) -> Arr:
    """Return pose `b`, given in frame `a`, in the frame that `a` is given in; all (..., 7)."""
    return join(compose(split(a), split(b)))


def transform_inverse(pose: ArrayLike) -> Arr:
    """Return the inverse of poses, (..., 7)."""
    return join(invert(split(pose)))


def transform_point(pose: ArrayLike, point: ArrayLike) -> Arr:
    """Map points [m], (..., 3), through poses (..., 7)."""
    parts = split(pose)
    return join(add(parts, rotate(parts[3:], split(point))))
