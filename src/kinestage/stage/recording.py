"""Record motion as a USD file. OpenUSD is loaded by the first recorder, not by importing this module."""

import io
import itertools
import math
import numbers
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from kinestage.errors import StageError
from kinestage.model.model import Model
from kinestage.model.state import State
from kinestage.spatial import Arr, normalize
from kinestage.stage.output import PathLike, check_output, replacing
from kinestage.stage.records import SUFFIXES
from kinestage.stage.store import Stage

if TYPE_CHECKING:
    from kinestage.stage.animation import Tracks

__all__ = ["SUFFIXES", "ModelRecorder", "Recorder"]

_POSES_PER_BLOCK = 50_000


def check_recording(path: PathLike, fps: float, sources: Iterable[PathLike]) -> Path:
    """Return the folder that a recording goes to, or raise an error that says why it cannot be made."""
    if Path(path).suffix.lower() not in SUFFIXES:
        raise ValueError(f"cannot write {path} as USD: its name must end in {', '.join(SUFFIXES)}")
    if not isinstance(fps, numbers.Real) or not 0 < fps < math.inf:
        raise ValueError(f"fps must be positive and finite, got {fps!r}")
    return check_output(path, sources).parent


class _Recording(ABC):
    """Frames wait in a nameless file beside the output, so that memory holds them only once, while closing."""

    path: Path
    fps: float
    _spool: io.BufferedRandom

    def __init__(self, path: PathLike, fps: float, sources: Iterable[PathLike]) -> None:
        folder = check_recording(path, fps, sources)
        self.path, self.fps = Path(path).absolute(), float(fps)
        self._frames: list[tuple[float, int]] = []  # the time and the number of poses
        self._spool = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    @property
    def frame_count(self) -> int:
        """The number of frames taken so far."""
        return len(self._frames)

    def _add(self, poses: Arr, names: Any, time: float | None) -> None:
        if self._spool.closed:
            raise ValueError(f"the recording of {self.path} is closed")
        time = len(self._frames) / self.fps if time is None else float(time)
        if not 0 <= time < math.inf or (self._frames and time <= self._frames[-1][0]):
            raise ValueError(f"time must be finite, zero or more, and later than the last frame's; got {time!r}")
        poses = np.hstack([poses[:, :3], normalize(poses[:, 3:])])
        if not np.isfinite(poses).all():
            name = names[np.isfinite(poses).all(axis=1).argmin()]
            raise ValueError(f"cannot record {name} at {time:g} s: its pose is not finite, or its quaternion is zero")
        try:
            self._spool.write(poses.tobytes())
        except BaseException:
            self.discard()
            raise
        self._frames.append((time, len(poses)))

    def _blocks(self) -> Iterator[tuple[Arr, Arr]]:
        """Yield runs of frames: times [s], (frames,), and poses, (frames, n, 7)."""
        self._spool.seek(0)
        for count, run in itertools.groupby(self._frames, key=lambda frame: frame[1]):
            times = np.array([time for time, _ in run])
            size = max(_POSES_PER_BLOCK // max(count, 1), 1)
            for part in np.split(times, range(size, len(times), size)):
                yield part, np.frombuffer(self._spool.read(len(part) * count * 56)).reshape(len(part), count, 7)

    @abstractmethod
    def _fill(self, layer: Any) -> "Tracks":
        """Put the scene into an empty `Sdf.Layer`, and return the prims that the poses move."""

    def close(self) -> None:
        """Write the file, replacing any earlier one only once it is complete. Closing again does nothing."""
        if self._spool.closed:
            return
        from kinestage.stage import animation

        try:
            if not self._frames:
                raise ValueError(f"cannot write {self.path}: no frame was added")
            with replacing(self.path) as draft, animation.new_layer(draft, self.path) as layer:
                animation.animate(layer, self._fill(layer), self._blocks(), self.fps)
        finally:
            self.discard()

    def discard(self) -> None:
        """Drop the frames without writing anything."""
        self._spool.raw.close()  # closing the buffer would flush it, and fail again on a full disk

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close() if kind is None else self.discard()


class Recorder(_Recording):
    """Records the poses that are sealed in a stage, into a flattened copy of the USD scene that it came from.

    Use it in a `with` block: the file appears when the block ends well, and otherwise any earlier one stays.

    Args:
        stage: A populated, sealed stage. Its rigid bodies are recorded, and any other prim whose pose is written.
        path: A `.usd`, `.usda`, `.usdc` or `.usdz` file that is no part of the scene.
        fps: Frames per second.
    """

    def __init__(self, stage: Stage, path: PathLike, *, fps: float = 60.0) -> None:
        from kinestage.stage import rigging

        if not isinstance(stage, Stage):
            raise TypeError(f"stage must be a Stage, got {type(stage).__name__}; a Model takes a ModelRecorder")
        with stage.reading():
            if stage.info.source is None:
                raise StageError("the stage is empty: populate it, and seal that ordinal, before recording")
            self._stage, self._prims = stage, stage.query()
            self._scene = rigging.RiggedScene(stage)
            enabled = stage.sample(self._prims, "physics:rigidBodyEnabled")
        self._recorded = self._scene.prims.with_schema("PhysicsRigidBodyAPI") & ~(
            enabled.present & (enabled.values == 0)
        )
        self._rows = np.flatnonzero(self._recorded)
        self._paths = np.array(self._scene.prims.paths, object)
        super().__init__(path, fps, self._scene.files())

    def add_frame(self, time: float | None = None) -> None:
        """Record the sealed poses as the next frame, at `time` [s]; by default frame k is at k / fps."""
        with self._stage.reading():
            position, orientation, scale = (
                self._stage.sample(self._prims, f"world:{name}") for name in ("position", "orientation", "scale")
            )
        newest = np.maximum(np.maximum(position.ordinal, orientation.ordinal), scale.ordinal)
        rows = np.append(self._rows, np.flatnonzero((newest > self._scene.ordinal) & ~self._recorded))
        self._add(np.hstack([position.values[rows], orientation.values[rows]]), self._paths[rows], time)
        self._rows, self._recorded[rows], self._scale = rows, True, scale

    def _fill(self, layer: Any) -> "Tracks":
        return self._scene.rig(layer, self._rows, self._scale)


class ModelRecorder(_Recording):
    """Records the states of a model that has no USD scene, with the visible shapes in their colours, in metres.

    Use it in a `with` block: the file appears when the block ends well, and otherwise any earlier one stays.

    Args:
        model: The model.
        path: A `.usd`, `.usda`, `.usdc` or `.usdz` file.
        fps: Frames per second.
        world: The world to record.
        sources: Files that `path` must not replace.
    """

    def __init__(
        self, model: Model, path: PathLike, *, fps: float = 60.0, world: int = 0, sources: Iterable[PathLike] = ()
    ) -> None:
        if not isinstance(model, Model):
            raise TypeError(f"model must be a finalized Model, got {type(model).__name__}")
        if world not in range(model.world_count):
            raise IndexError(f"world={world!r} is out of range: the model has {model.world_count} worlds")
        self._model = model
        bodies, shapes = (np.flatnonzero(np.isin(model.worlds_of(table), (-1, world))) for table in ("body", "shape"))
        self.arrange(bodies, shapes, np.zeros((model.world_count + 1, 3)))
        super().__init__(path, fps, sources)

    def arrange(self, bodies: Arr, shapes: Arr, shifts: Arr) -> None:
        """Before the first frame, choose other rows, and move each world aside by `shifts` [m], (worlds + 1, 3)."""
        model, self._bodies, self._shapes = self._model, bodies, shapes
        self._labels = model.tables.read("body_label", bodies)
        self._body_shifts = np.pad(shifts[model.worlds_of("body")[bodies]], ((0, 0), (0, 4)))
        self._shape_shifts = shifts[model.worlds_of("shape")[shapes]]

    def add_frame(self, state: State, time: float | None = None) -> None:
        """Record `state.body_q` as the next frame, at `time` [s]; by default frame k is at k / fps."""
        if not isinstance(state, State):
            raise TypeError(f"state must be a State, got {type(state).__name__}")
        state.check_model(self._model, "the state")
        self._add(state.body_q.numpy()[self._bodies] + self._body_shifts, self._labels, time)

    def _fill(self, layer: Any) -> "Tracks":
        from kinestage.stage import scenery

        return scenery.draw(layer, self._model, self._bodies, self._shapes, self._shape_shifts)
