"""Writing a robot into an `MjSpec`, which MuJoCo compiles as it does an MJCF model."""

import xml.etree.ElementTree as ET
from collections.abc import Sequence
from typing import Any

import mujoco

from kinestage import spatial
from kinestage.formats.compiler import parse
from kinestage.formats.source import ModelText
from kinestage.formats.urdf.masses import LinkMass
from kinestage.formats.urdf.robot import WORLD, MeshFile, Robot, UrdfLink
from kinestage.mjmodel.compile.spec import GEOM_TYPES, unique_names
from kinestage.model.builder import CoreBuilder
from kinestage.model.inertia import without_excess

_VISUAL = {"contype": 0, "conaffinity": 0, "group": 1}


def empty_spec(source: ModelText, settings: ET.Element, builder: CoreBuilder) -> Any:
    """Return a spec with no bodies, and with the settings of a file's `<mujoco>`."""
    robot = ET.Element("robot", name="robot")
    robot.extend((settings, ET.Element("link", name=WORLD)))
    spec = parse(source._replace(text=ET.tostring(robot)), {})
    compiler = spec.compiler
    compiler.discardvisual = compiler.fusestatic = spec.strippath = False
    compiler.meshdir = ""
    compiler.boundmass = max(compiler.boundmass, builder.bound_mass or 0.0)
    compiler.boundinertia = max(compiler.boundinertia, builder.bound_inertia or 0.0)
    return spec


def write_robot(spec: Any, robot: Robot, masses: dict[str, LinkMass]) -> list[tuple[UrdfLink, Any]]:
    """Add the bodies, their motions and their shapes, and return the colliding geoms with their links."""
    spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE
    bodies = {WORLD: spec.worldbody}
    for name, own in masses.items():
        joint = robot.carriers.get(name)
        parent, frame = (bodies[joint.parent], joint.pose) if joint else (spec.worldbody, spatial.IDENTITY)
        body = bodies[name] = parent.add_body(name=name, pos=frame[:3], quat=_wxyz(frame))
        body.explicitinertial, body.mass, body.ipos, body.iquat = True, own.mass, own.pose[:3], _wxyz(own.pose)
        body.inertia = own.moments if spec.compiler.balanceinertia else without_excess(own.moments)
        for motion in joint.motions if joint else ():
            body.add_joint(name=motion.name, type=int(motion.kind), axis=motion.axis)
    return _write_shapes(spec, robot, bodies)


def _write_shapes(spec: Any, robot: Robot, bodies: dict[str, Any]) -> list[tuple[UrdfLink, Any]]:
    shapes = ((link, shape) for link in robot.links.values() for shape in link.shapes)
    parts = [(link, shape, piece) for link, shape in shapes for piece in shape.pieces or (None,)]
    # URDF lets shapes share a name, and MuJoCo does not.
    names = iter(unique_names([shape.name for _, shape, _ in parts if shape.name], "geom"))
    meshes: dict[tuple[MeshFile, tuple[float, ...]], str] = {}
    colliders = []
    for link, shape, piece in parts:
        attributes: dict[str, Any] = {"name": shape.name and next(names), "rgba": shape.rgba}
        if piece is None:
            attributes["size"] = shape.scale
        else:
            attributes["meshname"] = meshes.setdefault((piece, tuple(shape.scale)), f"{piece.name}-{len(meshes)}")
        attributes |= {} if shape.collides else _VISUAL
        add_geom = bodies[link.name].add_geom
        geom = add_geom(type=GEOM_TYPES[shape.kind], pos=shape.pose[:3], quat=_wxyz(shape.pose), **attributes)
        if shape.collides:
            colliders.append((link, geom))
    for (piece, scale), name in meshes.items():  # a shell also compiles when it encloses no volume
        spec.add_mesh(name=name, file=piece.name, scale=scale, inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL)
    spec.assets = dict(piece for piece, _ in meshes)
    return colliders


def _wxyz(pose: Sequence[float]) -> tuple[float, ...]:
    return pose[6], pose[3], pose[4], pose[5]
