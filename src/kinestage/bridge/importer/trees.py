"""Arrange links into kinematic trees. Those that are left over close loops."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kinestage import spatial
from kinestage.bridge.attributes import OWN, row_attribute
from kinestage.bridge.importer.bodies import Bodies
from kinestage.bridge.importer.links import SLIDES, TURNS, Links, bare_equalities
from kinestage.bridge.importer.own import in_stated_order
from kinestage.bridge.importer.reader import Reader
from kinestage.model.enums import JointType
from kinestage.spatial import Arr

_STACKABLE = (JointType.REVOLUTE, JointType.PRISMATIC, JointType.BALL)


class TreeJoint(NamedTuple):
    """A joint of the model, made of no link (a free or welded root), one, or a stack. Loops have articulation -1."""

    parent: int
    child: int
    links: tuple[int, ...]
    articulation: int


@dataclass(frozen=True)
class Forest:
    """The joints of a stage.

    Attributes:
        joints: Each articulation's joints, parents first, and then the loop joints.
        roots: Each articulation's prim with `PhysicsArticulationRootAPI`, or -1.
        welded: The roots with no link that are fixed to the world rather than free.
    """

    joints: list[TreeJoint]
    roots: list[int]
    welded: frozenset[int]


class _Sets:
    """Disjoint sets of bodies. The last entry, which -1 indexes, is the world."""

    def __init__(self, count: int) -> None:
        self.leader = list(range(count + 1))

    def find(self, item: int) -> int:
        item = self.leader[item]
        while self.leader[item] != item:
            self.leader[item] = item = self.leader[self.leader[item]]
        return item

    def join(self, a: int, b: int) -> bool:
        """Merge two sets, and return whether they were apart."""
        a, b = self.find(a), self.find(b)
        self.leader[b] = a
        return a != b


def grow_forest(reader: Reader, bodies: Bodies, links: Links, floating: bool | None, mujoco_scene: bool) -> Forest:
    """Choose a spanning forest, keeping the joints that are driven or referred to, and else the file's order."""
    marked = np.flatnonzero(reader.prims.with_schema("PhysicsArticulationRootAPI"))
    root_of = _articulation_roots(reader, bodies, links, marked)
    grounding = (links.kind == JointType.FIXED) & (links.bodies < 0).any(axis=1) & ~links.equality
    excluded = reader.flags(links.rows, "physics:excludeFromArticulation") | links.equality
    excluded |= links.kind == JointType.DISTANCE
    dropped = grounding & ~excluded & bool(floating)
    stacks = _stacks(reader, links, np.flatnonzero(~excluded & ~dropped), root_of)

    count, ends = len(bodies.rows), links.bodies.tolist()
    sets, neighbours = _Sets(count), defaultdict(list)
    # A kinematic body answers to no other body, so it is a root: it hangs from the world or is free.
    grounded = {max(ends[stack[0]]) for stack in stacks if min(ends[stack[0]]) < 0}
    starts = [body for body in np.flatnonzero(bodies.kinematic).tolist() if body not in grounded]
    for body in starts:
        sets.join(-1, body)
    loops = np.flatnonzero(excluded & ~bare_equalities(reader, links)).tolist()
    for stack in _by_priority(reader, bodies, links, stacks):
        a, b = ends[stack[0]]
        if sets.join(a, b):
            neighbours[a].append((b, stack))
            neighbours[b].append((a, stack))
        else:
            loops += stack

    is_marked, is_child = np.isin(bodies.rows, marked), np.isin(np.arange(count), links.bodies[~excluded, 1])
    starts += [body for body in np.lexsort((is_child, ~is_marked)).tolist() if sets.join(-1, body)]
    trees = []
    for first, stack in sorted([(body, ()) for body in starts] + neighbours[-1]):
        tree, pending = [], [(-1, first, stack)]
        while pending:
            tree.append(step := pending.pop())
            if step[1] in neighbours:
                pending += [
                    (step[1], *edge) for edge in sorted(neighbours[step[1]], reverse=True) if edge[0] != step[0]
                ]
        trees.append(tree)

    # Trees that hang from the world under one articulation root, such as two legs, are one articulation.
    # In an export, each further tree that has an articulation's label begins another.
    articulations: dict[int, list[tuple[int, int, tuple[int, ...]]]] = defaultdict(list)
    root_list, roots, latest = root_of.tolist(), {}, dict[int, int]()
    labelled = reader.sample(OWN + "articulation_label").authored[links.rows]
    for number, tree in enumerate(trees):
        root = next((root_list[body] for _, body, _ in tree if root_list[body] >= 0), -1)
        key = -1 - number
        if root >= 0 and tree[0][2]:
            if labelled[list(tree[0][2])].any():
                latest[root] = key if root in latest else root
            key = latest.get(root, root)
        articulations[key] += tree
        roots[key] = root
    joints = [TreeJoint(*step, number) for number, steps in enumerate(articulations.values()) for step in steps]
    moves = np.append(~bodies.kinematic, False)[links.bodies].sum(axis=1)
    idle = [link for link in loops if not moves[link]]
    reader.note("joint-without-motion", links.rows[idle], "neither end is a dynamic body, so the joint does nothing")
    for link in sorted(set(loops) - set(idle)):
        a, b = ends[link]
        joints.append(TreeJoint(*((a, b) if b >= 0 else (b, a)), (link,), -1))
    # In MuJoCo, a kinematic body is a mocap body, which has no degrees of freedom.
    welded = starts if floating is False else np.flatnonzero(bodies.kinematic & mujoco_scene).tolist()
    return _in_stated_order(reader, bodies, links, Forest(joints, list(roots.values()), frozenset(welded)))


