"""A balanced tree of axis-aligned boxes, which NumPy builds and each lane of a kernel searches on its own.

Node 1 is the root, and the children of node n are 2n and 2n + 1. Node 0 is empty, and ends a search.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kinestage.fused.physics.algebra import Vec
from kinestage.jit import ForeignArray, Kind, Mask, Real, Var, logical_not, only_if, repeat_while, to_index, where
from kinestage.spatial import Arr

# A node is a row: its box, the node that follows all below it, and a leaf's item, or else -1.
_LOW, _HIGH, _NEXT, _ITEM, _WIDTH = slice(0, 3), slice(3, 6), 6, 7, 8
_MOST_NODES = 1 << 24  # float32 counts that far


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


def build_tree(items: Arr, low: Arr, high: Arr) -> Arr:
    """Return the nodes of a tree over some items, given by number, whose boxes have these corners, (items, 3)."""
    count, depth = len(items), max(0, len(items) - 1).bit_length()
    order, centres = np.arange(count), low + high
    for level in range(depth):  # halve each node's items along the axis in which they are spread the most
        nodes = (np.arange(count) << level) // count
        starts, placed = np.flatnonzero(np.diff(nodes, prepend=-1)), centres[order]
        axes = (np.maximum.reduceat(placed, starts) - np.minimum.reduceat(placed, starts)).argmax(1)
        order = order[np.lexsort((placed[np.arange(count), axes[nodes]], nodes))]
    tree, after = np.empty((2 << depth, _WIDTH)), np.arange(2 << depth) + 1
    following = after // (after & -after)
    tree[:, _LOW], tree[:, _HIGH], tree[:, _ITEM] = np.inf, -np.inf, -1
    tree[:, _NEXT] = np.where(following > 1, following, 0)
    tree[(1 << depth) + (np.arange(count) << depth) // max(1, count), _ITEM] = items[order]
    widen_tree(tree.ravel(), items, low, high)
    return tree


def widen_tree(nodes: Arr, items: Arr, low: Arr, high: Arr) -> None:
    """Grow the boxes of a tree's flat nodes in place, so that some items, ascending, also have these corners."""
    tree = nodes.reshape(-1, _WIDTH)
    leaves = np.flatnonzero(np.isin(tree[:, _ITEM], items))
    places = np.searchsorted(items, tree[leaves, _ITEM])
    for corner, given, outer in ((_LOW, low, np.minimum), (_HIGH, high, np.maximum)):
        tree[leaves, corner] = outer(tree[leaves, corner], given[places])
        for level in reversed(range(len(tree).bit_length() - 2)):
            children = tree[2 << level : 4 << level, corner]
            tree[1 << level : 2 << level, corner] = outer(children[::2], children[1::2])


def search_tree(tree: ForeignArray, wanted: Box) -> Iterator[tuple[Mask, Real, Box]]:
    """In a `for` statement, visit the items whose boxes overlap `wanted`: the lanes that have one, it, and its box."""
    node = Var(1, Kind.INDEX)
    for _ in repeat_while(lambda: node.get() > 0):
        row = Vec(tree.row(node.get(), _WIDTH))
        box, is_leaf = Box(row[_LOW], row[_HIGH]), row[_ITEM] >= 0
        overlaps = box.overlaps(wanted) & (box.low[0] <= box.high[0])
        node.set(where(overlaps & logical_not(is_leaf), node.get() * 2, to_index(row[_NEXT], _MOST_NODES)))
        for _ in only_if(overlaps & is_leaf):
            yield overlaps & is_leaf, row[_ITEM], box
