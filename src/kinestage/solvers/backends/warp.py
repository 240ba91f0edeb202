"""The warp backend: MuJoCo Warp, on Warp's CPU device."""

import contextlib
import copy
import dataclasses
import functools
import os
import threading
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import mujoco
import numpy as np

from kinestage.errors import MissingExtraError, UnsupportedPhysicsError
from kinestage.fused.cpu.launch import CohortPlan
from kinestage.fused.cpu.transfer import blank_rows
from kinestage.mjmodel.compile.batch import WorldModels
from kinestage.solvers.backends.transferred import Transferred
from kinestage.spatial import Arr

try:
    import mujoco_warp as mjw
    import warp as wp
except ImportError as error:
    raise MissingExtraError.of("the warp backend", "warp") from error

_Overflow = mjw.OverflowType
_CONTACTS_FULL = _Overflow.BROADPHASE | _Overflow.NARROWPHASE | _Overflow.CCD
_ROWS_FULL = _Overflow.NEFC | _Overflow.NJMAX_NNZ
_CANNOT_GROW = {
    _Overflow.HFIELD: f"a shape touches more than {mujoco.mjMAXCONPAIR} triangles of a height field",
    _Overflow.EPA_HORIZON: "a convex collision outgrew its fixed buffer",
    _Overflow.TACTILE: "a tactile sensor touches too many shapes",
}
_MAX_ROOM = 1 << 16  # contacts, rows or sensor matches per world

# MuJoCo Warp leaves out the code for a force if these are zero in the model that it is given.
_SWITCHES = {"body_mass", "body_gravcomp", "opt.wind", "opt.density", "opt.viscosity", "dof_frictionloss"}
_SWITCHES |= {"tendon_stiffness", "tendon_stiffnesspoly", "tendon_damping", "tendon_dampingpoly", "tendon_frictionloss"}
_SWITCHES |= {"actuator_gainprm", "actuator_biasprm", "geom_adhesion", "pair_adhesion", "geom_surfacevel"}
_STATE = ("qpos", "qvel", "act", "history", "plastic", "qacc_warmstart")
_INPUTS = ("ctrl", "eq_active", "mocap_pos", "mocap_quat", "qfrc_applied", "xfrc_applied")

_lock = threading.RLock()  # Warp's device and log level belong to the whole process


@functools.cache
def _start_warp() -> None:
    """Warp's C library reports a missing CUDA driver straight to descriptor 2, and has no switch for that."""
    with open(os.devnull, "wb") as nowhere, open(os.dup(2), "wb") as stderr:
        os.dup2(nowhere.fileno(), 2)
        try:
            wp.init()
        finally:
            os.dup2(stderr.fileno(), 2)


@contextlib.contextmanager
def _quietly_on_cpu() -> Iterator[None]:
    with _lock, wp.ScopedLogLevel(wp.LOG_ERROR):
        _start_warp()
        with wp.ScopedDevice("cpu"):
            yield


def _refusal(feature: object) -> UnsupportedPhysicsError:
    reason = str(feature).rstrip(".")
    return UnsupportedPhysicsError(f"the warp backend cannot run this model: {reason}. Use backend='native'.")


def warp_backend(plans: Sequence[CohortPlan], dtype: np.dtype) -> Transferred:
    """Return the backend for some cohorts."""
    if dtype != np.float32:
        raise ValueError(f"the warp backend takes a float32 model, not {dtype}; use finalize(dtype=np.float32)")
    return Transferred(plans, dtype, lambda index, _: Warp(plans[index]), 1)


