"""Diagnostics for what XPBD, VBD and Featherstone cannot see."""

from collections.abc import Iterator

import numpy as np
from mujoco import mjtDisableBit

from kinestage.bridge.handover.sheets import LINK, Sheets
from kinestage.errors import diagnose
from kinestage.mjmodel.enums import EqType
from kinestage.mjmodel.frames import EQ
from kinestage.model.enums import MAXVAL, NO_SPEED_LIMIT, BodyFlags, CombineMode, DofType, JointType
from kinestage.model.model import Model
from kinestage.spatial import Arr

Finding = tuple[str, Arr]
"""A feature, and the labels of the rows that have it."""

_SHOWN = 5
_TABLES = {
    "mujoco:actuator": "MuJoCo's actuators",
    "mujoco:tendon": "tendons",
    "mujoco:sensor": "sensors",
    "mujoco:camera": "cameras",
    "mujoco:key": "keyframes",
    "mujoco:pair": "the friction and softness of contact pairs",
}
_COLUMNS = {
    "gravity compensation": ("mujoco:gravcomp",),
    "the damping of bodies": ("body_linear_damping", "body_angular_damping"),
    "continuous collision detection": ("mujoco:wants_ccd",),
    "joint friction": ("joint_friction",),
    "springs that are nonlinear, yield, or are given as a time constant": (
        *("mujoco:dof_dampingpoly", "mujoco:jnt_stiffnesspoly", "mujoco:jnt_springyield", "mujoco:dof_springdamper"),
    ),
    "limit margins": ("mujoco:limit_margin",),
    "surface velocities": ("mujoco:geom_surfacevel",),
    "adhesion": ("mujoco:geom_adhesion",),
    "contact priorities": ("mujoco:geom_priority",),
    "contact springs per unit of mass": ("shape_material_per_mass",),
    "the medium's density and viscosity": ("mujoco:density", "mujoco:viscosity"),
}
"""Features that are in use where one of their columns is not zero."""

_SWITCHES = ("CONSTRAINT", "EQUALITY", "LIMIT", "CONTACT", "SPRING", "DAMPER", "GRAVITY", "ACTUATION")


def report(model: Model, sheets: Sheets, lost_equalities: Arr, lost_mimics: Arr) -> None:
    """Log one diagnostic for each feature that some row uses. The last two are rows of `model`."""
    for feature, labels in _unseen(model, lost_equalities, lost_mimics):
        _say("newton-cannot-see", f"XPBD, VBD and Featherstone do not see {feature}", labels)
    for text, labels in _partly_seen(sheets):
        _say("newton-solvers-differ", text, labels)
    text = "a light link stands between stacked axes that one D6 joint of Newton's cannot hold"
    _say("newton-link-added", text, sheets.bodies["body_label"][sheets.bodies[LINK]])


def report_masses(model: Model, frames: Arr, damped: Arr) -> None:
    """Log which bodies of `model` were given mass, and which of its joints armature."""
    text = "a body without mass takes a share of one that it is fixed to, with its centre of mass"
    _say("newton-mass-shared", text, _labels(model, "body", frames))
    text = "a damper that Featherstone would overshoot has its damping times the timestep as armature"
    _say("newton-armature-added", text, _labels(model, "joint", damped))


def _say(code: str, text: str, labels: Arr) -> None:
    if len(labels):
        named = [label for label in dict.fromkeys(labels.tolist()) if label]
        listed = ", ".join(map(repr, named[:_SHOWN])) + (", ..." if len(named) > _SHOWN else "")
        path = named[0] if named and named[0].startswith("/") else None
        diagnose(code, f"{text} ({len(labels)}{': ' if named else ''}{listed})", path)


def _labels(model: Model, table: str, rows: Arr | None = None) -> Arr:
    rows = np.flatnonzero(rows) if rows is not None and rows.dtype == bool else rows
    if table == "joint_dof":
        table, rows = "joint", np.unique(model.tables.read("joint_dof_joint", rows))
    return model.tables.read(model.tables.schema.label_keys[table], rows)


