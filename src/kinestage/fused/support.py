"""The one gate that decides whether the fused backend can run a model.

It works from lists of what is allowed. Whatever a later MuJoCo adds is on none of them, and so is refused.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

from kinestage.fused.abi import interface_mismatch
from kinestage.fused.physics.actuation.servo import controller_states
from kinestage.fused.physics.collision.pairs import dynamic_pairs
from kinestage.fused.physics.collision.primitives import HFIELD, MESH
from kinestage.fused.physics.collision.scenery import scenery_classes
from kinestage.fused.physics.collision.speculative import is_speculative
from kinestage.fused.physics.model import TracedModel
from kinestage.fused.physics.sensors.contact import ContactForm, Sides
from kinestage.fused.physics.sensors.distance import DISTANCE_SENSORS, members
from kinestage.fused.physics.smooth.tendon import ON_JOINT
from kinestage.fused.physics.smooth.tiling import MAX_TILES, Tiling


def _fields(**groups: str) -> frozenset[str]:
    """Field names from `prefix="suffix suffix"`; the group `bare` has no prefix."""
    prefixes = {"bare": "", "opt": "opt.", "stat": "stat."}
    return frozenset(prefixes.get(key, f"{key}_") + name for key, names in groups.items() for name in names.split())


# Simulated, and free to differ between worlds.
PER_WORLD = _fields(
    bare="qpos0 qpos_spring",
    opt="impratio tolerance ls_tolerance noslip_tolerance gravity wind magnetic density viscosity",
    stat="meaninertia",
    body="pos quat ipos iquat mass subtreemass inertia invweight0 gravcomp",
    jnt="solref solimp pos axis stiffness stiffnesspoly range actfrcrange margin",
    dof="solref solimp frictionloss armature damping dampingpoly invweight0 M0",
    geom="dataid solref solimp size aabb rbound pos quat friction margin gap fluid adhesion surfacevel",
    site="size pos quat",
    cam="pos quat fovy sensorsize intrinsic",
    pair="solref solreffriction solimp margin gap friction adhesion",
    eq="solref solimp data",
    tendon="solref_lim solimp_lim solref_fri solimp_fri range actfrcrange margin stiffness stiffnesspoly damping"
    " dampingpoly armature frictionloss lengthspring length0 invweight0",
    wrap="prm",
    actuator="cranklength dynprm gainprm biasprm actrange damping dampingpoly armature forcerange ctrlrange gear"
    " acc0 lengthrange delay",
    sensor="cutoff delay interval",
)

# Simulated, but compiled into the kernel, so the same in every world.
_SHARED = _fields(
    bare="nq nv nu nactuator nout na nbody njnt ntree ngeom nsite nmocap npair nexclude neq ntendon nwrap nsensor"
    " nsensordata nhistory",
    opt="timestep integrator cone solver iterations ls_iterations noslip_iterations disableflags enableflags "
    "disableactuator ccd_tolerance ccd_iterations fricmix solmix",
    body="parentid rootid weldid mocapid jntnum jntadr dofnum dofadr treeid geomnum geomadr",
    jnt="type qposadr dofadr bodyid limited actfrclimited actgravcomp",
    dof="bodyid jntid parentid treeid simplenum",
    geom="type contype conaffinity condim bodyid priority",
    site="type bodyid",
    cam="bodyid projection resolution",
    pair="dim geom1 geom2 signature",
    exclude="signature",
    eq="type obj1id obj2id objtype",
    tendon="type adr num limited actfrclimited",
    wrap="type objid",
    actuator="trntype dyntype gaintype biastype ctrladr ctrlnum ctrlspec outadr outnum actadr actnum trnid actlimited"
    " actearly group forcelimited ctrllimited history historyadr",
    sensor="type datatype needstage objtype objid reftype refid dim adr intprm history historyadr",
)
# Shapes that MuJoCo's own narrow phase reads from the one model.
_SHARED_FAMILIES = ("mesh_", "nmesh", "hfield_", "nhfield")

# No effect on a step of an accepted model: looks, names, user data, initial state, and MuJoCo's own bookkeeping.
_INERT = _fields(
    bare="opt stat vis signature paths npaths nM nB nC nD nJfe nJmom nJten nJtenslip nefmCvert nemax njmax nconmax"
    " narena nbuffer ngravcomp npolygonmax npluginattr npluginstate efmC_perm flg_gravcomp flg_adhesion flg_surfacevel"
    " cap_tendonid",
    opt="jacobian sleep_tolerance o_margin o_solref o_solimp o_friction sdf_initpoints sdf_iterations",
    stat="center extent meanmass meansize",
    body="simple sameframe margin user plugin contype conaffinity bvhadr bvhnum",
    jnt="actuatorid group plasticadr springyield user",
    dof="Madr length",
    geom="matid group plugin sameframe castshadow user rgba",
    site="dataid matid group sameframe user rgba",
    eq="active0",
    tendon="tensionref capadr capnum slipadr matid actuatorid group plasticadr treenum treeid width springyield user"
    " rgba",
    actuator="user plugin length0",
    sensor="noise user plugin",
)
_INERT_FAMILIES = (
    *(f"{count}{family}" for family in ("cam", "light", "skin", "tex", "name", "key", "tuple") for count in ("", "n")),
    *("bvh_", "nbvh", "oct_", "noct", "mat_", "nmat", "numeric_", "nnumeric", "nuser", "flex", "nflex", "plugin"),
    *("tree_", "ten_J_", "B_", "M_", "D_", "map"),
)

# Features that are not simulated, each with the field that is zero without it.
_ABSENT = {
    "nflex": "flexes",
    "nplugin": "plugins",
    "nplastic": "plastic springs",
    "ncap": "capstan friction",
    "wrap_capstan": "capstan friction",
}

# field: (what it selects, MuJoCo's enum, the allowed members)
_CHOICES = {
    "opt.integrator": ("integrator", "mjtIntegrator", "EULER RK4 IMPLICIT IMPLICITFAST DISCRETE"),
    "opt.solver": ("solver", "mjtSolver", "PGS CG NEWTON"),
    "opt.cone": ("friction cone", "mjtCone", "PYRAMIDAL ELLIPTIC"),
    "opt.fricmix": ("friction mixing rule", "mjtFricMix", "MAX GEOMETRIC MIN"),
    "opt.solmix": ("solver mixing rule", "mjtSolMix", "AVERAGE SERIES"),
    "jnt_type": ("joint type", "mjtJoint", "FREE BALL SLIDE HINGE"),
    "geom_type": ("geom type", "mjtGeom", "PLANE HFIELD SPHERE CAPSULE ELLIPSOID CYLINDER BOX MESH"),
    "eq_type": ("equality type", "mjtEq", "CONNECT WELD JOINT TENDON"),
    "tendon_type": ("tendon type", "mjtTendon", "FIXED SPATIAL"),
    "wrap_type": ("tendon wrap", "mjtWrap", "JOINT PULLEY SITE SPHERE CYLINDER"),
    "actuator_trntype": ("transmission", "mjtTrn", "JOINT JOINTINPARENT SLIDERCRANK TENDON SITE BODY SO3"),
    "actuator_dyntype": ("activation type", "mjtDyn", "NONE INTEGRATOR FILTER FILTEREXACT MUSCLE DCMOTOR PID"),
    "actuator_gaintype": ("gain type", "mjtGain", "FIXED AFFINE MUSCLE DCMOTOR SO3 PID"),
    "actuator_biastype": ("bias type", "mjtBias", "NONE AFFINE MUSCLE DCMOTOR SO3"),
    "sensor_type": (
        "sensor",
        "mjtSensor",
        "TOUCH ACCELEROMETER VELOCIMETER GYRO FORCE TORQUE MAGNETOMETER JOINTPOS JOINTVEL TENDONPOS TENDONVEL"
        " ACTUATORPOS ACTUATORVEL ACTUATORFRC JOINTACTFRC TENDONACTFRC BALLQUAT BALLANGVEL JOINTLIMITPOS JOINTLIMITVEL"
        " JOINTLIMITFRC TENDONLIMITPOS TENDONLIMITVEL TENDONLIMITFRC FRAMEPOS FRAMEQUAT FRAMEXAXIS FRAMEYAXIS"
        " FRAMEZAXIS FRAMELINVEL FRAMEANGVEL FRAMELINACC FRAMEANGACC SUBTREECOM SUBTREELINVEL SUBTREEANGMOM"
        " E_POTENTIAL E_KINETIC CLOCK CONTACT RANGEFINDER CAMPROJECTION GEOMDIST GEOMNORMAL GEOMFROMTO",
    ),
    "sensor_objtype": ("sensor on", "mjtObj", "UNKNOWN BODY XBODY JOINT GEOM SITE CAMERA TENDON ACTUATOR"),
    "sensor_reftype": ("sensor relative to", "mjtObj", "UNKNOWN BODY XBODY GEOM SITE CAMERA"),
}
_FLAGS = {
    "opt.disableflags": (
        "flag",
        "mjtDisableBit",
        "CONSTRAINT EQUALITY FRICTIONLOSS LIMIT CONTACT SPRING DAMPER GRAVITY CLAMPCTRL WARMSTART FILTERPARENT"
        " ACTUATION REFSAFE SENSOR MIDPHASE EULERDAMP AUTORESET NATIVECCD ISLAND MULTICCD",
    ),
    "opt.enableflags": ("flag", "mjtEnableBit", "ENERGY FWDINV INVDISCRETE SPECULATIVE"),
}
# gain type: (the activation types, the bias types) that go with it. Affine and muscle gains take those of a fixed one.
_LAWS = {
    "FIXED": (("NONE", "INTEGRATOR", "FILTER", "FILTEREXACT", "MUSCLE"), ("NONE", "AFFINE", "MUSCLE")),
    "PID": (("NONE", "PID"), ("AFFINE",)),
    "DCMOTOR": (("DCMOTOR",), ("DCMOTOR",)),
    "SO3": (("NONE", "INTEGRATOR"), ("SO3",)),
}
ITERATIONS_TO_CONVERGE = 10
_MOST_MEASURED = 400  # each is placed by code of its own
_CALLBACKS = ("act_bias", "act_dyn", "act_gain", "contactfilter", "control", "passive", "sensor")

GATED = frozenset({*_ABSENT, "tendon_frictionloss", "opt.ccd_tolerance"})
"""The real fields whose values can decide what `unsupported` says, in worlds that MuJoCo compiles to one structure."""

SWEPT_FIELDS = sorted(
    _fields(bare="qpos0", body="pos quat", jnt="pos axis", geom="solref solimp", pair="solref solimp")
)
"""The fields that speculative contacts depend on, and in which the worlds may differ."""

# The others that they depend on. MuJoCo's trees of bounding boxes are built from these.
_SWEPT_SHAPES = _fields(geom="dataid size aabb rbound pos quat margin gap", pair="margin gap")

Varying = Mapping[str, NDArray[Any]]


def unsupported(model: mujoco.MjModel, varying: Varying | None = None) -> str | None:
    """Why the fused backend cannot run a model, or None if it can.

    Args:
        model: The compiled model of one world.
        varying: The fields that differ between worlds, by their names in `MjModel` ("body_mass", "opt.gravity"),
            as (worlds, ...) arrays.
    """
    varying = varying or {}
    checks = (_features, _choices, _variation, _discrete, _tendons, _actuators, _sensors, _distances, _contact_order)
    for check in checks:
        for reason in check(model, varying):
            return reason
    return None


def structure(model: mujoco.MjModel, varying: Varying | None = None) -> dict[str, NDArray[Any]]:
    """What the kernel takes from `model` even when the field that holds it varies, as (worlds, ...) arrays."""
    fluid, wraps, dynprm, gainprm = (
        per_world(model, varying or {}, field)
        for field in ("geom_fluid", "wrap_prm", "actuator_dynprm", "actuator_gainprm")
    )
    states = np.broadcast_arrays(*controller_states(model.actuator_dyntype, dynprm, gainprm).values())
    return {
        "their fluid model (geom_fluid)": fluid[..., 0] > 0,
        "a tendon's side site (wrap_prm)": wraps[:, _on_geom(model)],
        "an actuator's states (actuator_dynprm, actuator_gainprm)": np.stack(states, axis=-1),
    }


def _on_geom(model: mujoco.MjModel) -> NDArray[np.bool_]:
    return np.isin(model.wrap_type, (int(mujoco.mjtWrap.mjWRAP_SPHERE), int(mujoco.mjtWrap.mjWRAP_CYLINDER)))


def chained_tendons(model: mujoco.MjModel) -> NDArray[np.bool_]:
    """Which tendons have a wrapping chain: geoms in a row, with no site between them. Shape (ntendon,)."""
    on_geom, owners = _on_geom(model), np.repeat(np.arange(model.ntendon), model.tendon_num)
    return np.isin(np.arange(model.ntendon), owners[1:][on_geom[1:] & on_geom[:-1]])


def per_world(model: mujoco.MjModel, varying: Varying, field: str) -> NDArray[Any]:
    """A field in every world, (worlds, ...), with one row if it is shared."""
    if field in varying:
        return np.asarray(varying[field])
    return np.asarray(functools.reduce(getattr, field.split("."), model))[None]


def _is_inert(field: str) -> bool:
    return field in _INERT or field.startswith(_INERT_FAMILIES)


@functools.cache
def _unknown_fields() -> tuple[str, ...]:
    owners = {"": mujoco.MjModel, "opt.": mujoco.MjOption, "stat.": mujoco.MjStatistic}
    fields = [
        prefix + name
        for prefix, owner in owners.items()
        for name, member in vars(owner).items()
        if isinstance(member, property) and not name.startswith("_")
    ]
    known = PER_WORLD | _SHARED | set(_ABSENT)
    return tuple(f for f in fields if not (f in known or f.startswith(_SHARED_FAMILIES) or _is_inert(f)))


@functools.cache
def _members(enum: str) -> dict[int, str]:
    """The members of one of MuJoCo's enums by value, without their prefix: {0: "EULER", ...}."""
    return {
        int(value): name.partition("_")[2] for name, value in getattr(mujoco, enum).__members__.items() if "_" in name
    }


