"""State and control: plain arrays that keep their addresses."""

import contextlib
import copy
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from kinestage.capture import refuse_capture
from kinestage.model.access import Namespace
from kinestage.model.array import Array, is_warp_array, on_host, write_at_once
from kinestage.model.base_model import BaseModel
from kinestage.model.enums import AttributeAssignment
from kinestage.model.extents import Extent, checked_worlds
from kinestage.model.kinematics import zero_coordinates
from kinestage.spatial import Arr

FORMAT = 2
"""The version of the pickled form of models, states and controls."""


_OWN_ATTRIBUTES = frozenset({"model", "sized", "ports"})
_FORCES = ("body_f", "joint_f", "joint_act")


def check_format(version: int, what: str) -> None:
    """Refuse what a later release has saved."""
    if version > FORMAT:
        raise ValueError(f"this {what} was saved in format {version}, and this release reads up to {FORMAT}; upgrade")


class LiveFields:
    """The run-time arrays of one model.

    Attributes:
        arrays: By key, every field. Those whose key starts with `_` are a solver's own.
        sized: For each field whose size only a solver knows, where each world's entries are.
        ports: What a solver keeps in order to find the arrays quickly. It is dropped whenever one is replaced.
    """

    assignment: AttributeAssignment
    model: BaseModel | None
    arrays: dict[str, Array]
    sized: Mapping[str, Extent]
    ports: Any
    mujoco: Any
    _saved: dict[str, Any]  # what a loaded or copied record knows of its model, until it joins one

    def __init__(self, model: BaseModel, given: Mapping[str, Arr] = {}) -> None:
        self._start(model, {})
        tables = model.tables
        for key, column in self._columns(model).items():
            table = tables[column.table]
            if key in given:
                self.replace_field(key, given[key].view(Array))
            elif (
                column.key in table.opened
                or column.key in table.given
                or column.storage.kind == "O"
                or np.any(column.default)
            ):
                self.replace_field(key, tables.present(tables.read(column.key)))
            else:  # pages of zeros cost nothing until they are written
                self.replace_field(key, np.zeros((table.count, *column.shape), tables.dtype(column)).view(Array))
        self._join(model)
        self._place({})

    def _start(self, model: BaseModel | None, saved: dict[str, Any]) -> None:
        vars(self).update(model=model, arrays={}, sized={}, ports=None, _saved=saved, mujoco=Namespace(self, "mujoco"))

    def _columns(self, model: BaseModel) -> dict[str, Any]:
        columns = model.tables.schema.columns.values()
        return {each.live_key or each.key: each for each in columns if each.assignment == self.assignment}

    def replace_field(self, key: str, array: Array) -> None:
        """Make another array the field. Only a change of its size calls for that."""
        self.arrays[key], self.ports = array, None
        prefix, _, name = key.rpartition(":")
        if not key.startswith("_"):
            vars(vars(self).setdefault(prefix, Namespace(self, prefix)) if prefix else self)[name] = array

    def _place(self, known: Mapping[str, Any]) -> None:
        """Move the host's arrays to the model's device, if it has one: into those of `known` that fit."""
        if self.model is None or self.model.placement is None:
            return
        for key, array in list(self.arrays.items()):
            if isinstance(array, Array):
                self.replace_field(key, self.model.placement.array(array, known.get(key)))

    @contextlib.contextmanager
    def on_host(self) -> Iterator[None]:
        """Have NumPy's arrays for a while. Those that were on a device are then written back."""
        known = {key: each for key, each in self.arrays.items() if is_warp_array(each)}
        for key, array in known.items():
            self.replace_field(key, Array.of(array))
        try:
            yield
        finally:
            if known:
                self._place(known)

    def host_copy(self) -> Self:
        """Return this record or, if it is on a device, a copy of it with NumPy's arrays, to read."""
        return self._twin(_host_copy) if any(map(is_warp_array, self.arrays.values())) else self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self.get_field(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.arrays:
            self.set_field(name, value)
        elif name in _OWN_ATTRIBUTES or name.startswith("_"):
            super().__setattr__(name, value)
        else:  # a misspelt field would be written in vain
            self.get_field(name)

    def field_keys(self) -> list[str]:
        """Return the key of every field."""
        return [key for key in self.arrays if not key.startswith("_")]

    def get_field(self, key: str) -> Array:
        """Return an array by key, such as "joint_q" or "mujoco:ctrl"."""
        if key not in self.arrays:
            raise AttributeError(f"{type(self).__name__} has no field {key!r}; it has: {', '.join(self.field_keys())}")
        return self.arrays[key]

    def set_field(self, key: str, values: Any) -> None:
        """Copy values into a field. For an applied force, None is zero."""
        array = self.get_field(key)
        if values is None and key not in _FORCES:
            raise TypeError(f"{key} cannot be None; only {', '.join(_FORCES)} can, to mean no force")
        values = 0.0 if values is None else values
        array.assign(values) if np.ndim(values) else array.fill_(values)

    def check_model(self, model: BaseModel, name: str) -> None:
        """Raise ValueError unless this was made by `model`, or was saved from one of the same structure."""
        if self.model is model:
            return
        if self._saved and self._saved["fingerprint"] == model.fingerprint:
            if self.model is not None:
                _living(self.model).pop(id(self), None)
            self.model, self._saved = model, {}
            with self.on_host():
                self._join(model)
            self._place({})
        elif self.model is None or self.model.identity != model.identity:
            raise ValueError(f"{name} belongs to another model; make one with model.{type(self).__name__.lower()}()")

    def _join(self, model: BaseModel) -> None:
        """Take the precision of a model, which its fingerprint does not cover."""
        columns = self._columns(model)
        for key, array in list(self.arrays.items()):
            if (
                key in columns
                and isinstance(array, Array)
                and array.dtype != (dtype := model.tables.dtype(columns[key]))
            ):
                self.replace_field(key, Array.of(array, dtype))

    def check_structure(self, model: BaseModel, name: str) -> None:
        """Raise ValueError unless this has the bodies and joints of `model`."""
        if self.model is not model and self._structure() != model.fingerprint:
            raise ValueError(f"{name} belongs to a model with other bodies or joints")

    def _structure(self) -> str:
        return str(self._saved["fingerprint"] if self.model is None else self.model.fingerprint)

    def _extents(self) -> dict[str, Extent]:
        """Return where each world's entries are, for every field."""
        if self.model is None:
            return dict(self._saved.get("extents", {}))
        if (type(self), Extent) not in self.model.cache:
            columns = self._columns(self.model)
            self.model.cache[type(self), Extent] = {
                key: self.model.own_extent(each.table) for key, each in columns.items()
            }
        return {**self.model.cache[type(self), Extent], **self.sized}

    def _world_fingerprints(self) -> Arr | None:
        return self._saved.get("world_fingerprints") if self.model is None else self.model.world_fingerprints

    def assign(self, other: "LiveFields") -> None:
        """Copy all of another one of the same structure into this one's arrays."""
        if not all(map(is_warp_array, (*self.arrays.values(), *getattr(other, "arrays", {}).values()))):
            refuse_capture("assign")
        if type(other) is not type(self) or self._structure() != other._structure():
            raise ValueError(f"cannot assign from {other!r}: it is not a {type(self).__name__} of the same structure")
        if self.model is not None and not other.arrays.keys() >= self.arrays.keys():  # it was saved in format 1
            other = copy.deepcopy(other)
            other.check_model(self.model, "it")
        for key, array in other.arrays.items():
            if key in self.arrays and _shape(self.arrays[key]) == _shape(array):
                self.arrays[key][:] = array
            else:
                self.replace_field(key, _host_copy(array))
        self._place({})
        if other.sized and other.sized is not self.sized:
            self.sized, self.ports = other.sized, None

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self._twin(lambda array: array.clone() if is_warp_array(array) else _host_copy(array))

    def _twin(self, copied: Callable[[Any], Any]) -> Self:
        twin = type(self).__new__(type(self))
        twin._start(self.model, {"fingerprint": self._structure()} | self._saved)
        for key, array in self.arrays.items():
            twin.replace_field(key, copied(array))
        twin.sized = self.sized
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "fingerprint": self._structure(),
            "world_fingerprints": self._world_fingerprints(),
            "extents": {key: tuple(extent) for key, extent in self._extents().items()},
            "sized": list(self.sized),
            "arrays": {key: each if isinstance(each, list) else each.numpy() for key, each in self.arrays.items()},
        }

    def __setstate__(self, saved: dict[str, Any]) -> None:
        check_format(saved["format"], type(self).__name__)
        saved = _from_format_1(saved) if saved["format"] == 1 else dict(saved)
        arrays, saved["extents"] = saved.pop("arrays"), {key: Extent(*each) for key, each in saved["extents"].items()}
        self._start(None, saved)
        self.sized = {key: saved["extents"][key] for key in saved["sized"]}
        for key, array in arrays.items():
            self.replace_field(key, _host_copy(array))


