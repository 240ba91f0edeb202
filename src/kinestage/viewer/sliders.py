"""The sliders for the inputs and the joints of the world that is steered."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from kinestage.scenes.inputs import Input
from kinestage.scenes.text import printable, short_names
from kinestage.viewer.simulation import Simulation

Later = Callable[[Callable[[], None]], Callable[[Any], None]]
"""Makes a callback for viser, which has an action run on the viewer's own thread."""

_FOLDERS = {"actuator": "Actuators", "position": "Drive targets", "velocity": "Drive rates"}
_MOST_JOINTS = 200  # a page with thousands takes minutes to open


class Sliders:
    """Adds them to the panel. `is_playing` says whether time runs."""

    def __init__(self, gui: Any, simulation: Simulation, later: Later, is_playing: Callable[[], bool]) -> None:
        self._gui, self._simulation, self._later = gui, simulation, later
        self._shown: list[tuple[Any, int, Callable[[], float]]] = []
        inputs = simulation.inputs
        names = short_names([each.label for each in inputs])
        for kind, title in _FOLDERS.items():
            if indices := [index for index, each in enumerate(inputs) if each.kind == kind and each.low < each.high]:
                with gui.add_folder(title):
                    for index in indices:
                        self._add_input(index, _caption(inputs[index], names[index]))
        if axes := simulation.axes[:_MOST_JOINTS]:
            title = "Joints" if len(axes) == len(simulation.axes) else f"Joints: the first {len(axes)}"
            with gui.add_folder(title, expand_by_default=not inputs):
                hint = "Drives hold the joints that have no drive or servo, where their sliders say."
                hold = gui.add_checkbox("Hold joints", simulation.holding, hint=hint)
                hold.visible = any(each.loose for each in simulation.axes)
                hold.on_update(later(lambda: simulation.hold(hold.value)))
                for axis, name in zip(axes, short_names([each.label for each in axes])):
                    self._add(
                        f"{name} ({axis.unit})",
                        (axis.low, axis.high),
                        partial(simulation.position_of, axis),
                        partial(lambda axis, value: simulation.move(axis, value, at_once=not is_playing()), axis),
                    )

    def _add_input(self, index: int, caption: str) -> None:
        simulation, each = self._simulation, self._simulation.inputs[index]

        def steer(value: float) -> None:
            simulation.values[simulation.world, index] = value

        self._add(caption, (each.low, each.high), lambda: simulation.values[simulation.world, index], steer)

    def _add(
        self, caption: str, ends: tuple[float, float], read: Callable[[], float], write: Callable[[float], None]
    ) -> None:
        digits = 2 - math.floor(math.log10(ends[1] - ends[0]))
        low, high = (round(float(end), digits) for end in ends)
        slider = self._gui.add_slider(caption, low, high, 10.0**-digits, low)
        self._shown.append((slider, digits, read))

        async def moved(event: Any) -> None:  # the value is taken now, since `refresh` may come before the action
            if math.isfinite(slider.value):
                self._later(partial(write, min(max(slider.value, ends[0]), ends[1])))(event)

        slider.on_update(moved)

    def refresh(self) -> None:
        """Show the values that the simulation has."""
        for slider, digits, read in self._shown:
            if (value := min(max(round(float(read()), digits), slider.min), slider.max)) != slider.value:
                slider.value = value


def _caption(given: Input, name: str) -> str:
    """Return an input's name, with its joint unless the name says as much, and its unit."""
    target = printable(given.target.rpartition("/")[2])
    said = target.lower().removesuffix("joint").strip("_ ") in name.lower() and target.lower() != "joint"
    unit = given.unit.replace(" ", "\N{NO-BREAK SPACE}").replace("×-", "×\N{MINUS SIGN}")  # to stay on one line
    return name + ("" if said else f": {target}") + (f" ({unit})" if unit else "")
