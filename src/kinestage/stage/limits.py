"""Limits on the size of a stage, checked before OpenUSD spends the memory."""

from typing import Any

import numpy as np
from pxr import Sdf, Tf

from kinestage.errors import UnsupportedPhysicsError

MAX_DEPTH = 2_000
"""Levels of prim nesting. OpenUSD's parser recurses, and overflows the stack some way above this."""

MAX_PRIMS = 1_000_000
"""Prims on a stage, with every reference and instance expanded."""

MAX_ARC_DEPTH = 100
"""References or instances within one another."""

_NOT_BRACES = bytes(set(range(256)) - set(b"{}"))
_ARCS = {"references": "referenceList", "payload": "payloadList", "inheritPaths": "inheritPathList"}
_ARCS |= {"specializes": "specializesList"}


def check_depth(text: bytes, name: str) -> None:
    """Refuse USD text whose braces nest too deep."""
    braces = np.frombuffer(text.translate(None, _NOT_BRACES), np.uint8)
    depth = np.cumsum(np.where(braces == ord("{"), 1, -1)).max(initial=0)
    if depth > MAX_DEPTH:
        raise UnsupportedPhysicsError(f"{name} nests prims {depth} deep; the limit is {MAX_DEPTH}. Flatten the tree.")


def check_count(count: int, what: str) -> None:
    """Refuse too many prims."""
    if count > MAX_PRIMS:
        raise UnsupportedPhysicsError(
            f"{what} expand to {count:,} prims; the limit is {MAX_PRIMS:,}. Import one copy and replicate it."
        )


def check_arc_depth(depth: int) -> None:
    """Refuse references or instances that nest too deep."""
    if depth > MAX_ARC_DEPTH:
        raise UnsupportedPhysicsError(f"the stage nests references or instances beyond the limit of {MAX_ARC_DEPTH}")


class ReferenceCensus:
    """Estimates from the layers alone how many prims their references bring in, which can be exponentially many.

    Of each variant set it counts the largest variant, as any may be chosen. It keeps the layers that it opens, so that
    composing does not parse them again.
    """

    def __init__(self, root: Any) -> None:
        self._layers: dict[str, Any] = {}
        self._counts: dict[tuple[str, Any], int] = {}
        check_count(self._count(root, Sdf.Path.absoluteRootPath, 0), "the stage's references")

    def _count(self, layer: Any, path: Any, depth: int) -> int:
        key = (layer.identifier, path)
        if key in self._counts:
            return self._counts[key]
        check_arc_depth(depth)
        self._counts[key] = 0  # a cycle adds nothing here, and composition reports it
        sublayers = filter(None, (self._open(layer, asset) for asset in layer.subLayerPaths))
        total = max((self._count(sublayer, path, depth + 1) for sublayer in sublayers), default=0)
        if spec := layer.GetPrimAtPath(path):
            total += self._count_below(layer, spec, depth)
        self._counts[key] = total
        return total

    def _count_below(self, layer: Any, top: Any, depth: int) -> int:
        pending, total = [top], 0
        while pending:
            spec = pending.pop()
            pending += spec.nameChildren.values()
            total += 1
            fields = spec.ListInfoKeys()
            for choices in spec.variantSets.values() if "variantSetNames" in fields else ():
                check_arc_depth(depth)
                total += max(
                    (self._count_below(layer, v.primSpec, depth + 1) - 1 for v in choices.variantList), default=0
                )
            for field in _ARCS.keys() & fields:
                for arc in getattr(spec, _ARCS[field]).GetAppliedItems():
                    asset, target = ("", arc) if isinstance(arc, Sdf.Path) else (arc.assetPath, arc.primPath)
                    other = self._open(layer, asset) if asset else layer
                    target = target or (other and other.GetDefaultPrimAsPath())
                    total += max(self._count(other, target, depth + 1) - 1, 0) if other and target else 0
        return total

    def _open(self, layer: Any, asset: str) -> Any:
        name = layer.ComputeAbsolutePath(asset)
        if name not in self._layers:
            try:
                self._layers[name] = Sdf.Layer.FindOrOpen(name)
            except Tf.ErrorException:  # composition reports it, with the prim that asked for it
                self._layers[name] = None
        return self._layers[name]
