"""A tree of axis-aligned boxes over shapes or triangles, which NumPy builds and kernels search.

A node has the boxes of its children, each as a lower and an upper corner. Its links say what the children are: a later
node if positive, item `~link` if negative, and nothing if 0. Six more give their order along each axis.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kinestage.fused.physics.algebra import Vec
from kinestage.jit import Buffer, ForeignArray, Index, Kind, Mask, Var, loop, only_if, per_lane, repeat_while, where
from kinestage.spatial import Arr

CHILDREN = 4
NODE_REALS, NODE_LINKS = 6 * CHILDREN, CHILDREN + 6
EMPTY_BOX = (1e30,) * 3 + (-1e30,) * 3
SLACK = 2e-6
"""Boxes grow by this share of their coordinates, so that even in float32 nothing is lost to rounding."""

_FREE_LEVELS = 16  # below these, nodes are split evenly, which bounds the depth
LONGEST_STACK = CHILDREN * (_FREE_LEVELS + 16)


class Box(NamedTuple):
    """The corners of an axis-aligned box."""

    low: Vec
    high: Vec

    def overlaps(self, other: "Box") -> Mask:
        """Return where the boxes have a point in common."""
        common: Mask = True
        for low, high in (*zip(self.low, other.high), *zip(other.low, self.high)):
            common &= low <= high
        return common


class BoxTree(NamedTuple):
    """`boxes`, (nodes, CHILDREN, 6), and `links`, (nodes, NODE_LINKS). Node 0 is the root."""

    boxes: Arr
    links: Arr


def build_tree(low: Arr, high: Arr) -> BoxTree:
    """Return a tree over items with the given corners, (n, 3) each."""
    tree, members = build_clustered_tree(low, high, 1)
    children = tree.links[:, :CHILDREN]
    children[children < 0] = ~members[~children[children < 0], 0]
    return tree


def build_clustered_tree(low: Arr, high: Arr, most: int) -> tuple[BoxTree, Arr]:
    """Return a tree whose items are clusters of the given boxes, and their members, (clusters, most), with repeats."""
    if not len(low):
        empty = BoxTree(np.tile(EMPTY_BOX, (1, CHILDREN, 1)), np.zeros((1, NODE_LINKS), np.int32))
        return empty, np.zeros((0, most), int)
    slack = SLACK * np.maximum(np.abs(low), np.abs(high)).max(1, keepdims=True)
    corners = np.hstack([low - slack, high + slack])
    items, sizes, levels, members = np.arange(len(low)), np.array([len(low)]), list[BoxTree](), list[Arr]()
    nodes, clusters = 1, 0
    while len(sizes):  # a level at a time
        parts = sizes
        for _ in range(2):
            order, parts = _halve(corners[items], parts, most, evenly=len(levels) >= _FREE_LEVELS)
            items = items[order]
        starts, inner, last = np.cumsum(parts) - parts, parts > most, (parts > 0) & (parts <= most)
        boxes = np.tile(EMPTY_BOX, (len(parts), 1))
        boxes[parts > 0] = _enclosing(corners[items], starts[parts > 0])
        boxes = boxes.reshape(-1, CHILDREN, 6)
        links: Arr = inner * (nodes + np.cumsum(inner) - 1) - last * (clusters + np.cumsum(last))
        levels.append(BoxTree(boxes, np.hstack([links.reshape(-1, CHILDREN), _orders(boxes)], dtype=np.int32)))
        members.append(items[starts[last, None] + np.minimum(np.arange(most), parts[last, None] - 1)])
        items, sizes = items[np.repeat(inner, parts)], parts[inner]
        nodes, clusters = nodes + inner.sum(), clusters + last.sum()
    return BoxTree(*map(np.concatenate, zip(*levels))), np.concatenate(members)


def _enclosing(corners: Arr, starts: Arr) -> Arr:
    return np.hstack([np.minimum.reduceat(corners[:, :3], starts), np.maximum.reduceat(corners[:, 3:], starts)])


def _halve(corners: Arr, sizes: Arr, most: int, *, evenly: bool) -> tuple[Arr, Arr]:
    """Cut each run of more than `most` boxes in two, where the halves' areas, weighted by their clusters, are least.

    Returns the boxes' new order, and the sizes of twice as many runs.
    """
    filled = sizes[sizes > 0]
    starts, run = np.cumsum(filled) - filled, np.repeat(np.arange(len(filled)), filled)
    centres = corners[:, :3] + corners[:, 3:]
    least = np.minimum.reduceat(centres, starts)
    spread = np.maximum.reduceat(centres, starts) - least
    axis = spread.argmax(1)[run]
    along = (centres[np.arange(len(run)), axis] - least[run, axis]) / np.maximum(spread[run, axis], 1e-20)
    order = np.argsort(2 * run + along)

    # Within its run's box, each coordinate lies in [0, 1]. Shifting the runs apart lets one pass accumulate them all.
    whole = _enclosing(corners, starts)
    reach = np.maximum((whole[:, 3:] - whole[:, :3]).max(1), 1e-20)[run, None]
    outward = (corners[order] - np.tile(whole[run, :3], 2)) / reach * np.repeat([-1, 1], 3)
    shift = 4.0 * run[:, None]
    up_to = _area(np.maximum.accumulate(outward + shift) - shift)
    onward = _area(np.maximum.accumulate((outward - shift)[::-1])[::-1] + shift)

    count, size = np.arange(len(run)) - starts[run] + 1, filled[run]
    uneven = np.abs(2 * count - size) / size
    cost = (up_to * -(-count // most) + np.roll(onward, -1) * -((count - size) // most)) / size + 1e-6 * uneven
    cost = np.where(evenly | (size <= CHILDREN * most), uneven, cost)
    cost = np.where(count == size, np.where(size > most, np.inf, -np.inf), cost)
    best = np.flatnonzero(cost == np.minimum.reduceat(cost, starts)[run])
    first = np.zeros_like(sizes)
    first[sizes > 0] = count[best[np.searchsorted(best, starts)]]
    return order, np.column_stack([first, sizes - first]).ravel()


def _area(outward: Arr) -> Arr:
    x, y, z = (outward[:, :3] + outward[:, 3:]).T
    return np.asarray(x * y + z * (x + y))


def _orders(boxes: Arr) -> Arr:
    """Return each node's children from the last that a ray along X, Y, Z, -X, -Y or -Z meets, in two bits each."""
    centres = boxes[..., :3] + boxes[..., 3:]
    places = np.argsort(np.concatenate([-centres, centres], -1), 1)
    return np.asarray((places << 2 * np.arange(CHILDREN)[:, None]).sum(1), np.int32)


