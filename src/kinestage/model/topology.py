"""Which joints form the kinematic trees, and in what order to walk them."""

from dataclasses import dataclass

import numpy as np

from kinestage.errors import InvalidPhysicsError
from kinestage.model.access import ColumnOwner
from kinestage.spatial import Arr


def tree_joints(child: Arr, articulation: Arr, body_count: int) -> Arr:
    """Return the joint that carries each body, or -1: its articulated one, else its first. The rest close loops."""
    carrier = np.full(body_count + 1, -1)
    carrier[child[::-1]] = np.arange(len(child))[::-1]
    articulated = np.flatnonzero(articulation >= 0)
    carrier[child[articulated]] = articulated
    return carrier[:-1]


def motion_starts(dof_coord: Arr) -> Arr:
    """Return the first DOF of each motion (a slide, a hinge, a ball or a free joint), given `joint_dof_coord`."""
    return np.flatnonzero(np.diff(dof_coord, prepend=-1))


@dataclass(frozen=True)
class Topology:
    """The trees of all worlds.

    Attributes:
        carrier: The joint that carries each body, or -1, (bodies,).
        levels: The tree joints at each depth, roots first.
        slots: The first DOFs of each joint's first motion, then of each joint's second, and so on.
    """

    carrier: Arr
    levels: list[Arr]
    slots: list[Arr]

    @classmethod
    def of(cls, model: ColumnOwner) -> "Topology":
        read = model.tables.read
        carrier = tree_joints(read("joint_child"), read("joint_articulation"), model.tables.count("body"))
        parent = np.append(np.append(read("joint_parent"), [-1])[carrier], [-1])
        depth = (parent >= 0).astype(int)
        for _ in range(len(parent).bit_length()):  # each pass doubles how far up every body has looked
            if parent.max() < 0:
                break
            depth, parent = depth + depth[parent], parent[parent]
        if parent.max() >= 0:
            raise InvalidPhysicsError(
                f"{model.describe('body', int(parent.max()))} is its own ancestor. "
                "Give the cycle a joint to the world, and leave the closing joint out of every articulation."
            )
        carried = np.flatnonzero(carrier >= 0)
        starts = motion_starts(read("joint_dof_coord"))
        joints = read("joint_dof_joint")[starts]
        slot = np.arange(len(starts)) - np.searchsorted(joints, joints)
        return cls(carrier, _group(carrier[carried], depth[carried]), _group(starts, slot))


def _group(values: Arr, keys: Arr) -> list[Arr]:
    order = np.argsort(keys, kind="stable")
    return np.split(values[order], np.flatnonzero(np.diff(keys[order])) + 1) if len(values) else []


def connected(count: int, ends: Arr) -> Arr:
    """Return for each of `count` things the first one that the (2, n) pairs `ends` tie it to."""
    group = np.arange(count)
    while (group[ends[0]] != group[ends[1]]).any():
        np.minimum.at(group, group[ends].max(0), group[ends].min(0))
        while (group[group] != group).any():
            group = group[group]
    return group
