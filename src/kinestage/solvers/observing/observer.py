"""A solver's side of contacts and observables: what fills them, and when it must."""

import copy
import weakref
from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np

from kinestage.model.model import Model
from kinestage.model.state import Control, State
from kinestage.solvers.observing.accelerations import FRAME_COLUMNS, body_accelerations, joint_forces
from kinestage.solvers.observing.contacts import RigidContacts, found_contacts
from kinestage.solvers.observing.deferred import DeferredArrays, Snapshot
from kinestage.solvers.observing.observables import FORCES, Observables

_OUTPUTS = {"body_qdd": "qacc", "contact_f": "contacts"} | {name: name for name in FORCES}  # that each needs


class Observer:
    """What a solver still owes to contacts and observables. The solver holds its lock around every call."""

    SUPPORTED = frozenset({*_OUTPUTS, "overflow"})

    def __init__(self) -> None:
        self._owed: weakref.WeakSet[DeferredArrays] = weakref.WeakSet()
        self._frames: Model | None = None  # a copy of the model, with only the edits that the solver has taken up

    def _frames_of(self, solver: Any) -> Model:
        self._frames = self._frames or copy.deepcopy(solver.model)
        return self._frames

    def collide(self, solver: Any, state: State, contacts: RigidContacts) -> None:
        """Give `contacts` those of a state."""
        contacts.snapshot.take_pose(solver, state)
        contacts.follow(contacts.snapshot, self._frames_of(solver))
        self._owed.add(contacts.arrays)
        contacts.arrays.settle_if_held()

    def before_step(
        self, solver: Any, state: State, control: Control | None, dt: float, substeps: int, observables: Observables
    ) -> list[DeferredArrays]:
        """Give observables the values of a step. Return the arrays that `settle_if_held` is then due on."""
        kinds, snapshot = [kind for kind in observables.fields if kind in _OUTPUTS], observables.snapshot
        snapshot.take_step(solver, state, control, dt, substeps, [_OUTPUTS[kind] for kind in kinds])
        owed = [observables.fields[kind] for kind in kinds]
        for kind, arrays in zip(kinds, owed):
            if kind != "contact_f":
                arrays.defer(
                    partial(_fill_from_dofs, kind, snapshot, solver._compiled, self._frames_of(solver)), snapshot
                )
        if "contact_f" in kinds and observables.contacts is not None:
            observables.fields["contact_f"].defer(partial(_fill_contact_f, snapshot), snapshot)
            observables.contacts.follow(snapshot, self._frames_of(solver))
            observables.filled[0] = observables.contacts.generation
            owed.append(observables.contacts.arrays)
        self._owed.update(owed)
        return owed

    def before_edit(self, model: Model, keys: Collection[str]) -> None:
        """Fill all that is owed while the solver still has the model that it is owed for."""
        while self._owed:
            self._owed.pop().settle()
        if self._frames is not None:
            for key in FRAME_COLUMNS.intersection(keys):
                self._frames.set_field(key, model.tables.read(key))


def _fill_from_dofs(kind: str, snapshot: Snapshot, compiled: Any, model: Model, arrays: DeferredArrays) -> None:
    values, convert = snapshot.outputs()[_OUTPUTS[kind]], body_accelerations if kind == "body_qdd" else joint_forces
    arrays.raw(kind)[...] = convert(compiled, model, snapshot.state, values)


def _fill_contact_f(snapshot: Snapshot, arrays: DeferredArrays) -> None:
    found = found_contacts(snapshot, arrays.specs["contact_f"].shape[0])
    arrays.put_rows({"contact_f": -np.hstack([found.force, found.torque])})
