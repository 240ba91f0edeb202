"""The step that springs, drives and armature are sized for, when a call gives another `dt` than the model's."""

import math

from kinestage.mjmodel.compile.materials import Blends
from kinestage.mjmodel.compile.translation import Translation

_RUNGS = 4  # between a step and its double


def depends_on_step(translation: Translation) -> bool:
    """Return whether some of a cohort's numbers may follow from the timestep."""
    cohort, drives = translation.cohort, translation.layout.lowered.drives
    blends = cohort.decided[Blends]
    compliant = blends is not None and blends.needs[1:].any()
    stated = any(cohort[f"mujoco:{key}"].any() for key in ("dof_rigid", "eq_spring", "tendon_limit_stiffness"))
    return bool(len(drives.scalars) or len(drives.balls) or compliant or stated)


def sizing_step(dt: float, timestep: float) -> float:
    """Return the step [s] to size a model for.

    A `dt` that someone chose is taken as it is. One that a clock gave differs in each call, so it is rounded up to one
    of a few. Sizing for a longer step leaves each stiffness as it is, and only adds damping and armature.
    """
    if dt == timestep or any(math.isclose(each, round(each), rel_tol=1e-7) for each in (1 / dt, 1e4 * dt)):
        return dt
    return float(timestep * 2 ** (math.ceil(_RUNGS * math.log2(dt / timestep)) / _RUNGS))
