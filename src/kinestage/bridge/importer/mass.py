"""Mass, centre of mass and inertia of each body, each taken from the body if it gives one, else from its colliders."""

from typing import Any

import mujoco
import numpy as np

from kinestage import spatial
from kinestage.bridge.attributes import OWN
from kinestage.bridge.importer import convex, meshes
from kinestage.bridge.importer.bodies import Bodies
from kinestage.bridge.importer.geometry import Geometry
from kinestage.bridge.importer.materials import materials_of
from kinestage.bridge.importer.meshes import Triangles
from kinestage.bridge.importer.reader import ANY, POSITIVE_OR_ZERO_FOR_UNSET, UNSET, Reader, Rule, filled, given
from kinestage.bridge.importer.shapes import Shapes
from kinestage.model.enums import GeoType
from kinestage.model.geometry import Mesh
from kinestage.model.inertia import DECISIONS, Flaw, at_least, repair_moments, tensor
from kinestage.model.mass import Masses, MassProperties, shape_mass
from kinestage.spatial import Arr

_CENTRE = Rule("finite", unset=-np.inf)
_AXES = Rule("a finite quaternion", unset=0)
_MESH_MODES = ("legacy", "convex", "exact", "shell")
_SPHERE = 0.4 * 0.1**2  # OpenUSD gives a body with no colliders the inertia of a ball 0.1 m in radius


def read_masses(
    reader: Reader,
    bodies: Bodies,
    shapes: Shapes,
    scene: Arr,
    density: float,
    carrier: Arr,
) -> dict[str, Arr]:
    """Return the mass columns of the bodies.

    Args:
        scene: The PhysicsScene's row, or no row.
        density: [kg/m³] where nothing gives one.
        carrier: (B,) as from `Joints.carriers`.
    """
    geometry = shapes.geometry
    own, axes, moments = _authored(reader, bodies, bodies.rows)
    from_geom = reader.tokens(scene, "mjc:compiler:inertiaFromGeom", "auto", ("auto", "true", "false"))
    owners = bodies.owner[geometry.rows]
    counted = shapes.collider & (geometry.kind != GeoType.NONE) & (owners >= 0) & ("false" not in from_geom)
    # To MuJoCo, a geom that does not collide still weighs.
    prims = reader.prims
    mujoco_scene = prims.with_schema("MjcSceneAPI")[scene].any()
    from_mujoco = prims.with_schema("MjcCollisionAPI")[geometry.holders] | mujoco_scene
    counted &= from_mujoco | reader.flags(geometry.holders, "physics:collisionEnabled", True)
    for low, high in zip(*(reader.numbers(scene, f"mjc:compiler:inertiaGroupRange:{end}") for end in ("min", "max"))):
        group = reader.numbers(geometry.rows, "mjc:group", 0)
        counted &= ~(group < low) & ~(group > high)
    if "true" in from_geom:
        for values in (*own, axes):
            values[owners[counted]] = UNSET
    counted &= ~np.append(given(own.mass) & given(own.com) & given(own.inertia), True)[owners]
    parts = _collider_masses(reader, bodies, geometry, np.flatnonzero(counted), density)
    total = parts.summed(owners[counted], len(bodies.rows))

    mass = filled(own.mass, total.mass)
    # A body may be a mere frame, unless it has to move and nothing that is welded to it has mass either.
    loaded = np.bincount(carrier + 1, mass, len(mass) + 1)[1:] > 0
    lacking = ((carrier == np.arange(len(mass))) & ~loaded & ~bodies.kinematic) | (given(own.inertia) & (mass == 0))
    text = f"the body has neither a mass nor a collider that weighs, and was given {reader.mass:g} kg"
    reader.note("default-mass", bodies.rows[lacking & ~reader.authored(bodies.rows, OWN + "body_mass")], text)
    mass[lacking] = reader.mass
    com = filled(own.com, total.com)
    per_kilogram = _divided(total.inertia_about(com), total.mass, _SPHERE * np.eye(3))
    inertia = filled(own.inertia, per_kilogram * mass[:, None, None])
    by_openusd = np.setdiff1d(owners[counted], owners[from_mujoco])
    mixed, completed = _half_stated(reader, bodies, by_openusd, per_kilogram * mass[:, None, None], moments)
    inertia[mixed] = completed
    axes[mixed] = UNSET
    mass, inertia = _apply_compiler(reader, scene, mass, inertia)

    small, _, large = np.linalg.eigvalsh(inertia).T
    reader.invalid(bodies.rows[small < -1e-6 * large], "newton:inertia is not positive definite")
    # As in MuJoCo, a lone collider lends the body its axes; fluid forces depend on them.
    lone = counted & (np.append(np.bincount(owners[counted], minlength=len(mass)), [0])[owners] == 1)
    lone &= ~np.append(given(own.inertia), True)[owners] & ~np.isin(owners, mixed)
    axes[owners[lone]] = geometry.pose[lone, 3:]
    return {
        "body_mass": mass,
        "body_com": com,
        "body_inertia": inertia,
        "body_lock_inertia": given(own.mass),
        "body_principal_axes": filled(axes, 0.0),
        "body_principal_inertia": filled(moments, 0.0),
    }


