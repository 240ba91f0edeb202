"""How colliders make contact: friction, bounce, stiffness and margins, from each collider and its physics material."""

import numpy as np

from kinestage.bridge import attributes
from kinestage.bridge.importer.geometry import Geometry
from kinestage.bridge.importer.reader import (
    NON_NEGATIVE,
    POSITIVE_OR_ZERO_FOR_UNSET,
    UNSET,
    Reader,
    Rule,
    filled,
    given,
)
from kinestage.bridge.importer.stated import INTEGER, read_stated
from kinestage.bridge.provenance import UNSIMULATED
from kinestage.mjmodel.columns import RIGID_SOLIMP
from kinestage.model.base import BuilderBase
from kinestage.model.columns import SOLREF, condim_of_friction_mode, solref_of_gains
from kinestage.model.enums import CombineMode
from kinestage.spatial import Arr

_SIGNED = Rule("finite", unset=-np.inf)
_COMBINED = ("friction", "restitution", "damping")
_MODES = ("average", "min", "multiply", "max")  # as in CombineMode


def materials_of(reader: Reader, rows: Arr) -> Arr:
    """Return each collider's physics material, or -1. As in PhysX, one that is bound to the scene is the default."""
    scenes = np.flatnonzero(reader.prims.of_type("PhysicsScene"))
    bound = reader.target(np.append(rows, scenes), "resolved:physicsMaterial")
    bound[~np.append(reader.prims.with_schema("PhysicsMaterialAPI"), False)[bound]] = -1
    own, default = bound[: len(rows)], bound[len(rows) :]
    return np.where(own >= 0, own, default[0] if len(default) else -1)


def contact_columns(reader: Reader, scene: BuilderBase, geometry: Geometry, collider: Arr) -> dict[str, Arr]:
    """Return the shapes' contact columns. What the stage leaves unsaid comes from the builder's defaults."""
    cfg, rows = scene.default_shape_cfg, geometry.holders
    for row in np.flatnonzero(reader.sample("material:binding:physics").authored).tolist():
        reader.targets(row, "material:binding:physics", required=False)
    materials = np.full(len(rows), -1)
    materials[collider] = materials_of(reader, geometry.rows[collider])
    _note_subsets(reader, geometry.rows[collider])
    distinct, which = np.unique(materials, return_inverse=True)
    real = distinct >= 0
    material = {}
    for name, values in _read_materials(reader, distinct[real]).items():
        spread = np.full(len(distinct), UNSET)
        spread[real] = values
        material[name] = spread[which]

    condim = reader.numbers(rows, "mjc:condim", condim_of_friction_mode(cfg.friction_mode), INTEGER)
    reader.invalid(rows[~np.isin(condim, (1, 3, 4, 6))], "mjc:condim must be 1, 3, 4 or 6")
    margin, gap = _margin_and_gap(reader, rows, cfg.margin, scene.rigid_gap if cfg.gap is None else cfg.gap)
    defaults = {
        "mu": cfg.mu,
        "mu_torsional": cfg.mu_torsional,
        "mu_rolling": cfg.mu_rolling,
        "kf": cfg.kf,
        "ka": cfg.ka,
    }
    defaults |= {"mu_static": -1.0 if cfg.mu_static is None else cfg.mu_static}
    mujoco = reader.prims.with_schema("MjcCollisionAPI")[rows] | reader.prims.with_schema("MjcSceneAPI").any()
    text = "a collider with the Mjc schemas makes MuJoCo's contacts, which have no restitution and no combine modes"
    asks = (material["restitution"] > 0) | (material["friction_combine"] > CombineMode.AVERAGE)
    reader.note("physx-material-ignored", np.unique(materials[mujoco & asks]), text)
    physx = collider & ~mujoco
    return {
        **{f"shape_material_{name}": filled(material[name], default) for name, default in defaults.items()},
        **{f"reported:shape_material_{name}": material[name] > 0 for name in UNSIMULATED},
        "shape_margin": margin,
        "shape_gap": gap,
        "shape_collision_filter_parent": np.full(len(rows), cfg.collision_filter_parent),
        "shape_material_restitution": physx * filled(material["restitution"], cfg.restitution),
        **{
            f"shape_material_{name}_combine": physx * filled(material[f"{name}_combine"], CombineMode.AVERAGE)
            for name in _COMBINED
        },
        **_softness(reader, rows, material, physx, cfg.ke, cfg.kd),
        "mujoco:condim": condim,
        **read_stated(reader, scene.tables.schema, rows, attributes.SHAPES),
    }


def _margin_and_gap(reader: Reader, rows: Arr, default_margin: float, default_gap: float) -> tuple[Arr, Arr]:
    """A negative margin shrinks the shape. MuJoCo then needs a gap that reaches out to the real surface."""

    def lengths(rules: dict[str, Rule], default: float = UNSET) -> Arr:
        stated = {name: reader.numbers(rows, name, rule=rule) * reader.length for name, rule in rules.items()}
        return reader.first(rows, stated, default)

    margin = lengths({"newton:contactMargin": NON_NEGATIVE, "mjc:margin": _SIGNED})
    rest = lengths({"physxCollision:restOffset": _SIGNED}, default_margin)
    gap = lengths({"newton:contactGap": NON_NEGATIVE, "mjc:gap": NON_NEGATIVE}, default_gap)
    return filled(margin, rest), np.where(given(margin), gap, np.maximum(gap, -rest))


