"""Which pairs of shapes the filters of joints, bodies and shapes keep apart."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from kinestage.model.enums import ShapeFlags
from kinestage.model.tables import Tables
from kinestage.spatial import Arr

ShapePair = tuple[int, int]


def carriers(tables: Tables) -> Arr:
    """Return the joint that carries each body, or -1: an articulated one, or else the first that has it as a child."""
    child, loose = tables.read("joint_child"), tables.read("joint_articulation") < 0
    order = np.argsort(loose, kind="stable")
    bodies, first = np.unique(child[order], return_index=True)
    carrier = np.full(tables.count("body") + 1, -1)
    carrier[bodies] = order[first]
    return carrier[:-1]


def heads(above: Arr) -> Arr:
    """Follow `above`, where a body points at another, at itself or at the world, to its ends. The world is last."""
    head = np.append(above, -1)
    for _ in range(len(head).bit_length()):
        head = head[head]
    return head


def filter_sources(tables: Tables) -> Iterator[tuple[str, int, set[ShapePair]]]:
    """Yield the table and row of each thing that filters, with the pairs of colliders that it keeps apart.

    These are joints, pairs of bodies, and bodies that have others welded to them.
    """
    read, carrier = tables.read, carriers(tables)
    parents, children = read("joint_parent"), read("joint_child")
    rigid = np.append(~read("joint_dof_dim").any(1), False)[carrier]
    weld = heads(np.where(rigid, np.append(parents, -1)[carrier], np.arange(len(carrier)))).tolist()
    worlds, obeys = read("shape_world").tolist(), read("shape_collision_filter_parent").tolist()
    of_body, of_weld = defaultdict(list), defaultdict(list)
    colliders = np.flatnonzero(read("shape_flags") & ShapeFlags.COLLIDE_SHAPES)
    for shape, body in zip(colliders.tolist(), read("shape_body")[colliders].tolist()):
        of_body[body].append(shape)
        of_weld[weld[body]].append(shape)

    def between(ours: Iterable[int], theirs: Iterable[int]) -> set[ShapePair]:
        pairs = ((min(a, b), max(a, b)) for a in ours for b in theirs if a != b)
        return {(a, b) for a, b in pairs if worlds[a] == worlds[b] or min(worlds[a], worlds[b]) < 0}

    for head, shapes in of_weld.items():
        if head >= 0 and len(shapes) > len(of_body[head]):
            bodies = read("shape_body")
            yield "body", head, {(a, b) for a, b in between(shapes, shapes) if bodies[a] != bodies[b]}
    for row, (first, second) in enumerate(read("body_filter_pair").tolist()):
        yield "body_filter", row, between(of_body[first], of_body[second])
    for row in np.flatnonzero(read("joint_collision_filter_parent") & read("joint_enabled")).tolist():
        parent, child = int(parents[row]), int(children[row])
        # As in MuJoCo, a joint of the tree filters all that is welded to its two bodies, unless that is the world.
        whole = child >= 0 and carrier[child] == row and weld[parent] >= 0 and weld[child] == child
        sides = (of_weld[weld[body]] if whole else of_body[body] for body in (parent, child))
        yield "joint", row, between(*([shape for shape in side if obeys[shape]] for side in sides))


def filtered_pairs(tables: Tables) -> set[ShapePair]:
    """Return every pair of shapes that a filter keeps apart, the lower index first."""
    pairs = {(a, b) for a, b in np.sort(tables.read("shape_filter_pair")).tolist()}
    return pairs.union(*(implied for _, _, implied in filter_sources(tables)))
