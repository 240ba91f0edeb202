"""The two-way table of the USD attributes that each state one column. Import reads through it, and export writes.

Frames, geometry, limits, drives and relationships take more than a unit to convert, and have a pass on each side.
A value that no schema has a place for goes into the attribute `kinestage:<column>`, so a new column needs no entry.
"""

from typing import NamedTuple

import numpy as np

from kinestage.mjmodel.enums import CameraMode
from kinestage.mjmodel.options import CHOICES
from kinestage.model.schema import Getter
from kinestage.spatial import Arr

OWN = "kinestage:"
"""The namespace of our own attributes. Their values are in SI units and radians, whatever the stage's units."""
STAND_IN = OWN + "standIn"
"""Marks a prim that tells other programs what our own attributes tell us, and that the importer so passes over."""
FRAME = OWN + "frame"
"""The pose of a joint prim's frames in the model's joint frame, which may have any axis and anchor."""
HEIGHT_FIELD = OWN + "heightField"
"""Makes a mesh a height field: the arguments of `Heightfield` after the heights, which are those of the points."""
UP_AXIS = OWN + "upAxis"
"""The model's up axis, which may be X. Every scene that was exported has it."""

OWN_TYPES = {
    "mujoco:tendon": "KinestageTendon",
    "mujoco:actuator": "KinestageActuator",
    "mujoco:equality_constraint": "KinestageEquality",
    "mujoco:pair": "KinestagePair",
    "mujoco:sensor": "KinestageSensor",
    "mujoco:key": "KinestageKeyframe",
}
"""The prim type for a row that no schema can describe. It has our own attributes alone."""


class PartTable(NamedTuple):
    """Rows that belong to a row of `owner`, and lie on its prim. The owner names a run of them, or each names it."""

    owner: str
    first: str = ""
    length: str = ""
    owner_key: str = ""

    def owners(self, get: Getter, count: int) -> Arr:
        """Return the owner of each of the table's `count` rows, or -1."""
        if self.owner_key:
            return get(self.owner_key)
        owners = np.full(count, -1)
        for owner, (first, length) in enumerate(zip(get(self.first), get(self.length))):
            owners[first : first + length] = owner
        return owners


PARTS = {
    "mujoco:tendon_joint": PartTable("mujoco:tendon", "mujoco:tendon_joint_adr", "mujoco:tendon_joint_num"),
    "mujoco:tendon_wrap": PartTable("mujoco:tendon", "mujoco:tendon_wrap_adr", "mujoco:tendon_wrap_num"),
    "mujoco:control": PartTable("mujoco:actuator", "mujoco:actuator_ctrladr", "mujoco:actuator_ctrlnum"),
    "mujoco:key_value": PartTable("mujoco:key", owner_key="mujoco:key_owner"),
}

STRUCTURE = frozenset(
    (
        *("articulation_start", "joint_articulation", "joint_child", "joint_q_start", "joint_qd_start"),
        *("joint_dof_dim", "joint_dof_type", "joint_dof_joint", "joint_dof_coord", "shape_body", "shape_source"),
        *(key for part in PARTS.values() for key in part[1:] if key),
    )
)
"""The columns that follow from the prims themselves, and that no attribute of ours may state."""


def row_attribute(table: str) -> str:
    """Return the attribute that gives a prim's place in a table, where the file has them in another order."""
    return f"{OWN}{table}:row"


def count_attribute(table: str) -> str:
    """Return the attribute that says how many rows of one of `PARTS` a prim of our own types has."""
    return f"{OWN}{table}:count"


class Attribute(NamedTuple):
    """One attribute, and the column that it states. Of several for one column, the first that is authored counts.

    Attributes:
        key: The column.
        name: The attribute.
        form: Its USD type, or else "span" for `name:min` and `name:max`, or "solref" or "solimp".
        unit: The name of the factor that makes it SI. Each pass supplies those of its prims.
        signed: Whether it may be negative.
        choices: Of a token, the names of the column's values in order.
    """

    key: str
    name: str
    form: str = "double"
    unit: str = ""
    signed: bool = False
    choices: tuple[str, ...] = ()


def _limited(key: str, name: str) -> Attribute:
    return Attribute(key, name, "token", choices=("false", "true", "auto"))


def _option(name: str, form: str = "double", unit: str = "", choices: tuple[str, ...] = ()) -> Attribute:
    return Attribute(f"mujoco:{name}", f"mjc:option:{name}", form, unit, form == "double3", choices)


OPTIONS = (
    *(_option(name, "int") for name in ("ls_iterations", "noslip_iterations", "ccd_iterations")),
    *(_option(name, "int") for name in ("sdf_iterations", "sdf_initpoints")),
    *(_option(name) for name in ("impratio", "tolerance", "ls_tolerance", "noslip_tolerance")),
    *(_option(name, unit="length") for name in ("ccd_tolerance", "sleep_tolerance", "o_margin")),
    _option("wind", "double3", "length"),
    _option("magnetic", "double3"),
    _option("density", unit="density"),
    _option("viscosity", unit="viscosity"),
    _option("o_solref", "solref"),
    _option("o_solimp", "solimp", "length"),
    _option("o_friction", "double[]"),
    *(_option(name, "token", choices=choices) for name, choices in CHOICES.items()),
)

