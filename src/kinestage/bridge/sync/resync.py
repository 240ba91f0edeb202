"""The full resync: all that the stage says of the bodies and joints, as one consistent state."""

import numpy as np

from kinestage.bridge.sync import axes
from kinestage.bridge.sync.axes import AxisChannel
from kinestage.bridge.sync.bodies import BodyChannel, Stamped, settle_twists
from kinestage.bridge.sync.excerpt import GEOMETRY, floating_roots
from kinestage.bridge.sync.linkage import Linkage, LinkageState, Ordinals
from kinestage.bridge.sync.matching import Match
from kinestage.bridge.sync.values import Edit, Fields, live_array, rounding, settled, size
from kinestage.errors import diagnose
from kinestage.model.enums import BodyFlags
from kinestage.model.model import Model
from kinestage.spatial import Arr
from kinestage.stage.store import as_slice


class Resync:
    """Loose bodies, whose joint coordinates are their poses, are copied. All others go through a `Linkage`."""

    def __init__(self, model: Model, match: Match, bodies: BodyChannel, joints: AxisChannel, population: int) -> None:
        self._model, self._match, self._bodies, self._axes, self._population = model, match, bodies, joints, population
        self._reported: set[int] = set()
        self._plan()

    def _plan(self) -> None:
        model, match, read = self._model, self._match, self._model.tables.read
        parents, children = read("joint_parent", match.joints), read("joint_child", match.joints)
        loose = floating_roots(model, match.joints)
        loose &= np.bincount(np.append(parents, children) + 1)[children + 1] == 1
        self._loose = as_slice(np.searchsorted(match.bodies, children[loose]))
        self._loose_coords, self._loose_dofs = (
            as_slice((read(key, match.joints[loose])[:, None] + np.arange(width, dtype=np.intp)).ravel())
            for key, width in (("joint_q_start", 7), ("joint_qd_start", 6))
        )
        self._linkage = None if loose.all() else Linkage(model, match.joints[~loose])
        if self._linkage:
            rows = self._linkage.rows
            self._linked = [as_slice(rows[table]) for table in ("body", "body", "joint_coord", "joint_dof")]
            # Where the linkage has the bound bodies and axes, and where the channel has those bodies.
            bound = np.isin(rows["body"], match.bodies)
            self._bound, self._own = as_slice(np.flatnonzero(bound)), np.searchsorted(rows["joint_dof"], match.dofs)
            self._index = as_slice(np.searchsorted(match.bodies, rows["body"][bound]))
        watched = (self._linkage.rows if self._linkage else {}) | {"joint": match.joints}
        self._geometry = [
            (key, table, watched[table], read(key, watched[table]))
            for key, table in GEOMETRY.items()
            if table in watched
        ]

    def _is_stale(self) -> bool:
        tables = self._model.tables
        return any(
            key in tables[table].opened and not np.array_equal(tables.read(key, rows), values)
            for key, table, rows, values in self._geometry
        )

    def edits(self, state: Fields, at: int, *, kinematic: bool = False) -> list[Edit]:
        """Return the edits that bring `state` to the stage's values at the ordinal `at`.

        With `kinematic`, they are only those of kinematic bodies and of the joints that carry them.
        """
        if self._is_stale():
            self._plan()
        bodies, dtype = self._bodies, self._model.dtype
        live = LinkageState(*(live_array(state, key) for key in LinkageState._fields))
        old_pose, old_twist = bodies.take(live.body_q), bodies.take(live.body_qd)
        poses = bodies.poses(at)
        twists = bodies.twists(at, poses.values, old_twist)
        linked = self._solve(self._linkage, live, poses, twists, at) if self._linkage else []
        pose = bodies.settle_poses(poses.values, old_pose, dtype)
        twist = settle_twists(twists.values, old_twist, dtype)
        q = bodies.settle_poses(pose[:, self._loose], _components(live.joint_q[self._loose_coords], 7), dtype)
        qd = settle_twists(twist[:, self._loose], _components(live.joint_qd[self._loose_dofs], 6), dtype)
        edits = [
            Edit(live.body_q, bodies.rows, pose.T),
            Edit(live.body_qd, bodies.rows, twist.T),
            Edit(live.joint_q, self._loose_coords, q.T.ravel()),
            Edit(live.joint_qd, self._loose_dofs, qd.T.ravel()),
            *linked,
        ]
        return self._of_kinematic_bodies(edits) if kinematic else edits

    def _of_kinematic_bodies(self, edits: list[Edit]) -> list[Edit]:
        bodies = self._match.bodies
        movers = [bodies, bodies, bodies[self._loose].repeat(7), bodies[self._loose].repeat(6)]
        flags, kept = self._model.tables.read("body_flags", bodies), []
        kinematic = bodies[flags & BodyFlags.KINEMATIC != 0]
        for (array, rows, values), moved in zip(edits, movers + (self._linkage.movers if self._linkage else [])):
            mask = np.isin(moved, kinematic)
            index = np.arange(*rows.indices(len(array))) if isinstance(rows, slice) else rows
            kept.append(Edit(array, index[mask], values[mask]))
        return kept

    def _solve(self, linkage: Linkage, live: LinkageState, poses: Stamped, twists: Stamped, at: int) -> list[Edit]:
        """Return the edits of the linkage's joints, and put its bodies' motion into `poses` and `twists`."""
        bodies, coords, dofs = (linkage.rows[table] for table in ("body", "joint_coord", "joint_dof"))
        current = LinkageState(*(array[rows].astype(float) for array, rows in zip(live, self._linked)))
        # A parent that the binding does not serve stays where the state has it.
        bound, index, own = self._bound, self._index, self._own
        body_q, body_qd = current.body_q.copy(), current.body_qd.copy()
        body_q[bound], body_qd[bound] = poses.values.T[index], twists.values.T[index]
        pose_at, twist_at = np.zeros((2, len(bodies)), np.int64)
        pose_at[bound], twist_at[bound] = poses.ordinal[index], np.maximum(twists.ordinal[index], self._population)

        positions, rates = self._axes.read_positions(at), self._axes.read_rates(axes.VELOCITY, at)
        q, qd, everywhere = current.joint_q.copy(), current.joint_qd.copy(), np.ones_like(positions.present)
        for edit in self._axes.position_edits(live.joint_q, positions._replace(present=everywhere)):
            q[np.searchsorted(coords, edit.rows)] = edit.values
        qd[own] = self._axes.rate_edits(live.joint_qd, rates._replace(present=everywhere))[0].values
        position_at, rate_at = np.zeros((2, len(dofs)), np.int64)
        position_at[own], rate_at[own] = positions.ordinal, rates.ordinal

        written = Ordinals(pose_at, twist_at, position_at, rate_at, self._population)
        new, missed = linkage.resolve(LinkageState(body_q, body_qd, q, qd), written, current)
        for body in sorted(set(np.arange(len(self._match.bodies))[index][missed[bound]].tolist()) - self._reported):
            self._reported.add(body)
            text = "its joints do not allow the pose that was written, so it is as near as they let it be"
            diagnose("pose-out-of-reach", text, self._match.paths[body])
        poses.values.T[index], twists.values.T[index] = new.body_q[bound], new.body_qd[bound]
        tolerance = rounding(self._model.dtype, 16)
        return [
            Edit(array, rows, settled(values, old, tolerance * size(values[None])))
            for array, rows, values, old in zip(live[2:], self._linked[2:], new[2:], current[2:])
        ]


def _components(flat: Arr, width: int) -> Arr:
    """Return flat rows of `width` entries as (width, n) float64."""
    return np.array(flat.reshape(-1, width).T, float, order="C")
