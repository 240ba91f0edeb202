"""The kernels around MuJoCo Warp's step, which keep bad worlds out of it and find those that it has failed."""

import mujoco

from kinestage.device import kernel, wp
from kinestage.fused.device.launch import Fault
from kinestage.solvers.backends.warp_model import mjw

_Overflow = mjw.OverflowType
_NEFC, _NARROWPHASE = int(_Overflow.NEFC), int(_Overflow.NARROWPHASE)
_CONTACTS_FULL = int(_Overflow.BROADPHASE | _Overflow.NARROWPHASE | _Overflow.CCD)
_ROWS_FULL, _MATCHES_FULL = int(_Overflow.NEFC | _Overflow.NJMAX_NNZ), int(_Overflow.CONTACT_MATCH)
_HFIELD_FULL, _EPA_FULL, _TACTILE_FULL = int(_Overflow.HFIELD), int(_Overflow.EPA_HORIZON), int(_Overflow.TACTILE)
_BAD_QACC = int(_Overflow.BADQACC)
_DIVERGED, _CONTACTS, _ROWS, _MATCHES = map(int, (Fault.DIVERGED, Fault.CONTACTS, Fault.ROWS, Fault.MATCHES))
_HEIGHT_FIELD, _CONVEX, _TACTILE, _STIFF = map(int, (Fault.HEIGHT_FIELD, Fault.CONVEX, Fault.TACTILE, Fault.STIFF))
_MAXVAL, _MINVAL = float(mujoco.mjMAXVAL), float(mujoco.mjMINVAL)


@wp.func  # type: ignore[untyped-decorator]
def _is_bad(values: wp.array2d[float], place: int) -> bool:
    """Return whether a world has a value that MuJoCo would reject."""
    for i in range(values.shape[1]):  # noqa: SIM110
        if not (wp.abs(values[place, i]) <= _MAXVAL):
            return True
    return False


@wp.func  # type: ignore[untyped-decorator]
def _clear(values: wp.array2d[float], place: int) -> None:
    for i in range(values.shape[1]):
        values[place, i] = 0.0


@wp.struct
class StepRows:
    """The fields of MuJoCo Warp's `Data` that a world's step starts from, (worlds, n) each."""

    qpos: wp.array2d[float]
    qvel: wp.array2d[float]
    act: wp.array2d[float]
    ctrl: wp.array2d[float]
    qacc_warmstart: wp.array2d[float]
    qfrc_applied: wp.array2d[float]
    xfrc_applied: wp.array2d[float]
    mocap_pos: wp.array2d[float]
    mocap_quat: wp.array2d[float]


@wp.struct
class WorldMarks:
    """What is known of a cohort's worlds. All but `status` and `faults`, which are `DeviceCall`'s, go by place."""

    worlds: wp.array[int]  # in the model
    resting: wp.array[wp.bool]  # whether it takes no part in this evaluation
    time: wp.array[wp.float64]  # MuJoCo Warp's own clock is float32
    status: wp.array[wp.int8]
    faults: wp.array[int]
    # The faults that refuse the model, of any cohort; then a cohort and two geoms that are stiff.
    refusal: wp.array[int]


@kernel
def admit(
    rows: StepRows,
    marks: WorldMarks,
    mask: wp.uint64,
    stepping: bool,
    qpos0: wp.array[float],
    time: wp.array[float],
    overflow: wp.array[int],
) -> None:
    """Put the worlds that are left out, have failed or are bad at rest, where their numbers can do no harm."""
    place = wp.tid()
    world = marks.worlds[place]
    resting = marks.status[world] != 0
    if mask != 0 and not resting:
        resting = wp.array(ptr=mask, shape=(marks.status.shape[0],), dtype=wp.int8)[world] == 0
    if not resting:
        resting = _is_bad(rows.qpos, place) or _is_bad(rows.qvel, place) or _is_bad(rows.ctrl, place)
        resting = resting or _is_bad(rows.mocap_pos, place) or _is_bad(rows.mocap_quat, place)
        if resting and stepping:
            marks.status[world] = wp.int8(1)
    marks.resting[place] = resting
    time[place] = float(marks.time[place])
    overflow[place] = 0
    if resting:
        for i in range(qpos0.shape[0]):
            rows.qpos[place, i] = qpos0[i]
        for i in range(rows.mocap_quat.shape[1]):
            rows.mocap_quat[place, i] = wp.where(i % 4 == 0, 1.0, 0.0)
        _clear(rows.qvel, place)
        _clear(rows.act, place)
        _clear(rows.ctrl, place)
        _clear(rows.qacc_warmstart, place)
        _clear(rows.qfrc_applied, place)
        _clear(rows.xfrc_applied, place)
        _clear(rows.mocap_pos, place)


