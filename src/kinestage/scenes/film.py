"""Pictures and video of one world, without a display."""

import math
from contextlib import ExitStack
from pathlib import Path
from types import TracebackType
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from kinestage.model.enums import GeoType
from kinestage.model.extents import checked_worlds
from kinestage.model.state import State
from kinestage.scenes.encoding import check_encoding, encoding
from kinestage.scenes.framing import Framing, Subject
from kinestage.solvers import SolverMuJoCo
from kinestage.solvers.rays.images import MAX_SIDE, check_size
from kinestage.solvers.rays.viewpoint import Camera, Viewpoint
from kinestage.spatial import Arr, normalize
from kinestage.stage.output import PathLike, check_output

__all__ = ["Film", "Viewpoint"]

_SKY = np.array((222, 230, 240), np.float32)
_SUN = (-0.25, -0.2, 1.0)  # for Z up
_SHADOW, _DARK_TILE = 0.68, 0.88
_HAZE = 40.0  # in radii of the subject
_NEAREST = 0.3  # share of its distance that a camera keeps when it comes in front of a wall


class Film:
    """Writes what `solver.render` sees of one world, with a sky, shadows and tiles on the ground to show motion.

    Use it in a `with` block. The file appears when that ends without an error; until then an earlier one stays.

    Args:
        solver: The solver.
        path: A `.mp4` or `.gif` file; or a `.png`, which keeps the last frame.
        fps: Frames per second of video.
        camera: As for `render`, such as a label or a `Viewpoint`; None: one that keeps the scene in view.
        direction: For that last one, the way from the scene toward it, in world axes, (3,).
        world: The world to show.
        width: Pixels.
        height: Pixels.
    """

    def __init__(
        self,
        solver: SolverMuJoCo,
        path: PathLike,
        *,
        fps: float = 30.0,
        camera: Camera | None = None,
        direction: ArrayLike | None = None,
        world: int = 0,
        width: int = 640,
        height: int = 480,
    ) -> None:
        check_size(width, height, 1)
        check_encoding(Path(path), width, height)
        check_output(path)
        if not 0 < fps < math.inf:
            raise ValueError(f"fps must be a positive number, got {fps!r}")
        if camera is not None and direction is not None:
            raise ValueError("give camera or direction, not both")
        self._solver, self._path, self._fps, self._size = solver, Path(path), fps, (width, height)
        self._camera, self._worlds = camera, checked_worlds([world], solver.model.world_count, "world")
        model, start = solver.model, solver.model.state()
        self._subject = Subject(model, model.rows_seen("shape", self._worlds), start.body_q.numpy())
        self._framing = Framing(self._subject, model.up_axis, direction)
        self._fine = 2 if 2 * max(width, height) <= MAX_SIDE else 1  # rays along a pixel's side
        if camera is not None:  # so that a wrong one is refused before anything is simulated
            self._render(start, camera, 1, 1)
        # By shape, and last for the sky.
        self._still = np.append(model.tables.read("shape_body") < 0, False)
        self._ground = np.append(np.isin(model.tables.read("shape_type"), (GeoType.PLANE, GeoType.HFIELD)), False)
        self._stack, self._frames = ExitStack(), 0

    def __enter__(self) -> Self:
        self._write = self._stack.enter_context(encoding(self._path, *self._size, self._fps))
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        del self._write
        if kind is None and not self._frames:
            with self._stack:
                raise ValueError(f"cannot write {self._path}: it has no frame; call add_frame")
        self._stack.__exit__(kind, error, traceback)

    def add_frame(self, state: State) -> Arr:
        """Add the picture of a state, and return it as (height, width, 3) bytes."""
        if not hasattr(self, "_write"):
            raise ValueError("a Film takes frames only inside its `with` block")
        frame = self._picture(state)
        self._write(frame)
        self._frames += 1
        return frame

    def _render(self, state: State, camera: Camera, width: int, height: int, *more: str) -> dict[str, Arr]:
        images = self._solver.render(
            state, camera, width, height, ("depth", "shape", "rgb", *more), worlds=self._worlds
        )
        return {name: each[0] for name, each in images.items()}

    def _aim(self, body_q: Arr) -> Viewpoint:
        passed = math.inf if self._path.suffix.lower() == ".png" else 1 / self._fps
        self._viewpoint = self._framing.viewpoint(body_q, self._size[0] / self._size[1], passed)
        return self._viewpoint

    def _hides_all(self, images: dict[str, Arr]) -> bool:
        shapes = images["shape"]
        return bool(self._solver.model.body_count and self._still[shapes[shapes >= 0]].all())

    def _past_the_scenery(self, state: State) -> Viewpoint | None:
        """Return a wider view from in front of what is in the way, or with no room for that, one from above."""
        position, target, fovy = map(np.asarray, self._viewpoint)
        back, up = position - target, np.eye(3)[self._solver.model.up_axis]
        steep = np.linalg.norm(back) * normalize(normalize(back) + 5 * up)
        hits = self._solver.raycast(state, target, [back, steep], exclude_bodies="*", worlds=self._worlds)
        shares = np.where(hits.distance[0] < 0, 1, np.minimum(0.95 * hits.distance[0], 1))
        for way, share in zip((back, steep), shares) if shares[0] < 1 else ():
            if share >= _NEAREST:
                wider = 2 * math.degrees(math.atan(math.tan(math.radians(fovy) / 2) / share))
                return Viewpoint(target + share * way, target, wider)
        return None

    def _picture(self, state: State) -> Arr:
        (width, height), fine, camera = self._size, self._fine, self._camera
        coarse = self._render(state, self._aim if camera is None else camera, width, height, "position")
        if camera is None and self._hides_all(coarse) and (nearer := self._past_the_scenery(state)):
            self._viewpoint, coarse = nearer, self._render(state, nearer, width, height, "position")
        sharp = self._render(state, self._viewpoint if camera is None else camera, fine * width, fine * height)
        light, haze = self._ground_light(state, coarse)
        total = np.zeros((height, width, 3), np.float32)
        for row, column in np.ndindex(fine, fine):
            shapes = sharp["shape"][row::fine, column::fine]
            sky = np.where(shapes < 0, 1, haze * self._ground[shapes])
            total += (
                sharp["rgb"][row::fine, column::fine] * (np.where(self._still[shapes], light, 1) * (1 - sky))[..., None]
            )
            total += sky[..., None] * _SKY
        return np.asarray(total / fine**2 + 0.5, np.uint8)

    def _ground_light(self, state: State, images: dict[str, Arr]) -> tuple[Arr, Arr]:
        """Return the share of light that tiles and shadows leave, and that of haze, (height, width) each."""
        up, radius, shapes = self._solver.model.up_axis, self._subject.radius, images["shape"]
        depth = np.where(shapes < 0, np.inf, images["depth"])
        nearest = min(float(depth.min()), _HAZE * radius * 1e3)
        haze = 1 - np.exp(-np.square(depth / (_HAZE * max(radius, nearest / 2))))
        tile = 2.0 ** round(math.log2(radius))
        waves = np.sin(np.delete(np.nan_to_num(images["position"]), up, -1) * (np.pi / tile)).prod(-1) + 1e-9
        blur = np.hypot(*np.gradient(np.pad(waves, 1, "edge")))[1:-1, 1:-1] + 1e-9
        light = 1 - (1 - _DARK_TILE) * self._ground[shapes] * (0.5 + 0.5 * np.clip(waves / blur, -1, 1))
        sun = np.roll(_SUN, up + 1)
        lit = self._still[shapes]
        hits = self._solver.raycast(state, images["position"][lit] + sun * (1e-3 * radius), sun, worlds=self._worlds)
        light[lit] *= np.where(self._still[hits.shape[0]] | (hits.shape[0] < 0), 1, _SHADOW)
        return light.astype(np.float32), haze.astype(np.float32)
