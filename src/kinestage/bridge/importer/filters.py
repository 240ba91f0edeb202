"""Which colliders pass through each other: filtered pairs, collision groups, self-collision and jointed bodies."""

import itertools
import zlib
from collections import defaultdict

import numpy as np

from kinestage.bridge.importer.bodies import Bodies
from kinestage.bridge.importer.joints import Joints
from kinestage.bridge.importer.links import Links
from kinestage.bridge.importer.reader import Reader
from kinestage.bridge.importer.shapes import ShapeIndex
from kinestage.bridge.importer.trees import Forest
from kinestage.model.base import BuilderBase
from kinestage.spatial import Arr

MAX_PAIRS = 2_000_000
_LARGEST_LISTED_SET = 300  # shapes; a larger set that ignores itself gets a collision group instead of pairs


def parent_filters(reader: Reader, links: Links, joints: Joints, static: Arr, mujoco_scene: bool) -> Arr:
    """Return `joint_collision_filter_parent`. `static` is the (B,) mask of bodies that are welded to the world."""
    stated = reader.numbers(links.rows, "physics:collisionEnabled")
    # MuJoCo filters neither an equality's bodies nor a child from a parent that cannot move.
    on_static = np.append(static, True)[np.append(joints.parent, [-1])[joints.of_link]]
    mujoco_rule = mujoco_scene | reader.prims.with_schema("MjcJointAPI")[links.rows]
    collides = np.where(np.isnan(stated), links.equality | (mujoco_rule & on_static), stated != 0)
    filtered = np.bincount(joints.of_link + 1, ~collides, len(joints.kind) + 1)[1:] > 0
    return np.asarray(filtered & (joints.parent >= 0))


class _Filters:
    """Collects pairs of shapes, as pairs of bodies wherever whole bodies are meant."""

    def __init__(self, reader: Reader, bodies: Bodies, shapes: ShapeIndex, groups: Arr) -> None:
        self.reader, self.bodies, self.shapes, self.groups = reader, bodies, shapes, groups
        self.active = np.flatnonzero(shapes.collides)
        self.sizes = np.append(np.bincount(shapes.body[self.active] + 1, minlength=len(bodies.rows) + 1)[1:], [-1])
        self.body_pairs, self.shape_pairs = [np.zeros((0, 2), int)], [np.zeros((0, 2), int)]
        self.regrouped = np.zeros(len(groups), bool)
        self.count = 0

    def shapes_of(self, row: int) -> Arr:
        """Return a collider's shapes, a body's own, or else all that are below the prim."""
        shapes, owner = self.shapes, self.bodies.owner[row]
        if owner >= 0 and self.bodies.rows[owner] == row:
            return np.asarray(self.active[shapes.body[self.active] == owner])
        if shapes.first[row] >= 0:
            return np.asarray(self.active[shapes.prim[self.active] == row])
        below = self.reader.prims.nearest(np.arange(len(self.reader.paths)) == row) >= 0
        return np.asarray(self.active[below[shapes.prim[self.active]]])

    def between(self, row: int, first: Arr, second: Arr) -> None:
        """Keep two sets of shapes apart, on the word of the prim `row`."""
        (whole_a, rest_a), (whole_b, rest_b) = self._whole_bodies(first), self._whole_bodies(second)
        products = [(whole_a, whole_b), (rest_a, second), (np.setdiff1d(first, rest_a), rest_b)]
        self.count += sum(len(a) * len(b) for a, b in products)
        if self.count > MAX_PAIRS:
            self.reader.unsupported([row], f"the stage filters more than {MAX_PAIRS:,} pairs of colliders")
            return
        for found, (a, b) in zip((self.body_pairs, self.shape_pairs, self.shape_pairs), products):
            found.append(np.stack([np.repeat(a, len(b)), np.tile(b, len(a))], axis=1))

    def within(self, row: int, members: Arr) -> None:
        """Keep the shapes of one set apart."""
        if len(members) <= _LARGEST_LISTED_SET or self.regrouped[members].any():
            self.between(row, members, members)
            return
        # A negative group meets all but itself. Its number must differ from those of other stages in the builder.
        self.groups[members] = -1 - (zlib.crc32(f"{self.reader.stage.id}{row}/{members[0]}".encode()) >> 2)
        self.regrouped[members] = True

    def _whole_bodies(self, shapes: Arr) -> tuple[Arr, Arr]:
        bodies, which, counts = np.unique(self.shapes.body[shapes], return_inverse=True, return_counts=True)
        whole = counts == self.sizes[bodies]
        return bodies[whole], shapes[~whole[which]]


