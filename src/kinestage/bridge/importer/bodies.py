"""Rigid bodies, and where every prim is relative to the body that carries it."""

from dataclasses import dataclass

import numpy as np

from kinestage import spatial
from kinestage.bridge import attributes
from kinestage.bridge.importer.own import in_stated_order
from kinestage.bridge.importer.reader import DEGREE, Reader
from kinestage.bridge.importer.stated import read_stated
from kinestage.model.kinematics import with_world
from kinestage.model.schema import Schema
from kinestage.spatial import IDENTITY, Arr

_POSE = ("world:position", "world:orientation", "world:scale")
_NOT_XFORMABLE = ("Scope", "Material", "Shader", "Physics*", "GeomSubset", "Mjc*")


@dataclass(frozen=True)
class Bodies:
    """The B enabled rigid bodies of a stage of N prims, in file order unless they state another.

    Attributes:
        rows: (B,) their prims.
        kinematic: (B,) whether only the application moves them.
        velocity: (B, 6) of the centre of mass [m/s], then spin [rad/s]; world axes.
        owner: (N,) the body at or above each prim, or -1 for the world.
        prim_pose: (N, 7) each prim's rigid frame in the world [m].
        stretch: (N, 3, 3) the rest of each prim's transform: from its own coordinates to metres in its rigid frame.
    """

    rows: Arr
    kinematic: Arr
    velocity: Arr
    owner: Arr
    prim_pose: Arr
    stretch: Arr

    @property
    def pose(self) -> Arr:
        """(B, 7) body poses in the world."""
        return np.asarray(self.prim_pose[self.rows])

    def local_pose(self, rows: Arr) -> Arr:
        """Return the (n, 7) rigid frames of prims in the frames of their owners."""
        owners = with_world(self.pose, IDENTITY)[self.owner[rows]]
        return tidy(spatial.transform_multiply(spatial.transform_inverse(owners), self.prim_pose[rows]))


def tidy(poses: Arr) -> Arr:
    """Clear the rounding that a trip through world coordinates leaves, which would hide aligned frames from MuJoCo."""
    poses = np.where(np.abs(poses) < 1e-13, 0.0, poses)
    poses[..., 3:] *= np.where(poses[..., 6:] < 0, -1, 1) / np.linalg.norm(poses[..., 3:], axis=-1, keepdims=True)
    return poses


def read_bodies(reader: Reader) -> Bodies:
    """Find the bodies. A disabled one is no body: its colliders go to the body above it, or are static."""
    prims = reader.prims
    is_body = prims.with_schema("PhysicsRigidBodyAPI")
    reader.invalid(np.flatnonzero(is_body & prims.of_type(*_NOT_XFORMABLE)), "a rigid body must be an Xformable prim")
    applied = np.flatnonzero(is_body)
    is_body[applied] = reader.flags(applied, "physics:rigidBodyEnabled", True)
    reader.note("disabled-rigid-body-static", applied[~is_body[applied]], "the body is disabled, so it does not move")
    rows = np.flatnonzero(is_body)
    rows = rows[in_stated_order(reader, rows, "body")]
    number = np.full(len(is_body) + 1, -1)
    number[rows] = np.arange(len(rows))
    owner = number[prims.nearest(is_body)]

    prim_pose, stretch = _world_frames(reader, is_body)
    physical = is_body | prims.with_schema("PhysicsCollisionAPI", "NewtonSiteAPI")
    broken = ~np.isfinite(prim_pose).all(axis=1) | ~np.isfinite(stretch).all(axis=(1, 2))
    broken |= np.abs(prim_pose[:, :3]).max(axis=1) > 1e9
    reader.invalid(np.flatnonzero(broken & physical), "its transform is NaN, infinite or beyond 1e9 m")
    prim_pose[broken], stretch[broken] = IDENTITY, 0.0
    collapsed = np.linalg.det(stretch) == 0
    reader.invalid(np.flatnonzero(collapsed & ~broken & physical), "its scale, or an ancestor's, is zero")
    stretch[collapsed & physical] = np.eye(3)

    animated = physical & (prims.nearest(reader.sample("source:animated").present) >= 0)
    animated |= reader.sample("source:animatedDrive").present
    reader.note("animation-ignored", np.flatnonzero(animated), "its time samples are not played")
    reader.note("starts-asleep-ignored", rows[reader.flags(rows, "physics:startsAsleep")], "the body starts awake")
    linear = reader.numbers(rows, "physics:velocity", 0.0, width=3) * reader.length
    angular = reader.numbers(rows, "physics:angularVelocity", 0.0, width=3) * DEGREE
    velocity = np.hstack([spatial.quat_rotate(prim_pose[rows, 3:], part) for part in (linear, angular)])
    return Bodies(rows, reader.flags(rows, "physics:kinematicEnabled"), velocity, owner, prim_pose, stretch)


def physx_columns(reader: Reader, schema: Schema, rows: Arr, scene: Arr) -> dict[str, Arr]:
    """Return the bodies' damping, and which of them ask for continuous collision detection."""
    swept = reader.flags(rows, "physxRigidBody:enableCCD") & reader.flags(scene, "physxScene:enableCCD", True).all()
    return {
        **read_stated(reader, schema, rows, attributes.BODY_DAMPING),
        "mujoco:wants_ccd": swept | reader.flags(rows, "physxRigidBody:enableSpeculativeCCD"),
    }


def _world_frames(reader: Reader, is_body: Arr) -> tuple[Arr, Arr]:
    """Return each prim's pose and stretch. A pose that the application wrote carries the prims below it along."""
    if not len(is_body):
        return np.zeros((0, 7)), np.zeros((0, 3, 3))
    position, orientation, scale = (reader.sample(name) for name in _POSE)
    populated = reader.sample("source:matrix")
    matrix, quats = populated.values.copy(), orientation.values.copy()
    written = np.maximum.reduce([position.ordinal, orientation.ordinal, scale.ordinal]) > populated.ordinal
    with np.errstate(all="ignore"):
        if written.any():
            quats = spatial.normalize(quats)
            matrix[written, :3, :3] = spatial.quat_to_matrix(quats[written]) * scale.values[written, None, :]
            matrix[written, :3, 3] = position.values[written]
            # A nested body has a world pose of its own, so it stays.
            leader = reader.prims.nearest(written | is_body)
            carried = np.flatnonzero((leader >= 0) & written[leader] & ~written)
            before = np.nan_to_num(populated.values[leader[carried]])
            matrix[carried] = matrix[leader[carried]] @ np.linalg.pinv(before) @ matrix[carried]
            quats[carried] = _turned_with(before[:, :3, :3], matrix[leader[carried], :3, :3], quats[carried])
        stretch = spatial.quat_to_matrix(quats).mT @ matrix[:, :3, :3] * reader.length
        rounding = np.abs(stretch) < 1e-6 * np.abs(stretch).max(axis=1, keepdims=True)
    return np.hstack([matrix[:, :3, 3] * reader.length, quats]), np.where(rounding, 0.0, stretch)


def _turned_with(before: Arr, after: Arr, quats: Arr) -> Arr:
    left, _, right = np.linalg.svd(np.nan_to_num(after @ np.linalg.pinv(before), posinf=0, neginf=0))
    turn = left @ right
    return spatial.quat_multiply(spatial.quat_from_matrix(turn * np.linalg.det(turn)[:, None, None]), quats)
