"""The importers' `base_joint` and `override_root_xform`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kinestage import spatial
from kinestage.errors import UnsupportedPhysicsError
from kinestage.model.builder import CoreBuilder
from kinestage.model.enums import BodyFlags, JointType
from kinestage.model.pruning import referred_to, rewrite
from kinestage.model.settings import up_axis_turn

_BASE_JOINT_KEYS = ("joint_type", "linear_axes", "angular_axes", "label", "custom_attributes")


def check_override(override_root_xform: bool, xform: Any) -> None:
    """Refuse to put the root at a pose that is not given."""
    if override_root_xform and xform is None:
        raise ValueError("override_root_xform=True needs an xform to put the root at")


def from_first_root(builder: CoreBuilder, scene: CoreBuilder, xform: Any, parent: int) -> spatial.Transform:
    """Return the pose to add a scene at for its first root to land at `xform`, turned to the builder's up axis."""
    if not scene.joint_count:
        return spatial.as_transform(xform)
    root = scene.tables.get("body_q", scene.tables.get("joint_child", 0))
    empty = not any(table.count for table in builder.tables.by_name.values())
    unturned = parent >= 0 or builder.settings.takes_up_axis(empty=empty)
    turn = spatial.IDENTITY if unturned else up_axis_turn(scene.up_axis, builder.up_axis)
    return spatial.as_transform(xform) * turn * spatial.invert(root) * spatial.invert(turn)


def base_template(builder: CoreBuilder, joint: Any, parent: int) -> CoreBuilder:
    """Check a `base_joint`, and return a builder of one body on it."""
    if not isinstance(joint, Mapping) or "joint_type" not in joint:
        raise TypeError(f"base_joint must be a dict with a 'joint_type', got {joint!r}")
    if unknown := joint.keys() - _BASE_JOINT_KEYS:
        raise ValueError(f"base_joint has {sorted(unknown)}; its keys are {', '.join(_BASE_JOINT_KEYS)}")
    kind = JointType(joint["joint_type"])
    if kind == JointType.DISTANCE:
        raise UnsupportedPhysicsError("base_joint cannot be a distance joint; import with floating=True")
    if kind == JointType.FREE and parent >= 0:
        raise ValueError(f"a floating model cannot have parent_body={parent}; use a D6 base_joint")
    template = builder.blank()
    template.add_joint(parent=-1, child=template.add_link(), **joint)
    return template


def replace_free_roots(scene: CoreBuilder, base_joint: Mapping[str, Any]) -> None:
    """Put a checked `base_joint` in the place of each free joint to the world. The joints keep their indices."""
    scene.settle()
    tables, count = scene.tables, scene.joint_count
    read = tables.read
    free = (read("joint_type") == JointType.FREE) & (read("joint_parent") < 0)
    roots = np.flatnonzero(free & (read("body_flags")[read("joint_child")] & BodyFlags.KINEMATIC == 0))
    old_dofs = np.isin(read("joint_dof_joint"), roots)
    if (referred_to(tables, "joint_dof", ("joint_qd_start", "mujoco:key_target")) & old_dofs).any():
        raise UnsupportedPhysicsError("an actuator or sensor uses a free joint, so base_joint cannot replace it")
    place = np.arange(count)  # of each joint's row in the end
    for root in roots.tolist():
        body, label = tables.get("joint_child", root), tables.get("joint_label", root)
        options = {"label": label, "parent_xform": tables.get("body_q", body), "collision_filter_parent": False}
        place[root] = scene.add_joint(parent=-1, child=body, **options | dict(base_joint))
        tables.set("joint_articulation", place[root], tables.get("joint_articulation", root))

    # References to an old root, such as an articulation's start, go to its successor.
    starts = place[read("articulation_start")]
    rank = np.full(scene.joint_count, -1)
    rank[place] = np.arange(count)
    of_dof = rank[read("joint_dof_joint")]
    of_coord = of_dof[np.searchsorted(read("joint_dof_coord"), np.arange(scene.joint_coord_count), "right") - 1]
    kept = {"joint": place}
    for table, owners in (("joint_dof", of_dof), ("joint_coord", of_coord)):
        kept[table] = np.argsort(owners, kind="stable")[np.count_nonzero(owners < 0) :]
    rewrite(scene, kept, {"articulation_start": starts})
    rewrite(scene, {"mujoco:key_value": np.flatnonzero(scene.tables.read("mujoco:key_target") >= 0)})
