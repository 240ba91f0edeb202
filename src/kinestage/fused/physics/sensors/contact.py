"""Contact sensors: match the contacts, reduce them to a fixed number, and report the chosen fields of each.

Sensors of one form share their code, and a slot visits only those that its class of pairs can match.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple

from mujoco import mjtObj

from kinestage.fused.physics.algebra import MINVAL, Mat, Vec, cross, linear_at, norm, vec, zeros
from kinestage.fused.physics.collision.primitives import BOX, CAPSULE, CYLINDER, ELLIPSOID
from kinestage.fused.physics.data import Contact, Data
from kinestage.fused.physics.model import FieldLookup, TracedModel
from kinestage.fused.physics.sensors.loads import subtree
from kinestage.fused.physics.smooth.kinematics import origin
from kinestage.jit import (
    Buffer,
    Int,
    Kind,
    Lookup,
    Mask,
    Real,
    Record,
    Records,
    Var,
    clip,
    equal,
    loop,
    maximum,
    minimum,
    repeat_while,
    where,
)
from kinestage.spatial import Arr

# In the order of their bits in `sensor_intprm`, and of their places in a reading.
_WIDTHS = {
    "found": 1, "force": 3, "torque": 3, "dist": 1, "pos": 3, "normal": 3, "tangent": 3, "linvel": 3, "angvel": 3,
}  # fmt: skip
_REDUCTIONS = ("none", "mindist", "maxforce", "netforce")


class ContactForm(NamedTuple):
    """What contact sensors must have in common to share code."""

    fields: tuple[str, ...]
    reduce: str
    num: int
    zone: int | None  # the type of the site that a contact must lie in

    @classmethod
    def of(cls, m: TracedModel, s: int) -> "ContactForm":
        """Return the form of a sensor."""
        bits, reduce = m.sensor_intprm[s][:2]
        fields = tuple(name for bit, name in enumerate(_WIDTHS) if bits >> bit & 1)
        zone = m.site_type[m.sensor_objid[s]] if m.sensor_objtype[s] == mjtObj.mjOBJ_SITE else None
        return cls(fields, _REDUCTIONS[reduce], m.sensor_dim[s] // sum(map(_WIDTHS.__getitem__, fields)), zone)


class Sides(NamedTuple):
    """The two sides of a sensor, each a range of geoms: bodies and subtrees number their geoms consecutively."""

    start1: Real
    stop1: Real
    start2: Real
    stop2: Real

    @classmethod
    def of(cls, m: TracedModel, s: int) -> "Sides":
        """Return the sides of a sensor."""
        first = _geoms(m, m.sensor_objtype[s], m.sensor_objid[s])
        return cls(*first, *_geoms(m, m.sensor_reftype[s], m.sensor_refid[s]))

    def face(self, geom1: Real, geom2: Real) -> Mask:
        """Return where `geom1` is on the first side and `geom2` on the second. They may be arrays."""
        return (geom1 >= self.start1) & (geom1 < self.stop1) & (geom2 >= self.start2) & (geom2 < self.stop2)

    def match(self, geom1: Real, geom2: Real) -> Mask:
        """Return where the geoms are on the two sides, either way round."""
        return self.face(geom1, geom2) | self.face(geom2, geom1)

    def may_match(self, firsts: Arr, seconds: Arr) -> bool:
        """Return whether any of some geoms and any of some others are on the two sides."""
        return any(
            self.face(a, self.start2).any() and self.face(self.start1, b).any()
            for a, b in ((firsts, seconds), (seconds, firsts))
        )


class _Match(NamedTuple):
    sensor: Int  # a position in the batch
    contact: Contact
    matched: Mask
    sign: Real  # -1 where the contact's normal points from the sensor's second side to its first


def contact_readings(m: TracedModel, d: Data, sensors: Iterable[int]) -> dict[int, tuple[Buffer, int]]:
    """Return where the readings of some contact sensors are: an array, and their start in it."""
    batches: dict[ContactForm, list[int]] = {}
    for s in sensors:
        batches.setdefault(ContactForm.of(m, s), []).append(s)
    readings: dict[int, tuple[Buffer, int]] = {}
    for form, batch in batches.items():
        matches, width = _matches(m, d, batch, form.zone), m.sensor_dim[batch[0]] // form.num
        if form.reduce == "netforce":
            slots = _net(len(batch), form, matches)
        else:
            slots = _foremost(m, d, len(batch), form, matches)
        out = _zeroed(len(batch) * form.num * width)
        for index, values in slots:
            out.write((x for name in form.fields for x in values[name]), index * width)
        readings |= {s: (out, i * m.sensor_dim[s]) for i, s in enumerate(batch)}
    return readings


def _geoms(m: TracedModel, kind: int, index: int) -> tuple[int, int]:
    if kind == mjtObj.mjOBJ_GEOM:
        return index, index + 1
    if kind not in (mjtObj.mjOBJ_BODY, mjtObj.mjOBJ_XBODY):
        return 0, m.ngeom
    stop = subtree(m, index).stop if kind == mjtObj.mjOBJ_XBODY else index + 1
    return sum(m.body_geomnum[:index]), sum(m.body_geomnum[:stop])


def _zeroed(size: int, kind: Kind = Kind.REAL) -> Buffer:
    array = Buffer(size, kind)
    for i in loop(size):
        array[i] = 0
    return array


def _matches(m: TracedModel, d: Data, batch: list[int], zone: int | None) -> Iterator[_Match]:
    """In a `for` statement, visit each contact with each sensor that may match it."""
    sides = [Sides.of(m, s) for s in batch]
    listeners = [[i for i, own in enumerate(sides) if own.may_match(*geoms)] for geoms in d.contact_geoms]
    if not any(listeners):
        return
    starts = Lookup(accumulate(map(len, listeners), initial=0), Kind.INT)
    entries = Lookup((i for own in listeners for i in own), Kind.INT)
    bounds = [Lookup(map(float, column)) for column in zip(*sides)]
    sites = [] if zone is None else [m.sensor_objid[s] for s in batch]
    centres, sizes = FieldLookup(d.site_xpos, sites), FieldLookup(m.site_size, sites)
    axes = [FieldLookup({site: d.site_xmat[site].column(k) for site in sites}, sites) for k in range(3)]
    for contact in d.contacts:
        for entry in loop(starts[contact.group + 1], starts[contact.group]):
            i = entries[entry]
            own = Sides(*(bound[i] for bound in bounds))
            matched = contact.present & own.match(contact.geom1, contact.geom2)
            if zone is not None:
                matched &= _inside(zone, sizes[i], Mat(axis[i] for axis in axes) @ (contact.pos - centres[i]))
            yield _Match(i, contact, matched, where(own.face(contact.geom1, contact.geom2), 1.0, -1.0))


def _inside(shape: int, size: Vec, point: Vec) -> Mask:
    """Whether a point, in a site's frame, is strictly inside it."""
    x, y, z = point
    if shape == BOX:
        return (abs(x) < size[0]) & (abs(y) < size[1]) & (abs(z) < size[2])
    if shape == CYLINDER:
        return (x * x + y * y < size[0] * size[0]) & (abs(z) < size[1])
    if shape == ELLIPSOID:
        return norm([along / radius for along, radius in zip(point, size)]) < 1
    if shape == CAPSULE:
        z -= clip(z, -size[1], size[1])
    return x * x + y * y + z * z < size[0] * size[0]


