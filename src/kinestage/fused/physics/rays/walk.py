"""The walk that the lanes' rays take together through a tree of boxes."""

from collections.abc import Iterator
from typing import NamedTuple

from kinestage.fused.physics.algebra import Vec
from kinestage.fused.physics.box_tree import CHILDREN, LONGEST_STACK, NODE_LINKS, NODE_REALS
from kinestage.fused.physics.rays.primitives import FAR, Ray
from kinestage.jit import (
    Buffer,
    ForeignArray,
    Int,
    Kind,
    Mask,
    Real,
    Var,
    any_lane,
    divide,
    equal,
    logical_not,
    maximum,
    minimum,
    only_if,
    repeat_while,
    where,
)

_LEAST_STEP, _NEVER = 1e-20, 2 * FAR


class Beam(NamedTuple):
    """The lanes whose rays point into one octant. They meet a box's faces in the same order, so need not sort them.

    Attributes:
        inverse: Of the directions' components, (3,).
        shift: The distance at which each coordinate is 0, (3,).
        start: 0 in these lanes, and beyond any distance in the others.
        near: For each axis, the place among a box's corners of the face that they meet first.
        order: The place among a node's links of the order that suits them.
    """

    inverse: Vec
    shift: Vec
    start: Real
    near: list[Int]
    order: Int

    def meets(self, boxes: ForeignArray, box: int, within: Real) -> tuple[Mask, Real]:
        """Return where the rays enter one of some boxes `within` a distance, and at which."""
        enter, leave = self.start, within
        for axis, near in enumerate(self.near):
            faces = (boxes.at(at)[6 * box] for at in (near, 2 * axis + 3 - near))
            first, last = (face * self.inverse[axis] + self.shift[axis] for face in faces)
            enter, leave = maximum(first, enter), minimum(last, leave)
        return enter <= leave, enter


def beams(ray: Ray) -> Iterator[Beam]:
    """In a `for` statement, visit the beams that the lanes make up. Neighbouring rays mostly make one."""
    direction = [where(abs(x) < _LEAST_STEP, _LEAST_STEP, x) for x in ray.direction]
    inverse, (x, y, z) = Vec(divide(1.0, each) for each in direction), map(abs, direction)
    shift = Vec(-a * b for a, b in zip(ray.origin, inverse))
    left = Var(True, Kind.MASK)
    for _ in repeat_while(left.get):
        lanes, backward = left.get(), []
        for each in direction:
            backward.append(any_lane(lanes & (each < 0)))
            lanes = lanes & ((each < 0) | logical_not(backward[-1]))
        left.set(left.get() & logical_not(lanes))
        orders = [where(flag, CHILDREN + 3 + axis, CHILDREN + axis) for axis, flag in enumerate(backward)]
        order = where(any_lane((z >= x) & (z >= y)), orders[2], where(any_lane(y >= x), orders[1], orders[0]))
        near = [where(flag, 3 + axis, axis) for axis, flag in enumerate(backward)]
        yield Beam(inverse, shift, where(lanes, 0.0, _NEVER), near, order)


def items_on(boxes: ForeignArray, links: ForeignArray, ray: Ray, nearest: Var) -> Iterator[Int]:
    """As `items_met`, for all lanes. An item may come more than once."""
    for beam in beams(ray):
        yield from items_met(boxes, links, beam, nearest)


def items_met(boxes: ForeignArray, links: ForeignArray, beam: Beam, nearest: Var, root: Int = 0) -> Iterator[Int]:
    """In a `for` statement, visit the items whose boxes a ray of a beam meets within `nearest`, near ones first."""
    # For each link that waits: the link, and the slot with the distances at which the rays enter its box.
    stack, slots, entries, height = (
        Buffer(LONGEST_STACK, Kind.INT),
        Buffer(LONGEST_STACK, Kind.INT),
        Buffer(CHILDREN * LONGEST_STACK),
        Var(1),
    )
    stack[0], slots[0], entries[0] = root, 0, beam.start
    for _ in repeat_while(lambda: height.get() > 0):
        top = height.get() - 1
        link, wanted = stack[top], any_lane(entries[slots[top]] <= nearest.get())
        height.set(top)
        for _ in only_if(wanted & (link >= 0)):
            children, first, met = links.at(link * NODE_LINKS), top * CHILDREN, 0
            for child in range(CHILDREN):
                lanes, distance = beam.meets(boxes.at(link * NODE_REALS), child, nearest.get())
                entries[first + child] = where(lanes, distance, _NEVER)
                met = met + where(any_lane(lanes), 1 << child, 0)
            order = children[beam.order]
            for turn in range(CHILDREN):
                place = (order >> 2 * turn) & 3
                stack[top], slots[top] = (below := children[place]), first + place
                top = top + where(equal(below, 0), 0, (met >> place) & 1)
            height.set(top)
        for _ in only_if(wanted & (link < 0)):
            yield -1 - link
