"""Newton's sensors. Each has arrays that keep their addresses, and that `update` fills."""

import logging
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kinestage import spatial
from kinestage.capture import refuse_capture
from kinestage.errors import diagnose
from kinestage.labels import Selector, matching, nearest
from kinestage.model.array import Array
from kinestage.model.enums import ShapeFlags
from kinestage.model.kinematics import poses_of
from kinestage.model.model import Model
from kinestage.model.state import State
from kinestage.solvers.observing.contacts import RigidContacts
from kinestage.solvers.observing.observables import ObservableKind, Observables
from kinestage.spatial import Arr, Parts, add, compose, conj, cross, invert, qmul, rotate, rowwise, sub

__all__ = ["SensorContact", "SensorFrameTransform", "SensorIMU"]


class SensorFrameTransform:
    """Poses of shapes or sites in the frames of sites.

    Args:
        model: The model.
        shapes: Globs, a compiled regular expression or indices.
        reference_sites: Likewise: one site, or one for each shape.
        verbose: Whether to log what was chosen.

    Attributes:
        transforms: Position [m] and xyzw, (shapes, 7).
    """

    def __init__(
        self, model: Model, shapes: Selector, reference_sites: Selector, *, verbose: bool | None = None
    ) -> None:
        self.model, self._shapes = model, _chosen(model, "shape", shapes, "shapes", verbose)
        self._references = _chosen(model, "site", reference_sites, "reference_sites", verbose)
        if len(self._references) not in (1, len(self._shapes)):
            raise ValueError(
                f"reference_sites must be one site, or one for each of the {len(self._shapes)} shapes; "
                f"got {len(self._references)}"
            )
        self.transforms = _zeros(model, len(self._shapes), 7)

    def update(self, state: State) -> None:
        """Read `state.body_q`."""
        body_q = _body_q(self.model, state)
        reference, shape = (_shape_poses(self.model, body_q, rows) for rows in (self._references, self._shapes))
        self.transforms.assign(
            rowwise(lambda site, pose: compose(invert(site), pose), np.broadcast_to(reference, shape.shape), shape)
        )


class SensorIMU:
    """Accelerometers and gyroscopes at sites.

    Args:
        model: The model.
        sites: Globs, a compiled regular expression or indices of shapes.
        verbose: Whether to log what was chosen.

    Attributes:
        accelerometer: Acceleration less gravity [m/s²], in each site's axes, (sites, 3).
        gyroscope: Spin [rad/s], likewise.
    """

    solver_observable_kinds = frozenset({ObservableKind.BODY_QDD})

    def __init__(self, model: Model, sites: Selector, *, verbose: bool | None = None) -> None:
        self.model, self._sites = model, _chosen(model, "site", sites, "sites", verbose)
        self.sensor_sites_arr, self.n_sensors = Array.of(self._sites, np.int32), len(self._sites)
        self.accelerometer, self.gyroscope = (_zeros(model, self.n_sensors, 3) for _ in range(2))
        self._bodies, self._worlds = model.tables.read("shape_body", self._sites), model.worlds_of("shape")[self._sites]
        self._worlds[self._bodies >= 0] = model.worlds_of("body")[self._bodies[self._bodies >= 0]]

    def update(self, state: State, *, observables: Observables) -> None:
        """Read the state's poses and spins, and the accelerations of the step that was given `observables`."""
        model, bodies = self.model, self._bodies
        poses, body_qdd = poses_of(_body_q(model, state), bodies), observables.needed(ObservableKind.BODY_QDD, model)
        twists, rates = _of_bodies(state.body_qd, bodies), _of_bodies(body_qdd, bodies)
        coms = model.tables.read("body_com", bodies.clip(0)) if model.body_count else np.zeros((len(bodies), 3))
        frames, gravity = model.tables.read("shape_transform", self._sites), model.gravity.numpy()[self._worlds]
        readings = rowwise(_imu, poses, twists, rates, coms, frames, gravity)
        self.accelerometer.assign(readings[:, :3])
        self.gyroscope.assign(readings[:, 3:])


def _imu(body: Any, twist: Any, rate: Any, com: Any, site: Any, gravity: Any) -> Parts:
    arm, spin, back = rotate(body[3:], sub(site, com)), twist[3:], conj(qmul(body[3:], site[3:]))
    acceleration = add(rate, add(cross(rate[3:], arm), cross(spin, cross(spin, arm))))
    return rotate(back, sub(acceleration, gravity)) + rotate(back, spin)