def _features(model: mujoco.MjModel, varying: Varying) -> Iterator[str]:
    if mismatch := interface_mismatch():
        yield mismatch
    if Tiling.best(model.dof_parentid.tolist()) is None:
        yield f"{model.nv} DOFs in {model.ntree} trees, which is more than {MAX_TILES} chains of up to 6 DOFs"
    for field, feature in _ABSENT.items():
        if per_world(model, varying, field).any():
            yield f"{feature} ({field})"
    for field in _unknown_fields():
        if per_world(model, varying, field).any():
            yield f"the unknown field {field}"
    for callback in _CALLBACKS:
        if getattr(mujoco, f"get_mjcb_{callback}")() is not None:
            yield f"the user callback mjcb_{callback}"


def _choices(model: mujoco.MjModel, varying: Varying) -> Iterator[str]:
    for field, (subject, enum, allowed) in (_CHOICES | _FLAGS).items():
        values = set(per_world(model, {}, field).ravel().tolist())
        if field in _FLAGS:
            values = {value & 1 << bit for value in values for bit in range(32)} - {0}
        for value in sorted(values):
            name = _members(enum).get(value, str(value))
            if name not in allowed.split():
                yield f"the {subject} {name.lower()!r} ({field})"


def _variation(model: mujoco.MjModel, varying: Varying) -> Iterator[str]:
    for field in varying:
        if not (field in PER_WORLD or field in _ABSENT or _is_inert(field) or field.startswith("chart.")):
            yield f"worlds that differ in {field}"
        elif field in _SWEPT_SHAPES and is_speculative(TracedModel(model)):
            yield f"speculative contacts (opt.enableflags) in worlds that differ in {field}"
    if not varying.keys().isdisjoint(("geom_fluid", "wrap_prm", "actuator_dynprm", "actuator_gainprm")):
        shared = structure(model)
        for subject, values in structure(model, varying).items():
            if (values != shared[subject]).any():
                yield f"worlds that differ in {subject}"


