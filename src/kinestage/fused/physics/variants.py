"""Bodies whose meshes differ between worlds. The rest of the model keeps its constants folded into the code."""

from typing import NamedTuple

import mujoco
import numpy as np

from kinestage.fused.physics.algebra import IDENTITY, ZERO3, Vec
from kinestage.jit import Mask, logical_not, where, with_slope

Frame = tuple[Vec, Vec]
"""A position [m] and a quaternion, in a body's frame."""

_SAME = 1e-6  # within this, MuJoCo takes two frames for one


class Variants(NamedTuple):
    """Where the worlds differ.

    Attributes:
        bodies: Those with a geom whose mesh or height field differs.
        confined: The varying fields, of bodies or of geoms, that have the model's own values everywhere else.
    """

    bodies: tuple[int, ...] = ()
    confined: tuple[str, ...] = ()

    def elements(self, mj_model: mujoco.MjModel, name: str) -> np.ndarray:
        """Return which elements of a field of bodies or of geoms belong to `bodies`."""
        return np.isin(mj_model.geom_bodyid if name.startswith("geom") else np.arange(mj_model.nbody), self.bodies)

    def allow(self, mj_model: mujoco.MjModel, name: str, values: np.ndarray) -> bool:
        """Return whether a field's values, (worlds, ...), are the model's own outside `bodies`."""
        others = ~self.elements(mj_model, name)
        return bool((values[:, others] == getattr(mj_model, name)[others]).all())


def _near(a: Vec, b: Vec) -> Mask:
    near: Mask = True
    for x, y in zip(a, b):
        near &= abs(x - y) < _SAME
    return near


def _same_turn(a: Vec, b: Vec) -> Mask:
    return _near(a, b) | _near(a, -b)


def snapped_to_body(frame: Frame) -> Frame:
    """Return a frame as MuJoCo uses it: exactly its body's, if it is nearly that."""
    pos, quat = frame
    aligned = _same_turn(quat, IDENTITY)
    return with_slope(Vec(where(aligned & _near(pos, ZERO3), ZERO3, pos)), pos), Vec(where(aligned, IDENTITY, quat))


def snapped_geom(frame: Frame, inertial: Frame) -> Frame:
    """The same for a geom, which may also be moved onto the inertial frame. A body of one mesh is that case."""
    aligned = logical_not(_same_turn(frame[1], IDENTITY)) & _same_turn(frame[1], inertial[1])
    (pos, quat), (ipos, iquat) = snapped_to_body(frame), snapped_to_body(inertial)
    return Vec(where(aligned & _near(frame[0], inertial[0]), ipos, pos)), Vec(where(aligned, iquat, quat))