def widen_boxes(tree: BoxTree, items: Arr, low: Arr, high: Arr) -> None:
    """Grow a tree's boxes in place, so that some items, ascending, also have these corners."""
    boxes, links = tree.boxes.reshape(-1, 6), tree.links.reshape(-1, NODE_LINKS)[:, :CHILDREN].ravel()
    parents = np.full(len(links) // CHILDREN, -1)
    parents[links[links > 0]] = np.flatnonzero(links > 0)
    slots = np.flatnonzero(np.isin(links, ~items))
    places = np.searchsorted(items, ~links[slots])
    while len(slots):
        np.minimum.at(boxes[:, :3], slots, low[places])
        np.maximum.at(boxes[:, 3:], slots, high[places])
        slots = parents[slots // CHILDREN]
        slots, places = slots[slots >= 0], places[slots >= 0]


def items_within(boxes: ForeignArray, links: ForeignArray, wanted: Box) -> Iterator[tuple[Mask, Index, Box]]:
    """In a `for` statement, visit the items whose boxes overlap `wanted`: the lanes that have one, it, and its box.

    Each lane searches on its own, since their worlds may be far apart.
    """
    stack, height = Buffer(1 + LONGEST_STACK, Kind.INDEX), Var(1, Kind.INDEX)
    stack.write([0, 0])  # the first entry is for lanes that have finished
    for _ in repeat_while(lambda: height.get() > 0):
        searching, node = height.get() > 0, stack[height.get()]
        height.set(where(searching, height.get() - 1, height.get()))
        for child in loop(CHILDREN):
            corners = Vec(boxes.row(node * CHILDREN + per_lane(child), 6))
            box, link = Box(corners[:3], corners[3:]), links[node * NODE_LINKS + per_lane(child)]
            overlaps = searching & box.overlaps(wanted)
            stack[height.get() + 1] = link
            height.set(where(overlaps & (link > 0), height.get() + 1, height.get()))
            for _ in only_if(found := overlaps & (link < 0)):
                yield found, where(found, -1 - link, 0), box
