"""Make the stage's body poses and joint coordinates agree, as a full resync must."""

from typing import NamedTuple

import numpy as np

from kinestage.bridge.importer.joints import apart
from kinestage.bridge.sync.axes import settle_quats
from kinestage.bridge.sync.excerpt import excerpt, floating_roots
from kinestage.bridge.sync.gaps import Gaps
from kinestage.bridge.sync.values import rounding
from kinestage.model.enums import DofType
from kinestage.model.inverse import solve_joints
from kinestage.model.kinematics import mocap_bodies
from kinestage.model.model import Model
from kinestage.model.poses import forward
from kinestage.spatial import Arr

_OUT_OF_REACH = 1e-3  # m or rad
_FILE_ROUNDING = 1e-5  # poses in files are single precision, and often printed shorter


class LinkageState(NamedTuple):
    """A linkage's `body_q` (b, 7), `body_qd` (b, 6), `joint_q` and `joint_qd`."""

    body_q: Arr
    body_qd: Arr
    joint_q: Arr
    joint_qd: Arr


class Ordinals(NamedTuple):
    """When the stage's values were written: (b,) for bodies, one per DOF for joints, and 0 where there is none."""

    pose: Arr
    twist: Arr
    position: Arr
    rate: Arr
    population: int


class Linkage:
    """Some joints and their bodies as a small model, so that their kinematics cost nothing for the other worlds.

    Attributes:
        rows: The model's rows that it has, by table.
        movers: For each of its coordinates, and for each of its DOFs, the model's body that it carries, or -1.
    """

    def __init__(self, model: Model, joints: Arr) -> None:
        read, self._dtype = model.tables.read, model.dtype
        self.rows, self._model = excerpt(model, joints)
        self._gaps, tables = Gaps(self._model, model.dtype), self._model.tables
        self._coord_owner = np.arange(len(joints)).repeat(np.diff(self._model.joint_q_start))
        self._tree = tables.read("joint_articulation") >= 0
        self._mocap = mocap_bodies(self._model)
        self._parent, self._child, self._owner = map(tables.read, ("joint_parent", "joint_child", "joint_dof_joint"))
        carried = np.where(self._tree, read("joint_child", joints), -1)
        self.movers = [carried[self._coord_owner], carried[self._owner]]
        self._floating = floating_roots(model, joints) & self._tree
        self._free = self._most(tables.read("joint_dof_type") == DofType.FREE) > 0

    def _most(self, per_dof: Arr) -> Arr:
        """Return each joint's greatest value, or 0."""
        most = np.zeros(len(self._tree), np.int64)
        np.maximum.at(most, self._owner, per_dof)
        return most

    def resolve(self, staged: LinkageState, written: Ordinals, current: LinkageState) -> tuple[LinkageState, Arr]:
        """Return the one consistent motion that `staged` amounts to, and which bodies' written poses it misses.

        Where the motion is `current` but for rounding, so are its quaternions' signs and its loop joints.
        """
        q, qd = staged.joint_q.copy(), staged.joint_qd.copy()
        pose_at, position_at = np.append(written.pose, [0]), self._most(written.position)
        posed = self._body_wins(pose_at, position_at, pose_at, written.population)
        pose_gap, twist_gap = self._gaps.of(staged.body_q, staged.body_qd, q, qd)
        self._copy_roots(staged, q, qd, pose_gap, twist_gap)
        from_file = np.maximum(pose_at[self._child], pose_at[self._parent]) <= written.population
        solved = posed & (pose_gap > np.where(from_file & ~self._free, _FILE_ROUNDING, 0))
        if solved.any():
            solve_joints(self._model, staged.body_q, staged.body_qd, q, qd.copy(), solved)
            twist_gap = self._gaps.of(staged.body_q, staged.body_qd, q, qd)[1]
        displaced = self._tree & (pose_gap > 0)
        position_at = np.maximum(position_at, written.population)
        rides = self._reach_from_riders(staged, q, displaced & ~posed, posed, pose_at, position_at)

        # As on import, a link that the file gives no velocity rides along with its parent.
        twist_at, rate_at = np.append(written.twist, [0]), self._most(written.rate)
        told = np.append((written.twist > written.population) | staged.body_qd.any(axis=1), False)[self._child]
        newest = np.maximum(twist_at, pose_at)
        driven = self._body_wins(twist_at, rate_at, newest, written.population) & (told | self._free)
        driven &= self._free | (newest[self._child] <= twist_at[self._child]) | (twist_at[self._child] > rate_at)
        if (driven := driven & (twist_gap > 0)).any():
            solve_joints(self._model, staged.body_q, staged.body_qd, q.copy(), qd, driven)

        body_q, body_qd, missed = staged.body_q, staged.body_qd, np.zeros_like(rides)
        displaced |= self._tree & (twist_gap > 0)
        if displaced.any():
            body_q, body_qd = self._forward(staged, q, qd, self._below(displaced))
            missed = apart(body_q, staged.body_q, _OUT_OF_REACH) & ~rides & (written.pose > written.population)
        return self._with_loops(LinkageState(body_q, body_qd, q, qd), current), missed

    def _body_wins(self, body_at: Arr, joint_at: Arr, disturbed_at: Arr, population: int) -> Arr:
        """Return which tree joints take their value from their bodies.

        The newer value wins, and the body wins a tie, with two exceptions. A parent that changed since leaves the
        child's value stale, so the child rides along. And a joint value that the file states wins, as on import.
        """
        child_at, stated = body_at[self._child], joint_at > 0
        joint_at = np.maximum(joint_at, population)
        tie = (child_at == joint_at) & (disturbed_at[self._parent] <= child_at) & ~(stated & (child_at == population))
        return np.asarray(self._tree & (self._free | (child_at > joint_at) | tie))

    def _copy_roots(self, staged: LinkageState, q: Arr, qd: Arr, pose_gap: Arr, twist_gap: Arr) -> None:
        """Close the gaps of floating roots, whose coordinates are their bodies' values and need no solving."""
        roots = self._floating & (pose_gap + twist_gap > 0)
        q[roots[self._coord_owner]] = staged.body_q[self._child[roots]].ravel()
        qd[roots[self._owner]] = staged.body_qd[self._child[roots]].ravel()
        pose_gap[roots] = twist_gap[roots] = 0.0

    def _below(self, joints: Arr) -> Arr:
        """Return the bodies that the joints in a mask carry, directly or not."""
        below = np.zeros(len(self._mocap) + 1, bool)
        for level in self._model.topology.levels:
            child = self._child[level]
            below[child] = (joints[level] | below[self._parent[level]]) & ~self._mocap[child]
        return below[:-1]

    def _forward(self, staged: LinkageState, q: Arr, qd: Arr, moved: Arr) -> tuple[Arr, Arr]:
        return forward(self._model, q, qd, ~moved, staged[:2])

    def _reach_from_riders(
        self, staged: LinkageState, q: Arr, riding: Arr, posed: Arr, pose_at: Arr, joint_at: Arr
    ) -> Arr:
        """Solve again for each body that was placed after a joint moved its parent. Returns the bodies that ride."""
        moved_at = np.zeros_like(pose_at)  # when each body left the stage's pose; 0 if it has not
        for level in self._model.topology.levels if riding.any() else ():
            parent, child = self._parent[level], self._child[level]
            above = moved_at[parent]
            late = posed[level] & (above > 0) & (pose_at[child] >= above) & (pose_at[child] > joint_at[level])
            own = np.where(riding[level], np.maximum(joint_at[level], pose_at[parent]), 0)
            moved_at[child] = np.where(late, 0, np.maximum(above, own))
            if late.any():
                poses = staged.body_q.copy()
                poses[parent[late]] = self._forward(staged, q, staged.joint_qd, ~self._mocap)[0][parent[late]]
                chosen = np.isin(np.arange(len(riding)), level[late])
                solve_joints(self._model, poses, staged.body_qd, q, staged.joint_qd.copy(), chosen)
        return moved_at[:-1] > 0

    def _with_loops(self, new: LinkageState, current: LinkageState) -> LinkageState:
        """Keep what only rounding changed, and read the loop joints off their bodies if anything else did change."""
        body_q, tolerance = new.body_q.copy(), rounding(self._dtype, 64)
        body_q[:, 3:] = settle_quats(body_q[:, 3:], current.body_q[:, 3:], tolerance)
        new, loops = new._replace(body_q=body_q), ~self._tree
        if loops.any():
            coords, dofs = loops[self._coord_owner], loops[self._owner]
            q, qd = np.where(coords, current.joint_q, new.joint_q), np.where(dofs, current.joint_qd, new.joint_qd)
            same = new._replace(joint_q=q, joint_qd=qd)
            if all(np.allclose(a, b, 0, tolerance * (1 + np.abs(a).max(initial=0))) for a, b in zip(same, current)):
                return same
            solve_joints(self._model, *new, loops)
        return new
