"""When a run takes its frames, and what its inputs are at each step."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kinestage.scenes.inputs import Inputs
from kinestage.spatial import Arr

RANDOM_RATE = 10.0
"""New random controls per simulated second. It is not the frame rate, so that `--fps` cannot change the motion."""

MAX_STEPS = 10**12


@dataclass(frozen=True)
class Beat:
    """Events at a steady rate, each on the step nearest to its time. The last step always has one.

    Attributes:
        period: Steps from one event to the next, at least 1 and not always whole.
        steps: The length of the run.
    """

    period: float
    steps: int

    @classmethod
    def of(cls, rate: float, timestep: float, steps: int) -> "Beat":
        """Return events at `rate` [1/s], or at every step if that is slower."""
        return cls(min(max(1 / rate / timestep, 1.0), steps), steps)

    @property
    def intervals(self) -> int:
        """The number of events after the one at step 0."""
        whole = max(1, math.floor(self.steps / self.period))
        return whole + (math.floor(whole * self.period + 0.5) < self.steps)

    def step(self, index: int) -> int:
        """Return the step of an event."""
        return min(math.floor(index * self.period + 0.5), self.steps)


def count_steps(seconds: float, timestep: float) -> int:
    """Return the fewest whole steps that cover `seconds`."""
    steps = seconds / timestep
    if steps > MAX_STEPS:
        raise ValueError(f"--seconds {seconds:g} is {steps:.3g} steps of {timestep:g} s; the limit is {MAX_STEPS:.0e}")
    return max(1, math.ceil(steps - 1e-3))


@dataclass(frozen=True)
class Controls:
    """The inputs of a run.

    Attributes:
        beat: When they change.
        values: Gives them for each interval of the beat, (worlds, inputs).
    """

    beat: Beat
    values: Callable[[int], Arr]

    @classmethod
    def parse(cls, text: str, seed: int, inputs: Inputs, worlds: int, frames: Beat, timestep: float) -> "Controls":
        """Return what `--controls` asks for."""
        shape, steps = (worlds, len(inputs)), frames.steps
        if text == "zero" or (text == "random" and not inputs):
            return cls(Beat(steps, steps), lambda _: np.broadcast_to(inputs.rest, shape))
        if text == "random":
            # A generator per interval makes a world's controls independent of the number of worlds.
            return cls(
                Beat.of(RANDOM_RATE, timestep, steps),
                lambda index: np.random.default_rng((seed, index)).uniform(inputs.low, inputs.high, shape),
            )
        if not text.lower().endswith(".npy"):
            raise ValueError(f"--controls must be zero, random or a .npy file, got {text!r}")
        beats = {1: Beat(steps, steps), frames.intervals: frames, steps: Beat(1.0, steps)}
        table = _read_table(Path(text), inputs, worlds, frames)

        def row(index: int) -> Arr:
            values = np.tile(inputs.rest, (worlds, 1))
            values[:, : table.shape[2]] = table[index]
            return values

        return cls(beats[len(table)], row)


def _read_table(path: Path, inputs: Inputs, worlds: int, frames: Beat) -> Arr:
    """Map a controls file into memory as (rows, 1 or worlds, columns)."""
    try:
        given = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise ValueError(f"{path} is not an array of numbers as numpy.save writes it: {error}") from None
    if not inputs:
        raise ValueError(f"the scene has no actuators or drives for the controls in {path}")
    table = given[None, None] if given.ndim == 1 else given[:, None] if given.ndim == 2 else given
    widths = (len(inputs), inputs.actuator_count or len(inputs))
    allowed = ((1, frames.intervals, frames.steps), (1, worlds), widths)
    if table.ndim != 3 or any(size not in sizes for size, sizes in zip(table.shape, allowed)):
        raise ValueError(
            f"{path} has shape {given.shape}, but controls must be (rows, {len(inputs)}) or "
            f"(rows, {worlds}, {len(inputs)}), with one row, one per frame ({frames.intervals}) or one per step "
            f"({frames.steps}). `kinestage inspect` lists the inputs."
        )
    if table.dtype.kind not in "fiub":
        raise ValueError(f"{path} holds {table.dtype}, but controls must be real numbers")
    if not np.isfinite([table.min(), table.max()]).all():
        first = next(index for index, row in enumerate(table) if not np.isfinite(row).all())
        raise ValueError(f"{path} has NaN or infinity in row {first}")
    return np.asarray(table)


@dataclass(frozen=True)
class Segment:
    """Steps with the same inputs and no frame between them.

    Attributes:
        values: The inputs, (worlds, inputs); None: as in the segment before.
        is_frame: Whether a frame is taken at `stop`.
    """

    start: int
    stop: int
    values: Arr | None
    is_frame: bool


def segments(frames: Beat, controls: Controls, longest: int) -> Iterator[Segment]:
    """Cut a run wherever a frame is taken or the inputs change, and after at most `longest` steps."""
    step, frame, change = 0, 1, 0
    while step < frames.steps:
        values = None
        if step == controls.beat.step(change):
            values, change = controls.values(change), change + 1
        stop = min(frames.step(frame), controls.beat.step(change), step + longest)
        is_frame = stop == frames.step(frame)
        yield Segment(step, stop, values, is_frame)
        step, frame = stop, frame + is_frame
