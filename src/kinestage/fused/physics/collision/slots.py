"""The contact slots, and how points are packed into them.

The lanes share a slot's bodies and class, but not its geoms: each lane fills a group's slots from the first.
Room is reserved for every contact that could occur, so none is ever dropped; room that is not used is not touched.
On a device there is less, and a world that outgrows it fails.
"""

import math
from collections.abc import Iterator

from kinestage.fused.physics.algebra import ZERO3, Mat, Vec, cross, normalize, vec
from kinestage.fused.physics.collision.coatings import adhesion
from kinestage.fused.physics.collision.pairs import Pairs
from kinestage.fused.physics.collision.speculative import is_speculative
from kinestage.fused.physics.data import Contact
from kinestage.fused.physics.model import TracedModel
from kinestage.jit import (
    Buffer,
    Index,
    Int,
    Kind,
    Mask,
    Record,
    Records,
    Var,
    equal,
    highest_bit,
    lane_bits,
    logical_not,
    loop,
    per_lane,
    repeat_while,
    to_index,
    when,
    where,
)
from kinestage.jit.gathers import lane_of

POINT: dict[str, int | None] = {"dist": None, "pos": 3, "normal": 3, "tangent": 3}
"""The fields of a record that holds a `Point`. An infinite `dist` marks a lane that has none."""


class Contacts:
    """The contact slots of one evaluation. Iterating emits a loop over them.

    Attributes:
        count: The number of slots in use.
        labels: For each slot, each lane's geoms, its explicit pair plus 1, and its geom of the scenery.
            Writing them costs nothing unless they are read.
        swept: For each slot, 1 in the lanes whose contact is speculative.
        forces: Six numbers for each slot, filled in after the solver has run.
    """

    def __init__(self, m: TracedModel, pairs: Pairs) -> None:
        self._m, self.pairs, self.capacity = m, pairs, pairs.capacity(pairs.pairs)
        self.slots = Records(self.capacity + 1, POINT, ["group"])
        self.labels, self._ranks = Records(self.capacity + 1, {"label": 4}), Buffer(self.capacity)
        self.count, self.swept = Var(0), Buffer(self.capacity + 1)
        self.forces = Buffer(6 * self.capacity)

    def each_slot(self) -> Iterator[tuple[Int, Contact]]:
        """In a `for` statement, visit each slot's index and contact."""
        if not self.capacity:
            return
        for index in loop(self.count.get()):
            slot = self.slots[index]
            group = self.pairs.group(slot["group"])
            margin = self.pairs.margin_and_gap(group, self.visitor(index))[0]
            dist, frame = slot["dist"], _contact_frame(Vec(slot["normal"]), Vec(slot["tangent"]))
            force = Vec(self.forces.read(6, 6 * index))
            kind, place = (group.body1, group.body2, group.dim), (dist, Vec(slot["pos"]), frame)
            geom1, geom2, explicit, _ = self.labels[index]["label"]
            present, pull = dist < math.inf, adhesion(self._m, geom1, geom2, explicit - 1)
            touching = (dist < margin) | (is_speculative(self._m) and present & (self.swept[index] > 0))
            bridged = present & (abs(pull) > 0) & logical_not(touching)
            labels = slot["group"], geom1, geom2, self._ranks[index]
            yield index, Contact(*kind, present, touching | bridged, *place, force, *labels, pull, bridged)

    def __iter__(self) -> Iterator[Contact]:
        return (contact for _, contact in self.each_slot())

    def visitor(self, slot: Int) -> Index:
        """Return the geom of the scenery that each lane has in a slot, or any geom where it has none."""
        return to_index(self.labels[slot]["label"][3], self._m.ngeom - 1)

    def rank(self) -> None:
        """Count, for each contact, those of its lane that MuJoCo lists before it."""
        keys, m = Buffer(3 * self.capacity, Kind.INDEX), self._m
        for slot in loop(self.count.get()):
            geom1, geom2, explicit, _ = (to_index(x, max(m.ngeom, m.npair)) for x in self.labels[slot]["label"])
            keys.write(self.pairs.order(geom1, geom2, explicit - 1), 3 * slot)
        for slot in loop(self.count.get()):
            rank, own = Var(0.0), keys.read(3, 3 * slot)
            for other in loop(self.count.get()):
                precedes: Mask = other < slot  # within a pair, whose contacts adhesion can give different dimensions
                for a, b in reversed(list(zip(keys.read(3, 3 * other), own))):
                    precedes = (a < b) | (equal(a, b) & precedes)
                rank.add(where(precedes & (self.slots[other]["dist"] < math.inf), 1.0, 0.0))
            self._ranks[slot] = rank.get()


def _contact_frame(normal: Vec, hint: Vec) -> Mat:
    fallback = where(abs(normal[1]) < 0.5, vec(0.0, 1.0, 0.0), vec(0.0, 0.0, 1.0))
    hint = where(hint @ hint < 0.25, fallback, hint)
    tangent = normalize(hint - normal * (normal @ hint))[0]
    return Mat((normal, tangent, cross(normal, tangent)))


class Packer:
    """Puts each point in its lane's first free slot of the group. The slot after the last in use is kept empty.

    Attributes:
        overflowed: The lanes that have had a point for which `Pairs.room` left no slot.
    """

    def __init__(self, contacts: Contacts) -> None:
        self.slots, self.labels, self.count = contacts.slots, contacts.labels, contacts.count
        self.swept, self.group, self.free = contacts.swept, Var(-1), Var(0, Kind.INDEX)
        self._room, self.overflowed = contacts.pairs.room, Var(False)
        self._clear(0)

    def _clear(self, index: Int) -> None:
        slot = self.slots[index]
        slot["dist"] = math.inf
        slot["pos"] = slot["normal"] = slot["tangent"] = ZERO3

    def add(self, group: Int, label: Vec, point: Record, swept: Mask) -> None:
        """Add a point of a group. All points of one group must come in a row."""
        free = where(equal(group, self.group.get()), self.free.get(), per_lane(self.count.get()))
        found = point["dist"] < math.inf
        if self._room is not None:
            self.overflowed.set(self.overflowed.get() | (found & (free >= self._room)))
            found &= free < self._room
        self.group.set(group)
        self.free.set(where(found, free + 1, free))
        waiting = Var(lane_bits(found))
        for _ in repeat_while(lambda: waiting.get() > 0):
            index = lane_of(free, highest_bit(waiting.get()))
            slot, labels, here = self.slots[index], self.labels[index], found & equal(free, per_lane(index))
            slot["group"] = group
            slot["dist"] = where(here, point["dist"], slot["dist"])
            for name in ("pos", "normal", "tangent"):
                slot[name] = where(here, Vec(point[name]), Vec(slot[name]))
            labels["label"] = where(here, label, Vec(labels["label"]))
            self.swept[index] = where(here, where(swept, 1.0, 0.0), self.swept[index])
            waiting.add(-lane_bits(here))
        with when(self.free.get() > per_lane(self.count.get())):
            self.count.add(1)
            self._clear(self.count.get())