def _authored(reader: Reader, bodies: Bodies, rows: Arr) -> tuple[Masses, Arr, Arr]:
    """Return what MassAPI states, in each prim's rigid frame, and any principal axes and moments; else `UNSET`."""
    mass = reader.numbers(rows, "physics:mass", rule=POSITIVE_OR_ZERO_FOR_UNSET) * reader.mass
    stretch = bodies.stretch[rows]
    com = np.einsum("nij,nj->ni", stretch, reader.numbers(rows, "physics:centerOfMass", rule=_CENTRE, width=3))
    moments = reader.numbers(rows, "physics:diagonalInertia", rule=POSITIVE_OR_ZERO_FOR_UNSET, width=3) * reader.energy
    repaired, flaws = repair_moments(1.0, moments)
    rods = flaws == Flaw.ROD  # the solver deals with the other flaws
    reader.note("zero-moment-raised", rows[rods], DECISIONS[Flaw.ROD])
    moments[rods] = repaired[rods]
    axes = spatial.normalize(reader.numbers(rows, "physics:principalAxes", (0, 0, 0, 1), _AXES, width=4))
    inertia = tensor(spatial.quat_to_matrix(axes), moments)
    axes[~given(moments)] = UNSET
    for index in np.flatnonzero(reader.authored(rows, "newton:inertia")):
        entries = reader.array(rows[index], "newton:inertia")
        if len(entries) == 6:
            inertia[index], axes[index] = entries[[[0, 3, 4], [3, 1, 5], [4, 5, 2]]] * reader.energy, UNSET
        elif len(entries):
            reader.invalid(rows[[index]], f"newton:inertia has {len(entries)} entries; it needs xx, yy, zz, xy, xz, yz")
    signs = np.where(np.diagonal(stretch, axis1=1, axis2=2) < 0, -1, 1)
    axes[(signs < 0).any(axis=1)] = UNSET
    return Masses(mass, com, inertia * signs[:, None, :] * signs[:, :, None]), axes, moments


def _stated_axes(reader: Reader, bodies: Bodies, rows: Arr) -> Arr:
    """Return `physics:principalAxes` as (n, 3, 3) rotations in each prim's rigid frame, or `UNSET`."""
    axes = spatial.normalize(reader.numbers(rows, "physics:principalAxes", rule=_AXES, width=4))
    signs = np.where(np.diagonal(bodies.stretch[rows], axis1=1, axis2=2) < 0, -1, 1)
    return np.asarray(spatial.quat_to_matrix(axes) * signs[:, None, :] * signs[:, :, None])


def _half_stated(reader: Reader, bodies: Bodies, candidates: Arr, computed: Arr, moments: Arr) -> tuple[Arr, Arr]:
    """Return the bodies that state their principal moments or axes but not both, and their inertias.

    The other half is that of `computed`, the (B, 3, 3) inertias of the colliders.
    """
    rows = bodies.rows[candidates]
    axes = _stated_axes(reader, bodies, rows)
    half = (given(axes) != given(moments[candidates])) & ~reader.authored(rows, "newton:inertia")
    found = candidates[half]
    own_moments, own_axes = _nearest_principal_axes(computed[found])
    return found, tensor(filled(axes[half], own_axes), filled(moments[found], own_moments))


