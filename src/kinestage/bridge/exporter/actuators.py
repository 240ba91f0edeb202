"""MuJoCo's actuators, with every transmission."""

import numpy as np

from kinestage.bridge import attributes
from kinestage.bridge.exporter.joints import SCALAR
from kinestage.bridge.exporter.ledger import Ledger
from kinestage.mjmodel.enums import ON_JOINT, TrnType
from kinestage.model.enums import DofType
from kinestage.spatial import Arr

_TABLE = "mujoco:actuator"


def write_actuators(ledger: Ledger, instances: Arr) -> None:
    """Add an `MjcActuator` for each actuator whose target has a prim that the schema can point at."""
    plan, get = ledger.plan, ledger.get
    kind, ids = get("mujoco:actuator_trntype"), get("mujoco:actuator_trnid")
    targets = np.full(ids.shape, -1)
    for table, refers in ledger.model.tables.schema.columns["mujoco:actuator_trnid"].targets(ids, get):
        targets[refers] = ledger.prims[table][ids[refers]]
    fits, on_joint = targets[:, 0] >= 0, np.isin(kind, ON_JOINT)
    dofs = ids[on_joint, 0]
    fits[on_joint] = np.isin(instances[dofs], SCALAR) | (
        (get("joint_dof_type")[dofs] == DofType.BALL) & (instances[dofs] == "rotX")
    )
    fits &= np.array([plan.types[prim] != attributes.OWN_TYPES["mujoco:tendon"] for prim in targets[:, 0]], bool)
    for name, choices in (("dyn", attributes.DYNAMICS), ("gain", attributes.GAINS), ("bias", attributes.BIASES)):
        fits &= get(f"mujoco:actuator_{name}type") != choices.index("user")

    rows = ledger.add_rows(_TABLE, "Actuators", "MjcActuator", fits)
    prims, kind, (target, second) = ledger.prims[_TABLE][rows], kind[rows], targets[rows].T
    plan.relate(prims, "mjc:target", target)
    plan.relate(prims, "mjc:refSite", np.where(kind == TrnType.SITE, second, -1))
    plan.relate(prims, "mjc:sliderSite", np.where(kind == TrnType.SLIDERCRANK, second, -1))
    plan.set(prims, "mjc:jointInParent", "bool", True, kind == TrnType.JOINT_IN_PARENT)
    ledger.told("mujoco:actuator_trntype", "mujoco:actuator_trnid", rows=rows)
    ledger.write(attributes.ACTUATORS, rows)
    ledger.write(attributes.CONTROLS, get("mujoco:actuator_ctrladr")[rows[get("mujoco:actuator_ctrlnum")[rows] > 0]])
