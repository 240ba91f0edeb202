"""Turn per-prim records of OpenUSD values into NumPy columns."""

from collections import defaultdict
from typing import Any

import numpy as np
from pxr import Sdf, Vt

from kinestage.spatial import Arr, quat_from_matrix
from kinestage.stage.records import AttributeColumn, Prims
from kinestage.stage.traversal import PrimEntry, PrimKind, Targets


def tabulate(records: list[PrimEntry]) -> tuple[Prims, dict[str, AttributeColumn]]:
    """Return the structure and the columns of the records, with their world poses."""
    prims = Prims(
        tuple(record.path for record in records),
        tuple(record.kind.type_name for record in records),
        tuple(record.kind.api_schemas for record in records),
        np.array([record.parent for record in records], np.intp),
    )
    prims.parents.flags.writeable = False
    rows_of_kind: dict[PrimKind, list[int]] = defaultdict(list)
    authored: dict[tuple[str, type], tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))
    for row, record in enumerate(records):
        rows_of_kind[record.kind].append(row)
        for name, value in record.values.items():
            rows, values = authored[name, type(value)]
            rows.append(row)
            values.append(value)

    # Fallbacks go first, so that authored values overwrite them.
    parts: dict[str, list[tuple[Arr, Arr, bool]]] = defaultdict(list)
    for kind, rows in rows_of_kind.items():
        index = np.array(rows)
        for name, value in kind.fallbacks.items():
            parts[name].append((index, _array([value]), False))
    for (name, _), (rows, values) in authored.items():
        parts[name].append((np.array(rows), _array(values), True))
    columns = {name: _column(len(records), pieces) for name, pieces in parts.items()}

    matrices = np.array(Vt.Matrix4dArray([record.matrix for record in records])).reshape(-1, 4, 4).swapaxes(1, 2)
    mirror = columns.pop("source:mirror", None) or AttributeColumn.empty(len(records), (3,), float)
    orientation, scale = rotation_and_scale(matrices[:, :3, :3], mirror.values[prims.nearest(mirror.present)])
    pose = {"world:position": matrices[:, :3, 3], "world:orientation": orientation, "world:scale": scale}
    for name, array in (pose | {"source:matrix": matrices}).items():
        columns[name] = _column(len(records), [(np.arange(len(records)), array, True)])
    return prims, columns


def _array(values: list[Any]) -> Arr:
    """Values of one type as rows: numbers, vectors and quaternions (xyzw) stacked, all else as objects."""
    kind = type(values[0])
    if kind in (bool, int, float):
        return np.array(values)
    if kind.__name__.startswith(("Vec", "Quat", "Matrix")) and hasattr(Vt, kind.__name__ + "Array"):
        array = np.array(getattr(Vt, kind.__name__ + "Array")(values))
        return array.astype(np.int64 if array.dtype.kind == "i" else float)
    # Instances hold the very same arrays, and go on sharing them.
    converted = {id(value): value for value in values}
    converted = {key: _object(value) for key, value in converted.items()}
    return np.fromiter((converted[id(value)] for value in values), object, len(values))


def _object(value: Any) -> Any:
    if isinstance(value, str):
        return value
    if isinstance(value, Targets | Vt.TokenArray | Vt.StringArray):
        return tuple(value)
    if isinstance(value, Sdf.AssetPath):
        return value.resolvedPath or value.path
    if isinstance(value, Sdf.AssetPathArray):
        return tuple(map(_object, value))
    if type(value).__module__ == Vt.__name__:
        array = np.array(value)
        array.flags.writeable = False
        return array
    return str(value)


def _column(count: int, parts: list[tuple[Arr, Arr, bool]]) -> AttributeColumn:
    arrays = [values for _, values, _ in parts]
    uniform = len({values.shape[1:] for values in arrays}) == 1
    dtype = np.result_type(*{values.dtype for values in arrays}) if uniform else np.dtype(object)
    column = AttributeColumn.empty(count, arrays[0].shape[1:], dtype)
    for rows, values, authored in parts:
        if values.ndim > 1 and dtype.kind == "O":
            values.flags.writeable = False
            values = np.fromiter(values, object, len(values))
        column.values[rows], column.present[rows], column.authored[rows] = values, True, authored
    return column


def rotation_and_scale(linear: Arr, mirror: Arr) -> tuple[Arr, Arr]:
    """Split (N, 3, 3) matrices into the nearest rotation and a signed scale.

    A mirrored matrix takes the signs of the scale that mirrored it, given in `mirror`, or else three minus signs.
    """
    with np.errstate(all="ignore"):
        scale, determinant = np.linalg.norm(linear, axis=1), np.linalg.det(linear)
        mirrored = determinant < 0
        scale[mirrored] *= np.where(mirror[mirrored].prod(axis=1, keepdims=True) < 0, mirror[mirrored], -1)
        rotation = linear / scale[:, None, :]
    rotation[~np.isfinite(rotation).all(axis=(1, 2)) | (determinant == 0)] = np.eye(3)
    sheared = np.abs(rotation.swapaxes(1, 2) @ rotation - np.eye(3)).max(axis=(1, 2), initial=0) > 1e-9
    left, _, right = np.linalg.svd(rotation[sheared])
    rotation[sheared] = left @ right
    return quat_from_matrix(rotation), scale
