"""How colliders make contact: their margins, softness and physics materials."""

import numpy as np

from kinestage.bridge.attributes import Attribute
from kinestage.bridge.exporter.ledger import Ledger, differ
from kinestage.bridge.exporter.shapes import colliding
from kinestage.mjmodel.columns import RIGID_SOLIMP
from kinestage.model.columns import SOLREF
from kinestage.model.enums import CombineMode
from kinestage.model.schema import Getter
from kinestage.spatial import Arr

_COMBINED = ("friction", "restitution", "damping")
_MODES = np.array([mode.name.lower() for mode in CombineMode])
_MARGINS = (
    Attribute("shape_margin", "newton:contactMargin", "float"),
    Attribute("shape_margin", "mjc:margin", signed=True),
    Attribute("shape_gap", "newton:contactGap", "float"),
    Attribute("shape_gap", "mjc:gap"),
    Attribute("mujoco:condim", "mjc:condim", "int"),
    Attribute("mujoco:solref", "mjc:solref", "solref"),
)
_SOLIMP = Attribute("mujoco:geom_solimp", "mjc:solimp", "solimp")


def has_physx_material(get: Getter) -> Arr:
    """Return which shapes are colliders that bounce, are springs or have combine modes, as MuJoCo's geoms cannot."""
    modes = sum(get(f"shape_material_{name}_combine") for name in _COMBINED)
    special = (modes > 0) | (get("shape_material_restitution") > 0) | (get("shape_material_stiffness") >= 0)
    return np.asarray(colliding(get) & special)


def write_contacts(ledger: Ledger) -> None:
    """Give the colliders their contact attributes, and bind each to a material."""
    plan, get, prims = ledger.plan, ledger.get, ledger.prims["shape"]
    collides, physx = colliding(get), has_physx_material(get)
    plan.apply(prims[collides], "NewtonCollisionAPI", "MaterialBindingAPI")
    plan.apply(prims[collides & ~physx], "MjcCollisionAPI")
    ledger.write(_MARGINS, np.flatnonzero(collides))

    forces = physx & ~differ(get("mujoco:solref"), SOLREF)  # else an import takes a material's gains as accelerations
    rigid = forces & ~differ(get("mujoco:geom_solimp"), RIGID_SOLIMP)
    ledger.told("mujoco:geom_solimp", rows=rigid)
    ledger.write([_SOLIMP], np.flatnonzero(forces & ~rigid), always=True)
    ledger.write([_SOLIMP], np.flatnonzero(collides & ~forces))
    _write_materials(ledger, np.flatnonzero(collides), physx, forces & (get("shape_material_stiffness") > 0))


def _write_materials(ledger: Ledger, rows: Arr, physx: Arr, springs: Arr) -> None:
    if not len(rows):
        return

    def column(name: str) -> Arr:
        return ledger.get(f"shape_material_{name}")

    def imported(name: str) -> Arr:
        return ledger.imported(f"shape_material_{name}")

    for name in ("mu", "mu_torsional", "mu_rolling", "restitution"):
        imported(name)[rows] = np.maximum(column(name)[rows], 0.0)
    imported("mu_static")[rows] = column("mu_static")[rows]
    for name in _COMBINED:
        imported(f"{name}_combine")[physx] = np.maximum(column(f"{name}_combine")[physx], CombineMode.AVERAGE)
    for name in ("stiffness", "damping", "per_mass"):
        imported(name)[springs] = column(name)[springs]
    per_mass = imported("per_mass")
    imported("damping")[per_mass] = np.maximum(column("damping")[per_mass], 0.0)

    names = ["mu", "mu_static", "mu_torsional", "mu_rolling", "restitution", "stiffness", "damping", "per_mass"]
    names += (f"{name}_combine" for name in _COMBINED)
    distinct, which = np.unique(np.column_stack([imported(n)[rows] for n in names]), axis=0, return_inverse=True)
    materials = _add_materials(ledger, dict(zip(names, distinct.T)))
    ledger.plan.relate(ledger.prims["shape"][rows], "material:binding:physics", materials[which])


def _add_materials(ledger: Ledger, values: dict[str, Arr]) -> Arr:
    plan, mu, per_mass = ledger.plan, values["mu"], values["per_mass"] > 0
    prims = plan.add_each(ledger.scope("Materials"), ["Material"] * len(mu), "Material")
    plan.apply(prims, "PhysicsMaterialAPI", "NewtonMaterialAPI")
    plan.apply(prims[values["friction_combine"] > 0], "PhysxMaterialAPI")
    plan.set(prims, "physics:dynamicFriction", "float", mu)
    plan.set(prims, "physics:staticFriction", "float", np.where(values["mu_static"] < 0, mu, values["mu_static"]))
    plan.set(prims, "physics:restitution", "float", values["restitution"])
    plan.set(prims, "newton:torsionalFriction", "float", values["mu_torsional"])
    plan.set(prims, "newton:rollingFriction", "float", values["mu_rolling"])
    for name in _COMBINED:
        modes = values[f"{name}_combine"].astype(int)
        plan.set(prims, f"physxMaterial:{name}CombineMode", "token", _MODES[modes], modes > 0)
    for name in ("stiffness", "damping"):
        gain = values[name]
        plan.set(prims, f"newton:contact{name.title()}", "float", gain, (gain >= 0) & ~per_mass)
        plan.set(prims, f"physxMaterial:compliantContact{name.title()}", "float", gain, per_mass)
    plan.set(prims, "physxMaterial:compliantContactAccelerationSpring", "bool", True, per_mass)
    return prims
