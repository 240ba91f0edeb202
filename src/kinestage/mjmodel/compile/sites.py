"""The hidden sites that lowering adds."""

from kinestage.mjmodel.compile.cohort import Cohort
from kinestage.model.enums import GeoType, ShapeFlags
from kinestage.spatial import IDENTITY, Arr, join, split


def add_sites(cohort: Cohort, bodies: Arr, positions: Arr) -> Arr:
    """Add a hidden site to each body, at (worlds, n, 3) positions."""
    values = {"shape_body": bodies[None], "shape_transform": join((*split(positions), *IDENTITY.q))}
    hidden = {"shape_type": GeoType.SPHERE, "shape_flags": ShapeFlags.SITE, "shape_scale": (0.005,) * 3}
    return cohort.append("shape", len(bodies), values | hidden)
