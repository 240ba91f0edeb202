"""What follows from an edit beyond the backend: diagnostics, and the states that are alive."""

from collections.abc import Callable, Collection
from functools import partial

import mujoco
import numpy as np

from kinestage.errors import diagnose
from kinestage.fused.physics.constraint.drives import DriveLaw
from kinestage.mjmodel.compile.cohort import Cohort
from kinestage.mjmodel.compile.compiled_model import CompiledModel
from kinestage.mjmodel.compile.translation import Translation
from kinestage.mjmodel.frames import EQ
from kinestage.model.enums import MAXVAL
from kinestage.model.state import states_of
from kinestage.solvers.inputs import servoed_dofs
from kinestage.spatial import Arr

_NOT_SIMULATED = {
    "shape_material_kf": "friction has no gain of its own",
    "shape_material_ka": "use mujoco:geom_adhesion for adhesion",
    "shape_material_mu_static": "one coefficient, mu, serves for sticking and sliding",
    "joint_limit_kd": "without joint_limit_ke, the limit is MuJoCo's own",
    "joint_velocity_limit": "only a drive that is a constraint, or a stiff ball drive, keeps to it",
    "joint_target_q": "the joint has no drive, and its actuator reads control.mujoco.ctrl",
    "mujoco:cam_fovy": "a camera with a sensor size has its field of view from mujoco:cam_intrinsic",
}
_GAINS = frozenset({"joint_target_ke", "joint_target_kd", "mujoco:jnt_actfrcrange"})


def report_unsimulated(compiled: CompiledModel, worlds: Arr, keys: Collection[str] | None, reported: set[str]) -> None:
    """Diagnose each parameter that is set in some worlds and has no effect, once. `keys`: those to look at, or all."""
    if keys and not _GAINS.isdisjoint(keys) and any(each.translation.chart.drives["ball"] for each in compiled.cohorts):
        keys = {*keys, "joint_velocity_limit"}  # a softer ball drive may lose it
    wanted = [key for key in _NOT_SIMULATED if key not in reported and (keys is None or key in keys)]
    for index, places in compiled.choose(worlds).items() if wanted else ():
        cohort = compiled.cohorts[index].translation.cohort.subset(places)
        for key in wanted:
            if key == "joint_target_q":
                given = _aims_a_servo(cohort, compiled.cohorts[index].translation)
            else:
                given = _asks_for(cohort, key, partial(compiled.cohorts[index].field, places=places))
            if given.any() and key not in reported:
                reported.add(key)
                where = cohort.describe(cohort.model.tables.schema.columns[key].table, int(given.any(0).argmax()))
                diagnose("parameter-not-simulated", f"{where}: {key} is not simulated; {_NOT_SIMULATED[key]}")


def _aims_a_servo(cohort: Cohort, translation: Translation) -> Arr:
    """Return the coordinates with a target of their own, which only an actuator could follow, (worlds, rows)."""
    dofs = servoed_dofs(translation.cohort, translation.layout.lowered.drives)
    coords, targets = cohort["joint_dof_coord"][0, dofs], cohort["joint_target_q"]
    middle = (
        cohort["joint_limit_lower"][:, dofs] + cohort["joint_limit_upper"][:, dofs]
    ) / 2  # the default, or zero is
    given = np.zeros((len(cohort.ids), targets.shape[1]), bool)
    given[:, coords] = (targets[:, coords] != 0) & ~np.isclose(targets[:, coords], middle)
    return given


def _asks_for(cohort: Cohort, key: str, field: Callable[[str], Arr]) -> Arr:
    """Return the rows in which a parameter that is not simulated would have made a difference, (worlds, rows)."""
    values, default = cohort[key], cohort.model.tables.schema.columns[key].default
    if key == "joint_velocity_limit":
        given = values < default
        if given.any():
            given = given & (field("chart.drive")[..., DriveLaw._fields.index("speed")] >= default)
    elif key == "shape_material_mu_static":
        given = (values >= 0) & (values != cohort["shape_material_mu"])
    elif key == "mujoco:cam_fovy":
        given = cohort["mujoco:cam_sensorsize"].all(-1) & (values != cohort.unedited(key))
    elif key == "joint_limit_kd":
        limited = (cohort["joint_limit_lower"] > -MAXVAL) | (cohort["joint_limit_upper"] < MAXVAL)
        given = limited & (values > 0) & (cohort["joint_limit_ke"] == 0)
    else:
        given = values != default
    if f"reported:{key}" in cohort.model.tables.schema.columns:  # an importer has named these rows already
        given = given & ~cohort[f"reported:{key}"]
    return np.asarray(given)


def update_states(compiled: CompiledModel, keys: Collection[str] | None, changed: Arr) -> None:
    """Bring a model's living states up to an edit of some columns, or of any, that has changed some worlds' physics."""
    model, read = compiled.model, compiled.model.tables.read
    if keys is None or EQ + "enabled" in keys:
        enabled = np.array(read(EQ + "enabled"))
        before = model.cache.get("enabled")
        switched = enabled != (model.tables.read_as_added(EQ + "enabled") if before is None else before)
        for state in states_of(model) if switched.any() else ():
            state.get_field("mujoco:eq_active")[switched] = enabled[switched]
        model.cache["enabled"] = enabled
    if len(changed) and compiled.extents["nsleeper"].sizes[changed].any():  # or a sleeping body would not feel the edit
        for state in states_of(model):
            state.get_field("mujoco:tree_asleep")[state.sized["mujoco:tree_asleep"].rows(changed)] = (
                -1 - mujoco.mjMINAWAKE
            )
