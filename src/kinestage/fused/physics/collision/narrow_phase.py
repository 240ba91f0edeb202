"""Collision detection: cull the candidate pairs, find their contact points, and pack those into slots.

The lanes share a slot's bodies and parameters, but not its geoms: each lane fills a group's slots from the first.
Room is reserved for every contact that could occur, so none is ever dropped; room that is not used is not touched.
"""

import math
from collections.abc import Iterator

import mujoco

from kinestage.fused.physics.algebra import ZERO3, Mat, Vec, cross, normalize, vec
from kinestage.fused.physics.collision.bounds import Hull, HullPair, hull_numbers, reaches_plane
from kinestage.fused.physics.collision.broad_phase import Geoms
from kinestage.fused.physics.collision.pairs import MOST_POINTS, Pairs, most_contacts
from kinestage.fused.physics.collision.primitives import BOX, CAPSULE, COLLIDERS, PLANE, Collider
from kinestage.fused.physics.collision.primitives_box import BOX_COLLIDERS
from kinestage.fused.physics.collision.primitives_solid import SOLID_COLLIDERS
from kinestage.fused.physics.data import Contact, Data
from kinestage.fused.physics.model import FieldLookup, TracedModel
from kinestage.fused.physics.untraced import PlacedGeom, Untraced
from kinestage.jit import (
    Buffer,
    Int,
    Kind,
    Lookup,
    Mask,
    Record,
    Records,
    Var,
    equal,
    logical_not,
    loop,
    repeat_while,
    stage,
    when,
    where,
)
from kinestage.jit.foreign import broadcast, to_double

_COLLIDERS: dict[tuple[int, int], Collider] = {**COLLIDERS, **SOLID_COLLIDERS, **BOX_COLLIDERS}
_POINT: dict[str, int | None] = {"dist": None, "pos": 3, "normal": 3, "tangent": 3}
_SIZES = ("geom_size", "geom_rbound", "geom_aabb")


class Contacts:
    """The contact slots of one evaluation. Iterating emits a loop over them.

    Attributes:
        count: The number of slots in use.
        labels: For each slot, each lane's geoms and their rank. Writing them costs nothing unless they are read.
        forces: Six numbers for each slot, filled in after the solver has run.
    """

    def __init__(self, m: TracedModel, pairs: Pairs) -> None:
        self.pairs = pairs
        self.capacity = sum(most_contacts(m, pair.geom1, pair.geom2) for pair in pairs.pairs)
        self.slots = Records(self.capacity + 1, {**_POINT, "pair": None}, ["group"])
        self.labels = Records(self.capacity + 1, {"label": 3})
        self.count = Var(0)
        self.forces = Buffer(6 * self.capacity)

    def each_slot(self) -> Iterator[tuple[Int, Contact]]:
        """In a `for` statement, visit each slot's index and contact."""
        if not self.capacity:
            return
        for index in loop(self.count.get()):
            slot = self.slots[index]
            group = self.pairs.group(slot["group"])
            margin = self.pairs.margin_and_gap(group.margin1, group.margin2)[0]
            dist, frame = slot["dist"], _contact_frame(Vec(slot["normal"]), Vec(slot["tangent"]))
            force = Vec(self.forces.read(6, 6 * index))
            kind, place = (group.body1, group.body2, group.dim), (dist, Vec(slot["pos"]), frame)
            labels = slot["group"], *self.labels[index]["label"]
            yield index, Contact(*kind, dist < math.inf, dist < margin, *place, force, *labels)

    def __iter__(self) -> Iterator[Contact]:
        return (contact for _, contact in self.each_slot())


def _contact_frame(normal: Vec, hint: Vec) -> Mat:
    fallback = where(abs(normal[1]) < 0.5, vec(0.0, 1.0, 0.0), vec(0.0, 0.0, 1.0))
    hint = where(hint @ hint < 0.25, fallback, hint)
    tangent = normalize(hint - normal * (normal @ hint))[0]
    return Mat((normal, tangent, cross(normal, tangent)))


def collide(m: TracedModel, d: Data, untraced: Untraced) -> Contacts:
    """Find the contacts."""
    contacts = Contacts(m, Pairs(m))
    if contacts.capacity:
        with stage("place_geoms"):
            detector = _Detector(m, d, contacts, untraced)
        with stage("cull"):
            near, count = detector.geoms.cull()
        with stage("narrow_phase"):
            detector.find_contacts(near, count)
    return contacts


