"""Newton's `ArticulationView`: the same articulations in many worlds, as (worlds, articulations, n) arrays."""

import logging
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kinestage.capture import refuse_capture
from kinestage.errors import diagnose
from kinestage.labels import Selector, matching, nearest
from kinestage.model.array import Array, editing, is_warp_array, on_host
from kinestage.model.enums import JointType
from kinestage.model.model import Model
from kinestage.model.poses import eval_fk
from kinestage.model.view import View
from kinestage.ownership import articulations_of, rows_by_owner
from kinestage.solvers.observing.observables import Observables
from kinestage.spatial import Arr

__all__ = ["ArticulationView"]

_TABLES = {"joint": "joint", "joint_dof": "joint_dof", "joint_coord": "joint_coord", "link": "body", "shape": "shape"}
_TENDONS, _ACTUATORS = "mujoco:tendon", "mujoco:actuator"


class ArticulationView:
    """Reads and writes articulations of the same structure. A pose or a vector adds a last axis to an array.

    Where the rows are evenly spaced, a getter returns a live view of its source, as in Newton; otherwise a copy.
    For a source on a Warp device, that is a Warp array there.

    Args:
        model: The model.
        pattern: Globs or a compiled regular expression for the articulations' labels, or their indices, ascending.
        include_joints: Likewise for the last parts of the joints' labels, or their places in an articulation.
        exclude_joints: Those to leave out.
        include_links: As `include_joints`, for bodies. Their shapes go with them.
        exclude_links: Those to leave out.
        include_joint_types: `JointType`s to take, beside `include_joints`.
        exclude_joint_types: Those to leave out.
        include_loop_closing_joints: Whether joints that carry no body count.
        homogeneous: False lets some worlds have no match, and leaves out only the tables in which matches differ.
        verbose: Whether to log what was chosen.

    Attributes:
        world_ids: The model's worlds that have matches, (world_count,).
        articulation_ids: The matches, (world_count, count_per_world).
        joint_count: Of one articulation, or None where they differ. With it go `joint_labels`, their last parts
            `joint_names`, and `joints_contiguous`. Likewise for `joint_dof`, `joint_coord`, `link` and `shape`.
        link_shapes: For each link, the places of its shapes.
    """

    device = "cpu"

    def __init__(
        self,
        model: Model,
        pattern: Selector,
        *,
        include_joints: Selector | None = None,
        exclude_joints: Selector | None = None,
        include_links: Selector | None = None,
        exclude_links: Selector | None = None,
        include_joint_types: Iterable[int] | None = None,
        exclude_joint_types: Iterable[int] | None = None,
        include_loop_closing_joints: bool = False,
        homogeneous: bool = True,
        verbose: bool | None = None,
    ) -> None:
        self.model, self._homogeneous = model, homogeneous
        self._described: dict[str, tuple[str, str]] = {}  # the key and the table of each name
        self._rows: dict[str, Arr | None] = {}  # by table, (count, n)
        self._grids: dict[str, _Grid] = {}
        self._match(pattern)
        self._find_joints(include_loop_closing_joints)
        self._keep("body", articulations_of(model, "body"))
        self._filter("joint", include_joints, exclude_joints, include_joint_types, exclude_joint_types)
        self._filter("link", include_links, exclude_links, None, None)
        self._find_parts()
        self._name_parts()
        if verbose:
            found = f"{self.count} articulations, with the joints {self._names('joint')}"
            diagnose("rows-selected", found, level=logging.INFO)

    def _match(self, pattern: Selector) -> None:
        model, labels = self.model, self.model.tables.read("articulation_label").tolist()
        ids = _ascending(matching(labels, pattern, "pattern"), "pattern")
        if not len(ids):
            raise KeyError(f"No articulations matching pattern {nearest(labels, pattern)}")
        worlds, counts = np.unique(model.worlds_of("articulation")[ids], return_counts=True)
        if worlds[0] < 0 and len(worlds) > 1:
            raise ValueError(f"{pattern!r} matches both articulations that all worlds share and those of one world")
        if counts.min() < counts.max():
            raise ValueError(
                f"{pattern!r} matches {counts.max()} articulations in world {worlds[counts.argmax()]} but "
                f"{counts.min()} in world {worlds[counts.argmin()]}; a view needs as many in each"
            )
        self.is_sparse = bool(worlds[0] >= 0 and len(worlds) < model.world_count)
        if self.is_sparse and self._homogeneous:
            raise ValueError(f"{pattern!r} does not match articulations in every world; pass homogeneous=False")
        self.count, self.world_count, self.count_per_world = len(ids), len(worlds), int(counts[0])
        self.world_ids, self.articulation_ids = (
            Array.of(worlds, np.int32),
            Array.of(ids.reshape(len(worlds), -1), np.int32),
        )
        self.full_mask, self.articulation_mask = (
            Array.of(np.ones(len(worlds), bool)),
            self.get_model_articulation_mask(),
        )

    def _keep(self, table: str, owners: Arr | None, *traits: Arr) -> None:
        """Keep a table's rows, given each one's articulation, if all matches have as many, with the same traits."""
        rows = None if owners is None else rows_by_owner(owners, self.articulation_ids.numpy().ravel())
        if rows is not None and not all((trait[rows] == trait[rows[0]]).all() for trait in traits):
            rows = None
        if rows is None and self._homogeneous:
            raise ValueError(
                f"the {table} layout is unavailable, since the matches differ in it; choose articulations of one "
                "structure, or pass homogeneous=False to use the other tables"
            )
        self._rows[table] = rows

    def _owners(self, table: str, rows: Arr) -> Arr | None:
        """Return the articulation of some rows of a table, and -1 for those that are not selected."""
        if (selected := self._rows[table]) is None:
            return None
        owners = np.full(self.model.tables.count(table) + 1, -1)
        owners[selected] = self.articulation_ids.reshape(-1, 1)
        return np.asarray(owners[rows])

    def _find_joints(self, closing: bool) -> None:
        model, read = self.model, self.model.tables.read
        owners, carrier = articulations_of(model, "joint"), np.append(model.topology.carrier, [-1])
        carries = carrier[read("joint_child")] == np.arange(len(owners))
        self._keep("joint", np.where(carries | closing, owners, -1))
        self._roots = roots = read("articulation_start")[self.articulation_ids.numpy().reshape(-1, 1)]
        kinds, dofs = read("joint_type")[roots], read("joint_dof_dim")[roots].sum(-1)
        self.root_joint_type = _common(kinds)
        self.is_fixed_base = _common(dofs == 0)
        self.is_floating_base = _common(np.isin(kinds, (JointType.FREE, JointType.DISTANCE)))

    def _filter(self, kind: str, include: Any, exclude: Any, include_types: Any, exclude_types: Any) -> None:
        table, rows, names = _TABLES[kind], self._rows[_TABLES[kind]], self._names(_TABLES[kind])
        if rows is None or names is None:
            return
        kept = np.full(len(names), include is None and include_types is None)
        for value, selector, types in ((True, include, include_types), (False, exclude, exclude_types)):
            argument = f"{'include' if value else 'exclude'}_{kind}s"
            if selector is not None:
                places = matching(names, selector, argument)
                kept[_ascending(places, argument) if value else places] = value
            if types is not None:
                kept[np.isin(self.model.tables.read("joint_type", rows[0]), list(types))] = value
        self._rows[table] = rows[:, kept]

    def _find_parts(self) -> None:
        model, read = self.model, self.model.tables.read
        joint_of_dof, joint_of_coord = (
            read("joint_dof_joint"),
            np.repeat(np.arange(model.joint_count), np.diff(model.joint_q_start)),
        )
        for table, joints in (("joint_dof", joint_of_dof), ("joint_coord", joint_of_coord)):
            self._keep(table, self._owners("joint", joints), self._places("joint")[joints], read("joint_type")[joints])
        self._keep("shape", self._owners("body", read("shape_body")), self._places("body")[read("shape_body")])
        for table in (_TENDONS, _ACTUATORS):
            self._keep(table, articulations_of(model, table))

    def _places(self, table: str) -> Arr:
        """Return each row's place among the selected ones of its articulation, and then -1 for row -1."""
        places, rows = np.full(self.model.tables.count(table) + 1, -1), self._rows[table]
        if rows is not None:
            places[rows] = np.arange(rows.shape[1])
        return places

    def _labels(self, table: str) -> list[str] | None:
        rows, tables = self._rows[table], self.model.tables
        return None if rows is None else list(tables.read(tables.schema.label_keys[table], rows[0]).tolist())

    def _names(self, table: str) -> list[str] | None:
        labels = self._labels(table)
        return None if labels is None else [label.rpartition("/")[2] for label in labels]

    def _name_parts(self) -> None:
        facts, joints = vars(self), self._names("joint")
        for kind, table in (_TABLES | {"tendon": _TENDONS}).items():
            rows = self._rows[table]
            facts[f"{kind}_count"] = None if rows is None else rows.shape[1]
            facts[f"{kind}s_contiguous"] = None if rows is None else bool((np.diff(rows) == 1).all())
            if kind not in ("joint_dof", "joint_coord"):
                facts[f"{kind}_labels"], facts[f"{kind}_names"] = self._labels(table), self._names(table)
        for kind, starts in (("joint_dof", self.model.joint_qd_start), ("joint_coord", self.model.joint_q_start)):
            facts[f"{kind}_counts"] = facts[f"{kind}_names"] = None
            if joints is not None and self._rows[kind] is not None:
                counts = facts[f"{kind}_counts"] = np.diff(starts)[self._rows_of("joint")[0]].tolist()
                facts[f"{kind}_names"] = [
                    name if count == 1 else f"{name}:{i}" for name, count in zip(joints, counts) for i in range(count)
                ]
        self.link_shapes = None
        if (shapes := self._rows["shape"]) is not None:
            bodies = self.model.tables.read("shape_body", shapes[0])
            self.link_shapes = [np.flatnonzero(bodies == body).tolist() for body in self._rows_of("body")[0]]
        facts |= {f"body_{name}": facts[f"link_{name}"] for name in ("names", "labels", "shapes")}
        self.custom_frequency_labels = {table: self._names(table) for table in (_TENDONS, _ACTUATORS)}
        self.custom_frequency_counts = {
            table: None if names is None else len(names) for table, names in self.custom_frequency_labels.items()
        }

    def _rows_of(self, table: str) -> Arr:
        if table not in self._rows:
            owners = articulations_of(self.model, table)
            self._rows[table] = rows_by_owner(owners, self.articulation_ids.numpy().ravel())
        if (rows := self._rows[table]) is None:
            raise AttributeError(f"the {table} layout is unavailable, since the matches differ in it")
        return rows

    def _locate(self, name: str, source: Any) -> tuple[Arr, "_Grid"]:
        """Return a field's array, and where the selection is in it."""
        if isinstance(source, Observables):
            source.check(self.model)
            if name not in source.kinds - {"contact_f", "overflow"}:
                raise AttributeError(f"the observables have no {name!r} for each body or DOF")
            return getattr(source, name), self._grid("body" if name == "body_qdd" else "joint_dof")
        if name not in self._described:
            try:
                self._described[name] = View.of_rows(self.model, {}).describe(name)[:2]
            except KeyError as error:
                raise AttributeError(*error.args) from None
        key, table = self._described[name]
        return self._array(source, key), self._grid(table)

    def _array(self, source: Any, key: str) -> Arr:
        if isinstance(source, Model) and source is not self.model:
            raise ValueError("source is another model than the one that made this view")
        if source is not self.model:
            source.check_model(self.model, "source")
        array = source.get_field(key)
        return np.array(array, object) if isinstance(array, list) else array

    def _grid(self, table: str) -> "_Grid":
        if table not in self._grids:
            self._grids[table] = _Grid(
                (rows := self._rows_of(table)).reshape(self.world_count, self.count_per_world, rows.shape[1])
            )
        return self._grids[table]

    def _root_grid(self, table: str) -> "_Grid":
        """Return the root joints, or the seven coordinates or six DOFs of free ones."""
        if self.is_floating_base is None:
            raise AttributeError("the roots are unavailable, since some of the matches float and others do not")
        if (key := f"root {table}") not in self._grids:
            roots = self._roots.reshape(self.world_count, self.count_per_world, 1)
            starts, size = ("joint_q_start", 7) if table == "joint_coord" else ("joint_qd_start", 6)
            rows = roots[..., 0] if table == "joint" else self.model.tables.read(starts)[roots] + np.arange(size)
            self._grids[key] = _Grid(rows, joined=table != "joint")
        return self._grids[key]

    def _mask(self, mask: ArrayLike) -> Arr:
        values, shape = on_host(mask), (self.world_count, self.count_per_world)
        boolean = values.dtype == bool or (isinstance(mask, list | tuple) and np.isin(values, (0, 1)).all())
        if values.shape not in (shape, shape[:1]) or not boolean:
            raise ValueError(
                f"expected a Boolean mask of shape {shape[:1]} or {shape}, got {values.shape} of {values.dtype}"
            )
        return values.astype(bool)

    def _write(self, array: Arr, grid: "_Grid", values: ArrayLike, mask: ArrayLike | None) -> None:
        refuse_capture("writing through a view")
        with editing(array) as host:
            given = _shaped(values, grid.rows.shape + host.shape[1:])
            grid.write(host, given, None if mask is None else self._mask(mask))

    def get_attribute(self, name: str, source: Any) -> Array:
        """Return a field such as "joint_q" or "mujoco.ctrl" of the model, a state, a control or observables."""
        array, grid = self._locate(name, source)
        return grid.read(array)

    def set_attribute(self, name: str, target: Any, values: ArrayLike, mask: ArrayLike | None = None) -> None:
        """Write a field, shaped as `get_attribute` returns it. `mask` is (worlds,) or (worlds, articulations)."""
        array, grid = self._locate(name, target)
        if array.dtype == object:
            raise TypeError(f"{name} is a list, which a view cannot write")
        self._write(array, grid, values, mask)

    def _root_poses(self, source: Any) -> tuple[Arr, "_Grid"]:
        if self.is_floating_base:
            return self._array(source, "joint_q"), self._root_grid("joint_coord")
        return self.model.joint_X_p, self._root_grid("joint")

    def get_root_transforms(self, source: Any) -> Array:
        """Return a floating root's coordinates, or else the model's `joint_X_p`, (worlds, articulations, 7)."""
        array, grid = self._root_poses(source)
        return grid.read(array)

    def set_root_transforms(self, target: Any, values: ArrayLike, mask: ArrayLike | None = None) -> None:
        """Write those. For a root that does not float, this edits the model: call `notify_model_changed`."""
        self._write(*self._root_poses(target), values, mask)

    def get_root_velocities(self, source: Any) -> Array | None:
        """Return a floating root's `joint_qd` [m/s, rad/s], (worlds, articulations, 6), or else None."""
        if self.is_floating_base is False:
            return None
        return self._root_grid("joint_dof").read(self._array(source, "joint_qd"))

    def set_root_velocities(self, target: Any, values: ArrayLike, mask: ArrayLike | None = None) -> None:
        """Write those. A root that does not float takes only None or zeros."""
        if self.is_floating_base is not False:
            self._write(self._array(target, "joint_qd"), self._root_grid("joint_dof"), values, mask)
        elif values is not None and np.any(on_host(values)):
            raise ValueError("the roots do not float, so they cannot be given a velocity")

    def get_link_transforms(self, source: Any) -> Array:
        """Return `body_q`, (worlds, articulations, links, 7)."""
        return self.get_attribute("body_q", source)

    def get_link_velocities(self, source: Any) -> Array:
        """Return `body_qd`, (worlds, articulations, links, 6)."""
        return self.get_attribute("body_qd", source)

    def get_dof_positions(self, source: Any) -> Array:
        """Return `joint_q`, (worlds, articulations, coordinates)."""
        return self.get_attribute("joint_q", source)

    def set_dof_positions(self, target: Any, values: ArrayLike, mask: ArrayLike | None = None) -> None:
        """Write `joint_q`."""
        self.set_attribute("joint_q", target, values, mask)

    def get_dof_velocities(self, source: Any) -> Array:
        """Return `joint_qd`, (worlds, articulations, DOFs)."""
        return self.get_attribute("joint_qd", source)

    def set_dof_velocities(self, target: Any, values: ArrayLike, mask: ArrayLike | None = None) -> None:
        """Write `joint_qd`."""
        self.set_attribute("joint_qd", target, values, mask)

    def get_dof_forces(self, source: Any) -> Array:
        """Return a control's `joint_f`, (worlds, articulations, DOFs)."""
        return self.get_attribute("joint_f", source)

    def set_dof_forces(self, target: Any, values: ArrayLike, mask: ArrayLike | None = None) -> None:
        """Write a control's `joint_f`."""
        self.set_attribute("joint_f", target, values, mask)

    def _create_actuator_dof_mapping(self, actuator: Any) -> Arr:
        """Return the entry of an actuator that acts on each DOF of the model, or -1."""
        dofs, entries = np.atleast_2d(actuator.indices.numpy())[0], np.full(self.model.joint_dof_count, -1)
        entries[dofs] = np.arange(len(dofs))
        return entries

    def _get_actuator_dof_mapping(self, actuator: Any) -> Arr:
        """Return those entries for the view's DOFs, (worlds, DOFs of all articulations)."""
        return np.asarray(self._create_actuator_dof_mapping(actuator)[self._rows_of("joint_dof")]).reshape(
            self.world_count, -1
        )

    def _resolve_world_mask(self, mask: ArrayLike | None) -> Arr:
        """Return a mask of whole worlds, (worlds,)."""
        chosen = self._mask(self.full_mask if mask is None else mask)
        if chosen.ndim > 1:
            raise ValueError(f"expected a Boolean mask of shape {chosen.shape[:1]}, got {chosen.shape}")
        return chosen

    def get_actuator_parameter(self, actuator: Any, component: Any, name: str) -> Array:
        """Return a parameter of one of Newton's `Actuator`s for each DOF, (worlds, DOFs), or 0 where it has none.

        `component` is the part that has it, such as `actuator.control` for "kp".
        """
        refuse_capture("copying through a view")
        parameter = on_host(_parameter(actuator, component, name))
        return Array.of(np.append(parameter, 0)[self._get_actuator_dof_mapping(actuator)], parameter.dtype)

    def set_actuator_parameter(
        self, actuator: Any, component: Any, name: str, values: ArrayLike, mask: ArrayLike | None = None
    ) -> None:
        """Write those, for the DOFs that the actuator has. `mask` is (worlds,)."""
        refuse_capture("writing through a view")
        entries = self._get_actuator_dof_mapping(actuator)
        given, chosen = _shaped(values, entries.shape), (entries >= 0) & self._resolve_world_mask(mask)[:, None]
        with editing(_parameter(actuator, component, name)) as parameter:
            parameter[entries[chosen]] = given[chosen]

    def get_model_articulation_mask(self, mask: ArrayLike | None = None) -> Array:
        """Return which of all the model's articulations are selected, and are in `mask`."""
        chosen, ids = np.zeros(self.model.articulation_count, bool), self.articulation_ids.numpy()
        chosen[ids if mask is None else ids[self._mask(mask)]] = True
        return chosen.view(Array)

    def eval_fk(self, target: Any, mask: ArrayLike | None = None, *, joint_mask: ArrayLike | None = None) -> None:
        """Fill `body_q` and `body_qd` of the selected articulations. `joint_mask` is over all the model's joints."""
        chosen = self.get_model_articulation_mask(mask)
        eval_fk(self.model, target.joint_q, target.joint_qd, target, chosen, joint_mask=joint_mask)


