"""URDF import."""

import dataclasses
import xml.etree.ElementTree as ET
from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from kinestage.errors import diagnose
from kinestage.formats.hanging import filter_parents
from kinestage.formats.mounting import Mount, Mounting, copy_rows
from kinestage.formats.reader import read_model, read_settings
from kinestage.formats.reader.context import poses
from kinestage.formats.source import ModelText, PathOrText
from kinestage.formats.urdf import choices
from kinestage.formats.urdf.document import read_robot
from kinestage.formats.urdf.elements import parse_xml
from kinestage.formats.urdf.macros import XacroArgs, expand, needs_expansion
from kinestage.formats.urdf.masses import link_masses
from kinestage.formats.urdf.meshes import compiler_of, read_meshes
from kinestage.formats.urdf.paths import Finder, Packages
from kinestage.formats.urdf.robot import Robot, UrdfJoint, UrdfLink, UrdfMotion
from kinestage.formats.urdf.spec import empty_spec, write_robot
from kinestage.formats.urdf.start import choose_start, overlapping_links, posed
from kinestage.mjmodel.columns import HARD_SOLIMP, HARD_SOLREF
from kinestage.model.builder import CoreBuilder
from kinestage.model.configs import JointDofConfig, ShapeConfig
from kinestage.model.enums import MAXVAL, CombineMode, DofType, JointType, ShapeFlags, ShapeFrictionMode

_FILE_DECIDES_DOFS = ("joint_dof_label", "joint_axis", "joint_anchor")
_FILE_DECIDES_SHAPES = (
    *("shape_label", "shape_type", "shape_transform", "shape_scale", "shape_source"),
    *("shape_color", "shape_opacity"),
)
_HIDDEN_GROUP = 3
_MOST_FRICTION = 2.0  # MuJoCo's contacts soften with friction: a ball sinks 2 mm at this, and through the floor at 10


def import_urdf(
    builder: CoreBuilder,
    source: PathOrText,
    mounting: Mounting,
    packages: Packages,
    xacro_args: XacroArgs,
    *,
    visuals_collide: bool,
    damping_mode: str,
) -> None:
    """Do the work of `ModelBuilder.add_urdf`."""
    for name, given in (("packages", packages), ("xacro_args", xacro_args)):
        if not isinstance(given, Mapping):
            raise TypeError(f"{name} must be a dict by name, got {given!r}")
    if damping_mode not in ("passive", "drive"):
        raise ValueError(f"joint_damping_mode must be 'passive' or 'drive', got {damping_mode!r}")
    text = ModelText.of(source, "URDF")
    mount, finder = Mount(builder, text, mounting), Finder(text.folder, packages)
    root = expanded(text, finder, xacro_args)
    name = root.get("name", "")
    robot, settings = read_robot(text, root)
    if mounting.scale != 1:
        choices.resize(robot, mounting.scale)
    if visuals_collide:
        choices.collide_with_visuals(robot)
    if damping_mode == "drive":
        choices.damp_by_drives(robot)
    read_meshes(text, robot, finder, compiler_of(settings))
    choose_start(text, robot)

    spec = empty_spec(text, settings, builder)
    if mounting.ignore_inertial_definitions:
        spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_TRUE
    roots_move = mount.base is not None and mount.base.joint_dof_count > 0
    colliders = write_robot(spec, robot, link_masses(text, robot, builder, spec.compiler, roots_move=roots_move))
    mj = mount.compile(spec)

    scene = builder.blank()
    scene.settings = read_settings(text, spec, defaults=False)
    read_model(scene, text, spec, mj)
    _finish_joints(scene, robot, {body.id - 1 for body in mount.roots})
    _finish_shapes(text, scene, colliders)
    data = posed(mj, robot)
    scene.set_field("body_q", poses(data.xpos, data.xquat)[1:].tolist())
    if mounting.enable_self_collisions:
        pairs = overlapping_links(text, robot, mj, data, scene.default_shape_cfg.margin)
        scene.tables.extend("body_filter", {"body_filter_pair": np.array(pairs, int).reshape(-1, 2)}, len(pairs))
    mount.join(scene, mj, name)


def expanded(text: ModelText, finder: Finder, xacro_args: XacroArgs) -> ET.Element:
    """Return a file's `<robot>`, after xacro if it needs that."""
    root = parse_xml(text)
    return parse_xml(expand(text, finder, xacro_args)) if xacro_args or needs_expansion(text, root) else root


