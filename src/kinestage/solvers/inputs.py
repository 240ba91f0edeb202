"""Inputs that are refused before a step, in the few models that can have them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from kinestage.errors import InvalidPhysicsError, UnsupportedPhysicsError
from kinestage.mjmodel.compile.compiled_model import CompiledModel
from kinestage.model.model import Model
from kinestage.spatial import Arr


class InputChecks(NamedTuple):
    """A model's mocap bodies, and the DOFs of its joints that close a loop as an equality."""

    model: Model
    mocap: Arr
    closing: Arr

    @classmethod
    def of(cls, compiled: CompiledModel) -> "InputChecks | None":
        """Return the checks of a model, or None if it needs none."""
        mocap, closing = [], []
        for cohort, layout in ((each.translation.cohort, each.translation.layout) for each in compiled.cohorts):
            enabled = cohort["joint_enabled"][0, cohort["joint_dof_joint"][0]]
            mocap.append(cohort.rows["body"].index[:, np.flatnonzero(layout.lowered.mocap)].ravel())
            closing.append(cohort.rows["joint_dof"].index[:, (layout.ids["dof"][:-1] < 0) & enabled].ravel())
        checks = cls(compiled.model, np.concatenate(mocap), np.concatenate(closing))
        return checks if len(checks.mocap) or len(checks.closing) else None

    def check(self, state: Mapping[str, Arr], control: Mapping[str, Arr]) -> None:
        """Raise an error that names the first body or joint with such an input."""
        if len(self.mocap) and not (finite := np.isfinite(state["body_q"].take(self.mocap, 0))).all():
            body = int(self.mocap[finite.all(1).argmin()])
            raise InvalidPhysicsError(f"{self.model.describe('body', body)}: body_q is not finite")
        for name in ("joint_f", "joint_act") if len(self.closing) else ():
            if (forces := control[name].take(self.closing)).any():
                joint = self.model.tables.get("joint_dof_joint", int(self.closing[(forces != 0).argmax()]))
                raise UnsupportedPhysicsError(
                    f"{name} is not zero on {self.model.describe('joint', joint)}, which closes a loop as an equality. "
                    "Leave it zero, or add the joint with actuator_mode=EFFORT, which has coordinates."
                )
