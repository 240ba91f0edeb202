"""All that a solver keeps in order to cast rays."""

from collections.abc import Callable, Collection, Sequence
from typing import Protocol, TypeVar, cast

import numpy as np

from kinestage.errors import UnsupportedPhysicsError
from kinestage.fused.cpu.launch import Chosen
from kinestage.fused.cpu.rays import RayBundle, RayCaster
from kinestage.fused.cpu.transfer import Transfer
from kinestage.fused.kernels.ports import PORTS, Addresses, Mode
from kinestage.fused.kernels.poses import trace_poses
from kinestage.jit.loading import why_no_machine_code
from kinestage.jit.pool import Pool
from kinestage.mjmodel.compile.compiled_model import CompiledModel
from kinestage.mjmodel.compile.edits import Edits
from kinestage.solvers.rays.reading import TakenColumns
from kinestage.solvers.rays.scene import RayScene, ShapeChoice
from kinestage.spatial import IDENTITY, Arr

_MOST_KEPT = 64


class FollowsEdits(Protocol):
    """Something that is worked out from the model."""

    def note_edits(self, keys: frozenset[str], worlds: Arr) -> None:
        """Take note that some columns have changed in some worlds."""


Kept = TypeVar("Kept", bound=FollowsEdits)


class Optics:
    """Kernels, scenes and fixtures, each made when it is first needed.

    Args:
        compiled: The model.
        pool: The threads that cast.
        shared_poses: Those of the bodies that all worlds share, if any.

    Attributes:
        body_q: The poses that `place_bodies` has found, (bodies + 1, 7). The last is the world's own.
    """

    def __init__(self, compiled: CompiledModel, pool: Pool, shared_poses: Arr | None) -> None:
        if reason := why_no_machine_code():
            raise UnsupportedPhysicsError(f"raycast and render need machine code, but {reason}")
        self.compiled, self.model, self.columns = compiled, compiled.model, TakenColumns(compiled)
        self._pool, dtype = pool, self.model.dtype
        self._poser = Transfer(compiled.plans(), dtype, machine_code=True, trace=trace_poses, pool=self._pool)
        # Row -1 is the world's pose both to NumPy and to the kernel.
        self.body_q = np.tile(np.array(IDENTITY, dtype), (self.model.tables.count("body") + 2, 1))[1:]
        self._up = np.eye(3, dtype=dtype)[int(self.model.up_axis)]
        self._arguments = {"body_q": self.body_q.ctypes.data, "up": self._up.ctypes.data}
        self._poses = Addresses(PORTS, {"body_q": self.body_q})
        self._casters: dict[Sequence[str], RayCaster] = {}
        self._kept: dict[object, FollowsEdits] = {}
        self._place_shared(shared_poses)

    def _place_shared(self, poses: Arr | None) -> None:
        if poses is not None:
            self.body_q[self.model.shared_rows("body")] = poses

    def update(self, edits: Edits, chosen: Chosen, names: Collection[str], shared_poses: Arr | None) -> None:
        """Take up edits to numbers, which have changed the fields `names` in the `chosen` worlds."""
        self._place_shared(shared_poses)
        for cohort, places in chosen.items():
            self._poser.update(cohort, places, names)
        for each in self._kept.values():
            each.note_edits(edits.keys, edits.worlds)

    def keep(self, key: object, make: Callable[[], Kept]) -> Kept:
        """Return what was made for a key, unless that was long ago."""
        self._kept[key] = self._kept.pop(key) if key in self._kept else make()
        if len(self._kept) > _MOST_KEPT:
            del self._kept[next(iter(self._kept))]
        return cast(Kept, self._kept[key])

    def place_bodies(self, source: Addresses, worlds: Arr) -> None:
        """Find `body_q` in some worlds of a state."""
        chosen = None if len(worlds) == self.model.world_count else self.compiled.choose(worlds)
        self._poser.run(Mode.STEP, chosen, source.address, target=self._poses.address)

    def cast(self, rays: RayBundle, worlds: Arr, choice: ShapeChoice, results: tuple[str, ...]) -> dict[str, Arr]:
        """Return some of `kernels.rays.RESULTS`, (worlds, rays, ...), at `body_q`."""
        scene = self.keep(choice, lambda: RayScene(self.columns, choice, self.body_q, worlds))
        scene.refresh(self.body_q, worlds)
        if results not in self._casters:
            self._casters[results] = RayCaster(results, self.model.dtype, self._pool)
        return self._casters[results].cast(rays, worlds, scene.arguments | self._arguments, scene.room)