class _Grid:
    """Rows of a table, (worlds, articulations, ...), and their spacing along each axis, if that is even.

    On a device, those along the last axis are `joined` into one pose or twist if that is set.
    """

    def __init__(self, rows: Arr, *, joined: bool = False) -> None:
        self.rows, self._steps, self._joined = rows, None, joined
        if rows.size:
            self._first = int(rows.flat[0])
            steps = [int(np.diff(rows, axis=axis).flat[0]) if size > 1 else 0 for axis, size in enumerate(rows.shape)]
            if all((np.diff(rows, axis=axis) == step).all() for axis, step in enumerate(steps)):
                self._steps = steps

    def read(self, array: Any) -> Array:
        if is_warp_array(array):
            return array.select(self.rows, self._steps, joined=self._joined)  # type: ignore[no-any-return]
        if self._steps is None or array.dtype == object:
            refuse_capture("copying through a view")
            return np.take(array, self.rows, 0).view(Array)
        stride, *rest = array.strides
        strides = (*(stride * step for step in self._steps), *rest)
        return Array(self.rows.shape + array.shape[1:], array.dtype, array, stride * self._first, strides)

    def write(self, array: Arr, values: Arr, mask: Arr | None) -> None:
        if mask is not None:
            array[self.rows[mask]] = values[mask]
        elif self._steps is None:
            array[self.rows] = values
        else:
            self.read(array)[...] = values


def _parameter(actuator: Any, component: Any, name: str) -> Any:
    """Return a Warp array that has a number for each entry of an actuator."""
    array = getattr(component, name)
    if array.shape != (actuator.num_actuators,):
        raise ValueError(
            f"{name} must have a number for each of {actuator.num_actuators} entries, but is {array.shape}"
        )
    return array


def _shaped(values: ArrayLike, shape: tuple[int, ...]) -> Arr:
    """Return values of a shape, (worlds, articulations, ...). With one in each world, that axis may be absent."""
    given = on_host(values)
    if given.shape != shape and (shape[1] != 1 or given.shape != shape[:1] + shape[2:]):
        raise ValueError(f"values must have shape {shape}, got {given.shape}")
    return given.reshape(shape)


def _ascending(indices: Arr, argument: str) -> Arr:
    if (np.diff(indices) <= 0).any():
        raise ValueError(f"the indices of {argument} must be unique and in ascending order, got {indices.tolist()}")
    return indices


def _common(values: Arr) -> Any:
    """Return the value that all entries have, or None."""
    return values.flat[0].item() if (values == values.flat[0]).all() else None
