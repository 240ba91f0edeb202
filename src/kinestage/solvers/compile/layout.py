"""Which row becomes which MuJoCo element, in the order that MuJoCo's compiler numbers them."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from kinestage.errors import UnsupportedPhysicsError
from kinestage.model.enums import DofType, ShapeFlags
from kinestage.model.topology import motion_starts
from kinestage.solvers.compile.filters import Pair, lower_filters
from kinestage.solvers.compile.lower import Lowered, lower
from kinestage.solvers.compile.structure import MESH_TYPES
from kinestage.solvers.compile.worlds import Worlds
from kinestage.solvers.mujoco.options import ENABLE_SLEEP
from kinestage.spatial import POSE_TO_MUJOCO, WXYZ, Arr

MAX_BODIES = 5000
"""Per world. MuJoCo's compiler needs time and memory that grow with the square of the free bodies."""

TABLES = {"body": "body", "jnt": "joint_dof", "dof": "joint_dof", "geom": "shape", "site": "shape"}
TABLES |= {name: f"mujoco:{name}" for name in ("pair", "tendon", "actuator", "sensor", "control")}
TABLES |= {"eq": "mujoco:equality_constraint", "cam": "mujoco:camera"}
"""The table behind each kind of MuJoCo element."""

_WIDTHS = {DofType.FREE: (7, 6), DofType.BALL: (4, 3), DofType.LINEAR: (1, 1), DofType.ANGULAR: (1, 1)}
_QPOS_ORDER = {7: POSE_TO_MUJOCO, 4: WXYZ, 1: [0]}
_GEOM = 5  # in mjtObj

SHAPE_SENSORS = (7, 39, 40, 41)
"""The rangefinder and the geom distance sensors, which also see shapes that do not collide."""


@dataclass(frozen=True)
class Layout:
    """The correspondence between a world's rows and MuJoCo's elements.

    Attributes:
        rows: By element kind ("body", "jnt", "dof", "geom", ...), the row of each element. The world body's is the
            last row of its table, so -1 also names it; a joint's is its first DOF.
        ids: By element kind, the element of each row, or -1. One more entry at the end serves row -1.
        jnt_type: Each MuJoCo joint's type. A free joint below another body is three slides and a ball.
        jnt_body: Each MuJoCo joint's body row.
        coords: The coordinate row of each entry of `qpos`.
        wraps: For each entry of MuJoCo's `wrap_*` arrays, whether it is spatial, and its row.
        excludes: Body rows that never collide.
    """

    lowered: Lowered
    rows: dict[str, Arr]
    ids: dict[str, Arr]
    jnt_type: Arr
    jnt_body: Arr
    qpos_adr: Arr
    dof_adr: Arr
    coords: Arr
    wraps: list[tuple[bool, int]]
    excludes: list[Pair]

    @classmethod
    def of(cls, worlds: Worlds, *, visuals: bool) -> "Layout":
        """Lower `worlds` and order its rows. Without `visuals`, meshes that are only for show are left out."""
        if worlds.counts["body"] > MAX_BODIES:
            raise UnsupportedPhysicsError(
                f"world {worlds.ids[0]} has {worlds.counts['body']} bodies, and the solver takes at most {MAX_BODIES} "
                "per world; split the scene into worlds"
            )
        lowered = lower(worlds)
        order = _depth_first(worlds["joint_parent"][0, lowered.carrier].tolist())
        excludes = lower_filters(worlds, lowered, order)
        world_body = worlds.append("body", 1, {"body_label": "world"})
        rows = {kind: np.arange(worlds.counts[table]) for kind, table in TABLES.items()}
        rows["body"] = np.array([*world_body, *order])
        body_ids = np.argsort(rows["body"])

        motions = np.array(_motions(worlds, lowered.carrier, order), int).reshape(-1, 4)
        rows["jnt"], jnt_type, first_coords, jnt_body = motions.T
        widths = np.array([_WIDTHS[kind] for kind in jnt_type], int).reshape(-1, 2)
        rows["dof"] = np.array([dof + k for dof, size in zip(rows["jnt"], widths[:, 1]) for k in range(size)], int)
        coords = np.array(
            [coord + k for coord, size in zip(first_coords, widths[:, 0]) for k in _QPOS_ORDER[size]], int
        )

        shape_bodies = body_ids[worlds["shape_body"][0]]
        shapes = np.argsort(shape_bodies, kind="stable")
        is_site = worlds["shape_flags"][0] & ShapeFlags.SITE != 0
        rows["site"], rows["geom"] = shapes[is_site[shapes]], shapes[(~is_site & _kept_shapes(worlds, visuals))[shapes]]
        rows["cam"] = np.argsort(body_ids[worlds["mujoco:cam_body"][0]], kind="stable")
        ends = np.sort([shape_bodies[worlds[f"mujoco:pair_geom{side}"][0]] for side in "12"], axis=0)
        rows["pair"] = np.lexsort(ends[::-1])

        ids = {kind: np.full(worlds.counts[table] + (kind != "body"), -1) for kind, table in TABLES.items()}
        for kind, chosen in rows.items():
            ids[kind][chosen] = np.arange(len(chosen))
        ids["jnt"][rows["dof"]] = np.arange(len(motions)).repeat(widths[:, 1])
        qpos_adr, dof_adr = (np.cumsum(widths, axis=0) - widths).T
        return cls(lowered, rows, ids, jnt_type, jnt_body, qpos_adr, dof_adr, coords, _wraps(worlds), excludes)

    def field_rows(self, field: str) -> Arr:
        """Return the row behind each entry of an `MjModel` field."""
        return self.rows[kind_of(field)]


