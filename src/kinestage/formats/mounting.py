"""How an imported model joins a builder: its base joints, its parent, its pose and its self-collisions."""

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from kinestage import spatial
from kinestage.errors import UnsupportedPhysicsError
from kinestage.formats.compiler import compile_model
from kinestage.formats.hanging import hang
from kinestage.formats.rebasing import base_template, check_override, from_first_root
from kinestage.formats.showing import show
from kinestage.formats.source import ModelText
from kinestage.mjmodel.distinct import OF_A_SUBTREE, OF_THE_CARRIER
from kinestage.model.builder import CoreBuilder
from kinestage.model.enums import Axis, DofType, JointType, ShapeFlags
from kinestage.model.topology import motion_starts
from kinestage.spatial import Arr

_JOINT_DEFAULTS = (
    *("pos", "ref", "stiffness", "springref", "springyield", "springdamper", "limited", "range", "margin"),
    *("actfrclimited", "actfrcrange", "armature", "damping", "frictionloss", "actgravcomp"),
    *("solref_limit", "solimp_limit", "solref_friction", "solimp_friction"),
)
_ON_JOINTS = (mujoco.mjtTrn.mjTRN_JOINT.value, mujoco.mjtTrn.mjTRN_JOINTINPARENT.value)


@dataclass
class Mounting:
    """The keywords that `ModelBuilder.add_mjcf` and `add_urdf` share."""

    xform: Any
    floating: bool | None
    base_joint: Mapping[str, Any] | None
    parent_body: int
    enable_self_collisions: bool
    collapse_fixed_joints: bool
    up_axis: Axis | str
    scale: float
    override_root_xform: bool
    ignore_inertial_definitions: bool
    hide_visuals: bool
    force_show_colliders: bool
    mesh_maxhullvert: int | None

    def __post_init__(self) -> None:
        if not 0 < self.scale < math.inf:
            raise ValueError(f"scale must be positive and finite, got {self.scale!r}")
        check_override(self.override_root_xform, self.xform)
        self.xform, self.up_axis = spatial.as_transform(self.xform), Axis.from_any(self.up_axis)
        for name in ("floating", "enable_self_collisions", "collapse_fixed_joints"):
            if getattr(self, name) not in (True, False, None if name == "floating" else False):
                raise TypeError(f"{name} must be True or False, got {getattr(self, name)!r}")
        if self.base_joint is not None and self.floating is not None:
            raise ValueError(f"give floating or base_joint, not both; got floating={self.floating}")


class Mount:
    """Applies a `Mounting` in two stages: `compile` before the model is read into a scene, and `join` after."""

    def __init__(self, builder: CoreBuilder, source: ModelText, options: Mounting) -> None:
        self.builder, self.source, self.options = builder, source, options
        self.parent = builder.check_index("body", options.parent_body, "parent_body", world_ok=True)
        self.roots: list[Any] = []  # the spec's bodies that were given the base joint
        self.base: CoreBuilder | None = None  # one body on that joint
        joint = options.base_joint
        if joint is None and (options.floating is not None or self.parent >= 0):
            joint = {"joint_type": JointType.FREE if options.floating else JointType.FIXED}
        if joint is not None:
            self.base = base_template(builder, joint, self.parent)

    def compile(self, spec: Any) -> Any:
        """Give the spec's roots their joints, and return its `MjModel`."""
        if self.options.mesh_maxhullvert is not None:
            for mesh in (mesh for mesh in spec.meshes if mesh.maxhullvert < 0):
                mesh.maxhullvert = self.options.mesh_maxhullvert
        if self.options.collapse_fixed_joints:
            spec.compiler.fusestatic = True
            for body in spec.worldbody.bodies:
                body.fuse = False
            for body in _distinct_in_spec(spec):
                for each in (body, *body.bodies):
                    each.fuse = False
        if self.base is None:
            return compile_model(self.source, spec)
        self.roots = [body for body in spec.worldbody.bodies if self._takes_base_joint(body)]
        self._require_unused(spec)
        if not (spec.keys and self.roots):
            self._replace_joints(spec, self.base)
            return compile_model(self.source, spec)

        # Keyframes list all coordinates, so they are carried across joint by joint.
        for body in self.roots:
            body.fuse = False
        before = compile_model(self.source, spec)
        replaced = {joint.id for body in self.roots for joint in body.joints}
        kept = [(joint.id, joint) for joint in spec.joints if joint.id not in replaced]
        for key in spec.keys:
            key.qpos, key.qvel, key.plastic = [], [], []
        self._replace_joints(spec, self.base)
        after = compile_model(self.source, spec)
        _carry_keys(before, after, [old for old, _ in kept], [joint.id for _, joint in kept])
        return after

    def _takes_base_joint(self, body: Any) -> bool:
        kinds = [joint.type for joint in body.joints]
        free, wanted = kinds == [mujoco.mjtJoint.mjJNT_FREE], self._base_type()
        if body.mocap or wanted == JointType.FIXED:
            return free
        if kinds and not free:
            raise UnsupportedPhysicsError(
                f"{self.source.name}: body {body.name!r} is jointed to the world, so there is no base to set free "
                "or to give a joint; put a base body around it"
            )
        return not (free and wanted == JointType.FREE)

    def _require_unused(self, spec: Any) -> None:
        used = {actuator.target for actuator in spec.actuators if int(actuator.trntype) in _ON_JOINTS}
        used |= {sensor.objname for sensor in spec.sensors if sensor.objtype == mujoco.mjtObj.mjOBJ_JOINT}
        for name in (joint.name for body in self.roots for joint in body.joints if joint.name in used):
            raise UnsupportedPhysicsError(
                f"{self.source.name}: an actuator or sensor uses the free joint {name!r}, so it cannot be replaced"
            )

    def _base_type(self) -> int:
        return int(self.base.tables.get("joint_type", 0)) if self.base else -1

    def _replace_joints(self, spec: Any, base: CoreBuilder) -> None:
        read = base.tables.read
        blank = mujoco.MjSpec()
        for body in self.roots:
            for joint in body.joints:
                spec.delete(joint)
            for dof in motion_starts(read("joint_dof_coord")):
                joint = body.add_joint(type=int(read("joint_dof_type")[dof]), axis=read("joint_axis")[dof])
                for name in _JOINT_DEFAULTS:  # the file's defaults are not meant for this joint
                    setattr(joint, name, getattr(blank.default.joint, name))

    def join(self, scene: CoreBuilder, mj: Any, name: str) -> None:
        """Add the scene that was read from `mj`, and is called `name`. Nothing before this has changed the builder."""
        if name:
            roots = scene.tables.read("articulation_label").tolist()
            scene.set_field("articulation_label", [f"{name}/{root}" if len(roots) > 1 else name for root in roots])
        show(scene, hide_visuals=self.options.hide_visuals, colliders=self.options.force_show_colliders or None)
        scene.settings.up_axis = Axis.from_any(self.options.up_axis)
        if self.base is not None:
            for body in self.roots:
                _configure_base(self.base, scene, body.id - 1, (self.options.base_joint or {}).get("label"))
        if not self.options.enable_self_collisions:
            _filter_self_collisions(scene, mj.body_rootid[1:])
        xform = self.options.xform
        if self.options.override_root_xform:
            xform = from_first_root(self.builder, scene, xform, self.parent)
        if self.parent < 0:
            self.builder.add_builder(scene, xform)
        else:
            hang(self.builder, scene, self.parent, xform, self.source.name)


