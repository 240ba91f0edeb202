"""The kernels that need only the joints' geometry: site poses, Jacobians and mass matrices, all for `joint_qd`.

They loop over tables, so they are small whatever the model, and serve beside any backend.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from kinestage.fused.kernels.chart import Blueprint
from kinestage.fused.kernels.coordinates import Coordinates, to_wxyz, with_unit_quaternion
from kinestage.fused.kernels.lanes import Lanes, each_group, fill
from kinestage.fused.kernels.rotors import rotor_inertia
from kinestage.fused.physics.algebra import Vec, inertia_mul, quat_to_mat, vec
from kinestage.fused.physics.model import TracedModel
from kinestage.fused.physics.smooth.kinematics import spatial_inertia
from kinestage.jit import Buffer, Int, Kind, Lookup, Var, loop, maximum, only_if, repeat_while, stage, when, where
from kinestage.jit.foreign import peek
from kinestage.jit.rows import RowMover
from kinestage.jit.trace import current
from kinestage.model import kinematics
from kinestage.model.enums import DofType
from kinestage.model.walk import Carried, Skeleton, each_motion, move
from kinestage.spatial import IDENTITY, Parts, add, compose, cross, invert, qmul, rotate

REQUEST = ("result", "slots", "routes")
"""The int64s at the argument "host".

"result" is the address of an array with a block for each world. "slots" is 0 if the blocks are in the order of the
model's worlds, or else the address of an int64 for each of those: its block. "routes" is the address of the addresses
of the cohorts' routes, and the argument "rows" is the cohort's index. A route is int64s: how many joints to place and
how many targets there are; the joints, parents first; and for each target its body, and its site or -1 for the centre
of mass.
"""


class Numbering(NamedTuple):
    """What these kernels need of a cohort beyond its chart.

    Attributes:
        elements: The `MjModel`'s body for each of the world's.
        dofs: The world's DOF for each of the `MjModel`'s.
        width: The most DOFs, or sites, that any world of the model has. Smaller worlds are padded to it.
    """

    elements: tuple[int, ...]
    dofs: tuple[int, ...]
    width: int


class _Posture:
    """The bodies on a call's route, for a group of worlds.

    Args:
        lanes: The worlds.
        numbering: Their structure.
        centred: Whether to move each tree's root to the origin. Rates do not change by that, and keep their digits.

    Attributes:
        motions: For each DOF at unit rate, the velocity at the origin and then the spin, in world axes.
    """

    def __init__(self, lanes: Lanes, numbering: Numbering, *, centred: bool) -> None:
        self.lanes, self._centred, self.coordinates = lanes, centred, Coordinates(lanes)
        self._route = peek(self._request("routes") + 8 * lanes.arguments["rows"])
        self.joint_count, self.target_count = peek(self._route), peek(self._route + 8)
        reals = (
            partial(lanes.chart_row, f"chart.{name}") for name in ("in_parent", "in_child", "axis", "anchor", "com")
        )
        self.skeleton = Skeleton(*(Lookup(column, Kind.INT).__getitem__ for column in lanes.chart.skeleton), *reals)
        self._poses = Buffer(7 * (len(numbering.elements) + 1)).at(7)  # the world's comes before that of body 0
        self.motions = Buffer(6 * lanes.sizes["joint_dof"])
        self._mover = RowMover()
        self._load()
        with stage("place"):
            for index in loop(self.joint_count if lanes.chart.skeleton[0] else 0):
                self._place(self.joint(index))

    def _request(self, name: str) -> Int:
        return peek(self.lanes.arguments["host"] + 8 * REQUEST.index(name))

    def _load(self) -> None:
        lanes, coordinates, source = self.lanes, self.coordinates, self.lanes.arguments.call("source")
        if lanes.chart.kinematic_roots:  # they may have been moved through `body_q`
            coordinates.load(source)
        else:
            lanes.load(source, "joint_q", coordinates.q)
            coordinates.load_kinematic_bodies(source)
        self._poses.write(IDENTITY, -7)
        for body, _ in lanes.each(lanes.chart.mocap):
            pose = with_unit_quaternion(coordinates.poses.read(7, 7 * body))
            self._poses.write(self._shifted(pose, True), 7 * body)

    def _shifted(self, pose: Parts, is_root: Int) -> Parts:
        return (*where(is_root, (0.0, 0.0, 0.0), tuple(pose[:3])), *pose[3:]) if self._centred else pose

    def _place(self, joint: Int) -> None:
        skeleton = self.skeleton
        parent, child, in_child = skeleton.parent(joint), skeleton.child(joint), skeleton.in_child(joint)
        frame = Carried(self._shifted(compose(self.pose(parent), skeleton.in_parent(joint)), parent < 0), traced=True)
        for kind, dof in each_motion(skeleton, joint) if self.motions.storage.size else ():
            before = frame.get()
            after = move(skeleton, kind, dof, before, self.coordinates.q, in_child, skeleton.com(child))
            if kind == DofType.FREE:  # its coordinates are a whole pose, in the frame before it
                pose = self._shifted(after[:7], parent < 0)
                after = _seen_from(before, kinematics.free(pose, in_child, skeleton.com(child)))
            frame.set(after[:7])
            self.motions.write(after[7:], 6 * dof)
        self._poses.write(compose(frame.get(), invert(in_child)), 7 * child)

    def joint(self, index: Int) -> Int:
        """Return a joint of the route."""
        return peek(self._route + 16 + 8 * index)

    def pose(self, body: Int) -> Parts:
        """Return a body's pose. Body -1 is the world."""
        return tuple(self._poses.read(7, 7 * body))

    def each_target(self) -> Iterator[tuple[Int, Int, Int]]:
        """In a `for` statement, visit the index, the body and the site of each of the route's targets."""
        for index in loop(self.target_count):
            entry = self._route + 16 + 8 * self.joint_count + 16 * index
            yield index, peek(entry), peek(entry + 8)

    def store(self, part: Buffer, index: Int, count: Int) -> None:
        """Write one of the `count` equal parts of each world's block of the result."""
        lanes, slots, size = self.lanes, self._request("slots"), part.storage.size
        for lane in loop(lanes.count):
            block = Var(lanes.world_in_model(lane), Kind.INT)
            with when(slots > 0):
                block.set(peek(slots + 8 * block.get()))
            address = self._request("result") + (block.get() * count + index) * (size * current().dtype.itemsize)
            self._mover.addresses[lane] = address * lanes.stored[lane]
        self._mover.store(part, size)


