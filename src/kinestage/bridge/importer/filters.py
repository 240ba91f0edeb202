"""Which colliders pass through each other: filtered pairs, collision groups, self-collision and jointed bodies."""

import functools
import itertools
import zlib
from collections import defaultdict

import numpy as np

from kinestage.bridge.attributes import UP_AXIS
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
_UNGROUPED = -1  # stands for the group of the colliders that are in none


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
        return np.asarray(self.active[self.below(row)[shapes.prim[self.active]]])

    def below(self, row: int) -> Arr:
        """Return the mask of prims at or below one."""
        return np.asarray(self.reader.prims.nearest(np.arange(len(self.reader.paths)) == row) >= 0)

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
    tree = joints.articulation >= 0
    of_body = np.full(len(bodies.rows) + 1, -1)
    of_body[joints.child[tree]] = joints.articulation[tree]
    _filtered_pairs(reader, filters, links, joints, of_body)
    _collision_groups(reader, filters)
    _jointed_scenery(reader, filters, links, joints)

    roots = np.array(forest.roots, int)
    names = ("newton:selfCollisionEnabled", "physxArticulation:enabledSelfCollisions")
    marked, collides = roots[roots >= 0], np.full(len(roots), self_collisions)
    collides[roots >= 0] = reader.first(marked, {name: reader.numbers(marked, name) for name in names}, self_collisions)
    sizes = np.bincount(joints.articulation[tree], minlength=len(roots))
    for number in np.flatnonzero(~collides & (sizes > 1)):
        filters.within(roots[number], filters.active[of_body[shapes.body[filters.active]] == number])
    _spare_welded_neighbours(scene, filters, joints, np.append(collides, False)[joints.articulation])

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


def _filtered_pairs(reader: Reader, filters: _Filters, links: Links, joints: Joints, of_body: Arr) -> None:
    """`of_body` is the articulation of each body, with -1 for the world at the end."""
    prims, bodies = reader.prims, filters.bodies
    is_root = prims.with_schema("PhysicsArticulationRootAPI")
    is_body = np.isin(np.arange(len(is_root)), bodies.rows)
    if _from_mujoco(reader):
        is_root &= ~is_body  # MuJoCo's exclusions are between single bodies
    closes_loop = np.append(joints.articulation < 0, False)[joints.of_link]

    @functools.cache
    def articulations(row: int) -> Arr:
        """Those of a body, or else of the bodies and joints at or below the prim."""
        if bodies.owner[row] >= 0 and not prims.type_names[row].endswith("Joint"):
            return np.asarray(of_body[bodies.owner[[row]]])
        below = filters.below(row)
        members = np.append(np.flatnonzero(below[bodies.rows]), links.bodies[below[links.rows] & ~closes_loop])
        return np.setdiff1d(of_body[members], [-1])

    def meant(row: int, other: int) -> Arr:
        """A root stands for its articulation. One that is a body is just a link to the other links."""
        own = filters.shapes_of(row)
        if not is_root[row] or (is_body[row] and np.isin(articulations(row), articulations(other)).any()):
            return own
        linked = np.isin(of_body[filters.shapes.body[filters.active]], articulations(row))
        return np.union1d(own, filters.active[linked])

    for row in np.flatnonzero(reader.sample("physics:filteredPairs").authored).tolist():
        for target in reader.targets(row, "physics:filteredPairs", required=False):
            filters.between(row, meant(row, target), meant(target, row))


def _jointed_scenery(reader: Reader, filters: _Filters, links: Links, joints: Joints) -> None:
    """Let a body pass through the subtree that its joint points at, where that end is on no body."""
    to_static = (links.bodies < 0) & (links.ends >= 0) & ~links.equality[:, None] & (joints.of_link >= 0)[:, None]
    to_static &= ~reader.flags(links.rows, "physics:collisionEnabled")[:, None]
    is_post = np.isin(links.ends, filters.shapes.holder[filters.active])
    is_post |= reader.prims.with_schema("PhysicsRigidBodyAPI")[links.ends]
    from_mujoco = _from_mujoco(reader)
    for link, side in np.argwhere(to_static):
        end, body = links.ends[link, side], filters.bodies.rows[links.bodies[link, 1 - side]]
        # A prim that has the body in it, such as /World, is how files name the world.
        encloses = reader.paths[body].startswith(reader.paths[end] + "/")
        if is_post[link, side] or not (encloses or from_mujoco):
            subtree = filters.shapes_of(end)
            apart = subtree[filters.shapes.body[subtree] < 0] if encloses else subtree
            filters.between(links.rows[link], apart, filters.shapes_of(body))


def _spare_welded_neighbours(scene: BuilderBase, filters: _Filters, joints: Joints, self_colliding: Arr) -> None:
    """USD filters a joint's two bodies alone. Name the pair where MuJoCo's filter would take those welded to them too.

    `self_colliding` is the (J,) mask of the joints of articulations whose links collide.
    """
    if _from_mujoco(filters.reader):
        return
    carrier, solid = np.append(joints.carriers(len(filters.bodies.rows)), [-1]), filters.sizes > 0
    welded = np.bincount(carrier + 1, solid, len(carrier))
    parent, child = joints.parent, joints.child
    wider = welded[carrier[parent] + 1] * welded[carrier[child] + 1] > (solid[parent] & solid[child])
    wider &= self_colliding & (carrier[parent] >= 0) & (carrier[child] == child)
    wider &= scene.tables.read("joint_collision_filter_parent")
    for joint in np.flatnonzero(wider).tolist():
        scene.tables.open("joint_collision_filter_parent")[joint] = False
    filters.body_pairs.append(np.stack([parent[wider], child[wider]], axis=1))


def _from_mujoco(reader: Reader) -> bool:
    exported = UP_AXIS in reader.attributes
    return exported or bool(reader.prims.with_schema("MjcSceneAPI", "MjcJointAPI", "MjcCollisionAPI").any())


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
    # Each prim's rule stands on its own, also in a merged group: none allows a pair that another forbids.
    refused: dict[int, set[int]] = defaultdict(set)
    for row, inverted in zip(rows.tolist(), reader.flags(rows, "physics:invertFilteredGroups")):
        targets = reader.targets(row, "physics:filteredGroups", required=False)
        if not merged.keys() >= set(targets):
            reader.invalid([row], "physics:filteredGroups must point at PhysicsCollisionGroup prims")
        listed = {merged[target] for target in targets if target in merged}
        refused[merged[row]] |= {_UNGROUPED, *leaders.values()} - listed if inverted else listed

    classes: dict[frozenset[int], list[int]] = defaultdict(list)
    for shape in filters.active.tolist():
        groups = reader.targets(filters.shapes.holder[shape], "resolved:collisionGroups")
        classes[frozenset([merged[group] for group in groups if group in merged] or [_UNGROUPED])].append(shape)

    def refusing(own: frozenset[int], other: frozenset[int]) -> list[int]:
        return [group for group in own if refused[group] & other]

    for first, second in itertools.combinations_with_replacement(classes, 2):
        for group in (refusing(first, second) + refusing(second, first))[:1]:
            if first == second:
                filters.within(group, np.array(classes[first]))
            else:
                filters.between(group, np.array(classes[first]), np.array(classes[second]))
