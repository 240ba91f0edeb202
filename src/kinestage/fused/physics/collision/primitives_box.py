"""Contacts of capsules and boxes with boxes, point for point as MuJoCo finds them."""

import math
from collections.abc import Iterator
from functools import partial, reduce
from typing import Any

from kinestage.fused.physics.algebra import CYCLE, MINVAL, UNTURNED, ZERO3, Mat, Vars, Vec, cross, norm, vec
from kinestage.fused.physics.collision.polygons import Polygon
from kinestage.fused.physics.collision.primitives import (
    BOX,
    CAPSULE,
    Collider,
    Geom,
    Point,
    deferred,
    nearest_on_segments,
)
from kinestage.jit import (
    Mask,
    Real,
    clip,
    divide,
    epsilon,
    if_any,
    logical_not,
    loop,
    maximum,
    minimum,
    only_if,
    total,
    where,
    with_slope,
)

_LEVEL = 1e-7  # the slope below which a capsule counts as parallel to a face
_PARALLEL = 1e-8  # [rad] within which two edges give no axis
_SAME = 1e-7  # the distance within which two corners are one, as a share of half the face's diagonal
# A face stands in for a pair of edges if its normal is this close to theirs, and its depth within this share.
_ALIGNED, _FACE_BONUS = 0.99, 0.05


def _side(x: Real) -> Real:
    return where(x < 0, -1.0, 1.0)


def _sizes(a: Vec) -> Vec:
    return Vec(map(abs, a))


def _beyond(point: Vec, half: Vec) -> Vec:
    """Return the offset of a point from the nearest point of a box."""
    return Vec(x - clip(x, -size, size) for x, size in zip(point, half))


def capsule_box(capsule: Geom, box: Geom, margin: Real, *, to_rounding: bool = True) -> Iterator[Point]:
    """Yield the contact at the nearest point of the axis, and one as far along as the axis stays over the box.

    If the axis enters the box, those are found with the capsule lifted out until it just touches, and then sunk again.
    `to_rounding` leaves to MuJoCo an axis that is level with an edge, or with a face that it overhangs or is inside.
    Without it, such an axis is tilted just enough to break the tie.
    """
    centre, axis = box.mat.T @ (capsule.pos - box.pos), box.mat.T @ capsule.mat.column(2)
    axis = (
        axis
        if to_rounding
        else with_slope(Vec(where(abs(x) < _LEVEL, _LEVEL * k, x) for x, k in zip(axis, (2, 3, 5))), axis)
    )
    (radius, length), half = capsule.size[:2], box.size
    gaps = _sizes(centre) - _sizes(axis) * length - half
    widest, grazing = reduce(maximum, gaps), 16 * epsilon() * (length + total(half))
    for _ in only_if(bounds_touch := widest <= radius + margin):
        gap, *out = if_any(widest < grazing, partial(_way_out, centre, axis, half, gaps), (grazing, *ZERO3))
        sunk = where(gap < grazing, radius - gap, 0.0)
        lift = Vec(out) * sunk
        lifted = centre + lift
        first, outward = _nearest_to_box(lifted, axis, length, half)
        for _ in only_if(near := bounds_touch & (norm(_beyond(lifted + axis * first, half)) - sunk <= radius + margin)):
            feature = _with_corner(lifted, axis, half, outward)
            second, has_second, overhangs = _along_box(lifted, axis, length, half, first, feature)
            tied = (sunk > 0) & (reduce(minimum, _sizes(axis)) < _LEVEL)
            unsure = to_rounding and near & (tied | (overhangs & _level(axis, length, half, outward)))
            yield deferred(unsure)
            for along, lanes in ((first, near), (second, near & has_second)):
                ball = lifted + axis * along
                offset = _beyond(ball, half)
                normal, dist = -offset / maximum(MINVAL, norm(offset)), norm(offset) - radius
                pos = box.pos + box.mat @ (ball + normal * (radius + 0.5 * dist) - lift * 0.5)
                yield Point(lanes & logical_not(unsure) & (dist - sunk <= margin), dist - sunk, pos, box.mat @ normal)


def _way_out(centre: Vec, axis: Vec, half: Vec, face_gaps: Vec) -> Vec:
    """Return the widest gap between a segment and a box, over a face or across an edge, and its direction."""
    candidates = [vec(gap, *(normal * _side(x))) for gap, normal, x in zip(face_gaps, UNTURNED, centre)]
    for edge in UNTURNED:
        across = cross(edge, axis)
        normal = across * divide(_side(across @ centre), norm(across))
        gap = where(norm(across) > _PARALLEL, normal @ centre - _sizes(normal) @ half, -math.inf)
        candidates.append(vec(gap, *normal))
    return _best(candidates)


