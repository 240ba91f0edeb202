"""The distance, normal and fromto sensors: the shortest way between two sets of shapes, or out of each other."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from mujoco import mjtObj, mjtSensor

from kinestage.fused.physics.algebra import MINVAL, ZERO3, Mat, Vec, normalize, vec, zeros
from kinestage.fused.physics.collision.convex import ConvexPair, lowest_of_mesh
from kinestage.fused.physics.collision.primitives import COLLIDERS, MESH, PLANE, Geom, Point
from kinestage.fused.physics.collision.primitives_solid import SOLID_COLLIDERS
from kinestage.fused.physics.collision.solids import Shape
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.model import TracedModel
from kinestage.jit import Buffer, Int, Kind, Lookup, Real, equal, loop, only_if, to_index, to_real, where

DISTANCE_SENSORS = tuple(int(getattr(mjtSensor, f"mjSENS_GEOM{name}")) for name in ("DIST", "NORMAL", "FROMTO"))
_ANALYTIC = {**COLLIDERS, **SOLID_COLLIDERS}


class Member(NamedTuple):
    """A geom or a site that a sensor measures to."""

    kind: int  # its `mjtGeom`
    is_site: bool
    number: int


class _Question(NamedTuple):
    """What several sensors may share."""

    first: tuple[Member, ...]
    second: tuple[Member, ...]
    cutoff: Real


def members(m: TracedModel, sensor: int) -> tuple[tuple[Member, ...], tuple[Member, ...]]:
    """Return the shapes on each side of a distance sensor."""

    def side(on: int, index: int) -> tuple[Member, ...]:
        if on == mjtObj.mjOBJ_SITE:
            return (Member(m.site_type[index], True, index),)
        first, count = (index, 1) if on == mjtObj.mjOBJ_GEOM else (m.body_geomadr[index], m.body_geomnum[index])
        return tuple(Member(m.geom_type[geom], False, geom) for geom in range(first, first + count))

    return side(m.sensor_objtype[sensor], m.sensor_objid[sensor]), side(
        m.sensor_reftype[sensor], m.sensor_refid[sensor]
    )


def distance_readings(m: TracedModel, d: Data, chosen: Iterable[int]) -> dict[int, Vec]:
    """Return what the distance, normal and fromto sensors among `chosen` read."""
    asked = {s: _Question(*members(m, s), m.sensor_cutoff[s]) for s in chosen if m.sensor_type[s] in DISTANCE_SENSORS}
    questions = list(dict.fromkeys(asked.values()))
    answers = dict(zip(questions, _shortest(m, d, questions))) if questions else {}
    readings = {}
    for s, question in asked.items():
        dist, ends, cutoff = answers[question][0], answers[question][1:], question.cutoff
        direction, length = normalize(ends[3:] - ends[:3])
        held = vec(where((cutoff > 0) & (dist < -cutoff), -cutoff, dist))
        options = held, where(length < MINVAL, ZERO3, direction), ends
        readings[s] = options[DISTANCE_SENSORS.index(m.sensor_type[s])]
    return readings


def _shortest(m: TracedModel, d: Data, questions: list[_Question]) -> list[Vec]:
    """Return each least distance [m], or its cutoff, and then its ends in the world frame, or zeros."""
    shapes = _Shapes(m, d, sorted({member for each in questions for member in (*each.first, *each.second)}))
    best = Buffer.of([x for question in questions for x in (question.cutoff, *zeros(6))])
    pairs = [
        (number, *((b, a) if a.kind > b.kind else (a, b)), a.kind > b.kind)
        for number, question in enumerate(questions)
        for a, b in itertools.product(question.first, question.second)
        if (a.kind, b.kind) != (PLANE, PLANE)
    ]
    if pairs:
        numbers, firsts, seconds, swaps = zip(*pairs)
        types = [(a.kind, b.kind) for a, b in zip(firsts, seconds)]
        methods = [kinds if kinds in _ANALYTIC or kinds == (PLANE, MESH) else None for kinds in types]
        distinct = list(dict.fromkeys(methods))
        columns = (numbers, map(shapes.place, firsts), map(shapes.place, seconds), swaps, map(distinct.index, methods))
        tables = [Lookup(map(int, column), Kind.INT) for column in (*columns, *zip(*types))]
        convex = [{kinds[side] for kinds, method in zip(types, methods) if method is None} for side in (0, 1)]
        for pair in loop(len(pairs)):
            number, first, second, swapped, chosen, *kinds = (table[pair] for table in tables)
            answer = best.at(7 * number)
            for position, method in enumerate(distinct):
                for _ in only_if(equal(chosen, position)):
                    shape_a, shape_b = map(Shape, kinds, convex)
                    for point in _points(m, method, (shapes[first], shape_a, shapes[second], shape_b), answer[0]):
                        _keep_nearer(answer, point, swapped)
    return [Vec(best.read(7, 7 * number)) for number in range(len(questions))]


def _points(
    m: TracedModel, types: tuple[int, int] | None, pair: tuple[Geom, Shape, Geom, Shape], reach: Real
) -> Iterable[Point]:
    if types is None:
        return ConvexPair(m, *pair).nearest(reach)
    a, _, b, _ = pair
    return _ANALYTIC[types](a, b, reach) if types in _ANALYTIC else [lowest_of_mesh(m, a, b, reach)]


def _keep_nearer(answer: Buffer, point: Point, swapped: Int) -> None:
    half, old = point.normal * (where(swapped > 0, -0.5, 0.5) * point.dist), Vec(answer.read(7))
    new = vec(point.dist, *(point.pos - half), *(point.pos + half))
    answer.write(where(point.found & (point.dist < old[0]), new, old))


class _Shapes:
    """Geoms and sites in the world frame, to be indexed at run time."""

    def __init__(self, m: TracedModel, d: Data, shapes: list[Member]) -> None:
        self.place = {member: place for place, member in enumerate(shapes)}.__getitem__
        self._numbers = Buffer(16 * len(shapes))
        for place, (kind, is_site, index) in enumerate(shapes):
            fields = (d.site_xpos, d.site_xmat, m.site_size) if is_site else (d.geom_xpos, d.geom_xmat, m.geom_size)
            pos, mat, size = (field[index] for field in fields)
            mesh = to_real(m.dataid(index)) if kind == MESH else 0.0
            self._numbers.write((*pos, *itertools.chain(*mat), *size, mesh), 16 * place)

    def __getitem__(self, place: Int) -> Geom:
        x = Vec(self._numbers.read(16, 16 * place))
        return Geom(x[:3], Mat((x[3:6], x[6:9], x[9:12])), x[12:15], to_index(x[15], 2.0**24))
