"""Rewriting what MuJoCo has no element for (loops, mimics, drives, kinematic bodies) as elements that it has.

Each pass appends rows to a cohort's own reading of the tables, after the user's, so their indices stay as they are.
"""

from typing import NamedTuple

import numpy as np

from kinestage.errors import UnsupportedPhysicsError
from kinestage.mjmodel.columns import HARD_SOLIMP, SOLIMP
from kinestage.mjmodel.compile.cohort import Cohort
from kinestage.mjmodel.compile.damping import lower_damping
from kinestage.mjmodel.compile.drives import Drives, lower_drives
from kinestage.mjmodel.compile.sites import add_sites
from kinestage.mjmodel.enums import ON_JOINT, EqFrames, EqType, Limited, mjtObj, mjtTendon
from kinestage.mjmodel.frames import EQ
from kinestage.model.enums import MAXVAL, BodyFlags, DofType, JointTargetMode, JointType
from kinestage.model.topology import tree_joints
from kinestage.spatial import IDENTITY, Arr, join, quat_inverse, quat_multiply, split, transform_point

KINEMATIC_INERTIA = 1e8
"""Armature [kg or kg·m²] that keeps forces from moving a kinematic joint, while contacts still see its velocity."""

_TOKEN_MASS = 1e-12  # kg and kg·m²: too little to show in a mass matrix or a centre of mass
_HINGE_HALF_SPAN = 0.05  # m; a hinge in a loop is two ball joints, this far either side along its axis
_OF_JOINT, _OF_LIMIT = "mujoco:joint_{}", "mujoco:{}limit"
_PASSIVE = ("joint_stiffness", "joint_damping", "joint_friction", "joint_armature")


class Lowered(NamedTuple):
    """What lowering decided."""

    carrier: Arr  # the joint that carries each body
    mocap: Arr  # masks over bodies
    kinematic: Arr
    drives: Drives


def lower(cohort: Cohort) -> Lowered:
    """Run every pass."""
    carrier = _carriers(cohort)
    _move_anchors(cohort)
    _lower_distances(cohort)
    carrier = _lower_loops(cohort, carrier)
    in_tree = np.isin(cohort["joint_dof_joint"][0], carrier)
    _check_nested_free_joints(cohort)
    _lower_mimics(cohort)
    _soften_sprung_limits(cohort)
    _lower_connects(cohort)
    lower_damping(cohort, carrier)
    mocap, kinematic = _lower_kinematic(cohort, carrier)
    return Lowered(carrier, mocap, kinematic, lower_drives(cohort, in_tree))


def _carriers(cohort: Cohort) -> Arr:
    _ = cohort.model.topology  # refuses cycles
    carrier = tree_joints(cohort["joint_child"][0], cohort["joint_articulation"][0], cohort.counts["body"])
    cohort.require(carrier[None] >= 0, "body", "it has no joint; add one, or use add_body for a free body")
    disabled = ~cohort["joint_enabled"] & np.isin(np.arange(cohort.counts["joint"]), carrier)
    cohort.require(
        ~disabled | (cohort["joint_type"] == JointType.FREE),
        "joint",
        "enabled=False would leave its child loose; use a free joint, and close a loop with the one to disable",
        UnsupportedPhysicsError,
    )
    return carrier


def _check_nested_free_joints(cohort: Cohort) -> None:
    """MuJoCo has free joints only below the world. Ours below a body is four joints, and an actuator takes one."""
    below_body = cohort["joint_parent"][0, cohort["joint_dof_joint"][0]] >= 0
    nested = np.flatnonzero(below_body & (cohort["joint_dof_type"][0] == DofType.FREE))
    on_nested = np.isin(cohort["mujoco:actuator_trntype"], ON_JOINT) & np.isin(
        cohort["mujoco:actuator_trnid"][..., 0], nested
    )
    problem = "its joint is free but hangs from a body; use a D6 joint, or a site transmission"
    cohort.require(~on_nested, "mujoco:actuator", problem, UnsupportedPhysicsError)