def _nearest_to_box(centre: Vec, axis: Vec, length: Real, half: Vec) -> tuple[Real, Vec]:
    """Return where along a segment it is nearest to a box, and on which side of each slab it is there: -1, 0 or 1.

    The slope of the squared distance rises piecewise linearly, and bends where the segment crosses a face's plane.
    """

    def slope(along: Real, skipped: int | None = None) -> Real:
        offset = _beyond(centre + axis * along, half)
        return total(offset[k] * axis[k] for k in range(3) if k != skipped)

    low, high = vec(-length, slope(-length)), vec(length, slope(length))
    for k in range(3):
        inverse = divide(1.0, axis[k])
        for face in (-half[k], half[k]):
            along = (face - centre[k]) * inverse
            bend, between = vec(along, slope(along, k)), (along > low[0]) & (along < high[0])
            low, high = where(between & (bend[1] < 0), bend, low), where(between & (bend[1] >= 0), bend, high)
    root = low[0] + (high[0] - low[0]) * divide(low[1], low[1] - high[1])
    middle = centre + axis * (0.5 * (low[0] + high[0]))
    outward = Vec(where(abs(x) > size, _side(x), 0.0) for x, size in zip(middle, half))
    return where(low[1] >= 0, low[0], where(high[1] <= 0, high[0], root)), outward


def _level(axis: Vec, length: Real, half: Vec, outward: Vec) -> Mask:
    """Return where a segment is so nearly parallel to a face or an edge beside it that no one point is nearest."""
    level: Mask = False
    for k, i, j in CYCLE:
        area = (axis[i] ** 2 + axis[j] ** 2) * (length * half[k]) ** 2  # squared, of the segment and an edge
        level |= (abs(outward[k]) > 0) & (abs(axis[k]) < _LEVEL)
        level |= (abs(outward[i] * outward[j]) > 0) & (area < 2 * MINVAL)
    return level


def _with_corner(centre: Vec, axis: Vec, half: Vec, outward: Vec) -> Vec:
    """MuJoCo counts an edge as its corner if the whole line of the axis passes nearest to it beyond that corner."""
    approach = total(abs(side) * a * (side * size - x) for side, a, size, x in zip(outward, axis, half, centre))
    passing = centre + axis * divide(approach, total((side * a) ** 2 for side, a in zip(outward, axis)))
    on_edge = outward @ outward > 1.5
    return Vec(
        where(on_edge & (abs(side) < 1) & (abs(x) > size), _side(x), side)
        for side, x, size in zip(outward, passing, half)
    )


def _along_box(centre: Vec, axis: Vec, length: Real, half: Vec, first: Real, outward: Vec) -> tuple[Real, Mask, Mask]:
    """Return the second place on a segment, where there is one, and where some of the segment is off the face."""
    leaving = [side * slope for side, slope in zip(outward, axis)]
    on_face = outward @ outward < 1.5
    # From an edge or a corner, it goes the way that leads mostly inward.
    way = where(on_face, -_side(first), -_side(total(x * abs(x) for x in leaving)))
    room = travel = length - way * first
    for k, x in enumerate(centre + axis * first):
        span = where(abs(outward[k]) > 0, 2 * half[k], half[k] - x * _side(way * axis[k]))
        bounded = (abs(outward[k]) < 1) | (logical_not(on_face) & (way * leaving[k] < 0))
        travel = where(bounded & (span < travel * abs(axis[k])), divide(span, abs(axis[k])), travel)
    lowest, highest = reduce(minimum, leaving), reduce(maximum, leaving)
    lies_on_face = on_face & (travel >= room) & (abs(first) >= length)
    return first + way * travel, on_face | ((lowest < 0) & (highest > 0)), logical_not(lies_on_face)


def _best(candidates: list[Vec]) -> Vec:
    """Return the earliest of the vectors whose first entry is the largest."""
    best = candidates[0]
    for candidate in candidates[1:]:
        best = where(candidate[0] > best[0], candidate, best)
    return best


def _pick(number: Real, options: Any) -> Any:
    return where(number < 0.5, options[0], where(number < 1.5, options[1], options[2]))


def _rolled(number: Real, options: Any) -> list[Any]:
    """Return one of three options, and then the two that follow it."""
    return [_pick(number, [options[k] for k in order]) for order in CYCLE]


