"""The account of an export: the prim of each row, and which values the schemas' attributes have told."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from kinestage.bridge.attributes import OWN_TYPES, PARTS, Attribute
from kinestage.errors import UnsupportedPhysicsError, diagnose
from kinestage.model.model import Model
from kinestage.spatial import Arr
from kinestage.stage.plans import LayerPlan

_FORMS = {"solref": "double[]", "solimp": "double[]"}
_SHOWN = 10


def differ(a: Any, b: Any) -> Arr:
    """Return which rows of two arrays are not the same."""
    unequal = np.asarray(a != b)
    return np.asarray(unequal.any(axis=tuple(range(1, unequal.ndim))))


class Ledger:
    """What the passes of one export share.

    Attributes:
        model: The one world that is written.
        plan: The layer.
        root: Its default prim.
        prims: By table, the prim that each row lies on. Several rows may share one, as the DOFs of a ball do.
        as_mujoco: Whether the scene has `MjcSceneAPI`, which makes all of the stage mean what it does in MuJoCo.
    """

    def __init__(self, model: Model, as_mujoco: bool) -> None:
        self.model, self.plan, self.as_mujoco = model, LayerPlan(), as_mujoco
        self.root = self.plan.add(-1, "World", "Xform")
        self.prims: dict[str, Arr] = {}
        self.get = functools.cache(model.tables.read)
        self._imported: dict[str, Arr] = {}
        self._scopes: dict[str, int] = {}

    def scope(self, name: str, type_name: str = "Scope") -> int:
        """Return a prim below the root that holds others of one kind."""
        if name not in self._scopes:
            self._scopes[name] = self.plan.add(self.root, name, type_name)
        return self._scopes[name]

    def prim_of(self, table: str, rows: Any) -> Arr:
        """Return the prims of some rows; -1 stays -1."""
        return np.asarray(np.append(self.prims[table], [-1])[rows])

    def imported(self, key: str) -> Arr:
        """Return the column as an import of the schemas' attributes so far would give it, for the passes to update."""
        if key not in self._imported:
            column, values = self.model.tables.schema.columns[key], self.get(key)
            self._imported[key] = np.full(values.shape, column.default, values.dtype)
        return self._imported[key]

    def told(self, *keys: str, rows: Any = slice(None)) -> None:
        """Record that the schemas' attributes give these columns their values, on all rows or some."""
        for key in keys:
            self.imported(key)[rows] = self.get(key)[rows]

    def add_rows(self, table: str, scope: str, type_name: str = "", fits: Any = False) -> Arr:
        """Add a prim for each row: of a schema's type where it `fits`, else of our own. Returns the rows that fit."""
        labels = self.get(self.model.tables.schema.label_keys[table])
        fits = np.broadcast_to(fits, len(labels))
        parent = self.scope(scope) if len(labels) else -1
        self.prims[table] = self.plan.add_each(parent, labels, np.where(fits, type_name, OWN_TYPES[table]))
        for name, part in PARTS.items():
            if part.owner == table:
                self.prims[name] = self.prim_of(table, self.owners(name))
        return np.flatnonzero(fits)

    def owners(self, table: str) -> Arr:
        """Return the owner of each row of one of `PARTS`, or -1."""
        return PARTS[table].owners(self.get, self.model.tables.count(table))

    def write(
        self, attributes: Iterable[Attribute], rows: Arr, units: Mapping[str, Arr] = {}, *, always: bool = False
    ) -> None:
        """Write attributes of the two-way table where they differ from the default and can hold the value.

        The first of the `rows` on each prim speaks for them all. `units` has the factors that are not 1, for all rows.
        """
        for each in attributes if len(rows) else ():
            column, values = self.model.tables.schema.columns[each.key], self.get(each.key)[rows]
            prims, first, which = np.unique(self.prims[column.table][rows], return_index=True, return_inverse=True)
            values = values[first]
            stated = _holds(each, values) & (always | differ(values, column.default))
            self.imported(each.key)[rows[stated[which]]] = values[which][stated[which]]
            if each.unit in units:
                values = values / units[each.unit][rows[first]]
            if each.form == "span":
                for end, ends in zip(("min", "max"), values.T):
                    self.plan.set(prims, f"{each.name}:{end}", "double", ends, stated)
            else:
                values = np.array(each.choices).take(values.astype(int), mode="clip") if each.choices else values
                self.plan.set(prims, each.name, _FORMS.get(each.form, each.form), values, stated)

    def refuse(self, table: str, mask: Arr, problem: str) -> None:
        """Raise if any row of a table is in the mask."""
        if mask.any():
            raise UnsupportedPhysicsError(f"cannot export {self._named(table, mask)}: {problem}")

    def note(self, table: str, mask: Arr, message: str) -> None:
        """Say that the file differs from the model on the rows in the mask."""
        if mask.any():
            diagnose("export-differs", f"{self._named(table, mask)}: {message}")

    def _named(self, table: str, mask: Arr) -> str:
        rows = np.flatnonzero(mask).tolist()
        more = f" and {len(rows) - _SHOWN} more" * (len(rows) > _SHOWN)
        return ", ".join(self.model.describe(table, row) for row in rows[:_SHOWN]) + more


def _holds(attribute: Attribute, values: Arr) -> Arr:
    """Return which values an attribute may take."""
    entries = values.reshape(len(values), -1)
    valid = np.isfinite(entries).all(1)
    if attribute.form == "span":
        valid &= values[:, 0] < values[:, 1]
    elif attribute.form == "solref":
        valid &= values.prod(1) >= 0
    elif attribute.choices:
        valid &= (values >= 0) & (values < len(attribute.choices))
    elif not (attribute.signed or attribute.form.endswith(("[]", "solimp"))):
        valid &= (entries >= 0).all(1)
    return np.asarray(valid)