def _discrete(model: mujoco.MjModel, varying: Varying) -> Iterator[str]:
    if model.opt.integrator != mujoco.mjtIntegrator.mjINT_DISCRETE:
        return
    subject = "the integrator 'discrete' (opt.integrator) together with"
    if not _is_plain_newton(model):
        yield f"{subject} noslip or a solver other than Newton"
    if model.geom_fluid[:, 0].any():
        yield f"{subject} the ellipsoid model of fluids (geom_fluid)"
    # With terms that join DOFs, MuJoCo forms its islands and picks its start by rules that we do not follow.
    on_joints = np.isin(model.actuator_trntype, [int(kind) for kind in ON_JOINT])
    on_one_dof = (
        on_joints.all() and (model.jnt_type[model.actuator_trnid[:, 0]] >= int(mujoco.mjtJoint.mjJNT_SLIDE)).all()
    )
    if model.opt.iterations < ITERATIONS_TO_CONVERGE and (model.ntendon or not on_one_dof or not model.opt.iterations):
        yield (
            f"{subject} no solver iterations, or fewer than {ITERATIONS_TO_CONVERGE} (opt.iterations) and a tendon or"
            " an actuator that is not on a hinge or a slide"
        )


def _is_plain_newton(model: mujoco.MjModel) -> bool:
    return bool(model.opt.solver == mujoco.mjtSolver.mjSOL_NEWTON and model.opt.noslip_iterations <= 0)


