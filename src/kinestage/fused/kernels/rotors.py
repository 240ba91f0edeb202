"""The inertia that belongs to no body: the armature of joints, actuators and tendons, for `joint_qd`."""

from collections import defaultdict
from functools import cache

import mujoco
import numpy as np

from kinestage.fused.kernels.chart import JointPlace
from kinestage.fused.kernels.coordinates import Coordinates, to_wxyz, with_unit_quaternion
from kinestage.fused.physics.algebra import Matrix, Row, Vec, zeros
from kinestage.fused.physics.constraint.drives import DriveLaw
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.smooth.kinematics import com_pos, kinematics
from kinestage.fused.physics.smooth.tendon import added_inertia, is_spatial, tendon
from kinestage.jit import is_zero
from kinestage.model.conversion import CONVERSIONS
from kinestage.spatial import Arr


def heavy_tendons(model: mujoco.MjModel) -> Arr:
    """Return which tendons have armature, their own or an actuator's, (ntendon,). MuJoCo lets none of them wrap."""
    geared = (model.actuator_trntype == mujoco.mjtTrn.mjTRN_TENDON.value) & (model.actuator_armature != 0)
    return np.asarray((model.tendon_armature != 0) | np.isin(np.arange(model.ntendon), model.actuator_trnid[geared, 0]))


def has_transmitted_armature(model: mujoco.MjModel) -> bool:
    """Return whether some actuator or tendon has armature, so that `rotor_inertia` reads much of the model."""
    return bool(model.actuator_armature.any() or model.tendon_armature.any())


def rotor_inertia(coordinates: Coordinates) -> Matrix:
    """Return what armature adds to the mass matrix, by pairs of the world's DOFs in both orders."""
    places = {
        place.qvel + i: (kind, place, i)
        for kind, members in coordinates.chart.joints.items()
        for place in members
        for i in range(CONVERSIONS[kind].dofs if kind in CONVERSIONS else 1)
    }
    rates = cache(lambda kind, place: _rates(coordinates, kind, place))
    own = _joint_armature(coordinates, {element: place.dof + i for element, (_, place, i) in places.items()})
    lower: Matrix = defaultdict(float)
    for (i, j), entry in (*own.items(), *_transmitted_armature(coordinates).items()):
        for first, second in {(i, j), (j, i)}:
            left, right = (rates(*places[each][:2])[places[each][2]] for each in (first, second))
            for a, b in ((a, b) for a in left for b in right if a >= b):
                lower[a, b] += left[a] * entry * right[b]
    return {pair: entry for (a, b), entry in lower.items() for pair in ((a, b), (b, a))}


def _rates(coordinates: Coordinates, kind: str, place: JointPlace) -> list[Row]:
    """Return how each entry of a joint's `qvel` depends on `joint_qd`."""
    if kind not in CONVERSIONS:
        return [{place.dof: 1.0}]
    conversion, frames = CONVERSIONS[kind], coordinates.frames(place.joint, place.body)
    q = with_unit_quaternion(coordinates.q.read(conversion.dofs + 1, place.coord))
    columns = [conversion.to_mujoco(q, unit, frames)[1] for unit in np.eye(conversion.dofs).tolist()]
    return [{place.dof + i: entry for i, entry in enumerate(row) if not is_zero(entry)} for row in zip(*columns)]


def _joint_armature(coordinates: Coordinates, dofs: dict[int, int]) -> Matrix:
    """Leave out what the solver adds: for a drive's sake, or to hold a kinematic joint."""
    row, held = coordinates.lanes.chart_row, set(coordinates.chart.held["qvel"])
    own = {
        (element, element): row("dof_armature", element)[0] - DriveLaw(*row("chart.drive", dof)).armature
        for element, dof in dofs.items()
        if element not in held
    }
    return {pair: entry for pair, entry in own.items() if not is_zero(entry)}


def _transmitted_armature(coordinates: Coordinates) -> Matrix:
    lanes, m = coordinates.lanes, coordinates.lanes.m
    if not has_transmitted_armature(m.mj_model):
        return {}
    heavy = heavy_tendons(m.mj_model)
    if heavy.any():
        coordinates.load(lanes.arguments.call("source"))
    mocap = [to_wxyz(coordinates.poses.read(7, 7 * body)) for body, _ in lanes.chart.mocap]
    d = Data(
        Vec(coordinates.qpos.read()), zeros(m.nv), [Vec(each[:3]) for each in mocap], [Vec(each[3:]) for each in mocap]
    )
    if any(is_spatial(m, t) for t in np.flatnonzero(heavy).tolist()):
        kinematics(m, d)
        com_pos(m, d)
    tendon(m, d, dict.fromkeys(np.flatnonzero(~heavy).tolist(), (0.0, {})))
    return added_inertia(m, d)
