"""Reading and writing by label, as (worlds, n) arrays."""

import difflib
import fnmatch
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kinestage.capture import refuse_capture
from kinestage.model.array import editing, is_warp_array, on_host
from kinestage.model.base_model import BaseModel
from kinestage.model.enums import AttributeAssignment, DofType, ShapeFlags
from kinestage.model.extents import Extent, chosen_worlds
from kinestage.model.outputs import OUTPUT_TABLES, Outputs
from kinestage.model.schema import Column
from kinestage.model.servos import GAINS, read_gain, write_gain
from kinestage.model.shared import set_shared
from kinestage.spatial import Arr, normalize, quat_inverse, quat_rotate

# Flat arrays in which one element has several entries: its table, and the arrays of first entries and of counts.
_SPANS = {
    "mujoco:control": ("mujoco:actuator", "mujoco:actuator_ctrladr", "mujoco:actuator_ctrlnum"),
    "mujoco:act": ("mujoco:actuator", "mujoco:actuator_actadr", "mujoco:actuator_actnum"),
    "mujoco:output": ("mujoco:actuator", "", "mujoco:actuator_outnum"),  # these follow one another
    "mujoco:sensordata": ("mujoco:sensor", "mujoco:sensor_adr", "mujoco:sensor_size"),
}
_MAY_DIFFER = ("shape", "mujoco:camera")  # between the worlds that share a row
_IN_BODY_AXES = ("body_qd_local", "projected_gravity")


