"""Adding bodies, joints and articulations."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict, Unpack

import numpy as np

from kinestage import spatial
from kinestage.errors import InvalidPhysicsError, UnsupportedPhysicsError
from kinestage.model.base import BuilderBase, Custom
from kinestage.model.configs import JointDofConfig, label_or, non_negative
from kinestage.model.enums import MAXVAL, Axis, BodyFlags, DofType, JointTargetMode, JointType
from kinestage.spatial import IDENTITY, as_transform, as_vector

Row = dict[str, Any]
Motion = tuple[DofType, JointDofConfig]

_UNIT_AXES = tuple(axis.to_vector() for axis in Axis)
_FREE = JointDofConfig()
_FREE_DOFS: Row = {"joint_dof_type": (int(DofType.FREE),) * 6, "joint_axis": _UNIT_AXES * 2}
_FREE_JOINT: Row = {"joint_type": int(JointType.FREE), "joint_dof_dim": (3, 3), "joint_collision_filter_parent": False}
_DOF_OPTIONS = frozenset(field.name for field in dataclasses.fields(JointDofConfig)) - {"label"}
_GAINS = ("target_ke", "target_kd", "armature", "damping", "stiffness", "friction", "velocity_limit")
_MOTIONS_OF_TYPE = {JointType.PRISMATIC: [DofType.LINEAR], JointType.REVOLUTE: [DofType.ANGULAR], JointType.FIXED: []}


class JointOptions(TypedDict, total=False):
    """The keywords that every joint takes; see `add_joint`."""

    parent_xform: Any
    child_xform: Any
    label: str | None
    collision_filter_parent: bool | None
    enabled: bool
    custom_attributes: Custom


class JointBuilder(BuilderBase):
    """Bodies, joints and articulations."""

    def add_link(
        self,
        *,
        xform: Any = None,
        com: Iterable[float] | None = None,
        inertia: Any = None,
        mass: float = 0.0,
        label: str | None = None,
        lock_inertia: bool = False,
        is_kinematic: bool = False,
        custom_attributes: Custom = None,
    ) -> int:
        """Add a body with no joint, and return its index.

        Args:
            xform: Pose in the world. A free joint starts from it; any other joint places the body itself.
            com: Centre of mass [m] in the body frame, (3,).
            inertia: Inertia [kg·m²] about the centre of mass in body axes, (3, 3).
            mass: Mass [kg].
            label: The body's name.
            lock_inertia: Whether shapes leave the three values above as they are, instead of adding to them.
            is_kinematic: Whether the body moves only when the application writes the state.
            custom_attributes: Values of declared body attributes, by key.
        """
        row: Row = {
            "body_label": label_or(label, f"body_{self.tables['body'].count}"),
            "body_q": as_transform(xform),
            "body_mass": non_negative(mass, "mass"),
        }
        if com is not None:
            row["body_com"] = as_vector(com, 3, "com")
        if inertia is not None:
            flat = as_vector(np.ravel(inertia), 9, "inertia")
            row["body_inertia"] = flat[:3], flat[3:6], flat[6:]
        if lock_inertia:
            row["body_lock_inertia"] = True
        if is_kinematic:
            row["body_flags"] = int(BodyFlags.KINEMATIC)
        return self.add_row("body", row, self.check_custom(custom_attributes, "body"))

    def add_body(self, *, label: str | None = None, **link: Any) -> int:
        """Add a free body in an articulation of its own, and return its index. It takes the keywords of `add_link`."""
        body = self.add_link(label=label, **link)
        # The rows of `add_joint_free` and `add_articulation`, without their checks, as scenes have thousands of these.
        tables = self.tables
        joint, dof, coord = tables["joint"].count, tables["joint_dof"].count, tables["joint_coord"].count
        articulation, pose = tables["articulation"].count, tables.get("body_q", body)
        dofs = {"joint_dof_joint": (joint,) * 6, "joint_dof_coord": (coord,) * 6}
        tables.append_run("joint_dof", 6, {**_FREE_DOFS, **dofs})
        tables.append_run("joint_coord", 7, {"joint_q": pose, "joint_target_q": pose, "joint_rest_q": pose})
        row: Row = {
            "joint_child": body,
            "joint_q_start": coord,
            "joint_qd_start": dof,
            "joint_articulation": articulation,
        }
        row["joint_label"] = f"{label}_free_joint" if label else f"joint_{joint + 1}"
        tables.append("joint", _FREE_JOINT | row)
        name = f"{label}_articulation" if label else f"articulation_{articulation}"
        tables.append("articulation", {"articulation_label": name, "articulation_start": joint})
        return body

    def add_articulation(
        self, joints: Sequence[int], label: str | None = None, custom_attributes: Custom = None
    ) -> int:
        """Group consecutive joints into a tree, and return its index. A joint that is left out may close a loop."""
        rows = [self.check_index("joint", joint, "joint") for joint in joints]
        if not rows or rows != list(range(rows[0], rows[0] + len(rows))):
            raise ValueError(f"joints must be consecutive and ascending, got {list(joints)}")
        children: dict[int, int] = {}
        for joint in rows:
            if self.tables.get("joint_articulation", joint) >= 0:
                raise ValueError(f"{self.describe('joint', joint)} is already in an articulation")
            child = self.tables.get("joint_child", joint)
            if children.setdefault(child, joint) != joint or child < 0:
                raise InvalidPhysicsError(
                    f"{self.describe('joint', joint)} closes a loop; leave it out of the articulation"
                )
        custom = self.check_custom(custom_attributes, "articulation")
        label = label_or(label, f"articulation_{self.tables['articulation'].count}")
        index = self.add_row("articulation", {"articulation_label": label, "articulation_start": rows[0]}, custom)
        for joint in rows:
            self.tables.set("joint_articulation", joint, index)
        return index

    def add_joint(
        self,
        joint_type: JointType,
        parent: int,
        child: int,
        *,
        linear_axes: Sequence[JointDofConfig] | None = None,
        angular_axes: Sequence[JointDofConfig] | None = None,
        **options: Unpack[JointOptions],
    ) -> int:
        """Add a joint of any type, and return its index.

        The child's pose is `parent pose * parent_xform * joint motion * inverse(child_xform)`.

        Args:
            joint_type: The kind of joint.
            parent: A body, or -1 for the world.
            child: A body.
            linear_axes: The sliding axes, which come first.
            angular_axes: The turning axes; each turns about the axis as the ones before it have moved it.
            **options: `parent_xform` and `child_xform`, the joint frame in each body's frame; `label`;
                `collision_filter_parent`, whether the two bodies pass through each other (by default they do, unless
                a moving joint hangs from the world); `enabled`; and `custom_attributes`, where a DOF or coordinate
                attribute takes one value for all, a list, or a dict by local index.
        """
        kind = JointType(joint_type)
        if kind == JointType.ROD:
            raise UnsupportedPhysicsError("MuJoCo has no ROD joint; use a ball joint with stiffness and damping")
        motions = [(DofType.LINEAR, axis) for axis in linear_axes or ()]
        motions += [(DofType.ANGULAR, axis) for axis in angular_axes or ()]
        if kind in (JointType.FREE, JointType.DISTANCE):
            motions = [(DofType.FREE, _one_for_all(kind, motions))]
        elif kind == JointType.BALL:
            motions = [(DofType.BALL, _one_for_all(kind, motions))]
        elif kind != JointType.D6 and [motion for motion, _ in motions] != _MOTIONS_OF_TYPE[kind]:
            wanted = " ".join(f"one {motion.name.lower()} axis" for motion in _MOTIONS_OF_TYPE[kind]) or "no axis"
            raise ValueError(f"a {kind.name} joint takes {wanted}, got {len(motions)} axes")
        return self.add_joint_motions(kind, parent, child, motions, **options)

    def add_joint_motions(
        self,
        joint_type: JointType,
        parent: int,
        child: int,
        motions: Sequence[Motion],
        *,
        parent_xform: Any = None,
        child_xform: Any = None,
        label: str | None = None,
        collision_filter_parent: bool | None = None,
        enabled: bool = True,
        custom_attributes: Custom = None,
    ) -> int:
        """Add a joint made of (`DofType`, `JointDofConfig`) motions in any order, and return its index.

        A D6 joint made this way can slide after it turns, or include a ball. The keywords are those of `add_joint`.
        """
        parent = self.check_index("body", parent, "parent", world_ok=True)
        child = self.check_index("body", child, "child", world_ok=True)
        if parent == child:
            raise ValueError(f"parent and child must differ, got {child} for both")
        if enabled not in (True, False):
            raise TypeError(f"enabled must be True or False, got {enabled!r}")
        tables = self.tables
        joint, first_coord = tables["joint"].count, tables["joint_coord"].count
        frame_in_parent = as_transform(parent_xform, "parent_xform")
        frame_in_child = as_transform(child_xform, "child_xform")
        dofs: list[Row] = []
        coords: list[Row] = []
        linear = 0
        for kind, config in motions:
            start = self._free_pose(parent, child, frame_in_parent, frame_in_child) if kind == DofType.FREE else None
            dofs += _dof_rows(kind, config, joint, first_coord + len(coords))
            coords += _coord_rows(kind, config, start)
            linear += 3 if kind == DofType.FREE else kind == DofType.LINEAR
        if len(dofs) > 6:
            raise ValueError(f"a joint has at most 6 DOFs, got {len(dofs)}")
        if collision_filter_parent is None:
            collision_filter_parent = parent >= 0 or joint_type == JointType.FIXED
        row = {
            "joint_label": label_or(label, f"joint_{joint + 1}"),
            "joint_type": int(joint_type),
            "joint_parent": parent,
            "joint_child": child,
            "joint_X_p": frame_in_parent,
            "joint_X_c": frame_in_child,
            "joint_dof_dim": (linear, len(dofs) - linear),
            "joint_q_start": first_coord,
            "joint_qd_start": tables["joint_dof"].count,
            "joint_enabled": enabled,
            "joint_collision_filter_parent": collision_filter_parent,
        }
        rows = {"joint_coord": coords, "joint_dof": dofs, "joint": [row]}  # some DOF columns follow from coordinates
        custom = self._spread_custom(custom_attributes, rows) if custom_attributes else {}
        for table, table_rows in rows.items():
            for index, values in enumerate(table_rows):
                self.add_row(table, values, custom[table][index] if custom else {})
        return joint

    def _free_pose(self, parent: int, child: int, frame_in_parent: Any, frame_in_child: Any) -> Sequence[float]:
        pose = as_transform(self.tables.get("body_q", child)) if child >= 0 else IDENTITY
        if parent < 0 and frame_in_parent is frame_in_child is IDENTITY:
            return pose
        base = spatial.compose(self.tables.get("body_q", parent) if parent >= 0 else IDENTITY, frame_in_parent)
        return spatial.compose(spatial.invert(base), spatial.compose(pose, frame_in_child))

    def _spread_custom(self, custom: Mapping[str, Any], rows: dict[str, list[Row]]) -> dict[str, list[Row]]:
        """Deal a joint's custom attributes out to its own row, its DOFs and its coordinates."""
        spread: dict[str, list[Row]] = {table: [{} for _ in table_rows] for table, table_rows in rows.items()}
        for key, value in custom.items():
            table = self.table_of(key)
            if table not in rows:
                raise ValueError(f"custom attribute {key!r} has frequency {table!r}, which a joint does not have")
            count, column = len(rows[table]), self.tables.schema.columns.get(key)
            if table != "joint" and isinstance(value, Mapping):
                by_row = dict(value)
            elif table != "joint" and np.ndim(value) > (len(column.shape) if column else 0):
                by_row = dict(enumerate(value))
            else:
                by_row = dict.fromkeys(range(count), value)
            if by_row.keys() - range(count) or (len(by_row) != count and not isinstance(value, Mapping)):
                raise ValueError(f"custom attribute {key!r} needs values for {count} {table} rows, got {value!r}")
            for index, entry in by_row.items():
                spread[table][index].update(self.check_custom({key: entry}, table))
        return spread

    def _add_scalar_joint(self, kind: JointType, parent: int, child: int, keywords: dict[str, Any]) -> int:
        config = self.default_joint_cfg.copy()
        for older, name in (("target_pos", "target_q"), ("target_vel", "target_qd")):
            if keywords.get(older) is not None:  # it must beat the default's newer spelling too
                setattr(config, name, None)
        for name in _DOF_OPTIONS.intersection(keywords):
            value = keywords.pop(name)
            if value is not None:
                setattr(config, name, value)
        if isinstance(config.axis, JointDofConfig):
            config = config.axis
        return self.add_joint_motions(kind, parent, child, [(_MOTIONS_OF_TYPE[kind][0], config)], **keywords)

    def add_joint_revolute(self, parent: int, child: int, **keywords: Any) -> int:
        """Add a hinge, and return its index.

        It takes the keywords of `add_joint`, and the fields of `JointDofConfig` (rad and N·m), such as `axis`, which
        default to those of `default_joint_cfg`.
        """
        return self._add_scalar_joint(JointType.REVOLUTE, parent, child, keywords)

    def add_joint_prismatic(self, parent: int, child: int, **keywords: Any) -> int:
        """Add a slider, and return its index. It takes the keywords of `add_joint_revolute`, in m and N."""
        return self._add_scalar_joint(JointType.PRISMATIC, parent, child, keywords)

    def add_joint_ball(
        self,
        parent: int,
        child: int,
        *,
        armature: float | None = None,
        friction: float | None = None,
        damping: float | None = None,
        stiffness: float | None = None,
        actuator_mode: JointTargetMode | None = None,
        target_ke: float = 0.0,
        target_kd: float = 0.0,
        limit_angle: float = MAXVAL,
        **options: Unpack[JointOptions],
    ) -> int:
        """Add a ball joint, and return its index.

        Its coordinates are an xyzw quaternion; its rates [rad/s] and torques [N·m] are in the parent joint frame.
        `limit_angle` [rad] bounds the whole rotation. The other keywords are as in `JointDofConfig` and `add_joint`.
        """
        if not limit_angle > 0:
            raise ValueError(f"limit_angle must be positive, got {limit_angle!r}")
        default = self.default_joint_cfg
        config = JointDofConfig(
            armature=default.armature if armature is None else armature,
            friction=default.friction if friction is None else friction,
            damping=default.damping if damping is None else damping,
            stiffness=default.stiffness if stiffness is None else stiffness,
            actuator_mode=actuator_mode,
            target_ke=target_ke,
            target_kd=target_kd,
            limit_upper=limit_angle,
        )
        return self.add_joint_motions(JointType.BALL, parent, child, [(DofType.BALL, config)], **options)

    def add_joint_fixed(self, parent: int, child: int, **options: Unpack[JointOptions]) -> int:
        """Add a rigid connection, and return its index. It takes the keywords of `add_joint`."""
        return self.add_joint_motions(JointType.FIXED, parent, child, (), **options)

    def add_joint_free(self, child: int, *, parent: int = -1, **options: Unpack[JointOptions]) -> int:
        """Add a joint that leaves a body free, starting at its `xform`, and return its index.

        Its coordinates are a pose, and its rates the velocity of the centre of mass [m/s] and the spin [rad/s], all in
        the parent joint frame. It takes the keywords of `add_joint`.
        """
        return self.add_joint_motions(JointType.FREE, parent, child, ((DofType.FREE, _FREE),), **options)

    def add_joint_d6(
        self,
        parent: int,
        child: int,
        *,
        linear_axes: Sequence[JointDofConfig] | None = None,
        angular_axes: Sequence[JointDofConfig] | None = None,
        **options: Unpack[JointOptions],
    ) -> int:
        """Add a joint with any sliding and turning axes, and return its index. See `add_joint`."""
        return self.add_joint(
            JointType.D6, parent, child, linear_axes=linear_axes, angular_axes=angular_axes, **options
        )

    def add_joint_distance(
        self,
        parent: int,
        child: int,
        *,
        min_distance: float = -1.0,
        max_distance: float = 1.0,
        **options: Unpack[JointOptions],
    ) -> int:
        """Add a free joint whose two frames stay within a range of distances [m], and return its index.

        A negative bound means none. It takes the keywords of `add_joint`.
        """
        low, high = as_vector((min_distance, max_distance), 2, "min_distance and max_distance")
        if 0 <= high < low:
            raise ValueError(f"min_distance={low} is above max_distance={high}")
        joint = self.add_joint(JointType.DISTANCE, parent, child, **options)
        self.tables.set("joint_distance_range", joint, (low, high))
        return joint

    def set_joint_mimic(self, joint: int, reference_joint: int | None, *, coeffs: Iterable[float] = (0.0, 1.0)) -> None:
        """Hold `q[joint] = coeffs[0] + coeffs[1] * q[reference_joint]` [m or rad]; None removes the coupling."""
        joint = self.check_index("joint", joint, "joint")
        values, reference = as_vector(coeffs, 2, "coeffs"), -1
        if reference_joint is not None:
            reference = self.check_index("joint", reference_joint, "reference_joint")
            sizes = {sum(self.tables.get("joint_dof_dim", row)) for row in (joint, reference)}
            kinds = {self.tables.get("joint_type", row) for row in (joint, reference)}
            if joint == reference or len(sizes) > 1 or kinds - {JointType.PRISMATIC, JointType.REVOLUTE, JointType.D6}:
                raise ValueError(
                    f"{self.describe('joint', joint)} cannot mimic {self.describe('joint', reference)}: "
                    "a mimic couples two different revolute, prismatic or D6 joints with as many axes"
                )
        self.tables.set("joint_mimic_joint", joint, reference)
        self.tables.set("joint_mimic_coeffs", joint, values)


