"""Drives that are constraints, in plain MuJoCo. docs/drives.md explains the construction.

A probe is a joint that only MuJoCo's constraint solver sees move. Its damping, which the integrator takes implicitly,
is huge; a tendon with the opposite damping cancels the force, and is explicit because it spans two trees. So a probe
stays at rest and holds no state. All that is added comes after the model's own elements, which keep their indices.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import mujoco
import numpy as np

from kinestage.fused.kernels.chart import Chart, ClutchPlace
from kinestage.fused.physics.constraint.drives import GIVE, DriveLaw, Tuning, tune
from kinestage.mjmodel.columns import HARD_SOLIMP
from kinestage.spatial import Arr

CLOCK_ACCELERATION = 1e9
"""That of the probe which the speed limits are measured against. It is large, so that they cannot slow it."""

TOLERANCE = 1e-15
"""Of the solver. MuJoCo scales it by the inertias, and a probe's may be 10⁴ times its link's."""

_FROZEN = 1e60  # a probe's damping
_FEELER = 1e-20  # the joint's coefficient in the tendon through which the actuator reads it and pushes the probe
_SPECK = 2e-15  # the mass and moments of a probe's body: about the least that MuJoCo takes
_CLOCK_STIFFNESS = 1e30  # so great that the spring which accelerates the clock holds no energy to speak of
_ABOVE = 1e9  # any position


class Clutches(NamedTuple):
    """The drives of a model that are constraints, and the sizes of that model without what they add."""

    rows: Arr  # this and the next three are the columns of `ClutchPlace`
    dofs: Arr
    actuators: Arr
    governed: Arr
    nv: int
    ntendon: int
    nwrap: int

    @classmethod
    def of(cls, mj_model: mujoco.MjModel, chart: Chart) -> "Clutches":
        """Return those of a model that does not have them yet."""
        rows, dofs, actuators, governed = np.array(chart.clutches, int).reshape(-1, len(ClutchPlace._fields)).T
        return cls(rows, dofs, actuators, governed.astype(bool), mj_model.nv, mj_model.ntendon, mj_model.nwrap)

    @property
    def probes(self) -> slice:
        """The DOFs of the drives' probes. The clock's follows them, if there is a speed limit."""
        return slice(self.nv, self.nv + len(self.dofs))

    def sensors(self, mj_model: mujoco.MjModel) -> tuple[Arr, Arr]:
        """Return the sensors of the actuators' force on a joint with a clutch, and that clutch's index."""
        sensing = not mj_model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_SENSOR.value
        sensors = np.flatnonzero(sensing & (mj_model.sensor_type == mujoco.mjtSensor.mjSENS_JOINTACTFRC.value))
        found, drives = np.nonzero(mj_model.jnt_dofadr[mj_model.sensor_objid[sensors], None] == self.dofs)
        return sensors[found], drives

    def tuned(self, laws: Arr, invweights: Arr, step: float) -> tuple[DriveLaw, Tuning]:
        """Return (worlds, drives) numbers from the fields "chart.drive" and `dof_invweight0` and a timestep [s]."""
        law = DriveLaw(*laws.take(self.rows, 1).transpose(2, 0, 1))
        return law, tune(law, invweights.take(self.dofs, 1), step, np.maximum)

    def write(self, field: Callable[[str], Arr], worlds: Arr, law: DriveLaw, tuning: Tuning) -> None:
        """Set the numbers in some worlds of a model with clutches. `field` gives its (worlds, ...) array of a name.

        That includes the tendons' `tendon_invweight0`, which saves a call of `mj_setConst`.
        """
        numbers, count, servos = _Numbers.of(law, tuning), len(self.dofs), (worlds[:, None], self.actuators)
        clutches = slice(self.ntendon, self.ntendon + 3 * count, 3)  # each drive has three tendons
        field("dof_armature")[worlds, self.probes] = numbers.armature
        field("tendon_frictionloss")[worlds, clutches] = numbers.friction
        field("tendon_solref_fri")[worlds, clutches, 1] = numbers.damping
        field("tendon_invweight0")[worlds, clutches] = tuning.grip / GIVE
        field("actuator_gainprm")[*servos, 0] = numbers.gain
        field("actuator_biasprm")[*servos, 1:3] = numbers.bias[..., None] * (1.0, 0.0)
        field("actuator_forcerange")[servos] = numbers.push[..., None] * (-1.0, 1.0)
        if self.governed.any():  # after the clock's tendon come four for each speed limit; all have two joints
            owners, first = np.flatnonzero(self.governed).repeat(4), 3 * count + 1
            field("wrap_prm")[worlds, self.nwrap + 2 * first :: 2] = numbers.top[:, owners]
            field("tendon_solref_lim")[worlds, self.ntendon + first :, 1] = numbers.damping[:, owners]
            weights = np.where(
                np.arange(len(owners)) & 2, tuning.hardest[:, owners] / GIVE, 1 / tuning.probe[:, owners]
            )
            field("tendon_invweight0")[worlds, self.ntendon + first :] = weights

    def add_to(self, spec: mujoco.MjSpec, law: DriveLaw, tuning: Tuning) -> None:
        """Add them to the spec of the model, with the numbers of the first world."""
        servos = [spec.actuators[index] for index in self.actuators]
        drives = list(zip(servos, map(_Numbers._make, zip(*(each[0] for each in _Numbers.of(law, tuning))))))
        limited, spec.option.tolerance = [], TOLERANCE
        for (servo, numbers), governed in zip(drives, self.governed):
            joint, probe = servo.target, _add_probe(spec, f"{servo.name}:probe", armature=numbers.armature)
            friction = {"solref_friction": (0.0, numbers.damping), "solimp_friction": HARD_SOLIMP}
            _add_tendon(spec, f"{probe}:clutch", {joint: 1.0, probe: -1.0}, frictionloss=numbers.friction, **friction)
            _freeze(spec, probe, joint)
            servo.trntype = mujoco.mjtTrn.mjTRN_TENDON
            servo.target = _add_tendon(spec, f"{probe}:servo", {joint: _FEELER, probe: 1.0})
            servo.gainprm[0], servo.biasprm[1:3] = numbers.gain, (numbers.bias, 0.0)
            servo.forcelimited, servo.forcerange = mujoco.mjtLimited.mjLIMITED_TRUE, (-numbers.push, numbers.push)
            if governed:
                limited += [(each, numbers.top, numbers.damping) for each in (probe, joint)]
        if limited:
            _add_speed_limits(spec, limited)


class _Numbers(NamedTuple):
    """What MuJoCo's elements are given for a drive."""

    armature: Any  # of the probe
    friction: Any  # of the clutch
    damping: Any  # in the solref of each row
    gain: Any  # this and the next two are the actuator's
    bias: Any
    push: Any
    top: Any  # the clock's coefficient in the speed limits

    @classmethod
    def of(cls, law: DriveLaw, tuning: Tuning) -> "_Numbers":
        share = tuning.probe / tuning.inertia
        return cls(
            np.maximum(tuning.probe - _SPECK, 0.0),
            law.effort,
            -tuning.rate * HARD_SOLIMP[1],
            share * law.gain,
            -share * law.stiffness / _FEELER,
            np.maximum(tuning.probe * tuning.reach, _SPECK),
            tuning.top / CLOCK_ACCELERATION,
        )