class _Detector:
    """Runs the narrow phase of each pair, by the method that its types call for."""

    def __init__(self, m: TracedModel, d: Data, contacts: Contacts, untraced: Untraced) -> None:
        self.m, self.contacts, self.pairs, self.untraced = m, contacts, contacts.pairs, untraced
        pairs = contacts.pairs.pairs
        types = [(m.geom_type[pair.geom1], m.geom_type[pair.geom2]) for pair in pairs]
        # A method is a pair of types with a SIMD collider, or else whether the first geom is a plane.
        methods = [kinds if kinds in _COLLIDERS else kinds[0] == PLANE for kinds in types]
        self.methods = list(dict.fromkeys(methods))
        self.method = Lookup(map(self.methods.index, methods), Kind.INT)
        boxed = {geom for pair, method in zip(pairs, methods) if isinstance(method, bool) for geom in pair[1:3]}
        self.geoms = Geoms(m, d, contacts.pairs, boxed)
        self.hull = FieldLookup({geom: hull_numbers(m, geom) for geom in self.geoms.ids}, self.geoms.ids)
        self.points, self.point_count = Records(mujoco.mjMAXCONPAIR + MOST_POINTS, _POINT), Var(None, Kind.INT)
        self.sizes = {
            name: FieldLookup(getattr(m, name), self.geoms.ids) for name in _SIZES if "geom_size" in m.varying
        }

    def find_contacts(self, near: Buffer, count: Int) -> None:
        packer = _Packer(self.contacts)
        for position in loop(count):
            pair = near[position]
            self.point_count.set(0)
            native = Var(False)
            for number, method in enumerate(self.methods):
                with when(equal(self.method[pair], number)):
                    native.set(self.hulls_touch(pair, method) if isinstance(method, bool) else self.simd(pair, method))
            if any(isinstance(method, bool) or method == (CAPSULE, BOX) for method in self.methods):
                with when(native.get()), stage("native_pair"):
                    self.native(pair, native.get())
            for point in loop(self.point_count.get()):
                packer.add(self.pairs.group_of[pair], pair, self.points[point])

    def simd(self, pair: Int, types: tuple[int, int]) -> Mask:
        """Append the pair's points, and return the lanes that are left to MuJoCo."""
        a, b = self.geoms[self.geoms.first[pair]], self.geoms[self.geoms.second[pair]]
        left = Var(False)
        for point in _COLLIDERS[types](a, b, self.pairs.reach(pair)):
            left.set(left.get() | point.deferred)
            with when(point.found):
                record = self.points[self.point_count.get()]
                record["dist"] = where(point.found, point.dist, math.inf)
                record["pos"], record["normal"], record["tangent"] = point.pos, point.normal, point.tangent
                self.point_count.add(1)
        return left.get()

    def hulls_touch(self, pair: Int, on_plane: bool) -> Mask:
        first, second = self.geoms.first[pair], self.geoms.second[pair]
        a, b, reach = self.geoms[first], self.geoms[second], self.pairs.reach(pair)
        hull_a, hull_b = Hull.of(self.hull[first]), Hull.of(self.hull[second])
        # The spheres are tested again so that a lane's contacts never depend on its neighbours.
        near = self.geoms.spheres_touch(pair, on_plane=on_plane)
        if on_plane:
            return near & reaches_plane(a, b, hull_b, reach)
        hulls = HullPair(a, hull_a, b, hull_b, reach)
        touch = Var(near & hulls.boxes_overlap())
        with when(touch.get()):
            touch.set(touch.get() & hulls.may_touch())
        return touch.get()

    def native(self, pair: Int, lanes: Mask) -> None:
        types, ids = (
            Lookup((self.m.geom_type[geom] for geom in self.geoms.ids), Kind.INT),
            Lookup(self.geoms.ids, Kind.INT),
        )

        def placed(index: Int) -> PlacedGeom:
            geom = self.geoms[index]
            sizes = {name: column[index] for name, column in self.sizes.items()}
            fields = {name: values if isinstance(values, Vec) else vec(values) for name, values in sizes.items()}
            fields |= {"geom_xpos": geom.pos, "geom_xmat": Vec(x for row in geom.mat for x in row)}
            return PlacedGeom(ids[index], types[index], fields)

        a, b = placed(self.geoms.first[pair]), placed(self.geoms.second[pair])
        self.untraced.collide(lanes, a, b, self.pairs.reach(pair), self.points, self.point_count)


class _Packer:
    """Puts each point in its lane's first free slot of the group. The slot after the last in use is kept empty."""

    def __init__(self, contacts: Contacts) -> None:
        self.slots, self.labels, self.count = contacts.slots, contacts.labels, contacts.count
        pairs = zip(contacts.pairs.pairs, contacts.pairs.ranks())
        labels = [Vec(map(float, (pair.geom1, pair.geom2, rank))) for pair, rank in pairs]
        self.label_of = FieldLookup(labels, range(len(labels)))
        self.group, self.first_slot = Var(-1), Var(0)
        self._clear(0)

    def _clear(self, index: Int) -> None:
        slot = self.slots[index]
        slot["dist"], slot["pair"] = math.inf, 0.0
        slot["pos"] = slot["normal"] = slot["tangent"] = ZERO3

    def add(self, group: Int, pair: Int, point: Record) -> None:
        self.first_slot.set(where(equal(group, self.group.get()), self.first_slot.get(), self.count.get()))
        self.group.set(group)
        waiting, index = Var(point["dist"] < math.inf), Var(self.first_slot.get())
        for _ in repeat_while(waiting.get):
            slot = self.slots[index.get()]
            taken = slot["dist"] < math.inf
            here = waiting.get() & logical_not(taken)
            slot["group"] = group
            slot["pair"] = where(here, broadcast(to_double(pair)), slot["pair"])
            slot["dist"] = where(here, point["dist"], slot["dist"])
            for name in ("pos", "normal", "tangent"):
                slot[name] = where(here, Vec(point[name]), Vec(slot[name]))
            labels = self.labels[index.get()]
            labels["label"] = where(here, self.label_of[pair], Vec(labels["label"]))
            waiting.set(waiting.get() & taken)
            index.add(1)
        with when(index.get() > self.count.get()):
            self.count.add(1)
            self._clear(self.count.get())
