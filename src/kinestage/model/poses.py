"""Body poses and velocities of a whole model, by one kernel that reads the model's columns as it runs."""

import functools
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kinestage.capture import refuse_capture
from kinestage.jit import Int, Real, exact, loading, loop
from kinestage.jit.cache import source_digest
from kinestage.jit.foreign import broadcast, peek, poke
from kinestage.model.array import editing
from kinestage.model.base_model import BaseModel
from kinestage.model.enums import BodyFlags
from kinestage.model.kinematics import flat, mocap_bodies, selected_joints
from kinestage.model.state import State
from kinestage.model.walk import Skeleton, place_child
from kinestage.spatial import Arr

_INTEGERS = ("joint_parent", "joint_child", "joint_qd_start", "joint_dof_dim", "joint_dof_type", "joint_dof_coord")
_REALS = {"joint_X_p": 7, "joint_X_c": 7, "joint_axis": 3, "joint_anchor": 3, "body_com": 3}
_CALL = struct.Struct("6q")  # how many joints, their list, joint_q, joint_qd, body_q and body_qd
_INTERPRETED_BODIES = 200  # up to here, one pass in Python is quicker than loading LLVM


class _Doubles:
    """Float64 numbers at an address, with the part of a `Buffer`'s interface that the walk uses."""

    def __init__(self, address: Int) -> None:
        self._address = address

    def read(self, count: int, at: Int) -> list[Real]:
        return [peek(self._address + 8 * at + 8 * i, "lanes") for i in range(count)]

    def write(self, values: Any, at: Int) -> None:
        for i, value in enumerate(values):
            poke(self._address + 8 * at + 8 * i, broadcast(value) if isinstance(value, float) else value, "lanes")


def _trace(columns: Int, call: Int) -> None:
    addresses = {key: peek(columns + 8 * i) for i, key in enumerate((*_INTEGERS, *_REALS))}

    def integers(key: str, width: int = 1) -> Callable[[Int], Int]:
        return lambda row: sum(peek(addresses[key] + 4 * width * row + 4 * i, "int32") for i in range(width))

    def reals(key: str) -> Callable[[Int], tuple[Real, ...]]:
        return lambda row: tuple(_Doubles(addresses[key]).read(_REALS[key], _REALS[key] * row))

    skeleton = Skeleton(*(integers(key, 1 + (key == "joint_dof_dim")) for key in _INTEGERS), *map(reals, _REALS))
    count, joints, *arrays = (peek(call + 8 * i) for i in range(6))
    with exact():
        for index in loop(count):
            place_child(skeleton, peek(joints + 8 * index), *map(_Doubles, arrays))


@functools.cache
def _kernel(*, machine_code: bool) -> Callable[[int, int], None]:
    """Both forms give the same bits."""
    if not machine_code or loading.why_no_machine_code():
        return loading.load_interpreted(_trace, np.float64, 1)
    here = Path(__file__).parent
    kernel = loading.load_kernel(_trace, ("poses", source_digest(here, here.parent / "spatial.py")), np.float64, 1)
    return lambda columns, call: kernel.function(0, columns, call)  # it keeps nothing in a workspace


