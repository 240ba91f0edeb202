"""The ray of each pixel, in the frame of a camera that looks along -Z with Y up."""

import functools
from collections.abc import Mapping

import numpy as np

from kinestage.fused.cpu.rays import RayBundle
from kinestage.mjmodel.enums import Projection
from kinestage.spatial import Arr

LENS_KEYS = tuple(f"mujoco:cam_{name}" for name in ("projection", "fovy", "sensorsize", "intrinsic", "distortion"))

_NEWTON_STEPS, _NUDGE, _TOLERANCE = 30, 1e-7, 1e-10


def lenses_of(values: Mapping[str, Arr], aspect: float) -> dict[str, Arr]:
    """Return what `pixel_rays` needs of some cameras, given their `LENS_KEYS` and the image's width per height."""
    projection, fovy, sensor, intrinsic, distortion = (values[key].astype(float) for key in LENS_KEYS)
    flat = projection == Projection.ORTHOGRAPHIC
    sized = (sensor.all(1) & ~flat)[:, None]
    focal = np.where(sized, intrinsic[:, :2], 1.0)
    rise = np.where(flat, fovy / 2, np.tan(np.radians(fovy) / 2))
    half = np.where(sized, sensor / (2 * focal), np.outer(rise, (aspect, 1.0)))
    centre = np.where(sized, intrinsic[:, 2:] / focal * (1, -1), 0.0)
    stretch = np.tile(np.eye(4), (len(half), 1, 1))  # from the grid of `_grid_rays` to the lens's, if that is a grid
    stretch[:, (0, 1), (0, 1)], stretch[:, :2, 2] = half, -centre
    lens = np.column_stack([projection, half, centre, distortion])
    return {"lens": lens, "stretch": stretch, "flat": flat, "pinhole": ~((projection > 0) | distortion.any(1))}


def pinholes(fovy: Arr, aspect: float) -> dict[str, Arr]:
    """Return `lenses_of` some plain cameras, given their fields of view [degrees]."""
    others = (np.zeros((len(fovy), size)) for size in (2, 4, 8))
    return lenses_of(dict(zip(LENS_KEYS, (np.zeros(len(fovy)), fovy, *others))), aspect)


def pixel_rays(cameras: Mapping[str, Arr], width: int, height: int) -> tuple[RayBundle, Arr | None]:
    """Return rays whose distances are depths, and any pixels that a lens leaves dark.

    Each world's camera is given by the results of `lenses_of`, and by the "frames" and "carriers" of a `RayBundle`.
    """
    frames, carriers, pinhole = cameras["frames"], cameras["carriers"], bool(cameras["pinhole"].all())
    if pinhole or cameras["flat"].all():  # one grid serves all, with the lens in the frame
        origins, directions = _grid_rays(width, height, not pinhole)
        return RayBundle(origins, directions, frames @ cameras["stretch"], carriers, width=width), None
    lenses, which = np.unique(cameras["lens"], axis=0, return_inverse=True)
    origins, directions, dark = _curved_rays(lenses.tobytes(), len(lenses), width, height)
    chosen = which.ravel() if len(lenses) > 1 else slice(None)
    return RayBundle(origins[chosen], directions[chosen], frames, carriers, width=width), dark[chosen]


def _pixels(width: int, height: int) -> Arr:
    """Return the pixels' centres between -1 and 1, top row first, (pixels, 2)."""
    x, y = ((2 * np.arange(count) + 1) / count - 1 for count in (width, height))
    return np.stack(np.meshgrid(x, -y), -1).reshape(-1, 2)


def _in_space(points: Arr, z: float | Arr) -> Arr:
    return np.concatenate([points, np.broadcast_to(z, (*points.shape[:-1], 1))], -1)


@functools.lru_cache(maxsize=4)
def _grid_rays(width: int, height: int, flat: bool) -> tuple[Arr, Arr]:
    pixels = _pixels(width, height)[None]
    return _in_space(pixels * flat, 0.0), _in_space(pixels * (not flat), -1.0)


@functools.lru_cache(maxsize=4)
def _curved_rays(packed: bytes, count: int, width: int, height: int) -> tuple[Arr, Arr, Arr]:
    lenses = np.frombuffer(packed).reshape(count, 1, -1)
    flat, fisheye = (lenses[..., :1] == kind for kind in (Projection.ORTHOGRAPHIC, Projection.FISHEYE))
    seen = _pixels(width, height) * lenses[..., 1:3] + lenses[..., 3:5]
    ideal, dark = _undistorted(seen * (1, -1), np.moveaxis(lenses[..., 5:], -1, 0), fisheye[..., 0])
    ideal *= (1, -1)
    angle = np.linalg.norm(ideal, axis=-1, keepdims=True)  # from the axis, if it is a fisheye
    directions = np.where(
        fisheye, _in_space(ideal * np.sinc(angle / np.pi), -np.cos(angle)), _in_space(ideal * ~flat, -1.0)
    )
    return _in_space(seen * flat, 0.0), directions, dark | (fisheye & (angle > np.pi))[..., 0]


def _distorted(points: Arr, k: Arr, fisheye: Arr) -> Arr:
    """OpenCV's two models, in which Y points down."""
    x, y = np.moveaxis(points, -1, 0)
    r2 = x * x + y * y
    radial = (1 + r2 * (k[0] + r2 * (k[1] + r2 * k[4]))) / (1 + r2 * (k[5] + r2 * (k[6] + r2 * k[7])))
    tangential = np.stack([2 * k[2] * x * y + k[3] * (r2 + 2 * x * x), k[2] * (r2 + 2 * y * y) + 2 * k[3] * x * y], -1)
    angular = 1 + r2 * (k[0] + r2 * (k[1] + r2 * (k[2] + r2 * k[3])))
    return np.asarray(points * np.where(fisheye, angular, radial)[..., None] + tangential * ~fisheye[..., None])


@np.errstate(all="ignore")
def _undistorted(seen: Arr, k: Arr, fisheye: Arr) -> tuple[Arr, Arr]:
    """Invert `_distorted` by Newton's method. Also returns where that fails, as it does where the lens folds back."""
    points = seen.copy()
    for _ in range(_NEWTON_STEPS):
        image = _distorted(points, k, fisheye)
        (a, c), (b, d) = (
            np.moveaxis(_distorted(points + nudge, k, fisheye) - image, -1, 0) / _NUDGE for nudge in _NUDGE * np.eye(2)
        )
        ex, ey = np.moveaxis(seen - image, -1, 0)
        determinant, unsettled = a * d - b * c, ~(np.hypot(ex, ey) < _TOLERANCE)
        if not unsettled.any():
            break
        points[unsettled] += (np.stack([d * ex - b * ey, a * ey - c * ex], -1) / determinant[..., None])[unsettled]
    dark = unsettled | ~((determinant > 0) & (a > 0))
    return np.where(dark[..., None], 0.0, points), dark