def box_box(a: Geom, b: Geom, margin: Real) -> Iterator[Point]:
    """Yield the corners of the overlap of two faces, or the point where two edges cross, whichever is shallower."""
    turn, offset = a.mat.T @ b.mat, a.mat.T @ (b.pos - a.pos)
    spread = Mat(map(_sizes, turn))
    gaps = *(_sizes(offset) - a.size - spread @ b.size), *(_sizes(turn.T @ offset) - b.size - spread.T @ a.size)
    face_gap, face = _best([vec(gap, float(k)) for k, gap in enumerate(gaps)])
    # A gap along an axis can be less than the distance, so it matters that MuJoCo tests the bounding spheres first.
    near = (face_gap <= margin) & (offset @ offset <= (norm(a.size) + norm(b.size) + margin) ** 2)
    for _ in only_if(near):
        edge_gap, edge_a, edge_b = _best_edges(turn, offset, a.size, b.size)
        touch, swapped = near & (edge_gap <= margin), face > 2.5
        face_axis = where(swapped, face - 3, face)
        across = cross(_pick(edge_a, UNTURNED), _pick(edge_b, turn.T))
        cosine = across @ where(swapped, _pick(face_axis, turn.T), _pick(face_axis, UNTURNED))
        slack = _FACE_BONUS * abs(face_gap) + 4 * epsilon() * total(a.size + b.size)
        like_face = (cosine**2 > _ALIGNED**2 * (across @ across)) & (edge_gap - face_gap < slack)
        on_edges = touch & (edge_gap > face_gap) & logical_not(like_face)
        for _ in only_if(on_edges):
            normal = across * divide(_side(across @ offset), norm(across))
            pos = _between_edges(turn, offset, normal, (a.size, b.size), (edge_a, edge_b))
            yield Point(on_edges, edge_gap, a.pos + a.mat @ pos, a.mat @ normal)
        on_face = touch & logical_not(on_edges)
        for _ in only_if(on_face):
            base, other = (Geom(*(where(swapped, x, y) for x, y in zip(p[:3], q[:3]))) for p, q in ((b, a), (a, b)))
            for point in _on_face(base, face_axis, other, margin, on_face):
                yield point._replace(normal=point.normal * where(swapped, -1.0, 1.0))


def _best_edges(turn: Mat, offset: Vec, half_a: Vec, half_b: Vec) -> Vec:
    """Return the widest gap across an edge of each box, and the two edges' axes."""
    candidates = []
    for i in range(3):
        for j in range(3):
            # Everything is projected on the one rounded axis, so that a gap is sound even between parallel edges.
            across = cross(UNTURNED[i], turn.column(j))
            reach_b = total(half_b[k] * abs(across @ turn.column(k)) for k in range(3) if k != j)
            gap, length = abs(across @ offset) - _sizes(across) @ half_a - reach_b, norm(across)
            candidates.append(vec(where(length > _PARALLEL, divide(gap, length), -math.inf), float(i), float(j)))
    return _best(candidates)


def _between_edges(turn: Mat, offset: Vec, normal: Vec, halves: tuple[Vec, Vec], edges: tuple[Real, Real]) -> Vec:
    """Return the point midway between the two edges that face each other along `normal`, in the first box's frame."""
    middle_a, middle_b = (
        Vec(where(abs(edge - k) < 0.5, 0.0, _side(toward[k]) * half[k]) for k in range(3))
        for toward, half, edge in zip((normal, -(turn.T @ normal)), halves, edges)
    )
    on_a, on_b = nearest_on_segments(
        (middle_a, _pick(edges[0], UNTURNED), _pick(edges[0], halves[0])),
        (offset + turn @ middle_b, _pick(edges[1], turn.T), _pick(edges[1], halves[1])),
    )
    return (on_a + on_b) * 0.5


def _on_face(base: Geom, axis: Real, other: Geom, margin: Real, lanes: Mask) -> Iterator[Point]:
    """Yield the corners of the face of `other` that looks at a face of `base`, clipped to it."""
    (up, *sideways), (height, *widths) = _rolled(axis, base.mat.T), _rolled(axis, base.size)
    up = up * _side(up @ (other.pos - base.pos))
    frame = Mat((*sideways, up))
    turn = frame @ other.mat
    facing = _best([vec(abs(x), float(k)) for k, x in enumerate(turn[2])])[1]
    out, u, v = _rolled(facing, [turn.column(k) * other.size[k] for k in range(3)])
    middle = frame @ (other.pos - base.pos) - out * _side(out[2]) - vec(0.0, 0.0, height)
    polygon = Polygon(8, [middle + u + v, middle - u + v, middle - u - v, middle + u - v], lanes)
    for k in loop(4):
        along_x, sign = k < 2, where((k & 1) > 0, -1.0, 1.0)
        polygon.clip(where(along_x, vec(sign, 0.0, 0.0), vec(0.0, sign, 0.0)), where(along_x, *widths))
    first, last, tolerance = Vars([math.inf] * 2), Vars([math.inf] * 2), _SAME**2 * (Vec(widths) @ widths)
    for (x, y, dist), present in polygon:
        steps = [kept.get() - (x, y) for kept in (first, last)]
        found = present & (dist <= margin) & (steps[0] @ steps[0] > tolerance) & (steps[1] @ steps[1] > tolerance)
        first.set(where(found & (first.get()[0] >= math.inf), vec(x, y), first.get()))
        last.set(where(found, vec(x, y), last.get()))
        yield Point(found, dist, base.pos + frame.T @ vec(x, y, height + 0.5 * dist), up)


BOX_COLLIDERS: dict[tuple[int, int], Collider] = {(CAPSULE, BOX): capsule_box, (BOX, BOX): box_box}

DECIDING_COLLIDERS: dict[tuple[int, int], Collider] = {(CAPSULE, BOX): partial(capsule_box, to_rounding=False)}
"""The forms of those that leave no lane to MuJoCo."""
