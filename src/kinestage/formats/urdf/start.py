"""The pose that a robot starts in, and the links that overlap in it."""

from typing import Any

import mujoco
import numpy as np

from kinestage.errors import diagnose
from kinestage.formats.source import ModelText
from kinestage.formats.urdf.robot import WORLD, Robot, UrdfJoint
from kinestage.model.enums import MAXVAL, DofType

_TOUCHING = 1e-6  # m; shapes that are no deeper in each other only touch
_SHOWN_PAIRS = 5


def choose_start(source: ModelText, robot: Robot) -> None:
    """Start each joint as near to zero as its limits, and those of the joints that mimic it, allow."""
    joints = {joint.name: joint for joint in robot.carriers.values()}
    followers = [(joint, *_through_leaders(joint, joints)) for joint in joints.values() if joint.leader]
    ranges = {name: (joints[name].motions[0].lower, joints[name].motions[0].upper) for _, name, _, _ in followers}
    for joint, leader, offset, ratio in followers:
        motion, (low, high) = joint.motions[0], ranges[leader]
        if ratio:
            first, last = sorted((bound - offset) / ratio for bound in (motion.lower, motion.upper))
            first, last = max(first, low), min(last, high)
            fits = first < last or first == last == low == high
        else:
            first, last, fits = low, high, motion.lower <= offset <= motion.upper
        if fits:
            ranges[leader] = first, last
        else:
            motion.lower, motion.upper = -MAXVAL, MAXVAL
            problem = f"its limits leave no room to mimic {joint.leader!r}, and are left out"
            diagnose("urdf-ignored", f"{source.name}: joint {joint.name!r}: {problem}")
    for joint in joints.values():
        for motion in joint.motions:
            low, high = ranges.get(joint.name, (motion.lower, motion.upper))
            motion.start = min(max(0.0, low), high)
    for joint, leader, offset, ratio in followers:
        joint.motions[0].start = offset + ratio * joints[leader].motions[0].start


def _through_leaders(joint: UrdfJoint, joints: dict[str, UrdfJoint]) -> tuple[str, float, float]:
    """Return the joint at the head of a chain of mimics, and the offset and ratio from its position to this one's."""
    offset, ratio = 0.0, 1.0
    while joint.leader:
        offset, ratio = offset + ratio * joint.coupling[0], ratio * joint.coupling[1]
        joint = joints[joint.leader]
    return joint.name, offset, ratio


def posed(mj: Any, robot: Robot) -> Any:
    """Return an `MjData` with the poses of the bodies and geoms at the start."""
    data = mujoco.MjData(mj)
    for joint in robot.carriers.values():
        for motion in joint.motions:
            if motion.start and motion.kind >= DofType.LINEAR:
                data.joint(motion.name).qpos = motion.start
    mujoco.mj_kinematics(mj, data)
    return data


def overlapping_links(source: ModelText, robot: Robot, mj: Any, data: Any, margin: float) -> list[tuple[int, int]]:
    """Return the rows of the bodies that would collide as they are posed. `margin` [m] inflates every shape.

    A floating joint parts things that are meant to meet, such as a table and what lies on it.
    """
    assemblies: dict[str, int] = {}
    for index, name in enumerate(robot.links):
        joint = robot.carriers.get(name)
        assemblies[name] = assemblies[joint.parent] if joint and joint.kind != "floating" else index
    geoms = np.flatnonzero(mj.geom_contype)
    bodies = mj.geom_bodyid[geoms]
    names = {body: mj.body(body).name if body else WORLD for body in set(bodies.tolist())}
    assembly = np.array([assemblies[names[body]] for body in bodies.tolist()], int)
    first, second = _near_pairs(mj, data, geoms, margin)
    kept = (assembly[first] == assembly[second]) & _may_collide(mj, bodies[first], bodies[second])
    first, second = first[kept], second[kept]

    found: dict[tuple[int, int], None] = {}
    reach = 2 * margin - _TOUCHING
    for a, b, *pair in np.column_stack([geoms[first], geoms[second], bodies[first], bodies[second]]).tolist():
        key = min(pair), max(pair)
        if key not in found and mujoco.mj_geomDistance(mj, data, a, b, 2 * margin + _TOUCHING, None) < reach:
            found[key] = None
    pairs = sorted(found)
    if pairs:
        shown = ", ".join(f"{names[a]!r} and {names[b]!r}" for a, b in pairs[:_SHOWN_PAIRS])
        problem = f"{len(pairs)} pair(s) of links overlap at the start, and will not collide with each other"
        diagnose("overlap-filtered", f"{source.name}: {problem}: {shown}{', ...' * (len(pairs) > _SHOWN_PAIRS)}")
    return [(a - 1, b - 1) for a, b in pairs]


def _near_pairs(mj: Any, data: Any, geoms: Any, margin: float) -> tuple[Any, Any]:
    """Return the pairs of entries of `geoms` whose bounding boxes in world axes meet."""
    axes, (middle, half) = data.geom_xmat[geoms].reshape(-1, 3, 3), np.hsplit(mj.geom_aabb[geoms, :, None], 2)
    centre, reach = data.geom_xpos[geoms] + (axes @ middle)[..., 0], (np.abs(axes) @ half)[..., 0] + margin
    meet = np.triu(np.ones((len(geoms),) * 2, bool), 1)
    for low, high in zip((centre - reach).T, (centre + reach).T):
        meet &= (low[:, None] <= high) & (high[:, None] >= low)
    first, second = np.nonzero(meet)
    return first, second


def _may_collide(mj: Any, first: Any, second: Any) -> Any:
    """Return which pairs of bodies are neither welded nor jointed to each other."""
    a, b = mj.body_weldid[first], mj.body_weldid[second]
    above = mj.body_weldid[mj.body_parentid]
    jointed = ((above[a] == b) | (above[b] == a)) & (a > 0) & (b > 0)
    jointed |= ((mj.body_parentid[first] == second) & (second > 0)) | (
        (mj.body_parentid[second] == first) & (first > 0)
    )
    return (a != b) & ~jointed
