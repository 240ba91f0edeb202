"""Adding a scene below a body of a builder."""

from typing import Any

import numpy as np

from kinestage import spatial
from kinestage.errors import UnsupportedPhysicsError
from kinestage.mjmodel.enums import CameraMode, EqType, mjtDisableBit
from kinestage.mjmodel.frames import EQ
from kinestage.model.builder import CoreBuilder
from kinestage.model.enums import BodyFlags, GeoType
from kinestage.model.pruning import rewrite
from kinestage.model.settings import up_axis_turn


def hang(builder: CoreBuilder, scene: CoreBuilder, parent: int, xform: Any, name: str) -> None:
    """Add a scene at the pose `xform` in the frame of the body `parent`, which takes the place of its world.

    `name` is what messages call the scene.
    """
    read, tables = scene.tables.read, builder.tables
    planes = np.flatnonzero(read("shape_type") == GeoType.PLANE)
    mocap = np.flatnonzero(read("body_flags") & BodyFlags.KINEMATIC)
    for table, rows, what in (("shape", planes, "a plane"), ("body", mocap, "a mocap body")):
        if len(rows):
            raise UnsupportedPhysicsError(
                f"{name}: {scene.describe(table, int(rows[0]))} is {what}, which cannot hang from parent_body; "
                "import the robot without its scene"
            )
    pinned = read(EQ + "type") <= EqType.WELD
    on_world = {key: read(key) < 0 for key in ("joint_parent", "shape_body", "mujoco:cam_body")}
    on_world |= {EQ + side: (read(EQ + side) < 0) & pinned for side in ("body1", "body2")}
    on_world["mujoco:cam_target"] = (read("mujoco:cam_target") < 0) & (read("mujoco:cam_mode") >= CameraMode.TARGETBODY)
    filter_parents(scene, np.ones(scene.joint_count, bool))
    first = {table: tables.count(table) for table in ("body", "body_filter", *map(scene.table_of, on_world))}

    joined = _articulation_to_extend(builder, scene, parent)
    first_joint, articulated = builder.joint_count, np.flatnonzero(read("joint_articulation") >= 0)
    if joined >= 0:
        scene.settle()
        rewrite(scene, {"articulation": np.zeros(0, int)})

    turn = up_axis_turn(scene.up_axis, builder.up_axis)  # a parent's frame has no up axis
    builder.add_builder(scene, spatial.compose(spatial.as_transform(xform), spatial.invert(turn)))
    for row in articulated.tolist() if joined >= 0 else ():
        tables.set("joint_articulation", first_joint + row, joined)
    for key, chosen in on_world.items():
        for row in np.flatnonzero(chosen).tolist():
            tables.set(key, first[scene.table_of(key)] + row, parent)
    for row in range(first["body_filter"], tables.count("body_filter")):
        pair = tables.get("body_filter_pair", row)
        tables.set("body_filter_pair", row, [parent if body < 0 else body for body in pair])
    frame = spatial.as_transform(tables.get("body_q", parent))
    for row in range(first["body"], tables.count("body")):
        tables.set("body_q", row, frame * tables.get("body_q", row))


def _articulation_to_extend(builder: CoreBuilder, scene: CoreBuilder, parent: int) -> int:
    """Return the articulation of `parent` if the scene's joints can continue it with no gap, or else -1."""
    read, in_trees = builder.tables.read, scene.tables.read("joint_articulation") >= 0
    if not builder.joint_count or (last := builder.tables.get("joint_articulation", builder.joint_count - 1)) < 0:
        return -1
    carries = parent in read("joint_child")[read("joint_articulation") == last]
    same_world = builder.tables.get("articulation_world", last) == builder.current_world
    return int(last) if carries and same_world and in_trees[: in_trees.sum()].all() else -1


def filter_parents(scene: CoreBuilder, chosen: Any) -> None:
    """Set which joints keep their two bodies from colliding, unless the scene has switched that filter off."""
    if not scene.get_field("mujoco:disableflags") & mjtDisableBit.mjDSBL_FILTERPARENT:
        scene.set_field("joint_collision_filter_parent", chosen)
