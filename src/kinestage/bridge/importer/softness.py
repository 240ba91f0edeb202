"""How hard a joint's constraints are: as MuJoCo's where its schemas speak, and otherwise as hard as they can be."""

from typing import Any

import numpy as np

from kinestage.bridge.importer.reader import Reader
from kinestage.mjmodel.columns import HARD_SOLIMP, HARD_SOLREF
from kinestage.spatial import Arr


def rigid_joints(reader: Reader, rows: Arr) -> Arr:
    """Return which joint prims mean what UsdPhysics says, and not what MuJoCo does."""
    prims = reader.prims
    return np.asarray(
        ~(prims.with_schema("MjcJointAPI", "MjcEquality*API")[rows] | prims.with_schema("MjcSceneAPI").any())
    )


def joint_softness(reader: Reader, rows: Arr, kind: str, length: Any = 1.0) -> tuple[Arr, Arr]:
    """Return the (n, 2) solref and (n, 5) solimp of joint prims, from `mjc:solref<kind>` and `mjc:solimp<kind>`.

    MuJoCo's defaults are springs that scale with the link's inertia, and a light link goes far through them.
    """
    names = f"mjc:solref{kind}", f"mjc:solimp{kind}"
    hard = (rigid_joints(reader, rows) & ~reader.authored(rows, names[0]) & ~reader.authored(rows, names[1]))[:, None]
    solref, solimp = reader.solver_pair(rows, names[0]), reader.impedance(rows, names[1], length)
    return np.where(hard, HARD_SOLREF, solref), np.where(hard, HARD_SOLIMP, solimp)
