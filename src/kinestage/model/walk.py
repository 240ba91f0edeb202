"""Forward kinematics as traced code: from a joint's coordinates and its parent's motion to its child's."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from kinestage.jit import (
    Int,
    Kind,
    Real,
    Var,
    epsilon,
    equal,
    is_constant,
    maximum,
    only_if,
    repeat_while,
    sincos,
    sqrt,
    where,
    with_slope,
)
from kinestage.model import kinematics
from kinestage.model.enums import DofType
from kinestage.spatial import IDENTITY, Parts

_AT_REST = (*IDENTITY, *[0.0] * 6)
_WIDTHS = {DofType.ANGULAR: 1, DofType.LINEAR: 1, DofType.BALL: 3, DofType.FREE: 6}


class Numbers(Protocol):
    """A flat array of traced reals."""

    def read(self, count: int, at: Int) -> Sequence[Real]:
        """Return `count` entries from index `at` on."""

    def write(self, values: Iterable[Real], at: Int) -> None:
        """Store entries from index `at` on."""


class Skeleton(NamedTuple):
    """A model's joints, as functions of a row. The columns are those of the model, with `dof_count` as their sum."""

    parent: Callable[[Int], Int]
    child: Callable[[Int], Int]
    dof_start: Callable[[Int], Int]
    dof_count: Callable[[Int], Int]
    dof_type: Callable[[Int], Int]
    dof_coord: Callable[[Int], Int]
    in_parent: Callable[[Int], Parts]
    in_child: Callable[[Int], Parts]
    axis: Callable[[Int], Parts]
    anchor: Callable[[Int], Parts]
    com: Callable[[Int], Parts]


def unit(parts: Sequence[Real]) -> Parts:
    """Scale a vector to unit length. One that has it already is kept bit for bit; zero gives NaN."""
    length = sqrt(sum(part * part for part in parts))
    length = with_slope(where(abs(length - 1) < max(1e-14, 2 * epsilon()), 1.0, length), length)
    return tuple(part / length for part in parts)


def body_motion(body: Int, poses: Numbers, twists: Numbers) -> Parts:
    """Return a body's pose and twist, 13 numbers. Body -1 is the world."""
    if is_constant(body) and body < 0:
        return _AT_REST
    row = maximum(0, body)
    return tuple(where(body < 0, _AT_REST, (*poses.read(7, 7 * row), *twists.read(6, 6 * row))))


def place_child(skeleton: Skeleton, joint: Int, q: Numbers, qd: Numbers, poses: Numbers, twists: Numbers) -> None:
    """Write the `body_q` and `body_qd` of a joint's child. Those of its parent must be there already."""
    parent, child = skeleton.parent(joint), skeleton.child(joint)
    in_child, com = skeleton.in_child(joint), skeleton.com(child)
    moved = Carried(_AT_REST, traced=not is_constant(joint))
    for kind, dof in each_motion(skeleton, joint):
        before = moved.get()
        after = move(skeleton, kind, dof, before[:7], q, in_child, com)
        twist = before[7:]
        for index, rate in enumerate(qd.read(_WIDTHS[kind], dof)):
            twist = tuple(old + rate * new for old, new in zip(twist, after[7 + 6 * index :]))
        moved.set((*after[:7], *twist))
    above, above_com = body_motion(parent, poses, twists), skeleton.com(maximum(0, parent))
    placed = kinematics.child(above, above_com, skeleton.in_parent(joint), moved.get(), in_child, com)
    poses.write(placed[:7], 7 * child)
    twists.write(placed[7:], 6 * child)


def move(skeleton: Skeleton, kind: DofType, dof: Int, frame: Parts, q: Numbers, in_child: Parts, com: Parts) -> Parts:
    """Return the frame that one motion of a joint leaves, then the twist of a unit rate of each of its DOFs."""
    coord = skeleton.dof_coord(dof)
    if kind == DofType.FREE:
        return kinematics.free((*q.read(3, coord), *unit(q.read(4, coord + 3))), in_child, com)
    if kind == DofType.BALL:
        return kinematics.ball(frame, skeleton.anchor(dof), unit(q.read(4, coord)))
    if kind == DofType.LINEAR:
        return kinematics.slide(frame, unit(skeleton.axis(dof)), q.read(1, coord))
    (x, y, z), (sine, cosine) = unit(skeleton.axis(dof)), sincos(0.5 * q.read(1, coord)[0])
    return kinematics.hinge(frame, skeleton.anchor(dof), (x * sine, y * sine, z * sine, cosine), (x, y, z))


def each_motion(skeleton: Skeleton, joint: Int) -> Iterator[tuple[DofType, Int]]:
    """In a `for` statement, visit the kind and the first DOF of each of a joint's slides, hinges and balls."""
    first = skeleton.dof_start(joint)
    stop = first + skeleton.dof_count(joint)
    if is_constant(joint):
        while first < stop:
            yield (kind := DofType(skeleton.dof_type(first))), first
            first += _WIDTHS[kind]
        return
    position = Var(first, Kind.INT)
    for _ in repeat_while(lambda: position.get() < stop):
        dof = position.get()
        for kind, width in _WIDTHS.items():
            for _ in only_if(equal(skeleton.dof_type(dof), int(kind))):
                yield kind, dof
                position.set(dof + width)


class Carried:
    """Numbers that a loop changes. Where the loop is unrolled they stay plain values, so that constants fold."""

    def __init__(self, values: Parts, *, traced: bool) -> None:
        self._held: list[Any] = [Var(value, Kind.REAL) for value in values] if traced else list(values)
        self._traced = traced

    def get(self) -> Parts:
        return tuple(each.get() for each in self._held) if self._traced else tuple(self._held)

    def set(self, values: Parts) -> None:
        if not self._traced:
            self._held = list(values)
        for var, value in zip(self._held, values) if self._traced else ():
            var.set(value)
