"""One world of a model, as a model of its own."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kinestage.errors import InvalidPhysicsError
from kinestage.mjmodel.enums import EqFrames, EqType
from kinestage.mjmodel.frames import EQ
from kinestage.model.model import Model
from kinestage.model.schema import Column
from kinestage.model.tables import Tables
from kinestage.solvers.mujoco.columns import declare_mujoco
from kinestage.spatial import Arr, transform_point


def lone_world(model: Model, world: int, overrides: Mapping[str, Any]) -> Model:
    """Return a float64 model with the rows that a world sees, as they are now. `overrides` replace its options."""
    model.settle()
    source, worlds = model.tables, np.array([world])
    rows = {name: np.sort(model.rows_seen(name, worlds)) for name in source.schema.world_keys if name != "once"}
    rows["once"] = np.zeros(1, int)
    tables = Tables(source.schema.copy())
    tables.schema.extend(declare_mujoco)
    for name, kept in rows.items():
        columns = {key: _column(model, source.schema.columns[key], rows, worlds) for key in source.keys(name)}
        columns |= {
            key: np.array([value]) for key, value in overrides.items() if tables.schema.columns[key].table == name
        }
        columns.pop(source.schema.world_keys[name], None)
        if name == EQ[:-1] and len(kept):
            columns[EQ + "relpose"] = _moved_with_anchors(source, kept)
        tables.extend(name, columns, len(kept))
    gravity = tables.read("world_gravity")[0].tolist()
    lone = Model(tables.finalized(np.float64), model.up_axis, gravity, balance_inertia=model.balance_inertia)
    _refuse_nan(lone)
    return lone


def _column(model: Model, column: Column, rows: Mapping[str, Arr], worlds: Arr) -> Arr:
    read, kept = model.tables.read, rows[column.table]
    values = np.array(read(column.key, kept))
    if shared := model.shared_values.get(column.key):
        values = shared.apply(read(column.key), kept, worlds, values[None])[0]
    for table, refers in column.targets(values.copy(), lambda key: read(key, kept)):
        values[refers] = np.searchsorted(rows[table], values[refers])
    if values.dtype == np.float32:  # a default that was rounded is still the default
        return np.where(values == np.asarray(column.default, np.float32), np.asarray(column.default, float), values)
    return values


def _moved_with_anchors(tables: Tables, rows: Arr) -> Arr:
    """Return `relpose`. Where `finalize` worked it out, it follows a later edit of the anchor."""
    relpose = np.array(tables.read(EQ + "relpose", rows), float)
    follows = (tables.read(EQ + "frames", rows) == EqFrames.INITIAL) & (tables.read(EQ + "type", rows) <= EqType.WELD)
    shift = tables.read(EQ + "anchor", rows) - tables.read_unedited(EQ + "anchor", rows)
    relpose[follows, :3] = transform_point(relpose, shift)[follows]
    return relpose


def _refuse_nan(model: Model) -> None:
    for table in model.tables.schema.world_keys:
        for key in model.tables.keys(table):
            values = model.tables.read(key)
            if values.dtype.kind == "f" and np.isnan(values).any():
                row = int(np.argwhere(np.isnan(values))[0, 0])
                raise InvalidPhysicsError(f"cannot export {model.describe(table, row)}: its {key} is NaN")
