"""MuJoCo's step, compiled for one model and run on many worlds at once. `docs/fused.md` explains how."""

from kinestage.fused.sizing import worthwhile
from kinestage.fused.support import unsupported

__all__ = ["unsupported", "worthwhile"]
