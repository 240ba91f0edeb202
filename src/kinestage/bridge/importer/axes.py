"""The settings of each joint axis: limits, drives, passive forces and MuJoCo's solver parameters."""

from typing import Any

import numpy as np

from kinestage import spatial
from kinestage.bridge import attributes
from kinestage.bridge.importer.joints import Dofs, Joints
from kinestage.bridge.importer.reader import (
    ANY,
    DEGREE,
    NON_NEGATIVE,
    NON_NEGATIVE_OR_INFINITE,
    POSITIVE_OR_ZERO_FOR_UNSET,
    Reader,
    Rule,
    filled,
    given,
)
from kinestage.bridge.importer.softness import joint_softness, rigid_joints
from kinestage.bridge.importer.stated import read_stated
from kinestage.mjmodel.enums import Limited
from kinestage.model.configs import JointDofConfig
from kinestage.model.enums import MAXVAL, NO_SPEED_LIMIT, DofType
from kinestage.model.schema import Schema
from kinestage.spatial import Arr

FASTEST_SERVO = 200.0  # rad/s
_SMALLEST_RANGE = 1e-9  # MuJoCo takes an empty range for none


class Axes:
    """Reads (D,) values in SI units and radians.

    Attributes:
        reference: MuJoCo's `ref` [m or rad], which the model's coordinates are relative to.
    """

    def __init__(self, reader: Reader, scene: Arr, dofs: Dofs, defaults: JointDofConfig) -> None:
        self.reader, self.dofs, self.defaults = reader, dofs, defaults
        self.rows = dofs.prim[dofs.authored]
        self.position, self.mujoco = dofs.stage_unit(reader), dofs.mujoco_unit(reader)
        self.effort = reader.energy / self.mujoco
        radians = "radian" in reader.tokens(scene, "mjc:compiler:angle", "degree", ("degree", "radian"))
        unit = np.where(dofs.kind == DofType.LINEAR, reader.length, 1.0 if radians else DEGREE)
        scalar = np.isin(dofs.instance, ("angular", "linear"))
        native = np.append(reader.prims.of_type("PhysicsJoint"), False)[dofs.prim]
        values = []
        for name in ("mjc:ref", "mjc:springref"):
            stated = dofs.read(reader, name)
            text = f"{name} has no meaning on a D6 joint; use revolute or prismatic joints between the same bodies"
            reader.unsupported(dofs.prim[native & given(stated)], text)
            values.append(filled(stated, 0.0) * unit * scalar)
        self.reference, self.spring_reference = values

    def first(self, spellings: dict[str, Any], rule: Rule = NON_NEGATIVE) -> Arr:
        """Return the first authored value; `spellings` maps names to the factors that make them SI."""
        found = {name: self.dofs.read(self.reader, name, rule) * unit for name, unit in spellings.items()}
        return self.reader.first(self.dofs.prim, {name.format("*"): values for name, values in found.items()})

    def or_default(self, values: Arr, default: float) -> Arr:
        """The builder's defaults are for joints that carry a body: they would load a free body or a loop."""
        return filled(values, np.where(self.dofs.in_tree & (self.dofs.kind != DofType.FREE), default, 0.0))

    def spread(self, values: Arr, default: Any) -> Arr:
        """Return (D, ...) rows from those of the DOFs that have a prim."""
        out = np.array(np.broadcast_to(default, (len(self.dofs.kind), *values.shape[1:])), values.dtype)
        out[self.dofs.authored] = values
        return out


def dof_columns(axes: Axes, schema: Schema) -> dict[str, Any]:
    """Return the DOF table, apart from velocities."""
    reader, dofs, rows = axes.reader, axes.dofs, axes.rows
    paths = np.array([*reader.paths, ""], object)[dofs.prim]
    labels, named = paths.copy(), np.append(reader.prims.of_type("PhysicsJoint"), False)[dofs.prim]
    named |= (dofs.kind == DofType.ANGULAR) & (dofs.instance != "angular")
    labels[named] += ":" + dofs.instance[named]
    unit = axes.mujoco[dofs.authored]
    solver = read_stated(reader, schema, rows, attributes.AXES, {"length": unit})
    springdamper = solver["mujoco:dof_springdamper"]
    uneven = (springdamper < 0).any(axis=1) | (springdamper.any(axis=1) & ~springdamper.all(axis=1))
    reader.invalid(rows[uneven], "mjc:springdamper needs a positive time constant and damping ratio")
    solver["mujoco:dof_rigid"] = rigid_joints(reader, rows)
    for kind in ("limit", "friction"):
        solver[f"mujoco:solref{kind}"], solver[f"mujoco:solimp{kind}"] = joint_softness(reader, rows, kind, unit)
    drives = _drives(axes)
    return {
        "joint_dof_label": labels,
        "joint_dof_type": dofs.kind,
        "joint_dof_joint": dofs.joint,
        "joint_dof_coord": dofs.coord,
        "joint_axis": dofs.axis,
        "joint_anchor": dofs.anchor,
        "mujoco:dof_ref": axes.reference,
        "usd:dof_prim": np.where(dofs.kind == DofType.FREE, "", paths),
        "usd:dof_instance": dofs.instance,
        "usd:dof_sign": dofs.sign,
        **{key: axes.spread(values, schema.columns[key].default) for key, values in solver.items() if len(rows)},
        **_passive(axes),
        **_limits(axes),
        **drives,
        **_speed_limits(axes, drives),
    }


