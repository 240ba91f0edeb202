"""Newton's observables: what a step works out on its way, for sensors and programs to read."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from kinestage.errors import UnsupportedPhysicsError
from kinestage.model.array import Array
from kinestage.model.model import Model
from kinestage.solvers.observing.contacts import RigidContacts, contact_room
from kinestage.solvers.observing.deferred import ArraySpec, DeferredArrays, Snapshot

FORCES = ("qfrc_actuator", "qfrc_bias", "qfrc_constraint")


class ObservableKind:
    """The names of observables. `SolverBase.supported_observables` says which a solver has."""

    BODY_QDD, BODY_PARENT_F, CONTACT_F, OVERFLOW = "body_qdd", "body_parent_f", "contact_f", "overflow"
    QFRC_ACTUATOR, QFRC_BIAS, QFRC_CONSTRAINT = FORCES
    QFRC_FRICTIONLOSS, SOLVER_RESIDUAL = "qfrc_frictionloss", "solver_residual"


_KINDS = frozenset(value for name, value in vars(ObservableKind).items() if name.isupper())


class Observables:
    """Values at the start of the latest step that was given this. Those that were not asked for are None.

    Attributes:
        body_qdd: The rate of change of `body_qd` [m/s², rad/s²], (bodies, 6).
        contact_f: For each row of `contacts`, the force [N] on the first shape, then the torque [N·m] at the contact,
            in world axes, (rows, 6).
        qfrc_actuator: [N or N·m], (DOFs,), in the frames of `joint_qd`; likewise `qfrc_bias` and `qfrc_constraint`.
        overflow: Zero, since buffers grow, (worlds,).
    """

    def __init__(
        self,
        model: Model | None = None,
        fields: Mapping[str, DeferredArrays] = {},
        contacts: RigidContacts | None = None,
        filled: list[int] | None = None,
    ) -> None:
        self.model, self.fields, self.contacts, self.snapshot = model, fields, contacts, Snapshot()
        self.filled = filled or [0]  # the generation of `contacts` that `contact_f` is for; subsets share it

    @property
    def kinds(self) -> frozenset[str]:
        """What it holds."""
        return frozenset(self.fields)

    def __getattr__(self, name: str) -> Array | None:
        if name not in _KINDS:
            raise AttributeError(f"there is no observable {name!r}; there are: {', '.join(sorted(_KINDS))}")
        return self.fields[name].lend(name) if name in self.fields else None

    def select(self, kinds: Iterable[str]) -> "Observables":
        """Return some of these observables, with the same arrays. A step that is given them fills only those."""
        wanted = _listed(kinds)
        if missing := [kind for kind in wanted if kind not in self.fields]:
            raise ValueError(f"kinds has {missing[0]!r}; these observables have: {', '.join(self.fields)}")
        return Observables(self.model, {kind: self.fields[kind] for kind in wanted}, self.contacts, self.filled)

    def check(self, model: Model, contacts: object = None) -> None:
        """Raise ValueError unless these are of `model`, and any `contact_f` is for `contacts`, if that is given."""
        if self.model is not model:
            raise ValueError("the observables belong to another model; make them with solver.observables(...)")
        if "contact_f" in self.fields and contacts is not None and contacts is not self.contacts:
            raise ValueError("the observables were made for different Contacts; pass observables.contacts")

    def needed(self, kind: str, model: Model, contacts: RigidContacts | None = None) -> Any:
        """Return one array for a sensor, which does not keep it, or raise an error that says how to get it."""
        self.check(model, contacts)
        if kind not in self.fields:
            raise ValueError(
                f"the observables have no {kind.upper()}; make them with kinds=sensor.solver_observable_kinds"
            )
        if contacts is not None and self.filled[0] not in (0, contacts.generation):
            raise ValueError(
                "the contacts have changed since the step that found their forces; read these before the next "
                "collide, or give collide other Contacts"
            )
        return self.fields[kind].read(kind)


class SolverBase:
    """A model, and the observables of its steps."""

    ObservableKind, Observables = ObservableKind, Observables
    SUPPORTED_OBSERVABLES: frozenset[str] = frozenset()

    def __init__(self, model: Model) -> None:
        self.model, self.device = model, model.device

    @property
    def supported_observables(self) -> frozenset[str]:
        """The kinds that `observables` takes."""
        return self.SUPPORTED_OBSERVABLES

    def validate_observables(self, observables: object, contacts: object = None) -> None:
        """Raise ValueError unless `observables` are of this solver's model and for `contacts`."""
        if not isinstance(observables, Observables):
            raise TypeError(f"observables must be the result of solver.observables(), got {observables!r}")
        observables.check(self.model, contacts)

    def get_max_contact_count(self) -> int:
        """Return a `rigid_contact_max` that the model is unlikely to reach. The solver itself has no limit."""
        return contact_room(self.model)

    def observables(self, kinds: Iterable[str], *, contacts: RigidContacts | None = None) -> "Any":
        """Return `Observables` of some `ObservableKind`s, to pass to `step`. "contact_f" needs `contacts`."""
        wanted, model = _listed(kinds), self.model
        if unknown := [kind for kind in wanted if kind not in self.supported_observables]:
            error = UnsupportedPhysicsError if unknown[0] in _KINDS else ValueError
            raise error(f"kinds has {unknown[0]!r}; the choices are {', '.join(sorted(self.supported_observables))}")
        if "contact_f" in wanted and not isinstance(contacts, RigidContacts):
            raise ValueError(f"contact_f needs contacts=CollisionPipeline(model).contacts(), got {contacts!r}")
        specs = {
            "body_qdd": ArraySpec((model.body_count, 6), model.dtype),
            "contact_f": ArraySpec((contacts.rigid_contact_max if contacts else 0, 6), model.dtype),
            "overflow": ArraySpec((model.world_count,), np.int32),
        } | dict.fromkeys(FORCES, ArraySpec((model.joint_dof_count,), model.dtype))
        return Observables(model, {kind: DeferredArrays({kind: specs[kind]}) for kind in wanted}, contacts)


def _listed(kinds: Iterable[str]) -> list[str]:
    return [kinds] if isinstance(kinds, str) else sorted(kinds)