def add_filters(
    reader: Reader,
    scene: BuilderBase,
    bodies: Bodies,
    shapes: ShapeIndex,
    links: Links,
    forest: Forest,
    joints: Joints,
    self_collisions: bool,
) -> None:
    """Add the filter rows. `self_collisions` holds for articulations that do not say."""
    filters = _Filters(reader, bodies, shapes, scene.tables.read("shape_collision_group").copy())
    for row in np.flatnonzero(reader.sample("physics:filteredPairs").authored).tolist():
        for target in reader.targets(row, "physics:filteredPairs", required=False):
            filters.between(row, filters.shapes_of(row), filters.shapes_of(target))
    _collision_groups(reader, filters)

    roots = np.array(forest.roots, int)
    names = ("newton:selfCollisionEnabled", "physxArticulation:enabledSelfCollisions")
    marked, collides = roots[roots >= 0], np.full(len(roots), self_collisions)
    collides[roots >= 0] = reader.first(marked, {name: reader.numbers(marked, name) for name in names}, self_collisions)
    tree = joints.articulation >= 0
    of_body = np.full(len(bodies.rows) + 1, -1)
    of_body[joints.child[tree]] = joints.articulation[tree]
    sizes = np.bincount(joints.articulation[tree], minlength=len(roots))
    for number in np.flatnonzero(~collides & (sizes > 1)):
        filters.within(roots[number], filters.active[of_body[shapes.body[filters.active]] == number])

    # To USD a static collider is a body of its own, which a joint to it passes through.
    to_static = (links.bodies < 0) & (links.ends >= 0) & ~links.equality[:, None] & (joints.of_link >= 0)[:, None]
    to_static &= ~reader.flags(links.rows, "physics:collisionEnabled")[:, None]
    is_post = (
        np.isin(links.ends, shapes.holder[filters.active]) | reader.prims.with_schema("PhysicsRigidBodyAPI")[links.ends]
    )
    for link, side in np.argwhere(to_static & is_post):
        post = filters.shapes_of(links.ends[link, side])
        moving = filters.shapes_of(bodies.rows[links.bodies[link, 1 - side]])
        filters.between(links.rows[link], post[shapes.body[post] < 0], moving)

    for table, found, owner in (
        ("body", filters.body_pairs, np.arange(len(bodies.rows))),
        ("shape", filters.shape_pairs, shapes.body),
    ):
        pairs = np.unique(np.sort(np.concatenate(found), axis=1), axis=0)
        scene.tables.extend(
            f"{table}_filter", {f"{table}_filter_pair": pairs[owner[pairs[:, 0]] != owner[pairs[:, 1]]]}
        )
    if filters.regrouped.any():
        scene.tables.open("shape_collision_group")[:] = filters.groups.tolist()


def _collision_groups(reader: Reader, filters: _Filters) -> None:
    rows = np.flatnonzero(reader.prims.of_type("PhysicsCollisionGroup"))
    if not len(rows):
        return
    # Groups with the same merge name are one group, which the first of them stands for.
    leaders: dict[object, int] = {}
    merged = {
        row: leaders.setdefault(name or row, row)
        for row, name in zip(rows.tolist(), reader.tokens(rows, "physics:mergeGroup", ""))
    }
    listed: dict[int, set[int]] = defaultdict(set)
    for row in rows.tolist():
        targets = reader.targets(row, "physics:filteredGroups", required=False)
        if not merged.keys() >= set(targets):
            reader.invalid([row], "physics:filteredGroups must point at PhysicsCollisionGroup prims")
        listed[merged[row]] |= {merged[target] for target in targets if target in merged}
    inverted = {merged[row] for row in rows[reader.flags(rows, "physics:invertFilteredGroups")].tolist()}

    classes: dict[frozenset[int], list[int]] = defaultdict(list)
    for shape in filters.active.tolist():
        groups = reader.targets(filters.shapes.holder[shape], "resolved:collisionGroups")
        classes[frozenset(merged[group] for group in groups if group in merged)].append(shape)

    def refusing(own: frozenset[int], other: frozenset[int]) -> list[int]:
        return [group for group in own if bool(listed[group] & other) != (group in inverted)]

    for first, second in itertools.combinations_with_replacement(classes, 2):
        for group in (refusing(first, second) + refusing(second, first))[:1]:
            if first == second:
                filters.within(group, np.array(classes[first]))
            else:
                filters.between(group, np.array(classes[first]), np.array(classes[second]))
