"""The forest's joints, as rows of the joint, DOF, coordinate and articulation tables."""

import logging
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kinestage import spatial
from kinestage.bridge.attributes import FRAME
from kinestage.bridge.importer.bodies import Bodies, tidy
from kinestage.bridge.importer.links import TURNS, Links
from kinestage.bridge.importer.reader import ANY, DEGREE, FINITE, UNSET, Reader, Rule
from kinestage.bridge.importer.trees import Forest, TreeJoint
from kinestage.model.base import BuilderBase
from kinestage.model.enums import DofType, JointType
from kinestage.model.kinematics import with_world
from kinestage.spatial import IDENTITY, Arr

_DOFS, _COORDS = np.array([6, 3, 1, 1]), np.array([7, 4, 1, 1])  # by DofType
_TYPE_OF_MOTION = {DofType.BALL: JointType.BALL, DofType.FREE: JointType.DISTANCE}


class _Placed(NamedTuple):
    """A motion in its joint's frame."""

    joint: int
    kind: int = DofType.FREE
    prim: int = -1
    instance: str = ""
    sign: float = 1.0
    lower: float = -np.inf
    upper: float = np.inf
    axis: tuple[float, ...] = (1.0, 0.0, 0.0)
    anchor: tuple[float, ...] = (0.0, 0.0, 0.0)


@dataclass(frozen=True)
class Dofs:
    """The D degrees of freedom, each (D,) unless noted.

    Attributes:
        joint: The joint that has it.
        local: Its place within that joint.
        coord: The first coordinate of its motion.
        kind: A `DofType`.
        prim: The joint prim, or -1 for a free body.
        instance: The name by which that prim's drive and state address it.
        sign: The stage's value over the model's.
        lower, upper: Limits [m or rad], as the stage has them.
        axis, anchor: (D, 3) in the joint frame.
        in_tree: Whether its joint carries a body, rather than closing a loop.
    """

    joint: Arr
    local: Arr
    coord: Arr
    kind: Arr
    prim: Arr
    instance: Arr
    sign: Arr
    lower: Arr
    upper: Arr
    axis: Arr
    anchor: Arr
    in_tree: Arr

    @cached_property
    def of_prim(self) -> dict[int, list[int]]:
        """The DOFs of each joint prim."""
        found: dict[int, list[int]] = {}
        for dof in self.authored.tolist():
            found.setdefault(int(self.prim[dof]), []).append(dof)
        return found

    @cached_property
    def authored(self) -> Arr:
        """The DOFs that take settings from a joint prim."""
        return np.flatnonzero(self.kind != DofType.FREE)

    @cached_property
    def balls(self) -> Arr:
        """The (n, 3) DOFs of each ball."""
        return np.flatnonzero(self.kind == DofType.BALL).reshape(-1, 3)

    def named(self, prim: int, instance: str) -> int:
        """Return the hinge or slide that an axis name picks, or -1. Any name picks a revolute or prismatic joint's."""
        picked = [dof for dof in self.of_prim.get(prim, []) if self.instance[dof] in (instance, "angular", "linear")]
        return picked[0] if picked and self.kind[picked[0]] != DofType.BALL else -1

    def stage_unit(self, reader: Reader) -> Arr:
        """Return the metres or radians in one unit of each DOF's position on the stage."""
        return np.where(self.kind == DofType.LINEAR, reader.length, DEGREE)

    def mujoco_unit(self, reader: Reader) -> Arr:
        """Return the same for `mjc:` values, which are per radian."""
        return np.where(self.kind == DofType.LINEAR, reader.length, 1.0)

    def read(self, reader: Reader, name: str, rule: Rule = FINITE) -> Arr:
        """Return (D,) values of an attribute, `UNSET` where there is none. "{}" in `name` stands for the instance."""
        values, dofs = np.full(len(self.kind), UNSET), self.authored
        for instance in set(self.instance[dofs]) if "{}" in name else [None]:
            chosen = dofs if instance is None else dofs[self.instance[dofs] == instance]
            values[chosen] = reader.numbers(self.prim[chosen], name.format(instance), rule=rule)
        return values


