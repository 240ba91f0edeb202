"""The model's columns that gradients can be taken by, and the way from MuJoCo's fields back to them."""

from collections.abc import Mapping, Sequence

import mujoco
import numpy as np
from mujoco import mjtObj, mjtSensor

from kinestage.errors import UnsupportedPhysicsError, diagnose
from kinestage.fused.kernels.derivatives import PRODUCTS
from kinestage.mjmodel.columns import FIELDS
from kinestage.mjmodel.compile.compiled_model import CompiledModel
from kinestage.mjmodel.compile.materials import FRICTIONS
from kinestage.mjmodel.compile.slopes import ColumnSlopes
from kinestage.spatial import Arr

_COPIED = (
    *("body_mass", "body_ipos", "body_gravcomp", "opt.gravity", "dof_damping", "dof_armature", "dof_frictionloss"),
    *("jnt_stiffness", "pair_friction", "pair_solref", "eq_solref"),
    *(f"actuator_{name}" for name in ("gainprm", "biasprm", "dynprm", "gear", "damping", "armature", "forcerange")),
    *(f"tendon_{name}" for name in ("stiffness", "damping", "frictionloss", "armature", "lengthspring", "range")),
)
PARAMETERS = (
    *(FIELDS[field] for field in _COPIED),
    *("body_inertia", *FRICTIONS, "joint_target_ke", "joint_target_kd", "mujoco:tendon_coef"),
)
"""The keys of the columns."""

_TURNED_SENSORS = [int(getattr(mjtSensor, f"mjSENS_FRAME{name}")) for name in ("QUAT", "XAXIS", "YAXIS", "ZAXIS")]


class Parameters:
    """Some columns as they are now. Later edits do not change it.

    Args:
        compiled: The model.
        keys: Some of `PARAMETERS`.
        known: What earlier ones of this model have learnt, which this adds to.

    Attributes:
        fields: MuJoCo's fields that follow from them.
    """

    def __init__(self, compiled: CompiledModel, keys: Sequence[str], known: dict[tuple[int, str], Arr]) -> None:
        self._compiled, self._slopes = compiled, dict[str, list[ColumnSlopes]]()
        for key in keys:
            self._slopes[key] = [
                ColumnSlopes(each, key, known.get((i, key))) for i, each in enumerate(compiled.cohorts)
            ]
            for index, slopes in enumerate(self._slopes[key]):
                if (index, key) not in known:
                    self._report_fixed(index, key, slopes.fixed)
                known[index, key] = slopes.signs
        self.fields = frozenset[str]().union(*(each.fields for slopes in self._slopes.values() for each in slopes))
        self._axes = [each.field("body_iquat", np.arange(len(each.ids))) for each in compiled.cohorts]
        if "body_inertia" in keys and PRODUCTS in self.fields:
            for each in compiled.cohorts:
                _check_axes_are_unused(each.mj_model)

    def _report_fixed(self, index: int, key: str, rows: Arr) -> None:
        if len(rows):
            table = self._compiled.model.tables.schema.columns[key].table
            first = self._compiled.cohorts[index].translation.cohort.describe(table, int(rows[0]))
            where = first + (f" and {len(rows) - 1} more" if len(rows) > 1 else "")
            problem = (
                f"an entry of {key} cannot move without changing the model's structure; its gradient is given as 0"
            )
            diagnose("gradient-fixed", f"{where}: {problem}")

    def pull_back(self, gradients: Sequence[Mapping[str, Arr]]) -> dict[str, Arr]:
        """Return the gradients by the columns, given each cohort's by `fields`. A shared row gets the worlds' sum."""
        tables, found = self._compiled.model.tables, {}
        for key, slopes in self._slopes.items():
            column = tables.schema.columns[key]
            found[key] = np.zeros((tables.count(column.table), *column.shape))
            for compiled, each, by_field, axes in zip(self._compiled.cohorts, slopes, gradients, self._axes):
                rows, values = compiled.translation.cohort.rows[column.table], each.pull_back(by_field, axes)
                found[key][rows.layout.shared] += values[:, : rows.shared].sum(0)
                found[key][rows.own()] = values[:, rows.shared :]
        return found


def _check_axes_are_unused(model: mujoco.MjModel) -> None:
    """Principal axes have no derivative where two moments are equal, so the kernels take the inertia as a whole."""
    body = int(mjtObj.mjOBJ_BODY)
    turned = np.isin(model.sensor_type, _TURNED_SENSORS) & (model.sensor_objtype == body)
    framed = (model.sensor_type >= int(mjtSensor.mjSENS_FRAMEPOS)) & (
        model.sensor_type <= int(mjtSensor.mjSENS_FRAMEANGACC)
    )
    if model.opt.density or model.opt.viscosity or (turned | (framed & (model.sensor_reftype == body))).any():
        user = "a fluid's forces" if model.opt.density or model.opt.viscosity else "a frame sensor of type 'body'"
        raise UnsupportedPhysicsError(f"body_inertia has no gradient with {user}, as the principal axes have none")
