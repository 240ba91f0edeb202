"""Newton's viewer calls, shown in a browser."""

import collections
import contextlib
import io
import math
import statistics
import time as clock
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kinestage.model.enums import Axis, GeoType, ModelFlags
from kinestage.model.state import State
from kinestage.spatial import Arr, as_vector
from kinestage.viewer.app import FRAME, aim_camera, listen
from kinestage.viewer.base import ViewerBase
from kinestage.viewer.drawing import Drawing, linear_colors, set_lines
from kinestage.viewer.meshes import Form

_LAYERS = ("Shapes", "Hidden colliders", "Sites", "Contacts")
_LEVEL_AXES = {Axis.X: (1, 2), Axis.Y: (0, 2), Axis.Z: (0, 1)}  # where a yaw of 0 and of 90° look
_GREY = (0.5, 0.5, 0.5)


class ViewerViser(ViewerBase):
    """Serves a program's frames to browsers, no faster than real time while one is connected.

    Args:
        host: The address to listen on. There is no login: whoever reaches it sees the scene, and can pause it.
        port: The port to listen on; 0 takes any free one.
        paused: Whether to wait for Play.
        label: The panel's title.
        verbose: Whether to print `url`.

    Attributes:
        url: Where to point a browser.
    """

    def __init__(
        self,
        *,
        host: str = "127.0.0.1",
        port: int = 8080,
        paused: bool = False,
        label: str | None = None,
        verbose: bool = True,
    ) -> None:
        super().__init__()
        self._server, self.url = listen(host, port, label or "Kinestage")
        gui = self._server.gui
        self._paused, self._steps = gui.add_checkbox("Paused", paused), collections.deque[Any]()
        gui.add_button("Step").on_click(self._steps.append)
        self._clock = gui.add_text("Time", "", disabled=True)
        with gui.add_folder("Show"):
            self._layers = {name: gui.add_checkbox(name, name == "Shapes") for name in _LAYERS}
        self._drawing: Drawing | None = None
        self._scalars: dict[str, tuple[Any, collections.deque[float]]] = {}
        self._pitch, self._yaw, self._aimed = 0.0, 180.0, False
        self._ended = 0.0, clock.monotonic()  # the last frame's time, and when it was sent
        if verbose:
            print(f"Open {self.url} in a browser.")

    def is_paused(self) -> bool:
        return bool(self._paused.value)

    def should_step(self) -> bool:
        return bool(self._steps and self._steps.popleft()) or not self.is_paused()

    def notify_model_changed(self, flags: int = ModelFlags.ALL) -> None:
        if flags & (ModelFlags.SHAPE_PROPERTIES | ModelFlags.SHAPE_TYPE_AND_SOURCE):
            self._rearrange()

    def _rearrange(self) -> None:
        if self._drawing is not None:
            self._server.scene.reset()
            self._drawing = None

    def set_camera(self, pos: Iterable[float], pitch: float | None = None, yaw: float | None = None) -> None:
        position, up = np.array(as_vector(pos, 3, "pos")), self._model().up_axis
        self._pitch, self._yaw = self._pitch if pitch is None else pitch, self._yaw if yaw is None else yaw
        rise, turn, ahead = math.radians(min(max(self._pitch, -89), 89)), math.radians(self._yaw), np.zeros(3)
        ahead[[*_LEVEL_AXES[up], up]] = math.cos(turn) * math.cos(rise), math.sin(turn) * math.cos(rise), math.sin(rise)
        target = position + ahead * max(float(np.linalg.norm(position)), 1.0)
        for camera in (self._server.initial_camera, *(each.camera for each in self._server.get_clients().values())):
            camera.position, camera.look_at = position, target
        self._aimed = True

    def _drawn(self, state: State) -> Drawing:
        super().log_state(state)
        if self._drawing is None:
            model, (_, shapes, self._shifts) = self._model(), self._arrangement()
            self._drawing = Drawing(self._server.scene, model, state.body_q, shapes, self._shifts)
            aim_camera(self._server, model.up_axis, self._drawing, keep_pose=self._aimed)
            self._shown = np.isin(np.arange(model.shape_count), shapes)
        return self._drawing

    def log_state(self, state: State) -> None:
        drawing = self._drawn(state)
        with self._server.atomic():
            drawing.show_shapes(state.body_q, {name for name, box in self._layers.items() if box.value})

    def log_contacts(self, contacts: Any, state: State, *, observables: Any = None) -> None:
        drawing, model = self._drawn(state), self._model()
        if contacts is None or not self._layers["Contacts"].value:
            drawing.show_contacts(*np.zeros((2, 0, 3)))
            return
        shapes = np.stack([contacts.rows("shape0"), contacts.rows("shape1")])
        rows = np.flatnonzero(self._shown[shapes].all(0))
        lines = contacts.rows("normal")[rows]
        if observables is not None and "contact_f" in observables.kinds:
            lines = -observables.needed("contact_f", model, contacts)[rows, :3]
        worlds = model.worlds_of("shape")[shapes[:, rows]].max(0)
        drawing.show_contacts(contacts.positions(model, state.body_q, rows) + self._shifts[worlds], lines)

    def log_lines(
        self,
        name: str,
        starts: ArrayLike | None,
        ends: ArrayLike | None,
        colors: ArrayLike | None,
        width: float = 0.01,
        hidden: bool = False,
    ) -> None:
        nothing = np.zeros((0, 2, 3))
        lines = nothing if starts is None or ends is None or hidden else np.stack([_points(starts), _points(ends)], 1)
        node = self._server.scene.add_line_segments(f"/lines/{name.strip('/')}", nothing, nothing, thickness=width)
        if len(lines):
            set_lines(node, lines, _colors(colors, len(lines))[:, None])

    def log_points(
        self,
        name: str,
        points: ArrayLike | None,
        radii: ArrayLike | None = None,
        colors: ArrayLike | None = None,
        hidden: bool = False,
    ) -> None:
        centres, ball = np.zeros((0, 3)) if points is None else _points(points), Form(GeoType.SPHERE).triangles()
        self._server.scene.add_batched_meshes_simple(
            f"/points/{name.strip('/')}",
            ball.vertices,
            ball.faces,
            np.tile((1.0, 0.0, 0.0, 0.0), (len(centres), 1)),
            centres,
            batched_scales=np.full(len(centres), np.asarray(0.1 if radii is None or points is None else radii)),
            batched_colors=_colors(None if points is None else colors, len(centres)),
            visible=not hidden and len(centres) > 0,
        )

    def log_scalar(self, name: str, value: float, *, clear: bool = False, smoothing: int = 1) -> None:
        if name not in self._scalars:
            self._scalars[name] = self._server.gui.add_text(name, "", disabled=True), collections.deque()
        text, earlier = self._scalars[name]
        values = collections.deque([*(() if clear else earlier), float(value)], max(smoothing, 1))
        self._scalars[name], text.value = (text, values), f"{statistics.fmean(values):.6g}"

    def end_frame(self) -> None:
        super().end_frame()
        self._clock.value, (time, sent) = f"{self.time:.3f} s", self._ended
        if self.is_paused() or self._server.get_clients():
            lasts = FRAME if self.is_paused() else min(self.time - time, 1.0)
            clock.sleep(max(sent + lasts - clock.monotonic(), 0.0))
        self._ended = self.time, clock.monotonic()

    def close(self) -> None:
        if not self._closed:
            with contextlib.redirect_stdout(io.StringIO()):
                self._server.stop()
        super().close()


def _points(values: ArrayLike) -> Arr:
    return np.asarray(values).astype(float).reshape(-1, 3)


def _colors(colors: ArrayLike | None, count: int) -> Arr:
    return linear_colors(np.broadcast_to(_points(_GREY if colors is None else colors), (count, 3)))