@dataclass(frozen=True)
class Joints:
    """The J joints. `link` is the link whose frames each has, or -1; `frames` is (J, 2, 7), parent then child."""

    kind: Arr
    parent: Arr
    child: Arr
    articulation: Arr
    link: Arr
    frames: Arr
    dofs: Dofs
    coord_count: int
    of_link: Arr

    def carriers(self, body_count: int) -> Arr:
        """Return for each body the nearest one at or above it that has DOFs, or -1 if it is welded to the world."""
        carrier = np.append(np.arange(body_count), [-1])
        for joint in np.flatnonzero((self.kind == JointType.FIXED) & (self.articulation >= 0)):
            carrier[self.child[joint]] = carrier[self.parent[joint]]
        return carrier[:-1]


def lay_out(reader: Reader, bodies: Bodies, links: Links, forest: Forest) -> Joints:
    """Turn each joint's links into motions from parent to child, and number their DOFs and coordinates."""
    motions: list[_Placed] = []
    kinds: list[int] = []
    leading, of_link = [], np.full(len(links.rows), -1)
    for number, joint in enumerate(forest.joints):
        if not joint.links:
            kinds.append(JointType.FIXED if joint.child in forest.welded else JointType.FREE)
            motions += [_Placed(number)] * (kinds[-1] == JointType.FREE)
            leading.append(-1)
            continue
        # A stack that runs from child to parent is undone from its far end.
        members = joint.links[::-1] if links.bodies[joint.links[0], 1] != joint.child else joint.links
        own = [each for link in members for each in _placed(reader, links, number, joint, link, members[0])]
        if sum(_DOFS[each.kind] for each in own) > 6:
            reader.invalid(links.rows[list(members)], "these joints give one body more than 6 degrees of freedom")
        motions += own
        kinds.append(_joint_type(links, members, own))
        leading.append(members[0])
        of_link[list(members)] = number

    parent, child, articulation = (
        np.array([(j.parent, j.child, j.articulation) for j in forest.joints], int).reshape(-1, 3).T
    )
    kind, link = np.array(kinds, int), np.array(leading, int)
    frames, linked = np.tile(np.array(IDENTITY), (len(kind), 2, 1)), link >= 0
    backwards = (links.bodies[link[linked], 1] != child[linked])[:, None, None]
    frames[linked] = np.where(backwards, links.frames[link[linked], ::-1], links.frames[link[linked]])
    joints = Joints(kind, parent, child, articulation, link, frames, *_number(motions, articulation), of_link)
    _anchor_roots(reader, bodies, links, forest, joints)
    _restore_frames(reader, links, joints)
    return joints


def _restore_frames(reader: Reader, links: Links, joints: Joints) -> None:
    """Undo the turn and shift that gave an exported joint's prim its axis and anchor. The motion stays the same."""
    moved = np.flatnonzero(joints.link >= 0)
    moved = moved[reader.authored(links.rows[joints.link[moved]], FRAME)]
    if not len(moved):
        return
    offsets, dofs = np.tile(np.array(IDENTITY), (len(joints.kind), 1)), joints.dofs
    offsets[moved] = reader.padded(links.rows[joints.link[moved]], FRAME, IDENTITY)
    offsets[~offsets[:, 3:].any(axis=1), 3:] = IDENTITY.q
    offsets[:, 3:] = spatial.normalize(offsets[:, 3:])
    undone = spatial.transform_multiply(joints.frames[moved], spatial.transform_inverse(offsets[moved, None]))
    joints.frames[moved] = tidy(undone)
    scalar = dofs.kind >= DofType.LINEAR
    dofs.axis[scalar] = spatial.quat_rotate(offsets[dofs.joint[scalar], 3:], dofs.axis[scalar])
    dofs.anchor[:] = spatial.transform_point(offsets[dofs.joint], dofs.anchor)


