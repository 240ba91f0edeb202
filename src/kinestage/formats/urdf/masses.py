"""The mass of each link: what the file states, filled in from its colliders, in a form that MuJoCo can simulate."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from kinestage import spatial
from kinestage.errors import diagnose
from kinestage.formats.compiler import compile_model
from kinestage.formats.reader.context import poses
from kinestage.formats.source import ModelText
from kinestage.formats.urdf.robot import WORLD, Inertial, LinkShape, MeshFile, Robot, UrdfLink
from kinestage.model.builder import CoreBuilder
from kinestage.model.enums import GeoType
from kinestage.model.geometry import Mesh, is_closed
from kinestage.model.inertia import DECISIONS, POINT_MOMENT, PROBLEMS, Flaw, principal, repair_moments
from kinestage.model.mass import MassProperties, shape_mass

_TOKEN_MASS = 1e-6  # kg
_NO_VOLUME = 1e-9  # of the cube around a mesh
_NO_MASS = MassProperties(0.0, (0.0, 0.0, 0.0), ((0.0, 0.0, 0.0),) * 3)


@dataclass
class LinkMass:
    """A mass [kg], the pose of its centre and principal axes in the link's frame, and its moments [kg·m²]."""

    mass: float
    pose: Sequence[float]
    moments: Sequence[float]


def link_masses(
    source: ModelText, robot: Robot, builder: CoreBuilder, compiler: Any, *, roots_move: bool
) -> dict[str, LinkMass]:
    """Return each link's mass, such that every joint has a solid to move. `compiler` is the spec's."""
    scales = _Scales(source, builder.default_shape_cfg.density)
    links = [link for link in robot.links.values() if link.name != WORLD]
    if compiler.inertiafromgeom == mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_TRUE:
        for link in links:
            link.inertial = Inertial() if link.colliders else link.inertial
    states_masses = any(link.inertial.mass or link.inertial.density for link in links)
    bare = [link for link in links if link.inertial[1:] == (None,) * 3 and (states_masses or not link.colliders)]
    for link in bare:
        link.inertial = Inertial(mass=0.0, entries=(0.0,) * 6)
    masses = {link.name: scales.weigh(link, link.inertial) for link in links}
    if not compiler.balanceinertia:  # which asks for MuJoCo's own rule
        _balance(source, masses, allowed=builder.balance_inertia)
    if not (compiler.boundmass and compiler.boundinertia):
        _load_joints(scales, robot, masses, roots_move)
    return masses


class _Scales:
    """Weighs shapes, each mesh once."""

    def __init__(self, source: ModelText, density: float) -> None:
        self.source, self.density = source, density
        self._meshes: dict[tuple[MeshFile, tuple[float, ...]], MassProperties] = {}

    def weigh(self, link: UrdfLink, inertial: Inertial) -> LinkMass:
        """Return a link's mass. What `inertial` leaves out comes from the colliders, or else the visuals."""
        pose, mass, density, entries = inertial
        if mass is not None and entries is not None:
            return _principal(mass, pose or spatial.IDENTITY, entries)
        parts = (self._solid(link, shape) for shape in link.colliders or link.shapes)
        solid = functools.reduce(MassProperties.plus, parts, _NO_MASS)
        # URDF puts a stated mass at the link's origin, unless it says where.
        centre = pose[:3] if pose else solid.com if mass is None else (0.0, 0.0, 0.0)
        mass = solid.mass * (self.density if density is None else density) if mass is None else mass
        if entries is not None:
            return _principal(mass, pose or (*centre, *spatial.IDENTITY.q), entries)
        inertia = np.multiply(solid.inertia, mass / solid.mass if solid.mass else 0.0)
        return _principal(mass, (*centre, *spatial.IDENTITY.q), inertia.ravel()[[0, 4, 8, 1, 2, 5]].tolist())

    def _solid(self, link: UrdfLink, shape: LinkShape) -> MassProperties:
        """Return a shape's mass at unit density, in the link's frame."""
        if shape.mesh is None:
            return shape_mass(shape.kind, shape.scale, 1.0).moved(shape.pose)
        key = shape.mesh, tuple(shape.scale)
        if key not in self._meshes:
            mesh, pose = self._compiled({shape.mesh.name: shape.mesh.data}, file=shape.mesh.name, scale=shape.scale)
            solid = shape_mass(GeoType.MESH, (1, 1, 1), 1.0, mesh)
            if solid.mass <= _NO_VOLUME * np.ptp(mesh.vertices) ** 3 or not is_closed(mesh.vertices, mesh.triangles):
                _report(self.source, link.name, f"the mesh {shape.filename!r} is not closed; weighing its convex hull")
                hull, hull_pose = self._compiled({}, uservert=mesh.vertices.ravel())
                solid = shape_mass(GeoType.MESH, (1, 1, 1), 1.0, hull).moved(hull_pose)
            self._meshes[key] = solid.moved(pose)
        return self._meshes[key].moved(shape.pose)

    def _compiled(self, files: dict[str, bytes], **attributes: Any) -> tuple[Mesh, list[float]]:
        """Return a mesh as MuJoCo reads it, or the hull of bare vertices, and the pose that puts it back in place."""
        spec = mujoco.MjSpec()
        spec.assets = files
        mesh = spec.add_mesh(name=next(iter(files), "hull"), **attributes)
        mesh.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname=mesh.name)
        mj = compile_model(self.source, spec)
        return Mesh(mj.mesh_vert, mj.mesh_face), poses(mj.mesh_pos, mj.mesh_quat)[0].tolist()


