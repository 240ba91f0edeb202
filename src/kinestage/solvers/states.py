"""The fields of a state whose sizes MuJoCo's compiler decides."""

from collections.abc import Mapping

import numpy as np
from mujoco import mjtDyn, mjtEnableBit

from kinestage.errors import KinestageError
from kinestage.fused.kernels.ports import MUJOCO_SPANS, PORTS, STATE_PORTS, Addresses
from kinestage.mjmodel.compile.compiled_model import CompiledModel
from kinestage.model.array import Array
from kinestage.model.enums import BodyFlags
from kinestage.model.extents import Extent
from kinestage.model.model import Model
from kinestage.model.state import LiveFields, State
from kinestage.solvers.backends.native import native_backend
from kinestage.solvers.starts import start_arrays, write_start
from kinestage.spatial import Arr

_SIZED = {name: port for name, port in STATE_PORTS.items() if port.span in MUJOCO_SPANS}
_INTERPRETED_WORLDS = 256  # up to here, a new state's sensors are found sooner without LLVM
_NEED_THE_COMPILER = (
    *("mujoco:actuator_history", "mujoco:actuator_delay", "mujoco:jnt_springyield", "mujoco:tendon_springyield"),
)


def arrays_of(fields: LiveFields) -> dict[str, Arr]:
    """Return the arrays of a state or a control by port."""
    return {name: fields.arrays[port.key].numpy() for name, port in PORTS.items() if port.key in fields.arrays}


def ports_of(fields: LiveFields) -> Addresses:
    """Return the same as a table for a kernel."""
    return Addresses(PORTS, arrays_of(fields))


def compiled_now(model: Model) -> CompiledModel:
    """Return the model as it is now, compiled: by its latest solver, unless there have been edits since."""
    known: CompiledModel | None = model.cache.get(CompiledModel)
    if known is None or known.watch.edits().keys:
        known = model.cache[CompiledModel] = CompiledModel(model, known.overrides if known else {})
    return known


def sized_fields(model: Model, extents: Mapping[str, Extent]) -> Mapping[str, Extent]:
    """Return `State.sized` for extents by span. As long as the sizes stay the same, it is the same object."""
    sized, known = {port.key: extents[port.span] for port in _SIZED.values()}, model.cache.get("sized")
    if known is None or not all(np.array_equal(extent.sizes, known[key].sizes) for key, extent in sized.items()):
        known = model.cache["sized"] = sized
    return known


def complete_state(model: Model, state: State) -> None:
    """Give a new state, or one that was saved in format 1, the fields that it lacks."""
    if state.sized:
        return
    if _needs_the_compiler(model):
        try:
            fit_state(compiled_now(model), state)
            return
        except KinestageError:  # a solver will say why; until then the state serves for kinematics and stages
            pass
    nothing = Extent.packed(np.zeros(model.world_count, np.int64))
    extents = dict.fromkeys(MUJOCO_SPANS, nothing) | {
        "nq": model.extent("joint_coord"),
        "nv": model.extent("joint_dof"),
    }
    _resize(state, sized_fields(model, extents), model.dtype)


def _needs_the_compiler(model: Model) -> bool:
    """Return False only if a state has nothing beyond a position, a velocity and a warm start for each joint."""
    read, count = model.tables.read, model.tables.count
    compiled = model.cache.get(CompiledModel)
    flags = (compiled.overrides if compiled else {}).get("mujoco:enableflags", read("mujoco:enableflags")[0])
    return bool(
        count("mujoco:sensor")
        or count("joint") != count("body")
        or flags & mjtEnableBit.mjENBL_SLEEP.value
        or (read("body_flags") & BodyFlags.KINEMATIC).any()
        or (read("mujoco:actuator_dyntype") != mjtDyn.mjDYN_NONE.value).any()
        or any(
            key in model.tables.keys(model.tables.schema.columns[key].table) and read(key).any()
            for key in _NEED_THE_COMPILER
        )
    )


def fit_state(compiled: CompiledModel, state: State) -> None:
    """Give a state's fields the compiled sizes. A world keeps what still fits, and starts the rest anew."""
    with state.on_host():
        _fit_on_host(compiled, state)


def _fit_on_host(compiled: CompiledModel, state: State) -> None:
    model, is_new = compiled.model, _SIZED["qvel"].key not in state.arrays and "mujoco:act" not in state.arrays
    missing = _resize(state, sized_fields(model, compiled.extents), model.dtype)
    arrays = arrays_of(state)
    if missing:
        start = start_arrays(compiled)
        for index, places in compiled.choose(np.unique(np.concatenate(list(missing.values())))).items():
            write_start(compiled, index, places, start)
        for name, worlds in missing.items():
            rows = compiled.extents[PORTS[name].span].rows(worlds)
            arrays[name][rows] = start[name][rows]
    if not is_new:
        _remember_kinematic_starts(compiled, arrays)
    if "sensordata" in missing or (is_new and _starts_by_a_reset(compiled)):
        backend = native_backend(compiled, 1, machine_code=model.world_count > _INTERPRETED_WORLDS)
        ports, control = ports_of(state), ports_of(model.control().host_copy())
        backend.reset(
            ports, ports, control, None if is_new else compiled.choose(missing["sensordata"]), compiled.timestep
        )


def _starts_by_a_reset(compiled: CompiledModel) -> bool:
    return compiled.extents["nsleeper"].total > 0 or any(
        each.translation.chart.kinematic_roots for each in compiled.cohorts
    )


def _remember_kinematic_starts(compiled: CompiledModel, arrays: dict[str, Arr]) -> None:
    """A write to a kinematic body is told from one to its joint by `qpos`, which a state may not have yet."""
    for index, cohort in enumerate(compiled.cohorts):
        if cohort.translation.chart.kinematic_roots:
            places = np.arange(len(cohort.ids))
            places = places[np.isnan(arrays["qpos"][compiled.rows(index, places, "nq")[:, 0]])]
            if len(places):
                arrays["qpos"][compiled.rows(index, places, "nq")] = cohort.field("qpos0", places)


def _resize(state: State, sized: Mapping[str, Extent], real: np.dtype) -> dict[str, Arr]:
    """Replace the fields that have other sizes, and return by port the worlds whose entries were not kept."""
    missing = {}
    for name, port in _SIZED.items():
        extent, old, known = sized[port.key], state.arrays.get(port.key), state.sized.get(port.key)
        if known is None and old is not None and len(old) == extent.total:  # it was saved in format 1
            known = extent
        kept = np.zeros(len(extent.sizes), bool) if known is None else known.sizes == extent.sizes
        if old is not None and kept.all() and old.dtype == port.dtype(real):
            continue
        array = np.full(extent.total, np.nan, real) if name == "qpos" else np.zeros(extent.total, port.dtype(real))
        if old is not None and known is not None:
            array[extent.rows(np.flatnonzero(kept))] = old[known.rows(np.flatnonzero(kept))]
        state.replace_field(port.key, array.view(Array))
        if len(worlds := np.flatnonzero(~kept & (extent.sizes > 0))):
            missing[name] = worlds
    state.sized = sized
    return missing
