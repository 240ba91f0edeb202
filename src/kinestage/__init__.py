"""Robot simulation with MuJoCo's physics: USD, MJCF and URDF in, thousands of worlds at once."""

import importlib
from typing import TYPE_CHECKING, Any

from kinestage import solvers
from kinestage.builder import ModelBuilder
from kinestage.errors import (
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
from kinestage.model.kinematics import eval_fk
from kinestage.model.model import Model
from kinestage.model.state import Control, State
from kinestage.model.view import View
from kinestage.spatial import Transform, quat_from_axis_angle, transform

if TYPE_CHECKING:
    from kinestage.bridge.binding import StageBinding, attach_ovstage
    from kinestage.bridge.usd import OvstageImportResult, add_ovstage, population_desc, register_usd_schemas
    from kinestage.solvers.sharding import rollout

__version__ = "0.1.0"

__all__ = [
    "MAXVAL",
    "Axis",
    "BodyFlags",
    "Control",
    "CustomAttribute",
    "CustomFrequency",
    "DofType",
    "GeoType",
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
    "solvers",
    "transform",
]

# Imported on first use, so that a program pays only for the parts that it needs.
_LAZY = {
    "bridge.usd": ("OvstageImportResult", "add_ovstage", "population_desc", "register_usd_schemas"),
    "bridge.binding": ("StageBinding", "attach_ovstage"),
    "solvers.sharding": ("rollout",),
}


def __getattr__(name: str) -> Any:
    for module, names in _LAZY.items():
        if name in names:
            return getattr(importlib.import_module(f"kinestage.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