def _net(sensors: int, form: ContactForm, matches: Iterator[_Match]) -> Iterator[tuple[Int, dict[str, Vec]]]:
    """In a `for` statement, visit each sensor's first slot: one contact, in world axes, that stands for them all."""
    counts, weights = _zeroed(sensors), _zeroed(sensors)
    forces, moments, centroids = (_zeroed(3 * sensors) for _ in range(3))
    for i, contact, matched, sign in matches:
        force, torque = (contact.frame.T @ part * sign for part in (contact.force[:3], contact.force[3:]))
        weight = norm(contact.force[:3])
        for sums, term in (
            (counts, vec(1.0)),
            (weights, vec(weight)),
            (forces, force),
            (moments, torque + cross(contact.pos, force)),
            (centroids, contact.pos * weight),
        ):
            sums.add(where(matched, term, zeros(len(term))), i * len(term))
    for i in loop(sensors):
        force, moment, centroid = (Vec(sums.read(3, 3 * i)) for sums in (forces, moments, centroids))
        pos, unit = centroid / maximum(MINVAL, weights[i]), minimum(counts[i], 1.0)
        wrench = {"force": force, "torque": moment - cross(pos, force)}
        frame = {"pos": pos, "normal": vec(unit, 0.0, 0.0), "tangent": vec(0.0, unit, 0.0)}
        yield i * form.num, {"found": vec(counts[i]), "dist": vec(0.0), **wrench, **frame}


