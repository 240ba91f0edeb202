"""A cohort as MuJoCo Warp's model, on the current device."""

import copy
import dataclasses
import warnings
from collections.abc import Collection, Mapping
from typing import Any

import mujoco
import numpy as np

from kinestage.device import wp
from kinestage.errors import MissingExtraError, UnsupportedPhysicsError
from kinestage.fused.cpu.launch import CohortPlan
from kinestage.mjmodel.compile.batch import WorldModels
from kinestage.spatial import Arr

try:
    import mujoco_warp as mjw
except ImportError as error:
    raise MissingExtraError.of("the warp backend", "warp") from error

__all__ = ["WarpModel", "mjw", "refusal"]

# MuJoCo Warp leaves out the code for a force if these are zero in the model that it is given.
_SWITCHES = {"body_mass", "body_gravcomp", "opt.wind", "opt.density", "opt.viscosity", "dof_frictionloss"}
_SWITCHES |= {"tendon_stiffness", "tendon_stiffnesspoly", "tendon_damping", "tendon_dampingpoly", "tendon_frictionloss"}
_SWITCHES |= {"actuator_gainprm", "actuator_biasprm", "geom_adhesion", "pair_adhesion", "geom_surfacevel"}
_MARGINS = ("geom_margin", "pair_margin")
_SPECS: dict[str, Any] = {field.name: field.type for field in dataclasses.fields(mjw.Model)}
_SPECS |= {f"opt.{field.name}": field.type for field in dataclasses.fields(mjw.Option)}


def refusal(feature: object) -> UnsupportedPhysicsError:
    """Return the error for something that MuJoCo Warp cannot do."""
    reason = str(feature).rstrip(".")
    return UnsupportedPhysicsError(
        f"the warp backend cannot run this model: {reason}. Use backend='native', on a model with device='cpu'."
    )


class WarpModel:
    """Each world's own values and derived constants, worked out on the host.

    Attributes:
        model: MuJoCo Warp's `Model`.
        template: The `MjModel` that it was made from.
    """

    def __init__(self, plan: CohortPlan) -> None:
        self._plan, self._models = plan, WorldModels(plan.mj_model, plan.values, plan.count)
        varying = self._models.varying()
        self.template = _template(plan.mj_model, varying)
        self.model = _put_model(self.template, _own_values(varying), plan.count)

    def takes(self, fields: Mapping[str, Arr]) -> bool:
        """Return whether some new values call for no code that `model` has left out, and for no refusal."""
        for name in _SWITCHES & fields.keys():
            if (fields[name].any(0) & (np.asarray(getattr(*_owner(self.template, name))) == 0)).any():
                return False
        return not (self.template.nhfield and any(fields[name].any() for name in _MARGINS if name in fields))

    def update(self, places: Arr, names: Collection[str]) -> None:
        """Take up new values, in the arrays that `model` has."""
        self._models.update(places, names)
        _fill(self.model, _own_values(self._models.varying()))

    def place_static(self, data: Any) -> None:
        """Static shapes are placed only once, alike in all worlds. With no body welded down, each world's own are."""
        data.qpos.assign(np.tile(self.template.qpos0.astype(np.float32), (self._plan.count, 1)))
        mjw.kinematics(dataclasses.replace(self.model, body_weldid=wp.ones_like(self.model.body_weldid)), data)


def _owner(model: Any, name: str) -> tuple[Any, str]:
    return (model.opt, name[4:]) if name.startswith("opt.") else (model, name)


def _template(base: Any, varying: dict[str, Arr]) -> Any:
    """Return an `MjModel` that has every force of any world switched on, or refuse the model."""
    if base.opt.enableflags & mujoco.mjtEnableBit.mjENBL_SLEEP.value:
        raise refusal("sleeping is enabled")
    if (base.geom_type == mujoco.mjtGeom.mjGEOM_SDF.value).any():
        raise refusal("it has a signed distance field shape")
    margins = (varying.get(name, getattr(base, name)) for name in _MARGINS)
    if base.nhfield and any(each.any() for each in margins):
        raise refusal(
            "it has a height field and a contact margin, which MuJoCo Warp combines differently; it takes margins of 0"
        )
    if not base.nv:
        raise refusal("nothing in it can move")

    model = copy.copy(base)
    for name in _SWITCHES & varying.keys():
        setattr(*_owner(model, name), np.abs(varying[name]).max(0))
    model.flg_adhesion = bool(model.geom_adhesion.any() or model.pair_adhesion.any())
    model.flg_surfacevel = bool(model.geom_surfacevel.any())
    model.opt.disableflags &= ~mujoco.mjtDisableBit.mjDSBL_MIDPHASE.value  # these change no motion
    model.opt.disableflags &= ~mujoco.mjtDisableBit.mjDSBL_AUTORESET.value
    model.opt.enableflags &= ~mujoco.mjtEnableBit.mjENBL_FWDINV.value
    return model


def _own_values(varying: dict[str, Arr]) -> dict[str, Arr]:
    """Return the fields that have a value for each world, under MuJoCo Warp's names."""
    values = dict(varying)
    if "opt.impratio" in values:
        values["opt.impratio_invsqrt"] = np.maximum(values["opt.impratio"], mujoco.mjMINVAL) ** -0.5
    if "opt.tolerance" in values:
        values["opt.tolerance"] = np.maximum(values["opt.tolerance"], 1e-6)  # the floor that it sets for float32
    values.pop("bvh_aabb", None)  # it has no use for the bodies' bounding volumes
    return {name: each for name, each in values.items() if name in _SPECS and each.size}


def _put_model(template: Any, values: dict[str, Arr], count: int) -> Any:
    for name in values:
        if getattr(_SPECS[name], "shape", (0,))[0] != "*":
            raise refusal(f"{name} differs between worlds, or was edited")
    try:
        with warnings.catch_warnings(action="ignore"):  # about small friction; a world that diverges is reported
            model = mjw.put_model(template, {name: count for name in values if not name.startswith("opt.")})
    except (NotImplementedError, ValueError) as error:
        raise refusal(error) from None
    for name in values:
        if name.startswith("opt."):
            setattr(*_owner(model, name), wp.empty(count, _SPECS[name].dtype))
    _fill(model, values)
    model.opt.warn_overflow = 0
    if not values.keys().isdisjoint(("actuator_gainprm", "actuator_biasprm", "actuator_gear")):
        # Whether a servo takes the short way round is then settled per world.
        turning = (template.jnt_type == mujoco.mjtJoint.mjJNT_BALL.value).any()
        model.has_actuator_wrap = bool(turning or (template.actuator_trnid[:, 1] >= 0).any())
    return model


def _fill(model: Any, values: dict[str, Arr]) -> None:
    for name, each in values.items():
        array = getattr(*_owner(model, name))
        array.assign(each.reshape(*array.shape, *getattr(array.dtype, "_shape_", ())))
