"""The bodies that must be merged with no other, because a result depends on where they end."""

import numpy as np

from kinestage.mjmodel.authoring.sensors import SENSOR_TYPES
from kinestage.mjmodel.enums import TrnType, mjtObj
from kinestage.model.base import BuilderBase
from kinestage.spatial import Arr

OF_THE_CARRIER = [SENSOR_TYPES[name] for name in ("touch", "force", "torque", "rangefinder")]
"""Sensors on a site or a camera that measure, or see through, the body that carries it."""

OF_A_SUBTREE = [SENSOR_TYPES[name] for name in ("subtreecom", "subtreelinvel", "subtreeangmom")]
"""Sensors that name a body, and read the same after it has taken in its children."""


def distinct_bodies(builder: BuilderBase) -> Arr:
    """Return a mask of the bodies whose own mass or shapes a sensor, an actuator or the medium depends on."""
    read, medium = builder.tables.read, ("mujoco:density", "mujoco:viscosity")
    if any(world.get(key, builder.get_field(key)) for world in builder.world_settings or [{}] for key in medium):
        return np.ones(builder.body_count, bool)  # drag is that of each body's own inertia box
    distinct, kinds = np.zeros(builder.body_count + 1, bool), read("mujoco:sensor_type")
    for role in ("obj", "ref"):
        types, rows = read(f"mujoco:sensor_{role}type"), read(f"mujoco:sensor_{role}id")
        distinct[rows[(types == mjtObj.mjOBJ_BODY) & ~np.isin(kinds, OF_A_SUBTREE)]] = True
        for kind, key in ((mjtObj.mjOBJ_SITE, "shape_body"), (mjtObj.mjOBJ_CAMERA, "mujoco:cam_body")):
            distinct[read(key)[rows[(types == kind) & np.isin(kinds, OF_THE_CARRIER)]]] = True
    distinct[read("mujoco:actuator_trnid")[read("mujoco:actuator_trntype") == TrnType.BODY, 0]] = True
    return distinct[:-1]
