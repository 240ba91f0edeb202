"""The constants that MuJoCo derives from the rest of a model, as `mj_setConst` does, as far as a step reads them."""

from collections.abc import Collection, Iterable
from functools import reduce

import mujoco
import numpy as np
from mujoco import mjtEq, mjtGeom, mjtObj, mjtTendon, mjtTrn, mjtWrap

from kinestage.fused.physics.actuation.transmission import transmission
from kinestage.fused.physics.algebra import MINVAL, ZERO3, Vec, norm, quat_conj, quat_mul, vec, zeros
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.model import FieldLookup, TracedModel, idle_constants
from kinestage.fused.physics.smooth.added_mass import added_mass
from kinestage.fused.physics.smooth.fluid import semi_axes
from kinestage.fused.physics.smooth.inertia import Motions, mass_matrix
from kinestage.fused.physics.smooth.kinematics import BALL, FREE, com_pos, kinematics
from kinestage.fused.physics.smooth.linalg import System
from kinestage.fused.physics.smooth.mobility import Mobility
from kinestage.fused.physics.smooth.tendon import tendon
from kinestage.fused.physics.untraced import Untraced
from kinestage.jit import Buffer, Int, Kind, Lookup, Real, equal, loop, maximum, stage, total, where

_POSES = frozenset({"qpos0", "body_pos", "body_quat", "jnt_pos"})
_INERTIAS = _POSES | {"jnt_axis", "body_ipos", "body_iquat", "body_mass", "body_inertia", "dof_armature"}
_SLIDES_ONLY = 2  # in body_simple, which has no enum


def derived_fields(mj_model: mujoco.MjModel, varying: Collection[str]) -> frozenset[str]:
    """Return the derived fields that must be per-world when the fields in `varying` are.

    The result is the same whether or not `varying` has them already.
    """
    affected = (name for name, inputs in _inputs(mj_model, varying).items() if not inputs.isdisjoint(varying))
    return frozenset(affected) - idle_constants(mj_model)


def _inputs(model: mujoco.MjModel, varying: Collection[str]) -> dict[str, frozenset[str]]:
    """What each derived field depends on in this model."""

    def only(condition: int | np.ndarray, names: Iterable[str]) -> frozenset[str]:
        return frozenset(names if np.any(condition) else ())

    def among(values: np.ndarray, *members: int) -> np.ndarray:
        return np.isin(values, [int(member) for member in members])

    def nonzero(name: str) -> np.ndarray:
        return np.asarray((getattr(model, name) != 0) | (name in varying))

    paths = only(model.ntendon, {"qpos0", "wrap_prm"})
    paths |= only(among(model.tendon_type, mjtTendon.mjTENDON_SPATIAL), _POSES | {"site_pos"})
    wraps = among(model.wrap_type, mjtWrap.mjWRAP_SPHERE, mjtWrap.mjWRAP_CYLINDER)
    paths |= only(wraps, {"geom_pos", "geom_quat", "geom_size"})

    on_tendon, rotors = among(model.actuator_trntype, mjtTrn.mjTRN_TENDON), nonzero("actuator_armature")
    mass = _INERTIAS | only(rotors, {"actuator_armature", "actuator_gear"})
    mass |= only(nonzero("tendon_armature"), paths | {"tendon_armature"}) | only(rotors & on_tendon, paths)

    on_sites = among(model.actuator_trntype, mjtTrn.mjTRN_SITE, mjtTrn.mjTRN_SLIDERCRANK, mjtTrn.mjTRN_SO3)
    moments = only(on_tendon, paths) | only(on_sites, {"site_pos", "site_quat", "actuator_cranklength"})

    connects, welds = (
        among(model.eq_type, kind) & among(model.eq_objtype, mjtObj.mjOBJ_BODY)
        for kind in (mjtEq.mjEQ_CONNECT, mjtEq.mjEQ_WELD)
    )
    return {
        "body_subtreemass": frozenset({"body_mass"}),
        "geom_rbound": frozenset({"geom_size", "geom_dataid"}),
        "geom_aabb": frozenset({"geom_size", "geom_dataid"}),
        "geom_fluid": only(model.geom_fluid[:, 0] > 0, {"geom_size", "geom_fluid"}),
        "eq_data": only(connects | (welds & nonzero("eq_data")[:, 11]), _POSES | {"eq_data"}),
        "tendon_length0": paths,
        "body_invweight0": only(model.nv, mass),
        "dof_invweight0": only(model.nv, mass),
        "tendon_invweight0": only(model.nv and model.ntendon, mass | paths),
        "actuator_acc0": only(model.nv, mass | moments | {"actuator_gear"}),
    }