def _finish_joints(scene: CoreBuilder, robot: Robot, rebased: set[int]) -> None:
    """Give the joints their names, mimics and values, and the builder's defaults for what the file does not state."""
    tables, template, default = scene.tables, scene.blank(), scene.default_joint_cfg
    link, labels = template.add_link(), enumerate(tables.read("body_label"))
    joints = {row: robot.carriers[name] for row, name in labels if name in robot.carriers and row not in rebased}
    rows = {joint.name: row for row, joint in joints.items()}
    dofs: list[int] = []
    for row, joint in joints.items():
        tables.set("joint_label", row, joint.name)
        if joint.leader:
            scene.set_joint_mimic(row, rows[joint.leader], coeffs=joint.coupling)
        if joint.motions:
            motions = [(motion.kind, _dof_config(joint, motion, default)) for motion in joint.motions]
            template.add_joint_motions(JointType.D6, -1, link, motions)
            first = tables.get("joint_qd_start", row)
            dofs += range(first, first + template.joint_dof_count - len(dofs))
    if default.limit_ke is None:  # MuJoCo's own limits are springs that scale with the link's inertia
        template.set_field("mujoco:solreflimit", np.full((len(dofs), 2), HARD_SOLREF))
        template.set_field("mujoco:solimplimit", np.full((len(dofs), 5), HARD_SOLIMP))
        template.set_field("mujoco:dof_rigid", np.ones(len(dofs), bool))
    copy_rows(template, scene, "joint_dof", dofs, _FILE_DECIDES_DOFS)

    scalar = template.tables.read("joint_dof_type") >= DofType.LINEAR
    ours, theirs = tables.read("joint_dof_coord")[dofs][scalar], template.tables.read("joint_dof_coord")[scalar]
    starts = [motion.start for joint in joints.values() for motion in joint.motions if motion.kind >= DofType.LINEAR]
    for key in ("joint_q", "joint_target_q", "joint_rest_q"):
        values = tables.read(key).copy()
        values[ours] = starts if key == "joint_q" else template.tables.read(key)[theirs]
        scene.set_field(key, values)
    # Neighbouring links overlap at their joint, also where one of them is a fixed base.
    filter_parents(scene, tables.read("joint_parent") >= 0)


def _dof_config(joint: UrdfJoint, motion: UrdfMotion, default: JointDofConfig) -> JointDofConfig:
    """Hinges and slides take the builder's defaults, except for those that only stand for a floating joint."""
    config = default.copy() if motion.kind >= DofType.LINEAR and joint.kind != "floating" else JointDofConfig()
    config.limit_lower, config.limit_upper = motion.lower, motion.upper
    if config.target_q is None and config.target_pos is None:
        config.target_q = motion.start
    if joint.leader:  # a follower's own drive would hold it back from its leader
        config.target_ke = config.target_kd = 0.0
    for name, value in joint.values.items():
        setattr(config, name, value)
    return config


def _finish_shapes(source: ModelText, scene: CoreBuilder, colliders: list[tuple[UrdfLink, Any]]) -> None:
    """Give colliders their materials, and hide them on links that have a visual."""
    read, default = scene.tables.read, scene.default_shape_cfg
    collides, bodies = read("shape_flags") & ShapeFlags.COLLIDE_SHAPES != 0, read("shape_body")
    by_surface: dict[tuple[tuple[str, float], ...], list[int]] = {}
    for link, geom in colliders:
        by_surface.setdefault(tuple(link.surface.items()), []).append(geom.id)
    for surface, rows in by_surface.items():
        template, (config, columns) = scene.blank(), _material(default, dict(surface))
        template.add_shape_sphere(-1, cfg=config, custom_attributes=columns)
        copy_rows(template, scene, "shape", rows, _FILE_DECIDES_SHAPES)
    most = max(_MOST_FRICTION, default.mu)
    if capped := list({link.name: None for link, _ in colliders if link.surface.get("mu", 0.0) > most}):
        problem = f"the friction of {len(capped)} link(s), first {capped[0]!r}, is lowered to {most:g}"
        diagnose("friction-capped", f"{source.name}: {problem}, as more would let them sink into what they touch")
    hidden = collides & np.isin(bodies, bodies[~collides])
    scene.set_field("shape_flags", read("shape_flags") & ~np.where(hidden, ShapeFlags.VISIBLE, 0))
    scene.set_field("mujoco:geom_group", np.where(hidden, _HIDDEN_GROUP, read("mujoco:geom_group")))


def _material(default: ShapeConfig, surface: dict[str, Any]) -> tuple[ShapeConfig, dict[str, Any]]:
    """Return a link's configuration, and the columns that a configuration lacks."""
    stiffness, damping = surface.pop("stiffness", None), surface.pop("damping", 0.0)
    config = dataclasses.replace(default, **surface)
    config.mu = min(config.mu, max(_MOST_FRICTION, default.mu))
    if surface.get("mu_rolling"):
        config.friction_mode = ShapeFrictionMode.SLIDING_TORSIONAL_ROLLING
    elif surface.get("mu_torsional"):
        config.friction_mode = max(config.friction_mode, ShapeFrictionMode.SLIDING_TORSIONAL)
    # MuJoCo takes the higher of two frictions, which would undo a slippery link on any plain floor.
    columns: dict[str, Any] = {"mujoco:geom_priority": config.mu < default.mu}
    if stiffness is not None:
        columns |= {"shape_material_stiffness": min(stiffness, MAXVAL), "shape_material_damping": min(damping, MAXVAL)}
    if "restitution" in surface:  # as in Bullet, whose element it is
        columns["shape_material_restitution_combine"] = CombineMode.MULTIPLY
    return config, columns
