"""Fields of a state, a control or the model, by prim path."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from kinestage.bridge.provenance import prim_labels
from kinestage.bridge.sync.matching import Match, split_label
from kinestage.bridge.sync.values import Edit, Fields
from kinestage.model.enums import AttributeAssignment, DofType
from kinestage.model.model import Model
from kinestage.model.view import View
from kinestage.spatial import Arr

Entry = tuple[str, int]
"""A table, and a row of it."""

Sources = Mapping[AttributeAssignment, Fields]
"""The model, and the state and the control where they are given."""

_LABELLED = ("mujoco:actuator", "mujoco:tendon", "mujoco:equality_constraint", "mujoco:sensor")
_WIDTHS = {DofType.FREE: 7, DofType.BALL: 4, DofType.LINEAR: 1, DofType.ANGULAR: 1}


class Directory:
    """The model's rows for each prim of one binding."""

    def __init__(self, model: Model, match: Match, known: Mapping[str, int]) -> None:
        self.model, self._match, self._known = model, match, known

    @cached_property
    def entries(self) -> dict[str, list[Entry]]:
        """The rows of each path. A free body's joint has no prim, and is here under its label."""
        model, match, read = self.model, self._match, self.model.tables.read
        entries: dict[str, list[Entry]] = defaultdict(list)
        for path, body in zip(match.paths, match.bodies.tolist()):
            entries[path].append(("body", body))
        of_joint = {
            joint: split_label(label)[1]
            for joint, label in zip(match.joints.tolist(), prim_labels(model.tables, "joint", match.joints))
        }
        for joint, path in of_joint.items():
            entries[path].append(("joint", joint))
        of_dof = dict(zip(match.dofs.tolist(), match.dof_paths))
        dofs = np.flatnonzero(np.isin(read("joint_dof_joint"), match.joints))
        last = -1
        for dof, joint, coord, kind in zip(
            dofs.tolist(), *(read(f"joint_dof_{name}", dofs).tolist() for name in ("joint", "coord", "type"))
        ):
            own = entries[of_dof.get(dof, of_joint[joint])]
            own += [("joint_dof", dof)] + [("joint", joint)] * (("joint", joint) not in own)
            own += [("joint_coord", coord + offset) for offset in range(_WIDTHS[kind] * (coord != last))]
            last = coord

        for table in ("shape", *(table for table in _LABELLED if table in model.tables.schema.world_keys)):
            mine = np.isin(model.worlds_of(table), (-1, match.world))
            if table == "shape":
                mine &= np.isin(read("shape_body"), np.append(match.bodies, [-1]))
            rows = np.flatnonzero(mine)
            for row, label in zip(rows.tolist(), prim_labels(model.tables, table, rows)):
                prefix, path = split_label(label)
                if table == "shape" and path not in self._known:  # a piece of a mesh that was split
                    path = path.rpartition("/piece_")[0]
                if prefix == match.prefix and path in self._known:
                    entries[path].append((table, row))
        return dict(entries)

    def check_unique(self, path: str) -> None:
        """Refuse a path that another scene in the same world also has, where nothing tells their rows apart."""
        tables, seen = self.model.tables, set()
        for table, row in self.entries[path]:
            if table == "shape" or table in _LABELLED:
                key = table, tables.get(tables.schema.label_keys[table], row)
                if key in seen:
                    raise ValueError(f"several scenes in this world have {path}; give each its own label_prefix")
                seen.add(key)


class PrimQuery:
    """A reusable selection of prims, for `StageBinding.read` and `write`. Make one with `StageBinding.query`.

    Attributes:
        paths: The prims, in the order of the entries of each field.
    """

    def __init__(self, directory: Directory, paths: Iterable[str]) -> None:
        self.directory, self.paths = directory, list(paths)
        rows: dict[str, list[int]] = defaultdict(list)
        for path in self.paths:
            directory.check_unique(path)
            for table, row in directory.entries[path]:
                rows[table].append(row)
        self._view = View.of_rows(directory.model, {table: np.array([found]) for table, found in rows.items()})

    def __len__(self) -> int:
        return len(self.paths)

    def _locate(self, name: str, sources: Sources) -> tuple[Any, Arr]:
        key, _, assignment = self._view.describe(name)
        source = sources.get(assignment)
        if source is None:
            raise TypeError(f"{name!r} is a field of the {assignment.name.lower()}; pass {assignment.name.lower()}=")
        array, rows = self._view.locate(source, key)
        return array, rows[0]

    def read(self, name: str, sources: Sources) -> Arr:
        """Return a copy of one field."""
        array, rows = self._locate(name, sources)
        return np.asarray(np.asarray(array)[rows])

    def edit(self, name: str, values: Any, sources: Sources) -> Edit:
        """Return the edit that writes one field, once the values are known to fit."""
        array, rows = self._locate(name, sources)
        if isinstance(array, list) or not array.flags.writeable:
            raise ValueError(f"{name!r} is part of the model's structure, and cannot be written")
        shape, given = rows.shape + array.shape[1:], np.asarray(values)
        if given.dtype.kind not in "biuf" or given.shape not in (shape, shape[1:], ()):
            raise ValueError(f"{name!r} needs numbers of shape {shape}, or one entry for all; got {values!r:.80}")
        with np.errstate(all="ignore"):
            converted = given.astype(array.dtype)
        if not (np.isfinite(converted).all() if array.dtype.kind == "f" else np.array_equal(converted, given)):
            raise ValueError(f"{name!r} needs finite values of type {array.dtype}, got {values!r:.80}")
        return Edit(array, rows, converted)
