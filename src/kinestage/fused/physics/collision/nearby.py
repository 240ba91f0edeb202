"""The broad phase of the scenery: what is near each kinematic tree, and then near each of its geoms."""

import itertools
import math
from collections.abc import Iterator

from kinestage.fused.physics.algebra import ZERO3, Vars, Vec, norm, vec
from kinestage.fused.physics.box_tree import Box, items_within
from kinestage.fused.physics.collision.bounds import Hull, bounding_box
from kinestage.fused.physics.collision.broad_phase import Geoms
from kinestage.fused.physics.collision.pairs import Pairs
from kinestage.fused.physics.collision.primitives import Geom
from kinestage.fused.physics.collision.scenery import PLACEMENT, ROUNDING
from kinestage.fused.physics.model import TracedModel
from kinestage.jit import (
    Buffer,
    Index,
    Int,
    Kind,
    Lookup,
    Mask,
    Real,
    Record,
    Records,
    Var,
    each_place,
    equal,
    loop,
    maximum,
    minimum,
    per_lane,
    repeat_while,
    stage,
    to_index,
    to_real,
    when,
    where,
)

_CORNERS: dict[str, int | None] = {"low": 3, "high": 3}


def scenery_pairs(m: TracedModel, pairs: Pairs, geoms: Geoms) -> Iterator[tuple[Int, Mask]]:
    """In a `for` statement, visit each pair with scenery as often as some lane has a geom of it nearby.

    That geom is made the visitor of `geoms`, in the lanes that are yielded. A lane gets its geoms in ascending order.
    """
    trees = [len(list(run)) for _, run in itertools.groupby(pairs.pairs[pairs.listed :], lambda pair: pair.group.tree)]
    starts = Lookup(itertools.accumulate(trees, initial=pairs.listed), Kind.INT)
    kinds = Lookup((pair.scenery for pair in pairs.pairs), Kind.INT)
    boxes, nearby = Records(len(pairs.pairs), _CORNERS), _Nearby(m, geoms, int((pairs.scenery >= 0).sum()))
    for tree in loop(len(trees)):
        low, high = Vars(vec(*[math.inf] * 3)), Vars(vec(*[-math.inf] * 3))
        for pair in loop(starts[tree + 1], starts[tree]):
            index = minimum(geoms.first[pair], geoms.second[pair])  # the visitor comes last
            box = bounding_box(
                geoms.listed(index), geoms.listed_hull(index), pairs.listed_reach(pair) + geoms.travel[index]
            )
            boxes[pair]["low"], boxes[pair]["high"] = box
            low.set(Vec(map(minimum, box.low, low.get())))
            high.set(Vec(map(maximum, box.high, high.get())))
        with stage("search_scenery"):
            nearby.search(Box(low.get(), high.get()))
        for pair in loop(starts[tree + 1], starts[tree]):
            for lanes, geom in nearby.within(_box(boxes[pair]), kinds[pair]):
                with stage("place_scenery"):
                    geoms.place_visitor(geom)
                yield pair, lanes


def _box(record: Record) -> Box:
    return Box(Vec(record["low"]), Vec(record["high"]))


class _Nearby:
    """Each lane's list of the scenery that is near one tree."""

    def __init__(self, m: TracedModel, geoms: Geoms, capacity: int) -> None:
        self._m, self._geoms, self._count = m, geoms, Var(0, Kind.INDEX)
        self._varies = any(name in m.varying for name in PLACEMENT)
        self._slack: Real
        self._shift, self._slack = self._own_shift() if self._varies else (ZERO3, 0.0)
        self._list = Records(capacity + 1, {**_CORNERS, "geom": None, "class": None})
        self._hits = Buffer(capacity + 2, Kind.INDEX)  # ascending, after a guard

    def _own_shift(self) -> tuple[Vec, Real]:
        """Return how far [m] each lane has the tree from its place in the model, and a bound on its rounding."""
        marks = [Vec(self._m.array("scenery_landmarks").row(row, 4)) for row in range(3)]
        moves = [self._geoms.static_frame(to_index(mark[0], self._m.ngeom - 1)).pos - mark[1:] for mark in marks]
        median = Vec(maximum(minimum(a, b), minimum(maximum(a, b), c)) for a, b, c in zip(*moves))
        return median, ROUNDING * (norm(median) + sum(norm(mark[1:]) for mark in marks))

    def _own_box(self, geom: Index) -> Box:
        """Return a geom's box in each lane's world. The tree's may be far wider, since it holds for them all."""
        aabb, margin, gap = (self._m.gather(f"geom_{name}", geom) for name in ("aabb", "margin", "gap"))
        placed = Geom(*self._geoms.static_frame(geom), aabb[3:])
        return bounding_box(placed, Hull(aabb[:3], aabb[3:], 0.0, 0.0), margin + gap)

    def search(self, wanted: Box) -> None:
        m, count = self._m, self._count
        count.set(0)
        slack = vec(*[self._slack] * 3)
        shifted = Box(wanted.low - self._shift - slack, wanted.high - self._shift + slack)
        for lanes, geom, widest in items_within(m.array("scenery_boxes"), m.array("scenery_links"), shifted):
            box = self._own_box(geom) if self._varies else widest
            found = lanes & (not self._varies or box.overlaps(wanted))
            entry = self._list[count.get()]
            entry["low"], entry["high"] = box
            entry["geom"], entry["class"] = to_real(geom), to_real(m.array("scenery_class")[geom])
            count.set(where(found, count.get() + 1, count.get()))

    def within(self, wanted: Box, kind: Int) -> Iterator[tuple[Mask, Index]]:
        """In a `for` statement, visit the listed geoms of one class whose boxes overlap `wanted`."""
        hits = Var(0, Kind.INDEX)
        for place, listed in each_place(self._count.get()):
            entry = self._list[place]
            hit = listed & equal(entry["class"], to_real(kind)) & _box(entry).overlaps(wanted)
            with when(hit):
                self._insert(to_index(entry["geom"], self._m.ngeom - 1), hits.get() + 1, hit)
                hits.set(where(hit, hits.get() + 1, hits.get()))
        for place, listed in each_place(hits.get()):
            yield listed, where(listed, self._hits[place + 1], per_lane(kind))

    def _insert(self, geom: Index, free: Index, lanes: Mask) -> None:
        place, moving = Var(free), Var(lanes)
        for _ in repeat_while(moving.get):
            ahead = self._hits[place.get() - 1]
            precedes = moving.get() & (geom < ahead)
            self._hits[place.get()] = where(precedes, ahead, geom)
            place.set(where(precedes, place.get() - 1, place.get()))
            moving.set(precedes)
