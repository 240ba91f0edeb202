"""The MuJoCo objects through which generated code calls MuJoCo's own routines, one lane at a time."""

import ctypes
from collections.abc import Iterator

import mujoco
import numpy as np

from kinestage.fused.abi import model_words, offset_of
from kinestage.fused.cpu.guard import Guard, Trap
from kinestage.fused.library import symbol
from kinestage.fused.physics.collision.pairs import MOST_SCENERY_CONTACTS
from kinestage.fused.support import SWEPT_FIELDS, chained_tendons
from kinestage.jit import Buffer, Int, Mask, Value, each_bit, lane_bits, when, where
from kinestage.jit.foreign import get_lane, peek, poke, set_lane

_SYMBOLS = ("mjCOLLISIONFUNC", "mj_tendon", "mj_kinematics", "mj_comPos", "mj_collision")
_MODEL_FIELDS = ("geom_size", "geom_rbound", "geom_aabb", "geom_dataid", "wrap_prm", "tendon_num", *SWEPT_FIELDS)
_DATA_FIELDS = (
    "geom_xpos", "geom_xmat", "site_xpos", "subtree_com", "cdof",
    "ten_length", "ten_J", "ten_wrapadr", "wrap_obj", "wrap_xpos", "qpos", "qvel", "mocap_pos", "mocap_quat",
)  # fmt: skip
_ENTRIES = (*_SYMBOLS, "crowded", "trap", "model", "data", *_MODEL_FIELDS, *_DATA_FIELDS)
_CROWDED = f"fused has room for {MOST_SCENERY_CONTACTS} contacts with static shapes in a world; use backend='native'"


class _ThreadModel:
    """An `mjModel` with its own copy of the fields into which a kernel writes each world's values.

    The other arrays stay the original's, since the meshes can take gigabytes.
    """

    def __init__(self, mj_model: mujoco.MjModel) -> None:
        self.fields = {name: getattr(mj_model, name).copy() for name in _MODEL_FIELDS}
        original, names = ctypes.cast(mj_model._address, ctypes.POINTER(ctypes.c_int64)), model_words()
        anchor = offset_of(mj_model._address, ctypes.c_int64, mj_model.body_parentid.ctypes.data) // 8
        start = anchor - names.index("body_parentid")
        self._struct = np.array(original[: start + len(names)], np.int64)
        for name, values in self.fields.items():
            self._struct[start + names.index(name)] = values.ctypes.data
        self.address: int = self._struct.ctypes.data


class Contexts:
    """A model, an `mjData` and a trap for each thread.

    Attributes:
        address: What `ContextSlot` is given.
    """

    def __init__(self, mj_model: mujoco.MjModel, threads: int) -> None:
        self._mj_model, self._models = mj_model, [_ThreadModel(mj_model) for _ in range(threads)]
        self._data = [mujoco.MjData(mj_model) for _ in range(threads)]
        self._crowded = np.zeros(1, np.int64)
        self._traps, rows, chained = [Trap() for _ in range(threads)], [], chained_tendons(mj_model)
        for model, data, trap in zip(self._models, self._data, self._traps):
            model.fields["tendon_num"][~chained] = 0  # so that mj_tendon passes over the tendons that run in SIMD
            arrays = [*model.fields.values(), *(getattr(data, name) for name in _DATA_FIELDS)]
            objects = self._crowded.ctypes.data, trap.address, model.address, data._address
            rows.append([*map(symbol, _SYMBOLS), *objects, *(array.ctypes.data for array in arrays)])
        self._rows = np.array(rows, np.int64)
        self.address: int = self._rows.ctypes.data

    def take_error(self) -> str:
        """Return an error that MuJoCo has raised since this was last called, or an empty string."""
        messages = [trap.take_message() for trap in self._traps]
        for message, data in zip(messages, self._data):
            if message:
                mujoco.mj_resetData(self._mj_model, data)  # its stack was left as it stood
        crowded, self._crowded[0] = self._crowded[0], 0
        return max(messages) or (_CROWDED if crowded else "")


class ContextSlot:
    """One thread's part of `Contexts`, seen from inside a kernel."""

    def __init__(self, contexts: Int, thread: Int, own_bits: Int) -> None:
        self._own_bits = own_bits
        self._row, self._raised = contexts + thread * (8 * len(_ENTRIES)), Buffer.of([0.0])
        self._guard = Guard(self["trap"])

    def __getitem__(self, name: str) -> Int:
        """Return the address of a symbol, of "model" or "data", or of one of their fields."""
        return peek(self._row + 8 * _ENTRIES.index(name))

    def each_lane(self, lanes: Mask) -> Iterator[Int]:
        """In a `for` statement, visit those of some lanes that are not spare."""
        return each_bit(lane_bits(lanes) & self._own_bits)

    def call(self, function: Int, lane: Int, *integers: Int, double: Value | float = 0.0) -> Int:
        """Call one of MuJoCo's functions of the model and the data for a lane. Return its result, or 0 on an error."""
        result, raised = self._guard.call(function, self["model"], self["data"], *integers, double=double)
        with when(raised > 0):
            set_lane(self._raised, 0, lane, 1.0)
        return result

    def run_out_of_room(self, lanes: Mask) -> None:
        """`Untraced.run_out_of_room`."""
        with when(lanes):
            self._raised[0] = where(lanes, 1.0, self._raised[0])
            poke(self["crowded"], 1)

    def failed(self) -> Mask:
        """Return the lanes for which MuJoCo has raised an error."""
        return self._raised[0] > 0


def write_lane(inputs: list[tuple[Int, Buffer]], lane: Int) -> None:
    """Copy one lane of each (address, buffer) to that address, as doubles."""
    for start, values in inputs:
        for i in range(values.storage.size):
            poke(start + 8 * i, get_lane(values, i, lane), "double")
