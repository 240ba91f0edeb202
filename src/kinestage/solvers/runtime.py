"""A compiled model on its backend: what a solver runs between two edits that change more than numbers."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from kinestage.errors import UnsupportedPhysicsError
from kinestage.fused.kernels.ports import PORTS, Addresses
from kinestage.fused.support import GATED
from kinestage.jit.pool import Pool
from kinestage.mjmodel.compile.compiled_model import CompiledModel, Patch
from kinestage.mjmodel.compile.edits import Edits
from kinestage.model.array import write_at_once
from kinestage.model.poses import forward
from kinestage.model.state import Control, LiveFields, State
from kinestage.solvers.backends.base import Backend
from kinestage.solvers.backends.choice import Choice, choose
from kinestage.solvers.backends.native import native_backend
from kinestage.solvers.inputs import Checks, InputChecks
from kinestage.solvers.posture import PostureQueries
from kinestage.solvers.rays.optics import Optics
from kinestage.solvers.starts import Starts
from kinestage.solvers.states import arrays_of, fit_state, sized_fields
from kinestage.spatial import Arr

if TYPE_CHECKING:
    from kinestage.solvers.gradients.kernels import Derivatives

_FRAMES = ("joint_X_p", "joint_X_c")
_TARGETS = ("joint_target_q", "joint_target_qd")


class Attached(Addresses):
    """The ports of a state or a control that has been found to fit. `sized` is that of the runtime that checked it."""

    def __init__(self, fields: LiveFields, sized: object) -> None:
        super().__init__(PORTS, arrays_of(fields))
        self.sized = sized


class Runtime:
    """A backend for a compiled model, and all else that its calls need.

    Args:
        compiled: The model.
        requested: The backend that was asked for.
        threads: How many threads it may use.
    """

    on_device = False

    def __init__(self, compiled: CompiledModel, requested: str, threads: int) -> None:
        self.compiled, self.model, self._threads = compiled, compiled.model, threads
        self.choice = choose(requested, compiled)
        try:
            self.backend = self._new_backend(self.choice.name)
        except MemoryError as error:  # each thread of a kernel reserves room for every contact that could occur
            if self.choice.name != "fused" or self.on_device:
                raise
            if requested == "fused":
                raise UnsupportedPhysicsError(
                    f"the fused backend {error}. Use fewer threads, or backend='native'."
                ) from None
            self.choice = Choice("native", f"the fused backend {error}")
            self.backend = self._new_backend("native")
        self.sized = sized_fields(self.model, compiled.extents)
        self.checks: Checks | None = InputChecks.of(compiled)
        self._shared = self.model.shared_rows("body")
        self._shared_poses = self._find_shared_poses()

    def _new_backend(self, name: str) -> Backend:
        if name == "native":
            return native_backend(self.compiled, self._threads)
        if name == "fused":
            from kinestage.solvers.backends.fused import Fused

            return Fused(self.compiled.plans(), self.model.dtype, self._threads)
        from kinestage.solvers.backends.warp import warp_backend

        return warp_backend(self.compiled.plans(), self.model.dtype)

    def _find_shared_poses(self) -> Arr | None:
        read = self.model.tables.read
        return forward(self.model, read("joint_q"), read("joint_qd"))[0][self._shared] if len(self._shared) else None

    def place_shared(self, state: Addresses) -> None:
        """Write the poses and velocities of the static bodies that all worlds share, which belong to no kernel."""
        if self._shared_poses is not None:
            state.arrays["body_q"][self._shared], state.arrays["body_qd"][self._shared] = self._shared_poses, 0.0

    @cached_property
    def starts(self) -> Starts:
        """What resets start from."""
        return Starts(self.compiled)

    @cached_property
    def optics(self) -> Optics:
        """What rays and images need. Even one world's rays keep all threads busy."""
        return Optics(
            self.compiled,
            self._pool if self._pool.threads == self._threads else Pool(self._threads),
            self._shared_poses,
        )

    @cached_property
    def _pool(self) -> Pool:
        return getattr(self.backend, "pool", None) or Pool(self._threads)

    @cached_property
    def posture(self) -> PostureQueries:
        """Site poses, Jacobians and mass matrices."""
        return PostureQueries(self.compiled, self._pool)

    @cached_property
    def derivatives(self) -> "Derivatives":
        """The kernels of `linearize` and `rollout_vjp`."""
        from kinestage.solvers.gradients.kernels import Derivatives

        return Derivatives(self.compiled, self._threads)

    @cached_property
    def idle(self) -> Control:
        """The control of a call that is given none."""
        control = self.model.control()
        control.clear(self.model)
        control.joint_target_qd.assign(self.model.tables.read("joint_target_qd"))
        return control

    def ports(self, fields: LiveFields) -> Attached:
        """Return the ports of a state or a control, once it is known to be this model's and to fit."""
        ports: Attached | None = fields.ports
        if ports is None or ports.sized is not self.sized:
            fields.check_model(self.model, f"the {type(fields).__name__.lower()}")
            if isinstance(fields, State) and fields.sized is not self.sized:
                fit_state(self.compiled, fields)
            ports = fields.ports = Attached(fields, self.sized)
        return ports

    def takes(self, patches: Mapping[int, Patch]) -> bool:
        """Return whether the backend can take up edits as it is: it loads all that they change, and still applies."""
        return all(
            patch.fields.keys() <= self.compiled.cohorts[index].values.keys()
            and GATED.isdisjoint(patch.fields)
            and self.backend.takes(index, patch.fields)
            for index, patch in patches.items()
        )

    def take_patches(self, edits: Edits, patches: Mapping[int, Patch]) -> None:
        """Take up edits that it `takes`."""
        for index, patch in patches.items():
            self.compiled.cohorts[index].write(*patch)
        chosen = {index: patch.places for index, patch in patches.items()}
        names = {name for patch in patches.values() for name in patch.fields}
        if chosen:
            self.backend.update(chosen, names)
        if "posture" in vars(self):
            self.posture.update(chosen, names)
        if not edits.keys.isdisjoint(_FRAMES) and len(edits.worlds) == self.model.world_count:
            self._shared_poses = self._find_shared_poses()
        if "derivatives" in vars(self):
            self.derivatives.forget_values()
        if "starts" in vars(self):
            self.starts.update(edits.worlds, edits.keys, chosen, names)
        if "optics" in vars(self):
            self.optics.update(edits, chosen, names, self._shared_poses)
        for key in edits.keys.intersection(_TARGETS) if "idle" in vars(self) else ():
            rows = self.compiled.extents[PORTS[key].span].rows(edits.worlds)
            self.idle.get_field(key)[rows] = self.model.tables.read(key, rows)

    def copy_worlds(self, source: Mapping[str, Arr], target: Mapping[str, Arr], worlds: Sequence[int]) -> None:
        """Copy some worlds' rows of what a step writes."""
        rows = {
            name: self.compiled.extents[PORTS[name].span].rows(np.array(worlds)) for name in target if name != "body_f"
        }
        write_at_once((target[name], each, source[name][each]) for name, each in rows.items())

    def write_state(self, target: Attached, arrays: Mapping[str, Arr]) -> None:
        """Write some of a state's ports, all at once."""
        write_at_once((target.arrays[name], ..., each) for name, each in arrays.items())

    def reset(
        self,
        target: Attached,
        worlds: Arr,
        keyframe: int | str | None,
        given: dict[str, Arr],
        control: Attached | None,
        flags: int,
    ) -> None:
        """Reset some worlds to what `Starts.ports` gives. With a keyframe, `control` gets its `ctrl`."""
        start = self.starts.ports(worlds, keyframe, given, target.arrays, flags)
        self.backend.reset(start, target, start, self.compiled.choose(worlds), self.compiled.timestep)
        if control is not None and keyframe is not None:
            rows = self.compiled.extents["mujoco:control"].rows(worlds)
            control.arrays["ctrl"][rows] = start.arrays["ctrl"][rows]

    def reset_on_device(self, state: State, mask: object, flags: int) -> bool:
        """Reset some worlds or all to their default start without the host, if possible. Return whether it was."""
        return False

    def check_graphs(self) -> None:
        """Raise an error for the faults in graphs since the last check. On the host there are no graphs."""