def _placed(reader: Reader, links: Links, number: int, joint: TreeJoint, link: int, leader: int) -> list[_Placed]:
    """Reversing a hinge or slide negates its axis, so its coordinate, limits and drive keep their meaning."""
    side, leader_side = (int(links.bodies[each, 1] == joint.child) for each in (link, leader))
    offset: tuple[float, ...] = IDENTITY
    if link != leader:
        offset, other = (
            spatial.compose(spatial.invert(links.frames[leader, first].tolist()), links.frames[link, own].tolist())
            for first, own in ((leader_side, side), (1 - leader_side, 1 - side))
        )
        if not np.allclose(spatial.matrix(offset[3:]) + offset[:3], spatial.matrix(other[3:]) + other[:3], atol=1e-4):
            text = "its frames disagree with those of the joint that it is stacked on, which place the body"
            reader.note("joint-frames-misaligned", links.rows[[link]], text)
    placed, direction = [], 1 if side else -1
    for kind, instance, axis, lower, upper in links.motions[link][::direction]:
        sense = -direction if kind == DofType.LINEAR and links.mirrored[link] else direction
        vector = spatial.rotate(offset[3:], [sense * float(axis == each) for each in range(3)])
        sign = direction if kind == DofType.BALL else 1
        placed.append(_Placed(number, kind, links.rows[link], instance, sign, lower, upper, vector, offset[:3]))
    return placed


def _joint_type(links: Links, members: tuple[int, ...], motions: list[_Placed]) -> int:
    if len(motions) != 1:
        return JointType.D6 if motions else JointType.FIXED
    return _TYPE_OF_MOTION.get(DofType(motions[0].kind), int(links.kind[members[0]]))


def _number(motions: list[_Placed], articulation: Arr) -> tuple[Dofs, int]:
    types = (int, int, int, object, float, float, float, float, float)
    columns: list[Arr] = [np.array(part, dtype) for part, dtype in zip(list(zip(*motions)) or [()] * len(types), types)]
    sizes, coords = _DOFS[columns[1]], _COORDS[columns[1]]
    origin = np.repeat(np.arange(len(motions)), sizes)
    joint, kind, prim, instance, sign, lower, upper, axis, anchor = (column[origin] for column in columns)
    within = np.arange(len(origin)) - (np.cumsum(sizes) - sizes)[origin]
    axis = np.where((kind < DofType.LINEAR)[:, None], np.eye(3)[within % 3], axis.reshape(-1, 3)) + 0.0
    instance[kind == DofType.BALL] = np.array(TURNS, object)[within[kind == DofType.BALL]]
    local, coord = np.arange(len(joint)) - np.searchsorted(joint, joint), (np.cumsum(coords) - coords)[origin]
    anchor, in_tree = anchor.reshape(-1, 3), articulation[joint] >= 0
    return Dofs(joint, local, coord, kind, prim, instance, sign, lower, upper, axis, anchor, in_tree), int(coords.sum())


def _anchor_roots(reader: Reader, bodies: Bodies, links: Links, forest: Forest, joints: Joints) -> None:
    """Keep a fixed base where it stands.

    A fixed joint with an empty end has that frame in world coordinates, so it stays behind when the asset is placed.
    On an articulation, or with that frame left at the origin, it only says that the base is fixed.
    """
    fixed = np.flatnonzero((joints.kind == JointType.FIXED) & (joints.parent < 0) & (joints.articulation >= 0))
    link, frames = joints.link[fixed], joints.frames[fixed]
    marked = np.array(forest.roots, int)[joints.articulation[fixed]] >= 0
    open_ended = np.append((links.ends < 0).any(axis=1), True)[link]
    stays = open_ended & (marked | (frames[:, 0] == IDENTITY).all(axis=1))
    standing = spatial.transform_multiply(bodies.pose[joints.child[fixed]], frames[:, 1])
    moved = stays & (link >= 0) & apart(standing, frames[:, 0])
    text = "the base stays where it stands, away from the joint's frame in the world"
    reader.note("fixed-base-kept", links.rows[link[moved]], text, logging.INFO)
    joints.frames[fixed[stays], 0] = standing[stays]