def _add_equalities(cohort: Cohort, kind: EqType, softness: str, rows: Arr, **values: object) -> None:
    """Add one for each of `rows` of the columns that `softness` names, with "solref" or "solimp" in its braces."""
    given = {EQ + name: value for name, value in {"type": kind, "frames": EqFrames.GIVEN, **values}.items()}
    given |= {f"mujoco:eq_{name}": cohort[softness.format(name)][:, rows] for name in ("solref", "solimp")}
    cohort.append("mujoco:equality_constraint", len(rows), given)


def _move_anchors(cohort: Cohort) -> None:
    """Where `finalize` worked out an equality's second frame, that follows a later edit of the anchor."""
    rows = np.flatnonzero((cohort[EQ + "frames"][0] == EqFrames.INITIAL) & (cohort[EQ + "type"][0] <= EqType.WELD))
    shift = cohort[EQ + "anchor"][:, rows] - cohort.unedited(EQ + "anchor")[:, rows] if len(rows) else np.zeros(0)
    if shift.any():
        relpose = cohort[EQ + "relpose"][:, rows]
        cohort.put(EQ + "relpose", rows, join(split(transform_point(relpose, shift)) + split(relpose[..., 3:])))


def _lower_distances(cohort: Cohort) -> None:
    """Bound the distance between a joint's two frames with a limited tendon."""
    joints = np.flatnonzero((cohort["joint_type"][0] == JointType.DISTANCE) & cohort["joint_enabled"][0])
    if not len(joints):
        return
    ends = [
        add_sites(cohort, cohort[body][0, joints], cohort[frame][:, joints, :3])
        for body, frame in (("joint_parent", "joint_X_p"), ("joint_child", "joint_X_c"))
    ]
    wraps = cohort.append(
        "mujoco:tendon_wrap", 2 * len(joints), {"mujoco:tendon_wrap_shape": np.ravel(ends, "F")[None]}
    )
    low, high = split(cohort["joint_distance_range"][:, joints])
    high = np.where(high < 0, MAXVAL, np.maximum(high, low + 1e-9))  # MuJoCo wants a range that is not empty
    values = {
        "type": mjtTendon.mjTENDON_SPATIAL,
        "wrap_adr": wraps[None, ::2],
        "wrap_num": 2,
        "limited": Limited.TRUE,
        "springlength": (0.0, 0.0),
    }
    values |= {"range": join((low, high)), "label": cohort["joint_label"][:, joints]}
    values |= {f"{name}_limit": cohort[_OF_JOINT.format(name)][:, joints] for name in ("solref", "solimp")}
    cohort.append("mujoco:tendon", len(joints), {f"mujoco:tendon_{name}": value for name, value in values.items()})


def _is_driven(cohort: Cohort) -> Arr:
    return np.asarray((cohort["joint_target_ke"] != 0) | (cohort["joint_target_kd"] != 0))


def _is_active(cohort: Cohort) -> Arr:
    active = _is_driven(cohort) | (cohort["joint_drive_mode"] == JointTargetMode.EFFORT)
    for key in _PASSIVE:
        active = active | (cohort[key] != 0)
    return np.asarray(active | (cohort["joint_limit_lower"] > -MAXVAL) | (cohort["joint_limit_upper"] < MAXVAL))


def _needs_coordinates(cohort: Cohort) -> Arr:
    """Return which joints have a drive, spring, limit or other user of their coordinates, in any world."""
    used = np.zeros(cohort.counts["joint_dof"] + 1, bool)
    used[:-1] = cohort.anywhere(_is_active)
    used[cohort["mujoco:actuator_trnid"][0, np.isin(cohort["mujoco:actuator_trntype"][0], ON_JOINT), 0]] = True
    used[cohort["mujoco:sensor_objid"][0, cohort["mujoco:sensor_objtype"][0] == mjtObj.mjOBJ_JOINT]] = True
    needed = np.zeros(cohort.counts["joint"] + 1, bool)
    needed[cohort["joint_dof_joint"][0, used[:-1]]] = True
    needed[:-1] |= cohort["joint_mimic_joint"][0] >= 0
    for key in ("joint_mimic_joint", "mujoco:tendon_joint", EQ + "joint1", EQ + "joint2"):
        needed[cohort[key][0]] = True
    return needed[:-1]