def _nearest_principal_axes(inertia: Arr) -> tuple[Arr, Arr]:
    """Return (n, 3) moments and (n, 3, 3) axes in OpenUSD's order, which Jacobi's method gives: the least turns."""
    axes, each = np.tile(np.eye(3), (len(inertia), 1, 1)), np.arange(len(inertia))
    for _ in range(12):
        local = axes.mT @ inertia @ axes
        about = np.abs(local[:, [1, 2, 0], [2, 0, 1]]).argmax(axis=1)
        i, j = (about + 1) % 3, (about + 2) % 3
        product, difference = local[each, i, j], local[each, i, i] - local[each, j, j]
        product[np.abs(product) < 1e-6 * np.trace(inertia, axis1=1, axis2=2)] = 0.0
        angle = np.arctan2(2 * product * np.where(difference < 0, -1, 1), np.abs(difference)) / 2
        axes = axes @ spatial.quat_to_matrix(spatial.quat_from_rotvec(np.eye(3)[about] * angle[:, None]))
    return np.diagonal(axes.mT @ inertia @ axes, axis1=1, axis2=2), axes


def _collider_masses(
    reader: Reader, bodies: Bodies, geometry: Geometry, indices: Arr, default_density: float
) -> Masses:
    """Return the colliders' masses in their bodies' frames."""
    rows = geometry.rows[indices]
    materials = materials_of(reader, rows)
    density = np.full(len(rows), UNSET)
    for sources in (rows, geometry.holders[indices], bodies.rows[bodies.owner[rows]], materials):
        stated = reader.numbers(sources[sources >= 0], "physics:density", rule=POSITIVE_OR_ZERO_FOR_UNSET)
        density[sources >= 0] = filled(density[sources >= 0], stated)
    density = filled(density * reader.mass / reader.length**3, default_density)

    unit = _unit_masses(reader, geometry, indices)
    own, turn = _authored(reader, bodies, rows)[0], _stated_axes(reader, bodies, rows)
    for values in (*own, turn):
        values[bodies.rows[bodies.owner[rows]] == rows] = UNSET  # on the body's own prim, these are the body's
    mass = filled(own.mass, np.where(_weightless(reader, rows), 0.0, unit.mass * density))
    mass = _share_container_masses(reader, bodies, rows, geometry.holders[indices], mass)
    pose, frame = geometry.pose[indices], bodies.local_pose(rows)
    inertia = _rotated(pose, _divided(unit.inertia, unit.mass, _SPHERE * np.eye(3)) * mass[:, None, None])
    # Axes that come without moments turn the shape's own inertia, and a stated centre moves it.
    turned = given(turn)
    turn = _rotated(frame[turned], turn[turned])
    inertia[turned] = turn @ inertia[turned] @ turn.mT
    shape = Masses(mass, spatial.transform_point(pose, unit.com), inertia)
    com = filled(spatial.transform_point(frame, own.com), shape.com)
    return Masses(mass, com, filled(_rotated(frame, own.inertia), shape.inertia_about(com)))


def _weightless(reader: Reader, rows: Arr) -> Arr:
    """Return which colliders are MuJoCo's geoms with a mass or density of zero. To UsdPhysics, zero means unset."""
    weightless = reader.prims.with_schema("MjcCollisionAPI")[rows]
    mass, density = (reader.numbers(rows[weightless], f"physics:{name}", rule=ANY) for name in ("mass", "density"))
    weightless[weightless] = filled(mass, density) == 0
    return np.asarray(weightless)


def _share_container_masses(reader: Reader, bodies: Bodies, rows: Arr, holders: Arr, mass: Arr) -> Arr:
    """Scale the masses of the geometry below each Xform with the collision schema to the total that it states."""
    lent = np.flatnonzero((holders != rows) & (holders != bodies.rows[bodies.owner[rows]]))
    stated = reader.numbers(holders[lent], "physics:mass", rule=POSITIVE_OR_ZERO_FOR_UNSET) * reader.mass
    total = np.bincount(holders[lent], mass[lent])[holders[lent]]
    mass[lent] *= filled(_divided(stated, total, 1.0), 1.0)
    return mass


