"""Robot simulation with MuJoCo's physics: USD, MJCF and URDF in, thousands of worlds at once."""

from typing import TYPE_CHECKING

from kinestage import selection, sensors, solvers
from kinestage.builder import ModelBuilder
from kinestage.collision import CollisionPipeline
from kinestage.errors import (
    GradientError,
    InvalidPhysicsError,
    KinestageError,
    MissingExtraError,
    SimulationError,
    StageError,
    UnsupportedPhysicsError,
)
from kinestage.model.configs import CustomAttribute, CustomFrequency, JointDofConfig, ShapeConfig
from kinestage.model.enums import (
    MAXVAL,
    Axis,
    BodyFlags,
    CombineMode,
    DofType,
    GeoType,
    JointTargetMode,
    JointType,
    ModelFlags,
    ShapeFlags,
    ShapeFrictionMode,
    StateFlags,
)
from kinestage.model.geometry import Heightfield, Mesh
from kinestage.model.inverse import eval_ik
from kinestage.model.model import Model
from kinestage.model.poses import eval_fk
from kinestage.model.state import Control, State
from kinestage.model.view import View
from kinestage.solvers.observing.contacts import RigidContacts as Contacts
from kinestage.spatial import Transform, quat_from_axis_angle, transform

if TYPE_CHECKING:
    from kinestage.bridge.binding import StageBinding, attach_ovstage
    from kinestage.bridge.handover.builders import to_newton
    from kinestage.bridge.usd import OvstageImportResult, add_ovstage, population_desc, register_usd_schemas
    from kinestage.solvers.sharding import rollout

__version__ = "0.2.0"

__all__ = [
    "MAXVAL",
    "Axis",
    "BodyFlags",
    "CollisionPipeline",
    "CombineMode",
    "Contacts",
    "Control",
    "CustomAttribute",
    "CustomFrequency",
    "DofType",
    "GeoType",
    "GradientError",
    "Heightfield",
    "InvalidPhysicsError",
    "JointDofConfig",
    "JointTargetMode",
    "JointType",
    "KinestageError",
    "Mesh",
    "MissingExtraError",
    "Model",
    "ModelBuilder",
    "ModelFlags",
    "OvstageImportResult",
    "ShapeConfig",
    "ShapeFlags",
    "ShapeFrictionMode",
    "SimulationError",
    "StageBinding",
    "StageError",
    "State",
    "StateFlags",
    "Transform",
    "UnsupportedPhysicsError",
    "View",
    "add_ovstage",
    "attach_ovstage",
    "eval_fk",
    "eval_ik",
    "population_desc",
    "quat_from_axis_angle",
    "register_usd_schemas",
    "rollout",
    "selection",
    "sensors",
    "solvers",
    "to_newton",
    "transform",
]


def __getattr__(name: str) -> object:
    # These are imported on first use, so that a program pays only for the parts that it needs.
    if name in ("OvstageImportResult", "add_ovstage", "population_desc", "register_usd_schemas"):
        from kinestage.bridge import usd

        return getattr(usd, name)
    if name in ("StageBinding", "attach_ovstage"):
        from kinestage.bridge import binding

        return getattr(binding, name)
    if name == "to_newton":
        from kinestage.bridge.handover.builders import to_newton

        return to_newton
    if name == "rollout":
        from kinestage.solvers.sharding import rollout

        return rollout
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