def _tendons(model: mujoco.MjModel, varying: Varying) -> Iterator[str]:
    on_geom = _on_geom(model)
    armed = np.asarray(per_world(model, varying, "tendon_armature").any(axis=0))
    driven = (model.actuator_trntype == mujoco.mjtTrn.mjTRN_TENDON) & per_world(
        model, varying, "actuator_armature"
    ).any(axis=0)
    armed[model.actuator_trnid[driven, 0]] = True
    if (np.repeat(armed, model.tendon_num) & on_geom).any():
        yield "armature on a tendon that wraps a geom (tendon_armature)"

    # MuJoCo leaves a tree out of a tendon's island while the tendon is clear of that tree's geom, and we do not.
    # That changes the solver's iterates, so it shows only if the solver stops short of rounding.
    constrained = model.tendon_limited | per_world(model, varying, "tendon_frictionloss").any(axis=0)
    coupled = np.concatenate(
        [ids[model.eq_type == mujoco.mjtEq.mjEQ_TENDON] for ids in (model.eq_obj1id, model.eq_obj2id)]
    )
    constrained[coupled[coupled >= 0]] = True
    bridges = np.repeat(constrained & (model.tendon_treenum > 1), model.tendon_num) & on_geom
    if bridges.any() and not (_is_plain_newton(model) and model.opt.iterations >= ITERATIONS_TO_CONVERGE):
        yield (
            f"fewer than {ITERATIONS_TO_CONVERGE} solver iterations (opt.iterations), noslip or a solver other than"
            " Newton, together with a limit, friction or an equality on a tendon that wraps a geom and joins several"
            " trees"
        )

    # Clear of its geoms, a tendon whose sites move as one has a Jacobian of zeros. We drop such a row, as MuJoCo does
    # when it is dense. A sparse one stays, and has a force.
    if mujoco.mj_isSparse(model):
        for t in np.flatnonzero(constrained & (model.ten_J_rownnz > 0)):
            path = slice(model.tendon_adr[t], model.tendon_adr[t] + model.tendon_num[t])
            sites = model.wrap_objid[path][model.wrap_type[path] == mujoco.mjtWrap.mjWRAP_SITE]
            if on_geom[path].any() and len(set(model.body_weldid[model.site_bodyid[sites]])) == 1:
                yield (
                    "a sparse Jacobian (opt.jacobian) together with a limit, friction or an equality on a tendon that"
                    " has all its sites on one body and wraps a geom on another"
                )


