"""Joint prims and their frames. USD turns about X, Y or Z, so each prim's frames are turned and moved to its axis."""

import numpy as np

from kinestage import spatial
from kinestage.bridge.attributes import FRAME, STAND_IN
from kinestage.bridge.exporter.bodies import LOOSE, initial_poses
from kinestage.bridge.exporter.ledger import Ledger, differ
from kinestage.bridge.importer.links import SLIDES, TURNS
from kinestage.bridge.importer.reader import as_typed
from kinestage.mjmodel.enums import ON_JOINT
from kinestage.mjmodel.frames import EQ
from kinestage.model.enums import DofType, JointType
from kinestage.model.topology import motion_starts
from kinestage.spatial import IDENTITY, Arr

SCALAR = ("linear", "angular")
"""The instance names of the DOFs that have a revolute or prismatic prim to themselves."""

_OF_MOTION = np.array(
    ["PhysicsDistanceJoint", "PhysicsSphericalJoint", "PhysicsPrismaticJoint", "PhysicsRevoluteJoint"]
)
_JOINT_OF_MOTION = np.array([JointType.DISTANCE, JointType.BALL, JointType.PRISMATIC, JointType.REVOLUTE])


def in_tree(ledger: Ledger) -> Arr:
    """Return which joints carry a body. The others close loops."""
    return np.isin(np.arange(ledger.model.joint_count), ledger.model.topology.carrier)


def write_joints(ledger: Ledger) -> Arr:
    """Add the joint prims, and return the name by which its prim addresses each DOF; "" if it has none."""
    plan, get, tree = ledger.plan, ledger.get, in_tree(ledger)
    kind, of_dof, motion = get("joint_type"), get("joint_dof_joint"), get("joint_dof_type")
    ledger.refuse("joint", kind == JointType.ROD, "USD has no such joint")
    ledger.refuse(
        "joint", tree & ~get("joint_enabled") & (kind != JointType.FREE), "it is disabled, but carries a body"
    )
    loose, whole = tree & np.isin(kind, LOOSE), _whole_d6(ledger, tree)

    # A prim for each motion, but one for a joint with none and for a D6 joint that USD can say as it is.
    starts = motion_starts(get("joint_dof_coord"))
    starts = starts[~(loose | whole)[of_dof[starts]]]
    singles = np.flatnonzero(whole | ~get("joint_dof_dim").any(1))
    joints = np.concatenate([of_dof[starts], singles])
    types = np.concatenate([_OF_MOTION[motion[starts]], np.where(whole[singles], "PhysicsJoint", "PhysicsFixedJoint")])
    stacked = np.bincount(joints, minlength=len(kind))[joints] > 1
    labels = get("joint_label")[joints]
    named = np.flatnonzero(stacked[: len(starts)] & (get("joint_dof_label")[starts] != ""))
    labels[named] = get("joint_dof_label")[starts[named]]
    children = ledger.prim_of("body", get("joint_child"))
    holders = np.where(tree, children, -1 if tree.all() else ledger.scope("Loops"))
    prims = plan.add_each(holders[joints], labels, types)

    leading = np.unique(joints, return_index=True)[1]
    ledger.prims["joint"] = children.copy()
    ledger.prims["joint"][joints[leading]] = prims[leading]
    _spread_prims(ledger, starts, prims[: len(starts)])
    axes, offsets = _offsets(ledger, starts)
    offsets = np.vstack([offsets, np.tile(IDENTITY, (len(singles), 1))])
    plan.set(prims[: len(starts)], "physics:axis", "token", axes, motion[starts] >= DofType.LINEAR)
    plan.set(prims[leading], FRAME, "double[]", offsets[leading], differ(offsets[leading], IDENTITY))
    _write_ends(ledger, prims, joints, offsets, tree)
    roots = np.unique(np.array(plan.parents)[children[joints[stacked]]])
    plan.set(roots, "newton:jointsAddMobility", "bool", True)

    lone = ~stacked[: len(starts)]
    ledger.told("joint_type", "joint_parent", "joint_X_p", "joint_X_c", "joint_enabled", rows=~loose)
    ledger.imported("joint_type")[of_dof[starts[lone]]] = _JOINT_OF_MOTION[motion[starts[lone]]]
    ledger.imported("joint_type")[loose] = JointType.FREE
    ledger.told("joint_axis", "joint_anchor", rows=~whole[of_dof] | (motion == DofType.BALL))
    _write_distances(ledger, loose)
    return _instances(ledger, whole)


