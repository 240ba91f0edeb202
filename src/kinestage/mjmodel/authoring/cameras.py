"""The checked columns of a camera."""

from typing import Any

import numpy as np

from kinestage import spatial
from kinestage.mjmodel.authoring.arguments import choice, integer, positive, vector
from kinestage.mjmodel.authoring.rows import Row
from kinestage.mjmodel.enums import CameraMode, Projection
from kinestage.mjmodel.frames import field_of_view
from kinestage.model.base import BuilderBase


def mount_columns(builder: BuilderBase, body: int, xform: Any, look_at: Any, mode: str, target: int | None) -> Row:
    """Return where a camera is, and how it follows the bodies."""
    kind = CameraMode(choice(mode, "mode", [each.name.lower() for each in CameraMode]))
    if (kind >= CameraMode.TARGETBODY) == (target is None):
        raise ValueError(
            f"the modes targetbody and targetbodycom, and no others, take a target; got {mode=}, {target=}"
        )
    pose = spatial.as_transform(xform)
    if look_at is not None:
        pose = _aimed(pose, vector(look_at, "look_at", 3), builder.up_vector)
    return {
        "mujoco:cam_body": builder.check_index("body", body, "body", world_ok=True),
        "mujoco:cam_target": -1 if target is None else builder.check_index("body", target, "target", world_ok=True),
        "mujoco:cam_transform": tuple(pose),
        "mujoco:cam_mode": int(kind),
    }


def _aimed(pose: Any, point: Any, up: Any) -> Any:
    back = np.subtract(pose[:3], point)
    if not back.any():
        raise ValueError(f"look_at={point} is the camera's own position; move one of them")
    back = spatial.normalize(back)
    right = np.cross(up, back)
    right = spatial.normalize(right) if np.linalg.norm(right) > 1e-9 else np.roll(up, 1)
    axes = np.column_stack([right, np.cross(back, right), back])
    return (*pose[:3], *spatial.quat_from_matrix(axes).tolist())


def lens_columns(projection: str, fovy: float | None, resolution: Any, sensor: Any, focal: Any, principal: Any) -> Row:
    """Return how a camera projects."""
    kind = Projection(choice(projection, "projection", [each.name.lower() for each in Projection]))
    _positive_pair(resolution, "resolution")
    pixels = tuple(integer(count, "each of resolution") for count in resolution)
    row: Row = {"mujoco:cam_projection": int(kind), "mujoco:cam_resolution": pixels}
    if sensor is None and focal is None and principal is None:
        if fovy is None and kind == Projection.ORTHOGRAPHIC:
            raise ValueError("an orthographic camera needs fovy, the height of its view in metres")
        if fovy is not None and positive(fovy, "fovy") >= 180 and kind != Projection.ORTHOGRAPHIC:
            raise ValueError(f"fovy must be below 180 degrees, got {fovy!r}")
        return row | {"mujoco:cam_fovy": 45.0 if fovy is None else float(fovy)}
    if sensor is None or focal is None:
        raise ValueError("intrinsics need both sensor_size and focal_length")
    if fovy is not None or kind == Projection.ORTHOGRAPHIC:
        raise ValueError("sensor_size and focal_length take the place of fovy, and an orthographic camera has neither")
    size = _positive_pair(sensor, "sensor_size")
    lengths = _positive_pair(focal if np.ndim(focal) else (focal, focal), "focal_length")
    offset = (0.0, 0.0) if principal is None else vector(principal, "principal_point", 2)
    return row | {
        "mujoco:cam_sensorsize": size,
        "mujoco:cam_intrinsic": (*lengths, *offset),
        "mujoco:cam_fovy": float(field_of_view(size[1], lengths[1])),
    }


def _positive_pair(value: Any, name: str) -> tuple[float, ...]:
    return tuple(positive(part, f"each of {name}") for part in vector(value, name, 2))
