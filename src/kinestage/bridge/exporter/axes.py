"""The settings of each joint axis: limits, drives, springs, friction and the initial state."""

import numpy as np

from kinestage import spatial
from kinestage.bridge import attributes
from kinestage.bridge.attributes import Attribute
from kinestage.bridge.exporter.bodies import initial_poses
from kinestage.bridge.exporter.joints import SCALAR, in_tree
from kinestage.bridge.exporter.ledger import Ledger, differ
from kinestage.bridge.importer.axes import FASTEST_SERVO
from kinestage.bridge.importer.reader import DEGREE
from kinestage.mjmodel.columns import HARD_SOLIMP, HARD_SOLREF
from kinestage.model.enums import MAXVAL, NO_SPEED_LIMIT, DofType, JointTargetMode, JointType
from kinestage.model.inverse import solve_joints
from kinestage.model.kinematics import zero_coordinates
from kinestage.spatial import IDENTITY, Arr

_EFFORT = Attribute("mujoco:jnt_actfrcrange", "mjc:actuatorfrcrange", "span")
_LIMIT_GAINS = (
    Attribute("joint_limit_ke", "newton:limitStiffness", "float", "per_degree"),
    Attribute("joint_limit_kd", "newton:limitDamping", "float", "per_degree"),
)
_SPEED = Attribute("joint_velocity_limit", "newton:velocityLimit", "float", "degrees")


class _AxisWriter:
    """Writes (D,) values to the attributes that name an axis of a joint prim.

    Attributes:
        unit: The metres or radians in one unit of each DOF's position on the stage.
        balls: The (n, 3) DOFs of each spherical prim.
    """

    def __init__(self, ledger: Ledger, instances: Arr) -> None:
        self.ledger, self.instances, self.prims = ledger, instances, ledger.prims["joint_dof"]
        self.motion, self.coord = ledger.get("joint_dof_type"), ledger.get("joint_dof_coord")
        self.unit = np.where(self.motion == DofType.LINEAR, 1.0, DEGREE)
        self.named, self.lone = instances != "", np.isin(instances, SCALAR)
        self.balls = np.flatnonzero(self.named & (self.motion == DofType.BALL)).reshape(-1, 3)
        self.of_d6 = self.named & ~self.lone & (self.motion != DofType.BALL)

    def set(self, name: str, values: Arr, where: Arr, schema: str = "") -> None:
        """ "{}" in `name` and `schema` stands for the instance."""
        for instance in sorted(set(self.instances[where])):
            chosen = where & (self.instances == instance)
            self.ledger.plan.set(self.prims, name.format(instance), "float", values, chosen)
            if schema:
                self.ledger.plan.apply(self.prims[chosen], schema.format(instance))

    def positions(self, key: str) -> Arr:
        """Return a column of coordinates as one number for each DOF: a rotation vector on a ball."""
        coordinates = self.ledger.get(key)
        values = coordinates[self.coord]
        values[self.balls] = spatial.quat_to_rotvec(coordinates[self.coord[self.balls[:, :1]] + np.arange(4)])
        return np.asarray(values)

    def coordinates_of(self, dofs: Arr) -> Arr:
        """Return the mask of the coordinates of the DOFs in a mask."""
        count = len(self.ledger.get("joint_q"))
        return np.asarray(dofs[np.searchsorted(self.coord, np.arange(count), "right") - 1])

    def on_whole_joint(self, dofs: Arr) -> Arr:
        """Return the mask of the DOFs that share a joint with one in a mask."""
        joints = self.ledger.get("joint_dof_joint")
        return np.isin(joints, joints[dofs])


def write_axes(ledger: Ledger, instances: Arr) -> None:
    """Write all that the DOF and coordinate tables hold."""
    plan, get, axes = ledger.plan, ledger.get, _AxisWriter(ledger, instances)
    jointed = axes.motion != DofType.FREE
    coned = axes.named & (axes.motion == DofType.BALL) & (get("joint_limit_upper") < np.pi)
    plan.apply(axes.prims[jointed], "NewtonJointAPI")
    plan.apply(axes.prims[jointed & ~get("mujoco:dof_rigid") | coned], "MjcJointAPI")
    rigid = ledger.imported("mujoco:dof_rigid")
    rigid[jointed] = is_rigid(ledger, axes.prims[jointed])

    # A D6 prim has one value for its slides and hinges, which the attributes that are per degree would tell apart.
    shared, even = (*attributes.PASSIVE_AXES, *attributes.AXES, _EFFORT), jointed & ~axes.of_d6
    units = {"per_degree": 1 / axes.unit, "degrees": axes.unit}
    ledger.write([each for each in shared if each.unit != "per_degree"], np.flatnonzero(jointed))
    ledger.write([each for each in shared if each.unit == "per_degree"], np.flatnonzero(even & axes.named), units)
    sprung = axes.lone & (get("joint_limit_ke") > 0) & (get("joint_limit_kd") >= 0)
    ledger.write(_LIMIT_GAINS, np.flatnonzero(sprung), units, always=True)
    ledger.write([_SPEED], np.flatnonzero(axes.lone & (get(_SPEED.key) < NO_SPEED_LIMIT * axes.unit)), units)
    for kind, stated in (("limit", jointed & ~sprung), ("friction", jointed)):
        write_softness(ledger, f"mujoco:sol{{}}{kind}", kind, rigid, stated)
    write_softness(ledger, "mujoco:joint_sol{}", "", *_closing(ledger))

    for key in ("joint_target_q", "joint_rest_q"):
        ledger.imported(key)[:] = zero_coordinates(ledger.model)
    _write_limits(axes, coned)
    _write_drives(axes)
    _write_state(axes)


