"""Which colliders pass through each other."""

from collections import defaultdict

import numpy as np

from kinestage.bridge.attributes import STAND_IN
from kinestage.bridge.exporter.ledger import Ledger
from kinestage.bridge.exporter.shapes import colliding
from kinestage.mjmodel.compile.filters import allowed_pairs


def write_filters(ledger: Ledger) -> None:
    """Write the filter pairs, and collision groups that tell other programs what the masks and groups mean."""
    plan, get, collides = ledger.plan, ledger.get, colliding(ledger.get)
    static = ledger.prims["shape"][collides & (get("shape_body") < 0)].tolist()
    targets: dict[int, dict[int, None]] = defaultdict(dict)
    for low, high in ledger.prim_of("body", np.sort(get("body_filter_pair"), axis=1)).tolist():
        if low != high:
            targets[high] |= dict.fromkeys([low] if low >= 0 else static)
    pairs = get("shape_filter_pair")
    for first, second in ledger.prims["shape"][pairs[collides[pairs].all(1)]].tolist():
        targets[first][second] = None
    filtering = [prim for prim, others in targets.items() if others]
    plan.apply(filtering, "PhysicsFilteredPairsAPI")
    plan.relate(filtering, "physics:filteredPairs", [list(targets[prim]) for prim in filtering])
    _write_groups(ledger, np.flatnonzero(collides))


def _write_groups(ledger: Ledger, rows: np.ndarray) -> None:
    keys = ("mujoco:contype", "mujoco:conaffinity", "shape_collision_group")
    classes, which = np.unique(np.column_stack([ledger.get(key)[rows] for key in keys]), axis=0, return_inverse=True)
    contype, conaffinity, group = classes.T
    allowed = allowed_pairs(contype * (group != 0), conaffinity * (group != 0), group)
    if allowed.all():
        return
    plan = ledger.plan
    prims = plan.add_each(ledger.scope("CollisionGroups"), ["Group"] * len(classes), "PhysicsCollisionGroup")
    members = [ledger.prims["shape"][rows[which == each]].tolist() for each in range(len(classes))]
    plan.relate(prims, "collection:colliders:includes", members)
    plan.relate(prims, "physics:filteredGroups", [prims[~each].tolist() for each in allowed])
    plan.set(prims, STAND_IN, "bool", True)
