"""What the rangefinders of an `MjModel` can see, as the arrays that a step's kernel reads."""

from typing import NamedTuple

import mujoco
import numpy as np
from mujoco import mjtSensor

from kinestage.fused.physics.collision.primitives import PLANE
from kinestage.fused.physics.collision.scenery import static_tree
from kinestage.fused.physics.rays.surfaces import SurfacePacker, field_surface, mesh_surface
from kinestage.spatial import Arr


class Sights(NamedTuple):
    """A tree over the static geoms, whose items are their ids, and the meshes and height fields.

    The first part of the packed `reals` and `ints` is a directory of the meshes and then the height fields: the size
    that each is met at, (3,), and the number of meshes followed by the place of each.
    """

    boxes: Arr
    links: Arr
    reals: Arr
    ints: Arr


def seen_geoms(mj_model: mujoco.MjModel) -> Arr:
    """Return which geoms a rangefinder can see: none if there is no rangefinder, else all but the wholly clear."""
    alpha = np.append(mj_model.mat_rgba[:, 3], 0.0)[mj_model.geom_matid]
    opaque = np.where(mj_model.geom_matid < 0, mj_model.geom_rgba[:, 3], alpha) != 0
    return np.asarray(opaque & (int(mjtSensor.mjSENS_RANGEFINDER) in mj_model.sensor_type))


def static_sights(mj_model: mujoco.MjModel) -> Arr:
    """Return the ids of the geoms that are in the tree."""
    static = (mj_model.body_weldid[mj_model.geom_bodyid] == 0) & (mj_model.geom_type != PLANE)
    return np.flatnonzero(seen_geoms(mj_model) & static)


def sights(mj_model: mujoco.MjModel) -> Sights:
    """Return the arrays for a model."""
    m = mj_model
    surfaces = []
    if seen_geoms(m).any():
        vertices, faces = np.split(m.mesh_vert, m.mesh_vertadr[1:]), np.split(m.mesh_face, m.mesh_faceadr[1:])
        surfaces += [mesh_surface(vertices[i], faces[i]) for i in range(m.nmesh)]
        surfaces += [field_surface(m.hfield(i).data, m.hfield_size[i, 3]) for i in range(m.nhfield)]
    packer = SurfacePacker()
    packer.add(np.vstack([np.ones((m.nmesh, 3)), m.hfield_size[:, :3]]), np.full(1 + len(surfaces), m.nmesh))
    places = [packer.add(each.reals, each.ints) for each in surfaces]
    reals, ints = packer.arrays(np.dtype(np.float64))
    ints[2 : 2 + len(places)] = places
    return Sights(*static_tree(m, static_sights(m)), reals, ints)
