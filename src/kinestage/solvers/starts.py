"""What worlds are reset to. A reset's kernel takes it as its source."""

from collections.abc import Collection, Mapping

import mujoco
import numpy as np

from kinestage.errors import InvalidPhysicsError
from kinestage.fused.cpu.launch import Chosen
from kinestage.fused.kernels.ports import CONTROL_PORTS, PORTS, STATE_PORTS, Addresses
from kinestage.mjmodel.compile.batch import WorldModels
from kinestage.mjmodel.compile.compiled_model import CompiledModel
from kinestage.mjmodel.frames import EQ
from kinestage.model.enums import MAXVAL, StateFlags
from kinestage.model.kinematics import zero_coordinates
from kinestage.solvers.keyframes import KeyValue, key_values
from kinestage.spatial import POSE_FROM_MUJOCO, Arr

_PRESET_FROM = ("qpos0", "qpos_spring", "tendon_lengthspring", "sensor_interval", "sensor_delay", "actuator_delay")
_START_FROM = frozenset({*_PRESET_FROM, "body_pos", "body_quat"})
_KEPT_WITHOUT = {
    StateFlags.JOINT_Q: ("joint_q", "qpos", "body_q"),
    StateFlags.JOINT_QD: ("joint_qd", "qvel", "body_qd"),
    StateFlags.BODY_F: ("body_f",),
}


def start_arrays(compiled: CompiledModel) -> dict[str, Arr]:
    """Return zeros for each port of a state, with `eq_active` as the model has it."""
    model, arrays = compiled.model, {}
    for name, port in STATE_PORTS.items():
        rows = model.tables.count("body") if port.span == "body" else compiled.extents[port.span].total
        arrays[name] = np.zeros((rows, port.entries) if port.entries > 1 else rows, port.dtype(model.dtype))
    return arrays | {"eq_active": np.array(model.tables.read(EQ + "enabled"))}


def write_start(compiled: CompiledModel, index: int, places: Arr, arrays: dict[str, Arr]) -> None:
    """Write what does not start at zero, apart from the joints, for some worlds of a cohort."""
    cohort = compiled.cohorts[index]
    mj_model, chart, layout = cohort.mj_model, cohort.translation.chart, cohort.translation.layout

    def put(name: str, values: Arr | float, columns: Arr | list[int] | slice = slice(None)) -> None:
        arrays[name][compiled.rows(index, places, PORTS[name].span)[:, columns]] = values

    sleeps = compiled.extents["nsleeper"].sizes[cohort.ids[0]] > 0
    put("qpos", cohort.field("qpos0", places) if sleeps else np.nan)  # a tree that starts asleep elsewhere wakes
    if sleeps:
        put("tree_asleep", mujoco.MjData(mj_model).tree_asleep)
    for name in ("body_q", "body_qd") if chart.kinematic_roots else ():
        put(name, np.nan, [place.body - chart.shared_bodies for place in chart.kinematic_roots])
    if chart.mocap:
        bodies = np.array([link.row for link in chart.mocap])
        parts = [cohort.field(name, places)[:, layout.ids["body"][bodies]] for name in ("body_pos", "body_quat")]
        count = max(map(len, parts))
        poses = np.concatenate([np.broadcast_to(each, (count, *each.shape[1:])) for each in parts], -1)
        put("body_q", poses[..., POSE_FROM_MUJOCO], bodies - chart.shared_bodies)
    if mj_model.nhistory or mj_model.nplastic:
        own = {name: cohort.values[name][places] for name in _PRESET_FROM if name in cohort.values}
        models = WorldModels(mj_model, own, len(places) if own else 1)
        models.set_timestep(compiled.timestep)
        models.batch.reset(stage=mujoco.mjtStage.mjSTAGE_NONE.value)
        for name in ("history", "plastic"):
            put(name, models.batch.bind(name))


def kept_ports(flags: int, given: Collection[str]) -> list[str]:
    """Return the ports that a reset takes from the state itself, given its `StateFlags` and the joints it is given."""
    kept = [names for flag, names in _KEPT_WITHOUT.items() if not flags & flag and names[0] not in given]
    return [name for names in kept for name in names]


