"""Arrays that are filled when they are read, with the values that filling them at once would have given."""

import copy
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from kinestage.errors import KinestageError
from kinestage.model.array import Array
from kinestage.model.enums import BodyFlags, JointType
from kinestage.model.kinematics import mocap_bodies
from kinestage.model.model import Model
from kinestage.model.poses import forward
from kinestage.model.state import Control, State
from kinestage.spatial import Arr

_MOTION = ("joint_q", "_qpos", "body_q", "joint_qd", "_qvel", "body_qd")  # speculative contacts depend on speeds
_AWAKE = -2  # in `tree_asleep`


class ArraySpec(NamedTuple):
    """An array's shape and dtype, and the value of its unused entries."""

    shape: tuple[int, ...]
    dtype: DTypeLike
    blank: int = 0


class DeferredArrays:
    """Arrays by name, and the work that is still to fill them.

    An array that a program holds can be read at any moment. So while one is held, `settle_if_held` does the work.
    """

    def __init__(self, specs: Mapping[str, ArraySpec]) -> None:
        self.specs, self.used = specs, 0
        self._arrays: dict[str, Arr] = {}
        self._lent: weakref.WeakValueDictionary[str, Arr] = weakref.WeakValueDictionary()
        self._fill: Callable[[DeferredArrays], None] | None = None
        self._error: KinestageError | None = None
        self._turn: Callable[[], AbstractContextManager[Any]] = nullcontext

    def defer(self, fill: "Callable[[DeferredArrays], None]", snapshot: "Snapshot | None" = None) -> None:
        """Make `fill` the work to do, in place of any that is left. It may use a snapshot that others share."""
        self._turn, self._fill, self._error = snapshot.turn if snapshot else nullcontext, fill, None

    def settle(self) -> None:
        """Do the work now. An error is kept for whoever reads the result."""
        if self._fill is None:
            return
        with self._turn():
            fill: Callable[[DeferredArrays], None] | None = self._fill
            if fill is not None:  # or another thread has done it meanwhile
                try:
                    fill(self)
                except KinestageError as error:
                    self._error = error
                self._fill = None

    def settle_if_held(self) -> None:
        """Do the work now, if the program could see the result without asking."""
        if self._lent:
            self.read(next(iter(self.specs)))

    def raw(self, name: str) -> Arr:
        """Return an array as it is, to fill."""
        if name not in self._arrays:
            shape, dtype, blank = self.specs[name]
            self._arrays[name] = np.full(shape, blank, dtype) if blank else np.zeros(shape, dtype)
        return self._arrays[name]

    def put_rows(self, rows: Mapping[str, Arr]) -> None:
        """Start some arrays with as many rows each, and blank the rest of what was used."""
        for name, values in rows.items():
            array = self.raw(name)
            array[: len(values)], array[len(values) : self.used] = values, self.specs[name].blank
        self.used = len(values)

    def read(self, name: str) -> Arr:
        """Return an array with its current values, which the caller does not keep."""
        self.settle()
        if self._error is not None:
            raise self._error
        return self.raw(name)

    def lend(self, name: str) -> Array:
        """Return an array that stays current for as long as it, or any view of it, is alive."""
        array, lent = self.read(name), self._lent.get(name)
        if lent is None:  # NumPy's views keep alive the first array in their line that lies on another kind of buffer
            lent = self._lent[name] = np.asarray(array.data)
        return lent.view(Array)


class Snapshot:
    """A copy of what a call was given, and the solver's `outputs` there."""

    state: State

    def __init__(self) -> None:
        self._control: Control | None = None

    def take_pose(self, solver: Any, state: State) -> None:
        """Keep only where the bodies are and how they move, to find their contacts."""
        if self._fits(state):
            ours, theirs = self.state.arrays, state.arrays
            for key in _MOTION:
                ours[key][...] = theirs[key]
        else:
            self.state = copy.deepcopy(state)
        if len(asleep := self.state.arrays["mujoco:tree_asleep"]):
            asleep[...] = _AWAKE
        self._ask(solver, ("contacts",), None, None, 0)

    def take_step(
        self, solver: Any, state: State, control: Control | None, dt: float, substeps: int, names: Sequence[str]
    ) -> None:
        """Keep a step's inputs. The outputs are those at the start of its last substep."""
        if self._fits(state):
            self.state.assign(state)
        else:
            self.state = copy.deepcopy(state)
        if control is not None:
            self._control = self._control or copy.deepcopy(control)
            self._control.assign(control)
        self._ask(solver, names, None if control is None else self._control, dt, substeps - 1)

    def _fits(self, state: State) -> bool:
        return "state" in vars(self) and self.state.sized is state.sized

    def _ask(self, solver: Any, names: Sequence[str], control: Control | None, dt: float | None, steps: int) -> None:
        self._call, self._steps_left, self._outputs = (solver, names, control, dt), steps, None

    def turn(self) -> AbstractContextManager[Any]:
        """Return the solver's lock, which is held to change or to evaluate a snapshot."""
        lock: AbstractContextManager[Any] = self._call[0]._lock
        return lock

    def body_poses(self, model: Model) -> Arr:
        """Return where `outputs` had the bodies, (bodies, 7). The state's `body_q` lags behind a written `joint_q`."""
        state, read, kept = self.state, model.tables.read, mocap_bodies(model)
        q, qd, start = state.joint_q.numpy(), state.joint_qd.numpy(), (state.body_q.numpy(), state.body_qd.numpy())
        poses = forward(model, q, qd, kept, start)[0]
        free = read("joint_child")[(read("joint_type") == JointType.FREE) & (read("joint_parent") < 0)]
        free = free[read("body_flags")[free] & BodyFlags.KINEMATIC != 0]
        if not np.allclose(poses[free], start[0][free], 1e-6, 1e-9):
            # These follow whichever was written. Only the solver knows which, and a step leaves them there.
            solver, moved = self._call[0], copy.deepcopy(state)
            solver.step(moved, moved, None, None, solver._compiled.step)
            poses[free], kept[free] = moved.body_q[free], True
            poses = forward(model, q, qd, kept, (poses, start[1]))[0]
        return poses

    def outputs(self) -> Any:
        """Return the outputs. After this call, `state` is the one that they belong to."""
        solver, names, control, dt = self._call
        if self._steps_left:
            solver.step(self.state, self.state, control, None, dt, self._steps_left)
            self._steps_left = 0
        if self._outputs is None:
            self._outputs = solver.outputs(self.state, control, names, dt=dt)
        return self._outputs
