"""Our own attributes and prim types, which an export writes for all that the schemas have no place for."""

from typing import Any

import numpy as np

from kinestage.bridge.attributes import OWN, OWN_TYPES, PARTS, STRUCTURE, count_attribute, row_attribute
from kinestage.bridge.importer.reader import FINITE, Reader, Rule
from kinestage.bridge.provenance import LABELLED, declare_paths, path_key
from kinestage.model.base import BuilderBase
from kinestage.model.geometry import Mesh
from kinestage.model.schema import SETTINGS_TABLES, Column
from kinestage.spatial import Arr

_PART_COUNT = Rule("from 0 to 1,000,000", 0, 1e6)


def has_own(reader: Reader) -> bool:
    """Return whether the stage has any of our attributes or prim types."""
    return any(name.startswith(OWN) for name in reader.attributes) or bool(reader.prims.of_type("Kinestage*").any())


def is_exported(reader: Reader, rows: Any, table: str) -> Arr:
    """Return which prims an export wrote for a row of `table`."""
    return reader.authored(rows, f"{OWN}{table}_label")


def in_stated_order(reader: Reader, rows: Arr, table: str) -> Arr:
    """Return the permutation that sorts prims by the rows that they state. Those that state none come last."""
    return np.argsort(reader.numbers(rows, row_attribute(table), np.inf, FINITE), kind="stable")


def apply_own(reader: Reader, scene: BuilderBase, prims: dict[str, Arr]) -> None:
    """Add the rows of our own prim types, then put the values of our own attributes in the place of those read.

    `prims` has, for the core tables and the scene, the prim of each row, or -1.
    """
    tables, schema = scene.tables, scene.tables.schema
    for table in ("mujoco:camera", *OWN_TYPES):
        labels = tables.read(schema.label_keys[table])
        prims[table] = np.array([reader.prims.rows.get(label, -1) for label in labels], int)
    for table in OWN_TYPES:
        _add_rows(reader, scene, table, prims)
    owners = {table: _owners(scene, table) for table in PARTS}
    prims |= {table: np.append(prims[part.owner], [-1])[owners[table]] for table, part in PARTS.items()}

    schema.extend(declare_paths)
    for table in LABELLED:
        tables.open(path_key(table))[:] = tables.read(schema.label_keys[table]).tolist()

    # A reference may depend on the value of another column, so references come last.
    for column in sorted(schema.columns.values(), key=lambda each: each.references is not None):
        fixed = column.key in STRUCTURE or column.references == "world" or column.table not in prims
        if OWN + column.key in reader.attributes and not fixed:
            _apply_column(reader, scene, column, prims)
    for table in ("mujoco:camera", *OWN_TYPES):
        _reorder(scene, table, order := in_stated_order(reader, prims[table], table))
        for name in (name for name, part in PARTS.items() if part.owner == table):
            _reorder(scene, name, np.argsort(np.append(np.argsort(order), [-1])[owners[name]], kind="stable"))


def _add_rows(reader: Reader, scene: BuilderBase, table: str, prims: dict[str, Arr]) -> None:
    tables, rows = scene.tables, np.flatnonzero(reader.prims.of_type(OWN_TYPES[table]))
    columns: dict[str, Any] = {tables.schema.label_keys[table]: [reader.paths[row] for row in rows]}
    for name, part in PARTS.items():
        if part.owner == table:
            counts = reader.numbers(rows, count_attribute(name), 0, _PART_COUNT).astype(int)
            owners = tables.count(table) + np.repeat(np.arange(len(rows)), counts)
            if not part.owner_key:
                starts = tables.count(name) + np.cumsum(counts) - counts
                columns |= {part.first: np.where(counts > 0, starts, -1), part.length: counts}
            tables.extend(name, {part.owner_key: owners} if part.owner_key else {}, len(owners))
    tables.extend(table, columns)
    prims[table] = np.append(prims[table], rows)


def _owners(scene: BuilderBase, table: str) -> Arr:
    return PARTS[table].owners(scene.tables.read, scene.tables.count(table))


