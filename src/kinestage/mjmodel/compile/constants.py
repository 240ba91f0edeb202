"""The fields that can be finished only with a compiled model: they need its layout or its derived constants."""

from collections.abc import Callable, Iterable
from typing import Any

import mujoco
import numpy as np

from kinestage.mjmodel.compile.cohort import Cohort, spread
from kinestage.mjmodel.compile.fields import Fields, softness
from kinestage.mjmodel.compile.layout import Layout
from kinestage.mjmodel.compile.materials import SOFTNESS_FIELDS
from kinestage.mjmodel.compile.structure import needs_length_range
from kinestage.mjmodel.enums import EqType
from kinestage.mjmodel.frames import EQ
from kinestage.mjmodel.springs import implicit_spring
from kinestage.model.columns import solref_of_gains
from kinestage.spatial import Arr, split

TENDON_SPRING_FIELDS = ("eq_solref", "eq_solimp", "tendon_solref_lim", "tendon_solimp_lim")
"""Those that a tendon's gains replace."""

_SERVO_BIASES = (mujoco.mjtBias.mjBIAS_AFFINE.value, mujoco.mjtBias.mjBIAS_SO3.value)
_USER_SENSOR_FIELDS = ("sensor_dim", "sensor_datatype", "sensor_needstage")
_COMPILER_DECIDES = (
    *_USER_SENSOR_FIELDS,
    "actuator_ctrlspec",
    "sensor_objtype",
    "sensor_reftype",
)


def fitted(fields: Fields, cohort: Cohort, compiled: Any) -> Fields:
    """Return `fields`, all or some, in the form that the compiled model stores them in."""
    out = {name: values for name, values in fields.items() if values.size and name not in _COMPILER_DECIDES}
    if "wrap_prm" in out:
        own = np.isin(compiled.wrap_type, (mujoco.mjtWrap.mjWRAP_JOINT.value, mujoco.mjtWrap.mjWRAP_PULLEY.value))
        out["wrap_prm"] = np.where(own, out["wrap_prm"], compiled.wrap_prm)
    for name in out.keys() & {"actuator_gear", "actuator_lengthrange"}:  # these have a row for each output
        outputs = np.arange(compiled.nactuator).repeat(compiled.actuator_outnum)
        out[name] = out[name][:, outputs]
        if name == "actuator_lengthrange":
            out[name] = np.where(needs_length_range(cohort)[:, outputs, None], compiled.actuator_lengthrange, out[name])
    return out


def dependent_fields(fields: Fields, cohort: Cohort) -> list[str]:
    """Return the names of the fields that `resolved` may replace."""
    asked = {
        "tendon_lengthspring": _unset_spring_lengths(fields),
        "actuator_biasprm": _damping_ratios(fields),
        "jnt_stiffness": cohort["mujoco:dof_springdamper"],
        "dof_damping": cohort["mujoco:dof_springdamper"],
        "jnt_solref": cohort["joint_limit_ke"],
        "jnt_solimp": cohort["joint_limit_ke"],
        **dict.fromkeys(("eq_solref", "eq_solimp"), cohort["mujoco:eq_spring"]),
        **dict.fromkeys(("tendon_solref_lim", "tendon_solimp_lim"), cohort["mujoco:tendon_limit_stiffness"]),
        **dict.fromkeys(SOFTNESS_FIELDS, cohort["shape_material_stiffness"] >= 0),
    }
    return [name for name, where in asked.items() if name in fields and where.any()]


def _unset_spring_lengths(fields: Fields) -> Arr:
    return np.asarray((fields.get("tendon_lengthspring", np.zeros((1, 0, 2))) == -1).all(-1, keepdims=True))


def _damping_ratios(fields: Fields) -> Arr:
    """Return the position servos whose third bias parameter is a damping ratio."""
    gain, bias = (fields.get(f"actuator_{name}prm", np.zeros((1, 0, 10))) for name in ("gain", "bias"))
    found = np.asarray((gain[..., 0] == -bias[..., 1]) & (bias[..., 2] > 0))
    return found & np.isin(fields.get("actuator_biastype", 0), _SERVO_BIASES) if found.any() else found


def resolved(
    fields: Fields, cohort: Cohort, layout: Layout, constant: Callable[[str], Arr], models: Callable[[], Iterable[Any]]
) -> Fields:
    """Return the fields that depend on inertia or on the rest pose.

    `constant` gives a derived field with a leading axis of worlds; `models` yields each `MjModel`, or one for all.
    """
    dof_invweight = constant("dof_invweight0")
    out = _springs(fields, cohort, layout, dof_invweight) | _limits(fields, cohort, layout, dof_invweight)
    out |= _tendon_springs(fields, cohort, constant("tendon_invweight0"))
    if (cohort["shape_material_stiffness"] >= 0).any():
        out |= softness(cohort, layout, constant("body_invweight0"))
    unset, servo = _unset_spring_lengths(fields), _damping_ratios(fields)
    sprung = any(fields[name].any() for name in ("tendon_stiffness", "tendon_stiffnesspoly") if name in fields)
    if not (unset.any() or servo.any()):
        return out
    # Without a spring, the rest length has no effect, and one world's will do.
    each_world = models() if sprung or servo.any() else [next(iter(models()))]
    lengths, masses = map(np.array, zip(*_measure(each_world)))
    if unset.any():
        out["tendon_lengthspring"] = np.where(unset, lengths[..., None], fields["tendon_lengthspring"])
    if servo.any():
        gain, bias = fields["actuator_gainprm"], fields["actuator_biasprm"]
        damping = np.where(servo, -bias[..., 2] * 2 * np.sqrt(np.abs(gain[..., 0]) * masses), bias[..., 2])
        out["actuator_biasprm"] = biasprm = spread(bias, len(damping)).copy()
        biasprm[..., 2] = damping
    return out


