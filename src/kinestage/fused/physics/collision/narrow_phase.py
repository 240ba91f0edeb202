"""Collision detection: cull the candidate pairs, find their contact points, and pack those into slots."""

import itertools
import math
from collections.abc import Iterable

import mujoco

from kinestage.fused.physics.algebra import Vec, vec
from kinestage.fused.physics.collision.bounds import HullPair, reaches_plane
from kinestage.fused.physics.collision.broad_phase import SIZES, WORD, Geoms
from kinestage.fused.physics.collision.convex import ConvexPair, plane_mesh
from kinestage.fused.physics.collision.height_field import height_field_colliders, reaches_field
from kinestage.fused.physics.collision.nearby import scenery_pairs
from kinestage.fused.physics.collision.pairs import MOST_POINTS, MOST_SCENERY_CONTACTS, Pairs
from kinestage.fused.physics.collision.primitives import COLLIDERS, HFIELD, PLANE, SPHERE, Collider, Point
from kinestage.fused.physics.collision.primitives_box import BOX_COLLIDERS, DECIDING_COLLIDERS
from kinestage.fused.physics.collision.primitives_solid import SOLID_COLLIDERS
from kinestage.fused.physics.collision.slots import POINT, Contacts, Packer
from kinestage.fused.physics.collision.solids import Shape
from kinestage.fused.physics.collision.speculative import Speculation, half_thickness, is_speculative
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.model import TracedModel
from kinestage.fused.physics.untraced import PlacedGeom, Untraced
from kinestage.jit import (
    Int,
    Kind,
    Lookup,
    Mask,
    Real,
    Records,
    Var,
    differentiating,
    each_bit,
    equal,
    idle_unless,
    is_zero,
    logical_not,
    loop,
    maximum,
    minimum,
    only_if,
    routine,
    stage,
    to_real,
    when,
    where,
)
from kinestage.jit.trace import current

COLLIDERS_BY_TYPES: dict[tuple[int, int], Collider] = {**COLLIDERS, **SOLID_COLLIDERS, **BOX_COLLIDERS}


def collide(m: TracedModel, d: Data, untraced: Untraced) -> Contacts:
    """Find the contacts."""
    contacts = Contacts(m, Pairs(m, untraced.room))
    if contacts.capacity:
        with stage("place_geoms"):
            detector = _Detector(m, d, contacts, untraced)
        with stage("cull"):
            near = detector.geoms.cull()
        for word in loop(near.storage.size):
            for bit in each_bit(near[word]):
                detector.collide(word * WORD + bit, True)
        if contacts.pairs.has_scenery:
            with stage("scenery"):
                untraced.run_out_of_room(_touch_scenery(m, detector))
        if untraced.room is not None:
            untraced.run_out_of_room(detector.packer.overflowed.get())
        with stage("rank_contacts"):
            contacts.rank()
    return contacts


def _touch_scenery(m: TracedModel, detector: "_Detector") -> Mask:
    """Find the contacts with the scenery, and return the lanes that have too many."""
    detector.found.set(0.0)
    for pair, lanes in scenery_pairs(m, detector.pairs, detector.geoms):
        detector.collide(pair, lanes & (detector.found.get() <= MOST_SCENERY_CONTACTS))
    return detector.found.get() > MOST_SCENERY_CONTACTS