def _one_for_all(kind: JointType, motions: Sequence[Motion]) -> JointDofConfig:
    """Return the settings of a ball or free joint, which has one set for all of its axes."""
    configs = [dataclasses.replace(config, axis=Axis.X, anchor=tuple(config.anchor)) for _, config in motions]
    sliding = kind == JointType.BALL and any(motion == DofType.LINEAR for motion, _ in motions)
    if sliding or any(config != configs[0] for config in configs):
        raise ValueError(f"a {kind.name} joint has the same settings on all of its own axes; use a D6 joint")
    return configs[0] if configs else _FREE


def _dof_rows(kind: DofType, config: JointDofConfig, joint: int, coord: int) -> list[Row]:
    row: Row = {"joint_dof_type": int(kind), "joint_dof_joint": joint, "joint_dof_coord": coord}
    if config is not _FREE:
        row.update(_dof_values(config))
    if kind >= DofType.LINEAR:
        named = isinstance(config.axis, int | str)
        row["joint_axis"] = (
            _UNIT_AXES[Axis.from_any(config.axis)] if named else spatial.as_direction(config.axis, "axis")
        )
        return [row]
    return [{**row, "joint_axis": axis} for axis in _UNIT_AXES * (2 if kind == DofType.FREE else 1)]


def _dof_values(config: JointDofConfig) -> Row:
    if not config.limit_lower <= config.limit_upper:
        raise ValueError(f"limit_lower={config.limit_lower!r} must not be above limit_upper={config.limit_upper!r}")
    effort = non_negative(min(config.effort_limit, MAXVAL), "effort_limit")
    row: Row = {f"joint_{name}": non_negative(min(getattr(config, name), MAXVAL), name) for name in _GAINS}
    row["joint_dof_label"] = label_or(config.label, "")
    row["joint_anchor"] = as_vector(config.anchor, 3, "anchor")
    row["joint_limit_lower"] = max(config.limit_lower, -MAXVAL)
    row["joint_limit_upper"] = min(config.limit_upper, MAXVAL)
    row["joint_target_qd"] = _first_given("target_qd", config.target_qd, config.target_vel, 0.0)
    row["mujoco:jnt_actfrcrange"] = (-effort, effort)
    if config.limit_ke is not None or config.limit_kd is not None:
        row["joint_limit_ke"] = non_negative(_first_given("limit_ke", config.limit_ke, 1e4), "limit_ke")
        usual = 10.0 if row["joint_limit_ke"] else 0.0
        row["joint_limit_kd"] = non_negative(_first_given("limit_kd", config.limit_kd, usual), "limit_kd")
    if config.actuator_mode is not None:
        row["joint_drive_mode"] = int(JointTargetMode(config.actuator_mode))
    return row


def _coord_rows(kind: DofType, config: JointDofConfig, pose: Sequence[float] | None) -> list[Row]:
    if kind < DofType.LINEAR:
        return [{"joint_q": value, "joint_target_q": value, "joint_rest_q": value} for value in pose or IDENTITY.q]
    low, high = config.limit_lower, config.limit_upper
    middle = 0.5 * (low + high) if low > -MAXVAL and high < MAXVAL else min(max(0.0, low), high)
    target = _first_given("target_q", config.target_q, config.target_pos, 0.0 if low <= 0 <= high else middle)
    return [{"joint_target_q": target, "joint_rest_q": _first_given("rest_q", config.rest_q, 0.0)}]


def _first_given(name: str, *values: float | None) -> float:
    value = next(value for value in values if value is not None)
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, got {value!r}")
    return float(value)