def _shape(array: Any) -> tuple[int, ...]:
    return tuple(array.host_shape if is_warp_array(array) else np.shape(array))


def _host_copy(array: Any) -> Any:
    return list(array) if isinstance(array, list) else Array.of(array)


def _from_format_1(saved: dict[str, Any]) -> dict[str, Any]:
    """Format 1 knew no extents, and left out the fields that nobody had read. They are made when a model is joined."""
    carried = {f"_{name}": saved["hidden"][name] for name in ("qpos", "qvel") if name in saved["hidden"]}
    return {"fingerprint": saved["fingerprint"], "arrays": saved["arrays"] | carried, "extents": {}, "sized": []}


class State(LiveFields):
    """Where everything is, and how it moves. Saved with `pickle` or copied with `assign`, it resumes bit for bit.

    Every field is current after a step or a reset.

    Attributes:
        joint_q: Joint coordinates [m, rad or xyzw], (coordinates,). A step starts from these.
        joint_qd: Joint rates [m/s or rad/s], (DOFs,).
        body_q: Pose of each body's origin in the world, (bodies, 7). Writing it or `body_qd` moves kinematic
            root bodies only; for the others, follow the edit with `eval_ik`.
        body_qd: Velocity of the centre of mass [m/s], then spin [rad/s], in world axes, (bodies, 6).
        body_f: Applied force [N], then torque [N·m] about the centre of mass, in world axes, (bodies, 6).
            A step does not clear it.
        mujoco: `time` [s], (worlds,); and `act`, `eq_active`, `history`, `plastic`, `qacc_warmstart`, `sensordata` and
            `tree_asleep`, flat over all worlds, as in MuJoCo.
    """

    assignment = AttributeAssignment.STATE
    joint_q: Array
    joint_qd: Array
    body_q: Array
    body_qd: Array
    body_f: Array

    def _join(self, model: BaseModel) -> None:
        super()._join(model)
        _living(model)[id(self)] = self
        for complete in model.tables.schema.state_completers:
            complete(model, self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = super().__deepcopy__(memo)
        if twin.model is not None:
            _living(twin.model)[id(twin)] = twin
        return twin

    def clear_forces(self) -> None:
        """Set `body_f` to zero."""
        self.body_f.zero_()

    def copy_worlds(self, source: "State", from_worlds: ArrayLike = 0, worlds: ArrayLike | None = None) -> None:
        """Copy all that some worlds of `source` hold to some worlds of this state, which then go on as those would.

        Coordinates are copied as they are. So between worlds that `replicate` has spaced apart, a free or a mocap body
        goes to where it is in the source. What all worlds share is not copied.

        Args:
            source: A state of any model whose chosen worlds have the structure of those here. It may be this state.
            from_worlds: The world to copy to all of `worlds`, or one for each, (len(worlds),).
            worlds: The indices of the worlds to write; None: all.
        """
        refuse_capture("copy_worlds")
        if not isinstance(source, State):
            raise TypeError(f"source must be a State, got {source!r}")
        ours, theirs = self._world_fingerprints(), source._world_fingerprints()
        if ours is None or theirs is None:
            raise ValueError("a state of format 1 must first join its model: use model.state().assign(saved)")
        ids = np.arange(len(ours)) if worlds is None else checked_worlds(worlds, len(ours))
        origins = checked_worlds(from_worlds, len(theirs), "from_worlds", repeats=True)
        if len(origins) not in (1, len(ids)):
            raise ValueError(f"from_worlds must be one world or {len(ids)}, one for each to write; got {len(origins)}")
        origins = origins.repeat(len(ids)) if len(origins) == 1 else origins
        copies = self._rows_to_copy(source, origins, ids, ours[ids] != theirs[origins])
        for key, rows, values in copies:
            if isinstance(self.arrays[key], list):
                for row, value in zip(rows.tolist(), values):
                    self.arrays[key][row] = value
        arrays = [
            (self.arrays[key], rows, values) for key, rows, values in copies if not isinstance(self.arrays[key], list)
        ]
        write_at_once(arrays)

    def _rows_to_copy(self, source: "State", origins: Arr, ids: Arr, unlike: Arr) -> list[tuple[str, Arr, Any]]:
        own, others, copies = self._extents(), source._extents(), []
        for key, array in self.arrays.items():
            if not len(array):
                unlike |= key in others and others[key].sizes[origins] > 0
            elif key not in others:
                raise ValueError(f"source has no field {key!r}")
            else:
                unlike |= own[key].sizes[ids] != others[key].sizes[origins]
                rows, given = others[key].rows(origins), source.arrays[key]
                values = (
                    [given[row] for row in rows.tolist()] if isinstance(given, list) else on_host(given).take(rows, 0)
                )
                copies.append((key, own[key].rows(ids), values))
        if unlike.any():
            at = int(unlike.argmax())
            raise ValueError(
                f"world {origins[at]} of source has other joints, actuators or sensors than world {ids[at]}"
            )
        return copies


def _living(model: BaseModel) -> "weakref.WeakValueDictionary[int, LiveFields]":
    states: weakref.WeakValueDictionary[int, LiveFields] = model.cache.setdefault(State, weakref.WeakValueDictionary())
    return states


def states_of(model: BaseModel) -> list[State]:
    """Return the living states of a model. Other threads may be making more."""
    return [state for ref in _living(model).valuerefs() if isinstance(state := ref(), State)]


class Control(LiveFields):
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
    joint_f: Array
    joint_act: Array
    joint_target_q: Array
    joint_target_qd: Array

    def clear(self, model: BaseModel | None = None) -> None:
        """Set all inputs to zero, with the drive targets at zero displacement, or at `model`'s initial ones."""
        owner = model or self.model
        for key, array in self.arrays.items():
            if not isinstance(array, list) and key != "joint_target_q":
                array.zero_()
        if model is not None:
            model.fetch_edits(["joint_target_q"])
            self.joint_target_q.assign(model.tables.read("joint_target_q"))
        else:
            self.joint_target_q.assign(zero_coordinates(owner) if owner else 0 * on_host(self.joint_target_q))