def _distinct_in_spec(spec: Any) -> list[Any]:
    """Return the bodies whose own mass or shapes a sensor or an actuator depends on. MuJoCo would merge into them."""
    objects = mujoco.mjtObj
    found = [spec.body(each.target) for each in spec.actuators if each.trntype == mujoco.mjtTrn.mjTRN_BODY]
    for sensor in spec.sensors:
        for kind, name in ((sensor.objtype, sensor.objname), (sensor.reftype, sensor.refname)):
            if kind == objects.mjOBJ_BODY and int(sensor.type) not in OF_A_SUBTREE:
                found.append(spec.body(name))
            elif kind in (objects.mjOBJ_SITE, objects.mjOBJ_CAMERA) and int(sensor.type) in OF_THE_CARRIER:
                carried = spec.site(name) if kind == objects.mjOBJ_SITE else spec.camera(name)
                found.append(carried and carried.parent)
    return [body for body in found if body is not None]


def copy_rows(template: CoreBuilder, scene: CoreBuilder, table: str, rows: Iterable[int], keep: Iterable[str]) -> None:
    """Give `rows` of a scene the values of a template's rows, in turn, except for references and the columns `keep`."""
    template.settle()
    for key in set(template.tables.keys(table)).difference(keep):
        if template.tables.schema.columns[key].references is None:
            column = scene.tables.open(key)
            for row, value in zip(rows, itertools.cycle(template.tables.read(key).tolist())):
                column[row] = value


def _configure_base(base: CoreBuilder, scene: CoreBuilder, joint: int, label: str | None) -> None:
    get = scene.tables.get
    dof, coord = get("joint_qd_start", joint), get("joint_q_start", joint)
    kept = ["joint_X_p", "joint_collision_filter_parent", *(() if label else ["joint_label"])]
    copy_rows(base, scene, "joint", [joint], kept)
    copy_rows(base, scene, "joint_dof", range(dof, dof + base.joint_dof_count), ())
    if DofType.FREE not in base.tables.read("joint_dof_type"):
        copy_rows(base, scene, "joint_coord", range(coord, coord + base.joint_coord_count), ())


def _carry_keys(before: Any, after: Any, old: list[int], new: list[int]) -> None:
    for field, address, size in (("qpos", "jnt_qposadr", "nq"), ("qvel", "jnt_dofadr", "nv")):
        source, target = (
            np.isin(np.searchsorted(getattr(mj, address), np.arange(getattr(mj, size)), "right") - 1, joints)
            for mj, joints in ((before, old), (after, new))
        )
        getattr(after, f"key_{field}")[:, target] = getattr(before, f"key_{field}")[:, source]
    if after.nplastic == before.nplastic:
        after.key_plastic = before.key_plastic


def _filter_self_collisions(scene: CoreBuilder, root_of_body: Arr) -> None:
    read = scene.tables.read
    bodies = np.unique(read("shape_body")[read("shape_flags") & ShapeFlags.COLLIDE_SHAPES != 0])
    bodies = bodies[bodies >= 0]
    pairs = bodies[np.argwhere(np.triu(root_of_body[bodies, None] == root_of_body[bodies], 1))]
    scene.tables.extend("body_filter", {"body_filter_pair": pairs}, len(pairs))