class Warp:
    """A `Stepper` on MuJoCo Warp. Its `Data` keeps nothing between steps, so a step can be taken again with more room.

    Attributes:
        room: The capacity per world for "contacts", constraint "rows", and the "matches" of a contact sensor.
    """

    parts = 1

    def __init__(self, plan: CohortPlan) -> None:
        self.plan, self.rows, self.error = plan, blank_rows(plan), ""
        self.room = {"contacts": 32, "rows": 64, "matches": 64}
        self._models = WorldModels(plan.mj_model, plan.values, plan.count)
        self._put()

    def update(self, places: Arr, names: Collection[str]) -> None:
        self._models.update(places, names)
        self._put()

    def _put(self) -> None:
        plan, varying = self.plan, self._models.varying()
        with _quietly_on_cpu():
            template = _template(plan.mj_model, varying)
            self.model = _put_model(template, varying, plan.count)
            self.model.opt.contact_sensor_maxmatch = self.room["matches"]
            rows = self.room["rows"]
            self.data = mjw.make_data(
                template, plan.count, nconmax=self.room["contacts"], njmax=rows, njmax_nnz=rows * template.nv
            )
            # Static shapes are placed only once, alike in all worlds. With no body welded down, each world's own are.
            self.data.qpos.numpy()[...] = plan.mj_model.qpos0
            mjw.kinematics(dataclasses.replace(self.model, body_weldid=wp.ones_like(self.model.body_weldid)), self.data)
        self.model.callback.control = self.model.callback.passive = _flag_overflow  # sees each stage of RK4

    def _run(self, call: Callable[[Any, Any], None], dt: float, skipped: Arr) -> Arr:
        """Load the rows and call, again with more room if that ran out. Return each world's overflow flags."""
        while True:
            self._load(dt, skipped)
            call(self.model, self.data)
            _flag_overflow(self.model, self.data)
            flags = self.data.overflow.numpy()
            raised = int(np.bitwise_or.reduce(flags))
            kinds = {"contacts": _CONTACTS_FULL, "rows": _ROWS_FULL, "matches": _Overflow.CONTACT_MATCH}
            full = [kind for kind, flag in kinds.items() if raised & flag]
            if not full:
                break
            for kind in full:
                if self.room[kind] >= _MAX_ROOM:
                    raise _refusal(f"one world needs more than {_MAX_ROOM} {kind}")
                self.room[kind] *= 2
            self._put()
        for flag, cause in _CANNOT_GROW.items():
            if (flags[~skipped] & flag).any():
                raise _refusal(cause)
        self._check_contacts(skipped)
        return np.asarray(flags)

    def _active(self, skipped: Arr) -> Arr:
        """Return the indices of the contacts that have constraint rows."""
        contact, count = self.data.contact, int(self.data.nacon.numpy()[0])
        return np.flatnonzero((contact.efc_address.numpy()[:count, 0] >= 0) & ~skipped[contact.worldid.numpy()[:count]])

    def _check_contacts(self, skipped: Arr) -> None:
        """Contacts are as soft as their bodies are free to shift. With no such freedom, rounding swamps all motion."""
        active, base, weights = self._active(skipped), self.plan.mj_model, self.model.body_invweight0.numpy()
        geoms, worlds = self.data.contact.geom.numpy()[active], self.data.contact.worldid.numpy()[active]
        rigid = weights[worlds[:, None] % len(weights), base.geom_bodyid[geoms], 0].sum(1) < mujoco.mjMINVAL
        if rigid.any():
            pair = " and ".join(repr(base.geom(geom).name or geom) for geom in geoms[rigid][0].tolist())
            raise _refusal(f"shapes {pair} touch and neither body's centre of mass can move, too stiff for float32")

    def _load(self, dt: float, skipped: Arr) -> None:
        """Fill the data. Skipped worlds rest at the reference pose, where their numbers can do no harm."""
        self.model.opt.timestep.fill_(dt)
        self.data.overflow.zero_()
        for name in ("time", *_STATE, *_INPUTS):
            if getattr(self.data, name).size:
                rows = self._rows(name)
                rows[...] = self.rows[name]
                if name not in ("time", "history"):
                    rows[skipped] = self.plan.mj_model.qpos0 if name == "qpos" else 0

    def _rows(self, name: str) -> Arr:
        """Return a view of a data field, (worlds, n)."""
        array = getattr(self.data, name)
        return np.reshape(array.numpy(), (self.plan.count, -1 if array.size else 0))

    def advance(self, dt: float, substeps: int, part: int) -> Sequence[int]:
        rows = self.rows
        failed = _is_bad(rows["ctrl"])
        with _quietly_on_cpu():
            for _ in range(substeps):
                failed |= _is_bad(rows["qpos"]) | _is_bad(rows["qvel"])
                failed |= self._run(mjw.step, dt, failed) & _Overflow.BADQACC != 0
                for name in (*_STATE, "sensordata"):
                    rows[name][...] = self._rows(name)
                rows["time"] += dt  # Warp's own clock is float32
        return np.flatnonzero(failed | ~np.isfinite(rows["qvel"]).all(1)).tolist()

    def sense(self, dt: float, places: Arr | None) -> None:
        if self.plan.mj_model.nsensordata:
            self.rows["sensordata"][slice(None) if places is None else places] = self.outputs(
                dt, ["sensordata"], places
            )["sensordata"]

    def outputs(self, dt: float, names: Collection[str], places: Arr | None) -> dict[str, Any]:
        chosen = slice(None) if places is None else places
        bad = _is_bad(self.rows["qpos"]) | _is_bad(self.rows["qvel"])
        if places is not None:
            bad |= ~np.isin(np.arange(len(bad)), places)
        with _quietly_on_cpu():
            self._run(mjw.forward, dt, bad)
            results: dict[str, Any] = {
                name: np.where(bad[:, None], np.nan, self._rows(name))[chosen] for name in names if name != "contacts"
            }
            if "contacts" in names:
                results["contacts"] = self._contacts(bad)
        return results

    def _contacts(self, skipped: Arr) -> dict[str, Arr]:
        contact, active = self.data.contact, self._active(skipped)
        force = wp.zeros(len(active), dtype=wp.spatial_vector)
        mjw.contact_force(self.model, self.data, wp.array(active, dtype=int), False, force)
        found = {name: getattr(contact, name).numpy()[active] for name in ("geom", "dist", "pos", "frame")}
        return found | {"world": contact.worldid.numpy()[active], "force": force.numpy().reshape(-1, 6)}