def _passive(axes: Axes) -> dict[str, Arr]:
    effort, defaults = axes.effort, axes.defaults
    per_stage_unit, per_radian = effort / axes.position, effort / axes.mujoco
    units = {"effort": effort, "per_degree": per_stage_unit, "per_radian": per_radian}

    def first(key: str, physx: dict[str, Arr]) -> Arr:
        return axes.first({each.name: units[each.unit] for each in attributes.PASSIVE_AXES if each.key == key} | physx)

    armature = first("joint_armature", dict.fromkeys(("physxJointAxis:{}:armature", "physxJoint:armature"), per_radian))
    friction = first("joint_friction", {"physxJointAxis:{}:dynamicFrictionEffort": effort})
    friction[~given(friction) & given(friction_coefficients(axes.reader, axes.dofs))] = 0.0
    damping = first("joint_damping", {"physxJointAxis:{}:viscousFrictionCoefficient": per_stage_unit})
    return {
        "joint_armature": axes.or_default(armature, defaults.armature),
        "joint_friction": axes.or_default(friction, defaults.friction),
        "joint_damping": axes.or_default(damping, defaults.damping),
        "joint_stiffness": axes.or_default(first("joint_stiffness", {}), defaults.stiffness),
    }


def _limits(axes: Axes) -> dict[str, Arr]:
    reader, dofs, defaults = axes.reader, axes.dofs, axes.defaults
    unit = axes.effort / axes.position
    has_solref = axes.spread(reader.authored(axes.rows, "mjc:solreflimit"), False)
    gains: list[Arr] = []
    for name, default in (("Stiffness", defaults.limit_ke), ("Damping", defaults.limit_kd)):
        newton = axes.first({f"newton:limit{name}": unit}, NON_NEGATIVE_OR_INFINITE)
        reader.note(
            "conflicting-values", dofs.prim[has_solref & given(newton)], f"newton:limit{name} overrides mjc:solreflimit"
        )
        physx = axes.first({f"physxLimit:{{}}:{name.lower()}": unit}, POSITIVE_OR_ZERO_FOR_UNSET)
        if gains:  # PhysX's limit is hard until it has a stiffness
            physx[~given(gains[0])] = np.nan
        fallback = filled(physx, np.nan if default is None else default)
        gains.append(filled(newton, np.where(has_solref, np.nan, fallback)))
    soft = (given(gains[0]) | given(gains[1])) & (gains[0] != np.inf) & (dofs.kind != DofType.FREE)
    locked = (dofs.lower == dofs.upper) * _SMALLEST_RANGE
    return {
        "joint_limit_lower": np.maximum(dofs.lower - axes.reference - locked, -MAXVAL),
        "joint_limit_upper": np.minimum(dofs.upper - axes.reference + locked, MAXVAL),
        "joint_limit_ke": np.where(soft, filled(gains[0], 1e4), 0.0),
        "joint_limit_kd": np.where(soft, np.minimum(filled(gains[1], 10.0), MAXVAL), 0.0),
    }


def _speed_limits(axes: Axes, drives: dict[str, Arr]) -> dict[str, Arr]:
    names = ("newton:velocityLimit", "physxJointAxis:{}:maxJointVelocity", "physxJoint:maxJointVelocity")
    speed = axes.first(dict.fromkeys(names, axes.position), ANY)
    speed[(speed < 0) | (speed >= NO_SPEED_LIMIT * axes.position)] = np.nan  # how URDF and PhysX say there is none
    ke, kd, ends = (drives[key] for key in ("joint_target_ke", "joint_target_kd", "mujoco:jnt_actfrcrange"))
    ignored = given(speed) & (ke + kd == 0)
    axes.reader.note("joint-velocity-limit-ignored", axes.dofs.prim[ignored], "only a drive keeps to a speed limit")
    # At their force limits, servos can whip a chain up to speeds that no step can follow. PhysX bounds every link's.
    flails = (axes.dofs.kind == DofType.ANGULAR) & (ke > 0) & (ends[:, 1] < MAXVAL) & ~given(speed)
    flails &= axes.defaults.velocity_limit >= NO_SPEED_LIMIT
    return {
        "joint_velocity_limit": np.where(flails, FASTEST_SERVO, filled(speed, axes.defaults.velocity_limit)),
        "reported:joint_velocity_limit": ignored | flails,
    }


