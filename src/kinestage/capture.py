"""Warp's graph capture records only Warp's own operations, so a call of ours in it would run once and never replay."""

import sys

from kinestage.errors import UnsupportedPhysicsError

_MODULES = sys.modules


def refuse_capture(call: str) -> None:
    """Raise an error that names `call` if Warp is capturing a graph."""
    # Warp's public way to ask would start its runtime, in programs that have only imported it.
    if "warp" in _MODULES:
        runtime = getattr(_MODULES.get("warp._src.context"), "runtime", None)
        if runtime is not None and (runtime.captures or runtime.cpu_device.is_capturing):
            raise UnsupportedPhysicsError(
                f"{call} cannot be captured in a Warp graph: it would run now, and not when the graph is launched. "
                "Remove the capture, and call the captured code directly."
            )
