"""Which backend runs a model. The choice depends on the model and the machine alone, never on timing."""

from typing import NamedTuple

import numpy as np

from kinestage.errors import UnsupportedPhysicsError
from kinestage.fused import unsupported, worthwhile
from kinestage.fused.cpu.sharing import shared_blueprints
from kinestage.fused.device.support import needs_mujoco
from kinestage.fused.sizing import too_large
from kinestage.jit.loading import why_no_machine_code
from kinestage.mjmodel.compile.compiled_model import CompiledModel

BACKENDS = ("auto", "native", "fused", "warp")
_FEW_KERNELS, _WORLDS_PER_KERNEL = 8, 32


class Choice(NamedTuple):
    """A backend's name, and the reason for it."""

    name: str
    reason: str


def choose(requested: str, compiled: CompiledModel, *, on_this_machine: bool = True) -> Choice:
    """Return the backend for all cohorts of a model, or raise if the one that was named cannot run them.

    Args:
        requested: One of `BACKENDS`.
        compiled: The model.
        on_this_machine: Whether to load LLVM, to see that it runs here.
    """
    if compiled.model.placement and requested != "warp":
        return _choose_on_device(requested, compiled)
    if requested in ("native", "warp"):
        return Choice(requested, "asked for")
    obstacle = next(filter(None, (unsupported(each.mj_model, each.values) for each in compiled.cohorts)), None)
    obstacle = obstacle or (why_no_machine_code() if on_this_machine else None)
    if obstacle and requested == "fused":
        raise UnsupportedPhysicsError(f"the fused backend cannot run this model: {obstacle}. Use backend='native'.")
    if obstacle:
        return Choice("native", f"the fused backend cannot run this model: {obstacle}")
    if requested == "fused":
        return Choice("fused", "asked for")
    why = _why_native_is_better(compiled)
    return Choice("native", why) if why else Choice("fused", "it supports the whole model")


def _choose_on_device(requested: str, compiled: CompiledModel) -> Choice:
    if requested == "native":
        raise UnsupportedPhysicsError(
            f"the native backend cannot step a model on the Warp device {str(compiled.model.device)!r}. "
            "Use backend='auto', 'fused' or 'warp', or finalize(device='cpu')."
        )
    checks = (check(each.mj_model, each.values) for each in compiled.cohorts for check in (unsupported, needs_mujoco))
    if obstacle := next(filter(None, checks), None) or why_no_machine_code():
        reason = f"the fused backend cannot run this model on a device: {obstacle}"
        if requested == "fused" or compiled.model.dtype != np.float32:
            raise UnsupportedPhysicsError(f"{reason}. Use backend='warp' in float32, or finalize(device='cpu').")
        return Choice("warp", reason)
    if requested == "fused":
        return Choice("fused", "asked for")
    # The other reasons to avoid the fused backend on the host, such as stiffness in float32, hold for MuJoCo Warp too.
    why = next(filter(None, (too_large(each.mj_model) for each in compiled.cohorts)), None) or _too_varied(compiled)
    if why and compiled.model.dtype == np.float32:
        return Choice("warp", why)
    return Choice("fused", "it supports the whole model")


def _why_native_is_better(compiled: CompiledModel) -> str | None:
    model = compiled.model
    for each in compiled.cohorts:
        if why := worthwhile(each.mj_model, len(each.ids), model.dtype):
            return why
    return _too_varied(compiled)


def _too_varied(compiled: CompiledModel) -> str | None:
    model = compiled.model
    if len(compiled.cohorts) > _FEW_KERNELS:
        kernels = len(set(map(id, shared_blueprints(compiled.plans()))))
        if kernels > _FEW_KERNELS and model.world_count < _WORLDS_PER_KERNEL * kernels:
            return f"its {model.world_count} worlds have {kernels} structures, and each would need a kernel of its own"
    return None
