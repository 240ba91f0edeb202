"""Kinematic free bodies, which the application may move by `body_q` and `body_qd` as well as by their joints."""

import numpy as np

from kinestage.model.enums import JointType
from kinestage.model.state import State
from kinestage.solvers.group import Group
from kinestage.spatial import Arr, quat_inverse, quat_rotate, transform_inverse, transform_multiply


class KinematicRoots:
    """Carries what was written to a group's kinematic free bodies over to their joints.

    A state remembers each array as a solver last saw it, under `seen_` and its name. Where a body and its joint were
    both written, the joint wins.
    """

    def __init__(self, group: Group) -> None:
        worlds, lowered = group.translation.cohort, group.translation.layout.lowered
        joints = lowered.carrier[lowered.kinematic]
        joints = joints[(worlds["joint_type"][0, joints] == JointType.FREE) & (worlds["joint_parent"][0, joints] < 0)]
        self.bodies = worlds.rows["body"].index[:, worlds["joint_child"][0, joints]]
        self.coords = worlds.rows["joint_coord"].index[:, worlds["joint_q_start"][0, joints, None] + np.arange(7)]
        self.dofs = worlds.rows["joint_dof"].index[:, worlds["joint_qd_start"][0, joints, None] + np.arange(6)]
        self.in_parent, self.in_child = worlds["joint_X_p"][:, joints], worlds["joint_X_c"][:, joints]

    def take_edits(self, state: State) -> None:
        """Write `joint_q` and `joint_qd` for the bodies whose pose or velocity was written."""
        moved = self._written(state, "body_q")
        if moved is not None:
            in_frame = transform_multiply(transform_inverse(self.in_parent), state.body_q[self.bodies])
            _put(state, "q", self.coords, moved, transform_multiply(in_frame, self.in_child))
        pushed = self._written(state, "body_qd")
        if pushed is not None:
            twists = state.body_qd[self.bodies].reshape(*self.bodies.shape, 2, 3)
            rates = quat_rotate(quat_inverse(self.in_parent[..., None, 3:]), twists)
            _put(state, "qd", self.dofs, pushed, rates.reshape(self.dofs.shape))

    def _written(self, state: State, key: str) -> Arr | None:
        """Return which bodies' rows of a field were written since the last look, (worlds, n), or None for none."""
        if key not in state.arrays:
            return None
        if f"seen_{key}" not in state.hidden:  # the bodies became kinematic since the last step
            state.hidden[f"seen_{key}"] = np.full(state.arrays[key].shape, np.nan)
        seen, values = state.hidden[f"seen_{key}"], state.arrays[key].numpy()[self.bodies]
        written = (values != seen[self.bodies]).any(-1)
        seen[self.bodies] = values
        return written if written.any() else None


def _put(state: State, name: str, entries: Arr, chosen: Arr, values: Arr) -> None:
    """Write the chosen joints' `entries` of `joint_q` or `joint_qd`, unless those were written too."""
    array = state.get_field(f"joint_{name}").numpy()
    seen = state.hidden[f"seen_{name}"][entries]
    before = np.where(np.isnan(seen), state.hidden[f"start_{name}"][entries], seen)  # NaN: never stepped
    chosen = chosen & (array[entries] == before).all(-1)
    array[entries[chosen]] = values[chosen]
