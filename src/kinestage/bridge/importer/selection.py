"""Which prims an import leaves out."""

import re
from collections.abc import Sequence

import numpy as np

from kinestage.bridge.importer.links import KINDS
from kinestage.bridge.importer.reader import Reader
from kinestage.spatial import Arr


def left_out(reader: Reader, root_path: str, ignore_paths: Sequence[str]) -> Arr:
    """Return the mask of prims outside `root_path` or at or below a match, and of the joints to bodies among them.

    Scenes, materials and collision groups outside `root_path` stay, since the prims inside depend on them.
    """
    prims, stage = reader.prims, reader.stage
    outside = ~np.isin(np.arange(len(reader.paths)), stage.query(under=root_path).rows)
    outside &= ~prims.of_type("PhysicsScene", "PhysicsCollisionGroup") & ~prims.with_schema("PhysicsMaterialAPI")
    try:
        patterns = [re.compile(pattern) for pattern in ignore_paths]
    except re.error as error:
        raise ValueError(f"ignore_paths holds {error.pattern!r}, which is not a regular expression: {error}") from None
    matched = np.array([any(pattern.match(path) for pattern in patterns) for path in reader.paths], bool)
    dropped = outside | (prims.nearest(matched) >= 0)

    body = prims.nearest(prims.with_schema("PhysicsRigidBodyAPI"))
    lost = np.append(np.append(dropped, False)[body], False)
    joints = np.flatnonzero(prims.of_type(*KINDS))
    for side in "01":
        dropped[joints] |= lost[reader.target(joints, f"physics:body{side}")]
    return np.asarray(dropped)