def _seen_from(frame: Parts, motion: Parts) -> Parts:
    """Return a pose and its twists, given in a frame, in that frame's own parent."""
    parts = compose(frame, motion[:7])
    for start in range(7, len(motion), 6):
        velocity, spin = (rotate(frame[3:], motion[at : at + 3]) for at in (start, start + 3))
        parts += add(velocity, cross(frame[:3], spin)) + spin
    return parts


def trace_site_poses(blueprint: Blueprint, numbering: Numbering, seat: Int, task: Int) -> None:
    """Write the pose of each target, (width, 7) for a world."""
    for lanes in each_group(blueprint, seat, task, unrolled=False):
        posture, poses = _Posture(lanes, numbering, centred=False), Buffer(7 * numbering.width)
        for index, body, site in posture.each_target() if blueprint.mj_model.nsite else ():
            w, x, y, z = lanes.chart_row("site_quat", site)
            poses.write(compose(posture.pose(body), (*lanes.chart_row("site_pos", site), x, y, z, w)), 7 * index)
        posture.store(poses, 0, 1)


def trace_jacobians(blueprint: Blueprint, numbering: Numbering, seat: Int, task: Int) -> None:
    """Write the velocity and the spin of each target for a unit rate of each DOF, (targets, 6, width) for a world."""
    m, width = blueprint.mj_model, numbering.width
    for lanes in each_group(blueprint, seat, task, unrolled=False):
        posture, jacobian = _Posture(lanes, numbering, centred=True), Buffer(6 * width)
        dofs, above = Lookup(numbering.dofs, Kind.INT), Lookup(m.dof_parentid.tolist(), Kind.INT)
        last = m.body_dofadr[m.body_weldid] + m.body_dofnum[m.body_weldid] - 1
        deepest = Lookup([-1, *(max(-1, int(last[element])) for element in numbering.elements)], Kind.INT)
        for index, body, site in posture.each_target():
            fill(jacobian, 0.0)
            for _ in only_if(m.nv > 0):
                pose, offset = posture.pose(body), posture.skeleton.com(maximum(0, body))
                if m.nsite:
                    offset = tuple(where(site < 0, offset, lanes.chart_row("site_pos", maximum(0, site))))
                point, element = add(pose, rotate(pose[3:], offset)), Var(deepest[body + 1], Kind.INT)
                for _ in repeat_while(lambda element=element: element.get() >= 0):  # type: ignore[misc]
                    dof = dofs[element.get()]
                    motion = posture.motions.read(6, 6 * dof)
                    for row, entry in enumerate((*add(motion, cross(motion[3:], point)), *motion[3:])):
                        jacobian[row * width + dof] = entry
                    element.set(above[element.get()])
            posture.store(jacobian, index, posture.target_count)