class _Detector:
    """Runs the narrow phase of a pair, by the method that its types call for.

    Attributes:
        collide: Adds the contacts of a pair, given by index, in some lanes.
        found: Counts each lane's contacts.
    """

    def __init__(self, m: TracedModel, d: Data, contacts: Contacts, untraced: Untraced) -> None:
        self.m, self.pairs, self.untraced, self.packer = m, contacts.pairs, untraced, Packer(contacts)
        pairs = contacts.pairs.pairs
        types = [(m.geom_type[pair.geom1], m.geom_type[pair.geom2]) for pair in pairs]
        self.types = [Lookup(side, Kind.INT) for side in zip(*types)]
        self.explicit = Lookup(0.0 if pair.explicit is None else pair.explicit + 1.0 for pair in pairs)
        self.colliders = (
            COLLIDERS_BY_TYPES | height_field_colliders(m) | ({} if untraced.has_mujoco else DECIDING_COLLIDERS)
        )
        # A method is a pair of types with a SIMD collider, or else the first type if that has a bound of its own.
        methods = [kinds if kinds in self.colliders else min(kinds[0], SPHERE) for kinds in types]
        self.convex_types = list(zip(*(kinds for kinds, method in zip(types, methods) if method == SPHERE)))
        self.methods = list(dict.fromkeys(methods))
        self.method = Lookup(map(self.methods.index, methods), Kind.INT)
        general = [isinstance(method, int) or HFIELD in method for method in methods]  # MuJoCo needs all their axes
        boxed = {geom for pair in itertools.compress(pairs, general) for geom in pair[1:3]}
        self.geoms = Geoms(m, d, contacts.pairs, boxed)
        most = mujoco.mjMAXCONPAIR + MOST_POINTS * (1 + current().lanes)  # each lane's speculative ones come apart
        self.points, self.point_count = Records(most, POINT), Var(None, Kind.INT)
        self.found, self.speculation = Var(0.0), Speculation(m, d, untraced, contacts.capacity)
        self.collide = routine("narrow_phase", self._collide, Kind.INT, Kind.MASK)

    def _collide(self, pair: Int, lanes: Mask) -> None:
        self.point_count.set(0)
        native, defers = Var(False), False
        for number, method in enumerate(self.methods):
            with when(equal(self.method[pair], number)):
                left = self.general(pair, method, lanes) if isinstance(method, int) else self.simd(pair, method, lanes)
                native.set(lanes & left)
                defers |= not is_zero(left)
        for _ in only_if(defers and native.get()):
            with stage("native_pair"):
                self.native(pair, native.get())
        swept = is_speculative(self.m) and self._speculate(pair, lanes)
        for point in loop(self.point_count.get()):
            ids = (*map(self.geoms.id, self._sides(pair)), self.geoms.visitor)
            geom1, geom2, visitor = map(to_real, ids)
            self.packer.add(
                self.pairs.group_of[pair], vec(geom1, geom2, self.explicit[pair], visitor), self.points[point], swept
            )
            self.found.add(where(self.points[point]["dist"] < math.inf, 1.0, 0.0))
        idle_unless(self.point_count.get() > 0)

    def _speculate(self, pair: Int, lanes: Mask) -> Mask:
        sides, geoms, types = self._sides(pair), self.geoms, [types[pair] for types in self.types]
        sizes = [half_thickness(kind, geoms.field("geom_aabb", index)) for kind, index in zip(types, sides)]
        fast = maximum(*(geoms.travel[index] for index in sides)) >= minimum(*sizes)
        # The spheres are tested again so that a lane's contacts never depend on its neighbours.
        near = where(equal(types[0], PLANE), *(geoms.spheres_touch(pair, on_plane=flag) for flag in (True, False)))
        fast &= lanes & (near | (pair >= self.pairs.listed)) & logical_not(equal(types[0], HFIELD))
        margin = self.pairs.margin_and_gap(self.pairs.group(self.pairs.group_of[pair]), geoms.visitor)[0]
        ids = Vec(to_real(geoms.id(index)) for index in sides)
        return self.speculation.amend(fast, ids, margin, self.points, self.point_count)

    def _sides(self, pair: Int) -> tuple[Int, Int]:
        return self.geoms.first[pair], self.geoms.second[pair]

    def _reach(self, pair: Int) -> Real:
        return self.pairs.reach(pair, self.geoms.visitor)

    def simd(self, pair: Int, types: tuple[int, int], lanes: Mask) -> Mask:
        """Append the pair's points, and return the lanes that are left to MuJoCo."""
        a, b = (self.geoms[index] for index in self._sides(pair))
        return self._append(self.colliders[types](a, b, self._reach(pair)), lanes)

    def general(self, pair: Int, first_type: int, lanes: Mask) -> Mask:
        """Do likewise for a pair that has no collider of its own."""
        near = lanes & self.hulls_touch(pair, first_type)
        if first_type == HFIELD:
            return near
        left = Var(False)
        with when(near), stage("convex_pair"):
            (a, b), reach = (self.geoms[index] for index in self._sides(pair)), self._reach(pair)
            to_rounding = self.untraced.has_mujoco
            if first_type == PLANE:
                points = plane_mesh(self.m, a, b, reach, near, to_rounding=to_rounding)
            else:
                shape_a, shape_b = (
                    Shape(types[pair], set(kinds)) for types, kinds in zip(self.types, self.convex_types)
                )
                points = ConvexPair(self.m, a, shape_a, b, shape_b).contacts(reach, near, to_rounding=to_rounding)
            left.set(near & self._append(points, near))
        return (to_rounding or differentiating()) and left.get()

    def _append(self, points: Iterable[Point], lanes: Mask) -> Mask:
        left, defers = Var(False), False
        for point in points:
            left.set(left.get() | point.deferred)
            defers |= not is_zero(point.deferred)
            with when(found := lanes & point.found):
                record = self.points[self.point_count.get()]
                record["dist"] = where(found, point.dist, math.inf)
                record["pos"], record["normal"], record["tangent"] = point.pos, point.normal, point.tangent
                self.point_count.add(1)
        return defers and left.get()

    def hulls_touch(self, pair: Int, first_type: int) -> Mask:
        """Return the lanes in which a pair that has no SIMD collider may touch."""
        sides, reach = self._sides(pair), self._reach(pair)
        a, b = (self.geoms[index] for index in sides)
        hull_a, hull_b = (self.geoms.hull(index, types[pair]) for index, types in zip(sides, self.types))
        if first_type == HFIELD:
            return reaches_field(self.m, a, b, hull_b, reach)
        # The spheres are tested again so that a lane's contacts never depend on its neighbours.
        near = self.geoms.spheres_touch(pair, on_plane=first_type == PLANE)
        if first_type == PLANE:
            return near & reaches_plane(a, b, hull_b, reach)
        hulls = HullPair(a, hull_a, b, hull_b, reach)
        touch = Var((near | (self.pairs.has_scenery and pair >= self.pairs.listed)) & hulls.boxes_overlap())
        with when(touch.get()):
            touch.set(touch.get() & hulls.may_touch())
        return touch.get()

    def native(self, pair: Int, lanes: Mask) -> None:
        def placed(index: Int, types: Lookup) -> PlacedGeom:
            geom = self.geoms[index]
            sizes = {name: self.geoms.field(name, index) for name in SIZES if "geom_size" in self.m.varying}
            fields = {name: values if isinstance(values, Vec) else vec(values) for name, values in sizes.items()}
            fields |= {"geom_xpos": geom.pos, "geom_xmat": Vec(x for row in geom.mat for x in row)}
            return PlacedGeom(
                self.geoms.id(index), types[pair], fields, geom.dataid if "geom_dataid" in self.m.varying else None
            )

        a, b = map(placed, self._sides(pair), self.types)
        self.untraced.collide(lanes, a, b, self._reach(pair), self.points, self.point_count)
