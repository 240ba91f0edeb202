"""Inputs that are refused before a step, in the few models that can have them."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from kinestage.errors import InvalidPhysicsError, UnsupportedPhysicsError
from kinestage.mjmodel.compile.cohort import Cohort
from kinestage.mjmodel.compile.compiled_model import CompiledModel
from kinestage.mjmodel.compile.drives import Drives
from kinestage.mjmodel.enums import ON_JOINT
from kinestage.model.enums import DofType
from kinestage.model.model import Model
from kinestage.spatial import Arr


class Checks(Protocol):
    """Refuses the inputs that a step would ignore."""

    def check(self, state: Mapping[str, Arr], control: Mapping[str, Arr]) -> None:
        """Raise an error that names the first body or joint with such an input."""


class InputChecks(NamedTuple):
    """A model's mocap bodies, the DOFs of its joints that close a loop as an equality, and its unheeded targets."""

    model: Model
    mocap: Arr
    closing: Arr
    targets: list["_UnheededTargets"]

    @classmethod
    def of(cls, compiled: CompiledModel) -> "InputChecks | None":
        """Return the checks of a model, or None if it needs none."""
        mocap, closing = [], []
        for cohort, layout in ((each.translation.cohort, each.translation.layout) for each in compiled.cohorts):
            enabled = cohort["joint_enabled"][0, cohort["joint_dof_joint"][0]]
            mocap.append(cohort.rows["body"].index[:, np.flatnonzero(layout.lowered.mocap)].ravel())
            closing.append(cohort.rows["joint_dof"].index[:, (layout.ids["dof"][:-1] < 0) & enabled].ravel())
        checks = cls(compiled.model, np.concatenate(mocap), np.concatenate(closing), _unheeded_targets(compiled))
        return checks if len(checks.mocap) or len(checks.closing) or checks.targets else None

    def check(self, state: Mapping[str, Arr], control: Mapping[str, Arr]) -> None:
        """Raise an error that names the first body or joint with such an input."""
        for targets in self.targets:
            if control[targets.name].tobytes() != targets.accepted:
                targets.check(control[targets.name])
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


class _UnheededTargets:
    """The entries of a drive target whose DOFs have a servo of MuJoCo's, which reads `ctrl`, and no drive.

    In Newton, the servo would have become a drive. So a target that is written there is meant to move the joint.
    """

    def __init__(self, model: Model, name: str, dofs: Arr) -> None:
        self._model, self.name, self._dofs, self.accepted = model, name, dofs, b""
        self.rows = model.tables.read("joint_dof_coord", dofs) if name == "joint_target_q" else dofs
        self.initial = model.tables.read_as_added(name, self.rows)

    def check(self, targets: Arr) -> None:
        given = targets.take(self.rows)
        if (written := (given != self.initial) & (given != 0)).any():
            joint = self._model.tables.get("joint_dof_joint", int(self._dofs[written.argmax()]))
            raise UnsupportedPhysicsError(
                f"{self.name} was written for {self._model.describe('joint', joint)}, which has no drive to follow it. "
                "Its actuator reads control.mujoco.ctrl: write that instead, or give the joint gains."
            )
        self.accepted = targets.tobytes()


def servoed_dofs(cohort: Cohort, drives: Drives) -> Arr:
    """Return a world's slides and hinges that have an actuator with feedback, and no drive."""
    own = slice(cohort.rows["mujoco:actuator"].index.shape[1])
    servo = np.isin(cohort["mujoco:actuator_trntype"][0, own], ON_JOINT) & (
        cohort["mujoco:actuator_biastype"][0, own] > 0
    )
    dofs = np.setdiff1d(cohort["mujoco:actuator_trnid"][0, own, 0][servo], drives.scalars)
    return np.asarray(dofs[cohort["joint_dof_type"][0, dofs] >= DofType.LINEAR])


def _unheeded_targets(compiled: CompiledModel) -> list[_UnheededTargets]:
    dofs = np.concatenate(
        [
            each.cohort.rows["joint_dof"].index[:, servoed_dofs(each.cohort, each.layout.lowered.drives)].ravel()
            for each in (cohort.translation for cohort in compiled.cohorts)
        ]
    )
    return [_UnheededTargets(compiled.model, name, dofs) for name in ("joint_target_q", "joint_target_qd") if len(dofs)]
