"""`kinestage run`."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kinestage.cli import outputs, timeline
from kinestage.cli.memory import check_memory, size_text
from kinestage.cli.terminal import Terminal
from kinestage.errors import KinestageError, MissingExtraError, SimulationError
from kinestage.model.model import Model
from kinestage.model.state import Control, State
from kinestage.scenes.inputs import Inputs
from kinestage.scenes.loading import Scene
from kinestage.solvers import SolverMuJoCo

_LONGEST_CALL = 50
"""Steps per call of the solver, which the progress bar and Ctrl-C wait for. A cluster gets more for each round trip."""


@dataclass(frozen=True)
class Job:
    """The options of `kinestage run`."""

    seconds: float
    fps: float
    worlds: int
    controls: str
    seed: int
    backend: str
    device: str
    dtype: str
    threads: int | None
    out: Path | None
    scheduler: str | None
    keyframe: str | None
    shot: outputs.Shot | None

    def __post_init__(self) -> None:
        for name, value in (("seconds", self.seconds), ("fps", self.fps)):
            if not 0 < value < math.inf:
                raise ValueError(f"--{name} must be a positive number, got {value:g}")


class _Losses:
    """The worlds of a run that have diverged, as a mask."""

    def __init__(self, worlds: int) -> None:
        self.worlds = np.zeros(worlds, bool)
        self._first: tuple[SimulationError, float] | None = None

    def add(self, error: SimulationError, seconds: float) -> None:
        """Note a divergence, and end the run if no world is left."""
        self.worlds[error.worlds], self._first = True, self._first or (error, seconds)
        if self.worlds.all():
            raise self.error(None) from None

    def error(self, out: Path | None) -> KinestageError:
        """Return the error that ends a run, which has written `out` if that is given."""
        assert self._first is not None
        (first, seconds), count = self._first, int(self.worlds.sum())
        others = f", and {count - 1} more then or later" if count > 1 else ""
        marks = ""
        if out is not None and out.suffix.lower() == ".npz":
            marks = f" In {out}, `diverged` marks them, and their frames from then on are NaN."
        elif out is not None and self.worlds[0] and out.suffix.lower() == ".png":
            marks = f" {out} shows the start."
        elif out is not None and self.worlds[0]:
            marks = f" {out} ends where world 0 diverged."
        advice = f" Give the scene {first.advice}." if first.advice else ""
        return KinestageError(
            f"world {first.worlds[0]} diverged by t = {seconds:g} s{others}: {first.cause}.{marks}{advice}"
        )


def run_job(terminal: Terminal, path: Path, options: dict[str, Any], job: Job) -> None:
    """Check all that can be checked, simulate, write the output, and print a summary."""
    if job.out is not None:
        outputs.check_output(job.out, outputs.RUN_SUFFIXES, [path])
    scene = Scene.open(path, **options)
    timestep = float(scene.model().tables.read("mujoco:timestep")[0])
    single = scene.model(dtype=job.dtype)
    frames = timeline.Beat.of(job.fps, timestep, timeline.count_steps(job.seconds, timestep))
    check_memory(
        single, job.worlds, outputs.recorded_bytes(job.out, single, job.worlds, frames.intervals + 1, job.shot)
    )
    keyframe = scene.keyframe(job.keyframe)
    camera = scene.camera(job.shot.camera if job.shot else None)
    inputs = Inputs(single)
    controls = timeline.Controls.parse(job.controls, job.seed, inputs, job.worlds, frames, timestep)
    if job.controls == "random" and not inputs:
        terminal.note("warning: the scene has no actuators or drives, so --controls random changes nothing")
    model = scene.model(job.worlds, job.dtype, job.device)
    still = job.out is not None and job.out.suffix.lower() == ".png"

    with outputs.naming_failures(job.out), ExitStack() as stack:
        add_frame = None
        if job.out is None or still:
            frames = timeline.Beat(frames.steps, frames.steps)
        elif job.shot is None:
            add_frame = stack.enter_context(outputs.record(job.out, scene, model, job.fps, frames.intervals + 1))
        solver = stack.enter_context(_solver(terminal, model, job))
        if job.out is not None and job.shot is not None:
            fps = min(job.fps, 1 / timestep)
            add_frame = stack.enter_context(outputs.film(job.out, solver, fps, camera, job.shot))
        state, control = model.state(), model.control()
        if keyframe is not None:
            solver.reset(state, keyframe=keyframe, control=control)
            inputs.rest_at(control.host_copy())
        segments = timeline.segments(frames, controls, _LONGEST_CALL * (20 if job.scheduler else 1))
        losses = _Losses(job.worlds)
        elapsed = _simulate(terminal, solver, state, control, inputs, segments, frames.steps, add_frame, losses)

    count = single.tables.count
    place = job.scheduler or (job.device if model.placement else f"{solver.threads} thread(s)")
    terminal.say(
        f"scene: {path.name} ({count('body')} bodies, {count('joint_dof')} DOFs, {len(inputs)} inputs)",
        f"worlds: {job.worlds:,} in {job.dtype}, on {place}",
        f"backend: {solver.backend}",
        f"reason: {solver.backend_reason}",
        f"simulated: {frames.steps * timestep:g} s in {frames.steps:,} steps of {timestep * 1e3:.4g} ms",
        f"speed: {job.worlds * frames.steps / elapsed:,.0f} world-steps per second ({elapsed:.2f} s)",
    )
    if job.out is not None:
        cut_short = losses.worlds[0] and job.out.suffix.lower() != ".npz"
        length = "until world 0 diverged" if cut_short else f"{frames.intervals + 1:,} frames"
        length = f"at t = {0 if cut_short else frames.steps * timestep:g} s" if still else length
        terminal.say(f"wrote: {job.out} ({length}, {size_text(job.out.stat().st_size)})")
    if losses.worlds.any():
        raise losses.error(job.out)


@contextmanager
def _solver(terminal: Terminal, model: Model, job: Job) -> Iterator[SolverMuJoCo]:
    if job.scheduler is None:
        yield SolverMuJoCo(model, backend=job.backend, threads=job.threads)
        return
    try:
        import distributed
    except ImportError:
        raise MissingExtraError.of("--scheduler", "cluster") from None
    from kinestage.solvers.sharding import ShardedSolver

    try:
        client = distributed.Client(job.scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ConnectionError(f"cannot reach a Dask scheduler at {job.scheduler!r}: {error}") from None
    with client:
        if not client.nthreads():
            terminal.note(f"Waiting for a worker to join {job.scheduler}.")
            client.wait_for_workers(1)
        yield ShardedSolver(model, client, backend=job.backend, threads=job.threads)


def _simulate(
    terminal: Terminal,
    solver: SolverMuJoCo,
    state: State,
    control: Control,
    inputs: Inputs,
    segments: Iterator[timeline.Segment],
    steps: int,
    add_frame: outputs.AddFrame | None,
    losses: _Losses,
) -> float:
    """Step through the segments, and return the seconds that this took."""
    started = time.perf_counter()
    if add_frame:
        add_frame(state, 0.0, losses.worlds)
    with terminal.progress(steps) as show_progress:
        for segment in segments:
            if segment.values is not None:
                with control.on_host():
                    inputs.write(control, segment.values)
            try:
                solver.step(state, state, control, substeps=segment.stop - segment.start)
            except SimulationError as error:
                losses.add(error, segment.stop * solver.timestep)
                solver.reset(state, worlds=error.worlds)  # or each would only diverge again, at full cost
            if add_frame and segment.is_frame:
                add_frame(state, segment.stop * solver.timestep, losses.worlds)
            show_progress(segment.stop)
    return time.perf_counter() - started
