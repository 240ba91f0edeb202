"""MuJoCo's accelerations and forces per DOF, in the model's frames."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from kinestage.mjmodel.compile.compiled_model import CompiledModel
from kinestage.model.conversion import CONVERSIONS, JointFrames, arm_to_com
from kinestage.model.kinematics import mocap_bodies
from kinestage.model.model import Model
from kinestage.model.poses import forward
from kinestage.model.state import State
from kinestage.spatial import Arr, Parts, add, cross, qmul, rowwise, sub

FRAME_COLUMNS = frozenset({"joint_X_p", "joint_X_c", "joint_axis", "joint_anchor", "body_com", "body_flags"})
"""The columns of the model that the results depend on."""

_MOMENT = 1e-6  # s. A central difference over it is good to about nine digits at the speeds of robots.


def _turning(compiled: CompiledModel, model: Model) -> Iterator[tuple[str, Arr, Arr, tuple[Arr, ...]]]:
    """Yield each kind of ball or free joint, with those joints' DOFs, their coordinates and their `JointFrames`."""
    read, translations = model.tables.read, [cohort.translation for cohort in compiled.cohorts]
    for kind, conversion in CONVERSIONS.items():
        firsts = [
            each.cohort.rows["joint_dof"].index[:, [place.dof for place in each.chart.joints[kind]]].ravel()
            for each in translations
            if each.chart.joints[kind]
        ]
        if firsts:
            joints = read("joint_dof_joint", first := np.concatenate(firsts))
            frames = read("joint_X_p", joints), read("joint_X_c", joints), read("body_com", read("joint_child", joints))
            coords = read("joint_dof_coord", first)[:, None] + np.arange(conversion.dofs + 1)
            yield (
                kind,
                first[:, None] + np.arange(conversion.dofs),
                coords,
                tuple(each.astype(float) for each in frames),
            )


def _joint(kind: str, q: Any, in_parent: Any, in_child: Any, com: Any) -> tuple[Parts, JointFrames]:
    # MuJoCo moves a free root's origin, wherever the joint's frame lies in the body.
    origin = (0.0, 0.0, 0.0) if kind == "free" else in_child[:3]
    frames = JointFrames((*in_parent[:3], *_unit(in_parent[3:])), (*origin, *_unit(in_child[3:])), com)
    return (*q[:-4], *_unit(q[-4:])), frames


def _unit(quat: Any) -> Parts:
    length = sum(part * part for part in quat) ** 0.5
    return tuple(part / length for part in quat)


def _derivatives(kind: str, q: Any, qd: Any, qacc: Any, *constants: Any) -> Parts:
    """Return the rates of change of a joint's coordinates, and then of its rates."""
    (position, frames), conversion, spin = _joint(kind, q, *constants), CONVERSIONS[kind], qd[-3:]
    qdd = conversion.from_mujoco(conversion.to_mujoco(position, qd, frames)[0], qacc, frames)[1]
    turning = tuple(part / 2 for part in qmul((*spin, 0.0), q[-4:]))
    if kind == "ball":
        return turning + qdd
    swing = cross(spin, arm_to_com(position[3:], frames))  # of the centre of mass, whose rates the joint has
    return sub(qd, swing) + turning + add(qdd, cross(spin, swing)) + qdd[3:]


def _force(kind: str, q: Any, qfrc: Any, *constants: Any) -> Parts:
    """Return the power of MuJoCo's force at a unit of each of a joint's rates."""
    (position, frames), conversion = _joint(kind, q, *constants), CONVERSIONS[kind]
    qvels = (conversion.to_mujoco(position, rates, frames)[1] for rates in np.eye(conversion.dofs).tolist())
    return tuple(sum(rate * force for rate, force in zip(qvel, qfrc)) for qvel in qvels)


def body_accelerations(compiled: CompiledModel, model: Model, state: State, qacc: Arr) -> Arr:
    """Return the rate of change of `body_qd` [m/s², rad/s²], (bodies, 6), given the output "qacc" at a state."""
    q, qd, qdd = (np.array(each, float) for each in (state.joint_q, state.joint_qd, qacc))
    rates = np.zeros_like(q)
    rates[model.tables.read("joint_dof_coord")] = qd  # which is right for slides and hinges
    for kind, dofs, coords, constants in _turning(compiled, model):
        found = rowwise(partial(_derivatives, kind), q[coords], qd[dofs], qdd[dofs], *constants)
        rates[coords], qdd[dofs] = found[:, : coords.shape[1]], found[:, coords.shape[1] :]
    start = state.body_q.numpy(), state.body_qd.numpy()
    mocap = mocap_bodies(model)
    after, before = (forward(model, q + h * rates, qd + h * qdd, mocap, start)[1] for h in (_MOMENT, -_MOMENT))
    return np.asarray((after - before) / (2 * _MOMENT))


def joint_forces(compiled: CompiledModel, model: Model, state: State, qfrc: Arr) -> Arr:
    """Return an output such as "qfrc_bias" as the forces whose product with `joint_qd` is their power, (DOFs,)."""
    q, forces = np.array(state.joint_q, float), np.array(qfrc, float)
    for kind, dofs, coords, constants in _turning(compiled, model):
        forces[dofs] = rowwise(partial(_force, kind), q[coords], forces[dofs], *constants)
    return forces
