"""Which backend runs a model. The choice depends on the model alone, never on timing."""

from collections.abc import Sequence
from typing import NamedTuple

from kinestage.errors import UnsupportedPhysicsError
from kinestage.mjmodel.compile.compiled import CompiledCohort

BACKENDS = ("auto", "native", "fused", "warp")
MIN_FUSED_WORLDS = 32


class Choice(NamedTuple):
    """A backend's name, and the reason for it."""

    name: str
    reason: str


def choose(requested: str, models: Sequence[CompiledCohort]) -> Choice:
    """Return the backend for all groups of a model, or raise if the one that was named cannot run them."""
    if requested in ("native", "warp"):
        return Choice(requested, "asked for")
    fewest = min(compiled.count for compiled in models)
    if requested == "auto" and fewest < MIN_FUSED_WORLDS:
        which = "worlds" if len(models) == 1 else "worlds of each structure"
        return Choice(
            "native", f"the fused backend pays off from {MIN_FUSED_WORLDS} {which}, and this model has {fewest}"
        )

    from kinestage.fused.sizing import worthwhile
    from kinestage.fused.support import unsupported

    for compiled in models:
        feature = unsupported(compiled.base, compiled.varying)
        if feature and requested == "fused":
            raise UnsupportedPhysicsError(f"the fused backend cannot run this model: {feature}. Use backend='native'.")
        if feature:
            return Choice("native", f"the fused backend cannot run this model: {feature}")
        if requested == "auto" and (
            why := worthwhile(compiled.base, compiled.varying, compiled.translation.cohort.model.dtype)
        ):
            return Choice("native", why)
    if requested == "fused":
        return Choice("fused", "asked for")
    return Choice("fused", f"it supports the whole model, and there are {sum(each.count for each in models)} worlds")
