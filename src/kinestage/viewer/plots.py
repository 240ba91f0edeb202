"""Plots of one world's joints and sensors against time."""

import collections
from typing import Any, NamedTuple

import numpy as np

from kinestage.model.enums import DofType
from kinestage.model.model import Model
from kinestage.model.state import State
from kinestage.scenes.signals import UNITS, dof_label
from kinestage.scenes.text import numbered, short_names
from kinestage.spatial import Arr

_NONE = "(add one)"
_SAMPLES, _MOST_PLOTS, _MOST_LINES = 300, 4, 12
_COLORS = ("#d9480f", "#2b8a3e", "#1971c2", "#9c36b5", "#e8a400", "#0c8599", "#495057")
_FIELDS = ("joint_q", "joint_qd", "mujoco:sensordata")


class _Trace(NamedTuple):
    """Some entries of one of a state's `_FIELDS`, and the names of their lines."""

    key: str
    first: int
    lines: tuple[str, ...]


class Plots:
    """A list to choose from, and the last few that were chosen. It remembers all, so a new plot has a past."""

    def __init__(self, gui: Any, model: Model) -> None:
        self._gui, self._model, self._world = gui, model, -1
        self._folder = gui.add_folder("Plots")
        with self._folder:
            self._choice = gui.add_dropdown("Plot", [_NONE])
            self._clear = gui.add_button("Clear plots", visible=False)
        self._traces, self._plots = dict[str, _Trace](), dict[str, Any]()
        self._spans: dict[str, slice] = {}
        self._samples = collections.deque[tuple[float, dict[str, Arr]]](maxlen=_SAMPLES)

    def remove(self) -> None:
        """Take it out of the panel."""
        self._folder.remove()

    def show(self, state: State, world: int, time: float) -> None:
        """Take a sample of a world at a time [s], and bring the plots up to date."""
        if world != self._world:
            self._select(state, world)
        if self._samples and time < self._samples[-1][0]:
            self._samples.clear()
        changed = not self._samples or time > self._samples[-1][0]
        if changed:
            self._samples.append(
                (time, {key: np.array(state.get_field(key)[span]) for key, span in self._spans.items()})
            )
        if self._clear.value:
            self._clear.value = False
            self._drop(list(self._plots))
        if (name := self._choice.value) != _NONE:
            self._choice.value = _NONE
            if name in self._traces and name not in self._plots:
                self._drop(list(self._plots)[: 1 - _MOST_PLOTS])
                self._add(name)
        for name, plot in self._plots.items() if changed else ():
            plot.data = self._data(self._traces[name])
        self._clear.visible = bool(self._plots)

    def _select(self, state: State, world: int) -> None:
        traces = _traces(self._model, state, world)
        self._spans = {}
        for key in _FIELDS:
            ends = [(each.first, each.first + len(each.lines)) for each in traces.values() if each.key == key]
            self._spans[key] = slice(min(ends, default=(0, 0))[0], max(ends, default=(0, 0))[1])
        kept = {name for name, each in self._traces.items() if name in traces and traces[name].lines == each.lines}
        self._drop([name for name in self._plots if name not in kept])
        self._world, self._traces, self._choice.options = world, traces, (_NONE, *traces)
        self._samples.clear()

    def _data(self, trace: _Trace) -> tuple[Arr, ...]:
        first = trace.first - self._spans[trace.key].start
        values = np.array([each[trace.key][first : first + len(trace.lines)] for _, each in self._samples], float)
        return np.array([time for time, _ in self._samples]), *np.ascontiguousarray(values.T)

    def _add(self, name: str) -> None:
        trace = self._traces[name]
        lines = [
            {"label": line, "stroke": _COLORS[at % len(_COLORS)], "width": 1.5} for at, line in enumerate(trace.lines)
        ]
        with self._folder:
            self._plots[name] = self._gui.add_uplot(
                self._data(trace),
                ({"label": "time (s)"}, *lines),
                title=name,
                scales={"x": {"time": False}},
                legend={"show": len(lines) > 1, "live": False},
                height=140,
                padding=(8, 12, 0, 0),
            )

    def _drop(self, names: list[str]) -> None:
        for name in names:
            self._plots.pop(name).remove()


def _traces(model: Model, state: State, world: int) -> dict[str, _Trace]:
    """Return all that can be plotted of a world, by name."""
    get, found = model.tables.get, list[tuple[str, str, _Trace]]()
    dofs = model.extent("joint_dof").rows(np.array([world]))
    for dof in dofs[np.unique(model.tables.read("joint_dof_coord", dofs), return_index=True)[1]].tolist():
        kind, coord = get("joint_dof_type", dof), get("joint_dof_coord", dof)
        label = dof_label(model, dof) if kind >= DofType.LINEAR else get("joint_label", get("joint_dof_joint", dof))
        for key, quantity, first in (("joint_q", "position", coord), ("joint_qd", "velocity", dof)):
            along, about = UNITS[quantity]
            if kind == DofType.FREE:
                found.append((label, along, _Trace(key, first, tuple("xyz"))))
            if kind >= DofType.LINEAR:
                found.append((label, along if kind == DofType.LINEAR else about, _Trace(key, first, (quantity,))))
            else:
                unit, parts = ("quaternion", "xyzw") if key == "joint_q" else (about, "xyz")
                found.append((label, unit, _Trace(key, first + 3 * (kind == DofType.FREE), tuple(parts))))
    sensors = model.extent("mujoco:sensor").rows(np.array([world]))
    for number, row in enumerate(sensors.tolist() if state.get_field("mujoco:sensordata").size else ()):
        first, size = (int(model.get_field(f"mujoco:sensor_{name}").numpy()[row]) for name in ("adr", "size"))
        lines = tuple("xyz" if size == 3 else map(str, range(min(size, _MOST_LINES))))
        found.append(
            (get("mujoco:sensor_label", row) or f"{number}", "sensor", _Trace("mujoco:sensordata", first, lines))
        )
    labels = list(dict.fromkeys(label for label, _, _ in found))
    short = dict(zip(labels, short_names(labels)))
    names = numbered([f"{short[label]} ({unit})" for label, unit, _ in found])
    return {name: trace for name, (_, _, trace) in zip(names, found) if trace.lines}