def _read_materials(reader: Reader, rows: Arr) -> dict[str, Arr]:
    def read(*names: str, unit: float = 1.0, rule: Rule = NON_NEGATIVE) -> Arr:
        return reader.first(rows, {name: reader.numbers(rows, name, rule=rule) * unit for name in names})

    static = read("physics:staticFriction")
    mu = filled(read("physics:dynamicFriction"), filled(static, 0.0))
    distinct = given(static) & ~np.isclose(static, mu)
    reader.note("static-friction-ignored", rows[distinct], "MuJoCo has one sliding friction: the dynamic one is used")
    kf = read("newton:contactFrictionGain", unit=reader.mass)
    ka = read("newton:contactAdhesion", unit=reader.length, rule=_SIGNED)
    text = "newton:contactFrictionGain and newton:contactAdhesion have no counterpart in MuJoCo"
    reader.note("newton-material-value-ignored", rows[given(kf) | (ka > 0)], text)
    compliance = {
        name: read(f"physxMaterial:compliantContact{name}", unit=reader.mass, rule=POSITIVE_OR_ZERO_FOR_UNSET)
        for name in ("Stiffness", "Damping")
    }
    return {
        "mu": mu,
        "mu_static": np.where(distinct, static, -1.0),
        "mu_torsional": read("newton:torsionalFriction", "mjc:torsionalfriction", unit=reader.length),
        "mu_rolling": read("newton:rollingFriction", "mjc:rollingfriction", unit=reader.length),
        "restitution": filled(read("physics:restitution"), 0.0),
        **{
            f"{name}_combine": reader.choice(rows, f"physxMaterial:{name}CombineMode", _MODES[0], _MODES) + 1
            for name in _COMBINED
        },
        "kf": kf,
        "ka": ka,
        "ke": read("newton:contactStiffness", unit=reader.mass),
        "kd": read("newton:contactDamping", unit=reader.mass),
        "physx_ke": compliance["Stiffness"],
        "physx_kd": np.where(given(compliance["Stiffness"]), compliance["Damping"], UNSET),
        "per_mass": reader.flags(rows, "physxMaterial:compliantContactAccelerationSpring"),
    }


def _softness(
    reader: Reader, rows: Arr, material: dict[str, Arr], physx: Arr, default_ke: float, default_kd: float
) -> dict[str, Arr]:
    """A material's gains are forces on the colliders in the mask `physx`, unless they state `mjc:solref`."""
    forces, newton = physx & ~reader.authored(rows, "mjc:solref"), given(material["ke"])
    stiffness = filled(material["ke"], material["physx_ke"])
    damping = filled(material["kd"], filled(material["physx_kd"], np.where(newton, -1.0, 0.0)))
    springs, per_mass = forces & given(stiffness), ~newton & (material["per_mass"] == 1)
    text = "newton:contactDamping has no effect without newton:contactStiffness, as the contact is rigid"
    reader.note("newton-material-value-ignored", rows[forces & ~springs & given(material["kd"])], text)

    rates = {name: np.where(forces, UNSET, material[name]) for name in ("ke", "kd", "physx_ke", "physx_kd")}
    solref, solimp = (
        _solref(reader, rows, rates, default_ke, default_kd),
        reader.impedance(rows, "mjc:solimp", reader.length),
    )
    solimp[forces & np.isclose(solref, SOLREF).all(axis=1) & ~reader.authored(rows, "mjc:solimp")] = RIGID_SOLIMP
    unit = np.where(per_mass, reader.mass, 1.0)
    return {
        "shape_material_stiffness": np.where(springs, stiffness / unit, -1.0),
        "shape_material_damping": np.where(springs, damping / unit, -1.0),
        "shape_material_per_mass": springs & per_mass,
        "mujoco:solref": solref,
        "mujoco:geom_solimp": solimp,
    }


def _solref(reader: Reader, rows: Arr, material: dict[str, Arr], default_ke: float, default_kd: float) -> Arr:
    """Newton's gains on the material beat `mjc:solref`, which is kept where it says the same, being more precise."""
    solref = reader.solver_pair(rows, "mjc:solref", UNSET)
    time, ratio = solref.T
    with np.errstate(all="ignore"):
        own_ke, own_kd = np.where(time > 0, [1 / (time * ratio) ** 2, 2 / time], [-time, -ratio])
    ke = filled(material["ke"], filled(own_ke, filled(material["physx_ke"], default_ke)))
    kd = filled(material["kd"], filled(own_kd, filled(material["physx_kd"], default_kd)))
    agree = np.isclose(ke, own_ke, rtol=1e-5) & np.isclose(kd, own_kd, rtol=1e-5)
    text = "the material's newton:contactStiffness and newton:contactDamping override a different mjc:solref"
    reader.note("conflicting-values", rows[given(solref) & ~agree], text)
    return np.where(agree[:, None], solref, solref_of_gains(ke, kd))


def _note_subsets(reader: Reader, colliders: Arr) -> None:
    parents = reader.prims.parents
    subsets = np.flatnonzero(reader.prims.of_type("GeomSubset") & np.isin(parents, colliders))
    own, whole = (reader.target(rows, "resolved:physicsMaterial") for rows in (subsets, parents[subsets]))
    differs = (own != whole) & np.append(reader.prims.with_schema("PhysicsMaterialAPI"), False)[own]
    reader.note("subset-material-ignored", subsets[differs], "a collider has one physics material: that of its mesh")
