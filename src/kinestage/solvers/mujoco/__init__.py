"""Helpers that add MuJoCo's actuators, tendons, contact pairs, equalities and sensors to a builder.

Each helper takes the builder first and returns the index of the new row. What it refers to must be in the current
world or the global one. It checks its arguments before it writes anything, so a call that raises changes nothing.
Every helper takes a `label`, which must be new among that world's elements of the kind, and `custom_attributes`, the
values of other declared columns of its table.
"""

from kinestage.mjmodel.authoring.actuators import (
    add_actuator_adhesion,
    add_actuator_general,
    add_actuator_motor,
    add_actuator_muscle,
    add_actuator_position,
    add_actuator_velocity,
)
from kinestage.mjmodel.authoring.dcmotor import add_actuator_dcmotor
from kinestage.mjmodel.authoring.equalities import (
    add_equality_connect,
    add_equality_joint,
    add_equality_tendon,
    add_equality_weld,
)
from kinestage.mjmodel.authoring.pairs import add_contact_pair
from kinestage.mjmodel.authoring.references import JointAxis, ObjectRef
from kinestage.mjmodel.authoring.sensors import add_sensor
from kinestage.mjmodel.authoring.tendons import (
    TendonWrapGeom,
    TendonWrapPulley,
    TendonWrapSite,
    add_tendon_fixed,
    add_tendon_spatial,
)
from kinestage.mjmodel.authoring.transmissions import ActuatorTarget

__all__ = [
    "ActuatorTarget",
    "JointAxis",
    "ObjectRef",
    "TendonWrapGeom",
    "TendonWrapPulley",
    "TendonWrapSite",
    "add_actuator_adhesion",
    "add_actuator_dcmotor",
    "add_actuator_general",
    "add_actuator_motor",
    "add_actuator_muscle",
    "add_actuator_position",
    "add_actuator_velocity",
    "add_contact_pair",
    "add_equality_connect",
    "add_equality_joint",
    "add_equality_tendon",
    "add_equality_weld",
    "add_sensor",
    "add_tendon_fixed",
    "add_tendon_spatial",
]
