"""The calls that Newton's programs make on a viewer, and the viewer that shows nothing."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from kinestage.errors import diagnose
from kinestage.model.enums import ModelFlags
from kinestage.model.extents import checked_worlds
from kinestage.model.model import Model
from kinestage.model.state import Control, State
from kinestage.spatial import Arr, as_vector
from kinestage.viewer.arrangement import Arrangement


class ViewerBase:
    """Takes `set_model`, and then for each picture `show`, or `begin_frame`, `log_state` and `end_frame`.

    Attributes:
        model: What is on show.
        time: That of the current frame [s].
        frame_count: How many frames have ended.
        num_frames: After how many `is_running` is False; None: never.
    """

    device = "cpu"

    def __init__(self, num_frames: int | None = None) -> None:
        self.model: Model | None = None
        self.time, self.frame_count, self.num_frames, self._closed = 0.0, 0, num_frames, False
        self._worlds: Arr | None = None
        self._spacing: tuple[float, ...] | None = None
        self._unshown: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close()

    def set_model(self, model: Model) -> None:
        """Show a model, with its worlds side by side."""
        if not isinstance(model, Model):
            raise TypeError(f"model must be the result of builder.finalize(), got {model!r}")
        self._rearrange()
        self.model, self._worlds, self._spacing = model, None, None

    def set_visible_worlds(self, worlds: Iterable[int] | None) -> None:
        """Show only some worlds, or with None all."""
        ids = None if worlds is None else checked_worlds(sorted(set(worlds)), self._model().world_count)
        self._rearrange()
        self._worlds = ids

    def set_world_offsets(self, spacing: Iterable[float]) -> None:
        """Set the pitch [m] of the grid that the worlds are shown on, (3,). Zero shows them where they are."""
        pitch = as_vector(spacing, 3, "spacing")
        self._rearrange()
        self._spacing = pitch

    def set_control(self, control: object) -> None:
        """Take what Newton's inspector panels would show. No viewer here has them, and the picture is the same."""

    set_solver = set_collision_pipeline = log_observables = set_control

    def notify_model_changed(self, flags: int = ModelFlags.ALL) -> None:
        """Take up edits to the shapes. Their colours need no call."""

    def _rearrange(self) -> None:
        """Get ready for a change of what is on show."""

    def _model(self) -> Model:
        if self.model is None:
            raise ValueError("the viewer has no model; call set_model first")
        return self.model

    def _arrangement(self) -> Arrangement:
        return Arrangement.of(self._model(), self._shown_worlds(), self._spacing)

    def _shown_worlds(self) -> Arr:
        return np.arange(self._model().world_count) if self._worlds is None else self._worlds

    def show(self, state: State, control: Control | None = None) -> None:
        """Make a frame of a state, at its own time. `control` is the one that it is stepped with."""
        self.begin_frame(self._time_of(state))
        self.log_state(state)
        self.end_frame()

    def _time_of(self, state: State) -> float:
        """Return the time [s] of the first world on show."""
        ViewerBase.log_state(self, state)
        return float(state.mujoco.time.numpy()[self._shown_worlds()[:1].sum()])

    def is_running(self) -> bool:
        """Return whether the program's loop should go on."""
        return not self._closed and (self.num_frames is None or self.frame_count < self.num_frames)

    def is_paused(self) -> bool:
        """Return whether the user has paused."""
        return False

    def should_step(self) -> bool:
        """Return whether the loop should simulate this frame."""
        return not self.is_paused()

    def is_key_down(self, key: str | int) -> bool:
        """Return False: no viewer here reads the keyboard."""
        return False

    def apply_forces(self, state: State) -> None:
        """Add the pull of the mouse to `state.body_f`, if this viewer has a mouse."""

    def set_camera(self, pos: Iterable[float], pitch: float | None = None, yaw: float | None = None) -> None:
        """Put the camera at `pos` [m], turned by `yaw` about the up axis and raised by `pitch` [degrees]."""
        self._not_shown("set_camera")

    def begin_frame(self, time: float) -> None:
        """Start the picture of a time [s]."""
        self.time = float(time)

    def log_state(self, state: State) -> None:
        """Put the bodies where `state.body_q` has them."""
        if not isinstance(state, State):
            raise TypeError(f"state must be a State, got {state!r}")
        state.check_model(self._model(), "the state")

    def log_contacts(self, contacts: Any, state: State, *, observables: Any = None) -> None:
        """Show contact points, with their forces if `observables` has them, and otherwise their normals."""
        self._not_shown("log_contacts")

    def log_lines(
        self,
        name: str,
        starts: ArrayLike | None,
        ends: ArrayLike | None,
        colors: ArrayLike | None,
        width: float = 0.01,
        hidden: bool = False,
    ) -> None:
        """Show lines between points [m], (n, 3), in RGB from 0 to 1, in place of the last ones of that name."""
        self._not_shown("log_lines")

    def log_points(
        self,
        name: str,
        points: ArrayLike | None,
        radii: ArrayLike | None = None,
        colors: ArrayLike | None = None,
        hidden: bool = False,
    ) -> None:
        """Show balls at points [m], (n, 3), likewise."""
        self._not_shown("log_points")

    def log_scalar(self, name: str, value: float, *, clear: bool = False, smoothing: int = 1) -> None:
        """Show a number, as the mean of its last `smoothing` values. `clear` forgets the earlier ones."""
        self._not_shown("log_scalar")

    def _not_shown(self, call: str) -> None:
        if call not in self._unshown:
            self._unshown.add(call)
            diagnose("not-shown", f"{type(self).__name__} keeps only shapes and their motion, so {call} shows nothing")

    def end_frame(self) -> None:
        """Finish the picture."""
        self.frame_count += 1

    def close(self) -> None:
        """Stop. Closing again does nothing."""
        self._closed = True


class ViewerNull(ViewerBase):
    """Shows nothing, for `num_frames` frames. It reads no contacts, so they are never computed."""

    def __init__(self, num_frames: int | None = 1000) -> None:
        super().__init__(num_frames)

    def _not_shown(self, call: str) -> None:
        pass