def _of_bodies(values: ArrayLike, bodies: Arr) -> Arr:
    """Return some bodies' rows, with zeros for the world."""
    array = np.asarray(values)
    rows = np.zeros((len(bodies), array.shape[1]))
    rows[bodies >= 0] = array[bodies[bodies >= 0]]
    return rows


class SensorContact:
    """Contact forces on bodies or shapes: in total, and from each of some counterparts in the same world.

    Give one of `sensing_bodies` and `sensing_shapes`, and at most one of `counterpart_bodies` and
    `counterpart_shapes`, each as globs, a compiled regular expression or indices. All results are in world axes.

    Attributes:
        sensing_indices: The body or shape of each row.
        counterpart_indices: For each row, the counterpart of each column: first those that all worlds share.
        sensing_transforms: The pose of each row's body or shape, (rows, 7).
        total_force: [N], (rows, 3); None without `measure_total`.
        total_force_friction: Its part across the contact normals.
        force_matrix: [N], (rows, columns, 3); None without counterparts. Zeros pad the worlds that have fewer.
        force_matrix_friction: Its part across the contact normals.
        position_matrix: The mean of the contact points [m], weighted by the sizes of their forces; zero with none.
    """

    solver_observable_kinds = frozenset({ObservableKind.CONTACT_F})
    device = "cpu"

    def __init__(
        self,
        model: Model,
        *,
        sensing_bodies: Selector | None = None,
        sensing_shapes: Selector | None = None,
        counterpart_bodies: Selector | None = None,
        counterpart_shapes: Selector | None = None,
        measure_total: bool = True,
        verbose: bool | None = None,
    ) -> None:
        self.model = model
        self.sensing_type, self._sensing = _either(model, "sensing", sensing_bodies, sensing_shapes, verbose)
        self.counterpart_type, others = _either(model, "counterpart", counterpart_bodies, counterpart_shapes, verbose)
        if self.sensing_type is None or not (measure_total or self.counterpart_type):
            raise ValueError("give sensing_bodies or sensing_shapes, and either counterparts or measure_total=True")
        count, self._worlds = len(self._sensing), model.worlds_of(self.sensing_type)[self._sensing]
        if len(np.unique(self._sensing)) < count:
            raise ValueError(f"{model.describe(self.sensing_type, np.bincount(self._sensing).argmax())} senses twice")  # type: ignore[arg-type]
        if (self._worlds < 0).any():
            shared = model.describe(self.sensing_type, int(self._sensing[self._worlds.argmin()]))
            raise ValueError(f"all worlds share {shared}, so it cannot sense; make it a counterpart")
        self.sensing_indices: list[int] = self._sensing.tolist()
        self._row_of = _by_shape(model, self.sensing_type, self._sensing, np.arange(count))
        self._column_of, self._counterparts = _columns(model, self.counterpart_type or "shape", np.unique(others))
        self.counterpart_indices = list(map(self._counterparts.__getitem__, self._worlds.tolist()))
        width = max(map(len, self._counterparts))
        self.sensing_transforms = _zeros(model, count, 7)
        self.total_force, self.total_force_friction = (
            _zeros(model, count, 3) if measure_total else None for _ in range(2)
        )
        self.force_matrix, self.force_matrix_friction, self.position_matrix = (
            _zeros(model, count, width, 3) if width else None for _ in range(3)
        )

    def update(self, state: State | None, contacts: RigidContacts, *, observables: Observables) -> None:
        """Add up the forces of the step that was given `observables`. Without a state, no positions are found."""
        refuse_capture("a sensor's update")
        wrenches = observables.needed(ObservableKind.CONTACT_F, self.model, contacts)
        body_q = None if getattr(state, "body_q", None) is None else _body_q(self.model, state)
        shapes = np.stack([contacts.rows("shape0"), contacts.rows("shape1")])
        side, contact = np.nonzero(self._row_of[shapes] >= 0)
        row, column = self._row_of[shapes[side, contact]], self._column_of[shapes[1 - side, contact]]
        force = wrenches[contact, :3] * (1.0 - 2.0 * side[:, None])
        normal = spatial.normalize(contacts.rows("normal")[contact])
        friction = force - normal * np.einsum("ni,ni->n", force, normal)[:, None]
        if self.total_force is not None and self.total_force_friction is not None:
            _add_up(self.total_force, row, force)
            _add_up(self.total_force_friction, row, friction)
        if self.force_matrix is not None:
            met = column >= 0
            cell = row[met] * self.force_matrix.shape[1] + column[met]
            points = None if body_q is None else contacts.positions(self.model, body_q, contact[met])
            self._fill_matrices(cell, force[met], friction[met], points)
        if body_q is not None:
            on_bodies = self.sensing_type == "body"
            self.sensing_transforms.assign(
                body_q[self._sensing] if on_bodies else _shape_poses(self.model, body_q, self._sensing)
            )

    def _fill_matrices(self, cell: Arr, force: Arr, friction: Arr, points: Arr | None) -> None:
        size = np.linalg.norm(force, axis=1)
        share = size / np.maximum(np.bincount(cell, size)[cell], np.finfo(float).tiny)
        _add_up(self.force_matrix, cell, force)
        _add_up(self.force_matrix_friction, cell, friction)
        _add_up(self.position_matrix, cell, np.zeros_like(force) if points is None else points * share[:, None])


