"""Running MuJoCo's parser and compiler, with their errors and warnings turned into ours."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from kinestage.errors import UnsupportedPhysicsError, diagnose
from kinestage.formats.source import ModelText
from kinestage.mjmodel.compile.layout import SHAPE_SENSORS
from kinestage.mjmodel.compile.length_ranges import compile_spec
from kinestage.mjmodel.compile.messages import one_line, warnings_as_diagnostics
from kinestage.mjmodel.xml_text import unnest

MAX_DEPTH = 1020
"""The most bodies in one chain; MuJoCo's compiler stops a little beyond."""

COLOUR_ROLES = [int(mujoco.mjtTextureRole.mjTEXROLE_RGB), int(mujoco.mjtTextureRole.mjTEXROLE_RGBA)]
"""The layers of a material that give its colour."""

_FAILURES = (ValueError, mujoco.FatalError, mujoco.UnexpectedError)
_HINTS = {
    "mass and inertia of moving bodies": "Give the body a mass and an inertia, or a collider.",
    "Error opening file": "Relative paths start at the model's folder, then at the compiler's meshdir.",
}


def parse(source: ModelText, included: Mapping[Path, bytes], *, textured: bool = False) -> Any:
    """Return the `MjSpec` of a model, without what only a renderer needs. `included` has its other files in UTF-8.

    `textured` keeps the textures that give materials their colours.
    """
    files = {str(path): text for path, text in included.items() if text != path.read_bytes()}

    def store(text: bytes) -> str:
        name = f"kinestage-part-{len(files)}.xml"
        files[str(source.folder / name)] = text
        return name

    path = source.folder / store(unnest(source.text, store))
    with warnings_as_diagnostics(source.name):
        try:
            spec = mujoco.MjSpec.from_file(str(path), include=files)
        except _FAILURES as error:
            raise _translated(source, error) from None
    _drop_decoration(spec, textured)
    return spec


def compile_model(source: ModelText, spec: Any) -> Any:
    """Return the `MjModel` of a spec. A mesh that cannot be read is left out if it is only there to be seen.

    So is a sensor on something that the model lacks.
    """
    while True:
        with warnings_as_diagnostics(source.name):
            try:
                return compile_spec(spec)
            except _FAILURES as error:
                if not (_drop_unreadable_visual(source, spec, error) or _drop_blind_sensor(source, spec, error)):
                    raise _translated(source, error) from None


def _translated(source: ModelText, error: Exception) -> Exception:
    problem = one_line(error)
    problem = ". ".join([problem, *(hint for cause, hint in _HINTS.items() if cause in problem)])
    if "Error opening file" in problem:
        return FileNotFoundError(f"{source.name}: {problem}")
    if re.search(r"plugin \S+ not found|unrecognized plugin", problem):
        return UnsupportedPhysicsError(f"{source.name}: plugins are not supported: {problem}")
    return source.invalid(problem)


def _drop_decoration(spec: Any, textured: bool) -> None:
    """Blank textures and delete skins, so that their files stay shut. A built-in texture leaves its mean colour."""
    tints = {
        texture.name: texture.rgb1 if texture.builtin.name == "mjBUILTIN_FLAT" else (texture.rgb1 + texture.rgb2) / 2
        for texture in spec.textures
        if texture.builtin != mujoco.mjtBuiltin.mjBUILTIN_NONE
    }
    kept = set[str]()
    for material in spec.materials:
        layers = list(material.textures)
        material.rgba[:3] *= np.asarray(1.0 if textured else tints.get(layers[COLOUR_ROLES[0]], 1.0))
        material.textures = [name * (textured and role in COLOUR_ROLES) for role, name in enumerate(layers)]
        kept.update(filter(None, material.textures))
    # Deleting one takes time in proportion to the whole model.
    for texture in (each for each in spec.textures if (each.name or Path(each.file).stem) not in kept):
        texture.file, texture.content_type, texture.cubefiles = "", "", [""] * 6
        texture.type, texture.builtin = mujoco.mjtTexture.mjTEXTURE_SKYBOX, mujoco.mjtBuiltin.mjBUILTIN_FLAT
        texture.width, texture.height, texture.nchannel = 1, 1, 3
        texture.hflip, texture.vflip, texture.embed = False, False, mujoco.mjtEmbed.mjEMBED_TRUE
    for light in spec.lights:
        light.texture = ""
    for element in (*spec.tuples, *spec.numerics, *spec.skins):
        spec.delete(element)


def _drop_unreadable_visual(source: ModelText, spec: Any, error: Exception) -> bool:
    """Delete the mesh that an error is about, with its geoms, unless that would change the physics or a sensor."""
    message = str(error)
    meshes = [
        mesh
        for mesh in spec.meshes
        if mesh.file
        and (
            re.search(rf"['/]{re.escape(mesh.file)}'", message)
            or ("mesh" in message and f"Element name '{mesh.name}'" in message)
        )
    ]
    names = {mesh.name for mesh in meshes}
    geoms = [geom for geom in spec.geoms if geom.meshname in names]
    used = {name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)}
    used |= {name for sensor in spec.sensors for name in (sensor.objname, sensor.refname)}
    used |= {site.meshname for site in spec.sites}
    sensed = geoms and any(int(sensor.type) in SHAPE_SENSORS for sensor in spec.sensors)
    named = (names | {geom.name for geom in geoms}) & (used - {""})
    if not meshes or sensed or named or not all(_only_seen(spec, geom) for geom in geoms):
        return False
    for element in (*geoms, *meshes):
        spec.delete(element)
    diagnose("visual-skipped", f"{source.name}: a visual mesh is left out: {one_line(error)}")
    return True


def _drop_blind_sensor(source: ModelText, spec: Any, error: Exception) -> bool:
    """Delete the sensor that an error is about, if what it is to measure does not exist. It moves nothing."""
    found = re.search(r"unrecognized name '(.*)' of sensorized object\s+Element name '(.*?)'", str(error))
    blind = [sensor for sensor in spec.sensors if found and (sensor.objname, sensor.name) == found.groups()]
    if blind:
        spec.delete(blind[0])
        diagnose("sensor-skipped", f"{source.name}: a sensor is left out: {one_line(error)}")
    return bool(blind)


def _only_seen(spec: Any, geom: Any) -> bool:
    body, rule, (low, high) = geom.parent, spec.compiler.inertiafromgeom, spec.compiler.inertiagrouprange
    stated = body.explicitinertial and rule != mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_TRUE
    weightless = (geom.density if np.isnan(geom.mass) else geom.mass) == 0 or not low <= geom.group <= high
    adds_mass = not (stated or weightless or body.name == "world")
    return not (geom.contype or geom.conaffinity or geom.fluid_ellipsoid or adds_mass)
