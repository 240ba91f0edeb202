"""`SolverMuJoCo.render`."""

import numbers
from collections.abc import Sequence

import numpy as np

from kinestage.fused.kernels.ports import Addresses
from kinestage.solvers.outputs import Outputs
from kinestage.solvers.rays.casting import affine
from kinestage.solvers.rays.lenses import LENS_KEYS, lenses_of, pixel_rays
from kinestage.solvers.rays.optics import Optics
from kinestage.solvers.rays.reading import Fixture, TakenColumns, check_name
from kinestage.solvers.rays.scene import ShapeChoice
from kinestage.solvers.rays.tracking import Tracker
from kinestage.spatial import Arr

IMAGES = {"depth": "distance", "shape": "shape", "rgb": "rgb"}
"""The kernel's name for each."""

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
    camera: str | int,
    size: tuple[int, int],
    names: Sequence[str],
) -> Outputs:
    """Return some of `IMAGES`, of a width and a height that have been checked."""
    check_name(camera, "camera")
    width, height = map(int, size)
    fixture = optics.keep(("camera", camera, width / height), lambda: _fixture(optics.columns, camera, width / height))
    cameras = fixture.read(worlds)
    optics.place_bodies(source, worlds)
    if cameras["tracks"].any():
        optics.keep(("tracker", camera), lambda: Tracker(optics.compiled)).move(cameras, worlds, optics.body_q)
    rays, dark = pixel_rays(cameras, width, height)
    results = optics.cast(rays, worlds, choice, tuple(IMAGES[name] for name in IMAGES if name in names))
    if dark is not None:
        for name, each in results.items():
            each[np.broadcast_to(dark, each.shape[:2])] = 0 if name == "rgb" else -1
    images = {name: results[IMAGES[name]] for name in names}
    return Outputs({name: each.reshape(len(worlds), height, width, *each.shape[2:]) for name, each in images.items()})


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
