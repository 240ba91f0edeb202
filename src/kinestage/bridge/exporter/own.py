"""Our own attributes: each value that the schemas' attributes have not told, and the order of the rows."""

from typing import Any

import numpy as np

from kinestage.bridge.attributes import OWN, OWN_TYPES, PARTS, STRUCTURE, count_attribute, row_attribute
from kinestage.bridge.exporter.ledger import Ledger, differ
from kinestage.bridge.exporter.shapes import write_mesh
from kinestage.bridge.importer.meshes import Triangles
from kinestage.errors import diagnose
from kinestage.model.schema import Column
from kinestage.spatial import Arr

_FORMS = {"f": "double", "i": "int", "u": "int", "b": "bool", "O": "string"}
_OF_THE_IMPORT = ("usd:", "reported:")
_FILTERS = ("body_filter", "shape_filter")
_ORDERED = ("body", "shape", "mujoco:camera", *OWN_TYPES)


def write_the_rest(ledger: Ledger) -> None:
    """Write all that the other passes have left."""
    tables = ledger.model.tables
    _write_order(ledger)
    _write_counts(ledger)
    for table, world_key in tables.schema.world_keys.items():
        if table not in ledger.prims and table not in _FILTERS and tables.count(table):
            diagnose("export-differs", f"the rows of the custom table {table!r} have no prims, and are left out")
        for column in tables.schema.columns.values() if len(ledger.prims.get(table, ())) else ():
            if column.table == table and column.key not in (world_key, *STRUCTURE):
                _write_column(ledger, column)


def _write_column(ledger: Ledger, column: Column) -> None:
    if column.key.startswith(_OF_THE_IMPORT):
        return
    values, prims = ledger.get(column.key), ledger.prims[column.table]
    untold = differ(values, ledger.imported(column.key))
    if column.label and column.table != "world":  # an import labels a row with its path, unless it has no prim
        untold |= ~np.isin(prims, ledger.prims["body"]) if column.table == "joint_dof" else True
    rows = np.flatnonzero(np.isin(prims, prims[untold]) & (prims >= 0))
    if not len(rows):
        return
    name = OWN + column.key
    if column.key == "mujoco:sensor_mesh":
        for prim, mesh in zip(prims[rows].tolist(), values[rows]):
            taxels = ledger.plan.add(prim, "Taxels", "Mesh")
            write_mesh(ledger, taxels, Triangles(mesh.vertices, mesh.triangles))
            ledger.plan.set(taxels, "purpose", "token", "guide")
            ledger.plan.relate([prim], name, [[taxels]])
    elif not _is_writable(ledger, column, values[rows]):
        diagnose("export-differs", f"USD cannot hold the custom attribute {column.key!r}, so it is left out")
    elif column.references:
        _write_references(ledger, column, rows)
    else:
        _write_values(ledger, name, column, prims[rows], values[rows])


def _is_writable(ledger: Ledger, column: Column, values: Arr) -> bool:
    if column.label:
        unfit = np.array([not _is_text(each) for each in ledger.get(column.key).tolist()])
        ledger.refuse(column.table, unfit, "a label must be text that is valid Unicode, with no NUL")
    named = all(part.isascii() and part.isidentifier() for part in column.key.split(":"))
    targeted = not isinstance(column.references, str) or column.references in ledger.prims
    plain = values.dtype.kind in _FORMS and (
        column.label or values.dtype.kind != "O" or all(map(_is_text, values.flat))
    )
    return named and targeted and plain


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and "\0" not in value and value.encode(errors="replace").decode() == value


def _by_prim(prims: Arr, values: Arr) -> tuple[Arr, list[Arr]]:
    """Return the distinct prims, and the values of each one's rows in one flat array."""
    order = np.argsort(prims, kind="stable")
    distinct, starts = np.unique(prims[order], return_index=True)
    return distinct, np.split(values[order].ravel(), starts[1:] * (values.size // len(values)))


def _write_values(ledger: Ledger, name: str, column: Column, prims: Arr, values: Arr) -> None:
    form = _FORMS[values.dtype.kind]
    if not column.shape and column.table not in (*PARTS, "joint_dof", "joint_coord"):
        ledger.plan.set(prims, name, form, values)
    else:
        distinct, arrays = _by_prim(prims, values)
        ledger.plan.set(distinct, name, form + "[]", [each.tolist() for each in arrays])


def _write_references(ledger: Ledger, column: Column, rows: Arr) -> None:
    """A relationship names the prims. Unless it is one prim's first row, `:picks` has a target and a row for each."""
    values, name = ledger.get(column.key), OWN + column.key
    picks = np.stack([np.full(values.shape, -1), np.zeros(values.shape, int)], axis=-1)
    for table, refers in column.targets(values, ledger.get):
        prims = ledger.prims[table]
        _, first, which = np.unique(prims, return_index=True, return_inverse=True)
        picks[refers] = np.column_stack([prims, np.arange(len(prims)) - first[which]])[values[refers]]
    for prim, flat in zip(*_by_prim(ledger.prims[column.table][rows], picks[rows])):
        targets = [target for target in dict.fromkeys(flat[::2].tolist()) if target >= 0]
        ledger.plan.relate([prim], name, [targets])
        if len(flat) > 2 or flat[1]:
            flat[::2] = [targets.index(target) if target >= 0 else -1 for target in flat[::2]]
            ledger.plan.set(prim, name + ":picks", "int[]", [flat])


def _is_own(ledger: Ledger, table: str) -> Arr:
    return np.array([ledger.plan.types[prim] == OWN_TYPES.get(table) for prim in ledger.prims[table].tolist()], bool)


def _write_counts(ledger: Ledger) -> None:
    for table, part in PARTS.items():
        prims = ledger.prims[part.owner]
        counts = np.bincount(ledger.owners(table) + 1, minlength=len(prims) + 1)[1:]
        ledger.plan.set(prims, count_attribute(table), "int", counts, _is_own(ledger, part.owner) & (counts > 0))


def _write_order(ledger: Ledger) -> None:
    """An import takes prims in the file's order, those of our own types last, and joints tree by tree."""
    places, get = ledger.plan.file_order(), ledger.get
    for table in _ORDERED:
        prims = ledger.prims[table]
        if (np.diff(places[prims] + len(places) * _is_own(ledger, table)) < 0).any():
            ledger.plan.set(prims, row_attribute(table), "int", np.arange(len(prims)))
    if (get("joint_parent") >= 0).any() or not np.array_equal(get("joint_child"), np.arange(len(get("body_q")))):
        ledger.plan.set(ledger.prims["joint"], row_attribute("joint"), "int", np.arange(len(get("joint_child"))))
