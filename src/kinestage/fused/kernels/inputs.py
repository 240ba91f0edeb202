"""From a control, and the inputs that a state holds, to those of `mjData`."""

from kinestage.fused.kernels.chart import JointPlace
from kinestage.fused.kernels.coordinates import Coordinates, to_wxyz
from kinestage.fused.kernels.lanes import fill
from kinestage.fused.kernels.ports import CONTROL_PORTS
from kinestage.fused.physics.algebra import MINVAL, Vec, norm, normalize, quat_integrate, quat_sub
from kinestage.fused.physics.constraint.drives import DriveLaw
from kinestage.jit import (
    Buffer,
    Int,
    Kind,
    Var,
    any_lane,
    equal,
    logical_not,
    loop,
    maximum,
    minimum,
    only_if,
    stage,
    when,
    where,
)
from kinestage.model.conversion import CONVERSIONS
from kinestage.model.enums import NO_SPEED_LIMIT
from kinestage.model.walk import unit

_NO_SPIN = (0.0, 0.0, 0.0)


class StepInputs:
    """The inputs of a group of worlds, under `mjData`'s names.

    Attributes:
        forced: A flag: whether some lane may have an applied force. If not, `qfrc_applied` and `xfrc_applied` are zero.
        ports: The control's targets and forces, and the state's `body_f`, as far as they have been read.
    """

    def __init__(self, coordinates: Coordinates, source: Int, control: Int, *, forced: bool = False) -> None:
        self.coordinates, self.lanes, self._control = coordinates, coordinates.lanes, control
        lanes, m = self.lanes, self.lanes.m
        self.ctrl, self.eq_active = Buffer(m.nu), Buffer(m.neq)
        self.mocap_pos, self.mocap_quat = Buffer(3 * m.nmocap), Buffer(4 * m.nmocap)
        self.qfrc_applied, self.xfrc_applied = Buffer(m.nv), Buffer(6 * m.nbody)
        self.ports = {name: lanes.buffer(name) for name in (*CONTROL_PORTS, "body_f") if name != "ctrl"}
        with stage("inputs"):
            lanes.load(source, "eq_active", self.eq_active)
            fill(self.eq_active, 1.0, start=lanes.width("eq_active"))  # those that close loops, and the mimics
            for body, index in lanes.each(lanes.chart.mocap):
                pose = to_wxyz(coordinates.poses.read(7, 7 * body))
                self.mocap_pos.write(pose[:3], 3 * index)
                self.mocap_quat.write(pose[3:], 4 * index)
            self._joint_f, forces = lanes.buffer("joint_f"), [self._load(name) for name in ("joint_f", "joint_act")]
            for dof in loop(lanes.width("joint_f")):
                self._joint_f[dof] = forces[0][dof] + forces[1][dof]
            if any(lanes.chart.drives.values()):
                self._load_drives()
            self.forced = self._load_forces(source, forced)

    def _load(self, name: str) -> Buffer:
        return self.lanes.load(self._control, name, self.ports[name])

    def load_ctrl(self, step: Int = 0) -> None:
        """Read the inputs of the user's actuators, which come before those of the drives."""
        self.lanes.load(self._control, "ctrl", self.ctrl, step)

    def drive_law(self, dof: Int) -> DriveLaw:
        """Return the drive of one of the model's DOFs."""
        return DriveLaw(*self.lanes.chart_row("chart.drive", dof))

    def _load_drives(self) -> None:
        lanes = self.lanes
        self._goals = Buffer(lanes.m.nu if lanes.chart.drives["ball"] else 0)  # as `ctrl`, before any speed limit
        targets, self._rates = map(self._load, ("joint_target_q", "joint_target_qd"))
        for place in lanes.each(lanes.chart.drives["scalar"]):
            law = self.drive_law(place.dof)
            target = targets[place.coord] + lanes.chart_row("chart.reference", place.dof)[0]
            self.ctrl[place.ctrl] = target * (law.stiffness / law.gain) + self._rates[place.dof] * (
                law.damping / law.gain
            )
        for place in lanes.each(lanes.chart.drives["ball"]):
            frames = self.coordinates.frames(place.joint, place.body)
            quat = CONVERSIONS["ball"].to_mujoco(unit(targets.read(4, place.coord)), _NO_SPIN, frames)[0]
            self.ctrl.write(to_wxyz(quat), place.ctrl)
            self._goals.write(to_wxyz(quat), place.ctrl)

    def _load_forces(self, source: Int, always: bool) -> Int:
        lanes, chart, pushed, were_forced = self.lanes, self.lanes.chart, Var(False), Buffer(1, Kind.INT)
        for i in loop(lanes.width("joint_f")):
            pushed.set(pushed.get() | logical_not(equal(self._joint_f[i], 0.0)))
        for drive in lanes.each(chart.drives["ball"]):
            for rate in self._rates.read(3, drive.dof):
                pushed.set(pushed.get() | logical_not(equal(rate, 0.0)))
            pushed.set(pushed.get() | (self.drive_law(drive.dof).speed < NO_SPEED_LIMIT))
        forced = always or any_lane(pushed.get()) | lanes.may_hold_any(source, "body_f")
        with when(forced | (were_forced[0] > 0)):  # the workspace keeps its zeros
            body_f = lanes.load(source, "body_f", self.ports["body_f"])
            fill(self.qfrc_applied, 0.0)
            for place in lanes.each(chart.joints["scalar"]):
                self.qfrc_applied[place.qvel] = self._joint_f[place.dof]
            for body, element in lanes.each(chart.bodies):
                self.xfrc_applied.write(body_f.read(6, 6 * (body - chart.shared_bodies)), 6 * element)
            for dof, element in lanes.each(chart.free_bodies):
                self.xfrc_applied.add(self._joint_f.read(6, dof), 6 * element)
        were_forced[0] = where(forced, 1, 0)
        return forced

    def turn_torques(self) -> None:
        """Express the torques on ball joints in the bodies' frames, as they are now."""
        chart = self.lanes.chart
        for _ in only_if(bool(chart.joints["ball"]) and self.forced):
            for place in self.lanes.each(chart.joints["ball"]):
                self.qfrc_applied.write(self._turned(place, self._joint_f), place.qvel)
            places = {place.dof: place for place in chart.joints["ball"]}
            for *ball, ctrl in self.lanes.each([(*places[drive.dof], drive.ctrl) for drive in chart.drives["ball"]]):
                self._steer_ball(JointPlace(*ball), ctrl)

    def _turned(self, place: JointPlace, values: Buffer) -> Vec:
        """Return a ball's entries of a spin or a torque in its body's frame."""
        quat, frames = self.coordinates.joint_of("ball", place)[0], self.coordinates.frames(place.joint, place.body)
        return Vec(CONVERSIONS["ball"].to_mujoco(unit(quat), values.read(3, place.dof), frames)[1])

    def _steer_ball(self, place: JointPlace, ctrl: Int) -> None:
        """MuJoCo's ball servo has no speed limit, and no input for a rate.

        So aim no further ahead than gives that speed, and apply what the rate would add, within the effort limit.
        """
        law, coordinates = self.drive_law(place.dof), self.coordinates

        def bounded(torque: Vec) -> Vec:
            return Vec(torque * minimum(1.0, law.effort / maximum(MINVAL, norm(torque))))

        goal, quat = Vec(self._goals.read(4, ctrl)), normalize(Vec(coordinates.qpos.read(4, place.qpos)))[0]
        error, push = quat_sub(goal, quat), self._turned(place, self._rates) * law.damping
        share = law.drag * law.speed / maximum(MINVAL, norm(error * law.stiffness + push))
        share = where(law.speed < NO_SPEED_LIMIT, minimum(1.0, share), 1.0)
        self.ctrl.write(where(share < 1, quat_integrate(quat, error, share), goal), ctrl)
        servo = error * (share * law.stiffness) - Vec(coordinates.qvel.read(3, place.qvel)) * law.drag
        self.qfrc_applied.add(bounded(servo + push * share) - bounded(servo), place.qvel)
