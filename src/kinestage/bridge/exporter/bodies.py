"""Rigid bodies with their masses, each at its pose in the world, and grouped by articulation."""

import numpy as np

from kinestage import spatial
from kinestage.bridge import attributes
from kinestage.bridge.exporter.ledger import Ledger, differ
from kinestage.mjmodel.frames import EQ
from kinestage.model.enums import BodyFlags, JointType
from kinestage.model.inertia import principal, repair_moments
from kinestage.model.kinematics import mocap_bodies
from kinestage.model.poses import forward
from kinestage.model.topology import connected
from kinestage.spatial import IDENTITY, Arr

LOOSE = (JointType.FREE, JointType.DISTANCE)
"""The joints that leave their child all its freedom. USD has no prim for that."""


def write_bodies(ledger: Ledger) -> None:
    """Add the body prims. They do not nest, so a prim's transform is its pose."""
    plan, get, carrier = ledger.plan, ledger.get, ledger.model.topology.carrier
    ledger.refuse("body", carrier < 0, "it has no joint; add one, or use add_body for a free body")
    if (get("shape_body") < 0).any():
        ledger.scope("Static", "Xform")
    loose = np.isin(get("joint_type")[carrier], LOOSE)
    parents = np.where(loose, -1, get("joint_parent")[carrier])
    prims = ledger.prims["body"] = _add_prims(ledger, parents, loose)
    plan.apply(prims, "PhysicsRigidBodyAPI", "PhysicsMassAPI")

    poses, twists = initial_poses(ledger)
    plan.place(prims, poses)
    to_body = spatial.quat_inverse(poses[:, 3:])
    for name, part in (("velocity", twists[:, :3]), ("angularVelocity", np.degrees(twists[:, 3:]))):
        plan.set(prims, f"physics:{name}", "vector3f", spatial.quat_rotate(to_body, part), part.any(1))

    kinematic = (get("body_flags") & BodyFlags.KINEMATIC != 0) & (parents < 0)  # USD's are all roots
    plan.set(prims, "physics:kinematicEnabled", "bool", True, kinematic)
    ledger.imported("body_flags")[kinematic] = BodyFlags.KINEMATIC
    plan.set(prims, "mjc:body:gravcomp", "double", get("mujoco:gravcomp"), get("mujoco:gravcomp") != 0)
    plan.set(prims, "physxRigidBody:enableSpeculativeCCD", "bool", True, get("mujoco:wants_ccd"))
    ledger.write(attributes.BODY_DAMPING, np.arange(len(prims)))
    physx = get("mujoco:wants_ccd") | (get("body_linear_damping") > 0) | (get("body_angular_damping") > 0)
    plan.apply(prims[physx], "PhysxRigidBodyAPI")
    ledger.told("body_q", "body_qd", "mujoco:gravcomp", "mujoco:wants_ccd")
    _write_masses(ledger)


def initial_poses(ledger: Ledger, joint_q: Arr | None = None) -> tuple[Arr, Arr]:
    """Return `body_q` and `body_qd` as a new state has them, or at other coordinates."""
    get = ledger.get
    q = np.array(get("joint_q") if joint_q is None else joint_q)
    return forward(ledger.model, q, np.array(get("joint_qd")), mocap_bodies(ledger.model))


def _add_prims(ledger: Ledger, parents: Arr, loose: Arr) -> Arr:
    """Each tree lies in a prim that marks its articulation. A lone free body needs none."""
    plan, get, count = ledger.plan, ledger.get, len(parents)
    roots = np.where(parents < 0, np.arange(count), parents)
    while not np.array_equal(roots[roots], roots):
        roots = roots[roots]
    articulation = get("joint_articulation")[ledger.model.topology.carrier][roots]
    groups = _tied(ledger, np.where((articulation >= 0) & ~loose[roots], articulation, -1 - roots), ~loose[roots])
    alone = loose & (np.bincount(roots, minlength=count) == 1)
    labels, names = get("body_label").tolist(), [*get("articulation_label"), ""]
    holders: dict[int, int] = {}
    prims = []
    for body, (group, lone) in enumerate(zip(groups.tolist(), alone.tolist())):
        if not lone and group not in holders:
            holders[group] = plan.add(ledger.root, names[articulation[body]] or labels[roots[body]], "Xform")
        prims.append(plan.add(holders.get(group, ledger.root), labels[body], "Xform"))
    plan.apply(list(holders.values()), "PhysicsArticulationRootAPI", "NewtonArticulationRootAPI")
    return np.array(prims, int)


def _tied(ledger: Ledger, groups: Arr, anchored: Arr) -> Arr:
    """Merge the groups of bodies that a loop joint, a connect or a weld ties together, if both are `anchored`.

    OpenUSD's parser lists a body under any articulation that it has a joint to, and Newton takes it for that one's.
    """
    get = ledger.get
    owners = np.append(get("shape_body"), [-1])
    pinned = [np.where(get(EQ + "site1") >= 0, owners[get(EQ + f"site{n}")], get(EQ + f"body{n}")) for n in "12"]
    ends = np.hstack([pinned, [get("joint_parent"), get("joint_child")]])
    names, group = np.unique(groups, return_inverse=True)
    return np.asarray(connected(len(names), group[ends[:, np.append(anchored, False)[ends].all(0)]])[group])


def _write_masses(ledger: Ledger) -> None:
    plan, get, prims = ledger.plan, ledger.get, ledger.prims["body"]
    mass, (axes, moments) = get("body_mass"), _principal_frames(ledger)
    weighs = mass > 0
    solid = weighs & (moments > 0).all(1) & (repair_moments(1.0, moments)[1] == 0)
    plan.set(prims, "physics:mass", "float", mass)
    plan.set(prims, "physics:centerOfMass", "point3f", get("body_com"))
    plan.set(prims, "physics:diagonalInertia", "float3", moments, weighs & (moments > 0).all(1))
    plan.set(prims, "physics:principalAxes", "quatf", axes, weighs & (moments > 0).all(1))
    if not weighs.all():  # to UsdPhysics, a mass of zero means that of the colliders
        plan.set(ledger.prims["once"], "mjc:compiler:inertiaFromGeom", "token", "false")
    ledger.told("body_com", "body_lock_inertia")
    ledger.told("body_mass", rows=weighs)
    inertial = ("body_inertia", "body_principal_axes", "body_principal_inertia")
    ledger.told(*inertial, rows=solid)
    for key in inertial:
        ledger.imported(key)[weighs & ~solid] = np.nan
    # An import gives a mass to what has to move and has none, unless that is stated.
    moves = ~weighs & get("joint_dof_dim")[ledger.model.topology.carrier].any(1)
    ledger.imported("body_mass")[moves] = ledger.imported("body_inertia")[moves] = np.nan


def _principal_frames(ledger: Ledger) -> tuple[Arr, Arr]:
    """Return (B, 4) axes and (B, 3) moments. A body keeps the axes that it has while they fit."""
    inertia, given = ledger.get("body_inertia"), ledger.get("body_principal_axes")
    axes = spatial.normalize(np.where(differ(given, 0.0)[:, None], given, IDENTITY.q))
    rotation = spatial.quat_to_matrix(axes)
    turned = rotation.mT @ inertia @ rotation
    moments = np.diagonal(turned, axis1=1, axis2=2).copy()
    skewed = np.abs(turned * (1 - np.eye(3))).max((1, 2), initial=0) > 1e-7 * moments.max(1, initial=0)
    vectors, moments[skewed] = principal(inertia[skewed])
    axes[skewed] = spatial.quat_from_matrix(vectors)
    return axes, moments
