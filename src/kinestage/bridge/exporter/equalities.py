"""Connects and welds as joints outside the articulations, and joint equalities and mimics on their followers."""

import numpy as np

from kinestage import spatial
from kinestage.bridge.attributes import OWN_TYPES, Attribute
from kinestage.bridge.exporter.bodies import initial_poses
from kinestage.bridge.exporter.joints import SCALAR, write_frames
from kinestage.bridge.exporter.ledger import Ledger
from kinestage.mjmodel.enums import EqFrames, EqType
from kinestage.mjmodel.frames import EQ
from kinestage.model.enums import BodyFlags, DofType, JointType
from kinestage.model.kinematics import with_world, zero_coordinates
from kinestage.spatial import IDENTITY, Arr

_TABLE = EQ[:-1]
_SOFTNESS = (
    Attribute("mujoco:eq_solref", "mjc:solref", "solref"),
    Attribute("mujoco:eq_solimp", "mjc:solimp", "solimp"),
)
_ONE_AXIS = (JointType.REVOLUTE, JointType.PRISMATIC)


def write_equalities(ledger: Ledger, instances: Arr) -> None:
    """Give each equality a prim: a schema's where one can say it, and else one of our own."""
    get = ledger.get
    prims = ledger.prims[_TABLE] = np.full(len(get(EQ + "type")), -1)
    _write_pins(ledger)
    _write_couplings(ledger, instances)
    ledger.write(_SOFTNESS, np.flatnonzero(prims >= 0))
    ledger.told(EQ + "type", EQ + "enabled", rows=prims >= 0)
    ledger.imported(EQ + "frames")[prims < 0] = -1
    if (rest := prims < 0).any():
        prims[rest] = ledger.plan.add_each(ledger.scope("Equalities"), get(EQ + "label")[rest], OWN_TYPES[_TABLE])
        settled = rest & (get(EQ + "frames") == EqFrames.INITIAL) & (get(EQ + "type") > EqType.WELD)
        ledger.told(EQ + "frames", rows=settled)


def _write_pins(ledger: Ledger) -> None:
    """Write the connects and welds. One that a loop joint stands for shares that joint's prim."""
    plan, get, prims = ledger.plan, ledger.get, ledger.prims[_TABLE]
    sites = get(EQ + "site1"), get(EQ + "site2")
    owners = np.append(get("shape_body"), [-1])
    first, second = (np.where(sites[0] >= 0, owners[site], get(EQ + f"body{n}")) for site, n in zip(sites, "12"))
    dynamic = np.append(get("body_flags") & BodyFlags.KINEMATIC == 0, False)
    fits = (get(EQ + "type") <= EqType.WELD) & (first != second) & (dynamic[first] | dynamic[second])
    projected = np.flatnonzero(get("mujoco:loop_equality") >= 0)
    shared = get("mujoco:loop_equality")[projected]
    prims[shared] = ledger.prims["joint"][projected]
    ledger.told("mujoco:loop_equality")
    ledger.imported("joint_enabled")[projected] = get(EQ + "enabled")[shared]

    weld, bare = get(EQ + "type") == EqType.WELD, fits & (prims < 0)
    if bare.any():
        types = np.where(weld[bare], "PhysicsFixedJoint", "PhysicsSphericalJoint")
        prims[bare] = plan.add_each(ledger.scope("Equalities"), get(EQ + "label")[bare], types)
        plan.set(prims[bare], "physics:excludeFromArticulation", "bool", True)
        plan.set(prims[bare], "physics:collisionEnabled", "bool", True)
    rows = np.flatnonzero(prims >= 0)
    if not len(rows):
        return
    for prim, is_weld in zip(prims[rows].tolist(), weld[rows].tolist()):
        plan.types[prim] = "PhysicsFixedJoint" if is_weld else "PhysicsSphericalJoint"
        plan.apply(prim, "MjcEqualityWeldAPI" if is_weld else "MjcEqualityConnectAPI")
    write_frames(ledger, prims[rows], (first[rows], second[rows]), _frames(ledger, rows, first, second))
    plan.set(prims[rows], "physics:jointEnabled", "bool", False, ~get(EQ + "enabled")[rows])
    plan.set(prims[rows], "mjc:torqueScale", "float", get(EQ + "torquescale")[rows], weld[rows])
    ledger.imported(EQ + "body1")[rows], ledger.imported(EQ + "body2")[rows] = first[rows], second[rows]
    ledger.told(*(EQ + name for name in ("frames", "anchor", "relpose", "torquescale", "polycoef")), rows=rows)