def derive_constants(m: TracedModel, untraced: Untraced, system: System) -> dict[str, Buffer]:
    """Return the flat values of each field of `derived_fields`. No derived value is read from `m`.

    `eq_data`, `geom_fluid` and the bounds of meshes mix inputs with derived entries; those are returned as they are.

    Args:
        m: The model.
        untraced: For tendons with a wrapping chain.
        system: Room for the mass matrix. What it held is lost.
    """
    wanted = set(derived_fields(m.mj_model, m.varying))
    with stage("shape_constants"):
        found = {"body_subtreemass": _subtree_masses(m)}
        bounds = _bounds(m) if "geom_aabb" in wanted else {}
        wanted -= bounds.keys()
        if "geom_fluid" in wanted:
            found["geom_fluid"] = _fluid(m)
    m = m.replaced(body_subtreemass=Vec(found["body_subtreemass"]))
    if wanted - found.keys():
        with stage("pose_constants"):
            d = _posed(m, m.qpos0[:], untraced)
            found["tendon_length0"] = d.ten_length
            if "eq_data" in wanted:
                found["eq_data"] = _flat(_equality_data(m, d, e) for e in range(m.neq))
    if wanted - found.keys():
        found |= _inertial_constants(m, d, system, wanted)
    return {name: Buffer.of(found[name]) for name in sorted(wanted)} | bounds


def _flat(rows: Iterable[Iterable[Real]]) -> list[Real]:
    return [entry for row in rows for entry in row]


def _subtree_masses(m: TracedModel) -> list[Real]:
    masses = list(m.body_mass[:])
    for body in reversed(range(1, m.nbody)):
        masses[m.body_parentid[body]] += masses[body]
    return masses


def _bounds(m: TracedModel) -> dict[str, Buffer]:
    """`geom_rbound` and `geom_aabb`, in a loop for each type, as there may be thousands of geoms."""
    radii, boxes = Buffer(m.ngeom), Buffer(6 * m.ngeom)
    for kind in set(m.geom_type):
        geoms = Lookup(np.flatnonzero(m.mj_model.geom_type == kind).tolist(), Kind.INT)
        for index in loop(len(geoms.values)):
            radius, *box = _geom_bounds(m, kind, geoms[index])
            radii[geoms[index]] = radius
            boxes.write(box, 6 * geoms[index])
    return {"geom_rbound": radii, "geom_aabb": boxes}


def _geom_bounds(m: TracedModel, kind: int, geom: Int) -> Vec:
    """The radius of a geom's bounding sphere, then the centre and the half-sizes of its bounding box."""
    half = semi_axes(kind, m.gather("geom_size", geom))
    if kind in (mjtGeom.mjGEOM_SPHERE, mjtGeom.mjGEOM_CAPSULE):
        return vec(half[2], *ZERO3, *half)
    if kind == mjtGeom.mjGEOM_ELLIPSOID:
        return vec(reduce(maximum, half), *ZERO3, *half)
    if kind in (mjtGeom.mjGEOM_CYLINDER, mjtGeom.mjGEOM_BOX):
        return vec(norm(half if kind == mjtGeom.mjGEOM_BOX else half[1:]), *ZERO3, *half)
    return vec(m.gather("geom_rbound", geom), *m.gather("geom_aabb", geom))  # whatever its size


