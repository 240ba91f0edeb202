"""The derivatives of the contacts that only MuJoCo's own collider finds, measured by calling it at nearby poses."""

import math
from collections.abc import Callable

import mujoco

from kinestage.fused.physics.algebra import ZERO3, Mat, Vars, Vec, cross, vec
from kinestage.fused.physics.collision.slots import POINT
from kinestage.fused.physics.untraced import PlacedGeom
from kinestage.jit import (
    Buffer,
    Mask,
    Real,
    Record,
    Records,
    Var,
    equal,
    loop,
    stage,
    when,
    where,
    with_slope,
    without_slope,
)

_NUDGE = 1e-8  # [m] or [rad]
_STEEPEST = 1e4  # a change of more than this many nudges is a jump
_NUMBERS = 7  # of a contact: its distance, place and normal

Collide = Callable[[Mask, PlacedGeom, PlacedGeom, Real, Records, Var], None]


def collide_with_slopes(
    collide: Collide, lanes: Mask, a: PlacedGeom, b: PlacedGeom, margin: Real, points: Records, count: Var
) -> None:
    """Do what `collide` does, in a way that can be differentiated."""
    first, touching = count.get(), Var(False)
    slopes = Buffer(mujoco.mjMAXCONPAIR * 6 * _NUMBERS)  # by each entry of b's twist
    with stage("native_pair", frozen=True):
        collide(lanes, a, b, margin, points, count)
        for point in loop(count.get(), first):
            touching.set(touching.get() | (points[point]["dist"] < math.inf))
        with when(touching.get()):
            for axis in loop(6):
                near, near_count = Records(2 * mujoco.mjMAXCONPAIR, POINT), Var(0)
                ahead = Var(0)  # how many of them come from the nudge in the positive sense
                twist = Vec(where(equal(axis, k), 1.0, 0.0) for k in range(6))
                for side in loop(2):
                    ahead.set(near_count.get())
                    moved = _nudged(b, twist * where(side > 0, -_NUDGE, _NUDGE))
                    collide(touching.get(), a, moved, margin, near, near_count)
                for point in loop(count.get(), first):
                    slope = _gentlest(points[point], near, near_count, ahead, _carried(points[point], b, twist))
                    slopes.write(slope, ((point - first) * 6 + axis) * _NUMBERS)
    (origin, shift, turn), (centre, own_shift, own_turn) = _twist(a), _twist(b)
    relative = vec(*(own_shift - shift - cross(turn, centre - origin)), *(own_turn - turn))
    for point in loop(count.get(), first):
        record = points[point]
        numbers = Vec(without_slope(_numbers(record)))
        change = vec(0.0, *(shift + cross(turn, numbers[1:4] - origin)), *cross(turn, numbers[4:]))
        for axis, rate in enumerate(relative):
            change += Vec(slopes.read(_NUMBERS, ((point - first) * 6 + axis) * _NUMBERS)) * rate
        moving = Vec(with_slope(numbers, change))
        record["dist"], record["pos"], record["normal"] = moving[0], moving[1:4], moving[4:]
        record["tangent"] = without_slope(record["tangent"])


def _numbers(point: Record) -> Vec:
    return vec(point["dist"], *point["pos"], *point["normal"])


def _axes(geom: PlacedGeom) -> Mat:
    """Return a geom's axes in the world, as rows."""
    return Mat(geom.fields["geom_xmat"][k::3] for k in range(3))


def _nudged(geom: PlacedGeom, twist: Vec) -> PlacedGeom:
    turned = Mat(axis + cross(twist[3:], axis) for axis in _axes(geom)).T
    pose = {"geom_xpos": geom.fields["geom_xpos"] + twist[:3], "geom_xmat": Vec(x for row in turned for x in row)}
    return geom._replace(fields=geom.fields | pose)


def _carried(point: Record, geom: PlacedGeom, twist: Vec) -> Vec:
    """Return the slope of a contact between a point of the second geom, which has a twist, and a face of the first."""
    normal = Vec(point["normal"])
    velocity = twist[:3] + cross(twist[3:], normal * (0.5 * point["dist"]) + point["pos"] - geom.fields["geom_xpos"])
    return vec(velocity @ normal, *(velocity - normal * (0.5 * (velocity @ normal))), *ZERO3)


def _gentlest(point: Record, near: Records, count: Var, ahead: Var, otherwise: Vec) -> Vec:
    """Return the slope towards the most alike of the nudged contacts, or `otherwise` if even that is a jump."""
    slope, least = Vars(otherwise), Var(_STEEPEST**2)
    for other in loop(count.get()):
        rate = (_numbers(near[other]) - _numbers(point)) * where(other < ahead.get(), 1 / _NUDGE, -1 / _NUDGE)
        slope.set(where(rate @ rate < least.get(), rate, slope.get()))
        least.set(where(rate @ rate < least.get(), rate @ rate, least.get()))
    return slope.get()


def _twist(geom: PlacedGeom) -> tuple[Vec, Vec, Vec]:
    """Return a geom's place, without a slope, and two vectors whose slopes are its velocity and its spin."""
    place = geom.fields["geom_xpos"]
    spin = sum((cross(without_slope(axis), axis) for axis in _axes(geom)), ZERO3) * 0.5
    return without_slope(place), place, spin