def _zeros(model: Model, *shape: int) -> Array:
    return np.zeros(shape, model.dtype).view(Array)


def _chosen(model: Model, kind: str, selector: Selector, argument: str, verbose: bool | None) -> Arr:
    """Return the rows of one or more of a kind: "body", "shape" or "site"."""
    table = "body" if kind == "body" else "shape"
    labels = model.tables.read(f"{table}_label").tolist()
    rows = matching(labels, selector, argument)
    if not len(rows):
        raise ValueError(f"{argument}: no {kind} label matches {nearest(labels, selector)}")
    if kind == "site" and len(plain := rows[model.tables.read("shape_flags", rows) & ShapeFlags.SITE == 0]):
        raise ValueError(f"{argument}: {model.describe('shape', int(plain[0]))} is not a site")
    if verbose:
        first = [labels[row] for row in rows[:8]]
        diagnose("rows-selected", f"{argument}: {len(rows)} chosen, starting with {first}", level=logging.INFO)
    return rows


def _either(
    model: Model, role: str, bodies: Selector | None, shapes: Selector | None, verbose: bool | None
) -> tuple[str | None, Arr]:
    if bodies is not None and shapes is not None:
        raise ValueError(f"give {role}_bodies or {role}_shapes, not both")
    if bodies is not None:
        return "body", _chosen(model, "body", bodies, f"{role}_bodies", verbose)
    if shapes is not None:
        return "shape", _chosen(model, "shape", shapes, f"{role}_shapes", verbose)
    return None, np.zeros(0, int)


def _by_shape(model: Model, table: str, rows: Arr, values: Arr) -> Arr:
    """Return for each shape, and then for shape -1, the value of its row or of its body's, or -1."""
    found = np.full(model.tables.count(table) + 1, -1)
    found[rows] = values
    return found if table == "shape" else found[np.append(model.tables.read("shape_body"), [-1])]


def _columns(model: Model, table: str, rows: Arr) -> tuple[Arr, list[list[int]]]:
    """Return the column of each shape, as `_by_shape` does, and the counterparts of each world."""
    worlds = model.tables.read(f"{table}_world", rows)
    rows, worlds = rows[order := np.argsort(worlds, kind="stable")], worlds[order]
    bounds, listed = np.searchsorted(worlds, np.arange(model.world_count + 1)), rows.tolist()
    columns = np.arange(len(rows)) - np.where(worlds < 0, 0, bounds[worlds] - bounds[0])
    own = map(listed.__getitem__, map(slice, bounds[:-1].tolist(), bounds[1:].tolist()))
    return _by_shape(model, table, rows, columns), list(map(listed[: bounds[0]].__add__, own))


def _body_q(model: Model, state: Any) -> Arr:
    if isinstance(state, State):
        state.check_structure(model, "the state")
    return np.asarray(state.body_q)


def _shape_poses(model: Model, body_q: ArrayLike, shapes: Arr) -> Arr:
    read = model.tables.read
    return rowwise(compose, poses_of(body_q, read("shape_body", shapes)), read("shape_transform", shapes))


def _add_up(sums: Any, cells: Arr, vectors: Arr) -> None:
    """Make each vector of `sums`, counted as if it were flat, the sum of the `vectors` whose cell it is."""
    sums.assign(np.bincount((3 * cells[:, None] + np.arange(3)).ravel(), vectors.ravel(), sums.size))
