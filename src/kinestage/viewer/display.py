"""What both viewers put in a page: the drawing, a camera that follows, the mouse's pull, and plots."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from kinestage import spatial
from kinestage.model.model import Model
from kinestage.model.state import Control, State
from kinestage.scenes.framing import FOVY, Framing, Subject
from kinestage.scenes.text import short_names
from kinestage.solvers import SolverMuJoCo
from kinestage.spatial import Arr
from kinestage.viewer.arrangement import Arrangement
from kinestage.viewer.drawing import Drawing
from kinestage.viewer.plots import Plots
from kinestage.viewer.pulling import Pull
from kinestage.viewer.zoom import Zoom

FRAME = 1 / 30
"""Seconds from one picture to the next."""

GRID_AT_FIRST, LARGEST_GRID = 16, 256

SCENE, NOTHING = "(the scene)", "(nothing)"
"""What can be followed, besides a body."""

_SHOWN_AT_FIRST = ("Shapes", "Textures", "Tendons")
_SLACK = 0.25


class Display:
    """Shows states of a model. Its controls are read as it draws, so all happens on the caller's thread.

    Args:
        server: viser's.
        model: The model.
        body_q: Where its bodies are at first, (bodies, 7).
        layers: Those of `drawing.LAYERS` that get a box.
        skins_for: Gives the glTF files of a world's shapes, given its radius [m].

    Attributes:
        drawing: The nodes, once `arrange` has been called.
        pull: The mouse's hold on a body.
        world: The one whose bodies can be followed, and that is plotted.
    """

    def __init__(
        self,
        server: Any,
        model: Model,
        body_q: Arr,
        layers: Sequence[str],
        skins_for: Callable[[float], Mapping[int, bytes]] = lambda _: {},
    ) -> None:
        self._server, self._model, self.world = server, model, 0
        self._radius = Subject(model, model.rows_seen("shape", np.zeros(1, int)), body_q).radius
        self._skins, self._zoom, self.pull = (
            skins_for(self._radius),
            Zoom(server, model.up_axis),
            Pull(model, self._radius),
        )
        gui = server.gui
        self.follow = gui.add_dropdown("Follow", (SCENE, NOTHING))
        self._hint = gui.add_html(
            '<p style="margin: 0 .7em .6em; font-size: .8em; opacity: .6">Ctrl-drag or ⌘-drag pulls a body.</p>'
        )
        self._folder = gui.add_folder("Show")
        with self._folder:
            self.boxes = {name: gui.add_checkbox(name, name in _SHOWN_AT_FIRST) for name in layers}
        if "Textures" in self.boxes:
            self.boxes["Textures"].visible = bool(self._skins)
        self._plots = Plots(gui, model)
        self._marker = server.scene.add_label("/marker", "", anchor="bottom-center", visible=False)
        self._drawing: Drawing | None = None
        self._followed, self._bodies, self._listed = "", dict[str, int](), -1

    def remove(self) -> None:
        """Take it out of the page."""
        for each in (self.follow, self._hint, self._folder, self._plots, self._marker, self._drawing):
            if each is not None:
                each.remove()

    @property
    def layers(self) -> set[str]:
        """The ticked boxes."""
        return {name for name, box in self.boxes.items() if box.value}

    @property
    def drawing(self) -> Drawing:
        assert self._drawing is not None
        return self._drawing

    def arrange(self, arrangement: Arrangement, body_q: Arr) -> None:
        """Draw other worlds, or draw them anew."""
        origin = np.zeros(3)
        if self._drawing is not None:
            origin = self._drawing.origin
            self._drawing.remove()
        self.arrangement = arrangement
        self._drawing = Drawing(
            self._server.scene, self._model, arrangement, self._radius, self._skins, self.pull.on_drag
        )
        self._drawing.origin = origin
        self.restart(body_q)

    def restart(self, body_q: Arr) -> None:
        """Take poses as a new start, which the camera jumps to."""
        shapes, shifts = self.arrangement.shapes, self.arrangement.shifts
        subject = Subject(self._model, shapes, body_q, shifts[self._model.worlds_of("shape")[shapes]])
        self._framing = Framing(subject, self._model.up_axis, slack=_SLACK)
        self._zoom.set_range(self._radius / 50, subject.radius * 500)
        self.pull.let_go()

    def place_camera(self, position: Arr, target: Arr) -> None:
        """Stop following, and put all cameras at a position [m], looking at a target [m]."""
        self.follow.value, self.drawing.origin = NOTHING, np.zeros(3)
        for camera in self._zoom.cameras():
            camera.position, camera.look_at = position, target

    def show(self, state: State, body_q: Arr, time: float, seconds: float = FRAME) -> None:
        """Draw the bodies at `body_q`, and plot a state at a time [s]. The camera moves on by `seconds` [s]."""
        self.pull.let_go(unless_by=self._server.get_clients())
        if self._listed != self.world:
            self._list_bodies()
        if not self.pull.active:  # or the mouse would carry the body off for ever
            self._follow(body_q, seconds)
        self.drawing.show_shapes(body_q, self.layers)
        self._plots.show(state, self.world, time)

    def mark(self, body_q: Arr) -> None:
        """Name `world` above it, if it is one of several on show."""
        rows, shift = np.array(list(self._bodies.values()), int), self.arrangement.shifts[self.world]
        self._marker.visible = bool(self.arrangement.shifts.any() and len(rows))
        if self._marker.visible:
            up, places = self._model.up_axis, np.asarray(body_q)[rows, :3]
            above = np.median(places, 0)
            above[up] = places[:, up].max() + 0.3 * self._radius
            self._marker.text, self._marker.position = f"world {self.world}", above + shift - self.drawing.origin

    def show_contacts(self, solver: SolverMuJoCo | None, state: State, control: Control | None, worlds: Arr) -> None:
        """Draw a solver's contacts in some worlds, if their box is ticked, each force as it is on what moves."""
        if solver is None or "Contacts" not in self.layers:
            self.drawing.show_contacts(*np.zeros((2, 0, 3)))
            return
        found = solver.outputs(state, control, ["contacts"], worlds=worlds).contacts
        forces = np.where(found.body[:, 1:] < 0, -found.force, found.force)
        self.drawing.show_contacts(np.asarray(found.position) + self.arrangement.shifts[found.world], forces)

    def _list_bodies(self) -> None:
        rows = self._model.extent("body").rows(np.array([self.world]))
        names = short_names([SCENE, NOTHING, *self._model.tables.read("body_label", rows)])
        self._listed, self._bodies, self.follow.options = self.world, dict(zip(names[2:], rows.tolist())), names

    def _follow(self, body_q: Arr, seconds: float) -> None:
        followed = self.follow.value
        if followed != self._followed:
            self._followed, seconds = followed, math.inf
            self._zoom.resume()
        if followed == NOTHING:
            return
        position, target = map(np.asarray, self._framing.viewpoint(body_q, self._zoom.aspect, seconds)[:2])
        offset = position - target
        if (body := self._bodies.get(followed)) is not None:
            centre = spatial.transform_point(body_q[body], self._model.tables.get("body_com", body))
            target = centre + self.arrangement.shifts[self.world]
            offset = spatial.normalize(offset) * self._radius / math.sin(math.radians(FOVY / 2))
        if np.isfinite(target).all():
            self.drawing.origin = target
            self._zoom.set_position(offset)
