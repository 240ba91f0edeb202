"""From a builder of ours to one of Newton's. Newton is loaded by the first call, not by importing this module."""

import dataclasses
from typing import Any

import numpy as np

from kinestage.bridge.handover import contacts, couplings, joints, masses, ordering, unseen
from kinestage.bridge.handover.reading import read_sheets
from kinestage.bridge.handover.sheets import Sheets
from kinestage.bridge.handover.skeleton import layout, skeleton
from kinestage.bridge.provenance import declare_provenance
from kinestage.errors import MissingExtraError
from kinestage.model.builder import CoreBuilder
from kinestage.model.configs import JointDofConfig, ShapeConfig
from kinestage.model.enums import Axis, DofType
from kinestage.model.poses import forward
from kinestage.solvers.mujoco.columns import declare_mujoco
from kinestage.spatial import Arr

_DEFAULTS = ("default_shape_cfg", "default_joint_cfg", "rigid_gap")
_KINEMATICS = ("body_q", "body_qd", "body_com", "joint_parent", "joint_child", "joint_articulation", "joint_type")
_KINEMATICS_OF_JOINTS = ("joint_X_p", "joint_X_c", "joint_axis", "joint_q", "joint_qd")


def to_newton(builder: CoreBuilder) -> Any:
    """Return a `newton.ModelBuilder` with all that `builder` holds, for Newton's XPBD, VBD and Featherstone.

    The two are independent. Connects and welds become loop joints, and joint equalities become mimics. What those
    solvers cannot see is named in diagnostics. Newton needs its own order of rows, so find them by label.

    Raises:
        MissingExtraError: The `newton` extra is not installed.
        UnsupportedPhysicsError: A kinematic body hangs from another body, or a loop's D6 has no form in Newton.
    """
    if not isinstance(builder, CoreBuilder):
        raise TypeError(
            f"builder must be a kinestage.ModelBuilder, got {type(builder).__module__}.{type(builder).__name__}"
        )
    try:
        import newton
    except ImportError as error:
        raise MissingExtraError.of("to_newton", "newton") from error
    target = newton.ModelBuilder()
    target.balance_inertia = builder.balance_inertia
    _hand_over(builder, target)
    return target


def stand_in(target: Any) -> CoreBuilder:
    """Return an empty builder of ours with the defaults of one of Newton's, and with what is settled there.

    The up axis and gravity are settled if they are not Newton's defaults, or if something already depends on them.
    """
    builder, world, up_axis = CoreBuilder(), target.current_world, Axis(int(target.up_axis))
    for kind, name in ((ShapeConfig, "default_shape_cfg"), (JointDofConfig, "default_joint_cfg")):
        given = getattr(target, name)
        names = [field.name for field in dataclasses.fields(kind) if field.name != "axis"]
        setattr(builder, name, kind(**{key: getattr(given, key) for key in names if key in vars(given)}))
    builder.rigid_gap = target.rigid_gap
    if up_axis != Axis.Z or target.body_count or target.shape_count or target.particle_count:
        builder.up_axis = up_axis
    gravity = np.array(target.gravity if world < 0 else target.world_gravity[world], float)
    moving = world in (*target.body_world[-1:], *target.particle_world[-1:])
    if moving or not np.allclose(gravity, -9.81 * np.array(up_axis.to_vector())):
        builder.gravity = tuple(gravity)
    return builder


def add_to_newton(builder: CoreBuilder, target: Any) -> list[Arr]:
    """Add the rows of a `stand_in` to the current world of Newton's builder; return where they went, by table.

    The tables are those of bodies, joints and shapes. A joint that became a chain has the index of its last part.
    """
    import newton

    scene = newton.ModelBuilder()
    for name in _DEFAULTS:
        setattr(scene, name, getattr(target, name))
    for frequency in target.custom_frequencies.values():
        scene.add_custom_frequency(frequency)
    for attribute in target.custom_attributes.values():
        scene.add_custom_attribute(dataclasses.replace(attribute, values=None))
    sheets = _hand_over(builder, scene)
    firsts = target.body_count, target.joint_count, target.shape_count
    target.up_axis = scene.up_axis
    target.add_builder(scene)
    origins = (sheet["origin"] for sheet in (sheets.bodies, sheets.joints, sheets.shapes))
    return [first + np.argsort(origin)[(origin < 0).sum() :] for first, origin in zip(firsts, origins)]


def _hand_over(builder: CoreBuilder, target: Any) -> Sheets:
    """Fill an empty builder of Newton's, whose defaults stand in for what is particular to MuJoCo."""
    from kinestage.bridge.handover import writing

    model = builder.finalize()
    for declare in (declare_mujoco, declare_provenance):
        model.tables.schema.extend(declare)
    sheets, shape, axis = read_sheets(model), target.default_shape_cfg, target.default_joint_cfg
    gap = target.rigid_gap if shape.gap is None else shape.gap
    contacts.translate_shapes(model, sheets, gap, meets_particles=shape.has_particle_collision)
    damped, frames = masses.steady_dampers(model, sheets), masses.share_masses(model, sheets)
    masses.centre_welds(sheets)
    couplings.project_loops(model, sheets)
    split = joints.needs_chain(sheets)
    joints.check_joints(sheets, split)
    joints.turn_round(sheets)
    lost = couplings.project_mimics(model, sheets, split)
    joints.unstack(sheets, split)
    joints.align_slides(sheets)
    joints.translate_limits(sheets, axis.limit_ke, axis.limit_kd)
    ordering.arrange(sheets)
    indices = _pose_bodies(sheets, builder.up_axis)

    target.up_axis, target.gravity = type(target.up_axis)(int(builder.up_axis)), builder.gravity
    writing.fill(target, sheets, indices, model.gravity[: builder.world_count])
    unseen.report(model, sheets, *lost)
    unseen.report_masses(model, frames, damped)
    return sheets


def _pose_bodies(sheets: Sheets, up_axis: Axis) -> dict[str, Arr]:
    """Put the bodies where the joints start, as Newton's states copy them; return the joints' layout."""
    kind, owner = sheets.dofs["joint_dof_type"], sheets.dofs["joint_dof_joint"]
    sliding = (kind == DofType.LINEAR) + (kind == DofType.FREE) / 2
    dims = np.column_stack([np.bincount(owner, share, sheets.joints.count) for share in (sliding, 1 - sliding)])
    indices = layout(sheets.joints["joint_type"], dims.astype(int))
    columns = sheets.bodies | sheets.joints | sheets.dofs | sheets.coords
    model = skeleton({key: columns[key] for key in (*_KINEMATICS, *_KINEMATICS_OF_JOINTS)} | indices, up_axis, 1)
    sheets.bodies["body_q"], sheets.bodies["body_qd"] = forward(model, columns["joint_q"], columns["joint_qd"])
    return indices