def _apply_column(reader: Reader, scene: BuilderBase, column: Column, prims: dict[str, Arr]) -> None:
    name, own = OWN + column.key, prims[column.table]
    rows = np.flatnonzero(own >= 0)
    rows = rows[reader.authored(own[rows], name)]
    if not len(rows):
        return
    is_setting = column.table in SETTINGS_TABLES
    values = column.convert([column.default], 1) if is_setting else np.array(scene.tables.read(column.key))
    stated = reader.sample(name).values[own[rows]]
    if column.label and all(type(each) is str for each in stated) and len(np.unique(own[rows])) == len(rows):
        values[rows] = stated
    else:
        rows = rows[np.argsort(own[rows], kind="stable")]
        firsts = _first_rows(column, prims)
        for members in np.split(rows, np.flatnonzero(np.diff(own[rows])) + 1):
            prim = int(own[members[0]])
            try:
                values[members] = _value(reader, scene, column, prim, members, prims, firsts)
            except (ValueError, TypeError, IndexError, OverflowError) as error:
                reader.invalid([prim], f"{name} does not fit: {error}")
    if is_setting:
        scene.settings.values[column.key] = values.tolist()[0]
    else:
        scene.tables.open(column.key)[:] = values.tolist()


def _first_rows(column: Column, prims: dict[str, Arr]) -> dict[str, dict[int, int]]:
    """Return, for each table that a column may refer to, the first row on each prim."""
    switch = column.references
    tables = [] if switch is None else [switch] if isinstance(switch, str) else switch.tables.values()
    return {
        table: dict(zip(*(each.tolist() for each in np.unique(prims[table], return_index=True)))) for table in tables
    }


def _value(
    reader: Reader,
    scene: BuilderBase,
    column: Column,
    prim: int,
    rows: Arr,
    prims: dict[str, Arr],
    firsts: dict[str, dict[int, int]],
) -> Any:
    """Return the values that one prim gives its rows."""
    name, shape = OWN + column.key, (len(rows), *column.shape)
    if column.key == "mujoco:sensor_mesh":
        (mesh,) = reader.targets(prim, name)
        return [Mesh(reader.array(mesh, "points", width=3), reader.array(mesh, "faceVertexIndices", int))]
    if column.references is None:
        values = np.array(reader.sample(name).values[prim], object if column.storage.kind == "O" else float)
        if values.size != np.prod(shape):
            raise ValueError(f"it has {values.size} values, and needs {np.prod(shape)}")
        if any(not isinstance(v, str) for v in values.flat) if values.dtype == object else np.isnan(values).any():
            raise ValueError(f"each must be like {column.default!r}")
        return values.reshape(shape)

    targets, picks = reader.targets(prim, name), reader.array(prim, name + ":picks", int)
    picks = (picks if len(picks) else np.array([0 if targets else -1, 0])).reshape(*shape, 2)
    found, unplaced = np.full(shape, -1), picks[..., 0] >= 0
    for table, refers in column.targets(picks[..., 0], lambda key: scene.tables.read(key, rows)):
        for place in map(tuple, np.argwhere(refers)):
            target = targets[picks[place][0]]
            found[place] = row = firsts[table].get(target, len(prims[table])) + picks[place][1]
            unplaced[place] = not (0 <= row < len(prims[table]) and prims[table][row] == target)
    if unplaced.any():
        raise ValueError(f"{reader.paths[targets[picks[unplaced][0, 0]]]} is left out, or is of the wrong kind")
    return found


def _reorder(scene: BuilderBase, table: str, order: Arr) -> None:
    """Put the rows of a table in a new order, and follow them with every reference."""
    if (np.diff(order) > 0).all():
        return
    tables, places = scene.tables, np.argsort(order)
    for key in tables.keys(table):
        tables.open(key)[:] = tables.read(key)[order].tolist()
    for column in tables.schema.columns.values():
        if column.references and column.table not in SETTINGS_TABLES:
            values = np.array(tables.read(column.key))
            for refers in [mask for target, mask in column.targets(values, tables.read) if target == table]:
                values[refers] = places[values[refers].clip(max=len(places) - 1)]
                tables.open(column.key)[:] = values.tolist()