class View:
    """The same labelled elements in every world. Make one with `Model.view`."""

    def __init__(self, model: BaseModel, patterns: Mapping[str, str | Iterable[str]]) -> None:
        if not patterns:
            choices = "joints=, bodies=, shapes=, sites=, actuators=, tendons=, equalities=, sensors= or cameras="
            raise ValueError(f"select something: {choices}")
        self.model = model
        self._rows: dict[str, Arr] = {}
        self._places: dict[str, tuple[Arr, Arr]] = {}
        if "site" in patterns and "shape" in patterns:
            raise ValueError("give shapes= or sites=, not both; shapes= matches sites too")
        for table, given in patterns.items():
            wanted = [given] if isinstance(given, str) else list(given)
            if table == "joint":
                self._select_joints(wanted)
            elif table == "site":
                labels = np.where(self._is_site(), self._labels("shape"), "")
                self._rows["shape"] = self._by_world("shape", rank_labels(table, wanted, [labels])[0])
            else:
                ranks = rank_labels(table, wanted, [self._labels(table)])[0]
                self._rows[table] = self._by_world(table, ranks)

    @classmethod
    def of_rows(cls, model: BaseModel, rows: Mapping[str, Arr]) -> "View":
        """Return a view of given rows, (worlds, n), by table."""
        view = cls.__new__(cls)
        view.model, view._rows, view._places = model, dict(rows), {}
        return view

    def _labels(self, table: str) -> Arr:
        return self.model.tables.read(self.model.tables.schema.label_keys[table])

    def _is_site(self) -> Arr:
        return np.asarray(self.model.tables.read("shape_flags") & ShapeFlags.SITE != 0)

    def _select_joints(self, patterns: list[str]) -> None:
        read = self.model.tables.read
        joints, axes = rank_labels("joint", patterns, [self._labels("joint"), self._labels("joint_dof")])
        owner = read("joint_dof_joint")
        dofs = np.minimum(joints[owner], axes)
        np.minimum.at(joints, owner, dofs)
        widths = np.select([read("joint_dof_type") == DofType.FREE, read("joint_dof_type") == DofType.BALL], [7, 4], 1)
        first = np.unique(read("joint_dof_coord"), return_index=True)[1]
        for table, ranks in (
            ("joint", joints),
            ("joint_dof", dofs),
            ("joint_coord", dofs[first].repeat(widths[first])),
        ):
            self._rows[table] = self._by_world(table, ranks)

    def _by_world(self, table: str, ranks: Arr) -> Arr:
        rows = np.flatnonzero(np.isfinite(ranks))
        worlds, count = self.model.worlds_of(table)[rows], self.model.world_count
        shared, rows, worlds = rows[worlds < 0], rows[worlds >= 0], worlds[worlds >= 0]
        sizes = np.bincount(worlds, minlength=count)
        if sizes.min() != sizes.max():
            raise ValueError(
                f"the patterns match {sizes.max()} rows of {table} in world {sizes.argmax()} but {sizes.min()} in "
                f"world {sizes.argmin()}; a view needs as many in each"
            )
        own = rows[np.argsort(worlds, kind="stable")].reshape(count, -1)
        chosen = np.hstack([own, np.tile(shared, (count, 1))])
        return np.take_along_axis(chosen, np.lexsort((np.broadcast_to(chosen[0], chosen.shape), ranks[chosen])), 1)

    def labels(self, table: str | None = None) -> list[str]:
        """Return the labels of the selected elements in world 0, in the order of the columns that `get` returns."""
        table = table or next(iter(self._rows))
        return list(self._labels(table)[self._rows[table][0]])

    def describe(self, name: str) -> tuple[str, str, AttributeAssignment]:
        """Return a field's key, its table, and whether a state, a control or the model holds it."""
        schema = self.model.tables.schema
        name = name.replace(".", ":")
        live = {column.live_key: column.table for column in schema.columns.values() if column.live_key}
        known = (name in schema.columns or name in schema.derived) or ":" in name
        key = name if known else f"mujoco:{name}"
        declared = schema.columns.get(key) or schema.derived.get(key)
        table = declared.table if declared else live.get(key, key)
        if table not in schema.world_keys and table not in _SPANS:
            raise KeyError(f"no field {name!r}.{schema.hint(name)}")
        if isinstance(declared, Column) and not declared.live_key:
            return key, table, declared.assignment
        return key, table, AttributeAssignment.MODEL if declared else AttributeAssignment.STATE

    def rows(self, table: str, name: str = "") -> Arr:
        """Return the model's selected rows of a table, such as "body", (worlds, n). `name` says for what, in errors."""
        if table not in self._rows:
            owner, starts, sizes = _SPANS.get(table, (table, "", ""))
            if owner not in self._rows:
                selected = ", ".join(self._rows)
                raise ValueError(f"{name or table!r} belongs to {owner!r} rows, but this view selects {selected}")
            self._rows[table] = self._expand(self._rows[owner], starts, sizes)
        return self._rows[table]

    def locate(self, source: Any, name: str) -> tuple[Any, Arr]:
        """Return a field's live array, and the selected rows of it, (worlds, n)."""
        if isinstance(source, Outputs):
            raise TypeError("outputs and records are results, and cannot be written")
        key, table, _ = self.describe(name)
        rows = self.rows(table, name)
        if source is not self.model:
            if isinstance(source, BaseModel):
                raise ValueError("source is another model than the one that made this view")
            source.check_model(self.model, "source")
        return source.get_field(key), rows

    def _expand(self, rows: Arr, starts_key: str, sizes_key: str) -> Arr:
        sizes = np.asarray(self.model.get_field(sizes_key))
        starts = np.asarray(self.model.get_field(starts_key)) if starts_key else Extent.packed(sizes).starts
        starts, sizes = starts[rows], sizes[rows]
        if (sizes != sizes[0]).any():
            raise ValueError(f"the selected elements differ between worlds in {sizes_key}")
        within = np.concatenate([np.arange(size) for size in sizes[0]])
        return np.asarray(starts.repeat(sizes[0], axis=1) + within)

    def get(self, source: Any, name: str) -> Arr:
        """Return a copy of a field of a state, a control or the model: (worlds, n), or (worlds, n, 7) for a pose.

        `name` is a field such as "joint_q", "body_mass", "ctrl" or "sensordata", in its own units and frames. The
        source may also be the result of a solver's `outputs`, or of its `rollout`, which has a first axis of steps.
        "mass_matrix" is then (worlds, n, n). These names are worked out from the fields:

        - "body_qd_local": `body_qd` in each body's own axes [m/s, rad/s], (worlds, n, 6).
        - "projected_gravity": the direction of the world's gravity in each body's own axes, (worlds, n, 3), of unit
          length, or zero where there is none.
        - "kp" and "kv": the gains of the model's servos.
        """
        if name in _IN_BODY_AXES:
            return self._in_body_axes(source, name)
        if name in GAINS:
            return read_gain(self.model, name, self._servos(source, name))
        if isinstance(source, Outputs):
            return self._get_result(source, name)
        array, rows = self.locate(source, name)
        values = np.asarray(array).take(rows, 0)
        own = self.model.shared_values.get(self.describe(name)[0]) if source is self.model else None
        return values if own is None else own.apply(np.asarray(array), rows[0], np.arange(len(rows)), values)

    def _in_body_axes(self, source: Any, name: str) -> Arr:
        self.rows("body", name)
        back = quat_inverse(self.get(source, "body_q")[..., 3:])
        if name == "projected_gravity":
            self.model.fetch_edits(["gravity"])
            down = np.nan_to_num(normalize(self.model.tables.read("world_gravity")))
            return quat_rotate(back, down[:, None]).astype(self.model.dtype, copy=False)
        twists = self.get(source, "body_qd")
        turned = quat_rotate(back[..., None, :], twists.reshape(*twists.shape[:-1], 2, 3))
        return turned.reshape(twists.shape).astype(twists.dtype, copy=False)

    def _servos(self, source: Any, name: str) -> Arr:
        if source is not self.model:
            raise ValueError(f"{name!r} belongs to the model that made this view, not to a {type(source).__name__}")
        return self.rows("mujoco:actuator", name)

    def _get_result(self, source: Outputs, name: str) -> Arr:
        if source.origin is None or source.origin.identity != self.model.identity:
            raise ValueError("source is no result of a solver of the model that made this view")
        if name not in source or name == "contacts":
            raise KeyError(
                f"no array {name!r} to select from; there are: {', '.join(sorted(source.keys() - {'contacts'}))}"
            )
        (_, worlds, stepped), values = source.origin, source[name]
        table = OUTPUT_TABLES.get(name) or self.describe(name)[1]
        rows = self.rows("shape" if table == "site" else table, name)
        if name == "mass_matrix" or table == "site" or worlds is not None:
            places, sizes = (each if worlds is None else each[worlds] for each in self._placed(table))
            if name == "mass_matrix":
                return np.asarray(
                    values[..., np.arange(len(places))[:, None, None], places[..., None], places[:, None]]
                )
            rows = places + Extent.packed(sizes).starts[:, None]
        steps, entry = values.shape[: int(stepped)], values.shape[-1:] if table in ("body", "site") else ()
        count = math.prod(values.shape[len(steps) : values.ndim - len(entry)])
        return np.asarray(values.reshape(*steps, count, *entry).take(rows, len(steps)))

    def dofs(self) -> Arr:
        """Return where the selected DOFs are among those of their world, as in a Jacobian's last axis, (worlds, n)."""
        return self._placed("joint_dof")[0].copy()

    def _placed(self, table: str) -> tuple[Arr, Arr]:
        """Return the selected entries' places within their worlds, (worlds, n), and how many entries each world has."""
        if table not in self._places:
            model, (owner, _, counts) = self.model, _SPANS.get(table, (table, "", ""))
            if table == "site":
                self._places[table] = self._placed_sites()
            else:
                weights = np.asarray(model.get_field(counts)) if counts else None
                sizes = np.bincount(model.worlds_of(owner), weights, model.world_count).astype(int)
                self._places[table] = self.rows(table) - Extent.packed(sizes).starts[:, None], sizes
        return self._places[table]

    def _placed_sites(self) -> tuple[Arr, Arr]:
        """In each world, the sites that all share come first."""
        model, rows, is_site = self.model, self.rows("shape"), self._is_site()
        if not is_site[rows].all():
            raise ValueError(f"{model.describe('shape', int(rows[~is_site[rows]][0]))} is no site; select with sites=")
        owners, ranks = model.worlds_of("shape")[is_site], np.zeros(len(is_site), int)
        ranks[is_site] = np.argsort(np.argsort(owners, kind="stable"))
        shared, own = np.split(np.bincount(owners + 1, minlength=model.world_count + 1), [1])
        return ranks[rows] - np.where(ranks[rows] < shared, 0, Extent.packed(own).starts[:, None]), shared + own

    def set(
        self,
        target: Any,
        name: str,
        values: ArrayLike,
        world_mask: ArrayLike | None = None,
        *,
        worlds: ArrayLike | None = None,
    ) -> None:
        """Write a field, or a servo's "kp" or "kv". `values` broadcast to the shape that `get` returns.

        `world_mask`, (worlds,), picks the worlds to write. `worlds`, a list of indices, does so at a cost that does
        not depend on the others; `values` then has a row for each of those.

        Worlds may differ in the real-valued columns of a shape or camera that they share, but of no other shared row.
        """
        refuse_capture("View.set")
        if name in _IN_BODY_AXES:
            raise ValueError(f"{name!r} follows from the joints; set joint_q or joint_qd")
        ids = chosen_worlds(world_mask, worlds, self.model.world_count)
        field, rows = (np.zeros(0), self._servos(target, name)) if name in GAINS else self.locate(target, name)
        if is_warp_array(field):
            with editing(field) as array:
                self._write(target, name, array, rows, on_host(values), ids, world_mask, worlds)
        else:
            self._write(target, name, field, rows, values, ids, world_mask, worlds)

    def _write(
        self, target: Any, name: str, array: Any, rows: Arr, values: Any, ids: Arr, world_mask: object, worlds: object
    ) -> None:
        shape = (len(rows if worlds is None else ids), rows.shape[1], *array.shape[1:])
        try:
            full = np.broadcast_to(np.asarray(values, array.dtype), shape)
        except ValueError:
            raise ValueError(f"values for {name!r} must broadcast to {shape}, got {np.shape(values)}") from None
        full = full if world_mask is None else full[ids]
        chosen = rows if world_mask is None and worlds is None else rows[ids]
        if name in GAINS:
            write_gain(self.model, name, chosen.ravel(), full.ravel())
            return
        shared = rows[0] == rows[-1] if len(rows) > 1 else None
        if shared is not None and shared.any():
            self._set_shared(target, name, np.asarray(array), rows[0, shared], ids, full[:, shared])
            chosen, full = chosen[:, ~shared], full[:, ~shared]
        array[chosen] = full

    def _set_shared(self, target: Any, name: str, array: Arr, rows: Arr, worlds: Arr, values: Arr) -> None:
        """Write rows that all worlds share, given (worlds, len(rows), ...) values."""
        model, (key, table, _) = self.model, self.describe(name)
        known = model.shared_values.get(key)
        alike = len(worlds) == model.world_count and (values == values[:1]).all()
        if known is None and (alike or (values == array[rows]).all()):
            array[rows] = values[0] if len(worlds) else array[rows]
        elif (
            table in _MAY_DIFFER and key in model.tables.schema.columns and array.dtype.kind == "f" and target is model
        ):
            model.shared_values[key] = set_shared(known, array, rows, worlds, model.world_count, values)
        else:
            stored = model.tables.schema.derived.get(key)
            way_out = (
                f"set {stored.stored}"
                if stored and table == "shape" and array.dtype.kind == "f"
                else "give each world its own copy"
            )
            raise ValueError(
                f"all worlds share {model.describe(table, int(rows[0]))}, so its {name} is one for all; {way_out}"
            )


def rank_labels(table: str, patterns: list[str], label_sets: list[Arr]) -> list[Arr]:
    """Return for each label the position of the first pattern that matches it, or infinity."""
    names = set().union(*(labels.tolist() for labels in label_sets)) - {""}
    ranks: dict[str, float] = {}
    for position, pattern in enumerate(patterns):
        glob = re.compile(fnmatch.translate(pattern)).match
        tails = {name: name.rpartition("/")[2] for name in names}
        found = [name for name in names if pattern in (name, tails[name])]
        found = found or [name for name in names if glob(name) or glob(tails[name])]
        if not found:
            choices = difflib.get_close_matches(pattern, sorted(names), 8, 0.0)
            raise KeyError(f"no {table.rpartition(':')[2]} label matches {pattern!r}; the nearest are {choices}")
        for name in found:
            ranks.setdefault(name, position)
    return [np.array([ranks.get(label, np.inf) for label in labels.tolist()]) for labels in label_sets]
