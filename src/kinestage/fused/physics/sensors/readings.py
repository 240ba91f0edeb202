"""Sensors. Like MuJoCo's, they read the state at the start of the step and the accelerations that follow from it."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import NamedTuple

from mujoco import mjtDataType, mjtDisableBit, mjtObj, mjtSensor

from kinestage.fused.physics.algebra import (
    IDENTITY,
    MINVAL,
    ZERO3,
    Mat,
    Vec,
    cross,
    inertia_mul,
    normalize,
    quat_conj,
    quat_mul,
    quat_to_mat,
)
from kinestage.fused.physics.data import Data, Limit
from kinestage.fused.physics.history import History
from kinestage.fused.physics.model import TracedModel
from kinestage.fused.physics.sensors.contact import contact_readings
from kinestage.fused.physics.sensors.distance import distance_readings
from kinestage.fused.physics.sensors.loads import proper_acceleration, subtree, support_wrench
from kinestage.fused.physics.sensors.optical import camera_frame, camera_projection, rangefinder_readings
from kinestage.fused.physics.sensors.touch import touch
from kinestage.fused.physics.smooth.kinematics import origin, point_velocity
from kinestage.fused.physics.smooth.motion import point_acceleration, site_quat
from kinestage.fused.physics.smooth.passive import spring_energy
from kinestage.fused.physics.smooth.tendon import ON_TENDON, actuators_on
from kinestage.jit import Buffer, Real, clip, loop, maximum, minimum, total, where

_RANGEFINDER = int(mjtSensor.mjSENS_RANGEFINDER)
_NO_LIMIT = Limit(False, 0.0, 0.0, 0.0)


class _Frame(NamedTuple):
    body: int
    pos: Vec
    quat: Vec
    mat: Mat


def sensors(m: TracedModel, d: Data, history: History | None = None) -> None:
    """Fill in `readings`: with a history, as delays and intervals have it."""
    d.readings = Buffer(m.nsensordata)
    if m.disabled(mjtDisableBit.mjDSBL_SENSOR):
        for i in loop(m.nsensordata):
            d.readings[i] = 0.0
        return
    # A camera's rangefinder and a contact sensor can have too many values to unroll.
    rays, touches = (
        [s for s in range(m.nsensor) if m.sensor_type[s] == kind and not m.sensor_history[s][0]]
        for kind in (_RANGEFINDER, mjtSensor.mjSENS_CONTACT.value)
    )
    looped = {*rays, *touches}
    for s, (stored, start) in contact_readings(m, d, touches).items():
        for i in loop(m.sensor_dim[s]):
            d.readings[m.sensor_adr[s] + i] = stored[start + i]
    for s, stored in rangefinder_readings(m, d, rays).items():
        for i in loop(m.sensor_dim[s]):
            d.readings[m.sensor_adr[s] + i] = _cut_off(m, s, stored[i])
    current = measure(m, d, (s for s in range(m.nsensor) if s not in looped))
    for s, values in (history.read("sensor", current) if history else current).items():
        d.readings.write(values, m.sensor_adr[s])


def measure(m: TracedModel, d: Data, chosen: Iterable[int]) -> dict[int, Sequence[Real]]:
    """Return what some sensors read now."""
    kinds = {s: mjtSensor(m.sensor_type[s]).name.removeprefix("mjSENS_") for s in chosen}
    touches = contact_readings(m, d, (s for s, kind in kinds.items() if kind == "CONTACT"))
    contacts = {s: stored.read(m.sensor_dim[s], start) for s, (stored, start) in touches.items()}
    uncut = {**contacts, **distance_readings(m, d, kinds)}  # these have no cutoff, or give it another meaning
    ranges = rangefinder_readings(m, d, (s for s, kind in kinds.items() if kind == "RANGEFINDER"))
    support = cache(partial(support_wrench, m, d))  # it loops over the contacts, and force and torque sensors share it
    return {
        s: uncut[s]
        if s in uncut
        else [
            _cut_off(m, s, value) for value in (ranges[s].read() if s in ranges else _reading(m, d, s, kind, support))
        ]
        for s, kind in kinds.items()
    }


def _cut_off(m: TracedModel, s: int, value: Real) -> Real:
    cutoff = m.sensor_cutoff[s]
    if m.sensor_datatype[s] == mjtDataType.mjDATATYPE_REAL:
        return where(cutoff > 0, clip(value, -cutoff, cutoff), value)
    if m.sensor_datatype[s] == mjtDataType.mjDATATYPE_POSITIVE:
        return where(cutoff > 0, minimum(cutoff, value), value)
    return value


def _reading(m: TracedModel, d: Data, s: int, kind: str, support: Callable[[int], Vec]) -> Sequence[Real]:
    on, index = m.sensor_objtype[s], m.sensor_objid[s]
    if kind.startswith("FRAME"):
        reference = _frame(m, d, m.sensor_reftype[s], m.sensor_refid[s])
        return _frame_reading(m, d, kind.removeprefix("FRAME"), _frame(m, d, on, index), reference)
    if kind == "CAMPROJECTION":
        return camera_projection(m, d, index, m.sensor_refid[s])
    if "LIMIT" in kind:
        limit = (d.jnt_limit if on == mjtObj.mjOBJ_JOINT else d.ten_limit).get(index, _NO_LIMIT)
        return [{"POS": limit.pos, "VEL": limit.vel, "FRC": limit.force}[kind[-3:]]]
    if on == mjtObj.mjOBJ_SITE:
        return _site_reading(m, d, kind, index, support)
    if on == mjtObj.mjOBJ_JOINT:
        return _joint_reading(m, d, kind, index)
    if on == mjtObj.mjOBJ_TENDON:
        force = total(d.actuator_force[m.actuator_outadr[i]] for i in actuators_on(m, ON_TENDON, index))
        return [{"TENDONPOS": d.ten_length[index], "TENDONVEL": d.ten_velocity[index], "TENDONACTFRC": force}[kind]]
    if on == mjtObj.mjOBJ_ACTUATOR:
        outputs = {"POS": d.actuator_length, "VEL": d.actuator_velocity, "FRC": d.actuator_force}[kind[-3:]]
        return outputs[m.actuator_outadr[index] :][: m.actuator_outnum[index]]
    if on == mjtObj.mjOBJ_BODY:
        return _subtree_reading(m, d, kind, index)
    return [{"CLOCK": lambda m, d: d.time, "E_POTENTIAL": _potential_energy, "E_KINETIC": _kinetic_energy}[kind](m, d)]


def _joint_reading(m: TracedModel, d: Data, kind: str, joint: int) -> Sequence[Real]:
    at, dof = m.jnt_qposadr[joint], m.jnt_dofadr[joint]
    if kind == "BALLQUAT":
        return normalize(d.qpos[at : at + 4])[0]
    if kind == "BALLANGVEL":
        return Vec(d.qvel[dof : dof + 3])
    effort = d.qfrc_actuator[dof] + d.qfrc_drive.get(dof, 0.0)
    return [{"JOINTPOS": d.qpos[at], "JOINTVEL": d.qvel[dof], "JOINTACTFRC": effort}[kind]]


def _frame(m: TracedModel, d: Data, kind: int, index: int) -> _Frame:
    if index < 0:
        return _Frame(0, ZERO3, IDENTITY, quat_to_mat(IDENTITY))
    if kind == mjtObj.mjOBJ_XBODY:
        return _Frame(index, d.xpos[index], d.xquat[index], d.xmat[index])
    if kind == mjtObj.mjOBJ_BODY:
        return _Frame(index, d.xipos[index], quat_mul(d.xquat[index], m.body_iquat[index]), d.ximat[index])
    if kind == mjtObj.mjOBJ_SITE:
        return _Frame(m.site_bodyid[index], d.site_xpos[index], site_quat(m, d, index), d.site_xmat[index])
    if kind == mjtObj.mjOBJ_CAMERA:
        body, (pos, mat) = m.cam_bodyid[index], camera_frame(m, d, index)
        return _Frame(body, pos, quat_mul(d.xquat[body], m.cam_quat[index]), mat)
    body = m.geom_bodyid[index]
    return _Frame(body, d.geom_xpos[index], quat_mul(d.xquat[body], m.geom_quat[index]), d.geom_xmat[index])


def _frame_reading(m: TracedModel, d: Data, quantity: str, frame: _Frame, reference: _Frame) -> Vec:
    """A frame's pose and velocity as seen from the reference, or its acceleration in the world."""
    if quantity == "QUAT":
        return quat_mul(quat_conj(reference.quat), frame.quat)
    if quantity in ("LINACC", "ANGACC"):
        acceleration = proper_acceleration(m, d, frame.body)
        linear = point_acceleration(m, d, frame.body, frame.pos, acceleration)
        return linear if quantity == "LINACC" else Vec(acceleration[:3])
    if quantity == "POS":
        in_world = frame.pos - reference.pos
    elif quantity == "LINVEL":
        in_world = point_velocity(m, d, frame.body, frame.pos) - point_velocity(m, d, reference.body, frame.pos)
    elif quantity == "ANGVEL":
        in_world = d.cvel[frame.body][:3] - d.cvel[reference.body][:3]
    else:
        in_world = frame.mat.column(("XAXIS", "YAXIS", "ZAXIS").index(quantity))
    return Vec(reference.mat.T @ in_world)