def _actuators(model: mujoco.MjModel, varying: Varying) -> Iterator[str]:
    parts = {"mjtTrn": "trntype", "mjtDyn": "dyntype", "mjtGain": "gaintype", "mjtBias": "biastype"}
    columns = [map(_members(enum).get, getattr(model, f"actuator_{part}").tolist()) for enum, part in parts.items()]
    for transmission, dynamics, gain, bias in set(zip(*columns)):
        allowed_dynamics, allowed_biases = _LAWS.get(str(gain), _LAWS["FIXED"])
        if dynamics not in allowed_dynamics or bias not in allowed_biases or (gain == "SO3") != (transmission == "SO3"):
            law = f"trntype {transmission}, dyntype {dynamics}, gaintype {gain} and biastype {bias}"
            yield f"an actuator with {law.lower()}"
    kind = model.actuator_dyntype
    has_controller = (kind == mujoco.mjtDyn.mjDYN_DCMOTOR) | (kind == mujoco.mjtDyn.mjDYN_PID)
    states = sum(controller_states(kind, model.actuator_dynprm, model.actuator_gainprm).values())
    expected = np.where(has_controller, states, (kind != mujoco.mjtDyn.mjDYN_NONE) * model.actuator_outnum)
    if (expected != model.actuator_actnum).any():
        yield "an actuator with activations that its type does not define (actuator_actnum)"


