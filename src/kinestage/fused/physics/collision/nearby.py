"""The broad phase of the scenery: what is near each kinematic tree, and then near each of its geoms."""

import itertools
import math
from collections.abc import Iterator

from kinestage.fused.physics.algebra import Vars, Vec, vec
from kinestage.fused.physics.box_tree import Box, items_within
from kinestage.fused.physics.collision.bounds import bounding_box
from kinestage.fused.physics.collision.broad_phase import Geoms
from kinestage.fused.physics.collision.pairs import Pairs
from kinestage.fused.physics.model import TracedModel
from kinestage.jit import (
    Buffer,
    Index,
    Int,
    Kind,
    Lookup,
    Mask,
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
    boxes, nearby = Records(len(pairs.pairs), _CORNERS), _Nearby(m, int((pairs.scenery >= 0).sum()))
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

    def __init__(self, m: TracedModel, capacity: int) -> None:
        self._m, self._count = m, Var(0, Kind.INDEX)
        self._list = Records(capacity + 1, {**_CORNERS, "geom": None, "class": None})
        self._hits = Buffer(capacity + 2, Kind.INDEX)  # ascending, after a guard

    def search(self, wanted: Box) -> None:
        m, count = self._m, self._count
        count.set(0)
        for found, geom, box in items_within(m.array("scenery_boxes"), m.array("scenery_links"), wanted):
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
