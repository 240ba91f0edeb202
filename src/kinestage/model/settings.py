"""Scene-wide settings, and what happens to them when scenes meet in one builder."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kinestage import spatial
from kinestage.errors import InvalidPhysicsError, diagnose
from kinestage.model.enums import Axis
from kinestage.model.schema import Schema
from kinestage.spatial import IDENTITY, Transform

GRAVITY = "world_gravity"
_MUST_AGREE = ("mujoco:timestep", "mujoco:integrator")


@dataclass
class Settings:
    """The up axis, and values of the columns that apply once or per world.

    Attributes:
        values: By column key. A key that is absent has its default.
        authored: Keys that a file or a user stated, as opposed to a format's defaults.
        chosen: Keys, and "up_axis", that the user set on this builder. They beat any scene's.
        adopted: Whether a scene has given its settings already.
    """

    up_axis: Axis = Axis.Z
    values: dict[str, Any] = field(default_factory=dict)
    authored: set[str] = field(default_factory=set)
    chosen: set[str] = field(default_factory=set)
    adopted: bool = False

    def get(self, key: str, schema: Schema) -> Any:
        """Return the value in force."""
        if key in self.values:
            return self.values[key]
        if key == GRAVITY:
            return tuple(0.0 - 9.81 * part for part in self.up_axis.to_vector())
        return schema.columns[key].default

    def takes_up_axis(self, *, empty: bool) -> bool:
        """Return whether the next scene brings its up axis, instead of being turned to this one."""
        return empty and not self.adopted and "up_axis" not in self.chosen

    def choose(self, key: str, value: Any) -> None:
        """Set a value on the user's word."""
        self.values[key] = value
        self.authored.add(key)
        self.chosen.add(key)


def up_axis_turn(source: Axis, target: Axis) -> Transform:
    """Return the rotation that stands a scene with up axis `source` upright in one with up axis `target`."""
    if source == target:
        return IDENTITY
    return spatial.transform(q=spatial.quat_between(source.to_vector(), target.to_vector()))


def _agree(a: Any, b: Any) -> bool:
    return a is b or np.allclose(a, b, rtol=1e-6, atol=0)  # a scene is often added thousands of times


def meet(
    own: Settings, scene: Settings, schema: Schema, *, empty: bool, new_world: bool, first_world: bool
) -> tuple[Settings, Transform, dict[str, Any]]:
    """Work out a builder's settings after a scene joins it. Neither input changes.

    Returns:
        The new settings, the rotation that the scene needs, and the values for a new world that the scene fills.
    """
    result = replace(own, values=dict(own.values), authored=set(own.authored))
    if own.takes_up_axis(empty=empty):
        result.up_axis = scene.up_axis
    turn = up_axis_turn(scene.up_axis, result.up_axis)
    offered = {}
    for key in (scene.values.keys() | own.values.keys()) - own.chosen:
        value = scene.get(key, schema)
        if turn is not IDENTITY and schema.columns[key].directed:
            value = tuple(np.round(spatial.rotate(turn.q, value), 14).tolist())
        offered[key] = value
    per_world = {key: value for key, value in offered.items() if new_world and schema.columns[key].table == "world"}
    if not own.adopted:
        result.values.update({key: offered[key] for key in offered if first_world or key not in per_world})
        result.authored |= scene.authored
        result.adopted = bool(scene.values) or new_world
        return result, turn, per_world

    differing = {
        key: f"{key.rpartition(':')[2].removeprefix('world_')} {offered[key]} (in force: {own.get(key, schema)})"
        for key in sorted((offered.keys() & scene.values.keys()) - per_world.keys())
        if not _agree(offered[key], own.get(key, schema))
    }
    for key in _MUST_AGREE:
        if key in differing and key in own.authored and key in scene.authored:
            name = key.rpartition(":")[2]
            raise InvalidPhysicsError(
                f"this scene and an earlier one ask for different settings: {differing[key]}. "
                f"Choose one with ModelBuilder({name}=...)."
            )
    agreed = (offered.keys() & scene.values.keys()) - per_world.keys() - differing.keys()
    result.values = {key: own.get(key, schema) for key in agreed} | result.values  # no adviser may change them now
    if differing:
        diagnose("scene-settings-ignored", "the first scene's settings stay; ignored: " + ", ".join(differing.values()))
    return result, turn, per_world
