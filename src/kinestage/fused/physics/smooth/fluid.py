"""Forces of a surrounding fluid, by MuJoCo's inertia-box and ellipsoid models."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from mujoco import mjtDisableBit

from kinestage.fused.physics.algebra import (
    CYCLE,
    MINVAL,
    ZERO3,
    Frame,
    Mat,
    Vec,
    cross,
    norm,
    normalize,
    times,
    vec,
    zeros,
)
from kinestage.fused.physics.collision.primitives import CAPSULE, CYLINDER, SPHERE
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.model import TracedModel
from kinestage.fused.physics.smooth.kinematics import origin, point_velocity, wrench_at
from kinestage.jit import Real, divide, is_zero, maximum, minimum, sqrt, total, where

_UNIT6 = [Vec(float(i == j) for j in range(6)) for i in range(6)]


class _Load(NamedTuple):
    """The (torque, force) on a shape in its own frame, and its 6 x 6 derivative by (spin, flow) in that frame."""

    wrench: Vec
    slope: Mat


def fluid_wrenches(m: TracedModel, d: Data) -> dict[int, Vec]:
    """Return the spatial force of the fluid on each body that it acts on."""
    wrenches: dict[int, Vec] = {}
    for body, (pos, axes), load in _loads(m, d):
        wrench = wrench_at(m, d, body, pos, axes @ load.wrench[3:], axes @ load.wrench[:3])
        wrenches[body] = wrenches.get(body, zeros(6)) + wrench
    return wrenches


def fluid_slopes(m: TracedModel, d: Data) -> dict[int, Mat]:
    """Return, per body, the 6 x 6 derivative of that spatial force by the body's spatial velocity."""
    slopes: dict[int, Mat] = {}
    for body, (pos, axes), load in _loads(m, d):
        offset = pos - origin(m, d, body)
        to_local = Mat([vec(*axis, *ZERO3) for axis in axes.T] + [vec(*cross(offset, axis), *axis) for axis in axes.T])
        slope = to_local.T @ (load.slope @ to_local)
        slopes[body] = Mat(a + b for a, b in zip(slopes[body], slope)) if body in slopes else slope
    return slopes


def _loads(m: TracedModel, d: Data) -> Iterator[tuple[int, Frame, _Load]]:
    no_passive = m.disabled(mjtDisableBit.mjDSBL_SPRING) and m.disabled(mjtDisableBit.mjDSBL_DAMPER)
    if no_passive or (is_zero(m.opt.density) and is_zero(m.opt.viscosity)):
        return
    for body in range(1, m.nbody):
        weightless = m.body_mass[body] < MINVAL
        if not m.body_chain(body):
            continue
        geoms = range(m.body_geomadr[body], m.body_geomadr[body] + m.body_geomnum[body])
        ellipsoids = [geom for geom in geoms if m.mj_model.geom_fluid[geom, 0] > 0]
        frames = [Frame(d.geom_xpos[geom], d.geom_xmat[geom]) for geom in ellipsoids]
        for index, frame in enumerate(frames or [Frame(d.xipos[body], d.ximat[body])]):
            spin = frame.mat.T @ d.cvel[body][:3]
            flow = frame.mat.T @ (point_velocity(m, d, body, frame.pos) - m.opt.wind)
            load = _ellipsoid(m, ellipsoids[index], spin, flow) if ellipsoids else _inertia_box(m, body, spin, flow)
            slope = where(weightless, Mat([zeros(6)] * 6), load.slope)
            yield body, frame, _Load(where(weightless, zeros(6), load.wrench), slope)


def _stokes(m: TracedModel, diameter: Real) -> tuple[Real, Real]:
    """The viscous resistance of a sphere to turning and to moving."""
    return math.pi * diameter**3 * m.opt.viscosity, 3 * math.pi * diameter * m.opt.viscosity


def _inertia_box(m: TracedModel, body: int, spin: Vec, flow: Vec) -> _Load:
    """Viscous and quadratic drag along each axis of the box that has the body's inertia."""
    inertia, mass = m.body_inertia[body], maximum(MINVAL, m.body_mass[body])
    side = [sqrt(6 * maximum(MINVAL, inertia[j] + inertia[k] - inertia[i]) / mass) for i, j, k in CYCLE]
    turning, moving = _stokes(m, total(side) / 3)
    quadratic = [m.opt.density * side[i] * (side[j] ** 4 + side[k] ** 4) / 64 for i, j, k in CYCLE]
    quadratic += [m.opt.density * side[j] * side[k] / 2 for _, j, k in CYCLE]
    axes = list(zip([turning] * 3 + [moving] * 3, quadratic, (*spin, *flow)))
    return _Load(
        Vec(-(a + b * abs(speed)) * speed for a, b, speed in axes),
        Mat(unit * -(a + 2 * b * abs(speed)) for unit, (a, b, speed) in zip(_UNIT6, axes)),
    )


