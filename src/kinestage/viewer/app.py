"""The viewer that runs a scene: its panel and its loop."""

import contextlib
import queue
import time
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from kinestage.errors import SimulationError
from kinestage.scenes.loading import Scene
from kinestage.scenes.text import printable, short_names, time_text
from kinestage.viewer.arrangement import Arrangement
from kinestage.viewer.display import FRAME, GRID_AT_FIRST, LARGEST_GRID, Display
from kinestage.viewer.drawing import LAYERS
from kinestage.viewer.server import listen, stop
from kinestage.viewer.simulation import Simulation
from kinestage.viewer.sliders import Sliders
from kinestage.viewer.textures import read_skins

_NO_KEYFRAME = "(none)"
_LOADING = 1.0  # seconds that a new page gets to draw the start
_FRAMES_PER_REFRESH = 6  # of the sliders


class Viewer:
    """Serves a running scene to browsers. Use it in a `with` block, and call `serve`, or `tick` in a loop.

    Args:
        scene: What to show.
        worlds: How many copies to simulate. Each has its own inputs.
        host: The address to listen on. There is no login: whoever reaches it controls the scene.
        port: The port to listen on; 0 takes any free one.
        paused: Whether to wait for Play.
        keyframe: The one to start from, by label or number, or "none". None: `home`, if the scene has that.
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
        keyframe: str | int | None = None,
        backend: str = "auto",
        threads: int | None = None,
    ) -> None:
        labels = scene.builder.tables.read("mujoco:key_label")
        self._keyframes = short_names([_NO_KEYFRAME, *(label or str(index) for index, label in enumerate(labels))])
        self.simulation = simulation = Simulation(scene, worlds, backend, threads, _first_keyframe(scene, keyframe))
        self.playing = not paused
        # viser calls back on its own threads, so those only queue work for `tick`.
        self._requests: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._owed, self._ticks, self._problem, self._worlds = 0.0, 0, "", np.zeros(0, int)
        self._server, self.url = listen(host, port, printable(scene.path.name))
        self._add_panel(self._server.gui)
        self._display = Display(
            self._server,
            simulation.model,
            simulation.state.body_q,
            LAYERS,
            lambda radius: read_skins(scene, simulation.single, radius),
        )
        self._sliders = Sliders(self._server.gui, simulation, self._later, lambda: self.playing)
        self._select()
        self.tick(0.0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        stop(self._server)

    @property
    def layers(self) -> set[str]:
        """The ticked boxes under Show."""
        return self._display.layers

    def serve(self) -> None:
        """Run in real time, or as near as the scene allows, until Ctrl-C. Time stands still while no page is open."""
        with contextlib.suppress(KeyboardInterrupt):
            unseen = time.monotonic()
            while True:
                now = time.monotonic()
                if self._server.get_clients():
                    self.tick(FRAME if now > unseen + _LOADING else 0.0)
                else:
                    unseen = now
                time.sleep(max(now + FRAME - time.monotonic(), 0.0))

    def tick(self, seconds: float = FRAME) -> None:
        """Act on the panel, simulate `seconds` [s] if playing, and send the picture."""
        for _ in range(self._requests.qsize()):
            self._requests.get()()
        if self.playing:
            steps, self._owed = divmod(self._owed + seconds, self.simulation.timestep)
            if steps:
                self._step(int(steps))
        self._draw()
        if self._ticks % _FRAMES_PER_REFRESH == 0 and self._requests.empty():
            self._sliders.refresh()
        self._ticks += 1

    def _add_panel(self, gui: Any) -> None:
        self._play, self._step_button = gui.add_button("Play"), gui.add_button("Step")
        self._play.on_click(self._later(self._toggle))
        self._step_button.on_click(self._later(self._step_once))
        gui.add_button("Reset").on_click(self._later(self._reset))
        self._time = gui.add_text("Time", "", disabled=True)
        self._notice = gui.add_text("Stopped", "", multiline=True, disabled=True, visible=False)
        keyframe, names = self.simulation.keyframe, self._keyframes
        start = names[0 if keyframe is None else keyframe + 1]
        self._keyframe = gui.add_dropdown("Keyframe", names, initial_value=start, visible=len(names) > 1)
        self._keyframe.on_update(self._later(self._reset))
        count = self.simulation.model.world_count
        self._world = gui.add_slider("World", 0, count - 1, 1, 0, visible=count > 1)
        self._grid = gui.add_slider(
            "Grid", 1, min(count, LARGEST_GRID), 1, min(count, GRID_AT_FIRST), visible=count > 1
        )
        for slider in (self._world, self._grid):
            slider.on_update(self._later(self._select))

    def _later(self, action: Callable[[], None]) -> Callable[[Any], None]:
        """Return a callback that queues `action` when a browser, not the viewer itself, changed the control."""
        return lambda event: None if event.client_id is None else self._requests.put(action)

    def _toggle(self) -> None:
        self.playing = not self.playing and not self._problem

    def _step_once(self) -> None:
        self.playing = False
        self._step(1)

    def _step(self, count: int) -> None:
        try:
            if not self._problem:
                self.simulation.step(count, self._display.pull)
        except SimulationError as error:
            advice = f" Try {error.advice}." if error.advice else ""
            self.playing, self._problem = (
                False,
                f"World {error.worlds[0]} diverged: {error.cause}.{advice} Press Reset.",
            )

    def _reset(self) -> None:
        chosen = self._keyframes.index(self._keyframe.value) if self._keyframe.value in self._keyframes else 0
        self.simulation.keyframe, self._problem = chosen - 1 if chosen else None, ""
        self.simulation.reset()
        self._display.restart(self.simulation.state.body_q)
        self._ticks = 0

    def _select(self) -> None:
        """Steer the world that the panel names, and show it among its neighbours."""
        simulation, count = self.simulation, self.simulation.model.world_count
        world, size = min(max(int(self._world.value), 0), count - 1), min(max(int(self._grid.value), 1), self._grid.max)
        simulation.select(world)
        self._display.world, self._ticks = world, 0
        worlds = min(world // size * size, count - size) + np.arange(size)
        if not np.array_equal(worlds, self._worlds):
            self._worlds = worlds
            self._display.arrange(Arrangement.of(simulation.model, worlds), simulation.state.body_q)

    def _draw(self) -> None:
        simulation, display, poses = self.simulation, self._display, self.simulation.body_poses()
        with self._server.atomic():
            display.show(simulation.state, poses, simulation.time)
            display.mark(poses)
            display.show_contacts(
                None if self._problem else simulation.solver, simulation.state, simulation.control, self._worlds
            )
            self._draw_tendons()
            self._play.label = "Pause" if self.playing else "Play"
            self._play.disabled = self._step_button.disabled = self._notice.visible = bool(self._problem)
            for text, value in (
                (self._time, time_text(simulation.time, simulation.timestep)),
                (self._notice, self._problem),
            ):
                if text.value != value:
                    text.value = value

    def _draw_tendons(self) -> None:
        tendons, lines = [np.zeros(0, int)], [np.zeros((0, 2, 3))]
        if "Tendons" in self.layers and self.simulation.single.tables.count("mujoco:tendon_wrap"):
            for world in self._worlds.tolist():
                rows, ends = self.simulation.tendon_lines(world)
                tendons.append(rows)
                lines.append(ends + self._display.arrangement.shifts[world])
        self._display.drawing.show_tendons(np.concatenate(tendons), np.concatenate(lines))


def _first_keyframe(scene: Scene, asked: str | int | None) -> int | None:
    names = [label.rpartition("/")[2] for label in scene.builder.tables.read("mujoco:key_label")]
    if asked is None:
        return names.index("home") if "home" in names else None
    return None if asked == "none" and asked not in names else scene.keyframe(asked)
