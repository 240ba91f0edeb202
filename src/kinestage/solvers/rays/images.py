"""`SolverMuJoCo.render`."""

import numbers
from collections.abc import Sequence

import numpy as np

from kinestage.fused.cpu.rays import RayBundle
from kinestage.fused.kernels.ports import Addresses
from kinestage.solvers.outputs import Outputs
from kinestage.solvers.rays.casting import affine
from kinestage.solvers.rays.lenses import LENS_KEYS, lenses_of, pinholes, pixel_rays
from kinestage.solvers.rays.optics import Optics
from kinestage.solvers.rays.reading import Fixture, TakenColumns, check_name
from kinestage.solvers.rays.scene import ShapeChoice
from kinestage.solvers.rays.tracking import Tracker
from kinestage.solvers.rays.viewpoint import Camera, Viewpoint
from kinestage.spatial import Arr

IMAGES = {"depth": "distance", "shape": "shape", "rgb": "rgb", "position": "distance"}
"""The kernel's result that each is made from."""

MAX_SIDE, MAX_PIXELS = 4096, 1 << 28
_PLACE_KEYS = ("mujoco:cam_body", "mujoco:cam_transform", "mujoco:cam_mode")


def check_size(width: int, height: int, worlds: int) -> None:
    """Refuse images that are too large."""
    for name, side in (("width", width), ("height", height)):
        if not isinstance(side, numbers.Integral) or isinstance(side, bool):
            raise TypeError(f"{name} must be a whole number of pixels, got {side!r}")
        if not 1 <= side <= MAX_SIDE:
            raise ValueError(f"{name} must be from 1 to {MAX_SIDE} pixels, got {side}")
    if worlds * int(width) * int(height) > MAX_PIXELS:
        most = MAX_PIXELS // (int(width) * int(height))
        raise ValueError(
            f"{worlds} images of {width} x {height} are more than the {MAX_PIXELS} pixels that a call may have; "
            f"take at most {most} at a time, with worlds="
        )


def render_images(
    optics: Optics,
    source: Addresses,
    worlds: Arr,
    choice: ShapeChoice,
    camera: Camera,
    size: tuple[int, int],
    names: Sequence[str],
) -> Outputs:
    """Return some of `IMAGES`, of a width and a height that have been checked."""
    width, height = map(int, size)
    optics.place_bodies(source, worlds)
    camera = camera(optics.body_q[:-1]) if callable(camera) else camera
    if isinstance(camera, Viewpoint):
        cameras = _free_cameras(camera, len(worlds), width / height, optics.model.up_axis)
    else:
        cameras = _own_cameras(optics, camera, worlds, width / height)
    rays, dark = pixel_rays(cameras, width, height)
    results = optics.cast(rays, worlds, choice, tuple(dict.fromkeys(IMAGES[name] for name in IMAGES if name in names)))
    if dark is not None:
        for name, each in results.items():
            each[np.broadcast_to(dark, each.shape[:2])] = 0 if name == "rgb" else -1
    images = {name: results[IMAGES[name]] for name in names}
    if "position" in names:
        images["position"] = _hit_points(rays, results["distance"], optics.body_q)
    return Outputs({name: each.reshape(len(worlds), height, width, *each.shape[2:]) for name, each in images.items()})


def _own_cameras(optics: Optics, camera: str | int, worlds: Arr, aspect: float) -> dict[str, Arr]:
    check_name(camera, "camera")
    cameras = optics.keep(("camera", camera, aspect), lambda: _fixture(optics.columns, camera, aspect)).read(worlds)
    if cameras["tracks"].any():
        optics.keep(("tracker", camera), lambda: Tracker(optics.compiled)).move(cameras, worlds, optics.body_q)
    return cameras


def _free_cameras(camera: Viewpoint, count: int, aspect: float, up_axis: int) -> dict[str, Arr]:
    frames = np.tile(camera.frame(up_axis), (count, 1, 1))
    return pinholes(np.full(count, camera.fovy), aspect) | {"frames": frames, "carriers": np.full(count, -1)}


def _hit_points(rays: RayBundle, distances: Arr, body_q: Arr) -> Arr:
    """Return where rays end in the world, or NaN, (worlds, rays, 3)."""
    carriers = affine(body_q[rays.carriers])
    frames = carriers[..., :3] @ rays.frames
    ends = rays.origins + np.where(distances < 0, np.nan, distances)[..., None] * rays.directions
    points = ends @ frames[..., :3].mT + (frames[..., 3] + carriers[..., 3])[:, None]
    return np.asarray(points, distances.dtype)


def _fixture(columns: TakenColumns, camera: str | int, aspect: float) -> Fixture:
    if not columns.model.tables.count("mujoco:camera"):
        raise KeyError(f"there is no camera {camera!r}, as the model has none; add one with builder.add_camera")

    def derive(values: dict[str, Arr]) -> dict[str, Arr]:
        body, pose, mode = (values[key] for key in _PLACE_KEYS)
        return lenses_of(values, aspect) | {
            "frames": affine(pose),
            "carriers": body,
            "tracks": mode > 0,
            "row": values["row"],
        }

    rows = columns.row_in_each_world("mujoco:camera", camera, "camera")
    return Fixture(columns, rows, (*_PLACE_KEYS, *LENS_KEYS), derive, f"camera {camera!r}")