def _measure(models: Iterable[Any]) -> Iterable[tuple[Arr, Arr]]:
    """Yield each model's tendon lengths at the springs' rest pose, and the mass that each actuator feels at qpos0."""
    data = None
    for model in models:
        data = data or mujoco.MjData(model)
        data.qpos = model.qpos0
        mujoco.mj_fwdKinematics(model, data)
        mujoco.mj_makeM(model, data)
        mujoco.mj_factorM(model, data)
        mujoco.mj_transmission(model, data)
        moment, response = np.zeros((2, model.nout, model.nv))
        if moment.size:
            mujoco.mju_sparse2dense(
                moment, data.actuator_moment, data.moment_rownnz, data.moment_rowadr, data.moment_colind
            )
            mujoco.mj_solveM(model, data, response, moment)
        owner = np.arange(model.nactuator).repeat(model.actuator_outnum)
        softness = np.bincount(owner, (moment * response).sum(1)) / model.actuator_outnum
        data.qpos = model.qpos_spring
        mujoco.mj_fwdKinematics(model, data)
        yield data.ten_length.copy(), np.divide(1.0, softness, out=np.zeros(model.nactuator), where=softness > 1e-15)


def _springs(fields: Fields, cohort: Cohort, layout: Layout, dof_invweight: Arr) -> Fields:
    """MuJoCo's `springdamper`: stiffness and damping from a time constant and a damping ratio."""
    time, ratio = split(cohort["mujoco:dof_springdamper"][:, layout.rows["jnt"]])
    given = (time > 0) & (ratio > 0)
    if not given.any():
        return {}
    owner = layout.ids["jnt"][layout.rows["dof"]]
    inertia = np.bincount(owner) / np.add.reduceat(dof_invweight, layout.dof_adr, axis=1)
    time, ratio = np.where(given, time, 1.0), np.where(given, ratio, 1.0)
    return {
        "jnt_stiffness": np.where(given, inertia / (time * ratio) ** 2, fields["jnt_stiffness"]),
        "dof_damping": np.where(given[:, owner], (2 * inertia / time)[:, owner], fields["dof_damping"]),
    }


def _limits(fields: Fields, cohort: Cohort, layout: Layout, dof_invweight: Arr) -> Fields:
    """Limit gains are forces, while MuJoCo's are accelerations, softened by the impedance."""
    ke, kd = (cohort[key][:, layout.rows["jnt"]] for key in ("joint_limit_ke", "joint_limit_kd"))
    if not ke.any():
        return {}
    scale = dof_invweight[:, layout.dof_adr] * (1 - fields["jnt_solimp"][..., 1])
    solref = np.where(ke[..., None] > 0, solref_of_gains(ke * scale, kd * scale), fields["jnt_solref"])
    # At that impedance, a light link cannot have a stiff limit.
    rigid = ((ke > 0) & cohort["mujoco:dof_rigid"][:, layout.rows["jnt"]])[..., None]
    spring = implicit_spring(ke, kd, dof_invweight[:, layout.dof_adr], cohort["mujoco:timestep"].item())
    return {
        "jnt_solref": np.where(rigid, spring[0], solref),
        "jnt_solimp": np.where(rigid, spring[1], fields["jnt_solimp"]),
    }


def _tendon_springs(fields: Fields, cohort: Cohort, tendon_invweight: Arr) -> Fields:
    """The rows of tendons whose springs and limits are given as forces."""
    step, gains, limit = (cohort[f"mujoco:{key}"] for key in ("timestep", "eq_spring", "tendon_limit_stiffness"))
    out: Fields = {}

    def replace(name: str, k: Arr, c: Arr | float, mobility: Arr) -> None:
        spring = implicit_spring(k, c, np.maximum(mobility, 1e-15), step.item())
        for field, values in zip((name.format("solref"), name.format("solimp")), spring):
            out[field] = np.where((k + c > 0)[..., None], values, fields[field])

    if gains.any():
        on_one = (cohort[EQ + "type"] == EqType.TENDON) & (cohort[EQ + "tendon2"] < 0)
        problem = "mujoco:eq_spring is for an equality on one tendon; use eq_solref and eq_solimp"
        cohort.require(on_one | ~gains.any(-1), "mujoco:equality_constraint", problem)
        replace("eq_{}", gains[..., 0], gains[..., 1], tendon_invweight[:, cohort[EQ + "tendon1"][0]])
    if limit.any():
        replace("tendon_{}_lim", limit, 0.0, tendon_invweight)
    return out
