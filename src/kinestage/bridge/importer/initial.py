"""The initial joint state."""

import numpy as np

from kinestage.bridge.importer.axes import coordinates
from kinestage.bridge.importer.bodies import Bodies
from kinestage.bridge.importer.joints import Joints, apart, world_frames
from kinestage.bridge.importer.links import Links
from kinestage.bridge.importer.reader import Reader, filled, given
from kinestage.model.builder import CoreBuilder
from kinestage.model.enums import DofType, JointType
from kinestage.model.inverse import solve_joints
from kinestage.model.poses import forward
from kinestage.spatial import Arr, quat_rotate, transform_inverse, transform_multiply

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
    reversed_balls = np.flatnonzero(dofs.sign < 0).reshape(-1, 3)
    if not (posed.any() or moving.any() or not tree.all() or len(reversed_balls)):
        return

    model = scene.finalize()
    q, qd = model.tables.read("joint_q").copy(), model.tables.read("joint_qd").copy()
    ranged = np.flatnonzero(posed[dofs.joint] & (dofs.kind == DofType.ANGULAR) & np.isfinite(dofs.lower - dofs.upper))
    middles = model.tables.read("joint_limit_lower") + model.tables.read("joint_limit_upper")
    q[dofs.coord[ranged]] = middles[ranged] / 2  # of angles a turn apart, take the one nearest the range
    solve_joints(model, bodies.pose, bodies.velocity, q, qd.copy(), posed)
    shown = qd.copy()
    solve_joints(model, bodies.pose, bodies.velocity, q.copy(), shown, moving)
    # The stage has a ball's rates in the frame of body0, which is the child here.
    turns = q[dofs.coord[reversed_balls[:, :1]] + np.arange(4)]
    rates, targets = rates.copy(), model.tables.read("joint_target_qd").copy()
    told = reversed_balls[given(rates)[reversed_balls].any(axis=1)]
    rates[told] = filled(rates[told], 0.0)
    for values in (rates, targets):
        values[reversed_balls] = quat_rotate(turns, values[reversed_balls])
    scene.tables.open("joint_target_qd")[:] = targets.tolist()
    qd = filled(rates, shown)

    body_q, body_qd = forward(model, q, qd)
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