def _unit_masses(reader: Reader, geometry: Geometry, indices: Arr) -> Masses:
    """Return the shapes' masses at unit density, in their own frames."""
    rows, holders = geometry.rows[indices], geometry.holders
    modes = reader.tokens(rows, "mjc:inertia", "legacy", _MESH_MODES)
    modes[~reader.prims.with_schema("MjcMeshCollisionAPI")[rows] & ~reader.authored(rows, "mjc:inertia")] = ""
    shell = reader.flags(rows, "mjc:shellinertia") | (modes == "shell")
    shell = reader.tokens(rows, "newton:massModel", np.where(shell, "shell", "solid"), ("solid", "shell")) == "shell"
    thickness = reader.numbers(rows, "newton:shellThickness", 0.0, Rule("positive", 0, unset=-np.inf)) * reader.length
    walls = np.where(shell, thickness, -1.0)
    hulls = reader.tokens(holders[indices], "physics:approximation", "") == "convexHull"

    cache: dict[Any, MassProperties] = {}
    found = []
    shapes = zip(geometry.kind[indices].tolist(), map(tuple, geometry.size[indices].tolist()), walls.tolist())
    for at, (index, (kind, size, wall)) in enumerate(zip(indices.tolist(), shapes)):
        mesh = geometry.meshes.get(index)
        key = (kind, size, wall) if mesh is None else (id(mesh), modes[at], hulls[at], wall)
        if key not in cache and mesh is None:
            cache[key] = _primitive(kind, size, wall, reader.length)
        elif key not in cache and mesh is not None:
            solid = convex.thickened_hull(mesh, None)[0] if meshes.is_flat(mesh.points) and wall < 0 else mesh
            cache[key] = _mesh(solid, modes[at], hulls[at], wall, reader.length)
        found.append(cache[key])
    mass, com, inertia = (np.array([each[part] for each in found], float) for part in range(3))
    return Masses(mass, com.reshape(-1, 3), inertia.reshape(-1, 3, 3))


def _primitive(kind: int, size: tuple[float, ...], wall: float, unit_length: float) -> MassProperties:
    """`wall` is negative for a solid. A shell with no thickness has its density per unit of area, as in MuJoCo."""
    if wall != 0:
        return shape_mass(kind, size, 1.0, thickness=wall if wall > 0 else None)
    thin = 1e-7 * min(extent for extent in size if extent > 0)
    return shape_mass(kind, size, unit_length / thin, thickness=thin)


def _mesh(mesh: Triangles, mujoco_mode: str, as_hull: bool, wall: float, unit_length: float) -> MassProperties:
    if wall < 0 and mujoco_mode == "legacy":
        return _legacy(mesh)
    mesh = meshes.surface(mesh)
    if wall < 0 and (mujoco_mode == "convex" or (as_hull and not mujoco_mode) or not meshes.is_solid(mesh)):
        mesh = meshes.hull(mesh.points)
    return shape_mass(GeoType.MESH, (1, 1, 1), 1.0, Mesh(*mesh), None if wall < 0 else wall or unit_length)


def _legacy(mesh: Triangles) -> MassProperties:
    """MuJoCo's default for meshes overcounts concave ones in its own way, so MuJoCo computes it."""
    spec, size = mujoco.MjSpec(), mesh.diameter()
    inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_LEGACY
    spec.add_mesh(name="mesh", uservert=mesh.points.ravel() / size, userface=mesh.faces.ravel(), inertia=inertia)
    spec.worldbody.add_body().add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname="mesh", density=1.0)
    body = spec.compile().body(1)
    principal = MassProperties(body.mass[0] * size**3, (0, 0, 0), np.diag(body.inertia * size**5).tolist())
    return principal.moved([*body.ipos * size, *np.roll(body.iquat, -1)])


def _apply_compiler(reader: Reader, scene: Arr, mass: Arr, inertia: Arr) -> tuple[Arr, Arr]:
    """Apply MuJoCo's bounds and total mass, which hold for the bodies of this stage alone."""
    least_mass, least_inertia, total = (
        reader.numbers(scene, f"mjc:compiler:{name}", 0.0).sum()
        for name in ("boundMass", "boundInertia", "setTotalMass")
    )
    mass = np.maximum(mass, least_mass * reader.mass)
    if least_inertia > 0:
        inertia = at_least(inertia, least_inertia * reader.energy)
    if reader.flags(scene, "mjc:compiler:balanceInertia").any():  # as MuJoCo's compiler does it
        moments = np.linalg.eigvalsh(inertia)
        unbalanced = moments[:, 0] + moments[:, 1] < moments[:, 2]
        inertia[unbalanced] = moments[unbalanced].mean(axis=1)[:, None, None] * np.eye(3)
    factor = total * reader.mass / mass.sum() if total > 0 and mass.any() else 1.0
    return mass * factor, inertia * factor


def _rotated(pose: Arr, inertia: Arr) -> Arr:
    rotation = spatial.quat_to_matrix(pose[:, 3:])
    return np.asarray(rotation @ inertia @ rotation.mT)


def _divided(values: Arr, mass: Arr, otherwise: Any) -> Arr:
    mass = mass.reshape(-1, *[1] * (values.ndim - 1))
    return np.asarray(np.where(mass > 0, values / np.where(mass > 0, mass, 1.0), otherwise))
