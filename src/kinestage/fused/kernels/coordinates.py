"""A state's joints and bodies in the model's terms, and the way to and from MuJoCo's `qpos` and `qvel`.

A state has both. Where `joint_q` and `joint_qd` are what `qpos` and `qvel` convert to, nobody has written them, and
MuJoCo's are kept bit for bit. So the conversions are traced under `exact`, which makes them repeat.
"""

from collections.abc import Sequence
from functools import partial, reduce
from operator import and_

from kinestage.fused.kernels.chart import JointPlace, LoopPlace
from kinestage.fused.kernels.lanes import Lanes, copy_of
from kinestage.fused.kernels.ports import Mode
from kinestage.jit import (
    Buffer,
    Int,
    Kind,
    Lookup,
    Mask,
    Real,
    atan2,
    differentiating,
    epsilon,
    equal,
    exact,
    is_zero,
    logical_not,
    loop,
    maximum,
    only_if,
    stage,
    when,
    where,
    with_slope,
)
from kinestage.model.conversion import CONVERSIONS, JointFrames, free_joint_of_body
from kinestage.model.enums import DofType
from kinestage.model.kinematics import relative
from kinestage.model.walk import Skeleton, body_motion, place_child, unit
from kinestage.spatial import Parts, add, compose, cross, invert, rotate

_ROUNDING = 64  # times epsilon(): what a trip through MuJoCo's coordinates can change


def _same(a: Sequence[Real], b: Sequence[Real]) -> Mask:
    return reduce(and_, map(equal, a, b))


def _alike(a: Sequence[Real], b: Sequence[Real]) -> Mask:
    size = 1 + sum(map(abs, a))
    return reduce(and_, (abs(x - y) <= _ROUNDING * epsilon() * size for x, y in zip(a, b)))


def to_wxyz(position: Sequence[Real]) -> Parts:
    """Reorder the quaternion that ends a joint's or a body's position."""
    return (*position[:-4], position[-1], *position[-4:-1])


def _to_xyzw(position: Sequence[Real]) -> Parts:
    return (*position[:-4], *position[-3:], position[-4])


def with_unit_quaternion(position: Sequence[Real]) -> Parts:
    """Normalise the quaternion that ends a joint's or a body's position."""
    return (*position[:-4], *unit(position[-4:]))