def _in_stated_order(reader: Reader, bodies: Bodies, links: Links, forest: Forest) -> Forest:
    """Put the joints of an exported model back in their order, and number the articulations as they then come."""
    if row_attribute("joint") not in reader.attributes:
        return forest
    joints = [forest.joints[index] for index in in_stated_order(reader, joint_prims(bodies, links, forest), "joint")]
    old = [number for number in dict.fromkeys(joint.articulation for joint in joints) if number >= 0]
    new = {number: place for place, number in enumerate(old)}
    joints = [joint._replace(articulation=new.get(joint.articulation, -1)) for joint in joints]
    return Forest(joints, [forest.roots[number] for number in old], forest.welded)


def joint_prims(bodies: Bodies, links: Links, forest: Forest) -> Arr:
    """Return the first prim of each joint, or that of its body if it has none."""
    return np.array([links.rows[j.links[0]] if j.links else bodies.rows[j.child] for j in forest.joints], int)


def _articulation_roots(reader: Reader, bodies: Bodies, links: Links, marked: Arr) -> Arr:
    """Return the articulation root of each body, or -1. A root on a joint marks the bodies that it joins."""
    above = reader.prims.nearest(np.isin(np.arange(len(reader.paths)), marked))
    root_of = np.append(above[bodies.rows], [-1])
    on_joint = np.isin(links.rows, marked)
    root_of[links.bodies[on_joint]] = links.rows[on_joint, None]
    return root_of[:-1]


def _stacks(reader: Reader, links: Links, candidates: Arr, root_of: Arr) -> list[tuple[int, ...]]:
    """Group the joints between one pair of bodies that add their freedoms, as several MuJoCo joints on a body do."""
    pairs: dict[frozenset[int], list[int]] = defaultdict(list)
    for link in candidates.tolist():
        pairs[frozenset(links.bodies[link].tolist())].append(link)
    roots = np.append(root_of, [-1])[links.bodies].max(axis=1)
    stated = np.full(len(roots), np.nan)
    stated[roots >= 0] = reader.numbers(roots[roots >= 0], "newton:jointsAddMobility")
    adds = np.where(np.isnan(stated), reader.prims.with_schema("MjcJointAPI")[links.rows], stated != 0)

    stacks: list[tuple[int, ...]] = []
    for group in pairs.values():
        stackable = len(group) > 1 and all(links.kind[link] in _STACKABLE for link in group)
        guessed = stackable and not adds[group].any() and np.isnan(stated[group]).all() and _independent(links, group)
        if guessed:
            reader.note("joints-stacked", links.rows[group], "joints between the same two bodies add their freedoms")
        if guessed or (stackable and adds[group].any()):
            stacks.append(tuple(group))
        else:
            stacks += [(link,) for link in group]
    return stacks


def _independent(links: Links, group: list[int]) -> bool:
    """Whether the links are hinges and slides that allow different motions; two hinges of one door do not."""
    if (links.kind[group] == JointType.BALL).any():
        return False
    sides = (links.bodies[group, 1] == links.bodies[group[0], 1]).astype(int)
    frames = links.frames[group, sides]
    axes = spatial.quat_rotate(frames[:, 3:], np.eye(3)[links.axis[group]])
    hinge = (links.kind[group] == JointType.REVOLUTE)[:, None]
    twists = np.hstack([np.where(hinge, np.cross(frames[:, :3], axes), axes), hinge * axes])
    return bool(np.linalg.matrix_rank(twists, 1e-4) == len(group))


def _by_priority(reader: Reader, bodies: Bodies, links: Links, stacks: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """Order the stacks by their claim to a place in a tree."""
    referred = reader.prims.with_schema("NewtonMimicAPI", "PhysxMimicJointAPI", "PhysxTendonAxis*API")
    leaders = [name for name in reader.attributes if name.endswith(":referenceJoint")]
    referred |= reader.referred_to("mjc:target", "mjc:path", "newton:mimicJoint", *leaders)
    driven = np.zeros(len(links.rows), bool)
    for instance in ("angular", "linear", *SLIDES, *TURNS):
        for gain in ("stiffness", "damping"):
            driven |= reader.numbers(links.rows, f"drive:{instance}:physics:{gain}", 0.0) > 0
    anchoring = np.append(bodies.kinematic, True)[links.bodies].sum(axis=1) == 2
    seen, claims = set(), {}
    for stack in stacks:
        members, child = list(stack), int(links.bodies[stack[0], 1])
        needed = len(stack) > 1 or referred[links.rows[members]].any()
        claims[stack] = (not anchoring[stack[0]], not needed, not driven[members].any(), child in seen and child >= 0)
        seen.add(child)
    return sorted(stacks, key=claims.__getitem__)
