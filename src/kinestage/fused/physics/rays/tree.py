"""A tree of bounding boxes over shapes or triangles, and the walk that the lanes' rays take through it together.

A node has the boxes of its children, each as a lower and an upper corner. Its links say what the children are: a later
node if positive, item `~link` if negative, and nothing if 0. A last link is the axis along which they are in order.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kinestage.fused.physics.rays.primitives import FAR, Ray
from kinestage.jit import (
    Buffer,
    ForeignArray,
    Int,
    Kind,
    Var,
    any_lane,
    divide,
    equal,
    maximum,
    minimum,
    only_if,
    repeat_while,
    where,
)
from kinestage.spatial import Arr

CHILDREN = 4
NODE_REALS, NODE_LINKS = 6 * CHILDREN, CHILDREN + 1
SLACK = 2e-6
"""Boxes grow by this share of their coordinates, so that even in float32 no hit is lost to rounding."""

_FREE_LEVELS = 16  # below these, nodes are split evenly, which bounds the depth
_STACK = CHILDREN * (_FREE_LEVELS + 16)
_LEAST_STEP = 1e-20


class BoxTree(NamedTuple):
    """`boxes`, (nodes, CHILDREN, 6), and `links`, (nodes, NODE_LINKS). Node 0 is the root."""

    boxes: Arr
    links: Arr


def build_tree(low: Arr, high: Arr) -> BoxTree:
    """Return a tree over items with the given corners, (n, 3) each. A level is built at a time."""
    if not len(low):
        return BoxTree(np.zeros((1, CHILDREN, 6)), np.zeros((1, NODE_LINKS), np.int32))
    slack = SLACK * np.maximum(np.abs(low), np.abs(high)).max(1, keepdims=True)
    corners = np.hstack([low - slack, high + slack])
    items, sizes, nodes, levels = np.arange(len(low)), np.array([len(low)]), 1, list[BoxTree]()
    while len(sizes):
        parts = sizes
        for _ in range(2):
            order, parts = _halve(corners[items], parts, evenly=len(levels) >= _FREE_LEVELS)
            items = items[order]
        used = parts > 0
        starts, inner = (np.cumsum(parts) - parts)[used], parts[used] > 1
        boxes, links = np.tile(np.repeat([FAR, -FAR], 3), (len(parts), 1)), np.zeros(len(parts), np.int32)
        boxes[used] = _enclosing(corners[items], starts)
        links[used] = np.where(inner, nodes + np.cumsum(inner) - 1, ~items[starts])
        levels.append(_in_order(boxes.reshape(-1, CHILDREN, 6), links.reshape(-1, CHILDREN)))
        items, sizes, nodes = items[np.repeat(parts > 1, parts)], parts[parts > 1], nodes + inner.sum()
    return BoxTree(*map(np.concatenate, zip(*levels)))


def _enclosing(corners: Arr, starts: Arr) -> Arr:
    return np.hstack([np.minimum.reduceat(corners[:, :3], starts), np.maximum.reduceat(corners[:, 3:], starts)])


def _halve(corners: Arr, sizes: Arr, *, evenly: bool) -> tuple[Arr, Arr]:
    """Cut each run of boxes in two, where the halves' areas, weighted by their counts, are least.

    Returns the boxes' new order, and the sizes of twice as many runs.
    """
    filled = sizes[sizes > 0]
    starts, run = np.cumsum(filled) - filled, np.repeat(np.arange(len(filled)), filled)
    centres = np.tile(corners[:, :3] + corners[:, 3:], 2)
    spread = _enclosing(centres, starts)
    axis = (spread[:, 3:] - spread[:, :3]).argmax(1)
    order = np.lexsort((centres[np.arange(len(run)), axis[run]], run))

    # Within its run's box, each coordinate lies in [0, 1]. Shifting the runs apart lets one pass accumulate them all.
    whole = _enclosing(corners, starts)
    reach = np.maximum((whole[:, 3:] - whole[:, :3]).max(1), _LEAST_STEP)[run, None]
    outward = (corners[order] - np.tile(whole[run, :3], 2)) / reach * np.repeat([-1, 1], 3)
    shift = 4.0 * run[:, None]
    up_to = _area(np.maximum.accumulate(outward + shift) - shift)
    onward = _area(np.maximum.accumulate((outward - shift)[::-1])[::-1] + shift)

    count, size = np.arange(len(run)) - starts[run] + 1, filled[run]
    uneven = np.abs(2 * count - size) / size
    cost = (up_to * count + np.roll(onward, -1) * (size - count)) / size + 1e-6 * uneven
    cost = np.where(count == size, 9.0, np.where(evenly | (size <= CHILDREN), uneven, cost))
    best = np.flatnonzero(cost == np.minimum.reduceat(cost, starts)[run])
    first = np.zeros_like(sizes)
    first[sizes > 0] = count[best[np.searchsorted(best, starts)]]
    return order, np.column_stack([first, sizes - first]).ravel()


def _area(outward: Arr) -> Arr:
    x, y, z = (outward[:, :3] + outward[:, 3:]).T
    return np.asarray(x * y + z * (x + y))


def _in_order(boxes: Arr, links: Arr) -> BoxTree:
    """Sort each node's children along the axis on which they are furthest apart."""
    centres = np.where(links[..., None] != 0, boxes[..., :3] + boxes[..., 3:], np.nan)
    axis = (np.nanmax(centres, 1) - np.nanmin(centres, 1)).argmax(1)
    nodes = np.arange(len(links))
    order = nodes[:, None], np.argsort(centres[nodes, :, axis], 1)
    return BoxTree(boxes[order], np.column_stack([links[order], axis]).astype(np.int32))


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


def items_met(boxes: ForeignArray, links: ForeignArray, ray: Ray, nearest: Var) -> Iterator[Int]:
    """In a `for` statement, visit the items whose boxes a ray of some lane meets within `nearest`, near ones first."""
    inverse = [divide(1.0, where(abs(x) < _LEAST_STEP, _LEAST_STEP, x)) for x in ray.direction]
    backward = sum(where(any_lane(x < 0), 1 << axis, 0) for axis, x in enumerate(ray.direction))
    stack, height = Buffer(_STACK, Kind.INT), Var(1)
    stack[0] = 0
    for _ in repeat_while(lambda: height.get() > 0):
        top = height.get() - 1
        link = stack[top]
        height.set(top)
        for _ in only_if(link >= 0):
            corners, children, met = boxes.at(link * NODE_REALS), links.at(link * NODE_LINKS), 0
            for child in range(CHILDREN):
                enter, leave = 0.0, nearest.get()
                for axis in range(3):
                    ends = [(corners[6 * child + at] - ray.origin[axis]) * inverse[axis] for at in (axis, 3 + axis)]
                    enter, leave = maximum(minimum(*ends), enter), minimum(maximum(*ends), leave)
                met = met + where(any_lane(enter <= leave), 1 << child, 0)
            is_backward = (backward >> children[CHILDREN]) & 1 > 0
            for turn in range(CHILDREN):
                place = where(is_backward, turn, CHILDREN - 1 - turn)
                stack[top] = below = children[place]
                top = top + where(equal(below, 0), 0, (met >> place) & 1)
            height.set(top)
        for _ in only_if(link < 0):
            yield -1 - link