def _site_reading(m: TracedModel, d: Data, kind: str, site: int, support: Callable[[int], Vec]) -> Sequence[Real]:
    if kind == "TOUCH":
        return [touch(m, d, site)]
    frame = _frame(m, d, mjtObj.mjOBJ_SITE, site)
    if kind == "MAGNETOMETER":
        in_world = m.opt.magnetic
    elif kind in ("FORCE", "TORQUE"):
        torque, force = support(frame.body)[:3], support(frame.body)[3:]
        in_world = force if kind == "FORCE" else torque - cross(frame.pos - origin(m, d, frame.body), force)
    else:
        quantity = {"ACCELEROMETER": "LINACC", "VELOCIMETER": "LINVEL", "GYRO": "ANGVEL"}[kind]
        in_world = _frame_reading(m, d, quantity, frame, _frame(m, d, mjtObj.mjOBJ_UNKNOWN, -1))
    return Vec(frame.mat.T @ in_world)


def _subtree_reading(m: TracedModel, d: Data, kind: str, body: int) -> Vec:
    if kind == "SUBTREECOM":
        return d.subtree_com[body]
    angular = linear = ZERO3
    for part in subtree(m, body):
        momentum = inertia_mul(d.cinert[part], d.cvel[part])
        offset = ZERO3 if m.body_rootid[part] == body else origin(m, d, part) - d.subtree_com[body]
        angular, linear = angular + momentum[:3] + cross(offset, momentum[3:]), linear + momentum[3:]
    return angular if kind == "SUBTREEANGMOM" else linear / maximum(MINVAL, m.body_subtreemass[body])


def _potential_energy(m: TracedModel, d: Data) -> Real:
    gravity = ZERO3 if m.disabled(mjtDisableBit.mjDSBL_GRAVITY) else m.opt.gravity
    return spring_energy(m, d) - total(m.body_mass[body] * (gravity @ d.xipos[body]) for body in range(1, m.nbody))


def _kinetic_energy(m: TracedModel, d: Data) -> Real:
    return total((0.5 if i == j else 1.0) * entry * d.qvel[i] * d.qvel[j] for (i, j), entry in d.M.items())
