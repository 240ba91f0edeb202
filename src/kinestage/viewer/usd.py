"""Newton's viewer calls, recorded as a USD file."""

import numpy as np

from kinestage.model.model import Model
from kinestage.model.state import State
from kinestage.stage.output import PathLike
from kinestage.stage.recording import ModelRecorder, check_recording
from kinestage.viewer.base import ViewerBase


class ViewerUSD(ViewerBase):
    """Records the visible worlds. The file appears on `close`, with the shapes as they are then.

    Args:
        output_path: A `.usd`, `.usda`, `.usdc` or `.usdz` file.
        fps: Frames per second.
        up_axis: Newton's. The file has the model's up axis, and another is refused.
        num_frames: After how many frames `is_running` is False; None: never.
    """

    def __init__(
        self, output_path: PathLike, fps: float = 60, up_axis: str | None = None, num_frames: int | None = 100
    ) -> None:
        super().__init__(num_frames)
        check_recording(output_path, fps, ())
        self.output_path, self.fps, self._up_axis = output_path, fps, up_axis
        self._recorder: ModelRecorder | None = None
        self._last, self._restarted = -np.inf, 0.0

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None and self._recorder is not None:
            self._recorder.discard()
        self.close()

    def set_model(self, model: Model) -> None:
        if self._up_axis is not None and isinstance(model, Model) and self._up_axis.upper() != model.up_axis.name:
            raise ValueError(f"up_axis is {self._up_axis!r}, and the model's is {model.up_axis.name!r}; leave it out")
        super().set_model(model)

    def _rearrange(self) -> None:
        if self._recorder is not None:
            raise ValueError("a recording has one scene; choose the model and its worlds before the first log_state")

    def log_state(self, state: State) -> None:
        """Record a frame. One at the time of the last is left out, and after a jump back in time the film runs on."""
        super().log_state(state)
        if self._recorder is None:
            self._recorder = ModelRecorder(self._model(), self.output_path, fps=self.fps)
            self._recorder.arrange(*self._arrangement())
        if self.time < self._last:
            self._restarted += self._last - self.time + 1 / self.fps
        if self.time != self._last:
            self._recorder.add_frame(state, self._restarted + self.time)
            self._last = self.time

    def close(self) -> None:
        """Write the file, if any state was logged."""
        super().close()
        if self._recorder is not None:
            self._recorder.close()