def _lower_loops(cohort: Cohort, carrier: Arr) -> Arr:
    """Close each loop with equalities, and return the carriers with those of any new bodies."""
    loop = cohort["joint_enabled"][0] & ~np.isin(np.arange(cohort.counts["joint"]), carrier)
    if not loop.any():
        return carrier
    kind, needed = cohort["joint_type"][0], _needs_coordinates(cohort)
    projected = cohort["mujoco:loop_equality"][0] >= 0
    loose = np.isin(kind, (JointType.FREE, JointType.DISTANCE))
    cohort.require(
        ~(loop & needed & loose)[None],
        "joint",
        "a free or distance joint that closes a loop cannot have a drive, spring, damper or other user of its DOFs",
        UnsupportedPhysicsError,
    )
    cohort.require(
        ~(cohort.anywhere(_is_driven) & projected[cohort["joint_dof_joint"][0]])[None],
        "joint_dof",
        "its joint only stands for an equality, so it cannot have a drive",
        UnsupportedPhysicsError,
    )
    loop &= ~projected & ~loose
    simple = loop & ~needed & np.isin(kind, (JointType.FIXED, JointType.BALL, JointType.REVOLUTE))
    for each in (JointType.FIXED, JointType.BALL, JointType.REVOLUTE):
        if (simple & (kind == each)).any():
            _close_with_equalities(cohort, np.flatnonzero(simple & (kind == each)), each)
    jointed = np.flatnonzero(loop & ~simple)
    for joint in jointed:
        _close_with_twin(cohort, int(joint))
    return np.concatenate([carrier, jointed])


def _close_with_equalities(cohort: Cohort, joints: Arr, kind: JointType) -> None:
    in_parent, in_child = cohort["joint_X_p"][:, joints], cohort["joint_X_c"][:, joints]
    shared = {"body1": cohort["joint_parent"][:, joints], "body2": cohort["joint_child"][:, joints]}
    shared["label"] = cohort["joint_label"][:, joints]
    if kind == JointType.FIXED:
        turn = quat_multiply(in_parent[..., 3:], quat_inverse(in_child[..., 3:]))
        relpose = join(split(in_parent[..., :3]) + split(turn))
        _add_equalities(cohort, EqType.WELD, _OF_JOINT, joints, anchor=in_child[..., :3], relpose=relpose, **shared)
        return
    dofs = cohort["joint_qd_start"][0, joints]
    for along in (0.0,) if kind == JointType.BALL else (-_HINGE_HALF_SPAN, _HINGE_HALF_SPAN):
        point = cohort["joint_anchor"][:, dofs] + along * cohort["joint_axis"][:, dofs]
        relpose = join((*split(transform_point(in_child, point)), *IDENTITY.q))
        anchor = transform_point(in_parent, point)
        _add_equalities(cohort, EqType.CONNECT, _OF_JOINT, joints, anchor=anchor, relpose=relpose, **shared)


def _close_with_twin(cohort: Cohort, joint: int) -> None:
    """Hang half of the child from the joint and weld the halves together, so the joint has DOFs like any other."""
    child = cohort["joint_child"][:, [joint]]
    body = child[0]
    if body[0] < 0 or not cohort["body_mass"][:, body].all():
        raise UnsupportedPhysicsError(
            f"{cohort.describe('joint', joint)} closes a loop and needs coordinates, so its child must be a body "
            "with mass; swap its parent and child"
        )
    for key in ("body_mass", "body_inertia"):
        cohort.put(key, body, cohort[key][:, body] / 2)
    copied = (
        "body_mass",
        "body_inertia",
        "body_com",
        "body_principal_axes",
        "mujoco:gravcomp",
        "body_linear_damping",
        "body_angular_damping",
    )
    label = cohort["joint_label"][:, [joint]]
    twin = cohort.append("body", 1, {key: cohort[key][:, body] for key in copied} | {"body_label": label})
    cohort.put("joint_child", [joint], twin[None])
    if cohort["joint_collision_filter_parent"][0, joint]:
        cohort.append("body_filter", 1, {"body_filter_pair": (cohort["joint_parent"][0, joint], body[0])})
    com = cohort["body_com"][:, body]
    relpose = join((*split(com), *IDENTITY.q))
    halves = {"body1": twin[None], "body2": child, "anchor": com, "relpose": relpose, "label": label}
    _add_equalities(cohort, EqType.WELD, _OF_JOINT, np.array([joint]), **halves)