def apart(a: Arr, b: Arr, tolerance: float = 1e-5) -> Arr:
    """Return which of two sets of (n, 7) poses differ by more than single precision explains."""
    turn = spatial.quat_multiply(spatial.quat_inverse(a[:, 3:]), b[:, 3:])[:, :3]
    slack = tolerance + 2e-7 * np.abs(a[:, :3]).max(axis=1)
    return np.asarray((np.abs(a[:, :3] - b[:, :3]).max(axis=1) > slack) | (np.abs(turn).max(axis=1) > tolerance))


def world_frames(joints: Joints, body_q: Arr) -> tuple[Arr, Arr]:
    """Return each joint's parent frame and child frame in the world, both (J, 7)."""
    poses = with_world(body_q, IDENTITY)
    return (
        spatial.transform_multiply(poses[joints.parent], joints.frames[:, 0]),
        spatial.transform_multiply(poses[joints.child], joints.frames[:, 1]),
    )


def _enabled(reader: Reader, prims: Arr) -> Arr:
    enabled = np.ones(len(prims), bool)
    enabled[prims >= 0] = reader.flags(prims[prims >= 0], "physics:jointEnabled", True)
    return enabled


def add_joints(
    reader: Reader,
    scene: BuilderBase,
    bodies: Bodies,
    links: Links,
    forest: Forest,
    joints: Joints,
    extra: dict[str, Arr],
) -> None:
    """Add the joint and articulation rows, with the `extra` joint columns."""
    dofs, count = joints.dofs, len(joints.kind)
    paths = np.array([*reader.paths, ""], object)
    prims = np.append(links.rows, [-1])[[joint.links[0] if joint.links else -1 for joint in forest.joints]]
    bare = paths[bodies.rows[joints.child]] + np.where(joints.kind == JointType.FREE, "_free_joint", "_fixed_joint")
    slides = (dofs.kind == DofType.LINEAR) | ((dofs.kind == DofType.FREE) & (dofs.local < 3))
    first_dof = np.searchsorted(dofs.joint, np.arange(count))

    spans = np.full((count, 2), -1.0)
    rods = joints.kind == JointType.DISTANCE
    for end, name in enumerate(("physics:minDistance", "physics:maxDistance")):
        bound = reader.numbers(prims[rods], name, -1.0, ANY) * reader.length
        spans[rods, end] = np.where((bound < 0) | (bound > 1e9), -1.0, bound)
    crossed = (spans[:, 1] >= 0) & (spans[:, 0] > spans[:, 1])
    reader.invalid(prims[crossed], "physics:minDistance is above physics:maxDistance")

    columns = {
        "joint_label": np.where(prims >= 0, paths[prims], bare),
        "joint_type": joints.kind,
        "joint_parent": joints.parent,
        "joint_child": joints.child,
        "joint_X_p": joints.frames[:, 0],
        "joint_X_c": joints.frames[:, 1],
        "joint_dof_dim": np.stack(
            [np.bincount(dofs.joint[mask], minlength=count) for mask in (slides, ~slides)], axis=1
        ),
        "joint_q_start": np.append(dofs.coord, joints.coord_count)[first_dof],
        "joint_qd_start": first_dof,
        "joint_articulation": joints.articulation,
        "joint_distance_range": spans,
        "joint_enabled": _enabled(reader, prims),
        "usd:joint_stage": reader.stage.id,
    }
    scene.tables.extend("joint", columns | extra, count)
    roots = np.array(forest.roots, int)
    numbers, starts = np.unique(joints.articulation, return_index=True)
    starts = starts[numbers >= 0]
    labels = np.where(roots >= 0, paths[roots], paths[bodies.rows[joints.child[starts]]] + "_articulation")
    scene.tables.extend("articulation", {"articulation_label": labels, "articulation_start": starts})