def _add_speed_limits(spec: mujoco.MjSpec, limited: Sequence[tuple[str, float, float]]) -> None:
    """Bound joints by multiples of the clock's acceleration, with limits that are always active and have no spring.

    Each of `limited` is a joint's name, that multiple, and the rows' second entry of solref.
    """
    spring = {"stiffness": (_CLOCK_STIFFNESS, 0.0, 0.0), "springref": CLOCK_ACCELERATION / _CLOCK_STIFFNESS}
    clock = _add_probe(spec, "drives:clock", armature=1.0, **spring)
    _freeze(spec, clock, limited[0][0])
    for joint, top, damping in limited:
        limit = {"range": (_ABOVE, 2 * _ABOVE), "solref_limit": (0.0, damping), "solimp_limit": HARD_SOLIMP}
        for name, sign in (("slowest", 1.0), ("fastest", -1.0)):
            _add_tendon(spec, f"{joint}:{name}", {clock: top, joint: sign}, **limit)


def _add_probe(spec: mujoco.MjSpec, name: str, **attributes: Any) -> str:
    while spec.body(name) or spec.joint(name):
        name += "_"
    body = spec.worldbody.add_body(
        name=name, mass=_SPECK, ipos=(0.0,) * 3, inertia=(_SPECK,) * 3, explicitinertial=True
    )
    body.simple = False  # or its inertia would be one of the derived constants
    return str(body.add_joint(name=name, damping=(_FROZEN, 0.0, 0.0), group=5, **attributes).name)


def _freeze(spec: mujoco.MjSpec, probe: str, joint: str) -> None:
    _add_tendon(spec, f"{probe}:rest", {joint: 0.0, probe: 1.0}, damping=(-_FROZEN, 0.0, 0.0))


def _add_tendon(spec: mujoco.MjSpec, name: str, coefficients: dict[str, float], **attributes: Any) -> str:
    while spec.tendon(name):
        name += "_"
    tendon = spec.add_tendon(name=name, **attributes)
    for joint, coefficient in coefficients.items():
        tendon.wrap_joint(joint, coefficient)
    return name
