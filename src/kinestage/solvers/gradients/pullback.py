"""What `rollout_vjp` returns beside the records."""

from collections.abc import Mapping
from contextlib import AbstractContextManager

import numpy as np
from numpy.typing import ArrayLike

from kinestage.errors import GradientError, UnsupportedPhysicsError
from kinestage.model.array import on_host
from kinestage.model.outputs import Outputs
from kinestage.solvers.gradients.backward import Backward, BackwardPass
from kinestage.solvers.gradients.trajectory import Trajectory
from kinestage.solvers.outputs import OF_POSITIONS
from kinestage.spatial import Arr


class Pullback:
    """Turns weights on a rollout's records into a gradient. It may be called often, and after edits and other steps."""

    def __init__(
        self,
        backward: Backward,
        trajectory: Trajectory,
        records: Mapping[str, Arr],
        lock: AbstractContextManager[object],
    ) -> None:
        self._backward, self._trajectory, self._lock = backward, trajectory, lock
        self._shapes = {name: each.shape for name, each in records.items()}

    def __call__(self, **weights: ArrayLike) -> Outputs:
        """Return the gradient of the sum of each weight times its record.

        Args:
            **weights: By the name of a record, an array of its shape, or one that broadcasts to that.

        Returns:
            By name: "controls"; the first state's "joint_q", "joint_qd" and "act"; and each of `wrt`. Each has the
            shape of what it is taken by, and the model's dtype.

        Raises:
            GradientError: Some worlds have no gradient. `.gradients` has the others'.
        """
        given = {name: self._checked(name, each) for name, each in weights.items()}
        model = self._backward.derivatives.compiled.model
        with self._lock:
            backward_pass = BackwardPass(self._backward, self._trajectory, given)
            found = backward_pass.run()
        gradients = Outputs({name: each.astype(model.dtype, copy=False) for name, each in found.items()})
        if len(lost := np.setdiff1d(np.flatnonzero(backward_pass.lost), self._trajectory.failed)):
            raise GradientError(lost, "a weight or a derivative that is NaN or huge", gradients)
        return gradients

    def _checked(self, name: str, weights: ArrayLike) -> Arr:
        if name not in self._shapes:
            raise ValueError(f"{name!r} was not recorded; the records are {', '.join(self._shapes)}")
        if name in OF_POSITIONS:
            raise UnsupportedPhysicsError(f"{name} has no gradient; record body_q, or a frame sensor, in its place")
        array, shape = on_host(weights), self._shapes[name]
        try:
            return np.broadcast_to(array if array.dtype.kind == "f" else array.astype(float), shape)
        except ValueError:
            raise ValueError(f"the weights of {name} must be numbers of shape {shape}, got {array.shape}") from None
