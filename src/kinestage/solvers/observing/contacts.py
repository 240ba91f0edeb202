"""Contacts in Newton's form: arrays of a fixed length, with points in the frames of the bodies."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from kinestage.capture import refuse_capture
from kinestage.errors import UnsupportedPhysicsError
from kinestage.model.array import Array
from kinestage.model.base_model import BaseModel
from kinestage.model.enums import GeoType
from kinestage.model.kinematics import poses_of
from kinestage.model.model import Model
from kinestage.solvers.observing.deferred import ArraySpec, DeferredArrays, Snapshot
from kinestage.spatial import Arr, Parts, add, conj, rotate, rowwise, sub

_PREFIX = "rigid_contact_"
_OWN = ("arrays", "generation", "rigid_contact_max", "snapshot")
_VECTORS = ("point0", "point1", "offset0", "offset1", "normal")
_PER_SHAPE, _PER_SHAPE_ON_TERRAIN, _LEAST = 32, 96, 64  # rows that are never used take no memory


class RigidContacts:
    """Contacts of all worlds, as `kinestage.Contacts`. `CollisionPipeline.contacts` makes one of the right size.

    Args:
        rigid_contact_max: How many rows the arrays have.
        soft_contact_max: Newton's; there are no soft contacts.
        device: "cpu", or None for the same.
        dtype: That of points and normals.

    Attributes:
        rigid_contact_count: How many rows are in use, (1,).
        rigid_contact_shape0: The first shape of each contact, or -1; `rigid_contact_shape1` is the second.
        rigid_contact_point0: The point on the first shape [m], in its body's frame, (rows, 3); likewise `point1`.
        rigid_contact_normal: From the first shape to the second, in world axes, (rows, 3).
        rigid_contact_offset0: Zero, like `offset1`, `margin0` and `margin1`: the points lie on the surfaces.
        generation: How many times it has been filled or cleared.
    """

    device, soft_contact_max = "cpu", 0

    def __init__(
        self, rigid_contact_max: int, soft_contact_max: int = 0, *, device: object = None, dtype: DTypeLike = np.float32
    ) -> None:
        if (rows := operator.index(rigid_contact_max)) < 0:
            raise ValueError(f"rigid_contact_max must be zero or more, got {rigid_contact_max!r}")
        if device is not None and str(device) != "cpu":
            raise UnsupportedPhysicsError(f"device={device!r} is not supported; contacts are on 'cpu'")
        specs = {"count": ArraySpec((1,), np.int32)} | dict.fromkeys(_VECTORS, ArraySpec((rows, 3), dtype))
        specs |= dict.fromkeys(("shape0", "shape1"), ArraySpec((rows,), np.int32, -1))
        specs |= dict.fromkeys(("margin0", "margin1"), ArraySpec((rows,), dtype))
        self.arrays, self.snapshot = DeferredArrays(specs), Snapshot()
        self.rigid_contact_max, self.generation = rows, 0

    def __getattr__(self, name: str) -> Array:
        if not name.startswith(_PREFIX) or name.removeprefix(_PREFIX) not in self.arrays.specs:
            raise AttributeError(f"Contacts has no {name!r}; forces are in the observable contact_f")
        return self.arrays.lend(name.removeprefix(_PREFIX))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _OWN:
            object.__setattr__(self, name, value)
        else:
            self.__getattr__(name).assign(value)

    def clear(self) -> None:
        """Set the count to zero."""
        refuse_capture("Contacts.clear")
        self.generation += 1
        self.arrays.defer(lambda arrays: arrays.raw("count").fill(0))
        self.arrays.settle()

    def follow(self, snapshot: Snapshot, model: Model) -> None:
        """Hold the contacts of a snapshot from now on. `model` has the joints' frames as the solver does."""
        self.generation += 1
        self.arrays.defer(partial(_fill, snapshot, model), snapshot)

    def rows(self, name: str) -> Arr:
        """Return the rows in use of an array such as "normal", valid until the next call that fills them."""
        return self.arrays.read(name)[: self.arrays.read("count")[0]]

    def positions(self, model: BaseModel, body_q: Arr, rows: Arr | slice = slice(None)) -> Arr:
        """Return the point midway between the shapes [m], in the world, for some of the rows in use, (n, 3)."""
        shapes = np.stack([self.rows(f"shape{side}")[rows] for side in "01"])
        points = np.vstack([self.rows(f"point{side}")[rows] + self.rows(f"offset{side}")[rows] for side in "01"])
        poses = poses_of(body_q, model.tables.read("shape_body", shapes.ravel()))
        return np.asarray(_each(_in_the_world, poses, points).reshape(2, -1, 3).mean(0))


def _in_the_world(pose: Any, point: Any) -> Parts:
    return add(pose, rotate(pose[3:], point))


def _in_the_body(pose: Any, point: Any) -> Parts:
    return rotate(conj(pose[3:]), sub(point, pose))


def _each(formula: Callable[..., Parts], poses: Arr, points: Arr) -> Arr:
    return rowwise(formula, poses, points) if len(points) else points


def found_contacts(snapshot: Snapshot, room: int) -> Any:
    """Return the output "contacts" of a snapshot, or raise an error if they are more than `room`."""
    found = snapshot.outputs().contacts
    if len(found.world) > room:
        raise UnsupportedPhysicsError(
            f"there are {len(found.world)} contacts, and Contacts has room for {room}; the simulation has them all. "
            "Give CollisionPipeline a larger rigid_contact_max, or use solver.outputs, which has no limit."
        )
    return found


def _fill(snapshot: Snapshot, model: Model, arrays: DeferredArrays) -> None:
    found = found_contacts(snapshot, arrays.specs["normal"].shape[0])
    rows, half_gap = {"normal": found.normal}, found.normal * found.distance[:, None] / 2
    body_q = snapshot.body_poses(model)
    for side, point in enumerate((found.position - half_gap, found.position + half_gap)):
        pose = poses_of(body_q, found.body[:, side])
        rows[f"shape{side}"] = found.shape[:, side]
        rows[f"point{side}"] = _each(_in_the_body, pose, point)
    arrays.put_rows(rows)
    arrays.raw("count")[0] = len(found.world)


def contact_room(model: BaseModel) -> int:
    """Return a number of contacts that all worlds together are unlikely to reach."""
    read = model.tables.read
    each = _PER_SHAPE_ON_TERRAIN if (read("shape_type") == GeoType.HFIELD).any() else _PER_SHAPE
    return _LEAST * model.world_count + each * int(np.count_nonzero(read("shape_body") >= 0))