class _Walker:
    """A model's columns as the kernel reads them. One that is open for editing is read where it lies."""

    def __init__(self, model: BaseModel) -> None:
        tables = self._tables = model.tables
        self._arrays = {key: np.ascontiguousarray(tables.read(key), np.int32) for key in _INTEGERS}
        self._arrays |= {key: np.ascontiguousarray(tables.read(key), np.float64) for key in _REALS}
        self._opened = [(key, tables[tables.schema.columns[key].table].opened) for key in _REALS]
        self._addresses = np.array([each.ctypes.data for each in self._arrays.values()], np.int64)
        self._address, self._in_place = self._addresses.ctypes.data, set[str]()
        self.children = self._arrays["joint_child"]
        self.order = np.concatenate([np.zeros(0, np.int64), *model.topology.levels])
        self.order = _by_world(self.order, model.worlds_of("body")[self.children[self.order]])
        self.dynamic = self.order[~mocap_bodies(model)[self.children[self.order]]]

    def run(self, joints: Arr, arrays: tuple[Arr, ...], *, machine_code: bool) -> None:
        for place, (key, opened) in enumerate(self._opened, len(_INTEGERS)):
            if key in opened and key not in self._in_place:
                if opened[key].dtype == np.float64:
                    self._addresses[place] = opened[key].ctypes.data
                    self._in_place.add(key)
                else:
                    self._arrays[key][...] = opened[key]
        doubles = [np.ascontiguousarray(each, np.float64) for each in arrays]
        call = np.frombuffer(_CALL.pack(len(joints), *map(_address, (joints, *doubles))), np.int64)
        _kernel(machine_code=machine_code)(self._address, _address(call))
        for array, result in zip(arrays[2:], doubles[2:]):
            if array.dtype != np.float64:
                array[...] = result


def _address(array: Arr) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


def _by_world(joints: Arr, worlds: Arr) -> Arr:
    """Keep a world's joints together, so that its bodies stay in the cache. The shared ones come first."""
    return joints[np.argsort(worlds, kind="stable")]


def _walker(model: BaseModel) -> _Walker:
    if _Walker not in model.cache:
        model.cache[_Walker] = _Walker(model)
    walker: _Walker = model.cache[_Walker]
    return walker


def forward(
    model: BaseModel, q: Arr, qd: Arr, kept: Arr | None = None, start: tuple[Arr, Arr] | None = None
) -> tuple[Arr, Arr]:
    """Return float64 `body_q` and `body_qd` for joint coordinates and rates.

    Bodies in the mask `kept`, and those with no joint, stay as in `start`: by default the model's two columns.
    """
    walker, read = _walker(model), model.tables.read
    poses, twists = (np.array(each, np.float64) for each in start or (read("body_q"), read("body_qd")))
    joints = walker.order if kept is None else walker.order[~kept[walker.children[walker.order]]]
    walker.run(joints, (q, qd, poses, twists), machine_code=start is not None or len(poses) > _INTERPRETED_BODIES)
    return poses, twists


def eval_fk(
    model: BaseModel,
    joint_q: ArrayLike,
    joint_qd: ArrayLike,
    state: State,
    mask: ArrayLike | None = None,
    indices: ArrayLike | None = None,
    body_flag_filter: int = BodyFlags.ALL,
    *,
    joint_mask: ArrayLike | None = None,
) -> None:
    """Fill `state.body_q` and `state.body_qd` from joint coordinates and rates.

    Args:
        model: The model.
        joint_q: Coordinates [m, rad or xyzw], (coordinates,).
        joint_qd: Rates [m/s or rad/s], (DOFs,).
        state: The state to fill. A kinematic body that is fixed to the world keeps the pose that it has there.
        mask: Which articulations to update, (articulations,).
        indices: The same, as indices.
        body_flag_filter: Update only bodies with one of these `BodyFlags`.
        joint_mask: Which joints' children to update, (joints,).
    """
    refuse_capture("eval_fk")
    model.fetch_edits()
    walker, count = _walker(model), model.tables.count
    q, qd = flat(joint_q, count("joint_coord"), "joint_q"), flat(joint_qd, count("joint_dof"), "joint_qd")
    joints = walker.order
    if state is not model:  # type: ignore[comparison-overlap]
        state.check_structure(model, "the state")
        flags_edited = "body_flags" in model.tables["body"].opened
        joints = joints[~mocap_bodies(model)[walker.children[joints]]] if flags_edited else walker.dynamic
    if not (mask is None and indices is None and joint_mask is None and body_flag_filter == BodyFlags.ALL):
        joints = joints[selected_joints(model, mask, indices, body_flag_filter, joint_mask)[joints]]
    with editing(state.body_q) as poses, editing(state.body_qd) as twists:
        walker.run(joints, (q, qd, poses, twists), machine_code=True)
