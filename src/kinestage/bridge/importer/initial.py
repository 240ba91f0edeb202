"""The initial joint state, and drive gains that depend on the assembled model's inertia."""

import numpy as np

from kinestage.bridge.importer.axes import coordinates
from kinestage.bridge.importer.bodies import Bodies
from kinestage.bridge.importer.joints import Joints, apart, world_frames
from kinestage.bridge.importer.links import Links
from kinestage.bridge.importer.reader import Reader, filled, given
from kinestage.model import kinematics
from kinestage.model.builder import CoreBuilder
from kinestage.model.enums import DofType, JointType
from kinestage.model.inverse import solve_joints
from kinestage.model.model import Model
from kinestage.spatial import (
    IDENTITY,
    Arr,
    quat_rotate,
    quat_to_matrix,
    transform_inverse,
    transform_multiply,
    transform_point,
)

_VELOCITIES = ("physics:velocity", "physics:angularVelocity")


def stated_state(reader: Reader, bodies: Bodies, joints: Joints) -> tuple[Arr, Arr]:
    """Return the (D,) positions and rates that joint prims state, `UNSET` where the child body has to tell.

    A body that the application moved after the joint's value was written has the last word.
    """
    dofs, found = joints.dofs, []
    children = bodies.rows[joints.child[dofs.joint]]
    for name, on_body in (("position", ("world:position", "world:orientation")), ("velocity", _VELOCITIES)):
        spellings = (f"state:{{}}:physics:{name}", f"newton:{{}}:{name}")
        values = reader.first(dofs.prim, {each.format("*"): dofs.read(reader, each) for each in spellings})
        written = np.full(len(values), reader.sample("source:matrix").ordinal.max(initial=0))
        for instance in set(dofs.instance[dofs.authored]):
            chosen = dofs.instance == instance
            own = reader.sample(spellings[0].format(instance)).ordinal[dofs.prim[chosen]]
            written[chosen] = np.maximum(written[chosen], own)
        values[np.maximum(*(reader.sample(each).ordinal[children] for each in on_body)) > written] = np.nan
        found.append(values * dofs.stage_unit(reader) * dofs.sign)
    return found[0], found[1]


def settle_state(
    reader: Reader, scene: CoreBuilder, bodies: Bodies, links: Links, joints: Joints, positions: Arr, rates: Arr
) -> None:
    """Give each joint with no stated value the one that its bodies show, and bring loop joints into line."""
    dofs, count = joints.dofs, len(joints.kind)
    tree = joints.articulation >= 0
    jointed = tree & (joints.kind != JointType.FREE)
    in_parent, in_child = world_frames(joints, bodies.pose)
    stated = np.bincount(dofs.joint, given(positions), count) > 0
    posed = jointed & ~stated & apart(in_parent, in_child)
    # A link with no velocity of its own rides along with its parent.
    moving = jointed & bodies.velocity[joints.child].any(axis=1)
    if not (posed.any() or moving.any() or not tree.all()):
        return

    model = scene.finalize()
    q, qd = model.tables.read("joint_q").copy(), model.tables.read("joint_qd").copy()
    ranged = np.flatnonzero(posed[dofs.joint] & (dofs.kind == DofType.ANGULAR) & np.isfinite(dofs.lower - dofs.upper))
    middles = model.tables.read("joint_limit_lower") + model.tables.read("joint_limit_upper")
    q[dofs.coord[ranged]] = middles[ranged] / 2  # of angles a turn apart, take the one nearest the range
    solve_joints(model, bodies.pose, bodies.velocity, q, qd.copy(), posed)
    shown = qd.copy()
    solve_joints(model, bodies.pose, bodies.velocity, q.copy(), shown, moving)
    qd = filled(rates, shown)

    body_q, body_qd = kinematics.forward(model, q, qd)
    reached = transform_multiply(transform_inverse((pair := world_frames(joints, body_q))[0]), pair[1])
    misfit = posed & apart(reached, transform_multiply(transform_inverse(in_parent), in_child), 1e-3)
    text = "no position of the joint gives its bodies' authored poses, so the child starts where the joint puts it"
    reader.note("joint-frames-misaligned", links.rows[joints.link[misfit]], text)
    solve_joints(model, body_q, body_qd, q, qd, ~tree)
    scene.tables.open("joint_q")[:], scene.tables.open("joint_qd")[:] = q.tolist(), qd.tolist()


