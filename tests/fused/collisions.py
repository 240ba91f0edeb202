"""Two geoms in seeded poses, and MuJoCo's collider for them, without its broad phase."""

import ctypes

import mujoco
import numpy as np

from kinestage.fused.physics.algebra import Mat, Vec
from kinestage.fused.physics.collision.primitives import Geom

AXES = np.eye(3)
_TYPES = int(mujoco.mjtGeom.mjNGEOMTYPES)
_COLLIDER = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 3, ctypes.c_int, ctypes.c_int, ctypes.c_double)


def turned(rotation_vector):
    quat, mat = np.array([1.0, 0, 0, 0]), np.zeros(9)
    mujoco.mju_quatIntegrate(quat, np.array(rotation_vector, float), 1)
    mujoco.mju_quat2Mat(mat, quat)
    return mat.reshape(3, 3)


def quarter_turns(rng):
    mat = AXES[rng.permutation(3)] * rng.choice([-1, 1], 3)
    return mat * np.linalg.det(mat)


def _tilt(rng, low, high):
    return turned(rng.normal(size=3) * 10 ** rng.uniform(low, high))


TURNS = {
    "any": lambda rng: turned(rng.normal(size=3) * 2),
    "tilted": lambda rng: _tilt(rng, -6, -1) @ quarter_turns(rng),
    "resting": lambda rng: _tilt(rng, -9, -2) @ turned(rng.choice(AXES) * rng.normal()) @ quarter_turns(rng),
    "aligned": quarter_turns,
}


def geom(pos, mat, size):
    return Geom(Vec(map(float, pos)), Mat(map(Vec, np.asarray(mat, float).tolist())), Vec(map(float, size)))


def rows(points):
    """The dist, pos and normal of each point that is found."""
    return np.array([(point.dist, *point.pos, *point.normal) for point in points if point.found]).reshape(-1, 7)


class Oracle:
    """Call it with two `Geom`s and a margin for the rows of MuJoCo's contacts."""

    def __init__(self, first, second, rest=""):
        self.model = mujoco.MjModel.from_xml_string(f"""
        <mujoco>{rest}<default><geom size=".1 .1 .1"/></default>
          <worldbody><geom {first}/><body><freejoint/><geom {second}/></body></worldbody>
        </mujoco>""")
        self.data = mujoco.MjData(self.model)
        table = (ctypes.c_void_p * _TYPES**2).in_dll(ctypes.CDLL(mujoco._functions.__file__), "mjCOLLISIONFUNC")
        self._collider = _COLLIDER(table[self.model.geom_type @ [_TYPES, 1]])

    def __call__(self, a, b, margin):
        self.data.geom_xpos[:], self.data.geom_xmat[:] = (a.pos, b.pos), np.reshape([a.mat, b.mat], (2, 9))
        self.model.geom_size[:] = a.size, b.size
        found = np.zeros((mujoco.mjMAXCONPAIR, 10))
        return found[: self._collider(self.model._address, self.data._address, found.ctypes.data, 0, 1, margin), :7]