def _drives(axes: Axes) -> dict[str, Arr]:
    reader, dofs, defaults = axes.reader, axes.dofs, axes.defaults
    # An acceleration drive's gains are per unit of inertia, in which the units cancel.
    unit = np.where(acceleration_drives(reader, dofs), 1.0, axes.effort / axes.position)
    ke, kd = (axes.first({f"drive:{{}}:physics:{name}": unit}) for name in ("stiffness", "damping"))
    undriven = ~given(ke) & ~given(kd) & (dofs.kind != DofType.BALL)
    ke, kd = bounded_gains(
        *(
            np.where(undriven, axes.or_default(gain, default), filled(gain, 0.0))
            for gain, default in ((ke, defaults.target_ke), (kd, defaults.target_kd))
        )
    )
    most = axes.first({"drive:{}:physics:maxForce": axes.effort}, NON_NEGATIVE_OR_INFINITE)
    most[(most == 0) & (ke == 0) & (kd == 0)] = np.nan  # how exporters write a passive joint
    ends, limited = reader.span(axes.rows, "mjc:actuatorfrcrange", "mjc:actuatorfrclimited", axes.effort[dofs.authored])
    clamped = axes.spread((limited != Limited.FALSE) & (ends[:, 0] < ends[:, 1]), False)
    fallback = np.where(clamped | (dofs.kind == DofType.FREE), MAXVAL, defaults.effort_limit)
    most = np.minimum(filled(most, fallback), MAXVAL)[:, None]
    ends = np.where(clamped[:, None], axes.spread(ends, 0.0), (-MAXVAL, MAXVAL))

    balls = dofs.balls
    uneven = (np.ptp(ke[balls], axis=1) > 0) | (np.ptp(kd[balls], axis=1) > 0) | (np.ptp(most[balls, 0], axis=1) > 0)
    text = "a spherical joint's drives must be alike on rotX, rotY and rotZ; use a D6 joint to drive axes apart"
    reader.unsupported(dofs.prim[balls[uneven, 0]], text)
    speed = dofs.read(reader, "drive:{}:physics:targetVelocity") * axes.position * dofs.sign
    return {
        "joint_target_ke": ke,
        "joint_target_kd": kd,
        "joint_target_qd": filled(speed, 0.0),
        "mujoco:jnt_actfrcrange": ends.clip(-most, most),
    }


def bounded_gains(ke: Arr, kd: Arr) -> tuple[Arr, Arr]:
    """Return gains of at most `MAXVAL`. Both are lowered alike, as their ratio is the time that a stiff drive takes."""
    share = MAXVAL / np.maximum(np.maximum(ke, kd), MAXVAL)
    return ke * share, kd * share


def friction_coefficients(reader: Reader, dofs: Dofs) -> Arr:
    """Return PhysX's (D,) coefficients of joint friction, `UNSET` where there is none."""
    return dofs.read(reader, "physxJoint:jointFriction", NON_NEGATIVE)


def acceleration_drives(reader: Reader, dofs: Dofs) -> Arr:
    """Return the (D,) mask of DOFs whose drive is of the acceleration type."""
    found = np.zeros(len(dofs.kind), bool)
    for instance in set(dofs.instance[dofs.authored]):
        chosen = np.flatnonzero(dofs.instance == instance)
        name = f"drive:{instance}:physics:type"
        found[chosen] = reader.choice(dofs.prim[chosen], name, "force", ("force", "acceleration"))
    return found


def coordinates(joints: Joints, positions: Arr, body_q: Arr) -> Arr:
    """Return coordinates from a (D,) position per DOF: a rotation vector on a ball. Free bodies are at `body_q`."""
    dofs, q = joints.dofs, np.zeros(joints.coord_count)
    scalar = dofs.kind >= DofType.LINEAR
    q[dofs.coord[scalar]] = positions[scalar]
    q[dofs.coord[dofs.balls[:, :1]] + np.arange(4)] = spatial.quat_from_rotvec(positions[dofs.balls])
    free = np.flatnonzero(dofs.kind == DofType.FREE)[::6]
    q[dofs.coord[free, None] + np.arange(7)] = body_q[joints.child[dofs.joint[free]]]
    return q
