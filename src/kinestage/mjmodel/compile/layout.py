"""Which row becomes which MuJoCo element, in the order that MuJoCo's compiler numbers them."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from mujoco import mjtSensor

from kinestage.errors import UnsupportedPhysicsError
from kinestage.mjmodel.compile.blending import lower_materials
from kinestage.mjmodel.compile.cohort import Cohort
from kinestage.mjmodel.compile.filters import RowPair, lower_filters
from kinestage.mjmodel.compile.lower import Lowered, lower
from kinestage.mjmodel.compile.structure import MESH_TYPES
from kinestage.mjmodel.enums import mjtEnableBit, mjtObj
from kinestage.model.enums import DofType, ShapeFlags
from kinestage.model.topology import motion_starts
from kinestage.spatial import POSE_TO_MUJOCO, WXYZ, Arr

MAX_BODIES = 5000
"""Per world. MuJoCo's compiler needs time and memory that grow with the square of the free bodies."""

TABLES = {"body": "body", "jnt": "joint_dof", "dof": "joint_dof", "geom": "shape", "site": "shape"}
TABLES |= {name: f"mujoco:{name}" for name in ("pair", "tendon", "actuator", "sensor", "control")}
TABLES |= {"eq": "mujoco:equality_constraint", "cam": "mujoco:camera"}
"""The table behind each kind of MuJoCo element."""

_WIDTHS = {DofType.FREE: (7, 6), DofType.BALL: (4, 3), DofType.LINEAR: (1, 1), DofType.ANGULAR: (1, 1)}
_QPOS_ORDER = {7: POSE_TO_MUJOCO, 4: WXYZ, 1: [0]}

SHAPE_SENSORS = (
    mjtSensor.mjSENS_RANGEFINDER.value,
    mjtSensor.mjSENS_GEOMDIST.value,
    mjtSensor.mjSENS_GEOMNORMAL.value,
    mjtSensor.mjSENS_GEOMFROMTO.value,
)
"""The sensors that also see shapes that do not collide."""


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
    excludes: list[RowPair]

    @classmethod
    def of(cls, cohort: Cohort, *, visuals: bool) -> "Layout":
        """Lower `worlds` and order its rows. Without `visuals`, meshes that are only for show are left out."""
        if cohort.counts["body"] > MAX_BODIES:
            raise UnsupportedPhysicsError(
                f"world {cohort.ids[0]} has {cohort.counts['body']} bodies, and the solver takes at most {MAX_BODIES} "
                "per world; split the scene into worlds"
            )
        lowered = lower(cohort)
        order = _depth_first(cohort["joint_parent"][0, lowered.carrier].tolist())
        excludes = lower_filters(cohort, lowered, order)
        lower_materials(cohort, lowered, order, excludes)
        world_body = cohort.append("body", 1, {"body_label": "world"})
        rows = {kind: np.arange(cohort.counts[table]) for kind, table in TABLES.items()}
        rows["body"] = np.array([*world_body, *order])
        body_ids = np.argsort(rows["body"])

        motions = np.array(_motions(cohort, lowered.carrier, order), int).reshape(-1, 4)
        rows["jnt"], jnt_type, first_coords, jnt_body = motions.T
        widths = np.array([_WIDTHS[kind] for kind in jnt_type], int).reshape(-1, 2)
        rows["dof"] = np.array([dof + k for dof, size in zip(rows["jnt"], widths[:, 1]) for k in range(size)], int)
        coords = np.array(
            [coord + k for coord, size in zip(first_coords, widths[:, 0]) for k in _QPOS_ORDER[size]], int
        )

        shape_bodies = body_ids[cohort["shape_body"][0]]
        shapes = np.argsort(shape_bodies, kind="stable")
        is_site = cohort["shape_flags"][0] & ShapeFlags.SITE != 0
        rows["site"], rows["geom"] = shapes[is_site[shapes]], shapes[(~is_site & _kept_shapes(cohort, visuals))[shapes]]
        rows["cam"] = np.argsort(body_ids[cohort["mujoco:cam_body"][0]], kind="stable")
        ends = np.sort([shape_bodies[cohort[f"mujoco:pair_geom{side}"][0]] for side in "12"], axis=0)
        rows["pair"] = np.lexsort(ends[::-1])

        ids = {kind: np.full(cohort.counts[table] + (kind != "body"), -1) for kind, table in TABLES.items()}
        for kind, chosen in rows.items():
            ids[kind][chosen] = np.arange(len(chosen))
        ids["jnt"][rows["dof"]] = np.arange(len(motions)).repeat(widths[:, 1])
        qpos_adr, dof_adr = (np.cumsum(widths, axis=0) - widths).T
        return cls(lowered, rows, ids, jnt_type, jnt_body, qpos_adr, dof_adr, coords, _wraps(cohort), excludes)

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


def _motions(cohort: Cohort, carrier: Arr, order: list[int]) -> list[tuple[int, int, int, int]]:
    """Return the first DOF, type, first coordinate and body of each MuJoCo joint."""
    kinds, owners, coords = (cohort.first(f"joint_dof_{name}") for name in ("type", "joint", "coord"))
    parents, of_joint = cohort.first("joint_parent"), defaultdict(list)
    for dof in motion_starts(cohort["joint_dof_coord"][0]).tolist():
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


def _kept_shapes(cohort: Cohort, visuals: bool) -> Arr:
    kept = np.append(~np.isin(cohort["shape_type"][0], MESH_TYPES), True)
    # The threshold of sleep depends on each body's extent.
    sleeps = bool(cohort["mujoco:enableflags"].item() & mjtEnableBit.mjENBL_SLEEP)
    kept |= visuals or sleeps or np.isin(cohort["mujoco:sensor_type"], SHAPE_SENSORS).any()
    kept[:-1] |= (cohort["mujoco:contype"][0] | cohort["mujoco:conaffinity"][0] != 0) | (
        cohort["mujoco:geom_fluid"][0, :, 0] != 0
    )
    for key in ("mujoco:pair_geom1", "mujoco:pair_geom2"):
        kept[cohort[key][0]] = True
    for role in ("obj", "ref"):
        kept[cohort[f"mujoco:sensor_{role}id"][0, cohort[f"mujoco:sensor_{role}type"][0] == mjtObj.mjOBJ_GEOM]] = True
    return kept[:-1]


def _wraps(cohort: Cohort) -> list[tuple[bool, int]]:
    names = ("type", "joint_adr", "joint_num", "wrap_adr", "wrap_num")
    wraps = []
    for spatial, joint_adr, joint_num, wrap_adr, wrap_num in zip(*(cohort.first(f"mujoco:tendon_{n}") for n in names)):
        rows = range(wrap_adr, wrap_adr + wrap_num) if spatial else range(joint_adr, joint_adr + joint_num)
        wraps += [(bool(spatial), row) for row in rows]
    return wraps