def _lower_mimics(cohort: Cohort) -> None:
    leaders = cohort["joint_mimic_joint"][0]
    joints = np.flatnonzero((leaders >= 0) & (cohort["mujoco:mimic_equality"][0] < 0))
    if len(joints):
        sizes = cohort["joint_dof_dim"][0, joints].sum(1)
        axes, joints = np.concatenate([np.arange(size) for size in sizes])[None], joints.repeat(sizes)
        polycoef = join((*split(cohort["joint_mimic_coeffs"][:, joints]), 0.0, 0.0, 0.0))
        ends = {"joint1": joints[None], "joint2": leaders[None, joints], "axis1": axes, "axis2": axes}
        dofs = cohort["joint_qd_start"][0, joints] + axes[0]  # a mimic is as hard as its follower's limits
        _add_equalities(cohort, EqType.JOINT, _OF_LIMIT, dofs, polycoef=polycoef, **ends)


def _soften_sprung_limits(cohort: Cohort) -> None:
    """A limit with gains gives up an importer's hard impedance, under which it would act as a huge mass."""
    sprung = cohort["joint_limit_ke"] > 0
    if sprung.any():
        hard = np.isclose(cohort["mujoco:solimplimit"], HARD_SOLIMP).all(-1)
        cohort["mujoco:solimplimit"] = np.where((sprung & hard)[..., None], SOLIMP, cohort["mujoco:solimplimit"])


def _lower_connects(cohort: Cohort) -> None:
    """MuJoCo recomputes the second point of a connect between bodies, so one that is given needs two sites."""
    given = (
        (cohort[EQ + "type"] == EqType.CONNECT)
        & (cohort[EQ + "frames"] != EqFrames.REFERENCE)
        & (cohort[EQ + "site1"] < 0)
    )
    rows = np.flatnonzero(given[0])
    for side, key in (("1", "anchor"), ("2", "relpose")) if len(rows) else ():
        sites = add_sites(cohort, cohort[EQ + "body" + side][0, rows], cohort[EQ + key][:, rows, :3])
        cohort.put(EQ + "site" + side, rows, sites[None])


def _lower_kinematic(cohort: Cohort, carrier: Arr) -> tuple[Arr, Arr]:
    flagged = cohort["body_flags"][0] & BodyFlags.KINEMATIC != 0
    moving = cohort["joint_dof_dim"][0, carrier].any(1)
    mocap, kinematic = flagged & ~moving & (cohort["joint_parent"][0, carrier] < 0), flagged & moving
    _check_fixed_kinematic(cohort, carrier, flagged, moving)
    if kinematic.any():
        dofs = np.flatnonzero(np.isin(cohort["joint_dof_joint"][0], carrier[kinematic]))
        cohort.put("joint_armature", dofs, KINEMATIC_INERTIA)
        massless = kinematic & (cohort["body_mass"] == 0)  # MuJoCo wants some mass on every joint
        cohort["body_mass"] = np.where(massless, _TOKEN_MASS, cohort["body_mass"])
        cohort["body_inertia"] = np.where(massless[..., None, None], _TOKEN_MASS * np.eye(3), cohort["body_inertia"])
        # MuJoCo scales its stopping rule by the mean inertia, which must not count this armature.
        cohort["mujoco:tolerance"] = cohort["mujoco:tolerance"] / KINEMATIC_INERTIA
    return mocap, kinematic


def _check_fixed_kinematic(cohort: Cohort, carrier: Arr, flagged: Arr, moving: Arr) -> None:
    """Refuse a kinematic body that is fixed to one that forces move, since it would move with it."""
    parents = cohort["joint_parent"][0, carrier]
    for body in np.flatnonzero(flagged & ~moving).tolist():
        above = parents[body]
        while above >= 0 and not (moving[above] or flagged[above]):
            above = parents[above]
        if above >= 0 and not flagged[above]:
            raise UnsupportedPhysicsError(
                f"{cohort.describe('body', body)} is kinematic, but fixed to {cohort.describe('body', above)}, "
                "which forces move; make both kinematic, or neither"
            )