def kind_of(field: str) -> str:
    """Return the kind of element that an `MjModel` field describes."""
    return "control" if field in ("actuator_ctrlrange", "actuator_ctrllimited") else field.partition("_")[0]


def _depth_first(parents: list[int]) -> list[int]:
    children = defaultdict(list)
    for body, parent in enumerate(parents):
        children[parent].append(body)
    order, pending = [], children[-1][::-1]
    while pending:
        order.append(pending.pop())
        pending += children[order[-1]][::-1]
    return order


def _motions(worlds: Worlds, carrier: Arr, order: list[int]) -> list[tuple[int, int, int, int]]:
    """Return the first DOF, type, first coordinate and body of each MuJoCo joint."""
    kinds, owners, coords = (worlds.first(f"joint_dof_{name}") for name in ("type", "joint", "coord"))
    parents, of_joint = worlds.first("joint_parent"), defaultdict(list)
    for dof in motion_starts(worlds["joint_dof_coord"][0]).tolist():
        of_joint[owners[dof]].append(dof)
    motions: list[tuple[int, int, int, int]] = []
    for body, joint in zip(order, carrier[order].tolist()):
        for dof in of_joint[joint]:
            if kinds[dof] == DofType.FREE and parents[joint] >= 0:
                motions += [
                    (dof + k, DofType.LINEAR if k < 3 else DofType.BALL, coords[dof] + k, body) for k in range(4)
                ]
            else:
                motions.append((dof, kinds[dof], coords[dof], body))
    return motions


def _kept_shapes(worlds: Worlds, visuals: bool) -> Arr:
    kept = np.append(~np.isin(worlds["shape_type"][0], MESH_TYPES), True)
    sleeps = bool(worlds["mujoco:enableflags"].item() & ENABLE_SLEEP)  # its threshold depends on each body's extent
    kept |= visuals or sleeps or np.isin(worlds["mujoco:sensor_type"], SHAPE_SENSORS).any()
    kept[:-1] |= (worlds["mujoco:contype"][0] | worlds["mujoco:conaffinity"][0] != 0) | (
        worlds["mujoco:geom_fluid"][0, :, 0] != 0
    )
    for key in ("mujoco:pair_geom1", "mujoco:pair_geom2"):
        kept[worlds[key][0]] = True
    for role in ("obj", "ref"):
        kept[worlds[f"mujoco:sensor_{role}id"][0, worlds[f"mujoco:sensor_{role}type"][0] == _GEOM]] = True
    return kept[:-1]


def _wraps(worlds: Worlds) -> list[tuple[bool, int]]:
    names = ("type", "joint_adr", "joint_num", "wrap_adr", "wrap_num")
    wraps = []
    for spatial, joint_adr, joint_num, wrap_adr, wrap_num in zip(*(worlds.first(f"mujoco:tendon_{n}") for n in names)):
        rows = range(wrap_adr, wrap_adr + wrap_num) if spatial else range(joint_adr, joint_adr + joint_num)
        wraps += [(bool(spatial), row) for row in rows]
    return wraps