def is_rigid(ledger: Ledger, prims: Arr) -> Arr:
    """Return which joint prims an import takes to mean what UsdPhysics says, and not what MuJoCo does."""
    return np.asarray(~ledger.plan.has(prims, "Mjc") & (not ledger.as_mujoco))


def write_softness(ledger: Ledger, key: str, kind: str, rigid: Arr, stated: Arr) -> None:
    """Write solref and solimp, where "{}" in `key` is "ref" or "imp". `rigid` rows are hard by default."""
    pair = [Attribute(key.format(part), f"mjc:sol{part}{kind}", f"sol{part}") for part in ("ref", "imp")]
    hard = rigid.copy()
    for each, value in zip(pair, (HARD_SOLREF, HARD_SOLIMP)):
        ledger.imported(each.key)[rigid] = value
        hard &= ~differ(ledger.get(each.key), value)
    ledger.write(pair, np.flatnonzero(stated & rigid & ~hard), always=True)
    ledger.write(pair, np.flatnonzero(stated & ~rigid))


def _closing(ledger: Ledger) -> tuple[Arr, Arr]:
    """Return the joints that close a loop by themselves and are rigid, and all that do so."""
    prims = ledger.prims["joint"]
    closing = ~in_tree(ledger)
    coupled = np.zeros(len(prims), bool)
    coupled[closing] = ledger.plan.has(prims[closing], "MjcEquality")
    for part in ("ref", "imp"):  # on such a prim, the attributes are the equality's
        ledger.imported(f"mujoco:joint_sol{part}")[coupled] = np.nan
    rigid = closing & ~coupled
    rigid[rigid] = is_rigid(ledger, prims[rigid])
    return rigid, closing & ~coupled


def _write_limits(axes: _AxisWriter, coned: Arr) -> None:
    ledger, get = axes.ledger, axes.ledger.get
    reference = get("mujoco:dof_ref") * axes.lone
    rest = get("joint_rest_q")[axes.coord] + reference
    for name, values in (("mjc:ref", reference), ("mjc:springref", rest)):
        ledger.plan.set(axes.prims, name, "double", values / axes.unit, axes.lone & (values != 0))
    ledger.told("mujoco:dof_ref", rows=axes.lone)
    ledger.told("joint_rest_q", rows=axes.coord[axes.lone])

    lower, upper = get("joint_limit_lower"), get("joint_limit_upper")
    lone, of_d6 = axes.lone & (lower <= upper), axes.of_d6 & (lower < upper)
    low, high = ((bound + reference) / axes.unit for bound in (lower, upper))
    axes.set("physics:lowerLimit", low, lone & (lower > -MAXVAL))
    axes.set("physics:upperLimit", high, lone & (upper < MAXVAL))
    bounded = of_d6 & ((lower > -MAXVAL) | (upper < MAXVAL))
    axes.set("limit:{}:physics:low", np.where(lower > -MAXVAL, low, -np.inf), bounded, "PhysicsLimitAPI:{}")
    axes.set("limit:{}:physics:high", np.where(upper < MAXVAL, high, np.inf), bounded)
    ledger.told("joint_limit_lower", "joint_limit_upper", rows=lone | of_d6)
    balls = axes.balls[coned[axes.balls[:, 0]]]
    for side in "01":
        ledger.plan.set(axes.prims[balls[:, 0]], f"physics:coneAngle{side}Limit", "float", high[balls[:, 0]])
    ledger.imported("joint_limit_upper")[balls] = upper[balls[:, :1]]


