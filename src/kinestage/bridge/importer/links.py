"""Joint prims, read as links between two frames, each with the motions that it allows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kinestage import spatial
from kinestage.bridge.importer.bodies import Bodies, tidy
from kinestage.bridge.importer.own import is_exported
from kinestage.bridge.importer.reader import ANY, DEGREE, Reader, Rule
from kinestage.model.enums import DofType, JointType
from kinestage.spatial import Arr

KINDS = {
    "PhysicsRevoluteJoint": JointType.REVOLUTE,
    "PhysicsPrismaticJoint": JointType.PRISMATIC,
    "PhysicsSphericalJoint": JointType.BALL,
    "PhysicsFixedJoint": JointType.FIXED,
    "PhysicsDistanceJoint": JointType.DISTANCE,
    "DistancePhysicsJoint": JointType.DISTANCE,  # the name in the proposal that became UsdPhysics, and in its examples
    "PhysicsJoint": JointType.D6,
}
SLIDES, TURNS = ("transX", "transY", "transZ"), ("rotX", "rotY", "rotZ")
_QUATERNION = Rule("a finite quaternion")
_NO_LIMIT = 1e9  # exporters write the largest float32 for infinity


class PrimMotion(NamedTuple):
    """One slide, hinge or ball of a joint prim. `axis` indexes the joint frame; limits are in m or rad."""

    kind: DofType
    instance: str
    axis: int = 0
    lower: float = -np.inf
    upper: float = np.inf


@dataclass(frozen=True)
class Links:
    """The n enabled joint prims that join two different bodies, or a body and the world.

    Attributes:
        rows: (n,) the prims.
        kind: (n,) a `JointType`.
        ends: (n, 2) the prims that body0 and body1 point at, or -1.
        bodies: (n, 2) the bodies that those belong to, or -1 for the world.
        frames: (n, 2, 7) the joint frame in each body's frame.
        mirrored: (n,) whether a mirror reverses the sliding axes.
        equality: (n,) whether it is one of MuJoCo's connects or welds.
        motions: Each link's motions, from body0 to body1.
        swing: (n,) the half angle [rad] of a round cone that limits a ball's axis, or a negative number.
        axis: (n,) `physics:axis`, as an index.
    """

    rows: Arr
    kind: Arr
    ends: Arr
    bodies: Arr
    frames: Arr
    mirrored: Arr
    equality: Arr
    motions: list[list[PrimMotion]]
    swing: Arr
    axis: Arr


def read_links(reader: Reader, bodies: Bodies) -> Links:
    """Read all joint prims."""
    rows = np.flatnonzero(reader.prims.of_type(*KINDS))
    # A loop joint or an equality that was exported keeps its row while it is off.
    exported = is_exported(reader, rows, "joint") | is_exported(reader, rows, "mujoco:equality_constraint")
    enabled = reader.flags(rows, "physics:jointEnabled", True)
    enabled[exported] |= reader.flags(rows[exported], "physics:excludeFromArticulation")
    reader.note("disabled-joint-skipped", rows[~enabled], "the joint is disabled")
    rows = rows[enabled]
    ends = np.stack([reader.target(rows, f"physics:body{side}") for side in "01"], axis=1)
    owners = np.append(bodies.owner, [-1])[ends]
    idle = owners[:, 0] == owners[:, 1]
    same = (ends[:, 0] == ends[:, 1]) & (owners[:, 0] >= 0)
    reader.invalid(rows[same], "physics:body0 and physics:body1 are the same prim")
    reader.note("joint-without-motion", rows[idle], "both ends are on one body, or on none, so the joint does nothing")
    rows, ends, owners = rows[~idle], ends[~idle], owners[~idle]

    kind = np.array([KINDS[reader.prims.type_names[row]] for row in rows], int)
    frames, mirrored = zip(*(_frames(reader, bodies, rows, ends[:, side], side) for side in (0, 1)))
    for name in ("physics:breakForce", "physics:breakTorque"):
        breakable = reader.numbers(rows, name, np.inf, ANY) < 1e30
        reader.note("joint-break-threshold-ignored", rows[breakable], f"{name} is ignored: joints never break")
    equality = np.zeros(len(rows), bool)
    for schema, wanted in (("MjcEqualityConnectAPI", JointType.BALL), ("MjcEqualityWeldAPI", JointType.FIXED)):
        applied = reader.prims.with_schema(schema)[rows]
        joint_name = "spherical" if wanted == JointType.BALL else "fixed"
        reader.invalid(rows[applied & (kind != wanted)], f"{schema} belongs on a {joint_name} joint")
        equality |= applied & (kind == wanted)

    axis = reader.choice(rows, "physics:axis", "X", "XYZ")
    motions: list[list[PrimMotion]] = [[] for _ in rows]
    swing = np.full(len(rows), -1.0)
    for index, found in zip(*_scalar_motions(reader, rows, kind, axis)):
        motions[index] = [found]
    for index in np.flatnonzero(kind == JointType.BALL):
        motions[index], swing[index] = _ball_motions(reader, rows[[index]], axis[index])
    for index in np.flatnonzero(kind == JointType.D6):
        motions[index] = _d6_motions(reader, rows[[index]])
    for index in np.flatnonzero(kind == JointType.DISTANCE):
        motions[index] = [PrimMotion(DofType.FREE, "")]
    for index in np.flatnonzero(equality):
        if kind[index] == JointType.BALL or reader.numbers(rows[[index]], "mjc:torqueScale")[0] == 0:
            motions[index], swing[index] = [PrimMotion(DofType.BALL, "")], -1.0
    flipped = np.where(owners[:, 1] >= 0, mirrored[1], mirrored[0])
    return Links(rows, kind, ends, owners, np.stack(frames, axis=1), flipped, equality, motions, swing, axis)


def bare_equalities(reader: Reader, links: Links) -> Arr:
    """Return which links were exported for an equality that no joint of the model stood for."""
    exported = is_exported(reader, links.rows, "mujoco:equality_constraint")
    return np.asarray(links.equality & exported & ~is_exported(reader, links.rows, "joint"))


def _frames(reader: Reader, bodies: Bodies, rows: Arr, ends: Arr, side: int) -> tuple[Arr, Arr]:
    """Return one side's joint frames in their bodies' frames, and whether that side is mirrored."""
    position = reader.numbers(rows, f"physics:localPos{side}", 0.0, width=3)
    quats = reader.numbers(rows, f"physics:localRot{side}", (0, 0, 0, 1), _QUATERNION, width=4)
    reader.invalid(rows[~quats.any(axis=1)], f"physics:localRot{side} is zero; it must be a rotation")
    quats[~quats.any(axis=1), 3] = 1.0
    frames = np.hstack([position * reader.length, spatial.normalize(quats)])
    on_prim, mirrored = ends >= 0, np.zeros(len(rows), bool)
    stretch = bodies.stretch[ends[on_prim]]
    frames[on_prim, :3] = np.einsum("nij,nj->ni", stretch, position[on_prim])
    # A mirror maps turning axes by minus itself, which is a rotation.
    signs = np.where(np.diagonal(stretch, axis1=1, axis2=2) < 0, -1.0, 1.0)
    mirrored[on_prim] = signs.prod(axis=1) < 0
    turn = spatial.quat_from_matrix(np.eye(3) * (signs * signs.prod(axis=1, keepdims=True))[:, None, :])
    frames[on_prim, 3:] = spatial.quat_multiply(turn, frames[on_prim, 3:])
    frames[on_prim] = spatial.transform_multiply(bodies.local_pose(ends[on_prim]), frames[on_prim])
    return tidy(frames), mirrored


def _limits(reader: Reader, rows: Arr, low: str, high: str, unit: Arr | float) -> tuple[Arr, Arr]:
    lower, upper = reader.numbers(rows, low, -np.inf, ANY) * unit, reader.numbers(rows, high, np.inf, ANY) * unit
    return np.where(lower < -_NO_LIMIT, -np.inf, lower), np.where(upper > _NO_LIMIT, np.inf, upper)


def _scalar_motions(reader: Reader, rows: Arr, kind: Arr, axis: Arr) -> tuple[Arr, list[PrimMotion]]:
    indices = np.flatnonzero((kind == JointType.REVOLUTE) | (kind == JointType.PRISMATIC))
    angular = kind[indices] == JointType.REVOLUTE
    unit = np.where(angular, DEGREE, reader.length)
    lower, upper = _limits(reader, rows[indices], "physics:lowerLimit", "physics:upperLimit", unit)
    crossed = (lower > upper) | (lower > _NO_LIMIT) | (upper < -_NO_LIMIT)
    reader.invalid(rows[indices[crossed]], "physics:lowerLimit is above physics:upperLimit, or leaves no finite range")
    names = [(DofType.ANGULAR, "angular") if turns else (DofType.LINEAR, "linear") for turns in angular]
    return indices, [PrimMotion(*name, *rest) for name, *rest in zip(names, axis[indices], lower, upper)]


def _ball_motions(reader: Reader, row: Arr, axis: int) -> tuple[list[PrimMotion], float]:
    """Return a spherical joint's motions, and its round cone if it has one."""
    angles = [reader.numbers(row, f"physics:coneAngle{side}Limit", -1.0, ANY)[0] * DEGREE for side in "01"]
    first, second = (angle if 0 <= angle < np.pi else np.inf for angle in angles)
    if first == second and (first == np.inf or reader.prims.with_schema("MjcJointAPI")[row[0]]):
        return [PrimMotion(DofType.BALL, "", upper=first)], -1.0  # MuJoCo's limit is on the whole rotation
    if first == second > 0:
        return [PrimMotion(DofType.BALL, "")], first
    reader.note("cone-limit-approximated", row, "the elliptical cone became a limit on each of two swing axes")
    # Tilting towards the next axis is turning about the one after it. The narrower swing goes in the middle,
    # which keeps the three hinges furthest from gimbal lock.
    swings = sorted([(first, (axis + 2) % 3), (second, (axis + 1) % 3)], reverse=True)
    hinges = [PrimMotion(DofType.ANGULAR, TURNS[about], about, -angle, angle) for angle, about in swings if angle > 0]
    return [*hinges, PrimMotion(DofType.ANGULAR, TURNS[axis], axis)], -1.0


