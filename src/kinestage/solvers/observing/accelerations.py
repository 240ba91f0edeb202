"""MuJoCo's accelerations and forces per DOF, in the model's frames."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kinestage import spatial
from kinestage.mjmodel.compile.compiled_model import CompiledModel
from kinestage.mjmodel.compile.coordinates import unit_poses
from kinestage.model.conversion import CONVERSIONS, Conversion, JointFrames, arm_to_com
from kinestage.model.enums import DofType
from kinestage.model.model import Model
from kinestage.model.poses import forward
from kinestage.model.state import State
from kinestage.spatial import Arr, Parts, join, split

FRAME_COLUMNS = frozenset({"joint_X_p", "joint_X_c", "joint_axis", "joint_anchor", "body_com"})
"""The columns of the model that the results depend on."""

_MOMENT = 1e-6  # s. A central difference over it is good to about nine digits at the speeds of robots.


class _Turning(NamedTuple):
    """The ball or the free joints of one kind: their DOFs, (n, 3 or 6), their coordinates, and the values of those."""

    conversion: Conversion
    dofs: Arr
    coords: Arr
    position: Parts
    frames: JointFrames


def _turning(compiled: CompiledModel, model: Model, q: Arr) -> Iterator[_Turning]:
    read = model.tables.read
    for kind, conversion in CONVERSIONS.items():
        first = np.concatenate(
            [
                each.cohort.rows["joint_dof"].index[:, [place.dof for place in each.chart.joints[kind]]].ravel()
                for each in (cohort.translation for cohort in compiled.cohorts)
            ]
        )
        if len(first):
            joints = read("joint_dof_joint", first)
            ends = (split(unit_poses(read(key, joints).astype(float))) for key in ("joint_X_p", "joint_X_c"))
            frames = JointFrames(next(ends), next(ends), split(read("body_com", read("joint_child", joints))))
            if kind == "free":  # MuJoCo moves the body's origin, wherever the joint's frame lies in the body
                frames = frames._replace(in_child=(0.0, 0.0, 0.0, *frames.in_child[3:]))
            coords = read("joint_dof_coord", first)[:, None] + np.arange(conversion.dofs + 1)
            position = split(q[coords[:, :-4]]) + split(spatial.normalize(q[coords[:, -4:]]))
            yield _Turning(conversion, first[:, None] + np.arange(conversion.dofs), coords, position, frames)


def body_accelerations(compiled: CompiledModel, model: Model, state: State, qacc: Arr) -> Arr:
    """Return the rate of change of `body_qd` [m/s², rad/s²], (bodies, 6), given the output "qacc" at a state."""
    q, qd, qdd = (np.array(each, float) for each in (state.joint_q, state.joint_qd, qacc))
    scalar, rates = np.flatnonzero(model.tables.read("joint_dof_type") >= DofType.LINEAR), np.zeros_like(q)
    rates[model.tables.read("joint_dof_coord")[scalar]] = qd[scalar]
    for conversion, dofs, coords, position, frames in _turning(compiled, model, q):
        theirs, spin = conversion.to_mujoco(position, split(qd[dofs]), frames)[0], split(qd[dofs[:, -3:]])
        qdd[dofs] = join(conversion.from_mujoco(theirs, split(qdd[dofs]), frames)[1])
        rates[coords[:, -4:]] = join(spatial.qmul((*spin, 0.0), split(q[coords[:, -4:]]))) / 2
        if conversion.dofs == 6:  # the rates are those of the centre of mass, which swings round the joint's origin
            swing = spatial.cross(spin, arm_to_com(position[3:], frames))
            rates[coords[:, :3]] = qd[dofs[:, :3]] - join(swing)
            qdd[dofs[:, :3]] += join(spatial.cross(spin, swing))
    start = state.body_q.numpy(), state.body_qd.numpy()
    after, before = (forward(model, q + h * rates, qd + h * qdd, start=start)[1] for h in (_MOMENT, -_MOMENT))
    return np.asarray((after - before) / (2 * _MOMENT))


def joint_forces(compiled: CompiledModel, model: Model, state: State, qfrc: Arr) -> Arr:
    """Return an output such as "qfrc_bias" as the forces whose product with `joint_qd` is their power, (DOFs,)."""
    forces = np.array(qfrc, float)
    for conversion, dofs, _, position, frames in _turning(compiled, model, np.asarray(state.joint_q, float)):
        for axis, unit in enumerate(np.eye(conversion.dofs).tolist()):
            forces[dofs[:, axis]] = (join(conversion.to_mujoco(position, unit, frames)[1]) * qfrc[dofs]).sum(1)
    return forces
