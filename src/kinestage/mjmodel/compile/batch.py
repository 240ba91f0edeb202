"""MuJoCo's `Batch`, filled with each world's own values."""

import copy
import ctypes
import os
import weakref
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import MODEL_FIELDS, Batch

from kinestage.mjmodel.compile.messages import muted
from kinestage.spatial import Arr

CONSTANT_INPUTS = frozenset(mujoco.MjModel._setconst_inputs)
"""The fields that MuJoCo derives constants from."""

_SLEEP = mujoco.mjtEnableBit.mjENBL_SLEEP.value
_threaded: "weakref.WeakSet[Batch]" = weakref.WeakSet()


def _abandon_threaded() -> None:
    """A forked child has none of a batch's threads, and would wait for them for ever if it freed the batch."""
    for batch in list(_threaded):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(batch))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_threaded)


class WorldModels:
    """The `MjModel` of each of some worlds, with its derived constants, held by a `Batch` in which nothing sleeps.

    Args:
        mj_model: What the worlds have in common.
        values: Their own fields, (1 or worlds, ...). Those that `MjModel` lacks are passed over.
        count: How many there are.
        threads: The batch's.
    """

    def __init__(self, mj_model: mujoco.MjModel, values: Mapping[str, Arr], count: int, threads: int = 1) -> None:
        self._flags = mj_model.opt.enableflags
        if self._flags & _SLEEP:
            mj_model = copy.copy(mj_model)
            mj_model.opt.enableflags &= ~_SLEEP
        self._common, self._values = mj_model, {name: each for name, each in values.items() if name in MODEL_FIELDS}
        self.batch = Batch(mj_model, count, min(threads, count))
        if self.batch.nthread > 1:
            _threaded.add(self.batch)
        self._timestep = mj_model.opt.timestep
        self._scratch: Any = None
        self.update(None, self._values)

    def update(self, places: Arr | None, names: Collection[str]) -> None:
        """Take up the present values of some fields, in some worlds or in all."""
        chosen = slice(None) if places is None else places
        for name in self._values.keys() & names:
            values = self._values[name][chosen]
            self.batch.expand(name)[chosen, *map(slice, values.shape[1:2])] = values  # clutches come after these
        if not CONSTANT_INPUTS.isdisjoint(names):
            with muted:
                self.batch.set_const(None if places is None else np.sort(places))
            if "geom_dataid" in self._values:
                self._restore_radii(np.arange(self.batch.nsim)[chosen])

    def _restore_radii(self, places: Arr) -> None:
        """`Batch.set_const` gives each mesh the bounding radius that it has in the common model."""
        meshes = np.ix_(places, self._common.geom_type == mujoco.mjtGeom.mjGEOM_MESH.value)
        self.batch.expand("geom_rbound")[meshes] = self._values["geom_rbound"][meshes]
        if self._flags & _SLEEP:  # its threshold follows from the radii
            lengths, data = self.batch.expand("dof_length"), mujoco.MjData(self._common)
            for place, model in zip(places, self.each(places.tolist())):
                with muted:
                    mujoco.mj_setConst(model, data)
                lengths[place] = model.dof_length

    def set_timestep(self, dt: float) -> None:
        """Give all worlds a timestep [s]."""
        if dt != self._timestep:
            self.batch.expand("opt.timestep")[:] = dt
            self._timestep = dt

    def field(self, name: str) -> Arr:
        """Return a field of each world, (1 or worlds, ...)."""
        values = self.batch.expanded(name)
        return np.asarray(getattr(self._common, name)[None] if values is None else values)

    def varying(self) -> dict[str, Arr]:
        """Return the real fields and asset ids that have a value for each world, the derived ones included."""
        found = (
            {name: self.batch.expanded(name) for name in sorted(MODEL_FIELDS - {"opt.timestep"})}
            if self._values
            else {}
        )
        return {
            name: each
            for name, each in found.items()
            if each is not None and (each.dtype.kind == "f" or name == "geom_dataid")
        }

    def each(self, places: Collection[int] | None = None) -> Iterator[Any]:
        """Yield the `MjModel` of some worlds or of all, with sleep as it was given. Each is valid until the next."""
        # MuJoCo counts the bodies with gravity compensation among a model's sizes, which a reused one must keep.
        for place in range(self.batch.nsim) if places is None else places:
            if self._scratch is None or self._values:
                self._scratch = self.batch.get_model(place, None if "body_gravcomp" in self._values else self._scratch)
            self._scratch.opt.enableflags, self._scratch.opt.timestep = self._flags, self._timestep
            yield self._scratch
