"""The viewer's server, panel and loop."""

import contextlib
import io
import math
import queue
import socket
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import viser

from kinestage.errors import SimulationError
from kinestage.scenes.loading import Scene
from kinestage.scenes.text import printable
from kinestage.viewer.drawing import LAYERS, Drawing
from kinestage.viewer.simulation import Simulation

FRAME = 1 / 30
"""Seconds from one picture to the next."""

_FOV = math.radians(40)
_SHOWN_AT_FIRST = ("Shapes", "Tendons")
_SLIDER_FOLDERS = {"actuator": "Actuators", "position": "Drive targets", "velocity": "Drive rates"}


class Viewer:
    """Serves a running scene to browsers. Use it in a `with` block, and call `serve`, or `tick` in a loop.

    Args:
        scene: What to show.
        worlds: How many copies to simulate. Each has its own inputs, and one is on show.
        host: The address to listen on. There is no login: whoever reaches it controls the scene.
        port: The port to listen on; 0 takes any free one.
        paused: Whether to wait for Play.
        backend: As for `SolverMuJoCo`.
        threads: As for `SolverMuJoCo`.

    Attributes:
        url: Where to point a browser.
        playing: Whether time runs.
        simulation: The model, solver, state and inputs.
    """

    def __init__(
        self,
        scene: Scene,
        worlds: int = 1,
        *,
        host: str = "127.0.0.1",
        port: int = 8080,
        paused: bool = False,
        backend: str = "auto",
        threads: int | None = None,
    ) -> None:
        self.simulation = simulation = Simulation(scene, worlds, backend, threads)
        self.playing = not paused
        # viser calls back on its own threads, so those only queue work for `tick`.
        self._requests: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._owed = 0.0
        self._problem = ""
        server, self.url = listen(host, port, printable(scene.path.name))
        self._server = server
        self._drawing = Drawing(server.scene, simulation.single, simulation.body_poses())
        aim_camera(server, simulation.model.up_axis, self._drawing)
        self._add_panel(server.gui)
        self._draw()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            self._server.stop()

    @property
    def layers(self) -> set[str]:
        """The ticked boxes under Show."""
        return {name for name, box in self._layers.items() if box.value}

    def serve(self) -> None:
        """Run in real time, or as near as the scene allows, until Ctrl-C."""
        with contextlib.suppress(KeyboardInterrupt):
            while True:
                due = time.monotonic() + FRAME
                self.tick()
                time.sleep(max(due - time.monotonic(), 0.0))

    def tick(self, seconds: float = FRAME) -> None:
        """Act on the panel, simulate `seconds` [s] if playing, and send the picture."""
        waiting = self._requests.qsize()
        for _ in range(waiting):
            self._requests.get()()
        if self.playing:
            steps, self._owed = divmod(self._owed + seconds, self.simulation.timestep)
            if steps:
                self._step(int(steps))
        if waiting or self.playing:
            self._draw()

    def _add_panel(self, gui: Any) -> None:
        self._play = gui.add_button("Play")
        self._play.on_click(self._later(self._toggle))
        gui.add_button("Step").on_click(self._later(self._step_once))
        gui.add_button("Reset").on_click(self._later(self._reset))
        self._time = gui.add_text("Time", "", disabled=True)
        self._notice = gui.add_text("Stopped", "", multiline=True, disabled=True, visible=False)
        last = self.simulation.model.world_count - 1
        self._world = gui.add_slider("World", 0, max(last, 1), 1, 0, visible=last > 0)
        self._world.on_update(self._later(self._select))
        with gui.add_folder("Show"):
            self._layers = {name: gui.add_checkbox(name, name in _SHOWN_AT_FIRST) for name in LAYERS}
        for box in self._layers.values():
            box.on_update(self._later(lambda: None))
        self._sliders: dict[int, Any] = {}
        inputs = self.simulation.inputs
        tails = [each.label.rpartition("/")[2] for each in inputs]
        repeats = Counter(tails)
        for kind, title in _SLIDER_FOLDERS.items():
            indices = [index for index, each in enumerate(inputs) if each.kind == kind and each.low < each.high]
            if indices:
                with gui.add_folder(title):
                    for index in indices:
                        self._add_slider(
                            gui, index, tails[index] if repeats[tails[index]] == 1 else inputs[index].label
                        )

    def _add_slider(self, gui: Any, index: int, label: str) -> None:
        each = self.simulation.inputs[index]
        digits = 2 - math.floor(math.log10(each.high - each.low))
        low, high = round(each.low, digits), round(each.high, digits)
        slider = self._sliders[index] = gui.add_slider(printable(label), low, high, 10.0**-digits, low)
        self._show_input(index)

        def steer() -> None:
            if math.isfinite(slider.value):
                self.simulation.values[self.simulation.world, index] = min(max(slider.value, each.low), each.high)

        slider.on_update(self._later(steer))

    def _show_input(self, index: int) -> None:
        slider = self._sliders[index]
        slider.value = min(max(float(self.simulation.values[self.simulation.world, index]), slider.min), slider.max)

    def _later(self, action: Callable[[], None]) -> Callable[[Any], None]:
        """Return a callback that queues `action` when a browser, not the viewer itself, changed the control."""
        return lambda event: None if event.client_id is None else self._requests.put(action)

    def _toggle(self) -> None:
        self.playing = not self.playing

    def _step_once(self) -> None:
        self.playing = False
        self._step(1)

    def _step(self, count: int) -> None:
        try:
            self.simulation.step(count)
            self._problem = ""
        except SimulationError as error:
            self.playing, self._problem = False, f"World {error.worlds[0]} diverged. Press Reset."

    def _reset(self) -> None:
        self.simulation.reset()
        self._problem = ""
        self._select()

    def _select(self) -> None:
        self.simulation.select(min(max(int(self._world.value), 0), self.simulation.model.world_count - 1))
        for index in self._sliders:
            self._show_input(index)

    def _draw(self) -> None:
        simulation, drawing, layers = self.simulation, self._drawing, self.layers
        tendons = simulation.tendon_lines() if "Tendons" in layers else (np.zeros(0, int), np.zeros((0, 2, 3)))
        contacts = simulation.contacts() if "Contacts" in layers and not self._problem else np.zeros((2, 0, 3))
        poses = simulation.body_poses()
        with self._server.atomic():
            drawing.show_shapes(poses, layers)
            drawing.show_tendons(*tendons)
            drawing.show_contacts(*contacts)
            self._play.label = "Pause" if self.playing else "Play"
            self._time.value = f"{simulation.time:.3f} s"
            self._notice.value, self._notice.visible = self._problem, bool(self._problem)