def _foremost(
    m: TracedModel, d: Data, sensors: int, form: ContactForm, matches: Iterator[_Match]
) -> Iterator[tuple[Int, dict[str, Vec]]]:
    """In a `for` statement, visit the slots that some lane fills, with the contacts that come first."""
    widths = {name: _WIDTHS[name] for name in form.fields if name != "found"}
    counts, seen = _zeroed(sensors), _zeroed(sensors, Kind.INT)
    # Each sensor has a sorted list: a guard that nothing passes, its slots, and a place for what drops out.
    length = form.num + 2
    lists = Records(sensors * length, {"key": 2, **widths})
    for i in loop(sensors):
        _blank(lists[i * length], widths, -math.inf)
    twists = _twists(m, d)
    for i, contact, matched, sign in matches:
        counts[i] += where(matched, 1.0, 0.0)
        last = i * length + 1 + seen[i]
        seen[i] = minimum(seen[i] + 1, form.num)
        if widths:
            force = contact.force[:3]
            criterion = {"none": 0.0, "mindist": contact.dist, "maxforce": -(force @ force)}[form.reduce]
            values = _fields(contact, sign, twists)
            entry = {"key": vec(criterion, contact.rank), **{name: values[name] for name in widths}}
            _blank(lists[last], widths, math.inf)
            _insert(lists, last, entry, matched)
    for i in loop(sensors):
        left = Var(counts[i], Kind.REAL)
        for slot in loop(seen[i]):
            found = where(left.get() > 0, counts[i], 0.0)
            left.add(-1.0)
            values = {name: Vec(lists[i * length + 1 + slot][name]) for name in widths}
            yield i * form.num + slot, {"found": vec(found), **values}


def _blank(place: Record, widths: dict[str, int], criterion: float) -> None:
    place["key"] = criterion, 0.0
    for name, width in widths.items():
        place[name] = zeros(width)


def _insert(lists: Records, last: Int, entry: dict[str, Vec], lanes: Mask) -> None:
    """In `lanes`, put `entry` after all those whose keys are not larger, in the sorted list that is free at `last`."""
    place, moving = Var(last, Kind.INT), Var(lanes, Kind.MASK)
    for _ in repeat_while(moving.get):
        here, ahead = lists[place.get()], lists[place.get() - 1]
        (criterion, rank), (other_criterion, other_rank) = entry["key"], ahead["key"]
        precedes = (criterion < other_criterion) | (equal(criterion, other_criterion) & (rank < other_rank))
        for name, values in entry.items():
            here[name] = where(moving.get(), where(precedes, Vec(ahead[name]), values), Vec(here[name]))
        moving.set(moving.get() & precedes)
        place.add(-1)


def _twists(m: TracedModel, d: Data) -> FieldLookup:
    """Each body's spatial velocity about the world's origin."""
    twists = [vec(*twist[:3], *linear_at(twist, -origin(m, d, body))) for body, twist in enumerate(d.cvel)]
    return FieldLookup(twists, range(m.nbody))


def _fields(contact: Contact, sign: Real, twists: FieldLookup) -> dict[str, Vec]:
    """A contact as a sensor sees it. From the other side, its frame is turned by half a turn about its last axis."""
    twist = twists[contact.body2] - twists[contact.body1]
    relative = {
        "force": contact.force[:3],
        "torque": contact.force[3:],
        "linvel": contact.frame @ linear_at(twist, contact.pos),
        "angvel": contact.frame @ twist[:3],
    }
    place = {"dist": vec(contact.dist), "pos": contact.pos}
    axes = {"normal": contact.frame[0] * sign, "tangent": contact.frame[1] * sign}
    return {name: vec(x, y, z * sign) for name, (x, y, z) in relative.items()} | place | axes
