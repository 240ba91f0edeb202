"""A program's own simulation, shown in a browser."""

import collections
import math
import statistics
import time as clock
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kinestage.model.enums import Axis, GeoType, ModelFlags
from kinestage.model.model import Model
from kinestage.model.state import Control, State
from kinestage.scenes.text import time_text
from kinestage.solvers import SolverBase
from kinestage.spatial import Arr, as_vector
from kinestage.viewer.base import ViewerBase
from kinestage.viewer.display import FRAME, GRID_AT_FIRST, Display
from kinestage.viewer.drawing import add_lines, linear_colors, set_lines
from kinestage.viewer.meshes import Form
from kinestage.viewer.server import listen, stop

_LAYERS = ("Shapes", "See through", "Hidden colliders", "Sites", "Contacts")
_LEVEL_AXES = {Axis.X: (1, 2), Axis.Y: (0, 2), Axis.Z: (0, 1)}  # where a yaw of 0 and of 90° look
_GREY = (0.5, 0.5, 0.5)


class ViewerViser(ViewerBase):
    """Serves a program's frames to browsers, no faster than real time while one is connected.

    Args:
        model: The model, of which the first 16 worlds are shown; None: wait for `set_model`, which shows all.
        host: The address to listen on. There is no login: whoever reaches it sees the scene, and can pause and push it.
        port: The port to listen on; 0 takes any free one.
        paused: Whether to wait for Play.
        label: The title of the panel and the tab.
        verbose: Whether to print `url`.

    Attributes:
        url: Where to point a browser.
    """

    def __init__(
        self,
        model: Model | None = None,
        *,
        host: str = "127.0.0.1",
        port: int = 8080,
        paused: bool = False,
        label: str | None = None,
        verbose: bool = True,
    ) -> None:
        super().__init__()
        self._display: Display | None = None
        self._camera: tuple[Arr, Arr] | None = None
        self._stale = True
        if model is not None:
            self.set_model(model)
            self.set_visible_worlds(range(min(model.world_count, GRID_AT_FIRST)))
        self._server, self.url = listen(host, port, label or "Kinestage")
        gui = self._server.gui
        self._paused, self._steps = gui.add_checkbox("Paused", paused), collections.deque[Any]()
        gui.add_button("Step").on_click(self._steps.append)
        self._paced = gui.add_checkbox("Real time", True, hint="Off: the program runs as fast as it can.")
        self._clock = gui.add_text("Time", "", disabled=True)
        self._logged = self._server.scene.add_frame("/logged", show_axes=False)
        self._scalars: dict[str, tuple[Any, collections.deque[float]]] = {}
        self._pitch, self._yaw = 0.0, 180.0
        self._ended = 0.0, clock.monotonic()  # the last frame's time, and when it was sent
        self._pulled: tuple[State, int, Arr, Arr] | None = None  # the body's force before and after
        self._pulled_at, self._interval = math.nan, FRAME
        if verbose:
            print(f"Open {self.url} in a browser.", flush=True)

    def set_model(self, model: Model) -> None:
        super().set_model(model)
        if self._display is not None:
            self._display.remove()
        self._display, self._pulled = None, None

    def show(self, state: State, control: Control | None = None) -> None:
        """Show a state. Call it after each step, as often as you like; while no page is open, it draws nothing.

        It waits while the page is paused, and keeps `state.body_f` up to date with the pull of the mouse.
        `control` is the one that the state is stepped with, for the forces at contacts.
        """
        time, (last, sent) = self._time_of(state), self._ended
        due = (self._paced.value and not last <= time < last + FRAME) or clock.monotonic() > sent + FRAME
        waits = self.is_paused()
        while not self._closed and (waits or self._display is None or (due and self._server.get_clients())):
            self._frame(state, control, time)
            if self.should_step():
                break
            waits = True
        self.apply_forces(state)

    def _frame(self, state: State, control: Control | None, time: float) -> None:
        solver = self._model().cache.get(SolverBase, (lambda: None,))[0]()
        self.begin_frame(time)
        with self._server.atomic():
            self.log_state(state)
            self._drawn(state).show_contacts(solver, state, control, self._shown_worlds())
        self.end_frame()

    def apply_forces(self, state: State) -> None:
        """Add the pull of the mouse to `state.body_f`, in place of what the last call added."""
        if self._pulled is not None:
            (earlier, body, before, after), self._pulled = self._pulled, None
            with earlier.on_host():
                if np.array_equal(earlier.body_f[body], after):
                    earlier.body_f[body] = before
        if self._display is None or not self._display.pull.active:
            self._pulled_at = math.nan
            return
        time = self._time_of(state)
        self._interval, self._pulled_at = time - self._pulled_at if time > self._pulled_at else self._interval, time
        with state.on_host():
            if found := self._display.pull.force(state, self._interval):
                body, before = found[0], np.array(state.body_f[found[0]])
                state.body_f[body] += found[1]
                self._pulled = state, body, before, np.array(state.body_f[body])

    def is_paused(self) -> bool:
        return bool(self._paused.value)

    def should_step(self) -> bool:
        return bool(self._steps and self._steps.popleft()) or not self.is_paused()

    def notify_model_changed(self, flags: int = ModelFlags.ALL) -> None:
        if flags & (ModelFlags.SHAPE_PROPERTIES | ModelFlags.SHAPE_TYPE_AND_SOURCE):
            self._rearrange()

    def _rearrange(self) -> None:
        self._stale = True

    def set_camera(self, pos: Iterable[float], pitch: float | None = None, yaw: float | None = None) -> None:
        position, up = np.array(as_vector(pos, 3, "pos")), self._model().up_axis
        self._pitch, self._yaw = self._pitch if pitch is None else pitch, self._yaw if yaw is None else yaw
        rise, turn, ahead = math.radians(min(max(self._pitch, -89), 89)), math.radians(self._yaw), np.zeros(3)
        ahead[[*_LEVEL_AXES[up], up]] = math.cos(turn) * math.cos(rise), math.sin(turn) * math.cos(rise), math.sin(rise)
        target = position + ahead * max(float(np.linalg.norm(position)), 1.0)
        self._camera = position, target

    def _drawn(self, state: State) -> Display:
        super().log_state(state)
        model = self._model()
        if self._display is None:
            self._display = Display(self._server, model, state.body_q.numpy(), _LAYERS)
        if self._stale:
            self._display.arrange(self._arrangement(), state.body_q.numpy())
            self._display.world, self._stale = int(self._shown_worlds()[:1].sum()), False
            self._shown = np.isin(np.arange(model.shape_count), self._display.arrangement.shapes)
        if self._camera is not None:
            self._display.place_camera(*self._camera)
            self._camera = None
        return self._display

    def log_state(self, state: State) -> None:
        with self._server.atomic():
            display, state = self._drawn(state), state.host_copy()
            display.show(state, state.body_q, self.time, min(clock.monotonic() - self._ended[1] + FRAME, 1.0))
            self._logged.position = -display.drawing.origin

    def log_contacts(self, contacts: Any, state: State, *, observables: Any = None) -> None:
        display, model = self._drawn(state), self._model()
        if contacts is None or "Contacts" not in display.layers:
            display.drawing.show_contacts(*np.zeros((2, 0, 3)))
            return
        shapes = np.stack([contacts.rows("shape0"), contacts.rows("shape1")])
        rows = np.flatnonzero(self._shown[shapes].all(0))
        lines = contacts.rows("normal")[rows]
        if observables is not None and "contact_f" in observables.kinds:
            lines = -observables.needed("contact_f", model, contacts)[rows, :3]
        worlds = model.worlds_of("shape")[shapes[:, rows]].max(0)
        positions = contacts.positions(model, state.body_q.numpy(), rows) + display.arrangement.shifts[worlds]
        display.drawing.show_contacts(positions, lines)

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
        node = add_lines(self._server.scene, f"/logged/lines/{name.strip('/')}", width)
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
            f"/logged/points/{name.strip('/')}",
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
        (time, sent), step = self._ended, FRAME if self.model is None else self.model.tables.get("mujoco:timestep", 0)
        self._clock.value = time_text(self.time, min(step, self.time - time) if self.time > time else step)
        if self.is_paused() or (self._paced.value and self._server.get_clients()):
            lasts = FRAME if self.is_paused() else min(self.time - time, 1.0)
            clock.sleep(max(sent + lasts - clock.monotonic(), 0.0))
        self._ended = self.time, clock.monotonic()

    def close(self) -> None:
        if not self._closed:
            stop(self._server)
        super().close()


def _points(values: ArrayLike) -> Arr:
    return np.asarray(values).astype(float).reshape(-1, 3)


def _colors(colors: ArrayLike | None, count: int) -> Arr:
    return linear_colors(np.broadcast_to(_points(_GREY if colors is None else colors), (count, 3)))