def _write_drives(axes: _AxisWriter) -> None:
    ledger, get, mode = axes.ledger, axes.ledger.get, axes.ledger.get("joint_drive_mode")
    off = np.isin(mode, (JointTargetMode.NONE, JointTargetMode.EFFORT))
    ke = (get("joint_target_ke") * ~(off | (mode == JointTargetMode.VELOCITY))).clip(0, MAXVAL)
    kd = (get("joint_target_kd") * ~off).clip(0, MAXVAL)
    most = np.abs(get("mujoco:jnt_actfrcrange")).max(1)
    for values in (ke, kd, most):
        values[axes.balls] = values[axes.balls[:, :1]]
    target, rate = axes.positions("joint_target_q"), get("joint_target_qd")
    driven = axes.named & ((ke > 0) | (kd > 0) | (target != 0) | (rate != 0))
    driven[axes.balls] = driven[axes.balls].any(1, keepdims=True)
    # Without a drive on one of them, an import takes three free hinges for a ball.
    driven |= axes.of_d6 & (axes.instances == "rotZ") & (get("joint_dof_dim")[get("joint_dof_joint"), 1] == 3)
    axes.set("drive:{}:physics:stiffness", ke * axes.unit, driven, "PhysicsDriveAPI:{}")
    axes.set("drive:{}:physics:damping", kd * axes.unit, driven)
    axes.set("drive:{}:physics:targetPosition", target / axes.unit, driven & (target != 0))
    axes.set("drive:{}:physics:targetVelocity", rate / axes.unit, driven & (rate != 0))
    capped = driven & (most > 0) & (most < MAXVAL)
    axes.set("drive:{}:physics:maxForce", most, capped)

    ledger.imported("joint_target_ke")[driven], ledger.imported("joint_target_kd")[driven] = ke[driven], kd[driven]
    ledger.told("joint_target_qd", rows=driven)
    ledger.told("joint_target_q", rows=axes.coordinates_of(driven))
    ends, speed = ledger.imported("mujoco:jnt_actfrcrange"), ledger.imported("joint_velocity_limit")
    ends[capped] = ends[capped].clip(-most[capped, None], most[capped, None])
    flails = driven & (axes.motion == DofType.ANGULAR) & (ke > 0) & (ends[:, 1] < MAXVAL) & (speed == NO_SPEED_LIMIT)
    speed[flails] = FASTEST_SERVO


def _write_state(axes: _AxisWriter) -> None:
    """A free body's pose and velocity are its coordinates, unless its joint has frames or a parent of its own."""
    ledger, get, joints = axes.ledger, axes.ledger.get, axes.ledger.get("joint_dof_joint")
    tree, position, rate = in_tree(ledger)[joints], axes.positions("joint_q"), get("joint_qd")
    moving = differ(initial_poses(ledger)[1], 0.0)[get("joint_child")[joints]]
    stated = axes.named & tree
    axes.set("state:{}:physics:position", position / axes.unit, stated & axes.on_whole_joint(position != 0))
    axes.set("state:{}:physics:velocity", rate / axes.unit, stated & (moving | axes.on_whole_joint(rate != 0)))

    framed = differ(get("joint_X_p"), IDENTITY) | differ(get("joint_X_c"), IDENTITY) | (get("joint_parent") >= 0)
    free = tree & (axes.motion == DofType.FREE)
    odd = free & (framed | (get("joint_type") != JointType.FREE))[joints]
    ledger.told("joint_qd", rows=~odd)
    ledger.imported("joint_qd")[odd] = np.nan
    ledger.told("joint_q")
    ledger.imported("joint_q")[axes.coordinates_of(odd)] = np.nan
    _expect_closed_loops(ledger)
    loose = axes.coordinates_of(axes.motion == DofType.FREE)
    for key in ("joint_target_q", "joint_rest_q"):
        ledger.imported(key)[loose] = ledger.imported("joint_q")[loose]
        ledger.imported(key)[axes.coordinates_of(~tree) & loose] = np.nan


def _expect_closed_loops(ledger: Ledger) -> None:
    """An import gives a loop joint the coordinates and rates that its bodies show, which need not be the model's."""
    loops = ~in_tree(ledger)
    if loops.any():
        q, qd = zero_coordinates(ledger.model), np.zeros(len(ledger.get("joint_qd")))
        solve_joints(ledger.model, *initial_poses(ledger), q, qd, loops)
        of_coord = np.searchsorted(ledger.get("joint_dof_coord"), np.arange(len(q)), "right") - 1
        on_loop = loops[ledger.get("joint_dof_joint")]
        for key, shown, rows in (("joint_q", q, on_loop[of_coord]), ("joint_qd", qd, on_loop)):
            ledger.imported(key)[rows & ~np.isclose(shown, ledger.get(key), rtol=0, atol=1e-6)] = np.nan
