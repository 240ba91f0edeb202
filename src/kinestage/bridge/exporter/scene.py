"""One export, pass by pass."""

import operator
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from kinestage.bridge import attributes
from kinestage.bridge.exporter import actuators, axes, bodies, cameras, equalities, filters, keyframes, own, tendons
from kinestage.bridge.exporter.contacts import has_physx_material, write_contacts
from kinestage.bridge.exporter.joints import write_joints
from kinestage.bridge.exporter.ledger import Ledger
from kinestage.bridge.exporter.shapes import write_shapes
from kinestage.bridge.exporter.world import lone_world
from kinestage.model.enums import Axis, BodyFlags, JointType
from kinestage.model.model import Model
from kinestage.stage.output import PathLike, check_output
from kinestage.stage.plans import LayerPlan
from kinestage.stage.population import register_usd_schemas
from kinestage.stage.records import SUFFIXES


def write_usd(model: Model, path: PathLike, world: int = 0, overrides: Mapping[str, Any] = {}) -> None:
    """Write one world, as the model is now, to one USD file. If anything fails, what was there stays as it was.

    Args:
        model: The model.
        path: A `.usd`, `.usda`, `.usdc` or `.usdz` file.
        world: Which world, with the global one's shapes.
        overrides: Values that take the place of the model's options, by column key.
    """
    if not 0 <= operator.index(world) < model.world_count:
        raise IndexError(f"world={world} is out of range: the model has {model.world_count} world(s)")
    if Path(path).suffix.lower() not in SUFFIXES:
        raise ValueError(f"cannot write {path} as USD: its name must end in {', '.join(SUFFIXES)}")
    check_output(path)
    plan = plan_layer(lone_world(model, world, overrides))
    register_usd_schemas()
    from kinestage.stage.authoring import write_layer

    write_layer(plan, path)


def plan_layer(model: Model) -> LayerPlan:
    """Return the prims of a model with one world."""
    ledger = Ledger(model, _means_mujoco(model))
    _write_settings(ledger)
    bodies.write_bodies(ledger)
    write_shapes(ledger)
    write_contacts(ledger)
    filters.write_filters(ledger)
    instances = write_joints(ledger)
    equalities.write_equalities(ledger, instances)
    axes.write_axes(ledger, instances)
    tendons.write_tendons(ledger, instances)
    actuators.write_actuators(ledger, instances)
    cameras.write_cameras(ledger)
    keyframes.write_keyframes(ledger)
    ledger.add_rows("mujoco:pair", "Pairs")
    ledger.add_rows("mujoco:sensor", "Sensors")
    own.write_the_rest(ledger)
    return ledger.plan


def _means_mujoco(model: Model) -> bool:
    """Whether the model has nothing that `MjcSceneAPI` would switch off or soften."""
    read = model.tables.read
    free = read("joint_child")[np.isin(read("joint_type"), (JointType.FREE, JointType.DISTANCE))]
    keys = ("mujoco:dof_rigid", "mujoco:wants_ccd", "body_linear_damping", "body_angular_damping")
    steered = (read("body_flags")[free[free >= 0]] & BodyFlags.KINEMATIC).any()
    return not (steered or has_physx_material(read).any() or any(read(key).any() for key in keys))


def _write_settings(ledger: Ledger) -> None:
    plan, get, up = ledger.plan, ledger.get, ledger.model.up_axis
    plan.metadata |= {"defaultPrim": "World", "metersPerUnit": 1.0, "kilogramsPerUnit": 1.0}
    plan.metadata["upAxis"] = "Y" if up == Axis.Y else "Z"
    scene = ledger.prims["once"] = ledger.prims["world"] = np.array([ledger.scope("PhysicsScene", "PhysicsScene")])
    plan.apply(scene, "NewtonSceneAPI", *["MjcSceneAPI"] * ledger.as_mujoco)
    plan.set(scene, attributes.UP_AXIS, "token", up.name)

    gravity = get("world_gravity")
    magnitude = float(np.linalg.norm(gravity))
    direction = gravity / magnitude if magnitude else 0.0 - np.array([up.to_vector()])
    plan.set(scene, "physics:gravityDirection", "vector3f", direction)
    plan.set(scene, "physics:gravityMagnitude", "float", magnitude)

    timestep = float(get("mujoco:timestep")[0])
    plan.set(scene, "mjc:option:timestep", "double", timestep)
    if 0 < (rate := round(1 / timestep)) < 2**31 and 1 / rate == timestep:
        plan.set(scene, "newton:timeStepsPerSecond", "int", rate)
    for name in ("newton:maxSolverIterations", "mjc:option:iterations"):
        plan.set(scene, name, "int", get("mujoco:iterations"))
    # What an import would otherwise choose for itself is always stated.
    chosen = ("mujoco:integrator", "mujoco:cone", "mujoco:impratio")
    for each in attributes.OPTIONS:
        ledger.write([each], np.zeros(1, int), always=each.key in chosen)
    if groups := [group for group in range(31) if get("mujoco:disableactuator")[0] >> group & 1]:
        plan.set(scene, "mjc:option:actuatorgroupdisable", "int[]", [groups])
    ledger.told("world_gravity", "mujoco:timestep", "mujoco:iterations", "mujoco:disableactuator")

    for key, bits, value in (("disable", mujoco.mjtDisableBit, False), ("enable", mujoco.mjtEnableBit, True)):
        for name, bit in bits.__members__.items():
            flag = name.partition("_")[2].lower()
            if flag and get(f"mujoco:{key}flags")[0] & bit.value:
                plan.set(scene, f"mjc:flag:{flag}", "bool", value)
                ledger.imported(f"mujoco:{key}flags")[0] |= bit.value * (flag != "gravity")
    if get("mujoco:disableflags")[0] & mujoco.mjtDisableBit.mjDSBL_GRAVITY.value:
        ledger.imported("world_gravity")[:] = 0.0