def semi_axes(kind: int, size: Vec) -> Vec:
    """Return the half-sizes [m] of a primitive along its own axes, given its type and `geom_size`."""
    x, y, _ = size
    return {SPHERE: vec(x, x, x), CAPSULE: vec(x, x, x + y), CYLINDER: vec(x, x, y)}.get(kind, size)


def _ellipsoid(m: TracedModel, geom: int, spin: Vec, flow: Vec) -> _Load:
    """Added mass, Magnus and Kutta lift, and viscous and quadratic drag on a geom's equivalent ellipsoid."""
    density, prm, radius = m.opt.density, m.geom_fluid[geom], semi_axes(m.geom_type[geom], m.geom_size[geom])
    blunt, slender, angular, kutta, magnus = prm[1:6]
    added_mass, added_inertia = prm[6:9] * density, prm[9:12] * density
    longest = maximum(radius[0], maximum(radius[1], radius[2]))
    middle = total(radius) - longest - minimum(radius[0], minimum(radius[1], radius[2]))
    turning, moving = _stokes(m, total(radius) * 2 / 3)
    magnus *= density * 4 / 3 * math.pi * radius[0] * radius[1] * radius[2]
    momentum, angular_momentum = times(added_mass, flow), times(added_inertia, spin)

    # The outline seen along the flow. Shapes are scaled to the longest radius, to stay in range in float32.
    heading, speed = normalize(flow)
    faces = Vec(divide(radius[j] * radius[k], longest**2) ** 2 for _, j, k in CYCLE)
    normal = times(faces, heading)
    facing, normal_square = normal @ heading, normal @ normal
    area = math.pi * longest**2 * sqrt(divide(normal_square, facing))
    area_growth = times(faces, normal) / normal_square - normal / facing  # d log(area) / d flow, times the speed
    pressure = density * speed * (blunt * area + slender * (math.pi * longest * middle - area))
    lift = kutta * density * speed * area * divide(facing, normal_square)
    lift_direction = heading * facing - normal

    sweep = [8 / 15 * math.pi * radius[i] * maximum(radius[j], radius[k]) ** 4 for i, j, k in CYCLE]
    widest_sweep = 8 / 15 * math.pi * middle * longest**4
    paddles = Vec(angular * moment + slender * (widest_sweep - moment) for moment in sweep)
    swirl = norm(times(paddles, spin))

    torque = cross(momentum, flow) + cross(angular_momentum, spin) - spin * (turning + density * swirl)
    force = cross(momentum - flow * magnus, spin) + lift_direction * (lift * speed) - flow * (moving + pressure)

    def change(d_spin: Vec, d_flow: Vec) -> Vec:
        d_momentum, d_speed, d_area = times(added_mass, d_flow), heading @ d_flow, area_growth @ d_flow
        d_swirl = times(paddles, spin) @ times(paddles, d_spin) / maximum(MINVAL, swirl)
        d_torque = cross(d_momentum, flow) + cross(momentum, d_flow)
        d_torque += cross(times(added_inertia, d_spin), spin) + cross(angular_momentum, d_spin)
        d_torque -= d_spin * (turning + density * swirl) + spin * (density * d_swirl)
        d_lift = d_flow * facing + heading * (2 * (normal @ d_flow)) - times(faces, d_flow) - normal * (2 * d_speed)
        d_force = cross(d_momentum - d_flow * magnus, spin) + cross(momentum - flow * magnus, d_spin)
        d_force += (d_lift - lift_direction * (d_area + d_speed)) * lift
        d_force -= d_flow * (moving + pressure) + heading * (pressure * d_speed)
        d_force -= flow * (density * (blunt - slender) * area * d_area)
        return vec(*d_torque, *d_force)

    return _Load(vec(*torque, *force) * prm[0], Mat(change(unit[:3], unit[3:]) for unit in _UNIT6).T)