def _sensors(model: mujoco.MjModel, varying: Varying) -> Iterator[str]:
    for kinds, ids in ((model.sensor_objtype, model.sensor_objid), (model.sensor_reftype, model.sensor_refid)):
        if (model.cam_mode[ids[kinds == mujoco.mjtObj.mjOBJ_CAMERA]] != mujoco.mjtCamLight.mjCAMLIGHT_FIXED).any():
            yield "a sensor on a camera that tracks a body (cam_mode)"
    for s in np.flatnonzero(model.sensor_objtype == mujoco.mjtObj.mjOBJ_SITE):
        sensor = _members("mjtSensor")[model.sensor_type[s]]
        zone = _members("mjtGeom")[model.site_type[model.sensor_objid[s]]]
        if sensor in ("TOUCH", "CONTACT") and zone not in ("SPHERE", "CAPSULE", "ELLIPSOID", "CYLINDER", "BOX"):
            yield f"a {sensor.lower()} sensor on a {zone.lower()} site (site_type)"


def _distances(model: mujoco.MjModel, varying: Varying) -> Iterator[str]:
    m, sensors = TracedModel(model), np.flatnonzero(np.isin(model.sensor_type, DISTANCE_SENSORS)).tolist()
    shapes = {member for s in sensors for side in members(m, s) for member in side}
    if shapes and m.disabled(mujoco.mjtDisableBit.mjDSBL_NATIVECCD):
        yield "a distance sensor without nativeccd (opt.disableflags)"
    if len(shapes) > _MOST_MEASURED:
        yield f"distance sensors on more than {_MOST_MEASURED} shapes (sensor_objid)"
    meshes = varying.get("geom_dataid", model.geom_dataid)
    for kind, is_site, index in sorted(shapes):
        if kind == HFIELD:
            yield "a distance sensor on a height field (geom_type)"
        elif kind == MESH and is_site:
            yield "a distance sensor on a mesh site (site_type)"
        elif kind == MESH and (model.mesh_graphadr[meshes[..., index].astype(int)] < 0).any():
            yield "a distance sensor on a mesh that has no convex hull (mesh_graphadr)"


def _contact_order(model: mujoco.MjModel, varying: Varying) -> Iterator[str]:
    """Between two bodies, MuJoCo's midphase places a height field's pairs by how many of its prisms are near.

    With speculative contacts, the order of all pairs changes when one is fast.
    """
    m = TracedModel(model)
    unsure = (model.geom_type == mujoco.mjtGeom.mjGEOM_HFIELD) | is_speculative(m)
    sensors = np.flatnonzero(model.sensor_type == mujoco.mjtSensor.mjSENS_CONTACT).tolist()
    if not ((sensors or m.is_dual) and unsure.any()) or m.disabled(mujoco.mjtDisableBit.mjDSBL_MIDPHASE):
        return
    classes = scenery_classes(model)
    members = [(np.union1d([g], np.flatnonzero(classes == g)) for g in pair) for pair in dynamic_pairs(model)]
    pairs = np.concatenate([np.zeros((0, 2), int), *(np.dstack(np.meshgrid(*each)).reshape(-1, 2) for each in members)])

    def in_doubt(chosen: NDArray[Any]) -> bool:
        bodies = model.geom_bodyid[chosen] @ (model.nbody, 1)
        return bool((np.bincount(bodies)[bodies[unsure[chosen].any(axis=1)]] > 1).any())

    cause = "with speculative contacts" if is_speculative(m) else "one of them with a height field"
    doubt = f"depends on the order of several geom pairs between two bodies, {cause}"
    if m.is_dual and in_doubt(pairs):
        yield f"PGS or noslip (opt.solver, opt.noslip_iterations), whose result {doubt}"
    # The fields in which the order does not show. Forces often tie, at zero; distances tie only by rounding.
    unaffected = {"none": {"found"}, "maxforce": {"found", "force", "torque"}}
    for s in sensors:
        fields, reduce, *_ = ContactForm.of(m, s)
        order_shows = reduce in unaffected and not unaffected[reduce].issuperset(fields)
        if order_shows and in_doubt(pairs[Sides.of(m, s).match(*pairs.T)]):
            name = model.sensor(s).name or s
            yield f"the contact sensor {name!r}, whose reduce={reduce!r} {doubt} (sensor_intprm)"
