"""Which prims an import leaves out."""

import numpy as np

from kinestage.bridge.importer.links import KINDS
from kinestage.bridge.importer.reader import Reader
from kinestage.spatial import Arr
from kinestage.stage.records import Subset


def left_out(reader: Reader, subset: Subset) -> Arr:
    """Return the mask of prims outside the root path or at or below a match, and of the joints to bodies among them.

    Scenes, materials and collision groups outside the root path stay, since the prims inside depend on them.
    """
    prims, stage = reader.prims, reader.stage
    outside = ~np.isin(np.arange(len(reader.paths)), stage.query(under=subset.root_path).rows)
    outside &= ~prims.of_type("PhysicsScene", "PhysicsCollisionGroup") & ~prims.with_schema("PhysicsMaterialAPI")
    matched = np.array([subset.matches(path) for path in reader.paths], bool)
    dropped = outside | (prims.nearest(matched) >= 0)

    body = prims.nearest(prims.with_schema("PhysicsRigidBodyAPI"))
    lost = np.append(np.append(dropped, False)[body], False)
    joints = np.flatnonzero(prims.of_type(*KINDS))
    for name in ("physics:body0", "physics:body1"):
        dropped[joints] |= lost[reader.target(joints, name)]
        # What a broken reference would have brought in is not on the stage.
        ends = reader.sample(name)
        for row in joints[ends.authored[joints]]:
            paths = ends.values[row] if isinstance(ends.values[row], tuple) else ()
            dropped[row] |= any(path not in prims.rows and subset.leaves_out(path) for path in paths)
    return np.asarray(dropped)
