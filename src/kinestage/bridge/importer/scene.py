"""One import, pass by pass, into an empty builder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kinestage.bridge.importer import axes, coverage, filters, initial
from kinestage.bridge.importer.actuators import add_actuators
from kinestage.bridge.importer.bodies import Bodies, physx_columns, read_bodies
from kinestage.bridge.importer.cameras import add_cameras
from kinestage.bridge.importer.drives import convert_acceleration_drives
from kinestage.bridge.importer.equalities import add_equalities
from kinestage.bridge.importer.friction import add_joint_friction
from kinestage.bridge.importer.joints import Joints, add_joints, lay_out
from kinestage.bridge.importer.keyframes import add_keyframes
from kinestage.bridge.importer.links import KINDS, Links, read_links
from kinestage.bridge.importer.mass import read_masses
from kinestage.bridge.importer.materials import materials_of
from kinestage.bridge.importer.own import apply_own, has_own
from kinestage.bridge.importer.physx_tendons import add_physx_tendons, read_physx_tendons
from kinestage.bridge.importer.reader import Reader, filled
from kinestage.bridge.importer.settings import find_scene, read_settings
from kinestage.bridge.importer.shapes import ShapeIndex, add_shapes, read_shapes
from kinestage.bridge.importer.tendons import add_cone_limits, add_tendons
from kinestage.bridge.importer.trees import Forest, grow_forest, joint_prims
from kinestage.bridge.provenance import declare_provenance
from kinestage.model.builder import CoreBuilder
from kinestage.model.enums import BodyFlags
from kinestage.model.settings import GRAVITY
from kinestage.solvers.mujoco.columns import declare_mujoco
from kinestage.spatial import Arr


@dataclass(frozen=True)
class Options:
    """The choices of `add_usd`."""

    floating: bool | None = None
    self_collisions: bool = True
    visuals: bool = True
    sites: bool = True
    root_path: str = "/"
    ignore_paths: Sequence[str] = ()
    parent_body: int = -1
    collapse_fixed_joints: bool = False
    base_joint: Mapping[str, Any] | None = None
    override_root_xform: bool = False
    show_colliders: bool | None = None


@dataclass(frozen=True)
class Imported:
    """Where the stage's prims went."""

    bodies: Bodies
    links: Links
    joints: Joints
    shapes: ShapeIndex


def import_stage(reader: Reader, scene: CoreBuilder, options: Options) -> Imported:
    """Fill the empty builder `scene` from the stage, or raise one error that lists every offending prim."""
    schema = scene.tables.schema
    schema.extend(declare_mujoco)
    schema.extend(declare_provenance)
    coverage.refuse_unsupported(reader)
    physics_scene = find_scene(reader)
    mujoco_scene = bool(reader.prims.with_schema("MjcSceneAPI")[physics_scene].any())
    scene.settings = read_settings(reader, physics_scene, schema)
    gravity = np.array(scene.settings.values[GRAVITY])
    up = -gravity / np.linalg.norm(gravity) if gravity.any() else np.array(scene.up_vector)

    bodies = read_bodies(reader)
    links = read_links(reader, bodies)
    forest = grow_forest(reader, bodies, links, options.floating, mujoco_scene)
    joints = lay_out(reader, bodies, links, forest)
    carrier = joints.carriers(len(bodies.rows))
    driven = (carrier >= 0) & ~bodies.kinematic[carrier]

    found = read_shapes(reader, bodies, up, visuals=options.visuals, sites=options.sites)
    shapes = add_shapes(reader, scene, bodies, found, driven)
    masses = read_masses(reader, bodies, found, physics_scene, scene.default_shape_cfg.density, carrier)
    _add_bodies(
        reader,
        scene,
        bodies,
        masses | ({} if mujoco_scene else physx_columns(reader, schema, bodies.rows, physics_scene)),
    )

    columns = add_equalities(reader, scene, links, joints, shapes)
    columns["joint_collision_filter_parent"] = filters.parent_filters(reader, links, joints, carrier < 0, mujoco_scene)
    add_joints(reader, scene, bodies, links, forest, joints, columns)
    positions, rates = _add_dofs(reader, scene, physics_scene, bodies, joints)
    filters.add_filters(reader, scene, bodies, shapes, links, forest, joints, options.self_collisions)
    add_actuators(reader, scene, bodies, joints, shapes, add_tendons(reader, scene, joints, shapes))
    add_cone_limits(reader, scene, links, joints)
    add_cameras(reader, scene, bodies)
    add_keyframes(reader, scene, bodies, joints)
    tendons = read_physx_tendons(reader, links, joints)
    reader.check()

    initial.settle_state(reader, scene, bodies, links, joints, positions, rates)
    convert_acceleration_drives(reader, scene, joints)
    add_joint_friction(reader, scene, joints)
    add_physx_tendons(scene, joints, tendons)
    if has_own(reader):
        apply_own(reader, scene, _prims_by_table(scene, physics_scene, Imported(bodies, links, joints, shapes), forest))
    reader.check()

    used = ~reader.prims.of_type("PhysicsScene", "Material", "Camera", *KINDS)
    used &= ~reader.prims.with_schema("PhysicsRigidBodyAPI")
    for rows in (physics_scene, bodies.rows, links.rows, materials_of(reader, shapes.prim)):
        used[rows[rows >= 0]] = True
    coverage.note_unread(reader, used)
    coverage.note_misplaced(reader)
    if not len(bodies.rows):
        reader.note("no-bodies", [-1], "the stage has no rigid body, so nothing in it moves")
    return Imported(bodies, links, joints, shapes)