class Coordinates:
    """Buffers for the positions and velocities of a group of worlds, on both sides."""

    def __init__(self, lanes: Lanes) -> None:
        self.lanes, self.chart = lanes, lanes.chart
        self.q, self.qd, self.qpos, self.qvel = map(lanes.buffer, ("joint_q", "joint_qd", "qpos", "qvel"))
        shared = self.chart.shared_bodies
        self.poses, self.twists = (Buffer(size * (shared + lanes.sizes["body"])) for size in (7, 6))
        self.bodies = {"body_q": self.poses.at(7 * shared), "body_qd": self.twists.at(6 * shared)}

    def frames(self, joint: Int, body: Int) -> JointFrames:
        """Return the constants of a joint's conversions."""
        row = self.lanes.chart_row
        return JointFrames(row("chart.in_parent", joint), row("chart.in_child", joint), row("chart.com", body))

    def joint_of(self, kind: str, place: JointPlace) -> tuple[Parts, Parts]:
        """Return the coordinates and rates that `qpos` and `qvel` give a ball or a free joint."""
        dofs = CONVERSIONS[kind].dofs
        position, rates = _to_xyzw(self.qpos.read(dofs + 1, place.qpos)), tuple(self.qvel.read(dofs, place.qvel))
        return CONVERSIONS[kind].from_mujoco(position, rates, self.frames(place.joint, place.body))

    # From a state

    def load_joints(self, source: Int) -> None:
        """Read `joint_q` and `joint_qd`."""
        self.lanes.load(source, "joint_q", self.q)
        self.lanes.load(source, "joint_qd", self.qd)

    def load_kinematic_bodies(self, source: Int) -> None:
        """Read the body poses and velocities, if some of them are inputs."""
        if self.chart.mocap or self.chart.kinematic_roots:
            for name, buffer in self.bodies.items():
                self.lanes.load(source, name, buffer)

    def load(self, source: Int) -> None:
        """Read a state, and bring `qpos` and `qvel` up to what has been written to it."""
        self.load_joints(source)
        self.load_kinematic_bodies(source)
        self.lanes.load(source, "qpos", self.qpos)
        self.lanes.load(source, "qvel", self.qvel)
        with when(self.lanes.arguments.has_mode(Mode.RESET)):
            self.find_unknown_joints()
        with stage("take_edits"), exact():
            for place in self.lanes.each(self.chart.kinematic_roots):
                self._take_body_edit(place)
            for place in self.lanes.each(self.chart.joints["scalar"]):
                (reference,), q, qpos = (
                    self.lanes.chart_row("chart.reference", place.dof),
                    self.q[place.coord],
                    self.qpos[place.qpos],
                )
                self.qpos[place.qpos] = (
                    q if is_zero(reference) else with_slope(where(equal(qpos - reference, q), qpos, q + reference), q)
                )
                self.qvel[place.qvel] = self.qd[place.dof]
            for kind in CONVERSIONS:
                for place in self.lanes.each(self.chart.joints[kind]):
                    self._take_edit(kind, place)

    def _take_edit(self, kind: str, place: JointPlace) -> None:
        dofs = CONVERSIONS[kind].dofs
        q, qd = tuple(self.q.read(dofs + 1, place.coord)), tuple(self.qd.read(dofs, place.dof))
        known_q, known_qd = self.joint_of(kind, place)
        in_place = not differentiating() and _same(q, known_q)  # derivatives are by `joint_q`
        untouched = in_place & _same(qd, known_qd)
        with when(logical_not(untouched)):
            frames = self.frames(place.joint, place.body)
            qpos, qvel = CONVERSIONS[kind].to_mujoco(with_unit_quaternion(q), qd, frames)
            self.qpos.write(where(in_place, tuple(self.qpos.read(dofs + 1, place.qpos)), to_wxyz(qpos)), place.qpos)
            self.qvel.write(where(untouched, tuple(self.qvel.read(dofs, place.qvel)), qvel), place.qvel)

    def _root_body(self, place: JointPlace) -> tuple[Parts, Parts]:
        """Return the `body_q` and `body_qd` that `qpos` and `qvel` give a free root."""
        pose, twist = _to_xyzw(self.qpos.read(7, place.qpos)), tuple(self.qvel.read(6, place.qvel))
        return CONVERSIONS["free"].from_mujoco(
            pose, twist, JointFrames(None, None, self.lanes.chart_row("chart.com", place.body))
        )

    def _take_body_edit(self, place: JointPlace) -> None:
        """Carry what was written to a kinematic free body over to its joint, unless that was written too."""
        body = tuple(self.poses.read(7, 7 * place.body)), tuple(self.twists.read(6, 6 * place.body))
        wanted = free_joint_of_body(*body, self.frames(place.joint, place.body))
        sides = ((self.q, place.coord), (self.qd, place.dof))
        for (buffer, at), given, known, new, old in zip(
            sides, body, self._root_body(place), wanted, self.joint_of("free", place)
        ):
            joint = tuple(buffer.read(len(old), at))
            unknown = self.lanes.arguments.has_mode(Mode.RESET) & logical_not(_same(given, given))
            buffer.write(where(_alike(joint, old) & logical_not(_same(given, known) | unknown), new, joint), at)

    # To a state

    def find_joints(self) -> None:
        """Set `joint_q` and `joint_qd` from `qpos` and `qvel`."""
        with stage("joints"), exact():
            for place in self.lanes.each(self.chart.joints["scalar"]):
                self.q[place.coord] = self.qpos[place.qpos] - self.lanes.chart_row("chart.reference", place.dof)[0]
                self.qd[place.dof] = self.qvel[place.qvel]
            for kind in CONVERSIONS:
                for place in self.lanes.each(self.chart.joints[kind]):
                    self._write_joint(place, self.joint_of(kind, place))

    def find_unknown_joints(self) -> None:
        """Do the same for the entries that are NaN."""
        given = copy_of(self.q), copy_of(self.qd)
        self.find_joints()
        for buffer, known in zip((self.q, self.qd), given):
            for i in loop(buffer.storage.size):
                buffer[i] = where(equal(known[i], known[i]), known[i], buffer[i])

    def _write_joint(self, place: JointPlace, joint: tuple[Parts, Parts]) -> None:
        self.q.write(joint[0], place.coord)
        self.qd.write(joint[1], place.dof)

    def store(self, target: Int, step: Int) -> None:
        """Place the bodies by `joint_q` and `joint_qd`, and write all that the table `target` has arrays for."""
        lanes = self.lanes
        self.find_bodies(lanes.has(target, "body_q") | lanes.has(target, "body_qd"))
        buffers = {"joint_q": self.q, "joint_qd": self.qd, "qpos": self.qpos, "qvel": self.qvel} | self.bodies
        for name, buffer in buffers.items():
            lanes.store(target, name, buffer, step)

    def find_bodies(self, wanted: Mask) -> None:
        """Place the bodies if a flag is set, and in any case if the joints that close loops need them."""
        for _ in only_if(wanted | any(self.chart.loops.values())):
            self._find_bodies()

    def _find_bodies(self) -> None:
        lanes, chart = self.lanes, self.chart
        reals = (
            partial(lanes.chart_row, f"chart.{name}") for name in ("in_parent", "in_child", "axis", "anchor", "com")
        )
        skeleton = Skeleton(*(Lookup(column, Kind.INT).__getitem__ for column in chart.skeleton), *reals)
        with stage("bodies"):
            for body, _ in lanes.each(chart.mocap):
                self.twists.write([0.0] * 6, 6 * body)
            for (joint,) in lanes.each([(joint,) for joint in chart.carriers]):
                place_child(skeleton, joint, self.q, self.qd, self.poses, self.twists)
            with exact():
                for root in lanes.each(chart.kinematic_roots):
                    self._write_joint(root, self.joint_of("free", root))
                    pose, twist = self._root_body(root)
                    self.poses.write(pose, 7 * root.body)
                    self.twists.write(twist, 6 * root.body)
            for kind, places in chart.loops.items():
                for place in lanes.each(places):
                    self._close_loop(skeleton, DofType(kind), place)

    def _close_loop(self, skeleton: Skeleton, kind: DofType, place: LoopPlace) -> None:
        """Read a joint's coordinates off its two bodies. A hinge's angle is within half a turn of zero."""
        in_child = skeleton.in_child(place.joint)
        sides = (skeleton.parent(place.joint), skeleton.in_parent(place.joint)), (skeleton.child(place.joint), in_child)
        ends = [
            (body_motion(body, self.poses, self.twists), skeleton.com(maximum(0, body)), frame) for body, frame in sides
        ]
        motion = relative(*ends[0], *ends[1])
        pose, velocity, spin = motion[:7], motion[7:10], motion[10:]
        if kind == DofType.ANGULAR:
            axis = unit(skeleton.axis(place.dof))
            sine, rate = (sum(a * b for a, b in zip(axis, each)) for each in (pose[3:6], spin))
            q: Parts
            qd: Parts
            q, qd = (2 * atan2(where(pose[6] < 0, -sine, sine), abs(pose[6])),), (rate,)
        elif kind == DofType.BALL:
            q, qd = pose[3:], spin
        else:
            com_frame = compose(pose, invert(in_child))
            q, qd = pose, add(velocity, cross(spin, add(com_frame, rotate(com_frame[3:], ends[1][1])))) + spin
        self.q.write(q, place.coord)
        self.qd.write(qd, place.dof)