def _frames(ledger: Ledger, rows: Arr, first: Arr, second: Arr) -> tuple[Arr, Arr]:
    """Return the (n, 7) frames in the two bodies that the equalities hold together."""
    get = ledger.get
    weld = (get(EQ + "type")[rows] == EqType.WELD)[:, None]
    anchor = np.hstack([get(EQ + "anchor")[rows], np.tile(IDENTITY.q, (len(rows), 1))])
    other = get(EQ + "relpose")[rows]
    follows = get(EQ + "frames")[rows] == EqFrames.REFERENCE
    if follows.any():
        free = get("joint_dof_coord")[get("joint_dof_type") == DofType.FREE, None] + np.arange(7)
        reference = zero_coordinates(ledger.model)
        reference[free] = get("joint_q")[free]
        poses = with_world(initial_poses(ledger, reference)[0], IDENTITY)
        between = spatial.transform_multiply(spatial.transform_inverse(poses[first[rows]]), poses[second[rows]])
        between = np.where(weld, between, spatial.transform_inverse(between))
        other[follows] = spatial.transform_multiply(between, anchor)[follows]
    other[:, 3:] = spatial.normalize(np.where(weld, other[:, 3:], IDENTITY.q))
    frames = np.where(weld, other, anchor), np.where(weld, anchor, other)
    by_sites = get(EQ + "site1")[rows] >= 0
    for frame, side in zip(frames, "12"):
        frame[by_sites] = get("shape_transform")[get(EQ + "site" + side)[rows[by_sites]]]
    return frames


def _write_couplings(ledger: Ledger, instances: Arr) -> None:
    """A revolute or prismatic prim can follow one other: as a joint equality, or else as a mimic."""
    get, prims, of_dof = ledger.get, ledger.prims[_TABLE], ledger.prims["joint_dof"]
    first, one_axis = get("joint_qd_start"), np.append(np.isin(get("joint_type"), _ONE_AXIS), False)
    leaders, stands_for = get("joint_mimic_joint"), get("mujoco:mimic_equality")
    mimics = np.flatnonzero((leaders >= 0) & (stands_for < 0) & one_axis[:-1] & one_axis[leaders])
    for joint in mimics.tolist():
        _follow(ledger, first[joint], first[leaders[joint]], get("joint_mimic_coeffs")[joint])
    ledger.told("joint_mimic_joint", "joint_mimic_coeffs", rows=mimics)

    taken = set(first[mimics].tolist())
    for row in np.flatnonzero(get(EQ + "type") == EqType.JOINT).tolist():
        joint, other, coefficients = (get(EQ + name)[row] for name in ("joint1", "joint2", "polycoef"))
        follower = first[joint] + get(EQ + "axis1")[row]
        leader = first[other] + get(EQ + "axis2")[row] if other >= 0 else -1
        if (
            follower in taken
            or follower == leader
            or any(instances[d] not in SCALAR for d in {follower, leader} - {-1})
        ):
            continue
        taken.add(follower)
        prim = prims[row] = of_dof[follower]
        _follow(ledger, follower, leader, coefficients[:2])
        ledger.plan.apply(prim, "MjcEqualityJointAPI")
        ledger.plan.relate([prim], "mjc:target", ledger.prim_of("joint_dof", [leader]))
        for power, value in enumerate(coefficients.tolist()):
            ledger.plan.set(prim, f"mjc:coef{power}", "double", value)
        if not get(EQ + "enabled")[row]:
            ledger.plan.set(prim, "newton:mimicEnabled", "bool", False)
        names = ("joint1", "joint2", "axis1", "axis2", "polycoef", "frames", "anchor", "relpose", "torquescale")
        ledger.told(*(EQ + name for name in names), rows=row)
        if one_axis[joint] and one_axis[other]:  # an import shows such an equality as a mimic too
            for key, value in (("joint_mimic_joint", other), ("joint_mimic_coeffs", coefficients[:2])):
                ledger.imported(key)[joint] = value
            ledger.imported("mujoco:mimic_equality")[joint] = row


def _follow(ledger: Ledger, follower: int, leader: int, coefficients: Arr) -> None:
    plan, prim = ledger.plan, ledger.prims["joint_dof"][follower]
    offset, ratio = coefficients.tolist()
    turns = ledger.get("joint_dof_type")[follower] == DofType.ANGULAR
    plan.apply(prim, "NewtonMimicAPI")
    plan.relate([prim], "newton:mimicJoint", ledger.prim_of("joint_dof", [leader]))
    plan.set(prim, "newton:mimicCoef0", "float", float(np.degrees(offset)) if turns else offset)
    plan.set(prim, "newton:mimicCoef1", "float", ratio)