def trace_mass_matrices(blueprint: Blueprint, numbering: Numbering, seat: Int, task: Int) -> None:
    """Write the mass matrix by composite rigid bodies, (width, width) for a world. The route has all moving bodies."""
    width, related = numbering.width, _related_dofs(blueprint, numbering)
    for lanes in each_group(blueprint, seat, task, unrolled=False):
        posture, row = _Posture(lanes, numbering, centred=True), Buffer(width)
        with stage("momenta"):
            momenta = _momenta(posture, numbering) if numbering.dofs else posture.motions
        with stage("rotors"):
            rotors = sorted(rotor_inertia(posture.coordinates).items())
            rotor_values = Lookup(value for _, value in rotors)
        for dof in loop(width):
            fill(row, 0.0)
            for _, (other, inner, outer) in _each_entry(related, dof, width):
                row[other] = Vec(posture.motions.read(6, 6 * inner)) @ Vec(momenta.read(6, 6 * outer))
            for entry, (other,) in _each_entry([pair for pair, _ in rotors], dof, width):
                row[other] += rotor_values[entry]
            posture.store(row, dof, width)


def _momenta(posture: _Posture, numbering: Numbering) -> Buffer:
    """Return for each DOF at unit rate the momentum of all that it moves: linear, then angular about the origin."""
    lanes, skeleton, elements = posture.lanes, posture.skeleton, Lookup(numbering.elements, Kind.INT)
    carried, momenta = Buffer(10 * (len(numbering.elements) + 1)), Buffer(posture.motions.storage.size)
    fill(carried, 0.0)
    for index in loop(posture.joint_count):
        joint = posture.joint(posture.joint_count - 1 - index)
        body, first = skeleton.child(joint), skeleton.dof_start(joint)
        (mass,), moments, (w, x, y, z) = (
            lanes.chart_row(name, elements[body]) for name in ("body_mass", "body_inertia", "body_iquat")
        )
        pose = posture.pose(body)
        axes = quat_to_mat(to_wxyz(qmul(pose[3:], (x, y, z, w))))
        own = spatial_inertia(mass, Vec(moments), axes, Vec(add(pose, rotate(pose[3:], skeleton.com(body)))))
        inertia = own + carried.read(10, 10 * (body + 1))
        carried.add(inertia, 10 * (skeleton.parent(joint) + 1))
        for dof in loop(first + skeleton.dof_count(joint), first):
            motion = posture.motions.read(6, 6 * dof)
            momentum = inertia_mul(inertia, vec(*motion[3:], *motion[:3]))
            momenta.write((*momentum[3:], *momentum[:3]), 6 * dof)
    return momenta


def _related_dofs(blueprint: Blueprint, numbering: Numbering) -> list[tuple[int, ...]]:
    """Return the row and column of each entry that joins two DOFs of one chain, then the inner one and the outer."""
    m, dofs = TracedModel(blueprint.mj_model), numbering.dofs
    pairs = [(dofs[inner], outer) for element, outer in enumerate(dofs) for inner in m.dof_chain(element)]
    return sorted({(*place, *pair) for pair in pairs for place in (pair, pair[::-1])})


def _each_entry(entries: Sequence[tuple[int, ...]], row: Int, row_count: int) -> Iterator[tuple[Int, list[Int]]]:
    """In a `for` statement, visit the index and the other integers of those sorted entries that start with a row."""
    if entries:
        rows, *columns = zip(*entries)
        starts = Lookup((bisect_left(rows, each) for each in range(row_count + 1)), Kind.INT)
        for index in loop(starts[row + 1], starts[row]):
            yield index, [Lookup(column, Kind.INT)[index] for column in columns]