def _d6_motions(reader: Reader, row: Arr) -> list[PrimMotion]:
    """An axis is free unless a limit locks it, with its low end above its high end or both at zero."""
    motions = []
    for kind, names, unit in ((DofType.LINEAR, SLIDES, reader.length), (DofType.ANGULAR, TURNS, DEGREE)):
        for axis, name in enumerate(names):
            (lower,), (upper,) = _limits(reader, row, f"limit:{name}:physics:low", f"limit:{name}:physics:high", unit)
            if lower < upper or (lower == upper != 0 and abs(lower) < _NO_LIMIT):
                motions.append(PrimMotion(kind, name, axis, lower, upper))
    distances = _limits(reader, row, "limit:distance:physics:low", "limit:distance:physics:high", 1.0)
    if np.isfinite(np.array(distances)).any():
        reader.unsupported(row, "a D6 joint's distance limit cannot be simulated; add a PhysicsDistanceJoint instead")
    turns = [motion for motion in motions if motion.kind == DofType.ANGULAR]
    per_axis = any(schema.endswith(TURNS) and "Limit" not in schema for schema in reader.prims.api_schemas[row[0]])
    per_axis |= any(reader.sample(name).authored[row[0]] for name in reader.attributes if name.startswith("drive:rot"))
    if len(turns) == 3 and not per_axis and not np.isfinite([(each.lower, each.upper) for each in turns]).any():
        return [*motions[:-3], PrimMotion(DofType.BALL, "")]  # the same freedom, without gimbal lock
    return motions