def _spread_prims(ledger: Ledger, starts: Arr, prims: Arr) -> None:
    """Note the prims of the DOFs, coordinates and articulations, given those of the motions that have their own."""
    get = ledger.get
    first_coord, of_dof = get("joint_dof_coord"), ledger.prims["joint"][get("joint_dof_joint")]
    own = np.isin(first_coord, first_coord[starts])
    of_dof[own] = prims[np.searchsorted(first_coord[starts], first_coord[own])]
    ledger.prims["joint_dof"] = of_dof
    ledger.prims["joint_coord"] = of_dof[np.searchsorted(first_coord, np.arange(len(get("joint_q"))), "right") - 1]
    ledger.prims["articulation"] = ledger.prim_of("joint", get("articulation_start"))


def _whole_d6(ledger: Ledger, tree: Arr) -> Arr:
    """Return the D6 joints that become one PhysicsJoint. The others are stacks, as MuJoCo's schemas have them."""
    get, count = ledger.get, len(tree)
    of_dof, motion, axis = get("joint_dof_joint"), get("joint_dof_type"), get("joint_axis")

    def anywhere(dofs: Arr) -> Arr:
        return np.bincount(of_dof, dofs, count) > 0

    d6 = (get("joint_type") == JointType.D6) & get("joint_dof_dim").any(1)
    rank, same_joint = 3 * (motion != DofType.LINEAR) + axis.argmax(1), np.diff(of_dof, prepend=-1) == 0
    odd = differ(axis, np.eye(3)[axis.argmax(1)]) | get("joint_anchor").any(1)
    odd |= same_joint & (np.diff(rank, prepend=0) <= 0)
    crowded = (get("joint_dof_dim") > 3).any(1) | anywhere(same_joint & (np.diff(rank // 3, prepend=0) < 0))
    ledger.refuse("joint", d6 & ~tree & crowded, "in a loop, USD has up to three slides and then three hinges")
    ledger.note("joint", d6 & ~tree & anywhere(odd), "its axes are not X, Y and Z in turn, which only Kinestage reads")

    named = (get("joint_dof_label") != "") & ~get("mujoco:dof_rigid")
    named[get("mujoco:actuator_trnid")[np.isin(get("mujoco:actuator_trntype"), ON_JOINT), 0]] = True
    referred = np.isin(np.arange(count), [*get("mujoco:tendon_joint"), *get(EQ + "joint1"), *get(EQ + "joint2")])
    return np.asarray(d6 & (~tree | ~(referred | anywhere(odd | named | (motion == DofType.BALL)))))


def _offsets(ledger: Ledger, starts: Arr) -> tuple[Arr, Arr]:
    """Return each motion's axis token, and the (n, 7) pose in the joint frame that makes that its axis and anchor."""
    axis = spatial.normalize(ledger.get("joint_axis")[starts])
    axis[ledger.get("joint_dof_type")[starts] < DofType.LINEAR] = (1.0, 0.0, 0.0)
    nearest = axis.argmax(1)
    unit = np.eye(3)[nearest]
    turn = spatial.normalize(np.column_stack([np.cross(unit, axis), 1 + (unit * axis).sum(1)]))
    # Rounded as the frames will be, so that a frame that is the identity comes back as that.
    offsets = as_typed(np.hstack([ledger.get("joint_anchor")[starts], turn]).astype(np.float32).astype(float))
    offsets[:, 3:] = spatial.normalize(offsets[:, 3:])
    return np.array(list("XYZ"))[nearest], offsets


def write_frames(ledger: Ledger, prims: Arr, bodies: tuple[Arr, Arr], frames: tuple[Arr, Arr]) -> None:
    """Point joint prims at their two bodies, with (n, 7) frames in each. The root prim stands for the world."""
    for side, (body, frame) in enumerate(zip(bodies, frames)):
        ledger.plan.relate(prims, f"physics:body{side}", np.where(body < 0, ledger.root, ledger.prim_of("body", body)))
        ledger.plan.set(prims, f"physics:localPos{side}", "point3f", frame[:, :3], frame[:, :3].any(1))
        ledger.plan.set(prims, f"physics:localRot{side}", "quatf", frame[:, 3:], frame[:, 3:6].any(1))


def _write_ends(ledger: Ledger, prims: Arr, joints: Arr, offsets: Arr, tree: Arr) -> None:
    plan, get = ledger.plan, ledger.get
    parent, child = get("joint_parent")[joints], get("joint_child")[joints]
    in_parent, in_child = (spatial.transform_multiply(get(key)[joints], offsets) for key in ("joint_X_p", "joint_X_c"))
    fixed = tree[joints] & (parent < 0) & ~get("joint_dof_dim")[joints].any(1)
    if fixed.any():  # a mocap body is where its pose says
        in_parent[fixed] = spatial.transform_multiply(initial_poses(ledger)[0][child[fixed]], in_child[fixed])
    own = get("mujoco:loop_equality")[joints] < 0  # the frames of the others are those of their equalities
    write_frames(ledger, prims[own], (parent[own], child[own]), (in_parent[own], in_child[own]))
    filters = get("joint_collision_filter_parent")
    plan.set(prims, "physics:collisionEnabled", "bool", ~filters[joints])
    plan.set(prims, "physics:excludeFromArticulation", "bool", True, ~tree[joints])
    plan.set(prims, "physics:jointEnabled", "bool", False, ~get("joint_enabled")[joints] & own)
    imported = ledger.imported("joint_collision_filter_parent")
    imported[:] = False
    imported[joints] = filters[joints] & (parent >= 0) & (child >= 0)


def _write_distances(ledger: Ledger, loose: Arr) -> None:
    """In USD a distance joint carries no body. One that does is a free body to us, with a prim that stands in."""
    plan, get = ledger.plan, ledger.get
    rods = np.flatnonzero(get("joint_type") == JointType.DISTANCE)
    prims, carrying = ledger.prims["joint"][rods], rods[loose[rods]]
    if len(carrying):
        stand_ins = plan.add_each(ledger.scope("Loops"), get("joint_label")[carrying], "PhysicsDistanceJoint")
        ends = [get(f"joint_{name}")[carrying] for name in ("parent", "child", "X_p", "X_c")]
        write_frames(ledger, stand_ins, (ends[0], ends[1]), (ends[2], ends[3]))
        for name in (STAND_IN, "physics:excludeFromArticulation"):
            plan.set(stand_ins, name, "bool", True)
        prims[loose[rods]] = stand_ins
    for name, bound in zip(("physics:minDistance", "physics:maxDistance"), get("joint_distance_range")[rods].T):
        plan.set(prims, name, "float", bound, bound >= 0)
    ledger.told("joint_distance_range", rows=rods[~loose[rods]])


def _instances(ledger: Ledger, whole: Arr) -> Arr:
    get = ledger.get
    motion, axis, first = get("joint_dof_type"), get("joint_axis"), get("joint_qd_start")
    names = np.array(["", "", *SCALAR], object)[motion]
    balls = np.flatnonzero((motion == DofType.BALL) & ~whole[get("joint_dof_joint")])
    names[balls] = np.resize(np.array(TURNS, object), len(balls))
    for joint in np.flatnonzero(whole).tolist():
        slides, turns = get("joint_dof_dim")[joint]
        locked = [*SLIDES, *TURNS]
        for choices, dofs in ((SLIDES, np.arange(slides)), (TURNS, slides + np.arange(turns))):
            dofs += first[joint]
            picks = axis[dofs].argmax(1)
            picks = picks if (np.diff(picks) > 0).all() else np.arange(len(dofs))
            ledger.imported("joint_axis")[dofs] = np.eye(3)[picks]
            names[dofs] = np.where(motion[dofs] == DofType.BALL, "", np.take(choices, picks))
            locked = [name for name in locked if name not in np.take(choices, picks)]
        for name in locked:
            prim = ledger.prims["joint"][joint]
            ledger.plan.apply(prim, f"PhysicsLimitAPI:{name}")
            ledger.plan.set(prim, f"limit:{name}:physics:low", "float", 1.0)
            ledger.plan.set(prim, f"limit:{name}:physics:high", "float", -1.0)
    return names
