"""URDF import."""

from typing import Any

import mujoco
import numpy as np

from kinestage.formats.compiler import parse
from kinestage.formats.hanging import filter_parents
from kinestage.formats.mounting import Mount, Mounting, copy_rows
from kinestage.formats.reader import read_model, read_settings
from kinestage.formats.source import ModelText, PathOrText
from kinestage.formats.urdf.document import SCALAR_JOINTS, Document, UrdfJoint
from kinestage.formats.urdf.masses import repair_masses
from kinestage.formats.urdf.meshes import Packages, gather_meshes
from kinestage.model.builder import CoreBuilder
from kinestage.model.enums import DofType, ShapeFlags

_FILE_DECIDES_DOFS = ("joint_dof_label", "joint_dof_type", "joint_axis", "joint_anchor")
_FILE_DECIDES_SHAPES = (
    *("shape_label", "shape_type", "shape_transform", "shape_scale", "shape_source"),
    *("shape_color", "shape_opacity"),
)
_HIDDEN_GROUP = 3


def import_urdf(builder: CoreBuilder, source: PathOrText, mounting: Mounting, packages: Packages) -> None:
    """Do the work of `ModelBuilder.add_urdf`."""
    text = ModelText.of(source, "URDF")
    mount = Mount(builder, text, mounting)
    document = Document(text)
    meshes = gather_meshes(document, packages)
    spec = parse(text._replace(text=document.for_mujoco()))
    spec.assets = meshes
    _prepare_spec(spec, builder)
    roots_move = mount.base is not None and mount.base.joint_dof_count > 0
    repair_masses(spec, text, balance=builder.balance_inertia, roots_move=roots_move)
    mj = mount.compile(spec)

    scene = builder.blank()
    scene.settings = read_settings(text, spec, defaults=False)
    read_model(scene, text, spec, mj)
    _finish_joints(scene, document.joints, {body.id - 1 for body in mount.roots})
    _finish_shapes(scene)
    mount.join(scene, mj)


def _prepare_spec(spec: Any, builder: CoreBuilder) -> None:
    compiler = spec.compiler
    compiler.boundmass = max(compiler.boundmass, builder.bound_mass or 0.0)
    compiler.boundinertia = max(compiler.boundinertia, builder.bound_inertia or 0.0)
    weighed = set()
    for geom in spec.geoms:
        if geom.contype:
            geom.density = builder.default_shape_cfg.density
            if not geom.parent.mass or compiler.inertiafromgeom == mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_TRUE:
                weighed.add(geom.meshname)
    for mesh in spec.meshes:
        if mesh.name not in weighed:  # a shell also compiles when it encloses no volume
            mesh.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
    for body in spec.bodies[1:]:
        _unfold_free_joint(spec, body)


def _unfold_free_joint(spec: Any, body: Any) -> None:
    """MuJoCo has free joints only under the world. Elsewhere, three slides and a ball do the same."""
    for joint in body.joints:
        if joint.type == mujoco.mjtJoint.mjJNT_FREE and body.parent.name != "world":
            joint.type, joint.axis = mujoco.mjtJoint.mjJNT_SLIDE, (1, 0, 0)
            for kind, axis in ((DofType.LINEAR, (0, 1, 0)), (DofType.LINEAR, (0, 0, 1)), (DofType.BALL, (0, 0, 1))):
                body.add_joint(type=int(kind), axis=axis, damping=joint.damping, frictionloss=joint.frictionloss)


def _finish_joints(scene: CoreBuilder, joints: list[UrdfJoint], rebased: set[int]) -> None:
    """Add what MuJoCo's parser does not read, and the builder's defaults for what the file does not give."""
    tables, template = scene.tables, scene.blank()
    link = template.add_link()
    of_link = {label: row for row, label in enumerate(tables.read("body_label"))}
    joints = [joint for joint in joints if joint.child in of_link and of_link[joint.child] not in rebased]
    rows = {joint.name: of_link[joint.child] for joint in joints}
    scalars = [joint for joint in joints if joint.kind in SCALAR_JOINTS]
    dofs = [tables.get("joint_qd_start", rows[joint.name]) for joint in scalars]
    for joint, dof in zip(scalars, dofs):
        limits = {name: tables.get(f"joint_{name}", dof) for name in ("limit_lower", "limit_upper")}
        # A follower's own drive would hold it back from its leader.
        drive = {"target_ke": 0.0, "target_kd": 0.0} if joint.leader else {}
        template.add_joint_revolute(-1, link, **limits, **drive, **joint.values)
    copy_rows(template, scene, "joint_dof", dofs, _FILE_DECIDES_DOFS)
    copy_rows(template, scene, "joint_coord", [tables.get("joint_dof_coord", dof) for dof in dofs], ())
    for joint in joints:
        tables.set("joint_label", rows[joint.name], joint.name)
        if joint.leader:
            scene.set_joint_mimic(rows[joint.name], rows[joint.leader], coeffs=joint.coupling)
    # Neighbouring links overlap at their joint, also where one of them is a fixed base.
    filter_parents(scene, tables.read("joint_parent") >= 0)


def _finish_shapes(scene: CoreBuilder) -> None:
    """Give colliders the builder's material, and hide them on links that have a visual."""
    read, template = scene.tables.read, scene.blank()
    collides, bodies = read("shape_flags") & ShapeFlags.COLLIDE_SHAPES != 0, read("shape_body")
    template.add_shape_sphere(-1)
    copy_rows(template, scene, "shape", np.flatnonzero(collides).tolist(), _FILE_DECIDES_SHAPES)
    hidden = collides & np.isin(bodies, bodies[~collides])
    scene.set_field("shape_flags", read("shape_flags") & ~np.where(hidden, ShapeFlags.VISIBLE, 0))
    scene.set_field("mujoco:geom_group", np.where(hidden, _HIDDEN_GROUP, read("mujoco:geom_group")))