def aim_camera(server: Any, up: int, drawing: Drawing, *, keep_pose: bool = False) -> None:
    """Make a new page's camera suit a drawing."""
    camera = server.initial_camera
    server.scene.set_up_direction("+" + "xyz"[up])
    if not keep_pose:
        away = np.roll((0.32, -0.83, 0.45), up + 1) * drawing.radius / math.sin(_FOV / 2)
        camera.position, camera.look_at = drawing.centre + away, drawing.centre
    camera.up, camera.fov, camera.near, camera.far = np.eye(3)[up], _FOV, drawing.radius / 50, drawing.radius * 500


def listen(host: str, port: int, title: str) -> tuple[Any, str]:
    """Return a server with an empty panel, and its URL."""
    if not host:
        raise ValueError("the host must not be empty; 127.0.0.1 is this machine alone, and 0.0.0.0 every network")
    try:  # viser would wait for ever on an address that it cannot take
        family = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][0]
        socket.create_server((host, port), family=family).close()
    except (OSError, UnicodeError) as error:
        raise OSError(f"cannot listen on {host} port {port}: {error}. Choose another --host or --port.") from None
    with contextlib.redirect_stdout(io.StringIO()):
        server = viser.ViserServer(host, port, label=title, verbose=False)
    # Any connected page could otherwise ask viser to open a tunnel to the scene from the internet.
    server.request_share_url = lambda verbose=True: None
    server.gui.configure_theme(show_logo=False, show_share_button=False)
    server.gui.main_panel.dock_right()
    return server, f"http://{f'[{host}]' if ':' in host else host}:{server.get_port()}"