def _is_bad(values: Arr) -> Arr:
    """Return the worlds that have a value which MuJoCo would reject."""
    return np.asarray(~(np.abs(values) <= mujoco.mjMAXVAL).all(1))


def _flag_overflow(model: Any, data: Any) -> None:
    """MuJoCo Warp compares the counts with their buffers only as it integrates."""
    flags = data.overflow.numpy()
    flags[data.nefc.numpy() > data.njmax] |= _Overflow.NEFC.value
    if max(data.nacon.numpy()[0], data.ncollision.numpy()[0]) > data.naconmax:
        flags |= _Overflow.NARROWPHASE.value


def _owner(model: Any, name: str) -> tuple[Any, str]:
    return (model.opt, name[4:]) if name.startswith("opt.") else (model, name)


def _template(base: Any, varying: dict[str, Arr]) -> Any:
    """Return an `MjModel` that has every force of any world switched on, or refuse the model."""
    if base.opt.enableflags & mujoco.mjtEnableBit.mjENBL_SLEEP.value:
        raise _refusal("sleeping is enabled")
    if (base.geom_type == mujoco.mjtGeom.mjGEOM_SDF.value).any():
        raise _refusal("it has a signed distance field shape")
    margins = (varying.get(name, getattr(base, name)) for name in ("geom_margin", "pair_margin"))
    if base.nhfield and any(each.any() for each in margins):
        raise _refusal("it has a height field and a contact margin, which MuJoCo Warp combines differently")
    if not base.nv:
        raise _refusal("nothing in it can move")

    model = copy.copy(base)
    for name in _SWITCHES & varying.keys():
        setattr(*_owner(model, name), np.abs(varying[name]).max(0))
    model.flg_adhesion = bool(model.geom_adhesion.any() or model.pair_adhesion.any())
    model.flg_surfacevel = bool(model.geom_surfacevel.any())
    model.opt.disableflags &= ~mujoco.mjtDisableBit.mjDSBL_MIDPHASE.value  # these change no motion
    model.opt.disableflags &= ~mujoco.mjtDisableBit.mjDSBL_AUTORESET.value
    model.opt.enableflags &= ~mujoco.mjtEnableBit.mjENBL_FWDINV.value
    return model


def _put_model(template: Any, varying: dict[str, Arr], count: int) -> Any:
    """Return MuJoCo Warp's model, with each world's own values."""
    values = dict(varying)
    if "opt.impratio" in values:
        values["opt.impratio_invsqrt"] = np.maximum(values["opt.impratio"], mujoco.mjMINVAL) ** -0.5
    if "opt.tolerance" in values:
        values["opt.tolerance"] = np.maximum(values["opt.tolerance"], 1e-6)  # the floor that it sets for float32
    values.pop("bvh_aabb", None)  # it has no use for the bodies' bounding volumes
    specs: dict[str, Any] = {field.name: field.type for field in dataclasses.fields(mjw.Model)}
    specs |= {f"opt.{field.name}": field.type for field in dataclasses.fields(mjw.Option)}
    values = {name: each for name, each in values.items() if name in specs and each.size}
    for name in values:
        if getattr(specs[name], "shape", (0,))[0] != "*":
            raise _refusal(f"{name} differs between worlds, or was edited")

    try:
        with warnings.catch_warnings(action="ignore"):  # about small friction; a world that diverges is reported
            model = mjw.put_model(template, {name: count for name in values if not name.startswith("opt.")})
    except (NotImplementedError, ValueError) as error:
        raise _refusal(error) from None
    for name, each in values.items():
        owner, field = _owner(model, name)
        if owner is model.opt:
            setattr(owner, field, wp.array(np.array(each), dtype=specs[name].dtype))
        else:
            rows = getattr(model, field).numpy()
            rows[...] = each.reshape(rows.shape)
    model.opt.warn_overflow = 0
    if not values.keys().isdisjoint(("actuator_gainprm", "actuator_biasprm", "actuator_gear")):
        # Whether a servo takes the short way round is then settled per world.
        turning = (template.jnt_type == mujoco.mjtJoint.mjJNT_BALL.value).any()
        model.has_actuator_wrap = bool(turning or (template.actuator_trnid[:, 1] >= 0).any())
    return model