@kernel
def flag_overflow(
    nefc: wp.array[int],
    nacon: wp.array[int],
    ncollision: wp.array[int],
    njmax: int,
    naconmax: int,
    flags: wp.array[int],
) -> None:
    """MuJoCo Warp compares the counts with their buffers only as it integrates."""
    place = wp.tid()
    rows = wp.where(nefc[place] > njmax, _NEFC, 0)
    flags[place] = flags[place] | rows | wp.where(wp.max(nacon[0], ncollision[0]) > naconmax, _NARROWPHASE, 0)


@kernel
def find_stiff(
    marks: WorldMarks,
    cohort: int,
    nacon: wp.array[int],
    places: wp.array[int],
    geoms: wp.array[wp.vec2i],
    efc_address: wp.array2d[int],
    geom_bodyid: wp.array[int],
    invweight: wp.array2d[wp.vec2],
) -> None:
    """Contacts are as soft as their bodies are free to shift. With no such freedom, rounding swamps all motion."""
    i = wp.tid()
    if i < nacon[0] and efc_address[i, 0] >= 0 and not marks.resting[places[i]] and wp.min(geoms[i]) >= 0:
        weights = invweight[places[i] % invweight.shape[0]]
        rigid = weights[geom_bodyid[geoms[i][0]]][0] + weights[geom_bodyid[geoms[i][1]]][0] < _MINVAL
        if rigid:
            before = wp.atomic_or(marks.refusal, 0, _STIFF)
            if (before & _STIFF) == 0:
                marks.refusal[1] = cohort
                marks.refusal[2] = geoms[i][0]
                marks.refusal[3] = geoms[i][1]


@wp.func  # type: ignore[untyped-decorator]
def _if_any(flags: int, among: int, fault: int) -> int:
    return wp.where((flags & among) != 0, fault, 0)  # type: ignore[no-any-return]


@kernel
def judge(rows: StepRows, marks: WorldMarks, stepping: bool, dt: wp.float64, overflow: wp.array[int]) -> None:
    """Turn MuJoCo Warp's flags into faults, and move the clock on."""
    place = wp.tid()
    if marks.resting[place]:
        return
    flags = overflow[place]
    world = marks.worlds[place]
    fault = _if_any(flags, _CONTACTS_FULL, _CONTACTS) | _if_any(flags, _ROWS_FULL, _ROWS)
    fault = fault | _if_any(flags, _MATCHES_FULL, _MATCHES)
    refusal = _if_any(flags, _HFIELD_FULL, _HEIGHT_FIELD) | _if_any(flags, _EPA_FULL, _CONVEX)
    refusal = refusal | _if_any(flags, _TACTILE_FULL, _TACTILE)
    if refusal != 0:
        wp.atomic_or(marks.refusal, 0, refusal)
    if stepping:
        marks.time[place] = marks.time[place] + dt
        fault = fault | _if_any(flags, _BAD_QACC, _DIVERGED)
        for i in range(rows.qvel.shape[1]):
            fault = fault | wp.where(wp.isfinite(rows.qvel[place, i]), 0, _DIVERGED)
    if fault != 0:
        marks.status[world] = wp.int8(1)
        marks.faults[world] = fault


@kernel
def stop_if_refused(refusal: wp.array[int], status: wp.array[wp.int8], faults: wp.array[int]) -> None:
    """A refusal leaves every world as it was."""
    world = wp.tid()
    if refusal[0] != 0:
        status[world] = wp.int8(1)
        faults[world] = refusal[0]


@kernel
def hold(values: wp.array2d[float], columns: wp.array[int], kept: wp.array2d[float], restoring: bool) -> None:
    """Save some columns, or put them back."""
    place, i = wp.tid()
    if restoring:
        values[place, columns[i]] = kept[place, i]
    else:
        kept[place, i] = values[place, columns[i]]
