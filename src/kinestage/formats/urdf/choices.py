"""The keywords of `add_urdf` that change a robot as it was read."""

import dataclasses
from collections.abc import Sequence

from kinestage.formats.urdf.robot import Robot, UrdfJoint
from kinestage.model.enums import MAXVAL, DofType, GeoType


def resize(robot: Robot, scale: float) -> None:
    """Scale all lengths. Stated masses stay, and so do forces and gains."""

    def moved(pose: Sequence[float]) -> tuple[float, ...]:
        return *(scale * part for part in pose[:3]), *pose[3:]

    def unit(joint: UrdfJoint) -> float:
        return scale if joint.kind == "prismatic" else 1.0

    for link in robot.links.values():
        pose, _, _, entries = link.inertial
        link.inertial = link.inertial._replace(
            pose=pose and moved(pose), entries=entries and [scale**2 * entry for entry in entries]
        )
        for shape in link.shapes:
            shape.pose = moved(shape.pose)
            shape.scale = shape.scale if shape.kind == GeoType.PLANE else [scale * size for size in shape.scale]
    by_name = {joint.name: joint for joint in robot.carriers.values()}
    for child, joint in robot.carriers.items():
        for motion in (motion for motion in joint.motions if motion.kind == DofType.LINEAR):
            motion.lower, motion.upper = (
                scale * end if abs(end) < MAXVAL else end for end in (motion.lower, motion.upper)
            )
        if "velocity_limit" in joint.values:
            joint.values["velocity_limit"] *= unit(joint)
        offset, ratio = (unit(joint) * each for each in joint.coupling) if joint.leader else joint.coupling
        ratio /= unit(by_name[joint.leader]) if joint.leader else 1.0
        robot.carriers[child] = joint._replace(pose=moved(joint.pose), coupling=(offset, ratio))


def collide_with_visuals(robot: Robot) -> None:
    """Make the visuals of each link that has some its colliders."""
    for link in robot.links.values():
        link.shapes = [
            dataclasses.replace(each, collides=True) for each in link.shapes if not each.collides
        ] or link.shapes


def damp_by_drives(robot: Robot) -> None:
    """Take each joint's stated damping as that of its drive."""
    for joint in robot.carriers.values():
        if "damping" in joint.values:
            joint.values["target_kd"] = joint.values.pop("damping")
