"""Which cohorts can run on one kernel: those whose models differ only in real numbers."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from kinestage.fused.cpu.launch import CohortPlan, chart_key
from kinestage.fused.kernels.chart import CHART_FIELDS, Blueprint
from kinestage.fused.physics.constants import derived_fields
from kinestage.fused.physics.model import field_of, fingerprint, idle_lenses, readable
from kinestage.fused.physics.variants import Variants
from kinestage.fused.support import PER_WORLD, structure
from kinestage.spatial import Arr

_FOLLOW_ASSETS = (
    *(f"geom_{name}" for name in ("dataid", "pos", "quat", "size", "aabb", "rbound")),
    *(f"body_{name}" for name in ("pos", "quat", "ipos", "iquat", "mass", "inertia")),
)


def constant_of(plan: CohortPlan, name: str) -> Arr:
    """Return what a cohort's worlds have in a field unless they have values of their own."""
    return np.asarray(plan.chart_values[name] if name in CHART_FIELDS else field_of(plan.mj_model, name), np.float64)


def kernel_key(blueprint: Blueprint) -> tuple[object, ...]:
    """Return what covers all that a kernel of the physics reads of a blueprint."""
    model = blueprint.mj_model
    return (
        chart_key(blueprint),
        fingerprint(model, blueprint.varying, blueprint.variants),
        *(each.tobytes() for each in structure(model).values()),
    )


def _variants(plans: Sequence[CohortPlan], varying: Collection[str]) -> Variants:
    """Return where the worlds of some cohorts differ from the first cohort's model, if that is in their assets."""
    if "geom_dataid" not in varying:
        return Variants()

    def values(name: str) -> list[Arr]:
        return [plan.values[name] if name in plan.values else constant_of(plan, name)[None] for plan in plans]

    model = plans[0].mj_model
    geoms = np.any([(each != model.geom_dataid).any(0) for each in values("geom_dataid")], axis=0)
    variants = Variants(tuple(np.unique(model.geom_bodyid[geoms]).tolist()))
    names = [name for name in _FOLLOW_ASSETS if name in varying and geoms.any()]
    names = [name for name in names if all(variants.allow(model, name, each) for each in values(name))]
    bounds = () if "geom_size" in names else ("geom_aabb", "geom_rbound")  # they are derived from it later
    return variants._replace(confined=tuple(name for name in names if name not in bounds))


def shared_blueprints(plans: Sequence[CohortPlan]) -> list[Blueprint]:
    """Return each cohort's blueprint, which is one object for all that can share a kernel."""
    reals = sorted(name for name in PER_WORLD if readable(name) and not name.startswith("stat.")) + list(CHART_FIELDS)
    families = defaultdict(list)
    for index, plan in enumerate(plans):
        families[kernel_key(plan.blueprint(reals)) if len(plans) > 1 else ()].append(index)
    blueprints: dict[int, Blueprint] = {}
    for members in families.values():
        first, *others = (plans[index] for index in members)
        varying = {name for plan in (first, *others) for name in plan.values if name in reals}
        varying |= {
            name
            for name in reals
            if any((constant_of(plan, name) != constant_of(first, name)).any() for plan in others)
        }
        varying -= idle_lenses(first.mj_model)
        blueprint = first.blueprint(varying | derived_fields(first.mj_model, varying))
        blueprints |= dict.fromkeys(members, blueprint._replace(variants=_variants([first, *others], varying)))
    return [blueprints[index] for index in range(len(plans))]
