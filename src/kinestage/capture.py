"""Warp's graph capture records only Warp's own operations, so host code in it would run once and never replay."""

import sys

from kinestage.errors import UnsupportedPhysicsError

_MODULES = sys.modules


def graphs_in_capture() -> list[object]:
    """Return the graphs that Warp is capturing now."""
    # Warp's public way to ask would start its runtime, in programs that have only imported it.
    runtime = getattr(_MODULES.get("warp._src.context"), "runtime", None)
    if runtime is None:
        return []
    return [*runtime.captures.values(), *([runtime._apic_graph] if runtime.cpu_device.is_capturing else [])]


def refuse_capture(call: str, way_out: str = "Remove the capture, and call the captured code directly.") -> None:
    """Raise an error that names `call` if Warp is capturing a graph."""
    if "warp" in _MODULES and graphs_in_capture():
        raise UnsupportedPhysicsError(
            f"{call} cannot be captured in a Warp graph: it would run now, and not when the graph is launched. "
            + way_out
        )