def _prims_by_table(scene: CoreBuilder, physics_scene: Arr, imported: Imported, forest: Forest) -> dict[str, Arr]:
    """Return the prim of each row of the core tables, or -1."""
    read, dofs, shapes = scene.tables.read, imported.joints.dofs, imported.shapes
    of_joint = joint_prims(imported.bodies, imported.links, forest)
    of_dof = np.where(dofs.prim >= 0, dofs.prim, of_joint[dofs.joint])
    of_shape = np.full(scene.tables.count("shape"), -1)
    of_shape[shapes.first[shapes.prim]] = shapes.prim
    return {
        **dict.fromkeys(("once", "world"), physics_scene),
        "body": imported.bodies.rows,
        "shape": of_shape,
        "joint": of_joint,
        "articulation": of_joint[read("articulation_start")],
        "joint_dof": of_dof,
        "joint_coord": of_dof[np.searchsorted(dofs.coord, np.arange(imported.joints.coord_count), "right") - 1],
    }


def _add_bodies(reader: Reader, scene: CoreBuilder, bodies: Bodies, dynamics: dict[str, Arr]) -> None:
    rows = bodies.rows
    weightless = np.where(reader.flags(rows, "physxRigidBody:disableGravity"), 1.0, np.nan)
    spellings = {name: reader.numbers(rows, name) for name in ("mjc:body:gravcomp", "mjc:gravcomp")}
    columns = {
        "body_label": [reader.paths[row] for row in rows.tolist()],
        "body_q": bodies.pose,
        "body_qd": bodies.velocity,
        "body_flags": np.where(bodies.kinematic, BodyFlags.KINEMATIC, BodyFlags.DYNAMIC),
        "mujoco:gravcomp": reader.first(rows, spellings | {"physxRigidBody:disableGravity": weightless}, 0.0),
        "usd:body_stage": reader.stage.id,
    }
    scene.tables.extend("body", columns | dynamics)


def _add_dofs(
    reader: Reader, scene: CoreBuilder, physics_scene: Arr, bodies: Bodies, joints: Joints
) -> tuple[Arr, Arr]:
    """Add the DOF and coordinate rows, and return the positions and rates that the joint prims state."""
    dofs, tables = joints.dofs, scene.tables
    settings = axes.Axes(reader, physics_scene, dofs, scene.default_joint_cfg)
    positions, rates = initial.stated_state(reader, bodies, joints)
    q, qd = initial.initial_state(bodies, joints, positions, rates)
    tables.extend("joint_dof", axes.dof_columns(settings, tables.schema) | {"joint_qd": qd})
    targets = filled(dofs.read(reader, "drive:{}:physics:targetPosition"), 0.0) * settings.position * dofs.sign
    coordinates = {
        "joint_q": q,
        "joint_target_q": axes.coordinates(joints, targets, bodies.pose),
        "joint_rest_q": axes.coordinates(joints, settings.spring_reference - settings.reference, bodies.pose),
    }
    tables.extend("joint_coord", coordinates)
    return positions, rates