def _unseen(model: Model, lost_equalities: Arr, lost_mimics: Arr) -> Iterator[Finding]:
    tables, read = model.tables, model.tables.read
    for table, feature in _TABLES.items():
        yield feature, _labels(model, table)
    for feature, keys in _COLUMNS.items():
        table = tables.schema.columns[keys[0]].table
        if given := [read(key) for key in keys if key in tables.keys(table)]:
            yield feature, _labels(model, table, np.flatnonzero(np.column_stack(given).any(1)))

    driven = (read("joint_target_ke") != 0) | (read("joint_target_kd") != 0)
    ball = read("joint_dof_type") == DofType.BALL
    bounded = np.asarray(model.joint_effort_limit) < 1e6  # Newton's own default
    yield "effort limits", _labels(model, "joint_dof", driven & bounded)
    yield "speed limits", _labels(model, "joint_dof", driven & (read("joint_velocity_limit") < NO_SPEED_LIMIT))
    yield "the limits of ball joints", _labels(model, "joint_dof", ball & (read("joint_limit_upper") < MAXVAL))
    yield "the drives of ball joints", _labels(model, "joint_dof", ball & driven)
    modes = [read(f"shape_material_{name}_combine") for name in ("friction", "restitution", "damping")]
    yield "the combine modes of materials", _labels(model, "shape", np.max(modes, axis=0) > CombineMode.AVERAGE)

    table, kind = EQ[:-1], np.where(read(EQ + "enabled"), read(EQ + "type"), -1)
    curved = (kind == EqType.JOINT) & read(EQ + "polycoef")[:, 2:].any(1)
    yield "tendon equalities", _labels(model, table, kind == EqType.TENDON)
    yield "the nonlinear terms of joint equalities", _labels(model, table, curved)
    yield "joint equalities that no mimic between two single axes can stand for", _labels(model, table, lost_equalities)
    yield "mimics in a cycle, or of joints that became chains", _labels(model, "joint", lost_mimics)
    flags = read("mujoco:disableflags")[0]
    off = [name.lower() for name in _SWITCHES if flags & getattr(mjtDisableBit, f"mjDSBL_{name}").value]
    yield "that MuJoCo's options switch things off", np.array(off, object)


def _partly_seen(sheets: Sheets) -> Iterator[Finding]:
    joints, dofs, bodies = sheets.joints, sheets.dofs, sheets.bodies
    labels, enabled = joints["joint_label"], joints["joint_enabled"]
    yield "Featherstone leaves loops open", labels[enabled & ~joints["in_tree"]]
    early = ~joints["in_tree"] & (joints["joint_world"] < joints["joint_world"].max(initial=-1))
    yield "Featherstone cannot run a model in which a loop joint comes before another world", labels[early]
    yield "only XPBD has distance joints", labels[enabled & (joints["joint_type"] == JointType.DISTANCE)]
    for name, feature in (("armature", "armature"), ("damping", "passive damping"), ("stiffness", "passive springs")):
        owners = np.unique(dofs["joint_dof_joint"][dofs[f"joint_{name}"] != 0])
        yield f"only Featherstone has {feature}", labels[owners]
    moving = np.zeros(bodies.count + 1, bool)
    tree = np.flatnonzero(joints["in_tree"])
    children, parents = joints["joint_child"][tree], joints["joint_parent"][tree]
    moving[children] = np.isin(tree, dofs["joint_dof_joint"])
    while (moving[parents] & ~moving[children]).any():
        moving[children] |= moving[parents]
    massless = moving[:-1] & (bodies["body_mass"] == 0) & (bodies["body_flags"] & BodyFlags.KINEMATIC == 0)
    yield "XPBD and VBD hold a body without mass still", bodies["body_label"][massless]
