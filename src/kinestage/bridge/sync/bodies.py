"""Body poses and velocities, between the model's world in SI units and the stage's in its own.

Arrays here are (components, bodies), so that NumPy's inner loops run over the bodies.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from kinestage.bridge.importer.reader import DEGREE
from kinestage.bridge.sync.matching import Match
from kinestage.bridge.sync.values import rounding, sample_numbers, settled, size
from kinestage.errors import InvalidPhysicsError
from kinestage.spatial import Arr, conj, qmul, quat_to_matrix, rotate
from kinestage.stage import Query, Stage
from kinestage.stage.store import as_slice

_POSE = (("world:position", 3), ("world:orientation", 4))
_TWIST = ("physics:velocity", "physics:angularVelocity")


class Stamped(NamedTuple):
    """Values from the stage, in the model's units and frames, and the ordinal at which each row was written."""

    values: Arr
    ordinal: Arr


class BodyChannel:
    """The B bound bodies.

    Attributes:
        rows: Their rows in the model, as a slice where that is possible.
        prims: Their prims.
    """

    def __init__(self, stage: Stage, match: Match) -> None:
        self._stage, self.prims, self.rows = stage, stage.query(match.paths), as_slice(match.bodies)
        self._length = stage.info.meters_per_unit
        self._origin, turn = match.placement[:3, None], match.placement[3:]
        self._turn = quat_to_matrix(turn)
        self._quat_turn = np.array(qmul(turn, np.eye(4)))  # multiplies quaternions by the placement's from the left

    def take(self, array: Arr) -> Arr:
        """Return a float64 copy, (k, B), of the bound rows of `body_q` or `body_qd`."""
        return np.array(array[self.rows].T, float, order="C")

    def to_stage(self, body_q: Arr, body_qd: Arr) -> list[tuple[Query, str, Arr]]:
        """Return the writes that publish the bodies."""
        pose, twist = self.take(body_q), self.take(body_qd)
        quat = _unit(pose[3:])
        if not np.isfinite(pose[:3].sum() + quat.sum() + twist.sum()):
            path = self.prims.paths[np.isfinite(np.vstack([pose, quat, twist])).all(axis=0).argmin()]
            raise ValueError(f"cannot publish {path}: its pose or velocity is not finite, or its quaternion is zero")
        position = (self._turn.T / self._length) @ (pose[:3] - self._origin)
        back = conj(quat)
        linear, angular = (np.array(rotate(back, part)) for part in (twist[:3], twist[3:]))
        values = position, self._quat_turn.T @ quat, linear / self._length, angular / DEGREE
        return [(self.prims, name, part.T) for name, part in zip((*dict(_POSE), *_TWIST), values)]

    def poses(self, at: int) -> Stamped:
        """Return the stage's poses, (7, B)."""
        position, orientation = (sample_numbers(self._stage, self.prims, name, at, (width,)) for name, width in _POSE)
        pose = np.empty((7, len(self.prims)))
        np.matmul(self._turn * self._length, position.values.T, out=pose[:3])
        pose[:3] += self._origin
        pose[3:] = _unit(self._quat_turn @ orientation.values.T)
        if np.isnan(pose[6].sum()):
            path = self.prims.paths[np.isnan(pose[6]).argmax()]
            raise InvalidPhysicsError(f"{path}: world:orientation is zero; it must be a rotation, as xyzw")
        return Stamped(pose, np.maximum(position.ordinal, orientation.ordinal))

    def twists(self, at: int, pose: Arr, current: Arr) -> Stamped:
        """Return the stage's velocities, (6, B), for bodies at `pose`. Where it has none, they are `current`."""
        twist, ordinal = np.empty_like(current), np.zeros(len(self.prims), np.int64)
        for part, name, unit in zip((slice(3), slice(3, 6)), _TWIST, (self._length, DEGREE)):
            sample = sample_numbers(self._stage, self.prims, name, at, (3,))
            twist[part] = rotate(pose[3:], np.multiply(sample.values.T, unit, order="C"))
            if not sample.present.all():
                twist[part, ~sample.present] = current[part, ~sample.present]
            np.maximum(ordinal, sample.ordinal, out=ordinal)
        return Stamped(twist, ordinal)

    def settle_poses(self, new: Arr, old: Arr, dtype: DTypeLike) -> Arr:
        """Return poses, (7, n), with the old values where a trip through the stage explains the difference."""
        tolerance = size(new[:3]) * rounding(dtype, 4) + np.abs(self._origin).sum() * rounding(float, 0)
        return np.vstack([settled(new[:3], old[:3], tolerance), settled(new[3:], old[3:], rounding(dtype, 64))])


def settle_twists(new: Arr, old: Arr, dtype: DTypeLike) -> Arr:
    """Return velocities, (6, n), with the old values where rounding explains the difference."""
    return settled(new, old, size(new) * rounding(dtype, 16))


def _unit(quat: Arr) -> Arr:
    """Scale (4, n) quaternions to unit length; zero gives NaN."""
    with np.errstate(invalid="ignore"):
        return np.asarray(quat / np.sqrt(np.einsum("in,in->n", quat, quat)))