BODY_DAMPING = (
    Attribute("body_linear_damping", "physxRigidBody:linearDamping", "float"),
    Attribute("body_angular_damping", "physxRigidBody:angularDamping", "float"),
)

SHAPES = (
    Attribute("mujoco:geom_priority", "mjc:priority", "int", signed=True),
    Attribute("mujoco:geom_group", "mjc:group", "int", signed=True),
)

PASSIVE_AXES = (
    Attribute("joint_armature", "newton:armature", "float", "per_radian"),
    Attribute("joint_armature", "mjc:armature", unit="per_radian"),
    Attribute("joint_friction", "newton:friction", "float", "effort"),
    Attribute("joint_friction", "mjc:frictionloss", unit="effort"),
    Attribute("joint_damping", "newton:damping", "float", "per_degree"),
    Attribute("joint_damping", "mjc:damping", unit="per_radian"),
    Attribute("joint_stiffness", "mjc:stiffness", unit="per_radian"),
)

AXES = (
    Attribute("mujoco:limit_margin", "mjc:margin", unit="length", signed=True),
    Attribute("mujoco:dof_springdamper", "mjc:springdamper", "double[]"),
    Attribute("mujoco:jnt_actgravcomp", "mjc:actuatorgravcomp", "bool"),
)

TENDONS = (
    Attribute("mujoco:tendon_stiffness", "mjc:stiffness", unit="stiffness"),
    Attribute("mujoco:tendon_damping", "mjc:damping", unit="stiffness"),
    Attribute("mujoco:tendon_armature", "mjc:armature", unit="stiffness"),
    Attribute("mujoco:tendon_frictionloss", "mjc:frictionloss", unit="force"),
    Attribute("mujoco:tendon_range", "mjc:range", "span", "length"),
    _limited("mujoco:tendon_limited", "mjc:limited"),
    Attribute("mujoco:tendon_margin", "mjc:margin", unit="length", signed=True),
    Attribute("mujoco:tendon_solref_limit", "mjc:solreflimit", "solref"),
    Attribute("mujoco:tendon_solimp_limit", "mjc:solimplimit", "solimp", "length"),
    Attribute("mujoco:tendon_solref_friction", "mjc:solreffriction", "solref"),
    Attribute("mujoco:tendon_solimp_friction", "mjc:solimpfriction", "solimp", "length"),
    Attribute("mujoco:tendon_actuator_force_range", "mjc:actuatorfrcrange", "span", "force"),
    _limited("mujoco:tendon_actuator_force_limited", "mjc:actuatorfrclimited"),
    Attribute("mujoco:tendon_width", "mjc:width", unit="width"),
    Attribute("mujoco:tendon_rgba", "mjc:rgba", "color4f", signed=True),
)

# The Mjc schema lists neither "dcmotor", "pid" nor "so3". They are MJCF's names, in the order of MuJoCo's enums.
DYNAMICS = ("none", "integrator", "filter", "filterexact", "muscle", "dcmotor", "pid", "user")
GAINS = ("fixed", "affine", "muscle", "dcmotor", "so3", "pid", "user")
BIASES = ("none", "affine", "muscle", "dcmotor", "so3", "user")

ACTUATORS = (
    Attribute("mujoco:actuator_dyntype", "mjc:dynType", "token", choices=DYNAMICS),
    Attribute("mujoco:actuator_gaintype", "mjc:gainType", "token", choices=GAINS),
    Attribute("mujoco:actuator_biastype", "mjc:biasType", "token", choices=BIASES),
    Attribute("mujoco:actuator_dynprm", "mjc:dynPrm", "double[]"),
    Attribute("mujoco:actuator_gainprm", "mjc:gainPrm", "double[]"),
    Attribute("mujoco:actuator_biasprm", "mjc:biasPrm", "double[]"),
    Attribute("mujoco:actuator_gear", "mjc:gear", "double[]"),
    Attribute("mujoco:actuator_cranklength", "mjc:crankLength", unit="length"),
    Attribute("mujoco:actuator_lengthrange", "mjc:lengthRange", "span"),
    Attribute("mujoco:actuator_forcerange", "mjc:forceRange", "span", "force"),
    _limited("mujoco:actuator_forcelimited", "mjc:forceLimited"),
    Attribute("mujoco:actuator_actrange", "mjc:actRange", "span"),
    _limited("mujoco:actuator_actlimited", "mjc:actLimited"),
    Attribute("mujoco:actuator_actdim", "mjc:actDim", "int", signed=True),
    Attribute("mujoco:actuator_actearly", "mjc:actEarly", "bool"),
    Attribute("mujoco:actuator_group", "mjc:group", "int", signed=True),
    Attribute("mujoco:actuator_ctrlspec", "mjc:ctrlSpec", "int"),
)

CONTROLS = (
    Attribute("mujoco:actuator_ctrlrange", "mjc:ctrlRange", "span"),
    _limited("mujoco:actuator_ctrllimited", "mjc:ctrlLimited"),
)

CAMERAS = (
    Attribute("mujoco:cam_mode", "mjc:mode", "token", choices=tuple(mode.name.lower() for mode in CameraMode)),
    Attribute("mujoco:cam_resolution", "mjc:resolution", "int2"),
    Attribute("mujoco:cam_distortion", "mjc:distortion", "float[]"),
    Attribute("mujoco:cam_ipd", "mjc:ipd", unit="length"),
)
