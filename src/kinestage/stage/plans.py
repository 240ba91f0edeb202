"""What to write to a USD layer, as plain columns. Making a plan does not load OpenUSD."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kinestage.spatial import IDENTITY, Arr

_ILLEGAL = re.compile(r"[^A-Za-z0-9_]+")
_OPS = ("xformOp:translate", "xformOp:orient", "xformOp:scale")


class PropertyPlan(NamedTuple):
    """One property of several prims. `form` is a USD type, or "rel", whose values are lists of prims."""

    name: str
    form: str
    prims: Sequence[int]
    values: Sequence[Any]


class LayerPlan:
    """Prims, numbered as they are added, and their properties. A prim with no type is a class, which is not drawn.

    Attributes:
        references: The prim of the same layer that each of some prims takes its contents from.
        metadata: The layer's, such as `upAxis`.
    """

    def __init__(self) -> None:
        self.paths: list[str] = []
        self.parents: list[int] = []
        self.types: list[str] = []
        self.schemas: list[list[str]] = []
        self.properties: list[PropertyPlan] = []
        self.references: dict[int, int] = {}
        self.metadata: dict[str, Any] = {}
        self._uses: dict[str, int] = {}

    def add(self, parent: int, label: str, type_name: str) -> int:
        """Add a prim below another, or -1, with a valid name that is like the end of `label` and new there."""
        name = _ILLEGAL.sub("_", label.rpartition("/")[2]) or type_name.removeprefix("Physics")
        path = wanted = f"{self.paths[parent] if parent >= 0 else ''}/{'_' * name[0].isdigit()}{name}"
        while path in self._uses:
            self._uses[wanted] += 1
            path = f"{wanted}_{self._uses[wanted]}"
        self._uses[path] = 0
        self.paths.append(path)
        self.parents.append(parent)
        self.types.append(type_name)
        self.schemas.append([])
        return len(self.paths) - 1

    def add_each(self, parents: Any, labels: Sequence[str] | Arr, types: Any) -> Arr:
        """Add a prim for each label. `parents` and `types` are one for all, or one each."""
        columns = (np.broadcast_to(each, len(labels)).tolist() for each in (parents, labels, types))
        return np.array(list(map(self.add, *columns)), int)

    def apply(self, prims: Any, *schemas: str) -> None:
        """Apply API schemas to prims."""
        for prim in np.unique(prims).tolist():
            self.schemas[prim] += schemas

    def has(self, prims: Arr, schema: str) -> Arr:
        """Return which prims have a schema whose name starts with `schema`."""
        return np.array([any(each.startswith(schema) for each in self.schemas[p]) for p in prims.tolist()], bool)

    def set(self, prims: Any, name: str, form: str, values: Any, where: Any = None) -> None:
        """Give each prim, or each in the mask `where`, its entry of `values`, a list or an array, or one for all."""
        prims = np.atleast_1d(prims)
        if isinstance(values, str | int | float):
            values = np.full(len(prims), values, object)
        if where is not None:
            prims, values = prims[where], values[where]
        if len(prims):
            entries = values.tolist() if isinstance(values, np.ndarray) else values
            self.properties.append(PropertyPlan(name, form, prims.tolist(), entries))

    def relate(self, prims: Any, name: str, targets: Arr | Iterable[Sequence[int]]) -> None:
        """Point a relationship of each prim at its list of prims or, given an array, at one prim unless that is -1."""
        if isinstance(targets, np.ndarray):
            self.set(prims, name, "rel", targets[:, None], targets >= 0)
        else:
            self.set(prims, name, "rel", list(targets))

    def place(self, prims: Arr, poses: Arr, scales: Arr | None = None) -> None:
        """Give prims (n, 7) poses in their parents' frames, and (n, 3) scales."""
        parts = poses[:, :3], poses[:, 3:], np.ones((len(prims), 3)) if scales is None else scales
        used = [(part != neutral).any(1) for part, neutral in zip(parts, (0.0, IDENTITY.q, 1.0))]
        for name, form, part, where in zip(_OPS, ("double3", "quatd", "double3"), parts, used):
            self.set(prims, name, form, part, where)
        orders = [[op for op, on in zip(_OPS, row) if on] for row in np.transpose(used).tolist()]
        self.set(prims, "xformOpOrder", "token[]", np.fromiter(orders, object, len(orders)), np.any(used, axis=0))

    def file_order(self) -> Arr:
        """Return the place of each prim in the file, where children follow their parent."""
        lineages: list[tuple[int, ...]] = []
        for prim, parent in enumerate(self.parents):
            lineages.append((*lineages[parent], prim) if parent >= 0 else (prim,))
        return np.argsort(sorted(range(len(lineages)), key=lineages.__getitem__))
