"""Scene-wide settings: units, gravity, the timestep and MuJoCo's options."""

from typing import Any

import mujoco
import numpy as np

from kinestage.bridge import attributes
from kinestage.bridge.importer.reader import POSITIVE, Reader, Rule, given
from kinestage.bridge.importer.stated import COUNT, read_stated
from kinestage.errors import InvalidPhysicsError
from kinestage.mjmodel.options import CHOICES
from kinestage.model.enums import Axis
from kinestage.model.schema import Schema
from kinestage.model.settings import GRAVITY, Settings
from kinestage.spatial import Arr

_EARTH = 9.81


def find_scene(reader: Reader) -> Arr:
    """Check the stage's metadata, and return the row of its PhysicsScene, or no row."""
    info = reader.info
    for name, unit in (("metersPerUnit", reader.length), ("kilogramsPerUnit", reader.mass)):
        if not 1e-12 <= unit <= 1e12:
            raise InvalidPhysicsError(f"the stage's {name} is {unit}; it must be positive, from 1e-12 to 1e12")
    if info.up_axis not in Axis.__members__:
        raise InvalidPhysicsError(f"the stage's upAxis is {info.up_axis!r}; it must be Y or Z")
    if not info.units_authored:
        reader.note("units-assumed", [-1], "the stage has no metersPerUnit, so OpenUSD takes it to be in centimetres")
    scenes = np.flatnonzero(reader.prims.of_type("PhysicsScene"))
    owned = np.flatnonzero(reader.sample("physics:simulationOwner").authored)
    owners = {row: reader.targets(row, "physics:simulationOwner") for row in owned.tolist()}
    chosen = next((targets[0] for targets in owners.values() if targets and targets[0] in scenes), None)
    scene = scenes[:1] if chosen is None else np.array([chosen])
    strays = [row for row, targets in owners.items() if targets and chosen not in targets]
    reader.unsupported(strays, "physics:simulationOwner puts it in another PhysicsScene; a stage is one simulation")
    reader.note("extra-scene-ignored", np.setdiff1d(scenes, scene), "only one PhysicsScene counts")
    return scene


def read_settings(reader: Reader, scene: Arr, schema: Schema) -> Settings:
    """Return the settings that the scene states, with the fallbacks of its schemas."""
    names = tuple(Axis.__members__)
    up_axis = Axis[
        next(iter(reader.tokens(scene, attributes.UP_AXIS, reader.info.up_axis, names)), reader.info.up_axis)
    ]
    down = 0.0 - np.array(up_axis.to_vector())
    if not len(scene):
        return Settings(up_axis, {GRAVITY: tuple(_EARTH * down)})
    stated = {GRAVITY: _gravity(reader, scene, down)} | _options(reader, scene, schema) | _flags(reader, scene)
    fallbacks: dict[str, Any] = {}
    if reader.prims.with_schema("NewtonSceneAPI")[scene[0]]:
        fallbacks["mujoco:timestep"] = 1 / 1000
    if reader.prims.with_schema("MjcSceneAPI")[scene[0]]:
        fallbacks["mujoco:integrator"] = CHOICES["integrator"].index("euler")
        fallbacks["mujoco:cone"] = CHOICES["cone"].index("pyramidal")
    return Settings(up_axis, fallbacks | stated, set(stated))


def _gravity(reader: Reader, scene: Arr, down: Arr) -> tuple[float, ...]:
    direction = reader.numbers(scene, "physics:gravityDirection", 0.0, width=3)[0]
    magnitude = reader.numbers(scene, "physics:gravityMagnitude", -1.0, Rule("finite", -np.inf))[0] * reader.length
    direction = direction / np.linalg.norm(direction) if direction.any() else down
    switches = {name: reader.numbers(scene, name) for name in ("newton:gravityEnabled", "mjc:flag:gravity")}
    enabled = reader.first(scene, switches, 1.0)[0] != 0
    return tuple((direction * (_EARTH if magnitude < 0 else magnitude) * enabled + 0.0).tolist())


def _options(reader: Reader, scene: Arr, schema: Schema) -> dict[str, Any]:
    timesteps = {
        "newton:timeStepsPerSecond": 1 / reader.numbers(scene, "newton:timeStepsPerSecond", rule=POSITIVE),
        "mjc:option:timestep": reader.numbers(scene, "mjc:option:timestep", rule=POSITIVE),
        "physxScene:timeStepsPerSecond": 1 / reader.numbers(scene, "physxScene:timeStepsPerSecond", rule=POSITIVE),
    }
    limit = Rule("zero or more, or -1", 0, COUNT.high, unset=-1)
    iterations = {
        name: reader.numbers(scene, name, rule=limit)
        for name in ("newton:maxSolverIterations", "mjc:option:iterations")
    }
    found = {"timestep": reader.first(scene, timesteps), "iterations": reader.first(scene, iterations)}
    units = {
        "length": reader.length,
        "density": reader.mass / reader.length**3,
        "viscosity": reader.mass / reader.length,
    }
    authored = [each for each in attributes.OPTIONS if reader.authored(scene[0], each.name)]
    stated = read_stated(reader, schema, scene, authored, units)
    found |= {key.removeprefix("mujoco:"): values for key, values in stated.items()}
    reader.numbers(scene, "mjc:option:impratio", rule=POSITIVE)
    groups = reader.array(scene[0], "mjc:option:actuatorgroupdisable", int)
    if ((groups < 0) | (groups > 30)).any():
        reader.invalid(scene, "mjc:option:actuatorgroupdisable takes groups from 0 to 30")
    elif len(groups):
        found["disableactuator"] = np.array([sum(1 << group for group in set(groups.tolist()))])
    keyed = {f"mujoco:{name}": values for name, values in found.items() if given(values)[0]}
    return {key: schema.columns[key].convert(values, 1).tolist()[0] for key, values in keyed.items()}


def _flags(reader: Reader, scene: Arr) -> dict[str, int]:
    masks = {}
    for key, bits, sets in (("disable", mujoco.mjtDisableBit, False), ("enable", mujoco.mjtEnableBit, True)):
        names = {"mjc:flag:" + name.partition("_")[2].lower(): bit.value for name, bit in bits.__members__.items()}
        names.pop("mjc:flag:gravity", None)  # it went into the gravity vector
        stated = [bit for name, bit in names.items() if reader.flags(scene, name, not sets)[0] == sets]
        if stated:
            masks[f"mujoco:{key}flags"] = sum(stated)
    return masks