class Starts:
    """The source and the control of each reset of a compiled model.

    Attributes:
        arrays: By port, the start without a keyframe. Its joints are those of each world's last reset.
    """

    def __init__(self, compiled: CompiledModel) -> None:
        self._compiled, self._model = compiled, compiled.model
        self.arrays = start_arrays(compiled)
        for index, cohort in enumerate(compiled.cohorts):
            write_start(compiled, index, np.arange(len(cohort.ids)), self.arrays)
        self.arrays |= {name: np.array(self._model.tables.read(port.key)) for name, port in CONTROL_PORTS.items()}
        self._in_quaternion = (
            np.convolve(zero_coordinates(self._model), np.ones(4))[3:] > 0
            if self._model.joint_coord_count
            else np.zeros(0, bool)
        )
        self._unedited: dict[str, Arr] = {}
        self._ports = Addresses(PORTS, self.arrays)
        self._keys: dict[tuple[int, int | str], list[KeyValue]] = {}
        self._keyed = {name: np.zeros_like(each) for name, each in self.arrays.items()}

    def update(self, worlds: Arr, columns: Collection[str], chosen: Chosen, fields: Collection[str]) -> None:
        """Take up edits to some columns in some worlds, which have changed some fields in the `chosen` ones."""
        for name, port in CONTROL_PORTS.items():
            if port.key in columns:
                rows = self._compiled.extents[port.span].rows(worlds)
                self.arrays[name][rows] = self._model.tables.read(port.key, rows)
        if any(key.startswith("mujoco:key_") for key in columns):
            self._keys.clear()
        for index, places in chosen.items() if not _START_FROM.isdisjoint(fields) else ():
            write_start(self._compiled, index, places, self.arrays)

    def ports(
        self, worlds: Arr, keyframe: int | str | None, given: dict[str, Arr], state: Mapping[str, Arr], flags: int
    ) -> Addresses:
        """Return the start of some worlds, as a state and a control in one.

        Args:
            worlds: Their indices.
            keyframe: A keyframe's label or index, or None for the model's `joint_q` and `joint_qd` as they are now.
            given: Values of "joint_q" or "joint_qd" that take the place of either, one world after another.
            state: The arrays of the state, for what `flags` leaves as it is.
            flags: `StateFlags`.
        """
        arrays, extents = self.arrays, self._compiled.extents
        joints = {name: extents[PORTS[name].span].rows(worlds) for name in ("joint_q", "joint_qd")}
        for name, rows in joints.items():
            values = given[name] if name in given else self._initial(name).take(rows)
            self._check(name, rows, values, "" if name in given else "the model's ")
            arrays[name][rows] = values
        if keyframe is None and flags == StateFlags.ALL:
            return self._ports
        if keyframe is not None:
            arrays = self._with_keyframe(worlds, keyframe)
            for name, values in given.items():
                arrays[name][joints[name]] = values
        return Addresses(PORTS, arrays | {name: state[name] for name in kept_ports(flags, given)})

    def _check(self, name: str, rows: Arr, values: Arr, whose: str) -> None:
        sound: Arr = np.abs(values) <= MAXVAL
        problem = "is not finite"
        if name == "joint_q" and sound.all():
            turns = self._in_quaternion.take(rows)
            rows, sound = rows[turns][::4], np.asarray(values[turns].reshape(-1, 4).any(1))
            problem = "has a zero quaternion"
        if not sound.all():
            world = self._model.worlds_of(PORTS[name].span)[rows[sound.argmin()]]
            raise InvalidPhysicsError(f"{whose}{name} {problem} for world {world}")

    def _initial(self, key: str) -> Arr:
        tables = self._model.tables
        if key in tables[PORTS[key].span].opened:
            return tables.read(key)
        if key not in self._unedited:
            self._unedited[key] = tables.read(key)
        return self._unedited[key]

    def _with_keyframe(self, worlds: Arr, keyframe: int | str) -> dict[str, Arr]:
        compiled, chosen = self._compiled, self._compiled.choose(worlds)
        for index in chosen:
            if (index, keyframe) not in self._keys:
                self._keys[index, keyframe] = key_values(compiled.cohorts[index], keyframe)
        values = [(index, places, each) for index, places in chosen.items() for each in self._keys[index, keyframe]]
        touched = {each.port for *_, each in values}
        for name in touched:
            rows = compiled.extents[PORTS[name].span].rows(worlds)
            self._keyed[name][rows] = self.arrays[name][rows]
        for index, places, (name, columns, each) in values:
            starts = compiled.extents[PORTS[name].span].starts[compiled.cohorts[index].ids[places]]
            self._keyed[name][starts[:, None] + columns] = each if len(each) == 1 else each[places]
        return self.arrays | {name: self._keyed[name] for name in touched}