def _principal(mass: float, pose: Sequence[float], entries: Sequence[float]) -> LinkMass:
    xx, yy, zz, xy, xz, yz = entries
    if not (xy or xz or yz):
        return LinkMass(mass, pose, (max(xx, 0.0), max(yy, 0.0), max(zz, 0.0)))
    axes, moments = principal(np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]]))
    turn = spatial.qmul(pose[3:], spatial.quat_from_matrix(axes).tolist())
    return LinkMass(mass, (*pose[:3], *turn), moments.tolist())


def _report(source: ModelText, link: str, decision: str) -> None:
    diagnose("inertia-corrected", f"{source.name}: link {link!r}: {decision}")


def _balance(source: ModelText, masses: dict[str, LinkMass], *, allowed: bool) -> None:
    moments = np.reshape([each.moments for each in masses.values()], (-1, 3))
    moments, flaws = repair_moments(0.0, moments)
    for (name, each), repaired, flaw in zip(masses.items(), np.maximum(moments, 0.0).tolist(), flaws.tolist()):
        if flaw and not allowed:
            raise source.invalid(f"link {name!r}: {PROBLEMS[Flaw.IMPOSSIBLE]}")
        if flaw:
            _report(source, name, DECISIONS[Flaw.IMPOSSIBLE])
        each.moments = repaired


def _load_joints(scales: _Scales, robot: Robot, masses: dict[str, LinkMass], roots_move: bool) -> None:
    """Give each rigid group that moves a link with both mass and inertia."""
    head, groups = {WORLD: WORLD}, defaultdict(list)
    for name in masses:
        joint = robot.carriers.get(name)
        is_root = joint is None or joint.parent == WORLD
        moves = bool(joint and joint.motions) or (is_root and roots_move)
        head[name] = name if moves else head[joint.parent] if joint else WORLD
        groups[head[name]].append(robot.links[name])
    groups.pop(WORLD, None)

    carried: dict[str, float] = {}  # the stated mass [kg] beyond each group's joints
    for name, links in reversed(groups.items()):
        if joint := robot.carriers.get(name):
            own = sum(masses[link.name].mass for link in links)
            carried[head[joint.parent]] = carried.get(head[joint.parent], 0.0) + carried.get(name, 0.0) + own
    for name, links in groups.items():
        if not any(masses[link.name].mass and min(masses[link.name].moments) >= POINT_MOMENT for link in links):
            _make_solid(scales, links, masses, carried.get(name))


def _make_solid(scales: _Scales, links: list[UrdfLink], masses: dict[str, LinkMass], carried: float | None) -> None:
    """Change as little as lets a rigid group move. `carried` is None at the end of a chain."""
    source = scales.source
    shaped = [link for link in links if link.colliders] or [link for link in links if link.shapes]
    if weighty := [link for link in links if masses[link.name].mass]:
        for link in weighty:
            _give_inertia(scales, link, masses)
    elif shaped and scales.density and not carried:
        for link in shaped:
            masses[link.name] = scales.weigh(link, Inertial())
            _report(source, link.name, "it moves, but states no mass; using that of its shapes")
    elif carried is not None:
        token = masses[links[0].name]
        token.mass, token.moments = _TOKEN_MASS, [max(moment, POINT_MOMENT) for moment in token.moments]
        _report(source, links[0].name, f"it lies between two joints and has no mass; using {_TOKEN_MASS:g} kg")
    else:
        raise source.invalid(
            f"link {links[0].name!r} moves, but has no mass; give it an <inertial> or a <collision>, "
            "or set builder.bound_mass and builder.bound_inertia"
        )


def _give_inertia(scales: _Scales, link: UrdfLink, masses: dict[str, LinkMass]) -> None:
    own = masses[link.name]
    moments, flaw = repair_moments(own.mass, np.array(own.moments))
    if flaw == Flaw.POINT and link.colliders:
        shaped = scales.weigh(link, Inertial(own.pose, own.mass))
        if min(shaped.moments) >= POINT_MOMENT:
            masses[link.name] = shaped
            return _report(scales.source, link.name, f"{PROBLEMS[Flaw.POINT]}; using the shape of its colliders")
    own.moments = moments.tolist()
    if flaw:
        _report(scales.source, link.name, DECISIONS[Flaw(int(flaw))])