def _fluid(m: TracedModel) -> list[Real]:
    """`geom_fluid`: six coefficients, then the added mass and inertia."""
    ellipsoids = np.flatnonzero(m.mj_model.geom_fluid[:, 0] > 0).tolist()
    radii = FieldLookup({geom: semi_axes(m.geom_type[geom], m.geom_size[geom]) for geom in ellipsoids}, ellipsoids)
    added = Buffer(6 * len(ellipsoids))
    for i in loop(len(ellipsoids)):
        added.write(added_mass(radii[i]), 6 * i)
    of_geom = {geom: added.read(6, 6 * i) for i, geom in enumerate(ellipsoids)}
    return _flat((*m.geom_fluid[geom][:6], *of_geom.get(geom, zeros(6))) for geom in range(m.ngeom))


def _posed(m: TracedModel, qpos: Vec, untraced: Untraced) -> Data:
    """The frames and the tendons at rest, with mocap bodies where the model puts them."""
    mocap = sorted((body for body in range(m.nbody) if m.body_mocapid[body] >= 0), key=m.body_mocapid.__getitem__)
    d = Data(qpos, zeros(m.nv), [m.body_pos[body] for body in mocap], [m.body_quat[body] for body in mocap])
    kinematics(m, d)
    com_pos(m, d)
    tendon(m, d, untraced.solve_chains(m, d))
    return d


def _equality_data(m: TracedModel, d: Data, e: int) -> Vec:
    """A row of `eq_data`, such that a connect between bodies holds at `qpos0`, and a weld too if entry 11 asks."""
    first, second, data = m.eq_obj1id[e], m.eq_obj2id[e], m.eq_data[e]

    def anchor(given_in: int, wanted_in: int) -> Vec:
        return Vec(d.xmat[wanted_in].T @ (d.xpos[given_in] + d.xmat[given_in] @ data[:3] - d.xpos[wanted_in]))

    if m.eq_objtype[e] == mjtObj.mjOBJ_BODY and m.eq_type[e] == mjtEq.mjEQ_CONNECT:
        return vec(*data[:3], *anchor(first, second), *data[6:])
    if m.eq_objtype[e] == mjtObj.mjOBJ_BODY and m.eq_type[e] == mjtEq.mjEQ_WELD:
        pose = vec(*anchor(second, first), *quat_mul(quat_conj(d.xquat[first]), d.xquat[second]))
        return vec(*data[:3], *where(equal(data[11], 0.0), data[3:10], pose), *data[10:])
    return Vec(data)


def _inertial_constants(m: TracedModel, d: Data, system: System, wanted: set[str]) -> dict[str, list[Real]]:
    with stage("mass_matrix"):
        motions = Motions(d, system.tiling)
        mass_matrix(m, d, system, motions)
    found: dict[str, list[Real]] = {}
    with stage("inverse_weights"):
        mobility = Mobility(m, system)
        if "body_invweight0" in wanted:
            found |= _inverse_weights(
                m, mobility.of_bodies(d, motions), mobility.along([{i: 1.0} for i in range(m.nv)])
            )
        if "tendon_invweight0" in wanted:
            found["tendon_invweight0"] = mobility.along(d.ten_J)
    if "actuator_acc0" in wanted:
        with stage("actuator_constants"):
            transmission(m, d)
            found["actuator_acc0"] = mobility.accelerations(d.actuator_moment)
    return found


def _inverse_weights(m: TracedModel, bodies: list[Vec], dofs: list[Real]) -> dict[str, list[Real]]:
    """Apply MuJoCo's conventions to the mobilities of the bodies and the DOFs."""
    for kind, first in zip(m.jnt_type, m.jnt_dofadr):
        for start in {FREE: (first, first + 3), BALL: (first,)}.get(kind, ()):
            dofs[start : start + 3] = [total(dofs[start : start + 3]) / 3] * 3
    for body in range(m.nbody):
        if m.body_simple[body] == _SLIDES_ONLY:  # its armature, and the axes along which it cannot move, are ignored
            bodies[body] = vec(1 / maximum(MINVAL, m.body_mass[body]), 0.0)
            for dof in m.body_dofs(body):
                dofs[dof] = bodies[body][0]
    return {"body_invweight0": _flat(bodies), "dof_invweight0": dofs}
