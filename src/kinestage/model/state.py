"""State and control.

Arrays are made when first read, and a solver refreshes a derived one after a step only while someone holds it. So a
program pays for the fields that it uses, and every array that it holds stays live.
"""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from kinestage.model import kinematics
from kinestage.model.access import Namespace
from kinestage.model.array import Array
from kinestage.model.enums import AttributeAssignment, BodyFlags
from kinestage.spatial import Arr

if TYPE_CHECKING:
    from kinestage.model.model import Model

FORMAT = 1
"""The version of the pickled form of models, states and controls."""


def check_format(version: int, what: str) -> None:
    """Refuse what a later release has saved."""
    if version > FORMAT:
        raise ValueError(f"this {what} was saved in format {version}, and this release reads up to {FORMAT}; upgrade")


class _Field:
    """A built-in field, quicker to reach than through `__getattr__`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.key = name

    def __get__(self, record: "Record | None", owner: type) -> Array:
        return self if record is None else record.get_field(self.key)  # type: ignore[return-value]

    def __set__(self, record: "Record", values: Any) -> None:
        record.set_field(self.key, values)


class Record:
    """The run-time arrays of one model.

    Attributes:
        arrays: The fields that exist so far, by key.
        hidden: Arrays that only a solver reads. They are copied and saved with the rest.
        views: A solver's cached views of the arrays.
    """

    assignment: AttributeAssignment
    model: "Model | None"
    arrays: dict[str, Array]
    hidden: dict[str, Arr]
    views: Any
    deriver: Callable[[Any, str], bool] | None
    mujoco: Any
    _sources: dict[str, str]
    _fingerprint: str | None = None  # set while a loaded or copied record may join any model of this structure

    def __init__(self, model: "Model") -> None:
        columns = model.tables.schema.columns.values()
        sources = {each.live_key or each.key: each.key for each in columns if each.assignment == self.assignment}
        self._start(model, sources, {}, {})
        for key, source in sources.items():
            # Initial values are taken now, so that later edits to the model leave this record alone.
            table = model.tables[model.tables.schema.columns[source].table]
            if (source in table.opened or source in table.given) and key not in ("body_q", "body_qd"):
                self.arrays[key] = model.tables.present(model.tables.read(source))

    def _start(
        self, model: "Model | None", sources: dict[str, str], arrays: dict[str, Any], hidden: dict[str, Arr]
    ) -> None:
        vars(self).update(_sources=sources, model=model, arrays=arrays, hidden=hidden, views=None, deriver=None)
        vars(self)["mujoco"] = Namespace(self, "mujoco")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if any(key.startswith(name + ":") for key in self._sources):
            return Namespace(self, name)
        return self.get_field(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._sources:
            self.set_field(name, value)
        else:
            super().__setattr__(name, value)

    def field_keys(self) -> list[str]:
        """Return the key of every field."""
        return list(dict.fromkeys([*self._sources, *self.arrays]))

    def get_field(self, key: str) -> Array:
        """Return a live array by key, such as "joint_q" or "mujoco:ctrl"."""
        array = self.arrays.get(key)
        if array is None:
            self._make(key)
            array = self.arrays[key]
        return array

    def _make(self, key: str) -> None:
        if key not in self._sources or self.model is None:
            raise AttributeError(f"{type(self).__name__} has no field {key!r}; it has: {', '.join(self.field_keys())}")
        tables = self.model.tables
        column = tables.schema.columns[self._sources[key]]
        blank = np.full((tables.count(column.table), *column.shape), column.default, tables.dtype(column))
        self.arrays[key] = tables.present(blank)

    def set_field(self, key: str, values: Any) -> None:
        """Copy values into a field."""
        array = self.get_field(key)
        array.assign(values) if np.ndim(values) else array.fill_(values)

    def is_held(self, key: str) -> bool:
        """Return whether anyone else refers to a field's array, or to a view of it."""
        return sys.getrefcount(self.arrays[key]) > _UNHELD or self.arrays[key].base is not None

    def check_model(self, model: "Model", name: str) -> None:
        """Raise ValueError unless this record was made by `model`, or was saved from one of the same structure."""
        if self._fingerprint is not None and self._fingerprint == model.fingerprint:
            self.model, self._fingerprint = model, None
        elif self.model is None or self.model.identity != model.identity:
            raise ValueError(f"{name} belongs to another model; make one with model.{type(self).__name__.lower()}()")

    def check_structure(self, model: "Model", name: str) -> None:
        """Raise ValueError unless this record has the bodies and joints of `model`."""
        if self.model is not model and self._structure() != model.fingerprint:
            raise ValueError(f"{name} belongs to a model with other bodies or joints")

    def _complete(self) -> None:
        for key in self._sources:
            self.get_field(key)

    def assign(self, other: "Record") -> None:
        """Copy all of another record of the same structure into this one's arrays."""
        if type(other) is not type(self) or self._structure() != other._structure():
            raise ValueError(f"cannot assign from {other!r}: it is not a {type(self).__name__} of the same structure")
        if other is self:
            return
        other._complete()
        values = {key: other.get_field(key) for key in {*other.arrays, *self.arrays}}
        for key, array in values.items():
            if key in self.arrays and np.shape(self.arrays[key]) == np.shape(array):
                self.arrays[key][:] = array
            else:
                self.arrays[key] = _copy(array)
        self.hidden = {key: array.copy() for key, array in other.hidden.items()}
        self.views = self.deriver = None

    def _structure(self) -> str:
        return self._fingerprint or (self.model.fingerprint if self.model else "")

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Return an independent record. Unlike a pickled one, it has a model from which to make missing fields."""
        twin = type(self).__new__(type(self))
        twin.__setstate__(self.__getstate__())
        twin.model = self.model
        return twin

    def __getstate__(self) -> dict[str, Any]:
        self._complete()
        arrays = {key: array.numpy() if isinstance(array, Array) else array for key, array in self.arrays.items()}
        saved = {"format": FORMAT, "fingerprint": self._structure(), "sources": self._sources}
        return saved | {"arrays": arrays, "hidden": self.hidden}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        check_format(saved["format"], type(self).__name__)
        arrays = {key: _copy(array) for key, array in saved["arrays"].items()}
        self._start(None, saved["sources"], arrays, {key: array.copy() for key, array in saved["hidden"].items()})
        self._fingerprint = saved["fingerprint"]


def _copy(array: Any) -> Any:
    return list(array) if isinstance(array, list) else Array.of(array)


def _count_unheld() -> int:
    arrays = {"": np.zeros(1)}
    return sys.getrefcount(arrays[""])


_UNHELD = _count_unheld()


class State(Record):
    """Where everything is, and how it moves. Saved with `pickle` or copied with `assign`, it resumes bit for bit.

    Attributes:
        joint_q: Joint coordinates [m, rad or xyzw], (coordinates,). A step starts from these.
        joint_qd: Joint rates [m/s or rad/s], (DOFs,).
        body_q: Pose of each body's origin in the world, (bodies, 7). Writing it or `body_qd` moves kinematic
            root bodies only; for the others, follow the edit with `eval_ik`.
        body_qd: Velocity of the centre of mass [m/s], then spin [rad/s], in world axes, (bodies, 6).
        body_f: Applied force [N], then torque [N·m] about the centre of mass, in world axes, (bodies, 6).
            A step does not clear it.
        mujoco: `time` [s], (worlds,); and `act`, `eq_active`, `history`, `plastic`, `qacc_warmstart` and
            `sensordata`, flat over all worlds, as in MuJoCo.
    """

    assignment = AttributeAssignment.STATE
    joint_q = _Field()
    joint_qd = _Field()
    body_q = _Field()
    body_qd = _Field()
    body_f = _Field()

    def __init__(self, model: "Model") -> None:
        super().__init__(model)
        self.hidden.update(start_q=self.joint_q.numpy().copy(), start_qd=self.joint_qd.numpy().copy())
        self.hidden["enabled"] = np.array(self.arrays.get("mujoco:eq_active", True))

    def field_keys(self) -> list[str]:
        """Return the key of every field."""
        return list(
            dict.fromkeys([*super().field_keys(), *(self.model.tables.schema.state_fillers if self.model else ())])
        )

    def _make(self, key: str) -> None:
        if self.deriver is not None and self.deriver(self, key):
            return
        if self.model is not None and key in self.model.tables.schema.state_fillers:
            self.model.tables.schema.state_fillers[key](self.model, self)
        elif self.model is not None and key in ("body_q", "body_qd"):
            poses, twists = kinematics.forward(self.model, self.hidden["start_q"], self.hidden["start_qd"])
            kinematic = (self.model.tables.read("body_flags") & BodyFlags.KINEMATIC).any()
            for name, values in (("body_q", poses), ("body_qd", twists)):
                if name not in self.arrays:
                    self.arrays[name] = Array.of(values, self.model.dtype)
                    if kinematic:  # so that a solver can tell what was written to it
                        self.hidden[f"seen_{name}"] = values.astype(self.model.dtype)
        else:
            super()._make(key)

    def clear_forces(self) -> None:
        """Set `body_f` to zero."""
        if "body_f" in self.arrays:
            self.arrays["body_f"].zero_()


class Control(Record):
    """The inputs of a step.

    Attributes:
        joint_f: Applied force [N or N·m], (DOFs,). For a free joint, a wrench at the centre of mass in world axes; for
            a ball, a torque in the parent joint frame.
        joint_act: Added to `joint_f`.
        joint_target_q: Drive targets [m, rad or xyzw], (coordinates,).
        joint_target_qd: Drive rates [m/s or rad/s], (DOFs,).
        mujoco: `ctrl`, the inputs of all MuJoCo actuators in authored order, flat over all worlds.
    """

    assignment = AttributeAssignment.CONTROL
    joint_f = _Field()
    joint_act = _Field()
    joint_target_q = _Field()
    joint_target_qd = _Field()

    def clear(self, model: "Model | None" = None) -> None:
        """Set all inputs to zero, with the drive targets at zero displacement, or at `model`'s initial ones."""
        owner = model or self.model
        for key, array in self.arrays.items():
            if isinstance(array, Array) and key != "joint_target_q":
                array.zero_()
        if model is not None:
            self.joint_target_q.assign(model.tables.read("joint_target_q"))
        else:
            self.joint_target_q.assign(kinematics.zero_coordinates(owner) if owner else 0 * self.joint_target_q)