def initial_state(bodies: Bodies, joints: Joints, positions: Arr, rates: Arr) -> tuple[Arr, Arr]:
    """Return `joint_q` and `joint_qd` from the stated values and the free bodies."""
    dofs, qd = joints.dofs, filled(rates, 0.0)
    free = dofs.kind == DofType.FREE
    qd[free] = bodies.velocity[joints.child[dofs.joint[free]], dofs.local[free]]
    return coordinates(joints, filled(positions, 0.0), bodies.pose), qd


def scale_acceleration_drives(reader: Reader, scene: CoreBuilder, joints: Joints, driven: Arr) -> None:
    """Multiply the gains of the DOFs in the mask `driven` by the inertia that each feels in the initial pose."""
    dofs = joints.dofs
    text = "an acceleration drive cannot close a loop; make it a force drive"
    reader.unsupported(dofs.prim[driven & ~dofs.in_tree], text)
    text = "the drive's gains were multiplied by the inertia that the joint feels in the initial pose"
    reader.note("acceleration-drive-converted", dofs.prim[driven], text)
    model, inertia = scene.finalize(), np.ones(len(driven))
    articulation = joints.articulation[dofs.joint]
    body_q = kinematics.forward(model, model.tables.read("joint_q"), model.tables.read("joint_qd"))[0]
    basis = kinematics.joint_motion(model, model.tables.read("joint_q")).basis
    for number in np.unique(articulation[driven & dofs.in_tree]):
        members = np.flatnonzero(articulation == number)
        matrix = _mass_matrix(model, joints, body_q, basis, members, np.flatnonzero(joints.articulation == number))
        inertia[members] = 1 / np.maximum(np.diag(np.linalg.pinv(matrix, hermitian=True)), 1e-30)
    balls = np.flatnonzero(dofs.kind == DofType.BALL).reshape(-1, 3)
    inertia[balls] = 1 / (1 / inertia[balls]).mean(axis=1, keepdims=True)
    for key in ("joint_target_ke", "joint_target_kd"):
        scene.tables.open(key)[:] = (model.tables.read(key) * np.where(driven, inertia, 1.0)).tolist()


def _mass_matrix(model: Model, joints: Joints, body_q: Arr, basis: Arr, dofs: Arr, tree: Arr) -> Arr:
    """Return one articulation's joint-space inertia, as the sum of Jᵀ M J over its bodies."""
    read, owner = model.tables.read, joints.dofs.joint[dofs]
    frames = transform_multiply(kinematics.with_world(body_q, IDENTITY)[joints.parent[owner]], joints.frames[owner, 0])
    slide, spin = (quat_rotate(frames[:, 3:], part) for part in (basis[dofs, :3], basis[dofs, 3:]))
    reaches = {-1: np.zeros(len(dofs), bool)}
    for joint in tree:
        reaches[joints.child[joint]] = reaches[joints.parent[joint]] | (owner == joint)
    bodies = joints.child[tree]
    moves = np.array([reaches[body] for body in bodies])[:, :, None]
    com = transform_point(body_q[bodies], read("body_com")[bodies])
    linear = moves * (slide + np.cross(spin, com[:, None] - frames[:, :3]))
    angular = (moves * spin) @ quat_to_matrix(body_q[bodies, 3:])
    matrix = np.tensordot(linear * read("body_mass")[bodies, None, None], linear, ((0, 2), (0, 2)))
    matrix += np.tensordot(angular @ read("body_inertia")[bodies], angular, ((0, 2), (0, 2)))
    return np.asarray(matrix + np.diag(read("joint_armature")[dofs]))
